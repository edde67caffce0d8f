//! `memglean calls`.

use std::mem;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use memglean_core::calls::CallOutcome;

use crate::cli::app::App;
use crate::cli::flags::{Filters, MatchFlags, PathArgs};
use crate::cli::ui::Format;
use crate::cli::ui::text::format_count;
use crate::cli::views::calls::{warn_about_unparsed_calls, write_calls};
use crate::error::Outcome;
use crate::events::WarningKind;
use crate::history::{CallQuery, NO_SUCH_PROJECT, ScanDepth, build_no_transcripts_error};

/// List the tool calls that Claude made, and how each ended
///
/// Repeated flags of one kind are alternatives, and different kinds must all hold. Secrets are masked.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean calls --command 'git push' --branch main --since 30d")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// Only these tools, such as Bash or Edit, separated by commas
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Matching")]
    tool: Vec<String>,
    /// Only these outcomes, separated by commas
    #[arg(long, value_delimiter = ',', ignore_case = true, help_heading = "Matching")]
    #[arg(value_parser = build_outcome_parser())]
    outcome: Vec<CallOutcome>,
    #[command(flatten)]
    conditions: MatchFlags,
    #[command(flatten)]
    filters: Filters,
}

fn build_outcome_parser() -> impl TypedValueParser<Value = CallOutcome> {
    let outcomes = || CallOutcome::ALL.iter().copied();
    PossibleValuesParser::new(outcomes().map(CallOutcome::as_str)).try_map(move |name| {
        outcomes().find(|outcome| name.eq_ignore_ascii_case(outcome.as_str())).ok_or("unknown outcome")
    })
}

pub fn run(app: &App, args: Args) -> Result<Outcome> {
    let query = CallQuery {
        history: args.filters.to_query(&args.paths.paths, ScanDepth::Turns),
        tools: args.tool,
        outcomes: args.outcome,
        conditions: args.conditions.to_conditions(),
    };
    let list = app.memglean.list_calls(&query)?;
    if list.transcript_count == 0 {
        return Err(build_no_transcripts_error(
            app,
            &query.history.paths,
            &query.history.resolve_agents(app)?,
        ));
    }
    if list.is_project_unknown && list.calls.is_empty() {
        app.emit_warning(WarningKind::Filter, "no transcripts belong to the selected project");
        app.emit_hint(NO_SUCH_PROJECT);
    }
    match app.ui.format() {
        Format::Jsonl => app.ui.print_json_lines(&list.calls)?,
        _ => app.ui.print(|out| write_calls(app, out, &list.calls))?,
    }
    warn_about_unparsed_calls(app, &list.unparsed_calls);
    let (calls, transcripts) =
        (format_count(list.calls.len(), "call"), format_count(list.transcript_count, "transcript"));
    app.emit_status(format_args!("{calls} in {transcripts}"));
    let outcome = if list.has_failures { Outcome::Failure } else { Outcome::Success };
    // Freeing the calls would only delay the exit.
    mem::forget(list);
    Ok(outcome)
}
