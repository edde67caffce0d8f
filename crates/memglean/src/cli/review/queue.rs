//! The proposals of a review, in order. The judge may still replace those that the user has not visited.

use std::fmt;
use std::sync::Arc;

use memglean_core::propose::{Proposal, Status};
use memglean_core::similarity::{Relation, Statement};

use crate::cli::tui::{CommittedStep, ScreenItem, ScreenState};
use crate::environment::Context;
use crate::operations::{
    AcceptPreview, AcceptRequest, ApplyResult, Destination, DuplicatePolicy, SingleAcceptRequest,
};

/// A proposal with the user's uncommitted edits and options.
#[derive(Debug, Clone)]
pub struct ProposalDraft {
    pub accept: SingleAcceptRequest,
    /// The parsed rule of the proposal.
    pub statement: Statement,
}

impl ProposalDraft {
    pub fn new(proposal: Proposal, destination: Destination) -> Self {
        let statement = proposal.statement();
        let request = AcceptRequest {
            proposal,
            destination,
            replace: false,
            instead_of: None,
            duplicates: DuplicatePolicy::SkipIfAccepted,
            with_reason: false,
        };
        Self { accept: SingleAcceptRequest { request, merge_target: None }, statement }
    }

    pub fn request(&self) -> &AcceptRequest {
        &self.accept.request
    }

    pub fn proposal(&self) -> &Proposal {
        &self.accept.request.proposal
    }

    /// A draft of `proposal` with the same destination. The rules to replace are reset, because the new text may
    /// contradict other rules than those that the user chose.
    pub fn with_proposal(&self, proposal: Proposal) -> Self {
        let mut draft = Self::new(proposal, self.request().destination);
        draft.accept.merge_target.clone_from(&self.accept.merge_target);
        draft
    }

    /// Whether `other` states the same rule, or a similar one in a project that loads this draft's destination.
    fn is_duplicated_by(&self, other: &Self) -> bool {
        let is_in_scope = self.proposal().project == other.proposal().project
            || self.request().destination == Destination::User && self.accept.merge_target.is_none();
        match self.statement.relation(&other.statement) {
            Relation::Same => true,
            Relation::Opposite => false,
            Relation::Related => is_in_scope,
            Relation::Unrelated => is_in_scope && self.statement.covers(&other.statement),
        }
    }

    fn shares_id_with(&self, other: &Self) -> bool {
        self.proposal().ids().any(|id| other.proposal().ids().any(|other_id| other_id == id))
    }
}

/// A committed acceptance or rejection.
pub struct CommittedDecision {
    pub result: ApplyResult,
    /// The preview from before the commit. Planning again would find the file name taken.
    pub preview: AcceptPreview,
    pub guard: Option<CommittedGuard>,
}

/// The guard that a step added.
pub struct CommittedGuard {
    pub summary: String,
    /// Whether the same step accepted the proposal.
    pub includes_acceptance: bool,
}

impl CommittedDecision {
    pub fn is_rejection(&self) -> bool {
        self.result.status == Status::Rejected
    }
}

impl fmt::Display for CommittedDecision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.guard {
            None => self.result.status.fmt(formatter),
            Some(guard) if guard.includes_acceptance => {
                write!(formatter, "{} and guarded", self.result.status)
            }
            Some(_) => formatter.write_str("guarded"),
        }
    }
}

pub struct ReviewItem {
    pub draft: ProposalDraft,
    /// Whether the proposal needed no editing when it was queued.
    is_ready: bool,
    /// One decision, then the guards that were added later. A new decision reverts them all first.
    steps: Vec<CommittedStep<CommittedDecision>>,
    /// The draft before each merge, rewording or project choice, and the item that a merge removed.
    revisions: Vec<(ProposalDraft, Option<ReviewItem>)>,
}

impl ReviewItem {
    fn new(draft: ProposalDraft) -> Self {
        Self { is_ready: !draft.proposal().needs_wording, draft, steps: Vec::new(), revisions: Vec::new() }
    }

    pub fn is_decided(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Whether this item is accepted, and `other` is an undecided duplicate of it.
    fn has_duplicate_in(&self, other: &Self) -> bool {
        self.last_outcome().is_some_and(|decision| !decision.is_rejection())
            && !other.is_decided()
            && self.draft.is_duplicated_by(&other.draft)
    }
}

impl ScreenItem for ReviewItem {
    type Outcome = CommittedDecision;

    fn steps(&self) -> &[CommittedStep<CommittedDecision>] {
        &self.steps
    }

