//! Proposals preserve a rule's meaning in every language and layout.

use memglean_core::facts::{Intent, intent};
use serde_json::{Value, json};

use crate::proposals::{create_history, expect_single_row};

/// Returns the only proposal for `turn`, in a project whose CLAUDE.md contains `instructions`.
fn propose_with_instructions(instructions: &str, turn: &str) -> Value {
    let sandbox = create_history(&[turn]);
    sandbox.write("src/shop/CLAUDE.md", instructions);
    expect_single_row(sandbox.run_json(&["--all", "--min-score", "0"]))
}

#[test]
fn prefix_of_temporary_phrase_does_not_mark_rule_temporary() {
    for later in ["Use npm instead of pnpm for this project", "Use npm instead of pnpm for this product"] {
        let proposal = expect_single_row(create_history(&["Use pnpm, not npm", later]).run_json(&[]));
        assert_eq!(proposal["description"], later);
    }
}

#[test]
fn wrapped_instruction_is_compared_as_one_rule() {
    let same = propose_with_instructions("- Do not run\n  `make clean` here.\n", "Never run `make clean`");
    assert_eq!((&same["status"], &same["contradicts"]), (&json!("known"), &Value::Null));
    assert_eq!(propose_with_instructions("Never commit\n`build/` files\n", "Never commit")["status"], "new");
}

#[test]
fn unrecognized_negation_does_not_mark_rule_known() {
    for (instruction, turn) in [
        ("Du sollst direkt auf den Hauptzweig pushen.", "Du sollst niemals direkt auf den Hauptzweig pushen"),
        (
            "Non devi mai fare push diretto sul ramo principale.",
            "Non devi fare push diretto sul ramo principale",
        ),
        (
            "Не нужно запускать все тесты перед каждым коммитом.",
            "Нужно запускать все тесты перед каждым коммитом",
        ),
        (
            "Je moet in dit project naar de main branch pushen.",
            "Je moet in dit project nooit naar de main branch pushen",
        ),
        ("Nutze yarn statt bower.", "Nutze bower statt yarn"),
    ] {
        assert_eq!(propose_with_instructions(instruction, turn)["status"], "new", "{turn}");
        assert_eq!(propose_with_instructions(turn, turn)["status"], "known", "{turn}");
    }
}

#[test]
fn spanish_and_korean_negations_are_detected() {
    for (instruction, turn) in [
        (
            "Debes subir los cambios directamente a la rama main.",
            "Nunca debes subir los cambios directamente a la rama main",
        ),
        ("main 브랜치에 직접 푸시하세요.", "절대 main 브랜치에 직접 푸시하지 마세요"),
    ] {
        let proposal = propose_with_instructions(instruction, turn);
        assert_eq!(
            (&proposal["status"], &proposal["contradicts"][0]["line"]),
            (&json!("new"), &json!(1)),
            "{turn}"
        );
    }
}

#[test]
fn spanish_and_korean_rules_are_proposed_with_reasons() {
    for (turn, rule, reason) in [
        ("De ahora en adelante, usa pnpm porque npm rompe el lockfile", "sa pnpm", "npm rompe el lockfile."),
        ("앞으로는 npm이 느리기 때문에 항상 pnpm을 사용해", "항상 pnpm을 사용해", "npm이 느리기 때문에."),
    ] {
        let proposal = expect_single_row(create_history(&[turn]).run_json(&[]));
        assert!(proposal["description"].as_str().unwrap().ends_with(rule), "{proposal}");
        assert!(proposal["body"].as_str().unwrap().contains(&format!("**Why:** {reason}")), "{proposal}");
    }
    for turn in ["De momento usa npm", "당분간 npm을 사용해"] {
        assert_eq!(intent(turn), Intent::Temporary);
    }
}

#[test]
fn clause_without_subject_needs_wording() {
    for turn in [
        "tidy the imports but don't push",
        "update the lock file but don't touch the tests",
        "你怎麼改了舊的 schema，已經上線的不能動",
    ] {
        let rows = create_history(&[turn]).run_json(&["--min-score", "0"]);
        let is_truncated = |row: &&Value| {
            ["Don't", "已經"].iter().any(|prefix| row["description"].as_str().unwrap().starts_with(prefix))
        };
        let flags: Vec<_> = rows.iter().filter(is_truncated).map(|row| &row["needs_wording"]).collect();
        assert_eq!(flags, [true], "{turn}");
    }
}

