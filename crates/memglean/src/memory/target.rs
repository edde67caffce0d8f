//! Selects the instruction file that a rule is written to.

use std::fs;
use std::path::{Path, PathBuf};

use memglean_core::turns::{self, Agent};

use super::config::{AGENTS_FILES, LOCAL_FILE, ProjectConfig};
use super::loading::{LoadFailure, LoadSubject, TargetSessions};
use super::slug;

/// Selects the instruction file that a rule is written to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InstructionScope {
    /// The repository's CLAUDE.md, shared with the team
    Project,
    /// The repository's CLAUDE.local.md, for you alone
    Local,
    /// Your own CLAUDE.md, for every project
    User,
    /// The repository's AGENTS.md, which other agents read too
    Agents,
}

/// The file that an [`InstructionScope`] selects in one project.
#[derive(Debug, Clone)]
pub struct InstructionTarget {
    pub path: PathBuf,
    /// An AGENTS.md that is loaded now, and no longer would be once `path` exists.
    pub shadowed_file: Option<PathBuf>,
    /// Set if `path` is an AGENTS.md that Claude Code won't load.
    pub unloaded_agents_file: Option<LoadFailure>,
    /// The config of a session in the root of the selected checkout.
    config: ProjectConfig,
    sessions: TargetSessions,
}

impl InstructionTarget {
    /// The reasons why the text of `path` that ends at the byte offset `end_offset` won't be loaded.
    pub fn list_load_failures(&self, end_offset: usize) -> Vec<LoadFailure> {
        let mut sessions = self.sessions.clone();
        // Git doesn't check out CLAUDE.local.md, so no merge brings it to a worktree.
        if self.path == self.config.project.join(LOCAL_FILE) {
            sessions.start_directories.extend(turns::worktrees(&self.config.project));
        }
        self.config
            .list_load_failures(LoadSubject::InstructionFile { path: &self.path, end_offset }, &sessions)
    }
}

impl ProjectConfig {
    /// The target of `scope` for a rule that has no evidence.
    pub fn get_instruction_target(&self, scope: InstructionScope) -> InstructionTarget {
        self.select_instruction_target(scope, TargetSessions::default())
    }

    /// The first file of `scope` that Claude Code loads in the selected checkout, else the conventional one.
    pub fn select_instruction_target(
        &self,
        scope: InstructionScope,
        sessions: TargetSessions,
    ) -> InstructionTarget {
        let config = self.select_checkout(&sessions);
        let mut paths = match scope {
            InstructionScope::Project => config.list_project_files(),
            // The main checkout's file outlives a worktree.
            InstructionScope::Local => {
                vec![config.project.join(LOCAL_FILE), config.checkout.join(LOCAL_FILE)]
            }
            InstructionScope::User => vec![config.get_user_file()],
            InstructionScope::Agents => vec![config.checkout.join(AGENTS_FILES[0])],
        };
        let loaded_index = paths.iter().position(|path| config.loads_instruction_file(path));
        let path = paths.swap_remove(loaded_index.unwrap_or(0));
        let (shadowed_file, unloaded_agents_file) = match (scope, loaded_index) {
            (InstructionScope::Project | InstructionScope::Local, Some(_)) => {
                (config.find_fallback_agents_file(), None)
            }
            (InstructionScope::Agents, None) => {
                let subject = LoadSubject::InstructionFile { path: &path, end_offset: 0 };
                (None, config.find_load_failure(Agent::Claude, subject))
            }
            _ => (None, None),
        };
        InstructionTarget {
            path,
            shadowed_file,
            unloaded_agents_file,
            config,
            sessions: self.add_current_session(sessions),
        }
    }

    /// Returns `sessions` with the working directory of this process.
    pub fn add_current_session(&self, mut sessions: TargetSessions) -> TargetSessions {
        sessions.start_directories.insert(self.shared.system.cwd.clone());
        sessions
    }

    /// The config for the root of the checkout that contains the working directory. Outside the project, that of the
    /// checkout that contains all of `sessions`, else of the main one.
    fn select_checkout(&self, sessions: &TargetSessions) -> Self {
        let find_checkout =
            |directory: &PathBuf| self.resolve_session(directory).map(|session| session.checkout);
        let checkout = find_checkout(&self.shared.system.cwd).or_else(|| {
            let mut checkouts = sessions.start_directories.iter().map(find_checkout);
            let first = checkouts.next()??;
            checkouts.all(|other| other.as_ref() == Some(&first)).then_some(first)
        });
        checkout.and_then(|checkout| self.resolve_session(&checkout)).unwrap_or_else(|| self.clone())
    }

    /// The paths for the checkout's shared CLAUDE.md, the preferred one first.
    pub(super) fn list_project_files(&self) -> Vec<PathBuf> {
        let (top_level, nested) =
            (self.checkout.join("CLAUDE.md"), self.checkout.join(".claude").join("CLAUDE.md"));
        if self.is_user_instruction_file(&nested) {
            vec![top_level]
        } else if !top_level.exists() && nested.is_file() {
            vec![nested, top_level]
        } else {
            vec![top_level, nested]
        }
    }

    /// The project's CLAUDE.local.md, if the session of `transcript` ran in a worktree that doesn't load it.
    pub fn find_unloaded_local_file(&self, transcript: &Path) -> Option<PathBuf> {
        let directory = transcript.parent().filter(|directory| *directory != self.project_dir)?;
        let file = Some(self.project.join(LOCAL_FILE)).filter(|file| file.is_file())?;
        let worktree = turns::worktrees(&self.project).find(|worktree| {
            slug::list_slug_variants(&worktree.to_string_lossy()).iter().any(|name| directory.ends_with(name))
        })?;
        (!self.resolve_session(&worktree)?.loads_instruction_file(&file)).then_some(file)
    }

    /// The load failures of the existing instruction files that a rule can be written to, in the main checkout and in
    /// the checkout of each of `sessions`.
    pub fn list_instruction_load_failures(&self, sessions: &TargetSessions) -> Vec<LoadFailure> {
        let session_configs: Vec<_> = sessions
            .start_directories
            .iter()
            .filter_map(|directory| self.resolve_session(directory))
            .collect();
        let list_failures = |config: &Self, path: &Path, sessions: &TargetSessions| {
            let Some(metadata) = fs::metadata(path).ok().filter(|metadata| metadata.is_file()) else {
                return Vec::new();
            };
            let end_offset = usize::try_from(metadata.len()).unwrap_or(usize::MAX);
            config.list_load_failures(LoadSubject::InstructionFile { path, end_offset }, sessions)
        };
        let mut failures = list_failures(self, &self.get_user_file(), sessions);
        let Some(root) = self.root() else { return failures };
        failures.extend(list_failures(self, &root.join(LOCAL_FILE), sessions));
        let mut checkouts = vec![root];
        checkouts.extend(session_configs.iter().map(|session| session.checkout.as_path()));
        checkouts.sort();
        checkouts.dedup();
        for config in checkouts.into_iter().filter_map(|checkout| self.resolve_session(checkout)) {
            let in_checkout = session_configs.iter().filter(|session| session.checkout == config.checkout);
            let start_directories = in_checkout.map(|session| session.start_directory.clone()).collect();
            let sessions = TargetSessions { start_directories, ..TargetSessions::default() };
            for path in config.list_project_files().into_iter().chain([config.checkout.join(AGENTS_FILES[0])])
            {
                failures.extend(list_failures(&config, &path, &sessions));
            }
        }
        failures
    }
}
