//! Secrets that are identified by their format alone: provider tokens and ASCII-armored private keys.

use std::ops::Range;

use super::Secret;
use super::search::{LOOKAHEAD, is_word_start, slice_after, slice_before, take_prefix, take_suffix};
use super::shape::looks_random;
use super::value::{has_random_substring, is_base64, is_word_sequence};

/// Minimum length of a Base64 run that counts as key material and not as surrounding prose.
const MIN_LINE_LENGTH: usize = 20;
const TITLE: &str = "PRIVATE KEY";

/// A token format: a fixed prefix and constraints on the body after it.
pub(super) struct TokenFormat {
    pub(super) prefix: &'static str,
    body: TokenBodyKind,
    min_length: usize,
    kind: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
enum TokenBodyKind {
    /// Letters and digits.
    Plain,
    /// A fixed number of uppercase letters and digits.
    Capitals,
    /// Letters, digits, `-` and `_`.
    Dashed,
    /// As `Dashed`, but not words: ordinary names have this prefix too.
    NonWord,
    /// As `NonWord`, and random.
    Random,
    /// As `Dashed`, plus `+`, `/` and `=`.
    Base64,
    /// Several dashed parts joined by dots.
    Dotted,
    /// The path of a URL, whose host stays readable.
    Path,
}

const fn create_token_format(
    prefix: &'static str,
    body: TokenBodyKind,
    min_length: usize,
    kind: &'static str,
) -> TokenFormat {
    TokenFormat { prefix, body, min_length, kind }
}

pub(super) const FORMATS: &[TokenFormat] = &[
    create_token_format("sk-ant-", TokenBodyKind::Dashed, 12, "an Anthropic key"),
    create_token_format("sk-proj-", TokenBodyKind::Dashed, 16, "an OpenAI key"),
    create_token_format("sk-", TokenBodyKind::NonWord, 16, "an API key"),
    create_token_format("sk_live_", TokenBodyKind::Plain, 10, "a Stripe key"),
    create_token_format("sk_test_", TokenBodyKind::Plain, 10, "a Stripe key"),
    create_token_format("rk_live_", TokenBodyKind::Plain, 10, "a Stripe key"),
    create_token_format("rk_test_", TokenBodyKind::Plain, 10, "a Stripe key"),
    create_token_format("whsec_", TokenBodyKind::Plain, 20, "a webhook secret"),
    create_token_format("sk_", TokenBodyKind::Random, 24, "an API key"),
    create_token_format("ghp_", TokenBodyKind::Plain, 16, "a GitHub token"),
    create_token_format("gho_", TokenBodyKind::Plain, 16, "a GitHub token"),
    create_token_format("ghu_", TokenBodyKind::Plain, 16, "a GitHub token"),
    create_token_format("ghs_", TokenBodyKind::Plain, 16, "a GitHub token"),
    create_token_format("ghr_", TokenBodyKind::Plain, 16, "a GitHub token"),
    create_token_format("github_pat_", TokenBodyKind::Dashed, 20, "a GitHub token"),
    create_token_format("glpat-", TokenBodyKind::Dashed, 16, "a GitLab token"),
    create_token_format("glrt-", TokenBodyKind::Dashed, 16, "a GitLab token"),
    create_token_format("AKIA", TokenBodyKind::Capitals, 16, "an AWS access key"),
    create_token_format("ASIA", TokenBodyKind::Capitals, 16, "an AWS access key"),
    create_token_format("AIza", TokenBodyKind::Dashed, 28, "a Google key"),
    create_token_format("GOCSPX-", TokenBodyKind::Dashed, 20, "a Google client secret"),
    create_token_format("ya29.", TokenBodyKind::Dashed, 20, "a Google token"),
    create_token_format("xoxb-", TokenBodyKind::Dashed, 10, "a Slack token"),
    create_token_format("xoxp-", TokenBodyKind::Dashed, 10, "a Slack token"),
    create_token_format("xoxa-", TokenBodyKind::Dashed, 10, "a Slack token"),
    create_token_format("xoxc-", TokenBodyKind::Dashed, 10, "a Slack token"),
    create_token_format("xoxr-", TokenBodyKind::Dashed, 10, "a Slack token"),
    create_token_format("xoxs-", TokenBodyKind::Dashed, 10, "a Slack token"),
    create_token_format("xapp-", TokenBodyKind::Random, 20, "a Slack token"),
    create_token_format("hooks.slack.com/services/", TokenBodyKind::Path, 20, "a Slack webhook"),
    create_token_format("/api/webhooks/", TokenBodyKind::Path, 60, "a Discord webhook"),
    create_token_format("npm_", TokenBodyKind::Plain, 30, "an npm token"),
    create_token_format("pypi-AgE", TokenBodyKind::Dashed, 20, "a PyPI token"),
    create_token_format("hf_", TokenBodyKind::Plain, 28, "a Hugging Face token"),
    create_token_format("gsk_", TokenBodyKind::Plain, 28, "a Groq key"),
    create_token_format("xai-", TokenBodyKind::Plain, 28, "an xAI key"),
    create_token_format("pplx-", TokenBodyKind::Plain, 28, "a Perplexity key"),
    create_token_format("r8_", TokenBodyKind::Plain, 28, "a Replicate token"),
    create_token_format("tvly-", TokenBodyKind::Random, 24, "a Tavily key"),
    create_token_format("SG.", TokenBodyKind::Dotted, 40, "a SendGrid key"),
    create_token_format("sbp_", TokenBodyKind::Plain, 28, "a Supabase token"),
    create_token_format("sb_secret_", TokenBodyKind::Dashed, 20, "a Supabase key"),
    create_token_format("dop_v1_", TokenBodyKind::Plain, 28, "a DigitalOcean token"),
    create_token_format("dckr_pat_", TokenBodyKind::Dashed, 20, "a Docker token"),
    create_token_format("shpat_", TokenBodyKind::Plain, 28, "a Shopify token"),
    create_token_format("lin_api_", TokenBodyKind::Plain, 28, "a Linear key"),
    create_token_format("ntn_", TokenBodyKind::Plain, 28, "a Notion token"),
    create_token_format("secret_", TokenBodyKind::Plain, 40, "a Notion token"),
    create_token_format("figd_", TokenBodyKind::Dashed, 28, "a Figma token"),
    create_token_format("re_", TokenBodyKind::Random, 28, "a Resend key"),
    create_token_format("dapi", TokenBodyKind::Random, 32, "a Databricks token"),
    create_token_format("dose", TokenBodyKind::Random, 32, "a Databricks secret"),
    create_token_format("sntrya_", TokenBodyKind::Dashed, 28, "a Sentry token"),
    create_token_format("sntryi_", TokenBodyKind::Dashed, 28, "a Sentry token"),
    create_token_format("sntrys_", TokenBodyKind::Base64, 28, "a Sentry token"),
    create_token_format("sntryu_", TokenBodyKind::Dashed, 28, "a Sentry token"),
    create_token_format("glsa_", TokenBodyKind::Dashed, 28, "a Grafana token"),
    create_token_format("ATATT3", TokenBodyKind::Base64, 28, "an Atlassian token"),
    create_token_format("ATCTT3", TokenBodyKind::Base64, 28, "an Atlassian token"),
    create_token_format("ATBB", TokenBodyKind::Random, 28, "a Bitbucket password"),
    create_token_format("tskey-", TokenBodyKind::Dashed, 20, "a Tailscale key"),
    create_token_format("hvs.", TokenBodyKind::Random, 24, "a Vault token"),
    create_token_format("LTAI", TokenBodyKind::Random, 12, "an Alibaba Cloud key"),
    create_token_format("AGE-SECRET-KEY-", TokenBodyKind::Plain, 40, "a private key"),
    create_token_format("eyJ", TokenBodyKind::Dotted, 20, "a JSON web token"),
];

fn is_token_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '_')
}

