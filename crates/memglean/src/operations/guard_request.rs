//! Builds guards from a rule's name or text, or from piped rows. Nothing is written.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use memglean_core::calls::MatchConditions;
use memglean_core::path::is_absolute;
use memglean_core::secrets::REDACTED;
use serde::Deserialize;

use super::rows::{InputRow, read_rows};
use super::validation::resolve_project_root;
use crate::audit::{AuditReport, SavedRule};
use crate::environment::Context;
use crate::error::{Error, ErrorKind, create_error, create_usage_error};
use crate::events::WarningKind;
use crate::guard::{self, Guard, GuardAction, RuleEvidence};
use crate::hint::Hint;
use crate::history::{self, History, HistoryQuery, MemoryCatalog, SelectedMemory};
use crate::memory::{is_markdown, normalize_name};
use crate::text::{find_similar_names, format_count, format_quote, format_truncated_list, sanitize_line};

const MAX_GUARD_ROW_COUNT: usize = 500;
const MAX_LISTED_PATH_COUNT: usize = 5;
const ROW_HINT: &str =
    "give rows as `memglean guard suggest` prints them: each needs a rule, and a command, path or content";

/// The projects to which a requested guard applies.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GuardScope {
    /// Those of the saved rule or of the piped row, else the current project.
    #[default]
    Inferred,
    /// The project with this path or directory name.
    Project(String),
    /// All projects.
    Everywhere,
}

/// The input of [`Memglean::draft_guard`](crate::Memglean::draft_guard).
#[derive(Debug, Clone, Default)]
pub struct GuardRequest {
    /// The name or path of a memory, the name of a saved rule or of a guard, or the text of a rule.
    pub rule: String,
    /// If empty, those of the rule's existing guard, else an offline draft.
    pub conditions: MatchConditions,
    /// `None` is the action of the existing guard, piped row or draft that gives the conditions, else `deny`.
    pub action: Option<GuardAction>,
    /// The projects to which the guard applies.
    pub scope: GuardScope,
    /// `None` derives the name from the rule.
    pub name: Option<String>,
}

/// Builds the guards of one request.
pub struct GuardResolver<'a> {
    context: &'a Context,
    history: &'a History,
    request: &'a GuardRequest,
    /// The project that the request names, else the current one.
    project: Arc<str>,
}

impl<'a> GuardResolver<'a> {
    pub fn new(context: &'a Context, history: &'a History, request: &'a GuardRequest) -> Result<Self> {
        let project = match &request.scope {
            GuardScope::Project(input) => history::resolve_project(context, input, &history.turns)?,
            _ => history::get_current_project(context).into(),
        };
        Ok(Self { context, history, request, project })
    }

    /// Builds the guard for `request.rule`.
    pub fn draft_guard(&self) -> Result<Guard> {
        let (input, conditions) = (self.request.rule.trim(), &self.request.conditions);
        let existing = guard::load_guards(self.context)?;
        // A guard may have the name of a memory, which another project can have too.
        let named = existing.iter().find(|guard| guard.name == input);
        let is_local =
            |guard: &&Guard| guard.applies_to_project(&self.project) || !self.is_in_known_project();
        let saved_rule = match named.filter(is_local) {
            Some(_) => None,
            None => self.find_saved_rule(input, &existing)?,
        };
        let mut guard = match (&saved_rule, named) {
            (Some(rule), _) => self.build_saved_rule_guard(rule),
            (None, Some(named)) => Guard { added: None, ..named.clone() },
            (None, None) => self.build_text_guard(input),
        };
        self.apply_request(&mut guard);
        if !conditions.is_empty() {
            guard.conditions.clone_from(conditions);
        } else if guard.conditions.is_empty() {
            let is_same_rule = |other: &&Guard| {
                other.project == guard.project && other.belongs_to(&guard.name, &guard.rule, None)
            };
            match existing.iter().find(is_same_rule) {
                Some(other) => {
                    guard.conditions.clone_from(&other.conditions);
                    guard.action = self.request.action.unwrap_or(other.action);
                }
                None => self.apply_draft(&mut guard, saved_rule.as_ref())?,
            }
        }
        Ok(guard)
    }

    fn build_saved_rule_guard(&self, rule: &SavedRule) -> Guard {
        let mut guard = Guard::new(&rule.name, &rule.rule, MatchConditions::default());
        guard.saved_rule = Some(rule.name.clone());
        let other_project = rule.project.as_ref().filter(|_| !rule.projects.contains(&self.project));
        guard.project = (!rule.is_global).then(|| Arc::clone(other_project.unwrap_or(&self.project)));
        guard
    }

    fn build_text_guard(&self, text: &str) -> Guard {
        let mut guard = Guard::new("", text, MatchConditions::default());
        guard.project = Some(Arc::clone(&self.project));
        guard
    }

