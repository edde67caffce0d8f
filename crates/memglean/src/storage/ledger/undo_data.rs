//! Bounds the size of the file contents stored for undo. Decisions and log entries are never evicted.
//!
//! A change is recorded with whole files. The next change splits the large ones into chunks, which the versions of a
//! file share, and evicts old content in the order of [`EvictionClass`].

use std::iter;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, OptionalExtension, Result};
use serde::{Deserialize, Serialize};

use super::journal::{FileEdit, FileSnapshot};
use crate::storage::sqlite::JsonColumn;

/// The capacity for the undo data of older commands, enough for thousands of memories.
const CAPACITY_BYTES: i64 = 16 << 20;
/// The number of recent commands whose undo data is retained regardless of its size.
const RETAINED_COMMAND_COUNT: u32 = 10;

/// The average chunk size. A smaller file is stored inline.
const CHUNK_BYTES: usize = 4 << 10;

/// The JSON of an edit's `before_file` or `after_file`.
#[derive(Serialize, Deserialize)]
pub struct StoredSnapshot {
    #[serde(flatten)]
    attributes: FileSnapshot,
    /// The rows of the `pieces` table that hold the content, once it is no longer inline.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "pieces")]
    pub chunk_ids: Option<Vec<i64>>,
    /// See [`compute_checksum`]. Release 0.1.0 did not write it.
    checksum: Option<u32>,
    /// The destination, if the change moved these bytes unchanged from one file to another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<PathBuf>,
    /// The file had a line that no file written by the change contains.
    #[serde(default)]
    has_removed_text: bool,
}

impl StoredSnapshot {
    /// The file at `path` with `bytes`, or `None` if the checksum does not match.
    pub fn into_verified_snapshot(self, path: &Path, bytes: Vec<u8>) -> Option<FileSnapshot> {
        let snapshot = FileSnapshot { bytes, ..self.attributes };
        self.checksum.is_none_or(|checksum| checksum == compute_checksum(path, &snapshot)).then_some(snapshot)
    }
}

/// CRC-32 of the file's name, attributes and bytes. This is a stored format: never change it.
fn compute_checksum(path: &Path, FileSnapshot { bytes, mode, modified, link }: &FileSnapshot) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(path.file_name().unwrap_or_default().to_string_lossy().as_bytes());
    hasher.update(&mode.unwrap_or(u32::MAX).to_le_bytes());
    hasher.update(&modified.map_or(0, |time| time.as_nanosecond()).to_le_bytes());
    hasher.update(link.as_deref().map(Path::to_string_lossy).unwrap_or_default().as_bytes());
    hasher.update(bytes);
    hasher.finalize()
}

/// The records of each of one change's `edits`: the file before, then after.
pub fn build_stored_snapshots(edits: &[FileEdit]) -> Vec<[Option<StoredSnapshot>; 2]> {
    let deleted_files =
        edits.iter().filter(|edit| edit.after.is_none()).filter_map(|edit| edit.before.as_ref());
    let deleted_contents: HashSet<&[u8]> = deleted_files.map(|file| &*file.bytes).collect();
    let destinations: HashMap<&[u8], &PathBuf> = (edits.iter().filter(|edit| edit.before.is_none()))
        .filter_map(|edit| Some((&*edit.after.as_ref()?.bytes, &edit.path)))
        .filter(|(bytes, _)| !bytes.is_empty() && deleted_contents.contains(bytes))
        .collect();
    let written_files = edits.iter().filter_map(|edit| edit.after.as_ref());
    let written_lines: HashSet<&[u8]> = written_files
        .filter(|file| !destinations.contains_key(&*file.bytes))
        .flat_map(iterate_lines)
        .collect();
    let describe_file = |path: &Path, file: &FileSnapshot| {
        let FileSnapshot { bytes, mode, modified, link } = file;
        let moved_to = destinations.get(&**bytes).map(|&destination| destination.clone());
        StoredSnapshot {
            attributes: FileSnapshot {
                bytes: Vec::new(),
                mode: *mode,
                modified: *modified,
                link: link.clone(),
            },
            chunk_ids: None,
            checksum: Some(compute_checksum(path, file)),
            has_removed_text: moved_to.is_none()
                && iterate_lines(file).any(|line| !written_lines.contains(line)),
            moved_to,
        }
    };
    let describe_edit = |edit: &FileEdit| {
        [&edit.before, &edit.after].map(|file| file.as_ref().map(|file| describe_file(&edit.path, file)))
    };
    edits.iter().map(describe_edit).collect()
}

