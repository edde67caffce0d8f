//! `expired` and `temporary`: memories whose validity is limited in time or to one task.

mod dates;
mod one_off;

use std::ops::Range;

use jiff::civil::Date;
use memglean_core::facts::MemoryType;
use memglean_core::lexicon::phrases;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::similarity::split_rule_and_reason;
use memglean_core::text::{blank_code_spans, fold_text};

use self::dates::{DateMention, find_date_mentions};
pub use self::one_off::OneOffRequestFinder;
use super::MAX_SENTENCE_BYTES;
use crate::audit::directory::{MemoryForm, ParsedDirectory, ParsedMemory, is_imperative};
use crate::audit::finding::{Category, Finding, Kind};
use crate::memory::{Segment, SegmentRole, normalize_alphanumeric};
use crate::text::format_quote;

/// A `project` memory gets a note after this many days without a change.
const MAX_UNCHANGED_DAYS: i64 = 90;
/// A date that precedes the frontmatter's by more days than this is history, not a deadline.
const MAX_DEADLINE_AGE_DAYS: i32 = 180;
/// The same limit relative to the file's modification time, which may be that of a copy.
const MAX_UNDATED_DEADLINE_AGE_DAYS: i32 = 365;
/// Longer text before a colon is a sentence, not a label.
const MAX_LABEL_BYTES: usize = 200;

/// `expired`: a file that is marked as superseded. No other check reports it, since it is never `unindexed`.
pub fn check_superseded_notices(directory: &ParsedDirectory) -> Vec<Finding> {
    let check_memory = |memory: &ParsedMemory| {
        let file = memory.file?;
        let (line, marker) = file.find_superseded_notice()?;
        let marker = format_quote(&directory.context.masker.mask(marker.trim()));
        let finding =
            Finding::new(Kind::Expired, &file.path, line, format!("it calls itself superseded: {marker}"))
                .with_memory(memory, Category::NoLongerTrue)
                .with_suggestion(
                    directory.formatter.suggest_review().with_prefix("unless you keep it as a record, "),
                );
        Some(Finding { is_about_whole_file: true, ..finding })
    };
    directory.memories.iter().filter_map(check_memory).collect()
}

/// `expired`: a deadline that has passed, or a `project` memory that has not changed for months.
pub fn check_expired_memories(directory: &ParsedDirectory) -> Vec<Finding> {
    let context = directory.context;
    let check_memory = |memory: &ParsedMemory| {
        let saved_date = memory.saved.map(|time| context.to_local_date(time));
        if let Some((segment, deadline)) = find_effective_deadline(memory, saved_date) {
            return (deadline < context.now.date())
                .then(|| build_deadline_finding(directory, memory, segment, deadline, saved_date));
        }
        let file = memory.file.filter(|file| file.kind == Some(MemoryType::Project))?;
        let days = context.now.timestamp().duration_since(file.modified?).as_hours() / 24;
        (days >= MAX_UNCHANGED_DAYS).then(|| {
            Finding::new(Kind::Expired, &file.path, 1, format!("a project memory, unchanged for {days} days"))
                .with_memory(memory, Category::Keep)
                .into_note("check that it still holds")
        })
    };
    directory.memories.iter().filter_map(check_memory).collect()
}

fn build_deadline_finding(
    directory: &ParsedDirectory,
    memory: &ParsedMemory,
    segment: &Segment,
    deadline: Date,
    saved_date: Option<Date>,
) -> Finding {
    let new_finding = |message, category| {
        Finding::from_segment(Kind::Expired, segment, message).with_memory(memory, category)
    };
    if !is_binding_deadline(&segment.text, saved_date) {
        return new_finding(format!("it names an end date, {deadline}, that has passed"), Category::Keep)
            .into_note("if that date is a deadline, check that it still holds");
    }
    let message = format!("its deadline, {deadline}, has passed");
    let is_lasting_rule = |other: &Segment| {
        !other.is_guidance
            && is_imperative(other)
            && normalize_alphanumeric(&other.text) != normalize_alphanumeric(&segment.text)
            && !other.text.contains(char::is_numeric)
    };
    if memory.form == MemoryForm::Notes || memory.body().any(is_lasting_rule) {
        return new_finding(message, Category::Keep)
            .with_suggestion("give it the new date, or delete that sentence and keep the rest");
    }
    new_finding(message, Category::NoLongerTrue).with_suggestion(
        directory.formatter.suggest_claim_removal(memory).with_prefix("give it the new date, or "),
    )
}

