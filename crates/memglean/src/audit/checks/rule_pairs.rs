//! `duplicate`, `in-claude-md` and `conflict`: compares each memory with the other memories and the
//! instruction files.

use std::collections::HashSet;

use memglean_core::lexicon::phrases;
use memglean_core::similarity::{Relation, Statement};
use rayon::prelude::*;

use super::get_memory_line_key;
use crate::audit::directory::{
    MIN_SPECIFIC_WORD_COUNT, MemoryForm, MemorySentence, ParsedDirectory, ParsedMemory, is_imperative,
    is_multi_word,
};
use crate::audit::finding::{Category, Excerpt, Finding, Kind, Severity};
use crate::memory::{RuleQuery, Segment, SegmentOrigin, SegmentRole};

/// Minimum fraction of each sentence's words that two contradicting sentences share.
const MIN_CONFLICT_OVERLAP: f32 = 1.0 / 3.0;
/// Minimum fraction of one memory's remaining words that its duplicate has too.
const MIN_DUPLICATE_OVERLAP: f32 = 0.5;
/// Number of leading sentences from which that fraction is computed.
const MAX_COMPARED_SENTENCES: usize = 12;
/// Minimum fraction of a sentence's words that an instruction line has if it paraphrases the sentence.
const MIN_PARAPHRASE_OVERLAP: f32 = 0.6;
/// Minimum mean overlap of a memory's sentences with the instructions that restate it.
const MIN_RESTATEMENT_OVERLAP: f32 = 0.25;
/// A memory with more sentences than this that the instructions lack is more than an explained copy.
const MAX_EXPLANATION_SENTENCES: usize = 2;

type ParsedSentence<'a> = (&'a Statement, MemorySentence<'a>);

pub fn check_rule_pairs(directory: &ParsedDirectory) -> Vec<Finding> {
    let mut findings = Vec::new();
    if directory.instructions().next().is_some() {
        let memories = directory.memories.par_iter();
        findings.par_extend(memories.flat_map_iter(|memory| check_against_instructions(directory, memory)));
    }
    for claim in directory.claims() {
        let similar = directory.find_similar_claims(claim.0).into_iter();
        findings.extend(similar.filter_map(|other| check_claim_pair(directory, claim, other)));
    }
    // An overruled sentence overrules no other. Otherwise both sides of a conflict would be reported.
    let overruled: HashSet<_> = (findings.iter())
        .filter(|finding| finding.kind == Kind::Conflict && finding.severity != Severity::Note)
        .map(|finding| (finding.path.clone(), finding.line, finding.quote.clone()))
        .collect();
    let is_overruled =
        |other: &Excerpt| overruled.contains(&(other.path.clone(), other.line, Some(other.text.clone())));
    let in_instructions: HashSet<_> = (findings.iter())
        .filter(|finding| finding.category == Category::InClaudeMd)
        .map(|finding| get_memory_line_key(directory, finding))
        .collect();
    findings.retain_mut(|finding| match finding.kind {
        Kind::Conflict => {
            // These conflicts rest on wording alone.
            finding.severity = Severity::Note;
            !finding.other.as_ref().is_some_and(is_overruled)
        }
        Kind::Duplicate => !in_instructions.contains(&get_memory_line_key(directory, finding)),
        _ => true,
    });
    findings
}

fn check_claim_pair(
    directory: &ParsedDirectory,
    first: ParsedSentence,
    second: ParsedSentence,
) -> Option<Finding> {
    let ((rule, claim), (other_rule, other)) = (first, second);
    if claim.memory.index == other.memory.index || is_coincidental_match(first, second) {
        return None;
    }
    match rule.relation(other_rule) {
        Relation::Same if is_duplicate(rule, [claim, other]) => {
            Some(build_duplicate_finding(directory, claim, other))
        }
        Relation::Opposite if can_conflict(directory, (rule, claim.segment), (other_rule, other.segment)) => {
            Some(build_memory_conflict(directory, claim, other))
        }
        _ => None,
    }
}

