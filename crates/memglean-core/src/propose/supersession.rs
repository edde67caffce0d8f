//! Applies later reversals and withdrawals to earlier rules, and resolves references to the previous turn.

use std::sync::{LazyLock, OnceLock};

use foldhash::HashMap;

use super::Evidence;
use super::cluster::{ClusterSet, FactCluster};
use crate::facts::{Fact, Intent, PROPOSE_AT, Ranker};
use crate::follow_ups::FollowUpClassifier;
use crate::similarity::{Relation, Statement, is_rule_withdrawal, is_temporary_text};
use crate::text::split_sentences;
use crate::turns::Turn;

/// The effect of reversals and withdrawals on one cluster.
#[derive(Debug, Default, Clone)]
pub struct ClusterSupersession {
    /// A later rule contradicts this one, and lists it under `replaces`.
    pub is_replaced: bool,
    /// This is a temporary exception to an earlier rule.
    pub is_exception: bool,
    /// The highest score among the rules that this one replaces.
    pub inherited_score: f32,
    pub withdrawn_by: Option<Evidence>,
    pub replaces: Vec<Evidence>,
}

impl ClusterSupersession {
    /// Whether the cluster neither supersedes another nor is superseded.
    pub fn is_unaffected(&self) -> bool {
        !self.is_replaced && !self.is_exception && self.withdrawn_by.is_none() && self.inherited_score == 0.0
    }
}

/// Returns the state of each cluster, given the project's forget `requests`.
pub fn apply_withdrawals(
    ClusterSet { clusters, index, .. }: &ClusterSet,
    requests: &[Fact],
    conversation: &TurnNavigator,
) -> Vec<ClusterSupersession> {
    let mut states = vec![ClusterSupersession::default(); clusters.len()];
    let mut clusters_by_last_turn = HashMap::<usize, Vec<usize>>::default();
    if !requests.is_empty() {
        for (cluster_index, cluster) in clusters.iter().enumerate() {
            clusters_by_last_turn.entry(cluster.last_turn_index()).or_default().push(cluster_index);
        }
    }
    let get_turn_clusters = |turn: usize| clusters_by_last_turn.get(&turn).into_iter().flatten().copied();
    for request in
        requests.iter().filter(|request| is_rule_withdrawal(&conversation.join_with_next_sentence(request)))
    {
        let subject = Statement::from_forget_request(&request.quote);
        let is_named = |cluster_index: &usize| {
            clusters[*cluster_index].last_turn_index() < request.turn
                && clusters[*cluster_index].statement.is_about(&subject)
        };
        let withdrawn: Vec<_> = if subject.is_empty() {
            conversation.find_previous_turn(request.turn).into_iter().flat_map(get_turn_clusters).collect()
        } else {
            index
                .find_candidates(&subject)
                .map(|(_, &cluster_index)| cluster_index)
                .filter(is_named)
                .collect()
        };
        let successor = get_turn_clusters(request.turn)
            .find(|&cluster_index| has_proposable_fact(&clusters[cluster_index]));
        for cluster_index in withdrawn {
            states[cluster_index].withdrawn_by = Some(request.into());
            if let Some(successor) = successor {
                record_replacement(clusters, &mut states, cluster_index, successor);
            }
        }
    }
    states
}

/// Updates `states` for each cluster that is the opposite of an earlier one.
pub fn apply_reversals(
    ClusterSet { clusters, index, .. }: &ClusterSet,
    states: &mut [ClusterSupersession],
    conversation: &TurnNavigator,
) {
    for (later, cluster) in clusters.iter().enumerate().filter(|(_, cluster)| !cluster.is_temporary()) {
        if !has_proposable_fact(cluster) && !cluster.statement.may_supersede() {
            continue;
        }
        let opposed =
            index.find_related(&cluster.statement).filter(|(relation, _)| *relation == Relation::Opposite);
        for (_, &earlier) in opposed {
            let old = &clusters[earlier];
            if is_elaboration_of(old, cluster) {
                continue;
            }
            let get_later_facts = || cluster.facts.iter().filter(|fact| fact.turn > old.last_turn_index());
            let is_temporary = |fact: &Fact| {
                fact.intent != Intent::Lasting
                    && is_temporary_text(&conversation.join_with_next_sentence(fact))
            };
            if get_later_facts()
                .any(|fact| !is_temporary(fact) && is_superseding_fact(fact, &cluster.statement, old))
            {
                record_replacement(clusters, states, earlier, later);
            } else if has_proposable_fact(old) && cluster.facts.iter().all(is_temporary) {
                states[later].is_exception = true;
            }
        }
    }
}

/// Whether `old` was last said after `rule` in one turn, like the reason in "Use uv, not pip. pip skips the lock file".
/// The user held both at once, so repeating `rule` reverses nothing.
fn is_elaboration_of(old: &FactCluster, rule: &FactCluster) -> bool {
    old.facts.last().is_some_and(|last| {
        rule.facts.iter().any(|fact| fact.turn == last.turn && fact.span.start < last.span.start)
    })
}

