//! The commands that commit one operation: `apply`, `add`, `reject`, `forget`, `promote` and `move`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use memglean_core::facts::MemoryType;

use super::journal::print_changes;
use crate::cli::app::App;
use crate::cli::flags::{self, AgentSelection, FromPathArgs, MemoryDirArgs, MemoryNameArgs, ProposalIdArgs};
use crate::cli::ui::Format;
use crate::cli::views::changes::print_results;
use crate::error::{Outcome, create_usage_error};
use crate::history::{History, HistoryQuery};
use crate::memory::InstructionScope;
use crate::operations::{
    self, AcceptOptions, ApplyAction, ApplyResult, ChangeReport, Destination, MoveResult, NewRule, Operation,
    OperationResult, PromoteOptions, Promotion, summarize_results,
};
use crate::text::format_count;

/// Accept proposals into memory, a CLAUDE.md or an AGENTS.md
///
/// Piped proposals may have an edited name, type, description or body. `memglean undo` takes it all back.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  memglean propose | jq 'select(.sessions > 1)' | memglean apply - --dry-run"
)]
pub struct ApplyArgs {
    #[command(flatten)]
    accept: AcceptArgs,
    #[command(flatten)]
    selection: ProposalIdArgs,
}

// The flags that `apply` and `add` share. A doc comment here would replace the commands' descriptions.
#[derive(Debug, clap::Args)]
struct AcceptArgs {
    /// Where the rules go
    #[arg(long, value_name = "DESTINATION", default_value = "memory", ignore_case = true)]
    to: Destination,
    #[command(flatten)]
    memory_dir: MemoryDirArgs,
    /// Remove the memories that a proposal contradicts within the same scope, and name each
    #[arg(long)]
    replace: bool,
    /// Remove this one of the rules that `show` lists as related
    #[arg(long, value_name = "FILE[:LINE]")]
    instead_of: Option<String>,
    /// Write a proposal even if it is already known
    #[arg(long)]
    force: bool,
    /// Also write the reason to a file that is shared with the team
    #[arg(long)]
    with_reason: bool,
    /// Print the diff and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl AcceptArgs {
    fn to_options(&self) -> Result<AcceptOptions> {
        let &Self { to: destination, replace, force, with_reason, .. } = self;
        let (memory_dir, instead_of) = (self.memory_dir.memory_dir.clone(), self.instead_of.clone());
        if memory_dir.is_some() && destination != Destination::Memory && !replace && instead_of.is_none() {
            let message = "--memory-dir has no effect on a CLAUDE.md or AGENTS.md";
            return Err(create_usage_error(message, "leave out --memory-dir or --to"));
        }
        let allow_missing = self.memory_dir.allow_missing;
        Ok(AcceptOptions { destination, memory_dir, allow_missing, replace, instead_of, force, with_reason })
    }
}

pub fn run_apply(app: &App, args: ApplyArgs) -> Result<Outcome> {
    let (options, dry_run) = (args.accept.to_options()?, args.accept.dry_run);
    if !dry_run {
        // Otherwise the files of an interrupted change would mark its own proposals as known.
        app.memglean.recover_interrupted_change()?;
    }
    let needs_project = match options.destination {
        Destination::Memory => options.memory_dir.is_none(),
        destination => destination != Destination::User,
    };
    let (proposals, history) = args.selection.load_for_accept(app, needs_project)?;
    run_operation_and_print(app, &history, Operation::Accept { proposals, options }, dry_run)
}

/// Save a rule in your own wording, as `apply` would
///
/// `memglean undo` takes it back.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean add \"Run migrations with make migrate, never by hand\"")]
pub struct AddArgs {
    /// The rule
    #[arg(value_name = "TEXT", required = true)]
    words: Vec<String>,
    /// The kind of memory [default: inferred from the text, and feedback if unclear]
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    #[arg(value_parser = flags::build_type_parser())]
    kind: Option<MemoryType>,
    /// The project that it is for [default: the current one]
    #[arg(long, value_name = "PATH|NAME")]
    project: Option<String>,
    /// Cite this turn as its evidence; `memglean search` shows the ids
    #[arg(long, value_name = "ID")]
    turn: Option<String>,
    #[command(flatten)]
    accept: AcceptArgs,
    #[command(flatten)]
    from: FromPathArgs,
    #[command(flatten)]
    agents: AgentSelection,
    /// Neither read nor write the store when looking for a turn or a project
    #[arg(long, help_heading = "Filters")]
    no_store: bool,
}

