//! Finds proposals and turns by ID, and converts a turn, a quote or a typed rule into a proposal.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::slice;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashSet;
use memglean_core::facts::{MemoryType, PROPOSE_AT};
use memglean_core::propose::wording::RuleText;
use memglean_core::propose::{Evidence, Proposal, Status};
use memglean_core::text::{fold_text, split_sentences};
use memglean_core::turns::Turn;

use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::hint::Hint;
use crate::history::History;
use crate::pipeline::{self, MemoryAndLedgerSnapshot, ProposeOptions};
use crate::text;

const MIN_ID_PREFIX_LENGTH: usize = 4;
/// Maximum width of a turn that becomes a description without being shortened.
const MAX_SHORT_TURN_COLUMNS: usize = 240;
/// An ID that is not found at the default threshold may come from a list made with a lower one.
const LOOKUP_MIN_SCORES: [f32; 2] = [PROPOSE_AT, 0.0];

/// Whether `input` is a turn ID or its prefix. No proposal ID starts with `t`.
pub fn is_turn_id(input: &str) -> bool {
    input.trim().strip_prefix(['t', 'T']).is_some_and(is_proposal_id)
}

pub fn is_proposal_id(input: &str) -> bool {
    input.len() >= MIN_ID_PREFIX_LENGTH && input.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// The proposal for each of `inputs`, without duplicates. An input is an ID, an ID prefix or a name.
pub fn find_proposals(context: &Context, history: &History, inputs: &[String]) -> Result<Vec<Proposal>> {
    let (mut finder, mut proposals) = (ProposalFinder::new(context, history, inputs), Vec::<Proposal>::new());
    for input in inputs {
        let proposal = finder.find(input)?;
        if proposals.iter().all(|earlier| earlier.id != proposal.id) {
            proposals.push(proposal);
        }
    }
    Ok(proposals)
}

/// Looks up proposals, and runs the pipeline at most once for each of [`LOOKUP_MIN_SCORES`].
pub(super) struct ProposalFinder<'a> {
    context: &'a Context,
    history: &'a History,
    /// Every input that will be looked up. With full IDs the pipeline reconciles only their projects.
    inputs: &'a [String],
    snapshot: Option<MemoryAndLedgerSnapshot>,
    /// The pipeline's output for the thresholds that were needed so far.
    proposal_lists: Vec<Vec<Proposal>>,
}

impl<'a> ProposalFinder<'a> {
    pub fn new(context: &'a Context, history: &'a History, inputs: &'a [String]) -> Self {
        Self { context, history, inputs, snapshot: None, proposal_lists: Vec::new() }
    }

    pub fn find(&mut self, input: &str) -> Result<Proposal> {
        for (index, min_score) in LOOKUP_MIN_SCORES.into_iter().enumerate() {
            if index == self.proposal_lists.len() {
                let snapshot = match &mut self.snapshot {
                    Some(snapshot) => snapshot,
                    unloaded => unloaded.insert(MemoryAndLedgerSnapshot::load(self.context)?),
                };
                let options =
                    ProposeOptions { min_score, target_ids: self.inputs, ..ProposeOptions::default() };
                self.proposal_lists.push(pipeline::generate_proposals(
                    self.context,
                    self.history,
                    snapshot,
                    &options,
                )?);
            }
            if let Some(proposal) = match_proposal(&self.proposal_lists[index], input)? {
                return Ok(proposal.clone());
            }
        }
        Err(create_error(
            ErrorKind::NotFound,
            format!("no proposal has the id '{input}'"),
            Hint::UseAllProposalsOrSource,
        ))
    }
}

fn match_proposal<'a>(proposals: &'a [Proposal], input: &str) -> Result<Option<&'a Proposal>> {
    let key = input.trim().to_lowercase();
    // A row that was copied to another project was decided there under the same ID.
    let by_id = proposals
        .iter()
        .filter(|proposal| proposal.id == key)
        .min_by_key(|proposal| proposal.status != Status::New);
    if let Some(proposal) =
        by_id.or_else(|| proposals.iter().find(|proposal| proposal.ids().any(|id| id == key)))
    {
        return Ok(Some(proposal));
    }
    let has_prefix = |id: &str| key.len() >= MIN_ID_PREFIX_LENGTH && id.starts_with(&key);
    let mut matches = proposals.iter().filter(|proposal| {
        proposal.ids().any(has_prefix) || proposal.name == key || proposal.description == input.trim()
    });
    match (matches.next(), matches.next()) {
        (Some(first), Some(second)) => Err(create_ambiguity_error(input, "proposal", &first.id, &second.id)),
        (first, _) => Ok(first),
    }
}

fn create_ambiguity_error(input: &str, noun: &str, first_id: &str, second_id: &str) -> anyhow::Error {
    let hint = format!("give a whole id, such as {first_id} or {second_id}");
    create_error(ErrorKind::Ambiguous, format!("'{input}' matches more than one {noun}"), hint)
}

/// The turn for each of `inputs`. An input is an ID or an ID prefix.
pub fn find_turns<'a>(history: &'a History, inputs: &[String]) -> Result<Vec<&'a Turn>> {
    let index = TurnIndex::new(history);
    inputs.iter().map(|input| index.get(input)).collect()
}