/// A list has many lines, so a line needs more overlap with another sentence than a file's claim does.
fn is_coincidental_match((rule, claim): ParsedSentence, (other_rule, other): ParsedSentence) -> bool {
    let forms = [claim.memory.form, other.memory.form];
    let overlap = compute_mutual_coverage(rule, other_rule);
    if forms.contains(&MemoryForm::SingleRule) {
        return forms.contains(&MemoryForm::Notes) && overlap < 0.2;
    }
    if rule.word_count().max(other_rule.word_count()) >= MIN_SPECIFIC_WORD_COUNT {
        return overlap < 0.5;
    }
    // Short lines such as "Status: done" repeat or differ by design, each under its own heading.
    claim.segment.path == other.segment.path && claim.segment.text.contains([':', '：', '|'])
}

fn compute_mutual_coverage(first: &Statement, second: &Statement) -> f32 {
    first.compute_coverage(second).min(second.compute_coverage(first))
}

/// Whether two `claims` that both state `rule` are instructions, or their memories agree in the other sentences.
fn is_duplicate(rule: &Statement, claims: [MemorySentence; 2]) -> bool {
    if claims.iter().any(|claim| claim.memory.form == MemoryForm::IndexLine || is_imperative(claim.segment)) {
        return true;
    }
    let [first, second] = claims.map(|MemorySentence { memory, .. }| -> Vec<_> {
        let sentences = memory.body().take(MAX_COMPARED_SENTENCES).map(Segment::statement);
        sentences.filter(|sentence| sentence.relation(rule) != Relation::Same).collect()
    });
    compute_word_overlap(&first, &second).max(compute_word_overlap(&second, &first)) >= MIN_DUPLICATE_OVERLAP
}

/// The fraction of the words of `sentences` that `others` have too.
fn compute_word_overlap(sentences: &[Statement], others: &[Statement]) -> f32 {
    let count_unique =
        |sentence: &Statement| others.iter().fold(sentence.clone(), Statement::subtract_terms).word_count();
    let total_count: u32 = sentences.iter().map(Statement::word_count).sum();
    1.0 - sentences.iter().map(count_unique).sum::<u32>() as f32 / total_count.max(1) as f32
}

/// Whether two sentences of opposite polarity have the same subject and overlapping scopes.
fn can_conflict(
    directory: &ParsedDirectory,
    (rule, segment): (&Statement, &Segment),
    (other_rule, other_segment): (&Statement, &Segment),
) -> bool {
    // One shared word is a subject only if it names a tool, or if neither sentence has another word.
    let has_same_subject = rule.has_choice() && other_rule.has_choice()
        || compute_mutual_coverage(rule, other_rule) >= MIN_CONFLICT_OVERLAP
            && (rule.word_count() > 1) == (other_rule.word_count() > 1);
    has_same_subject
        && !rule.differs_in_role(other_rule)
        && !directory.get_rule_scope(segment).is_disjoint(&directory.get_rule_scope(other_segment))
}

/// A sentence of a memory, and the instructions that relate to it.
struct InstructionMatch<'a> {
    sentence: MemorySentence<'a>,
    word_count: u32,
    covered_by: Option<&'a Segment>,
    contradicted_by: Option<&'a Segment>,
    /// The instruction whose line has most of the sentence's words.
    nearest: Option<&'a Segment>,
    /// The fraction of the sentence's words that `nearest` has.
    overlap: f32,
}

impl<'a> InstructionMatch<'a> {
    fn new(directory: &'a ParsedDirectory, sentence: MemorySentence<'a>) -> Option<Self> {
        let rule = Some(sentence.segment.statement()).filter(|rule| !rule.is_empty())?;
        let (similar, query) = (directory.find_similar_instructions(&rule), RuleQuery::for_audit(&rule));
        let find_instruction = |predicate: &dyn Fn(&Statement, &Segment) -> bool| {
            similar
                .iter()
                .find(|(statement, segment)| predicate(statement, segment))
                .map(|(_, segment)| *segment)
        };
        let covered_by = find_instruction(&|statement, segment| query.is_stated_by(statement, segment));
        // A file that also states the rule only makes an exception to it, and a pronoun has an unknown subject.
        let contradicted_by = find_instruction(&|statement, segment| {
            covered_by.is_none()
                && rule.relation(statement) == Relation::Opposite
                && !phrases!("pronoun").matches_prefix(&segment.text)
                && can_conflict(directory, (&rule, sentence.segment), (statement, segment))
        });
        let nearest = covered_by
            .map(|segment| (segment, 1.0))
            .or_else(|| find_most_similar_instruction(&rule, &similar));
        let (nearest, overlap) = nearest.filter(|_| contradicted_by.is_none()).unzip();
        let (word_count, overlap) = (rule.word_count(), overlap.unwrap_or(0.0));
        Some(Self { sentence, word_count, covered_by, contradicted_by, nearest, overlap })
    }

