//! Corrections per hundred turns, by week.

use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::Date;

use crate::cli::views::timeline::{count_weeks_between, get_week_start};

/// Older weeks would make the bars too thin to see.
const MAX_WEEKS: usize = 104;
/// Minimum number of weeks on the axis, which limits the width of a bar.
const MIN_SLOTS: usize = 8;
/// The rate of a week with fewer turns is too noisy to set the scale.
pub const MIN_SAMPLE_TURNS: usize = 20;

/// Turns, counted by the Monday of their week.
#[derive(Default)]
pub struct WeeklyCounts {
    weeks: BTreeMap<Date, TurnCounts>,
}

#[derive(Default, Clone, Copy)]
pub struct TurnCounts {
    pub turns: usize,
    pub corrections: usize,
}

/// Positions and sizes are percentages of the plot, so that it scales and its text does not.
pub struct Chart {
    pub bars: Vec<Bar>,
    pub width: f64,
    /// The rate at the top of the plot.
    pub top: usize,
    pub first: Date,
    pub last: Date,
    pub total: TurnCounts,
}

pub struct Bar {
    pub monday: Date,
    pub count: TurnCounts,
    pub left: f64,
    pub height: f64,
    /// Whether the rate exceeds `Chart::top`.
    pub is_clipped: bool,
}

impl TurnCounts {
    pub fn is_small_sample(self) -> bool {
        self.turns < MIN_SAMPLE_TURNS
    }

    pub fn rate(self) -> f64 {
        self.corrections as f64 * 100.0 / self.turns.max(1) as f64
    }
}

impl WeeklyCounts {
    pub fn add_turn(&mut self, day: Option<Date>, is_correction: bool) {
        if let Some(day) = day {
            let week = self.weeks.entry(get_week_start(day)).or_default();
            week.turns += 1;
            week.corrections += usize::from(is_correction);
        }
    }

    /// `None` when no turn has a date.
    pub fn build_chart(&self) -> Option<Chart> {
        let last = *self.weeks.last_key_value()?.0;
        let weeks_ago = |monday: Date| count_weeks_between(monday, last);
        let weeks: Vec<_> = self.weeks.iter().filter(|(monday, _)| weeks_ago(**monday) < MAX_WEEKS).collect();
        let slots = (weeks_ago(*weeks.first()?.0) + 1).max(MIN_SLOTS);
        // One correction in a week of one turn would flatten all the other bars, so a small sample is clipped.
        let has_large_sample = weeks.iter().any(|(_, count)| !count.is_small_sample());
        let scaled = weeks.iter().filter(|(_, count)| !has_large_sample || !count.is_small_sample());
        let highest = scaled.map(|(_, count)| count.rate()).fold(1.0, f64::max);
        let top = (highest.ceil() as usize).next_multiple_of(10);
        let slot = 100.0 / slots as f64;
        let bar = |&(&monday, &count): &(&Date, &TurnCounts)| Bar {
            monday,
            count,
            left: 100.0 - (weeks_ago(monday) as f64 + 0.88) * slot,
            // The minimum height distinguishes a week without corrections from one without turns.
            height: (count.rate() * 100.0 / top as f64).clamp(1.5, 100.0),
            is_clipped: count.rate() > top as f64,
        };
        let sum = |get_count: fn(&TurnCounts) -> usize| weeks.iter().map(|(_, count)| get_count(count)).sum();
        Some(Chart {
            bars: weeks.iter().map(bar).collect(),
            width: slot * 0.76,
            top,
            first: last.saturating_sub((slots as i64 - 1).weeks()),
            last,
            total: TurnCounts {
                turns: sum(|count| count.turns),
                corrections: sum(|count| count.corrections),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_test_chart(turns: &[(&str, bool)]) -> Option<Chart> {
        let mut counts = WeeklyCounts::default();
        turns.iter().for_each(|(day, is_correction)| counts.add_turn(day.parse().ok(), *is_correction));
        counts.build_chart()
    }

    #[test]
    fn weeks_start_on_monday_and_empty_weeks_have_no_bar() {
        let turns =
            [("2026-11-02", true), ("2026-11-04", false), ("2026-11-08", false), ("2026-11-16", false)];
        let chart = build_test_chart(&turns).unwrap();
        let bars: Vec<_> =
            chart.bars.iter().map(|bar| format!("{} {:.0}", bar.monday, bar.count.rate())).collect();
        assert_eq!(bars, ["2026-11-02 33", "2026-11-16 0"]);
        assert_eq!((chart.top, (chart.bars[1].left - chart.bars[0].left).round()), (40, 25.0));
    }

    #[test]
    fn small_sample_week_does_not_set_scale() {
        let mut turns = vec![("2026-11-09", false); MIN_SAMPLE_TURNS];
        turns.extend([("2026-11-02", true), ("2026-11-09", true)]);
        let chart = build_test_chart(&turns).unwrap();
        assert_eq!((chart.top, chart.bars[0].height, chart.bars[0].is_clipped), (10, 100.0, true));
    }

    #[test]
    fn outlier_date_does_not_extend_axis() {
        let stretched =
            build_test_chart(&[("1970-01-01", true), ("2026-11-02", false), ("undated", true)]).unwrap();
        assert_eq!((stretched.bars.len(), stretched.first.to_string()), (1, "2026-09-14".into()));
        assert!(build_test_chart(&[("undated", true)]).is_none());
    }
}
