//! `memglean show`.

use anyhow::Result;
use memglean_core::propose::Status;

use crate::cli::app::App;
use crate::cli::flags::{Filters, FromPathArgs};
use crate::cli::ui::Format;
use crate::cli::views::proposals::ProposalDetails;
use crate::cli::views::turns::print_turn;
use crate::error::Outcome;
use crate::history::ScanDepth;
use crate::operations::lookup;

/// Show a proposal or a turn in its conversation
///
/// A proposal is shown with the file that it would be. `search` shows the ids of turns.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean show 3fa1c09b2e")]
pub struct ShowArgs {
    /// The id of a proposal or a turn, the start of it, or a proposal's name
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    /// Also say why a proposal scored as it did
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    from: FromPathArgs,
    #[command(flatten)]
    filters: Filters,
}

pub fn run_show(app: &App, args: ShowArgs) -> Result<Outcome> {
    // The turn store may lack the preceding replies, so those are read afterwards from the few cited transcripts.
    let uses_store = args.from.from.is_empty() && !args.filters.no_store;
    let depth = if uses_store { ScanDepth::Replies } else { ScanDepth::Conversation };
    let mut history = app.memglean.load_history(&args.filters.to_query(&args.from.from, depth))?;
    let (turn_ids, proposal_ids): (Vec<_>, Vec<_>) =
        args.ids.into_iter().partition(|id| lookup::is_turn_id(id));
    let turns = lookup::find_turns(&history, &turn_ids)?;
    let proposals = app.memglean.find_proposals(&history, &proposal_ids)?.proposals;
    if uses_store {
        let evidence =
            proposals.iter().flat_map(|proposal| &proposal.evidence).map(|evidence| &evidence.source);
        let paths =
            turns.iter().map(|turn| &turn.source).chain(evidence).map(|source| source.path.clone()).collect();
        history.load_preceding_replies(app, &paths);
    }
    let path_arguments = history.format_path_arguments("--from ");
    for turn in lookup::find_turns(&history, &turn_ids)? {
        print_turn(app, &history, turn)?;
        app.emit_status(format_args!(
            "Save it in your own wording: memglean add 'THE RULE' --turn {}{path_arguments}",
            turn.id
        ));
    }
    let includes_reasons = args.explain || app.ui.format() == Format::Jsonl;
    for proposal in proposals {
        let details = ProposalDetails::new(app, &history, &proposal, includes_reasons)?;
        match app.ui.format() {
            Format::Jsonl => app.ui.print_json_lines([details])?,
            Format::Markdown => app.ui.print(|out| details.write_markdown(app, out))?,
            Format::Human => app.ui.print(|out| details.write_human(app, out))?,
        }
        if matches!(proposal.status, Status::New | Status::Dropped) {
            let arguments = format!("{}{path_arguments}", proposal.id);
            app.emit_status(format_args!(
                "Accept it: memglean apply {arguments}\nReject it: memglean reject {arguments}"
            ));
            if !proposal.related.is_empty() {
                app.emit_status(format_args!(
                    "Replace a related rule: memglean apply {arguments} --instead-of FILE"
                ));
            }
        }
    }
    Ok(history.outcome())
}
