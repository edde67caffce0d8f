//! The calls that precede a turn.

use memglean_core::calls::CallScanner;
use memglean_core::turns::Scanner;
use serde_json::json;

use crate::support::*;

#[test]
fn turn_has_its_preceding_calls_and_its_target() {
    let refusal = "The user doesn't want to proceed with this tool use.";
    let records = [
        build_message("user", json!("Ship the harvest report")),
        build_shell_call(1, "make"),
        build_result(1, false, "built"),
        build_shell_call(2, "git push"),
        build_shell_call(3, "git tag v2"),
        build_result(
            2,
            true,
            &format!("{refusal} To tell you how to proceed, the user said:\nOpen a pull request"),
        ),
        build_result(3, true, refusal),
        build_shell_call(4, "rm notes.md"),
        build_result(4, true, refusal),
        build_message("user", json!("Keep my notes")),
        build_shell_call(5, "ls"),
        build_result(5, false, "notes.md"),
        build_message("user", json!("Now update the index")),
    ];
    let directory = tempfile::tempdir().unwrap();
    let path = write_file(directory.path(), "session.jsonl", &format_lines(&records));
    let mut turns = Scanner::default().scan_paths([path]).turns;
    turns.sort_by_key(|turn| turn.source.line);
    let sources = Vec::from_iter(turns.iter().map(|turn| &turn.source));
    let calls = CallScanner::default().scan_turn_calls(&sources);
    let preceding = Vec::from_iter(calls.iter().map(|calls| calls.preceding.len()));
    let targets = Vec::from_iter(calls.iter().map(|calls| calls.target.as_ref()?.command.as_deref()));
    assert_eq!(preceding, [0, 3, 1, 1]);
    assert_eq!(targets, [None, Some("git push"), Some("rm notes.md"), None]);

    // The line numbers of `sources` no longer apply.
    write_file(directory.path(), "session.jsonl", &format_lines(&records[2..]));
    assert_eq!(CallScanner::default().scan_turn_calls(&sources), vec![Default::default(); 4]);
}
