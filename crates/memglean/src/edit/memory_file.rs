//! Edits the content of a memory file: rewrites, merges and repairs.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context as _, Result};
use memglean_core::secrets::Masker;

use super::index::{add_index_lines, build_index_line, edit_index, remove_index_line, replace_index_line};
use super::removal::{MemoryRef, RemovedMemories, create_missing_file_error, remove_memories};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::markdown::{
    BlockKind, LineDocument, find_append_line, parse_outline, quote_invalid_values, replace_description,
};
use crate::memory::{INDEX_FILE, MemoryDirectory, MemoryFile, normalize_alphanumeric};
use crate::storage::transaction::{Change, ensure_no_merge_conflict};
use crate::text;

/// The editable parts of a memory, unmasked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemoryText {
    pub description: String,
    pub body: String,
    /// The first index line that mentions the file, or empty.
    pub entry: String,
}

impl MemoryText {
    /// `None` if `directory` has no file at `relative_path`.
    pub fn from_directory(directory: &MemoryDirectory, relative_path: &str) -> Option<Self> {
        let (file_index, file) = directory.find_file(relative_path)?;
        let entry =
            directory.get_index_lines(file_index).next().map(|line| directory.index.get_line_text(line));
        Some(Self {
            description: file.description.clone().unwrap_or_default(),
            body: file.body().replace("\r\n", "\n").trim_matches('\n').to_owned(),
            entry: entry.unwrap_or_default().to_owned(),
        })
    }

    /// The description, body and entry, masked and sanitized.
    pub fn mask_for_display(&self, masker: &Masker) -> [String; 3] {
        let mask_line = |content| text::sanitize_line(&mask_for_display(content, masker));
        [mask_line(&self.description), mask_for_display(&self.body, masker), mask_line(&self.entry)]
    }

    /// Applies `input`, an edited result of [`Self::mask_for_display`]. A new description also replaces the
    /// old one in the parts that were not edited.
    pub fn apply_input(&self, input: [String; 3], masker: &Masker) -> Self {
        let [old_description, old_body, old_entry] = self.mask_for_display(masker);
        let [description, body, entry] = input;
        let is_new = description != old_description;
        let replace_old_description =
            |content: &str, new: &str| match is_new && !self.description.is_empty() && !new.is_empty() {
                true => content.replacen(&self.description, new, 1),
                false => content.to_owned(),
            };
        let escaped_description = description.replace('[', r"\[").replace(']', r"\]");
        // The link target may contain the description too, and must not change.
        let (title, target) = self.entry.split_at(self.entry.find("](").unwrap_or(0));
        let (target, hook) = target.split_at(target.find(')').filter(|_| !title.is_empty()).unwrap_or(0));
        let indent = &self.entry[..self.entry.len() - self.entry.trim_start().len()];
        Self {
            body: match body == old_body {
                true if self.body.starts_with(&self.description) => {
                    replace_old_description(&self.body, &description)
                }
                true => self.body.clone(),
                false => restore_masked_lines(&self.body, &body, masker),
            },
            entry: match entry {
                _ if entry == old_entry => [
                    &replace_old_description(title, &escaped_description),
                    target,
                    &replace_old_description(hook, &description),
                ]
                .concat(),
                _ if entry.is_empty() => entry,
                _ => format!("{indent}{entry}"),
            },
            description: if is_new { description } else { self.description.clone() },
        }
    }
}

pub fn mask_for_display(content: &str, masker: &Masker) -> String {
    text::sanitize_text(&masker.mask(content))
}

/// `input`, with each line that the user did not edit restored to its unmasked text in `original`.
fn restore_masked_lines(original: &str, input: &str, masker: &Masker) -> String {
    let display_text = mask_for_display(original, masker);
    let mut originals = HashMap::<&str, Vec<&str>>::new();
    if display_text.lines().count() == original.lines().count() {
        display_text.lines().rev().zip(original.lines().rev()).for_each(|(display_line, original_line)| {
            originals.entry(display_line).or_default().push(original_line)
        });
    }
    let restored = input.lines().map(|line| originals.get_mut(line).and_then(Vec::pop).unwrap_or(line));
    restored.collect::<Vec<_>>().join("\n")
}

