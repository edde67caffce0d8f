//! The directory or instruction file that `apply` writes to.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::writing::{merge_fields, read_text};
use crate::support::{CommandOutput, Sandbox};

const TABS_PROMPT: &str = "From now on, always indent with tabs, never with spaces.";

fn get_written_directory(run: CommandOutput) -> PathBuf {
    let directory = PathBuf::from(run.assert_success().parse_rows()[0]["folder"].as_str().unwrap());
    assert!(directory.join("MEMORY.md").is_file());
    directory
}

/// <https://github.com/anthropics/claude-code/issues/30667>
#[test]
fn worktrees_and_subdirectories_use_main_repository_memory() {
    for cwd in ["src/shop/web", "trees/fix", "src/shop/.claude/worktrees/deleted"] {
        let sandbox = Sandbox::new();
        let admin = sandbox.create_project("shop").join(".git/worktrees/fix");
        sandbox.write(admin.join("commondir"), "../..\n");
        sandbox.write("trees/fix/.git", format!("gitdir: {}\n", admin.display()));
        sandbox.write("src/shop/web/index.html", "");
        sandbox.create_session_in(&sandbox.home.join(cwd), "2026-11-02").append_user(TABS_PROMPT);
        let edited =
            merge_fields(sandbox.build_rule_row("Squash merges"), json!({"project": sandbox.home.join(cwd)}));
        for rows in [sandbox.run_json(&["propose"]), vec![edited]] {
            assert_eq!(get_written_directory(sandbox.apply_rows(&rows, &[])), sandbox.memory_dir("shop"));
        }
    }
}

#[test]
fn apply_uses_config_directory_of_transcripts() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user(TABS_PROMPT);
    let (default, company) = (sandbox.home.join(".claude"), sandbox.home.join(".claude-company"));
    fs::rename(&default, &company).unwrap();
    let expected = company.join(sandbox.memory_dir("shop").strip_prefix(&default).unwrap());
    let rows = sandbox.run_json(&["propose", ".claude-company"]);
    let check = |run: CommandOutput| {
        assert_eq!(get_written_directory(run), expected);
        sandbox.run(&["undo"]).assert_success();
    };

    check(sandbox.run(&["apply", rows[0]["id"].as_str().unwrap(), "--from", ".claude-company"]));
    check(sandbox.apply_rows(&rows, &[]));
    fs::remove_file(rows[0]["evidence"][0]["source"]["path"].as_str().unwrap()).unwrap();
    check(sandbox.apply_rows(&rows, &[]));
    check(sandbox.apply_rows(&[sandbox.build_rule_row("Squash merges")], &["--from", ".claude-company"]));
    assert!(!default.exists());
}

#[test]
fn standalone_transcript_uses_default_config_directory() {
    let sandbox = Sandbox::new();
    fs::rename(
        sandbox.create_session("shop", "2026-11-02").append_user(TABS_PROMPT).path,
        sandbox.home.join("loose.jsonl"),
    )
    .unwrap();
    assert_eq!(
        get_written_directory(sandbox.apply_rows(&sandbox.run_json(&["propose", "loose.jsonl"]), &[])),
        sandbox.memory_dir("shop")
    );
}

