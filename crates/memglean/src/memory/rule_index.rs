//! The index of saved rules, which answers whether a rule is saved, contradicted or related to another.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use memglean_core::propose::Citation;
use memglean_core::secrets::Masker;
use memglean_core::similarity::{Relation, Statement, StatementIndex, is_hedged, split_rule_and_reason};
use rayon::prelude::*;

use super::{
    InstructionFile, MemoryDirectory, ProjectConfig, Segment, SegmentOrigin, SegmentRole, SegmentedDirectory,
};

/// A rule with fewer words can occur by chance inside a longer sentence.
const MIN_SPECIFIC_WORD_COUNT: u32 = 3;
const MAX_RELATED_COUNT: usize = 3;
/// Longer prose is related to a rule only if it has [`MIN_RELATED_COVERAGE`] of the rule's words.
const MAX_RELATED_WORD_COUNT: u32 = 8;
const MIN_RELATED_COVERAGE: f32 = 0.5;

/// A path and a 1-based line number. Without a line number, it stands for the whole file.
type RuleLocation = (PathBuf, Option<usize>);

/// The segments of a set of instruction files and memory directories, indexed by their statements.
#[derive(Debug, Default)]
pub struct RuleIndex {
    /// The instruction files outside the project root. Projects that load the same files share this index.
    shared: Arc<SegmentIndex>,
    own: SegmentIndex,
    /// Maps each memory file, and each index line that mentions it, to the path of that file.
    memory_paths: HashMap<RuleLocation, PathBuf>,
}

/// A saved segment that a query found, and its parsed statement.
#[derive(Debug, Clone, Copy)]
pub struct RuleMatch<'a> {
    pub statement: &'a Statement,
    pub segment: &'a Segment,
}

/// A rule to look up, and the conditions under which a saved segment counts as stating it.
#[derive(Debug, Clone, Copy)]
pub struct RuleQuery<'a> {
    statement: &'a Statement,
    /// Whether a hedged segment ("prefer pnpm") can state the rule.
    accepts_hedged: bool,
    /// Whether the segment must be equivalent to the rule, rather than cover it.
    requires_equivalence: bool,
}

impl<'a> RuleQuery<'a> {
    /// A firm proposal is new if the saved rule is hedged. `statement` is the parsed `description`.
    pub fn for_proposal(statement: &'a Statement, description: &str) -> Self {
        let accepts_hedged = statement.has_prohibition() || is_hedged(description);
        Self { statement, accepts_hedged, requires_equivalence: false }
    }

    /// A finding may suggest a deletion, so a short `statement` needs an equivalent segment.
    pub fn for_audit(statement: &'a Statement) -> Self {
        let requires_equivalence = statement.word_count() < MIN_SPECIFIC_WORD_COUNT;
        Self { statement, accepts_hedged: true, requires_equivalence }
    }

    /// Whether `segment`, whose statement is `saved`, already states the rule. A narrower sentence ("use tabs
    /// in Makefiles") does not, nor does one about the past ("we used to use pnpm").
    pub fn is_stated_by(&self, saved: &Statement, segment: &Segment) -> bool {
        let is_match = if self.requires_equivalence {
            saved.relation(self.statement) == Relation::Same
        } else {
            saved.covers(self.statement)
        };
        is_match
            && segment.role != SegmentRole::Reason
            && (self.accepts_hedged || !is_hedged(split_rule_and_reason(&segment.text).0))
    }
}

