//! The record types of Claude Code's transcripts.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{self, LenientJsonValue, RecordSchema, object};
use super::record::{BlockSpans, RecordBuilder, RecordFields};
use super::{Json, Usage};
use crate::path::normalize_path;

/// Selects which fields of a record are parsed with it.
pub trait ParseMode: Default {
    /// A value that only turn extraction uses.
    type TurnField<'a, T: Deserialize<'a>>: Deserialize<'a> + Default;
    /// A value that may be large.
    type Deferrable<'a, T: Deserialize<'a>>: Deserialize<'a> + Default;
    /// A value that turn extraction doesn't use.
    type Detail<'a, T: Deserialize<'a> + Default>: Deserialize<'a> + Default;
}

/// For turn extraction, which parses few lines and uses most of their text.
#[derive(Default)]
pub struct Eager;

impl ParseMode for Eager {
    type TurnField<'a, T: Deserialize<'a>> = LenientJsonValue<'a, T>;
    type Deferrable<'a, T: Deserialize<'a>> = LenientJsonValue<'a, T>;
    type Detail<'a, T: Deserialize<'a> + Default> = IgnoredAny;
}

/// For the record reader, which parses every line and leaves large values as JSON.
#[derive(Default)]
struct Lazy;

impl ParseMode for Lazy {
    type TurnField<'a, T: Deserialize<'a>> = IgnoredAny;
    type Deferrable<'a, T: Deserialize<'a>> = Json<'a>;
    type Detail<'a, T: Deserialize<'a> + Default> = T;
}

/// A line of a transcript or of `history.jsonl`. Other fields are skipped.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a, 'a: 'de"))]
pub struct Record<'a, M: ParseMode = Eager> {
    #[serde(rename = "type")]
    pub kind: LenientJsonValue<'a>,
    pub subtype: M::TurnField<'a, IgnoredAny>,
    pub uuid: LenientJsonValue<'a>,
    pub parent_uuid: LenientJsonValue<'a>,
    pub forked_from: M::TurnField<'a, Fork<'a>>,
    pub session_id: LenientJsonValue<'a>,
    pub timestamp: LenientJsonValue<'a>,

    pub cwd: LenientJsonValue<'a>,
    pub relocated_cwd: M::TurnField<'a, IgnoredAny>,
    pub git_branch: LenientJsonValue<'a>,
    pub server_classifier_context: M::TurnField<'a, Classifier<'a>>,

    pub entrypoint: LenientJsonValue<'a>,
    pub origin: M::TurnField<'a, Origin<'a>>,
    pub prompt_source: M::TurnField<'a, IgnoredAny>,
    pub turn_origin: M::TurnField<'a, IgnoredAny>,
    pub is_meta: M::TurnField<'a, IgnoredAny>,
    pub is_sidechain: LenientJsonValue<'a>,
    pub is_compact_summary: M::TurnField<'a, IgnoredAny>,
    pub is_visible_in_transcript_only: M::TurnField<'a, IgnoredAny>,
    pub is_api_error_message: M::TurnField<'a, IgnoredAny>,

    pub message: LenientJsonValue<'a, Message<'a, M>>,
    pub tool_use_result: M::TurnField<'a, Questionnaire<'a>>,
    pub tool_denial_kind: M::TurnField<'a, IgnoredAny>,
    pub user_feedback: M::TurnField<'a, IgnoredAny>,
    pub plan_content: M::TurnField<'a, IgnoredAny>,
    pub attachment: M::TurnField<'a, Attachment<'a>>,
    pub content: M::TurnField<'a, Block<'a>>,
    pub command_run: M::TurnField<'a, CommandRun<'a>>,

    /// The prompt, in `history.jsonl`.
    pub display: M::Deferrable<'a, IgnoredAny>,
    /// The working directory, in `history.jsonl`.
    pub project: LenientJsonValue<'a>,
}

impl<'a> Record<'a> {
    /// Whether the record has Claude Code's structure, as opposed to another program's JSON Lines.
    pub fn is_claude_record(&self) -> bool {
        match self.kind.as_str() {
            Some("user" | "assistant") => self.message.as_object().is_some(),
            Some("attachment" | "file-history-snapshot" | "queue-operation" | "summary" | "last-prompt") => {
                true
            }
            Some(_) => self.session_id.is_present() || self.is_sidechain.is_present(),
            None => self.is_history_entry(),
        }
    }

