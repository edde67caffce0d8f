//! Makes text safe to display: removes ANSI escapes and invisible characters, which could control a terminal
//! or hide a secret from the masker, and truncates to a width in columns.

use std::borrow::Cow;
use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

const ESCAPE: char = '\x1b';

/// Removes ANSI escapes, control characters and invisible characters from `text`. Normalizes line endings to
/// `\n` and keeps tabs.
///
/// ```
/// use memglean_core::text::strip_invisible;
///
/// assert_eq!(strip_invisible("\x1b[1mpass\u{200b}word\x1b[0m\r\n"), "password\n");
/// ```
pub fn strip_invisible(text: &str) -> Cow<'_, str> {
    let Some(first) = find_first_invisible(text) else { return text.into() };
    let mut cleaned = text[..first].to_owned();
    cleaned.extend(iter_visible_chars(text, first).map(|(_, character)| character));
    cleaned.into()
}

/// Returns the characters that [`strip_invisible`] keeps from byte offset `start`, each with its range in
/// `text`.
pub(crate) fn iter_visible_chars(text: &str, start: usize) -> impl Iterator<Item = (Range<usize>, char)> {
    let (mut previous, mut rest) = (text[..start].chars().next_back(), &text[start..]);
    std::iter::from_fn(move || {
        loop {
            let (offset, character) = (text.len() - rest.len(), rest.chars().next()?);
            rest = &rest[character.len_utf8()..];
            let mut replacement = None;
            match character {
                ESCAPE => rest = skip_escape_sequence(rest),
                '\u{9b}' => rest = skip_csi_parameters(rest).unwrap_or(rest),
                '\r' if rest.starts_with(['\r', '\n']) => {}
                '\r' | '\x0b' | '\x0c' | '\u{85}' | '\u{2028}' | '\u{2029}' => replacement = Some('\n'),
                _ if is_invisible(character) => {}
                _ if is_shaping_character(character) && !affects_rendering(previous, rest) => {}
                _ => replacement = Some(character),
            }
            if let Some(replacement) = replacement {
                previous = Some(replacement);
                return Some((offset..offset + character.len_utf8(), replacement));
            }
        }
    })
}

/// Applies [`strip_invisible`], and replaces each tab with a space.
pub fn sanitize_text(text: &str) -> String {
    strip_invisible(text).replace('\t', " ")
}

