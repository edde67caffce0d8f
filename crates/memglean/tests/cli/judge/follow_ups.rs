//! Complaints and reversals: about a saved rule in `audit`, and about another candidate in `propose`.

use std::fs;

use serde_json::{Value, json};

use super::PNPM_RULE;
use super::server::{MockResponse, MockServer, RecordedRequest};
use crate::support::{CommandOutput, Sandbox, extract_column};

const COMPLAINT: &str = "why are you using npm again?";
const REVERSAL: &str = "From now on always use npm, never use pnpm";

fn create_sandbox_with_saved_rule() -> Sandbox {
    let (sandbox, rule) = (Sandbox::new(), "Use pnpm, not npm");
    let metadata = "metadata:\n  type: feedback\n  modified: 2026-10-01T00:00:00Z";
    let directory = sandbox.memory_dir("shop");
    sandbox.write(
        directory.join("installer.md"),
        format!("---\nname: installer\ndescription: {rule}\n{metadata}\n---\n\n{rule}\n"),
    );
    sandbox.write(directory.join("MEMORY.md"), format!("- [{rule}](installer.md)\n"));
    sandbox
}

fn append_turn_after_call(sandbox: &Sandbox, day: &str, text: &str) {
    let call = json!({"type": "tool_use", "id": format!("toolu_{day}"), "name": "Bash", "input": {"command": "npm install left-pad"}});
    let record = json!({"type": "assistant", "message": {"role": "assistant", "content": [call]}});
    sandbox
        .create_session("shop", day)
        .append_user("continue")
        .append_record(record)
        .append_assistant("Installed.")
        .append_user(text);
}

/// A server that answers every pair with `kind`, and finds nothing in the other passes.
fn start_server_with_kind(kind: &'static str) -> MockServer {
    MockServer::start(move |request| {
        let turns = request.get_list("follow_ups");
        let rules = turns.iter().flat_map(|turn| turn["rules"].as_array().unwrap());
        MockResponse::Verdicts(rules.map(|rule| json!({"id": rule["id"], "kind": kind})).collect())
    })
}

fn run_judged_audit(server: &MockServer, sandbox: &Sandbox) -> CommandOutput {
    CommandOutput::from_command(&mut server.build_command(sandbox, &["audit", "--yes"]))
}

fn take_sent_turns(server: &MockServer) -> Vec<Value> {
    server.take_requests().iter().flat_map(|request| request.get_list("follow_ups")).collect()
}

#[test]
fn request_has_own_notice_and_no_call_path_or_session() {
    let (sandbox, server) = (create_sandbox_with_saved_rule(), start_server_with_kind("complaint"));
    append_turn_after_call(&sandbox, "2026-11-02", COMPLAINT);
    run_judged_audit(&server, &sandbox)
        .assert_stderr_contains("will send 1 memory")
        .assert_stderr_contains("will send 1 saved rule and 1 turn that you typed later");
    let rules = json!([{"id": 1, "text": "Use pnpm, not npm", "related_call": true}]);
    assert_eq!(
        take_sent_turns(&server),
        [json!({"before": "Installed.", "text": COMPLAINT, "rules": rules})]
    );
    let ledger = fs::read(sandbox.home.join("memglean/ledger.db")).unwrap();
    assert!(!String::from_utf8_lossy(&ledger).contains("npm"));
}

#[test]
fn cached_comparison_does_not_waive_consent_for_turns() {
    let (sandbox, server) = (create_sandbox_with_saved_rule(), start_server_with_kind("complaint"));
    sandbox.create_session("shop", "2026-11-01").append_user("continue");
    run_judged_audit(&server, &sandbox);
    server.take_requests();
    append_turn_after_call(&sandbox, "2026-11-02", COMPLAINT);
    CommandOutput::from_command(&mut server.build_command(&sandbox, &["audit"])).assert_exit_code(2);
    assert!(server.take_requests().is_empty());
}

#[test]
fn only_new_pairs_are_sent() {
    let (sandbox, server) = (create_sandbox_with_saved_rule(), start_server_with_kind("complaint"));
    for (day, text) in [("2026-11-02", COMPLAINT), ("2026-11-03", "你又用 npm 了")] {
        append_turn_after_call(&sandbox, day, text);
        run_judged_audit(&server, &sandbox);
        assert_eq!(extract_column(&take_sent_turns(&server), "text"), [text]);
    }
    run_judged_audit(&server, &sandbox);
    assert!(server.take_requests().is_empty());
}

