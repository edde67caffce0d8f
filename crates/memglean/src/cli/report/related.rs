//! Selects the related rules that a card shows. `Proposal::related` also has those that share a word by chance.

use memglean_core::similarity::Statement;

/// Minimum cosine similarity of the terms of two texts of any length.
const MIN_COSINE: f32 = 0.4;
/// Minimum cosine similarity of two short rules, in which one shared term can be the subject.
const MIN_SHORT_RULE_COSINE: f32 = 0.25;
const MAX_SHORT_RULE_WORD_COUNT: u32 = 6;

/// Whether `rule` and `saved_rule` share many of their terms, or are short and name tools of one family.
pub(super) fn is_closely_related(rule: &str, saved_rule: &str) -> bool {
    let [rule, saved_rule] = [rule, saved_rule].map(Statement::new);
    let cosine = (rule.compute_coverage(&saved_rule) * saved_rule.compute_coverage(&rule)).sqrt();
    let are_short = rule.word_count().max(saved_rule.word_count()) <= MAX_SHORT_RULE_WORD_COUNT;
    // Without a shared term, only a tool family gives two rules the same subject.
    let names_alternative = || cosine <= 0.0 && rule.shares_subject(&saved_rule);
    cosine >= MIN_COSINE || are_short && (cosine >= MIN_SHORT_RULE_COSINE || names_alternative())
}
