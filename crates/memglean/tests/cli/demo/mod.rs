//! What a newcomer can do on a copy of the demo history.

mod picture;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::terminal::PseudoTerminal;
use crate::support::{CommandOutput, Sandbox, extract_column, get_repository_root};

const PROJECT: &str = "/home/demo/shop";

/// Copies `directory` of the demo to the same path in the config directory. The copies have the current time.
fn copy_demo_directory(sandbox: &Sandbox, directory: &str) {
    let source = get_repository_root().join("fixtures/demo").join(directory).join(".");
    let destination = sandbox.home.join(".claude").join(directory);
    fs::create_dir_all(&destination).unwrap();
    CommandOutput::from_command(Command::new("cp").arg("-R").args([source, destination])).assert_success();
}

/// Returns the hook's decision on `command` in the project of the demo.
fn check_shell_call(sandbox: &Sandbox, command: &str) -> Value {
    let event = json!({"cwd": PROJECT, "tool_name": "Bash", "tool_input": {"command": command}});
    let rows = sandbox.run_with_stdin(event.to_string(), &["guard", "check"]).assert_success().parse_rows();
    rows.first().map_or(Value::Null, |row| row["hookSpecificOutput"].clone())
}

#[test]
fn review_saves_ready_proposals_of_all_projects_and_adds_guard() {
    let sandbox = Sandbox::new();
    copy_demo_directory(&sandbox, "");
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, r#""$0" review"#);
    terminal.wait_for_row(&[PROJECT, "1 of 8, 7 ready"]).wait_for_text("Use pnpm, not npm");
    terminal.send_keys("g").wait_for_text("It matches 4 past calls").send_keys("y");
    for position in 2..=7 {
        terminal.wait_for_text(&format!("{position} of 8")).send_keys("a");
    }
    terminal
        .wait_for_row(&[PROJECT, "8 of 8"])
        .wait_for_text("No more ready proposals. This one needs editing");
    terminal.send_keys("q").wait_for_text("7 accepted; 1 left").wait_for_exit();
    assert_eq!(check_shell_call(&sandbox, "npm install zod")["permissionDecision"], "deny");
    assert_eq!(check_shell_call(&sandbox, "pnpm add zod"), Value::Null);
}

#[test]
fn skipping_project_also_skips_its_proposals_that_need_editing() {
    let sandbox = Sandbox::new();
    copy_demo_directory(&sandbox, "");
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, r#""$0" review"#);
    terminal.wait_for_text("1 of 8").send_keys("S").wait_for_row(&["/home/demo/expenses", "5 of 7"]);
    terminal.send_keys("S").wait_for_text("Nothing decided; 8 left").wait_for_exit();
}

#[test]
fn review_says_when_no_proposal_is_ready() {
    let sandbox = Sandbox::new();
    copy_demo_directory(&sandbox, "");
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, r#""$0" review --type project"#);
    terminal
        .wait_for_text("1 of 1, 0 ready")
        .wait_for_text("No proposal is ready.")
        .wait_for_text("Found offline")
        .send_keys("q")
        .wait_for_exit();
}

#[test]
fn saved_rule_is_broken_and_gets_guard_that_asks() {
    let sandbox = Sandbox::new();
    copy_demo_directory(&sandbox, "");
    let rule = sandbox.run_json(&["rules"]).remove(0);
    let fields = ["name", "saved", "status", "confirmed"].map(|field| &rule[field]);
    assert_eq!(json!(fields), json!(["feedback_ask_before_push", "2026-10-13T09:00:00Z", "broken", true]));
    assert_eq!(extract_column(&sandbox.run_json(&["guard", "suggest"]), "action"), ["ask"]);
    sandbox.run(&["audit"]).assert_stdout_contains("--branch main --action ask");

    let guard = sandbox.run_json(&["guard", "add", "feedback_ask_before_push", "--yes"]).remove(0);
    let fields = ["action", "command", "branch", "last_broken"].map(|field| &guard[field]);
    assert_eq!(json!(fields[..3]), json!(["ask", ["git push"], ["main"]]));
    assert!(fields[3].as_str() > rule["saved"].as_str(), "{guard}");

    // `branch` is the checked-out branch, so a push to main from another one needs a second guard.
    let command = "git push origin HEAD:main";
    assert_eq!(check_shell_call(&sandbox, command), Value::Null);
    let flags = ["--command", "git push {,*:}main", "--action", "ask", "--yes"];
    sandbox.run(&[&["guard", "add", "feedback_ask_before_push"][..], &flags].concat()).assert_success();
    for command in [command, "git push origin main"] {
        assert_eq!(check_shell_call(&sandbox, command)["permissionDecision"], "ask", "{command}");
    }
}
