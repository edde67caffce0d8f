//! Finds the problems of existing memory, and the reasons why the user had to repeat a rule.
//!
//! [`AuditReport::run`] loads one [`MemoryAndLedgerSnapshot`], parses each memory directory in scope and runs `checks` on it.
//! Nothing here writes to the user's files.

mod checks;
mod directory;
mod finding;
mod follow_ups;
mod rule_statistics;
mod saved_rule;
mod suggestion;
mod user_statements;

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use memglean_core::facts::{MemoryType, PROPOSE_AT};
use memglean_core::propose::Proposal;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use self::checks::{CheckResults, CheckSelection};
pub use self::checks::{find_corrected_link_target, find_dead_links};
use self::directory::{LoadedDirectory, MemoryForm, ParsedDirectory, ParsedMemory};
pub use self::finding::{Category, Finding, Kind, Occurrence, RepeatedRule, Severity};
pub use self::rule_statistics::{MIN_HOLDING_SESSION_COUNT, RuleList, RuleStatistics, RuleStatus};
pub use self::saved_rule::SavedRule;
pub use self::suggestion::{Action, CommandHint, Suggestion};
use self::suggestion::{LIST_DANGLING_LINKS_ADVICE, SuggestedCommandScope};
use self::user_statements::UserStatements;
use crate::environment::Context;
use crate::error::Outcome;
use crate::events::WarningKind;
use crate::guard::{Guard, load_valid_guards};
use crate::history::{AUDIT_MIN_SCORE, History, MemoryLocation, discover_memory_locations};
use crate::judge::Judge;
use crate::memory::{INDEX_FILE, IndexUsage};
use crate::pipeline::{self, MemoryAndLedgerSnapshot, UnreconciledProposal};
use crate::storage::ledger::{self, DismissedFinding};
use crate::text::{format_count, format_truncated_list};

/// A view shows more notes of one kind than this as one aggregated note.
const MAX_SEPARATE_NOTES: usize = 3;
const MAX_AGGREGATED_NAMES: usize = 4;

/// The result of auditing every memory directory that a history covers.
pub struct AuditReport {
    /// Sorted by project. A directory without memory is included only if its project has a repeated rule.
    pub(crate) directories: Vec<DirectoryAudit>,
    /// Whether the query selects projects and none matched.
    pub(crate) matched_nothing: bool,
    /// Indices into `History::turns` of the turns that correct the agent.
    pub(crate) correction_turns: BTreeSet<usize>,
    saved_rules: Vec<SavedRule>,
    /// The guards of the selected projects, and those of all projects.
    guards: Vec<Guard>,
    has_read_failure: bool,
    /// The mined candidates that score at least [`PROPOSE_AT`].
    candidates: Vec<UnreconciledProposal>,
    snapshot: MemoryAndLedgerSnapshot,
}

/// The memories and findings of one memory directory.
#[derive(Debug)]
pub struct DirectoryAudit {
    pub project: Option<Arc<str>>,
    pub dir: PathBuf,
    pub location: Arc<MemoryLocation>,
    pub index_usage: IndexUsage,
    pub memories: Vec<AuditedMemory>,
    /// Sorted by descending severity.
    pub findings: Vec<Finding>,
    pub repeats: Vec<RepeatedRule>,
    /// Number of findings that are omitted because the user kept their memory.
    pub kept_count: usize,
    /// In a view, each replaces all the notes of its kind.
    aggregated_notes: Vec<Finding>,
}

/// A memory and its category. `name` and `summary` are masked.
#[derive(Debug)]
pub struct AuditedMemory {
    /// The file stem, or `MEMORY.md:12` for a free-form index line.
    pub name: String,
    pub summary: String,
    pub kind: Option<MemoryType>,
    pub source: MemorySource,
    pub category: Category,
    /// Whether it belongs in a CLAUDE.md.
    pub is_promotable: bool,
    /// Indices into `DirectoryAudit::findings`.
    finding_indices: Vec<usize>,
}

