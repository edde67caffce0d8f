//! Detects that a project's directory was moved or deleted, and finds its new path by git remote or directory name.
//!
//! A missing directory alone is no evidence: the history may come from another machine, or the drive be unmounted.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};
use memglean_core::path::file_name;
use memglean_core::turns::{self, project_root};
use serde::Deserialize;

use super::History;
use crate::environment::Context;
use crate::events::{ConsentRequest, WriteReason};
use crate::files;
use crate::memory::{ConfigResolver, ProjectConfig, SlugPathFinder, is_slug};
use crate::text::{format_code_span, quote_shell_argument};

/// `/tmp` and `/work` exist on many machines, so only a deeper parent shows that a path was on this one.
const MIN_PARENT_COMPONENT_COUNT: usize = 3;
/// Two directories whose sessions overlap by more than this were in use at once, so neither replaced the other.
const MAX_SESSION_OVERLAP: SignedDuration = SignedDuration::from_hours(24);

/// A project whose directory was moved or deleted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MissingProject {
    pub from: String,
    /// The only existing directory with the project's git remote or directory name.
    pub to: Option<String>,
}

impl MissingProject {
    /// Formats as "~/src/shop is gone, and is probably ~/work/shop now".
    pub fn format_description(&self, context: &Context) -> String {
        let from = context.format_path(&self.from);
        match &self.to {
            Some(to) => format!("{from} is gone, and is probably {} now", context.format_path(to)),
            None => format!("{from} is gone"),
        }
    }

    /// Requests consent to write to the memory directory of the old path.
    pub fn confirm_write(&self, context: &Context) -> bool {
        context.request_consent(
            ConsentRequest::WriteDirectory {
                path: self.from.clone().into(),
                reason: WriteReason::MissingProject,
            },
            format_args!("{}. Write to its old memory directory anyway?", self.format_description(context)),
        ) == Some(true)
    }

    /// The `move` command line, ending in `flags`, and the clause that introduces it.
    pub fn build_move_command(&self, flags: &str) -> (&'static str, String) {
        let (prefix, destination) = match &self.to {
            Some(to) => ("if it moved there, ", quote_shell_argument(to)),
            None => ("if it moved, replace NEW with its new directory and ", "NEW".to_owned()),
        };
        (prefix, format!("memglean move {} {destination}{flags}", quote_shell_argument(&self.from)))
    }

    /// The hint to run the `move` command, ending in `flags`.
    pub fn format_advice(&self, flags: &str) -> String {
        let (prefix, command) = self.build_move_command(flags);
        format!("{prefix}run {}", format_code_span(&command))
    }
}

/// Lists each directory once, so that the time is linear in the number of projects.
pub struct MissingProjectDetector<'a> {
    context: &'a Context,
    resolver: &'a ConfigResolver,
    history: &'a History,
    /// The times of the first and the last turn of each project.
    activity: OnceLock<HashMap<&'a Path, (Timestamp, Timestamp)>>,
    slug_search: Mutex<SlugPathFinder>,
    config_dir_indexes: ProjectIndexCache,
    subdirectory_indexes: ProjectIndexCache,
}

impl<'a> MissingProjectDetector<'a> {
    pub fn new(context: &'a Context, resolver: &'a ConfigResolver, history: &'a History) -> Self {
        let (activity, slug_search, config_dir_indexes, subdirectory_indexes) = Default::default();
        Self { context, resolver, history, activity, slug_search, config_dir_indexes, subdirectory_indexes }
    }

