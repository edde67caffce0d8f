//! Inserts, rewrites and removes lines of a MEMORY.md.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use memglean_core::facts::MemoryType;
use memglean_core::propose::format_index_entry;
use memglean_core::secrets::Masker;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pulldown_cmark::HeadingLevel;

use crate::error::{ErrorKind, create_error};
use crate::markdown::{
    BlockKind, Frontmatter, LineDocument, OutlineBlock, find_append_line, find_section, parse_outline,
};
use crate::memory::{
    INDEX_FILE, IndexLine, IndexLink, MAX_INDEX_LINES, MemoryDirectory, MemoryFile, MemoryIndex, Segment,
    SegmentRole, check_index_capacity, parse_link_targets,
};
use crate::storage::transaction::Change;
use crate::text::{display_width, sanitize_line, truncate_end};

/// Claude Code advises index lines of under 200 characters.
const MAX_TITLE_COLUMNS: usize = 60;
const MAX_HOOK_COLUMNS: usize = 120;
/// A file without frontmatter that has more sentences than this is a page of notes, not one rule.
const MAX_SINGLE_RULE_SENTENCE_COUNT: usize = 3;

/// What [`edit_lines`] does to one line.
pub(super) enum LineEdit<'a> {
    Remove,
    /// Replaces each of these links, which are in line order, with the paired text.
    ReplaceLinks(Vec<(&'a IndexLink, String)>),
}

impl<'a> LineEdit<'a> {
    /// Replaces each of `links` with its title, as that is written in `index`.
    pub(super) fn unlink(index: &MemoryIndex, links: impl IntoIterator<Item = &'a IndexLink>) -> Self {
        let get_title_markup = |link: &IndexLink| {
            let markup =
                index.text[link.span.clone()].strip_prefix('[').and_then(|rest| rest.rsplit_once("]("));
            markup.map_or(&*link.title, |(title, _)| title).to_owned()
        };
        Self::ReplaceLinks(links.into_iter().map(|link| (link, get_title_markup(link))).collect())
    }
}

#[derive(Default)]
pub(super) struct LineEditResult {
    /// Number of removed lines plus number of replaced links.
    pub edit_count: usize,
    /// The new text of each line that got a [`LineEdit::ReplaceLinks`].
    pub kept_lines: Vec<String>,
}

/// Applies the edit that `select_edit` returns for each line of `document`. Every removal of an index entry
/// goes through here. A link that spans lines is not replaced, nor is one in a line with undecodable bytes.
pub(super) fn edit_lines(
    document: &mut LineDocument,
    select_edit: impl for<'a> Fn(&'a MemoryIndex, &'a IndexLine) -> Option<LineEdit<'a>>,
) -> LineEditResult {
    let (index, mut result) = (MemoryIndex::parse(document.text()), LineEditResult::default());
    for line in index.lines.iter().rev() {
        match select_edit(&index, line) {
            None => {}
            Some(LineEdit::Remove) => {
                document.remove(line.number - 1);
                result.edit_count += 1;
            }
            Some(LineEdit::ReplaceLinks(mut links)) => {
                let (mut text, start) = (index.get_line_text(line).to_owned(), line.span.start);
                links.retain(|(link, _)| link.span.end <= start + text.len());
                if !links.is_empty() && !text.contains(char::REPLACEMENT_CHARACTER) {
                    for (link, replacement) in links.iter().rev() {
                        text.replace_range(link.span.start - start..link.span.end - start, replacement);
                    }
                    document.replace(line.number - 1, &text);
                    result.edit_count += links.len();
                }
                result.kept_lines.push(text);
            }
        }
    }
    result.kept_lines.reverse();
    result
}

/// Applies `edit` to the index of `directory`, and returns its result.
pub(super) fn edit_index<T: Default>(
    change: &mut Change,
    directory: &Path,
    edit: impl FnOnce(&mut LineDocument) -> Result<T>,
) -> Result<T> {
    let mut result = T::default();
    change.edit_file(&directory.join(INDEX_FILE), |document| {
        result = edit(document)?;
        Ok(())
    })?;
    Ok(result)
}

/// Removes the line `text`. Fails if it is part of a larger block, whose other lines would change meaning.
pub fn remove_index_line(change: &mut Change, directory: &Path, text: &str) -> Result<()> {
    edit_index(change, directory, |document| {
        let (line_index, lines) = (find_last_equal_line(document, text)?, document.lines());
        let get_indent = |line: &str| line.len() - line.trim_start().len();
        let is_item =
            |line: &str| ["- ", "* ", "+ "].iter().any(|marker| line.trim_start().starts_with(marker));
        let block = parse_outline(document).into_iter().find(|block| block.lines.contains(&line_index));
        let block = block.map_or(line_index..line_index + 1, |block| block.lines);
        let is_last_line = line_index + 1 == block.end
            || is_item(lines[line_index + 1]) && get_indent(lines[line_index + 1]) <= get_indent(text);
        if !(is_last_line && (line_index == block.start || is_item(text))) {
            let message = format!("line {} of {INDEX_FILE} is part of a larger block", line_index + 1);
            return Err(create_error(ErrorKind::Conflict, message, "edit the line instead of removing it"));
        }
        edit_lines(document, |_, line| (line.number == line_index + 1).then_some(LineEdit::Remove));
        Ok(())
    })
}

pub fn replace_index_line(change: &mut Change, directory: &Path, old: &str, new: &str) -> Result<()> {
    edit_index(change, directory, |document| {
        document.replace(find_last_equal_line(document, old)?, new);
        Ok(())
    })
}

/// The index of the last line that equals `text`. Of two equal lines, the audit reports the later one.
fn find_last_equal_line(document: &LineDocument, text: &str) -> Result<usize> {
    document.lines().iter().rposition(|line| *line == text).ok_or_else(|| {
        create_error(
            ErrorKind::Conflict,
            format!("the line is no longer in {INDEX_FILE}"),
            "run the audit again",
        )
    })
}

/// Replaces each link to one of `targets` with its title, and returns the number of links. A line is removed
/// only if it has no text but the file name.
pub fn unlink_dead_links(change: &mut Change, directory: &Path, targets: &[&str]) -> Result<usize> {
    edit_index(change, directory, |document| {
        let result = edit_lines(document, |index, line| {
            let links: Vec<_> = line.links.iter().filter(|link| targets.contains(&&*link.target)).collect();
            let is_name_only = |link: &IndexLink| {
                index.is_reference_only_entry(line, &link.span, "")
                    && !index.text[link.span.end..line.span.end].contains(char::is_alphanumeric)
                    && (link.title.is_empty() || Path::new(&link.target).ends_with(&link.title))
            };
            match links[..] {
                [] => None,
                [link] if is_name_only(link) => Some(LineEdit::Remove),
                _ => Some(LineEdit::unlink(index, links)),
            }
        });
        Ok(result.edit_count)
    })
}

/// Applies [`retarget_links`] to the index of `directory`.
pub fn retarget_index_links(
    change: &mut Change,
    directory: &Path,
    targets: &HashMap<&str, String>,
) -> Result<usize> {
    edit_index(change, directory, |document| Ok(retarget_links(document, targets)))
}

/// Replaces each link target that is a key of `targets` with its value, and returns the number of links.
pub(super) fn retarget_links(document: &mut LineDocument, targets: &HashMap<&str, String>) -> usize {
    let result = edit_lines(document, |index, line| {
        let links = line.links.iter().filter_map(|link| {
            let target = targets.get(&*link.target)?;
            let (title, _) = index.text[link.span.clone()].rsplit_once("](")?;
            Some((link, format!("{title}]({target})")))
        });
        Some(LineEdit::ReplaceLinks(links.collect()))
    });
    result.edit_count
}

/// Percent-encodes the characters of `relative_path` that would end a Markdown link or change its meaning.
pub fn encode_link_target(relative_path: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'+');
    // A non-ASCII letter is kept, because encoding would make it nine characters. Any other non-ASCII
    // character may be invisible, and `sanitize_line` would then drop it.
    let escape = |character: &str| {
        if character.is_ascii() || !character.contains(char::is_alphanumeric) {
            utf8_percent_encode(character, ESCAPED).to_string()
        } else {
            character.to_owned()
        }
    };
    relative_path.split_inclusive(|_| true).map(escape).collect()
}

