//! Draws the review screen: the rule and its warnings above the panes, and the index usage and the keys below.

use std::iter;

use memglean_core::propose::{Citation, Proposal};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::editor::ActionAfterSave;
use super::panes::{Lines, draw_panes, format_file_name};
use super::{ReviewScreen, ReviewScreenMode};
use crate::cli::tui::widgets::{
    self, ACCENT, DIM, ERROR, KeyBinding, KeyHelp, SUCCESS, Viewport, WARNING, render_divider,
    wrap_with_marker,
};
use crate::cli::tui::{ScreenItem, ScreenSections};
use crate::cli::ui::text::{self, format_count, sanitize_and_truncate_line, sanitize_line};
use crate::cli::views::proposals;
use crate::memory::{INDEX_FILE, MAX_INDEX_LINES, MAX_INDEX_UTF16_UNITS};
use crate::operations::{ApplyAction, ApplyResult, Destination};

const PRIMARY_KEYS: &[KeyBinding] = &[
    ("a", "accept"),
    ("r", "reject"),
    ("s", "skip"),
    ("b", "back"),
    ("e", "edit"),
    ("t", "type"),
    ("d", "destination"),
    ("q", "quit"),
];
const SECONDARY_KEYS: &[KeyBinding] = &[
    ("g", "guard"),
    ("w", "reword"),
    ("m", "merge"),
    ("u", "undo"),
    ("S", "skip project"),
    ("↑↓", "scroll"),
    ("tab", "pane"),
];

/// In a shorter window, the note about the judge would displace the proposal.
const MIN_ROWS_FOR_JUDGE_NOTE: u16 = 20;
const MAX_RULE_ROWS: usize = 3;
const MAX_INDEX_ENTRY_ROWS: usize = 2;
const MAX_CITATION_COLUMNS: usize = 120;
const GAUGE_COLUMNS: usize = 10;
const GAUGE_WARNING_PERCENT: usize = 80;
const ERROR_MARKER: &str = "✗ ";
const WARNING_MARKER: &str = "! ";
const COLUMN_DIVIDER: &str = " │ ";

pub fn render_sections(screen: &ReviewScreen, viewport: Viewport) -> ScreenSections {
    if let ReviewScreenMode::Guarding(dialog) = &screen.mode {
        return ScreenSections::from(&**dialog);
    }
    let has_prompt = screen.consent_prompt.is_some();
    // In a short window, a consent prompt needs the heading's rows.
    let has_heading =
        !matches!(screen.mode, ReviewScreenMode::Waiting) && (!has_prompt || viewport.is_tall());
    let heading = if has_heading { render_heading(screen, viewport) } else { Vec::new() };
    let mut footnotes = Vec::new();
    if matches!(screen.mode, ReviewScreenMode::Deciding) && !has_prompt {
        footnotes = render_index_usage(screen, viewport.width);
        footnotes.extend((viewport.is_tall() && !footnotes.is_empty()).then(Line::default));
        if let Some(note) =
            format_judge_status(screen).filter(|_| viewport.area.height >= MIN_ROWS_FOR_JUDGE_NOTE)
        {
            footnotes.extend(wrap_with_marker("", &note, viewport.width, DIM));
        }
    }
    ScreenSections { heading, footnotes, key_help: get_key_help(screen) }
}

fn get_key_help(screen: &ReviewScreen) -> KeyHelp {
    let keys: &[KeyBinding] = match &screen.mode {
        _ if screen.consent_prompt.is_some() => &[("y", "send"), ("n", "send nothing")],
        ReviewScreenMode::Deciding => {
            return KeyHelp { primary: PRIMARY_KEYS.into(), secondary: SECONDARY_KEYS };
        }
        ReviewScreenMode::Guarding(dialog) => return dialog.get_key_help(),
        ReviewScreenMode::Editing(editor) => {
            let submit_label = match editor.next_action {
                ActionAfterSave::Nothing => "save",
                ActionAfterSave::Accept => "save and accept",
                ActionAfterSave::Guard => "save and guard",
            };
            &[("enter", submit_label), ("tab", "next field"), ("ctrl-u", "clear"), ("esc", "cancel")]
        }
        ReviewScreenMode::Merging(_) => &[("enter", "merge"), ("↑↓", "choose"), ("esc", "cancel")],
        ReviewScreenMode::ChoosingProject(_) => {
            &[("enter", "choose"), ("ctrl-u", "clear"), ("esc", "cancel")]
        }
        ReviewScreenMode::Rewording(_) => &[("esc", "cancel"), ("q", "quit")],
        ReviewScreenMode::Waiting => &[("b", "back"), ("u", "undo"), ("q", "quit")],
    };
    keys.into()
}

