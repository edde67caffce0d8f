//! `memglean guard add`: shows each guard with its replay, asks, and commits the accepted ones as one change.

use std::io::{self, Write};
use std::slice;

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::{NonEmptyStringValueParser, PossibleValue};

use super::{ResultRow, print_results};
use crate::cli::app::App;
use crate::cli::flags::{FromPathArgs, MatchFlags, ensure_piped_stdin};
use crate::cli::ui::Format;
use crate::cli::ui::text::{format_count, sanitize_line};
use crate::cli::views::changes::print_diffs;
use crate::cli::views::guards::write_guards;
use crate::error::{ErrorKind, Outcome, create_error, create_usage_error};
use crate::guard::{self, Guard, GuardAction, GuardEdit, GuardSummary, HookEdit};
use crate::hint::Hint;
use crate::history::{History, HistoryQuery, ScanDepth, compile_matcher};
use crate::operations::{
    ChangeReport, GuardRequest, GuardResolver, GuardResult, GuardScope, Operation, OperationResult,
};

/// Add a guard, after showing the past calls that it would have stopped
///
/// Without a matching flag it drafts the matcher from the rule. Repeated flags of one kind are alternatives, and different kinds must all hold. `memglean undo` takes it back.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  memglean guard add \"Never push to main\" --command 'git push' --branch main"
)]
pub struct Args {
    /// A memory's name, a name from `memglean rules` or `guard list`, or the rule's text; or - to read suggestions
    #[arg(value_name = "RULE", required = true)]
    words: Vec<String>,
    /// What happens to a matching call [default: the draft's, else deny]
    #[arg(long, ignore_case = true)]
    action: Option<GuardAction>,
    /// The project that it is for [default: the saved rule's, else the current one]
    #[arg(long, value_name = "PATH|NAME")]
    project: Option<String>,
    /// Apply it to every project
    #[arg(long, conflicts_with = "project")]
    everywhere: bool,
    /// The guard's name [default: from the rule]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Show the guard and the diff, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Add it without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    from: FromPathArgs,
    #[command(flatten)]
    conditions: MatchFlags,
}

impl ValueEnum for GuardAction {
    fn value_variants<'a>() -> &'a [Self] {
        <Self as strum::VariantArray>::VARIANTS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.as_str()).help(match self {
            Self::Deny => "Block the call, and tell Claude the rule",
            Self::Ask => "Ask you first",
            Self::Count => "Let it run, and only count it",
        }))
    }
}

impl Args {
    fn reads_stdin(&self) -> bool {
        self.words == ["-"]
    }

    /// Fails for invalid flags, before any transcript is read.
    fn to_request(&self) -> Result<GuardRequest> {
        let conditions = self.conditions.to_conditions();
        if self.reads_stdin() {
            if !conditions.is_empty() || self.name.is_some() {
                let message = "- cannot be mixed with --name or a matching flag";
                return Err(create_usage_error(message, "edit the rows instead"));
            }
            ensure_piped_stdin(&self.from.from, "suggestions", "guard suggest")?;
        } else if !conditions.is_empty() {
            compile_matcher(&conditions)?;
            if self.conditions.command.len() + self.conditions.path.len() + self.conditions.content.len() == 0
            {
                let message = "--branch alone would stop every call on that branch";
                return Err(create_usage_error(message, Hint::SpecifyGuardConditions));
            }
        }
        let scope = match &self.project {
            Some(project) => GuardScope::Project(project.clone()),
            None if self.everywhere => GuardScope::Everywhere,
            None => GuardScope::Inferred,
        };
        Ok(GuardRequest {
            rule: self.words.join(" "),
            conditions,
            action: self.action,
            scope,
            name: self.name.clone(),
        })
    }
}

pub fn run(app: &App, args: Args) -> Result<Outcome> {
    let request = args.to_request()?;
    if !args.dry_run {
        app.memglean.recover_interrupted_change()?;
    }
    let query = HistoryQuery::default().paths(&args.from.from).depth(ScanDepth::Conversation);
    let history = app.memglean.load_history(&query)?;
    let guards = if args.reads_stdin() {
        GuardResolver::new(app, &history, &request)?.read_guards(io::stdin().lock())?
    } else {
        vec![app.memglean.draft_guard(&history, &request)?]
    };
    if guards.is_empty() {
        app.emit_status("No guard to add.");
        return Ok(history.outcome());
    }

    // The plan gives the final names, and fails for an invalid file before the user is asked.
    let existing = app.memglean.list_guards()?;
    let plan =
        app.memglean.plan_change(&history, &Vec::from_iter(guards.into_iter().map(Operation::AddGuard)))?;
    let results = list_guard_results(&plan);
    let summaries = replay_planned_guards(app, &query, &results)?;
    if args.dry_run {
        print_preview(app, &summaries, false)?;
        print_diffs(app, &app.ui, &plan.diffs)?;
        app.emit_status("Dry run: nothing was written");
        return Ok(history.outcome());
    }

    let edits_hook = results.iter().any(|result| result.hook != HookEdit::Unchanged);
    let mut accepted = Vec::new();
    for (result, summary) in results.into_iter().zip(summaries) {
        let needs_consent = !args.yes && (result.edit != GuardEdit::Unchanged || edits_hook);
        print_preview(app, slice::from_ref(&summary), needs_consent)?;
        report_sibling_guards(app, &existing, result);
        if !needs_consent
            || request_consent(app, result, edits_hook && accepted.is_empty(), args.reads_stdin())?
        {
            accepted.push((result.guard.clone(), summary));
        }
    }
    commit_guards(app, accepted).map(|()| history.outcome())
}