/// Changes `memory` from `old` to `new`. Fails if its current text is not `old`.
pub fn rewrite_memory<'a>(
    change: &mut Change,
    memory: impl Into<MemoryRef<'a>>,
    old: &MemoryText,
    new: &MemoryText,
) -> Result<()> {
    let MemoryRef { directory: directory_path, relative_path, .. } = memory.into();
    let directory = MemoryDirectory::load(directory_path);
    let is_unchanged = MemoryText::from_directory(&directory, relative_path).as_ref() == Some(old);
    let Some((_, file)) = directory.find_file(relative_path).filter(|_| is_unchanged) else {
        let message = format!("another program changed {relative_path} during the edit");
        return Err(create_error(ErrorKind::Conflict, message, "cancel, then edit it again"));
    };
    if new.body.trim().is_empty() && new.description.is_empty() {
        let message = format!("{relative_path} would have neither a description nor a body");
        return Err(create_error(ErrorKind::InvalidInput, message, "forget the memory instead"));
    }
    let mut text = file.text.clone();
    if new.body != old.body {
        let start = text.len() - file.body().trim_start_matches(['\r', '\n']).len();
        let end = start.max(text.trim_end_matches(['\r', '\n']).len());
        text.replace_range(start..end, &new.body);
    }
    if new.description != old.description {
        text = replace_description(&text, &new.description).ok_or_else(|| {
            let message =
                format!("cannot set `description`: the frontmatter of {relative_path} is not closed");
            create_error(ErrorKind::InvalidInput, message, "add the closing `---` line")
        })?;
    }
    change.edit_file(&file.path, |document| document.replace_changed_lines(&text))?;
    match (&*old.entry, &*new.entry) {
        (old, new) if old == new => Ok(()),
        ("", new) => {
            add_index_lines(change, directory_path, &[(new.to_owned(), file.kind.unwrap_or_default())])
        }
        (old, "") => remove_index_line(change, directory_path, old),
        (old, new) => replace_index_line(change, directory_path, old, new),
    }
}

/// Appends what `duplicate` adds to the file `into` of the same directory, and removes `duplicate`. `shared_text`
/// is the sentence of `duplicate` that `into` paraphrases. Also returns `into` as it was.
pub fn merge_memories(
    context: &Context,
    change: &mut Change,
    duplicate: MemoryRef,
    into: &str,
    shared_text: &str,
) -> Result<(RemovedMemories, MemoryFile)> {
    let directory = MemoryDirectory::load(duplicate.directory);
    let (_, target) = directory.find_file(into).ok_or_else(|| create_missing_file_error(into))?;
    let removed = remove_memories(context, change, [duplicate])?;
    let source = &removed.files[0];

    let mut body = LineDocument::parse(source.body().as_bytes())?;
    ensure_no_merge_conflict(&source.path, &body)?;
    let description = source.description.as_deref().unwrap_or_default();
    if !normalize_alphanumeric(source.body()).contains(&normalize_alphanumeric(description)) {
        body.insert(0, &format!("{description}\n"));
    }
    let additional_text = find_additional_text(&body, &target.text, shared_text);
    change.edit_file(&target.path, |document| {
        append_section(document, &additional_text, &format!("From {}", source.stem()));
        Ok(())
    })?;
    let is_unindexed =
        |file: &MemoryFile| directory.get_unindexed_files().any(|other| other.path == file.path);
    if is_unindexed(target) && !is_unindexed(source) {
        add_index_lines(change, &directory.dir, &[build_index_line(target, &context.masker)])?;
    }
    Ok((removed, target.clone()))
}

/// `body` without the paragraphs that `target_text` contains or that equal `shared_text`. Lists, headings and
/// lead-ins are kept whole, because their lines depend on each other.
fn find_additional_text(body: &LineDocument, target_text: &str, shared_text: &str) -> String {
    let collapse_whitespace = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    if collapse_whitespace(target_text).contains(&collapse_whitespace(&body.text())) {
        return String::new();
    }
    let target_paragraphs: Vec<_> =
        target_text.replace("\r\n", "\n").split("\n\n").map(collapse_whitespace).collect();
    let body_lines = body.lines();
    let mut lines: Vec<_> = body_lines.iter().copied().map(Some).collect();
    for block in parse_outline(body).iter().filter(|block| block.kind.is_content()) {
        let paragraph = collapse_whitespace(&body_lines[block.lines.clone()].join("\n"));
        let is_duplicate = target_paragraphs.contains(&paragraph)
            || normalize_alphanumeric(&paragraph) == normalize_alphanumeric(shared_text);
        if is_duplicate && !paragraph.ends_with([':', '：']) {
            let has_gap = body_lines.get(block.lines.end) == Some(&"");
            lines[block.lines.start..block.lines.end + usize::from(has_gap)].fill(None);
        }
    }
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n").trim_matches('\n').to_owned()
}

