//! Parses `config.toml`.

use std::num::{NonZeroU8, NonZeroU16};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use memglean_core::turns::Agent;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::error::WithHint;
use crate::files;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The agents whose default directories are read. `None` until the user has chosen.
    pub agents: Option<Agents>,
    /// Paths or directory names of the projects to exclude.
    pub exclude: Vec<String>,
    /// Regular expressions to mask as secrets, in addition to the built-in ones.
    pub secret_patterns: Vec<String>,
    /// The senders whose chat channel messages count as the user's turns.
    pub channel_senders: Vec<String>,
    /// Retain turns in the store after their transcript is deleted.
    pub keep: bool,
    pub judge: JudgeConfig,
}

impl Config {
    /// Parses the file at `path`. A missing file gives the defaults.
    pub fn load(path: &Path) -> Result<Self> {
        let parse = || -> Result<Self> {
            let text = files::read_text(path)?.unwrap_or_default();
            // A wrongly decoded name in `exclude` would silently match no project.
            if let Some(cause) = files::detect_encoding_problem(&text) {
                bail!(cause);
            }
            Ok(toml::from_str(&text)?)
        };
        parse().with_context(|| format!("cannot use {}", path.display())).with_hint(
            "correct the file, or move it away; write Windows paths and patterns in 'single quotes'",
        )
    }
}

/// The agent name that selects every agent.
pub const ALL_AGENTS_NAME: &str = "all";

/// A non-empty list of distinct agents, in the order of [`Agent::ALL`].
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "AgentNames")]
pub struct Agents(pub Vec<Agent>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list such as [\"claude\", \"codex\"]")]
enum AgentNames {
    Joined(String),
    Listed(Vec<String>),
}

impl Agents {
    /// Parses `inputs`, each of which may be a comma-separated list.
    pub fn from_names(inputs: &[String]) -> Result<Self, String> {
        let names = inputs.iter().flat_map(|names| names.split([',', '，', '、'])).map(str::trim);
        let names: Vec<_> = names.filter(|name| !name.is_empty()).map(str::to_lowercase).collect();
        let matches_agent = |name: &String, agent: &Agent| name == ALL_AGENTS_NAME || name == agent.as_str();
        let choices = Vec::from_iter(Agent::ALL.iter().map(|agent| agent.as_str())).join(", ");
        match names.iter().find(|name| !Agent::ALL.iter().any(|agent| matches_agent(name, agent))) {
            Some(name) => {
                Err(format!("'{name}' is not an agent; choose from {choices} and {ALL_AGENTS_NAME}"))
            }
            None if names.is_empty() => Err(format!("name an agent: {choices} or {ALL_AGENTS_NAME}")),
            None => Ok(Self(
                Agent::ALL
                    .iter()
                    .copied()
                    .filter(|agent| names.iter().any(|name| matches_agent(name, agent)))
                    .collect(),
            )),
        }
    }
}

impl TryFrom<AgentNames> for Agents {
    type Error = String;

    fn try_from(names: AgentNames) -> Result<Self, String> {
        match names {
            AgentNames::Joined(names) => Self::from_names(&[names]),
            AgentNames::Listed(names) => Self::from_names(&names),
        }
    }
}

/// The value of `consent` after the user declined a standing judge.
pub const CONSENT_DECLINED: &str = "off";
/// Covers weeks of new turns, so that only a large backlog needs confirmation.
const DEFAULT_TOKEN_BUDGET: usize = 100_000;

/// The `[judge]` table: default judge options, and the consent that `memglean setup` recorded.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JudgeConfig {
    /// `claude`, `command` or an OpenAI-compatible URL.
    pub backend: Option<String>,
    pub model: Option<String>,
    pub command: Option<String>,
    /// The working directory of `command`.
    pub folder: Option<PathBuf>,
    pub top: Option<Percent>,
    pub batch: Option<NonZeroU16>,
    pub jobs: Option<NonZeroU8>,
    pub timeout: Option<NonZeroU16>,
    /// The environment variable that holds the API key of a URL backend.
    pub key_env: Option<String>,
    /// Arguments for `claude -p`, replacing the defaults that disable its hooks and tools.
    pub claude_args: Option<Vec<String>>,
    /// The maximum token count that one run sends without confirmation.
    pub budget: Option<usize>,
    /// The [`JudgeConfig::fingerprint`] that the user agreed to, or [`CONSENT_DECLINED`].
    pub consent: Option<String>,
    pub consent_date: Option<String>,
}

/// The state of the standing consent, which lets commands use the judge by default.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum JudgeConsentState {
    /// `setup` has recorded no answer.
    Unasked,
    /// The user chose to stay offline.
    Declined,
    /// The user agreed to the judge that `[judge]` names.
    Given,
    /// The recorded fingerprint does not match the current `[judge]` table.
    Lapsed,
}

impl JudgeConfig {
    pub fn consent(&self) -> JudgeConsentState {
        match self.consent.as_deref() {
            None => JudgeConsentState::Unasked,
            Some(CONSENT_DECLINED) => JudgeConsentState::Declined,
            Some(agreed) if agreed == self.fingerprint() => JudgeConsentState::Given,
            Some(_) => JudgeConsentState::Lapsed,
        }
    }

    /// A digest of the settings that determine the recipient of the text. It is stored in `config.toml`, so its input
    /// must never change.
    pub fn fingerprint(&self) -> String {
        let backend_options = match self.backend.as_deref() {
            Some("claude") => json!(self.claude_args),
            Some("command") => json!([self.command, self.folder.as_ref().map(|path| path.to_string_lossy())]),
            _ => json!(self.key_env),
        };
        let digest = Sha256::digest(json!([self.backend, self.model, backend_options]).to_string());
        hex::encode(&digest[..8])
    }

    pub fn budget(&self) -> usize {
        self.budget.unwrap_or(DEFAULT_TOKEN_BUDGET)
    }
}

/// An integer from 0 to 100. Fractions are rejected, since 0.5 could mean 50% or 0.5%.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "u8")]
pub struct Percent(u8);

const INVALID_PERCENT_MESSAGE: &str = "give a whole percentage from 0 to 100, such as 50";

impl Percent {
    pub const QUARTER: Self = Self(25);

    /// This percentage of `total`, rounded up.
    pub fn apply_to(self, total: usize) -> usize {
        (total * usize::from(self.0)).div_ceil(100)
    }
}

impl TryFrom<u8> for Percent {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        if number <= 100 { Ok(Self(number)) } else { Err(INVALID_PERCENT_MESSAGE) }
    }
}

impl From<Percent> for u8 {
    fn from(Percent(number): Percent) -> Self {
        number
    }
}

impl FromStr for Percent {
    type Err = &'static str;

    fn from_str(input: &str) -> Result<Self, Self::Err> {
        input
            .trim()
            .trim_end_matches(['%', '％'])
            .parse::<u8>()
            .map_err(|_| INVALID_PERCENT_MESSAGE)?
            .try_into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consent_fingerprint_is_stable() {
        let config = JudgeConfig { backend: Some("claude".into()), ..JudgeConfig::default() };
        assert_eq!(config.fingerprint(), "92128aac543cfc54");
        let config = JudgeConfig {
            backend: Some("command".into()),
            command: Some(r#"cat >/dev/null; echo {\"verdicts\":[]}"#.into()),
            folder: Some("/tmp/fp".into()),
            ..JudgeConfig::default()
        };
        assert_eq!(config.fingerprint(), "7d9da36dda3f77b4");
    }
}
