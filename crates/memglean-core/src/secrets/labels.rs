//! Values that a label identifies as secret: assignments, headers, flags, prose and table columns.

use std::ops::Range;

use super::Secret;
use super::search::{is_in_word_list, slice_after, slice_before, take_prefix, take_suffix};
use super::shape::{TokenShape, classify_token_shape, is_known_word};
use super::value::{
    LabelledValue, has_random_substring, is_code_expression, is_path_or_url, is_placeholder,
    is_relative_path, is_technical_name, is_uuid_or_hash, is_value_char, is_word_sequence, split_words,
};

const MAX_NAME_LENGTH: usize = 64;
const ENVIRONMENT_SUFFIXES: &str = "prod production dev staging test local live old new base value";

/// The class of a label, which determines the values that it accepts.
#[derive(Clone, Copy, PartialEq)]
enum CredentialLabelKind {
    /// User-chosen, so any word is a possible value.
    Password,
    /// Almost always names a credential: `api_key`, `client_secret`.
    Credential,
    /// Also names other things, whose values are words: `token`.
    Token,
    /// Mostly names other things: `key`, `token_id`.
    Ambiguous,
    Cookie,
}

const LATIN_STEMS: &[&str] =
    &["pass", "pwd", "secret", "token", "key", "credential", "auth", "bearer", "cookie", "salt"];
pub(super) const CJK_PASSWORDS: &[&str] = &[
    "密碼",
    "密码",
    "口令",
    "通行碼",
    "通行码",
    "密語",
    "パスフレーズ",
    "パスコード",
    "合言葉",
    "パスワード",
    "暗証番号",
    "비밀번호",
    "ｐａｓｓｗｏｒｄ",
    "Ｐａｓｓｗｏｒｄ",
    "ＰＡＳＳＷＯＲＤ",
];
const CJK_TOKENS: &[&str] =
    &["金鑰", "密鑰", "密钥", "秘钥", "私鑰", "私钥", "令牌", "權杖", "トークン", "キー", "シークレット"];

pub(super) const KEY_QUALIFIERS: &str = "api access secret private auth encryption signing license licence master account \
    app client service role admin subscription deploy";
pub(super) const PUBLIC_QUALIFIERS: &str = "public publishable primary foreign sort partition cache idempotency page next \
    max min hot";

/// Words that describe a password or give its type.
const DESCRIPTIVE_WORDS: &str = "string text char varchar bool boolean number bytes option optional wrong right \
    correct incorrect valid invalid empty blank weak strong long short same different secure insecure safe \
    unsafe fine good okay null unset reset sent kept shown hidden unknown known gone lost stale fresh random \
    plain plaintext clear public private mandatory necessary default present absent there this that what \
    where below above elsewhere ready done input field prompt simple easy hard important sensitive broken \
    written given taken forgotten bcrypt scrypt argon2 argon2id pbkdf2 sha256 sha512 base64 oauth2 hash \
    please 1password flag argument instead again always never still also only just";

/// Returns the literals that trigger the label parser.
pub(super) fn list_label_stems() -> impl Iterator<Item = &'static str> {
    [LATIN_STEMS, CJK_PASSWORDS, CJK_TOKENS].into_iter().flatten().copied()
}

/// Parses the value after the label that contains `stem`.
pub(super) fn parse_labelled_value(text: &str, stem: Range<usize>) -> Option<Secret> {
    let name = find_enclosing_identifier(text, stem)?;
    let (separator, start) = parse_separator(text, &name)?;
    let value = LabelledValue::parse(text, start)?;
    let token = &text[value.span.clone()];
    // Most matches are prose about keys and tokens. The sentence scanner handles the ambiguous tokens.
    let is_generated = || {
        token.contains(char::is_numeric)
            && token.is_ascii()
            && classify_token_shape(token).is_some_and(|shape| shape <= TokenShape::Complex)
    };
    if separator == LabelValueSeparator::Adjacent && !is_generated() {
        return None;
    }
    let label = classify_label(text, name.clone())?;
    if label == CredentialLabelKind::Cookie {
        return parse_cookie_header_secret(text, value.span.start)
            .filter(|_| separator == LabelValueSeparator::Loose);
    }
    let is_secret = !is_placeholder(token)
        && !is_path_or_url(token)
        && (separator <= LabelValueSeparator::Tight || !is_technical_name(token) && !is_relative_path(token))
        && (separator == LabelValueSeparator::Literal || !is_code_expression(token, value.quoted))
        && match label {
            CredentialLabelKind::Password => is_password_value(text, &value, separator),
            _ => is_credential_value(
                token,
                label,
                if value.quoted && separator == LabelValueSeparator::Loose {
                    LabelValueSeparator::Tight
                } else {
                    separator
                },
            ),
        };
    let kind = if label == CredentialLabelKind::Password { "a password" } else { "a key or token" };
    // After "is" or a colon, an ordinary word may be prose. A label such as `PASS:` has other meanings.
    let is_certain = is_secret
        && match label {
            _ if separator <= LabelValueSeparator::Tight => true,
            CredentialLabelKind::Password => {
                value.quoted && separator == LabelValueSeparator::Loose
                    || classify_token_shape(token).is_some()
            }
            CredentialLabelKind::Credential if separator == LabelValueSeparator::Loose => {
                value.quoted || classify_token_shape(token).is_some()
            }
            _ => classify_token_shape(token).is_some_and(|shape| shape <= TokenShape::Random),
        };
    is_secret.then(|| Secret { span: value.into_full_span(text), kind, is_certain })
}

