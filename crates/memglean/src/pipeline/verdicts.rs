//! The second stage: applies a judge's verdicts to candidates, either stored ones or those of the current run.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use jiff::tz::TimeZone;
use memglean_core::facts::PROPOSE_AT;
use memglean_core::propose::Proposal;
use memglean_core::similarity::{Relation, Statement, StatementIndex};

use super::UnreconciledProposal;
use super::decisions::QuoteIndex;
use super::reconcile::HistoryScope;
use super::skill::SKILL_JUDGE_NAME;
use super::stored_verdicts::{StoredVerdicts, index_citations};
use crate::environment::Context;
use crate::history::History;
use crate::judge::RewriteVerdict;

/// Replaces each of the offline `candidates` that a judge has rewritten, adds the rules that only a judge found,
/// removes those that it found superseded, and sets `dropped_by` on the others that it has seen.
pub fn apply_verdicts(
    context: &Context,
    history: &History,
    mut candidates: Vec<UnreconciledProposal>,
    verdicts: &StoredVerdicts,
) -> Vec<UnreconciledProposal> {
    let judged_proposals: Vec<_> = (verdicts.proposals.iter())
        .filter_map(|proposal| history.orphaned_evidence.remove_from(context, proposal.clone()))
        .map(|proposal| proposal.mask_secrets(&context.masker))
        .collect();
    let judged_quotes = index_citations(&judged_proposals);
    let candidate_judges = verdicts.list_candidate_judges(context, history, &candidates);
    // Whether a judge has decided what each candidate supersedes. The skill compares no rules.
    let mut is_compared = Vec::new();
    for (UnreconciledProposal(candidate), mut judges) in candidates.iter_mut().zip(candidate_judges) {
        let is_kept = candidate.exact_evidence().any(|evidence| judged_quotes.contains(evidence));
        let has_comparing_judge = judges.iter().any(|judge| judge != SKILL_JUDGE_NAME);
        candidate.dropped_by = judges.pop().filter(|_| !is_kept);
        is_compared.push(has_comparing_judge || candidate.dropped_by.is_some());
        if is_compared.last() == Some(&true) {
            candidate.replaces.retain(|evidence| !judged_quotes.contains(evidence));
        }
    }
    if judged_proposals.is_empty() {
        return candidates;
    }
    let (offline, scope) =
        (CandidateIndex::new(&candidates, &is_compared), HistoryScope::new(context, history));
    let (mut merged, mut replaced_indices) = (Vec::new(), HashSet::default());
    let (mut seen_ids, mut seen_quotes) = (HashSet::default(), QuoteIndex::default());
    let mut superseded_quotes = QuoteIndex::default();
    for (index, judged) in judged_proposals.iter().enumerate() {
        if history.includes_time(judged.latest_evidence_time()) {
            superseded_quotes.insert_all(&judged.replaces, index);
        }
        if seen_ids.contains(&*judged.id)
            || judged.evidence.iter().any(|evidence| seen_quotes.contains(evidence))
        {
            continue;
        }
        seen_ids.extend(judged.ids());
        seen_quotes.insert_all(&judged.evidence, index);
        let duplicate_indices = offline.find_duplicates(judged);
        let is_current = !duplicate_indices.is_empty()
            || scope.includes(&judged.project, judged.evidence.iter().map(|evidence| &evidence.source))
                && !offline.supersedes_proposal(judged);
        let duplicates = duplicate_indices.iter().map(|&index| &*candidates[index]);
        if is_current
            && let Some(proposal) = merge_new_offline_evidence(judged, duplicates, context.now.time_zone())
        {
            replaced_indices.extend(duplicate_indices);
            merged.push(UnreconciledProposal(proposal));
        }
    }
    let remaining = candidates.into_iter().enumerate().filter(|(index, _)| !replaced_indices.contains(index));
    merged.extend(remaining.map(|(_, candidate)| candidate));
    merged
        .retain(|candidate| !candidate.evidence.last().is_some_and(|last| superseded_quotes.contains(last)));
    merged
}

