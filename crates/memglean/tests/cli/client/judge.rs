//! The client as the judge.

use std::process::Command;

use serde_json::json;

use super::mock_api::{MockApi, Script};
use super::{Client, run_with_client};
use crate::support::{CommandOutput, extract_column};

const TURN_TEXT: &str = "Never use npm here, always use pnpm";
const RULE: &str = "Install packages with pnpm, never npm";

/// Creates a history of one turn, and returns the command that sends it to `api`.
fn prepare_judge_command(client: &Client, api: &MockApi) -> Command {
    client.sandbox.create_session("shop", "2026-11-02").append_user(TURN_TEXT);
    client.link_programs();
    let mut command = client.build_api_command(api, &client.get_memglean_path());
    command.args(["propose", "--judge", "claude", "--yes"]);
    command
}

/// Starts a model that keeps the turn in the first pass, and rewrites it as `RULE` in the second.
fn start_judge_api() -> MockApi {
    let triage_verdict = json!({"id": 1, "keep": true, "type": "feedback", "quote": TURN_TEXT});
    let rewrite_verdict = json!({
        "id": 1, "keep": true, "type": "feedback", "same_as": 0, "complains_about": 0, "replaces": 0,
        "replaced_by": 0, "known_as": 0, "rule": RULE, "name": "use-pnpm", "why": "", "how_to_apply": ""
    });
    let scripts = [("candidates", rewrite_verdict), ("turns", triage_verdict)].map(|(prompt, verdict)| {
        Script { prompt, tool_calls: vec![("StructuredOutput", json!({"verdicts": [verdict]}))] }
    });
    MockApi::start(scripts.into())
}

#[test]
#[ignore = "needs Claude Code"]
fn each_pass_takes_one_request_and_leaves_no_transcript() {
    run_with_client(|client| {
        let api = start_judge_api();
        let output = CommandOutput::from_command(&mut prepare_judge_command(client, &api)).assert_success();
        assert_eq!(extract_column(&output.parse_rows(), "description"), [RULE]);
        let requests = api.list_requests();
        assert_eq!(requests.len(), 2);
        assert!(requests[0]["system"].to_string().contains("calling the StructuredOutput tool"));
        let projects_directory = client.sandbox.home.join(".claude/projects");
        let entries = projects_directory
            .read_dir()
            .unwrap()
            .flat_map(|entry| entry.unwrap().path().read_dir().unwrap());
        assert_eq!(entries.flatten().filter(|entry| entry.path().is_file()).count(), 1);
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn plan_mode_and_effort_settings_are_ignored_and_settings_key_is_announced() {
    run_with_client(|client| {
        let settings = json!({
            "permissions": {"defaultMode": "plan"},
            "env": {"CLAUDE_CODE_EFFORT_LEVEL": "max", "ANTHROPIC_API_KEY": "mock"}
        });
        client.sandbox.write(".claude/settings.json", settings.to_string());
        let api = start_judge_api();
        CommandOutput::from_command(prepare_judge_command(client, &api).env_remove("ANTHROPIC_API_KEY"))
            .assert_success()
            .assert_stderr_contains("billed to ANTHROPIC_API_KEY");
        let request = &api.list_requests()[0];
        assert!(request["model"].as_str().unwrap().contains("haiku"), "{}", request["model"]);
        assert_eq!(request["output_config"]["effort"], "medium");
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn invalid_key_fails_after_one_request_despite_retry_settings() {
    run_with_client(|client| {
        let settings = json!({"env": {"CLAUDE_CODE_MAX_RETRIES": "10", "CLAUDE_CODE_RETRY_WATCHDOG": "1"}});
        client.sandbox.write(".claude/settings.json", settings.to_string());
        let api = MockApi::start_with_error(Vec::new(), Some("401 Unauthorized"));
        CommandOutput::from_command(&mut prepare_judge_command(client, &api))
            .assert_exit_code(1)
            .assert_stderr_contains("401");
        assert_eq!(api.list_requests().len(), 1);
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn usage_limit_fails_after_one_request() {
    run_with_client(|client| {
        let head = "429 Too Many Requests\r\nanthropic-ratelimit-unified-status: rejected\r\n\
                    anthropic-ratelimit-unified-representative-claim: five_hour";
        let api = MockApi::start_with_error(Vec::new(), Some(head));
        let mut command = prepare_judge_command(client, &api);
        CommandOutput::from_command(
            command.env_remove("ANTHROPIC_API_KEY").env("CLAUDE_CODE_OAUTH_TOKEN", "mock"),
        )
        .assert_exit_code(1)
        .assert_stderr_contains("when the usage limit resets");
        assert_eq!(api.list_requests().len(), 1);
    });
}