pub fn run_add(app: &App, args: AddArgs) -> Result<Outcome> {
    let options = args.accept.to_options()?;
    let rule =
        NewRule { text: args.words.join(" "), kind: args.kind, project: args.project, turn_id: args.turn };
    let query = HistoryQuery { no_store: args.no_store, ..args.agents.to_query() }.paths(args.from.from);
    let needs_history = rule.needs_history() || !query.paths.is_empty();
    let history = if needs_history { app.memglean.load_history(&query)? } else { History::default() };
    let (kind, dry_run) = (rule.resolve_type(app)?, args.accept.dry_run);
    let operation = Operation::Add { rule: NewRule { kind: Some(kind), ..rule }, options };
    let report = app.commit_or_preview_operation(&history, operation, dry_run)?;
    // A line of an instruction file has no type.
    let writes_memory = matches!(&report.results[..], [OperationResult::Accepted { results, .. }]
        if results.iter().any(|result| result.action == ApplyAction::Accepted && result.directory.is_some()));
    if writes_memory && args.kind.is_none() {
        app.emit_status(format_args!("Type: {kind} (inferred; --type overrides it)"));
    }
    print_report(app, &history, report, dry_run)
}

/// Turn proposals down, so that they don't come back
///
/// `memglean apply` overrides a rejection, and `memglean undo` takes it back.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean propose | jq 'select(.score < 0.6)' | memglean reject -")]
pub struct RejectArgs {
    #[command(flatten)]
    selection: ProposalIdArgs,
}

pub fn run_reject(app: &App, args: RejectArgs) -> Result<Outcome> {
    let (proposals, history) = args.selection.load(app, true)?;
    run_operation_and_print(app, &history, Operation::Reject(proposals), false)
}

/// Remove memories and their lines in the index
///
/// Of piped findings, it acts on those whose `action` is `forget` and that still hold. One `memglean undo` brings all back.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean audit --project shop | memglean forget -")]
pub struct ForgetArgs {
    /// Print the change as a diff, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    names: MemoryNameArgs,
}

pub fn run_forget(app: &App, args: ForgetArgs) -> Result<Outcome> {
    let (memories, history) = args.names.load(app)?;
    run_operation_and_print(app, &history, Operation::Forget(memories), args.dry_run)
}

/// Move memories into a CLAUDE.md, which is always loaded whole
///
/// Of piped findings, it acts on those that advise promoting. One `memglean undo` takes all back.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean promote use-pnpm-not-npm --to local")]
pub struct PromoteArgs {
    /// Which file
    #[arg(long, value_enum, ignore_case = true, default_value = "project")]
    to: InstructionScope,
    /// Write this in place of the memory's own text
    #[arg(long, value_name = "RULE", value_parser = NonEmptyStringValueParser::new())]
    text: Option<String>,
    /// Also write the reason to a file that is shared with the team
    #[arg(long)]
    with_reason: bool,
    /// Print the change as a diff, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    names: MemoryNameArgs,
}

pub fn run_promote(app: &App, args: PromoteArgs) -> Result<Outcome> {
    let (memories, history) = args.names.load(app)?;
    let options = PromoteOptions { scope: args.to, text: args.text, with_reason: args.with_reason };
    run_operation_and_print(app, &history, Operation::Promote { memories, options }, args.dry_run)
}

/// Take memory and decisions to a project's new path
///
/// Files at the destination are never overwritten. `memglean undo` takes it all back.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean move ~/src/shop ~/work/storefront --dry-run")]
pub struct MoveArgs {
    /// The path that the project had, its directory's name, or a memory directory
    old: String,
    /// Where it is now
    new: PathBuf,
    /// Go on although NEW is not there yet
    #[arg(long)]
    allow_missing: bool,
    /// Print the change as a diff, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    from: FromPathArgs,
}

pub fn run_move(app: &App, MoveArgs { old, new, allow_missing, dry_run, from }: MoveArgs) -> Result<Outcome> {
    if !dry_run {
        // An interrupted move determines the project of the turns.
        app.memglean.recover_interrupted_change()?;
    }
    let history = app.memglean.load_history(&HistoryQuery::default().paths(from.from))?;
    run_operation_and_print(app, &history, Operation::Move { from: old, to: new, allow_missing }, dry_run)
}

/// Commits `operation`, or with `dry_run` plans it, and prints its result.
pub fn run_operation_and_print(
    app: &App,
    history: &History,
    operation: Operation,
    dry_run: bool,
) -> Result<Outcome> {
    print_report(app, history, app.commit_or_preview_operation(history, operation, dry_run)?, dry_run)
}

