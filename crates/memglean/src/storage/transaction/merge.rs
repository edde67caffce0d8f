//! Rebases an edit onto a file that another program has modified, with a three-way merge of lines.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use similar::{DiffOp, DiffTag};

use crate::diff::diff_lines;
use crate::markdown::{BlockKind, LineDocument, parse_outline};
use crate::storage::ledger::{FileEdit, FileSnapshot};

/// Returns `true` for a line of a shared file that must not be removed.
pub type LineFilter<'a> = &'a dyn Fn(&str) -> bool;

/// The result of [`rebase_edit`].
pub struct RebasedEdit {
    pub file: Option<FileSnapshot>,
    /// Lines that the edit removes, but that were already deleted or modified.
    pub missing_lines: Vec<String>,
    /// Lines that the edit removes, but that are the parent of another program's lines.
    pub retained_lines: Vec<String>,
}

/// Applies `edit` to `current`. `None` if the file was modified and is not shared.
pub fn rebase_edit(
    edit: &FileEdit,
    current: &Option<FileSnapshot>,
    keep: Option<LineFilter>,
) -> Result<Option<RebasedEdit>> {
    let exact = has_same_content(current, &edit.after) || has_same_content(current, &edit.before);
    if exact && (keep.is_none() || !edit.is_shared) {
        return Ok(Some(RebasedEdit {
            file: edit.after.clone(),
            missing_lines: Vec::new(),
            retained_lines: Vec::new(),
        }));
    }
    if !edit.is_shared {
        return Ok(None);
    }
    let [base, ours, theirs] = [&edit.before, &edit.after, current].map(parse_document);
    let theirs = theirs.with_context(|| format!("cannot edit {}", edit.path.display()))?;
    let merged = merge_documents(&base?, &ours?, &theirs, keep.unwrap_or(&|_| false));
    let should_exist = !merged.document.lines().is_empty() || (edit.after.is_some() && current.is_some());
    let file =
        should_exist.then(|| FileSnapshot { bytes: merged.document.to_bytes(), ..FileSnapshot::default() });
    Ok(Some(RebasedEdit { file, missing_lines: merged.missing_lines, retained_lines: merged.retained_lines }))
}

/// The inverse of `edit`.
pub fn reverse_edit(edit: FileEdit) -> FileEdit {
    let FileEdit { path, is_shared, before, after } = edit;
    // A memory's modification time is when it was saved, so it is restored. That of a shared file has no meaning.
    let restored = before.map(|file| FileSnapshot { modified: file.modified.filter(|_| !is_shared), ..file });
    FileEdit { path, is_shared, before: after, after: restored }
}

/// Compares bytes and link targets, ignoring modes and modification times.
pub fn has_same_content(a: &Option<FileSnapshot>, b: &Option<FileSnapshot>) -> bool {
    a.as_ref().map(|file| (&file.bytes, &file.link)) == b.as_ref().map(|file| (&file.bytes, &file.link))
}

/// Parses `file`. A missing file is an empty document.
pub fn parse_document(file: &Option<FileSnapshot>) -> Result<LineDocument> {
    file.as_ref().map_or_else(|| Ok(LineDocument::default()), |file| LineDocument::parse(&file.bytes))
}

struct MergeResult {
    pub document: LineDocument,
    /// See [`RebasedEdit::missing_lines`].
    pub missing_lines: Vec<String>,
    /// See [`RebasedEdit::retained_lines`].
    pub retained_lines: Vec<String>,
}

/// Applies the diff from `base` to `ours` to `theirs`, without removing lines that `keep` accepts.
///
/// Every line that only `theirs` has is preserved. The merge is idempotent.
fn merge_documents(
    base: &LineDocument,
    ours: &LineDocument,
    theirs: &LineDocument,
    keep: &dyn Fn(&str) -> bool,
) -> MergeResult {
    let (base_lines, our_lines, their_lines) = (base.lines(), ours.lines(), theirs.lines());
    let mut in_theirs = vec![None; base_lines.len()];
    // For each base line, the index in `theirs` for an insertion after it. It also follows a modified line, so that the
    // insertion stays under the same heading.
    let mut insertion_indexes = vec![0; base_lines.len()];
    let mut only_theirs: BTreeSet<(&str, usize)> = BTreeSet::new();
    for (tag, old, new) in diff_lines(&base_lines, &their_lines).iter().map(DiffOp::as_tag_tuple) {
        old.clone()
            .zip(1..)
            .for_each(|(line, offset)| insertion_indexes[line] = new.end.min(new.start + offset));
        match tag {
            DiffTag::Equal => old.zip(new).for_each(|(old, new)| in_theirs[old] = Some(new)),
            _ => only_theirs.extend(new.map(|line| (their_lines[line], line))),
        }
    }
    // Consumes a line that `theirs` moved, or that both sides added. Blank lines never match.
    let mut consume_line = |text: &str| {
        let found = only_theirs.iter().copied().find(|(theirs, _)| *theirs == text && !is_blank(text))?;
        only_theirs.take(&found).map(|(_, line)| line)
    };

    let (mut removals, mut insertions, mut missing_lines) = (BTreeSet::new(), Vec::new(), Vec::new());
    for (tag, old, new) in diff_lines(&base_lines, &our_lines).iter().map(DiffOp::as_tag_tuple) {
        if tag == DiffTag::Equal {
            continue;
        }
        let index = insertion_indexes[..old.start].last().copied().unwrap_or(0);
        let mut found = Vec::new();
        for line in old.filter(|&line| !keep(base_lines[line])) {
            match in_theirs[line].or_else(|| consume_line(base_lines[line])) {
                Some(theirs) => found.push(theirs),
                None if is_blank(base_lines[line]) => {}
                None => missing_lines.push(base_lines[line].to_owned()),
            }
        }
        let absent: Vec<usize> = new.filter(|&line| consume_line(our_lines[line]).is_none()).collect();
        // Blank lines are added and removed only together with the text that they separate.
        if found.iter().any(|&line| !is_blank(their_lines[line])) {
            removals.extend(found);
        }
        if absent.iter().any(|&line| !is_blank(our_lines[line])) {
            insertions.extend(absent.into_iter().map(|line| (index, line)));
        }
    }

    let retained_lines = retain_parent_lines(theirs, &mut removals, &insertions);
    let mut document = theirs.clone();
    for index in (0..=their_lines.len()).rev() {
        if removals.contains(&index) {
            document.remove(index);
        }
        while let Some((_, line)) = insertions.pop_if(|(before, _)| *before == index) {
            document.copy_line_from(index, ours, line);
        }
    }
    MergeResult { document, missing_lines, retained_lines }
}

