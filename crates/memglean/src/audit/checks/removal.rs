//! The only source of `Suggestion::Forget`: a memory that the user revoked verbatim, or whose every sentence
//! is in a loaded file that stays.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use memglean_core::lexicon::phrases;
use memglean_core::similarity::{Relation, Statement, is_hedged, is_rule_withdrawal};
use memglean_core::text::{display_width, is_cjk};
use memglean_core::turns::Turn;

use super::rule_pairs::build_pair_finding;
use crate::audit::directory::{MemoryForm, MemorySentence, ParsedDirectory, ParsedMemory};
use crate::audit::finding::{Category, Excerpt, Finding, Kind, Severity};
use crate::audit::suggestion::Action;
use crate::audit::user_statements::UserStatements;
use crate::markdown::{TextBlock, TextBlockKind, normalize_sentence, parse_text_blocks};
use crate::memory::{
    MemoryFile, SegmentRole, is_qualifier, is_restrictive_heading, normalize_alphanumeric, resolve_symlinks,
};

/// A longer turn contains more than one request.
const MAX_REQUEST_BYTES: usize = 600;

/// A file's blocks, indexed by sentence.
struct FileSentenceIndex {
    /// With symbolic links resolved, so that a link to a memory is not taken for a copy of it.
    path: PathBuf,
    blocks: Vec<TextBlock>,
    block_indices: HashMap<String, Vec<usize>>,
    /// The "How to apply" sentences of a memory file, which restrict all of its rules.
    guidance: Vec<String>,
}

impl FileSentenceIndex {
    fn new(path: PathBuf, blocks: Vec<TextBlock>) -> Self {
        let mut block_indices: HashMap<_, Vec<_>> = HashMap::new();
        for (index, block) in blocks.iter().enumerate() {
            for sentence in block.split_sentences() {
                block_indices.entry(sentence).or_default().push(index);
            }
        }
        Self { path, blocks, block_indices, guidance: Vec::new() }
    }

    fn from_memory_file(file: &MemoryFile) -> Self {
        let mut blocks = parse_text_blocks(&file.text);
        // The description is governed by the same headings as the opening paragraph.
        let opening = blocks.iter().find(|block| block.kind == TextBlockKind::Prose);
        let parents = opening.map(|block| block.parents.clone()).unwrap_or_default();
        let description = file.description.as_deref().map(TextBlock::from_prose);
        blocks.extend(description.map(|block| TextBlock { parents, ..block }));
        let is_guidance = |block: &&TextBlock| {
            block.has_how_to_apply_label()
                || block.parents.iter().any(|&parent| blocks[parent].has_how_to_apply_label())
        };
        let guidance = blocks.iter().filter(is_guidance).flat_map(TextBlock::split_sentences).collect();
        Self { guidance, ..Self::new(resolve_symlinks(&file.path), blocks) }
    }

    /// Whether this file has `sentence` of `block` in `memory`, in a scope that is no narrower.
    fn contains_sentence(&self, memory: &Self, block: &TextBlock, sentence: &str) -> bool {
        let is_in_memory = |sentence: &String| memory.block_indices.contains_key(sentence);
        let is_equivalent = |&index: &usize| {
            let copy = &self.blocks[index];
            let copy_parents = || copy.parents.iter().map(|&parent| &self.blocks[parent]);
            let copy_context: Vec<_> =
                copy_parents().chain([copy]).flat_map(TextBlock::split_sentences).collect();
            let mut context =
                block.parents.iter().flat_map(|&parent| memory.blocks[parent].split_sentences());
            let known_terms = Statement::new(sentence);
            let restricts = |parent: &TextBlock| {
                !parent.split_sentences().iter().all(is_in_memory)
                    && is_restrictive_heading(parent, &known_terms)
            };
            let adds_qualifier = |nested: &TextBlock| {
                let sentences = nested.split_sentences();
                sentences.iter().any(|text| {
                    !is_in_memory(text) && (nested.has_how_to_apply_label() || is_qualifier(text))
                })
            };
            let nested = self.blocks.iter().filter(|nested| nested.parents.contains(&index));
            (copy.kind == TextBlockKind::Literal) == (block.kind == TextBlockKind::Literal)
                && context.all(|sentence| copy_context.contains(&sentence))
                && !copy_parents().any(restricts)
                && !nested.chain([copy]).any(adds_qualifier)
        };
        self.block_indices.get(sentence).is_some_and(|indices| indices.iter().any(is_equivalent))
            && self.guidance.iter().all(is_in_memory)
    }
}

