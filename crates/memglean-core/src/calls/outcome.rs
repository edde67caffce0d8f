//! Classifies a tool result. Only a failed call's message is unescaped, never a command's output.

use super::call::{CallOutcome, CallResult};
use crate::records::claude::REFUSAL_PREFIX;
use crate::records::{Agent, Json, Record, ToolResult};

/// Claude Code's messages for a call that a hook or the permission system refused. Older versions record no other
/// evidence.
const BLOCK_PREFIXES: [&str; 9] = [
    "PreToolUse:",
    "Hook PreToolUse:",
    "Blocked by hook",
    "Permission to use ",
    "Permission to read ",
    "Permission to edit ",
    "Permission for this action ",
    "Claude requested permissions to ",
    "This command requires approval",
];
const INTERRUPTION_PREFIXES: [&str; 4] =
    ["[Request interrupted by user", "Interrupted by user", "Cancelled: ", "Sibling tool call errored"];
const PLAN_REJECTION_PREFIX: &str = "User chose to stay in plan mode";

/// Codex's messages for a call that failed without an exit code.
const CODEX_ERROR_PREFIXES: [&str; 9] = [
    "apply_patch verification failed",
    "exec_command failed",
    "execution error",
    "failed in sandbox",
    "failed to parse",
    "patch rejected",
    "Script failed",
    "unsupported call",
    "write_stdin failed",
];
/// The status lines that precede a Codex tool's output fit in this length.
const MAX_CODEX_HEADER_BYTES: usize = 512;

/// Classifies `result`, which is a block of `record`. The block reason is not masked.
pub fn classify_result(record: &Record, result: &ToolResult) -> CallResult {
    let outcome = match record.agent() {
        Agent::Codex => classify_codex_output(result.content),
        Agent::Gemini => classify_gemini_result(result),
        _ if result.is_error => classify_claude_error(record.json(), result),
        _ => CallOutcome::Ok,
    };
    let block_reason = (outcome == CallOutcome::Blocked).then(|| result.to_text().into_owned());
    CallResult { outcome, block_reason, line: Some(record.line()) }
}

fn classify_claude_error(record: Json, result: &ToolResult) -> CallOutcome {
    if let Some(rest) = result.content.as_raw().strip_prefix("\"Exit code ") {
        let output = rest.trim_start_matches(|character: char| character.is_ascii_digit());
        let is_interrupted = has_any_prefix(output.trim_start_matches(r"\n"), &INTERRUPTION_PREFIXES[..1]);
        return if is_interrupted { CallOutcome::Interrupted } else { CallOutcome::Error };
    }
    let text = result.to_text();
    let message = text.trim_start().trim_start_matches("<tool_use_error>").trim_start_matches("Error: ");
    let permission = record.get("permissionDecision");
    let [decision, source, reason_code] =
        ["decision", "source", "reasonCode"].map(|key| permission.get(key).to_str().unwrap_or_default());
    // Under `claude -p`, a call that no rule allows is also recorded as `user-rejected`.
    let is_automatic_denial = has_any_prefix(&reason_code, &["hook:", "rule:", "bashMiss:"])
        || !reason_code.is_empty() && !source.starts_with("user");
    match record.get("toolDenialKind").to_str().as_deref() {
        None | Some("user-rejected") if has_any_prefix(message, &[REFUSAL_PREFIX, PLAN_REJECTION_PREFIX]) => {
            CallOutcome::Rejected
        }
        _ if has_any_prefix(message, &INTERRUPTION_PREFIXES) => CallOutcome::Interrupted,
        _ if decision == "accept" => CallOutcome::Error,
        _ if is_automatic_denial || has_any_prefix(message, &BLOCK_PREFIXES) => CallOutcome::Blocked,
        Some("user-rejected") => CallOutcome::Rejected,
        Some("interrupted" | "cancelled") => CallOutcome::Interrupted,
        Some(_) => CallOutcome::Blocked,
        None => CallOutcome::Error,
    }
}

/// `output` is a string with status lines before `Output:`, a string that holds JSON, or a list of text parts.
fn classify_codex_output(output: Json) -> CallOutcome {
    let first_part = output.items().first().map(|part| part.get("text"));
    let escaped = first_part.unwrap_or(output).as_raw().trim_start_matches('"');
    if escaped.starts_with(r#"{\"output\""#) {
        return classify_exit_code(escaped.rsplit_once(r#"\"exit_code\":"#).map(|(_, code)| code));
    }
    let start = &escaped[..escaped.floor_char_boundary(MAX_CODEX_HEADER_BYTES)];
    let header = start.split("Output:").next().unwrap_or_default();
    if header.contains("rejected by user") {
        CallOutcome::Rejected
    } else if header.starts_with("aborted") || header.contains(r"\naborted by user") {
        CallOutcome::Interrupted
    } else if has_any_prefix(header, &CODEX_ERROR_PREFIXES) {
        CallOutcome::Error
    } else {
        let exit_code = header
            .strip_prefix("Exit code:")
            .or_else(|| Some(header.split_once("Process exited with code")?.1));
        classify_exit_code(exit_code)
    }
}

fn classify_gemini_result(result: &ToolResult) -> CallOutcome {
    let Some(function) = result.content.items().first().map(|part| part.get("functionResponse")) else {
        return if result.is_error { CallOutcome::Error } else { CallOutcome::Ok };
    };
    let response = function.get("response");
    if result.is_error {
        let message = response.get("error").to_str().unwrap_or_default();
        return match message.strip_prefix("[Operation Cancelled]") {
            Some(reason) if reason.contains("User") && !reason.contains("tool execution") => {
                CallOutcome::Rejected
            }
            Some(_) => CallOutcome::Interrupted,
            None if message.starts_with("Tool execution denied by policy") => CallOutcome::Blocked,
            None => CallOutcome::Error,
        };
    }
    // A shell call's status is `success` for every exit code.
    let is_shell = function.get("name").to_str().as_deref() == Some("run_shell_command");
    let exit_code = is_shell.then(|| response.get("output").as_raw().rsplit_once(r"\nExit Code:")).flatten();
    classify_exit_code(exit_code.map(|(_, code)| code))
}

/// `text` starts with the exit code, if the result has one.
fn classify_exit_code(text: Option<&str>) -> CallOutcome {
    let is_nonzero =
        text.is_some_and(|text| text.trim_start().starts_with(|first| matches!(first, '1'..='9' | '-')));
    if is_nonzero { CallOutcome::Error } else { CallOutcome::Ok }
}

fn has_any_prefix(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}
