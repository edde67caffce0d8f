//! Gemini CLI's sessions: JSON Lines, or one pretty-printed object.
//!
//! Turns are prompts, steering messages, typed answers and feedback on a plan.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::answers::{collect_option_labels, strip_option_labels};
use super::client_text::{GEMINI, is_client_text};
use super::{PromptMetadata, TranscriptFormat, for_each_line, prompt};
use crate::records::gemini::{GeminiLine, Part, Record, parse_header_member, split_line};
use crate::records::json::{LenientJsonValue, LineParser};
use crate::records::line_reader::MAX_LINE_BYTES;
use crate::records::{Json, json};
use crate::turns::collector::{PartialRecord, SessionMetadata, TurnCollector};
use crate::turns::turn::{Channel, Delivery, Turn, hash_bytes};

const REFERENCED_FILES_MARKER: &str = "--- Content from referenced files ---";
const STEERING_PREFIXES: [&str; 2] = ["User steering update:", "User hints:"];
/// The reply that the client writes itself after the summary of a compressed history.
const SUMMARY_ACKNOWLEDGEMENT: &str = "Got it. Thanks for the additional context!";
const QUESTION_TOOL: &str = "ask_user";
const PLAN_TOOL: &str = "exit_plan_mode";

/// Identifies the messages that the client writes again, under new IDs, when it compresses the history.
#[derive(Default)]
pub struct GeminiState {
    /// The user messages since the last `removeIds`, in file order.
    recent_messages: Vec<UserMessage>,
    /// The hashes of each user message's text parts, by hashed message ID.
    parts_by_id: HashMap<u64, Vec<u64>>,
    /// The hashes of all text parts so far.
    seen_parts: HashSet<u64>,
    /// Hashes of the tool responses that were read. Each is in its call and in the next user message.
    seen_responses: HashSet<u64>,
    /// The options of the latest `QUESTION_TOOL` call.
    option_labels: BTreeSet<String>,
}

struct UserMessage {
    id: u64,
    /// The index of its turn in `raw_turns`, if it has one.
    turn_index: Option<usize>,
}

pub struct GeminiFormat;

impl TranscriptFormat for GeminiFormat {
    fn read_line(&self, line: &[u8], _parser: &mut LineParser, collector: &mut TurnCollector) -> bool {
        let line_number = collector.state.statistics.lines;
        let (completed, line) = split_line(&mut collector.partial_record, line, line_number);
        read_partial_record(completed, collector);
        match line {
            GeminiLine::Record(text) => {
                return json::parse_records::<Record>(text, &mut |record| {
                    read_record(record, None, collector)
                });
            }
            GeminiLine::MessagesKey => {
                collector.state.statistics.reset_damaged_line_counts();
                for_each_line(&std::mem::take(&mut collector.head), |line| {
                    read_header_member(line, collector)
                });
            }
            GeminiLine::HeaderMember(member) => read_header_member(member, collector),
            GeminiLine::Consumed => {}
        }
        true
    }

    fn flush_partial_record(&self, collector: &mut TurnCollector) {
        read_partial_record(collector.partial_record.take(), collector);
    }

    fn is_stored_client_text(&self, turn: &Turn) -> bool {
        turn.channel == Channel::Prompt && is_client_text(GEMINI, &turn.text)
    }
}

fn read_header_member(member: &[u8], collector: &mut TurnCollector) {
    parse_header_member(member, |record| read_header(record, collector));
}

fn read_partial_record(record: Option<PartialRecord>, collector: &mut TurnCollector) {
    let Some(PartialRecord { text, first_line, .. }) = record else { return };
    if text.len() > MAX_LINE_BYTES {
        collector.state.statistics.long_lines.push(first_line);
    } else if !json::parse_records::<Record>(&text, &mut |record| {
        read_record(record, Some(first_line), collector)
    }) {
        collector.state.statistics.record_damaged_line(first_line);
    }
}

fn read_header(record: &Record, collector: &mut TurnCollector) {
    let session = &mut collector.state.session;
    if let Some(id) = record.session_id.as_str() {
        // In concatenated files, each header starts a new session.
        if session.id.is_some() && record.project_hash.is_present() {
            *session = SessionMetadata {
                directory_hash: session.directory_hash.take(),
                ..SessionMetadata::default()
            };
        }
        session.id = Some(id.into());
    }
    if let Some(hash) = record.project_hash.as_str() {
        // A stream with several project hashes has no single directory.
        let is_only = session.directory_hash.as_deref().is_none_or(|known| known == hash);
        session.directory_hash = Some(if is_only { hash.to_owned() } else { String::new() });
    }
    session.is_scripted |= record.session_kind.equals("subagent");
}

