//! How `forget` and `promote` select memories: by several names, a partial name or piped findings.

use super::*;

fn create_sandbox_with_four_memories() -> Sandbox {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/CLAUDE.md", "- Indent with tabs, not spaces\n");
    write_memory(&sandbox, "skip-slow-tests", "Skip the slow tests for now");
    write_memory(&sandbox, "indent-tabs", "Indent with tabs, not spaces");
    write_memory(&sandbox, "no-force-push", "Never force-push to a shared branch");
    write_memory(&sandbox, "small-tests", "測試檔案盡量小一點");
    sandbox
}

#[test]
fn multiple_names_form_one_undoable_change() {
    let sandbox = create_sandbox_with_four_memories();
    let before = sandbox.snapshot_user_files();
    sandbox
        .run(&["forget", "indent-tabs", "SLOW", "檔案", "ｔａｂｓ"])
        .assert_success()
        .assert_stderr_contains("the 3 memories");
    assert_eq!(list_file_names(&sandbox.memory_dir("shop")), ["MEMORY.md", "no-force-push.md"]);
    assert_eq!(read_text(sandbox.shop_memory_path("MEMORY.md")).lines().count(), 1);
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);

    sandbox.run(&["promote", "small", "force", "--text", "One rule"]).assert_exit_code(2);
    sandbox.run(&["promote", "small", "force"]).assert_success();
    assert_eq!(
        read_text(sandbox.create_project("shop").join("CLAUDE.md")),
        "- Indent with tabs, not spaces\n- 測試檔案盡量小一點\n- Never force-push to a shared branch\n"
    );
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn ambiguous_or_unknown_name_changes_no_files() {
    let sandbox = create_sandbox_with_four_memories();
    let before = sandbox.snapshot_user_files();
    for command in ["forget", "promote"] {
        let run = sandbox
            .run(&[command, "indent-tabs", "tests"])
            .assert_exit_code(1)
            .assert_stderr_contains("2 memories match 'tests'");
        run.assert_stderr_contains("skip-slow-tests.md  Skip the slow")
            .assert_stderr_contains("small-tests.md  測試");
        for unknown in ["nowhere", "fo", "force-push.md"] {
            sandbox
                .run(&[command, "indent-tabs", unknown])
                .assert_exit_code(1)
                .assert_stderr_contains("no memory is called");
        }
        sandbox.run(&[command, "indent-tabs", "-"]).assert_exit_code(2);
    }
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn repeated_forget_does_not_remove_another_memory() {
    let sandbox = create_shop_sandbox();
    write_memory(&sandbox, "lint", "Lint before a commit");
    let longer = write_memory(&sandbox, "lint-in-ci", "The pipeline lints the docs");
    sandbox.run(&["forget", "lint"]).assert_success();
    sandbox
        .run(&["forget", "lint"])
        .assert_exit_code(1)
        .assert_stderr_contains("removed earlier")
        .assert_stderr_contains("lint-in-ci.md");
    assert!(longer.exists());
}

#[test]
fn piped_finding_applies_only_its_suggested_action() {
    let sandbox = create_sandbox_with_four_memories();
    sandbox.write(sandbox.shop_memory_path("loose.md"), "The staging server restarts at night.\n");
    let (before, audit) = (sandbox.snapshot_user_files(), sandbox.run(&["audit"]));
    let trim = |row: &Value| json!({"kind": row["kind"], "path": row["path"]});
    let trimmed = Value::from_iter(audit.parse_rows().iter().map(trim));
    for input in [audit.stdout.clone(), format!("\u{feff}{trimmed:#}")] {
        sandbox
            .run_with_stdin(&input, &["forget", "-"])
            .assert_success()
            .assert_stderr_contains("Passed over");
        let left = ["MEMORY.md", "loose.md", "no-force-push.md", "skip-slow-tests.md", "small-tests.md"];
        assert_eq!(list_file_names(&sandbox.memory_dir("shop")), left);
        sandbox
            .run_with_stdin(&input, &["forget", "-"])
            .assert_success()
            .assert_stderr_contains("Nothing to forget");
        sandbox.run(&["undo"]).assert_success();
        assert_eq!(sandbox.snapshot_user_files(), before);
    }
    sandbox
        .run_with_stdin(&audit.stdout, &["forget", "-", "--project", "blog"])
        .assert_success()
        .assert_stderr_contains("Nothing to forget");
    sandbox.run_with_stdin(&audit.stdout, &["promote", "-"]).assert_success();
    assert_eq!(list_file_names(&sandbox.memory_dir("shop")).len(), 5);
    assert!(read_text(sandbox.create_project("shop").join("CLAUDE.md")).ends_with("a shared branch\n"));
    assert_eq!(list_findings(&sandbox, "in-claude-md")[0]["action"], "forget");
}

#[test]
fn forget_stdin_accepts_names_and_rejects_other_rows() {
    let sandbox = create_sandbox_with_four_memories();
    let (before, outside) = (sandbox.snapshot_user_files(), sandbox.create_project("shop").join("CLAUDE.md"));
    let outside_row = to_json_lines(&[json!({"action": "forget", "path": outside})]);
    sandbox
        .run_with_stdin(outside_row, &["forget", "-"])
        .assert_exit_code(1)
        .assert_stderr_contains("not among the memories");
    let proposal = json!({"name": "indent-tabs", "description": "Indent with tabs"});
    sandbox
        .run_with_stdin(to_json_lines(&[proposal]), &["forget", "-"])
        .assert_exit_code(1)
        .assert_stderr_contains("row 1 is not a finding");
    sandbox
        .run_with_stdin("\"small-tests\"\n{\"kind\":", &["forget", "-"])
        .assert_exit_code(1)
        .assert_stderr_contains("line 2");
    sandbox.run_with_stdin("", &["forget", "-"]).assert_success().assert_stderr_contains("Nothing to forget");
    assert_eq!(sandbox.snapshot_user_files(), before);
    sandbox
        .run_with_stdin("small-tests \r\n\r\nindent-tabs\r\n", &["forget", "-"])
        .assert_success()
        .assert_stderr_contains("2 memories");
}

#[test]
fn piped_findings_resolve_to_their_config_directory() {
    let sandbox = create_sandbox_with_four_memories();
    fs::rename(sandbox.home.join(".claude"), sandbox.home.join("other")).unwrap();
    let audit = sandbox.run(&["audit", "other"]).stdout;
    let removed = "Removed ~/other/".replace('/', std::path::MAIN_SEPARATOR_STR);
    sandbox
        .run_with_stdin(audit, &["forget", "-"])
        .assert_success()
        .assert_stderr_contains(&removed)
        .assert_stderr_contains("indent-tabs.md");
}

#[test]
fn fix_percent_encodes_invisible_characters_in_link() {
    let sandbox = create_shop_sandbox();
    sandbox.write(
        sandbox.shop_memory_path("筆記\u{200f}\u{3000}a.md"),
        "The staging server restarts at night.\n",
    );
    sandbox.run(&["audit", "--fix"]).assert_success().assert_stderr_contains("1 file indexed");
    assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("(筆記%E2%80%8F%E3%80%80a.md)"));
}

#[test]
fn forget_removes_entry_from_sub_index() {
    let sandbox = create_shop_sandbox();
    let list = write_memory(
        &sandbox,
        "list",
        "Team habits\n\n- [Tags](team/tags.md)\n- Ask Mina about [tags](team/tags.md)",
    );
    sandbox.write(sandbox.shop_memory_path("team/tags.md"), "Sign tags.\n");
    let before = sandbox.snapshot_user_files();
    sandbox.run(&["forget", "tags"]).assert_success();
    assert!(read_text(list).ends_with("Team habits\n\n- Ask Mina about [tags](team/tags.md)\n"));
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}
