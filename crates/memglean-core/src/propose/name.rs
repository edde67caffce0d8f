//! Generates and sanitizes the ASCII name of a proposal.

use unicode_normalization::UnicodeNormalization;

use super::{Proposal, wording};
use crate::lexicon::phrases;
use crate::secrets::{
    PasswordLikelihood, REDACTED, estimate_password_likelihood, is_known_word, is_plain_token, looks_random,
};
use crate::similarity::{Statement, TermUsage};
use crate::text::{self, is_unspaced_script};

const MAX_NAME_WORD_COUNT: usize = 7;
const MAX_NAME_BYTES: usize = 60;
const MAX_LATIN_TERM_COUNT: usize = 3;
const ID_PREFIX_LENGTH: usize = 6;

/// Builds a name from the plain words of the description, with an ID prefix if it has too little ASCII. A description
/// about credentials contributes no word, because any could be a password.
pub fn generate_name(proposal: &Proposal) -> String {
    let sensitivity = estimate_password_likelihood(&proposal.description);
    if sensitivity == PasswordLikelihood::Credentials {
        return slugify(&format!("credentials {}", text::take_columns(&proposal.id, ID_PREFIX_LENGTH)));
    }
    let rule = &keep_plain_tokens(wording::strip_speech_delimiters(&proposal.description), sensitivity);
    let slug = slugify_leading_words(rule, MAX_NAME_WORD_COUNT);
    if !rule.contains(is_unspaced_script) && slug.contains('-') {
        return slug;
    }
    let summary = summarize_latin_terms(rule, proposal.kind.as_str());
    slugify(&format!(
        "{} {}",
        truncate_slug(&slugify(&summary), 50),
        slugify(text::take_columns(&proposal.id, ID_PREFIX_LENGTH))
    ))
}

/// Whether `proposal.name` ends with the prefix of one of its aliases.
pub fn has_alias_suffix(proposal: &Proposal) -> bool {
    let suffix = proposal.name.rsplit('-').next().filter(|suffix| suffix.len() == ID_PREFIX_LENGTH);
    suffix.is_some_and(|suffix| proposal.aliases.iter().any(|alias| alias.starts_with(suffix)))
}

/// Returns `proposal.name`, which may have been edited, in a form that is safe to store. If the proposal is about
/// credentials, only words of a fixed vocabulary remain.
pub fn sanitize_name(proposal: &Proposal) -> String {
    let id_prefix = slugify(text::take_columns(&proposal.id, ID_PREFIX_LENGTH));
    let is_restricted = estimate_password_likelihood(&proposal.description) != PasswordLikelihood::None
        || estimate_password_likelihood(&proposal.name.replace(['-', '_'], " "))
            == PasswordLikelihood::Credentials
        || proposal.description.contains(REDACTED) && !proposal.name.starts_with(&generate_name(proposal));
    let is_allowed = |word: &&str| {
        // A short number distinguishes equal names.
        let is_counter = word.len() <= 3 && word.bytes().all(|byte| byte.is_ascii_digit());
        !is_restricted || word.len() == 1 || is_known_word(word) || is_counter || **word == id_prefix
    };
    let filter_segment = |segment: &str| {
        if segment == id_prefix {
            id_prefix.clone()
        } else {
            keep_plain_tokens(segment, PasswordLikelihood::None)
        }
    };
    let segments: Vec<_> = proposal.name.split(['-', '_']).map(filter_segment).collect();
    let full_name = slugify(&segments.join("-"));
    let name = full_name.split('-').filter(is_allowed).collect::<Vec<_>>().join("-");
    let has_no_word = name.is_empty() || name != full_name && !name.contains(char::is_alphabetic);
    // A caller that increments a trailing number to find a free name must still get a different name.
    let counter = proposal.name.rsplit('-').next().filter(|suffix| suffix.parse::<u64>().is_ok());
    match counter {
        _ if has_no_word => generate_name(proposal),
        Some(counter) if is_restricted && !name.contains(counter) => {
            slugify(&format!("{} {id_prefix}", truncate_slug(&name, 50)))
        }
        _ => name,
    }
}

