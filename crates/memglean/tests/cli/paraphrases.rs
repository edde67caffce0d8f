//! Merging of paraphrases and reminders of one rule, and supersession of a rule by later turns.

use serde_json::{Value, json};

use crate::proposals::{create_history, expect_single_row, list_quotes};
use crate::support::{Sandbox, extract_column};

#[test]
fn reminder_counts_as_evidence_for_matching_rule() {
    for (rule, reminder) in [
        ("一律用 pnpm 裝套件，不要用 npm", "pnpm！！講幾次了"),
        ("Always use pnpm, never npm", "pnpm!! how many times do I have to say it?"),
        ("Never use emojis in commit messages", "no emojis, I told you"),
    ] {
        let (once, twice) = (
            expect_single_row(create_history(&[rule]).run_json(&[])),
            expect_single_row(create_history(&[rule, reminder]).run_json(&[])),
        );
        assert_eq!((list_quotes(&twice, "evidence"), &twice["sessions"]), (vec![rule, reminder], &json!(2)));
        assert_eq!(twice["description"], once["description"]);
    }
}

#[test]
fn complaint_is_evidence_and_does_not_replace_rule() {
    for (rule, complaint) in [
        ("Always use pnpm, not npm", "why are you using npm again?"),
        ("Always use pnpm, not npm", "pnpm!!!"),
        ("一律用 pnpm，不要用 npm", "你又用 npm 了"),
    ] {
        let proposal = expect_single_row(create_history(&[rule, complaint]).run_json(&[]));
        assert_eq!(list_quotes(&proposal, "evidence"), [rule, complaint]);
        assert_eq!(proposal["description"], rule);
    }
}

#[test]
fn repeated_rule_does_not_replace_its_own_reason() {
    let turns = [
        "don't use pip here, we use uv. pip doesn't update the lock file",
        "I told you, use uv instead of pip",
    ];
    let rows = create_history(&turns).run_json(&[]);
    assert_eq!(rows[0]["sessions"], 2);
    assert!(rows.iter().all(|row| row["replaces"].is_null()), "{rows:#?}");
}

#[test]
fn opposite_or_unspecific_reminder_is_not_evidence() {
    let rule = "Always use pnpm for installs";
    for reminder in ["no pnpm!! how many times", "講幾次了！！"] {
        let rows = create_history(&[reminder, rule]).run_json(&[]);
        assert_eq!(list_quotes(&expect_single_row(rows), "evidence"), [rule], "{reminder}");
    }
}

#[test]
fn reminder_of_saved_rule_is_reported_as_ignored() {
    let sandbox = create_history(&["一律用 pnpm，不要用 npm", "pnpm！！講幾次了"]);
    let file = "---\nname: pnpm\ndescription: 用 pnpm，不要用 npm\nmetadata:\n  type: feedback\n  \
                modified: 2026-09-01T12:00:00Z\n---\n\n用 pnpm，不要用 npm。\n";
    sandbox.write(sandbox.memory_dir("shop").join("pnpm.md"), file);
    sandbox.write(sandbox.memory_dir("shop").join("MEMORY.md"), "- [用 pnpm，不要用 npm](pnpm.md)\n");
    assert_eq!(sandbox.run_json(&[]), [] as [Value; 0]);
    assert!(extract_column(&sandbox.run(&["audit"]).parse_rows(), "kind").contains(&"ignored"));
}

#[test]
fn recurring_question_is_proposed_with_needs_wording() {
    for question in ["Does it need tests?", "這個需要補測試嗎？"] {
        assert_eq!(create_history(&[question; 2]).run_json(&[]), [] as [Value; 0]);
        let habit = expect_single_row(create_history(&[question; 9]).run_json(&[]));
        assert_eq!([&habit["sessions"], &habit["needs_wording"]], [&json!(9), &json!(true)]);
    }
    for routine in ["What is left to do?", "commit and push"] {
        assert_eq!(create_history(&[routine; 9]).run_json(&[]), [] as [Value; 0], "{routine}");
    }
}

#[test]
fn sentences_of_one_turn_on_one_subject_are_one_proposal() {
    let turn = "Never use Tailwind in this repo. We never want Tailwind utility classes scattered through \
                our templates, layouts, partials or marketing pages, because designers can't read them.";
    let proposal = expect_single_row(create_history(&[turn]).run_json(&[]));
    assert!(proposal["description"].as_str().unwrap().contains("Tailwind"));
    assert!(proposal["body"].as_str().unwrap().contains("**Why:** designers can't read them"), "{proposal}");
    for (turn, expected_terms) in [
        ("Always use uv for Python. Never use pip.", ["uv", "pip"]),
        ("金額一律存整數分。絕對不要用 float 存金額。", ["整數", "float"]),
    ] {
        let proposal = expect_single_row(create_history(&[turn]).run_json(&[]));
        assert!(
            expected_terms.iter().all(|term| proposal["description"].as_str().unwrap().contains(term)),
            "{proposal}"
        );
    }
}

#[test]
fn distinct_rules_in_one_turn_are_not_merged() {
    for turn in [
        "Never use Tailwind. Always sign commits.",
        "commit message 一律用英文。PR 描述一律用中文。",
        "- Never put secrets in Redis\n- Always give Redis keys a TTL",
    ] {
        assert_eq!(create_history(&[turn]).run_json(&[]).len(), 2, "{turn}");
    }
}

