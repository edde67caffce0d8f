//! Runs the stages from turns to entries, marks the rules common to several projects, and sorts the result.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use jiff::tz::TimeZone;

use super::draft::{self, MiningOptions, compute_cluster_threshold};
use super::selection::{RankingCache, compute_turn_key, select_relevant_facts};
use super::supersession::TurnNavigator;
use super::{Draft, Entry, Proposal};
use crate::facts::{Fact, Intent, PROPOSE_AT, Ranker};
use crate::similarity::{Relation, StatementIndex};
use crate::turns::{Source, Turn};

/// Finds the rules in the user's turns, and renders them as memory entries.
#[derive(Debug)]
pub struct Proposer {
    ranker: Ranker,
    options: MiningOptions,
    cache: Arc<RankingCache>,
}

impl Default for Proposer {
    fn default() -> Self {
        Self::new(Ranker::default())
    }
}

impl Proposer {
    /// Creates a proposer that scores sentences with `ranker`.
    pub fn new(ranker: Ranker) -> Self {
        let options = MiningOptions {
            time_zone: TimeZone::UTC,
            min_score: PROPOSE_AT,
            merges_paraphrases: true,
            applies_reversals: true,
        };
        Self { ranker, options, cache: Arc::default() }
    }

    /// Sets the time zone in which dates are printed and relative dates are resolved. The default is UTC.
    pub fn time_zone(self, time_zone: TimeZone) -> Self {
        Self { options: MiningOptions { time_zone, ..self.options }, ..self }
    }

    /// Sets the minimum score of a proposal. The default is [`PROPOSE_AT`].
    pub fn min_score(self, min_score: f32) -> Self {
        Self { options: MiningOptions { min_score, ..self.options }, ..self }
    }

    /// Merges only equivalent statements, for candidates that a judge will merge further.
    #[doc(hidden)]
    pub fn without_paraphrase_merging(self) -> Self {
        Self { options: MiningOptions { merges_paraphrases: false, ..self.options }, ..self }
    }

    /// Keeps both of two opposite rules, for a judge to compare. A request to forget still withdraws a rule.
    #[doc(hidden)]
    pub fn without_supersession(self) -> Self {
        Self { options: MiningOptions { applies_reversals: false, ..self.options }, ..self }
    }

    /// Skips ranking the turns in `cache`, which must have been filled by the same ranker.
    #[doc(hidden)]
    pub fn cache(self, cache: Arc<RankingCache>) -> Self {
        Self { cache, ..self }
    }

    /// Returns the entries for `turns`, which must be oldest first. They are sorted by most recent project, then by
    /// descending score.
    ///
    /// Reversed and withdrawn rules are omitted. No memory directory is read, so rules that are already saved are
    /// included.
    pub fn entries(&self, turns: &[Turn]) -> Vec<Entry> {
        let mut proposals = self.build_proposals(turns, self.extract_facts(turns), &[]);
        proposals.retain(|proposal| proposal.withdrawn_by.is_none());
        sort_proposals(&mut proposals, "");
        proposals.into_iter().map(|proposal| Entry::new(proposal, &self.options.time_zone)).collect()
    }

    /// Returns all facts of [`Ranker::facts`] that reach the minimum score, and some lower ones.
    #[doc(hidden)]
    pub fn score_facts(&self, turns: &[Turn]) -> Vec<Fact> {
        let candidates =
            self.cache.get_or_rank(&self.ranker, turns, compute_cluster_threshold(self.options.min_score));
        candidates.into_iter().map(|candidate| candidate.fact).collect()
    }

    /// Returns every correction, and the facts that may create, join or supersede a proposal.
    #[doc(hidden)]
    pub fn extract_facts(&self, turns: &[Turn]) -> Vec<Fact> {
        let cluster_threshold = compute_cluster_threshold(self.options.min_score);
        let mut facts = select_relevant_facts(
            self.cache.get_or_rank(&self.ranker, turns, cluster_threshold),
            turns,
            cluster_threshold,
        );
        let conversation = TurnNavigator::new(turns);
        let requests = facts.iter().filter(|fact| fact.intent == Intent::PointsBack);
        let referenced_facts: Vec<_> =
            requests.filter_map(|request| conversation.find_referenced_fact(request, &self.ranker)).collect();
        facts.extend(referenced_facts);
        facts
    }

    /// Returns the unsorted proposals for `facts` of `turns`. `other_turns` only counts towards `everywhere`.
    #[doc(hidden)]
    pub fn build_proposals(&self, turns: &[Turn], facts: Vec<Fact>, other_turns: &[Turn]) -> Vec<Proposal> {
        finalize_drafts(draft::build_drafts(turns, facts, &self.options), || self.build_drafts(other_turns))
    }

