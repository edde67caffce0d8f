//! The tables of the turn store, and the keys and encoding of their rows.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::storage::sqlite::{self, Database, DatabaseError, Schema};

/// Kept turns are the user's only copy, so every released format must migrate to the latest.
const SCHEMA: Schema = Schema {
    application_id: u32::from_be_bytes(*b"mglt"),
    page_bytes: 16 << 10,
    migrations: &[include_str!("v1.sql"), include_str!("v2.sql")],
};

/// The last row ID is unknown after a corrupt page, so salvage probes this many IDs, in under a second.
const MAX_UNREADABLE_ROW_COUNT: u32 = 50_000;

/// The encoded scan and ranking of one transcript.
pub struct TranscriptRow {
    pub is_kept: bool,
    pub scan: Vec<u8>,
    pub ranked: Option<Vec<u8>>,
}

pub enum StoreWrite {
    Scan { path: String, scan: Vec<u8>, is_kept: bool, depth: u8 },
    Facts { path: String, ranker: u64, ranked: Vec<u8> },
    Drafts { project: String, key: u64, quoted: Vec<String>, drafts: Vec<u8> },
    Keep(String),
    Erase(String),
}

pub struct TurnDatabase(Database);

impl TurnDatabase {
    /// See [`Database::open`].
    pub fn open(path: &Path, busy_timeout: Duration, is_durable: bool) -> Result<Self> {
        Ok(Self(Database::open(path, &SCHEMA, busy_timeout, is_durable)?))
    }

    /// The greatest `ScanDepth` among the rows that are not kept.
    pub fn get_max_scan_depth(&self) -> Result<u8> {
        let query = "SELECT coalesce(max(depth), 0) FROM transcripts WHERE NOT is_kept";
        Ok(self.0.read_or_default("transcripts", |db| db.query_row(query, [], |row| row.get(0)))?)
    }

    /// The key and the `is_kept` column of every row.
    pub fn list_row_keys(&self) -> Result<Vec<(String, bool)>> {
        let query = "SELECT path, is_kept FROM transcripts";
        Ok(self.0.read_or_default("transcripts", |db| {
            db.prepare(query)?.query_map([], |row| row.try_into())?.collect()
        })?)
    }

    /// Calls `on_row` for every row. `ranked` is set only if it was computed by the ranker with the key `ranker`.
    pub fn read_rows(
        &self,
        ranker: Option<u64>,
        mut on_row: impl FnMut(String, TranscriptRow),
    ) -> Result<()> {
        Ok(self.0.read_or_default("transcripts", |db| {
            let mut query = db.prepare(
                "SELECT file.path, is_kept, scan, ranked FROM transcripts AS file
             LEFT JOIN facts ON facts.path = file.path AND ranker = ?",
            )?;
            let mut rows = query.query([ranker.map(u64::cast_signed)])?;
            while let Some(row) = rows.next()? {
                let (path, is_kept, scan, ranked) = row.try_into()?;
                on_row(path, TranscriptRow { is_kept, scan, ranked });
            }
            Ok(())
        })?)
    }

    /// The encoded drafts at `min_score` of each project in `keys` whose stored cache key matches.
    pub fn load_drafts<'a>(
        &self,
        keys: &BTreeMap<&'a str, u64>,
        min_score: f32,
    ) -> Result<Vec<(&'a str, Vec<u8>)>> {
        Ok(self.0.read_or_default("drafts", |db| {
            let mut query = db.prepare("SELECT drafts FROM drafts WHERE project = ? AND key = ?")?;
            let mut rows = Vec::new();
            for (&project, key) in keys {
                let parameters = (build_drafts_key(project, min_score), key.cast_signed());
                rows.extend(query.query_row(parameters, |row| Ok((project, row.get(0)?))).optional()?);
            }
            Ok(rows)
        })?)
    }

    /// The readable rows of the corrupt file at `path`, as writes for a new store.
    pub fn recover_readable_rows(path: &Path) -> Result<Vec<StoreWrite>> {
        let db = sqlite::open_corrupt_read_only(path)?;
        let query = "SELECT rowid, path, is_kept, depth, scan FROM transcripts WHERE rowid > ? LIMIT 1";
        let mut query = db.prepare(query)?;
        let (mut writes, mut last, mut failures) = (Vec::new(), 0_i64, 0);
        while failures < MAX_UNREADABLE_ROW_COUNT {
            match query.query_row([last], |row| row.try_into()).optional() {
                Ok(None) => break,
                Ok(Some((id, path, is_kept, depth, scan))) if last < id => {
                    writes.push(StoreWrite::Scan { path, scan, is_kept, depth });
                    last = id;
                }
                _ => (last, failures) = (last.saturating_add(1), failures + 1),
            }
        }
        Ok(writes)
    }

    /// Applies `writes` in one transaction.
    pub fn apply_writes(&self, writes: &[StoreWrite]) -> Result<()> {
        Ok(self.0.write(|db| writes.iter().try_for_each(|write| write.execute(db)))?)
    }

    /// See [`Database::vacuum`].
    pub fn vacuum(&self) -> Result<()> {
        Ok(self.0.vacuum()?)
    }
}

