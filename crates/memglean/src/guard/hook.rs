//! The PreToolUse hook in the user's `settings.json`: its command line, installation, removal and status.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memglean_core::calls::parse_simple_commands;
use memglean_core::path::file_name;
use memglean_core::turns::project_root;
use serde::Serialize;
use serde_json::Value;

use super::{get_guards_path, json_edit};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::files;
use crate::memory::{ConfigResolver, resolve_symlinks};
use crate::storage::transaction::Change;
use crate::text::{POWERSHELL_QUOTES, Shell, sanitize_text};

pub(super) const EVENT_NAME: &str = "PreToolUse";
const EVENT_POINTER: &str = "/hooks/PreToolUse";
/// The tools that `CallInput::from_tool_input` reads.
const TOOL_MATCHER: &str = "Bash|Write|Edit|MultiEdit|NotebookEdit";
const TIMEOUT_SECONDS: u32 = 5;
const PROGRAM_NAME: &str = if cfg!(windows) { "memglean.exe" } else { "memglean" };

// The text around the invocation. A missing program exits with 127, which Claude Code records as an error, and an
// older one with 2, which blocks the call. Neither reads the event, so `cat` does, to prevent a broken pipe.
const POSIX_SUFFIX: &str = " 2>/dev/null || cat >/dev/null; exit 0";
const POWERSHELL_PREFIX: &str = "try { & ";
const POWERSHELL_SUFFIX: &str = " 2>$null } catch {}; exit 0";

/// The effect of a change on the hook in `settings.json`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HookEdit {
    /// The hook was added.
    Installed,
    /// The hook had another program, file or tool matcher.
    Repaired,
    /// The hook was removed with the last guard.
    Removed,
    /// `settings.json` was not modified.
    Unchanged,
}

/// The state of the hook that enforces the guards.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct HookStatus {
    /// Path of the user's `settings.json`.
    pub settings: String,
    /// Whether that file has the hook.
    pub installed: bool,
    /// The program that the hook runs.
    pub program: Option<String>,
    /// Whether `program` exists.
    pub program_exists: bool,
    /// Why Claude Code runs no hook of the user in the current project.
    pub disabled_by: Option<String>,
}

#[derive(Serialize)]
struct HookGroup<'a> {
    matcher: &'a str,
    hooks: [HookHandler<'a>; 1],
}

#[derive(Serialize)]
struct HookHandler<'a> {
    r#type: &'a str,
    command: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    shell: Option<&'a str>,
    timeout: u32,
}

/// A handler in `settings.json` that runs `guard check`.
struct InstalledHandler<'a> {
    /// The JSON Pointer of `handler`.
    pointer: String,
    group: &'a Value,
    handler: &'a Value,
    program: String,
    /// Whether it reads the `guards.toml` of this run, rather than one that no longer exists.
    has_current_file: bool,
}

pub fn get_settings_path(context: &Context) -> PathBuf {
    context.claude_dir.join("settings.json")
}

pub fn read_hook_status(context: &Context) -> HookStatus {
    let path = get_settings_path(context);
    let text = files::read_text(&path).ok().flatten().unwrap_or_default();
    let settings = serde_json::from_str(&text).unwrap_or_default();
    let handler = list_handlers(context, &settings).into_iter().find(|handler| handler.has_current_file);
    let program = handler.map(|handler| handler.program);
    let project = project_root(&context.cwd);
    let config = ConfigResolver::from_environment(context).resolve_project(&project.to_string_lossy(), None);
    let is_ignored = !text.trim().is_empty() && !config.settings.files.contains(&path);
    let ignored_reason = is_ignored.then(|| format!("{} is invalid", path.display()));
    HookStatus {
        settings: path.to_string_lossy().into_owned(),
        installed: program.is_some(),
        program_exists: program.as_deref().is_some_and(|program| is_existing_program(context, program)),
        program,
        disabled_by: config.settings.hooks_disabled_reason.clone().or(ignored_reason),
    }
}

