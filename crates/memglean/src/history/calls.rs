//! Loads the tool calls that a [`CallQuery`] selects. Calls are never stored, and are not part of a
//! [`History`](super::History), so no judge can receive one.

use std::io::{self, Read};
use std::mem;
use std::sync::Arc;

use anyhow::Result;
use memglean_core::calls::{Call, CallMatcher, CallOutcome, CallScanner, MatchConditions, TurnCalls};
use memglean_core::turns::{Damage, Source};

use super::damage::{remove_unfinished_lines, report_damage};
use super::scan::{ProjectMoves, build_scanner, list_scan_roots, report_scan_problems};
use super::{HistoryQuery, ProjectFilter, resolve_roots};
use crate::environment::Context;
use crate::error::create_usage_error;

/// Selects tool calls. The values of one field are alternatives, and every field must hold. The default selects all.
#[derive(Debug, Clone, Default)]
pub struct CallQuery {
    /// The transcripts, projects and time range. `search`, `depth` and `no_store` have no effect.
    pub history: HistoryQuery,
    /// Tool names, compared without regard to ASCII case.
    pub tools: Vec<String>,
    /// Outcomes.
    pub outcomes: Vec<CallOutcome>,
    /// Conditions on the unmasked command, the changed path, the added text and the branch.
    pub conditions: MatchConditions,
}

/// The result of [`Memglean::list_calls`](crate::Memglean::list_calls).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CallList {
    /// The selected calls, oldest first.
    pub calls: Vec<Call>,
    /// The otherwise selected calls whose command could not be parsed, and therefore did not match.
    pub unparsed_calls: Vec<Call>,
    /// The number of transcripts that were scanned.
    pub transcript_count: usize,
    /// Some transcript could not be read.
    pub(crate) has_failures: bool,
    damage: Vec<Damage>,
    /// The query names projects, and no transcript belongs to them.
    pub(crate) is_project_unknown: bool,
}

impl CallList {
    fn retain_calls(&mut self, mut predicate: impl FnMut(&mut Call) -> bool) {
        self.calls.retain_mut(&mut predicate);
        self.unparsed_calls.retain_mut(predicate);
    }
}

/// Compiles `conditions`. An invalid pattern is a usage error.
pub fn compile_matcher(conditions: &MatchConditions) -> Result<CallMatcher> {
    CallMatcher::new(conditions.clone()).map_err(|error| {
        let hint = match error.condition() {
            "command" => "give a program and its arguments, such as 'git push'",
            "content" => "give a regular expression, with a backslash before literal punctuation",
            _ => "give a name or a glob, such as 'release/*'",
        };
        create_usage_error(error.to_string(), hint)
    })
}

pub fn list_calls(context: &Context, query: &CallQuery) -> Result<CallList> {
    let CallQuery { history, tools, outcomes, conditions } = query;
    let matcher = (!conditions.is_empty()).then(|| compile_matcher(conditions)).transpose()?;
    let mut list = load_calls(context, history, Vec::from_iter(matcher))?;
    list.retain_calls(|call| {
        (tools.is_empty() || tools.iter().any(|tool| tool.eq_ignore_ascii_case(&call.tool)))
            && (outcomes.is_empty() || outcomes.contains(&call.outcome))
    });
    Ok(list)
}

/// Loads the calls in the projects and time range of `query` that match any of `matchers`, or all if it is empty.
/// Reports unreadable transcripts.
pub fn load_calls(context: &Context, query: &HistoryQuery, matchers: Vec<CallMatcher>) -> Result<CallList> {
    let time_range = query.parse_time_range(context)?;
    let (mut list, projects) = scan_calls(context, query, matchers)?;
    report_damage(context, query, &remove_unfinished_lines(mem::take(&mut list.damage)), false);
    let project_filter = ProjectFilter::new(context, query);
    let files = projects.iter().map(|(project, path)| (&**project, &**path));
    let config_dirs = [resolve_roots(context, &query.paths), vec![context.claude_dir.clone()]].concat();
    project_filter.warn_unmatched_exclusions(context, files, &config_dirs);
    list.is_project_unknown = project_filter.has_selection()
        && !projects.iter().any(|(project, _)| project_filter.includes(project));
    let mut is_included = foldhash::HashMap::default();
    list.retain_calls(|call| {
        time_range.as_ref().is_none_or(|range| call.source.time.is_some_and(|time| range.contains(&time)))
            && *is_included
                .entry(call.project.clone())
                .or_insert_with(|| project_filter.includes(&call.project))
    });
    Ok(list)
}

/// The current path of a project, and the path of one of its transcripts.
type ProjectTranscript = (Arc<str>, Arc<str>);

/// As [`load_calls`] without the project filter, the time range and the warning about damaged lines. Also returns
/// every transcript with its project.
pub fn scan_calls(
    context: &Context,
    query: &HistoryQuery,
    matchers: Vec<CallMatcher>,
) -> Result<(CallList, Vec<ProjectTranscript>)> {
    let agents = query.resolve_agents(context)?;
    query.init_thread_pool();
    let (mut roots, has_stdin) = list_scan_roots(context, query, &agents);
    // A missing default directory is not an error, unlike a missing explicit path.
    roots.retain(|root| !query.paths.is_empty() || root.exists());
    let scan = CallScanner::new(build_scanner(context, query))
        .matchers(matchers)
        .home_directory(&context.home)
        .scan(
            &roots,
            has_stdin.then_some(&mut io::stdin() as &mut (dyn Read + Send)),
            &context.event_handler.start_progress("Reading", None),
        );
    let has_failures = report_scan_problems(context, &scan.problems);

    let moves = ProjectMoves::load(context);
    let mut list = CallList {
        calls: scan.calls,
        unparsed_calls: scan.unparsed_calls,
        transcript_count: scan.projects_by_file.len(),
        has_failures,
        damage: scan.damage,
        is_project_unknown: false,
    };
    for call in list.calls.iter_mut().chain(&mut list.unparsed_calls) {
        call.project = moves.resolve_project_at(&call.project, call.source.time);
    }
    let projects = scan.projects_by_file.into_iter();
    Ok((list, projects.map(|(path, project)| (moves.resolve_project_at(&project, None), path)).collect()))
}

/// The calls before the turn at each of `sources`. Reads only those transcripts, and reports no problem.
pub fn load_turn_calls(context: &Context, sources: &[&Source]) -> Vec<TurnCalls> {
    CallScanner::new(build_scanner(context, &HistoryQuery::default())).scan_turn_calls(sources)
}
