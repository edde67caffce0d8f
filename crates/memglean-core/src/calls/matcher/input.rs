//! The parts of a tool call that conditions test, with the results of parsing them cached.

use std::borrow::Cow;
use std::cell::OnceCell;

use serde_json::Value;

use super::path::{PathResolver, ResolvedPath};
use crate::calls::shell::{self, ChangeScope, Script, ShellError, SimpleCommand, Word};

/// Characters that quote removal can delete from a word.
const QUOTING_CHARACTERS: [char; 6] = ['\'', '"', '\\', '$', '\n', '\t'];

/// One replacement in a file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TextEdit<'a> {
    /// The replaced text. Empty if the call writes a whole file or notebook cell.
    pub old_text: Cow<'a, str>,
    /// The text that replaces `old_text`.
    pub new_text: Cow<'a, str>,
}

/// An unmasked tool call, as [`CallMatcher`](super::CallMatcher) sees it. The default is a call that neither
/// runs a command nor changes a file.
///
/// The command line is parsed at most once, so reuse one value for all matchers.
#[derive(Debug, Default)]
pub struct CallInput<'a> {
    pub(super) command_line: Option<&'a str>,
    pub(super) edits: Vec<TextEdit<'a>>,
    pub(super) branch: Option<&'a str>,
    file_path: Option<&'a str>,
    cwd: Option<&'a str>,
    root: Option<&'a str>,
    home_directory: Option<&'a str>,
    unquoted_text: OnceCell<Option<String>>,
    script: OnceCell<Result<Script, ShellError>>,
    locations: OnceCell<(PathResolver, Vec<ResolvedPath>)>,
}

impl<'a> CallInput<'a> {
    /// A call that runs the Bash `command_line`.
    pub fn from_command(command_line: &'a str) -> Self {
        Self { command_line: Some(command_line), ..Self::default() }
    }

    /// A call that applies `edits` to the file `path`.
    pub fn from_file_change(path: &'a str, edits: Vec<TextEdit<'a>>) -> Self {
        Self { file_path: Some(path), edits, ..Self::default() }
    }

    /// A call of Claude Code's `Bash`, `Write`, `Edit`, `MultiEdit` or `NotebookEdit`, from the `input` of its
    /// `tool_use` block or the `tool_input` of a hook event. Any other tool gives the default.
    pub fn from_tool_input(tool_name: &str, input: &'a Value) -> Self {
        let read_edit = |edit: &'a Value, new_key: &str| TextEdit {
            old_text: edit["old_string"].as_str().unwrap_or_default().into(),
            new_text: edit[new_key].as_str().unwrap_or_default().into(),
        };
        let (path_key, edits) = match tool_name {
            "Bash" => return input["command"].as_str().map(Self::from_command).unwrap_or_default(),
            "Write" => ("file_path", vec![read_edit(input, "content")]),
            "Edit" => ("file_path", vec![read_edit(input, "new_string")]),
            "MultiEdit" => {
                let edits = input["edits"].as_array().into_iter().flatten();
                ("file_path", edits.map(|edit| read_edit(edit, "new_string")).collect())
            }
            "NotebookEdit" if input["edit_mode"] == "delete" => ("notebook_path", Vec::new()),
            "NotebookEdit" => ("notebook_path", vec![read_edit(input, "new_source")]),
            _ => return Self::default(),
        };
        input[path_key].as_str().map(|path| Self::from_file_change(path, edits)).unwrap_or_default()
    }

    /// Sets the working directory in which the call starts. The default is the root.
    pub fn with_cwd(self, cwd: Option<&'a str>) -> Self {
        Self { cwd, locations: OnceCell::new(), ..self }
    }

    /// Sets the root of the checkout or worktree. The working directory is used instead if `root` is `None`
    /// or does not contain it. Each child of `.claude/worktrees` or `.worktrees` is a root too.
    pub fn with_root(self, root: Option<&'a str>) -> Self {
        Self { root, locations: OnceCell::new(), ..self }
    }

    /// Sets the directory that `~` denotes in paths and patterns. Without it, `~` matches only itself.
    pub fn with_home_directory(self, home_directory: Option<&'a str>) -> Self {
        Self { home_directory, locations: OnceCell::new(), ..self }
    }

    /// Sets the branch that is checked out when the call starts.
    pub fn with_branch(self, branch: Option<&'a str>) -> Self {
        Self { branch, ..self }
    }

    /// Returns `false` only if no word of the command line can contain `literal`. It does not parse.
    pub(super) fn may_contain(&self, literal: &str) -> bool {
        let Some(command_line) = self.command_line else { return false };
        let unquoted_text = self.unquoted_text.get_or_init(|| {
            // An escape in `$'…'` denotes a character that is not in the text.
            let is_searchable =
                command_line.len() <= shell::MAX_COMMAND_BYTES && !command_line.contains("$'");
            is_searchable.then(|| command_line.replace(QUOTING_CHARACTERS, ""))
        });
        unquoted_text
            .as_ref()
            .is_none_or(|text| literal.split(QUOTING_CHARACTERS).all(|part| text.contains(part)))
    }

    pub(super) fn may_change_files(&self) -> bool {
        self.file_path.is_some() || shell::FILE_CHANGE_MARKERS.iter().any(|marker| self.may_contain(marker))
    }

    /// Returns the parsed command line, which is empty for a call that has none.
    pub(super) fn parse_script(&self) -> Result<&Script, ShellError> {
        let parse = || self.command_line.map_or_else(|| Ok(Script::default()), shell::parse_script);
        self.script.get_or_init(parse).as_ref().map_err(|error| *error)
    }

    pub(super) fn list_changed_paths(&self) -> &[ResolvedPath] {
        &self.resolve_locations().1
    }

    /// Whether `command` runs on the branch that was checked out when the call started.
    pub(super) fn is_on_initial_branch(&self, command: &SimpleCommand) -> bool {
        let mut path = ".";
        if crate::path::file_name(command.words[0].as_str()) == "git" {
            let options = &command.words[..shell::find_subcommand_index(&command.words).unwrap_or(0)];
            for (index, option) in options.iter().map(Word::as_str).enumerate() {
                match option {
                    "-C" if path == "." => path = options.get(index + 1).map_or("", Word::as_str),
                    _ if option == "-C" || option.starts_with("--git-dir") => return false,
                    _ => {}
                }
            }
        }
        let resolver = &self.resolve_locations().0;
        let directory = resolver.resolve(command.state.directory.as_deref(), path, ChangeScope::File);
        !command.state.is_after_branch_switch && directory.is_some_and(|path| path.is_on_initial_branch)
    }

    fn resolve_locations(&self) -> &(PathResolver, Vec<ResolvedPath>) {
        self.locations.get_or_init(|| {
            let resolver = PathResolver::new(self.cwd, self.root, self.home_directory);
            let file = self.file_path.and_then(|path| resolver.resolve(Some("."), path, ChangeScope::File));
            let changes = self.parse_script().into_iter().flat_map(|script| &script.file_changes);
            let shell_paths = changes.filter_map(|change| {
                let directory = change.state.directory.as_deref();
                let mut path = resolver.resolve(directory, change.path.as_str(), change.scope)?;
                path.is_on_initial_branch &= !change.state.is_after_branch_switch;
                Some(path)
            });
            let paths = file.into_iter().chain(shell_paths).collect();
            (resolver, paths)
        })
    }
}
