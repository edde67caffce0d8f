//! Oversized input is rejected, with and without the store, and other turns are still read.

use super::{run_with_and_without_store, write_transcript};
use crate::support::Sandbox;

#[test]
fn an_oversized_turn_is_skipped_and_named() {
    let sandbox = Sandbox::new();
    let session = sandbox.create_session("shop", "2026-03-02").append_user("Never squash merges");
    session.append_user(&"Use tabs. ".repeat(420_000)).append_user("Always sign release tags");
    assert_eq!(run_with_and_without_store(&sandbox, &["turns"]).lines().count(), 2);
    sandbox
        .run(&["turns"])
        .assert_success()
        .assert_stderr_contains("the turn on line 2 exceeds the limit of 4 MiB");
}

#[test]
fn an_archive_of_newlines_is_refused() {
    // A zstd frame with a 128 KiB window, then run-length blocks of 128 KiB of newlines each: 200 MiB in all.
    let frame =
        [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0x38][..], &[2, 0, 0x10, b'\n'].repeat(1599), &[3, 0, 0x10, b'\n']];
    let sandbox = Sandbox::new();
    sandbox.write(
        write_transcript(&sandbox, "shop", "Never squash merges").with_file_name("blank.jsonl.zst"),
        frame.concat(),
    );
    sandbox
        .run(&["turns"])
        .assert_exit_code(1)
        .assert_stderr_contains("blank.jsonl.zst")
        .assert_stderr_contains("lines, the limit")
        .assert_stdout_contains("Never squash");
}
