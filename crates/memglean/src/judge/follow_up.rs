//! The audit's second pass: asks whether a turn complains about, reverses or suspends a rule saved before it.
//!
//! Only the kind of each pair is cached, under a digest, so the ledger holds none of its text.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memglean_core::follow_ups::FollowUpKind;
use memglean_core::turns::Turn;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Judge;
use super::prompt::{
    ENTRY_OVERHEAD_TOKENS, EntryNumber, InvalidVerdictCounts, JudgeResponse, PromptTemplate, estimate_tokens,
    serialize_prompt, split_into_batches,
};
use super::triage::get_preceding_text;
use crate::environment::Context;
use crate::storage::ledger::{CacheTable, Ledger};
use crate::text::{format_count, truncate_end};

const MAX_RULE_COLUMNS: usize = 600;
const MAX_TURN_COLUMNS: usize = 1200;

/// The text of a saved rule, and a later turn that may concern it.
#[derive(Clone, Copy)]
pub struct FollowUpPair<'a> {
    pub rule: &'a str,
    pub turn: &'a Turn,
    /// Whether a tool call just before `turn` shares a term with `rule`. The call itself is never sent.
    pub follows_related_call: bool,
}

impl FollowUpPair<'_> {
    /// The key omits the judge, so that an offline run can compute it. It includes the time, because the same
    /// short text can mean something else after another call.
    fn compute_cache_key(&self) -> String {
        let time = self.turn.source.time.map(|time| time.as_millisecond());
        PromptTemplate::follow_up().build_cache_key_function("")(&json!([self.rule, self.turn.text, time]))
    }
}

/// The cached verdicts on one pair. The field name is stored in the ledger.
#[derive(Default, Serialize, Deserialize)]
struct PairVerdicts {
    /// The digest of each judge's identity, with its verdict. The judge that was used last is last.
    follow_up: Vec<(String, FollowUpKind)>,
}

/// The cached verdicts of all judges, by cache key.
#[derive(Default)]
pub struct FollowUpVerdicts(HashMap<String, PairVerdicts>);

impl FollowUpVerdicts {
    /// Sends nothing, and creates no ledger.
    pub fn load(context: &Context) -> Result<Self> {
        Ledger::open(&context.state_dir)?
            .map_or_else(|| Ok(Self::default()), |ledger| Self::read_ledger(&ledger))
    }

    fn read_ledger(ledger: &Ledger) -> Result<Self> {
        Ok(Self(ledger.list_cached_values(CacheTable::Verdicts)?.into_iter().collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The verdict of the judge that was last used for `pair`.
    pub fn get(&self, pair: &FollowUpPair) -> Option<FollowUpKind> {
        self.0.get(&pair.compute_cache_key())?.follow_up.last().map(|&(_, kind)| kind)
    }

    fn find_judge_verdict(&self, key: &str, judge_digest: &str) -> Option<FollowUpKind> {
        self.0.get(key)?.follow_up.iter().find(|(digest, _)| digest == judge_digest).map(|&(_, kind)| kind)
    }

    /// Makes each of `verdicts` the last one under its key, and writes the changed rows to `ledger`.
    fn record_verdicts<'k>(
        &mut self,
        ledger: &Ledger,
        judge_digest: &str,
        verdicts: impl IntoIterator<Item = (&'k String, FollowUpKind)>,
    ) -> Result<()> {
        let mut changed_keys = Vec::new();
        for (key, kind) in verdicts {
            let (entry, verdict) = (self.0.entry(key.clone()).or_default(), (judge_digest.to_owned(), kind));
            if entry.follow_up.last() != Some(&verdict) {
                entry.follow_up.retain(|(digest, _)| digest != judge_digest);
                entry.follow_up.push(verdict);
                changed_keys.push(key);
            }
        }
        let rows: Vec<_> = changed_keys.into_iter().map(|key| (key.clone(), &self.0[key])).collect();
        if rows.is_empty() { Ok(()) } else { ledger.put_cached_values(CacheTable::Verdicts, &rows) }
    }
}

#[derive(Serialize)]
struct FollowUpPrompt<'a> {
    follow_ups: Vec<TurnEntry<'a>>,
}

/// A turn in the prompt. It has no path, session or tool call.
#[derive(Serialize)]
struct TurnEntry<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    before: &'a str,
    text: &'a str,
    rules: Vec<RuleEntry<'a>>,
}

#[derive(Serialize)]
struct RuleEntry<'a> {
    id: usize,
    text: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    related_call: bool,
}

#[derive(Deserialize)]
struct FollowUpResponseItem {
    id: EntryNumber,
    kind: FollowUpKind,
}

/// A pair without a verdict, with its texts as they are sent.
struct PendingPair<'a> {
    cache_key: &'a String,
    pair: &'a FollowUpPair<'a>,
    rule: String,
    before: String,
    text: String,
}

