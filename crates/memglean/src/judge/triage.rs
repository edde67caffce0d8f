//! The first pass: selects the turns to send, and asks which of their statements to keep and of what type.
//!
//! A turn that the response omits is dropped. A turn that other sessions repeat is sent with their count and
//! their quotes, because a working instruction that recurs is a rule. An invalid verdict makes the next run
//! send its turn again or, if it names no turn, every turn that the response omitted.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memglean_core::facts::{Fact, Intent, MemoryType, PROPOSE_AT};
use memglean_core::propose::Proposal;
use memglean_core::turns::Turn;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Judge;
use super::prompt::{
    EntryNumber, InvalidVerdictCounts, JudgeResponse, NumberedEntry, PromptTemplate, estimate_tokens,
    number_entries, serialize_prompt, split_into_batches,
};
use super::shortlist::{
    self, RepeatedStatementIndex, RepetitionPromptFields, build_excerpt, expand_quote_span, get_turn_facts,
    has_prose,
};
use crate::config::Percent;
use crate::environment::Context;
use crate::history::{History, get_current_project};
use crate::storage::ledger::{CacheTable, Ledger};
use crate::text::{display_width, format_count, truncate_start};

/// Up to this many pending turns are all sent, because the shortlist misses one lasting rule in eight.
const MAX_UNFILTERED_TURN_COUNT: usize = 1000;
/// This pass's share of the token budget. The rest is reserved, so that the second pass needs no extra consent.
const FIRST_PASS_PERCENT: usize = 60;
/// Maximum width of the preceding assistant text that is sent with a turn.
const PRECEDING_TEXT_COLUMNS: usize = 200;
/// A turn of at least this width is sent without the preceding assistant text.
const SELF_CONTAINED_COLUMNS: usize = 600;
/// One turn's share of the system prompt and the schema, in a full batch.
const INSTRUCTION_TOKENS: usize = 20;
/// Maximum size of a round, in multiples of the concurrent capacity. Each round ends with a rewrite pass, so
/// larger rounds cost fewer tokens and delay the partial results more.
const MAX_ROUND_GROWTH: usize = 4;

/// A turn in the prompt. It has no path, project or turn ID.
#[derive(Serialize)]
pub struct TriagePromptEntry<'a> {
    #[serde(skip_serializing_if = "String::is_empty")]
    before: String,
    pub text: String,
    /// A "remember that" in the next turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    then: Option<&'a str>,
    #[serde(flatten)]
    recurrence: Option<RepetitionPromptFields>,
}

#[derive(Serialize)]
struct TriagePrompt<'a> {
    turns: Vec<NumberedEntry<TriagePromptEntry<'a>>>,
}

#[derive(Deserialize)]
struct TriageResponseItem {
    id: EntryNumber,
    keep: bool,
    #[serde(rename = "type")]
    kind: Option<String>,
    quote: Option<String>,
}

/// A statement that the judge keeps. The ranker supplies each field that is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptStatement {
    pub kind: Option<MemoryType>,
    pub quote: Option<String>,
}

impl KeptStatement {
    /// `turn_facts` are the ranker's facts of `turn`. `None` if the quote is not in the turn.
    fn to_fact(&self, turn_index: usize, turn: &Turn, turn_facts: &[Fact]) -> Option<Fact> {
        let span = match &self.quote {
            Some(quote) => {
                let start = turn.text.find(quote)?;
                Some(expand_quote_span(&turn.text, start..start + quote.len(), turn_facts))
            }
            None => None,
        };
        let overlaps_span = |fact: &&Fact| {
            span.as_ref().is_none_or(|span| span.start < fact.span.end && fact.span.start < span.end)
        };
        let best_fact = turn_facts.iter().filter(overlaps_span).max_by(|a, b| a.score.total_cmp(&b.score));
        let mut fact = best_fact.cloned().unwrap_or_default();
        fact.span = span.or(best_fact.map(|fact| fact.span.clone()))?;
        fact.quote = turn.text[fact.span.clone()].to_owned();
        fact.kind = self.kind.unwrap_or(fact.kind);
        // Rescaled above the threshold, so that every kept statement is proposed in the ranker's order.
        fact.score = PROPOSE_AT + fact.score * (1.0 - PROPOSE_AT);
        if matches!(fact.intent, Intent::Temporary | Intent::PointsBack) {
            fact.intent = Intent::Unstated;
        }
        (fact.turn, fact.project, fact.source) = (turn_index, turn.project.clone(), turn.source.clone());
        Some(fact)
    }
}

