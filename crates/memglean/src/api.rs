//! [`Memglean`], the entry point of the library, and the options of its read methods.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use memglean_core::facts::{Fact, MemoryType, PROPOSE_AT};
use memglean_core::propose::{Proposal, Status};
use memglean_core::turns::project_root;

use crate::audit::{AuditReport, RuleList};
use crate::environment::{Context, Variables};
use crate::error::Error;
use crate::events::{EventHandler, Level, WarningKind};
use crate::guard::{
    Guard, GuardSuggestions, GuardSummary, RuleEvidence, SavedRuleEvidence, load_guards, suggest_guards,
    summarize_guards,
};
use crate::history::{self, CallList, CallQuery, History, HistoryQuery};
use crate::judge::{Judge, JudgeArgs};
use crate::memory::{ConfigResolver, ProjectMemory};
use crate::operations::{
    self, ChangeRecord, ChangeReport, GuardRequest, GuardResolver, Operation, ProposalBatch,
};
use crate::pipeline::{self, MemoryAndLedgerSnapshot};
use crate::status::{StatusReport, collect_status};
use crate::storage::transaction;

/// One user's Claude Code directory, with memglean's settings and ledger for it.
///
/// It keeps no state between calls, so threads can share it. Changes take a lock on the ledger.
#[derive(Clone)]
pub struct Memglean {
    pub(crate) context: Context,
}

/// Configures a [`Memglean`]. The defaults are those of the command line, and events are discarded.
#[must_use]
pub struct MemgleanBuilder {
    variables: Variables,
    home: Option<PathBuf>,
    claude_dir: Option<PathBuf>,
    state_dir: Option<PathBuf>,
    working_directory: Option<PathBuf>,
    program_path: Option<PathBuf>,
    fixed_time: Option<Timestamp>,
    event_handler: Arc<dyn EventHandler>,
}

/// Discards messages, and answers no consent request.
struct NoOpEventHandler;

impl EventHandler for NoOpEventHandler {
    fn emit(&self, _: Level, _: String) {}
}

impl MemgleanBuilder {
    /// Sets the home directory, from which the other directories derive unless a variable names them.
    pub fn home(self, path: impl Into<PathBuf>) -> Self {
        Self { home: Some(path.into()), ..self }
    }

    /// Sets Claude Code's config directory, as `CLAUDE_CONFIG_DIR` does.
    pub fn claude_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { claude_dir: Some(path.into()), ..self }
    }

    /// Sets the directory of `config.toml`, the ledger and the turn store, as `MEMGLEAN_HOME` does.
    pub fn state_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { state_dir: Some(path.into()), ..self }
    }

    /// Sets the directory that determines the current project, and against which the paths of later calls resolve.
    pub fn working_directory(self, path: impl Into<PathBuf>) -> Self {
        Self { working_directory: Some(path.into()), ..self }
    }

    /// Sets the memglean executable that the guards' hook runs. The default is `memglean` on `PATH`.
    pub fn program_path(self, path: impl Into<PathBuf>) -> Self {
        Self { program_path: Some(path.into()), ..self }
    }

    /// Sets the environment variables to read instead of those of the process.
    pub fn variables(
        self,
        variables: impl IntoIterator<Item = (impl AsRef<str>, impl Into<OsString>)>,
    ) -> Self {
        Self { variables: variables.into_iter().collect(), ..self }
    }

    /// Stops the clock at `time`.
    pub fn fixed_time(self, time: Timestamp) -> Self {
        Self { fixed_time: Some(time), ..self }
    }

    /// Sets the receiver of warnings, progress and consent requests. Without one, no text is sent to a judge.
    pub fn event_handler(self, event_handler: Arc<dyn EventHandler>) -> Self {
        Self { event_handler, ..self }
    }

    /// Resolves the directories and reads `config.toml`.
    pub fn build(mut self) -> Result<Memglean, Error> {
        for (name, path) in [("CLAUDE_CONFIG_DIR", self.claude_dir), ("MEMGLEAN_HOME", self.state_dir)] {
            path.into_iter().for_each(|path| self.variables.set(name, path));
        }
        let mut context =
            Context::from_variables(self.event_handler, self.variables, self.home).map_err(Error)?;
        if let Some(path) = self.working_directory {
            context.cwd = context.to_absolute_path(&path);
        }
        context.program_path = self.program_path;
        context.fixed_time = self.fixed_time.or(context.fixed_time);
        Ok(Memglean { context: context.with_current_time() })
    }
}

