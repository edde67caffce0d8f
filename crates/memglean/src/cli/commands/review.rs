//! `memglean review`.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::api::ResultFilter;
use crate::cli::app::App;
use crate::cli::flags::{self, Filters, JudgeSelection, MemoryDirArgs};
use crate::cli::next_step;
use crate::cli::review::{PartialProposals, ReviewInput, ReviewOptions, ReviewScreen, ReviewSummary};
use crate::cli::tui::worker::BackgroundWorker;
use crate::cli::tui::{self, Screen, ScreenDriver};
use crate::cli::ui::text::format_count;
use crate::cli::views::changes;
use crate::error::{Outcome, create_usage_error};
use crate::history::{History, ScanDepth};
use crate::operations::{self, Destination, Destinations};
use crate::pipeline::{self, MemoryAndLedgerSnapshot, ProposeOptions};

/// Decide on proposals in the terminal, one key each
///
/// Ready proposals come first. Each decision is saved as it is made, and `memglean undo` takes a whole review back.
/// With a judge, it opens on the first finished proposals while the rest are judged.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean review --project .")]
pub struct Args {
    /// Where the transcripts are, or - to read proposals, turns, facts or ids [default: $CLAUDE_CONFIG_DIR, else ~/.claude]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The destination to offer first [default: CLAUDE.md for a hard rule, else memory]
    #[arg(long, value_name = "DESTINATION", ignore_case = true)]
    to: Option<Destination>,
    #[command(flatten)]
    memory_dir: MemoryDirArgs,
    #[command(flatten)]
    result_filter: ResultFilter,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    judge: JudgeSelection,
}

pub fn run(app: &App, args: Args) -> Result<Outcome> {
    tui::require_terminal("review", ReviewScreen::NO_TERMINAL_HINT)?;
    app.memglean.recover_interrupted_change()?;
    let has_judge = args.judge.select_judge(app)?.is_some();
    let mut input = if args.paths.iter().any(|path| path == Path::new("-")) {
        read_piped_input(app, &args)?
    } else {
        let query = args.filters.to_query(&args.paths, ScanDepth::Conversation);
        let history = Arc::new(app.memglean.load_history(&query)?.require_transcripts(app)?);
        let mut input = if has_judge {
            start_judge_worker(app, &args, history)?
        } else {
            generate_offline_input(app, &args, history)?
        };
        // The sort is stable, so the current project stays first in both groups.
        input.initial.proposals.sort_by_key(|proposal| proposal.needs_wording);
        input
    };
    input.destinations.confirm_checked_in_directories(app);
    input.destinations.allow_missing_projects(|_| args.memory_dir.allow_missing);
    let outcome = input.history.outcome();
    let options =
        ReviewOptions { destination: args.to, limit: args.result_filter.limit, judge: args.judge.clone() };
    let Some(mut screen) = ReviewScreen::new(app, input, options) else {
        app.emit_status("Nothing to review. `memglean propose --all` lists what is known or decided");
        if args.judge.get_offline_notice(app).is_some() {
            app.emit_status("Offline it finds few rules; `memglean setup` has a model look for more");
        }
        return Ok(outcome);
    };
    let result = screen.run_event_loop();
    print_summary(app, screen.into_summary()).and(result).map(|()| outcome)
}

fn read_piped_input(app: &App, args: &Args) -> Result<ReviewInput> {
    if args.paths.len() > 1 || args.judge.args.judge.is_some() {
        let hint = "give any PATH and --judge to the `memglean propose` that feeds the pipe";
        return Err(create_usage_error(
            "- reads finished proposals, and takes neither a PATH nor --judge",
            hint,
        ));
    }
    let memory_dir = args.memory_dir.memory_dir.as_deref();
    let (mut batch, history) = flags::read_piped_proposals(app, &[], &args.filters, memory_dir.is_none())?;
    batch.proposals = args.result_filter.select_proposals(batch.proposals, true).proposals;
    let destinations = batch.resolve_destinations(app, &history, memory_dir)?;
    let initial = PartialProposals { proposals: batch.proposals, remaining_turn_count: 0 };
    Ok(ReviewInput { history: Arc::new(history), destinations, initial, backlog_worker: None })
}

