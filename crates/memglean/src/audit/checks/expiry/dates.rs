//! Finds the dates and date ranges in a sentence, including those that have only a month and a day.

use std::ops::Range;
use std::sync::LazyLock;

use jiff::civil::Date;
use memglean_core::lexicon::phrases;
use memglean_core::text::{find_dates, is_cjk};
use regex::Regex;

/// A slash with the ASCII text around it, so that a path or a full date is one match.
static SLASHED_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[0-9a-z_]*(?:\.?/[0-9a-z_]+(?:\.[0-9a-z_]+)*)+").expect("the tests compile it")
});
const RANGE_SEPARATORS: [&str; 14] =
    ["to", "through", "thru", "until", "till", "-", "–", "—", "~", "〜", "到", "至", "起到", "から"];
const COMMON_DENOMINATORS: [i8; 7] = [2, 3, 4, 5, 8, 10, 16];

/// A date, or a range of dates.
pub struct DateMention {
    pub span: Range<usize>,
    /// The last day. If the order of day and month is ambiguous, the later interpretation.
    pub end: Date,
    /// It is a range that occurs once, and limits an instruction or a plan.
    pub is_period: bool,
}

/// One date, before ranges are joined.
struct DateToken {
    span: Range<usize>,
    /// The date if the month is written first, and if the day is.
    interpretations: [Option<Date>; 2],
    /// It may be a fraction, as `3/4` may.
    is_fraction: bool,
}

/// The dates and ranges in folded `text`, in order. Without a year, each is the first that ends on or after
/// `saved_date`.
pub fn find_date_mentions(text: &str, saved_date: Option<Date>) -> Vec<DateMention> {
    let to_token = |(span, date)| DateToken { span, interpretations: [Some(date); 2], is_fraction: false };
    let mut tokens: Vec<_> = find_dates(text, saved_date).into_iter().map(to_token).collect();
    tokens.extend(
        SLASHED_TOKEN.find_iter(text).filter_map(|token| parse_month_day(text, token.range(), saved_date?)),
    );
    tokens.sort_by_key(|token| token.span.start);
    let is_range = |first: &DateToken, second: &DateToken| {
        let separator = text.get(first.span.end..second.span.start).unwrap_or_default().trim();
        RANGE_SEPARATORS.contains(&separator)
            || separator == "and" && text[..first.span.start].ends_with("between ")
    };
    let to_mention = |tokens: &[DateToken]| {
        let (first, last, names_deadline) =
            (tokens.first()?, tokens.last()?, phrases!("deadline").is_match(text));
        if tokens.iter().all(|token| token.is_fraction) && !names_deadline {
            return None;
        }
        // Both ends of a range are written in the same order.
        let get_end = |order: usize| first.interpretations[order].and(last.interpretations[order]);
        let span = first.span.start..last.span.end;
        // A range with a year often selects records, as in "use the old schema for orders from … to …".
        let has_year = text[span.clone()]
            .split(|character: char| !character.is_ascii_digit())
            .any(|digits| digits.len() == 4);
        let is_period = tokens.len() > 1 && (names_deadline || !has_year) && !is_recurring(text);
        Some(DateMention { span, end: get_end(0).max(get_end(1))?, is_period })
    };
    tokens.chunk_by(is_range).filter_map(to_mention).collect()
}

fn is_recurring(text: &str) -> bool {
    phrases!("recurring").is_match(text)
        || ["annual", "yearly", "年度", "毎年"].iter().any(|word| text.contains(word))
}

/// Parses `text[span]` as `12/15` or `15/12`. In CJK text the month is first.
fn parse_month_day(text: &str, span: Range<usize>, saved_date: Date) -> Option<DateToken> {
    let (first, second) = text[span.clone()].split_once('/')?;
    let (first, second): (i8, i8) = (first.parse().ok()?, second.parse().ok()?);
    let find_next_date = |month, day| {
        let mut dates =
            [0, 1].into_iter().filter_map(|offset| Date::new(saved_date.year() + offset, month, day).ok());
        dates.find(|date| *date >= saved_date)
    };
    let interpretations =
        [find_next_date(first, second), find_next_date(second, first).filter(|_| !text.contains(is_cjk))];
    let is_fraction = first < second && COMMON_DENOMINATORS.contains(&second);
    Some(DateToken { span, interpretations, is_fraction })
}
