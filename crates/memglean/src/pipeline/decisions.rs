//! Finds the ledger's decisions on a proposal. Every command uses this index, so that all of them agree.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::propose::{Citation, Evidence, Proposal, Status, count_sessions, is_instruction_path};
use memglean_core::secrets::REDACTED;
use memglean_core::similarity::{Relation, Statement, StatementIndex};
use memglean_core::turns::{Source, project_root};

use crate::environment::Context;
use crate::events::WarningKind;
use crate::files::read_text;
use crate::memory::{normalize_alphanumeric, resolve_symlinks};
use crate::storage::ledger::{Decision, DecisionStatus, Ledger, Quote};

/// Minimum fraction of a rule's terms that a line must contain to count as a manual edit of that rule.
const MIN_EDITED_RULE_OVERLAP: f32 = 0.75;
/// Maximum number of a decision's quotes that are indexed by meaning, besides its description.
const MAX_INDEXED_QUOTE_COUNT: usize = 4;

/// The active decisions, oldest first, followed by those of the change being planned. A clone shares the former.
#[derive(Clone)]
pub struct DecisionIndex {
    stored: Arc<StoredDecisions>,
    planned: Vec<Decision>,
    /// Each row of a batch was requested explicitly, so a planned decision is matched by ID only.
    planned_by_id: HashMap<String, Vec<usize>>,
}

/// The decisions in the ledger, with maps to their indices.
struct StoredDecisions {
    context: Context,
    decisions: Vec<Decision>,
    by_id: HashMap<String, Vec<usize>>,
    by_quote: QuoteIndex,
    by_project: HashMap<String, ProjectDecisions>,
    /// The masked text of each instruction file that a decision wrote to.
    instruction_texts: HashMap<PathBuf, String>,
}

#[derive(Default)]
struct ProjectDecisions {
    indices: Vec<usize>,
    /// Built on first use, because most changes concern one project.
    by_statement: OnceLock<StatementIndex<usize>>,
}

impl StoredDecisions {
    fn new(context: &Context, decisions: Vec<Decision>) -> Self {
        let (by_id, by_quote, by_project, instruction_texts) = Default::default();
        let mut stored =
            Self { context: context.clone(), decisions, by_id, by_quote, by_project, instruction_texts };
        let mut roots = HashMap::<&str, String>::default();
        for (index, decision) in stored.decisions.iter().enumerate() {
            decision.ids().for_each(|id| stored.by_id.entry(id.to_owned()).or_default().push(index));
            for Quote { quote, source } in &decision.quotes {
                stored.by_quote.insert(&context.masker.mask(quote), source, index);
            }
            stored.by_project.entry(decision.project.clone()).or_default().indices.push(index);
            // The project directory may have become part of a larger repository since the decision.
            let find_root = || project_root(Path::new(&decision.project)).to_string_lossy().into();
            let root = roots.entry(&decision.project).or_insert_with(find_root);
            if *root != decision.project {
                stored.by_project.entry(root.clone()).or_default().indices.push(index);
            }
            if let Some(file) = decision.file.as_deref().filter(|file| is_instruction_file(file)) {
                let read_masked =
                    || context.masker.mask(&read_text(file).ok().flatten().unwrap_or_default()).into();
                stored.instruction_texts.entry(file.to_owned()).or_insert_with(read_masked);
            }
        }
        stored
    }

    /// The descriptions and quotes of the decisions in `project`, indexed by meaning.
    fn get_statement_index(&self, project: &str) -> Option<&StatementIndex<usize>> {
        let project = self.by_project.get(project)?;
        let parse_decision = |&index: &usize| {
            let decision = &self.decisions[index];
            let quotes = decision.quotes.iter().take(MAX_INDEXED_QUOTE_COUNT).map(|quote| &*quote.quote);
            let texts = quotes.chain([strip_speech_delimiters(&decision.description)]);
            texts.map(move |text| (Statement::new(&self.context.masker.mask(text)), index))
        };
        Some(project.by_statement.get_or_init(|| project.indices.iter().flat_map(parse_decision).collect()))
    }
}

impl DecisionIndex {
    /// Reads the decisions alone, for an operation that needs no [`super::MemoryAndLedgerSnapshot`].
    pub fn load(context: &Context) -> Result<Self> {
        Self::from_ledger(context, Ledger::open(&context.state_dir)?.as_ref())
    }

    pub(super) fn from_ledger(context: &Context, ledger: Option<&Ledger>) -> Result<Self> {
        let warn = |problem| context.emit_warning(WarningKind::Storage, problem);
        let decisions = ledger.map(|ledger| ledger.list_decisions(warn)).transpose()?.unwrap_or_default();
        let stored = Arc::new(StoredDecisions::new(context, decisions));
        Ok(Self { stored, planned: Vec::new(), planned_by_id: HashMap::default() })
    }

