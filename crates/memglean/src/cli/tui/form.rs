//! A form of labelled text fields.

use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Span;
use ratatui_textarea::{CursorMove, TextArea, WrapMode};

use super::widgets::{ACCENT, DIM, render_divider, to_cell_count};
use crate::cli::ui::text;

/// Maximum average height of a single-line field, whose text wraps.
const MAX_FIELD_ROWS: u16 = 3;

/// A field's label, and the placeholder that it shows while empty.
type FieldLabel = (&'static str, &'static str);

/// Whether `key` is Enter, which a terminal may also send as Ctrl-J or Ctrl-M.
pub fn is_submit_key(key: KeyEvent) -> bool {
    key.code == KeyCode::Enter
        || matches!(key.code, KeyCode::Char('j' | 'm')) && key.modifiers.contains(KeyModifiers::CONTROL)
}

/// The caller handles Escape and the submit key.
pub struct Form {
    labels: Vec<&'static str>,
    fields: Vec<TextArea<'static>>,
    focused_index: usize,
    multiline_index: Option<usize>,
}

impl Form {
    pub fn new<const N: usize>(labels: [FieldLabel; N], values: &[String; N]) -> Self {
        let fields = labels.iter().zip(values).map(|((_, placeholder), value)| {
            let mut field = TextArea::new(value.split('\n').map(str::to_owned).collect());
            field.set_wrap_mode(WrapMode::WordOrGlyph);
            field.set_placeholder_text(*placeholder);
            field.set_cursor_line_style(Style::new());
            // The terminal's cursor replaces the widget's, because input methods follow it.
            field.set_cursor_style(Style::new());
            field.move_cursor(CursorMove::End);
            field
        });
        Self {
            labels: labels.map(|(label, _)| label).into(),
            fields: fields.collect(),
            focused_index: 0,
            multiline_index: None,
        }
    }

    /// Allows line breaks, typed as Ctrl-N, in the field at `index`.
    pub fn with_multiline_field(self, index: usize) -> Self {
        Self { multiline_index: Some(index), ..self }
    }

    pub fn handle_key(&mut self, key: KeyEvent) {
        let (index, field_count) = (self.focused_index, self.fields.len());
        let (field, is_multiline) = (&mut self.fields[index], self.multiline_index == Some(index));
        match (key.code, key.modifiers) {
            (KeyCode::Up | KeyCode::Down, _) if is_multiline => drop(field.input(key)),
            (KeyCode::Char('n'), KeyModifiers::CONTROL) if is_multiline => field.insert_newline(),
            (KeyCode::Tab | KeyCode::Down, _) => self.focused_index = (index + 1) % field_count,
            (KeyCode::BackTab | KeyCode::Up, _) => {
                self.focused_index = (index + field_count - 1) % field_count
            }
            // Ctrl-U deletes to the start of the line, as in a shell. The widget binds it to undo.
            (KeyCode::Char('u'), KeyModifiers::CONTROL) => drop(field.delete_line_by_head()),
            (KeyCode::Char('z'), KeyModifiers::CONTROL) => drop(field.undo()),
            _ => drop(field.input(key)),
        }
    }

    pub fn handle_paste(&mut self, content: &str) {
        let content = text::sanitize_text(&content.replace("\r\n", "\n").replace('\r', "\n"));
        let is_multiline = self.multiline_index == Some(self.focused_index);
        self.fields[self.focused_index].insert_str(if is_multiline {
            content
        } else {
            content.replace('\n', " ")
        });
    }

    /// The text of the field at `index`.
    pub fn get_value(&self, index: usize) -> String {
        let value = self.fields[index].lines().join("\n");
        if self.multiline_index == Some(index) { value } else { text::sanitize_line(&value) }
    }

    pub fn draw(&self, frame: &mut Frame, title: &'static str, mut area: Rect) {
        if self.multiline_index.is_none() {
            area.height = area.height.min(to_cell_count(self.fields.len()) * MAX_FIELD_ROWS + 2);
        }
        let [title_area, fields_area] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
        frame.render_widget(render_divider(title, "", Span::default(), area.width.into()), title_area);
        let rows = Layout::vertical((0..self.fields.len()).map(|index| match self.multiline_index {
            Some(multiline_index) if multiline_index == index => Constraint::Min(2),
            Some(_) => Constraint::Max(MAX_FIELD_ROWS),
            None => Constraint::Fill(if index == 0 { 3 } else { 2 }),
        }));
        let label_width = self.labels.iter().map(|label| text::display_width(label) + 2).max().unwrap_or(0);
        let columns =
            Layout::horizontal([Constraint::Length(to_cell_count(label_width)), Constraint::Fill(1)]);
        for (index, (field, row)) in self.fields.iter().zip(rows.split(fields_area).iter()).enumerate() {
            let [label_area, input_area] = columns.areas(*row);
            let style = if index == self.focused_index { ACCENT.bold() } else { DIM };
            frame.render_widget(Span::styled(self.labels[index], style), label_area);
            frame.render_widget(field, input_area);
            if index == self.focused_index {
                let (cursor, (top, left)) = (field.screen_cursor(), field.scroll_offset());
                frame.set_cursor_position((
                    input_area.x.saturating_add(to_cell_count(cursor.col).saturating_sub(left)),
                    input_area.y.saturating_add(to_cell_count(cursor.row).saturating_sub(top)),
                ));
            }
        }
    }
}
