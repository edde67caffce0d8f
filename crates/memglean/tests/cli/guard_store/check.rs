//! The decisions of `guard check`.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{GUARDS, build_event, build_guard, check_command, check_event, get_decision};
use crate::support::Sandbox;

fn format_table(name: &str, fields: &str) -> String {
    format!("[[guard]]\nname = '{name}'\nrule = 'Rule of {name}.'\n{fields}\n")
}

#[test]
fn deny_takes_precedence_over_ask_and_count_prints_nothing() {
    let sandbox = Sandbox::new();
    let tables = [
        format_table("counted", "action = 'count'\ncommand = 'git'"),
        format_table("push", "action = 'ask'\ncommand = 'git push'"),
        format_table("push-force", "command = ['git push --force', 'git push -f']"),
    ];
    sandbox.write(GUARDS, tables.concat());
    let check = |command| check_command(&sandbox, &sandbox.home, command);

    assert_eq!(check("git status"), json!(null));
    assert_eq!(check("echo 'git push -f'"), json!(null));
    assert_eq!(check("git push -f ("), json!(null));
    assert_eq!(get_decision(&check("git push")), Some("ask"));
    let output = check("make && git push -f");
    assert_eq!(get_decision(&output), Some("deny"));
    assert_eq!(output["hookSpecificOutput"]["hookEventName"], "PreToolUse");
    let reason = output["hookSpecificOutput"]["permissionDecisionReason"].as_str().unwrap();
    let expected = "memglean guard `push-force`: this is the user's own rule: \"Rule of push-force.\"\n";
    assert!(reason.starts_with(expected), "{reason}");
    assert_eq!(
        ["push-force", "push"].map(|name| build_guard(name, "git").is_named_in(reason)),
        [true, false]
    );
}

#[test]
fn lone_surrogate_in_the_event_does_not_prevent_a_decision() {
    let sandbox = Sandbox::new();
    sandbox.write(GUARDS, format_table("npm", "command = 'npm'"));
    let event = r#"{"tool_name":"Bash","tool_input":{"command":"npm ci","description":"\ud83d"}}"#;
    assert_eq!(
        get_decision(&sandbox.run_with_stdin(event, &["guard", "check"]).parse_rows()[0]),
        Some("deny")
    );
}

#[test]
fn secret_in_an_edited_rule_is_masked_in_the_reason() {
    let (sandbox, token) = (Sandbox::new(), ["ghp", "Zk3VbQ8xLw2NcR7tYh5JmD9sFg4PaE6uXo1B"].join("_"));
    sandbox.write(GUARDS, format_table("npm", "command = 'npm'").replace("of npm", &format!("of {token}")));
    let output = check_command(&sandbox, &sandbox.home, "npm ci").to_string();
    assert!(output.contains("Rule of ") && !output.contains(&token[4..]), "{output}");
}

#[test]
fn check_ignores_config_and_ledger() {
    let sandbox = Sandbox::new();
    sandbox.write(GUARDS, format_table("npm", "command = 'npm'"));
    sandbox.write("memglean/config.toml", "not TOML");
    assert_eq!(get_decision(&check_command(&sandbox, &sandbox.home, "npm ci")), Some("deny"));
    assert_eq!(fs::read_dir(sandbox.home.join("memglean")).unwrap().count(), 2);
}

#[test]
fn invalid_event_or_flag_exits_with_zero_and_prints_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write(GUARDS, format_table("npm", "command = 'npm'"));
    let other_event =
        r#"{"hook_event_name":"PostToolUse","tool_name":"Bash","tool_input":{"command":"npm"}}"#;
    let nested = "[".repeat(100_000);
    for input in
        ["", "{", "[]", "\0", r#"{"tool_name":"Bash","tool_input":7,"cwd":""}"#, other_event, &nested]
    {
        assert_eq!(sandbox.run_with_stdin(input, &["guard", "check"]).assert_success().stdout, "");
    }
    for flag in ["--unknown", "--file"] {
        assert_eq!(sandbox.run(&["guard", "check", flag]).assert_success().stdout, "");
    }
}

