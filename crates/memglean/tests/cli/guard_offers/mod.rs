//! Where a guard is offered, and where its calls are counted: `audit`, `rules`, the report and the hook.

#[cfg(unix)]
mod screens;

use serde_json::{Value, json};

use crate::calls::append_shell_call;
use crate::hook::wait_for_hook_message;
use crate::rules::save_rule;
#[cfg(unix)]
use crate::support::extract_column;
use crate::support::{CommandOutput, Sandbox};

const RULE: &str = "Never run `git push --force`";
const STYLE_RULE: &str = "Always write short commit messages";

/// `shop` saved `rule` on 2025-03-10. On 2025-03-20 Claude force-pushed, and the user repeated the rule.
fn create_broken_rule_sandbox(rule: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    save_rule(&sandbox, "shop", "pushes", rule, "2025-03-10");
    append_breach(&sandbox, rule);
    sandbox
}

fn append_breach(sandbox: &Sandbox, rule: &str) {
    let session = sandbox.create_session("shop", "2025-03-20").append_user("ship the cart page");
    let session = append_shell_call(session, "git status", None);
    append_shell_call(session, "make && git push --force origin cart", None).append_user(rule);
}

/// Adds a guard for `rule` in `shop` on 2025-04-01, and returns its name.
fn add_guard(sandbox: &Sandbox, rule: &str, flags: &[&str]) -> String {
    let mut command =
        sandbox.build_command(&[&["guard", "add", rule, "--project", "shop", "--yes"], flags].concat());
    let run = CommandOutput::from_command(command.env("MEMGLEAN_NOW", "2025-04-01T12:00:00Z"));
    run.assert_success().parse_rows()[0]["name"].as_str().unwrap().to_owned()
}

fn find_ignored_finding(sandbox: &Sandbox) -> Value {
    let findings = sandbox.run(&["audit"]).parse_rows();
    findings.iter().find(|row| row["kind"] == "ignored").unwrap_or_else(|| panic!("{findings:#?}")).clone()
}

fn get_guard_fields(row: &Value) -> Value {
    json!(["status", "broken_before", "broken_since", "blocked"].map(|field| &row[field]))
}