/// Selects facts or proposals by score and type.
#[derive(Debug, Clone, Default)]
pub struct ResultFilter {
    /// The lowest score to return, from 0 to 1. `None` mines with the default of 0.5, and keeps what a judge or an
    /// earlier decision selected at a lower score.
    pub min_score: Option<f32>,
    /// The types to return. If empty, all types.
    pub types: Vec<MemoryType>,
    /// Return only this many results with the highest scores, in their original order.
    pub limit: Option<usize>,
}

impl ResultFilter {
    /// The score from which turns are mined.
    pub(crate) fn mining_score(&self) -> f32 {
        self.min_score.unwrap_or(PROPOSE_AT)
    }

    fn includes(&self, kind: MemoryType, score: f32) -> bool {
        (self.types.is_empty() || self.types.contains(&kind))
            && self.min_score.is_none_or(|min_score| score >= min_score)
    }

    fn apply_limit<T>(&self, items: &mut Vec<T>, get_score: impl Fn(&T) -> f32) {
        let Some(limit) = self.limit else { return };
        let mut ranked: Vec<_> = items.drain(..).enumerate().collect();
        ranked.sort_by(|(_, a), (_, b)| get_score(b).total_cmp(&get_score(a)));
        ranked.truncate(limit);
        ranked.sort_by_key(|(index, _)| *index);
        items.extend(ranked.into_iter().map(|(_, item)| item));
    }

    /// Applies the filter to `proposals`. Unless `include_decided`, only new proposals are selected.
    pub(crate) fn select_proposals(
        &self,
        mut proposals: Vec<Proposal>,
        include_decided: bool,
    ) -> ProposalList {
        let total_count = proposals.len();
        proposals.retain(|proposal| self.includes(proposal.kind, proposal.score));
        let decided_count =
            proposals.extract_if(.., |proposal| !include_decided && proposal.status != Status::New).count();
        self.apply_limit(&mut proposals, |proposal| proposal.score);
        ProposalList { proposals, decided_count, total_count }
    }
}

/// The options of [`Memglean::extract_facts`].
#[derive(Debug, Clone, Default)]
pub struct FactOptions {
    /// The facts to return.
    pub filter: ResultFilter,
    /// Return only corrections. Unless `filter` has a minimum score, that includes one-off corrections.
    pub corrections_only: bool,
}

/// The options of [`Memglean::generate_proposals`].
#[derive(Debug, Clone, Default)]
pub struct ProposeOptions<'a> {
    /// The proposals to return.
    pub filter: ResultFilter,
    /// Also return known, accepted, rejected and dropped proposals.
    pub include_decided: bool,
    /// The model that selects and rewords proposals. Without it nothing is sent, and stored verdicts still apply.
    pub judge: Option<&'a JudgeSession<'a>>,
}

/// The result of [`Memglean::generate_proposals`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProposalList {
    /// Grouped by project, with the best first.
    pub proposals: Vec<Proposal>,
    /// How many proposals pass the filter, but were omitted because they are not new.
    pub decided_count: usize,
    /// How many proposals there are before filtering.
    pub total_count: usize,
}

/// The options of [`Memglean::audit_memory`].
#[derive(Debug, Clone, Copy, Default)]
pub struct AuditOptions<'a> {
    /// The model that compares memories for duplicates and conflicts. Without it nothing is sent.
    pub judge: Option<&'a JudgeSession<'a>>,
}

/// The model that a [`JudgeSession`] sends text to.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum JudgeBackend {
    /// The one that `config.toml` names.
    Configured,
    /// The user's own `claude` command.
    Claude,
    /// An OpenAI-compatible server.
    Url {
        /// Such as `http://localhost:11434`.
        url: String,
        /// The model's name on that server.
        model: String,
    },
    /// A shell command that reads a request as JSON and prints the response.
    Command(String),
}

/// A judge, and the consent that it has been given. It requests consent once, before it first sends text.
pub struct JudgeSession<'a>(pub(crate) Judge<'a>);

/// What Claude Code loads when it starts in a project.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LoadedMemory {
    /// The memory directory. It may not exist yet.
    pub memory_dir: PathBuf,
    /// Whether auto memory is enabled. If not, only the instruction files are loaded.
    pub auto_memory: bool,
    /// The lines of MEMORY.md that are within the limit, with secrets masked.
    pub index_lines: Vec<String>,
    /// The memory files, which Claude opens on demand.
    pub memories: Vec<PathBuf>,
    /// Each CLAUDE.md, rule file and import, in load order.
    pub instruction_files: Vec<PathBuf>,
}

impl Memglean {
    /// Starts from the environment of the process.
    pub fn builder() -> MemgleanBuilder {
        MemgleanBuilder {
            variables: Variables::from_process(),
            home: None,
            claude_dir: None,
            state_dir: None,
            working_directory: None,
            program_path: None,
            fixed_time: None,
            event_handler: Arc::new(NoOpEventHandler),
        }
    }

