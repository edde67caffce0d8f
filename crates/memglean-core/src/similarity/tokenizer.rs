//! Splits text in any script into tokens with grammatical roles, and resolves multi-word constructions.

use std::cell::LazyCell;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::lexicon::{LEXICON, PhraseRole, TokenRole, WordClass};
use crate::lexicon::{list_section_entries, phrases};
use crate::text::{fold_text, is_cjk, is_kana, is_unspaced_script};

/// Weight of one word. A single Han character outside the lexicon has weight 1.
pub const WORD_WEIGHT: u32 = 2;
/// Minimum letter count of a function word that counts twice in [`is_supported_language`].
const MIN_LONG_WORD_LENGTH: usize = 5;
/// Characters beyond this count are ignored.
const MAX_CHARACTER_COUNT: usize = 1200;

static LOANWORDS: LazyLock<Vec<&str>> = LazyLock::new(|| list_section_entries("loanword").collect());

#[derive(Debug, Clone, Copy)]
pub struct Token {
    pub role: TokenRole,
    pub weight: u32,
    pub shape: TokenShape,
    /// Capped at [`MIN_LONG_WORD_LENGTH`]. Zero for punctuation and loanwords, which do not identify a language.
    letter_count: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TokenShape {
    Plain,
    Number,
    /// A path, a flag, a version or a name from code.
    Identifier,
}

/// Whether `tokens` has enough known function words to be in a language of the lexicon. Languages share short words
/// such as "in" and "no", so one must have three or more letters.
pub fn is_supported_language(tokens: &[Token]) -> bool {
    const WORDS_PER_FUNCTION_WORD: usize = 4;
    let known =
        || tokens.iter().filter(|token| token.letter_count > 0 && !matches!(token.role, TokenRole::Word(_)));
    let words =
        tokens.iter().filter(|token| token.letter_count > 0 && token.shape == TokenShape::Plain).count();
    let function_word_score =
        known().count() + known().filter(|token| token.letter_count >= MIN_LONG_WORD_LENGTH).count();
    known().any(|token| token.letter_count > 2) && function_word_score * WORDS_PER_FUNCTION_WORD >= words
}

fn is_katakana(character: char) -> bool {
    is_kana(character) && character >= 'ァ'
}

pub fn tokenize_statement(text: &str) -> Vec<Token> {
    let mut tokens = Vec::with_capacity(text.len().min(MAX_CHARACTER_COUNT) / 3 + 1);
    visit_words(text, |_, token| tokens.extend(token));
    tokens
}

/// Calls `visit` with each folded word, space and punctuation mark of `text`, and with its token if it has one.
pub fn visit_words(text: &str, mut visit: impl FnMut(&str, Option<Token>)) {
    let cutoff =
        (text.len() > MAX_CHARACTER_COUNT).then(|| text.char_indices().nth(MAX_CHARACTER_COUNT)).flatten();
    let folded = fold_text(cutoff.map_or(text, |(end, _)| &text[..end]));
    let is_japanese = LazyCell::new(|| folded.contains(is_kana));
    let (mut rest, mut after_cjk) = (folded.as_str(), false);
    while let Some(letter) = rest.chars().next() {
        let (length, token) = if is_cjk(letter) {
            parse_cjk_word(rest, letter)
        } else if letter.is_alphanumeric() {
            parse_spaced_word(rest, folded[..folded.len() - rest.len()].ends_with('`'))
        } else {
            // Chinese is often typed with a space for a comma.
            let separates_cjk = letter == ' ' && after_cjk && rest[1..].starts_with(is_cjk);
            let role = match letter {
                ',' => Some(TokenRole::Comma),
                ':' => Some(TokenRole::Colon),
                '.' | ';' | '|' | '!' | '?' | '。' | '\n' | '(' | ')' | '—' | '–' => {
                    Some(TokenRole::Break)
                }
                '、' if *is_japanese => Some(TokenRole::Comma),
                '、' | '&' => Some(TokenRole::And),
                '→' | '⇒' => Some(TokenRole::Opens(PhraseRole::To)),
                '-' | '=' if rest[1..].starts_with('>') => Some(TokenRole::Opens(PhraseRole::To)),
                '-' if rest.starts_with("- ") => Some(TokenRole::Break),
                _ => separates_cjk.then_some(TokenRole::Break),
            };
            // A leading dot, as in `.env`, does not end a sentence.
            let starts_word =
                letter == '.' && rest[1..].starts_with(|character: char| character.is_ascii_alphabetic());
            (letter.len_utf8(), role.filter(|_| !starts_word).map(create_plain_token))
        };
        let (word, after) = rest.split_at(length);
        let token = token.map(|token| {
            let is_loanword = token.role == TokenRole::Filler && LOANWORDS.contains(&word);
            let letter_count = word
                .chars()
                .filter(|&character| is_cjk(character) || character.is_alphanumeric())
                .take(MIN_LONG_WORD_LENGTH);
            let letter_count = if is_loanword { 0 } else { letter_count.count() };
            Token { role: disambiguate_role(token.role, word, after), letter_count, ..token }
        });
        visit(word, token);
        (rest, after_cjk) = (after, is_unspaced_script(letter));
    }
}

/// Returns the `role` of `word`, corrected for the text `after` it.
fn disambiguate_role(role: TokenRole, word: &str, after: &str) -> TokenRole {
    match role {
        // "Never:" introduces prohibitions, but "No:" and "stop and ask" do not.
        TokenRole::Not if after.starts_with(':') && phrases!("interjection").matches_exactly(word) => {
            TokenRole::Filler
        }
        TokenRole::Not if word == "stop" && after.starts_with(" and ") => TokenRole::Filler,
        TokenRole::Any if after.trim_start().starts_with(is_cjk) => {
            TokenRole::Word(LEXICON.get_concept_id(word))
        }
        _ => role,
    }
}

fn create_plain_token(role: TokenRole) -> Token {
    Token { role, weight: WORD_WEIGHT, shape: TokenShape::Plain, letter_count: 0 }
}

fn parse_cjk_word(text: &str, first: char) -> (usize, Option<Token>) {
    let letter = &text[..first.len_utf8()];
    // After hiragana, the long-vowel mark does not start a katakana word.
    if is_katakana(first) && first != 'ー' {
        let word = &text[..text.find(|character| !is_katakana(character)).unwrap_or(text.len())];
        return (word.len(), Some(create_plain_token(LEXICON.get_role(word))));
    }
    let mut longest = None;
    for end in text.char_indices().map(|(offset, character)| offset + character.len_utf8()) {
        let entry = LEXICON.get_entry(&text[..end]);
        longest = entry.role.map(|role| (end, Some(create_plain_token(role)))).or(longest);
        if !entry.is_prefix {
            break;
        }
    }
    // Hiragana outside the lexicon is inflection, and yields no token.
    let lone = || Token { weight: 1, ..create_plain_token(TokenRole::Word(LEXICON.get_concept_id(letter))) };
    longest.unwrap_or_else(|| (letter.len(), (!is_kana(first)).then(lone)))
}

fn parse_spaced_word(text: &str, is_code: bool) -> (usize, Option<Token>) {
    let word = take_leading_word(text);
    let entry = LEXICON.get_entry(word);
    if entry.is_prefix
        && let Some(next) = text[word.len()..].strip_prefix(' ').map(take_leading_word)
        && let Some(role) = LEXICON.get_entry(&[word, "_", next].concat()).role
    {
        return (word.len() + 1 + next.len(), Some(create_plain_token(role)));
    }
    if word.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return (word.len(), Some(create_plain_token(LEXICON.resolve_role(word, entry))));
    }
    // "force-push" and "4-space" are two words each, but "zh-tw" and "eu-west-1" are single names.
    let is_compound = |(_, rest): &(&str, &str)| {
        rest.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-') && entry.role.is_none()
    };
    let word = match word.split_once('-').filter(is_compound) {
        // The "no" in `--no-verify` is not a negation.
        Some(("no", _)) => return (2, None),
        Some(_) if is_code => {
            return (
                word.len(),
                Some(Token { shape: TokenShape::Identifier, ..create_plain_token(LEXICON.get_role(word)) }),
            );
        }
        Some((first, _)) => first,
        None => word,
    };
    let digits = ["st", "nd", "rd", "th"]
        .iter()
        .find_map(|suffix| word.strip_suffix(suffix))
        .filter(|number| number.parse::<u8>().is_ok());
    let shape = if digits.unwrap_or(word).bytes().all(|byte| byte.is_ascii_digit() || b".-/".contains(&byte))
    {
        TokenShape::Number
    } else if word.bytes().any(|byte| byte.is_ascii_digit() || b"_./@".contains(&byte)) {
        TokenShape::Identifier
    } else {
        TokenShape::Plain
    };
    (word.len(), Some(Token { shape, ..create_plain_token(LEXICON.get_role(word)) }))
}

