//! The record types of Gemini CLI's sessions: JSON Lines, or one pretty-printed object.
//!
//! The object is split into messages by indentation. It is therefore never fully in memory, each turn has a
//! line number, and a syntax error affects one message.

use serde::Deserialize;

use super::Json;
use super::json::{self, LenientJsonValue, RecordSchema, contains_text, object};
use super::line_reader::{MAX_LINE_BYTES, PartialRecord};
use super::record::{BlockSpans, RecordBuilder, RecordFields, SessionHeader};

// The header, a message, or an update of either.
object!(Record {
    #[serde(rename = "sessionId")] session_id: LenientJsonValue<'a>,
    #[serde(rename = "projectHash")] project_hash: LenientJsonValue<'a>,
    #[serde(rename = "kind")] session_kind: LenientJsonValue<'a>,
    messages: LenientJsonValue<'a, Box<Record<'a>>>,
    #[serde(rename = "$set")] set: LenientJsonValue<'a, Box<Record<'a>>>,
    #[serde(rename = "$rewindTo")] rewind_to: LenientJsonValue<'a>,
    #[serde(rename = "$patch")] patch: LenientJsonValue<'a, Patch<'a>>,
    id: LenientJsonValue<'a>,
    timestamp: LenientJsonValue<'a>,
    #[serde(rename = "type")] kind: LenientJsonValue<'a>,
    content: LenientJsonValue<'a, Part<'a>>,
    #[serde(rename = "displayContent")] display_content: LenientJsonValue<'a, Part<'a>>,
    model: LenientJsonValue<'a>,
    thoughts: LenientJsonValue<'a, Thought<'a>>,
    #[serde(rename = "toolCalls")] tool_calls: LenientJsonValue<'a, ToolCall<'a>>,
});
object!(Patch { #[serde(rename = "removeIds")] remove_ids: LenientJsonValue<'a> });
object!(Thought { description: Json<'a> });
object!(ToolCall {
    id: LenientJsonValue<'a>,
    name: LenientJsonValue<'a>,
    args: Json<'a>,
    result: Json<'a>,
    status: LenientJsonValue<'a>,
    timestamp: LenientJsonValue<'a>,
});
object!(Part {
    text: LenientJsonValue<'a>,
    thought: LenientJsonValue<'a>,
    #[serde(rename = "functionResponse")] function_response: Json<'a>,
});

impl RecordSchema for Record<'static> {
    type Record<'a> = Record<'a>;

    fn is_top_level(record: &Record) -> bool {
        record.id.is_present() && record.timestamp.is_present()
    }
}

/// Whether `line` identifies the file as this format.
pub fn matches_line(line: &[u8], head: &[u8]) -> bool {
    // A substring search also finds a damaged header.
    let has_header = || contains_text(head, r#""projectHash""#) || contains_text(head, r#""lastUpdated""#);
    if is_messages_key(line) {
        return has_header();
    }
    let mut is_match = false;
    if [r#""projectHash""#, r#""$set""#, r#""content""#].iter().any(|key| contains_text(line, key)) {
        json::parse_records::<Record>(line, &mut |record| {
            is_match |= record.session_id.is_present() && record.project_hash.is_present()
                || record.set.is_present() && contains_text(line, r#""lastUpdated""#)
                || Record::is_top_level(record)
                    && (record.kind.equals("gemini") || record.kind.equals("user") && has_header());
        });
    }
    is_match
}

fn is_messages_key(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(br#""messages""#)
}

/// The role of a line in either form of a session.
pub enum GeminiLine<'a> {
    /// A record on one line.
    Record(&'a [u8]),
    /// The key that ends a pretty-printed header.
    MessagesKey,
    /// A top-level member, such as `"sessionId": "…",`.
    HeaderMember(&'a [u8]),
    /// Punctuation, or part of a pretty-printed message.
    Consumed,
}

/// Classifies `line`, and appends it to `partial` if it is part of a pretty-printed message. Also returns the
/// message that `line` completes or follows.
pub fn split_line<'a>(
    partial: &mut Option<PartialRecord>,
    line: &'a [u8],
    line_number: u64,
) -> (Option<PartialRecord>, GeminiLine<'a>) {
    let (indent, text) = (line.len() - line.trim_ascii_start().len(), line.trim_ascii());
    if let Some(message) = partial {
        let is_inside = indent > message.kind || !matches!(text.first(), Some(b'{' | b'}' | b']'));
        if is_inside || text.starts_with(b"}") {
            if message.text.len() <= MAX_LINE_BYTES {
                message.text.extend_from_slice(if is_inside { text } else { b"}" });
            }
            return (partial.take_if(|_| !is_inside), GeminiLine::Consumed);
        }
    }
    let completed = partial.take();
    let line = match text {
        b"{" => {
            *partial = Some(PartialRecord { text: text.to_vec(), first_line: line_number, kind: indent });
            GeminiLine::Consumed
        }
        _ if is_messages_key(text) => GeminiLine::MessagesKey,
        [b'"', ..] => GeminiLine::HeaderMember(text),
        b"]" | b"]," | b"}" | b"}," => GeminiLine::Consumed,
        _ => GeminiLine::Record(text.strip_suffix(b",").unwrap_or(text)),
    };
    (completed, line)
}

/// Calls `visit` with a record that has only `member`, unless that is invalid.
pub fn parse_header_member(member: &[u8], visit: impl FnOnce(&Record)) {
    let member = member.trim_ascii();
    if let Ok(record) =
        serde_json::from_slice(&[b"{", member.strip_suffix(b",").unwrap_or(member), b"}"].concat())
    {
        visit(&record);
    }
}

/// Returns the valid one-line members of the pretty-printed header `head`, without their commas.
pub(super) fn list_header_members(head: &[u8]) -> Vec<String> {
    let head = String::from_utf8_lossy(head);
    let members = head.lines().map(|line| line.trim().trim_end_matches(','));
    let is_valid =
        |member: &&str| member.starts_with('"') && Json(&format!("{{{member}}}")).parse::<Json>().is_ok();
    members.filter(is_valid).map(String::from).collect()
}

/// Returns the messages in a whole session or in a `$set` update.
pub(super) fn list_nested_messages(record: Json<'_>) -> Vec<Json<'_>> {
    if !contains_text(record.as_raw().as_bytes(), r#""messages""#) {
        return Vec::new();
    }
    [record, record.get("$set")].into_iter().flat_map(|parent| parent.get("messages").items()).collect()
}

impl Record<'_> {
    pub(super) fn update_header(&self, header: &mut SessionHeader) {
        if let Some(id) = self.session_id.as_str() {
            *header = SessionHeader { id: id.to_owned(), ..SessionHeader::default() };
        }
        header.is_subagent |= self.session_kind.equals("subagent");
    }
}

/// Parses the record in `json` for the record reader, and updates `header` if the record is one.
pub(super) fn parse_fields(
    json: &str,
    builder: &mut RecordBuilder,
    header: &mut SessionHeader,
) -> Option<RecordFields> {
    let record: Record = serde_json::from_str(json).ok()?;
    record.update_header(header);
    let mut blocks = Vec::new();
    for thought in record.thoughts.iter_objects() {
        blocks.push(BlockSpans::Thinking(builder.store_str(thought.description.as_raw())));
    }
    blocks.extend(
        record.content.as_slice().iter().filter_map(Part::get_text).map(|text| builder.store_text(text)),
    );
    for call in record.tool_calls.iter_objects() {
        let (id, name) = (builder.store_value(&call.id), builder.store_value(&call.name));
        blocks.push(BlockSpans::ToolUse { id, name, input: builder.store_str(call.args.as_raw()) });
        let is_error = matches!(call.status.as_str(), Some("error" | "cancelled"));
        if is_error || call.status.equals("success") || !call.result.is_null() {
            let content = builder.store_str(call.result.as_raw());
            blocks.push(BlockSpans::ToolResult { tool_use_id: id, is_error, content });
        }
    }
    blocks.truncate(json::MAX_ITEMS);
    Some(RecordFields {
        kind: if record.kind.equals("gemini") {
            builder.store_str("assistant")
        } else {
            builder.store_value(&record.kind)
        },
        id: builder.store_value(&record.id),
        time: builder.store_value(&record.timestamp),
        model: builder.store_value(&record.model),
        blocks,
        ..builder.store_header(header)
    })
}

impl Part<'_> {
    /// Returns the string, or the text of a part that is not a thought.
    pub fn get_text<'a>(item: &'a LenientJsonValue<Part>) -> Option<&'a str> {
        item.as_str().or_else(|| item.as_object().filter(|part| !part.thought.is_true())?.text.as_str())
    }
}