/// Whether `cell`, in a password column, is a password and not a comment.
fn is_password_cell(cell: &str) -> bool {
    cell.len() >= 5
        && cell.chars().all(|character| character.is_ascii_graphic())
        && !is_placeholder(cell)
        && !is_path_or_url(cell)
        && !is_code_expression(cell, false)
        && is_password_value(
            cell,
            &LabelledValue { span: 0..cell.len(), quoted: false },
            LabelValueSeparator::Loose,
        )
}

/// Returns the identifier that contains `stem`, such as `--db-password`, up to `MAX_NAME_LENGTH` per side.
fn find_enclosing_identifier(text: &str, stem: Range<usize>) -> Option<Range<usize>> {
    if !text[stem.clone()].is_ascii() {
        return Some(stem);
    }
    let ends_name = |byte: u8| !byte.is_ascii_alphanumeric() && !matches!(byte, b'_' | b'-');
    let after = text[stem.end..].bytes().chain(*b" ").take(MAX_NAME_LENGTH).position(ends_name)?;
    let before = text[..stem.start].bytes().rev().chain(*b" ").take(MAX_NAME_LENGTH).position(ends_name)?;
    Some(stem.start - before..stem.end + after)
}

fn classify_label(text: &str, name: Range<usize>) -> Option<CredentialLabelKind> {
    let token = &text[name.clone()];
    if !token.is_ascii() {
        return Some(if CJK_PASSWORDS.contains(&token) {
            CredentialLabelKind::Password
        } else {
            CredentialLabelKind::Token
        });
    }
    let lower: Vec<String> = split_words(token).map(str::to_ascii_lowercase).collect();
    let mut parts: Vec<&str> = lower.iter().map(|word| word.trim_end_matches(char::is_numeric)).collect();
    while parts.pop_if(|last| last.is_empty() || is_in_word_list(last, ENVIRONMENT_SUFFIXES)).is_some() {}
    let last = parts.pop()?;
    let word_before =
        take_suffix(slice_before(text, name.start).trim_end_matches(' '), |c| c.is_ascii_alphabetic());
    let qualifier = parts.last().copied().unwrap_or(word_before);
    let is_variable = !parts.is_empty() && !token.contains(char::is_lowercase);
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| last.ends_with(ending));
    Some(match last {
        _ if ends_with(&["password", "passwd", "passphrase", "passcode"]) => CredentialLabelKind::Password,
        "pass" | "pwd" if is_variable || is_in_word_list(qualifier, "db user admin root smtp") => {
            CredentialLabelKind::Password
        }
        "pw" => CredentialLabelKind::Password,
        // An unqualified `pwd` often means the working directory.
        "pwd" if !parts.is_empty() || text[name.end..].starts_with('=') => CredentialLabelKind::Password,
        _ if parts.last().is_some_and(|part| is_in_word_list(part, PUBLIC_QUALIFIERS)) => return None,
        "key" if is_in_word_list(qualifier, PUBLIC_QUALIFIERS) => return None,
        // A web storage key is not a credential.
        "key" if is_in_word_list(qualifier, "storage") && !parts.contains(&"azure") => {
            CredentialLabelKind::Ambiguous
        }
        "salt" if is_variable => CredentialLabelKind::Ambiguous,
        "key" if is_in_word_list(qualifier, KEY_QUALIFIERS) => CredentialLabelKind::Credential,
        "key" if is_variable => CredentialLabelKind::Token,
        "token" if !parts.is_empty() => CredentialLabelKind::Credential,
        _ if ends_with(&["secret", "apikey", "accesskey", "secretkey", "authtoken"]) => {
            CredentialLabelKind::Credential
        }
        "pass" | "pwd" | "auth" | "authorization" | "bearer" | "credential" | "credentials" => {
            CredentialLabelKind::Token
        }
        _ if ends_with(&["token"]) => CredentialLabelKind::Token,
        "cookie" => CredentialLabelKind::Cookie,
        "key" => CredentialLabelKind::Ambiguous,
        "id" | "hash" | "sha" | "name" | "file" | "path" | "url" | "fingerprint" => return None,
        _ if parts.iter().any(|part| is_in_word_list(part, "password secret token key")) => {
            CredentialLabelKind::Ambiguous
        }
        _ => return None,
    })
}

