//! The last stage: compares candidates with the saved rules and the decisions, and sets their status.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use memglean_core::path::file_name;
use memglean_core::propose::{
    AmbiguousSave, Citation, Proposal, Status, is_instruction_path, sort_proposals,
};
use memglean_core::similarity::Statement;
use memglean_core::turns::Source;
use rayon::prelude::*;

use super::complaints::resolve_complaint;
use super::restore::{self, SavedFiles};
use super::{MemoryAndLedgerSnapshot, UnreconciledProposal};
use crate::environment::Context;
use crate::history::{self, History};
use crate::memory::{ProjectConfig, ProjectMemory, RuleQuery, Segment, SegmentRole};
use crate::storage::ledger::DecisionMasker;

const MAX_CONTRADICTION_COUNT: usize = 3;
/// Minimum fraction of a rule's distinctive terms that a segment must contain for its file to hold the rule.
const MIN_MENTION_OVERLAP: f32 = 0.5;

/// The optional parts of [`reconcile_candidates`]. The default runs all of them, for every project.
#[derive(Clone, Copy)]
pub(super) struct ReconcileOptions<'a> {
    /// Whether to propose the deleted memory files whose text the history contains.
    pub restores_missing_files: bool,
    /// Whether to fill in `Proposal::related`.
    pub finds_related_rules: bool,
    /// Whether a complaint about a saved rule becomes known. The audit classifies complaints itself.
    pub resolves_complaints: bool,
    /// Limits restored files and unmatched decisions to these projects.
    pub projects: Option<&'a BTreeSet<Arc<str>>>,
}

impl Default for ReconcileOptions<'_> {
    fn default() -> Self {
        Self {
            restores_missing_files: true,
            finds_related_rules: true,
            resolves_complaints: true,
            projects: None,
        }
    }
}

impl ReconcileOptions<'_> {
    pub fn includes_project(&self, project: &str) -> bool {
        self.projects.is_none_or(|projects| projects.contains(project))
    }

    /// The memory files that Claude wrote in `history` and that may need restoring, by project.
    pub fn find_saved_files<'h>(&self, history: &'h History) -> BTreeMap<&'h Arc<str>, SavedFiles<'h>> {
        let turns = history
            .iterate_evidence_turns()
            .filter(|turn| self.restores_missing_files && self.includes_project(&turn.project));
        let (mut saved_files, projects) = (restore::group_saved_files(turns), history.map_config_dirs());
        saved_files.retain(|project, _| projects.contains_key(&***project));
        saved_files
    }
}

