//! The turn store as the scanner's cache: supplies the stored scans, and saves new ones except for excluded projects.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, TrySendError::*};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::anyhow;
use foldhash::{HashMap, HashSet};
use memglean_core::facts::Ranker;
use memglean_core::propose::{RankingCache, TranscriptRanking};
use memglean_core::turns::{FileScan, Scan, ScanCache, Scanner, Transcript, Turn};
use rayon::prelude::*;

use super::ScanDepth;
use super::connection::{StoreConnection, get_store_path};
use super::database::{
    DecodeError, StoreWrite, TranscriptRow, TurnDatabase, build_removed_turns_key, decode_row,
    encode_with_field_names, encode_without_field_names, get_checksum, get_transcript_path,
    is_transcript_missing,
};
use crate::environment::Context;
use crate::events::WarningKind;
use crate::hint::Hint;
use crate::text::format_count;

/// Pending writes are flushed at this size, which bounds both memory use and the work lost if the process is killed.
const BATCH_BYTES: usize = 2 << 20;
/// The maximum number of rows that are read but not yet decoded.
const MAX_QUEUED_ROW_COUNT: usize = 64;

pub struct ScanCacheSession<'a> {
    context: &'a Context,
    roots: &'a [PathBuf],
    depth: ScanDepth,
    /// Whether the query selects a working directory. Only those turns are ranked during the scan.
    is_selected: &'a (dyn Fn(&str) -> bool + Sync),
    /// `None` if no project is excluded.
    exclusion_filter: Option<ExclusionFilter<'a>>,
    buffered_scans: Mutex<BufferedScans>,
    ranker: Option<Ranker>,
    state: Mutex<SessionState>,
    pending: Mutex<PendingWrites>,
    connection: Mutex<StoreConnection<'a>>,
}

type DecodedScan = Result<Box<FileScan>, DecodeError>;

/// The results of a [`ScanCacheSession`], apart from the scan.
#[derive(Default)]
pub struct StoreReport {
    /// The store was read and, unless the context is read-only, written without error.
    pub is_usable: bool,
    /// The transcripts that have kept turns in the store, whether or not this scan used them.
    pub kept_paths: HashSet<String>,
    /// The texts of the turns that were erased because no transcript holds them.
    pub erased_texts: Vec<String>,
    /// The rankings of the scanned turns.
    pub ranking_cache: Arc<RankingCache>,
}

struct StoredRow {
    is_kept: bool,
    /// Its transcript is under the scanned roots.
    is_in_roots: bool,
    /// `None` if this scan does not need it, or after the scanner took it.
    scan: Option<DecodedScan>,
    byte_count: usize,
    checksum: Option<[u8; 4]>,
    /// The scanner listed its transcript.
    is_listed: bool,
}

#[derive(Default)]
struct SessionState {
    /// By row key.
    scans: HashMap<String, StoredRow>,
    /// Kept turns that this scan found missing from a changed file, by row key.
    removed_turns: BTreeMap<String, FileScan>,
    /// Transcripts with several rows. Their kept turns are ranked on demand, since `facts` has one row per path.
    split_paths: HashSet<String>,
    report: StoreReport,
    facts: HashMap<String, Vec<u8>>,
    corrupt_row_count: usize,
    /// A corrupt kept row cannot be restored from its transcript.
    has_corrupt_kept_row: bool,
}

#[derive(Default)]
struct PendingWrites {
    writes: Vec<StoreWrite>,
    deferred_facts: Vec<StoreWrite>,
    byte_count: usize,
    replaced_row_count: usize,
    /// Text was erased or masked again, and copies of it may remain in the file.
    needs_vacuum: bool,
}