fn iterate_lines(file: &FileSnapshot) -> impl Iterator<Item = &[u8]> {
    file.bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
}

/// Chunks and evicts undo data before a change of the group `group_id` is recorded.
pub fn compact_undo_data(db: &Connection, group_id: i64) -> Result<()> {
    ["before", "after"].into_iter().try_for_each(|side| chunk_large_files(db, side))?;
    evict_undo_data(db, group_id, CAPACITY_BYTES)
}

/// Concatenates the chunks `chunk_ids`. `None` if one is missing or fails its checksum.
pub fn join_chunks(db: &Connection, chunk_ids: &[i64]) -> Result<Option<Vec<u8>>> {
    let mut query = db.prepare_cached("SELECT checksum, bytes FROM pieces WHERE id = ?")?;
    let mut file_bytes = Vec::new();
    for id in chunk_ids {
        match query.query_row([id], |row| <(i64, Vec<u8>)>::try_from(row)).optional()? {
            Some((checksum, bytes)) if checksum == i64::from(crc32fast::hash(&bytes)) => {
                file_bytes.extend(bytes)
            }
            _ => return Ok(None),
        }
    }
    Ok(Some(file_bytes))
}

fn chunk_large_files(db: &Connection, side: &str) -> Result<()> {
    let mut large =
        db.prepare(&format!("SELECT id, change FROM edits WHERE length({side}_bytes) > {CHUNK_BYTES}"))?;
    let large: Vec<(i64, i64)> = large.query_map([], |row| row.try_into())?.collect::<Result<_>>()?;
    for (edit, change) in large {
        let query = format!("SELECT {side}_bytes FROM edits WHERE id = ?");
        let bytes: Vec<u8> = db.query_row(&query, [edit], |row| row.get(0))?;
        let chunk_ids = split_into_chunks(&bytes)
            .map(|chunk| insert_chunk(db, chunk, change))
            .collect::<Result<Vec<_>>>()?;
        let update = format!(
            "UPDATE edits SET {side}_bytes = NULL, {side}_file = json_set({side}_file, '$.pieces', json(?))
             WHERE id = ?"
        );
        db.execute(&update, (JsonColumn(chunk_ids), edit))?;
    }
    Ok(())
}

/// Content-defined chunking at line ends, so that an edit leaves the other chunks unchanged.
fn split_into_chunks(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let mut end = 0;
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            end += line.len();
            if crc32fast::hash(line) as usize % CHUNK_BYTES < line.len() || end > 4 * CHUNK_BYTES {
                break;
            }
        }
        bytes.split_off(..end).filter(|chunk| !chunk.is_empty())
    })
}

/// Inserts `bytes` unless an equal chunk exists, records that `change` references it, and returns its ID.
fn insert_chunk(db: &Connection, bytes: &[u8], change: i64) -> Result<i64> {
    let values = (crc32fast::hash(bytes), change, bytes);
    let update_existing =
        "UPDATE pieces SET last_use = max(last_use, ?2) WHERE checksum = ?1 AND bytes = ?3 RETURNING id";
    match db.prepare_cached(update_existing)?.query_row(values, |row| row.get(0)).optional()? {
        Some(id) => Ok(id),
        None => db.prepare_cached("INSERT INTO pieces VALUES (NULL, ?, ?, ?)")?.insert(values),
    }
}

/// Classes of undo data, in the order in which they are evicted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EvictionClass {
    /// Data of an undo, or of a change that was undone. It is never read again.
    Unreachable,
    /// Data of a moved file, whose bytes are also at its destination.
    MovedFile,
    /// Data of a change that removed no text.
    Addition,
    /// Data of a change that removed text, which may exist nowhere else.
    RemovedText,
}