pub fn draw_body(screen: &mut ReviewScreen, frame: &mut Frame, area: Rect, viewport: Viewport) {
    let message = match (&screen.consent_prompt, &mut screen.mode) {
        (Some(prompt), _) => prompt.text.clone(),
        (None, ReviewScreenMode::Guarding(dialog)) => return dialog.draw(frame, area),
        (None, ReviewScreenMode::Rewording(_)) => "Waiting for its wording…".to_owned(),
        (None, ReviewScreenMode::Waiting) => {
            format!("That is all so far. {}", format_judge_backlog(screen).unwrap_or_default())
        }
        (None, ReviewScreenMode::Merging(picker)) => return picker.draw(frame, area),
        (None, ReviewScreenMode::ChoosingProject(form)) => {
            return form.draw(frame, "Which project is this for?", area);
        }
        (None, ReviewScreenMode::Deciding | ReviewScreenMode::Editing(_)) => {
            return draw_panes(screen, frame, area, viewport);
        }
    };
    let mut lines = vec![render_divider("Judge", "", Span::default(), viewport.width)];
    lines.extend(wrap_with_marker("", &message, viewport.width, Style::new()));
    frame.render_widget(Paragraph::new(lines), area);
}

/// The judge's progress or, for a proposal that needs editing and that no judge has seen, the notice about running offline.
fn format_judge_status(screen: &ReviewScreen) -> Option<String> {
    let proposal = screen.draft().proposal();
    let needs_judge = proposal.needs_wording && proposal.judged_by.is_none();
    let offline_notice = screen.options.judge.get_offline_notice(screen.context).filter(|_| needs_judge);
    format_judge_backlog(screen).or(offline_notice.map(str::to_owned))
}

fn format_judge_backlog(screen: &ReviewScreen) -> Option<String> {
    let turn_count = Some(screen.summary.remaining_turn_count).filter(|&count| count > 0)?;
    Some(format!("The judge has {} to go; what it finds joins the queue.", format_count(turn_count, "turn")))
}

/// The note on the first proposal after the ready ones. `None` while the judge may still add a ready one.
fn format_ready_boundary(screen: &ReviewScreen) -> Option<String> {
    let (state, ready_end) = (&screen.queue.state, screen.queue.find_ready_end());
    let is_deciding = matches!(screen.mode, ReviewScreenMode::Deciding);
    (is_deciding && state.cursor == ready_end && screen.backlog_worker.is_none()).then(|| {
        let lead = if ready_end == 0 { "No proposal is ready." } else { "No more ready proposals." };
        match state.items.len() - ready_end {
            1 => format!("{lead} This one needs editing; q stops here."),
            count => format!("{lead} These {count} need editing; q stops here."),
        }
    })
}

fn render_heading(screen: &ReviewScreen, viewport: Viewport) -> Lines {
    let (state, width) = (&screen.queue.state, viewport.width);
    let render_mark = |index: usize| match state.items[index].last_outcome() {
        Some(decision) if decision.is_rejection() => Span::styled("✗", ERROR),
        Some(_) => Span::styled("✓", SUCCESS),
        None if screen.queue.find_accepted_duplicate(index).is_some() => Span::styled("≈", WARNING),
        None => Span::styled("·", DIM),
    };
    let project = screen.context.format_project(&screen.draft().proposal().project);
    let (item_count, ready_count) = (state.items.len(), screen.queue.count_ready());
    let ready_label = if ready_count < item_count { format!(", {ready_count} ready") } else { String::new() };
    let bar_width = width.saturating_sub(ready_label.len());
    let mut progress_bar =
        widgets::render_progress_bar(&project, state.cursor, item_count, render_mark, bar_width);
    progress_bar.push_span(ready_label);
    let mut lines = vec![progress_bar];
    lines.extend(
        format_ready_boundary(screen).iter().flat_map(|note| wrap_with_marker("", note, width, ACCENT)),
    );
    lines.extend(viewport.is_tall().then(Line::default));
    lines.extend(render_rule_comparison(screen, width, if viewport.is_tall() { 3 } else { 2 }));
    lines.push(render_attributes(screen));
    for (marker, message) in collect_notes(screen) {
        lines.extend(wrap_with_marker(
            marker,
            &message,
            width,
            if marker == ERROR_MARKER { ERROR } else { WARNING },
        ));
    }
    lines
}