fn read_record(record: &Record, first_line: Option<u64>, collector: &mut TurnCollector) {
    read_header(record, collector);
    for message in record.messages.iter_objects() {
        read_record(message, first_line, collector);
    }
    if let Some(update) = record.set.as_object() {
        read_update(update, first_line, collector);
    }
    if let Some(patch) = record.patch.as_object() {
        let removed_ids = patch.remove_ids.as_slice().iter().filter_map(LenientJsonValue::as_str);
        discard_rewritten_turns(&removed_ids.map(hash_bytes).collect(), collector);
    }
    if let Some(id) = record.rewind_to.as_str().map(hash_bytes) {
        let prompts = &mut collector.state.session.prompts;
        prompts.truncate(prompts.iter().rposition(|&prompt| prompt == id).unwrap_or(prompts.len()));
    }
    match record.kind.as_str() {
        Some("user") => read_user_message(record, first_line, collector),
        Some("gemini") => read_model_message(record, first_line, collector),
        Some("info") if join_text_parts(&record.content).starts_with("Request cancelled") => {
            collector.record_interruption(None)
        }
        _ => {}
    }
}

/// Reads a `$set` record. Its `messages` are the whole history, so those with known text are copies.
fn read_update(update: &Record, first_line: Option<u64>, collector: &mut TurnCollector) {
    read_header(update, collector);
    let seen_parts = &collector.format_state.gemini.seen_parts;
    let is_copy = |message: &Record| {
        let parts = hash_text_parts(message);
        message.kind.equals("user") && !parts.is_empty() && parts.iter().all(|part| seen_parts.contains(part))
    };
    let messages: Vec<_> =
        update.messages.iter_objects().map(|message| (message, is_copy(message))).collect();
    for (message, is_copy) in messages {
        if is_copy {
            collector.format_state.gemini.recent_messages.clear();
        } else {
            read_record(message, first_line, collector);
        }
    }
}

/// Discards the turns of the trailing messages that repeat the messages in `removed_ids`. The originals stay,
/// since only they have the right time and `displayContent`.
fn discard_rewritten_turns(removed_ids: &HashSet<u64>, collector: &mut TurnCollector) {
    let GeminiState { recent_messages, parts_by_id, .. } = &mut collector.format_state.gemini;
    if removed_ids.is_empty() {
        return;
    }
    let removed_parts: HashSet<u64> =
        removed_ids.iter().filter_map(|id| parts_by_id.remove(id)).flatten().collect();
    // A removed message is no longer in `parts_by_id`.
    let is_copy = |message: &UserMessage| {
        parts_by_id
            .get(&message.id)
            .is_some_and(|parts| parts.iter().all(|part| removed_parts.contains(part)))
    };
    let copies: Vec<_> = std::mem::take(recent_messages).into_iter().rev().take_while(is_copy).collect();
    for copy in copies {
        discard_turn(&copy, collector);
    }
}

fn discard_turn(message: &UserMessage, collector: &mut TurnCollector) {
    if let Some(index) = message.turn_index {
        let raw_turn = &mut collector.state.raw_turns[index];
        raw_turn.delivery = Delivery::Machine;
        raw_turn.turn.text.clear();
    }
}

fn read_model_message(record: &Record, first_line: Option<u64>, collector: &mut TurnCollector) {
    let reply = join_text_parts(&record.content);
    // A reply of the model records its `model`.
    if reply == SUMMARY_ACKNOWLEDGEMENT && !record.model.is_present() {
        if let Some(summary) = collector.format_state.gemini.recent_messages.pop() {
            discard_turn(&summary, collector);
        }
        collector.format_state.gemini.recent_messages.clear();
    } else if !reply.is_empty() {
        collector.push_reply(reply);
    }
    for call in record.tool_calls.iter_objects() {
        if call.name.equals(QUESTION_TOOL) {
            collector.format_state.gemini.option_labels = collect_option_labels(call.args);
        } else if !call.name.equals(PLAN_TOOL) {
            continue;
        }
        let time = call.timestamp.to_timestamp().or(record.timestamp.to_timestamp());
        let metadata =
            PromptMetadata { id: record.id.as_str(), time, first_line, ..PromptMetadata::default() };
        for part in call.result.items() {
            read_tool_response(part.get("functionResponse"), metadata, collector);
        }
    }
}

