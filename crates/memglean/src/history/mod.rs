//! Loads the turns that a [`HistoryQuery`] selects, and finds the memory directories of their projects.

mod agents;
mod calls;
mod damage;
mod format_sample;
mod judged_text;
mod memory_catalog;
mod memory_locations;
mod missing_project;
mod project_filter;
mod query;
mod scan;
mod search;
mod time_range;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use jiff::Timestamp;
use memglean_core::facts::PROPOSE_AT;
use memglean_core::propose::{Draft, Proposer, RankingCache};
use memglean_core::turns::{Agent, Damage, Source, Turn};

use crate::environment::Context;
use crate::error::{ErrorKind, Outcome, create_error};
use crate::events::WarningKind;
use crate::hint::Hint;
pub use crate::hint::format_agent_flag;
use crate::storage::ledger::has_cached_verdicts;
use crate::storage::turn_store;
pub use crate::storage::turn_store::ScanDepth;
use crate::text::{format_count, quote_shell_argument};
pub use agents::{
    format_agent_names, get_agent_dir, get_agent_name, is_claude_dir, list_agent_transcripts,
    list_other_agents_with_sessions, list_session_roots,
};
pub use calls::{CallList, CallQuery, compile_matcher, list_calls, load_turn_calls, scan_calls};
pub use damage::{remove_unfinished_lines, report_damage};
pub use format_sample::{FormatStatus, sample_format};
pub use judged_text::{OrphanedEvidence, erase_judged_text};
pub use memory_catalog::{MemoryCatalog, SelectedMemory};
pub use memory_locations::{
    MemoryLocation, NotLoadedReason, discover_memory_locations, find_project_directory,
};
pub use missing_project::{MissingProject, MissingProjectDetector};
pub use project_filter::{ProjectFilter, get_current_project, is_path, resolve_project};
pub use query::HistoryQuery;
pub use scan::report_scan_problems;
use scan::{ProjectMoves, report_channel_messages, scan_transcripts};
pub use search::SearchQuery;

/// The hint for a project selector that matches nothing.
pub const NO_SUCH_PROJECT: &str =
    "give the repository's path or its directory name; `memglean status --all` lists them";

/// The `min_score` at which the audit mines turns.
pub const AUDIT_MIN_SCORE: f32 = 0.2;

/// The turns that a [`HistoryQuery`] selects.
#[derive(Debug, Default)]
pub struct History {
    /// The selected turns, oldest first.
    pub turns: Vec<Turn>,
    /// The number of transcripts that were scanned.
    pub transcript_count: usize,
    /// The turns that only [`HistoryQuery::since`] filtered out, oldest first. They are evidence for proposals, and
    /// are never sent to a judge.
    earlier_turns: Vec<Turn>,
    /// The turns that [`HistoryQuery::projects`] filtered out. They determine `Proposal::everywhere`.
    pub(crate) other_project_turns: Vec<Turn>,
    /// [`HistoryQuery::paths`], unresolved.
    pub(crate) paths: Vec<PathBuf>,
    /// The agents whose default directories were read. Empty if `paths` is not.
    pub(crate) agents: Vec<Agent>,
    pub(crate) project_filter: ProjectFilter,
    /// Judged evidence whose turn no longer exists, and that must not be displayed.
    pub(crate) orphaned_evidence: OrphanedEvidence,
    /// The transcripts with damaged lines, whatever their project.
    pub(crate) damage: Vec<Damage>,
    time_range: Option<Range<Timestamp>>,
    search: Option<SearchQuery>,
    /// The rankings that the scan read from the turn store, or computed for it.
    ranking_cache: Arc<RankingCache>,
    /// `agents` came from the query, not from `config.toml`.
    has_explicit_agents: bool,
    /// Every selected project has all of its turns, both here and in the turn store.
    is_stored: bool,
    /// The scan found turns before filtering, possibly only kept ones.
    has_turns: bool,
    /// Some transcript could not be read.
    has_failures: bool,
}

