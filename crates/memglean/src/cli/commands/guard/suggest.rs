//! `memglean guard suggest`.

use anyhow::Result;

use crate::api::JudgeSession;
use crate::cli::app::App;
use crate::cli::flags::{Filters, JudgeSelection, PathArgs};
use crate::cli::next_step;
use crate::cli::ui::Format;
use crate::cli::ui::text::format_count;
use crate::cli::views::guard_suggestions::print_suggestions;
use crate::error::Outcome;
use crate::guard::{GuardSuggestions, NoDraftReason};
use crate::history::{HistoryQuery, NO_SUCH_PROJECT, ScanDepth};
use crate::text::{format_code_span, quote_shell_argument};

/// Draft a guard for each saved rule that a matcher can express, with the past calls that it matches
///
/// It changes nothing. Offline it drafts only what a rule forbids by name, or what you refused while stating it. A judge drafts the others from their text.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean guard suggest --project . | memglean guard add -")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    judge: JudgeSelection,
}

pub fn run(app: &App, args: Args) -> Result<Outcome> {
    let judge = args.judge.select_judge(app)?.map(JudgeSession);
    let query = args.filters.to_query(&args.paths.paths, ScanDepth::Conversation);
    let result = app.memglean.suggest_guards(&query, judge.as_ref())?;
    print_suggestions(app, &result)?;
    if app.ui.format() == Format::Human {
        next_step::record_suggested_guards(app, &result);
    }
    if result.matched_nothing {
        app.ui.print_warning("no project matched --project");
        app.emit_hint(NO_SUCH_PROJECT);
    } else {
        app.emit_status(format_summary(&result, &query, judge.is_some(), app.ui.format()));
    }
    Ok(if result.has_read_failure { Outcome::Failure } else { Outcome::Success })
}

fn format_summary(
    result: &GuardSuggestions,
    query: &HistoryQuery,
    has_judge: bool,
    format: Format,
) -> String {
    let GuardSuggestions { suggestions, unguardable_rules, guarded_count, .. } = result;
    let rule_count = suggestions.len() + unguardable_rules.len() + guarded_count;
    if rule_count == 0 {
        return "No saved rules yet. `memglean review` and `memglean add` save them.".to_owned();
    }
    let counts = [
        (suggestions.len(), "can be guarded"),
        (*guarded_count, "already guarded"),
        (unguardable_rules.len(), "with no exact guard"),
    ];
    let counts =
        counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, label)| format!("{count} {label}"));
    let mut lines =
        vec![format!("{}: {}.", format_count(rule_count, "saved rule"), Vec::from_iter(counts).join(", "))];
    // The rows probably go to the command that would be suggested.
    if format == Format::Jsonl {
        return lines.concat();
    }
    let is_unjudged =
        |reason| !matches!(reason, NoDraftReason::DeclinedByJudge | NoDraftReason::InvalidJudgeDraft);
    if !has_judge && unguardable_rules.iter().any(|rule| is_unjudged(rule.reason)) {
        lines.push("With --judge, a model may draft some of the others.".to_owned());
    }
    if !suggestions.is_empty() {
        lines.push(format!("Next: {}", format_code_span(&format_add_pipeline(query))));
    } else if !unguardable_rules.is_empty() {
        lines.push("To write one yourself: `memglean guard add NAME --command COMMAND`".to_owned());
    }
    lines.join("\n")
}

/// The pipeline that asks about each suggestion of `query`. It needs no judge, because the verdicts are cached.
fn format_add_pipeline(query: &HistoryQuery) -> String {
    let format_arguments = |prefix: &str, values: &[String]| {
        values
            .iter()
            .map(|value| format!(" {prefix}{}", quote_shell_argument(value)))
            .collect::<Vec<_>>()
            .concat()
    };
    let paths = Vec::from_iter(query.paths.iter().map(|path| path.to_string_lossy().into_owned()));
    let selection = [
        format_arguments("", &paths),
        format_arguments("--project ", &query.projects),
        format_arguments("--exclude ", &query.excluded_projects),
        format_arguments("--since ", query.since.as_slice()),
        format_arguments("--until ", query.until.as_slice()),
    ];
    format!(
        "memglean guard suggest{} | memglean guard add -{}",
        selection.concat(),
        format_arguments("--from ", &paths)
    )
}
