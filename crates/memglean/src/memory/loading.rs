//! Determines whether an agent loads a memory directory or an instruction file. Every write and `status` use it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use memglean_core::turns::Agent;

use super::config::{AGENTS_FILES, LOCAL_FILE, ProjectConfig};
use super::filesystem::{is_same_file, resolve_symlinks};
use super::instructions::imports_file;
use super::other_agents::{find_codex_failure_cause, find_gemini_failure_cause, is_gemini_in_use};
use super::settings::InstructionFileMode;
use crate::hint::Hint;
use crate::text::{format_count, format_truncated_list};

const MAX_LISTED_DIRECTORY_COUNT: usize = 4;

/// The sessions that are expected to load a rule, in addition to those that start in the checkout's root.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetSessions {
    /// The start directories. One that is missing or belongs to another project is ignored.
    pub start_directories: BTreeSet<PathBuf>,
    /// The agents that received the rule.
    pub agents: BTreeSet<Agent>,
}

impl TargetSessions {
    /// Whether only agents other than Claude Code received the rule.
    pub fn has_only_other_agents(&self) -> bool {
        !self.agents.is_empty() && !self.agents.contains(&Agent::Claude)
    }
}

/// What is to be loaded. It need not exist yet.
#[derive(Debug, Clone, Copy)]
pub enum LoadSubject<'a> {
    MemoryDirectory(&'a Path),
    /// The text of the instruction file at `path` that ends at the byte offset `end_offset`.
    InstructionFile {
        path: &'a Path,
        end_offset: usize,
    },
}

impl<'a> LoadSubject<'a> {
    fn path(self) -> &'a Path {
        match self {
            Self::MemoryDirectory(path) | Self::InstructionFile { path, .. } => path,
        }
    }
}

