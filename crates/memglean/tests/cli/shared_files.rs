//! Writes to files that other people, agents or tools use: redaction, AGENTS.md, generated blocks and
//! patches.

use std::fs;
use std::process::Command;

use serde_json::json;

#[cfg(unix)]
use crate::support::terminal::PseudoTerminal;
use crate::support::writing::{merge_fields, read_text};
use crate::support::{CommandOutput, Sandbox, extract_column};

const NOT_LOADED_WARNING: &str = "Claude Code won't load";
const RULE_WITH_REASON: &str = "Never deploy on Monday mornings, because I see the dentist then.";

fn run_with_git(sandbox: &Sandbox, args: &[&str]) -> CommandOutput {
    CommandOutput::from_command(sandbox.build_command(args).env("PATH", std::env::var_os("PATH").unwrap()))
        .assert_success()
}

#[test]
fn apply_writes_the_reason_to_a_shared_file_only_on_request() {
    for (destination, file) in [("project", "CLAUDE.md"), ("agents", "AGENTS.md")] {
        let sandbox = Sandbox::new();
        sandbox.create_session("shop", "2026-11-02").append_user(RULE_WITH_REASON);
        let (rows, path) = (sandbox.run_json(&["propose"]), sandbox.create_project("shop").join(file));
        sandbox
            .apply_rows(&rows, &["--to", destination])
            .assert_success()
            .assert_stderr_contains("is shared")
            .assert_stderr_contains("dentist");
        assert_eq!(read_text(&path), "- Never deploy on Monday mornings\n");
        assert!(sandbox.run_json(&["propose"]).is_empty());
        sandbox.run(&["undo"]).assert_success();
        sandbox.apply_rows(&rows, &["--to", destination, "--with-reason"]).assert_success();
        assert!(read_text(&path).contains("**Why:** the user sees the dentist"), "{}", read_text(&path));
    }
}

#[cfg(unix)]
#[test]
fn review_marks_shared_file_and_toggles_reason_with_key() {
    for (keys, has_reason) in [("a", false), ("ia", true), ("iddddda", false)] {
        let sandbox = Sandbox::new();
        sandbox.create_session("shop", "2026-11-02").append_user(RULE_WITH_REASON);
        PseudoTerminal::spawn_shell(&sandbox, r#""$0" review"#)
            .wait_for_text("CLAUDE.md · shared")
            .send_keys(keys)
            .wait_for_exit();
        let text = read_text(sandbox.create_project("shop").join("CLAUDE.md"));
        assert_eq!(text.contains("dentist"), has_reason, "{keys}: {text}");
    }
}

#[test]
fn promote_leaves_reasons_and_quotations_out_of_a_shared_file() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("what does this module do?");
    let body = "Never deploy on Mondays. The user said \"my dentist takes the whole morning\".\n\n\
                **Why:** the dentist.\n\n**How to apply:** production only.\n\n預覽版除外。";
    sandbox.write(sandbox.shop_memory_path("mondays.md"), format!("---\nname: mondays\n---\n\n{body}\n"));
    let path = sandbox.create_project("shop").join("CLAUDE.md");
    sandbox.run(&["promote", "mondays"]).assert_success().assert_stderr_contains("is shared");
    assert_eq!(
        read_text(&path),
        "- Never deploy on Mondays.\n  - **How to apply:** production only.\n\n  預覽版除外。\n"
    );
    sandbox.run(&["undo"]).assert_success();
    sandbox.run(&["promote", "mondays", "--with-reason"]).assert_success();
    assert!(read_text(&path).contains("**Why:** the dentist."));
}

#[test]
fn a_local_file_counts_as_shared_until_git_ignores_it() {
    for is_ignored in [false, true] {
        let sandbox = Sandbox::new();
        run_git(&sandbox, &["init", "--quiet"]);
        sandbox.write("src/shop/.gitignore", if is_ignored { "*.local.md\n" } else { "target\n" });
        sandbox.create_session("shop", "2026-11-02").append_user(RULE_WITH_REASON);
        let id = sandbox.run_json(&["propose"])[0]["id"].as_str().unwrap().to_owned();
        let run = run_with_git(&sandbox, &["apply", &id, "--to", "local"]);
        assert_eq!(run.stderr.contains("git does not ignore"), !is_ignored, "{run:?}");
        assert_eq!(
            read_text(sandbox.create_project("shop").join("CLAUDE.local.md")).contains("dentist"),
            is_ignored
        );
    }
}