fn is_password_value(text: &str, value: &LabelledValue, separator: LabelValueSeparator) -> bool {
    let token = &text[value.span.clone()];
    let lower = token.to_lowercase();
    let length = token.chars().count();
    let has_digit = token.contains(char::is_numeric);
    let contains_label = ["passw", "pwd"].iter().chain(CJK_PASSWORDS).any(|word| lower.contains(word));
    let is_name = !has_digit && token.chars().all(|c| c.is_alphabetic() || " _-/".contains(c));
    if length < 3 || is_in_word_list(token.trim_end_matches('!'), DESCRIPTIVE_WORDS) {
        return false;
    }
    // A variable such as `db_password`, or a form's caption.
    if contains_label && is_name && separator != LabelValueSeparator::Literal {
        return false;
    }
    // "12+", "8-20", "16-character".
    let is_measure = token.starts_with(char::is_numeric)
        && (length < 6 && token.contains(['+', '-']) || lower.contains("char"));
    match separator {
        LabelValueSeparator::Literal | LabelValueSeparator::Tight => true,
        LabelValueSeparator::Loose | LabelValueSeparator::Verb if value.quoted => true,
        LabelValueSeparator::Distant
            if is_name && split_words(token).any(is_known_word) || !token.is_ascii() =>
        {
            false
        }
        LabelValueSeparator::Distant if value.quoted => length >= 5 && !token.contains(' '),
        _ if !is_name || token.matches('-').count() >= 3 => length >= 4 && !is_measure,
        _ => {
            let is_inflected =
                ["ed", "ing", "ly", "ble", "ive", "less"].iter().any(|end| lower.ends_with(end));
            let is_phrase = separator >= LabelValueSeparator::Verb && split_words(token).count() == 2;
            length >= 5 && !is_inflected && !is_phrase && ends_clause(&text[value.span.end..])
        }
    }
}

fn ends_clause(rest: &str) -> bool {
    let next = rest.trim_start_matches(is_inline_space).chars().next();
    next.is_none_or(|character| "\r\n.,(-，。；、（で".contains(character))
}

fn is_credential_value(value: &str, label: CredentialLabelKind, separator: LabelValueSeparator) -> bool {
    if value.contains(char::is_whitespace) || !value.is_ascii() || is_in_word_list(value, DESCRIPTIVE_WORDS) {
        return false;
    }
    let is_mixed = value.contains(char::is_numeric) && value.contains(char::is_alphabetic);
    let is_single_segment = !value.contains(['-', '.', '/', '_']);
    let is_variable = is_word_sequence(value)
        && !value.contains('-')
        && split_words(value).last().is_some_and(|word| is_in_word_list(word, "key token secret"));
    match (label, separator) {
        (CredentialLabelKind::Ambiguous, _) => {
            value.len() >= 20
                && has_random_substring(value)
                && !is_uuid_or_hash(value)
                && !value.contains('.')
        }
        (CredentialLabelKind::Credential, LabelValueSeparator::Literal) => value.len() >= 6,
        (CredentialLabelKind::Credential, LabelValueSeparator::Tight) => value.len() >= 6 && !is_variable,
        (CredentialLabelKind::Credential, LabelValueSeparator::Loose) if value.matches('-').count() >= 2 => {
            true
        }
        (CredentialLabelKind::Credential, LabelValueSeparator::Loose | LabelValueSeparator::Verb)
            if is_mixed && is_single_segment =>
        {
            value.len() >= 7
        }
        (_, LabelValueSeparator::Literal) if value.len() >= 12 => true,
        (_, LabelValueSeparator::Literal | LabelValueSeparator::Tight) => {
            !is_word_sequence(value) && value.len() >= if is_mixed { 6 } else { 8 }
        }
        _ if has_random_substring(value) => is_mixed || value.len() >= 16,
        _ => false,
    }
}

