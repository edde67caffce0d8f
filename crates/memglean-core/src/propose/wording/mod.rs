//! Derives the text of a rule from the user's quote. Nothing is added that the quote's turn does not state.

#[cfg(test)]
mod tests;

use jiff::civil::Date;

use crate::lexicon::{PhraseMatch, list_section_lines, phrases};
use crate::similarity::{ListWithHeading, Statement, split_rule_and_reason};
use crate::text::{self, get_list_marker_length, is_cjk, is_kana, is_unspaced_script, split_sentences};

pub const WHY_LABEL: &str = "**Why:**";
pub const HOW_TO_APPLY_LABEL: &str = "**How to apply:**";

const MAX_DESCRIPTION_COLUMNS: usize = 240;
pub const MAX_QUOTE_COLUMNS: usize = 400;
const TRAILING_PUNCTUATION: &[char] = &['.', '。', '!', '！', ',', '，', ';', '；', '、', '~', '～', ' '];

/// The text of a rule, derived from one quote.
#[derive(Debug, Clone, PartialEq)]
pub struct RuleText {
    pub rule: String,
    pub reason: Option<String>,
    pub is_standalone: bool,
}

impl RuleText {
    /// `next_sentence` is the text that follows `quote`, and `day` is the date against which relative dates are
    /// resolved.
    pub fn from_quote(quote: &str, next_sentence: Option<&str>, day: Option<Date>) -> Self {
        let resolve_dates = |content: &str| {
            day.map_or_else(|| content.to_owned(), |day| text::resolve_relative_dates(content, day))
        };
        if let Some(list) = ListWithHeading::parse(quote) {
            return Self::from_list(list, resolve_dates);
        }
        let quote_line = text::sanitize_line(quote);
        let extended_quote = text::sanitize_line(&format!("{quote}{}", next_sentence.unwrap_or_default()));
        let (rule, reason) = split_rule_and_reason(strip_discourse_markers(&quote_line));
        let later_reason = || match split_rule_and_reason(&extended_quote) {
            (before, reason)
                if before.trim_end_matches(TRAILING_PUNCTUATION)
                    == quote_line.trim_end_matches(TRAILING_PUNCTUATION) =>
            {
                reason
            }
            _ => None,
        };
        // The reason ends with its sentence; later sentences belong to the rule.
        let (reason, more) = reason.or_else(later_reason).map(split_first_sentence).unzip();
        let reason = reason.map(|reason| resolve_dates(reason.trim_end_matches(TRAILING_PUNCTUATION)));
        let rule = strip_discourse_markers(rule).trim_end_matches(TRAILING_PUNCTUATION);
        let rule = match more
            .flatten()
            .map(|more| more.trim_end_matches(TRAILING_PUNCTUATION))
            .filter(|more| !more.is_empty())
        {
            Some(more) if rule.contains(is_unspaced_script) => resolve_dates(&format!("{rule}。{more}")),
            Some(more) => resolve_dates(&format!("{rule}. {more}")),
            None => resolve_dates(rule),
        };
        Self {
            is_standalone: text::display_width(&rule) <= MAX_DESCRIPTION_COLUMNS && is_standalone_rule(&rule),
            rule: rewrite_first_person(
                &text::truncate_end(&rule, MAX_DESCRIPTION_COLUMNS),
                capitalize_first_word,
            ),
            reason: reason.map(|reason| rewrite_first_person(&reason, str::to_owned)),
        }
    }

    /// Joins `list` into one line. No item is truncated or treated as a reason.
    fn from_list(list: ListWithHeading, resolve_dates: impl Fn(&str) -> String) -> Self {
        let list = ListWithHeading { heading: strip_heading_markers(list.heading), ..list };
        let rule = resolve_dates(&text::sanitize_line(&list.to_line()));
        Self {
            is_standalone: text::display_width(&rule) <= MAX_QUOTE_COLUMNS
                && list.items.iter().all(|item| is_standalone_rule(item)),
            rule: rewrite_first_person(&rule, capitalize_first_word),
            reason: None,
        }
    }

    pub fn mentions_user(&self) -> bool {
        phrases!("a_user").is_match(&self.rule)
    }

    pub fn is_quoted_speech(&self) -> bool {
        strip_speech_delimiters(&self.rule) != self.rule
    }
}

fn split_first_sentence(content: &str) -> (&str, Option<&str>) {
    let end = split_sentences(content).first().map_or(content.len(), |first| first.end);
    let (first, rest) = content.split_at_checked(end).unwrap_or((content, ""));
    (first, Some(rest.trim()).filter(|rest| !rest.is_empty()))
}

