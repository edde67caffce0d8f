//! Whether each saved rule held: how often the user said it before and after it was saved, and what its guard matched.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use memglean_core::facts::MemoryType;
use memglean_core::turns::Turn;
use serde::Serialize;

use super::finding::serialize_path_lossy;
use super::{AuditReport, Occurrence, SavedRule};
use crate::environment::Context;
use crate::error::Outcome;
use crate::events::WarningKind;
use crate::guard::{Guard, GuardAction, GuardReplay, replay_guards};
use crate::history::{History, HistoryQuery};

/// Minimum number of sessions after the save for [`RuleStatus::Holding`].
pub const MIN_HOLDING_SESSION_COUNT: usize = 5;

/// Whether a saved rule held.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum RuleStatus {
    /// The user stated it, or complained that it was broken, after it was saved. For a rule with a guard: that
    /// happened, or a matching call ran, after the guard was added.
    Broken,
    /// It is not broken, and at least five sessions started after it was saved, or its guard was added.
    Holding,
    /// It is not broken, and fewer sessions started since.
    Unknown,
}

/// A saved rule and its statistics. `name`, `rule` and all quotes are masked.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct RuleStatistics {
    /// The memory's file stem, the name of the proposal that was written to an instruction file, or that of a guard
    /// that belongs to neither.
    pub name: String,
    /// The rule as one line.
    pub rule: String,
    /// The project root. `None` for a rule of all projects, or of an unknown one.
    pub project: Option<Arc<str>>,
    /// The file that contains the rule.
    #[serde(serialize_with = "serialize_path_lossy")]
    pub path: Arc<Path>,
    /// The 1-based line number in `path`. Always 1 in `guards.toml`.
    pub line: usize,
    /// When the rule was saved.
    pub saved: Option<Timestamp>,
    /// Number of turns that state the rule or complain that it was broken, up to `saved`.
    pub said_before: usize,
    /// Number of such turns after `saved`.
    pub said_since: usize,
    /// The name of the rule's guard.
    pub guard: Option<String>,
    /// Number of calls that match the guard and ran before it was added. `None` without a guard.
    pub broken_before: Option<usize>,
    /// Number of calls that match the guard and ran after it was added. `None` without a guard.
    pub broken_since: Option<usize>,
    /// Number of calls that the guard stopped. `None` without a guard.
    pub blocked: Option<usize>,
    /// The time of the latest call that matches the guard and ran.
    pub last_broken: Option<Timestamp>,
    /// Whether the rule held.
    pub status: RuleStatus,
    /// Whether `status` is [`RuleStatus::Broken`] on more evidence than an offline guess.
    #[serde(rename = "confirmed")]
    pub is_confirmed: bool,
    /// Number of Claude Code sessions that started after `saved` or, with a guard, after that was added, in the
    /// projects that load the rule.
    #[serde(rename = "later_sessions")]
    pub later_session_count: usize,
    /// Oldest first.
    #[serde(rename = "said")]
    pub(crate) occurrences: Vec<Occurrence>,
    #[serde(skip)]
    pub(crate) kind: Option<MemoryType>,
    /// Whether every project loads the rule.
    #[serde(skip)]
    pub(crate) is_global: bool,
    #[serde(skip)]
    pub(crate) guard_action: Option<GuardAction>,
    #[serde(skip)]
    pub(crate) guard_added: Option<Timestamp>,
}

/// The result of [`Memglean::list_rules`](crate::Memglean::list_rules).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RuleList {
    /// By status. Broken rules are sorted by `is_confirmed`, number of breaches and recency, and the others by project.
    pub rules: Vec<RuleStatistics>,
    /// Number of rules that are omitted because they were neither saved nor said in the query's time range.
    pub out_of_range_count: usize,
    /// The time of the latest turn or save.
    pub(crate) latest_time: Option<Timestamp>,
    /// Whether the query selects projects and none matched.
    pub(crate) matched_nothing: bool,
    /// Whether a transcript or a memory file could not be read.
    pub(crate) has_read_failure: bool,
}