/// The proposed rule and, in a second column, the related saved rules with up to `saved_rule_rows` each.
fn render_rule_comparison(screen: &ReviewScreen, width: usize, saved_rule_rows: usize) -> Lines {
    let render_rule = |width: usize| {
        let rule = sanitize_and_truncate_line(&screen.draft().proposal().description, MAX_RULE_ROWS * width);
        wrap_with_marker("", &rule, width, Style::new().bold())
    };
    let saved_rules = screen.list_related_rules();
    if saved_rules.is_empty() {
        return render_rule(width);
    }
    let column_width = (width - text::display_width(COLUMN_DIVIDER)) / 2;
    let mut left = vec![Line::styled("New", DIM)];
    left.extend(render_rule(column_width));
    let mut right =
        vec![Line::styled(sanitize_and_truncate_line("Saved already (x replaces one)", column_width), DIM)];
    for rule in saved_rules {
        let is_replaced = screen.draft().request().instead_of.as_ref() == Some(rule);
        right.extend(render_saved_rule(rule, is_replaced, column_width, saved_rule_rows));
    }
    let row_count = left.len().max(right.len());
    left.resize(row_count, Line::default());
    right.resize(row_count, Line::default());
    let join_columns = |(left, right): (Line, Line)| {
        Line::from(vec![
            Span::styled(text::pad_to_width(&left.to_string(), column_width), left.style),
            Span::styled(COLUMN_DIVIDER, DIM),
            Span::styled(right.to_string(), right.style),
        ])
    };
    iter::zip(left, right).map(join_columns).collect()
}

/// Includes the file name only if both fit in `max_rows`.
fn render_saved_rule(rule: &Citation, is_replaced: bool, width: usize, max_rows: usize) -> Lines {
    let (marker, style) = if is_replaced { (ERROR_MARKER, ERROR) } else { ("· ", WARNING) };
    let labelled_text = sanitize_line(&format!("{} ({})", rule.text, format_file_name(&rule.path)));
    let mut lines = wrap_with_marker(marker, &labelled_text, width, style);
    if lines.len() > max_rows {
        // Word wrapping fills about five sixths of each row.
        lines = wrap_with_marker(
            marker,
            &sanitize_and_truncate_line(&rule.text, max_rows * (width - 2) * 5 / 6),
            width,
            style,
        );
        lines.truncate(max_rows);
    }
    lines
}

fn render_attributes(screen: &ReviewScreen) -> Line<'static> {
    let item = screen.queue.state.current_item();
    let Proposal { kind, score, sessions, hard_rule, .. } = item.draft.proposal();
    let destination = match item.draft.request().destination {
        _ if item.draft.accept.merge_target.is_some() => "an existing memory",
        Destination::Memory => "memory",
        Destination::Project => "CLAUDE.md",
        Destination::Local => "CLAUDE.local.md",
        Destination::User => "your own CLAUDE.md",
        Destination::Agents => "AGENTS.md",
    };
    let mut attributes = Vec::from_iter(item.last_outcome().map(|decision| {
        let style = if decision.is_rejection() { ERROR } else { SUCCESS };
        Span::styled(format!(" {} ", decision.result.action.label()), style.reversed())
    }));
    let is_guarded = item.last_outcome().is_some_and(|decision| decision.guard.is_some());
    attributes.extend(is_guarded.then(|| Span::styled(" guarded ", SUCCESS.reversed())));
    attributes.push(Span::raw(format!("{kind} → {destination}")).magenta());
    attributes.extend(screen.is_destination_shared().then(|| Span::styled("shared", WARNING)));
    attributes.extend(hard_rule.then(|| Span::styled("hard rule", WARNING)));
    if *sessions > 0 {
        attributes.push(Span::styled(format!("said in {}", format_count(*sessions, "session")), DIM));
    }
    attributes.push(Span::styled(format!("score {score:.2}"), DIM));
    widgets::join_attributes(attributes)
}

