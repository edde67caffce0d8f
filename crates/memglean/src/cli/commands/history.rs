//! The commands that list parts of the history: `turns`, `facts` and `search`.

use anyhow::Result;

use crate::api::{FactOptions, ResultFilter};
use crate::cli::app::App;
use crate::cli::flags::{Filters, FromPathArgs, PathArgs};
use crate::cli::ui::Format;
use crate::cli::ui::text::{format_count, quote_shell_argument};
use crate::cli::views::turns::{ListingItem, write_search_results};
use crate::error::Outcome;
use crate::history::ScanDepth;

/// The default limit of `search` in the human format: about one screen.
const DEFAULT_MATCH_LIMIT: usize = 10;

/// List what you typed
///
/// Tool output, summaries, pastes and secrets are left out.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean turns --project . --since yesterday")]
pub struct TurnsArgs {
    #[command(flatten)]
    paths: PathArgs,
    #[command(flatten)]
    filters: Filters,
}

pub fn run_turns(app: &App, args: TurnsArgs) -> Result<Outcome> {
    let query = args.filters.to_query(&args.paths.paths, ScanDepth::Turns);
    let history = app.memglean.load_history(&query)?.require_transcripts(app)?;
    let items = history.turns.iter().map(|turn| {
        let origin = if turn.agent.is_claude() { turn.channel.as_str() } else { turn.agent.as_str() };
        let label = format!("{} {origin}", app.format_date(turn.source.time));
        ListingItem { project: &turn.project, label, text: &turn.text }
    });
    app.print_listing(&history.turns, items)?;
    app.emit_status(history.format_summary());
    Ok(history.finish())
}

/// List your corrections and preferences, sentence by sentence
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean facts --corrections --since 7d")]
pub struct FactsArgs {
    #[command(flatten)]
    paths: PathArgs,
    /// List every correction, one-offs too
    #[arg(long)]
    corrections: bool,
    #[command(flatten)]
    result_filter: ResultFilter,
    #[command(flatten)]
    filters: Filters,
}

pub fn run_facts(app: &App, args: FactsArgs) -> Result<Outcome> {
    let query = args.filters.to_query(&args.paths.paths, ScanDepth::Replies);
    let history = app.memglean.load_history(&query)?.require_transcripts(app)?;
    let options = FactOptions { filter: args.result_filter, corrections_only: args.corrections };
    let facts = app.memglean.extract_facts(&history, &options)?;
    let items = facts.iter().map(|fact| ListingItem {
        project: &fact.project,
        label: format!("{} {:.2} {}", app.format_date(fact.source.time), fact.score, fact.kind),
        text: &fact.quote,
    });
    app.print_listing(&facts, items)?;
    let count = format_count(facts.len(), if args.corrections { "correction" } else { "fact" });
    app.emit_status(format_args!("{count} from {}", history.format_summary()));
    Ok(history.finish())
}

/// Find the turns in which you typed some words
///
/// It lists the turns that hold all the words, best first.
///
/// Case, letter width and the Chinese script don't matter, and the start of a word is enough.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean search migration --since october --until october")]
pub struct SearchArgs {
    /// What to look for; put -- before a word that starts with a dash
    #[arg(value_name = "WORD", required = true)]
    words: Vec<String>,
    /// Only the best N [default: 10 for people, else all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    from: FromPathArgs,
    #[command(flatten)]
    filters: Filters,
}

pub fn run_search(app: &App, args: SearchArgs) -> Result<Outcome> {
    let query = args.filters.to_query(&args.from.from, ScanDepth::Turns).search(args.words.join(" "));
    let history = app.memglean.load_history(&query)?.require_transcripts(app)?;
    let (mut turns, format) = (history.search_matches(), app.ui.format());
    let search = history.search_query().expect("the query has search terms");
    let match_count = turns.len();
    turns.truncate(args.limit.unwrap_or(if format == Format::Human {
        DEFAULT_MATCH_LIMIT
    } else {
        match_count
    }));
    match format {
        Format::Jsonl => app.ui.print_json_lines(&turns)?,
        _ => app.ui.print(|out| write_search_results(app, out, search, &turns))?,
    }
    let mut summary = format!("{} among {}", format_count(match_count, "match"), history.format_summary());
    if turns.len() < match_count {
        summary += &format!("; the best {} shown (--limit {match_count} for all)", turns.len());
    }
    if let Some(best) = turns.first().filter(|_| format == Format::Human) {
        let (id, path_arguments) = (quote_shell_argument(&best.id), history.format_path_arguments("--from "));
        summary += &format!(". Next: memglean show {id}{path_arguments}");
    }
    app.emit_status(summary);
    Ok(history.finish())
}
