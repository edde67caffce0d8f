//! One term of a search query, and its occurrences in a tokenized text.

use std::ops::Range;

use memglean_core::similarity::{is_stemmable, stem_word};
use memglean_core::text::{is_hangul, is_kana, is_unspaced_script};

use super::tokenizer::{TokenizedText, is_unspaced};

/// The weight of a match by prefix, by stem or in parts, relative to an exact match.
const INEXACT_MATCH_WEIGHT: f32 = 0.6;
/// Maximum bytes by which an inflected word is longer than its stem.
const MAX_INFLECTION_BYTES: usize = 12;
/// A Han term of at least this many characters may be a compound of several words.
const MIN_COMPOUND_LENGTH: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TermKind {
    /// Unquoted text without whitespace. Its last word matches as a prefix too.
    Word,
    /// Quoted text, which matches whole words only.
    Phrase,
    /// All the words of a query. The last one matches as a prefix too.
    WholeQuery,
}

/// Words that must be adjacent and in order. Punctuation between them is ignored.
#[derive(Debug, PartialEq)]
pub(super) struct Term {
    kind: TermKind,
    /// The words with identifiers whole and, if that differs, split into their parts. Empty if there are only symbols.
    segmentations: Vec<Vec<Word>>,
    /// The symbols before the first word, as in `--force`, which must match literally.
    leading_symbols: String,
    /// The symbols after the last word, as in `c++`.
    trailing_symbols: String,
    /// The overlapping character pairs of an unquoted Han compound, whose words may be apart in a turn.
    bigrams: Vec<String>,
}

pub(super) struct TermMatch {
    /// A non-empty byte range of [`TokenizedText::folded`].
    pub range: Range<usize>,
    pub weight: f32,
}

#[derive(Debug, PartialEq)]
struct Word {
    text: String,
    stem: String,
    /// The start of `text` that all its inflections share.
    invariant_prefix: String,
}

/// A change of script separates words in text without spaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Script {
    Spaced,
    Katakana,
    Hangul,
    /// Han with hiragana, which inflects it, and the other unspaced scripts.
    Unspaced,
}

impl Script {
    pub fn from_char(character: char) -> Self {
        match character {
            _ if is_kana(character) && character >= 'ァ' => Self::Katakana,
            _ if is_hangul(character) => Self::Hangul,
            _ if is_unspaced(character) => Self::Unspaced,
            _ => Self::Spaced,
        }
    }
}

impl Term {
    /// `None` if `input` is empty after folding.
    pub fn new(input: &str, kind: TermKind) -> Option<Self> {
        let text = TokenizedText::new(input);
        let TokenizedText { folded, tokens, .. } = &text;
        let mut segmentations = vec![split_words(&text, false), split_words(&text, true)];
        segmentations.dedup();
        segmentations.retain(|words| !words.is_empty());
        let is_han = |character| is_unspaced_script(character) && !is_kana(character);
        let characters: Vec<_> = folded.chars().collect();
        let is_compound =
            kind == TermKind::Word && characters.len() >= MIN_COMPOUND_LENGTH && folded.chars().all(is_han);
        (!folded.is_empty()).then(|| Self {
            kind,
            segmentations,
            leading_symbols: folded[..tokens.first().map_or(folded.len(), |token| token.start)].to_owned(),
            trailing_symbols: folded[tokens.last().map_or(folded.len(), |token| token.end)..].to_owned(),
            bigrams: characters.windows(2).filter(|_| is_compound).map(String::from_iter).collect(),
        })
    }

    /// A prefilter: false only if the term has no match in the text whose folded form is `folded`.
    pub fn may_match(&self, folded: &str) -> bool {
        let contains_all =
            |words: &Vec<Word>| words.iter().all(|word| folded.contains(&word.invariant_prefix));
        match self.segmentations.is_empty() {
            true => folded.contains(&self.leading_symbols),
            false => {
                self.segmentations.iter().any(contains_all)
                    || self.bigrams.iter().any(|bigram| folded.contains(bigram))
            }
        }
    }

    pub fn find_matches(&self, text: &TokenizedText) -> Vec<TermMatch> {
        if self.segmentations.is_empty() {
            return find_substring_matches(text, &self.leading_symbols, 1.0);
        }
        let match_at =
            |index| self.segmentations.iter().find_map(|words| self.match_words(words, text, index));
        let matches: Vec<_> = (0..text.tokens.len()).filter_map(match_at).collect();
        if matches.is_empty() { self.find_compound_parts(text) } else { matches }
    }

