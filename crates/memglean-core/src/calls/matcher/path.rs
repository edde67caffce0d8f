//! The `path` condition, and the lexical resolution of the paths that a call changes.

use unicode_normalization::UnicodeNormalization;

use super::glob::LazyGlob;
use crate::calls::shell::{ChangeScope, MAX_PATH_BYTES, UNKNOWN, is_rooted};
use crate::path::{has_drive_prefix, is_within, list_equivalent_keys, to_comparison_key};

/// Directories whose children are worktrees, by convention.
const WORKTREE_PARENTS: [&str; 2] = ["/.claude/worktrees/", "/.worktrees/"];
/// Root of a call that records no directory, so that its relative paths still resolve.
const PLACEHOLDER_ROOT: &str = "/\u{1}";

/// The directories of a call, as comparison keys.
#[derive(Debug)]
pub struct PathResolver {
    cwd: String,
    root: String,
    home_directory: Option<String>,
    is_windows: bool,
}

/// A changed path, in each form that a pattern can have.
#[derive(Debug)]
pub struct ResolvedPath {
    /// The absolute path and its aliases, including the one that starts with `~`.
    absolute_forms: Vec<String>,
    /// The path from the root of its checkout or worktree, if it is in one.
    relative_form: Option<String>,
    scope: ChangeScope,
    is_case_folded: bool,
    /// Whether the path is in the checkout of the call's working directory, and no branch switch precedes it.
    pub is_on_initial_branch: bool,
}

impl PathResolver {
    pub fn new(cwd: Option<&str>, root: Option<&str>, home_directory: Option<&str>) -> Self {
        let [cwd, root] = [cwd, root].map(|directory| directory.filter(|directory| !directory.is_empty()));
        let cwd = to_comparison_key(cwd.or(root).unwrap_or(PLACEHOLDER_ROOT));
        // A working directory outside `root` is a worktree of that project.
        let mut roots = root.into_iter().flat_map(list_equivalent_keys);
        let root = roots.find(|root| is_within(&cwd, root)).unwrap_or_else(|| cwd.clone());
        let is_windows = has_drive_prefix(&cwd);
        Self { cwd, root, home_directory: home_directory.map(to_comparison_key), is_windows }
    }

    /// Resolves `path` against `directory`, which is absolute, relative to the call's working directory, or
    /// `None` if unknown. Returns `None` if the location depends on an expansion.
    pub fn resolve(&self, directory: Option<&str>, path: &str, scope: ChangeScope) -> Option<ResolvedPath> {
        if path.is_empty() || path.len() > MAX_PATH_BYTES || path.starts_with(UNKNOWN) {
            return None;
        }
        let joined = match directory {
            _ if is_rooted(path) => path.to_owned(),
            Some(directory) if is_rooted(directory) => format!("{directory}/{path}"),
            _ => format!("{}/{}/{path}", self.cwd, directory?),
        };
        let key = remove_dot_components(&to_comparison_key(&self.expand_prefix(joined)))?;
        if key.starts_with("/dev/") && !is_within(&key, &self.root) {
            return None;
        }
        let mut absolute_forms = list_equivalent_keys(&key);
        let is_case_folded = absolute_forms.iter().any(|form| has_drive_prefix(form));
        let location = absolute_forms.iter().find_map(|form| self.split_checkout(form));
        let current_checkout = self.split_checkout(&self.cwd).map(|(checkout, _)| checkout);
        let is_on_initial_branch = location.is_some_and(|(checkout, _)| Some(checkout) == current_checkout);
        let relative_form = location.map(|(_, relative)| relative.to_owned());
        if let Some(home) = self.home_directory.as_ref().filter(|home| is_within(&key, home)) {
            absolute_forms.push(format!("~{}", &key[home.len()..]));
        }
        Some(ResolvedPath { absolute_forms, relative_form, scope, is_case_folded, is_on_initial_branch })
    }

    /// Expands a leading `~`, and on Windows converts Git Bash's `/c/src` to `c:/src`.
    fn expand_prefix(&self, path: String) -> String {
        match (path.as_bytes(), &self.home_directory) {
            ([b'~'] | [b'~', b'/', ..], Some(home)) => format!("{home}{}", &path[1..]),
            ([b'/', drive, b'/', ..], _) if self.is_windows && drive.is_ascii_alphabetic() => {
                format!("{}:{}", &path[1..2], &path[2..])
            }
            _ => path,
        }
    }

