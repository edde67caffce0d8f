//! Operations for a caller that decides one item at a time: previews, and commits that can be reverted singly.

use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Result, bail};
use memglean_core::propose::{Proposal, Status};

use super::{AcceptRequest, ApplyAction, ApplyResult, Destinations};
use crate::edit::InstructionFileVisibility;
use crate::environment::Context;
use crate::memory::{INDEX_FILE, IndexUsage, MemoryIndex};
use crate::storage::ledger::{ChangeId, Ledger};
use crate::storage::transaction::{Change, ChangeWriter, ModifiedFilePolicy};

/// A sequence of commits that `memglean undo` reverts as one command.
pub struct ChangeGroup {
    context: Context,
    writer: ChangeWriter,
}

impl ChangeGroup {
    /// `command` is the name that the log records for each change.
    pub fn new(context: &Context, command: &str) -> Self {
        let writer = ChangeWriter::new(&context.state_dir, command, &context.masker);
        Self { context: context.clone(), writer }
    }

    /// Runs `plan` under the lock and commits its change. The ID is `None` if the change is empty.
    pub fn commit<T>(
        &mut self,
        plan: impl FnOnce(&mut Change) -> Result<T>,
    ) -> Result<(T, Option<ChangeId>)> {
        self.writer.commit(self.context.read_clock(), plan)
    }

    /// Reverts `change_id`, unless another process has already reverted it.
    pub fn revert(&mut self, change_id: ChangeId) -> Result<()> {
        let plan = |change: &mut Change| {
            let ledger = Ledger::open_or_create(&self.context.state_dir)?;
            if ledger.is_change_active(change_id)? {
                change.set_summary(format!("Took back: {}", ledger.get_log_entry(change_id)?.summary));
                change.plan_undo(&ledger, &[change_id], ModifiedFilePolicy::Refuse)?;
            }
            Ok(())
        };
        self.writer.commit(self.context.read_clock(), plan).map(drop)
    }
}

/// One proposal and the options for accepting it.
#[derive(Debug, Clone)]
pub struct SingleAcceptRequest {
    pub request: AcceptRequest,
    /// The memory file that the proposal is appended to. It overrides `request.destination`.
    pub merge_target: Option<PathBuf>,
}

/// What a [`SingleAcceptRequest`] would write.
#[derive(Debug, Clone)]
pub struct AcceptPreview {
    /// The planned result, or the message of the error that prevents it.
    pub result: Result<ApplyResult, String>,
    pub path: Option<PathBuf>,
    /// The contents of a new memory file, or the lines appended to an existing file.
    pub text: String,
    /// The index usage after the change. `None` when appending, which does not modify the index.
    pub index_usage: Option<IndexUsage>,
    pub visibility: InstructionFileVisibility,
}

impl SingleAcceptRequest {
    /// Whether accepting appends to an existing memory or instruction file instead of creating a memory file.
    pub fn appends_to_file(&self) -> bool {
        self.merge_target.is_some() || self.request.destination.scope().is_some()
    }

    pub fn plan(
        &self,
        context: &Context,
        destinations: &Destinations,
        change: &mut Change,
    ) -> Result<ApplyResult> {
        match &self.merge_target {
            Some(path) => {
                super::plan_append_to_memory(context, destinations, change, &self.request.proposal, path)
            }
            None => {
                Ok(super::plan_accept(context, destinations, change, slice::from_ref(&self.request))?
                    .remove(0))
            }
        }
    }

    /// The result for a proposal that an existing file states already. `None` for any other proposal.
    pub fn build_known_result(&self) -> Option<ApplyResult> {
        let proposal = &self.request.proposal;
        let action = match proposal.status {
            Status::Known => ApplyAction::Known,
            Status::Accepted => ApplyAction::AlreadyAccepted,
            _ => return None,
        };
        let rule = proposal.known_in.as_ref().filter(|rule| rule.path.exists())?;
        Some(ApplyResult::new(proposal, action, Some(&rule.path)))
    }

    /// Plans the change and discards it.
    pub fn build_preview(&self, context: &Context, destinations: &Destinations) -> AcceptPreview {
        let (proposal, mut change) = (&self.request.proposal, Change::new(&context.masker));
        let result = self.plan(context, destinations, &mut change).map_err(|error| format!("{error:#}"));
        let planned_path = result.as_ref().ok().and_then(|result| result.path.clone());
        let added_line = result.as_ref().ok().and_then(|result| result.line.clone());

        if self.appends_to_file() {
            let scope = self.request.destination.scope().filter(|_| self.merge_target.is_none());
            let path = planned_path
                .or_else(|| self.merge_target.clone())
                .or_else(|| Some(destinations.get_instruction_target(proposal, scope?).ok()?.path));
            let visibility = (scope.zip(path.as_deref()))
                .map_or(InstructionFileVisibility::Private, |(scope, path)| {
                    InstructionFileVisibility::detect(scope, path)
                });
            return AcceptPreview {
                result,
                path,
                text: added_line.unwrap_or_default(),
                index_usage: None,
                visibility,
            };
        }
        let read_planned = |path: &Path| Some(change.read_document(path).ok()??.text());
        let directory = destinations.memory_dir(proposal).ok();
        let planned_text = planned_path.as_deref().filter(|_| added_line.is_some()).and_then(read_planned);
        let index_text =
            directory.map(|directory| read_planned(&directory.join(INDEX_FILE)).unwrap_or_default());
        AcceptPreview {
            result,
            path: planned_path.or_else(|| Some(directory?.join(proposal.file_name()))),
            text: planned_text.unwrap_or_else(|| proposal.file_text()),
            index_usage: index_text.map(|text| MemoryIndex::parse(text).usage),
            visibility: InstructionFileVisibility::Private,
        }
    }
}

/// Plans the rejection of `proposal`. Fails if an earlier command accepted it.
pub fn plan_single_reject(
    destinations: &Destinations,
    change: &mut Change,
    proposal: &Proposal,
) -> Result<ApplyResult> {
    let result = super::plan_reject(destinations.decisions(), change, slice::from_ref(proposal)).remove(0);
    if result.action == ApplyAction::AlreadyAccepted {
        bail!("proposal {} was accepted earlier; `memglean forget` removes a memory", proposal.id);
    }
    Ok(result)
}
