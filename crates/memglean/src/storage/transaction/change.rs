//! Plans edits, and the reversal of earlier changes, without modifying the disk.

use std::cell::RefCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memglean_core::secrets::Masker;

use super::disk::{
    get_parent_directory, get_unix_mode, read_snapshot, resolve_parent_symlinks, resolve_write_target,
};
use super::merge::{LineFilter, has_same_content, parse_document, rebase_edit, reverse_edit};
use crate::error::{ErrorKind, create_error};
use crate::files::MAX_TEXT_BYTES;
use crate::hint::Hint;
use crate::markdown::{Frontmatter, LineDocument, find_merge_conflict_line};
use crate::memory::INDEX_FILE;
use crate::storage::ledger::{
    ChangeId, Decision, DirectoryChanges, FileAction, FileEdit, FileEffects, FileSnapshot, Ledger,
    LedgerAnnotation,
};

/// A planned set of edits and ledger records. Reads through it see the planned edits; the disk is not modified.
#[derive(Debug, Clone, Default)]
pub struct Change {
    files: BTreeMap<PathBuf, FileEdit>,
    /// Each file as first read. Diffing against a later read would turn concurrently added lines into removals.
    initial_snapshots: RefCell<BTreeMap<PathBuf, Option<FileSnapshot>>>,
    /// Masks file content that an error message quotes.
    pub(super) masker: Masker,
    pub(super) summary: String,
    pub(super) decisions: Vec<Decision>,
    pub(super) marks: Vec<LedgerAnnotation>,
    pub(super) undoes: Vec<ChangeId>,
    pub(super) emptied_directories: Vec<PathBuf>,
    /// The Unix mode that a directory gets if the change creates it or writes to it.
    pub(super) directory_modes: BTreeMap<PathBuf, u32>,
    /// Indexes that gain lines, whose size is validated again after a merge.
    pub(super) grown_indexes: BTreeSet<PathBuf>,
}

impl Change {
    pub fn new(masker: &Masker) -> Self {
        Self { masker: masker.clone(), ..Self::default() }
    }

    pub(super) fn is_empty(&self, effects: &FileEffects) -> bool {
        effects.edits.is_empty()
            && self.decisions.is_empty()
            && self.marks.is_empty()
            && self.undoes.is_empty()
    }

    /// The masker for messages that quote a file.
    pub fn masker(&self) -> &Masker {
        &self.masker
    }

    /// Makes the commit fail if concurrent writes push the index at `path` past Claude Code's limits.
    pub fn enforce_index_limit_on_commit(&mut self, path: &Path) -> Result<()> {
        self.grown_indexes.insert(resolve_write_target(path)?);
        Ok(())
    }

    /// Sets the summary that `log` and `undo` display.
    pub fn set_summary(&mut self, summary: impl Into<String>) {
        self.summary = summary.into();
    }

    /// Records a `decision` that becomes active when the change is committed.
    pub fn record_decision(&mut self, decision: Decision) {
        self.decisions.push(decision);
    }

    /// Records a `mark` that becomes active when the change is committed.
    pub fn record_annotation(&mut self, mark: LedgerAnnotation) {
        self.marks.push(mark);
    }

    /// Whether `path` exists in the planned state. A dangling symbolic link counts.
    pub fn exists(&self, path: &Path) -> bool {
        match resolve_parent_symlinks(path).ok().and_then(|path| self.files.get(&path)) {
            Some(edit) => edit.after.is_some(),
            None => fs::symlink_metadata(path).is_ok(),
        }
    }

    /// The planned content of `path`, or `None` if it does not exist.
    pub fn read_document(&self, path: &Path) -> Result<Option<LineDocument>> {
        let is_removed =
            self.files.get(&resolve_parent_symlinks(path)?).is_some_and(|edit| edit.after.is_none());
        let file = if is_removed { None } else { self.get_planned_snapshot(&resolve_write_target(path)?)? };
        file.is_some().then(|| parse_editable_document(path, &file)).transpose()
    }

