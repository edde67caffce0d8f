//! The turn store: masked turns, their rankings and each project's drafts, so that a later run processes only
//! what changed.
//!
//! It is one SQLite file in the state directory. Its errors are warnings, since the transcripts can be read again.
//!
//! A transcript whose size, times and inode are unchanged is not opened, and any other is read again whole. A
//! new build or new `secret_patterns` invalidate every scan, and other weights invalidate every ranking. The
//! first command that needs a greater `ScanDepth` reads the history again.
//!
//! Drafts are stored over all time, at the default minimum scores of `propose` and `audit`. Their comparison
//! with memory and with the decisions is repeated on every run.

mod connection;
mod database;
mod session;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use foldhash::HashMap;
use memglean_core::propose::{Draft, Proposer};
use memglean_core::turns::{FileScan, Scanner, Turn};
use rayon::prelude::*;

pub use self::connection::get_store_path;
use self::connection::{StoreConnection, list_quarantined_stores, open_store, remove_file_if_exists};
pub use self::database::is_transcript_missing;
use self::database::{
    StoreWrite, TranscriptRow, build_drafts_key, decode_row, encode_with_field_names, get_transcript_path,
    is_corruption_error,
};
pub use self::session::{ExclusionFilter, ExclusionSource, ScanCacheSession, StoreReport};
use crate::environment::Context;
use crate::error::WithHint;
use crate::events::WarningKind;

/// How much of the assistant's text a scan reads. Each depth includes the previous one.
// The discriminants are stored in the `depth` column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScanDepth {
    /// Only the user's turns.
    Turns = 0,
    /// Also the reply to each turn, which the ranker needs.
    Replies = 1,
    /// Also the assistant's text before each turn.
    #[default]
    Conversation = 2,
}

impl ScanDepth {
    pub(crate) fn configure_scanner(self, scanner: Scanner) -> Scanner {
        scanner.context(self >= Self::Replies).before(self == Self::Conversation)
    }

    pub(super) fn from_number(number: u8) -> Self {
        [Self::Turns, Self::Replies]
            .into_iter()
            .find(|&depth| depth as u8 == number)
            .unwrap_or(Self::Conversation)
    }
}

/// Equals [`Proposer::build_drafts`] for stored `turns`, but mines only the projects whose turns changed.
pub fn load_or_mine_drafts(
    context: &Context,
    proposer: &Proposer,
    min_score: f32,
    turns: &[Turn],
) -> Vec<Draft> {
    if turns.is_empty() {
        return Vec::new();
    }
    let mut projects = HashMap::<&str, Vec<_>>::default();
    turns.iter().for_each(|turn| projects.entry(&turn.project).or_default().push(turn));
    let mut stale: BTreeMap<_, _> =
        projects.par_iter().map(|(&project, turns)| (project, proposer.compute_cache_key(turns))).collect();

    let mut connection = StoreConnection::new(context);
    let rows = connection.query_if_exists(|db| db.load_drafts(&stale, min_score)).unwrap_or_default();
    let mut all_drafts = Vec::new();
    for (project, drafts) in decode_drafts(context, rows) {
        stale.remove(project);
        all_drafts.extend(drafts);
    }

    let changed = match stale.len() == projects.len() {
        true => Cow::Borrowed(turns),
        false => turns.iter().filter(|turn| stale.contains_key(&*turn.project)).cloned().collect(),
    };
    let mined_drafts = proposer.build_drafts(&changed);
    if !context.is_read_only && !stale.is_empty() {
        let writes: Vec<_> = stale
            .into_par_iter()
            .filter_map(|(project, key)| build_drafts_write(project, min_score, key, &mined_drafts))
            .collect();
        connection.query_if_exists(|db| db.apply_writes(&writes));
    }
    connection.report_failure();
    all_drafts.extend(mined_drafts);
    all_drafts.sort_by(|a, b| a.project().cmp(b.project()));
    all_drafts
}

