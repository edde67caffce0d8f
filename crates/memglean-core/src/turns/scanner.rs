//! Runs a scan: lists the files, reads them in parallel, and combines the results.

use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;

use super::file_scan::{FileScanOutput, ScanCache};
use super::options::ScanOptions;
use super::reader::TranscriptReader;
use super::scan::Scan;
use crate::records::ProgressOutput;
use crate::records::discovery::{Listing, Transcript, list};
use crate::records::json::Parser;
use crate::records::parallel::{ParallelReader, ProgressCallback};
use crate::secrets::Masker;

/// Reads transcripts on the current rayon pool. The result is independent of the thread count.
#[derive(Debug, Clone, Default)]
pub struct Scanner {
    options: ScanOptions,
    directory_provider: Option<DirectoryProvider>,
}

/// A callback that lists known working directories.
#[derive(Clone)]
struct DirectoryProvider(Arc<dyn Fn() -> Vec<PathBuf> + Send + Sync>);

impl fmt::Debug for DirectoryProvider {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("DirectoryProvider").finish_non_exhaustive()
    }
}

impl Scanner {
    /// Sets the masker. The default has only the built-in patterns.
    pub fn masker(mut self, masker: Masker) -> Self {
        self.options.masker = masker;
        self
    }

    /// Sets whether `before`, `after`, `interrupted`, `saved_to` and `saved_texts` are filled in. The default
    /// is `true`; `false` is faster.
    pub fn context(mut self, context: bool) -> Self {
        self.options.context = context;
        self
    }

    /// Sets whether the context includes `before`, which the ranker does not use. The default is `true`;
    /// `false` is faster.
    pub fn before(mut self, before: bool) -> Self {
        self.options.before = before;
        self
    }

    /// Sets whether lines that cannot contain a turn are skipped unparsed. `false` is for tests and
    /// benchmarks.
    pub fn prefilter(mut self, prefilter: bool) -> Self {
        self.options.prefilter = prefilter;
        self
    }

    /// Sets the JSON parser. The default is simd-json.
    pub fn parser(mut self, parser: Parser) -> Self {
        self.options.parser = parser;
        self
    }

    /// Sets the senders whose chat channel messages count as the user's: each a sender ID, a user name or a
    /// channel's `source`. The default is none, since anyone may write to a channel.
    pub fn channel_senders(mut self, senders: Vec<String>) -> Self {
        self.options.channel_senders = senders;
        self
    }

    /// Sets a callback that lists more directories in which sessions may have run. Gemini CLI and Cursor
    /// record only a hash or a slug, and `find` is called only if such a file was read.
    pub fn known_folders(mut self, find: impl Fn() -> Vec<PathBuf> + Send + Sync + 'static) -> Self {
        self.directory_provider = Some(DirectoryProvider(Arc::new(find)));
        self
    }

    pub(crate) fn has_prefilter(&self) -> bool {
        self.options.prefilter
    }

    pub(crate) fn get_masker(&self) -> &Masker {
        &self.options.masker
    }

    pub(crate) fn list_known_directories(&self) -> Vec<PathBuf> {
        self.directory_provider.iter().flat_map(|provider| provider.0()).collect()
    }

    /// Sets the chunk size for parallel reading of one file. For tests.
    #[doc(hidden)]
    pub fn chunk_bytes(mut self, bytes: u64) -> Self {
        self.options.chunk_bytes = bytes.max(1);
        self
    }

    /// Reads every transcript under `paths`: files, or directories such as `~/.claude`.
    pub fn scan_paths(&self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Scan {
        self.scan(&Vec::from_iter(paths.into_iter().map(Into::into)), None, &|_, _| {})
    }

    /// As [`Scanner::scan_paths`], and reads `stream` as one more transcript. `progress` receives the bytes read from
    /// `paths` and their total, on any thread. If it returns `ControlFlow::Break`, the result is empty and has
    /// [`Scan::is_cancelled`] set.
    pub fn scan<R: ProgressOutput>(
        &self,
        paths: &[PathBuf],
        stream: Option<&mut (dyn Read + Send)>,
        progress: &(impl Fn(u64, u64) -> R + Sync + ?Sized),
    ) -> Scan {
        self.scan_with(None, paths, stream, &|read, total| progress(read, total).is_break())
    }

    /// As [`Scanner::scan`], with the same result, but loads unchanged files from `cache`.
    #[doc(hidden)]
    pub fn scan_cached(
        &self,
        cache: &dyn ScanCache,
        paths: &[PathBuf],
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Scan {
        self.scan_with(Some(cache), paths, None, &|read, total| {
            progress(read, total);
            false
        })
    }

    fn scan_with(
        &self,
        cache: Option<&dyn ScanCache>,
        paths: &[PathBuf],
        stream: Option<&mut (dyn Read + Send)>,
        progress: ProgressCallback,
    ) -> Scan {
        let (Listing { transcripts, problems }, _) =
            rayon::join(|| list(paths), || cache.map(ScanCache::open));
        let reader = || TranscriptReader::new(&self.options, cache);
        let (streamed, files) = rayon::join(
            || stream.map(|stream| reader().read_stream(stream)),
            || self.read_files(&transcripts, cache, progress),
        );
        let Some(mut files) = files else { return Scan { is_cancelled: true, ..Scan::default() } };
        files.extend(streamed);
        let mut missing_files =
            cache.map(|cache| cache.load_deleted_file_scans(&transcripts)).unwrap_or_default();
        missing_files.sort_by(|a, b| a.path().cmp(b.path()));
        let missing_files = missing_files
            .into_par_iter()
            .map_init(reader, |reader, file| reader.load_cached_deleted_file(file));
        let missing_files = missing_files.inspect(|contents| report_turns(cache, contents)).collect();
        let find_directories = || self.list_known_directories();
        Scan::from_files(files, missing_files, problems, find_directories, cache)
    }

    /// Returns the contents of `transcripts` in input order, or `None` if `progress` cancelled.
    fn read_files(
        &self,
        transcripts: &[Transcript],
        cache: Option<&dyn ScanCache>,
        progress: ProgressCallback,
    ) -> Option<Vec<FileScanOutput>> {
        let files = ParallelReader::new(transcripts, progress);
        let thread_count = rayon::current_num_threads() as u64;
        files.read_all(
            || TranscriptReader::new(&self.options, cache),
            |reader, transcript| {
                // Chunked reading copies the kept lines, so use it only for a file larger than one thread's share.
                let allow_parallel = thread_count > 1 && transcript.size > files.total_bytes / thread_count;
                let contents =
                    reader.read_file(transcript, allow_parallel, &|count| files.report_bytes(count));
                report_turns(cache, &contents);
                contents
            },
        )
    }
}

fn report_turns(cache: Option<&dyn ScanCache>, contents: &FileScanOutput) {
    if let Some(cache) = cache {
        let found = contents.raw_turns.iter().filter(|raw_turn| raw_turn.delivery.is_from_user());
        cache.report_turns(&found.map(|raw_turn| &raw_turn.turn).collect::<Vec<_>>());
    }
}
