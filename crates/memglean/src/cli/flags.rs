//! The flags that several commands share. The library's option types get their clap traits here, so that the library
//! builds without clap.

use std::io::{self, IsTerminal};
use std::num::{NonZeroU8, NonZeroU16};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use memglean_core::calls::MatchConditions;
use memglean_core::facts::MemoryType;
use memglean_core::propose::Proposal;

use super::app::App;
use crate::api::ResultFilter;
use crate::config::{JudgeConsentState, Percent};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error, create_usage_error};
use crate::history::{History, HistoryQuery, ProjectFilter, ScanDepth, resolve_project};
use crate::judge::{ClaudeBackend, Judge, JudgeArgs};
use crate::memory::InstructionScope;
use crate::operations::{Destination, MemorySelector, ProposalBatch, lookup};
use crate::text::format_quote;

/// Implements clap's traits for the library type `$options`, by parsing `$flags` and moving its fields.
macro_rules! impl_args {
    ($options:ty, $flags:ident { $($field:ident),* }) => {
        impl FromArgMatches for $options {
            fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
                $flags::from_arg_matches(matches).map(|$flags { $($field),* }| Self { $($field),* })
            }

            fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
                Self::from_arg_matches(matches).map(|parsed| *self = parsed)
            }
        }

        impl Args for $options {
            fn augment_args(command: Command) -> Command {
                $flags::augment_args(command)
            }

            fn augment_args_for_update(command: Command) -> Command {
                $flags::augment_args_for_update(command)
            }
        }
    };
}

