//! The ledger and each project's memory, as one call sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memglean_core::follow_ups::FollowUpClassifier;
use rayon::prelude::*;

use super::DecisionIndex;
use super::stored_verdicts::StoredVerdicts;
use crate::environment::Context;
use crate::events::WarningKind;
use crate::history::History;
use crate::memory::{ConfigResolver, ProjectMemory};
use crate::storage::ledger::{FileAction, Ledger};

/// Loaded once per call, and again under the write lock. A clone shares the loaded data.
#[derive(Clone)]
pub struct MemoryAndLedgerSnapshot {
    pub decisions: DecisionIndex,
    pub(super) verdicts: Arc<StoredVerdicts>,
    /// The files that an active change removed, such as `forget` or `promote`.
    pub(super) removed_files: Arc<HashSet<PathBuf>>,
    pub(super) follow_up_classifier: FollowUpClassifier,
    resolver: Arc<ConfigResolver>,
    projects: HashMap<Arc<str>, ProjectMemory>,
}

impl MemoryAndLedgerSnapshot {
    /// Reads the ledger. No project is loaded yet.
    pub fn load(context: &Context) -> Result<Self> {
        let ledger = Ledger::open(&context.state_dir)?;
        let ledger = ledger.as_ref();
        Ok(Self {
            decisions: DecisionIndex::from_ledger(context, ledger)?,
            verdicts: Arc::new(ledger.map(StoredVerdicts::load).transpose()?.unwrap_or_default()),
            removed_files: Arc::new(ledger.map(load_removed_files).transpose()?.unwrap_or_default()),
            follow_up_classifier: context.load_follow_up_classifier()?,
            resolver: Arc::new(ConfigResolver::from_environment(context)),
            projects: HashMap::default(),
        })
    }

    /// Loads, in parallel, those of `projects` that are not loaded yet. Each is a project root and its Claude
    /// Code config directory, or `None` for the default one.
    pub fn load_projects<'a>(
        &mut self,
        context: &Context,
        projects: impl IntoIterator<Item = (&'a str, Option<&'a Path>)>,
    ) {
        let missing: BTreeMap<_, _> =
            projects.into_iter().filter(|(root, _)| !self.projects.contains_key(*root)).collect();
        let load_project = |(root, config_dir): (&str, Option<&Path>)| {
            (
                root.into(),
                ProjectMemory::load(self.resolver.resolve_project(root, config_dir), &context.masker),
            )
        };
        let loaded: Vec<_> = missing.into_par_iter().map(load_project).collect();
        self.projects.extend(loaded);
    }

    /// As [`Self::load_projects`], with the config directory in which `history` last saw each of `roots`.
    pub fn load_history_projects<'a>(
        &mut self,
        context: &Context,
        history: &'a History,
        roots: impl IntoIterator<Item = &'a str>,
    ) {
        let config_dirs = history.map_config_dirs();
        self.load_projects(
            context,
            roots.into_iter().map(|root| (root, config_dirs.get(root).copied().flatten())),
        );
    }

    /// Reads the decisions again, and the memory of each loaded project among `roots`.
    pub fn reload<'a>(&mut self, context: &Context, roots: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.decisions = DecisionIndex::load(context)?;
        let outdated: Vec<_> =
            roots.into_iter().filter_map(|root| self.projects.remove_entry(root)).collect();
        let projects = outdated.iter().map(|(root, memory)| (&**root, Some(&*memory.config().config_dir)));
        self.load_projects(context, projects);
        Ok(())
    }

    /// The memory of the project at `root`, if it is loaded.
    pub fn get_project(&self, root: &str) -> Option<&ProjectMemory> {
        self.projects.get(root)
    }

    pub fn resolver(&self) -> &ConfigResolver {
        &self.resolver
    }

    /// Emits one warning for each distinct read problem of the loaded projects among `roots`.
    pub fn warn_about_unreadable_files<'a>(
        &self,
        context: &Context,
        roots: impl IntoIterator<Item = &'a str>,
    ) {
        let projects = roots.into_iter().filter_map(|root| self.get_project(root));
        let problems: BTreeSet<_> =
            projects.flat_map(ProjectMemory::problems).map(ToString::to_string).collect();
        problems.into_iter().for_each(|problem| context.emit_warning(WarningKind::File, problem));
    }
}

fn load_removed_files(ledger: &Ledger) -> Result<HashSet<PathBuf>> {
    let changes = ledger.list_log_entries(None)?.into_iter();
    let active_changes = changes.filter(|change| !change.is_undone && change.undoes.is_empty());
    let removals =
        active_changes.flat_map(|change| change.files).filter(|(action, _)| *action == FileAction::Removed);
    Ok(removals.map(|(_, path)| path).collect())
}
