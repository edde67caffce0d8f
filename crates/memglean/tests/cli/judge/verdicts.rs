//! How verdicts change proposals, in the judged run and in later offline runs.

use std::fs;

use serde_json::{Value, json};

use super::server::{MockResponse, MockServer, RecordedRequest};
use super::{PNPM_RULE, TAGS_RULE, create_history};
use crate::support::{Sandbox, extract_column};

/// A server that adds `fields` to its verdict on the candidate quoting `quote`.
fn start_server_with_overrides(
    quote: &'static str,
    fields: impl Fn(&RecordedRequest) -> Value + Send + 'static,
) -> MockServer {
    MockServer::start(move |request| {
        request.respond_with_overrides(
            |candidate_quote| if candidate_quote == quote { fields(request) } else { Value::Null },
        )
    })
}

fn find_row_with_quote<'a>(rows: &'a [Value], quote: &str) -> Option<&'a Value> {
    rows.iter()
        .find(|row| row["evidence"].as_array().unwrap().iter().any(|evidence| evidence["quote"] == quote))
}

#[test]
fn show_and_apply_use_judged_wording() {
    let wording = json!({
        "type": "project", "rule": "Sign the tag of\n every \u{1b}[31mrelease",
        "why": "Packagers verify it", "how_to_apply": "When cutting a release",
    });
    let (sandbox, server) =
        (create_history(), start_server_with_overrides(TAGS_RULE, move |_| wording.clone()));
    let rows = server.run_propose(&sandbox, &[]).assert_success().parse_rows();
    assert_eq!(rows.len(), 2);
    let row = find_row_with_quote(&rows, TAGS_RULE).unwrap();
    let fields = [&row["description"], &row["type"], &row["judged_by"]];
    assert_eq!(fields, ["Sign the tag of every release", "project", "tiny"]);
    server.take_requests();

    let id = row["id"].as_str().unwrap();
    sandbox
        .run(&["show", id, "--format", "human"])
        .assert_success()
        .assert_stdout_contains("**Why:** Packagers verify it.");
    sandbox.run(&["apply", id]).assert_success();
    let file =
        fs::read_to_string(sandbox.memory_dir("shop").join("project_sign_tag_of_every_release.md")).unwrap();
    assert!(file.contains("**How to apply:** When cutting a release.") && file.contains(TAGS_RULE), "{file}");

    let rows = server.run_propose(&sandbox, &["--all"]).assert_success().parse_rows();
    assert_eq!(find_row_with_quote(&rows, TAGS_RULE).unwrap()["status"], "accepted");
    assert!(server.take_requests().is_empty());
}

#[test]
fn unknown_ids_and_inexact_quotes_are_dropped_and_counted() {
    let server = MockServer::start(|request| match request.index {
        0 => MockResponse::Verdicts(vec![
            json!({"id": request.find_entry_number(PNPM_RULE), "keep": true, "type": "feedback", "quote": "always use yarn"}),
            json!({"id": 77, "keep": true, "type": "feedback", "quote": PNPM_RULE}),
            json!({"id": request.find_entry_number(TAGS_RULE), "keep": true, "type": "project", "quote": TAGS_RULE}),
        ]),
        _ => request.respond_with_defaults(),
    });
    let run = server.run_propose(&create_history(), &[]).assert_success();
    let run = run
        .assert_stderr_contains("dropped 2 verdicts")
        .assert_stderr_contains("1 with an unknown id")
        .assert_stderr_contains("1 with a quote that is not verbatim");
    assert_eq!(extract_column(&run.parse_rows(), "description"), [format!("Rule: {TAGS_RULE}")]);
}

#[test]
fn translated_rule_merges_across_batches_and_keeps_both_ids() {
    const CHINESE: &str = "發佈時的標籤都要簽章";
    let server = start_server_with_overrides(
        CHINESE,
        |request| json!({"same_as": request.find_entry_number(TAGS_RULE), "rule": "發佈的標籤一律簽章"}),
    );
    let sandbox = create_history();
    let before = server.run_propose(&sandbox, &[]).assert_success().parse_rows();
    sandbox.create_session("shop", "2026-11-09").append_user(CHINESE);
    let rows = server.run_propose(&sandbox, &[]).assert_success().parse_rows();
    let merged = find_row_with_quote(&rows, CHINESE).unwrap();
    assert_eq!((rows.len(), &merged["sessions"]), (2, &json!(2)));
    assert_eq!(merged["id"], find_row_with_quote(&before, TAGS_RULE).unwrap()["id"]);
    for id in [&merged["id"], &merged["aliases"][0]] {
        sandbox
            .run(&["show", id.as_str().unwrap()])
            .assert_success()
            .assert_stdout_contains("發佈的標籤一律簽章");
    }
}

