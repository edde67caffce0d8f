//! Runs the pipeline with a judge: triage of the turns, clustering of the kept facts, then rewriting.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memglean_core::facts::{Fact, PROPOSE_AT};
use memglean_core::propose::{Evidence, Proposal, Proposer};

use super::reconcile::ReconcileOptions;
use super::stored_verdicts::JudgedRun;
use super::verdicts::apply_rewrite_verdicts;
use super::{
    MemoryAndLedgerSnapshot, ProposeOptions, UnreconciledProposal, append_stored_candidates,
    extract_candidates, load_and_reconcile,
};
use crate::environment::Context;
use crate::history::History;
use crate::judge::{Judge, TriageState};
use crate::storage::ledger::Ledger;
use crate::text::format_count;

/// Returns the proposals that `judge` selects and rewrites, and stores them for later offline runs. The judge
/// sees every turn that an offline proposal cites.
pub fn generate_judged_proposals(
    context: &Context,
    history: &History,
    snapshot: &mut MemoryAndLedgerSnapshot,
    judge: &Judge,
    options: &ProposeOptions,
) -> Result<Vec<Proposal>> {
    let offline = generate_unjudged_proposals(context, history, snapshot, options.min_score.min(PROPOSE_AT))?;
    if history.turns.is_empty() {
        return Ok(offline);
    }
    let ledger = Ledger::open_or_create(&context.state_dir)?;
    let facts = context.load_ranker()?.facts(&history.turns, 0.0);
    let mut triage = judge.load_triage_state(Some(&ledger), history, &facts)?;
    let is_incremental = options.on_partial_result.is_some();
    let plan = judge.prepare_triage(&triage, &offline, is_incremental)?;

    // The recipient of partial results accepts and rejects proposals while the judge's requests are in flight.
    let refresh_snapshot = |snapshot: &mut MemoryAndLedgerSnapshot| -> Result<()> {
        if is_incremental {
            *snapshot = MemoryAndLedgerSnapshot::load(context)?;
        }
        Ok(())
    };
    let mut rewrite_kept_facts = |triage: &TriageState| -> Result<Vec<Proposal>> {
        refresh_snapshot(snapshot)?;
        // The judge must see both a rule and its opposite, to tell a complaint from a reversal.
        let proposer = history.build_proposer(context, 0.0)?.without_supersession();
        let proposals = cluster_facts_with_proposer(
            context,
            history,
            snapshot,
            proposer,
            triage.collect_kept_facts(),
            &offline,
        );
        snapshot.load_history_projects(context, history, proposals.iter().map(|proposal| &*proposal.project));
        let decisions = snapshot.decisions.as_slice();
        let verdicts = judge.request_rewrite_verdicts(&ledger, history, &proposals, decisions, |root| {
            snapshot.get_project(root)
        })?;
        let mut candidates =
            apply_rewrite_verdicts(&proposals, &verdicts, judge.model(), context.now.time_zone());
        let turn_indices = (0..history.turns.len()).collect();
        let run = JudgedRun { judge: judge.model(), triage, turn_indices, offline: &offline };
        run.store_results(context, &ledger, history, &mut candidates)?;
        append_stored_candidates(context, history, &ledger, options.min_score, &mut candidates)?;
        refresh_snapshot(snapshot)?;
        Ok(load_and_reconcile(context, history, snapshot, candidates, ReconcileOptions::default()))
    };

    let mut remaining_count = plan.rounds.iter().map(Vec::len).sum();
    for turn_indices in &plan.rounds {
        // Before the first round, the partial result comes from the cached verdicts of earlier runs.
        if let Some(on_partial_result) = options.on_partial_result.filter(|_| triage.has_kept_statements()) {
            on_partial_result(rewrite_kept_facts(&triage)?, remaining_count);
        }
        judge.request_triage_verdicts(&ledger, &mut triage, turn_indices)?;
        remaining_count -= turn_indices.len();
    }
    if plan.deferred_count > 0 {
        let turns = format_count(plan.deferred_count, "less likely turn");
        context.emit_status(format_args!("Later runs send the other {turns}, as the budget allows."));
    }
    rewrite_kept_facts(&triage)
}