    /// The decisions in the ledger, oldest first, without the planned ones.
    pub fn as_slice(&self) -> &[Decision] {
        &self.stored.decisions
    }

    /// The stored decisions, then the planned ones.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Decision> {
        self.as_slice().iter().chain(&self.planned)
    }

    fn get(&self, index: usize) -> &Decision {
        self.as_slice().get(index).unwrap_or_else(|| &self.planned[index - self.as_slice().len()])
    }

    /// The sorted indices of the decisions that share an ID, a quote or the meaning with `proposal`.
    fn find_matching_indices(&self, proposal: &Proposal) -> Vec<usize> {
        let by_id = proposal.ids().flat_map(|id| [self.stored.by_id.get(id), self.planned_by_id.get(id)]);
        let mut indices: Vec<_> = by_id.flatten().flatten().copied().collect();
        indices.extend(
            proposal.exact_evidence().flat_map(|evidence| self.stored.by_quote.find_overlapping(evidence)),
        );
        if let Some(statements) = self.stored.get_statement_index(&proposal.project) {
            let statement = proposal.statement();
            let same =
                statements.find_related(&statement).filter(|(relation, _)| *relation == Relation::Same);
            indices.extend(same.map(|(_, &index)| index));
        }
        // Moving a project changes its proposal IDs, so the same ID in another project is a copied row.
        let is_copy = |decision: &Decision| {
            decision.project != *proposal.project && decision.ids().any(|id| id == proposal.id)
        };
        // A proposal without a project was assigned one by its decision.
        indices.retain(|&index| proposal.project.is_empty() || !is_copy(self.get(index)));
        indices.sort_unstable();
        indices.dedup();
        indices
    }

    /// The last of the matching `indices`, unless that decision is outdated.
    fn select_latest_valid_decision(&self, proposal: &Proposal, indices: &[usize]) -> Option<usize> {
        indices.last().copied().filter(|&index| !self.is_outdated(self.get(index), proposal))
    }

    /// Whether the user restated the rule after `decision`, with another date or after stating its opposite.
    fn is_outdated(&self, decision: &Decision, proposal: &Proposal) -> bool {
        let cutoff = get_last_evidence_time(decision);
        let is_later = |evidence: &Evidence| evidence.source.time > Some(cutoff);
        proposal.exact_evidence().next_back().is_some_and(|latest| {
            is_later(latest)
                && (proposal.replaces.iter().any(is_later)
                    || latest.has_different_date_at(cutoff, self.stored.context.now.time_zone()))
        })
    }

    /// The decision that covers `proposal`.
    pub fn find_decision(&self, proposal: &Proposal) -> Option<&Decision> {
        self.select_latest_valid_decision(proposal, &self.find_matching_indices(proposal))
            .map(|index| self.get(index))
    }

    /// Whether the latest decision that quotes `evidence` is a rejection.
    pub fn is_evidence_rejected(&self, evidence: &Evidence) -> bool {
        let latest_index = self.stored.by_quote.find_overlapping(evidence).max();
        latest_index.is_some_and(|index| self.get(index).status == DecisionStatus::Rejected)
    }

    /// The file that now contains the accepted `proposal`, which may differ from the one that it was written to.
    pub fn find_saved_file(&self, proposal: &Proposal, exists: impl Fn(&Path) -> bool) -> Option<PathBuf> {
        let index = self.select_latest_valid_decision(proposal, &self.find_matching_indices(proposal))?;
        let file = self.get(index).file.as_ref()?;
        if exists(file) && self.file_contains_rule(file, index, proposal) {
            return Some(file.clone());
        }
        let cited_file = &proposal.known_in.as_ref()?.path;
        (cited_file != file && exists(cited_file)).then(|| cited_file.clone())
    }

    /// Whether the existing `file` still contains the rule that the decision at `index` wrote to it.
    fn file_contains_rule(&self, file: &Path, index: usize, proposal: &Proposal) -> bool {
        let is_cited = |citation: &Citation| citation.path == file && !citation.text.is_empty();
        if index >= self.as_slice().len() || proposal.known_in.iter().any(is_cited) {
            return true;
        }
        let Some(file_text) = self.stored.instruction_texts.get(file) else {
            // A memory file is one rule however it was edited, until a later decision reuses its path.
            return self.iter().skip(index + 1).all(|later| later.file.as_deref() != Some(file));
        };
        let rule_text =
            self.stored.context.masker.mask(strip_speech_delimiters(&self.get(index).description));
        let (prefix, rule) = (normalize_alphanumeric(&rule_text), Statement::new(&rule_text));
        let is_edited_rule = |line: Statement| {
            line.compute_coverage(&rule) >= MIN_EDITED_RULE_OVERLAP
                && line.relation(&rule) != Relation::Opposite
        };
        file_text.lines().any(|line| normalize_alphanumeric(line).starts_with(&prefix))
            || file_text.lines().map(Statement::new).any(is_edited_rule)
    }

    /// Returns `proposal` with the status of its decision, and the indices of all decisions that match it.
    pub(super) fn apply_matching_decision(&self, mut proposal: Proposal) -> (Proposal, Vec<usize>) {
        let indices = self.find_matching_indices(&proposal);
        if let Some(current_index) = self.select_latest_valid_decision(&proposal, &indices) {
            for id in indices.iter().map(|&index| &self.get(index).id) {
                if proposal.ids().all(|own_id| own_id != id) {
                    proposal.aliases.push(id.clone());
                }
            }
            match self.find_file_missing_accepted_rule(&proposal, current_index) {
                Some(file) => proposal.missing_from = Some(file.to_owned()),
                None => apply_decision(&mut proposal, self.get(current_index)),
            }
        }
        (proposal, indices)
    }

    /// The file that lost the rule accepted by the decision at `index`, if the rule should be proposed again.
    fn find_file_missing_accepted_rule(&self, proposal: &Proposal, index: usize) -> Option<&Path> {
        let decision = self.get(index);
        // If the parent directory is absent, the file may only be unmounted.
        let file = decision.file.as_deref().filter(|file| file.parent().is_some_and(Path::is_dir))?;
        // A memory file is usually deleted on purpose, whereas git can drop a line of a CLAUDE.md unnoticed.
        let should_restore = is_instruction_file(file)
            || proposal.latest_evidence_time() > Some(get_last_evidence_time(decision));
        let is_missing = || !file.exists() || !self.file_contains_rule(file, index, proposal);
        (proposal.status == Status::New && should_restore && is_missing()).then_some(file)
    }

    /// Adds and returns a planned decision that accepts `proposal` into `file`, or rejects it if `file` is `None`.
    pub fn add_planned_decision(&mut self, proposal: &Proposal, file: Option<PathBuf>) -> Decision {
        let Proposal { id, aliases, kind, name, description, body, score, .. } = proposal.clone();
        let to_quote =
            |evidence: &Evidence| Quote { quote: evidence.quote.clone(), source: evidence.source.clone() };
        let decision = Decision {
            status: if file.is_some() { DecisionStatus::Accepted } else { DecisionStatus::Rejected },
            time: self.stored.context.read_clock(),
            project: proposal.project.to_string(),
            quotes: proposal.exact_evidence().map(to_quote).collect(),
            replaces: proposal.replaces.iter().map(to_quote).collect(),
            id,
            aliases,
            kind,
            name,
            description,
            body,
            score,
            file,
        };
        let index = self.as_slice().len() + self.planned.len();
        decision.ids().for_each(|id| self.planned_by_id.entry(id.to_owned()).or_default().push(index));
        self.planned.push(decision.clone());
        decision
    }

    /// The decision that wrote the memory file `from`, updated for its move to the line `rule` of the file `to`.
    pub fn build_moved_decision(&self, from: &Path, to: &Path, rule: &str) -> Option<Decision> {
        let is_source_file = |file: &Path| {
            file.file_name() == from.file_name() && resolve_symlinks(file) == resolve_symlinks(from)
        };
        let decision = self.iter().rfind(|decision| decision.file.as_deref().is_some_and(is_source_file))?;
        Some(Decision { file: Some(to.to_owned()), description: rule.to_owned(), ..decision.clone() })
    }
}

