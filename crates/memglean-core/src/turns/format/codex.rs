//! Codex's rollout files, with and without a `payload` envelope, and its `history.jsonl`.
//!
//! Turns are prompts, the request after an editor's context, typed answers, and imported chats at their
//! original time. Comments in response annotations are not read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use jiff::Timestamp;

use super::answers::{collect_option_labels, strip_option_labels};
use super::client_text::{CODEX, is_client_text};
use super::prompt::{self, ParsedPrompt};
use super::{LineAction, PromptMetadata, TranscriptFormat, contains_text, for_each_line, looks_like_record};
use crate::records::codex::{Answers, Record};
use crate::records::json::{LenientJsonValue, LineParser};
use crate::records::{Json, json};
use crate::turns::collector::{SessionMetadata, TurnCollector, reuse_or_replace_arc};
use crate::turns::project::RecordLocation;
use crate::turns::turn::Channel;

/// Prefilter patterns. The first marks a reply, and a line with none of the others cannot affect a turn.
const TOKENS: [&str; 13] = [
    r#""output_text""#,
    r#""user_message""#,
    r#""UserMessage""#,
    r#""input_text""#,
    "user_note",
    ASYNC_QUESTION_TOOL,
    r#""task_started""#,
    r#""task_complete""#,
    r#""turn_aborted""#,
    r#""thread_rolled_back""#,
    r#""session_meta""#,
    r#""instructions""#,
    r#""ts""#,
];

/// Separate the context that an editor prepends from the user's request.
const REQUEST_HEADINGS: [&str; 2] = ["## My request for Codex:", "## My request:"];
/// The values of `thread_source` for threads that Codex starts itself.
const MACHINE_THREAD_SOURCES: [&str; 4] =
    ["automation", "guardian_review", "memory_consolidation", "subagent"];
/// The tool whose answers arrive as a message in `QUESTION_REPLY_TAG`.
const ASYNC_QUESTION_TOOL: &str = "request_user_input_async";
const QUESTION_REPLY_TAG: &str = "send_user_message_question_reply";
/// Starts the `turn_id` of a turn that `/import` copied from another agent.
const IMPORTED_TURN_PREFIX: &str = "external-import-turn-";
/// Maximum option labels remembered for one session.
const MAX_OPTION_LABELS: usize = 1024;

#[derive(Default)]
pub struct CodexState {
    /// The running turn is imported.
    is_importing: bool,
    /// The time of the running imported turn in its original session.
    original_time: Option<Timestamp>,
    /// The ordinal at which this file continues a rewound session, until the first turn takes it.
    rewind_ordinal: Option<u64>,
    /// The options that `ASYNC_QUESTION_TOOL` has offered.
    option_labels: BTreeSet<String>,
}

pub struct CodexFormat;

impl TranscriptFormat for CodexFormat {
    fn classify_lines(&self, block: &[u8], visit: &mut dyn FnMut(&[u8], LineAction)) {
        static SEARCHER: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
            AhoCorasick::builder().match_kind(aho_corasick::MatchKind::LeftmostFirst).build(TOKENS).ok()
        });
        for_each_line(block, |line| {
            let Some(searcher) = SEARCHER.as_ref().filter(|_| looks_like_record(line)) else {
                return visit(line, LineAction::Parse);
            };
            let action = match searcher.find_iter(line).map(|token| token.pattern().as_usize()).max() {
                None => LineAction::Skip,
                Some(0) => LineAction::Reply,
                Some(_) => LineAction::Parse,
            };
            visit(line, action);
        });
    }

    fn read_line(&self, line: &[u8], _parser: &mut LineParser, collector: &mut TurnCollector) -> bool {
        json::parse_records::<Record>(line, &mut |record| read_record(record, line, collector))
    }

    fn read_reply_line(&self, line: &[u8], collector: &mut TurnCollector) {
        collector.push_reply_line(line, |line| {
            let mut last = None;
            json::parse_records::<Record>(line, &mut |record| {
                last = record.extract_reply_text().or(last.take())
            });
            last
        });
    }
}