impl<'a> ScanCacheSession<'a> {
    /// Prepares a scan of `roots`, which are the agents' default directories, to at least `min_depth`.
    pub fn new(
        context: &'a Context,
        roots: &'a [PathBuf],
        min_depth: ScanDepth,
        is_selected: &'a (dyn Fn(&str) -> bool + Sync),
        exclusion_filter: Option<ExclusionFilter<'a>>,
    ) -> Self {
        let mut connection = StoreConnection::new(context);
        // A row is valid only for the depth at which it was scanned, so the stored depth never decreases.
        let stored_depth = if context.config.keep {
            Some(ScanDepth::Conversation)
        } else {
            connection.query_if_exists(TurnDatabase::get_max_scan_depth).map(ScanDepth::from_number)
        };
        let depth = stored_depth.map_or(min_depth, |depth| depth.max(min_depth));
        // The caller reports invalid weights when it loads the ranker itself.
        let ranker = (min_depth >= ScanDepth::Replies).then(|| context.load_ranker().ok()).flatten();
        let (state, pending, buffered_scans) = Default::default();
        Self {
            context,
            roots,
            depth,
            is_selected,
            exclusion_filter,
            buffered_scans,
            ranker,
            state,
            pending,
            connection: Mutex::new(connection),
        }
    }

    pub fn scan(self, scanner: Scanner, progress: impl Fn(u64, u64) + Sync) -> (Scan, StoreReport) {
        let scanner = self.depth.configure_scanner(scanner);
        // A root that no longer exists may still have kept turns in the store.
        let existing_roots: Vec<_> = self.roots.iter().filter(|root| root.exists()).cloned().collect();
        let scan = scanner.scan_cached(&self, &existing_roots, &progress);
        drop(progress);
        self.finish_session();
        let report = mem::take(&mut self.lock_state().report);
        (scan, StoreReport { is_usable: !lock_mutex(&self.connection).has_failed(), ..report })
    }

