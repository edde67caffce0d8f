//! Removes a saved rule that a new rule supersedes, and no text next to it.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::propose::{Citation, Proposal};
use memglean_core::similarity::{Relation, Statement};

use super::removal::{FileRemoval, remove_files};
use crate::markdown::{BlockKind, find_body_start, parse_blocks};
use crate::memory::{
    MemoryDirectory, MemoryFile, MemoryIndex, RuleScope, Segment, SegmentOrigin, SegmentRole,
    normalize_alphanumeric,
};
use crate::storage::transaction::Change;

/// The saved rules that contradict a new rule, by whether they were removed.
#[derive(Default)]
pub struct SupersededRules<'a> {
    pub remaining: Vec<Citation>,
    pub replaced: Vec<Citation>,
    /// The memory file that was removed as a whole.
    pub removed_file: Option<&'a MemoryFile>,
}

/// Removes the rule at `citation`, which contradicts `proposal`: the whole memory file if it has no other rule,
/// and otherwise the lines that have no other content. Files outside `directory` are not edited. Unless the user
/// named `citation` (`is_named`), nothing is removed if the two rules differ in scope.
pub fn remove_superseded<'a>(
    change: &mut Change,
    directory: &'a MemoryDirectory,
    proposal: &Proposal,
    citation: Citation,
    is_named: bool,
) -> Result<SupersededRules<'a>> {
    let mut result = SupersededRules::default();
    let is_in_index = citation.path == directory.index_path();
    let file = directory.files.iter().enumerate().find_map(|(file_index, file)| {
        let mut lines = directory.get_index_lines(file_index);
        let is_entry_cited =
            is_in_index && lines.any(|line| Some(line.number) == citation.line && line.links.len() == 1);
        (is_entry_cited || file.path == citation.path).then_some(file)
    });
    if file.is_none() && !is_in_index {
        return Ok(SupersededRules { remaining: vec![citation], ..result });
    }
    // An earlier proposal of the same change may have edited or removed the file.
    let path = file.map_or(&citation.path, |file| &file.path).clone();
    let Some(text) = change.read_document(&path)?.map(|document| document.text()) else {
        return Ok(SupersededRules { replaced: vec![citation], ..result });
    };
    let segments = match file {
        Some(file) => {
            let current = MemoryFile::parse(path.clone(), file.relative_path.clone(), text.clone());
            Segment::from_memory_file(&current, true, change.masker())
        }
        None => Segment::from_index(&MemoryIndex::parse(text.clone()), &path, true, change.masker()),
    };
    let rule = proposal.statement();
    let analysis = SupersessionAnalysis::new(&text, &segments, &rule, &citation.text);
    if !is_named && !analysis.has_same_scope(&text, &segments, proposal) {
        return Ok(SupersededRules { remaining: vec![citation], ..result });
    }
    if let Some(file) = file.filter(|_| analysis.is_fully_superseded(&rule, is_in_index)) {
        remove_files(change, directory, &[FileRemoval { file, is_inferred: false }])?;
        return Ok(SupersededRules { replaced: vec![citation], removed_file: Some(file), ..result });
    }

    let mut line_numbers = BTreeSet::new();
    for segment in &analysis.superseded {
        let lines = analysis.find_removable_lines(segment);
        if lines.is_some() { &mut result.replaced } else { &mut result.remaining }
            .push(segment.to_citation());
        line_numbers.extend(lines.into_iter().flatten());
    }
    change.edit_shared_file(&path, |document| {
        line_numbers.iter().rev().for_each(|number| document.remove(number - 1));
        Ok(())
    })?;
    if path != citation.path {
        result.remaining.push(citation);
    }
    Ok(result)
}

/// The segments of one file, partitioned by whether a new rule supersedes them.
struct SupersessionAnalysis<'a> {
    lines: Vec<&'a str>,
    /// The list items, paragraphs and table rows in pre-order, with their 1-based line ranges.
    blocks: Vec<(BlockKind, Range<usize>)>,
    superseded: Vec<&'a Segment>,
    others: Vec<&'a Segment>,
}

impl<'a> SupersessionAnalysis<'a> {
    /// `segments` are those of `text`. `cited_text` contradicts `rule`, possibly according to a judge.
    fn new(text: &'a str, segments: &'a [Segment], rule: &Statement, cited_text: &str) -> Self {
        let blocks = parse_blocks(text, find_body_start(text))
            .into_iter()
            .filter(|block| {
                matches!(block.kind, BlockKind::Item | BlockKind::Paragraph | BlockKind::TableRow)
            })
            .map(|block| (block.kind, block.lines.start + 1..block.lines.end + 1))
            .collect();
        let mut analysis =
            Self { lines: text.lines().collect(), blocks, superseded: Vec::new(), others: Vec::new() };
        let old_rule = Statement::new(strip_speech_delimiters(cited_text));
        let cited_text = normalize_alphanumeric(cited_text);
        for segment in segments {
            let (statement, content) = (segment.statement(), normalize_alphanumeric(&segment.text));
            let is_cited = content == cited_text
                || (!analysis.is_in_list(segment.line) && cited_text.contains(&content));
            let is_superseded = matches!(segment.role, SegmentRole::Summary | SegmentRole::Prose)
                && (is_cited
                    || rule.relation(&statement) == Relation::Opposite
                    || old_rule.covers(&statement));
            if is_superseded { &mut analysis.superseded } else { &mut analysis.others }.push(segment);
        }
        analysis
    }

