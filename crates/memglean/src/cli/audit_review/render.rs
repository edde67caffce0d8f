//! Draws the audit screen: the findings, the memory, and the evidence against it.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::AuditScreen;
use super::item::{AuditItem, ItemResolution};
use crate::audit::{Finding, Kind, MemorySource, Severity, Suggestion};
use crate::cli::tui::ScreenSections;
use crate::cli::tui::widgets::{
    self, ACCENT, DIM, ERROR, KeyBinding, KeyHelp, Pane, SUCCESS, Viewport, WARNING, wrap_with_marker,
};
use crate::cli::ui::text;
use crate::edit::mask_for_display;
use crate::memory::{INDEX_FILE, InstructionScope, MemoryFile, normalize_alphanumeric};

const NAVIGATION_KEYS: &[KeyBinding] = &[
    ("s", "skip"),
    ("S", "skip category"),
    ("b", "back"),
    ("u", "undo"),
    ("d", "destination"),
    ("↑↓", "scroll"),
    ("tab", "pane"),
];
const FILE_EDITOR_KEYS: &[KeyBinding] = &[
    ("enter", "save"),
    ("tab", "next field"),
    ("ctrl-n", "new line"),
    ("ctrl-u", "clear"),
    ("esc", "cancel"),
];
const LINE_EDITOR_KEYS: &[KeyBinding] = &[("enter", "save"), ("ctrl-u", "clear"), ("esc", "cancel")];

/// Further findings are shown in the evidence pane, which scrolls.
const MAX_HEADING_FINDINGS: usize = 2;
/// As wide as the "Here" and "There" labels.
const QUOTE_INDENT: &str = "       ";

type Lines = Vec<Line<'static>>;

pub fn render_sections(screen: &AuditScreen, viewport: Viewport) -> ScreenSections {
    ScreenSections {
        heading: render_heading(screen, viewport),
        footnotes: Vec::new(),
        key_help: get_key_help(screen),
    }
}

/// Lists only the keys that apply to the current item.
fn get_key_help(screen: &AuditScreen) -> KeyHelp {
    if let Some(editor) = &screen.editor {
        return if editor.original_file.is_some() { FILE_EDITOR_KEYS } else { LINE_EDITOR_KEYS }.into();
    }
    let (item, is_present) = (screen.item(), screen.is_item_present());
    let is_memory = is_present && item.memory.is_some();
    let is_page = matches!(item.source(), Some(MemorySource::File { is_page: true, .. }));
    let has_secret = item.repairable_findings().any(|finding| finding.kind == Kind::Secret);
    let is_repairable = is_present && item.repairable_findings().next().is_some();
    let keys = [
        (is_present, ("k", "keep")),
        (is_memory, ("f", if is_page { "forget whole page" } else { "forget" })),
        (is_memory && item.find_duplicate_or_conflict().is_some(), ("o", "forget other")),
        (is_memory, ("e", "edit")),
        (is_memory && item.find_merge_target().is_some(), ("m", "merge")),
        (is_memory, ("p", "promote")),
        (is_present && item.build_guard_template(&screen.directory).is_some(), ("g", "guard")),
        (is_repairable, ("x", if has_secret { "mask secret" } else { "fix" })),
        (is_present && item.find_move_arguments().is_some(), ("x", "move")),
        (true, ("q", "quit")),
    ];
    let primary = keys.into_iter().filter_map(|(is_enabled, key)| is_enabled.then_some(key)).collect();
    KeyHelp { primary, secondary: NAVIGATION_KEYS }
}

pub fn draw_panes(screen: &mut AuditScreen, frame: &mut Frame, area: Rect, viewport: Viewport) {
    let [memory_width, evidence_width] = viewport.get_pane_widths(area);
    let evidence = render_evidence_pane(screen, evidence_width);
    if evidence.lines.is_empty() {
        let memory = render_memory_pane(screen, viewport.width);
        return screen.state.panes.draw_pane(frame, 0, memory, area);
    }
    let memory = render_memory_pane(screen, memory_width);
    let [memory_area, evidence_area] = viewport.split_panes(area, [memory.row_count(), evidence.row_count()]);
    screen.state.panes.draw_pane(frame, 0, memory, memory_area);
    screen.state.panes.draw_pane(frame, 1, evidence, evidence_area);
}