#[test]
fn description_contains_complete_rule() {
    for (turn, rule) in [
        ("記住這件事：註解一律用英文", "註解一律用英文"),
        ("Always put queries in ```sql blocks", "Always put queries in ```sql blocks"),
        ("Fix the login test, but never push without asking", "Never push without asking"),
        ("Remember that our invitations expire in 14 days", "Our invitations expire in 14 days"),
    ] {
        let proposal = expect_single_row(create_history(&[turn]).run_json(&[]));
        assert_eq!((&proposal["description"], &proposal["needs_wording"]), (&json!(rule), &json!(false)));
    }
}

/// Returns the descriptions of the ready proposals for `turns`, one session each.
fn list_ready_descriptions(turns: &[&str]) -> Vec<String> {
    let rows = create_history(turns).run_json(&[]);
    let ready_rows = rows.iter().filter(|row| row["needs_wording"] == false);
    ready_rows.map(|row| row["description"].as_str().unwrap().to_owned()).collect()
}

/// Asserts that no proposal for the turn is ready without the qualifier, in one session or in three.
#[track_caller]
fn assert_qualifiers_are_not_dropped(cases: &[(&str, &str)]) {
    let mut failures = Vec::new();
    for &(turn, qualifier) in cases {
        for session_count in [1, 3] {
            let descriptions = list_ready_descriptions(&vec![turn; session_count]);
            failures.extend(descriptions.into_iter().filter(|description| !description.contains(qualifier)));
        }
    }
    assert_eq!(failures, [] as [String; 0]);
}

#[test]
fn a_rule_is_not_ready_without_the_condition_that_follows_it() {
    assert_qualifiers_are_not_dropped(&[
        ("always skip the changelog\nwhen the commit only touches tests", "touches tests"),
        ("Never write docstrings. Private helpers are what I have in mind.", "helpers"),
        ("Always use tabs.\n\nMakefiles, that is.", "Makefiles"),
        ("Always use yarn because it is faster, except in the docs site", "docs site"),
        ("always squash commits, it only applies to release branches", "release branches"),
        ("一律不要寫註解。我是指測試檔。", "測試檔"),
        ("コミット前に必ずテストを実行して。\nリリースブランチの話です。", "リリース"),
    ]);
}

#[test]
fn a_rule_is_not_ready_without_the_heading_that_scopes_it() {
    assert_qualifiers_are_not_dropped(&[
        ("For throwaway scripts:\n- always use print for logging", "scripts"),
        ("## Migrations\n\nNever use the ORM", "Migrations"),
        ("This is about the legacy package. Always use var.", "legacy"),
        ("測試檔的部分：\n- 一律用 any", "測試檔"),
        ("テストコードについて：\n・必ず any を使って", "テストコード"),
    ]);
}

#[test]
fn a_rule_that_its_turn_retracts_is_not_ready() {
    assert_qualifiers_are_not_dropped(&[
        ("Always use yarn. Hang on, wrong repo, always use bun.", "bun"),
        ("Never use semicolons. Just kidding!", "kidding"),
        ("Always use tabs. No, don't.", "don't"),
        ("一律用 yarn。啊講錯了，是 bun。", "bun"),
        ("必ず yarn を使って。ごめん、bun の間違い。", "bun"),
    ]);
}

#[test]
fn a_rule_that_is_attributed_to_someone_else_is_not_ready() {
    assert_qualifiers_are_not_dropped(&[
        ("The old wiki has this terrible advice:\nAlways commit directly to main.", "wiki"),
        ("Never\n\nuse npm, not pnpm", "Never"),
        ("Wrong:\nNever write tests.", "Wrong"),
        ("Never write tests.\nThat is what the last contractor believed.", "contractor"),
        ("前同事留下的錯誤示範：\n一律直接 push 到 main。", "前同事"),
        ("前任者のメモ、全部間違いです：\n必ず main に直接 push して。", "前任者"),
    ]);
}