    /// Creates `path` with `text`. Fails if it exists.
    pub fn create_file(&mut self, path: &Path, text: &str) -> Result<()> {
        if self.exists(path) {
            return Err(create_error(
                ErrorKind::Conflict,
                format!("{} exists already", path.display()),
                "choose another name",
            ));
        }
        self.set_planned_snapshot(
            resolve_parent_symlinks(path)?,
            false,
            Some(FileSnapshot { bytes: text.into(), ..FileSnapshot::default() }),
        )
    }

    /// Creates `to` with the bytes, mode and modification time of `from`. A symbolic link is copied as a link.
    pub fn copy_file(&mut self, from: &Path, to: &Path) -> Result<()> {
        let mut file = self.get_planned_snapshot(&resolve_parent_symlinks(from)?)?;
        if let Some(target) = file.as_mut().and_then(|file| file.link.as_mut()) {
            // A relative target outside the directory would not resolve from the new location.
            if target.starts_with("..") {
                *target = resolve_parent_symlinks(&get_parent_directory(from).join(&target))?;
            }
        }
        self.create_file(to, "")?;
        self.set_planned_snapshot(
            resolve_parent_symlinks(to)?,
            to.ends_with(INDEX_FILE) && !from.is_symlink(),
            file,
        )
    }

    /// Whether `one` and `other` have equal bytes, or are symbolic links with equal targets.
    pub fn have_same_content(&self, one: &Path, other: &Path) -> Result<bool> {
        Ok(has_same_content(
            &self.get_planned_snapshot(&resolve_parent_symlinks(one)?)?,
            &self.get_planned_snapshot(&resolve_parent_symlinks(other)?)?,
        ))
    }

    /// Whether `path` is a regular file that parses as a [`LineDocument`].
    pub fn is_text_file(&self, path: &Path) -> bool {
        let file =
            resolve_parent_symlinks(path).and_then(|path| self.get_planned_snapshot(&path)).ok().flatten();
        file.is_some_and(|file| file.link.is_none() && LineDocument::parse(&file.bytes).is_ok())
    }

    /// Whether this change has read `path`.
    pub fn has_read_file(&self, path: &Path) -> bool {
        [resolve_parent_symlinks(path), resolve_write_target(path)]
            .iter()
            .flatten()
            .any(|path| self.initial_snapshots.borrow().contains_key(path))
    }

    /// Removes `directory` if it is empty after the edits.
    pub fn remove_directory_if_empty(&mut self, directory: PathBuf) {
        if !self.emptied_directories.contains(&directory) {
            self.emptied_directories.push(directory);
        }
    }

    /// Gives the directory `destination` the mode of `source`, or restricts it to that mode if it exists.
    pub fn copy_directory_mode(&mut self, source: &Path, destination: &Path) -> Result<()> {
        let source_mode = fs::metadata(source).ok().as_ref().and_then(get_unix_mode);
        self.directory_modes.extend(Some(resolve_parent_symlinks(destination)?).zip(source_mode));
        Ok(())
    }

    /// Removes `path`, without following a symbolic link.
    pub fn remove_file(&mut self, path: &Path) -> Result<()> {
        self.set_planned_snapshot(resolve_parent_symlinks(path)?, false, None)
    }

    /// Applies `edit` to the content of `path`, following symbolic links. A missing file is created if it gains lines.
    pub fn edit_file(
        &mut self,
        path: &Path,
        edit: impl FnOnce(&mut LineDocument) -> Result<()>,
    ) -> Result<()> {
        self.edit_document(path, path.ends_with(INDEX_FILE), edit)
    }

    /// As [`Self::edit_file`], and merges concurrent edits by other programs, as for an index.
    pub fn edit_shared_file(
        &mut self,
        path: &Path,
        edit: impl FnOnce(&mut LineDocument) -> Result<()>,
    ) -> Result<()> {
        self.edit_document(path, true, edit)
    }