impl RuleList {
    /// Lists the rules that `query` selects. Its time range selects rules, and does not limit their counts.
    pub(crate) fn load(context: &Context, query: &HistoryQuery) -> Result<Self> {
        let (history, time_range) = History::load_without_time_range(context, query)?;
        let audit = AuditReport::run_rule_checks(context, &history)?;
        Self::replay_and_build(context, query, &history, &audit, time_range.as_ref())
    }

    /// As [`Self::new`], with the calls of each guard of `audit`. Without a guard, no call is scanned.
    pub(crate) fn replay_and_build(
        context: &Context,
        query: &HistoryQuery,
        history: &History,
        audit: &AuditReport,
        time_range: Option<&Range<Timestamp>>,
    ) -> Result<Self> {
        let mut guards = &audit.guards[..];
        if !guards.is_empty() && query.paths.iter().any(|path| path == Path::new("-")) {
            let message = "the calls of guards are not counted, because stdin can be read only once";
            context.emit_warning(WarningKind::Filter, message);
            guards = &[];
        }
        let replays = replay_guards(context, query, guards)?;
        Ok(Self::new(context, history, audit, &replays, time_range))
    }

    /// The rules and guards of `audit` that have an event in `time_range`. `history` must have no time range of its
    /// own. `replays` is parallel to the guards, or empty to count no calls.
    pub(crate) fn new(
        context: &Context,
        history: &History,
        audit: &AuditReport,
        replays: &[GuardReplay],
        time_range: Option<&Range<Timestamp>>,
    ) -> Self {
        let sessions = SessionStartIndex::new(&history.turns);
        let (mut rules, mut is_listed) = (Vec::new(), vec![false; audit.guards.len()]);
        let get_guard = |index: usize| (&audit.guards[index], replays.get(index));
        for rule in audit.saved_rules() {
            let guard_index = audit.guards.iter().position(|guard| rule.is_guarded_by(guard));
            guard_index.into_iter().for_each(|index| is_listed[index] = true);
            rules.push(RuleStatistics::new(rule, guard_index.map(get_guard), &sessions));
        }
        // A rule's second guard is a row too, because adding the counts of both could count a call twice.
        for (guard, replay) in (0..is_listed.len()).filter(|&index| !is_listed[index]).map(get_guard) {
            rules.push(RuleStatistics::new(
                &SavedRule::from_guard(context, guard),
                Some((guard, replay)),
                &sessions,
            ));
        }
        for name in rules.iter_mut().filter_map(|rule| rule.guard.as_mut()) {
            *name = context.masker.mask(name).into_owned();
        }
        let turn_times = history.turns.iter().map(|turn| turn.source.time);
        let latest_time = turn_times.chain(rules.iter().map(|rule| rule.saved)).flatten().max();
        let out_of_range_count =
            rules.extract_if(.., |rule| time_range.is_some_and(|range| !rule.has_event_in(range))).count();
        rules.sort_by_cached_key(|rule| {
            let breach_rank = (rule.is_confirmed, rule.count_breaches(), rule.find_last_breach_time());
            (rule.status, Reverse(breach_rank), rule.project.clone(), Reverse((rule.said_before, rule.saved)))
        });
        Self {
            rules,
            out_of_range_count,
            latest_time,
            matched_nothing: audit.matched_nothing,
            has_read_failure: audit.outcome() == Outcome::Failure
                || replays.iter().any(|replay| replay.has_read_failure),
        }
    }
}

