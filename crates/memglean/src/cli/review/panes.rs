//! Draws the review screen's two panes: the evidence, and the file that accepting writes.

use std::iter;
use std::path::Path;

use memglean_core::propose::Evidence;
use memglean_core::turns::Source;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{ReviewScreen, ReviewScreenMode};
use crate::cli::tui::widgets::{ACCENT, DIM, Pane, SUCCESS, Viewport, wrap_with_marker};
use crate::cli::ui::text::{self, sanitize_and_truncate_line, sanitize_line};
use crate::cli::views::calls::{CALL_LABEL, format_target_call};
use crate::history::{get_agent_name, load_turn_calls};

const EDITOR_ROWS: u16 = 10;
const SPEAKER_COLUMNS: usize = 8;

pub type Lines = Vec<Line<'static>>;

pub fn draw_panes(screen: &mut ReviewScreen, frame: &mut Frame, area: Rect, viewport: Viewport) {
    let [evidence_width, preview_width] = viewport.get_pane_widths(area);
    let evidence = render_evidence_pane(screen, evidence_width, viewport.is_tall());
    if let ReviewScreenMode::Editing(editor) = &screen.mode {
        let evidence_rows = evidence.row_count().min(area.height.saturating_sub(viewport.gap + EDITOR_ROWS));
        let [evidence_area, editor_area] = viewport.split_panes_at(area, evidence_rows);
        screen.queue.state.panes.draw_pane(frame, 0, evidence, evidence_area);
        return editor.form.draw(frame, "Wording", editor_area);
    }
    let split_area = |preview: &Pane| viewport.split_panes(area, [evidence.row_count(), preview.row_count()]);
    let mut preview = render_preview_pane(screen, preview_width, false);
    if preview.row_count() > split_area(&preview)[1].height {
        preview = render_preview_pane(screen, preview_width, true);
    }
    let [evidence_area, preview_area] = split_area(&preview);
    screen.queue.state.panes.draw_pane(frame, 0, evidence, evidence_area);
    screen.queue.state.panes.draw_pane(frame, 1, preview, preview_area);
}

