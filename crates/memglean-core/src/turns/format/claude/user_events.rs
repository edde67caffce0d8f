//! Extracts the user's text and interruptions from a record, for every input channel.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::records::claude::{Attachment, Block, Content, Origin, Questionnaire, REFUSAL_PREFIX, Record};
use crate::records::json::LenientJsonValue;
use crate::turns::format::answers::strip_option_labels;
use crate::turns::format::prompt;
use crate::turns::format::prompt::ParsedPrompt;
use crate::turns::turn::{Channel, Delivery};

const NOTE_TO_MODEL: &str = "Note: The user's next message may contain";

/// A user action extracted from a record.
#[derive(Debug, PartialEq)]
pub enum UserEvent<'a> {
    Text(Channel, Delivery, Cow<'a, str>),
    /// The user interrupted the assistant, or refused the tool call with this ID.
    Interruption(Option<&'a str>),
}

const REASON_PREFIXES: [&str; 2] = [
    "To tell you how to proceed, the user said:",
    "The user provided the following reason for the rejection:",
];

/// Whether `entrypoint` indicates a script. `sdk-ts` is often an interactive front end.
pub fn is_script_entrypoint(entrypoint: &str) -> bool {
    matches!(entrypoint, "sdk-cli" | "sdk-py")
}

/// Returns the user actions in `record`, in order. A chat channel message counts as the user's if its sender
/// is in `senders`.
pub fn extract_user_events<'a>(record: &'a Record, senders: &[String]) -> Vec<UserEvent<'a>> {
    let is_marked_human = record.is_keyboard_input() || get_origin_kind(&record.origin) == Some("human");
    let mut collector =
        UserEventCollector { events: Vec::new(), delivery: Delivery::Delivered, is_marked_human };
    if let Some((channel, message)) = parse_chat_message(record) {
        match message.is_sent_by_any(senders) {
            true => collector.push_text(channel, prompt::parse_prompt(message.body)),
            false => {
                collector.events.push(UserEvent::Text(channel, Delivery::Outsider, message.sender().into()))
            }
        }
        return collector.events;
    }
    // Content blocks with `isMeta` are an expanded command or skill, which no other record duplicates.
    if record.is_sidechain.is_true() || record.is_meta.is_true() && record.blocks().next().is_some() {
        return collector.events;
    }
    if is_machine_generated(record) {
        collector.delivery = Delivery::Machine;
    }
    match record.kind.as_str() {
        Some("user") => collector.read_user_record(record),
        Some("attachment") => collector.read_attachment(record.attachment.as_object()),
        Some("queue-operation") => {
            collector.delivery = Delivery::Enqueued;
            collector.read_input_line(Channel::Queued, &record.content);
        }
        Some("system") if record.subtype.equals("local_command") => {
            if let Some(run) = record.command_run.as_object() {
                let (name, arguments) = (run.command.as_str(), run.args.as_str());
                let parsed = prompt::parse_command(name.unwrap_or_default(), arguments.unwrap_or_default());
                collector.push_text(Channel::Command, parsed);
            }
        }
        None if record.is_history_entry() => {
            collector.push_text(
                Channel::History,
                prompt::parse_input_line(record.display.as_str().unwrap_or_default()),
            );
        }
        _ => {}
    }
    collector.events
}

fn parse_chat_message<'a>(record: &'a Record) -> Option<(Channel, ChatMessage<'a>)> {
    let (channel, content) = match record.kind.as_str().filter(|_| !record.is_sidechain.is_true())? {
        "user" if !record.blocks().any(Block::is_tool_result) => {
            (Channel::Prompt, &record.message.as_object()?.content)
        }
        "attachment" => (
            Channel::Queued,
            &record
                .attachment
                .as_object()
                .filter(|attachment| attachment.kind.equals("queued_command"))?
                .prompt,
        ),
        _ => return None,
    };
    Some((channel, ChatMessage::parse(content.texts().next()?)?))
}

