//! The plugin's skill as the judge: `shortlist` lists turns in pages, and `record` stores the skill's verdicts.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memglean_core::facts::{Fact, MemoryType, PROPOSE_AT};
use memglean_core::propose::{Evidence, Proposal};
use memglean_core::turns::Turn;
use serde::{Deserialize, Serialize};

use super::judged::{cluster_kept_facts, generate_unjudged_proposals};
use super::reconcile::ReconcileOptions;
use super::stored_verdicts::JudgedRun;
use super::verdicts::apply_rewrite_verdicts;
use super::{MemoryAndLedgerSnapshot, UnreconciledProposal, load_and_reconcile};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::events::WarningKind;
use crate::hint::Hint;
use crate::history::History;
use crate::judge::{
    KeptStatement, RewriteVerdict, TriagePromptEntry, TriageState, sanitize_model_text, serialize_prompt,
};
use crate::storage::ledger::Ledger;
use crate::text::{format_count, sanitize_line};

/// The identity in the skill's cache keys, and the value of `judged_by`.
pub(super) const SKILL_JUDGE_NAME: &str = "skill";
/// Claude Code replaces a command's output with a short preview above 30,000 UTF-8 bytes.
const MAX_PAGE_BYTES: usize = 24_000;
/// An estimated token is at most four bytes, so an entry of this size fits on a page.
const MAX_ENTRY_TOKENS: usize = MAX_PAGE_BYTES / 4;

/// One turn in the output of `shortlist`.
#[derive(Serialize)]
pub struct ShortlistRow<'a> {
    #[serde(skip)]
    pub turn: &'a Turn,
    id: &'a str,
    date: String,
    #[serde(flatten)]
    pub entry: TriagePromptEntry<'a>,
}

fn load_triage_state<'a>(
    context: &Context,
    ledger: Option<&Ledger>,
    history: &'a History,
    facts: &'a [Fact],
) -> Result<TriageState<'a>> {
    Ok(TriageState::load(context, ledger, history, facts, SKILL_JUDGE_NAME)?
        .with_max_entry_tokens(MAX_ENTRY_TOKENS))
}

/// Paginates the `limit` highest-ranked turns that have no verdict. `facts` are all facts of `history`.
pub fn build_shortlist_pages<'a>(
    context: &Context,
    history: &'a History,
    facts: &'a [Fact],
    limit: usize,
) -> Result<Vec<Vec<ShortlistRow<'a>>>> {
    let ledger = Ledger::open(&context.state_dir)?;
    let triage = load_triage_state(context, ledger.as_ref(), history, facts)?;
    let pending = triage.select_pending_turns(&[], None, 0);
    let (mut pages, mut remaining_bytes) = (Vec::<Vec<_>>::new(), 0);
    for index in pending.current.into_iter().chain(pending.deferred).take(limit) {
        let turn = &history.turns[index];
        let date = context.format_date(turn.source.time);
        let row = ShortlistRow { turn, id: &turn.id, date, entry: triage.build_entry(index) };
        let byte_count = serialize_prompt(&row).len() + 1;
        match pages.last_mut().filter(|_| byte_count <= remaining_bytes) {
            Some(page) => page.push(row),
            None => {
                remaining_bytes = MAX_PAGE_BYTES;
                pages.push(vec![row]);
            }
        }
        remaining_bytes = remaining_bytes.saturating_sub(byte_count);
    }
    Ok(pages)
}

/// One input row of `record`: a quote from the turn `id`, and the rule to save for it.
#[derive(Debug, Deserialize)]
pub struct SkillVerdict {
    id: String,
    #[serde(rename = "type")]
    kind: MemoryType,
    quote: String,
    rule: String,
    why: Option<String>,
    how_to_apply: Option<String>,
}

impl SkillVerdict {
    /// Validates the verdict, and returns the index of its turn.
    fn find_turn_index(&self, turns: &[Turn], index_by_id: &HashMap<&str, usize>) -> Result<usize> {
        let quote = self.quote.trim();
        let (cause, hint) = match index_by_id.get(self.id.trim()) {
            None => ("no turn has this id", Hint::UseShortlistAgent),
            Some(&index) if quote.is_empty() || !turns[index].text.contains(quote) => (
                "the quote is not verbatim in its turn",
                "set `quote` to a substring of the turn's `text`".into(),
            ),
            Some(_) if self.rule.trim().is_empty() => {
                ("the rule is empty", "set `rule`, or list the turn's id in `drop`".into())
            }
            Some(&index) => return Ok(index),
        };
        let message = format!("{}: {cause}. Nothing was recorded", sanitize_line(&self.id));
        Err(create_error(ErrorKind::InvalidInput, message, hint))
    }

