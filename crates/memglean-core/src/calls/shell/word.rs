//! Quote removal, and the command substitutions in a word.

use std::fmt;

use super::syntax::{BoundedParser, measure_name};
use super::{MAX_NESTING_DEPTH, ShellError};

/// Placeholder for the result of an expansion. No argument of a process can contain NUL.
pub const UNKNOWN: char = '\0';

/// A word of a simple command, after quote removal. `Display` writes `…` for each expansion.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Word(pub(super) String);

impl Word {
    /// Returns the text, or `None` if part of it is a variable, a substitution or another expansion.
    /// Globs, braces and `~` are left as written.
    pub fn as_literal(&self) -> Option<&str> {
        Some(self.as_str()).filter(|text| !text.contains(UNKNOWN))
    }

    /// Returns the text, with [`UNKNOWN`] for each expansion.
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Word {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0.replace(UNKNOWN, "…"))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    Unquoted,
    DoubleQuoted,
    HereDocument,
}

/// Removes the quotes of `source`, and appends the script of each command substitution to `substitutions`.
pub fn expand_word(
    source: &str,
    quoting: Quoting,
    parser: &mut BoundedParser,
    substitutions: &mut Vec<String>,
) -> Result<Word, ShellError> {
    WordScanner { parser, substitutions, depth: 0 }.scan_text(source, quoting).map(Word)
}

struct WordScanner<'a> {
    parser: &'a mut BoundedParser,
    substitutions: &'a mut Vec<String>,
    depth: usize,
}

impl WordScanner<'_> {
    fn scan_text(&mut self, mut rest: &str, mut quoting: Quoting) -> Result<String, ShellError> {
        let mut text = String::new();
        while let Some(index) = rest.find(['\\', '\'', '"', '$', '`']) {
            text.push_str(&rest[..index]);
            let special = char::from(rest.as_bytes()[index]);
            let following = &rest[index + 1..];
            rest = match (special, quoting) {
                ('\\', _) => scan_escape(following, quoting, &mut text),
                ('\'', Quoting::Unquoted) => {
                    let (quoted, rest) = following.split_once('\'').ok_or(ShellError::Syntax)?;
                    text.push_str(quoted);
                    rest
                }
                ('"', Quoting::Unquoted) => {
                    quoting = Quoting::DoubleQuoted;
                    following
                }
                ('"', Quoting::DoubleQuoted) => {
                    quoting = Quoting::Unquoted;
                    following
                }
                ('$', _) => self.scan_dollar(&rest[index..], quoting, &mut text)?,
                ('`', _) => {
                    text.push(UNKNOWN);
                    self.scan_backquoted(following, quoting)?
                }
                _ => {
                    text.push(special);
                    following
                }
            };
        }
        text.push_str(rest);
        Ok(text)
    }

    /// Scans the construct at the start of `source`, which is `$`, and returns the text after it.
    fn scan_dollar<'s>(
        &mut self,
        source: &'s str,
        quoting: Quoting,
        text: &mut String,
    ) -> Result<&'s str, ShellError> {
        let following = &source[1..];
        let length = match following.bytes().next() {
            Some(b'\'') if quoting == Quoting::Unquoted => return scan_ansi_c_quoted(&following[1..], text),
            Some(b'"') if quoting == Quoting::Unquoted => return Ok(following),
            Some(b'(') => self.scan_bracketed(source, ')')?,
            Some(b'{') => self.scan_bracketed(source, '}')?,
            Some(b'[') => self.scan_bracketed(source, ']')?,
            Some(b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'-' | b'$' | b'!') => 2,
            _ => 1 + measure_name(following),
        };
        text.push(if length == 1 { '$' } else { UNKNOWN });
        Ok(&source[length..])
    }

    /// Scans the `$(…)`, `$((…))`, `${…}` or `$[…]` at the start of `source`, and returns its length.
    fn scan_bracketed(&mut self, source: &str, closer: char) -> Result<usize, ShellError> {
        let length = self.parser.measure_expansion(source, closer)?;
        let body = &source[2..length - 1];
        if closer == ')' && !(body.starts_with('(') && body.ends_with(')')) {
            self.substitutions.push(body.to_owned());
        } else if self.depth == MAX_NESTING_DEPTH {
            return Err(ShellError::TooDeep);
        } else if body.contains(['$', '`']) {
            self.depth += 1;
            self.scan_text(body, Quoting::Unquoted)?;
            self.depth -= 1;
        }
        Ok(length)
    }

    /// Scans up to the closing backquote in `source`, and returns the text after it.
    fn scan_backquoted<'s>(&mut self, source: &'s str, quoting: Quoting) -> Result<&'s str, ShellError> {
        let (mut script, mut characters) = (String::new(), source.chars());
        loop {
            match characters.next().ok_or(ShellError::Syntax)? {
                '`' => break,
                '\\' => match characters.next().ok_or(ShellError::Syntax)? {
                    escaped @ ('$' | '`' | '\\') => script.push(escaped),
                    '"' if quoting == Quoting::DoubleQuoted => script.push('"'),
                    other => script.extend(['\\', other]),
                },
                other => script.push(other),
            }
        }
        self.substitutions.push(script);
        Ok(characters.as_str())
    }
}

/// Scans the character after a backslash, and returns the text after it.
fn scan_escape<'s>(source: &'s str, quoting: Quoting, text: &mut String) -> &'s str {
    let mut characters = source.chars();
    match (characters.next(), quoting) {
        (Some('\n'), _) => {}
        (Some(escaped), Quoting::Unquoted)
        | (Some(escaped @ '"'), Quoting::DoubleQuoted)
        | (Some(escaped @ ('$' | '`' | '\\')), _) => text.push(escaped),
        (other, _) => text.extend(['\\'].into_iter().chain(other)),
    }
    characters.as_str()
}

/// Scans up to the closing quote of `$'…'`, and returns the text after it. Other escapes than those for
/// whitespace and quotes are treated as unknown text.
fn scan_ansi_c_quoted<'s>(source: &'s str, text: &mut String) -> Result<&'s str, ShellError> {
    let mut characters = source.chars();
    loop {
        text.push(match characters.next().ok_or(ShellError::Syntax)? {
            '\'' => return Ok(characters.as_str()),
            '\\' => match characters.next().ok_or(ShellError::Syntax)? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                escaped @ ('\\' | '\'' | '"') => escaped,
                _ => UNKNOWN,
            },
            other => other,
        });
    }
}