/// Returns `judged` with the evidence that its offline `duplicates` have gained. `None` if later evidence
/// refers to another date, which makes the judged text obsolete.
fn merge_new_offline_evidence<'a>(
    judged: &Proposal,
    duplicates: impl Iterator<Item = &'a Proposal>,
    zone: &TimeZone,
) -> Option<Proposal> {
    let mut cited_quotes = QuoteIndex::default();
    cited_quotes.insert_all(judged.evidence.iter().chain(&judged.replaces), 0);
    let mut proposal = judged.clone();
    for mut duplicate in duplicates.cloned() {
        duplicate.evidence.retain(|evidence| !cited_quotes.contains(evidence));
        duplicate.replaces.retain(|evidence| !cited_quotes.contains(evidence));
        if let Some(judged_time) = judged.latest_evidence_time() {
            for later in duplicate.evidence.iter().filter(|evidence| evidence.source.time > Some(judged_time))
            {
                if later.has_different_date_at(judged_time, zone) {
                    return None;
                }
                proposal.withdrawn_by.take_if(|withdrawal| withdrawal.source.time < later.source.time);
            }
        }
        proposal.withdrawn_by = duplicate.withdrawn_by.take().or(proposal.withdrawn_by);
        proposal.project = duplicate.project.clone();
        proposal.merge(&duplicate);
    }
    // The score must equal that of the judged run.
    proposal.score = judged.score;
    proposal.aliases.push(judged.id.clone());
    proposal.update_identity();
    proposal.refresh_body(zone);
    Some(proposal)
}

/// Maps IDs, quotes and statements to indices into the offline candidates.
#[derive(Default)]
struct CandidateIndex<'a> {
    candidates: &'a [UnreconciledProposal],
    by_id: HashMap<&'a str, usize>,
    by_quote: QuoteIndex,
    by_replaced_quote: QuoteIndex,
    by_project: HashMap<&'a str, StatementIndex<usize>>,
}

impl<'a> CandidateIndex<'a> {
    /// A candidate for which `is_compared` is true contradicts no judged proposal.
    fn new(candidates: &'a [UnreconciledProposal], is_compared: &[bool]) -> Self {
        let mut offline = Self { candidates, ..Self::default() };
        for (index, candidate) in candidates.iter().enumerate() {
            offline.by_id.extend(candidate.ids().map(|id| (id, index)));
            offline.by_quote.insert_all(candidate.exact_evidence(), index);
            offline.by_replaced_quote.insert_all(&candidate.replaces, index);
            if candidate.score >= PROPOSE_AT && !is_compared[index] {
                offline
                    .by_project
                    .entry(&candidate.project)
                    .or_default()
                    .insert(candidate.statement(), index);
            }
        }
        offline
    }

    /// The sorted indices of the candidates that share an ID or a quote with `judged`.
    fn find_duplicates(&self, judged: &Proposal) -> Vec<usize> {
        let mut indices: Vec<_> = judged.ids().filter_map(|id| self.by_id.get(id)).copied().collect();
        indices.extend(judged.evidence.iter().flat_map(|evidence| self.by_quote.find_overlapping(evidence)));
        indices.sort_unstable();
        indices.dedup();
        indices
    }

    /// Whether a candidate replaces `judged`, or contradicts it and is no older.
    fn supersedes_proposal(&self, judged: &Proposal) -> bool {
        let Some(last_evidence) = judged.evidence.last() else { return false };
        let is_contradicted = |statement: Statement| {
            let statements = self.by_project.get(&*judged.project).into_iter();
            statements.flat_map(|statements| statements.find_related(&statement)).any(|(relation, &index)| {
                relation == Relation::Opposite
                    && self.candidates[index].latest_evidence_time() >= judged.latest_evidence_time()
            })
        };
        self.by_replaced_quote.contains(last_evidence)
            || is_contradicted(judged.statement())
            || is_contradicted(Statement::new(&last_evidence.quote))
    }
}

