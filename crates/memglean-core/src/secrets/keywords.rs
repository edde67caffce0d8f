//! Finds the keywords which indicate that a sentence is about credentials. In that sentence and the adjacent
//! ones, a token is masked unless [`classify_token_shape`] recognizes it as prose, a path or a name.

use std::ops::Range;

use super::Secret;
use super::labels::{CJK_PASSWORDS, KEY_QUALIFIERS, PUBLIC_QUALIFIERS};
use super::search::{is_in_word_list, is_word_start, slice_after, slice_before, take_prefix, take_suffix};
use super::shape::{
    TokenShape, classify_token_shape, count_rare_bigrams, is_known_word, is_token_byte, trim_token,
};
use super::value::split_words;

/// Maximum bytes searched for a sentence boundary. The limit keeps the scan linear.
const MAX_SENTENCE_BYTES: usize = 512;
/// Words that identify the next token as a hash or an identifier.
const IDENTIFIER_LABELS: &str = "id commit hash sha sha256 sha512 digest checksum fingerprint etag";

/// The subject of a sentence, in ascending order of how much of the sentence is masked.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum CredentialTopic {
    /// An unqualified "key" or "token", which usually is not a credential.
    Key,
    /// The same, followed by "is" or a colon.
    DescribedKey,
    /// A system or an action that may require a credential: "VPN", "account", "login page".
    Access,
    /// Logging in, or a machine-generated credential: "sign in", "API key".
    Login,
    Password,
    /// A credential that may be a short number: "PIN", "recovery code".
    Code,
}

/// Keywords that are not label stems. [`infer_topic_from_keyword`] checks the context of each match.
#[rustfmt::skip]
pub(super) const KEYWORDS: &[(CredentialTopic, &[&str])] = &[
    (CredentialTopic::Key, &["signed", "signing", "signature", "hmac", "webhook", "sessionid", "session_id", "セッション", "鍵は", "鍵を", "署名", "簽章", "签名"]),
    (CredentialTopic::Access, &[
        "account", "encrypt", "ssh", "sudo", "vpn", "licen", "serial", "activat", "ssid", "hotspot", "keychain", "keystore", "rdp", "vnc", "sftp",
        "confidential", "序列號", "序列号", "授權", "授权", "驗證", "シリアル", "ライセンス", "パスが", "パスも", "パス：", "帳戶", "账户", "加密", "憑證", "序號", "解除", "暗号",
    ]),
    (CredentialTopic::Login, &[
        "login", "log in", "logon", "log on", "logged in", "logging in", "logs in", "sign in", "sign-in", "signin",
        "signing in", "signed in", "PAT", "username", "unlock", "decrypt", "wifi", "wi-fi", "帳號", "账号", "登入", "登录", "登錄", "登陆",
        "解鎖", "解锁", "解密", "解壓", "解压", "ログイン", "サインイン", "アカウント", "認証", "秘密鍵", "復号", "解凍",
        "パスは", "パスを", "로그인",
    ]),
    (CredentialTopic::Password, &[
        "creds", "admin:", "root:", "2fa", "mfa", "otp", "totp", "psk", "p/w", "暗碼", "暗码", "暗號",  " / ", "／", "帳密", "账密", "凭证", "凭据", "認証情報",
        "資格情報", "ログイン情報",
    ]),
    (CredentialTopic::Code, &[
        "PIN", "code", "授權碼", "授权码", "驗證碼", "验证码", "復原碼", "還原碼", "恢復碼", "恢复码", "備用碼", "备用码", "備援碼",
        "備份碼", "备份码", "救援碼", "存取碼", "访问码", "啟用碼", "激活码", "安全碼", "安全码", "提取码", "コード",
    ]),
];

