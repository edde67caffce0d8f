//! Selects memories by name or by audit finding, and the forget operation.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::move_project::get_config_dir;
use super::{
    OperationResult, PreparedOperation, SharedOperationArguments, emit_change_warnings, read_limited_input,
};
use crate::audit::{Action, AuditReport, Finding, Suggestion};
use crate::edit;
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::events::WarningKind;
use crate::hint::Hint;
use crate::history::{MemoryCatalog, SelectedMemory};
use crate::markdown::Frontmatter;
use crate::memory::{normalize_name, resolve_symlinks};
use crate::storage::ledger::{FileAction, FileEffects, Ledger};
use crate::text::format_count;

const MAX_INPUT_MIB: u64 = 64;

/// Selects a memory to forget or to promote.
///
/// A selector made from a [`Finding`] applies only if a new audit still suggests the operation for that memory, and it
/// never removes text that exists nowhere else.
#[derive(Debug, Clone)]
pub struct MemorySelector(SelectorFields);

/// The fields of a finding that identify a memory. `jq` may have removed any of them.
#[derive(Debug, Clone, Default, Deserialize)]
struct SelectorFields {
    kind: Option<String>,
    severity: Option<String>,
    message: Option<String>,
    advice: Option<String>,
    action: Option<String>,
    memory_file: Option<PathBuf>,
    path: Option<PathBuf>,
    project: Option<String>,
    name: Option<String>,
}

impl From<&Finding> for MemorySelector {
    fn from(finding: &Finding) -> Self {
        Self(SelectorFields {
            advice: Some(finding.advice.clone()),
            action: finding.action.map(|action| action.as_str().to_owned()),
            memory_file: finding.memory_file.as_deref().map(Path::to_owned),
            project: finding.project.as_deref().map(str::to_owned),
            ..SelectorFields::default()
        })
    }
}

impl MemorySelector {
    /// Selects the memory with this path, name or title, or the only one that contains `name` in one of these.
    pub fn from_name(name: impl Into<String>) -> Self {
        Self(SelectorFields { name: Some(name.into()), ..SelectorFields::default() })
    }

    /// Reads findings as JSON, or one name on each line.
    pub(crate) fn read_all(input: impl Read) -> Result<Vec<Self>> {
        let bytes = read_limited_input(input, MAX_INPUT_MIB, "pipe fewer findings at a time")?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        if !text.trim_start().starts_with(['{', '[', '"']) {
            return Ok(text
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .map(Self::from_name)
                .collect());
        }
        let create_input_error = |cause: String| {
            let hint = "give findings as `memglean audit` prints them, or a name on each line";
            create_error(
                ErrorKind::InvalidInput,
                format!("cannot parse stdin: {cause}. Nothing was changed"),
                hint,
            )
        };
        let mut selectors = Vec::new();
        for value in serde_json::Deserializer::from_str(&text).into_iter() {
            let values = match value.map_err(|error| create_input_error(error.to_string()))? {
                Value::Array(values) => values,
                value => vec![value],
            };
            for value in values {
                let row_number = selectors.len() + 1;
                let selector = Self::from_json(&value);
                selectors.push(
                    selector
                        .ok_or_else(|| create_input_error(format!("row {row_number} is not a finding")))?,
                );
            }
        }
        Ok(selectors)
    }

    fn from_json(value: &Value) -> Option<Self> {
        if let Some(name) = value.as_str() {
            return Some(Self::from_name(name));
        }
        let fields = SelectorFields::deserialize(value).ok()?;
        // A proposal has a `name` too, and `propose | forget -` must not remove its memory.
        let is_valid = if fields.name.is_some() { fields.is_finding() } else { fields.file().is_some() };
        is_valid.then_some(Self(fields))
    }

    /// The config directories that contain the files of `selectors`, with the default one. Empty if that is the only one.
    pub(crate) fn infer_config_dirs(context: &Context, selectors: &[Self]) -> Vec<PathBuf> {
        let find_config_dir =
            |file| context.to_absolute_path(file).ancestors().find_map(get_config_dir).map(Path::to_owned);
        let files = selectors.iter().filter_map(|selector| selector.0.file());
        let mut config_dirs: BTreeSet<_> = files.filter_map(find_config_dir).collect();
        config_dirs.insert(context.claude_dir.clone());
        if config_dirs.len() == 1 {
            Vec::new()
        } else {
            config_dirs.into_iter().filter(|path| path.is_dir()).collect()
        }
    }
}

impl SelectorFields {
    fn is_finding(&self) -> bool {
        [&self.kind, &self.severity, &self.message, &self.advice, &self.action]
            .into_iter()
            .any(Option::is_some)
    }

    fn file(&self) -> Option<&Path> {
        self.memory_file.as_deref().or(self.path.as_deref())
    }

    /// Without both `action` and `advice` the row may suggest any action, and [`revalidate_memories`] decides.
    fn may_suggest_action(&self, action: Action) -> bool {
        self.action.as_deref().map_or(self.advice.is_none(), |name| name == action.as_str())
    }
}

