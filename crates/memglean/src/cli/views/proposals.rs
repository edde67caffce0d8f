//! The human and Markdown views of proposals: the list of `propose`, and the details of `show`.

use std::io::{self, Write};
use std::path::PathBuf;

use anstyle::Style;
use anyhow::Result;
use memglean_core::calls::Call;
use memglean_core::facts::Ranker;
use memglean_core::path::file_name;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::propose::{Citation, Evidence, Proposal, Status};
use memglean_core::turns::Source;
use serde::Serialize;

use super::calls::{CALL_LABEL, format_target_call};
use crate::cli::app::App;
use crate::cli::ui::style::{ACCENT, BOLD, DIM, WARNING};
use crate::cli::ui::text::{self, escape_markdown, format_count, sanitize_and_truncate_line, sanitize_line};
use crate::history::{History, format_agent_names, get_agent_name, get_current_project, load_turn_calls};
use crate::memory::{ConfigResolver, normalize_alphanumeric};

/// Width of the id and type columns.
const MARGIN_COLUMNS: usize = 24;
/// Maximum lines of a reason, a quote, or a proposal that needs editing.
const MAX_SUMMARY_LINES: usize = 2;
/// Maximum entries of each section other than the ready proposals, and of projects that have no ready proposal.
const DEFAULT_SECTION_LIMIT: usize = 3;
const MAX_CITATION_COLUMNS: usize = 100;
const MAX_REASON_COUNT: usize = 5;
/// Maximum width of a turn's text on each side of its quote.
const QUOTE_CONTEXT_COLUMNS: usize = 300;
pub const RESTORED_HEADING: &str = "Deleted memories that can be restored";

/// Writes up to `ready_limit` ready proposals of each project, projects that have some first. `usize::MAX` removes
/// every limit. `format_list_command` returns the command that lists all proposals of a project.
pub fn write_human(
    context: &App,
    out: &mut dyn Write,
    proposals: &[Proposal],
    ready_limit: usize,
    format_list_command: impl Fn(&str) -> String,
) -> io::Result<()> {
    let section_limit = if ready_limit == usize::MAX { ready_limit } else { DEFAULT_SECTION_LIMIT };
    let (current_project, groups) =
        (get_current_project(context), proposals.chunk_by(|a, b| a.project == b.project));
    let is_ready = |proposal: &Proposal| !proposal.needs_wording && !proposal.restored;
    let (with_ready, remaining): (Vec<_>, Vec<_>) =
        groups.partition(|group| *group[0].project == *current_project || group.iter().any(is_ready));
    let (with_restored, without_ready): (Vec<_>, Vec<_>) =
        remaining.into_iter().partition(|group| group.iter().any(|proposal| proposal.restored));
    let (visible, hidden) = without_ready.split_at(section_limit.min(without_ready.len()));
    for group in with_ready.iter().chain(visible).chain(&with_restored) {
        let (project, total) = (&group[0].project, format_count(group.len(), "proposal"));
        writeln!(out, "{BOLD}{}{BOLD:#}  {DIM}{total}{DIM:#}\n", context.format_project(project))?;
        let omitted_count = write_project(context, out, group, ready_limit, section_limit)?;
        if omitted_count > 0 {
            writeln!(out, "  {DIM}and {omitted_count} more: {}{DIM:#}\n", format_list_command(project))?;
        }
    }
    if let Some(group) = hidden.first() {
        let proposals = format_count(hidden.iter().map(|group| group.len()).sum(), "proposal");
        let (projects, command) =
            (format_count(hidden.len(), "other project"), format_list_command(&group[0].project));
        writeln!(out, "{DIM}and {proposals} to edit in {projects}, such as: {command}{DIM:#}\n")?;
    }
    Ok(())
}

