//! Static analysis of a Bash command line: the simple commands that it runs and the files that it changes.
//!
//! brush-parser supplies the tokens and the syntax tree. Its grammars backtrack and recurse without bound, so
//! `syntax` checks the limits before each call, and `word` removes quotes without its word grammar.

mod file_changes;
mod options;
mod syntax;
mod visitor;
mod word;
mod wrappers;

use std::sync::Arc;

pub(super) use file_changes::{ChangeScope, FILE_CHANGE_MARKERS};
pub(super) use options::find_subcommand_index;
pub(super) use word::UNKNOWN;
pub use word::Word;

/// Maximum length of a command line that is parsed.
pub const MAX_COMMAND_BYTES: usize = 256 * 1024;
/// Maximum nesting of compound commands, substitutions, wrappers and `sh -c` scripts, counted together.
pub const MAX_NESTING_DEPTH: usize = 16;
/// Maximum length of a path that is resolved. Linux rejects longer ones.
pub(super) const MAX_PATH_BYTES: usize = 4096;

/// The reason why a command line was not parsed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ShellError {
    /// The command line, or a script that it passes to `sh -c` or `eval`, is not valid Bash.
    #[error("command line is not valid Bash syntax")]
    Syntax,
    /// The command line is longer than [`MAX_COMMAND_BYTES`].
    #[error("command line is longer than {MAX_COMMAND_BYTES} bytes")]
    TooLong,
    /// The command line is nested deeper than [`MAX_NESTING_DEPTH`].
    #[error("command line is nested deeper than {MAX_NESTING_DEPTH} levels")]
    TooDeep,
    /// The command line has more than 10,000 tokens, or parsing it would exceed a fixed number of steps.
    #[error("command line exceeds the parser's token or step limit")]
    TooComplex,
}

/// The state of the shell at one point of a command line.
#[derive(Debug, Clone)]
pub(super) struct ShellState {
    /// The working directory, absolute or relative to the initial one. `None` if it is not known statically.
    pub directory: Option<Arc<str>>,
    /// Whether an earlier command may have switched the git branch.
    pub is_after_branch_switch: bool,
}

#[derive(Debug)]
pub(super) struct SimpleCommand {
    /// The program and its arguments; never empty.
    pub words: Vec<Word>,
    pub state: ShellState,
}

#[derive(Debug)]
pub(super) struct FileChange {
    pub path: Word,
    pub scope: ChangeScope,
    pub state: ShellState,
}

/// The effects of a command line, in execution order.
#[derive(Debug, Default)]
pub(super) struct Script {
    pub commands: Vec<SimpleCommand>,
    pub file_changes: Vec<FileChange>,
}

pub(super) fn parse_script(command_line: &str) -> Result<Script, ShellError> {
    if command_line.len() > MAX_COMMAND_BYTES {
        return Err(ShellError::TooLong);
    }
    if command_line.contains(UNKNOWN) {
        return Err(ShellError::Syntax);
    }
    // brush-parser's tokenizer asserts its invariants, and a violation must not end the caller's scan.
    std::panic::catch_unwind(|| visitor::visit_command_line(command_line)).unwrap_or(Err(ShellError::Syntax))
}

/// Returns the words of each simple command in the Bash `command_line`, in execution order.
///
/// A wrapper such as `sudo` or `sh -c` is followed by the commands that it runs. Assignments and redirections
/// are omitted, as is the body of a function that is never called.
///
/// ```
/// use memglean_core::calls::parse_simple_commands;
///
/// let commands = parse_simple_commands(r#"CI=1 nice make "$(nproc)" > 'build log'"#)?;
/// let programs: Vec<_> = commands.iter().filter_map(|words| words[0].as_literal()).collect();
/// assert_eq!(programs, ["nproc", "nice", "make"]);
/// assert_eq!(commands[2][1].as_literal(), None);
/// # Ok::<(), memglean_core::calls::ShellError>(())
/// ```
pub fn parse_simple_commands(command_line: &str) -> Result<Vec<Vec<Word>>, ShellError> {
    Ok(parse_script(command_line)?.commands.into_iter().map(|command| command.words).collect())
}

/// Whether `path` does not depend on the working directory.
pub(super) fn is_rooted(path: &str) -> bool {
    crate::path::is_absolute(path) || path.starts_with('~')
}
