//! Resolves the file or directory that a proposal is written to. It derives from Claude Code's settings, the
//! caller's options and the project's checkouts. No field of a proposal names it.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use memglean_core::propose::{Citation, Proposal, Status};
use memglean_core::turns;

use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::events::{ConsentRequest, WriteReason};
use crate::hint::{Hint, SOURCE_FLAG};
use crate::history::{History, is_claude_dir};
use crate::history::{MissingProject, MissingProjectDetector};
use crate::memory::{
    InstructionScope, InstructionTarget, LoadSubject, ProjectConfig, ProjectMemory, SegmentedDirectory,
    TargetSessions,
};
use crate::pipeline::{self, DecisionIndex, MemoryAndLedgerSnapshot};
use crate::storage::transaction::Change;

/// Where an accepted rule is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::VariantArray)]
#[non_exhaustive]
pub enum Destination {
    /// The project's auto memory.
    #[default]
    Memory,
    /// The repository's CLAUDE.md, shared with the team.
    Project,
    /// The repository's CLAUDE.local.md, which is private.
    Local,
    /// The user's own CLAUDE.md, which every project loads.
    User,
    /// The repository's AGENTS.md, which other agents read too.
    Agents,
}

impl Destination {
    /// The scope of the instruction file. `None` for memory.
    pub(crate) fn scope(self) -> Option<InstructionScope> {
        match self {
            Self::Memory => None,
            Self::Project => Some(InstructionScope::Project),
            Self::Local => Some(InstructionScope::Local),
            Self::User => Some(InstructionScope::User),
            Self::Agents => Some(InstructionScope::Agents),
        }
    }
}

/// The destinations of a set of projects, with a snapshot of their memory and of the decisions. A method that takes a
/// proposal panics unless its project has been added.
pub struct Destinations {
    snapshot: MemoryAndLedgerSnapshot,
    projects: BTreeMap<Arc<str>, ProjectDestination>,
    /// The start directory of each transcript, by its path. Empty if it is unknown.
    start_directories: HashMap<Arc<str>, Arc<str>>,
    /// The memory directory that the caller named for all projects.
    directory_override: Option<PathBuf>,
}

struct ProjectDestination {
    /// The directory that the caller named or confirmed, instead of `ProjectConfig::memory_dir`.
    directory_override: Option<PathBuf>,
    /// Set if the project no longer exists and writing to its memory has not been allowed, with the advice for it.
    missing_project: Option<(MissingProject, String)>,
    warnings: OnceLock<Vec<String>>,
}

impl Destinations {
    /// Starts with no project. `memory_dir` overrides the memory directory of every project.
    pub fn new(context: &Context, snapshot: MemoryAndLedgerSnapshot, memory_dir: Option<&Path>) -> Self {
        let directory_override = memory_dir.map(|path| context.to_absolute_path(path));
        Self { snapshot, projects: BTreeMap::new(), start_directories: HashMap::new(), directory_override }
    }

    /// Loads a new snapshot with the projects of `proposals`.
    pub fn load(
        context: &Context,
        proposals: &[Proposal],
        history: &History,
        memory_dir: Option<&Path>,
    ) -> Result<Self> {
        let mut destinations = Self::new(context, MemoryAndLedgerSnapshot::load(context)?, memory_dir);
        destinations.add_proposal_projects(context, proposals, history);
        Ok(destinations)
    }

