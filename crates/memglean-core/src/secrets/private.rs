//! Finds and removes the text between `<private>` and `</private>`.

use std::borrow::Cow;
use std::ops::Range;

use super::REDACTED;
use super::search::map_to_raw_offsets;
use crate::text::strip_invisible;

const TAG_NAME: &str = "private";

/// Maximum bytes between the tag name and `>`, enough for one or two attributes.
const MAX_ATTRIBUTE_BYTES: usize = 120;

const SENTENCE_TERMINATORS: [char; 7] = ['\n', '.', '!', '?', '。', '！', '？'];

/// Returns the byte ranges of the private parts of `text`, tags included, in ascending order.
///
/// An unpaired opening tag extends to the end of `text`, and an unpaired closing tag to its start.
pub fn find_private_spans(text: &str) -> Vec<Range<usize>> {
    // Prefilter: after a bracket, a tag has `p`, or the first byte of an invisible or full-width character.
    let may_start_tag = |index: usize| {
        let rest = text[index..].strip_prefix(['<', '＜']).map(|rest| rest.trim_start_matches([' ', '/']));
        rest.and_then(|rest| rest.bytes().next())
            .is_some_and(|byte| matches!(byte, b'p' | b'P') || !byte.is_ascii_graphic())
    };
    if !memchr::memchr2_iter(b'<', "＜".as_bytes()[0], text.as_bytes()).any(may_start_tag) {
        return Vec::new();
    }
    let visible_text = strip_invisible(text);
    let mut spans = pair_private_tags(&visible_text);
    if matches!(visible_text, Cow::Owned(_)) {
        map_to_raw_offsets(text, &mut spans);
    }
    spans
}

/// Replaces each line of each private part of `text` with [`REDACTED`]. Line numbers are preserved.
///
/// Call it on a whole file before splitting the file, because a tag can span lines and paragraphs.
pub fn mask_private(text: &str) -> Cow<'_, str> {
    let spans = find_private_spans(text);
    if spans.is_empty() {
        return text.into();
    }
    let (mut output, mut copied_end) = (String::new(), 0);
    for span in spans {
        output.push_str(&text[copied_end..span.start]);
        for line in text[span.clone()].split_inclusive('\n') {
            if !line.trim().is_empty() {
                output.push_str(REDACTED);
            }
            output.push_str(&line[line.trim_end_matches(['\r', '\n']).len()..]);
        }
        copied_end = span.end;
    }
    (output + &text[copied_end..]).into()
}

/// Removes the private parts of `text`. One that is only part of a sentence becomes [`REDACTED`].
pub fn strip_private(text: &str) -> Cow<'_, str> {
    let spans = find_private_spans(text);
    if spans.is_empty() {
        return text.into();
    }
    let (mut output, mut copied_end) = (String::new(), 0);
    for span in spans {
        output.push_str(&text[copied_end..span.start]);
        let (before, after) =
            (output.trim_end_matches([' ', '\t']), text[span.end..].trim_start_matches(' '));
        let content = text[span.clone()].rsplit_once(['<', '＜']).map_or("", |(content, _)| content);
        let starts_sentence = before.is_empty() || before.ends_with(SENTENCE_TERMINATORS);
        let ends_sentence =
            after.is_empty() || after.starts_with('\n') || content.ends_with(SENTENCE_TERMINATORS);
        if starts_sentence && ends_sentence {
            copied_end = text.len() - after.len();
        } else {
            output.push_str(REDACTED);
            copied_end = span.end;
        }
    }
    (output + &text[copied_end..]).trim().to_owned().into()
}

fn pair_private_tags(text: &str) -> Vec<Range<usize>> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    let (mut depth, mut start) = (0_usize, 0);
    let tags = find_private_tags(text);
    let last_closing_index = tags.iter().rposition(|tag| tag.is_closing);
    for (index, tag) in tags.iter().enumerate() {
        match (tag.is_closing, depth) {
            // An unpaired tag that fills a code span is a mention of the tag, not markup.
            (false, 0) if tag.is_code_span && last_closing_index.is_none_or(|last| last < index) => {}
            (true, 0) if tag.is_code_span => {}
            (false, 0) => (depth, start) = (1, tag.span.start),
            (false, _) => depth += 1,
            (true, 0) => {
                spans.clear();
                spans.push(0..tag.span.end);
            }
            (true, 1) => {
                depth = 0;
                spans.push(start..tag.span.end);
            }
            (true, _) => depth -= 1,
        }
    }
    spans.extend((depth > 0).then_some(start..text.len()));
    spans
}

struct PrivateTag {
    span: Range<usize>,
    is_closing: bool,
    is_code_span: bool,
}

/// Accepts any case and spacing, and the full-width brackets of CJK input methods.
fn find_private_tags(text: &str) -> Vec<PrivateTag> {
    let parse_tag = |start: usize| {
        let rest = text[start..].strip_prefix(['<', '＜'])?.trim_start_matches(' ');
        let after_slash = rest.strip_prefix(['/', '／']).map(|name| name.trim_start_matches(' '));
        let (name, rest) = after_slash.unwrap_or(rest).split_at_checked(TAG_NAME.len())?;
        if !name.eq_ignore_ascii_case(TAG_NAME) {
            return None;
        }
        let window = &rest[..rest.floor_char_boundary(MAX_ATTRIBUTE_BYTES)];
        let (attributes, _) = window.split_once(['>', '＞', '<', '＜', '\n'])?;
        // `<private key>` is a placeholder.
        let is_tag = attributes.trim().is_empty() || attributes.starts_with(' ') && attributes.contains('=');
        let after = rest[attributes.len()..].strip_prefix(['>', '＞']).filter(|_| is_tag)?;
        let is_code_span = text[..start].ends_with('`') && after.starts_with('`');
        Some(PrivateTag {
            span: start..text.len() - after.len(),
            is_closing: after_slash.is_some(),
            is_code_span,
        })
    };
    memchr::memchr2_iter(b'<', "＜".as_bytes()[0], text.as_bytes()).filter_map(parse_tag).collect()
}
