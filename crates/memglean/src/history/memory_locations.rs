//! Finds the memory directories in the scope of a history, their projects, and whether Claude Code loads them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use memglean_core::turns::{self, project_root};
use rayon::prelude::*;

use super::missing_project::{MissingProject, MissingProjectDetector};
use super::{History, resolve_roots};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::events::{ConsentRequest, WriteReason};
use crate::memory::{self, ConfigResolver, INDEX_FILE, ProjectConfig, SlugPathFinder};

/// The slug of `/.claude/worktrees/`.
const WORKTREE_SLUG_MARKER: &str = "--claude-worktrees-";

/// A memory directory, which need not exist, and the projects that use it.
#[derive(Debug, Clone)]
pub struct MemoryLocation {
    pub dir: PathBuf,
    /// The first project is one that the query selects. Empty if the project is unknown.
    pub projects: Vec<Arc<str>>,
    /// The configuration of the first project.
    pub project_config: ProjectConfig,
    /// Why Claude Code loads another directory instead.
    pub not_loaded: Option<NotLoadedReason>,
    /// Set if the project was moved or deleted.
    pub missing_project: Option<MissingProject>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NotLoadedReason {
    /// The slug is that of a worktree or a subdirectory, not of the repository root.
    NotRepositoryRoot,
    /// It is in another project's directory, as `mv OLD NEW` leaves it if `NEW` exists. The path is `NEW`.
    Nested(PathBuf),
    /// `autoMemoryDirectory` in this settings file names another directory.
    Replaced(PathBuf),
}

impl MemoryLocation {
    pub fn project(&self) -> Option<&Arc<str>> {
        self.projects.first()
    }

    pub fn is_loaded(&self) -> bool {
        self.not_loaded.is_none() && self.project_config.settings.disabled_reason.is_none()
    }

    /// The OLD and NEW arguments of the `memglean move` that would get this directory loaded, if both are known.
    pub fn get_move_arguments(&self) -> Option<(String, String)> {
        if let Some(MissingProject { from, to, .. }) = &self.missing_project {
            return Some((from.clone(), to.clone()?));
        }
        let root = self.project_config.root().filter(|_| self.not_loaded.is_some())?;
        Some((self.dir.to_str()?.to_owned(), root.to_str()?.to_owned()))
    }

    /// Requests consent if only checked-in settings name this directory, since any committer can change those.
    pub fn ensure_writable(&self, context: &Context) -> Result<()> {
        if self.project_config.checked_in_dir.as_ref() != Some(&self.dir) {
            return Ok(());
        }
        let chosen = format!("the repository's checked-in settings chose {}", context.format_path(&self.dir));
        if context.request_consent(
            ConsentRequest::WriteDirectory { path: self.dir.clone(), reason: WriteReason::CheckedInSettings },
            format_args!("As its memory directory, {chosen}. Change files there?"),
        ) == Some(true)
        {
            return Ok(());
        }
        let hint = "confirm on a terminal, or copy autoMemoryDirectory into .claude/settings.local.json";
        Err(create_error(ErrorKind::ConsentDenied, format!("{chosen}, so it was not modified"), hint))
    }
}

/// The memory directories under the paths of `history`, and those of its projects, sorted by project.
pub fn discover_memory_locations(
    context: &Context,
    resolver: &ConfigResolver,
    history: &History,
) -> Vec<MemoryLocation> {
    let (projects_by_slug, projects_by_directory, search) = Default::default();
    let mut discovery = MemoryLocationCollector {
        resolver,
        history,
        locations: BTreeMap::new(),
        projects_by_slug,
        projects_by_directory,
        search,
    };
    let mut roots = resolve_roots(context, &history.paths);
    roots.retain(|root| root.is_absolute());
    discovery.add_projects(&collect_session_starts(&roots, history));
    for dir in roots.iter().flat_map(|root| find_memory_directories(root)) {
        discovery.add_directory(dir);
    }
    for config_dir in roots.iter().filter(|root| root.join("settings.json").is_file()) {
        let config = resolver.resolve_project("", Some(config_dir));
        if config.settings.memory_dir.is_some() && config.memory_dir.is_dir() {
            discovery.add_location(config.memory_dir.clone(), None, config, None);
        }
    }
    let mut locations: Vec<_> = discovery.locations.into_values().collect();
    locations
        .retain(|location| history.project_filter.includes(location.project().map_or("", |project| project)));
    let detector = MissingProjectDetector::new(context, resolver, history);
    for location in
        locations.iter_mut().filter(|location| location.not_loaded.is_none() && location.dir.is_dir())
    {
        location.missing_project = match location.project() {
            Some(_) => detector.detect(&location.project_config),
            None => detector.detect_from_slug(&location.dir, &location.project_config.config_dir),
        };
    }
    locations.sort_by_key(|location| {
        (location.projects.is_empty(), location.project().cloned(), location.not_loaded.is_some())
    });
    locations
}

/// The working directory of a session, and the directory that contains its transcript.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SessionStart {
    project: Arc<str>,
    config_dir: Option<Arc<Path>>,
    cwd: Arc<str>,
    transcript_directory: PathBuf,
}

