//! Formats counts, quotations and shell commands for messages.

pub use memglean_core::text::{
    display_width, sanitize_line, sanitize_text, take_columns, truncate_end, truncate_start,
};

use crate::diff::compute_similarity;

/// The maximum width of a quotation in a message, in columns.
const MAX_QUOTE_WIDTH: usize = 160;

/// Quotes `argument` for this platform's shell.
pub fn quote_shell_argument(argument: &str) -> String {
    Shell::NATIVE.quote(argument)
}

/// Formats `command` as a Markdown code span whose delimiter is longer than any backtick run inside.
pub fn format_code_span(command: &str) -> String {
    let longest = command.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let delimiter = "`".repeat(longest + 1);
    format!("{delimiter}{command}{delimiter}")
}

/// Formats `number` with the matching form of `noun`: "1 turn", "1,204 turns", "2 memories".
pub fn format_count(number: usize, noun: &str) -> String {
    let mut digits = number.to_string();
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|index| digits.insert(index, ','));
    match noun.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o'])) {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{digits} {stem}ies"),
        None if noun.ends_with("ch") || noun.ends_with('x') => format!("{digits} {noun}es"),
        None => format!("{digits} {noun}s"),
    }
}

/// Truncates `text` to [`MAX_QUOTE_WIDTH`] and adds quotation marks.
pub fn format_quote(text: &str) -> String {
    format!("“{}”", truncate_end(text, MAX_QUOTE_WIDTH))
}

/// Joins the first `max_count` of `names`, and appends the count of the others.
pub fn format_truncated_list(names: &[String], max_count: usize) -> String {
    let listed = names[..names.len().min(max_count)].join(", ");
    match names.len().saturating_sub(max_count) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// Joins with "or" up to three of `names` that resemble `input`, the most similar first. `None` if there is none.
pub fn find_similar_names<'a>(input: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    const MAX_NAME_COUNT: usize = 3;
    const MIN_SIMILARITY: f32 = 0.65;
    let names = Vec::from_iter(std::collections::BTreeSet::from_iter(names));
    let input = take_columns(input, MAX_QUOTE_WIDTH).to_lowercase();
    let mut scored_names = Vec::from_iter(names.iter().map(|&name| (compute_similarity(&input, name), name)));
    scored_names.retain(|(similarity, _)| *similarity >= MIN_SIMILARITY);
    scored_names.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut matches = Vec::from_iter(scored_names.iter().take(MAX_NAME_COUNT).map(|(_, name)| *name));
    if matches.is_empty() && !input.is_empty() {
        matches.extend(names.iter().filter(|name| name.contains(&input)).take(MAX_NAME_COUNT));
    }
    (!matches.is_empty()).then(|| sanitize_line(&matches.join(" or ")))
}

/// PowerShell treats typographic single quotes like the ASCII one.
pub const POWERSHELL_QUOTES: [char; 5] = ['\'', '‘', '’', '‚', '‛'];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shell {
    Posix,
    PowerShell,
}

impl Shell {
    pub const NATIVE: Self = if cfg!(windows) { Self::PowerShell } else { Self::Posix };

    /// Quotes `argument` if it has special characters. A backslash is quoted for PowerShell too, so that Git Bash
    /// preserves it.
    pub fn quote(self, argument: &str) -> String {
        let argument = sanitize_text(argument);
        // In PowerShell a comma builds an array, and `@` splats a variable.
        let safe_punctuation = if self == Self::Posix { "-_./:=+,@" } else { "-_./:=+" };
        if !argument.is_empty()
            && argument
                .chars()
                .all(|character| character.is_alphanumeric() || safe_punctuation.contains(character))
        {
            return argument;
        }
        let escaped = match self {
            Self::Posix => argument.replace('\'', r"'\''"),
            Self::PowerShell => POWERSHELL_QUOTES
                .iter()
                .fold(argument, |argument, &mark| argument.replace(mark, &format!("{mark}{mark}"))),
        };
        format!("'{escaped}'")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn argument_is_quoted_for_posix_and_powershell() {
        for (argument, posix, powershell) in [
            ("/srv/部落格", "/srv/部落格", "/srv/部落格"),
            ("", "''", "''"),
            ("it's $(here)", r"'it'\''s $(here)'", "'it''s $(here)'"),
            ("Mei’s shop", "'Mei’s shop'", "'Mei’’s shop'"),
            (r"C:\src\shop", r"'C:\src\shop'", r"'C:\src\shop'"),
            ("@scope,v2", "@scope,v2", "'@scope,v2'"),
        ] {
            assert_eq!(
                [Shell::Posix.quote(argument), Shell::PowerShell.quote(argument)],
                [posix, powershell]
            );
        }
    }
}