/// Prints `report`, which is of one operation.
fn print_report(app: &App, history: &History, mut report: ChangeReport, dry_run: bool) -> Result<Outcome> {
    let mut has_failure = false;
    match report.results.remove(0) {
        OperationResult::Accepted { results, skipped_projects } => {
            has_failure = !skipped_projects.is_empty();
            if !(has_failure && results.is_empty()) {
                print_accepted(app, &results, report.has_changes, dry_run)?;
            }
        }
        OperationResult::Rejected(results) => {
            has_failure = results.iter().any(|result| result.action == ApplyAction::AlreadyAccepted);
            print_rejected(app, &results)?;
        }
        OperationResult::Forgotten(paths) => print_forgotten(app, &paths, dry_run),
        OperationResult::Promoted(promotions) => print_promoted(app, &promotions, dry_run)?,
        OperationResult::Moved(None) => app.emit_status("It was moved there already. Nothing was changed."),
        OperationResult::Moved(Some(result)) => print_moved(app, &result, dry_run),
        OperationResult::GuardAdded(result) => app.emit_status(result.format_summary()),
        OperationResult::GuardRemoved { guard, .. } => {
            app.emit_status(format!("Removed the guard {}", guard.name))
        }
        OperationResult::Repaired(counts) => app.emit_status(match (report.has_changes, dry_run) {
            (false, _) => "Nothing that --fix can repair.".to_owned(),
            (true, true) => format!("Would repair memory: {counts}. Nothing was changed."),
            (true, false) => format!("Repaired memory: {counts}. `memglean undo` takes it back."),
        }),
        OperationResult::Undone(None) => app.emit_status("Nothing to undo"),
        OperationResult::Undone(Some(summary)) => match report.change_id {
            Some(id) => print_changes(app, &[operations::load_change(app, id)?])?,
            None if dry_run => {
                app.emit_status(format_args!("Nothing was written. This would take back {summary}"))
            }
            // Recovery completed the undo, and has reported that.
            None => {}
        },
    }
    Ok(if has_failure { Outcome::Failure } else { history.outcome() })
}

fn print_accepted(app: &App, results: &[ApplyResult], has_changes: bool, dry_run: bool) -> Result<()> {
    // The other formats print each file's path.
    if app.ui.format() == Format::Jsonl {
        for directory in BTreeSet::from_iter(results.iter().filter_map(|result| result.directory.as_ref())) {
            app.emit_status(format_args!("Memory directory: {}", directory.display()));
        }
    }
    let summary = summarize_results(results);
    if dry_run {
        app.emit_status(format_args!("{summary}. Dry run: nothing was written"));
        return Ok(());
    }
    print_results(app, results)?;
    let ending = if has_changes { "`memglean undo` takes this back" } else { "Nothing changed" };
    app.emit_status(format_args!("{summary}. {ending}"));
    app.prompt_for_imports(results.iter().filter_map(|result| result.unloaded.as_ref()))
}

fn print_rejected(app: &App, results: &[ApplyResult]) -> Result<()> {
    print_results(app, results)?;
    app.emit_status(summarize_results(results));
    for result in results.iter().filter(|result| result.action == ApplyAction::AlreadyAccepted) {
        let file = result.path.as_ref().map(|path| app.format_path(path)).unwrap_or_default();
        app.emit_error(format_args!("{} was accepted into {file}, and rejecting removes nothing", result.id));
        app.emit_hint(
            "`memglean forget NAME` removes a memory, and `memglean undo` takes the last command back",
        );
    }
    Ok(())
}

fn print_forgotten(app: &App, paths: &[PathBuf], dry_run: bool) {
    let verb = if dry_run { "Would remove" } else { "Removed" };
    paths.iter().for_each(|path| app.emit_status(format_args!("{verb} {}", app.format_path(path))));
    match paths.len() {
        0 => app.emit_status("Nothing to forget."),
        _ if dry_run => app.emit_status("Nothing was changed."),
        1 => app.emit_status("`memglean undo` brings it back."),
        count => app
            .emit_status(format_args!("`memglean undo` brings the {} back.", format_count(count, "memory"))),
    }
}

fn print_promoted(app: &App, promotions: &[Promotion], dry_run: bool) -> Result<()> {
    for Promotion { source, target, is_source_removed, .. } in promotions {
        let verb = match (is_source_removed, dry_run) {
            (true, true) => "Would move",
            (true, false) => "Moved",
            (false, true) => "Would copy the rule of",
            (false, false) => "Copied the rule of",
        };
        app.emit_status(format_args!("{verb} {} into {}", app.format_path(source), app.format_path(target)));
    }
    match promotions.len() {
        0 => app.emit_status("Nothing to promote."),
        _ if dry_run => app.emit_status("Nothing was changed."),
        1 => app.emit_status("`memglean undo` takes it back."),
        count => {
            app.emit_status(format_args!("`memglean undo` takes the {} back.", format_count(count, "memory")))
        }
    }
    app.prompt_for_imports(
        promotions.iter().filter_map(|promotion| promotion.unloaded.as_ref()).filter(|_| !dry_run),
    )
}

fn print_moved(app: &App, result: &MoveResult, dry_run: bool) {
    let (from, to) = (app.format_path(&result.from), app.format_path(&result.to));
    let (files, decisions) =
        (format_count(result.file_count, "file"), format_count(result.decision_count, "decision"));
    let identical = match result.identical_count {
        0 => String::new(),
        count => format!(" ({count} there already)"),
    };
    let (verb, ending) = if dry_run {
        ("Would move", "Nothing was changed")
    } else {
        ("Moved", "`memglean undo` takes it back")
    };
    app.emit_status(format_args!("Memory directory: {}", result.memory_dir.display()));
    let records = match result.guard_count {
        0 => format!(" and {decisions}"),
        count => format!(", {decisions} and {}", format_count(count, "guard")),
    };
    app.emit_status(format_args!("{verb} {files}{identical}{records} from {from} to {to}. {ending}."));
}