#[test]
fn offline_audit_uses_last_judge_and_each_judge_keeps_its_cache() {
    let sandbox = create_sandbox_with_saved_rule();
    append_turn_after_call(&sandbox, "2026-11-02", COMPLAINT);
    let servers = ["complaint", "unrelated"].map(start_server_with_kind);
    for (server_index, sent_count, is_ignored) in [(0, 1, true), (1, 1, false), (0, 0, true)] {
        let judged_rows = run_judged_audit(&servers[server_index], &sandbox).parse_rows();
        assert_eq!(take_sent_turns(&servers[server_index]).len(), sent_count);
        assert_eq!(extract_column(&judged_rows, "kind").contains(&"ignored"), is_ignored);
        assert_eq!(sandbox.run(&["audit"]).parse_rows(), judged_rows);
    }
}

#[test]
fn pair_with_invalid_or_missing_verdict_is_resent() {
    let server = MockServer::start(|request| match request.index {
        0 => MockResponse::Verdicts(vec![json!({"id": 9, "kind": "complaint"})]),
        _ => MockResponse::Verdicts(vec![]),
    });
    let sandbox = create_sandbox_with_saved_rule();
    append_turn_after_call(&sandbox, "2026-11-02", COMPLAINT);
    run_judged_audit(&server, &sandbox).assert_exit_code(1).assert_stderr_contains("1 with an unknown id");
    run_judged_audit(&server, &sandbox).assert_stderr_contains("no verdict for 1 follow-up");
    assert_eq!(take_sent_turns(&server).len(), 2);
}

/// Proposes for `PNPM_RULE` and a later `text`, which the judge links to the rule through `field`.
fn propose_with_link(text: &'static str, field: &'static str) -> (Sandbox, Vec<Value>) {
    let server = MockServer::start(move |request: &RecordedRequest| {
        let link = json!({field: request.find_entry_number(PNPM_RULE)});
        request.respond_with_overrides(|quote| if quote == text { link.clone() } else { Value::Null })
    });
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user(PNPM_RULE);
    sandbox.create_session("shop", "2026-11-03").append_user(text);
    let rows = server.run_propose(&sandbox, &[]).assert_success().parse_rows();
    assert_eq!(server.take_requests()[1].get_list("candidates").len(), 2);
    (sandbox, rows)
}

#[test]
fn second_pass_decides_between_complaint_and_reversal() {
    for text in [COMPLAINT, REVERSAL] {
        let (sandbox, rows) = propose_with_link(text, "complains_about");
        assert_eq!(extract_column(&rows, "description"), [format!("Rule: {PNPM_RULE}")]);
        assert_eq!(extract_column(rows[0]["evidence"].as_array().unwrap(), "quote"), [PNPM_RULE, text]);
        assert_eq!(
            extract_column(&sandbox.run_json(&["propose"]), "description"),
            extract_column(&rows, "description")
        );
    }
    let (_, rows) = propose_with_link(REVERSAL, "replaces");
    assert_eq!(extract_column(&rows, "description"), [format!("Rule: {REVERSAL}")]);
    assert_eq!(rows[0]["replaces"][0]["quote"], PNPM_RULE);
}

#[test]
fn dropped_reversal_is_resent_with_earlier_rule() {
    let server = MockServer::start(|request: &RecordedRequest| {
        let withdrawal = json!({"keep": false, "replaces": request.find_entry_number(PNPM_RULE)});
        request
            .respond_with_overrides(|quote| if quote == REVERSAL { withdrawal.clone() } else { Value::Null })
    });
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-03").append_user(REVERSAL);
    server.run_propose(&sandbox, &[]).assert_success();
    sandbox.create_session("shop", "2026-11-02").append_user(PNPM_RULE);
    assert!(server.run_propose(&sandbox, &[]).assert_success().parse_rows().is_empty());
    server.take_requests();
    server.run_propose(&sandbox, &[]).assert_success();
    assert!(server.take_requests().is_empty());
}