impl History {
    /// Runs `query` and reports unreadable transcripts. An empty history is not an error.
    pub(crate) fn load(context: &Context, query: &HistoryQuery) -> Result<Self> {
        let search = query.parse_search()?;
        let time_range = query.parse_time_range(context)?;
        let agents = query.resolve_agents(context)?;
        let project_filter = ProjectFilter::new(context, query);
        query.init_thread_pool();

        // Loaded before the scan, so that a proposal judged concurrently is not classified as orphaned.
        let judged = judged_text::JudgedProposals::load(context);
        // The key of a cached verdict includes the reply before its turn.
        let needs_preceding_replies =
            query.depth == ScanDepth::Replies && has_cached_verdicts(&context.state_dir);
        let depth = if needs_preceding_replies { ScanDepth::Conversation } else { query.depth };
        let (scan, store_report) = scan_transcripts(context, &query.clone().depth(depth), &agents);
        let orphaned_evidence = judged.find_orphaned_evidence(&scan);
        if store_report.is_usable
            && !context.is_read_only
            && let Err(error) = judged.erase_orphaned_text(context, &orphaned_evidence, &scan, &store_report)
        {
            let message = format_args!("cannot erase the judged text of deleted turns: {error}");
            context.emit_warning(WarningKind::Storage, message);
        }
        let (has_explicit_agents, is_default_scan) = (!query.agents.is_empty(), query.paths.is_empty());
        if has_explicit_agents
            && !is_default_scan
            && scan.files_by_agent.keys().any(|agent| !agents.contains(agent))
        {
            let message =
                "the agent filter only selects default directories; every transcript under a PATH is read";
            context.emit_warning(WarningKind::Filter, message);
        }
        let has_failures = report_scan_problems(context, &scan.problems);
        report_channel_messages(context, &scan);
        let damage = remove_unfinished_lines(scan.damage);
        report_damage(context, query, &damage, true);

        let mut turns = scan.turns;
        let moves = ProjectMoves::load(context);
        turns.iter_mut().for_each(|turn| turn.project = moves.resolve_project(turn));
        let config_dirs = [resolve_roots(context, &query.paths), vec![context.claude_dir.clone()]].concat();
        let files = turns.iter().map(|turn| (&*turn.project, &*turn.source.path));
        project_filter.warn_unmatched_exclusions(context, files, &config_dirs);
        let mut history = Self {
            paths: query.paths.clone(),
            agents: if is_default_scan { agents } else { Vec::new() },
            has_explicit_agents: has_explicit_agents && is_default_scan,
            is_stored: store_report.is_usable,
            project_filter,
            search,
            transcript_count: scan.files,
            has_turns: !turns.is_empty(),
            has_failures,
            orphaned_evidence,
            damage,
            ranking_cache: store_report.ranking_cache,
            ..Self::default()
        };
        history.select_turns(context, turns);
        if let Some(time_range) = time_range {
            history.apply_time_range(time_range);
        }
        Ok(history)
    }

    /// As [`Self::load`], but returns the time range of `query` instead of applying it.
    pub(crate) fn load_without_time_range(
        context: &Context,
        query: &HistoryQuery,
    ) -> Result<(Self, Option<Range<Timestamp>>)> {
        let time_range = query.parse_time_range(context)?;
        Ok((Self::load(context, &HistoryQuery { since: None, until: None, ..query.clone() })?, time_range))
    }

    /// Removes the turns after `time_range`, and moves those before it to `self.earlier_turns`.
    pub(crate) fn apply_time_range(&mut self, time_range: Range<Timestamp>) {
        self.is_stored &= time_range.end == Timestamp::MAX;
        self.time_range = Some(time_range);
        let (mut turns, mut other_turns) =
            (mem::take(&mut self.turns), mem::take(&mut self.other_project_turns));
        for turns in [&mut turns, &mut other_turns] {
            turns.retain(|turn| {
                self.includes_time(turn.source.time) || self.precedes_time_range(turn.source.time)
            });
        }
        self.earlier_turns =
            turns.extract_if(.., |turn| self.precedes_time_range(turn.source.time)).collect();
        (self.turns, self.other_project_turns) = (turns, other_turns);
    }