fn is_instruction_file(file: &Path) -> bool {
    is_instruction_path(&file.to_string_lossy())
}

/// An upper bound on the time of the evidence that `decision` was based on.
fn get_last_evidence_time(decision: &Decision) -> Timestamp {
    let time = decision.quotes.iter().filter_map(|quote| quote.source.time).max().unwrap_or(decision.time);
    // The ledger truncates the time of a quote to milliseconds.
    time.saturating_add(SignedDuration::from_millis(1)).unwrap_or(time)
}

fn apply_decision(proposal: &mut Proposal, decision: &Decision) {
    proposal.status =
        if decision.status == DecisionStatus::Accepted { Status::Accepted } else { Status::Rejected };
    let Some(file) = &decision.file else { return };
    if !is_instruction_file(file) {
        proposal.related.retain(|citation| citation.path != *file);
    }
    if proposal.known_in.is_none() && file.exists() {
        proposal.known_in = Some(Citation::new(file, None, ""));
    }
}

/// Rebuilds a decided proposal whose transcripts were deleted.
impl From<&Decision> for Proposal {
    fn from(decision: &Decision) -> Self {
        let to_evidence = |quote: &Quote| Evidence::new(quote.quote.clone(), quote.source.clone());
        let mut proposal = Self::default();
        proposal.id = decision.id.clone();
        proposal.aliases = decision.aliases.clone();
        proposal.kind = decision.kind;
        proposal.name = decision.name.clone();
        proposal.description = decision.description.clone();
        proposal.body = decision.body.clone();
        proposal.score = decision.score;
        proposal.sessions = count_sessions(decision.quotes.iter().map(|quote| &quote.source));
        proposal.project = decision.project.as_str().into();
        proposal.evidence = decision.quotes.iter().map(to_evidence).collect();
        proposal.replaces = decision.replaces.iter().map(to_evidence).collect();
        proposal.update_agents();
        apply_decision(&mut proposal, decision);
        proposal
    }
}

