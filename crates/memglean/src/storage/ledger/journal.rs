//! The journal of changes, with each file's content before and after.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::{Deserialize, Serialize};

use super::undo_data::{self, StoredSnapshot};
use super::{ChangeId, Decision, Ledger};
use crate::error::{ErrorKind, create_error};
use crate::storage::sqlite::JsonColumn;

/// The content and attributes of a file at one point in time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileSnapshot {
    #[serde(skip)]
    pub bytes: Vec<u8>,
    /// Unix permission bits.
    pub mode: Option<u32>,
    pub modified: Option<Timestamp>,
    /// The target, if the file is a symbolic link. `bytes` is then empty.
    pub link: Option<PathBuf>,
}

/// The edit of one file. A `None` snapshot means that the file does not exist.
#[derive(Debug, Clone, PartialEq)]
pub struct FileEdit {
    pub path: PathBuf,
    /// Other programs write this file too, so their concurrent edits are merged instead of causing a conflict.
    pub is_shared: bool,
    pub before: Option<FileSnapshot>,
    pub after: Option<FileSnapshot>,
}

/// What a change does to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FileAction {
    /// The file did not exist before.
    Created,
    /// The file exists before and after.
    Edited,
    /// The file does not exist afterwards.
    Removed,
}

impl FileAction {
    fn from_existence(existed: bool, exists: bool) -> Self {
        match (existed, exists) {
            (false, _) => Self::Created,
            (true, true) => Self::Edited,
            (true, false) => Self::Removed,
        }
    }
}

impl FileEdit {
    pub fn action(&self) -> FileAction {
        FileAction::from_existence(self.before.is_some(), self.after.is_some())
    }
}

/// The directory operations of a change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DirectoryChanges {
    /// The directories that the change creates.
    #[serde(rename = "made")]
    pub created: Vec<PathBuf>,
    /// The directories that the change removes if they end up empty.
    pub emptied: Vec<PathBuf>,
    /// The Unix modes of `emptied`, which undo restores.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modes: Vec<(PathBuf, u32)>,
}

/// All file system operations of a change.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FileEffects {
    /// In execution order.
    pub edits: Vec<FileEdit>,
    pub directories: DirectoryChanges,
}

/// The metadata of a change.
#[derive(Debug, Clone, Default)]
pub struct ChangeHeader {
    /// ID of the first change that the same invocation committed, or `None` for that change. Undo reverts the group.
    pub group_id: Option<ChangeId>,
    pub command: String,
    pub time: Timestamp,
    pub summary: String,
    /// The changes that this change reverts.
    pub undoes: Vec<ChangeId>,
}

/// A change, as `memglean log` lists it.
#[derive(Debug, Clone)]
pub struct LogEntry {
    pub id: ChangeId,
    /// ID of the first change that the same invocation committed.
    pub group_id: ChangeId,
    pub command: String,
    pub time: Timestamp,
    pub summary: String,
    /// The changes that this change reverted.
    pub undoes: Vec<ChangeId>,
    /// A later change reverted this one.
    pub is_undone: bool,
    pub files: Vec<(FileAction, PathBuf)>,
    pub decisions: Vec<Decision>,
    /// A warning for each decision that could not be read.
    pub warnings: Vec<String>,
}