/// Appends `text` to `document`, under `heading` if it would otherwise join an existing section or list.
pub fn append_section(document: &mut LineDocument, text: &str, heading: &str) {
    if text.is_empty() {
        return;
    }
    let blocks = parse_outline(document);
    let joins_section =
        blocks.iter().any(|block| matches!(block.kind, BlockKind::Heading(_) | BlockKind::Generated));
    let joins_list = blocks.last().is_some_and(|block| block.kind == BlockKind::Item)
        && ["- ", "* "].iter().any(|marker| text.starts_with(marker));
    let heading = if joins_section || joins_list { format!("## {heading}\n\n") } else { String::new() };
    document.insert(find_append_line(document, &blocks), &format!("\n{heading}{text}"));
}

/// Applies `repair` to the text of the file at `path`, and returns whether it changed. The modification time
/// is preserved, because it records when the memory was saved.
fn apply_text_repair(
    change: &mut Change,
    path: &Path,
    repair: impl FnOnce(&str) -> Option<String>,
) -> Result<bool> {
    let mut is_changed = false;
    change.edit_file(path, |document| {
        let text = document.text();
        let Some(repaired) = repair(&text).filter(|repaired| *repaired != text) else { return Ok(()) };
        is_changed = true;
        document.replace_changed_lines(&repaired).with_context(|| path.display().to_string())
    })?;
    change.preserve_modified_time(path)?;
    Ok(is_changed)
}

/// Quotes the invalid frontmatter values of `file`. Returns false if quoting does not repair it.
pub fn quote_invalid_frontmatter(change: &mut Change, file: &MemoryFile) -> Result<bool> {
    apply_text_repair(change, &file.path, quote_invalid_values)
}

/// Masks the certain secrets in the file at `path`.
pub fn mask_secrets(change: &mut Change, path: &Path) -> Result<()> {
    let masker = change.masker().clone();
    apply_text_repair(change, path, |text| Some(masker.mask_certain(text).into())).map(drop)
}

/// Replaces the path `old` with `new` in `memory_file` and its index lines or, without a file, in the whole index.
pub fn replace_path(
    change: &mut Change,
    directory: &Path,
    memory_file: Option<&Path>,
    old: &str,
    new: &str,
) -> Result<()> {
    let replace = |text: &str| replace_path_in_text(text, old, new);
    let Some(path) = memory_file else {
        return edit_index(change, directory, |index| index.replace_changed_lines(&replace(&index.text())));
    };
    apply_text_repair(change, path, |text| Some(replace(text)))?;
    // Earlier repairs in `change` may have edited the index.
    let index = change.read_document(&directory.join(INDEX_FILE))?.unwrap_or_default();
    let loaded = MemoryDirectory::load(directory).with_index(index.text());
    let Some(file_index) = loaded.files.iter().position(|file| file.path == path) else { return Ok(()) };
    let mut entries = loaded.get_index_lines(file_index).map(|line| loaded.index.get_line_text(line));
    entries.try_for_each(|entry| replace_index_line(change, directory, entry, &replace(entry)))
}

/// Replaces `old` where it is a whole path or its leading components. Link targets are skipped, because they
/// are relative to the memory directory.
fn replace_path_in_text(text: &str, old: &str, new: &str) -> String {
    let is_name_character =
        |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '-');
    let (mut output, mut copied_end) = (String::new(), 0);
    for (offset, _) in text.match_indices(old) {
        let (before, after) = (&text[..offset], &text[offset + old.len()..]);
        let before = before.strip_suffix("./").unwrap_or(before);
        let is_partial_match = before
            .ends_with(|character| is_name_character(character) || matches!(character, '.' | '/'))
            || after.strip_prefix('.').unwrap_or(after).starts_with(is_name_character);
        if !is_partial_match && !before.ends_with("](") {
            output.extend([&text[copied_end..offset], new]);
            copied_end = offset + old.len();
        }
    }
    output + &text[copied_end..]
}