/// Words that make the following "code" a credential.
#[rustfmt::skip]
const CODE_QUALIFIERS: &[&str] = &[
    "recovery", "backup", "access", "verification", "security", "unlock", "door", "gate", "alarm", "activation",
    "invite", "pairing", "emergency", "rescue", "time", "otp", "totp", "psk", "p/w", "暗碼", "暗码", "暗號",  "mfa", "2fa", "sms", "pass",
];
const JAPANESE_CODE_QUALIFIERS: &[&str] = &[
    "リカバリ",
    "リカバリー",
    "バックアップ",
    "アクセス",
    "セキュリティ",
    "復旧",
    "回復",
    "復元",
    "確認",
    "認証",
    "解除",
    "招待",
];

/// Prefixes that make "pass" mean a password in a compound.
const PASS_QUALIFIERS: &str =
    "store key db user admin root new old smtp mail ftp proxy bind srcstore deststore";

/// Words that make a preceding "login" the name of a software component.
const COMPONENT_NOUNS: &str = "page pages form flow screen button test tests suite bug endpoint route handler \
    component modal logic error errors redirect view controller service feature";
const CJK_COMPONENT_NOUNS: &[&str] = &[
    "頁",
    "页",
    "畫面",
    "界面",
    "流程",
    "功能",
    "按鈕",
    "按钮",
    "接口",
    "组件",
    "元件",
    "画面",
    "ページ",
    "機能",
    "処理",
    "フロー",
];

/// Returns the topic that a match of [`KEYWORDS`] at `keyword` indicates, which is at most `listed_topic`.
pub(super) fn infer_topic_from_keyword(
    text: &str,
    keyword: Range<usize>,
    listed_topic: CredentialTopic,
) -> Option<CredentialTopic> {
    let (literal, before, after) =
        (&text[keyword.clone()], slice_before(text, keyword.start), slice_after(text, keyword.end));
    let is_keyword = match literal {
        " / " | "／" => ends_with_user_name(before),
        "コード" => JAPANESE_CODE_QUALIFIERS.iter().any(|qualifier| before.ends_with(qualifier)),
        _ if !literal.is_ascii() => true,
        _ if !is_word_start(text, keyword.start) => false,
        _ if literal.eq_ignore_ascii_case("code") => {
            let word = take_last_word(before);
            CODE_QUALIFIERS.iter().any(|qualifier| qualifier.eq_ignore_ascii_case(word))
        }
        _ if literal.eq_ignore_ascii_case("pat") => {
            literal == "PAT" && !after.starts_with(char::is_uppercase)
        }
        _ if literal.eq_ignore_ascii_case("serial") => !after.starts_with(['i', 'I']),
        // In lowercase, "pin" is usually the verb.
        _ if literal.eq_ignore_ascii_case("pin") => {
            literal == "PIN" && !after.starts_with(|character: char| character.is_ascii_uppercase())
                || is_in_word_list(take_last_word(before), "the my our sim card")
                || [" is ", " code", ": ", "碼", "码"].iter().any(|link| after.starts_with(link))
        }
        _ => true,
    };
    let is_component = || {
        let next = after.trim_start_matches([' ', '-', '_']);
        is_in_word_list(take_prefix(next, |character| character.is_ascii_alphabetic()), COMPONENT_NOUNS)
            || CJK_COMPONENT_NOUNS.iter().any(|noun| next.starts_with(noun))
    };
    is_keyword.then(|| match listed_topic {
        // 解鎖碼, 認証コード: the keyword qualifies a code.
        _ if ["碼", "码", "コード"].iter().any(|noun| after.starts_with(noun)) => CredentialTopic::Code,
        CredentialTopic::Login if is_component() => CredentialTopic::Access,
        // "admin / editor" may be two roles.
        CredentialTopic::Password
            if matches!(literal, " / " | "／")
                && !ends_with_email(before)
                && is_known_word(take_prefix(after, char::is_alphanumeric)) =>
        {
            CredentialTopic::Access
        }
        topic => topic,
    })
}

