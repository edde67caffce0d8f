//! Every operation that changes the user's files or the ledger's decisions.
//!
//! An operation runs in two steps. `prepare` validates it, resolves its arguments and requests consent, without the
//! write lock. The closure that it returns then plans the file edits, under the lock or for a dry run.

mod accept;
mod batch;
mod decide;
mod destinations;
mod forget;
mod guard;
mod guard_request;
mod interactive;
mod journal;
pub mod lookup;
mod memory_edit;
mod move_project;
mod notification;
mod promote;
mod repair;
mod rows;
#[cfg(feature = "cli")]
pub mod settings;
mod validation;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

pub use self::accept::{
    AcceptRequest, DuplicatePolicy, cite_memory_summaries, plan_accept, plan_append_to_memory,
};
pub use self::batch::ProposalBatch;
pub use self::decide::{AcceptOptions, ApplyAction, ApplyResult, NewRule, plan_reject, summarize_results};
pub use self::destinations::{Destination, Destinations};
pub use self::forget::MemorySelector;
pub use self::guard::{GuardResult, plan_add_guard};
pub use self::guard_request::{GuardRequest, GuardResolver, GuardScope};
pub use self::interactive::{AcceptPreview, ChangeGroup, SingleAcceptRequest, plan_single_reject};
pub use self::journal::{ChangeRecord, ChangedFile, UndoOptions, list_changes, load_change};
pub use self::memory_edit::MemoryEdit;
pub use self::move_project::{MoveResult, ProjectMove};
pub use self::notification::Notification;
pub use self::promote::{PromoteOptions, Promotion, commit_import, plan_promote, resolve_promotion_target};
pub use self::repair::{RepairCounts, is_repairable};
pub use self::rows::read_limited_input;
use crate::environment::Context;
use crate::error::create_usage_error;
use crate::events::WarningKind;
use crate::guard::{Guard, HookEdit};
use crate::history::History;
use crate::storage::ledger::ChangeId;
use crate::storage::transaction::{self, Change, FileDiff};

/// One step of a change. `Move`, `Repair` and `Undo` must be the only operation of their change.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Operation {
    /// Writes proposals to memory or to an instruction file.
    Accept {
        /// The proposals to write.
        proposals: ProposalBatch,
        /// Their destination, and the handling of similar and contradicting rules.
        options: AcceptOptions,
    },
    /// Records that proposals are rejected. It never removes a file.
    Reject(ProposalBatch),
    /// Writes a rule in the caller's wording. Its reason is written to a shared file too.
    Add {
        /// The rule to write.
        rule: NewRule,
        /// As for [`Operation::Accept`].
        options: AcceptOptions,
    },
    /// Removes memory files and their index lines.
    Forget(Vec<MemorySelector>),
    /// Moves memories into an instruction file.
    Promote {
        /// The memories to move.
        memories: Vec<MemorySelector>,
        /// The instruction file and the text to write.
        options: PromoteOptions,
    },
    /// Moves a project's memory, decisions and guards to the project's new path.
    Move {
        /// The project's former path, its directory name, or a memory directory.
        from: String,
        /// A directory in the project at its new path.
        to: PathBuf,
        /// Proceed although `to` does not exist.
        allow_missing: bool,
    },
    /// Adds a guard, and installs the hook in the user's `settings.json`. If a guard with the same rule, project and
    /// conditions exists, only its action is set.
    AddGuard(Guard),
    /// Removes the guard with this name, and the hook with the last guard.
    RemoveGuard(String),
    /// Indexes unindexed files, corrects or removes dead links, and quotes invalid frontmatter.
    Repair,
    /// Reverts the latest command or call that changed something.
    Undo(UndoOptions),
}

/// What an [`Operation`] did or, in a dry run, would do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum OperationResult {
    /// The result of [`Operation::Accept`] and [`Operation::Add`].
    Accepted {
        /// One result for each proposal that was not skipped.
        results: Vec<ApplyResult>,
        /// Projects that no longer exist, whose proposals were skipped. Each was emitted as an error event.
        skipped_projects: Vec<Arc<str>>,
    },
    /// One result for each proposal.
    Rejected(Vec<ApplyResult>),
    /// The removed memory files.
    Forgotten(Vec<PathBuf>),
    /// One result for each memory.
    Promoted(Vec<Promotion>),
    /// `None` if the same move is in force already.
    Moved(Option<MoveResult>),
    /// The result of [`Operation::AddGuard`].
    GuardAdded(GuardResult),
    /// The result of [`Operation::RemoveGuard`].
    GuardRemoved {
        /// The removed guard.
        guard: Guard,
        /// The effect on `settings.json`.
        hook: HookEdit,
    },
    /// The number of repairs of each kind.
    Repaired(RepairCounts),
    /// The command and summary of the reverted change. `None` if there was none.
    Undone(Option<String>),
}

/// The outcome of a committed change or of a dry run.
#[derive(Debug)]
#[non_exhaustive]
pub struct ChangeReport {
    /// One result for each operation, in order.
    pub results: Vec<OperationResult>,
    /// Whether a file or a decision changed or, in a dry run, would change.
    pub has_changes: bool,
    /// The ID of the change in the log. `None` in a dry run, or if nothing changed.
    pub change_id: Option<ChangeId>,
    /// In a dry run, the diff of each file. Otherwise empty.
    pub diffs: Vec<FileDiff>,
}

