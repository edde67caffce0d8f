//! Separates typed text from what Claude Code, editors and hooks inject into user messages.

use std::borrow::Cow;

use super::client_text::{CLAUDE, is_client_text};
use crate::turns::turn::Channel;

const PASTE_TAG: &str = "pasted_content";
/// Maximum wrapper elements stripped from one message. Each may require a search to the end of the text.
const MAX_WRAPPER_COUNT: usize = 256;

/// The classification of a user message's text.
#[derive(Debug, PartialEq)]
pub enum ParsedPrompt<'a> {
    Typed(Cow<'a, str>),
    /// Typed text whose syntax determines its channel, such as command arguments.
    Routed(Channel, Cow<'a, str>),
    /// A paste without any typed text.
    Paste(&'a str),
    Interruption,
    Ignored,
}

impl ParsedPrompt<'_> {
    /// Copies the typed text. A paste becomes `Ignored`.
    pub fn into_owned(self) -> ParsedPrompt<'static> {
        match self {
            Self::Typed(text) => ParsedPrompt::Typed(text.into_owned().into()),
            Self::Routed(channel, text) => ParsedPrompt::Routed(channel, text.into_owned().into()),
            Self::Interruption => ParsedPrompt::Interruption,
            Self::Paste(_) | Self::Ignored => ParsedPrompt::Ignored,
        }
    }
}

/// Elements that are injected next to typed text.
const WRAPPER_TAGS: [&str; 14] = [
    "system-reminder",
    "system_instruction",
    "system-instruction",
    "ide_opened_file",
    "ide_selection",
    "ide_diagnostics",
    "local-command-caveat",
    "user-prompt-submit-hook",
    "task-notification",
    "hook_context",
    "session_context",
    "in-app-browser-context",
    "t3_context",
    PASTE_TAG,
];

/// Prefixes of the placeholder that replaces a paste in the input line.
const PASTE_MARKERS: [&str; 2] = ["[Pasted text #", "[...Truncated text #"];

/// Elements in which users wrap an entire message.
const USER_TAGS: [&str; 8] = ["b", "important", "note", "private", "remember", "rule", "rules", "strong"];

/// Built-in slash commands whose argument is a value, such as a name, an ID or a path, and not prose.
const VALUE_COMMANDS: [&str; 20] = [
    "add-dir",
    "advisor",
    "cd",
    "color",
    "config",
    "copy",
    "effort",
    "export",
    "fast",
    "mcp",
    "model",
    "output-style",
    "permissions",
    "rename",
    "resume",
    "sandbox",
    "theme",
    "tui",
    "vim",
    "voice",
];

/// Classifies the message `text`, and strips injected elements.
pub fn parse_prompt(text: &str) -> ParsedPrompt<'_> {
    let text = text.trim();
    if text.starts_with('<') && is_client_text(CLAUDE, text) {
        return ParsedPrompt::Ignored;
    }
    match strip_wrapper_elements(text) {
        Cow::Borrowed("") if parse_opening_tag(text) == Some(PASTE_TAG) => {
            extract_element_content(text, PASTE_TAG).map_or(ParsedPrompt::Ignored, ParsedPrompt::Paste)
        }
        Cow::Borrowed(text) => parse_unwrapped_prompt(text),
        Cow::Owned(text) => parse_unwrapped_prompt(&text).into_owned(),
    }
}

/// Parses raw input box text, where `/` starts a slash command and `!` a shell command.
pub fn parse_input_line(line: &str) -> ParsedPrompt<'_> {
    let line = line.trim();
    match split_command(line) {
        Some((name, arguments)) => parse_command(name, arguments),
        None if line.starts_with('!') => ParsedPrompt::Ignored,
        None => parse_prompt(line),
    }
}

/// Parses the `arguments` of the slash command `name`, which is empty if unknown.
pub fn parse_command<'a>(name: &str, arguments: &'a str) -> ParsedPrompt<'a> {
    if VALUE_COMMANDS.contains(&name.trim_start_matches('/')) {
        return ParsedPrompt::Ignored;
    }
    parse_routed_text(Channel::Command, arguments)
}

/// Extracts the user's feedback from the message that passes an approved plan to a new session.
pub fn parse_plan_feedback(text: &str) -> ParsedPrompt<'_> {
    let feedback = text.rsplit_once("\nUser feedback on this plan:");
    feedback.map_or(ParsedPrompt::Ignored, |(_, content)| parse_routed_text(Channel::Comment, content))
}

fn parse_routed_text(channel: Channel, content: &str) -> ParsedPrompt<'_> {
    let content = strip_wrapper_elements(content.trim());
    if has_content(&content) { ParsedPrompt::Routed(channel, content) } else { ParsedPrompt::Ignored }
}

