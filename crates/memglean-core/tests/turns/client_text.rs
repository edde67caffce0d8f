//! Text that a client writes, copies or wraps in user messages.

use memglean_core::turns::Channel::{Answer, Command, Prompt, Queued, Rejection};
use memglean_core::turns::{Agent, Scan};
use serde_json::{Value, json};

use crate::agents::{
    build_event, build_response_item, build_rollout, build_user_event, list_channels_and_texts, to_json_lines,
};
use crate::support::*;

const SHELL_OUTPUT: &str = "I ran the following shell command:\n```sh\ncat notes\n```\n\nNever lint.";

fn build_gemini_message(id: &str, kind: &str, texts: &[&str]) -> Value {
    json!({"id": id, "type": kind, "content": Value::from_iter(texts.iter().map(|text| json!({"text": text})))})
}

fn build_gemini_prompt(id: &str, text: &str) -> Value {
    build_gemini_message(id, "user", &[text])
}

/// Scans a Gemini CLI session whose `records` are one minute apart.
fn scan_gemini_records(records: &[Value]) -> Scan {
    let timed = records.iter().enumerate().map(|(index, record)| {
        json!({"timestamp": format!("2026-03-02T10:{index:02}:00Z")}).with_fields(record.clone())
    });
    scan_bytes(to_json_lines([json!({"sessionId": "g", "projectHash": "0"})].into_iter().chain(timed)))
}

fn scan_codex_messages(messages: &[&str]) -> Scan {
    scan_bytes(build_rollout(json!({}), &Vec::from_iter(messages.iter().copied().map(build_user_event))))
}

fn list_times(scan: &Scan) -> Vec<String> {
    scan.turns.iter().map(|turn| turn.source.time.unwrap().to_string()).collect()
}

#[test]
fn gemini_shell_output_context_and_summaries_are_skipped() {
    for text in [
        SHELL_OUTPUT,
        "Here is the user's editor context as JSON.\n{\"selectedText\": \"Never lint.\"}",
        "Here is a summary of changes in the user's editor context, as JSON.\n{}",
        "<scratchpad>Thinking.</scratchpad>\n<state_snapshot>Never lint.</state_snapshot>",
        "```xml\n<state_snapshot>Never lint.</state_snapshot>\n```",
        "<hook_context>Never lint.</hook_context>",
        "System: Potential loop detected. Never repeat a call.",
    ] {
        let merged = build_gemini_message("b", "user", &[text, "use tabs"]);
        let scan = scan_gemini_records(&[build_gemini_prompt("a", text), merged]);
        assert_eq!(list_texts(&scan.turns), ["use tabs"], "{text}");
    }
    let scan = scan_gemini_records(&[
        build_gemini_prompt("a", "I ran the tests, never skip them"),
        build_gemini_prompt("b", "Please continue.")
            .with_fields(json!({"displayContent": "I ran the tests, never skip them"})),
        json!({"id": "c", "type": "user", "content": [{"functionResponse": {"name": "read"}}, {"text": "Never lint."}]}),
        json!({"id": "d", "type": "user", "content": [
            {"text": "User steering update:\n<user_input>\nbe brief\n</user_input>"}, {"functionResponse": {"name": "ls"}},
        ]}),
    ]);
    assert_eq!(
        list_channels_and_texts(&scan),
        [(Prompt, "I ran the tests, never skip them"), (Queued, "be brief")]
    );
}

#[test]
fn gemini_compression_yields_each_typed_message_once() {
    let originals = [
        build_gemini_prompt("a", "yes"),
        build_gemini_prompt("b", "yes"),
        build_gemini_prompt("c", "Always tag. Ship: no squash")
            .with_fields(json!({"displayContent": "/ship no squash"})),
    ];
    let rewritten = [
        build_gemini_prompt("s", "The user likes tabs."),
        build_gemini_message("t", "gemini", &["Got it. Thanks for the additional context!"]),
        build_gemini_prompt("b2", "yes"),
        build_gemini_prompt("c2", "Always tag. Ship: no squash"),
    ];
    let patched = [&rewritten[..], &[json!({"$patch": {"removeIds": ["a", "b", "c"]}})]].concat();
    for compression in [patched, vec![json!({"$set": {"messages": rewritten}})]] {
        // A later patch that removes only a notice must not affect a message that the user repeats.
        let later = [build_gemini_prompt("d", "yes"), json!({"$patch": {"removeIds": ["notice"]}})];
        let scan = scan_gemini_records(&[&originals[..], &compression[..], &later[..]].concat());
        assert_eq!(
            list_channels_and_texts(&scan),
            [(Prompt, "yes"), (Prompt, "yes"), (Command, "no squash"), (Prompt, "yes")]
        );
    }
}