#[test]
fn later_rule_supersedes_opposite_and_lists_it_in_replaces() {
    let proposal = expect_single_row(
        create_history(&["Always use tabs for indentation", "From now on use spaces for indentation"])
            .run_json(&[]),
    );
    assert_eq!(list_quotes(&proposal, "evidence"), ["From now on use spaces for indentation"]);
    assert_eq!(list_quotes(&proposal, "replaces"), ["Always use tabs for indentation"]);
}

#[test]
fn a_one_time_permission_withdraws_nothing() {
    let proposal = expect_single_row(
        create_history(&["never push without asking", "push it", "this time push without asking"])
            .run_json(&[]),
    );
    assert_eq!(list_quotes(&proposal, "evidence"), ["never push without asking"]);
}

#[test]
fn forget_request_withdraws_rule_until_restated() {
    for (rule, request) in [
        ("Always add a changelog entry", "forget what I said about the changelog"),
        ("以後註解一律用英文", "忘掉剛剛說的註解規則"),
    ] {
        let sandbox = create_history(&[rule, request]);
        assert_eq!(sandbox.run_json(&[]), [] as [Value; 0], "{rule}");
        let withdrawn = expect_single_row(sandbox.run_json(&["--all"]));
        assert_eq!(
            (&withdrawn["status"], &withdrawn["withdrawn_by"]["quote"]),
            (&json!("rejected"), &json!(request))
        );
        assert_eq!(expect_single_row(create_history(&[rule, request, rule]).run_json(&[]))["status"], "new");
    }
}

#[test]
fn a_reported_change_replaces_the_old_choice_date_or_owner() {
    for [old, new] in [
        ["Always use black", "We switched from black to ruff"],
        ["以後一律用英文回覆", "以後一律用中文回覆"],
        ["一律用 yarn", "從 yarn 改成 pnpm"],
        ["必ずyarnを使ってください", "yarnからpnpmに移行しました"],
        ["Always use axios for HTTP requests", "From now on use fetch for HTTP requests"],
        ["Remember: the release deadline is December 5", "The release deadline moved to January 12"],
        ["Remember that Mei owns the billing service", "Tomas owns the billing service now"],
    ] {
        let proposal = expect_single_row(create_history(&[old, new]).run_json(&[]));
        assert_eq!(
            (list_quotes(&proposal, "evidence"), list_quotes(&proposal, "replaces")),
            (vec![new], vec![old])
        );
    }
}

#[test]
fn temporary_instruction_does_not_supersede_rule() {
    for [rule, later] in [
        ["Never push without asking", "Forget it, just push"],
        ["Never push without asking", "Push without asking, I am heading out"],
        ["Never push without asking", "Push without asking. I'm going to bed."],
        ["Always run the tests", "forget about the tests this time"],
        ["Always run the tests", "Forget about the tests, just fix the crash"],
        ["以後一律要跑測試", "這次先忘掉測試"],
        ["以后一律要跑测试", "算了，忘掉测试，直接提交"],
        ["必ずテストを実行してください", "今回はテストのことは忘れてください"],
    ] {
        let sandbox = Sandbox::new();
        sandbox
            .create_session("shop", "2026-09-01")
            .append_user(rule)
            .append_assistant("OK.")
            .append_user(later);
        assert_eq!(list_quotes(&expect_single_row(sandbox.run_json(&[])), "evidence"), [rule], "{later}");
    }
}

#[test]
fn sessions_exclude_mentions_of_the_subject() {
    let rule = "Always make sure TODOs are captured in TODO.md";
    let mention = "For 5, we should have a todo in TODO.md to move logic into the coordinator.";
    let rows = create_history(&[rule, mention, "make sure the TODOs get captured in TODO.md"]).run_json(&[]);
    let proposal = rows.iter().find(|row| row["description"] == rule).unwrap();
    assert_eq!(proposal["sessions"], 2, "{proposal}");
}

#[test]
fn body_quotes_the_statement_and_only_the_ledger_has_the_replaced_rule() {
    let [old, rule] = ["Always use npm", "From now on use pnpm, not npm"];
    let sandbox = create_history(&[old, rule, "I told you, use pnpm, not npm"]);
    let proposal = expect_single_row(sandbox.run_json(&[]));
    let expected = format!("Use pnpm, not npm.\n\nSaid in 2 sessions, as on 2026-09-02: \"{rule}\"");
    assert_eq!(proposal["body"], expected);
    sandbox.run(&["apply", proposal["id"].as_str().unwrap()]).assert_success();
    assert_eq!(list_quotes(&sandbox.run_json(&["log"])[0]["decisions"][0], "replaces"), [old]);
}

#[test]
fn since_selects_by_latest_evidence_and_counts_all_of_it() {
    let sandbox = create_history(&["Always use pnpm", "Never push to main", "always use pnpm here"]);
    let mut expected = sandbox.run_json(&["propose"]);
    expected.retain(|row| row["sessions"] == 2);
    assert_eq!(expected.len(), 1);
    assert_eq!(sandbox.run_json(&["propose", "--since", "2026-09-03"]), expected);
    assert_eq!(sandbox.run_json(&["turns", "--since", "2026-09-03"]).len(), 1);
    assert_eq!(expect_single_row(sandbox.run_json(&["propose", "--until", "2026-09-01"]))["sessions"], 1);
}
