//! Runs a scan for tool calls: lists the files, and reads them in parallel.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;

use super::CallMatcher;
use super::call::CallResult;
use super::collector::{CallCollector, FileCalls};
use super::prefilter::Prefilter;
use super::scan::{CallScan, ScannedFile};
use crate::records::parallel::{ParallelReader, ProgressCallback};
use crate::records::{
    Listing, ProgressOutput, RecordError, RecordErrorKind, RecordReader, Transcript, list_with_subagents,
};
use crate::turns::project::{RecordLocation, resolve_hashed_directories};
use crate::turns::{Damage, Scanner};

/// Reads tool calls on the current rayon pool. The result is independent of the thread count.
#[derive(Debug, Clone, Default)]
pub struct CallScanner {
    pub(super) turn_scanner: Scanner,
    pub(super) matchers: Arc<Vec<CallMatcher>>,
    pub(super) home_directory: Option<String>,
}

impl CallScanner {
    /// Uses the masker, the known directories and the prefilter setting of `scanner`.
    pub fn new(scanner: Scanner) -> Self {
        Self { turn_scanner: scanner, ..Self::default() }
    }

    /// Selects the calls that match any of `matchers`, which receive unmasked text. If it is empty, as by default,
    /// every call is selected.
    pub fn matchers(self, matchers: Vec<CallMatcher>) -> Self {
        Self { matchers: matchers.into(), ..self }
    }

    /// Sets the directory that `~` denotes in the matchers' paths and in commands.
    pub fn home_directory(self, path: &Path) -> Self {
        Self { home_directory: path.to_str().map(str::to_owned), ..self }
    }

    /// Reads every transcript under `paths`, including those of subagents.
    pub fn scan_paths(&self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> CallScan {
        self.scan(&Vec::from_iter(paths.into_iter().map(Into::into)), None, &|_, _| {})
    }

    /// As [`CallScanner::scan_paths`], and reads `stream` as one more transcript. After each file, `progress` receives
    /// the bytes read and the total bytes, and can cancel as in [`Scanner::scan`].
    pub fn scan<R: ProgressOutput>(
        &self,
        paths: &[PathBuf],
        stream: Option<&mut (dyn Read + Send)>,
        progress: &(impl Fn(u64, u64) -> R + Sync + ?Sized),
    ) -> CallScan {
        self.scan_with(paths, stream, &|read, total| progress(read, total).is_break())
    }

    fn scan_with(
        &self,
        paths: &[PathBuf],
        stream: Option<&mut (dyn Read + Send)>,
        progress: ProgressCallback,
    ) -> CallScan {
        let Listing { mut transcripts, problems } = list_with_subagents(paths);
        transcripts.retain(|transcript| transcript.is_named || !transcript.is_history());
        let reader = ParallelReader::new(&transcripts, progress);
        let read = |_: &mut (), transcript: &Transcript| {
            let file = self.read_file(transcript, None);
            // The file is complete, and `read_all` returns the cancellation.
            let _ = reader.report_bytes(transcript.size);
            file
        };
        let Some(mut files) = reader.read_all(|| (), read) else {
            return CallScan { is_cancelled: true, ..CallScan::default() };
        };
        files.extend(stream.map(|stream| {
            self.read_records(
                Path::new("-"),
                None,
                FileCalls::default(),
                Ok(RecordReader::from_reader(stream)),
            )
        }));
        self.resolve_missing_directories(&transcripts, &mut files);
        // Claude Code may delete an old transcript during the scan.
        let mut is_named = transcripts.iter().map(|transcript| transcript.is_named);
        files.retain(|file| is_named.next().unwrap_or(true) || !file.is_missing());
        CallScan::from_files(files, problems, !self.matchers.is_empty(), self.turn_scanner.get_masker())
    }

    /// `cwd` is the session's directory, if the file does not record it.
    fn read_file(&self, transcript: &Transcript, cwd: Option<&str>) -> ScannedFile {
        let mut initial = FileCalls {
            is_copy: transcript.is_superseded(),
            is_subagent: transcript.is_subagent(),
            ..FileCalls::default()
        };
        initial.directories.init_start_directory(&RecordLocation { cwd, ..RecordLocation::default() });
        let modified = transcript.modified.and_then(|time| Timestamp::try_from(time).ok());
        self.read_records(&transcript.path, modified, initial, RecordReader::from_transcript(transcript))
    }

    fn read_records(
        &self,
        path: &Path,
        modified: Option<Timestamp>,
        initial: FileCalls,
        reader: Result<RecordReader<impl Read>, RecordError>,
    ) -> ScannedFile {
        let mut collector = CallCollector::new(path, modified, self, initial);
        let (mut errors, mut damage) = (Vec::new(), None::<Damage>);
        let prefilter = Arc::new(Prefilter::default());
        let shared_prefilter = Arc::clone(&prefilter);
        let reader =
            reader.map(|reader| reader.filter_lines(move |line| shared_prefilter.requires_parsing(line)));
        for record in reader.map_err(|error| errors.push(error)).into_iter().flatten() {
            match record {
                Ok(record) => {
                    prefilter.drain_successful_ids(|id| collector.push_result(id.into(), CallResult::OK));
                    collector.read_record(&record);
                    prefilter
                        .set_enabled(self.turn_scanner.has_prefilter() && collector.is_past_claude_header());
                }
                Err(error) if error.kind() == RecordErrorKind::InvalidRecord => {
                    let first_line = error.line().unwrap_or_default();
                    damage
                        .get_or_insert_with(|| Damage { path: path.to_owned(), first_line, lines: 0 })
                        .lines += 1;
                }
                Err(error) => errors.push(error),
            }
        }
        prefilter.drain_successful_ids(|id| collector.push_result(id.into(), CallResult::OK));
        ScannedFile { path: path.to_owned(), contents: collector.finish(), damage, errors }
    }

    /// Sets the directories of Gemini CLI and Cursor sessions, which record only a hash or a slug. A matcher needs the
    /// directory during the read, so such files are then read again.
    fn resolve_missing_directories(&self, transcripts: &[Transcript], files: &mut [ScannedFile]) {
        let sessions = files
            .iter()
            .map(|file| (file.contents.agent, &*file.path, file.contents.directory_hash.as_deref()));
        let starts = files.iter().flat_map(|file| file.contents.directories.clone().into_start_directories());
        let directories = resolve_hashed_directories(&Vec::from_iter(sessions), || {
            starts
                .map(|start| PathBuf::from(&*start.cwd))
                .chain(self.turn_scanner.list_known_directories())
                .collect()
        });
        files.par_iter_mut().zip(directories).enumerate().for_each(|(index, (file, cwd))| {
            let (Some(_), cwd) = (&cwd, cwd.as_deref()) else { return };
            match transcripts
                .get(index)
                .filter(|transcript| transcript.is_regular && !self.matchers.is_empty())
            {
                Some(transcript) => *file = self.read_file(transcript, cwd),
                None => file
                    .contents
                    .directories
                    .init_start_directory(&RecordLocation { cwd, ..Default::default() }),
            }
        });
    }
}
