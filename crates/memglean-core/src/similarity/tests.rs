use super::Relation::{Opposite, Same};
use super::*;

fn compute_symmetric_relation(left: &str, right: &str) -> Relation {
    let (left_statement, right_statement) = (Statement::new(left), Statement::new(right));
    let relation = left_statement.relation(&right_statement);
    assert_eq!(relation, right_statement.relation(&left_statement), "not symmetric: {left} / {right}");
    relation
}

fn find_mismatches<'a>(
    pairs: &[(&'a str, &'a str)],
    is_expected: impl Fn(Relation) -> bool,
) -> Vec<(&'a str, &'a str, Relation)> {
    let relations = pairs.iter().map(|&(left, right)| (left, right, compute_symmetric_relation(left, right)));
    relations.filter(|&(_, _, relation)| !is_expected(relation)).collect()
}

#[test]
fn paraphrases_have_relation_same() {
    let pairs = [
        ("Use pnpm, not npm", "no, use pnpm not npm, it broke the lockfile in CI last time"),
        ("Use pnpm, not npm", "no use pnpm not npm"),
        ("Use pnpm, not npm", "I told you: always use pnpm instead of npm"),
        ("Use pnpm, not npm", "don't use npm use pnpm"),
        ("Use pnpm, not npm", "always use pnpm in this repo"),
        ("Use pnpm, not npm", "不要用 npm，改用 pnpm"),
        ("Use pnpm, not npm", "npmではなくpnpmを使ってください"),
        ("use rg", "use rg instead of grep"),
        ("don't add comments", "never write comments unless asked"),
        ("never use any in TypeScript", "don't use the any type in TypeScript"),
        ("test before deploying", "deploy only after testing"),
        ("never push without asking", "Always ask me before pushing."),
        ("never push without asking", "don't push unless I ask"),
        ("don't add comments to the code", "Stop adding code comments!"),
        ("never force-push to main", "do not force push to main"),
        ("always run the tests before committing", "remember to run tests before you commit"),
        ("don't forget to update the changelog", "always update the changelog"),
        ("以後程式碼註解一律用繁體中文", "代码注释请用繁体中文"),
        ("commit 前一定要先跑測試", "記得提交之前要跑測試"),
        ("ＮＥＶＥＲ ｅｄｉｔ generated files", "never edit generated files"),
        ("Never skip the tests", "Always run the tests"),
        ("不要跳過測試", "一定要跑測試"),
        ("テストをスキップしないで", "必ずテストを実行して"),
        ("測試不要用 mock", "不要在測試裡用 mock"),
        ("测试里别用 mock", "don't use mocks in tests"),
        ("in tests, never use mocks", "never use mocks in tests"),
        ("沒有問過不要 commit", "commit 之前要先問我"),
        ("未经同意不要 push", "never push without asking"),
        ("Unless I ask, don't commit", "ask before you commit"),
        ("確認せずにコミットしないで", "コミット前に必ず確認して"),
        ("lock 檔不要手動修改", "不要手動修改 lock 檔"),
        ("the lock file must never be edited by hand", "don't manually edit the lock file"),
        ("keep answers short", "keep your responses concise"),
        ("I prefer small PRs", "always keep PRs small"),
        ("no emojis in commits", "never use emojis in commit messages"),
        ("註解不要寫", "不要寫註解"),
        ("don't summarize at the end", "no trailing summaries"),
        ("don't summarize at the end", "stop summarizing what you did at the end of every response"),
        ("don't summarize at the end", "don't add a summary"),
        ("不要在最後總結", "回覆結尾不要加總結"),
        ("最後に要約しないで", "don't summarize at the end"),
        ("we switched from black to ruff", "use ruff, not black"),
        ("從 yarn 改成 pnpm", "use pnpm instead of yarn"),
        ("never push to main", "don't push to the main branch"),
        ("commit 前先跑 lint", "run the linter before you commit"),
        ("always run the tests before committing", "run the full test suite before every commit"),
        ("never mock the database", "don't mock the database, use a real one"),
    ];
    assert_eq!(find_mismatches(&pairs, |relation| relation == Same), []);
}

