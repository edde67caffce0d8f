use super::*;

/// Generates a random alphanumeric string at run time, so that the source contains no credential-like text.
fn generate_random(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|index| if index % 5 == 2 { random.digit(10) } else { random.alphabetic() }).collect()
}

fn mask_text(text: &str) -> String {
    Masker::default().mask(text).into_owned()
}

/// Asserts that only `secret` is masked when it replaces `§` in each of `templates`.
#[track_caller]
fn assert_masked(secret: &str, templates: &[&str]) {
    let failures: Vec<String> = (templates.iter())
        .map(|template| (mask_text(&template.replace('§', secret)), template.replace('§', REDACTED)))
        .filter(|(masked, expected)| masked != expected || mask_text(masked) != *masked)
        .map(|(masked, expected)| format!("{masked}  (not {expected})"))
        .collect();
    assert!(failures.is_empty(), "with {secret}: {failures:#?}");
}

const CONTEXT_TEMPLATES: &[&str] =
    &["§", "use § here.", "it is §.", "密鑰是§請保密", "（§）。", "\"§\"", "X=§\n", "a\\n§", "キーは§です"];

#[test]
fn provider_keys_are_masked_in_any_context() {
    let keys = [
        format!("sk-ant-api03-{}-{}", generate_random(40), generate_random(12)),
        format!("sk-ant-api03-{}", "A".repeat(40)),
        format!("sk-ant-{}", "made-up-words-".repeat(3) + "end"),
        format!("sk-proj-{}", generate_random(48)),
        format!("sk-{}", "0f3a".repeat(8)),
        format!("sk_live_{}", generate_random(24)),
        format!("ghp_{}", generate_random(36)),
        format!("ghp_{}", "a".repeat(36)),
        format!("github_pat_{}_{}", generate_random(22), generate_random(59)),
        format!("glpat-{}", generate_random(20)),
        format!("AKIA{}", generate_random(16).to_uppercase()),
        format!("AIza{}", generate_random(35)),
        format!("xoxb-{}-{}", "1234".repeat(3), generate_random(24)),
        format!("npm_{}", generate_random(36)),
        format!("hf_{}", generate_random(34)),
        format!("SG.{}.{}", generate_random(22), generate_random(43)),
        format!("{}:AA{}", "12345".repeat(2), generate_random(33)),
        format!("eyJ{}.eyJ{}.{}", generate_random(17), generate_random(600), generate_random(43)),
        format!("eyJ{}.eyJ{}", generate_random(17), generate_random(9)),
        format!("sk-sp-{}.{}", generate_random(20), generate_random(30)),
        format!("glpat-{}.{}", generate_random(27), generate_random(12)),
        format!("MT{}.G{}.{}", generate_random(24), generate_random(5), generate_random(38)),
        format!("ATATT3{}-{}={}", generate_random(90), generate_random(80), "0A1B".repeat(2)),
        format!("sntrys_eyJ{}==_{}+a/{}", generate_random(90), generate_random(20), generate_random(20)),
        format!("re_{}_{}", generate_random(8), generate_random(24)),
        format!("dapi{}-2", "0f3a".repeat(8)),
    ];
    for key in keys {
        assert_masked(&key, CONTEXT_TEMPLATES);
    }
}

#[test]
fn private_keys_are_masked_complete_or_truncated() {
    let marker = |word: &str| format!("-----{word} RSA {} KEY-----", "PRIVATE");
    let (begin, end, line) = (marker("BEGIN"), marker("END"), generate_random(64));
    for key in [
        format!("{begin}\n{line}\n{line}\nAb3=\n{end}"),
        format!("{begin}\r\n{line}\r\n{end}"),
        format!("{begin}\\n{line}\\nab==\\n{end}"),
        format!("{begin} {line} {line} {end}"),
        format!("{begin}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00FF\n\n{line}\n{end}"),
        format!("{begin}\nMIIEow...\n{end}"),
        format!("{begin}\n{line}\n{}", generate_random(9)),
        format!("{line}\n{line}\nAb3=\n{end}"),
    ] {
        assert_masked(&key, &["§", "deploy with:\n§\nand never commit it", "私鑰：§，別提交"]);
    }
    let mention = format!("the file starts with {begin} and ends with {end}");
    assert_eq!(mask_text(&mention), mention);
}

