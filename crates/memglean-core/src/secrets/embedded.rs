//! Credentials embedded in command lines and URLs.

use std::ops::Range;

use super::Secret;
use super::search::{is_in_word_list, is_word_start, slice_after, slice_before, take_prefix, take_suffix};
use super::shape::has_high_entropy;
use super::value::{
    LabelledValue, has_random_substring, is_base64, is_placeholder, is_uuid_or_hash, is_value_char,
    split_words,
};

/// Minimum length of a query value that is masked regardless of its key.
const MIN_QUERY_VALUE_LENGTH: usize = 20;

/// A program name, and the flags that precede its password argument.
pub(super) struct PasswordCommand {
    pub(super) name: &'static str,
    flags: &'static [&'static str],
    form: PasswordArgumentForm,
}

#[derive(PartialEq)]
enum PasswordArgumentForm {
    Any,
    /// `user:password` or `user%password`.
    WithUser,
    /// The flag also occurs in prose, so only a quoted value matches.
    Quoted,
}

pub(super) const COMMANDS: &[PasswordCommand] = &[
    PasswordCommand {
        name: "curl",
        flags: &[" -u ", " --user ", " --user=", " -u"],
        form: PasswordArgumentForm::WithUser,
    },
    // With a space after `-p`, these ask for the password and take the word as a database.
    PasswordCommand { name: "mysql", flags: &[" -p"], form: PasswordArgumentForm::Any },
    PasswordCommand { name: "mariadb", flags: &[" -p"], form: PasswordArgumentForm::Any },
    PasswordCommand { name: "sshpass", flags: &[" -p ", " -p"], form: PasswordArgumentForm::Any },
    PasswordCommand { name: "redis-cli", flags: &[" -a "], form: PasswordArgumentForm::Any },
    PasswordCommand { name: "mongosh", flags: &[" -p "], form: PasswordArgumentForm::Any },
    PasswordCommand { name: "smbclient", flags: &[" -U "], form: PasswordArgumentForm::WithUser },
    PasswordCommand { name: "docker login", flags: &[" -p "], form: PasswordArgumentForm::Any },
    PasswordCommand { name: "sqlcmd", flags: &[" -P "], form: PasswordArgumentForm::Any },
    PasswordCommand {
        name: "gh secret set",
        flags: &[" --body ", " --body=", " -b "],
        form: PasswordArgumentForm::Any,
    },
    PasswordCommand { name: "az login", flags: &[" -p "], form: PasswordArgumentForm::Any },
    PasswordCommand { name: "ldapsearch", flags: &[" -w "], form: PasswordArgumentForm::Any },
    PasswordCommand { name: "unzip", flags: &[" -P "], form: PasswordArgumentForm::Any },
    PasswordCommand { name: "IDENTIFIED", flags: &[" BY ", " by "], form: PasswordArgumentForm::Quoted },
];

impl PasswordCommand {
    /// Parses the password argument of the command whose program name is at `name`.
    pub(super) fn parse_password(&self, text: &str, name: Range<usize>) -> Option<Secret> {
        if !is_word_start(text, name.start) {
            return None;
        }
        let line = take_command_line(slice_after(text, name.end));
        // The first flag is this program's; a later one may belong to the program that it starts.
        let flags = self.flags.iter().filter_map(|flag| Some((line.find(flag)?, flag.len())));
        let (flag, length) =
            flags.min_by_key(|&(index, _)| index).filter(|&(index, _)| !line[..index].contains(" ssh"))?;
        let LabelledValue { mut span, quoted } = LabelledValue::parse(text, name.end + flag + length)?;
        // In prose, "identified by `user_id`" names a field.
        if self.form == PasswordArgumentForm::Quoted
            && !(quoted && is_sql_context(text, name.start) && text[..span.start].ends_with(['\'', '"']))
        {
            return None;
        }
        if self.form == PasswordArgumentForm::WithUser {
            span.start += text[span.clone()].find([':', '%'])? + 1;
        }
        let password = &text[span.clone()];
        let is_ports = password.contains(':') && password.chars().all(|c| c.is_ascii_digit() || c == ':');
        (!is_placeholder(password) && !is_ports).then_some(Secret::certain(span, "a password"))
    }
}

/// Whether the keyword at `index` is uppercase or follows an SQL statement about an account.
fn is_sql_context(text: &str, index: usize) -> bool {
    let before = slice_before(text, index).to_ascii_lowercase();
    text[index..].starts_with("ID")
        || ["create user", "alter user", "grant "].iter().any(|statement| before.contains(statement))
}

/// Parses `echo password | sudo -S`. `sudo` is the span of `sudo -S`.
pub(super) fn parse_sudo_pipe(text: &str, sudo: Range<usize>) -> Option<Secret> {
    let before = slice_before(text, sudo.start);
    let command = before.trim_end().strip_suffix('|').filter(|_| text[sudo.clone()].ends_with('S'))?;
    let printed = take_suffix(command, |character| character != '\n').rsplit_once("echo ")?.1;
    let printed = printed.strip_prefix("-n ").or(printed.strip_prefix("-e ")).unwrap_or(printed);
    let span = LabelledValue::parse(text, sudo.start - before.len() + command.len() - printed.len())?.span;
    (!is_placeholder(&text[span.clone()])).then_some(Secret::certain(span, "a password"))
}

