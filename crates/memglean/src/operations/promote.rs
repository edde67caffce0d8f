//! The promote operation, which moves memories into instruction files.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use memglean_core::propose::Proposal;
use memglean_core::secrets::find_private_spans;

use super::destinations::list_instruction_warnings;
use super::forget::{ensure_writable, revalidate_memories, select_memories};
use super::{
    MemorySelector, OperationResult, PreparedOperation, SharedOperationArguments, emit_change_warnings,
};
use crate::audit::Action;
use crate::edit::{self, InstructionFileVisibility, RemovedMemories, RuleAppender, format_rule_item};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error, create_usage_error};
use crate::events::{ConsentRequest, WarningKind};
use crate::hint::Hint;
use crate::history::History;
use crate::history::{MemoryLocation, SelectedMemory};
use crate::memory::{
    InstructionRule, InstructionScope, InstructionTarget, LoadFailure, MemoryFile, Segment,
    normalize_alphanumeric, resolve_symlinks,
};
use crate::pipeline::DecisionIndex;
use crate::storage::ledger::Decision;
use crate::storage::transaction::{self, Change};
use crate::text::format_count;

/// The instruction file that memories move into, and the text that it receives.
#[derive(Debug, Clone)]
pub struct PromoteOptions {
    /// The instruction file.
    pub scope: InstructionScope,
    /// The rule to write instead of the memory's text. It requires exactly one memory.
    pub text: Option<String>,
    /// Write the reason to a file that other people can read.
    pub with_reason: bool,
}

impl From<InstructionScope> for PromoteOptions {
    fn from(scope: InstructionScope) -> Self {
        Self { scope, text: None, with_reason: false }
    }
}

/// The result of promoting one memory.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Promotion {
    /// The memory file.
    pub source: PathBuf,
    /// The instruction file that received its rule.
    pub target: PathBuf,
    /// False if the memory was kept, because it has text that `target` did not receive.
    pub is_source_removed: bool,
    pub(crate) unloaded: Option<LoadFailure>,
}

pub(super) fn prepare_promote<'a>(
    scope: SharedOperationArguments<'a>,
    selectors: &[MemorySelector],
    options: &'a PromoteOptions,
) -> Result<PreparedOperation<'a>> {
    let SharedOperationArguments { context, history, .. } = scope;
    let memories =
        revalidate_memories(scope, select_memories(scope, selectors, Action::Promote)?, Action::Promote)?;
    let subject = match &memories[..] {
        [] => return Ok(PreparedOperation::complete(OperationResult::Promoted(Vec::new()))),
        [memory] => memory.file.trim_end_matches(".md").rsplit('/').next().unwrap_or_default().to_owned(),
        _ if options.text.is_some() => {
            let message = format!("the rule text replaces one memory, but {} were selected", memories.len());
            return Err(create_usage_error(message, "promote them one at a time"));
        }
        _ => format_count(memories.len(), "memory"),
    };
    let resolve_target =
        |memory: &SelectedMemory| resolve_promotion_target(context, history, &memory.location, options.scope);
    let targets = memories.iter().map(resolve_target).collect::<Result<Vec<_>>>()?;
    let targets_by_path: BTreeMap<_, _> =
        targets.iter().map(|target| (context.format_path(&target.path), target)).collect();
    targets_by_path.values().try_for_each(|target| confirm_promotion_target(scope, target))?;
    ensure_writable(scope, &memories)?;
    let summary = format!("Promoted {subject} to {}", Vec::from_iter(targets_by_path.into_keys()).join(", "));

    Ok(PreparedOperation::defer(move |change| {
        let removed = plan_promote(context, change, &memories, &targets, options)?;
        emit_change_warnings(context, &removed.warnings);
        let removed_paths: HashSet<_> = removed.files.iter().map(|file| &file.path).collect();
        let promotions = memories.iter().zip(targets).map(|(memory, target)| Promotion {
            source: memory.path(),
            target: target.path,
            is_source_removed: removed_paths.contains(&memory.path()),
            unloaded: target.unloaded_agents_file,
        });
        Ok((OperationResult::Promoted(promotions.collect()), summary))
    }))
}

