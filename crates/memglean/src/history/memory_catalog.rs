//! Resolves a name, title or path to a memory file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use unicode_normalization::UnicodeNormalization;

use super::History;
use super::memory_locations::{MemoryLocation, discover_memory_locations};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::events::WarningKind;
use crate::hint::Hint;
use crate::memory::{ConfigResolver, MemoryDirectory, is_markdown, normalize_name, resolve_symlinks};
use crate::text::{display_width, sanitize_line, truncate_end};

const MAX_LISTED_CANDIDATES: usize = 20;
/// In columns. A shorter input is more likely a typo than a partial name.
const MIN_PARTIAL_NAME_WIDTH: usize = 3;

/// A memory file and its directory.
#[derive(Debug, Clone)]
pub struct SelectedMemory {
    pub location: Arc<MemoryLocation>,
    /// The path relative to the memory directory.
    pub file: String,
    /// A piped finding selected it, so removing it must lose no text.
    pub is_inferred: bool,
}

impl SelectedMemory {
    pub fn path(&self) -> PathBuf {
        self.location.dir.join(&self.file)
    }
}

/// The memory files in the scope of a history, with their lookup keys.
pub struct MemoryCatalog<'a> {
    context: &'a Context,
    memories: Vec<CatalogEntry>,
    by_path: HashMap<PathBuf, usize>,
}

struct CatalogEntry {
    memory: SelectedMemory,
    description: String,
    /// The description, else the first line of the body.
    summary: String,
    /// The keys of its `name` field and its file name.
    names: Vec<String>,
    /// The keys of its titles in the index and its description.
    titles: Vec<String>,
}

impl<'a> MemoryCatalog<'a> {
    pub fn load(context: &'a Context, history: &History) -> Self {
        let mut catalog = Self { context, memories: Vec::new(), by_path: HashMap::new() };
        for location in
            discover_memory_locations(context, &ConfigResolver::from_environment(context), history)
                .into_iter()
                .map(Arc::new)
        {
            let directory = MemoryDirectory::load(&location.dir);
            directory.problems.iter().for_each(|problem| context.emit_warning(WarningKind::File, problem));
            for (index, memory_file) in directory.files.iter().enumerate() {
                let links = directory.get_index_lines(index).flat_map(|line| &line.links);
                let titles =
                    links.filter(|link| link.target == memory_file.relative_path).map(|link| &link.title);
                catalog.by_path.insert(resolve_parent_symlinks(&memory_file.path), catalog.memories.len());
                catalog.memories.push(CatalogEntry {
                    memory: SelectedMemory {
                        location: Arc::clone(&location),
                        file: memory_file.relative_path.clone(),
                        is_inferred: false,
                    },
                    description: memory_file.description.clone().unwrap_or_default(),
                    summary: memory_file.get_summary().to_owned(),
                    names: [memory_file.display_name(), memory_file.stem(), &memory_file.relative_path]
                        .map(build_name_key)
                        .into(),
                    titles: titles
                        .chain(&memory_file.description)
                        .map(|title| build_name_key(title))
                        .collect(),
                });
            }
        }
        catalog
    }

    /// The memory whose file is at `path`.
    pub fn find_by_path(&self, path: &Path) -> Option<SelectedMemory> {
        self.by_path
            .get(&resolve_parent_symlinks(&self.context.to_absolute_path(path)))
            .map(|&index| self.memories[index].memory.clone())
    }

    /// The unmasked one-line summary of `memory`. Empty if it is not in the catalog.
    pub fn get_summary(&self, memory: &SelectedMemory) -> &str {
        let index = self.by_path.get(&resolve_parent_symlinks(&memory.path()));
        index.map_or("", |&index| &self.memories[index].summary)
    }

    /// The normalized `name` field and file stem of every memory.
    pub fn list_names(&self) -> impl Iterator<Item = &str> {
        self.memories.iter().flat_map(|entry| &entry.names).map(String::as_str)
    }

    /// The memories whose name, title or description equals `name`.
    pub fn find_exact_matches(&self, name: &str) -> Vec<SelectedMemory> {
        let key = build_name_key(name);
        self.filter_entries(|known| known == key).into_iter().map(|entry| entry.memory.clone()).collect()
    }