/// The turns of a history, sorted by ID on first use.
pub(super) struct TurnIndex<'a> {
    history: &'a History,
    sorted: OnceCell<Vec<&'a Turn>>,
}

impl<'a> TurnIndex<'a> {
    pub fn new(history: &'a History) -> Self {
        Self { history, sorted: OnceCell::new() }
    }

    /// The turn whose ID starts with `input`.
    pub fn get(&self, input: &str) -> Result<&'a Turn> {
        let sorted = self.sorted.get_or_init(|| {
            let mut turns = Vec::from_iter(&self.history.turns);
            turns.sort_by_key(|turn| &turn.id);
            turns
        });
        let prefix = input.trim().to_lowercase();
        let candidates = &sorted[sorted.partition_point(|turn| turn.id < prefix)..];
        let mut matches =
            candidates.iter().take_while(|turn| is_turn_id(input) && turn.id.starts_with(&prefix));
        let first = matches.next().ok_or_else(|| {
            create_error(
                ErrorKind::NotFound,
                format!("no turn has the id '{input}'"),
                Hint::UseSearchOrSource,
            )
        })?;
        match matches.find(|other| other.id != first.id) {
            Some(second) => Err(create_ambiguity_error(input, "turn", &first.id, &second.id)),
            None => Ok(first),
        }
    }
}

/// The proposals that the proposer finds in `turn`. If there are none, one proposal from the whole text of a short turn
/// or from the best segment of a long one.
pub(super) fn propose_from_turn(context: &Context, turn: &Turn) -> Result<Vec<Proposal>> {
    let entries = context.build_proposer(PROPOSE_AT)?.entries(slice::from_ref(turn));
    if !entries.is_empty() {
        return Ok(entries.into_iter().map(|entry| entry.proposal).collect());
    }
    let facts = context.load_ranker()?.facts(slice::from_ref(turn), 0.0);
    let best = facts.iter().max_by(|a, b| a.score.total_cmp(&b.score));
    let is_long = text::display_width(&text::sanitize_line(&turn.text)) > MAX_SHORT_TURN_COLUMNS;
    let quote = best.filter(|_| is_long).map_or(&turn.text, |fact| &fact.quote);
    let evidence = Evidence::new(quote.clone(), turn.source.clone());
    let mut proposal =
        propose_from_quote(context, &turn.project, best.map(|fact| fact.kind).unwrap_or_default(), evidence);
    proposal.score = best.map_or(0.0, |fact| fact.score);
    proposal.needs_wording |= is_long;
    Ok(vec![proposal])
}

/// A proposal with the rule text that the proposer would derive from `evidence`.
pub(super) fn propose_from_quote(
    context: &Context,
    project: &Arc<str>,
    kind: MemoryType,
    evidence: Evidence,
) -> Proposal {
    let date = evidence.source.time.map(|time| context.to_local_date(time));
    let text = RuleText::from_quote(&evidence.quote, None, date);
    let mut proposal = Proposal::default();
    (proposal.project, proposal.kind, proposal.evidence) = (project.clone(), kind, vec![evidence]);
    proposal.update_identity();
    proposal.set_rule_text(context.now.time_zone(), &text.rule, text.reason.as_deref(), None);
    proposal.needs_wording = !text.is_standalone;
    proposal
}

/// A proposal of `rule` verbatim. Its evidence is the sentence of `cited_turn` that is most similar to `rule`.
pub(super) fn propose_from_rule(
    context: &Context,
    project: &Arc<str>,
    kind: MemoryType,
    rule: &str,
    cited_turn: Option<&Turn>,
) -> Proposal {
    let mut proposal = Proposal::default();
    (proposal.project, proposal.kind, proposal.description) = (project.clone(), kind, rule.to_owned());
    if let Some(turn) = cited_turn {
        // A decision covers every rule that its quote overlaps, so the quote must not be the whole turn.
        let quote = find_most_similar_sentence(&turn.text, rule);
        proposal.evidence.push(Evidence::new(quote.to_owned(), turn.source.clone()));
    }
    let mut proposal = proposal.mask_secrets(&context.masker);
    let masked_rule = proposal.description.clone();
    proposal.update_identity();
    proposal.set_rule_text(context.now.time_zone(), &masked_rule, None, None);
    proposal
}

/// The sentence of `text` with the largest share of character bigrams in common with `rule`.
fn find_most_similar_sentence<'a>(text: &'a str, rule: &str) -> &'a str {
    let collect_bigrams = |text: &str| {
        let characters: Vec<_> =
            fold_text(text).chars().filter(|character| character.is_alphanumeric()).collect();
        characters.array_windows::<2>().copied().collect::<HashSet<_>>()
    };
    let rule_bigrams = collect_bigrams(rule);
    let compute_similarity = |sentence: &str| {
        let bigrams = collect_bigrams(sentence);
        1000 * bigrams.intersection(&rule_bigrams).count() / (bigrams.len() + rule_bigrams.len()).max(1)
    };
    let sentences = split_sentences(text).into_iter().map(|span| &text[span]);
    sentences.min_by_key(|sentence| Reverse(compute_similarity(sentence))).unwrap_or(text)
}
