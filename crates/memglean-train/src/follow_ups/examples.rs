//! Pairs written rows and real turns with rules, and extracts their features.

use std::collections::{BTreeMap, BTreeSet};

use memglean_core::calls::Call;
use memglean_core::follow_ups::training::{FEW_RULE_COUNT, MANY_RULE_COUNT, TurnFeatures};
use memglean_core::follow_ups::{FollowUpKind, MAX_TEXT_BYTES, RuleIndex};
use memglean_core::similarity::Statement;
use rayon::prelude::*;

use super::rows::{FollowUpRow, TEST_FOLD};
use crate::dataset::{LabelledTurn, NO_FOLD};

/// Real turns record no calls, so one in this many gets the call of a written row.
const CALL_INTERVAL: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExampleSource {
    /// A written row against its own rule.
    Written,
    /// A written complaint or reversal against rules on other subjects.
    Mismatched,
    /// A real correction against the rule that its label derives from it.
    RealCorrection,
    /// A real turn without a memory, against the labelled rules of its project and [`MANY_RULE_COUNT`] written ones.
    RealTurn,
    /// The same, after the call of a written row.
    RealTurnAfterCall,
    /// The same turn against [`FEW_RULE_COUNT`] of those rules. It is only measured.
    RealTurnFewRules,
}

pub struct FollowUpExample {
    pub source: ExampleSource,
    pub kind: FollowUpKind,
    pub fold: u32,
    /// `None` for a written row.
    pub author: Option<u32>,
    /// The text, preceded by the rule and the command of a written row.
    pub description: String,
    pub features: TurnFeatures,
}

/// Returns the examples of `rows`, followed by those of `turns` sorted by author.
pub fn build_examples(turns: &[LabelledTurn], rows: &[FollowUpRow]) -> Vec<FollowUpExample> {
    let mut rows_by_fold = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| rows_by_fold.entry(row.fold).or_default().push(row));
    let mut projects = BTreeMap::<_, Vec<_>>::new();
    for turn in turns {
        projects.entry((turn.author, turn.fold, &turn.project)).or_default().push(turn);
    }
    let written = rows_by_fold.par_iter().flat_map_iter(|(_, rows)| build_written_examples(rows));
    let real = projects.par_iter().flat_map_iter(|(&(_, fold, _), turns)| {
        build_real_examples(turns, rows_by_fold.get(&fold).map_or(&[], Vec::as_slice))
    });
    written.chain(real).collect()
}

/// `rows` are those of one fold.
fn build_written_examples(rows: &[&FollowUpRow]) -> Vec<FollowUpExample> {
    let rule_texts: BTreeSet<_> = rows.iter().map(|row| row.rule).collect();
    let all_rules: RuleIndex<_> = rule_texts.into_iter().map(|rule| (rule, Statement::new(rule))).collect();
    let mut examples = Vec::new();
    for &&FollowUpRow { kind, rule, command, text, fold } in rows {
        let (calls, description) = (build_calls(command), format!("{rule} | {command} | {text}"));
        let mut push_example = |source, kind, features| {
            let description = description.clone();
            examples.push(FollowUpExample { source, kind, fold, author: None, description, features });
        };
        push_example(ExampleSource::Written, kind, extract_for_rule(rule, text, &calls));
        if matches!(kind, FollowUpKind::Complaint | FollowUpKind::Reversal)
            && ![NO_FOLD, TEST_FOLD].contains(&fold)
        {
            let statement = Statement::new(rule);
            let features = TurnFeatures::extract(&all_rules, text, &calls, |other| {
                other.compute_coverage(&statement) == 0.0 && !other.shares_subject(&statement)
            });
            push_example(ExampleSource::Mismatched, FollowUpKind::Unrelated, features);
        }
    }
    examples
}

/// `turns` are those of one project, and `rows` those of its fold.
fn build_real_examples(turns: &[&LabelledTurn], rows: &[&FollowUpRow]) -> Vec<FollowUpExample> {
    let mut random = fastrand::Rng::with_seed(turns.iter().map(|turn| turn.text.len() as u64).sum());
    let sampled_rows = random.choose_multiple(rows, MANY_RULE_COUNT);
    let commands: Vec<_> =
        sampled_rows.iter().map(|row| row.command).filter(|command| !command.is_empty()).collect();
    let labelled_rules =
        turns.iter().flat_map(|turn| &turn.memories).filter_map(|memory| memory.rule.as_deref());
    let rule_texts: Vec<_> = sampled_rows.iter().map(|row| row.rule).chain(labelled_rules).collect();
    let few_rule_texts = random.choose_multiple(rule_texts.iter().copied(), FEW_RULE_COUNT);
    let [rules, few_rules] = [rule_texts, few_rule_texts]
        .map(|texts| RuleIndex::from_iter(texts.into_iter().map(|rule| (rule, ()))));
    let mut examples = Vec::new();
    for (index, turn) in turns.iter().filter(|turn| turn.text.len() <= MAX_TEXT_BYTES).enumerate() {
        let mut push_example = |source, kind, features| {
            let (author, description) = (Some(turn.author), turn.text.replace('\n', " "));
            examples.push(FollowUpExample { source, kind, fold: turn.fold, author, description, features });
        };
        let extract = |rules: &RuleIndex<()>, calls: &[Call]| {
            TurnFeatures::extract(rules, &turn.text, calls, |()| true)
        };
        if let Some(memory) = turn.memories.first() {
            if let Some(rule) = memory.rule.as_deref().filter(|_| turn.correction == Some(true)) {
                push_example(
                    ExampleSource::RealCorrection,
                    FollowUpKind::Complaint,
                    extract_for_rule(rule, &turn.text, &[]),
                );
            }
        } else if let Some(command) = random.choice(&commands).filter(|_| index % CALL_INTERVAL == 0) {
            push_example(
                ExampleSource::RealTurnAfterCall,
                FollowUpKind::Unrelated,
                extract(&rules, &build_calls(command)),
            );
        } else {
            push_example(ExampleSource::RealTurn, FollowUpKind::Unrelated, extract(&rules, &[]));
            push_example(ExampleSource::RealTurnFewRules, FollowUpKind::Unrelated, extract(&few_rules, &[]));
        }
    }
    examples
}

fn extract_for_rule(rule: &str, text: &str, calls: &[Call]) -> TurnFeatures {
    TurnFeatures::extract(&RuleIndex::from_iter([(rule, ())]), text, calls, |()| true)
}

/// Returns one shell call, or none if `command` is empty.
fn build_calls(command: &str) -> Vec<Call> {
    let mut call = Call::default();
    call.command = Some(command.to_owned());
    if command.is_empty() { Vec::new() } else { vec![call] }
}