#[test]
fn only_later_rule_replaces_earlier_rule() {
    let later = start_server_with_overrides(
        TAGS_RULE,
        |request| json!({"replaces": request.find_entry_number(PNPM_RULE)}),
    );
    let rows = later.run_propose(&create_history(), &[]).assert_success().parse_rows();
    assert_eq!(extract_column(&rows, "description"), [format!("Rule: {TAGS_RULE}")]);
    assert_eq!(rows[0]["replaces"][0]["quote"], PNPM_RULE);

    let earlier = start_server_with_overrides(
        PNPM_RULE,
        |request| json!({"replaces": request.find_entry_number(TAGS_RULE)}),
    );
    assert_eq!(earlier.run_propose(&create_history(), &[]).assert_success().parse_rows().len(), 2);
}

#[test]
fn known_verdict_expires_when_claude_md_is_removed() {
    let (sandbox, server) = (
        create_history(),
        start_server_with_overrides(
            TAGS_RULE,
            |request| json!({"known_as": request.find_entry_number("git tag -s")}),
        ),
    );
    let file = sandbox.write("src/shop/CLAUDE.md", "# Shop\n\nShip versions through git tag -s only.\n");
    assert!(
        find_row_with_quote(&server.run_propose(&sandbox, &[]).assert_success().parse_rows(), TAGS_RULE)
            .is_none()
    );
    let rows = server.run_propose(&sandbox, &["--all"]).assert_success().parse_rows();
    let known = find_row_with_quote(&rows, TAGS_RULE).unwrap();
    assert_eq!([&known["status"], &known["known_in"]["line"]], [&json!("known"), &json!(3)]);

    fs::remove_file(file).unwrap();
    assert!(
        find_row_with_quote(&server.run_propose(&sandbox, &[]).assert_success().parse_rows(), TAGS_RULE)
            .is_some()
    );
}

#[test]
fn offline_rejection_covers_longer_judged_quote() {
    let (sandbox, server) = (Sandbox::new(), MockServer::start(RecordedRequest::respond_with_defaults));
    sandbox
        .create_session("shop", "2026-11-02")
        .append_user("Add a cart page. From now on, never commit to main.");
    sandbox.run(&["reject", extract_column(&sandbox.run_json(&["propose"]), "id")[0]]).assert_success();
    assert_eq!(
        extract_column(&server.run_propose(&sandbox, &["--all"]).assert_success().parse_rows(), "status"),
        ["rejected"]
    );
}

#[test]
fn same_as_verdict_does_not_merge_opposites() {
    const YARN: &str = "Use yarn for this one";
    let (sandbox, server) = (
        Sandbox::new(),
        start_server_with_overrides(YARN, |request| json!({"same_as": request.find_entry_number("Never")})),
    );
    sandbox.create_session("shop", "2026-11-02").append_user("Never use yarn");
    sandbox.create_session("shop", "2026-11-03").append_user(YARN);
    let rows = server.run_propose(&sandbox, &["--all"]).assert_success().parse_rows();
    assert_eq!(find_row_with_quote(&rows, YARN).unwrap()["evidence"].as_array().unwrap().len(), 1);
}

#[test]
fn dropped_candidate_with_replaces_withdraws_rule() {
    const WITHDRAWAL: &str = "we gave up on that signature business";
    let server = start_server_with_overrides(
        WITHDRAWAL,
        |request| json!({"keep": false, "replaces": request.find_entry_number(TAGS_RULE)}),
    );
    let sandbox = create_history();
    sandbox.create_session("shop", "2026-11-09").append_user(WITHDRAWAL);
    let rows = server.run_propose(&sandbox, &["--all"]).assert_success().parse_rows();
    let withdrawn = find_row_with_quote(&rows, TAGS_RULE).unwrap();
    assert_eq!([&withdrawn["status"], &withdrawn["withdrawn_by"]["quote"]], ["rejected", WITHDRAWAL]);
    assert_eq!(rows.len(), 2);
}

#[test]
fn candidate_without_rewrite_verdict_keeps_offline_wording() {
    let server = MockServer::start(|request| {
        if request.index == 1 { MockResponse::Verdicts(vec![]) } else { request.respond_with_defaults() }
    });
    let sandbox = create_history();
    let rows = server
        .run_propose(&sandbox, &[])
        .assert_success()
        .assert_stderr_contains("no verdict for 2 proposals")
        .parse_rows();
    assert_eq!(find_row_with_quote(&rows, PNPM_RULE).unwrap()["description"], PNPM_RULE);
    let rows = server.run_propose(&sandbox, &[]).assert_success().parse_rows();
    assert_eq!(find_row_with_quote(&rows, PNPM_RULE).unwrap()["judged_by"], "tiny");
}

fn find_row_with_evidence(rows: Vec<Value>, text: &str) -> Value {
    rows.into_iter().find(|row| row["evidence"].to_string().contains(text)).unwrap()
}