/// The cached verdict on one turn.
#[derive(Serialize, Deserialize)]
struct TriageVerdict {
    kept: Vec<KeptStatement>,
    /// Whether the prompt included the turn's recurrence in other sessions.
    was_repeated: bool,
    /// The verdict applies to this run only, and is not in the ledger.
    #[serde(skip)]
    is_provisional: bool,
}

/// The indices of the turns without a verdict, by descending score.
#[derive(Default)]
pub struct PendingTurns {
    /// To be sent in this run.
    pub current: Vec<usize>,
    /// Left for a later run with spare budget.
    pub deferred: Vec<usize>,
}

/// The turn indices that one run sends, split into rounds.
pub struct TriagePlan {
    pub rounds: Vec<Vec<usize>>,
    pub deferred_count: usize,
}

/// The turns of a history, and the verdicts that one judge has given on them.
pub struct TriageState<'a> {
    turns: &'a [Turn],
    /// All facts of `turns`, in chronological order.
    facts: &'a [Fact],
    back_references: BTreeMap<usize, &'a str>,
    recurrences: RepeatedStatementIndex,
    /// The cache key of each turn. Turns with identical content share a key, and therefore a verdict.
    keys: Vec<String>,
    verdicts: HashMap<String, TriageVerdict>,
    /// Maximum estimated tokens of one prompt entry.
    max_entry_tokens: usize,
}

impl<'a> TriageState<'a> {
    /// Reads the cached verdicts of the judge with `identity` from `ledger`. Nothing is sent or written.
    pub fn load(
        context: &Context,
        ledger: Option<&Ledger>,
        history: &'a History,
        facts: &'a [Fact],
        identity: &str,
    ) -> Result<Self> {
        let turns = &history.turns[..];
        let back_references = find_remember_that_requests(turns, facts);
        let compute_key = PromptTemplate::triage().build_cache_key_function(identity);
        // The key covers the full text, so that a ranker which selects another excerpt keeps the verdict.
        let keys: Vec<_> = (turns.iter().enumerate())
            .map(|(index, turn)| {
                compute_key(&json!([get_preceding_text(turn), turn.text, back_references.get(&index)]))
            })
            .collect();
        let mut verdicts = HashMap::default();
        if let Some(ledger) = ledger {
            for key in &keys {
                let verdict = ledger.get_cached_value(CacheTable::Verdicts, key)?;
                verdicts.extend(verdict.map(|verdict| (key.clone(), verdict)));
            }
        }
        let recurrences = RepeatedStatementIndex::build(context, turns, facts)?;
        Ok(Self { turns, facts, back_references, recurrences, keys, verdicts, max_entry_tokens: usize::MAX })
    }

    pub fn with_max_entry_tokens(self, max_entry_tokens: usize) -> Self {
        Self { max_entry_tokens, ..self }
    }

    /// Selects the turns to send, including all that `offline` cites. `top` limits the others to that percentage.
    /// Without it, the first run on a long history sends the shortlist, and each later run fills `token_budget`.
    pub fn select_pending_turns(
        &self,
        offline: &[Proposal],
        top: Option<Percent>,
        token_budget: usize,
    ) -> PendingTurns {
        let cited_indices = shortlist::find_cited_turns(self.turns, offline);
        let shortlist_length =
            shortlist::get_shortlist_length(self.turns.len(), top.unwrap_or(Percent::QUARTER));
        let (mut pending, mut seen_keys) = (PendingTurns::default(), HashSet::default());
        for (rank, index) in shortlist::rank_turns(self.turns, self.facts).into_iter().enumerate() {
            let list = match top {
                _ if self.has_current_verdict(index) => continue,
                _ if cited_indices.contains(&index) || self.back_references.contains_key(&index) => {
                    &mut pending.current
                }
                Some(_) if rank < shortlist_length => &mut pending.current,
                Some(_) => continue,
                None if !has_prose(&self.turns[index].text) => continue,
                None if rank < shortlist_length || self.is_repeated_across_sessions(index) => {
                    &mut pending.current
                }
                None => &mut pending.deferred,
            };
            list.extend(seen_keys.insert(&self.keys[index]).then_some(index));
        }
        let extra_count = if pending.current.len() + pending.deferred.len() <= MAX_UNFILTERED_TURN_COUNT {
            pending.deferred.len()
        } else if self.verdicts.is_empty() {
            0
        } else {
            let mut token_count = 0;
            let within_budget = pending.current.iter().chain(&pending.deferred).take_while(|&&index| {
                token_count += self.estimate_entry_tokens(index) + INSTRUCTION_TOKENS;
                token_count <= token_budget / 100 * FIRST_PASS_PERCENT
            });
            within_budget.count().saturating_sub(pending.current.len())
        };
        pending.current.extend(pending.deferred.drain(..extra_count));
        pending
    }

