//! Writes a transcript record by record.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

pub struct SessionWriter {
    pub path: PathBuf,
    number: u32,
    cwd: PathBuf,
    day: String,
    record_count: u32,
}

impl SessionWriter {
    pub(super) fn new(directory: &Path, cwd: &Path, day: &str) -> Self {
        static SESSIONS: AtomicU32 = AtomicU32::new(1);
        let number = SESSIONS.fetch_add(1, Ordering::Relaxed);
        fs::create_dir_all(directory).unwrap();
        let path = directory.join(format!("{}.jsonl", format_uuid(number, 0)));
        Self { path, number, cwd: cwd.to_owned(), day: day.to_owned(), record_count: 0 }
    }

    pub fn append_user(self, text: &str) -> Self {
        self.append_record(json!({"type": "user", "message": {"role": "user", "content": text}}))
    }

    pub fn append_assistant(self, text: &str) -> Self {
        self.append_assistant_block(json!({"type": "text", "text": text}))
    }

    /// Appends a `Write` tool call for `file`.
    pub fn append_write_call(self, file: &Path) -> Self {
        self.append_write_call_with_content(file, "…")
    }

    pub fn append_write_call_with_content(self, file: &Path, content: &str) -> Self {
        let input = json!({"file_path": file, "content": content});
        self.append_assistant_block(
            json!({"type": "tool_use", "id": "toolu_1", "name": "Write", "input": input}),
        )
    }

    fn append_assistant_block(self, block: Value) -> Self {
        self.append_record(json!({"type": "assistant", "message": {"role": "assistant", "content": [block]}}))
    }

    /// Appends a record with `fields`, and default IDs, timestamp and `cwd`.
    pub fn append_record(mut self, fields: Value) -> Self {
        let parent = (self.record_count > 0).then(|| format_uuid(self.number, self.record_count));
        self.record_count += 1;
        let time = format!(
            "{}T10:{:02}:{:02}.{:03}Z",
            self.day,
            self.record_count / 60 % 60,
            self.record_count % 60,
            self.number % 1000
        );
        let mut record = json!({
            "parentUuid": parent, "uuid": format_uuid(self.number, self.record_count), "sessionId": format_uuid(self.number, 0),
            "timestamp": time, "cwd": self.cwd, "entrypoint": "cli",
        });
        record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let mut file = OpenOptions::new().create(true).append(true).open(&self.path).unwrap();
        file.write_all(format!("{record}\n").as_bytes()).unwrap();
        self
    }
}

fn format_uuid(session: u32, record: u32) -> String {
    format!("{session:08x}-0000-4000-8000-{record:012x}")
}
