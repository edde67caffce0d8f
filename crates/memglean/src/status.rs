//! The directories and settings in use, and the state of each project's memory. Serializes as `memglean status`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
pub use memglean_core::turns::Agent;
use memglean_core::turns::{self, Transcript};
use serde::Serialize;

pub use crate::config::JudgeConsentState;

use crate::environment::Context;
use crate::events::WarningKind;
pub use crate::guard::HookStatus;
use crate::guard::{self, GuardFile};
pub use crate::history::FormatStatus;
use crate::history::{self, History, MemoryLocation, discover_memory_locations};
pub use crate::judge::RequestLogEntry;
use crate::judge::{self, Judge};
pub use crate::memory::IndexUsage;
use crate::memory::{ConfigResolver, LoadSubject, MemoryDirectory, ReadProblem, TargetSessions};
use crate::pipeline::expiring;
use crate::storage::ledger::LEDGER_FILE;
use crate::storage::turn_store;

/// The result of [`Memglean::get_status`](crate::Memglean::get_status). Paths are converted to UTF-8 lossily.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct StatusReport {
    /// Path of the ledger.
    pub ledger: String,
    /// Path of `config.toml`.
    pub config: String,
    /// Path of the weights file. `None` for the built-in weights.
    pub model: Option<String>,
    /// The turn store.
    pub store: StoreStatus,
    /// The judge.
    pub judge: JudgeStatus,
    /// The guards and their hook.
    pub guards: GuardStatus,
    /// Claude Code's config directories.
    pub config_dirs: Vec<ConfigDirStatus>,
    /// The other agents that have sessions or are selected. Empty if the query names paths.
    pub agents: Vec<AgentStatus>,
    /// The memory directories that have content or belong to a project.
    pub projects: Vec<ProjectStatus>,
    /// The transcripts with damaged lines, sorted by path.
    pub damage: Vec<DamageStatus>,
    /// Whether a file could not be read. Each such file was reported as a warning.
    #[serde(skip)]
    pub has_failures: bool,
}

/// The damaged lines of one transcript. Its other lines were read.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct DamageStatus {
    /// Path of the transcript, or `-` for standard input.
    pub path: String,
    /// 1-based number of the first damaged line.
    pub first_line: u64,
    /// Number of damaged lines.
    pub lines: u64,
}

/// The state of the turn store.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct StoreStatus {
    /// Path of the database.
    pub path: String,
    /// Size of the database. `None` if it does not exist.
    pub bytes: Option<u64>,
    /// Whether prompt retention is on.
    pub keep: bool,
    /// Number of deleted transcripts whose turns are retained.
    pub kept_transcripts: usize,
}

/// The standing consent for a judge, and the requests sent to any judge.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct JudgeStatus {
    /// The state of the standing consent.
    pub consent: JudgeConsentState,
    /// The destination of the text, while consent is given.
    pub to: Option<String>,
    /// The date of the consent, while it is given.
    pub since: Option<String>,
    /// Maximum tokens that one run sends without asking.
    pub budget: usize,
    /// The request totals of each destination.
    pub sent: Vec<RequestLogEntry>,
}

/// The state of `guards.toml`, and of the hook that enforces it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct GuardStatus {
    /// Path of `guards.toml`.
    pub path: String,
    /// Number of valid guards, in all projects.
    pub count: usize,
    /// The errors in the file.
    pub problems: Vec<String>,
    /// The hook.
    pub hook: HookStatus,
}

/// One of Claude Code's config directories.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ConfigDirStatus {
    /// Path of the directory.
    pub path: String,
    /// Whether the user's settings enable auto memory.
    pub auto_memory: bool,
    /// The setting that disables auto memory.
    pub auto_memory_off_because: Option<String>,
    /// Days after its last use when Claude Code deletes a transcript.
    pub cleanup_period_days: u32,
    /// The reason that Claude Code deletes no transcript at present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanup_paused_because: Option<String>,
    /// Number of transcripts.
    pub transcripts: usize,
    /// Total size of the transcripts.
    pub bytes: u64,
    /// The format of the newest transcripts.
    #[serde(flatten)]
    pub format: FormatStatus,
    /// The earliest modification time of a transcript.
    pub oldest: Option<Timestamp>,
    /// The time from which Claude Code deletes that transcript.
    pub next_deletion: Option<Timestamp>,
    /// Number of transcripts that Claude Code deletes within seven days.
    pub deleted_within_a_week: usize,
}

/// The sessions of an agent other than Claude Code.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct AgentStatus {
    /// The agent.
    pub agent: Agent,
    /// Path of the agent's directory.
    pub path: String,
    /// Number of transcripts.
    pub transcripts: usize,
    /// Total size of the transcripts.
    pub bytes: u64,
    /// The format of the newest transcripts. Empty unless the agent is `read`.
    #[serde(flatten)]
    pub format: FormatStatus,
    /// Whether the query or `config.toml` selects the agent.
    pub read: bool,
}

