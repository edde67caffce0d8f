//! The records of Codex, Gemini CLI and Cursor.

use memglean_core::records::{Agent, RecordErrorKind, RecordKind, RecordReader};
use serde_json::json;

use crate::{format_blocks, read_records};

#[test]
fn codex_items_become_blocks_and_inherit_the_header() {
    let lines = [
        (
            "session_meta",
            json!({"id": "s", "cwd": "/a", "git": {"branch": "main"}, "forked_from_id": "parent"}),
        ),
        ("session_meta", json!({"id": "parent", "cwd": "/other"})),
        ("turn_context", json!({"cwd": "/b", "model": "gpt"})),
        (
            "response_item",
            json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": "go"}]}),
        ),
        ("response_item", json!({"type": "reasoning", "summary": [{"text": "plan"}]})),
        (
            "response_item",
            json!({"type": "function_call", "name": "shell", "call_id": "c", "arguments": "{}"}),
        ),
        ("response_item", json!({"type": "function_call_output", "call_id": "c", "output": "done"})),
    ];
    let lines = lines.map(|(kind, payload)| json!({"type": kind, "payload": payload}).to_string());
    let records = read_records(lines.join("\n"));
    assert_eq!(
        Vec::from_iter(records.iter().flat_map(format_blocks)),
        ["text go", "thinking plan", "call c shell \"{}\"", "result c false done"]
    );
    let call = &records[5];
    assert_eq!((call.agent(), call.kind()), (Agent::Codex, RecordKind::Assistant));
    assert_eq!(
        [call.session_id(), call.cwd(), call.branch(), call.model()],
        ["s", "/b", "main", "gpt"].map(Some)
    );
}

#[test]
fn gemini_forms_give_the_same_records() {
    let call = json!({"id": "c", "name": "glob", "args": {}, "status": "cancelled"});
    let message = json!({"id": "m", "timestamp": "2026-03-01T10:00:00Z", "type": "gemini", "content": "ok", "toolCalls": [call]});
    let header = "\"sessionId\": \"s\",\n  \"projectHash\": \"h\"";
    let (pretty_message, compact_header) =
        (format!("{message:#}").replace('\n', "\n    "), header.replace('\n', ""));
    for (transcript, expected_line) in [
        (format!("{{{compact_header}}}\n{message}"), 2),
        (format!("{{{compact_header},\"messages\":[{message}]}}"), 1),
        (format!("{{\n  {header},\n  \"messages\": [\n    {pretty_message}\n  ]\n}}"), 5),
    ] {
        let records = read_records(&transcript);
        let [header, record] = &records[..] else { panic!("expected 2 records, found {records:?}") };
        assert_eq!(header.json().get("projectHash").as_raw(), "\"h\"");
        assert_eq!(
            (record.kind(), record.session_id(), record.line()),
            (RecordKind::Assistant, Some("s"), expected_line)
        );
        assert_eq!(format_blocks(record), ["text ok", "call c glob {}", "result c true "]);
    }
}

#[test]
fn cursor_has_records_only_in_json_lines() {
    let records = read_records(
        r#"{"role":"assistant","message":{"content":[{"type":"tool_use","name":"Shell","input":{}}]}}"#,
    );
    assert_eq!((records[0].agent(), records[0].kind()), (Agent::Cursor, RecordKind::Assistant));
    assert_eq!(format_blocks(&records[0]), ["call - Shell {}"]);

    let items = RecordReader::from_reader(&b"user:\n<user_query>\nhi\n</user_query>\n"[..]);
    assert_eq!(Vec::from_iter(items.map(|item| item.unwrap_err().kind())), [RecordErrorKind::UnknownFormat]);
}
