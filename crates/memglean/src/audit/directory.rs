//! A memory directory as the checks see it: a list of memories, each with its claims.
//!
//! A memory's claims are its main sentences: the description and the opening sentence or, on a page of notes,
//! every sentence.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use memglean_core::facts::MemoryType;
use memglean_core::similarity::{Statement, StatementIndex};
use memglean_core::text::is_cjk;
use rayon::prelude::*;

use super::suggestion::{SuggestedCommandScope, SuggestionFormatter};
use crate::environment::Context;
use crate::history::MemoryLocation;
use crate::memory::{
    InstructionFile, MemoryDirectory, MemoryFile, ProjectMemory, ReadProblem, RuleIndex, RuleScope, Segment,
    SegmentOrigin, SegmentRole, SegmentedDirectory, get_modified_time, is_imperative_text, resolve_symlinks,
};
use crate::pipeline::MemoryAndLedgerSnapshot;

/// A file without frontmatter that has more sentences than this is a page of notes.
const MAX_SINGLE_RULE_SENTENCES: usize = 3;
/// In a memory with more sentences than this besides its claims, any of them may be incidental.
const MAX_DETAIL_SENTENCES: usize = 5;
/// A statement with fewer words can occur by chance inside a longer sentence.
pub const MIN_SPECIFIC_WORD_COUNT: u32 = 3;

/// The files of a memory directory and of its first project.
pub struct LoadedDirectory {
    pub location: MemoryLocation,
    pub segmented: Arc<SegmentedDirectory>,
    project: ProjectMemory,
}

impl LoadedDirectory {
    /// Takes the files from `snapshot`, and reads only the directories that no project in it loads.
    pub fn load_all(
        context: &Context,
        snapshot: &mut MemoryAndLedgerSnapshot,
        locations: Vec<MemoryLocation>,
    ) -> Vec<Self> {
        let projects = locations.iter().filter_map(|location| {
            Some((&**location.project()?, Some(&*location.project_config.config_dir)))
        });
        snapshot.load_projects(context, projects);
        let load = |location: MemoryLocation| {
            let config = &location.project_config;
            let project = (location.project().and_then(|root| snapshot.get_project(root)))
                .filter(|project| project.config().config_dir == config.config_dir)
                .map_or_else(|| ProjectMemory::load(config.clone(), &context.masker), ProjectMemory::clone);
            let segmented = match project.find_directory(&location.dir) {
                Some(segmented) if location.not_loaded.is_none() => Arc::clone(segmented),
                _ => SegmentedDirectory::load(&location.dir, location.is_loaded(), &context.masker),
            };
            Self { location, segmented, project }
        };
        locations.into_par_iter().map(load).collect()
    }

    /// The read problems of the settings, the instruction files and this directory.
    pub fn problems(&self) -> impl Iterator<Item = &ReadProblem> {
        let settings = self.project.config().settings.problems.iter();
        settings.chain(&self.project.instructions().problems).chain(&self.segmented.directory.problems)
    }
}

/// The input of every check.
pub struct ParsedDirectory<'a> {
    pub context: &'a Context,
    pub location: &'a MemoryLocation,
    pub contents: &'a MemoryDirectory,
    pub formatter: SuggestionFormatter<'a>,
    /// The memory files, parallel to `contents.files`, then the free-form index lines.
    pub memories: Vec<ParsedMemory<'a>>,
    /// The instruction files that the project loads unconditionally.
    pub instruction_files: Vec<&'a InstructionFile>,
    /// Those of `instruction_files` that every project of this directory loads.
    instruction_index: RuleIndex,
    claims: Vec<(Statement, ClaimKey<'a>)>,
    claim_index: StatementIndex<ClaimKey<'a>>,
}

/// An index into `ParsedDirectory::memories`, and a claim of that memory.
type ClaimKey<'a> = (usize, &'a Segment);

/// A memory file or a free-form index line.
pub struct ParsedMemory<'a> {
    /// Index into `ParsedDirectory::memories`.
    pub index: usize,
    /// `None` for an index line.
    pub file: Option<&'a MemoryFile>,
    pub form: MemoryForm,
    pub kind: Option<MemoryType>,
    pub own_segments: &'a [Segment],
    /// The segments of the index lines that refer to `file` and to no other.
    pub index_segments: Vec<&'a Segment>,
    pub claims: Vec<&'a Segment>,
    /// The time in the ledger, else in the frontmatter, else of the file.
    pub saved: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryForm {
    /// A file about one subject.
    SingleRule,
    /// A file without frontmatter whose sentences are independent.
    Notes,
    IndexLine,
}

/// A segment and the memory that it belongs to.
#[derive(Clone, Copy)]
pub struct MemorySentence<'a> {
    pub memory: &'a ParsedMemory<'a>,
    pub segment: &'a Segment,
}