/// Returns all pairs of the `Cookie` header value at `start`, if any pair has a random value.
fn parse_cookie_header_secret(text: &str, start: usize) -> Option<Secret> {
    let is_pairs = |character: char| character == ' ' || is_value_char(character);
    let mut values =
        take_prefix(slice_after(text, start), is_pairs).split(';').filter_map(|pair| pair.split_once('='));
    if !values.any(|(name, value)| {
        !name.trim().contains(' ') && has_random_substring(take_prefix(value, |c| c != ' '))
    }) {
        return None;
    }
    let header = take_prefix(&text[start..], is_pairs);
    let end =
        header.match_indices(' ').map(|(index, _)| index).find(|&index| !header[..index].ends_with(';'));
    Some(Secret::certain(start..start + end.unwrap_or(header.len()), "a session cookie"))
}

/// The separator between a label and a value, in descending order of confidence.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum LabelValueSeparator {
    /// `NAME=value`, `--name=value`, `<name>value`, `Bearer value`: the next token is always the value.
    Literal,
    /// `name=value`: the value, or a variable that holds it.
    Tight,
    /// `name: value`, `name = value`, `--name value`: it may also be a type or the rest of a sentence.
    Loose,
    /// "is", 是, は.
    Verb,
    /// "for the database is", "for admin:". The value may be the rest of an ordinary sentence.
    Distant,
    /// Only whitespace, or "to". The next token is usually not a value.
    Adjacent,
}

const OPERATORS: &[&str] = &[":=", "=>", "==", ":", "：", "＝"];
#[rustfmt::skip]
const VERBS: &[&str] = &[
    "is now ", "is still ", "is set to ", "is ", "is:", "was ", "will be ", "should be ",
    "就是", "改成", "改為", "改为", "設為", "设为", "設成", "设成", "設定為", "设置为", "都是", "是", "為", "为", "は", "는",
];

fn is_inline_space(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\u{a0}' | '\u{3000}')
}

/// Returns the separator after the label `name`, and the start offset of the value.
pub(super) fn parse_separator(text: &str, name: &Range<usize>) -> Option<(LabelValueSeparator, usize)> {
    let (token, after) = (&text[name.clone()], slice_after(text, name.end));
    let is_flag = token.starts_with("--");
    let closed = after.trim_start_matches(['"', '\'', '`', '\\', '*', ']', '」', '”']);
    let spaced = closed.trim_start_matches(is_inline_space);
    let (separator, rest) = if let Some(rest) = strip_any_prefix(spaced, OPERATORS) {
        let rest = rest.strip_prefix("** ").unwrap_or(rest);
        (LabelValueSeparator::Loose, rest)
    } else if let Some(rest) = spaced.strip_prefix('=') {
        let is_tight = spaced.len() == after.len() && !rest.starts_with(is_inline_space);
        let is_shell = is_flag || !token.contains(char::is_lowercase);
        let tight = if is_shell { LabelValueSeparator::Literal } else { LabelValueSeparator::Tight };
        (if is_tight { tight } else { LabelValueSeparator::Loose }, rest)
    } else if let Some(rest) = after.strip_prefix('>') {
        let is_element = text[..name.start].ends_with('<') && rest.contains("</");
        (LabelValueSeparator::Literal, is_element.then_some(rest)?)
    } else if let Some(rest) = after.strip_prefix("'s ").or_else(|| strip_any_prefix(spaced, VERBS)) {
        (LabelValueSeparator::Verb, rest.trim_start_matches([':', '：', '、', '了']))
    } else if let Some(rest) = strip_pair_separator(&text[..name.start], token, spaced) {
        (LabelValueSeparator::Loose, rest)
    } else if is_flag {
        (LabelValueSeparator::Loose, after)
    } else if spaced
        .strip_prefix(['\'', '「', '『'])
        .is_some_and(|value| value.starts_with(|character: char| character.is_ascii_alphanumeric()))
    {
        (LabelValueSeparator::Distant, spaced)
    } else if let Some(rest) = strip_qualifying_phrase(spaced) {
        (LabelValueSeparator::Distant, rest)
    } else {
        (LabelValueSeparator::Adjacent, spaced.strip_prefix("to ").unwrap_or(after))
    };
    let rest = rest.trim_start_matches(is_inline_space);
    let (separator, rest) =
        strip_auth_scheme(rest).map_or((separator, rest), |key| (LabelValueSeparator::Literal, key));
    Some((separator, name.end + after.len() - rest.len()))
}