/// Where a memory is stored.
#[derive(Debug)]
pub enum MemorySource {
    /// `file` is relative to the memory directory. A page holds many independent notes.
    File { file: String, is_page: bool },
    /// An unmasked index line, and the rule that it states under its heading.
    Line { raw_text: String, rule: String },
}

impl AuditReport {
    /// Audits the directories that `history` covers, and emits a warning for each unreadable file.
    pub(crate) fn run(context: &Context, history: &History, judge: Option<&Judge>) -> Result<Self> {
        Self::run_selected_checks(context, history, judge, CheckSelection::All)
    }

    /// As [`Self::run`] offline, with only the checks that [`Self::saved_rules`] needs.
    pub(crate) fn run_rule_checks(context: &Context, history: &History) -> Result<Self> {
        Self::run_selected_checks(context, history, None, CheckSelection::RepeatedRules)
    }

    fn run_selected_checks(
        context: &Context,
        history: &History,
        judge: Option<&Judge>,
        selection: CheckSelection,
    ) -> Result<Self> {
        let mut snapshot = MemoryAndLedgerSnapshot::load(context)?;
        let kept = HashSet::from_iter(ledger::load_dismissed_findings(&context.state_dir)?);
        let facts = history.build_proposer(context, AUDIT_MIN_SCORE)?.extract_facts(&history.turns);
        let mined = pipeline::extract_candidates(context, history, AUDIT_MIN_SCORE)?;
        let candidates = mined.iter().filter(|candidate| candidate.score >= PROPOSE_AT).cloned().collect();
        let proposals = pipeline::resolve_candidates(context, history, &mut snapshot, mined);

        let locations = discover_memory_locations(context, snapshot.resolver(), history);
        let matched_nothing = locations.is_empty() && history.project_filter.has_selection();
        let loaded = LoadedDirectory::load_all(context, &mut snapshot, locations);
        let problems: BTreeSet<_> = loaded.iter().flat_map(LoadedDirectory::problems).collect();
        problems.iter().for_each(|problem| context.emit_warning(WarningKind::File, problem));
        let has_read_failure =
            problems.iter().any(|problem| problem.is_failure) || history.outcome() == Outcome::Failure;

        let statements = UserStatements::new(&history.turns, &facts, &proposals, &snapshot.decisions);
        let (scope, saved_times) = (
            SuggestedCommandScope::new(context, history, &loaded),
            statements.map_acceptance_times_by_path(),
        );
        let parse = |source| ParsedDirectory::new(context, source, &scope, &saved_times);
        let parsed: Vec<_> = loaded.par_iter().map(parse).collect();
        let mut guards = load_valid_guards(context);
        guards.retain(|guard| {
            guard.project.as_ref().is_none_or(|project| history.project_filter.includes(project))
        });
        let (results, saved_rules) =
            checks::run_checks(context, &parsed, &statements, &guards, judge, selection)?;
        let directories = (parsed.par_iter().zip(results))
            .filter(|(directory, results)| !directory.contents.is_empty() || !results.repeats.is_empty())
            .map(|(directory, results)| DirectoryAudit::new(directory, results, &kept))
            .collect();
        let correction_turns = facts.iter().filter(|fact| fact.correction).map(|fact| fact.turn).collect();
        Ok(Self {
            directories,
            matched_nothing,
            correction_turns,
            saved_rules,
            guards,
            has_read_failure,
            candidates,
            snapshot,
        })
    }

    /// All findings, by directory and then by descending severity.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.directories.iter().flat_map(|directory| &directory.findings)
    }

    /// The saved rules of all directories, each once.
    pub(crate) fn saved_rules(&self) -> impl Iterator<Item = &SavedRule> {
        self.saved_rules.iter()
    }

    pub(crate) fn outcome(&self) -> Outcome {
        if self.has_read_failure {
            Outcome::Failure
        } else if self.findings().any(|finding| finding.severity != Severity::Note) {
            Outcome::Findings
        } else {
            Outcome::Success
        }
    }

    /// The proposals of the audited `history`, from the candidates and the snapshot that the audit loaded.
    pub(crate) fn generate_proposals(&self, context: &Context, history: &History) -> Vec<Proposal> {
        pipeline::resolve_with_verdicts(context, history, &mut self.snapshot.clone(), self.candidates.clone())
    }
}

