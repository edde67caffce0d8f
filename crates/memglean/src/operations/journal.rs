//! Lists committed changes, and the undo operation.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use memglean_core::propose::Proposal;
use serde::Serialize;

use super::{OperationResult, PreparedOperation, SharedOperationArguments};
use crate::environment::Context;
use crate::events::WarningKind;
use crate::storage::ledger::{ChangeId, Decision, DecisionMasker, FileAction, Ledger, LogEntry};
use crate::storage::transaction::{self, Change, ModifiedFilePolicy, RecoveredChange, UndoReport};
use crate::text::{format_count, truncate_end};

/// Maximum width of a line that a warning quotes.
const MAX_QUOTED_LINE_COLUMNS: usize = 80;

/// One committed change, with secrets masked.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ChangeRecord {
    /// The ID of the change. Later changes have larger IDs.
    pub id: ChangeId,
    /// The ID of the first change that the same command committed. Undo reverts the whole group.
    #[serde(rename = "run")]
    pub group_id: ChangeId,
    /// The time of the commit.
    pub time: Timestamp,
    /// The name of the command or operation.
    pub command: String,
    /// A one-line description.
    pub summary: String,
    /// Whether a later change reverted this one.
    #[serde(rename = "undone")]
    pub is_undone: bool,
    /// The changes that this one reverted.
    pub undoes: Vec<ChangeId>,
    /// The files that it created, edited or removed.
    pub files: Vec<ChangedFile>,
    pub(crate) decisions: Vec<Decision>,
}

/// A file that a change created, edited or removed.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ChangedFile {
    /// The absolute path.
    pub path: PathBuf,
    /// What happened to the file.
    pub action: FileAction,
}

impl ChangeRecord {
    /// The proposals that the change accepted or rejected, each with that status.
    pub fn list_proposals(&self) -> Vec<Proposal> {
        self.decisions.iter().map(Proposal::from).collect()
    }
}

/// The latest `limit` changes, newest first. Warns about an unfinished change and about unreadable decisions.
pub fn list_changes(context: &Context, limit: Option<u32>) -> Result<Vec<ChangeRecord>> {
    let Some(ledger) = Ledger::open(&context.state_dir)? else { return Ok(Vec::new()) };
    if let Some(LogEntry { command, summary, .. }) = ledger.find_unfinished_change()? {
        let summary = context.masker.mask(&summary);
        context.emit_warning(
            WarningKind::Storage,
            format_args!("a `memglean {command}` is running or was interrupted: {summary}"),
        );
        context.emit_hint("the next command that writes completes it or takes it back");
    }
    let entries = ledger.list_log_entries(limit)?;
    entries
        .iter()
        .flat_map(|entry| &entry.warnings)
        .for_each(|warning| context.emit_warning(WarningKind::Storage, warning));
    Ok(mask_entries(context, &entries))
}

pub fn load_change(context: &Context, id: ChangeId) -> Result<ChangeRecord> {
    let entry = Ledger::open_or_create(&context.state_dir)?.get_log_entry(id)?;
    Ok(mask_entries(context, &[entry]).remove(0))
}

/// Converts `entries`, and applies the secret patterns that were added after they were stored.
fn mask_entries(context: &Context, entries: &[LogEntry]) -> Vec<ChangeRecord> {
    let remasker = DecisionMasker::new(&context.masker, entries.iter().flat_map(|entry| &entry.decisions));
    let mask_file = |(action, path): &(FileAction, PathBuf)| ChangedFile {
        path: remasker.mask_name(&path.to_string_lossy()).into(),
        action: *action,
    };
    let mask_entry = |entry: &LogEntry| ChangeRecord {
        id: entry.id,
        group_id: entry.group_id,
        time: entry.time,
        command: entry.command.clone(),
        summary: remasker.mask_name(&entry.summary),
        is_undone: entry.is_undone,
        undoes: entry.undoes.clone(),
        files: entry.files.iter().map(mask_file).collect(),
        decisions: entry.decisions.iter().map(|decision| remasker.mask_decision(decision)).collect(),
    };
    entries.iter().map(mask_entry).collect()
}

/// How undo treats files that changed after the commit. By default it fails without changing anything.
#[derive(Debug, Clone, Copy, Default)]
pub struct UndoOptions {
    /// Keep the files that were edited since, and revert the rest.
    pub keep_edited: bool,
    /// Proceed although a directory that was written to is missing or empty.
    pub allow_missing: bool,
}

pub(super) fn prepare_undo(
    scope: SharedOperationArguments<'_>,
    options: UndoOptions,
) -> Result<PreparedOperation<'_>> {
    let context = scope.context;
    if Ledger::open(&context.state_dir)?.is_none() {
        return Ok(PreparedOperation::complete(OperationResult::Undone(None)));
    }
    if !scope.is_dry_run
        && let Some(recovered) = transaction::recover_interrupted_change(context)?.filter(is_undo_complete)
    {
        return Ok(PreparedOperation::complete(OperationResult::Undone(Some(recovered.entry.summary))));
    }
    Ok(PreparedOperation::defer(move |change| {
        let ledger = Ledger::open_or_create(&context.state_dir)?;
        let entries = ledger.list_last_command_changes()?;
        let reverted = match entries.as_slice() {
            [] => return Ok((OperationResult::Undone(None), String::new())),
            [LogEntry { command, summary, .. }] => format!("{command}: {summary}"),
            [LogEntry { command, .. }, ..] => format!("{command}: {}", format_count(entries.len(), "change")),
        };
        let ids: Vec<_> = entries.iter().map(|entry| entry.id).collect();
        let edited_files =
            if options.keep_edited { ModifiedFilePolicy::Keep } else { ModifiedFilePolicy::Refuse };
        let plan_undo =
            if options.allow_missing { Change::plan_undo_allowing_missing } else { Change::plan_undo };
        emit_undo_warnings(context, &plan_undo(change, &ledger, &ids, edited_files)?);
        let summary = format!("Took back {reverted}");
        Ok((OperationResult::Undone(Some(reverted)), summary))
    }))
}

/// Whether recovery completed an interrupted undo, or rolled back the whole of an interrupted command.
fn is_undo_complete(RecoveredChange { entry, is_finished }: &RecoveredChange) -> bool {
    let is_undo = !entry.undoes.is_empty();
    entry.group_id == entry.id && *is_finished == is_undo
}

fn emit_undo_warnings(context: &Context, report: &UndoReport) {
    for path in &report.edited_files {
        context.emit_warning(
            WarningKind::Change,
            format_args!("{} was edited since, and stays", context.format_path(path)),
        );
    }
    for (lines, explanation) in [
        (&report.missing_lines, "no longer has this line, so any rewording of it stays"),
        (&report.retained_lines, "keeps this line, because others stand under it"),
    ] {
        for (path, line) in lines {
            let (path, line) = (
                context.format_path(path),
                truncate_end(&context.masker.mask(line), MAX_QUOTED_LINE_COLUMNS),
            );
            context.emit_warning(WarningKind::Change, format_args!("{path} {explanation}: {line}"));
        }
    }
}
