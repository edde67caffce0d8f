//! Finds the turns that complain that an earlier rule was broken, and turns them into evidence for that rule.

use foldhash::HashMap;

use super::cluster::{FactCluster, is_explicit_rule};
use super::supersession::is_proposable_alone;
use crate::facts::{Fact, Intent};
use crate::follow_ups::{FollowUpClassifier, RuleIndex};
use crate::similarity::{Relation, Statement, is_temporary_text};
use crate::turns::Turn;

/// Maximum length of a complaint, whose whole turn becomes the quote.
const MAX_COMPLAINT_BYTES: usize = 200;
/// Maximum content words of a statement that only names a rule's subject.
const MAX_SUBJECT_WORD_COUNT: u32 = 2;

pub struct Complaint {
    /// See [`get_fact_location`].
    rule_location: (usize, usize),
    fact: Fact,
}

/// Returns the complaints about the rules in `facts`, and removes from `facts` those that only express one. `facts`
/// must be of one project, index `turns`, and be sorted by turn.
pub fn extract_complaints(facts: &mut Vec<(Fact, Statement)>, turns: &[Turn]) -> Vec<Complaint> {
    let Some(project) = facts.first().map(|(fact, _)| fact.project.clone()) else { return Vec::new() };
    let (classifier, mut rules) = (FollowUpClassifier::default(), RuleIndex::<usize>::default());
    let (mut complaints, mut remaining) = (Vec::new(), std::mem::take(facts).into_iter().peekable());
    for (turn_index, turn) in turns.iter().enumerate().filter(|(_, turn)| turn.project == project) {
        let mut turn_facts: Vec<_> =
            std::iter::from_fn(|| remaining.next_if(|(fact, _)| fact.turn <= turn_index)).collect();
        if turn.text.len() <= MAX_COMPLAINT_BYTES
            && let Some(&rule_index) = classifier.find_broken_rule(&rules, &turn.text)
            && !is_temporary_text(&turn.text)
            && let (rule_fact, rule) = &facts[rule_index]
            && !turn_facts.iter().any(|(fact, statement)| {
                statement.has_unknown_language() || is_explicit_reversal(fact, statement, rule)
            })
        {
            let removed =
                turn_facts.extract_if(.., |(fact, statement)| is_part_of_complaint(fact, statement, rule));
            let fact = Fact {
                quote: turn.text.clone(),
                span: 0..turn.text.len(),
                score: removed.map(|(fact, _)| fact.score).fold(0.0, f32::max),
                correction: true,
                project: project.clone(),
                source: turn.source.clone(),
                turn: turn_index,
                ..Fact::default()
            };
            complaints.push(Complaint { rule_location: get_fact_location(rule_fact), fact });
        }
        for (fact, statement) in turn_facts {
            if is_proposable_alone(&fact) {
                rules.insert(&fact.quote, facts.len());
            }
            facts.push((fact, statement));
        }
    }
    facts.extend(remaining);
    complaints
}

/// Whether `fact` reports a change to `rule`, or states its opposite with lasting intent. That overrides the
/// classifier.
fn is_explicit_reversal(fact: &Fact, statement: &Statement, rule: &Statement) -> bool {
    statement.supersedes(rule)
        || (fact.intent == Intent::Lasting && statement.relation(rule) == Relation::Opposite)
}

/// Whether `fact`, from a complaint about `rule`, neither states `rule` in full nor states another rule.
fn is_part_of_complaint(fact: &Fact, statement: &Statement, rule: &Statement) -> bool {
    match statement.relation(rule) {
        Relation::Opposite => true,
        _ if is_proposable_alone(fact) && is_explicit_rule(fact) => false,
        Relation::Same => statement.word_count() <= MAX_SUBJECT_WORD_COUNT && !statement.covers(rule),
        Relation::Related | Relation::Unrelated => statement.shares_subject(rule),
    }
}

/// Returns the facts of `complaints` for each of `clusters`. Those about a paraphrase belong to its entry in `parents`.
pub fn group_complaints_by_cluster<'a>(
    complaints: &'a [Complaint],
    clusters: &[FactCluster],
    parents: &[Option<usize>],
) -> Vec<Vec<&'a Fact>> {
    let mut by_rule = HashMap::<_, Vec<_>>::default();
    for complaint in complaints {
        by_rule.entry(complaint.rule_location).or_default().push(&complaint.fact);
    }
    let mut groups = vec![Vec::new(); clusters.len()];
    for (cluster_index, (cluster, parent)) in clusters.iter().zip(parents).enumerate() {
        let facts = cluster.facts.iter().filter_map(|fact| by_rule.remove(&get_fact_location(fact)));
        groups[parent.unwrap_or(cluster_index)].extend(facts.flatten());
    }
    groups
}

/// Returns the turn index and the byte offset, which identify `fact`.
fn get_fact_location(fact: &Fact) -> (usize, usize) {
    (fact.turn, fact.span.start)
}
