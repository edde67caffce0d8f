use jiff::civil::date;

use super::*;

/// A Wednesday.
const TODAY: Date = date(2026, 11, 4);

fn build_rule_text(quote: &str) -> RuleText {
    RuleText::from_quote(quote, None, Some(TODAY))
}

#[test]
fn discourse_markers_are_stripped() {
    for (quote, rule) in [
        ("no, use pnpm not npm", "Use pnpm not npm"),
        ("No. Please remember that deploys go through staging, thanks!", "Deploys go through staging"),
        ("also, from now on squash before merging please", "Squash before merging"),
        ("no emojis in commit messages", "No emojis in commit messages"),
        ("stop adding type casts", "Stop adding type casts"),
        ("bun, not node", "bun, not node"),
        ("- .env files stay out of git", ".env files stay out of git"),
        ("不對，以後請用 uv 裝套件", "用 uv 裝套件"),
        ("請勿改動 vendor 目錄", "請勿改動 vendor 目錄"),
        ("今後はコミット前にテストを実行してください。", "コミット前にテストを実行してください"),
    ] {
        assert_eq!(build_rule_text(quote).rule, rule);
    }
}

#[test]
fn headed_list_becomes_one_line() {
    for (quote, rule) in [
        ("Never:\n- use var\n- push to main", "Never: use var; push to main"),
        ("## Never\n\n* use var.\n* push to main.", "Never: use var; push to main"),
        ("**don't:**\r\n1) amend\r\n2) squash", "Don't: amend; squash"),
        (
            "When writing tests:\n- avoid mocks\n- name the case",
            "When writing tests: avoid mocks; name the case",
        ),
        ("以後不要：\n1. 改 lock 檔\n2、直接 push", "不要：改 lock 檔；直接 push"),
        ("禁止事項：\n・varを使う\n・mainにpushする", "禁止事項：varを使う；mainにpushする"),
    ] {
        let rule_text = build_rule_text(quote);
        assert_eq!((rule_text.rule.as_str(), rule_text.is_standalone), (rule, true));
    }
    assert!(!build_rule_text("Never:\n- do this\n- push to main").is_standalone);
}

#[test]
fn first_person_is_rewritten_and_retains_negation() {
    for (quote, rule) in [
        ("I'm new to Rust", "The user is new to Rust"),
        ("I want commit messages in English", "The user wants commit messages in English"),
        ("i really don't like ternaries", "The user really doesn't like ternaries"),
        ("I never use Docker on my laptop", "The user never uses Docker on their laptop"),
        ("I want you to sign every tag", "Sign every tag"),
        ("I don't want you to touch the lock file", "Don't touch the lock file"),
        ("I need you to not squash", "Don't squash"),
        ("I review on my phone, so ping me", "The user reviews on their phone, so ping them"),
        ("ask me before you rebase", "Ask the user before you rebase"),
        ("we never import inline", "We never import inline"),
        ("Dates are shown in US format", "Dates are shown in US format"),
        ("我習慣用深色主題", "使用者習慣用深色主題"),
        ("我习惯用深色主题", "用户习惯用深色主题"),
        ("每次都幫我補上型別", "每次都補上型別"),
        ("Never use npm, how many times do I have to tell you?", "Never use npm"),
        ("我們的金額都存整數", "我們的金額都存整數"),
        ("私はデザイナーです", "ユーザーはデザイナーです"),
    ] {
        assert_eq!(build_rule_text(quote).rule, rule);
    }
}

#[test]
fn unconvertible_first_person_becomes_quoted_speech() {
    for (quote, rule) in [
        ("I juggle three laptops", "User said: \"I juggle three laptops\""),
        ("I want every user to get a receipt", "User said: \"I want every user to get a receipt\""),
        ("我不想讓使用者看到錯誤碼", "使用者說：「我不想讓使用者看到錯誤碼」"),
    ] {
        assert_eq!(build_rule_text(quote).rule, rule);
    }
}

