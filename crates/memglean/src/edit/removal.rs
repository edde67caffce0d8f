//! Removes memory files together with their entries in the index and in sub-indexes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memglean_core::lexicon::phrases;

use super::index::{LineEdit, edit_index, edit_lines};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::memory::{IndexLine, IndexLink, MemoryDirectory, MemoryFile, MemoryIndex, normalize_alphanumeric};
use crate::storage::transaction::Change;
use crate::text::{self, format_count, format_quote};

/// A wider link title may be a sentence rather than a label.
const MAX_LABEL_COLUMNS: usize = 24;

/// Identifies a memory file.
#[derive(Debug, Clone, Copy)]
pub struct MemoryRef<'a> {
    pub directory: &'a Path,
    pub relative_path: &'a str,
    /// A finding selected the file and the user did not name it, so removing its entry must lose no text.
    pub is_inferred: bool,
}

#[derive(Debug, Default)]
pub struct RemovedMemories {
    /// The contents of the removed files, in request order.
    pub files: Vec<MemoryFile>,
    pub warnings: Vec<String>,
}

impl RemovedMemories {
    /// The file stem of a single memory, or else the count.
    pub fn format_summary(&self) -> String {
        match &self.files[..] {
            [file] => file.stem().to_owned(),
            files => format_count(files.len(), "memory"),
        }
    }
}

/// Removes `memories` and their entries. Each index line that is kept for its other text yields a warning.
pub fn remove_memories<'a>(
    context: &Context,
    change: &mut Change,
    memories: impl IntoIterator<Item = impl Into<MemoryRef<'a>>>,
) -> Result<RemovedMemories> {
    let mut by_directory = BTreeMap::<&Path, Vec<_>>::new();
    for (request_index, memory) in memories.into_iter().map(Into::into).enumerate() {
        by_directory.entry(memory.directory).or_default().push((request_index, memory));
    }
    let (mut files, mut warnings) = (BTreeMap::new(), Vec::new());
    for (path, requests) in by_directory {
        let directory = MemoryDirectory::load(path);
        let by_path: HashMap<_, _> =
            directory.files.iter().map(|file| (&*file.relative_path, file)).collect();
        let mut removals = Vec::new();
        for (request_index, MemoryRef { relative_path, is_inferred, .. }) in requests {
            let file = *by_path.get(relative_path).ok_or_else(|| create_missing_file_error(relative_path))?;
            files.insert(request_index, file.clone());
            removals.push(FileRemoval { file, is_inferred });
        }
        for line in remove_files(change, &directory, &removals)? {
            warnings.push(format!(
                "kept a line of {} that has other text besides this memory: {}",
                context.format_path(directory.index_path()),
                format_quote(&text::sanitize_line(&context.masker.mask(&line)))
            ));
        }
    }
    Ok(RemovedMemories { files: files.into_values().collect(), warnings })
}

pub(super) fn create_missing_file_error(relative_path: &str) -> anyhow::Error {
    let message = format!("memory file {relative_path} no longer exists");
    create_error(ErrorKind::Conflict, message, "run `memglean audit` to list the remaining memories")
}

/// A file to remove. See [`MemoryRef::is_inferred`].
pub(super) struct FileRemoval<'a> {
    pub file: &'a MemoryFile,
    pub is_inferred: bool,
}

impl FileRemoval<'_> {
    /// Whether all of `line` can be removed. `reference` is the byte range of its link to, or name of, the file.
    fn is_removable_entry(&self, index: &MemoryIndex, line: &IndexLine, reference: &Range<usize>) -> bool {
        index.is_reference_only_entry(line, reference, &self.file.text)
            && !(self.is_inferred && self.has_text_missing_from_file(index, line, reference))
    }

    /// Whether `line` has text that the file lacks. A short title that is no instruction is only a label.
    fn has_text_missing_from_file(
        &self,
        index: &MemoryIndex,
        line: &IndexLine,
        reference: &Range<usize>,
    ) -> bool {
        let file_text = normalize_alphanumeric(&format!("{}{}", self.file.relative_path, self.file.text));
        let is_own = |text: &str| !file_text.contains(&normalize_alphanumeric(text));
        let is_sentence = |title: &str| {
            text::display_width(title) > MAX_LABEL_COLUMNS || phrases!("Standing Dont Use").is_match(title)
        };
        index.text.get(reference.end..line.span.end).is_none_or(is_own)
            || line.links.iter().any(|link| is_own(&link.title) && is_sentence(&link.title))
    }
}

