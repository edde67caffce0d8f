//! Parses dates, relative dates and durations in English, Chinese and Japanese.

use std::ops::Range;

use jiff::civil::{Date, DateTime};
use jiff::{SignedDuration, Span, Timestamp, ToSpan, ZonedDateTime};
use memglean_core::lexicon::phrases;
use unicode_normalization::UnicodeNormalization;

/// The time range that `input` names: a whole day, week, month or year, or one instant.
pub fn parse_time_expression(input: &str, now: &ZonedDateTime) -> Result<Range<Timestamp>, String> {
    let input = input.nfkc().collect::<String>().trim().to_lowercase();
    let build_range = |first: Date, length: Span| -> Result<_, jiff::Error> {
        let start = first.to_zoned_datetime(now.time_zone().clone())?;
        Ok(start.timestamp()..start.checked_add(length)?.timestamp())
    };
    let instant = |time: Timestamp| Ok(time..time.checked_add(SignedDuration::from_nanos(1))?);
    let period = match (input.as_str(), parse_date_components(&input).as_deref()) {
        ("now", _) => instant(now.timestamp()),
        _ if let Some((first, length)) = parse_month_expression(&input, now.date()) => {
            first.and_then(|date| build_range(date, length))
        }
        (_, Some(&[year @ 1000..=9999])) => {
            build_date(year, 1, 1).and_then(|date| build_range(date, 1.year()))
        }
        (_, Some(&[year @ 1000..=9999, month, day])) => {
            build_date(year, month, day).and_then(|date| build_range(date, 1.day()))
        }
        (_, Some(&[year @ 1000..=9999, month])) => {
            build_date(year, month, 1).and_then(|date| build_range(date, 1.month()))
        }
        (_, Some([_, _] | [_, _, _])) => {
            return Err("the order of day and month is ambiguous; put the year first".into());
        }
        _ => match (parse_instant(&input, now), parse_span(&input)?) {
            (Some(time), _) => instant(time),
            (_, Some(span)) => now.checked_sub(span.abs()).and_then(|then| instant(then.timestamp())),
            _ => match parse_relative_date(&input, now.date()) {
                Some((first, length)) => build_range(first, length),
                None => return Err("that is neither a date nor a length of time".into()),
            },
        },
    };
    period.map_err(|_| "there is no such date".into())
}

/// The first day and the length of "october", "5 Oct 2025", 10月 or 十月五日. Without a year, it is the latest occurrence
/// that has started.
fn parse_month_expression(input: &str, today: Date) -> Option<(Result<Date, jiff::Error>, Span)> {
    let (month, others): (i16, Vec<_>) = match (input.split_once('月'), phrases!("month").find(input)) {
        (Some((before, after)), _) => {
            let (year, month) = before.split_once('年').unwrap_or(("", before));
            (parse_number(month)?, vec![year, after.trim_end_matches(['日', '號', '号', '份'])])
        }
        (None, Some(name)) => {
            let around = [&input[..name.span.start], &input[name.span.end..]];
            let words = around.into_iter().flat_map(|text| text.split([' ', ',', '.', '-', '/']));
            let strip_ordinal_suffix = |word| {
                ["st", "nd", "rd", "th"]
                    .iter()
                    .find_map(|suffix| str::strip_suffix(word, suffix))
                    .unwrap_or(word)
            };
            (name.value.parse().ok()?, words.filter(|word| *word != "of").map(strip_ordinal_suffix).collect())
        }
        (None, None) => return None,
    };
    let others = others
        .into_iter()
        .filter(|text| !text.trim().is_empty())
        .map(parse_number)
        .collect::<Option<Vec<_>>>()?;
    let (years, days): (Vec<_>, Vec<_>) = others.into_iter().partition(|number| *number >= 1000);
    if years.len() > 1 || days.len() > 1 {
        return None;
    }
    let day = days.first().copied().unwrap_or(1);
    let is_future = (month, day) > (today.month().into(), today.day().into());
    let year = years.first().copied().unwrap_or(today.year() - i16::from(is_future));
    Some((build_date(year, month, day), if days.is_empty() { 1.month() } else { 1.day() }))
}