/// Applies [`strip_invisible`], trims, and collapses each run of whitespace to one space.
pub fn sanitize_line(text: &str) -> String {
    strip_invisible(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether `character` is a control character, a line separator or a bidirectional override.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns the offset of the first invisible or shaping character. A chunk in which [`may_start_invisible`] holds
/// nowhere is skipped without decoding.
fn find_first_invisible(text: &str) -> Option<usize> {
    const CHUNK_BYTES: usize = 32;
    let has_candidate = |chunk: &[u8; CHUNK_BYTES + 1]| {
        let get_flag = |index: usize| u8::from(may_start_invisible(chunk[index], chunk[index + 1]));
        (0..CHUNK_BYTES).fold(0, |flags, index| flags | get_flag(index)) != 0
    };
    (0..text.len())
        .step_by(CHUNK_BYTES)
        .filter(|&start| text.as_bytes()[start..].first_chunk().is_none_or(has_candidate))
        .find_map(|start| {
            let [start, end] = [start, start + CHUNK_BYTES].map(|offset| text.ceil_char_boundary(offset));
            let is_match = |character| is_invisible(character) || is_shaping_character(character);
            Some(start + text[start..end].find(is_match)?)
        })
}

/// Whether an invisible or shaping character can start with the bytes `first` and `second`. Han, kana, Hangul, box
/// drawing and full-width punctuation cannot. The operators do not short-circuit, so that the caller is vectorized.
#[inline]
fn may_start_invisible(first: u8, second: u8) -> bool {
    (first < b' ') & (first != b'\n') & (first != b'\t')
        | (first == 0x7f)
        | (0xc2..=0xe1).contains(&first)
        | (first == 0xe2) & (second <= 0x81)
        | (first == 0xe3) & (second == 0x85)
        | (first >= 0xef) & (second != 0xbc)
}

fn is_invisible(character: char) -> bool {
    match character {
        '\n' | '\t' | ' '..='~' => false,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{200b}' | '\u{200e}' | '\u{200f}' => true,
        '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{feff}' | '\u{ffa0}' => true,
        '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}' => true,
        _ => character.is_control(),
    }
}

/// Whether `character` is a joiner or a variation selector, which emoji, Persian and Indic scripts require.
fn is_shaping_character(character: char) -> bool {
    matches!(character, '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}')
}

/// Whether a shaping character between `previous` and `rest` changes the rendering. After ASCII, only a
/// keycap does.
fn affects_rendering(previous: Option<char>, rest: &str) -> bool {
    previous.is_some_and(|previous| !previous.is_ascii()) || rest.starts_with('\u{20e3}')
}

/// Skips the escape sequence at the start of `text`, which follows an ESC character.
fn skip_escape_sequence(text: &str) -> &str {
    let after = match text.as_bytes() {
        [b'[', ..] => skip_csi_parameters(&text[1..]),
        [b']' | b'P' | b'^' | b'_', ..] => skip_control_string(&text[1..]),
        // A character set designation, as in `tput sgr0`.
        [b'(' | b')', b'0'..=b'~', ..] => Some(&text[2..]),
        [b'7' | b'8' | b'=' | b'>' | b'\\', ..] => Some(&text[1..]),
        _ => None,
    };
    after.unwrap_or(text)
}

fn skip_csi_parameters(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(|character| matches!(character, '0'..='?'));
    rest.strip_prefix(|character| matches!(character, '@'..='~'))
}

/// Skips an OSC or similar string up to BEL, ST or the next ESC. Returns `None` if it is unterminated.
fn skip_control_string(text: &str) -> Option<&str> {
    let rest = &text[text.find(char::is_control)?..];
    rest.starts_with(['\x07', ESCAPE, '\u{9c}']).then_some(rest)
}

pub fn display_width(text: &str) -> usize {
    text.width()
}

/// Truncates the end of `text` to `columns` terminal columns, including an ellipsis if it was truncated.
pub fn truncate_end(text: &str, columns: usize) -> String {
    if display_width(text) <= columns {
        return text.to_owned();
    }
    format!("{}…", take_columns(text, columns.saturating_sub(1)).trim_end())
}

/// Truncates the start of `text` to `columns` terminal columns, including an ellipsis if it was truncated.
pub fn truncate_start(text: &str, columns: usize) -> String {
    if display_width(text) <= columns {
        return text.to_owned();
    }
    let kept = count_fitting_bytes(text.graphemes(true).rev(), columns.saturating_sub(1));
    format!("…{}", text[text.len() - kept..].trim_start())
}

/// Returns the longest prefix of `text` that fits in `columns` terminal columns.
pub fn take_columns(text: &str, columns: usize) -> &str {
    &text[..count_fitting_bytes(text.graphemes(true), columns)]
}

/// Returns the total bytes of the leading `graphemes` that fit in `columns`.
fn count_fitting_bytes<'a>(graphemes: impl Iterator<Item = &'a str>, columns: usize) -> usize {
    let mut used = 0;
    let fits = |grapheme: &&str| {
        used += display_width(grapheme);
        used <= columns
    };
    graphemes.take_while(fits).map(str::len).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefilter_finds_every_invisible_character() {
        for character in char::MIN..=char::MAX {
            let mut bytes = [b' '; 4];
            character.encode_utf8(&mut bytes);
            let is_removable = is_invisible(character) || is_shaping_character(character);
            assert!(!is_removable || may_start_invisible(bytes[0], bytes[1]), "{character:?}");
        }
    }

    #[test]
    fn invisible_character_is_found_at_every_chunk_offset() {
        for (padding, invisible) in [("a", "\x07"), ("a", "\u{e0041}"), ("密", "\u{200b}"), ("é", "\u{3164}")]
        {
            for (before_count, after_count) in (0..70).flat_map(|count| [(count, 0), (count, 40)]) {
                let before = padding.repeat(before_count);
                let text = [&before, invisible, &padding.repeat(after_count)].concat();
                assert_eq!(find_first_invisible(&text), Some(before.len()), "{text:?}");
            }
        }
    }

    #[test]
    fn ansi_escape_sequences_are_removed() {
        assert_eq!(strip_invisible("\x1b[01;31m\x1b[Ka\x1b(B\x1b[m\u{9b}38:5:1mb\x1b]0;title\x07c"), "abc");
        assert_eq!(strip_invisible("\x1b]8;;https://a.example\x1b\\link\x1b]8;;\x1b\\"), "link");
        assert_eq!(strip_invisible("a\x1bb \x1b]never ends\nc\x1b["), "ab ]never ends\nc[");
    }

    #[test]
    fn line_endings_are_normalized_and_tabs_are_kept() {
        assert_eq!(strip_invisible("a\r\n\tb\rc\u{2028}d\r\r\n"), "a\n\tb\nc\nd\n");
    }

    #[test]
    fn invisible_characters_are_removed_unless_they_affect_rendering() {
        assert_eq!(
            strip_invisible("\u{feff}pa\u{200d}ss\u{ad}wo\u{fe0f}rd\u{202e}\u{e0041}密\u{200b}碼"),
            "password密碼"
        );
        let shaped_text = "👨\u{200d}👩\u{200d}👧 1\u{fe0f}\u{20e3} می\u{200c}خواهم";
        assert_eq!(strip_invisible(shaped_text), shaped_text);
    }
}