/// The PATH arguments of a scanning command.
#[derive(Debug, Default, clap::Args)]
pub struct PathArgs {
    /// A transcript, a directory of them, a config directory, or - [default: $CLAUDE_CONFIG_DIR, else ~/.claude]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

/// The `--from` paths of a command whose positional arguments are IDs or names.
#[derive(Debug, Default, clap::Args)]
pub struct FromPathArgs {
    /// Where the transcripts are [default: $CLAUDE_CONFIG_DIR, else ~/.claude]
    #[arg(long, value_name = "PATH")]
    pub from: Vec<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct MemoryDirArgs {
    /// Write memories to this directory, whatever Claude Code's settings say
    #[arg(long, value_name = "DIR")]
    pub memory_dir: Option<PathBuf>,
    /// Write memories for a project although it has moved or is gone
    #[arg(long)]
    pub allow_missing: bool,
}

#[derive(Debug, Clone, Default, clap::Args)]
pub struct AgentSelection {
    /// Whose sessions to read: claude, codex, gemini, cursor or all, separated by commas [default: config.toml's, else claude]
    #[arg(long, value_name = "AGENT", help_heading = "Filters")]
    pub agent: Vec<String>,
}

impl AgentSelection {
    pub fn to_query(&self) -> HistoryQuery {
        HistoryQuery { agents: self.agent.clone(), ..HistoryQuery::default() }
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Filters {
    #[command(flatten)]
    pub agents: AgentSelection,
    /// Only this project; may be repeated
    #[arg(long, value_name = "PATH|NAME", help_heading = "Filters")]
    pub project: Vec<String>,
    /// Leave this project out; may be repeated
    #[arg(long, value_name = "PATH|NAME", help_heading = "Filters")]
    pub exclude: Vec<String>,
    /// Only what was said since then: 7d, "2 weeks", yesterday, october, 2026-11-01
    #[arg(long, value_name = "WHEN", help_heading = "Filters")]
    pub since: Option<String>,
    /// Only what was said up to then; a day counts whole
    #[arg(long, value_name = "WHEN", help_heading = "Filters")]
    pub until: Option<String>,
    /// How many threads to use [default: one per core]
    #[arg(long, value_name = "N", help_heading = "Filters")]
    pub threads: Option<NonZeroU16>,
    /// Read every transcript afresh, and neither read nor write the store
    #[arg(long, help_heading = "Filters")]
    pub no_store: bool,
}

impl Filters {
    pub fn to_query(&self, paths: &[PathBuf], depth: ScanDepth) -> HistoryQuery {
        let Self { agents, project, exclude, since, until, threads, no_store } = self.clone();
        HistoryQuery {
            paths: paths.to_vec(),
            agents: agents.agent,
            projects: project,
            excluded_projects: exclude,
            since,
            until,
            search: None,
            depth,
            thread_count: threads,
            no_store,
        }
    }
}

/// The conditions of a call matcher.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct MatchFlags {
    /// A shell call that runs this command, such as 'git push'; each word is a glob
    #[arg(long, value_name = "COMMAND", help_heading = "Matching")]
    pub command: Vec<String>,
    /// A call that changes this file, from the repository's root, such as 'db/migrations/**'
    #[arg(long, value_name = "GLOB", help_heading = "Matching")]
    pub path: Vec<String>,
    /// A write or an edit that adds this text
    #[arg(long, value_name = "REGEX", help_heading = "Matching")]
    pub content: Vec<String>,
    /// A call made on this branch
    #[arg(long, value_name = "NAME", help_heading = "Matching")]
    pub branch: Vec<String>,
}

impl MatchFlags {
    pub fn to_conditions(&self) -> MatchConditions {
        let Self { command, path, content, branch } = self.clone();
        MatchConditions { commands: command, paths: path, contents: content, branches: branch }
    }
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct JudgeFlags {
    /// Send text to a model for a second opinion: claude, an OpenAI-compatible URL, or command [default: config.toml's]
    #[arg(long, value_name = "BACKEND", help_heading = "Judge")]
    judge: Option<Option<String>>,
    /// The model's name [default: haiku, with claude]
    #[arg(long, value_name = "NAME", requires = "judge", help_heading = "Judge")]
    judge_model: Option<String>,
    /// A shell command that reads {system, prompt, schema} as JSON and prints the JSON answer
    #[arg(long, value_name = "CMD", requires = "judge", help_heading = "Judge")]
    judge_command: Option<String>,
    /// Send only this share of turns, best first; 100 sends all
    #[arg(long, value_name = "PERCENT", requires = "judge", help_heading = "Judge")]
    judge_top: Option<Percent>,
    /// The most turns or entries in one request [default: 40]
    #[arg(long, value_name = "N", requires = "judge", help_heading = "Judge")]
    judge_batch: Option<NonZeroU16>,
    /// How many requests at a time [default: 4, or 1 for a local server]
    #[arg(long, value_name = "N", requires = "judge", help_heading = "Judge")]
    judge_jobs: Option<NonZeroU8>,
    /// How long to wait for one answer [default: 180]
    #[arg(long, value_name = "SECONDS", requires = "judge", help_heading = "Judge")]
    judge_timeout: Option<NonZeroU16>,
    /// Send without asking first
    #[arg(long, short, help_heading = "Judge")]
    yes: bool,
}

impl_args!(
    JudgeArgs,
    JudgeFlags { judge, judge_model, judge_command, judge_top, judge_batch, judge_jobs, judge_timeout, yes }
);

impl ValueEnum for InstructionScope {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Project, Self::Local, Self::User, Self::Agents]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Project => ("project", "The repository's CLAUDE.md, shared with the team"),
            Self::Local => ("local", "The repository's CLAUDE.local.md, for you alone"),
            Self::User => ("user", "Your own CLAUDE.md, for every project"),
            Self::Agents => ("agents", "The repository's AGENTS.md, which other agents read too"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

impl ValueEnum for Destination {
    fn value_variants<'a>() -> &'a [Self] {
        <Self as strum::VariantArray>::VARIANTS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self.scope() {
            Some(scope) => scope.to_possible_value(),
            None => Some(PossibleValue::new("memory").help("The project's auto memory")),
        }
    }
}

#[derive(Debug, Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub struct JudgeSelection {
    #[command(flatten)]
    pub args: JudgeArgs,
    /// Ask no model, whatever `memglean setup` said
    #[arg(long, conflicts_with = "judge", help_heading = "Judge")]
    pub offline: bool,
}

impl JudgeSelection {
    /// The judge of `--judge`, else on a terminal the one with standing consent. Nothing is sent yet.
    pub fn select_judge<'a>(&self, context: &'a Context) -> Result<Option<Judge<'a>>> {
        if self.offline || !io::stdout().is_terminal() {
            return Judge::from_args(context, &self.args);
        }
        Judge::from_args_or_consent(context, &self.args)
    }

