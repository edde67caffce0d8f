//! The terminal and Markdown views of a guard: its rule, its conditions in words, and its replay.

use std::io::{self, Write};

use memglean_core::calls::{Call, MatchConditions};

use super::calls::format_target_call;
use crate::cli::app::App;
use crate::cli::ui::Format;
use crate::cli::ui::style::{ACCENT, BOLD, DIM};
use crate::cli::ui::text::{
    escape_markdown, format_count, sanitize_and_truncate_line, sanitize_line, wrap_lines,
};
use crate::guard::{Guard, GuardAction, GuardReplay, GuardSummary, describe_conditions};

/// A longer part of a command before its match is omitted.
const MAX_PREFIX_BYTES: usize = 24;

/// Writes `summaries` in the Markdown format if that is selected, else in the human format.
pub fn write_guards(app: &App, out: &mut dyn Write, summaries: &[GuardSummary]) -> io::Result<()> {
    let write_guard = if app.ui.format() == Format::Markdown { write_markdown } else { write_human };
    summaries.iter().try_for_each(|summary| write_guard(app, out, summary))
}

fn write_human(app: &App, out: &mut dyn Write, summary: &GuardSummary) -> io::Result<()> {
    let (GuardSummary { guard, replay, .. }, width) = (summary, app.ui.width());
    let (name, scope) = (sanitize_line(&guard.name), format_scope(app, guard));
    writeln!(out, "{ACCENT}{name}{ACCENT:#}  {DIM}{scope}{DIM:#}")?;
    for line in wrap_lines(&format!("“{}”", sanitize_line(&guard.rule)), width - 2) {
        writeln!(out, "  {BOLD}{line}{BOLD:#}")?;
    }
    for line in wrap_lines(&format!("{}\n{}", format_effect(guard), format_counts(app, summary)), width - 2) {
        writeln!(out, "  {line}")?;
    }
    for call in &replay.latest_calls {
        let date = app.format_date(call.source.time);
        let text = sanitize_and_truncate_line(&format_match(app, guard, call), width - date.len() - 6);
        writeln!(out, "    {DIM}{date}{DIM:#}  {text}")?;
    }
    writeln!(out)
}

fn write_markdown(app: &App, out: &mut dyn Write, summary: &GuardSummary) -> io::Result<()> {
    let GuardSummary { guard, replay, .. } = summary;
    let [name, scope, rule] =
        [&guard.name, &format_scope(app, guard), &guard.rule].map(|text| escape_markdown(text));
    // The patterns are code spans, which need no escaping.
    writeln!(out, "- **{name}** ({scope}): {rule}\n  - {}", format_effect(guard))?;
    writeln!(out, "  - {}", format_counts(app, summary))?;
    replay.latest_calls.iter().try_for_each(|call| {
        let text = escape_markdown(&format_match(app, guard, call));
        writeln!(out, "    - {} {text}", app.format_date(call.source.time))
    })
}

fn format_scope(app: &App, guard: &Guard) -> String {
    guard.project.as_deref().map_or_else(|| "all projects".to_owned(), |project| app.format_project(project))
}

pub fn format_effect(guard: &Guard) -> String {
    let verb = match guard.action {
        GuardAction::Deny => "Blocks",
        GuardAction::Ask => "Asks you before",
        GuardAction::Count => "Only counts",
    };
    format!("{verb} a call that {}.", describe_conditions(&guard.conditions))
}

fn format_counts(app: &App, GuardSummary { guard, replay, .. }: &GuardSummary) -> String {
    let GuardReplay { match_count, broken_before, broken_since, blocked, .. } = *replay;
    let calls = format_count(match_count, "past call");
    match (match_count, guard.added) {
        (0, _) => "No past call matches.".to_owned(),
        (_, Some(added)) => format!(
            "It matches {calls}: {broken_before} ran before it was added on {}, {broken_since} since, {blocked} blocked. Latest:",
            app.to_local_date(added)
        ),
        _ if blocked > 0 => format!("It matches {calls}: {broken_before} ran, {blocked} blocked. Latest:"),
        _ if guard.action == GuardAction::Count => format!("It matches {calls}. Latest:"),
        _ => format!("It would have stopped {calls}. Latest:"),
    }
}

/// `call` as one line, after the name of its project if `guard` applies to all.
pub fn format_match(app: &App, guard: &Guard, call: &Call) -> String {
    let mut call = call.clone();
    call.command = call.command.map(|command| skip_to_pattern(&command, &guard.conditions));
    let text = format_target_call(app, &call);
    match memglean_core::path::file_name(&call.project) {
        name if guard.project.is_none() && !name.is_empty() => format!("{name}  {text}"),
        _ => text,
    }
}

/// Replaces a long start of `command` with an ellipsis, so that the probable match survives truncation. It searches for
/// the literal prefix of each pattern, and then for the first word of that.
fn skip_to_pattern(command: &str, conditions: &MatchConditions) -> String {
    let patterns = conditions.commands.iter().chain(&conditions.paths);
    let literals = patterns.filter_map(|pattern| pattern.split(['*', '?', '[', '{']).next());
    let first_words = literals.clone().filter_map(|literal| literal.split(' ').next());
    let is_word_start = |offset: &usize| {
        !command[..*offset]
            .ends_with(|character: char| character.is_alphanumeric() || "/._-".contains(character))
    };
    let find_literal =
        |literal: &str| command.match_indices(literal).map(|(offset, _)| offset).find(is_word_start);
    match literals.chain(first_words).filter(|literal| !literal.is_empty()).find_map(find_literal) {
        Some(offset) if offset > MAX_PREFIX_BYTES => format!("… {}", &command[offset..]),
        _ => command.to_owned(),
    }
}
