//! Claude Code's calls: fields, outcomes, duplicates, matching and masking.

use memglean_core::calls::{CallOutcome, CallScanner};
use memglean_core::secrets::Masker;
use memglean_core::turns::Scanner;
use serde_json::json;

use crate::support::*;

#[test]
fn call_has_the_fields_of_its_record() {
    let records = [
        build_message("user", json!("Check the harvest report")),
        merge_fields(
            build_shell_call(1, "make report"),
            json!({"uuid": "u2", "cwd": "/home/demo/orchard/docs"}),
        ),
        build_result(1, false, "done"),
        build_call(2, "Read", json!({"file_path": "/home/demo/orchard/report.md"})),
        build_call(3, "Grep", json!({"pattern": "pear", "path": "/home/demo/orchard"})),
    ];
    let calls = scan_records(&CallScanner::default(), &records).calls;
    assert_eq!(
        summarize_calls(&calls),
        ["make report -> ok", "/home/demo/orchard/report.md -> unknown", "Grep -> unknown"]
    );
    let source = json!({
        "path": &*calls[0].source.path, "line": 2, "session": "session-1", "uuid": "u2", "time": "2026-11-02T10:00:00.000Z",
    });
    let expected = json!({
        "id": format_id(1), "tool": "Bash", "command": "make report", "path": null, "outcome": "ok", "branch": "main",
        "subagent": false, "agent": "claude", "project": PROJECT, "source": source,
    });
    assert_eq!(serde_json::to_value(&calls[0]).unwrap(), expected);
}

#[test]
fn errors_are_classified_by_structure_and_by_text() {
    use CallOutcome::{Blocked, Error, Interrupted, Rejected};
    let build_denial = |kind: &str, code: &str| json!({"toolDenialKind": kind, "permissionDecision": {"decision": "reject", "source": "config", "reasonCode": code}});
    let refusal = "The user doesn't want to proceed with this tool use.";
    let cases = [
        ("Exit code 2\nno such target", json!({}), Error),
        (&format!("Exit code 1\n{refusal}"), json!({}), Error),
        (
            "Permission to use the port is missing",
            json!({"permissionDecision": {"decision": "accept"}}),
            Error,
        ),
        (refusal, json!({}), Rejected),
        (refusal, build_denial("user-rejected", "bashMiss:no-rule-match"), Rejected),
        ("no", json!({"toolDenialKind": "user-rejected"}), Rejected),
        ("no", build_denial("permission-rule", "hook:PreToolUse"), Blocked),
        ("no", build_denial("permission-rule", "rule:localSettings"), Blocked),
        ("no", build_denial("user-rejected", "bashMiss:no-rule-match"), Blocked),
        ("no", build_denial("user-rejected", "workingDir"), Blocked),
        ("no", json!({"toolDenialKind": "automode-blocked"}), Blocked),
        ("PreToolUse:Bash hook error: use just", json!({}), Blocked),
        ("Permission to use Bash with command make has been denied.", json!({}), Blocked),
        ("[Request interrupted by user for tool use]", json!({}), Interrupted),
        ("Exit code 137\n[Request interrupted by user for tool use]", json!({}), Interrupted),
    ];
    for (text, fields, expected) in cases {
        let mut records = [build_shell_call(1, "make"), merge_fields(build_result(1, true, text), fields)];
        for _ in 0..2 {
            let call = scan_records(&CallScanner::default(), &records).calls.remove(0);
            assert_eq!(call.outcome, expected, "{records:?}");
            assert_eq!(call.block_reason.as_deref(), (expected == Blocked).then_some(text));
            records.reverse();
        }
    }
    let quoted = [build_shell_call(1, "cat log"), build_result(1, false, refusal)];
    assert_eq!(summarize_calls(&scan_records(&CallScanner::default(), &quoted).calls), ["cat log -> ok"]);
}

#[test]
fn forked_call_is_listed_once_with_a_result_from_any_file() {
    let directory = tempfile::tempdir().unwrap();
    let (first, second) = (build_shell_call(1, "make one"), build_shell_call(2, "make two"));
    let copy =
        merge_fields(first.clone(), json!({"sessionId": "fork", "forkedFrom": {"sessionId": "session-1"}}));
    write_file(directory.path(), "a.jsonl", &format_lines(&[copy, build_result(1, true, "Exit code 1")]));
    write_file(directory.path(), "b.jsonl", &format_lines(&[first.clone(), second, first]));
    write_file(directory.path(), "c.jsonl", &format_lines(&[build_result(2, false, "built")]));
    let calls = CallScanner::default().scan_paths([directory.path()]).calls;
    assert_eq!(summarize_calls(&calls), ["make one -> error", "make two -> ok"]);
    assert!(calls[0].source.path.ends_with("b.jsonl"));
}

#[test]
fn reused_short_id_names_distinct_calls() {
    let mut records = Vec::new();
    for (time, is_error) in [("2026-11-02T10:00:00Z", true), ("2026-11-02T10:05:00Z", false)] {
        let call =
            json!([{"type": "tool_use", "id": "call_0", "name": "Bash", "input": {"command": "make"}}]);
        records.push(merge_fields(build_message("assistant", call), json!({"timestamp": time})));
        records.push(build_message(
            "user",
            json!([{"type": "tool_result", "tool_use_id": "call_0", "is_error": is_error}]),
        ));
    }
    let calls = scan_records(&CallScanner::default(), &records).calls;
    assert_eq!(summarize_calls(&calls), ["make -> error", "make -> ok"]);
}

