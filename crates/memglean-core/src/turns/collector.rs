//! Accumulates the turns of one file, independently of its format, and attaches the assistant context to
//! each.
//!
//! All text is sanitized, stripped of `<private>` spans and masked before it is stored.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::deduplication::deduplicate_within_file;
use super::format::FormatState;
use super::options::{MAX_TURN_BYTES, ScanOptions};
use super::project::SessionDirectories;
use super::turn::{Channel, Delivery, RawTurn, SavedText, Turn, hash_bytes};
pub(super) use crate::records::line_reader::PartialRecord;
use crate::secrets::{Masker, find_private_spans, strip_private};
use crate::text::strip_invisible;

/// Maximum bytes of buffered assistant lines before they are parsed.
const MAX_UNPARSED_BYTES: usize = 256 << 10;
/// Maximum consecutive unanswered turns that receive the same reply.
const MAX_PENDING_TURNS: usize = 16;
/// Maximum memory and instruction writes recorded for one reply.
const MAX_SAVE_COUNT: usize = 256;
/// Maximum bytes of a recorded memory file, which is more than Claude Code loads. A longer text is dropped,
/// because a truncated one cannot be restored.
const MAX_SAVED_TEXT_BYTES: usize = 64 << 10;
/// Maximum characters of an assistant reply that are kept.
const EXCERPT_LENGTH: usize = 320;

/// The format-independent state accumulated from one file. All serialized text is masked.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptParseState {
    #[serde(rename = "found")]
    pub raw_turns: Vec<RawTurn>,
    #[serde(rename = "folders")]
    pub directories: SessionDirectories,
    #[serde(skip)]
    pub context: TurnContextTracker,
    pub session: SessionMetadata,
    #[serde(rename = "tally")]
    pub statistics: ReadStatistics,
}

impl TranscriptParseState {
    /// Removes input queue entries for prompts that the file also contains as delivered.
    pub fn deduplicate_turns(&mut self) {
        // Queue records have no `entrypoint` field, so the session's applies.
        self.raw_turns
            .retain(|raw_turn| !(self.session.is_scripted && raw_turn.delivery == Delivery::Enqueued));
        deduplicate_within_file(&mut self.raw_turns);
    }
}

/// Metadata of the current session. Each format sets the fields that it records.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionMetadata {
    pub id: Option<Arc<str>>,
    pub entrypoint: Option<Arc<str>>,
    pub started: Option<Timestamp>,
    /// A script or another agent sends the prompts.
    pub is_scripted: bool,
    /// ID of the parent session, whose turns a fork replays.
    pub forked_from: Option<String>,
    /// SHA-256 of the working directory, for formats that do not record the path.
    #[serde(rename = "folder_hash")]
    pub directory_hash: Option<String>,
    /// Hashed IDs of the prompts that no rewind has removed.
    #[serde(skip)]
    pub prompts: Vec<u64>,
    /// Added to a turn's index in its synthetic ID. Nonzero if the session started in another file.
    #[serde(skip)]
    pub index_offset: u64,
}

/// Byte, line and error counts of one file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadStatistics {
    pub bytes: u64,
    pub lines: u64,
    pub damaged_lines: u64,
    pub first_damaged_line: Option<u64>,
    pub long_lines: Vec<u64>,
    /// Line numbers of the turns that were skipped for exceeding `MAX_TURN_BYTES`.
    pub oversized_turn_lines: Vec<u64>,
}

impl ReadStatistics {
    pub fn record_damaged_line(&mut self, line: u64) {
        self.damaged_lines += 1;
        self.first_damaged_line.get_or_insert(line);
    }

    /// Clears the damage counts, after earlier lines turn out to be in another format.
    pub fn reset_damaged_line_counts(&mut self) {
        (self.damaged_lines, self.first_damaged_line) = (0, None);
    }
}

/// Receives the prompts, replies and tool calls that a format parses, and updates `state`.
pub struct TurnCollector<'a> {
    pub options: &'a ScanOptions,
    pub state: &'a mut TranscriptParseState,
    /// The start of the file, up to the line that identified its format.
    pub head: Vec<u8>,
    pub partial_record: Option<PartialRecord>,
    pub format_state: FormatState,
    /// The file name without extensions. `None` for a stream, which may contain several sessions.
    pub file_stem: Option<&'a str>,
}

