//! The judge's findings: reworded duplicates, conflicts, task state and outdated facts.

use std::collections::HashSet;

use anyhow::Result;

use super::deduplicate_findings;
use super::rule_pairs::{
    build_duplicate_finding, build_in_instructions_finding, build_memory_conflict, build_pair_finding,
    build_segment_conflict,
};
use crate::audit::directory::{MemoryForm, MemorySentence, ParsedDirectory, ParsedMemory};
use crate::audit::finding::{Category, Finding, Kind};
use crate::judge::{
    ComparedText, ComparedTextIndex, ComparisonFinding, Judge, MAX_SENTENCE_COLUMNS, MemoryRelation,
    ProjectMemoryTexts,
};
use crate::memory::{Segment, normalize_alphanumeric};
use crate::text::{display_width, sanitize_line, truncate_end};

/// A memory file as the judge reads it, or one part of a file that is too long for a request.
struct JudgeEntry<'a> {
    memory: &'a ParsedMemory<'a>,
    /// The sentences in `text`. There is at least one.
    segments: Vec<&'a Segment>,
    text: String,
    is_whole_file: bool,
}

impl<'a> JudgeEntry<'a> {
    /// The sentence to cite for `quote`, which on a page of notes is `None` unless the quote identifies one. Any
    /// other memory is cited by its first claim.
    fn find_cited_sentence(&self, quote: &str) -> Option<MemorySentence<'a>> {
        let segment = if self.memory.form == MemoryForm::Notes {
            find_quoted_segment(&self.segments, quote)?
        } else {
            *self.memory.claims.first()?
        };
        Some(MemorySentence { memory: self.memory, segment })
    }
}

/// The segment that equals `quote`, else the only one that contains it, else the longest one that it contains.
/// Case and punctuation are ignored.
fn find_quoted_segment<'a>(segments: &[&'a Segment], quote: &str) -> Option<&'a Segment> {
    let quote = Some(normalize_alphanumeric(quote)).filter(|quote| !quote.is_empty())?;
    let texts: Vec<_> =
        segments.iter().map(|&segment| (normalize_alphanumeric(&segment.text), segment)).collect();
    let containing: Vec<_> = texts.iter().filter(|(text, _)| text.contains(&quote)).collect();
    let best_match = match containing[..] {
        [] => texts
            .iter()
            .filter(|(text, _)| 3 * text.len() >= quote.len() && quote.contains(text))
            .max_by_key(|(text, _)| text.len()),
        [only] => Some(only),
        _ => containing.into_iter().find(|(text, _)| *text == quote),
    };
    best_match.map(|&(_, segment)| segment)
}

/// Appends the judge's findings to `findings`, which is parallel to `directories`.
pub fn add_judge_findings(
    judge: &Judge,
    directories: &[ParsedDirectory],
    findings: &mut [Vec<Finding>],
) -> Result<()> {
    let entries: Vec<Vec<_>> = (directories.iter())
        .map(|directory| {
            directory.memories.iter().flat_map(|memory| build_judge_entries(judge, memory)).collect()
        })
        .collect();
    let instructions: Vec<Vec<_>> = (directories.iter())
        .map(|directory| {
            directory
                .instructions()
                .map(|segment| (segment, truncate_end(&segment.text, MAX_SENTENCE_COLUMNS)))
                .collect()
        })
        .collect();
    let groups: Vec<_> = (entries.iter().zip(&instructions))
        .map(|(entries, instructions)| ProjectMemoryTexts {
            memories: entries
                .iter()
                .map(|entry| build_compared_text(entry.segments[0], &entry.text))
                .collect(),
            instructions: instructions
                .iter()
                .map(|(segment, text)| build_compared_text(segment, text))
                .collect(),
        })
        .collect();
    for (index, verdicts) in judge.compare_memories(&groups)?.into_iter().enumerate() {
        let (directory, findings) = (&directories[index], &mut findings[index]);
        findings
            .extend(verdicts.iter().map(|verdict| build_judge_finding(directory, verdict, &entries[index])));
        deduplicate_findings(directory, findings);
    }
    Ok(())
}

fn build_compared_text<'a>(segment: &Segment, text: &'a str) -> ComparedText<'a> {
    let file_name = sanitize_line(&segment.path.file_name().unwrap_or_default().to_string_lossy());
    ComparedText { file_name, text }
}

