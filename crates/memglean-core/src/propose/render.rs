//! Renders a proposal as a memory file and as a line of MEMORY.md.

use std::fmt::Write;

use jiff::tz::TimeZone;
use serde::Serialize;

use super::wording::{self, HOW_TO_APPLY_LABEL, MAX_QUOTE_COLUMNS, WHY_LABEL, terminate_sentence};
use super::{Evidence, Proposal};
use crate::facts::MemoryType;
use crate::lexicon::phrases;
use crate::text;

/// Name of a memory directory's index, the only file there that is loaded at start-up.
pub const INDEX_FILE: &str = "MEMORY.md";
/// Claude Code recommends index lines under 200 characters, including the link.
const MAX_SUMMARY_COLUMNS: usize = 140;

/// A proposal with its rendered memory file and index line.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// The rule and its evidence.
    #[serde(flatten)]
    pub proposal: Proposal,
    /// File name in the project's memory directory.
    pub file_name: String,
    /// File contents, including frontmatter.
    pub file_text: String,
    /// The line for MEMORY.md.
    pub index_line: String,
}

impl Entry {
    pub(super) fn new(proposal: Proposal, time_zone: &TimeZone) -> Self {
        let (file_name, file_text) = (proposal.file_name(), proposal.file_text());
        Self { index_line: proposal.index_line(&file_name, time_zone), file_name, file_text, proposal }
    }
}

pub fn render_file_name(proposal: &Proposal) -> String {
    let stem = proposal.safe_name().replace('-', "_");
    let prefix = format!("{}_", proposal.kind);
    format!("{prefix}{}.md", stem.strip_prefix(&prefix).unwrap_or(&stem))
}

pub fn render_file_text(proposal: &Proposal) -> String {
    let (name, description) = (
        quote_yaml_string(&proposal.safe_name()),
        quote_yaml_string(&text::sanitize_line(&proposal.description)),
    );
    let body = if proposal.body.trim().is_empty() { &proposal.description } else { &proposal.body };
    let body = text::sanitize_text(&body.replace('\t', "    "));
    format!(
        "---\nname: {name}\ndescription: {description}\nmetadata:\n  type: {}\n---\n\n{}\n",
        proposal.kind,
        body.trim()
    )
}

/// Renders the index line that links to `file`. It contains the whole rule, because only the index is loaded.
pub fn render_index_line(proposal: &Proposal, file: &str, time_zone: &TimeZone) -> String {
    let description = text::sanitize_line(&proposal.description);
    let (title, rest) = split_title_and_remainder(&description);
    let mut summary = match (rest.as_str(), proposal.reason()) {
        ("", Some(reason)) => text::truncate_end(&text::sanitize_line(reason), MAX_SUMMARY_COLUMNS),
        (rest, _) => rest.to_owned(),
    };
    if let Some(time) = proposal.latest_evidence_time().filter(|_| proposal.kind == MemoryType::Project) {
        summary = format!("{summary} ({})", time_zone.to_datetime(time).date()).trim_start().to_owned();
    }
    format_index_entry(&title, file, &summary)
}

/// Formats a line of MEMORY.md. `summary` may be empty.
pub fn format_index_entry(title: &str, file: &str, summary: &str) -> String {
    let dash = if summary.is_empty() { "" } else { " — " };
    format!("- [{}]({file}){dash}{}", escape_markdown(title), escape_markdown(summary))
}

