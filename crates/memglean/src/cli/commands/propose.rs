//! `memglean propose`.

use std::mem;

use anyhow::Result;
use memglean_core::path::file_name;
use memglean_core::propose::Proposal;
use memglean_core::turns::Agent;

use crate::api::{JudgeSession, ProposalList, ProposeOptions, ResultFilter};
use crate::cli::app::App;
use crate::cli::flags::{Filters, JudgeSelection, PathArgs};
use crate::cli::next_step::{NextStepInput, format_next_step};
use crate::cli::ui::Format;
use crate::cli::ui::text::{format_count, quote_shell_argument};
use crate::cli::views::proposals;
use crate::config::JudgeConsentState;
use crate::error::Outcome;
use crate::history::{History, ScanDepth, format_agent_names, list_other_agents_with_sessions};
use crate::pipeline::expiring;

/// How many proposals of each project the human format shows, unless a project or a limit is given.
const DEFAULT_LIMIT_PER_PROJECT: usize = 5;

/// Propose rules from what you told Claude (the default command)
///
/// The best of each project are first. The last line is the next step.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean propose --project . --type feedback")]
pub struct ProposeArgs {
    #[command(flatten)]
    paths: PathArgs,
    /// Also list what is already known, accepted, rejected, or dropped by a judge
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    result_filter: ResultFilter,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    judge: JudgeSelection,
}

pub fn run_propose(app: &App, args: ProposeArgs) -> Result<Outcome> {
    let judge = args.judge.select_judge(app)?.map(JudgeSession);
    let depth = if judge.is_some() { ScanDepth::Conversation } else { ScanDepth::Replies };
    let mut history = app.memglean.load_history(&args.filters.to_query(&args.paths.paths, depth))?;
    let options =
        ProposeOptions { filter: args.result_filter, include_decided: args.all, judge: judge.as_ref() };
    let (list, snapshot) = app.memglean.generate_proposals_with_snapshot(&history, &options)?;
    // The ledger may hold proposals after every transcript was deleted.
    if list.total_count == 0 {
        history = history.require_transcripts(app)?;
    }

    let (proposals, format) = (&list.proposals, app.ui.format());
    let is_unlimited = history.project_filter.has_selection() || options.filter.limit.is_some();
    let limit_per_project = if is_unlimited { usize::MAX } else { DEFAULT_LIMIT_PER_PROJECT };
    let format_project_command = |project: &str| {
        let (paths, project) =
            (history.format_path_arguments(""), format_project_argument(project, proposals));
        format!("memglean propose{paths} --project {project}")
    };
    match format {
        Format::Jsonl => app.ui.print_json_lines(proposals)?,
        Format::Markdown => app.ui.print(|out| proposals::write_markdown(app, out, proposals))?,
        Format::Human => app.ui.print(|out| {
            proposals::write_human(app, out, proposals, limit_per_project, format_project_command)
        })?,
    }
    if !app.ui.is_quiet() {
        let unread_agents = list_unread_agents(app, &history);
        let is_judge_undecided = args.judge.get_offline_notice(app).is_some()
            && app.config.judge.consent() == JudgeConsentState::Unasked;
        let input = NextStepInput {
            history: &history,
            snapshot: &snapshot,
            proposals,
            is_judge_undecided,
            has_unread_agents: !unread_agents.is_empty(),
        };
        expiring::warn_about_expiring_proposals(app, proposals);
        app.emit_status(format_summary(&history, &list, &unread_agents));
        // The hint about a project that matches nothing is the next step.
        if list.total_count > 0 || !history.has_empty_selection() {
            app.emit_status(format_next_step(app, &input));
        }
    }
    // Freeing these would only delay the exit.
    mem::forget((list, snapshot));
    Ok(history.finish())
}

/// The directory name of `project` if that is unique among `proposals`, else its path.
fn format_project_argument(project: &str, proposals: &[Proposal]) -> String {
    let name = file_name(project).to_lowercase();
    let is_ambiguous = proposals
        .iter()
        .any(|other| *other.project != *project && file_name(&other.project).to_lowercase() == name);
    quote_shell_argument(if is_ambiguous || name.starts_with(['-', '~']) { project } else { &name })
}

/// The other agents that have sessions, for the human format, until the user has chosen which agents to read.
fn list_unread_agents(app: &App, history: &History) -> Vec<Agent> {
    let is_undecided = app.config.agents.is_none() && history.agents == [Agent::Claude];
    match is_undecided && app.ui.format() == Format::Human {
        true => list_other_agents_with_sessions(app, &[]),
        false => Vec::new(),
    }
}

fn format_summary(history: &History, list: &ProposalList, unread_agents: &[Agent]) -> String {
    let ProposalList { proposals, decided_count, .. } = list;
    let mut summary = match proposals.chunk_by(|a, b| a.project == b.project).count() {
        0 => "No proposals".to_owned(),
        count => {
            format!("{} for {}", format_count(proposals.len(), "proposal"), format_count(count, "project"))
        }
    };
    summary += &format!(", from {}", history.format_summary());
    if *decided_count > 0 {
        summary += &format!("; {decided_count} known or decided (--all)");
    }
    if !unread_agents.is_empty() {
        summary += &format!("; {} not read", format_agent_names(unread_agents));
    }
    summary
}