#[test]
fn reversals_have_relation_opposite() {
    let pairs = [
        ("Use pnpm, not npm", "Use npm, not pnpm"),
        ("Use pnpm, not npm", "From now on always use npm"),
        ("Use pnpm, not npm", "Use npm for all installs"),
        ("always use pnpm", "always use yarn"),
        ("always add docstrings", "never add docstrings"),
        ("always squash commits before merging", "don't squash commits before merging"),
        ("never push without asking", "from now on push without asking"),
        ("never mock the database, use a real one", "always mock the database in unit tests"),
        ("use tabs for indentation", "use spaces for indentation"),
        ("use 4-space indentation", "use 2-space indentation"),
        ("the deadline is 2026-11-05", "the deadline is 2026-11-12"),
        ("prefer rebase over merge", "prefer merge over rebase"),
        ("keep lines under 80 characters", "keep lines under 120 characters"),
        ("reply in English, not in Japanese", "reply in Japanese, not in English"),
        ("semicolons are not allowed", "always use semicolons"),
        ("一律用繁體中文回答", "一律用英文回答"),
        ("測試要 mock 資料庫", "測試不要 mock 資料庫"),
        ("コメントを書いてください", "コメントは書かないでください"),
        ("we switched from black to ruff", "use black"),
        ("we moved from black to ruff", "we moved from ruff to black"),
        ("replace winston with pino", "always use winston"),
        ("We used to use pnpm but moved to bun", "use pnpm"),
        ("從 yarn 改成 pnpm", "一律用 yarn 安裝套件"),
        ("把 yarn 换成 pnpm", "用 yarn"),
        ("yarnからpnpmに移行しました", "yarnを使ってください"),
        ("以後用英文回覆", "以後用中文回覆"),
        ("use axios for HTTP requests", "use fetch for HTTP requests"),
        ("use zod for validation", "switch to valibot for validation"),
        ("驗證用 zod", "驗證改用 valibot"),
        ("the release deadline is December 5th", "the release deadline moved to January 12"),
        ("the demo is on Friday", "the demo moved to next Monday"),
        ("截止日是 12 月 5 號", "截止日延到 12 月 20 號"),
        ("締め切りは12月5日です", "締め切りは12月20日に変更"),
        ("Mei owns the billing service", "Tomas now owns the billing service"),
        ("the owner of billing is Mei", "billing is owned by Tomas"),
        ("金流由小美負責", "金流改由阿哲負責"),
        ("決済の担当は田中さんです", "決済の担当は佐藤さんです"),
        ("skip the tests", "never skip the tests"),
        ("上線日期是 3 月 3 號", "上線日期改到 3 月 17 號"),
        ("Mei owns billing", "Tomas took over billing from Mei"),
        ("never push without asking", "you don't need to ask before pushing anymore"),
        ("測試不要用 mock", "測試要用 mock"),
    ];
    assert_eq!(find_mismatches(&pairs, |relation| relation == Opposite), []);
}