    fn apply_request(&self, guard: &mut Guard) {
        let GuardRequest { action, scope, name, .. } = self.request;
        guard.action = action.unwrap_or(guard.action);
        guard.name = name.clone().unwrap_or_else(|| guard.name.clone());
        match scope {
            GuardScope::Project(_) => guard.project = Some(Arc::clone(&self.project)),
            GuardScope::Everywhere => guard.project = None,
            _ if guard.project.as_ref() == Some(&self.project) && !self.is_in_known_project() => {
                let path = self.context.format_path(&*self.project);
                let message =
                    format!("the guard is for {path}, which is not a repository and has no session");
                self.context.emit_warning(WarningKind::Filter, message);
                self.context.emit_hint(Hint::SelectGuardScope);
            }
            GuardScope::Inferred => {}
        }
    }

    fn is_in_known_project(&self) -> bool {
        Path::new(&*self.project).join(".git").exists()
            || self.history.turns.iter().any(|turn| turn.project == self.project)
    }

    /// Sets the conditions and the action of `guard` to those that `guard suggest` would draft without a judge.
    fn apply_draft(&self, guard: &mut Guard, saved_rule: Option<&SavedRule>) -> Result<()> {
        let rule = self.context.masker.mask(&guard.rule).into_owned();
        let occurrences = saved_rule.into_iter().flat_map(|saved| &saved.occurrences);
        let statements = occurrences.map(|occurrence| &occurrence.source).collect();
        let evidence = RuleEvidence { rule: &rule, path: saved_rule.map(|saved| &*saved.path), statements };
        let query = HistoryQuery::default().paths(&self.history.paths);
        let draft =
            guard::draft_guards(self.context, &query, &[&evidence], None)?.remove(0).map_err(|reason| {
                let message =
                    format!("cannot draft a guard for {}: {reason}", format_quote(&sanitize_line(&rule)));
                create_usage_error(message, Hint::SpecifyGuardConditions)
            })?;
        (guard.conditions, guard.action) = (draft.conditions, self.request.action.unwrap_or(draft.action));
        Ok(())
    }