#[test]
fn a_private_key_in_a_listing_is_masked_complete_or_truncated() {
    let marker = |word: &str| format!("-----{word} {} KEY-----", "PRIVATE");
    let lines =
        [vec![marker("BEGIN")], vec![generate_random(64); 8], vec!["Ab3=".into(), marker("END")]].concat();
    for gutter in ["    §\t", "-", "+", "§→", "certs/dev.pem:§:", "# ", "web-1  | "] {
        let listed: Vec<_> = lines
            .iter()
            .zip(1..)
            .map(|(line, index)| gutter.replace('§', &index.to_string()) + line)
            .collect();
        for part in [&listed[..], &listed[..7], &listed[3..]] {
            let masked = mask_text(&format!("see\n{}\nand rotate it", part.join("\n")));
            assert!(masked.lines().count() == 3 && !masked.contains(&generate_random(64)[9..20]), "{masked}");
        }
    }
}

#[test]
fn passwords_are_masked_in_urls_flags_assignments_and_prose() {
    let templates = [
        "postgres://app:§@db.internal:5432/shop",
        "連到redis://:§@cache，然後重試",
        "DB_PASSWORD=§ make run",
        "export PGPASSWORD='§'",
        "SMTP_PASS=§",
        "ADMIN_PASSWORD_PROD=§",
        "Server=db;Pwd=§;Database=shop",
        "/login?user=kim&password=§&next=home",
        "password: §",
        "password:\n  §",
        "my password's §",
        "**Password:** §",
        "{\"password\": \"§\", \"user\": \"kim\"}",
        "{\\\"password\\\":\\\"§\\\"}",
        "config[\"dbPassword\"] = '§'",
        "<password>§</password>",
        "psql --password § shop",
        "mysql -u root -p§ shop",
        "curl -s -u kim:§ localhost",
        "sshpass -p '§' ssh box",
        "the password is §.",
        "The password for the staging database is §, keep it safe",
        "I set the password to §",
        "log in with password § first",
        "密碼是§，不要外流",
        "密码：§。",
        "資料庫密碼改成「§」了",
        "密碼 §",
        "password＝§",
        "パスワードは§です",
        "pw §",
        "密碼統一用 §",
        "パスワードを § にして",
        "use § as the password",
        "DB_PW=§",
        "define('DB_PASSWORD', '§');",
        "- name: DB_PASSWORD\n  value: \"§\"",
        "{\"name\": \"DB_PASSWORD\", \"value\": \"§\"}",
        "| user | Password |\n|---|---|\n| kim | § |\n| lee | `§` |\n| bot | see Vault |",
        " user | password\n------+-----\n kim  | §\n(1 row)",
        "gh secret set HOOK --body §",
        "create user app identified by '§';",
        "echo § | sudo -S true",
        "app:§@tcp(db:3306)/shop",
        "sshpass -p§ ssh -p 22 box",
    ];
    for password in ["hunter22", "S3cr@t!pass", "Tr0ub4dor&3", "20481024", "Winter-2026"] {
        assert_masked(password, &templates);
    }
    assert_masked("swordfish", &["password=§", "password: §", "the password is §.", "密碼是§", "x://a:§@b"]);
    for password in ["my_db_password", "Correct.Horse", "SUPER_SECRET", "(abc123", "here-we-go", "secret"] {
        assert_masked(password, &["DB_PASSWORD=§ make", "--password=§", "x://a:§@b"]);
    }
    assert_masked("pale-green-tea-pot", &["the password is § so keep it safe", "login --password § --now"]);
    assert_masked("correct horse battery", &["password = \"§\"", "the passphrase is '§'"]);
    assert_masked("p/ss#w0rd", &["mysql://root:§@db/shop"]);
    assert_masked("ｈｕｎｔｅｒ２２", &["密碼是§。"]);
}

#[test]
fn an_unrecognized_token_is_masked_anywhere_in_a_sentence_about_credentials() {
    let templates = ["§ is the staging password", "帳密是 admin / §", "try admin:§"];
    for password in ["hunter22", "S3cr@t!pass", "Walrus2031", &generate_random(14)] {
        assert_masked(password, &templates);
    }
    assert_masked(
        &generate_random(32),
        &["§ should do, since the old key expired", "AZURE_STORAGE_KEY=§", "拿 § 去登入"],
    );
    let elsewhere = format!("The key is in Vault. The build is {}.", generate_random(14));
    assert_eq!(mask_text(&elsewhere), elsewhere);
}

