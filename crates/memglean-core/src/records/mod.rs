//! Finds transcripts and streams their records.
//!
//! [`list`] and [`list_with_subagents`] find the files, and [`RecordReader`] reads one. Records are raw data:
//! unlike turns and calls, **they are not masked**.

mod agent;
pub(crate) mod claude;
pub(crate) mod codex;
pub(crate) mod cursor;
pub(crate) mod detection;
pub(crate) mod discovery;
mod error;
pub(crate) mod gemini;
pub(crate) mod json;
mod kinds;
mod lazy;
pub(crate) mod line_reader;
pub(crate) mod parallel;
pub(crate) mod problem;
mod reader;
mod record;

pub use self::agent::Agent;
pub use self::discovery::{Listing, Transcript, list, list_with_subagents};
pub use self::error::{RecordError, RecordErrorKind};
#[doc(hidden)]
pub use self::json::replace_lone_surrogates;
pub use self::lazy::{Json, Text};
pub use self::parallel::ProgressOutput;
pub use self::problem::Problem;
pub use self::reader::RecordReader;
pub use self::record::{Block, Record, RecordKind, ToolResult, ToolUse, Usage};
