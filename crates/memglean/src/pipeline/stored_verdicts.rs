//! The results of earlier judged runs: the proposals that a judge kept, and the turns that it finished with.

use std::collections::BTreeSet;

use anyhow::Result;
use foldhash::HashSet;
use memglean_core::propose::{Evidence, Proposal};
use memglean_core::turns::Turn;

use super::UnreconciledProposal;
use super::decisions::QuoteIndex;
use super::judged_turns::{
    EvidenceTurnIndex, JudgedTurn, JudgedTurns, load_judged_turns, recover_judged_turns, store_judged_turns,
};
use super::skill::SKILL_JUDGE_NAME;
use crate::environment::Context;
use crate::events::WarningKind;
use crate::history::History;
use crate::judge::TriageState;
use crate::storage::ledger::{CacheTable, Ledger, has_cached_verdicts};

/// What the ledger holds of earlier judged runs.
#[derive(Default)]
pub struct StoredVerdicts {
    /// The newest is first, because a later run may have merged proposals that an earlier one kept separate.
    pub proposals: Vec<Proposal>,
    turns: JudgedTurns,
}

impl StoredVerdicts {
    pub fn load(ledger: &Ledger) -> Result<Self> {
        let rows = ledger.list_cached_values(CacheTable::Judged)?;
        let proposals = rows.into_iter().rev().map(|(_, proposal)| proposal).collect();
        Ok(Self { proposals, turns: load_judged_turns(ledger)? })
    }

    /// For each of `candidates`, the judges that have seen the turn of its last quote. Empty if one of its exact
    /// quotes is new to every judge.
    pub fn list_candidate_judges(
        &self,
        context: &Context,
        history: &History,
        candidates: &[UnreconciledProposal],
    ) -> Vec<Vec<String>> {
        if !has_cached_verdicts(&context.state_dir) {
            return vec![Vec::new(); candidates.len()];
        }
        let turn_index = EvidenceTurnIndex::new(history.iterate_evidence_turns());
        let cited_ids = turn_index.collect_turn_ids(self.proposals.iter().flat_map(iterate_citations));
        let candidate_ids =
            turn_index.collect_turn_ids(candidates.iter().flat_map(|candidate| candidate.exact_evidence()));
        let is_unrecorded =
            |turn: &&Turn| candidate_ids.contains(&*turn.id) && !self.turns.contains_key(&turn.id);
        let recovered = self.recover_turns(
            context,
            history.iterate_evidence_turns().filter(is_unrecorded).cloned().collect(),
        );
        let find_record = |evidence: &Evidence| {
            let turn = turn_index.find_turn(evidence)?;
            let record = self.turns.get(&turn.id).or_else(|| recovered.get(&turn.id))?;
            // A proposal is erased while its transcript is missing, which is no verdict against it.
            let is_erased = record.is_cited && !cited_ids.contains(&*turn.id);
            (!is_erased && record.includes_quote(turn, &evidence.quote)).then_some(record)
        };
        let list_judges = |candidate: &UnreconciledProposal| {
            let records: Option<Vec<_>> = candidate.exact_evidence().map(find_record).collect();
            Some(records?.last()?.judges.clone())
        };
        candidates.iter().map(|candidate| list_judges(candidate).unwrap_or_default()).collect()
    }

    fn recover_turns(&self, context: &Context, turns: Vec<Turn>) -> JudgedTurns {
        if turns.is_empty() {
            return JudgedTurns::default();
        }
        let models: BTreeSet<_> =
            self.proposals.iter().filter_map(|proposal| proposal.judged_by.as_deref()).collect();
        recover_judged_turns(context, turns, &index_citations(&self.proposals), &Vec::from_iter(models))
            .unwrap_or_else(|error| {
                context.emit_warning(
                    WarningKind::Storage,
                    format_args!("cannot read the judge's cached verdicts: {error}"),
                );
                JudgedTurns::default()
            })
    }
}

/// The quotes that `proposal` accounts for.
fn iterate_citations(proposal: &Proposal) -> impl Iterator<Item = &Evidence> {
    proposal.evidence.iter().chain(&proposal.replaces).chain(&proposal.withdrawn_by)
}

/// Maps each quote that one of `proposals` accounts for to the index of that proposal.
pub fn index_citations<'a>(proposals: impl IntoIterator<Item = &'a Proposal>) -> QuoteIndex {
    let mut quotes = QuoteIndex::default();
    proposals
        .into_iter()
        .zip(0..)
        .for_each(|(proposal, index)| quotes.insert_all(iterate_citations(proposal), index));
    quotes
}

