//! Builds the draft proposals of each project from its facts, and merges those of one turn that share a subject.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;
use jiff::tz::TimeZone;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::attribution::{SaveAttribution, attribute_files_to_clusters, boost_score_if_saved};
use super::cluster::{
    ClusterSet, FactCluster, MIN_CLUSTER_SCORE, assign_paraphrase_parents, combine_session_scores,
    is_paraphrase_candidate,
};
use super::complaints::{extract_complaints, group_complaints_by_cluster};
use super::isolation::is_context_independent;
use super::restatement::is_restatement;
use super::selection::is_cluster_candidate;
use super::supersession::{ClusterSupersession, TurnNavigator, apply_reversals, apply_withdrawals};
use super::wording::RuleText;
use super::{AmbiguousSave, Evidence, Proposal, count_sessions};
use crate::facts::{Fact, Intent, MemoryType, PROPOSE_AT, READY_AT};
use crate::similarity::{Relation, Statement, is_hard_rule};
use crate::text::{self, is_unspaced_script};
use crate::turns::Turn;

/// A proposal derived from one project's turns, before comparison with other projects and with memory. Its serialized
/// form is valid only for the same build.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub(super) proposal: Proposal,
    /// The statement of the proposal's cluster.
    pub(super) statement: Statement,
    /// `saved_to` and `ambiguous_saves`, which `Proposal` does not serialize.
    saves: (Vec<String>, Vec<AmbiguousSave>),
}

impl Draft {
    pub(super) fn new(mut proposal: Proposal, statement: Statement) -> Self {
        let saves = (std::mem::take(&mut proposal.saved_to), std::mem::take(&mut proposal.ambiguous_saves));
        Self { proposal, statement, saves }
    }

    /// Root of the draft's repository.
    pub fn project(&self) -> &str {
        &self.proposal.project
    }

    /// Paths of the transcripts that the draft quotes.
    pub fn transcript_paths(&self) -> impl Iterator<Item = &str> {
        let Proposal { evidence, replaces, withdrawn_by, .. } = &self.proposal;
        evidence.iter().chain(replaces).chain(withdrawn_by).map(|evidence| &*evidence.source.path)
    }

    pub(super) fn into_proposal(self) -> Proposal {
        Proposal { saved_to: self.saves.0, ambiguous_saves: self.saves.1, ..self.proposal }
    }
}

/// Maximum number of a cluster's quotes that are tried as its text.
const MAX_WORDING_CANDIDATE_COUNT: usize = 6;
/// Minimum product of readiness and score for a ready proposal.
const MIN_CONFIDENCE: f32 = 0.8;
/// The same minimum for a rule that says "always", "from now on" or the like, or was stated in several sessions.
const MIN_LASTING_CONFIDENCE: f32 = 0.5;
/// The score of a plain statement is capped too low for [`MIN_CONFIDENCE`], so this plainness also suffices.
const SUFFICIENT_PLAINNESS: f32 = 0.965;
/// Readiness that suffices at any score.
const SUFFICIENT_READINESS: f32 = 0.975;
/// A quote of at most this many columns cannot contain the details of a task, so the following lower minimums
/// suffice.
const MAX_SHORT_WIDTH: usize = 28;
const MIN_SHORT_PLAINNESS: f32 = 0.8;
const MIN_SHORT_READINESS: f32 = 0.85;

/// Options for building drafts.
#[derive(Debug, Clone)]
pub struct MiningOptions {
    pub time_zone: TimeZone,
    pub min_score: f32,
    /// Whether paraphrases and related sentences of one turn are merged, in addition to equivalent statements.
    pub merges_paraphrases: bool,
    /// Whether a later rule replaces an earlier, opposite one.
    pub applies_reversals: bool,
}