fn render_heading(screen: &AuditScreen, viewport: Viewport) -> Lines {
    let (state, item, width) = (&screen.state, screen.item(), viewport.width);
    let render_mark = |index: usize| match state.items[index].resolution() {
        Some(ItemResolution::Forgotten) => Span::styled("✗", ERROR),
        Some(_) => Span::styled("✓", SUCCESS),
        None => Span::styled("·", DIM),
    };
    let title = match &item.directory.project {
        Some(project) => screen.context.format_project(project),
        None => screen.context.format_path(&item.directory.dir),
    };
    let progress_bar =
        widgets::render_progress_bar(&title, state.cursor, state.items.len(), render_mark, width);
    let mut lines = vec![progress_bar, render_attributes(screen)];
    lines.extend(viewport.is_tall().then(Line::default));
    if let Some(memory) = item.memory.filter(|_| item.resolution() != Some(ItemResolution::Edited)) {
        lines.extend(wrap_with_marker(
            "",
            &text::sanitize_and_truncate_line(&memory.summary, width * 3 / 2),
            width,
            Style::new().bold(),
        ));
    }
    let findings = item.open_findings().take(MAX_HEADING_FINDINGS);
    lines.extend(findings.flat_map(|finding| render_finding(item, finding, width)));
    lines
}

/// The item's position in its category, its resolution, its type and the promotion target.
fn render_attributes(screen: &AuditScreen) -> Line<'static> {
    let (state, item) = (&screen.state, screen.item());
    let count_group = |items: &[AuditItem]| items.iter().filter(|other| item.is_in_same_group(other)).count();
    let (position, group_size) = (count_group(&state.items[..=state.cursor]), count_group(&state.items));
    let mut attributes = vec![Span::raw(format!("{} {position}/{group_size}", item.group_title())).magenta()];
    attributes.extend(
        item.resolution().map(|resolution| Span::styled(format!(" {resolution} "), SUCCESS.reversed())),
    );
    attributes
        .extend(item.memory.and_then(|memory| memory.kind).map(|kind| Span::styled(kind.to_string(), DIM)));
    if let (Some(_), Some(target)) = (item.memory, &screen.promotion_target) {
        let relative_path =
            item.directory.project.as_ref().and_then(|root| target.path.strip_prefix(&**root).ok());
        let display_path = screen.context.format_path(relative_path.unwrap_or(&target.path));
        attributes.push(Span::styled(format!("p → {display_path}"), DIM));
        let is_shared =
            matches!(screen.promotion_scope, InstructionScope::Project | InstructionScope::Agents);
        attributes.extend(is_shared.then(|| Span::styled("shared", DIM)));
    }
    widgets::join_attributes(attributes)
}

/// The message of `finding`, and its suggestion expressed as a key.
fn render_finding(item: &AuditItem, finding: &Finding, width: usize) -> Lines {
    let (marker, style) = match finding.severity {
        Severity::Error => ("✗ ", ERROR),
        Severity::Warning => ("! ", WARNING),
        Severity::Note => ("· ", Style::new()),
    };
    let message = text::sanitize_line(&format!("{}: {}", finding.kind, finding.message));
    let mut lines = wrap_with_marker(marker, &message, width, style);
    let advice = match &finding.suggestion {
        _ if finding.kind == Kind::Duplicate && item.find_merge_target().is_some() => {
            "press m to merge it into the other".to_owned()
        }
        Suggestion::ReplacePath { .. } => "press x to correct the path".to_owned(),
        Suggestion::Forget { hint, .. } | Suggestion::Review(hint) => {
            format!("{}press f to forget it", hint.prefix)
        }
        Suggestion::Promote(hint) => format!("{}press p to promote it", hint.prefix),
        Suggestion::AddGuard { hint, .. } => format!("{}press g to guard it", hint.prefix),
        Suggestion::Repair(hint) => format!("{}press x", hint.prefix),
        Suggestion::MoveProject { hint, has_destination: true } => {
            format!("{}press x to move it", hint.prefix)
        }
        other => other.to_string(),
    };
    if !advice.is_empty() {
        lines.extend(wrap_with_marker("  → ", &text::sanitize_line(&advice), width, DIM));
    }
    lines
}

