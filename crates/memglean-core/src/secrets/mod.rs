//! Masks credentials before any text is printed, stored or sent.
//!
//! A single pass searches for short literals such as `ghp_`, `://` and `password`, and runs a small parser at
//! each match, so ordinary text is cheap and nothing is compiled at start-up. In a sentence about credentials
//! the default is inverted: every token is masked unless it is recognized as prose, a path or a name.
//!
//! ```
//! use memglean_core::secrets::Masker;
//!
//! let masker = Masker::default();
//! assert_eq!(masker.mask("資料庫密碼是tr0ub4dor，別外流"), "資料庫密碼是[REDACTED]，別外流");
//! assert_eq!(masker.mask("password=$DB_PASSWORD"), "password=$DB_PASSWORD");
//! ```

mod embedded;
mod formats;
mod keywords;
mod labels;
mod private;
mod search;
mod shape;
#[cfg(test)]
mod tests;
mod value;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use self::embedded::{
    COMMANDS, PasswordCommand, find_random_query_values, parse_dsn_password, parse_sudo_pipe,
    parse_url_credentials,
};
use self::formats::{FORMATS, TokenFormat, find_discord_tokens, parse_private_key, parse_telegram_token};
use self::keywords::{
    CredentialTopic, KEYWORDS, KeywordContextScanner, infer_topic_from_keyword, infer_topic_from_label_stem,
};
use self::labels::{LabelValueSeparator, parse_password_column, parse_separator};
pub use self::private::{find_private_spans, mask_private, strip_private};
use self::search::{LiteralSearcher, map_to_raw_offsets};
use self::shape::TokenShape;
pub(crate) use self::shape::is_known_word;
pub use self::shape::looks_random;
use crate::text;

/// The text that replaces a secret.
pub const REDACTED: &str = "[REDACTED]";

/// Replaces secrets with [`REDACTED`]. The default has the built-in patterns.
#[derive(Debug, Clone, Default)]
pub struct Masker {
    extra: Vec<Regex>,
}

/// An extra pattern that is not a valid regular expression.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the secret pattern `{pattern}` is not a valid regular expression")]
pub struct PatternError {
    pattern: String,
    #[source]
    cause: regex::Error,
}

impl Masker {
    /// The built-in patterns plus the caller's regular expressions. The whole match is masked or, where the
    /// expression has a group named `secret`, that group alone.
    pub fn with_patterns<S: AsRef<str>>(patterns: &[S]) -> Result<Self, PatternError> {
        let compile = |pattern: &str| {
            Regex::new(pattern).map_err(|cause| PatternError { pattern: pattern.to_owned(), cause })
        };
        let extra = patterns.iter().map(|pattern| compile(pattern.as_ref())).collect::<Result<_, _>>()?;
        Ok(Self { extra })
    }

    /// Replaces each secret in `text`, and each line of a `<private>` part. Returns `text` borrowed if it has
    /// neither. The operation is idempotent.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace_secrets(mask_private(text), |_| true)
    }

    /// Replaces only the secrets for which [`Secret::is_certain`] holds, and keeps `<private>` parts. Use it to
    /// rewrite a file, where a false positive would destroy text.
    pub fn mask_certain<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace_secrets(text.into(), |secret| secret.is_certain)
    }

    fn replace_secrets<'a>(&self, mut text: Cow<'a, str>, predicate: fn(&Secret) -> bool) -> Cow<'a, str> {
        // Replacing one value can change how adjacent tokens parse. The limit stops a pattern that matches
        // its own replacement.
        for _ in 0..8 {
            let mut secrets = self.find(&text);
            secrets.retain(predicate);
            if secrets.is_empty() {
                break;
            }
            text = Cow::Owned(replace_spans(&text, &secrets));
        }
        text
    }

    /// Returns the secrets in `text`, sorted and disjoint. ANSI escapes and invisible characters are ignored.
    pub fn find(&self, text: &str) -> Vec<Secret> {
        let mut secrets = self.find_in_raw_text(text);
        if let Cow::Owned(visible_text) = text::strip_invisible(text) {
            let mut visible_secrets = self.find_in_raw_text(&visible_text);
            map_to_raw_offsets(text, visible_secrets.iter_mut().map(|secret| &mut secret.span));
            secrets.extend(visible_secrets);
        }
        secrets.sort_by_key(|secret| secret.span.start);
        secrets.dedup_by(|next, kept| {
            let overlaps = next.span.start < kept.span.end;
            if overlaps {
                kept.span.end = kept.span.end.max(next.span.end);
                kept.is_certain |= next.is_certain;
            }
            overlaps
        });
        secrets
    }

    fn find_in_raw_text(&self, text: &str) -> Vec<Secret> {
        let mut secrets = find_built_in_secrets(text);
        for pattern in &self.extra {
            let spans = pattern
                .captures_iter(text)
                .filter_map(|captures| captures.name("secret").or(captures.get(0)))
                .map(|captures| captures.range())
                .filter(|span| !span.is_empty() && !is_already_redacted(text, span));
            secrets.extend(spans.map(|span| Secret::certain(span, "a secret of your own pattern")));
        }
        secrets
    }
}