/// Runs the command in the advice of `finding` with `--yes`, outside any project.
#[cfg(unix)]
fn run_suggested_command(sandbox: &Sandbox, finding: &Value) {
    let (_, code_span) = finding["advice"].as_str().unwrap().split_once("run `").unwrap();
    let script = code_span.trim_matches('`').replacen("memglean guard add", r#""$0" guard add --yes"#, 1);
    let mut command = std::process::Command::new("/bin/sh");
    command
        .args(["-c", &script, crate::support::BINARY])
        .env_clear()
        .envs(sandbox.list_environment_variables());
    CommandOutput::from_command(command.current_dir(&sandbox.home)).assert_success();
}

#[cfg(unix)]
#[test]
fn suggested_command_guards_a_memory_from_any_directory() {
    let sandbox = create_broken_rule_sandbox(RULE);
    // The name alone is ambiguous.
    save_rule(&sandbox, "blog", "pushes", "Sign every release tag", "2025-03-10");
    let finding = find_ignored_finding(&sandbox);
    assert_eq!([&finding["severity"], &finding["action"]], ["warning", "guard"]);
    let files = sandbox.snapshot_user_files();
    sandbox.run_with_stdin(sandbox.run(&["audit"]).stdout, &["forget", "-"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), files);

    run_suggested_command(&sandbox, &finding);
    let rows = sandbox.run_json(&["rules", "--project", "shop"]);
    assert_eq!(extract_column(&rows, "name"), ["pushes"]);
    assert_eq!(get_guard_fields(&rows[0]), json!(["unknown", 1, 0, 0]));
    let finding = find_ignored_finding(&sandbox);
    assert_eq!([&finding["severity"], &finding["action"]], [&json!("note"), &Value::Null]);
    assert!(!finding["advice"].as_str().unwrap().contains("guard add"), "{finding}");
}

#[cfg(unix)]
#[test]
fn suggested_command_for_an_instruction_has_the_scope_of_its_file() {
    for (destination, is_global) in [("project", false), ("user", true)] {
        let sandbox = Sandbox::new();
        append_breach(&sandbox, RULE);
        let mut add =
            sandbox.build_command(&["add", RULE, "--project", "shop", "--to", destination, "--force"]);
        CommandOutput::from_command(add.env("MEMGLEAN_NOW", "2025-03-10T12:00:00Z")).assert_success();
        run_suggested_command(&sandbox, &find_ignored_finding(&sandbox));
        let [row] = &sandbox.run_json(&["rules"])[..] else { panic!("expected one rule for {destination}") };
        assert_eq!(row["broken_before"], 1);
        assert_eq!(sandbox.run_json(&["guard", "list"])[0]["project"].is_null(), is_global);
    }
}

#[test]
fn rule_without_a_draft_is_promoted() {
    let finding = find_ignored_finding(&create_broken_rule_sandbox(STYLE_RULE));
    assert_eq!(finding["action"], "promote");
}

#[test]
fn guarded_rule_that_is_said_again_stays_a_warning() {
    for (action, expected) in [("deny", "missed this"), ("count", "only counts")] {
        let sandbox = create_broken_rule_sandbox(RULE);
        add_guard(&sandbox, "pushes", &["--command", "git push --force", "--action", action]);
        sandbox.create_session("shop", "2025-04-05").append_user(RULE);
        let finding = find_ignored_finding(&sandbox);
        let advice = finding["advice"].as_str().unwrap();
        assert!(advice.contains(expected) && !advice.contains("guard add"), "{advice}");
        assert_eq!(finding["severity"], "warning");
        assert_eq!(sandbox.run_json(&["rules"])[0]["status"], "broken");
    }
}

#[test]
fn status_counts_from_the_guard_and_a_blocked_call_is_no_breach() {
    let sandbox = create_broken_rule_sandbox(RULE);
    let name = add_guard(&sandbox, "pushes", &["--command", "git push --force"]);
    let event = json!({
        "hook_event_name": "PreToolUse", "cwd": sandbox.create_project("shop"),
        "tool_name": "Bash", "tool_input": {"command": "git push --force"},
    });
    let decision = sandbox.run_with_stdin(event.to_string(), &["guard", "check"]).parse_rows().remove(0);
    let reason = decision["hookSpecificOutput"]["permissionDecisionReason"].as_str().unwrap();
    let denial = format!("PreToolUse:Bash hook error: {reason}");
    for day in 2..=6 {
        assert_eq!(sandbox.run_json(&["rules"])[0]["status"], "unknown");
        let session = sandbox.create_session("shop", &format!("2025-04-0{day}")).append_user("ship it");
        append_shell_call(session, "git push --force", Some(&denial));
    }
    let row = sandbox.run_json(&["rules"]).remove(0);
    assert_eq!(get_guard_fields(&row), json!(["holding", 1, 0, 5]));
    assert_eq!([&row["guard"], &row["said_since"]], [&json!(name), &json!(1)]);
    assert!(row["last_broken"].as_str().unwrap().starts_with("2025-03-20"));

    append_shell_call(
        sandbox.create_session("shop", "2025-04-09").append_user("ship it"),
        "git push --force",
        None,
    );
    let row = sandbox.run_json(&["rules"]).remove(0);
    assert_eq!((get_guard_fields(&row), &row["confirmed"]), (json!(["broken", 1, 1, 5]), &json!(true)));
    let counts = "1 call broke it before, 1 since, 5 blocked";
    sandbox
        .run(&["rules", "--format", "human"])
        .assert_stdout_contains(counts)
        .assert_stderr_contains("guard list");
    sandbox.run(&["rules", "--format", "markdown"]).assert_stdout_contains(" | 1 | 1 | 5 |");
    sandbox.run(&["report", "--since", "2025-04-08"]).assert_stdout_contains(counts);
}

#[test]
fn guard_without_a_saved_rule_is_a_row_of_its_project() {
    let sandbox = create_broken_rule_sandbox(STYLE_RULE);
    sandbox.create_session("blog", "2025-03-21").append_user("list the routes");
    let name = add_guard(&sandbox, "No <b>status</b> checks", &["--command", "git status"]);
    let row = sandbox.run_json(&["rules", "--status", "unknown"]).remove(0);
    assert_eq!([&row["name"], &row["guard"], &row["saved"]], [&name, &name, "2025-04-01T12:00:00Z"]);
    assert_eq!(get_guard_fields(&row), json!(["unknown", 1, 0, 0]));
    assert!(row["path"].as_str().unwrap().ends_with("guards.toml"));
    assert_eq!(sandbox.run(&["rules", "--project", "blog"]).assert_success().stdout, "");
    assert!(!sandbox.run(&["report"]).assert_stdout_contains("status&#60;/b").stdout.contains("<b>status"));
}

#[test]
fn invalid_guards_file_is_a_warning() {
    let sandbox = create_broken_rule_sandbox(RULE);
    sandbox.write("memglean/guards.toml", "version = 1\n[[guard\n");
    let rows = sandbox.run(&["rules"]).assert_success().assert_stderr_contains("guards.toml").parse_rows();
    assert_eq!(get_guard_fields(&rows[0]), json!(["broken", null, null, null]));
    let run = sandbox.run(&["report", "--since", "2025-03-01"]).assert_success();
    assert_eq!(run.stderr.matches("warning").count(), 1, "{}", run.stderr);
    sandbox.run(&["audit"]).assert_exit_code(3).assert_stderr_contains("guards.toml");
}

#[test]
fn hook_omits_a_breach_from_before_the_guard() {
    let sandbox = create_broken_rule_sandbox(RULE);
    add_guard(&sandbox, "pushes", &["--command", "git push --force"]);
    sandbox
        .create_session("shop", "2025-04-06")
        .append_user("From now on, always write the changelog in French");
    assert_eq!(
        wait_for_hook_message(&sandbox, "shop"),
        "memglean: 1 new thing to remember here. /memglean:glean"
    );
}

#[test]
fn piped_transcript_gives_null_call_counts_and_a_warning() {
    let sandbox = create_broken_rule_sandbox(RULE);
    add_guard(&sandbox, "Never run make", &["--command", "make"]);
    let session =
        append_shell_call(sandbox.create_session("shop", "2025-04-02").append_user("build it"), "make", None);
    let run = sandbox.run_with_stdin(std::fs::read(&session.path).unwrap(), &["rules", "-"]).assert_success();
    let rows = run.assert_stderr_contains("are not counted").parse_rows();
    assert!(rows.iter().find(|row| row["guard"].is_string()).unwrap()["broken_since"].is_null());
}
