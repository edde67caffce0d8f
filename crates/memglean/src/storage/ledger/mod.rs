//! The ledger: decisions, the journal that makes changes undoable, and cached judge responses.
//!
//! It is one SQLite file outside every memory directory, because Claude Code merges and deletes files in those.

mod decisions;
mod journal;
#[cfg(test)]
mod tests;
mod undo_data;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use rusqlite::{Connection, ErrorCode, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{ErrorKind, WithHint, create_error};

pub use self::decisions::{
    Decision, DecisionMasker, DecisionStatus, DismissedFinding, LedgerAnnotation, ProjectMove, Quote,
    load_decisions, load_dismissed_findings, load_project_moves,
};
pub use self::journal::{
    ChangeHeader, DirectoryChanges, FileAction, FileEdit, FileEffects, FileSnapshot, LogEntry,
};
use super::sqlite::{self, Database, DatabaseError, JsonColumn, Schema};

/// The ledger's file name in the state directory.
pub const LEDGER_FILE: &str = "ledger.db";
const LOCK_FILE: &str = "lock";
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

const SCHEMA: Schema = Schema {
    application_id: u32::from_be_bytes(*b"mgln"),
    page_bytes: 4096,
    migrations: &[include_str!("v1.sql"), include_str!("v2.sql")],
};

/// The sequence number of a change.
pub type ChangeId = i64;

/// An open ledger in a supported format.
pub struct Ledger {
    database: Database,
    path: PathBuf,
}

impl Ledger {
    /// Opens the ledger in `state_dir` and checks its integrity. `None` if nothing is recorded. Writes nothing.
    pub fn open(state_dir: &Path) -> Result<Option<Self>> {
        let path = state_dir.join(LEDGER_FILE);
        if !path.try_exists().with_context(|| format!("cannot access the ledger {}", path.display()))? {
            return Ok(None);
        }
        let ledger = Self::connect(path)?;
        ledger.run_with_error_context(Database::check_integrity)?;
        Ok((ledger.run_with_error_context(Database::read_format_version)? > 0).then_some(ledger))
    }

    /// As [`Self::open`], but creates the ledger if nothing is recorded.
    pub fn open_or_create(state_dir: &Path) -> Result<Self> {
        if let Some(ledger) = Self::open(state_dir)? {
            return Ok(ledger);
        }
        let path = state_dir.join(LEDGER_FILE);
        sqlite::create_database_file(&path)?;
        let ledger = Self::connect(path)?;
        // The first write transaction creates the tables.
        ledger.write(|_| Ok(()))?;
        Ok(ledger)
    }

    /// Runs `query` without the integrity check, for data that every scan reads. On any error it returns the default
    /// value: the commands that depend on the ledger report the error.
    fn query_without_integrity_check<T: Default>(
        state_dir: &Path,
        query: impl FnOnce(&Self) -> Result<T>,
    ) -> T {
        Self::connect(state_dir.join(LEDGER_FILE)).and_then(|ledger| query(&ledger)).unwrap_or_default()
    }

    fn connect(path: PathBuf) -> Result<Self> {
        let database = Database::open(&path, &SCHEMA, BUSY_TIMEOUT, true);
        Ok(Self { database: database.map_err(|error| convert_database_error(&path, error))?, path })
    }

    fn read<T>(&self, queries: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.run_with_error_context(|database| database.read(queries))
    }

    fn write<T>(&self, statements: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.run_with_error_context(|database| database.write(statements))
    }

    /// Runs `operation`, and adds the ledger's path and a hint to its error.
    fn run_with_error_context<T>(
        &self,
        operation: impl FnOnce(&Database) -> Result<T, DatabaseError>,
    ) -> Result<T> {
        operation(&self.database).map_err(|error| convert_database_error(&self.path, error))
    }
}

/// Blocks until no other memglean process is changing files. The lock is released when the handle is closed.
pub fn acquire_write_lock(state_dir: &Path) -> Result<File> {
    let path = state_dir.join(LOCK_FILE);
    let file = sqlite::open_private_file(&path)?;
    file.lock()
        .with_context(|| format!("cannot lock {}", path.display()))
        .with_hint("set MEMGLEAN_HOME to a directory on a local disk")?;
    Ok(file)
}

fn convert_database_error(path: &Path, error: DatabaseError) -> anyhow::Error {
    let code = if let DatabaseError::Sqlite(error) = &error { error.sqlite_error_code() } else { None };
    let hint = match code {
        _ if matches!(error, DatabaseError::NewerFormat { .. }) => {
            "upgrade memglean, or set MEMGLEAN_HOME to another directory"
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            "check the free disk space, then run the same command again"
        }
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            "close the program that has it open, then run the same command again"
        }
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
            "check its permissions, or set MEMGLEAN_HOME to a writable directory"
        }
        _ => {
            return create_error(
                ErrorKind::Storage,
                format!("the ledger {} is damaged ({error}); it was not modified", path.display()),
                "restore it from a backup, or rename it to start a new one: your memory files stay, but \
                 earlier decisions and undo data are lost",
            );
        }
    };
    create_error(ErrorKind::Storage, format!("cannot use the ledger {}: {error}", path.display()), hint)
}

