//! Parses the files that a clause names into patterns of the `path` condition.

use super::lexicon::{WordClass as Class, skip_phrases};
use super::tokens::{Token, TokenKind};

const MODIFIERS: &[Class] = &[Class::Filler, Class::FileNoun, Class::DirectoryNoun, Class::Location];

/// Removes a path from `tokens`, with the words around it, as in "any file in the vendor directory". Does not change
/// `tokens` on failure.
pub fn take_path(tokens: &mut &[Token]) -> Option<String> {
    let mut rest = *tokens;
    let mut is_directory = false;
    while parse_path(rest.first()?, false).is_none() {
        if Class::Location.take(&mut rest) || Class::DirectoryNoun.take(&mut rest) {
            is_directory = true;
        } else if !Class::Filler.take(&mut rest) && !Class::FileNoun.take(&mut rest) {
            break;
        }
    }
    let (token, mut rest) = rest.split_first()?;
    // An English preposition after the path starts a scope.
    let has_location = |rest: &[Token]| Class::Location.starts(rest) && !rest[0].is_ascii_word();
    is_directory |= Class::DirectoryNoun.starts(rest) || has_location(rest);
    let path = parse_path(token, is_directory)?;
    if rest.first().is_some_and(|next| !next.is_ascii_word()) {
        skip_phrases(&mut rest, MODIFIERS);
    } else {
        skip_phrases(&mut rest, &[Class::FileNoun, Class::DirectoryNoun]);
    }
    *tokens = rest;
    Some(path)
}

/// The glob for `token`, if it is a path. With `is_directory`, the surrounding words say that it is a directory.
pub fn parse_path(token: &Token, is_directory: bool) -> Option<String> {
    let (text, is_code) = (token.text.trim_start_matches("./"), token.kind == TokenKind::Code);
    let is_path_part = |character: char| character.is_alphanumeric() || "/._-*~@+".contains(character);
    if token.is_boundary() || !text.contains(char::is_alphanumeric) || !text.chars().all(is_path_part) {
        return None;
    }
    let (stem, extension) = text.rsplit_once('.').unwrap_or((text, ""));
    // "Node.js" is a product.
    let is_product =
        extension == "js" && !is_code && stem.starts_with(char::is_uppercase) && !stem.contains('/');
    let has_extension = Class::Extension.includes(extension) && !is_product;
    if let Some((first, _)) = text.split_once('/') {
        // "CI/CD" and "request/response" are not paths.
        let is_path = is_code
            || is_directory
            || has_extension
            || text.ends_with(['/', '*'])
            || token.text.starts_with(['.', '/', '~'])
            || Class::DirectoryName.includes(first);
        // `dir/*` means everything in the directory, but the glob would stop at its children.
        let directory = text.strip_suffix('/').or(text.strip_suffix("/*"));
        return is_path
            .then(|| directory.map_or_else(|| text.to_owned(), |directory| format!("{directory}/**")));
    }
    if has_extension && text.starts_with('.') && text.matches('.').count() == 1 {
        Some(format!("**/*{text}"))
    } else if is_directory && !has_extension {
        (is_code || text.starts_with('.') || Class::DirectoryName.includes(text))
            .then(|| format!("{text}/**"))
    } else {
        let is_file_name = Class::FileName.includes(text) && text.starts_with(char::is_uppercase);
        (has_extension || is_file_name || text.starts_with('.')).then(|| format!("**/{text}"))
    }
}
