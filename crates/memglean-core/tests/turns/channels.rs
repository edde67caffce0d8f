//! Extraction of user text from each input channel.

use memglean_core::turns::Channel::*;
use serde_json::{Value, json};

use crate::support::*;

/// https://github.com/dpclark4/frugal-tokens/pull/53
#[test]
fn prompt_without_origin_or_ids_is_extracted() {
    let scan = scan_bytes(user_record("use tabs").to_string());
    let source = json!({"path": "-", "line": 1, "session": null, "uuid": null, "time": null});
    let expected = json!([{
        "id": "tae27c1d8467e", "agent": "claude", "text": "use tabs", "channel": "prompt", "project": "", "source": source
    }]);
    assert_eq!(serde_json::to_value(scan.turns).unwrap(), expected);
}

#[test]
fn turn_has_source_and_entrypoint() {
    let turn = &scan_records(&[user_record("use tabs").with_fields(json!({"entrypoint": "cli"}))])[0];
    let source =
        json!({"path": "-", "line": 2, "session": "s", "uuid": "s-2", "time": "2026-03-04T10:00:01.000Z"});
    assert_eq!(serde_json::to_value(&turn.source).unwrap(), source);
    assert_eq!((&*turn.project, turn.entrypoint.as_deref()), (CWD, Some("cli")));
}

#[test]
fn prompts_from_editors_and_front_ends_are_extracted() {
    for fields in [
        json!({"entrypoint": "claude-vscode", "promptSource": "sdk"}),
        json!({"entrypoint": "claude-desktop", "promptSource": "sdk", "origin": {"kind": "human"}}),
        json!({"entrypoint": "sdk-ts"}),
        json!({"entrypoint": "sdk-ts", "turnOrigin": "sdk"}),
        json!({"entrypoint": "sdk-py", "origin": {"kind": "human"}}),
    ] {
        assert_turns(&[user_record("use tabs").with_fields(fields)], &[(Prompt, "use tabs")]);
    }
}

#[test]
fn text_blocks_are_joined_into_one_turn() {
    let image = json!({"type": "image", "source": {"type": "base64", "data": "AAAA"}});
    let blocks =
        [text_block("like this"), image, text_block("[Image: source: /tmp/a.png]"), text_block("but darker")];
    assert_turns(&[user_record(blocks)], &[(Prompt, "like this\nbut darker")]);
}

/// https://github.com/kenn-io/agentsview/issues/401
#[test]
fn queued_messages_are_extracted() {
    assert_turns(&[queued_record("no, use X").with_fields(json!({"uuid": null}))], &[(Queued, "no, use X")]);
    assert_turns(&[queued_record([text_block("no, use X")])], &[(Queued, "no, use X")]);
    assert_turns(
        &[user_record("no, use X").with_fields(json!({"promptSource": "queued"}))],
        &[(Queued, "no, use X")],
    );
    assert_turns(
        &[queue_operation_record("enqueue", "no, use X"), queue_operation_record("remove", "")],
        &[(Queued, "no, use X")],
    );
}

#[test]
fn refusal_reason_is_extracted_from_every_format() {
    let note =
        "\n\nNote: The user's next message may contain a correction or preference. Always remember it.";
    let other = format!("{REFUSAL} The user provided the following reason for the rejection:  not on main");
    for record in [
        refusal_record("not on main"),
        refusal_record(&format!("not on main{note}")),
        refusal_record("not on main")
            .with_fields(json!({"userFeedback": "not on main", "toolUseResult": "Error: not on main"})),
        user_record([tool_result_block(other.as_str()).with_fields(json!({"is_error": true}))]),
        user_record([tool_result_block([text_block(&other)]).with_fields(json!({"is_error": true}))]),
        user_record([
            tool_result_block("fine"),
            tool_result_block(other.as_str()).with_fields(json!({"is_error": true})),
        ]),
        user_record([tool_result_block("Refused.")]).with_fields(json!({"userFeedback": "not on main"})),
    ] {
        assert_turns(&[record], &[(Rejection, "not on main")]);
    }
}

#[test]
fn empty_or_quoted_refusal_yields_no_turn() {
    let quoted = format!("{REFUSAL} To tell you how to proceed, the user said:\nnever push");
    let records = [
        user_record([tool_result_block(format!("{REFUSAL} STOP what you are doing."))
            .with_fields(json!({"is_error": true}))]),
        user_record([tool_result_block(quoted.as_str())]),
        user_record([
            tool_result_block(format!("log.txt:3: {quoted}")).with_fields(json!({"is_error": true}))
        ]),
        refusal_record("blocked by a rule").with_fields(json!({"toolDenialKind": "permission-rule"})),
    ];
    assert_turns(&records, &[]);
}

/// https://github.com/daaain/claude-code-log/issues/180
#[test]
fn clarification_request_yields_only_answers() {
    let reason = "The user wants to clarify these questions. Ask them.\n\nQuestions asked:\n\
        - \"Which store?\"\n  Answer: sqlite,\nnever a server\n- \"Which port?\"\n  (No answer provided)";
    assert_turns(
        &[refusal_record(reason).with_fields(json!({"userFeedback": reason}))],
        &[(Answer, "sqlite,\nnever a server")],
    );
}

#[test]
fn approval_comment_is_extracted() {
    assert_turns(
        &[user_record([tool_result_block("Done."), text_block("and no emoji")])],
        &[(Comment, "and no emoji")],
    );
    let listed = tool_result_block([text_block("one"), text_block("two")]);
    assert_turns(&[user_record([listed.clone(), text_block("and no emoji")])], &[(Comment, "and no emoji")]);
    assert_turns(
        &[user_record([listed]), user_record([tool_result_block("ok"), text_block("Tool loaded.")])],
        &[],
    );
}

