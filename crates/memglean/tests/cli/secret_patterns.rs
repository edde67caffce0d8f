//! Masking, `secret_patterns` and `<private>` apply to every output, including previously stored text.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{CommandOutput, Sandbox, extract_column};

fn configure_secret_pattern(sandbox: &Sandbox) {
    sandbox.write("memglean/config.toml", r"secret_patterns = ['ACME-\d{6}']");
}

#[track_caller]
fn assert_output_masked(run: &CommandOutput) {
    let printed = format!("{}{}", run.stdout, run.stderr);
    assert!(printed.contains("REDACTED") && !printed.contains("481516"), "{printed}");
}

#[test]
fn earlier_decisions_persist_and_are_masked() {
    for (command, status) in [("reject", "rejected"), ("apply", "accepted")] {
        let sandbox = Sandbox::new();
        sandbox.create_session("shop", "2026-11-02").append_user("From now on, always bill to ACME-481516");
        let id = extract_column(&sandbox.run_json(&["propose"]), "id")[0].to_owned();
        sandbox.run(&[command, &id]).assert_success();
        configure_secret_pattern(&sandbox);
        assert_eq!(extract_column(&sandbox.run_json(&["propose", "--all"]), "status"), [status]);

        for entry in fs::read_dir(sandbox.transcript_dir(&sandbox.create_project("shop"))).unwrap() {
            let path = entry.unwrap().path();
            if path.is_file() {
                fs::remove_file(path).unwrap();
            }
        }
        for format in ["human", "markdown", "jsonl"] {
            for args in [&["log"][..], &["propose", "--all"], &["show", &id]] {
                assert_output_masked(&sandbox.run(&[args, &["--format", format]].concat()).assert_success());
            }
        }
    }
}

#[test]
fn full_index_error_is_masked() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("From now on, never commit to main");
    sandbox.write(sandbox.memory_dir("shop").join("MEMORY.md"), "- Bill to ACME-481516\n".repeat(205));
    configure_secret_pattern(&sandbox);
    let rows = sandbox.run_json(&["propose"]);
    assert_output_masked(
        &sandbox
            .run(&["apply", extract_column(&rows, "id")[0]])
            .assert_exit_code(1)
            .assert_stderr_contains("is full"),
    );
}

#[cfg(unix)]
#[test]
fn judge_error_output_is_masked() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("From now on, never commit to main");
    configure_secret_pattern(&sandbox);
    let judge = "echo ACME-$((481515 + 1)) has no credit >&2; exit 1";
    let run = sandbox.run(&["propose", "--yes", "--judge", "command", "--judge-command", judge]);
    assert_output_masked(&run.assert_exit_code(1).assert_stderr_contains("has no credit"));
}

/// Marks each private part of the fixtures below.
const PRIVATE_MARKER: &str = "Zanzibar";

/// Writes memory and instruction files with inline, multi-line and unclosed private parts. Returns each file's
/// path and content.
fn write_private_files(sandbox: &Sandbox) -> Vec<(PathBuf, &'static str)> {
    sandbox.create_session("shop", "2026-11-02").append_user("From now on, always send invoices on Mondays");
    let directory = sandbox.memory_dir("shop");
    let files = [
        (
            directory.join("MEMORY.md"),
            "- [Invoices for <private>Zanzibar</private>](invoices.md)\n\n<private>\n- Always call Zanzibar first\n</private>\n",
        ),
        (
            directory.join("invoices.md"),
            "---\nname: invoices\ndescription: Always send invoices to <private>Zanzibar</private> as PDF\ntype: feedback\n---\nAlways send invoices as PDF. <private>It is a secret.\n\nAlways send invoices to Zanzibar.\n\n```\nmail Zanzibar\n```\n</private> Number them.\n",
        ),
        (
            directory.join("travel.md"),
            "<private>\nZanzibar is the next trip.\n</private>\n\nNever book flights on Mondays.\n\n<private>Unclosed.\n\nNever tell Zanzibar.\n",
        ),
        (
            sandbox.create_project("shop").join("CLAUDE.md"),
            "Send invoices by mail.\n\n<private>\n\n- Never send invoices to Zanzibar on Mondays.\n\n</private>\n",
        ),
    ];
    files.into_iter().map(|(path, content)| (sandbox.write(path, content), content)).collect()
}