impl TurnCollector<'_> {
    /// Masks `raw_text`, sets it as the text of `raw_turn`, and stores the turn unless it is empty or
    /// oversized.
    pub fn push_turn(&mut self, raw_text: &str, mut raw_turn: RawTurn) {
        let is_from_user = raw_turn.delivery.is_from_user();
        let TranscriptParseState { raw_turns, context, statistics, .. } = &mut *self.state;
        if raw_turn.turn.source.line == 0 {
            raw_turn.turn.source.line = statistics.lines;
        }
        if raw_text.len() > MAX_TURN_BYTES {
            if is_from_user {
                statistics.oversized_turn_lines.push(raw_turn.turn.source.line);
            }
        } else if let Some(text) =
            Some(mask_text(raw_text, &self.options.masker)).filter(|text| !text.is_empty())
        {
            raw_turn.text_hash = hash_bytes(&text);
            if raw_turn.delivery != Delivery::Machine {
                raw_turn.turn.text = text;
            }
            if self.options.context && is_from_user && raw_turn.turn.channel != Channel::History {
                context.attach_preceding_context(
                    &mut raw_turn.turn,
                    raw_turn.delivery,
                    raw_turns.len(),
                    self.options,
                );
            }
            raw_turns.push(raw_turn);
        }
        if is_from_user {
            self.suppress_assistant_text_if_private(raw_text);
        }
    }

    /// Checks `text`, which was sent to the assistant but need not be part of a turn, for `<private>` spans.
    pub fn suppress_assistant_text_if_private(&mut self, text: &str) {
        if self.options.context && !find_private_spans(&strip_invisible(text)).is_empty() {
            self.state.context.suppress_assistant_text();
        }
    }

    pub fn push_reply(&mut self, reply: String) {
        let TranscriptParseState { raw_turns, context, .. } = &mut *self.state;
        context.push_reply(reply, raw_turns, self.options);
    }

    pub fn push_reply_line(&mut self, line: &[u8], reply_parser: ReplyParser) {
        let TranscriptParseState { raw_turns, context, .. } = &mut *self.state;
        context.push_reply_line(line, reply_parser, raw_turns, self.options);
    }

    pub fn record_memory_write(&mut self, call_id: &str, path: &str, text: Option<&str>) {
        let TranscriptParseState { raw_turns, context, .. } = &mut *self.state;
        context.record_memory_write(call_id, path, text, raw_turns, self.options);
    }

    pub fn record_interruption(&mut self, call_id: Option<&str>) {
        let TranscriptParseState { raw_turns, context, .. } = &mut *self.state;
        context.record_interruption(call_id, raw_turns);
    }
}

/// Returns `text` as an `Arc`, reusing `last` if it is equal and replacing `last` otherwise.
pub fn reuse_or_replace_arc(last: &mut Option<Arc<str>>, text: Option<&str>) -> Option<Arc<str>> {
    let text = text?;
    if last.as_deref() != Some(text) {
        *last = Some(text.into());
    }
    last.clone()
}

/// Extracts the assistant's text from a transcript line.
pub type ReplyParser = fn(&[u8]) -> Option<String>;

/// Attaches the surrounding assistant replies, interruptions and memory writes to each turn. Most replies are
/// not adjacent to a turn, so they are parsed lazily.
#[derive(Debug, Clone, Default)]
pub struct TurnContextTracker {
    /// Assistant lines after `last_reply`, each preceded by a newline.
    unparsed_lines: Vec<u8>,
    reply_parser: Option<ReplyParser>,
    /// The latest reply that is newer than `before`, unmasked.
    last_reply: Option<String>,
    before: String,
    /// Indices of the turns without a reply.
    unanswered_turns: Vec<usize>,
    /// Indices of the turns that the assistant is answering: the last delivered one, and any enqueued since.
    active_turns: Vec<usize>,
    /// The tool calls that added to `saved_to` of the active turns.
    saves: Vec<MemoryWriteCall>,
    is_interrupted: bool,
    /// The assistant has received a `<private>` span.
    is_suppressed: bool,
}

#[derive(Debug, Clone)]
struct MemoryWriteCall {
    call_id: String,
    path: String,
    has_text: bool,
}

