//! Streams the records of one file or stream.

use std::collections::VecDeque;
use std::fmt;
use std::io::Read;
use std::iter::FusedIterator;
use std::path::{Path, PathBuf};

use super::detection::{append_head, detect_agent};
use super::error::{ErrorCause, RecordError};
use super::gemini::GeminiLine;
use super::json::{self, RawRecord, replace_lone_surrogates};
use super::line_reader::{self, LineBlock, LineReader, MAX_LINE_BYTES, PartialRecord, Utf8Reader};
use super::problem::diagnose_unknown_format;
use super::record::{RecordBuilder, SessionHeader};
use super::{Agent, Json, Record, Transcript, claude, codex, cursor, gemini};

/// Maximum invalid lines whose errors wait for format detection.
const MAX_DEFERRED_ERRORS: usize = 100_000;
const PLAIN_TEXT_DIAGNOSIS: &str = "found Cursor's plain text form, which has turns but no JSON records";

type LineFilter = Box<dyn Fn(&[u8]) -> bool + Send>;

/// An iterator over the records of one transcript, of any size. It buffers about one line.
///
/// The agent is detected from the content. A byte-order mark selects UTF-16, and blank lines are skipped. A
/// damaged line yields the records that can be recovered from it and then an error, and reading continues.
///
/// ```
/// use memglean_core::records::{Block, RecordReader};
///
/// let transcript = r#"{"type":"assistant","message":{"content":[{"type":"tool_use","name":"Bash","input":{"command":"ls"}}]}}
/// {"type":"user","mess"#;
///
/// let (mut commands, mut invalid_lines) = (Vec::new(), Vec::new());
/// // For a file: `RecordReader::open(path)?`.
/// for record in RecordReader::from_reader(transcript.as_bytes()) {
///     match record {
///         Ok(record) => {
///             for block in record.blocks() {
///                 if let Block::ToolUse(call) = block {
///                     commands.extend(call.input.get("command").to_str().map(String::from));
///                 }
///             }
///         }
///         Err(error) => invalid_lines.extend(error.line()),
///     }
/// }
/// assert_eq!(commands, ["ls"]);
/// assert_eq!(invalid_lines, [2]);
/// ```
pub struct RecordReader<R = Box<dyn Read + Send>> {
    /// `None` after the end of the input or an I/O error.
    source: Option<Utf8Reader<R>>,
    lines: LineReader,
    /// Offset of the next line in the current block.
    offset: usize,
    parser: RecordParser,
}

impl RecordReader {
    /// Opens the file at `path`, and decompresses it if its name ends in `.gz` or `.zst`. A file that is still
    /// growing is read up to its current size.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, RecordError> {
        let path = path.as_ref();
        Self::from_transcript(&Transcript::from_path(path).map_err(|error| create_open_error(path, error))?)
    }

    /// As [`open`](Self::open), for a listed file.
    pub fn from_transcript(transcript: &Transcript) -> Result<Self, RecordError> {
        let source =
            transcript.open(|_| Ok(())).map_err(|error| create_open_error(&transcript.path, error))?;
        let mut reader = Self::from_reader(source);
        (reader.parser.path, reader.parser.is_named) = (transcript.path.clone(), transcript.is_named);
        Ok(reader)
    }
}

fn create_open_error(path: &Path, error: std::io::Error) -> RecordError {
    RecordError { path: path.to_owned(), line: None, cause: ErrorCause::Io(error) }
}

impl<R: Read> RecordReader<R> {
    /// Reads an uncompressed stream, which needs no `BufReader`. Errors have the path `-`.
    pub fn from_reader(source: R) -> Self {
        Self {
            source: Some(line_reader::decode_to_utf8(source)),
            lines: LineReader::new(MAX_LINE_BYTES),
            offset: 0,
            parser: RecordParser { path: "-".into(), is_named: true, ..RecordParser::default() },
        }
    }

