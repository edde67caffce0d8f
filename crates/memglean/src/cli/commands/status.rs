//! `memglean status`.

use anyhow::Result;

use crate::cli::app::App;
use crate::cli::flags::{Filters, PathArgs};
use crate::cli::ui::Format;
use crate::cli::views::{status, status_summary};
use crate::environment::DamageReporting;
use crate::error::Outcome;
use crate::history::ScanDepth;

/// Show the directories and settings in use, and any problems
///
/// It fits one screen. With --project or --all it adds each project's memory, and how full its index is.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean status --project .")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// List every project, setting and damaged file
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(app: &App, args: Args) -> Result<Outcome> {
    // The report lists the damage itself.
    let mut memglean = app.memglean.clone();
    memglean.context.damage_reporting = DamageReporting::Never;
    let history =
        memglean.load_history(&args.filters.to_query(&args.paths.paths, ScanDepth::Conversation))?;
    let report = memglean.get_status(&history);
    match app.ui.format() {
        Format::Jsonl => app.ui.print_json_lines([&report])?,
        Format::Human if !args.all && !history.project_filter.has_selection() => app.ui.print(|out| {
            status_summary::write_summary(app, out, &report, &history.format_path_arguments(""))
        })?,
        format => app.ui.print(|out| status::write_report(app, out, format, &report))?,
    }
    Ok(if report.has_failures { Outcome::Failure } else { history.outcome() })
}