/// Builds the drafts for `facts`, which index `turns`, ordered by project.
pub fn build_drafts(turns: &[Turn], facts: Vec<Fact>, options: &MiningOptions) -> Vec<Draft> {
    let mut by_project = BTreeMap::<_, Vec<_>>::new();
    for fact in facts.into_iter().filter(|fact| fact.intent != Intent::PointsBack) {
        by_project.entry(fact.project.clone()).or_default().push(fact);
    }
    let MiningOptions { ref time_zone, min_score, merges_paraphrases, applies_reversals } = *options;
    let builder = DraftBuilder {
        conversation: TurnNavigator::new(turns),
        time_zone,
        min_score,
        merges_paraphrases,
        applies_reversals,
    };
    by_project.into_par_iter().flat_map(|(_, facts)| builder.build_project_drafts(facts)).collect()
}

/// Returns the minimum score at which a fact creates a cluster.
pub fn compute_cluster_threshold(min_score: f32) -> f32 {
    min_score.min(MIN_CLUSTER_SCORE)
}

struct DraftBuilder<'a> {
    conversation: TurnNavigator<'a>,
    time_zone: &'a TimeZone,
    min_score: f32,
    merges_paraphrases: bool,
    applies_reversals: bool,
}

impl DraftBuilder<'_> {
    fn build_project_drafts(&self, facts: Vec<Fact>) -> Vec<Draft> {
        let (requests, mut facts): (Vec<_>, Vec<_>) =
            facts.into_iter().partition(|fact| fact.intent == Intent::Forget);
        facts.retain(|fact| fact.turn < self.conversation.turns.len());
        facts.sort_by_key(|fact| fact.turn);
        let (turns, cluster_threshold) = (self.conversation.turns, compute_cluster_threshold(self.min_score));
        let is_relevant =
            |fact: &Fact| is_cluster_candidate(fact, cluster_threshold) || is_paraphrase_candidate(fact);
        let parse_fact = |fact: Fact| {
            let statement = Statement::new(&fact.quote);
            (fact, statement)
        };
        let mut facts: Vec<_> = facts.into_par_iter().filter(is_relevant).map(parse_fact).collect();
        let complaints =
            if self.merges_paraphrases { extract_complaints(&mut facts, turns) } else { Vec::new() };
        let (facts, weak): (Vec<_>, Vec<_>) =
            facts.into_iter().partition(|(fact, _)| is_cluster_candidate(fact, cluster_threshold));
        let (cluster_set, unclustered) = ClusterSet::from_facts(facts, cluster_threshold);
        let mut states = apply_withdrawals(&cluster_set, &requests, &self.conversation);
        if self.applies_reversals {
            apply_reversals(&cluster_set, &mut states, &self.conversation);
        }
        let mut saved = attribute_files_to_clusters(&cluster_set.clusters, turns);

        // Weak facts are added after supersession, so that they neither cause nor prevent a reversal.
        let mut clusters = cluster_set.clusters;
        let weak = unclustered.into_iter().chain(weak).filter(|(fact, _)| is_paraphrase_candidate(fact));
        clusters.extend(weak.map(|(fact, statement)| FactCluster::new(fact, statement)));
        states.resize(clusters.len(), ClusterSupersession::default());
        saved.resize(clusters.len(), SaveAttribution::default());
        let may_join = |cluster_index: usize| {
            self.merges_paraphrases
                && states[cluster_index].is_unaffected()
                && saved[cluster_index].certain.is_empty()
        };
        let parents = assign_paraphrase_parents(&clusters, may_join);
        let mut paraphrases = group_complaints_by_cluster(&complaints, &clusters, &parents);
        for (cluster, parent) in clusters.iter().zip(&parents) {
            parent.iter().for_each(|&parent| paraphrases[parent].extend(&cluster.facts));
        }

        let active = (0..clusters.len())
            .into_par_iter()
            .filter(|&cluster_index| parents[cluster_index].is_none() && !states[cluster_index].is_replaced);
        let mut pending: Vec<_> = active
            .filter_map(|cluster_index| {
                self.build_pending_proposal(
                    &clusters[cluster_index],
                    &paraphrases[cluster_index],
                    &states[cluster_index],
                    &saved[cluster_index],
                )
            })
            .collect();
        if self.merges_paraphrases {
            pending = merge_same_turn_proposals(pending, turns);
        }
        pending.into_par_iter().map(|pending| self.finalize_proposal(pending)).collect()
    }

    fn build_pending_proposal(
        &self,
        cluster: &FactCluster,
        paraphrases: &[&Fact],
        state: &ClusterSupersession,
        saved: &SaveAttribution,
    ) -> Option<PendingProposal> {
        let (best, last) = (cluster.best_fact()?, cluster.facts.last()?);
        let cluster_score = boost_score_if_saved(cluster.score(), &saved.certain).max(state.inherited_score);
        let all = cluster.facts.iter().chain(paraphrases.iter().copied());
        let has_single_occurrence = cluster.facts.len() + paraphrases.len() == 1;
        let score = if has_single_occurrence {
            cluster_score
        } else {
            cluster_score.max(combine_session_scores(all))
        };
        let score = if state.is_exception { score.min(MIN_CLUSTER_SCORE) } else { score };
        if score < self.min_score {
            return None;
        }
        // Every statement of a rule that passes only by combined scores is exact evidence, so its IDs do not depend
        // on which one scores best.
        let is_habit = cluster_score < PROPOSE_AT;
        let mut seen: HashSet<_> = cluster.facts.iter().map(|fact| fact.turn).collect();
        let paraphrases = paraphrases.iter().filter(|fact| seen.insert(fact.turn));
        let paraphrases = paraphrases.map(|&fact| {
            let mention = !is_restatement(fact, &cluster.statement);
            Evidence { loose: mention || !is_habit, mention, ..fact.into() }
        });
        let proposal = Proposal {
            kind: best.kind,
            score: (score * 1000.0).ceil() / 1000.0,
            project: best.project.clone(),
            evidence: cluster.facts.iter().map(Evidence::from).chain(paraphrases).collect(),
            replaces: state.replaces.clone(),
            withdrawn_by: state.withdrawn_by.clone(),
            saved_to: saved.certain.clone(),
            ambiguous_saves: saved.ambiguous.clone(),
            ..Proposal::default()
        };
        let occurrence_count =
            count_sessions(cluster.facts.iter().map(|fact| &fact.source)) + state.replaces.len();
        let (wording, readiness) = self.select_best_wording(cluster, occurrence_count)?;
        Some(PendingProposal {
            proposal,
            wording,
            readiness,
            statement: cluster.statement.clone(),
            location: (last.turn, last.span.clone()),
            is_mergeable: cluster.facts.len() == 1 && state.is_unaffected() && !cluster.is_temporary(),
        })
    }

    fn finalize_proposal(
        &self,
        PendingProposal { mut proposal, wording, readiness, statement, .. }: PendingProposal,
    ) -> Draft {
        proposal.update_identity();
        proposal.set_rule_text(self.time_zone, &wording.rule, wording.reason.as_deref(), None);
        proposal.needs_wording = !(wording.is_standalone && readiness.is_ready());
        Draft::new(proposal, statement)
    }

    /// Returns the text of the best standalone quote of `cluster`, with the first reason found in any tried quote.
    ///
    /// Readiness is multiplied by `occurrence_count`, because repetition is evidence that the rule is worth saving.
    fn select_best_wording(
        &self,
        cluster: &FactCluster,
        occurrence_count: usize,
    ) -> Option<(RuleText, ReadinessConditions)> {
        let mut facts: Vec<_> = cluster.facts.iter().rev().collect();
        // If "next Friday" is repeated a month later, only the latest occurrence gives the right date.
        let latest = Evidence::from(*facts.first()?);
        let is_outdated = |time| latest.has_different_date_at(time, self.time_zone);
        if cluster.facts.len() > 1 && cluster.facts[0].source.time.is_some_and(is_outdated) {
            facts.truncate(1);
        }
        let is_fact_isolated =
            |fact: &Fact| is_context_independent(&self.conversation.turns[fact.turn].text, &fact.span);
        // The latest occurrence may limit or retract what an earlier one stated on its own.
        let is_latest_isolated = is_fact_isolated(facts[0]);
        facts.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut quotes = HashSet::default();
        let distinct =
            facts.into_iter().filter(|fact| quotes.insert(&fact.quote)).take(MAX_WORDING_CANDIDATE_COUNT);
        let build_wording = |fact: &Fact| {
            let next_sentence = self.conversation.get_next_sentence(fact);
            let day = fact.source.time.map(|time| self.time_zone.to_datetime(time).date());
            let wording = RuleText::from_quote(&fact.quote, next_sentence, day);
            let is_ready = fact.readiness * occurrence_count.max(1) as f32 >= READY_AT;
            let readiness = ReadinessConditions {
                is_confident: has_confident_scores(fact, occurrence_count),
                is_isolated: is_latest_isolated && is_fact_isolated(fact),
            };
            (RuleText { is_standalone: is_ready && wording.is_standalone, ..wording }, readiness)
        };
        let wordings: Vec<_> = distinct.map(build_wording).collect();
        let reason = wordings.iter().find_map(|(wording, _)| wording.reason.clone());
        let (best, readiness) = wordings.into_iter().min_by_key(|(wording, readiness)| {
            (
                !wording.is_standalone,
                !readiness.is_ready(),
                wording.is_quoted_speech(),
                wording.mentions_user(),
            )
        })?;
        Some((RuleText { reason: best.reason.or(reason), ..best }, readiness))
    }
}

