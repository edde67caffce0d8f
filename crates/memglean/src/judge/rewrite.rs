//! The second pass, per project: asks which candidates are duplicates, superseded or saved, and for their text.
//!
//! A candidate is sent again only when a related saved or rejected rule changes. Later batches and runs receive
//! the earlier candidates as their rewritten rules only.
//!
//! The prompt has the assistant's text before and after each statement. This pass drops what the first pass
//! kept in doubt, distinguishes a complaint from a reversal, and marks what is saved or rejected.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memglean_core::facts::MemoryType;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::propose::{Proposal, Status};
use memglean_core::similarity::{Relation, Statement};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Judge;
use super::prompt::{
    ENTRY_OVERHEAD_TOKENS, EntryNumber, InvalidVerdictCounts, JudgeResponse, NumberedEntry, PromptTemplate,
    ReferenceEntry, estimate_tokens, number_entries, number_reference_entries, sanitize_model_text,
    select_related_texts, serialize_prompt, split_into_batches,
};
use super::rewrite_verdict::{RewriteVerdict, contradicts_proposal};
use super::shortlist::add_span_margin;
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::history::History;
use crate::memory::{ProjectMemory, Segment};
use crate::storage::ledger::{CacheTable, Decision, DecisionStatus, Ledger};
use crate::text::{format_count, truncate_end, truncate_start};

const MAX_QUOTE_COUNT: usize = 3;
const CONTEXT_COLUMNS: usize = 400;
/// The estimated size of the verdict on one candidate.
const VERDICT_TOKENS: usize = 120;
/// Minimum term overlap, in either direction, at which an existing rule may restate a candidate. It is low
/// because a judge recognizes paraphrases.
const MIN_RELATED_OVERLAP: f32 = 0.15;

/// A candidate in the prompt. Its JSON is part of the cache key.
#[derive(Serialize)]
struct CandidateEntry {
    #[serde(rename = "type")]
    kind: MemoryType,
    date: String,
    sessions: usize,
    quotes: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    turn: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    before: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    after: String,
    /// The description that the user asked to improve.
    #[serde(skip_serializing_if = "Option::is_none")]
    draft: Option<String>,
}

impl CandidateEntry {
    fn new(context: &Context, history: &History, candidate: &Proposal) -> Self {
        let mut quotes: Vec<String> = Vec::new();
        for evidence in candidate.evidence.iter().rev() {
            let quote = truncate_end(&evidence.quote, 2 * CONTEXT_COLUMNS);
            if quotes.len() < MAX_QUOTE_COUNT && !quotes.contains(&quote) {
                quotes.insert(0, quote);
            }
        }
        let surrounding_texts = candidate.evidence.last().and_then(|last| {
            let turn = history.find_turn(&last.source, &last.quote)?;
            let start = turn.text.find(&last.quote)?;
            let excerpt = &turn.text[add_span_margin(&turn.text, start..start + last.quote.len())];
            let excerpt = if excerpt == last.quote { "" } else { excerpt };
            let before = truncate_start(&turn.before, CONTEXT_COLUMNS);
            Some((excerpt.to_owned(), before, truncate_end(&turn.after, CONTEXT_COLUMNS)))
        });
        let (turn, before, after) = surrounding_texts.unwrap_or_default();
        let date = context.format_date(candidate.latest_evidence_time());
        Self {
            kind: candidate.kind,
            date,
            sessions: candidate.sessions,
            quotes,
            turn,
            before,
            after,
            draft: None,
        }
    }

    /// Removes the text around the quotes if the entry exceeds `max_tokens`.
    fn omit_context_above(mut self, max_tokens: usize) -> Self {
        if estimate_tokens(&serialize_prompt(&self)) > max_tokens {
            (self.turn, self.before, self.after) = Default::default();
        }
        self
    }

    fn compute_cache_key(&self, identity: &str, project: &str) -> String {
        PromptTemplate::rewrite().build_cache_key_function(identity)(&json!([project, self]))
    }
}