    /// Skips, without parsing, each line for which `filter` returns `false`. A substring search is many times
    /// faster than parsing.
    ///
    /// This is only an optimization: lines up to the one that identifies the agent, lines that look damaged
    /// and Gemini CLI's lines are parsed regardless.
    pub fn filter_lines(mut self, filter: impl Fn(&[u8]) -> bool + Send + 'static) -> Self {
        self.parser.filter = Some(Box::new(filter));
        self
    }
}

impl<R: Read> Iterator for RecordReader<R> {
    type Item = Result<Record, RecordError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.parser.items.is_empty() {
            let source = self.source.as_mut()?;
            if let LineBlock::Lines(block) = self.lines.get_block()
                && let rest @ [_, ..] = &block[self.offset..]
            {
                let length = memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1);
                self.offset += length;
                if !self.parser.parse_line(&rest[..length]) {
                    self.source = None;
                }
                continue;
            }
            self.offset = 0;
            match self.lines.advance(source) {
                Ok(true) => {
                    if let LineBlock::LongLine(start) = self.lines.get_block() {
                        self.parser.skip_oversized_line(start);
                    }
                }
                result => {
                    self.source = None;
                    self.parser.finish(result.err());
                }
            }
        }
        self.parser.items.pop_front()
    }
}

impl<R: Read> FusedIterator for RecordReader<R> {}

impl<R> fmt::Debug for RecordReader<R> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RecordParser { path, line_number, .. } = &self.parser;
        formatter
            .debug_struct("RecordReader")
            .field("path", path)
            .field("line", line_number)
            .finish_non_exhaustive()
    }
}

/// Converts lines to records and errors.
#[derive(Default)]
struct RecordParser {
    path: PathBuf,
    is_named: bool,
    filter: Option<LineFilter>,
    line_number: u64,
    agent: Option<Agent>,
    /// The start of the file, until `agent` is detected.
    head: Vec<u8>,
    /// Invalid lines before detection. They are no errors in a pretty-printed header or in an unknown format.
    deferred_lines: Vec<u64>,
    header: SessionHeader,
    partial_record: Option<PartialRecord>,
    items: VecDeque<Result<Record, RecordError>>,
}

impl RecordParser {
    /// Parses `line`, which includes its newline. Returns `false` if the file has no records.
    fn parse_line(&mut self, line: &[u8]) -> bool {
        self.line_number += 1;
        let is_filtered = self.agent.is_some();
        if self.agent.is_none() {
            append_head(&mut self.head, line);
            self.agent = detect_agent(line, &self.head);
            if self.agent == Some(Agent::Cursor) && cursor::is_plain_text(&self.head) {
                self.push_unknown_format(PLAIN_TEXT_DIAGNOSIS);
                return false;
            }
        }
        match &self.filter {
            _ if self.agent == Some(Agent::Gemini) => self.parse_gemini_line(line),
            Some(filter) if is_filtered && !filter(line) && json::looks_like_record(line) => {}
            _ => self.parse_records(line, self.line_number),
        }
        true
    }

    fn parse_gemini_line(&mut self, line: &[u8]) {
        let (completed, line) = gemini::split_line(&mut self.partial_record, line, self.line_number);
        self.parse_partial_record(completed);
        match line {
            GeminiLine::Record(text) => self.parse_records(text, self.line_number),
            GeminiLine::MessagesKey => {
                self.deferred_lines.clear();
                let members = gemini::list_header_members(&std::mem::take(&mut self.head));
                if !members.is_empty() {
                    self.push_record(&format!("{{{}}}", members.join(",")), 1);
                }
            }
            GeminiLine::HeaderMember(member) => {
                gemini::parse_header_member(member, |record| record.update_header(&mut self.header))
            }
            GeminiLine::Consumed => {}
        }
    }

