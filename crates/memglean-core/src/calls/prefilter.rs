//! Decides which lines of a Claude Code transcript must be parsed. Successful results are half of all bytes, and only
//! their call IDs matter.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use memchr::memmem::Finder;

use crate::records::json::looks_like_record;

/// The start of both `"tool_use"` and `"tool_use_id"`.
const TOOL_TOKEN: &str = r#""tool_use"#;
/// The two ways in which the client writes a user message up to the ID of its first result. A quote inside a JSON
/// string is escaped, so no tool's output contains one.
const RESULT_PREFIXES: [&str; 2] = [
    r#""type":"user","message":{"role":"user","content":[{"tool_use_id":""#,
    r#""type":"user","message":{"role":"user","content":[{"type":"tool_result","tool_use_id":""#,
];

/// The prefilter of one file, shared by its reader and its collector. It is initially disabled.
#[derive(Default)]
pub struct Prefilter {
    is_enabled: AtomicBool,
    /// The call IDs of the successful results that were skipped.
    successful_ids: Mutex<Vec<String>>,
}

impl Prefilter {
    pub fn set_enabled(&self, is_enabled: bool) {
        self.is_enabled.store(is_enabled, Ordering::Relaxed);
    }

    /// Whether `line` may hold a call, a failed result or the session's location.
    pub fn requires_parsing(&self, line: &[u8]) -> bool {
        static FINDERS: LazyLock<[Finder; 4]> = LazyLock::new(|| {
            [TOOL_TOKEN, r#""is_error""#, r#""git_state""#, r#""relocated""#].map(Finder::new)
        });
        if !self.is_enabled.load(Ordering::Relaxed) || !looks_like_record(line) {
            return true;
        }
        let [tool_finder, error_finder, location_finders @ ..] = &*FINDERS;
        let Some(offset) = tool_finder.find(line) else {
            return location_finders.iter().any(|finder| finder.find(line).is_some());
        };
        let Some((id, rest)) = split_first_result(line, offset) else { return true };
        let is_false = |offset: usize| rest[offset..].starts_with(br#""is_error":false"#);
        if tool_finder.find(rest).is_some() || !error_finder.find_iter(rest).all(is_false) {
            return true;
        }
        self.successful_ids.lock().unwrap_or_else(PoisonError::into_inner).push(id.to_owned());
        false
    }

    /// Calls `visit` with the ID of each successful result that was skipped since the last call.
    pub fn drain_successful_ids(&self, visit: impl FnMut(String)) {
        self.successful_ids.lock().unwrap_or_else(PoisonError::into_inner).drain(..).for_each(visit);
    }
}

/// If the first [`TOOL_TOKEN`] of `line`, at `offset`, is in one of [`RESULT_PREFIXES`] of the top-level record, returns
/// the call ID and the rest of the line.
fn split_first_result(line: &[u8], offset: usize) -> Option<(&str, &[u8])> {
    let (start, rest) = line.split_at_checked(offset + r#""tool_use_id":""#.len())?;
    let members = RESULT_PREFIXES.iter().find_map(|prefix| start.strip_suffix(prefix.as_bytes()))?;
    let is_top_level = memchr::memrchr(b'{', members) == Some(0);
    let (id, rest) = rest.split_at(memchr::memchr2(b'"', b'\\', rest)?);
    (is_top_level && rest.starts_with(b"\"")).then_some((str::from_utf8(id).ok()?, rest))
}
