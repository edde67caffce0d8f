//! `calls`, and the calls that `show` and `review` display.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Sandbox, SessionWriter, extract_column};

const RULE: &str = "Never use npm here, always use pnpm";
/// A word that occurs only in the rejected call.
const MARKER: &str = "quince";

/// Appends a call and its result. `error` is the text of a result with `is_error`.
pub fn append_call(session: SessionWriter, tool: &str, input: Value, error: Option<&str>) -> SessionWriter {
    let line_count = fs::read_to_string(&session.path).unwrap_or_default().lines().count();
    let id = format!("toolu_{}_{line_count}", session.path.file_stem().unwrap().display());
    let call = json!({"type": "tool_use", "id": id, "name": tool, "input": input});
    let result = json!({"type": "tool_result", "tool_use_id": id, "is_error": error.is_some(), "content": error.unwrap_or("ok")});
    session
        .append_record(json!({"type": "assistant", "gitBranch": "main", "message": {"content": [call]}}))
        .append_record(json!({"type": "user", "message": {"role": "user", "content": [result]}}))
}

pub fn append_shell_call(session: SessionWriter, command: &str, error: Option<&str>) -> SessionWriter {
    append_call(session, "Bash", json!({"command": command}), error)
}

fn create_history() -> Sandbox {
    let sandbox = Sandbox::new();
    let file = sandbox.create_project("shop").join("db").join("1.sql");
    let session = append_shell_call(sandbox.create_session("shop", "2026-11-02"), "make\ngit push", None);
    let session = append_shell_call(session, "echo '*git push*'", Some("Exit code 1"));
    append_call(session, "Write", json!({"file_path": file, "content": "DROP TABLE carts;"}), None);
    append_shell_call(
        sandbox.create_session("blog", "2026-11-05"),
        "git push 'x",
        Some("PreToolUse:Bash hook error: no"),
    );
    sandbox
}

/// A history in which the user rejects a call with `RULE`. The call holds a secret and a terminal escape sequence.
fn create_rejection_history() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("memglean/config.toml", "secret_patterns = ['plum-[0-9]+']\n");
    let refusal =
        "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:";
    let session = sandbox.create_session("shop", "2026-11-02").append_assistant("Installing it.");
    append_shell_call(
        session,
        &format!("npm add \x1b[2J{MARKER} plum-42"),
        Some(&format!("{refusal}\n{RULE}")),
    );
    sandbox
}

#[test]
fn filters_select_calls() {
    let sandbox = create_history();
    let cases: [(&[&str], &[&str]); 11] = [
        (&[], &["Bash ok", "Bash error", "Write ok", "Bash blocked"]),
        (&["--tool", "write"], &["Write ok"]),
        (&["--outcome", "error,blocked"], &["Bash error", "Bash blocked"]),
        (&["--command", "git push", "--branch", "main"], &["Bash ok"]),
        (&["--command", "git push", "--branch", "dev"], &[]),
        (&["--command", "make", "--command", "echo"], &["Bash ok", "Bash error"]),
        (&["--path", "db/**"], &["Write ok"]),
        (&["--content", "DROP +TABLE"], &["Write ok"]),
        (&["--project", "blog"], &["Bash blocked"]),
        (&["--exclude", "shop"], &["Bash blocked"]),
        (&["--until", "2026-11-03", "--tool", "Bash"], &["Bash ok", "Bash error"]),
    ];
    for (flags, expected) in cases {
        let rows = sandbox.run_json(&[&["calls"], flags].concat());
        let pairs = extract_column(&rows, "tool").into_iter().zip(extract_column(&rows, "outcome"));
        assert_eq!(
            Vec::from_iter(pairs.map(|(tool, outcome)| format!("{tool} {outcome}"))),
            expected,
            "{flags:?}"
        );
    }
}

#[test]
fn human_and_markdown_formats_list_calls_by_project() {
    let sandbox = create_history();
    sandbox
        .run(&["calls", "--format", "human"])
        .assert_stdout_contains("ok     Bash: make ↵ git push\n")
        .assert_stdout_contains("ok     Write: db")
        .assert_stderr_contains("4 calls in 2 transcripts");
    sandbox
        .run(&["calls", "--format", "markdown"])
        .assert_stdout_contains(r"error* Bash: echo '\*git push\*'");
}