    /// The matches of `bigrams`, if together they cover every character of the term.
    fn find_compound_parts(&self, text: &TokenizedText) -> Vec<TermMatch> {
        let weight = INEXACT_MATCH_WEIGHT / self.bigrams.len() as f32;
        let matches: Vec<_> =
            self.bigrams.iter().map(|bigram| find_substring_matches(text, bigram, weight)).collect();
        let is_covered = matches.first().into_iter().chain(matches.last()).all(|outer| !outer.is_empty())
            && matches.windows(2).all(|pair| pair.iter().any(|inner| !inner.is_empty()));
        if is_covered { matches.into_iter().flatten().collect() } else { Vec::new() }
    }

    /// Matches `words` against the tokens of `text` from `token_index`.
    fn match_words(&self, words: &[Word], text: &TokenizedText, mut token_index: usize) -> Option<TermMatch> {
        let TokenizedText { folded, tokens, .. } = text;
        let start = tokens[token_index].start;
        let (mut end, mut weight) = (start, 1.0);
        for (word_index, word) in words.iter().enumerate() {
            let word_start = tokens.get(token_index)?.start;
            // `side-effect` matches "side effect", but `i/o` must not match "I opened".
            if self.kind == TermKind::Word
                && folded[end..word_start].contains(char::is_whitespace)
                && words[word_index - 1..=word_index].iter().any(|word| word.text.len() == 1)
            {
                return None;
            }
            let allows_prefix = self.kind != TermKind::Phrase && word_index + 1 == words.len();
            let word_match = word.match_tokens(folded, &tokens[token_index..], allows_prefix)?;
            (end, weight) = (word_match.range.end, word_match.weight.min(weight));
            token_index += tokens[token_index..].iter().take_while(|token| token.start < end).count();
        }
        (folded[..start].ends_with(&self.leading_symbols)
            && folded[end..].starts_with(&self.trailing_symbols))
        .then(|| TermMatch {
            range: start - self.leading_symbols.len()..end + self.trailing_symbols.len(),
            weight,
        })
    }
}

impl Word {
    fn new(text: &str) -> Self {
        let stem = stem_word(text).into_owned();
        // The stemmer may replace the last letter of a stem: `retry` and `retries` both give `retri`.
        let shared_length = text.bytes().zip(stem.bytes()).take_while(|(a, b)| a == b).count();
        let length = if is_stemmable(text) { shared_length.min(stem.len() - 1) } else { text.len() };
        Self { text: text.to_owned(), invariant_prefix: text[..length].to_owned(), stem }
    }

    /// Matches the first of `tokens`, which are ranges of `folded`, or several that form one identifier.
    fn match_tokens(&self, folded: &str, tokens: &[Range<usize>], allows_prefix: bool) -> Option<TermMatch> {
        let start = tokens.first()?.start;
        if !folded[start..].starts_with(&self.invariant_prefix) {
            return None;
        }
        let max_end = start + self.text.len() + MAX_INFLECTION_BYTES;
        let mut token_ends = tokens.iter().map(|token| token.end).take_while(|&end| end <= max_end);
        if folded[start..].starts_with(&self.text) {
            let range = start..start + self.text.len();
            if token_ends.clone().any(|end| end == range.end) {
                return Some(TermMatch { range, weight: 1.0 });
            } else if allows_prefix {
                return Some(TermMatch { range, weight: INEXACT_MATCH_WEIGHT });
            }
        }
        let end = token_ends.find(|&end| stem_word(&folded[start..end]) == self.stem)?;
        Some(TermMatch { range: start..end, weight: INEXACT_MATCH_WEIGHT })
    }
}

/// Joins the contiguous tokens of one script into words. With `splits_identifiers`, only unspaced scripts are joined.
fn split_words(text: &TokenizedText, splits_identifiers: bool) -> Vec<Word> {
    let get_script = |token: &Range<usize>| text.folded[token.clone()].chars().next().map(Script::from_char);
    let is_same_word = |a: &Range<usize>, b: &Range<usize>| {
        a.end == b.start
            && get_script(a) == get_script(b)
            && !(splits_identifiers && get_script(a) == Some(Script::Spaced))
    };
    let runs = text.tokens.chunk_by(is_same_word);
    runs.map(|run| Word::new(&text.folded[run[0].start..run[run.len() - 1].end])).collect()
}

fn find_substring_matches(text: &TokenizedText, substring: &str, weight: f32) -> Vec<TermMatch> {
    let matches = text.folded.match_indices(substring);
    matches.map(|(start, _)| TermMatch { range: start..start + substring.len(), weight }).collect()
}