fn decode_drafts<'a>(context: &Context, rows: Vec<(&'a str, Vec<u8>)>) -> Vec<(&'a str, Vec<Draft>)> {
    let decode = |(project, row): &(&'a str, Vec<u8>)| Some((*project, decode_row(row).ok()?));
    let decoded_rows: Vec<_> = rows.par_iter().filter_map(decode).collect();
    if decoded_rows.len() < rows.len() {
        context.emit_warning(
            WarningKind::Storage,
            format_args!("the store {} had damaged proposals", context.format_path(get_store_path(context))),
        );
    }
    decoded_rows
}

/// `all_drafts` must be sorted by project.
fn build_drafts_write(project: &str, min_score: f32, key: u64, all_drafts: &[Draft]) -> Option<StoreWrite> {
    let project_drafts = &all_drafts[all_drafts.partition_point(|draft| draft.project() < project)..];
    let project_drafts =
        &project_drafts[..project_drafts.partition_point(|draft| draft.project() == project)];
    let quoted: BTreeSet<_> = project_drafts.iter().flat_map(Draft::transcript_paths).collect();
    let quoted = quoted.into_iter().map(str::to_owned).collect();
    Some(StoreWrite::Drafts {
        project: build_drafts_key(project, min_score),
        key,
        quoted,
        drafts: encode_with_field_names(&project_drafts)?,
    })
}

/// The data that disabling retention erases.
#[derive(Debug, Default)]
pub struct KeptTurns {
    pub turn_count: usize,
    /// The number of transcripts that the turns came from.
    pub transcript_count: usize,
    /// The text of each turn.
    pub texts: Vec<String>,
    /// The rows to erase.
    row_keys: Vec<String>,
    /// Corrupt store files, which are deleted whole.
    pub corrupt_stores: Vec<PathBuf>,
}

impl KeptTurns {
    pub fn load(context: &Context) -> Result<Self> {
        let mut kept = Self { corrupt_stores: list_quarantined_stores(context), ..Self::default() };
        let mut transcripts = BTreeSet::new();
        let on_row = |key: String, row: TranscriptRow| {
            if is_transcript_missing(&key) {
                if let Ok(scan) = decode_row::<FileScan>(&row.scan) {
                    kept.turn_count += scan.turn_count();
                    kept.texts.extend(scan.into_texts());
                }
                transcripts.insert(get_transcript_path(&key).to_owned());
                kept.row_keys.push(key);
            } else if !context.config.secret_patterns.is_empty() {
                // The row may lack the masking of `secret_patterns`, and its transcript can be read again.
                kept.row_keys.push(key);
            }
        };
        match open_store(context).and_then(|db| db.map_or(Ok(()), |db| db.read_rows(None, on_row))) {
            Err(error) if is_corruption_error(&error) => kept.corrupt_stores.push(get_store_path(context)),
            read => add_store_error_context(context, read)?,
        }
        Ok(Self { transcript_count: transcripts.len(), ..kept })
    }

    pub fn erase(&self, context: &Context) -> Result<()> {
        let erase = || {
            self.corrupt_stores.iter().try_for_each(|path| remove_file_if_exists(path))?;
            let Some(db) = open_store(context)?.filter(|_| !self.row_keys.is_empty()) else {
                return Ok(());
            };
            db.apply_writes(&Vec::from_iter(self.row_keys.iter().cloned().map(StoreWrite::Erase)))?;
            db.vacuum()
        };
        add_store_error_context(context, erase())
    }
}

/// The number of deleted or rewritten transcripts with kept turns. 0 if the store is unreadable.
pub fn count_kept_transcripts(context: &Context) -> usize {
    let paths = open_store(context).ok().flatten().and_then(|db| db.list_row_keys().ok()).unwrap_or_default();
    let kept_keys = paths.iter().filter(|(key, is_kept)| *is_kept && is_transcript_missing(key));
    BTreeSet::from_iter(kept_keys.map(|(key, _)| get_transcript_path(key))).len()
}

fn add_store_error_context(context: &Context, result: Result<()>) -> Result<()> {
    result
        .with_context(|| format!("cannot use the store {}", get_store_path(context).display()))
        .with_hint("run the same command again, or delete that file to erase all that it holds")
}