/// Writes the sections of one project, and returns the number of proposals that the limits omit.
fn write_project(
    context: &App,
    out: &mut dyn Write,
    proposals: &[Proposal],
    ready_limit: usize,
    section_limit: usize,
) -> io::Result<usize> {
    let (restored, mined): (Vec<_>, Vec<_>) = proposals.iter().partition(|proposal| proposal.restored);
    let (unready, ready): (Vec<_>, Vec<_>) = mined.into_iter().partition(|proposal| proposal.needs_wording);
    ready.iter().take(ready_limit).try_for_each(|proposal| write_ready_proposal(context, out, proposal))?;
    if !unready.is_empty() {
        writeln!(out, "  {WARNING}Needs editing{WARNING:#}")?;
        for proposal in unready.iter().take(section_limit) {
            write_unready_proposal(context, out, proposal)?;
        }
        writeln!(out)?;
    }
    if !restored.is_empty() {
        writeln!(out, "  {WARNING}{RESTORED_HEADING}{WARNING:#}")?;
        for proposal in restored.iter().take(section_limit) {
            write_ready_proposal(context, out, proposal)?;
        }
    }
    let sections = [(ready, ready_limit), (unready, section_limit), (restored, section_limit)];
    Ok(sections.iter().map(|(section, limit)| section.len().saturating_sub(*limit)).sum())
}

fn write_ready_proposal(context: &App, out: &mut dyn Write, proposal: &Proposal) -> io::Result<()> {
    write_headline(context, out, proposal, &sanitize_line(&proposal.description))?;
    // An offline rule is its trimmed quote. Only text that a model wrote needs the quote next to it.
    let (is_reworded, rule) =
        (proposal.judged_by.is_some() || proposal.restored, normalize_alphanumeric(&proposal.description));
    let suffix = match (proposal.find_defining_evidence(context.now.time_zone()), proposal.reason()) {
        (Some(Evidence { quote, .. }), _)
            if is_reworded && !normalize_alphanumeric(quote).contains(&rule) =>
        {
            format!(": “{quote}”")
        }
        (_, Some(reason)) => format!(" · Why: {reason}"),
        _ => String::new(),
    };
    write_indented(
        context,
        out,
        DIM,
        &truncate_summary(context, &(format_recency(context, proposal) + &suffix)),
    )?;
    collect_notes(context, proposal)
        .iter()
        .try_for_each(|note| write_indented(context, out, WARNING, note))?;
    writeln!(out)
}

fn write_unready_proposal(context: &App, out: &mut dyn Write, proposal: &Proposal) -> io::Result<()> {
    let summary = truncate_summary(context, strip_speech_delimiters(&proposal.description));
    write_headline(context, out, proposal, &summary)?;
    // The judge's wording is in doubt, and only the quote can show whether it is right.
    let quoted =
        proposal.judged_by.as_ref().and_then(|_| proposal.find_defining_evidence(context.now.time_zone()));
    if proposal.sessions > 1 || quoted.is_some() {
        let suffix = quoted.map(|evidence| format!(": “{}”", evidence.quote)).unwrap_or_default();
        write_indented(
            context,
            out,
            DIM,
            &truncate_summary(context, &(format_recency(context, proposal) + &suffix)),
        )?;
    }
    collect_status_notes(context, proposal)
        .iter()
        .try_for_each(|note| write_indented(context, out, WARNING, note))
}

fn write_headline(context: &App, out: &mut dyn Write, proposal: &Proposal, content: &str) -> io::Result<()> {
    let mut margin =
        format!("  {ACCENT}{:<10}{ACCENT:#}  {:<10}", sanitize_line(&proposal.id), proposal.kind);
    for line in text::wrap_lines(content, get_text_width(context)) {
        writeln!(out, "{margin}{line}")?;
        margin = " ".repeat(MARGIN_COLUMNS);
    }
    Ok(())
}

fn write_indented(context: &App, out: &mut dyn Write, style: Style, content: &str) -> io::Result<()> {
    let lines = text::wrap_lines(content, get_text_width(context));
    lines.iter().try_for_each(|line| writeln!(out, "{:MARGIN_COLUMNS$}{style}{line}{style:#}", ""))
}

fn get_text_width(context: &App) -> usize {
    context.ui.width().saturating_sub(MARGIN_COLUMNS)
}

fn truncate_summary(context: &App, content: &str) -> String {
    // Word wrapping leaves about 12 columns unused.
    sanitize_and_truncate_line(
        content,
        (get_text_width(context) * MAX_SUMMARY_LINES).saturating_sub(12).max(40),
    )
}