/// One memory directory.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ProjectStatus {
    /// The project root, if it is known.
    pub project: Option<Arc<str>>,
    /// Path of the memory directory.
    pub memory_dir: String,
    /// Whether the project's settings enable auto memory.
    pub auto_memory: bool,
    /// The setting that disables auto memory.
    pub auto_memory_off_because: Option<String>,
    /// Whether Claude Code loads this directory for the project.
    pub loaded: bool,
    /// Number of memory files.
    pub memories: usize,
    /// Size of the index. `None` if it is missing or empty.
    pub index: Option<IndexUsage>,
    /// Percentage of the nearer index limit that is used.
    pub index_percent: usize,
    /// The other projects that use the same directory.
    pub shared_with: Vec<Arc<str>>,
    /// Paths of the instruction files that the project loads.
    pub instruction_files: Vec<String>,
    /// The instruction files that an agent does not load, and the memory directory if only some sessions load it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_loaded: Vec<NotLoadedStatus>,
}

/// An instruction file or memory directory that an agent does not load, or loads only in part.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct NotLoadedStatus {
    /// The agent.
    pub agent: Agent,
    /// Path of the file or directory.
    pub path: String,
    /// The cause, as a write would warn of it.
    pub message: String,
}

/// Collects the status, and emits a warning for each file that cannot be read.
pub(crate) fn collect_status(context: &Context, history: &History) -> StatusReport {
    let (resolver, mut problems) = (ConfigResolver::from_environment(context), BTreeSet::new());
    let locations = discover_memory_locations(context, &resolver, history);
    let mut sessions_by_project = BTreeMap::<_, TargetSessions>::new();
    for (project, cwd) in BTreeSet::from_iter(history.turns.iter().map(|turn| (&turn.project, &turn.cwd))) {
        sessions_by_project.entry(project).or_default().start_directories.insert(PathBuf::from(&**cwd));
    }
    let projects = (locations.iter())
        .filter_map(|location| {
            let sessions = location.project().and_then(|project| sessions_by_project.get(project));
            read_project_status(context, location, sessions.cloned().unwrap_or_default(), &mut problems)
        })
        .collect();
    let config_dirs = list_transcripts_by_config_dir(context, history)
        .iter()
        .map(|(path, transcripts)| {
            read_config_dir_status(context, &resolver, path, transcripts, &mut problems)
        })
        .collect();
    problems.iter().for_each(|problem| context.emit_warning(WarningKind::File, problem));
    let store_path = turn_store::get_store_path(context);
    StatusReport {
        ledger: path_to_string(&context.state_dir.join(LEDGER_FILE)),
        config: path_to_string(&context.config_path),
        model: context.model_path.as_deref().map(path_to_string),
        store: StoreStatus {
            path: path_to_string(&store_path),
            bytes: store_path.metadata().ok().map(|metadata| metadata.len()),
            keep: context.config.keep,
            kept_transcripts: turn_store::count_kept_transcripts(context),
        },
        judge: read_judge_status(context),
        guards: read_guard_status(context),
        config_dirs,
        agents: list_other_agents(context, history),
        projects,
        damage: (history.damage.iter())
            .map(|file| DamageStatus {
                path: path_to_string(&file.path),
                first_line: file.first_line,
                lines: file.lines,
            })
            .collect(),
        has_failures: problems.iter().any(|problem| problem.is_failure),
    }
}

/// Has at least one config directory, even if there is no transcript.
fn list_transcripts_by_config_dir(
    context: &Context,
    history: &History,
) -> BTreeMap<PathBuf, Vec<Transcript>> {
    let mut roots = history::resolve_roots(context, &history.paths);
    roots.retain(|root| root.is_absolute());
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for transcript in
        turns::list(&roots).transcripts.into_iter().filter(|transcript| !transcript.is_history())
    {
        if let Some(config_dir) = transcript.config_dir.as_deref().map(Path::to_owned) {
            groups.entry(config_dir).or_default().push(transcript);
        }
    }
    if groups.is_empty() {
        let named_dir = roots.iter().find(|root| history::is_claude_dir(root));
        groups.insert(named_dir.unwrap_or(&context.claude_dir).clone(), Vec::new());
    }
    groups
}

