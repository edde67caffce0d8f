//! The parameters of [`History::load`](super::History).

use std::num::NonZeroU16;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use memglean_core::turns::Agent;

use super::{SearchQuery, time_range};
use crate::config::Agents;
use crate::environment::Context;
use crate::error::create_usage_error;
use crate::storage::turn_store::ScanDepth;

/// Selects the transcripts to read and the turns to return. The default selects the whole history.
#[derive(Debug, Clone, Default)]
pub struct HistoryQuery {
    /// Transcripts, directories of transcripts or config directories; `-` is standard input.
    /// If empty, the default directories of `agents` are read, through the turn store.
    pub paths: Vec<PathBuf>,
    /// `claude`, `codex`, `gemini`, `cursor` or `all`. If empty, `agents` in `config.toml`, else `claude`.
    pub agents: Vec<String>,
    /// Paths or directory names of the projects to include. If empty, all projects.
    pub projects: Vec<String>,
    /// Paths or directory names of the projects to exclude, in addition to `exclude` in `config.toml`.
    pub excluded_projects: Vec<String>,
    /// Start of the time range: a span such as `7d`, a date, or a name such as `october`. A proposal is
    /// selected by its latest evidence, and keeps the earlier.
    pub since: Option<String>,
    /// Inclusive end of the time range, in the syntax of `since`.
    pub until: Option<String>,
    /// The terms that [`History::search_matches`](super::History::search_matches) looks for.
    pub search: Option<String>,
    /// How much of the assistant's text to read with each turn.
    pub depth: ScanDepth,
    /// Size of the process's global thread pool, unless that has been built. The default is one thread per core.
    pub thread_count: Option<NonZeroU16>,
    /// Neither read nor write the turn store.
    pub no_store: bool,
}

impl HistoryQuery {
    /// Replaces `paths`.
    pub fn paths(self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { paths: paths.into_iter().map(Into::into).collect(), ..self }
    }

    /// Replaces `depth`.
    pub fn depth(self, depth: ScanDepth) -> Self {
        Self { depth, ..self }
    }

    /// Replaces `search`.
    pub fn search(self, terms: impl Into<String>) -> Self {
        Self { search: Some(terms.into()), ..self }
    }

    /// Applies `thread_count` to the global thread pool.
    pub(super) fn init_thread_pool(&self) {
        if let Some(thread_count) = self.thread_count {
            // This fails if an earlier scan has built the pool.
            let _ = rayon::ThreadPoolBuilder::new().num_threads(thread_count.get().into()).build_global();
        }
    }

    /// Parses `search`, which must not be blank.
    pub(super) fn parse_search(&self) -> Result<Option<SearchQuery>> {
        let build_error = || create_usage_error("the search terms are blank", "give at least one word");
        self.search.as_deref().map(|terms| SearchQuery::new(terms).ok_or_else(build_error)).transpose()
    }

    /// Parses `agents`. `None` if it is empty.
    pub(crate) fn parse_explicit_agents(&self) -> Result<Option<Vec<Agent>>> {
        let agents = (!self.agents.is_empty()).then(|| Agents::from_names(&self.agents)).transpose();
        let agents = agents.map_err(|cause| create_usage_error(cause, "separate several with commas"))?;
        Ok(agents.map(|agents| agents.0))
    }

    /// The agents that the query names, else those of `config.toml`, else Claude Code.
    pub(crate) fn resolve_agents(&self, context: &Context) -> Result<Vec<Agent>> {
        let get_configured = || context.config.agents.clone().map(|agents| agents.0);
        Ok(self.parse_explicit_agents()?.or_else(get_configured).unwrap_or_else(|| vec![Agent::Claude]))
    }

    /// Parses `since` and `until`. `None` if neither is set.
    pub(crate) fn parse_time_range(&self, context: &Context) -> Result<Option<Range<Timestamp>>> {
        let parse_bound = |name: &str, input: Option<&str>| {
            let hint = "write a span such as 7d or \"2 weeks\", a day such as 2026-11-01, or a month's name";
            let parse = |input| {
                time_range::parse_time_expression(input, &context.now).map_err(|cause| {
                    create_usage_error(format!("invalid `{name}` value '{input}': {cause}"), hint)
                })
            };
            input.map(parse).transpose()
        };
        let since = parse_bound("since", self.since.as_deref())?;
        let until = parse_bound("until", self.until.as_deref())?;
        if since.is_none() && until.is_none() {
            return Ok(None);
        }
        let start = since.map_or(Timestamp::MIN, |range| range.start);
        let end = until.map_or(Timestamp::MAX, |range| range.end);
        if start >= end {
            return Err(create_usage_error("`since` is later than `until`", "swap them"));
        }
        Ok(Some(start..end))
    }
}