/// Whether the ranker's estimates for `fact`, stated `occurrence_count` times, are high enough to call it ready.
fn has_confident_scores(fact: &Fact, occurrence_count: usize) -> bool {
    let confidence = (fact.readiness * occurrence_count.max(1) as f32).min(1.0) * fact.score;
    let is_lasting = fact.intent == Intent::Lasting || occurrence_count > 1;
    confidence >= if is_lasting { MIN_LASTING_CONFIDENCE } else { MIN_CONFIDENCE }
        || fact.plainness >= SUFFICIENT_PLAINNESS
        || fact.readiness >= SUFFICIENT_READINESS
        || fact.plainness >= MIN_SHORT_PLAINNESS
            && fact.readiness >= MIN_SHORT_READINESS
            && text::display_width(&fact.quote) <= MAX_SHORT_WIDTH
}

/// Maximum combined display width of two rules that are joined into one description.
const MAX_JOINED_COLUMNS: usize = 170;
/// A turn with more proposals is treated as a document, and its proposals are not merged.
const MAX_TURN_PROPOSAL_COUNT: usize = 12;

/// A proposal whose description and body are not set yet.
struct PendingProposal {
    proposal: Proposal,
    wording: RuleText,
    readiness: ReadinessConditions,
    statement: Statement,
    /// Turn index and byte range of the last occurrence.
    location: (usize, Range<usize>),
    /// The rule occurs in one turn only, and is not involved in supersession.
    is_mergeable: bool,
}