    /// Uses the directories that the command line would use, and discards events.
    pub fn from_env() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Reads the turns that `query` selects. It is not an error if there is no transcript.
    pub fn load_history(&self, query: &HistoryQuery) -> Result<History, Error> {
        self.call_with_context(|context| History::load(context, query))
    }

    /// Reads the tool calls that `query` selects, with secrets masked. It stores nothing, and it is not an error if
    /// there is no transcript.
    pub fn list_calls(&self, query: &CallQuery) -> Result<CallList, Error> {
        self.call_with_context(|context| history::list_calls(context, query))
    }

    /// The sentences of `history` that correct Claude or state a preference, oldest first.
    pub fn extract_facts(&self, history: &History, options: &FactOptions) -> Result<Vec<Fact>, Error> {
        let FactOptions { filter, corrections_only } = options;
        self.call_with_context(|context| {
            let mut facts =
                history.build_proposer(context, filter.mining_score())?.score_facts(&history.turns);
            facts.retain(|fact| {
                filter.includes(fact.kind, fact.score)
                    && if *corrections_only { fact.correction } else { fact.score >= filter.mining_score() }
            });
            filter.apply_limit(&mut facts, |fact| fact.score);
            Ok(facts)
        })
    }

    /// Creates a judge for `backend`, with the limits in `config.toml`. Nothing is sent yet.
    pub fn create_judge(&self, backend: JudgeBackend) -> Result<JudgeSession<'_>, Error> {
        let (name, judge_model, judge_command) = match backend {
            JudgeBackend::Configured => (None, None, None),
            JudgeBackend::Claude => (Some("claude".to_owned()), None, None),
            JudgeBackend::Url { url, model } => (Some(url), Some(model), None),
            JudgeBackend::Command(command) => (None, None, Some(command)),
        };
        let args = JudgeArgs { judge: Some(name), judge_model, judge_command, ..JudgeArgs::default() };
        let judge = Judge::from_args(&self.context, &args).map_err(Error)?;
        Ok(JudgeSession(judge.expect("`args.judge` is set")))
    }

    /// Mines `history` for rules, and compares them with memory and with earlier decisions.
    pub fn generate_proposals(
        &self,
        history: &History,
        options: &ProposeOptions,
    ) -> Result<ProposalList, Error> {
        self.generate_proposals_with_snapshot(history, options).map(|(list, _)| list)
    }

    /// As [`Self::generate_proposals`], and also returns the memory and the decisions that it loaded.
    pub(crate) fn generate_proposals_with_snapshot(
        &self,
        history: &History,
        options: &ProposeOptions,
    ) -> Result<(ProposalList, MemoryAndLedgerSnapshot), Error> {
        self.call_with_context(|context| {
            let (min_score, judge) = (options.filter.mining_score(), options.judge.map(|session| &session.0));
            let pipeline_options = pipeline::ProposeOptions { min_score, judge, ..Default::default() };
            let mut snapshot = MemoryAndLedgerSnapshot::load(context)?;
            let proposals = pipeline::generate_proposals(context, history, &mut snapshot, &pipeline_options)?;
            Ok((options.filter.select_proposals(proposals, options.include_decided), snapshot))
        })
    }

    /// The proposals that `ids` name. Each is a proposal's ID, ID prefix or name, or a turn's ID or ID prefix, which
    /// stands for the proposals made from that turn.
    pub fn find_proposals(&self, history: &History, ids: &[String]) -> Result<ProposalBatch, Error> {
        self.call_with_context(|context| ProposalBatch::from_ids(context, history, ids))
    }

    /// Checks the memory of the projects that `history` covers. It changes no file.
    pub fn audit_memory(&self, history: &History, options: &AuditOptions) -> Result<AuditReport, Error> {
        self.call_with_context(|context| {
            AuditReport::run(context, history, options.judge.map(|session| &session.0))
        })
    }

    /// The saved rules of the projects that `query` selects, and whether each held. It sends nothing.
    ///
    /// The time range of `query` selects the rules that were saved or said in it. Counts cover the whole history.
    pub fn list_rules(&self, query: &HistoryQuery) -> Result<RuleList, Error> {
        self.call_with_context(|context| RuleList::load(context, query))
    }

    /// Builds the guard for a saved rule or a rule's text, for [`Operation::AddGuard`]. It changes no file.
    pub fn draft_guard(&self, history: &History, request: &GuardRequest) -> Result<Guard, Error> {
        self.call_with_context(|context| GuardResolver::new(context, history, request)?.draft_guard())
    }

    /// Drafts and replays a guard for each saved rule that `query` selects and that has none. It changes no file.
    pub fn suggest_guards(
        &self,
        query: &HistoryQuery,
        judge: Option<&JudgeSession>,
    ) -> Result<GuardSuggestions, Error> {
        self.call_with_context(|context| {
            let list = RuleList::load(context, query)?;
            let rules = Vec::from_iter(list.rules.iter().map(|rule| {
                let statements = rule.occurrences.iter().map(|occurrence| &occurrence.source).collect();
                let evidence = RuleEvidence { rule: &rule.rule, path: Some(&rule.path), statements };
                SavedRuleEvidence {
                    name: &rule.name,
                    project: rule.project.clone(),
                    is_global: rule.is_global,
                    evidence,
                }
            }));
            let mut result = suggest_guards(context, query, &rules, judge.map(|session| &session.0))?;
            result.matched_nothing = list.matched_nothing;
            result.has_read_failure |= list.has_read_failure;
            Ok(result)
        })
    }

    /// Replays `guards` over the calls under `query.paths`, each in its own project. The filters of `query` do not apply.
    pub fn replay_guards(
        &self,
        query: &HistoryQuery,
        guards: Vec<Guard>,
    ) -> Result<Vec<GuardSummary>, Error> {
        self.call_with_context(|context| summarize_guards(context, query, guards))
    }

    /// What Claude Code loads for the project that contains the directory `project`.
    pub fn load_memory(&self, project: &Path) -> LoadedMemory {
        let context = &self.context;
        let root = project_root(&context.to_absolute_path(project));
        let config = ConfigResolver::from_environment(context).resolve_project(&root.to_string_lossy(), None);
        let memory = ProjectMemory::load(config, &context.masker);
        memory.problems().for_each(|problem| context.emit_warning(WarningKind::File, problem));
        let directory = memory.directory();
        let loaded_lines = directory.index.lines.iter().filter(|line| line.is_loaded);
        LoadedMemory {
            memory_dir: directory.dir.clone(),
            auto_memory: memory.config().settings.disabled_reason.is_none(),
            index_lines: loaded_lines
                .map(|line| context.masker.mask(directory.index.get_display_text(line)).into())
                .collect(),
            memories: directory.files.iter().map(|file| file.path.clone()).collect(),
            instruction_files: memory.instructions().files.iter().map(|file| file.path.clone()).collect(),
        }
    }

    /// The directories and settings in use, and the state of each project's memory.
    pub fn get_status(&self, history: &History) -> StatusReport {
        collect_status(&self.context.clone().with_current_time(), history)
    }

    /// The guards of all projects, in the order of `guards.toml`. Fails if the file has an error.
    pub fn list_guards(&self) -> Result<Vec<Guard>, Error> {
        self.call_with_context(load_guards)
    }

    /// A dry run of [`Self::commit_change`]: returns the results and the diffs, and changes no file.
    pub fn plan_change(&self, history: &History, operations: &[Operation]) -> Result<ChangeReport, Error> {
        self.call_with_context(|context| operations::run_operations(context, history, operations, true))
    }

    /// Plans `operations` under the write lock, and commits them as one change that [`Operation::Undo`] reverts. After
    /// an error no file has changed.
    ///
    /// `history` determines which projects, memory directories and turns the operations can refer to. Rejecting and
    /// undoing need none: pass `&History::default()`.
    pub fn commit_change(&self, history: &History, operations: &[Operation]) -> Result<ChangeReport, Error> {
        self.call_with_context(|context| operations::run_operations(context, history, operations, false))
    }

    /// Completes or rolls back a change that a crash interrupted, and emits a warning if there was one.
    /// [`Self::commit_change`] does so too; call this first if what it commits depends on an earlier read.
    pub fn recover_interrupted_change(&self) -> Result<(), Error> {
        self.call_with_context(|context| transaction::recover_interrupted_change(context).map(drop))
    }

    /// The committed changes, newest first, up to `limit`.
    pub fn list_changes(&self, limit: Option<u32>) -> Result<Vec<ChangeRecord>, Error> {
        self.call_with_context(|context| operations::list_changes(context, limit))
    }

    /// Calls `function` with a context whose `now` is the current time, since a `Memglean` may be long-lived.
    fn call_with_context<T>(&self, function: impl FnOnce(&Context) -> anyhow::Result<T>) -> Result<T, Error> {
        function(&self.context.clone().with_current_time()).map_err(Error)
    }
}

impl fmt::Debug for Memglean {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Context { claude_dir, state_dir, .. } = &self.context;
        formatter
            .debug_struct("Memglean")
            .field("claude_dir", claude_dir)
            .field("state_dir", state_dir)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for MemgleanBuilder {
    /// Omits the variables, which may contain keys.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("MemgleanBuilder").finish_non_exhaustive()
    }
}

impl fmt::Debug for JudgeSession<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("JudgeSession").finish_non_exhaustive()
    }
}
