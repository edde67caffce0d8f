//! Deduplication of forks, resumes, rewinds, queue entries and `history.jsonl`.

use memglean_core::turns::Channel::*;
use serde_json::{Value, json};

use crate::support::*;

const NOON: &str = "2026-03-01T12:00:00.000Z";
const NOON_MILLISECONDS: i64 = 1_772_366_400_000;

fn build_prompt(uuid: &str) -> Value {
    user_record("use tabs").with_fields(json!({"uuid": uuid, "timestamp": NOON, "parentUuid": null}))
}

fn build_forked_prompt(uuid: &str, from: &str) -> Value {
    build_prompt(uuid).with_fields(json!({"forkedFrom": {"sessionId": "z", "messageUuid": from}}))
}

/// https://github.com/anthropics/claude-code/issues/92089 and https://github.com/anthropics/claude-code/issues/40363
#[test]
fn duplicate_record_in_one_file_counts_once() {
    assert_eq!(scan_records(&[build_prompt("a"), user_record("later"), build_prompt("a")]).len(), 2);
    assert_eq!(scan_records(&[build_forked_prompt("a", "a"), build_prompt("a")]).len(), 1);
}

/// https://github.com/kenn-io/agentsview/issues/1370
#[test]
fn backgrounded_session_is_merged_with_its_reply() {
    let scratch = ScratchDirectory::new();
    scratch.write_session("first", &[build_prompt("a")]);
    scratch.write_session("second", &[build_prompt("a"), assistant_record("Noted.")]);
    let turns = scratch.scan().turns;
    assert_eq!(
        (turns.len(), turns[0].source.session.as_deref(), &*turns[0].after),
        (1, Some("first"), "Noted.")
    );
}

#[test]
fn forks_with_new_ids_are_deduplicated_to_original() {
    let scratch = ScratchDirectory::new();
    scratch.write_session("z", &[build_prompt("a")]);
    scratch.write_session("fork", &[build_forked_prompt("b", "a")]);
    scratch.write_session(
        "fork-of-fork",
        &[build_forked_prompt("c", "b").with_fields(json!({"timestamp": "2026-03-09T00:00:00Z"}))],
    );
    scratch.write_session("fork-of-a-deleted-fork", &[build_forked_prompt("e", "d")]);
    scratch.write("projects/shop/a.orphaned-1-x.jsonl", serialize_session("z", &[build_prompt("a")]));
    let turns = scratch.scan().turns;
    assert_eq!(turns.len(), 1);
    assert!(turns[0].source.path.ends_with("z.jsonl"));
}

#[test]
fn repeated_text_in_distinct_records_is_kept() {
    let scratch = ScratchDirectory::new();
    scratch
        .write_session("a", &[user_record("use tabs"), assistant_record("Done."), user_record("use tabs")]);
    scratch.write_session("b", &[user_record("use tabs")]);
    assert_eq!(scratch.scan().turns.len(), 3);
}

/// https://github.com/anthropics/claude-code/issues/22245 and https://github.com/anthropics/claude-code/issues/22526
#[test]
fn cyclic_dangling_or_null_parents_drop_no_turn() {
    let linked = |content, uuid, parent: Value| {
        user_record(content).with_fields(json!({"uuid": uuid, "parentUuid": parent}))
    };
    let records = [
        linked("one", "x", "gone".into()),
        linked("two", "b", "x".into()),
        linked("one", "x", "b".into()),
        linked("again", "c", Value::Null),
        linked("again", "d", Value::Null),
    ];
    assert_eq!(list_texts(&scan_records(&records)), ["one", "two", "again", "again"]);
}

/// https://github.com/anthropics/claude-code/issues/24471
#[test]
fn rewound_prompt_keeps_only_last_version() {
    let siblings = |all: &[&str]| {
        scan_records(
            &all.iter()
                .map(|&content| user_record(content).with_fields(json!({"parentUuid": "p"})))
                .collect::<Vec<_>>(),
        )
    };
    assert_eq!(list_texts(&siblings(&["use tabs", "use tabs", "use tabs in Go"])), ["use tabs in Go"]);
    let edited = ["always install packages with npm here", "always install packages with pnpm here"];
    assert_eq!(list_texts(&siblings(&edited)), edited[1..]);
    assert_eq!(siblings(&["use tabs", "show me the failing test"]).len(), 2);
}

