//! Resolves the caller's judge options against `config.toml`, and creates the backend.

use std::env;
use std::num::{NonZeroU8, NonZeroU16};
use std::time::Duration;

use anyhow::Result;

use super::backend::{
    Backend, ClaudeBackend, CommandBackend, RECURSION_GUARD_VARIABLE, find_billed_credential,
};
#[cfg(feature = "http")]
use super::backend::{ChatEndpoint, HttpBackend};
use crate::config::{JudgeConfig, Percent};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error, create_usage_error};
use crate::hint::Hint;
use crate::memory::ConfigResolver;

const DEFAULT_BATCH_SIZE: usize = 40;
const DEFAULT_TIMEOUT_SECONDS: u16 = 180;
const DEFAULT_CLAUDE_MODEL: &str = "haiku";

/// Overrides of the `[judge]` table, for one run.
#[derive(Debug, Clone, Default)]
pub struct JudgeArgs {
    /// `Some(None)` selects the configured backend.
    pub judge: Option<Option<String>>,
    pub judge_model: Option<String>,
    pub judge_command: Option<String>,
    pub judge_top: Option<Percent>,
    pub judge_batch: Option<NonZeroU16>,
    pub judge_jobs: Option<NonZeroU8>,
    pub judge_timeout: Option<NonZeroU16>,
    /// Grants consent without asking.
    pub yes: bool,
}

impl JudgeArgs {
    /// Returns `config` with these overrides applied.
    pub fn override_config(&self, config: &JudgeConfig) -> Result<JudgeConfig> {
        let implied_name = self.judge_command.as_ref().map(|_| "command");
        let name =
            self.judge.as_ref().and_then(Option::as_deref).or(implied_name).or(config.backend.as_deref());
        let name = name
            .ok_or_else(|| create_backend_error("the judge needs a back end, and config.toml names none"))?
            .trim();
        if self.judge_command.is_some() && name != "command" {
            return Err(create_backend_error("a judge command requires the back end `command`"));
        }
        // The configured model and key apply only to the configured backend.
        let is_configured =
            config.backend.as_deref().is_none_or(|configured| is_same_backend(configured, name));
        let command = self.judge_command.clone().or_else(|| config.command.clone());
        Ok(JudgeConfig {
            backend: Some(name.to_owned()),
            model: self.judge_model.clone().or_else(|| config.model.clone().filter(|_| is_configured)),
            key_env: config.key_env.clone().filter(|_| is_configured),
            folder: config.folder.clone().filter(|_| command == config.command),
            command,
            top: self.judge_top.or(config.top),
            batch: self.judge_batch.or(config.batch),
            jobs: self.judge_jobs.or(config.jobs),
            timeout: self.judge_timeout.or(config.timeout),
            ..config.clone()
        })
    }
}

/// Whether two backend names are equal, or are spellings of one URL.
fn is_same_backend(left: &str, right: &str) -> bool {
    #[cfg(feature = "http")]
    if let Some(endpoint) = ChatEndpoint::parse(left) {
        return ChatEndpoint::parse(right) == Some(endpoint);
    }
    left == right
}

/// A validated `[judge]` table, with defaults filled in.
pub struct JudgeSettings {
    pub backend: Box<dyn Backend>,
    /// The value of `judged_by`.
    pub model: String,
    /// The percentage of turns to send. `None` sends the shortlist and then as many turns as the budget allows.
    pub top: Option<Percent>,
    pub batch_size: usize,
    pub job_count: usize,
    /// Maximum tokens that a run sends under standing consent.
    pub token_budget: usize,
}

impl JudgeSettings {
    pub fn from_config(context: &Context, config: &JudgeConfig) -> Result<Self> {
        if is_spawned_by_judge() {
            let message = format!("a judge may not start another judge ({RECURSION_GUARD_VARIABLE} is set)");
            return Err(create_error(ErrorKind::Judge, message, Hint::RemoveNestedJudge));
        }
        let (backend, model) = create_backend(context, config)?;
        Ok(Self {
            job_count: config.jobs.map_or(backend.default_job_count(), |jobs| jobs.get().into()),
            backend,
            model,
            top: config.top,
            batch_size: config.batch.map_or(DEFAULT_BATCH_SIZE, |batch| batch.get().into()),
            token_budget: config.budget(),
        })
    }
}

/// Whether a judge's program started this process. It reads the process environment, which a library caller's
/// variables cannot override.
pub fn is_spawned_by_judge() -> bool {
    env::var_os(RECURSION_GUARD_VARIABLE).is_some()
}

/// Returns the backend of `config`, and its name for `judged_by`.
fn create_backend(context: &Context, config: &JudgeConfig) -> Result<(Box<dyn Backend>, String)> {
    let (name, model) = (config.backend.as_deref().unwrap_or_default(), config.model.clone());
    let timeout = Duration::from_secs(config.timeout.map_or(DEFAULT_TIMEOUT_SECONDS, NonZeroU16::get).into());
    match name {
        "claude" => {
            let model = model.unwrap_or_else(|| DEFAULT_CLAUDE_MODEL.to_owned());
            let settings = ConfigResolver::from_environment(context).load_user_settings(&context.claude_dir);
            let backend = ClaudeBackend {
                model: model.clone(),
                arguments: config.claude_args.clone(),
                billed_credential: find_billed_credential(&settings.files),
                timeout,
            };
            Ok((Box::new(backend), model))
        }
        "command" => {
            let command_line = (config.command.clone())
                .ok_or_else(|| create_backend_error("the back end `command` needs a command line"))?;
            let working_directory = config.folder.clone();
            if let Some(directory) = working_directory.as_ref().filter(|directory| !directory.is_dir()) {
                let message = format!("the judge's working directory {} does not exist", directory.display());
                return Err(create_error(ErrorKind::Judge, message, Hint::ReconfigureJudgeCommand));
            }
            let display_name = model.clone().unwrap_or_else(|| name.to_owned());
            Ok((Box::new(CommandBackend { command_line, working_directory, model, timeout }), display_name))
        }
        #[cfg(not(feature = "http"))]
        _ => Err(create_usage_error(
            format!("'{name}' is not a judge in this build"),
            "a judge URL needs the Cargo feature `http`",
        )),
        #[cfg(feature = "http")]
        _ => {
            let endpoint = ChatEndpoint::parse(name).ok_or_else(|| {
                create_usage_error(format!("'{name}' is not a judge"), Hint::CorrectJudgeBackend)
            })?;
            let model = model.ok_or_else(|| create_backend_error("a judge URL needs a model name"))?;
            let backend =
                HttpBackend::new(context, endpoint, model.clone(), config.key_env.as_deref(), timeout)?;
            Ok((Box::new(backend), model))
        }
    }
}

fn create_backend_error(message: &str) -> anyhow::Error {
    create_usage_error(message, Hint::SelectJudgeBackend)
}