/// Warns if `target` would shadow an AGENTS.md, and fails if the user then declines to create it.
fn confirm_promotion_target(scope: SharedOperationArguments, target: &InstructionTarget) -> Result<()> {
    let (context, format_path) = (scope.context, |path: &Path| scope.context.format_path(path));
    let Some(shadowed_file) = &target.shadowed_file else { return Ok(()) };
    let (file, agents_file) = (format_path(&target.path), format_path(shadowed_file));
    context.emit_warning(
        WarningKind::Change,
        format_args!(
            "once {file} exists, Claude Code stops loading {agents_file}; import it there with @ to keep it"
        ),
    );
    let request =
        ConsentRequest::ShadowFile { path: target.path.clone(), shadowed_file: shadowed_file.clone() };
    if !scope.is_dry_run && context.request_consent(request, "Create it?") == Some(false) {
        return Err(create_error(
            ErrorKind::ConsentDenied,
            "nothing was changed",
            Hint::UseAgentsFile(agents_file),
        ));
    }
    Ok(())
}

/// An acceptance of `rule_text` into `target`, for a memory `file` that memglean did not write. It keeps the rule in
/// the list of saved rules.
fn build_promotion_decision(
    context: &Context,
    memory: &SelectedMemory,
    file: &MemoryFile,
    target: &Path,
    rule_text: &str,
) -> Decision {
    let mut proposal = Proposal::default();
    proposal.project = memory.location.project().cloned().unwrap_or_default();
    proposal.description = context.masker.mask(rule_text).into_owned();
    proposal.update_identity();
    Decision {
        id: proposal.id,
        project: proposal.project.to_string(),
        time: file.modified.unwrap_or_else(|| context.read_clock()),
        kind: file.kind.unwrap_or_default(),
        name: context.masker.mask(file.stem()).into_owned(),
        description: proposal.description,
        file: Some(target.to_owned()),
        ..Decision::default()
    }
}

/// Adds moving each of `memories` into the file at the same index of `targets` to `change`. A memory that is inferred
/// or has private text is removed only if all of its sentences are written.
pub fn plan_promote(
    context: &Context,
    change: &mut Change,
    memories: &[SelectedMemory],
    targets: &[InstructionTarget],
    options: &PromoteOptions,
) -> Result<RemovedMemories> {
    let (decisions, mut rules_by_file) = (DecisionIndex::load(context)?, BTreeMap::new());
    let (mut moved, mut warnings, mut last_items) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (memory, target) in memories.iter().zip(targets) {
        let (path, display_path) = (memory.path(), context.format_path(&target.path));
        let document = change.read_document(&path)?.ok_or_else(|| {
            let message = format!("{} was removed just now", memory.file);
            create_error(ErrorKind::Conflict, message, "run `memglean audit` to see what is left")
        })?;
        transaction::ensure_no_merge_conflict(&path, &document)?;
        let file = MemoryFile::parse(path, memory.file.clone(), document.text());
        let (rules, visibility) = match rules_by_file.entry(resolve_symlinks(&target.path)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let visibility = InstructionFileVisibility::detect(options.scope, &target.path);
                warnings.extend(visibility.format_warning(&display_path));
                entry.insert((RuleAppender::load(change, &target.path)?, visibility))
            }
        };
        let (rule, omission_warning) =
            build_promoted_rule(context, &file, options, *visibility, &display_path)?;
        warnings.extend(omission_warning);
        rules.add(&rule);
        last_items.insert(&target.path, (target, format_rule_item(&rule)));
        let has_private_text = !find_private_spans(&file.text).is_empty();
        if !memory.is_inferred && !has_private_text || contains_all_sentences(context, &rule, &file) {
            let decision = decisions.build_moved_decision(&file.path, &target.path, &rule.headline);
            change.record_decision(decision.unwrap_or_else(|| {
                build_promotion_decision(context, memory, &file, &target.path, &rule.headline)
            }));
            moved.push(memory.clone());
        } else {
            warnings.push(format!(
                "{} stays, because it says more than {display_path} gets; `memglean forget` removes it",
                context.format_path(&file.path)
            ));
        }
    }
    rules_by_file.values().try_for_each(|(rules, _)| rules.write(change))?;
    for (target, item) in last_items.values() {
        warnings.extend(list_instruction_warnings(context, change, target, item)?);
    }
    let mut removed = edit::remove_memories(context, change, &moved)?;
    removed.warnings.extend(warnings);
    Ok(removed)
}

