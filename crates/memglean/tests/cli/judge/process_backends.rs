//! The `claude` and `command` backends. `PATH` contains only a mock `claude` that prints a recorded response.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{PNPM_RULE, create_history};
use crate::support::writing::merge_fields;
use crate::support::{CommandOutput, Sandbox, extract_column};

fn build_claude_command(sandbox: &Sandbox, response: &str) -> Command {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/judge/mock_claude");
    let mut command = sandbox.build_command(&["propose", "--judge", "claude", "--yes"]);
    command
        .env("PATH", &directory)
        .env("REPLY", directory.join(response))
        .env("CALLS", sandbox.home.join("calls"));
    command
}

fn read_call_log(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.home.join("calls")).unwrap_or_default()
}

fn run_command_judge(sandbox: &Sandbox, line: &str, extra_arguments: &[&str]) -> CommandOutput {
    sandbox.run(
        &[&["propose", "--yes", "--judge", "command", "--judge-command", line], extra_arguments].concat(),
    )
}

/// <https://github.com/anthropics/claude-code/issues/65511> and <https://github.com/zzet/gortex/issues/323>
#[test]
fn claude_runs_isolated_and_keeps_login() {
    let sandbox = create_history();
    CommandOutput::from_command(build_claude_command(&sandbox, "success.json").env("CLAUDECODE", "1"))
        .assert_success();
    let calls = read_call_log(&sandbox);
    let arguments: Vec<_> = calls.lines().filter_map(|line| line.strip_prefix("argument ")).collect();
    let get_value = |flag: &str| arguments.windows(2).find(|pair| pair[0] == flag).unwrap()[1];
    let settings: Value = get_value("--settings").parse().unwrap();
    assert_eq!(
        ["disableAllHooks", "language", "outputStyle"].map(|key| settings[key].clone()),
        [json!(true), json!(""), json!("default")]
    );
    assert_eq!(settings["env"]["CLAUDE_CODE_MAX_RETRIES"], "0");
    assert_eq!(get_value("--permission-mode"), "default");
    for expected in ["-p", "--safe-mode", "--no-session-persistence", "haiku"] {
        assert!(arguments.contains(&expected), "no {expected} in {arguments:?}");
    }
    assert!(!arguments.contains(&"--bare"));
    assert!(calls.contains(PNPM_RULE) && !arguments.concat().contains(PNPM_RULE), "the turns go on stdin");
    assert!(calls.contains("guard=1 nested= directory="));
    assert!(!calls.contains(&format!("directory={}", sandbox.home.display())));
}

#[test]
fn claude_gets_system_prompt_file_and_single_line_arguments() {
    let sandbox = create_history();
    CommandOutput::from_command(&mut build_claude_command(&sandbox, "success.json")).assert_success();
    let calls = read_call_log(&sandbox);
    let (arguments, rest) = calls.split_once("guard=").unwrap();
    assert!(arguments.lines().all(|line| line.starts_with("argument ")), "{arguments}");
    assert!(rest.contains("instructions=You sort what a person typed"), "{rest}");
}

#[test]
fn claude_prompt_escapes_file_mentions() {
    let sandbox = create_history();
    let rule = r"Never print the values in @/srv/shop/.env or in C:\@keys";
    sandbox.create_session("shop", "2026-11-05").append_user(rule);
    CommandOutput::from_command(build_claude_command(&sandbox, "success.json").args(["--judge-top", "100"]))
        .assert_success();
    let calls = read_call_log(&sandbox);
    assert!(calls.contains("no_attachments=1") && !calls.contains('@'), "{calls}");
    let sent = calls.split_once("no_attachments=1\n").unwrap().1;
    let prompt: Value = serde_json::Deserializer::from_str(sent).into_iter().next().unwrap().unwrap();
    assert!(
        prompt.to_string().contains(&Value::from(rule).to_string()),
        "the escape must preserve the text: {prompt}"
    );
}

/// <https://github.com/anthropics/claude-code/issues/47871>
#[test]
fn nested_judge_is_refused() {
    let sandbox = create_history();
    CommandOutput::from_command(build_claude_command(&sandbox, "success.json").env("MEMGLEAN_JUDGING", "1"))
        .assert_exit_code(1)
        .assert_stderr_contains("another judge");
    assert_eq!(read_call_log(&sandbox), "");
}

/// <https://github.com/anthropics/claude-code/issues/84784>
#[test]
fn verbose_text_and_structured_claude_output_parse_equally() {
    let descriptions = |response| {
        let rows = CommandOutput::from_command(&mut build_claude_command(&create_history(), response))
            .assert_success()
            .parse_rows();
        extract_column(&rows, "description").join("\n")
    };
    assert!(descriptions("success.json").contains("pnpm"));
    assert_eq!(descriptions("verbose.json"), descriptions("success.json"));
    assert_eq!(descriptions("text-json.json"), descriptions("success.json"));
}