fn strip_any_prefix<'a>(text: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    prefixes.iter().find_map(|prefix| text.strip_prefix(prefix))
}

/// Returns the text from the value in `define('NAME', 'value')`, or in `name: NAME` followed by `value: value`.
fn strip_pair_separator<'a>(before: &str, name: &str, after: &'a str) -> Option<&'a str> {
    let is_quote = |character| matches!(character, '"' | '\'');
    let next = after.strip_prefix(',').unwrap_or(after).trim_start();
    if let Some(rest) = next.trim_start_matches(is_quote).strip_prefix("value") {
        return rest.trim_start_matches(is_quote).trim_start_matches(' ').strip_prefix([':', '=']);
    }
    let is_argument = before.strip_suffix(is_quote)?.trim_end_matches(' ').ends_with('(');
    let second = next.strip_prefix(is_quote).filter(|_| is_argument && after.starts_with(','))?;
    let is_variable = |word: &str| word.contains('_') && !word.contains(char::is_lowercase);
    // In a list of names, the next is a name too.
    (is_variable(name) && !is_variable(take_prefix(second, |character| !is_quote(character)))).then_some(next)
}

/// Returns the text after a phrase such as "for the staging database is" or "for admin:".
fn strip_qualifying_phrase(text: &str) -> Option<&str> {
    let phrase = strip_any_prefix(text, &["for ", "of ", "on "])?;
    let clause = take_prefix(phrase, |character| !matches!(character, ',' | '\n' | ';'));
    let verb = [" is ", " is: ", ": "].iter().find_map(|verb| Some(clause.find(verb)? + verb.len()));
    verb.filter(|&end| end < 50).map(|end| &phrase[end..])
}

/// Returns the text after the scheme of an `Authorization` header, unless it is a word, as in "Basic auth".
fn strip_auth_scheme(text: &str) -> Option<&str> {
    let value = text.trim_start_matches(['"', '\'', '\\']);
    let scheme = take_prefix(value, |character| character.is_ascii_alphabetic());
    let key = value[scheme.len()..].strip_prefix(' ')?;
    let word = take_prefix(key, |character| character.is_ascii_alphanumeric() || character == '-');
    let is_word = word.len() < 15
        && word.chars().skip(1).all(|character| character.is_ascii_lowercase() || character == '-');
    (!is_word && is_in_word_list(scheme, "bearer basic token bot apikey")).then_some(key)
}

/// Returns the passwords in the column whose header cell contains `stem`.
pub(super) fn parse_password_column(text: &str, stem: Range<usize>) -> Option<Vec<Secret>> {
    let (before, after) = (slice_before(text, stem.start), slice_after(text, stem.end));
    after.find('|')?;
    let in_cell = |character| !matches!(character, '|' | '\n');
    let cell = stem.start - take_suffix(before, in_cell).len()..stem.end + take_prefix(after, in_cell).len();
    if !text[..cell.start].ends_with('|') && !text[cell.end..].starts_with('|') {
        return None;
    }
    let heading = text[cell].trim().trim_matches(['*', '`']);
    let is_passwords = CJK_PASSWORDS.iter().any(|label| heading.ends_with(label))
        || is_in_word_list(heading.rsplit([' ', '_']).next()?, "password passwd passphrase pwd pw");
    let mut index = stem.end + after.find('\n').filter(|_| is_passwords)? + 1;
    let column = take_suffix(before, |character| character != '\n').matches('|').count();
    let mut lines = text[index..].split_inclusive('\n');
    index += lines.next().filter(|line| is_table_delimiter_row(line))?.len();
    let mut secrets = Vec::new();
    for row in lines.take_while(|line| line.contains('|') && !is_table_delimiter_row(line)) {
        let start: usize = row.split_inclusive('|').take(column).map(str::len).sum();
        let cell = take_prefix(&row[start..], in_cell);
        let padded = |character: char| character.is_whitespace() || character == '`';
        let (start, value) = (index + start + take_prefix(cell, padded).len(), cell.trim_matches(padded));
        if is_password_cell(value) {
            secrets.push(Secret::certain(start..start + value.len(), "a password"));
        }
        index += row.len();
    }
    Some(secrets)
}

fn is_table_delimiter_row(line: &str) -> bool {
    line.contains('-') && line.trim().chars().all(|character| "|-+: ".contains(character))
}