/// The conditions for a ready proposal, in addition to a standalone text.
#[derive(Debug, Clone, Copy)]
struct ReadinessConditions {
    /// The ranker's estimates for the worded quote reach the threshold.
    is_confident: bool,
    /// No text that the description omits can qualify it.
    is_isolated: bool,
}

impl ReadinessConditions {
    fn is_ready(self) -> bool {
        self.is_confident && self.is_isolated
    }
}

fn merge_same_turn_proposals(all: Vec<PendingProposal>, turns: &[Turn]) -> Vec<PendingProposal> {
    let mut by_turn = BTreeMap::<usize, Vec<PendingProposal>>::new();
    all.into_iter().for_each(|pending| by_turn.entry(pending.location.0).or_default().push(pending));
    let mut merged = Vec::<PendingProposal>::new();
    for (turn, mut turn_proposals) in by_turn {
        let Some(turn) = turns.get(turn).filter(|_| turn_proposals.len() <= MAX_TURN_PROPOSAL_COUNT) else {
            merged.append(&mut turn_proposals);
            continue;
        };
        turn_proposals.sort_by(|a, b| {
            (a.is_mergeable.cmp(&b.is_mergeable))
                .then(b.is_standalone_line().cmp(&a.is_standalone_line()))
                .then(b.is_feedback().cmp(&a.is_feedback()))
                .then(b.proposal.score.total_cmp(&a.proposal.score))
        });
        let first = merged.len();
        for next in turn_proposals {
            match merged[first..].iter_mut().find(|main| next.should_merge_into(main, &turn.text)) {
                Some(main) => main.merge_from(next, &turn.text),
                None => merged.push(next),
            }
        }
    }
    merged
}

