//! What a judge dropped stays dropped in every command.

use serde_json::{Value, json};

use super::server::{MockResponse, MockServer, RecordedRequest};
use super::{PNPM_RULE, TAGS_RULE};
use crate::support::writing::merge_fields;
use crate::support::{Sandbox, extract_column};

/// The default mock drops this in the first pass.
const FIRST_PASS_DROP: &str = "Never skip a failing test";
const SECOND_PASS_DROP: &str = "Always keep the banner blue";

fn create_history() -> Sandbox {
    let sandbox = Sandbox::new();
    for day in ["2026-11-02", "2026-11-03"] {
        [PNPM_RULE, FIRST_PASS_DROP, SECOND_PASS_DROP]
            .into_iter()
            .fold(sandbox.create_session("shop", day), |session, text| {
                session.append_assistant(&format!("Done on {day}.")).append_user(text)
            });
    }
    assert_eq!(sandbox.run_json(&["propose"]).len(), 3);
    sandbox
}

fn start_server() -> MockServer {
    MockServer::start(|request| {
        request.respond_with_overrides(|quote| json!({"keep": quote != SECOND_PASS_DROP}))
    })
}

/// The sorted descriptions of the `rows` with `status`.
fn list_with_status<'a>(rows: &'a [Value], status: &str) -> Vec<&'a str> {
    let matching = rows.iter().filter(|row| row["status"] == status);
    let mut descriptions: Vec<_> = matching.map(|row| row["description"].as_str().unwrap()).collect();
    descriptions.sort_unstable();
    descriptions
}

fn delete_turn_records(sandbox: &Sandbox) {
    let ledger = rusqlite::Connection::open(sandbox.home.join("memglean/ledger.db")).unwrap();
    assert!(ledger.execute("DELETE FROM verdicts WHERE key GLOB 'turn:*'", []).unwrap() > 0);
}

#[test]
fn drops_of_both_passes_apply_to_every_command() {
    let (sandbox, server) = (create_history(), start_server());
    let judged = server.run_propose(&sandbox, &["--all"]).assert_success().parse_rows();
    assert_eq!(list_with_status(&judged, "dropped"), [SECOND_PASS_DROP, FIRST_PASS_DROP]);
    assert_eq!(sandbox.run_json(&["propose", "--all"]), judged);
    assert_eq!(
        extract_column(&sandbox.run_json(&["propose"]), "description"),
        [format!("Rule: {PNPM_RULE}")]
    );
    for command in ["report", "audit"] {
        let output = sandbox.run(&[command]).stdout;
        assert!(
            output.contains("pnpm") && !output.contains("banner blue") && !output.contains("failing test"),
            "{output}"
        );
    }
    sandbox
        .run(&["propose", "--all", "--format", "human"])
        .assert_stdout_contains("Dropped by the judge (tiny)");

    let dropped = judged.iter().find(|row| row["description"] == FIRST_PASS_DROP).unwrap();
    assert_eq!(sandbox.run_json(&["apply", dropped["id"].as_str().unwrap()])[0]["action"], "accepted");
    assert_eq!(list_with_status(&sandbox.run_json(&["propose", "--all"]), "accepted"), [FIRST_PASS_DROP]);
}

#[test]
fn unseen_evidence_is_not_dropped() {
    let (sandbox, server) = (create_history(), start_server());
    server.run_propose(&sandbox, &[]).assert_success();
    sandbox
        .create_session("shop", "2026-11-09")
        .append_user(SECOND_PASS_DROP)
        .append_user("Never push to main");
    assert_eq!(list_with_status(&sandbox.run_json(&["propose", "--all"]), "dropped"), [FIRST_PASS_DROP]);
    assert_eq!(sandbox.run_json(&["propose"]).len(), 3);
}

#[test]
fn drops_are_recovered_from_cached_verdicts() {
    let (sandbox, server) = (create_history(), start_server());
    let judged = server.run_propose(&sandbox, &["--all"]).assert_success().parse_rows();
    delete_turn_records(&sandbox);
    for arguments in [&["propose", "--all"][..], &["propose", "--all", "--no-store"]] {
        assert_eq!(sandbox.run_json(arguments), judged);
    }
}

