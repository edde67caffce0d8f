//! The result of reading one file, and the interface of the cache that stores it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::collector::{ReadStatistics, TranscriptParseState, mask_text, remove_truncated_words};
use super::format::get_format;
use super::options::ScanOptions;
use super::project::StartDirectory;
use super::turn::{Agent, Channel, Delivery, RawTurn, Turn, hash_bytes};
use crate::records::discovery::Transcript;
use crate::secrets::Masker;

/// Timestamp resolution of the kernel clock, and of old file systems. Writes within it may have equal mtimes.
const FINE_RESOLUTION: Duration = Duration::from_millis(20);
const COARSE_RESOLUTION: Duration = Duration::from_secs(2);

/// Stores per-file results, so that a later scan reads only changed files. Methods are called from the
/// reading threads. An implementation may evict any entry, and the scanner validates each one that it loads.
pub trait ScanCache: Sync {
    /// Called once before any other method, in parallel with the directory listing.
    fn open(&self) {}

    /// Whether turns are retained after their file is deleted. They are then saved with only the built-in
    /// masking, so that a custom secret pattern can be removed later.
    fn keeps_turns(&self) -> bool {
        false
    }

    /// Returns the entry last saved for the transcript's path.
    fn load(&self, _transcript: &Transcript) -> Option<FileScan> {
        None
    }

    /// Replaces the entry for `file.path()`. Not called for a file that is unchanged or failed to read.
    fn save(&self, _file: &FileScan) {}

    /// Receives the saved turns that a changed file no longer contains, before `save` replaces them. Without
    /// `is_complete` the read failed, so the file may still contain them and `save` is not called.
    fn retain_removed_turns(&self, _removed: FileScan, _is_complete: bool) {}

    /// Returns the retained entries whose files are not in `listed`.
    fn load_deleted_file_scans(&self, _listed: &[Transcript]) -> Vec<FileScan> {
        Vec::new()
    }

    /// Receives one file's turns shortly after they are read or loaded, before project resolution and
    /// deduplication.
    fn report_turns(&self, _turns: &[&Turn]) {}

    /// Receives one listed file's turns after project resolution.
    fn report_projects(&self, _path: &Path, _turns: &mut dyn Iterator<Item = &Turn>) {}
}

/// The path and listing attributes of a scanned file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileOrigin {
    #[serde(serialize_with = "serialize_path_lossy")]
    pub path: Arc<Path>,
    #[serde(serialize_with = "serialize_optional_path_lossy")]
    pub config_dir: Option<Arc<Path>>,
    /// The file is superseded or deleted, so deduplication prefers another file with the same turn.
    pub is_copy: bool,
    /// The file was an explicit path argument.
    pub is_named: bool,
}

fn serialize_path_lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    path.to_string_lossy().serialize(serializer)
}

fn serialize_optional_path_lossy<S: Serializer>(
    path: &Option<Arc<Path>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}

/// The cacheable result of reading one file: its masked turns, before deduplication across files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileScan {
    #[serde(rename = "label")]
    pub(super) origin: FileOrigin,
    /// Hash of the build ID and the scan options that affect the result.
    #[serde(rename = "settings")]
    pub(super) settings_hash: u64,
    pub(super) stamp: FileMetadataSnapshot,
    pub(super) agent: Option<Agent>,
    /// The diagnosis, if the file is non-empty and of unknown format.
    #[serde(rename = "foreign")]
    pub(super) format_diagnosis: Option<String>,
    #[serde(rename = "conversation")]
    pub(super) state: TranscriptParseState,
    /// The turns masked with the custom secret patterns too, if the main copy has only the built-in masking.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) custom_masked: Option<TranscriptParseState>,
}

/// One file's contribution to a scan.
pub struct FileScanOutput {
    pub origin: FileOrigin,
    pub agent: Option<Agent>,
    pub raw_turns: Vec<RawTurn>,
    pub start_directories: Vec<StartDirectory>,
    pub directory_hash: Option<String>,
    pub statistics: ReadStatistics,
    pub format_diagnosis: Option<String>,
    /// The error that ended the read early.
    pub error: Option<io::Error>,
}

pub fn hash_settings(options: &ScanOptions, has_builtin_copy: bool) -> u64 {
    let ScanOptions { masker, context, before, channel_senders, .. } = options;
    hash_bytes(format!("{:?}", (crate::BUILD_ID, masker, context, before, channel_senders, has_builtin_copy)))
}

