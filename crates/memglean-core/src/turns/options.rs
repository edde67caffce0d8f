//! Scan options and size limits.

use crate::records::json::Parser;
use crate::secrets::Masker;

/// Maximum size of a turn, about a million tokens. A longer one is skipped, since ranking needs many times
/// its size in memory.
pub const MAX_TURN_BYTES: usize = 4 << 20;

/// About 1 ms of reading, below which a second thread does not help.
const DEFAULT_CHUNK_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone)]
pub struct ScanOptions {
    pub masker: Masker,
    pub context: bool,
    pub before: bool,
    pub prefilter: bool,
    pub parser: Parser,
    pub channel_senders: Vec<String>,
    /// A larger file may be split into chunks of this size and read in parallel.
    pub chunk_bytes: u64,
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self {
            masker: Masker::default(),
            context: true,
            before: true,
            prefilter: true,
            parser: Parser::default(),
            channel_senders: Vec::new(),
            chunk_bytes: DEFAULT_CHUNK_BYTES,
        }
    }
}