    /// Filters the scanned `turns` into `self.turns` and `self.other_project_turns`.
    fn select_turns(&mut self, context: &Context, mut turns: Vec<Turn>) {
        let (has_selection, config_filter) =
            (self.project_filter.has_selection(), ProjectFilter::new(context, &HistoryQuery::default()));
        let unselected_turns = turns.extract_if(.., |turn| !self.project_filter.includes(&turn.project));
        self.other_project_turns =
            unselected_turns.filter(|turn| has_selection && config_filter.includes(&turn.project)).collect();
        // The query can select a project that `config.toml` excludes, whose drafts must not be stored.
        self.is_stored &= !has_selection || turns.iter().all(|turn| config_filter.includes(&turn.project));
        self.turns = turns;
    }

    /// Creates a history of `turns` alone, which must be oldest first.
    pub(crate) fn from_turns(turns: Vec<Turn>) -> Self {
        Self { turns, ..Self::default() }
    }

    /// The turns that can be evidence for a proposal: those before the time range, then those in it.
    pub(crate) fn iterate_evidence_turns(&self) -> impl Iterator<Item = &Turn> {
        self.earlier_turns.iter().chain(&self.turns)
    }

    /// [`Self::iterate_evidence_turns`] as a slice.
    pub(crate) fn collect_evidence_turns(&self) -> Cow<'_, [Turn]> {
        if self.earlier_turns.is_empty() {
            Cow::Borrowed(&self.turns)
        } else {
            self.iterate_evidence_turns().cloned().collect()
        }
    }

    /// The turns that contain every term of [`HistoryQuery::search`], best match first.
    pub fn search_matches(&self) -> Vec<&Turn> {
        self.search.as_ref().map(|search| search.rank_matching_turns(&self.turns)).unwrap_or_default()
    }

    /// The parsed [`HistoryQuery::search`], which locates its terms in a text.
    pub(crate) fn search_query(&self) -> Option<&SearchQuery> {
        self.search.as_ref()
    }

    /// As [`Context::build_proposer`], and reuses the stored rankings of these turns.
    pub(crate) fn build_proposer(&self, context: &Context, min_score: f32) -> Result<Proposer> {
        Ok(context.build_proposer(min_score)?.cache(Arc::clone(&self.ranking_cache)))
    }

    /// Mines `turns`, which are the evidence turns or `self.other_project_turns`, with a `proposer` for `min_score`.
    pub(crate) fn mine_drafts(
        &self,
        context: &Context,
        proposer: &Proposer,
        min_score: f32,
        turns: &[Turn],
    ) -> Vec<Draft> {
        // Only the two default thresholds are cached, so that other values do not grow the store.
        if self.is_stored && [PROPOSE_AT, AUDIT_MIN_SCORE].contains(&min_score) {
            turn_store::load_or_mine_drafts(context, proposer, min_score, turns)
        } else {
            proposer.build_drafts(turns)
        }
    }

    /// Fails if there was no transcript or kept turn, and warns if the selected projects have no turns.
    pub(crate) fn require_transcripts(self, context: &Context) -> Result<Self> {
        if self.transcript_count == 0 && !self.has_turns {
            return Err(build_no_transcripts_error(context, &self.paths, &self.agents));
        }
        if self.has_empty_selection() {
            context.emit_warning(WarningKind::Filter, "no turns belong to the selected project");
            context.emit_hint(NO_SUCH_PROJECT);
        }
        Ok(self)
    }

    /// Whether the query selects projects that have no turns at any time.
    pub(crate) fn has_empty_selection(&self) -> bool {
        self.turns.is_empty() && self.project_filter.has_selection() && self.time_range.is_none()
    }

    /// Loads the transcripts of `sources` that still exist or were kept, to display piped quotes in their conversation.
    pub(crate) fn load_for_sources<'a>(
        context: &Context,
        sources: impl IntoIterator<Item = &'a Source>,
    ) -> Self {
        let sources = Vec::from_iter(sources.into_iter().filter(|source| &*source.path != "-"));
        let agents = Vec::from_iter(BTreeSet::from_iter(sources.iter().map(|source| source.agent)));
        let paths = BTreeSet::from_iter(sources.iter().map(|source| Path::new(&*source.path)));
        let existing_paths = Vec::from_iter(paths.iter().filter(|path| path.is_file()).map(PathBuf::from));
        let scan_turns = |paths: &[PathBuf]| {
            scan_transcripts(context, &HistoryQuery::default().paths(paths), &agents).0.turns
        };
        let mut turns = if existing_paths.is_empty() { Vec::new() } else { scan_turns(&existing_paths) };
        let get_key = |source: &Source| (source.uuid.clone(), source.time.map(Timestamp::as_millisecond));
        let present_keys = BTreeSet::from_iter(turns.iter().map(|turn| get_key(&turn.source)));
        if context.config.keep && sources.iter().any(|source| !present_keys.contains(&get_key(source))) {
            let present_ids = BTreeSet::from_iter(turns.iter().map(|turn| turn.id.clone()));
            let is_missing = |turn: &Turn| {
                paths.contains(Path::new(&*turn.source.path)) && !present_ids.contains(&turn.id)
            };
            turns.extend(scan_turns(&[]).into_iter().filter(is_missing));
            turns.sort_by_key(|turn| turn.source.time);
        }
        Self::from_turns(turns)
    }

    /// Sets `Turn::before`, which [`ScanDepth::Replies`] omits, for the transcripts at `paths`.
    pub(crate) fn load_preceding_replies(&mut self, context: &Context, paths: &BTreeSet<Arc<str>>) {
        let is_selected =
            |source: &Source| paths.contains(&source.path) && Path::new(&*source.path).is_file();
        let rescanned = Self::load_for_sources(
            context,
            self.iterate_evidence_turns().map(|turn| &turn.source).filter(|source| is_selected(source)),
        );
        let mut replies: HashMap<_, _> =
            rescanned.turns.into_iter().map(|turn| (turn.id, turn.before)).collect();
        for turn in self.earlier_turns.iter_mut().chain(&mut self.turns) {
            if let Some(before) = replies.remove(&turn.id) {
                turn.before = before;
            }
        }
    }

    /// The turn at `source` that contains `quote`.
    pub(crate) fn find_turn(&self, source: &Source, quote: &str) -> Option<&Turn> {
        let mut same_time = self.iterate_evidence_turns().filter(|turn| turn.source.time == source.time);
        same_time.find(|turn| turn.source.uuid == source.uuid && turn.text.contains(quote))
    }

    /// The config directory of each project's latest turn.
    pub(crate) fn map_config_dirs(&self) -> HashMap<&str, Option<&Path>> {
        let mut directories = HashMap::default();
        for turn in &self.turns {
            let directory = directories.entry(&*turn.project).or_insert(None);
            *directory = turn.config_dir.as_deref().or(*directory);
        }
        directories
    }

    /// Whether `time` is in the query's time range. `None` is included only if there is no range.
    pub(crate) fn includes_time(&self, time: Option<Timestamp>) -> bool {
        self.time_range.as_ref().is_none_or(|range| time.is_some_and(|time| range.contains(&time)))
    }

    /// Whether the query's time range has a start, and `time` is earlier or unknown.
    pub(crate) fn precedes_time_range(&self, time: Option<Timestamp>) -> bool {
        self.time_range.as_ref().is_some_and(|range| range.start > Timestamp::MIN && time < Some(range.start))
    }

    /// [`Outcome::Failure`] if some transcript could not be read.
    pub(crate) fn outcome(&self) -> Outcome {
        if self.has_failures { Outcome::Failure } else { Outcome::Success }
    }

    /// As [`History::outcome`], and leaks the turns: dropping them would delay the exit of the process.
    pub(crate) fn finish(self) -> Outcome {
        mem::ManuallyDrop::new(self).outcome()
    }

    /// Formats as "1,204 turns in 37 transcripts", followed by the agent names unless the only agent is Claude.
    pub(crate) fn format_summary(&self) -> String {
        let has_turns = |agent: &Agent| self.turns.iter().any(|turn| turn.agent == *agent);
        let agents: Vec<_> = Agent::ALL.iter().copied().filter(has_turns).collect();
        let agent_suffix = if agents.iter().all(Agent::is_claude) {
            String::new()
        } else {
            format!(" ({})", format_agent_names(&agents))
        };
        format!(
            "{} in {}{agent_suffix}",
            format_count(self.turns.len(), "turn"),
            format_count(self.transcript_count, "transcript")
        )
    }

    /// The command-line arguments that select the same transcripts. `flag` is the prefix of each path.
    pub(crate) fn format_path_arguments(&self, flag: &str) -> String {
        self.format_transcript_arguments(&self.paths, flag)
    }

    /// As [`Self::format_path_arguments`] with absolute paths, and without standard input.
    pub(crate) fn format_absolute_path_arguments(&self, context: &Context, flag: &str) -> String {
        let files = self.paths.iter().filter(|path| *path != Path::new("-"));
        self.format_transcript_arguments(
            &files.map(|path| context.to_absolute_path(path)).collect::<Vec<_>>(),
            flag,
        )
    }

    fn format_transcript_arguments(&self, paths: &[PathBuf], flag: &str) -> String {
        let agents = self.has_explicit_agents.then(|| format!(" {}", format_agent_flag(&self.agents)));
        paths
            .iter()
            .map(|path| format!(" {flag}{}", quote_shell_argument(&path.to_string_lossy())))
            .chain(agents)
            .collect()
    }
}

