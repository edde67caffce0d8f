//! The tokenizer of both search queries and turns.

use std::ops::Range;

use memglean_core::text::{fold_char, is_cjk};
use unicode_normalization::char::decompose_compatible;

/// A text in folded form, with its tokens.
pub(super) struct TokenizedText {
    pub folded: String,
    /// Byte ranges of `folded`: a word, a part of an identifier, a number, or one character of an unspaced script.
    pub tokens: Vec<Range<usize>>,
    /// The offset in the source text of each byte of `folded`, and of its end.
    source_offsets: Vec<usize>,
}

impl TokenizedText {
    pub fn new(text: &str) -> Self {
        let (mut folded, mut tokens) = (String::with_capacity(text.len()), Vec::<Range<usize>>::new());
        let (mut source_offsets, mut previous) = (Vec::with_capacity(text.len() + 1), ' ');
        for (offset, character) in text.char_indices().filter(|&(_, character)| !is_diacritic(character)) {
            let start = folded.len();
            push_folded_char(&mut folded, character);
            source_offsets.resize(folded.len(), offset);
            if is_token_char(character) {
                let rest = &text[offset + character.len_utf8()..];
                match tokens.last_mut() {
                    Some(token) if !is_token_boundary(previous, character, rest) => token.end = folded.len(),
                    _ => tokens.push(start..folded.len()),
                }
            }
            previous = character;
        }
        source_offsets.push(text.len());
        Self { folded, tokens, source_offsets }
    }

    /// Converts `range` of `folded` to a range of the source text that covers whole characters.
    pub fn to_source_range(&self, range: &Range<usize>) -> Range<usize> {
        let last_start = self.source_offsets[range.end - 1];
        let end = self.source_offsets[range.end..].iter().copied().find(|&offset| offset > last_start);
        self.source_offsets[range.start]..end.unwrap_or(last_start)
    }
}

/// Returns what [`TokenizedText::folded`] is for `text`, without the cost of tokenizing.
pub(super) fn fold_search_text(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    text.chars().for_each(|character| push_folded_char(&mut folded, character));
    folded
}

/// Appends the result of [`fold_char`], without diacritics and with ligatures expanded.
fn push_folded_char(folded: &mut String, character: char) {
    if character.is_ascii() || is_unspaced(character) {
        return folded.push(fold_char(character));
    }
    let mut push_part = |part: char| match fold_char(part) {
        // These letters have no Unicode decomposition.
        'ß' => folded.push_str("ss"),
        'æ' => folded.push_str("ae"),
        'œ' => folded.push_str("oe"),
        'ø' => folded.push('o'),
        'ł' => folded.push('l'),
        'đ' => folded.push('d'),
        'ı' => folded.push('i'),
        'ς' => folded.push('σ'),
        part if is_diacritic(part) => {}
        part => folded.push(part),
    };
    if character.is_alphabetic() { decompose_compatible(character, push_part) } else { push_part(character) }
}

/// Whether `character` is a combining accent, or an optional Hebrew or Arabic vowel mark.
fn is_diacritic(character: char) -> bool {
    matches!(character, '\u{300}'..='\u{36f}' | '\u{5b0}'..='\u{5bd}' | '\u{64b}'..='\u{652}')
}

/// Whether a word can start anywhere in the script of `character`: CJK, Thai, Lao, Burmese or Khmer.
pub(super) fn is_unspaced(character: char) -> bool {
    is_cjk(character)
        || matches!(character, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}')
}

pub(super) fn is_token_char(character: char) -> bool {
    character.is_alphanumeric() || is_unspaced(character)
}

/// Whether a token starts at `current`, which follows `previous` and precedes `rest`.
fn is_token_boundary(previous: char, current: char, rest: &str) -> bool {
    // Two lowercase letters are required, so that `JSONDecoder` is split and `URLs` is not.
    let starts_capitalized_word = || rest.chars().take(2).filter(|next| next.is_lowercase()).count() == 2;
    !previous.is_alphanumeric()
        || is_unspaced(previous)
        || is_unspaced(current)
        || previous.is_numeric() != current.is_numeric()
        || current.is_uppercase() && (previous.is_lowercase() || starts_capitalized_word())
}
