//! The block model. This is the only place that runs the Markdown parser.

use std::ops::Range;

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, TagEnd};

use super::LineNumberIndex;

const PARSER_OPTIONS: Options =
    Options::ENABLE_TABLES.union(Options::ENABLE_TASKLISTS).union(Options::ENABLE_STRIKETHROUGH);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockKind {
    Frontmatter,
    Heading(HeadingLevel),
    /// A paragraph, or the text of an item in a tight list.
    Paragraph,
    Code,
    Html,
    ThematicBreak,
    Quote,
    List,
    Item,
    Table,
    TableHeader,
    TableRow,
    /// A region between two markers that another tool overwrites. Only an outline has these.
    Generated,
}

impl BlockKind {
    pub fn is_heading(self) -> bool {
        matches!(self, Self::Heading(_))
    }

    /// Whether the block is frontmatter or HTML, such as a comment.
    pub fn is_hidden(self) -> bool {
        matches!(self, Self::Frontmatter | Self::Html)
    }

    /// Whether the block is running content, as opposed to a heading, a list item, or hidden or generated text.
    pub fn is_content(self) -> bool {
        matches!(self, Self::Paragraph | Self::Code | Self::ThematicBreak | Self::Quote | Self::Table)
    }

    fn is_container(self) -> bool {
        matches!(self, Self::Quote | Self::List | Self::Item | Self::Table)
    }

    /// `None` if `tag` belongs to an inline element or a table cell.
    fn from_tag(tag: TagEnd) -> Option<Self> {
        Some(match tag {
            TagEnd::Heading(level) => Self::Heading(level),
            TagEnd::Paragraph => Self::Paragraph,
            TagEnd::CodeBlock => Self::Code,
            TagEnd::HtmlBlock => Self::Html,
            TagEnd::BlockQuote(_) => Self::Quote,
            TagEnd::List(_) => Self::List,
            TagEnd::Item => Self::Item,
            TagEnd::Table => Self::Table,
            TagEnd::TableHead => Self::TableHeader,
            TagEnd::TableRow => Self::TableRow,
            _ => return None,
        })
    }
}

#[derive(Debug)]
pub struct Block<'a> {
    pub kind: BlockKind,
    /// Byte range in the text, including nested blocks.
    pub span: Range<usize>,
    /// 0-based line range, without surrounding blank lines.
    pub lines: Range<usize>,
    /// Number of enclosing blocks.
    pub depth: usize,
    /// Number of enclosing lists.
    pub list_depth: usize,
    /// The content of a leaf block. Empty for a container.
    pub inlines: Vec<InlineElement<'a>>,
}

/// An inline element, a table cell boundary or a line of a code or HTML block.
#[derive(Debug)]
pub struct InlineElement<'a> {
    pub event: Event<'a>,
    /// Byte range in the text. The start and end events of an element both have its whole range.
    pub span: Range<usize>,
    /// 1-based number of the line on which `span` starts.
    pub line: usize,
}

impl Block<'_> {
    /// Whether the block is HTML that starts with a comment. `text` is the text that was parsed.
    pub fn is_comment(&self, text: &str) -> bool {
        self.kind == BlockKind::Html && text[self.span.clone()].trim_start().starts_with("<!--")
    }
}

/// The blocks of `text` in pre-order. The bytes before `body_start`, if any, form one frontmatter block.
pub fn parse_blocks(text: &str, body_start: usize) -> Vec<Block<'_>> {
    let line_numbers = LineNumberIndex::new(text);
    let create_block = |kind, span, depth, list_depth| Block {
        kind,
        span,
        lines: 0..0,
        depth,
        list_depth,
        inlines: Vec::new(),
    };
    let mut blocks =
        Vec::from_iter((body_start > 0).then(|| create_block(BlockKind::Frontmatter, 0..body_start, 0, 0)));
    let (mut depth, mut list_depth, mut is_in_leaf) = (0, 0, false);
    for (event, span) in Parser::new_ext(&text[body_start..], PARSER_OPTIONS).into_offset_iter() {
        let span = body_start + span.start..body_start + span.end;
        let kind = match &event {
            Event::Start(tag) => BlockKind::from_tag(tag.to_end()),
            Event::End(tag) => BlockKind::from_tag(*tag),
            Event::Rule => Some(BlockKind::ThematicBreak),
            _ => None,
        };
        match (event, kind) {
            (Event::End(_), Some(kind)) => {
                (depth, list_depth) = (depth - 1, list_depth - usize::from(kind == BlockKind::List));
                is_in_leaf = false;
            }
            (event, Some(kind)) => {
                blocks.push(create_block(kind, span, depth, list_depth));
                let is_open = event != Event::Rule;
                depth += usize::from(is_open);
                list_depth += usize::from(kind == BlockKind::List);
                is_in_leaf = is_open && !kind.is_container();
            }
            (event, None) => {
                if !std::mem::replace(&mut is_in_leaf, true) {
                    blocks.push(create_block(BlockKind::Paragraph, span.clone(), depth, list_depth));
                }
                if let Some(leaf) = blocks.last_mut() {
                    leaf.span.end = leaf.span.end.max(span.end);
                    leaf.inlines.push(InlineElement {
                        event,
                        line: line_numbers.get_line_number(span.start),
                        span,
                    });
                }
            }
        }
    }
    for block in &mut blocks {
        let content = &text[block.span.clone()];
        let last = block.span.start + content.trim_ascii_end().len().saturating_sub(1);
        let first = last.min(block.span.end - content.trim_ascii_start().len());
        block.lines = line_numbers.get_line_number(first) - 1..line_numbers.get_line_number(last);
    }
    blocks
}

