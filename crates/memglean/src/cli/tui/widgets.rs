//! Styles, layout and widgets that both screens draw with.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use crate::cli::ui::text;

pub const ACCENT: Style = Style::new().cyan();
pub const WARNING: Style = Style::new().yellow();
pub const ERROR: Style = Style::new().red();
pub const SUCCESS: Style = Style::new().green();
pub const DIM: Style = Style::new().dim();

const MIN_COLUMNS: u16 = 40;
const MIN_ROWS: u16 = 14;
/// Minimum width for two panes side by side.
const MIN_WIDE_COLUMNS: u16 = 128;
/// Minimum height for blank rows between sections.
const MIN_TALL_ROWS: u16 = 30;
const MAX_PROGRESS_MARKS: usize = 20;
const MAX_MESSAGE_ROWS: usize = 3;
/// Lines that Page Up and Page Down scroll. A pane may be only this tall.
const PAGE_SCROLL_LINES: isize = 5;

/// The drawable area of the window, and the layout that its size allows.
#[derive(Clone, Copy)]
pub struct Viewport {
    pub area: Rect,
    pub width: usize,
    /// Blank rows between two sections.
    pub gap: u16,
    is_wide: bool,
}

impl Viewport {
    /// If the window is below the minimum size, draws a notice and returns `None`.
    pub fn from_frame(frame: &mut Frame) -> Option<Self> {
        let area = frame.area();
        if area.width < MIN_COLUMNS || area.height < MIN_ROWS {
            let notice = format!("Enlarge the window to {MIN_COLUMNS}x{MIN_ROWS}, or press q to quit.");
            frame.render_widget(Paragraph::new(notice).wrap(Wrap { trim: true }), area);
            return None;
        }
        let area = area.inner(Margin::new(1, 0));
        let (gap, is_wide) = (u16::from(area.height >= MIN_TALL_ROWS), area.width >= MIN_WIDE_COLUMNS);
        Some(Self { area, width: area.width.into(), gap, is_wide })
    }

    pub fn is_tall(self) -> bool {
        self.gap > 0
    }

    /// The widths of the two panes of `area`.
    pub fn get_pane_widths(self, area: Rect) -> [usize; 2] {
        self.split_panes(area, [0, 0]).map(|pane_area| pane_area.width.into())
    }

    /// Splits `area` into two panes that need `row_counts`: side by side if the window is wide, else stacked.
    /// Each stacked pane gets up to half of the height, plus the rows that the other does not need.
    pub fn split_panes(self, area: Rect, [first_rows, second_rows]: [u16; 2]) -> [Rect; 2] {
        let height = area.height.saturating_sub(self.gap);
        let first_share = height.saturating_sub(second_rows.min(height / 2));
        self.split_panes_at(area, first_rows.min(first_share))
    }

    /// As [`Self::split_panes`], but a stacked first pane gets exactly `first_rows`.
    pub fn split_panes_at(self, area: Rect, first_rows: u16) -> [Rect; 2] {
        match self.is_wide {
            true => Layout::horizontal([Constraint::Fill(1); 2]).spacing(3),
            false => {
                Layout::vertical([Constraint::Length(first_rows), Constraint::Fill(1)]).spacing(self.gap)
            }
        }
        .areas(area)
    }
}

/// A titled block of lines that scrolls.
pub struct Pane {
    pub title: &'static str,
    /// Shown after the title.
    pub detail: String,
    pub lines: Vec<Line<'static>>,
}

impl Pane {
    /// The height that shows the title and every line.
    pub fn row_count(&self) -> u16 {
        to_cell_count(1 + self.lines.len())
    }
}

/// The focus and the scroll offsets of the two panes.
#[derive(Debug, Default)]
pub struct PaneScroll {
    focused_index: usize,
    offsets: [usize; 2],
}

impl PaneScroll {
    /// Scrolls or moves the focus. Other keys are ignored.
    pub fn handle_key(&mut self, key: KeyCode) {
        let offset = &mut self.offsets[self.focused_index];
        match key {
            KeyCode::Down => *offset += 1,
            KeyCode::Up => *offset = offset.saturating_sub(1),
            KeyCode::PageDown => *offset = offset.saturating_add_signed(PAGE_SCROLL_LINES),
            KeyCode::PageUp => *offset = offset.saturating_add_signed(-PAGE_SCROLL_LINES),
            KeyCode::Tab | KeyCode::BackTab => self.focused_index = 1 - self.focused_index,
            _ => {}
        }
    }

    /// Draws `pane`, and clamps the offset of `pane_index` to its overflow.
    pub fn draw_pane(&mut self, frame: &mut Frame, pane_index: usize, pane: Pane, area: Rect) {
        let overflow = usize::from(pane.row_count().saturating_sub(area.height));
        let offset = &mut self.offsets[pane_index];
        *offset = overflow.min(*offset);
        let has_focus = pane_index == self.focused_index;
        let indicator = match overflow - *offset {
            _ if overflow == 0 => String::new(),
            0 => format!("↑ {offset} more"),
            remaining if has_focus => format!("↓ {remaining} more"),
            remaining => format!("tab ↓ {remaining} more"),
        };
        let indicator = Span::styled(indicator, if has_focus { ACCENT } else { DIM });
        let mut lines = vec![render_divider(pane.title, &pane.detail, indicator, area.width.into())];
        lines.extend(pane.lines.into_iter().skip(*offset));
        frame.render_widget(Paragraph::new(lines), area);
    }
}