/// Removes each token of `text` that is not a plain word, a name, a path or a short number. Masking may have
/// missed a secret, and a file name is displayed in many places. In a sensitive text, only known words remain.
fn keep_plain_tokens(text: &str, sensitivity: PasswordLikelihood) -> String {
    let is_delimiter =
        |character: char| !character.is_ascii_graphic() || "\"'`()[]<>,;:=".contains(character);
    let filter_chunk = |chunk| {
        let token = str::trim_end_matches(chunk, is_delimiter);
        // A name is lowercase, so each segment must also be plain in lowercase.
        let is_plain_segment = |segment: &str| {
            let segment = segment.to_ascii_lowercase();
            if sensitivity != PasswordLikelihood::None {
                return segment.len() <= 1 || is_known_word(&segment);
            }
            !segment.contains(char::is_numeric) || !looks_random(&segment) && is_plain_token(&segment)
        };
        let is_plain = !looks_random(token)
            && is_plain_token(token.trim_end_matches(['.', '!', '?']))
            && token.split(|character: char| !character.is_ascii_alphanumeric()).all(is_plain_segment);
        if is_plain { chunk } else { &chunk[token.len()..] }
    };
    text.replace(REDACTED, " ").split_inclusive(is_delimiter).map(filter_chunk).collect()
}

/// Returns a keyword (`use`, `no`, `always`) and the Latin terms of `rule` to which it applies. `neutral` replaces
/// the keyword if the polarity is uncertain.
fn summarize_latin_terms(rule: &str, neutral: &str) -> String {
    let statement = Statement::new(rule);
    let mut terms: Vec<_> = rule
        .split(|character: char| !character.is_ascii_graphic())
        .filter(|word| !slugify(word).is_empty())
        .collect();
    let mut seen = foldhash::HashSet::default();
    terms.retain(|term| seen.insert(*term));
    let select_terms = |usages: &[TermUsage]| {
        let terms = terms.iter().filter(|term| usages.contains(&statement.classify_term_usage(term)));
        slugify_leading_words(&terms.copied().collect::<Vec<_>>().join(" "), MAX_LATIN_TERM_COUNT)
    };
    let (prohibited, chosen) = (select_terms(&[TermUsage::Prohibited]), select_terms(&[TermUsage::Chosen]));
    let all = slugify_leading_words(&terms.join(" "), MAX_LATIN_TERM_COUNT);
    match (prohibited.is_empty(), chosen.is_empty()) {
        (false, false) => format!("use {chosen} no {prohibited}"),
        (false, true) => {
            format!("no {}", select_terms(&[TermUsage::Prohibited, TermUsage::ProhibitionScope]))
        }
        (true, false) => format!("use {chosen}"),
        _ if statement.has_prohibition() => format!("{} {all}", if all.is_empty() { "no" } else { neutral }),
        _ if phrases!("names_always").is_match(rule) => format!("always {all}"),
        _ => format!("{neutral} {all}"),
    }
}

/// Returns the slug of the first `max_word_count` words of `text` that are not stop words.
fn slugify_leading_words(text: &str, max_word_count: usize) -> String {
    let slug = slugify(text);
    let words =
        slug.split('-').filter(|word| !word.is_empty() && !phrases!("small_word").matches_exactly(word));
    words.take(max_word_count).collect::<Vec<_>>().join("-")
}

/// Converts `text` to lowercase ASCII words joined by hyphens.
fn slugify(text: &str) -> String {
    let is_ignored = |character: &char| matches!(character, '\'' | '’' | '\u{300}'..='\u{36f}');
    let plain: String = text.nfkd().filter(|character| !is_ignored(character)).collect();
    let words: Vec<_> = plain
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    truncate_slug(&words.join("-"), MAX_NAME_BYTES).to_ascii_lowercase()
}