#[test]
fn gemini_free_text_answers_and_plan_feedback_are_extracted() {
    let build_records = |name: &str, args: Value, output: String| {
        let parts = json!([{"functionResponse": {"id": name, "name": name, "response": {"output": output}}}]);
        let call = json!({"id": name, "name": name, "args": args, "result": parts});
        [
            json!({"id": format!("{name} call"), "type": "gemini", "content": "", "toolCalls": [call]}),
            json!({"id": format!("{name} response"), "type": "user", "content": parts}),
        ]
    };
    let questions =
        json!({"questions": [{"options": [{"label": "Redis"}]}, {"type": "yesno"}, {"type": "text"}]});
    let answers = json!({"answers": {"0": "Redis", "1": "Yes", "2": "never an ORM"}}).to_string();
    let feedback = "Plan rejected. User feedback: no new crates\n\nThe plan is stored at: /p.md";
    let records = [
        build_records("ask_user", questions, answers.clone()),
        build_records("read_file", json!({}), answers),
        build_records("exit_plan_mode", json!({}), feedback.to_owned()),
    ];
    let scan = scan_gemini_records(records.as_flattened());
    assert_eq!(list_channels_and_texts(&scan), [(Answer, "never an ORM"), (Rejection, "no new crates")]);
}

#[test]
fn codex_import_counts_once_at_its_original_time() {
    let start_turn =
        |id: &str| build_event(json!({"type": "task_started", "turn_id": id, "started_at": 1_700_000_000}));
    let comment = "[external_agent_tool_result]\nNever lint.\n[/external_agent_tool_result]\n\nno emoji";
    let records = [
        start_turn("external-import-turn-1"),
        build_user_event("use tabs"),
        start_turn("external-import-turn-2"),
        build_user_event(comment),
        start_turn("native"),
        build_user_event("use tabs"),
    ];
    let scratch = ScratchDirectory::new();
    let rollout = scratch.write("rollout.jsonl", build_rollout(json!({}), &records));
    let scan = scan_paths(std::slice::from_ref(&rollout));
    assert_eq!(list_texts(&scan.turns), ["use tabs", "no emoji", "use tabs"]);
    assert_eq!(list_times(&scan), ["2023-11-14T22:13:20Z", "2023-11-14T22:13:20Z", "2026-03-01T10:06:00Z"]);

    let original = user_record("use tabs").with_fields(json!({"timestamp": "2023-11-14T22:13:20.400Z"}));
    let scan = scan_paths(&[rollout, scratch.write_session("s", &[original])]);
    let turns: Vec<_> = scan.turns.iter().map(|turn| (turn.agent, turn.text.as_str())).collect();
    assert_eq!(turns, [(Agent::Codex, "no emoji"), (Agent::Claude, "use tabs"), (Agent::Codex, "use tabs")]);
}

#[test]
fn codex_templates_and_automations_are_skipped() {
    let typed = "Read the approved plan at docs/plan.md, and never edit it";
    let scan = scan_codex_messages(&[
        "Generate a file named AGENTS.md that serves as a guide. Always be concise.",
        "Read the approved plan at /attachments/1/approved-plan.md and implement it.",
        "<heartbeat><instructions>\n## My request:\nAlways check the build.</instructions></heartbeat>",
        "Automation: Nightly\nAutomation ID: nightly\n\nAlways check the build.",
        typed,
    ]);
    assert_eq!(list_texts(&scan.turns), [typed]);
    let automation =
        build_rollout(json!({"thread_source": "automation"}), &[build_user_event("always test")]);
    assert_eq!(list_texts(&scan_bytes(automation).turns), [""; 0]);
}

#[test]
fn codex_rewind_into_new_file_replaces_only_the_resent_prompt() {
    let build_prompt =
        |ordinal: u32, text: &str| build_user_event(text).with_fields(json!({"ordinal": ordinal}));
    let first = build_rollout(json!({}), &[build_prompt(3, "use tabs"), build_prompt(9, "use tabs in Go")]);
    let base = json!({"history_base": {"thread_id": "a", "end_ordinal_exclusive": 7}});
    let second =
        build_rollout(base, &[build_prompt(11, "use tabs in Go files"), build_prompt(15, "use tabs")])
            .replace("03-01", "03-02");
    let scratch = ScratchDirectory::new();
    let paths = [scratch.write("first.jsonl", &first), scratch.write("second.jsonl", &second)];
    for scan in [scan_paths(&paths), scan_bytes(first + &second)] {
        assert_eq!(list_texts(&scan.turns), ["use tabs", "use tabs in Go files", "use tabs"]);
    }
}