#[test]
fn labelled_keys_and_headers_are_masked() {
    let templates = [
        "API_KEY=§",
        "MAPS_KEY=§",
        "SECRET_KEY_BASE=§",
        "aws_secret_access_key = §",
        "apiKey: \"§\",",
        "x-api-key: §",
        "-H 'Authorization: Bearer §' localhost",
        "Authorization: Basic §",
        "{\"Authorization\": \"token §\"}",
        "send Bearer § with it",
        "/feed?access_token=§&page=2",
        "deploy --token §",
        "my API key is §.",
        "token是§喔",
        "金鑰：§",
    ];
    for key in [
        generate_random(24),
        generate_random(700),
        "9f86d081".repeat(4),
        format!("{}/{}+a==", generate_random(13), generate_random(21)),
    ] {
        assert_masked(&key, &templates);
    }
    assert_masked(
        &generate_random(40),
        &["https://§@git.internal/shop.git", "https://hooks.slack.com/services/§"],
    );
    assert_masked(&format!("sid={}; theme=dark", generate_random(32)), &["Cookie: § was sent"]);
    assert_masked("not-so-random", &["JWT_SECRET=§", "client_secret: '§'", "api_key: §"]);
    assert_masked("dXNlcjpwYXNz", &["Authorization: Basic §"]);
    assert_masked("made-up-plain-words", &["Authorization: Bearer §", "AUTH_TOKEN=§"]);
    assert_masked(&"aBcd/EfGh+".repeat(4), &["the secret is §"]);
}

#[test]
fn ansi_escapes_and_invisible_characters_do_not_prevent_masking() {
    assert_masked(
        "hunter22",
        &["\x1b[01;31m\x1b[KDB_PASSWORD\x1b[m=\x1b[1m§\x1b[m\r\n", "密\u{200b}碼是§。"],
    );
    assert_masked(
        &format!("gh\u{200b}p_{}\u{ad}{}", generate_random(9), generate_random(27)),
        CONTEXT_TEMPLATES,
    );
    assert_masked("hunter22", &["\x1b]8;;https://kim:§@host\x07a link"]);
}

#[test]
fn near_misses_are_unchanged() {
    let texts = [
        "revert 9fceb02d0ae598e95dc970b74767f19372d61af8 first",
        "key: 550e8400-e29b-41d4-a716-446655440000",
        "cache_key=9f86d0819f86d0819f86d0819f86d081",
        "token: the next one",
        "max_tokens=4096, token_count: 1234567890",
        "the token is expired and the password is wrong.",
        "the password is stored in the vault",
        "the password is required.",
        "the password should be 12+ characters",
        "the secret is keeping commits small",
        "the key is consistency",
        "password=$DB_PASSWORD TOKEN=${TOKEN} API_KEY=$(cat key) PASSWORD=%PASSWORD%",
        "API_KEY=<your key> API_KEY=your-api-key-here token={{ token }} password=****",
        "api_key: ${{ secrets.API_KEY }}",
        "password: string",
        "password: Option<String>",
        "connect(password=db_password, api_key=api_key)",
        "const token = getToken(); apiKey: process.env.API_KEY; password = user.password",
        "secret = os.environ[\"SECRET\"]",
        "\"password\": \"Enter your password\"",
        "PASSWORD_FILE=/run/secrets/db PWD=/home/kim/shop2",
        "the API key is in ~/.config/shop/key",
        "the token is GITHUB_TOKEN",
        "use Bearer authentication, not Authorization: Basic auth",
        "postgres://user:password@localhost postgres://app:${PASSWORD}@db",
        "http://localhost:5173/@vite/client ssh://git@host:22/shop https://social.test/@kim",
        "sk-learn-pipeline-for-beginners task-0123456789abcdef0123 disk_usage_0123456789abcdef012345",
        "npm_config_registry and hf_hub_download",
        "mysql -u root -p shop && mkdir -parents",
        "docker run mysql -p3306:3306",
        "pwd: osc7",
        r"grep -oP 'DB_PASSWORD=\K.*' .env; sed 's/API_KEY=.*/API_KEY=/'; rg 'TOKEN=[A-Z0-9]{20}'",
        "the key is #c4b2ff, and Ctrl+Shift+R reloads the login page",
        "GET /auth/login?next=http%3A%2F%2Flocalhost%3A3000%2Fchat&error=Denied",
        "the key \"packageManager\" says pnpm@9.15.0, and the LED is on PIN 13",
        "Key: X25519Kyber768, or PBKDF2WithHmacSHA256 for a password",
        "登入 redis:alpine3 那台，密碼用 SHA-256 雜湊",
        "Auth: `X-Team-Id`",
        "STORAGE_KEY='shop-settings-v2'",
        "sshpass -f ~/pw ssh -p 2222 box",
        "each row is identified by 'slug'",
        "require('DB_PASSWORD', 'DB_USER')",
        "pass it with the --password flag.",
        "密碼是 1Password 裡的那組",
        "tests pass: 12, fail: 0",
        "author: kim2024abc",
        "密碼是必填欄位，密碼是 bcrypt 加密的",
        "密碼不要寫在 .env.example",
    ];
    let changed: Vec<String> =
        texts.iter().filter(|text| mask_text(text) != **text).map(|text| mask_text(text)).collect();
    assert!(changed.is_empty(), "{changed:#?}");
    assert!(matches!(Masker::default().mask(texts[0]), Cow::Borrowed(_)));
}

