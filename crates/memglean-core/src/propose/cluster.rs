//! Groups the facts of one project that state the same rule, and attaches paraphrases to them.
//!
//! Only a fact that is not an explicit rule is attached loosely, so a false match cannot hide a rule.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use jiff::civil::Date;

use super::proposal::count_sessions;
use crate::facts::{Fact, Intent, PROPOSE_AT, READY_AT};
use crate::lexicon::phrases;
use crate::similarity::{Relation, Statement, StatementIndex};
use crate::text;

/// Minimum score of a fact that creates a cluster. A lower one can only add evidence.
pub const MIN_CLUSTER_SCORE: f32 = 0.2;
/// Logit increase per doubling of the session count, up to [`MAX_BOOSTED_SESSION_COUNT`].
const LOGIT_BOOST_PER_DOUBLING: f32 = 0.5;
/// Further sessions only break ties, because they usually indicate a routine request ("commit and push").
const MAX_BOOSTED_SESSION_COUNT: f32 = 4.0;
/// Maximum number of statements indexed per cluster.
const MAX_INDEXED_VARIANT_COUNT: u8 = 4;

/// The facts of one project that state the same rule.
#[derive(Debug)]
pub struct FactCluster {
    /// Oldest first, one per turn. Never empty.
    pub facts: Vec<Fact>,
    pub statement: Statement,
    variant_count: u8,
}

impl FactCluster {
    pub fn new(fact: Fact, statement: Statement) -> Self {
        Self { facts: vec![fact], statement, variant_count: 1 }
    }

    pub fn best_fact(&self) -> Option<&Fact> {
        self.facts.iter().max_by(|a, b| a.score.total_cmp(&b.score))
    }

    /// Index of the last turn that states the rule.
    pub fn last_turn_index(&self) -> usize {
        self.facts.last().map_or(0, |fact| fact.turn)
    }

    pub fn is_temporary(&self) -> bool {
        self.facts.first().is_some_and(|fact| fact.intent == Intent::Temporary)
    }

    /// The best fact's score, boosted by the number of sessions.
    pub fn score(&self) -> f32 {
        let best = self.best_fact().map_or(0.0, |fact| fact.score);
        if self.facts.len() == 1 || best < MIN_CLUSTER_SCORE || self.is_temporary() {
            return best;
        }
        let sessions = count_sessions(self.facts.iter().map(|fact| &fact.source)) as f32;
        let logit_boost = LOGIT_BOOST_PER_DOUBLING
            * (sessions.min(MAX_BOOSTED_SESSION_COUNT).log2() + 0.1 * sessions.log2());
        let odds = best * logit_boost.exp();
        odds / (odds + 1.0 - best)
    }
}

/// The clusters of one project, indexed by statement.
#[derive(Debug, Default)]
pub struct ClusterSet {
    pub clusters: Vec<FactCluster>,
    pub index: StatementIndex<usize>,
    /// Clusters with an empty statement, which match only an identical quote.
    by_exact_quote: HashMap<String, usize>,
}

impl ClusterSet {
    /// Clusters `facts`, and also returns those left over. A fact below `cluster_threshold` creates a cluster only if
    /// it reports a change to an existing one.
    pub fn from_facts(
        facts: Vec<(Fact, Statement)>,
        cluster_threshold: f32,
    ) -> (Self, Vec<(Fact, Statement)>) {
        let (mut cluster_set, mut unclustered) = (Self::default(), Vec::new());
        let (strong, weak): (Vec<_>, Vec<_>) =
            facts.into_iter().partition(|(fact, _)| fact.score >= cluster_threshold);
        for (fact, statement) in strong {
            match cluster_set.find_matching_cluster(&fact, &statement) {
                Some(cluster_index) => cluster_set.add_to_cluster(cluster_index, fact, Some(statement)),
                None => cluster_set.create_cluster(fact, statement),
            }
        }
        for (fact, statement) in weak {
            if let Some(cluster_index) = cluster_set.find_matching_cluster(&fact, &statement) {
                cluster_set.add_to_cluster(cluster_index, fact, None);
            } else if cluster_set.is_superseded_by(&statement) {
                cluster_set.create_cluster(fact, statement);
            } else {
                unclustered.push((fact, statement));
            }
        }
        for cluster in &mut cluster_set.clusters {
            cluster.facts.sort_by(|a, b| a.turn.cmp(&b.turn).then(b.score.total_cmp(&a.score)));
            cluster.facts.dedup_by_key(|fact| fact.turn);
        }
        (cluster_set, unclustered)
    }

    fn is_superseded_by(&self, statement: &Statement) -> bool {
        statement.may_supersede()
            && self.index.find_candidates(statement).any(|(old, _)| statement.supersedes(old))
    }

    fn find_matching_cluster(&self, fact: &Fact, statement: &Statement) -> Option<usize> {
        if statement.is_empty() {
            return self.by_exact_quote.get(&fact.quote).copied();
        }
        let same = self.index.find_related(statement).filter(|(relation, _)| *relation == Relation::Same);
        // The cluster's first statement is also checked, so that a chain of variants cannot drift to another rule.
        same.map(|(_, &cluster_index)| cluster_index).find(|&cluster_index| {
            let cluster = &self.clusters[cluster_index];
            cluster.is_temporary() == (fact.intent == Intent::Temporary)
                && matches!(cluster.statement.relation(statement), Relation::Same | Relation::Related)
        })
    }

    fn create_cluster(&mut self, fact: Fact, statement: Statement) {
        if statement.is_empty() {
            self.by_exact_quote.insert(fact.quote.clone(), self.clusters.len());
        } else {
            self.index.insert(statement.clone(), self.clusters.len());
        }
        self.clusters.push(FactCluster::new(fact, statement));
    }