/// The rule to write for `file`, and a warning that quotes the text withheld from a shared file.
fn build_promoted_rule(
    context: &Context,
    file: &MemoryFile,
    options: &PromoteOptions,
    visibility: InstructionFileVisibility,
    display_path: &str,
) -> Result<(InstructionRule, Option<String>)> {
    if let Some(text) = options.text.as_deref().filter(|text| !text.trim().is_empty()) {
        return Ok((InstructionRule::from(&*context.masker.mask(text)), None));
    }
    let masked = MemoryFile::parse(
        file.path.clone(),
        file.relative_path.clone(),
        context.masker.mask(&file.text).into(),
    );
    let rule = InstructionRule::from_memory_file(&masked).ok_or_else(|| {
        create_error(
            ErrorKind::InvalidInput,
            format!("{} is empty", file.relative_path),
            Hint::SpecifyRuleText,
        )
    })?;
    if options.with_reason { Ok((rule, None)) } else { visibility.redact_rule_if_shared(rule, display_path) }
}

fn contains_all_sentences(context: &Context, rule: &InstructionRule, file: &MemoryFile) -> bool {
    let rule_text = normalize_alphanumeric(&format_rule_item(rule));
    let is_written = |segment: &Segment| rule_text.contains(&normalize_alphanumeric(&segment.text));
    context.masker.mask(&file.text) == file.text
        && Segment::from_memory_file(file, true, &context.masker).iter().all(is_written)
}

/// The instruction file of `scope` for a memory at `location`. Except for the user's own file, exactly one project of
/// `history` must load `location`.
pub fn resolve_promotion_target(
    context: &Context,
    history: &History,
    location: &MemoryLocation,
    scope: InstructionScope,
) -> Result<InstructionTarget> {
    let projects: Vec<_> =
        location.projects.iter().filter(|project| history.project_filter.includes(project)).collect();
    match projects[..] {
        _ if scope == InstructionScope::User => Ok(()),
        [] => Err(create_error(
            ErrorKind::NotFound,
            "no transcript says which project this memory is for",
            Hint::UseUserFile,
        )),
        [_, _, ..] => Err(create_error(
            ErrorKind::Ambiguous,
            "several projects share this memory",
            Hint::SelectProjectOrUserFile,
        )),
        [project] if location.project_config.root().is_none() => {
            let message = format!("{} is not on this machine", context.format_project(project));
            Err(create_error(ErrorKind::NotFound, message, Hint::ChangeMachineOrUseUserFile))
        }
        [_] => Ok(()),
    }?;
    Ok(location.project_config.get_instruction_target(scope))
}

/// Commits a change that adds `line`, an import of `agents_file`, to the instruction file `importer`.
pub fn commit_import(context: &Context, agents_file: &Path, importer: &Path, line: &str) -> Result<()> {
    let plan = |change: &mut Change| {
        change.set_summary(format!(
            "Imported {} in {}",
            context.format_path(agents_file),
            context.format_path(importer)
        ));
        edit::add_import(change, importer, line)
    };
    transaction::run_transaction(context, "import", false, plan).map(drop)
}