#[test]
fn near_misses_are_neither_same_nor_opposite() {
    let pairs = [
        ("always run the tests before committing", "always run the linter before committing"),
        (
            "always run the unit tests before committing any change to main",
            "always run the linter before committing any change to main",
        ),
        (
            "never edit schema_12.sql by hand in the billing service",
            "never edit schema_13.sql by hand in the billing service",
        ),
        ("always run tests before deploying", "always run tests after deploying"),
        ("always add tests", "always run tests"),
        ("never commit", "never commit secrets"),
        ("never commit secrets", "always commit"),
        ("use tabs in Makefiles", "don't use tabs"),
        ("never use tabs in Python files", "use tabs in Go files"),
        ("in Python use spaces, not tabs", "in Go use tabs, not spaces"),
        ("write commit messages in English", "reply in Japanese"),
        ("don't reply in English", "reply in Japanese"),
        ("never push to main", "always push to a feature branch"),
        ("never use npm, yarn or bun", "always write tests"),
        ("ticket 41 belongs to the billing team", "ticket 42 belongs to the billing team"),
        ("註解用英文", "回覆用繁體中文"),
        ("不要改測試", "不要改設定檔"),
        ("no, don't do that", "stop doing this"),
        ("merge main into develop", "merge develop into main"),
        ("never merge main into develop", "merge develop into main"),
        ("把 main 合併到 develop", "把 develop 合并到 main"),
        ("mainをdevelopにマージして", "developをmainにマージして"),
        ("lint before tests", "tests before lint"),
        ("先 lint 再測試", "先測試再 lint"),
        ("部署前先測試", "測試前先部署"),
        ("never deploy before testing", "test before deploying"),
        ("convert snake_case to camelCase", "convert camelCase to snake_case"),
        ("snake_case → camelCase", "camelCase -> snake_case"),
        ("tabs in Go, spaces in Python", "spaces in Go, tabs in Python"),
        ("the gateway calls the worker", "the worker calls the gateway"),
        ("never push to main", "never force push to main"),
        ("不要 push 到 main", "不要強制 push 到 main"),
        ("run the linter and the tests", "run the tests"),
        ("run the linter and the tests before committing", "run the tests before committing"),
        ("提交前跑 lint 和測試", "提交前跑測試"),
        ("use tabs", "use tabs in Makefiles"),
        ("never push", "never push unless CI is green"),
        ("stop and ask when unsure", "always ask for a review"),
        (
            "the notes must name `left-pad` as the example package",
            "the notes must name `pad-left-cli` as the example package",
        ),
        ("不要急著改程式碼，要用最小的範圍修改", "用最小的範圍修改程式碼"),
        ("always add tests", "never run tests"),
        (
            "group the tickets by quarter, team, size, owner",
            "group the tickets and the bugs by quarter, team, size, owner",
        ),
        ("if you don't know the port, use the default from the compose file", "I don't know"),
        ("すすめてねー", "とめてほしいなー"),
        ("always review", "always review the changes from main"),
        ("port the changes from main to develop", "port the changes from develop to main"),
        ("if you don't know, use the default", "I don't know"),
        ("never delete files", "never delete branches"),
        ("用中文回覆", "用繁體中文回覆"),
        ("Mei owns billing", "Mei owns search"),
        ("Mei owns billing", "Tomas owns search"),
        ("the audit deadline is Friday", "the release deadline is Monday"),
    ];
    assert_eq!(find_mismatches(&pairs, |relation| relation != Same && relation != Opposite), []);
}

#[test]
fn longer_text_covers_contained_rule() {
    for (saved_text, rule, covers) in [
        ("Use pnpm for all package management; never npm, yarn or bun.", "use pnpm not npm", true),
        (
            "Run the full test suite and the linter before every commit.",
            "always run tests before committing",
            true,
        ),
        ("所有回覆與程式碼註解皆使用繁體中文", "请用繁体中文回答", true),
        ("Never commit secrets or credentials.", "never commit", false),
        ("Use npm for all package management.", "use pnpm not npm", false),
        ("Run the linter before every commit.", "always run tests before committing", false),
        ("Mock the database in unit tests.", "don't mock the database", false),
        ("Never commit secrets or credentials.", "never commit credentials", true),
        ("Git: never force push", "never force push", true),
        ("Run `cargo test` before committing.", "always run tests before committing", true),
        (
            "Run the tests, the linter and the formatter before each commit.",
            "run the linter before committing",
            true,
        ),
        ("Don't add comments unless necessary.", "no comments", true),
        ("Use tabs in Makefiles", "use tabs", false),
        ("In Makefiles, use tabs", "use tabs", false),
        ("Makefiles: use tabs", "use tabs", false),
        ("Use tabs (Makefiles only)", "use tabs", false),
        ("Use tabs when writing Makefiles", "use tabs", false),
        ("Makefile 裡用 tab", "一律用 tab", false),
        ("Makefileではタブを使う", "タブを使って", false),
        ("Never force push", "never push", false),
        ("## Never\n- use var\n- push to main", "never push to main", true),
        ("Never: use var; push to main", "always push to main", false),
        ("No: use tabs", "always use tabs", true),
        ("Never force push to main", "never push to main", false),
        ("Never edit migrations that have shipped", "never edit migrations", false),
        ("不要修改已经上线的 migration", "不要修改 migration", false),
        ("We used to use pnpm but moved to bun", "use pnpm", false),
        ("Either npm or pnpm", "use pnpm", false),
        ("npm 或 pnpm 都可以", "用 pnpm", false),
        ("Run the tests or the linter before committing", "run the tests before committing", false),
        ("We migrated from jest to vitest", "use jest", false),
        ("從 jest 換成 vitest", "用 jest", false),
        ("The staging database is reset every night", "never reset the staging database", false),
        ("The staging database is reset every night", "the staging database must never be reset", false),
        ("Run the tests before committing", "run the linter and the tests before committing", false),
    ] {
        assert_eq!(Statement::new(saved_text).covers(&Statement::new(rule)), covers, "{saved_text} / {rule}");
    }
}

