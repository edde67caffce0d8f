//! What the user types after a rule was saved: complaints, reversals, exceptions and unrelated turns.

use serde_json::json;

use super::*;

const RULE: &str = "Use pnpm, not npm";
const COMPLAINTS: [(&str, &str); 2] =
    [(RULE, "why are you using npm again?"), ("用 pnpm，不要用 npm", "你又用 npm 了")];

/// Appends a session on `day` in which Claude runs `command`, if there is one, and the user replies with `text`.
fn create_follow_up(sandbox: &Sandbox, day: &str, command: Option<&str>, text: &str) {
    let mut session = sandbox.create_session("shop", day).append_user("set up the date picker");
    if let Some(command) = command {
        let call =
            json!({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": command}});
        let result = json!({"type": "tool_result", "tool_use_id": "toolu_1", "content": "ok"});
        session = session
            .append_record(json!({"type": "assistant", "message": {"content": [call]}}))
            .append_record(json!({"type": "user", "message": {"role": "user", "content": [result]}}));
    }
    session.append_assistant("It is set up.").append_user(text);
}

fn create_sandbox_with_follow_up(rule: &str, command: Option<&str>, text: &str) -> Sandbox {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "a", rule);
    create_follow_up(&sandbox, "2025-04-02", command, text);
    sandbox
}

/// The findings other than `promote`, each as `kind severity`. Asserts that none suggests forgetting.
#[track_caller]
fn list_finding_kinds(sandbox: &Sandbox) -> Vec<String> {
    let rows = run_audit(sandbox);
    assert!(rows.iter().all(|row| !row["advice"].as_str().unwrap().contains("forget")), "{rows:#?}");
    let format_kind =
        |row: &Value| format!("{} {}", row["kind"].as_str().unwrap(), row["severity"].as_str().unwrap());
    rows.iter().filter(|row| row["kind"] != "promote").map(format_kind).collect()
}

/// Runs `audit` with a mock judge that gives the first pair `kind`, and returns all of its requests.
#[cfg(unix)]
fn run_audit_with_judge(sandbox: &Sandbox, kind: &str) -> String {
    let answer = json!({"verdicts": [{"id": 1, "kind": kind}]});
    let command = format!(
        r#"if tee -a "$HOME/requests" | grep -c follow_ups >/dev/null; then echo '{answer}'; else echo '{{"verdicts":[]}}'; fi"#
    );
    sandbox.run(&["audit", "--judge", "command", "--judge-command", &command, "--yes"]);
    fs::read_to_string(sandbox.home.join("requests")).unwrap()
}

#[test]
fn complaint_without_call_is_note() {
    for (rule, text) in COMPLAINTS {
        let sandbox = create_sandbox_with_follow_up(rule, None, text);
        assert_eq!(list_finding_kinds(&sandbox), ["ignored note"], "{text}");
        let finding = get_single_finding(&sandbox, "ignored");
        assert_contains_text(&finding["message"], "Claude may have broken it on 2025-04-02");
        assert_eq!((&finding["said"][0]["basis"], &finding["action"]), (&json!("guess"), &Value::Null));
    }
}

#[test]
fn complaint_after_prohibited_call_is_warning() {
    for (rule, text) in COMPLAINTS {
        let sandbox = create_sandbox_with_follow_up(rule, Some("npm install dayjs"), text);
        assert_eq!(list_finding_kinds(&sandbox), ["ignored warning"], "{text}");
        assert_eq!(get_single_finding(&sandbox, "ignored")["said"][0]["basis"], "call");
    }
}

#[test]
fn complaint_is_not_proposed_against_its_rule() {
    for (rule, text) in COMPLAINTS {
        let sandbox = create_sandbox_with_follow_up(rule, None, text);
        let rows = sandbox.run_json(&["propose", "--all", "--min-score", "0.2"]);
        assert!(rows.iter().all(|row| row["contradicts"].is_null()), "{rows:#?}");
        assert_eq!(sandbox.run_json(&["propose"]), [] as [Value; 0], "{text}");
    }
}

#[test]
fn repeated_terse_reminder_is_not_reported_as_never_saved() {
    for (rule, command, text) in [
        ("測試一律用 make test，不要直接跑 pytest", "pytest -x", "make test 啦"),
        (RULE, "npm ci", "pnpm!!!"),
    ] {
        let sandbox = create_sandbox_with_follow_up(rule, Some(command), text);
        create_follow_up(&sandbox, "2025-04-09", Some(command), text);
        assert_eq!(list_finding_kinds(&sandbox), ["ignored warning"], "{text}");
        assert_eq!(get_single_finding(&sandbox, "ignored")["said"].as_array().unwrap().len(), 2, "{text}");
    }
}

#[test]
fn offline_reversal_is_note_without_advice_to_forget() {
    let text = "we moved off pnpm, from now on it's npm everywhere";
    let sandbox = create_sandbox_with_follow_up(RULE, None, text);
    assert_eq!(list_finding_kinds(&sandbox), ["conflict note"]);
    let finding = get_single_finding(&sandbox, "conflict");
    assert_contains_text(&finding["message"], "you may have changed it");
    assert_eq!(finding["other"]["text"], text);
}

#[test]
fn exception_or_unrelated_turn_yields_no_finding() {
    for text in
        ["npm is fine just this once", "how does npm resolve peer dependencies?", "這次先用 npm 沒關係"]
    {
        let sandbox = create_sandbox_with_follow_up(RULE, Some("npm view dayjs"), text);
        assert_eq!(list_finding_kinds(&sandbox), NO_PROBLEMS, "{text}");
    }
}

#[test]
fn complaint_before_saving_yields_no_finding() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "a", RULE);
    create_follow_up(&sandbox, "2025-03-02", Some("npm ci"), COMPLAINTS[0].1);
    assert_eq!(list_finding_kinds(&sandbox), NO_PROBLEMS);
}

