//! The `content` condition.

use std::collections::HashMap;
use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{Ast, RepetitionKind};

use super::TextEdit;

#[derive(Debug, Clone)]
pub struct ContentPattern {
    source: String,
    ast: Ast,
    regex: OnceLock<Result<Regex, regex::Error>>,
}

impl ContentPattern {
    pub fn parse(source: &str) -> Result<Self, String> {
        let ast = Parser::new().parse(source).map_err(|error| error.kind().to_string())?;
        Ok(Self { source: source.to_owned(), ast, regex: OnceLock::new() })
    }

    pub fn validate(&self) -> Result<(), String> {
        // The last line of a syntax error is its cause; the lines before it repeat the pattern.
        self.compile().map(drop).map_err(|error| {
            error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
        })
    }

    fn compile(&self) -> Result<&Regex, &regex::Error> {
        self.regex
            .get_or_init(|| RegexBuilder::new(&self.source).multi_line(true).crlf(true).build())
            .as_ref()
    }

    /// Whether some non-empty match occurs more often in the new text of `edits` than in their old text.
    pub fn is_match(&self, edits: &[TextEdit]) -> bool {
        // Compiling takes longer than searching for the literals.
        let has_literals = |edit: &TextEdit| has_required_literals(&self.ast, &fold_case(&edit.new_text));
        if self.regex.get().is_none() && !edits.iter().any(has_literals) {
            return false;
        }
        let Ok(regex) = self.compile() else { return false };
        let mut old_counts: HashMap<&str, usize> = HashMap::new();
        for old_match in edits.iter().flat_map(|edit| regex.find_iter(&edit.old_text)) {
            *old_counts.entry(old_match.as_str()).or_default() += 1;
        }
        edits.iter().flat_map(|edit| regex.find_iter(&edit.new_text)).any(|new_match| {
            match old_counts.get_mut(new_match.as_str()) {
                Some(count @ 1..) => {
                    *count -= 1;
                    false
                }
                _ => !new_match.is_empty(),
            }
        })
    }
}

/// Returns `false` only if `ast` has no match, with or without case sensitivity, in the text whose [`fold_case`] is
/// `folded_text`.
fn has_required_literals(ast: &Ast, folded_text: &str) -> bool {
    let get_character = |ast: &Ast| match ast {
        Ast::Literal(literal) if literal.c.is_ascii() || !has_case_mapping(literal.c) => {
            Some(literal.c.to_ascii_lowercase())
        }
        _ => None,
    };
    match ast {
        Ast::Literal(_) => get_character(ast).is_none_or(|character| folded_text.contains(character)),
        Ast::Concat(concat) => {
            let is_same_run = |one: &Ast, next: &Ast| get_character(one).and(get_character(next)).is_some();
            concat.asts.chunk_by(is_same_run).all(|run| match run {
                [ast] => has_required_literals(ast, folded_text),
                _ => folded_text.contains(&run.iter().filter_map(get_character).collect::<String>()),
            })
        }
        Ast::Alternation(choice) => choice.asts.iter().any(|ast| has_required_literals(ast, folded_text)),
        Ast::Group(group) => has_required_literals(&group.ast, folded_text),
        Ast::Repetition(repetition) if repetition.op.kind == RepetitionKind::OneOrMore => {
            has_required_literals(&repetition.ast, folded_text)
        }
        _ => true,
    }
}

fn has_case_mapping(character: char) -> bool {
    character.to_lowercase().ne([character]) || character.to_uppercase().ne([character])
}

/// Converts to lowercase ASCII each character that matches an ASCII letter under `(?i)`.
fn fold_case(text: &str) -> String {
    let mut folded = text.to_ascii_lowercase();
    // The long s and the Kelvin sign.
    for (variant, letter) in [("\u{17f}", "s"), ("\u{212a}", "k")] {
        if folded.contains(variant) {
            folded = folded.replace(variant, letter);
        }
    }
    folded
}