#[track_caller]
fn assert_no_private_text(output: &str) {
    assert!(!output.trim().is_empty(), "the output is empty");
    assert!(!output.to_lowercase().contains(&PRIVATE_MARKER.to_lowercase()), "{output}");
}

/// Returns the name and content of each file in `directory`, concatenated.
fn read_directory(directory: &Path) -> String {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| format!("{}\n{}", path.display(), fs::read_to_string(&path).unwrap())).collect()
}

#[test]
fn private_text_in_files_is_not_printed_or_copied() {
    let sandbox = Sandbox::new();
    let files = write_private_files(&sandbox);
    for args in [
        &["audit", "--format", "human"][..],
        &["audit", "--format", "jsonl"],
        &["propose", "--all"],
        &["audit", "--fix", "--dry-run"],
    ] {
        let run = sandbox.run(args);
        assert_no_private_text(&(run.stdout + &run.stderr));
    }
    let report_path = sandbox.home.join("report.html");
    sandbox.run(&["report", "--output", report_path.to_str().unwrap()]).assert_success();
    assert_no_private_text(&fs::read_to_string(report_path).unwrap());

    sandbox.run(&["audit", "--fix"]);
    let index = fs::read_to_string(&files[0].0).unwrap();
    let added_line = index.lines().find(|line| line.contains("travel.md")).unwrap();
    assert!(added_line.contains("Never book flights"), "{added_line}");
    assert_no_private_text(added_line);
    assert!(files[0].1.lines().all(|line| index.contains(line)), "{index}");
    for (path, content) in &files[1..] {
        assert_eq!(fs::read_to_string(path).unwrap(), *content);
    }

    sandbox.run(&["promote", "invoices", "--to", "user"]).assert_success();
    assert_no_private_text(&fs::read_to_string(sandbox.home.join(".claude/CLAUDE.md")).unwrap());
    assert!(sandbox.shop_memory_path("invoices.md").exists(), "the only copy of the private text must stay");
}