/// A page of notes keeps its headings and has one sentence per line. Any other memory is one line, claims first.
fn build_judge_entries<'a>(judge: &Judge, memory: &'a ParsedMemory<'a>) -> Vec<JudgeEntry<'a>> {
    if memory.claims.is_empty() {
        return Vec::new();
    }
    let (mut sentences, separator): (Vec<(&Segment, &str)>, _) = if memory.form == MemoryForm::Notes {
        (memory.own_segments.iter().map(|segment| (segment, &*segment.text)).collect(), "\n")
    } else {
        let segments = memory.claims.iter().copied().chain(memory.body());
        (segments.map(|segment| (segment, segment.text.trim_end_matches(['.', '。']))).collect(), ". ")
    };
    let mut seen = HashSet::new();
    sentences.retain(|&(_, text)| memory.form == MemoryForm::Notes || seen.insert(text));
    let parts = judge.split_into_entries(&sentences, |&(_, text)| text);
    let is_whole_file =
        parts.len() == 1 && sentences.iter().all(|(_, text)| display_width(text) <= MAX_SENTENCE_COLUMNS);
    let build_entry = |part: &[(&'a Segment, &str)]| JudgeEntry {
        memory,
        segments: part.iter().map(|&(segment, _)| segment).collect(),
        text: Vec::from_iter(part.iter().map(|(_, text)| truncate_end(text, MAX_SENTENCE_COLUMNS)))
            .join(separator),
        is_whole_file,
    };
    parts.into_iter().map(build_entry).collect()
}

fn build_judge_finding(
    directory: &ParsedDirectory,
    verdict: &ComparisonFinding,
    entries: &[JudgeEntry],
) -> Finding {
    let mut finding = build_located_finding(directory, verdict, entries)
        .unwrap_or_else(|| build_file_note(verdict.relation, &entries[verdict.memory]));
    let separator = if verdict.reason.is_empty() { "" } else { ": " };
    finding.message = format!("{}, in the judge's view{separator}{}", finding.message, verdict.reason);
    let is_partial = |entry: &JudgeEntry| {
        Some(entry.memory.index) == finding.memory_index
            && entry.memory.form == MemoryForm::SingleRule
            && !entry.is_whole_file
    };
    if entries.iter().any(is_partial) {
        return finding
            .with_suggestion("the judge saw only a part of it, so read the rest before you change it");
    }
    finding
}

/// A note on `entry` as a whole. It suggests no edit, because no sentence is known to be at fault.
fn build_file_note(relation: MemoryRelation, entry: &JudgeEntry) -> Finding {
    let (kind, message) = match relation {
        MemoryRelation::Duplicate => (Kind::Duplicate, "this file repeats what is said elsewhere"),
        MemoryRelation::Conflict => (Kind::Conflict, "this file contradicts what is said elsewhere"),
        MemoryRelation::Outdated => (Kind::Expired, "this file is out of date"),
        MemoryRelation::Temporary => (Kind::Temporary, "this file holds for one task only"),
    };
    Finding::from_segment(kind, entry.segments[0], message)
        .with_memory(entry.memory, Category::Keep)
        .into_note("read the file, and remove what no longer holds")
}

/// `None` if the quotes of `verdict` do not identify the sentences to cite.
fn build_located_finding(
    directory: &ParsedDirectory,
    verdict: &ComparisonFinding,
    entries: &[JudgeEntry],
) -> Option<Finding> {
    let (entry, [quote, other_quote]) = (&entries[verdict.memory], &verdict.quotes);
    let is_same_file = matches!(verdict.other, Some(ComparedTextIndex::MemoryEntry(index)) if entries[index].memory.index == entry.memory.index);
    // The advice for a pair removes a claim, which for any other form is the whole file.
    if is_same_file && entry.memory.form != MemoryForm::Notes {
        return None;
    }
    let sentence = entry.find_cited_sentence(quote)?;
    let (other_memory, other) = match verdict.other {
        Some(ComparedTextIndex::MemoryEntry(index)) => {
            let other = entries[index]
                .find_cited_sentence(other_quote)
                .filter(|other| !std::ptr::eq(other.segment, sentence.segment))?;
            (Some(other), Some(other.segment))
        }
        Some(ComparedTextIndex::Instruction(index)) => (None, directory.instructions().nth(index)),
        None => (None, None),
    };
    let build_unpaired = |kind, message, category| {
        Finding::from_segment(kind, sentence.segment, message).with_memory(sentence.memory, category)
    };
    let removal = directory.formatter.suggest_claim_removal(sentence.memory);
    Some(match (verdict.relation, other_memory, other) {
        (MemoryRelation::Duplicate, Some(other), _) => build_duplicate_finding(directory, sentence, other),
        (MemoryRelation::Conflict, Some(other), _) => build_memory_conflict(directory, sentence, other),
        (MemoryRelation::Duplicate, _, Some(other)) => {
            build_in_instructions_finding(directory, sentence, other)
        }
        (MemoryRelation::Conflict, _, Some(other)) => build_segment_conflict(directory, sentence, other),
        (MemoryRelation::Temporary, ..) => {
            build_unpaired(Kind::Temporary, "it holds for one task only", Category::OneTask)
                .with_suggestion(removal.with_prefix("if that work is over, "))
        }
        (MemoryRelation::Outdated, _, Some(other)) => {
            let message = format!("{} shows that it is out of date", directory.format_location(other));
            build_pair_finding(Kind::Expired, Category::NoLongerTrue, sentence, other.into(), message)
                .with_suggestion(removal.with_prefix("bring it up to date, or "))
        }
        (_, _, None) => build_unpaired(Kind::Expired, "it is out of date", Category::Keep)
            .into_note("check that it still holds"),
    })
}