impl<'a> PendingPair<'a> {
    fn new(context: &Context, pair: &'a FollowUpPair<'a>, cache_key: &'a String) -> Self {
        Self {
            cache_key,
            pair,
            rule: truncate_end(&context.masker.mask(pair.rule), MAX_RULE_COLUMNS),
            before: get_preceding_text(pair.turn),
            text: truncate_end(&pair.turn.text, MAX_TURN_COLUMNS),
        }
    }

    fn has_same_turn(&self, other: &Self) -> bool {
        self.pair.turn.source == other.pair.turn.source && self.text == other.text
    }

    /// An upper bound, because adjacent pairs of one turn share its text.
    fn estimate_tokens(&self) -> usize {
        [&self.rule, &self.before, &self.text]
            .map(|text| estimate_tokens(text) + ENTRY_OVERHEAD_TOKENS)
            .iter()
            .sum()
    }
}

/// Numbers the pairs of `batch` from 1.
fn build_prompt(batch: &[PendingPair]) -> String {
    let (mut follow_ups, mut ids) = (Vec::new(), 1..);
    for pairs in batch.chunk_by(PendingPair::has_same_turn) {
        let rules = pairs.iter().zip(&mut ids).map(|(pending, id)| RuleEntry {
            id,
            text: &pending.rule,
            related_call: pending.pair.follows_related_call,
        });
        follow_ups.push(TurnEntry { before: &pairs[0].before, text: &pairs[0].text, rules: rules.collect() });
    }
    serialize_prompt(&FollowUpPrompt { follow_ups })
}

impl Judge<'_> {
    /// Returns the cached or newly requested kind of each of `pairs`, or `None` where the judge gave none. The
    /// pairs of one turn should be adjacent, so that its text is sent once.
    pub fn classify_follow_ups(&self, pairs: &[FollowUpPair]) -> Result<Vec<Option<FollowUpKind>>> {
        if pairs.is_empty() {
            return Ok(Vec::new());
        }
        let (context, template) = (self.context, PromptTemplate::follow_up());
        let ledger = Ledger::open_or_create(&context.state_dir)?;
        let mut cache = FollowUpVerdicts::read_ledger(&ledger)?;
        let judge_digest = hex::encode(&Sha256::digest(self.identity())[..8]);
        let keys: Vec<_> = pairs.iter().map(FollowUpPair::compute_cache_key).collect();
        let (mut cached, mut pending, mut seen_keys) = (Vec::new(), Vec::new(), HashSet::default());
        for (pair, key) in pairs.iter().zip(&keys).filter(|&(_, key)| seen_keys.insert(key)) {
            match cache.find_judge_verdict(key, &judge_digest) {
                Some(kind) => cached.push((key, kind)),
                None => pending.push(PendingPair::new(context, pair, key)),
            }
        }
        cache.record_verdicts(&ledger, &judge_digest, cached)?;

        let max_tokens = self.settings.backend.max_batch_tokens();
        let batches =
            split_into_batches(&pending, self.settings.batch_size, max_tokens, PendingPair::estimate_tokens);
        let prompts: Vec<_> = batches.iter().map(|batch| build_prompt(batch)).collect();
        let turns = format_count(pending.chunk_by(PendingPair::has_same_turn).count(), "turn");
        let rules =
            format_count(HashSet::from_iter(pending.iter().map(|pair| &pair.rule)).len(), "saved rule");
        let mut invalid_counts = InvalidVerdictCounts::default();
        let result = self.run_with_separate_consent(|| {
            self.request_consent(
                format_args!("{rules} and {turns} that you typed later"),
                &template,
                &prompts,
            )?;
            self.send_prompts(
                &template,
                prompts,
                |batch_index, response: JudgeResponse<FollowUpResponseItem>| {
                    let resolve_item = |item: &FollowUpResponseItem| {
                        Some((batches[batch_index].get(item.id.to_index()?)?.cache_key, item.kind))
                    };
                    let verdicts: Vec<_> = response.verdicts.iter().filter_map(resolve_item).collect();
                    invalid_counts.malformed += response.malformed_ids.len();
                    invalid_counts.unknown_ids += response.verdicts.len() - verdicts.len();
                    cache.record_verdicts(&ledger, &judge_digest, verdicts)
                },
            )
        });
        let kinds: Vec<_> = keys.iter().map(|key| cache.find_judge_verdict(key, &judge_digest)).collect();
        self.report_invalid_verdicts(result, invalid_counts, kinds.iter().any(Option::is_some))?;
        self.warn_missing_verdicts(kinds.iter().filter(|kind| kind.is_none()).count(), "follow-up");
        Ok(kinds)
    }
}