    /// A verdict that keeps nothing expires once, when another session repeats the turn.
    fn has_current_verdict(&self, index: usize) -> bool {
        let verdict = self.verdicts.get(&self.keys[index]);
        verdict.is_some_and(|verdict| {
            verdict.was_repeated || !verdict.kept.is_empty() || !self.is_repeated_across_sessions(index)
        })
    }

    fn is_repeated_across_sessions(&self, index: usize) -> bool {
        self.recurrences.find_cross_session_repetition(&self.turns[index]).is_some()
    }

    /// The kept statements of the turn at `turn_index`. `None` unless the ledger has a verdict on it.
    pub fn get_final_verdict(&self, turn_index: usize) -> Option<&[KeptStatement]> {
        let verdict = self.verdicts.get(self.keys.get(turn_index)?)?;
        (!verdict.is_provisional).then_some(&verdict.kept[..])
    }

    pub fn has_kept_statements(&self) -> bool {
        self.verdicts.values().any(|verdict| !verdict.kept.is_empty())
    }

    /// An entry above `max_entry_tokens` loses its lowest-scoring passages.
    pub fn build_entry(&self, index: usize) -> TriagePromptEntry<'a> {
        let (turn, facts) = (&self.turns[index], get_turn_facts(self.facts, index));
        let mut entry = TriagePromptEntry {
            before: get_preceding_text(turn),
            text: build_excerpt(&turn.text, facts),
            then: self.back_references.get(&index).copied(),
            recurrence: self.recurrences.find_cross_session_repetition(turn),
        };
        let mut facts = Cow::Borrowed(facts);
        while facts.len() > 1 && estimate_tokens(&serialize_prompt(&entry)) > self.max_entry_tokens {
            let facts = facts.to_mut();
            facts.sort_by(|a, b| b.score.total_cmp(&a.score));
            facts.truncate(facts.len() * 3 / 4);
            entry.text = build_excerpt(&turn.text, facts);
        }
        entry
    }

    fn estimate_entry_tokens(&self, index: usize) -> usize {
        estimate_tokens(&serialize_prompt(&self.build_entry(index)))
    }

    /// Sets the kept statements of each turn index. With a `ledger`, it also caches them for later runs.
    pub fn record_verdicts(
        &mut self,
        ledger: Option<&Ledger>,
        kept_by_turn: impl IntoIterator<Item = (usize, Vec<KeptStatement>)>,
    ) -> Result<()> {
        let build_row = |(index, kept): (usize, _)| {
            (
                self.keys[index].clone(),
                TriageVerdict {
                    kept,
                    was_repeated: self.is_repeated_across_sessions(index),
                    is_provisional: ledger.is_none(),
                },
            )
        };
        let rows: Vec<_> = kept_by_turn.into_iter().map(build_row).collect();
        ledger.map_or(Ok(()), |ledger| ledger.put_cached_values(CacheTable::Verdicts, &rows))?;
        self.verdicts.extend(rows);
        Ok(())
    }

    /// The kept statements as facts, in chronological order.
    pub fn collect_kept_facts(&self) -> Vec<Fact> {
        // A request to forget is not a rule, but clustering needs it to withdraw one.
        let mut facts: Vec<_> =
            self.facts.iter().filter(|fact| fact.intent == Intent::Forget).cloned().collect();
        for (index, turn) in self.turns.iter().enumerate() {
            let statements =
                self.verdicts.get(&self.keys[index]).into_iter().flat_map(|verdict| &verdict.kept);
            facts.extend(
                statements.filter_map(|kept| kept.to_fact(index, turn, get_turn_facts(self.facts, index))),
            );
        }
        facts.sort_by_key(|fact| (fact.turn, fact.span.start, Reverse(fact.span.end)));
        facts.dedup_by_key(|fact| (fact.turn, fact.span.start));
        facts
    }
}

