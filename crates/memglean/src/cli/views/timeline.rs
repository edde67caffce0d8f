//! When a rule was said and saved, and the calendar weeks by which charts group turns.

use std::fmt;

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};

use crate::audit::Occurrence;
use crate::cli::app::App;

/// Consecutive events of one kind and one day in the timeline of a rule.
pub struct TimelineEvent {
    kind: EventKind,
    date: String,
    count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum EventKind {
    Said,
    Saved,
    SaidAgain,
    /// An occurrence that rests on an offline guess.
    Guess,
}

/// The `occurrences` of a rule and the time when it was `saved`, oldest first.
pub fn build_timeline(
    context: &App,
    occurrences: &[Occurrence],
    saved: Option<&Timestamp>,
) -> Vec<TimelineEvent> {
    let get_kind = |occurrence: &Occurrence| match (occurrence.is_certain(), occurrence.after_saving) {
        (false, _) => EventKind::Guess,
        (true, false) => EventKind::Said,
        (true, true) => EventKind::SaidAgain,
    };
    let said = occurrences.iter().map(|occurrence| (occurrence.source.time, get_kind(occurrence)));
    let mut events: Vec<_> = said.chain(saved.map(|&time| (Some(time), EventKind::Saved))).collect();
    events.sort_by_key(|(time, _)| *time);
    let mut timeline: Vec<TimelineEvent> = Vec::new();
    for (time, kind) in events {
        let date = context.format_date(time);
        match timeline.last_mut().filter(|last| last.kind == kind && last.date == date) {
            Some(last) => last.count += 1,
            None => timeline.push(TimelineEvent { kind, date, count: 1 }),
        }
    }
    timeline
}

impl TimelineEvent {
    pub fn get_css_class(&self) -> &'static str {
        match self.kind {
            EventKind::Said => "said",
            EventKind::Saved => "saved",
            EventKind::SaidAgain => "again",
            EventKind::Guess => "guess",
        }
    }
}

impl fmt::Display for TimelineEvent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.kind {
            EventKind::Said | EventKind::SaidAgain => "said",
            EventKind::Saved => "saved",
            EventKind::Guess => "possibly said",
        };
        write!(formatter, "{label} {}", self.date)?;
        if self.count > 1 { write!(formatter, " ×{}", self.count) } else { Ok(()) }
    }
}

/// The Monday of the week that contains `day`.
pub fn get_week_start(day: Date) -> Date {
    day.saturating_sub(day.weekday().to_monday_zero_offset().days())
}

/// Number of week boundaries from `earlier` to `later`. It is 0 if `earlier` is the later date.
pub fn count_weeks_between(earlier: Date, later: Date) -> usize {
    let hours = get_week_start(later).duration_since(get_week_start(earlier)).as_hours();
    usize::try_from(hours / (7 * 24)).unwrap_or(0)
}