impl Ledger {
    /// Records a change before any file is written. Its `decisions` apply only after [`Self::finish_change`].
    pub fn begin_change(
        &self,
        header: &ChangeHeader,
        effects: &FileEffects,
        decisions: &[Decision],
    ) -> Result<ChangeId> {
        self.write(|db| {
            let id: ChangeId =
                db.query_row("SELECT coalesce(max(id), 0) + 1 FROM changes", [], |row| row.get(0))?;
            let ChangeHeader { group_id, command, time, summary, undoes } = header;
            // An undo must not evict data, because it may fail and be retried.
            if undoes.is_empty() && !effects.edits.is_empty() {
                undo_data::compact_undo_data(db, group_id.unwrap_or(id))?;
            }
            db.execute(
                "INSERT INTO changes (id, run, command, time, summary, folders, is_undo)
                 VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    id,
                    group_id.unwrap_or(id),
                    command,
                    JsonColumn(time),
                    summary,
                    JsonColumn(&effects.directories),
                    !undoes.is_empty(),
                ),
            )?;
            let records = undo_data::build_stored_snapshots(&effects.edits);
            for (FileEdit { path, is_shared, before, after }, [before_record, after_record]) in
                effects.edits.iter().zip(records)
            {
                let [old, new] = [before, after].map(|file| file.as_ref().map(|file| &file.bytes));
                db.prepare_cached("INSERT INTO edits VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?.execute((
                    id,
                    JsonColumn(path),
                    is_shared,
                    JsonColumn(before_record),
                    JsonColumn(after_record),
                    old,
                    new,
                ))?;
            }
            for decision in decisions {
                db.prepare_cached("INSERT INTO decisions VALUES (NULL, ?, ?)")?
                    .execute((id, JsonColumn(decision)))?;
            }
            for undone in undoes {
                db.execute("UPDATE changes SET undone_by = ? WHERE id = ?", (id, undone))?;
            }
            Ok(id)
        })
    }

    /// Marks the change `id` as finished, which activates it.
    pub fn finish_change(&self, id: ChangeId) -> Result<()> {
        self.write(|db| db.execute("UPDATE changes SET finished = 1 WHERE id = ?", [id]).map(drop))
    }

    /// Deletes the unfinished change `id`, after its edits were rolled back.
    pub fn discard_change(&self, id: ChangeId) -> Result<()> {
        self.write(|db| db.execute("DELETE FROM changes WHERE id = ?", [id]).map(drop))
    }

    /// The change that was neither finished nor discarded. The write lock allows at most one.
    pub fn find_unfinished_change(&self) -> Result<Option<LogEntry>> {
        let query = format!("{SELECT_LOG_ENTRIES} WHERE NOT finished");
        self.read(|db| db.query_row(&query, [], |row| read_log_entry(db, row)).optional())
    }

    pub fn get_log_entry(&self, id: ChangeId) -> Result<LogEntry> {
        self.read(|db| {
            db.query_row(&format!("{SELECT_LOG_ENTRIES} WHERE id = ?"), [id], |row| read_log_entry(db, row))
        })
    }

    /// Up to `limit` finished changes, newest first.
    pub fn list_log_entries(&self, limit: Option<u32>) -> Result<Vec<LogEntry>> {
        let query = format!("{SELECT_LOG_ENTRIES} WHERE finished ORDER BY id DESC LIMIT coalesce(?, -1)");
        self.read(|db| db.prepare(&query)?.query_map([limit], |row| read_log_entry(db, row))?.collect())
    }

    /// The active changes of the latest group that has any, newest first.
    pub fn list_last_command_changes(&self) -> Result<Vec<LogEntry>> {
        let query = format!(
            "{SELECT_LOG_ENTRIES} WHERE id IN (SELECT id FROM changes_in_force)
             AND run = (SELECT run FROM changes_in_force ORDER BY id DESC LIMIT 1) ORDER BY id DESC"
        );
        self.read(|db| db.prepare(&query)?.query_map([], |row| read_log_entry(db, row))?.collect())
    }

    /// Whether the change `id` is finished and not undone.
    pub fn is_change_active(&self, id: ChangeId) -> Result<bool> {
        self.read(|db| db.prepare("SELECT 1 FROM changes_in_force WHERE id = ?")?.exists([id]))
    }

    /// Loads the file system operations of the change `id`, with verified file contents.
    pub fn load_file_effects(&self, id: ChangeId) -> Result<FileEffects> {
        let effects = self.read(|db| {
            let JsonColumn(directories) =
                db.query_row("SELECT folders FROM changes WHERE id = ?", [id], |row| row.get(0))?;
            let query = "SELECT path, shared, before_file, before_bytes, after_file, after_bytes
                         FROM edits WHERE change = ? ORDER BY id";
            let edits = query_change_rows(db, query, id, |row| {
                let (JsonColumn::<PathBuf>(path), is_shared) = (row.get(0)?, row.get(1)?);
                Ok(match (read_snapshot(db, row, 2, &path)?, read_snapshot(db, row, 4, &path)?) {
                    (Ok(before), Ok(after)) => Ok(FileEdit { path, is_shared, before, after }),
                    (Err(error), _) | (_, Err(error)) => Err(error),
                })
            })?;
            Ok(edits.into_iter().collect::<Result<_, _>>().map(|edits| FileEffects { edits, directories }))
        })?;
        effects.map_err(|error| match error {
            UndoDataError::Evicted => create_error(ErrorKind::LimitExceeded,
                format!("change {id} is too old to undo: the ledger no longer has its files"),
                "`memglean log` names them, and `memglean forget NAME` removes a memory",
            ),
            UndoDataError::ChecksumMismatch(path) => create_error(ErrorKind::Storage,
                format!(
                    "the undo data of change {id} for {} is damaged (checksum mismatch), so nothing was restored",
                    path.display()
                ),
                format!("restore {} from a backup; `memglean log` names the change's files", self.path.display()),
            ),
        })
    }
}

