//! Edits `guards.toml` by byte range, so that comments and formatting are preserved.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;
use toml::de::DeTable;
use toml_writer::{ToTomlValue, TomlStringBuilder};

use super::definition::list_conditions;
use super::file::{FORMAT_VERSION, TABLE_KEY};
use super::{Guard, GuardFile, get_guards_path};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::storage::transaction::Change;

const HEADER_COMMENT: &str = "# memglean's guards. An edit applies from Claude Code's next tool call.";

/// The value of a key in a guard's table.
#[derive(Clone, Copy)]
pub enum GuardValue<'a> {
    Text(&'a str),
    List(&'a [String]),
    Time(Timestamp),
}

impl GuardValue<'_> {
    /// Formats the value as TOML on one line.
    fn to_toml(self) -> String {
        match self {
            // The parser takes a raw U+FFFD for a decoding error.
            Self::Text(text) if text.contains(['\n', '\u{fffd}']) => {
                TomlStringBuilder::new(text).as_basic().to_toml_value().replace('\u{fffd}', r"\uFFFD")
            }
            Self::Text(text) => text.to_toml_value(),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(|item| GuardValue::Text(item).to_toml()).collect();
                format!("[{}]", items.join(", "))
            }
            Self::Time(time) => time.to_string(),
        }
    }
}

/// The text of `guards.toml` in a planned change.
pub struct GuardFileEditor<'a> {
    context: &'a Context,
    text: String,
    line_ending: &'static str,
    /// The content before any edit.
    pub original: GuardFile,
}

/// The byte ranges of one guard's table.
struct TableLocation {
    /// From the start of the header's line to the end of the last value's line, without its line ending.
    lines: Range<usize>,
    values: Vec<(String, Range<usize>)>,
}

impl<'a> GuardFileEditor<'a> {
    pub fn open(context: &'a Context, change: &Change) -> Result<Self> {
        let text = change.read_document(&get_guards_path(context))?.unwrap_or_default().text();
        let line_ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
        Ok(Self { context, original: GuardFile::parse(&text, &context.home), line_ending, text })
    }

    pub fn append_guard(&mut self, guard: &Guard) {
        let mut values =
            vec![("name", GuardValue::Text(&guard.name)), ("rule", GuardValue::Text(&guard.rule))];
        values.extend(guard.saved_rule.as_deref().map(|name| ("saved_rule", GuardValue::Text(name))));
        values.extend(guard.project.as_deref().map(|project| ("project", GuardValue::Text(project))));
        values.push(("action", GuardValue::Text(guard.action.as_str())));
        let conditions = list_conditions(&guard.conditions).into_iter().filter(|(_, list)| !list.is_empty());
        values.extend(conditions.map(|(key, list)| (key, GuardValue::List(list))));
        values.extend(guard.added.map(|time| ("added", GuardValue::Time(time))));

        let mut appended =
            String::from(if self.text.is_empty() || self.text.ends_with('\n') { "" } else { "\n" });
        if self.text.is_empty() {
            appended += &format!("{HEADER_COMMENT}\n");
        }
        if DeTable::parse(&self.text).is_ok_and(|document| document.get_ref().is_empty()) {
            appended += &format!("version = {FORMAT_VERSION}\n");
        }
        appended += &format!("\n[[{TABLE_KEY}]]\n");
        appended.extend(values.into_iter().map(|(key, value)| format!("{key} = {}\n", value.to_toml())));
        self.text += &appended.replace('\n', self.line_ending);
    }

    /// Removes the table of the guard `name`, and one blank line before it. Comments outside the table stay.
    pub fn remove_guard(&mut self, name: &str) -> Result<()> {
        let Range { start, end } = self.locate_table(name)?.lines;
        let previous_line_start = find_line_start(&self.text, start.saturating_sub(1));
        let is_after_blank_line = self.text[previous_line_start..start].trim().is_empty();
        let end = self.text[end..].find('\n').map_or(self.text.len(), |length| end + length + 1);
        self.text.replace_range(if is_after_blank_line { previous_line_start..end } else { start..end }, "");
        Ok(())
    }

    /// Sets `key` in the table of the guard `name`.
    pub fn set_value(&mut self, name: &str, key: &str, value: GuardValue) -> Result<()> {
        let TableLocation { lines, values } = self.locate_table(name)?;
        match values.into_iter().find(|(existing_key, _)| existing_key == key) {
            Some((_, span)) => self.text.replace_range(span, &value.to_toml()),
            None => {
                self.text.insert_str(lines.end, &format!("{}{key} = {}", self.line_ending, value.to_toml()))
            }
        }
        Ok(())
    }

    /// Adds the edited text to `change`, and returns its content. Fails if an edit made the file invalid.
    pub fn plan_write(self, change: &mut Change) -> Result<GuardFile> {
        let edited = GuardFile::parse(&self.text, &self.context.home);
        if edited.problems.len() > self.original.problems.len() {
            return Err(self.create_layout_error());
        }
        change.edit_file(&get_guards_path(self.context), |document| document.replace_text(&self.text))?;
        Ok(edited)
    }

    fn locate_table(&self, name: &str) -> Result<TableLocation> {
        let locate = || {
            let document = DeTable::parse(&self.text).ok()?.into_inner();
            let table = document.get(TABLE_KEY)?.get_ref().as_array()?.iter().find(|table| {
                table.get_ref().get("name").and_then(|value| value.get_ref().as_str()).map(str::trim)
                    == Some(name)
            })?;
            let header_start =
                Some(table.span().start).filter(|start| self.text[*start..].starts_with("[["))?;
            let fields = table.get_ref().as_table()?.iter();
            let values: Vec<_> =
                fields.map(|(key, value)| (key.get_ref().to_string(), value.span())).collect();
            let end = values.iter().map(|(_, span)| span.end).max()?;
            let line_end = self.text[end..].find(['\r', '\n']).map_or(self.text.len(), |length| end + length);
            Some(TableLocation { lines: find_line_start(&self.text, header_start)..line_end, values })
        };
        locate().ok_or_else(|| self.create_layout_error())
    }

    fn create_layout_error(&self) -> anyhow::Error {
        let path = self.context.format_path(get_guards_path(self.context));
        let message = format!("cannot edit {path}, because its guards are not `[[guard]]` tables");
        create_error(ErrorKind::InvalidInput, message, "start each guard with a `[[guard]]` line")
    }
}

fn find_line_start(text: &str, offset: usize) -> usize {
    memchr::memrchr(b'\n', &text.as_bytes()[..offset]).map_or(0, |index| index + 1)
}