/// Whether a program generated `record`. The flags take precedence over a `human` origin.
fn is_machine_generated(record: &Record) -> bool {
    let origin = get_origin_kind(&record.origin)
        .or_else(|| get_origin_kind(&record.attachment.as_object()?.origin))
        .or(record.turn_origin.as_str().filter(|&origin| origin != "sdk"));
    record.is_meta.is_true()
        || record.is_compact_summary.is_true()
        || record.is_visible_in_transcript_only.is_true()
        || matches!(record.prompt_source.as_str(), Some("system" | "suggestion_accepted"))
        || record.turn_origin.as_str().is_some_and(|origin| !matches!(origin, "human" | "sdk"))
        || match origin {
            Some(kind) => kind != "human",
            // In a scripted session, refusal reasons and answers are still from a user.
            None => {
                record.entrypoint.as_str().is_some_and(is_script_entrypoint)
                    && !record.blocks().any(Block::is_tool_result)
            }
        }
}

fn get_origin_kind<'a>(origin: &'a LenientJsonValue<Origin>) -> Option<&'a str> {
    origin.as_object()?.kind.as_str()
}

struct UserEventCollector<'a> {
    events: Vec<UserEvent<'a>>,
    delivery: Delivery,
    /// The record's metadata marks it as sent by a user.
    is_marked_human: bool,
}

impl<'a> UserEventCollector<'a> {
    fn read_user_record(&mut self, record: &'a Record) {
        let Some(message) = record.message.as_object() else { return };
        if !record.blocks().any(Block::is_tool_result) {
            let parsed = match record.plan_content.is_present() {
                true => {
                    message.content.texts().next().map_or(ParsedPrompt::Ignored, prompt::parse_plan_feedback)
                }
                false => self.parse_blocks(message.content.texts()),
            };
            let queued = record.prompt_source.equals("queued");
            return self.push_text(if queued { Channel::Queued } else { Channel::Prompt }, parsed);
        }
        let is_by_user = record.tool_denial_kind.as_str().is_none_or(|kind| kind == "user-rejected");
        let mut reason = None;
        for result in record.blocks().filter(|block| block.is_tool_result()) {
            let output = result.first_output_text().unwrap_or_default();
            if result.is_error.is_true() && output.starts_with(REFUSAL_PREFIX) && is_by_user {
                self.events.push(UserEvent::Interruption(result.tool_use_id.as_str()));
                reason = reason.or_else(|| extract_refusal_reason(output));
            } else if record.tool_use_result.as_object().is_none() {
                self.push_answers(extract_mcp_answers(output));
            }
        }
        if let Some(reason) = reason.or(record.user_feedback.as_str()).filter(|_| is_by_user) {
            self.push_rejection(reason);
        }
        if let Some(questionnaire) = record.tool_use_result.as_object() {
            self.push_answers(extract_questionnaire_answers(questionnaire));
        }
        let comment = self.parse_blocks(
            record.blocks().skip_while(|block| !block.is_tool_result()).filter_map(Block::as_text),
        );
        self.push_text(Channel::Comment, comment);
    }

    fn push_rejection(&mut self, reason: &'a str) {
        let reason = reason.split(NOTE_TO_MODEL).next().unwrap_or_default().trim();
        match extract_clarification_answers(reason) {
            Some(answers) => self.push_answers(answers),
            None => self.push_text(Channel::Rejection, prompt::parse_prompt(reason)),
        }
    }

    fn push_answers(&mut self, answers: Vec<impl Into<Cow<'a, str>>>) {
        for answer in answers {
            let answer: Cow<'a, str> = answer.into();
            let parsed = match answer {
                Cow::Borrowed(answer) => prompt::parse_prompt(answer),
                Cow::Owned(answer) => prompt::parse_prompt(&answer).into_owned(),
            };
            self.push_text(Channel::Answer, parsed);
        }
    }

    fn read_attachment(&mut self, attachment: Option<&'a Attachment>) {
        let Some(attachment) = attachment.filter(|attachment| attachment.kind.equals("queued_command"))
        else {
            return;
        };
        if attachment.is_meta.is_true()
            || attachment.command_mode.as_str().is_some_and(|mode| mode != "prompt")
        {
            self.delivery = Delivery::Machine;
        }
        let parsed = self.parse_blocks(attachment.prompt.texts());
        self.push_text(Channel::Queued, parsed);
    }

