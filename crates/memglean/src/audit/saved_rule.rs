//! The rules that memory and instruction files hold, and their locations.

use std::collections::{HashMap, HashSet};
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use memglean_core::facts::MemoryType;
use memglean_core::path::file_name;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::similarity::{Relation, Statement};
use memglean_core::text::split_sentences;
use memglean_core::turns::Turn;

use super::directory::{MemoryForm, MemorySentence, ParsedDirectory, ParsedMemory, is_imperative};
use super::finding::Occurrence;
use crate::environment::Context;
use crate::guard::{Guard, get_guards_path};
use crate::memory::{
    MemoryFile, RuleQuery, Segment, get_modified_time, normalize_alphanumeric, resolve_symlinks,
};
use crate::storage::ledger::Decision;

/// A memory of type `feedback` or `user`, a rule that memglean wrote to an instruction file, or a guard.
#[derive(Debug, Clone)]
pub struct SavedRule {
    /// The file stem, or the name of the accepted proposal. Masked.
    pub name: String,
    /// Masked.
    pub rule: String,
    pub kind: Option<MemoryType>,
    /// `None` for a user-level instruction file, and if the project is unknown.
    pub project: Option<Arc<str>>,
    /// Whether it is in a user-level instruction file.
    pub is_global: bool,
    /// The audited projects that have this rule.
    pub projects: Vec<Arc<str>>,
    pub path: Arc<Path>,
    pub line: usize,
    pub saved: Option<Timestamp>,
    /// Oldest first, one per turn.
    pub occurrences: Vec<Occurrence>,
}

impl SavedRule {
    /// The rule of a `guard` that belongs to no memory or instruction file.
    pub fn from_guard(context: &Context, guard: &Guard) -> Self {
        Self {
            name: context.masker.mask(&guard.name).into_owned(),
            rule: context.masker.mask(&guard.rule).into_owned(),
            kind: None,
            project: guard.project.clone(),
            is_global: guard.project.is_none(),
            projects: Vec::from_iter(guard.project.clone()),
            path: get_guards_path(context).into(),
            line: 1,
            saved: guard.added,
            occurrences: Vec::new(),
        }
    }

    /// Whether `guard` belongs to this rule in one of its projects.
    pub fn is_guarded_by(&self, guard: &Guard) -> bool {
        let other_projects = self.projects.iter().filter(|_| !self.is_global).map(|project| Some(&**project));
        (iter::once(self.project.as_deref()).chain(other_projects))
            .any(|project| guard.belongs_to(&self.name, &self.rule, project))
    }
}

/// A file and, unless the whole file is one rule, a line number.
pub type RuleKey<'a> = (&'a Path, Option<usize>);

/// A segment that states a rule, and its location.
#[derive(Clone, Copy)]
pub struct RuleSegment<'a> {
    pub directory_index: usize,
    /// `None` for an instruction file.
    pub memory: Option<&'a ParsedMemory<'a>>,
    pub segment: &'a Segment,
}

impl<'a> RuleSegment<'a> {
    pub fn from_sentence(directory_index: usize, sentence: MemorySentence<'a>) -> Self {
        Self { directory_index, memory: Some(sentence.memory), segment: sentence.segment }
    }

    /// The memory file, if all of it is this one rule.
    pub fn get_single_rule_file(&self) -> Option<&'a MemoryFile> {
        self.memory.filter(|memory| memory.form == MemoryForm::SingleRule)?.file
    }

    /// Whether it is in a user-level instruction file. `directory` is the one at `directory_index`.
    pub fn is_global(&self, directory: &ParsedDirectory) -> bool {
        self.memory.is_none() && self.segment.path.starts_with(&directory.location.project_config.config_dir)
    }

    /// A key that is equal for all segments of one rule.
    pub fn get_key(&self) -> RuleKey<'a> {
        match self.get_single_rule_file() {
            Some(file) => (&file.path, None),
            None => (&self.segment.path, Some(self.segment.line)),
        }
    }
}

/// A memory, a sentence of a page of notes, or an imperative sentence of an instruction file.
pub struct ParsedRule<'a> {
    /// The sentence to cite.
    pub location: RuleSegment<'a>,
    pub saved: Option<Timestamp>,
    /// The name and type of a rule that is reported as a [`SavedRule`].
    pub label: Option<(&'a str, MemoryType)>,
    /// Its distinct main sentences.
    pub sentences: Vec<&'a str>,
    /// `sentences` on one line. The judge's verdicts are cached under it.
    pub text: String,
}

