//! Classifies lines without parsing them, by searching for a few JSON strings in one pass.
//!
//! The search covers the whole line, in any key order and spacing. The head of a line is not enough: a tool
//! result may end in the user's comment, and after a crash one line can hold two records.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;

use aho_corasick::packed::Searcher;
use memchr::memmem;
use memchr::memmem::Finder;

use super::MEMORY_PATH_HINTS;
use crate::records::json::is_escaped;
use crate::turns::format::{LineAction, contains_text, looks_like_record};

/// Bytes per search, small enough to still be in L1 cache when the matches are processed.
pub const CHUNK_BYTES: usize = 16 << 10;
/// Bytes at the start of a line that are searched for machine-record markers.
const HEAD_BYTES: usize = 512;
/// Marks a chat channel message, which also has `isMeta`. Excludes the `<`, which some JSON writers escape.
const CHANNEL_MESSAGE: &str = "channel source";
/// Upper bound on the length of a token.
const MAX_TOKEN_BYTES: usize = 32;

/// Calls `visit` with each line of `block`, without its newline, and the action that the line requires.
pub fn classify_lines(block: &[u8], visit: &mut dyn FnMut(&[u8], LineAction)) {
    let (mut start, mut signals, mut offsets) = (0, LineMarkerFlags::default(), Vec::with_capacity(120));
    for chunk_start in (0..block.len()).step_by(CHUNK_BYTES) {
        find_marker_offsets(&block[chunk_start..], &mut offsets);
        if block.len() - chunk_start <= CHUNK_BYTES && !block.ends_with(b"\n") {
            offsets.push(block.len() - chunk_start);
        }
        for offset in offsets.iter().map(|offset| chunk_start + offset) {
            let (line, rest) = block[start..].split_at(offset - start);
            if rest.first() != Some(&b'"') {
                visit(line, signals.classify_line(line));
                (start, signals) = (offset + 1, LineMarkerFlags::default());
            } else if let Some((token, after)) = match_marker_token(rest) {
                signals.record_token(token, line, after);
            }
        }
    }
}

/// A JSON string that indicates a line's content. Quotes inside a string are escaped, so a match is always a
/// key or a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MarkerToken {
    User,
    ToolResult,
    Text,
    FilePath,
    /// Indicates that a tool result contains a refusal or an answer.
    Decision,
    /// Indicates a relevant record whose type is not `user`.
    OtherRecord,
}

