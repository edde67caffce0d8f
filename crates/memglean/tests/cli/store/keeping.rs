use std::fs;

use super::{
    SECONDS_PER_DAY, backdate_file, get_store_path, is_text_stored, replace_stored_text,
    run_with_and_without_store, write_transcript,
};
use crate::support::{Sandbox, extract_column, get_repository_root};

/// A home whose only transcript was deleted while keeping was on, and what `propose` printed before.
fn create_sandbox_with_kept_turn() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.write("memglean/config.toml", "# mine\nkeep = true\n");
    let path = write_transcript(&sandbox, "shop", "Always deploy to zone-4417 first");
    let before = sandbox.run(&["propose"]).assert_success().assert_stdout_contains("zone-4417").stdout;
    fs::remove_file(path).unwrap();
    (sandbox, before)
}

#[test]
fn kept_turns_survive_transcript_deletion_and_are_remasked() {
    let (sandbox, before) = create_sandbox_with_kept_turn();
    assert_eq!(sandbox.run(&["propose"]).assert_success().stdout, before);
    assert_eq!(sandbox.run_json(&["status"])[0]["store"]["kept_transcripts"], 1);
    sandbox.run(&["turns", "--no-store"]).assert_exit_code(1);

    sandbox.write("memglean/config.toml", "keep = true\nsecret_patterns = ['zone-\\d+']");
    sandbox.run(&["turns"]).assert_success().assert_stdout_contains("Always deploy to [REDACTED] first");
    sandbox.write("memglean/config.toml", "keep = true");
    assert_eq!(sandbox.run(&["propose"]).assert_success().stdout, before);
}

#[test]
fn removing_secret_pattern_unmasks_kept_turns() {
    let sandbox = Sandbox::new();
    let token = format!("ghp_{}", "a1B2c3".repeat(6));
    sandbox.write("memglean/config.toml", "keep = true\nsecret_patterns = ['[a-z]{5,}']");
    let path = write_transcript(&sandbox, "shop", &format!("Always deploy on Monday with {token}"));
    let masked_output = run_with_and_without_store(&sandbox, &["turns"]);
    assert!(!masked_output.contains("deploy") && !is_text_stored(&sandbox, &token));
    assert_eq!(run_with_and_without_store(&sandbox, &["turns"]), masked_output);
    fs::remove_file(path).unwrap();
    assert_eq!(sandbox.run(&["turns"]).assert_success().stdout, masked_output);
    sandbox.write("memglean/config.toml", "keep = true");
    sandbox
        .run(&["turns"])
        .assert_success()
        .assert_stdout_contains("Always deploy on Monday with [REDACTED]");
}

#[test]
fn turning_keep_off_erases_text_that_matches_a_secret_pattern() {
    let sandbox = Sandbox::new();
    sandbox.write("memglean/config.toml", "keep = true\nsecret_patterns = ['zone-\\d+']");
    write_transcript(&sandbox, "shop", "Always deploy to zone-4417 first");
    sandbox.run(&["turns"]).assert_success();
    assert!(is_text_stored(&sandbox, "zone-4417"));
    sandbox.run(&["setup", "--keep", "off"]).assert_success();
    assert!(!is_text_stored(&sandbox, "zone-4417"));
    sandbox.run(&["propose"]).assert_success().assert_stdout_contains("[REDACTED] first");
    assert!(!is_text_stored(&sandbox, "zone-4417"));
}

#[test]
fn kept_turns_survive_a_rewritten_truncated_or_replaced_transcript() {
    let rewrites: [fn(&str) -> String; 5] = [
        |_| String::new(),
        |_| "{\"type\":\"last-prompt\",\"sessionId\":\"s\"}\n".to_owned(),
        |_| "not a transcript\n".to_owned(),
        |content| content.split_inclusive('\n').take(2).collect(),
        |content| content.split_inclusive('\n').skip(2).collect(),
    ];
    for rewrite in rewrites {
        let sandbox = Sandbox::new();
        sandbox.write("memglean/config.toml", "keep = true");
        let session = sandbox
            .create_session("shop", "2026-03-02")
            .append_user("Never squash merges")
            .append_assistant("Noted.");
        let path = session.append_user("Always sign release tags").path;
        let list_ids = || extract_column(&sandbox.run_json(&["turns"]), "id").join(" ");
        let (expected_ids, original) = (list_ids(), fs::read_to_string(&path).unwrap());
        for content in [rewrite(&original), original.clone(), rewrite(&original)] {
            backdate_file(&sandbox.write(&path, content), 60);
            assert_eq!([list_ids(), list_ids()], [&*expected_ids; 2]);
        }
        assert_eq!(sandbox.run_json(&["status"])[0]["store"]["kept_transcripts"], 1);

        fs::rename(write_transcript(&sandbox, "shop", "Use tabs in Makefiles"), &path).unwrap();
        assert_eq!(sandbox.run_json(&["propose", "--min-score", "0"]).len(), 3);
        sandbox.run(&["setup", "--keep", "off", "--yes"]).assert_success();
        assert!(!is_text_stored(&sandbox, "squash") && !is_text_stored(&sandbox, "release tags"));
        assert_eq!(extract_column(&sandbox.run_json(&["turns"]), "text"), ["Use tabs in Makefiles"]);
    }
}