/// How likely it is that an ordinary word of a text is a password.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PasswordLikelihood {
    None,
    /// The text mentions something that may require a credential, such as `sudo` or a VPN.
    Access,
    /// The text is about credentials.
    Credentials,
}

pub(crate) fn estimate_password_likelihood(text: &str) -> PasswordLikelihood {
    let mut sensitivity = PasswordLikelihood::None;
    TRIGGERS.for_each_match(text, |literal, trigger| {
        let has_value = || {
            matches!(trigger, SecretParserTrigger::Label)
                && parse_separator(text, &literal)
                    .is_some_and(|(separator, _)| separator != LabelValueSeparator::Adjacent)
        };
        sensitivity = sensitivity.max(match trigger.classify_topic(text, literal.clone()) {
            // An unqualified "token" or "key" counts if a value is assigned to it.
            Some(CredentialTopic::Key | CredentialTopic::DescribedKey) if has_value() => {
                PasswordLikelihood::Credentials
            }
            None | Some(CredentialTopic::Key | CredentialTopic::DescribedKey) => PasswordLikelihood::None,
            Some(CredentialTopic::Access) => PasswordLikelihood::Access,
            Some(_) => PasswordLikelihood::Credentials,
        });
    });
    sensitivity
}

/// Whether `token` is recognized as a word, a name, a path or a short number.
pub(crate) fn is_plain_token(token: &str) -> bool {
    shape::classify_token_shape(token).is_none_or(|shape| shape == TokenShape::ShortNumber)
}

fn replace_spans(text: &str, secrets: &[Secret]) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut copied_end = 0;
    for Secret { span, .. } in secrets {
        masked.push_str(&text[copied_end..span.start]);
        masked.push_str(REDACTED);
        copied_end = span.end;
    }
    masked + &text[copied_end..]
}

/// Whether `span` lies within an earlier run's [`REDACTED`].
fn is_already_redacted(text: &str, span: &Range<usize>) -> bool {
    (span.end.saturating_sub(REDACTED.len())..=span.start)
        .any(|start| text.as_bytes()[start..].starts_with(REDACTED.as_bytes()))
}

