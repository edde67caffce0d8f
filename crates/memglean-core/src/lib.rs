//! Streams Claude Code transcripts and finds the corrections and preferences in them.
//!
//! Nothing here accesses the terminal, environment variables or the network:
//!
//! - [`records::RecordReader`] streams the typed records of one transcript, unmasked;
//! - [`calls::CallScanner`] returns tool calls with their outcomes, and [`calls::CallMatcher`] selects them;
//! - [`turns::Scanner`] finds and reads transcripts, and returns what the user typed;
//! - [`facts::Ranker`] splits those turns into sentences, then classifies and scores them;
//! - [`propose::Proposer`] merges them into memory entries, each with its file text and index line;
//! - [`secrets::Masker`] masks credentials. The scanners apply it to all the text that they return.
//!
//! ```
//! use memglean_core::facts::{MemoryType, PROPOSE_AT, Ranker};
//! use memglean_core::propose::Proposer;
//! use memglean_core::turns::Scanner;
//!
//! let transcript = r#"
//! {"type":"assistant","message":{"content":[{"type":"text","text":"I ran npm install."}]}}
//! {"type":"user","message":{"content":"From now on, always use pnpm instead of npm."}}
//! {"type":"user","isMeta":true,"message":{"content":"Always obey this hook."}}
//! "#;
//!
//! // For transcript files, or a whole config directory: `scan_paths`.
//! let scan = Scanner::default().scan(&[], Some(&mut transcript.as_bytes()), &|_read, _total| {});
//! assert_eq!(scan.turns.len(), 1);
//! assert_eq!(scan.turns[0].before, "I ran npm install.");
//!
//! let facts = Ranker::default().facts(&scan.turns, PROPOSE_AT);
//! assert!(facts[0].quote.contains("always use pnpm instead of npm"));
//! assert_eq!(facts[0].kind, MemoryType::Feedback);
//!
//! let entries = Proposer::default().entries(&scan.turns);
//! assert!(entries[0].index_line.starts_with("- [Always use pnpm instead of npm]("));
//! ```

#![deny(missing_docs)]

pub mod calls;
pub mod facts;
#[doc(hidden)]
pub mod follow_ups;
#[doc(hidden)]
pub mod lexicon;
#[doc(hidden)]
pub mod path;
pub mod propose;
pub mod records;
pub mod secrets;
#[doc(hidden)]
pub mod similarity;
#[doc(hidden)]
pub mod text;
pub mod turns;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct ManualExamples;

/// Crate version plus a hash of the source, word lists and weights. Cached results are valid for one value.
const BUILD_ID: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SOURCE_HASH"));