/// Parses digits, or Chinese numerals below 100 such as 二十五.
fn parse_number(input: &str) -> Option<i16> {
    let add = |sum: i16, character: char| {
        let digit = phrases!("numeral").find(character.encode_utf8(&mut [0; 4]))?.value.parse().ok()?;
        match digit {
            10 => sum.max(1).checked_mul(10),
            // 三四 is "three or four".
            _ => sum.checked_add(digit).filter(|_| sum % 10 == 0),
        }
    };
    input.trim().parse().ok().or_else(|| input.trim().chars().try_fold(0, add))
}

/// Replaces the leading Chinese numerals of `normalized` with digits: 三d becomes 3d.
fn convert_leading_numerals(normalized: &str) -> Option<String> {
    let (numerals, unit) = normalized
        .split_at(normalized.find(|character: char| character.is_ascii()).filter(|index| *index > 0)?);
    let counting = phrases!("counting_numeral");
    let count = match counting.match_prefix(numerals).filter(|_| counting.matches_exactly(numerals)) {
        Some(found) => found.value.parse().ok()?,
        None => parse_number(numerals)?,
    };
    Some(format!("{count}{unit}"))
}

/// The first day and the length of "yesterday", "this month", "friday" or 上週. A week starts on Monday.
fn parse_relative_date(input: &str, today: Date) -> Option<(Date, Span)> {
    let words = phrases!("relative_date");
    let mut fields = words.match_prefix(input).filter(|_| words.matches_exactly(input))?.value.split(' ');
    let (unit, count) = (fields.next()?, fields.next()?.parse::<i32>().ok()?);
    let since_monday = i32::from(today.weekday().to_monday_zero_offset());
    let days_ahead = || Some(phrases!("weekday").find(input)?.value.parse::<i32>().ok()? - 1 - since_monday);
    let (from, shift, length) = match unit {
        "day" => (today, count.days(), 1.day()),
        "week" => (today, (7 * count - since_monday).days(), 1.week()),
        "weekday" => (today, (7 * count + days_ahead()?).days(), 1.day()),
        "some_weekday" => (today, -(-days_ahead()?).rem_euclid(7).days(), 1.day()),
        "next_weekday" => (today, ((days_ahead()? - count).rem_euclid(7) + count).days(), 1.day()),
        "month" => (today.first_of_month(), count.months(), 1.month()),
        "year" => (today.first_of_year(), count.years(), 1.year()),
        _ => return None,
    };
    Some((from.checked_add(shift).ok()?, length))
}

/// The parts of `2026/11/1`, `2026.11` or `2026年11月1日`.
fn parse_date_components(input: &str) -> Option<Vec<i16>> {
    let parts = input.trim_end_matches(['日', '月', '年', '號', '号']).split(['-', '/', '.', '年', '月']);
    parts.map(|part| part.trim().parse().ok()).collect()
}

fn build_date(year: i16, month: i16, day: i16) -> Result<Date, jiff::Error> {
    Date::new(year, i8::try_from(month).unwrap_or(0), i8::try_from(day).unwrap_or(0))
}

