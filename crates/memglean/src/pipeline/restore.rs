//! Proposes the deleted memory files that Claude wrote, from their text in the transcripts.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use memglean_core::facts::{MemoryType, PROPOSE_AT};
use memglean_core::lexicon::phrases;
use memglean_core::path::file_name;
use memglean_core::propose::{Evidence, INDEX_FILE, Proposal, Status, is_instruction_path};
use memglean_core::similarity::{Relation, Statement};
use memglean_core::text::{is_cjk, sanitize_line};
use memglean_core::turns::{SavedText, Turn};

use super::reconcile::locate_saved_file;
use crate::environment::Context;
use crate::memory::{MemoryFile, ProjectConfig};

/// Maximum length of the quote from the turn that preceded the write.
const MAX_QUOTE_BYTES: usize = 240;
/// Minimum fraction of a rule's terms that a restored description or first line must contain to replace the rule.
const MIN_RESTATEMENT_OVERLAP: f32 = 0.3;

/// The last write of each memory file of one project, by file name.
pub type SavedFiles<'a> = BTreeMap<&'a str, (&'a Turn, &'a SavedText)>;

/// Groups the memory files that Claude wrote in response to `turns` by project.
pub fn group_saved_files<'a>(
    turns: impl Iterator<Item = &'a Turn>,
) -> BTreeMap<&'a Arc<str>, SavedFiles<'a>> {
    let mut by_project = BTreeMap::<_, SavedFiles>::new();
    for turn in turns {
        for saved in turn.saved_texts.iter().filter(|saved| is_memory_file_path(&saved.path)) {
            by_project.entry(&turn.project).or_default().insert(file_name(&saved.path), (turn, saved));
        }
    }
    by_project
}

fn is_memory_file_path(path: &str) -> bool {
    path.ends_with(".md") && file_name(path) != INDEX_FILE && !is_instruction_path(path)
}

/// One proposal for each of `saved_files` that no longer exists, unless memglean removed it (`removed_files`).
pub fn propose_missing_files(
    context: &Context,
    saved_files: &SavedFiles,
    config: &ProjectConfig,
    removed_files: &HashSet<PathBuf>,
) -> Vec<Proposal> {
    let missing_files = saved_files.iter().filter(|(name, (_, saved))| {
        !removed_files.contains(&config.memory_dir.join(name))
            && locate_saved_file(&saved.path, config).is_none()
    });
    missing_files.filter_map(|(_, (turn, saved))| build_restored_proposal(context, turn, saved)).collect()
}

fn build_restored_proposal(context: &Context, turn: &Turn, saved: &SavedText) -> Option<Proposal> {
    let file = MemoryFile::parse(PathBuf::new(), file_name(&saved.path).to_owned(), saved.text.clone());
    let description = sanitize_line(file.get_summary());
    if is_task_state(&file) || !description.contains(char::is_alphanumeric) {
        return None;
    }
    let quote = &turn.text[..turn.text.floor_char_boundary(MAX_QUOTE_BYTES)];
    let mut evidence = Evidence::new(quote.into(), turn.source.clone());
    evidence.loose = true;
    let mut proposal = Proposal::default();
    proposal.description = description;
    proposal.body = file.body().trim().to_owned();
    proposal.kind = file.kind.unwrap_or_default();
    proposal.name = file.display_name().to_owned();
    proposal.score = PROPOSE_AT;
    proposal.project = turn.project.clone();
    proposal.evidence = vec![evidence];
    proposal.saved_to = vec![saved.path.clone()];
    proposal.restored = true;
    let mut proposal = proposal.mask_secrets(&context.masker);
    proposal.update_identity();
    proposal.name = proposal.safe_name();
    Some(proposal)
}

/// A proposal with a cached statement, because each restored file is compared with each proposal of its project.
struct ProposalWithStatement {
    proposal: Proposal,
    statement: OnceCell<Statement>,
}

impl ProposalWithStatement {
    fn new(proposal: Proposal) -> Self {
        Self { proposal, statement: OnceCell::new() }
    }

    fn statement(&self) -> &Statement {
        self.statement.get_or_init(|| self.proposal.statement())
    }
}

/// Copies the text of each of `restored` into the proposal that its file was written for, or else appends it.
/// Both lists belong to one project, and have been compared with its memory.
pub fn merge_restored_proposals(proposals: Vec<Proposal>, restored: Vec<Proposal>) -> Vec<Proposal> {
    let mut rules = proposals.into_iter().map(ProposalWithStatement::new).collect();
    restored
        .into_iter()
        .for_each(|proposal| insert_restored_proposal(ProposalWithStatement::new(proposal), &mut rules));
    rules.into_iter().map(|rule| rule.proposal).collect()
}

