//! Records which turns a judge has finished with, so that commands without a judge can tell a dropped candidate
//! from one that no judge has seen. If two judges have read a turn, the later verdict applies.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memglean_core::propose::Evidence;
use memglean_core::turns::Turn;
use serde::{Deserialize, Serialize};

use super::decisions::QuoteIndex;
use super::skill::SKILL_JUDGE_NAME;
use crate::environment::Context;
use crate::history::History;
use crate::judge::{TriageState, list_past_identities, load_rewrite_verdict};
use crate::storage::ledger::{CacheTable, Ledger};

/// The start of the key of a [`JudgedTurn`] in the `verdicts` table. The turn's ID follows.
const KEY_PREFIX: &str = "turn:";
/// Joins the parts of a long turn's excerpt.
const EXCERPT_SEPARATOR: &str = "\n[…]\n";

/// The record of a turn that has passed through both of a judge's passes. It holds no text. The field names are
/// stored in the ledger.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JudgedTurn {
    /// The `judged_by` name of each judge that has seen the turn, oldest first.
    pub judges: Vec<String>,
    /// A judged proposal cited the turn.
    #[serde(default)]
    pub is_cited: bool,
    /// The byte ranges that the judge received, if that was not the whole text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    excerpt_spans: Option<Vec<Range<usize>>>,
}

impl JudgedTurn {
    /// The record of `turn`, which is at `index` in `triage`, with no judge yet.
    pub fn from_triage(triage: &TriageState, index: usize, turn: &Turn) -> Self {
        let excerpt = triage.build_entry(index).text;
        let find_span = |part: &str| turn.text.find(part).map(|start| start..start + part.len());
        let excerpt_spans =
            (excerpt != turn.text).then(|| excerpt.split(EXCERPT_SEPARATOR).filter_map(find_span).collect());
        Self { excerpt_spans, ..Self::default() }
    }

    /// Whether the judge received `quote`, which is part of `turn`.
    pub fn includes_quote(&self, turn: &Turn, quote: &str) -> bool {
        let contains_quote =
            |span: &Range<usize>| turn.text.get(span.clone()).is_some_and(|part| part.contains(quote));
        self.excerpt_spans.as_ref().is_none_or(|spans| spans.iter().any(contains_quote))
    }
}

/// The records by turn ID.
pub type JudgedTurns = HashMap<String, JudgedTurn>;

pub fn load_judged_turns(ledger: &Ledger) -> Result<JudgedTurns> {
    let rows = ledger.list_matching_values(CacheTable::Verdicts, &format!("{KEY_PREFIX}*"))?;
    Ok(rows.into_iter().map(|(key, record)| (key[KEY_PREFIX.len()..].to_owned(), record)).collect())
}

pub fn store_judged_turns(ledger: &Ledger, records: &JudgedTurns) -> Result<()> {
    let rows: Vec<_> = records.iter().map(|(id, record)| (format!("{KEY_PREFIX}{id}"), record)).collect();
    ledger.put_cached_values(CacheTable::Verdicts, &rows)
}

/// Derives the records of `turns` from the cached verdicts of both passes. An interrupted run has no records, and
/// neither has a ledger of an earlier release. `judged_quotes` are those of the stored proposals, by `models`.
pub fn recover_judged_turns(
    context: &Context,
    turns: Vec<Turn>,
    judged_quotes: &QuoteIndex,
    models: &[&str],
) -> Result<JudgedTurns> {
    let mut records = JudgedTurns::default();
    let Some(ledger) = Ledger::open(&context.state_dir)? else { return Ok(records) };
    let history = History::from_turns(turns);
    let facts = context.load_ranker()?.facts(&history.turns, 0.0);
    let proposer = context.build_proposer(0.0)?.without_paraphrase_merging();
    let mut identities = list_past_identities(context, models);
    identities.insert(SKILL_JUDGE_NAME.into(), SKILL_JUDGE_NAME.into());
    for (identity, name) in identities {
        let triage = TriageState::load(context, Some(&ledger), &history, &facts, &identity)?;
        // The statements that the first pass kept, and that the second has neither stored nor dropped.
        let mut pending_evidence = Vec::new();
        for candidate in proposer.build_proposals(&history.turns, triage.collect_kept_facts(), &[]) {
            if !candidate.evidence.iter().any(|evidence| judged_quotes.contains(evidence))
                && load_rewrite_verdict(context, &ledger, &identity, &history, &candidate)?
                    .is_none_or(|verdict| verdict.keep)
            {
                pending_evidence.extend(candidate.evidence);
            }
        }
        let turn_index = EvidenceTurnIndex::new(history.turns.iter());
        let pending_ids = turn_index.collect_turn_ids(&pending_evidence);
        for (index, turn) in history.turns.iter().enumerate() {
            if triage.get_final_verdict(index).is_some() && !pending_ids.contains(&*turn.id) {
                let record = records
                    .entry(turn.id.clone())
                    .or_insert_with(|| JudgedTurn::from_triage(&triage, index, turn));
                record.judges.push(name.clone());
            }
        }
    }
    Ok(records)
}

/// Finds the turn of a quote.
pub struct EvidenceTurnIndex<'a>(HashMap<TurnLocation, Vec<&'a Turn>>);

/// A record's UUID, which survives a move of its transcript, else its line number.
type TurnLocation = Result<Arc<str>, u64>;

impl<'a> EvidenceTurnIndex<'a> {
    pub fn new(turns: impl Iterator<Item = &'a Turn>) -> Self {
        let mut index = HashMap::<_, Vec<_>>::default();
        turns.for_each(|turn| {
            index.entry(turn.source.uuid.clone().ok_or(turn.source.line)).or_default().push(turn)
        });
        Self(index)
    }

    pub fn find_turn(&self, Evidence { quote, source, .. }: &Evidence) -> Option<&'a Turn> {
        let turns = self.0.get(&source.uuid.clone().ok_or(source.line))?;
        let is_source = |turn: &&Turn| {
            (source.uuid.is_some() || turn.source.path == source.path) && turn.text.contains(quote)
        };
        turns.iter().copied().find(is_source)
    }

    pub fn collect_turn_ids<'e>(&self, evidence: impl IntoIterator<Item = &'e Evidence>) -> HashSet<&'a str> {
        evidence.into_iter().filter_map(|evidence| Some(&*self.find_turn(evidence)?.id)).collect()
    }
}
