//! Parses the absolute dates in a sentence, and resolves the relative ones.

use std::ops::Range;
use std::sync::LazyLock;

use jiff::ToSpan;
use jiff::civil::Date;
use regex::Regex;

use super::unicode::fold_text;
use crate::lexicon::{PhraseMatch, list_section_lines, phrases};

/// Matches a numeric date in year-month-day order, which is unambiguous in every language.
static NUMERIC_DATE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\b20\d\d[-/.]\d{1,2}[-/.]\d{1,2}\b").expect("the tests compile it"));
const YEARS: Range<i16> = 2000..2100;

/// Returns the dates in folded `text`, in order. A month or a quarter resolves to its last day, and a date
/// without a year to its first occurrence on or after `reference_date`. Ambiguous forms such as `03/04/2026`
/// are skipped.
pub fn find_dates(text: &str, reference_date: Option<Date>) -> Vec<(Range<usize>, Date)> {
    let mut matches: Vec<(Range<usize>, Date)> = Vec::new();
    let phrase_spans = phrases!("date").find_all(text).into_iter().map(|phrase_match| phrase_match.span);
    for span in NUMERIC_DATE.find_iter(text).map(|lexicon_match| lexicon_match.range()).chain(phrase_spans) {
        let is_in_identifier =
            text[..span.start].ends_with(['/', '_']) || text[span.end..].starts_with(['-', '_', '/']);
        if !is_in_identifier
            && matches.iter().all(|(other, _)| other.end <= span.start || span.end <= other.start)
        {
            matches.extend(parse_date(&text[span.clone()], reference_date).map(|date| (span, date)));
        }
    }
    matches.sort_by_key(|(span, _)| span.start);
    matches
}

fn parse_date(text: &str, reference_date: Option<Date>) -> Option<Date> {
    let name = phrases!("month quarter").find(text);
    let (before, after) = name.as_ref().map_or((text, ""), |phrase_match| {
        (&text[..phrase_match.span.start], &text[phrase_match.span.end..])
    });
    let numbers = [before, after]
        .into_iter()
        .flat_map(|digits| digits.split(|character: char| !character.is_ascii_digit()));
    let (years, others): (Vec<i16>, Vec<_>) =
        numbers.filter_map(|digits| digits.parse::<i16>().ok()).partition(|number| YEARS.contains(number));
    let mut parts = name
        .and_then(|phrase_match| phrase_match.value.parse().ok())
        .into_iter()
        .chain(others)
        .map(i8::try_from);
    let (month, day) = (parts.next()?.ok()?, parts.next().transpose().ok()?);
    let build_date = |year| match day {
        Some(day) => Date::new(year, month, day).ok(),
        None => Date::new(year, month, 1).ok().map(Date::last_of_month),
    };
    match years.first() {
        Some(&year) => build_date(year),
        None => {
            let reference_date = reference_date?;
            build_date(reference_date.year())
                .filter(|date| *date >= reference_date)
                .or_else(|| build_date(reference_date.year() + 1))
        }
    }
}

/// Replaces each relative date in `text`, such as "tomorrow" or 下週五, with the date that it denotes on
/// `today`. Recurring events and durations are unchanged. If a phrase is ambiguous, a note with `today` is
/// appended.
pub fn resolve_relative_dates(text: &str, today: Date) -> String {
    let matches = phrases!("relative_date").find_all(text);
    if matches.is_empty() {
        return text.to_owned();
    }
    let is_recurring = phrases!("recurring Never").is_match(text);
    let is_habit = is_recurring || phrases!("Usually WeDo Dont habit").is_match(text);
    let (is_deadline, is_event) =
        (phrases!("deadline").is_match(text), phrases!("deadline event").is_match(text));
    let (mut output, mut copied_end, mut note) = (String::new(), 0, None);
    for phrase_match in matches {
        let (before, after) = (&text[..phrase_match.span.start], &text[phrase_match.span.end..]);
        if before.ends_with(['/', '_', '.', '-']) || after.starts_with(['(', '/', '_']) {
            continue;
        }
        let is_bound = || {
            phrases!("starts_or_ends").matches_suffix(before)
                || phrases!("started_or_ended").matches_prefix(after)
        };
        let (is_certain, is_ambiguous) = match phrase_match.value.split(' ').next() {
            Some("duration") => (false, is_event && !is_recurring),
            Some("some_weekday") => {
                (is_deadline && !is_habit, !is_habit || (is_deadline && !is_recurring) || is_bound())
            }
            Some("weekday" | "next_weekday" | "month_day") => {
                (!phrases!("each_period").is_match(slice_around_match(text, &phrase_match)), false)
            }
            _ => (!is_recurring || is_bound(), false),
        };
        if let Some(date) = is_certain
            .then(|| {
                resolve_relative_date_phrase(&text[phrase_match.span.clone()], phrase_match.value, today)
            })
            .flatten()
        {
            output.extend([&text[copied_end..phrase_match.span.start], &date]);
            copied_end = phrase_match.span.end;
        } else if is_ambiguous || is_certain {
            note = list_section_lines("said_on").next();
        }
    }
    output += &text[copied_end..];
    output.extend(note.map(|note| format!(" {}", today.strftime(note))));
    output
}