#[derive(Serialize)]
struct RewritePrompt<'a> {
    candidates: Vec<NumberedEntry<&'a CandidateEntry>>,
    settled: Vec<DecidedRuleEntry<'a>>,
    known: Vec<ReferenceEntry<'a>>,
}

/// A rule in the prompt that was already judged or rejected.
#[derive(Serialize)]
struct DecidedRuleEntry<'a> {
    #[serde(flatten)]
    rule: ReferenceEntry<'a>,
    /// Omitted if the rule is older than every candidate of the batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    date: Option<String>,
}

#[derive(Deserialize)]
struct RewriteResponseItem {
    id: EntryNumber,
    keep: Option<bool>,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    same_as: EntryNumber,
    #[serde(default)]
    complains_about: EntryNumber,
    #[serde(default)]
    replaces: EntryNumber,
    #[serde(default)]
    replaced_by: EntryNumber,
    #[serde(default)]
    known_as: EntryNumber,
    rule: Option<String>,
    name: Option<String>,
    why: Option<String>,
    how_to_apply: Option<String>,
}

struct RejectedRule {
    id: String,
    text: String,
}

/// The saved and the rejected rules of one project, with which its candidates are compared.
#[derive(Default)]
struct ExistingRules<'a> {
    saved: Vec<&'a Segment>,
    rejected: Vec<RejectedRule>,
    /// The distinct texts whose change can invalidate a verdict, each with its parsed statement.
    statements: BTreeMap<String, Statement>,
}

impl<'a> ExistingRules<'a> {
    fn new<'d>(
        context: &Context,
        memory: Option<&'a ProjectMemory>,
        decisions: impl Iterator<Item = &'d Decision>,
        candidate_ids: &HashSet<&str>,
    ) -> Self {
        let saved: Vec<_> = memory.into_iter().flat_map(|memory| memory.rule_index().rules()).collect();
        let to_rejected_rule = |decision: &Decision| RejectedRule {
            id: decision.id.clone(),
            text: context.masker.mask(strip_speech_delimiters(&decision.description)).into_owned(),
        };
        let rejected: Vec<_> = decisions
            .filter(|decision| decision.status == DecisionStatus::Rejected)
            .map(to_rejected_rule)
            .collect();
        // Rejecting a candidate invalidates no verdict, because the judge has compared the candidates already.
        let other_rejected = rejected.iter().filter(|rule| !candidate_ids.contains(&*rule.id));
        let texts = saved.iter().map(|segment| &segment.text).chain(other_rejected.map(|rule| &rule.text));
        let statements = texts.map(|text| (text.clone(), Statement::new(text))).collect();
        Self { saved, rejected, statements }
    }

    /// A digest of the texts related to `candidate` or its rewritten `rule`, independent of their locations.
    fn compute_digest(&self, candidate: &Proposal, rule: Option<&str>) -> String {
        let targets: Vec<_> = rule.map(Statement::new).into_iter().chain([candidate.statement()]).collect();
        let is_related = |existing: &Statement| {
            let compute_overlap =
                |target| existing.compute_coverage(target).max(target.compute_coverage(existing));
            targets.iter().any(|target| compute_overlap(target) >= MIN_RELATED_OVERLAP)
        };
        let related = self.statements.iter().filter(|(_, statement)| is_related(statement));
        let hash = related.fold(Sha256::new(), |hash, (text, _)| hash.chain_update(text).chain_update([0]));
        hex::encode(hash.finalize())
    }

    /// Updates the location that `verdict` cites. `None` if no saved rule has the cited text any longer.
    fn revalidate_citation(&self, mut verdict: RewriteVerdict) -> Option<RewriteVerdict> {
        if let Some(citation) = &mut verdict.known_in {
            *citation = self.saved.iter().find(|segment| segment.text == citation.text)?.to_citation();
        }
        Some(verdict)
    }

    /// Whether `candidate` would be proposed as new although a related rule has changed since `verdict`.
    fn is_verdict_stale(&self, verdict: &RewriteVerdict, candidate: &Proposal) -> bool {
        let is_proposed = verdict.keep && verdict.known_in.is_none() && verdict.rejected_as.is_none();
        is_proposed
            && candidate.status == Status::New
            && verdict.compared_with != self.compute_digest(candidate, verdict.rule.as_deref())
    }
}

