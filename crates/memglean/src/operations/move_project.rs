//! The move operation, which transfers a project's memory, decisions and guards from its old path to its new one.

mod nested;
mod path_rewriter;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use memglean_core::path::{file_name, is_absolute};
use memglean_core::turns::project_root;

use self::nested::{NestedProject, find_nested_projects};
use self::path_rewriter::PathRewriter;
use super::guard::plan_guard_move;
use super::{OperationResult, PreparedOperation, SharedOperationArguments, emit_change_warnings};
use crate::edit::merge_indexes;
use crate::environment::Context;
use crate::error::{ErrorKind, create_error, create_usage_error};
use crate::events::WarningKind;
use crate::guard::load_valid_guards;
use crate::hint::Hint;
use crate::history::{self, History};
use crate::memory::{
    ConfigResolver, INDEX_FILE, MemoryDirectory, MemoryIndex, ProjectConfig, list_slug_variants,
    resolve_symlinks,
};
use crate::storage::ledger::{self, LedgerAnnotation};
use crate::storage::transaction::Change;
use crate::text::format_truncated_list;

/// The result of moving a project.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct MoveResult {
    /// The project's old path, or the memory directory that was given instead.
    pub from: String,
    /// The project's new root.
    pub to: String,
    /// The memory directory at the new path.
    pub memory_dir: PathBuf,
    /// The number of files, without the index.
    pub file_count: usize,
    /// How many of those files `memory_dir` contained already.
    pub identical_count: usize,
    /// The number of decisions that now belong to `to`.
    pub decision_count: usize,
    /// The number of guards that now refer to `to`.
    pub guard_count: usize,
    /// The new name of each file whose name another file in `memory_dir` had.
    pub renamed: BTreeMap<String, String>,
    pub(crate) warnings: Vec<String>,
    /// Status lines about nested projects and rewritten paths.
    pub(crate) notes: Vec<String>,
}

/// A move whose paths are resolved.
#[derive(Default)]
pub struct ProjectMove {
    from: String,
    to: String,
    from_dir: PathBuf,
    to_dir: PathBuf,
    decision_count: usize,
    /// Another project that loads `from_dir`. If there is one, the files are copied instead of moved.
    shared_with: Option<String>,
    /// The reasons why Claude Code may not load `to_dir`, and the nested projects that stay.
    warnings: Vec<String>,
    /// The old path of the moved directory, which may enclose `from`, and its new path if that is certain.
    moved_root: Option<(PathBuf, Option<PathBuf>)>,
    /// The moves of the projects below `from`.
    nested_moves: Vec<Self>,
}

pub(super) fn prepare_move<'a>(
    scope: SharedOperationArguments<'a>,
    from: &str,
    to: &Path,
    allow_missing: bool,
) -> Result<PreparedOperation<'a>> {
    let (context, new_path) = (scope.context, scope.context.to_absolute_path(to));
    if !allow_missing && !new_path.is_dir() {
        let message = format!("{} is not a directory", context.format_path(new_path));
        return Err(create_error(ErrorKind::NotFound, message, Hint::SwapPathsOrAllowMissing));
    }
    let project_move = match ProjectMove::new(context, scope.history, from, to) {
        Err(_) if is_move_active(context, from, to) => {
            return Ok(PreparedOperation::complete(OperationResult::Moved(None)));
        }
        resolved => resolved?,
    };
    Ok(PreparedOperation::defer(move |change| {
        let result = project_move.plan(context, change)?;
        project_move.emit_warnings(context, &result);
        Ok((OperationResult::Moved(Some(result)), project_move.format_summary(context)))
    }))
}

