//! Classifies lines as prose, code or pasted program output, and finds list markers and code spans.

use std::ops::Range;

use super::unicode::{is_cjk, is_unspaced_script};
use crate::lexicon::phrases;

/// Line prefixes of code, diffs, tables, block quotes and shell prompts.
const MACHINE_PREFIXES: &[&str] = &[
    "$ ",
    "% ",
    ">",
    "|",
    "{",
    "}",
    "//",
    "/*",
    "*/",
    "#!",
    "#include",
    "#[",
    "@@",
    "+++",
    "--- ",
    "-->",
    "<!--",
    "</",
    "diff --git",
    "PS ",
];
/// Line prefixes of error messages and stack traces.
const ERROR_PREFIXES: &[&str] = &[
    "File \"",
    "Traceback (",
    "Caused by:",
    "npm ERR!",
    "npm WARN",
    "npm error",
    "npm warn",
    "error[",
    "error:",
    "warning:",
    "fatal:",
    "hint:",
    "panic:",
    "remote:",
    "thread '",
    "Uncaught ",
    "= note:",
    "= help:",
];
const LOG_LEVELS: &[&str] =
    &["TRACE", "DEBUG", "INFO", "WARN", "WARNING", "ERROR", "FATAL", "FAIL", "FAILED", "PASS"];
const CODE_KEYWORDS: &[&str] =
    &["import ", "def ", "class ", "const ", "let ", "var ", "fn ", "pub ", "func ", "function ", "export "];

const NUMERALS: &str = "一二三四五六七八九十";
/// Minimum lines in a pasted error message. Two lines may be a one-line error and the user's reply.
const MIN_ERROR_LINE_COUNT: usize = 3;
/// Maximum bytes before the colon of a label such as "psql: error:".
const MAX_ERROR_LABEL_BYTES: usize = 48;

/// Returns the byte length of the bullet, list number or heading marker at the start of `line`, or 0.
pub fn get_list_marker_length(line: &str) -> usize {
    let number = line.strip_prefix(['(', '（']).unwrap_or(line);
    let after = number.trim_start_matches(|character| {
        matches!(character, '0'..='9' | '０'..='９') || !character.is_ascii() && NUMERALS.contains(character)
    });
    let rest = match number[..number.len() - after.len()].chars().count() {
        0 => {
            let rest = line.trim_start_matches('#');
            let bullet = || line.strip_prefix(['-', '*', '+']).filter(|rest| rest.starts_with([' ', '\t']));
            (rest.len() < line.len() && (rest.starts_with(' ') || rest.starts_with(is_cjk)))
                .then_some(rest)
                .or_else(bullet)
                .or_else(|| line.strip_prefix(['•', '・', '‧']))
        }
        1 | 2 => after
            .strip_prefix(['.', ')', '、', '．', '）'])
            .filter(|rest| !rest.starts_with(|next: char| next.is_ascii_digit())),
        _ => None,
    };
    rest.map_or(0, |rest| {
        let rest = rest.trim_start();
        line.len() - ["[ ] ", "[x] "].iter().find_map(|tick| rest.strip_prefix(tick)).unwrap_or(rest).len()
    })
}

/// Appends the space that replaces a line break, unless `text` ends with a space or in a script that has no
/// spaces.
pub fn push_line_separator(text: &mut String) {
    let is_wide_mark = |last| matches!(last, '\u{3000}'..='\u{303f}' | '！'..='～');
    if text.ends_with(|last| last != ' ' && !is_unspaced_script(last) && !is_wide_mark(last)) {
        text.push(' ');
    }
}

/// Whether the trimmed `line` is prose, as opposed to code, a log or terminal output.
pub(crate) fn is_prose(line: &str) -> bool {
    let Some(first) = line.chars().next() else { return false };
    let is_decoration =
        matches!(first, '\u{2500}'..='\u{25ff}' | '⎿' | '⏺' | '✓' | '✔' | '✗' | '✘' | '❯' | '➜');
    !(is_decoration || starts_with_any(line, MACHINE_PREFIXES) || is_log_or_error(line) || is_code_line(line))
}

