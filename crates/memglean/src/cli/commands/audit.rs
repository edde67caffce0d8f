//! `memglean audit` and `memglean report`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use super::change::run_operation_and_print;
use crate::api::{AuditOptions, JudgeSession};
use crate::audit::RuleList;
use crate::cli::app::App;
use crate::cli::flags::{Filters, JudgeSelection, PathArgs};
use crate::cli::{audit_review, report, views};
use crate::error::{Outcome, WithHint, create_usage_error};
use crate::history::{History, ScanDepth};
use crate::operations::Operation;
use crate::storage::transaction;

const DEFAULT_REPORT_FILE: &str = "memglean-report.html";

/// Find what is wrong with memory, and why you repeated yourself
///
/// PATH may also be a memory directory. Exits with 3 when there are errors or warnings.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean audit --project . --fix --dry-run")]
pub struct AuditArgs {
    #[command(flatten)]
    paths: PathArgs,
    /// First index unindexed files, repair dead links and quote broken YAML
    #[arg(long)]
    fix: bool,
    /// Go through the memories on a screen, to keep, forget, edit, merge, promote, guard or fix each
    #[arg(long, conflicts_with = "dry_run")]
    review: bool,
    /// Print what --fix would change, as a diff, and change nothing
    #[arg(long, requires = "fix")]
    dry_run: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    judge: JudgeSelection,
}

pub fn run_audit(app: &App, args: AuditArgs) -> Result<Outcome> {
    if args.review {
        audit_review::require_terminal()?;
        app.memglean.recover_interrupted_change()?;
    }
    let judge = args.judge.select_judge(app)?.filter(|_| !args.dry_run).map(JudgeSession);
    let history =
        app.memglean.load_history(&args.filters.to_query(&args.paths.paths, ScanDepth::Conversation))?;
    if args.fix {
        run_operation_and_print(app, &history, Operation::Repair, args.dry_run)?;
    }
    let audit = app.memglean.audit_memory(&history, &AuditOptions { judge: judge.as_ref() })?;
    if args.review && !audit.matched_nothing {
        return audit_review::run(app, &history, &audit).map(|()| history.outcome());
    }
    if !args.dry_run {
        views::audit::print_audit_report(app, &audit)?;
    }
    Ok(audit.outcome())
}

/// Write the proposals and the audit as one offline HTML page
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean report --since \"3 months\" --output memory.html")]
pub struct ReportArgs {
    #[command(flatten)]
    paths: PathArgs,
    /// The file to write, or - [default: memglean-report.html on a terminal, - in a pipe]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    filters: Filters,
}

pub fn run_report(app: &App, args: ReportArgs) -> Result<Outcome> {
    let file = args.output.or_else(|| io::stdout().is_terminal().then(|| DEFAULT_REPORT_FILE.into()));
    let file = file.filter(|file| file != Path::new("-")).map(|file| app.to_absolute_path(&file));
    if let Some(file) = file.as_ref().filter(|file| is_transcript_or_memory(file)) {
        let message = format!("{} exists and is not a report", app.format_path(file));
        return Err(create_usage_error(message, "give --output a name that ends in .html"));
    }
    let query = args.filters.to_query(&args.paths.paths, ScanDepth::Conversation);
    let (mut history, time_range) = History::load_without_time_range(app, &query)?;
    let mut audit = app.memglean.audit_memory(&history, &AuditOptions::default())?;
    // Rule statistics cover the whole history, and the rest of the page only `time_range`.
    let rule_list = RuleList::replay_and_build(app, &query, &history, &audit, time_range.as_ref())?;
    if let Some(time_range) = time_range {
        history.apply_time_range(time_range);
        audit = app.memglean.audit_memory(&history, &AuditOptions::default())?;
    }
    if audit.directories.is_empty() {
        history = history.require_transcripts(app)?;
    }
    let page = report::render_report(app, &history, &args.filters, &audit, &rule_list)?;
    match file {
        None => app.ui.print(|out| out.write_all(page.as_bytes()))?,
        Some(file) => {
            // The page quotes private conversations, so only the owner may read it.
            transaction::replace_private_file(&file, page.into_bytes())
                .with_context(|| format!("cannot write {}", file.display()))
                .with_hint("give --output a file in a writable directory that has free space")?;
            app.emit_status(format_args!("Wrote {}; open it in a browser.", app.format_path(&file)));
        }
    }
    // Findings are the page's content, not a failure.
    Ok(if audit.outcome() == Outcome::Failure { Outcome::Failure } else { Outcome::Success })
}

/// Whether writing the report to `file` may overwrite a transcript or a memory, as `report -o session.jsonl` would.
fn is_transcript_or_memory(file: &Path) -> bool {
    file.exists() && file.extension().is_some_and(|extension| extension == "jsonl" || extension == "md")
}