    fn steps_mut(&mut self) -> &mut Vec<CommittedStep<CommittedDecision>> {
        &mut self.steps
    }
}

pub struct ProposalQueue {
    pub state: ScreenState<ReviewItem>,
    /// Length of the prefix of items that the user has seen or skipped.
    visited_count: usize,
    skipped_projects: Vec<Arc<str>>,
    /// Number of undecided items that [`Self::skip_project`] removed.
    pub removed_count: usize,
}

impl ProposalQueue {
    /// Returns `None` if `drafts` is empty.
    pub fn new(context: &Context, drafts: Vec<ProposalDraft>) -> Option<Self> {
        let state = ScreenState::new(context, "review", drafts.into_iter().map(ReviewItem::new).collect())?;
        Some(Self { state, visited_count: 1, skipped_projects: Vec::new(), removed_count: 0 })
    }

    /// Protects the first `item_count` items from [`Self::replace_unvisited`].
    pub fn mark_visited(&mut self, item_count: usize) {
        self.visited_count = self.visited_count.max(item_count);
    }

    /// Returns the index at which the next project starts. It removes the current project's unvisited items after that
    /// index, and excludes the project from later batches.
    pub fn skip_project(&mut self) -> usize {
        let project = self.state.current_item().draft.proposal().project.clone();
        let next_index =
            self.state.find_group_end(|a, b| a.draft.proposal().project == b.draft.proposal().project);
        let unvisited = next_index.max(self.visited_count).min(self.state.items.len())..;
        self.removed_count +=
            self.state.items.extract_if(unvisited, |item| item.draft.proposal().project == project).count();
        self.skipped_projects.push(project);
        next_index
    }

    /// The IDs of all items, except the ready ones that the user has not reached.
    pub fn list_offered_ids(&self) -> Vec<String> {
        let items = self.state.items.iter().enumerate();
        let offered = items.filter(|(index, item)| *index < self.visited_count || !item.is_ready);
        offered.map(|(_, item)| item.draft.proposal().id.clone()).collect()
    }

    pub fn count_ready(&self) -> usize {
        self.state.items.iter().filter(|item| item.is_ready).count()
    }

    /// The index after the last ready item, or 0 if there is none.
    pub fn find_ready_end(&self) -> usize {
        self.state.items.iter().rposition(|item| item.is_ready).map_or(0, |index| index + 1)
    }

    /// Replaces the unvisited items with `drafts`, which are all the proposals found so far. `limit` is the maximum
    /// length of the queue.
    pub fn replace_unvisited(&mut self, mut drafts: Vec<ProposalDraft>, limit: Option<usize>) {
        let items = &mut self.state.items;
        items.truncate(self.visited_count);
        drafts.retain(|draft| {
            !self.skipped_projects.contains(&draft.proposal().project)
                && !items.iter().any(|item| item.draft.shares_id_with(draft))
        });
        // Ready proposals come first, and in both groups those of the last visited project.
        let last_project = items.last().map(|item| &item.draft.proposal().project);
        drafts.sort_by_key(|draft| {
            (draft.proposal().needs_wording, Some(&draft.proposal().project) != last_project)
        });
        drafts.truncate(limit.map_or(usize::MAX, |limit| limit.saturating_sub(self.visited_count)));
        items.extend(drafts.into_iter().map(ReviewItem::new));
    }

    /// The accepted draft that the undecided item at `index` duplicates.
    pub fn find_accepted_duplicate(&self, index: usize) -> Option<&ProposalDraft> {
        let items = &self.state.items;
        items.iter().rfind(|item| item.has_duplicate_in(&items[index])).map(|item| &item.draft)
    }

    /// The number of undecided duplicates of the current item, if it is accepted.
    pub fn count_duplicates(&self) -> usize {
        self.state.items.iter().filter(|item| self.state.current_item().has_duplicate_in(item)).count()
    }

    /// Sets the current item's draft, and removes the item at `merged_index`. [`Self::pop_revision`] reverts both.
    pub fn push_revision(&mut self, draft: ProposalDraft, merged_index: Option<usize>) {
        let merged_item = merged_index.map(|index| {
            self.state.cursor -= usize::from(index < self.state.cursor);
            self.visited_count -= usize::from(index < self.visited_count);
            self.state.items.remove(index)
        });
        let item = self.state.current_item_mut();
        item.revisions.push((std::mem::replace(&mut item.draft, draft), merged_item));
    }

    /// Reverts the current item's last revision. Returns `false` if it has none.
    pub fn pop_revision(&mut self) -> bool {
        let Some((draft, merged_item)) = self.state.current_item_mut().revisions.pop() else { return false };
        self.state.current_item_mut().draft = draft;
        if let Some(item) = merged_item {
            self.state.items.insert(self.state.cursor + 1, item);
            self.visited_count += 1;
        }
        true
    }
}
