//! The accept, add and reject operations, and their result for each proposal.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use memglean_core::facts::MemoryType;
use memglean_core::propose::{Citation, Proposal, Status};
use memglean_core::secrets::{REDACTED, strip_private};
use serde::Serialize;
use strum::VariantArray;

use super::lookup::{TurnIndex, propose_from_rule};
use super::rows::RowDecision;
use super::validation::MAX_DESCRIPTION_CHARS;
use super::{
    AcceptRequest, Destination, Destinations, DuplicatePolicy, OperationResult, PreparedOperation,
    ProposalBatch, SharedOperationArguments, emit_change_warnings, plan_accept,
};
use crate::environment::Context;
use crate::error::{Error, create_usage_error};
use crate::events::WarningKind;
use crate::hint::Hint;
use crate::history;
use crate::memory::{ConfigResolver, LoadFailure};
use crate::pipeline::DecisionIndex;
use crate::storage::ledger::DecisionStatus;
use crate::storage::transaction::Change;
use crate::text::{format_count, format_quote, sanitize_line};

/// Where proposals are written, and what happens to similar and contradicting rules.
#[derive(Debug, Clone, Default)]
pub struct AcceptOptions {
    /// The memory directory or instruction file to write to.
    pub destination: Destination,
    /// The memory directory to use instead of the one that Claude Code's settings name.
    pub memory_dir: Option<PathBuf>,
    /// Write memories for a project that was moved or deleted, without requesting consent.
    pub allow_missing: bool,
    /// Remove the memories that a proposal contradicts within the same scope.
    pub replace: bool,
    /// `FILE` or `FILE:LINE` of one related or contradicting rule to remove. It requires exactly one proposal.
    pub instead_of: Option<String>,
    /// Write a proposal although a saved rule states it already.
    pub force: bool,
    /// Write the reason to an instruction file that other people can read.
    pub with_reason: bool,
}

/// A rule in the caller's wording.
#[derive(Debug, Clone, Default)]
pub struct NewRule {
    /// The rule.
    pub text: String,
    /// The type of the memory. `None` infers it from `text`, and prefers `feedback` when in doubt.
    pub kind: Option<MemoryType>,
    /// The path or directory name of the project. The default is that of the working directory or, outside a
    /// repository, that of `turn_id`.
    pub project: Option<String>,
    /// The ID, or ID prefix, of a turn to cite as evidence.
    pub turn_id: Option<String>,
}

impl NewRule {
    /// Returns `kind`, else the type that the ranker infers from `text`.
    pub(crate) fn resolve_type(&self, context: &Context) -> Result<MemoryType> {
        match self.kind {
            Some(kind) => Ok(kind),
            None => Ok(context.load_ranker()?.infer_memory_type(&strip_private(&self.text))),
        }
    }

    /// Whether `project` or `turn_id` must be looked up in a history.
    pub(crate) fn needs_history(&self) -> bool {
        self.turn_id.is_some() || self.project.as_deref().is_some_and(|project| !history::is_path(project))
    }
}

/// What was done with a proposal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ApplyAction {
    /// It was written.
    #[strum(serialize = "accepted")]
    Accepted,
    /// Its rejection was recorded.
    #[strum(serialize = "rejected")]
    Rejected,
    /// An earlier change wrote it, and nothing changed.
    #[strum(serialize = "already accepted")]
    AlreadyAccepted,
    /// An earlier change rejected it, and nothing changed.
    #[strum(serialize = "already rejected")]
    AlreadyRejected,
    /// It was not written, because a memory or an instruction file states it.
    #[strum(serialize = "already known")]
    Known,
}

impl ApplyAction {
    pub(crate) fn label(self) -> &'static str {
        self.into()
    }
}

/// The result of accepting or rejecting one proposal.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ApplyResult {
    /// The proposal's ID.
    pub id: String,
    /// The proposal's status after the change.
    pub status: Status,
    /// What was done.
    pub action: ApplyAction,
    /// The rule.
    pub description: String,
    /// The repository's root.
    pub project: Arc<str>,
    /// The file that contains the rule.
    pub path: Option<PathBuf>,
    /// The memory directory, if a memory was written.
    #[serde(rename = "folder")]
    pub directory: Option<PathBuf>,
    /// The line added to the index, or the list item added to the instruction file.
    pub line: Option<String>,
    /// Contradicting rules that remain.
    pub contradicts: Vec<Citation>,
    /// Contradicting rules that were removed.
    pub replaced: Vec<Citation>,
    /// Other rules on the same subject, which remain.
    pub related: Vec<Citation>,
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
    #[serde(skip)]
    pub(crate) unloaded: Option<LoadFailure>,
}