const SELECT_LOG_ENTRIES: &str = "SELECT id, run, command, time, summary,
    finished AND NOT is_undo AND id NOT IN (SELECT id FROM changes_in_force) FROM changes";

fn read_log_entry(db: &Connection, row: &Row) -> rusqlite::Result<LogEntry> {
    let (id, group_id, command, JsonColumn(time), summary, is_undone) = row.try_into()?;
    let files =
        "SELECT before_file != 'null', after_file != 'null', path FROM edits WHERE change = ? ORDER BY id";
    let files = query_change_rows(db, files, id, |row| {
        let (existed, exists, JsonColumn(path)) = row.try_into()?;
        Ok((FileAction::from_existence(existed, exists), path))
    })?;
    let (query, mut warnings) = ("SELECT id, record FROM decisions WHERE change = ? ORDER BY id", Vec::new());
    let rows = query_change_rows(db, query, id, Decision::from_row)?.into_iter();
    let decisions = rows.filter_map(|row| row.map_err(|problem| warnings.push(problem)).ok()).collect();
    let undoes =
        query_change_rows(db, "SELECT id FROM changes WHERE undone_by = ? ORDER BY id", id, |row| {
            row.get(0)
        })?;
    Ok(LogEntry { id, group_id, command, time, summary, undoes, is_undone, files, decisions, warnings })
}

fn query_change_rows<T>(
    db: &Connection,
    query: &str,
    change: ChangeId,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    db.prepare_cached(query)?.query_map([change], read)?.collect()
}

/// Why a file's recorded bytes cannot be used.
enum UndoDataError {
    Evicted,
    ChecksumMismatch(PathBuf),
}

/// Reads the attributes of the file at `path` from `column`, and its bytes from the next column.
fn read_snapshot(
    db: &Connection,
    row: &Row,
    column: usize,
    path: &Path,
) -> rusqlite::Result<Result<Option<FileSnapshot>, UndoDataError>> {
    let JsonColumn(Some::<StoredSnapshot>(record)) = row.get(column)? else { return Ok(Ok(None)) };
    let stored_bytes = match (row.get::<_, Option<Vec<u8>>>(column + 1)?, &record.chunk_ids) {
        (Some(bytes), _) => Some(bytes),
        (None, Some(chunk_ids)) => undo_data::join_chunks(db, chunk_ids)?,
        (None, None) => {
            // A moved file's bytes are at its destination, unless it was edited since.
            let bytes = record.moved_to.as_ref().and_then(|destination| fs::read(destination).ok());
            return Ok(bytes
                .and_then(|bytes| record.into_verified_snapshot(path, bytes))
                .map(Some)
                .ok_or(UndoDataError::Evicted));
        }
    };
    let snapshot = stored_bytes.and_then(|bytes| record.into_verified_snapshot(path, bytes));
    Ok(snapshot.map(Some).ok_or_else(|| UndoDataError::ChecksumMismatch(path.to_owned())))
}
