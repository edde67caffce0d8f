//! Drafts guards for rules from all the evidence: their text, the history's calls, and the judge's verdicts.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use memglean_core::calls::{Call, CallMatcher, CallOutcome, MatchConditions};
use memglean_core::turns::Source;
use serde::Serialize;

use super::draft::{DraftEvidence, DraftOrigin, GuardDraft, NoDraftReason, draft_from_text, read_rule_text};
use super::{Guard, GuardAction, GuardSummary, load_valid_guards, mask_guard, summarize_guards};
use crate::environment::Context;
use crate::history::{HistoryQuery, load_turn_calls, scan_calls};
use crate::judge::{GuardVerdict, Judge};
use crate::memory::is_evidence_paragraph;

/// Loading the call that a turn refused reads its whole transcript, so only this many turns of a rule are tried.
const MAX_STATEMENT_COUNT: usize = 4;

/// A masked rule, and where to find its evidence.
pub struct RuleEvidence<'a> {
    pub rule: &'a str,
    /// The file that holds the rule, if it is saved.
    pub path: Option<&'a Path>,
    /// The turns that state it, oldest first.
    pub statements: Vec<&'a Source>,
}

/// A saved rule, and the scope of its guard.
pub struct SavedRuleEvidence<'a> {
    pub name: &'a str,
    pub project: Option<Arc<str>>,
    /// Whether all projects load the rule. If not, a `project` of `None` is unknown.
    pub is_global: bool,
    pub evidence: RuleEvidence<'a>,
}

/// A drafted guard with its replay.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct GuardSuggestion {
    /// The guard and its replay.
    #[serde(flatten)]
    pub summary: GuardSummary,
    /// Where its conditions come from.
    pub origin: DraftOrigin,
}

/// A saved rule for which no guard was drafted.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct UnguardableRule {
    /// The saved rule's name. Masked.
    pub name: String,
    /// Masked.
    pub rule: String,
    /// Why it has no draft.
    pub reason: NoDraftReason,
}

/// The result of [`Memglean::suggest_guards`](crate::Memglean::suggest_guards).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct GuardSuggestions {
    /// In the order of [`Memglean::list_rules`](crate::Memglean::list_rules).
    pub suggestions: Vec<GuardSuggestion>,
    /// Sorted by reason.
    pub unguardable_rules: Vec<UnguardableRule>,
    /// Number of saved rules that already have a guard.
    pub guarded_count: usize,
    /// Whether the query selects projects and none matched.
    pub(crate) matched_nothing: bool,
    /// Whether a transcript or a memory file could not be read.
    pub(crate) has_read_failure: bool,
}

/// Drafts and replays a guard for each of `rules` that has none.
pub fn suggest_guards(
    context: &Context,
    query: &HistoryQuery,
    rules: &[SavedRuleEvidence],
    judge: Option<&Judge>,
) -> Result<GuardSuggestions> {
    let (existing, mut result) = (load_valid_guards(context), GuardSuggestions::default());
    let has_guard = |saved: &SavedRuleEvidence| {
        existing
            .iter()
            .any(|guard| guard.belongs_to(saved.name, saved.evidence.rule, saved.project.as_deref()))
    };
    let unguarded = Vec::from_iter(rules.iter().filter(|saved| !has_guard(saved)));
    result.guarded_count = rules.len() - unguarded.len();
    let drafts =
        draft_guards(context, query, &Vec::from_iter(unguarded.iter().map(|saved| &saved.evidence)), judge)?;
    let (mut guards, mut origins) = (Vec::new(), Vec::new());
    for (saved, draft) in unguarded.into_iter().zip(drafts) {
        let (name, rule) = (saved.name.to_owned(), saved.evidence.rule.to_owned());
        let has_scope = saved.is_global || saved.project.is_some();
        match draft.and_then(|draft| if has_scope { Ok(draft) } else { Err(NoDraftReason::UnknownProject) }) {
            Ok(GuardDraft { conditions, action, origin }) => {
                let (saved_rule, project) = (Some(name.clone()), saved.project.clone());
                guards.push(Guard { saved_rule, project, action, ..Guard::new(name, rule, conditions) });
                origins.push(origin);
            }
            Err(reason) => result.unguardable_rules.push(UnguardableRule { name, rule, reason }),
        }
    }
    result.unguardable_rules.sort_by_key(|rule| rule.reason);
    for (summary, origin) in summarize_guards(context, query, guards)?.into_iter().zip(origins) {
        result.has_read_failure |= summary.replay.has_read_failure;
        result.suggestions.push(GuardSuggestion { summary, origin });
    }
    Ok(result)
}