/// The stored bytes of one edit.
struct StoredEdit {
    id: i64,
    change_id: i64,
    class: EvictionClass,
    inline_size: i64,
    chunk_ids: Vec<i64>,
}

/// Evicts data until that of older commands fits in `capacity` bytes. `group_id` is the current command.
fn evict_undo_data(db: &Connection, group_id: i64, capacity: i64) -> Result<()> {
    let total_size = "SELECT (SELECT coalesce(sum(length(bytes)), 0) FROM pieces)
        + coalesce(sum(length(before_bytes)), 0) + coalesce(sum(length(after_bytes)), 0) FROM edits";
    if db.query_row(total_size, [], |row| row.get::<_, i64>(0))? <= capacity {
        return Ok(());
    }
    let first_recent_id = "SELECT min(?1, coalesce(min(run), ?1))
        FROM (SELECT run FROM changes_in_force GROUP BY run ORDER BY max(id) DESC LIMIT ?2)";
    let first_recent_id: i64 =
        db.query_row(first_recent_id, (group_id, RETAINED_COMMAND_COUNT), |row| row.get(0))?;
    let mut edits = load_old_edits(db, first_recent_id)?;
    edits.sort_by_key(|edit| (edit.class, edit.change_id, edit.id));

    // A chunk that a recent change references is always retained, and is not counted.
    let mut chunk_sizes = db.prepare("SELECT id, length(bytes) FROM pieces WHERE last_use < ?")?;
    let mut unretained_chunks: HashMap<i64, i64> =
        chunk_sizes.query_map([first_recent_id], |row| row.try_into())?.collect::<Result<_>>()?;
    let mut remaining_capacity = capacity;
    // In reverse eviction order, retain edits while they fit.
    while let Some(edit) = edits.last() {
        let chunk_size: i64 = edit.chunk_ids.iter().filter_map(|id| unretained_chunks.get(id)).sum();
        remaining_capacity -= edit.inline_size + chunk_size;
        if remaining_capacity < 0 {
            break;
        }
        for id in &edit.chunk_ids {
            unretained_chunks.remove(id);
        }
        edits.pop();
    }
    for edit in edits {
        db.prepare_cached(
            "UPDATE edits SET before_bytes = NULL, before_file = json_remove(before_file, '$.pieces'),
                              after_bytes = NULL, after_file = json_remove(after_file, '$.pieces')
             WHERE id = ?",
        )?
        .execute([edit.id])?;
    }
    let mut delete_chunk = db.prepare("DELETE FROM pieces WHERE id = ?")?;
    unretained_chunks.into_keys().try_for_each(|id| delete_chunk.execute([id]).map(drop))
}