fn read_config_dir_status(
    context: &Context,
    resolver: &ConfigResolver,
    path: &Path,
    transcripts: &[Transcript],
    problems: &mut BTreeSet<ReadProblem>,
) -> ConfigDirStatus {
    let settings = resolver.load_user_settings(path);
    problems.extend(settings.problems);
    let modified_times =
        transcripts.iter().filter_map(|transcript| Timestamp::try_from(transcript.modified?).ok());
    let oldest = modified_times.clone().min();
    let get_deletion_time = |modified| {
        expiring::get_deletion_time(modified, settings.cleanup_days)
            .filter(|_| settings.cleanup_paused_reason.is_none())
    };
    let deletion_times = modified_times.filter_map(get_deletion_time);
    ConfigDirStatus {
        path: path_to_string(path),
        auto_memory: settings.disabled_reason.is_none(),
        auto_memory_off_because: settings.disabled_reason,
        cleanup_period_days: settings.cleanup_days,
        cleanup_paused_because: settings.cleanup_paused_reason.clone(),
        transcripts: transcripts.len(),
        bytes: transcripts.iter().map(|transcript| transcript.size).sum(),
        format: history::sample_format(transcripts),
        oldest,
        next_deletion: oldest.and_then(get_deletion_time),
        deleted_within_a_week: deletion_times
            .filter(|time| expiring::is_expiring_soon(context, *time))
            .count(),
    }
}

/// Returns `None` for an empty directory that no project loads.
fn read_project_status(
    context: &Context,
    location: &MemoryLocation,
    sessions: TargetSessions,
    problems: &mut BTreeSet<ReadProblem>,
) -> Option<ProjectStatus> {
    let directory = MemoryDirectory::load(&location.dir);
    let (settings, instructions) =
        (&location.project_config.settings, location.project_config.load_instructions());
    problems
        .extend(directory.problems.iter().chain(&settings.problems).chain(&instructions.problems).cloned());
    let is_used = location.not_loaded.is_none() && location.project().is_some();
    let usage = directory.index.usage;
    (is_used || !directory.is_empty()).then(|| ProjectStatus {
        project: location.project().cloned(),
        memory_dir: path_to_string(&location.dir),
        auto_memory: settings.disabled_reason.is_none(),
        auto_memory_off_because: settings.disabled_reason.clone(),
        loaded: location.is_loaded(),
        memories: directory.files.len(),
        index: (usage.lines > 0).then_some(usage),
        index_percent: usage.percent(),
        shared_with: location.projects.iter().skip(1).cloned().collect(),
        instruction_files: instructions.files.iter().map(|file| path_to_string(&file.path)).collect(),
        not_loaded: if is_used { list_not_loaded(context, location, sessions) } else { Vec::new() },
    })
}

fn list_not_loaded(
    context: &Context,
    location: &MemoryLocation,
    sessions: TargetSessions,
) -> Vec<NotLoadedStatus> {
    let config = &location.project_config;
    let sessions = config.add_current_session(sessions);
    let mut failures = config.list_load_failures(LoadSubject::MemoryDirectory(&location.dir), &sessions);
    // `auto_memory` and `loaded` describe the sessions in the project root.
    failures.retain(|failure| !failure.start_directories.is_empty());
    failures.extend(config.list_instruction_load_failures(&sessions));
    let statuses = failures.iter().map(|failure| NotLoadedStatus {
        agent: failure.agent,
        path: path_to_string(&failure.path),
        message: failure.format_warning(|path| context.format_path(path)),
    });
    statuses.collect()
}

fn read_guard_status(context: &Context) -> GuardStatus {
    let file = GuardFile::load(context);
    GuardStatus {
        path: path_to_string(&guard::get_guards_path(context)),
        count: file.guards.len(),
        problems: file.format_problems(context),
        hook: guard::read_hook_status(context),
    }
}

fn read_judge_status(context: &Context) -> JudgeStatus {
    let config = &context.config.judge;
    let has_consent = config.consent() == JudgeConsentState::Given;
    JudgeStatus {
        consent: config.consent(),
        to: has_consent.then(|| Judge::describe_destination(context, config)),
        since: config.consent_date.clone().filter(|_| has_consent),
        budget: config.budget(),
        sent: judge::load_request_totals(context),
    }
}

fn list_other_agents(context: &Context, history: &History) -> Vec<AgentStatus> {
    let agents = Agent::ALL.iter().filter(|agent| !agent.is_claude() && history.paths.is_empty());
    let statuses = agents.map(|&agent| {
        let transcripts = history::list_agent_transcripts(context, agent);
        let read = history.agents.contains(&agent);
        AgentStatus {
            agent,
            path: path_to_string(&history::get_agent_dir(context, agent)),
            transcripts: transcripts.len(),
            bytes: transcripts.iter().map(|transcript| transcript.size).sum(),
            format: if read { history::sample_format(&transcripts) } else { FormatStatus::default() },
            read,
        }
    });
    statuses.filter(|status| status.read || status.transcripts > 0).collect()
}

fn path_to_string(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