    /// The judge for an explicit request in the review screen. Without standing consent it asks before it sends.
    pub fn select_judge_on_request<'a>(&self, context: &'a Context) -> Result<Judge<'a>> {
        if self.offline {
            return Err(create_error(ErrorKind::Conflict, "--offline asks no model", "e edits it by hand"));
        }
        let mut args = self.args.clone();
        if args.judge.is_none() {
            let find_claude = || ClaudeBackend::find_executable().map(|_| "claude".to_owned());
            // `--yes` does not consent to a judge that the command line did not name.
            (args.judge, args.yes) =
                (context.config.judge.backend.clone().or_else(find_claude).map(Some), false);
        }
        let judge = if args.judge.is_some() { Judge::from_args_or_consent(context, &args)? } else { None };
        judge.ok_or_else(|| {
            create_error(
                ErrorKind::Conflict,
                "there is no judge, and no `claude` on your PATH",
                "`memglean setup` takes a URL",
            )
        })
    }

    /// The notice for unjudged proposals. `None` once the user has accepted or declined a judge.
    pub fn get_offline_notice(&self, context: &Context) -> Option<&'static str> {
        let is_undecided = !self.offline
            && self.args.judge.is_none()
            && matches!(
                context.config.judge.consent(),
                JudgeConsentState::Unasked | JudgeConsentState::Lapsed
            );
        is_undecided
            .then_some("Found offline, so most need editing; `memglean setup` has a model finish them")
    }
}

#[derive(clap::Args)]
struct ResultFilterFlags {
    /// The lowest score to list, from 0 to 1 [default: 0.5]
    #[arg(long, value_name = "SCORE", value_parser = parse_score)]
    min_score: Option<f32>,
    /// Only these types, separated by commas
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = build_type_parser())]
    types: Vec<MemoryType>,
    /// Only the best N
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
}

impl_args!(ResultFilter, ResultFilterFlags { min_score, types, limit });

fn parse_score(input: &str) -> Result<f32, &'static str> {
    let number = input.trim().replace(',', ".").parse().ok();
    number.filter(|score| (0.0..=1.0).contains(score)).ok_or("give a number from 0 to 1, such as 0.3")
}

pub fn build_type_parser() -> impl TypedValueParser<Value = MemoryType> {
    PossibleValuesParser::new(MemoryType::ALL.iter().map(|kind| kind.as_str()))
        .map(|name| MemoryType::named(&name).unwrap_or_default())
}

#[derive(Debug, clap::Args)]
pub struct ProposalIdArgs {
    /// The id of a proposal or a turn, the start of it, or a name; or - to read proposals, turns, facts or ids
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    #[command(flatten)]
    from: FromPathArgs,
    #[command(flatten)]
    filters: Filters,
}

impl ProposalIdArgs {
    /// Loads the proposals that the IDs name, or those on stdin. `needs_project` requires a project in each piped row.
    pub fn load(&self, app: &App, needs_project: bool) -> Result<(ProposalBatch, History)> {
        match selects_stdin(&self.ids, "ids")? {
            true => read_piped_proposals(app, &self.from.from, &self.filters, needs_project),
            false => self.find_by_ids(app, &self.filters),
        }
    }

