//! Delimits a labelled value, and distinguishes it from words, identifiers and placeholders.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::REDACTED;
use super::search::{LOOKAHEAD, is_in_word_list, slice_after, take_prefix};
use super::shape::{is_known_word, looks_random};

/// The value that follows a label or a flag.
pub(super) struct LabelledValue {
    pub(super) span: Range<usize>,
    pub(super) quoted: bool,
}

const QUOTES: &[(&str, &str)] = &[
    ("\\\"", "\\\""),
    ("\"", "\""),
    ("'", "'"),
    ("`", "`"),
    ("**", "**"),
    ("「", "」"),
    ("『", "』"),
    ("“", "”"),
    ("‘", "’"),
    ("＂", "＂"),
];

impl LabelledValue {
    /// Parses the value at `start`, reading at most `LOOKAHEAD` bytes.
    pub(super) fn parse(text: &str, start: usize) -> Option<Self> {
        let rest = slice_after(text, start);
        let quotes = QUOTES.iter().find(|(open, _)| rest.starts_with(open));
        let open = quotes.map_or(0, |(open, _)| open.len());
        let inside = quotes.and_then(|(_, close)| find_closing_quote(&rest[open..], close));
        let length = inside.unwrap_or_else(|| take_unquoted_value(&rest[open..]).len());
        (length > 0).then(|| Self { span: start + open..start + open + length, quoted: inside.is_some() })
    }

    /// Returns the span of the value, including any bytes beyond `LOOKAHEAD`.
    pub(super) fn into_full_span(self, text: &str) -> Range<usize> {
        let is_truncated = !self.quoted && self.span.len() > LOOKAHEAD / 2;
        let length =
            if is_truncated { take_unquoted_value(&text[self.span.start..]).len() } else { self.span.len() };
        self.span.start..self.span.start + length
    }
}

/// Returns the offset of `close` in the first line of `text`, unless the preceding quote was a closing one.
fn find_closing_quote(text: &str, close: &str) -> Option<usize> {
    let line = take_prefix(text, |character| character != '\n');
    let end =
        line.match_indices(close).map(|(index, _)| index).find(|&index| !line[..index].ends_with('\\'))?;
    (!line.starts_with([' ', ',', ')'])).then_some(end)
}

/// Returns the unquoted value at the start of `text`, without trailing punctuation or the next query field.
fn take_unquoted_value(text: &str) -> &str {
    let run = take_prefix(text, is_value_char);
    let starts_field = |rest: &str| {
        let name = take_prefix(rest, |character| character.is_ascii_alphanumeric() || character == '_');
        name.len() > 1 && rest[name.len()..].starts_with('=')
    };
    let end = run.match_indices(['&', ';', ',', '<', '\\']).find(|&(index, delimiter)| match delimiter {
        "<" => run[index..].starts_with("</"),
        "\\" => run[index + 1..].starts_with(['n', 'r']),
        _ => starts_field(&run[index + 1..]),
    });
    run[..end.map_or(run.len(), |(index, _)| index)]
        .trim_end_matches(['.', ',', ';', ':', '?', ')', ']', '}', '\\'])
}

/// Whether `character` can be in an unquoted value. CJK text and full-width punctuation cannot; full-width
/// letters and digits can.
pub(super) fn is_value_char(character: char) -> bool {
    match character {
        '"' | '\'' | '`' => false,
        '\u{2000}'.. => matches!(character, '０'..='９' | 'Ａ'..='Ｚ' | 'ａ'..='ｚ'),
        _ => !character.is_whitespace() && !character.is_control(),
    }
}

/// Whether `value` is a variable reference, a template slot or a dummy value.
pub(super) fn is_placeholder(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        let name = name.strip_prefix("env:").unwrap_or(name);
        name.starts_with(['{', '(']) || is_constant_name(name) || is_word_sequence(name) || name.len() == 1
    });
    let is_filler = lower.chars().all(|character| character == 'x' || !character.is_alphanumeric());
    let slot = value.strip_prefix(['<', '{', '[', '(']);
    let mut words = lower.split(['-', '_', ' ']);
    is_variable
        || is_filler
        || is_regex(value)
        || value.contains(REDACTED.trim_end_matches(']'))
        || slot.is_some_and(|name| is_word_sequence(name) || !name.contains(char::is_numeric))
        || (value.starts_with('%') && (value.ends_with('%') || value.len() == 2))
        || ["xxxx", "***", "..."].iter().any(|blank| lower.contains(blank)) && value.len() < 20
        || is_in_word_list(
            value,
            "null nil none undefined true false password pass passwd pwd token changeme",
        )
        || words.any(|word| is_in_word_list(word, "your placeholder redacted masked"))
        || ["-here", "_here"].iter().any(|end| lower.ends_with(end))
        || (lower.starts_with("your") && is_word_sequence(value))
}

/// Whether `value` is a regular expression, as in `grep 'PASSWORD=\K.*'`.
fn is_regex(value: &str) -> bool {
    let start = value.trim_start_matches(['(', '\\']);
    [r"\K", r"\S", r"\s", r"\w", r"\d", r"\1", "(?"].iter().any(|escape| value.starts_with(escape))
        || [".*", ".+", "[^", "[A-Z", "[a-z", "[0-9", "[[:", "S+", "w+"].iter().any(|class| {
            start.starts_with(class) && (start.len() < value.len() || class.starts_with(['.', '[']))
        })
}

fn is_constant_name(name: &str) -> bool {
    name.starts_with(|character: char| character.is_ascii_uppercase())
        && name
            .chars()
            .all(|character| character.is_ascii_uppercase() || character.is_ascii_digit() || character == '_')
}

