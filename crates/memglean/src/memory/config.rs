//! Which memory directory and instruction files Claude Code uses for one project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memglean_core::turns::{self, project_root};
use unicode_normalization::UnicodeNormalization;

use super::filesystem::resolve_symlinks;
use super::instructions::{self, LoadedInstructions};
use super::loading::{LoadSubject, TargetSessions};
use super::resolver::ResolverCaches;
use super::settings::{ClaudeSettings, InstructionFileMode};
use super::slug;
use crate::files;
use crate::hint::Hint;

pub(super) const LOCAL_FILE: &str = "CLAUDE.local.md";
const CLAUDE_FILES: [&str; 3] = ["CLAUDE.md", ".claude/CLAUDE.md", LOCAL_FILE];
pub(super) const AGENTS_FILES: [&str; 2] = ["AGENTS.md", ".claude/AGENTS.md"];
/// A larger file is assumed to have text, and is not read to find that out.
const MAX_BLANK_FILE_BYTES: u64 = 1024;

/// The paths and settings that Claude Code uses when it starts in one project.
#[derive(Debug, Clone)]
pub struct ProjectConfig {
    /// The repository's main root. It need not exist on this machine.
    pub project: PathBuf,
    /// The directory in which the session starts: `project`, unless the config is from [`Self::resolve_session`].
    pub(super) start_directory: PathBuf,
    /// The root of the checkout that contains `start_directory`: `project`, or one of its worktrees.
    pub(super) checkout: PathBuf,
    pub config_dir: PathBuf,
    /// The project's directory under `projects/`.
    pub project_dir: PathBuf,
    /// The memory directory. It may not exist yet.
    pub memory_dir: PathBuf,
    /// The directory that the repository's checked-in settings name. Claude Code may use it instead of
    /// `memory_dir`, but any committer can choose it, so writing there requires consent.
    pub checked_in_dir: Option<PathBuf>,
    pub settings: ClaudeSettings,
    pub(super) shared: Arc<ResolverCaches>,
}

impl ProjectConfig {
    /// Reads the settings of a session of `project` that starts in `start_directory`.
    pub(super) fn load(
        shared: &Arc<ResolverCaches>,
        config_dir: &Path,
        project_dir: PathBuf,
        project: &Path,
        start_directory: &Path,
    ) -> Self {
        let session = project.is_absolute().then_some((project, start_directory));
        let settings = ClaudeSettings::load(&shared.system, config_dir, session);
        let configured_dir = settings.memory_dir.as_ref().map(|(dir, _)| dir.clone());
        let memory_dir = configured_dir.unwrap_or_else(|| project_dir.join("memory"));
        let checkout = (start_directory != project).then(|| turns::find_checkout(start_directory)).flatten();
        Self {
            project: project.to_owned(),
            start_directory: start_directory.to_owned(),
            checkout: checkout.unwrap_or(project).to_owned(),
            config_dir: config_dir.to_owned(),
            checked_in_dir: settings.checked_in_dir.clone().filter(|dir| *dir != memory_dir),
            project_dir,
            memory_dir,
            settings,
            shared: Arc::clone(shared),
        }
    }

    /// The config of a session that starts in `directory`. `None` unless that exists and belongs to this project.
    pub(super) fn resolve_session(&self, directory: &Path) -> Option<Self> {
        let canonical_root = resolve_symlinks(self.root()?);
        if !directory.is_absolute()
            || !directory.is_dir()
            || resolve_symlinks(&project_root(directory)) != canonical_root
        {
            return None;
        }
        let start_directory: PathBuf = match resolve_symlinks(directory).strip_prefix(&canonical_root) {
            Ok(relative_path) => self.project.components().chain(relative_path.components()).collect(),
            Err(_) => directory.to_owned(),
        };
        if start_directory == self.start_directory {
            return Some(self.clone());
        }
        Some(Self::load(
            &self.shared,
            &self.config_dir,
            self.project_dir.clone(),
            &self.project,
            &start_directory,
        ))
    }

    /// The project root, if it exists on this machine.
    pub fn root(&self) -> Option<&Path> {
        (self.project.is_absolute() && self.project.is_dir()).then_some(&self.project)
    }

    /// Whether `project` is a different project whose slug is also the name of `project_dir`.
    pub fn has_slug_collision(&self, project: &str) -> bool {
        let own = self.project.to_string_lossy();
        let is_windows = own.as_bytes().get(1) == Some(&b':');
        let normalize = |path: &str| path.to_lowercase().replace('\\', "/");
        let is_same = resolve_symlinks(Path::new(project)) == resolve_symlinks(&self.project)
            || is_windows && normalize(project) == normalize(&own)
            || project.nfc().eq(own.nfc());
        !is_same && slug::list_slug_variants(project).iter().any(|name| self.project_dir.ends_with(name))
    }

    /// The warnings to show before writing to `memory_dir`. Opens each of the project's transcripts.
    pub fn list_write_warnings(&self) -> Vec<String> {
        let failures = self
            .list_load_failures(LoadSubject::MemoryDirectory(&self.memory_dir), &TargetSessions::default());
        let load_warnings =
            failures.iter().map(|failure| failure.format_warning(|path| path.display().to_string()));
        load_warnings.chain(self.list_sharing_warnings()).collect()
    }

