//! `conflict` between a saved rule and the user's latest turn about it: a reversal or a request to forget it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use memglean_core::follow_ups::FollowUpKind;
use memglean_core::similarity::Relation;

use super::rule_pairs::build_conflict_finding;
use crate::audit::directory::{MemoryForm, MemorySentence, ParsedDirectory};
use crate::audit::finding::{Basis, Category, Excerpt, Finding, Kind, Severity};
use crate::audit::follow_ups::RuleFollowUp;
use crate::audit::user_statements::{StatementEffect, UserStatements};

/// A note for each claim that the user's latest statement on it in `project` revokes.
pub fn check_revocations(
    directory: &ParsedDirectory,
    statements: &UserStatements,
    project: &str,
) -> Vec<Finding> {
    let Some(first_saved) = directory.memories.iter().filter_map(|memory| memory.saved).min() else {
        return Vec::new();
    };
    let later = statements.get_statements_after(project, first_saved).iter();
    let mut revoked = BTreeMap::new();
    for statement in later.filter(|statement| statement.effect != StatementEffect::Temporary) {
        let rule = statement.parse_rule();
        for (claim, sentence) in directory.find_similar_claims(&rule) {
            let MemorySentence { memory, segment } = sentence;
            if rule.is_empty() || memory.saved.is_none() || statement.source.time <= memory.saved {
                continue;
            }
            let key = (memory.index, (memory.form == MemoryForm::Notes).then_some(segment.line));
            match statement.effect {
                StatementEffect::Revocation if claim.is_about(&rule) => {
                    revoked.insert(key, (sentence, statement))
                }
                StatementEffect::Lasting if rule.relation(claim) == Relation::Same => revoked.remove(&key),
                _ => None,
            };
        }
    }
    let findings = revoked.into_values().map(|(sentence, statement)| {
        let date = directory.context.format_date(statement.source.time);
        let other = Excerpt::from_user_quote(statement.quote, statement.source);
        let message = format!("on {date}, after it was saved, you took it back");
        Finding { severity: Severity::Note, ..build_conflict_finding(directory, sentence, other, message) }
    });
    findings.collect()
}

/// A finding for each rule that one of `follow_ups` reverses, unless the user confirmed it later. `follow_ups` are
/// those of `directory`, oldest first.
pub fn check_reversals(
    directory: &ParsedDirectory,
    statements: &UserStatements,
    follow_ups: &[&RuleFollowUp],
) -> Vec<Finding> {
    let mut reversals = BTreeMap::<_, &RuleFollowUp>::new();
    for &follow_up in follow_ups {
        let (key, turn) = (follow_up.rule.location.get_key(), follow_up.turn);
        match follow_up.kind {
            FollowUpKind::Complaint if follow_up.basis != Basis::Guess => {
                reversals.remove(&key);
            }
            FollowUpKind::Reversal
                if !statements.is_turn_rejected(turn)
                    && reversals.get(&key).is_none_or(|earlier| earlier.basis <= follow_up.basis) =>
            {
                reversals.insert(key, follow_up);
            }
            _ => {}
        }
    }
    reversals.retain(|_, RuleFollowUp { rule, turn, basis, .. }| {
        let later =
            statements.get_statements_after(&turn.project, turn.source.time.unwrap_or(Timestamp::MAX));
        let is_restated = later
            .iter()
            .any(|later| later.effect == StatementEffect::Lasting && rule.is_stated_in(later.quote));
        // An instruction file has many sentences, so a guess about one that memglean did not write is too weak.
        !is_restated && (*basis == Basis::Judge || rule.label.is_some() || rule.location.memory.is_some())
    });
    reversals.into_values().map(|reversal| build_reversal_finding(directory, reversal)).collect()
}

fn build_reversal_finding(directory: &ParsedDirectory, reversal: &RuleFollowUp) -> Finding {
    let (location, turn) = (reversal.rule.location, reversal.turn);
    let (severity, category, claim) = match reversal.basis {
        Basis::Judge => (Severity::Warning, Category::NoLongerTrue, "you changed it, in the judge's view"),
        _ => (Severity::Note, Category::Keep, "you may have changed it"),
    };
    let message =
        format!("on {}, after it was saved, {claim}", directory.context.format_date(turn.source.time));
    // As in the other conflicts, a memory is cited by its opening sentence rather than its description.
    let single_rule = location.memory.filter(|memory| memory.form == MemoryForm::SingleRule);
    let segment = single_rule.and_then(|memory| memory.claims.first().copied()).unwrap_or(location.segment);
    let finding = Finding {
        severity,
        category,
        memory_index: location.memory.map(|memory| memory.index),
        other: Some(Excerpt::from_user_quote(&turn.text, &turn.source)),
        ..Finding::from_segment(Kind::Conflict, segment, message)
    };
    finding.with_suggestion(directory.formatter.suggest_update(location.memory).with_prefix("if so, "))
}
