//! Discovers transcripts, streams them and extracts what the user typed.
//!
//! A scan has three steps. It lists the files. It streams each file, skips the lines that a prefilter shows
//! to be irrelevant, and parses the rest. Then it resolves each turn's project, and removes the duplicates
//! that forks, resumes and rewinds create across files.

mod collector;
mod deduplication;
mod file_scan;
mod format;
mod options;
pub(crate) mod project;
mod reader;
mod scan;
mod scanner;
mod turn;

#[doc(hidden)]
pub use self::file_scan::{FileScan, ScanCache};
pub use self::project::{find_checkout, project_root, read_branch, worktrees};
pub use self::scan::{Damage, Scan};
pub use self::scanner::Scanner;
#[doc(hidden)]
pub use self::turn::hash_bytes;
pub use self::turn::{Channel, SavedText, Source, Turn};
pub use crate::records::json::Parser;
pub use crate::records::{Agent, Listing, Problem, Transcript, list};