/// Maps quotes to indices of the caller's, and matches them by turn and overlap. Proposal IDs cannot do that,
/// because they change with the project, the secret patterns and the quote's boundaries.
#[derive(Debug, Default)]
pub(super) struct QuoteIndex(HashMap<TurnKey, Vec<(String, usize)>>);

/// Identifies a turn. It survives a move of the transcript if the record has a session, and a UUID or a time.
#[derive(Debug, PartialEq, Eq, Hash)]
struct TurnKey {
    session: Arc<str>,
    uuid: Option<Arc<str>>,
    time: Option<Timestamp>,
    line: Option<u64>,
}

impl TurnKey {
    fn from_source(source: &Source) -> Option<Self> {
        let Source { path, session, uuid, time, .. } = source;
        let session = session.clone().or_else(|| (!path.is_empty()).then(|| path.clone()))?;
        let line = (uuid.is_none() && time.is_none()).then_some(source.line);
        // The ledger truncates times to milliseconds.
        let time = time.and_then(|time| Timestamp::from_millisecond(time.as_millisecond()).ok());
        Some(Self { session, uuid: uuid.clone(), time, line })
    }
}

impl QuoteIndex {
    pub fn insert(&mut self, quote: &str, source: &Source, index: usize) {
        if let Some(key) = TurnKey::from_source(source) {
            self.0.entry(key).or_default().push((quote.to_owned(), index));
        }
    }

    pub fn insert_all<'a>(&mut self, evidence: impl IntoIterator<Item = &'a Evidence>, index: usize) {
        evidence.into_iter().for_each(|evidence| self.insert(&evidence.quote, &evidence.source, index));
    }

    pub fn contains(&self, evidence: &Evidence) -> bool {
        self.find_overlapping(evidence).next().is_some()
    }

    /// The indices of the quotes that come from the same turn as `evidence` and overlap its quote.
    pub fn find_overlapping<'a>(&'a self, evidence: &'a Evidence) -> impl Iterator<Item = usize> {
        let same_turn = TurnKey::from_source(&evidence.source).and_then(|key| self.0.get(&key));
        same_turn
            .into_iter()
            .flatten()
            .filter(|(quote, _)| is_same_occurrence(quote, &evidence.quote))
            .map(|entry| entry.1)
    }
}

fn is_same_occurrence(one: &str, other: &str) -> bool {
    // A quote that omits a leading "never" overlaps the rule but negates it.
    one == other
        || (overlaps_quote(one, other) || overlaps_quote(other, one))
            && Statement::new(one).relation(&Statement::new(other)) != Relation::Opposite
}

/// Whether `other` contains `quote`, or starts with a suffix of it that spans half of the shorter text.
/// A masked secret in `quote` matches any text.
fn overlaps_quote(quote: &str, other: &str) -> bool {
    let (whole, other) = (normalize_alphanumeric(quote), normalize_alphanumeric(other));
    let mut segments = quote.split(REDACTED).map(normalize_alphanumeric);
    let is_contained =
        segments.try_fold(&*other, |rest, segment| Some(rest.split_once(&*segment)?.1)).is_some();
    let mut suffixes = whole.char_indices().map(|(index, _)| &whole[index..]);
    let min_overlap_bytes = whole.len().min(other.len()).div_ceil(2);
    !whole.is_empty() && is_contained
        || suffixes.any(|suffix| suffix.len() >= min_overlap_bytes && other.starts_with(suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_match_despite_truncation_or_masking_unless_negation_differs() {
        for (one, other, expected) in [
            ("Fix the build, and always sign tags", "always sign tags.", true),
            ("Also, keep the changelog short", "keep the changelog short and plain", true),
            ("Deploy through [REDACTED] only", "Deploy through osprey-7 only", true),
            ("好，提交前先跑測試", "提交前先跑測試。", true),
            ("Never push to main", "Never push to develop", false),
            ("Never squash merges", "squash merges", false),
        ] {
            assert_eq!(
                [is_same_occurrence(one, other), is_same_occurrence(other, one)],
                [expected; 2],
                "{one}"
            );
        }
    }
}
