//! A judge's undecided text is erased with its turn.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{is_text_stored, write_transcript};
use crate::judge::server::{MockServer, RecordedRequest};
use crate::support::{Sandbox, extract_column};

const ERASED_RULE: &str = "Always deploy to zanzibar first";
const DROPPED_RULE: &str = "Never push to timbuktu";
const LIVE_RULE: &str = "Never squash merges";

/// Returns the transcript of `ERASED_RULE` and of `DROPPED_RULE`, which the judge's second pass drops.
fn create_judged_history(config: &str) -> (Sandbox, MockServer, PathBuf) {
    let server = MockServer::start(|request| {
        request.respond_with_overrides(|quote| {
            if quote == DROPPED_RULE { json!({"keep": false}) } else { Value::Null }
        })
    });
    let sandbox = Sandbox::new();
    sandbox.write("memglean/config.toml", config);
    let path = sandbox
        .create_session("shop", "2026-03-01")
        .append_user(ERASED_RULE)
        .append_assistant("OK.")
        .append_user(DROPPED_RULE)
        .path;
    write_transcript(&sandbox, "shop", LIVE_RULE);
    server.run_propose(&sandbox, &[]).assert_success().assert_stdout_contains("zanzibar");
    server.take_requests();
    (sandbox, server, path)
}

#[track_caller]
fn assert_erased_without_resending(sandbox: &Sandbox, server: &MockServer) {
    assert!(!is_text_stored(sandbox, "zanzibar") && !is_text_stored(sandbox, "timbuktu"));
    assert_eq!(
        extract_column(&sandbox.run_json(&["propose"]), "description"),
        [format!("Rule: {LIVE_RULE}")]
    );
    server.run_propose(sandbox, &[]).assert_success();
    assert!(server.take_requests().is_empty());
}

#[test]
fn turning_keep_off_erases_judged_text() {
    let (sandbox, server, path) = create_judged_history("keep = true");
    fs::remove_file(path).unwrap();
    sandbox.run(&["propose"]).assert_success().assert_stdout_contains(&format!("Rule: {ERASED_RULE}"));
    sandbox.write("memglean/config.toml", "");
    sandbox.run(&["turns"]).assert_success();
    sandbox.write("memglean/config.toml", "keep = true");
    sandbox.run(&["propose"]).assert_success().assert_stdout_contains(&format!("Rule: {ERASED_RULE}"));
    sandbox
        .run(&["setup", "--keep", "off", "--yes"])
        .assert_success()
        .assert_stderr_contains("Erased 2 turns");
    assert_erased_without_resending(&sandbox, &server);
}

#[test]
fn deleting_or_emptying_a_transcript_erases_judged_text() {
    for is_deleted in [true, false] {
        let (sandbox, server, path) = create_judged_history("");
        if is_deleted { fs::remove_file(path) } else { fs::write(path, "") }.unwrap();
        assert!(!sandbox.run(&["propose", "--no-store"]).assert_success().stdout.contains("zanzibar"));
        sandbox.run(&["turns"]).assert_success();
        assert_erased_without_resending(&sandbox, &server);
    }
}

#[test]
fn a_moved_transcript_or_a_new_pattern_erases_no_verdict() {
    let (sandbox, server, path) = create_judged_history("");
    fs::rename(&path, path.with_file_name("moved.jsonl")).unwrap();
    sandbox.run(&["turns"]).assert_success();
    sandbox.write("memglean/config.toml", "secret_patterns = ['deploy|squash']");
    sandbox.run(&["turns"]).assert_success();
    sandbox.write("memglean/config.toml", "");
    sandbox.run(&["propose"]).assert_success().assert_stdout_contains(&format!("Rule: {ERASED_RULE}"));
    server.run_propose(&sandbox, &[]).assert_success();
    assert!(server.take_requests().is_empty());
}

#[test]
fn a_proposal_loses_only_the_evidence_of_a_deleted_transcript() {
    let (sandbox, server) = (Sandbox::new(), MockServer::start(RecordedRequest::respond_with_defaults));
    write_transcript(&sandbox, "shop", LIVE_RULE);
    let path = sandbox.create_session("shop", "2026-03-05").append_user(LIVE_RULE).path;
    assert_eq!(server.run_propose(&sandbox, &[]).assert_success().parse_rows()[0]["sessions"], 2);
    fs::remove_file(path).unwrap();
    let rows = sandbox.run_json(&["propose"]);
    assert_eq!((rows.len(), &rows[0]["sessions"], &rows[0]["judged_by"]), (1, &json!(1), &json!("tiny")));
    assert!(!is_text_stored(&sandbox, "2026-03-05"));
}
