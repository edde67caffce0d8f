//! Cursor's `agent-transcripts`: JSON Lines, or plain text with `user:` and `assistant:` section headers.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::client_text::{CURSOR, is_client_text};
use super::{PromptMetadata, TranscriptFormat, prompt};
use crate::records::cursor::{QUERY_START_TAG, Record, is_plain_text};
use crate::records::json;
use crate::records::json::LineParser;
use crate::records::line_reader::MAX_LINE_BYTES;
use crate::turns::collector::{PartialRecord, TurnCollector};

const QUERY_END_TAG: &str = "</user_query>";
/// Maximum bytes of the content of a `<timestamp>` element.
const MAX_TIMESTAMP_BYTES: usize = 80;

/// Replaces the model's thinking in Cursor's transcripts.
const THINKING_PLACEHOLDER: &str = "[REDACTED]";

/// Section kinds of the plain text format.
const BEFORE_QUERY: usize = 0;
const QUERY: usize = 1;
const REPLY: usize = 2;
const TOOLS: usize = 3;

pub struct CursorFormat;

impl TranscriptFormat for CursorFormat {
    fn read_line(&self, line: &[u8], _parser: &mut LineParser, collector: &mut TurnCollector) -> bool {
        if collector.state.session.id.is_none() {
            collector.state.session.id = collector.file_stem.map(Into::into);
        }
        if is_plain_text(&collector.head) {
            collector.state.statistics.reset_damaged_line_counts();
            self.read_text_line(line.trim_ascii_end(), collector);
            return true;
        }
        json::parse_records::<Record>(line, &mut |record| {
            let content = record.message.as_object().map_or(&[][..], |message| message.content.as_slice());
            let texts =
                content.iter().filter_map(|part| part.as_str().or_else(|| part.as_object()?.text.as_str()));
            let text = texts.collect::<Vec<_>>().join("\n");
            match record.role.as_str() {
                Some("user") => read_user_query(&text, None, collector),
                Some("assistant") => read_reply(&text, collector),
                _ => {}
            }
        })
    }

    fn flush_partial_record(&self, collector: &mut TurnCollector) {
        let Some(PartialRecord { text, first_line, kind }) = collector.partial_record.take() else { return };
        match kind {
            _ if text.len() > MAX_LINE_BYTES => collector.state.statistics.long_lines.push(first_line),
            BEFORE_QUERY | QUERY => {
                read_user_query(&String::from_utf8_lossy(&text), Some(first_line), collector)
            }
            REPLY => read_reply(&String::from_utf8_lossy(&text), collector),
            _ => {}
        }
    }
}

impl CursorFormat {
    fn read_text_line(&self, line: &[u8], collector: &mut TurnCollector) {
        let first_line = collector.state.statistics.lines;
        if collector.partial_record.is_none() {
            // The lines before the first query precede format detection.
            collector.state.session.started = find_timestamp(&String::from_utf8_lossy(&collector.head));
        }
        let current = collector.partial_record.as_ref().map_or(BEFORE_QUERY, |part| part.kind);
        let is_tool = [&b"[Tool call]"[..], b"[Tool result]", b"[Thinking]"]
            .iter()
            .any(|marker| line.starts_with(marker));
        let next = match line {
            // A query may contain lines that look like section headers.
            _ if current == QUERY => None,
            b"user:" => Some(BEFORE_QUERY),
            b"assistant:" => Some(REPLY),
            _ => (is_tool && current == REPLY).then_some(TOOLS),
        };
        if let Some(kind) = next {
            self.flush_partial_record(collector);
            collector.partial_record = Some(PartialRecord { text: Vec::new(), first_line, kind });
            return;
        }
        let part = collector.partial_record.get_or_insert_default();
        if part.kind == BEFORE_QUERY && line.trim_ascii_start().starts_with(QUERY_START_TAG.as_bytes()) {
            (part.kind, part.first_line) = (QUERY, first_line);
        }
        if part.kind != TOOLS && part.text.len() <= MAX_LINE_BYTES {
            part.text.extend_from_slice(line);
            part.text.push(b'\n');
        }
        if part.kind == QUERY && line.ends_with(QUERY_END_TAG.as_bytes()) {
            part.kind = BEFORE_QUERY;
        }
    }
}

/// Extracts the query from `message`. Attached files precede it and may contain the same tag, so the last tag
/// that starts a line is used.
fn read_user_query(message: &str, first_line: Option<u64>, collector: &mut TurnCollector) {
    let starts = || message.rmatch_indices(QUERY_START_TAG).map(|(offset, _)| offset);
    let start = starts()
        .find(|&offset| offset == 0 || message[..offset].ends_with(['\n', '>']))
        .or_else(|| starts().next());
    if let Some((context, element)) = start.map(|start| message.split_at(start)) {
        let time = find_timestamp(context);
        // The time of the turns that precede the first timestamp.
        collector.state.session.started = collector.state.session.started.or(time);
        // Cursor puts a typed query on its own lines, and its follow-up to a notification inline.
        let is_follow_up = context.trim_end().ends_with("</system_notification>")
            && !element[QUERY_START_TAG.len()..].starts_with(['\r', '\n']);
        let query = prompt::extract_element_content(element, "user_query").unwrap_or_default();
        if !is_follow_up && !is_client_text(CURSOR, query) {
            PromptMetadata { time, first_line, ..PromptMetadata::default() }
                .push_prompt(prompt::parse_prompt(query), collector);
        }
    }
    collector.suppress_assistant_text_if_private(message);
}

fn find_timestamp(context: &str) -> Option<Timestamp> {
    context.split("<timestamp>").skip(1).find_map(parse_timestamp)
}

/// Parses the start of `text` as `Tuesday, Oct 6, 2026, 9:15 AM (UTC+8)</timestamp>`.
fn parse_timestamp(text: &str) -> Option<Timestamp> {
    let (content, _) =
        text.split_once("</timestamp>").filter(|(content, _)| content.len() <= MAX_TIMESTAMP_BYTES)?;
    let (local_time, offset) = content.trim().strip_suffix(')')?.split_once("(UTC")?;
    // Skips the weekday, and normalizes the narrow space that some runtimes put before `AM`.
    let words: Vec<_> = local_time.split_whitespace().skip(1).collect();
    let local_time = words.join(" ").replace(',', "");
    let formats = ["%b %d %Y %I:%M %p", "%B %d %Y %I:%M %p", "%b %d %Y %H:%M"];
    let local_time = formats.iter().find_map(|format| DateTime::strptime(format, &local_time).ok())?;
    parse_utc_offset(offset)?.to_timestamp(local_time).ok()
}

/// Parses `+8`, `-3:30`, or an empty string for UTC.
fn parse_utc_offset(text: &str) -> Option<Offset> {
    if text.is_empty() {
        return Some(Offset::UTC);
    }
    let (hours, minutes) = text.split_once(':').unwrap_or((text, "0"));
    let (hours, minutes) = (i32::from(hours.parse::<i8>().ok()?), i32::from(minutes.parse::<u8>().ok()?));
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Offset::from_seconds(3600 * hours + sign * 60 * minutes).ok()
}

fn read_reply(text: &str, collector: &mut TurnCollector) {
    let reply = text.trim().trim_end_matches(THINKING_PLACEHOLDER).trim_end();
    if !reply.is_empty() {
        collector.push_reply(reply.to_owned());
    }
}