/// Returns the text around `phrase_match`, which may show a recurrence such as "the last Friday of every
/// month".
fn slice_around_match<'a>(text: &'a str, phrase_match: &PhraseMatch) -> &'a str {
    const WINDOW_BYTES: usize = 24;
    &text[text.ceil_char_boundary(phrase_match.span.start.saturating_sub(WINDOW_BYTES))
        ..text.floor_char_boundary(phrase_match.span.end + WINDOW_BYTES)]
}

/// Resolves `phrase` relative to `today`. `specification` is `UNIT OFFSET STRFTIME_FORMAT`, from the language
/// file.
fn resolve_relative_date_phrase(phrase: &str, specification: &str, today: Date) -> Option<String> {
    let (unit, rest) = specification.split_once(' ')?;
    let (count, format) = rest.split_once(' ')?;
    let count: i32 = count.parse().ok()?;
    let since_monday = i32::from(today.weekday().to_monday_zero_offset());
    let days_ahead = || Some(phrases!("weekday").find(phrase)?.value.parse::<i32>().ok()? - 1 - since_monday);
    let in_days = |days: i32| today.checked_add(days.days()).ok();
    let month = || today.first_of_month().checked_add(count.months()).ok();
    let date = match unit {
        "day" => in_days(count)?,
        "week" => in_days(7 * count - since_monday)?,
        "weekday" => in_days(7 * count + days_ahead()?)?,
        "some_weekday" => in_days(days_ahead()?.rem_euclid(7))?,
        // The first matching weekday at least `count` days after `today`.
        "next_weekday" => in_days((days_ahead()? - count).rem_euclid(7) + count)?,
        "month" => month()?.last_of_month(),
        "month_day" => month()?.with().day(parse_day_of_month(phrase)?).build().ok()?,
        _ => today.checked_add(count.years()).ok()?,
    };
    Some(date.strftime(format).to_string())
}

/// Parses the day of the month in `phrase`, from digits or from CJK numerals such as 二十五.
fn parse_day_of_month(phrase: &str) -> Option<i8> {
    let digits: String = fold_text(phrase).matches(|character: char| character.is_ascii_digit()).collect();
    let numerals = phrases!("numeral")
        .find_all(phrase)
        .into_iter()
        .filter_map(|phrase_match| phrase_match.value.parse().ok());
    let add = |sum: i8, next: i8| if next == 10 { sum.max(1).checked_mul(10) } else { sum.checked_add(next) };
    digits.parse().ok().or_else(|| numerals.into_iter().try_fold(0, add))
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::civil::date;

    fn format_dates(text: &str) -> Vec<String> {
        find_dates(text, Some(date(2025, 6, 10))).iter().map(|(_, date)| date.to_string()).collect()
    }

    #[test]
    fn every_date_format_parses_to_same_day() {
        for text in ["2025-03-05", "到2025/3/5为止", "march 5th, 2025", "5 mar 2025", "2025 年 3 月 5 日"]
        {
            assert_eq!(format_dates(text), ["2025-03-05"], "{text}");
        }
    }

    #[test]
    fn partial_date_resolves_to_last_matching_day() {
        assert_eq!(
            format_dates("feb 2024, q3 2025, 2025年4月底"),
            ["2024-02-29", "2025-09-30", "2025-04-30"]
        );
        assert_eq!(format_dates("july 1 or 3月2号"), ["2025-07-01", "2026-03-02"]);
    }

    #[test]
    fn file_names_versions_and_ambiguous_forms_are_not_dates() {
        assert_eq!(format_dates("plans/2025-03-05-login.md, 03/04/2025, 2025.13.1, 3个月"), [""; 0]);
    }
}
