//! Replays guards over the recorded tool calls: what each would have stopped, and what it did stop.

use std::borrow::Cow;

use anyhow::Result;
use foldhash::HashMap;
use jiff::Timestamp;
use memglean_core::calls::{Call, CallMatcher, CallOutcome, MatchConditions};
use memglean_core::secrets::Masker;
use memglean_core::turns::Agent;
use serde::Serialize;

use super::Guard;
use crate::environment::Context;
use crate::history::{HistoryQuery, ProjectFilter, scan_calls};

/// Maximum length of [`GuardReplay::latest_calls`].
const MAX_LATEST_CALL_COUNT: usize = 5;

/// The recorded calls that one guard matches. A call ran if its outcome is `ok`, `error` or `interrupted`.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct GuardReplay {
    /// Number of matching calls, whatever their outcome.
    #[serde(rename = "matches")]
    pub match_count: usize,
    /// Number of matching calls that ran before the guard was added, or that ran at all if that time is unknown.
    pub broken_before: usize,
    /// Number of matching calls that ran after the guard was added.
    pub broken_since: usize,
    /// Number of calls that this guard stopped.
    pub blocked: usize,
    /// The time of the latest matching call that ran.
    pub last_broken: Option<Timestamp>,
    /// Up to five matching calls, newest first.
    #[serde(rename = "latest")]
    pub latest_calls: Vec<Call>,
    /// Whether a transcript could not be read, so that the counts may be too low.
    #[serde(skip)]
    pub(crate) has_read_failure: bool,
}

impl GuardReplay {
    /// Counts `call`, which is not newer than any call that was counted before.
    fn count_call(&mut self, guard: &Guard, call: &Call) {
        self.match_count += 1;
        if self.latest_calls.len() < MAX_LATEST_CALL_COUNT {
            self.latest_calls.push(call.clone());
        }
        if matches!(call.outcome, CallOutcome::Ok | CallOutcome::Error | CallOutcome::Interrupted) {
            self.last_broken = self.last_broken.or(call.source.time);
            if guard.added.is_some() && call.source.time > guard.added {
                self.broken_since += 1;
            } else {
                self.broken_before += 1;
            }
        } else if is_blocked_by(call, guard) {
            self.blocked += 1;
        }
    }
}

fn is_blocked_by(call: &Call, guard: &Guard) -> bool {
    call.block_reason.as_deref().is_some_and(|reason| guard.is_named_in(reason))
}

/// A guard and its replay.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct GuardSummary {
    /// The guard, with secrets masked.
    #[serde(flatten)]
    pub guard: Guard,
    /// Whether the guard has no project. A piped row that lacks `project` must not apply to all projects.
    #[serde(rename = "everywhere")]
    is_global: bool,
    /// The calls that it matches.
    #[serde(flatten)]
    pub replay: GuardReplay,
}

/// Replays each of `guards` over Claude Code's calls under `query.paths`, in one scan. The filters of `query` do not
/// apply. A project that `config.toml` excludes counts only for a guard of exactly that project.
pub fn replay_guards(context: &Context, query: &HistoryQuery, guards: &[Guard]) -> Result<Vec<GuardReplay>> {
    if guards.is_empty() {
        return Ok(Vec::new());
    }
    let query = HistoryQuery {
        paths: query.paths.clone(),
        agents: vec![Agent::Claude.as_str().to_owned()],
        thread_count: query.thread_count,
        ..HistoryQuery::default()
    };
    let matchers = guards.iter().map(|guard| CallMatcher::new_lazy(guard.conditions.clone()));
    let (list, _) = scan_calls(context, &query, matchers.collect())?;

    let mut replays =
        vec![GuardReplay { has_read_failure: list.has_failures, ..Default::default() }; guards.len()];
    let (project_filter, mut scopes) = (ProjectFilter::new(context, &query), HashMap::default());
    for call in list.calls.iter().rev().filter(|call| call.agent.is_claude()) {
        for &index in &call.matcher_indexes {
            let (guard, project) = (&guards[index], &*call.project);
            let (applies_to_session, is_included) = *scopes.entry((index, project)).or_insert_with(|| {
                let is_included =
                    guard.project.as_deref() == Some(project) || project_filter.includes(project);
                (guard.applies_to_project(project), is_included)
            });
            // The hook also applies when a session of another project works in the guard's project.
            let applies_to_call = || {
                call.path.as_deref().is_some_and(|path| guard.applies_to_project(path))
                    || is_blocked_by(call, guard)
            };
            if is_included && (applies_to_session || applies_to_call()) {
                replays[index].count_call(guard, call);
            }
        }
    }
    Ok(replays)
}

/// As [`replay_guards`], with each guard beside its replay.
pub fn summarize_guards(
    context: &Context,
    query: &HistoryQuery,
    guards: Vec<Guard>,
) -> Result<Vec<GuardSummary>> {
    let replays = replay_guards(context, query, &guards)?;
    let summarize = |(guard, replay): (Guard, _)| GuardSummary {
        is_global: guard.project.is_none(),
        guard: mask_guard(guard, &context.masker),
        replay,
    };
    Ok(guards.into_iter().zip(replays).map(summarize).collect())
}

/// Masks every text of `guard`, because `guards.toml` can be edited by hand.
pub fn mask_guard(mut guard: Guard, masker: &Masker) -> Guard {
    let MatchConditions { commands, paths, contents, branches } = &mut guard.conditions;
    let patterns = [commands, paths, contents, branches].into_iter().flatten();
    for text in patterns.chain([&mut guard.name, &mut guard.rule]).chain(&mut guard.saved_rule) {
        if let Cow::Owned(masked) = masker.mask(text) {
            *text = masked;
        }
    }
    guard
}