/// Marks each candidate as new, known, dropped, withdrawn or decided, adds the deleted memory files and the decisions
/// that match no candidate, and sorts the result for display. `snapshot` must hold the projects involved.
pub(super) fn reconcile_candidates(
    context: &Context,
    history: &History,
    candidates: Vec<UnreconciledProposal>,
    snapshot: &MemoryAndLedgerSnapshot,
    options: ReconcileOptions,
) -> Vec<Proposal> {
    let saved_files = options.find_saved_files(history);
    let mut by_project: BTreeMap<_, _> =
        saved_files.keys().map(|&project| (project.clone(), Vec::new())).collect();
    for UnreconciledProposal(proposal) in candidates {
        by_project.entry(proposal.project.clone()).or_default().push(proposal);
    }
    let reconcile_project = |(project, proposals): (Arc<str>, Vec<Proposal>)| {
        let memory = snapshot.get_project(&project).expect("the caller loads each project into the snapshot");
        let compare = |proposal| match_saved_rules(proposal, memory, options.finds_related_rules);
        let mut proposals: Vec<_> = proposals.into_par_iter().map(compare).collect();
        if options.resolves_complaints {
            (proposals.par_iter_mut())
                .for_each(|proposal| resolve_complaint(proposal, history, &snapshot.follow_up_classifier));
        }
        let files = saved_files.get(&project);
        for proposal in &mut proposals {
            restore::clear_unrelated_missing_file(proposal, files, memory.config(), &snapshot.removed_files);
        }
        let Some(files) = files else { return proposals };
        let restored =
            restore::propose_missing_files(context, files, memory.config(), &snapshot.removed_files);
        restore::merge_restored_proposals(proposals, restored.into_par_iter().map(compare).collect())
    };
    let apply_decisions = |mut proposal: Proposal| {
        if proposal.withdrawn_by.is_some() {
            proposal.status = Status::Rejected;
        }
        let (mut proposal, decision_indices) = snapshot.decisions.apply_matching_decision(proposal);
        // The judge saw neither restored text nor the user's acceptance of a rule that has gone missing.
        let is_missing = proposal.restored || proposal.missing_from.is_some() && !decision_indices.is_empty();
        proposal.dropped_by.take_if(|_| is_missing || proposal.status != Status::New);
        if proposal.dropped_by.is_some() {
            proposal.status = Status::Dropped;
        }
        (proposal, decision_indices)
    };
    let (mut proposals, matched_indices): (Vec<_>, Vec<_>) =
        by_project.into_par_iter().flat_map(reconcile_project).map(apply_decisions).unzip();

    // A restored file may have been written before the time range.
    proposals.retain(|proposal| !history.precedes_time_range(proposal.latest_evidence_time()));

    let matched_indices: HashSet<_> = matched_indices.into_iter().flatten().collect();
    let scope = HistoryScope::new(context, history);
    for (index, decision) in snapshot.decisions.as_slice().iter().enumerate() {
        if !matched_indices.contains(&index)
            && options.includes_project(&decision.project)
            && scope.includes(&decision.project, decision.quotes.iter().map(|quote| &quote.source))
        {
            proposals.push(Proposal::from(
                &DecisionMasker::new(&context.masker, [decision]).mask_decision(decision),
            ));
        }
    }
    sort_proposals(&mut proposals, &history::get_current_project(context));
    proposals
}

/// Returns `proposal` as new or known, with citations of the saved rules in `memory` that state it, contradict it
/// or share its subject. Decisions are not considered.
pub fn compare_with_memory(proposal: Proposal, memory: &ProjectMemory) -> Proposal {
    match_saved_rules(proposal, memory, true)
}

fn match_saved_rules(mut proposal: Proposal, memory: &ProjectMemory, finds_related_rules: bool) -> Proposal {
    let rules = memory.rule_index();
    // An empty index matches nothing, so parsing is skipped.
    let statement =
        if rules.segments().next().is_none() { Statement::default() } else { proposal.statement() };
    // A judge recognizes paraphrases. Its citation is valid while a segment has the same text.
    let judged_citation = proposal.known_in.take().filter(|_| proposal.judged_by.is_some());
    let find_judged_segment = || {
        judged_citation.and_then(|citation| rules.segments().find(|segment| segment.text == citation.text))
    };
    let is_unloaded = |citation: &Citation| {
        let transcript = proposal.evidence.last().map(|evidence| Path::new(&*evidence.source.path));
        transcript.and_then(|path| memory.config().find_unloaded_local_file(path)).as_ref()
            == Some(&citation.path)
    };
    let query = RuleQuery::for_proposal(&statement, &proposal.description);
    let saved_segment = rules
        .find_segments_stating_rule(&query)
        .next()
        .map(|rule_match| rule_match.segment)
        .or_else(find_judged_segment);
    proposal.known_in = saved_segment.map(Segment::to_citation).filter(|citation| !is_unloaded(citation));

    proposal.contradicts.clear();
    for segment in rules.find_contradicting(&statement).map(|rule_match| rule_match.segment) {
        if proposal.contradicts.iter().all(|citation| *citation.path != *segment.path) {
            proposal.contradicts.push(segment.to_citation());
        }
    }
    // The judge may find a rule to be saved in a segment that its words seem to contradict.
    proposal
        .contradicts
        .retain(|citation| Some(citation) != proposal.known_in.as_ref() || proposal.judged_by.is_none());
    proposal.contradicts.truncate(MAX_CONTRADICTION_COUNT);

    proposal.missing_from = None;
    if proposal.known_in.is_none() {
        set_saved_file_status(&mut proposal, memory);
    }
    if finds_related_rules {
        let related =
            rules.find_related_rules(&statement, proposal.known_in.iter().chain(&proposal.contradicts));
        proposal.related = related.into_iter().map(Segment::to_citation).collect();
    }
    proposal.status = if proposal.known_in.is_some() { Status::Known } else { Status::New };
    proposal
}

