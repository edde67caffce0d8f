//! The turn store never changes a result, and retains no erased or excluded text.

mod drafts;
mod exclusion;
mod faults;
mod judged;
mod keeping;
mod limits;
mod mirror;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::support::Sandbox;

const SECONDS_PER_DAY: u64 = 24 * 3600;

fn get_store_path(sandbox: &Sandbox) -> PathBuf {
    sandbox.home.join("memglean/turns.db")
}

/// Whether any file in the state directory contains `text`.
fn is_text_stored(sandbox: &Sandbox, text: &str) -> bool {
    let mut files = fs::read_dir(sandbox.home.join("memglean")).unwrap();
    files
        .any(|file| memchr::memmem::find(&fs::read(file.unwrap().path()).unwrap(), text.as_bytes()).is_some())
}

/// Replaces `from` with the equally long `to` in a stored row, so that the output shows whether the row was used.
fn replace_stored_text(sandbox: &Sandbox, table: &str, column: &str, [from, to]: [&str; 2]) {
    let db = rusqlite::Connection::open(get_store_path(sandbox)).unwrap();
    let condition = format!("WHERE instr({column}, CAST('{from}' AS BLOB))");
    let mut row: Vec<u8> =
        db.query_row(&format!("SELECT {column} FROM {table} {condition}"), [], |row| row.get(0)).unwrap();
    for byte_offset in Vec::from_iter(memchr::memmem::find_iter(&row, from)) {
        row[byte_offset..byte_offset + to.len()].copy_from_slice(to.as_bytes());
    }
    row.truncate(row.len() - 4);
    row.extend(crc32fast::hash(&row).to_le_bytes());
    db.execute(&format!("UPDATE {table} SET {column} = ? {condition}"), [row]).unwrap();
}

/// Sets the modification time to `seconds` ago. A recently modified file is always read again.
fn backdate_file(path: &Path, seconds: u64) {
    let then = SystemTime::now() - Duration::from_secs(seconds);
    File::options().write(true).open(path).unwrap().set_modified(then).unwrap();
}

/// Writes a backdated transcript with the user turn `text`.
fn write_transcript(sandbox: &Sandbox, project: &str, text: &str) -> PathBuf {
    let path = sandbox
        .create_session(project, "2026-03-02")
        .append_assistant("Done.")
        .append_user(text)
        .append_assistant("Noted.")
        .path;
    backdate_file(&path, 60);
    path
}

/// Asserts that `args` give the same output with and without the store. Returns stdout.
#[track_caller]
fn run_with_and_without_store(sandbox: &Sandbox, args: &[&str]) -> String {
    let (with, without) = (sandbox.run(args), sandbox.run(&[args, &["--no-store"]].concat()));
    assert_eq!((with.code, &with.stdout, &with.stderr), (without.code, &without.stdout, &without.stderr));
    with.stdout
}
