//! Reads one file or stream: from the cache, sequentially, or in parallel chunks.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

use super::collector::TurnCollector;
use super::file_scan::{
    FileMetadataSnapshot, FileOrigin, FileScan, FileScanOutput, ScanCache, hash_settings,
};
use super::format::{self, LineAction, TranscriptFormat};
use super::options::ScanOptions;
use super::turn::Agent;
use crate::records::detection::{append_head, detect_agent};
use crate::records::discovery::Transcript;
use crate::records::json::LineParser;
use crate::records::line_reader::{LineBlock, LineReader, MAX_LINE_BYTES};
use crate::records::problem::diagnose_unknown_format;
use crate::secrets::Masker;

/// The path reported for a stream.
const STREAM_PATH: &str = "-";
/// Maximum filtered chunks awaiting the consumer, which bounds memory when most lines are kept.
const MAX_PENDING_CHUNKS: usize = 32;
/// Initial buffer size for the kept lines of one chunk.
const INITIAL_CHUNK_CAPACITY: usize = 256 << 10;

/// Reads files and streams, or loads them from the cache. Each thread has one, and reuses its buffers.
pub struct TranscriptReader<'a> {
    options: &'a ScanOptions,
    /// `options` without the custom secret patterns, if there are any and the cache keeps turns.
    builtin_options: Option<ScanOptions>,
    cache: Option<&'a dyn ScanCache>,
    settings_hash: u64,
    lines: LineReader,
    parser: LineParser,
}

impl<'a> TranscriptReader<'a> {
    pub fn new(options: &'a ScanOptions, cache: Option<&'a dyn ScanCache>) -> Self {
        let (lines, parser) = (LineReader::new(MAX_LINE_BYTES), LineParser::new(options.parser));
        let builtin_options = cache
            .filter(|cache| cache.keeps_turns())
            .map(|_| ScanOptions { masker: Masker::default(), ..options.clone() })
            .filter(|builtin| hash_settings(builtin, false) != hash_settings(options, false));
        let settings_hash = hash_settings(options, builtin_options.is_some());
        Self { options, builtin_options, cache, settings_hash, lines, parser }
    }

    pub fn read_stream(&mut self, stream: impl Read) -> FileScanOutput {
        let origin = FileOrigin {
            path: Path::new(STREAM_PATH).into(),
            config_dir: None,
            is_copy: false,
            is_named: true,
        };
        let mut scan = FileScan::new(origin, self.settings_hash, FileMetadataSnapshot::default());
        let result = self.read_lines(&mut scan, self.options, None, |file, lines| {
            lines.read_from(0, stream, |line_block| file.push_block(line_block))
        });
        scan.into_contents(result.err())
    }

    /// Reads `transcript` unless the cache has it unchanged. `allow_parallel` permits chunked reading, and
    /// `on_read` receives each processed byte count. Its error ends the read.
    pub fn read_file(
        &mut self,
        transcript: &Transcript,
        allow_parallel: bool,
        on_read: &(dyn Fn(u64) -> io::Result<()> + Sync),
    ) -> FileScanOutput {
        let origin = FileOrigin {
            path: transcript.path.as_path().into(),
            config_dir: transcript.config_dir.clone(),
            is_copy: transcript.is_superseded(),
            is_named: transcript.is_named,
        };
        let stamp = FileMetadataSnapshot::from_transcript(transcript);
        let cache = self.cache.filter(|_| transcript.is_regular);
        let previous = match cache.and_then(|cache| cache.load(transcript)) {
            Some(cached)
                if cached.settings_hash == self.settings_hash
                    && cached.origin.path == origin.path
                    && cached.stamp.is_unchanged(&stamp) =>
            {
                return FileScan { origin, ..cached }.into_contents(on_read(stamp.size).err());
            }
            previous => previous,
        };

        let mut scan = FileScan::new(origin.clone(), self.settings_hash, stamp.clone());
        let mut result = self.read_transcript(&mut scan, self.options, transcript, allow_parallel, on_read);
        if let Some(builtin_options) = self.builtin_options.clone() {
            // A second read: a pattern must see the original text, before other masking and truncation.
            let mut builtin_scan = FileScan::new(origin, self.settings_hash, stamp);
            let builtin_result = self.read_transcript(
                &mut builtin_scan,
                &builtin_options,
                transcript,
                allow_parallel,
                &|_| Ok(()),
            );
            result = result.and(builtin_result);
            scan = FileScan { custom_masked: Some(scan.state), ..builtin_scan };
        }
        if let Some(cache) = cache {
            if let Some(removed) = previous.and_then(|previous| previous.into_removed_turns(&scan)) {
                cache.retain_removed_turns(removed, result.is_ok());
            }
            if result.is_ok() {
                cache.save(&scan);
            }
        }
        scan.into_contents(result.err())
    }

