//! `memglean bench`. No test asserts a duration.

use crate::support::{Sandbox, extract_column};

const STAGES: [&str; 6] = ["read", "split_lines", "serde_json", "simd_json", "memglean", "records"];

#[test]
fn bench_measures_each_stage_per_thread_count() {
    let sandbox = Sandbox::new();
    sandbox
        .create_session("shop", "2026-03-01")
        .append_user("use tabs")
        .append_assistant("Done.")
        .append_user("thanks");
    let rows = sandbox.run_json(&["bench", "--threads", "3"]);
    assert_eq!(extract_column(&rows, "stage"), STAGES.repeat(2));
    assert_eq!((&rows[0]["threads"], &rows[6]["threads"]), (&1.into(), &3.into()));
    assert!(rows.iter().all(|row| row["lines"] == 3 && row["mb_per_second"].is_f64()));
    assert!(rows[2..5].iter().all(|row| row["turns"] == 2));
}

#[test]
fn bench_keep_writes_history_and_refuses_nonempty_directory() {
    let sandbox = Sandbox::new();
    let args = [
        "bench",
        "--synthetic",
        "50kB",
        "--turns",
        "12",
        "--files",
        "3",
        "--keep",
        "made",
        "--format",
        "human",
    ];
    sandbox
        .run(&args)
        .assert_success()
        .assert_stdout_contains("simd-json on every line")
        .assert_stderr_contains("3 transcripts")
        .assert_stderr_contains("same 12 turns");
    assert_eq!(sandbox.run_json(&["turns", "made"]).len(), 12);
    sandbox.run(&args).assert_exit_code(1).assert_stderr_contains("is not empty");
}

#[test]
fn bench_reads_stdin() {
    let line = r#"{"type":"user","message":{"content":"use tabs"}}"#;
    Sandbox::new()
        .run_with_stdin(line, &["bench", "-"])
        .assert_success()
        .assert_stderr_contains("same 1 turn");
}

#[test]
fn bench_hints_on_missing_transcripts_and_invalid_size() {
    let sandbox = Sandbox::new();
    sandbox.run(&["bench"]).assert_exit_code(1).assert_stderr_contains("--synthetic 200MB");
    sandbox
        .run(&["bench", "--synthetic", "lots"])
        .assert_exit_code(2)
        .assert_stderr_contains("such as 200MB");
}