    pub fn is_history_entry(&self) -> bool {
        !self.kind.is_present() && self.display.is_present() && self.timestamp.is_present()
    }

    /// Whether `promptSource` marks the prompt as keyboard input.
    pub fn is_keyboard_input(&self) -> bool {
        matches!(self.prompt_source.as_str(), Some("typed" | "queued"))
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block<'a>> {
        self.message.as_object().into_iter().flat_map(|message| message.content.iter_objects())
    }
}

impl RecordSchema for Record<'static> {
    type Record<'a> = Record<'a>;

    /// A nested message has no `sessionId`.
    fn is_top_level(record: &Record) -> bool {
        record.session_id.is_present()
    }
}

object!(Fork { #[serde(rename = "messageUuid")] message_uuid: LenientJsonValue<'a> });
object!(Origin { kind: LenientJsonValue<'a> });
object!(Classifier { context: LenientJsonValue<'a, ClassifierContext<'a>> });
object!(ClassifierContext { git_state: LenientJsonValue<'a, GitState<'a>> });
object!(GitState { root: LenientJsonValue<'a> });
object!(TokenCounts {
    input_tokens: LenientJsonValue<'a>,
    output_tokens: LenientJsonValue<'a>,
    cache_creation_input_tokens: LenientJsonValue<'a>,
    cache_read_input_tokens: LenientJsonValue<'a>,
});
object!(ToolInput { file_path: LenientJsonValue<'a>, content: LenientJsonValue<'a> });
object!(ResultBlock { text: LenientJsonValue<'a> });
object!(CommandRun { command: LenientJsonValue<'a>, args: LenientJsonValue<'a> });
object!(Questionnaire {
    questions: LenientJsonValue<'a, Question<'a>>,
    answers: LenientJsonValue<'a, BTreeMap<String, LenientJsonValue<'a>>>,
    annotations: LenientJsonValue<'a, BTreeMap<String, LenientJsonValue<'a, Annotation<'a>>>>,
    response: LenientJsonValue<'a>,
    #[serde(rename = "afkTimeoutMs")] afk_timeout_ms: LenientJsonValue<'a>,
});
object!(Question {
    question: LenientJsonValue<'a>,
    options: LenientJsonValue<'a, Choice<'a>>,
    #[serde(rename = "multiSelect")] multi_select: LenientJsonValue<'a>,
});
object!(Choice { label: LenientJsonValue<'a> });
object!(Annotation { notes: LenientJsonValue<'a>, unanswered: LenientJsonValue<'a> });

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a, 'a: 'de"))]
pub struct Message<'a, M: ParseMode = Eager> {
    id: M::Detail<'a, LenientJsonValue<'a>>,
    pub model: LenientJsonValue<'a>,
    usage: M::Detail<'a, LenientJsonValue<'a, TokenCounts<'a>>>,
    pub content: LenientJsonValue<'a, Block<'a, M>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a, 'a: 'de"))]
pub struct Block<'a, M: ParseMode = Eager> {
    #[serde(rename = "type")]
    pub kind: LenientJsonValue<'a>,
    pub text: M::Deferrable<'a, IgnoredAny>,
    thinking: M::Detail<'a, Json<'a>>,
    pub id: LenientJsonValue<'a>,
    pub name: LenientJsonValue<'a>,
    pub input: M::Deferrable<'a, ToolInput<'a>>,
    pub tool_use_id: LenientJsonValue<'a>,
    pub is_error: LenientJsonValue<'a>,
    pub content: M::Deferrable<'a, ResultBlock<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a, 'a: 'de"))]
pub struct Attachment<'a> {
    #[serde(rename = "type")]
    pub kind: LenientJsonValue<'a>,
    #[serde(rename = "commandMode")]
    pub command_mode: LenientJsonValue<'a>,
    #[serde(rename = "isMeta")]
    pub is_meta: LenientJsonValue<'a>,
    pub prompt: Content<'a>,
    pub origin: LenientJsonValue<'a, Origin<'a>>,
    pub source_uuid: LenientJsonValue<'a>,
}

/// A string, or an array of content blocks.
pub type Content<'a> = LenientJsonValue<'a, Block<'a>>;

impl Content<'_> {
    /// Returns the string, or the text of each text block.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.as_str().into_iter().chain(self.iter_objects().filter_map(Block::as_text))
    }
}

impl Block<'_> {
    /// Returns the text if this is a text block.
    pub fn as_text(&self) -> Option<&str> {
        self.text.as_str().filter(|_| self.kind.equals("text"))
    }

    pub fn is_tool_result(&self) -> bool {
        self.kind.equals("tool_result")
    }

    /// Returns the first text of a tool result.
    pub fn first_output_text(&self) -> Option<&str> {
        self.content.as_str().or_else(|| self.content.iter_objects().find_map(|block| block.text.as_str()))
    }
}

/// Returns the normalized `cwd` field of `line`.
pub fn parse_cwd(line: &[u8]) -> Option<String> {
    let mut cwd = None;
    json::parse_records::<Record>(line, &mut |record| {
        cwd = cwd.take().or_else(|| record.cwd.as_str().map(normalize_path))
    });
    cwd
}

/// Whether `line` identifies the file as this format.
pub fn matches_line(line: &[u8]) -> bool {
    let mut is_match = false;
    json::parse_records::<Record>(line, &mut |record| is_match |= record.is_claude_record());
    is_match
}

/// Parses the record in `json` for the record reader.
pub(super) fn parse_fields(json: &str, builder: &mut RecordBuilder) -> Option<RecordFields> {
    let Ok(record) = &serde_json::from_str::<Record<Lazy>>(json) else { return None };
    let mut fields = RecordFields {
        kind: builder.store_value(&record.kind),
        id: builder.store_value(&record.uuid),
        parent_id: builder.store_value(&record.parent_uuid),
        session_id: builder.store_value(&record.session_id),
        time: builder.store_value(&record.timestamp),
        numeric_time: record.timestamp.as_number().and_then(|_| record.timestamp.to_timestamp()),
        cwd: builder.store_value(if record.display.is_null() { &record.cwd } else { &record.project }),
        branch: builder.store_value(&record.git_branch),
        entrypoint: builder.store_value(&record.entrypoint),
        is_subagent: record.is_sidechain.is_true(),
        ..RecordFields::default()
    };
    if let Some(message) = record.message.as_object() {
        fields.message_id = builder.store_value(&message.id);
        fields.model = builder.store_value(&message.model);
        fields.usage = message.usage.as_object().map(convert_usage);
        fields.blocks = (message.content.as_slice().iter())
            .filter_map(|item| match item.as_object() {
                Some(block) => Some(convert_block(block, builder)),
                None => Some(builder.store_text(item.as_str()?)),
            })
            .collect();
    }
    Some(fields)
}

fn convert_usage(counts: &TokenCounts) -> Usage {
    let to_count = |value: &LenientJsonValue| value.as_number().unwrap_or_default() as u64;
    Usage {
        input_tokens: to_count(&counts.input_tokens),
        output_tokens: to_count(&counts.output_tokens),
        cache_creation_input_tokens: to_count(&counts.cache_creation_input_tokens),
        cache_read_input_tokens: to_count(&counts.cache_read_input_tokens),
    }
}

fn convert_block(block: &Block<Lazy>, builder: &mut RecordBuilder) -> BlockSpans {
    match block.kind.as_str() {
        Some("text") => BlockSpans::Text { text: builder.store_str(block.text.as_raw()), is_json: true },
        Some("thinking") => BlockSpans::Thinking(builder.store_str(block.thinking.as_raw())),
        Some("image") => BlockSpans::Image,
        Some("tool_use") => BlockSpans::ToolUse {
            id: builder.store_value(&block.id),
            name: builder.store_value(&block.name),
            input: builder.store_str(block.input.as_raw()),
        },
        Some("tool_result") => BlockSpans::ToolResult {
            tool_use_id: builder.store_value(&block.tool_use_id),
            is_error: block.is_error.is_true(),
            content: builder.store_str(block.content.as_raw()),
        },
        _ => BlockSpans::Other(builder.store_value(&block.kind)),
    }
}

/// The start of the result of a tool call that the user refused.
pub const REFUSAL_PREFIX: &str = "The user doesn't want to ";
