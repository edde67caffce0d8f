//! Selects the facts that may create, join or supersede a rule, and caches them per turn.

use std::borrow::Borrow;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet, quality};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::cluster::{MIN_CLUSTER_SCORE, is_paraphrase_candidate};
use super::proposal::count_sessions;
use super::wording::RuleText;
use crate::facts::{Fact, Intent, MemoryType, Ranker};
use crate::lexicon::phrases;
use crate::similarity::Statement;
use crate::turns::Turn;

/// Minimum number of sessions, each with a different request, in which a clause must recur to count as an
/// instruction.
const MIN_RECURRING_SESSION_COUNT: usize = 5;
/// Minimum score of a recurring clause. The session boost then raises it above the proposal threshold.
const RECURRING_SCORE: f32 = 0.3;

const TURNS_PER_BATCH: usize = 64;
/// Maximum length of a low-scoring fact that may repeat or supersede a rule.
const MAX_SUPPORTING_BYTES: usize = 160;

/// Whether `fact` may add evidence to a rule, withdraw one, refer to one or report a change to one.
fn is_supporting_fact(fact: &Fact) -> bool {
    // This keyword check avoids parsing every sentence as a statement.
    let reports_a_change = || phrases!("reports_change").is_match(&fact.quote);
    matches!(fact.intent, Intent::Forget | Intent::PointsBack)
        || (fact.quote.len() <= MAX_SUPPORTING_BYTES && (fact.correction || reports_a_change()))
}

/// Ranks `turns` and returns the facts that may be relevant, in order. Each depends only on its own turn.
pub fn rank_candidates(
    ranker: &Ranker,
    turns: &[impl Borrow<Turn> + Sync],
    cluster_threshold: f32,
) -> Vec<RankedFact> {
    // Filtering per batch limits peak memory, because most facts are dropped.
    let batches = turns.par_chunks(TURNS_PER_BATCH).enumerate().flat_map_iter(|(batch, turns)| {
        let facts = ranker.rank_turns(turns, 0.0);
        let fingerprints: Vec<_> = (0..facts.len())
            .map(|index| {
                is_short_first_or_last_fact(&facts, index).then(|| compute_fingerprint(&facts[index]))
            })
            .collect();
        facts.into_iter().zip(fingerprints).filter_map(move |(mut fact, fingerprint)| {
            let may_paraphrase = is_paraphrase_candidate(&fact);
            fact.turn += batch * TURNS_PER_BATCH;
            let is_relevant = fact.score >= cluster_threshold
                || fact.correction
                || may_paraphrase
                || is_supporting_fact(&fact);
            (is_relevant || fingerprint.is_some()).then_some(RankedFact { fact, fingerprint, is_relevant })
        })
    });
    batches.collect()
}

/// Returns the `candidates` that are relevant or, after boosting recurring clauses, reach `cluster_threshold`.
pub fn select_relevant_facts(
    mut candidates: Vec<RankedFact>,
    turns: &[Turn],
    cluster_threshold: f32,
) -> Vec<Fact> {
    boost_recurring_clauses(&mut candidates, turns);
    candidates
        .into_par_iter()
        .filter(|ranked| ranked.is_relevant || ranked.fact.score >= cluster_threshold)
        .map(|ranked| ranked.fact)
        .collect()
}

/// Whether `fact` can create, join or supersede a cluster.
pub fn is_cluster_candidate(fact: &Fact, cluster_threshold: f32) -> bool {
    fact.score >= cluster_threshold || is_supporting_fact(fact)
}

#[derive(Debug)]
pub struct RankedFact {
    pub fact: Fact,
    /// Hash of the quote, if the fact may be a recurring clause.
    pub fingerprint: Option<u64>,
    pub is_relevant: bool,
}

/// Whether `facts[index]` is a short first or last fact of a turn that has several.
fn is_short_first_or_last_fact(facts: &[Fact], index: usize) -> bool {
    let fact = &facts[index];
    let shares_turn = |other: Option<usize>| {
        other.and_then(|index| facts.get(index)).is_some_and(|other| other.turn == fact.turn)
    };
    shares_turn(index.checked_sub(1)) != shares_turn(Some(index + 1))
        && fact.quote.len() <= MAX_SUPPORTING_BYTES
        && matches!(fact.intent, Intent::Unstated | Intent::Lasting)
}

/// Raises the score of each clause that starts or ends many different requests.
fn boost_recurring_clauses(candidates: &mut [RankedFact], turns: &[Turn]) {
    let in_project = |ranked: &RankedFact| {
        Some(FixedState::default().hash_one((&ranked.fact.project, ranked.fingerprint?)))
    };
    let mut boundary_clauses: Vec<_> = candidates
        .iter()
        .enumerate()
        .filter_map(|(index, ranked)| Some((in_project(ranked)?, index)))
        .collect();
    boundary_clauses.par_sort_unstable();
    for same in
        boundary_clauses.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() >= MIN_RECURRING_SESSION_COUNT)
    {
        if is_recurring_instruction(
            &same.iter().map(|&(_, index)| &candidates[index].fact).collect::<Vec<_>>(),
            turns,
        ) {
            for &(_, index) in same {
                candidates[index].fact.score = candidates[index].fact.score.max(RECURRING_SCORE);
            }
        }
    }
}

