//! The assistant context of a turn, and the masking of secrets and `<private>` spans in scan results.

use memglean_core::turns::Turn;
use serde_json::json;

use crate::support::*;

#[test]
fn turn_has_previous_and_next_reply() {
    let synthetic = json!({"type": "assistant", "message": {"model": "<synthetic>", "content": [text_block("No reply.")]}});
    let turns = scan_records(&[
        assistant_record("Earlier."),
        assistant_record("I used npm."),
        synthetic.clone(),
        assistant_record("A subagent.").with_fields(json!({"isSidechain": true})),
        user_record("use pnpm"),
        synthetic,
        user_record([tool_result_block([text_block("tool output")])]),
        assistant_record("Switching."),
        assistant_record("Done."),
        user_record("thanks"),
    ]);
    let around: Vec<_> = turns.iter().map(|turn| (turn.before.as_str(), turn.after.as_str())).collect();
    assert_eq!(around, [("I used npm.", "Switching."), ("Done.", "")]);
}

#[test]
fn disabling_before_changes_no_other_field() {
    let stop = user_record("[Request interrupted by user]");
    let records = [
        assistant_record("One."),
        stop.clone(),
        user_record("no"),
        stop,
        assistant_record("Two."),
        user_record("go on"),
    ];
    let scan = |before| {
        scan_stream(
            &memglean_core::turns::Scanner::default().before(before),
            serialize_session("s", &records).as_bytes(),
        )
        .turns
    };
    let mut expected = scan(true);
    assert_eq!([&expected[0].before, &expected[0].after], ["One.", "Two."]);
    expected.iter_mut().for_each(|turn| turn.before.clear());
    assert_eq!(scan(false), expected);
}

#[test]
fn previous_reply_is_kept_across_buffer_limit() {
    let noise = json!({"type": "attachment", "attachment": {"content": [text_block(&"x".repeat(50_000))]}});
    let records =
        [vec![assistant_record("Last words.")], vec![noise; 12], vec![user_record("next")]].concat();
    assert_eq!(scan_records(&records)[0].before, "Last words.");
}

/// https://github.com/anthropics/claude-code/issues/14392
#[test]
fn long_replies_are_truncated_at_character_boundary() {
    let reply = format!("시작{}끝", "한😀".repeat(400));
    let turn = &scan_records(&[assistant_record(&reply), user_record("ok"), assistant_record(&reply)])[0];
    assert!(reply.ends_with(&turn.before) && reply.starts_with(&turn.after));
    assert_eq!((turn.before.chars().count(), turn.after.chars().count()), (320, 320));
}

#[test]
fn secret_at_truncation_point_is_fully_masked() {
    let token = ["ghp", "_", &"Zq7xK2".repeat(6)].concat();
    let key_lines = "Zq7xK2Zq7xK2Zq7xK2Zq7xK2Zq7xK2Zq7xK2Zq7xK2Zq7xK2Zq7xK2Zq7xK2Zq7x\n".repeat(30);
    let key = format!("-----BEGIN RSA PRIVATE {0}-----\n\n{key_lines}-----END RSA PRIVATE {0}-----", "KEY");
    for secret in [token, key, "password = Zq7xK2Zq7xK2Zq7xK2".to_owned()] {
        for padding in [290, 300, 310] {
            let (near, far) = ("ab\n".repeat(padding / 3), "cd\n\n".repeat(500));
            let (before, after) = (format!("{far}{secret}\n{near}"), format!("{near}{secret}\n{far}"));
            let turn =
                &scan_records(&[assistant_record(&before), user_record("ok"), assistant_record(&after)])[0];
            assert!(!format!("{}{}", turn.before, turn.after).contains("Zq"), "{turn:?}");
        }
    }
}

#[test]
fn interruption_marks_only_next_turn() {
    let empty_refusal = user_record([tool_result_block(REFUSAL).with_fields(json!({"is_error": true}))]);
    let turns = scan_records(&[
        user_record("start"),
        user_record([text_block("[Request interrupted by user]")]),
        queue_operation_record("enqueue", "not there"),
        user_record("not there"),
        user_record("and hurry"),
        empty_refusal.clone(),
        user_record("ask first"),
        refusal_record("too broad"),
        empty_refusal,
        assistant_record("What instead?"),
        user_record("nothing"),
    ]);
    let interrupted_texts: Vec<_> =
        turns.iter().filter(|turn| turn.interrupted).map(|turn| turn.text.as_str()).collect();
    assert_eq!(interrupted_texts, ["not there", "ask first", "too broad"]);
}

#[test]
fn saved_to_lists_memory_and_instruction_writes() {
    let saved = [
        "/h/.claude/projects/-shop/memory/feedback_tabs.md",
        r"C:\h\.claude\projects\C--shop\memory\MEMORY.md",
        "/shop/CLAUDE.local.md",
        "/shop/AGENTS.md",
        "/shop/.claude/rules/web/style.md",
    ];
    let mut records = vec![user_record("remember tabs"), assistant_record("Saving.")];
    records.extend(saved.iter().chain(&saved).map(|path| tool_call_record("a", "Write", path)));
    records.extend([
        tool_call_record("b", "Read", "/shop/CLAUDE.md"),
        tool_call_record("c", "Edit", "/shop/docs/memory/layout.md"),
        tool_call_record("call", "Edit", "/shop/CLAUDE.md"),
        refusal_record("not in the shared file"),
        user_record("next"),
    ]);
    let turns = scan_records(&records);
    assert_eq!(turns[0].saved_to, saved);
    assert!(turns[1..].iter().all(|turn| turn.saved_to.is_empty()));
}