impl TokenBodyKind {
    fn allows_character(self, character: char) -> bool {
        match self {
            Self::Plain | Self::Capitals => character.is_ascii_alphanumeric(),
            Self::Dashed | Self::NonWord | Self::Random => is_token_character(character),
            Self::Dotted => is_token_character(character) || character == '.',
            Self::Base64 => is_token_character(character) || is_base64(character),
            Self::Path => is_token_character(character) || character == '/',
        }
    }

    /// Returns the token body at the start of `text`. Formats change, so it includes further random segments.
    fn take_body(self, text: &str) -> &str {
        let mut end =
            take_prefix(text, |character| self.allows_character(character)).trim_end_matches('.').len();
        while let Some(rest) = text[end..].strip_prefix(['.', '-', '_', '+', '/', '=']).filter(|_| end > 0) {
            let part = take_prefix(rest, is_token_character);
            if !has_random_substring(part) && !looks_random(part) {
                break;
            }
            end += 1 + part.len();
        }
        &text[..end]
    }
}

/// Minimum length of the body of a token whose prefix does not start a word.
const MIN_MID_WORD_BODY_BYTES: usize = 32;

impl TokenFormat {
    /// Parses the token whose prefix is at `prefix`.
    pub(super) fn parse_token(&self, text: &str, prefix: Range<usize>) -> Option<Secret> {
        if text[prefix.clone()] != *self.prefix {
            return None;
        }
        let body = self.body.take_body(slice_after(text, prefix.end));
        // A token may be pasted directly after a word, but a prefix may also end one, as `ghs_` does in `laughs_at`.
        let is_unambiguous = || {
            self.body == TokenBodyKind::Plain
                && body.len() >= MIN_MID_WORD_BODY_BYTES
                && !is_word_sequence(body)
        };
        if self.body != TokenBodyKind::Path && !is_word_start(text, prefix.start) && !is_unambiguous() {
            return None;
        }
        let is_valid = match self.body {
            TokenBodyKind::Plain | TokenBodyKind::Dashed | TokenBodyKind::Base64 => true,
            TokenBodyKind::Capitals => {
                body.len() <= self.min_length + 4 && !body.contains(|c: char| c.is_lowercase())
            }
            TokenBodyKind::NonWord | TokenBodyKind::Path => !is_word_sequence(body),
            // Many identifiers start with `re_`, such as `re_export_HTTPSRPC_types`.
            TokenBodyKind::Random => {
                has_random_substring(body) && (self.prefix != "re_" || looks_random(body))
            }
            // A header that lists certificates is longer than the look-ahead.
            TokenBodyKind::Dotted => {
                (body.contains('.') || body.len() == LOOKAHEAD) && !is_word_sequence(body)
            }
        };
        let start = if self.body == TokenBodyKind::Path { prefix.end } else { prefix.start };
        (is_valid && body.len() >= self.min_length).then(|| {
            Secret::certain(start..prefix.end + self.body.take_body(&text[prefix.end..]).len(), self.kind)
        })
    }
}