impl ProjectMove {
    /// `old` is a project's former path, its directory name, or a memory directory. `new` is a directory in the project.
    pub fn new(context: &Context, history: &History, old: &str, new: &Path) -> Result<Self> {
        let to = resolve_new_root(context, new).to_string_lossy().into_owned();
        let (resolver, old_path) =
            (ConfigResolver::from_environment(context), context.to_absolute_path(Path::new(old)));
        if let Some(config_dir) = get_config_dir(&old_path).filter(|_| old_path.is_dir()) {
            let new_config = resolver.resolve_project(&to, Some(config_dir));
            if resolve_symlinks(&old_path) == resolve_symlinks(&new_config.memory_dir) {
                let message =
                    format!("{} is the project's memory directory already", context.format_path(&old_path));
                return Err(create_usage_error(message, "give another directory as OLD"));
            }
            let (from, warnings) =
                (old_path.to_string_lossy().into_owned(), new_config.list_write_warnings());
            let (from_dir, to_dir) = (old_path, new_config.memory_dir);
            return Ok(Self { from, to, from_dir, to_dir, warnings, ..Self::default() });
        }

        let decisions = ledger::load_decisions(&context.state_dir, |problem| {
            context.emit_warning(WarningKind::Storage, problem)
        })?;
        let config_dirs = history.map_config_dirs();
        let named_config_dir = history::resolve_roots(context, &history.paths)
            .into_iter()
            .find(|path| path.join("projects").is_dir());
        let resolve_config = |project: &str| {
            resolver.resolve_project(
                project,
                config_dirs.get(project).copied().flatten().or(named_config_dir.as_deref()),
            )
        };
        let guards = load_valid_guards(context);
        let projects: BTreeSet<&str> = (config_dirs.keys().copied())
            .chain(decisions.iter().map(|decision| &*decision.project))
            .chain(guards.iter().filter_map(|guard| guard.project.as_deref()))
            .collect();
        let new_path = canonicalize_existing_prefix(&context.to_absolute_path(new));
        let list_nested_projects = |path: &str| {
            find_nested_projects(Path::new(path), &new_path, &projects, &resolve_config(path).config_dir)
        };
        let has_memory = |path: &str| find_memory_dir_for_old_path(&resolve_config(path), &to).exists();
        let from = resolve_former_path(context, old, &projects, |path| {
            has_memory(path) || list_nested_projects(path).iter().any(|project| project.to.is_some())
        })?;
        if from == to {
            return Err(create_usage_error(
                format!("both paths are {}", context.format_path(&to)),
                "give the former path first",
            ));
        }
        let is_old_path_vacant = !Path::new(&from).exists() || resolve_symlinks(Path::new(&from)) == new_path;
        let is_new_path_certain = is_old_path_vacant && new_path == Path::new(&to);
        let moved_root = (PathBuf::from(&from), is_new_path_certain.then(|| new_path.clone()));
        let build_move = |from: String, to: String| {
            let old_config = resolve_config(&from);
            let new_config = resolver.resolve_project(&to, Some(&old_config.config_dir));
            // A directory that the settings name does not belong to the project, so it stays.
            let from_dir = match old_config.settings.memory_dir {
                Some(_) => new_config.memory_dir.clone(),
                None => find_memory_dir_for_old_path(&old_config, &to),
            };
            let shares_directory = |project: &&str| {
                *project != to && Path::new(project).is_dir() && old_config.has_slug_collision(project)
            };
            let mut warnings = new_config.list_write_warnings();
            warnings.retain(|warning| !warning.contains(&format!("with {from},")));
            Self {
                decision_count: decisions.iter().filter(|decision| decision.project == from).count(),
                shared_with: projects.iter().copied().find(shares_directory).map(str::to_owned),
                to_dir: new_config.memory_dir,
                from,
                to,
                from_dir,
                warnings,
                moved_root: Some(moved_root.clone()),
                nested_moves: Vec::new(),
            }
        };
        let mut project_move = build_move(from.clone(), to.clone());
        for NestedProject { from, to } in list_nested_projects(&from) {
            match to {
                Some(to) => project_move.nested_moves.push(build_move(from, to)),
                None if has_memory(&from) => project_move.warnings.push(format!(
                    "{} is inside the old path and has its own memory, which stays; if it moved too, move it separately",
                    context.format_path(from)
                )),
                None => {}
            }
        }
        Ok(project_move)
    }