#[test]
fn judged_rule_superseded_later_is_not_proposed() {
    let (sandbox, server) = (create_history(), MockServer::start(RecordedRequest::respond_with_defaults));
    let judged = server.run_propose(&sandbox, &[]).assert_success().parse_rows();
    assert_eq!(sandbox.run_json(&["propose"]), judged);
    sandbox.create_session("shop", "2026-11-09").append_user("From now on always use npm, never use pnpm");

    let old = find_row_with_evidence(judged, PNPM_RULE);
    sandbox.run(&["show", old["id"].as_str().unwrap()]).assert_exit_code(1);
    let page = sandbox
        .run(&["report"])
        .assert_success()
        .assert_stdout_contains(&format!("Rule: {TAGS_RULE}"))
        .stdout;
    assert!(!page.contains(&format!("Rule: {PNPM_RULE}")));
    assert_eq!(sandbox.run_json(&["propose"]).len(), 2);
}

#[test]
fn rule_replaced_by_judge_is_not_proposed_offline() {
    let server = MockServer::start(|request| {
        request.respond_with_overrides(|quote| {
            if quote == TAGS_RULE {
                json!({"replaces": request.find_entry_number(PNPM_RULE)})
            } else {
                Value::Null
            }
        })
    });
    let sandbox = create_history();
    server.run_propose(&sandbox, &[]).assert_success();
    assert_eq!(
        extract_column(&sandbox.run_json(&["propose"]), "description"),
        [format!("Rule: {TAGS_RULE}")]
    );
}

#[test]
fn judged_rule_gains_evidence_and_drops_outdated_date() {
    const DEADLINE: &str = "Remember: the deadline is next Friday.";
    let (sandbox, server) = (create_history(), MockServer::start(RecordedRequest::respond_with_defaults));
    sandbox.create_session("shop", "2026-11-04").append_user(DEADLINE);
    server.run_propose(&sandbox, &[]).assert_success();
    sandbox.create_session("shop", "2026-12-07").append_user(PNPM_RULE).append_user(DEADLINE);
    let rows = sandbox.run_json(&["propose"]);
    let rule = find_row_with_evidence(rows.clone(), PNPM_RULE);
    assert_eq!((rows.len(), &rule["sessions"], &rule["judged_by"]), (3, &json!(2), &json!("tiny")));
    assert!(find_row_with_evidence(rows, DEADLINE)["description"].to_string().contains("2026-12-11"));
}

#[test]
fn known_verdict_applies_to_all_commands_while_passage_exists() {
    let server = MockServer::start(|request| {
        let known = json!({"keep": false, "rule": "", "known_as": request.find_entry_number("git tag -s")});
        request.respond_with_overrides(|quote| if quote == TAGS_RULE { known.clone() } else { Value::Null })
    });
    let sandbox = create_history();
    let file = sandbox.write("src/shop/CLAUDE.md", "Ship versions through git tag -s only.\n");
    let row = find_row_with_evidence(
        server.run_propose(&sandbox, &["--all"]).assert_success().parse_rows(),
        TAGS_RULE,
    );
    let id = row["id"].as_str().unwrap();
    assert_eq!(sandbox.run_json(&["apply", id])[0]["action"], "known");
    assert_eq!(sandbox.apply_rows(std::slice::from_ref(&row), &[]).parse_rows()[0]["action"], "known");
    fs::remove_file(file).unwrap();
    assert_eq!(sandbox.run_json(&["apply", id])[0]["action"], "accepted");
}

#[test]
fn turn_with_malformed_verdict_is_resent() {
    let server = MockServer::start(|request| match request.index {
        0 => MockResponse::Verdicts(vec![
            json!({"id": request.find_entry_number(PNPM_RULE), "keep": true, "quote": PNPM_RULE}),
            json!({"id": request.find_entry_number(TAGS_RULE), "keep": "yes", "quote": TAGS_RULE}),
        ]),
        _ => request.respond_with_defaults(),
    });
    let sandbox = create_history();
    assert_eq!(
        server
            .run_propose(&sandbox, &[])
            .assert_success()
            .assert_stderr_contains("1 malformed")
            .parse_rows()
            .len(),
        1
    );
    server.take_requests();
    assert_eq!(server.run_propose(&sandbox, &[]).assert_success().parse_rows().len(), 2);
    assert_eq!(extract_column(&server.take_requests()[0].get_list("turns"), "text"), [TAGS_RULE]);
}

#[test]
fn truncated_quote_is_expanded_and_inverted_wording_is_flagged() {
    const RULE: &str = "Never run migrations against production";
    let clipped = &RULE["Never ".len()..];
    let server = MockServer::start(move |_| {
        MockResponse::Verdicts(vec![json!({"id": 1, "keep": true, "quote": clipped, "rule": clipped})])
    });
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user(RULE);
    let rows = server.run_propose(&sandbox, &[]).assert_success().parse_rows();
    assert_eq!([&rows[0]["description"], &rows[0]["evidence"][0]["quote"]], [clipped, RULE]);
    assert_eq!(rows[0]["needs_wording"], true);
}
