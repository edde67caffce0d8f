//! Splits a rule into paragraphs and tokens. Unlike the ranker's tokenizer, it keeps flags, paths and globs intact.

use memglean_core::text::{find_code_spans, fold_char, get_list_marker_length};

use crate::memory::has_why_or_how_label;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// A run of ASCII characters, or one other character.
    Word,
    /// The content of a code span.
    Code,
    ClauseEnd,
    SentenceEnd,
}

#[derive(Debug, Clone)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    /// `text` in lowercase and Simplified Chinese, without apostrophes.
    pub key: String,
}

impl<'a> Token<'a> {
    fn new(kind: TokenKind, text: &'a str) -> Self {
        Self { kind, text, key: text.chars().map(fold_char).filter(|&character| character != '\'').collect() }
    }

    pub fn is_boundary(&self) -> bool {
        matches!(self.kind, TokenKind::ClauseEnd | TokenKind::SentenceEnd)
    }

    pub fn is_sentence_end(&self) -> bool {
        self.kind == TokenKind::SentenceEnd
    }

    pub fn is_ascii_word(&self) -> bool {
        self.kind == TokenKind::Word && self.text.is_ascii()
    }
}

/// Whether `tokens` is empty or starts with punctuation.
pub fn is_at_boundary(tokens: &[Token]) -> bool {
    tokens.first().is_none_or(Token::is_boundary)
}

/// The tokens before the first punctuation.
pub fn get_first_clause<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    tokens.split(Token::is_boundary).next().unwrap_or_default()
}

/// The tokens after the last punctuation.
pub fn get_last_clause<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    tokens.rsplit(Token::is_boundary).next().unwrap_or_default()
}

/// Tokenizes the first line of `text` as one paragraph, and the rest as Markdown paragraphs and list items.
pub fn tokenize_paragraphs(text: &str) -> Vec<Vec<Token<'_>>> {
    let (mut paragraphs, mut is_continuation) = (Vec::<Vec<Token>>::new(), false);
    for (index, line) in text.lines().map(str::trim).enumerate() {
        let content = &line[get_list_marker_length(line)..];
        match paragraphs.last_mut() {
            _ if line.is_empty() => {}
            Some(last) if is_continuation && content == line && !has_why_or_how_label(line) => {
                last.extend(tokenize(line));
            }
            _ => paragraphs.push(tokenize(content)),
        }
        is_continuation = index > 0 && !line.is_empty();
    }
    paragraphs
}

pub fn tokenize(text: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut offset) = (Vec::new(), 0);
    for span in find_code_spans(text) {
        push_prose(&text[offset..span.start], &mut tokens);
        tokens.push(Token::new(TokenKind::Code, text[span.clone()].trim_matches('`').trim()));
        offset = span.end;
    }
    push_prose(&text[offset..], &mut tokens);
    tokens
}

fn push_prose<'a>(mut text: &'a str, tokens: &mut Vec<Token<'a>>) {
    let is_word_part = |character: char| {
        character == '’' || character.is_ascii_graphic() && !matches!(character, ',' | ';' | ')' | '"')
    };
    let mut follows_space = false;
    while let Some(first) = text.chars().next() {
        let is_word = is_word_part(first) && first != '(';
        let length = if is_word { text.find(|next| !is_word_part(next)) } else { Some(first.len_utf8()) };
        let (head, tail) = text.split_at(length.unwrap_or(text.len()));
        match fold_char(first) {
            // The argument of `git add .`
            '.' if head == "." && follows_space => tokens.push(Token::new(TokenKind::Word, head)),
            _ if is_word => push_word(head, tokens),
            ',' | ':' | '(' | ')' | '—' | '–' => tokens.push(Token::new(TokenKind::ClauseEnd, head)),
            ';' | '.' | '。' | '!' => tokens.push(Token::new(TokenKind::SentenceEnd, head)),
            '"' | '“' | '”' | '\'' | '「' | '」' | '『' | '』' => {}
            character if character.is_whitespace() => {}
            _ => tokens.push(Token::new(TokenKind::Word, head)),
        }
        (text, follows_space) = (tail, first.is_whitespace());
    }
}

/// Pushes `text` without its emphasis markers and quotes, and then its final punctuation.
fn push_word<'a>(text: &'a str, tokens: &mut Vec<Token<'a>>) {
    let strip_emphasis = |text: &'a str| text.strip_suffix("**").filter(|rest| !rest.ends_with('/'));
    let text = text.strip_prefix("**").filter(|rest| !rest.starts_with('/')).unwrap_or(text);
    let text = strip_emphasis(text).unwrap_or(text);
    let (word, punctuation) = text.split_at(text.trim_end_matches(['.', ':', '!']).len());
    match strip_emphasis(word).unwrap_or(word).trim_matches(['\'', '’']) {
        "" if punctuation == ".." => tokens.push(Token::new(TokenKind::Word, ".")),
        "" => {}
        "-" => tokens.push(Token::new(TokenKind::ClauseEnd, "-")),
        word => tokens.push(Token::new(TokenKind::Word, word)),
    }
    match punctuation {
        "" => {}
        ":" => tokens.push(Token::new(TokenKind::ClauseEnd, punctuation)),
        _ => tokens.push(Token::new(TokenKind::SentenceEnd, punctuation)),
    }
}