/// Returns a draft, or why there is none, for each of `rules`. The cached verdicts apply even without a `judge`.
pub fn draft_guards(
    context: &Context,
    query: &HistoryQuery,
    rules: &[&RuleEvidence],
    judge: Option<&Judge>,
) -> Result<Vec<Result<GuardDraft, NoDraftReason>>> {
    let read_text = |evidence: &&RuleEvidence| match evidence.path {
        Some(path) => read_rule_text(context, path, evidence.rule),
        None => evidence.rule.to_owned(),
    };
    let texts = Vec::from_iter(rules.iter().map(read_text));
    let run_commands = find_run_commands(context, query, &texts)?;
    let was_run = |command: &str| run_commands.contains(command);
    let draft_offline = |text: &str, refused_calls: &[Call]| {
        draft_from_text(text, &DraftEvidence { was_run: Some(&was_run), refused_calls })
    };
    let mut drafts: Vec<Result<_, NoDraftReason>> =
        texts.iter().map(|text| draft_offline(text, &[])).collect();

    let is_unnamed = |&index: &usize| matches!(drafts[index], Err(NoDraftReason::NoProhibition));
    let list_statements = |index: usize| {
        rules[index].statements.iter().take(MAX_STATEMENT_COUNT).map(move |&source| (index, source))
    };
    let (indices, sources): (Vec<_>, Vec<_>) =
        (0..rules.len()).filter(is_unnamed).flat_map(list_statements).unzip();
    for (index, calls) in indices.into_iter().zip(load_turn_calls(context, &sources)) {
        let refused_call = calls.target.filter(|call| call.outcome == CallOutcome::Rejected);
        if refused_call.is_some() && drafts[index].is_err() {
            drafts[index] = draft_offline(&texts[index], refused_call.as_slice());
        }
    }

    let needs_judge =
        |&index: &usize| drafts[index].as_ref().is_err_and(|&reason| reason != NoDraftReason::TooLong);
    let indices = Vec::from_iter((0..rules.len()).filter(needs_judge));
    let sent_texts = Vec::from_iter(indices.iter().map(|&index| remove_quotations(&texts[index])));
    let sent_texts = Vec::from_iter(sent_texts.iter().map(String::as_str));
    if let Some(judge) = judge {
        judge.downgrade_error_to_warning(judge.request_guard_drafts(&sent_texts))?;
    }
    for (index, verdict) in indices.into_iter().zip(GuardVerdict::load_cached(context, &sent_texts)?) {
        if let Some(verdict) = verdict {
            drafts[index] = validate_verdict(context, rules[index].rule, &verdict);
        }
    }
    Ok(drafts)
}

/// Returns the commands that `texts` forbid, that no built-in list has, and that once ran without an error. The
/// history is scanned only if a draft depends on one.
fn find_run_commands(context: &Context, query: &HistoryQuery, texts: &[String]) -> Result<BTreeSet<String>> {
    let mut candidates = BTreeSet::new();
    for text in texts {
        let queried = RefCell::new(Vec::new());
        let assume_run = |command: &str| {
            queried.borrow_mut().push(command.to_owned());
            true
        };
        if draft_from_text(text, &DraftEvidence { was_run: Some(&assume_run), refused_calls: &[] }).is_ok() {
            candidates.extend(queried.take());
        }
    }
    if candidates.is_empty() {
        return Ok(candidates);
    }
    let candidates = Vec::from_iter(candidates);
    let build_matcher = |command: &String| {
        CallMatcher::new_lazy(MatchConditions { commands: vec![command.clone()], ..Default::default() })
    };
    let query =
        HistoryQuery { paths: query.paths.clone(), thread_count: query.thread_count, ..Default::default() };
    let (list, _) = scan_calls(context, &query, candidates.iter().map(build_matcher).collect())?;
    let successful_calls = list.calls.iter().filter(|call| call.outcome == CallOutcome::Ok);
    Ok(successful_calls
        .flat_map(|call| &call.matcher_indexes)
        .map(|&index| candidates[index].clone())
        .collect())
}

/// Removes the quoted turns below a rule, which are not its text and change with each new session.
fn remove_quotations(text: &str) -> String {
    let lines = text.lines().filter(|line| !line.trim().is_empty() && !is_evidence_paragraph(line));
    Vec::from_iter(lines).join("\n")
}

fn validate_verdict(
    context: &Context,
    rule: &str,
    verdict: &GuardVerdict,
) -> Result<GuardDraft, NoDraftReason> {
    let guard = Guard::new("draft", rule, verdict.to_conditions());
    if guard.conditions.is_empty() {
        return Err(NoDraftReason::DeclinedByJudge);
    }
    // A pattern with a secret would be printed masked, and could not be added.
    let has_secret = mask_guard(guard.clone(), &context.masker).conditions != guard.conditions;
    if has_secret || guard.validate().is_err() || !verdict.passes_examples() {
        return Err(NoDraftReason::InvalidJudgeDraft);
    }
    let action = if verdict.requires_approval() { GuardAction::Ask } else { GuardAction::Deny };
    Ok(GuardDraft { conditions: guard.conditions, action, origin: DraftOrigin::Judge })
}