    /// Converts the cached `scan` of a deleted file. The cache entry is not modified.
    pub fn load_cached_deleted_file(&self, mut scan: FileScan) -> FileScanOutput {
        if scan.settings_hash != self.settings_hash {
            // This precedes masking, since a custom secret pattern may match the text that identifies them.
            scan.remove_client_turns();
            scan.remask_turns(&self.options.masker, self.builtin_options.is_some());
        }
        scan.origin.is_copy = true;
        scan.into_contents(None)
    }

    fn read_transcript(
        &mut self,
        scan: &mut FileScan,
        options: &ScanOptions,
        transcript: &Transcript,
        allow_parallel: bool,
        on_read: &(dyn Fn(u64) -> io::Result<()> + Sync),
    ) -> io::Result<()> {
        let is_parallel =
            allow_parallel && transcript.size > options.chunk_bytes && transcript.is_splittable();
        let name = transcript.path.file_name().unwrap_or_default().to_string_lossy();
        self.read_lines(scan, options, name.split('.').next(), |file, lines| {
            if is_parallel {
                ChunkedReader { path: &transcript.path, size: transcript.size, options, on_read }
                    .read(file, lines)
            } else {
                lines.read_from(0, transcript.open(on_read)?, |line_block| file.push_block(line_block))
            }
        })
    }

    /// Calls `feed` with a parser that writes to `scan`, then flushes it or diagnoses an unknown format.
    fn read_lines(
        &mut self,
        scan: &mut FileScan,
        options: &ScanOptions,
        file_stem: Option<&str>,
        feed: impl FnOnce(&mut TranscriptFileParser, &mut LineReader) -> io::Result<()>,
    ) -> io::Result<()> {
        let state = &mut scan.state;
        let collector = TurnCollector {
            options,
            state,
            head: Vec::new(),
            partial_record: None,
            format_state: Default::default(),
            file_stem,
        };
        let mut file = TranscriptFileParser { agent: None, collector, parser: &mut self.parser };
        let result = feed(&mut file, &mut self.lines);
        match file.agent {
            Some(agent) => format::get_format(agent).flush_partial_record(&mut file.collector),
            None if file.collector.head.is_empty() => {}
            None => {
                file.collector.state.statistics.reset_damaged_line_counts();
                scan.format_diagnosis = Some(diagnose_unknown_format(&file.collector.head).to_owned());
            }
        }
        scan.agent = file.agent;
        result
    }
}

/// Calls `visit` with each line of `block` and the action that it requires under `options`.
fn for_each_line_action(
    format: &dyn TranscriptFormat,
    options: &ScanOptions,
    block: &[u8],
    mut visit: impl FnMut(&[u8], LineAction),
) {
    match (options.prefilter, options.context) {
        (false, _) => format::for_each_line(block, |line| visit(line, LineAction::Parse)),
        (true, true) => format.classify_lines(block, &mut visit),
        (true, false) => format.classify_lines(block, &mut |line, action| {
            visit(line, if action == LineAction::Parse { action } else { LineAction::Skip });
        }),
    }
}

/// Detects one file's format, and passes it the file's lines in order.
pub struct TranscriptFileParser<'a> {
    pub agent: Option<Agent>,
    pub collector: TurnCollector<'a>,
    pub parser: &'a mut LineParser,
}