/// Returns the leading letters and digits of `text`, including the punctuation inside names and paths.
fn take_leading_word(text: &str) -> &str {
    let belongs = |character: char| match character {
        'a'..='z' | '\'' | '_' | '.' | '/' | '-' | '@' | '+' | '#' => true,
        _ => !is_cjk(character) && character.is_alphanumeric(),
    };
    let run = &text[..text.find(|character| !belongs(character)).unwrap_or(text.len())];
    run.trim_end_matches(['\'', '_', '.', '/', '-', '@'])
}

static REPLACE_ROLE: LazyLock<TokenRole> = LazyLock::new(|| LEXICON.get_role("replace"));

pub fn resolve_idioms(tokens: &mut [Token]) {
    for clause in
        tokens.split_mut(|token| matches!(token.role, TokenRole::Break | TokenRole::Colon | TokenRole::Comma))
    {
        cancel_double_negations(clause);
        if !clause.iter().any(|token| matches!(token.role, TokenRole::Not | TokenRole::PostfixNot)) {
            mark_replace_with_roles(clause);
            mark_from_to_change_roles(clause);
        }
    }
}

/// Removes both negations of a pair: "never skip the tests" affirms the tests.
fn cancel_double_negations(clause: &mut [Token]) {
    for index in 0..clause.len() {
        if clause[index].role != TokenRole::Omit {
            continue;
        }
        let is_significant =
            |index: &usize| !matches!(clause[*index].role, TokenRole::Filler | TokenRole::Opens(_));
        let before = (0..index).rfind(is_significant).filter(|&index| clause[index].role == TokenRole::Not);
        let after = (index + 1..clause.len())
            .find(is_significant)
            .filter(|&index| clause[index].role == TokenRole::PostfixNot);
        if let Some(negation) = before.or(after) {
            (clause[index].role, clause[negation].role) = (TokenRole::Filler, TokenRole::Filler);
        }
    }
}