/// Suggests `forget` for each `in-claude-md` or `duplicate` memory that adds no sentence. The suggestions
/// of one call are safe in any combination, since a file that holds a copy is never itself suggested.
pub fn suggest_forget_for_copies(directory: &ParsedDirectory, findings: &mut [Finding]) {
    let get_memory_index = |finding: &Finding| {
        let is_copy = matches!(finding.kind, Kind::InClaudeMd | Kind::Duplicate);
        finding.memory_index.filter(|&index| is_copy && directory.memories[index].file.is_some())
    };
    let mut candidates: Vec<_> = findings.iter().filter_map(get_memory_index).collect();
    candidates.sort_unstable();
    candidates.dedup();
    if candidates.is_empty() {
        return;
    }
    let instructions = parse_instructions(directory);
    let memories: Vec<_> = directory.contents.files.iter().map(FileSentenceIndex::from_memory_file).collect();
    let is_loaded = |&index: &usize| {
        directory.location.is_loaded()
            && directory.contents.get_index_lines(index).any(|line| line.is_loaded)
            && directory.contents.files[index].find_superseded_notice().is_none()
    };
    let mut loaded: Vec<_> = (0..memories.len()).filter(is_loaded).collect();
    loaded.sort_by_key(|index| candidates.binary_search(index).is_ok());
    let revoked = findings.iter().filter(|finding| finding.action == Some(Action::Forget));
    let mut removed: HashSet<_> =
        revoked.filter_map(|finding| Some(&memories.get(finding.memory_index?)?.path)).collect();
    // An instruction file may import a memory, or be a link to it.
    let mut retained: HashSet<_> =
        directory.instruction_files.iter().map(|file| resolve_symlinks(&file.path)).collect();
    let mut copies_by_memory = HashMap::new();
    for &index in &candidates {
        let memory = &memories[index];
        if retained.contains(&memory.path) || has_unparsed_text(&directory.contents.files[index]) {
            continue;
        }
        let files = instructions.iter().chain(loaded.iter().map(|&index| &memories[index]));
        let files: Vec<_> =
            files.filter(|file| file.path != memory.path && !removed.contains(&file.path)).collect();
        if let Some(copies) = find_files_covering_memory(memory, &files) {
            removed.insert(&memory.path);
            retained.extend(copies.iter().cloned());
            copies_by_memory.insert(index, copies);
        }
    }
    for finding in findings {
        let Some(index) = get_memory_index(finding) else { continue };
        if let Some(copies) = copies_by_memory.remove(&index) {
            finding.severity = Severity::Warning;
            finding.set_suggestion(directory.formatter.suggest_forget(&directory.memories[index], copies));
        }
    }
}

/// The instruction files, and the part of the index, that are loaded wherever the directory is.
fn parse_instructions(directory: &ParsedDirectory) -> Vec<FileSentenceIndex> {
    let (location, config) = (&directory.location, &directory.location.project_config);
    let is_project_private = location.projects.len() < 2
        && (location.dir.starts_with(&config.project_dir)
            || config.root().is_some_and(|path| location.dir.starts_with(path)));
    let files = directory.instruction_files.iter();
    let files = files.filter(|file| is_project_private || file.path.starts_with(&config.config_dir));
    let mut parsed: Vec<_> = files
        .map(|file| FileSentenceIndex::new(resolve_symlinks(&file.path), parse_text_blocks(&file.text)))
        .collect();
    if location.is_loaded() {
        // A memory's own entries are removed with it, so only free-form lines count.
        let (contents, index) = (&directory.contents, &directory.contents.index);
        let entries = (0..contents.files.len()).flat_map(|file_index| contents.get_index_lines(file_index));
        let entry_lines: HashSet<_> = entries.map(|line| line.number).collect();
        let is_free_form = |number: usize| {
            !entry_lines.contains(&number)
                && index.lines.get(number.wrapping_sub(1)).is_some_and(|line| line.is_loaded)
        };
        let mut file =
            FileSentenceIndex::new(resolve_symlinks(&contents.index_path()), parse_text_blocks(&index.text));
        for indices in file.block_indices.values_mut() {
            indices.retain(|&block| file.blocks[block].lines.clone().all(is_free_form));
        }
        parsed.push(file);
    }
    parsed
}

/// The paths of the `files` that together hold every sentence of `memory`.
fn find_files_covering_memory(
    memory: &FileSentenceIndex,
    files: &[&FileSentenceIndex],
) -> Option<Vec<PathBuf>> {
    let mut copies = Vec::new();
    for block in &memory.blocks {
        for sentence in block.split_sentences() {
            let file = files.iter().find(|file| file.contains_sentence(memory, block, &sentence))?;
            if !copies.contains(&file.path) {
                copies.push(file.path.clone());
            }
        }
    }
    (!copies.is_empty()).then_some(copies)
}

