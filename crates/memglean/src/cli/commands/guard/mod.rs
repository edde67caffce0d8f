//! `memglean guard`: its subcommands, `list` and `remove`.

mod add;
mod suggest;

use anyhow::Result;
use serde::Serialize;

use crate::cli::app::App;
use crate::cli::flags::FromPathArgs;
use crate::cli::guard_check;
use crate::cli::ui::Format;
use crate::cli::ui::style::{ACCENT, DIM};
use crate::cli::ui::text::{escape_markdown, format_count, sanitize_line};
use crate::cli::views::changes::print_diffs;
use crate::cli::views::guards::write_guards;
use crate::error::Outcome;
use crate::events::WarningKind;
use crate::guard::{self, Guard, HookEdit};
use crate::history::{History, HistoryQuery, ProjectFilter};
use crate::operations::{Operation, OperationResult};

/// Stop the tool calls that break a rule, and tell Claude why
///
/// A guard is a rule with a matcher, enforced by a hook in Claude Code. It stops a model that forgot, and is no sandbox. Without a command it runs `list`.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean guard add \"Use pnpm, never npm\" --command npm")]
pub struct Args {
    #[command(subcommand)]
    command: Option<GuardCommand>,
}

#[derive(Debug, clap::Subcommand)]
enum GuardCommand {
    Add(Box<add::Args>),
    Suggest(Box<suggest::Args>),
    List(ListArgs),
    Remove(RemoveArgs),
    Check(guard_check::Args),
}

/// `create_app` is not called for `check`, which must work with an invalid `config.toml`.
pub fn run(create_app: impl FnOnce() -> Result<App>, args: Args) -> Result<Outcome> {
    match args.command.unwrap_or_else(|| GuardCommand::List(ListArgs::default())) {
        GuardCommand::Add(args) => add::run(&create_app()?, *args),
        GuardCommand::Suggest(args) => suggest::run(&create_app()?, *args),
        GuardCommand::List(args) => run_list(&create_app()?, args),
        GuardCommand::Remove(args) => run_remove(&create_app()?, args),
        GuardCommand::Check(args) => Ok(guard_check::run(args)),
    }
}

/// List the guards, with the past calls that each matches
#[derive(Debug, Default, clap::Args)]
#[command(after_help = "Example:\n  memglean guard list --project .")]
struct ListArgs {
    /// Only the guards of this project, and those of all projects; may be repeated
    #[arg(long, value_name = "PATH|NAME")]
    project: Vec<String>,
    #[command(flatten)]
    from: FromPathArgs,
}

fn run_list(app: &App, ListArgs { project, from }: ListArgs) -> Result<Outcome> {
    let query = HistoryQuery { projects: project, ..HistoryQuery::default() }.paths(from.from);
    let (mut guards, filter) = (app.memglean.list_guards()?, ProjectFilter::new(app, &query));
    if filter.has_selection() {
        guards.retain(|guard| guard.project.as_deref().is_none_or(|project| filter.includes(project)));
    }
    let summaries = app.memglean.replay_guards(&query, guards)?;
    match app.ui.format() {
        Format::Jsonl => app.ui.print_json_lines(&summaries)?,
        _ => app.ui.print(|out| write_guards(app, out, &summaries))?,
    }
    if summaries.is_empty() {
        app.emit_status("No guards. `memglean guard suggest` drafts some; `memglean guard add` adds one.");
        return Ok(Outcome::Success);
    }
    let path = app.format_path(guard::get_guards_path(app));
    app.emit_status(format_args!("{} in {path}", format_count(summaries.len(), "guard")));
    warn_about_inactive_hook(app);
    let has_read_failure = summaries.iter().any(|summary| summary.replay.has_read_failure);
    Ok(if has_read_failure { Outcome::Failure } else { Outcome::Success })
}

/// Warns if Claude Code does not run the hook, so that no guard applies.
fn warn_about_inactive_hook(app: &App) {
    let status = guard::read_hook_status(app);
    let cause = match &status.disabled_by {
        Some(reason) => reason.clone(),
        None if !status.installed => format!("the hook is not in {}", app.format_path(&status.settings)),
        None if !status.program_exists => "the hook's program does not exist".to_owned(),
        None => return,
    };
    app.emit_warning(WarningKind::File, format_args!("no guard is enforced while {cause}"));
    if status.disabled_by.is_none() {
        app.emit_hint("`memglean guard add NAME`, with any guard's name, installs the hook again");
    }
}

/// Remove guards, and with the last one the hook
///
/// The rule stays in memory. `memglean undo` brings the guards back.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean guard remove use-pnpm-never-npm")]
struct RemoveArgs {
    /// A guard's name, as `memglean guard list` shows it
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Print the change as a diff, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// A row of `guard add` or `guard remove`.
#[derive(Serialize)]
struct ResultRow<T> {
    result: &'static str,
    #[serde(flatten)]
    guard: T,
}

fn run_remove(app: &App, RemoveArgs { mut names, dry_run }: RemoveArgs) -> Result<Outcome> {
    names.sort();
    names.dedup();
    let (history, operations) =
        (History::default(), Vec::from_iter(names.into_iter().map(Operation::RemoveGuard)));
    if dry_run {
        print_diffs(app, &app.ui, &app.memglean.plan_change(&history, &operations)?.diffs)?;
        app.emit_status("Dry run: nothing was written");
        return Ok(Outcome::Success);
    }
    let (mut rows, mut is_hook_removed) = (Vec::new(), false);
    for result in app.memglean.commit_change(&history, &operations)?.results {
        if let OperationResult::GuardRemoved { guard, hook } = result {
            rows.push(ResultRow { result: "removed", guard: guard::mask_guard(guard, &app.masker) });
            is_hook_removed |= hook == HookEdit::Removed;
        }
    }
    print_results(app, &rows, |guard| guard)?;
    let (count, hook) =
        (format_count(rows.len(), "guard"), if is_hook_removed { " and the hook" } else { "" });
    app.emit_status(format_args!("Removed {count}{hook}. `memglean undo` takes this back."));
    Ok(Outcome::Success)
}

fn print_results<T: Serialize + Sync>(
    app: &App,
    rows: &[ResultRow<T>],
    get_guard: fn(&T) -> &Guard,
) -> Result<()> {
    let format = app.ui.format();
    if format == Format::Jsonl {
        return app.ui.print_json_lines(rows);
    }
    app.ui.print(|out| {
        rows.iter().try_for_each(|ResultRow { result, guard }| {
            let Guard { name, rule, .. } = get_guard(guard);
            if format == Format::Markdown {
                return writeln!(out, "- **{result}** {}: {}", escape_markdown(name), escape_markdown(rule));
            }
            let (name, rule) = (sanitize_line(name), sanitize_line(rule));
            writeln!(out, "{result} {ACCENT}{name}{ACCENT:#}  {DIM}{rule}{DIM:#}")
        })
    })
}