/// Whether the end date in `sentence` limits an instruction or a plan, rather than a set of records.
fn is_binding_deadline(sentence: &str, saved_date: Option<Date>) -> bool {
    let text = fold_text(&blank_code_spans(split_rule_and_reason(sentence).0));
    let modifies_noun = |span: &Range<usize>| {
        let (before, after) = (&text[..span.start], text[span.end..].trim_start());
        let words_before: Vec<_> = before.split_whitespace().collect();
        // In "orders until DATE are archived" the clause's verb follows the date.
        let precedes_verb = words_before.len() > 1
            && after.starts_with(|character: char| character.is_ascii_alphabetic())
            && !phrases!("preposition loose_end if was_end").matches_prefix(after);
        // In "use the old schema for orders until DATE" the date may select the orders.
        let follows_object = matches!(words_before[..], [.., "for" | "of", _, "until" | "through"]);
        precedes_verb
            || follows_object
            || after.chars().take(3).any(|character| matches!(character, '的' | 'の'))
    };
    phrases!("binds deadline").is_match(&text)
        && !find_date_mentions(&text, saved_date).iter().all(|mention| modifies_noun(&mention.span))
}

/// The latest deadline of `memory`. On a page of notes, whose lines are independent, the earliest.
fn find_effective_deadline<'a>(
    memory: &ParsedMemory<'a>,
    saved_date: Option<Date>,
) -> Option<(&'a Segment, Date)> {
    // The reason for a rule is about the past, but the reason for a piece of work is often its deadline.
    let is_relevant =
        |segment: &&Segment| segment.role != SegmentRole::Reason || memory.kind == Some(MemoryType::Project);
    let is_recent = |(segment, date): &(&Segment, Date)| {
        let age_days = saved_date.map_or(0, |saved_date| (saved_date - *date).get_days());
        if memory.file.is_some_and(|file| file.has_frontmatter_date) {
            age_days <= MAX_DEADLINE_AGE_DAYS
        } else {
            age_days <= MAX_UNDATED_DEADLINE_AGE_DAYS || phrases!("binds").is_match(&segment.text)
        }
    };
    let deadlines = (memory.segments().filter(is_relevant))
        .filter_map(|segment| Some((segment, parse_deadline(&segment.text, saved_date)?)))
        .filter(is_recent);
    if memory.form == MemoryForm::Notes {
        deadlines.min_by_key(|(_, date)| *date)
    } else {
        deadlines.rev().max_by_key(|(segment, date)| (*date, segment.role == SegmentRole::Prose))
    }
}

/// The latest date in `sentence`, if it sets a deadline. `saved_date` supplies a missing year.
/// A relative date, a yearly period and a past event ("was down until …") set none.
fn parse_deadline(sentence: &str, saved_date: Option<Date>) -> Option<Date> {
    if sentence.len() > MAX_SENTENCE_BYTES || !sentence.contains(char::is_numeric) {
        return None;
    }
    let text = fold_text(&blank_code_spans(sentence));
    let dates = find_date_mentions(&text, saved_date);
    let is_deadline = dates.iter().any(|DateMention { span, is_period, .. }| {
        *is_period
            || ends_with_deadline_marker(&text[..span.start])
            || phrases!("was_end").matches_prefix(&text[span.end..])
    });
    let latest = dates.iter().map(|mention| mention.end).max();
    latest.filter(|_| is_deadline && !describes_past_event(split_rule_and_reason(&text).0))
}

