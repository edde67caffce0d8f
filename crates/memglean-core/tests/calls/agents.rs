//! The calls of Codex, Gemini CLI and Cursor.

use memglean_core::calls::CallScanner;
use memglean_core::turns::Scanner;
use serde_json::{Value, json};

use crate::support::*;

/// Each of `calls` is a tool name, its arguments and its output.
fn build_codex_session(calls: &[(&str, Value, &str)]) -> Vec<Value> {
    let wrap =
        |kind, payload| json!({"timestamp": "2026-11-03T09:00:00.000Z", "type": kind, "payload": payload});
    let mut records =
        vec![wrap("session_meta", json!({"id": "c0de", "cwd": PROJECT, "git": {"branch": "trunk"}}))];
    for (index, (name, input, output)) in calls.iter().enumerate() {
        let (kind, fields) = match input {
            Value::String(_) => ("custom_tool_call", json!({"input": input})),
            _ => ("function_call", json!({"arguments": input.to_string()})),
        };
        let id = format_id(index);
        records.push(wrap(
            "response_item",
            merge_fields(json!({"type": kind, "name": name, "call_id": id}), fields),
        ));
        records.push(wrap(
            "response_item",
            json!({"type": format!("{kind}_output"), "call_id": id, "output": output}),
        ));
    }
    records
}

#[test]
fn codex_commands_have_outcomes() {
    let records = build_codex_session(&[
        (
            "exec_command",
            json!({"cmd": "ls"}),
            "Process exited with code 0\nOutput:\nProcess exited with code 1",
        ),
        (
            "exec_command",
            json!({"cmd": "make"}),
            "Wall time: 1 seconds\nProcess exited with code 2\nOutput:\n",
        ),
        (
            "shell",
            json!({"command": ["bash", "-lc", "a | b"]}),
            r#"{"output":"","metadata":{"exit_code":127}}"#,
        ),
        ("shell", json!({"command": ["echo", "a; b"]}), r#"{"output":"a; b","metadata":{"exit_code":0}}"#),
        ("shell_command", json!({"command": "rm x"}), "exec command rejected by user"),
        ("shell_command", json!({"command": "sleep 9"}), "aborted by user after 2.0s"),
    ]);
    let calls = scan_records(&CallScanner::default(), &records).calls;
    let expected = [
        "ls -> ok",
        "make -> error",
        "a | b -> error",
        "echo 'a; b' -> ok",
        "rm x -> rejected",
        "sleep 9 -> interrupted",
    ];
    assert_eq!(summarize_calls(&calls), expected);
    assert_eq!((&*calls[0].project, calls[0].branch.as_deref()), (PROJECT, Some("trunk")));
}

#[test]
fn codex_patch_matches_per_file() {
    let patch = "*** Begin Patch\n*** Update File: a.rs\n@@\n-old\n+new\n*** Add File: db/1.sql\n+DROP\n*** End Patch\n";
    let records = build_codex_session(&[
        ("apply_patch", json!(patch), "Exit code: 0\nOutput:\nSuccess."),
        ("shell", json!({"command": ["apply_patch", patch]}), "apply_patch verification failed: a.rs"),
    ]);
    let scanner = CallScanner::default().matchers(vec![
        build_matcher(|conditions| &mut conditions.paths, "db/*.sql"),
        build_matcher(|conditions| &mut conditions.contents, "old"),
        build_matcher(|conditions| &mut conditions.contents, "new"),
    ]);
    let calls = scan_records(&scanner, &records).calls;
    assert_eq!(summarize_calls(&calls), ["a.rs -> ok", "a.rs -> error"]);
    for call in calls {
        assert_eq!((call.other_paths, call.matcher_indexes), (vec!["db/1.sql".to_owned()], vec![0, 2]));
    }
}

#[test]
fn gemini_calls_are_read_from_both_file_forms() {
    let build_call = |id: &str, name: &str, args: Value, status: &str, response: Value| {
        let result = json!([{"functionResponse": {"id": id, "name": name, "response": response}}]);
        json!({"id": id, "name": name, "args": args, "status": status, "result": result})
    };
    let (shell, path) = ("run_shell_command", json!({"file_path": "/home/demo/orchard/db/1.sql"}));
    let tool_calls = [
        build_call(
            "g1",
            shell,
            json!({"command": "ls"}),
            "success",
            json!({"output": "Output: a\nExit Code: 0"}),
        ),
        build_call(
            "g2",
            shell,
            json!({"command": "make"}),
            "success",
            json!({"output": "Output:\nExit Code: 2"}),
        ),
        build_call(
            "g3",
            "write_file",
            path,
            "cancelled",
            json!({"error": "[Operation Cancelled] Reason: User denied"}),
        ),
        json!({"id": "g4", "name": "ask_user", "args": {}, "status": "scheduled"}),
    ];
    let header = json!({"sessionId": "9e11", "projectHash": "00", "lastUpdated": "2026-11-04T14:00:00.000Z"});
    let message = json!({"id": "m1", "timestamp": "2026-11-04T14:00:00.000Z", "type": "gemini", "toolCalls": tool_calls});
    let pretty = format!("{:#}", json!({"lastUpdated": header["lastUpdated"], "messages": [message]}));
    for (extension, text) in [("jsonl", format_lines(&[header, message.clone(), message])), ("json", pretty)]
    {
        let directory = tempfile::tempdir().unwrap();
        write_file(directory.path(), "tmp/orchard/.project_root", PROJECT);
        write_file(directory.path(), &format!("tmp/orchard/chats/session-1.{extension}"), &text);
        let calls = CallScanner::default().scan_paths([directory.path()]).calls;
        let expected =
            ["ls -> ok", "make -> error", "/home/demo/orchard/db/1.sql -> rejected", "ask_user -> unknown"];
        assert_eq!(summarize_calls(&calls), expected, "{extension}");
        assert_eq!(&*calls[0].project, PROJECT);
        let scanner =
            CallScanner::default().matchers(vec![build_matcher(|conditions| &mut conditions.paths, "db/*")]);
        assert_eq!(summarize_calls(&scanner.scan_paths([directory.path()]).calls), expected[2..3]);
    }
}

#[test]
fn cursor_calls_get_ids_and_a_project() {
    let directory = tempfile::tempdir().unwrap();
    let block = json!({"type": "tool_use", "name": "Shell", "input": {"command": "ls"}});
    let text = format_lines(&[json!({"role": "assistant", "message": {"content": [block, block]}})]);
    write_file(directory.path(), "projects/home-demo-orchard/agent-transcripts/c5/c5.jsonl", &text);
    let scanner = CallScanner::new(Scanner::default().known_folders(|| vec![PROJECT.into()]));
    let calls = scanner.scan_paths([directory.path()]).calls;
    assert_eq!(summarize_calls(&calls), ["ls -> unknown", "ls -> unknown"]);
    assert_eq!([&*calls[0].id, &*calls[1].id, &*calls[0].project], ["c5:1:0", "c5:1:1", PROJECT]);
}
