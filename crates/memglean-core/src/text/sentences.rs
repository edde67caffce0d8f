//! Splits a turn into sentences. Chat text often lacks capitals and final punctuation.

use std::ops::Range;
use std::sync::LazyLock;

use super::lines::{PastedOutputDetector, get_list_marker_length, is_prose};
use super::tokens::get_quoted_span_length;
use super::unicode::is_cjk;
use crate::lexicon::{list_section_entries, phrases};

/// Minimum length of a line that is treated as hard-wrapped when it ends mid-sentence.
const MIN_WRAPPED_LINE_BYTES: usize = 56;
static ABBREVIATIONS: LazyLock<Vec<&str>> = LazyLock::new(|| list_section_entries("abbreviation").collect());

/// Returns the byte ranges of the prose sentences in `text`, excluding code and logs.
///
/// ```
/// use memglean_core::text::split_sentences;
///
/// let text = "no. use pnpm\n```\nnpm ci\n```\n以後都這樣。謝謝";
/// let sentences: Vec<_> = split_sentences(text).into_iter().map(|span| &text[span]).collect();
/// assert_eq!(sentences, ["no.", "use pnpm", "以後都這樣。", "謝謝"]);
/// ```
pub fn split_sentences(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    split_sentences_into(text, &mut spans);
    spans
}

/// As [`split_sentences`], but clears and fills the reusable buffer `spans`.
pub(crate) fn split_sentences_into(text: &str, spans: &mut Vec<Range<usize>>) {
    spans.clear();
    let mut in_fence = false;
    let mut paragraph: Option<Range<usize>> = None;
    let mut paste_state = PastedOutputDetector::default();
    let mut last_line = "";
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]) {
        let span = trim_span(text, exclude_fenced_code(text, start..end, &mut in_fence));
        start = end + 1;
        if in_fence {
            paste_state = PastedOutputDetector::None;
        }
        let marker = get_list_marker_length(&text[span.clone()]);
        let span = paste_state.extract_typed_span(
            text,
            span.clone(),
            is_prose(&text[span.start + marker..span.end]),
        );
        let line = &text[span.clone()];
        let prose = line.len() > marker;
        match &mut paragraph {
            Some(open) if prose && marker == 0 && is_continuation_line(last_line, line) => {
                open.end = span.end
            }
            _ => {
                if let Some(finished) = paragraph.take() {
                    split_paragraph(text, finished, spans);
                }
                paragraph = prose.then(|| span.start + marker..span.end);
            }
        }
        last_line = line;
    }
    if let Some(finished) = paragraph {
        split_paragraph(text, finished, spans);
    }
}

/// Returns the part of `line` outside fenced code, and updates `in_fence`. A fence may open or close
/// mid-line.
fn exclude_fenced_code(text: &str, line: Range<usize>, in_fence: &mut bool) -> Range<usize> {
    let content = &text[line.clone()];
    let empty_span = line.end..line.end;
    if memchr::memchr2(b'`', b'~', content.as_bytes()).is_none() {
        return if *in_fence { empty_span } else { line };
    }
    if content.trim_start().starts_with("~~~") {
        *in_fence = !*in_fence;
        return empty_span;
    }
    let toggles = content.matches("```").count() % 2 == 1;
    if toggles && !*in_fence && is_literal_fence_marker(content, &text[line.end..]) {
        return line;
    }
    *in_fence ^= toggles;
    match (toggles, *in_fence) {
        (false, false) => line,
        (false, true) => empty_span,
        (true, true) => line.start..line.start + content.rfind("```").unwrap_or(0),
        (true, false) => line.start + content.rfind('`').map_or(0, |last| last + 1)..line.end,
    }
}

/// Whether the last fence marker in `line` is literal text, as in "wrap SQL in ```sql blocks": it follows
/// prose and is not closed in `below`.
fn is_literal_fence_marker(line: &str, below: &str) -> bool {
    let (before, after) = line.rsplit_once("```").unwrap_or_default();
    let is_language_name =
        after.trim().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+#-".contains(&byte));
    let is_closed = below.split_once("```").is_some_and(|(_, rest)| !rest.starts_with(char::is_alphanumeric));
    let opens_code = is_closed
        || before.trim_end().ends_with([':', '：'])
        || (is_language_name && !below.trim().is_empty());
    !before.trim_matches([' ', '\t', '`']).is_empty() && !opens_code
}

fn trim_span(text: &str, span: Range<usize>) -> Range<usize> {
    let blank = |character: char| character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}');
    let rest = text[span.clone()].trim_start_matches(blank);
    let start = span.end - rest.len();
    start..start + rest.trim_end_matches(blank).len()
}

fn is_continuation_line(last_line: &str, line: &str) -> bool {
    last_line.ends_with([',', '，', '、', 'を'])
        || (last_line.len() >= MIN_WRAPPED_LINE_BYTES
            && last_line.ends_with(|last: char| last.is_ascii_alphanumeric())
            && line.starts_with(|first: char| first.is_ascii_lowercase())
            // A lowercase line that starts with a rule phrase is a new sentence.
            && !phrases!("starts_afresh").matches_prefix(line))
}