    /// The only memory whose path, name, title or description equals `name`, else the only one that contains it. There
    /// is no partial match for a key that `was_removed` accepts, so a repeated command cannot remove a second memory.
    pub fn find_by_name(
        &self,
        name: &str,
        was_removed: impl FnOnce(&str) -> Result<bool>,
    ) -> Result<SelectedMemory> {
        let has_separator = name.contains(['/', '\\']);
        if let Some(memory) = has_separator.then(|| self.find_by_path(Path::new(name))).flatten() {
            return Ok(memory);
        }
        let key = build_name_key(name);
        let exact_matches = self.filter_entries(|known| known == key);
        if !exact_matches.is_empty() {
            return self.require_single_match(&exact_matches, &format!("are called '{name}'"));
        }
        let hint = Hint::ListMemories;
        let may_be_part =
            display_width(&key) >= MIN_PARTIAL_NAME_WIDTH && !has_separator && !is_markdown(name.trim());
        let partial_matches = self.filter_entries(|known| may_be_part && known.contains(&key));
        if partial_matches.is_empty() {
            return Err(create_error(ErrorKind::NotFound, format!("no memory is called '{name}'"), hint));
        }
        if was_removed(&key)? {
            let message = format!("'{name}' was removed earlier. These have similar names:");
            return Err(create_error(
                ErrorKind::Ambiguous,
                message + &self.format_candidates(&partial_matches),
                "give one of them in full",
            ));
        }
        self.require_single_match(&partial_matches, &format!("match '{name}'"))
    }

    /// The entries with a name that `matches_key` accepts or, if there are none, with such a title.
    fn filter_entries(&self, matches_key: impl Fn(&str) -> bool) -> Vec<&CatalogEntry> {
        let has_matching_key = |keys: &[String]| keys.iter().any(|key| !key.is_empty() && matches_key(key));
        let by_name: Vec<_> =
            self.memories.iter().filter(|catalog_entry| has_matching_key(&catalog_entry.names)).collect();
        if !by_name.is_empty() {
            return by_name;
        }
        self.memories.iter().filter(|catalog_entry| has_matching_key(&catalog_entry.titles)).collect()
    }

    fn require_single_match(&self, found: &[&CatalogEntry], relation: &str) -> Result<SelectedMemory> {
        if let [only] = found {
            return Ok(only.memory.clone());
        }
        Err(create_error(
            ErrorKind::Ambiguous,
            format!(
                "{} memories {relation}, so nothing was changed:{}",
                found.len(),
                self.format_candidates(found)
            ),
            Hint::NarrowMemoryName,
        ))
    }

    fn format_candidates(&self, found: &[&CatalogEntry]) -> String {
        let is_single_directory =
            found.windows(2).all(|two| two[0].memory.location.dir == two[1].memory.location.dir);
        let row = |CatalogEntry { memory, description, .. }: &&CatalogEntry| {
            let file = if is_single_directory {
                sanitize_line(&memory.file)
            } else {
                self.context.format_path(memory.path())
            };
            let about = truncate_end(&sanitize_line(&self.context.masker.mask(description)), 60);
            format!("\n  {}  {about}", self.context.masker.mask(&file)).trim_end().to_owned()
        };
        let mut rows: String = found.iter().take(MAX_LISTED_CANDIDATES).map(row).collect();
        if found.len() > MAX_LISTED_CANDIDATES {
            rows += &format!("\n  and {} more", found.len() - MAX_LISTED_CANDIDATES);
        }
        rows
    }
}

/// Resolves symbolic links in the parent of `path`, but not in its last component.
fn resolve_parent_symlinks(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(dir), Some(name)) => resolve_symlinks(dir).join(name),
        _ => path.to_owned(),
    }
}

/// Normalizes full-width letters and strips a trailing ellipsis or full stop, which a truncated title or a description
/// may have.
fn build_name_key(name: &str) -> String {
    normalize_name(name.nfkc().collect::<String>().trim().trim_end_matches(['.', '。']))
}