    fn is_paraphrased(&self) -> bool {
        self.overlap >= MIN_PARAPHRASE_OVERLAP
    }

    /// A sentence that is neither a claim nor an instruction may describe the past or another case.
    fn check_conflict(&self, directory: &ParsedDirectory) -> Option<Finding> {
        let MemorySentence { memory, segment } = self.sentence;
        let instruction = self.contradicted_by.filter(|_| memory.is_claim(segment) || self.word_count > 1)?;
        let finding = build_segment_conflict(directory, self.sentence, instruction);
        let is_notes = memory.form == MemoryForm::Notes;
        if !is_notes && memory.is_claim(segment) || is_imperative(segment) {
            return Some(finding);
        }
        (is_notes || !memory.details().is_empty())
            .then(|| finding.into_note("if both are meant as rules, correct one"))
    }
}

/// The instruction whose line has most words of `rule`, and their fraction. All sentences of a line count.
fn find_most_similar_instruction<'a>(
    rule: &Statement,
    similar: &[(&Statement, &'a Segment)],
) -> Option<(&'a Segment, f32)> {
    let count_shared_words = |segment: &Segment| {
        let line =
            similar.iter().filter(|(_, other)| (other.line, &other.path) == (segment.line, &segment.path));
        let remainder =
            line.fold(rule.clone(), |remainder, (statement, _)| remainder.subtract_terms(statement));
        rule.word_count() - remainder.word_count()
    };
    let counts = similar.iter().rev().map(|(_, segment)| (count_shared_words(segment), *segment));
    let (count, segment) = counts.max_by_key(|(count, _)| *count)?;
    (count >= MIN_SPECIFIC_WORD_COUNT).then(|| (segment, count as f32 / rule.word_count() as f32))
}

fn check_against_instructions(directory: &ParsedDirectory, memory: &ParsedMemory) -> Vec<Finding> {
    let match_segment = |segment| {
        let sentence = is_multi_word(segment).then_some(MemorySentence { memory, segment })?;
        InstructionMatch::new(directory, sentence)
    };
    let description = memory.claims.iter().copied().filter(|claim| claim.role == SegmentRole::Summary);
    let matches: Vec<_> = memory.body().chain(description).filter_map(match_segment).collect();
    let index_details = memory.details().into_iter().filter(|detail| detail.origin == SegmentOrigin::Index);
    let index_matches: Vec<_> = index_details.filter_map(match_segment).collect();
    let mut findings: Vec<_> = matches
        .iter()
        .chain(&index_matches)
        .filter_map(|matched| matched.check_conflict(directory))
        .collect();

    let uncovered =
        matches.iter().filter(|matched| !matched.is_paraphrased()).map(|matched| matched.sentence.segment);
    let uncovered: Vec<_> = uncovered.filter(|segment| segment.role == SegmentRole::Prose).collect();
    let adds_rule = memory.form == MemoryForm::SingleRule
        && (uncovered.len() > MAX_EXPLANATION_SENTENCES
            || uncovered.iter().any(|segment| !segment.is_guidance && is_imperative(segment)));
    for matched in matches.iter().filter(|matched| memory.is_claim(matched.sentence.segment)) {
        let Some(instruction) = matched.covered_by else { continue };
        let finding = build_in_instructions_finding(directory, matched.sentence, instruction);
        findings.push(if adds_rule {
            Finding { category: Category::Keep, ..finding }
                .with_suggestion("delete that sentence, and keep the rest")
        } else {
            finding
        });
    }
    findings.extend(check_restatement(directory, &matches));
    findings
}

/// Reports a memory of which the instructions paraphrase several sentences. One may be only a common subject.
fn check_restatement(directory: &ParsedDirectory, matches: &[InstructionMatch]) -> Option<Finding> {
    let body = matches.iter().filter(|matched| matched.sentence.segment.role == SegmentRole::Prose);
    let body: Vec<_> = body.filter(|matched| matched.word_count >= MIN_SPECIFIC_WORD_COUNT).collect();
    let paraphrase_count = body.iter().filter(|matched| matched.is_paraphrased()).count();
    let mean_overlap = body.iter().map(|matched| matched.overlap).sum::<f32>() / body.len().max(1) as f32;
    if paraphrase_count < 2 || mean_overlap < MIN_RESTATEMENT_OVERLAP {
        return None;
    }
    let closest = body.iter().rev().max_by(|left, right| left.overlap.total_cmp(&right.overlap))?;
    let message = format!(
        "{} says much the same; the instructions have {paraphrase_count} of its {} sentences",
        directory.format_location(closest.nearest?),
        body.len()
    );
    let category = if paraphrase_count * 2 >= body.len() { Category::InClaudeMd } else { Category::Keep };
    let finding =
        build_pair_finding(Kind::InClaudeMd, category, closest.sentence, closest.nearest?.into(), message);
    Some(finding.with_suggestion("cut it down to what they don't say"))
}

pub fn build_in_instructions_finding(
    directory: &ParsedDirectory,
    sentence: MemorySentence,
    instruction: &Segment,
) -> Finding {
    let message = format!("{} already says it", directory.format_location(instruction));
    let removal = directory.formatter.suggest_claim_removal(sentence.memory);
    build_pair_finding(Kind::InClaudeMd, Category::InClaudeMd, sentence, instruction.into(), message)
        .with_suggestion(removal.with_prefix("if it adds nothing, "))
}

pub fn build_segment_conflict(
    directory: &ParsedDirectory,
    sentence: MemorySentence,
    other: &Segment,
) -> Finding {
    let message = format!("{} says the opposite", directory.format_location(other));
    build_conflict_finding(directory, sentence, other.into(), message)
}

/// Reports the conflict on the older sentence.
pub fn build_memory_conflict(
    directory: &ParsedDirectory,
    first: MemorySentence,
    second: MemorySentence,
) -> Finding {
    let [older, newer] = sort_by_age([first, second]);
    build_segment_conflict(directory, older, newer.segment)
}

/// Reports the newer sentence as the copy.
pub fn build_duplicate_finding(
    directory: &ParsedDirectory,
    first: MemorySentence,
    second: MemorySentence,
) -> Finding {
    let [older, newer] = sort_by_age([first, second]);
    let message = format!("{} says the same", directory.format_location(older.segment));
    let removal = directory.formatter.suggest_claim_removal(newer.memory);
    build_pair_finding(Kind::Duplicate, Category::Keep, newer, older.segment.into(), message)
        .with_suggestion(removal.with_prefix("move anything that it adds into the other, then "))
}

fn sort_by_age(mut sentences: [MemorySentence; 2]) -> [MemorySentence; 2] {
    sentences.sort_by_key(|sentence| (sentence.memory.saved, sentence.memory.index));
    sentences
}

/// Only a conflict with a claim makes the whole memory untrue.
pub fn build_conflict_finding(
    directory: &ParsedDirectory,
    sentence: MemorySentence,
    other: Excerpt,
    message: String,
) -> Finding {
    let (category, suggestion) = if sentence.memory.is_claim(sentence.segment) {
        (Category::NoLongerTrue, directory.formatter.suggest_claim_removal(sentence.memory))
    } else {
        (Category::Keep, "correct this line".into())
    };
    build_pair_finding(Kind::Conflict, category, sentence, other, message)
        .with_suggestion(suggestion.with_prefix("if that is what holds now, "))
}

pub fn build_pair_finding(
    kind: Kind,
    category: Category,
    sentence: MemorySentence,
    other: Excerpt,
    message: String,
) -> Finding {
    let finding =
        Finding::from_segment(kind, sentence.segment, message).with_memory(sentence.memory, category);
    Finding { other: Some(other), ..finding }
}
