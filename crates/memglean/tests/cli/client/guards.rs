//! Guards as the client's PreToolUse hook.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::mock_api::Script;
use super::{Client, run_with_client};

const PROMPT: &str = "Add the date library.";
const RULE: &str = "Use pnpm, not npm";
/// It creates the file `ran` unless the whole call is stopped, and never finds an installed npm.
const FORBIDDEN_COMMAND: &str = "touch ran; cd . && PATH=/nonexistent npm install dayjs || true";

fn build_shell_call(command: &str) -> (&'static str, Value) {
    ("Bash", json!({"command": command}))
}

/// Runs one session that makes `tool_calls`, and returns their results.
fn run_calls(client: &Client, permission_mode: &str, tool_calls: Vec<(&'static str, Value)>) -> Vec<Value> {
    let call_count = tool_calls.len();
    let results = client
        .run_session(permission_mode, vec![Script { prompt: PROMPT, tool_calls }])
        .list_tool_results(PROMPT);
    assert_eq!(results.len(), call_count, "{results:#?}");
    results
}

/// Saves `RULE` and guards it. Returns the guard's name.
fn add_guard(client: &Client) -> String {
    client.run_memglean(&["add", RULE, "--type", "feedback"]);
    client.run_memglean(&["guard", "add", "feedback_use_pnpm_not_npm", "--yes"]);
    client.run_memglean(&["guard", "list"]).parse_rows()[0]["name"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_denied(client: &Client, result: &Value, guard_name: &str) {
    let reason = result["content"].to_string();
    assert_eq!(result["is_error"], true, "{result}");
    assert!([guard_name, RULE, "user's own rule"].iter().all(|part| reason.contains(part)), "{reason}");
    assert!(!client.project.join("ran").exists());
}

#[test]
#[ignore = "needs Claude Code"]
fn call_is_blocked_with_reason_and_counted_while_near_miss_runs() {
    run_with_client(|client| {
        let guard_name = add_guard(client);
        let calls = [FORBIDDEN_COMMAND, "echo 'npm install' > near-miss"].map(build_shell_call);
        let results = run_calls(client, "default", calls.into());
        assert_denied(client, &results[0], &guard_name);
        assert_eq!(fs::read_to_string(client.project.join("near-miss")).unwrap(), "npm install\n");

        let rules = client.run_memglean(&["rules"]).parse_rows();
        let counts = ["guard", "blocked", "broken_since"].map(|field| rules[0][field].clone());
        assert_eq!((rules.len(), counts), (1, [json!(guard_name), json!(1), json!(0)]));
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn call_is_blocked_in_subagent() {
    run_with_client(|client| {
        const SUBAGENT_PROMPT: &str = "Install the dependency.";
        let guard_name = add_guard(client);
        let task = json!({"description": "Install", "prompt": SUBAGENT_PROMPT, "run_in_background": false});
        let scripts = vec![
            Script { prompt: PROMPT, tool_calls: vec![("Agent", task)] },
            Script { prompt: SUBAGENT_PROMPT, tool_calls: vec![build_shell_call(FORBIDDEN_COMMAND)] },
        ];
        let results = client.run_session("default", scripts).list_tool_results(SUBAGENT_PROMPT);
        assert_denied(client, &results[0], &guard_name);
        assert_eq!(client.run_memglean(&["rules"]).parse_rows()[0]["blocked"], 1);
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn call_is_blocked_in_bypass_mode_until_undo() {
    run_with_client(|client| {
        let guard_name = add_guard(client);
        let run_forbidden_call =
            || run_calls(client, "bypassPermissions", vec![build_shell_call(FORBIDDEN_COMMAND)]);
        assert_denied(client, &run_forbidden_call()[0], &guard_name);

        client.run_memglean(&["undo"]);
        run_forbidden_call();
        assert!(client.project.join("ran").exists());
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn path_guard_blocks_only_matching_write() {
    run_with_client(|client| {
        client.run_memglean(&["guard", "add", "不要手動改 migration", "--path", "db/migrations/**", "--yes"]);
        let paths = ["db/migrations/1.sql", "db/seed.sql"].map(|path| client.project.join(path));
        let calls =
            paths.each_ref().map(|path| ("Write", json!({"file_path": path, "content": "select 1;"})));
        let results = run_calls(client, "default", calls.into());
        assert!(results[0]["content"].to_string().contains("不要手動改 migration"), "{results:#?}");
        assert_eq!(paths.map(|path| path.exists()), [false, true]);
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn call_runs_if_guards_file_is_broken_or_program_is_older_or_missing() {
    run_with_client(|client| {
        add_guard(client);
        let assert_call_runs = || {
            run_calls(client, "default", vec![build_shell_call(FORBIDDEN_COMMAND)]);
            fs::remove_file(client.project.join("ran")).expect("the call must run");
        };
        let guards_path = client.sandbox.home.join("memglean/guards.toml");
        let guards = fs::read_to_string(&guards_path).unwrap();
        fs::write(&guards_path, format!("{guards}\n[[guard")).unwrap();
        assert_call_runs();
        fs::write(&guards_path, guards).unwrap();

        // A release without the subcommand exits with 2, which the client takes for a denial.
        let program = client.get_memglean_path();
        fs::write(&program, "#!/bin/sh\necho 'unrecognized subcommand' >&2\nexit 2\n").unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        assert_call_runs();
        fs::remove_file(&program).unwrap();
        assert_call_runs();
    });
}