#[test]
fn invalid_guard_is_reported_and_the_others_apply() {
    let sandbox = Sandbox::new();
    for (fields, expected) in [
        ("comand = 'yarn'", "line 8: unknown key `comand`"),
        ("command = 'yarn'\naction = 'allow'", "line 9: unknown `action` \"allow\""),
        ("command = 7", "line 8: `command` must be a string or a list"),
        ("command = 'yarn | cat'", "line 8: guard `yarn`: invalid command pattern"),
        ("content = 'yarn('", "line 8: guard `yarn`: invalid content pattern"),
        ("branch = 'main'", "line 6: guard `yarn`: a guard needs"),
    ] {
        sandbox.write(GUARDS, format_table("npm", "command = 'npm'") + &format_table("yarn", fields));
        let output = check_command(&sandbox, &sandbox.home, "yarn add left-pad");
        let message = output["systemMessage"].as_str().unwrap();
        assert!(message.contains("guards.toml") && message.contains(expected), "{message}");
        assert_eq!(get_decision(&output), None);
        assert_eq!(get_decision(&check_command(&sandbox, &sandbox.home, "npm ci")), Some("deny"));
    }
}

#[test]
fn unreadable_file_is_reported_and_no_guard_applies() {
    let sandbox = Sandbox::new();
    for (prefix, expected) in
        [("version = 2\n", "format version 2 is newer"), ("[[guard\n", "line 1: invalid TOML")]
    {
        sandbox.write(GUARDS, prefix.to_owned() + &format_table("npm", "command = 'npm'"));
        let output = check_command(&sandbox, &sandbox.home, "npm ci");
        assert!(output["systemMessage"].as_str().unwrap().contains(expected), "{output}");
        assert_eq!(get_decision(&output), None);
        let status = &sandbox.run_json(&["status"])[0]["guards"];
        assert!(status["problems"][0].as_str().unwrap().contains(expected), "{status}");
    }
}

#[test]
fn project_guards_apply_in_subdirectories_and_worktrees() {
    let sandbox = Sandbox::new();
    let (shop, other) = (sandbox.create_project("shop"), sandbox.create_project("shop-admin"));
    let worktree = sandbox.home.join("fix");
    sandbox.write("src/shop/.git/HEAD", "ref: refs/heads/main\n");
    sandbox.write("src/shop/.git/worktrees/fix/HEAD", "ref: refs/heads/fix\n");
    sandbox.write("src/shop/.git/worktrees/fix/commondir", "../..\n");
    sandbox.write("fix/.git", "gitdir: ../src/shop/.git/worktrees/fix\n");
    let tables = [
        format_table("schema", "project = '~/src/shop'\npath = 'db/*.sql'"),
        format_table("commit", "project = '~/src/shop'\ncommand = 'git commit'\nbranch = 'main'"),
    ];
    sandbox.write(GUARDS, tables.concat());
    let is_command_denied =
        |cwd: &Path, command| get_decision(&check_command(&sandbox, cwd, command)).is_some();
    let is_write_denied = |cwd: &Path, path: &Path| {
        let event = build_event(cwd, "Write", json!({"file_path": path, "content": "x"}));
        get_decision(&check_event(&sandbox, &event)).is_some()
    };

    for (root, is_in_project) in [(&shop, true), (&worktree, true), (&other, false)] {
        assert_eq!(is_command_denied(&root.join("db"), "rm 1.sql"), is_in_project, "{root:?}");
        assert_eq!(is_write_denied(&root.join("web"), &root.join("db/1.sql")), is_in_project, "{root:?}");
        assert_eq!(is_write_denied(&shop, &root.join("db/1.sql")), is_in_project, "{root:?}");
        assert!(!is_write_denied(&root.join("web"), &root.join("web/db/1.sql")), "{root:?}");
        assert_eq!(is_command_denied(&root.join("web"), "git commit"), *root == shop, "{root:?}");
    }
}