#[cfg(unix)]
#[test]
fn cached_verdict_overrides_offline_guess() {
    let cases: [(&str, &[&str]); 4] = [
        ("complaint", &["ignored warning"]),
        ("reversal", &["conflict warning"]),
        ("exception", &[]),
        ("unrelated", &[]),
    ];
    for (kind, expected) in cases {
        let sandbox = create_sandbox_with_follow_up(RULE, None, COMPLAINTS[0].1);
        run_audit_with_judge(&sandbox, kind);
        assert_eq!(list_finding_kinds(&sandbox), expected, "{kind}");
    }
}

#[cfg(unix)]
#[test]
fn judge_receives_unlinked_complaint_and_no_tool_input() {
    let text = "no, you did it again, I already told you not to do that";
    let sandbox = create_sandbox_with_follow_up(RULE, Some("npm install quince"), text);
    let requests = run_audit_with_judge(&sandbox, "complaint");
    assert!(requests.contains(text) && requests.contains(RULE) && !requests.contains("quince"), "{requests}");
    assert_eq!(get_single_finding(&sandbox, "ignored")["said"][0]["basis"], "judge");
}

#[test]
fn accepted_rule_is_broken_after_terse_complaint() {
    for (statement, complaint) in
        [("Always use pnpm, not npm", COMPLAINTS[0].1), ("以後一律用 pnpm，不要用 npm", COMPLAINTS[1].1)]
    {
        for destination in ["memory", "project"] {
            let sandbox = Sandbox::new();
            sandbox.create_session("shop", "2025-03-01").append_user(statement);
            let id = sandbox.run_json(&["propose"])[0]["id"].clone();
            sandbox.run(&["apply", id.as_str().unwrap(), "--to", destination]).assert_success();
            assert_eq!(sandbox.run(&["rules"]).parse_rows()[0]["status"], "unknown");

            create_follow_up(&sandbox, "2099-01-01", Some("npm install dayjs"), complaint);
            let [rule] = &sandbox.run(&["rules"]).parse_rows()[..] else {
                panic!("{complaint} in {destination}")
            };
            assert_eq!(
                json!([rule["status"], rule["confirmed"], rule["said_before"], rule["said_since"]]),
                json!(["broken", true, 1, 1]),
                "{complaint} in {destination}"
            );
            assert_eq!(list_finding_kinds(&sandbox), ["ignored warning"], "{complaint} in {destination}");
            assert_eq!(sandbox.run_json(&["propose"]), [] as [Value; 0], "{complaint} in {destination}");
        }
    }
}

#[test]
fn promoted_memory_keeps_its_history_in_rules() {
    let sandbox = create_sandbox_with_follow_up(RULE, Some("npm ci"), COMPLAINTS[0].1);
    sandbox.run(&["promote", "a"]).assert_success();
    let [rule] = &sandbox.run(&["rules"]).parse_rows()[..] else { panic!("expected one rule") };
    assert_contains_text(&rule["path"], "CLAUDE.md");
    assert_eq!(json!([rule["name"], rule["status"], rule["said_since"]]), json!(["a", "broken", 1]));
}