/// Whether the file has text outside its description and body, or bytes that could not be decoded.
fn has_unparsed_text(file: &MemoryFile) -> bool {
    let known = normalize_alphanumeric(
        &[file.display_name(), file.description.as_deref().unwrap_or_default()].concat(),
    );
    let is_unparsed = |line: &str| {
        let value = line.split_once(':').map_or(line, |(_, value)| value).trim();
        let is_prose =
            value.contains(char::is_whitespace) || value.contains(is_cjk) && display_width(value) > 4;
        is_prose && value.contains(char::is_alphabetic) && !known.contains(&normalize_alphanumeric(value))
    };
    !file.frontmatter_errors.is_empty()
        || file.text.contains(char::REPLACEMENT_CHARACTER)
        || file.text[..file.body_start].lines().any(is_unparsed)
}

/// A `conflict` for each single-rule memory that the user revoked by quoting it, and did not state again.
pub fn check_revoked_memories(directory: &ParsedDirectory, statements: &UserStatements) -> Vec<Finding> {
    // A request in one project does not apply to the others that share the directory.
    let [project] = &directory.location.projects[..] else { return Vec::new() };
    let check_memory = |memory: &ParsedMemory| {
        let file = memory.file.filter(|_| memory.form == MemoryForm::SingleRule)?;
        let segment = memory.body().find(|segment| !segment.is_guidance).or_else(|| memory.summary())?;
        let changed = memory.saved.max(file.modified)?;
        let is_revocation = |turn: &&&Turn| {
            turn.source.time > Some(changed)
                && turn.text.len() <= MAX_REQUEST_BYTES
                && is_verbatim_forget_request(&turn.text, &segment.text)
        };
        let requests = statements.get_forget_requests(project).iter();
        let request = requests.filter(is_revocation).max_by_key(|turn| turn.source.time)?;
        let rule = Statement::new(&segment.text);
        let is_restated = (statements.get_statements_after(project, request.source.time?).iter())
            .any(|later| matches!(later.parse_rule().relation(&rule), Relation::Same | Relation::Related));
        let has_other_rule = !directory.extract_code_lines(Some(file)).is_empty()
            || memory.own_segments.iter().any(|other| {
                matches!(other.role, SegmentRole::Prose | SegmentRole::Summary)
                    && normalize_alphanumeric(&other.text) != normalize_alphanumeric(&segment.text)
            });
        if is_restated || has_other_rule || has_unparsed_text(file) {
            return None;
        }
        let date = directory.context.format_date(request.source.time);
        let message = format!("on {date}, after it was saved, you asked to forget it");
        let (sentence, other) =
            (MemorySentence { memory, segment }, Excerpt::from_user_quote(&request.text, &request.source));
        let finding = build_pair_finding(Kind::Conflict, Category::NoLongerTrue, sentence, other, message);
        Some(finding.with_suggestion(directory.formatter.suggest_forget(memory, Vec::new())))
    };
    directory.memories.iter().filter_map(check_memory).collect()
}

/// Whether `request` consists of `rule`, verbatim, and a request to forget it.
fn is_verbatim_forget_request(request: &str, rule: &str) -> bool {
    let [request, rule] = [request, rule].map(|text| normalize_sentence(text).to_lowercase());
    let Some((before, after)) = request.split_once(&rule).filter(|_| !rule.is_empty()) else { return false };
    let remainder = format!("{before} {after}");
    let statement = Statement::new(&remainder);
    // In "forget that, use tabs" the quoted words are the new rule, so the request must present them as a rule.
    let is_quoted = before.trim_end().ends_with(['"', '“', '\'', '‘', '「', '『']);
    let is_named = phrases!("names_a_rule").is_match(&remainder) && !before.contains([':', '：']);
    // "You forget the rule …" is a complaint, so the verb must open the request.
    let opening = before.trim_start_matches("please ").trim_start_matches(['請', '请']);
    let first_word = opening.split_inclusive(|character| !char::is_ascii_alphabetic(&character)).next();
    let is_imperative = first_word.is_some_and(|word| !Statement::new(word).is_empty());
    (is_quoted || is_named)
        && !before.contains([',', '.', ';', '，', '。', '；', '—'])
        && (is_imperative || phrases!("Forget").is_match(&remainder))
        && is_rule_withdrawal(&remainder)
        && !is_hedged(&remainder)
        && !phrases!("Dont").is_match(&remainder)
        && !statement.has_prohibition()
        && !statement.is_empty()
        && statement.subtract_terms(&Statement::from_word_list("forgetting")).is_empty()
}