    /// As [`Self::load`]. With `needs_project`, a named proposal whose project is unknown gets that of `--project`, else
    /// the one that the user enters.
    pub fn load_for_accept(&self, app: &App, needs_project: bool) -> Result<(ProposalBatch, History)> {
        if !needs_project || selects_stdin(&self.ids, "ids")? {
            return self.load(app, needs_project);
        }
        let (mut batch, history) = match self.find_by_ids(app, &self.filters) {
            // `--project` filters out the turns of an unknown project, so the lookup is repeated without it.
            Err(error) if self.filters.project.len() == 1 => {
                let projects = ProjectFilter::new(app, &self.filters.to_query(&[], ScanDepth::Turns));
                let is_allowed =
                    |proposal: &Proposal| proposal.project.is_empty() || projects.includes(&proposal.project);
                let found = self.find_by_ids(app, &Filters { project: Vec::new(), ..self.filters.clone() });
                found.ok().filter(|(batch, _)| batch.proposals.iter().all(is_allowed)).ok_or(error)?
            }
            found => found?,
        };
        for index in 0..batch.proposals.len() {
            let proposal = &batch.proposals[index];
            if !proposal.project.is_empty() {
                continue;
            }
            let rule = format_quote(&proposal.description);
            let prompt = || {
                app.ui.prompt_line(format_args!("Which project is {rule} for? Give its path or its name:"))
            };
            // Without an answer, the operation reports the unknown project.
            let Some(input) =
                self.filters.project.first().cloned().or_else(prompt).filter(|input| !input.is_empty())
            else {
                break;
            };
            batch.assign_project(app, &history, index, resolve_project(app, &input, &history.turns)?)?;
        }
        Ok((batch, history))
    }

    fn find_by_ids(&self, app: &App, filters: &Filters) -> Result<(ProposalBatch, History)> {
        // A named turn is ranked again, which needs the reply before it.
        let has_turn_id = self.ids.iter().any(|id| lookup::is_turn_id(id));
        let depth = if has_turn_id { ScanDepth::Conversation } else { ScanDepth::Replies };
        let history = app.memglean.load_history(&filters.to_query(&self.from.from, depth))?;
        Ok((app.memglean.find_proposals(&history, &self.ids)?, history))
    }
}

pub fn read_piped_proposals(
    context: &Context,
    from: &[PathBuf],
    filters: &Filters,
    needs_project: bool,
) -> Result<(ProposalBatch, History)> {
    ensure_piped_stdin(from, "proposals", "propose")?;
    let query = filters.to_query(from, ScanDepth::Conversation);
    ProposalBatch::from_reader(context, io::stdin().lock(), &query, needs_project)
}

#[derive(Debug, clap::Args)]
pub struct MemoryNameArgs {
    /// A memory's name, file or title, or a part that fits only one; or - to read findings as JSON Lines
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    from: FromPathArgs,
    #[command(flatten)]
    filters: Filters,
}

impl MemoryNameArgs {
    /// Returns the selectors of the names or of stdin, and the history in which they are resolved.
    pub fn load(&self, app: &App) -> Result<(Vec<MemorySelector>, History)> {
        let mut query = self.filters.to_query(&self.from.from, ScanDepth::Conversation);
        let selectors = if selects_stdin(&self.names, "names")? {
            ensure_piped_stdin(&query.paths, "findings", "audit")?;
            MemorySelector::read_all(io::stdin().lock())?
        } else {
            self.names.iter().map(MemorySelector::from_name).collect()
        };
        if query.paths.is_empty() {
            query.paths = MemorySelector::infer_config_dirs(app, &selectors);
        }
        Ok((selectors, app.memglean.load_history(&query)?))
    }
}

/// Whether `arguments` is `-`. Fails if `-` is mixed with other arguments, which are called `plural_noun`.
fn selects_stdin(arguments: &[String], plural_noun: &str) -> Result<bool> {
    let has_dash = arguments.iter().any(|argument| argument == "-");
    if has_dash && arguments.len() > 1 {
        return Err(create_usage_error(
            format!("- cannot be mixed with {plural_noun}"),
            format!("give either {plural_noun} or -"),
        ));
    }
    Ok(has_dash)
}

/// Fails if stdin is a terminal, or if `from` reads it as a transcript. `source_command` prints the expected rows.
pub fn ensure_piped_stdin(from: &[PathBuf], plural_noun: &str, source_command: &str) -> Result<()> {
    if io::stdin().is_terminal() || from.iter().any(|path| path == Path::new("-")) {
        let hint = format!("put `memglean {source_command} |` in front");
        return Err(create_usage_error(format!("- reads {plural_noun} from a pipe"), hint));
    }
    Ok(())
}