/// Merges, supersedes, drops and rewrites `proposals` according to `verdicts`, which `model` gave in the same
/// order. A proposal without a verdict is kept unchanged. A link is ignored if it merges two opposite rules,
/// neither of which is a complaint, or makes an earlier rule replace a later one.
pub fn apply_rewrite_verdicts(
    proposals: &[Proposal],
    verdicts: &[Option<RewriteVerdict>],
    model: &str,
    zone: &TimeZone,
) -> Vec<UnreconciledProposal> {
    let default_verdict = RewriteVerdict { keep: true, ..RewriteVerdict::default() };
    let verdicts: Vec<_> =
        verdicts.iter().map(|verdict| verdict.as_ref().unwrap_or(&default_verdict)).collect();
    let index_by_id: HashMap<&str, usize> = proposals
        .iter()
        .zip(0..)
        .flat_map(|(proposal, index)| proposal.ids().map(move |id| (id, index)))
        .collect();
    let find_index = |id: &Option<String>| index_by_id.get(id.as_deref()?).copied();

    let mut group_ids: Vec<usize> = (0..proposals.len()).collect();
    for (index, verdict) in verdicts.iter().enumerate() {
        if verdict.same_as != verdict.replaces
            && let Some(other) = find_index(&verdict.same_as)
            // A complaint names what the rule forbids, so its words may read as the opposite.
            && (verdict.is_complaint || verdicts[other].is_complaint || proposals[index].statement().relation(&proposals[other].statement()) != Relation::Opposite)
        {
            let (old_id, new_id) = (group_ids[index], group_ids[other]);
            group_ids.iter_mut().filter(|id| **id == old_id).for_each(|id| *id = new_id);
        }
    }
    let mut members = BTreeMap::<usize, Vec<_>>::new();
    for (index, &group_id) in group_ids.iter().enumerate() {
        members.entry(group_id).or_default().push((&proposals[index], verdicts[index]));
    }
    let mut groups: BTreeMap<_, _> =
        members.into_iter().map(|(id, members)| (id, MergedCandidate::from_members(members))).collect();

    let get_time = |group_id: &usize| groups[group_id].proposal.latest_evidence_time();
    let mut supersessions: Vec<(usize, usize)> = (verdicts.iter().zip((0..).map(Some)))
        .flat_map(|(verdict, index)| {
            [index.zip(find_index(&verdict.replaces)), find_index(&verdict.replaced_by).zip(index)]
        })
        .flatten()
        .map(|(later, earlier)| (group_ids[later], group_ids[earlier]))
        .filter(|(later, earlier)| get_time(earlier) < get_time(later))
        .collect();
    supersessions.sort_by_key(|(later, _)| get_time(later));
    for (later, earlier) in supersessions {
        if let Some(mut later_group) = groups.remove(&later) {
            let withdrawn = groups.remove(&earlier).and_then(|group| later_group.supersede_group(group));
            groups.extend(withdrawn.map(|group| (earlier, group)));
            groups.insert(later, later_group);
        }
    }
    groups.into_values().filter_map(|group| group.into_candidate(model, zone)).collect()
}

/// The merged proposal and merged verdict of the candidates that state one rule.
struct MergedCandidate {
    proposal: Proposal,
    verdict: RewriteVerdict,
}

impl MergedCandidate {
    /// The latest kept member supplies the text, unless it is a complaint. The others supply the fields that it lacks.
    fn from_members(mut members: Vec<(&Proposal, &RewriteVerdict)>) -> Self {
        members.sort_by_key(|(proposal, verdict)| {
            (verdict.keep, !verdict.is_complaint, proposal.latest_evidence_time())
        });
        let (mut proposal, mut verdict) =
            members.pop().map(|(a, b)| (a.clone(), b.clone())).unwrap_or_default();
        for (other, other_verdict) in members.into_iter().rev() {
            proposal.merge(other);
            proposal.known_in = proposal.known_in.or_else(|| other.known_in.clone());
            proposal.aliases.extend(other_verdict.rejected_as.clone());
            verdict.known_in = verdict.known_in.or_else(|| other_verdict.known_in.clone());
            if verdict.rule.is_none() {
                (verdict.rule, verdict.name) = (other_verdict.rule.clone(), other_verdict.name.clone());
            }
            verdict.why = verdict.why.or_else(|| other_verdict.why.clone());
            verdict.how = verdict.how.or_else(|| other_verdict.how.clone());
        }
        proposal.known_in = proposal.known_in.or(verdict.known_in.take());
        // The alias makes the earlier rejection cover this proposal.
        proposal.aliases.extend(verdict.rejected_as.take());
        proposal.update_identity();
        Self { proposal, verdict }
    }

    /// Moves the evidence of `earlier` into `replaces`. If this group is not kept, it is only a withdrawal, and
    /// `earlier` is returned as withdrawn instead.
    fn supersede_group(&mut self, mut earlier: Self) -> Option<Self> {
        if !self.verdict.keep {
            earlier.proposal.withdrawn_by = self.proposal.evidence.last().cloned();
            return Some(earlier);
        }
        self.proposal.replaces.extend(earlier.proposal.replaces.into_iter().chain(earlier.proposal.evidence));
        self.proposal.replaces.sort_by_key(|evidence| evidence.source.time);
        None
    }

    /// `None` if the judge dropped the rule and no saved rule states it.
    fn into_candidate(self, model: &str, zone: &TimeZone) -> Option<UnreconciledProposal> {
        let Self { mut proposal, verdict } = self;
        if !verdict.keep && proposal.known_in.is_none() {
            return None;
        }
        if !verdict.apply_wording(&mut proposal, model, zone) && proposal.known_in.is_some() {
            proposal.judged_by = Some(model.to_owned());
        }
        Some(UnreconciledProposal(proposal))
    }
}