#[test]
fn turns_kept_by_an_earlier_release_are_masked_with_the_current_rules() {
    let sandbox = create_sandbox_from_fixture("kept-2");
    // Simulates a secret that the earlier release left unmasked.
    let secret = format!("DB_PASSWORD={}", "x9Kq".repeat(2));
    replace_stored_text(&sandbox, "transcripts", "scan", ["pytest here, not uni", &secret]);
    let output =
        sandbox.run(&["turns"]).assert_success().assert_stdout_contains("DB_PASSWORD=[REDACTED]").stdout;
    assert!(!output.contains("x9Kq"));
}

#[test]
fn a_moved_transcript_is_not_counted_twice() {
    let (sandbox, _) = create_sandbox_with_kept_turn();
    let path = write_transcript(&sandbox, "shop", "Never squash");
    sandbox.run(&["turns"]).assert_success();
    fs::rename(&path, path.with_file_name("moved.jsonl")).unwrap();
    assert_eq!(sandbox.run(&["turns"]).assert_stdout_contains("moved.jsonl").parse_rows().len(), 2);
}

#[test]
fn missing_config_erases_no_kept_turn() {
    let (sandbox, before) = create_sandbox_with_kept_turn();
    sandbox.run(&["turns"]).assert_success();
    fs::remove_file(sandbox.home.join("memglean/config.toml")).unwrap();
    sandbox.run(&["turns"]).assert_exit_code(1).assert_stderr_contains("keeping is off");
    sandbox.write("memglean/config.toml", "keep = true");
    assert_eq!(sandbox.run(&["propose"]).assert_success().stdout, before);
}