/// Adds an index line for each unindexed file of `directory`, and returns the number of files.
pub fn index_unindexed_files(change: &mut Change, directory: &MemoryDirectory) -> Result<usize> {
    let lines: Vec<_> =
        directory.get_unindexed_files().map(|file| build_index_line(file, change.masker())).collect();
    if !lines.is_empty() {
        add_index_lines(change, &directory.dir, &lines)?;
    }
    Ok(lines.len())
}

/// The index line and type of `file`. Its description is the link title if it fits, and otherwise the hook.
pub(super) fn build_index_line(file: &MemoryFile, masker: &Masker) -> (String, MemoryType) {
    let name = masker.mask(file.display_name()).replace(['_', '-'], " ");
    let description = file.description.as_deref().map(|text| masker.mask(text).into_owned());
    let summary = description.or_else(|| find_opening_sentence(file, masker));
    let summary = summary.as_deref().unwrap_or(&name);
    let (title, hook) =
        if display_width(summary) <= MAX_TITLE_COLUMNS { (summary, "") } else { (&*name, summary) };
    let line = format_index_entry(
        &truncate_end(title, MAX_TITLE_COLUMNS),
        &encode_link_target(&file.relative_path),
        &truncate_end(hook, MAX_HOOK_COLUMNS),
    );
    (line, file.kind.unwrap_or(MemoryType::Reference))
}

