//! Erases a judge's undecided text from the ledger when the turn that it came from no longer exists.

use std::fs;
use std::path::Path;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use memglean_core::propose::{Evidence, Proposal};
use memglean_core::secrets::REDACTED;
use memglean_core::text::is_unspaced_script;
use memglean_core::turns::{Scan, Source, Turn};
use serde::Deserialize;

use super::HistoryQuery;
use crate::environment::Context;
use crate::memory::normalize_alphanumeric;
use crate::storage::ledger::{self, CacheTable, Ledger};
use crate::storage::turn_store::{self, ScanDepth, StoreReport};

/// Evidence of judged proposals that no scanned or kept turn holds.
#[derive(Debug, Default)]
pub struct OrphanedEvidence(HashMap<String, Vec<Source>>);

impl OrphanedEvidence {
    fn contains(&self, evidence: &Evidence) -> bool {
        self.0.get(&evidence.quote).is_some_and(|sources| sources.contains(&evidence.source))
    }

    /// `proposal` without its orphaned evidence, or `None` if it has no other.
    pub fn remove_from(&self, context: &Context, mut proposal: Proposal) -> Option<Proposal> {
        if !iterate_evidence(&proposal).any(|evidence| self.contains(evidence)) {
            return Some(proposal);
        }
        proposal.evidence.retain(|evidence| !self.contains(evidence));
        proposal.replaces.retain(|evidence| !self.contains(evidence));
        proposal.withdrawn_by.take_if(|evidence| self.contains(evidence));
        proposal.exact_evidence().next()?;
        proposal.aliases.push(proposal.id.clone());
        proposal.update_identity();
        // The body quotes the evidence.
        proposal.refresh_body(context.now.time_zone());
        Some(proposal)
    }
}

/// The rows of the ledger's `judged` table.
pub(super) struct JudgedProposals(Vec<(String, Proposal)>);

impl JudgedProposals {
    pub fn load(context: &Context) -> Self {
        Self(ledger::read_cache_unchecked(&context.state_dir, CacheTable::Judged))
    }

    /// Evidence in an existing file that `scan` did not read whole is never orphaned.
    pub fn find_orphaned_evidence(&self, scan: &Scan) -> OrphanedEvidence {
        let mut orphaned = OrphanedEvidence::default();
        if self.0.is_empty() {
            return orphaned;
        }
        let mut turns_by_key = HashMap::<&str, Vec<&Turn>>::default();
        for turn in &scan.turns {
            iterate_turn_identity_keys(&turn.source)
                .for_each(|key| turns_by_key.entry(key).or_default().push(turn));
        }
        let mut scanned_paths: HashSet<&Path> =
            scan.files_by_agent.values().flatten().map(|path| &**path).collect();
        for problem in &scan.problems {
            scanned_paths.remove(&*problem.path);
        }
        for Evidence { quote, source, .. } in
            self.0.iter().flat_map(|(_, proposal)| iterate_evidence(proposal))
        {
            let mut candidates =
                iterate_turn_identity_keys(source).filter_map(|key| turns_by_key.get(key)).flatten();
            let path = Path::new(&*source.path);
            if !candidates.any(|turn| contains_quote(turn, quote, source))
                && (scanned_paths.contains(path)
                    || path.is_absolute() && turn_store::is_transcript_missing(&source.path)
                    || fs::metadata(path).is_ok_and(|metadata| metadata.len() == 0))
            {
                orphaned.0.entry(quote.clone()).or_default().push(source.clone());
            }
        }
        orphaned
    }

    /// Erases the `orphaned` evidence that the store does not keep, and the verdicts on erased turns.
    pub fn erase_orphaned_text(
        self,
        context: &Context,
        orphaned: &OrphanedEvidence,
        scan: &Scan,
        store_report: &StoreReport,
    ) -> Result<()> {
        let mut erasable = OrphanedEvidence(orphaned.0.clone());
        erasable.0.retain(|_, sources| {
            sources.retain(|source| !store_report.kept_paths.contains(&*source.path));
            !sources.is_empty()
        });
        if erasable.0.is_empty() && store_report.erased_texts.is_empty() {
            return Ok(());
        }
        let Some(ledger) = Ledger::open(&context.state_dir)? else { return Ok(()) };
        let erased_texts = store_report.erased_texts.iter().chain(erasable.0.keys());
        let mut corpus = VerdictReferenceTexts::new(erased_texts, &scan.turns);
        let mut judged_updates = Vec::new();
        for (key, proposal) in self.0 {
            let is_affected = iterate_evidence(&proposal).any(|evidence| erasable.contains(evidence));
            let wording = normalize_alphanumeric(&format!("{} {}", proposal.description, proposal.body));
            let remainder = erasable.remove_from(context, proposal);
            if remainder.is_some() { &mut corpus.live_wordings } else { &mut corpus.erased_wordings }
                .push(wording);
            judged_updates.extend(is_affected.then_some((key, remainder)));
        }
        let verdicts = ledger.list_cached_values::<VerdictText>(CacheTable::Verdicts)?;
        let orphaned_verdicts = verdicts.into_iter().filter(|(_, verdict)| corpus.is_orphaned(verdict));
        ledger.erase_cached_text(&judged_updates, &Vec::from_iter(orphaned_verdicts.map(|(key, _)| key)))
    }
}

