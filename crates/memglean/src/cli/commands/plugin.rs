//! The commands that the Claude Code plugin runs: `shortlist`, `record` and `hook`.
//!
//! The skill runs `shortlist` without asking, with arguments that old transcripts may have influenced. It must
//! therefore never gain a flag that runs or sends anything, or that writes a file other than the turn store.

use std::io::{self, IsTerminal, Read};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Result;
use memglean_core::facts::MemoryType;
use memglean_core::propose::{Proposal, Status};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::Memglean;
use crate::cli::app::App;
use crate::cli::flags::Filters;
use crate::cli::ui::Ui;
use crate::cli::views::turns::ListingItem;
use crate::error::{ErrorKind, Outcome, create_error, create_usage_error};
use crate::history::ScanDepth;
use crate::operations::{Notification, read_limited_input};
use crate::pipeline::skill::{self, SkillVerdict};
use crate::text::{format_count, sanitize_line, truncate_end};

const MAX_VERDICT_INPUT_MIB: u64 = 8;
const VERDICT_FORMAT_HINT: &str = r#"give a line {"id", "type", "quote", "rule"} for each statement to keep, and {"drop": [ID, …]} for other turns"#;
/// A session waits for its start hooks. This leaves time to print and exit within one second.
const HOOK_TIMEOUT: Duration = Duration::from_millis(900);
/// Shorter than [`HOOK_TIMEOUT`], so that slow rule checks do not suppress the count of proposals.
const RULE_CHECK_TIMEOUT: Duration = Duration::from_millis(800);
const MAX_HOOK_RULE_COLUMNS: usize = 60;
const MAX_HOOK_EVENT_BYTES: u64 = 1 << 20;
/// Names the client that runs the hook. It is `cli` in a terminal.
const ENTRYPOINT_VARIABLE: &str = "CLAUDE_CODE_ENTRYPOINT";

/// List a page of the turns that an agent has not judged yet; it runs nothing, sends nothing and changes none of your files
#[derive(Debug, clap::Args)]
#[command(args_override_self = true, after_help = "Example:\n  memglean shortlist --project . --page 2")]
pub struct ShortlistArgs {
    /// Which page, each under 25,000 bytes; the likeliest turns are on the first
    #[arg(long, value_name = "N", default_value = "1")]
    page: NonZeroUsize,
    /// Only the likeliest N turns
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    filters: Filters,
}

pub fn run_shortlist(app: &App, args: ShortlistArgs) -> Result<Outcome> {
    let query = args.filters.to_query(&[], ScanDepth::Conversation);
    let history = app.memglean.load_history(&query)?.require_transcripts(app)?;
    let facts = app.load_ranker()?.facts(&history.turns, 0.0);
    let pages = skill::build_shortlist_pages(app, &history, &facts, args.limit.unwrap_or(usize::MAX))?;
    let page = pages.get(args.page.get() - 1).map(Vec::as_slice).unwrap_or_default();
    let items = page.iter().map(|row| ListingItem {
        project: &row.turn.project,
        label: row.turn.id.clone(),
        text: &row.entry.text,
    });
    app.print_listing(page, items)?;
    let total = format_count(pages.iter().map(Vec::len).sum(), "new turn");
    app.emit_status(match (pages.len(), page.len()) {
        (0, _) => "No new turns. `memglean review` opens what is still undecided".to_owned(),
        (page_count, 0) => format!("The last page is {page_count}, of {total}"),
        (page_count, row_count) => format!("Page {} of {page_count}: {row_count} of {total}", args.page),
    });
    drop(pages);
    Ok(history.finish())
}

/// Record an agent's verdicts on the turns of `shortlist`, read as JSON Lines from a pipe
///
/// What it keeps becomes finished proposals, to apply, reject or review. No memory is written.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean shortlist | ./my-agent | memglean record")]
pub struct RecordArgs {
    #[command(flatten)]
    filters: Filters,
}

/// The fields of a proposal that the agent needs to choose one. It wrote the others itself.
#[derive(Serialize)]
struct RecordedRow<'a> {
    id: &'a str,
    #[serde(rename = "type")]
    kind: MemoryType,
    description: &'a str,
    sessions: usize,
    status: Status,
}

pub fn run_record(app: &App, args: RecordArgs) -> Result<Outcome> {
    if io::stdin().is_terminal() {
        return Err(create_usage_error("record reads verdicts from a pipe", VERDICT_FORMAT_HINT));
    }
    let (verdicts, dropped_ids) = read_verdicts(io::stdin().lock())?;
    let query = args.filters.to_query(&[], ScanDepth::Conversation);
    let history = app.memglean.load_history(&query)?.require_transcripts(app)?;
    let proposals = skill::record_verdicts(app, &history, &verdicts, &dropped_ids)?;
    let rows = proposals.iter().map(|Proposal { id, kind, description, sessions, status, .. }| RecordedRow {
        id,
        kind: *kind,
        description,
        sessions: *sessions,
        status: *status,
    });
    let items = proposals.iter().map(|Proposal { id, project, description, status, .. }| {
        let label = if *status == Status::New { id.clone() } else { format!("{id} (not new)") };
        ListingItem { project, label, text: description }
    });
    app.print_listing(rows, items)?;
    let count = format_count(
        proposals.iter().filter(|proposal| proposal.status == Status::New).count(),
        "new proposal",
    );
    app.emit_status(format_args!("Recorded, with {count}. Next: memglean apply ID, reject ID or review"));
    Ok(history.outcome())
}

