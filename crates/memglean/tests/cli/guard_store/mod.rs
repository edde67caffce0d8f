//! `guards.toml`, the hook in `settings.json`, and `guard check`.

mod check;
mod file;
mod settings;

use std::path::{Path, PathBuf};

use memglean::{Error, Guard, History, MatchConditions, Memglean, Operation, OperationResult};
use serde_json::{Value, json};

use crate::support::{BINARY, Sandbox};

const GUARDS: &str = "memglean/guards.toml";
const SETTINGS: &str = ".claude/settings.json";

fn open_library(sandbox: &Sandbox, program: impl Into<PathBuf>) -> Memglean {
    let builder = Memglean::builder().variables(sandbox.list_environment_variables()).home(&sandbox.home);
    builder.working_directory(&sandbox.home).program_path(program).build().unwrap()
}

fn commit_operation(sandbox: &Sandbox, operation: Operation) -> Result<OperationResult, Error> {
    Ok(open_library(sandbox, BINARY).commit_change(&History::default(), &[operation])?.results.remove(0))
}

fn build_guard(name: &str, command: &str) -> Guard {
    let conditions = MatchConditions { commands: vec![command.into()], ..Default::default() };
    Guard::new(name, format!("Never run {command}."), conditions)
}

#[track_caller]
fn add_guard(sandbox: &Sandbox, name: &str, command: &str) {
    commit_operation(sandbox, Operation::AddGuard(build_guard(name, command))).unwrap();
}

#[track_caller]
fn remove_guard(sandbox: &Sandbox, name: &str) {
    commit_operation(sandbox, Operation::RemoveGuard(name.into())).unwrap();
}

fn build_event(cwd: &Path, tool: &str, input: Value) -> Value {
    json!({"hook_event_name": "PreToolUse", "cwd": cwd, "tool_name": tool, "tool_input": input})
}

/// Returns the output of `guard check`, or null if it printed nothing.
#[track_caller]
fn check_event(sandbox: &Sandbox, event: &Value) -> Value {
    let output = sandbox.run_with_stdin(event.to_string(), &["guard", "check"]).assert_success();
    assert_eq!(output.stderr, "");
    output.parse_rows().pop().unwrap_or_default()
}

#[track_caller]
fn check_command(sandbox: &Sandbox, cwd: &Path, command: &str) -> Value {
    check_event(sandbox, &build_event(cwd, "Bash", json!({ "command": command })))
}

fn get_decision(output: &Value) -> Option<&str> {
    output["hookSpecificOutput"]["permissionDecision"].as_str()
}

fn encode_utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}
