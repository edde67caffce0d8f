//! The record types of Codex's rollout files.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::Json;
use super::json::{self, LenientJsonValue, RecordSchema, contains_text, object};
use super::record::{BlockSpans, RecordBuilder, RecordFields, SessionHeader};

// A payload has the same fields as a record without an envelope, so one type deserializes both.
object!(Record {
    #[serde(rename = "type")] kind: LenientJsonValue<'a>,
    timestamp: LenientJsonValue<'a>,
    payload: LenientJsonValue<'a, Box<Record<'a>>>,
    record_type: LenientJsonValue<'a>,
    id: LenientJsonValue<'a>,
    cwd: LenientJsonValue<'a>,
    git: LenientJsonValue<'a, Git<'a>>,
    originator: LenientJsonValue<'a>,
    source: LenientJsonValue<'a>,
    thread_source: LenientJsonValue<'a>,
    forked_from_id: LenientJsonValue<'a>,
    parent_thread_id: LenientJsonValue<'a>,
    role: LenientJsonValue<'a>,
    content: LenientJsonValue<'a, Part<'a>>,
    message: LenientJsonValue<'a>,
    #[serde(rename = "kind")] message_kind: LenientJsonValue<'a>,
    item: LenientJsonValue<'a, Box<Record<'a>>>,
    model: LenientJsonValue<'a>,
    summary: Json<'a>,
    call_id: LenientJsonValue<'a>,
    name: LenientJsonValue<'a>,
    arguments: Json<'a>,
    input: Json<'a>,
    action: Json<'a>,
    output: Json<'a>,
    reason: LenientJsonValue<'a>,
    ordinal: LenientJsonValue<'a>,
    history_base: LenientJsonValue<'a, HistoryBase<'a>>,
    turn_id: LenientJsonValue<'a>,
    started_at: LenientJsonValue<'a>,
    num_turns: LenientJsonValue<'a>,
    session_id: LenientJsonValue<'a>,
    ts: LenientJsonValue<'a>,
    text: LenientJsonValue<'a>,
});
object!(HistoryBase { end_ordinal_exclusive: LenientJsonValue<'a> });
object!(Git { branch: LenientJsonValue<'a> });
object!(Part { #[serde(rename = "type")] kind: LenientJsonValue<'a>, text: LenientJsonValue<'a> });
object!(Answers { answers: LenientJsonValue<'a, BTreeMap<String, LenientJsonValue<'a, Answer<'a>>>> });
object!(Answer { answers: LenientJsonValue<'a> });

impl Record<'_> {
    pub fn iter_texts(&self, kind: &str) -> impl Iterator<Item = &str> {
        self.content
            .iter_objects()
            .filter(move |part| part.kind.equals(kind))
            .filter_map(|part| part.text.as_str())
    }

    pub fn is_history_entry(&self) -> bool {
        self.session_id.is_present() && self.ts.is_present() && self.text.is_present()
    }

    pub fn get_history_time(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.ts.as_number()? as i64).ok()
    }

    pub fn is_bare_header(&self) -> bool {
        !self.kind.is_present() && self.id.is_present() && self.timestamp.is_present()
    }

    pub fn extract_reply_text(&self) -> Option<String> {
        let message = self.payload.as_object().map_or(self, Box::as_ref);
        let is_reply = message.kind.equals("message") && message.role.equals("assistant");
        let content = is_reply.then(|| message.iter_texts("output_text").collect::<Vec<_>>().join("\n"))?;
        Some(content.trim().to_owned()).filter(|content| !content.is_empty())
    }
}

impl RecordSchema for Record<'static> {
    type Record<'a> = Record<'a>;

    fn is_top_level(record: &Record) -> bool {
        record.payload.is_present() || record.is_history_entry()
    }
}

/// Whether `line` identifies the file as this format.
pub fn matches_line(line: &[u8]) -> bool {
    let mut is_match = false;
    if [r#""payload""#, r#""instructions""#, r#""record_type""#, r#""ts""#]
        .iter()
        .any(|key| contains_text(line, key))
    {
        json::parse_records::<Record>(line, &mut |record| {
            let is_enveloped =
                matches!(record.kind.as_str(), Some("session_meta" | "event_msg" | "response_item"))
                    && record
                        .payload
                        .as_object()
                        .is_some_and(|payload| payload.kind.is_present() || payload.id.is_present());
            is_match |= is_enveloped
                || record.is_history_entry()
                || record.is_bare_header() && contains_text(line, r#""instructions""#)
                || record.record_type.equals("state");
        });
    }
    is_match
}

/// Parses the record in `json` for the record reader, and updates `header` if the record is one.
pub(super) fn parse_fields(
    json: &str,
    builder: &mut RecordBuilder,
    header: &mut SessionHeader,
) -> Option<RecordFields> {
    let record: Record = serde_json::from_str(json).ok()?;
    let item = record.payload.as_object().map_or(&record, Box::as_ref);
    update_header(&record, item, header);
    let mut fields = builder.store_header(header);
    // An event repeats what a response item records.
    let is_item = record.kind.equals("response_item") || !record.payload.is_present();
    let role = if is_item { convert_item(item, builder, &mut fields.blocks) } else { None };
    fields.kind = builder.store_str(role.or(record.kind.as_str()).unwrap_or_default());
    fields.id = builder.store_value(&item.id);
    (fields.time, fields.numeric_time) = (builder.store_value(&record.timestamp), record.get_history_time());
    if record.is_history_entry() {
        fields.session_id = builder.store_value(&record.session_id);
    }
    if role == Some("assistant") {
        fields.model = builder.store_str(&header.model);
    }
    Some(fields)
}

fn update_header(record: &Record, item: &Record, header: &mut SessionHeader) {
    let to_string = |value: &LenientJsonValue| value.as_str().unwrap_or_default().to_owned();
    let is_header = record.kind.equals("session_meta") || record.is_bare_header();
    if is_header && !item.id.equals(&header.parent_id) {
        *header = SessionHeader {
            id: to_string(&item.id),
            cwd: to_string(&item.cwd),
            branch: item.git.as_object().map(|git| to_string(&git.branch)).unwrap_or_default(),
            entrypoint: to_string(&item.originator),
            model: String::new(),
            is_subagent: item.source.as_object().is_some() || item.thread_source.equals("subagent"),
            parent_id: item
                .forked_from_id
                .as_str()
                .map_or_else(|| to_string(&item.parent_thread_id), Into::into),
        };
    } else if record.kind.equals("turn_context") {
        header.model = to_string(&item.model);
        if let Some(cwd) = item.cwd.as_str() {
            header.cwd = cwd.to_owned();
        }
    }
}

/// Appends the blocks of the response `item`. Returns its role, or `None` for an unknown type.
fn convert_item<'a>(
    item: &'a Record,
    builder: &mut RecordBuilder,
    blocks: &mut Vec<BlockSpans>,
) -> Option<&'a str> {
    let (name, input) = match item.kind.as_str()? {
        "message" => {
            blocks.extend(item.content.iter_objects().map(|part| match part.kind.as_str() {
                Some("input_text" | "output_text") => {
                    builder.store_text(part.text.as_str().unwrap_or_default())
                }
                Some("input_image") => BlockSpans::Image,
                _ => BlockSpans::Other(builder.store_value(&part.kind)),
            }));
            return Some(if item.role.equals("developer") { "system" } else { item.role.as_str()? });
        }
        "reasoning" => {
            let texts = item.summary.items().into_iter().map(|part| part.get("text").as_raw());
            blocks.extend(
                texts.take(json::MAX_ITEMS).map(|text| BlockSpans::Thinking(builder.store_str(text))),
            );
            return Some("assistant");
        }
        "function_call_output"
        | "custom_tool_call_output"
        | "local_shell_call_output"
        | "tool_search_output" => {
            let (tool_use_id, content) =
                (builder.store_value(&item.call_id), builder.store_str(item.output.as_raw()));
            blocks.push(BlockSpans::ToolResult { tool_use_id, is_error: false, content });
            return Some("user");
        }
        "function_call" => (item.name.as_str()?, item.arguments),
        "custom_tool_call" => (item.name.as_str()?, item.input),
        "local_shell_call" => ("local_shell", item.action),
        "web_search_call" => ("web_search", item.action),
        "tool_search_call" => ("tool_search", item.arguments),
        _ => return None,
    };
    blocks.push(BlockSpans::ToolUse {
        id: builder.store_value(if item.call_id.is_present() { &item.call_id } else { &item.id }),
        name: builder.store_str(name),
        input: builder.store_str(input.as_raw()),
    });
    Some("assistant")
}
