//! `shortlist` and `record`, which let an agent act as the judge.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{CommandOutput, Sandbox, extract_column};

fn run_record(sandbox: &Sandbox, verdicts: &[Value]) -> CommandOutput {
    let lines: Vec<_> = verdicts.iter().map(Value::to_string).collect();
    sandbox.run_with_stdin(format!("\u{feff}{}\r\n", lines.join("\r\n")), &["record"])
}

/// A verdict with `rule` that quotes the whole shortlisted turn containing `text`.
fn build_keep_verdict(sandbox: &Sandbox, text: &str, rule: &str) -> Value {
    let turns = sandbox.run_json(&["shortlist"]);
    let turn = turns.iter().find(|turn| turn["text"].as_str().unwrap().contains(text)).unwrap();
    json!({"id": turn["id"], "type": "project", "quote": turn["text"], "rule": rule})
}

#[test]
fn shortlist_pages_cover_each_turn_within_size_limit() {
    let sandbox = Sandbox::new();
    let quoted = "\"\\".repeat(1000);
    let rules = Vec::from_iter((0..9).map(|number| format!("Never print {quoted} in log {number}.")));
    let start = sandbox.create_session("shop", "2026-11-02").append_user(&rules.join("\n\n"));
    (0..60).fold(start, |session, number| {
        session.append_user(&format!("看第 {number} 個{}", "購物車🛒".repeat(150)))
    });
    let pages: Vec<_> = (1..)
        .map(|page: usize| sandbox.run(&["shortlist", "--page", &page.to_string()]).assert_success())
        .take_while(|page| !page.stdout.is_empty())
        .collect();
    assert!(pages.iter().all(|page| page.stdout.len() + page.stderr.len() < 25_000));
    assert!(pages.len() > 1 && pages[1].stderr.contains(&format!("Page 2 of {}", pages.len())));
    let rows: Vec<_> = pages.iter().flat_map(CommandOutput::parse_rows).collect();
    assert_eq!((rows.len(), BTreeSet::from_iter(extract_column(&rows, "id")).len()), (61, 61));
}

#[test]
fn shortlist_page_limit_counts_bytes_in_each_script() {
    for sentence in ["カートの合計金額を直して。", "장바구니 합계를 고쳐 줘. ", "Исправь сумму в корзине. "]
    {
        let sandbox = Sandbox::new();
        (0..40).fold(sandbox.create_session("shop", "2026-11-02"), |session, number| {
            session.append_user(&format!("{number} {}", sentence.repeat(20)))
        });
        let page = sandbox.run(&["shortlist"]).assert_success().assert_stderr_contains("Page 1 of 2");
        assert!((20_000..25_000).contains(&page.stdout.len()), "{sentence}: {}", page.stdout.len());
    }
}

#[test]
fn record_merges_verdicts_with_same_rule() {
    const RULE: &str = "Staging is down at night";
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("oh, staging sleeps after ten");
    sandbox.create_session("shop", "2026-11-05").append_user("測試機晚上是關的");
    let rows = run_record(&sandbox, &["sleeps", "晚上"].map(|text| build_keep_verdict(&sandbox, text, RULE)))
        .assert_success()
        .parse_rows();
    assert_eq!((extract_column(&rows, "description"), &rows[0]["sessions"]), (vec![RULE], &json!(2)));
    let proposals = sandbox.run_json(&["propose"]);
    assert_eq!(
        ["id", "judged_by"].map(|text| extract_column(&proposals, text)),
        [extract_column(&rows, "id"), vec!["skill"]]
    );
}

#[test]
fn record_again_updates_wording_and_keeps_rejection() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("From now on, always sign the tags");
    let mut verdict = build_keep_verdict(&sandbox, "tags", "Sign tags");
    run_record(&sandbox, &[verdict.clone()]).assert_success();
    verdict["rule"] = json!("Sign every release tag");
    run_record(&sandbox, &[verdict.clone()]).assert_success();
    let proposals = sandbox.run_json(&["propose"]);
    assert_eq!(extract_column(&proposals, "description"), ["Sign every release tag"]);
    sandbox.run(&["reject", extract_column(&proposals, "id")[0]]).assert_success();
    assert_eq!(
        extract_column(&run_record(&sandbox, &[verdict]).assert_success().parse_rows(), "status"),
        ["rejected"]
    );
}

#[test]
fn invalid_verdict_is_reported_and_nothing_is_recorded() {
    let sandbox = Sandbox::new();
    sandbox
        .create_session("shop", "2026-11-02")
        .append_user("oh, staging sleeps after ten")
        .append_user("fix the cart");
    let (good, dropped) = (
        build_keep_verdict(&sandbox, "sleeps", "Staging is down at night"),
        build_keep_verdict(&sandbox, "cart", ""),
    );
    for (field, value, cause) in [
        ("id", json!("t000000000000"), "no turn has this id"),
        ("quote", json!("staging is asleep"), "not verbatim"),
        ("rule", json!(" "), "the rule is empty"),
        ("type", json!("habit"), "verdict 2"),
    ] {
        let mut bad = good.clone();
        bad[field] = value;
        run_record(&sandbox, &[json!({"drop": [dropped["id"]]}), bad])
            .assert_exit_code(1)
            .assert_stderr_contains(cause);
    }
    run_record(&sandbox, &[]).assert_exit_code(1).assert_stderr_contains("no verdict");
    assert_eq!(sandbox.run_json(&["shortlist"]).len(), 2);

    run_record(&sandbox, &[json!({"drop": [dropped["id"], "t1"]})])
        .assert_success()
        .assert_stderr_contains("1 unknown id");
    assert_eq!(sandbox.run_json(&["shortlist"])[0]["id"], good["id"]);
}