impl TurnContextTracker {
    /// Stops recording assistant text and writes, since they may paraphrase a `<private>` span.
    pub fn suppress_assistant_text(&mut self) {
        *self = Self { is_suppressed: true, is_interrupted: self.is_interrupted, ..Self::default() };
    }

    /// Parses `line` if a turn awaits a reply, and otherwise buffers it.
    pub fn push_reply_line(
        &mut self,
        line: &[u8],
        reply_parser: ReplyParser,
        raw_turns: &mut [RawTurn],
        options: &ScanOptions,
    ) {
        let is_awaited = self.is_interrupted || !self.unanswered_turns.is_empty();
        if !is_awaited && (self.is_suppressed || !options.before) {
            return;
        }
        if !is_awaited && line.len() < MAX_UNPARSED_BYTES {
            if self.unparsed_lines.len() > MAX_UNPARSED_BYTES {
                self.parse_buffered_lines();
            }
            self.reply_parser = Some(reply_parser);
            self.unparsed_lines.push(b'\n');
            self.unparsed_lines.extend_from_slice(line);
        } else if let Some(reply) = reply_parser(line) {
            self.push_reply(reply, raw_turns, options);
        }
    }

    /// Records `reply` as `after` of the unanswered turns, and as `before` of the next turn.
    pub fn push_reply(&mut self, reply: String, raw_turns: &mut [RawTurn], options: &ScanOptions) {
        update_turns(&self.unanswered_turns, raw_turns, |turn| {
            turn.after = extract_masked_head(&reply, &options.masker)
        });
        self.unanswered_turns.clear();
        self.last_reply = (options.before && !self.is_suppressed).then_some(reply);
        self.unparsed_lines.clear();
        self.is_interrupted = false;
    }

    /// Records that `call_id` writes the memory or instruction file `path`. `text` is a memory file's full
    /// content.
    pub fn record_memory_write(
        &mut self,
        call_id: &str,
        path: &str,
        text: Option<&str>,
        raw_turns: &mut [RawTurn],
        options: &ScanOptions,
    ) {
        if self.active_turns.is_empty() || self.saves.len() == MAX_SAVE_COUNT {
            return;
        }
        let text = text.filter(|text| text.len() <= MAX_SAVED_TEXT_BYTES);
        let text = text.map(|text| mask_text(text, &options.masker));
        self.saves.push(MemoryWriteCall {
            call_id: call_id.to_owned(),
            path: path.to_owned(),
            has_text: text.is_some(),
        });
        update_turns(&self.active_turns, raw_turns, |turn| {
            if !turn.saved_to.iter().any(|saved| saved == path) {
                turn.saved_to.push(path.to_owned());
            }
            turn.saved_texts.extend(text.clone().map(|text| SavedText { path: path.to_owned(), text }));
        });
    }

    /// Records an interruption. If the user refused the tool call `call_id`, removes its recorded write.
    pub fn record_interruption(&mut self, call_id: Option<&str>, raw_turns: &mut [RawTurn]) {
        self.is_interrupted = true;
        let Some(refused) = self.saves.iter().rposition(|save| Some(save.call_id.as_str()) == call_id) else {
            return;
        };
        let MemoryWriteCall { path, has_text, .. } = self.saves.remove(refused);
        let was_saved_otherwise = self.saves.iter().any(|save| save.path == path);
        update_turns(&self.active_turns, raw_turns, |turn| {
            turn.saved_to.retain(|saved| was_saved_otherwise || *saved != path);
            if let Some(last) = turn.saved_texts.iter().rposition(|saved| has_text && saved.path == path) {
                turn.saved_texts.remove(last);
            }
        });
    }

    /// Fills in the preceding context of `turn`, which the caller then stores at `index`.
    pub fn attach_preceding_context(
        &mut self,
        turn: &mut Turn,
        delivery: Delivery,
        index: usize,
        options: &ScanOptions,
    ) {
        self.update_preceding_reply(options);
        turn.before.clone_from(&self.before);
        turn.interrupted = self.is_interrupted;
        if delivery != Delivery::Enqueued {
            self.is_interrupted = false;
            self.saves.clear();
            if turn.channel == Channel::Prompt {
                self.unanswered_turns.clear();
            }
            // Consecutive turns share one reply.
            self.active_turns.clone_from(&self.unanswered_turns);
        }
        if self.is_suppressed {
            return;
        }
        for turns in [&mut self.unanswered_turns, &mut self.active_turns] {
            if turns.len() == MAX_PENDING_TURNS {
                turns.remove(0);
            }
            turns.push(index);
        }
    }

