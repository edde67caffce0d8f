//! Full-text search over turns, ranked with BM25.

mod parser;
mod term;
mod tokenizer;

use std::borrow::Cow;
use std::ops::Range;

use memglean_core::turns::Turn;
use rayon::prelude::*;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use self::parser::{parse_terms, trim_punctuation};
use self::term::{Term, TermKind};
use self::tokenizer::{TokenizedText, fold_search_text};
use crate::text;

/// The standard BM25 parameters: term frequency saturation, and length normalization.
const BM25_K1: f32 = 1.2;
const BM25_B: f32 = 0.75;
/// In columns. It is a constant, so that filters do not reorder the remaining matches.
const AVERAGE_TURN_WIDTH: f32 = 160.0;
/// The score multiplier for a turn that contains the terms as a phrase.
const PHRASE_BOOST: f32 = 1.5;

/// Search terms. Matching ignores case, diacritics, character width, English inflection and the Chinese script variant.
#[derive(Debug)]
pub struct SearchQuery {
    terms: Vec<Term>,
    /// All the terms as one phrase, if there are several.
    phrase: Option<Term>,
}

impl SearchQuery {
    /// `None` if `input` is blank.
    pub fn new(input: &str) -> Option<Self> {
        let input = text::sanitize_line(&Self::normalize_text(input));
        let terms = parse_terms(&input);
        let phrase = Term::new(trim_punctuation(&input), TermKind::WholeQuery).filter(|_| terms.len() > 1);
        (!terms.is_empty()).then_some(Self { terms, phrase })
    }

    /// Converts `text` to Unicode NFC, which [`SearchQuery::find_matches`] requires.
    pub fn normalize_text(text: &str) -> Cow<'_, str> {
        if text.is_ascii() || is_nfc(text) { text.into() } else { text.nfc().collect::<String>().into() }
    }

    /// The `turns` that contain every term, by descending score and then newest first.
    pub fn rank_matching_turns<'a>(&self, turns: &'a [Turn]) -> Vec<&'a Turn> {
        let mut hits: Vec<_> =
            turns.par_iter().rev().filter_map(|turn| Some((self.score_text(&turn.text)?, turn))).collect();
        hits.sort_by(|a, b| b.0.total_cmp(&a.0));
        hits.into_iter().map(|(_, turn)| turn).collect()
    }

    fn score_text(&self, text: &str) -> Option<f32> {
        let text = Self::normalize_text(text);
        let folded_text = fold_search_text(&text);
        if !self.terms.iter().all(|term| term.may_match(&folded_text)) {
            return None;
        }
        let length = 1.0 - BM25_B + BM25_B * text::display_width(&text) as f32 / AVERAGE_TURN_WIDTH;
        let (text, mut score) = (TokenizedText::new(&text), 0.0);
        for term in &self.terms {
            let frequency = term.find_matches(&text).iter().map(|hit| hit.weight).reduce(|a, b| a + b)?;
            score += frequency / (frequency + BM25_K1 * length);
        }
        let has_phrase = self.phrase.as_ref().is_some_and(|phrase| !phrase.find_matches(&text).is_empty());
        Some(if has_phrase { score * PHRASE_BOOST } else { score })
    }

    /// The sorted, disjoint byte ranges of `text` that match, each with the index of its term.
    pub fn find_matches(&self, text: &str) -> Vec<(Range<usize>, usize)> {
        let (text, mut matches) = (TokenizedText::new(text), Vec::new());
        for (term_index, term) in self.terms.iter().enumerate() {
            matches.extend(
                term.find_matches(&text).iter().map(|hit| (text.to_source_range(&hit.range), term_index)),
            );
        }
        matches.sort_by_key(|(range, _)| range.start);
        matches.dedup_by(|(next, _), (kept, _)| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        matches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_matched_texts(input: &str, text: &str) -> Vec<String> {
        let (query, text) = (SearchQuery::new(input).unwrap(), SearchQuery::normalize_text(text));
        query.find_matches(&text).into_iter().map(|(range, _)| text[range].to_owned()).collect()
    }

    #[test]
    fn terms_match_across_case_width_and_script() {
        assert_eq!(find_matched_texts("迁移 PNPM", "先跑ｐｎｐｍ再做資料庫遷移"), ["ｐｎｐｍ", "遷移"]);
        assert_eq!(find_matched_texts("遷移\u{3000}ｄｂ", "İ don’t 迁移 the DB"), ["迁移", "DB"]);
        assert_eq!(find_matched_texts("café don't", "Don’t use the Cafe\u{301} theme"), ["Don’t", "Café"]);
        assert_eq!(find_matched_texts("test testing c++", "Testing C++20"), ["Testing", "C++"]);
    }

    #[test]
    fn match_starts_at_word_boundary() {
        assert_eq!(
            find_matched_texts("npm effect test", "pnpm, the latest useEffect, run_tests"),
            ["Effect", "test"]
        );
    }
}