/// A key and the label of its action.
pub type KeyBinding = (&'static str, &'static str);

/// The keys that the footer lists.
pub struct KeyHelp {
    pub primary: Vec<KeyBinding>,
    /// Shown on one dimmed row, unless there is a status message.
    pub secondary: &'static [KeyBinding],
}

impl From<&[KeyBinding]> for KeyHelp {
    fn from(primary: &[KeyBinding]) -> Self {
        Self { primary: primary.to_vec(), secondary: &[] }
    }
}

pub enum StatusMessage {
    Success(String),
    Error(String),
}

/// Renders `message`, or else the secondary keys, above the primary keys.
pub fn render_footer(message: Option<&StatusMessage>, keys: &KeyHelp, width: usize) -> Vec<Line<'static>> {
    let mut lines = match message {
        Some(StatusMessage::Success(message)) => {
            vec![Line::styled(text::sanitize_and_truncate_line(message, width), SUCCESS)]
        }
        Some(StatusMessage::Error(message)) => {
            wrap_with_marker("✗ ", &text::sanitize_line(message), width, ERROR)
        }
        None => render_keys(keys.secondary, ACCENT, width).into_iter().take(1).map(Stylize::dim).collect(),
    };
    lines.truncate(MAX_MESSAGE_ROWS);
    lines.extend(render_keys(&keys.primary, ACCENT.bold(), width));
    lines
}

fn render_keys(keys: &[KeyBinding], style: Style, width: usize) -> Vec<Line<'static>> {
    let mut lines: Vec<Line> = Vec::new();
    for (key, action) in keys {
        let spans = [Span::styled(*key, style), Span::raw(format!(" {action}  "))];
        match lines.last_mut() {
            Some(line) if line.width() + text::display_width(key) + 1 + action.len() <= width => {
                line.spans.extend(spans)
            }
            _ => lines.push(Line::from_iter(spans)),
        }
    }
    lines
}

/// Renders `title   ✓✗•··  3 of 5`. `render_mark` gets the index of each visible item other than `cursor`.
pub fn render_progress_bar(
    title: &str,
    cursor: usize,
    item_count: usize,
    render_mark: impl Fn(usize) -> Span<'static>,
    width: usize,
) -> Line<'static> {
    let mark_count = MAX_PROGRESS_MARKS.min(width / 4);
    let first_index = cursor.saturating_sub(mark_count / 2).min(item_count.saturating_sub(mark_count));
    let marks = (first_index..item_count).take(mark_count).map(|index| match index == cursor {
        true => Span::styled("•", ACCENT.bold()),
        false => render_mark(index),
    });
    let suffix: Line = marks.chain([Span::raw(format!("  {} of {item_count}", cursor + 1))]).collect();
    let title_width = width.saturating_sub(suffix.width() + 2);
    let title = text::pad_to_width(&text::truncate_start(title, title_width), title_width + 2);
    std::iter::once(Span::styled(title, ACCENT)).chain(suffix.spans).collect()
}

/// Renders `── title detail ───── suffix`, truncating the start of `detail` to fit `width`.
pub fn render_divider(
    title: &'static str,
    detail: &str,
    suffix: Span<'static>,
    width: usize,
) -> Line<'static> {
    let detail_width = width.saturating_sub(text::display_width(title) + suffix.width() + 8);
    let labels = [title.bold(), Span::raw(text::truncate_start(detail, detail_width))];
    let mut line = Line::from(Span::styled("── ", DIM));
    line.spans
        .extend(labels.into_iter().filter(|label| label.width() > 0).flat_map(|label| [label, " ".into()]));
    let gap = if suffix.width() > 0 { " " } else { "" };
    let dashes = "─".repeat(width.saturating_sub(line.width() + gap.len() + suffix.width()));
    line.spans.extend([Span::styled(dashes + gap, DIM), suffix]);
    line
}

/// Joins `attributes` with ` · `.
pub fn join_attributes(attributes: Vec<Span<'static>>) -> Line<'static> {
    attributes.into_iter().flat_map(|attribute| [Span::styled(" · ", DIM), attribute]).skip(1).collect()
}

/// Wraps `content` to `width`, with `marker` before the first line and a matching indent before the others.
pub fn wrap_with_marker(marker: &str, content: &str, width: usize, style: Style) -> Vec<Line<'static>> {
    let indent = text::display_width(marker);
    let lines = text::wrap_lines(content, width.saturating_sub(indent)).into_iter().enumerate();
    let get_prefix = |index| text::pad_to_width(if index == 0 { marker } else { "" }, indent);
    lines.map(|(index, line)| Line::styled(get_prefix(index) + &line, style)).collect()
}

/// Converts a count of rows or columns to ratatui's type, saturating.
pub fn to_cell_count(count: usize) -> u16 {
    u16::try_from(count).unwrap_or(u16::MAX)
}
