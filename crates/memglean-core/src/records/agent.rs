//! The agents whose transcripts can be read.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// A coding agent whose sessions can be read.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Agent {
    /// Claude Code.
    #[default]
    Claude,
    /// Codex: the CLI, an editor extension or the desktop application.
    Codex,
    /// Gemini CLI.
    Gemini,
    /// Cursor's agent.
    Cursor,
}

impl Agent {
    /// Every agent, Claude Code first.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Returns the name used in JSON. `~/.NAME` is the agent's default directory.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether this is Claude Code, the only agent that loads memory.
    pub fn is_claude(&self) -> bool {
        *self == Self::Claude
    }
}
