//! Commands that edit existing memory: `forget`, `promote`, `move` and `audit --review`.

mod preservation;
mod project_move;
#[cfg(unix)]
mod review;
mod selection;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::writing::{read_text, to_json_lines};

/// A sandbox with one session in the project `shop`.
fn create_shop_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2025-03-01").append_user("what does this module do?");
    sandbox
}

/// Saves `body` as `NAME.md` in `dir`. Its first line is also its description and its title in the index.
fn write_memory_in(sandbox: &Sandbox, dir: &Path, name: &str, body: &str) -> PathBuf {
    let rule = body.lines().next().unwrap();
    let index = fs::read_to_string(dir.join("MEMORY.md")).unwrap_or_default();
    sandbox.write(dir.join("MEMORY.md"), format!("{index}- [{rule}]({name}.md)\n"));
    let header = format!("name: {name}\ndescription: {}\nmetadata:\n  type: feedback", json!(rule));
    sandbox.write(dir.join(format!("{name}.md")), format!("---\n{header}\n---\n\n{body}\n"))
}

fn write_memory(sandbox: &Sandbox, name: &str, body: &str) -> PathBuf {
    write_memory_in(sandbox, &sandbox.memory_dir("shop"), name, body)
}

/// The sorted file names in `dir`.
fn list_file_names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn list_findings(sandbox: &Sandbox, kind: &str) -> Vec<Value> {
    sandbox.run(&["audit"]).parse_rows().into_iter().filter(|row| row["kind"] == kind).collect()
}
