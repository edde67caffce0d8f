//! Distinguishes a sentence that states a rule again from one that only mentions its subject.

use crate::facts::Fact;
use crate::lexicon::phrases;
use crate::similarity::{Relation, Statement};

/// The minimum fractions of a rule's terms in a sentence, and of the sentence's terms in the rule, if the sentence
/// states the rule among other things.
const MIN_EMBEDDED_COVERAGE: (f32, f32) = (0.75, 0.25);
/// The same minimums for a sentence that states only part of the rule.
const MIN_PARTIAL_COVERAGE: (f32, f32) = (0.4, 0.6);
/// A sentence with fewer content words only names a subject, unless it is a correction.
const MIN_PARTIAL_WORD_COUNT: u32 = 3;

/// Whether `fact`, which is known to resemble `rule`, states that rule or reminds of it.
pub fn is_restatement(fact: &Fact, rule: &Statement) -> bool {
    let sentence = Statement::new(&fact.quote);
    let has_coverage = |(min_rule_fraction, min_sentence_fraction): (f32, f32)| {
        sentence.compute_coverage(rule) >= min_rule_fraction
            && rule.compute_coverage(&sentence) >= min_sentence_fraction
    };
    let is_emphatic = fact.correction || fact.quote.contains(['!', '！']);
    let is_reminder =
        || phrases!("Again").is_match(&fact.quote) && (is_emphatic || !sentence.is_paraphrase_of(rule));
    has_coverage(MIN_EMBEDDED_COVERAGE)
        || has_coverage(MIN_PARTIAL_COVERAGE)
            && (is_emphatic || sentence.word_count() >= MIN_PARTIAL_WORD_COUNT)
        || sentence.relation(rule) == Relation::Same
        || is_reminder()
}