    fn read_input_line(&mut self, channel: Channel, content: &'a Content) {
        let parsed = match content.as_str() {
            Some(line) => prompt::parse_input_line(line),
            None => self.parse_blocks(content.texts()),
        };
        self.push_text(channel, parsed);
    }

    /// Parses the text blocks of one message as a single prompt.
    fn parse_blocks(&mut self, texts: impl Iterator<Item = &'a str>) -> ParsedPrompt<'a> {
        let mut combined = ParsedPrompt::Ignored;
        for text in texts {
            combined = match (combined, prompt::parse_prompt(text)) {
                (combined, ParsedPrompt::Interruption) => {
                    self.events.push(UserEvent::Interruption(None));
                    combined
                }
                (ParsedPrompt::Typed(first), ParsedPrompt::Typed(second)) => {
                    ParsedPrompt::Typed(format!("{first}\n{second}").into())
                }
                (ParsedPrompt::Ignored, next) | (ParsedPrompt::Paste(_), next @ ParsedPrompt::Typed(_)) => {
                    next
                }
                (combined, _) => combined,
            };
        }
        combined
    }

    fn push_text(&mut self, channel: Channel, parsed: ParsedPrompt<'a>) {
        let may_be_from_agent = !self.is_marked_human && matches!(channel, Channel::Prompt | Channel::Queued);
        let (channel, delivery, text) = match parsed {
            ParsedPrompt::Typed(text) if may_be_from_agent && prompt::is_single_custom_element(&text) => {
                return;
            }
            ParsedPrompt::Typed(text) => (channel, self.delivery, text),
            ParsedPrompt::Routed(_, text) if channel == Channel::History => (channel, self.delivery, text),
            ParsedPrompt::Routed(own_channel, text) => (own_channel, self.delivery, text),
            ParsedPrompt::Paste(text)
                if channel == Channel::Prompt && self.delivery == Delivery::Delivered =>
            {
                (channel, Delivery::Pasted, Cow::Borrowed(text))
            }
            ParsedPrompt::Paste(_) | ParsedPrompt::Interruption | ParsedPrompt::Ignored => return,
        };
        self.events.push(UserEvent::Text(channel, delivery, text));
    }
}

fn extract_refusal_reason(refusal: &str) -> Option<&str> {
    let ends = REASON_PREFIXES.iter().filter_map(|prefix| Some(refusal.find(prefix)? + prefix.len()));
    ends.min().map(|end| &refusal[end..])
}

/// The values that Claude Code records for an unanswered question.
const PLACEHOLDERS: [&str; 4] = ["[No preference]", "(No answer provided)", "(notes only)", "Other"];

/// Returns the free-text answers in an `AskUserQuestion` result, in question order. Selected options are
/// model text, and are excluded.
fn extract_questionnaire_answers<'a>(result: &'a Questionnaire) -> Vec<Cow<'a, str>> {
    let (answers, annotations) = (result.answers.as_object(), result.annotations.as_object());
    if result.afk_timeout_ms.is_present() || (answers.is_none() && !result.questions.is_present()) {
        return Vec::new();
    }
    let options = result.questions.iter_objects().flat_map(|question| question.options.iter_objects());
    let labels: BTreeSet<&str> = options.filter_map(|option| option.label.as_str()).map(str::trim).collect();

    let asked = result.questions.iter_objects().filter_map(|question| question.question.as_str());
    let answered = answers.into_iter().flat_map(|answers| answers.keys().map(String::as_str));
    let multi_selects = result.questions.iter_objects().filter(|question| question.multi_select.is_true());
    let multi_selects: BTreeSet<_> =
        multi_selects.filter_map(|question| question.question.as_str()).collect();
    let mut seen = BTreeSet::new();
    let mut free_texts = Vec::new();
    for question in asked.chain(answered).filter(|&question| seen.insert(question)) {
        let annotation = annotations.and_then(|all| all.get(question)?.as_object());
        if annotation.is_some_and(|annotation| annotation.unanswered.is_true()) {
            continue;
        }
        let given =
            answers.and_then(|all| all.get(question)).into_iter().flat_map(|answer| answer.as_slice());
        let is_multi_select = multi_selects.contains(question);
        free_texts.extend(
            given.filter_map(|answer| Some(strip_option_labels(answer.as_str()?, &labels, is_multi_select))),
        );
        free_texts.extend(annotation.and_then(|annotation| annotation.notes.as_str()).map(Cow::Borrowed));
    }
    free_texts.extend(result.response.as_str().map(Cow::Borrowed));
    free_texts.retain(|answer| !PLACEHOLDERS.iter().any(|placeholder| answer == placeholder));
    free_texts
}