/// Whether `fact`, whose statement is `new`, supersedes `old`. A reported change always does, and so does an opposite
/// rule with lasting intent. Otherwise `fact` must be neither a permission nor a complaint that `old` was broken.
fn is_superseding_fact(fact: &Fact, new: &Statement, old: &FactCluster) -> bool {
    let is_complaint = || {
        old.best_fact()
            .is_some_and(|rule| FollowUpClassifier::default().is_complaint(&rule.quote, &fact.quote))
    };
    new.supersedes(&old.statement)
        || (is_proposable_alone(fact)
            && (fact.intent == Intent::Lasting || !(new.is_exception_to(&old.statement) || is_complaint())))
}

/// Whether `fact` would be proposed by itself. A one-time permission such as "push it" would not.
pub fn is_proposable_alone(fact: &Fact) -> bool {
    fact.score >= PROPOSE_AT && fact.intent != Intent::Temporary
}

fn has_proposable_fact(cluster: &FactCluster) -> bool {
    cluster.facts.iter().any(is_proposable_alone)
}

fn record_replacement(
    clusters: &[FactCluster],
    states: &mut [ClusterSupersession],
    earlier: usize,
    later: usize,
) {
    let old = &clusters[earlier];
    states[earlier].is_replaced = true;
    let score = old.score().max(states[earlier].inherited_score);
    states[later].inherited_score = states[later].inherited_score.max(score);
    let last_evidence = old.facts.last().filter(|_| score >= PROPOSE_AT).map(Evidence::from);
    let replaces = &mut states[later].replaces;
    replaces.extend(last_evidence.filter(|evidence| !replaces.contains(evidence)));
    replaces.sort_by_key(|evidence| evidence.source.time);
}

/// Minimum score and readiness of a fact to which "remember that" refers.
const REQUESTED_SCORE: f32 = 0.9;
const MAX_CONTEXT_BYTES: usize = 600;

/// After a turn with only these words, "remember that" refers to Claude's reply.
static ACKNOWLEDGEMENTS: LazyLock<Statement> = LazyLock::new(|| Statement::from_word_list("acknowledges"));

/// Navigation over turns, which are oldest first and may come from interleaved sessions.
pub struct TurnNavigator<'a> {
    pub turns: &'a [Turn],
    previous_indices: OnceLock<Vec<Option<usize>>>,
}

impl<'a> TurnNavigator<'a> {
    pub fn new(turns: &'a [Turn]) -> Self {
        Self { turns, previous_indices: OnceLock::new() }
    }

    /// Returns the index of the turn before index `turn` in the same session.
    pub fn find_previous_turn(&self, turn: usize) -> Option<usize> {
        let build_indices = || {
            let mut latest = HashMap::default();
            let session =
                |turn: &'a Turn| (&turn.project, turn.source.session.as_ref().unwrap_or(&turn.source.path));
            self.turns.iter().enumerate().map(|(index, turn)| latest.insert(session(turn), index)).collect()
        };
        *self.previous_indices.get_or_init(build_indices).get(turn)?
    }

    /// Returns the text from the end of `fact` to the end of the next sentence in its paragraph.
    pub fn get_next_sentence(&self, fact: &Fact) -> Option<&'a str> {
        let rest = self.turns.get(fact.turn)?.text.get(fact.span.end..).filter(|_| !fact.span.is_empty())?;
        let rest = &rest[..rest.floor_char_boundary(MAX_CONTEXT_BYTES)];
        rest.get(..split_sentences(rest).first()?.end).filter(|next_sentence| !next_sentence.contains("\n\n"))
    }

    pub fn join_with_next_sentence(&self, fact: &Fact) -> String {
        format!("{}{}", fact.quote, self.get_next_sentence(fact).unwrap_or_default())
    }

    /// Returns the best fact of the turn before `request`, marked as lasting.
    pub fn find_referenced_fact(&self, request: &Fact, ranker: &Ranker) -> Option<Fact> {
        let turn = self.find_previous_turn(request.turn)?;
        let mut facts = ranker.facts(self.turns.get(turn..=turn)?, 0.0);
        facts.retain(|fact| {
            !matches!(fact.intent, Intent::Forget | Intent::PointsBack)
                && !fact.quote.ends_with(['?', '？'])
                && !Statement::new(&fact.quote).subtract_terms(&ACKNOWLEDGEMENTS).is_empty()
        });
        let mut fact = facts.into_iter().max_by(|a, b| a.score.total_cmp(&b.score))?;
        (fact.turn, fact.intent, fact.score) = (turn, Intent::Lasting, fact.score.max(REQUESTED_SCORE));
        fact.readiness = fact.readiness.max(REQUESTED_SCORE);
        Some(fact)
    }
}