fn list_guard_results(report: &ChangeReport) -> Vec<&GuardResult> {
    let results = report.results.iter().filter_map(|result| match result {
        OperationResult::GuardAdded(result) => Some(result),
        _ => None,
    });
    results.collect()
}

/// A new or changed guard is replayed without its `added` time, which is not final.
fn replay_planned_guards(
    app: &App,
    query: &HistoryQuery,
    results: &[&GuardResult],
) -> Result<Vec<GuardSummary>> {
    let guards = results.iter().map(|result| Guard {
        added: result.guard.added.filter(|_| result.edit == GuardEdit::Unchanged),
        ..result.guard.clone()
    });
    Ok(app.memglean.replay_guards(query, guards.collect())?)
}

/// Prints `summaries` to stdout, or to stderr if stdout is for rows or a diff, or if `is_before_prompt`.
fn print_preview(app: &App, summaries: &[GuardSummary], is_before_prompt: bool) -> Result<()> {
    let write = |out: &mut dyn Write| write_guards(app, out, summaries);
    if is_before_prompt || app.ui.format() == Format::Jsonl {
        app.ui.print_details(is_before_prompt, write);
        return Ok(());
    }
    app.ui.print(write)
}

/// Names each of `existing` that is for the same rule as a new guard, because the new one does not replace it.
fn report_sibling_guards(app: &App, existing: &[Guard], GuardResult { guard, edit, .. }: &GuardResult) {
    let is_sibling = |other: &&Guard| {
        other.rule == guard.rule
            && (other.project == guard.project || other.project.is_none() || guard.project.is_none())
    };
    for other in existing.iter().filter(|_| *edit == GuardEdit::Added).filter(is_sibling) {
        let name = sanitize_line(&app.masker.mask(&other.name));
        app.emit_status(format_args!(
            "This rule's other guard stays: `memglean guard remove {name}` removes it."
        ));
    }
}

fn request_consent(
    app: &App,
    result: &GuardResult,
    edits_hook: bool,
    is_stdin_consumed: bool,
) -> Result<bool> {
    let settings = app.format_path(guard::get_settings_path(app));
    let hook = if edits_hook { format!(", and put its hook in {settings}") } else { String::new() };
    let question = match result.edit {
        GuardEdit::Added => format!("Add this guard{hook}?"),
        GuardEdit::ActionChanged => format!("Change this guard's action to {}{hook}?", result.guard.action),
        GuardEdit::Unchanged if edits_hook => format!("Put this guard's hook in {settings}?"),
        GuardEdit::Unchanged => return Ok(true),
    };
    let answer =
        if is_stdin_consumed { app.ui.confirm_on_terminal(question) } else { app.ui.confirm(question) };
    answer.ok_or_else(|| {
        let message = "nothing was changed, because there is no terminal to ask on";
        create_error(ErrorKind::ConsentDenied, message, Hint::GrantConsent)
    })
}

/// Commits the `accepted` guards as one change, and prints a row for each.
fn commit_guards(app: &App, accepted: Vec<(Guard, GuardSummary)>) -> Result<()> {
    if accepted.is_empty() {
        app.emit_status("Nothing was changed.");
        return Ok(());
    }
    let (operations, summaries): (Vec<_>, Vec<_>) =
        accepted.into_iter().map(|(guard, summary)| (Operation::AddGuard(guard), summary)).unzip();
    let report = app.memglean.commit_change(&History::default(), &operations)?;
    let results = list_guard_results(&report);
    let rows = Vec::from_iter(results.iter().zip(summaries).map(|(result, mut summary)| {
        summary.guard = guard::mask_guard(result.guard.clone(), &app.masker);
        let result = match result.edit {
            GuardEdit::Added => "added",
            GuardEdit::ActionChanged => "changed",
            GuardEdit::Unchanged => "unchanged",
        };
        ResultRow { result, guard: summary }
    }));
    print_results(app, &rows, |summary| &summary.guard)?;

    let changed_count = results.iter().filter(|result| result.edit != GuardEdit::Unchanged).count();
    if changed_count > 0 {
        let path = app.format_path(guard::get_guards_path(app));
        app.emit_status(format_args!("Saved {} in {path}.", format_count(changed_count, "guard")));
    }
    if results.iter().any(|result| result.hook != HookEdit::Unchanged) {
        let path = app.format_path(guard::get_settings_path(app));
        app.emit_status(format_args!("Installed the hook in {path}; running sessions use it too."));
    }
    app.emit_status(if report.has_changes {
        "`memglean undo` takes this back."
    } else {
        "Nothing was changed."
    });
    Ok(())
}