/// The offline proposals of `history`, ignoring stored verdicts.
pub fn generate_unjudged_proposals(
    context: &Context,
    history: &History,
    snapshot: &mut MemoryAndLedgerSnapshot,
    min_score: f32,
) -> Result<Vec<Proposal>> {
    let candidates = extract_candidates(context, history, min_score)?;
    Ok(load_and_reconcile(context, history, snapshot, candidates, ReconcileOptions::default()))
}

/// Clusters `kept_facts` into reconciled proposals that also have the IDs of the matching `offline` proposals.
/// Paraphrases stay separate, because the judge merges those.
pub fn cluster_kept_facts(
    context: &Context,
    history: &History,
    snapshot: &mut MemoryAndLedgerSnapshot,
    kept_facts: Vec<Fact>,
    offline: &[Proposal],
) -> Result<Vec<Proposal>> {
    let proposer = history.build_proposer(context, 0.0)?;
    Ok(cluster_facts_with_proposer(context, history, snapshot, proposer, kept_facts, offline))
}

fn cluster_facts_with_proposer(
    context: &Context,
    history: &History,
    snapshot: &mut MemoryAndLedgerSnapshot,
    proposer: Proposer,
    kept_facts: Vec<Fact>,
    offline: &[Proposal],
) -> Vec<Proposal> {
    let kept_quotes: HashSet<_> =
        kept_facts.iter().map(|fact| (fact.project.clone(), fact.quote.clone())).collect();
    let proposer = proposer.without_paraphrase_merging();
    let clusters = proposer.build_proposals(&history.turns, kept_facts, &history.other_project_turns);
    let options = ReconcileOptions { restores_missing_files: false, ..ReconcileOptions::default() };
    let mut proposals = load_and_reconcile(
        context,
        history,
        snapshot,
        clusters.into_iter().map(UnreconciledProposal).collect(),
        options,
    );
    // Removes the unmatched decisions that reconciliation appends.
    proposals.retain(|proposal| {
        let is_kept =
            |evidence: &Evidence| kept_quotes.contains(&(proposal.project.clone(), evidence.quote.clone()));
        proposal.evidence.iter().any(is_kept)
    });
    inherit_offline_ids(&mut proposals, offline);
    proposals
}

/// Adds the IDs of the `offline` proposals with overlapping quotes as aliases. A judge may quote more or less of
/// a sentence than the ranker, and a rejection of the offline ID must still apply.
fn inherit_offline_ids(proposals: &mut [Proposal], offline: &[Proposal]) {
    let mut by_line: HashMap<_, Vec<(&str, &Proposal)>> = HashMap::default();
    for proposal in offline {
        for Evidence { quote, source, .. } in &proposal.evidence {
            by_line.entry((source.path.clone(), source.line)).or_default().push((quote, proposal));
        }
    }
    let find_duplicates = |proposal: &Proposal| {
        let overlapping = proposal.evidence.iter().flat_map(|Evidence { quote, source, .. }| {
            let same_line = by_line.get(&(source.path.clone(), source.line)).into_iter().flatten();
            same_line.filter(|(other, _)| other.contains(quote.as_str()) || quote.contains(other))
        });
        let mut duplicates: Vec<&Proposal> = overlapping.map(|(_, duplicate)| *duplicate).collect();
        duplicates.sort_by_key(|duplicate| &duplicate.id);
        duplicates.dedup_by_key(|duplicate| &duplicate.id);
        duplicates
    };
    let duplicate_lists: Vec<_> = proposals.iter().map(find_duplicates).collect();
    let mut match_counts: HashMap<&str, usize> = HashMap::default();
    duplicate_lists
        .iter()
        .flatten()
        .for_each(|duplicate| *match_counts.entry(&duplicate.id).or_default() += 1);
    for (proposal, duplicates) in proposals.iter_mut().zip(duplicate_lists) {
        proposal.everywhere |= duplicates.iter().any(|duplicate| duplicate.everywhere);
        // With a shared ID, a decision on one proposal would also cover the other.
        let unshared = duplicates.into_iter().filter(|duplicate| match_counts[duplicate.id.as_str()] == 1);
        proposal.aliases.extend(unshared.flat_map(Proposal::ids).map(str::to_owned));
        proposal.update_identity();
    }
}
