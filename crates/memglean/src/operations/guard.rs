//! The operations that add, remove and move guards. The hook is installed while there is at least one guard.

use std::collections::BTreeMap;

use anyhow::Result;
use memglean_core::path::is_within;

use super::{OperationResult, PreparedOperation, SharedOperationArguments, emit_change_warnings};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::guard::{self, Guard, GuardEdit, GuardFile, GuardFileEditor, GuardValue, HookEdit};
use crate::storage::transaction::Change;
use crate::text::{find_similar_names, format_truncated_list, sanitize_line};

const MAX_LISTED_NAME_COUNT: usize = 8;

/// The result of adding a guard.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GuardResult {
    /// The guard as it is stored.
    pub guard: Guard,
    /// The effect on `guards.toml`.
    pub edit: GuardEdit,
    /// The effect on `settings.json`.
    pub hook: HookEdit,
}

impl GuardResult {
    /// The summary for the log.
    pub(crate) fn format_summary(&self) -> String {
        let Guard { name, action, .. } = &self.guard;
        match (self.edit, self.hook) {
            (GuardEdit::Added, _) => format!("Added the guard {name}"),
            (GuardEdit::ActionChanged, _) => format!("Set the guard {name} to {action}"),
            (GuardEdit::Unchanged, HookEdit::Unchanged) => format!("Kept the guard {name}"),
            (GuardEdit::Unchanged, _) => format!("Installed the hook for the guard {name}"),
        }
    }
}

pub(super) fn prepare_add_guard<'a>(
    scope: SharedOperationArguments<'a>,
    guard: &'a Guard,
) -> PreparedOperation<'a> {
    let context = scope.context;
    PreparedOperation::defer(move |change| {
        let is_first = !change.has_read_file(&guard::get_settings_path(context));
        let result = plan_add_guard(context, change, guard)?;
        let disabled_reason = is_first.then(|| guard::read_hook_status(context).disabled_by).flatten();
        emit_change_warnings(
            context,
            disabled_reason.map(|reason| format!("no guard is enforced while {reason}")),
        );
        let summary = result.format_summary();
        Ok((OperationResult::GuardAdded(result), summary))
    })
}

/// Adds `guard` to `guards.toml`, and installs or repairs the hook.
pub fn plan_add_guard(context: &Context, change: &mut Change, guard: &Guard) -> Result<GuardResult> {
    let mut editor = GuardFileEditor::open(context, change)?;
    editor.original.ensure_valid(context)?;
    let (guard, edit) = guard::resolve_guard(context, &editor.original.guards, guard)?;
    match edit {
        GuardEdit::Added => editor.append_guard(&guard),
        GuardEdit::ActionChanged => {
            editor.set_value(&guard.name, "action", GuardValue::Text(guard.action.as_str()))?;
            guard
                .added
                .map(|time| editor.set_value(&guard.name, "added", GuardValue::Time(time)))
                .transpose()?;
        }
        GuardEdit::Unchanged => {}
    }
    editor.plan_write(change)?;
    Ok(GuardResult { guard, edit, hook: guard::plan_hook_installation(context, change)? })
}

pub(super) fn prepare_remove_guard<'a>(
    scope: SharedOperationArguments<'a>,
    name: &'a str,
) -> PreparedOperation<'a> {
    let context = scope.context;
    PreparedOperation::defer(move |change| {
        let mut editor = GuardFileEditor::open(context, change)?;
        let mut guard = find_guard(context, &editor.original, name.trim())?.clone();
        guard.rule = context.masker.mask(&sanitize_line(&guard.rule)).into_owned();
        editor.remove_guard(&guard.name)?;
        let remaining = editor.plan_write(change)?;
        remaining.emit_warnings(context);
        let is_last = remaining.guards.is_empty() && remaining.problems.is_empty();
        let hook = if is_last { guard::plan_hook_removal(context, change)? } else { HookEdit::Unchanged };
        let summary = format!("Removed the guard {}", guard.name);
        Ok((OperationResult::GuardRemoved { guard, hook }, summary))
    })
}

fn find_guard<'a>(context: &Context, file: &'a GuardFile, name: &str) -> Result<&'a Guard> {
    if let Some(guard) = file.guards.iter().find(|guard| guard.name == name) {
        return Ok(guard);
    }
    file.ensure_valid(context)?;
    let names: Vec<_> = file.guards.iter().map(|guard| guard.name.clone()).collect();
    let hint = match find_similar_names(name, names.iter().map(String::as_str)) {
        Some(similar_names) => format!("did you mean {similar_names}?"),
        None if names.is_empty() => "there are no guards".to_owned(),
        None => format!("the guards are {}", format_truncated_list(&names, MAX_LISTED_NAME_COUNT)),
    };
    let message = format!("no guard is named '{}'", context.masker.mask(name));
    Err(create_error(ErrorKind::NotFound, message, hint))
}

/// Rewrites the project and the absolute path patterns of each guard from the directory `from` to `to`. `renamed` maps
/// the project's memory files to their new names. Returns the number of guards that changed.
pub(super) fn plan_guard_move(
    context: &Context,
    change: &mut Change,
    (from, to): (&str, &str),
    renamed: &BTreeMap<String, String>,
) -> Result<usize> {
    let relocate_path = |path: &str| is_within(path, from).then(|| format!("{to}{}", &path[from.len()..]));
    let is_affected = |guard: &Guard| {
        let paths = guard.conditions.paths.iter().map(String::as_str);
        paths.chain(guard.project.as_deref()).any(|path| is_within(path, from))
    };
    // A file that has nothing to move need not be editable.
    if !GuardFile::load(context).guards.iter().any(is_affected) {
        return Ok(0);
    }
    let mut editor = GuardFileEditor::open(context, change)?;
    let guards: Vec<_> = editor.original.guards.iter().filter(|guard| is_affected(guard)).cloned().collect();
    for Guard { name, project, saved_rule, conditions, .. } in &guards {
        if let Some(project) = project.as_deref().and_then(relocate_path) {
            editor.set_value(name, "project", GuardValue::Text(&project))?;
            let new_file = saved_rule.as_ref().and_then(|stem| renamed.get(&format!("{stem}.md")));
            if let Some(stem) = new_file.and_then(|file| file.strip_suffix(".md")) {
                editor.set_value(name, "saved_rule", GuardValue::Text(stem))?;
            }
        }
        let paths: Vec<_> =
            conditions.paths.iter().map(|path| relocate_path(path).unwrap_or(path.clone())).collect();
        if paths != conditions.paths {
            editor.set_value(name, "path", GuardValue::List(&paths))?;
        }
    }
    editor.plan_write(change)?;
    Ok(guards.len())
}
