use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::{get_store_path, is_text_stored, write_transcript};
use crate::support::Sandbox;

/// Writes `transcripts` transcripts, and returns the output of `propose` without the store.
fn create_history(transcripts: usize) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    for number in 0..transcripts {
        write_transcript(
            &sandbox,
            &format!("app{}", number % 3),
            &format!("Always run check{number} before you commit"),
        );
    }
    let expected =
        sandbox.run(&["propose", "--no-store"]).assert_success().assert_stdout_contains("check0").stdout;
    (sandbox, expected)
}

#[track_caller]
fn assert_proposes_without_store_warning(sandbox: &Sandbox, expected: &str) {
    let run = sandbox.run(&["propose"]).assert_success();
    assert!(run.stdout == expected && !run.stderr.contains("store"), "{run:#?}");
}

#[test]
fn corrupt_store_is_rebuilt_with_warning() {
    let (sandbox, expected) = create_history(4);
    sandbox.run(&["propose"]).assert_success();
    let good = fs::read(get_store_path(&sandbox)).unwrap();
    let (mut corrupted, mut modified, mut renamed) = (good.clone(), good.clone(), good.clone());
    corrupted[good.len() / 5..].fill(0xa5);
    modified[memchr::memmem::find(&good, b"check2").unwrap()] = b'w';
    renamed[memchr::memmem::find(&good, b"check2-before").unwrap()] = b'w';
    for bytes in
        [&b"not a database, only some text"[..], &good[..good.len() / 2], &corrupted, &modified, &renamed]
    {
        fs::write(get_store_path(&sandbox), bytes).unwrap();
        assert_eq!(
            sandbox.run(&["propose"]).assert_success().assert_stderr_contains("damaged").stdout,
            expected
        );
        assert_proposes_without_store_warning(&sandbox, &expected);
        assert!(is_text_stored(&sandbox, "check2") && !is_text_stored(&sandbox, "wheck2"));
    }
}

#[test]
fn corrupt_store_with_retention_is_quarantined() {
    let (sandbox, expected) = create_history(1);
    sandbox.write("memglean/config.toml", "keep = true");
    sandbox.write(get_store_path(&sandbox), "what is left of a year's words");
    assert_eq!(
        sandbox.run(&["propose"]).assert_success().assert_stderr_contains("turns.db.damaged-1").stdout,
        expected
    );
    assert_proposes_without_store_warning(&sandbox, &expected);
    assert!(is_text_stored(&sandbox, "a year's words"));
}

#[test]
fn locked_or_newer_store_warns_and_is_unmodified() {
    let (sandbox, expected) = create_history(2);
    sandbox.run(&["turns"]).assert_success();
    let db = rusqlite::Connection::open(get_store_path(&sandbox)).unwrap();
    db.execute_batch("BEGIN EXCLUSIVE").unwrap();
    assert_eq!(sandbox.run(&["propose"]).assert_success().assert_stderr_contains("locked").stdout, expected);
    db.execute_batch("PRAGMA user_version = 99; COMMIT").unwrap();
    let newer = fs::read(get_store_path(&sandbox)).unwrap();
    assert_eq!(
        sandbox.run(&["propose"]).assert_success().assert_stderr_contains("newer version").stdout,
        expected
    );
    assert!(fs::read(get_store_path(&sandbox)).unwrap() == newer);
}

#[test]
fn unwritable_store_warns() {
    let (sandbox, expected) = create_history(2);
    // Permissions do not apply to root, so these two cases simulate a read-only disk.
    fs::create_dir_all(get_store_path(&sandbox)).unwrap();
    assert_eq!(
        sandbox.run(&["propose"]).assert_success().assert_stderr_contains("cannot use the store").stdout,
        expected
    );
    fs::remove_dir(get_store_path(&sandbox)).unwrap();
    sandbox.run(&["turns"]).assert_success();
    let mut bytes = fs::read(get_store_path(&sandbox)).unwrap();
    // SQLite opens a file with an unknown write version read-only.
    bytes[18] = 3;
    fs::write(get_store_path(&sandbox), bytes).unwrap();
    assert_eq!(
        sandbox.run(&["propose"]).assert_success().assert_stderr_contains("readonly").stdout,
        expected
    );
}

#[test]
fn concurrent_runs_print_same_output() {
    let (sandbox, expected) = create_history(30);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let run = sandbox.run(&["propose"]).assert_success();
                assert!(run.stdout == expected && !run.stderr.contains("damaged"), "{run:#?}");
            });
        }
    });
    assert_proposes_without_store_warning(&sandbox, &expected);
}

#[test]
fn a_kill_at_any_moment_loses_no_kept_turn() {
    let (sandbox, _) = create_history(20);
    sandbox.write("memglean/config.toml", "keep = true");
    let deleted_path = write_transcript(&sandbox, "old", "Never push on a Friday");
    let start = Instant::now();
    let expected = sandbox.run(&["propose"]).assert_success().assert_stdout_contains("Friday").stdout;
    let full_duration = start.elapsed();
    fs::remove_file(deleted_path).unwrap();
    let journal = sandbox.home.join("memglean/turns.db-journal");
    for round in 0..8 {
        // A new pattern makes the run rewrite every row.
        sandbox.write("memglean/config.toml", format!("keep = true\nsecret_patterns = ['unsaid{round}']"));
        let mut child =
            sandbox.build_command(&["turns"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        if round % 2 == 0 {
            thread::sleep(full_duration * round / 12);
        } else {
            while !journal.exists() && child.try_wait().unwrap().is_none() {
                thread::sleep(Duration::from_micros(100));
            }
        }
        child.kill().unwrap();
        child.wait().unwrap();
        assert_proposes_without_store_warning(&sandbox, &expected);
    }
}