    /// Reads the decisions and the memory of `projects` again. Call it under the write lock before planning a commit.
    pub fn reload<'p>(
        &mut self,
        context: &Context,
        projects: impl IntoIterator<Item = &'p str>,
    ) -> Result<()> {
        self.snapshot.reload(context, projects)
    }

    pub(super) fn warn_about_unreadable_files(&self, context: &Context) {
        self.snapshot.warn_about_unreadable_files(context, self.projects.keys().map(|project| &**project));
    }

    pub fn decisions(&self) -> &DecisionIndex {
        &self.snapshot.decisions
    }

    pub fn add_proposal_projects(&mut self, context: &Context, proposals: &[Proposal], history: &History) {
        let projects = proposals.iter().map(|proposal| (&proposal.project, Some(proposal)));
        self.add_projects(context, history, projects);
        // The history may lack the transcripts of a piped proposal.
        for evidence in proposals.iter().flat_map(|proposal| &proposal.evidence) {
            let entry = self.start_directories.entry(evidence.source.path.clone());
            entry.or_insert_with_key(|path| {
                read_start_directory(Path::new(&**path)).unwrap_or_default().into()
            });
        }
    }

    /// Adds every project that has turns in `history`.
    pub fn add_history_projects(&mut self, context: &Context, history: &History) {
        self.add_projects(context, history, history.turns.iter().map(|turn| (&turn.project, None)));
    }

    fn add_projects<'a>(
        &mut self,
        context: &Context,
        history: &History,
        projects: impl Iterator<Item = (&'a Arc<str>, Option<&'a Proposal>)>,
    ) {
        let scanned_config_dirs = history.map_config_dirs();
        let named_config_dir =
            history.paths.iter().map(|path| context.to_absolute_path(path)).find(|path| is_claude_dir(path));
        let mut config_dirs = BTreeMap::new();
        for (project, proposal) in projects.filter(|(project, _)| !self.projects.contains_key(*project)) {
            config_dirs.entry(project).or_insert_with(|| {
                let scanned = scanned_config_dirs.get(&**project).copied().flatten();
                scanned.or(named_config_dir.as_deref()).or_else(|| find_former_config_dir(proposal?))
            });
        }
        for turn in history.turns.iter().filter(|turn| config_dirs.contains_key(&turn.project)) {
            self.start_directories.insert(turn.source.path.clone(), turn.cwd.clone());
        }
        self.snapshot.load_projects(
            context,
            config_dirs.iter().map(|(project, config_dir)| (&***project, *config_dir)),
        );
        let detector = MissingProjectDetector::new(context, self.snapshot.resolver(), history);
        let path_arguments = history.format_path_arguments(SOURCE_FLAG);
        for project in config_dirs.into_keys() {
            let directory_override = self.directory_override.clone();
            let memory = self.snapshot.get_project(project).filter(|_| directory_override.is_none());
            let missing_project = memory.and_then(|memory| detector.detect(memory.config())).map(|missing| {
                let advice = missing.format_advice(&path_arguments);
                (missing, advice)
            });
            let destination =
                ProjectDestination { directory_override, missing_project, warnings: OnceLock::new() };
            self.projects.insert(project.clone(), destination);
        }
    }

    /// Requests consent for each memory directory that checked-in settings name. Without consent it is not used.
    pub fn confirm_checked_in_directories(&mut self, context: &Context) {
        for (project, destination) in &mut self.projects {
            let config = get_project_memory(&self.snapshot, project).config();
            let (Some(path), None) = (&config.checked_in_dir, &destination.directory_override) else {
                continue;
            };
            let request =
                ConsentRequest::WriteDirectory { path: path.clone(), reason: WriteReason::CheckedInSettings };
            let (project, directory) = (context.format_path(&config.project), context.format_path(path));
            let question =
                format!("The checked-in settings of {project} keep memory in {directory}. Write there?");
            if context.request_consent(request, question) == Some(true) {
                destination.directory_override = Some(path.clone());
            }
        }
    }

    /// Allows writing to the memory of each missing project for which `is_allowed` returns true.
    pub fn allow_missing_projects(&mut self, is_allowed: impl Fn(&MissingProject) -> bool) {
        for destination in self.projects.values_mut() {
            destination.missing_project.take_if(|(project, _)| is_allowed(project));
        }
    }

    /// Compares `proposal` with its project's memory, which sets its status and its citations.
    pub(super) fn reconcile_proposal(&self, proposal: Proposal) -> Proposal {
        let memory = get_project_memory(&self.snapshot, &proposal.project);
        pipeline::compare_with_memory(proposal, memory)
    }

    /// As [`Self::reconcile_proposal`], for a proposal that has a status. A new proposal stays new, since its author
    /// wants it written however similar a saved rule is, and a decided one never becomes new.
    pub fn reconcile_edited_proposal(&self, proposal: Proposal) -> Proposal {
        let previous_status = proposal.status;
        let mut proposal = self.reconcile_proposal(proposal);
        if previous_status == Status::New
            || (previous_status != Status::Known && proposal.status == Status::New)
        {
            proposal.status = previous_status;
        }
        proposal
    }

    fn get_project(&self, proposal: &Proposal) -> (&ProjectConfig, &ProjectDestination) {
        (get_project_memory(&self.snapshot, &proposal.project).config(), &self.projects[&proposal.project])
    }

    /// The memory directory of `proposal`. Fails if its project is unknown and there is no override.
    pub fn memory_dir(&self, proposal: &Proposal) -> Result<&Path> {
        match self.get_project(proposal) {
            (_, ProjectDestination { directory_override: Some(path), .. }) => Ok(path),
            _ if proposal.project.is_empty() => Err(create_unknown_project_error(proposal)),
            (config, _) => Ok(&config.memory_dir),
        }
    }

    /// The memory directory at `path`: from the snapshot if the project of `proposal` loads it, else from disk.
    pub(super) fn load_directory(
        &self,
        context: &Context,
        proposal: &Proposal,
        path: &Path,
    ) -> Arc<SegmentedDirectory> {
        let loaded = get_project_memory(&self.snapshot, &proposal.project).find_directory(path);
        loaded.cloned().unwrap_or_else(|| SegmentedDirectory::load(path, true, &context.masker))
    }

    /// Fails if the project of `proposal` is missing, because no session would load its memory.
    pub fn ensure_project_exists(&self, context: &Context, proposal: &Proposal) -> Result<()> {
        let Some((project, advice)) = &self.projects[&proposal.project].missing_project else {
            return Ok(());
        };
        let message = format!(
            "{}, so nothing would load this without `memglean move`",
            project.format_description(context)
        );
        Err(create_error(ErrorKind::NotFound, message, Hint::MoveOrAllowMissing(advice.clone())))
    }

    pub fn get_instruction_target(
        &self,
        proposal: &Proposal,
        scope: InstructionScope,
    ) -> Result<InstructionTarget> {
        let (config, _) = self.get_project(proposal);
        if scope != InstructionScope::User && proposal.project.is_empty() {
            return Err(create_unknown_project_error(proposal));
        }
        if scope != InstructionScope::User && config.root().is_none() {
            let project = &proposal.project;
            return Err(create_error(
                ErrorKind::NotFound,
                format!(
                    "the project '{project}' is not on this machine, so it has no CLAUDE.md or AGENTS.md here"
                ),
                "send the rule to memory, or to your own CLAUDE.md",
            ));
        }
        Ok(config.select_instruction_target(scope, self.get_sessions(proposal)))
    }

    /// The sessions in which the user stated the rule of `proposal`.
    pub(super) fn get_sessions(&self, proposal: &Proposal) -> TargetSessions {
        let sources = proposal.evidence.iter().map(|evidence| &evidence.source);
        let start_directories = sources.clone().filter_map(|source| self.start_directories.get(&source.path));
        TargetSessions {
            start_directories: start_directories.map(|directory| PathBuf::from(&**directory)).collect(),
            agents: sources.map(|source| source.agent).collect(),
        }
    }

    /// The user's CLAUDE.md for a rule of every project, the project's file that the agent reads for a hard rule, else
    /// memory.
    pub fn suggest_destination(&self, proposal: &Proposal) -> Destination {
        match self.get_project(proposal) {
            _ if proposal.everywhere => Destination::User,
            (config, _) if proposal.hard_rule && config.root().is_some() => {
                match self.get_sessions(proposal).has_only_other_agents() {
                    true => Destination::Agents,
                    false => Destination::Project,
                }
            }
            _ => Destination::Memory,
        }
    }

    pub fn has_directory_override(&self, proposal: &Proposal) -> bool {
        self.projects[&proposal.project].directory_override.is_some()
    }

    /// Whether `rule` is in the default memory directory of `proposal` while another directory overrides that.
    pub fn is_in_overridden_directory(&self, proposal: &Proposal, rule: &Citation) -> bool {
        let (config, destination) = self.get_project(proposal);
        let directory_override = destination.directory_override.as_ref();
        directory_override
            .is_some_and(|path| !rule.path.starts_with(path) && rule.path.starts_with(&config.memory_dir))
    }

    /// The reasons why the sessions of `proposal` won't load the memory directory at `path`, or other projects will.
    pub(super) fn list_memory_warnings(
        &self,
        context: &Context,
        proposal: &Proposal,
        path: &Path,
    ) -> Vec<String> {
        let (config, _) = self.get_project(proposal);
        let sessions = config.add_current_session(self.get_sessions(proposal));
        let failures = config.list_load_failures(LoadSubject::MemoryDirectory(path), &sessions);
        let load_warnings =
            failures.iter().map(|failure| failure.format_warning(|path| context.format_path(path)));
        load_warnings.chain(self.get_project_warnings(proposal).iter().cloned()).collect()
    }

    /// The warnings that all proposals for the memory directory of one project share.
    fn get_project_warnings(&self, proposal: &Proposal) -> &[String] {
        let (config, ProjectDestination { directory_override, warnings, .. }) = self.get_project(proposal);
        warnings.get_or_init(|| {
            if directory_override.as_ref().is_some_and(|path| *path != config.memory_dir) {
                return Vec::new();
            }
            let unconfirmed =
                config.checked_in_dir.iter().filter(|_| directory_override.is_none()).map(|path| {
                    let (path, hint) = (path.display(), Hint::NameMemoryDirectory);
                    format!("the repository's checked-in settings set autoMemoryDirectory to {path}; {hint}")
                });
            config.list_sharing_warnings().into_iter().chain(unconfirmed).collect()
        })
    }
}

