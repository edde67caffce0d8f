//! The process environment: directories, variables, configuration and clock. No other library module reads it.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use etcetera::BaseStrategy;
use jiff::civil::Date;
use jiff::{Timestamp, ZonedDateTime};
use memglean_core::facts::{Ranker, WeightsError};
use memglean_core::follow_ups::FollowUpClassifier;
use memglean_core::propose::Proposer;
use memglean_core::secrets::Masker;

use crate::config::Config;
use crate::error::WithHint;
use crate::events::{ConsentRequest, EventHandler, Level, WarningKind};
use crate::text;

/// A snapshot of environment variables, without those whose value is empty.
#[derive(Clone, Default)]
pub struct Variables(HashMap<String, OsString>);

impl Variables {
    pub fn from_process() -> Self {
        env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect()
    }

    /// Sets the variable `name`. An empty `value` unsets it.
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(normalize_variable_name(name), value.into());
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(&normalize_variable_name(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }
}

impl<N: AsRef<str>, V: Into<OsString>> FromIterator<(N, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut variables = Self::default();
        pairs.into_iter().for_each(|(name, value)| variables.set(name.as_ref(), value));
        variables
    }
}

/// Variable names are case-insensitive on Windows.
fn normalize_variable_name(name: &str) -> String {
    if cfg!(windows) { name.to_ascii_uppercase() } else { name.to_owned() }
}

/// When a scan warns about damaged transcript lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DamageReporting {
    /// On every scan, without recording it: the handler may not display the warning.
    Always,
    /// Only for damage in the default directories that no earlier run has reported.
    Once,
    Never,
}

/// The environment of one call, and the handler that receives its events.
#[derive(Clone)]
pub struct Context {
    pub event_handler: Arc<dyn EventHandler>,
    pub config: Config,
    /// The built-in secret patterns and those of `config.toml`.
    pub masker: Masker,
    pub home: PathBuf,
    /// Claude Code's default config directory.
    pub claude_dir: PathBuf,
    /// Codex's home directory.
    pub codex_dir: PathBuf,
    /// Gemini CLI's `.gemini` directory.
    pub gemini_dir: PathBuf,
    /// The directory of the ledger and the turn store. It may not exist yet.
    pub state_dir: PathBuf,
    pub config_path: PathBuf,
    /// A weights file that replaces the built-in model.
    pub model_path: Option<PathBuf>,
    /// The memglean executable, if it is known. The process may be another program that embeds the library.
    pub program_path: Option<PathBuf>,
    /// The environment variables that have a non-empty value. Library code reads no others.
    pub variables: Arc<Variables>,
    /// Do not write the turn store, or erase cached judge responses.
    pub is_read_only: bool,
    pub damage_reporting: DamageReporting,
    pub cwd: PathBuf,
    /// The start time of the call, in the user's time zone.
    pub now: ZonedDateTime,
    /// The time that the clock always gives, instead of the system time.
    pub fixed_time: Option<Timestamp>,
}

impl Context {
    /// Takes the directories and the clock from `variables`, with the platform's directories as defaults, and
    /// reads `config.toml`. `home` replaces the home directory, also as the prefix of those defaults.
    pub fn from_variables(
        event_handler: Arc<dyn EventHandler>,
        variables: Variables,
        home: Option<PathBuf>,
    ) -> Result<Self> {
        let platform = etcetera::choose_base_strategy().with_hint("set HOME to your home directory")?;
        let home = home.unwrap_or_else(|| platform.home_dir().to_owned());
        let get_default_dir = |base: PathBuf| {
            base.strip_prefix(platform.home_dir())
                .map_or(base.clone(), |rest| home.join(rest))
                .join("memglean")
        };
        let cwd = env::current_dir()
            .context("cannot find the current directory")
            .with_hint("cd to one that exists")?;
        let from_variable =
            |name: &str| variables.get(name).map(|path| to_absolute_path(path.as_ref(), &home, &cwd));
        let (config_dir, state_dir) = match from_variable("MEMGLEAN_HOME") {
            Some(directory) => (directory.clone(), directory),
            None => (get_default_dir(platform.config_dir()), get_default_dir(platform.data_dir())),
        };
        let claude_dir = from_variable("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.join(".claude"));
        let model_path = from_variable("MEMGLEAN_MODEL");
        let codex_dir = from_variable("CODEX_HOME").unwrap_or_else(|| home.join(".codex"));
        let gemini_dir = from_variable("GEMINI_CLI_HOME").unwrap_or_else(|| home.clone()).join(".gemini");
        let fixed_time = variables.get("MEMGLEAN_NOW").map(|time| time.to_string_lossy().parse()).transpose();
        let fixed_time = fixed_time
            .context("MEMGLEAN_NOW is not an RFC 3339 time")
            .with_hint("correct it, or unset it")?;
        let config_path = config_dir.join("config.toml");
        let config = Config::load(&config_path)?;
        let masker = Masker::with_patterns(&config.secret_patterns)
            .with_hint(format_args!("correct secret_patterns in {}", config_path.display()))?;
        Ok(Self {
            event_handler,
            config,
            masker,
            codex_dir,
            gemini_dir,
            home,
            claude_dir,
            state_dir,
            config_path,
            model_path,
            program_path: None,
            variables: Arc::new(variables),
            is_read_only: false,
            damage_reporting: DamageReporting::Always,
            cwd,
            now: ZonedDateTime::now(),
            fixed_time,
        }
        .with_current_time())
    }

    /// The value of the environment variable `name`. `None` if it is unset, empty or not Unicode.
    pub fn get_variable(&self, name: &str) -> Option<&str> {
        self.get_os_variable(name)?.to_str()
    }

    /// The value of the environment variable `name`. `None` if it is unset or empty.
    pub fn get_os_variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(name)
    }