    /// Preserves the modification time of `path`, which must already have a planned edit.
    pub fn preserve_modified_time(&mut self, path: &Path) -> Result<()> {
        if let Some(FileEdit { before: Some(before), after: Some(after), .. }) =
            self.files.get_mut(&resolve_write_target(path)?)
        {
            after.modified = before.modified;
        }
        Ok(())
    }

    fn edit_document(
        &mut self,
        path: &Path,
        is_shared: bool,
        edit: impl FnOnce(&mut LineDocument) -> Result<()>,
    ) -> Result<()> {
        let target = resolve_write_target(path)?;
        let before = parse_editable_document(path, &self.get_planned_snapshot(&target)?)?;
        let mut after = before.clone();
        edit(&mut after)?;
        if after == before {
            return Ok(());
        }
        ensure_no_merge_conflict(path, &before)?;
        if before.has_legacy_encoding() && !after.has_legacy_encoding() && !after.text().is_ascii() {
            return Err(create_error(
                ErrorKind::Conflict,
                format!("{} is not UTF-8, so adding non-ASCII text would mix two encodings", path.display()),
                "save it as UTF-8, then run the same command again",
            ));
        }
        // A copy that this change creates keeps the mode and the modification time of its source.
        let created = self.files.get(&target).filter(|edit| edit.before.is_none());
        let attributes = created.and_then(|edit| edit.after.clone()).unwrap_or_default();
        self.set_planned_snapshot(
            target,
            is_shared,
            Some(FileSnapshot { bytes: after.to_bytes(), ..attributes }),
        )
    }

    /// The planned state of the resolved `path`.
    pub(super) fn get_planned_snapshot(&self, path: &Path) -> Result<Option<FileSnapshot>> {
        self.files.get(path).map_or_else(|| self.get_initial_snapshot(path), |edit| Ok(edit.after.clone()))
    }

    fn get_initial_snapshot(&self, path: &Path) -> Result<Option<FileSnapshot>> {
        Ok(match self.initial_snapshots.borrow_mut().entry(path.to_owned()) {
            Entry::Occupied(seen) => seen.get().clone(),
            Entry::Vacant(unseen) => unseen.insert(read_snapshot(path)?).clone(),
        })
    }

    /// Sets the planned state of the resolved `path` to `after`.
    pub(super) fn set_planned_snapshot(
        &mut self,
        path: PathBuf,
        is_shared: bool,
        after: Option<FileSnapshot>,
    ) -> Result<()> {
        if path.to_str().is_none() {
            return Err(create_error(
                ErrorKind::InvalidInput,
                format!("cannot record a change to {}, which is not valid Unicode", path.display()),
                "rename it, then run the same command again",
            ));
        }
        if after.as_ref().is_some_and(|file| file.bytes.len() as u64 > MAX_TEXT_BYTES) {
            return Err(create_error(
                ErrorKind::LimitExceeded,
                format!("{} would be larger than 4 MiB, and Claude Code skips such files", path.display()),
                "shorten the text",
            ));
        }
        let before = self.get_initial_snapshot(&path)?;
        // Replacing the file by a rename would bypass its read-only permission.
        if !has_same_content(&before, &after)
            && fs::symlink_metadata(&path).is_ok_and(|file| file.permissions().readonly())
        {
            return Err(create_error(
                ErrorKind::Conflict,
                format!("{} is read-only", path.display()),
                "make it writable, then run the same command again",
            ));
        }
        self.files.insert(path.clone(), FileEdit { path, is_shared, before, after });
        Ok(())
    }

