//! A record and its content blocks, in the same form for every agent.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;

use super::json::LenientJsonValue;
use super::{Agent, Json, Text};

/// One record of a transcript. **Its text is not masked.**
///
/// It owns its JSON, from which the accessors borrow. A field that is missing, empty or of an unexpected type
/// is `None`. For Codex and Gemini CLI, the session's fields are inherited from the preceding header.
#[derive(Clone, Default)]
pub struct Record {
    /// The record's JSON, followed by the field values that are not substrings of it.
    buffer: String,
    json_length: usize,
    line: u64,
    agent: Agent,
    fields: RecordFields,
}

/// A byte range of a record's buffer. Empty if the field is missing.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Default)]
pub(super) struct RecordFields {
    pub kind: Span,
    pub id: Span,
    pub parent_id: Span,
    pub session_id: Span,
    pub time: Span,
    /// The time, if it is recorded as a number.
    pub numeric_time: Option<Timestamp>,
    pub cwd: Span,
    pub branch: Span,
    pub entrypoint: Span,
    pub is_subagent: bool,
    pub message_id: Span,
    pub model: Span,
    pub usage: Option<Usage>,
    pub blocks: Vec<BlockSpans>,
}

#[derive(Clone, Copy)]
pub(super) enum BlockSpans {
    Text { text: Span, is_json: bool },
    Thinking(Span),
    Image,
    ToolUse { id: Span, name: Span, input: Span },
    ToolResult { tool_use_id: Span, is_error: bool, content: Span },
    Other(Span),
}

/// The type of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RecordKind<'a> {
    /// A message to the model: a prompt, a tool result or injected text.
    User,
    /// The model's output. Claude Code writes one record per content block, with the same message ID.
    Assistant,
    /// A notice of the agent, such as a compaction boundary.
    System,
    /// Context that was attached to the conversation.
    Attachment,
    /// The progress of a running tool or hook.
    Progress,
    /// A summary of the session.
    Summary,
    /// Any other type, by its recorded name. Empty if the record has none, as in `history.jsonl`.
    Other(&'a str),
}

/// The token counts of an API message. A missing count is 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Input tokens that were neither read from nor written to the prompt cache.
    pub input_tokens: u64,
    /// Output tokens so far. Of the records of one message, the largest count is the final one.
    pub output_tokens: u64,
    /// Input tokens written to the prompt cache.
    pub cache_creation_input_tokens: u64,
    /// Input tokens read from the prompt cache.
    pub cache_read_input_tokens: u64,
}