/// A memory directory or instruction file that an agent won't load.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoadFailure {
    pub agent: Agent,
    pub path: PathBuf,
    /// The start directories of the affected sessions. Empty if a session in the checkout's root is affected.
    pub start_directories: Vec<PathBuf>,
    /// An instruction file, and the import line that would load `path` from it.
    pub import: Option<(PathBuf, &'static str)>,
    cause: LoadFailureCause,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LoadFailureCause {
    /// The setting or variable that disables auto memory.
    MemoryDisabled(String),
    /// The memory directory that the session's settings select instead.
    OtherMemoryDirectory(PathBuf),
    /// The variable that disables all instruction files.
    InstructionsDisabled(String),
    InstructionFileMode,
    /// The matching pattern of `claudeMdExcludes`.
    Excluded(String),
    /// The file that is loaded instead.
    Shadowed(PathBuf),
    OtherWorktree,
    /// The name of the file that the agent reads.
    OtherFileName(&'static str),
    /// Codex's `project_doc_max_bytes`.
    SizeLimit(usize),
    /// The config file that marks the project as untrusted.
    Untrusted(PathBuf),
}

impl LoadFailure {
    /// Names the agent, the path, the cause and, if there is one, the fix.
    pub fn format_warning(&self, format_path: impl Fn(&Path) -> String) -> String {
        let agent = match self.agent {
            Agent::Codex => "Codex",
            Agent::Gemini => "Gemini CLI",
            _ => "Claude Code",
        };
        let directories: Vec<_> = self.start_directories.iter().map(|path| format_path(path)).collect();
        let location = match directories.is_empty() {
            true => String::new(),
            false => format!(" in {}", format_truncated_list(&directories, MAX_LISTED_DIRECTORY_COUNT)),
        };
        let cause = match &self.cause {
            LoadFailureCause::MemoryDisabled(reason) => {
                let hint = Hint::EnableAutoMemory;
                return format!("auto memory is off{location} ({reason}), so {agent} won't load {}; {hint}", format_path(&self.path));
            }
            LoadFailureCause::OtherMemoryDirectory(path) => {
                format!("autoMemoryDirectory differs there, so the memory directory is {}", format_path(path))
            }
            LoadFailureCause::InstructionsDisabled(reason) => reason.clone(),
            LoadFailureCause::InstructionFileMode => "of its instructionFiles setting".to_owned(),
            LoadFailureCause::Excluded(pattern) => format!("claudeMdExcludes has the pattern `{pattern}`"),
            LoadFailureCause::Shadowed(path) => format!("{} exists", format_path(path)),
            LoadFailureCause::OtherWorktree if self.path.ends_with(LOCAL_FILE) => {
                "that is another worktree; link to it from there, or keep the rule in memory, which all worktrees share".to_owned()
            }
            LoadFailureCause::OtherWorktree => "that is another worktree; merge the change into its branch".to_owned(),
            LoadFailureCause::OtherFileName(name) => format!("it reads {name}"),
            LoadFailureCause::SizeLimit(max_bytes) => {
                return format!(
                    "{agent} won't load {} past its first {}; shorten the file, or raise project_doc_max_bytes in config.toml",
                    format_path(&self.path),
                    format_count(*max_bytes, "byte")
                );
            }
            LoadFailureCause::Untrusted(path) => format!("{} marks the project as untrusted", format_path(path)),
        };
        let fix = self
            .import
            .as_ref()
            .map(|(file, line)| format!("; a line `{line}` in {} loads it", format_path(file)));
        format!(
            "{agent} won't load {}{location}, because {cause}{}",
            format_path(&self.path),
            fix.unwrap_or_default()
        )
    }
}

impl ProjectConfig {
    /// The reasons why `subject` won't be loaded by this session or by one of `sessions`. Empty if all of them load it.
    pub fn list_load_failures(&self, subject: LoadSubject, sessions: &TargetSessions) -> Vec<LoadFailure> {
        let mut failures = Vec::from_iter(self.find_load_failure(Agent::Claude, subject));
        let other_sessions = (sessions.start_directories.iter())
            .filter(|directory| **directory != self.start_directory)
            .filter_map(|directory| self.resolve_session(directory));
        for session in other_sessions {
            let Some(failure) = session.find_load_failure(Agent::Claude, subject) else { continue };
            match failures.iter_mut().find(|other| other.cause == failure.cause) {
                Some(other) if other.start_directories.is_empty() => {}
                Some(other) => other.start_directories.push(session.start_directory),
                None => {
                    failures.push(LoadFailure { start_directories: vec![session.start_directory], ..failure })
                }
            }
        }
        // The other agents load the files of the checkout's root in each of its subdirectories.
        let is_expected = |agent: &Agent| match subject.path().ends_with(AGENTS_FILES[0]) {
            true => *agent == Agent::Codex || sessions.agents.contains(agent) || is_gemini_in_use(self),
            false => sessions.has_only_other_agents() && sessions.agents.contains(agent),
        };
        let other_agents = [Agent::Codex, Agent::Gemini].into_iter().filter(is_expected);
        failures.extend(other_agents.filter_map(|agent| self.find_load_failure(agent, subject)));
        failures
    }

    /// `None` if a session of `agent` in `self.start_directory` loads `subject` once it exists.
    pub(super) fn find_load_failure(&self, agent: Agent, subject: LoadSubject) -> Option<LoadFailure> {
        let path = subject.path();
        let cause = match (agent, subject) {
            (Agent::Codex, LoadSubject::InstructionFile { end_offset, .. }) => {
                find_codex_failure_cause(self, path, end_offset)
            }
            (Agent::Codex, LoadSubject::MemoryDirectory(_)) => find_codex_failure_cause(self, path, 0),
            (Agent::Gemini, _) => find_gemini_failure_cause(self, path),
            (_, LoadSubject::MemoryDirectory(_)) => self.find_memory_failure_cause(path),
            (_, LoadSubject::InstructionFile { .. }) => self.find_instruction_failure_cause(path),
        }?;
        let is_agents_file = path == self.checkout.join(AGENTS_FILES[0]);
        let import = match (agent, &cause) {
            _ if !is_agents_file => None,
            (Agent::Gemini, &LoadFailureCause::OtherFileName(name)) => {
                Some((self.checkout.join(name), "@AGENTS.md"))
            }
            (Agent::Claude, LoadFailureCause::Shadowed(_) | LoadFailureCause::InstructionFileMode) => {
                self.list_project_files().into_iter().find(|file| self.loads_instruction_file(file)).map(
                    |importer| {
                        let line =
                            if importer.parent() == path.parent() { "@AGENTS.md" } else { "@../AGENTS.md" };
                        (importer, line)
                    },
                )
            }
            _ => None,
        };
        Some(LoadFailure { agent, path: path.to_owned(), start_directories: Vec::new(), import, cause })
    }

    /// Whether Claude Code loads the instruction file at `path` in this session, once it exists.
    pub(super) fn loads_instruction_file(&self, path: &Path) -> bool {
        self.find_instruction_failure_cause(path).is_none()
    }

    fn find_memory_failure_cause(&self, path: &Path) -> Option<LoadFailureCause> {
        if let Some(reason) = &self.settings.disabled_reason {
            return Some(LoadFailureCause::MemoryDisabled(reason.clone()));
        }
        // In the project root, `path` differs from the configured directory only if the user chose it.
        if self.start_directory == self.project {
            return None;
        }
        let get_directory =
            |config: &Self| config.checked_in_dir.as_ref().unwrap_or(&config.memory_dir).clone();
        let directory = get_directory(self);
        let is_replaced = !is_same_file(&directory, path)
            && directory != get_directory(&self.resolve_session(&self.project)?);
        is_replaced.then_some(LoadFailureCause::OtherMemoryDirectory(directory))
    }

    fn find_instruction_failure_cause(&self, path: &Path) -> Option<LoadFailureCause> {
        if let Some(reason) = &self.settings.instructions_disabled_reason {
            return Some(LoadFailureCause::InstructionsDisabled(reason.clone()));
        }
        if self.settings.instruction_files == InstructionFileMode::ManagedOnly {
            return Some(LoadFailureCause::InstructionFileMode);
        }
        if let Some(pattern) = self.settings.find_exclude_pattern(path) {
            return Some(LoadFailureCause::Excluded(pattern.to_owned()));
        }
        let mut paths = vec![self.get_user_file()];
        paths.extend(self.list_instruction_paths(self.loads_agents_md()));
        let is_link =
            |link: &PathBuf| is_same_file(link, path) && self.settings.find_exclude_pattern(link).is_none();
        let is_imported = || {
            let files = self.load_instructions().files;
            files.iter().filter(|file| !file.is_conditional).any(|file| {
                is_same_file(&file.path, path)
                    || imports_file(&file.text, &resolve_symlinks(&file.path), &self.shared.system.home, path)
            })
        };
        if paths.iter().any(|other| other == path) || paths.iter().any(is_link) || is_imported() {
            return None;
        }
        if !self.list_instruction_paths(true).iter().any(|other| is_same_file(other, path)) {
            return Some(LoadFailureCause::OtherWorktree);
        }
        Some(
            self.find_shadowing_file()
                .map_or(LoadFailureCause::InstructionFileMode, LoadFailureCause::Shadowed),
        )
    }
}