/// Whether a date that follows `text` is an end date: "due on Wednesday, …".
fn ends_with_deadline_marker(text: &str) -> bool {
    let strip_filler =
        |rest: &&str| Some(&text[..phrases!("before_date weekday").match_suffix(rest)?.span.start]);
    std::iter::successors(Some(text), strip_filler).any(|prefix| phrases!("ends_at").matches_suffix(prefix))
}

fn describes_past_event(text: &str) -> bool {
    let subject = phrases!("subject").match_prefix(text);
    let verb = subject.and_then(|subject| text[subject.span.end..].split_whitespace().next());
    let is_past_tense = |verb: &str| verb.len() > 3 && verb.ends_with("ed") && !verb.ends_with("eed");
    phrases!("history").is_match(text) || verb.is_some_and(is_past_tense)
}

/// `temporary`: a one-off request or the state of a task, stored as if it were a rule.
pub fn check_temporary_memories(directory: &ParsedDirectory) -> Vec<Finding> {
    let mut findings = Vec::new();
    for memory in &directory.memories {
        let new_finding = |segment, message| {
            Finding::from_segment(Kind::Temporary, segment, message).with_memory(memory, Category::OneTask)
        };
        if let Some(summary) = memory.summary().filter(|_| is_task_state(memory)) {
            let message = "it is the state of one task, which later sessions will take for the present";
            let prefix = "if that work is over, save what it taught, then ";
            let finding = Finding { is_about_whole_file: true, ..new_finding(summary, message) };
            findings.push(finding.with_suggestion(directory.formatter.suggest_review().with_prefix(prefix)));
        }
        let sentences = memory.claims.iter().copied().chain(memory.details());
        // "How to apply" refers to whichever task is current.
        for segment in sentences.filter(|segment| !segment.is_guidance && has_time_limit(&segment.text)) {
            let removal = if memory.is_claim(segment) {
                directory.formatter.suggest_claim_removal(memory)
            } else {
                "delete the line".into()
            };
            let finding = new_finding(segment, "it was meant for the moment, but is kept as a rule");
            findings.push(finding.with_suggestion(removal.with_prefix("if that work is over, ")));
        }
    }
    findings
}

/// Whether `sentence` limits itself to the present or to one task, and is not a conditional or recurring rule.
fn has_time_limit(sentence: &str) -> bool {
    let text = strip_speech_delimiters(sentence);
    let Some(phrase) = phrases!("for_one_task for_a_while temporarily").find(text) else { return false };
    // "Temporarily" is a duration, which a condition on either side can govern.
    let condition_scope = if phrase.value == "temporarily" { text } else { &text[..phrase.span.start] };
    !phrases!("any_time").is_match(condition_scope) && !phrases!("every_time from_now_on").is_match(text)
}

/// Whether `memory` is titled as a status, lists remaining work and mentions the current session or branch.
/// Each of those alone also occurs in lasting notes.
fn is_task_state(memory: &ParsedMemory) -> bool {
    let Some(file) = memory.file.filter(|file| matches!(file.kind, None | Some(MemoryType::Project))) else {
        return false;
    };
    let segments = memory.own_segments.iter();
    let heading = segments.clone().find(|segment| segment.role != SegmentRole::Summary);
    let heading = heading.filter(|segment| segment.role == SegmentRole::Heading);
    let description =
        segments.clone().filter(|segment| segment.role == SegmentRole::Summary && !is_imperative(segment));
    let names = [file.stem(), file.display_name()].map(|name| name.replace(['_', '-'], " "));
    let mut titles = description.chain(heading).map(|segment| segment.text.replace('-', " ")).chain(names);
    titles.any(|title| phrases!("state_title").is_match(&title))
        && segments
            .filter_map(get_section_label)
            .any(|label| phrases!("left_label task_label").matches_prefix(label))
        && memory.body().any(|segment| !segment.is_guidance && phrases!("this_work").is_match(&segment.text))
}

