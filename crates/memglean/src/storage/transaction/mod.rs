//! Atomic, undoable changes to the user's files.
//!
//! Under a lock, a [`Change`] is planned, recorded in the ledger, applied one atomic rename at a time, and marked
//! finished. The next command recovers a change that a crash left unfinished. A dry run returns diffs instead.

mod change;
mod disk;
mod merge;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use memglean_core::secrets::Masker;
use memglean_core::text::is_unprintable;
use serde::Serialize;

pub use self::change::{Change, ModifiedFilePolicy, UndoReport, ensure_no_merge_conflict};
pub use self::disk::replace_private_file;
use self::disk::{FailPoint, trigger_fail_point};
use self::merge::{has_same_content, parse_document, rebase_edit, reverse_edit};
use crate::diff::format_hunks;
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::events::WarningKind;
use crate::markdown::LineDocument;
use crate::memory::resolve_symlinks;
use crate::storage::ledger::{
    self, ChangeHeader, ChangeId, FileAction, FileEdit, FileEffects, FileSnapshot, Ledger, LogEntry,
};
use crate::text;

/// The result of [`run_transaction`].
pub struct TransactionResult<T> {
    /// The return value of the plan.
    pub value: T,
    /// Something was changed or, in a dry run, would be changed.
    pub has_changes: bool,
    /// The ID of the change in the ledger, if one was committed.
    pub change_id: Option<ChangeId>,
    /// The diff of each file. Empty except in a dry run.
    pub diffs: Vec<FileDiff>,
}

/// Runs `plan` under the write lock and commits the change. With `dry_run`, returns the diffs and writes nothing.
pub fn run_transaction<T>(
    context: &Context,
    command: &str,
    dry_run: bool,
    plan: impl FnOnce(&mut Change) -> Result<T>,
) -> Result<TransactionResult<T>> {
    if dry_run {
        Ledger::open(&context.state_dir)?;
        let mut change = Change::new(&context.masker);
        let value = plan(&mut change)?;
        let effects = change.build_file_effects();
        return Ok(TransactionResult {
            value,
            has_changes: !change.is_empty(&effects),
            change_id: None,
            diffs: effects.edits.iter().map(|edit| build_file_diff(context, edit)).collect(),
        });
    }
    recover_interrupted_change(context)?;
    let (value, change_id) = ChangeWriter::new(&context.state_dir, command, &context.masker)
        .commit(context.now.timestamp(), plan)?;
    Ok(TransactionResult { value, has_changes: change_id.is_some(), change_id, diffs: Vec::new() })
}

/// Finishes or rolls back a change that a crash interrupted, and emits a warning that says which.
pub fn recover_interrupted_change(context: &Context) -> Result<Option<RecoveredChange>> {
    let Some(ledger) = Ledger::open(&context.state_dir)? else { return Ok(None) };
    if ledger.find_unfinished_change()?.is_none() {
        return Ok(None);
    }
    let _lock = ledger::acquire_write_lock(&context.state_dir)?;
    let recovered = recover_change_under_lock(&ledger)?;
    if let Some(RecoveredChange { entry, is_finished }) = &recovered {
        let outcome = if *is_finished { "is now complete" } else { "was rolled back" };
        context.emit_warning(
            WarningKind::Storage,
            format!(
                "an interrupted `memglean {}` {outcome}: {}",
                entry.command,
                context.masker.mask(&entry.summary)
            ),
        );
    }
    Ok(recovered)
}

/// The outcome of recovering an interrupted change.
pub struct RecoveredChange {
    pub entry: LogEntry,
    /// All of its files had been written. Otherwise it was rolled back.
    pub is_finished: bool,
}

/// Commits the changes of one command as a group, which `undo` reverts together.
pub struct ChangeWriter {
    state_dir: PathBuf,
    command: String,
    masker: Masker,
    group_id: Option<ChangeId>,
}

impl ChangeWriter {
    pub fn new(state_dir: &Path, command: &str, masker: &Masker) -> Self {
        Self {
            state_dir: state_dir.to_owned(),
            command: command.to_owned(),
            masker: masker.clone(),
            group_id: None,
        }
    }

