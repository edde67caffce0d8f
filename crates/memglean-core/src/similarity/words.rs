//! The words of a text in their original order, each with the concepts that it names.

use super::lexicon::{LEXICON, TokenRole};
use super::statement::{COMMON_WORDS, Statement};
use super::terms::Polarity;
use super::tokenizer::{Token, TokenShape, WORD_WEIGHT, visit_words};

/// Minimum length of a part of an identifier that is a concept. Shorter parts are mostly file extensions.
const MIN_PART_BYTES: usize = 3;
const MAX_RESERVED_WORD_COUNT: usize = 256;

/// A word, a CJK character outside the lexicon, or a punctuation mark.
#[derive(Debug)]
pub(crate) struct Word {
    /// The folded text.
    pub text: String,
    /// Empty for a function word. An identifier is followed by its parts: `src/generated`, `src`, `generated`.
    pub concepts: Vec<Concept>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Concept {
    /// Equal for all inflections and synonyms.
    pub id: u64,
    /// Equal for mutually exclusive alternatives, such as pnpm and npm. It is `id` if there are none.
    pub family: u64,
    pub specificity: Specificity,
}

/// How strongly a shared concept indicates a shared subject.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Specificity {
    /// A number, or one character of a CJK word outside the lexicon.
    Fragment,
    Common,
    Specific,
}

impl Concept {
    fn new(id: u64, is_fragment: bool) -> Self {
        let specificity = match (is_fragment, COMMON_WORDS.contains(&id)) {
            (true, _) => Specificity::Fragment,
            (_, true) => Specificity::Common,
            _ => Specificity::Specific,
        };
        Self { id, family: LEXICON.get_family_id(id), specificity }
    }
}

/// Splits `text` into words, omitting whitespace.
pub(crate) fn split_words(text: &str) -> Vec<Word> {
    let mut words = Vec::with_capacity((text.len() / 3 + 1).min(MAX_RESERVED_WORD_COUNT));
    visit_words(text, |word, token| {
        if !word.trim().is_empty() {
            let concepts = token.map(|token| list_concepts(word, token)).unwrap_or_default();
            words.push(Word { text: word.to_owned(), concepts });
        }
    });
    words
}

fn list_concepts(word: &str, token: Token) -> Vec<Concept> {
    let TokenRole::Word(id) = token.role else { return Vec::new() };
    let mut concepts =
        vec![Concept::new(id, token.weight < WORD_WEIGHT || token.shape == TokenShape::Number)];
    if token.shape == TokenShape::Identifier {
        for part in word.split(['/', '.', '_', '-', '@']).filter(|part| part.len() >= MIN_PART_BYTES) {
            match LEXICON.get_role(part) {
                TokenRole::Word(part_id) if part_id != id => concepts.push(Concept::new(part_id, false)),
                _ => {}
            }
        }
    }
    concepts
}

impl Statement {
    /// Whether the concept `concept_id` is prohibited, unconditionally or until a condition holds.
    pub(crate) fn prohibits_concept(&self, concept_id: u64) -> bool {
        self.find_term(concept_id).is_some_and(|term| term.polarity.is_prohibition())
    }

    /// Returns the concept IDs of each unconditional prohibition, including its scope. Each item of a list such as
    /// "npm or yarn" is a separate prohibition.
    pub(crate) fn list_prohibitions(&self) -> Vec<Vec<u64>> {
        let mut prohibitions = Vec::new();
        for clause in self.terms.chunk_by(|a, b| a.clause == b.clause) {
            if !clause.iter().any(|term| term.polarity == Polarity::Against) {
                continue;
            }
            let (optional, required): (Vec<_>, Vec<_>) =
                clause.iter().copied().partition(|term| term.is_optional);
            let items = optional.chunk_by(|a, b| a.item == b.item);
            for item in items.chain(optional.is_empty().then_some(&[][..])) {
                prohibitions.push(required.iter().chain(item).map(|term| term.word).collect());
            }
        }
        prohibitions
    }
}