/// Includes transcripts without selected turns, so that the query's filters do not affect a directory's project.
fn collect_session_starts(roots: &[PathBuf], history: &History) -> BTreeSet<SessionStart> {
    let start = |project, config_dir, cwd, transcript: &Path| SessionStart {
        project,
        config_dir,
        cwd,
        transcript_directory: transcript.parent().unwrap_or(transcript).to_owned(),
    };
    let with_turns: HashMap<_, _> =
        history.turns.iter().map(|turn| ((&*turn.source.path, &turn.cwd), turn)).collect();
    let paths: HashSet<_> = with_turns.keys().map(|(path, _)| Path::new(path)).collect();
    let transcripts_without_turns =
        turns::list(roots).transcripts.into_par_iter().filter(|file| !paths.contains(&*file.path));
    let recorded = transcripts_without_turns.filter_map(|file| {
        let cwd = file.cwd().ok()??;
        Some(start(find_project_root(&cwd), file.config_dir, cwd.into(), &file.path))
    });
    let mut starts: BTreeSet<_> = recorded.collect();
    starts.extend(with_turns.into_values().map(|turn| {
        start(turn.project.clone(), turn.config_dir.clone(), turn.cwd.clone(), Path::new(&*turn.source.path))
    }));
    starts.retain(|start| !start.project.is_empty());
    starts
}

fn find_project_root(cwd: &str) -> Arc<str> {
    project_root(Path::new(cwd)).to_string_lossy().into()
}

struct MemoryLocationCollector<'a> {
    resolver: &'a ConfigResolver,
    history: &'a History,
    /// Keyed by directory, with symbolic links resolved.
    locations: BTreeMap<PathBuf, MemoryLocation>,
    /// The project for the slug of each session's working directory and project root.
    projects_by_slug: HashMap<String, Arc<str>>,
    /// The project of each transcript directory. `None` if its transcripts belong to several.
    projects_by_directory: HashMap<PathBuf, Option<Arc<str>>>,
    search: SlugPathFinder,
}