pub fn terminate_sentence(content: &str) -> String {
    let content = text::sanitize_line(content);
    let terminator = match content.chars().next_back() {
        Some(last) if TRAILING_PUNCTUATION.contains(&last) || "?？:：…\"」".contains(last) => "",
        // A full stop would become part of the URL.
        _ if content.rsplit(' ').next().is_some_and(|word| word.contains("://")) => "",
        _ if content.contains(is_unspaced_script) => "。",
        _ => ".",
    };
    content + terminator
}

/// Capitalizes the first word of `content` if it looks like English. Names such as `pnpm` and `main.rs` keep their
/// case.
fn capitalize_first_word(content: &str) -> String {
    let first = content.split([' ', ',', ':']).next().unwrap_or_default();
    let is_word = first.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'\'');
    let is_word = is_word && first.contains(['a', 'e', 'i', 'o', 'u', 'y']) && !content.contains(is_cjk);
    let is_contrasted = content[first.len()..].trim_start_matches(',').starts_with(" not ") && first != "do";
    let mut capitalized = content.to_owned();
    if let Some(initial) = capitalized.get_mut(..1).filter(|_| is_word && !is_contrasted) {
        initial.make_ascii_uppercase();
    }
    capitalized
}

const PUNCTUATION: &[char] = &[',', '.', ':', ';', '!', '—', '–', '，', '。', '：', '；', '！', '、'];

/// Removes list markers and conversational phrases, such as "no," and "from now on", from both ends of `text`.
fn strip_discourse_markers(text: &str) -> &str {
    strip_markers_to_min_length(text, 4)
}

/// Like [`strip_discourse_markers`], for a list heading, which can be as short as 不要.
fn strip_heading_markers(heading: &str) -> &str {
    strip_markers_to_min_length(heading, 2)
}

fn strip_markers_to_min_length(text: &str, min_character_count: usize) -> &str {
    let mut rest = text.trim();
    while let Some(shorter) = strip_leading_marker(rest)
        .or_else(|| strip_trailing_marker(rest))
        .filter(|candidate| candidate.chars().count() >= min_character_count)
    {
        rest = shorter;
    }
    rest
}

fn strip_leading_marker(text: &str) -> Option<&str> {
    if let Some(item) = text
        .strip_prefix("> ")
        .or(Some(&text[get_list_marker_length(text)..]))
        .filter(|candidate| candidate.len() < text.len())
    {
        return Some(item.trim_start());
    }
    let after = |phrase_match: Option<PhraseMatch>| {
        Some(text.split_at(phrase_match.filter(|found| found.span.start == 0)?.span.end))
    };
    let is_pause = |rest: &str| rest.trim_start().starts_with(PUNCTUATION) || rest.starts_with(" - ");
    let paused = after(phrases!("interjection nags").match_prefix(text))
        .filter(|(marker, rest)| is_pause(rest) || (!marker.is_ascii() && rest.starts_with(' ')));
    let plain = after(phrases!("opener from_now_on").match_prefix(text)).filter(|(marker, rest)| {
        marker.ends_with(is_unspaced_script) || rest.starts_with(' ') || is_pause(rest)
    });
    let announcing = after(phrases!("announces").match_prefix(text))
        .filter(|(_, rest)| rest.trim_start().starts_with([':', '：']));
    let rest = [paused, plain, announcing]
        .into_iter()
        .flatten()
        .map(|(_, rest)| rest)
        .min_by_key(|rest| rest.len())?;
    // Keeps the dot of `.env`, and removes that of "no. use tabs".
    let rest = rest
        .trim_start_matches(PUNCTUATION)
        .trim_start()
        .trim_start_matches(|character| character != '.' && PUNCTUATION.contains(&character));
    Some(rest.trim_start())
}

fn strip_trailing_marker(text: &str) -> Option<&str> {
    let is_rhetorical = phrases!("nags").matches_suffix(text);
    let text = text.trim_end_matches(|character| {
        ".!。！ ".contains(character) || (is_rhetorical && "?？".contains(character))
    });
    let (rest, closer) = text.split_at(
        phrases!("closer nags").match_suffix(text).filter(|found| found.span.end == text.len())?.span.start,
    );
    let is_apart = !closer.is_ascii() || rest.ends_with(' ') || rest.ends_with(PUNCTUATION);
    is_apart.then(|| rest.trim_end().trim_end_matches(PUNCTUATION))
}