#[test]
fn saved_texts_are_masked_and_exclude_refused_writes() {
    let (memory, token) =
        ("/h/.claude/projects/-shop/memory/tabs.md", ["ghp", "_", &"Zq7xK2".repeat(6)].concat());
    let turns = scan_records(&[
        user_record("remember tabs"),
        write_call_record("a", memory, &format!("Use\ttabs. {token}\r\n")),
        write_call_record("b", "/shop/CLAUDE.md", "Instructions."),
        write_call_record("c", "/h/.claude/projects/-shop/memory/huge.md", &"x ".repeat(40_000)),
        write_call_record("call", memory, "Use spaces."),
        refusal_record("leave it"),
    ]);
    let saved: Vec<_> = turns[0].saved_texts.iter().map(|saved| (&*saved.path, &*saved.text)).collect();
    assert_eq!(saved, [(memory, "Use\ttabs. [REDACTED]")]);
    assert_eq!((turns[0].saved_to.len(), &*turns[0].saved_to[0]), (3, memory));
}

#[test]
fn secrets_with_escapes_or_invisible_characters_are_masked() {
    let value = "Zq7xK2".repeat(3);
    for line in [
        format!("\x1b[01;31m\x1b[KDB_PASSWORD\x1b[m\x1b[K={value}"),
        format!("DB_PASS\u{200b}WORD=\x1b(B{value}"),
        format!("gh\u{ad}p_{value}\u{2060}{value}"),
    ] {
        let turns = scan_records(&[
            assistant_record(&line),
            user_record(format!("keep {line}")),
            assistant_record(&line),
        ]);
        for text in [&turns[0].before, &turns[0].text, &turns[0].after] {
            assert!(text.ends_with("[REDACTED]") && text.is_ascii() && !text.contains("Zq"), "{text:?}");
        }
    }
}

#[test]
fn private_spans_are_removed() {
    for (input, expected) in [
        ("the contact is <private>Ada</private>, ask first", "the contact is [REDACTED], ask first"),
        ("<private>Ada</private> signs releases", "[REDACTED] signs releases"),
        ("Use tabs. <PRIVATE>Ada is ill.</Private> Run tests.", "Use tabs. Run tests."),
        ("use tabs\n<private>\nAda\n\nis ill", "use tabs"),
        ("ask <private>a <private>b</private> Ada</private> first", "ask [REDACTED] first"),
        ("ask <private why=\"hr\">Ada< / private > first", "ask [REDACTED] first"),
        ("窗口是＜private＞阿達＜／private＞，先問她", "窗口是[REDACTED]，先問她"),
        ("<privat>Ada is ill.</private> Use tabs", "Use tabs"),
        ("ask <pri\u{200b}vate>Ada</private>", "ask [REDACTED]"),
        ("ask `<private>`Ada`</private>`", "ask `[REDACTED]`"),
    ] {
        for record in [
            user_record(input),
            queued_record(input),
            refusal_record(input),
            queue_operation_record("enqueue", input),
        ] {
            assert_eq!(list_texts(&scan_records(&[record])), [expected]);
        }
    }
    assert_eq!(scan_records(&[user_record("<private>Ada</private>")]), []);
}

#[test]
fn private_tag_mentions_and_similar_tags_are_kept() {
    for input in ["put names in `<private>` tags", "pass <private key> and <privateer>", "a < private b > c"]
    {
        let turns = scan_records(&[user_record(input), assistant_record("Yes.")]);
        assert_eq!((&*turns[0].text, &*turns[0].after), (input, "Yes."));
    }
}

#[test]
fn assistant_context_is_dropped_after_private_span() {
    for input in [
        "bill <private>Ada</private> monthly",
        "<private>Ada</private>",
        "see <pasted_content id=\"1\"><private>Ada</private></pasted_content id=\"1\">",
    ] {
        let turns = scan_records(&[
            user_record("hello"),
            assistant_record("The notes name <private>Ada</private>."),
            user_record(input),
            assistant_record("I will bill Ada."),
            tool_call_record("a", "Write", "/h/.claude/projects/-shop/memory/Ada.md"),
            user_record("use tabs"),
            assistant_record("Tabs, as Ada likes."),
        ]);
        assert_eq!(turns[0].after, "The notes name [REDACTED].");
        assert_eq!(list_texts(&turns).last(), Some(&"use tabs"));
        assert!(!format!("{turns:?}").contains("Ada"), "{turns:?}");
    }
}

#[test]
fn turn_round_trips_through_json() {
    let turn = &scan_records(&[refusal_record("不要用 npm")])[0];
    let back: Turn = serde_json::from_str(&serde_json::to_string(turn).unwrap()).unwrap();
    assert_eq!((back.text, back.channel), (turn.text.clone(), turn.channel));
    assert_eq!((&back.project, &back.source), (&turn.project, &turn.source));
    assert_eq!(serde_json::from_str::<Turn>(r#"{"text":"hi","later":1}"#).unwrap().text, "hi");
    assert!(serde_json::from_str::<Turn>("{}").is_err());
}