/// Parses a Telegram bot token, which has no prefix: a bot ID, the `:AA` at `middle`, and a key.
pub(super) fn parse_telegram_token(text: &str, middle: Range<usize>) -> Option<Secret> {
    let number = take_suffix(slice_before(text, middle.start), |character| character.is_ascii_digit());
    let key = TokenBodyKind::Dashed.take_body(slice_after(text, middle.end));
    (number.len() >= 8 && key.len() >= 30)
        .then(|| Secret::certain(middle.start - number.len()..middle.end + key.len(), "a Telegram bot token"))
}

/// Finds Discord bot tokens, which have no prefix: a Base64 bot ID, 6 characters and a key, joined by dots.
pub(super) fn find_discord_tokens(text: &str) -> impl Iterator<Item = Secret> {
    let dots = memchr::memchr_iter(b'.', text.as_bytes());
    dots.filter(|dot| text.as_bytes().get(dot + 7) == Some(&b'.')).filter_map(|dot| {
        let number = take_suffix(slice_before(text, dot), |character| character.is_ascii_alphanumeric());
        let number = &number[number.find(['M', 'N', 'O'])?..];
        let key = take_prefix(slice_after(text, dot + 8), is_token_character);
        let is_token = (23..=28).contains(&number.len())
            && text[dot + 1..dot + 7].chars().all(is_token_character)
            && key.len() >= 27
            && looks_random(key);
        is_token.then(|| Secret::certain(dot - number.len()..dot + 8 + key.len(), "a Discord bot token"))
    })
}

/// Parses the key whose `BEGIN` or `END` marker contains `title_span`.
pub(super) fn parse_private_key(text: &str, title_span: Range<usize>) -> Option<Secret> {
    let marker = find_pem_marker(text, title_span.clone()).filter(|_| text[title_span] == *TITLE)?;
    let span = if text[marker.clone()].contains("BEGIN") {
        let find_truncated_end =
            || find_key_end(text, marker.end).max(find_prefixed_key_end(text, marker.end));
        marker.start..find_pem_end_marker(text, marker.end).or_else(find_truncated_end)?
    } else {
        let starts = [find_key_start(text, marker.start), find_prefixed_key_start(text, marker.start)];
        starts.into_iter().flatten().min()?..marker.end
    };
    Some(Secret::certain(span, "a private key"))
}

/// Returns the span of the marker around `title_span`, such as `-----BEGIN RSA PRIVATE KEY-----`.
fn find_pem_marker(text: &str, title_span: Range<usize>) -> Option<Range<usize>> {
    let is_title =
        |character: char| character.is_ascii_uppercase() || character.is_ascii_digit() || character == ' ';
    let is_dash = |character| character == '-';
    let title = take_suffix(slice_before(text, title_span.start), is_title);
    let opening = take_suffix(slice_before(text, title_span.start - title.len()), is_dash);
    let rest = take_prefix(slice_after(text, title_span.end), is_title);
    let closing = take_prefix(slice_after(text, title_span.end + rest.len()), is_dash);
    let is_marker = !opening.is_empty() && ["BEGIN", "END"].iter().any(|word| title.trim().starts_with(word));
    is_marker
        .then(|| title_span.start - title.len() - opening.len()..title_span.end + rest.len() + closing.len())
}