/// One judge's completed work on a history.
pub struct JudgedRun<'a> {
    /// The judge's `judged_by` name.
    pub judge: &'a str,
    pub triage: &'a TriageState<'a>,
    /// The indices of the turns that the result covers, if they have a final verdict in `triage`.
    pub turn_indices: Vec<usize>,
    /// The proposals of the same history without a judge.
    pub offline: &'a [Proposal],
}

impl JudgedRun<'_> {
    /// Adds the evidence from before the time range to the judged `candidates`, and stores them and the judged turns in
    /// `ledger`. Deletes the stored proposals that this run has dropped.
    pub fn store_results(
        &self,
        context: &Context,
        ledger: &Ledger,
        history: &History,
        candidates: &mut [UnreconciledProposal],
    ) -> Result<()> {
        let stored = StoredVerdicts::load(ledger)?;
        add_earlier_evidence(
            context,
            history,
            candidates,
            &Vec::from_iter(stored.proposals.iter().chain(self.offline)),
        );
        let turn_index = EvidenceTurnIndex::new(history.turns.iter());
        let cited_ids =
            turn_index.collect_turn_ids(candidates.iter().flat_map(|candidate| iterate_citations(candidate)));
        let (mut changed_records, mut dropped_ids) = (JudgedTurns::default(), HashSet::default());
        // The skill's verdicts are all valid, and are cached only after this call.
        let is_final = |index: &&usize| {
            self.judge == SKILL_JUDGE_NAME || self.triage.get_final_verdict(**index).is_some()
        };
        for &index in self.turn_indices.iter().filter(is_final) {
            let (turn, mut record) =
                (&history.turns[index], JudgedTurn::from_triage(self.triage, index, &history.turns[index]));
            let old_record = stored.turns.get(&turn.id);
            record.judges = old_record.map(|record| record.judges.clone()).unwrap_or_default();
            record.is_cited = cited_ids.contains(&*turn.id);
            if !record.judges.iter().any(|judge| judge == self.judge) {
                record.judges.push(self.judge.to_owned());
            }
            // A cached verdict must not overrule the later one of another judge.
            if record.judges.last().is_some_and(|judge| judge == self.judge) {
                dropped_ids.extend((!record.is_cited).then_some(&*turn.id));
                changed_records.extend((old_record != Some(&record)).then(|| (turn.id.clone(), record)));
            }
        }
        let is_dropped = |proposal: &&Proposal| {
            let is_turn_dropped = |turn: &Turn| {
                // Without a record, it is unknown whether another judge's verdict is older.
                let is_older =
                    stored.turns.contains_key(&turn.id) || proposal.judged_by.as_deref() == Some(self.judge);
                is_older && dropped_ids.contains(&*turn.id)
            };
            proposal
                .exact_evidence()
                .all(|evidence| turn_index.find_turn(evidence).is_some_and(is_turn_dropped))
        };
        let deletions: Vec<_> = stored
            .proposals
            .iter()
            .filter(is_dropped)
            .map(|proposal| (proposal.id.clone(), None::<Proposal>))
            .collect();
        ledger.erase_cached_text(&deletions, &[])?;
        let rows: Vec<_> =
            candidates.iter().map(|UnreconciledProposal(proposal)| (proposal.id.clone(), proposal)).collect();
        ledger.put_cached_values(CacheTable::Judged, &rows)?;
        // Stored last, so that an interrupted run cannot mark a kept rule as dropped.
        store_judged_turns(ledger, &changed_records)
    }
}

/// Merges into each of `candidates` the quotes from before the time range of the `proposals` that share a quote with
/// it. The judge did not receive those.
fn add_earlier_evidence(
    context: &Context,
    history: &History,
    candidates: &mut [UnreconciledProposal],
    proposals: &[&Proposal],
) {
    let is_earlier = |evidence: &Evidence| history.precedes_time_range(evidence.source.time);
    let mut quotes = QuoteIndex::default();
    for (index, proposal) in proposals.iter().enumerate() {
        if iterate_citations(proposal).any(is_earlier) {
            quotes.insert_all(proposal.exact_evidence(), index);
        }
    }
    for UnreconciledProposal(candidate) in candidates {
        let indices: BTreeSet<_> =
            candidate.evidence.iter().flat_map(|evidence| quotes.find_overlapping(evidence)).collect();
        for index in indices {
            let (mut earlier, cited) = (Proposal::default(), index_citations([&*candidate]));
            let select_quotes = |quotes: &[Evidence]| {
                quotes
                    .iter()
                    .filter(|evidence| is_earlier(evidence) && !cited.contains(evidence))
                    .cloned()
                    .collect::<Vec<_>>()
            };
            (earlier.evidence, earlier.replaces) =
                (select_quotes(&proposals[index].evidence), select_quotes(&proposals[index].replaces));
            candidate.merge(&earlier);
            candidate.refresh_body(context.now.time_zone());
        }
    }
}