/// Whether the trimmed `line` is from a log, a stack trace or a compiler.
fn is_log_or_error(line: &str) -> bool {
    starts_with_any(line, ERROR_PREFIXES) || is_log_line(line) || is_compiler_diagnostic(line)
}

fn starts_with_any(line: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| line.starts_with(prefix))
}

fn is_log_line(line: &str) -> bool {
    let bare = line.strip_prefix('[').unwrap_or(line);
    let word = &bare[..bare.bytes().take_while(u8::is_ascii_alphabetic).count()];
    let rest = &bare[word.len()..];
    match word {
        "" => ["0000-00-00?00:00", "0000/00/00?00:00", "00:00:00"]
            .iter()
            .any(|pattern| matches_digit_pattern(bare, pattern)),
        "at" => line.ends_with(|last: char| last == ')' || last.is_ascii_digit()) && has_line_number(line),
        _ if word.ends_with("Error") || word.ends_with("Exception") => rest.starts_with(':'),
        _ => LOG_LEVELS.contains(&word),
    }
}

/// Whether `line` starts with a source position: `src/a.py:3:1: …`, `a.ts(3,1): …` or `2:22 warning …`.
fn is_compiler_diagnostic(line: &str) -> bool {
    let (first, rest) = line.split_once([' ', '\t']).unwrap_or_default();
    let position = first.trim_end_matches([':', ')']);
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let mut parts = position.rsplit([':', ',', '(']);
    if !(parts.next().is_some_and(is_number) && parts.next().is_some_and(is_number)) {
        return false;
    }
    let level = rest.trim_start_matches([' ', '\t', '-']);
    (first.ends_with(':') && parts.next().is_some())
        || ["warning", "error"].iter().any(|prefix| level.starts_with(prefix))
}

/// Whether `text` starts with `pattern`, in which `0` matches any digit and `?` any byte.
fn matches_digit_pattern(text: &str, pattern: &str) -> bool {
    text.len() >= pattern.len()
        && text.bytes().zip(pattern.bytes()).all(|(byte, expected)| match expected {
            b'0' => byte.is_ascii_digit(),
            b'?' => true,
            _ => byte == expected,
        })
}

fn has_line_number(line: &str) -> bool {
    line.as_bytes().windows(2).any(|pair| pair[0] == b':' && pair[1].is_ascii_digit())
}

fn is_code_line(line: &str) -> bool {
    let syntax_count = line
        .bytes()
        .filter(|byte| matches!(byte, b'{' | b'}' | b'=' | b'<' | b'>' | b'(' | b')' | b'[' | b']' | b';'))
        .count();
    if line.starts_with('"') && line.contains("\":") {
        return true;
    }
    if syntax_count == 0
        || line.contains('`')
        || line.chars().filter(|&character| is_cjk(character)).nth(3).is_some()
    {
        return false;
    }
    let word_count = line.split(' ').count();
    let is_declaration = CODE_KEYWORDS.iter().any(|keyword| line.starts_with(keyword))
        && (line.contains(" = ") || line.ends_with(';') || line.ends_with("):"));
    is_declaration
        || line.ends_with('{')
        || line.ends_with(");")
        || (line.starts_with('<') && line.ends_with('>'))
        || (line.ends_with(';') && word_count <= 4)
        || (word_count <= 6 && line.split(' ').nth(1) == Some("="))
        || syntax_count > word_count
}

/// State machine that separates pasted program output from typed text, line by line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum PastedOutputDetector {
    #[default]
    None,
    /// The previous line was like "It fails with:", so output follows.
    Announced,
    /// The previous line was like "Why do I get this error?", so output may follow.
    Mentioned,
    /// In announced output, which ends at a blank line or at a line that looks typed.
    InsideOutput,
    /// Directly after a log line, whose indented continuation lines are output too.
    BelowLog,
    /// In a multi-line error message, which ends at a blank line or at a line that looks typed.
    InsideError {
        /// The message is in Chinese or Japanese, so a CJK line does not indicate typed text.
        is_cjk: bool,
    },
}