fn compute_fingerprint(fact: &Fact) -> u64 {
    let normalized = fact.quote.trim_end_matches(['.', '!', '。', '！']).to_ascii_lowercase();
    FixedState::default().hash_one(normalized)
}

fn is_recurring_instruction(occurrences: &[&Fact], turns: &[Turn]) -> bool {
    // A prompt that is repeated verbatim counts once.
    let mut requests = HashSet::default();
    let is_new_request = |fact: &&&Fact| turns.get(fact.turn).is_some_and(|turn| requests.insert(&turn.text));
    count_sessions(occurrences.iter().filter(is_new_request).map(|fact| &fact.source))
        >= MIN_RECURRING_SESSION_COUNT
        && occurrences.first().is_some_and(|fact| {
            // A digit or an `@` mention indicates a log line or a template.
            !fact.quote.contains(|character: char| character.is_ascii_digit() || character == '@')
                && Statement::new(&fact.quote).word_count() >= 2
                && RuleText::from_quote(&fact.quote, None, None).is_standalone
        })
}

/// The results of one ranker, by turn key.
#[derive(Debug, Default)]
pub struct RankingCache(RwLock<HashMap<u64, Vec<CachedSegment>>>);

/// The serializable ranking results of one transcript: spans and scores, without text.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TranscriptRanking(Vec<(u64, Vec<CachedSegment>)>);

/// A [`RankedFact`] without the fields that its turn provides.
#[derive(Debug, Serialize, Deserialize)]
struct CachedSegment {
    span: Range<usize>,
    kind: MemoryType,
    score: f32,
    plainness: f32,
    readiness: f32,
    correction: bool,
    intent: Intent,
    fingerprint: Option<u64>,
    is_relevant: bool,
}

impl CachedSegment {
    fn from_ranked_fact(RankedFact { fact, fingerprint, is_relevant }: RankedFact) -> Self {
        let Fact { span, kind, score, plainness, readiness, correction, intent, .. } = fact;
        Self { span, kind, score, plainness, readiness, correction, intent, fingerprint, is_relevant }
    }

    fn to_ranked_fact(&self, turn: &Turn) -> Option<RankedFact> {
        let Self { kind, score, plainness, readiness, correction, intent, fingerprint, is_relevant, .. } =
            *self;
        let (quote, span) = (turn.text.get(self.span.clone())?.to_owned(), self.span.clone());
        let (project, source) = (turn.project.clone(), turn.source.clone());
        let fact = Fact {
            quote,
            kind,
            score,
            plainness,
            readiness,
            correction,
            project,
            source,
            intent,
            turn: 0,
            span,
        };
        Some(RankedFact { fact, fingerprint, is_relevant })
    }
}

impl TranscriptRanking {
    /// Drops the results of turns not in `turns`, and ranks the missing ones. Returns whether any was ranked.
    pub fn update_for_turns(&mut self, turns: &[&Turn], ranker: &Ranker) -> bool {
        let mut keys: Vec<_> = turns.iter().map(|&turn| (compute_turn_key(turn), turn)).collect();
        keys.sort_by_key(|&(key, _)| key);
        keys.dedup_by_key(|&mut (key, _)| key);
        self.0.retain(|(old, _)| keys.binary_search_by_key(old, |&(key, _)| key).is_ok());
        keys.retain(|(key, _)| self.0.binary_search_by_key(key, |&(old, _)| old).is_err());

        let (known, unseen) = (self.0.len(), Vec::from_iter(keys.iter().map(|&(_, turn)| turn)));
        self.0.extend(keys.iter().map(|&(key, _)| (key, Vec::new())));
        for candidate in rank_candidates(ranker, &unseen, MIN_CLUSTER_SCORE) {
            self.0[known + candidate.fact.turn].1.push(CachedSegment::from_ranked_fact(candidate));
        }
        self.0.sort_by_key(|&(key, _)| key);
        !keys.is_empty()
    }
}

impl RankingCache {
    /// Adds `ranked`, which must come from the same ranker.
    pub fn insert_ranking(&self, ranked: TranscriptRanking) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).extend(ranked.0);
    }

    /// Like [`rank_candidates`], but ranks only the turns that are not cached.
    pub(super) fn get_or_rank(&self, ranker: &Ranker, turns: &[Turn], min_score: f32) -> Vec<RankedFact> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if known.is_empty() || min_score != MIN_CLUSTER_SCORE {
            return rank_candidates(ranker, turns, min_score);
        }
        let get_turn_facts = |(turn_index, turn): (usize, &Turn)| {
            let cached = known
                .get(&compute_turn_key(turn))
                .and_then(|all| all.iter().map(|segment| segment.to_ranked_fact(turn)).collect());
            let found =
                cached.unwrap_or_else(|| rank_candidates(ranker, &turns[turn_index..=turn_index], min_score));
            found
                .into_iter()
                .map(move |ranked| RankedFact { fact: Fact { turn: turn_index, ..ranked.fact }, ..ranked })
        };
        turns.par_iter().enumerate().flat_map_iter(get_turn_facts).collect()
    }
}

/// Hashes the fields of `turn` that the ranker may read. `before` is not among them, and a scan may skip it.
pub(super) fn compute_turn_key(turn: &Turn) -> u64 {
    let Turn { text, after, channel, agent, interrupted, saved_to, .. } = turn;
    quality::FixedState::default().hash_one((text, after, channel, agent, interrupted, saved_to))
}