    /// Adds the file moves and the ledger's record of the move to `change`.
    pub fn plan(&self, context: &Context, change: &mut Change) -> Result<MoveResult> {
        let (Self { from_dir, to_dir, .. }, mut result) = (self, MoveResult::default());
        if resolve_symlinks(from_dir) != resolve_symlinks(to_dir) && change.exists(from_dir) {
            if from_dir.is_symlink() && !change.exists(to_dir) {
                change.copy_file(from_dir, to_dir)?;
                result.file_count = MemoryDirectory::load(from_dir).files.len();
            } else {
                result = self.copy_files(context, change)?;
            }
            self.rewrite_old_paths(context, change, &mut result)?;
            if self.shared_with.is_none() {
                self.remove_source_directory(change)?;
            }
        }
        result.decision_count = self.decision_count;
        // A guard is relocated by the first move that contains it, so the deepest project comes first.
        for nested_move in self.nested_moves.iter().rev() {
            let nested = nested_move.plan(context, change)?;
            result.file_count += nested.file_count;
            result.identical_count += nested.identical_count;
            result.decision_count += nested.decision_count;
            result.guard_count += nested.guard_count;
            result.warnings.extend(nested_move.list_warnings(context, &nested));
            let [from, to] = [&nested.from, &nested.to].map(|path| context.format_path(path));
            result.notes.push(format!("Nested project: {from} to {to}"));
            result.notes.extend(nested.notes);
        }
        let (from, to) = (self.from.clone(), self.to.clone());
        result.guard_count += plan_guard_move(context, change, (&from, &to), &result.renamed)?;
        change.record_annotation(LedgerAnnotation::Moved(ledger::ProjectMove {
            from: from.clone(),
            to: to.clone(),
            time: context.read_clock(),
            from_dir: from_dir.clone(),
            to_dir: to_dir.clone(),
            renamed: result.renamed.clone(),
        }));
        Ok(MoveResult { from, to, memory_dir: to_dir.clone(), ..result })
    }

    pub fn format_summary(&self, context: &Context) -> String {
        format!("Moved {} to {}", context.format_path(&self.from), context.format_path(&self.to))
    }

    fn emit_warnings(&self, context: &Context, result: &MoveResult) {
        emit_change_warnings(context, self.list_warnings(context, result));
        result.notes.iter().for_each(|note| context.emit_status(note));
        if !result.renamed.is_empty() {
            context.emit_hint(Hint::ReviewDuplicates);
        }
    }

    fn list_warnings(&self, context: &Context, result: &MoveResult) -> Vec<String> {
        let (mut warnings, old_path) =
            ([&self.warnings[..], &result.warnings].concat(), Path::new(&self.from));
        if let Some(project) = &self.shared_with {
            warnings.push(format!(
                "{} loads the old directory too, so its files are copied",
                context.format_path(project)
            ));
        } else if old_path.is_dir() && !old_path.is_symlink() && old_path != self.from_dir {
            warnings.push(format!(
                "{} is still there, and sessions in it won't have this memory",
                context.format_path(old_path)
            ));
        }
        for (old_name, new_name) in &result.renamed {
            warnings.push(format!(
                "the new directory has another {old_name}, so the moved file is kept as {new_name}"
            ));
        }
        warnings
    }

    /// Rewrites the paths into the old project or memory directory in the moved files, or else warns about them.
    fn rewrite_old_paths(
        &self,
        context: &Context,
        change: &mut Change,
        result: &mut MoveResult,
    ) -> Result<()> {
        let Self { from_dir, to_dir, .. } = self;
        if !from_dir.is_dir() {
            return Ok(());
        }
        let renamed = result.renamed.iter().map(|(old, new)| (from_dir.join(old), Some(to_dir.join(new))));
        let moves = renamed.chain([(from_dir.clone(), Some(to_dir.clone()))]).chain(self.moved_root.clone());
        let rewriter = PathRewriter::new(&context.home, moves);
        for file in list_files_recursively(from_dir)?.iter().filter(|file| file.ends_with(".md")) {
            let source = from_dir.join(file);
            let Ok(Some(document)) = Change::default().read_document(&source) else { continue };
            let rewritten = rewriter.rewrite_text(&document.text());
            let target = to_dir.join(result.renamed.get(file).unwrap_or(file));
            let needs_edit = rewritten.text != document.text();
            // The target of a symlink did not move, and other projects may load it.
            let is_edited = needs_edit
                && !from_dir.is_symlink()
                && change.is_text_file(&target)
                && change
                    .edit_file(&target, |copy| {
                        copy.replace_changed_lines(&rewriter.rewrite_text(&copy.text()).text)
                    })
                    .is_ok();
            let target = context.format_path(target);
            if is_edited {
                result.notes.push(format!("Old path replaced with the new one: {target}"));
            }
            if rewritten.has_old_path || needs_edit && !is_edited {
                result
                    .warnings
                    .push(format!("{target} still contains the old path; edit it if that is outdated"));
            }
        }
        Ok(())
    }

