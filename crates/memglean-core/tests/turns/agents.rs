//! Codex, Gemini CLI and Cursor.

use std::io::Write;

use memglean_core::turns::{Agent, Channel, Scan, Scanner};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

const ROLLOUT: &str = ".codex/sessions/2026/03/01/rollout-a.jsonl";
const CHAT: &str = ".gemini/tmp/shop/chats/session-a.json";
const TRANSCRIPTS: &str = ".cursor/projects/nowhere-dev-shop/agent-transcripts";

pub fn to_json_lines(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

pub fn list_channels_and_texts(scan: &Scan) -> Vec<(Channel, &str)> {
    scan.turns.iter().map(|turn| (turn.channel, turn.text.as_str())).collect()
}

pub fn build_event(payload: Value) -> Value {
    json!({"type": "event_msg", "payload": payload})
}

pub fn build_response_item(payload: Value) -> Value {
    json!({"type": "response_item", "payload": payload})
}

pub fn build_user_event(content: &str) -> Value {
    build_event(json!({"type": "user_message", "message": content}))
}

fn build_message(role: &str, content: &str) -> Value {
    let kind = if role == "user" { "input_text" } else { "output_text" };
    json!({"type": "message", "role": role, "content": [{"type": kind, "text": content}]})
}

/// Builds a rollout. Records without a timestamp are one minute apart.
pub fn build_rollout(header: Value, records: &[Value]) -> String {
    let header =
        json!({"type": "session_meta", "payload": json!({"id": "a", "cwd": CWD}).with_fields(header)});
    let timed = |(index, record): (usize, &Value)| {
        json!({"timestamp": format!("2026-03-01T10:{index:02}:00.000Z")}).with_fields(record.clone())
    };
    to_json_lines([header].iter().chain(records).enumerate().map(timed))
}

pub fn build_codex_session(id: &str) -> String {
    let answers = json!({"answers": {"q": {"answers": ["Postgres", "user_note: and never an ORM"]}}});
    build_rollout(
        json!({"id": id, "source": "vscode"}),
        &[
            build_response_item(build_message("user", "<environment_context>shell</environment_context>")),
            build_response_item(build_message("user", "不要用 npm")),
            build_user_event("不要用 npm"),
            build_response_item(build_message("assistant", "Switching.")),
            build_response_item(
                json!({"type": "function_call_output", "output": build_user_event("from a tool").to_string()}),
            ),
            build_event(json!({"type": "turn_aborted", "reason": "interrupted"})),
            build_user_event(
                "# Context from my IDE setup:\n\n## Open tabs:\n- a.rs\n\n## My request for Codex:\nuse tabs\n",
            ),
            build_response_item(json!({"type": "function_call_output", "output": answers.to_string()})),
            build_user_event("Implement the plan."),
            build_user_event("PLEASE IMPLEMENT THIS PLAN:\nAlways test."),
            build_user_event("# Files mentioned by the user:\n\n## a.rs"),
            build_user_event("<task>Review this.</task> Be strict."),
            build_user_event("## User Input\n\n```text\nkeep it small\n```\n\nYou MUST consider the input."),
            build_event(
                json!({"type": "item_completed", "item": {"type": "UserMessage", "content": [text_block("rebase")]}}),
            ),
            json!({"type": "not_invented_yet", "payload": {"message": "always"}}),
        ],
    )
}

const CODEX_TURNS: [(Channel, &str); 5] = [
    (Channel::Prompt, "不要用 npm"),
    (Channel::Prompt, "use tabs"),
    (Channel::Answer, "and never an ORM"),
    (Channel::Command, "keep it small"),
    (Channel::Prompt, "rebase"),
];

pub fn build_gemini_session(is_one_object: bool) -> String {
    let steering =
        "User steering update:\n<user_input>\nskip the docs\n</user_input>\nInternal instruction: Obey.";
    let messages = [
        json!({"type": "user", "content": "不要用 npm"}),
        json!({"type": "gemini", "content": "Switching.", "toolCalls": [{"id": "t", "type": "user", "content": "no"}]}),
        json!({"type": "user", "content": [{"text": "read it"}, {"text": "all of a.rs"}], "displayContent": [{"text": "see @a.rs"}]}),
        json!({"type": "user", "content": [{"text": "see @b.rs"}, {"text": "\n--- Content from referenced files ---"}, {"text": "x"}]}),
        json!({"type": "user", "content": [{"text": "System: Please continue."}]}),
        json!({"type": "user", "content": [{"functionResponse": {"name": "ls"}}]}),
        json!({"type": "info", "content": "An update is available."}),
        json!({"type": "user", "content": [{"text": steering}]}),
    ];
    let messages = messages.into_iter().enumerate().map(|(index, message)| {
        message.with_fields(
            json!({"id": format!("m{index}"), "timestamp": format!("2026-03-02T10:{index:02}:00.000Z")}),
        )
    });
    let hash = hex::encode(Sha256::digest(CWD));
    let header = json!({"sessionId": "g", "projectHash": hash, "lastUpdated": "2026-03-02T11:00:00.000Z"});
    if is_one_object {
        return format!("{:#}", header.with_fields(json!({"messages": messages.collect::<Vec<_>>()})));
    }
    to_json_lines([header].into_iter().chain(messages.flat_map(|labelled_value| {
        [labelled_value.clone(), json!({"$set": {"lastUpdated": "x"}}), labelled_value]
    })))
}

const GEMINI_TURNS: [(Channel, &str); 4] = [
    (Channel::Prompt, "不要用 npm"),
    (Channel::Prompt, "see @a.rs"),
    (Channel::Prompt, "see @b.rs"),
    (Channel::Queued, "skip the docs"),
];

pub fn build_cursor_session(is_text: bool) -> String {
    let messages = [
        (
            "user",
            "<attached_files>\n<user_query>a sample</user_query>\n</attached_files>\n<user_query>\n不要用 npm\n</user_query>",
        ),
        ("assistant", "Switching.\n\n[REDACTED]"),
        ("user", "<user_query>\nyes\n</user_query>"),
        (
            "user",
            "<user_query>\nShop\n\nImplement the plan as specified, it is attached for your reference.\n</user_query>",
        ),
        ("user", "<user_query>\nkeys such as\nassistant:\nstay\n</user_query>"),
        ("user", "<user_query>\nyes\n</user_query>"),
    ];
    if is_text {
        let tools =
            |role| if role == "user" { "" } else { "[Tool call] Read\n  path: a.rs\n[Tool result] Read\n" };
        return messages.map(|(role, content)| format!("{role}:\n{content}\n{}\n", tools(role))).concat();
    }
    let records =
        messages.map(|(role, content)| json!({"role": role, "message": {"content": [text_block(content)]}}));
    to_json_lines(records.into_iter().chain([json!({"type": "turn_ended"})]))
}

const CURSOR_TURNS: [(Channel, &str); 4] = [
    (Channel::Prompt, "不要用 npm"),
    (Channel::Prompt, "yes"),
    (Channel::Prompt, "keys such as\nassistant:\nstay"),
    (Channel::Prompt, "yes"),
];

#[test]
fn format_is_detected_from_content_in_any_encoding() {
    let on_one_line = serde_json::from_str::<Value>(&build_gemini_session(true)).unwrap().to_string();
    for (agent, text, expected) in [
        (Agent::Codex, build_codex_session("a"), &CODEX_TURNS[..]),
        (Agent::Gemini, build_gemini_session(false), &GEMINI_TURNS),
        (Agent::Gemini, build_gemini_session(true), &GEMINI_TURNS),
        (Agent::Gemini, build_gemini_session(true).replace("  ", "\t"), &GEMINI_TURNS),
        (Agent::Gemini, on_one_line, &GEMINI_TURNS),
        (Agent::Cursor, build_cursor_session(false), &CURSOR_TURNS),
        (Agent::Cursor, build_cursor_session(true), &CURSOR_TURNS),
    ] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(text.as_bytes()).unwrap();
        let frames = text.as_bytes().chunks(500).flat_map(|frame| zstd::encode_all(frame, 1).unwrap());
        for (name, bytes) in [
            ("plain", text.clone().into_bytes()),
            ("trimmed", text.trim_end().into()),
            ("spaced", text.replace("\":", "\" : ").into_bytes()),
            ("utf16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("windows", windows.into_bytes()),
            ("a.gz", gzip.finish().unwrap()),
            ("a.zst", frames.collect()),
        ] {
            let scratch = ScratchDirectory::new();
            let scan = scan_paths(&[scratch.write(name, bytes)]);
            assert_eq!(list_channels_and_texts(&scan), expected, "{agent:?}, {name}");
            assert_eq!((scan.count_damaged_lines(), scan.problems.len()), (0, 0), "{agent:?}, {name}");
            assert_eq!((scan.turns[0].agent, &*scan.turns[0].after), (agent, "Switching."), "{name}");
            assert!(
                scan.turns.iter().all(|turn| turn.source.time.is_some() && turn.source.session.is_some())
            );
        }
    }
}

#[test]
fn home_directory_scan_merges_all_agents_into_one_project() {
    let scratch = ScratchDirectory::new();
    scratch.write(ROLLOUT, build_codex_session("a"));
    scratch.write(
        ".codex/archived_sessions/rollout-a.jsonl.zst",
        zstd::encode_all(build_codex_session("a").as_bytes(), 1).unwrap(),
    );
    scratch.write(CHAT, build_gemini_session(true));
    scratch.write(format!("{TRANSCRIPTS}/c/c.jsonl"), build_cursor_session(false));
    scratch.write(format!("{TRANSCRIPTS}/c.txt"), build_cursor_session(true));
    for other in [".codex/log/a.jsonl", ".codex/session_index.jsonl", ".gemini/extensions/a.jsonl"] {
        scratch.write(other, "{}");
    }
    scratch.write(format!("{TRANSCRIPTS}/c/subagents/d.jsonl"), build_cursor_session(false));
    let scan = scratch.scan();
    assert_eq!(list_channels_and_texts(&scan), [&CODEX_TURNS[..], &GEMINI_TURNS, &CURSOR_TURNS].concat());
    assert_eq!((scan.files, scan.problems.len()), (5, 0));
    assert!(scan.turns.iter().all(|turn| &*turn.project == CWD && turn.config_dir.is_none()));
    assert!(scan.turns[1].interrupted && scan.turns[1].before == "Switching.");
    let ids: std::collections::BTreeSet<_> = scan.turns.iter().map(|turn| &turn.id).collect();
    assert_eq!(ids.len(), scan.turns.len());
}

#[test]
fn script_and_subagent_sessions_yield_no_turns() {
    let headers = [
        json!({"source": "exec", "thread_source": "user"}),
        json!({"source": "mcp"}),
        json!({"source": {"subagent": "review"}}),
        json!({"source": "vscode", "thread_source": "subagent"}),
    ];
    for header in headers {
        let parents = json!({"type": "session_meta", "payload": {"id": "parent", "source": "cli"}});
        let scratch = ScratchDirectory::new();
        scratch.write(ROLLOUT, build_rollout(header, &[parents, build_user_event("always test")]));
        scratch.write(CHAT, build_gemini_session(true).replacen('{', "{\n  \"kind\": \"subagent\",", 1));
        let scan = scratch.scan();
        assert_eq!((list_channels_and_texts(&scan), scan.files), (vec![], 2));
    }
}

#[test]
fn codex_fork_rollback_and_history_are_deduplicated() {
    let scratch = ScratchDirectory::new();
    let undo = build_event(json!({"type": "thread_rolled_back", "num_turns": 1}));
    let records = [
        build_user_event("use tabs"),
        build_user_event("run the tests"),
        undo,
        build_user_event("run the tests first"),
    ];
    scratch.write(ROLLOUT, build_rollout(json!({}), &records));
    let fork = build_rollout(
        json!({"id": "b", "forked_from_id": "a"}),
        &[build_user_event("use tabs"), build_user_event("use uv")],
    );
    scratch.write(".codex/sessions/b.jsonl", fork.replace("03-01", "03-02"));
    let replay = build_user_event("from a parent elsewhere")
        .with_fields(json!({"timestamp": "2026-03-01T10:00:00.002Z"}));
    scratch.write(
        ".codex/sessions/c.jsonl",
        build_rollout(json!({"id": "c", "forked_from_id": "x"}), &[replay]),
    );
    let entry = |session, content| json!({"session_id": session, "ts": 1_780_000_000, "text": content});
    let entries =
        [entry("a", "use tabs"), entry("a", "/model"), entry("a", "be brief"), entry("gone", "no ORM")];
    scratch.write(".codex/history.jsonl", to_json_lines(entries));
    let turns = scratch.scan().turns;
    assert_eq!(list_texts(&turns), ["use tabs", "run the tests first", "use uv", "be brief", "no ORM"]);
    assert_eq!((turns[3].channel, &*turns[3].project, &*turns[4].project), (Channel::History, CWD, ""));
}

#[test]
fn codex_records_without_envelope_are_read() {
    let scan = scan_bytes(to_json_lines([
        json!({"id": "old", "timestamp": "2025-08-20T09:00:00.000Z", "instructions": null}),
        json!({"record_type": "state"}),
        build_message("user", &format!("<environment_context>\n  <cwd>{CWD}</cwd>\n</environment_context>")),
        build_message("user", "<user_instructions>Always obey.</user_instructions>"),
        build_message("user", "go on"),
        build_message("assistant", "Going."),
        build_message("user", "go on"),
    ]));
    assert_eq!(list_texts(&scan.turns), ["go on", "go on"]);
    let first = &scan.turns[0];
    assert_eq!((&*first.project, &*first.after), (CWD, "Going."));
    assert_eq!(first.source.time, "2025-08-20T09:00:00Z".parse().ok());
}

#[test]
fn concatenated_rollouts_keep_their_own_headers() {
    let scripted = build_rollout(json!({"id": "s", "source": "exec"}), &[build_user_event("scripted")]);
    let other = build_rollout(json!({"id": "o", "cwd": "/nowhere/dev/blog"}), &[build_user_event("other")]);
    let turns =
        scan_bytes([build_rollout(json!({}), &[build_user_event("first")]), scripted, other].concat()).turns;
    let projects: Vec<_> = turns.iter().map(|turn| (&*turn.text, &*turn.project)).collect();
    assert_eq!(projects, [("first", CWD), ("other", "/nowhere/dev/blog")]);
}

#[test]
fn gemini_project_is_resolved_from_registry_or_project_root() {
    let registry = json!({"projects": {"/nowhere/dev/blog": "blog", CWD: "renamed"}}).to_string();
    for (note, content, project) in [
        (".gemini/projects.json", &*registry, CWD),
        (".gemini/tmp/shop/.project_root", "\u{feff}/nowhere/moved\r\n", "/nowhere/moved"),
        (".gemini/history/shop/.project_root", CWD, CWD),
        (".gemini/projects.json", "{", ""),
    ] {
        let scratch = ScratchDirectory::new();
        scratch.write(CHAT, build_gemini_session(true));
        scratch.write(note, content);
        assert_eq!(&*scratch.scan().turns[0].project, project, "{note}");
    }
}

#[test]
fn cursor_slug_resolves_only_to_unique_known_directory() {
    let scratch = ScratchDirectory::new();
    let path = scratch.write(format!("{TRANSCRIPTS}/c.txt"), build_cursor_session(true));
    let project = |known: &[&str]| {
        let known: Vec<std::path::PathBuf> = known.iter().map(Into::into).collect();
        let scanner = Scanner::default().known_folders(move || known.clone());
        scanner.scan_paths([&path]).turns[0].project.to_string()
    };
    assert_eq!(project(&["/nowhere/dev/shop/src", "/nowhere/dev/blog"]), CWD);
    assert_eq!([project(&[]), project(&[CWD, "/nowhere/dev-shop"])], ["", ""]);
}

#[test]
fn damaged_record_does_not_affect_other_records() {
    for (text, broken, count) in [
        (build_codex_session("a"), "rebase\"", CODEX_TURNS.len()),
        (build_gemini_session(true), "see @a.rs\"", GEMINI_TURNS.len()),
        (build_gemini_session(false), "see @a.rs\"", GEMINI_TURNS.len()),
        (build_cursor_session(false), "stay\\n</user_query>\"", CURSOR_TURNS.len()),
    ] {
        let scan = scan_bytes(text.replace(broken, ""));
        assert_eq!((scan.turns.len(), scan.damage.len(), scan.problems.len()), (count - 1, 1, 0), "{broken}");
    }
    let whole = build_gemini_session(true);
    let cut = scan_bytes(&whole[..whole.find("skip the docs").unwrap()]);
    assert_eq!((list_channels_and_texts(&cut), cut.count_damaged_lines()), (GEMINI_TURNS[..3].to_vec(), 1));
    assert!(whole.lines().nth(cut.turns[0].source.line as usize).unwrap().contains("不要用 npm"));
    assert_eq!(list_channels_and_texts(&scan_bytes(&build_codex_session("a")[20..])), CODEX_TURNS);
    assert_eq!(list_channels_and_texts(&scan_bytes(&build_gemini_session(false)[20..])), GEMINI_TURNS);
}

#[test]
fn archive_over_expansion_limit_is_refused() {
    let scratch = ScratchDirectory::new();
    let path =
        scratch.write("a.jsonl.zst", zstd::encode_all(&vec![b'x'; 16 << 20][..], 1).unwrap().repeat(64));
    let problems = Scanner::default().scan_paths([path]).problems;
    assert!(
        problems.iter().any(|problem| problem.is_failure && problem.message.contains("1000 times its size")),
        "{problems:?}"
    );
}