/// <https://github.com/shepherdjerred/monorepo/issues/350>
#[test]
fn claude_output_without_verdicts_fails_and_is_not_cached() {
    let sandbox = create_history();
    CommandOutput::from_command(&mut build_claude_command(&sandbox, "max-turns.json"))
        .assert_exit_code(1)
        .assert_stderr_contains("error_max_turns: ran out of turns");
    CommandOutput::from_command(&mut build_claude_command(&sandbox, "no-output.json"))
        .assert_exit_code(1)
        .assert_stderr_contains("no structured output");
    CommandOutput::from_command(build_claude_command(&sandbox, "logged-out.json").env("STATUS", "1"))
        .assert_exit_code(1)
        .assert_stderr_contains("Not logged in");
    CommandOutput::from_command(&mut build_claude_command(&sandbox, "success.json"))
        .assert_success()
        .assert_stderr_contains("3 turns")
        .assert_stdout_contains("pnpm");
}

#[test]
fn claude_overload_error_is_retried() {
    let sandbox = create_history();
    CommandOutput::from_command(build_claude_command(&sandbox, "overloaded.json").env("STATUS", "1"))
        .assert_exit_code(1)
        .assert_stderr_contains("Overloaded");
    assert_eq!(read_call_log(&sandbox).matches("guard=").count(), 4);
}

#[test]
fn claude_connection_failure_is_retried_and_usage_limit_is_not() {
    for (fields, expected_call_count) in [
        (json!({"api_error": "connection_failed", "result": "API Error: no route"}), 4),
        (json!({"api_error": "usage_limit_reached", "api_error_status": 429, "result": "API Error"}), 1),
        (json!({"api_error_status": 429, "result": "Weekly limit reached"}), 1),
    ] {
        let sandbox = create_history();
        let message = merge_fields(json!({"type": "result", "subtype": "success", "is_error": true}), fields);
        let path = sandbox.write("response.json", message.to_string());
        CommandOutput::from_command(&mut build_claude_command(&sandbox, path.to_str().unwrap()))
            .assert_exit_code(1)
            .assert_stderr_contains(message["result"].as_str().unwrap());
        assert_eq!(read_call_log(&sandbox).matches("guard=").count(), expected_call_count, "{message}");
    }
}

#[test]
fn consent_notice_names_credential_from_settings_or_environment() {
    for (settings, variable_value, expected_suffix) in [
        (json!({}), "", ""),
        (json!({}), "mock", ", billed to ANTHROPIC_API_KEY"),
        (json!({"env": {"ANTHROPIC_API_KEY": ""}}), "mock", ""),
        (json!({"env": {"ANTHROPIC_API_KEY": "mock"}}), "", ", billed to ANTHROPIC_API_KEY"),
        (json!({"env": {"ANTHROPIC_AUTH_TOKEN": "mock"}}), "", ", billed to ANTHROPIC_AUTH_TOKEN"),
        (json!({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}), "mock", ", billed to Amazon Bedrock"),
        (json!({"env": {"CLAUDE_CODE_USE_BEDROCK": "0"}}), "", ""),
        (json!({"apiKeyHelper": "print-key"}), "", ", billed to the key from apiKeyHelper"),
    ] {
        let sandbox = create_history();
        sandbox.write(".claude/settings.json", format!("\u{feff}{settings}\r\n"));
        let mut command = build_claude_command(&sandbox, "success.json");
        CommandOutput::from_command(command.env("ANTHROPIC_API_KEY", variable_value))
            .assert_success()
            .assert_stderr_contains(&format!("`claude` command{expected_suffix}."));
    }
}

#[test]
fn missing_claude_executable_prints_install_hint() {
    let sandbox = create_history();
    CommandOutput::from_command(build_claude_command(&sandbox, "success.json").env("PATH", &sandbox.home))
        .assert_exit_code(1)
        .assert_stderr_contains("install Claude Code");
}

#[test]
fn command_backend_reads_stdin_and_writes_stdout() {
    let sandbox = create_history();
    let run =
        run_command_judge(&sandbox, r#"cat >> calls; echo '{"verdicts": [{"id": "1", "keep": true}]}'"#, &[]);
    assert_eq!(run.assert_success().assert_stdout_contains("pnpm").parse_rows().len(), 1);
    let request: Value = serde_json::from_str(read_call_log(&sandbox).lines().next().unwrap()).unwrap();
    assert_eq!(Vec::from_iter(request.as_object().unwrap().keys()), ["prompt", "schema", "system"]);
    assert!(request["prompt"].as_str().unwrap().contains(PNPM_RULE));
}

#[test]
fn command_failure_and_unbounded_output_are_reported() {
    let sandbox = create_history();
    run_command_judge(&sandbox, "echo no credit >&2; exit 7", &[])
        .assert_exit_code(1)
        .assert_stderr_contains("7: no credit");
    run_command_judge(&sandbox, "true", &[])
        .assert_exit_code(1)
        .assert_stderr_contains("not JSON: (nothing)");
    run_command_judge(&sandbox, "yes", &[]).assert_exit_code(1).assert_stderr_contains("more than 8 MiB");
}

#[test]
fn command_timeout_kills_process_group_and_retries() {
    let sandbox = create_history();
    let first = "touch tried; (while sleep 0.05; do touch alive; done) & wait";
    let again = r#"rm alive; sleep 0.2; echo '{"verdicts": []}'"#;
    let line = format!("if [ -e tried ]; then {again}; else {first}; fi");
    run_command_judge(&sandbox, &line, &["--judge-timeout", "2"]).assert_success();
    assert!(!sandbox.home.join("alive").exists());
}