impl<'a> ParsedDirectory<'a> {
    /// `saved_times` has the ledger's time for each file that memglean wrote, by resolved path.
    pub fn new(
        context: &'a Context,
        loaded: &'a LoadedDirectory,
        scope: &'a SuggestedCommandScope,
        saved_times: &HashMap<PathBuf, Timestamp>,
    ) -> Self {
        let (location, config) = (&loaded.location, &loaded.location.project_config);
        let files = loaded.project.instructions().files.iter();
        let instruction_files: Vec<_> = files.filter(|file| !file.is_conditional).collect();
        let is_common = |file: &&InstructionFile| {
            location.projects.len() < 2 || file.path.starts_with(&config.config_dir)
        };
        let common_files = instruction_files.iter().copied().filter(is_common);
        let instruction_index = RuleIndex::from_instructions(config, common_files, &context.masker);
        let memories = parse_memories(&loaded.segmented, saved_times);
        let claims: Vec<_> = memories.par_iter().flat_map_iter(ParsedMemory::parse_claims).collect();
        Self {
            context,
            location,
            contents: &loaded.segmented.directory,
            formatter: SuggestionFormatter { scope, location },
            memories,
            instruction_files,
            instruction_index,
            claim_index: claims.iter().cloned().collect(),
            claims,
        }
    }

    /// The parsed claims of all memories, in the order of `memories`.
    pub fn claims(&self) -> impl Iterator<Item = (&Statement, MemorySentence<'_>)> {
        self.claims.iter().map(|(statement, key)| (statement, self.resolve_claim(*key)))
    }

    /// The few claims most similar to `rule`.
    pub fn find_similar_claims(&self, rule: &Statement) -> Vec<(&Statement, MemorySentence<'_>)> {
        let similar = self.claim_index.find_candidates(rule);
        similar.map(|(statement, key)| (statement, self.resolve_claim(*key))).collect()
    }

    fn resolve_claim(&self, (index, segment): ClaimKey<'a>) -> MemorySentence<'_> {
        MemorySentence { memory: &self.memories[index], segment }
    }

    /// The prose sentences of the instruction files.
    pub fn instructions(&self) -> impl DoubleEndedIterator<Item = &Segment> {
        self.instruction_index.segments().filter(|segment| segment.role == SegmentRole::Prose)
    }

    /// The few instructions most similar to `rule`.
    pub fn find_similar_instructions(&self, rule: &Statement) -> Vec<(&Statement, &Segment)> {
        let similar = self.instruction_index.find_similar(rule);
        similar.filter(|(_, segment)| segment.role == SegmentRole::Prose && is_multi_word(segment)).collect()
    }

    /// The scope of a `segment` of a memory file, the index or an instruction file.
    pub fn get_rule_scope(&self, segment: &Segment) -> RuleScope {
        let is_source = |path: &Path| *path == *segment.path;
        if let Some(index) = self.contents.files.iter().position(|file| is_source(&file.path)) {
            let text = &self.contents.files[index].text;
            return RuleScope::from_segment(segment, self.memories[index].own_segments, text);
        }
        let text = match segment.origin {
            SegmentOrigin::Index => &self.contents.index.text,
            _ => {
                self.instruction_files.iter().find(|file| is_source(&file.path)).map_or("", |file| &file.text)
            }
        };
        RuleScope::from_segment(segment, &[], text)
    }

    /// The lines of the code blocks in `file`, or in the index if it is `None`.
    pub fn extract_code_lines(&self, file: Option<&MemoryFile>) -> Vec<Segment> {
        let (text, path, origin) = match file {
            Some(file) => (&file.text, &file.path, SegmentOrigin::MemoryFile),
            None => (&self.contents.index.text, &self.contents.index_path(), SegmentOrigin::Index),
        };
        Segment::from_code_blocks(text, path, origin, &self.context.masker)
    }

    /// `CLAUDE.md:12`, relative to this directory or to the project root.
    pub fn format_location(&self, segment: &Segment) -> String {
        let bases = [Some(&*self.location.dir), self.location.project_config.root()];
        let relative = bases.into_iter().flatten().find_map(|base| segment.path.strip_prefix(base).ok());
        format!("{}:{}", self.context.format_path(relative.unwrap_or(&segment.path)), segment.line)
    }
}

/// The indices into `directories` of each project. The directory that Claude Code loads is first.
pub fn map_directories_by_project<'a>(directories: &[ParsedDirectory<'a>]) -> HashMap<&'a str, Vec<usize>> {
    let mut by_project = HashMap::<_, Vec<_>>::new();
    for (index, directory) in directories.iter().enumerate() {
        for project in &directory.location.projects {
            by_project.entry(&**project).or_default().push(index);
        }
    }
    for indices in by_project.values_mut() {
        indices.sort_by_key(|&index| {
            (directories[index].location.not_loaded.is_some(), directories[index].contents.is_empty())
        });
    }
    by_project
}