    /// The saved rule that `input` names. `None` if `input` is a rule's text or the name of one of `guards`.
    fn find_saved_rule(&self, input: &str, guards: &[Guard]) -> Result<Option<SavedRule>> {
        let Self { context, history, project, .. } = self;
        let catalog = MemoryCatalog::load(context, history);
        let (is_name, memories) = (is_name(input), catalog.find_exact_matches(input));
        // Listing the saved rules ranks the whole history.
        if !is_name && memories.is_empty() {
            return Ok(None);
        }
        let saved_rules =
            Vec::from_iter(AuditReport::run_rule_checks(context, history)?.saved_rules().cloned());
        let to_saved_rule = |memory: &SelectedMemory| {
            let saved_rule = saved_rules.iter().find(|rule| *rule.path == memory.path());
            saved_rule
                .cloned()
                .unwrap_or_else(|| build_saved_rule(context, memory, catalog.get_summary(memory)))
        };
        let mut matches = Vec::from_iter(memories.iter().map(to_saved_rule));
        let key = normalize_name(input);
        let is_named = |rule: &&SavedRule| {
            catalog.find_by_path(&rule.path).is_none() && normalize_name(&rule.name) == key
        };
        matches.extend(saved_rules.iter().filter(is_named).cloned());

        // The same sentence in another project is another rule, and a part of a sentence never names one.
        let is_local = |rule: &SavedRule| rule.is_global || rule.projects.contains(project);
        if matches.iter().any(is_local) || !is_name && self.is_in_known_project() {
            matches.retain(is_local);
        }
        if matches.len() > 1 {
            let paths = Vec::from_iter(matches.iter().map(|rule| context.format_path(&rule.path)));
            let (count, paths) = (paths.len(), format_truncated_list(&paths, MAX_LISTED_PATH_COUNT));
            let message = format!("{count} saved rules are called '{input}': {paths}");
            return Err(create_error(
                ErrorKind::Ambiguous,
                context.masker.mask(&message),
                Hint::NarrowMemoryName,
            ));
        }
        if !matches.is_empty() || !is_name || guards.iter().any(|guard| guard.name == input) {
            return Ok(matches.pop());
        }
        match catalog.find_by_name(input, |_| Ok(false)).map_err(Error) {
            Ok(memory) => Ok(Some(to_saved_rule(&memory))),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let names = catalog.list_names().chain(saved_rules.iter().map(|rule| &*rule.name));
                self.reject_mistyped_name(input, names.chain(guards.iter().map(|guard| &*guard.name)))?;
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// `input` is one word, and none of `names`. It is accepted as a rule's text only if nothing suggests a typo.
    fn reject_mistyped_name<'n>(&self, input: &str, names: impl Iterator<Item = &'n str>) -> Result<()> {
        let masker = &self.context.masker;
        let message = format!("no memory or saved rule is called '{}'", masker.mask(input));
        let hint = match find_similar_names(input, names) {
            Some(names) => Hint::from(format!("did you mean {}?", masker.mask(&names))),
            None if is_markdown(input) || self.request.conditions.is_empty() => Hint::ListMemories,
            None => {
                let message = format!("{message}, so that word is all that Claude will be told of the rule");
                self.context.emit_warning(WarningKind::Change, message);
                return Ok(());
            }
        };
        Err(create_error(ErrorKind::NotFound, message, hint))
    }

    /// Reads one guard from each row of `input`. The request's action and scope override those of the rows.
    pub fn read_guards(&self, input: impl Read) -> Result<Vec<Guard>> {
        let rows =
            read_rows(input).map_err(Error).map_err(|error| create_error(error.kind(), error, ROW_HINT))?;
        if rows.len() > MAX_GUARD_ROW_COUNT {
            let message = format!("stdin has more than {}", format_count(MAX_GUARD_ROW_COUNT, "row"));
            return Err(create_error(ErrorKind::LimitExceeded, message, "pipe fewer guards at a time"));
        }
        let read_row = |row: &InputRow| {
            self.parse_row(row).map_err(|cause| {
                let message = format!("stdin line {}: {cause:#}. Nothing was written", row.line);
                create_error(ErrorKind::InvalidInput, self.context.masker.mask(&message), ROW_HINT)
            })
        };
        rows.iter().filter_map(|row| read_row(row).transpose()).collect()
    }

    /// `None` for a rule that `guard suggest` marked as not guardable, unless the row has conditions.
    fn parse_row(&self, row: &InputRow) -> Result<Option<Guard>> {
        let conditions = MatchConditions {
            commands: parse_patterns(row, "command")?,
            paths: parse_patterns(row, "path")?,
            contents: parse_patterns(row, "content")?,
            branches: parse_patterns(row, "branch")?,
        };
        if conditions.is_empty() && row.parse_field("guardable")? == Some(false) {
            return Ok(None);
        }
        // The `path` of these rows is the file that holds the rule, not a file to protect.
        ensure!(!row.has_field("said_since") && !row.has_field("severity"), "the row is not a guard");
        let rule: String = row.parse_field("rule")?.ok_or_else(|| anyhow!("missing field `rule`"))?;
        let mut guard = Guard::new(row.parse_field::<String>("name")?.unwrap_or_default(), rule, conditions);
        guard.saved_rule = row.parse_field("saved_rule")?;
        guard.project = match (row.parse_field::<Arc<str>>("project")?, row.parse_field("everywhere")?) {
            (Some(_), Some(true)) => return Err(anyhow!("`everywhere` is true, so `project` must be null")),
            (None, Some(true)) => None,
            (Some(project), _) if !project.is_empty() => Some(resolve_project_root(&project)?),
            _ => Some(Arc::clone(&self.project)),
        };
        guard.action = row.parse_field("action")?.unwrap_or_default();
        self.apply_request(&mut guard);
        guard.validate().map_err(|cause| anyhow!(cause))?;
        Ok(Some(guard))
    }
}

/// Whether `input` has the form of a name or a path, as opposed to a sentence.
fn is_name(input: &str) -> bool {
    let is_word = !input.is_empty() && input.bytes().all(|byte| byte.is_ascii_graphic());
    is_word || is_markdown(input) && (is_absolute(input) || input.starts_with('~'))
}

/// The rule of a memory that `rules` does not list, such as one of type `project`.
fn build_saved_rule(context: &Context, memory: &SelectedMemory, summary: &str) -> SavedRule {
    let path = memory.path();
    SavedRule {
        name: context.masker.mask(&path.file_stem().unwrap_or_default().to_string_lossy()).into_owned(),
        rule: context.masker.mask(summary).into_owned(),
        kind: None,
        project: memory.location.project().cloned(),
        is_global: false,
        projects: memory.location.projects.clone(),
        path: path.into(),
        line: 1,
        saved: None,
        occurrences: Vec::new(),
    }
}

/// Parses the field `name` of `row`, which is absent, a string or a list of strings.
fn parse_patterns(row: &InputRow, name: &str) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Patterns {
        One(String),
        Many(Vec<String>),
    }
    let patterns = match row.parse_field(name)? {
        Some(Patterns::One(pattern)) => vec![pattern],
        Some(Patterns::Many(patterns)) => patterns,
        None => Vec::new(),
    };
    ensure!(!patterns.iter().any(|pattern| pattern.contains(REDACTED)), "`{name}` contains a masked secret");
    Ok(patterns)
}
