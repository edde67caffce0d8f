//! The interface of a transcript format, with one implementation per agent.

mod answers;
mod claude;
mod client_text;
mod codex;
mod cursor;
mod gemini;
mod prompt;

use jiff::Timestamp;

use self::prompt::ParsedPrompt;
use super::collector::{TranscriptParseState, TurnCollector};
use super::turn::{Agent, Channel, Delivery, RawTurn, Source, Turn, hash_bytes, hash_session_index};
use crate::records::json::{LineParser, contains_text, looks_like_record};

/// A prompt within this interval after a fork's start is a replay of the parent session.
const MAX_REPLAY_MILLISECONDS: i64 = 1000;

pub(super) fn get_format(agent: Agent) -> &'static dyn TranscriptFormat {
    match agent {
        Agent::Claude => &claude::ClaudeFormat,
        Agent::Codex => &codex::CodexFormat,
        Agent::Gemini => &gemini::GeminiFormat,
        Agent::Cursor => &cursor::CursorFormat,
    }
}

/// What a format remembers between the lines of one file. It is never stored.
#[derive(Default)]
pub struct FormatState {
    codex: codex::CodexState,
    gemini: gemini::GeminiState,
}

/// The processing that a line requires, according to the prefilter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineAction {
    /// The line may contain user text or session metadata, or is damaged.
    Parse,
    /// The line may contain assistant text, which is needed only next to a turn.
    Reply,
    /// The line may contain a write to a memory or instruction file.
    Save,
    Skip,
}

/// A parser for one agent's transcripts. Implementations are stateless: state between lines is in the
/// collector.
pub trait TranscriptFormat: Sync {
    /// Calls `visit` with each line of `block`, without its newline, and its action. The action depends only
    /// on the line, so blocks can be classified in parallel.
    fn classify_lines(&self, block: &[u8], visit: &mut dyn FnMut(&[u8], LineAction)) {
        for_each_line(block, |line| visit(line, LineAction::Parse));
    }

    /// Whether every line must still be parsed, regardless of `classify_lines`.
    fn is_reading_header(&self, _state: &TranscriptParseState) -> bool {
        false
    }

    /// Parses `line` into `collector`. Returns `false` if the line is damaged.
    fn read_line(&self, line: &[u8], parser: &mut LineParser, collector: &mut TurnCollector) -> bool;

    /// Handles a line classified as [`LineAction::Reply`].
    fn read_reply_line(&self, _line: &[u8], _collector: &mut TurnCollector) {}

    /// Parses the buffered multi-line record, if any.
    fn flush_partial_record(&self, _collector: &mut TurnCollector) {}

    /// Whether `turn`, which an earlier release may have stored, is text that the client wrote.
    fn is_stored_client_text(&self, _turn: &Turn) -> bool {
        false
    }
}

/// Calls `visit` with each line of `block`, without its newline.
pub fn for_each_line(block: &[u8], mut visit: impl FnMut(&[u8])) {
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', block) {
        visit(&block[start..end]);
        start = end + 1;
    }
    if start < block.len() {
        visit(&block[start..]);
    }
}

/// Per-record metadata of a prompt, for formats that keep the other fields in the session header.
#[derive(Clone, Copy, Default)]
pub struct PromptMetadata<'a> {
    pub channel: Channel,
    pub id: Option<&'a str>,
    pub time: Option<Timestamp>,
    /// First line number of a multi-line record.
    pub first_line: Option<u64>,
}

impl PromptMetadata<'_> {
    /// Adds the typed text of `parsed`, if any, to the current session.
    pub fn push_prompt(self, parsed: ParsedPrompt, collector: &mut TurnCollector) {
        let (channel, text) = match parsed {
            ParsedPrompt::Typed(text) => (self.channel, text),
            ParsedPrompt::Routed(_, text) if self.channel == Channel::History => (self.channel, text),
            ParsedPrompt::Routed(channel, text) => (channel, text),
            ParsedPrompt::Paste(_) | ParsedPrompt::Interruption | ParsedPrompt::Ignored => return,
        };
        let index = collector.state.raw_turns.len() as u64 + collector.state.session.index_offset;
        let session = &mut collector.state.session;
        let since_start = self
            .time
            .zip(session.started)
            .map(|(time, start)| time.as_millisecond() - start.as_millisecond());
        let is_replay = session.forked_from.is_some()
            && since_start.is_some_and(|elapsed| elapsed < MAX_REPLAY_MILLISECONDS);
        let hash_in_session = |index| {
            Some(hash_session_index(session.id.as_deref().filter(|_| channel != Channel::History)?, index))
        };
        let id = self.id.map(hash_bytes).or_else(|| hash_in_session(index));
        // After a rewind the next prompt has the same index, and therefore the same parent.
        let parent = hash_in_session(session.prompts.len() as u64 + session.index_offset);
        if channel == Channel::Prompt {
            session.prompts.extend(id);
        }
        let source = Source {
            line: self.first_line.unwrap_or_default(),
            session: session.id.clone(),
            uuid: self.id.map(Into::into),
            time: self.time,
            ..Source::default()
        };
        let raw_turn = RawTurn {
            turn: Turn { channel, source, entrypoint: session.entrypoint.clone(), ..Turn::default() },
            delivery: if session.is_scripted || is_replay { Delivery::Machine } else { Delivery::Delivered },
            id,
            original: session.forked_from.as_deref().map(|parent| hash_session_index(parent, index)),
            parent: parent.filter(|_| channel == Channel::Prompt),
            is_copy: session.forked_from.is_some(),
            ..RawTurn::default()
        };
        collector.push_turn(&text, raw_turn);
    }
}
