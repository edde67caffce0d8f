//! Extracts the command or the paths from each agent's tool inputs, and passes them to the matchers.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{CallInput, TextEdit};
use crate::records::json::replace_lone_surrogates;
use crate::records::{Json, ToolUse};

const PATH_KEYS: [&str; 5] = ["file_path", "notebook_path", "path", "absolute_path", "target_file"];
const PATCH_TOOL: &str = "apply_patch";

/// The unmasked part of a tool's input that a [`Call`](super::Call) reports.
pub enum ToolInput<'a> {
    Command {
        line: Cow<'a, str>,
        working_directory: Option<String>,
    },
    File {
        path: Cow<'a, str>,
        tool: &'a str,
        input: Json<'a>,
    },
    /// The text of a Codex patch.
    Patch(Cow<'a, str>),
    Other,
}

/// The arguments of Codex's shell tools and of `apply_patch`.
#[derive(Default, Deserialize)]
struct CodexArguments {
    #[serde(default, alias = "cmd", alias = "input")]
    command: Value,
    #[serde(alias = "working_directory")]
    workdir: Option<String>,
}

impl<'a> ToolInput<'a> {
    pub fn from_tool_use(&ToolUse { name, input, .. }: &ToolUse<'a>) -> Self {
        let parsed = match name {
            "Bash" | "Shell" | "run_shell_command" | "run_terminal_cmd" => {
                input.get("command").to_str().map(|line| Self::Command { line, working_directory: None })
            }
            "exec_command" | "shell" | "shell_command" | "local_shell" | "container.exec" => {
                Self::from_codex_arguments(input)
            }
            PATCH_TOOL | "ApplyPatch" => match input.to_str() {
                Some(text) if !text.starts_with('{') => Some(Self::Patch(text)),
                _ => CodexArguments::parse(input)
                    .command
                    .as_str()
                    .map(|text| Self::Patch(text.to_owned().into())),
            },
            "Read" | "Write" | "Edit" | "MultiEdit" | "NotebookEdit" | "NotebookRead" | "StrReplace"
            | "Delete" | "read_file" | "write_file" | "edit_file" | "replace" => {
                let path = PATH_KEYS.iter().find_map(|key| input.get(key).to_str());
                path.map(|path| Self::File { path, tool: name, input })
            }
            _ => None,
        };
        parsed.unwrap_or(Self::Other)
    }

    fn from_codex_arguments(input: Json) -> Option<Self> {
        let CodexArguments { command, workdir } = CodexArguments::parse(input);
        let line = match command {
            Value::String(line) => line,
            Value::Array(words) => match Vec::from_iter(words.iter().filter_map(Value::as_str))[..] {
                [PATCH_TOOL, patch] => return Some(Self::Patch(patch.to_owned().into())),
                [shell, "-c" | "-lc", script]
                    if matches!(shell.rsplit('/').next(), Some("sh" | "bash" | "zsh")) =>
                {
                    script.to_owned()
                }
                ref words => shlex::try_join(words.iter().copied()).ok()?,
            },
            _ => return None,
        };
        Some(Self::Command { line: line.into(), working_directory: workdir })
    }

    pub fn command(&self) -> Option<&str> {
        if let Self::Command { line, .. } = self { Some(line) } else { None }
    }

    pub fn working_directory(&self) -> Option<&str> {
        if let Self::Command { working_directory, .. } = self { working_directory.as_deref() } else { None }
    }

    /// Returns the paths that a file tool or a patch names.
    pub fn list_paths(&self) -> Vec<String> {
        match self {
            Self::File { path, .. } => vec![path.to_string()],
            Self::Patch(patch) => patch.lines().filter_map(parse_patch_header).map(str::to_owned).collect(),
            Self::Command { .. } | Self::Other => Vec::new(),
        }
    }

    /// Calls `visit` with the matchers' input: one for each file of a patch, else exactly one.
    pub fn with_call_inputs<T>(&self, visit: impl FnOnce(Vec<CallInput>) -> T) -> T {
        match self {
            Self::Command { line, .. } => visit(vec![CallInput::from_command(line)]),
            Self::File { path, tool: "Delete", .. } => {
                visit(vec![CallInput::from_file_change(path, Vec::new())])
            }
            Self::File { path, tool, input } => {
                // Other agents' tools are converted to Claude Code's.
                let tool = match *tool {
                    "write_file" => "Write",
                    "replace" | "StrReplace" | "edit_file" => "Edit",
                    tool => tool,
                };
                let mut members: Map<_, _> =
                    serde_json::from_str(&replace_lone_surrogates(input.as_raw())).unwrap_or_default();
                let contents = members.remove("contents");
                members.extend(contents.map(|contents| ("content".into(), contents)));
                members.insert("file_path".into(), path.as_ref().into());
                visit(vec![CallInput::from_tool_input(tool, &members.into())])
            }
            Self::Patch(patch) => {
                let files = parse_patch(patch).into_iter();
                visit(files.map(|(path, edits)| CallInput::from_file_change(path, edits)).collect())
            }
            Self::Other => visit(vec![CallInput::default()]),
        }
    }
}

impl CodexArguments {
    /// `input` is an object, or a string that holds one.
    fn parse(input: Json) -> Self {
        input.to_str().map_or_else(|| input.parse(), |text| serde_json::from_str(&text)).unwrap_or_default()
    }
}

/// Returns the path in a patch line such as `*** Update File: PATH`.
fn parse_patch_header(line: &str) -> Option<&str> {
    let (action, path) = line.strip_prefix("*** ")?.split_once(": ")?;
    matches!(action, "Add File" | "Update File" | "Delete File" | "Move to").then(|| path.trim())
}

/// Returns each path of `patch`, with one edit per hunk that holds its removed and its added lines.
fn parse_patch(patch: &str) -> Vec<(&str, Vec<TextEdit<'_>>)> {
    let create_edit = || TextEdit { old_text: "".into(), new_text: "".into() };
    let mut files = Vec::<(_, Vec<_>)>::new();
    for line in patch.split_inclusive('\n') {
        files.extend(parse_patch_header(line).map(|path| (path, vec![create_edit()])));
        let Some((_, edits)) = files.last_mut() else { continue };
        match (line.split_at_checked(1), edits.last_mut()) {
            (Some(("-", text)), Some(edit)) => edit.old_text.to_mut().push_str(text),
            (Some(("+", text)), Some(edit)) => edit.new_text.to_mut().push_str(text),
            (Some(("@", _)), _) => edits.push(create_edit()),
            _ => {}
        }
    }
    files
}
