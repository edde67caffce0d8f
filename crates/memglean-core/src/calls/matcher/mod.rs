//! Tests a tool call against conditions on its command line, changed paths, added text and branch.

mod command;
mod content;
mod glob;
mod input;
mod path;

use command::CommandPattern;
use content::ContentPattern;
use glob::LazyGlob;
pub use input::{CallInput, TextEdit};
use path::PathPattern;

use super::shell::ShellError;

/// The patterns of a [`CallMatcher`]. Those in one list are alternatives, and every non-empty list must match.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MatchConditions {
    /// Simple commands, such as `git push --force*`. Each word is a glob, and quoted text is literal. A second
    /// word that is not an option is the subcommand, and the other arguments can be in any order.
    pub commands: Vec<String>,
    /// Globs for a changed file, absolute or from the root of its checkout. `*` stops at `/`; `**` does not.
    pub paths: Vec<String>,
    /// Regular expressions for text that a file tool adds. `^` and `$` match at each line.
    pub contents: Vec<String>,
    /// Globs for the checked-out branch.
    pub branches: Vec<String>,
}

impl MatchConditions {
    /// Whether there is no pattern, so that every call matches.
    pub fn is_empty(&self) -> bool {
        [&self.commands, &self.paths, &self.contents, &self.branches].iter().all(|list| list.is_empty())
    }
}

/// An invalid pattern in [`MatchConditions`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid {condition} pattern `{pattern}`: {reason}")]
pub struct PatternError {
    condition: &'static str,
    pattern: String,
    reason: String,
}

impl PatternError {
    /// Returns `command`, `path`, `content` or `branch`.
    pub fn condition(&self) -> &'static str {
        self.condition
    }

    /// Returns the pattern as it was given.
    pub fn pattern(&self) -> &str {
        &self.pattern
    }
}

/// The result of [`CallMatcher::match_call`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MatchOutcome {
    /// Every condition holds.
    Match,
    /// A condition does not hold, or depends on a value that is known only at run time.
    NoMatch,
    /// The result depends on a command line that could not be parsed. This is not a match.
    Unparsable(ShellError),
}

/// Decides whether tool calls satisfy [`MatchConditions`], without running anything or accessing files.
///
/// ```
/// use memglean_core::calls::{CallInput, CallMatcher, MatchConditions};
///
/// let conditions = MatchConditions { commands: vec!["git push".into()], ..Default::default() };
/// let matcher = CallMatcher::new(conditions)?;
/// assert!(matcher.is_match(&CallInput::from_command("make && sudo -u ci git -C app push")));
/// assert!(!matcher.is_match(&CallInput::from_command("git stash push; echo 'git push'")));
/// # Ok::<(), memglean_core::calls::PatternError>(())
/// ```
#[derive(Debug, Clone)]
pub struct CallMatcher {
    conditions: MatchConditions,
    commands: Vec<Result<CommandPattern, String>>,
    paths: Vec<Result<PathPattern, String>>,
    contents: Vec<Result<ContentPattern, String>>,
    branches: Vec<Result<LazyGlob, String>>,
}

impl CallMatcher {
    /// Returns a matcher for `conditions`, or an error for the first invalid pattern.
    pub fn new(conditions: MatchConditions) -> Result<Self, PatternError> {
        let matcher = Self::new_lazy(conditions);
        matcher.validate()?;
        Ok(matcher)
    }

    /// Returns a matcher that compiles a glob or regular expression only when a call needs it. An invalid
    /// pattern matches nothing, and [`validate`](Self::validate) reports it.
    pub fn new_lazy(conditions: MatchConditions) -> Self {
        Self {
            commands: parse_patterns(&conditions.commands, CommandPattern::parse),
            paths: parse_patterns(&conditions.paths, PathPattern::parse),
            contents: parse_patterns(&conditions.contents, ContentPattern::parse),
            branches: parse_patterns(&conditions.branches, |source| Ok(LazyGlob::new(source.into(), false))),
            conditions,
        }
    }