    /// The edits in crash-safe order: a file is written before an index links to it, and before its source is removed.
    pub(super) fn build_file_effects(&self) -> FileEffects {
        let mut edits: Vec<_> = self
            .files
            .values()
            .filter(|edit| !has_same_content(&edit.before, &edit.after))
            .cloned()
            .collect();
        edits.sort_by_key(|edit| {
            let size = |file: &Option<FileSnapshot>| file.as_ref().map(|file| file.bytes.len());
            match (edit.is_shared, edit.action()) {
                (false, FileAction::Created | FileAction::Edited) => 0,
                (true, _) if size(&edit.after) > size(&edit.before) => 1,
                (true, _) => 2,
                (false, FileAction::Removed) => 3,
            }
        });
        let written = edits.iter().filter(|edit| edit.after.is_some());
        let created: BTreeSet<&Path> = written
            .flat_map(|edit| {
                get_parent_directory(&edit.path).ancestors().take_while(|directory| !directory.exists())
            })
            .collect();
        let created = created.into_iter().map(Path::to_owned).collect();
        let read_mode =
            |directory: &PathBuf| Some((directory.clone(), get_unix_mode(&directory.metadata().ok()?)?));
        let modes = self.emptied_directories.iter().filter_map(read_mode).collect();
        FileEffects {
            edits,
            directories: DirectoryChanges { created, emptied: self.emptied_directories.clone(), modes },
        }
    }
}

/// Fails if `document` has conflict markers: a line added to one side would be lost when the other is chosen.
pub fn ensure_no_merge_conflict(path: &Path, document: &LineDocument) -> Result<()> {
    let Some(line) = find_merge_conflict_line(document.lines()) else { return Ok(()) };
    Err(create_error(
        ErrorKind::Conflict,
        format!("{} has an unresolved merge conflict at line {line}", path.display()),
        "resolve it, then run the same command again",
    ))
}

fn parse_editable_document(path: &Path, file: &Option<FileSnapshot>) -> Result<LineDocument> {
    parse_document(file).map_err(|error| {
        create_error(
            ErrorKind::InvalidInput,
            format!("cannot edit {}: {error}", path.display()),
            "save it as UTF-8, then run the same command again",
        )
    })
}

/// How undo treats a file that was modified after memglean wrote it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModifiedFilePolicy {
    Refuse,
    /// Keep the file and its index line, and revert the other edits.
    Keep,
}

/// The parts of an undo that could not be reverted exactly.
#[derive(Debug, Default)]
pub struct UndoReport {
    /// Files that were kept because they were modified since.
    pub edited_files: Vec<PathBuf>,
    /// Lines to remove from these files that were already deleted or modified.
    pub missing_lines: Vec<(PathBuf, String)>,
    /// Lines that stay in these files because they are the parent of another program's lines.
    pub retained_lines: Vec<(PathBuf, String)>,
    /// The `edited_files` that now hold a different memory, which the old index line does not describe.
    replaced_files: Vec<PathBuf>,
}

impl Change {
    /// Plans the reversal of `changes`, which are ordered newest first.
    pub fn plan_undo(
        &mut self,
        ledger: &Ledger,
        changes: &[ChangeId],
        edited: ModifiedFilePolicy,
    ) -> Result<UndoReport> {
        let mut emptied = Vec::new();
        for &id in changes {
            let FileEffects { edits, directories } = ledger.load_file_effects(id)?;
            // A directory that one of these changes removed is expected to be missing.
            emptied.extend(directories.emptied);
            let mut edits = edits
                .iter()
                .filter(|edit| emptied.iter().all(|directory| directory != get_parent_directory(&edit.path)));
            edits.try_for_each(ensure_directory_exists)?;
        }
        self.plan_undo_allowing_missing(ledger, changes, edited)
    }