impl ApplyResult {
    pub(super) fn new(proposal: &Proposal, action: ApplyAction, path: Option<&Path>) -> Self {
        Self {
            id: proposal.id.clone(),
            status: match action {
                ApplyAction::Accepted | ApplyAction::AlreadyAccepted => Status::Accepted,
                ApplyAction::Rejected | ApplyAction::AlreadyRejected => Status::Rejected,
                ApplyAction::Known => Status::Known,
            },
            action,
            description: proposal.description.clone(),
            project: proposal.project.clone(),
            path: path.map(Path::to_owned),
            directory: None,
            line: None,
            contradicts: Vec::new(),
            replaced: Vec::new(),
            related: Vec::new(),
            warnings: Vec::new(),
            unloaded: None,
        }
    }
}

/// Counts `results` by action, as in "2 accepted, 1 already known".
pub fn summarize_results(results: &[ApplyResult]) -> String {
    let count_action =
        |action: &ApplyAction| results.iter().filter(|result| result.action == *action).count();
    let replacing_count = results.iter().filter(|result| !result.replaced.is_empty()).count();
    let parts: Vec<_> = (ApplyAction::VARIANTS.iter().map(|action| (count_action(action), action.label())))
        .chain([(replacing_count, "replacing older memory")])
        .filter(|(count, _)| *count > 0)
        .map(|(count, label)| format!("{count} {label}"))
        .collect();
    if parts.is_empty() { "No proposals".to_owned() } else { parts.join(", ") }
}

pub(super) fn prepare_add<'a>(
    scope: SharedOperationArguments<'a>,
    rule: &NewRule,
    options: &AcceptOptions,
) -> Result<PreparedOperation<'a>> {
    let (SharedOperationArguments { context, history, .. }, text) = (scope, strip_private(&rule.text));
    if !sanitize_line(&text).replace(REDACTED, "").contains(char::is_alphanumeric) {
        let hint = "give it in quotes: memglean add \"Use pnpm, not npm\"";
        return Err(create_usage_error("the rule has no words", hint));
    }
    if text.chars().count() > MAX_DESCRIPTION_CHARS {
        let message = format!("the rule is longer than {}", format_count(MAX_DESCRIPTION_CHARS, "character"));
        return Err(create_usage_error(message, "add one rule at a time"));
    }
    let cited_turn = rule.turn_id.as_deref().map(|id| TurnIndex::new(history).get(id)).transpose()?;
    let current_project: Arc<str> = history::get_current_project(context).into();
    let is_in_repository = Path::new(&*current_project).join(".git").exists();
    let project = match (&rule.project, cited_turn) {
        (Some(input), _) => history::resolve_project(context, input, &history.turns)?,
        (None, Some(turn)) if !is_in_repository && !turn.project.is_empty() => turn.project.clone(),
        (None, _) => {
            let uses_project_memory =
                options.destination == Destination::Memory && options.memory_dir.is_none();
            if uses_project_memory && !is_in_repository {
                warn_if_project_is_unknown(context, &current_project);
            }
            current_project
        }
    };
    let proposal = propose_from_rule(context, &project, rule.resolve_type(context)?, &text, cited_turn);
    // The caller wrote the text for this destination, so no part of it is withheld from a shared file.
    let options = AcceptOptions { with_reason: true, ..options.clone() };
    prepare_accept(scope, ProposalBatch::from_validated(vec![proposal]), &options)
}

/// Warns if Claude Code has no directory for `project`, since the command then probably ran in the wrong directory.
fn warn_if_project_is_unknown(context: &Context, project: &str) {
    if !ConfigResolver::from_environment(context).resolve_project(project, None).project_dir.exists() {
        let path = context.format_path(project);
        let message = format!("the rule is for {path}, which is not a repository and has no session");
        context.emit_warning(WarningKind::Filter, message);
        context.emit_hint(Hint::SelectRuleProject);
    }
}