/// The end of the assistant's text before `turn`, or nothing if the turn is long enough to be understood alone.
pub fn get_preceding_text(turn: &Turn) -> String {
    let is_needed = display_width(&turn.text) < SELF_CONTAINED_COLUMNS;
    if is_needed { truncate_start(&turn.before, PRECEDING_TEXT_COLUMNS) } else { String::new() }
}

/// The quote of each bare "remember that", by the index of the previous turn in its session.
fn find_remember_that_requests<'a>(turns: &[Turn], facts: &'a [Fact]) -> BTreeMap<usize, &'a str> {
    let find_previous_turn =
        |fact: &Fact| turns[..fact.turn].iter().rposition(|turn| turn.source.session == fact.source.session);
    let references = facts.iter().filter(|fact| fact.intent == Intent::PointsBack);
    references.filter_map(|fact| Some((find_previous_turn(fact)?, fact.quote.as_str()))).collect()
}

impl Judge<'_> {
    /// The number of turns that the next run on `history` would send, and their estimated tokens.
    pub fn estimate_unjudged_turns(&self, history: &History) -> Result<(usize, usize)> {
        let facts = self.context.load_ranker()?.facts(&history.turns, 0.0);
        let ledger = Ledger::open(&self.context.state_dir)?;
        let triage = self.load_triage_state(ledger.as_ref(), history, &facts)?;
        let indices = triage.select_pending_turns(&[], self.settings.top, self.settings.token_budget).current;
        let (_, prompts) = self.build_triage_prompts(&triage, &indices);
        Ok((indices.len(), PromptTemplate::triage().estimate_request_tokens(&prompts)))
    }

    /// Selects and orders the turns to send, and requests consent for all of them before any is sent. Unless
    /// `is_incremental`, they form one round.
    pub fn prepare_triage(
        &self,
        triage: &TriageState,
        offline: &[Proposal],
        is_incremental: bool,
    ) -> Result<TriagePlan> {
        let (context, settings) = (self.context, &self.settings);
        if !triage.verdicts.is_empty() {
            let turns = format_count(triage.verdicts.len(), "turn");
            context.emit_status(format_args!("Using the judge's cached verdicts on {turns}."));
        }
        let PendingTurns { current: mut indices, deferred } =
            triage.select_pending_turns(offline, settings.top, settings.token_budget);
        let priority_count = order_pending_turns(
            &mut indices,
            triage.turns,
            &get_current_project(context),
            settings.batch_size,
        );
        let (turn_count, capacity) = (indices.len(), settings.batch_size * settings.job_count);
        let rounds = if is_incremental {
            split_into_rounds(&indices, priority_count, capacity)
        } else {
            vec![indices]
        };
        let prompts: Vec<_> =
            rounds.iter().flat_map(|round| self.build_triage_prompts(triage, round).1).collect();
        self.request_consent(format_count(turn_count, "turn"), &PromptTemplate::triage(), &prompts)?;
        if !is_incremental && turn_count > capacity {
            context.emit_status(
                "Ctrl-C keeps what is done, and `memglean review` opens on the first finished proposals.",
            );
        }
        Ok(TriagePlan { rounds, deferred_count: deferred.len() })
    }

    /// Reads this judge's cached verdicts from `ledger`. Each entry of the result fits one request.
    pub fn load_triage_state<'h>(
        &self,
        ledger: Option<&Ledger>,
        history: &'h History,
        facts: &'h [Fact],
    ) -> Result<TriageState<'h>> {
        let triage = TriageState::load(self.context, ledger, history, facts, &self.identity())?;
        Ok(triage.with_max_entry_tokens(self.settings.backend.max_batch_tokens()))
    }

    /// Splits `turn_indices` into batches, and returns them with the prompt of each.
    fn build_triage_prompts<'i>(
        &self,
        triage: &TriageState,
        turn_indices: &'i [usize],
    ) -> (Vec<&'i [usize]>, Vec<String>) {
        let (batch_size, max_tokens) = (self.settings.batch_size, self.settings.backend.max_batch_tokens());
        let batches = split_into_batches(turn_indices, batch_size, max_tokens, |&index| {
            triage.estimate_entry_tokens(index)
        });
        let build_prompt = |batch: &&[usize]| {
            let turns = number_entries(batch.iter().map(|&index| triage.build_entry(index)));
            serialize_prompt(&TriagePrompt { turns })
        };
        let prompts = batches.iter().map(build_prompt).collect();
        (batches, prompts)
    }

    /// Sends the turns at `turn_indices`, and records each response in `triage` and `ledger` as it arrives.
    pub fn request_triage_verdicts(
        &self,
        ledger: &Ledger,
        triage: &mut TriageState,
        turn_indices: &[usize],
    ) -> Result<()> {
        let (batches, prompts) = self.build_triage_prompts(triage, turn_indices);
        let mut invalid_counts = InvalidVerdictCounts::default();
        // Cached verdicts that keep nothing do not count, or a failed run would look like an empty result.
        let mut has_valid_verdict = triage.has_kept_statements();
        let result = self.send_prompts(&PromptTemplate::triage(), prompts, |batch_index, response| {
            let batch = batches[batch_index];
            let texts: Vec<_> = batch.iter().map(|&index| &*triage.turns[index].text).collect();
            let outcomes = validate_triage_response(&texts, response, &mut invalid_counts);
            let (mut final_verdicts, mut provisional_verdicts) = (Vec::new(), Vec::new());
            for (&index, ValidatedTurnVerdicts { kept, is_final }) in batch.iter().zip(outcomes) {
                has_valid_verdict |= is_final || !kept.is_empty();
                if is_final { &mut final_verdicts } else { &mut provisional_verdicts }.push((index, kept));
            }
            triage.record_verdicts(None, provisional_verdicts)?;
            triage.record_verdicts(Some(ledger), final_verdicts)
        });
        self.report_invalid_verdicts(result, invalid_counts, has_valid_verdict)
    }
}

