//! Detects which agent wrote a file, from its content.

use super::problem::HEAD_BYTES;
use super::{Agent, claude, codex, cursor, gemini};

/// Returns the agent whose format `line` identifies. `head` is the start of the file, including `line`.
pub fn detect_agent(line: &[u8], head: &[u8]) -> Option<Agent> {
    Agent::ALL.iter().copied().find(|agent| match agent {
        Agent::Claude => claude::matches_line(line),
        Agent::Codex => codex::matches_line(line),
        Agent::Gemini => gemini::matches_line(line, head),
        Agent::Cursor => cursor::matches_line(line, head),
    })
}

/// Appends `bytes` to `head`, without leading whitespace and up to [`HEAD_BYTES`].
pub fn append_head(head: &mut Vec<u8>, bytes: &[u8]) {
    let bytes = if head.is_empty() { bytes.trim_ascii_start() } else { bytes };
    head.extend_from_slice(&bytes[..bytes.len().min(HEAD_BYTES - head.len())]);
}