    fn copy_files(&self, context: &Context, change: &mut Change) -> Result<MoveResult> {
        let Self { from_dir, to_dir, .. } = self;
        let mut files = list_files_recursively(from_dir)?;
        let subdirectories = files.iter().flat_map(|file| Path::new(file).ancestors().skip(1));
        for subdirectory in subdirectories.collect::<BTreeSet<_>>() {
            change.copy_directory_mode(&from_dir.join(subdirectory), &to_dir.join(subdirectory))?;
        }
        if let Some((source, target)) = from_dir.parent().zip(to_dir.parent())
            && !files.is_empty()
            && !target.exists()
        {
            change.copy_directory_mode(source, target)?;
        }
        let has_index = files.remove(INDEX_FILE);
        let (mut result, mut copied) =
            (MoveResult { file_count: files.len(), ..MoveResult::default() }, Vec::new());
        for file in &files {
            let (source, target) = (from_dir.join(file), to_dir.join(file));
            if !change.exists(&target) {
                change.copy_file(&source, &target)?;
                copied.push(file.clone());
            } else if change.have_same_content(&source, &target)? {
                result.identical_count += 1;
            } else {
                let name =
                    find_unused_name(file, |name| files.contains(name) || change.exists(&to_dir.join(name)));
                change.copy_file(&source, &to_dir.join(&name))?;
                copied.push(name.clone());
                result.renamed.insert(file.clone(), name);
            }
        }
        if has_index {
            // Every memory directory is named `memory`, so one that was given as `from` is labelled by its parent.
            let old_path = Path::new(&self.from);
            let origin =
                old_path.parent().filter(|_| old_path == from_dir).unwrap_or(old_path).to_string_lossy();
            merge_indexes(change, from_dir, to_dir, file_name(&origin), &result.renamed, &copied)?;
        }
        let index_path = to_dir.join(INDEX_FILE);
        let usage =
            change.read_document(&index_path)?.map(|document| MemoryIndex::parse(document.text()).usage);
        if let Some(usage) = usage.filter(|usage| usage.exceeds_limit()) {
            let (path, hint) = (context.format_path(index_path), Hint::ShortenIndexInReview);
            result.warnings.push(format!("{path} has {usage}, so Claude Code won't load its end; {hint}"));
        }
        Ok(result)
    }

    /// Removes the copied files and their directories. If `from_dir` is a symlink, only the symlink is removed.
    fn remove_source_directory(&self, change: &mut Change) -> Result<()> {
        if self.from_dir.is_symlink() {
            return change.remove_file(&self.from_dir);
        }
        for path in list_files_recursively(&self.from_dir)?.iter().map(|file| self.from_dir.join(file)) {
            // A file that another process created after the copy stays.
            if change.has_read_file(&path) {
                change.remove_file(&path)?;
                let directories =
                    path.ancestors().skip(1).take_while(|path| path.starts_with(&self.from_dir));
                directories
                    .for_each(|directory| change.remove_directory_if_empty(resolve_symlinks(directory)));
            }
        }
        Ok(())
    }
}

/// Whether the ledger has a move from `old` to `new` that was not undone.
fn is_move_active(context: &Context, old: &str, new: &Path) -> bool {
    let (old_path, new_root) = (context.to_absolute_path(Path::new(old)), resolve_new_root(context, new));
    let old_paths = [canonicalize_existing_prefix(&old_path), old_path];
    ledger::load_project_moves(&context.state_dir).iter().any(|recorded| {
        (file_name(&recorded.from) == old || old_paths.contains(&PathBuf::from(&recorded.from)))
            && new_root == Path::new(&recorded.to)
    })
}

fn resolve_new_root(context: &Context, path: &Path) -> PathBuf {
    project_root(&canonicalize_existing_prefix(&context.to_absolute_path(path)))
}