pub fn format_file_name(path: &Path) -> String {
    sanitize_line(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// Each quote with its conversation, newest first.
fn render_evidence_pane(screen: &ReviewScreen, width: usize, is_tall: bool) -> Pane {
    let evidence = &screen.draft().proposal().evidence;
    let (mut lines, mut detail) = (Vec::new(), String::new());
    for (index, occurrence) in evidence.iter().rev().enumerate() {
        let date = screen.context.format_date(occurrence.source.time);
        if index == 0 {
            detail = date;
        } else {
            lines.extend(is_tall.then(Line::default));
            lines.push(Line::styled(format!("{:SPEAKER_COLUMNS$}· earlier, {date}", ""), DIM.italic()));
        }
        let context_rows = if is_tall { 3 } else { 1 };
        lines.extend(render_quote_with_context(
            screen,
            occurrence,
            width.saturating_sub(SPEAKER_COLUMNS),
            context_rows,
        ));
    }
    match evidence.len() {
        0 => lines.push(Line::styled("This proposal has no quotes.", DIM)),
        1 => {}
        count => detail += &format!(" and {} earlier", count - 1),
    }
    Pane { title: "Said", detail, lines }
}

/// The whole quote of `evidence`, with about `context_rows` of each piece of text around it.
fn render_quote_with_context(
    screen: &ReviewScreen,
    evidence: &Evidence,
    width: usize,
    context_rows: usize,
) -> Lines {
    let turn = screen.history.find_turn(&evidence.source, &evidence.quote);
    // Word wrapping fills about five sixths of each row.
    let max_columns = context_rows * width - (context_rows - 1) * width / 6;
    let agent = get_agent_name(evidence.source.agent);
    let render_message = |speaker, message: String| {
        let lines = text::wrap_lines(&message, width).into_iter().filter(|line| !line.is_empty());
        prefix_with_speaker(speaker, DIM, lines.map(|line| vec![Span::styled(line, DIM)]))
    };
    let (before, after) = turn.map_or(("", ""), |turn| (&turn.before, &turn.after));
    let (prefix, suffix) = turn.and_then(|turn| turn.text.split_once(&evidence.quote)).unwrap_or_default();
    let [prefix, quote, suffix] = [prefix, &evidence.quote, suffix].map(collapse_whitespace);
    let prefix = text::truncate_start(&prefix, max_columns * 2 / 3);
    let suffix = text::truncate_end(&suffix, max_columns * 2 / 3);

    let mut lines = render_message(agent, text::truncate_start(&sanitize_line(before), max_columns));
    let call = load_target_call(screen, &evidence.source);
    lines.extend(render_message(CALL_LABEL, text::truncate_end(&call, max_columns)));
    lines.extend(prefix_with_speaker("You", ACCENT.bold(), highlight_quote(&prefix, &quote, &suffix, width)));
    lines.extend(render_message(agent, sanitize_and_truncate_line(after, max_columns)));
    lines
}

/// The formatted call that the turn at `source` rejected or answered, or an empty string. Its transcript is read once.
fn load_target_call(screen: &ReviewScreen, source: &Source) -> String {
    let load = || {
        let call = load_turn_calls(screen.context, &[source]).pop().and_then(|calls| calls.target);
        call.map(|call| format_target_call(screen.context, &call)).unwrap_or_default()
    };
    screen.target_calls.borrow_mut().entry((source.path.clone(), source.line)).or_insert_with(load).clone()
}

/// As [`sanitize_line`], but leading and trailing whitespace each become one space.
fn collapse_whitespace(content: &str) -> String {
    let [start, end] = [content.starts_with(char::is_whitespace), content.ends_with(char::is_whitespace)]
        .map(|has_space| if has_space { " " } else { "" });
    format!("{start}{}{end}", sanitize_line(content))
}

/// Wraps `prefix`, `quote` and `suffix` as one text. Each row has three spans, of which the second is highlighted.
fn highlight_quote(
    prefix: &str,
    quote: &str,
    suffix: &str,
    width: usize,
) -> impl Iterator<Item = Vec<Span<'static>>> {
    let full_text = format!("{prefix}{quote}{suffix}");
    let (quote_bounds, mut line_end) = ([prefix.len(), prefix.len() + quote.len()], 0);
    text::wrap_lines(full_text.trim_start(), width).into_iter().map(move |line| {
        let line_start = line_end + full_text[line_end..].find(&line).unwrap_or(0);
        line_end = full_text.floor_char_boundary(line_start + line.len());
        let [start, end] =
            quote_bounds.map(|offset| line.floor_char_boundary(offset.saturating_sub(line_start)));
        vec![
            Span::raw(line[..start].to_owned()),
            Span::styled(line[start..end].to_owned(), ACCENT.bold()),
            Span::raw(line[end..].to_owned()),
        ]
    })
}

/// Indents `rows`, and puts `speaker` in the margin of the first.
fn prefix_with_speaker(speaker: &str, style: Style, rows: impl Iterator<Item = Vec<Span<'static>>>) -> Lines {
    let mut label = Span::styled(speaker, style);
    let indent_row = |spans: Vec<Span<'static>>| {
        let label = std::mem::take(&mut label);
        iter::once(Span::styled(text::pad_to_width(&label.content, SPEAKER_COLUMNS), label.style))
            .chain(spans)
            .collect()
    };
    rows.map(indent_row).collect()
}

/// If `is_compact`, the frontmatter takes one row and blank lines are omitted.
fn render_preview_pane(screen: &ReviewScreen, width: usize, is_compact: bool) -> Pane {
    let (context, preview) = (screen.context, &screen.preview);
    let path = preview.path.as_deref().unwrap_or(Path::new(""));
    if screen.draft().accept.appends_to_file() {
        let lines = if preview.text.is_empty() {
            Vec::new()
        } else {
            wrap_with_marker("+ ", &preview.text, width, SUCCESS)
        };
        return Pane { title: "Adds to", detail: context.format_path(path), lines };
    }
    let directory = context.format_path(path.parent().unwrap_or(path));
    let mut lines =
        vec![Line::styled(format!("in {}", text::truncate_start(&directory, width.saturating_sub(3))), DIM)];
    let contents = context.masker.mask(&preview.text);
    let (frontmatter, body) =
        contents.split_at(contents.find("\n---\n").map_or(0, |offset| offset + "\n---\n".len()));
    let mut frontmatter: Vec<String> = frontmatter.lines().map(text::sanitize_text).collect();
    if is_compact {
        frontmatter.retain(|line| line.starts_with("name:") || line.starts_with("  type:"));
        frontmatter = vec![sanitize_line(&frontmatter.join(" · "))];
    }
    // The heading shows the whole description, so the frontmatter may be truncated.
    lines.extend(frontmatter.iter().map(|line| Line::styled(text::truncate_end(line, width), DIM)));
    let body = body.lines().filter(|line| !is_compact || !line.is_empty());
    lines.extend(body.flat_map(|line| wrap_with_marker("", line, width, Style::new())));
    Pane { title: "Writes", detail: format_file_name(path), lines }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quote_highlight_spans_wrapped_lines() {
        let highlighted: Vec<_> = highlight_quote("好。", "以後都用 pnpm 安裝", "。ok", 10)
            .map(|spans| spans[1].content.clone())
            .collect();
        assert_eq!(highlighted, ["以後都", "用 pnpm 安", "裝"]);
    }
}
