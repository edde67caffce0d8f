//! Turns facts into proposals: clusters them by rule, applies reversals, derives each rule's text, and renders it.

mod attribution;
mod cluster;
mod complaints;
mod draft;
mod isolation;
mod name;
mod proposal;
mod proposer;
mod render;
mod restatement;
mod selection;
mod supersession;
#[doc(hidden)]
pub mod wording;

pub use proposal::{Citation, Evidence, Proposal, Status};
pub use proposer::Proposer;
pub use render::Entry;
#[doc(hidden)]
pub use {
    attribution::is_instruction_path,
    draft::Draft,
    proposal::{AmbiguousSave, count_sessions},
    proposer::{finalize_drafts, sort_proposals},
    render::{INDEX_FILE, format_index_entry},
    selection::{RankingCache, TranscriptRanking},
};
