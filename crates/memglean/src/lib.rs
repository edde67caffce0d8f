//! Mines Claude Code's history for rules, audits its memory, and changes that memory atomically and reversibly.
//!
//! The command line is a client of [`Memglean`]. The library never prints or prompts: warnings, progress and consent
//! requests go to an [`EventHandler`]. To find rules without touching memory, `memglean-core` is enough. With
//! `default-features = false`, the features `cli`, `http` and `zstd` are left out.
//!
//! ```no_run
//! use memglean::{AcceptOptions, HistoryQuery, Memglean, Operation, ProposeOptions};
//!
//! let memglean = Memglean::from_env()?;
//! let history = memglean.load_history(&HistoryQuery { since: Some("30d".into()), ..Default::default() })?;
//! let mut proposals = memglean.generate_proposals(&history, &ProposeOptions::default())?.proposals;
//! proposals.retain(|proposal| proposal.sessions > 1 && !proposal.needs_wording);
//!
//! let operations = [Operation::Accept { proposals: proposals.into(), options: AcceptOptions::default() }];
//! for file in memglean.plan_change(&history, &operations)?.diffs {
//!     print!("{}", file.diff);
//! }
//! memglean.commit_change(&history, &operations)?;
//! # Ok::<(), memglean::Error>(())
//! ```

#![deny(missing_docs)]
// The command line uses more of the private modules than the public interface does.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod api;
mod audit;
#[cfg(feature = "cli")]
#[allow(missing_docs, reason = "only `internals` exposes it")]
mod cli;
mod config;
mod diff;
mod edit;
mod environment;
mod error;
mod events;
mod files;
mod guard;
mod hint;
mod history;
#[doc(hidden)]
pub mod internals;
mod judge;
#[allow(missing_docs, reason = "only `internals` exposes it")]
mod markdown;
#[allow(missing_docs, reason = "only `internals` exposes it")]
mod memory;
mod operations;
mod pipeline;
pub mod status;
mod storage;
mod text;

pub use api::{
    AuditOptions, FactOptions, JudgeBackend, JudgeSession, LoadedMemory, Memglean, MemgleanBuilder,
    ProposalList, ProposeOptions, ResultFilter,
};
pub use audit::{
    AuditReport, CommandHint, Finding, Kind as FindingKind, RuleList, RuleStatistics, RuleStatus, Severity,
    Suggestion,
};
#[cfg(feature = "cli")]
pub use cli::run;
pub use error::{Error, ErrorKind};
pub use events::{ConsentRequest, EventHandler, Level, ProgressCallback, WarningKind, WriteReason};
pub use guard::{
    DraftOrigin, Guard, GuardAction, GuardEdit, GuardReplay, GuardSuggestion, GuardSuggestions, GuardSummary,
    HookEdit, NoDraftReason, UnguardableRule,
};
pub use hint::Hint;
pub use history::{CallList, CallQuery, History, HistoryQuery, ScanDepth};
pub use memglean_core::calls::{Call, CallOutcome, MatchConditions};
pub use memglean_core::facts::{Fact, MemoryType};
pub use memglean_core::propose::{Citation, Evidence, Proposal, Status};
pub use memglean_core::turns::Turn;
pub use memory::InstructionScope;
pub use operations::{
    AcceptOptions, ApplyAction, ApplyResult, ChangeRecord, ChangeReport, ChangedFile, Destination,
    GuardRequest, GuardResult, GuardScope, MemorySelector, MoveResult, NewRule, Operation, OperationResult,
    PromoteOptions, Promotion, ProposalBatch, RepairCounts, UndoOptions,
};
pub use storage::ledger::{ChangeId, FileAction};
pub use storage::transaction::FileDiff;
