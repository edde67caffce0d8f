//! Splits a search query into terms.

use memglean_core::text::fold_char;

use super::term::{Script, Term, TermKind};
use super::tokenizer::is_token_char;

const OPENING_QUOTES: &str = "\"“”„«「『";
const CLOSING_QUOTES: &str = "\"“”»」』";
/// Punctuation that separates terms, as whitespace does.
const SEPARATORS: &str = ",;。、・…—،";
/// Punctuation that is ignored at either end of a term. Other symbols are part of it, as in `.env` and `c#`.
const ENCLOSING_PUNCTUATION: &str = "?!:*'`()[]{}【】《》¿¡؟।–";

/// The distinct terms of `input`. A quotation mark without a partner is ignored.
pub(super) fn parse_terms(input: &str) -> Vec<Term> {
    let (mut terms, mut rest) = (Vec::new(), input);
    while let Some((before, quoted)) = rest.split_once(|character| is_in_set(character, OPENING_QUOTES))
        && let Some((phrase, after)) = quoted.split_once(|character| is_in_set(character, CLOSING_QUOTES))
    {
        terms.extend(parse_unquoted_terms(before));
        terms.extend(Term::new(trim_punctuation(phrase), TermKind::Phrase));
        rest = after;
    }
    terms.extend(parse_unquoted_terms(rest));
    if terms.is_empty() {
        // A query of punctuation alone is searched for literally.
        terms.extend(input.split_whitespace().filter_map(|symbols| Term::new(symbols, TermKind::Word)));
    }
    let mut distinct_terms = Vec::new();
    for term in terms {
        if !distinct_terms.contains(&term) {
            distinct_terms.push(term);
        }
    }
    distinct_terms
}

fn parse_unquoted_terms(input: &str) -> Vec<Term> {
    let mut terms = Vec::new();
    for chunk in input.split(is_separator).filter(|chunk| !trim_punctuation(chunk).is_empty()) {
        // An operator such as `!=` keeps all its characters.
        if !chunk.contains(is_token_char) {
            terms.extend(Term::new(chunk, TermKind::Word));
            continue;
        }
        let characters: Vec<_> = chunk.chars().collect();
        let runs = characters.chunk_by(|&a, &b| Script::from_char(a) == Script::from_char(b));
        for run in runs.map(String::from_iter).filter(|run| run.contains(is_token_char)) {
            terms.extend(Term::new(trim_punctuation(&run), TermKind::Word));
        }
    }
    terms
}

/// Removes the whitespace and the sentence punctuation around `text`.
pub(super) fn trim_punctuation(text: &str) -> &str {
    let is_ignored = |character| {
        is_separator(character)
            || [ENCLOSING_PUNCTUATION, OPENING_QUOTES, CLOSING_QUOTES]
                .iter()
                .any(|set| is_in_set(character, set))
    };
    text.trim_start_matches(is_ignored)
        .trim_end_matches(|character| is_ignored(character) || fold_char(character) == '.')
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || is_in_set(character, SEPARATORS)
}

fn is_in_set(character: char, set: &str) -> bool {
    set.contains(fold_char(character))
}