#[test]
fn propose_warns_before_transcript_cleanup() {
    let sandbox = Sandbox::new();
    let warns = |args: &[&str]| sandbox.run(args).assert_success().stderr.contains("1 proposal will be lost");
    let path = write_transcript(&sandbox, "shop", "Always use pnpm, never npm");
    backdate_file(&path, 20 * SECONDS_PER_DAY);
    assert!(!warns(&["propose"]));
    backdate_file(&path, 25 * SECONDS_PER_DAY);
    assert!(warns(&["propose"]));

    let again = write_transcript(&sandbox, "shop", "Always use pnpm, never npm");
    assert!(!warns(&["propose"]));
    fs::remove_file(again).unwrap();
    for (file, text) in
        [("memglean/config.toml", "keep = true"), (".claude/settings.json", r#"{"cleanupPeriodDays": 90}"#)]
    {
        let file = sandbox.write(file, text);
        assert!(!warns(&["propose"]));
        fs::remove_file(file).unwrap();
    }
    sandbox
        .run_with_stdin(
            sandbox.run(&["propose"]).assert_stderr_contains("setup --keep on").stdout,
            &["reject", "-"],
        )
        .assert_success();
    assert!(!warns(&["propose", "--all"]));
}

#[test]
fn setup_stores_turns_immediately_and_erases_only_with_consent() {
    let sandbox = Sandbox::new();
    let config = sandbox.write("memglean/config.toml", "# mine\n[judge]\njobs = 1\n");
    let path = write_transcript(&sandbox, "shop", "Always deploy to zone-4417 first");
    write_transcript(&sandbox, "shop", "Never squash");
    sandbox.run(&["setup", "--keep", "on"]).assert_success();
    fs::remove_file(path).unwrap();

    sandbox
        .run(&["setup", "--keep", "off"])
        .assert_exit_code(2)
        .assert_stderr_contains("1 turn of 1 deleted transcript")
        .assert_stderr_contains("--yes");
    assert_eq!(sandbox.run_json(&["turns"]).len(), 2);
    sandbox
        .run(&["setup", "--keep", "off", "--yes"])
        .assert_success()
        .assert_stderr_contains("Erased 1 turn");
    assert!(!is_text_stored(&sandbox, "zone-4417") && is_text_stored(&sandbox, "Never squash"));
    assert_eq!(sandbox.run_json(&["status"])[0]["store"]["keep"], false);
    assert!(fs::read_to_string(config).unwrap().contains("# mine\n[judge]\njobs = 1\n"));
    sandbox.run(&["setup", "--keep", "off"]).assert_success();
}

#[cfg(unix)]
#[test]
fn setup_asks_before_keeping_and_before_erasing() {
    use crate::support::terminal::PseudoTerminal;

    let sandbox = Sandbox::new();
    let path = write_transcript(&sandbox, "shop", "Always deploy to zone-4417 first");
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, r#"PATH= "$0" setup"#);
    terminal
        .wait_for_text("stay offline")
        .send_keys("\n")
        .wait_for_text("Retain your prompts?")
        .send_keys("y\n")
        .wait_for_exit();
    fs::remove_file(path).unwrap();
    for (answer, code) in [("n\n", "exit 1"), ("y\n", "exit 0")] {
        assert!(is_text_stored(&sandbox, "zone-4417"));
        let mut terminal = PseudoTerminal::spawn_shell(&sandbox, r#""$0" setup --keep off; echo exit $?"#);
        terminal.wait_for_text("erases 1 turn").send_keys(answer).wait_for_text(code).wait_for_exit();
    }
    assert!(!is_text_stored(&sandbox, "zone-4417"));
}

#[test]
fn corruption_loses_only_affected_kept_turns() {
    let sandbox = Sandbox::new();
    sandbox.write("memglean/config.toml", "keep = true");
    let text = |number| format!("Always deploy marker{number}x first. {}", "Then rest. ".repeat(400));
    let paths: Vec<_> = (0..24).map(|number| write_transcript(&sandbox, "shop", &text(number))).collect();
    sandbox.run(&["turns"]).assert_success();
    paths.iter().for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(sandbox.run_json(&["turns"]).len(), 24);

    let good = fs::read(get_store_path(&sandbox)).unwrap();
    let (byte_offset, page) = (memchr::memmem::find(&good, b"marker12x").unwrap(), 16 << 10);
    let (mut modified, mut corrupted) = (good.clone(), good.clone());
    modified[byte_offset] = b'w';
    corrupted[byte_offset / page * page..][..page].fill(0xa5);
    for (round, bytes) in (1..).zip([&modified[..], &corrupted, &good[..good.len() - page]]) {
        fs::write(get_store_path(&sandbox), bytes).unwrap();
        let quarantine_name = format!("turns.db.damaged-{round}");
        let left = sandbox.run(&["turns"]).assert_success().assert_stderr_contains(&quarantine_name).stdout;
        assert!((20..24).contains(&left.lines().count()) && !left.contains("warker"), "{round}");
        assert!(fs::read(get_store_path(&sandbox).with_file_name(quarantine_name)).unwrap() == bytes);
        let again = sandbox.run(&["turns"]);
        assert!(again.stdout == left && !again.stderr.contains("damaged"), "{}", again.stderr);
    }
    sandbox
        .run(&["setup", "--keep", "off", "--yes"])
        .assert_success()
        .assert_stderr_contains("3 damaged stores");
    assert!(!is_text_stored(&sandbox, "marker"));
}

#[test]
fn kept_turns_of_every_released_format_load() {
    ["kept-1", "kept-2"].into_iter().for_each(assert_fixture_turns_load);
}

#[test]
fn gemini_shell_output_kept_by_an_earlier_release_is_not_a_turn() {
    let sandbox = create_sandbox_from_fixture("kept-2-gemini");
    // The second pattern masks the prefix that identifies the shell output.
    for config in ["keep = true", "keep = true\nsecret_patterns = ['following|execution']"] {
        sandbox.write("memglean/config.toml", config);
        let turns = sandbox.run_json(&["turns", "--agent", "gemini"]);
        assert_eq!(extract_column(&turns, "text"), ["Always sign release tags.", "Never squash merges."]);
        assert!(is_text_stored(&sandbox, "quince branch"));
    }
}

/// A home with keeping on, whose store is that of the fixture `name`.
fn create_sandbox_from_fixture(name: &str) -> Sandbox {
    let (sandbox, fixture) = (Sandbox::new(), get_repository_root().join("fixtures/stored").join(name));
    sandbox.write("memglean/config.toml", "keep = true");
    let db = sandbox.write(get_store_path(&sandbox), fs::read(fixture.join("turns.db")).unwrap());
    let relocate = "UPDATE transcripts SET path = replace(path, '/tmp/demo-home', ?)";
    rusqlite::Connection::open(db).unwrap().execute(relocate, [sandbox.home.to_str()]).unwrap();
    sandbox
}

fn assert_fixture_turns_load(name: &str) {
    let sandbox = create_sandbox_from_fixture(name);
    let fixture = get_repository_root().join("fixtures/stored").join(name);
    let then = fs::read_to_string(fixture.join("turns.jsonl")).unwrap();
    let now = sandbox.run_json(&["turns"]);
    assert_eq!(now.len(), then.lines().count());
    for (now, then) in now.iter().zip(then.lines()) {
        let then: serde_json::Value = serde_json::from_str(then).unwrap();
        ["id", "text", "channel", "project"].iter().for_each(|field| assert_eq!(now[field], then[field]));
        assert_eq!(now["source"]["time"], then["source"]["time"]);
    }
    sandbox.run(&["propose"]).assert_success().assert_stdout_contains("pytest");
}