/// A candidate whose verdict is absent or stale.
struct PendingCandidate {
    index: usize,
    cache_key: String,
    entry: CandidateEntry,
}

/// The input of this pass for one project.
#[derive(Default)]
struct ProjectCandidates<'a> {
    /// The candidates of all projects.
    candidates: &'a [Proposal],
    /// The indices of this project's candidates, oldest first.
    indices: Vec<usize>,
    existing: ExistingRules<'a>,
    pending: Vec<PendingCandidate>,
}

impl ProjectCandidates<'_> {
    /// Builds the request for `pending`, with the most related settled and saved rules that fit `token_budget`.
    fn build_batch<'a>(
        &'a self,
        context: &Context,
        pending: &'a [PendingCandidate],
        verdicts: &[Option<RewriteVerdict>],
        token_budget: usize,
    ) -> RewriteBatch<'a> {
        let mut indices: Vec<_> = pending.iter().map(|candidate| candidate.index).collect();
        let get_rule =
            |index: usize| verdicts[index].as_ref().filter(|verdict| verdict.keep)?.rule.as_deref();
        let get_time = |index: usize| self.candidates[index].latest_evidence_time();
        let other_indices = self.indices.iter().filter(|index| !indices.contains(index));
        let mut judged: Vec<_> = other_indices.filter_map(|&index| Some((index, get_rule(index)?))).collect();
        let listed_indices = indices.iter().chain(judged.iter().map(|(index, _)| index));
        let listed_ids: HashSet<_> = listed_indices.flat_map(|&index| self.candidates[index].ids()).collect();
        // Merged candidates have the same rule, which is listed once, for the latest of them.
        let latest_by_rule: HashMap<&str, usize> =
            judged.iter().map(|&(index, rule)| (rule, index)).collect();
        judged.retain(|(index, rule)| latest_by_rule[rule] == *index);
        let (judged_indices, mut rules): (Vec<usize>, Vec<&str>) = judged.into_iter().unzip();
        let rejected: Vec<_> =
            self.existing.rejected.iter().filter(|rule| !listed_ids.contains(&*rule.id)).collect();
        rules.extend(rejected.iter().map(|rule| rule.text.as_str()));

        let subject_lines = pending.iter().flat_map(|candidate| {
            candidate.entry.quotes.iter().map(String::as_str).chain(get_rule(candidate.index))
        });
        let subject = subject_lines.collect::<Vec<_>>().join("\n");
        // Indices into `rules`: first those of `judged_indices`, then those of `rejected`.
        let selected = select_related_texts(&rules, &subject, token_budget / 2);
        let count_tokens = |&index: &usize| estimate_tokens(rules[index]) + ENTRY_OVERHEAD_TOKENS;
        let saved_budget = token_budget - selected.iter().map(count_tokens).sum::<usize>();
        let saved_texts: Vec<_> = self.existing.saved.iter().map(|segment| segment.text.as_str()).collect();
        let saved_indices = select_related_texts(&saved_texts, &subject, saved_budget);
        let saved: Vec<_> = saved_indices.into_iter().map(|index| self.existing.saved[index]).collect();

        let oldest_time = indices.iter().map(|&index| get_time(index)).min().flatten();
        let to_settled_entry = |(rule, &rule_index): (_, &usize)| {
            let time = judged_indices.get(rule_index).map(|&index| get_time(index));
            DecidedRuleEntry {
                rule,
                date: time.filter(|time| *time >= oldest_time).map(|time| context.format_date(time)),
            }
        };
        let settled = number_reference_entries(pending.len(), selected.iter().map(|&index| rules[index]));
        let prompt = serialize_prompt(&RewritePrompt {
            candidates: number_entries(pending.iter().map(|candidate| &candidate.entry)),
            settled: settled.into_iter().zip(&selected).map(to_settled_entry).collect(),
            known: number_reference_entries(
                pending.len() + selected.len(),
                saved.iter().map(|segment| &*segment.text),
            ),
        });
        indices.extend(selected.iter().filter_map(|&index| judged_indices.get(index)));
        let rejected = selected
            .iter()
            .filter_map(|index| Some(rejected[index.checked_sub(judged_indices.len())?]))
            .collect();
        RewriteBatch { project: self, pending, indices, rejected, saved, prompt }
    }
}