/// Escapes `line` as a double-quoted YAML scalar.
fn quote_yaml_string(line: &str) -> String {
    let mut quoted = String::from('"');
    for character in line.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\u{feff}' | '\u{fffe}' | '\u{ffff}' => drop(write!(quoted, "\\u{:04x}", u32::from(character))),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

/// Escapes `line` so that it cannot close a link, open one, or start an HTML comment.
fn escape_markdown(line: &str) -> String {
    let code = text::find_code_spans(line);
    let mut escaped = String::with_capacity(line.len());
    for (offset, character) in line.char_indices() {
        if "\\[]<`".contains(character) && !code.iter().any(|span| span.contains(&offset)) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped.replace("<!--", "<\\!--")
}

/// Renders the memory file's text below the frontmatter: the description, its reason and application, and the quotes of
/// the turn that states it.
pub fn render_body(
    proposal: &Proposal,
    time_zone: &TimeZone,
    reason: Option<&str>,
    application: Option<&str>,
) -> String {
    let mut paragraphs = vec![terminate_sentence(&proposal.description)];
    for (label, content) in [(WHY_LABEL, reason), (HOW_TO_APPLY_LABEL, application)] {
        paragraphs.extend(content.map(|content| format!("{label} {}", terminate_sentence(content))));
    }
    if let Some(Evidence { source, .. }) = proposal.find_defining_evidence(time_zone) {
        let (opening, before_date) = match proposal.sessions {
            0 | 1 => ("Said".to_owned(), " on "),
            sessions if proposal.latest_evidence_time() > source.time => {
                (format!("Said in {sessions} sessions"), ", as on ")
            }
            sessions => (format!("Said in {sessions} sessions"), ", last on "),
        };
        let date = source.time.map(|time| format!("{before_date}{}", time_zone.to_datetime(time).date()));
        let turn_evidence = proposal.exact_evidence().filter(|evidence| evidence.source == *source);
        let quotes: Vec<_> = turn_evidence.map(|evidence| evidence.quote.as_str()).collect();
        let quote = text::truncate_end(&text::sanitize_line(&quotes.join(" … ")), MAX_QUOTE_COLUMNS);
        paragraphs.push(format!("{opening}{}: \"{quote}\"", date.unwrap_or_default()));
    }
    paragraphs.join("\n\n")
}

const MAX_TITLE_COLUMNS: usize = 60;

const SEPARATORS: &[&str] = &[", ", "; ", ": ", ". ", " - ", " — ", "，", "；", "。", "："];

/// Splits `rule` into a title and the remainder, without dropping a word. A rule without a suitable boundary is
/// returned whole.
fn split_title_and_remainder(rule: &str) -> (String, String) {
    if text::display_width(rule) <= MAX_TITLE_COLUMNS {
        return (rule.to_owned(), String::new());
    }
    let Some((open, content, close)) = wording::parse_quoted_speech(rule) else {
        let (title, rest) = split_at_phrase_boundary(rule, MAX_TITLE_COLUMNS);
        return (title, rest.to_owned());
    };
    let (title, rest) = split_at_phrase_boundary(content, MAX_TITLE_COLUMNS - text::display_width(open));
    let mark = open.chars().next_back().unwrap_or_default();
    (
        format!("{open}{title}{close}"),
        if rest.is_empty() { String::new() } else { format!("{mark}{rest}{close}") },
    )
}

fn split_at_phrase_boundary(content: &str, columns: usize) -> (String, &str) {
    let max_offset = text::take_columns(content, columns).len();
    let openers = phrases!("opens_phrase");
    let can_end = |&offset: &usize| {
        offset >= max_offset / 4
            && has_balanced_delimiters(&content[..offset])
            && !openers.matches_suffix(&content[..offset])
    };
    let starts = |marks: &'static [&str]| {
        marks.iter().flat_map(|mark| content.match_indices(mark)).map(|(offset, _)| offset)
    };
    let separator_offsets: Vec<_> = starts(SEPARATORS).filter(can_end).collect();
    let phrases = openers.find_all(content).into_iter().filter_map(|phrase_match| {
        let (before, is_word) =
            (&content[..phrase_match.span.start], content[phrase_match.span.clone()].is_ascii());
        if is_word {
            before.strip_suffix(' ').filter(|_| content[phrase_match.span.end..].starts_with(' '))
        } else {
            Some(before)
        }
    });
    let phrases: Vec<_> = phrases.map(str::len).chain(starts(&[" (", "（"])).filter(can_end).collect();
    let within = |offsets: &[usize]| offsets.iter().copied().filter(|&offset| offset <= max_offset).max();
    let beyond = || separator_offsets.iter().chain(&phrases).copied().min();
    let Some(offset) = within(&separator_offsets).or_else(|| within(&phrases)).or_else(beyond) else {
        return (content.to_owned(), "");
    };
    let (title, rest) = content.split_at(offset);
    match SEPARATORS.iter().find_map(|separator| rest.strip_prefix(separator)) {
        Some(rest) => (title.to_owned(), rest.trim_start()),
        None => (format!("{title}…"), rest.trim_start()),
    }
}

/// Whether `text` closes every quotation mark and bracket that it opens.
fn has_balanced_delimiters(text: &str) -> bool {
    let count = |marks: &[char]| text.matches(marks).count();
    // An apostrophe inside a word is not a quotation mark.
    let opens_quote = text.rfind(" '").is_some_and(|offset| {
        let quoted = &text[offset + 2..];
        !quoted.match_indices('\'').any(|(offset, _)| !quoted[offset + 1..].starts_with(char::is_alphabetic))
    });
    !opens_quote
        && !text::blank_code_spans(text).contains('`')
        && count(&['"']).is_multiple_of(2)
        && count(&['(', '（', '[', '{', '“', '「', '『', '【'])
            <= count(&[')', '）', ']', '}', '”', '」', '』', '】'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_proposal(description: &str, body: &str) -> Proposal {
        Proposal {
            id: "0a1b2c3d4e".into(),
            description: description.into(),
            body: body.into(),
            ..Proposal::default()
        }
    }

    #[test]
    fn file_name_cannot_escape_directory() {
        let edited = Proposal { name: "../../.ssh/Config\0".into(), ..build_proposal("Use tabs", "") };
        assert_eq!(edited.file_name(), "feedback_ssh_config.md");
    }

    #[test]
    fn index_line_contains_rule_and_reason() {
        let short = build_proposal("Use pnpm, not npm", "Use pnpm, not npm.\n\n**Why:** npm broke CI.");
        assert_eq!(short.index_line("f.md", &TimeZone::UTC), "- [Use pnpm, not npm](f.md) — npm broke CI");
        let long = build_proposal(
            "When a migration touches the orders table, ask the data team before running it",
            "",
        );
        assert_eq!(
            long.index_line("f.md", &TimeZone::UTC),
            "- [When a migration touches the orders table](f.md) — ask the data team before running it"
        );
    }

    #[test]
    fn description_is_escaped_in_yaml_and_index_line() {
        let hostile = build_proposal("a\"\n---\ntype: user](x.md) <!-- `b[0]` \\", "");
        assert_eq!(
            hostile.file_text().lines().nth(2),
            Some(r#"description: "a\" --- type: user](x.md) <!-- `b[0]` \\""#)
        );
        assert_eq!(
            hostile.index_line("f.md", &TimeZone::UTC),
            r#"- [a" --- type: user\](x.md) \<\!-- `b[0]` \\](f.md)"#
        );
    }

    #[test]
    fn title_ends_between_phrases_and_outside_quotes() {
        for (title, rest) in [
            ("Report every failure with notify(channel, error)…", "rather than by printing it"),
            ("Never open a reply…", "with \"Great question, and thanks for asking\" or the like"),
            ("Never end a reply…", "with 'Hope that helps, and let me know if you're stuck' again"),
            ("Keep the generated protocol buffer bindings permanently untracked", ""),
            ("錯誤訊息一律寫成「發生了什麼，為什麼，以及接下來該怎麼辦」的格式", ""),
        ] {
            let rule = format!("{} {rest}", title.trim_end_matches('…'));
            assert_eq!(split_title_and_remainder(rule.trim_end()), (title.to_owned(), rest.to_owned()));
        }
    }

    #[test]
    fn quoted_speech_is_requoted_in_both_parts() {
        assert_eq!(
            split_title_and_remainder(
                "User said: \"I review on a phone most days, so keep every diff short\""
            ),
            ("User said: \"I review on a phone most days\"".into(), "\"so keep every diff short\"".into())
        );
    }
}