/// The memories that `selectors` select for `action`, in order and without duplicates.
pub(super) fn select_memories(
    scope: SharedOperationArguments,
    selectors: &[MemorySelector],
    action: Action,
) -> Result<Vec<SelectedMemory>> {
    let SharedOperationArguments { context, history, .. } = scope;
    let catalog = MemoryCatalog::load(context, history);
    let (mut memories, mut skipped_count) = (Vec::new(), 0);
    for MemorySelector(fields) in selectors {
        let is_included =
            fields.project.as_ref().is_none_or(|project| history.project_filter.includes(project));
        let file = fields.file().filter(|_| is_included && fields.may_suggest_action(action));
        let memory = match (&fields.name, file, file.and_then(|file| catalog.find_by_path(file))) {
            (.., Some(memory)) => memory,
            (Some(name), None, _) if !fields.is_finding() => {
                catalog.find_by_name(name, |key| is_removed_memory(context, key))?
            }
            // A finding without `action` may be about any file, such as the index.
            (_, Some(file), _) if !fields.is_finding() || fields.action.is_some() => {
                reject_uncataloged_file(context, file)?;
                continue;
            }
            _ => {
                skipped_count += 1;
                continue;
            }
        };
        memories.push(SelectedMemory { is_inferred: fields.is_finding(), ..memory });
    }
    if skipped_count > 0 {
        let (findings, command) = (format_count(skipped_count, "finding"), action.as_str());
        context.emit_status(format_args!("Passed over {findings} with no advice to {command} here."));
    }
    let mut paths = HashSet::new();
    memories.retain(|memory| paths.insert(memory.path()));
    Ok(memories)
}

/// Fails if `file`, which is not in the catalog, exists. A missing file is a warning, since a finding may be outdated.
fn reject_uncataloged_file(context: &Context, file: &Path) -> Result<()> {
    let display_path = context.format_path(file);
    if context.to_absolute_path(file).exists() {
        let message =
            format!("{display_path} is not among the memories that were read, so nothing was changed");
        return Err(create_error(ErrorKind::NotFound, message, Hint::UseAuditSource));
    }
    context.emit_warning(WarningKind::Change, format_args!("{display_path} no longer exists"));
    Ok(())
}

/// Audits the files again, and drops each inferred memory for which no current finding suggests `action`.
pub(super) fn revalidate_memories(
    scope: SharedOperationArguments,
    mut memories: Vec<SelectedMemory>,
    action: Action,
) -> Result<Vec<SelectedMemory>> {
    let SharedOperationArguments { context, history, .. } = scope;
    if memories.iter().all(|memory| !memory.is_inferred) {
        return Ok(memories);
    }
    let report = AuditReport::run(context, history, None)?;
    let named = memories.iter().filter(|memory| !memory.is_inferred);
    let named_paths: HashSet<_> = named.map(|memory| resolve_symlinks(&memory.path())).collect();
    let keeps_copies = |finding: &&Finding| match &finding.suggestion {
        Suggestion::Forget { copies, .. } => copies.iter().all(|copy| !named_paths.contains(copy)),
        _ => true,
    };
    let findings = report.findings().filter(|finding| finding.action == Some(action)).filter(keeps_copies);
    let valid_paths: HashSet<_> = findings.filter_map(|finding| finding.memory_file.as_deref()).collect();
    for memory in
        memories.extract_if(.., |memory| memory.is_inferred && !valid_paths.contains(&*memory.path()))
    {
        let (path, action) = (context.format_path(memory.path()), action.as_str());
        context
            .emit_status(format_args!("Passed over {path}: no current finding advises `{action}` for it."));
    }
    Ok(memories)
}

/// Fails if the directory of any of `memories` may not be written. A dry run writes none.
pub(super) fn ensure_writable(scope: SharedOperationArguments, memories: &[SelectedMemory]) -> Result<()> {
    let mut directories = HashSet::new();
    (memories.iter().filter(|memory| !scope.is_dry_run && directories.insert(&memory.location.dir)))
        .try_for_each(|memory| memory.location.ensure_writable(scope.context))
}

pub(super) fn prepare_forget<'a>(
    scope: SharedOperationArguments<'a>,
    selectors: &[MemorySelector],
) -> Result<PreparedOperation<'a>> {
    let memories = select_memories(scope, selectors, Action::Forget)?;
    if memories.is_empty() {
        return Ok(PreparedOperation::complete(OperationResult::Forgotten(Vec::new())));
    }
    ensure_writable(scope, &memories)?;
    Ok(PreparedOperation::defer(move |change| {
        // Under the lock, so that no other process removes the copy that makes a memory redundant.
        let memories = revalidate_memories(scope, memories, Action::Forget)?;
        let removed = edit::remove_memories(scope.context, change, &memories)?;
        emit_change_warnings(scope.context, &removed.warnings);
        let summary = format!("Forgot {}", removed.format_summary());
        Ok((OperationResult::Forgotten(removed.files.into_iter().map(|file| file.path).collect()), summary))
    }))
}

/// Whether a change in force removed a memory whose normalized file name or `name` is `key`.
fn is_removed_memory(context: &Context, key: &str) -> Result<bool> {
    let Some(ledger) = Ledger::open(&context.state_dir)? else { return Ok(false) };
    for entry in ledger.list_log_entries(None)? {
        let has_removal = entry.files.iter().any(|(action, _)| *action == FileAction::Removed);
        if !has_removal || entry.is_undone || !entry.undoes.is_empty() {
            continue;
        }
        // The ledger prunes the file contents of old changes.
        let Ok(FileEffects { edits, .. }) = ledger.load_file_effects(entry.id) else { continue };
        // A file whose content the same change wrote elsewhere was only moved.
        let written: HashSet<_> = edits.iter().filter_map(|edit| Some(&edit.after.as_ref()?.bytes)).collect();
        for edit in edits.iter().filter(|edit| edit.after.is_none()) {
            let Some(file) = edit.before.as_ref().filter(|file| !written.contains(&file.bytes)) else {
                continue;
            };
            let name = Frontmatter::parse(&String::from_utf8_lossy(&file.bytes)).name;
            let file_name = edit.path.file_name().map(|name| name.to_string_lossy().into_owned());
            if name.into_iter().chain(file_name).any(|name| normalize_name(&name) == key) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