impl TranscriptFileParser<'_> {
    /// Returns the format once it is detected and lines can be prefiltered independently.
    pub fn get_format_after_header(&self) -> Option<&'static dyn TranscriptFormat> {
        self.agent.map(format::get_format).filter(|format| !format.is_reading_header(self.collector.state))
    }

    pub fn push_block(&mut self, line_block: LineBlock) -> ControlFlow<()> {
        match line_block {
            LineBlock::Lines(block) => self.parse_lines(block),
            LineBlock::LongLine(start) => {
                self.append_head(start);
                self.skip_oversized_line();
            }
        }
        ControlFlow::Continue(())
    }

    fn parse_lines(&mut self, mut block: &[u8]) {
        self.collector.state.statistics.bytes += block.len() as u64;
        while !block.is_empty() {
            if let Some(format) = self.get_format_after_header() {
                return for_each_line_action(format, self.collector.options, block, |line, action| {
                    self.parse_line(format, line, action)
                });
            }
            let line;
            (line, block) = block.split_at(memchr::memchr(b'\n', block).map_or(block.len(), |end| end + 1));
            self.append_head(line);
            self.agent = self.agent.or_else(|| detect_agent(line, &self.collector.head));
            // Before detection, parse with the default format so that damaged lines are counted.
            let format = format::get_format(self.agent.unwrap_or_default());
            self.parse_line(format, line.strip_suffix(b"\n").unwrap_or(line), LineAction::Parse);
        }
    }

    fn append_head(&mut self, bytes: &[u8]) {
        if self.agent.is_none() {
            append_head(&mut self.collector.head, bytes);
        }
    }

    #[inline]
    pub fn parse_line(&mut self, format: &dyn TranscriptFormat, line: &[u8], action: LineAction) {
        self.collector.state.statistics.lines += 1;
        match action {
            LineAction::Skip => {}
            LineAction::Reply => format.read_reply_line(line, &mut self.collector),
            LineAction::Parse | LineAction::Save => {
                if !format.read_line(line, self.parser, &mut self.collector) {
                    let statistics = &mut self.collector.state.statistics;
                    statistics.record_damaged_line(statistics.lines);
                }
            }
        }
    }

    pub fn skip_oversized_line(&mut self) {
        let statistics = &mut self.collector.state.statistics;
        statistics.lines += 1;
        statistics.long_lines.push(statistics.lines);
    }
}

/// The lines of one chunk that passed the prefilter.
#[derive(Default)]
struct FilteredChunk {
    text: Vec<u8>,
    /// Each line's action, and its end offset in `text`. An oversized line has no action.
    lines: Vec<(Option<LineAction>, usize)>,
    bytes: u64,
}

/// Reads the first `size` bytes of a UTF-8 file in parallel. Threads prefilter chunks, and the kept lines are
/// parsed in file order, so the result equals a sequential read.
pub struct ChunkedReader<'a> {
    pub path: &'a Path,
    pub size: u64,
    pub options: &'a ScanOptions,
    pub on_read: &'a (dyn Fn(u64) -> io::Result<()> + Sync),
}

