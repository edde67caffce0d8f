//! The top-level blocks of a [`LineDocument`], which determine where lines can be inserted.

use std::ops::Range;

use super::{BlockKind, LineDocument, find_body_start, parse_blocks};

/// A top-level block, or an item of a top-level list together with everything nested in it.
#[derive(Debug)]
pub struct OutlineBlock {
    pub kind: BlockKind,
    /// 0-based line range, without trailing blank lines.
    pub lines: Range<usize>,
}

/// The outline of `document`. The blocks of a generated region are collapsed into one.
pub fn parse_outline(document: &LineDocument) -> Vec<OutlineBlock> {
    let text = document.text();
    let mut blocks: Vec<_> = parse_blocks(&text, find_body_start(&text))
        .into_iter()
        .filter(|block| {
            block.kind != BlockKind::List && block.depth == usize::from(block.kind == BlockKind::Item)
        })
        .map(|block| OutlineBlock { kind: block.kind, lines: block.lines })
        .collect();
    for region in find_generated_regions(&document.lines()) {
        let first = blocks.partition_point(|block| block.lines.end <= region.start);
        let end = blocks.partition_point(|block| block.lines.start < region.end);
        if first < end {
            let lines = blocks[first].lines.start..blocks[end - 1].lines.end;
            blocks.splice(first..end, [OutlineBlock { kind: BlockKind::Generated, lines }]);
        }
    }
    blocks
}

/// The line ranges from an opening marker to its closing marker. A marker is a line with only an HTML comment
/// or a tag, such as `<!-- BEGIN:docs -->`, `<!-- docs end -->`, `<!-- /docs -->` or `</docs>`.
fn find_generated_regions(lines: &[&str]) -> Vec<Range<usize>> {
    // Each possible opening marker: its line, its name, and whether it has a keyword such as `begin`.
    let mut openers: Vec<(usize, Vec<String>, bool)> = Vec::new();
    let mut regions = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let Some(marker) = line.trim().strip_prefix('<').and_then(|line| line.strip_suffix('>')) else {
            continue;
        };
        let marker = marker.trim_start_matches(['!', '-', ' ']).to_lowercase();
        let words = marker.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
        let (keywords, name): (Vec<_>, Vec<_>) =
            words.map(str::to_owned).partition(|word| ["begin", "start", "end", "stop"].contains(&&**word));
        let has_begin = keywords.iter().any(|word| word == "begin" || word == "start");
        if !marker.starts_with('/') && (has_begin || keywords.is_empty()) {
            openers.push((index, name, has_begin));
        } else if let Some(position) = (openers.iter())
            .rposition(|(_, opener_name, _)| !name.is_empty() && opener_name.starts_with(&name))
            .or_else(|| openers.iter().rposition(|(.., has_begin)| *has_begin && !keywords.is_empty()))
        {
            regions.push(openers[position].0..index + 1);
            openers.truncate(position);
        }
    }
    regions
}

/// The first heading whose lowercase title satisfies `is_title_match`, followed by the blocks under it.
pub fn find_section<'a>(
    document: &LineDocument,
    blocks: &'a [OutlineBlock],
    is_title_match: impl Fn(&str) -> bool,
) -> Option<&'a [OutlineBlock]> {
    let lines = document.lines();
    let get_title =
        |block: &OutlineBlock| lines[block.lines.start].trim_matches(['#', ' ', '\t']).to_lowercase();
    let start =
        blocks.iter().position(|block| block.kind.is_heading() && is_title_match(&get_title(block)))?;
    let section = blocks[start + 1..]
        .iter()
        .take_while(|block| !block.kind.is_heading() && block.kind != BlockKind::Generated);
    // A trailing comment may introduce the next section, so it is excluded.
    let last = section.enumerate().filter(|(_, block)| !block.kind.is_hidden()).last();
    Some(&blocks[start..start + last.map_or(1, |(index, _)| index + 2)])
}

/// The line index at which to append: after the last of `blocks`, but before an unclosed code fence or comment.
pub fn find_append_line(document: &LineDocument, blocks: &[OutlineBlock]) -> usize {
    let mut probe = document.clone();
    probe.insert(usize::MAX, "\n# probe");
    let closed =
        if parse_outline(&probe).len() > blocks.len() { blocks } else { &blocks[..blocks.len() - 1] };
    closed.last().map_or(0, |block| block.lines.end)
}