/// Adds the answers or the plan feedback in `response`. Any other tool's output is not the user's text.
fn read_tool_response(response: Json, metadata: PromptMetadata, collector: &mut TurnCollector) {
    let Some(tool) = response.get("name").to_str().filter(|name| name == QUESTION_TOOL || name == PLAN_TOOL)
    else {
        return;
    };
    let output = response.get("response").get("output").to_str().unwrap_or_default();
    let output = output.split("<hook_context>").next().unwrap_or_default();
    let response_hash = hash_bytes([response.get("id").as_raw(), output].concat());
    if !collector.format_state.gemini.seen_responses.insert(response_hash) {
        return;
    }
    if tool == QUESTION_TOOL {
        let output: Json = serde_json::from_str(output).unwrap_or_default();
        let answers: BTreeMap<String, Json> = output.get("answers").parse().unwrap_or_default();
        for answer in answers.into_values().filter_map(Json::to_str) {
            let free_text = strip_option_labels(&answer, &collector.format_state.gemini.option_labels, false);
            PromptMetadata { channel: Channel::Answer, ..metadata }
                .push_prompt(prompt::parse_prompt(&free_text), collector);
        }
    } else if let Some(feedback) = output.strip_prefix("Plan rejected. User feedback:") {
        let feedback = feedback.split("\n\nThe plan is stored at:").next().unwrap_or_default();
        PromptMetadata { channel: Channel::Rejection, ..metadata }
            .push_prompt(prompt::parse_prompt(feedback), collector);
    }
}

fn read_user_message(record: &Record, first_line: Option<u64>, collector: &mut TurnCollector) {
    let (id, time) = (record.id.as_str(), record.timestamp.to_timestamp());
    let metadata = PromptMetadata { channel: Channel::Prompt, id, time, first_line };
    let mut has_tool_response = false;
    for part in record.content.iter_objects().filter(|part| !part.function_response.is_null()) {
        has_tool_response = true;
        read_tool_response(part.function_response, metadata, collector);
    }

    let turn_index = collector.state.raw_turns.len();
    let sent_text = join_text_parts(&record.content);
    if STEERING_PREFIXES.iter().any(|prefix| sent_text.starts_with(prefix)) {
        // The tool output that follows may contain the same tag.
        let element = sent_text.split("</user_input>").next().unwrap_or_default();
        let input = prompt::extract_element_content(element, "user_input").unwrap_or_default();
        PromptMetadata { channel: Channel::Queued, ..metadata }
            .push_prompt(prompt::parse_prompt(input), collector);
    } else if !has_tool_response {
        metadata.push_prompt(prompt::parse_input_line(&extract_typed_text(record)), collector);
    }
    collector.suppress_assistant_text_if_private(&sent_text);

    let parts = hash_text_parts(record);
    if !parts.is_empty() {
        let (state, id) = (&mut collector.format_state.gemini, hash_bytes(id.unwrap_or_default()));
        let turn_index = (turn_index < collector.state.raw_turns.len()).then_some(turn_index);
        state.recent_messages.push(UserMessage { id, turn_index });
        state.seen_parts.extend(&parts);
        state.parts_by_id.insert(id, parts);
    }
}

/// Returns the user's input for `record`, or an empty string if the client wrote the message.
fn extract_typed_text(record: &Record) -> String {
    let sent_text = join_typed_parts(&record.content);
    // A continuation repeats the `displayContent` of the prompt that it continues.
    let is_continuation =
        sent_text.is_empty() && record.content.as_slice().iter().any(|part| Part::get_text(part).is_some());
    if record.display_content.is_present() && !is_continuation {
        join_typed_parts(&record.display_content)
    } else {
        sent_text
    }
}

/// Joins the text parts before any referenced files, excluding those that the client wrote.
fn join_typed_parts(content: &LenientJsonValue<Part>) -> String {
    let mut typed_parts = Vec::new();
    for part in content.as_slice().iter().filter_map(Part::get_text) {
        let before_files = part.split_once(REFERENCED_FILES_MARKER).map(|(text, _)| text);
        typed_parts.extend(Some(before_files.unwrap_or(part)).filter(|text| !is_client_text(GEMINI, text)));
        if before_files.is_some() {
            break;
        }
    }
    typed_parts.join("\n").trim().to_owned()
}

fn hash_text_parts(record: &Record) -> Vec<u64> {
    record.content.as_slice().iter().filter_map(Part::get_text).map(|text| hash_bytes(text.trim())).collect()
}

/// Returns the string, or the joined text parts excluding thoughts.
fn join_text_parts(content: &LenientJsonValue<Part>) -> String {
    let texts = content.as_slice().iter().filter_map(Part::get_text);
    texts.collect::<Vec<_>>().join("\n").trim().to_owned()
}