/// `CONFIG` if `memory_dir` is `CONFIG/projects/NAME/memory`, or is nested in `NAME` by a project directory.
pub fn get_config_dir(memory_dir: &Path) -> Option<&Path> {
    history::find_project_directory(memory_dir)?.ancestors().nth(2).filter(|_| memory_dir.ends_with("memory"))
}

/// The project that `input` names: a path that is in `projects` or has memory, else a directory name in `projects`.
fn resolve_former_path(
    context: &Context,
    input: &str,
    projects: &BTreeSet<&str>,
    has_memory: impl Fn(&str) -> bool,
) -> Result<String> {
    let input = input.trim().trim_end_matches(['/', '\\']);
    let absolute = context.to_absolute_path(Path::new(input));
    let paths = [input.into(), absolute.clone(), canonicalize_existing_prefix(&absolute)]
        .map(|path| path.to_string_lossy().into_owned());
    if let Some(path) =
        paths.into_iter().find(|path| is_absolute(path) && (projects.contains(&**path) || has_memory(path)))
    {
        return Ok(path);
    }
    let mut matches: Vec<_> =
        projects.iter().filter(|project| file_name(project) == input).map(ToString::to_string).collect();
    if matches.iter().any(|project| !Path::new(project).exists()) {
        matches.retain(|project| !Path::new(project).exists());
    }
    match &matches[..] {
        [project] => Ok(project.clone()),
        [] => Err(create_error(
            ErrorKind::NotFound,
            format!("found no memory, decision or transcript of '{input}'"),
            "give the path that the project had; `memglean status --all` lists them",
        )),
        _ => {
            let message = format!("'{input}' could be {}", format_truncated_list(&matches, 5));
            Err(create_error(ErrorKind::Ambiguous, message, "give the whole path"))
        }
    }
}

/// The memory directory that is named after the old path itself, even if that path is now a symlink to `new_root`.
fn find_memory_dir_for_old_path(old_config: &ProjectConfig, new_root: &str) -> PathBuf {
    let new_slugs = list_slug_variants(new_root);
    let slugs = list_slug_variants(&old_config.project.to_string_lossy())
        .into_iter()
        .filter(|slug| !new_slugs.contains(slug));
    let mut directories = slugs.map(|slug| old_config.config_dir.join("projects").join(slug).join("memory"));
    directories.find(|path| path.exists()).unwrap_or_else(|| old_config.project_dir.join("memory"))
}

/// Resolves `..` and symlinks in the longest prefix of `path` that exists.
fn canonicalize_existing_prefix(path: &Path) -> PathBuf {
    match (dunce::canonicalize(path), path.parent(), path.file_name()) {
        (Ok(canonical), ..) => canonical,
        (_, Some(parent), Some(name)) => canonicalize_existing_prefix(parent).join(name),
        _ => path.to_owned(),
    }
}

/// The relative path of every file and symlink below `root`, including hidden and archived ones.
fn list_files_recursively(root: &Path) -> Result<BTreeSet<String>> {
    let (mut files, mut pending) = (BTreeSet::new(), vec![String::new()]);
    while let Some(prefix) = pending.pop() {
        let directory = root.join(&prefix);
        for entry in
            fs::read_dir(&directory).with_context(|| format!("cannot read {}", directory.display()))?
        {
            let entry = entry?;
            let name = entry.file_name().into_string().map_err(|_| {
                let message = format!("the name of {} is not valid Unicode", entry.path().display());
                create_error(ErrorKind::InvalidInput, message, "rename it, then run the same command again")
            })?;
            if entry.file_type()?.is_dir() {
                pending.push(format!("{prefix}{name}/"));
            } else {
                files.insert(format!("{prefix}{name}"));
            }
        }
    }
    Ok(files)
}

/// `file` with the lowest numeric suffix for which `is_used` is false, as in `notes-2.md`.
fn find_unused_name(file: &str, is_used: impl Fn(&str) -> bool) -> String {
    let extension_length = Path::new(file).extension().map_or(0, |extension| extension.len() + 1);
    let (stem, extension) = file.split_at(file.len() - extension_length);
    (2_u32..)
        .map(|suffix| format!("{stem}-{suffix}{extension}"))
        .find(|name| !is_used(name))
        .unwrap_or_default()
}
