//! Finds the projects inside a moved directory.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use memglean_core::turns::project_root;

use crate::memory::{SlugPathFinder, list_slug_variants, resolve_symlinks};

/// A project whose old path is below the old path of the moved directory.
pub(super) struct NestedProject {
    pub from: String,
    /// `None` unless the file system shows that the project moves with the directory.
    pub to: Option<String>,
}

/// The projects below `old_root`: those in `known_projects`, and those with a memory directory in `config_dir`.
pub(super) fn find_nested_projects(
    old_root: &Path,
    new_root: &Path,
    known_projects: &BTreeSet<&str>,
    config_dir: &Path,
) -> Vec<NestedProject> {
    let mut old_paths = find_old_paths_by_slug(old_root, new_root, config_dir);
    old_paths.extend(known_projects.iter().map(PathBuf::from));
    let is_project_root = |path: &Path| path.is_dir() && project_root(path) == path;
    let build_project = |old_path: PathBuf| {
        let relative_path = old_path.strip_prefix(old_root).ok().filter(|_| old_path != old_root)?;
        // If the directory moved into its own subdirectory, the paths below `new_root` are new ones.
        if new_root.starts_with(old_root) && old_path.starts_with(new_root) {
            return None;
        }
        let new_path = new_root.join(relative_path);
        let is_moved = match new_root.exists() {
            true => {
                is_project_root(&new_path) && (!old_path.exists() || resolve_symlinks(&old_path) == new_path)
            }
            false => is_project_root(&old_path),
        };
        let to = new_path.to_str().filter(|_| is_moved).map(str::to_owned);
        Some(NestedProject { from: old_path.to_str()?.to_owned(), to })
    };
    old_paths.into_iter().filter_map(build_project).collect()
}

/// The old paths of the memory directories whose slug extends that of `old_root`. They may have no transcripts, so
/// each path is that of an existing directory with the slug, or is derived from one below `new_root`.
fn find_old_paths_by_slug(old_root: &Path, new_root: &Path, config_dir: &Path) -> BTreeSet<PathBuf> {
    let [old_slugs, new_slugs] = [old_root, new_root].map(|root| list_slug_variants(&root.to_string_lossy()));
    let mut finder = SlugPathFinder::default();
    let find_old_path = |entry: fs::DirEntry| {
        let slug = entry.file_name().into_string().ok()?;
        let suffix = old_slugs.iter().find_map(|old_slug| slug.strip_prefix(old_slug)?.strip_prefix('-'));
        let suffix = suffix.filter(|_| entry.path().join("memory").is_dir())?;
        finder.find_unique_path(&slug).map(PathBuf::from).or_else(|| {
            let new_path = finder.find_unique_path(&format!("{}-{suffix}", new_slugs.first()?))?;
            Some(old_root.join(Path::new(&new_path).strip_prefix(new_root).ok()?))
        })
    };
    fs::read_dir(config_dir.join("projects"))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(find_old_path)
        .collect()
}