#[cfg(unix)]
#[test]
fn private_text_in_files_is_not_sent_to_the_judge() {
    let sandbox = Sandbox::new();
    write_private_files(&sandbox);
    let request_path = sandbox.home.join("requests");
    let judge = format!(r#"cat >> '{}'; echo '{{"pairs":[]}}'"#, request_path.display());
    sandbox.run(&["audit", "--yes", "--judge", "command", "--judge-command", &judge]);
    let requests = fs::read_to_string(request_path).unwrap();
    assert!(
        requests.contains("Never book flights") && requests.contains("Send invoices by mail"),
        "{requests}"
    );
    assert_no_private_text(&requests);
}

#[test]
fn private_text_in_add_and_in_piped_rows_is_not_saved() {
    let sandbox = Sandbox::new();
    let project = sandbox.create_project("shop");
    let project = project.to_str().unwrap();
    for rule in [
        "Always bill <private>Zanzibar</private> monthly",
        "Use tabs. <private>Ask\nZanzibar. Zanzibar knows",
    ] {
        sandbox.run(&["add", rule, "--project", project]).assert_success();
    }
    sandbox
        .run(&["add", "<private>Zanzibar</private>", "--project", project])
        .assert_exit_code(2)
        .assert_stderr_contains("no words");
    let row = json!({
        "project": project,
        "name": "ship-<private>Zanzibar</private>",
        "description": "Ship on <private>Zanzibar</private> time",
        "body": "Ship early.\n\n<private>\n\nZanzibar asked.",
    });
    sandbox.run_with_stdin(row.to_string(), &["apply", "-"]).assert_success();
    let saved = read_directory(&sandbox.memory_dir("shop"));
    assert!(saved.contains("Always bill [REDACTED] monthly") && saved.contains("Ship early."), "{saved}");
    assert_no_private_text(&(saved + &sandbox.run(&["log"]).stdout));
}

#[test]
fn a_password_that_is_a_plain_word_is_not_part_of_a_file_name() {
    let sandbox = Sandbox::new();
    sandbox
        .create_session("shop", "2026-11-02")
        .append_user("From now on, always use sunflower to log in to staging");
    let rows = sandbox.run_json(&["propose"]);
    sandbox.run(&["apply", extract_column(&rows, "id")[0]]).assert_success();
    let project = sandbox.create_project("shop");
    sandbox
        .run(&["add", "Type sunflower at the password prompt", "--project", project.to_str().unwrap()])
        .assert_success();
    let row = json!({"project": project, "name": "vpn-sunflower", "description": "The VPN password is in the safe"});
    sandbox.run_with_stdin(row.to_string(), &["apply", "-"]).assert_success();
    let entries = fs::read_dir(sandbox.memory_dir("shop")).unwrap();
    let names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert!(names.len() == 4 && !names.concat().contains("sunflower"), "{names:?}");
}

#[test]
fn a_path_after_a_label_is_not_a_secret() {
    let sandbox = Sandbox::new();
    let note = "Nightly run PASS: `checks/k7r2.test.js`";
    sandbox.create_session("shop", "2026-11-02").append_user(note);
    sandbox.write(
        sandbox.memory_dir("shop").join("MEMORY.md"),
        format!("- {note}\n- DB_PASSWORD=otter{}\n", 42),
    );
    assert_eq!(extract_column(&sandbox.run_json(&["turns"]), "text"), [note]);
    let rows = sandbox.run(&["audit", "--format", "jsonl"]).parse_rows();
    let secret_lines: Vec<_> =
        rows.iter().filter(|row| row["kind"] == "secret").map(|row| &row["line"]).collect();
    assert_eq!(secret_lines, [2]);
}

#[test]
fn suspected_secret_has_note_severity() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("hello");
    let token = ["q7Xv", "K2pZ", "9wRb"].concat();
    sandbox.write(sandbox.memory_dir("shop").join("MEMORY.md"), format!("- Build {token} broke the login\n"));
    let run = sandbox.run(&["audit", "--format", "jsonl"]).assert_success();
    let rows: Vec<_> = run.parse_rows().into_iter().filter(|row| row["kind"] == "secret").collect();
    assert_eq!(extract_column(&rows, "severity"), ["note"]);
    assert!(!run.stdout.contains(&token), "{}", run.stdout);
}

#[cfg(unix)]
#[test]
fn audit_review_keeps_private_and_suspected_text_in_the_file() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("hello");
    let directory = sandbox.memory_dir("shop");
    sandbox.write(directory.join("MEMORY.md"), "- [Staging](staging.md)\n");
    let value = format!("otter{}", 42);
    let content = format!(
        "---\nname: staging\ndescription: Staging\ntype: reference\n---\n\
         Ask <private>Zanzibar</private> first\n\nSign in as badger7\n\nDB_PASSWORD={value}\n"
    );
    let path = sandbox.write(directory.join("staging.md"), &content);
    let mut terminal =
        crate::support::terminal::PseudoTerminal::spawn_shell(&sandbox, r#""$0" audit --review"#);
    terminal
        .wait_for_text("e edit")
        .wait_for_text("Ask [REDACTED] first")
        .send_keys("e")
        .wait_for_text("enter save");
    terminal
        .send_keys("\t\x05!\r")
        .wait_for_text("saving would replace")
        .send_keys("\x1b")
        .wait_for_text("e edit");
    terminal.send_keys("x").wait_for_exit();
    assert_eq!(fs::read_to_string(path).unwrap(), content.replace(&value, "[REDACTED]"));
}