/// Whether `rule` has no explicit sign of depending on the conversation: truncation, a question or a dangling reference.
fn is_standalone_rule(rule: &str) -> bool {
    let is_cut_off = rule.ends_with([':', '：', '…', '(', '（'])
        || rule.starts_with(['/', '@'])
        || phrases!("loose_end").matches_suffix(rule);
    let is_question = rule.contains(['？', '¿'])
        || rule.ends_with('?')
        || rule.contains("? ")
        || phrases!("asks").is_match(rule);
    let lacks_antecedent =
        |pronoun: PhraseMatch| Statement::new(&rule[..pronoun.span.start]).word_count() < 2;
    // "Go with B" refers to an option that Claude listed.
    let names_an_option = rule.split([' ', '+', ',']).any(|word| word == "B");
    let has_external_reference = phrases!("points_away").is_match(rule)
        || phrases!("pronoun").find(rule).is_some_and(lacks_antecedent)
        || phrases!("lacks_object").matches_prefix(rule);
    !is_cut_off
        && !is_question
        && !names_an_option
        && !has_external_reference
        && !Statement::new(rule).is_empty()
}

/// Maximum first-person pronouns that are rewritten. A sentence with more is usually a narrative, and is quoted
/// instead.
const MAX_FIRST_PERSON_COUNT: usize = 3;

const SPEECH_DELIMITERS: [(&str, &str); 4] =
    [("User said: \"", "\""), ("使用者說：「", "」"), ("用户说：「", "」"), ("ユーザーの発言：「", "」")];

/// Rewrites "I" as "the user", because "I" in a memory means Claude, and applies `postprocess`. If that is not
/// possible, returns `content` as quoted speech.
fn rewrite_first_person(content: &str, postprocess: fn(&str) -> String) -> String {
    if let Some(line) = convert_to_third_person(content, postprocess) {
        return postprocess(&line);
    }
    let [english, traditional, simplified, japanese] = SPEECH_DELIMITERS;
    let (open, close) = match () {
        () if content.contains(is_kana) => japanese,
        () if !content.contains(is_unspaced_script) => english,
        () if has_simplified_chinese(content) => simplified,
        () => traditional,
    };
    format!("{open}{content}{close}")
}

/// Splits `User said: "…"` into its prefix, content and suffix.
pub fn parse_quoted_speech(line: &str) -> Option<(&'static str, &str, &'static str)> {
    SPEECH_DELIMITERS
        .iter()
        .find_map(|&(open, close)| Some((open, line.strip_prefix(open)?.strip_suffix(close)?, close)))
}

/// Returns the content of `User said: "…"`, or `line` if it is not quoted speech.
pub fn strip_speech_delimiters(line: &str) -> &str {
    parse_quoted_speech(line).map_or(line, |(_, content, _)| content)
}

/// Whether `text` has a first-person singular pronoun.
fn has_first_person_pronoun(text: &str) -> bool {
    // Apostrophes are replaced so that "I'd" is not tokenized as "id".
    phrases!("person").is_match(&text.replace(['\'', '’'], " "))
}

/// Returns `None` if a verb has no known third-person form, or if "the user" would be ambiguous.
fn convert_to_third_person(content: &str, postprocess: fn(&str) -> String) -> Option<String> {
    if !has_first_person_pronoun(content) {
        return Some(content.to_owned());
    }
    let order = phrases!("orders").match_prefix(content);
    let content = order.map_or(content.to_owned(), |phrase_match| {
        format!("{}{}", phrase_match.value, &content[phrase_match.span.end..])
    });
    let content = content.trim_start();
    let mentions = phrases!("speaker").find_all(content);
    if mentions.len() > MAX_FIRST_PERSON_COUNT
        || (!mentions.is_empty() && phrases!("a_user").is_match(content))
    {
        return None;
    }
    let (mut line, mut offset) = (String::new(), 0);
    for (mention_index, PhraseMatch { span, value }) in mentions.into_iter().enumerate() {
        line += content.get(offset..span.start)?;
        offset = span.end;
        let value = value
            .split_once('/')
            .map_or(value, |(first, again)| if mention_index == 0 { first } else { again });
        let simplified =
            phrases!("simplified_form").match_prefix(value).filter(|_| has_simplified_chinese(content));
        let value = simplified.map_or(value, |phrase_match| phrase_match.value);
        let value = if line.ends_with(". ") { postprocess(value) } else { value.to_owned() };
        // A trailing ellipsis in `value` means that the following verb must be conjugated.
        let Some(subject) = value.strip_suffix('…') else {
            line += &value;
            continue;
        };
        let start = offset
            + phrases!("before_verb")
                .match_prefix(&content[offset..])
                .map_or(0, |phrase_match| phrase_match.span.end);
        let verb = phrases!("third_person").match_prefix(&content[start..])?;
        line += &format!("{subject}{}{}", &content[offset..start + verb.span.start], verb.value);
        offset = start + verb.span.end;
    }
    Some(line + &content[offset..]).filter(|line| !has_first_person_pronoun(line))
}

/// Whether `content` has a character that only Simplified Chinese uses.
fn has_simplified_chinese(content: &str) -> bool {
    let mut common = list_section_lines("simplified_letters");
    common.any(|letters| content.contains(|letter| letters.contains(letter)))
}
