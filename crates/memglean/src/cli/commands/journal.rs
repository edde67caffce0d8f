//! `memglean log` and `memglean undo`.

use std::io::{self, Write};

use anyhow::Result;

use super::change::run_operation_and_print;
use crate::cli::app::App;
use crate::cli::ui::style::{ACCENT, BOLD, DIM, WARNING};
use crate::cli::ui::{Format, text};
use crate::error::Outcome;
use crate::history::History;
use crate::operations::{ChangeRecord, Operation, UndoOptions};
use crate::storage::ledger::{DecisionStatus, FileAction};

/// Take back the last command that changed something
///
/// Repeat it to go further back.
/// Files get their old bytes back and proposals become new again. Index lines that others added since
/// are kept. A whole review counts as one command.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean undo --dry-run")]
pub struct UndoArgs {
    /// Print the diff and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Leave files that were edited since in place, and take back the rest
    #[arg(long)]
    keep_edited: bool,
    /// Continue even if a directory that was written to is missing or empty
    #[arg(long)]
    allow_missing: bool,
}

pub fn run_undo(app: &App, UndoArgs { dry_run, keep_edited, allow_missing }: UndoArgs) -> Result<Outcome> {
    run_operation_and_print(
        app,
        &History::default(),
        Operation::Undo(UndoOptions { keep_edited, allow_missing }),
        dry_run,
    )
}

/// List what memglean has changed and decided, newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean log --limit 5")]
pub struct LogArgs {
    /// Only the latest N changes
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
}

pub fn run_log(app: &App, args: LogArgs) -> Result<Outcome> {
    let changes = app.memglean.list_changes(args.limit)?;
    if changes.is_empty() && args.limit != Some(0) {
        app.emit_status("No changes yet");
    }
    print_changes(app, &changes).map(|()| Outcome::Success)
}

pub fn print_changes(app: &App, changes: &[ChangeRecord]) -> Result<()> {
    let write_change = match app.ui.format() {
        Format::Jsonl => return app.ui.print_json_lines(changes),
        Format::Human => write_human,
        Format::Markdown => write_markdown,
    };
    app.ui.print(|out| changes.iter().try_for_each(|change| write_change(app, out, change)))
}

fn write_human(app: &App, out: &mut dyn Write, change: &ChangeRecord) -> io::Result<()> {
    let undone = if change.is_undone { " (undone)" } else { "" };
    let (id, time, command) =
        (change.id, format_local_time(app, change), text::sanitize_line(&change.command));
    writeln!(
        out,
        "{ACCENT}#{id}{ACCENT:#} {DIM}{time}{DIM:#} {BOLD}{command}{BOLD:#}{WARNING}{undone}{WARNING:#}"
    )?;
    for line in text::wrap_lines(&change.summary, app.ui.width() - 2) {
        writeln!(out, "  {line}")?;
    }
    for (label, detail) in list_change_details(app, change) {
        writeln!(out, "  {DIM}{label:8}{DIM:#} {detail}")?;
    }
    writeln!(out)
}

fn write_markdown(app: &App, out: &mut dyn Write, change: &ChangeRecord) -> io::Result<()> {
    let undone = if change.is_undone { " (undone)" } else { "" };
    let (command, summary) = (text::escape_markdown(&change.command), text::escape_markdown(&change.summary));
    writeln!(out, "- {} **{command}**{undone}: {summary}", format_local_time(app, change))?;
    list_change_details(app, change)
        .try_for_each(|(label, detail)| writeln!(out, "  - {label} {}", text::escape_markdown(&detail)))
}

fn format_local_time(app: &App, change: &ChangeRecord) -> String {
    app.now.time_zone().to_datetime(change.time).strftime("%Y-%m-%d %H:%M").to_string()
}

/// A label and a description for each decision of `change`, then for each file.
fn list_change_details(app: &App, change: &ChangeRecord) -> impl Iterator<Item = (&'static str, String)> {
    let decisions = change.decisions.iter().map(|decision| {
        let label = match decision.status {
            DecisionStatus::Accepted => "accepted",
            DecisionStatus::Rejected => "rejected",
        };
        let detail = text::sanitize_line(&format!("{} {}", decision.id, decision.description));
        (label, text::truncate_end(&detail, app.ui.width() - 11))
    });
    let files = change.files.iter().map(|file| {
        let label = match file.action {
            FileAction::Created => "created",
            FileAction::Edited => "edited",
            FileAction::Removed => "removed",
        };
        (label, app.format_path(&file.path))
    });
    decisions.chain(files)
}