fn split_paragraph(text: &str, paragraph: Range<usize>, spans: &mut Vec<Range<usize>>) {
    let content = &text[paragraph.clone()];
    let bytes = content.as_bytes();
    let mut push = |span: Range<usize>| {
        let span = trim_span(text, paragraph.start + span.start..paragraph.start + span.end);
        if text[span.clone()].contains(char::is_alphabetic) {
            spans.push(span);
        }
    };
    let (mut start, mut offset) = (0, 0);
    // 0xE2, 0xE3 and 0xEF are the UTF-8 lead bytes of full-width terminators and quotation marks.
    let is_mark = |byte: &u8| matches!(byte, b'.' | b'!' | b'?' | b'"' | b'`' | 0xe2 | 0xe3 | 0xef);
    while let Some(skipped) = bytes[offset..].iter().position(is_mark) {
        offset += skipped;
        let rest = &content[offset..];
        if let Some(length) = get_quoted_span_length(rest) {
            offset += length;
        } else if rest.starts_with(is_sentence_terminator) {
            let after =
                rest.trim_start_matches(is_sentence_terminator).trim_start_matches(is_closing_punctuation);
            let end = content.len() - after.len();
            if ends_sentence(&content[start..offset], &content[offset..end], after) {
                push(start..end);
                start = end;
            }
            offset = end;
        } else {
            offset = content.len() - rest.trim_start_matches(|character| rest.starts_with(character)).len();
        }
    }
    push(start..content.len());
}

fn is_sentence_terminator(character: char) -> bool {
    matches!(character, '.' | '!' | '?' | '。' | '！' | '？' | '｡' | '．')
}

fn is_closing_punctuation(character: char) -> bool {
    matches!(character, ')' | '）' | '*' | '”' | '」' | '』')
}

fn ends_sentence(before: &str, terminators: &str, after: &str) -> bool {
    let is_dot = terminators.starts_with(['.', '．']);
    if !is_dot && !terminators.is_ascii() {
        return true;
    }
    let touches_cjk = after.starts_with(is_cjk) || (before.ends_with(is_cjk) && terminators != ".");
    if !after.starts_with(char::is_whitespace) && !touches_cjk {
        return false;
    }
    if !is_dot {
        return true;
    }
    let word = &before[before.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '.').len()..];
    let is_in_list = |list: &[&str]| list.iter().any(|known| known.eq_ignore_ascii_case(word));
    let next = after.trim_start();
    // A dot after a space is an argument, as in `git add .`.
    !(before.ends_with(' ')
        || is_in_list(&ABBREVIATIONS)
        || (next.starts_with(|first: char| first.is_ascii_digit())
            && phrases!("month_abbreviation").matches_exactly(word))
        || ((is_in_list(&["etc"]) || terminators.starts_with("..")) && next.starts_with(char::is_lowercase)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect_sentences(text: &str) -> Vec<&str> {
        split_sentences(text).into_iter().map(|span| &text[span]).collect()
    }

    #[test]
    fn lowercase_text_is_split() {
        assert_eq!(collect_sentences("no. don't do that! use pnpm"), ["no.", "don't do that!", "use pnpm"]);
    }

    #[test]
    fn inner_periods_do_not_end_sentence() {
        for text in [
            "Ask Dr. Wu about v1.2 of main.rs, e.g. by mail",
            "never run git add . in this repo",
            "The freeze is on Mar. 5 this year",
            "Call it \"Done. Really.\" and run `a. b` once",
            "標題寫「好了。謝謝」就可以",
            "不要提交.env檔",
        ] {
            assert_eq!(collect_sentences(text), [text]);
        }
    }

    #[test]
    fn full_width_terminators_split_without_space() {
        assert_eq!(
            collect_sentences("不對！用 uv。テストは？はい"),
            ["不對！", "用 uv。", "テストは？", "はい"]
        );
    }

    #[test]
    fn list_markers_are_not_part_of_a_sentence() {
        assert_eq!(
            collect_sentences("# Rules\n- one thing\n2. another\n3、第三"),
            ["Rules", "one thing", "another", "第三"]
        );
    }

    #[test]
    fn wrapped_line_continues_sentence() {
        let text = "Whenever a migration touches the orders table you must not\r\nrun it without a backup.";
        assert_eq!(collect_sentences(text), [text]);
        assert_eq!(collect_sentences("fix the header\nuse pnpm"), ["fix the header", "use pnpm"]);
    }

    #[test]
    fn literal_fence_marker_does_not_open_code_block() {
        let lines = ["Put queries in ```sql blocks", "設定放在```toml區塊裡", "never nest ```"];
        assert_eq!(collect_sentences(&lines[..2].join("\n")), lines[..2]);
        assert_eq!(collect_sentences(lines[2]), [lines[2]]);
    }

    #[test]
    fn fenced_code_is_skipped() {
        assert_eq!(collect_sentences("see this ```sh\nnever run me\n``` and that"), ["see this", "and that"]);
        assert_eq!(
            collect_sentences("before\n~~~\nalways\n~~~\nafter\n```\nnever closed"),
            ["before", "after"]
        );
    }
}
