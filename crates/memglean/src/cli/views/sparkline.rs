//! A sparkline of a rule's occurrences by week, split at the time when the rule was saved.

use jiff::civil::Date;

use super::timeline::count_weeks_between;
use crate::audit::RuleStatistics;
use crate::cli::app::App;
use crate::cli::ui::style::{ACCENT, DIM, WARNING};

pub const WEEK_COUNT: usize = 12;
/// The week of the save has two cells, with the marker between them.
pub const SPARKLINE_COLUMNS: usize = WEEK_COUNT + 2;
pub const SAVED_MARKER: char = '│';
/// Replaces [`SAVED_MARKER`] if the rule was saved before the first week.
pub const SAVED_EARLIER_MARKER: char = '‹';
/// Indexed by count. The scale is absolute, so that rows can be compared.
const BARS: [char; 5] = ['·', '▂', '▄', '▆', '█'];

/// The styled sparkline of `rule`, for the [`WEEK_COUNT`] weeks that end with the week of `last_day`.
pub fn format_sparkline(context: &App, rule: &RuleStatistics, last_day: Date) -> String {
    let get_week_index = |time| {
        let weeks_ago = count_weeks_between(context.to_local_date(time), last_day);
        (WEEK_COUNT - 1).checked_sub(weeks_ago)
    };
    let saved_index = rule.saved.and_then(get_week_index);
    let (mut counts_before, mut counts_since) = ([0; WEEK_COUNT], [0; WEEK_COUNT]);
    for occurrence in &rule.occurrences {
        let Some(index) = occurrence.source.time.and_then(get_week_index) else { continue };
        match saved_index {
            // The turn that caused the save can be later than the file's time.
            Some(saved_index) if !occurrence.after_saving => counts_before[index.min(saved_index)] += 1,
            _ if occurrence.after_saving => counts_since[index] += 1,
            _ => counts_before[index] += 1,
        }
    }
    let format_bars = |counts: &[usize], style| {
        let format_bar = |&count: &usize| {
            let style = if count == 0 { DIM } else { style };
            format!("{style}{}{style:#}", BARS[count.min(BARS.len() - 1)])
        };
        String::from_iter(counts.iter().map(format_bar))
    };
    match saved_index {
        Some(index) => format!(
            "{}{ACCENT}{SAVED_MARKER}{ACCENT:#}{}",
            format_bars(&counts_before[..=index], DIM),
            format_bars(&counts_since[index..], WARNING)
        ),
        None if rule.saved.is_some() => {
            format!(" {ACCENT}{SAVED_EARLIER_MARKER}{ACCENT:#}{}", format_bars(&counts_since, WARNING))
        }
        None => format_bars(&counts_before, DIM),
    }
}