/// Sets `known_in` to the file that Claude wrote in response to `proposal`, or `missing_from` if it was deleted.
fn set_saved_file_status(proposal: &mut Proposal, memory: &ProjectMemory) {
    let locate_ambiguous_save = |save: &AmbiguousSave| {
        locate_saved_file(&save.file, memory.config()).filter(|path| {
            let segments = memory.rule_index().segments();
            segments.filter(|segment| *segment.path == **path && segment.role != SegmentRole::Reason).any(
                |segment| {
                    Statement::new(&segment.text).compute_coverage(&save.distinctive_terms)
                        >= MIN_MENTION_OVERLAP
                },
            )
        })
    };
    let saved_file = proposal.saved_to.iter().find_map(|file| locate_saved_file(file, memory.config()));
    let [first_source, last_source] =
        [proposal.exact_evidence().next(), proposal.exact_evidence().next_back()]
            .map(|evidence| Some(&evidence?.source));
    // The file was written for an earlier turn, and states another date or the opposite.
    if first_source != last_source
        && proposal.contradicts.iter().any(|citation| Some(&citation.path) == saved_file.as_ref())
    {
        return;
    }
    match saved_file.or_else(|| proposal.ambiguous_saves.iter().find_map(locate_ambiguous_save)) {
        Some(path) => proposal.known_in = Some(Citation::new(path, None, "")),
        None => proposal.missing_from = proposal.saved_to.first().map(PathBuf::from),
    }
}

/// The current path of the file that a transcript names as `recorded_path`. `None` if it was deleted.
pub(super) fn locate_saved_file(recorded_path: &str, config: &ProjectConfig) -> Option<PathBuf> {
    let path = PathBuf::from(recorded_path);
    if is_instruction_path(recorded_path) {
        // If the parent directory is not on this machine, the file is assumed to exist.
        let is_deleted = path.parent().is_some_and(Path::is_dir) && !path.exists();
        return (!is_deleted).then_some(path);
    }
    // A history that was copied from another machine has its memory under a different config directory.
    let relocated_path = (recorded_path.replace('\\', "/").rsplit_once("/projects/"))
        .map(|(_, relative_path)| config.config_dir.join("projects").join(relative_path));
    let paths = [Some(config.memory_dir.join(file_name(recorded_path))), relocated_path, Some(path)];
    paths.into_iter().flatten().find(|path| path.is_file())
}

/// Applies the paths and filters of a history to decisions and verdicts from the ledger.
pub(super) struct HistoryScope<'a> {
    history: &'a History,
    roots: Vec<PathBuf>,
    scanned_projects: HashMap<&'a str, Option<&'a Path>>,
}

impl<'a> HistoryScope<'a> {
    pub fn new(context: &Context, history: &'a History) -> Self {
        let roots = history::resolve_roots(context, &history.paths);
        Self { history, roots, scanned_projects: history.map_config_dirs() }
    }

    /// Whether the history covers a stored rule of `project` whose evidence comes from `sources`.
    pub fn includes<'s>(&self, project: &str, sources: impl Iterator<Item = &'s Source> + Clone) -> bool {
        let is_under_root =
            |source: &Source| self.roots.iter().any(|root| Path::new(&*source.path).starts_with(root));
        let is_scanned = self.history.paths.is_empty()
            || self.scanned_projects.contains_key(project)
            || sources.clone().any(is_under_root);
        is_scanned
            && self.history.project_filter.includes(project)
            && self.history.includes_time(sources.filter_map(|source| source.time).max())
    }
}