fn read_record(record: &Record, line: &[u8], collector: &mut TurnCollector) {
    let time = record.timestamp.to_timestamp();
    let metadata = |channel| PromptMetadata { channel, time, ..PromptMetadata::default() };
    if let Some(content) = record.extract_reply_text() {
        return collector.push_reply(content);
    }
    let Some(payload) = record.payload.as_object() else {
        return read_unwrapped_record(record, line, collector);
    };
    match (record.kind.as_str(), payload.kind.as_str()) {
        (Some("session_meta"), _) => start_session(payload, time, collector),
        (_, Some(kind @ ("task_started" | "task_complete"))) => {
            let state = &mut collector.format_state.codex;
            state.is_importing = kind == "task_started" && has_imported_turn_id(payload);
            let seconds = payload.started_at.as_number().filter(|_| state.is_importing);
            state.original_time = seconds.and_then(|seconds| Timestamp::from_second(seconds as i64).ok());
        }
        (_, Some("user_message")) if payload.message_kind.as_str().is_none_or(|kind| kind == "plain") => {
            read_user_event(record, payload, payload.message.as_str().unwrap_or_default(), collector);
        }
        (_, Some("item_completed")) => {
            if let Some(item) = payload.item.as_object().filter(|item| item.kind.equals("UserMessage")) {
                read_user_event(
                    record,
                    payload,
                    &item.iter_texts("text").collect::<Vec<_>>().join("\n"),
                    collector,
                );
            }
        }
        (_, Some("function_call")) if payload.name.equals(ASYNC_QUESTION_TOOL) => {
            let labels = &mut collector.format_state.codex.option_labels;
            if labels.len() >= MAX_OPTION_LABELS {
                labels.clear();
            }
            let arguments = payload.arguments.to_str().unwrap_or_default();
            labels.extend(collect_option_labels(serde_json::from_str(&arguments).unwrap_or_default()));
        }
        (_, Some("function_call_output")) => {
            let output = payload.output.to_str().unwrap_or_default();
            let answers: Answers = serde_json::from_str(&output).unwrap_or_default();
            let answers = answers.answers.as_object().into_iter().flat_map(BTreeMap::values);
            let chosen =
                answers.flat_map(LenientJsonValue::iter_objects).flat_map(|answer| answer.answers.as_slice());
            for note in chosen.filter_map(|item| item.as_str()?.strip_prefix("user_note:")) {
                metadata(Channel::Answer).push_prompt(prompt::parse_prompt(note), collector);
            }
        }
        (_, Some("turn_aborted")) if payload.reason.equals("interrupted") => {
            collector.record_interruption(None)
        }
        (_, Some("thread_rolled_back")) => {
            let prompts = &mut collector.state.session.prompts;
            prompts.truncate(
                prompts.len().saturating_sub(payload.num_turns.as_number().unwrap_or(0.0) as usize),
            );
        }
        _ => {}
    }
}

fn has_imported_turn_id(payload: &Record) -> bool {
    payload.turn_id.as_str().is_some_and(|id| id.starts_with(IMPORTED_TURN_PREFIX))
}

/// Adds the turns in `message`, with the keys that identify an import or a rewind.
fn read_user_event(record: &Record, payload: &Record, message: &str, collector: &mut TurnCollector) {
    let time = collector.format_state.codex.original_time.or(record.timestamp.to_timestamp());
    let first_index = collector.state.raw_turns.len();
    push_user_message(message, PromptMetadata { time, ..PromptMetadata::default() }, collector);
    let state = &mut collector.format_state.codex;
    for raw_turn in &mut collector.state.raw_turns[first_index..] {
        raw_turn.is_imported = state.is_importing || has_imported_turn_id(payload);
        raw_turn.ordinal = record.ordinal.as_number().map(|ordinal| ordinal as u64);
        raw_turn.rewind_ordinal = state.rewind_ordinal.take();
    }
}

/// Reads a record without an envelope: a line of the oldest format, or a history entry.
fn read_unwrapped_record(record: &Record, line: &[u8], collector: &mut TurnCollector) {
    if record.is_history_entry() {
        reuse_or_replace_arc(&mut collector.state.session.id, record.session_id.as_str());
        let time = record.get_history_time();
        let parsed = prompt::parse_input_line(extract_typed_text(record.text.as_str().unwrap_or_default()));
        PromptMetadata { channel: Channel::History, time, ..PromptMetadata::default() }
            .push_prompt(parsed, collector);
    } else if record.is_bare_header() && contains_text(line, r#""instructions""#) {
        start_session(record, record.timestamp.to_timestamp(), collector);
    } else if record.kind.equals("message") && record.role.equals("user") {
        let cwd = record
            .iter_texts("input_text")
            .filter(|text| text.starts_with("<environment_context>"))
            .find_map(extract_working_directory);
        collector
            .state
            .directories
            .init_start_directory(&RecordLocation { cwd, ..RecordLocation::default() });
        let requests: Vec<_> = record
            .iter_texts("input_text")
            .map(extract_typed_text)
            .filter(|content| !content.is_empty())
            .collect();
        push_user_message(&requests.join("\n"), PromptMetadata::default(), collector);
    }
}

fn extract_working_directory(environment: &str) -> Option<&str> {
    let labelled = || environment.split_once("Current working directory:")?.1.lines().next();
    prompt::extract_element_content(environment, "cwd").or_else(labelled).map(str::trim)
}