impl ChunkedReader<'_> {
    pub fn read(&self, file: &mut TranscriptFileParser, lines: &mut LineReader) -> io::Result<()> {
        let mut starts =
            (0..self.size).step_by(usize::try_from(self.options.chunk_bytes).unwrap_or(usize::MAX));
        let format = loop {
            match (file.get_format_after_header(), starts.clone().next()) {
                (Some(format), Some(start)) if start > 0 => break format,
                (_, Some(start)) => {
                    self.read_chunk(start, lines, |line_block| file.push_block(line_block))?
                }
                (_, None) => return Ok(()),
            }
            starts.next();
        };
        let (starts, pending_chunks) =
            (Mutex::new(starts.enumerate().peekable()), Mutex::new(BTreeMap::new()));
        let consumer = Mutex::new(OrderedChunkParser { file, format, consumed_count: 0 });
        let work = || {
            let mut reader = LineReader::new(MAX_LINE_BYTES);
            let claim = || lock_ignoring_poison(&starts).next();
            while let Some((index, start)) = claim() {
                let filtered = self.filter_chunk(start, format, &mut reader)?;
                lock_ignoring_poison(&pending_chunks).insert(index, filtered);
                if let Ok(mut consumer) = consumer.try_lock() {
                    consumer.consume_ready_chunks(&pending_chunks);
                }
                if lock_ignoring_poison(&pending_chunks).len() >= MAX_PENDING_CHUNKS {
                    break;
                }
            }
            Ok(())
        };
        // The threads synchronize only when `MAX_PENDING_CHUNKS` is reached.
        while lock_ignoring_poison(&starts).peek().is_some() {
            let filtered: io::Result<()> =
                (0..rayon::current_num_threads()).into_par_iter().try_for_each(|_| work());
            lock_ignoring_poison(&consumer).consume_ready_chunks(&pending_chunks);
            filtered?;
        }
        Ok(())
    }

    fn filter_chunk(
        &self,
        start: u64,
        format: &dyn TranscriptFormat,
        reader: &mut LineReader,
    ) -> io::Result<FilteredChunk> {
        let mut filtered =
            FilteredChunk { text: Vec::with_capacity(INITIAL_CHUNK_CAPACITY), ..FilteredChunk::default() };
        self.read_chunk(start, reader, |line_block| {
            let FilteredChunk { text, lines, bytes } = &mut filtered;
            match line_block {
                LineBlock::Lines(block) => {
                    *bytes += block.len() as u64;
                    for_each_line_action(format, self.options, block, |line, action| {
                        if action != LineAction::Skip {
                            text.extend_from_slice(line);
                        }
                        lines.push((Some(action), text.len()));
                    });
                }
                LineBlock::LongLine(_) => lines.push((None, text.len())),
            }
            ControlFlow::Continue(())
        })?;
        Ok(filtered)
    }

    /// Reads the lines that begin within the chunk at byte offset `start`.
    fn read_chunk(
        &self,
        start: u64,
        lines: &mut LineReader,
        visit: impl FnMut(LineBlock) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let mut file = fs::File::open(self.path)?;
        let end = self.size.min(start.saturating_add(self.options.chunk_bytes));
        let first = if start == 0 { start } else { find_line_start(&mut file, start..end)? };
        if first < end {
            let last = find_line_start(&mut file, end..self.size)?;
            file.seek(SeekFrom::Start(first))?;
            lines.read_from(first, file.take(last - first), visit)?;
        }
        (self.on_read)(end - start)
    }
}

/// Returns the offset of the first line that begins in `range`, or `range.end` if none does.
fn find_line_start(file: &mut fs::File, range: Range<u64>) -> io::Result<u64> {
    file.seek(SeekFrom::Start(range.start - 1))?;
    let skipped = BufReader::new(file.take(range.end - range.start + 1)).skip_until(b'\n')?;
    Ok(range.start - 1 + skipped.max(1) as u64)
}

/// Parses filtered chunks in file order, on whichever thread holds its lock.
struct OrderedChunkParser<'a, 'b> {
    file: &'a mut TranscriptFileParser<'b>,
    format: &'static dyn TranscriptFormat,
    consumed_count: usize,
}

impl OrderedChunkParser<'_, '_> {
    fn consume_ready_chunks(&mut self, pending_chunks: &Mutex<BTreeMap<usize, FilteredChunk>>) {
        let ready = |index| lock_ignoring_poison(pending_chunks).remove(&index);
        while let Some(FilteredChunk { text, lines, bytes }) = ready(self.consumed_count) {
            let mut start = 0;
            for (action, end) in lines {
                match action {
                    Some(action) => self.file.parse_line(self.format, &text[start..end], action),
                    None => self.file.skip_oversized_line(),
                }
                start = end;
            }
            self.file.collector.state.statistics.bytes += bytes;
            self.consumed_count += 1;
        }
    }
}

fn lock_ignoring_poison<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
