//! The repair operation, and the repair of single audit findings.

use std::collections::HashMap;
use std::fmt;

use anyhow::Result;

use super::{OperationResult, PreparedOperation, SharedOperationArguments};
use crate::audit::{Finding, Kind, Severity, Suggestion, find_corrected_link_target, find_dead_links};
use crate::edit;
use crate::environment::Context;
use crate::events::WarningKind;
use crate::history::{MemoryLocation, discover_memory_locations};
use crate::memory::{ConfigResolver, MemoryDirectory};
use crate::storage::transaction::Change;
use crate::text::format_count;

/// The number of repairs of each kind. It displays as "2 files indexed, 1 link corrected".
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RepairCounts {
    /// Memory files that received an index line.
    pub indexed_files: usize,
    /// Dead links whose target was corrected.
    pub corrected_links: usize,
    /// Dead links that were removed.
    pub removed_links: usize,
    /// Files whose invalid frontmatter values were quoted.
    pub quoted_headers: usize,
}

impl fmt::Display for RepairCounts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.indexed_files, "file", "indexed"),
            (self.corrected_links, "link", "corrected"),
            (self.removed_links, "dead link", "dropped"),
            (self.quoted_headers, "header", "quoted"),
        ];
        let parts: Vec<_> = (counts.into_iter().filter(|(count, ..)| *count > 0))
            .map(|(count, noun, verb)| format!("{} {verb}", format_count(count, noun)))
            .collect();
        formatter.write_str(&parts.join(", "))
    }
}

pub(super) fn prepare_repair(scope: SharedOperationArguments<'_>) -> PreparedOperation<'_> {
    let SharedOperationArguments { context, history, is_dry_run } = scope;
    let is_writable = |location: &MemoryLocation| {
        location
            .ensure_writable(context)
            .map_err(|error| context.emit_warning(WarningKind::Change, error))
            .is_ok()
    };
    let mut locations =
        discover_memory_locations(context, &ConfigResolver::from_environment(context), history);
    locations.retain(|location| location.dir.is_dir() && (is_dry_run || is_writable(location)));
    PreparedOperation::defer(move |change| {
        let mut counts = RepairCounts::default();
        locations.iter().for_each(|location| repair_directory(context, change, location, &mut counts));
        Ok((OperationResult::Repaired(counts), format!("Repaired memory: {counts}")))
    })
}

/// Adds the repairs at `location` to `change` and to `counts`. A repair that fails, as in a full index or a read-only
/// file, is a warning and does not prevent the others.
fn repair_directory(
    context: &Context,
    change: &mut Change,
    location: &MemoryLocation,
    counts: &mut RepairCounts,
) {
    let mut directory = MemoryDirectory::load(&location.dir);
    let emit_failure = |error: &anyhow::Error| {
        context.emit_warning(WarningKind::Change, format_args!("not repaired: {error:#}"))
    };
    for file in directory.files.iter().filter(|file| !file.frontmatter_errors.is_empty()) {
        counts.quoted_headers +=
            edit::quote_invalid_frontmatter(change, file).inspect_err(emit_failure).map_or(0, usize::from);
    }
    let (corrected_count, removed_count) =
        repair_links(change, location, &directory).inspect_err(emit_failure).unwrap_or_default();
    counts.corrected_links += corrected_count;
    counts.removed_links += removed_count;
    // A removed line may have been the only one to mention another file.
    if corrected_count + removed_count > 0
        && let Ok(Some(index)) = change.read_document(&directory.index_path())
    {
        directory = directory.with_index(index.text());
    }
    counts.indexed_files +=
        edit::index_unindexed_files(change, &directory).inspect_err(emit_failure).unwrap_or(0);
}

/// Corrects or removes the dead links of the index. Returns the number of corrected and of removed links.
fn repair_links(
    change: &mut Change,
    location: &MemoryLocation,
    directory: &MemoryDirectory,
) -> Result<(usize, usize)> {
    let root = location.project_config.root();
    let targets = find_dead_links(directory, root).into_iter().map(|(_, link)| &*link.target);
    let targets: Vec<_> = targets.filter(|target| !directory.is_dangling_symlink(target)).collect();
    if targets.is_empty() {
        return Ok((0, 0));
    }
    let find_correction = |target| {
        Some((target, edit::encode_link_target(&find_corrected_link_target(directory, root, target)?)))
    };
    let corrections: HashMap<_, _> = targets.iter().copied().filter_map(find_correction).collect();
    let corrected_count = edit::retarget_index_links(change, &location.dir, &corrections)?;
    Ok((corrected_count, edit::unlink_dead_links(change, &location.dir, &targets)?))
}

/// Whether [`repair_finding`] can repair `finding`.
pub fn is_repairable(finding: &Finding) -> bool {
    let is_certain_secret = finding.kind == Kind::Secret && finding.severity == Severity::Error;
    finding.fixable || is_certain_secret || matches!(finding.suggestion, Suggestion::ReplacePath { .. })
}

/// Adds the repair of `finding`, and of the other findings of its kind in the same file, to `change`. Unlike the repair
/// operation it may change a memory's text.
pub(super) fn repair_finding(
    change: &mut Change,
    location: &MemoryLocation,
    finding: &Finding,
) -> Result<()> {
    if let Suggestion::ReplacePath { old, new } = &finding.suggestion {
        return edit::replace_path(change, &location.dir, finding.memory_file.as_deref(), old, new);
    }
    let directory = MemoryDirectory::load(&location.dir);
    match finding.kind {
        Kind::Secret => edit::mask_secrets(change, &finding.path),
        Kind::Unindexed => edit::index_unindexed_files(change, &directory).map(drop),
        Kind::DeadLink => repair_links(change, location, &directory).map(drop),
        _ => {
            let file = directory.files.iter().find(|file| file.path == *finding.path);
            file.map_or(Ok(()), |file| edit::quote_invalid_frontmatter(change, file).map(drop))
        }
    }
}