/// One request. Its entries are numbered consecutively through `indices`, `rejected` and `saved`.
struct RewriteBatch<'a> {
    project: &'a ProjectCandidates<'a>,
    pending: &'a [PendingCandidate],
    /// The indices of the pending candidates, followed by those of the settled ones.
    indices: Vec<usize>,
    rejected: Vec<&'a RejectedRule>,
    saved: Vec<&'a Segment>,
    prompt: String,
}

impl<'a> RewriteBatch<'a> {
    /// Resolves the entry numbers in `response`, and adds the invalid verdicts to `invalid_counts`.
    fn validate_response(
        &self,
        context: &Context,
        response: JudgeResponse<RewriteResponseItem>,
        invalid_counts: &mut InvalidVerdictCounts,
    ) -> Vec<(&'a PendingCandidate, RewriteVerdict)> {
        let item_count = response.verdicts.len();
        let verdicts: Vec<_> =
            response.verdicts.iter().filter_map(|item| self.resolve_entry_numbers(context, item)).collect();
        invalid_counts.malformed += response.malformed_ids.len();
        invalid_counts.unknown_ids += item_count - verdicts.len();
        verdicts
    }

    /// `None` if `item` has an entry number that is out of range.
    fn resolve_entry_numbers(
        &self,
        context: &Context,
        item: &RewriteResponseItem,
    ) -> Option<(&'a PendingCandidate, RewriteVerdict)> {
        let saved_offset = self.indices.len() + self.rejected.len();
        let mut links =
            [item.same_as, item.complains_about, item.replaces, item.replaced_by, item.known_as].into_iter();
        if links.any(|number| number.to_index() >= Some(saved_offset + self.saved.len())) {
            return None;
        }
        let pending = self.pending.get(item.id.to_index()?)?;
        let candidate = &self.project.candidates[pending.index];
        let is_complaint = item.complains_about.to_index().is_some() && item.complains_about != item.id;
        let same_as = if is_complaint { item.complains_about } else { item.same_as };
        let find_candidate_id = |number: EntryNumber| {
            let index = *self.indices.get(number.to_index()?)?;
            (index != pending.index).then(|| self.project.candidates[index].id.clone())
        };
        let find_rejected_id = |number: EntryNumber| {
            let rule = self.rejected.get(number.to_index()?.checked_sub(self.indices.len())?)?;
            (is_complaint || !contradicts_proposal(&rule.text, candidate)).then(|| rule.id.clone())
        };
        let find_citation = |number: EntryNumber| {
            Some(self.saved.get(number.to_index()?.checked_sub(saved_offset)?)?.to_citation())
        };
        let rule = sanitize_model_text(context, item.rule.as_deref());
        let verdict = RewriteVerdict {
            keep: item.keep.unwrap_or(true),
            kind: item.kind.as_deref().and_then(MemoryType::named),
            same_as: find_candidate_id(same_as),
            replaces: find_candidate_id(item.replaces).filter(|_| !is_complaint || item.replaces != same_as),
            replaced_by: find_candidate_id(item.replaced_by),
            known_in: find_citation(item.known_as).or_else(|| find_citation(same_as)),
            rejected_as: find_rejected_id(same_as).or_else(|| find_rejected_id(item.known_as)),
            is_complaint,
            compared_with: self.project.existing.compute_digest(candidate, rule.as_deref()),
            name: sanitize_model_text(context, item.name.as_deref()).filter(|_| rule.is_some()),
            rule,
            why: sanitize_model_text(context, item.why.as_deref()),
            how: sanitize_model_text(context, item.how_to_apply.as_deref()),
        };
        Some((pending, verdict))
    }
}