/// Adds an operation's edits to a change, and returns its result and its summary for the log.
type Planner<'a> = Box<dyn FnOnce(&mut Change) -> Result<(OperationResult, String)> + 'a>;

enum PreparedOperation<'a> {
    /// There is nothing to write, so the lock is not needed.
    Complete(Box<OperationResult>),
    Pending(Planner<'a>),
}

impl<'a> PreparedOperation<'a> {
    fn complete(result: OperationResult) -> Self {
        Self::Complete(Box::new(result))
    }

    fn defer(planner: impl FnOnce(&mut Change) -> Result<(OperationResult, String)> + 'a) -> Self {
        Self::Pending(Box::new(planner))
    }
}

/// The arguments that all operations of a change share.
#[derive(Clone, Copy)]
struct SharedOperationArguments<'a> {
    context: &'a Context,
    /// Determines which projects, memory directories and turns the operations can refer to.
    history: &'a History,
    is_dry_run: bool,
}

impl Operation {
    /// The command that the ledger records for this operation.
    fn command_name(&self) -> &'static str {
        match self {
            Self::Accept { .. } => "apply",
            Self::Reject(_) => "reject",
            Self::Add { .. } => "add",
            Self::Forget(_) => "forget",
            Self::Promote { .. } => "promote",
            Self::Move { .. } => "move",
            Self::AddGuard(_) => "guard add",
            Self::RemoveGuard(_) => "guard remove",
            Self::Repair => "audit --fix",
            Self::Undo(_) => "undo",
        }
    }

    fn prepare<'a>(&'a self, scope: SharedOperationArguments<'a>) -> Result<PreparedOperation<'a>> {
        match self {
            Self::Accept { proposals, options } => decide::prepare_accept(scope, proposals.clone(), options),
            Self::Reject(proposals) => decide::prepare_reject(scope, proposals.clone()),
            Self::Add { rule, options } => decide::prepare_add(scope, rule, options),
            Self::Forget(memories) => forget::prepare_forget(scope, memories),
            Self::Promote { memories, options } => promote::prepare_promote(scope, memories, options),
            Self::Move { from, to, allow_missing } => {
                move_project::prepare_move(scope, from, to, *allow_missing)
            }
            Self::AddGuard(new_guard) => Ok(guard::prepare_add_guard(scope, new_guard)),
            Self::RemoveGuard(name) => Ok(guard::prepare_remove_guard(scope, name)),
            Self::Repair => Ok(repair::prepare_repair(scope)),
            Self::Undo(options) => journal::prepare_undo(scope, *options),
        }
    }
}

/// Runs `operations` as one atomic change. With `is_dry_run` it takes no lock, writes nothing and returns diffs.
pub fn run_operations(
    context: &Context,
    history: &History,
    operations: &[Operation],
    is_dry_run: bool,
) -> Result<ChangeReport> {
    ensure_combinable(operations)?;
    // The files of an interrupted change must not influence how arguments resolve. Undo recovers by itself.
    if !is_dry_run && !matches!(operations, [Operation::Undo(_)]) {
        transaction::recover_interrupted_change(context)?;
    }
    let scope = SharedOperationArguments { context, history, is_dry_run };
    let prepared = operations.iter().map(|operation| operation.prepare(scope)).collect::<Result<Vec<_>>>()?;
    let first_pending =
        prepared.iter().position(|operation| matches!(operation, PreparedOperation::Pending(_)));
    let plan_all = |change: &mut Change| {
        let (mut results, mut summaries) = (Vec::new(), Vec::new());
        for operation in prepared {
            results.push(match operation {
                PreparedOperation::Complete(result) => *result,
                PreparedOperation::Pending(plan) => {
                    let (result, summary) = plan(change)?;
                    summaries.push(summary);
                    result
                }
            });
        }
        change.set_summary(summaries.join("; "));
        Ok(results)
    };
    let Some(index) = first_pending else {
        let results = plan_all(&mut Change::new(&context.masker))?;
        return Ok(ChangeReport { results, has_changes: false, change_id: None, diffs: Vec::new() });
    };
    let transaction::TransactionResult { value: results, has_changes, change_id, diffs } =
        transaction::run_transaction(context, operations[index].command_name(), is_dry_run, plan_all)?;
    Ok(ChangeReport { results, has_changes, change_id, diffs })
}

/// Fails for operations whose plans would depend on each other: each plan reads the state before the change.
fn ensure_combinable(operations: &[Operation]) -> Result<()> {
    let hint = "commit the operations separately";
    let mut operation_by_proposal = HashMap::new();
    for (index, operation) in operations.iter().enumerate().filter(|_| operations.len() > 1) {
        match operation {
            Operation::Move { .. } | Operation::Repair | Operation::Undo(_) => {
                let message = format!("operation {index} must be the only operation of its change");
                return Err(create_usage_error(message, hint));
            }
            Operation::Accept { proposals: batch, .. } | Operation::Reject(batch) => {
                for proposal in batch.proposals.iter().filter(|proposal| !proposal.id.is_empty()) {
                    let first =
                        *operation_by_proposal.entry((&proposal.project, &proposal.id)).or_insert(index);
                    if first != index {
                        let message =
                            format!("proposal {} is in operations {first} and {index}", proposal.id);
                        return Err(create_usage_error(message, hint));
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn emit_change_warnings(context: &Context, warnings: impl IntoIterator<Item = impl std::fmt::Display>) {
    warnings.into_iter().for_each(|warning| context.emit_warning(WarningKind::Change, warning));
}