pub(super) fn prepare_accept<'a>(
    scope: SharedOperationArguments<'a>,
    mut batch: ProposalBatch,
    options: &AcceptOptions,
) -> Result<PreparedOperation<'a>> {
    let SharedOperationArguments { context, history, is_dry_run } = scope;
    let &AcceptOptions { destination, force, with_reason, .. } = options;
    let mut destinations = batch.resolve_destinations(context, history, options.memory_dir.as_deref())?;
    let (mut requests, mut rejected) = (Vec::new(), Vec::new());
    for (proposal, decision) in batch.into_decisions() {
        if decision == RowDecision::Reject {
            rejected.push(proposal);
        } else {
            let replace = options.replace || decision == RowDecision::Replace;
            requests.push(AcceptRequest {
                proposal,
                destination,
                replace,
                instead_of: None,
                duplicates: if force { DuplicatePolicy::Write } else { DuplicatePolicy::Skip },
                with_reason,
            });
        }
    }
    let mut skipped_projects = Vec::new();
    if destination == Destination::Memory {
        destinations.confirm_checked_in_directories(context);
        destinations.allow_missing_projects(|project| {
            options.allow_missing || !is_dry_run && project.confirm_write(context)
        });
        skipped_projects = skip_missing_projects(context, &destinations, &mut requests);
        if !skipped_projects.is_empty() && requests.is_empty() && rejected.is_empty() {
            return Ok(PreparedOperation::complete(OperationResult::Accepted {
                results: Vec::new(),
                skipped_projects,
            }));
        }
    }
    if let Some(location) = &options.instead_of {
        let [request] = &mut requests[..] else {
            let message =
                format!("replacing a named rule needs one proposal at a time, not {}", requests.len());
            return Err(create_usage_error(message, "give one id"));
        };
        request.instead_of = Some(find_related_rule(context, &request.proposal, location.trim())?);
    }

    Ok(PreparedOperation::defer(move |change| {
        if !is_dry_run {
            destinations.reload(context, requests.iter().map(|request| &*request.proposal.project))?;
        }
        let mut results = plan_accept(context, &destinations, change, &requests)?;
        emit_accept_warnings(context, &requests, &results);
        let verb = if is_dry_run { "Would remove" } else { "Removing" };
        for rule in results.iter().flat_map(|result| &result.replaced) {
            context.emit_status(format_args!(
                "{verb} {}: {}",
                format_citation(context, rule),
                format_quote(&rule.text)
            ));
        }
        if !rejected.is_empty() {
            results.extend(plan_reject(destinations.decisions(), change, &rejected));
        }
        let summary = summarize_results(&results);
        Ok((OperationResult::Accepted { results, skipped_projects }, summary))
    }))
}

pub(super) fn prepare_reject(
    scope: SharedOperationArguments<'_>,
    mut batch: ProposalBatch,
) -> Result<PreparedOperation<'_>> {
    batch.validate(&scope.context.masker)?;
    Ok(PreparedOperation::defer(move |change| {
        let results = plan_reject(&DecisionIndex::load(scope.context)?, change, &batch.proposals);
        let summary = summarize_results(&results);
        Ok((OperationResult::Rejected(results), summary))
    }))
}

/// Adds the rejection of each of `proposals` to `change`. A proposal that a file contains stays accepted.
pub fn plan_reject(
    decisions: &DecisionIndex,
    change: &mut Change,
    proposals: &[Proposal],
) -> Vec<ApplyResult> {
    let (mut decisions, mut results) = (decisions.clone(), Vec::new());
    for proposal in proposals {
        let previous_status = decisions.find_decision(proposal).map(|decision| decision.status);
        results.push(match decisions.find_saved_file(proposal, |file| change.exists(file)) {
            Some(file) => ApplyResult::new(proposal, ApplyAction::AlreadyAccepted, Some(&file)),
            None if previous_status == Some(DecisionStatus::Rejected) => {
                ApplyResult::new(proposal, ApplyAction::AlreadyRejected, None)
            }
            None => {
                change.record_decision(decisions.add_planned_decision(proposal, None));
                ApplyResult::new(proposal, ApplyAction::Rejected, None)
            }
        });
    }
    change.set_summary(summarize_results(&results));
    results
}

