//! Resolves the working directory of a session to its project root.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytes;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::path::{count_components, is_within, list_ancestors, normalize_path};
use crate::records::Agent;

/// Minimum component count of an inferred repository root. A shorter path, such as `/home/me`, contains many
/// projects.
const MIN_REPOSITORY_DEPTH: usize = 3;
/// Maximum bytes read from a git metadata file, a project registry or a `.project_root` file.
const MAX_METADATA_BYTES: u64 = 4 << 20;

/// The session, working directory and git metadata of one record.
#[derive(Default)]
pub struct RecordLocation<'a> {
    pub session: Option<&'a str>,
    pub cwd: Option<&'a str>,
    pub branch: Option<&'a str>,
    pub git_root: Option<&'a str>,
}

/// The directory in which a session started, with the recorded git metadata.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StartDirectory {
    pub cwd: Arc<str>,
    /// A branch was checked out, so the directory was in a repository.
    pub on_branch: bool,
    pub git_root: Option<String>,
}

impl StartDirectory {
    pub fn from_cwd(cwd: &str) -> Self {
        Self { cwd: normalize_path(cwd).into(), on_branch: false, git_root: None }
    }

    fn new(cwd: &str, location: &RecordLocation) -> Self {
        Self { on_branch: location.branch.is_some_and(|branch| branch != "HEAD"), ..Self::from_cwd(cwd) }
    }
}

/// The start directories of one file's sessions. The `cwd` of later records changes with every `cd`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionDirectories {
    /// The first directory in the file, and the ID of the session that recorded it.
    first: Option<(StartDirectory, String)>,
    /// By session ID, the sessions that were relocated or that started elsewhere, as in concatenated files.
    others: BTreeMap<String, StartDirectory>,
    /// The directories in `history.jsonl`, by their unnormalized path.
    history: BTreeMap<String, StartDirectory>,
}

impl SessionDirectories {
    pub fn has_start(&self) -> bool {
        self.first.is_some()
    }

    /// Returns the ID of the session that recorded the first directory.
    pub fn first_session(&self) -> Option<&str> {
        self.first.as_ref().map(|(_, session)| session.as_str())
    }

    /// Sets the first start directory from `location`, if it is unset.
    pub fn init_start_directory(&mut self, location: &RecordLocation) {
        if let (None, Some(cwd)) = (&self.first, location.cwd) {
            self.first =
                Some((StartDirectory::new(cwd, location), location.session.unwrap_or_default().to_owned()));
        }
    }

    /// Replaces the start directory of the session in `location`.
    pub fn replace_start_directory(&mut self, location: &RecordLocation) {
        if let Some(cwd) = location.cwd {
            let session = location.session.or(self.first_session());
            self.others.insert(session.unwrap_or_default().to_owned(), StartDirectory::new(cwd, location));
        }
    }

    /// Records the `location` of a turn, which may start another session or supply the git root.
    pub fn record_turn_location(&mut self, location: &RecordLocation) {
        let (Some((first, first_session)), Some(cwd)) = (&mut self.first, location.cwd) else { return };
        if let Some(session) = location.session
            && session != first_session
            && !self.others.contains_key(session)
            && !is_within(&normalize_path(cwd), &first.cwd)
        {
            self.others.insert(session.to_owned(), StartDirectory::new(cwd, location));
        }
        if first.git_root.is_none() {
            first.git_root = location.git_root.map(normalize_path).filter(|root| is_within(&first.cwd, root));
        }
    }

    pub fn intern_history_directory(&mut self, directory: &str) -> Arc<str> {
        self.history
            .entry(directory.to_owned())
            .or_insert_with(|| StartDirectory::from_cwd(directory))
            .cwd
            .clone()
    }

    /// Drops the directories named in `history.jsonl` that are not among `directories`.
    pub fn retain_history_directories(&mut self, directories: &BTreeSet<&str>) {
        self.history.retain(|_, start| directories.contains(&*start.cwd));
    }