    /// Runs `plan` under the write lock and commits the change. An empty change is not recorded and has no ID.
    pub fn commit<T>(
        &mut self,
        time: Timestamp,
        plan: impl FnOnce(&mut Change) -> Result<T>,
    ) -> Result<(T, Option<ChangeId>)> {
        let _lock = ledger::acquire_write_lock(&self.state_dir)?;
        let ledger = Ledger::open(&self.state_dir)?;
        ledger.as_ref().map(recover_change_under_lock).transpose()?;
        let mut change = Change::new(&self.masker);
        let value = plan(&mut change)?;
        let effects = change.build_file_effects();
        if change.is_empty(&effects) {
            return Ok((value, None));
        }

        let ledger = ledger.map_or_else(|| Ledger::open_or_create(&self.state_dir), Ok)?;
        let (summary, undoes) = (change.summary.clone(), change.undoes.clone());
        let header =
            ChangeHeader { group_id: self.group_id, command: self.command.clone(), time, summary, undoes };
        trigger_fail_point(FailPoint::Journal, &self.state_dir)?;
        let id = ledger.begin_change(&header, &effects, &change.decisions)?;
        if let Err(error) =
            ledger.insert_annotations(id, &change.marks).and_then(|()| apply_file_effects(&effects, &change))
        {
            // If the rollback fails too, the change stays unfinished and the next command recovers it.
            let _ = roll_back_change(&ledger, id, effects);
            return Err(error);
        }
        finish_change(&ledger, id, &effects)?;
        self.group_id.get_or_insert(id);
        Ok((value, Some(id)))
    }
}

fn apply_file_effects(effects: &FileEffects, change: &Change) -> Result<()> {
    effects.directories.created.iter().try_for_each(|directory| disk::create_directory(directory))?;
    for (directory, &mode) in &change.directory_modes {
        let is_new = effects.directories.created.contains(directory);
        disk::apply_directory_mode(directory, mode, is_new)
            .with_context(|| format!("cannot set the mode of {}", directory.display()))?;
    }
    for (index, edit) in effects.edits.iter().enumerate() {
        let has_size_limit = change.grown_indexes.contains(&edit.path);
        let check = |merged: &LineDocument| {
            if has_size_limit {
                crate::memory::check_index_capacity(&edit.path, merged, &change.masker)
            } else {
                Ok(())
            }
        };
        if !disk::apply_file_edit(edit, &check)? {
            return Err(create_error(
                ErrorKind::Conflict,
                format!(
                    "another program changed {} concurrently, so it was not modified",
                    edit.path.display()
                ),
                "run the same command again",
            ));
        }
        if !effects.edits.get(index + 1).is_some_and(|next| are_order_independent(edit, next)) {
            disk::sync_directory(disk::get_parent_directory(&edit.path))?;
        }
    }
    Ok(())
}

/// Whether both edits write, or both remove, unshared files in one directory. No sync is needed between those.
fn are_order_independent(one: &FileEdit, other: &FileEdit) -> bool {
    !one.is_shared
        && !other.is_shared
        && one.after.is_some() == other.after.is_some()
        && disk::get_parent_directory(&one.path) == disk::get_parent_directory(&other.path)
}

fn finish_change(ledger: &Ledger, id: ChangeId, effects: &FileEffects) -> Result<()> {
    disk::remove_empty_directories(&effects.directories.emptied);
    trigger_fail_point(FailPoint::Journal, Path::new(ledger::LEDGER_FILE))?;
    ledger.finish_change(id)
}

/// Reverts the applied edits of an unfinished change. An unshared file that was modified since is left as it is.
fn roll_back_change(ledger: &Ledger, id: ChangeId, effects: FileEffects) -> Result<()> {
    for edit in effects.edits.into_iter().rev().map(reverse_edit) {
        disk::apply_file_edit(&edit, &|_| Ok(()))?;
        disk::sync_directory(disk::get_parent_directory(&edit.path))?;
    }
    disk::remove_empty_directories(&effects.directories.created);
    trigger_fail_point(FailPoint::Journal, Path::new(ledger::LEDGER_FILE))?;
    ledger.discard_change(id)
}

fn recover_change_under_lock(ledger: &Ledger) -> Result<Option<RecoveredChange>> {
    let Some(entry) = ledger.find_unfinished_change()? else { return Ok(None) };
    let effects = ledger.load_file_effects(entry.id)?;
    let directories: BTreeSet<&Path> =
        effects.edits.iter().map(|edit| disk::get_parent_directory(&edit.path)).collect();
    for directory in directories {
        disk::remove_temp_files(directory);
        disk::sync_directory(directory)?;
    }
    let mut is_finished = true;
    for edit in &effects.edits {
        let current = disk::read_snapshot(&edit.path)?;
        is_finished &= match rebase_edit(edit, &current, None)? {
            Some(rebased) => has_same_content(&rebased.file, &current),
            // A created file that was modified afterwards counts as written.
            None => edit.before.is_none(),
        };
    }
    if is_finished {
        finish_change(ledger, entry.id, &effects)
    } else {
        roll_back_change(ledger, entry.id, effects)
    }?;
    Ok(Some(RecoveredChange { entry, is_finished }))
}

