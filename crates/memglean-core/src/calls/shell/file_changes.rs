//! The files that `tee`, `sed -i`, `cp`, `mv` and `rm` change.

use super::options::{Arguments, OptionSyntax};
use super::{MAX_PATH_BYTES, Word};
use crate::path::file_name;

/// A command line that changes a file contains one of these, after quote removal.
pub const FILE_CHANGE_MARKERS: [&str; 6] = [">", "tee", "sed", "cp", "mv", "rm"];

/// What is changed, relative to a path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ChangeScope {
    /// The file at the path.
    File,
    /// The path and, if it is a directory, all its descendants.
    Tree,
    /// The file at the path, if its parent is a directory. `cp a b` writes either `b` or `b/a`.
    FileIfParentIsDirectory,
}

pub fn list_changed_paths(program: &str, arguments: &[Word]) -> Vec<(Word, ChangeScope)> {
    let (value_options, optional_value_options) = match program {
        "tee" | "rm" => ("", ""),
        "sed" | "gsed" => ("-e -f -l --expression --file --line-length", "-i"),
        "cp" | "mv" => ("-t -S --target-directory --suffix", ""),
        _ => return Vec::new(),
    };
    let syntax = OptionSyntax { value_options, optional_value_options, is_permuted: true };
    let parsed = Arguments::parse(arguments, syntax);
    match program {
        _ if parsed.has_option("--help --version") => Vec::new(),
        "rm" if parsed.has_option("-r -R --recursive") => add_scope(&parsed.operands, ChangeScope::Tree),
        "rm" | "tee" => add_scope(&parsed.operands, ChangeScope::File),
        "cp" | "mv" => list_transferred_paths(&parsed, program == "mv"),
        _ => add_scope(list_sed_files(&parsed), ChangeScope::File),
    }
}

fn add_scope(paths: &[&Word], scope: ChangeScope) -> Vec<(Word, ChangeScope)> {
    paths.iter().map(|&path| (path.clone(), scope)).collect()
}

fn list_sed_files<'a>(arguments: &'a Arguments) -> &'a [&'a Word] {
    if !arguments.has_option("-i --in-place") {
        return &[];
    }
    // BSD sed takes the backup suffix as a separate word: `sed -i '' SCRIPT FILE`.
    let script_count = usize::from(!arguments.has_option("-e -f --expression --file"));
    let has_suffix = arguments.operands.first().map(|word| word.as_str()).is_some_and(|first| {
        first.is_empty() || first == ".bak" || script_count == 1 && first.starts_with('.')
    });
    arguments.operands.get(usize::from(has_suffix) + script_count..).unwrap_or_default()
}

/// Returns the destinations of `cp` or `mv`, and the sources if `is_move`.
fn list_transferred_paths(arguments: &Arguments, is_move: bool) -> Vec<(Word, ChangeScope)> {
    let target_directory = arguments.get_value("-t --target-directory");
    let (destination, sources) = match (target_directory, arguments.operands.split_last()) {
        (Some(directory), _) => (directory, &arguments.operands[..]),
        (None, Some((last, sources @ [_, ..]))) => (last.as_str(), sources),
        _ => return Vec::new(),
    };
    let mut paths = add_scope(if is_move { sources } else { &[] }, ChangeScope::Tree);
    if destination.is_empty() || destination.len() > MAX_PATH_BYTES {
        return paths;
    }
    let is_directory = target_directory.is_some()
        || sources.len() > 1
        || destination.ends_with(['/', '\\'])
        || matches!(file_name(destination), "." | ".." | "~");
    if !is_directory {
        paths.push((Word(destination.to_owned()), ChangeScope::File));
    }
    if !arguments.has_option("-T --no-target-directory") {
        let scope = if is_directory { ChangeScope::File } else { ChangeScope::FileIfParentIsDirectory };
        let join_name = |source: &Word| Word(format!("{destination}/{}", file_name(source.as_str())));
        paths.extend(sources.iter().map(|source| (join_name(source), scope)));
    }
    paths
}