    fn lock_state(&self) -> MutexGuard<'_, SessionState> {
        lock_mutex(&self.state)
    }

    fn decode_stored_row(&self, (path, TranscriptRow { is_kept, scan, ranked }): (String, TranscriptRow)) {
        let transcript = get_transcript_path(&path);
        let is_in_roots = self.roots.iter().any(|root| Path::new(transcript).starts_with(root));
        let is_needed = is_in_roots || !self.context.config.keep && !is_kept && is_transcript_missing(&path);
        let row = StoredRow {
            is_kept,
            is_in_roots,
            scan: is_needed.then(|| decode_row(&scan)),
            byte_count: scan.len(),
            checksum: get_checksum(&scan),
            is_listed: false,
        };
        let mut state = self.lock_state();
        state.facts.extend(ranked.filter(|_| is_in_roots).map(|ranked| (path.clone(), ranked)));
        state.scans.insert(path, row);
    }

    fn queue_scan(&self, key: &str, scan: Vec<u8>, is_kept: bool) {
        let is_replaced = self.lock_state().scans.contains_key(key);
        lock_mutex(&self.pending).replaced_row_count +=
            usize::from(is_replaced && !self.context.is_read_only);
        self.queue_write(StoreWrite::Scan { path: key.to_owned(), scan, is_kept, depth: self.depth as u8 });
    }

    /// Writes the row of a transcript that exists.
    fn save_row(&self, path: &str, scan: &FileScan) {
        if let Some(bytes) = encode_with_field_names(scan) {
            self.queue_scan(path, bytes, false);
        }
    }

    /// As `save_row`, for a file that is read on every run: an equal row is not written again.
    fn save_row_if_changed(&self, path: &str, scan: &FileScan) {
        let Some(bytes) = encode_with_field_names(scan) else { return };
        let previous = self.lock_state().scans.get(path).map(|row| (row.byte_count, row.checksum));
        if previous != Some((bytes.len(), get_checksum(&bytes))) {
            lock_mutex(&self.pending).needs_vacuum |=
                previous.is_some_and(|(byte_count, _)| byte_count > bytes.len());
            self.queue_scan(path, bytes, false);
        }
    }

    fn queue_write(&self, write: StoreWrite) {
        if self.context.is_read_only {
            return;
        }
        let mut pending = lock_mutex(&self.pending);
        match &write {
            StoreWrite::Scan { scan, .. } => {
                pending.byte_count += scan.len();
            }
            // Facts are stored only with their transcript's row, which is still buffered.
            StoreWrite::Facts { .. } if self.exclusion_filter.is_some() => {
                return pending.deferred_facts.push(write);
            }
            StoreWrite::Facts { ranked, .. } => pending.byte_count += ranked.len(),
            StoreWrite::Erase(_) => pending.needs_vacuum = true,
            StoreWrite::Drafts { .. } | StoreWrite::Keep(_) => {}
        }
        pending.writes.push(write);
        let is_full = pending.byte_count >= BATCH_BYTES;
        drop(pending);
        if is_full && let Ok(mut connection) = self.connection.try_lock() {
            self.flush_writes(&mut connection);
        }
    }

    fn flush_writes(&self, connection: &mut StoreConnection) {
        let writes = {
            let mut pending = lock_mutex(&self.pending);
            pending.byte_count = 0;
            mem::take(&mut pending.writes)
        };
        connection.apply_writes(&writes);
    }

    fn finish_session(&self) {
        let (context, state) = (self.context, self.lock_state());
        let SessionState { corrupt_row_count, has_corrupt_kept_row, .. } = *state;
        let row_count = state.scans.len();
        drop(state);
        let deferred_facts = mem::take(&mut lock_mutex(&self.pending).deferred_facts);
        lock_mutex(&self.pending).writes.extend(deferred_facts);
        let mut connection = lock_mutex(&self.connection);
        self.flush_writes(&mut connection);
        // When most rows are replaced, the cause may be a new secret pattern.
        let pending = lock_mutex(&self.pending);
        if pending.needs_vacuum || pending.replaced_row_count > row_count / 2 {
            connection.query_if_exists(TurnDatabase::vacuum);
        }
        if has_corrupt_kept_row {
            connection.rebuild_store(anyhow!("a kept transcript fails its checksum"));
        } else if corrupt_row_count > 0 {
            let store = context.format_path(get_store_path(context));
            context.emit_warning(
                WarningKind::Storage,
                format_args!(
                    "the store {store} had {}",
                    format_count(corrupt_row_count, "damaged transcript")
                ),
            );
        }
        connection.report_failure();
    }

    /// Returns the decoded `scan`, or records its error.
    fn validate_scan(&self, scan: DecodedScan, is_kept: bool) -> Option<FileScan> {
        let record_error = |error: &DecodeError| {
            let mut state = self.lock_state();
            state.corrupt_row_count += 1;
            state.has_corrupt_kept_row |= is_kept && *error == DecodeError::Checksum;
        };
        Some(*scan.inspect_err(record_error).ok()?)
    }
}

