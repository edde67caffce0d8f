//! Recovery from damaged lines, encodings, compression, and the diagnosis of unknown formats.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use memglean_core::turns::Scanner;
use serde_json::json;

use crate::support::*;

/// Scans `middle` between two valid lines. Returns its turn texts and the damaged line count.
fn scan_between_valid_lines(middle: impl AsRef<[u8]>) -> (Vec<String>, u64) {
    let (first, last) = (serialize_prompt("first"), serialize_prompt("last"));
    let mut scan = scan_bytes([first.as_bytes(), middle.as_ref(), last.as_bytes()].join(&b'\n'));
    scan.turns.sort_by_key(|turn| turn.source.line);
    let mut texts: Vec<_> = scan.turns.iter().map(|turn| turn.text.clone()).collect();
    assert_eq!((texts.remove(0), texts.pop().unwrap()), ("first".into(), "last".into()));
    texts.sort();
    (texts, scan.count_damaged_lines())
}

fn build_line_with_raw_content(raw: &str) -> String {
    serialize_prompt("TEXT").replace(r#""content":"TEXT""#, &format!(r#""content":{raw}"#))
}

/// https://github.com/delexw/claude-code-trace/issues/85
#[test]
fn a_lone_surrogate_becomes_one_replacement_character() {
    for (raw, text) in [
        (r#""ab\ud83d""#, "ab\u{fffd}"),
        (r#""\ude00 \ud83d\ud83d\ude00""#, "\u{fffd} \u{fffd}😀"),
        (r#""\\ud83d \uD83D\n.""#, "\\ud83d \u{fffd}\n."),
    ] {
        assert_eq!(scan_between_valid_lines(build_line_with_raw_content(raw)), (vec![text.into()], 0));
    }
}

#[test]
fn invalid_utf8_bytes_become_replacement_characters() {
    let line: Vec<u8> = build_line_with_raw_content("\"caf? au lait\"")
        .bytes()
        .map(|b| if b == b'?' { 0xe9 } else { b })
        .collect();
    assert_eq!(scan_between_valid_lines(line), (vec!["caf\u{fffd} au lait".into()], 1));
}

/// https://github.com/anthropics/claude-code/issues/81843
#[test]
fn concatenated_records_are_recovered() {
    let (a, b) = (serialize_prompt("a {\"quoted\\\""), serialize_prompt("b }"));
    assert_eq!(
        scan_between_valid_lines(format!("{a}{b}")),
        (vec!["a {\"quoted\\\"".into(), "b }".into()], 1)
    );
    let progress = json!({"type": "progress", "data": {"message": user_record("a subagent's task")}});
    for other in [
        assistant_record("Hello."),
        user_record([tool_result_block("ok")]),
        user_record([text_block("x")]).with_fields(json!({"isMeta": true})),
        progress,
    ] {
        let other = serialize_session("other", &[other]);
        let other = other.trim_end();
        for line in [format!("{other}{b}"), format!("{b}{other}"), format!("{b}{}", &other[..40])] {
            assert_eq!(scan_between_valid_lines(&line), (vec!["b }".into()], 1), "{line}");
        }
    }
}

#[test]
fn record_after_truncated_record_is_recovered() {
    let b = serialize_prompt("b");
    for cut in [
        r#"{"parentUuid":"p","type":"user","message":{"content":[{"type":"tool_result","content":"a\"b"}]}}"#,
        r#"{"parentUuid":"p","type":"progress","data":{"message":{"type":"user","message":{"content":"task"}}}}"#,
    ] {
        for end in 1..cut.len() {
            assert_eq!(
                scan_between_valid_lines(format!("{}{b}", &cut[..end])),
                (vec!["b".into()], 1),
                "{}",
                &cut[..end]
            );
            assert_eq!(scan_between_valid_lines(&cut[..end]).0, [""; 0], "{}", &cut[..end]);
        }
    }
}

/// https://github.com/anthropics/claude-code/issues/49876
#[test]
fn nul_runs_are_skipped() {
    let (nul_run, line) = ("\0".repeat(333), serialize_prompt("kept"));
    assert_eq!(scan_between_valid_lines(&nul_run), (vec![], 1));
    for damaged in
        [format!("{nul_run}{line}"), format!("{line}{nul_run}"), format!("{{\"type\":\"us{nul_run}{line}")]
    {
        assert_eq!(scan_between_valid_lines(damaged), (vec!["kept".into()], 1));
    }
}

#[test]
fn invalid_lines_are_counted_and_blank_lines_are_not() {
    let cut_reply = &serialize_session("s", &[assistant_record("Hello.")])[..90];
    for invalid_line in ["oops", "{not json}", "{\"a\": }", "[1]", "null", "}", cut_reply] {
        assert_eq!(scan_between_valid_lines(invalid_line), (vec![], 1), "{invalid_line}");
    }
    assert_eq!(scan_between_valid_lines(" \r\n"), (vec![], 0));
}

/// https://github.com/cobra91/better-ccusage/pull/54
#[test]
fn only_a_line_feed_ends_a_line() {
    assert_eq!(
        scan_between_valid_lines(serialize_prompt("a\u{2028}b\u{2029}c\u{85}d")),
        (vec!["a\nb\nc\nd".into()], 0)
    );
}

#[test]
fn deep_nesting_affects_only_its_line() {
    let deep = format!("{}{}", "[".repeat(20_000), "]".repeat(20_000));
    assert_eq!(scan_between_valid_lines(build_line_with_raw_content(&deep)), (vec![], 1));
    assert_eq!(
        scan_between_valid_lines(build_line_with_raw_content(&format!("\"kept\",\"unread\":{deep}"))),
        (vec!["kept".into()], 0)
    );
    assert_eq!(scan_between_valid_lines(r#"{"type":"user","message":"#.repeat(20_000) + "}"), (vec![], 1));
}

/// https://github.com/specstoryai/getspecstory/issues/108
#[test]
fn a_line_of_fifteen_megabytes_is_read() {
    let line = build_line_with_raw_content(&format!("\"kept\",\"image\":\"{}\"", "A".repeat(15 << 20)));
    let scan = scan_stream(&Scanner::default(), line.as_bytes());
    assert_eq!((list_texts(&scan.turns), scan.problems.len()), (vec!["kept"], 0));
}

#[test]
fn oversized_line_is_skipped_and_reported() {
    let (first, last) = (serialize_prompt("first") + "\n", format!("\n{}", serialize_prompt("last")));
    let stream = first.as_bytes().chain(io::repeat(b'x').take((128 << 20) + 1)).chain(last.as_bytes());
    let scan = scan_stream(&Scanner::default(), stream);
    let mut lines: Vec<_> = scan.turns.iter().map(|turn| turn.source.line).collect();
    lines.sort();
    assert_eq!(lines, [1, 3]);
    assert!(
        scan.problems[0].message.starts_with("line 2 exceeds the limit of 128 MiB")
            && !scan.problems[0].is_failure
    );
}

#[test]
fn a_read_error_keeps_the_turns_before_it() {
    struct FailingReader;
    impl Read for FailingReader {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("simulated read failure"))
        }
    }
    let scan =
        scan_stream(&Scanner::default(), (serialize_prompt("kept") + "\n").as_bytes().chain(FailingReader));
    assert_eq!(list_texts(&scan.turns), ["kept"]);
    assert!(scan.problems[0].is_failure && scan.problems[0].message.contains("simulated read failure"));
}

#[test]
fn damage_is_listed_by_file_with_its_first_line() {
    let scratch = ScratchDirectory::new();
    scratch.write_session("sound", &[user_record("fine")]);
    let path =
        scratch.write("projects/shop/torn.jsonl", format!("{}\n\noops\n{{\"ty", serialize_prompt("a")));
    let damage: Vec<_> = scratch
        .scan()
        .damage
        .into_iter()
        .map(|damage| (damage.path, damage.first_line, damage.lines))
        .collect();
    assert_eq!(damage, [(path, 3, 2)]);
}

fn build_sample_session() -> String {
    serialize_session(
        "s",
        &[
            assistant_record("I used <b>npm</b>."),
            user_record("不要用 npm 😀 a/b"),
            refusal_record("it's \"main\""),
            queued_record("stop"),
        ],
    )
}

fn encode_utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn line_endings_and_byte_order_marks_do_not_affect_turns() {
    let (text, expected) = (build_sample_session(), scan_bytes(build_sample_session()).turns);
    assert_eq!(expected.len(), 3);
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [
        text.trim_end().into(),
        text.replace('\n', "\n\u{feff}").into_bytes(),
        encode_utf16(&windows, u16::to_le_bytes),
        encode_utf16(&windows, u16::to_be_bytes),
        windows.into_bytes(),
    ] {
        let scan = scan_bytes(bytes);
        assert_eq!((&scan.turns, scan.count_damaged_lines()), (&expected, 0));
    }
}

#[test]
fn multi_member_gzip_is_detected_by_extension() {
    let (scratch, text) = (ScratchDirectory::new(), build_sample_session());
    let (head, tail) = text.as_bytes().split_at(301);
    scratch.write("a.JSONL.GZ", [compress_gzip(head), compress_gzip(tail)].concat());
    assert_eq!(list_texts(&scratch.scan().turns), list_texts(&scan_bytes(&text).turns));
}

#[test]
fn corrupt_archive_is_reported_as_failure() {
    let packed = compress_gzip(build_sample_session().as_bytes());
    for bytes in [&packed[..packed.len() - 20], build_sample_session().as_bytes()] {
        let scratch = ScratchDirectory::new();
        let path = scratch.write("a.jsonl.gz", bytes);
        let problems = scratch.scan().problems;
        assert_eq!((problems.len(), &problems[0].path, problems[0].is_failure), (1, &path, true));
    }
}

#[test]
fn unknown_format_is_diagnosed() {
    let pretty = serde_json::to_string_pretty(&fill_default_fields("s", 0, &user_record("hello"))).unwrap();
    let export =
        json!([{"uuid": "c", "name": "A chat", "chat_messages": [{"sender": "human", "text": "hi"}]}]);
    let other_agent =
        json!({"timestamp": "2026-03-01T12:00:00Z", "type": "chat_item", "payload": {"role": "user"}});
    let lookalike = json!({"sessionId": "s", "type": "user", "message": "hello"});
    for (bytes, cause) in [
        (pretty.clone().into_bytes(), "pretty-printed"),
        (pretty.replace('\n', "\r\n").into_bytes(), "pretty-printed"),
        (format!("[{}]", serialize_prompt("hello")).into_bytes(), "JSON array"),
        (export.to_string().into_bytes(), "claude.ai export"),
        (format!("{other_agent}\n").into_bytes(), "another agent"),
        (
            br#"{"id":"1","timestamp":"2026-03-01T12:00:00Z","type":"user","content":"hi"}"#.to_vec(),
            "another agent",
        ),
        (format!("{lookalike}\n").into_bytes(), "another agent"),
        (
            other_agent.with_fields(json!({"instructions": "x".repeat(9000)})).to_string().into_bytes(),
            "another agent",
        ),
        (b"\x7fELF\x02\x01\0\0\0".to_vec(), "binary"),
        (compress_gzip(build_sample_session().as_bytes()), "extension .gz"),
        (b"\x28\xb5\x2f\xfd\0\0".to_vec(), "extension .zst"),
        (encode_utf16(&build_sample_session(), u16::to_le_bytes), "UTF-16 without"),
        (serialize_prompt("hello")[..50].into(), "truncated"),
        (b"> use tabs\n".to_vec(), "plain text"),
    ] {
        let scratch = ScratchDirectory::new();
        let path = scratch.write("a.jsonl", bytes);
        let (listed, named) = (scratch.scan(), scan_paths(&[path]));
        assert!(named.problems[0].message.contains(cause), "{cause}: {:?}", named.problems);
        assert!(named.problems[0].is_failure && !listed.problems[0].is_failure);
        assert_eq!((named.turns.len(), named.files, named.count_damaged_lines()), (0, 0, 0));
    }
}

#[test]
fn empty_file_reports_no_problem() {
    for bytes in ["", "\n \n", "\u{feff}"] {
        let scan = scan_bytes(bytes);
        assert_eq!((scan.files, scan.problems.len()), (1, 0));
    }
}

#[test]
fn json_array_with_one_record_per_line_is_recovered() {
    assert_eq!(
        scan_bytes(format!("[\n{},\n{}\n]", serialize_prompt("a"), serialize_prompt("b"))).turns.len(),
        2
    );
}