    fn add_to_cluster(&mut self, cluster_index: usize, fact: Fact, variant: Option<Statement>) {
        let cluster = &mut self.clusters[cluster_index];
        cluster.facts.push(fact);
        if let Some(variant) = variant.filter(|candidate| {
            *candidate != cluster.statement && cluster.variant_count < MAX_INDEXED_VARIANT_COUNT
        }) {
            cluster.variant_count += 1;
            self.index.insert(variant, cluster_index);
        }
    }
}

/// Minimum score of a paraphrase. Lower-scoring sentences mostly matched the wrong topic.
const MIN_PARAPHRASE_SCORE: f32 = 0.05;
/// Maximum length of a paraphrase. A longer sentence shares terms with too many rules.
const MAX_PARAPHRASE_BYTES: usize = 400;
/// Maximum length of a recurring question.
const MAX_QUESTION_BYTES: usize = 80;
/// Per-session score of a recurring question; five sessions combine to a proposal.
const QUESTION_SCORE: f32 = 0.13;
/// Further sessions are ignored, so that a routine request such as "commit and push" does not become a rule.
const MAX_COMBINED_SESSION_COUNT: usize = 8;
/// Upper limit of combined weak scores, below that of an explicit rule.
const MAX_COMBINED_SCORE: f32 = 0.75;

/// Whether `fact` may be a paraphrase of another fact.
pub fn is_paraphrase_candidate(fact: &Fact) -> bool {
    fact.quote.len() <= MAX_PARAPHRASE_BYTES
        && matches!(fact.intent, Intent::Unstated | Intent::Lasting)
        && (fact.score >= MIN_PARAPHRASE_SCORE || is_practice_question(fact))
}

/// Whether `fact` is a short question about a practice, such as "Does it need tests?". Repeated, it implies a rule.
fn is_practice_question(fact: &Fact) -> bool {
    fact.quote.len() <= MAX_QUESTION_BYTES
        && fact.quote.ends_with(['?', '？', '嗎', '吗'])
        && phrases!("practice").is_match(&fact.quote)
}

/// Whether `fact` is worded as a rule.
pub fn is_explicit_rule(fact: &Fact) -> bool {
    fact.readiness >= READY_AT || fact.intent == Intent::Lasting
}

/// Returns, for each of `clusters`, the index of the stronger cluster that it paraphrases. `may_join` says whether
/// the cluster at an index may get a parent.
pub fn assign_paraphrase_parents(
    clusters: &[FactCluster],
    may_join: impl Fn(usize) -> bool,
) -> Vec<Option<usize>> {
    let is_paraphrase_eligible = |cluster: &FactCluster| {
        !cluster.is_temporary()
            && (cluster.score() >= MIN_PARAPHRASE_SCORE || cluster.facts.iter().any(is_paraphrase_candidate))
    };
    let counted = clusters.iter().enumerate().filter(|(_, cluster)| is_paraphrase_eligible(cluster));
    let mut order: Vec<_> = counted
        .map(|(cluster_index, cluster)| {
            let is_explicit = cluster.score() >= PROPOSE_AT && cluster.facts.iter().any(is_explicit_rule);
            (is_explicit, cluster.score(), cluster_index)
        })
        .collect();
    order.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
    let (mut index, mut parents) = (StatementIndex::<usize>::default(), vec![None; clusters.len()]);
    for (is_explicit, _, cluster_index) in order {
        let FactCluster { statement, facts, .. } = &clusters[cluster_index];
        if !is_explicit && may_join(cluster_index) {
            let mut candidates = index.find_candidates(statement);
            let parent = candidates.find(|(candidate, _)| statement.is_paraphrase_of(candidate));
            parents[cluster_index] =
                parent.map(|(_, &parent)| parent).filter(|_| !facts.iter().any(has_relative_date));
        }
        if parents[cluster_index].is_none() && !statement.is_empty() {
            index.insert(statement.clone(), cluster_index);
        }
    }
    parents
}

/// Whether `fact` has a relative date. Two occurrences of "ship it tomorrow" mean different days.
fn has_relative_date(fact: &Fact) -> bool {
    text::resolve_relative_dates(&fact.quote, Date::constant(2000, 1, 1)) != fact.quote
}

/// Returns the probability that at least one session states a rule (a noisy-OR of each session's best score).
pub fn combine_session_scores<'a>(facts: impl Iterator<Item = &'a Fact>) -> f32 {
    let (mut seen_quotes, mut best) = (HashSet::default(), BTreeMap::<_, f32>::new());
    for fact in facts.filter(|fact| fact.intent != Intent::Temporary) {
        // An identical quote is usually a routine request or pasted text, so it scores only if it is a practice
        // question.
        let fact_score = if seen_quotes.insert(&fact.quote) { fact.score } else { 0.0 };
        let min_score = if is_practice_question(fact) { QUESTION_SCORE } else { 0.0 };
        let best = best.entry(fact.source.session.as_ref().unwrap_or(&fact.source.path)).or_default();
        *best = best.max(fact_score).max(min_score);
    }
    let mut scores: Vec<_> = best.into_values().collect();
    scores.sort_by(|a, b| b.total_cmp(a));
    let max_score = scores.first().map_or(0.0, |best| best.max(MAX_COMBINED_SCORE));
    let sum = scores
        .into_iter()
        .take(MAX_COMBINED_SESSION_COUNT)
        .fold(0.0_f32, |sum, score| sum + score * (1.0 - sum));
    sum.min(max_score)
}