    /// Whether the file has no rule but the superseded one. `is_entry_superseded` is true if its index line
    /// is cited.
    fn is_fully_superseded(&self, rule: &Statement, is_entry_superseded: bool) -> bool {
        let is_summary_superseded =
            is_entry_superseded || self.superseded.iter().any(|segment| segment.role == SegmentRole::Summary);
        let is_body_superseded =
            self.superseded.iter().any(|segment| segment.role == SegmentRole::Prose && !segment.is_guidance);
        let title = self.others.iter().find(|segment| segment.role == SegmentRole::Heading);
        let mut rest =
            self.others.iter().filter(|segment| Some(*segment) != title && !self.is_supporting_text(segment));
        match (rest.next(), rest.next()) {
            (None, _) => is_summary_superseded || is_body_superseded,
            // A single remaining sentence paraphrases the summary, or is too short to be a rule.
            (Some(only), None)
                if is_summary_superseded && !is_body_superseded && !self.is_in_list(only.line) =>
            {
                let statement = only.statement();
                statement.compute_coverage(rule) > 0.0 || statement.word_count() <= 1
            }
            _ => false,
        }
    }

    /// Whether `proposal` has the same scope as each superseded segment. `segments` are those of `text`.
    fn has_same_scope(&self, text: &str, segments: &[Segment], proposal: &Proposal) -> bool {
        let (new_rule, new_scope) =
            (proposal.statement(), RuleScope::from_proposal(&proposal.description, &proposal.body));
        // A description or an adjacent paragraph may restrict the rule: "This applies to Makefiles only".
        let is_qualifier = |other: &&&Segment| {
            let is_adjacent =
                |old: &&Segment| old.role == SegmentRole::Prose && old.line.abs_diff(other.line) <= 2;
            let is_paragraph = other.role == SegmentRole::Prose
                && !self.is_in_list(other.line)
                && !self.is_supporting_text(other);
            other.origin == SegmentOrigin::MemoryFile
                && (other.role == SegmentRole::Summary
                    || is_paragraph
                        && self.superseded.iter().any(|old| is_adjacent(old) && !self.is_in_list(old.line)))
        };
        // If only the index entry is superseded, the first sentence of the file represents it.
        let opening = segments
            .iter()
            .find(|segment| segment.role == SegmentRole::Prose)
            .filter(|_| self.superseded.is_empty());
        let has_same_scope = |old: &Segment| {
            let old_scope = RuleScope::from_segment(old, segments, text);
            !new_rule.differs_in_role(&old.statement())
                && !old_scope.has_restriction_absent_from(&new_scope)
                && !new_scope.has_restriction_absent_from(&old_scope)
        };
        self.superseded.iter().copied().chain(opening).all(has_same_scope)
            && self
                .others
                .iter()
                .filter(is_qualifier)
                .all(|other| new_scope.covers_specific_terms(&other.text))
    }

    /// The 1-based lines to remove with `segment`. `None` if they have other content.
    fn find_removable_lines(&self, segment: &Segment) -> Option<Range<usize>> {
        let enclosing_blocks = || self.blocks.iter().filter(|(_, lines)| lines.contains(&segment.line));
        let (block, lines) = enclosing_blocks()
            .rfind(|(block, _)| *block == BlockKind::Item)
            .or_else(|| enclosing_blocks().next_back())?;
        let has_no_other_content = |lines: &Range<usize>| {
            let is_other_content = |other: &&Segment| {
                other.role != SegmentRole::Reason && (segment.is_guidance || !other.is_guidance)
            };
            let is_within = |other: &&&Segment| {
                other.line < lines.end && other.get_line_at_offset(usize::MAX) >= lines.start
            };
            let has_link_or_comment =
                |line: &&str| ["<!--", "](", "[["].iter().any(|mark| line.contains(mark));
            !self.others.iter().filter(is_within).any(is_other_content)
                && !self.lines[lines.start - 1..lines.end - 1].iter().any(has_link_or_comment)
        };
        // A paragraph may have one rule per line, without list markers.
        let own_lines = (*block == BlockKind::Paragraph)
            .then(|| segment.line..segment.get_line_at_offset(usize::MAX) + 1);
        [lines.clone()]
            .into_iter()
            .chain(own_lines)
            .find(has_no_other_content)
            .filter(|_| segment.role == SegmentRole::Prose)
    }

    fn is_in_list(&self, line: usize) -> bool {
        self.blocks.iter().any(|(block, lines)| *block != BlockKind::Paragraph && lines.contains(&line))
    }

    /// Whether `segment` summarizes, explains or links the rule of the file, and is not a rule itself.
    fn is_supporting_text(&self, segment: &Segment) -> bool {
        let line = self.lines.get(segment.line - 1).unwrap_or(&"");
        if segment.role == SegmentRole::Summary || line.starts_with("Related: [[") {
            return true;
        }
        // A list belongs to "Why:" only if that label directly precedes it.
        let has_lead_in = || {
            let is_in_list = |line: &usize| self.is_in_list(*line) || self.lines[line - 1].trim().is_empty();
            let above = (1..segment.line).rfind(|line| !is_in_list(line)).map(|line| self.lines[line - 1]);
            above.is_some_and(|line| {
                line.starts_with('#') || line.trim_end_matches(['*', ' ']).ends_with([':', '：'])
            })
        };
        (segment.role == SegmentRole::Reason || segment.is_guidance)
            && (!self.is_in_list(segment.line) || has_lead_in())
    }
}