impl PastedOutputDetector {
    /// Advances the state, and returns the typed part of the trimmed `line` of `text`. `is_prose` classifies
    /// the line without context.
    pub(super) fn extract_typed_span(
        &mut self,
        text: &str,
        line: Range<usize>,
        is_prose: bool,
    ) -> Range<usize> {
        let (content, empty_span) = (&text[line.clone()], line.end..line.end);
        if content.is_empty() {
            // A blank line ends output, but may separate it from its announcement.
            if *self != Self::Announced {
                *self = Self::None;
            }
            return empty_span;
        }
        let is_indented = text[..line.start].ends_with([' ', '\t']);
        let looks_printed = is_indented
            || !content.starts_with(|character: char| character.is_lowercase() || is_cjk(character));
        if let Self::InsideError { is_cjk: is_cjk_error } = self {
            let matches_script = looks_printed || (*is_cjk_error && content.starts_with(is_cjk));
            if !is_prose || is_indented || (matches_script && !phrases!("Me Future").is_match(content)) {
                *is_cjk_error |= content.contains(is_cjk);
                return empty_span;
            }
        }
        if starts_multiline_error(content, is_prose, &text[line.end..]) {
            *self = Self::InsideError { is_cjk: content.contains(is_cjk) };
            return empty_span;
        }
        let is_output = match self {
            Self::None | Self::InsideError { .. } => false,
            Self::Announced => true,
            Self::Mentioned | Self::InsideOutput => looks_printed,
            Self::BelowLog => is_indented && get_list_marker_length(content) == 0,
        };
        if is_output || !is_prose {
            let is_announced = is_output && *self != Self::BelowLog;
            *self = if is_announced { Self::InsideOutput } else { Self::BelowLog };
            return empty_span;
        }
        let announces_output =
            |content| phrases!("announces_output points_at_output").matches_suffix(content);
        match content
            .split_once([':', '：'])
            .filter(|(before, after)| !after.starts_with('/') && announces_output(before))
        {
            Some((_, "")) => *self = Self::Announced,
            Some((before, _)) => {
                *self = Self::InsideOutput;
                return line.start..line.start + before.len();
            }
            None => {
                let below = text[line.end..].trim_start();
                let is_mentioned = below.starts_with(|character: char| character.is_ascii_uppercase())
                    && phrases!("points_at_output").matches_suffix(content);
                *self = if is_mentioned { Self::Mentioned } else { Self::None };
            }
        }
        line
    }
}

/// Whether `line` starts an error message that continues for `MIN_ERROR_LINE_COUNT` lines in
/// `remaining_text`.
fn starts_multiline_error(line: &str, is_prose: bool, remaining_text: &str) -> bool {
    let following_lines = remaining_text.lines().skip(1).take(MIN_ERROR_LINE_COUNT - 1);
    (if is_prose { has_error_label(line) } else { is_log_or_error(line) })
        && following_lines.filter(|line| !line.trim().is_empty()).count() == MIN_ERROR_LINE_COUNT - 1
}

/// Whether `line` is a message after a label that ends in a word for "error": "Fatal error: …", "錯誤：…".
fn has_error_label(line: &str) -> bool {
    let head = &line[..line.floor_char_boundary(MAX_ERROR_LABEL_BYTES)];
    head.match_indices([':', '：']).any(|(index, colon)| {
        let (label, message) = (&line[..index], &line[index + colon.len()..]);
        // "Fix the error: …" and "On failure: …" are user instructions.
        !message.is_empty()
            && phrases!("error_label").matches_suffix(label)
            && !phrases!("Me Chore Definite Dont Never Always Condition preposition points_at_output")
                .is_match(label)
    })
}