/// https://github.com/Daily-Nerd/daimon/pull/924
#[test]
fn session_continued_in_another_file_is_read() {
    let scratch = ScratchDirectory::new();
    let pointer = json!({"type": "continued-in", "continuedInSessionId": "next"});
    scratch.write_session("stub", &[build_prompt("a"), pointer]);
    scratch.write_session("next", &[build_prompt("a"), user_record("and spaces in YAML")]);
    assert_eq!(list_texts(&scratch.scan().turns), ["use tabs", "and spaces in YAML"]);
}

#[test]
fn queue_entry_is_dropped_when_message_is_delivered() {
    let note = |content| queue_operation_record("enqueue", content);
    assert_turns(
        &[note("stop"), queue_operation_record("remove", "stop"), queued_record("stop")],
        &[(Queued, "stop")],
    );
    assert_turns(&[note("stop"), queue_operation_record("popAll", "stop")], &[(Queued, "stop")]);
    assert_turns(&[note("one"), note("two"), user_record("one\ntwo")], &[(Prompt, "one\ntwo")]);
    assert_turns(
        &[note("cover the tests"), user_record("cover the tests too")],
        &[(Prompt, "cover the tests too")],
    );
    assert_turns(&[note("no"), user_record("now the notes")], &[(Queued, "no"), (Prompt, "now the notes")]);
    assert_turns(&[queued_record("stop"), user_record("stop")], &[(Prompt, "stop")]);
    assert_turns(
        &[note("check the build"), user_record("check the build").with_fields(json!({"isMeta": true}))],
        &[],
    );
}

fn build_history_entry(display: &str, seconds_after_noon: i64, session: Option<&str>) -> String {
    let time = NOON_MILLISECONDS + 1000 * seconds_after_noon;
    format!("{}\n", json!({"display": display, "timestamp": time, "project": CWD, "sessionId": session}))
}

/// https://github.com/anthropics/claude-code/issues/62959
#[test]
fn history_entries_are_read_without_transcripts() {
    let scratch = ScratchDirectory::new();
    let lines =
        ["use tabs", "/clear", "!ls", "/ship no squash", "see [Pasted text #1 +9 lines]", "[Pasted text #2]"];
    scratch
        .write("history.jsonl", lines.map(|display| build_history_entry(display, 0, Some("gone"))).concat());
    let turns = scratch.scan().turns;
    assert_eq!(list_texts(&turns), ["use tabs", "no squash", "see"]);
    assert!(turns.iter().all(|turn| turn.channel == History && &*turn.project == CWD));
    assert_eq!(turns[0].source.time, NOON.parse().ok());
}

#[test]
fn a_prompt_in_both_history_and_a_transcript_counts_once() {
    let scratch = ScratchDirectory::new();
    let at_noon = |content: &str| user_record(content).with_fields(json!({"timestamp": NOON}));
    let suggested = at_noon("ship it").with_fields(json!({"promptSource": "suggestion_accepted"}));
    scratch.write_session("s", &[build_prompt("a"), at_noon("read a long log and fix it"), suggested]);
    let entries = [
        build_history_entry("use tabs", -40 * 86_400, None),
        build_history_entry("use tabs", -900, Some("s")),
        build_history_entry("use tabs", -1, None),
        build_history_entry("read [Pasted text #1 +3 lines] and fix it", 0, Some("s")),
        build_history_entry("ship it", 0, Some("s")),
        build_history_entry("log", 0, Some("s")),
    ];
    scratch.write("history.jsonl", entries.concat());
    let turns = scratch.scan().turns;
    let channels: Vec<_> = turns.iter().map(|turn| (turn.channel, turn.text.as_str())).collect();
    let expected = [
        (History, "use tabs"),
        (History, "log"),
        (Prompt, "use tabs"),
        (Prompt, "read a long log and fix it"),
    ];
    assert_eq!(channels, expected);
}

#[test]
fn turn_id_is_stable_when_only_copy_remains() {
    let (scratch, records) =
        (ScratchDirectory::new(), [user_record("yes"), assistant_record("Done."), user_record("yes")]);
    let ids = || scratch.scan().turns.into_iter().map(|turn| turn.id).collect::<Vec<_>>();
    let original = scratch.write_session("s", &records);
    let first = ids();
    // Users store turn IDs, so they must be stable across releases.
    assert_eq!(first, ["t86b65bfefdda", "t83399ad694d3"]);
    scratch.write(
        "projects/other/fork.jsonl",
        format!("\n{}", serialize_session("s", &records).replace(r#""s""#, r#""f""#)),
    );
    std::fs::remove_file(original).unwrap();
    assert_eq!(ids(), first);
}