/// Whether `value` names an algorithm, a standard, a type or a date format: `AES256GCM`, `PBKDF2WithHmacSHA256`.
pub(super) fn is_technical_name(value: &str) -> bool {
    static STEMS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let stems = "sha256 sha384 sha512 sha-1 sha-2 sha-5 aes128 aes256 aes-1 aes-2 pbkdf argon2 bcrypt chacha \
            25519 ecdsa secp2 secp3 rsa2048 rsa4096 rsa-2 rsa-4 yyyy varchar";
        let automaton = AhoCorasick::builder().ascii_case_insensitive(true).build(stems.split(' '));
        automaton.expect("the stems are within the automaton's limits")
    });
    let is_rfc = value.strip_prefix("RFC").is_some_and(|number| number.parse::<u16>().is_ok());
    is_rfc || value.len() < 32 && STEMS.is_match(value)
}

/// Whether `value` is an anchored path or a URL.
pub(super) fn is_path_or_url(value: &str) -> bool {
    ["~/", "./", "../", "$HOME", "localhost", "process.env"].iter().any(|start| value.starts_with(start))
        || value.get(1..3) == Some(":\\")
        || (value.starts_with('/') && !has_random_substring(value))
        || value.contains("://")
}

/// Whether `value` is a file name or a relative path, such as `e2e/t42b.spec.ts` or `config/keys/`.
pub(super) fn is_relative_path(value: &str) -> bool {
    // A compiler or a test runner appends a line number.
    let path = value.split(':').next().unwrap_or(value);
    let is_extension = |suffix: &str| {
        (1..=5).contains(&suffix.len())
            && suffix.starts_with(char::is_lowercase)
            && !suffix
                .contains(|character: char| !character.is_ascii_lowercase() && !character.is_ascii_digit())
    };
    let has_extension = path.rsplit_once('.').is_some_and(|(_, suffix)| is_extension(suffix));
    let has_known_directory =
        path.rsplit('/').skip(1).any(|directory| directory.len() >= 3 && is_known_word(directory));
    path.chars().all(|character| character.is_alphanumeric() || "/._-*[]".contains(character))
        && (has_extension
            || has_known_directory
                && !path.split('/').any(looks_random)
                && !is_in_word_list(
                    take_prefix(path, char::is_alphabetic),
                    "admin root user guest demo tester",
                ))
}

/// Whether `value` is a constant name, a header name, a field access or a call.
pub(super) fn is_code_expression(value: &str, quoted: bool) -> bool {
    let is_title =
        |word: &str| word.chars().all(char::is_alphabetic) && word.len() <= 15 && !looks_random(word);
    if value
        .strip_prefix(['X', 'x'])
        .is_some_and(|name| name.starts_with('-') && name.split('-').all(is_title))
    {
        return true;
    }
    let name =
        take_prefix(value, |character| character.is_ascii_alphanumeric() || "_.:?&".contains(character));
    let is_call = value[name.len()..].starts_with(['(', '[', '<']);
    let is_field =
        name == value && (name.contains('.') && !name.starts_with(char::is_uppercase) || name.contains("::"));
    is_word_sequence(name)
        && (is_constant_name(value) && value.contains('_') || !quoted && (is_call || is_field))
}

/// Whether `value` is a sequence of words: `learn-by-example`, `accessToken`, `MAX_SIZE`, `oauth2-v3`.
pub(super) fn is_word_sequence(value: &str) -> bool {
    let is_word = |word: &str| {
        let digits = word.len() - word.trim_end_matches(|character: char| character.is_ascii_digit()).len();
        let characters = &word[..word.len() - digits];
        let is_pronounceable =
            characters.len() < 6 || characters.contains(|character| "aeiouyAEIOUY".contains(character));
        digits <= 2
            && characters.len() <= 15
            && is_pronounceable
            && characters.chars().all(|character| character.is_ascii_alphabetic())
    };
    let (mut count, mut short) = (0, 0);
    for word in split_words(value) {
        if !is_word(word) {
            return false;
        }
        count += 1;
        short += usize::from(word.len() <= 2 || word.ends_with(|character: char| character.is_ascii_digit()));
    }
    count > 0 && short * 2 <= count.max(2) && value.len() >= count * 3
}

/// Whether `value` has a long run that is neither words nor a number, or is Base64 with frequent case changes.
pub(super) fn has_random_substring(value: &str) -> bool {
    let mut runs = value.split(|character: char| !character.is_ascii_alphanumeric());
    let is_base64 = value.len() >= 32 && value.chars().all(is_base64) && value.contains(char::is_uppercase);
    runs.any(|run| run.len() >= 8 && run.contains(char::is_alphabetic) && !is_word_sequence(run))
        || is_base64 && split_words(value).count() * 4 >= value.len()
}

pub(super) fn is_base64(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '+' | '/' | '=')
}

/// Whether `value` has the format of a UUID, a SHA-1 hash or a SHA-256 hash.
pub(super) fn is_uuid_or_hash(value: &str) -> bool {
    let is_hex = value.chars().all(|character| character.is_ascii_hexdigit() || character == '-');
    is_hex && matches!(value.len(), 36 | 40 | 64)
}

/// Splits `name` at punctuation, and before an uppercase letter that follows a lowercase letter or a digit.
pub(super) fn split_words(name: &str) -> impl Iterator<Item = &str> {
    let mut rest = name;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|character: char| !character.is_alphanumeric());
        let mut previous = 'A';
        let end = rest.find(|character: char| {
            let starts_next = character.is_uppercase() && !previous.is_uppercase();
            previous = character;
            starts_next || !character.is_alphanumeric()
        });
        let word;
        (word, rest) = rest.split_at(end.unwrap_or(rest.len()));
        (!word.is_empty()).then_some(word)
    })
}