impl ScanCache for ScanCacheSession<'_> {
    fn open(&self) {
        let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_ROW_COUNT);
        // When the queue is full the reading thread decodes the row itself, so it never blocks.
        let dispatch_row = move |path, row| {
            if let Err(Full(row) | Disconnected(row)) = sender.try_send((path, row)) {
                self.decode_stored_row(row);
            }
        };
        let ranker = self.ranker.as_ref().map(Ranker::cache_key);
        rayon::join(
            move || lock_mutex(&self.connection).query_if_exists(|db| db.read_rows(ranker, &dispatch_row)),
            || receiver.into_iter().par_bridge().for_each(|row| self.decode_stored_row(row)),
        );
    }

    fn keeps_turns(&self) -> bool {
        self.context.config.keep
    }

    fn load(&self, transcript: &Transcript) -> Option<FileScan> {
        let path = transcript.path.to_str()?;
        let scan = self.lock_state().scans.get_mut(path).and_then(|row| {
            row.is_listed = true;
            row.scan.take()
        });
        let scan = self.validate_scan(scan?, false)?;
        // `history.jsonl` has every project's prompts, so a new exclusion changes its row even if the file is
        // unchanged.
        if self.exclusion_filter.is_some() && transcript.is_history() {
            lock_mutex(&self.buffered_scans).insert(path, &scan, true);
        }
        Some(scan)
    }

    fn save(&self, file: &FileScan) {
        match file.path().to_str().filter(|_| !self.context.is_read_only) {
            Some(path) if self.exclusion_filter.is_some() => {
                lock_mutex(&self.buffered_scans).insert(path, file, false)
            }
            Some(path) => self.save_row(path, file),
            None => {}
        }
    }

    fn retain_removed_turns(&self, removed: FileScan, is_complete: bool) {
        let Some(path) = removed.path().to_str() else { return };
        let is_kept =
            self.context.config.keep || self.lock_state().scans.get(path).is_some_and(|row| row.is_kept);
        if !is_kept {
            if is_complete {
                self.lock_state().report.erased_texts.extend(removed.into_texts());
            }
            return;
        }
        let key = build_removed_turns_key(path, removed.fingerprint_turns());
        // A row that is not replaced in this run needs no copy, but an exclusion may yet erase it.
        if (is_complete || self.exclusion_filter.is_some())
            && let Some(bytes) = encode_with_field_names(&removed)
        {
            self.queue_scan(&key, bytes, true);
        }
        self.lock_state().removed_turns.insert(key, removed);
    }

    /// Processes the rows whose transcript was not listed: returns the kept ones, and erases the others.
    fn load_deleted_file_scans(&self, _: &[Transcript]) -> Vec<FileScan> {
        let keeps_turns = self.context.config.keep;
        let (mut kept, mut unused_paths, mut writes) = (BTreeMap::new(), HashSet::default(), Vec::new());
        let mut state = self.lock_state();
        let SessionState { scans, removed_turns, report, .. } = &mut *state;
        let unlisted_rows =
            scans.iter_mut().filter(|(key, row)| !row.is_listed && is_transcript_missing(key));
        for (key, row) in unlisted_rows {
            // Kept rows survive `keep = false`, because `config.toml` may have been lost or mistyped.
            if !keeps_turns && !row.is_kept {
                let scan = row.scan.take().and_then(Result::ok);
                report.erased_texts.extend(scan.into_iter().flat_map(|scan| scan.into_texts()));
                writes.push(StoreWrite::Erase(key.clone()));
                continue;
            }
            let path = get_transcript_path(key).to_owned();
            if keeps_turns {
                kept.extend(row.scan.take().filter(|_| row.is_in_roots).map(|scan| (key.clone(), scan)));
                writes.extend((!row.is_kept).then(|| StoreWrite::Keep(key.clone())));
            } else {
                unused_paths.insert(path.clone());
            }
            report.kept_paths.insert(path);
        }
        for (key, scan) in mem::take(removed_turns) {
            report.kept_paths.insert(get_transcript_path(&key).to_owned());
            kept.extend(keeps_turns.then(|| (key, Ok(Box::new(scan)))));
        }
        let split_paths =
            kept.keys().map(|key| (get_transcript_path(key), key)).filter(|(path, key)| path != key);
        state.split_paths = split_paths.map(|(path, _)| path.to_owned()).collect();
        drop(state);
        writes.into_iter().for_each(|write| self.queue_write(write));
        let unused_count = unused_paths.len();
        if unused_count > 0 {
            let transcripts = format_count(unused_count, "deleted transcript");
            self.context.emit_warning(
                WarningKind::Storage,
                format_args!("keeping is off, but the store still has the turns of {transcripts}"),
            );
            self.context.emit_hint(Hint::EnableRetentionOrErase);
        }
        kept.into_values().filter_map(|scan| self.validate_scan(scan, true)).collect()
    }

    fn report_projects(&self, path: &Path, turns: &mut dyn Iterator<Item = &Turn>) {
        let (Some(filter), Some(path)) = (self.exclusion_filter, path.to_str()) else { return };
        let update =
            lock_mutex(&self.buffered_scans).plan_update(path, turns, filter, self.context.config.keep);
        match update {
            RowUpdate::Save(scan) => self.save_row(path, &scan),
            RowUpdate::SavePartial(scan) => self.save_row_if_changed(path, &scan),
            RowUpdate::Erase if self.lock_state().scans.contains_key(path) => {
                self.queue_write(StoreWrite::Erase(path.to_owned()))
            }
            RowUpdate::Erase | RowUpdate::Unchanged => {}
        }
    }

    fn report_turns(&self, turns: &[&Turn]) {
        let (Some(ranker), Some(first)) = (&self.ranker, turns.first()) else { return };
        if self.lock_state().split_paths.contains(&*first.source.path) {
            return;
        }
        let stored_ranking = self.lock_state().facts.remove(&*first.source.path);
        let is_selected = (self.is_selected)(&first.cwd);
        if stored_ranking.is_none() && (self.context.is_read_only || !is_selected) {
            return;
        }
        let mut ranked: TranscriptRanking =
            stored_ranking.and_then(|bytes| decode_row(&bytes).ok()).unwrap_or_default();
        if is_selected
            && ranked.update_for_turns(turns, ranker)
            && let Some(ranked) = encode_without_field_names(&ranked)
        {
            self.queue_write(StoreWrite::Facts {
                path: first.source.path.to_string(),
                ranker: ranker.cache_key(),
                ranked,
            });
        }
        self.lock_state().report.ranking_cache.insert_ranking(ranked);
    }
}

fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The source of a project's exclusion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExclusionSource {
    /// The query, for this call only.
    Query,
    /// `exclude` in `config.toml`.
    Config,
}

/// Returns the exclusion that applies to the project of a turn, if any.
pub type ExclusionFilter<'a> = &'a (dyn Fn(&Turn) -> Option<ExclusionSource> + Sync);

/// The update to the row of one transcript.
enum RowUpdate {
    Unchanged,
    Save(Box<FileScan>),
    /// The scan lacks the excluded turns of a file that has several projects' turns.
    SavePartial(Box<FileScan>),
    Erase,
}

/// Scans that are not written yet, by path. A turn's project is known only after all files are read, so exclusions
/// cannot be applied earlier.
#[derive(Default)]
struct BufferedScans(HashMap<String, BufferedScan>);

struct BufferedScan {
    scan: Box<FileScan>,
    is_stored: bool,
}

impl BufferedScans {
    /// With `is_stored`, the store already has this `scan`.
    fn insert(&mut self, path: &str, scan: &FileScan, is_stored: bool) {
        self.0.insert(path.to_owned(), BufferedScan { scan: Box::new(scan.clone()), is_stored });
    }

    /// Decides on the row of the file at `path`, which holds `turns`.
    fn plan_update(
        &mut self,
        path: &str,
        turns: &mut dyn Iterator<Item = &Turn>,
        filter: ExclusionFilter,
        keeps_turns: bool,
    ) -> RowUpdate {
        let buffered = self.0.remove(path);
        let (mut included_lines, mut has_excluded_turn) = (BTreeSet::new(), false);
        for turn in turns {
            match filter(turn) {
                // The transcript may be deleted before the next run, and the row is then the only copy.
                Some(ExclusionSource::Query) if keeps_turns => return RowUpdate::Unchanged,
                Some(_) => has_excluded_turn = true,
                None => drop(included_lines.insert(turn.source.line)),
            }
        }
        match buffered {
            Some(BufferedScan { mut scan, .. }) if has_excluded_turn && !included_lines.is_empty() => {
                scan.retain_turns_on_lines(&included_lines);
                RowUpdate::SavePartial(scan)
            }
            _ if has_excluded_turn => RowUpdate::Erase,
            Some(BufferedScan { scan, is_stored: false }) => RowUpdate::Save(scan),
            _ => RowUpdate::Unchanged,
        }
    }
}