    /// `None` unless there is evidence that the project of `config` was moved, or deleted from this machine.
    ///
    /// A deletion needs a parent directory that still exists, and that is below the home directory or holds
    /// other repositories. It counts only in the default config directory, since any other may be a copy.
    pub fn detect(&self, config: &ProjectConfig) -> Option<MissingProject> {
        let (old_path, slug) = (&*config.project, config.project_dir.file_name()?.to_str()?);
        let is_missing =
            fs::symlink_metadata(old_path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        if !is_missing || !is_slug(slug) || config.settings.memory_dir.is_some() {
            return None;
        }
        let parent = old_path.parent().filter(|parent| is_machine_specific(parent) && parent.is_dir());
        let is_default_config_dir = config.config_dir == self.context.claude_dir;
        // Another directory with the same slug still loads this memory.
        if parent.is_none() && !is_default_config_dir
            || self
                .slug_search
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .find_unique_path(slug)
                .is_some()
        {
            return None;
        }
        let is_under_home = old_path.starts_with(&self.context.home);
        let contains_projects = |parent: &Path| {
            is_under_home && parent != self.context.home
                || self
                    .subdirectory_indexes
                    .get_or_build(parent, ProjectIndex::from_subdirectories)
                    .has_repository
        };
        let was_deleted_here = is_default_config_dir && parent.is_some_and(contains_projects);
        let new_path = self.find_new_path(config, parent.is_some() || is_under_home);
        (was_deleted_here || new_path.is_some()).then(|| MissingProject {
            from: old_path.to_string_lossy().into(),
            to: new_path.map(|path| path.to_string_lossy().into()),
        })
    }

    /// As [`Self::detect`], for a `memory_dir` without transcripts. The old path is then derived from the slug, which
    /// is ambiguous, so a result requires a new path.
    pub fn detect_from_slug(&self, memory_dir: &Path, config_dir: &Path) -> Option<MissingProject> {
        let slug = memory_dir.parent()?.file_name()?.to_str()?;
        let old_paths =
            self.slug_search.lock().unwrap_or_else(PoisonError::into_inner).list_candidate_paths(slug);
        old_paths.into_iter().find_map(|old_path| {
            let config = self.resolver.resolve_project(&old_path, Some(config_dir));
            (config.memory_dir == memory_dir)
                .then(|| self.detect(&config))?
                .filter(|project| project.to.is_some())
        })
    }

    /// The only directory with the git remote of the project of `config`, else the only one with its name.
    /// `is_local` means that the old path was on this machine.
    fn find_new_path(&self, config: &ProjectConfig, is_local: bool) -> Option<PathBuf> {
        let old_path = &*config.project;
        let known_projects =
            self.config_dir_indexes.get_or_build(&config.config_dir, ProjectIndex::from_config_dir);
        let remote = known_projects.recorded_remotes.get(old_path).cloned().map(ProjectKey::Remote);
        let name = ProjectKey::Name(file_name(&old_path.to_string_lossy()).to_owned());

        let nearest_ancestor = old_path.ancestors().find(|path| is_local && path.is_dir());
        let ancestors = nearest_ancestor.into_iter().flat_map(|path| path.ancestors().take(2));
        let mut indexes = vec![known_projects];
        for ancestor in ancestors.filter(|path| is_machine_specific(path)) {
            indexes.push(self.subdirectory_indexes.get_or_build(ancestor, ProjectIndex::from_subdirectories));
        }
        remote.into_iter().chain([name]).find_map(|key| {
            let mut matches =
                indexes.iter().filter_map(|index| index.directories.get(&key)).flatten().filter(|path| {
                    !old_path.starts_with(path)
                        && self.is_move_plausible_by_time(old_path, path, is_local)
                        && project_root(path) == **path
                });
            let first = matches.next()?;
            matches.all(|path| path == first).then(|| first.clone())
        })
    }

    /// Whether the session times allow `new_path` to have replaced `old_path`.
    fn is_move_plausible_by_time(&self, old_path: &Path, new_path: &Path, is_local: bool) -> bool {
        let activity = self.activity.get_or_init(|| {
            let mut activity = HashMap::new();
            for turn in self.history.turns.iter().chain(&self.history.other_project_turns) {
                let Some(time) = turn.source.time else { continue };
                let (first, last) = activity.entry(Path::new(&*turn.project)).or_insert((time, time));
                (*first, *last) = (time.min(*first), time.max(*last));
            }
            activity
        });
        match activity.get(old_path).zip(activity.get(new_path)) {
            Some(((_, old_end), (new_start, _))) if is_local => {
                old_end.duration_since(*new_start) <= MAX_SESSION_OVERLAP
            }
            // Another machine may have its own clone. That has moved only if work there has stopped.
            Some(((_, old_end), (new_start, _))) => new_start > old_end,
            None => is_local,
        }
    }
}

fn is_machine_specific(directory: &Path) -> bool {
    directory.iter().count() >= MIN_PARENT_COMPONENT_COUNT
}

#[derive(PartialEq, Eq, Hash)]
enum ProjectKey {
    /// `owner/repository`, in lowercase.
    Remote(String),
    /// The name of a directory, or the repository name of its remote, which is the name that `git clone` gave it.
    Name(String),
}

/// Existing directories, by git remote and by name.
#[derive(Default)]
struct ProjectIndex {
    directories: HashMap<ProjectKey, BTreeSet<PathBuf>>,
    /// The remote that Claude Code recorded for each path, which may no longer exist.
    recorded_remotes: HashMap<PathBuf, String>,
    has_repository: bool,
}

/// The field of `.claude.json` that lists the clones of each `owner/repository`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RecordedClones {
    github_repo_paths: HashMap<String, Vec<PathBuf>>,
}