/// Sorts `indices` with `current_project` first, then newest first, and oldest first within each batch.
/// Returns the number of turns of `current_project`.
fn order_pending_turns(
    indices: &mut [usize],
    turns: &[Turn],
    current_project: &str,
    batch_size: usize,
) -> usize {
    let is_current = |index: usize| *turns[index].project == *current_project;
    indices.sort_unstable_by_key(|&index| (!is_current(index), Reverse(index)));
    let (current, others) = indices.split_at_mut(indices.partition_point(|&index| is_current(index)));
    current.chunks_mut(batch_size).chain(others.chunks_mut(batch_size)).for_each(<[usize]>::reverse);
    current.len()
}

/// Splits `indices` into growing rounds. The first has at most `capacity` turns, and at most `priority_count`
/// unless that is 0.
fn split_into_rounds(mut indices: &[usize], priority_count: usize, capacity: usize) -> Vec<Vec<usize>> {
    let mut rounds = Vec::new();
    let mut round_size = if priority_count > 0 { priority_count.min(capacity) } else { capacity };
    while !indices.is_empty() {
        let round;
        (round, indices) = indices.split_at(round_size.min(indices.len()));
        rounds.push(round.to_vec());
        round_size = capacity * rounds.len().min(MAX_ROUND_GROWTH);
    }
    rounds
}

/// The validated verdicts on one turn.
#[derive(Debug, Clone, Default, PartialEq)]
struct ValidatedTurnVerdicts {
    kept: Vec<KeptStatement>,
    /// False if an invalid verdict may have concerned the turn, which the next run then sends again.
    is_final: bool,
}