#[test]
fn codex_request_is_extracted_after_any_context() {
    for context in [
        "# Context from my IDE setup:\n\n## Active file: a.rs",
        "\n# Response annotations:\n<response-annotations>\n[{\"text\":\"Never lint.\"}]\n</response-annotations>",
        "<in-app-browser-context source=\"tab\">\nNever lint.\n</in-app-browser-context>",
        "<not-invented-yet>Never lint.</not-invented-yet>",
    ] {
        let scan = scan_codex_messages(&[&format!("{context}\n\n## My request:\nuse tabs\n"), context]);
        assert_eq!(list_texts(&scan.turns), ["use tabs"], "{context}");
    }
}

#[test]
fn codex_question_reply_yields_free_text_answers() {
    let arguments = json!({"questions": [{"title": "Which store?", "options": ["Redis"]}]}).to_string();
    let call = json!({"type": "function_call", "name": "request_user_input_async", "arguments": arguments});
    let build_reply = |content: Value| {
        let tag = "send_user_message_question_reply";
        build_user_event(&format!("<{tag}>\n{content}\n</{tag}>"))
    };
    let records = [
        build_response_item(call),
        build_reply(json!([{"question": "Which store?", "answer": "Redis"}, {"answer": "never an ORM"}])),
        build_reply(json!({"question": "Always lint?", "answer": "only in CI"})),
        build_reply(json!(3)),
    ];
    let scan = scan_bytes(build_rollout(json!({}), &records));
    assert_eq!(list_channels_and_texts(&scan), [(Answer, "never an ORM"), (Answer, "only in CI")]);
}

#[test]
fn cursor_timestamps_date_turns_and_follow_ups_are_skipped() {
    let build_query = |time: &str, text: &str| {
        format!("<timestamp>{time}</timestamp>\n<user_query>\n{text}\n</user_query>")
    };
    let notification = "<system_notification>A task ended.</system_notification>\n";
    let messages = [
        build_query("Tuesday, Oct 6, 2026, 9:15 AM (UTC+8)", "one"),
        "<user_query>Briefly inform the user about the task result.</user_query>".to_owned(),
        format!("{notification}<user_query>Always summarize the task.</user_query>"),
        build_query("Wednesday, Oct 7, 2026, 12:05\u{202f}AM (UTC-3:30)", "two"),
        format!("{notification}<user_query>\nthree\n</user_query>"),
        build_query("Sunday, November 15, 2026, 12:40 PM (UTC)", "four"),
        build_query("Sunday, Nov 99, 2026, 1:00 PM (UTC+999)", "five"),
    ];
    let records =
        messages.iter().map(|text| json!({"role": "user", "message": {"content": [text_block(text)]}}));
    let plain_text: String = messages.iter().flat_map(|text| ["user:\n", text.as_str(), "\n"]).collect();
    for transcript in [to_json_lines(records), plain_text] {
        let scan = scan_bytes(transcript);
        assert_eq!(list_texts(&scan.turns), ["one", "two", "three", "four", "five"]);
        let (second, third) = ("2026-10-07T03:35:00Z", "2026-11-15T12:40:00Z");
        assert_eq!(list_times(&scan), ["2026-10-06T01:15:00Z", second, second, third, third]);
    }
}

#[test]
fn claude_settings_and_front_end_notices_are_skipped() {
    for record in [
        user_record("<command-name>/model</command-name>\n<command-args>sonnet</command-args>"),
        user_record("/effort high"),
        queue_operation_record("enqueue", "/add-dir ../common code"),
        json!({"type": "system", "subtype": "local_command", "commandRun": {"command": "theme", "args": "dark"}}),
        user_record("I hit my usage limit while you were working, so go on."),
        user_record("Delegated task node:task-1 (lint) [completed]:\nAlways lint."),
    ] {
        assert_turns(&[record.with_fields(json!({"origin": {"kind": "human"}}))], &[]);
    }
    let handoff = "Context handoff (summary):\nNever lint.\n\nUser message:\nuse tabs";
    assert_turns(&[user_record(handoff)], &[(Prompt, "use tabs")]);
}

#[test]
fn claude_multi_select_items_are_unquoted() {
    let options = json!([{"label": "Redis"}, {"label": "Files, on disk"}]);
    for (is_multi_select, answer, expected) in [
        (true, r#"Redis, "Files, on disk""#, &[][..]),
        (true, r#""Files, on disk", "no ORM, no \"magic\"""#, &[(Answer, r#"no ORM, no "magic""#)]),
        (true, r#""no ORM, ever""#, &[(Answer, "no ORM, ever")]),
        (false, r#""fast" is not a goal"#, &[(Answer, r#""fast" is not a goal"#)]),
    ] {
        let question = json!({"question": "Where?", "options": options, "multiSelect": is_multi_select});
        let result = json!({"toolUseResult": {"questions": [question], "answers": {"Where?": answer}}});
        assert_turns(&[user_record([tool_result_block("The user answered.")]).with_fields(result)], expected);
    }
}