#[test]
fn reason_requires_explicit_source_text() {
    assert_eq!(
        build_rule_text("never rebase main because others pull from it").reason.as_deref(),
        Some("others pull from it")
    );
    let two_sentences =
        build_rule_text("Don't mix quote styles because it confuses people. Pick one per file.");
    assert_eq!(two_sentences.rule, "Don't mix quote styles. Pick one per file");
    assert_eq!(build_rule_text("never rebase main").reason, None);
    let reason = |next_sentence| RuleText::from_quote("Never rebase main.", Some(next_sentence), None).reason;
    assert_eq!(reason(" It cost the team a day.").as_deref(), Some("It cost the team a day"));
    assert_eq!(reason(" Now fix the footer because it overlaps."), None);
}

#[test]
fn relative_dates_become_absolute() {
    for (input, expected) in [
        ("the demo is tomorrow", "the demo is 2026-11-05"),
        ("merges freeze after Thursday", "merges freeze after Thursday 2026-11-05"),
        ("the release is next Monday", "the release is Monday 2026-11-09"),
        ("the audit starts next week", "the audit starts the week of 2026-11-09"),
        ("the migration is due in two weeks", "the migration is due in two weeks (said on 2026-11-04)"),
        ("billing moves next month", "billing moves 2026-12"),
        ("下週五要上線", "2026-11-13要上線"),
        ("週五前要上線", "2026-11-06前要上線"),
        ("週五前要交報告", "週五前要交報告 (said on 2026-11-04)"),
        ("Ana is back on Tuesday", "Ana is back on Tuesday (said on 2026-11-04)"),
        ("明天凍結 main", "2026-11-05凍結 main"),
        ("来週の金曜日が締め切り", "2026-11-13が締め切り"),
        ("下個月 5 號上線", "2026-12-05上線"),
        ("下个月十五号上线", "2026-12-15上线"),
        ("下個月底前交付", "2026-12-31前交付"),
        ("下個月搬家", "2026年12月搬家"),
        ("来月の10日が締め切り", "2026-12-10が締め切り"),
        ("明年 3 月停用", "2027年 3 月停用"),
        ("大後天發版", "2026-11-07發版"),
        ("the cut-over is on the 5th of next month", "the cut-over is on 2026-12-05"),
        ("never deploy until tomorrow", "never deploy until 2026-11-05"),
        ("從今天起一律簽章", "從2026-11-04起一律簽章"),
        ("月底前完成搬遷", "2026-11-30前完成搬遷"),
    ] {
        assert_eq!(text::resolve_relative_dates(input, TODAY), expected);
    }
}

#[test]
fn recurring_dates_and_identifiers_stay_unchanged() {
    for input in [
        "never deploy on Friday",
        "no deploys on Fridays",
        "Invitations expire in 14 days",
        "answer a report in two days",
        "We ship on Thursday",
        "we usually tag before Friday",
        "the retro is the last Friday of the month",
        "bill for last month at the end of the month, every time",
        "發票固定月底寄出",
        "我們週四發版",
        "連結 14 天後失效",
        "put today's date in the header",
        "call `today` rather than date.today()",
        "always name the file with today's date",
        "always stamp the report with today",
        "every Monday, summarize last week",
        "the stand-up note always covers yesterday",
        "檔名用今天的日期",
        "每天早上整理昨天的 log",
        "ファイル名には必ず今日の日付を入れて",
        "毎朝昨日のログを確認して",
        "請說明日誌的格式",
        "每週五發版",
        "週五不要部署",
        "3月底上線",
        "注意生命周期和周邊工具",
    ] {
        assert_eq!(text::resolve_relative_dates(input, TODAY), input);
    }
}

#[test]
fn context_dependent_text_is_not_standalone() {
    let context_dependent = [
        "never do this again",
        "can you always squash?",
        "always use these:",
        "don't touch it",
        "we can take that approach from now on",
        "don't include in future PRs",
        "always go with B",
        "ここに記録してください",
        "以後都這樣做",
        "そうしてください",
        "是否要先備份資料庫",
        "ne fais plus ça",
    ];
    for quote in context_dependent {
        assert!(!build_rule_text(quote).is_standalone, "{quote}");
    }
    let self_contained = [
        "this repo uses pnpm",
        "if a test fails, fix it",
        "delete tests that assert nothing",
        "這個專案不用 ORM",
        "動手前先確認是否已有現成函式",
        "Python 一律用 3.12 以上",
        "make sure that tests pass first",
    ];
    for quote in self_contained {
        assert!(build_rule_text(quote).is_standalone, "{quote}");
    }
}