impl RuleIndex {
    /// Indexes the instruction `files` and the memory `directories` of the project of `config`.
    pub(super) fn new<'a>(
        config: &ProjectConfig,
        files: impl IntoIterator<Item = &'a InstructionFile>,
        directories: &[Arc<SegmentedDirectory>],
        masker: &Masker,
    ) -> Self {
        let root = config.root();
        let is_own = |file: &InstructionFile| root.is_some_and(|root| file.path.starts_with(root));
        let (own_files, shared_files): (Vec<_>, Vec<_>) = files.into_iter().cloned().partition(is_own);
        let split_segments = |files: &[InstructionFile]| -> Vec<_> {
            files.iter().flat_map(|file| Segment::from_instruction_file(file, masker)).collect()
        };
        // The cache key includes the text, because a review edits these files between two loads.
        let shared = config
            .shared
            .segment_indexes
            .get_or_insert_with(shared_files, |files| SegmentIndex::new(split_segments(files)));
        let (mut segments, mut memory_paths) = (split_segments(&own_files), HashMap::default());
        for SegmentedDirectory { directory, index_segments, file_segments } in
            directories.iter().map(Arc::as_ref)
        {
            segments.extend(index_segments.iter().chain(file_segments.iter().flatten()).cloned());
            for (file_index, file) in directory.files.iter().enumerate() {
                memory_paths.insert((file.path.clone(), None), file.path.clone());
                for line in directory.get_index_lines(file_index) {
                    memory_paths.insert((directory.index_path(), Some(line.number)), file.path.clone());
                }
            }
        }
        Self { shared, own: SegmentIndex::new(segments), memory_paths }
    }

    /// Indexes `files`, which are instruction files of the project of `config`, and no memory.
    pub fn from_instructions<'a>(
        config: &ProjectConfig,
        files: impl IntoIterator<Item = &'a InstructionFile>,
        masker: &Masker,
    ) -> Self {
        Self::new(config, files, &[], masker)
    }

    /// Indexes one segment for each file of `directory`: its summary.
    pub fn from_summaries(directory: &MemoryDirectory, masker: &Masker) -> Self {
        let segments = directory.files.iter().map(|file| Segment::from_summary(file, masker)).collect();
        Self { own: SegmentIndex::new(segments), ..Self::default() }
    }

    /// All segments in file order: instruction files, then each directory's index and memory files.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &Segment> + Clone {
        self.shared.segments.iter().chain(&self.own.segments)
    }

    /// [`Self::segments`] without headings and reasons.
    pub fn rules(&self) -> impl DoubleEndedIterator<Item = &Segment> + Clone {
        self.segments().filter(|segment| matches!(segment.role, SegmentRole::Summary | SegmentRole::Prose))
    }

    /// The few segments most similar to `statement`: the project's own first, then by descending similarity.
    pub fn find_similar(
        &self,
        statement: &Statement,
    ) -> impl Iterator<Item = (&Statement, &Segment)> + use<'_> {
        self.own.find_similar(statement).chain(self.shared.find_similar(statement))
    }

    /// The segments that already state the rule of `query`, in the order of [`Self::find_similar`].
    pub fn find_segments_stating_rule<'a>(
        &'a self,
        query: &RuleQuery,
    ) -> impl Iterator<Item = RuleMatch<'a>> {
        let similar = self.find_similar(query.statement);
        let saved = similar.filter(|(statement, segment)| query.is_stated_by(statement, segment));
        saved.map(|(statement, segment)| RuleMatch { statement, segment })
    }

    /// The segments that state the opposite of `rule`. A reason may name what its rule forbids, so it is skipped.
    pub fn find_contradicting<'a>(&'a self, rule: &Statement) -> impl Iterator<Item = RuleMatch<'a>> {
        let similar = self.find_similar(rule).map(|(statement, segment)| RuleMatch { statement, segment });
        similar.filter(|saved| {
            saved.segment.role != SegmentRole::Reason && rule.relation(saved.statement) == Relation::Opposite
        })
    }

    /// The similar segments whose relation to `rule` is not [`Relation::Unrelated`].
    pub fn find_relations<'a>(&'a self, rule: &Statement) -> impl Iterator<Item = (Relation, &'a Segment)> {
        let relations = self.find_similar(rule).map(|(saved, segment)| (rule.relation(saved), segment));
        relations.filter(|(relation, _)| *relation != Relation::Unrelated)
    }

    /// One segment for each of the few rules on the subject of `rule`, whether they agree with it or not. Rules
    /// that are in `cited` are omitted.
    pub fn find_related_rules<'a>(
        &self,
        rule: &Statement,
        cited: impl IntoIterator<Item = &'a Citation>,
    ) -> Vec<&Segment> {
        let mut matches: Vec<_> =
            self.own.find_by_subject(rule).chain(self.shared.find_by_subject(rule)).collect();
        matches.retain(|(saved, segment)| match segment.role {
            SegmentRole::Summary => true,
            SegmentRole::Prose => {
                saved.word_count() <= MAX_RELATED_WORD_COUNT
                    || saved.compute_coverage(rule) >= MIN_RELATED_COVERAGE
            }
            SegmentRole::Heading | SegmentRole::Reason => false,
        });
        // The text of a memory file represents it better than its index line.
        matches.sort_by_cached_key(|(saved, segment)| {
            let coverage = Reverse(saved.compute_coverage(rule).to_bits());
            (segment.origin == SegmentOrigin::Index, coverage, segment.is_guidance, segment.line)
        });
        let mut seen: HashSet<_> =
            cited.into_iter().map(|citation| self.get_rule_key(&citation.path, citation.line)).collect();
        let segments = matches.into_iter().map(|(_, segment)| segment);
        let distinct =
            segments.filter(|segment| seen.insert(self.get_rule_key(&segment.path, Some(segment.line))));
        distinct.take(MAX_RELATED_COUNT).collect()
    }

    /// A key that is equal for all lines of one memory, including its index line. Any other line is its own rule.
    fn get_rule_key(&self, path: &Path, line: Option<usize>) -> RuleLocation {
        let memory_path =
            [line, None].into_iter().find_map(|line| self.memory_paths.get(&(path.to_owned(), line)));
        memory_path.map_or((path.to_owned(), line), |memory_path| (memory_path.clone(), None))
    }
}

