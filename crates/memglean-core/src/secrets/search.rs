//! A multi-literal searcher, and bounded slices of the text around a match.

use std::ops::Range;

use crate::text::iter_visible_chars;

const SLOT_BITS: u32 = 14;
/// Maximum bytes that a parser reads on either side of a match. The limit keeps the scan linear.
pub(super) const LOOKAHEAD: usize = 256;

/// Literals of three bytes or more, each with a payload.
pub(super) struct LiteralSearcher<T> {
    /// Sorted by slot.
    entries: Vec<LiteralEntry<T>>,
    /// Whether each slot has an entry. It is separate from `first_entries` so that the hot loop's table fits in L1.
    is_occupied: Box<[bool; 1 << SLOT_BITS]>,
    /// For each occupied slot, the index of its first entry.
    first_entries: Box<[u16; 1 << SLOT_BITS]>,
}

struct LiteralEntry<T> {
    literal: &'static str,
    payload: T,
    slot: usize,
    /// The result of [`pack_case_folded_prefix`] for `literal`, and the bits of it that `literal` occupies. A CJK trigram
    /// is a single character, so most slot matches are false, and one comparison rejects them.
    prefix: u64,
    prefix_mask: u64,
}

fn hash_trigram(bytes: &[u8]) -> usize {
    let folded = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]) | 0x0020_2020;
    (folded.wrapping_mul(0x9E37_79B1) >> (32 - SLOT_BITS)) as usize
}

/// Returns the first 8 bytes of `bytes`, zero-padded, with the ASCII case bit set in each.
fn pack_case_folded_prefix(bytes: &[u8]) -> u64 {
    let prefix = bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 8];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    });
    u64::from_le_bytes(prefix) | 0x2020_2020_2020_2020
}

impl<T> LiteralSearcher<T> {
    pub(super) fn new(literals: Vec<(&'static str, T)>) -> Self {
        assert!(literals.len() < usize::from(u16::MAX), "an entry index must fit in a u16");
        let build_entry = |(literal, payload): (&'static str, T)| {
            let prefix_mask = u64::MAX >> (64 - 8 * literal.len().min(8));
            let prefix = pack_case_folded_prefix(literal.as_bytes()) & prefix_mask;
            LiteralEntry { literal, payload, slot: hash_trigram(literal.as_bytes()), prefix, prefix_mask }
        };
        let mut entries: Vec<_> = literals.into_iter().map(build_entry).collect();
        entries.sort_by_key(|entry| entry.slot);
        let mut is_occupied = Box::new([false; 1 << SLOT_BITS]);
        let mut first_entries = Box::new([0; 1 << SLOT_BITS]);
        for (index, entry) in entries.iter().enumerate().rev() {
            is_occupied[entry.slot] = true;
            first_entries[entry.slot] = index as u16;
        }
        Self { entries, is_occupied, first_entries }
    }

    /// Calls `on_match` for each occurrence, including overlapping ones, from left to right.
    pub(super) fn for_each_match(&self, text: &str, mut on_match: impl FnMut(Range<usize>, &T)) {
        let bytes = text.as_bytes();
        let is_candidate = |trigram: &[u8]| self.is_occupied[hash_trigram(trigram)];
        let mut start = 0;
        while let Some(skipped_count) = bytes[start..].windows(3).position(is_candidate) {
            let index = start + skipped_count;
            let rest = &bytes[index..];
            let (slot, prefix) = (hash_trigram(rest), pack_case_folded_prefix(rest));
            let candidates = self.entries[usize::from(self.first_entries[slot])..].iter();
            for entry in candidates.take_while(|entry| entry.slot == slot) {
                let literal = entry.literal.as_bytes();
                if prefix & entry.prefix_mask == entry.prefix
                    && rest.get(..literal.len()).is_some_and(|head| head.eq_ignore_ascii_case(literal))
                {
                    on_match(index..index + literal.len(), &entry.payload);
                }
            }
            start = index + 1;
        }
    }
}

/// Returns at most `LOOKAHEAD` bytes of `text` from `start`.
pub(super) fn slice_after(text: &str, start: usize) -> &str {
    &text[start..text.floor_char_boundary(start + LOOKAHEAD)]
}

/// Returns at most `LOOKAHEAD` bytes of `text` before `end`.
pub(super) fn slice_before(text: &str, end: usize) -> &str {
    &text[text.ceil_char_boundary(end.saturating_sub(LOOKAHEAD))..end]
}

/// Returns the longest prefix of `text` whose characters satisfy `predicate`.
pub(super) fn take_prefix(text: &str, predicate: impl Fn(char) -> bool) -> &str {
    &text[..text.len() - text.trim_start_matches(predicate).len()]
}

/// Returns the longest suffix of `text` whose characters satisfy `predicate`.
pub(super) fn take_suffix(text: &str, predicate: impl Fn(char) -> bool) -> &str {
    &text[text.trim_end_matches(predicate).len()..]
}

/// Whether a word starts at `index`. Preceding CJK text or an escape such as `\n` is a word boundary.
pub(super) fn is_word_start(text: &str, index: usize) -> bool {
    match text.as_bytes()[..index] {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', b'2' | b'3', b'0'..=b'9' | b'A'..=b'F'] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}

/// Whether `word` is in the space-separated `list`, in any letter case.
pub(super) fn is_in_word_list(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Converts non-empty `spans` from offsets in `strip_invisible(text)` to offsets in `text`.
pub(super) fn map_to_raw_offsets<'a>(text: &str, spans: impl IntoIterator<Item = &'a mut Range<usize>>) {
    let mut spans = spans.into_iter().peekable();
    if spans.peek().is_some() {
        let raw_spans: Vec<_> = iter_visible_chars(text, 0)
            .flat_map(|(raw_span, character)| std::iter::repeat_n(raw_span, character.len_utf8()))
            .collect();
        for span in spans {
            *span = raw_spans[span.start].start..raw_spans[span.end - 1].end;
        }
    }
}