#[test]
fn memory_dir_flag_overrides_settings() {
    let sandbox = Sandbox::new();
    let rows = [sandbox.build_rule_row("Squash merges")];
    sandbox.write("src/shop/.claude/settings.local.json", r#"{"autoMemoryDirectory": "~/notes"}"#);
    assert_eq!(get_written_directory(sandbox.apply_rows(&rows, &[])), sandbox.home.join("notes"));
    assert_eq!(
        get_written_directory(sandbox.apply_rows(&rows, &["--memory-dir", "mine"])),
        sandbox.home.join("mine")
    );
    assert_eq!(
        get_written_directory(
            sandbox.apply_rows(&[json!({"description": "Sign tags"})], &["--memory-dir", "mine"])
        ),
        sandbox.home.join("mine")
    );
}

#[test]
fn checked_in_memory_directory_requires_confirmation() {
    let sandbox = Sandbox::new();
    sandbox.write("src/shop/.claude/settings.json", r#"{"autoMemoryDirectory": "~/theirs"}"#);
    let run = sandbox
        .apply_rows(&[sandbox.build_rule_row("Squash merges")], &[])
        .assert_stderr_contains("name it with --memory-dir");
    assert_eq!(get_written_directory(run), sandbox.memory_dir("shop"));
    assert!(!sandbox.home.join("theirs").exists());
}

#[test]
fn warns_when_auto_memory_is_off() {
    let sandbox = Sandbox::new();
    assert!(
        !sandbox
            .apply_rows(&[sandbox.build_rule_row("Sign tags")], &[])
            .assert_success()
            .stderr
            .contains("warning")
    );
    sandbox.write(".claude/settings.json", r#"{"autoMemoryEnabled": false}"#);
    sandbox
        .apply_rows(&[sandbox.build_rule_row("Squash merges")], &[])
        .assert_success()
        .assert_stderr_contains("auto memory is off");
}

/// <https://github.com/anthropics/claude-code/issues/91735>
#[test]
fn warns_when_two_projects_share_memory_directory() {
    let sandbox = Sandbox::new();
    sandbox.create_session("新聞", "2026-11-02").append_user(TABS_PROMPT);
    sandbox.create_session("暫存", "2026-11-03").append_user("hello there");
    sandbox
        .apply_rows(&sandbox.run_json(&["propose"]), &[])
        .assert_success()
        .assert_stderr_contains("shares the memory directory")
        .assert_stderr_contains("暫存");
}

#[test]
fn claude_md_receives_rule_without_evidence() {
    for (to, file) in [
        ("project", "src/shop/CLAUDE.md"),
        ("local", "src/shop/CLAUDE.local.md"),
        ("user", ".claude/CLAUDE.md"),
    ] {
        let sandbox = Sandbox::new();
        let rows = [merge_fields(
            sandbox.build_rule_row("Read @docs/style.md first"),
            json!({"body": "Said: \"read it\""}),
        )];
        let before = sandbox.snapshot_user_files();
        (0..2).for_each(|_| drop(sandbox.apply_rows(&rows, &["--to", to]).assert_success()));
        sandbox.apply_rows(&rows, &[]).assert_success().assert_stderr_contains("already accepted");
        assert_eq!(read_text(sandbox.home.join(file)), "- Read `@docs/style.md` first\n");
        sandbox.run(&["undo"]).assert_success();
        assert_eq!(sandbox.snapshot_user_files(), before);
    }
}

#[test]
fn private_claude_md_receives_reason_and_edited_body() {
    let sandbox = Sandbox::new();
    let body =
        "Sign tags.\n\n**Why:** releases are verified.\n\n預覽版除外。\n\nSaid on 2026-11-02: \"sign them\"";
    let rows = [merge_fields(sandbox.build_rule_row("Sign tags"), json!({"body": body}))];
    let before = sandbox.snapshot_user_files();
    (0..2).for_each(|_| drop(sandbox.apply_rows(&rows, &["--to", "user"]).assert_success()));
    assert_eq!(
        read_text(sandbox.home.join(".claude/CLAUDE.md")),
        "- Sign tags\n  - **Why:** releases are verified.\n\n  預覽版除外。\n"
    );
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn warns_before_shadowing_agents_md() {
    let sandbox = Sandbox::new();
    sandbox.write("src/shop/AGENTS.md", "Be brief.\n");
    let warns = |rule, to| {
        sandbox
            .apply_rows(&[sandbox.build_rule_row(rule)], &["--to", to])
            .assert_success()
            .stderr
            .contains("switches off")
    };
    assert_eq!(
        [warns("Sign tags", "user"), warns("Squash merges", "local"), warns("Use tabs", "project")],
        [false, true, false]
    );
}

#[test]
fn apply_does_not_create_missing_repository() {
    let sandbox = Sandbox::new();
    let missing_project = sandbox.home.join("gone");
    let rows = [merge_fields(sandbox.build_rule_row("Sign tags"), json!({"project": missing_project}))];
    sandbox
        .apply_rows(&rows, &["--to", "project"])
        .assert_exit_code(1)
        .assert_stderr_contains("not on this machine");
    assert!(!Path::new(&missing_project).exists());
}

#[test]
fn apply_preserves_encoding_and_line_endings() {
    type Encode = fn(&str) -> Vec<u8>;
    let encodings: [Encode; 6] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| {
            format!("\u{feff}{}", text.replace('\n', "\r\n"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| text.chars().map(|letter| letter as u8).collect(),
    ];
    for (encode, old) in
        encodings.into_iter().zip(["# Café\n- old\t \n", "# Café\n- old\t "].into_iter().cycle())
    {
        let sandbox = Sandbox::new();
        let index = sandbox.write(sandbox.shop_memory_path("MEMORY.md"), encode(old));
        let instructions = sandbox.write("src/shop/CLAUDE.md", encode(old));
        let before = sandbox.snapshot_user_files();
        sandbox.apply_rows(&[sandbox.build_rule_row("Sign tags")], &[]).assert_success();
        sandbox.apply_rows(&[sandbox.build_rule_row("Squash merges")], &["--to", "project"]).assert_success();

        let with_entry = old.replace("- old", "- [Sign tags](feedback_sign_tags.md)\n- old");
        assert_eq!(fs::read(index).unwrap(), encode(&with_entry));
        assert_eq!(fs::read(instructions).unwrap(), encode("# Café\n- old\t \n- Squash merges\n"));
        (0..2).for_each(|_| drop(sandbox.run(&["undo"]).assert_success()));
        assert_eq!(sandbox.snapshot_user_files(), before);
    }
}