/// The link reference definitions of `body`, which belong to no block, in document order.
pub(super) fn find_link_definitions(body: &str) -> Vec<&str> {
    if !body.contains("]:") {
        return Vec::new();
    }
    let parser = Parser::new_ext(body, PARSER_OPTIONS);
    let mut spans: Vec<_> =
        parser.reference_definitions().iter().map(|(_, link)| link.span.clone()).collect();
    spans.sort_by_key(|span| span.start);
    spans.into_iter().map(|span| &body[span]).collect()
}

/// The byte ranges of `text` that Claude Code strips before loading it: frontmatter and block-level comments.
pub fn find_stripped_spans(text: &str, blocks: &[Block]) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    for block in blocks {
        if block.kind == BlockKind::Frontmatter {
            spans.push(block.span.clone());
        } else if block.is_comment(text) {
            let Range { mut start, end } = block.span;
            while let Some(comment_start) = text[start..end].find("<!--").map(|offset| start + offset)
                && let Some(length) = text[comment_start..end].find("-->")
            {
                start = comment_start + length + "-->".len();
                spans.push(comment_start..start);
            }
        }
    }
    spans
}

/// Applies `rewrite` to each part of `text` that is outside code spans and code blocks.
pub fn rewrite_outside_code(text: &str, rewrite: impl Fn(&str) -> String) -> String {
    let (mut output, mut copied_end) = (String::new(), 0);
    for block in parse_blocks(text, 0) {
        let code_spans = block.inlines.iter().filter(|inline| matches!(inline.event, Event::Code(_)));
        let code_block = (block.kind == BlockKind::Code).then_some(&block.span);
        for span in code_spans.map(|inline| &inline.span).chain(code_block) {
            if span.start >= copied_end {
                output += &rewrite(&text[copied_end..span.start]);
                output += &text[span.clone()];
                copied_end = span.end;
            }
        }
    }
    output + &rewrite(&text[copied_end..])
}

/// The kind of the innermost block that a line starts or lies in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineKind {
    Prose,
    /// The first line of a list item.
    Item,
    Heading,
    /// The underline of a setext heading.
    Underline,
    Code,
    Table,
}

/// Each line of `text` with its kind, without trailing whitespace.
pub fn classify_lines(text: &str) -> Vec<(LineKind, &str)> {
    let mut lines: Vec<_> = text.split('\n').map(|line| (LineKind::Prose, line.trim_end())).collect();
    for block in parse_blocks(text, 0) {
        let Range { start, end } = block.lines;
        let mut set_kind = |range: Range<usize>, kind| lines[range].iter_mut().for_each(|line| line.0 = kind);
        match block.kind {
            BlockKind::Item => set_kind(start..start + 1, LineKind::Item),
            BlockKind::Code => set_kind(start..end, LineKind::Code),
            BlockKind::Table => set_kind(start..end, LineKind::Table),
            BlockKind::Heading(_) => {
                set_kind(start..end, LineKind::Heading);
                set_kind((start + 1).max(end - 1)..end, LineKind::Underline);
            }
            _ => {}
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::markdown::find_body_start;

    #[test]
    fn blocks_have_kind_depth_and_lines_in_pre_order() {
        use BlockKind::*;
        let text = "---\na: b\n---\n# Title\n\n- one\n  - two\n\n***\n> quote\n\n| a |\n|---|\n| b |\n";
        let blocks = parse_blocks(text, find_body_start(text));
        let actual: Vec<_> = blocks.into_iter().map(|block| (block.kind, block.depth, block.lines)).collect();
        #[rustfmt::skip]
        let expected = [
            (Frontmatter, 0, 0..3), (Heading(HeadingLevel::H1), 0, 3..4),
            (List, 0, 5..7), (Item, 1, 5..7), (Paragraph, 2, 5..6),
            (List, 2, 6..7), (Item, 3, 6..7), (Paragraph, 4, 6..7),
            (ThematicBreak, 0, 8..9), (Quote, 0, 9..10), (Paragraph, 1, 9..10),
            (Table, 0, 11..14), (TableHeader, 1, 11..12), (TableRow, 1, 13..14),
        ];
        assert_eq!(actual, expected);
    }
}