/// A table from keys to JSON values. `undo` does not affect it.
#[derive(Debug, Clone, Copy)]
pub enum CacheTable {
    /// Judge verdicts, keyed by a digest of the request.
    Verdicts,
    /// Proposals as the judge rewrote them, keyed by proposal ID.
    Judged,
}

impl CacheTable {
    fn table_name(self) -> &'static str {
        match self {
            Self::Verdicts => "verdicts",
            Self::Judged => "judged",
        }
    }
}

impl Ledger {
    /// The value for `key`. `None` if it is missing or does not deserialize as `T`.
    pub fn get_cached_value<T: DeserializeOwned>(&self, cache: CacheTable, key: &str) -> Result<Option<T>> {
        let query = format!("SELECT value FROM {} WHERE key = ?", cache.table_name());
        let text: Option<String> =
            self.read(|db| db.query_row(&query, [key], |row| row.get(0)).optional())?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
    }

    /// Every key and value that deserializes as `T`, oldest first.
    pub fn list_cached_values<T: DeserializeOwned>(&self, cache: CacheTable) -> Result<Vec<(String, T)>> {
        self.list_matching_values(cache, "*")
    }

    /// As [`Self::list_cached_values`], for the keys that match `key_glob`.
    pub fn list_matching_values<T: DeserializeOwned>(
        &self,
        cache: CacheTable,
        key_glob: &str,
    ) -> Result<Vec<(String, T)>> {
        let query = format!("SELECT key, value FROM {} WHERE key GLOB ? ORDER BY rowid", cache.table_name());
        let rows: Vec<(String, String)> =
            self.read(|db| db.prepare(&query)?.query_map([key_glob], |row| row.try_into())?.collect())?;
        Ok(rows
            .into_iter()
            .filter_map(|(key, text)| Some((key, serde_json::from_str(&text).ok()?)))
            .collect())
    }

    /// Inserts `values`, replacing rows with the same keys.
    pub fn put_cached_values<T: Serialize>(&self, cache: CacheTable, values: &[(String, T)]) -> Result<()> {
        let statement = format!("INSERT OR REPLACE INTO {} VALUES (?, ?)", cache.table_name());
        self.write(|db| {
            let mut insert = db.prepare(&statement)?;
            values.iter().try_for_each(|(key, value)| insert.execute((key, JsonColumn(value))).map(drop))
        })
    }

    /// Replaces or, for `None`, deletes the judged proposals in `judged_updates`, and deletes the verdicts under
    /// `verdict_keys`. The old text remains nowhere in the file.
    pub fn erase_cached_text<T: Serialize>(
        &self,
        judged_updates: &[(String, Option<T>)],
        verdict_keys: &[String],
    ) -> Result<()> {
        if judged_updates.is_empty() && verdict_keys.is_empty() {
            return Ok(());
        }
        self.write(|db| {
            for (key, value) in judged_updates {
                match value {
                    Some(value) => {
                        db.execute("UPDATE judged SET value = ? WHERE key = ?", (JsonColumn(value), key))?
                    }
                    None => db.execute("DELETE FROM judged WHERE key = ?", [key])?,
                };
            }
            verdict_keys
                .iter()
                .try_for_each(|key| db.execute("DELETE FROM verdicts WHERE key = ?", [key]).map(drop))
        })?;
        // Earlier versions of a row may remain in free pages.
        self.run_with_error_context(Database::vacuum)
    }
}

/// Whether the ledger in `state_dir` is readable and has a verdict of any judge.
pub fn has_cached_verdicts(state_dir: &Path) -> bool {
    Ledger::query_without_integrity_check(state_dir, |ledger| {
        ledger.read(|db| db.query_row("SELECT EXISTS (SELECT 1 FROM verdicts)", [], |row| row.get(0)))
    })
}

/// As [`Ledger::list_cached_values`] without the integrity check. Empty if the ledger is unreadable.
pub fn read_cache_unchecked<T: DeserializeOwned>(state_dir: &Path, cache: CacheTable) -> Vec<(String, T)> {
    Ledger::query_without_integrity_check(state_dir, |ledger| ledger.list_cached_values(cache))
}