impl ProjectIndex {
    /// Indexes the projects that have a transcript or a recorded remote in `config_dir`.
    fn from_config_dir(config_dir: &Path) -> Self {
        let mut index = Self::default();
        for file in [config_dir.with_file_name(".claude.json"), config_dir.join(".claude.json")] {
            let text = files::read_text(&file).ok().flatten().unwrap_or_default();
            let Ok(RecordedClones { github_repo_paths }) = serde_json::from_str(&text) else { continue };
            for (remote, paths) in github_repo_paths {
                index.recorded_remotes.extend(paths.into_iter().map(|path| (path, remote.to_lowercase())));
            }
        }
        let mut transcripts = turns::list(&[config_dir.join("projects")]).transcripts;
        transcripts.dedup_by(|a, b| a.path.parent() == b.path.parent());
        let working_directories = transcripts.iter().filter_map(|transcript| transcript.cwd().ok()?);
        let mut roots: BTreeSet<_> = working_directories.map(|cwd| project_root(Path::new(&cwd))).collect();
        roots.extend(index.recorded_remotes.keys().cloned());
        roots
            .iter()
            .filter(|root| root.is_absolute() && root.is_dir())
            .for_each(|root| index.insert_project(root));
        index
    }

    /// Indexes the subdirectories of `parent`, and their subdirectories by name only.
    fn from_subdirectories(parent: &Path) -> Self {
        let mut index = Self::default();
        for directory in list_subdirectories(parent) {
            index.insert_project(&directory);
            list_subdirectories(&directory).for_each(|child| index.index_directory_by_name(&child));
        }
        index
    }

    fn insert_project(&mut self, directory: &Path) {
        self.index_directory_by_name(directory);
        self.has_repository |= directory.join(".git").exists();
        let git_config = files::read_text(&directory.join(".git/config")).ok().flatten().unwrap_or_default();
        for (owner, repository) in parse_remotes(&git_config) {
            self.insert(ProjectKey::Remote(format!("{owner}/{repository}").to_lowercase()), directory);
            self.insert(ProjectKey::Name(repository.to_owned()), directory);
        }
    }

    fn index_directory_by_name(&mut self, directory: &Path) {
        self.insert(ProjectKey::Name(file_name(&directory.to_string_lossy()).to_owned()), directory);
    }

    fn insert(&mut self, key: ProjectKey, directory: &Path) {
        self.directories.entry(key).or_default().insert(directory.to_owned());
    }
}

/// A [`ProjectIndex`] for each directory.
#[derive(Default)]
struct ProjectIndexCache(Mutex<HashMap<PathBuf, Arc<ProjectIndex>>>);

impl ProjectIndexCache {
    fn get_or_build(&self, directory: &Path, build: fn(&Path) -> ProjectIndex) -> Arc<ProjectIndex> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // The lock is released during `build`, where rayon may run another lookup on this thread.
        let cached = lock().get(directory).cloned();
        cached.unwrap_or_else(|| {
            let index = Arc::new(build(directory));
            lock().insert(directory.to_owned(), Arc::clone(&index));
            index
        })
    }
}

/// The subdirectories of `parent` that are not hidden, including symbolic links to directories.
fn list_subdirectories(parent: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .filter(|entry| {
            entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && entry.path().is_dir())
        })
        .map(|entry| entry.path())
}

/// The owner and the repository name in the URL of each `[remote]` section of `git_config`.
fn parse_remotes(git_config: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut is_remote_section = false;
    git_config.lines().map(str::trim).filter_map(move |line| {
        if line.starts_with('[') {
            is_remote_section = line.starts_with("[remote ");
        }
        let (_, url) = line.split_once('=').filter(|(key, _)| is_remote_section && key.trim() == "url")?;
        let mut components = url.trim().trim_matches('"').trim_end_matches('/').rsplit(['/', ':', '\\']);
        let repository = components.next()?.trim_end_matches(".git");
        Some((components.next()?, repository))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remotes_are_parsed_from_ssh_and_https_urls_but_not_submodules() {
        let git_config = "[remote \"origin\"]\n\turl = git@example.com:acme/shop.git\n\tpushurl = x/y\n\
                          [submodule \"ui\"]\n\turl = https://example.com/acme/ui.git\n\
                          [remote \"fork\"]\r\n\turl=https://example.com/mei/store/\r\n";
        assert_eq!(Vec::from_iter(parse_remotes(git_config)), [("acme", "shop"), ("mei", "store")]);
    }
}
