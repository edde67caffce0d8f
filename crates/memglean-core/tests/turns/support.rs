//! Record builders, scratch directories, and scans that compare all scanner configurations.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use memglean_core::turns::{Channel, Parser, Scan, Scanner, Turn};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const CWD: &str = "/nowhere/dev/shop";
pub const REFUSAL: &str = "The user doesn't want to proceed with this tool use. The tool use was rejected.";

pub fn user_record(content: impl Into<Value>) -> Value {
    json!({"type": "user", "message": {"role": "user", "content": content.into()}})
}

pub fn text_block(content: &str) -> Value {
    json!({"type": "text", "text": content})
}

pub fn assistant_record(content: &str) -> Value {
    json!({"message": {"role": "assistant", "content": [text_block(content)]}, "type": "assistant"})
}

pub fn tool_call_record(id: &str, name: &str, path: &str) -> Value {
    let call = json!({"type": "tool_use", "id": id, "name": name, "input": {"file_path": path}});
    json!({"message": {"role": "assistant", "content": [call]}, "type": "assistant"})
}

pub fn tool_result_block(content: impl Into<Value>) -> Value {
    json!({"tool_use_id": "call", "type": "tool_result", "content": content.into()})
}

pub fn refusal_record(reason: &str) -> Value {
    let content = format!("{REFUSAL} To tell you how to proceed, the user said:\n{reason}");
    user_record([tool_result_block(content).with_fields(json!({"is_error": true}))])
}

pub fn queued_record(prompt: impl Into<Value>) -> Value {
    let attachment = json!({"type": "queued_command", "commandMode": "prompt", "prompt": prompt.into()});
    json!({"attachment": attachment, "type": "attachment"})
}

pub fn queue_operation_record(operation: &str, content: &str) -> Value {
    json!({"type": "queue-operation", "operation": operation, "content": content, "uuid": null, "cwd": null})
}

pub trait MergeFields {
    /// Returns this object with the fields of `other` inserted or replaced.
    fn with_fields(self, other: Value) -> Value;
}

impl MergeFields for Value {
    fn with_fields(mut self, other: Value) -> Value {
        self.as_object_mut().unwrap().extend(other.as_object().unwrap().clone());
        self
    }
}

/// Adds default IDs, timestamp and `cwd` to `record`, at `index` in `session`. Null fields are removed.
pub fn fill_default_fields(session: &str, index: usize, record: &Value) -> Value {
    let day = 1 + session.bytes().map(usize::from).sum::<usize>() % 28;
    let defaults = json!({
        "parentUuid": format!("{session}-{index}"),
        "uuid": format!("{session}-{}", index + 1),
        "timestamp": format!("2026-03-{day:02}T10:{:02}:{:02}.000Z", index / 60 % 60, index % 60),
        "sessionId": session,
        "cwd": CWD,
        "isSidechain": false,
    });
    let mut record = defaults.with_fields(record.clone());
    record.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    record
}

pub fn serialize_session(id: &str, records: &[Value]) -> String {
    records
        .iter()
        .enumerate()
        .map(|(index, record)| format!("{}\n", fill_default_fields(id, index, record)))
        .collect()
}

/// Serializes one prompt record, without a newline.
pub fn serialize_prompt(content: &str) -> String {
    serialize_session(content, &[user_record(content)]).trim_end().to_owned()
}

/// Runs `scan` with each scanner configuration, asserts that the results agree, and returns the default one.
fn scan_with_all_configurations(scan: impl Fn(&Scanner) -> Scan) -> Scan {
    let fast = scan(&Scanner::default());
    for (prefilter, parser) in
        [(false, Parser::SerdeJson), (false, Parser::SimdJson), (true, Parser::SerdeJson)]
    {
        let other = scan(&Scanner::default().prefilter(prefilter).parser(parser));
        assert_eq!(fast.turns, other.turns, "prefilter {prefilter}, {parser:?}");
    }
    let chunked = scan(&Scanner::default().chunk_bytes(1 + fast.bytes / 9));
    assert_eq!((&fast.turns, &fast.damage), (&chunked.turns, &chunked.damage), "in pieces");
    let printed = |scan: &Scan| serde_json::to_value(&scan.turns).unwrap();
    assert_eq!(printed(&fast), printed(&scan(&Scanner::default().context(false))), "without context");
    fast
}

pub fn scan_stream(scanner: &Scanner, mut stream: impl Read + Send) -> Scan {
    scanner.scan(&[], Some(&mut stream), &|_, _| {})
}

pub fn scan_bytes(bytes: impl AsRef<[u8]>) -> Scan {
    scan_with_all_configurations(|scanner| scan_stream(scanner, bytes.as_ref()))
}

pub fn scan_paths(paths: &[PathBuf]) -> Scan {
    scan_with_all_configurations(|scanner| scanner.scan_paths(paths))
}

/// Returns the turns of a session with `records`. A header line precedes them, so that the prefilter applies.
pub fn scan_records(records: &[Value]) -> Vec<Turn> {
    let opening = json!({"type": "system", "subtype": "informational"});
    let scan = scan_bytes(serialize_session("s", &[&[opening], records].concat()));
    assert_eq!((scan.count_damaged_lines(), scan.problems.len()), (0, 0));
    scan.turns
}

pub fn list_texts(turns: &[Turn]) -> Vec<&str> {
    turns.iter().map(|turn| turn.text.as_str()).collect()
}

#[track_caller]
pub fn assert_turns(records: &[Value], expected: &[(Channel, &str)]) {
    let turns = scan_records(records);
    assert_eq!(turns.iter().map(|turn| (turn.channel, turn.text.as_str())).collect::<Vec<_>>(), expected);
}

/// A temporary directory.
pub struct ScratchDirectory {
    _guard: TempDir,
    pub root: PathBuf,
}

impl ScratchDirectory {
    pub fn new() -> Self {
        let guard = TempDir::new().unwrap();
        Self { root: guard.path().to_owned(), _guard: guard }
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes the transcript of session `id` under `projects/shop`.
    pub fn write_session(&self, id: &str, records: &[Value]) -> PathBuf {
        self.write(format!("projects/shop/{id}.jsonl"), serialize_session(id, records))
    }

    pub fn scan(&self) -> Scan {
        scan_paths(std::slice::from_ref(&self.root))
    }
}

/// Builds a `Write` tool call with `content`.
pub fn write_call_record(id: &str, path: &str, content: &str) -> Value {
    let mut record = tool_call_record(id, "Write", path);
    record["message"]["content"][0]["input"]["content"] = content.into();
    record
}