/// The reasons why the list item `item`, which `change` adds to the file of `target`, won't be loaded.
pub(super) fn list_instruction_warnings(
    context: &Context,
    change: &Change,
    target: &InstructionTarget,
    item: &str,
) -> Result<Vec<String>> {
    let bytes = change.read_document(&target.path)?.unwrap_or_default().to_bytes();
    // The file may have other line endings than `item`.
    let start_offset = memchr::memmem::rfind(&bytes, item.lines().next().unwrap_or_default().as_bytes());
    let failures = target.list_load_failures(start_offset.map_or(bytes.len(), |offset| offset + item.len()));
    Ok(failures.iter().map(|failure| failure.format_warning(|path| context.format_path(path))).collect())
}

/// The start directory that the transcript at `path` records.
fn read_start_directory(path: &Path) -> Option<String> {
    // Opening a FIFO would block.
    let listing = (path.is_absolute() && path.is_file()).then(|| turns::list(&[path.to_owned()]))?;
    listing.transcripts.first()?.cwd().ok()?
}

fn get_project_memory<'a>(snapshot: &'a MemoryAndLedgerSnapshot, project: &str) -> &'a ProjectMemory {
    snapshot.get_project(project).expect("the proposal's project was added to the destinations")
}

fn create_unknown_project_error(proposal: &Proposal) -> anyhow::Error {
    let message = format!("the project of {} is unknown, so nothing was written", proposal.id);
    create_error(ErrorKind::NotFound, message, Hint::SpecifyProject)
}

/// The config directory that contained the transcripts of `proposal`, which may have been deleted.
fn find_former_config_dir(proposal: &Proposal) -> Option<&Path> {
    proposal.evidence.iter().rev().find_map(|evidence| {
        let projects = Path::new(&*evidence.source.path).ancestors().nth(2)?;
        projects
            .parent()
            .filter(|path| projects.ends_with("projects") && path.is_absolute() && is_claude_dir(path))
    })
}