    /// Returns the start directory of `session`, or an empty string if the file records none.
    pub fn get_session_directory(&self, session: Option<&str>) -> Arc<str> {
        let start =
            self.others.get(session.unwrap_or_default()).or(self.first.as_ref().map(|(start, _)| start));
        start.map(|start| start.cwd.clone()).unwrap_or_default()
    }

    pub fn into_start_directories(self) -> Vec<StartDirectory> {
        let first = self.first.map(|(start, _)| start);
        first.into_iter().chain(self.others.into_values()).chain(self.history.into_values()).collect()
    }
}

/// Returns the main repository of `directory`, or `directory` itself if it is in none.
///
/// Subdirectories and worktrees resolve to the main repository, and a submodule to itself. `directory` need
/// not exist, and may be a path of another operating system.
///
/// ```
/// use std::path::Path;
/// use memglean_core::turns::project_root;
///
/// let deleted = Path::new(r"q:\shop\.claude\worktrees\fix-login");
/// assert_eq!(project_root(deleted), Path::new(r"Q:\shop"));
/// ```
pub fn project_root(directory: &Path) -> PathBuf {
    let Some(text) = directory.to_str() else {
        return find_main_repository(directory).unwrap_or_else(|| directory.to_owned());
    };
    let text = normalize_path(text);
    find_repository_on_disk(&text).unwrap_or_else(|| strip_worktree_suffix(&text).to_owned()).into()
}

fn find_repository_on_disk(directory: &str) -> Option<String> {
    Some(normalize_path(&find_main_repository(Path::new(directory))?.to_string_lossy()))
}

fn strip_worktree_suffix(directory: &str) -> &str {
    let markers = ["/.claude/worktrees/", r"\.claude\worktrees\", "/.worktrees/", r"\.worktrees\"];
    let end = markers.iter().filter_map(|marker| directory.find(marker)).min();
    end.filter(|&end| end > 0).map_or(directory, |end| &directory[..end])
}

/// Maps the `cwd` of each of `starts` to its project. A missing directory is resolved from the other
/// sessions' metadata.
pub fn resolve_projects<'a>(
    starts: impl Iterator<Item = &'a StartDirectory>,
) -> BTreeMap<Arc<str>, Arc<str>> {
    let mut directories: BTreeMap<&Arc<str>, (bool, Option<&str>)> = BTreeMap::new();
    for start in starts {
        let (on_branch, git_root) = directories.entry(&start.cwd).or_default();
        *on_branch |= start.on_branch;
        *git_root = (*git_root).max(start.git_root.as_deref());
    }

    let mut projects = BTreeMap::new();
    let mut repositories = BTreeSet::new();
    let mut missing = Vec::new();
    let repositories_on_disk: Vec<_> =
        directories.par_iter().map(|(cwd, _)| find_repository_on_disk(cwd)).collect();
    for ((cwd, (on_branch, git_root)), repository) in directories.into_iter().zip(repositories_on_disk) {
        if let Some(repository) = repository {
            projects.insert(cwd.clone(), repository.as_str().into());
            repositories.insert(repository);
        } else if Path::new(&**cwd).exists() {
            projects.insert(cwd.clone(), strip_worktree_suffix(cwd).into());
        } else {
            missing.push((
                cwd,
                strip_worktree_suffix(git_root.unwrap_or(cwd)),
                on_branch,
                git_root.is_some(),
            ));
        }
    }

    let mut worktree_owners = BTreeMap::new();
    for repository in repositories.iter().filter(|_| !missing.is_empty()) {
        let listed = worktrees(Path::new(repository));
        worktree_owners.extend(
            listed.map(|worktree| (normalize_path(&worktree.to_string_lossy()), repository.as_str())),
        );
    }
    let checkouts: BTreeSet<&str> = missing
        .iter()
        .filter(|&&(_, directory, on_branch, _)| {
            on_branch && count_components(directory) >= MIN_REPOSITORY_DEPTH
        })
        .map(|&(_, directory, ..)| directory)
        .collect();
    for &(cwd, directory, _, is_root) in &missing {
        let project = list_ancestors(cwd)
            .find_map(|ancestor| worktree_owners.get(ancestor).copied())
            .or_else(|| list_ancestors(directory).find(|ancestor| !is_root && checkouts.contains(ancestor)))
            .unwrap_or(directory);
        projects.insert(cwd.clone(), project.into());
    }
    projects
}