/// Each pattern starts with the opening quote, and contains no character that JSON writers escape. The SIMD
/// search shares one bit between indices that are equal modulo 8, so those patterns are similar.
pub const TOKENS: [(&[u8], MarkerToken); 13] = [
    (br#""queue"#, MarkerToken::OtherRecord),
    (br#""userFeedback""#, MarkerToken::Decision),
    (br#""relocated""#, MarkerToken::OtherRecord),
    (br#""answers""#, MarkerToken::Decision),
    (br#""file_path""#, MarkerToken::FilePath),
    (br#""user""#, MarkerToken::User),
    (br#""text""#, MarkerToken::Text),
    (br#""tool_result""#, MarkerToken::ToolResult),
    (br#""questions""#, MarkerToken::Decision),
    (br#""User responses"#, MarkerToken::Decision),
    (br#""local_command""#, MarkerToken::OtherRecord),
    (br#""display""#, MarkerToken::OtherRecord),
    (br#""The user doesn"#, MarkerToken::Decision),
];

/// Returns the token at the start of `bytes`, and the remaining bytes.
#[inline]
pub fn match_marker_token(bytes: &[u8]) -> Option<(MarkerToken, &[u8])> {
    // With constant indices, the 4 most frequent tokens compile to integer comparisons instead of memcmp.
    let test = |index: usize| Some((TOKENS[index].1, bytes.strip_prefix(TOKENS[index].0)?));
    test(5).or_else(|| test(6)).or_else(|| test(7)).or_else(|| test(4)).or_else(|| {
        (0..TOKENS.len())
            .filter(|&index| TOKENS[index].0.first_chunk::<4>() == bytes.first_chunk())
            .find_map(test)
    })
}

/// The tokens seen in one line. Each check errs toward parsing, so an unusual key order costs time but loses
/// no turn.
#[derive(Default)]
pub struct LineMarkerFlags {
    user_record_count: usize,
    other_record_count: usize,
    has_tool_result: bool,
    has_decision: bool,
    has_memory_write: bool,
    /// Offset of the value of the last `text` key.
    last_text_offset: Option<usize>,
    /// A text block follows a block of another type, which may be a tool result.
    has_comment: bool,
}

impl LineMarkerFlags {
    /// Records `token`. `before` is the line up to it, and `after` is the rest of the block.
    #[inline]
    pub fn record_token(&mut self, token: MarkerToken, before: &[u8], after: &[u8]) {
        match token {
            MarkerToken::User => self.user_record_count += usize::from(strip_type_key(before).is_some()),
            MarkerToken::ToolResult => self.has_tool_result |= strip_type_key(before).is_some(),
            MarkerToken::Text => {
                if let Some(value) = strip_key_separator(after) {
                    self.has_comment = self.has_comment || !self.is_in_leading_text_blocks(before);
                    self.last_text_offset =
                        Some(before.len() + br#""text""#.len() + after.len() - value.len());
                }
            }
            MarkerToken::FilePath => {
                self.has_memory_write |= strip_key_separator(after).is_some_and(may_be_memory_path)
            }
            MarkerToken::Decision => self.has_decision = true,
            MarkerToken::OtherRecord => self.other_record_count += 1,
        }
    }

    #[inline]
    pub fn classify_line(&self, line: &[u8]) -> LineAction {
        match (self.user_record_count, self.other_record_count) {
            _ if !looks_like_record(line) => LineAction::Parse,
            (0, 0) if self.has_memory_write => LineAction::Save,
            (0, 0) if self.last_text_offset.is_some() => LineAction::Reply,
            (0, 0) => LineAction::Skip,
            (1, 0) if self.has_tool_result && !self.has_comment && !self.has_decision => LineAction::Skip,
            _ if self.is_machine_generated(line) => LineAction::Skip,
            _ => LineAction::Parse,
        }
    }

    /// Whether the `text` key after `before` is in the first block of an array, or directly follows another
    /// text block.
    fn is_in_leading_text_blocks(&self, before: &[u8]) -> bool {
        let before_type =
            || strip_type_key(strip_trailing_token(strip_trailing_token(before, b",")?, br#""text""#)?);
        let Some(before_block) = strip_trailing_token(before_type().unwrap_or(before), b"{") else {
            return false;
        };
        let previous_text = || {
            strip_trailing_token(strip_trailing_token(before_block, b",")?, b"}")?
                .get(self.last_text_offset?..)
        };
        strip_trailing_token(before_block, b"[").is_some()
            || previous_text().is_some_and(is_single_json_string)
    }

    /// Whether `line` is a progress record, a notification or an expanded command: the largest records that
    /// resemble user messages.
    fn is_machine_generated(&self, line: &[u8]) -> bool {
        static FINDERS: LazyLock<[Finder; 4]> = LazyLock::new(|| {
            [r#""progress""#, r#""<task-notification>"#, r#""isMeta""#, r#""parentUuid""#].map(Finder::new)
        });
        let [progress, notification, meta, parent] = &*FINDERS;
        let head = &line[1..line.len().min(HEAD_BYTES)];
        let top_level = &head[..memchr::memchr(b'{', head).unwrap_or(head.len())];
        // A second `parentUuid` indicates a concatenated record; nested messages have none.
        let is_alone = || parent.find_iter(line).take(2).count() == 1;
        if progress.find(top_level).is_some_and(|offset| strip_type_key(&top_level[..offset]).is_some()) {
            return self.other_record_count == 0 && is_alone();
        }
        if self.has_tool_result || self.user_record_count + self.other_record_count > 1 {
            return false;
        }
        if self.last_text_offset.is_none() {
            let key = notification.find(head).and_then(|offset| strip_trailing_token(&head[..offset], b":"));
            return key.is_some_and(|key| {
                strip_trailing_token(key, br#""content""#)
                    .or(strip_trailing_token(key, br#""prompt""#))
                    .is_some()
            });
        }
        let flag = || strip_key_separator(&line[meta.find(line)? + meta.needle().len()..]);
        self.user_record_count == 1
            && flag().is_some_and(|value| value.starts_with(b"true"))
            && is_alone()
            && !contains_text(line, CHANNEL_MESSAGE)
    }
}

/// Strips trailing whitespace and then `token` from `bytes`.
fn strip_trailing_token<'a, const N: usize>(bytes: &'a [u8], token: &[u8; N]) -> Option<&'a [u8]> {
    bytes.trim_ascii_end().strip_suffix(token)
}

/// Strips a trailing `"type":` from `before`.
fn strip_type_key(before: &[u8]) -> Option<&[u8]> {
    strip_trailing_token(strip_trailing_token(before, b":")?, br#""type""#)
}

/// Strips the leading colon from `after`. Returns `None` if the preceding string was not a key.
fn strip_key_separator(after: &[u8]) -> Option<&[u8]> {
    after.trim_ascii_start().strip_prefix(b":").map(<[u8]>::trim_ascii_start)
}

/// Whether `bytes` is a single JSON string: every quote between the outer two is escaped.
fn is_single_json_string(bytes: &[u8]) -> bool {
    let [b'"', inside @ .., b'"'] = bytes.trim_ascii_end() else { return false };
    memchr::memchr_iter(b'"', inside).all(|offset| is_escaped(inside, offset))
}

/// Whether `value` starts with a path that may be a memory or instruction file.
fn may_be_memory_path(value: &[u8]) -> bool {
    let Some(rest) = value.strip_prefix(b"\"") else { return false };
    let path = &rest[..memchr::memchr(b'"', rest).unwrap_or(0)];
    // A backslash means that the quote is part of the name.
    path.ends_with(b"\\")
        || path.ends_with(b".md")
            && MEMORY_PATH_HINTS.iter().any(|hint| memmem::find(path, hint.as_bytes()).is_some())
}

/// Fills `offsets` with the position of each newline and candidate token in the first [`CHUNK_BYTES`] of
/// `block`, in order.
pub fn find_marker_offsets(block: &[u8], offsets: &mut Vec<usize>) {
    offsets.clear();
    #[cfg(target_arch = "x86_64")]
    if x86::try_find_offsets_avx512(block, offsets) || x86::try_find_offsets_avx2(block, offsets) {
        return;
    }
    find_marker_offsets_portable(block, offsets);
}

/// The portable implementation. `aho_corasick` and `memchr` select SIMD instructions themselves, including
/// NEON.
fn find_marker_offsets_portable(block: &[u8], offsets: &mut Vec<usize>) {
    static SEARCHER: LazyLock<Option<Searcher>> =
        LazyLock::new(|| Searcher::new(TOKENS.map(|(bytes, _)| bytes)));
    let [chunk, block] =
        [CHUNK_BYTES, CHUNK_BYTES + MAX_TOKEN_BYTES].map(|end| &block[..end.min(block.len())]);
    let Some(searcher) = &*SEARCHER else { return offsets.extend(memchr::memchr2_iter(b'\n', b'"', chunk)) };
    let mut newlines = memchr::memchr_iter(b'\n', chunk).peekable();
    let mut from = 0;
    while let Some(token) = searcher.find(&block[from..]).map(|token_match| from + token_match.start())
        && token < CHUNK_BYTES
    {
        offsets.extend(std::iter::from_fn(|| newlines.next_if(|&newline| newline < token)));
        offsets.push(token);
        from = token + 1;
    }
    offsets.extend(newlines);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_search_implementation_matches_scalar_reference() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: [&[u8]; 6] =
            [b"\n", b"\"", b"\"tool_use\"", b"\"userType\"", "好".as_bytes(), &[b'x'; 61]];
        for _ in 0..40 {
            let mut block = Vec::new();
            for _ in 0..random.usize(..1500) {
                block.extend(noise[random.usize(..noise.len())]);
                block.extend([TOKENS[random.usize(..TOKENS.len())].0, b",\""].concat());
            }
            block.truncate(block.len().saturating_sub(random.usize(..8)));
            let is_real =
                |&offset: &usize| block[offset] == b'\n' || match_marker_token(&block[offset..]).is_some();
            let expected: Vec<_> = (0..block.len().min(CHUNK_BYTES)).filter(is_real).collect();
            let check = |search: &dyn Fn(&[u8], &mut Vec<usize>) -> bool| {
                let mut offsets = Vec::new();
                if search(&block, &mut offsets) {
                    offsets.retain(is_real);
                    assert_eq!(offsets, expected);
                }
            };
            check(&|block, offsets| {
                find_marker_offsets_portable(block, offsets);
                true
            });
            #[cfg(target_arch = "x86_64")]
            for search in [x86::try_find_offsets_avx512, x86::try_find_offsets_avx2] {
                check(&search);
            }
        }
    }
}