impl<'a> ParsedRule<'a> {
    fn new(
        location: RuleSegment<'a>,
        saved: Option<Timestamp>,
        label: Option<(&'a str, MemoryType)>,
    ) -> Self {
        let single_rule = location.memory.filter(|memory| memory.form != MemoryForm::Notes);
        let claims = single_rule.into_iter().flat_map(|memory| memory.claims.iter().copied());
        let mut seen = HashSet::new();
        let sentences: Vec<_> = (iter::once(location.segment).chain(claims))
            .map(|segment| strip_speech_delimiters(&segment.text))
            .filter(|sentence| seen.insert(normalize_alphanumeric(sentence)))
            .collect();
        Self { location, saved, label, text: sentences.join(" / "), sentences }
    }

    /// Whether it tells Claude how to work, and is a memory or was written by memglean.
    pub fn is_about_behavior(&self) -> bool {
        self.label.is_some() || self.location.memory.is_some() && is_imperative(self.location.segment)
    }

    /// A turn that made Claude write the rule's memory file precedes the save, whatever time the file has.
    pub fn is_saved_before(&self, turn: &Turn) -> bool {
        let is_rule_file = |path: &str| self.location.segment.path.ends_with(file_name(path));
        self.saved.is_some()
            && turn.source.time > self.saved
            && !turn.saved_texts.iter().any(|saved| is_rule_file(&saved.path))
    }

    /// Whether a sentence of `text` is equivalent to one of `sentences`.
    pub fn is_stated_in(&self, text: &str) -> bool {
        let rules: Vec<_> = self.sentences.iter().map(|sentence| Statement::new(sentence)).collect();
        let mut statements = split_sentences(text).into_iter().map(|span| Statement::new(&text[span]));
        statements.any(|statement| rules.iter().any(|rule| statement.relation(rule) == Relation::Same))
    }
}

/// Lists the rules of `directory`, which is at `directory_index`. `acceptances` has the accepted decisions of each
/// instruction file by resolved path, oldest first.
pub fn list_rules<'a>(
    directory_index: usize,
    directory: &'a ParsedDirectory<'a>,
    acceptances: &HashMap<PathBuf, Vec<&'a Decision>>,
) -> Vec<ParsedRule<'a>> {
    let mut rules = Vec::new();
    for memory in &directory.memories {
        let build_rule = |segment, label| {
            ParsedRule::new(
                RuleSegment { directory_index, memory: Some(memory), segment },
                memory.saved,
                label,
            )
        };
        if memory.form == MemoryForm::Notes {
            rules.extend(memory.claims.iter().map(|claim| build_rule(*claim, None)));
        } else if memory.file.is_none_or(|file| file.find_superseded_notice().is_none()) {
            let kind = memory.kind.filter(|kind| kind.is_rule());
            let label = memory.file.map(|file| file.stem()).zip(kind);
            rules.extend(memory.summary().map(|summary| build_rule(summary, label)));
        }
    }
    for file in &directory.instruction_files {
        let segments: Vec<_> =
            directory.instructions().filter(|segment| *segment.path == *file.path).collect();
        let decisions = acceptances.get(&resolve_symlinks(&file.path)).into_iter().flatten();
        let decisions_by_line: HashMap<_, _> = decisions
            .filter_map(|decision| {
                let segment = find_written_segment(directory, &segments, decision)?;
                Some((segment.line, (segment, *decision)))
            })
            .collect();
        let modified = get_modified_time(&file.path);
        for segment in segments {
            let location = RuleSegment { directory_index, memory: None, segment };
            match decisions_by_line.get(&segment.line) {
                Some((written, decision)) if std::ptr::eq(*written, segment) => {
                    let label = Some((&*decision.name, decision.kind));
                    rules.push(ParsedRule::new(location, Some(decision.time), label));
                }
                None if is_imperative(segment) => rules.push(ParsedRule::new(location, modified, None)),
                _ => {}
            }
        }
    }
    rules
}

/// The one of `segments` that starts the text that `decision` wrote or, if that was edited, still states it.
fn find_written_segment<'a>(
    directory: &ParsedDirectory,
    segments: &[&'a Segment],
    decision: &Decision,
) -> Option<&'a Segment> {
    let text = directory.context.masker.mask(strip_speech_delimiters(&decision.description));
    let first_sentence = split_sentences(&text).into_iter().next()?;
    let prefix = normalize_alphanumeric(&text[first_sentence]);
    let is_verbatim =
        |segment: &&Segment| !prefix.is_empty() && normalize_alphanumeric(&segment.text).starts_with(&prefix);
    segments.iter().copied().find(is_verbatim).or_else(|| {
        let statement = Statement::new(&text);
        let query = RuleQuery::for_audit(&statement);
        segments.iter().copied().find(|segment| query.is_stated_by(&segment.statement(), segment))
    })
}

/// Builds one [`SavedRule`] for each distinct labelled rule. `rules` is parallel to `directories`.
pub fn build_saved_rules<'a>(
    directories: &[ParsedDirectory],
    rules: &[Vec<ParsedRule<'a>>],
    mut occurrences: HashMap<RuleKey<'a>, Vec<Occurrence>>,
) -> Vec<SavedRule> {
    let (mut saved_rules, mut indices) = (Vec::<SavedRule>::new(), HashMap::new());
    for ParsedRule { location, saved, label, .. } in rules.iter().flatten() {
        let Some((name, kind)) = *label else { continue };
        let (directory, segment) = (&directories[location.directory_index], location.segment);
        let index = *indices.entry(location.get_key()).or_insert_with(|| {
            let is_global = location.is_global(directory);
            let mut occurrences = occurrences.remove(&location.get_key()).unwrap_or_default();
            occurrences.sort_by_key(|occurrence| occurrence.source.time);
            saved_rules.push(SavedRule {
                name: directory.context.masker.mask(name).into_owned(),
                rule: strip_speech_delimiters(&segment.text).to_owned(),
                kind: Some(kind),
                project: directory.location.project().filter(|_| !is_global).cloned(),
                is_global,
                projects: Vec::new(),
                path: Arc::clone(&segment.path),
                line: segment.line,
                saved: *saved,
                occurrences,
            });
            saved_rules.len() - 1
        });
        saved_rules[index].projects.extend(directory.location.projects.iter().cloned());
    }
    for SavedRule { projects, .. } in &mut saved_rules {
        projects.sort_unstable();
        projects.dedup();
    }
    saved_rules
}