/// Erases the judge's cached text for the kept turns with `erased_texts`, which were just erased from the store.
pub fn erase_judged_text(context: &Context, erased_texts: Vec<String>) -> Result<()> {
    if erased_texts.is_empty() || Ledger::open(&context.state_dir)?.is_none() {
        return Ok(());
    }
    let (judged, query) = (JudgedProposals::load(context), HistoryQuery::default().depth(ScanDepth::Turns));
    let (scan, mut store_report) = super::scan_transcripts(context, &query, &query.resolve_agents(context)?);
    store_report.erased_texts.extend(erased_texts);
    let orphaned = judged.find_orphaned_evidence(&scan);
    judged.erase_orphaned_text(context, &orphaned, &scan, &store_report)
}

fn iterate_evidence(proposal: &Proposal) -> impl Iterator<Item = &Evidence> {
    proposal.evidence.iter().chain(&proposal.replaces).chain(&proposal.withdrawn_by)
}

/// Keys that a turn shares with its copies in moved or forked transcripts and in `history.jsonl`.
fn iterate_turn_identity_keys(source: &Source) -> impl Iterator<Item = &str> {
    source.uuid.as_deref().into_iter().chain([source.session.as_deref().unwrap_or(&source.path)])
}

/// Whether `turn` holds `quote`, which may have been masked with other patterns.
fn contains_quote(turn: &Turn, quote: &str, source: &Source) -> bool {
    let get_key = |source: &Source| source.time.map(|time| time.as_millisecond());
    turn.text.contains(quote)
        || get_key(&turn.source) == get_key(source)
            && (turn.text.contains(REDACTED) || quote.contains(REDACTED))
}

/// The text fields of a cached verdict: `kept` from the judge's first pass, the others from its second.
#[derive(Deserialize)]
struct VerdictText {
    #[serde(default)]
    kept: Vec<KeptQuote>,
    rule: Option<String>,
    why: Option<String>,
    how: Option<String>,
}

#[derive(Deserialize)]
struct KeptQuote {
    quote: Option<String>,
}

/// What a verdict's text is compared with. Its key is a digest, which does not identify the turn.
struct VerdictReferenceTexts<'a> {
    /// Each text with its tokens.
    erased_texts: Vec<(&'a str, HashSet<String>)>,
    live_turns: &'a [Turn],
    /// The normalized text of the judged proposals that are erased; `live_wordings` has the remaining ones.
    erased_wordings: Vec<String>,
    live_wordings: Vec<String>,
}

impl<'a> VerdictReferenceTexts<'a> {
    fn new(erased_texts: impl Iterator<Item = &'a String>, live_turns: &'a [Turn]) -> Self {
        let erased_texts = erased_texts.map(|text| (text.as_str(), tokenize_text(text))).collect();
        Self { erased_texts, live_turns, erased_wordings: Vec::new(), live_wordings: Vec::new() }
    }

    fn is_orphaned(&self, verdict: &VerdictText) -> bool {
        let quotes = Vec::from_iter(verdict.kept.iter().filter_map(|kept| kept.quote.as_deref()));
        if !quotes.is_empty() {
            return self.erased_texts.iter().any(|(text, _)| quotes.iter().any(|quote| text.contains(quote)))
                && !self.live_turns.iter().any(|turn| quotes.iter().all(|quote| turn.text.contains(quote)));
        }
        let Some(wording) = verdict.rule.as_ref().or(verdict.why.as_ref()).or(verdict.how.as_ref()) else {
            return false;
        };
        let wording_letters = normalize_alphanumeric(wording);
        let is_among = |wordings: &[String]| wordings.iter().any(|text| text.contains(&wording_letters));
        !is_among(&self.live_wordings)
            && (is_among(&self.erased_wordings) || self.paraphrases_erased_turn(wording))
    }

    /// For wording that no proposal uses: an erased turn has at least half of its tokens, and more than any live turn.
    fn paraphrases_erased_turn(&self, wording: &str) -> bool {
        let tokens = tokenize_text(wording);
        let count_shared = |other_tokens: &HashSet<String>| tokens.intersection(other_tokens).count();
        let erased_count =
            self.erased_texts.iter().map(|(_, tokens)| count_shared(tokens)).max().unwrap_or(0);
        2 * erased_count >= tokens.len()
            && self.live_turns.iter().all(|turn| count_shared(&tokenize_text(&turn.text)) < erased_count)
    }
}

/// The lowercase words of `text`, and each character of a script without spaces.
fn tokenize_text(text: &str) -> HashSet<String> {
    let words = text.split(|character: char| !character.is_alphanumeric() || is_unspaced_script(character));
    let characters = text.chars().filter(|&character| is_unspaced_script(character)).map(String::from);
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).chain(characters).collect()
}