/// Finds the root of the checkout or worktree that contains `directory`, which need not exist.
pub fn find_checkout(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|ancestor| ancestor.is_absolute() && ancestor.join(".git").exists())
}

/// Finds the main repository of `directory`, which need not exist, from `.git` files and without running git.
fn find_main_repository(directory: &Path) -> Option<PathBuf> {
    let checkout = find_checkout(directory)?;
    Some(find_worktree_repository(checkout).unwrap_or_else(|| checkout.to_owned()))
}

/// Returns the repository of the worktree `checkout`. A submodule has a `.git` file but no `commondir`, and
/// returns `None`.
fn find_worktree_repository(checkout: &Path) -> Option<PathBuf> {
    let git_directory = read_git_link(checkout)?;
    let common = match read_first_line(&git_directory.join("commondir")) {
        Some(common) => join_lexically(&git_directory, &common),
        // The worktree was pruned, so infer the repository from the path.
        None if !git_directory.exists() => {
            git_directory.parent().filter(|list| list.ends_with("worktrees"))?.parent()?.to_owned()
        }
        None => return None,
    };
    Some(if common.ends_with(".git") { common.parent()?.to_owned() } else { common })
}

/// Returns the directory that the `.git` file of the worktree or submodule `checkout` points to.
fn read_git_link(checkout: &Path) -> Option<PathBuf> {
    Some(join_lexically(checkout, read_first_line(&checkout.join(".git"))?.strip_prefix("gitdir:")?))
}

/// Reads the branch of `checkout` from its `HEAD` file. `None` if `HEAD` is detached, or is stored in a reftable.
pub fn read_branch(checkout: &Path) -> Option<String> {
    let git_directory = read_git_link(checkout).unwrap_or_else(|| checkout.join(".git"));
    let head = read_first_line(&git_directory.join("HEAD"))?;
    head.trim().strip_prefix("ref: refs/heads/").filter(|branch| *branch != ".invalid").map(str::to_owned)
}

/// Returns the worktrees registered in `repository`, including deleted ones that are not yet pruned.
pub fn worktrees(repository: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(repository.join(".git/worktrees")).into_iter().flatten().flatten().filter_map(|entry| {
        let git_directory = entry.path();
        Some(
            join_lexically(&git_directory, &read_first_line(&git_directory.join("gitdir"))?)
                .parent()?
                .to_owned(),
        )
    })
}

fn read_first_line(path: &Path) -> Option<String> {
    read_small_file(path)?.lines().next().map(str::to_owned)
}

/// Reads at most `MAX_METADATA_BYTES` of the regular file `path`, decoded according to its byte-order mark.
fn read_small_file(path: &Path) -> Option<String> {
    // Opening a FIFO would block.
    let file = path.is_file().then(|| File::open(path).ok())??;
    std::io::read_to_string(DecodeReaderBytes::new(file.take(MAX_METADATA_BYTES))).ok()
}

/// Joins `relative` to `base` and resolves `..` lexically, so that symlinks stay as transcripts record them.
fn join_lexically(base: &Path, relative: &str) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in base.join(relative.trim()).components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            component => resolved.push(component),
        }
    }
    resolved
}