/// Removes the undecided `requests` of missing projects, so that these do not fail the whole change. Emits an error
/// for each such project, and returns the projects.
fn skip_missing_projects(
    context: &Context,
    destinations: &Destinations,
    requests: &mut Vec<AcceptRequest>,
) -> Vec<Arc<str>> {
    let mut errors = BTreeMap::new();
    requests.retain(|AcceptRequest { proposal, .. }| {
        match destinations.ensure_project_exists(context, proposal) {
            Err(error) if proposal.status != Status::Accepted => {
                errors.insert(proposal.project.clone(), Error(error));
                false
            }
            _ => true,
        }
    });
    for error in errors.values() {
        context.emit_error(error);
        error.hint().into_iter().for_each(|hint| context.emit_hint(hint));
    }
    errors.into_keys().collect()
}

/// The one related or contradicting rule of `proposal` at `location`, which is `FILE` or `FILE:LINE`.
fn find_related_rule(context: &Context, proposal: &Proposal, location: &str) -> Result<Citation> {
    let with_line = location.rsplit_once(':').and_then(|(file, line)| Some((file, Some(line.parse().ok()?))));
    let (file, line) = with_line.unwrap_or((location, None));
    let is_match = |rule: &&Citation| {
        (rule.path.ends_with(file) || context.format_path(&rule.path) == file)
            && (line.is_none() || rule.line == line)
    };
    let rules = proposal.related.iter().chain(&proposal.contradicts);
    if let [rule] = rules.clone().filter(is_match).collect::<Vec<_>>()[..] {
        return Ok(rule.clone());
    }
    let locations: Vec<_> = rules.map(|rule| format_citation(context, rule)).collect();
    let hint = match locations.is_empty() {
        true => "it has none; `memglean forget` removes any memory".to_owned(),
        false => format!("give one of {}", locations.join(", ")),
    };
    Err(create_usage_error(format!("'{location}' is not one rule that is related to {}", proposal.id), hint))
}

/// `PATH:LINE`, or `PATH` for a citation of a whole file.
fn format_citation(context: &Context, citation: &Citation) -> String {
    context.format_path(&citation.path) + &citation.line.map(|line| format!(":{line}")).unwrap_or_default()
}

/// Emits the warnings and hints of `results`, which are parallel to `requests`.
fn emit_accept_warnings(context: &Context, requests: &[AcceptRequest], results: &[ApplyResult]) {
    let mut emitted = HashSet::new();
    for (request, result) in requests.iter().zip(results) {
        emit_change_warnings(context, result.warnings.iter().filter(|warning| emitted.insert(*warning)));
        let (ApplyResult { id, description, .. }, is_written) =
            (result, result.action == ApplyAction::Accepted);
        if request.proposal.needs_wording && is_written {
            let problem = format!("{id} needs editing: “{description}” may be unclear without context");
            context.emit_warning(
                WarningKind::Change,
                format_args!("{problem}; `memglean review` can reword it"),
            );
        }
        let contradicting = result.contradicts.iter().map(|rule| ("contradicts", rule));
        let related = result.related.iter().filter(|_| is_written).map(|rule| ("is related to", rule));
        for (relation, rule) in contradicting.chain(related) {
            let (location, saved_text) = (format_citation(context, rule), &rule.text);
            context.emit_warning(
                WarningKind::Change,
                format_args!("{id} {relation} {location}\n  there: {saved_text}\n  new:   {description}"),
            );
        }
    }
    if results.iter().any(|result| result.action == ApplyAction::Accepted && !result.related.is_empty()) {
        context.emit_hint(Hint::ReplaceRelatedRule);
    }
    if results.iter().any(|result| !result.contradicts.is_empty()) {
        let is_replacing = requests.iter().any(|request| request.replace || request.instead_of.is_some());
        context.emit_hint(if is_replacing { Hint::EditContradictions } else { Hint::ReplaceContradictions });
    }
    if results.iter().any(|result| result.action == ApplyAction::Known) {
        context.emit_hint(Hint::ForceKnownProposal);
    }
}