/// Marks X as prohibited and Y as new in "replace X with Y".
fn mark_replace_with_roles(clause: &mut [Token]) {
    if let Some(verb) = find_token_index_by_role(clause, 0, |role| role == *REPLACE_ROLE)
        && let Some(with) =
            find_token_index_by_role(clause, verb + 2, |role| role == TokenRole::Opens(PhraseRole::Location))
    {
        (clause[verb].role, clause[with].role) = (TokenRole::Contrast, TokenRole::Opens(PhraseRole::New));
    }
}

/// Marks X as prohibited, Y as new and the verb as filler in "we moved from X to Y", 從 X 改成 Y and XからYに移行.
fn mark_from_to_change_roles(clause: &mut [Token]) {
    let verb = find_token_index_by_role(
        clause,
        0,
        |role| matches!(role, TokenRole::Word(word) if LEXICON.has_class(WordClass::Change, word)),
    );
    if verb.is_none()
        && find_token_index_by_role(clause, 0, |role| role == TokenRole::Opens(PhraseRole::New)).is_none()
    {
        return;
    }
    let from = find_token_index_by_role(clause, 0, |role| {
        matches!(role, TokenRole::Opens(PhraseRole::From) | TokenRole::Closes(PhraseRole::From))
    });
    // In "remember to change the version", "to" precedes the verb and introduces no new value.
    let start = from.or(verb).unwrap_or(0);
    let to = find_token_index_by_role(clause, start, |role| {
        matches!(role, TokenRole::Opens(PhraseRole::To | PhraseRole::New))
    })
    .or_else(|| {
        find_token_index_by_role(&clause[..verb.unwrap_or(0)], 0, |role| {
            role == TokenRole::Closes(PhraseRole::To)
        })
    });
    // "We moved from Heroku" rejects Heroku, but "edit the copy from legal" rejects nothing.
    let from = from.filter(|&index| to.is_some() || verb.is_some_and(|verb| verb.abs_diff(index) == 1));
    if let Some(from) = from.map(|index| &mut clause[index].role) {
        *from = if *from == TokenRole::Opens(PhraseRole::From) {
            TokenRole::Contrast
        } else {
            TokenRole::PostfixContrast
        };
    }
    if let Some(to) = to.map(|index| &mut clause[index].role) {
        *to = if *to == TokenRole::Closes(PhraseRole::To) {
            TokenRole::Closes(PhraseRole::New)
        } else {
            TokenRole::Opens(PhraseRole::New)
        };
    }
    if let Some(verb) = verb.filter(|_| from.is_some() || to.is_some()) {
        clause[verb].role = TokenRole::Filler;
    }
}

fn find_token_index_by_role(
    clause: &[Token],
    from: usize,
    predicate: impl Fn(TokenRole) -> bool,
) -> Option<usize> {
    (from..clause.len()).find(|&index| predicate(clause[index].role))
}