/// Returns the end offset of the next marker after `start`, if it is an `END` preceded by key material.
fn find_pem_end_marker(text: &str, start: usize) -> Option<usize> {
    let title_start = start + text[start..].find(TITLE)?;
    let closing =
        find_pem_marker(text, title_start..title_start).filter(|span| text[span.clone()].contains("END"))?;
    let mut runs = text.get(start..closing.start)?.split(|character| !is_base64(character));
    runs.any(|run| run.len() >= MIN_LINE_LENGTH && looks_random(run)).then_some(closing.end)
}

/// Returns the key material at the end of `line`, after a line number, a file name or a diff prefix.
fn find_base64_after_line_prefix(line: &str) -> Option<Range<usize>> {
    let line = line.trim_end_matches(|character| is_line_padding(character) || character == '$');
    let run = take_suffix(line, is_base64);
    (run.len() >= MIN_LINE_LENGTH && looks_random(run) && !line.contains(TITLE))
        .then(|| line.len() - run.len()..line.len())
}

/// Returns the end offset of a truncated key with line prefixes that begins at `start`.
fn find_prefixed_key_end(text: &str, start: usize) -> Option<usize> {
    let mut index = start + slice_after(text, start).find('\n')? + 1;
    let mut end = None;
    while let Some(line) = slice_after(text, index).split_inclusive('\n').next() {
        let Some(run) = find_base64_after_line_prefix(line) else { break };
        end = Some(index + run.end);
        index += line.len();
    }
    end
}

/// Returns the start offset of a truncated key with line prefixes whose `END` marker is at `end`.
fn find_prefixed_key_start(text: &str, end: usize) -> Option<usize> {
    let line_start =
        |index: usize| index - take_suffix(slice_before(text, index), |character| character != '\n').len();
    let (mut index, mut start) = (line_start(end), None);
    let mut may_be_short = true;
    while text[..index].ends_with('\n') {
        let line = line_start(index - 1)..index;
        index = line.start;
        match find_base64_after_line_prefix(&text[line]) {
            Some(run) => start = Some(index + run.start),
            None if may_be_short => {}
            None => break,
        }
        may_be_short = false;
    }
    start
}

/// Whether `character` can separate the lines of a quoted, indented or string-literal key.
fn is_line_padding(character: char) -> bool {
    character.is_whitespace() || matches!(character, '"' | '\'' | ',' | '>' | '\\' | '.' | '…')
}

/// Returns the end offset of the key at `start`: after its `END` marker, or else its last Base64 line.
fn find_key_end(text: &str, start: usize) -> Option<usize> {
    let (mut index, mut end) = (start, None);
    let mut short_lines = 0;
    while short_lines < 4 {
        let gap = take_prefix(&text[index..], is_line_padding);
        index += gap.len();
        let rest = slice_after(text, index);
        if rest.starts_with('-') && rest.trim_start_matches(['-', ' ']).starts_with("END") {
            let title_start = index + rest.find(TITLE).unwrap_or(0);
            let closing = find_pem_marker(text, title_start..title_start).map(|closing| closing.end);
            return end.map(|end| closing.unwrap_or(end));
        }
        if ["Proc-Type:", "DEK-Info:", "Version:", "Comment:"].iter().any(|name| rest.starts_with(name)) {
            index += take_prefix(rest, |character| !matches!(character, '\n' | '\\')).len();
            continue;
        }
        let line = take_prefix(&text[index..], is_base64);
        index += line.len();
        let is_escape = gap.ends_with('\\') && matches!(line, "n" | "r");
        if line.is_empty() {
            break;
        } else if line.len() >= MIN_LINE_LENGTH
            || is_final_base64_line(line, &text[index..]) && short_lines == 0
        {
            end = Some(index);
        } else if !is_escape {
            short_lines += 1;
        }
    }
    end
}

/// Whether `line` is a short final line of key material.
fn is_final_base64_line(line: &str, after: &str) -> bool {
    let is_mixed = line.chars().skip(1).any(|character| !character.is_ascii_lowercase());
    line.len() >= 4 && is_mixed && !after.starts_with(' ')
}

/// Returns the start offset of the key material before the `END` marker at `end`, without a `BEGIN` marker.
fn find_key_start(text: &str, end: usize) -> Option<usize> {
    let (mut index, mut start) = (end, None);
    // The last line may be short, and so may a checksum.
    let mut short_lines = 0;
    loop {
        index -= take_suffix(&text[..index], is_line_padding).len();
        let line = take_suffix(&text[..index], is_base64);
        index -= line.len();
        if line.len() >= MIN_LINE_LENGTH || (index == 0 && start.is_some() && is_final_base64_line(line, ""))
        {
            start = Some(index);
        } else if !matches!(line, "n" | "r") {
            short_lines += 1;
            if start.is_some() || short_lines > 2 {
                return start;
            }
        }
    }
}
