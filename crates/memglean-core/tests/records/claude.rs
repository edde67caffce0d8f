//! The fields and blocks of Claude Code's records, and the files that hold them.

use std::borrow::Cow;
use std::fs;

use memglean_core::records::{Agent, Block, RecordKind, RecordReader, list, list_with_subagents};
use serde_json::{Value, json};

use crate::{format_blocks, read_records};

#[test]
fn assistant_record_has_metadata_usage_and_typed_blocks() {
    let line = json!({
        "type": "assistant", "uuid": "u2", "parentUuid": "u1", "sessionId": "s", "isSidechain": true,
        "timestamp": "2026-03-01T10:00:00.5Z", "cwd": "C:\\dev\\店", "gitBranch": "main", "entrypoint": "cli",
        "message": {
            "id": "m", "model": "opus",
            "usage": {"input_tokens": 1, "output_tokens": 2, "cache_creation_input_tokens": 3, "cache_read_input_tokens": 4},
            "content": [
                {"type": "thinking", "thinking": "a\nb"},
                {"type": "text", "text": "say \"hi\""},
                {"type": "image", "source": {"data": "AAAA"}},
                {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "ls"}},
                {"type": "hologram"},
            ],
        },
    });
    let record = &read_records(format!("\n{line}"))[0];
    assert_eq!((record.agent(), record.line(), record.kind()), (Agent::Claude, 2, RecordKind::Assistant));
    assert_eq!([record.id(), record.parent_id(), record.session_id()], ["u2", "u1", "s"].map(Some));
    assert_eq!(
        [record.cwd(), record.branch(), record.entrypoint()],
        ["C:\\dev\\店", "main", "cli"].map(Some)
    );
    assert_eq!([record.message_id(), record.model()], ["m", "opus"].map(Some));
    assert_eq!(record.time().unwrap().to_string(), "2026-03-01T10:00:00.5Z");
    assert!(record.is_subagent());
    let usage = record.usage().unwrap();
    assert_eq!(
        [
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_creation_input_tokens,
            usage.cache_read_input_tokens
        ],
        [1, 2, 3, 4]
    );
    assert_eq!(
        format_blocks(record),
        [
            "thinking a\nb",
            "text say \"hi\"",
            "Image",
            r#"call t Bash {"command":"ls"}"#,
            r#"Other("hologram")"#
        ]
    );
    assert_eq!(record.json().parse::<Value>().unwrap(), line);
}

#[test]
fn content_and_tool_output_may_be_strings_or_blocks() {
    let results = json!([
        {"type": "tool_result", "tool_use_id": "a", "content": "x\ty"},
        {"type": "tool_result", "tool_use_id": "b", "is_error": true, "content": [{"text": "1"}, {"type": "image"}, {"text": "2"}]},
        {"type": "tool_result"},
    ]);
    let lines = [json!("use\ttabs"), results]
        .map(|content| json!({"type": "user", "message": {"content": content}}).to_string());
    let records = read_records(lines.join("\n"));
    assert_eq!(format_blocks(&records[0]), ["text use\ttabs"]);
    assert_eq!(format_blocks(&records[1]), ["result a false x\ty", "result b true 1\n2", "result - false "]);
}

#[test]
fn unknown_kinds_and_unexpected_field_types_are_values() {
    let records = read_records(
        r#"{"type":"future","extra":{"a\u0062":[1,true]}}
        {"type":"user","uuid":7,"cwd":[],"message":{"usage":"none","content":3}}
        {"display":"hi","timestamp":1000,"project":"/shop"}"#,
    );
    assert_eq!(records[0].kind(), RecordKind::Other("future"));
    assert!(records[0].json().get("extra").get("ab").items()[1].is_true());
    assert!(records[0].json().get("type").get("missing").is_null());
    assert_eq!(
        (records[1].id(), records[1].cwd(), records[1].usage(), records[1].blocks().len()),
        (None, None, None, 0)
    );
    assert_eq!((records[2].cwd(), records[2].time().unwrap().as_second()), (Some("/shop"), 1));
}

#[test]
fn text_without_escapes_is_borrowed() {
    let records = read_records(r#"{"type":"user","message":{"content":[{"type":"text","text":"plain"}]}}"#);
    let Some(Block::Text(text)) = records[0].blocks().next() else { panic!("expected a text block") };
    assert!(matches!(text.to_str(), Cow::Borrowed("plain")));
}

#[test]
fn filter_skips_lines_but_keeps_line_numbers_and_errors() {
    let line = |kind: &str| json!({"type": kind, "sessionId": "s".repeat(64)}).to_string();
    let transcript = [line("first"), line("skipped"), "{\"trunc".into(), line("kept")].join("\n");
    let reader = RecordReader::from_reader(transcript.as_bytes())
        .filter_lines(|line| line.ends_with(b"\"kept\"}") || line.starts_with(b"{\"type\":\"kept"));
    let lines: Vec<_> =
        reader.map(|item| item.map(|record| record.line()).map_err(|error| error.line())).collect();
    assert_eq!(lines, [Ok(1), Err(Some(3)), Ok(4)]);
}

#[test]
fn subagent_transcripts_are_listed_on_request() {
    let directory = tempfile::tempdir().unwrap();
    let project = directory.path().join("projects/shop");
    fs::create_dir_all(project.join("s/subagents/workflows/w")).unwrap();
    let names = [
        "agent-a",
        "s",
        "s/subagents/agent-b",
        "s/subagents/workflows/w/agent-c",
        "s/subagents/workflows/w/journal",
    ];
    names.iter().for_each(|name| fs::write(project.join(format!("{name}.jsonl")), "").unwrap());
    let paths = [directory.path().to_owned()];
    assert_eq!(list(&paths).transcripts.len(), 1);
    let transcripts = list_with_subagents(&paths).transcripts;
    assert_eq!(Vec::from_iter(transcripts.iter().map(|file| file.is_subagent())), [true, false, true, true]);
}