#[test]
fn find_returns_the_span_and_the_kind() {
    let text = format!("第一行\nGH_TOKEN=ghp_{} and password=hunter22", generate_random(36));
    let secrets = Masker::default().find(&text);
    let visible_text: Vec<_> = secrets.iter().map(|secret| (secret.span.clone(), secret.kind)).collect();
    assert_eq!(visible_text, [(19..59, "a key or token"), (73..81, "a password")]);
    assert_eq!(Masker::default().find(&text[19..])[0].kind, "a GitHub token");
}

#[test]
fn only_a_labelled_value_is_certain() {
    let masker = Masker::default();
    let text = "Sign in as dana, then otter42. <private>Ada</private> DB_PASSWORD=hunter22";
    let certainties: Vec<_> = masker.find(text).iter().map(|secret| secret.is_certain).collect();
    assert_eq!(certainties, [false, true]);
    assert_eq!(masker.mask_certain(text), text.replace("hunter22", REDACTED));
    assert!(masker.find("staging password `Walrus2031!`")[0].is_certain);
    assert!(!masker.find("Password: Bitwarden")[0].is_certain);
}

#[test]
fn private_parts_are_masked_and_line_numbers_are_preserved() {
    for (text, expected) in [
        ("ask <private>Ada</private> first", "ask § first"),
        ("a <private>b\r\n\r\nc. d\ne</private> f\n", "a §\r\n\r\n§\n§ f\n"),
        ("a\n<private>b\nc\n", "a\n§\n§\n"),
        ("a <pri\u{200b}vate>b</private> c", "a § c"),
        ("wrap it in `<private>` tags", "wrap it in `<private>` tags"),
    ] {
        assert_eq!(mask_text(text), expected.replace('§', REDACTED));
    }
}

#[test]
fn extra_patterns_mask_the_match_or_its_secret_group() {
    let masker = Masker::with_patterns(&[r"acme-\d{4}", r"pin (?<secret>\d+)", "[A-Z]{8}", "z*"]).unwrap();
    let masked = masker.mask("acme-1234, pin 9876, password=hunter22");
    assert_eq!(masked, "[REDACTED], pin [REDACTED], password=[REDACTED]");
    assert_eq!(masker.mask(&masked), masked);
}

#[test]
fn the_error_names_an_invalid_pattern() {
    let error = Masker::with_patterns(&["fine", "acme-("]).unwrap_err();
    assert_eq!(error.to_string(), "the secret pattern `acme-(` is not a valid regular expression");
}

#[test]
fn random_fragments_never_panic_or_leak_a_token() {
    let token = format!(" ghp_{} ", generate_random(36));
    let material = generate_random(30);
    let mut fragments: Vec<&str> =
        "password|token|key|=|:|：|是| |\n|\"|'|「|」|\\|://|@|/|密碼|😀|é|-----BEGIN |-----END |\
        PRIVATE KEY|-----|eyJ|.|sk-|Bearer |Cookie: |curl| -u |mysql| -p|<|>|</|&|abc123| is |**|:AA|\x1b[1m|\u{200b}|\r|PIN |login |pw |@tcp(|echo |sudo -S|---|value: |。|<private>|</private>|a@b.co| / |qzxv |?s=|%2F|code |4821"
            .split('|')
            .collect();
    fragments.extend([token.as_str(), material.as_str()]);
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..5000 {
        let text: String =
            (0..random.usize(1..40)).map(|_| fragments[random.usize(..fragments.len())]).collect();
        let masked = mask_text(&text);
        assert!(!masked.contains(token.trim()), "{text:?}");
        assert_eq!(mask_text(&masked), masked, "{text:?}");
    }
}

#[test]
fn long_token_is_masked_directly_after_a_word() {
    let masker = Masker::default();
    assert_eq!(masker.mask(&format!("use thisghp_{}", generate_random(36))), "use this[REDACTED]");
    let identifier = "user_laughs_at_every_single_error_message_in_the_log";
    assert_eq!(masker.mask(identifier), identifier);
}