fn parse_unwrapped_prompt(text: &str) -> ParsedPrompt<'_> {
    match parse_opening_tag(text) {
        Some("command-name" | "command-message" | "command-args") => {
            let extract = |tag| extract_element_content(text, tag).unwrap_or_default();
            parse_command(extract("command-name"), extract("command-args"))
        }
        Some(tag @ "user-memory-input") => {
            parse_routed_text(Channel::Note, extract_element_content(text, tag).unwrap_or_default())
        }
        Some(tag) if is_single_unknown_element(text, tag) => ParsedPrompt::Ignored,
        _ if text.starts_with("[Request interrupted by user") => match text.split_once(']') {
            Some((_, content)) if has_content(content) => ParsedPrompt::Typed(content.trim().into()),
            _ => ParsedPrompt::Interruption,
        },
        _ if text.starts_with("Implement the following plan:") => parse_plan_feedback(text),
        // T3 Code prepends a summary when a thread moves to another model.
        _ if text.starts_with("Context handoff (") => match text.rsplit_once("\nUser message:\n") {
            Some((_, content)) if has_content(content) => ParsedPrompt::Typed(content.trim().into()),
            _ => ParsedPrompt::Ignored,
        },
        _ if is_machine_message(text) || !has_content(text) => ParsedPrompt::Ignored,
        _ if split_command(text).is_some_and(|(name, arguments)| {
            arguments.is_empty() || VALUE_COMMANDS.contains(&name) && !arguments.contains(char::is_whitespace)
        }) =>
        {
            ParsedPrompt::Ignored
        }
        _ => ParsedPrompt::Typed(text.into()),
    }
}

fn is_machine_message(text: &str) -> bool {
    let after_event =
        text.trim_start_matches(|character: char| character.is_ascii_alphabetic() || character == ':');
    is_client_text(CLAUDE, text) || after_event.starts_with(" hook feedback:")
}

/// Whether `text` is one element with a compound `tag` name, the form of every notification type so far.
fn is_single_unknown_element(text: &str, tag: &str) -> bool {
    let before_name = text.strip_suffix('>').and_then(|text| text.strip_suffix(tag));
    tag.contains(['-', '_']) && before_name.is_some_and(|text| text.ends_with("</"))
}

/// Whether `text` is exactly one element that is not in `USER_TAGS`, the form of messages between agents.
pub fn is_single_custom_element(text: &str) -> bool {
    parse_opening_tag(text).is_some_and(|tag| {
        let closing = format!("</{tag}>");
        !USER_TAGS.iter().any(|user_tag| tag.eq_ignore_ascii_case(user_tag))
            && text.find(&closing).is_some_and(|offset| offset + closing.len() == text.len())
    })
}

/// Whether `text` contains anything except whitespace and `[Image #N]` markers.
fn has_content(text: &str) -> bool {
    let mut rest = text.trim_start();
    while let Some((_, after)) = rest.strip_prefix("[Image #").and_then(|marker| marker.split_once(']')) {
        rest = after.trim_start();
    }
    !rest.is_empty()
}

/// Returns the name and the arguments of `/name arguments`, or `None` if `text` is not a command, such as a path.
fn split_command(text: &str) -> Option<(&str, &str)> {
    let command = text.strip_prefix('/')?;
    let (name, arguments) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
    let is_name = name
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || matches!(character, '-' | '_' | ':'));
    is_name.then_some((name, arguments))
}

/// Returns the name of the tag at the start of `text`.
pub fn parse_opening_tag(text: &str) -> Option<&str> {
    let rest = text.strip_prefix('<')?;
    let end =
        rest.find(|character: char| !(character.is_ascii_alphanumeric() || matches!(character, '-' | '_')))?;
    rest[end..].starts_with(['>', ' ', '\n', '/']).then(|| &rest[..end])
}

/// Returns the trimmed content of the first `tag` element in `text`.
pub fn extract_element_content<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(&format!("<{tag}"))?;
    let (_, rest) = rest.split_once('>')?;
    Some(rest.rsplit_once(&format!("</{tag}")).map_or(rest, |(content, _)| content).trim())
}

/// Removes wrapper elements and pastes from `text`, and joins the remaining parts with newlines.
fn strip_wrapper_elements(text: &str) -> Cow<'_, str> {
    let mut kept = Vec::new();
    let mut start = 0;
    let mut search_count = 0;
    for offset in memchr::memchr2_iter(b'<', b'[', text.as_bytes()) {
        if offset < start {
            continue;
        }
        let rest = &text[offset..];
        let length = match parse_opening_tag(rest) {
            Some(tag) if WRAPPER_TAGS.contains(&tag) && search_count < MAX_WRAPPER_COUNT => {
                let length = get_element_length(rest, tag);
                search_count += 1;
                // An unclosed tag at the start of a line is a truncated element; elsewhere it is literal
                // text.
                length.or((offset == 0 || text[..offset].ends_with('\n')).then_some(rest.len()))
            }
            _ if PASTE_MARKERS.iter().any(|marker| rest.starts_with(marker)) => {
                rest.bytes().take(64).position(|byte| byte == b']').map(|end| end + 1)
            }
            _ => None,
        };
        if let Some(length) = length {
            kept.push(text[start..offset].trim());
            start = offset + length;
        }
    }
    kept.push(text[start..].trim());
    kept.retain(|part| !part.is_empty());
    match kept[..] {
        [] => Cow::Borrowed(""),
        [only] => Cow::Borrowed(only),
        _ => Cow::Owned(kept.join("\n")),
    }
}

/// Returns the byte length of the `tag` element at the start of `text`.
fn get_element_length(text: &str, tag: &str) -> Option<usize> {
    // A paste's closing tag repeats its ID, so pasted text cannot close it.
    let opening = &text[1..=text.find('>')?];
    let find_end = |closing: String| Some(text.find(&closing)? + closing.len());
    (tag == PASTE_TAG)
        .then(|| find_end(format!("</{opening}")))
        .flatten()
        .or_else(|| find_end(format!("</{tag}>")))
}

/// Whether `line` contains a paste placeholder.
pub fn has_paste_marker(line: &str) -> bool {
    PASTE_MARKERS.iter().any(|marker| line.contains(marker))
}