fn insert_restored_proposal(restored: ProposalWithStatement, rules: &mut Vec<ProposalWithStatement>) {
    if !restored.proposal.contradicts.is_empty()
        || rules.iter().any(|rule| supersedes_memory(rule, &restored))
    {
        return;
    }
    let is_restored_file =
        |file: &Path| restored.proposal.saved_to.iter().any(|path| Path::new(path) == file);
    let (restated, unrelated): (Vec<_>, Vec<_>) = (rules.iter_mut())
        .filter(|rule| rule.proposal.missing_from.as_deref().is_some_and(is_restored_file))
        .partition(|rule| {
            restates_rule(&restored.proposal.description, &restored.proposal.body, &rule.proposal)
        });
    unrelated.into_iter().for_each(|rule| rule.proposal.missing_from = None);
    let best_rule = restated.into_iter().max_by(|a, b| a.proposal.score.total_cmp(&b.proposal.score));
    match (best_rule, restored.proposal.status) {
        (None, Status::New) => rules.push(restored),
        (Some(ProposalWithStatement { proposal: rule, statement }), Status::New)
            if rule.judged_by.is_none() =>
        {
            let Proposal { id, kind, name, description, body, .. } = restored.proposal;
            (rule.kind, rule.name, rule.description, rule.body) = (kind, name, description, body);
            (rule.needs_wording, rule.restored, *statement) = (false, true, restored.statement);
            rule.aliases.push(id);
        }
        // The file was renamed, or merged into another.
        (Some(ProposalWithStatement { proposal: rule, .. }), Status::Known) => {
            (rule.status, rule.known_in, rule.missing_from) =
                (Status::Known, restored.proposal.known_in, None);
        }
        _ => {}
    }
}

/// Whether the `summary` of a memory or the first line of its `body` states `rule`. Text in another script cannot be
/// compared, and is accepted.
fn restates_rule(summary: &str, body: &str, rule: &Proposal) -> bool {
    let (lines, statement) = ([summary, body.lines().next().unwrap_or_default()], rule.statement());
    let covers_rule =
        |line: &&str| Statement::new(line).compute_coverage(&statement) >= MIN_RESTATEMENT_OVERLAP;
    lines.iter().all(|line| line.contains(is_cjk) != rule.description.contains(is_cjk))
        || statement.is_empty()
        || lines.iter().any(covers_rule)
}

/// Clears `missing_from` of `proposal` if that file is one of `removed_files`, and neither its name nor its text is
/// on the subject of `proposal`. [`merge_restored_proposals`] checks the files that can be restored.
pub fn clear_unrelated_missing_file(
    proposal: &mut Proposal,
    saved_files: Option<&SavedFiles>,
    config: &ProjectConfig,
    removed_files: &HashSet<PathBuf>,
) {
    let Some(path) = &proposal.missing_from else { return };
    let name = file_name(&path.to_string_lossy()).to_owned();
    if !removed_files.contains(&config.memory_dir.join(&name)) {
        return;
    }
    let text = saved_files.and_then(|files| files.get(name.as_str())).map(|(_, saved)| saved.text.clone());
    let file = MemoryFile::parse(PathBuf::new(), name, text.unwrap_or_default());
    let (rule, title) = (proposal.statement(), Statement::new(&file.stem().replace(['_', '-'], " ")));
    let name_overlap = rule.compute_coverage(&title).max(title.compute_coverage(&rule));
    if name_overlap < MIN_RESTATEMENT_OVERLAP
        && !restates_rule(file.get_summary(), file.body().trim(), proposal)
    {
        proposal.missing_from = None;
    }
}

/// Whether `rule` replaces, withdraws or later contradicts `restored`, which explains the file's deletion.
fn supersedes_memory(rule: &ProposalWithStatement, restored: &ProposalWithStatement) -> bool {
    let preceded_write =
        |evidence: &Evidence| restored.proposal.evidence.iter().any(|own| own.source == evidence.source);
    rule.proposal.replaces.iter().any(preceded_write)
        || (rule.proposal.withdrawn_by.is_some() && rule.proposal.evidence.iter().any(preceded_write))
        || (rule.proposal.latest_evidence_time() > restored.proposal.latest_evidence_time()
            && rule.statement().relation(restored.statement()) == Relation::Opposite)
}

/// Whether `memory_file` is a checkpoint, a roadmap or a session log, which is deleted when its task ends.
/// A false positive only omits a proposal, so this requires less evidence than the audit's `temporary` finding.
/// One signal suffices for a `project` memory or an untyped one; the other types need three.
fn is_task_state(memory_file: &MemoryFile) -> bool {
    let names = [memory_file.stem(), memory_file.display_name()].map(|name| name.replace(['_', '-'], " "));
    let (description, body) = (memory_file.get_summary(), memory_file.body());
    let titles = phrases!("log_title state_title plan_title");
    let labels = || body.lines().filter_map(extract_label);
    let signals = [
        names.iter().any(|name| titles.is_match(name)),
        titles.is_match(description),
        [description].into_iter().chain(body.lines()).any(|line| phrases!("task_state").is_match(line)),
        labels().any(|label| phrases!("done_label").matches_prefix(label)),
        labels().any(|label| phrases!("left_label task_label").matches_prefix(label)),
        body.lines().any(has_checkbox),
    ];
    // A rule may be about roadmaps, or hold a checklist.
    let min_signal_count = if matches!(memory_file.kind, None | Some(MemoryType::Project)) { 1 } else { 3 };
    signals.into_iter().filter(|&is_present| is_present).count() >= min_signal_count
}

/// The text of a Markdown heading, or the text before the first colon of `line`.
fn extract_label(line: &str) -> Option<&str> {
    let label = if line.starts_with('#') { line } else { line.split_once([':', '：'])?.0 };
    Some(label.trim_start_matches(|character: char| !character.is_alphabetic()))
}

fn has_checkbox(line: &str) -> bool {
    let item = line.trim_start_matches([' ', '\t', '-', '*', '+']);
    ["[ ]", "[x]", "[X]"].iter().any(|checkbox| item.starts_with(checkbox))
}