#[test]
fn a_rule_is_written_outside_generated_blocks() {
    for (begin, end) in [
        ("<!-- BEGIN:sdk-rules -->", "<!-- END:sdk-rules -->"),
        ("<!-- linter setup start-->", "<!-- linter setup end-->"),
        ("<!-- tracker -->", "<!-- /tracker -->"),
        ("<sdk-context>", "</sdk-context>"),
    ] {
        for content in ["# SDK\n\nRead the docs.", "- Read the docs", "## Standing rules\n\n- Read the docs"]
        {
            for prefix in ["", "## Standing rules\n\n- Be brief\n\n"] {
                let sandbox = Sandbox::new();
                let block = format!("{begin}\n{content}\n{end}\n");
                let path = sandbox.write("src/shop/AGENTS.md", format!("{prefix}{block}"));
                sandbox
                    .apply_rows(&[sandbox.build_rule_row("Sign tags")], &["--to", "agents"])
                    .assert_success();
                let expected = match prefix {
                    "" => format!("{block}\n## Standing rules\n\n- Sign tags\n"),
                    _ => format!("## Standing rules\n\n- Be brief\n- Sign tags\n\n{block}"),
                };
                assert_eq!(read_text(path), expected);
            }
        }
    }
}

#[test]
fn non_ascii_text_is_not_added_to_a_file_in_another_encoding() {
    let sandbox = Sandbox::new();
    let big5 = encoding_rs::BIG5.encode("# 專案規範\n\n- 先跑測試\n").0;
    let path = sandbox.write("src/shop/CLAUDE.md", &big5);
    sandbox
        .apply_rows(&[sandbox.build_rule_row("標籤要簽名")], &["--to", "project"])
        .assert_exit_code(1)
        .assert_stderr_contains("mix two encodings");
    assert_eq!(fs::read(&path).unwrap(), *big5);
    sandbox.apply_rows(&[sandbox.build_rule_row("Sign tags")], &["--to", "project"]).assert_success();
    assert_eq!(fs::read(&path).unwrap(), [&big5[..], b"- Sign tags\n"].concat());
}

#[test]
fn oversized_input_is_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    let row = format!("{}\n", sandbox.build_rule_row("Sign tags"));
    let wide_row = merge_fields(sandbox.build_rule_row("Sign tags"), json!({"extra": vec![0; 600_000]}));
    let files = sandbox.snapshot_user_files();
    for (input, limit) in [
        (row.repeat(20_001), "20,000 rows"),
        (" ".repeat(17 << 20), "16 MiB"),
        (wide_row.to_string(), "1 MiB"),
    ] {
        sandbox.run_with_stdin(input, &["apply", "-"]).assert_exit_code(1).assert_stderr_contains(limit);
    }
    assert_eq!(sandbox.snapshot_user_files(), files);
}

#[test]
fn each_command_writes_to_agents_md_and_undo_reverts() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("Never use npm here, always use pnpm");
    let file = sandbox.write("src/shop/AGENTS.md", "- Be brief\r\n");
    sandbox.apply_rows(&[sandbox.build_rule_row("Squash merges")], &[]).assert_success();
    let (before, id) =
        (sandbox.snapshot_user_files(), extract_column(&sandbox.run_json(&["propose"]), "id").concat());
    for args in
        [&["apply", &id][..], &["add", "Sign tags", "--project", "shop"], &["promote", "squash-merges"]]
    {
        let run = sandbox.run(&[args, &["--to", "agents"]].concat()).assert_success();
        assert!(!run.stderr.contains("warning"), "{run:?}");
    }
    let text = read_text(file);
    assert!(
        text.starts_with("- Be brief\r\n- ") && text.ends_with("pnpm\r\n- Sign tags\r\n- Squash merges\r\n"),
        "{text}"
    );
    assert!(sandbox.run_json(&["propose"]).is_empty());
    (0..3).for_each(|_| drop(sandbox.run(&["undo"]).assert_success()));
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn apply_warns_when_agents_md_is_not_loaded() {
    for (file, text, line) in [
        ("src/shop/CLAUDE.md", "# Shop\n\nSee `@AGENTS.md`\n", Some("`@AGENTS.md`")),
        ("src/shop/.claude/CLAUDE.md", "# Shop\n", Some("`@../AGENTS.md`")),
        ("src/shop/CLAUDE.local.md", "# Mine\n", Some("`@AGENTS.md`")),
        ("src/shop/CLAUDE.md", "Read @./AGENTS.md.\n", None),
        ("src/shop/.claude/CLAUDE.md", "@../AGENTS.md\n", None),
        (".claude/CLAUDE.md", "# Mine\n", None),
    ] {
        let sandbox = Sandbox::new();
        let path = sandbox.write(file, text);
        let stderr = sandbox
            .apply_rows(&[sandbox.build_rule_row("Sign tags")], &["--to", "agents"])
            .assert_success()
            .stderr;
        assert_eq!(stderr.contains(NOT_LOADED_WARNING), line.is_some(), "{file}: {stderr}");
        assert!(stderr.contains(line.unwrap_or_default()), "{stderr}");
        assert_eq!(
            [read_text(path), read_text(sandbox.create_project("shop").join("AGENTS.md"))],
            [text, "- Sign tags\n"]
        );
    }
}