/// Returns the topic that the label stem at `stem` indicates.
pub(super) fn infer_topic_from_label_stem(text: &str, stem: Range<usize>) -> Option<CredentialTopic> {
    let literal = &text[stem.clone()];
    let before = slice_before(text, stem.start);
    if !literal.is_ascii() {
        return Some(match literal {
            "暗証番号" | "パスコード" | "通行碼" | "通行码" => CredentialTopic::Code,
            _ if CJK_PASSWORDS.contains(&literal) => CredentialTopic::Password,
            "キー" | "トークン"
                if !["API", "アクセス", "ライセンス", "シリアル", "プロダクト", "認証", "暗号化"]
                    .iter()
                    .any(|end| before.trim_end().ends_with(end)) =>
            {
                CredentialTopic::Key
            }
            _ => CredentialTopic::Login,
        });
    }
    let word = split_words(slice_after(text, stem.start)).next()?;
    let word = take_prefix(word, |character| character.is_ascii_alphabetic());
    let is_whole_word = is_word_start(text, stem.start) || word.starts_with(char::is_uppercase);
    let after = &text[stem.start + word.len()..];
    match word.to_ascii_lowercase().as_str() {
        "passcode" => Some(CredentialTopic::Code),
        "password" | "passwords" | "passwd" | "passphrase" | "passphrases" => Some(CredentialTopic::Password),
        // `storepass`, `dbpass`.
        "pass" if !is_whole_word && is_in_word_list(take_last_word(before), PASS_QUALIFIERS) => {
            Some(CredentialTopic::Password)
        }
        _ if !is_whole_word => None,
        "pw" | "pwd" | "credential" | "credentials" => Some(CredentialTopic::Password),
        "authenticate" | "authenticated" | "authenticates" | "authenticating" => Some(CredentialTopic::Login),
        "pass" if [" phrase", "-phrase"].iter().any(|end| after.starts_with(end)) => {
            Some(CredentialTopic::Password)
        }
        "pass" if word == "pass" && [":", "=", " is "].iter().any(|link| after.starts_with(link)) => {
            Some(CredentialTopic::Password)
        }
        "pass" if after.strip_prefix(' ').is_some_and(starts_with_non_word) => Some(CredentialTopic::Login),
        "secret" | "secrets" | "bearer" => Some(CredentialTopic::Login),
        "key" | "keys" | "token" => match take_last_word(before) {
            qualifier if is_in_word_list(qualifier, PUBLIC_QUALIFIERS) => None,
            qualifier if is_in_word_list(qualifier, KEY_QUALIFIERS) => Some(CredentialTopic::Login),
            _ if [" is ", ":", "：", " 是", "是"].iter().any(|link| after.starts_with(link)) => {
                Some(CredentialTopic::DescribedKey)
            }
            _ => Some(CredentialTopic::Key),
        },
        "auth" | "authentication" | "authorization" | "cookie" | "salt" | "pass" => {
            Some(CredentialTopic::Key)
        }
        _ => None,
    }
}

fn starts_with_non_word(text: &str) -> bool {
    let token = take_prefix(text, |character| character.is_ascii_graphic())
        .trim_end_matches([',', '.', '`', '"', '\'']);
    token.starts_with(char::is_alphabetic)
        && !token.contains(['(', '='])
        && classify_token_shape(token).is_some()
}

fn take_last_word(text: &str) -> &str {
    take_suffix(text.trim_end_matches([' ', '_', '-']), |character| character.is_ascii_alphanumeric())
}

/// Whether `text` ends with an e-mail address or a default account name, the first half of `user / password`.
fn ends_with_user_name(text: &str) -> bool {
    ends_with_email(text) || is_in_word_list(take_last_word(text.trim_end_matches('`')), "admin root")
}