    /// Returns an error for the first invalid pattern.
    pub fn validate(&self) -> Result<(), PatternError> {
        self.validate_syntax()?;
        validate_patterns("content", &self.conditions.contents, &self.contents, ContentPattern::validate)
    }

    /// As [`validate`](Self::validate), but compiles nothing. It misses a regular expression that is too large, or
    /// that names an unknown Unicode class.
    pub fn validate_syntax(&self) -> Result<(), PatternError> {
        let MatchConditions { commands, paths, contents, branches } = &self.conditions;
        validate_patterns("command", commands, &self.commands, CommandPattern::validate)?;
        validate_patterns("path", paths, &self.paths, PathPattern::validate)?;
        validate_patterns("content", contents, &self.contents, |_| Ok(()))?;
        validate_patterns("branch", branches, &self.branches, LazyGlob::validate)
    }

    /// Returns the conditions that the matcher was built from.
    pub fn conditions(&self) -> &MatchConditions {
        &self.conditions
    }

    /// Whether [`match_call`](Self::match_call) returns [`MatchOutcome::Match`].
    pub fn is_match(&self, call: &CallInput) -> bool {
        self.match_call(call) == MatchOutcome::Match
    }

    /// Tests `call`. Its command line is not parsed if a substring search shows that it cannot match.
    pub fn match_call(&self, call: &CallInput) -> MatchOutcome {
        if self.conditions.is_empty() {
            return MatchOutcome::Match;
        }
        let may_run = |pattern: &CommandPattern| {
            pattern.iter_required_literals().all(|literal| call.may_contain(literal))
        };
        let is_candidate = is_satisfied(&self.commands, may_run)
            && is_satisfied(&self.branches, |glob| call.branch.is_some_and(|branch| glob.is_match(branch)))
            && (self.paths.is_empty() || call.may_change_files())
            && (self.contents.is_empty() || call.command_line.is_none());
        if !is_candidate {
            return MatchOutcome::NoMatch;
        }
        let script = match call.parse_script() {
            Ok(script) => script,
            Err(error) => return MatchOutcome::Unparsable(error),
        };
        let is_any_branch = self.branches.is_empty();
        let is_match = is_satisfied(&self.commands, |pattern| {
            script.commands.iter().any(|command| {
                pattern.is_match(&command.words) && (is_any_branch || call.is_on_initial_branch(command))
            })
        }) && is_satisfied(&self.paths, |pattern| {
            let mut paths = call.list_changed_paths().iter();
            paths.any(|path| (is_any_branch || path.is_on_initial_branch) && pattern.is_match(path))
        }) && is_satisfied(&self.contents, |pattern| pattern.is_match(&call.edits));
        if is_match { MatchOutcome::Match } else { MatchOutcome::NoMatch }
    }
}

/// Whether `patterns` is empty, or `predicate` holds for a valid one.
fn is_satisfied<T>(patterns: &[Result<T, String>], predicate: impl FnMut(&T) -> bool) -> bool {
    patterns.is_empty() || patterns.iter().flatten().any(predicate)
}

fn parse_patterns<T>(sources: &[String], parse: fn(&str) -> Result<T, String>) -> Vec<Result<T, String>> {
    let parse_non_empty = |source: &String| {
        if source.trim().is_empty() { Err("pattern is empty".into()) } else { parse(source) }
    };
    sources.iter().map(parse_non_empty).collect()
}

fn validate_patterns<T>(
    condition: &'static str,
    sources: &[String],
    patterns: &[Result<T, String>],
    validate: fn(&T) -> Result<(), String>,
) -> Result<(), PatternError> {
    sources.iter().zip(patterns).try_for_each(|(source, pattern)| {
        let result = pattern.as_ref().map_err(String::clone).and_then(validate);
        result.map_err(|reason| PatternError { condition, pattern: source.clone(), reason })
    })
}