    fn parse_partial_record(&mut self, record: Option<PartialRecord>) {
        let Some(PartialRecord { text, first_line, .. }) = record else { return };
        if text.len() > MAX_LINE_BYTES {
            self.push_error(Some(first_line), ErrorCause::LineTooLong);
        } else {
            self.parse_records(&text, first_line);
        }
    }

    /// Parses `text` as one record, or else recovers its complete records.
    fn parse_records(&mut self, text: &[u8], line: u64) {
        let text = text.trim_ascii();
        if simdutf8::basic::from_utf8(text).is_ok_and(|json| self.push_record(json, line)) {
            return;
        }
        let parse = match self.agent.unwrap_or_default() {
            Agent::Claude => json::parse_records::<RawRecord<claude::Record>>,
            Agent::Codex => json::parse_records::<RawRecord<codex::Record>>,
            Agent::Gemini => json::parse_records::<RawRecord<gemini::Record>>,
            Agent::Cursor => json::parse_records::<RawRecord<cursor::Record>>,
        };
        let mut has_invalid_record = false;
        let is_intact = parse(text, &mut |json: &Json| {
            has_invalid_record |= !self.push_record(&replace_lone_surrogates(json.as_raw()), line);
        });
        if has_invalid_record || !is_intact {
            self.deferred_lines.push(line);
            if self.agent.is_some() || self.deferred_lines.len() >= MAX_DEFERRED_ERRORS {
                self.flush_deferred_errors();
            }
        }
    }

    /// Queues the record in `json`. Returns `false` if `json` is not one valid object.
    fn push_record(&mut self, json: &str, line: u64) -> bool {
        if !self.push_single_record(json, line) {
            return false;
        }
        if self.agent == Some(Agent::Gemini) {
            for message in gemini::list_nested_messages(Json(json)) {
                self.push_single_record(message.as_raw(), line);
            }
        }
        true
    }

    fn push_single_record(&mut self, json: &str, line: u64) -> bool {
        let (agent, mut builder) = (self.agent.unwrap_or_default(), RecordBuilder::new(json));
        let fields = match agent {
            _ if !json.starts_with('{') => None,
            Agent::Claude => claude::parse_fields(json, &mut builder),
            Agent::Codex => codex::parse_fields(json, &mut builder, &mut self.header),
            Agent::Gemini => gemini::parse_fields(json, &mut builder, &mut self.header),
            Agent::Cursor => cursor::parse_fields(json, &mut builder),
        };
        let Some(fields) = fields else { return false };
        self.flush_deferred_errors();
        self.items.push_back(Ok(builder.build(agent, line, fields)));
        true
    }

    fn skip_oversized_line(&mut self, start: &[u8]) {
        self.line_number += 1;
        append_head(&mut self.head, start);
        self.flush_deferred_errors();
        self.push_error(Some(self.line_number), ErrorCause::LineTooLong);
    }

    /// Handles the end of the input, or the `error` that ended it early.
    fn finish(&mut self, error: Option<std::io::Error>) {
        let partial_record = self.partial_record.take();
        self.parse_partial_record(partial_record);
        if error.is_none() && self.agent.is_none() && !self.head.is_empty() {
            return self.push_unknown_format(diagnose_unknown_format(&self.head));
        }
        self.flush_deferred_errors();
        if let Some(error) = error {
            self.push_error(Some(self.line_number + 1), ErrorCause::Io(error));
        }
    }

    fn flush_deferred_errors(&mut self) {
        for line in std::mem::take(&mut self.deferred_lines) {
            self.push_error(Some(line), ErrorCause::InvalidRecord);
        }
    }

    fn push_unknown_format(&mut self, diagnosis: &'static str) {
        let cause = ErrorCause::UnknownFormat { diagnosis, is_named: self.is_named };
        self.push_error(self.deferred_lines.first().copied(), cause);
    }

    fn push_error(&mut self, line: Option<u64>, cause: ErrorCause) {
        self.items.push_back(Err(RecordError { path: self.path.clone(), line, cause }));
    }
}