impl fmt::Debug for AuditReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("AuditReport").field("directories", &self.directories).finish_non_exhaustive()
    }
}

impl DirectoryAudit {
    /// Omits the `kept` findings, masks and sorts the others, and assigns each memory its category.
    fn new(directory: &ParsedDirectory, results: CheckResults, kept: &HashSet<DismissedFinding>) -> Self {
        let CheckResults { mut findings, mut repeats, unpromotable } = results;
        findings.iter_mut().for_each(|finding| finding.key = compute_finding_key(directory, finding));
        let omitted: Vec<_> = findings.extract_if(.., |finding| kept.contains(&finding.key)).collect();
        let omitted_rules: HashSet<_> =
            omitted.iter().filter_map(|finding| Some(&finding.repeat.as_ref()?.rule)).collect();
        repeats.retain(|repeat| !omitted_rules.contains(&repeat.rule));
        findings.sort_by_key(|finding| (finding.severity, finding.kind, finding.path.clone(), finding.line));

        let project = directory.location.project().cloned();
        let mut memories: Vec<_> =
            directory.memories.iter().map(|memory| AuditedMemory::new(directory, memory)).collect();
        for (finding_index, finding) in findings.iter_mut().enumerate() {
            finding.project = finding.project.take().or_else(|| project.clone());
            finding.mask_secrets(&directory.context.masker);
            let Some(index) = finding.memory_index else { continue };
            let (parsed, memory) = (&directory.memories[index], &mut memories[index]);
            finding.memory_file = parsed.file.map(|file| file.path.as_path().into());
            memory.finding_indices.push(finding_index);
            // A finding on one line of a page of notes does not categorize the page.
            if parsed.form == MemoryForm::Notes && !finding.is_about_whole_file {
                continue;
            }
            if finding.severity != Severity::Note {
                memory.category = memory.category.min(finding.category);
            }
            let is_broken = (finding.kind, finding.severity) == (Kind::Ignored, Severity::Warning);
            memory.is_promotable |=
                (finding.kind == Kind::Promote || is_broken) && !unpromotable.contains(&index);
        }
        let aggregated_notes = [Kind::Expired, Kind::DanglingLink]
            .into_iter()
            .filter_map(|kind| aggregate_notes(kind, &findings, &memories))
            .collect();
        Self {
            project,
            dir: directory.location.dir.clone(),
            location: Arc::new(directory.location.clone()),
            index_usage: directory.contents.index.usage,
            memories,
            findings,
            repeats,
            kept_count: omitted.len(),
            aggregated_notes,
        }
    }

    pub fn get_memories_in(&self, category: Category) -> impl Iterator<Item = &AuditedMemory> {
        self.memories.iter().filter(move |memory| memory.category == category)
    }

    /// The findings about `memory`, except aggregated notes and those that [`Self::repeats`] describes.
    pub fn get_memory_findings(&self, memory: &AuditedMemory) -> impl Iterator<Item = &Finding> {
        let is_aggregated = |finding: &Finding| {
            finding.severity == Severity::Note
                && self.aggregated_notes.iter().any(|note| note.kind == finding.kind)
        };
        let findings = memory.finding_indices.iter().map(|&index| &self.findings[index]);
        findings.filter(move |finding| finding.repeat.is_none() && !is_aggregated(finding))
    }

    /// The findings about the whole directory or its index, then the aggregated notes.
    pub fn get_directory_findings(&self) -> impl Iterator<Item = &Finding> {
        let is_general = |finding: &&Finding| finding.memory_index.is_none() && finding.repeat.is_none();
        self.findings.iter().filter(is_general).chain(&self.aggregated_notes)
    }

