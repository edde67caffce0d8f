//! A tool call joined with its result.

use std::sync::Arc;

use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

use crate::records::Agent;
use crate::turns::Source;

/// One tool call and its outcome, with secrets masked.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Call {
    /// The `tool_use` ID. If the transcript has none, `SESSION:LINE:INDEX`.
    pub id: String,
    /// The agent's name for the tool, such as `Bash` or `apply_patch`.
    pub tool: Arc<str>,
    /// The command line of a shell call.
    pub command: Option<String>,
    /// The path that a file tool reads or changes, as recorded.
    pub path: Option<String>,
    /// The remaining paths of a patch that changes several files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_paths: Vec<String>,
    /// How the call ended.
    pub outcome: CallOutcome,
    /// The message that the model received, if `outcome` is [`CallOutcome::Blocked`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_reason: Option<String>,
    /// The checked-out branch.
    pub branch: Option<Arc<str>>,
    /// Whether a subagent made the call.
    pub subagent: bool,
    /// The agent that wrote the transcript.
    pub agent: Agent,
    /// The root of the session's main repository. Empty if unknown.
    pub project: Arc<str>,
    /// The location and timestamp of the call's record.
    pub source: Source,
    /// Ascending indexes of the [matchers](super::CallScanner::matchers) that match the call.
    #[serde(skip)]
    pub matcher_indexes: Vec<usize>,
    /// The line of the result, if that is in `source.path` and the prefilter did not skip it.
    #[serde(skip)]
    pub(super) result_line: Option<u64>,
}

/// How a tool call ended. If copies of a call disagree, the first variant among them applies.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum CallOutcome {
    /// The result is not an error.
    Ok,
    /// The tool failed, or the command's exit code is not 0.
    Error,
    /// The user refused the call.
    Rejected,
    /// A hook, a permission rule or the permission mode refused the call.
    Blocked,
    /// The call was cancelled before it finished.
    Interrupted,
    /// The transcript has no result.
    #[default]
    Unknown,
}

impl CallOutcome {
    /// Every outcome.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Returns the name used in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The retained part of a tool result.
#[derive(Debug, Clone)]
pub(super) struct CallResult {
    pub outcome: CallOutcome,
    pub block_reason: Option<String>,
    pub line: Option<u64>,
}

impl CallResult {
    /// A successful result that was not parsed.
    pub const OK: Self = Self { outcome: CallOutcome::Ok, block_reason: None, line: None };
}

impl Call {
    /// Applies `result`, unless the current outcome takes precedence.
    pub(super) fn merge_result(&mut self, result: CallResult) {
        if result.outcome < self.outcome {
            (self.outcome, self.block_reason) = (result.outcome, result.block_reason);
            self.result_line = result.line;
        }
    }

    /// Returns the fields that are equal in every copy of this call, and that differ between calls.
    pub(super) fn build_key(&self) -> impl std::hash::Hash + Eq + '_ {
        let time = self.source.time.filter(|_| !is_globally_unique(&self.id));
        (&self.id, &self.tool, &self.command, &self.path, time)
    }
}

/// Whether `id` is long enough to be random. Some model providers number the calls of each session or message.
pub(super) fn is_globally_unique(id: &str) -> bool {
    const MIN_RANDOM_ID_BYTES: usize = 20;
    id.len() >= MIN_RANDOM_ID_BYTES
}