impl MemoryLocationCollector<'_> {
    fn add_projects(&mut self, starts: &BTreeSet<SessionStart>) {
        let mut previous = None;
        for SessionStart { project, config_dir, cwd, transcript_directory } in starts {
            self.projects_by_directory
                .entry(transcript_directory.clone())
                .or_insert(Some(Arc::clone(project)))
                .take_if(|only| only != project);
            for name in memory::list_slug_variants(cwd) {
                self.projects_by_slug.entry(name).or_insert_with(|| Arc::clone(project));
            }
            if previous.replace((project, config_dir)) != Some((project, config_dir)) {
                self.projects_by_slug.extend(
                    memory::list_slug_variants(project).into_iter().map(|name| (name, Arc::clone(project))),
                );
                self.add_project(project, config_dir.as_deref());
            }
        }
    }

    fn add_project(&mut self, project: &Arc<str>, config_dir: Option<&Path>) -> ProjectConfig {
        let config = self.resolver.resolve_project(project, config_dir);
        for dir in [&config.memory_dir].into_iter().chain(&config.checked_in_dir) {
            self.add_location(dir.clone(), Some(project), config.clone(), None);
        }
        config
    }

    /// Adds the existing memory directory `dir`, unless a project with a transcript has already added it.
    fn add_directory(&mut self, dir: PathBuf) {
        if self.locations.contains_key(&memory::resolve_symlinks(&dir)) {
            return;
        }
        let parent = dir.parent().unwrap_or(&dir);
        let project_dir = find_project_directory(&dir).unwrap_or(parent);
        let name = project_dir.file_name().unwrap_or_default().to_string_lossy();
        let config_dir =
            project_dir.parent().filter(|parent| parent.ends_with("projects")).and_then(Path::parent);
        let slug_project = self.find_project_by_slug(&name);
        let is_root_slug =
            |project: &Arc<str>| memory::list_slug_variants(project).iter().any(|slug| *slug == name);
        let is_non_root = slug_project
            .as_ref()
            .map_or(name.contains(WORKTREE_SLUG_MARKER), |project| !is_root_slug(project));
        let project = slug_project.or_else(|| self.projects_by_directory.get(project_dir)?.clone());
        let config = match &project {
            Some(project) if config_dir.is_some() => self.add_project(project, config_dir),
            _ => self.resolver.resolve_project(project.as_deref().unwrap_or_default(), config_dir),
        };
        // Outside a config directory, `dir` is a copy or is loaded through an unknown setting.
        let replaced = config.settings.memory_dir.clone().filter(|_| config_dir.is_some());
        let not_loaded = replaced
            .map(|(_, file)| NotLoadedReason::Replaced(file))
            .or_else(|| (project_dir != parent).then(|| NotLoadedReason::Nested(project_dir.to_owned())))
            .or(is_non_root.then_some(NotLoadedReason::NotRepositoryRoot));
        self.add_location(dir.clone(), project.as_ref(), config, not_loaded);
    }

    /// The project whose root, subdirectory or worktree has the slug `name`.
    fn find_project_by_slug(&mut self, name: &str) -> Option<Arc<str>> {
        let mut find = |name: &str| {
            self.projects_by_slug
                .get(name)
                .cloned()
                .or_else(|| Some(find_project_root(&self.search.find_unique_path(name)?)))
        };
        find(name).or_else(|| find(name.split_once(WORKTREE_SLUG_MARKER)?.0))
    }

    fn add_location(
        &mut self,
        dir: PathBuf,
        project: Option<&Arc<str>>,
        config: ProjectConfig,
        not_loaded: Option<NotLoadedReason>,
    ) {
        let first = || MemoryLocation {
            dir: dir.clone(),
            projects: Vec::new(),
            project_config: config.clone(),
            not_loaded,
            missing_project: None,
        };
        let location = self.locations.entry(memory::resolve_symlinks(&dir)).or_insert_with(first);
        let Some(project) = project.filter(|project| !location.projects.contains(project)) else { return };
        let is_selected = |project: &str| self.history.project_filter.includes(project);
        if location.project().is_none_or(|first| !is_selected(first) && is_selected(project)) {
            location.projects.insert(0, Arc::clone(project));
            location.project_config = config;
        } else {
            location.projects.push(Arc::clone(project));
        }
    }
}

/// The memory directories at or below `root`, which is a memory, project, `projects/` or config directory. It skips
/// source directories called `memory`, and a repository's own MEMORY.md.
fn find_memory_directories(root: &Path) -> Vec<PathBuf> {
    let has_index = |dir: &Path| dir.join(INDEX_FILE).is_file();
    if root.is_dir() && (root.ends_with("memory") || has_index(root) && !root.join(".git").exists()) {
        return vec![root.to_owned()];
    }
    let parents = [root.join(".claude").join("projects"), root.join("projects")];
    let parent = parents.iter().find(|parent| parent.is_dir()).map_or(root, PathBuf::as_path);
    let list_children = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    let find_memory_subdirectory = |dir: &Path| {
        Some(dir.join("memory")).filter(|memory| has_slug_name(dir) && memory.is_dir() || has_index(memory))
    };
    let mut dirs = Vec::from_iter(find_memory_subdirectory(parent));
    let mut pending: Vec<_> = list_children(parent).map(|entry| entry.path()).collect();
    while let Some(dir) = pending.pop() {
        dirs.extend(find_memory_subdirectory(&dir));
        if has_slug_name(&dir) {
            // `file_type` does not follow symbolic links, so a cycle is impossible.
            let subdirectories =
                list_children(&dir).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(subdirectories.map(|entry| entry.path()).filter(|path| has_slug_name(path)));
        }
    }
    dirs.sort();
    dirs
}

/// `projects/NAME` if `memory_dir` is in it, directly or inside other project directories that were moved into it.
pub fn find_project_directory(memory_dir: &Path) -> Option<&Path> {
    let is_in_projects = |dir: &Path| dir.parent().is_some_and(|parent| parent.ends_with("projects"));
    let mut ancestors = memory_dir.ancestors().skip(1);
    ancestors.find(|dir| is_in_projects(dir) || !has_slug_name(dir)).filter(|dir| is_in_projects(dir))
}

fn has_slug_name(dir: &Path) -> bool {
    dir.file_name().is_some_and(|name| memory::is_slug(&name.to_string_lossy()))
}