/// The cached verdict of the judge with `identity` on `candidate`, which may be stale. Nothing is sent.
pub fn load_rewrite_verdict(
    context: &Context,
    ledger: &Ledger,
    identity: &str,
    history: &History,
    candidate: &Proposal,
) -> Result<Option<RewriteVerdict>> {
    let entry = CandidateEntry::new(context, history, candidate);
    ledger.get_cached_value(CacheTable::Verdicts, &entry.compute_cache_key(identity, &candidate.project))
}

impl Judge<'_> {
    /// Returns the cached or newly requested verdict on each of `candidates`, or `None` where the judge gave none.
    /// The rejections among `decisions`, and the rules in the memory from `get_memory`, are sent for comparison.
    pub fn request_rewrite_verdicts<'a>(
        &self,
        ledger: &Ledger,
        history: &History,
        candidates: &'a [Proposal],
        decisions: &[Decision],
        get_memory: impl Fn(&str) -> Option<&'a ProjectMemory>,
    ) -> Result<Vec<Option<RewriteVerdict>>> {
        let (context, identity) = (self.context, self.identity());
        let mut indices_by_project = BTreeMap::<&str, Vec<usize>>::new();
        for (index, candidate) in candidates.iter().enumerate() {
            indices_by_project.entry(&candidate.project).or_default().push(index);
        }
        let (mut projects, mut verdicts) = (Vec::new(), vec![None; candidates.len()]);
        for (root, mut indices) in indices_by_project {
            indices.sort_by_key(|&index| candidates[index].latest_evidence_time());
            let candidate_ids = indices.iter().flat_map(|&index| candidates[index].ids()).collect();
            let decisions = decisions.iter().filter(|decision| decision.project == root);
            let existing = ExistingRules::new(context, get_memory(root), decisions, &candidate_ids);
            let mut pending = Vec::new();
            let mut new_statements = Vec::<Statement>::new();
            for &index in &indices {
                let entry = CandidateEntry::new(context, history, &candidates[index]);
                let cache_key = entry.compute_cache_key(&identity, root);
                let cached = ledger.get_cached_value(CacheTable::Verdicts, &cache_key)?;
                verdicts[index] = cached.and_then(|verdict| existing.revalidate_citation(verdict));
                // A candidate that was dropped without the rule that it contradicts may be that rule's reversal.
                let contradicts_new_candidate = || {
                    let statement = candidates[index].statement();
                    new_statements.iter().any(|earlier| statement.relation(earlier) == Relation::Opposite)
                };
                let is_pending = verdicts[index].as_ref().is_none_or(|verdict| {
                    existing.is_verdict_stale(verdict, &candidates[index])
                        || !verdict.keep && !new_statements.is_empty() && contradicts_new_candidate()
                });
                new_statements.extend(verdicts[index].is_none().then(|| candidates[index].statement()));
                if is_pending {
                    let entry = entry.omit_context_above(self.settings.backend.max_batch_tokens() / 2);
                    pending.push(PendingCandidate { index, cache_key, entry });
                }
            }
            projects.push(ProjectCandidates { candidates, indices, existing, pending });
        }
        self.send_pending_candidates(ledger, &projects, &mut verdicts)?;
        self.warn_missing_verdicts(verdicts.iter().filter(|verdict| verdict.is_none()).count(), "proposal");
        Ok(verdicts)
    }

    /// Sends the pending candidates of `projects`, and writes each response to `verdicts` and `ledger`.
    fn send_pending_candidates(
        &self,
        ledger: &Ledger,
        projects: &[ProjectCandidates],
        verdicts: &mut [Option<RewriteVerdict>],
    ) -> Result<()> {
        let (context, template) = (self.context, PromptTemplate::rewrite());
        let token_budget = self.settings.backend.max_batch_tokens() / 2;
        let verdict_tokens = if self.settings.backend.has_short_context() { VERDICT_TOKENS } else { 0 };
        // A round has at most one batch per project, so that each batch can refer to the verdicts of the last.
        let mut rounds: Vec<Vec<(&ProjectCandidates, &[PendingCandidate])>> = Vec::new();
        for project in projects {
            let estimate_size = |candidate: &PendingCandidate| {
                estimate_tokens(&serialize_prompt(&candidate.entry)) + verdict_tokens
            };
            let batches =
                split_into_batches(&project.pending, self.settings.batch_size, token_budget, estimate_size);
            rounds.resize_with(rounds.len().max(batches.len()), Vec::new);
            rounds.iter_mut().zip(batches).for_each(|(round, batch)| round.push((project, batch)));
        }
        if !self.is_run_approved.get() {
            let prompts: Vec<_> = (rounds.iter().flatten())
                .map(|(project, pending)| {
                    project.build_batch(context, pending, verdicts, token_budget).prompt
                })
                .collect();
            let statements =
                format_count(projects.iter().map(|project| project.pending.len()).sum(), "statement");
            let content = format!("{statements} and their projects' memory and CLAUDE.md");
            self.request_consent(content, &template, &prompts)?;
        }
        let mut invalid_counts = InvalidVerdictCounts::default();
        let result = rounds.iter().try_for_each(|round| {
            let batches: Vec<_> = round
                .iter()
                .map(|(project, pending)| project.build_batch(context, pending, verdicts, token_budget))
                .collect();
            let prompts = batches.iter().map(|batch| batch.prompt.clone()).collect();
            self.send_prompts(&template, prompts, |batch_index, response| {
                let valid = batches[batch_index].validate_response(context, response, &mut invalid_counts);
                let rows: Vec<_> =
                    valid.iter().map(|(pending, verdict)| (pending.cache_key.clone(), verdict)).collect();
                ledger.put_cached_values(CacheTable::Verdicts, &rows)?;
                valid.into_iter().for_each(|(pending, verdict)| verdicts[pending.index] = Some(verdict));
                Ok(())
            })
        });
        self.report_invalid_verdicts(result, invalid_counts, verdicts.iter().any(Option::is_some))
    }

    /// Returns `proposal` with new text from the judge. The response is not cached, so each call may differ.
    pub fn reword_proposal(&self, history: &History, proposal: &Proposal) -> Result<Proposal> {
        let (context, template) = (self.context, PromptTemplate::rewrite());
        let mut entry = CandidateEntry::new(context, history, proposal);
        entry.draft = Some(proposal.description.clone());
        let pending = [PendingCandidate { index: 0, cache_key: String::new(), entry }];
        let project = ProjectCandidates { candidates: std::slice::from_ref(proposal), ..Default::default() };
        let batch = project.build_batch(context, &pending, &[None], 0);
        let prompts = vec![batch.prompt.clone()];
        self.request_consent("this rule, its quotes and their context", &template, &prompts)?;
        let (mut verdict, mut invalid_counts) = (None, InvalidVerdictCounts::default());
        let result = self.send_prompts(&template, prompts, |_, response| {
            verdict = batch.validate_response(context, response, &mut invalid_counts).pop();
            Ok(())
        });
        self.report_invalid_verdicts(result, invalid_counts, verdict.is_some())?;
        let mut reworded = proposal.clone();
        if verdict.is_some_and(|(_, verdict)| {
            verdict.apply_wording(&mut reworded, self.model(), context.now.time_zone())
        }) {
            return Ok(reworded);
        }
        let message = "the judge's `rule` is empty";
        Err(create_error(ErrorKind::Judge, message, "try again, or edit the proposal yourself"))
    }
}