    /// `path` relative to this directory or, if it is at most three levels below it, to the project root.
    pub fn shorten_path<'a>(&self, path: &'a Path) -> &'a Path {
        let in_project =
            || path.strip_prefix(&**self.project.as_ref()?).ok().filter(|rest| rest.iter().count() <= 3);
        path.strip_prefix(&self.dir).ok().or_else(in_project).unwrap_or(path)
    }
}

impl AuditedMemory {
    fn new(directory: &ParsedDirectory, memory: &ParsedMemory) -> Self {
        let (name, source) = if let Some(file) = memory.file {
            let is_page = memory.form == MemoryForm::Notes;
            let name = directory.context.masker.mask(file.stem()).into_owned();
            (name, MemorySource::File { file: file.relative_path.clone(), is_page })
        } else {
            let (index, line_number) = (&directory.contents.index, memory.own_segments[0].line);
            let raw_text = index.get_line_text(&index.lines[line_number - 1]).to_owned();
            let sentences: Vec<_> = memory.own_segments.iter().map(|segment| &*segment.text).collect();
            (
                format!("{INDEX_FILE}:{line_number}"),
                MemorySource::Line { raw_text, rule: sentences.join(" ") },
            )
        };
        Self {
            name,
            summary: memory.summary().map(|summary| summary.text.clone()).unwrap_or_default(),
            kind: memory.kind,
            source,
            category: Category::Keep,
            is_promotable: false,
            finding_indices: Vec::new(),
        }
    }
}

/// One note for all the notes of `kind`, if `findings` has more than [`MAX_SEPARATE_NOTES`].
fn aggregate_notes(kind: Kind, findings: &[Finding], memories: &[AuditedMemory]) -> Option<Finding> {
    let notes: Vec<_> = findings
        .iter()
        .filter(|finding| finding.kind == kind && finding.severity == Severity::Note)
        .collect();
    let first = *notes.first().filter(|_| notes.len() > MAX_SEPARATE_NOTES)?;
    let mut seen = HashSet::new();
    let memory_indices =
        notes.iter().filter_map(|note| note.memory_index).filter(|&index| seen.insert(index));
    let names: Vec<_> = memory_indices.map(|index| memories[index].name.clone()).collect();
    let (description, advice) = if kind == Kind::DanglingLink {
        (format!("{} [[links]] match no memory, in", notes.len()), LIST_DANGLING_LINKS_ADVICE)
    } else {
        let count = format_count(notes.len(), "memory");
        (format!("{count} not changed for months, or past a date:"), "check that they still hold")
    };
    let message = format!("{description} {}", format_truncated_list(&names, MAX_AGGREGATED_NAMES));
    let note = Finding { message, files: names, memory_index: None, quote: None, ..first.clone() };
    Some(note.with_suggestion(advice))
}

/// The ledger key of `finding`. The digest covers the memory's text and both quotes. It ignores line numbers,
/// whitespace, the message and the frontmatter fields that Claude Code rewrites.
fn compute_finding_key(directory: &ParsedDirectory, finding: &Finding) -> DismissedFinding {
    let file = finding.memory_index.and_then(|index| directory.memories[index].file);
    let index = &directory.contents.index;
    let is_about_index_line = file.is_none()
        && *finding.path == directory.contents.index_path()
        && !matches!(finding.kind, Kind::OverLimit | Kind::Stranded | Kind::SharedFolder);
    let line = index.lines.get(finding.line.wrapping_sub(1)).filter(|_| is_about_index_line);
    let parts = [
        Some(finding.kind.as_str()),
        file.and_then(|file| file.description.as_deref()),
        file.map(|file| file.body()),
        line.map(|line| index.get_line_text(line)),
        finding.quote.as_deref(),
        finding.other.as_ref().map(|other| &*other.text),
    ];
    let mut hash = Sha256::new();
    for part in
        parts.map(Option::unwrap_or_default).into_iter().chain(finding.files.iter().map(String::as_str))
    {
        part.split_whitespace().for_each(|word| hash.update(word));
        hash.update([0]);
    }
    let path = file.map_or(&*finding.path, |file| &file.path);
    DismissedFinding { file: path.to_owned(), digest: hex::encode(hash.finalize()) }
}