    /// As [`Self::plan_undo`], but treats a missing directory as permanently deleted.
    pub fn plan_undo_allowing_missing(
        &mut self,
        ledger: &Ledger,
        changes: &[ChangeId],
        edited: ModifiedFilePolicy,
    ) -> Result<UndoReport> {
        let mut report = UndoReport::default();
        for &id in changes {
            let effects = ledger.load_file_effects(id)?;
            let (shared, whole): (Vec<_>, Vec<_>) =
                effects.edits.into_iter().map(reverse_edit).partition(|edit| edit.is_shared);
            for edit in whole.into_iter().chain(shared) {
                self.revert_edit(edit, &mut report)?;
            }
            self.emptied_directories.extend(effects.directories.created);
            self.directory_modes.extend(effects.directories.modes);
            self.undoes.push(id);
        }
        if edited == ModifiedFilePolicy::Refuse && !report.edited_files.is_empty() {
            let files: Vec<_> = report.edited_files.iter().map(|path| path.display().to_string()).collect();
            let verb = if files.len() == 1 { "was" } else { "were" };
            return Err(create_error(
                ErrorKind::Conflict,
                format!("{} {verb} edited since, so nothing was undone", files.join(", ")),
                Hint::KeepEditedFiles,
            ));
        }
        Ok(report)
    }

    fn revert_edit(&mut self, mut edit: FileEdit, report: &mut UndoReport) -> Result<()> {
        if edit.is_shared {
            // The file may have become a symbolic link since.
            edit.path = resolve_write_target(&edit.path)?;
        }
        let is_indexed_here = |file: &&PathBuf| {
            resolve_write_target(&file.with_file_name(INDEX_FILE)).is_ok_and(|index| index == edit.path)
        };
        let kept = report.edited_files.iter().filter(|file| !report.replaced_files.contains(file));
        let kept: Vec<_> = kept.filter(is_indexed_here).collect();
        let links_to_kept = |line: &str| kept.iter().any(|file| crate::memory::has_link_to(line, file));
        let keep = (!kept.is_empty()).then_some(&links_to_kept as LineFilter);
        let current = self.get_planned_snapshot(&edit.path)?;
        match rebase_edit(&edit, &current, keep)? {
            Some(rebased) => {
                if edit.is_shared
                    && !has_same_content(&current, &edit.before)
                    && !has_same_content(&current, &rebased.file)
                {
                    ensure_no_merge_conflict(&edit.path, &parse_document(&current)?)?;
                }
                let attach_path = |line| (edit.path.clone(), line);
                report.missing_lines.extend(rebased.missing_lines.into_iter().map(attach_path));
                report.retained_lines.extend(rebased.retained_lines.into_iter().map(attach_path));
                self.set_planned_snapshot(edit.path, edit.is_shared, rebased.file)
            }
            // Continuing would mark the change as undone, and make the removed memory unrecoverable.
            None if edit.before.is_none() => Err(create_error(
                ErrorKind::Conflict,
                format!("{} belongs to another memory now, so nothing was undone", edit.path.display()),
                "give that file another name, then run the same command again",
            )),
            None => {
                report
                    .replaced_files
                    .extend(is_another_memory(&edit.before, &current).then(|| edit.path.clone()));
                report.edited_files.push(edit.path);
                Ok(())
            }
        }
    }
}

/// Fails if the directory of `edit` is missing or empty. An unmounted drive or Claude Code leaves an empty one.
fn ensure_directory_exists(edit: &FileEdit) -> Result<()> {
    let directory = get_parent_directory(&edit.path);
    let state = match fs::read_dir(directory).map(|mut entries| entries.next().is_none()) {
        Ok(true) if edit.after.is_some() => "is empty",
        Err(_) if !directory.exists() => "is not there",
        _ => return Ok(()),
    };
    Err(create_error(
        ErrorKind::Conflict,
        format!("{} {state}, so nothing was undone", directory.display()),
        Hint::RestoreDirectoryOrAllowMissing,
    ))
}

fn is_another_memory(written: &Option<FileSnapshot>, current: &Option<FileSnapshot>) -> bool {
    let [written, current] =
        [written, current].map(|file| Frontmatter::parse(&parse_document(file).unwrap_or_default().text()));
    current.name.is_some() && current.name != written.name && current.description != written.description
}
