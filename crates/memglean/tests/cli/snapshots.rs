//! Snapshots of each command's output on the demo history, and of the values that memglean stores.
//!
//! `INSTA_UPDATE=always cargo test snapshots` accepts an intended change.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use jiff::Timestamp;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::{Value, json};

use crate::support::{CommandOutput, Sandbox, get_repository_root};

const NOW: &str = "2026-11-10T12:00:00Z";
const MODIFIED: &str = "2026-11-05T12:00:00Z";

/// Runs commands at a fixed time on a copy of the demo, and records their output.
struct Recorder {
    sandbox: Sandbox,
    output: String,
}

impl Recorder {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        copy_directory(&get_repository_root().join("fixtures/demo"), &sandbox, Path::new(".claude"));
        Self { sandbox, output: String::new() }
    }

    fn record(&mut self, args: &[&str]) -> &mut Self {
        let run = CommandOutput::from_command(self.sandbox.build_command(args).env("MEMGLEAN_NOW", NOW));
        writeln!(self.output, "$ memglean {}\n{}", args.join(" "), run.stdout.trim_end()).unwrap();
        writeln!(self.output, "--- stderr\n{}--- exit {}\n", run.stderr, run.code.unwrap()).unwrap();
        self
    }

    fn record_formats(&mut self, args: &[&str]) -> &mut Self {
        for format in ["human", "markdown", "jsonl"] {
            self.record(&[args, &["--format", format]].concat());
        }
        self
    }

    /// Records the rows of `query` on the ledger.
    fn record_rows(&mut self, query: &str) -> &mut Self {
        let ledger = Connection::open(self.sandbox.home.join("memglean/ledger.db")).unwrap();
        let mut statement = ledger.prepare(query).unwrap();
        let (column_count, mut rows) = (statement.column_count(), statement.query([]).unwrap());
        writeln!(self.output, "> {query}").unwrap();
        while let Some(row) = rows.next().unwrap() {
            let values = (0..column_count).map(|index| row.get_ref(index).unwrap());
            let values: Vec<_> = values.map(|value| ValueRef::as_str(&value).unwrap().to_owned()).collect();
            writeln!(self.output, "{}", values.join(" | ")).unwrap();
        }
        self
    }

    #[track_caller]
    fn assert_snapshot(&self, name: &str) {
        let output = self.output.replace(self.sandbox.home.to_str().unwrap(), "[HOME]");
        insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, {
            insta::assert_snapshot!(name, output);
        });
    }
}

fn copy_directory(source: &Path, sandbox: &Sandbox, destination: &Path) {
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        let destination = destination.join(entry.file_name());
        if entry.path().is_dir() {
            copy_directory(&entry.path(), sandbox, &destination);
        } else {
            let path = sandbox.write(destination, fs::read(entry.path()).unwrap());
            let modified = SystemTime::try_from(MODIFIED.parse::<Timestamp>().unwrap()).unwrap();
            File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
        }
    }
}

#[test]
fn show_explains_score_only_on_request() {
    Recorder::new().record_formats(&["show", "75d94502c8", "--explain"]).assert_snapshot("show_explain");
}

#[test]
fn read_only_commands() {
    for args in [
        &["turns"][..],
        &["facts"],
        &["propose"],
        &["show", "75d94502c8"],
        &["search", "pnpm"],
        &["audit"],
        &["rules"],
        &["status", "--no-store"],
        &["shortlist"],
    ] {
        Recorder::new().record_formats(args).assert_snapshot(args[0]);
    }
}

#[test]
fn report() {
    let mut recorder = Recorder::new();
    recorder.record(&["report"]);
    let (_, body) = recorder.output.split_once("</style>").unwrap();
    recorder.output = body.split_once("<script").unwrap().0.to_owned();
    recorder.assert_snapshot("report");
}

#[test]
fn commands_that_write() {
    let scenarios: [&[&str]; 7] = [
        &["apply", "75d94502c8"],
        &["reject", "75d94502c8"],
        &["add", "Sign every release tag", "--project", "shop"],
        &["forget", "skip-e2e"],
        &["promote", "ask-before-push", "--to", "user"],
        &["move", "/home/demo/shop", "/home/demo/store", "--allow-missing"],
        &["audit", "--fix"],
    ];
    for args in scenarios {
        let (mut recorder, args) = (Recorder::new(), [args, &["--format", "human"]].concat());
        if args[0] != "reject" {
            recorder.record(&[&args[..], &["--dry-run"]].concat());
        }
        recorder.record(&args).record_formats(&["log"]).record(&["undo", "--format", "human"]);
        recorder.assert_snapshot(&format!("write_{}", args[0]));
    }
}

#[test]
fn help() {
    let mut recorder = Recorder::new();
    recorder.record(&["--help"]);
    for command in crate::support::list_commands(&recorder.sandbox) {
        recorder.record(&["help", &command]);
    }
    recorder.assert_snapshot("help");
}

/// Users' ledgers hold these keys and field names. A change loses their decisions, or sends their turns again.
#[test]
fn ledger_keys_and_field_names() {
    let mut recorder = Recorder::new();
    let (quote, rule) = ("金額一律用 Decimal，不要用 float", "金額用 Decimal");
    let verdicts = (1..=20).map(|id| json!({"id": id, "keep": true, "type": "feedback", "quote": quote, "rule": rule, "other": 0, "relation": "temporary", "reason": "One task", "kind": "unrelated"}));
    recorder.sandbox.write("reply.json", json!({"verdicts": Vec::from_iter(verdicts)}).to_string());
    let judge =
        ["--judge", "command", "--judge-command", "/bin/cat > /dev/null; /bin/cat reply.json", "--yes"];
    for args in [&["propose", "--project", "expenses"][..], &["audit", "--project", "shop"]] {
        recorder.record(&[args, &judge].concat());
    }
    recorder.record(&["apply", "75d94502c8"]).record(&[
        "move",
        "/home/demo/shop",
        "/home/demo/store",
        "--allow-missing",
    ]);
    assert!(
        !recorder.output.contains("--- exit 1") && !recorder.output.contains("--- exit 2"),
        "{}",
        recorder.output
    );
    recorder.output.clear();
    recorder
        .record_rows("SELECT key, value FROM verdicts ORDER BY key")
        .record_rows("SELECT key, value FROM judged ORDER BY key")
        .record_rows("SELECT record FROM decisions")
        .record_rows("SELECT record FROM marks")
        .record_rows("SELECT command, time, folders FROM changes WHERE command = 'apply'")
        .assert_snapshot("ledger");
}

/// Retained turns are stored by field name, so a renamed field would read back empty.
#[test]
fn turn_store_field_names() {
    let mut recorder = Recorder::new();
    recorder.record(&["audit"]);
    let store = Connection::open(recorder.sandbox.home.join("memglean/turns.db")).unwrap();
    let mut statement = store.prepare("SELECT scan FROM transcripts").unwrap();
    let mut field_paths = BTreeSet::new();
    for bytes in statement.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap() {
        collect_field_paths(&rmp_serde::from_slice(&bytes.unwrap()).unwrap(), "", &mut field_paths);
    }
    recorder.output = Vec::from_iter(field_paths).join("\n");
    recorder.assert_snapshot("turn_store");
}

fn collect_field_paths(value: &Value, prefix: &str, paths: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_field_paths(item, prefix, paths)),
        Value::Object(fields) => {
            for (name, field) in fields {
                collect_field_paths(field, &format!("{prefix}.{name}"), paths);
            }
        }
        _ => drop(paths.insert(prefix.to_owned())),
    }
}
