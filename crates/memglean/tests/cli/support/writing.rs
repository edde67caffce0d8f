//! Helpers for tests of commands that write files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{CommandOutput, Sandbox};

/// Maps each path to its content, or to `None` for a directory.
pub type FileTree = BTreeMap<PathBuf, Option<Vec<u8>>>;

impl Sandbox {
    /// Builds the minimal row that `apply -` accepts, for the project "shop".
    pub fn build_rule_row(&self, description: &str) -> Value {
        json!({"description": description, "project": self.create_project("shop")})
    }

    /// Pipes `rows` to `apply -`.
    pub fn apply_rows(&self, rows: &[Value], flags: &[&str]) -> CommandOutput {
        self.run_with_stdin(to_json_lines(rows), &[&["apply", "-"], flags].concat())
    }

    /// Returns the path of `file` in the memory directory of "shop".
    pub fn shop_memory_path(&self, file: &str) -> PathBuf {
        self.memory_dir("shop").join(file)
    }

    /// Reads the home directory recursively, excluding `MEMGLEAN_HOME`.
    pub fn snapshot_user_files(&self) -> FileTree {
        let (mut tree, mut directories) = (FileTree::new(), vec![self.home.clone()]);
        while let Some(directory) = directories.pop() {
            let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
            for path in paths.filter(|path| *path != self.home.join("memglean")) {
                tree.insert(path.strip_prefix(&self.home).unwrap().to_owned(), fs::read(&path).ok());
                directories.extend(path.is_dir().then_some(path));
            }
        }
        tree
    }
}

pub fn to_json_lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// Returns `row` with `fields` inserted or replaced.
pub fn merge_fields(mut row: Value, fields: Value) -> Value {
    row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    row
}

#[track_caller]
pub fn read_text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}
