//! The `command` condition.

use super::glob::{LazyGlob, push_literal};
use crate::calls::shell::{Word, find_subcommand_index};

#[derive(Debug, Clone)]
pub struct CommandPattern {
    program: LazyGlob,
    arguments: Vec<LazyGlob>,
}

impl CommandPattern {
    pub fn parse(source: &str) -> Result<Self, String> {
        let mut globs = split_words(source)?.into_iter().map(|word| LazyGlob::new(word, false));
        let program = globs.next().filter(|glob| !glob.as_str().is_empty()).ok_or("program name is empty")?;
        Ok(Self { program, arguments: globs.collect() })
    }

    pub fn validate(&self) -> Result<(), String> {
        self.iter_globs().try_for_each(LazyGlob::validate)
    }

    fn iter_globs(&self) -> impl Iterator<Item = &LazyGlob> {
        [&self.program].into_iter().chain(&self.arguments)
    }

    /// Returns strings that occur in the words of every matching command.
    pub fn iter_required_literals(&self) -> impl Iterator<Item = &str> {
        self.iter_globs().map(LazyGlob::get_literal_prefix)
    }

    /// Whether the simple command `words`, which is not empty, matches.
    pub fn is_match(&self, words: &[Word]) -> bool {
        if !self.program.is_match(words[0].as_str()) {
            return false;
        }
        let (subcommand_index, globs) = match self.arguments.split_first() {
            Some((subcommand, globs)) if !subcommand.as_str().starts_with(['-', '+']) => {
                match find_subcommand_index(words) {
                    Some(index) if subcommand.is_match(words[index].as_str()) => (index, globs),
                    _ => return false,
                }
            }
            _ => (0, &self.arguments[..]),
        };
        // A word after `--` is an operand even if it starts with `-`.
        let options_end = words.iter().position(|word| word.as_str() == "--").unwrap_or(words.len());
        let mut is_after_separator = false;
        globs.iter().all(|glob| {
            is_after_separator |= glob.as_str() == "--";
            let is_option = glob.as_str().starts_with('-') && !is_after_separator;
            let end = if is_option { options_end } else { words.len() };
            (1..end).any(|index| index != subcommand_index && glob.is_match(words[index].as_str()))
        })
    }
}

/// Splits `source` into globs at unquoted whitespace. Quoted and escaped characters are literal.
fn split_words(source: &str) -> Result<Vec<String>, String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = source.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\'' | '"', None) => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            _ if quote == Some(character) => quote = None,
            ('\\', None | Some('"')) => {
                let escaped = characters.next().ok_or("backslash at the end escapes nothing")?;
                if quote.is_some() && !matches!(escaped, '"' | '\\' | '$' | '`') {
                    push_literal(word.get_or_insert_default(), '\\');
                }
                push_literal(word.get_or_insert_default(), escaped);
            }
            ('$' | '`', None | Some('"')) => {
                return Err(format!("the value of a `{character}` expansion is unknown; use `*` instead"));
            }
            (_, Some(_)) => push_literal(word.get_or_insert_default(), character),
            ('|' | '&' | ';' | '<' | '>' | '(' | ')', None) => {
                return Err(format!("expected one simple command, found the operator `{character}`"));
            }
            _ if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    if let Some(quote) = quote {
        return Err(format!("quote `{quote}` is not closed"));
    }
    words.extend(word);
    Ok(words)
}