/// The parser to run at a literal's match.
enum SecretParserTrigger {
    Token(&'static TokenFormat),
    Command(&'static PasswordCommand),
    Label,
    /// `pw` plus the next character, since a literal needs at least 3 bytes.
    ShortLabel,
    Keyword(CredentialTopic),
    /// `-p`, of a program that is not in `COMMANDS`.
    PasswordFlag,
    Sudo,
    Dsn,
    PrivateKey,
    Url,
    Telegram,
}

impl SecretParserTrigger {
    /// Returns the topic that this trigger's match at `literal` indicates, if any.
    fn classify_topic(&self, text: &str, literal: Range<usize>) -> Option<CredentialTopic> {
        match self {
            Self::Label | Self::ShortLabel => infer_topic_from_label_stem(text, literal),
            Self::Keyword(topic) => infer_topic_from_keyword(text, literal, *topic),
            _ => None,
        }
    }
}

static TRIGGERS: LazyLock<LiteralSearcher<SecretParserTrigger>> = LazyLock::new(|| {
    let triggers = (FORMATS.iter().map(|format| (format.prefix, SecretParserTrigger::Token(format))))
        .chain(COMMANDS.iter().map(|command| (command.name, SecretParserTrigger::Command(command))))
        .chain(labels::list_label_stems().map(|stem| (stem, SecretParserTrigger::Label)))
        .chain(
            ["pw ", "pw:", "pw=", "pw\"", "pw'", "pw：", "pw是", "pwは"]
                .map(|stem| (stem, SecretParserTrigger::ShortLabel)),
        )
        .chain(KEYWORDS.iter().flat_map(|&(topic, literals)| {
            literals.iter().map(move |&literal| (literal, SecretParserTrigger::Keyword(topic)))
        }))
        .chain([
            (" -p ", SecretParserTrigger::PasswordFlag),
            ("sudo -S", SecretParserTrigger::Sudo),
            ("@tcp(", SecretParserTrigger::Dsn),
            ("@unix(", SecretParserTrigger::Dsn),
        ])
        .chain([
            ("PRIVATE KEY", SecretParserTrigger::PrivateKey),
            ("://", SecretParserTrigger::Url),
            (":AA", SecretParserTrigger::Telegram),
        ]);
    LiteralSearcher::new(triggers.collect())
});

fn find_built_in_secrets(text: &str) -> Vec<Secret> {
    let mut secrets: Vec<Secret> = Vec::new();
    let (mut scanner, mut unlabelled) = (KeywordContextScanner::default(), Vec::new());
    TRIGGERS.for_each_match(text, |literal, trigger| {
        if secrets.last().is_some_and(|last| last.span.start < literal.start && literal.end <= last.span.end)
        {
            return;
        }
        if let Some(topic) = trigger.classify_topic(text, literal.clone()) {
            scanner.scan_around_keyword(text, literal.clone(), topic);
        }
        secrets.extend(match trigger {
            SecretParserTrigger::Token(format) => format.parse_token(text, literal),
            SecretParserTrigger::Command(command) => command.parse_password(text, literal),
            SecretParserTrigger::Label | SecretParserTrigger::ShortLabel => {
                let stem = if matches!(trigger, SecretParserTrigger::Label) {
                    literal
                } else {
                    literal.start..literal.start + 2
                };
                unlabelled.extend(parse_password_column(text, stem.clone()).unwrap_or_default());
                labels::parse_labelled_value(text, stem)
            }
            SecretParserTrigger::Keyword(_) => None,
            SecretParserTrigger::PasswordFlag => return scanner.scan_password_flag(text, literal),
            SecretParserTrigger::Sudo => parse_sudo_pipe(text, literal),
            SecretParserTrigger::Dsn => parse_dsn_password(text, literal),
            SecretParserTrigger::PrivateKey => parse_private_key(text, literal),
            SecretParserTrigger::Url => parse_url_credentials(text, literal),
            SecretParserTrigger::Telegram => parse_telegram_token(text, literal),
        });
    });
    secrets.extend(find_discord_tokens(text));
    scanner.scan_email_password_pairs(text);
    // A parser knows where its value ends, so its span takes precedence over an overlapping token.
    secrets.sort_by_key(|secret| secret.span.start);
    unlabelled.extend(find_random_query_values(text).chain(scanner.secrets));
    unlabelled.retain(|Secret { span, .. }| {
        let preceding_count = secrets.partition_point(|secret| secret.span.start < span.end);
        secrets[..preceding_count].last().is_none_or(|secret| secret.span.end <= span.start)
            // A parser stops at the first space of a value that is written in groups.
            || text[span.clone()].contains(' ')
    });
    secrets.extend(unlabelled);
    secrets
}

/// The location and kind of a secret in a text.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Secret {
    /// Byte range of the value, without its label or quotes.
    pub span: Range<usize>,
    /// A noun phrase for messages: "a GitHub token", "a password".
    pub kind: &'static str,
    /// `true` if a known format, a label or a configured pattern identifies the value. `false` if the value
    /// is masked only as a precaution; do not report such a value as an error or remove it from a file.
    pub is_certain: bool,
}

impl Secret {
    pub(super) fn certain(span: Range<usize>, kind: &'static str) -> Self {
        Self { span, kind, is_certain: true }
    }

    pub(super) fn suspected(span: Range<usize>, kind: &'static str) -> Self {
        Self { span, kind, is_certain: false }
    }
}