impl StoreWrite {
    /// Drafts quote transcripts, so replacing or erasing a transcript's row deletes them.
    fn execute(&self, db: &Connection) -> rusqlite::Result<()> {
        let run = |statement: &str, values: &[&dyn ToSql]| db.prepare_cached(statement)?.execute(values);
        match self {
            Self::Scan { path, scan, is_kept, depth } => {
                run("REPLACE INTO transcripts VALUES (?, ?, ?, ?)", &[path, is_kept, depth, scan])?;
                run(
                    "DELETE FROM drafts WHERE project IN (SELECT project FROM quoted WHERE path = ?)",
                    &[path],
                )?;
                run("DELETE FROM quoted WHERE path = ?", &[path])?;
            }
            Self::Facts { path, ranker, ranked } => {
                run(
                    "REPLACE INTO facts SELECT path, ?, ? FROM transcripts WHERE path = ?",
                    &[&ranker.cast_signed(), ranked, path],
                )?;
            }
            Self::Drafts { project, key, quoted, drafts } => {
                for path in quoted {
                    // Another process may have erased the transcript since it was read.
                    if run(
                        "REPLACE INTO quoted SELECT path, ? FROM transcripts WHERE path = ?",
                        &[project, path],
                    )? == 0
                    {
                        return Ok(());
                    }
                }
                run("REPLACE INTO drafts VALUES (?, ?, ?)", &[project, &key.cast_signed(), drafts])?;
            }
            Self::Keep(path) => {
                run("UPDATE transcripts SET is_kept = 1 WHERE path = ?", &[path])?;
            }
            Self::Erase(path) => {
                run("DELETE FROM transcripts WHERE path = ?", &[path])?;
                run("DELETE FROM facts WHERE path = ?", &[path])?;
                // A draft may also contain a file name from a forked session that it does not quote.
                db.execute_batch("DELETE FROM drafts; DELETE FROM quoted")?;
            }
        }
        Ok(())
    }
}

/// The value of the `project` column for the drafts of `project` at `min_score`.
pub fn build_drafts_key(project: &str, min_score: f32) -> String {
    format!("{project}#{min_score}")
}

/// See [`DatabaseError::is_corruption`].
pub fn is_corruption_error(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(DatabaseError::is_corruption)
}

const REMOVED_TURNS_MARKER: &str = "#removed-";

/// The row key for turns that were removed from a `transcript` that still exists. It is not the path of any file.
pub fn build_removed_turns_key(transcript: &str, fingerprint: u64) -> String {
    format!("{transcript}{REMOVED_TURNS_MARKER}{fingerprint:016x}")
}

/// The path of the transcript that the row with `key` came from.
pub fn get_transcript_path(key: &str) -> &str {
    let is_fingerprint = |suffix: &str| suffix.len() == 16 && u64::from_str_radix(suffix, 16).is_ok();
    key.rsplit_once(REMOVED_TURNS_MARKER)
        .filter(|(_, suffix)| is_fingerprint(suffix))
        .map_or(key, |(path, _)| path)
}

/// Whether no transcript backs the row with `key`. A file in a directory without permission may still exist.
pub fn is_transcript_missing(key: &str) -> bool {
    get_transcript_path(key) != key
        || fs::metadata(key).map_or_else(
            |error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
            |metadata| !metadata.is_file(),
        )
}

/// Encodes `value` as MessagePack with field names, which later releases can read, followed by a CRC-32, since SQLite
/// does not detect a changed byte.
pub fn encode_with_field_names(value: &impl Serialize) -> Option<Vec<u8>> {
    rmp_serde::to_vec_named(value).ok().map(append_checksum)
}

/// As [`encode_with_field_names`] without field names, for data that only this release reads.
pub fn encode_without_field_names(value: &impl Serialize) -> Option<Vec<u8>> {
    rmp_serde::to_vec(value).ok().map(append_checksum)
}

fn append_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// The checksum at the end of the encoded `bytes`.
pub fn get_checksum(bytes: &[u8]) -> Option<[u8; 4]> {
    bytes.last_chunk().copied()
}

pub fn has_valid_checksum(bytes: &[u8]) -> bool {
    bytes.split_last_chunk().is_some_and(|(body, checksum)| crc32fast::hash(body).to_le_bytes() == *checksum)
}

/// Why a row can't be read.
#[derive(Debug, PartialEq, Eq)]
pub enum DecodeError {
    Checksum,
    /// The checksum is valid, but the data has another schema, possibly from a later release.
    Schema,
}

pub fn decode_row<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    if has_valid_checksum(bytes) {
        rmp_serde::from_slice(bytes).map_err(|_| DecodeError::Schema)
    } else {
        Err(DecodeError::Checksum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drafts_quoting_erased_transcript_are_not_stored() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let db = TurnDatabase::open(file.path(), Duration::ZERO, false).unwrap();
        let scan =
            |path: &str| StoreWrite::Scan { path: path.into(), scan: Vec::new(), is_kept: false, depth: 0 };
        let drafts = |project: &str, path: &str| StoreWrite::Drafts {
            project: build_drafts_key(project, 0.5),
            key: 7,
            quoted: vec![path.into()],
            drafts: vec![1],
        };
        db.apply_writes(&[scan("a"), scan("b"), StoreWrite::Erase("a".into())]).unwrap();
        db.apply_writes(&[drafts("shop", "a"), drafts("blog", "b")]).unwrap();
        assert_eq!(db.load_drafts(&[("shop", 7), ("blog", 7)].into(), 0.5).unwrap(), [("blog", vec![1])]);
    }
}
