//! Excluded projects are not stored, and a value that excludes nothing is reported.

use std::fs;

use serde_json::json;

use super::{backdate_file, get_store_path, is_text_stored, run_with_and_without_store, write_transcript};
use crate::support::Sandbox;
use crate::support::writing::to_json_lines;

/// Two projects, each with a transcript and an entry in `history.jsonl`.
fn create_history() -> Sandbox {
    let sandbox = Sandbox::new();
    write_transcript(&sandbox, "shop", "Never squash merges");
    write_transcript(&sandbox, "client", "Always deploy to zanzibar first");
    let entries = [("shop", "Always sign release tags"), ("client", "Never push to timbuktu")].map(|(name, text)| {
        json!({"display": text, "project": sandbox.create_project(name), "timestamp": 1_770_000_000_000_u64})
    });
    backdate_file(&sandbox.write(".claude/history.jsonl", to_json_lines(&entries)), 60);
    sandbox
}

#[track_caller]
fn assert_only_shop_is_stored(sandbox: &Sandbox) {
    let is_stored = ["squash", "release tags", "zanzibar", "timbuktu", "/client"]
        .map(|text| is_text_stored(sandbox, text));
    assert_eq!(is_stored, [true, true, false, false, false]);
}

#[test]
fn unmatched_exclusion_is_reported_before_consent_prompt() {
    let sandbox = create_history();
    let judge_args = ["propose", "--judge", "command", "--judge-command", "false"];
    let flag_run = sandbox.run(&[&judge_args[..], &["--exclude", "cleint"]].concat());
    sandbox.write("memglean/config.toml", "exclude = ['~/work/client', 'shop']");
    for (run, value) in [(flag_run, "'cleint'"), (sandbox.run(&judge_args), "'~/work/client'")] {
        let (before_question, _) = run.stderr.split_once("The judge will send").unwrap();
        assert!(before_question.contains(&format!("{value} matches no project")), "{run:?}");
        assert!(!run.stderr.contains("'shop'"), "{run:?}");
    }
}

#[test]
fn exclusion_matches_project_without_turns_in_time_range() {
    let sandbox = create_history();
    sandbox.write(sandbox.memory_dir("blog").join("MEMORY.md"), "");
    let run = sandbox.run(&["turns", "--exclude", "blog", "--exclude", "client", "--since", "2026-04-01"]);
    assert!(!run.assert_success().stderr.contains("matches no project"));
}

#[test]
fn excluded_projects_are_not_stored_and_their_rows_are_erased() {
    for (config, flags) in [
        ("exclude = ['client']", &[][..]),
        ("exclude = ['client']\nkeep = true", &[]),
        ("", &["--exclude", "client"]),
    ] {
        for is_already_stored in [false, true] {
            let sandbox = create_history();
            if is_already_stored {
                sandbox.run(&["propose"]).assert_success().assert_stdout_contains("timbuktu");
            }
            sandbox.write("memglean/config.toml", config);
            let args = [&["propose"], flags].concat();
            run_with_and_without_store(&sandbox, &args);
            assert_only_shop_is_stored(&sandbox);

            let stored_bytes = fs::read(get_store_path(&sandbox)).unwrap();
            run_with_and_without_store(&sandbox, &args);
            assert!(fs::read(get_store_path(&sandbox)).unwrap() == stored_bytes);
            let output = sandbox
                .run(&["propose", "--project", "client"])
                .assert_stdout_contains("zanzibar")
                .assert_stdout_contains("timbuktu");
            if !config.is_empty() {
                output.assert_success();
                assert_only_shop_is_stored(&sandbox);
            }
        }
    }
}

#[test]
fn exclusion_erases_no_kept_turn() {
    let sandbox = Sandbox::new();
    sandbox.write("memglean/config.toml", "keep = true");
    let path = write_transcript(&sandbox, "client", "Always deploy to zanzibar first");
    sandbox.run(&["turns"]).assert_success();
    sandbox.run(&["turns", "--exclude", "client"]).assert_success();
    fs::remove_file(path).unwrap();
    sandbox.write("memglean/config.toml", "keep = true\nexclude = ['client']");
    assert!(sandbox.run_json(&["turns"]).is_empty());
    sandbox.write("memglean/config.toml", "keep = true");
    sandbox.run(&["turns"]).assert_success().assert_stdout_contains("zanzibar");
}