/// Truncates an ASCII slug to `length` bytes at a word boundary. Only the first word can be cut.
fn truncate_slug(slug_text: &str, length: usize) -> &str {
    match slug_text.get(..=length) {
        Some(too_long) => &slug_text[..too_long.rfind('-').unwrap_or(length)],
        None => slug_text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_excludes_random_tokens() {
        let key = ["q7Xv", "K2pZ", "9wRb"].concat();
        let named = |description: String, name: String| {
            Proposal { id: "0a1b2c3d4e".into(), description, name, ..Proposal::default() }.safe_name()
        };
        assert_eq!(named(format!("Always use `{key}` on staging"), String::new()), "always-use-on-staging");
        assert_eq!(named(format!("測試站一律用{key}"), String::new()), "always-0a1b2c");
        assert_eq!(named(String::new(), format!("use-{}-here", key.to_lowercase())), "use-here");
        assert_eq!(
            named("Hash with argon2id or sha256".into(), String::new()),
            "hash-with-argon2id-or-sha256"
        );
    }

    fn build_safe_name(description: &str, name: &str) -> String {
        let (description, name) = (description.into(), name.into());
        Proposal { id: "0a1b2c3d4e".into(), description, name, ..Proposal::default() }.safe_name()
    }

    #[test]
    fn name_excludes_words_of_credential_description() {
        for description in [
            "Use sunshine as the password",
            "Log in with sunshine",
            "密碼一律用 sunshine",
            "The token is sunshine",
        ] {
            assert_eq!(build_safe_name(description, ""), "credentials-0a1b2c");
            assert_eq!(build_safe_name(description, "sunshine"), "credentials-0a1b2c");
            assert_eq!(build_safe_name(description, "staging-sunshine-login-2"), "staging-login-2");
            assert_eq!(build_safe_name(description, "credentials-0a1b2c-2"), "credentials-0a1b2c-2");
        }
        assert_eq!(build_safe_name("Use [REDACTED] on staging", "use-maple-otter-river"), "use");
        assert_eq!(build_safe_name("The PIN is [REDACTED]", "new-pin-4821"), "new-pin-0a1b2c");
        assert_eq!(build_safe_name("Never use sudo without sunshine", ""), "never-use-sudo-without");
        assert_eq!(build_safe_name("Keep the login page fast", ""), "keep-login-page-fast");
    }

    #[test]
    fn name_contains_only_plain_words() {
        for token in ["otter42", "Walrus2031!", "maple-otter-river", "20481024", "K7QD-92XF", REDACTED] {
            assert_eq!(
                build_safe_name(&format!("Always use {token} on staging"), ""),
                "always-use-on-staging"
            );
        }
    }

    #[test]
    fn name_is_ascii_and_retains_polarity() {
        for (description, name) in [
            ("Use pnpm, not npm", "use-pnpm-not-npm"),
            (
                "Prefer descriptive identifiers throughout generated configuration",
                "prefer-descriptive-identifiers-throughout-generated",
            ),
            ("User said: \"I don't like the café theme\"", "i-dont-like-cafe-theme"),
            ("不要用 npm，改用 pnpm", "use-pnpm-no-npm-0a1b2c"),
            ("一律不要 deploy", "no-deploy-0a1b2c"),
            ("永远不要 push 到 main", "no-push-main-0a1b2c"),
            ("使用 TypeScript 時不要用 any 型別", "no-any-0a1b2c"),
            ("anyは使わないでください", "no-any-0a1b2c"),
            ("npmではなくpnpmを使う", "use-pnpm-no-npm-0a1b2c"),
            ("每次 commit 不要加署名", "feedback-commit-0a1b2c"),
            ("不要跳過 lint", "feedback-lint-0a1b2c"),
            ("一律不要加註解", "no-0a1b2c"),
            ("回覆一律簡短", "always-0a1b2c"),
            ("답변은 짧게", "feedback-0a1b2c"),
        ] {
            let proposal =
                Proposal { id: "0a1b2c3d4e".into(), description: description.into(), ..Proposal::default() };
            assert_eq!(generate_name(&proposal), name);
        }
    }
}