pub fn write_markdown(context: &App, out: &mut dyn Write, proposals: &[Proposal]) -> io::Result<()> {
    for section in proposals.chunk_by(|a, b| a.project == b.project && a.restored == b.restored) {
        let project = escape_markdown(&context.format_project(&section[0].project));
        match section[0].restored {
            true => writeln!(out, "## {project}: {RESTORED_HEADING}\n")?,
            false => writeln!(out, "## {project}\n")?,
        }
        for proposal @ Proposal { id, kind, score, sessions, .. } in section {
            writeln!(out, "### {}\n", escape_markdown(&proposal.description))?;
            let (id, sessions) = (escape_markdown(id), format_count(*sessions, "session"));
            writeln!(out, "{id} · {kind} · score {score:.2} · {sessions}\n")?;
            for Evidence { quote, source, .. } in &proposal.evidence {
                writeln!(out, "> {} ({})\n", escape_markdown(quote), context.format_date(source.time))?;
            }
            for note in collect_notes(context, proposal) {
                writeln!(out, "*{}*\n", escape_markdown(&note))?;
            }
        }
    }
    Ok(())
}

fn format_recency(context: &App, proposal: &Proposal) -> String {
    let date = context.format_date(proposal.latest_evidence_time());
    if proposal.sessions > 1 { format!("{} sessions, last {date}", proposal.sessions) } else { date }
}

/// The notes to show before a decision on `proposal`, one line each.
pub fn collect_notes(context: &App, proposal: &Proposal) -> Vec<String> {
    let mut notes = collect_status_notes(context, proposal);
    if proposal.needs_wording && proposal.status == Status::New {
        notes.push(match proposal.judged_by {
            Some(_) => "Needs editing: the judge's wording may differ from the quote".into(),
            None => "Needs editing: it may be unclear alone, or not a lasting rule".into(),
        });
    }
    notes
}

/// The notes on how `proposal` relates to saved memory and to the user's other statements.
fn collect_status_notes(context: &App, proposal: &Proposal) -> Vec<String> {
    let format_evidence = |Evidence { source, quote, .. }: &Evidence| {
        format!(
            "{}: “{}”",
            context.format_date(source.time),
            sanitize_and_truncate_line(quote, MAX_CITATION_COLUMNS)
        )
    };
    let mut notes = Vec::new();
    if !proposal.agents.is_empty() {
        notes.push(format!("Said to {}", format_agent_names(&proposal.agents)));
    }
    let location =
        proposal.known_in.as_ref().map(|citation| format!(": {}", format_location(context, citation)));
    notes.extend(match (proposal.status, &proposal.withdrawn_by) {
        (Status::New, _) => None,
        (Status::Rejected, Some(request)) => Some(format!("Withdrawn on {}", format_evidence(request))),
        (Status::Rejected, None) => Some("Rejected".to_owned()),
        (Status::Dropped, _) => Some(format!(
            "Dropped by the judge ({})",
            sanitize_line(proposal.dropped_by.as_deref().unwrap_or_default())
        )),
        (Status::Known, _) => Some(format!("Already known{}", location.unwrap_or_default())),
        _ => Some(format!("Accepted{}", location.unwrap_or_default())),
    });
    notes.extend(proposal.replaces.iter().map(|evidence| format!("Replaces {}", format_evidence(evidence))));
    notes.extend(
        proposal.contradicts.iter().map(|rule| format!("Contradicts {}", format_citation(context, rule))),
    );
    if proposal.status == Status::New {
        for path in proposal.missing_from.iter().map(|path| context.format_path(path)) {
            notes.push(match proposal.restored {
                true => format!("Saved once, now missing: this is Claude's text of {}", file_name(&path)),
                false => format!("Saved once, now missing: {path}"),
            });
        }
        if proposal.everywhere {
            notes.push("Said in three or more projects: belongs in your own CLAUDE.md".into());
        }
    }
    notes
}

/// `path:line`, or `path` if `citation` has no line number.
pub fn format_location(context: &App, citation: &Citation) -> String {
    context.format_path(&citation.path) + &citation.line.map(|line| format!(":{line}")).unwrap_or_default()
}

pub fn format_related_rule(context: &App, rule: &Citation) -> String {
    format!("Related to {}", format_citation(context, rule))
}

fn format_citation(context: &App, citation: &Citation) -> String {
    format!(
        "{}: “{}”",
        format_location(context, citation),
        sanitize_and_truncate_line(&citation.text, MAX_CITATION_COLUMNS)
    )
}

