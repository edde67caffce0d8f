//! Sanitizes text for the terminal, and fits it to a width in columns.

pub use memglean_core::text::is_unprintable;
use unicode_segmentation::UnicodeSegmentation;

pub use crate::text::*;

/// Punctuation that may not start a line of Chinese or Japanese.
const CLOSING_PUNCTUATION: &str = "，。、；：！？）」』】》…";

/// `text` followed by the spaces that bring it to `columns`.
pub fn pad_to_width(text: &str, columns: usize) -> String {
    format!("{text}{}", " ".repeat(columns.saturating_sub(display_width(text))))
}

/// `text` as one sanitized line of at most `columns`.
pub fn sanitize_and_truncate_line(text: &str, columns: usize) -> String {
    truncate_end(&sanitize_line(text), columns)
}

/// Sanitizes `text` and wraps it to `columns`, breaking at spaces and between wide characters.
pub fn wrap_lines(text: &str, columns: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for mut rest in sanitize_text(text).split('\n').map(str::trim_end) {
        loop {
            let (line, after) = rest.split_at(find_line_break(rest, columns));
            lines.push(line.trim_end().to_owned());
            rest = after.trim_start();
            if rest.is_empty() {
                break;
            }
        }
    }
    lines
}

fn find_line_break(text: &str, columns: usize) -> usize {
    let (mut line_width, mut last_break, mut follows_wide) = (0, 0, false);
    for (offset, grapheme) in text.grapheme_indices(true) {
        let is_wide = display_width(grapheme) > 1;
        if (grapheme == " " || is_wide || follows_wide) && !CLOSING_PUNCTUATION.contains(grapheme) {
            last_break = offset;
        }
        line_width += display_width(grapheme);
        if line_width > columns && offset > 0 {
            return if last_break > 0 { last_break } else { offset };
        }
        follows_wide = is_wide;
    }
    text.len()
}

/// `text` as one sanitized line, with Markdown syntax escaped.
pub fn escape_markdown(text: &str) -> String {
    let text = sanitize_line(text);
    let marker = text.find(|character: char| !character.is_ascii_digit());
    let mut escaped = String::with_capacity(text.len());
    for (offset, character) in text.char_indices() {
        let starts_list =
            Some(offset) == marker && if offset == 0 { "-+=" } else { ".)" }.contains(character);
        if starts_list || "\\`*_[]<>#|~&".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_sequences_are_removed() {
        assert_eq!(sanitize_text("a\x1b[31mb\x1b]0;t\x07\r\n\tc\u{9b}\u{202e}d"), "ab\n cd");
        assert_eq!(sanitize_line(" a\n\n b\u{2028}c "), "a b c");
    }

    #[test]
    fn truncation_respects_graphemes_and_column_width() {
        assert_eq!(truncate_end("一律用繁體中文", 8), "一律用…");
        assert_eq!(truncate_end("ok👨‍👩‍👧안녕하세요", 6), "ok👨‍👩‍👧…");
        assert_eq!(truncate_start("一律用繁體中文", 7), "…體中文");
        assert_eq!(pad_to_width("中a", 5), "中a  ");
    }

    #[test]
    fn lines_break_at_spaces_and_between_wide_characters() {
        assert_eq!(wrap_lines("use pnpm and never npm", 12), ["use pnpm and", "never npm"]);
        assert_eq!(wrap_lines("先跑測試，再 commit", 8), ["先跑測", "試，再", "commit"]);
        assert_eq!(wrap_lines("abcdef\n\n好", 1), ["a", "b", "c", "d", "e", "f", "", "好"]);
    }

    #[test]
    fn markdown_syntax_is_escaped() {
        assert_eq!(escape_markdown("- <b>[x](y)\n# *z*"), r"\- \<b\>\[x\](y) \# \*z\*");
        assert_eq!(escape_markdown("1. first"), r"1\. first");
    }

    #[test]
    fn counts_are_pluralized() {
        let counted = [
            format_count(1, "turn"),
            format_count(1204, "memory"),
            format_count(2, "day"),
            format_count(0, "batch"),
        ];
        assert_eq!(counted, ["1 turn", "1,204 memories", "2 days", "0 batches"]);
    }
}
