//! The record types of Cursor's transcripts.

use serde::Deserialize;

use super::claude;
use super::json::{self, LenientJsonValue, RecordSchema, contains_text, object};
use super::record::{RecordBuilder, RecordFields};

pub const QUERY_START_TAG: &str = "<user_query>";

object!(Record {
    #[serde(rename = "type")] kind: LenientJsonValue<'a>,
    role: LenientJsonValue<'a>,
    message: LenientJsonValue<'a, Message<'a>>,
});
object!(Message { content: LenientJsonValue<'a, Part<'a>> });
object!(Part { text: LenientJsonValue<'a> });

impl RecordSchema for Record<'static> {
    type Record<'a> = Record<'a>;

    fn is_top_level(record: &Record) -> bool {
        !record.kind.is_present()
            && matches!(record.role.as_str(), Some("user" | "assistant"))
            && record.message.as_object().is_some_and(|message| message.content.is_present())
    }
}

/// Whether `line` identifies the file as this format.
pub fn matches_line(line: &[u8], head: &[u8]) -> bool {
    let mut is_match = is_plain_text(head) && contains_text(line, QUERY_START_TAG);
    if contains_text(line, r#""role""#) {
        json::parse_records::<Record>(line, &mut |record| is_match |= Record::is_top_level(record));
    }
    is_match
}

/// Whether the file that starts with `head` is plain text, and not JSON Lines.
pub fn is_plain_text(head: &[u8]) -> bool {
    head.starts_with(b"user:")
}

/// Parses the record in `json` for the record reader. Its `message` has Claude Code's structure.
pub(super) fn parse_fields(json: &str, builder: &mut RecordBuilder) -> Option<RecordFields> {
    let mut fields = claude::parse_fields(json, builder)?;
    if let Some(role) = super::Json(json).get("role").to_str() {
        fields.kind = builder.store_str(&role);
    }
    Some(fields)
}