    /// The warnings about other projects that load `memory_dir` too. Opens each of the project's transcripts.
    pub fn list_sharing_warnings(&self) -> Vec<String> {
        let project = self.project.display();
        let dir = self.memory_dir.display();
        let mut warnings = Vec::new();
        match &self.settings.memory_dir {
            Some((_, file)) if !file.starts_with(self.project.join(".claude")) => warnings.push(format!(
                "every project shares the memory directory {dir}, which {} sets; \
                 {}",
                file.display(),
                Hint::UseLocalFile
            )),
            Some(_) => {}
            None => {
                let mut others = list_recorded_projects(&self.project_dir);
                others.retain(|other| self.has_slug_collision(other));
                warnings.extend(others.iter().map(|other| {
                    format!(
                        "{project} shares the memory directory {dir} with {other}, so both will load this; \
                         set autoMemoryDirectory in the .claude/settings.local.json of one of them to separate them"
                    )
                }));
            }
        }
        warnings
    }

    /// The instruction files of the session, in load order.
    pub fn load_instructions(&self) -> LoadedInstructions {
        instructions::load_instructions(self)
    }

    pub(super) fn get_user_file(&self) -> PathBuf {
        self.config_dir.join("CLAUDE.md")
    }

    /// The start directory and its ancestors. Empty if the project is not on this machine.
    pub(super) fn list_ancestor_directories(&self) -> Vec<&Path> {
        self.root().into_iter().flat_map(|_| self.start_directory.ancestors()).collect()
    }

    /// Whether `directory` is part of the main checkout, above the worktree of this session. The session loads no
    /// checked-in file from there.
    pub(super) fn is_in_enclosing_checkout(&self, directory: &Path) -> bool {
        directory.starts_with(&self.project) && !directory.starts_with(&self.checkout)
    }

    /// The paths in `directory` at which the session looks for instruction files, in load order.
    pub(super) fn list_instruction_paths_in(
        &self,
        directory: &Path,
        includes_agents_files: bool,
    ) -> Vec<PathBuf> {
        if self.is_in_enclosing_checkout(directory) {
            return vec![directory.join(LOCAL_FILE)];
        }
        let names = CLAUDE_FILES.iter().chain(AGENTS_FILES.iter().filter(|_| includes_agents_files));
        names.map(|name| directory.join(name)).collect()
    }

    /// As [`Self::list_instruction_paths_in`], for the start directory and then its ancestors.
    pub(super) fn list_instruction_paths(&self, includes_agents_files: bool) -> Vec<PathBuf> {
        let directories = self.list_ancestor_directories().into_iter();
        directories
            .flat_map(|directory| self.list_instruction_paths_in(directory, includes_agents_files))
            .collect()
    }

    /// The CLAUDE.md that keeps the session from loading AGENTS.md. An excluded or blank file does not.
    pub(super) fn find_shadowing_file(&self) -> Option<PathBuf> {
        let is_fallback = self.settings.instruction_files == InstructionFileMode::ClaudeMdElseAgentsMd;
        self.list_instruction_paths(false)
            .into_iter()
            .find(|path| is_fallback && self.has_loadable_text(path) && !self.is_user_instruction_file(path))
    }

    /// An AGENTS.md that the session loads only as long as there is no CLAUDE.md.
    pub(super) fn find_fallback_agents_file(&self) -> Option<PathBuf> {
        if self.settings.instruction_files != InstructionFileMode::ClaudeMdElseAgentsMd
            || !self.loads_agents_md()
        {
            return None;
        }
        self.list_instruction_paths(true)
            .into_iter()
            .find(|path| path.ends_with(AGENTS_FILES[0]) && self.has_loadable_text(path))
    }

    /// Whether the file at `path` exists, is not blank and is not excluded.
    fn has_loadable_text(&self, path: &Path) -> bool {
        let is_blank = || files::read_text(path).ok().flatten().is_some_and(|text| text.trim().is_empty());
        path.metadata().is_ok_and(|file| file.is_file() && (file.len() > MAX_BLANK_FILE_BYTES || !is_blank()))
            && self.settings.find_exclude_pattern(path).is_none()
    }

    pub(super) fn loads_agents_md(&self) -> bool {
        match self.settings.instruction_files {
            InstructionFileMode::Both => true,
            InstructionFileMode::ClaudeMdElseAgentsMd => self.find_shadowing_file().is_none(),
            InstructionFileMode::ClaudeMd | InstructionFileMode::ManagedOnly => false,
        }
    }

    /// For a project below the home directory, the user's own CLAUDE.md is also that of an ancestor
    /// directory.
    pub(super) fn is_user_instruction_file(&self, path: &Path) -> bool {
        path.ends_with("CLAUDE.md")
            && path.parent().map(resolve_symlinks) == Some(resolve_symlinks(&self.config_dir))
    }
}

/// The project roots that the transcripts in `project_dir` record.
pub(super) fn list_recorded_projects(project_dir: &Path) -> BTreeSet<Arc<str>> {
    let transcripts = turns::list(&[project_dir.to_owned()]).transcripts;
    let working_directories: BTreeSet<_> =
        transcripts.iter().filter_map(|transcript| transcript.cwd().ok()?).collect();
    working_directories.iter().map(|cwd| project_root(Path::new(cwd)).to_string_lossy().into()).collect()
}