/// Adds the hook to `settings.json`, or corrects the one that is there.
pub fn plan_hook_installation(context: &Context, change: &mut Change) -> Result<HookEdit> {
    let (text, settings) = read_settings(context, change)?;
    let handlers = list_handlers(context, &settings);
    let Some(program) = find_program(context) else {
        let is_usable = |handler: &InstalledHandler| {
            handler.has_current_file && is_existing_program(context, &handler.program)
        };
        if handlers.iter().any(is_usable) {
            return Ok(HookEdit::Unchanged);
        }
        let hint = "put memglean on PATH, or set `MemgleanBuilder::program_path`";
        return Err(create_error(ErrorKind::NotFound, "cannot find the memglean program for the hook", hint));
    };
    let shell = detect_hook_shell(context);
    let command = format_command(shell, &program, &get_guards_path(context))?;
    let shell = (shell == Shell::PowerShell).then_some("powershell");
    let edited = match &handlers[..] {
        [InstalledHandler { pointer, group, handler, .. }]
            if group["matcher"] == TOOL_MATCHER && handler["shell"].as_str() == shell =>
        {
            if handler["command"] == *command {
                return Ok(HookEdit::Unchanged);
            }
            json_edit::replace_string(&text, &format!("{pointer}/command"), &command)
        }
        _ => {
            let handler =
                HookHandler { r#type: "command", command: &command, shell, timeout: TIMEOUT_SECONDS };
            let group = HookGroup { matcher: TOOL_MATCHER, hooks: [handler] };
            remove_handlers(text, &handlers).and_then(|text| append_group(&text, &group))
        }
    };
    write_settings(context, change, edited)?;
    Ok(if handlers.is_empty() { HookEdit::Installed } else { HookEdit::Repaired })
}

/// Removes the hook from `settings.json`, with each container that it leaves empty.
pub fn plan_hook_removal(context: &Context, change: &mut Change) -> Result<HookEdit> {
    let (text, settings) = read_settings(context, change)?;
    let handlers = list_handlers(context, &settings);
    if handlers.is_empty() {
        return Ok(HookEdit::Unchanged);
    }
    write_settings(context, change, remove_handlers(text, &handlers))?;
    Ok(HookEdit::Removed)
}

/// Returns the text and the value of `settings.json`. A missing or blank file is an empty object.
fn read_settings(context: &Context, change: &Change) -> Result<(String, Value)> {
    let mut text = change.read_document(&get_settings_path(context))?.unwrap_or_default().text();
    if text.trim().is_empty() {
        text = "{}\n".to_owned();
    }
    let settings: Value = serde_json::from_str(&text)
        .map_err(|error| create_settings_error(context, &format!("it is not valid JSON ({error})")))?;
    let cause = if !settings.is_object() {
        "the top-level value must be a JSON object"
    } else if settings.get("hooks").is_some_and(|hooks| !hooks.is_object()) {
        "`hooks` must be an object"
    } else if settings.pointer(EVENT_POINTER).is_some_and(|groups| !groups.is_array()) {
        "`hooks.PreToolUse` must be an array"
    } else {
        return Ok((text, settings));
    };
    Err(create_settings_error(context, cause))
}

fn write_settings(context: &Context, change: &mut Change, edited: Option<String>) -> Result<()> {
    let text = edited.filter(|text| serde_json::from_str::<Value>(text).is_ok());
    let text = text.ok_or_else(|| create_settings_error(context, "`hooks` has an unsupported structure"))?;
    change.edit_file(&get_settings_path(context), |document| {
        document.replace_text(&text).map_err(|error| create_settings_error(context, &error.to_string()))
    })
}

fn create_settings_error(context: &Context, cause: &str) -> anyhow::Error {
    let message = format!("cannot edit {}: {cause}", context.format_path(get_settings_path(context)));
    create_error(ErrorKind::InvalidInput, message, "correct the file; nothing was written")
}

fn append_group(text: &str, group: &HookGroup) -> Option<String> {
    json_edit::append_item(text, EVENT_POINTER, None, group)
        .or_else(|| json_edit::append_item(text, "/hooks", Some(EVENT_NAME), &[group]))
        .or_else(|| json_edit::append_item(text, "", Some("hooks"), &BTreeMap::from([(EVENT_NAME, [group])])))
}

fn remove_handlers(text: String, handlers: &[InstalledHandler]) -> Option<String> {
    handlers.iter().rev().try_fold(text, |text, InstalledHandler { pointer, .. }| {
        let (siblings, _) = pointer.rsplit_once('/')?;
        let (group, _) = siblings.rsplit_once('/')?;
        // Each item with its container, innermost first. The sole item of a container is removed with it.
        let levels = [(pointer.as_str(), siblings), (group, EVENT_POINTER), (EVENT_POINTER, "/hooks")];
        let level = levels.iter().find(|(_, container)| json_edit::count_items(&text, container) != Some(1));
        json_edit::remove_item(&text, level.map_or("/hooks", |(item, _)| item))
    })
}

/// Lists the handlers that run `guard check`, except those for another existing `guards.toml`.
fn list_handlers<'a>(context: &Context, settings: &'a Value) -> Vec<InstalledHandler<'a>> {
    let list_elements = |value: &'a Value| value.as_array().into_iter().flatten().enumerate();
    let (mut handlers, guards_path) = (Vec::new(), resolve_symlinks(&get_guards_path(context)));
    for (group_index, group) in list_elements(&settings["hooks"][EVENT_NAME]) {
        for (handler_index, handler) in list_elements(&group["hooks"]) {
            let Some((program, file)) = handler["command"].as_str().and_then(parse_command) else { continue };
            let file = file.map(|file| resolve_symlinks(&context.to_absolute_path(Path::new(&file))));
            let has_current_file = file.as_ref().is_none_or(|file| *file == guards_path);
            if has_current_file || file.is_some_and(|file| !file.exists()) {
                let pointer = format!("{EVENT_POINTER}/{group_index}/hooks/{handler_index}");
                handlers.push(InstalledHandler { pointer, group, handler, program, has_current_file });
            }
        }
    }
    handlers
}

