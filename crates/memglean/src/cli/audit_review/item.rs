//! The items of the audit screen: a memory with its findings, a broken instruction, or a directory's findings of one kind.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use memglean_core::calls::MatchConditions;

use crate::audit::{AuditReport, AuditedMemory, Category, DirectoryAudit, Finding, Kind, MemorySource};
use crate::cli::tui::{CommittedStep, ScreenItem};
use crate::environment::Context;
use crate::events::WarningKind;
use crate::guard::Guard;
use crate::history::SelectedMemory;
use crate::memory::{INDEX_FILE, MemoryDirectory};
use crate::operations::is_repairable;

/// What a step did to an item. The summary lists the variants in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum ItemResolution {
    Forgotten,
    /// The other memory of a pair was forgotten.
    #[strum(to_string = "preferred to another")]
    Preferred,
    Merged,
    Promoted,
    Guarded,
    Edited,
    Fixed,
    Moved,
    Kept,
}

pub struct StepOutcome {
    pub resolution: ItemResolution,
    /// Printed after the screen closes.
    pub warnings: Vec<String>,
}

impl fmt::Display for StepOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.resolution.fmt(formatter)
    }
}

pub struct AuditItem<'a> {
    pub directory: &'a DirectoryAudit,
    /// `None` if the findings are about the whole directory or an instruction file.
    pub memory: Option<&'a AuditedMemory>,
    findings: Vec<&'a Finding>,
    steps: Vec<CommittedStep<StepOutcome>>,
}

impl ScreenItem for AuditItem<'_> {
    type Outcome = StepOutcome;

    fn steps(&self) -> &[CommittedStep<StepOutcome>] {
        &self.steps
    }

    fn steps_mut(&mut self) -> &mut Vec<CommittedStep<StepOutcome>> {
        &mut self.steps
    }
}

/// Lists the items of every writable directory of `report`. Items without findings come last.
pub fn list_items<'a>(context: &Context, report: &'a AuditReport) -> Vec<AuditItem<'a>> {
    let mut items = Vec::new();
    for directory in &report.directories {
        let is_broken_instruction =
            |finding: &&Finding| finding.kind == Kind::Ignored && finding.memory_index.is_none();
        let create_item =
            |finding| AuditItem { directory, memory: None, findings: vec![finding], steps: Vec::new() };
        items.extend(directory.findings.iter().filter(is_broken_instruction).map(create_item));
        if !directory.dir.is_dir() {
            continue;
        }
        match directory.location.ensure_writable(context) {
            Ok(()) => items.extend(list_directory_items(directory)),
            Err(error) => context.emit_warning(WarningKind::File, error),
        }
    }
    items.sort_by_key(|item| item.findings.is_empty());
    items
}

/// The memories by category, then the directory's own findings, some of which editing the memories resolves.
fn list_directory_items(directory: &DirectoryAudit) -> Vec<AuditItem<'_>> {
    let create_item = |memory, findings| AuditItem { directory, memory, findings, steps: Vec::new() };
    let mut items: Vec<_> =
        directory.memories.iter().map(|memory| create_item(Some(memory), Vec::new())).collect();
    let mut directory_items: Vec<AuditItem> = Vec::new();
    for finding in &directory.findings {
        match (
            finding.memory_index,
            directory_items.iter_mut().find(|item| item.findings[0].kind == finding.kind),
        ) {
            (Some(index), _) => items[index].findings.push(finding),
            // A broken instruction has its own item, and `memglean review` offers a rule that is not saved.
            (None, _) if finding.repeat.is_some() => {}
            (None, Some(item)) => item.findings.push(finding),
            (None, None) => directory_items.push(create_item(None, vec![finding])),
        }
    }
    items.sort_by_key(|item| {
        (item.category(), item.findings.first().map(|finding| (finding.severity, finding.kind)))
    });
    // Moving the directory invalidates its other items, so that item is last.
    directory_items.sort_by_key(|item| item.findings[0].kind == Kind::Stranded);
    items.extend(directory_items);
    items
}

impl<'a> AuditItem<'a> {
    fn category(&self) -> Option<Category> {
        self.memory.map(|memory| memory.category)
    }