/// The current text of the memory, or the index if the item is about the directory.
fn render_memory_pane(screen: &AuditScreen, width: usize) -> Pane {
    let (item, directory, masker) = (screen.item(), &screen.directory, &screen.context.masker);
    let render_text = |marker, content: &str, style| {
        wrap_with_marker(marker, &mask_for_display(content, masker), width, style)
    };
    let (title, detail, lines) = match item.source() {
        _ if !screen.is_item_present() => {
            ("Memory", String::new(), render_text("", "It no longer exists.", DIM))
        }
        None if let Some(finding) = item.find_broken_instruction() => {
            let excerpt = finding.repeat.as_ref().and_then(|repeat| repeat.saved_in.as_ref());
            let lines = render_text("", excerpt.map_or("", |excerpt| &excerpt.text), Style::new());
            ("Instruction", format!("{}:{}", screen.context.format_path(&finding.path), finding.line), lines)
        }
        None => {
            ("Index", INDEX_FILE.to_owned(), render_text("", directory.index.text.trim_end(), Style::new()))
        }
        Some(MemorySource::Line { raw_text, .. }) => {
            ("Memory", format!("a line of {INDEX_FILE}"), render_text("", raw_text, Style::new()))
        }
        Some(MemorySource::File { file: relative_path, .. }) => {
            let (mut lines, mut detail) = (Vec::new(), relative_path.clone());
            if let Some(file_index) =
                directory.files.iter().position(|file| file.relative_path == *relative_path)
            {
                let file = &directory.files[file_index];
                let findings = item.open_findings().filter(|finding| *finding.path == file.path);
                lines = render_file_body(
                    screen,
                    file,
                    &Vec::from_iter(findings.map(|finding| finding.line)),
                    width,
                );
                for line in directory.get_index_lines(file_index) {
                    lines.extend(render_text("Index: ", directory.index.get_display_text(line), DIM));
                }
                detail = format!("{relative_path} · {}", screen.context.format_date(file.modified));
            }
            ("Memory", detail, lines)
        }
    };
    Pane { title, detail: screen.mask_line(&detail), lines }
}

/// The invalid frontmatter lines and the body of `file`. `highlighted_lines` are 1-based line numbers.
fn render_file_body(
    screen: &AuditScreen,
    file: &MemoryFile,
    highlighted_lines: &[usize],
    width: usize,
) -> Lines {
    let header_line_count =
        file.text.lines().count() - file.body().trim_start_matches(['\r', '\n']).lines().count();
    let mut lines = Vec::new();
    for (line, number) in mask_for_display(&file.text, &screen.context.masker).trim_end().lines().zip(1..) {
        if number > header_line_count || file.frontmatter_errors.iter().any(|error| error.line == number) {
            let style = if highlighted_lines.contains(&number) { WARNING } else { Style::new() };
            lines.extend(wrap_with_marker("", line, width, style));
        }
    }
    lines
}

/// For each finding: the text that it cites, the other side of a pair, and each occurrence of a repeated rule.
fn render_evidence_pane(screen: &AuditScreen, width: usize) -> Pane {
    let (item, mut lines) = (screen.item(), Vec::new());
    let render_quote = |label: &str, quote: &str, style| {
        wrap_with_marker(label, &format!("“{}”", screen.mask_line(quote)), width, style)
    };
    let summary = item.memory.map(|memory| normalize_alphanumeric(&memory.summary));
    for (index, finding) in item.open_findings().enumerate() {
        if index >= MAX_HEADING_FINDINGS {
            lines.extend(render_finding(item, finding, width));
        }
        // The heading already shows the summary.
        if let Some(quote) = &finding.quote
            && (finding.other.is_some() || summary != Some(normalize_alphanumeric(quote)))
        {
            lines.extend(render_quote("Here   ", quote, WARNING));
        }
        if let Some(other) = &finding.other {
            lines.extend(render_quote("There  ", &other.text, ACCENT));
            lines.extend(render_counterpart(screen, finding, width));
        }
        for occurrence in finding.repeat.iter().flat_map(|repeat| &repeat.occurrences) {
            let label = format!("{}  ", screen.context.format_date(occurrence.source.time));
            lines.extend(render_quote(&label, &occurrence.quote, ACCENT));
        }
    }
    Pane { title: "Evidence", detail: String::new(), lines }
}

/// The location of `finding.other`, and the body of its memory file if that is longer than the cited text.
fn render_counterpart(screen: &AuditScreen, finding: &Finding, width: usize) -> Lines {
    let Some(other) = &finding.other else { return Vec::new() };
    let (context, counterpart) = (screen.context, screen.item().find_other_cited_memory(finding));
    let mut files = screen.directory.files.iter();
    let file = counterpart.as_ref().and_then(|memory| files.find(|file| file.relative_path == memory.file));
    let location =
        format!("{}:{}", context.format_path(screen.item().directory.shorten_path(&other.path)), other.line);
    let location = match file {
        Some(file) => format!("{location} · {}", context.format_date(file.modified)),
        None if counterpart.is_some() => format!("{location}, which no longer exists"),
        None if other.path.extension().is_some_and(|extension| extension == "jsonl") => {
            "your prompt".to_owned()
        }
        None => location,
    };
    let mut lines = wrap_with_marker(QUOTE_INDENT, &context.masker.mask(&location), width, DIM);
    if let Some(file) =
        file.filter(|file| text::display_width(file.body().trim()) > text::display_width(&other.text) + 1)
    {
        let body = render_file_body(screen, file, &[], width.saturating_sub(QUOTE_INDENT.len()));
        lines.extend(body.iter().map(|line| Line::raw(format!("{QUOTE_INDENT}{line}"))));
    }
    lines
}