/// The marker and the message of each note about the current proposal, most important first.
fn collect_notes(screen: &ReviewScreen) -> Vec<(&'static str, String)> {
    let mut notes = Vec::from_iter(format_duplicate_note(screen).map(|message| ("≈ ", message)));
    match &screen.preview.result {
        Err(message) => {
            let first_sentence = sanitize_line(message.split_once(". ").map_or(message, |(first, _)| first));
            notes.push((ERROR_MARKER, format!("{first_sentence}. Press d to send it elsewhere.")));
        }
        Ok(result) => {
            let removals = result.replaced.iter().map(format_citation);
            notes.extend(removals.map(|rule| (ERROR_MARKER, format!("Will remove {rule} (x keeps it)"))));
            notes.extend(
                collect_plan_warnings(screen, result).into_iter().map(|warning| (WARNING_MARKER, warning)),
            );
        }
    }
    // The plan's contradictions are more recent than the proposal's.
    let mut proposal = screen.draft().proposal().clone();
    proposal.contradicts.clear();
    notes.extend(
        proposals::collect_notes(screen.context, &proposal).into_iter().map(|note| (WARNING_MARKER, note)),
    );
    notes
}

fn collect_plan_warnings(screen: &ReviewScreen, result: &ApplyResult) -> Vec<String> {
    let (request, mut warnings) = (screen.draft().request(), Vec::new());
    for rule in &result.contradicts {
        let is_selected = request.instead_of.as_ref() == Some(rule);
        let verb = if is_selected { "Can't remove" } else { "Contradicts" };
        let can_replace = screen.is_replaceable(rule) && !request.replace && !is_selected;
        let hint = if can_replace { "x replaces it" } else { "edit that yourself" };
        warnings.push(format!("{verb} {} ({hint})", format_citation(rule)));
    }
    warnings.extend(result.warnings.iter().map(|warning| sanitize_line(warning)));
    if screen.is_destination_shared() && request.proposal.reason().is_some() {
        warnings.push(match request.with_reason {
            true => "Your team can read this file, and it gets your reason (i omits it)".to_owned(),
            false => "i includes the reason".to_owned(),
        });
    }
    if let Some(path) = result.path.as_ref().filter(|_| result.action != ApplyAction::Accepted) {
        warnings.push(format!("Nothing to write: it is in {}", screen.context.format_path(path)));
    }
    warnings
}

fn format_duplicate_note(screen: &ReviewScreen) -> Option<String> {
    let accepted = screen.queue.find_accepted_duplicate(screen.queue.state.cursor)?;
    let Proposal { description, project, .. } = accepted.proposal();
    let suffix = if *project != screen.draft().proposal().project {
        format!("for {}", screen.context.format_project(project))
    } else if accepted.accept.merge_target.is_some() || !accepted.accept.appends_to_file() {
        "(m merges, r rejects)".to_owned()
    } else {
        "(r rejects)".to_owned()
    };
    Some(format!(
        "Duplicate of “{}”, which you accepted {suffix}",
        sanitize_and_truncate_line(description, MAX_CITATION_COLUMNS)
    ))
}

fn format_citation(rule: &Citation) -> String {
    format!(
        "{}: “{}”",
        format_file_name(&rule.path),
        sanitize_and_truncate_line(&rule.text, MAX_CITATION_COLUMNS)
    )
}

/// A gauge of the index usage after accepting, and the entry that accepting adds.
fn render_index_usage(screen: &ReviewScreen, width: usize) -> Lines {
    let Some(usage) = screen.preview.index_usage else { return Vec::new() };
    let style = match usage.percent() {
        100.. => ERROR,
        GAUGE_WARNING_PERCENT.. => WARNING,
        _ => SUCCESS,
    };
    let filled_columns = (usage.percent() * GAUGE_COLUMNS).div_ceil(100).min(GAUGE_COLUMNS);
    let gauge = Span::styled("▰".repeat(filled_columns) + &"▱".repeat(GAUGE_COLUMNS - filled_columns), style);
    let detail = match width {
        _ if usage.exceeds_limit() => "over the limit".to_owned(),
        ..70 => format!("{}% full", usage.percent()),
        _ => format!(
            "{} and {} left",
            format_count(MAX_INDEX_LINES.saturating_sub(usage.lines), "line"),
            format_count(MAX_INDEX_UTF16_UNITS.saturating_sub(usage.units), "character")
        ),
    };
    let mut lines = vec![render_divider(INDEX_FILE, &detail, gauge, width)];
    if let Ok(ApplyResult { line: Some(entry), .. }) = &screen.preview.result {
        let entry = text::truncate_end(entry, MAX_INDEX_ENTRY_ROWS * width * 4 / 5);
        lines.extend(wrap_with_marker("+ ", &entry, width, SUCCESS).into_iter().take(MAX_INDEX_ENTRY_ROWS));
    }
    lines
}