impl RuleStatistics {
    fn new(
        rule: &SavedRule,
        guard: Option<(&Guard, Option<&GuardReplay>)>,
        sessions: &SessionStartIndex,
    ) -> Self {
        let (guard, replay) = (guard.map(|(guard, _)| guard), guard.and_then(|(_, replay)| replay));
        let said_since = rule.occurrences.iter().filter(|occurrence| occurrence.after_saving).count();
        let guard_added = guard.and_then(|guard| guard.added);
        let mut statistics = Self {
            name: rule.name.clone(),
            rule: rule.rule.clone(),
            project: rule.project.clone(),
            path: Arc::clone(&rule.path),
            line: rule.line,
            saved: rule.saved,
            said_before: rule.occurrences.len() - said_since,
            said_since,
            guard: guard.map(|guard| guard.name.clone()),
            broken_before: replay.map(|replay| replay.broken_before),
            broken_since: replay.map(|replay| replay.broken_since),
            blocked: replay.map(|replay| replay.blocked),
            last_broken: replay.and_then(|replay| replay.last_broken),
            status: RuleStatus::Unknown,
            is_confirmed: false,
            later_session_count: sessions.count_sessions_after(rule, guard_added.or(rule.saved)),
            occurrences: rule.occurrences.clone(),
            kind: rule.kind,
            is_global: rule.is_global,
            guard_action: guard.map(|guard| guard.action),
            guard_added,
        };
        statistics.is_confirmed =
            statistics.is_broken_by_call() || statistics.breaches().any(Occurrence::is_certain);
        statistics.status = match (statistics.count_breaches(), statistics.later_session_count) {
            (1.., _) => RuleStatus::Broken,
            (0, MIN_HOLDING_SESSION_COUNT..) => RuleStatus::Holding,
            (0, _) => RuleStatus::Unknown,
        };
        statistics
    }

    /// The occurrences after the guard was added or, without one, after the rule was saved. Oldest first.
    pub(crate) fn breaches(&self) -> impl DoubleEndedIterator<Item = &Occurrence> {
        self.occurrences.iter().filter(|occurrence| match self.guard_added {
            Some(added) => occurrence.source.time > Some(added),
            None => occurrence.after_saving,
        })
    }

    /// Whether a call that matches the guard ran after the guard was added.
    pub(crate) fn is_broken_by_call(&self) -> bool {
        self.broken_since > Some(0)
    }

    fn count_breaches(&self) -> usize {
        self.breaches().count() + self.broken_since.unwrap_or(0)
    }

    fn find_last_breach_time(&self) -> Option<Timestamp> {
        let last_said = self.breaches().next_back().and_then(|occurrence| occurrence.source.time);
        last_said.max(self.last_broken.filter(|_| self.is_broken_by_call()))
    }

    fn has_event_in(&self, time_range: &Range<Timestamp>) -> bool {
        let times = self.occurrences.iter().map(|occurrence| occurrence.source.time);
        times
            .chain([self.saved, self.guard_added, self.last_broken])
            .flatten()
            .any(|time| time_range.contains(&time))
    }
}

/// The sorted start times of the Claude Code sessions. Other agents do not load Claude's memory.
#[derive(Default)]
struct SessionStartIndex<'a> {
    all: Vec<Timestamp>,
    by_project: HashMap<&'a str, Vec<Timestamp>>,
}

impl<'a> SessionStartIndex<'a> {
    /// A session belongs to the project of its first turn, because memory is loaded when it starts.
    fn new(turns: &'a [Turn]) -> Self {
        let mut first_turns = HashMap::new();
        for Turn { source, project, .. } in turns.iter().filter(|turn| turn.agent.is_claude()) {
            let Some(time) = source.time else { continue };
            let start = (time, &**project);
            let first = first_turns.entry(source.session.as_ref().unwrap_or(&source.path)).or_insert(start);
            *first = start.min(*first);
        }
        let mut starts = Vec::from_iter(first_turns.into_values());
        starts.sort_unstable();
        let mut index = Self::default();
        for (time, project) in starts {
            index.all.push(time);
            index.by_project.entry(project).or_default().push(time);
        }
        index
    }

    /// The number of sessions that load `rule` and started after `time`.
    fn count_sessions_after(&self, rule: &SavedRule, time: Option<Timestamp>) -> usize {
        let Some(time) = time else { return 0 };
        let count_later =
            |starts: &Vec<Timestamp>| starts.len() - starts.partition_point(|&start| start <= time);
        if rule.is_global {
            return count_later(&self.all);
        }
        rule.projects.iter().filter_map(|project| self.by_project.get(&**project)).map(count_later).sum()
    }
}