#[test]
fn subagent_call_belongs_to_the_project_of_its_session() {
    let directory = tempfile::tempdir().unwrap();
    let call =
        merge_fields(build_shell_call(1, "ls"), json!({"isSidechain": true, "cwd": "/var/tmp/scratch"}));
    let prompt = merge_fields(build_message("user", json!("List it")), json!({"entrypoint": "sdk-cli"}));
    write_file(
        directory.path(),
        "session-1.jsonl",
        &format_lines(&[prompt, build_call(2, "Agent", json!({}))]),
    );
    write_file(directory.path(), "session-1/subagents/agent-a1.jsonl", &format_lines(&[call]));
    let mut calls = CallScanner::default().scan_paths([directory.path()]).calls;
    calls.sort_by_key(|call| call.subagent);
    let actual = Vec::from_iter(calls.iter().map(|call| (&*call.tool, call.subagent, &*call.project)));
    assert_eq!(actual, [("Agent", false, PROJECT), ("Bash", true, PROJECT)]);
}

#[test]
fn one_scan_evaluates_several_matchers() {
    let scanner = CallScanner::default().matchers(vec![
        build_matcher(|conditions| &mut conditions.commands, "git push"),
        build_matcher(|conditions| &mut conditions.paths, "db/**"),
        build_matcher(|conditions| &mut conditions.contents, "DROP"),
    ]);
    let path = "/home/demo/orchard/db/1.sql";
    let records = [
        build_shell_call(1, "make && git push"),
        build_shell_call(2, "echo 'git push'"),
        build_shell_call(3, "git push 'origin"),
        build_call(4, "Write", json!({"file_path": path, "content": "DROP TABLE trees;"})),
        build_call(5, "Edit", json!({"file_path": path, "old_string": "DROP a", "new_string": "DROP b"})),
        build_call(6, "Read", json!({"file_path": path})),
    ];
    let scan = scan_records(&scanner, &records);
    let actual = Vec::from_iter(scan.calls.iter().map(|call| (call.source.line, &call.matcher_indexes[..])));
    assert_eq!(actual, [(1, &[0][..]), (4, &[1, 2]), (5, &[1])]);
    assert_eq!(summarize_calls(&scan.unparsed_calls), ["git push 'origin -> unknown"]);
}

#[test]
fn matchers_see_raw_text_and_calls_are_masked() {
    let masker = Masker::with_patterns(&["plum-[0-9]+"]).unwrap();
    let scanner = CallScanner::new(Scanner::default().masker(masker));
    let records = [
        merge_fields(build_shell_call(1, "unlock plum-42"), json!({"gitBranch": "plum-43"})),
        build_result(1, true, "PreToolUse:Bash hook error: not plum-42"),
        build_call(2, "Read", json!({"file_path": "/keys/plum-44"})),
    ];
    let calls = scan_records(&scanner, &records).calls;
    assert_eq!(summarize_calls(&calls), ["unlock [REDACTED] -> blocked", "/keys/[REDACTED] -> unknown"]);
    assert!(!format!("{calls:?}").contains("plum-4"));
    let scanner =
        scanner.matchers(vec![build_matcher(|conditions| &mut conditions.commands, "unlock plum-42")]);
    assert_eq!(summarize_calls(&scan_records(&scanner, &records).calls), ["unlock [REDACTED] -> blocked"]);
}

#[test]
fn damaged_line_is_reported_and_the_stream_is_read_further() {
    let [first, second] = [1, 2].map(|number| build_shell_call(number, "ls").to_string());
    let text = format!("{first}\r\n{}\r\n{second}", &first[..40]);
    let scan = CallScanner::default().scan(&[], Some(&mut text.as_bytes()), &|_, _| {});
    assert_eq!(Vec::from_iter(scan.calls.iter().map(|call| call.source.line)), [1, 3]);
    assert_eq!((scan.damage[0].first_line, scan.damage[0].lines), (2, 1));
}

#[test]
fn prefilter_does_not_change_outcomes() {
    // The client's key order, which `json!` does not keep. `@` stands for the start of a result.
    let start =
        r#""type":"user","message":{"role":"user","content":[{"tool_use_id":"ID","type":"tool_result""#;
    let cases = [
        (r#"{@,"content":"\"is_error\":true"}]}}"#, "ok"),
        (r#"{"parentUuid":"a",@,"content":"x","is_error":false}]}}"#, "ok"),
        (r#"{@,"content":"x","is_error":true}]}}"#, "error"),
        (r#"{@,"content":"x","is_error": true}]}}"#, "error"),
        (r#"{@,"content":"x"}]},"toolUseResult":{"is_error":true}}"#, "ok"),
        (r#"{@,"content":"x"},{"type":"tool_result","tool_use_id":"other","is_error":true}]}}"#, "ok"),
        (r#"{"type":"progress","data":{"message":{@,"content":"x"}]}}}}"#, "unknown"),
        (r#"{@,"content":"truncat"#, "unknown"),
    ];
    for (template, expected) in cases {
        let result = template.replace('@', &start.replace("ID", &format_id(1)));
        let text = format!("{}\n{result}\n", build_shell_call(1, "ls"));
        for prefilter in [true, false] {
            let scanner = CallScanner::new(Scanner::default().prefilter(prefilter));
            let scan = scanner.scan(&[], Some(&mut text.as_bytes()), &|_, _| {});
            assert_eq!(scan.calls[0].outcome.as_str(), expected, "{result}");
        }
    }
}