#[test]
fn failed_second_pass_drops_only_what_the_first_did() {
    let server = MockServer::start(|request| match request.index {
        0 => request.respond_with_defaults(),
        _ => MockResponse::Raw("401 Unauthorized", String::new()),
    });
    let sandbox = create_history();
    server.run_propose(&sandbox, &[]).assert_exit_code(1);
    assert_eq!(list_with_status(&sandbox.run_json(&["propose", "--all"]), "dropped"), [FIRST_PASS_DROP]);
}

#[test]
fn skill_drops_turns_and_overrules_an_earlier_judge() {
    let (sandbox, server) = (create_history(), MockServer::start(RecordedRequest::respond_with_defaults));
    server.run_propose(&sandbox, &[]).assert_success();
    let mut turns = sandbox.run_json(&["turns"]);
    turns.retain(|turn| turn["text"] == SECOND_PASS_DROP);
    sandbox
        .run_with_stdin(json!({"drop": extract_column(&turns, "id")}).to_string(), &["record"])
        .assert_success();
    let rows = sandbox.run_json(&["propose", "--all"]);
    assert_eq!(list_with_status(&rows, "dropped"), [SECOND_PASS_DROP, FIRST_PASS_DROP]);
    assert!(
        extract_column(&rows[..], "status").contains(&"new")
            && rows.iter().any(|row| row["dropped_by"] == "skill")
    );
}

#[test]
fn since_sends_no_earlier_turn_and_counts_earlier_evidence() {
    let (sandbox, server) = (create_history(), start_server());
    let offline = sandbox.run_json(&["propose"]);
    let offline_id = &offline.iter().find(|row| row["description"] == PNPM_RULE).unwrap()["id"];
    sandbox.create_session("shop", "2026-11-01").append_user(TAGS_RULE);
    let rows = server.run_propose(&sandbox, &["--since", "2026-11-03"]).assert_success().parse_rows();
    assert_eq!((rows.len(), &rows[0]["id"], &rows[0]["sessions"]), (1, offline_id, &json!(2)));
    for request in server.take_requests() {
        assert!(
            !request.raw_body.contains(TAGS_RULE) && !request.raw_body.contains("2026-11-02"),
            "{}",
            request.prompt
        );
    }
}

#[test]
fn judged_name_survives_new_evidence_and_an_edited_description() {
    const RULE: &str = "以後一律不要直接 push 到 main";
    let verdict = json!({"rule": "不要直接 push 到 main", "name": "protect-main-branch"});
    let (sandbox, server) = (
        Sandbox::new(),
        MockServer::start(move |request| request.respond_with_overrides(|_| verdict.clone())),
    );
    sandbox.create_session("shop", "2026-11-02").append_user(RULE);
    server.run_propose(&sandbox, &[]).assert_success();
    sandbox.create_session("shop", "2026-11-09").append_user(RULE);
    let row = sandbox.run_json(&["propose"]).remove(0);
    assert_eq!((&row["name"], &row["sessions"]), (&json!("protect-main-branch"), &json!(2)));

    let edited = merge_fields(row, json!({"description": "絕對不要直接 push 到 main"}));
    sandbox.apply_rows(&[edited], &[]).assert_success();
    let text =
        std::fs::read_to_string(sandbox.memory_dir("shop").join("feedback_protect_main_branch.md")).unwrap();
    assert!(text.contains("---\n\n絕對不要直接 push 到 main"), "{text}");
}

#[test]
fn doubted_wording_is_listed_with_its_quote() {
    let server =
        MockServer::start(|request| request.respond_with_overrides(|_| json!({"rule": "Push to main"})));
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("Never push to main");
    server.run_propose(&sandbox, &[]).assert_success();
    let output = sandbox.run(&["propose", "--format", "human"]).assert_stdout_contains("Needs editing");
    output.assert_stdout_contains("Push to main").assert_stdout_contains("“Never push to main”");
}
