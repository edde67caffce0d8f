//! One memory file.

use std::borrow::Cow;
use std::path::PathBuf;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use memglean_core::facts::MemoryType;
use memglean_core::lexicon::phrases;
use memglean_core::secrets::{REDACTED, mask_private};

use crate::markdown::{Frontmatter, FrontmatterError};

/// Number of leading non-blank body lines that are searched for a superseded notice.
const MAX_NOTICE_LINES: usize = 3;

/// A memory file, with flat frontmatter, frontmatter nested under `metadata`, or none.
#[derive(Debug, Clone)]
pub struct MemoryFile {
    pub path: PathBuf,
    /// The path relative to the memory directory, with `/` separators.
    pub relative_path: String,
    /// The whole file, unmasked.
    pub text: String,
    pub name: Option<String>,
    pub description: Option<String>,
    pub kind: Option<MemoryType>,
    /// `metadata.modified`, or else the file's modification time.
    pub modified: Option<Timestamp>,
    /// Whether `modified` comes from the frontmatter. A file's modification time changes when it is copied.
    pub has_frontmatter_date: bool,
    /// Byte offset of the text after the frontmatter.
    pub body_start: usize,
    pub frontmatter_errors: Vec<FrontmatterError>,
    pub(super) description_line: usize,
}

impl MemoryFile {
    pub fn parse(path: PathBuf, relative_path: String, text: String) -> Self {
        let frontmatter = Frontmatter::parse(&text);
        let modified = frontmatter.modified.as_deref().and_then(parse_time);
        Self {
            path,
            relative_path,
            text,
            name: frontmatter.name,
            description: frontmatter.description,
            kind: frontmatter.kind,
            modified,
            has_frontmatter_date: modified.is_some(),
            body_start: frontmatter.body_start,
            frontmatter_errors: frontmatter.errors,
            description_line: frontmatter.description_line,
        }
    }

    /// The file name without its extension.
    pub fn stem(&self) -> &str {
        let name = self.relative_path.rsplit('/').next().unwrap_or_default();
        name.rsplit_once('.').map_or(name, |(stem, _)| stem)
    }

    /// The frontmatter `name`, or else the stem.
    pub fn display_name(&self) -> &str {
        self.name.as_deref().unwrap_or_else(|| self.stem())
    }

    /// The `description`, or else the first non-blank line of the body.
    pub fn get_summary(&self) -> &str {
        let find_first_line = || {
            let numbers = self.text[..self.body_start].lines().count() + 1..;
            let lines = self.body().lines().map(|line| line.trim_matches(['#', '-', ' ']));
            let (number, line) = numbers.zip(lines).find(|(_, line)| !line.is_empty())?;
            Some(if self.is_private_line(number) { REDACTED } else { line })
        };
        self.description.as_deref().or_else(find_first_line).unwrap_or_default()
    }

    /// Whether all of the 1-based line `number` is inside `<private>` tags, which may be on other lines.
    pub(super) fn is_private_line(&self, number: usize) -> bool {
        let masked = mask_private(&self.text);
        matches!(masked, Cow::Owned(_)) && masked.lines().nth(number.saturating_sub(1)) == Some(REDACTED)
    }

    pub fn body(&self) -> &str {
        &self.text[self.body_start..]
    }

    /// The 1-based number and the text of the line that marks this file as superseded.
    pub fn find_superseded_notice(&self) -> Option<(usize, &str)> {
        let frontmatter_line_count = self.text[..self.body_start].lines().count();
        let mut lines = (1..).zip(self.text.lines());
        let field = lines.by_ref().take(frontmatter_line_count).find(|(_, line)| is_superseding_field(line));
        let opening = lines.filter(|(_, line)| !line.trim().is_empty()).take(MAX_NOTICE_LINES);
        field
            .or_else(|| { opening }.find(|(_, line)| has_superseded_marker(line, line.starts_with('#'))))
            .filter(|(number, _)| !self.is_private_line(*number))
    }
}

fn parse_time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

fn is_superseding_field(line: &str) -> bool {
    let Some((key, value)) = line.trim().split_once(':') else { return false };
    let value = value.trim().trim_matches(['"', '\'']);
    match key {
        "name" | "description" => has_superseded_marker(value, key == "name"),
        "status" => phrases!("superseded_status").matches_prefix(value),
        "superseded" | "superseded_by" | "superseded-by" | "supersededBy" | "obsolete" | "deprecated" => {
            !["", "false", "no", "null", "~", "[]"].contains(&value)
        }
        _ => false,
    }
}

/// Whether `text` starts with a superseded marker. A title may also end with one: "Cache design
/// (superseded)".
fn has_superseded_marker(text: &str, is_title: bool) -> bool {
    let text = text.replace(['[', ']', '【', '】'], ",");
    let bare = text.trim_start_matches(|character: char| !character.is_alphanumeric());
    let after_label =
        bare.split_once([':', '：']).filter(|(label, _)| phrases!("aside_label").matches_prefix(label));
    let bare = after_label.map_or(bare, |(_, rest)| rest);
    let markers = phrases!("superseded");
    markers.matches_prefix(bare)
        || is_title && markers.matches_suffix(bare)
        || phrases!("calls_itself_superseded").is_match(bare)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_notice_line(text: &str) -> Option<usize> {
        MemoryFile::parse("a.md".into(), "a.md".into(), text.to_owned())
            .find_superseded_notice()
            .map(|(line, _)| line)
    }

    #[test]
    fn superseded_notice_is_found_in_frontmatter_title_or_opening() {
        for (text, line) in [
            ("---\ndescription: \"SUPERSEDED by queue.md\"\n---\nUse cron.", 2),
            ("---\nname: a\nsuperseded_by: queue\n---\nUse cron.", 3),
            ("---\nmetadata:\n  status: deprecated\n---\nUse cron.", 3),
            ("# Jobs\r\n\r\n> ⚠️ **SUPERSEDED 2025-04-02** by the queue\r\n", 3),
            ("# Jobs (obsolete)\nUse cron.", 1),
            ("> **Note:** superseded by [[queue]].", 1),
            ("[SUPERSEDED] Use cron.", 1),
            ("Use cron.\nThis note is out of date.", 2),
            ("【已作廢】排程用 cron", 1),
            ("這條記憶已被 queue.md 取代", 1),
        ] {
            assert_eq!(find_notice_line(text), Some(line), "{text}");
        }
    }

    #[test]
    fn mention_of_other_superseded_subject_is_not_a_notice() {
        for text in [
            "Superseded records are kept for a year.",
            "Cron was superseded by the queue.",
            "This supersedes the note on cron.",
            "Deprecated: the v1 client. Use v2.",
            "Use the queue, not cron (obsolete).",
            "---\nsuperseded: false\nstatus: active\n---\nUse the queue.",
            "已作廢的發票不要寄出",
        ] {
            assert_eq!(find_notice_line(text), None, "{text}");
        }
    }
}