/// Returns the working directory of each of `sessions` that Gemini CLI or Cursor wrote, if it is registered or among
/// `list_known()`. A session is its agent, the path of its transcript and its directory hash.
pub fn resolve_hashed_directories(
    sessions: &[(Option<Agent>, &Path, Option<&str>)],
    list_known: impl FnOnce() -> Vec<PathBuf>,
) -> Vec<Option<String>> {
    let lacks_directory = |agent| matches!(agent, Some(Agent::Gemini | Agent::Cursor));
    if !sessions.iter().any(|&(agent, ..)| lacks_directory(agent)) {
        return vec![None; sessions.len()];
    }
    let to_absolute = |path| std::path::absolute(path).unwrap_or_default();
    let find_gemini_directory = |agent, path| {
        let path = (agent == Some(Agent::Gemini)).then(|| to_absolute(path))?;
        Some(path.ancestors().find(|ancestor| ancestor.ends_with("chats"))?.parent()?.to_owned())
    };
    let mut registered = BTreeMap::new();
    for directory in sessions.iter().filter_map(|&(agent, path, _)| find_gemini_directory(agent, path)) {
        registered.entry(directory).or_insert_with_key(|directory| read_gemini_directories(directory));
    }
    let known = DirectoryIndex::new(
        (registered.values().flat_map(|(own, all)| own.iter().chain(all)).map(String::as_str))
            .chain(list_known().iter().filter_map(|directory| directory.to_str())),
    );
    let resolve = |agent, path, hash: Option<&str>| {
        (hash.and_then(|hash| known.find_by_hash(hash)))
            .or_else(|| registered.get(&find_gemini_directory(agent, path)?)?.0.as_deref())
            .or_else(|| known.find_by_cursor_slug(&to_absolute(path)))
            .map(str::to_owned)
    };
    let directories = sessions
        .iter()
        .map(|&(agent, path, hash)| lacks_directory(agent).then(|| resolve(agent, path, hash))?);
    directories.collect()
}

/// Known directories and their ancestors, indexed by hash and by slug. Gemini CLI and Cursor record only
/// those.
struct DirectoryIndex {
    by_hash: BTreeMap<String, String>,
    by_slug: BTreeMap<String, BTreeSet<String>>,
}

impl DirectoryIndex {
    pub fn new<'a>(directories: impl Iterator<Item = &'a str>) -> Self {
        let (mut by_hash, mut by_slug) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for directory in directories
            .flat_map(list_ancestors)
            .filter(|directory| !directory.is_empty())
            .collect::<BTreeSet<_>>()
        {
            by_hash.insert(hex::encode(Sha256::digest(directory)), normalize_path(directory));
            by_slug.entry(slugify_path(directory)).or_default().insert(normalize_path(directory));
        }
        Self { by_hash, by_slug }
    }

    pub fn find_by_hash(&self, hash: &str) -> Option<&str> {
        self.by_hash.get(hash).map(String::as_str)
    }

    /// Returns the directory whose slug is in the path of `transcript`, unless the slug is ambiguous.
    pub fn find_by_cursor_slug(&self, transcript: &Path) -> Option<&str> {
        let session_directory =
            transcript.ancestors().find(|ancestor| ancestor.ends_with("agent-transcripts"))?.parent()?;
        let directories = self.by_slug.get(&slugify_path(session_directory.file_name()?.to_str()?))?;
        directories.first().filter(|_| directories.len() == 1).map(String::as_str)
    }
}

fn slugify_path(path: &str) -> String {
    let names = path.split(|character: char| !character.is_alphanumeric()).filter(|name| !name.is_empty());
    names.collect::<Vec<_>>().join("-").to_lowercase()
}

/// Returns the project directory of `session_directory`, which is `<home>/tmp/<name>`, and all directories in
/// Gemini CLI's registry.
fn read_gemini_directories(session_directory: &Path) -> (Option<String>, Vec<String>) {
    #[derive(Default, Deserialize)]
    struct ProjectRegistry {
        projects: BTreeMap<String, String>,
    }
    let (Some(home), Some(name)) = (session_directory.ancestors().nth(2), session_directory.file_name())
    else {
        return Default::default();
    };
    let registry =
        read_small_file(&home.join("projects.json")).and_then(|text| serde_json::from_str(&text).ok());
    let ProjectRegistry { projects } = registry.unwrap_or_default();
    let recorded_root = [session_directory.to_owned(), home.join("history").join(name)]
        .into_iter()
        .find_map(|directory| Some(read_first_line(&directory.join(".project_root"))?.trim().to_owned()));
    let own_directory = recorded_root
        .or_else(|| projects.iter().find(|(_, known)| name == known.as_str()).map(|(path, _)| path.clone()));
    (own_directory, projects.into_keys().collect())
}