/// Returns the range of each code span, including backticks. As in Markdown, the closing run must have the
/// opening run's length.
pub fn find_code_spans(text: &str) -> Vec<Range<usize>> {
    let backtick_offsets: Vec<_> = memchr::memchr_iter(b'`', text.as_bytes()).collect();
    let runs: Vec<_> =
        backtick_offsets.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()).collect();
    let (mut spans, mut rest) = (Vec::new(), runs.as_slice());
    while let [opener, after @ ..] = rest {
        let closer = after.iter().position(|run| run.len() == opener.len());
        spans.extend(closer.map(|index| opener.start..after[index].end));
        rest = &after[closer.map_or(0, |index| index + 1)..];
    }
    spans
}

/// Replaces each code span in `text` with spaces. Byte offsets are preserved.
pub fn blank_code_spans(text: &str) -> String {
    let mut plain = text.to_owned();
    find_code_spans(text)
        .into_iter()
        .for_each(|span| plain.replace_range(span.clone(), &" ".repeat(span.len())));
    plain
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::split_sentences;

    #[test]
    fn code_and_logs_are_not_prose() {
        for line in [
            "2026-03-01T10:00:00Z never retry this request",
            "[WARN] always close the handle",
            "TypeError: you must never call this twice",
            "at render (src/app.js:10:4)",
            "warning: this value is never read",
            "const always = true",
            "if (never) {",
            "// never remove this lock",
            "\"policy\": \"always use tabs\",",
            "<p>Never share your password</p>",
            "> always squash, you said",
            "│ remember to migrate │",
        ] {
            assert!(!is_prose(line), "{line}");
        }
    }

    #[test]
    fn prose_may_mention_code() {
        for line in [
            "never call unwrap() in library code",
            "use `Vec<Box<dyn T>>`",
            "at work we squash (always)",
            "let me review it first (please)",
            "Error messages should be lower case",
            "from now on set strict = true",
            "以後都用 Result<T, E> 回傳",
            "2026-03-01 is the deadline",
            "[REDACTED] is the key",
        ] {
            assert!(is_prose(line), "{line}");
        }
    }

    fn collect_sentences(text: &str) -> Vec<&str> {
        split_sentences(text).into_iter().map(|span| &text[span]).collect()
    }

    #[test]
    fn announced_output_is_excluded_from_sentences() {
        for (text, expected) in [
            ("deploy fails with:\n\nNever reuse a release tag.\nAlways bump it first.", "deploy fails with:"),
            ("I got this error: You must always pin the provider", "I got this error"),
            ("why do I get this warning?\nDo not call hooks in loops.", "why do I get this warning?"),
            ("跑起來就報錯：\r\n不可以重複註冊同一個路由", "跑起來就報錯："),
            ("help\nError: bad state\n   Never share a client between threads.", "help"),
            (
                "fix lint\n  14:3  error  Never use var  no-var\nsrc/a.py:3:1: E731 do not assign a lambda",
                "fix lint",
            ),
        ] {
            assert_eq!(collect_sentences(text), [expected]);
        }
    }

    #[test]
    fn typed_text_after_output_is_kept() {
        for text in [
            "same error:\nPort in use\n\nNever start the server yourself",
            "same error:\n```\nPort in use\n```\nNever start the server yourself",
            "same error:\nPort in use\nnever start the server yourself",
            "Error: port in use\nNever start the server yourself",
            "Error handling:\nNever start the server yourself",
            "10:30 is fine. Never start the server yourself",
        ] {
            assert!(
                collect_sentences(text).last().unwrap().ends_with("ever start the server yourself"),
                "{text}"
            );
        }
    }

    #[test]
    fn code_span_closes_at_backtick_run_of_equal_length() {
        assert_eq!(blank_code_spans("a `b` ``c`d`` ```e"), "a             ```e");
    }
}
