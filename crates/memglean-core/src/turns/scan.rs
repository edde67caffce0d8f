//! The result of a scan: combines the files, and reports those that could not be read.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

use super::deduplication::deduplicate_across_files;
use super::file_scan::{FileScanOutput, ScanCache};
use super::options::MAX_TURN_BYTES;
use super::project::{self, StartDirectory};
use super::turn::{Channel, Turn};
use crate::records::{Agent, Problem};

/// The result of [`Scanner::scan`](crate::turns::Scanner::scan).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Scan {
    /// The distinct turns, oldest first.
    pub turns: Vec<Turn>,
    /// Number of transcripts read.
    pub files: usize,
    /// Paths of the transcripts of a known format, by agent.
    pub files_by_agent: BTreeMap<Agent, Vec<Arc<Path>>>,
    /// Total decoded bytes read.
    pub bytes: u64,
    /// Total lines read.
    pub lines: u64,
    /// The files with damaged lines, sorted by path.
    pub damage: Vec<Damage>,
    /// Number of excluded chat channel messages, by sender. See [`Scanner::channel_senders`].
    ///
    /// [`Scanner::channel_senders`]: crate::turns::Scanner::channel_senders
    pub channel_messages: BTreeMap<String, usize>,
    /// The files that were skipped or only partly read.
    pub problems: Vec<Problem>,
    /// Whether the progress callback cancelled the scan. The other fields are then empty.
    pub is_cancelled: bool,
}

/// The damaged lines of one file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The file, or `-` for a stream.
    pub path: PathBuf,
    /// 1-based number of the first damaged line.
    pub first_line: u64,
    /// Number of damaged lines.
    pub lines: u64,
}

impl Scan {
    /// Returns the number of damaged lines in all files.
    pub fn count_damaged_lines(&self) -> u64 {
        self.damage.iter().map(|damage| damage.lines).sum()
    }

    /// Combines `files`, which are sorted by path, with `missing_files`, which contribute turns but no
    /// statistics.
    pub(super) fn from_files(
        mut files: Vec<FileScanOutput>,
        missing_files: Vec<FileScanOutput>,
        problems: Vec<Problem>,
        known: impl FnOnce() -> Vec<PathBuf>,
        cache: Option<&dyn ScanCache>,
    ) -> Self {
        let mut scan = Self { problems, ..Self::default() };
        files.iter().for_each(|file| scan.add_file_statistics(file));
        let listed_count = files.len();
        files.extend(missing_files);
        assign_hashed_directories(&mut files, known);
        assign_projects(&mut files);
        if let Some(cache) = cache {
            for file in &files[..listed_count] {
                cache.report_projects(
                    &file.origin.path,
                    &mut file.raw_turns.iter().map(|raw_turn| &raw_turn.turn),
                );
            }
        }
        (scan.turns, scan.channel_messages) =
            deduplicate_across_files(files.iter_mut().flat_map(|file| &mut file.raw_turns));
        files.into_par_iter().for_each(drop);
        scan
    }

    fn add_file_statistics(
        &mut self,
        FileScanOutput { origin, agent, statistics, error, format_diagnosis, .. }: &FileScanOutput,
    ) {
        let path = &*origin.path;
        self.problems
            .extend(statistics.long_lines.iter().map(|&line| Problem::from_oversized_line(path, line)));
        self.problems.extend(
            statistics.oversized_turn_lines.iter().map(|&line| Problem::from_oversized_turn(path, line)),
        );
        match (error, format_diagnosis) {
            // Claude Code may delete an old transcript during the scan.
            (Some(error), _) if error.kind() == ErrorKind::NotFound && !origin.is_named => return,
            (Some(error), _) => self.problems.push(Problem::from_io_error(path, error)),
            (None, Some(cause)) => {
                return self.problems.push(Problem::from_unknown_format(path, cause, origin.is_named));
            }
            (None, None) => {}
        }

        self.files += usize::from(error.is_none() || statistics.lines > 0);
        if let Some(agent) = *agent {
            self.files_by_agent.entry(agent).or_default().push(origin.path.clone());
        }
        self.bytes += statistics.bytes;
        self.lines += statistics.lines;
        if let Some(first_line) = statistics.first_damaged_line {
            self.damage.push(Damage { path: path.to_owned(), first_line, lines: statistics.damaged_lines });
        }
    }
}

/// Sets the directories of Gemini CLI and Cursor sessions, which record only a hash or a slug.
fn assign_hashed_directories(files: &mut [FileScanOutput], known: impl FnOnce() -> Vec<PathBuf>) {
    let sessions = files.iter().map(|file| (file.agent, &*file.origin.path, file.directory_hash.as_deref()));
    let starts = files.iter().flat_map(|file| &file.start_directories);
    let directories = project::resolve_hashed_directories(&Vec::from_iter(sessions), || {
        starts.map(|start| PathBuf::from(&*start.cwd)).chain(known()).collect()
    });
    for (file, directory) in files.iter_mut().zip(directories) {
        if let Some(start) = directory.as_deref().map(StartDirectory::from_cwd) {
            file.raw_turns.iter_mut().for_each(|raw_turn| raw_turn.turn.cwd = start.cwd.clone());
            file.start_directories.push(start);
        }
    }
}

fn assign_projects(files: &mut [FileScanOutput]) {
    let projects = project::resolve_projects(files.iter().flat_map(|file| &file.start_directories));
    let mut sibling_directories = HashMap::<Arc<Path>, Arc<str>>::default();
    let mut sessions = HashMap::<Arc<str>, Arc<str>>::default();
    if files.iter().any(|file| file.start_directories.is_empty() && !file.raw_turns.is_empty()) {
        for file in files.iter().rev() {
            let Some(start) = file.start_directories.first() else { continue };
            if file.agent == Some(Agent::Claude) {
                sibling_directories
                    .extend(file.origin.path.parent().map(|directory| (directory.into(), start.cwd.clone())));
            } else {
                let ids = file.raw_turns.iter().filter_map(|raw_turn| raw_turn.turn.source.session.clone());
                sessions.extend(ids.take(1).map(|id| (id, start.cwd.clone())));
            }
        }
    }
    files.par_iter_mut().for_each(|FileScanOutput { origin, raw_turns, .. }| {
        for turn in raw_turns.iter_mut().map(|raw_turn| &mut raw_turn.turn) {
            let inferred_cwd = match (turn.agent, turn.channel) {
                _ if !turn.cwd.is_empty() => None,
                (Agent::Claude, Channel::History) => None,
                // Claude Code groups transcripts by working directory, so a sibling file has the same one.
                (Agent::Claude, _) => {
                    origin.path.parent().and_then(|directory| sibling_directories.get(directory))
                }
                _ => turn.source.session.as_ref().and_then(|session| sessions.get(session)),
            };
            if let Some(cwd) = inferred_cwd {
                turn.cwd = cwd.clone();
            }
            turn.project = projects.get(&turn.cwd).cloned().unwrap_or_default();
        }
    });
}

impl Problem {
    fn from_oversized_turn(path: &Path, line: u64) -> Self {
        let limit = MAX_TURN_BYTES >> 20;
        Self::new(
            path,
            format!("the turn on line {line} exceeds the limit of {limit} MiB and was skipped"),
            false,
        )
    }
}
