//! Classifies one token without its context: either it is recognized as prose, a path or a name, or it has a
//! [`TokenShape`] that a secret could have.

use std::ops::Range;
use std::sync::LazyLock;

use foldhash::HashSet;

use super::embedded::decode_percent_escapes;
use super::search::{is_in_word_list, take_prefix, take_suffix};
use super::value::{
    is_base64, is_code_expression, is_path_or_url, is_placeholder, is_technical_name, is_word_sequence,
    split_words,
};

/// Words whose long numeric suffix is a reference or a version.
const NUMBERED_NOUNS: &str = "issue issues pull bug ticket poly windows win server office rfc iso cve port";
/// Names such as `secp256r1` and `YubiKey5C` have up to four rare bigrams.
const MIN_RARE_BIGRAMS: usize = 5;
/// Shorter tokens, such as `PBKDF2`, are mostly abbreviations.
const MIN_LENGTH: usize = 7;
const MAX_WORD_LENGTH: usize = 20;

/// The form of an unrecognized token, in ascending order of how often harmless text has that form.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum TokenShape {
    /// At least 20 random characters.
    LongRandom,
    Random,
    /// A passphrase, a recovery code, or a word with a number or a symbol.
    Complex,
    /// Any other token that is not recognized, such as `Hunter2` or `zeus01`.
    Unknown,
    /// At least 6 digits.
    LongNumber,
    /// 4 or 5 digits.
    ShortNumber,
}

/// Characters that password policies require, and that names do not contain.
const SYMBOLS: [char; 9] = ['!', '#', '$', '%', '&', '*', '@', '^', '?'];

/// Known words that are also common stems of a weak password, as in `admin1`.
const WEAK_PASSWORD_STEMS: &str =
    "password passwd pass secret admin root guest welcome master changeme hello";

#[inline]
pub(super) fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
        || matches!(byte, b'!' | b'#'..=b'&' | b'*' | b'+' | b'-'..=b'/' | b'?' | b'@' | b'\\' | b'^' | b'_' | b'~')
}

/// Returns the range of `run` without sentence punctuation, Markdown emphasis and the `user/` of `user/password`.
pub(super) fn trim_token(run: &str) -> Range<usize> {
    let end = run.trim_end_matches(['.', '?', '*', '\\']).len();
    let mut token = run[..end].trim_start_matches('*');
    if let Some((user, password)) = token.split_once('/')
        && !password.contains('/')
        && password.len() < 40
        && !looks_random(user)
        && (user.contains('@') && !user.starts_with('@')
            || is_in_word_list(user, "admin root guest demo test tester user sa")
            || token.len() < 30 && !user.is_empty() && !is_known_word(user) && !password.contains('-'))
    {
        token = password;
    }
    end - token.len()..end
}

/// Returns `None` if `token` is recognized as harmless.
pub(super) fn classify_token_shape(token: &str) -> Option<TokenShape> {
    let core = token.trim_matches(|character: char| !character.is_ascii_alphanumeric());
    if core.len() < 4 || core.len() < 10 && core.bytes().skip(1).all(|byte| byte.is_ascii_lowercase()) {
        return None;
    }
    if core.bytes().all(|byte| byte.is_ascii_digit()) {
        let shape = if core.len() >= 6 { TokenShape::LongNumber } else { TokenShape::ShortNumber };
        let is_round = core[2..].bytes().all(|byte| byte == b'0') && !core.starts_with('0');
        return (token.starts_with(char::is_numeric) && !is_round).then_some(shape);
    }
    // Few tokens have a shape, so the costlier tests for harmless forms come second.
    let is_variable = || token.starts_with(['$', '%']) && is_placeholder(token) || token.starts_with("__");
    let shape = if is_grouped_code(core) {
        Some(if core.contains(char::is_alphabetic) { TokenShape::Random } else { TokenShape::LongNumber })
    } else if is_random_token(core) {
        (!is_variable()).then_some(if core.len() >= 20 { TokenShape::LongRandom } else { TokenShape::Random })
    } else if core.contains('/') || token.starts_with("--") {
        None
    } else {
        let shape = if core.contains(char::is_numeric) {
            classify_alphanumeric_shape(token, core)
        } else {
            classify_alphabetic_shape(core)
        };
        shape.filter(|_| !is_variable() && !is_placeholder(core))
    };
    shape.filter(|_| {
        !(is_path_or_address(token)
            || is_hash_or_uuid(core)
            || is_technical_name(core)
            || is_code_expression(core, false))
    })
}

