//! Splits Markdown into text blocks, each with the headings and lead-ins that govern it.
//!
//! Unlike a memory `Segment`, a text block is unmasked and omits nothing but markup, so it supports exact comparison.

use std::ops::RangeInclusive;

use memglean_core::lexicon::phrases;
use memglean_core::text::{push_line_separator, split_sentences};
use pulldown_cmark::{Event, HeadingLevel, Tag, TagEnd};

use super::block::find_link_definitions;
use super::{Block, BlockKind, Frontmatter, parse_blocks};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextBlockKind {
    /// The level-1 heading that opens the file.
    Title,
    Heading,
    Prose,
    /// Code, HTML, a quotation or strikethrough. It equals only an identical literal.
    Literal,
}

#[derive(Debug)]
pub struct TextBlock {
    pub kind: TextBlockKind,
    pub text: String,
    /// One-based line numbers in the file.
    pub lines: RangeInclusive<usize>,
    /// Indices of the enclosing headings, lead-ins, list items and table header.
    pub parents: Vec<usize>,
}

impl TextBlock {
    /// A block of prose that is not part of a file's body, such as a description.
    pub fn from_prose(text: &str) -> Self {
        Self { kind: TextBlockKind::Prose, text: text.to_owned(), lines: 0..=0, parents: Vec::new() }
    }

    /// Whether the block is, or opens with, a "How to apply" label.
    pub fn has_how_to_apply_label(&self) -> bool {
        phrases!("how_label").matches_exactly(self.text.split([':', '：']).next().unwrap_or_default())
    }

    /// The normalized sentences, without a "Why" or "How to apply" label.
    pub fn split_sentences(&self) -> Vec<String> {
        if self.kind == TextBlockKind::Literal {
            return vec![self.text.trim().replace('\r', "")];
        }
        let (label, rest) = self.text.split_once([':', '：']).unwrap_or((&self.text, ""));
        let text = if phrases!("why_label how_label").matches_exactly(label) { rest } else { &self.text };
        // Splitting only at sentence ends keeps the text that the segmenter skips, such as a list of paths.
        let mut ends: Vec<_> = split_sentences(text).into_iter().map(|span| span.end).collect();
        ends.push(text.len());
        let mut start = 0;
        let sentences = ends.into_iter().map(|end| &text[std::mem::replace(&mut start, end)..end]);
        sentences.map(normalize_sentence).filter(|sentence| !sentence.is_empty()).collect()
    }
}

/// Removes the differences that formatting makes: spacing, backticks, a final stop and an initial capital.
pub fn normalize_sentence(sentence: &str) -> String {
    let text = sentence.replace('`', "").split_whitespace().collect::<Vec<_>>().join(" ");
    let mut characters = text.trim_end_matches(['.', '。', '!', '！']).chars();
    characters.next().into_iter().flat_map(char::to_lowercase).chain(characters).collect()
}

/// The text blocks of `text` after its frontmatter, in document order. Link definitions come last.
pub fn parse_text_blocks(text: &str) -> Vec<TextBlock> {
    let body_start = Frontmatter::parse(text).body_start;
    let mut builder = TextBlockBuilder::default();
    parse_blocks(text, body_start).iter().for_each(|block| builder.add_block(text, block));
    let definitions = find_link_definitions(&text[body_start..]).into_iter();
    let literals =
        definitions.map(|line| TextBlock { kind: TextBlockKind::Literal, ..TextBlock::from_prose(line) });
    builder.blocks.into_iter().chain(literals).collect()
}

/// All indices refer to `blocks`.
#[derive(Default)]
struct TextBlockBuilder {
    blocks: Vec<TextBlock>,
    headings: Vec<(HeadingLevel, usize)>,
    /// The preceding top-level paragraph, if it ends with a colon.
    lead_in: Option<usize>,
    /// The enclosing blocks. A list item or table has its first text block, which governs the rest of it.
    ancestors: Vec<(BlockKind, Option<usize>)>,
}

impl TextBlockBuilder {
    fn add_block(&mut self, source: &str, block: &Block) {
        while self.ancestors.len() > block.depth {
            let closed = self.ancestors.pop();
            if matches!(closed, Some((BlockKind::List, _))) && self.find_container().is_none() {
                self.lead_in = None;
            }
        }
        match block.kind {
            BlockKind::Code | BlockKind::Html => drop(self.push_block(source, block, TextBlockKind::Literal)),
            BlockKind::Heading(level) => {
                self.headings.retain(|(outer_level, _)| *outer_level < level);
                self.lead_in = None;
                let is_title = level == HeadingLevel::H1 && self.blocks.is_empty();
                let kind = if is_title { TextBlockKind::Title } else { TextBlockKind::Heading };
                let index = self.push_block(source, block, kind);
                self.headings.extend(index.map(|index| (level, index)));
            }
            _ => self.add_prose(source, block),
        }
        self.ancestors.push((block.kind, None));
    }

    fn add_prose(&mut self, source: &str, block: &Block) {
        let Some(index) = self.push_block(source, block, TextBlockKind::Prose) else { return };
        let added = &mut self.blocks[index];
        if added.text.contains("~~") || self.ancestors.iter().any(|(kind, _)| *kind == BlockKind::Quote) {
            added.kind = TextBlockKind::Literal;
        }
        let is_lead_in = added.text.trim_end().ends_with([':', '：']);
        match self.find_container() {
            Some(first_block) => *first_block = first_block.or(Some(index)),
            None => self.lead_in = is_lead_in.then_some(index),
        }
    }

    /// The first text block of the innermost enclosing list item or table.
    fn find_container(&mut self) -> Option<&mut Option<usize>> {
        let container =
            self.ancestors.iter_mut().rfind(|(kind, _)| matches!(kind, BlockKind::Item | BlockKind::Table));
        container.map(|(_, first_block)| first_block)
    }

    /// Returns the index of the new text block, or `None` if `block` has no text.
    fn push_block(&mut self, source: &str, block: &Block, kind: TextBlockKind) -> Option<usize> {
        let (mut text, mut lines) = (String::new(), None::<RangeInclusive<usize>>);
        for inline in &block.inlines {
            let markup = &source[inline.span.clone()];
            match &inline.event {
                Event::Text(content)
                | Event::Code(content)
                | Event::Html(content)
                | Event::InlineHtml(content) => {
                    text += content;
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    text.extend(["<", dest_url, ">"])
                }
                Event::Start(Tag::Strikethrough) | Event::End(TagEnd::Strikethrough) => {
                    text += if markup.starts_with("~~") { "~~" } else { "~" };
                }
                Event::TaskListMarker(_) => text.extend([markup.trim(), " "]),
                Event::End(TagEnd::TableCell) => text += " | ",
                Event::SoftBreak | Event::HardBreak => {
                    push_line_separator(&mut text);
                    continue;
                }
                _ => continue,
            }
            lines =
                Some(lines.map_or(inline.line..=inline.line, |lines| {
                    *lines.start()..=inline.line.max(*lines.end())
                }));
        }
        let lines = lines?;
        let headings = self.headings.iter().map(|(_, index)| *index);
        let containers = self.ancestors.iter().filter_map(|(_, first_block)| *first_block);
        let parents = headings.chain(self.lead_in).chain(containers).collect();
        self.blocks.push(TextBlock { kind, text, lines, parents });
        Some(self.blocks.len() - 1)
    }
}