/// The first sentence of a single rule, or the first segment (usually the title) of a page of notes.
fn find_opening_sentence(file: &MemoryFile, masker: &Masker) -> Option<String> {
    let segments = Segment::from_memory_file(file, false, masker);
    let is_sentence =
        |segment: &&Segment| segment.role == SegmentRole::Prose && !segment.text.ends_with([':', '：']);
    let is_notes =
        file.body_start == 0 && segments.iter().filter(is_sentence).count() > MAX_SINGLE_RULE_SENTENCE_COUNT;
    let sentence = segments.iter().find(is_sentence).filter(|_| !is_notes);
    sentence.or(segments.first()).map(|segment| segment.text.clone())
}

/// Inserts those of `lines` that the index of `directory` lacks. Fails if the index would exceed its limits.
pub fn add_index_lines(change: &mut Change, directory: &Path, lines: &[(String, MemoryType)]) -> Result<()> {
    let path = directory.join(INDEX_FILE);
    let mut index = change.read_document(&path)?.unwrap_or_default();
    let existing_lines: HashSet<_> = index.lines().into_iter().map(str::to_owned).collect();
    let mut entry_types = HashMap::new();
    let mut get_entry_type = |line: &str| {
        *entry_types.entry(line.to_owned()).or_insert_with(|| read_entry_type(change, directory, line))
    };
    for (number, (line, kind)) in lines.iter().enumerate() {
        let line = sanitize_line(line);
        if existing_lines.contains(&line) {
            continue;
        }
        // Past this count the capacity check must fail, so the position only affects its message.
        let line_index = if number > MAX_INDEX_LINES {
            usize::MAX
        } else {
            find_insertion_line(&index, *kind, &mut get_entry_type)
        };
        let gap =
            if index.lines().get(line_index..).is_some_and(needs_blank_line_before) { "\n" } else { "" };
        index.insert(line_index, &format!("{line}{gap}"));
    }
    check_index_capacity(&path, &index, change.masker())?;
    change.enforce_index_limit_on_commit(&path)?;
    edit_index(change, directory, |document| {
        *document = index;
        Ok(())
    })
}