/// Starts the session of `header`. A fork repeats its parent's header, so only the first header of a file
/// counts; in a stream, each one does.
fn start_session(header: &Record, time: Option<Timestamp>, collector: &mut TurnCollector) {
    let (state, id) = (&mut *collector.state, header.id.as_str());
    if let Some(current) = state.session.id.as_deref() {
        let is_rewind = collector.file_stem.is_none() && header.history_base.is_present();
        if id == Some(current) && !is_rewind || id == state.session.forked_from.as_deref() {
            return;
        }
        if collector.file_stem.is_some() {
            state.session.forked_from = state.session.forked_from.take().or(id.map(Into::into));
            return;
        }
    }
    let base_end = header.history_base.as_object().and_then(|base| base.end_ordinal_exclusive.as_number());
    let rewind_ordinal = base_end.map(|ordinal| u64::from(ordinal as u32));
    collector.format_state.codex = CodexState { rewind_ordinal, ..CodexState::default() };
    state.context = Default::default();
    state.session = SessionMetadata {
        id: id.map(Into::into),
        entrypoint: header.originator.as_str().map(Into::into),
        started: time,
        // Leaves each file of the session a range of indices.
        index_offset: rewind_ordinal.map_or(0, |ordinal| (ordinal + 1) << 24),
        is_scripted: header.source.as_object().is_some()
            || matches!(header.source.as_str(), Some("exec" | "mcp"))
            || header.thread_source.as_str().is_some_and(|source| MACHINE_THREAD_SOURCES.contains(&source))
            || header.originator.equals("codex_exec"),
        forked_from: header.forked_from_id.as_str().or(header.parent_thread_id.as_str()).map(Into::into),
        ..SessionMetadata::default()
    };
    let branch = header.git.as_object().and_then(|git| git.branch.as_str());
    state.directories.replace_start_directory(&RecordLocation {
        session: id,
        cwd: header.cwd.as_str(),
        branch,
        git_root: None,
    });
}

fn push_user_message(message: &str, metadata: PromptMetadata, collector: &mut TurnCollector) {
    let content = extract_typed_text(message);
    if prompt::parse_opening_tag(content) == Some(QUESTION_REPLY_TAG) {
        push_question_replies(content, PromptMetadata { channel: Channel::Answer, ..metadata }, collector);
    } else {
        let parsed = parse_custom_prompt(content).unwrap_or_else(|| prompt::parse_prompt(content));
        metadata.push_prompt(parsed, collector);
    }
    collector.suppress_assistant_text_if_private(message);
}

/// Adds the free-text answers in `element`, whose content is one `{question, answer}` or an array of them.
fn push_question_replies(element: &str, metadata: PromptMetadata, collector: &mut TurnCollector) {
    let content = prompt::extract_element_content(element, QUESTION_REPLY_TAG).unwrap_or_default();
    let replies: Json = serde_json::from_str(content).unwrap_or_default();
    for reply in replies.items().into_iter().take(json::MAX_ITEMS).chain([replies]) {
        let answer = reply.get("answer").to_str().unwrap_or_default();
        let free_text = strip_option_labels(&answer, &collector.format_state.codex.option_labels, false);
        metadata.push_prompt(prompt::parse_prompt(&free_text), collector);
    }
}

/// Returns the part of `message` that the user typed, or an empty string.
fn extract_typed_text(message: &str) -> &str {
    let message = strip_imported_tool_results(message.trim());
    let content = extract_request(message).unwrap_or(message);
    if is_client_text(CODEX, content) { "" } else { content }
}

/// Removes the `[external_agent_tool_result]` blocks that `/import` puts before a comment on a tool call.
fn strip_imported_tool_results(message: &str) -> &str {
    if !message.starts_with("[external_agent_tool_") {
        return message;
    }
    let closing_tag = message.rsplit_once("[/external_agent_tool_").and_then(|(_, tag)| tag.split_once(']'));
    closing_tag.map_or("", |(_, comment)| comment.trim())
}

/// Returns the text after the last request heading, if `message` starts with context: a heading or an element.
fn extract_request(message: &str) -> Option<&str> {
    let context_end = match prompt::parse_opening_tag(message) {
        // A heading inside the element is part of its content.
        Some(tag) => message.find(&format!("</{tag}>"))?,
        None => message.starts_with('#').then_some(0)?,
    };
    let rest = &message[context_end..];
    let heading_ends =
        REQUEST_HEADINGS.iter().filter_map(|heading| Some(rest.rfind(heading)? + heading.len()));
    heading_ends.max().map(|end| rest[end..].trim())
}

/// Extracts the arguments of an expanded custom prompt, which the usual template puts in a code fence under
/// `## User Input`.
fn parse_custom_prompt(content: &str) -> Option<ParsedPrompt<'_>> {
    let (before, after) = content.split_once("## User Input")?;
    let fenced =
        after.trim_start().strip_prefix("```").and_then(|fence| fence.split_once('\n')?.1.split_once("```"));
    (before.is_empty() || before.starts_with("---"))
        .then(|| prompt::parse_command("", fenced.map_or("", |(arguments, _)| arguments)))
        .map(|parsed| match parsed {
            ParsedPrompt::Routed(_, arguments) if arguments == "$ARGUMENTS" => ParsedPrompt::Ignored,
            parsed => parsed,
        })
}
