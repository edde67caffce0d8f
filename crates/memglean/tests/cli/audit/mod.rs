//! `audit`, `forget`, `promote` and `status`.

mod expiry;
mod follow_ups;
#[cfg(unix)]
mod judged;
mod operations;
mod removal;
mod repeats;
mod rule_pairs;
mod stale_path;
mod status;
mod structure;
mod views;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::Sandbox;

const SAVED_TIME: &str = "2025-03-10T12:00:00Z";

/// A sandbox with one session in the project `shop`.
fn create_shop_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2025-03-01").append_user("what does this module do?");
    sandbox
}

fn format_memory_file(name: &str, rule: &str) -> String {
    let description = Value::from(rule);
    format!(
        "---\nname: {name}\ndescription: {description}\nmetadata:\n  type: feedback\n  modified: {SAVED_TIME}\n---\n\n{rule}\n"
    )
}

/// Saves `rule` as `NAME.md` in `dir`, with its line at the end of the index.
fn save_rule_in(sandbox: &Sandbox, dir: &Path, name: &str, rule: &str) -> PathBuf {
    let index = fs::read_to_string(dir.join("MEMORY.md")).unwrap_or_default();
    sandbox.write(dir.join("MEMORY.md"), format!("{index}- [{rule}]({name}.md)\n"));
    sandbox.write(dir.join(format!("{name}.md")), format_memory_file(name, rule))
}

fn save_rule(sandbox: &Sandbox, name: &str, rule: &str) -> PathBuf {
    save_rule_in(sandbox, &sandbox.memory_dir("shop"), name, rule)
}

fn write_memory_file(sandbox: &Sandbox, file: &str, text: impl AsRef<[u8]>) -> PathBuf {
    sandbox.write(sandbox.memory_dir("shop").join(file), text)
}

/// Returns all findings, and asserts that the exit code matches their severity.
#[track_caller]
fn run_audit(sandbox: &Sandbox) -> Vec<Value> {
    let run = sandbox.run(&["audit"]);
    let rows = run.parse_rows();
    run.assert_exit_code(if rows.iter().all(|row| row["severity"] == "note") { 0 } else { 3 });
    rows
}

/// The errors, warnings and conflicts, each as `kind file:line`.
#[track_caller]
fn list_problems(sandbox: &Sandbox) -> Vec<String> {
    let format_problem = |row: &Value| {
        let file = Path::new(row["path"].as_str().unwrap()).file_name().unwrap().to_str().unwrap();
        format!("{} {file}:{}", row["kind"].as_str().unwrap(), row["line"])
    };
    run_audit(sandbox)
        .iter()
        .filter(|row| row["severity"] != "note" || row["kind"] == "conflict")
        .map(format_problem)
        .collect()
}

/// Asserts that exactly one finding has `kind`, and returns it.
#[track_caller]
fn get_single_finding(sandbox: &Sandbox, kind: &str) -> Value {
    let all = run_audit(sandbox);
    let found: Vec<_> = all.iter().filter(|row| row["kind"] == kind).collect();
    assert_eq!(found.len(), 1, "{kind} in {all:#?}");
    found[0].clone()
}

#[track_caller]
fn assert_contains_text(value: &Value, expected: &str) {
    assert!(value.as_str().unwrap().contains(expected), "no {expected:?} in {value}");
}

const NO_PROBLEMS: [&str; 0] = [];

fn suggests_forget(finding: &Value) -> bool {
    finding["action"] == "forget" || finding["advice"].as_str().unwrap().contains("memglean forget")
}

/// Saves and indexes `NAME.md`, written in October 2024.
fn save_typed_memory(sandbox: &Sandbox, name: &str, kind: &str, description: &str, body: &str) {
    let index = fs::read_to_string(sandbox.memory_dir("shop").join("MEMORY.md")).unwrap_or_default();
    write_memory_file(sandbox, "MEMORY.md", format!("{index}- [{name}]({name}.md)\n"));
    let header = format!("description: {description}\ntype: {kind}\nmodified: 2024-10-08");
    write_memory_file(sandbox, &format!("{name}.md"), format!("---\n{header}\n---\n{body}\n"));
}

fn list_problems_for_rules(rules: &[&str], claude_md: &str) -> Vec<String> {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/CLAUDE.md", claude_md);
    for (rule, name) in rules.iter().zip(["a", "b"]) {
        save_rule(&sandbox, name, rule);
    }
    list_problems(&sandbox)
}