/// The screen reuses the snapshot that the pipeline loaded.
fn generate_offline_input(app: &App, args: &Args, history: Arc<History>) -> Result<ReviewInput> {
    let options =
        ProposeOptions { min_score: args.result_filter.mining_score(), ..ProposeOptions::default() };
    let mut snapshot = MemoryAndLedgerSnapshot::load(app)?;
    let proposals = pipeline::generate_proposals(app, &history, &mut snapshot, &options)?;
    let proposals = args.result_filter.select_proposals(proposals, false).proposals;
    let mut destinations = Destinations::new(app, snapshot, args.memory_dir.memory_dir.as_deref());
    destinations.add_proposal_projects(app, &proposals, &history);
    let initial = PartialProposals { proposals, remaining_turn_count: 0 };
    Ok(ReviewInput { history, destinations, initial, backlog_worker: None })
}

/// Starts the judge on a worker, and waits only for its first undecided proposal.
fn start_judge_worker(app: &App, args: &Args, history: Arc<History>) -> Result<ReviewInput> {
    let (judge_selection, filter, worker_history) =
        (args.judge.clone(), args.result_filter.clone(), history.clone());
    let worker =
        BackgroundWorker::spawn(app, Some(Arc::new(app.ui.clone())), move |context, send_output| {
            // The first output opens the screen, so it must not be empty.
            let has_output = Cell::new(false);
            let send_proposals = |proposals, remaining_turn_count| {
                let proposals = filter.select_proposals(proposals, false).proposals;
                if has_output.get() || !proposals.is_empty() {
                    has_output.set(true);
                    send_output(PartialProposals { proposals, remaining_turn_count });
                }
            };
            let judge = judge_selection.select_judge(context)?;
            let options = ProposeOptions {
                min_score: filter.mining_score(),
                judge: judge.as_ref(),
                on_partial_result: Some(&send_proposals),
                ..ProposeOptions::default()
            };
            let mut snapshot = MemoryAndLedgerSnapshot::load(context)?;
            send_proposals(
                pipeline::generate_proposals(context, &worker_history, &mut snapshot, &options)?,
                0,
            );
            Ok(())
        })?;
    let (initial, backlog_worker) = match worker.wait_for_first_output()? {
        Some(initial) => (initial, Some(worker)),
        None => (PartialProposals::default(), None),
    };
    let memory_dir = args.memory_dir.memory_dir.as_deref();
    let mut destinations = Destinations::load(app, &initial.proposals, &history, memory_dir)?;
    if initial.remaining_turn_count > 0 {
        // Consent for a project's directory can only be requested before the screen opens.
        destinations.add_history_projects(app, &history);
    }
    Ok(ReviewInput { history, destinations, initial, backlog_worker })
}

fn print_summary(app: &App, summary: ReviewSummary) -> Result<()> {
    let ReviewSummary {
        results,
        guard_summaries,
        undecided_count,
        offered_ids,
        remaining_turn_count,
        messages,
        judge_error,
    } = summary;
    next_step::record_shown_keys(app, offered_ids);
    changes::print_results(app, &results)?;
    messages.into_iter().for_each(|(level, message)| app.event_handler.emit(level, message));
    guard_summaries.iter().for_each(|summary| app.emit_status(summary));
    let suffix = if undecided_count > 0 {
        format!("; {undecided_count} left for another time")
    } else {
        String::new()
    };
    if results.is_empty() {
        app.emit_status(format_args!("Nothing decided{suffix}"));
    } else {
        let counts = operations::summarize_results(&results);
        app.emit_status(format_args!("{counts}{suffix}. `memglean undo` takes this review back"));
    }
    if remaining_turn_count > 0 {
        let turns = format_count(remaining_turn_count, "turn");
        app.emit_status(format_args!("The judge had up to {turns} left; the next run goes on from there"));
    }
    app.prompt_for_imports(results.iter().filter_map(|result| result.unloaded.as_ref()))?;
    judge_error.map_or(Ok(()), Err)
}