    /// Whether `evidence` comes from this verdict on `turn`. Its quote may have been expanded.
    fn matches_evidence(&self, turn: &Turn, evidence: &Evidence) -> bool {
        (&turn.source.path, turn.source.line) == (&evidence.source.path, evidence.source.line)
            && evidence.quote.contains(self.quote.trim())
    }

    fn to_rewrite_verdict(&self, context: &Context) -> RewriteVerdict {
        RewriteVerdict {
            keep: true,
            kind: Some(self.kind),
            rule: sanitize_model_text(context, Some(&self.rule)),
            why: sanitize_model_text(context, self.why.as_deref()),
            how: sanitize_model_text(context, self.how_to_apply.as_deref()),
            ..RewriteVerdict::default()
        }
    }
}

/// Stores and returns the proposals of `verdicts`. Their turns and those of `dropped_ids` leave the shortlist.
/// One invalid verdict fails the whole call, so that the skill can correct it and retry.
pub fn record_verdicts(
    context: &Context,
    history: &History,
    verdicts: &[SkillVerdict],
    dropped_ids: &[String],
) -> Result<Vec<Proposal>> {
    let index_by_id: HashMap<&str, usize> = history.turns.iter().map(|turn| &*turn.id).zip(0..).collect();
    let verdicts = (verdicts.iter())
        .map(|verdict| Ok((verdict.find_turn_index(&history.turns, &index_by_id)?, verdict)))
        .collect::<Result<Vec<_>>>()?;
    let dropped_indices: Vec<_> = dropped_ids.iter().filter_map(|id| index_by_id.get(id.trim())).collect();
    if dropped_indices.len() < dropped_ids.len() {
        let unknown_ids = format_count(dropped_ids.len() - dropped_indices.len(), "unknown id");
        context.emit_warning(WarningKind::Judge, format_args!("skipped {unknown_ids} in `drop`"));
    }
    let mut kept_by_turn: BTreeMap<_, _> =
        dropped_indices.into_iter().map(|&index| (index, Vec::new())).collect();
    for &(index, verdict) in &verdicts {
        let statement = KeptStatement { kind: Some(verdict.kind), quote: Some(verdict.quote.trim().into()) };
        kept_by_turn.entry(index).or_default().push(statement);
    }

    let ledger = Ledger::open_or_create(&context.state_dir)?;
    let facts = context.load_ranker()?.facts(&history.turns, 0.0);
    let mut triage = load_triage_state(context, Some(&ledger), history, &facts)?;
    triage.record_verdicts(None, kept_by_turn.clone())?;
    let snapshot = &mut MemoryAndLedgerSnapshot::load(context)?;
    let offline = generate_unjudged_proposals(context, history, snapshot, PROPOSE_AT)?;
    let proposals = cluster_kept_facts(context, history, snapshot, triage.collect_kept_facts(), &offline)?;
    let mut candidates = apply_skill_verdicts(context, history, proposals, &verdicts);
    let turn_indices = kept_by_turn.keys().copied().collect();
    let run = JudgedRun { judge: SKILL_JUDGE_NAME, triage: &triage, turn_indices, offline: &offline };
    run.store_results(context, &ledger, history, &mut candidates)?;
    // Stored last, so that an interrupted run cannot mark a turn as judged and lose its rule.
    triage.record_verdicts(Some(&ledger), kept_by_turn)?;

    let recorded_ids: HashSet<_> = candidates.iter().map(|candidate| candidate.id.clone()).collect();
    let mut proposals =
        load_and_reconcile(context, history, snapshot, candidates, ReconcileOptions::default());
    proposals.retain(|proposal| proposal.ids().any(|id| recorded_ids.contains(id)));
    Ok(proposals)
}

/// Rewrites those of `proposals` that match one of `verdicts`, each paired with its turn index, and drops the
/// others. Proposals with the same rule are merged.
fn apply_skill_verdicts(
    context: &Context,
    history: &History,
    proposals: Vec<Proposal>,
    verdicts: &[(usize, &SkillVerdict)],
) -> Vec<UnreconciledProposal> {
    let find_verdict = |evidence: &Evidence| {
        verdicts.iter().find(|(index, verdict)| verdict.matches_evidence(&history.turns[*index], evidence))
    };
    let mut first_id_by_rule = HashMap::default();
    let matched = proposals.into_iter().filter_map(|proposal| {
        let mut verdict =
            proposal.evidence.iter().rev().find_map(find_verdict)?.1.to_rewrite_verdict(context);
        verdict.same_as =
            Some(first_id_by_rule.entry(verdict.rule.clone()).or_insert(proposal.id.clone()).clone());
        Some((proposal, Some(verdict)))
    });
    let (proposals, verdicts): (Vec<_>, Vec<_>) = matched.unzip();
    apply_rewrite_verdicts(&proposals, &verdicts, SKILL_JUDGE_NAME, context.now.time_zone())
}
