//! Splits a sentence into hashed tokens: words, CJK characters and clause punctuation.

use std::ops::Range;

use super::unicode::{fold_char, is_cjk, is_unspaced_script};

/// Maximum bytes searched for a closing quotation mark.
const MAX_QUOTATION_BYTES: usize = 160;

/// The lexical class of a token. Discriminants are hashed into the weight keys, so the order is data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TokenKind {
    Word,
    /// A capitalized word.
    Name,
    /// An all-uppercase word.
    Capitals,
    /// One CJK character.
    Character,
    Number,
    /// An identifier, or a code span.
    Code,
    Path,
    Url,
    Quotation,
    /// A comma, a dash, a bracket, or the end of the sentence.
    Pause,
    Colon,
    QuestionMark,
    ExclamationMark,
}

impl TokenKind {
    pub(crate) fn is_pause(self) -> bool {
        matches!(self, Self::Pause | Self::Colon | Self::QuestionMark | Self::ExclamationMark)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Token {
    /// Hash of the folded text. Punctuation, numbers, paths, URLs and quotations have one hash per class.
    pub hash: u32,
    /// Hash of the first `STEM_LENGTH` characters, which inflected forms share.
    pub stem: u32,
    pub kind: TokenKind,
    pub span: Range<usize>,
}

impl Token {
    fn new(hash: u32, kind: TokenKind, span: Range<usize>) -> Self {
        Self { hash, stem: hash, kind, span }
    }

    /// Creates a token whose hash depends only on `kind`.
    fn from_kind(kind: TokenKind, span: Range<usize>) -> Self {
        let hashed_kind = if kind.is_pause() { TokenKind::Pause } else { kind };
        Self::new(combine_hashes(SEED, hashed_kind as u32), kind, span)
    }
}

const STEM_LENGTH: usize = 4;
const SEED: u32 = 0x811c_9dc5;

/// Combines two hashes. Weight files depend on this function.
pub(crate) const fn combine_hashes(state: u32, next: u32) -> u32 {
    (state.rotate_left(13) ^ next).wrapping_mul(0x9e37_79b1)
}

/// Hashes a string at compile time. For a lowercase ASCII word it equals the token's hash.
pub(crate) const fn hash_str(name: &str) -> u32 {
    let (mut hash, mut offset) = (SEED, 0);
    while offset < name.len() {
        hash = combine_hashes(hash, name.as_bytes()[offset] as u32);
        offset += 1;
    }
    hash
}

/// Returns the byte length of the quotation or code span at the start of `text`, including delimiters.
pub(crate) fn get_quoted_span_length(text: &str) -> Option<usize> {
    let opener = text.chars().next()?;
    let closer = match opener {
        '"' | '`' => opener,
        '“' => '”',
        '「' => '」',
        '『' => '』',
        _ => return None,
    };
    let inside = text.trim_start_matches(opener);
    let end = inside[..inside.floor_char_boundary(MAX_QUOTATION_BYTES)].find(closer)?;
    let opener_bytes = text.len() - inside.len();
    let closers = inside[end..]
        .chars()
        .take(opener_bytes / opener.len_utf8())
        .take_while(|&character| character == closer);
    Some(opener_bytes + end + closers.map(char::len_utf8).sum::<usize>())
}

/// Appends the tokens of `text[sentence]`, ending with a punctuation token.
pub(crate) fn tokenize_sentence(text: &str, sentence: Range<usize>, tokens: &mut Vec<Token>) {
    let (first, end) = (tokens.len(), sentence.end);
    tokenize(text, sentence, tokens);
    if !tokens[first..].last().is_some_and(|last| last.kind.is_pause()) {
        tokens.push(Token::from_kind(TokenKind::Pause, end..end));
    }
}

/// Appends the tokens of `text[span]`. Consecutive punctuation is merged into one token.
pub(crate) fn tokenize(text: &str, span: Range<usize>, tokens: &mut Vec<Token>) {
    let (text, first) = (&text[..span.end], tokens.len());
    let mut offset = span.start;
    while let Some(original) = text[offset..].chars().next() {
        if let Some(token) = parse_ascii_word(text.as_bytes(), offset) {
            offset = token.span.end + usize::from(text.as_bytes().get(token.span.end) == Some(&b' '));
            tokens.push(token);
            continue;
        }
        let character = fold_char(original);
        let end = offset + original.len_utf8();
        let token = if is_cjk(character) {
            Token::new(combine_hashes(SEED, character as u32), TokenKind::Character, offset..end)
        } else if is_word_character(character) {
            parse_word(text, offset)
        } else if let Some(length) = get_quoted_span_length(&text[offset..]) {
            Token::from_kind(
                if character == '`' { TokenKind::Code } else { TokenKind::Quotation },
                offset..offset + length,
            )
        } else if let Some(kind) = classify_punctuation(character, &text[..offset], &text[end..]) {
            Token::from_kind(kind, offset..end)
        } else {
            // Skip the whole run, so that repeated unmatched quotation marks are not searched quadratically.
            offset = text.len() - text[end..].trim_start_matches(original).len();
            continue;
        };
        offset = token.span.end;
        match tokens[first..].last_mut() {
            Some(last) if token.kind.is_pause() && last.kind.is_pause() => {
                if token.kind != TokenKind::Pause && last.kind != TokenKind::QuestionMark {
                    last.kind = token.kind;
                }
                last.span.end = offset;
            }
            _ => tokens.push(token),
        }
    }
}

fn is_word_character(folded: char) -> bool {
    folded.is_ascii_alphanumeric() || (!folded.is_ascii() && !is_cjk(folded) && folded.is_alphanumeric())
}

fn classify_punctuation(character: char, before: &str, after: &str) -> Option<TokenKind> {
    let is_pause = match character {
        '?' => return Some(TokenKind::QuestionMark),
        '!' => return Some(TokenKind::ExclamationMark),
        ':' => return Some(TokenKind::Colon),
        ',' | ';' | '(' | ')' | '。' | '、' | '—' | '–' | '…' => true,
        '.' => !after.starts_with(|next: char| next.is_ascii_alphanumeric()),
        '-' => before.ends_with([' ', '-']) && after.starts_with(' '),
        // Chinese chat text often uses a space as a comma.
        ' ' => after.starts_with(is_unspaced_script) && before.ends_with(is_cjk),
        _ => false,
    };
    is_pause.then_some(TokenKind::Pause)
}

/// Fast path of [`parse_word`] for ASCII letters, lower case after the first, followed by a space or a comma.
#[inline]
fn parse_ascii_word(bytes: &[u8], start: usize) -> Option<Token> {
    let first = *bytes.get(start).filter(|first| first.is_ascii_alphabetic())?;
    let mut hash = combine_hashes(SEED, first.to_ascii_lowercase().into());
    let (mut stem, mut end) = (hash, start + 1);
    while let Some(&byte) = bytes.get(end).filter(|byte| byte.is_ascii_lowercase()) {
        hash = combine_hashes(hash, byte.into());
        end += 1;
        stem = if end - start <= STEM_LENGTH { hash } else { stem };
    }
    let kind = if first.is_ascii_uppercase() { TokenKind::Name } else { TokenKind::Word };
    matches!(bytes.get(end), None | Some(b' ' | b',')).then_some(Token { hash, stem, kind, span: start..end })
}

/// Parses the word, identifier, path or URL at byte offset `start`.
fn parse_word(text: &str, start: usize) -> Token {
    let (mut hash, mut length, mut capitals) = (SEED, 0, 0);
    let (mut stem, mut end) = (SEED, start);
    let mut joined = None;
    let mut rest = text[start..].chars();
    while let Some(original) = rest.next() {
        let character = fold_char(original);
        if is_word_character(character) {
            length += 1;
            capitals += usize::from(character != original);
        } else if character == ':' && rest.as_str().starts_with("//") {
            let is_outside =
                |character: char| !character.is_ascii_graphic() || matches!(character, ')' | '"' | ',');
            end = rest
                .as_str()
                .find(is_outside)
                .map_or(text.len(), |offset| text.len() - rest.as_str().len() + offset);
            return Token::from_kind(TokenKind::Url, start..end);
        } else if !matches!(character, '\'' | '_' | '.' | '/' | '\\')
            || !rest.clone().next().is_some_and(|next| is_word_character(fold_char(next)))
        {
            break;
        } else if character == '\'' {
            // Skip the apostrophe, so that "don't" and "dont" hash equally.
            continue;
        } else if joined != Some('/') {
            joined = Some(if character == '\\' { '/' } else { character });
        }
        hash = combine_hashes(hash, character as u32);
        stem = if length <= STEM_LENGTH { hash } else { stem };
        end = text.len() - rest.as_str().len();
    }
    let lexeme = &text[start..end];
    let kind = match joined {
        _ if lexeme.starts_with(char::is_numeric) => return Token::from_kind(TokenKind::Number, start..end),
        Some('/' | '.') if is_host_name(lexeme) => return Token::from_kind(TokenKind::Url, start..end),
        Some('/') if lexeme.split('/').count() == 2 && !lexeme.contains(['.', '_']) => TokenKind::Code,
        Some('/') => return Token::from_kind(TokenKind::Path, start..end),
        Some(_) => TokenKind::Code,
        None if capitals == 0 => TokenKind::Word,
        None if capitals == length && length > 1 => TokenKind::Capitals,
        None if lexeme.starts_with(char::is_uppercase) => TokenKind::Name,
        None => TokenKind::Code,
    };
    Token { hash, stem, kind, span: start..end }
}

/// Whether `lexeme` is a URL without a scheme, such as `grafana.internal/d/api`.
fn is_host_name(lexeme: &str) -> bool {
    const TOP_LEVEL_DOMAINS: &[&str] =
        &["com", "org", "net", "io", "dev", "internal", "corp", "example", "so", "tw", "jp", "cn"];
    let host = lexeme.split('/').next().unwrap_or(lexeme);
    host.rsplit_once('.').is_some_and(|(name, ending)| name != "env" && TOP_LEVEL_DOMAINS.contains(&ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect_tokens(text: &str) -> Vec<Token> {
        let mut tokens = Vec::new();
        tokenize(text, 0..text.len(), &mut tokens);
        tokens
    }

    fn collect_hashes(text: &str) -> Vec<u32> {
        collect_tokens(text).iter().map(|token| token.hash).collect()
    }

    #[test]
    fn case_width_and_script_variants_hash_equally() {
        assert_eq!(collect_hashes("Don’t ＰＵＳＨ，記得 3"), collect_hashes("dont push, 记得 42"));
        assert_eq!(collect_hashes("pnpm"), [hash_str("pnpm")]);
        assert_ne!(collect_hashes("pnpm"), collect_hashes("npm"));
    }

    #[test]
    fn ascii_fast_path_matches_general_parser() {
        for text in ["a b", "I am", "Rust, then", "commits", "tab "] {
            assert_eq!(parse_ascii_word(text.as_bytes(), 0), Some(parse_word(text, 0)), "{text}");
        }
    }

    #[test]
    fn token_kinds_are_classified() {
        use TokenKind::*;
        let text = "Ask NOW: src/a.rs my_var `x y` \"never\" https://a.example/b wiki.corp/x 用uv 2?!";
        let kinds: Vec<_> = collect_tokens(text).iter().map(|token| token.kind).collect();
        let expected = [
            Name,
            Capitals,
            Colon,
            Path,
            Code,
            Code,
            Quotation,
            Url,
            Url,
            Character,
            Word,
            Number,
            QuestionMark,
        ];
        assert_eq!(kinds, expected);
    }

    #[test]
    fn space_between_chinese_characters_is_clause_boundary() {
        assert_eq!(collect_hashes("不對 重來"), collect_hashes("不對，重來"));
        assert_eq!(collect_hashes("用 uv 裝"), collect_hashes("用uv裝"));
    }
}