/// A content block of a message.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Block<'a> {
    /// Text. A message whose content is a string has one such block.
    Text(Text<'a>),
    /// The model's reasoning.
    Thinking(Text<'a>),
    /// An image. Its data is in [`Record::json`].
    Image,
    /// A tool call.
    ToolUse(ToolUse<'a>),
    /// The result of a tool call.
    ToolResult(ToolResult<'a>),
    /// Any other type, by its recorded name.
    Other(&'a str),
}

/// A tool call.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ToolUse<'a> {
    /// The ID that the result refers to.
    pub id: Option<&'a str>,
    /// The agent's own name of the tool, such as `Bash`.
    pub name: &'a str,
    /// The arguments: an object or, for most of Codex's tools, a string.
    pub input: Json<'a>,
}

/// The result of a tool call.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ToolResult<'a> {
    /// The [`ToolUse::id`] of the call.
    pub tool_use_id: Option<&'a str>,
    /// The call failed or was refused. Always `false` for Codex, which has no such flag.
    pub is_error: bool,
    /// The output: a string, or an array of blocks.
    pub content: Json<'a>,
}

impl<'a> ToolResult<'a> {
    /// Returns the output string, or the output's text blocks joined by newlines.
    pub fn to_text(self) -> Cow<'a, str> {
        self.content.to_str().unwrap_or_else(|| {
            let texts = self.content.items().into_iter().filter_map(|block| block.get("text").to_str());
            texts.collect::<Vec<_>>().join("\n").into()
        })
    }
}

impl Record {
    /// Returns the agent that wrote the transcript.
    pub fn agent(&self) -> Agent {
        self.agent
    }

    /// Returns the 1-based number of the record's first line.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Returns the record's type.
    pub fn kind(&self) -> RecordKind<'_> {
        match self.get_str(self.fields.kind) {
            "user" => RecordKind::User,
            "assistant" => RecordKind::Assistant,
            "system" => RecordKind::System,
            "attachment" => RecordKind::Attachment,
            "progress" => RecordKind::Progress,
            "summary" => RecordKind::Summary,
            name => RecordKind::Other(name),
        }
    }

    /// Returns the record's ID: `uuid` in Claude Code. A forked session repeats it.
    pub fn id(&self) -> Option<&str> {
        self.get_field(self.fields.id)
    }

    /// Returns the ID of the preceding record of the conversation.
    pub fn parent_id(&self) -> Option<&str> {
        self.get_field(self.fields.parent_id)
    }

    /// Returns the session's ID. A subagent of Claude Code has its parent's.
    pub fn session_id(&self) -> Option<&str> {
        self.get_field(self.fields.session_id)
    }

    /// Parses the record's timestamp.
    pub fn time(&self) -> Option<Timestamp> {
        self.fields.numeric_time.or_else(|| self.get_field(self.fields.time)?.parse().ok())
    }

    /// Returns the working directory, as recorded.
    pub fn cwd(&self) -> Option<&str> {
        self.get_field(self.fields.cwd)
    }

    /// Returns the checked-out git branch.
    pub fn branch(&self) -> Option<&str> {
        self.get_field(self.fields.branch)
    }

    /// Returns the front end, such as `cli`, `claude-vscode` or `sdk-ts`.
    pub fn entrypoint(&self) -> Option<&str> {
        self.get_field(self.fields.entrypoint)
    }

    /// Whether the record belongs to a subagent's conversation.
    pub fn is_subagent(&self) -> bool {
        self.fields.is_subagent
    }

    /// Returns the API's ID of the message, which several records may share.
    pub fn message_id(&self) -> Option<&str> {
        self.get_field(self.fields.message_id)
    }

    /// Returns the model that wrote the message. Claude Code's own messages have `<synthetic>`.
    pub fn model(&self) -> Option<&str> {
        self.get_field(self.fields.model)
    }

    /// Returns the token counts of a Claude Code message. Count them once per [`message_id`](Self::message_id).
    pub fn usage(&self) -> Option<Usage> {
        self.fields.usage
    }

    /// Returns the message's content blocks, at most 10,000. Other records have none.
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = Block<'_>> {
        self.fields.blocks.iter().map(|&block| match block {
            BlockSpans::Text { text, is_json } => Block::Text(Text { source: self.get_str(text), is_json }),
            BlockSpans::Thinking(text) => Block::Thinking(Text { source: self.get_str(text), is_json: true }),
            BlockSpans::Image => Block::Image,
            BlockSpans::ToolUse { id, name, input } => Block::ToolUse(ToolUse {
                id: self.get_field(id),
                name: self.get_str(name),
                input: Json(self.get_str(input)),
            }),
            BlockSpans::ToolResult { tool_use_id, is_error, content } => Block::ToolResult(ToolResult {
                tool_use_id: self.get_field(tool_use_id),
                is_error,
                content: Json(self.get_str(content)),
            }),
            BlockSpans::Other(kind) => Block::Other(self.get_str(kind)),
        })
    }

    /// Returns the whole record, for the fields that have no accessor.
    pub fn json(&self) -> Json<'_> {
        Json(&self.buffer[..self.json_length])
    }

    fn get_str(&self, span: Span) -> &str {
        self.buffer.get(span.start as usize..span.end as usize).unwrap_or_default()
    }

    fn get_field(&self, span: Span) -> Option<&str> {
        Some(self.get_str(span)).filter(|value| !value.is_empty())
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut output = formatter.debug_struct("Record");
        output.field("agent", &self.agent).field("line", &self.line).field("kind", &self.kind());
        output.field("id", &self.id()).finish_non_exhaustive()
    }
}

/// The fields that Codex and Gemini CLI record once, in a header. Empty if unknown.
#[derive(Default)]
pub(super) struct SessionHeader {
    pub id: String,
    pub cwd: String,
    pub branch: String,
    pub entrypoint: String,
    pub model: String,
    pub is_subagent: bool,
    /// The session that this one was forked from, whose header it repeats.
    pub parent_id: String,
}

/// Converts the values that were parsed from `json` to spans of an owned copy.
pub(super) struct RecordBuilder<'a> {
    json: &'a str,
    /// The values that are not substrings of `json`.
    suffix: String,
}

impl<'a> RecordBuilder<'a> {
    pub fn new(json: &'a str) -> Self {
        Self { json, suffix: String::new() }
    }

    pub fn store_str(&mut self, value: &str) -> Span {
        let mut start = value.as_ptr().addr().wrapping_sub(self.json.as_ptr().addr());
        if start >= self.json.len() {
            start = self.json.len() + self.suffix.len();
            self.suffix.push_str(value);
        }
        // `MAX_LINE_BYTES` keeps the buffer below 4 GiB.
        Span { start: start as u32, end: (start + value.len()) as u32 }
    }

    pub fn store_value<T>(&mut self, value: &LenientJsonValue<T>) -> Span {
        value.as_str().map(|value| self.store_str(value)).unwrap_or_default()
    }

    /// Returns a text block for the unescaped `text`.
    pub fn store_text(&mut self, text: &str) -> BlockSpans {
        BlockSpans::Text { text: self.store_str(text), is_json: false }
    }

    pub fn store_header(&mut self, header: &SessionHeader) -> RecordFields {
        RecordFields {
            session_id: self.store_str(&header.id),
            cwd: self.store_str(&header.cwd),
            branch: self.store_str(&header.branch),
            entrypoint: self.store_str(&header.entrypoint),
            is_subagent: header.is_subagent,
            ..RecordFields::default()
        }
    }

    pub fn build(self, agent: Agent, line: u64, fields: RecordFields) -> Record {
        Record {
            buffer: [self.json, &self.suffix].concat(),
            json_length: self.json.len(),
            line,
            agent,
            fields,
        }
    }
}