/// Returns one outcome for each of the turns' `texts`, and adds the invalid verdicts to `invalid_counts`.
fn validate_triage_response(
    texts: &[&str],
    response: JudgeResponse<TriageResponseItem>,
    invalid_counts: &mut InvalidVerdictCounts,
) -> Vec<ValidatedTurnVerdicts> {
    let mut outcomes = vec![ValidatedTurnVerdicts::default(); texts.len()];
    let to_index = |id: EntryNumber| id.to_index().filter(|&index| index < texts.len());
    invalid_counts.malformed += response.malformed_ids.len();
    let mut invalid_indices: Vec<_> = response.malformed_ids.into_iter().map(to_index).collect();
    for verdict in response.verdicts {
        let Some(index) = to_index(verdict.id) else {
            invalid_counts.unknown_ids += 1;
            invalid_indices.push(None);
            continue;
        };
        let quote = verdict.quote.as_deref().map(str::trim).filter(|quote| !quote.is_empty());
        if !verdict.keep {
            outcomes[index].is_final = true;
        } else if quote.is_some_and(|quote| !texts[index].contains(quote)) {
            invalid_counts.inexact_quotes += 1;
            invalid_indices.push(Some(index));
        } else {
            let kind = verdict.kind.as_deref().and_then(MemoryType::named);
            outcomes[index].kept.push(KeptStatement { kind, quote: quote.map(str::to_owned) });
            outcomes[index].is_final = true;
        }
    }
    // An omitted turn counts as dropped only if each invalid verdict names its turn, and some verdict is valid.
    let is_omission_final = invalid_indices.is_empty()
        || !invalid_indices.contains(&None) && outcomes.iter().any(|outcome| outcome.is_final);
    for (index, outcome) in outcomes.iter_mut().enumerate() {
        outcome.is_final = (outcome.is_final || is_omission_final) && !invalid_indices.contains(&Some(index));
    }
    outcomes
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn validate_verdicts(verdicts: Value) -> (Vec<ValidatedTurnVerdicts>, InvalidVerdictCounts) {
        let mut invalid_counts = InvalidVerdictCounts::default();
        let response = JudgeResponse::parse(json!({"verdicts": verdicts})).unwrap();
        (
            validate_triage_response(
                &["no, use pnpm", "fix the test", "請用繁體中文"],
                response,
                &mut invalid_counts,
            ),
            invalid_counts,
        )
    }

    #[test]
    fn validation_accepts_only_known_ids_and_verbatim_quotes() {
        let (outcomes, invalid_counts) = validate_verdicts(json!([
            {"id": 1, "keep": true, "type": "Feedback", "quote": " use pnpm"},
            {"id": 3, "keep": true, "type": "user", "quote": "请用繁体中文"},
            {"id": 1, "keep": true, "type": "user", "quote": "fix the test"},
            {"id": 4, "keep": true, "type": "user", "quote": "use pnpm"},
            {"id": 0, "keep": false},
            {"keep": "perhaps"},
        ]));
        let kept = KeptStatement { kind: Some(MemoryType::Feedback), quote: Some("use pnpm".into()) };
        assert_eq!(
            Vec::from_iter(outcomes.into_iter().map(|outcome| outcome.kept)),
            [vec![kept], vec![], vec![]]
        );
        assert_eq!(invalid_counts, InvalidVerdictCounts { malformed: 1, unknown_ids: 2, inexact_quotes: 2 });
    }

    #[test]
    fn turn_is_final_only_without_invalid_verdicts() {
        let valid = json!({"id": 1, "keep": true, "quote": "use pnpm"});
        for (verdicts, expected) in [
            (json!([]), [true, true, true]),
            (json!([{"id": 9, "keep": true}]), [false, false, false]),
            (json!([valid, {"id": 3, "keep": "yes"}]), [true, true, false]),
            (
                json!([valid, {"id": 1, "keep": true, "quote": "use yarn"}, {"id": 2, "keep": false}]),
                [false, true, true],
            ),
            (json!([valid, {"keep": true}]), [true, false, false]),
            (json!([valid, "keep the third"]), [true, false, false]),
        ] {
            assert_eq!(
                Vec::from_iter(validate_verdicts(verdicts).0.iter().map(|outcome| outcome.is_final)),
                expected
            );
        }
    }

    #[test]
    fn current_project_and_newest_turns_are_ordered_first() {
        let mut turns = vec![Turn::default(); 7];
        [0, 1, 3].into_iter().for_each(|index| turns[index].project = "here".into());
        let mut indices = Vec::from_iter(0..7);
        assert_eq!(order_pending_turns(&mut indices, &turns, "here", 2), 3);
        assert_eq!(indices, [1, 3, 0, 5, 6, 2, 4]);
    }

    #[test]
    fn rounds_grow_to_limit_and_cover_each_turn_once() {
        let indices = Vec::from_iter(0..150);
        let sizes = |priority_count| {
            Vec::from_iter(split_into_rounds(&indices, priority_count, 10).iter().map(Vec::len))
        };
        assert_eq!(sizes(3), [3, 10, 20, 30, 40, 40, 7]);
        assert_eq!([sizes(0)[0], sizes(99)[0]], [10, 10]);
        assert_eq!(split_into_rounds(&indices, 3, 10).concat(), indices);
    }
}