fn parse_memories<'a>(
    segmented: &'a SegmentedDirectory,
    saved_times: &HashMap<PathBuf, Timestamp>,
) -> Vec<ParsedMemory<'a>> {
    let contents = &segmented.directory;
    let mut segments_by_line = vec![&[][..]; contents.index.lines.len()];
    for segments in segmented.index_segments.chunk_by(|left, right| left.line == right.line) {
        segments_by_line[segments[0].line - 1] = segments;
    }
    let mut is_free_form: Vec<_> = contents.index.lines.iter().map(|line| line.links.is_empty()).collect();
    let mut memories = Vec::new();
    for (index, (file, segments)) in contents.files.iter().zip(&segmented.file_segments).enumerate() {
        let mut memory = ParsedMemory::new(index, Some(file), segments);
        for line in contents.get_index_lines(index) {
            is_free_form[line.number - 1] = false;
            if line.links.len() <= 1 {
                memory.index_segments.extend(segments_by_line[line.number - 1]);
            }
        }
        if !saved_times.is_empty() {
            memory.saved = saved_times.get(&resolve_symlinks(&file.path)).copied().or(memory.saved);
        }
        memories.push(memory);
    }
    let saved = get_modified_time(&contents.index_path());
    for (segments, is_free_form) in segments_by_line.into_iter().zip(is_free_form) {
        let memory = ParsedMemory { saved, ..ParsedMemory::new(memories.len(), None, segments) };
        if is_free_form && !memory.claims.is_empty() {
            memories.push(memory);
        }
    }
    memories
}

impl<'a> ParsedMemory<'a> {
    fn new(index: usize, file: Option<&'a MemoryFile>, own_segments: &'a [Segment]) -> Self {
        let with_role =
            |role| own_segments.iter().filter(move |segment| is_complete_with_role(segment, role));
        let mut claims: Vec<_> = with_role(SegmentRole::Prose).collect();
        let form = match file {
            None => MemoryForm::IndexLine,
            Some(file) if file.body_start == 0 && claims.len() > MAX_SINGLE_RULE_SENTENCES => {
                MemoryForm::Notes
            }
            Some(file) => {
                if file.body_start > 0 {
                    claims.truncate(1);
                }
                claims.extend(with_role(SegmentRole::Summary));
                MemoryForm::SingleRule
            }
        };
        let (kind, saved) = (file.and_then(|file| file.kind), file.and_then(|file| file.modified));
        Self { index, file, form, kind, own_segments, index_segments: Vec::new(), claims, saved }
    }

    /// The claims that can be compared, with their statements.
    fn parse_claims(&self) -> Vec<(Statement, ClaimKey<'a>)> {
        let is_comparable = |claim: &&Segment| {
            is_multi_word(claim) || self.form == MemoryForm::SingleRule && claim.role == SegmentRole::Prose
        };
        let comparable = self.claims.iter().copied().filter(is_comparable);
        let mut claims: Vec<_> = comparable.map(|claim| (claim.statement(), (self.index, claim))).collect();
        claims.retain(|(statement, _)| !statement.is_empty());
        // A description often repeats the opening sentence, which is the better one to cite.
        claims.dedup_by(|(later, _), (earlier, _)| later == earlier);
        claims
    }

    /// `own_segments`, then `index_segments`.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &'a Segment> {
        self.own_segments.iter().chain(self.index_segments.iter().copied())
    }

    pub fn is_claim(&self, segment: &Segment) -> bool {
        self.form == MemoryForm::Notes || self.claims.iter().any(|claim| std::ptr::eq(*claim, segment))
    }

    /// The memory's own sentences, without headings, reasons and lead-ins.
    pub fn body(&self) -> impl Iterator<Item = &'a Segment> + use<'a> {
        self.own_segments.iter().filter(|segment| is_complete_with_role(segment, SegmentRole::Prose))
    }

    /// The sentences of a short single-rule file and of its index lines that are not claims. Otherwise empty.
    pub fn details(&self) -> Vec<&'a Segment> {
        if self.form != MemoryForm::SingleRule {
            return Vec::new();
        }
        let is_detail = |segment: &&Segment| {
            matches!(segment.role, SegmentRole::Summary | SegmentRole::Prose) && !self.is_claim(segment)
        };
        let details: Vec<_> = self.segments().filter(is_detail).collect();
        if details.len() <= MAX_DETAIL_SENTENCES { details } else { Vec::new() }
    }

    /// The description, else the first claim, else the first segment. A page of notes has no main claim.
    pub fn summary(&self) -> Option<&'a Segment> {
        let description = self.claims.iter().find(|claim| claim.role == SegmentRole::Summary);
        let claim = description.or(self.claims.first().filter(|_| self.form != MemoryForm::Notes));
        claim.copied().or(self.own_segments.first())
    }
}

/// Whether `segment` has `role` and is not a lead-in that ends in a colon.
fn is_complete_with_role(segment: &Segment, role: SegmentRole) -> bool {
    segment.role == role && !segment.text.ends_with([':', '：'])
}

/// A one-word list item or description has no meaning without its heading.
pub fn is_multi_word(segment: &Segment) -> bool {
    segment.text.contains(' ') || segment.text.chars().filter(|&character| is_cjk(character)).count() >= 3
}

/// Whether `segment` is an instruction rather than a description.
pub fn is_imperative(segment: &Segment) -> bool {
    is_imperative_text(&segment.text)
}