/// The text of a heading, or the text before the first colon of another `segment`.
fn get_section_label(segment: &Segment) -> Option<&str> {
    let text = segment.text.trim_start_matches(|character: char| !character.is_alphabetic());
    if segment.role == SegmentRole::Heading {
        return Some(text);
    }
    Some(text.split_once([':', '：'])?.0).filter(|label| label.len() <= MAX_LABEL_BYTES)
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    fn parse_test_deadline(sentence: &str) -> Option<Date> {
        parse_deadline(sentence, Some(date(2025, 1, 20)))
    }

    #[test]
    fn parses_absolute_deadlines() {
        for sentence in [
            "Merges are frozen until 2025-03-05.",
            "The deadline for the billing rewrite is March 5, 2025",
            "Invoices export is due on Wednesday, 5 March 2025",
            "The migration must be finished by 2025-03-05",
            "No deploys until March 5.",
            "The staging certificate expires 2025/03/05",
            "Deadline: 2025-03-05 (said on 2025-01-20)",
            "Don't publish the post before 2025-03-05.",
            "Rotate the signing key by 2025-03-05",
            "Code freeze from 2025-03-01 to 2025-03-05",
            "The trial runs until 2025-03-05 because the order was late.",
            "新版預計在 2025 年 3 月 5 日上線",
            "發版凍結到 2025-03-05 為止",
            "2025年3月5日之前必須完成搬遷",
            "截止日期：２０２５／３／５",
        ] {
            assert_eq!(parse_test_deadline(sentence), Some(date(2025, 3, 5)), "{sentence}");
        }
    }

    #[test]
    fn ignores_past_and_recurring_dates() {
        for sentence in [
            "We moved to Postgres on 2025-03-05.",
            "The cache was broken until 2025-03-05.",
            "We used Jenkins until March 2025.",
            "Fixed by Ana on 2025-03-05",
            "Accounts created before 2025-03-05 must keep the old hash.",
            "You should ignore data before 2025-03-05.",
            "Run `report --until 2025-03-05` for the old figures.",
            "Use pnpm (decided 2025-03-05).",
            "The tax report is due by March 5 every year.",
            "Due to the 2025-03-05 outage, migrations need a review.",
            "The bundle must shrink by 1/2.",
            "每年要在3月5日申報",
            "舊版一直用到 2025-03-05 為止",
            "2025年3月5日之前的資料不要動",
            "直到 2025-03-05 才修好",
        ] {
            assert_eq!(parse_test_deadline(sentence), None, "{sentence}");
        }
    }

    #[test]
    fn uses_latest_date_of_extended_deadline() {
        assert_eq!(parse_test_deadline("Due 2025-03-05, now 2025-09-01"), Some(date(2025, 9, 1)));
    }

    #[test]
    fn detects_one_off_requests() {
        for sentence in [
            "Skip the browser tests for now.",
            "Temporarily use the staging bucket",
            "Don't touch the lock file in this PR",
            "User said: \"leave the linter off for now\"",
            "Use the stub mailer until the mail server is back",
            "Don't deploy today",
            "临时把重试关掉",
            "這次只改後端",
            "這次先不要跑測試",
            "暂时关闭 lint",
            "Skip the browser tests for now, even if they pass",
        ] {
            assert!(has_time_limit(sentence), "{sentence}");
        }
    }

    #[test]
    fn ignores_lasting_rules_about_temporary_things() {
        for sentence in [
            "Put temporary files in tmp/",
            "Don't leave \"for now\" comments in the code",
            "Never disable a test, not even temporarily",
            "Always sign commits, not just this time",
            "You can temporarily raise the log level to see queries",
            "Before you stop, list what changed in this session",
            "Don't open a pull request until the tests pass",
            "临时文件放在 tmp/",
            "Keep this timeout under a minute",
            "暫存檔一律放在 tmp/",
            "不要留下「暫時」的註解",
            "每次提交前先跑測試",
            "If a test is flaky, skip it for now",
            "Temporarily raise the log level when debugging",
        ] {
            assert!(!has_time_limit(sentence), "{sentence}");
        }
    }
}