impl PendingProposal {
    fn should_merge_into(&self, main: &Self, turn: &str) -> bool {
        let (ours, theirs) = (&self.location.1, &main.location.1);
        let between = turn.get(ours.end.min(theirs.end)..ours.start.max(theirs.start)).unwrap_or_default();
        // The lines of a list are separate rules.
        if !self.is_mergeable || main.proposal.withdrawn_by.is_some() || between.contains('\n') {
            return false;
        }
        let (own, other) = (&self.statement, &main.statement);
        if self.is_reason_for(main) {
            return true;
        }
        let is_one_rule = if self.must_keep_text_on_merge() {
            // The text is joined to the description, so that no rule appears only as evidence.
            main.is_self_contained() && self.fits_on_line_with(main) && own.complements(other)
        } else {
            own.shares_subject(other)
                || (own.compute_coverage(other) > 0.0 && !is_hard_rule(&self.wording.rule))
        };
        is_one_rule && own.relation(other) != Relation::Opposite
    }

    fn is_feedback(&self) -> bool {
        self.proposal.kind == MemoryType::Feedback
    }

    /// Whether merging must keep this rule's text in the description.
    fn must_keep_text_on_merge(&self) -> bool {
        self.is_standalone_line() || (is_hard_rule(&self.wording.rule) && self.is_self_contained())
    }

    /// Whether the text has no reference to the conversation, regardless of readiness.
    fn is_self_contained(&self) -> bool {
        !self.wording.is_quoted_speech() && RuleText::from_quote(&self.wording.rule, None, None).is_standalone
    }

    fn is_standalone_line(&self) -> bool {
        self.wording.is_standalone && !self.wording.is_quoted_speech()
    }

    fn is_reason_for(&self, main: &Self) -> bool {
        let contains_statement =
            |reason: &String| Statement::new(reason).compute_coverage(&self.statement) > 0.8;
        main.wording.reason.as_ref().is_some_and(contains_statement)
    }

    fn fits_on_line_with(&self, main: &Self) -> bool {
        text::display_width(&self.wording.rule) + text::display_width(&main.wording.rule)
            <= MAX_JOINED_COLUMNS
    }

    /// Whether the two segments are adjacent, and isolated when taken together.
    fn is_isolated_with(&self, other: &Self, turn_text: &str) -> bool {
        let (own_span, other_span) = (&self.location.1, &other.location.1);
        let gap = own_span.end.min(other_span.end)..own_span.start.max(other_span.start);
        let union = own_span.start.min(other_span.start)..own_span.end.max(other_span.end);
        self.is_mergeable
            && turn_text.get(gap).is_some_and(|gap| !gap.contains(char::is_alphanumeric))
            && is_context_independent(turn_text, &union)
    }

    fn merge_from(&mut self, other: Self, turn_text: &str) {
        if other.must_keep_text_on_merge() && !other.is_reason_for(self) {
            let mut lines = [&self.wording.rule, &other.wording.rule];
            if other.location.1.start < self.location.1.start {
                lines.reverse();
            }
            let separator = if lines[0].contains(is_unspaced_script) { "。" } else { ". " };
            self.wording.rule = format!("{}{separator}{}", lines[0], lines[1]);
            self.readiness.is_isolated = self.is_isolated_with(&other, turn_text);
        }
        self.wording.reason = self.wording.reason.take().or(other.wording.reason);
        self.proposal.merge(&other.proposal);
    }
}