    /// The current time. Unlike `now`, it advances during a run.
    pub fn read_clock(&self) -> Timestamp {
        self.fixed_time.unwrap_or_else(Timestamp::now)
    }

    /// Sets `now` from the clock.
    pub fn with_current_time(self) -> Self {
        Self { now: self.read_clock().to_zoned_datetime(self.now.time_zone().clone()), ..self }
    }

    pub fn emit_status(&self, message: impl Display) {
        self.event_handler.emit(Level::Status, message.to_string());
    }

    pub fn emit_hint(&self, message: impl Display) {
        self.event_handler.emit(Level::Hint, message.to_string());
    }

    pub fn emit_warning(&self, kind: WarningKind, message: impl Display) {
        self.event_handler.emit(Level::Warning(kind), message.to_string());
    }

    pub fn emit_error(&self, message: impl Display) {
        self.event_handler.emit(Level::Error, message.to_string());
    }

    /// Asks the user `question` about `request`. `None` when there is no user to ask.
    pub fn request_consent(&self, request: ConsentRequest, question: impl Display) -> Option<bool> {
        self.event_handler.request_consent(&request, &question.to_string())
    }

    pub fn build_proposer(&self, min_score: f32) -> Result<Proposer> {
        Ok(Proposer::new(self.load_ranker()?).time_zone(self.now.time_zone().clone()).min_score(min_score))
    }

    pub fn load_ranker(&self) -> Result<Ranker> {
        self.load_model("MEMGLEAN_MODEL", Ranker::from_weights)
    }

    pub fn load_follow_up_classifier(&self) -> Result<FollowUpClassifier> {
        self.load_model("MEMGLEAN_FOLLOW_UP_MODEL", FollowUpClassifier::from_weights)
    }

    /// Parses the weights file that the environment variable `variable` names. Returns the built-in model if it is
    /// unset.
    fn load_model<T: Default>(
        &self,
        variable: &str,
        parse: fn(&[u8]) -> Result<T, WeightsError>,
    ) -> Result<T> {
        let Some(path) = self.get_os_variable(variable) else { return Ok(T::default()) };
        let path = self.to_absolute_path(path.as_ref());
        let load = || -> Result<T> { Ok(parse(&fs::read(&path)?)?) };
        load()
            .with_context(|| format!("cannot load the weights in {}", path.display()))
            .with_hint(format_args!("unset {variable} to use the built-in weights"))
    }

    /// Expands a leading `~` in `path`, and resolves it against `cwd`.
    pub fn to_absolute_path(&self, path: &Path) -> PathBuf {
        to_absolute_path(path, &self.home, &self.cwd)
    }

    /// Formats `path` for display: control characters removed, and the home directory abbreviated to `~`.
    pub fn format_path(&self, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        match path.strip_prefix(&self.home) {
            Ok(rest) if self.home.parent().is_some() && !rest.as_os_str().is_empty() => {
                text::sanitize_line(&Path::new("~").join(rest).to_string_lossy())
            }
            _ => text::sanitize_line(&path.to_string_lossy()),
        }
    }

    /// The date of `time` in the user's time zone.
    pub fn to_local_date(&self, time: Timestamp) -> Date {
        self.now.time_zone().to_datetime(time).date()
    }

    /// Formats the local date of `time` as `2026-11-02`, or "undated" for `None`.
    pub fn format_date(&self, time: Option<Timestamp>) -> String {
        time.map_or_else(|| "undated".to_owned(), |time| self.to_local_date(time).to_string())
    }

    /// As [`Self::format_path`], with a placeholder for an empty `project`.
    pub fn format_project(&self, project: &str) -> String {
        if project.is_empty() { "(unknown project)".to_owned() } else { self.format_path(project) }
    }
}

/// The home directory and the directory of `config.toml` of this process, without the cost of a [`Context`].
pub fn locate_home_and_config_dir() -> Option<(PathBuf, PathBuf)> {
    let platform = etcetera::choose_base_strategy().ok()?;
    let config_dir = match env::var_os("MEMGLEAN_HOME").filter(|path| !path.is_empty()) {
        Some(path) => to_absolute_path(path.as_ref(), platform.home_dir(), Path::new(".")),
        None => platform.config_dir().join("memglean"),
    };
    Some((platform.home_dir().to_owned(), config_dir))
}

fn to_absolute_path(path: &Path, home: &Path, cwd: &Path) -> PathBuf {
    let joined = path.strip_prefix("~").map_or_else(|_| cwd.join(path), |rest| home.join(rest));
    joined.components().collect()
}
