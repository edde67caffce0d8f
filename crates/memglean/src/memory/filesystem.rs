//! Reads optional files, and records a [`ReadProblem`] for each one that exists but is unreadable.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use jiff::Timestamp;

use crate::files;

/// A file or directory that could not be read or parsed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadProblem {
    pub path: PathBuf,
    /// The cause and the suggested fix.
    pub message: String,
    /// True for an I/O error, and false for a file that Claude Code rejects too.
    pub is_failure: bool,
}

impl ReadProblem {
    pub(super) fn new(path: &Path, message: impl Into<String>) -> Self {
        Self { path: path.to_owned(), message: message.into(), is_failure: false }
    }

    fn from_io_error(path: &Path, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::FileTooLarge => {
                Self::new(path, format!("{error} and is skipped; shorten or split it"))
            }
            io::ErrorKind::Other => {
                Self::new(path, format!("{error} and is skipped; move it out of the directory"))
            }
            _ => Self { is_failure: true, ..Self::new(path, format!("{error}; check its permissions")) },
        }
    }
}

impl fmt::Display for ReadProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.message)
    }
}

fn is_not_found(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}

/// The text of `path`. A missing file yields `None` and adds nothing to `problems`.
pub(super) fn read_optional_text(path: &Path, problems: &mut Vec<ReadProblem>) -> Option<String> {
    let text = files::read_text(path)
        .inspect_err(|error| {
            problems.extend((!is_not_found(error)).then(|| ReadProblem::from_io_error(path, error)))
        })
        .ok()??;
    problems.extend(files::detect_encoding_problem(&text).map(|cause| ReadProblem::new(path, cause)));
    Some(text)
}

/// The files below `root` whose name `is_selected` accepts, sorted. Follows symbolic links, visits each directory
/// once, and skips the directories that `should_enter` rejects.
pub(super) fn list_files(
    root: &Path,
    should_enter: impl Fn(&Path) -> bool,
    is_selected: impl Fn(&str) -> bool,
    problems: &mut Vec<ReadProblem>,
) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let mut seen = HashSet::new();
    let mut pending = vec![root.to_owned()];
    while let Some(dir) = pending.pop() {
        if !seen.insert(resolve_symlinks(&dir)) {
            continue;
        }
        let mut entries: Vec<_> = match fs::read_dir(&dir) {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(error) => {
                problems.extend((!is_not_found(&error)).then(|| ReadProblem::from_io_error(&dir, &error)));
                continue;
            }
        };
        entries.sort_by(|a, b| b.as_os_str().cmp(a.as_os_str()));
        for path in entries {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if path.is_dir() {
                pending.extend(should_enter(&path).then(|| path.clone()));
            } else if is_selected(&name) {
                paths.push(path);
            }
        }
    }
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    paths
}

pub fn is_markdown(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("md"))
}

/// The canonical form of `path`, or `path` itself if it does not exist.
pub fn resolve_symlinks(path: &Path) -> PathBuf {
    dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

/// Whether `first` and `second` name the same file or directory, even if only its parent directory exists.
pub(super) fn is_same_file(first: &Path, second: &Path) -> bool {
    let resolve_path = |path: &Path| {
        let in_resolved_parent =
            path.parent().zip(path.file_name()).map(|(dir, name)| resolve_symlinks(dir).join(name));
        resolve_symlinks(in_resolved_parent.as_deref().unwrap_or(path))
    };
    first == second || resolve_path(first) == resolve_path(second)
}

/// Replaces a leading `~/` of `path` with `home`.
pub(super) fn expand_home(path: &str, home: &Path) -> PathBuf {
    match path.strip_prefix("~/").or_else(|| path.strip_prefix("~\\")) {
        Some(rest) => home.join(rest),
        None => path.into(),
    }
}

/// The modification time of the file at `path`.
pub fn get_modified_time(path: &Path) -> Option<Timestamp> {
    path.metadata().and_then(|file| file.modified()).ok()?.try_into().ok()
}