/// Whether `token` is a path, a file name, a host, an e-mail address, a URL or a versioned package.
fn is_path_or_address(token: &str) -> bool {
    let is_extension = |suffix: &str| {
        suffix.starts_with(char::is_lowercase)
            && (suffix.len() <= 5 || is_known_word(suffix))
            && !suffix.contains(char::is_uppercase)
    };
    let is_version = |suffix: &str| {
        suffix.contains('.') && suffix.trim_start_matches(['^', '~', 'v']).starts_with(char::is_numeric)
    };
    // Base64 contains slashes too, but rarely a segment that is a lowercase word.
    let is_directory = |segment: &str| {
        segment.len() >= 3
            && segment.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_.".contains(&byte))
            && (is_known_word(segment) || count_rare_bigrams(segment) * 4 < segment.len())
    };
    let is_encoded_text = token.matches('%').count() >= 2
        && decode_percent_escapes(token).is_some_and(|decoded| {
            !decoded.chars().all(|character| is_base64(character) || "-_".contains(character))
        });
    is_path_or_url(token) && !has_high_entropy(token)
        || token.starts_with("//") && token.contains('.')
        || token.contains('\\')
        || token.matches('/').count() >= 2 && token.split('/').any(is_directory)
        || is_encoded_text
        || token.rsplit_once('@').is_some_and(|(_, suffix)| is_version(suffix))
        || token.trim_end_matches(['!', '/']).rsplit_once('.').is_some_and(|(_, suffix)| is_extension(suffix))
}

/// Whether `token` is a UUID, a full or abbreviated commit hash, a range of commits, a hex color or a memory address.
fn is_hash_or_uuid(token: &str) -> bool {
    let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_single_case = !token.contains(char::is_uppercase) || !token.contains(char::is_lowercase);
    let is_commit = |text: &str| matches!(text.len(), 7..=12 | 40) && is_hex(text);
    let is_color = token.len() == 6 && is_hex(token) && !token.ends_with("123");
    let is_uuid = token.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && token.split('-').all(is_hex);
    let is_address = token.strip_prefix("0x").is_some_and(|digits| digits.len() <= 16 && is_hex(digits));
    is_address || is_single_case && (token.split("..").all(is_commit) || is_color || is_uuid)
}