    /// Returns the drafts for `turns`, ordered by project. A project's drafts depend only on its own turns.
    #[doc(hidden)]
    pub fn build_drafts(&self, turns: &[Turn]) -> Vec<Draft> {
        draft::build_drafts(turns, self.extract_facts(turns), &self.options)
    }

    /// Hashes every input of [`Self::build_drafts`] for one project's `turns`.
    #[doc(hidden)]
    pub fn compute_cache_key(&self, turns: &[&Turn]) -> u64 {
        let MiningOptions { time_zone, min_score, merges_paraphrases, applies_reversals } = &self.options;
        let mut hasher = FixedState::default().build_hasher();
        (self.ranker.cache_key(), min_score.to_bits(), merges_paraphrases, applies_reversals)
            .hash(&mut hasher);
        for &turn in turns {
            let Source { path, line, session, uuid, time, agent } = &turn.source;
            let offset = time.map(|time| time_zone.to_offset(time));
            (compute_turn_key(turn), path, line, session, uuid, time, offset, agent).hash(&mut hasher);
            turn.saved_texts.iter().for_each(|saved| (&saved.path, &saved.text).hash(&mut hasher));
        }
        hasher.finish()
    }
}

const MIN_GLOBAL_PROJECT_COUNT: usize = 3;

/// Converts `drafts` to proposals and sets `everywhere`. `load_other_drafts` returns the drafts of the projects that
/// are counted but not listed; it is not called if `drafts` is empty.
pub fn finalize_drafts(
    mut drafts: Vec<Draft>,
    load_other_drafts: impl FnOnce() -> Vec<Draft>,
) -> Vec<Proposal> {
    if !drafts.is_empty() {
        mark_cross_project_rules(&mut drafts, &load_other_drafts());
    }
    drafts.into_iter().map(Draft::into_proposal).collect()
}

fn mark_cross_project_rules(drafts: &mut [Draft], other_drafts: &[Draft]) {
    let mut all: Vec<_> = drafts.iter().chain(other_drafts).enumerate().collect();
    all.retain(|(_, draft)| draft.proposal.withdrawn_by.is_none());
    // Sorting makes the groups independent of which projects are listed.
    all.sort_by_key(|(_, draft)| draft.project());
    if all.chunk_by(|(_, a), (_, b)| a.project() == b.project()).count() < MIN_GLOBAL_PROJECT_COUNT {
        return;
    }
    let mut index = StatementIndex::<usize>::default();
    let mut groups: Vec<(HashSet<&str>, Vec<usize>)> = Vec::new();
    for (draft_index, Draft { proposal, statement, .. }) in all {
        let same = index.find_related(statement).find(|(relation, _)| *relation == Relation::Same);
        let group = same.map(|(_, &group)| group).unwrap_or(groups.len());
        if group == groups.len() {
            index.insert(statement.clone(), group);
            groups.push(Default::default());
        }
        groups[group].0.insert(&proposal.project);
        groups[group].1.push(draft_index);
    }
    // An unknown project is not counted, because it may be one of the others.
    let count_known_projects =
        |projects: &HashSet<&str>| projects.iter().filter(|project| !project.is_empty()).count();
    let widespread =
        groups.into_iter().filter(|(projects, _)| count_known_projects(projects) >= MIN_GLOBAL_PROJECT_COUNT);
    for draft_index in widespread.flat_map(|(_, members)| members).collect::<Vec<_>>() {
        if let Some(draft) = drafts.get_mut(draft_index) {
            draft.proposal.everywhere = true;
        }
    }
}

/// Sorts `proposals` by project (`current_project` first, then the most recent), and by descending score within each.
/// Restored text is last in its project, and projects that have only restored text are last.
pub fn sort_proposals(proposals: &mut [Proposal], current_project: &str) {
    let mut project_summaries = HashMap::default();
    for proposal in proposals.iter() {
        let (latest, has_rule) = project_summaries.entry(proposal.project.clone()).or_insert((None, false));
        *has_rule |= !proposal.restored;
        *latest = proposal.latest_evidence_time().max(*latest);
    }
    let mut projects: Vec<_> = project_summaries.into_iter().collect();
    projects.sort_by_key(|(project, (time, has_rule))| {
        (**project != *current_project, !has_rule, Reverse(*time), project.clone())
    });
    let project_ranks: HashMap<_, _> =
        projects.into_iter().enumerate().map(|(rank, (project, _))| (project, rank)).collect();
    proposals.sort_by_cached_key(|proposal| {
        // Non-negative floats order as their bit patterns do.
        (
            project_ranks.get(&proposal.project).copied(),
            proposal.restored,
            Reverse((proposal.score.to_bits(), proposal.sessions, proposal.latest_evidence_time())),
            proposal.id.clone(),
        )
    });
}