fn parse_instant(input: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let input = input.replace('/', "-");
    let local =
        || Some(input.parse::<DateTime>().ok()?.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    input.parse().ok().or_else(local)
}

fn parse_span(input: &str) -> Result<Option<Span>, String> {
    const CJK_UNITS: [(&str, &str); 15] = [
        ("個月", "mo"),
        ("个月", "mo"),
        ("ヶ月", "mo"),
        ("小時", "h"),
        ("小时", "h"),
        ("個星期", "w"),
        ("个星期", "w"),
        ("個禮拜", "w"),
        ("个礼拜", "w"),
        ("週間", "w"),
        ("週", "w"),
        ("周", "w"),
        ("天", "d"),
        ("日", "d"),
        ("年", "y"),
    ];
    let mut normalized = input.trim_end_matches('前').replace('.', " ");
    if input.contains('.') && !input.ends_with(".ago") && input.parse::<Span>().is_ok() {
        normalized = input.to_owned();
    }
    for (unit, latin) in CJK_UNITS {
        normalized = normalized.replace(unit, latin);
    }
    normalized = convert_leading_numerals(&normalized).unwrap_or(normalized);
    if let Some(rest) = ["last ", "past ", "a ", "an "].iter().find_map(|word| normalized.strip_prefix(word))
    {
        normalized = if rest.starts_with(|character: char| character.is_ascii_digit()) {
            rest.into()
        } else {
            format!("1 {rest}")
        };
    }
    if let Some(number) = normalized.strip_suffix('m').and_then(|number| number.trim().parse::<u32>().ok()) {
        return Err(format!("that could be minutes or months; write {number}min or {number}mo"));
    }
    Ok(normalized.parse().ok())
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    fn parse_test_range(input: &str) -> Result<Range<Timestamp>, String> {
        parse_time_expression(
            input,
            &jiff::civil::date(2026, 11, 20)
                .at(9, 0, 0, 0)
                .to_zoned_datetime(TimeZone::fixed(offset(8)))
                .unwrap(),
        )
    }

    #[test]
    fn equivalent_expressions_have_same_start() {
        for (inputs, start) in [
            (
                &["7d", "7 days", "1w", "a week ago", "last week", "last 7 days", "7天", " 7D "][..],
                "2026-11-13T01:00:00Z",
            ),
            (&["2 weeks", "2 weeks ago", "2.weeks.ago", "２週前"], "2026-11-06T01:00:00Z"),
            (&["兩週", "两周前", "兩個禮拜前", "2 個星期", "十四天前"], "2026-11-06T01:00:00Z"),
            (&["yesterday", "Yesterday", "昨天"], "2026-11-18T16:00:00Z"),
            (&["2026-11-01", "2026/11/1", "2026.11.01", "2026年11月1日", "2026-11"], "2026-10-31T16:00:00Z"),
            (&["2026-11-01T08:30:00Z", "2026-11-01 16:30", "2026/11/01 16:30"], "2026-11-01T08:30:00Z"),
        ] {
            for input in inputs {
                assert_eq!(
                    parse_test_range(input).map(|range| range.start.to_string()).as_deref(),
                    Ok(start),
                    "{input}"
                );
            }
        }
    }

    #[test]
    fn named_period_is_latest_occurrence_in_full() {
        for (inputs, first, after) in [
            (
                &["October", "oct", "Oct.", "oct 2026", "10月", "１０ 月份", "十月", "上個月"][..],
                "2026-10-01",
                "2026-11-01",
            ),
            (&["december", "12月", "十二月", "2025年12月", "Dec, 2025"], "2025-12-01", "2026-01-01"),
            (&["november", "this month", "本月"], "2026-11-01", "2026-12-01"),
            (&["May 25th", "25 may 2026", "5月25日", "五月二十五號"], "2026-05-25", "2026-05-26"),
            (&["上週", "上周", "上個禮拜", "先週"], "2026-11-09", "2026-11-16"),
            (&["this week", "這週"], "2026-11-16", "2026-11-23"),
            (&["today", "今天", "今日", "friday"], "2026-11-20", "2026-11-21"),
            (&["last friday", "上週五"], "2026-11-13", "2026-11-14"),
            (&["Saturday"], "2026-11-14", "2026-11-15"),
            (&["2025", "2025年", "去年"], "2025-01-01", "2026-01-01"),
        ] {
            for input in inputs {
                let period = parse_test_range(input).unwrap_or_else(|cause| panic!("{input}: {cause}"));
                let days =
                    [period.start, period.end].map(|timestamp| offset(8).to_datetime(timestamp).to_string());
                assert_eq!(days, [first, after].map(|day| format!("{day}T00:00:00")), "{input}");
            }
        }
        assert_eq!(
            [parse_test_range("3個月"), parse_test_range("三個月前")],
            [parse_test_range("3mo"), parse_test_range("3mo")]
        );
    }

    #[test]
    fn date_range_ends_at_next_midnight() {
        assert_eq!(parse_test_range("2026-11-01").unwrap().end.to_string(), "2026-11-01T16:00:00Z");
    }

    #[test]
    fn invalid_expression_error_names_cause() {
        for (input, cause) in [
            ("3m", "minutes or months"),
            ("11/1/2026", "ambiguous"),
            ("2026-02-30", "no such date"),
            ("19000 years", "no such date"),
            ("13月", "no such date"),
            ("may be", "neither"),
            ("7", "neither"),
            ("soon", "neither"),
            ("三四天", "neither"),
        ] {
            assert!(parse_test_range(input).unwrap_err().contains(cause), "{input}");
        }
    }
}