#[derive(Debug, Default)]
pub(super) struct SegmentIndex {
    segments: Vec<Segment>,
    /// Indices into `segments`, except of headings and of conditionally loaded instructions.
    statements: StatementIndex<usize>,
}

impl SegmentIndex {
    fn new(segments: Vec<Segment>) -> Self {
        let indexed = segments.par_iter().enumerate().filter(|(_, segment)| {
            segment.role != SegmentRole::Heading
                && (segment.is_loaded || segment.origin != SegmentOrigin::Instructions)
        });
        let statements: Vec<_> = indexed.map(|(index, segment)| (segment.statement(), index)).collect();
        Self { segments, statements: statements.into_iter().collect() }
    }

    fn find_similar(&self, statement: &Statement) -> impl Iterator<Item = (&Statement, &Segment)> + use<'_> {
        self.statements.find_candidates(statement).map(|(saved, &index)| (saved, &self.segments[index]))
    }

    /// The result may contain duplicates.
    fn find_by_subject(
        &self,
        statement: &Statement,
    ) -> impl Iterator<Item = (&Statement, &Segment)> + use<'_> {
        self.statements
            .find_by_subject(statement)
            .into_iter()
            .map(|(saved, &index)| (saved, &self.segments[index]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::ProjectMemory;
    use crate::memory::test_home::TempHome;

    #[test]
    fn projects_share_user_instruction_index_until_file_changes() {
        let home = TempHome::new();
        let resolver = home.create_resolver();
        let load =
            |project: &str| ProjectMemory::load(resolver.resolve_project(project, None), &Masker::default());
        home.write(".claude/CLAUDE.md", "Sign each commit.");
        home.write("app/CLAUDE.md", "Wrap long lines.");
        let (app, other) = (load(&home.get_project_path()), load("/srv/other"));
        assert!(Arc::ptr_eq(&app.rule_index().shared, &other.rule_index().shared));
        assert_eq!([&app, &other].map(|memory| memory.rule_index().segments().count()), [2, 1]);
        home.write(".claude/CLAUDE.md", "Sign each tag.");
        assert_eq!(load("/srv/other").rule_index().segments().next().unwrap().text, "Sign each tag.");
    }

    #[test]
    fn saved_and_contradicting_queries_skip_reasons() {
        let home = TempHome::new();
        home.write("app/CLAUDE.md", "Always use pnpm, not npm.\n\nWhy: always use npm, not pnpm.\n");
        let memory = ProjectMemory::load(home.resolve_config(), &Masker::default());
        let find_lines = |rule: &str| -> [Vec<usize>; 2] {
            let (index, statement) = (memory.rule_index(), Statement::new(rule));
            let query = RuleQuery::for_proposal(&statement, rule);
            let saved = index.find_segments_stating_rule(&query).map(|saved| saved.segment.line).collect();
            [saved, index.find_contradicting(&statement).map(|saved| saved.segment.line).collect()]
        };
        assert_eq!(find_lines("Always use pnpm, not npm"), [vec![1], vec![]]);
        assert_eq!(find_lines("Always use npm, not pnpm"), [vec![], vec![1]]);
    }
}