/// Returns the verdicts that keep a statement, and the IDs of the turns to drop.
fn read_verdicts(input: impl Read) -> Result<(Vec<SkillVerdict>, Vec<String>)> {
    let bytes = read_limited_input(input, MAX_VERDICT_INPUT_MIB, "record fewer pages at a time")?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let (mut verdicts, mut dropped_ids) = (Vec::new(), Vec::new());
    for (row_number, row) in (1..).zip(serde_json::Deserializer::from_str(&text).into_iter::<Value>()) {
        let parsed = row.and_then(|row| match row.get("drop") {
            Some(ids) => Vec::<String>::deserialize(ids).map(|ids| dropped_ids.extend(ids)),
            None => SkillVerdict::deserialize(&row).map(|verdict| verdicts.push(verdict)),
        });
        parsed.map_err(|error| {
            let message = format!("verdict {row_number}: {error}. Nothing was recorded");
            create_error(ErrorKind::InvalidInput, message, VERDICT_FORMAT_HINT)
        })?;
    }
    if verdicts.is_empty() && dropped_ids.is_empty() {
        return Err(create_error(ErrorKind::InvalidInput, "stdin contains no verdict", VERDICT_FORMAT_HINT));
    }
    Ok((verdicts, dropped_ids))
}

/// Claude Code's SessionStart hook: say in one line that a rule was broken or there is something new to remember
///
/// It reads the event on standard input, prints nothing or one {"systemMessage": …}, and always exits with 0.
/// It sends nothing, speaks at most once a day in a project, and gives up after a second.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  echo '{\"cwd\": \".\"}' | memglean hook")]
pub struct HookArgs {}

#[derive(Deserialize)]
struct HookEvent {
    cwd: Option<PathBuf>,
    hook_event_name: Option<String>,
    source: Option<String>,
    agent_id: Option<String>,
}

impl HookEvent {
    /// False in a subagent or a script, where no user sees the message, and after a compaction.
    fn is_interactive_session_start(&self) -> bool {
        let is_scripted = matches!(env::var(ENTRYPOINT_VARIABLE).as_deref(), Ok("sdk-cli" | "sdk-py"));
        self.hook_event_name.as_deref().is_none_or(|name| name == "SessionStart")
            && self.source.as_deref() != Some("compact")
            && self.agent_id.is_none()
            && !is_scripted
    }
}

/// The hook runs inside Claude Code, so it prints no error and never fails.
pub fn run_hook(ui: &Ui) -> Outcome {
    let (sender, receiver) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || sender.send(prepare_notification()));
    // Only this thread records the notification, so that one which timed out is not recorded as shown.
    if let Ok(Ok(Some(notification))) = receiver.recv_timeout(HOOK_TIMEOUT) {
        let message = format_notification(&notification);
        if notification.record().is_ok()
            && let Some(message) = message
        {
            let _ = ui.print_json_lines([json!({ "systemMessage": message })]);
        }
    }
    Outcome::Success
}

/// `None` if `notification` has nothing to mention.
fn format_notification(notification: &Notification) -> Option<String> {
    let mut message = String::new();
    if let [first, others @ ..] = &notification.broken_rules[..] {
        let rule = truncate_end(&sanitize_line(&first.rule), MAX_HOOK_RULE_COLUMNS);
        message += &format!(" Claude broke “{rule}” on {}", first.date);
        if !others.is_empty() {
            message += &format!(", and {}", format_count(others.len(), "other rule"));
        }
        message += " (see `memglean rules`).";
        if first.is_guardable {
            message += " `memglean audit` offers a guard for it.";
        }
    }
    if notification.new_proposal_count > 0 {
        let count = format_count(notification.new_proposal_count, "new thing");
        message += &format!(" {count} to remember here. /memglean:glean");
    }
    (!message.is_empty()).then(|| format!("memglean:{message}"))
}

fn prepare_notification() -> Result<Option<Notification>> {
    let rule_deadline = Instant::now() + RULE_CHECK_TIMEOUT;
    let mut input = Vec::new();
    io::stdin().take(MAX_HOOK_EVENT_BYTES).read_to_end(&mut input)?;
    let event: HookEvent = serde_json::from_str(&encoding_rs::UTF_8.decode(&input).0)?;
    if !event.is_interactive_session_start() {
        return Ok(None);
    }
    let context = &Memglean::from_env()?.context;
    // Only the terminal client displays `systemMessage`, so the notification stays due for it.
    if env::var(ENTRYPOINT_VARIABLE).is_ok_and(|entrypoint| !matches!(&*entrypoint, "" | "cli")) {
        return Notification::skip(context);
    }
    Notification::prepare(context, &event.cwd.unwrap_or_default(), rule_deadline)
}
