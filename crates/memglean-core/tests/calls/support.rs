//! Builds transcripts with tool calls.

use std::fs;
use std::path::{Path, PathBuf};

use memglean_core::calls::{Call, CallMatcher, CallScan, CallScanner, MatchConditions};
use serde_json::{Value, json};

pub const PROJECT: &str = "/home/demo/orchard";

/// Returns an ID of the length that the API generates.
pub fn format_id(number: usize) -> String {
    format!("toolu_{number:024}")
}

/// Returns `record` with the members of `fields` added.
pub fn merge_fields(mut record: Value, fields: Value) -> Value {
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    record
}

pub fn build_message(kind: &str, content: Value) -> Value {
    json!({
        "type": kind, "sessionId": "session-1", "cwd": PROJECT, "gitBranch": "main",
        "timestamp": "2026-11-02T10:00:00.000Z", "message": {"role": kind, "content": content},
    })
}

pub fn build_call(number: usize, tool: &str, input: Value) -> Value {
    build_message(
        "assistant",
        json!([{"type": "tool_use", "id": format_id(number), "name": tool, "input": input}]),
    )
}

pub fn build_shell_call(number: usize, command: &str) -> Value {
    build_call(number, "Bash", json!({"command": command}))
}

pub fn build_result(number: usize, is_error: bool, text: &str) -> Value {
    let block = json!({"type": "tool_result", "tool_use_id": format_id(number), "is_error": is_error, "content": text});
    build_message("user", json!([block]))
}

pub fn format_lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

pub fn write_file(directory: &Path, name: &str, text: &str) -> PathBuf {
    let path = directory.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path
}

pub fn scan_records(scanner: &CallScanner, records: &[Value]) -> CallScan {
    let directory = tempfile::tempdir().unwrap();
    scanner.scan_paths([write_file(directory.path(), "session.jsonl", &format_lines(records))])
}

/// Builds a matcher whose only condition is `value` in the field that `select` returns.
pub fn build_matcher(select: fn(&mut MatchConditions) -> &mut Vec<String>, value: &str) -> CallMatcher {
    let mut conditions = MatchConditions::default();
    select(&mut conditions).push(value.to_owned());
    CallMatcher::new(conditions).unwrap()
}

/// Formats each call as its command or path, and its outcome.
pub fn summarize_calls(calls: &[Call]) -> Vec<String> {
    let summarize = |call: &Call| {
        let argument = call.command.as_deref().or(call.path.as_deref()).unwrap_or(&call.tool);
        format!("{argument} -> {}", call.outcome.as_str())
    };
    calls.iter().map(summarize).collect()
}
