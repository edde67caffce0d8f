//! Reads from `git log` which files and directories a repository has deleted or renamed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use memglean_core::path::file_name;

/// Sufficient for tens of thousands of commits. The newest, which matter most, are read first.
pub const GIT_TIMEOUT: Duration = Duration::from_secs(5);
/// Disables every program that a repository's config can name: pager, signature checker, diff drivers and file
/// monitor. Rename detection is off because it reads file contents.
const LOG_ARGUMENTS: &str = "--no-pager -c core.fsmonitor= log --no-show-signature --no-ext-diff --no-textconv \
    --no-renames --no-color --no-abbrev --encoding=UTF-8 --root --raw -z --diff-filter=AD --date=short \
    --format=%H%x20%cd HEAD --";
/// Prevents a partial clone from fetching missing objects, which could run a configured program or prompt.
const ENVIRONMENT: [(&str, &str); 4] = [
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_ALLOW_PROTOCOL", "none"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_OPTIONAL_LOCKS", "0"),
];
/// Inside a git hook, these point to the hook's repository.
const REPOSITORY_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_INDEX_FILE"];
const SUBMODULE_MODE: &str = "160000";
const COMMIT_QUEUE_CAPACITY: usize = 64;

/// The latest state of each path that ends in one of the requested names.
pub struct GitPathHistory {
    pub outcome: GitLogOutcome,
    /// By file name, then by path relative to the repository root.
    states: HashMap<String, BTreeMap<String, PathState>>,
    /// The files whose latest change has been recorded.
    seen_paths: HashSet<String>,
    submodules: Vec<String>,
}

pub struct PathState {
    pub is_directory: bool,
    /// `None` if `HEAD` has the path.
    pub removal: Option<PathRemoval>,
}

#[derive(Clone)]
pub struct PathRemoval {
    pub commit: String,
    pub date: String,
    pub moved_to: Option<String>,
}

impl GitPathHistory {
    pub fn read(root: &Path, names: &HashSet<&str>) -> Self {
        let mut history = Self {
            outcome: GitLogOutcome::Failed,
            states: HashMap::new(),
            seen_paths: HashSet::new(),
            submodules: Vec::new(),
        };
        history.outcome = stream_git_log(root, GIT_TIMEOUT, |commit| history.add_commit(&commit, names));
        history
    }

    /// Every recorded path whose last components are `path`.
    pub fn find_by_suffix<'a>(&'a self, path: &str) -> impl Iterator<Item = (&'a str, &'a PathState)> {
        let states = self.states.get(file_name(path)).into_iter().flatten();
        let has_suffix = move |full_path: &str| {
            full_path.strip_suffix(path).is_some_and(|parent| parent.is_empty() || parent.ends_with('/'))
        };
        states
            .map(|(full_path, state)| (full_path.as_str(), state))
            .filter(move |(full_path, _)| has_suffix(full_path))
    }

    /// A submodule has its own history, and may not be checked out.
    pub fn is_in_submodule(&self, path: &str) -> bool {
        self.submodules.iter().any(|submodule| Path::new(path).starts_with(submodule))
    }

    fn add_commit(&mut self, commit: &Commit, names: &HashSet<&str>) {
        let mut renames = None;
        for FileChange { path, is_deletion, is_submodule, .. } in &commit.changes {
            let is_relevant = *is_submodule || path.split('/').any(|part| names.contains(part));
            if !is_relevant || !self.seen_paths.insert(path.clone()) {
                continue;
            }
            self.submodules.extend((*is_submodule && !is_deletion).then(|| path.clone()));
            let target = renames.get_or_insert_with(|| detect_renames(commit)).get(path.as_str()).copied();
            for end in path.match_indices('/').map(|(byte_offset, _)| byte_offset).chain([path.len()]) {
                let (prefix, suffix) = path.split_at(end);
                let removal = || PathRemoval {
                    commit: commit.id.clone(),
                    date: commit.date.clone(),
                    moved_to: target.and_then(|target| target.strip_suffix(suffix)).map(str::to_owned),
                };
                if names.contains(file_name(prefix)) {
                    self.record_path_state(
                        prefix,
                        PathState { is_directory: !suffix.is_empty(), removal: is_deletion.then(removal) },
                    );
                }
            }
        }
    }

    /// A directory exists while any of its files does, and was renamed only if they all moved to one directory.
    fn record_path_state(&mut self, path: &str, state: PathState) {
        let states = self.states.entry(file_name(path).to_owned()).or_default();
        let Some(known) = states.get_mut(path) else {
            states.insert(path.to_owned(), state);
            return;
        };
        match (&mut known.removal, state.removal) {
            (removal, None) => *removal = None,
            (Some(last), Some(other)) if last.commit == other.commit && last.moved_to != other.moved_to => {
                last.moved_to = None;
            }
            _ => {}
        }
    }
}