fn format_command(shell: Shell, program: &Path, guards_path: &Path) -> Result<String> {
    let quote_path = |path: &Path| match path.to_str().filter(|text| sanitize_text(text) == *text) {
        // Git Bash runs a program only if its path has forward slashes.
        Some(text) if cfg!(windows) => Ok(shell.quote(&text.replace('\\', "/"))),
        Some(text) => Ok(shell.quote(text)),
        None => {
            let message = format!("the hook cannot refer to {path:?}, which has an unprintable character");
            Err(create_error(ErrorKind::InvalidInput, message, "rename it, then run the same command again"))
        }
    };
    let invocation = format!("{} guard check --file {}", quote_path(program)?, quote_path(guards_path)?);
    Ok(match shell {
        Shell::Posix => format!("{invocation}{POSIX_SUFFIX}"),
        Shell::PowerShell => format!("{POWERSHELL_PREFIX}{invocation}{POWERSHELL_SUFFIX}"),
    })
}

/// Returns the program and the guards file of `command`, if it does nothing but run `guard check`.
fn parse_command(command: &str) -> Option<(String, Option<String>)> {
    let invocation = match command.strip_prefix(POWERSHELL_PREFIX) {
        Some(rest) => {
            POWERSHELL_QUOTES.iter().fold(rest.strip_suffix(POWERSHELL_SUFFIX)?.to_owned(), |text, mark| {
                text.replace(&format!("{mark}{mark}"), &format!("'\"{mark}\"'"))
            })
        }
        None => command.strip_suffix(POSIX_SUFFIX).unwrap_or(command).to_owned(),
    };
    let commands = parse_simple_commands(&invocation).ok()?;
    let [words] = &commands[..] else { return None };
    match words.iter().map(|word| word.as_literal()).collect::<Option<Vec<_>>>()?[..] {
        [program, "guard", "check", "--file", file] if file_name(file) == super::GUARDS_FILE => {
            Some((program.to_owned(), Some(file.to_owned())))
        }
        [program, "guard", "check"] if file_name(program).starts_with("memglean") => {
            Some((program.to_owned(), None))
        }
        _ => None,
    }
}

/// On Windows, Claude Code runs hooks with Git Bash if Git is installed.
fn detect_hook_shell(context: &Context) -> Shell {
    let has_git_bash = || {
        context.get_variable("CLAUDE_CODE_GIT_BASH_PATH").is_some()
            || search_path(context, "git.exe").is_some()
    };
    if cfg!(windows) && !has_git_bash() { Shell::PowerShell } else { Shell::Posix }
}

/// Prefers a symlink on `PATH` to its target, because a package manager replaces the target at each upgrade.
fn find_program(context: &Context) -> Option<PathBuf> {
    let program = context.program_path.as_deref().map(|path| context.to_absolute_path(path));
    let is_same_program = |path: &PathBuf| {
        program.as_deref().is_none_or(|program| resolve_symlinks(program) == resolve_symlinks(path))
    };
    search_path(context, PROGRAM_NAME).filter(is_same_program).or(program)
}

fn is_existing_program(context: &Context, program: &str) -> bool {
    if file_name(program) == program {
        return search_path(context, program).is_some();
    }
    context.to_absolute_path(Path::new(program)).is_file()
}

fn search_path(context: &Context, name: &str) -> Option<PathBuf> {
    files::search_path_for_executable(context.get_os_variable("PATH")?, &[name])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_round_trips_for_each_shell() {
        let (program, file) = ("C:/Mei’s $bin/it's/memglean.exe", "C:/Users/美 玲/`x`/guards.toml");
        for shell in [Shell::Posix, Shell::PowerShell] {
            let command = format_command(shell, Path::new(program), Path::new(file)).unwrap();
            assert_eq!(parse_command(&command), Some((program.into(), Some(file.into()))), "{command}");
        }
    }
}
