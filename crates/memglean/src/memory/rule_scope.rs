//! Where a rule applies, according to its own wording, its headings and its "How to apply" section.

use std::sync::LazyLock;

use memglean_core::lexicon::phrases;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::similarity::Statement;

use super::{Segment, SegmentOrigin, SegmentRole};
use crate::markdown::{TextBlock, TextBlockKind, parse_text_blocks};

/// Section titles that group rules and restrict none of them.
static GENERIC_TITLES: LazyLock<Statement> = LazyLock::new(|| {
    Statement::new(
        "standing rules guidelines instructions notes memory index feedback project coding development \
         general style workflow conventions tooling tools preferences git team \
         規則 規範 慣例 指南 注意事項 專案 開發 ルール 規約",
    )
});

pub struct RuleScope {
    /// The locations and conditions that the rule's sentence names.
    inline: Statement,
    /// The terms of its headings, lead-ins and guidance.
    context: Statement,
    /// All terms of the sentence and its context.
    terms: Statement,
}

impl RuleScope {
    /// The scope of `segment`. `segments` and `text` are the sentences and the content of its file.
    pub fn from_segment(segment: &Segment, segments: &[Segment], text: &str) -> Self {
        let is_memory_file = segment.origin == SegmentOrigin::MemoryFile;
        // A description is governed by the headings of the sentence that it summarizes.
        let anchor = match segment.role {
            SegmentRole::Summary if is_memory_file => {
                segments.iter().find(|segment| segment.role == SegmentRole::Prose).unwrap_or(segment)
            }
            _ => segment,
        };
        let blocks = parse_text_blocks(text);
        let mut context = Vec::new();
        if let Some(index) = blocks.iter().position(|block| block.lines.contains(&anchor.line)) {
            let parents = blocks[index].parents.iter().map(|&parent| &blocks[parent]);
            let nested = blocks
                .iter()
                .filter(|block| block.has_how_to_apply_label() && block.parents.contains(&index));
            let governing =
                parents.chain(nested).filter(|block| is_memory_file || block.kind != TextBlockKind::Title);
            context.extend(governing.flat_map(TextBlock::split_sentences));
        }
        if is_memory_file && !segment.is_guidance {
            let guidance =
                segments.iter().filter(|segment| segment.is_guidance && segment.role == SegmentRole::Prose);
            context.extend(
                guidance
                    .filter(|segment| segment.origin == SegmentOrigin::MemoryFile)
                    .map(|segment| segment.text.clone()),
            );
        }
        Self::new(&segment.text, &context)
    }

    /// The scope of a new rule, from its `description` and its Markdown `body`.
    pub fn from_proposal(description: &str, body: &str) -> Self {
        let blocks = parse_text_blocks(body);
        let is_guidance = |block: &&TextBlock| {
            block.has_how_to_apply_label()
                || block.parents.iter().any(|&parent| blocks[parent].has_how_to_apply_label())
        };
        let guidance: Vec<_> =
            blocks.iter().filter(is_guidance).flat_map(TextBlock::split_sentences).collect();
        Self::new(description, &guidance)
    }

    fn new(sentence: &str, context: &[String]) -> Self {
        let (rule, context) = (Statement::new(strip_speech_delimiters(sentence)), context.join("; "));
        Self {
            inline: rule.extract_scope(),
            context: Statement::new(&context).subtract_terms(&GENERIC_TITLES),
            terms: Statement::new(&format!("{context}; {}", strip_speech_delimiters(sentence))),
        }
    }

    /// Whether this rule is restricted to a case that `other` does not mention.
    pub fn has_restriction_absent_from(&self, other: &Self) -> bool {
        [&self.inline, &self.context].iter().any(|scope| !scope.subtract_implied(&other.terms).is_empty())
    }

    /// Whether this rule mentions each location, condition and uncommon term of `sentence`.
    pub fn covers_specific_terms(&self, sentence: &str) -> bool {
        let terms = Statement::new(sentence).subtract_terms(&GENERIC_TITLES).subtract_implied(&self.terms);
        terms.extract_scope().is_empty() && terms.extract_specific_terms().is_empty()
    }

    /// Whether each rule is restricted to a case of its own, so that both can hold.
    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.has_restriction_absent_from(other) && other.has_restriction_absent_from(self)
    }
}

/// Whether a heading or lead-in limits or negates the rules below it, given the `known` terms.
pub fn is_restrictive_heading(block: &TextBlock, known: &Statement) -> bool {
    let text = block.split_sentences().join("; ");
    let statement = Statement::new(&text);
    let terms = statement.clone().subtract_terms(&GENERIC_TITLES).subtract_implied(known);
    // A file's title usually names the project, which is no restriction.
    let has_specific_term = block.kind != TextBlockKind::Title && !terms.extract_specific_terms().is_empty();
    statement.has_prohibition()
        || phrases!("ban_label superseded_status").is_match(&text)
        || has_specific_term
        || !terms.extract_scope().is_empty()
}

/// Whether `sentence` has too few terms outside its scope to be a rule, and so qualifies its neighbor:
/// "Except in the legacy package".
pub fn is_qualifier(sentence: &str) -> bool {
    let statement = Statement::new(sentence);
    !statement.is_empty() && statement.word_count() - statement.extract_scope().word_count() <= 1
}