    pub fn source(&self) -> Option<&'a MemorySource> {
        self.memory.map(|memory| &memory.source)
    }

    /// The resolution of the last step.
    pub fn resolution(&self) -> Option<ItemResolution> {
        self.last_outcome().map(|outcome| outcome.resolution)
    }

    pub fn group_title(&self) -> &'static str {
        match self.category() {
            None if self.find_broken_instruction().is_some() => "Broken instructions",
            None => "The directory as a whole",
            Some(_) if self.findings.is_empty() => "Nothing found wrong",
            Some(category) => category.title(),
        }
    }

    pub fn is_in_same_group(&self, other: &Self) -> bool {
        self.group_title() == other.group_title() && self.directory.dir == other.directory.dir
    }

    /// The `ignored` finding of this item, if the item is a rule of an instruction file.
    pub fn find_broken_instruction(&self) -> Option<&'a Finding> {
        self.findings
            .first()
            .copied()
            .filter(|finding| self.memory.is_none() && finding.kind == Kind::Ignored)
    }

    /// A guard without conditions for this item's rule, and the file that states it. `None` if the item is not one
    /// rule. `current` is the directory as of the last step.
    pub fn build_guard_template(&self, current: &MemoryDirectory) -> Option<(Guard, PathBuf)> {
        let is_edited = self.steps.iter().any(|step| step.outcome.resolution == ItemResolution::Edited);
        let find_template = |finding: &&Finding| {
            Some((finding.repeat.as_ref()?.guard_template.as_deref()?.clone(), finding.path.to_path_buf()))
        };
        if let Some(template) = self.findings.iter().find_map(find_template).filter(|_| !is_edited) {
            return Some(template);
        }
        let AuditedMemory { source, name, summary, .. } = self.memory?;
        let (rule, saved_rule, path) = match source {
            MemorySource::File { is_page: true, .. } => return None,
            MemorySource::File { file, .. } => {
                let file = current.files.iter().find(|other| other.relative_path == *file)?;
                let rule = file.description.as_ref().filter(|_| is_edited).unwrap_or(summary);
                (rule, Some(name.clone()), file.path.clone())
            }
            MemorySource::Line { rule, .. } => (rule, None, current.index_path()),
        };
        let project = Some(self.directory.project.clone()?);
        let guard = Guard::new(saved_rule.clone().unwrap_or_default(), rule, MatchConditions::default());
        Some((Guard { saved_rule, project, ..guard }, path))
    }

    /// The findings that no step has fixed.
    pub fn open_findings(&self) -> impl Iterator<Item = &'a Finding> + '_ {
        let is_fixed = self.steps.iter().any(|step| step.outcome.resolution == ItemResolution::Fixed);
        self.findings.iter().copied().filter(move |finding| !(is_fixed && is_repairable(finding)))
    }

    pub fn repairable_findings(&self) -> impl Iterator<Item = &'a Finding> + '_ {
        self.open_findings().filter(|finding| is_repairable(finding))
    }

    /// The memory file `relative_path` of this item's directory.
    pub fn select_file(&self, relative_path: &str) -> SelectedMemory {
        let location = Arc::clone(&self.directory.location);
        SelectedMemory { location, file: relative_path.to_owned(), is_inferred: false }
    }

    /// The other memory file of the same directory that `finding` cites.
    pub fn find_other_cited_memory(&self, finding: &Finding) -> Option<SelectedMemory> {
        let path =
            finding.other.as_ref()?.path.strip_prefix(&self.directory.dir).ok()?.to_str()?.replace('\\', "/");
        let is_own_file = matches!(self.source(), Some(MemorySource::File { file, .. }) if *file == path);
        (path != INDEX_FILE && !is_own_file).then(|| self.select_file(&path))
    }

    /// The first open finding of one of `kinds` whose counterpart still exists, with that counterpart.
    fn find_finding_with_counterpart(&self, kinds: &[Kind]) -> Option<(&'a Finding, SelectedMemory)> {
        self.open_findings().filter(|finding| kinds.contains(&finding.kind)).find_map(|finding| {
            Some((finding, self.find_other_cited_memory(finding).filter(|other| other.path().exists())?))
        })
    }

    /// The memory that this one duplicates, if this one is a single-rule file and so can be merged into it.
    pub fn find_merge_target(&self) -> Option<(&'a Finding, SelectedMemory)> {
        let is_single_rule = matches!(self.source(), Some(MemorySource::File { is_page: false, .. }));
        self.find_finding_with_counterpart(&[Kind::Duplicate]).filter(|_| is_single_rule)
    }

    /// The memory that duplicates or contradicts this one, unless it is a page with other content.
    pub fn find_duplicate_or_conflict(&self) -> Option<SelectedMemory> {
        let (_, other) = self.find_finding_with_counterpart(&[Kind::Conflict, Kind::Duplicate])?;
        let mut sources = self.directory.memories.iter().map(|memory| &memory.source);
        let is_page = sources.any(
            |source| matches!(source, MemorySource::File { file, is_page: true } if *file == other.file),
        );
        (!is_page).then_some(other)
    }

    /// The old and the new project path, if this item is a `stranded` finding with a known destination.
    pub fn find_move_arguments(&self) -> Option<(String, String)> {
        self.open_findings().find(|finding| finding.kind == Kind::Stranded)?;
        self.directory.location.get_move_arguments()
    }
}