impl FileScan {
    /// Returns the file's path as it was listed.
    pub fn path(&self) -> &Path {
        &self.origin.path
    }

    /// Returns the number of turns, including any that other files duplicate.
    pub fn turn_count(&self) -> usize {
        let contents = self.clone().into_contents(None);
        contents.raw_turns.iter().filter(|raw_turn| raw_turn.delivery.is_from_user()).count()
    }

    /// Returns the text of each turn.
    pub fn into_texts(self) -> impl Iterator<Item = String> {
        let states = [self.state].into_iter().chain(self.custom_masked);
        states.flat_map(|state| state.raw_turns).map(|raw_turn| raw_turn.turn.text)
    }

    /// Hashes the turn IDs and times. The result is independent of the file's metadata.
    pub fn fingerprint_turns(&self) -> u64 {
        let keys = self
            .state
            .raw_turns
            .iter()
            .map(|raw_turn| (raw_turn.compute_turn_id(), raw_turn.turn.source.time));
        hash_bytes(format!("{:?}", Vec::from_iter(keys)))
    }

    /// Drops the turns that are on none of `lines`. The result never counts as an unchanged file's scan.
    pub fn retain_turns_on_lines(&mut self, lines: &BTreeSet<u64>) {
        self.stamp = self.stamp.to_invalidated();
        for state in [&mut self.state].into_iter().chain(&mut self.custom_masked) {
            state.raw_turns.retain(|raw_turn| lines.contains(&raw_turn.turn.source.line));
            let directories = state.raw_turns.iter().map(|raw_turn| &*raw_turn.turn.cwd).collect();
            state.directories.retain_history_directories(&directories);
        }
    }

    pub(super) fn new(origin: FileOrigin, settings_hash: u64, stamp: FileMetadataSnapshot) -> Self {
        let state = TranscriptParseState::default();
        Self { origin, settings_hash, stamp, agent: None, format_diagnosis: None, state, custom_masked: None }
    }

    /// Drops the stored turns that the client wrote, for a deleted file that cannot be read again.
    pub(super) fn remove_client_turns(&mut self) {
        let format = get_format(self.agent.unwrap_or_default());
        self.state.raw_turns.retain(|raw_turn| !format.is_stored_client_text(&raw_turn.turn));
    }

    /// Masks the stored text with `masker`, for a deleted file that cannot be read again.
    pub(super) fn remask_turns(&mut self, masker: &Masker, has_custom_patterns: bool) {
        self.custom_masked = None;
        let raw_turns = &mut self.state.raw_turns;
        let mut new_hashes = BTreeMap::new();
        for RawTurn { turn, text_hash, .. } in
            raw_turns.iter_mut().filter(|raw_turn| raw_turn.delivery != Delivery::Machine)
        {
            if has_custom_patterns {
                remove_truncated_words(&mut turn.before, &mut turn.after);
            }
            let saved = turn.saved_texts.iter_mut().map(|saved| &mut saved.text);
            for text in [&mut turn.text, &mut turn.before, &mut turn.after].into_iter().chain(saved) {
                *text = mask_text(text, masker);
            }
            new_hashes.insert(*text_hash, hash_bytes(&turn.text));
        }
        raw_turns.iter_mut().for_each(|raw_turn| {
            raw_turn.text_hash = *new_hashes.get(&raw_turn.text_hash).unwrap_or(&raw_turn.text_hash)
        });
    }

    /// Deduplicates the turns, and fills in the fields that depend on the complete file.
    pub(super) fn into_contents(self, error: Option<io::Error>) -> FileScanOutput {
        let Self { origin, stamp, agent, format_diagnosis, state, custom_masked, .. } = self;
        let mut state = custom_masked.unwrap_or(state);
        state.deduplicate_turns();
        let TranscriptParseState { mut raw_turns, directories, session, statistics, .. } = state;

        let path: Arc<str> = origin.path.to_string_lossy().into();
        let is_claude = agent == Some(Agent::Claude);
        let mut previous_time = None;
        for raw_turn in &mut raw_turns {
            if raw_turn.delivery.is_from_user() {
                raw_turn.turn.id = raw_turn.compute_turn_id();
            }
            raw_turn.is_copy |= origin.is_copy;
            let turn = &mut raw_turn.turn;
            turn.agent = agent.unwrap_or_default();
            (turn.source.path, turn.source.agent) = (path.clone(), turn.agent);
            turn.config_dir = origin.config_dir.clone().filter(|_| is_claude);
            if !is_claude {
                raw_turn.lacks_time = turn.source.time.is_none();
                previous_time = turn.source.time.or(previous_time);
                turn.source.time = previous_time.or(session.started).or(stamp.modified);
                turn.source.session = turn.source.session.take().or_else(|| session.id.clone());
            }
            if turn.channel != Channel::History {
                turn.cwd = directories.get_session_directory(turn.source.session.as_deref());
                turn.entrypoint = turn.entrypoint.take().or_else(|| session.entrypoint.clone());
            }
        }
        let (start_directories, directory_hash) =
            (directories.into_start_directories(), session.directory_hash);
        FileScanOutput {
            origin,
            agent,
            raw_turns,
            start_directories,
            directory_hash,
            statistics,
            format_diagnosis,
            error,
        }
    }