/// The edits of the changes before `first_recent_id` that still have bytes.
fn load_old_edits(db: &Connection, first_recent_id: i64) -> Result<Vec<StoredEdit>> {
    let mut query = db.prepare(
        "SELECT edits.id, change, command, before_file, after_file,
                coalesce(length(before_bytes), 0) + coalesce(length(after_bytes), 0) AS size,
                change IN (SELECT id FROM changes_in_force)
         FROM edits JOIN changes ON changes.id = change
         WHERE change < ? AND (size > 0 OR instr(before_file || after_file, '\"pieces\"'))",
    )?;
    let mut removing_change_ids = HashSet::default();
    let rows = query.query_map([first_recent_id], |row| {
        let (id, change_id, command, is_in_force): (_, _, String, bool) =
            (row.get(0)?, row.get(1)?, row.get(2)?, row.get(6)?);
        // A damaged record must not block later changes; its edit can't be undone in any case.
        let [before, after] = [3, 4].map(|column| {
            row.get(column).ok().and_then(|JsonColumn::<Option<StoredSnapshot>>(record)| record)
        });
        let has_removed_text = before.as_ref().is_some_and(|before| match before.checksum {
            Some(_) => before.has_removed_text,
            // The first release recorded neither field.
            None => after.is_none() && command != "move",
        });
        removing_change_ids.extend(has_removed_text.then_some(change_id));
        let records = Vec::from_iter([before, after].into_iter().flatten());
        let class = if !is_in_force {
            EvictionClass::Unreachable
        } else if records.iter().all(|record| record.moved_to.is_some()) {
            EvictionClass::MovedFile
        } else {
            EvictionClass::Addition
        };
        let mut chunk_ids =
            Vec::from_iter(records.into_iter().filter_map(|record| record.chunk_ids).flatten());
        chunk_ids.sort_unstable();
        chunk_ids.dedup();
        Ok(StoredEdit { id, change_id, class, inline_size: row.get(5)?, chunk_ids })
    });
    let mut edits = rows?.collect::<Result<Vec<_>>>()?;
    for edit in edits.iter_mut().filter(|edit| edit.class == EvictionClass::Addition) {
        if removing_change_ids.contains(&edit.change_id) {
            edit.class = EvictionClass::RemovedText;
        }
    }
    Ok(edits)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::super::{
        ChangeHeader, Decision, FileEdit, FileEffects, FileSnapshot, LEDGER_FILE, Ledger, load_decisions,
    };
    use super::*;

    /// Records `count` commands, each of which adds a line somewhere in a file of about 100 KB.
    fn record_growing_file(ledger: &Ledger, count: usize) -> Vec<(i64, FileEffects)> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut lines: Vec<_> = (0..2000).map(|index| format!("- Rule {index:044}\r\n")).collect();
        let file =
            |lines: &[String]| Some(FileSnapshot { bytes: lines.concat().into(), ..FileSnapshot::default() });
        let change = |number| {
            let before = file(&lines).filter(|_| number > 0);
            lines.insert(random.usize(..=lines.len()), format!("- 新規則 {number}"));
            let edit = FileEdit { path: "CLAUDE.md".into(), is_shared: true, before, after: file(&lines) };
            let effects = FileEffects { edits: vec![edit], ..FileEffects::default() };
            let decision = Decision { id: format!("d{number}"), ..Decision::default() };
            let id = ledger.begin_change(&ChangeHeader::default(), &effects, &[decision]).unwrap();
            ledger.finish_change(id).unwrap();
            (id, effects)
        };
        (0..count).map(change).collect()
    }

    #[test]
    fn large_file_versions_share_chunks_and_round_trip() {
        let dir = TempDir::new().unwrap();
        let ledger = Ledger::open_or_create(dir.path()).unwrap();
        for (id, effects) in record_growing_file(&ledger, 40) {
            assert!(ledger.load_file_effects(id).unwrap() == effects, "{id}");
        }
        // Whole copies would take 8 MB.
        assert!(dir.path().join(LEDGER_FILE).metadata().unwrap().len() < 1 << 20);
    }

    #[test]
    fn eviction_removes_oldest_bytes_and_no_decision() {
        let dir = TempDir::new().unwrap();
        let ledger = Ledger::open_or_create(dir.path()).unwrap();
        let changes = record_growing_file(&ledger, 30);
        let count_undoable_changes = |capacity| {
            ledger.write(|db| evict_undo_data(db, 31, capacity)).unwrap();
            let comparisons = changes
                .iter()
                .rev()
                .map_while(|(id, expected)| Some(ledger.load_file_effects(*id).ok()? == *expected));
            comparisons.inspect(|&is_exact| assert!(is_exact)).count()
        };
        assert_eq!(count_undoable_changes(CAPACITY_BYTES), 30);
        assert!((11..30).contains(&count_undoable_changes(100_000)));
        assert_eq!(count_undoable_changes(0), 10);
        assert!(ledger.load_file_effects(20).unwrap_err().to_string().contains("too old"));
        assert_eq!(load_decisions(dir.path(), drop).unwrap().len(), 30);
        let log = ledger.list_log_entries(None).unwrap();
        assert!(
            log.iter()
                .rev()
                .zip(&changes)
                .all(|(entry, (_, expected))| entry.files[0].0 == expected.edits[0].action())
        );
    }
}