/// Returns the answers in `reason`, if it is Claude Code's message for "chat about this".
fn extract_clarification_answers(reason: &str) -> Option<Vec<&str>> {
    let has_prefix = |prefix| reason.starts_with(prefix);
    if !["The user wants to clarify", "The user has indicated they have provided", "Questions asked:"]
        .into_iter()
        .any(has_prefix)
    {
        return None;
    }
    let questions = reason.split_once("Questions asked:").map_or("", |(_, questions)| questions);
    let answers = questions.split("\n- ").filter_map(|question| {
        let (offset, label) = question
            .match_indices("Answer:")
            .find(|&(offset, _)| question[..offset].trim_end_matches([' ', '\t']).ends_with(['\n', '"']))?;
        Some(question[offset + label.len()..].trim())
    });
    Some(answers.filter(|answer| !PLACEHOLDERS.contains(answer)).collect())
}

/// Returns the answers in the `output` of a front end's MCP question tool, formatted as `1. …` or `A: …`.
fn extract_mcp_answers(output: &str) -> Vec<&str> {
    let lines = output.strip_prefix("User responses:").unwrap_or_default().lines();
    let answers = lines.filter_map(|line| match line.split_once(". ") {
        Some((number, answer)) if number.parse::<u8>().is_ok() => Some(answer),
        _ => line.strip_prefix("A: "),
    });
    answers.collect()
}

/// Attributes that identify a sender, from hardest to easiest to spoof. `source` identifies the whole
/// channel.
const SENDER_KEYS: [&str; 6] = ["user_id", "sender_id", "user", "sender", "from", "source"];

/// A message from a chat channel such as Telegram: `<channel source="…" user_id="…">body</channel>`.
pub struct ChatMessage<'a> {
    attributes: &'a str,
    pub body: &'a str,
}

impl<'a> ChatMessage<'a> {
    /// Parses only the first element of `text`, since its body may contain a spoofed element.
    pub fn parse(text: &'a str) -> Option<Self> {
        let rest = text.trim_start().strip_prefix("<channel ").filter(|rest| rest.starts_with("source"))?;
        let mut is_quoted = false;
        let (attributes, rest) = rest.split_once(|character| {
            is_quoted ^= character == '"';
            character == '>' && !is_quoted
        })?;
        Some(Self { attributes, body: rest.split("</channel>").next()? })
    }

    pub fn sender(&self) -> &'a str {
        self.list_sender_names().next().unwrap_or("unknown")
    }

    pub fn is_sent_by_any(&self, senders: &[String]) -> bool {
        self.list_sender_names()
            .any(|name| senders.iter().any(|sender| sender.trim_start_matches('@') == name))
    }

    fn list_sender_names(&self) -> impl Iterator<Item = &'a str> {
        SENDER_KEYS.iter().filter_map(|sender_key| {
            let mut parts = self.attributes.split('"');
            let mut pairs = std::iter::from_fn(|| parts.next().zip(parts.next()));
            let (_, value) = pairs.find(|(key, _)| key.trim().strip_suffix('=') == Some(sender_key))?;
            Some(value.trim_start_matches('@')).filter(|value| !value.is_empty())
        })
    }
}