/// The number of context lines on each side of a hunk, as in git.
const CONTEXT_LINE_COUNT: usize = 3;

/// The unified diff of one file in a planned change.
#[derive(Debug, Serialize)]
pub struct FileDiff {
    /// The absolute path.
    pub path: PathBuf,
    /// What happens to the file.
    pub action: FileAction,
    /// The diff, with secrets masked.
    pub diff: String,
    /// The repository in which `git apply` accepts `diff`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<PathBuf>,
}

fn build_file_diff(context: &Context, edit: &FileEdit) -> FileDiff {
    let (diff, repository) = match build_git_patch(context, edit) {
        Some((patch, repository)) => (patch, Some(repository.to_owned())),
        None => {
            // The context lines are the user's text, and may contain a secret.
            let [old, new] = [&edit.before, &edit.after]
                .map(|file| text::sanitize_text(&context.masker.mask(&format_content(file))));
            let name = text::sanitize_line(&edit.path.to_string_lossy());
            (format_header(edit, &name, &name) + &format_hunks(&old, &new, CONTEXT_LINE_COUNT), None)
        }
    };
    FileDiff { path: edit.path.clone(), action: edit.action(), diff, repository }
}

/// The byte-exact patch of `edit`, and its repository. `None` outside a repository, or if the patch contains a secret
/// or a control character.
fn build_git_patch<'a>(context: &Context, edit: &'a FileEdit) -> Option<(String, &'a Path)> {
    let repository = edit.path.ancestors().skip(1).find(|directory| directory.join(".git").exists())?;
    // The home directory may be a dotfiles repository.
    let claude_dir = resolve_symlinks(&context.claude_dir);
    if edit.path.starts_with(&claude_dir) && claude_dir.starts_with(repository) {
        return None;
    }
    let parts = edit.path.strip_prefix(repository).ok()?.iter().map(|part| part.to_str());
    let name = parts.collect::<Option<Vec<_>>>()?.join("/");
    let (old, new) = (get_exact_text(&edit.before)?, get_exact_text(&edit.after)?);
    let (masked_old, masked_new) = (context.masker.mask(old), context.masker.mask(new));
    // git places a hunk that has no context at the end of the file.
    let min_radius = usize::from(!(old.ends_with('\n') && new.starts_with(old)));
    let hunks = (min_radius..=CONTEXT_LINE_COUNT).rev().find_map(|radius| {
        let (exact, masked) =
            (format_hunks(old, new, radius), format_hunks(&masked_old, &masked_new, radius));
        // A masked private key has fewer lines, so the hunk headers may differ.
        let is_content = |line: &&str| !line.starts_with("@@");
        let is_secret = !exact.lines().filter(is_content).eq(masked.lines().filter(is_content));
        (!is_secret && is_printable(&exact) && is_printable(&name)).then_some(exact)
    })?;
    // git requires a tab after a file name that contains spaces.
    let end = if name.contains(' ') { "\t" } else { "" };
    Some((format_header(edit, &format!("a/{name}{end}"), &format!("b/{name}{end}")) + &hunks, repository))
}

fn get_exact_text(file: &Option<FileSnapshot>) -> Option<&str> {
    file.as_ref().map_or(Some(""), |file| str::from_utf8(&file.bytes).ok().filter(|_| file.link.is_none()))
}

fn is_printable(text: &str) -> bool {
    text.lines().flat_map(str::chars).all(|character| character == '\t' || !is_unprintable(character))
}

fn format_header(edit: &FileEdit, old_name: &str, new_name: &str) -> String {
    let [old, new] = [(&edit.before, old_name), (&edit.after, new_name)]
        .map(|(file, name)| if file.is_some() { name } else { "/dev/null" });
    format!("--- {old}\n+++ {new}\n")
}

fn format_content(file: &Option<FileSnapshot>) -> String {
    match file.as_ref().and_then(|file| file.link.as_ref()) {
        Some(target) => format!("(a link to {})\n", target.display()),
        None => parse_document(file).map_or_else(|_| "(not text)\n".to_owned(), |document| document.text()),
    }
}