/// The type of the memory that the index `line` links to, from its frontmatter or else its file name.
fn read_entry_type(change: &Change, directory: &Path, line: &str) -> Option<MemoryType> {
    let target = parse_link_targets(line).into_iter().next()?;
    let document = change.read_document(&directory.join(&target)).ok().flatten();
    let declared = document.and_then(|document| Frontmatter::parse(&document.text()).kind);
    declared.or_else(|| MemoryType::named(target.split(['_', '-', '.', '/']).next()?))
}

/// The line index for a new entry of type `kind`. Claude Code truncates the end of an index, so feedback and
/// user entries go before the others. If a heading names the type, as `## Feedback` does, the entry goes at
/// the end of that section instead.
fn find_insertion_line(
    index: &LineDocument,
    kind: MemoryType,
    get_entry_type: &mut impl FnMut(&str) -> Option<MemoryType>,
) -> usize {
    let (blocks, lines) = (parse_outline(index), index.lines());
    let end = find_append_line(index, &blocks);
    // The blank line below a heading stays next to it.
    let get_line_after = |block: &OutlineBlock| {
        let has_gap = block.kind != BlockKind::Item
            && lines.get(block.lines.end).is_some_and(|line| line.trim().is_empty());
        (block.lines.end + usize::from(has_gap)).min(if end < block.lines.end { end } else { lines.len() })
    };
    let is_item = |block: &&OutlineBlock| block.kind == BlockKind::Item;
    let is_type_title =
        |title: &str| title.trim_end_matches(" memories").trim_end_matches('s') == kind.as_str();
    if let Some(section) = find_section(index, &blocks, is_type_title) {
        return get_line_after(section.iter().rfind(is_item).unwrap_or(&section[0]));
    }
    let mut items = blocks.iter().filter(is_item);
    if !matches!(kind, MemoryType::Feedback | MemoryType::User) {
        return items
            .rfind(|item| !parse_link_targets(lines[item.lines.start]).is_empty())
            .map_or(end, get_line_after);
    }
    let has_precedence = |item: &&OutlineBlock| {
        get_entry_type(lines[item.lines.start])
            .is_some_and(|other| other == MemoryType::Feedback || other == kind)
    };
    if let Some(item) = items.take_while(has_precedence).last() {
        return get_line_after(item);
    }
    let hidden_count = blocks.iter().take_while(|block| block.kind.is_hidden()).count();
    let has_title =
        blocks.get(hidden_count).is_some_and(|block| block.kind == BlockKind::Heading(HeadingLevel::H1));
    let (preamble, rest) = blocks.split_at(hidden_count + usize::from(has_title));
    let first_item = rest.iter().take_while(|block| !block.kind.is_heading()).find(is_item);
    first_item.map_or_else(|| preamble.last().map_or(0, get_line_after), |item| item.lines.start)
}

