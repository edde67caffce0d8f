//! Tool calls joined with their results, and conditions that select them.
//!
//! ```
//! use memglean_core::calls::{CallOutcome, CallScanner};
//!
//! let transcript = r#"
//! {"type":"assistant","message":{"content":[{"type":"tool_use","id":"1","name":"Bash","input":{"command":"make"}}]}}
//! {"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"1","is_error":true,"content":"Exit code 2"}]}}
//! "#;
//!
//! // For files and directories: `scan_paths`.
//! let scan = CallScanner::default().scan(&[], Some(&mut transcript.as_bytes()), &|_read, _total| {});
//! assert_eq!(scan.calls[0].command.as_deref(), Some("make"));
//! assert_eq!(scan.calls[0].outcome, CallOutcome::Error);
//! ```

mod call;
mod collector;
mod matcher;
mod outcome;
mod prefilter;
mod scan;
mod scanner;
mod shell;
mod tool_input;
mod turn_calls;

pub use call::{Call, CallOutcome};
pub use matcher::{CallInput, CallMatcher, MatchConditions, MatchOutcome, PatternError, TextEdit};
pub use scan::CallScan;
pub use scanner::CallScanner;
pub use shell::{MAX_COMMAND_BYTES, MAX_NESTING_DEPTH, ShellError, Word, parse_simple_commands};
pub use turn_calls::TurnCalls;
