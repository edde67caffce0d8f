//! Converts a history into proposals, in three stages that return values and read no file:
//! [`extract_candidates`], [`apply_verdicts`] and [`reconcile_candidates`].
//!
//! [`generate_proposals`] loads their input into a [`MemoryAndLedgerSnapshot`] and runs them, offline or with a judge.

mod complaints;
mod decisions;
pub mod expiring;
mod judged;
mod judged_turns;
mod reconcile;
mod restore;
pub mod skill;
mod snapshot;
mod stored_verdicts;
mod verdicts;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use memglean_core::facts::PROPOSE_AT;
use memglean_core::propose::{Proposal, finalize_drafts};

pub use self::decisions::DecisionIndex;
pub use self::reconcile::compare_with_memory;
use self::reconcile::{ReconcileOptions, reconcile_candidates};
pub use self::snapshot::MemoryAndLedgerSnapshot;
use self::stored_verdicts::{StoredVerdicts, index_citations};
use self::verdicts::apply_verdicts;
use crate::environment::Context;
use crate::history::History;
use crate::judge::Judge;
use crate::storage::ledger::Ledger;

/// A proposal whose status and citations are not current, because it has not been reconciled with a [`MemoryAndLedgerSnapshot`].
#[derive(Debug, Clone)]
pub struct UnreconciledProposal(Proposal);

impl From<Proposal> for UnreconciledProposal {
    fn from(proposal: Proposal) -> Self {
        Self(proposal)
    }
}

impl Deref for UnreconciledProposal {
    type Target = Proposal;

    fn deref(&self) -> &Proposal {
        &self.0
    }
}

/// Receives all proposals that the judge has finished, and the number of turns that it has yet to see.
pub type PartialResultHandler<'a> = &'a dyn Fn(Vec<Proposal>, usize);

/// The parameters of [`generate_proposals`].
#[derive(Clone, Copy)]
pub struct ProposeOptions<'a> {
    /// Minimum score of an offline candidate.
    pub min_score: f32,
    /// Selects and rewrites the candidates. Without it, only stored verdicts apply and nothing is sent.
    pub judge: Option<&'a Judge<'a>>,
    /// Makes the judge work in rounds, and is called between them.
    pub on_partial_result: Option<PartialResultHandler<'a>>,
    /// The IDs that the caller will look up. If each is the full ID of an offline candidate, only the projects
    /// of those candidates are loaded and returned.
    pub target_ids: &'a [String],
}

impl Default for ProposeOptions<'_> {
    fn default() -> Self {
        Self { min_score: PROPOSE_AT, judge: None, on_partial_result: None, target_ids: &[] }
    }
}

/// Returns the proposals of `history` with any status, in display order, and loads their projects into
/// `snapshot`. If an implicit judge fails, it emits a warning and returns the offline proposals.
pub fn generate_proposals(
    context: &Context,
    history: &History,
    snapshot: &mut MemoryAndLedgerSnapshot,
    options: &ProposeOptions,
) -> Result<Vec<Proposal>> {
    if let Some(judge) = options.judge {
        let result = judged::generate_judged_proposals(context, history, snapshot, judge, options);
        if let Some(proposals) = judge.downgrade_error_to_warning(result)? {
            return Ok(proposals);
        }
        // The rounds before the failure may have stored verdicts.
        *snapshot = MemoryAndLedgerSnapshot::load(context)?;
    }
    let candidates = extract_candidates(context, history, options.min_score)?;
    let mut candidates = apply_verdicts(context, history, candidates, &snapshot.verdicts);
    let projects = find_target_projects(&candidates, options.target_ids);
    let options = ReconcileOptions { projects: projects.as_ref(), ..ReconcileOptions::default() };
    candidates.retain(|candidate| options.includes_project(&candidate.project));
    Ok(load_and_reconcile(context, history, snapshot, candidates, options))
}

/// The proposals that judges have written, newest first. Their text is not masked with the current patterns.
pub fn load_judged_proposals(context: &Context) -> Result<Vec<Proposal>> {
    let ledger = Ledger::open(&context.state_dir)?;
    Ok(ledger.as_ref().map(StoredVerdicts::load).transpose()?.unwrap_or_default().proposals)
}

