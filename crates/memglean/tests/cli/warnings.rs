//! The warning about damaged lines, and what `--quiet` suppresses.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::Sandbox;

const DAMAGED_LINE: &str = "{\"type\":\"user\",\"mess\n";

fn append_text(path: &Path, text: &str) {
    fs::write(path, fs::read_to_string(path).unwrap() + text).unwrap();
}

fn backdate_file(path: &Path, day_count: u64) {
    let time = SystemTime::now() - Duration::from_hours(24 * day_count);
    File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

/// Writes a transcript whose line 2 is damaged.
fn write_damaged_transcript(sandbox: &Sandbox) -> PathBuf {
    let path =
        sandbox.create_session("shop", "2026-09-01").append_user("Never use npm, always use pnpm").path;
    append_text(&path, DAMAGED_LINE);
    path
}

fn list_damage_warnings(sandbox: &Sandbox, args: &[&str]) -> Vec<String> {
    sandbox.run(args).stderr.lines().filter(|line| line.contains("damaged")).map(str::to_owned).collect()
}

#[test]
fn damage_is_reported_once_and_again_when_a_file_gains_more() {
    let sandbox = Sandbox::new();
    let paths = [(); 5].map(|()| write_damaged_transcript(&sandbox));
    let expected = "warning: 5 damaged lines in 5 files; see `memglean status`";
    assert_eq!(list_damage_warnings(&sandbox, &["turns"]), [expected]);
    append_text(&paths[0], "{\"type\":\"summary\"}\n");
    for args in [&["propose"][..], &["turns"], &["search", "npm"], &["audit"], &["rules"], &["calls"]] {
        assert_eq!(list_damage_warnings(&sandbox, args), [""; 0], "{args:?}");
    }
    append_text(&paths[0], DAMAGED_LINE);
    let expected = "warning: 2 damaged lines in 1 file; see `memglean status`";
    assert_eq!(list_damage_warnings(&sandbox, &["rules"]), [expected]);
    assert_eq!(list_damage_warnings(&sandbox, &["rules"]), [""; 0]);
}

#[test]
fn silent_runs_do_not_consume_the_damage_report() {
    let sandbox = Sandbox::new();
    backdate_file(&write_damaged_transcript(&sandbox), 1);
    let event = json!({"cwd": sandbox.create_project("shop")}).to_string();
    sandbox.run_with_stdin(event, &["hook"]).assert_stdout_contains("1 new thing");
    assert_eq!(sandbox.run(&["propose", "--quiet"]).assert_success().stderr, "");
    assert_eq!(list_damage_warnings(&sandbox, &["propose"]).len(), 1);
}

#[test]
fn damage_is_located_by_status_or_else_by_the_warning() {
    let sandbox = Sandbox::new();
    let path = write_damaged_transcript(&sandbox);
    let location = format!("{}:2", path.file_name().unwrap().display());
    let status = sandbox.run(&["status"]).assert_success();
    assert_eq!(status.parse_rows()[0]["damage"], json!([{"path": path, "first_line": 2, "lines": 1}]));
    assert_eq!(status.stderr, "");
    sandbox.run(&["status", "--format", "human"]).assert_stdout_contains(&location);
    for args in [["turns", ".claude"], ["turns", "--no-store"]].repeat(2) {
        let warnings = list_damage_warnings(&sandbox, &args);
        assert!(matches!(&warnings[..], [warning] if warning.ends_with(&location)), "{warnings:?}");
    }
}

#[test]
fn unfinished_last_line_is_damage_only_after_writing_has_stopped() {
    let sandbox = Sandbox::new();
    let path = sandbox.create_session("shop", "2026-09-01").append_user("use tabs").path;
    append_text(&path, DAMAGED_LINE.trim_end());
    for args in [&["turns"][..], &["calls"], &["turns", ".claude"]] {
        assert_eq!(list_damage_warnings(&sandbox, args), [""; 0], "{args:?}");
    }
    backdate_file(&path, 1);
    assert_eq!(list_damage_warnings(&sandbox, &["turns"]).len(), 1);

    append_text(&write_damaged_transcript(&sandbox), DAMAGED_LINE.trim_end());
    sandbox.run(&["turns"]).assert_stderr_contains("1 damaged line in 1 file");
}

#[test]
fn quiet_prints_nothing_on_a_routine_run() {
    for config in ["", "keep = true"] {
        let sandbox = Sandbox::new();
        sandbox.write("memglean/config.toml", config);
        let path = write_damaged_transcript(&sandbox);
        backdate_file(&path, 28);
        sandbox.write(path.with_file_name("notes.jsonl"), "plain text\n");
        let commands = [
            &["propose"][..],
            &["report", "-o", "f.html"],
            &["turns"],
            &["audit"],
            &["rules"],
            &["guard", "list"],
        ];
        for args in commands.repeat(2) {
            assert_eq!(sandbox.run(&[args, &["--quiet"]].concat()).assert_success().stderr, "", "{args:?}");
        }
        let stderr = sandbox.run(&["propose"]).assert_stderr_contains("notes.jsonl").stderr;
        let suggests_retention =
            stderr.lines().any(|line| line.contains("will be lost") && line.contains("--keep on"));
        assert_eq!(suggests_retention, config.is_empty(), "{stderr}");
    }
}

#[test]
fn quiet_prints_failures_with_their_hints_and_no_footer() {
    let sandbox = Sandbox::new();
    write_damaged_transcript(&sandbox);
    sandbox
        .run(&["turns", "-q", ".claude", "missing.jsonl"])
        .assert_exit_code(1)
        .assert_stderr_contains("missing.jsonl");
    sandbox
        .run(&["turns", "-q", "--exclude", "shpo"])
        .assert_stderr_contains("shpo")
        .assert_stderr_contains("hint:");
    sandbox.run(&["add", "Always sign every release tag", "--project", "shop"]).assert_success();
    for (command, footer) in [("rules", "Counts are"), ("status", "Details:")] {
        sandbox.run(&[command, "--format", "human"]).assert_stdout_contains(footer);
        let stdout = sandbox.run(&[command, "--format", "human", "-q"]).assert_success().stdout;
        assert!(!stdout.is_empty() && !stdout.contains(footer), "{stdout}");
    }
}

#[test]
fn status_fits_a_screen_and_counts_the_projects_with_problems() {
    let sandbox = Sandbox::new();
    for index in 0..30 {
        sandbox.create_session(&format!("app{index}"), "2026-09-01").append_user("hello there");
        backdate_file(&write_damaged_transcript(&sandbox), 28);
    }
    sandbox.write(sandbox.memory_dir("app7").join("tabs.md"), "Use tabs.\n");
    sandbox.write("src/app8/.claude/settings.json", r#"{"autoMemoryEnabled":false}"#);
    let run_status =
        |flags: &[&str]| sandbox.run(&[&["status", "--format", "human"], flags].concat()).assert_success();
    let stdout = run_status(&[])
        .assert_stdout_contains("31 projects, with 1 memory file. 2 need attention: `memglean audit`")
        .assert_stdout_contains("(1 with auto memory off, 1 with no index)")
        .assert_stdout_contains("30 in 30 files")
        .assert_stdout_contains("memglean status --project app7")
        .stdout;
    assert!(
        stdout.lines().map(|line| line.chars().count().div_ceil(80).max(1)).sum::<usize>() < 24,
        "{stdout}"
    );
    assert!(
        !run_status(&["--project", "app7"]).assert_stdout_contains("none for 1 file").stdout.contains("app8")
    );
    assert_eq!(run_status(&["--all"]).stdout.matches("  Memory  ").count(), 31);
    assert_eq!(sandbox.run_json(&["status"])[0]["projects"].as_array().unwrap().len(), 31);
}