/// Cancels the removal of each heading or list item that still has child lines. Returns those parent lines.
fn retain_parent_lines(
    theirs: &LineDocument,
    removals: &mut BTreeSet<usize>,
    insertions: &[(usize, usize)],
) -> Vec<String> {
    if removals.is_empty() {
        return Vec::new();
    }
    let (blocks, lines, mut retained_lines) = (parse_outline(theirs), theirs.lines(), Vec::new());
    for (index, block) in blocks.iter().enumerate().rev() {
        let first = block.lines.start;
        let is_reworded = || insertions.iter().any(|(before, _)| *before == first);
        if !removals.contains(&first) || is_reworded() {
            continue;
        }
        let is_retained = |line: usize| !removals.contains(&line) && !is_blank(lines[line]);
        match block.kind {
            BlockKind::Heading(level) => {
                let next = blocks[index + 1..]
                    .iter()
                    .find(|line_kind| matches!(line_kind.kind, BlockKind::Heading(other) if other <= level));
                if (first..next.map_or(lines.len(), |next| next.lines.start)).any(is_retained) {
                    let with_gaps = first.saturating_sub(1)..lines.len().min(first + 2);
                    removals.retain(|&line| {
                        line != first && !(with_gaps.contains(&line) && is_blank(lines[line]))
                    });
                    retained_lines.push(lines[first].to_owned());
                }
            }
            BlockKind::Item
                if block
                    .lines
                    .clone()
                    .any(|line| is_retained(line) && lines[line].starts_with([' ', '\t'])) =>
            {
                removals.remove(&first);
                retained_lines.push(lines[first].to_owned());
            }
            _ => {}
        }
    }
    retained_lines
}

fn is_blank(line: &str) -> bool {
    line.trim().is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge_texts(base: &str, ours: &str, theirs: &str) -> (String, Vec<String>) {
        let [base, ours, theirs] =
            [base, ours, theirs].map(|text| LineDocument::parse(text.as_bytes()).unwrap());
        let MergeResult { document, missing_lines, .. } = merge_documents(&base, &ours, &theirs, &|_| false);
        (document.text(), missing_lines)
    }

    #[test]
    fn merge_preserves_lines_of_both_sides() {
        assert_eq!(merge_texts("a\nb\n", "a\nours\nb\n", "top\na\nb\nend").0, "top\na\nours\nb\nend");
        assert_eq!(merge_texts("", "ours\n", "theirs\n").0, "ours\ntheirs\n");
        assert_eq!(merge_texts("a\nours\n", "a", "a\nours\ntheirs\n").0, "a\ntheirs\n");
    }

    #[test]
    fn merge_tracks_moved_lines_and_line_endings() {
        assert_eq!(merge_texts("x\na\nb\n", "a\nb\n", "a\r\nb\r\nx\r\n").0, "a\r\nb\r\n");
    }

    #[test]
    fn modified_line_is_preserved_and_reported() {
        assert_eq!(merge_texts("a\n\nx\n", "a\n", "a\n\nx!\n"), ("a\n\nx!\n".into(), vec!["x".into()]));
    }

    #[test]
    fn line_is_inserted_under_modified_heading() {
        assert_eq!(
            merge_texts("# Do\na\n# No\n", "# Do\na\n# No\nx\n", "# Do\na\n# Never\n").0,
            "# Do\na\n# Never\nx\n"
        );
    }

    #[test]
    fn merge_is_lossless_and_idempotent() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..500 {
            let base: Vec<String> = (0..random.usize(0..8)).map(|n| format!("base {n}\n")).collect();
            let [ours, mut theirs] = ["ours", "theirs"].map(|side| {
                let mut lines: Vec<String> = base.iter().filter(|_| random.u8(..5) > 0).cloned().collect();
                for n in 0..random.usize(0..4) {
                    lines.insert(random.usize(..=lines.len()), format!("{side} {n}\n"));
                }
                lines
            });
            if random.bool() {
                random.shuffle(&mut theirs);
            }
            let once = merge_texts(&base.concat(), &ours.concat(), &theirs.concat()).0;
            let mut expected: Vec<&str> = (ours.iter().filter(|line| !base.contains(line)))
                .chain(theirs.iter().filter(|line| !base.contains(line) || ours.contains(line)))
                .map(String::as_str)
                .collect();
            let mut actual: Vec<&str> = once.split_inclusive('\n').collect();
            expected.sort_unstable();
            actual.sort_unstable();
            assert_eq!(actual, expected);
            assert_eq!(merge_texts(&base.concat(), &ours.concat(), &once).0, once);
        }
    }
}