    /// Returns this scan without the turns that `current` still contains, or `None` if no turn was removed.
    pub(super) fn into_removed_turns(mut self, current: &Self) -> Option<Self> {
        // Only the settings changed, so a turn that is no longer extracted was not removed from the file.
        if self.stamp.is_unchanged(&current.stamp) {
            return None;
        }
        let current_turns = &current.state.raw_turns;
        let current_texts: HashSet<_> =
            current_turns.iter().map(|raw_turn| (raw_turn.turn.source.time, raw_turn.text_hash)).collect();
        let current_records: HashMap<_, _> = current_turns
            .iter()
            .map(|raw_turn| ((raw_turn.id, raw_turn.turn.source.time), &raw_turn.turn.text))
            .collect();
        let has_other_settings = self.settings_hash != current.settings_hash;
        let is_present = |raw_turn: &RawTurn| {
            let time = raw_turn.turn.source.time;
            current_texts.contains(&(time, raw_turn.text_hash))
                || current_records.get(&(raw_turn.id, time)).is_some_and(|text| {
                    // Other settings may mask or extract the same record differently.
                    has_other_settings && time.is_some() || is_edited_version(&raw_turn.turn.text, text)
                })
        };
        if self.state.raw_turns.iter().all(is_present) {
            return None;
        }
        self.state.deduplicate_turns();
        self.state.raw_turns.retain(|raw_turn| !is_present(raw_turn));
        // No scanner has these settings, so the turns are masked again on every read.
        (self.settings_hash, self.custom_masked) = (0, None);
        self.state.raw_turns.iter().any(|raw_turn| raw_turn.delivery.is_from_user()).then_some(self)
    }
}

/// Whether `new_text` is `old_text` overwritten in place, or shares at least half of it as prefix and suffix.
fn is_edited_version(old_text: &str, new_text: &str) -> bool {
    let prefix_length = old_text.bytes().zip(new_text.bytes()).take_while(|(old, new)| old == new).count();
    let reversed_pairs = old_text.bytes().rev().zip(new_text.bytes().rev());
    let shared_length = prefix_length + reversed_pairs.take_while(|(old, new)| old == new).count();
    2 * shared_length >= old_text.len() || shared_length > 0 && old_text.len() == new_text.len()
}

/// File metadata at listing time, used to detect changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileMetadataSnapshot {
    pub size: u64,
    pub modified: Option<Timestamp>,
    /// The inode number, or 0 on platforms without one.
    pub inode: u64,
    /// The ctime in seconds and nanoseconds. Unlike `modified`, it cannot be set by a program.
    changed: (i64, i64),
    /// The mtime is older than its resolution, so any later write changes it.
    is_at_rest: bool,
}

impl FileMetadataSnapshot {
    pub fn from_transcript(transcript: &Transcript) -> Self {
        let modified = transcript.modified.and_then(|time| Timestamp::try_from(time).ok());
        let resolution = if modified.is_some_and(|time| time.subsec_nanosecond() == 0) {
            COARSE_RESOLUTION
        } else {
            FINE_RESOLUTION
        };
        let age = transcript.modified.and_then(|time| SystemTime::now().duration_since(time).ok());
        let Transcript { size, inode, changed, .. } = *transcript;
        Self { size, modified, inode, changed, is_at_rest: age.is_some_and(|age| age > resolution) }
    }

    /// Returns a copy for which `is_unchanged` is always `false`.
    pub fn to_invalidated(&self) -> Self {
        Self { is_at_rest: false, ..self.clone() }
    }

    pub fn is_unchanged(&self, current: &Self) -> bool {
        self.is_at_rest && self == current
    }
}