/// A proposal with the file that accepting it writes, the conversation of each quote, and the reasons for its score.
#[derive(Debug, Serialize)]
pub struct ProposalDetails<'a> {
    #[serde(flatten)]
    proposal: &'a Proposal,
    file: PathBuf,
    file_text: String,
    index_line: String,
    conversation: Vec<QuoteWithReplies<'a>>,
    /// `None` unless they were requested.
    reasons: Option<Vec<String>>,
}

/// One quote within its turn, and the replies around it. If the transcript was deleted, only the quote remains.
#[derive(Debug, Serialize)]
struct QuoteWithReplies<'a> {
    before: &'a str,
    /// The tool call that the turn rejected or answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    call: Option<Call>,
    text: String,
    after: &'a str,
    source: &'a Source,
}

impl<'a> ProposalDetails<'a> {
    pub fn new(
        context: &App,
        history: &'a History,
        proposal: &'a Proposal,
        includes_reasons: bool,
    ) -> Result<Self> {
        let ranker = context.load_ranker()?;
        let config_dir = history.map_config_dirs().get(&*proposal.project).copied().flatten();
        let project_config =
            ConfigResolver::from_environment(context).resolve_project(&proposal.project, config_dir);
        let sources = Vec::from_iter(proposal.evidence.iter().map(|evidence| &evidence.source));
        Ok(Self {
            proposal,
            file: project_config.memory_dir.join(proposal.file_name()),
            file_text: proposal.file_text(),
            index_line: proposal.index_line(&proposal.file_name(), context.now.time_zone()),
            conversation: proposal
                .evidence
                .iter()
                .zip(load_turn_calls(context, &sources))
                .map(|(evidence, calls)| QuoteWithReplies::new(history, evidence, calls.target))
                .collect(),
            reasons: includes_reasons.then(|| explain_score(&ranker, history, proposal)),
        })
    }

    pub fn write_human(&self, context: &App, out: &mut dyn Write) -> io::Result<()> {
        let (Proposal { id, kind, status, score, project, related, .. }, width) =
            (self.proposal, context.ui.width());
        let (id, project) = (sanitize_line(id), context.format_project(project));
        writeln!(out, "{ACCENT}{id}{ACCENT:#}  {kind}, {status}  {project}")?;
        for note in collect_notes(context, self.proposal) {
            writeln!(out, "{WARNING}{note}{WARNING:#}")?;
        }
        writeln!(out, "\n{BOLD}{}{BOLD:#}\n\n{}", context.format_path(&self.file), self.file_text)?;
        writeln!(out, "{BOLD}Its line in MEMORY.md{BOLD:#}\n\n{}\n", self.index_line)?;
        if !related.is_empty() {
            writeln!(out, "{BOLD}Related rules{BOLD:#}\n")?;
            for rule in related {
                writeln!(out, "{DIM}{}{DIM:#}", format_location(context, rule))?;
                let lines = text::wrap_lines(&sanitize_line(&rule.text), width.saturating_sub(2));
                lines.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
            }
            writeln!(out)?;
        }
        writeln!(out, "{BOLD}What you said{BOLD:#}\n")?;
        for exchange in &self.conversation {
            writeln!(out, "{DIM}{}{DIM:#}", exchange.format_source(context))?;
            for (mut label, content) in exchange.list_messages(context) {
                let style = if label == "You" { Style::new() } else { DIM };
                for line in text::wrap_lines(&content, width.saturating_sub(10)) {
                    writeln!(out, "  {style}{label:<8}{line}{style:#}")?;
                    label = "";
                }
            }
            writeln!(out)?;
        }
        let Some(reasons) = &self.reasons else { return Ok(()) };
        writeln!(out, "{BOLD}Why it scored {score:.2}{BOLD:#}\n")?;
        reasons.iter().try_for_each(|reason| writeln!(out, "  {}", sanitize_line(reason)))?;
        writeln!(out)
    }