    /// Splits `key` into the root of its checkout or worktree and the path from that root.
    fn split_checkout<'a>(&self, key: &'a str) -> Option<(&'a str, &'a str)> {
        let find_worktree_end = |parent: &&str| {
            let parent_start = key.rfind(parent)?;
            let (repository, name_start) = (&key[..parent_start], parent_start + parent.len());
            let is_related = is_within(repository, &self.root) || is_within(&self.root, repository);
            is_related.then(|| key[name_start..].find('/').map_or(key.len(), |length| name_start + length))
        };
        let worktree_end = WORKTREE_PARENTS.iter().filter_map(find_worktree_end).max();
        // The root may itself be in a worktree, whose main checkout has the same layout.
        let repository_end = WORKTREE_PARENTS.iter().filter_map(|parent| self.root.find(parent)).min();
        let repository = &self.root[..repository_end.unwrap_or(self.root.len())];
        let end = worktree_end.or(is_within(key, repository).then_some(repository.len()))?;
        Some((&key[..end], key[end..].trim_start_matches('/')))
    }
}

/// Removes `.`, `..` and empty components. Returns `None` if `..` follows an expansion or `~`.
fn remove_dot_components(key: &str) -> Option<String> {
    let (prefix, rest) = key.strip_prefix("//").map_or(("", key), |share| ("//", share));
    let mut components = rest.split('/');
    let mut resolved: Vec<&str> = components.next().into_iter().collect();
    for component in components {
        match (component, &resolved[..]) {
            ("" | ".", _) => {}
            ("..", [.., last]) if last.contains(UNKNOWN) => return None,
            ("..", [first]) if first.starts_with('~') => return None,
            ("..", _) => resolved.truncate((resolved.len() - 1).max(1)),
            _ => resolved.push(component),
        }
    }
    Some(format!("{prefix}{}", resolved.join("/")))
}

#[derive(Debug, Clone)]
pub struct PathPattern {
    glob: LazyGlob,
    /// For paths on Windows drives, whose comparison keys are in lowercase.
    lowercase_glob: LazyGlob,
    is_absolute: bool,
}

impl PathPattern {
    pub fn parse(source: &str) -> Result<Self, String> {
        let normalized: String = source.replace('\\', "/").nfc().collect();
        let mut glob = normalized.trim_start_matches("./").to_owned();
        if glob.split('/').any(|component| component == "..") {
            return Err("`..` is not allowed; use an absolute path for a file outside the checkout".into());
        }
        if glob == "." {
            glob.clear();
        }
        if glob.is_empty() || glob.ends_with('/') {
            glob.push_str("**");
        }
        Ok(Self {
            is_absolute: is_rooted(&glob),
            lowercase_glob: LazyGlob::new(glob.to_lowercase(), true),
            glob: LazyGlob::new(glob, true),
        })
    }

    pub fn validate(&self) -> Result<(), String> {
        self.glob.validate()
    }

    pub fn is_match(&self, path: &ResolvedPath) -> bool {
        let glob = if path.is_case_folded { &self.lowercase_glob } else { &self.glob };
        let forms = if self.is_absolute { &path.absolute_forms[..] } else { path.relative_form.as_slice() };
        let prefix = glob.get_literal_prefix();
        let is_ancestor_of_matches = |directory: &str| {
            directory.is_empty() || prefix.strip_prefix(directory).is_some_and(|rest| rest.starts_with('/'))
        };
        forms.iter().any(|form| {
            let is_direct_match = glob.is_match(form) || glob.is_literal() && is_within(form, prefix);
            match path.scope {
                ChangeScope::File => is_direct_match,
                ChangeScope::Tree => {
                    is_direct_match
                        || is_ancestor_of_matches(form) && glob.validate().is_ok()
                        || glob.as_str().ends_with("/**") && glob.is_match(&format!("{form}/{UNKNOWN}"))
                }
                ChangeScope::FileIfParentIsDirectory => {
                    is_direct_match
                        && is_ancestor_of_matches(form.rsplit_once('/').map_or("", |(parent, _)| parent))
                }
            }
        })
    }
}
