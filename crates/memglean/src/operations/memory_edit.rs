//! The single-memory edits that an interactive review of an audit commits.

use std::path::Path;
use std::slice;

use anyhow::{Result, bail};
use memglean_core::secrets::{REDACTED, find_private_spans};

use super::destinations::list_instruction_warnings;
use super::repair::repair_finding;
use super::{ProjectMove, PromoteOptions, plan_promote};
use crate::audit::{Finding, Kind};
use crate::edit::{self, InstructionFileVisibility, MemoryText};
use crate::environment::Context;
use crate::history::{MemoryLocation, SelectedMemory};
use crate::memory::{InstructionRule, InstructionScope, InstructionTarget};
use crate::pipeline::DecisionIndex;
use crate::storage::ledger::LedgerAnnotation;
use crate::storage::transaction::Change;

/// An edit of one memory. `name` is the memory's display name, which the summary quotes. A `line` is the raw text
/// of a memory that exists only as a line of the index in `directory`.
pub enum MemoryEdit<'a> {
    /// Suppresses `findings` in later audits.
    KeepFindings {
        findings: &'a [&'a Finding],
        name: &'a str,
    },
    Forget {
        memories: &'a [SelectedMemory],
    },
    ForgetLine {
        directory: &'a Path,
        line: &'a str,
        name: &'a str,
    },
    /// Appends `duplicate`, except for `shared_text`, to the file `into` of the same directory, and removes it.
    MergeDuplicate {
        duplicate: &'a SelectedMemory,
        into: &'a str,
        shared_text: &'a str,
        name: &'a str,
    },
    Promote {
        memory: &'a SelectedMemory,
        target: &'a InstructionTarget,
        scope: InstructionScope,
        name: &'a str,
    },
    PromoteLine {
        directory: &'a Path,
        line: &'a str,
        rule: &'a str,
        target: &'a InstructionTarget,
        scope: InstructionScope,
        name: &'a str,
    },
    Repair {
        location: &'a MemoryLocation,
        findings: &'a [&'a Finding],
        name: &'a str,
    },
    Move(&'a ProjectMove),
    Edit {
        memory: &'a SelectedMemory,
        old: &'a MemoryText,
        new: &'a MemoryText,
        name: &'a str,
    },
    EditLine {
        directory: &'a Path,
        old: &'a str,
        new: &'a str,
        name: &'a str,
    },
}

/// The log summary of a [`MemoryEdit`], and its warnings for the user.
pub struct EditResult {
    pub summary: String,
    pub warnings: Vec<String>,
}

impl<'a> From<&'a SelectedMemory> for edit::MemoryRef<'a> {
    fn from(memory: &'a SelectedMemory) -> Self {
        Self { directory: &memory.location.dir, relative_path: &memory.file, is_inferred: memory.is_inferred }
    }
}

impl MemoryEdit<'_> {
    /// Adds the edit and its summary to `change`.
    pub fn plan(&self, context: &Context, change: &mut Change) -> Result<EditResult> {
        let mut warnings = Vec::new();
        let summary = match *self {
            Self::KeepFindings { findings, name } => {
                findings.iter().for_each(|finding| {
                    change.record_annotation(LedgerAnnotation::Kept(finding.key.clone()))
                });
                format!("Kept {name}")
            }
            Self::Forget { memories } => {
                let removed = edit::remove_memories(context, change, memories)?;
                let summary = format!("Forgot {}", context.masker.mask(&removed.format_summary()));
                warnings = removed.warnings;
                summary
            }
            Self::ForgetLine { directory, line, name } => {
                edit::remove_index_line(change, directory, line)?;
                format!("Forgot {name}")
            }
            Self::MergeDuplicate { duplicate, into, shared_text, name } => {
                let (removed, target) =
                    edit::merge_memories(context, change, duplicate.into(), into, shared_text)?;
                let rule = context.masker.mask(target.description.as_deref().unwrap_or(shared_text));
                let decisions = DecisionIndex::load(context)?;
                if let Some(decision) =
                    decisions.build_moved_decision(&removed.files[0].path, &target.path, &rule)
                {
                    change.record_decision(decision);
                }
                warnings = removed.warnings;
                format!("Merged {name} into {}", context.masker.mask(into))
            }
            Self::Promote { memory, target, scope, name } => {
                let options = PromoteOptions::from(scope);
                let (memories, targets) = (slice::from_ref(memory), slice::from_ref(target));
                warnings.extend(plan_promote(context, change, memories, targets, &options)?.warnings);
                format!("Promoted {name} to {}", context.format_path(&target.path))
            }
            Self::PromoteLine { directory, line, rule, target, scope, name } => {
                edit::remove_index_line(change, directory, line)?;
                let visibility = InstructionFileVisibility::detect(scope, &target.path);
                let display_path = context.format_path(&target.path);
                let (rule, omission) =
                    visibility.redact_rule_if_shared(InstructionRule::from(rule), &display_path)?;
                warnings.extend(visibility.format_warning(&display_path).into_iter().chain(omission));
                edit::add_rule(change, &target.path, &rule)?;
                warnings.extend(list_instruction_warnings(
                    context,
                    change,
                    target,
                    &edit::format_rule_item(&rule),
                )?);
                format!("Promoted {name} to {display_path}")
            }
            Self::Repair { location, findings, name } => {
                for finding in findings {
                    repair_finding(change, location, finding)?;
                }
                if findings.iter().any(|finding| finding.kind == Kind::Secret) {
                    warnings.push(format!("the secret in {name} is masked, but was on disk: change it"));
                }
                format!("Fixed {name}")
            }
            Self::Move(project_move) => {
                warnings = project_move.plan(context, change)?.warnings;
                project_move.format_summary(context)
            }
            Self::Edit { memory, old, new, name } => {
                ensure_private_text_kept(&old.description, &new.description)?;
                ensure_private_text_kept(&old.body, &new.body)?;
                ensure_private_text_kept(&old.entry, &new.entry)?;
                edit::rewrite_memory(change, memory, old, new)?;
                format!("Edited {name}")
            }
            Self::EditLine { directory, old, new, name } => {
                ensure_private_text_kept(old, new)?;
                edit::replace_index_line(change, directory, old, new)?;
                format!("Edited {name}")
            }
        };
        change.set_summary(&summary);
        Ok(EditResult { summary, warnings })
    }
}

/// Fails if `new` has the masking placeholder where `old` has `<private>` text, which saving would destroy.
fn ensure_private_text_kept(old: &str, new: &str) -> Result<()> {
    let has_new_placeholder = new.matches(REDACTED).count() > old.matches(REDACTED).count();
    if has_new_placeholder && find_private_spans(old).into_iter().any(|span| !new.contains(&old[span])) {
        bail!("saving would replace <private> text with {REDACTED}; edit that line in the file instead");
    }
    Ok(())
}