/// The first stage: mines the turns of `history`, including those before its time range, for rules that score at least `min_score`.
pub fn extract_candidates(
    context: &Context,
    history: &History,
    min_score: f32,
) -> Result<Vec<UnreconciledProposal>> {
    let proposer = history.build_proposer(context, min_score)?;
    let turns = history.collect_evidence_turns();
    let mine_drafts = |turns| history.mine_drafts(context, &proposer, min_score, turns);
    let proposals = finalize_drafts(mine_drafts(&turns), || mine_drafts(&history.other_project_turns));
    Ok(proposals.into_iter().map(UnreconciledProposal).collect())
}

/// Appends to the `judged` candidates of one run those that were dropped, and those that another judge has kept.
fn append_stored_candidates(
    context: &Context,
    history: &History,
    ledger: &Ledger,
    min_score: f32,
    judged: &mut Vec<UnreconciledProposal>,
) -> Result<()> {
    let offline = extract_candidates(context, history, min_score)?;
    let mut stored = apply_verdicts(context, history, offline, &StoredVerdicts::load(ledger)?);
    let judged_quotes = index_citations(judged.iter().map(Deref::deref));
    stored.retain(|candidate| {
        (candidate.dropped_by.is_some() || candidate.judged_by.is_some())
            && !candidate.exact_evidence().any(|evidence| judged_quotes.contains(evidence))
    });
    judged.append(&mut stored);
    Ok(())
}

/// As [`resolve_with_verdicts`], but `Proposal::related` stays empty.
pub fn resolve_candidates(
    context: &Context,
    history: &History,
    snapshot: &mut MemoryAndLedgerSnapshot,
    candidates: Vec<UnreconciledProposal>,
) -> Vec<Proposal> {
    let candidates = apply_verdicts(context, history, candidates, &snapshot.verdicts);
    let options = ReconcileOptions {
        finds_related_rules: false,
        resolves_complaints: false,
        ..ReconcileOptions::default()
    };
    load_and_reconcile(context, history, snapshot, candidates, options)
}

/// Loads the projects of `candidates` into `snapshot` and runs the last two stages.
pub fn resolve_with_verdicts(
    context: &Context,
    history: &History,
    snapshot: &mut MemoryAndLedgerSnapshot,
    candidates: Vec<UnreconciledProposal>,
) -> Vec<Proposal> {
    let candidates = apply_verdicts(context, history, candidates, &snapshot.verdicts);
    load_and_reconcile(context, history, snapshot, candidates, ReconcileOptions::default())
}

/// Loads the projects that [`reconcile_candidates`] needs, warns of their unreadable files, and calls it.
fn load_and_reconcile(
    context: &Context,
    history: &History,
    snapshot: &mut MemoryAndLedgerSnapshot,
    mut candidates: Vec<UnreconciledProposal>,
    options: ReconcileOptions,
) -> Vec<Proposal> {
    candidates.retain(|candidate| !history.precedes_time_range(candidate.latest_evidence_time()));
    let candidate_projects: BTreeSet<&str> = candidates.iter().map(|candidate| &*candidate.project).collect();
    let saved_files = options.find_saved_files(history);
    let projects = saved_files.keys().map(|&project| &**project).chain(candidate_projects.iter().copied());
    snapshot.load_history_projects(context, history, projects);
    snapshot.warn_about_unreadable_files(context, candidate_projects);
    reconcile_candidates(context, history, candidates, snapshot, options)
}

/// The projects of the candidates with `target_ids`. `None` if there is no target, or one matches no candidate.
fn find_target_projects(
    candidates: &[UnreconciledProposal],
    target_ids: &[String],
) -> Option<BTreeSet<Arc<str>>> {
    let find_project =
        |id: &String| Some(candidates.iter().find(|candidate| candidate.id == *id)?.project.clone());
    target_ids.iter().map(find_project).collect::<Option<_>>().filter(|_| !target_ids.is_empty())
}