/// The error for a scan of `paths`, or of the default directories of `agents`, that found no transcript.
pub fn build_no_transcripts_error(context: &Context, paths: &[PathBuf], agents: &[Agent]) -> anyhow::Error {
    let (searched_paths, others) = match paths.is_empty() {
        true => (
            agents.iter().map(|&agent| get_agent_dir(context, agent)).collect(),
            list_other_agents_with_sessions(context, agents),
        ),
        false => (resolve_roots(context, paths), Vec::new()),
    };
    let searched_paths: Vec<_> = searched_paths.iter().map(|path| path.display().to_string()).collect();
    let variable = match agents {
        [Agent::Codex] => "CODEX_HOME",
        [Agent::Gemini] => "GEMINI_CLI_HOME",
        _ => "CLAUDE_CONFIG_DIR",
    };
    let mut hint = format!("give the PATH of a transcript or an agent's directory, or set {variable}");
    if !others.is_empty() {
        hint += &format!(
            "; {} reads the sessions of {}",
            format_agent_flag(&others),
            format_agent_names(&others)
        );
    } else if paths.is_empty() {
        hint += &format!(". {}", Hint::AddRuleWithoutHistory);
    }
    create_error(
        ErrorKind::NotFound,
        format!("found no transcripts to read in {}", searched_paths.join(", ")),
        hint,
    )
}

/// The absolute form of `paths` or, if it is empty, Claude Code's config directory.
pub(crate) fn resolve_roots(context: &Context, paths: &[PathBuf]) -> Vec<PathBuf> {
    let resolve =
        |path: &PathBuf| if path == Path::new("-") { path.clone() } else { context.to_absolute_path(path) };
    if paths.is_empty() { vec![context.claude_dir.clone()] } else { paths.iter().map(resolve).collect() }
}