/// Whether `token` is hyphen-separated groups of equal or similar length, as recovery codes and licence keys are.
fn is_grouped_code(token: &str) -> bool {
    let is_group = |group: &str| {
        (4..=6).contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    if !token.contains('-')
        || !token.split('-').all(is_group)
        || token.split('-').filter(|group| is_known_word(group)).count() * 2 > token.matches('-').count()
    {
        return false;
    }
    let is_number = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let is_year = |group: &str| group.len() == 4 && is_number(group) && group.starts_with("20");
    let is_word = |group: &str| {
        let stem =
            if token.contains(char::is_lowercase) { group.trim_end_matches(char::is_numeric) } else { group };
        !stem.contains(char::is_numeric) && count_rare_bigrams(stem) <= 1
    };
    if token.split('-').all(is_number) {
        return !token.split('-').all(is_year);
    }
    let is_readable = |group: &str| is_word(group) || is_number(group);
    let is_lowercase_prose =
        !token.contains(|character: char| character.is_numeric() || character.is_uppercase());
    // A ticket, as in `SHOP-1234`, has two groups and starts with a letter.
    let is_uppercase_code = (token.matches('-').count() >= 2 || token.starts_with(char::is_numeric))
        && !token.contains(char::is_lowercase);
    !is_lowercase_prose && (is_uppercase_code || !token.split('-').all(is_readable))
}

/// Whether `token` is random, and not a name that has known words or that embeds a short hash.
fn is_random_token(token: &str) -> bool {
    let is_lowercase_noise = token.len() >= 10
        && token.bytes().all(|byte| byte.is_ascii_lowercase())
        && count_rare_bigrams(token) * 2 >= token.len() - 1;
    let is_long_hex = token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !looks_random(token) {
        return is_lowercase_noise && !is_known_word(token) || is_long_hex;
    }
    let known_length: usize = token
        .split(is_name_separator)
        .map(|segment| match is_hash_or_uuid(segment) || is_known_word(segment) {
            true => segment.len(),
            false => split_letter_runs(segment)
                .filter(|word| word.len() >= 3 && is_known_word(word))
                .map(str::len)
                .sum(),
        })
        .sum();
    let has_long_random_segment = token.split(is_name_separator).any(|segment| {
        segment.len() >= 16
            && !is_hash_or_uuid(segment)
            && !is_word_sequence(segment)
            && has_high_entropy(segment)
    });
    known_length * 2 < token.len() || has_long_random_segment
}

/// Classifies a token that has no digits. A passphrase is a compound in which most words are unknown.
fn classify_alphabetic_shape(token: &str) -> Option<TokenShape> {
    if token.contains(SYMBOLS) {
        let is_name = !token.contains(['!', '$', '^', '%'])
            && token
                .split(SYMBOLS)
                .any(|part| part.len() < 3 && token.len() < 6 || split_words(part).any(is_known_word));
        return (!is_name).then_some(TokenShape::Complex);
    }
    let word_count = token.split(['-', '_', '.']).count();
    if word_count == 1 {
        let is_unpronounceable = token.len() >= 10 && count_rare_bigrams(token) * 5 >= token.len() * 2;
        let has_known_word = split_words(token).any(|word| word.len() >= 3 && is_known_word(word));
        return (is_unpronounceable && !has_known_word && token.contains(char::is_lowercase))
            .then_some(TokenShape::Unknown);
    }
    if word_count < 3 || !token.contains(char::is_lowercase) {
        return None;
    }
    let is_known = |word: &&str| {
        word.len() <= 3 && count_rare_bigrams(word) > 0
            || word.len() < 3
            || split_words(word).any(is_known_word)
    };
    match token.split(['-', '_', '.']).filter(is_known).count() {
        // Underscores usually join an identifier.
        known_count if token.contains('_') => (known_count == 0).then_some(TokenShape::Unknown),
        known_count if known_count * 3 < word_count => Some(TokenShape::Complex),
        known_count if known_count * 2 < word_count => Some(TokenShape::Unknown),
        _ => None,
    }
}

/// Classifies a token that has a digit. `core` is `token` without punctuation at either end.
fn classify_alphanumeric_shape(token: &str, core: &str) -> Option<TokenShape> {
    let stem = take_prefix(core, |character| character.is_ascii_alphabetic());
    let number = take_suffix(core, |character| character.is_ascii_digit());
    let infix = core.get(stem.len()..core.len() - number.len()).unwrap_or_default();
    // `SHOP-2210`, `worker-2`, `bg-gray-700`.
    let is_numbered_name = infix == "-" && !stem.contains(char::is_lowercase)
        || infix.ends_with('-') && number.len() <= 3 && (infix == "-" || stem.len() <= 2);
    if core.len() < 5 || is_numbered_name || is_known_word(core) || is_in_word_list(stem, NUMBERED_NOUNS) {
        return None;
    }
    let words: Vec<_> = split_letter_runs(core).filter(|word| word.len() >= 3).collect();
    let has_symbol = core.contains(SYMBOLS) || token.ends_with(SYMBOLS);
    if words.is_empty() {
        // A date, a version or a quantity has few letters; leetspeak alternates letters and digits.
        let letter_count = core.bytes().filter(u8::is_ascii_alphabetic).count();
        return (letter_count >= 4 && !core.contains(is_name_separator)).then_some(TokenShape::Unknown);
    }
    let has_long_number = number.len() >= 4 || number == "123";
    let is_word_and_number = infix.is_empty() && !stem.is_empty();
    if has_symbol && (number.len() >= 3 || core.contains(char::is_uppercase) && !infix.starts_with('#'))
        || is_word_and_number && has_long_number && stem.contains(char::is_lowercase)
    {
        return Some(TokenShape::Complex);
    }
    let known_count = words.iter().filter(|word| is_known_word(word)).count()
        + core
            .split(is_name_separator)
            .filter(|segment| segment.contains(char::is_numeric) && is_known_word(segment))
            .count();
    let is_quantity = stem.is_empty()
        && words.len() == 1
        && core.ends_with(words[0])
        && (words[0].len() <= 5 || is_known_word(words[0]));
    let is_weak_password = is_word_and_number
        && (is_in_word_list(stem, WEAK_PASSWORD_STEMS)
            || number.len() == 3 && !number.starts_with('0') && !stem.contains(char::is_uppercase));
    let is_name = known_count * 3 >= words.len()
        || is_quantity
        || is_word_and_number && stem.len() <= 4 && !stem.contains(char::is_lowercase);
    match is_name && !is_weak_password {
        true => None,
        false if known_count == 0 && (has_long_number || words.len() >= 3) => Some(TokenShape::Complex),
        // A zero-padded number, as in `zeus01`, suggests a host name.
        false if is_word_and_number && !number.starts_with('0') && !stem.contains(char::is_uppercase) => {
            Some(TokenShape::Complex)
        }
        false => Some(TokenShape::Unknown),
    }
}

/// Splits `token` at punctuation, digits and camel-case boundaries.
fn split_letter_runs(token: &str) -> impl Iterator<Item = &str> {
    token.split(char::is_numeric).flat_map(split_words)
}

/// For each letter from a to z, those that often follow it in English and in code.
#[rustfmt::skip]
const COMMON_SUCCESSORS: [&str; 26] = [
    "bcdfgiklmnprstuvwxy", "aeiloruy", "acehiklorstu", "abdeilorsu", "abcdefgilmnpqrstvwxy", "aefilortuy",
    "aeghilnorsu", "aeiortu", "abcdefgklmnoprstvxz", "aeos", "aeisu", "adefilostuy", "abeilmopsu",
    "acdefgiknostuvy", "abcdfgiklmnoprstuvw", "aehiloprstuy", "lu", "acdegikmnorstuvy", "acehiklmopqstuwy",
    "acehiloprstuy", "abcdegilmnprst", "aeio", "aehino", "eipt", "lmnops", "aeio",
];

/// [`COMMON_SUCCESSORS`] with one bit per letter.
static SUCCESSOR_MASKS: LazyLock<[u32; 26]> = LazyLock::new(|| {
    COMMON_SUCCESSORS.map(|letters| letters.bytes().fold(0, |mask, letter| mask | 1 << (letter - b'a')))
});

/// Whether `word` looks generated, as a key does, and not like a word, a number or a name in code.
///
/// ```
/// use memglean_core::secrets::looks_random;
///
/// assert!(looks_random("q7XvK2pZ9w") && !looks_random("useAuth0Token"));
/// ```
pub fn looks_random(word: &str) -> bool {
    word.split(is_name_separator).any(has_high_entropy) || word.len() >= 20 && has_high_entropy(word)
}

/// Whether `character` separates the segments of a name, a path or a keyboard shortcut.
fn is_name_separator(character: char) -> bool {
    matches!(character, '-' | '_' | '.' | '/' | '+' | ' ') || !character.is_ascii()
}

/// About 70% of the bigrams in random text are rare, against about 20% in names.
pub(super) fn has_high_entropy(word: &str) -> bool {
    if word.len() < MIN_LENGTH {
        return false;
    }
    let rare_count = count_rare_bigrams(word);
    // Digit pairs occur in both, so they are not counted.
    let count_bigrams =
        || word.as_bytes().windows(2).filter(|pair| !pair.iter().all(u8::is_ascii_digit)).count();
    rare_count >= MIN_RARE_BIGRAMS
        && rare_count * 9 >= count_bigrams() * 4
        && has_mixed_character_classes(word)
}

/// Excludes abbreviations such as `xdgctl` and `HTTPSRPC`, which have rare bigrams but one character class.
fn has_mixed_character_classes(word: &str) -> bool {
    let count = |kind: fn(&u8) -> bool| word.bytes().filter(kind).count();
    let (lowercase_count, uppercase_count) = (count(u8::is_ascii_lowercase), count(u8::is_ascii_uppercase));
    lowercase_count + uppercase_count > 0 && count(u8::is_ascii_digit) > 0
        || lowercase_count.min(uppercase_count) * 4 >= word.len()
}

pub(super) fn count_rare_bigrams(word: &str) -> usize {
    word.as_bytes().windows(2).filter(|pair| is_rare_bigram(pair[0], pair[1])).count()
}

fn is_rare_bigram(first: u8, second: u8) -> bool {
    match (first, second) {
        _ if is_name_separator(first.into()) || is_name_separator(second.into()) => false,
        (b'0'..=b'9', b'0'..=b'9') => false,
        (b'a'..=b'z', b'a'..=b'z') | (b'A'..=b'Z', b'a'..=b'z' | b'A'..=b'Z') => {
            let [first, second] = [first, second].map(|letter| letter.to_ascii_lowercase() - b'a');
            SUCCESSOR_MASKS[usize::from(first)] & (1 << second) == 0
        }
        _ => true,
    }
}

static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let lines = include_str!("vocabulary.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_ascii_whitespace).collect()
});

/// Whether `word` is in `vocabulary.txt`, in any case, or is a regular inflection of an entry.
pub(crate) fn is_known_word(word: &str) -> bool {
    if word.len() > MAX_WORD_LENGTH {
        return false;
    }
    let word = word.to_ascii_lowercase();
    let is_stem =
        |stem: &str| stem.len() >= 4 && (WORDS.contains(stem) || WORDS.contains(&*[stem, "e"].concat()));
    WORDS.contains(&*word)
        || word.strip_suffix('s').is_some_and(|stem| stem.len() >= 3 && WORDS.contains(stem))
        || ["es", "ed", "ing", "er"].iter().filter_map(|suffix| word.strip_suffix(suffix)).any(is_stem)
}