/// Whether `lines` start with a table or a setext heading, which would become part of a list item directly above.
fn needs_blank_line_before(lines: &[&str]) -> bool {
    let starts_block =
        |line: &str| ["- ", "* ", "+ ", "#", "```"].iter().any(|marker| line.starts_with(marker));
    let is_underline = |line: &&str| {
        line.contains(['-', '=']) && line.chars().all(|character| "|:-= \t".contains(character))
    };
    lines.iter().take_while(|line| !line.trim().is_empty() && !starts_block(line)).skip(1).any(is_underline)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use MemoryType::{Feedback, Project, User};

    use super::*;

    fn apply_to_index(index: &str, edit: impl FnOnce(&mut Change, &Path) -> Result<()>) -> Result<String> {
        let directory = tempfile::tempdir()?;
        fs::write(directory.path().join(INDEX_FILE), index)?;
        fs::write(
            directory.path().join("tabs.md"),
            "---\nname: tabs\nmetadata:\n  type: feedback\n---\nTabs.\n",
        )?;
        let mut change = Change::default();
        edit(&mut change, directory.path())?;
        Ok(change.read_document(&directory.path().join(INDEX_FILE))?.unwrap().text())
    }

    /// `expected` without its `- NEW` line is the index before.
    fn assert_insertion_position(kind: MemoryType, expected: &str) {
        let before = expected.replace("- NEW\n", "");
        assert_eq!(
            apply_to_index(&before, |change, directory| add_index_lines(
                change,
                directory,
                &[("- NEW".into(), kind)]
            ))
            .unwrap(),
            expected
        );
    }

    #[test]
    fn feedback_entry_is_inserted_after_feedback_and_before_notes() {
        assert_insertion_position(Feedback, "- NEW\n");
        assert_insertion_position(
            Feedback,
            "- [T](tabs.md)\n  more\n- [F](feedback_x.md)\n- NEW\n- [P](project_y.md)\n- [G](feedback_z.md)\n",
        );
        assert_insertion_position(Feedback, "# Memory\n\nAn index.\n\n- NEW\n- [U](user_u.md)\n");
        assert_insertion_position(
            Feedback,
            "---\na: b\n---\n<!-- c -->\n# Memory\n\n- NEW\n## Stack\n- Rust\n",
        );
        assert_insertion_position(Feedback, "- NEW\nOnly prose.\n");
        assert_insertion_position(User, "- [T](tabs.md)\n- [U](user_u.md)\n- NEW\n- a note\n");
    }

    #[test]
    fn project_entry_is_inserted_after_last_entry() {
        assert_insertion_position(Project, "- [T](tabs.md)\n- NEW\n\n## Stack\n- Rust\n");
        assert_insertion_position(Project, "## Stack\n- Rust\n- NEW\n\n\n");
    }

    #[test]
    fn entry_is_inserted_in_section_of_its_type() {
        assert_insertion_position(Feedback, "## Projects\n- a\n\n## Feedback\n- b\n- NEW\n\n## Other\n");
        assert_insertion_position(Project, "## Projects\n\n- NEW\n## Feedback\n- [T](tabs.md)\n");
    }

    #[test]
    fn insertion_preserves_following_table_or_setext_heading() {
        for below in [
            "| Job | Tool |\n|---|:-:|\n| Lint | ruff |\n",
            "工具：\n工作 | 工具\n--- | ---\n",
            "Stack\n-----\n",
        ] {
            let added = apply_to_index(&format!("# Memory\n\n{below}"), |change, directory| {
                add_index_lines(
                    change,
                    directory,
                    &[("- [A](feedback_a.md)".into(), Feedback), ("- B".into(), Feedback)],
                )
            });
            assert_eq!(added.unwrap(), format!("# Memory\n\n- [A](feedback_a.md)\n- B\n\n{below}"));
        }
    }

    #[test]
    fn entry_is_not_inserted_in_code_fence_or_comment() {
        assert_insertion_position(Project, "text\n- NEW\n```\n- [T](tabs.md)\n");
        assert_insertion_position(Feedback, "- NEW\n<!-- never closed\n- [T](tabs.md)\n");
    }

    /// <https://github.com/anthropics/claude-code/issues/39811>
    #[test]
    fn insertion_succeeds_up_to_line_limit() {
        let add = |lines: usize| {
            let index: String = (1..=lines).map(|n| format!("- note {n}\n")).collect();
            apply_to_index(&format!("<!-- free -->\n{index}\n\n"), |change, directory| {
                add_index_lines(change, directory, &[("- NEW".into(), Feedback)])
            })
        };
        assert!(add(199).is_ok());
        assert!(add(200).unwrap_err().to_string().ends_with("would not be loaded:\n  - note 200"));
    }

    /// <https://github.com/anthropics/claude-code/issues/57574>
    #[test]
    fn size_is_counted_in_utf16_units() {
        let add = |letter: &str, letters: usize| {
            apply_to_index(&letter.repeat(letters), |change, directory| {
                add_index_lines(change, directory, &[("- NEW".into(), Feedback)])
            })
        };
        assert!(add("記", 24_994).is_ok());
        assert!(add("記", 24_995).is_err());
        assert!(add("😀", 12_500).is_err());
    }
}