#[test]
fn unparsed_commands_are_counted_unless_their_project_is_excluded() {
    let sandbox = create_history();
    let run = || sandbox.run(&["calls", "--command", "git push"]).assert_success();
    run().assert_stderr_contains("1 command could not be parsed");
    sandbox.write("memglean/config.toml", "exclude = ['blog']\n");
    assert_eq!(
        run()
            .stderr
            .lines()
            .filter(|line| !line.contains(" calls in ") && !line.contains(" call in "))
            .count(),
        0
    );
    assert_eq!(sandbox.run_json(&["calls"]).len(), 3);
}

#[test]
fn invalid_input_is_reported() {
    let sandbox = Sandbox::new();
    sandbox.run(&["calls"]).assert_exit_code(1).assert_stderr_contains("found no transcripts");
    sandbox.run(&["calls", "--content", "a("]).assert_exit_code(2).assert_stderr_contains("a(");
    let session = append_shell_call(sandbox.create_session("shop", "2026-11-02"), "ls", None);
    let text = fs::read_to_string(&session.path).unwrap() + "{\"type\":\"assis\n";
    let output = sandbox.run_with_stdin(text, &["calls", "-"]).assert_success();
    assert_eq!(extract_column(&output.parse_rows(), "command"), ["ls"]);
    output.assert_stderr_contains("1 damaged line").assert_stderr_contains("line 3 of standard input");
}

#[test]
fn show_displays_the_rejected_call_masked_and_sanitized() {
    let sandbox = create_rejection_history();
    for command in ["turns", "propose"] {
        let rows = sandbox.run_json(&[command]);
        let id = extract_column(&rows, "id")[0];
        let call = &sandbox.run_json(&["show", id])[0]["conversation"][0]["call"];
        assert_eq!(call["command"], format!("npm add \x1b[2J{MARKER} [REDACTED]"));
        let output = sandbox.run(&["show", id, "--format", "human"]);
        assert!(!output.stdout.contains("plum-42") && !output.stdout.contains("[2J"), "{}", output.stdout);
        output.assert_stdout_contains(&format!("(rejected) Bash: npm add {MARKER} "));
    }
}

#[cfg(unix)]
#[test]
fn review_displays_the_rejected_call() {
    let sandbox = create_rejection_history();
    crate::support::terminal::PseudoTerminal::spawn_shell(&sandbox, r#"exec "$0" review"#)
        .wait_for_row(&["Call", &format!("(rejected) Bash: npm add {MARKER} [REDACTED]")])
        .send_keys("q")
        .wait_for_exit();
}

#[cfg(unix)]
#[test]
fn no_call_reaches_a_judge_or_a_stored_file() {
    let sandbox = create_rejection_history();
    let rows = sandbox.run_json(&["propose"]);
    let details =
        sandbox.run(&["show", extract_column(&rows, "id")[0]]).assert_stdout_contains(MARKER).stdout;
    sandbox.run(&["calls"]).assert_stdout_contains(MARKER);
    let judge = r#"/bin/cat >> "$HOME/requests"; echo '{"verdicts":[]}'"#;
    sandbox.run(&["propose", "--yes", "--judge", "command", "--judge-command", judge, "--judge-top", "100"]);
    let requests = fs::read_to_string(sandbox.home.join("requests")).unwrap();
    let turns = sandbox.run_json(&["turns"]);
    let skill_output = sandbox.run(&["show", "--format", "markdown", extract_column(&turns, "id")[0]]).stdout;
    for text in [requests, sandbox.run(&["shortlist"]).assert_success().stdout, skill_output] {
        assert!(text.contains(RULE) && !text.contains(MARKER), "{text}");
    }

    sandbox.run_with_stdin(details, &["apply", "-"]).assert_success();
    assert!(sandbox.home.join("memglean/ledger.db").is_file());
    let directories = [sandbox.home.join("memglean"), sandbox.memory_dir("shop")];
    for path in directories
        .iter()
        .flat_map(|directory| fs::read_dir(directory).unwrap())
        .map(|entry| entry.unwrap().path())
    {
        assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(MARKER), "{}", path.display());
    }
}
