//! Merges the index of one memory directory into that of another.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use pulldown_cmark::HeadingLevel;

use super::index::{encode_link_target, retarget_links};
use crate::markdown::{BlockKind, LineDocument, OutlineBlock, find_append_line, parse_outline};
use crate::memory::{INDEX_FILE, MemoryDirectory, parse_link_targets};
use crate::storage::transaction::{Change, ensure_no_merge_conflict};
use crate::text;

/// Merges the index of `from_dir` into that of `to_dir`. `copied` are the files that are new in `to_dir`, and
/// `renamed` maps old to new names. `old_name` titles the lines that had no heading.
pub fn merge_indexes(
    change: &mut Change,
    from_dir: &Path,
    to_dir: &Path,
    old_name: &str,
    renamed: &BTreeMap<String, String>,
    copied: &[String],
) -> Result<()> {
    let (source, target) = (from_dir.join(INDEX_FILE), to_dir.join(INDEX_FILE));
    let links: HashMap<_, _> = renamed.iter().map(|(old, new)| (&**old, encode_link_target(new))).collect();
    // Memory files may link to the renamed files too.
    for file in copied.iter().filter(|file| !links.is_empty() && file.ends_with(".md") && !file.contains('/'))
    {
        let path = to_dir.join(file);
        if change.is_text_file(&path) {
            change.edit_file(&path, |document| {
                retarget_links(document, &links);
                Ok(())
            })?;
        }
    }
    if renamed.is_empty() && !change.exists(&target) {
        return change.copy_file(&source, &target);
    }
    let mut old = change.read_document(&source)?.unwrap_or_default();
    ensure_no_merge_conflict(&source, &old)?;
    update_renamed_file_mentions(&mut old, &MemoryDirectory::load(from_dir), renamed);
    retarget_links(&mut old, &links);
    change.edit_file(&target, |index| {
        append_missing_blocks(index, &old, old_name);
        Ok(())
    })
}

/// Updates the lines that mention a renamed file without a link.
fn update_renamed_file_mentions(
    index: &mut LineDocument,
    directory: &MemoryDirectory,
    renamed: &BTreeMap<String, String>,
) {
    for (position, file) in directory.files.iter().enumerate() {
        let Some(new) = renamed.get(&file.relative_path) else { continue };
        let wiki_link = format!("[[{}]]", new.trim_end_matches(".md"));
        for line in directory.get_index_lines(position).filter(|line| line.links.is_empty()) {
            let Some(content) =
                index.lines().get(line.number - 1).map(|text| text.replace(&file.relative_path, new))
            else {
                continue;
            };
            let names = [file.display_name(), file.stem()].map(|name| format!("[[{name}]]"));
            index.replace(
                line.number - 1,
                &names.iter().fold(content, |text, name| text.replace(name, &wiki_link)),
            );
        }
    }
}

/// Appends the blocks of `old` that `index` lacks. Appending pushes no existing line past the load limit. A
/// block never lands under a different heading, which could negate it ("## Never").
fn append_missing_blocks(index: &mut LineDocument, old: &LineDocument, old_name: &str) {
    if index.lines().iter().all(|line| line.trim().is_empty()) {
        index.clone_from(old);
        return;
    }
    let (blocks, old_blocks) = (parse_outline(index), parse_outline(old));
    let existing_sections = split_sections(index, &blocks);
    let (lines, old_lines) = (index.lines(), old.lines());
    let present: HashSet<_> = existing_sections
        .iter()
        .flat_map(|section| section.blocks.iter().map(|block| get_block_key(&lines, section, block)))
        .collect();
    let lead_in = blocks.iter().rfind(|block| block.kind != BlockKind::Item && !block.kind.is_hidden());
    let mut is_plain_list = lead_in
        .is_none_or(|block| !lines[block.lines.end - 1].trim().ends_with([':', '：']))
        && blocks.last().is_some_and(|block| block.kind == BlockKind::Item);
    let mut current_heading =
        existing_sections.last().map(|section| section.heading.clone()).unwrap_or_default();
    let mut position = find_append_line(index, &blocks);
    for section in split_sections(old, &old_blocks) {
        let is_new = |block: &&OutlineBlock| !present.contains(&get_block_key(&old_lines, &section, block));
        // A paragraph may govern the list below it, so it is copied with any new block of its section.
        let copied_blocks: Vec<_> =
            section.blocks.iter().copied().filter(|block| is_new(block) || block.kind.is_content()).collect();
        if !copied_blocks.iter().any(is_new) {
            continue;
        }
        if section.heading != current_heading || !is_plain_list {
            let own_heading = Some(&section.heading).filter(|heading| !heading.is_empty()).cloned();
            let heading = own_heading.unwrap_or_else(|| format!("## From {}", text::sanitize_line(old_name)));
            index.insert(position, &format!("\n{heading}"));
            (position, is_plain_list) = (position + 1 + heading.split('\n').count(), false);
        }
        for block in copied_blocks {
            if !(is_plain_list && block.kind == BlockKind::Item) {
                index.insert(position, "");
                position += 1;
            }
            for line in block.lines.clone() {
                index.copy_line_from(position, old, line);
                position += 1;
            }
            is_plain_list = block.kind == BlockKind::Item;
        }
        current_heading = section.heading;
    }
}

/// The blocks between two headings. A file title above the entries does not count as a heading.
struct IndexSection<'a> {
    heading: String,
    blocks: Vec<&'a OutlineBlock>,
}

fn split_sections<'a>(document: &LineDocument, blocks: &'a [OutlineBlock]) -> Vec<IndexSection<'a>> {
    let (lines, mut sections) = (document.lines(), Vec::new());
    let mut section = IndexSection { heading: String::new(), blocks: Vec::new() };
    for (position, block) in blocks.iter().enumerate() {
        let BlockKind::Heading(level) = block.kind else {
            section.blocks.push(block);
            continue;
        };
        let heading = lines[block.lines.clone()].join("\n").trim_end().to_owned();
        let is_first = sections.is_empty() && section.blocks.iter().all(|block| block.kind.is_hidden());
        let mut section_blocks = blocks[position + 1..].iter().take_while(|block| !block.kind.is_heading());
        let lists_entries = section_blocks
            .find(|block| block.kind == BlockKind::Item)
            .is_none_or(|block| is_index_entry(&lines, block));
        if level == HeadingLevel::H1 && is_first && lists_entries {
            continue;
        }
        sections.push(std::mem::replace(&mut section, IndexSection { heading, blocks: Vec::new() }));
    }
    sections.push(section);
    sections
}

fn is_index_entry(lines: &[&str], block: &OutlineBlock) -> bool {
    block.kind == BlockKind::Item && !parse_link_targets(lines[block.lines.start]).is_empty()
}

/// The key by which blocks are compared. That of an entry does not depend on its heading.
fn get_block_key(lines: &[&str], section: &IndexSection, block: &OutlineBlock) -> (String, String) {
    let content: Vec<_> = lines[block.lines.clone()].iter().map(|line| line.trim_end()).collect();
    (if is_index_entry(lines, block) { String::new() } else { section.heading.clone() }, content.join("\n"))
}
