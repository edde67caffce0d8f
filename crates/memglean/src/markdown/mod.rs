//! Markdown files: a byte-exact editable [`LineDocument`], one block model, and YAML frontmatter.
//!
//! [`parse_blocks`] is the only parser. An outline (where an edit can go) and text blocks (what a file says,
//! for exact comparison) are views of its result.

mod block;
mod document;
mod frontmatter;
mod outline;
mod text_block;

use std::ops::Range;

pub use self::block::{
    Block, BlockKind, InlineElement, LineKind, classify_lines, find_stripped_spans, parse_blocks,
    rewrite_outside_code,
};
pub use self::document::LineDocument;
pub use self::frontmatter::{
    Frontmatter, FrontmatterError, FrontmatterErrorKind, find_body_start, has_path_filter,
    quote_invalid_values, replace_description,
};
pub use self::outline::{OutlineBlock, find_append_line, find_section, parse_outline};
pub use self::text_block::{TextBlock, TextBlockKind, normalize_sentence, parse_text_blocks};

/// The byte range of each line of `text`, including its line ending.
pub fn split_line_spans(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.split_inclusive('\n').scan(0, |start, line| {
        let span = *start..*start + line.len();
        *start = span.end;
        Some(span)
    })
}

/// Converts byte offsets of one text to line numbers.
pub struct LineNumberIndex(Vec<usize>);

impl LineNumberIndex {
    pub fn new(text: &str) -> Self {
        Self(memchr::memchr_iter(b'\n', text.as_bytes()).collect())
    }

    /// The 1-based number of the line that contains the byte at `offset`.
    pub fn get_line_number(&self, offset: usize) -> usize {
        self.0.partition_point(|&end| end < offset) + 1
    }
}

/// The 1-based number of the line on which git's conflict markers open. Markers in a code fence are ignored.
pub fn find_merge_conflict_line<'a>(lines: impl IntoIterator<Item = &'a str>) -> Option<usize> {
    // A conflict can split a fence, so the block parser can't be used here.
    let (mut is_in_code, mut opening_line) = (false, None);
    for (line, number) in lines.into_iter().zip(1..) {
        if line.starts_with("<<<<<<<") && !is_in_code {
            opening_line = opening_line.or(Some(number));
        } else if line.starts_with(">>>>>>>") && opening_line.is_some() {
            return opening_line;
        }
        is_in_code ^= ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
    }
    None
}
