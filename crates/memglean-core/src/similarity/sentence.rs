//! Analyses the raw text of a rule: its modality, its reason clause, and a heading with list items.

use crate::lexicon::{PhraseMatch, phrases};
use crate::text::{get_list_marker_length, is_unspaced_script};

/// Whether `text` is limited to the present: "this time", "I'm heading out".
pub fn is_temporary_text(text: &str) -> bool {
    phrases!("Temporary passing").is_match(text) && !phrases!("Future for_good").is_match(text)
}

/// Whether `text` is a question or a permission.
pub fn is_hedged(text: &str) -> bool {
    text.contains(['?', '？']) || phrases!("allows").is_match(text)
}

/// Whether the forget `request` concerns a rule. "Forget it, just push" concerns the current task.
pub fn is_rule_withdrawal(request: &str) -> bool {
    let dismisses = phrases!("dismisses").find_all(request).iter().any(|phrase_match| {
        !request[phrase_match.span.clone()].is_ascii()
            || request[phrase_match.span.end..].contains(char::is_alphanumeric)
    });
    !is_temporary_text(request) && (!dismisses || phrases!("names_a_rule").is_match(request))
}

/// Whether `text` has an absolute term such as "never" or "must".
pub fn is_hard_rule(text: &str) -> bool {
    // Phrases do not match inside quotation marks, which enclose a rule written as quoted speech.
    phrases!("absolute").is_match(&text.replace(['"', '「', '」'], " "))
}

const CLAUSE_SEPARATORS: &[char] =
    &[',', ';', '.', '-', '—', '–', '(', ':', '，', '；', '。', '、', '（', '!', '！'];
/// Maximum number of reason markers that are tried.
const MAX_MARKER_COUNT: usize = 16;

/// Splits `text` into the rule and its reason, if it has one. Both are slices of `text`.
pub fn split_rule_and_reason(text: &str) -> (&str, Option<&str>) {
    let markers =
        phrases!("because since reason_label explains remark so therefore ends_reason").find_all(text);
    let split = markers.iter().take(MAX_MARKER_COUNT).find_map(|marker| split_at_marker(text, marker));
    split.map_or((text, None), |(rule, reason)| (rule, Some(reason)))
}

fn split_at_marker<'a>(text: &'a str, marker: &PhraseMatch) -> Option<(&'a str, &'a str)> {
    let (before, from_marker) = text.split_at(marker.span.start);
    let after = &text[marker.span.end..];
    let past_first_word = || from_marker.split_once(' ').map(|(_, rest)| rest);
    let without_because = |reason: &'a str| {
        phrases!("because")
            .match_prefix(reason)
            .map_or(reason, |phrase_match| &reason[phrase_match.span.end..])
    };
    // In "this service exists because…" and 之所以…是因為…, the reason is the main content.
    if !before.trim_end().ends_with(CLAUSE_SEPARATORS) && phrases!("needs_reason").matches_suffix(before) {
        return None;
    }
    let (rule, reason) = match marker.value {
        "reason_label" if !after.starts_with([':', '：']) => return None,
        "because" | "since" | "reason_label" if phrases!("resumes").is_match(after) => return None,
        "because" | "reason_label" => (before, after),
        "since" => (before, past_first_word()?),
        "remark" if !before.trim_end().ends_with(CLAUSE_SEPARATORS) || is_condition_only(before) => {
            return None;
        }
        "explains" | "remark" => (before, from_marker),
        "so" => (past_first_word()?, before),
        "therefore" => (after, without_because(before)),
        _ => (after, &text[..marker.span.end]),
    };
    let (rule, reason) = (trim_separators(rule), trim_separators(reason));
    (is_longer_than_interjection(rule) && is_longer_than_interjection(reason)).then_some((rule, reason))
}

/// Whether `text` is only a condition. In "when a test fails, it stays red", the second clause is not a reason.
fn is_condition_only(text: &str) -> bool {
    !text.trim_end().trim_end_matches(CLAUSE_SEPARATORS).contains(CLAUSE_SEPARATORS)
        && phrases!("if").matches_prefix(text)
}

/// Whether `text` is longer than an interjection such as "no".
fn is_longer_than_interjection(text: &str) -> bool {
    text.contains(' ') && text.len() > 6
        || text.chars().filter(|character| !character.is_ascii()).count() >= 3
}

fn trim_separators(text: &str) -> &str {
    let is_edge = |character: char| character.is_whitespace() || CLAUSE_SEPARATORS.contains(&character);
    let text = text
        .trim_end_matches(is_edge)
        .trim_start_matches(|character| is_edge(character) && character != '.' && character != '-');
    if text.contains(['(', '（']) { text } else { text.trim_end_matches([')', '）']) }
}

pub struct ListWithHeading<'a> {
    pub heading: &'a str,
    pub items: Vec<&'a str>,
}

impl<'a> ListWithHeading<'a> {
    /// Returns `None` unless every line of `quote` after the first is a list item.
    pub fn parse(quote: &'a str) -> Option<Self> {
        let mut lines = quote.lines().map(str::trim).filter(|line| !line.is_empty());
        let first = lines.next().filter(|first| parse_list_item(first).is_none())?;
        let items: Vec<_> = lines.map(parse_list_item).collect::<Option<_>>()?;
        let heading = first.trim_matches(['#', '*', '_', ':', '：', ',', '，', ' ']);
        (!items.is_empty() && !heading.is_empty()).then_some(Self { heading, items })
    }

    /// Joins the heading and the items: "Never: use var; push to main".
    pub fn to_line(&self) -> String {
        let (colon, semicolon) =
            if self.heading.contains(is_unspaced_script) { ("：", "；") } else { (": ", "; ") };
        format!("{}{colon}{}", self.heading, self.items.join(semicolon))
    }
}

/// Returns the text of `line` without its list marker, or `None` if it is not a list item.
fn parse_list_item(line: &str) -> Option<&str> {
    let content = Some(&line[get_list_marker_length(line)..])
        .filter(|text| text.len() < line.len() && !line.starts_with('#'))?;
    Some(content.trim_end_matches(['.', ',', ';', '。', '，', '；', ' ']))
}