    pub fn write_markdown(&self, context: &App, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "## {}\n", escape_markdown(&self.proposal.description))?;
        let related = self.proposal.related.iter().map(|rule| format_related_rule(context, rule));
        for note in collect_notes(context, self.proposal).into_iter().chain(related) {
            writeln!(out, "*{}*\n", escape_markdown(&note))?;
        }
        writeln!(out, "{}\n", escape_markdown(&context.format_path(&self.file)))?;
        // An indented block, because the file's text could close a fenced one.
        self.file_text.lines().try_for_each(|line| writeln!(out, "    {line}"))?;
        writeln!(out, "\nIts line in MEMORY.md:\n\n    {}\n\n### What you said\n", self.index_line)?;
        for exchange in &self.conversation {
            writeln!(out, "{}\n", escape_markdown(&exchange.format_source(context)))?;
            for (speaker, content) in exchange.list_messages(context) {
                writeln!(out, "> **{speaker}:** {}\n", escape_markdown(&content))?;
            }
        }
        let Some(reasons) = &self.reasons else { return Ok(()) };
        writeln!(out, "### Why it scored {:.2}\n", self.proposal.score)?;
        reasons.iter().try_for_each(|reason| writeln!(out, "- {}", escape_markdown(reason)))?;
        writeln!(out)
    }
}

impl<'a> QuoteWithReplies<'a> {
    fn new(history: &'a History, Evidence { source, quote, .. }: &'a Evidence, call: Option<Call>) -> Self {
        let turn = history.find_turn(source, quote);
        let (prefix, suffix) = turn.and_then(|turn| turn.text.split_once(quote)).unwrap_or_default();
        let prefix = text::truncate_start(prefix, QUOTE_CONTEXT_COLUMNS);
        let suffix = text::truncate_end(suffix, QUOTE_CONTEXT_COLUMNS);
        let (before, after) = turn.map_or(("", ""), |turn| (&turn.before, &turn.after));
        Self { before, call, text: format!("{prefix}{quote}{suffix}"), after, source }
    }

    fn format_source(&self, context: &App) -> String {
        let Source { time, path, line, .. } = self.source;
        format!("{}  {}:{line}", context.format_date(*time), context.format_path(&**path))
    }

    /// The speaker and the sanitized text of each message that is not empty.
    fn list_messages(&self, context: &App) -> impl Iterator<Item = (&'static str, String)> {
        let agent = get_agent_name(self.source.agent);
        let call = self.call.as_ref().map(|call| format_target_call(context, call)).unwrap_or_default();
        let messages = [(agent, self.before), (CALL_LABEL, &call), ("You", &self.text), (agent, self.after)];
        let messages = messages.map(|(speaker, content)| (speaker, sanitize_line(content)));
        messages.into_iter().filter(|(_, content)| !content.is_empty())
    }
}

/// The strongest features of the best-scoring quote of `proposal`, then the evidence from outside its text.
fn explain_score(ranker: &Ranker, history: &History, proposal: &Proposal) -> Vec<String> {
    let facts = proposal.evidence.iter().filter_map(|Evidence { source, quote, .. }| {
        let turns = std::slice::from_ref(history.find_turn(source, quote)?);
        Some((turns, ranker.facts(turns, 0.0).into_iter().find(|fact| quote.contains(&fact.quote))?))
    });
    let Some((turns, best_fact)) = facts.max_by(|a, b| a.1.score.total_cmp(&b.1.score)) else {
        return vec![match &proposal.judged_by {
            Some(judge) => format!("{judge} kept it."),
            None if proposal.restored => "Claude saved it at the time.".into(),
            None => "Its transcripts are gone.".into(),
        }];
    };
    let mut boosts =
        Vec::from_iter(proposal.judged_by.as_ref().map(|judge| format!("the judge ({judge}) kept it")));
    if proposal.sessions > 1 {
        boosts.push(format!("you said it in {}", format_count(proposal.sessions, "session")));
    }
    if !proposal.saved_to.is_empty() {
        boosts.push("Claude saved it at the time".to_owned());
    }
    if boosts.is_empty() && proposal.score > best_fact.score + 0.01 {
        boosts.push("you went on to ask Claude to remember it".to_owned());
    }
    let features = ranker.explain(turns, &best_fact).into_iter().take(MAX_REASON_COUNT);
    features
        .map(|reason| {
            format!("{} {}", if reason.weight < 0.0 { "Against:" } else { "For:    " }, reason.text)
        })
        .chain(boosts.iter().map(|boost| format!("For:     {boost}")))
        .collect()
}
