//! Views of changes: the result of each decision, and the diff of a dry run.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anstyle::Style;
use anyhow::Result;

use crate::cli::app::App;
use crate::cli::ui::style::{ACCENT, BOLD, DIM, ERROR, SUCCESS, WARNING};
use crate::cli::ui::{Format, Ui, text};
use crate::environment::Context;
use crate::operations::{ApplyAction, ApplyResult};
use crate::storage::transaction::FileDiff;

pub fn print_results(context: &App, results: &[ApplyResult]) -> Result<()> {
    let write_result = match context.ui.format() {
        Format::Jsonl => return context.ui.print_json_lines(results),
        Format::Human => write_human_result,
        Format::Markdown => write_markdown_result,
    };
    context.ui.print(|out| results.iter().try_for_each(|result| write_result(context, out, result)))
}

fn write_markdown_result(context: &App, out: &mut dyn Write, result: &ApplyResult) -> io::Result<()> {
    let suffix =
        result.path.as_ref().map(|path| format!(" ({})", context.format_path(path))).unwrap_or_default();
    let description = text::escape_markdown(&format!("{}{suffix}", result.description));
    writeln!(out, "- **{}** {description}", result.action.label())
}

fn write_human_result(context: &App, out: &mut dyn Write, result: &ApplyResult) -> io::Result<()> {
    let style = match result.action {
        ApplyAction::Accepted => SUCCESS,
        ApplyAction::Rejected => WARNING,
        _ => DIM,
    };
    let (label, id) = (result.action.label(), text::sanitize_line(&result.id));
    let max_columns = context.ui.width().saturating_sub(label.len() + text::display_width(&id) + 3).max(20);
    let description = text::sanitize_and_truncate_line(&result.description, max_columns);
    writeln!(out, "{style}{label}{style:#} {ACCENT}{id}{ACCENT:#}  {description}")?;
    if let Some(path) = &result.path {
        writeln!(out, "  {DIM}in {}{DIM:#}", context.format_path(path))?;
    }
    for rule in &result.replaced {
        let (quote, path) = (text::sanitize_line(&rule.text), context.format_path(&rule.path));
        writeln!(out, "  {DIM}replaces “{quote}” in {path}{DIM:#}")?;
    }
    Ok(())
}

/// Prints `diffs` as a patch, also to a pipe, unless `--format` is given.
pub fn print_diffs(context: &Context, ui: &Ui, diffs: &[FileDiff]) -> Result<()> {
    let repositories: BTreeSet<_> = diffs.iter().filter_map(|file| file.repository.as_ref()).collect();
    // Paths in a patch are relative to the repository, so they are ambiguous if there are several.
    let format_heading = |file: &FileDiff| {
        let repository = file.repository.as_ref().filter(|_| repositories.len() > 1);
        repository.map(|root| format!("# In {}\n", context.format_path(root))).unwrap_or_default()
    };
    match ui.requested_format() {
        Some(Format::Jsonl) => ui.print_json_lines(diffs),
        Some(Format::Markdown) => ui.print(|out| {
            let patch: String = diffs.iter().map(|file| format_heading(file) + &file.diff).collect();
            patch.lines().try_for_each(|line| writeln!(out, "    {line}"))
        }),
        _ => ui.print(|out| {
            diffs.iter().try_for_each(|file| {
                write!(out, "{}", format_heading(file))?;
                write_coloured_diff(out, &file.diff)
            })
        }),
    }?;
    context.emit_status(match Vec::from_iter(&repositories)[..] {
        [] => return Ok(()),
        [root] if diffs.iter().all(|file| file.repository.is_some()) => {
            format!("In {}, `git apply` takes this diff", context.format_path(root))
        }
        [root] => format!("The names after a/ and b/ are in {}", context.format_path(root)),
        _ => "For `git apply`, pick one repository with --project".to_owned(),
    });
    Ok(())
}

/// Preserves carriage returns, because `git apply` compares them.
fn write_coloured_diff(out: &mut dyn Write, diff: &str) -> io::Result<()> {
    for (index, line) in diff.split_terminator('\n').enumerate() {
        let style = match line.chars().next() {
            _ if index < 2 => BOLD,
            Some('@') => ACCENT,
            Some('+') => SUCCESS,
            Some('-') => ERROR,
            _ => Style::new(),
        };
        writeln!(out, "{style}{line}{style:#}")?;
    }
    Ok(())
}