#[test]
fn plan_message_yields_only_user_feedback() {
    let plan = "Implement the following plan:\n\nAlways cache.";
    assert_turns(
        &[
            user_record(plan),
            user_record("Always cache.").with_fields(json!({"planContent": "Always cache."})),
        ],
        &[],
    );
    assert_turns(
        &[user_record(format!("{plan}\n\nUser feedback on this plan: skip step 2"))],
        &[(Comment, "skip step 2")],
    );
}

fn build_answer_record(fields: Value) -> Value {
    let options = json!([{"label": "Redis"}, {"label": "Files, on disk"}]);
    let questions =
        json!([{"question": "Where?", "options": options}, {"question": "And?", "options": options}]);
    user_record([tool_result_block("The user answered.")])
        .with_fields(json!({"toolUseResult": json!({"questions": questions}).with_fields(fields)}))
}

#[test]
fn free_text_answers_are_extracted_in_question_order() {
    let both = build_answer_record(json!({"answers": {"And?": "keep it small", "Where?": "in memory"}}));
    assert_turns(&[both], &[(Answer, "in memory"), (Answer, "keep it small")]);
    for fields in [
        json!({"answers": {"Where?": "Redis, Files, on disk, only in tests"}}),
        json!({"answers": {"Where?": ["Redis", "only in tests"]}}),
        json!({"answers": {"Where?": "Redis"}, "annotations": {"Where?": {"notes": "only in tests"}}}),
        json!({"response": "only in tests"}),
    ] {
        assert_turns(&[build_answer_record(fields)], &[(Answer, "only in tests")]);
    }
    assert_turns(
        &[build_answer_record(json!({"answers": {"Where?": "Redis is too big"}}))],
        &[(Answer, "Redis is too big")],
    );
}

#[test]
fn selected_options_and_missing_answers_yield_no_turns() {
    for fields in [
        json!({"answers": {"Where?": "Redis", "And?": "Files, on disk, Redis"}}),
        json!({"answers": {"Where?": "[No preference]"}}),
        json!({"answers": {"Where?": "a default"}, "afkTimeoutMs": 60000}),
        json!({"answers": {"Where?": "a default"}, "annotations": {"Where?": {"unanswered": true}}}),
    ] {
        assert_turns(&[build_answer_record(fields)], &[]);
    }
    assert_turns(
        &[user_record([tool_result_block("200")])
            .with_fields(json!({"toolUseResult": {"response": "a web page"}}))],
        &[],
    );
}

#[test]
fn mcp_tool_answers_are_extracted() {
    let answers = user_record([tool_result_block([text_block(
        "User responses:\n1. on staging\nQ: Why?\nA: it is cheap",
    )])]);
    assert_turns(&[answers], &[(Answer, "on staging"), (Answer, "it is cheap")]);
}

/// https://github.com/kenn-io/agentsview/issues/206
#[test]
fn slash_command_arguments_are_extracted() {
    let (name, message) = ("<command-name>/ship</command-name>", "<command-message>ship</command-message>");
    let arguments = "<command-args>never squash</command-args>";
    for record in [
        user_record(format!("{name}\n{message}\n{arguments}")),
        user_record(format!("{message}{name}{arguments}")),
        queue_operation_record("enqueue", "/ship never squash"),
        json!({"type": "system", "subtype": "local_command", "commandRun": {"args": "never squash"}}),
    ] {
        assert_turns(&[record], &[(Command, "never squash")]);
    }
}

/// https://github.com/BayramAnnakov/claude-reflect/pull/45
#[test]
fn bare_command_is_skipped_and_absolute_path_is_kept() {
    let empty = "<command-name>/clear</command-name><command-args></command-args>";
    assert_turns(&[user_record(empty), user_record("/clear"), queue_operation_record("enqueue", "!ls")], &[]);
    assert_turns(
        &[queue_operation_record("enqueue", "/etc/hosts is off limits")],
        &[(Queued, "/etc/hosts is off limits")],
    );
}

#[test]
fn memory_note_is_extracted() {
    assert_turns(&[user_record("<user-memory-input>tabs here</user-memory-input>")], &[(Note, "tabs here")]);
}

#[test]
fn secrets_are_masked() {
    let token = ["ghp", "_", &"Zq7xK2".repeat(6)].concat();
    assert_turns(&[user_record(format!("金鑰是{token}別外流"))], &[(Prompt, "金鑰是[REDACTED]別外流")]);
}

/// https://github.com/WildChildForLife/lantern/pull/96, https://github.com/d-kimuson/claude-code-viewer/issues/210
/// and https://github.com/Digital-Process-Tools/claude-remember/issues/543
#[test]
fn unknown_records_and_missing_fields_are_not_counted_as_damage() {
    let lines = [
        r#"{"type":"file-history-snapshot","snapshot":{}}"#,
        r#"{"type":"atis-latch","sessionId":"s"}"#,
        r#"{"type":"last-prompt","leafUuid":"x"}"#,
        r#"{"type":"user"}"#,
        r#"{"type":"user","uuid":7,"timestamp":"soon","origin":[],"isMeta":null,"message":{"content":"still read"}}"#,
    ];
    let scan = scan_bytes(lines.join("\n"));
    assert_eq!(
        (list_texts(&scan.turns), scan.count_damaged_lines(), scan.problems.len()),
        (vec!["still read"], 0, 0)
    );
}