fn ends_with_email(text: &str) -> bool {
    let address =
        take_suffix(text.trim_end_matches([' ', '`', '"']), |character| character.is_ascii_graphic());
    let domain = address
        .rsplit_once('@')
        .filter(|(user, _)| user.ends_with(char::is_alphanumeric))
        .and_then(|(_, domain)| domain.rsplit_once('.'));
    domain
        .is_some_and(|(_, suffix)| suffix.len() >= 2 && suffix.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

/// Returns the most ambiguous shape that is masked in the keyword's sentence, and in an adjacent sentence.
fn get_max_masked_shapes(topic: CredentialTopic) -> (TokenShape, TokenShape) {
    match topic {
        CredentialTopic::Key => (TokenShape::Random, TokenShape::LongRandom),
        CredentialTopic::DescribedKey => (TokenShape::Complex, TokenShape::LongRandom),
        CredentialTopic::Access => (TokenShape::Complex, TokenShape::Random),
        CredentialTopic::Login => (TokenShape::Unknown, TokenShape::Complex),
        CredentialTopic::Password => (TokenShape::LongNumber, TokenShape::Unknown),
        CredentialTopic::Code => (TokenShape::ShortNumber, TokenShape::LongNumber),
    }
}

/// Collects the suspected secrets around each keyword in one text.
#[derive(Default)]
pub(super) struct KeywordContextScanner {
    /// For each topic, the offset before which another keyword would scan the same sentences again.
    scanned_ends: [usize; CredentialTopic::Code as usize + 1],
    pub(super) secrets: Vec<Secret>,
}

impl KeywordContextScanner {
    /// Scans the sentence that contains `keyword`, and the previous and next sentences.
    pub(super) fn scan_around_keyword(&mut self, text: &str, keyword: Range<usize>, topic: CredentialTopic) {
        if self.scanned_ends[topic as usize..].iter().any(|&end| keyword.start < end) {
            return;
        }
        let bytes = text.as_bytes();
        let sentence = find_sentence_start(bytes, keyword.start)..find_sentence_end(bytes, keyword.end);
        self.scanned_ends[topic as usize] = sentence.end.min(keyword.end + MAX_SENTENCE_BYTES / 2);
        let (own_limit, adjacent_limit) = get_max_masked_shapes(topic);
        let kind = if topic >= CredentialTopic::Password { "a password" } else { "a credential" };

        let previous_start = find_sentence_start(bytes, sentence.start.saturating_sub(1));
        self.collect_secrets_in_range(text, previous_start..sentence.start, adjacent_limit, kind);
        self.collect_secrets_in_range(text, sentence.clone(), own_limit, kind);

        // A colon introduces the next line, which is then part of the keyword's sentence.
        let content = bytes[sentence.clone()].trim_ascii_end();
        let has_colon = content.ends_with(b":") || content.ends_with("：".as_bytes());
        let limit = if has_colon { own_limit } else { adjacent_limit };
        let mut start = sentence.end;
        // A list of codes continues for as long as each line has one.
        loop {
            let window = &bytes[start..bytes.len().min(start + MAX_SENTENCE_BYTES)];
            let content_start = start + window.len() - window.trim_ascii_start().len();
            let end = find_sentence_end(bytes, content_start);
            let previous_count = self.secrets.len();
            self.collect_secrets_in_range(text, start..end, limit, kind);
            if self.secrets.len() == previous_count || end - sentence.end > 4 * MAX_SENTENCE_BYTES {
                break;
            }
            start = end;
        }
    }

    /// Scans the second half of each `user@host.com/password` and `user@host.com:password` in `text`.
    pub(super) fn scan_email_password_pairs(&mut self, text: &str) {
        for at_sign_index in memchr::memchr_iter(b'@', text.as_bytes()) {
            let after = slice_after(text, at_sign_index + 1);
            let domain =
                take_prefix(after, |character| character.is_ascii_alphanumeric() || ".-".contains(character));
            let Some(rest) = after[domain.len()..].strip_prefix(['/', ':']) else { continue };
            let start = at_sign_index + domain.len() + 2;
            let user = take_suffix(slice_before(text, start - 1), |character| character.is_ascii_graphic());
            let value = take_prefix(rest, |character| character.is_ascii_graphic());
            // Exclude URLs and the remote paths of git and scp.
            if ends_with_email(user) && !user.contains("//") && !value.contains('/') {
                let span = find_secret_span_in_token(text, start, TokenShape::Unknown);
                self.secrets.extend(span.map(|span| Secret::suspected(span, "a password")));
            }
        }
    }

    /// Scans the argument of the `-p` flag at `flag`, if the same line has a `-u` flag for a user name.
    pub(super) fn scan_password_flag(&mut self, text: &str, flag: Range<usize>) {
        let is_in_line = |character| character != '\n';
        let before = take_suffix(slice_before(text, flag.start), is_in_line);
        let after = slice_after(text, flag.end);
        if [before, take_prefix(after, is_in_line)]
            .iter()
            .any(|part| part.contains(" -u ") || part.contains(" -U "))
        {
            let start = flag.end + usize::from(after.starts_with(['"', '\'']));
            let span = find_secret_span_in_token(text, start, TokenShape::Unknown);
            self.secrets.extend(span.map(|span| Secret::suspected(span, "a password")));
        }
    }

    /// Adds each token that starts in `range` and whose shape is at most `limit`.
    fn collect_secrets_in_range(
        &mut self,
        text: &str,
        range: Range<usize>,
        limit: TokenShape,
        kind: &'static str,
    ) {
        let bytes = text.as_bytes();
        let mut index = range.start;
        while let Some(skipped_count) =
            bytes.get(index..range.end).and_then(|rest| rest.iter().position(|&byte| is_token_byte(byte)))
        {
            index += skipped_count;
            let run = bytes[index..].iter().take(4 * MAX_SENTENCE_BYTES);
            let length = run.take_while(|&&byte| is_token_byte(byte)).count();
            let is_token_start = index == 0 || !is_token_byte(bytes[index - 1]);
            let mut end = index + length;
            // The minimum lengths of `TokenShape::LongRandom` and of any other shape.
            let min_length = if limit == TokenShape::LongRandom { 20 } else { 4 };
            if length >= min_length && is_token_start {
                let span = match_grouped_code(text, index, limit)
                    .or_else(|| find_secret_span_in_token(text, index, limit));
                end = span.as_ref().map_or(end, |span| span.end.max(end));
                self.secrets.extend(span.map(|span| Secret::suspected(span, kind)));
            }
            index = end;
        }
    }
}

/// Whether a sentence ends just before `index`. The period of a list number, as in `1. `, does not end one.
#[inline]
fn is_sentence_boundary(bytes: &[u8], index: usize) -> bool {
    match bytes[..index] {
        [.., b'\n'] => true,
        [.., b'\n' | b' ', b'0'..=b'9', b'.', b' '] => false,
        [.., b'.' | b'?', b' '] => true,
        // The UTF-8 encodings of `。`, `！` and `？`.
        [.., 0xE3, 0x80, 0x82] | [.., 0xEF, 0xBC, 0x81 | 0x9F] => true,
        _ => false,
    }
}

fn find_sentence_start(bytes: &[u8], offset: usize) -> usize {
    let min_start = offset.saturating_sub(MAX_SENTENCE_BYTES);
    (min_start..=offset).rfind(|&index| is_sentence_boundary(bytes, index)).unwrap_or(min_start)
}

fn find_sentence_end(bytes: &[u8], offset: usize) -> usize {
    let max_end = bytes.len().min(offset + MAX_SENTENCE_BYTES);
    (offset + 1..max_end).find(|&index| is_sentence_boundary(bytes, index)).unwrap_or(max_end)
}

/// Returns the span to mask in the token at `start`, if its shape is at most `limit`.
fn find_secret_span_in_token(text: &str, start: usize, limit: TokenShape) -> Option<Range<usize>> {
    let length = text.as_bytes()[start..].iter().take_while(|&&byte| is_token_byte(byte)).count();
    let run = &text[start..start + length];
    let user = text[..start].trim_end_matches([' ', '`']).strip_suffix(['/', '／']);
    // Fast path for the most frequent case, a short word.
    let is_word = length < 10 && run.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
    if is_word && user.is_none() {
        return None;
    }
    let trimmed = trim_token(run);
    let span = start + trimmed.start..start + trimmed.end;
    let (token, before, after) =
        (&text[span.clone()], slice_before(text, span.start), slice_after(text, span.end));
    // The second half of `user / password` may be an ordinary word or a number.
    let is_password_position = user
        .is_some_and(|user| ends_with_email(user) || !token.contains(char::is_uppercase))
        && token.len() >= 6
        && token.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && !is_known_word(token);
    let shape = match classify_token_shape(token) {
        None | Some(TokenShape::LongNumber) if is_password_position => TokenShape::Unknown,
        Some(TokenShape::Unknown) if user.is_some() => TokenShape::Complex,
        shape => shape?,
    };
    if shape > limit || is_harmless_in_context(before, after, shape) {
        return None;
    }
    let padding = if shape == TokenShape::LongRandom {
        take_prefix(after, |character| character == '=').len()
    } else {
        0
    };
    Some(span.start..span.end + padding)
}

/// Whether the text `before` and `after` a token shows that it is code, an identifier or a quantity.
fn is_harmless_in_context(before: &str, after: &str, shape: TokenShape) -> bool {
    let label = before.trim_end_matches([' ', ':', '：', '=', '"', '\'', '`']);
    let label = split_words(take_suffix(label, |character| character.is_ascii_alphanumeric())).last();
    let label = label.unwrap_or_default();
    let is_call_or_parameter = match after.as_bytes() {
        [b'(', ..] => true,
        [b'=', next, ..] => next.is_ascii_alphanumeric() || b"[\"'$".contains(next),
        _ => false,
    };
    let is_quantity = || {
        let unit = after.trim_start();
        let units =
            "ms seconds minutes hours days bytes bits times iterations rounds users rows tokens characters";
        is_in_word_list(take_prefix(unit, |character| character.is_ascii_alphabetic()), units)
            || unit.starts_with(['秒', '次', '回', '年', '件', '個', '个', '筆', '行', '位'])
            || is_in_word_list(label, "port localhost line issue pr ticket since until in")
            || before.ends_with(':') && label.bytes().all(|byte| byte.is_ascii_digit())
    };
    // The token starts inside an ANSI escape. `Masker::find` scans the text again without escapes.
    let is_in_escape = before
        .trim_end_matches(|character: char| character.is_ascii_digit() || character == ';')
        .ends_with("\x1b[");
    is_in_escape
        || is_call_or_parameter
        || is_in_word_list(label, IDENTIFIER_LABELS)
        || shape >= TokenShape::LongNumber && is_quantity()
}

/// Returns the span of a value at `start` that is written as space-separated groups of equal length: an app
/// password of lowercase letters, or a backup code that has digits.
fn match_grouped_code(text: &str, start: usize, limit: TokenShape) -> Option<Range<usize>> {
    if limit < TokenShape::Complex {
        return None;
    }
    let mut rest = slice_after(text, start);
    let measure_group = |text: &str| text.bytes().take_while(u8::is_ascii_alphanumeric).count();
    let group_length = measure_group(rest);
    if !(4..=5).contains(&group_length)
        || measure_group(rest[group_length..].strip_prefix(' ')?) != group_length
        || is_known_word(&rest[..group_length])
    {
        return None;
    }
    let mut groups = Vec::new();
    while measure_group(rest) == group_length {
        groups.push(&rest[..group_length]);
        let Some(next) = rest[group_length..].strip_prefix(' ') else { break };
        rest = next;
    }
    while groups.pop_if(|group| is_known_word(group)).is_some() {}
    let count_groups = |predicate: fn(&str) -> bool| groups.iter().filter(|group| predicate(group)).count();
    let is_app_password = groups.len() >= 4
        && count_groups(is_known_word) <= 1
        && groups.iter().map(|group| count_rare_bigrams(group)).sum::<usize>() >= 3;
    let is_backup_code = groups.len() >= 2
        && limit >= TokenShape::LongNumber
        && count_groups(|group| group.contains(char::is_numeric)) == groups.len();
    (is_app_password || is_backup_code).then(|| start..start + groups.len() * (group_length + 1) - 1)
}