/// Maps old paths to new ones. A rename is the only deletion and the only addition with a given content or name.
fn detect_renames(commit: &Commit) -> HashMap<&str, &str> {
    let mut renames = HashMap::new();
    let keys: [fn(&FileChange) -> &str; 2] = [|change| &change.blob, |change| file_name(&change.path)];
    for key in keys {
        let mut changes_by_key: HashMap<_, Vec<_>> = HashMap::new();
        commit.changes.iter().for_each(|change| changes_by_key.entry(key(change)).or_default().push(change));
        for changes in changes_by_key.into_values() {
            if let [one, other] = changes[..]
                && one.is_deletion != other.is_deletion
            {
                let (from, to) = if one.is_deletion { (one, other) } else { (other, one) };
                renames.entry(from.path.as_str()).or_insert(to.path.as_str());
            }
        }
    }
    renames
}

#[derive(Default)]
struct Commit {
    id: String,
    date: String,
    changes: Vec<FileChange>,
}

struct FileChange {
    path: String,
    is_deletion: bool,
    is_submodule: bool,
    /// Object ID of the added or deleted content.
    blob: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GitLogOutcome {
    Complete,
    TimedOut,
    /// Git is missing or exited with an error, or there is no repository.
    Failed,
}

/// Calls `on_commit` for each ancestor of `HEAD` in the repository at `root`, newest first.
fn stream_git_log(root: &Path, timeout: Duration, on_commit: impl FnMut(Commit)) -> GitLogOutcome {
    if !root.join(".git").exists() {
        return GitLogOutcome::Failed;
    }
    let mut git = Command::new("git");
    git.arg("-C").arg(root).args(LOG_ARGUMENTS.split(' ')).envs(ENVIRONMENT);
    // If `.git` is damaged, git must not fall back to an enclosing repository.
    git.env("GIT_CEILING_DIRECTORIES", root.parent().unwrap_or(root));
    for name in REPOSITORY_VARIABLES {
        git.env_remove(name);
    }
    run_git_log(&mut git, timeout, on_commit)
}

fn run_git_log(git: &mut Command, timeout: Duration, mut on_commit: impl FnMut(Commit)) -> GitLogOutcome {
    let deadline = Instant::now() + timeout;
    let started = git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let Ok(mut child) = started else { return GitLogOutcome::Failed };
    let (sender, commits) = mpsc::sync_channel(COMMIT_QUEUE_CAPACITY);
    let output = child.stdout.take();
    // The thread is not joined, because a wrapper script's child could keep the pipe open past `timeout`.
    thread::spawn(move || {
        output.map(|output| parse_log_output(output, |commit| sender.send(commit).is_ok()))
    });
    let has_timed_out = loop {
        let Some(remaining) = deadline.checked_duration_since(Instant::now()) else { break true };
        match commits.recv_timeout(remaining) {
            Ok(commit) => on_commit(commit),
            Err(error) => break error == RecvTimeoutError::Timeout,
        }
    };
    if has_timed_out {
        // This fails only if git has already exited.
        let _ = child.kill();
    }
    match child.wait() {
        _ if has_timed_out => GitLogOutcome::TimedOut,
        Ok(status) if status.success() => GitLogOutcome::Complete,
        _ => GitLogOutcome::Failed,
    }
}

/// Fields are NUL-terminated: `ID DATE` starts a commit, and `:MODE MODE BLOB BLOB A|D` precedes a path.
fn parse_log_output(output: impl Read, mut send: impl FnMut(Commit) -> bool) -> io::Result<()> {
    let mut fields =
        BufReader::new(output).split(0).map(|bytes| Ok(String::from_utf8_lossy(&bytes?).into_owned()));
    let mut commit = Commit::default();
    while let Some(field) = fields.next() {
        let field: io::Result<String> = field;
        match field?.trim().split(' ').collect::<Vec<_>>()[..] {
            [old_mode, new_mode, old_blob, new_blob, status] => {
                let is_deletion = status == "D";
                commit.changes.push(FileChange {
                    path: fields.next().transpose()?.unwrap_or_default(),
                    is_deletion,
                    is_submodule: [old_mode, new_mode].iter().any(|mode| mode.ends_with(SUBMODULE_MODE)),
                    blob: if is_deletion { old_blob } else { new_blob }.to_owned(),
                });
            }
            [id, date] => {
                let next = Commit { id: id.to_owned(), date: date.to_owned(), changes: Vec::new() };
                if !send(std::mem::replace(&mut commit, next)) {
                    return Ok(());
                }
            }
            _ => {}
        }
    }
    send(commit);
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn log_command_reports_timeout_and_missing_program() {
        let timeout = Duration::from_millis(20);
        assert_eq!(run_git_log(Command::new("sleep").arg("600"), timeout, drop), GitLogOutcome::TimedOut);
        assert_eq!(run_git_log(&mut Command::new("/nowhere/git"), timeout, drop), GitLogOutcome::Failed);
    }
}