#[cfg(unix)]
#[test]
fn terminal_prompts_for_import_until_it_exists() {
    let sandbox = Sandbox::new();
    let (shop, claude) = (sandbox.create_project("shop"), sandbox.write("src/shop/CLAUDE.md", "- Be brief"));
    let add = |rule: &str| {
        PseudoTerminal::spawn_shell(&sandbox, &format!(r#"cd src/shop; "$0" add {rule} --to agents"#))
    };
    add("Sign tags").wait_for_text("Add `@AGENTS.md`").send_keys("n\r").wait_for_exit();
    assert_eq!(read_text(&claude), "- Be brief");
    add("Squash merges").wait_for_text("Add `@AGENTS.md`").send_keys("y\r").wait_for_exit();
    assert_eq!(read_text(&claude), "- Be brief\n\n@AGENTS.md\n");
    add("Pin versions").wait_for_exit().wait_for_text("1 accepted");

    std::fs::remove_file(&claude).unwrap();
    std::os::unix::fs::symlink("AGENTS.md", shop.join("CLAUDE.md")).unwrap();
    assert!(
        !sandbox
            .apply_rows(&[sandbox.build_rule_row("Use tabs")], &["--to", "agents"])
            .assert_success()
            .stderr
            .contains(NOT_LOADED_WARNING)
    );
}

fn run_git(sandbox: &Sandbox, args: &[&str]) {
    let mut command = Command::new("git");
    command.args(args).current_dir(sandbox.create_project("shop")).envs(sandbox.list_environment_variables());
    CommandOutput::from_command(command.env("GIT_CONFIG_NOSYSTEM", "1").env_remove("GIT_DIR"))
        .assert_success();
}

#[test]
fn dry_run_patch_applies_with_git_and_omits_quotes_and_secrets() {
    let token = ["ghp", "_", &"a1B2c3".repeat(6)].concat();
    for (destination, file, old) in [
        ("agents", "AGENTS.md", None),
        ("project", "CLAUDE.md", Some(String::new())),
        ("project", "CLAUDE.md", Some("\u{feff}# 商店\r\n\r\n-\tBe brief  \r\n".to_owned())),
        ("project", ".claude/CLAUDE.md", Some("- no line end".to_owned())),
        ("agents", "AGENTS.md", Some("## Standing rules\n\n- a\n\n## Build\n\n\tmake\n".to_owned())),
        ("local", "CLAUDE.local.md", Some(format!("- a\n- log in with {token}\n- b\n"))),
        ("local", "CLAUDE.local.md", Some(format!("- a\n- log in with {token}\n"))),
    ] {
        let sandbox = Sandbox::new();
        run_git(&sandbox, &["init", "--quiet"]);
        sandbox
            .create_session("shop", "2026-11-02")
            .append_user("no, stop. From now on, never commit to main");
        let path = sandbox.create_project("shop").join(file);
        old.iter().for_each(|old| drop(sandbox.write(&path, old)));
        let rows = sandbox.run_json(&["propose"]);
        let patch = sandbox
            .apply_rows(&rows, &["--to", destination, "--dry-run"])
            .assert_success()
            .assert_stderr_contains("git apply")
            .stdout;
        for private in ["Said", "From now on", &token, sandbox.home.to_str().unwrap()] {
            assert!(!patch.contains(private), "{patch}");
        }
        sandbox.apply_rows(&rows, &["--to", destination]).assert_success();
        let written = read_text(&path);
        sandbox.run(&["undo"]).assert_success();
        run_git(&sandbox, &["apply", sandbox.write("rules.patch", &patch).to_str().unwrap()]);
        assert_eq!(read_text(&path), written, "{patch}");
    }
}

#[test]
fn dry_run_labels_each_repository() {
    let sandbox = Sandbox::new();
    let rows = [
        sandbox.build_rule_row("Sign tags"),
        merge_fields(sandbox.build_rule_row("Use tabs"), json!({"project": sandbox.create_project("blog")})),
    ];
    let run = sandbox
        .apply_rows(&rows, &["--to", "project", "--dry-run"])
        .assert_success()
        .assert_stderr_contains("--project");
    run.assert_stdout_contains("blog\n--- /dev/null\n+++ b/CLAUDE.md\n")
        .assert_stdout_contains("shop\n--- /dev/null\n+++ b/CLAUDE.md\n");
}