/// Returns the prefix of `text` that is one shell command, including continuation lines.
fn take_command_line(text: &str) -> &str {
    let text = take_prefix(text, |character| !matches!(character, '|' | ';' | '`'));
    let mut breaks = text.match_indices('\n').map(|(index, _)| index);
    let end = breaks.find(|&index| !text[..index].trim_end().ends_with('\\')).unwrap_or(text.len());
    text[..end].split("&&").next().unwrap_or_default()
}

/// Parses the password, or a token used as the user name, in the URL whose `://` is at `slashes`.
pub(super) fn parse_url_credentials(text: &str, slashes: Range<usize>) -> Option<Secret> {
    let url = take_prefix(slice_after(text, slashes.end), is_value_char);
    let authority = take_prefix(url, |character| !matches!(character, '/' | '?' | '#'));
    let at_sign_index = authority.rfind('@').or_else(|| {
        // A pasted password may contain an unescaped `/` or `#`. After a port number, that character starts a
        // path.
        let (_, password) = authority.split_once(':').filter(|_| !authority.starts_with('['))?;
        let is_number = password.starts_with(['$', '{']) || password.chars().all(|c| c.is_ascii_digit());
        let is_port = is_number && !url[authority.len()..].starts_with('#');
        url.find('@').filter(|_| !is_port)
    })?;
    let (user, password) = url[..at_sign_index].split_once(':').unwrap_or((&url[..at_sign_index], ""));
    let end = slashes.end + at_sign_index;
    if user.len() >= 20 && has_random_substring(user) && !user.contains(['.', '@']) {
        return Some(Secret::certain(slashes.end..end, "a token in a URL"));
    }
    (!is_placeholder(password)).then(|| Secret::certain(end - password.len()..end, "a password in a URL"))
}

/// Parses `user:password@tcp(host)`, the DSN of Go's MySQL driver. `network` is the span of `@tcp(`.
pub(super) fn parse_dsn_password(text: &str, network: Range<usize>) -> Option<Secret> {
    let account = take_suffix(slice_before(text, network.start), is_value_char);
    let (_, password) = account.rsplit("://").next()?.split_once(':')?;
    (!is_placeholder(password))
        .then(|| Secret::certain(network.start - password.len()..network.start, "a password in a URL"))
}

/// Finds long random values of query and fragment parameters, under any key.
pub(super) fn find_random_query_values(text: &str) -> impl Iterator<Item = Secret> {
    let is_value_byte = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_%+/.~".contains(byte);
    memchr::memchr_iter(b'=', text.as_bytes()).filter_map(move |equals_index| {
        let start = equals_index + 1;
        let length = text.as_bytes()[start..].iter().take_while(is_value_byte).count();
        if length < MIN_QUERY_VALUE_LENGTH {
            return None;
        }
        let before = slice_before(text, equals_index);
        let key =
            take_suffix(before, |character| character.is_ascii_alphanumeric() || "-_.[]".contains(character));
        let before_key = &before[..before.len() - key.len()];
        if !before_key.ends_with(['?', '&', '#']) && !before_key.ends_with("&amp;") {
            return None;
        }
        let value = text[start..start + length].trim_end_matches('.');
        let decoded = decode_percent_escapes(value).unwrap_or_else(|| value.to_owned());
        let last_key_word = split_words(key).last()?;
        let is_signature = is_in_word_list(last_key_word, "sig signature hmac");
        let is_reference = is_uuid_or_hash(value)
            && (value.len() == 36 && !is_signature
                || is_in_word_list(last_key_word, "id ref rev sha commit hash at"));
        let is_hex = value.len() >= 32 && value.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_secret = decoded.chars().all(|character| is_base64(character) || "-_.~".contains(character))
            && (has_high_entropy(&decoded) || is_hex || is_signature && has_random_substring(&decoded))
            && !is_reference;
        let end = start + value.len();
        let padding = take_prefix(slice_after(text, end), |character| character == '=').len();
        is_secret.then(|| Secret {
            span: start..end + padding,
            kind: "a token in a URL",
            is_certain: is_signature,
        })
    })
}

/// Decodes each `%XX` in `text` to one character. Returns `None` if an escape is malformed.
pub(super) fn decode_percent_escapes(text: &str) -> Option<String> {
    let mut segments = text.split('%');
    let mut decoded = segments.next()?.to_owned();
    for segment in segments {
        let (digits, rest) = segment.split_at_checked(2)?;
        decoded.push(u8::from_str_radix(digits, 16).ok()?.into());
        decoded.push_str(rest);
    }
    Some(decoded)
}