#[test]
fn split_reason_requires_explicit_reason() {
    for (text, rule, reason) in [
        ("use pnpm because npm breaks CI", "use pnpm", Some("npm breaks CI")),
        ("don't amend, it rewrites history.", "don't amend", Some("it rewrites history")),
        ("no mocks here (because they hid a bug)", "no mocks here", Some("they hid a bug")),
        (
            "we have no users, so never keep old endpoints",
            "never keep old endpoints",
            Some("we have no users"),
        ),
        ("因為 CI 很慢，所以不要每次都 push", "不要每次都 push", Some("CI 很慢")),
        ("先跑測試，不然 CI 會壞", "先跑測試", Some("不然 CI 會壞")),
        ("CIが遅いので、毎回pushしないで", "毎回pushしないで", Some("CIが遅い")),
        ("生成されたものではなく元のファイルを直して", "生成されたものではなく元のファイルを直して", None),
        ("this service exists because audits need it", "this service exists because audits need it", None),
        ("don't retry just because it timed out", "don't retry just because it timed out", None),
        ("這個服務之所以存在是因為稽核需要", "這個服務之所以存在是因為稽核需要", None),
        ("このサービスがある理由は監査のためです", "このサービスがある理由は監査のためです", None),
        ("先備份，因為很常出錯，然後再搬", "先備份，因為很常出錯，然後再搬", None),
        ("no, it should use tabs", "no, it should use tabs", None),
        ("when a test fails, it stays in the suite", "when a test fails, it stays in the suite", None),
        ("always commit it first", "always commit it first", None),
    ] {
        assert_eq!(split_rule_and_reason(text), (rule, reason));
    }
}

#[test]
fn index_finds_match_among_entries_with_common_words() {
    let rule = |number: usize| Statement::new(&format!("never edit table_{number} in the billing database"));
    let index: StatementIndex<usize> = (0..3000).map(|number| (rule(number), number)).collect();
    let query = Statement::new("don't modify table_7 in the billing db by hand");
    let same: Vec<_> = index.find_related(&query).filter(|(relation, _)| *relation == Same).collect();
    assert_eq!(same, [(Same, &7)]);
}

#[test]
fn random_text_is_same_as_itself_or_empty() {
    let fragments = [
        "no", " ", "use", "-", ".", "，", "不", "別", "ー", "な", "い", "İ", "'", "so ", "because ", "é",
        "7", "\n", "(",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let text: String =
            (0..random.usize(..14)).map(|_| fragments[random.usize(..fragments.len())]).collect();
        let statement = Statement::new(&text);
        assert!(statement.is_empty() || statement.relation(&statement) == Same, "{text:?}");
    }
}