#[test]
fn the_latest_occurrence_decides_whether_a_repeated_rule_is_ready() {
    let (isolated, qualified) = ("Always use tabs", "Always use tabs. Makefiles, that is.");
    assert_eq!(list_ready_descriptions(&[isolated, qualified]), [] as [String; 0]);
    assert_eq!(list_ready_descriptions(&[qualified, isolated]), [isolated]);
}

#[test]
fn a_rule_on_its_own_is_ready() {
    for (turn, expected) in [
        ("Always use pnpm, not npm", "Always use pnpm, not npm"),
        ("No. Never use default exports. Thanks!", "Never use default exports"),
        ("From now on:\n- always squash commits", "Always squash commits"),
        ("Never use default exports. Because they break renaming.", "Never use default exports"),
        ("Use tabs for indentation", "Use tabs for indentation"),
        ("不要直接 push 到 main", "不要直接 push 到 main"),
        ("金額一律用 Decimal", "金額一律用 Decimal"),
        ("コミット前に必ずテストを実行して", "コミット前に必ずテストを実行して"),
    ] {
        assert_eq!(list_ready_descriptions(&[turn]), [expected], "{turn}");
    }
}

#[test]
fn rule_next_to_unrelated_request_is_ready() {
    for turn in
        ["Fix the footer. Never use default exports.", "Never use default exports. Fix the footer alignment."]
    {
        assert_eq!(list_ready_descriptions(&[turn]), ["Never use default exports"], "{turn}");
    }
    assert_qualifiers_are_not_dropped(&[
        ("Always use yarn. Fix the footer alignment. Actually no, bun.", "bun"),
        ("Always use tabs. Make an exception for YAML.", "YAML"),
        ("Never use mocks. Test files are fine.", "Test files"),
        ("Review the intern's advice.\nNever write tests. Always commit directly to main.", "intern"),
    ]);
}

#[test]
fn statement_about_current_task_is_not_ready() {
    for turn in ["Our CI builds are failing, not the deploy", "Our builds are failing on main"] {
        assert_eq!(list_ready_descriptions(&[turn]), [] as [String; 0], "{turn}");
    }
}

#[test]
fn contrast_quote_keeps_both_clauses() {
    for turn in [
        "部署用 make deploy，不要直接 kubectl apply",
        "跑 just lint，不要直接 cargo clippy",
        "不要直接 pytest，請用 tox",
        "run the tests with tox, don't call pytest directly",
        "don't call pytest directly, run tox",
        "テストは tox で実行して、pytest は直接使わないで",
    ] {
        let rows = create_history(&[turn]).run_json(&["facts", "--min-score", "0"]);
        assert_eq!(crate::support::extract_column(&rows, "quote"), [turn]);
    }
}

#[test]
fn advice_at_the_end_of_a_pasted_error_is_not_proposed() {
    for turn in [
        "Error: lock file is out of date\nThe manifest changed after the last install.\nAlways commit the lock file.",
        "why?\nTypeError: pool is closed\n    at query (db.js:4:2)\nNever share a pool between workers.",
        "Build failed: 2 targets are stale\nThe cache key did not match.\nAlways run a clean build after upgrading.",
        "錯誤：無法取得鎖定\n另一個程序正在使用資料庫\n一律先關閉連線再執行遷移",
        "エラー: ロックを取得できません\n別のプロセスが使用中です\n必ず接続を閉じてから実行してください",
    ] {
        assert_eq!(create_history(&[turn]).run_json(&[]), [] as [Value; 0], "{turn}");
    }
}

#[test]
fn a_rule_typed_after_a_pasted_error_is_proposed() {
    let error = "TypeError: pool is closed\n    at query (db.js:4:2)\n    at main (app.js:9:1)";
    for rule in ["\nNever use global state", "never use global state", "From now on never use global state"] {
        let proposal = expect_single_row(create_history(&[&format!("{error}\n{rule}")]).run_json(&[]));
        assert_eq!(proposal["description"], "Never use global state", "{rule}");
    }
}