/// Removes the files of `removals` from `directory`, and their entries from its index and sub-indexes. An index
/// line with other text only loses its links. Returns those lines.
pub(super) fn remove_files(
    change: &mut Change,
    directory: &MemoryDirectory,
    removals: &[FileRemoval],
) -> Result<Vec<String>> {
    removals.iter().try_for_each(|removal| change.remove_file(&removal.file.path))?;
    let by_path: HashMap<_, _> = removals.iter().map(|removal| (&removal.file.path, removal)).collect();
    let kept_lines = remove_index_entries(change, directory, &by_path)?;
    for page in
        directory.files.iter().filter(|file| file.text.contains("](") && !by_path.contains_key(&file.path))
    {
        // In a memory file, a link inside a sentence is left as it is.
        let is_entry = |index: &MemoryIndex, line: &IndexLine| {
            line.links.first().is_some_and(|link| {
                let removal = by_path.get(&page.path.with_file_name(&link.target));
                removal.is_some_and(|removal| removal.is_removable_entry(index, line, &link.span))
            })
        };
        let index = MemoryIndex::parse(page.text.clone());
        if index.lines.iter().any(|line| is_entry(&index, line)) {
            change.edit_shared_file(&page.path, |document| {
                edit_lines(document, |index, line| is_entry(index, line).then_some(LineEdit::Remove));
                Ok(())
            })?;
        }
    }
    Ok(kept_lines)
}

fn remove_index_entries(
    change: &mut Change,
    directory: &MemoryDirectory,
    removals: &HashMap<&PathBuf, &FileRemoval>,
) -> Result<Vec<String>> {
    // Keyed by text, because the index may have changed since `directory` was loaded.
    let mut mentions = HashMap::<&str, Vec<&PathBuf>>::new();
    for (file_index, file) in directory.files.iter().enumerate() {
        for line in directory.get_index_lines(file_index) {
            mentions.entry(directory.index.get_line_text(line)).or_default().push(&file.path);
        }
    }
    let find_linked_removal = |link: &IndexLink| {
        let by_case_insensitive_path = || removals.get(&directory.find_case_insensitive(&link.target)?.path);
        removals.get(&directory.dir.join(&link.target)).or_else(by_case_insensitive_path)
    };
    edit_index(change, &directory.dir, |document| {
        let result = edit_lines(document, |index, line| {
            let links: Vec<_> =
                line.links.iter().filter(|link| find_linked_removal(link).is_some()).collect();
            let is_removable = if line.links.is_empty() {
                let paths = mentions.get(index.get_line_text(line)).filter(|_| line.is_counted)?;
                let removal = paths.iter().find_map(|path| removals.get(path))?;
                paths.iter().all(|path| **path == removal.file.path)
                    && find_wiki_link_or_path_span(index, line, removal.file)
                        .is_some_and(|reference| removal.is_removable_entry(index, line, &reference))
            } else {
                let link = links.first()?;
                find_linked_removal(link)?.is_removable_entry(index, line, &link.span)
            };
            Some(if is_removable { LineEdit::Remove } else { LineEdit::unlink(index, links) })
        });
        Ok(result.kept_lines)
    })
}

/// The byte range in `index` of the `[[name]]` on `line`, or else of the relative path of `file`.
fn find_wiki_link_or_path_span(
    index: &MemoryIndex,
    line: &IndexLine,
    file: &MemoryFile,
) -> Option<Range<usize>> {
    let text = index.get_line_text(line);
    let wiki_link = text.find("[[").zip(text.find("]]")).map(|(start, end)| start..end + 2);
    let span = wiki_link
        .or_else(|| text.find(&file.relative_path).map(|start| start..start + file.relative_path.len()))?;
    Some(line.span.start + span.start..line.span.start + span.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::test_home::TempHome;

    #[test]
    fn removal_drops_bare_entries_and_preserves_other_text() {
        let home = TempHome::new();
        let text = "- [T](./tabs.md) — hook\r\n- [[tabs]]\r\n- [A](a.md), [`T`](TABS.md)\r\nSee [tabs](tabs.md) too.\r\n\
                    - Ask Mina about tabs.md\r\n- [S](sub/tabs.md)";
        let index_path = home.write("m/MEMORY.md", text);
        home.write("m/tabs.md", "Indent with tabs.");
        let (directory, mut change) = (MemoryDirectory::load(&home.path.join("m")), Change::default());
        let removal = FileRemoval { file: &directory.files[0], is_inferred: false };
        let kept_lines = remove_files(&mut change, &directory, &[removal]).unwrap();
        assert_eq!(kept_lines, ["- [A](a.md), `T`", "See tabs too.", "- Ask Mina about tabs.md"]);
        let expected = format!("{}\r\n- [S](sub/tabs.md)", kept_lines.join("\r\n"));
        assert_eq!(change.read_document(&index_path).unwrap().unwrap().text(), expected);
    }
}