    /// Sets `before` to the masked tail of the latest reply.
    fn update_preceding_reply(&mut self, options: &ScanOptions) {
        self.parse_buffered_lines();
        if let Some(reply) = self.last_reply.take() {
            self.before = extract_masked_tail(&reply, &options.masker);
        }
    }

    /// Parses `unparsed_lines` from newest to oldest, until one contains reply text.
    fn parse_buffered_lines(&mut self) {
        let Some(reply_parser) = self.reply_parser else { return };
        let mut end = self.unparsed_lines.len();
        for newline in memchr::memrchr_iter(b'\n', &self.unparsed_lines) {
            if let Some(reply) = reply_parser(&self.unparsed_lines[newline + 1..end]) {
                self.last_reply = Some(reply);
                break;
            }
            end = newline;
        }
        self.unparsed_lines.clear();
    }
}

fn update_turns(indices: &[usize], raw_turns: &mut [RawTurn], mut update: impl FnMut(&mut Turn)) {
    indices.iter().for_each(|&index| update(&mut raw_turns[index].turn));
}

/// Removes invisible characters and `<private>` spans from `message`, trims it and masks secrets.
pub fn mask_text(message: &str, masker: &Masker) -> String {
    masker.mask(strip_private(&strip_invisible(message)).trim()).into_owned()
}

/// Returns the first `EXCERPT_LENGTH` characters of the masked `message`. Masking precedes truncation,
/// because a truncated secret may not match.
fn extract_masked_head(message: &str, masker: &Masker) -> String {
    let cleaned = strip_invisible(message);
    let message = &*strip_private(&cleaned);
    let find_excerpt_end =
        |text: &str| text.char_indices().nth(EXCERPT_LENGTH).map_or(text.len(), |(end, _)| end);
    let cut = find_excerpt_end(message);
    let end = find_blank_line_offsets(&message[cut..])
        .next()
        .filter(|_| !has_private_key(message))
        .map_or(message.len(), |end| cut + end);
    let masked = masker.mask(&message[..end]);
    masked[..find_excerpt_end(&masked)].to_owned()
}

/// Returns the last `EXCERPT_LENGTH` characters of the masked `message`.
fn extract_masked_tail(message: &str, masker: &Masker) -> String {
    let cleaned = strip_invisible(message);
    let message = &*strip_private(&cleaned);
    let find_excerpt_start =
        |text: &str| text.char_indices().nth_back(EXCERPT_LENGTH - 1).map_or(0, |(start, _)| start);
    let start = find_blank_line_offsets(&message[..find_excerpt_start(message)])
        .next_back()
        .filter(|_| !has_private_key(message))
        .unwrap_or(0);
    let masked = masker.mask(&message[start..]);
    masked[find_excerpt_start(&masked)..].to_owned()
}

/// Removes the word that truncation may have split from the start of `before` and the end of `after`, since a
/// secret pattern does not match half of a secret.
pub fn remove_truncated_words(before: &mut String, after: &mut String) {
    let is_word_character = |character: char| character.is_ascii_graphic();
    if before.chars().count() >= EXCERPT_LENGTH {
        *before = before.trim_start_matches(is_word_character).to_owned();
    }
    if after.chars().count() >= EXCERPT_LENGTH {
        after.truncate(after.trim_end_matches(is_word_character).len());
    }
}

/// Returns the offsets of blank lines. Only the paragraphs that overlap an excerpt are masked, since masking
/// a whole reply costs more than parsing it.
fn find_blank_line_offsets(message: &str) -> impl DoubleEndedIterator<Item = usize> {
    memchr::memchr_iter(b'\n', message.as_bytes()).filter(|&offset| message[offset..].starts_with("\n\n"))
}

/// Whether `message` may contain a private key, the only secret that spans paragraphs.
fn has_private_key(message: &str) -> bool {
    message.contains("PRIVATE KEY")
}
