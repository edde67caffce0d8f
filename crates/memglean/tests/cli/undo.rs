//! `log`, `undo` and the ledger.

use std::fs;

use serde_json::json;

use crate::support::writing::read_text;
use crate::support::{Sandbox, extract_column};

#[test]
fn log_and_undo_create_no_ledger() {
    let sandbox = Sandbox::new();
    sandbox.run(&["log"]).assert_success().assert_stderr_contains("No changes yet");
    sandbox.run(&["undo"]).assert_success().assert_stderr_contains("Nothing to undo");
    assert_eq!(fs::read_dir(&sandbox.home).unwrap().count(), 0);
}

#[test]
fn each_undo_reverts_one_command() {
    let sandbox = Sandbox::new();
    sandbox
        .create_session("shop", "2026-11-02")
        .append_user("From now on, always indent with tabs, never with spaces.");
    let (proposals, empty) = (sandbox.run_json(&["propose"]), sandbox.snapshot_user_files());
    sandbox.apply_rows(&proposals, &[]).assert_success();
    let after_first = sandbox.snapshot_user_files();
    sandbox
        .apply_rows(&[sandbox.build_rule_row("Sign tags"), sandbox.build_rule_row("Squash merges")], &[])
        .assert_success();

    sandbox.run(&["undo", "--dry-run"]).assert_success().assert_stdout_contains("-- [Sign tags]");
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), after_first);
    sandbox.run(&["undo"]).assert_success();
    sandbox.run(&["undo"]).assert_success().assert_stderr_contains("Nothing to undo");
    assert_eq!((sandbox.snapshot_user_files(), sandbox.run_json(&["propose"])), (empty, proposals));

    let log = sandbox.run_json(&["log"]);
    assert_eq!(extract_column(&log, "command"), ["undo", "undo", "apply", "apply"]);
    assert_eq!(
        [&log[0]["undoes"], &log[0]["undone"], &log[3]["undone"]],
        [&json!([1]), &json!(false), &json!(true)]
    );
    sandbox
        .run(&["log", "--format", "human"])
        .assert_stdout_contains("apply (undone)\n  2 accepted\n")
        .assert_stdout_contains("created  ~");
    assert_eq!(sandbox.run_json(&["log", "-n", "1"]).len(), 1);
}

#[test]
fn edited_file_blocks_undo_without_keep_edited() {
    let sandbox = Sandbox::new();
    sandbox
        .apply_rows(&[sandbox.build_rule_row("Sign tags"), sandbox.build_rule_row("Squash merges")], &[])
        .assert_success();
    let edited = sandbox.write(sandbox.shop_memory_path("feedback_sign_tags.md"), "Reworded by Claude.\n");
    let index = sandbox.shop_memory_path("MEMORY.md");
    sandbox.write(&index, read_text(&index) + "- added by Claude\n");
    let before = sandbox.snapshot_user_files();

    sandbox
        .run(&["undo"])
        .assert_exit_code(1)
        .assert_stderr_contains("feedback_sign_tags.md was edited since")
        .assert_stderr_contains("--keep-edited");
    assert_eq!(sandbox.snapshot_user_files(), before);
    sandbox.run(&["undo", "--keep-edited"]).assert_success();
    assert_eq!(read_text(edited), "Reworded by Claude.\n");
    assert_eq!(read_text(index), "- [Sign tags](feedback_sign_tags.md)\n- added by Claude\n");
}

#[test]
fn undo_handles_deleted_directory_and_modified_line() {
    let sandbox = Sandbox::new();
    sandbox.apply_rows(&[sandbox.build_rule_row("Sign tags")], &[]).assert_success();
    sandbox.apply_rows(&[sandbox.build_rule_row("Squash merges")], &["--to", "project"]).assert_success();
    let instructions = sandbox.write("src/shop/CLAUDE.md", "- Squash merges, mostly\n");
    fs::remove_dir_all(sandbox.memory_dir("shop")).unwrap();

    sandbox.run(&["undo"]).assert_success().assert_stderr_contains("no longer has this line");
    sandbox.run(&["undo"]).assert_exit_code(1).assert_stderr_contains("--allow-missing");
    sandbox.run(&["undo", "--allow-missing"]).assert_success();
    assert_eq!(read_text(instructions), "- Squash merges, mostly\n");
    assert!(!sandbox.memory_dir("shop").exists());
}

#[test]
fn unusable_ledger_fails_commands_and_is_unmodified() {
    let sandbox = Sandbox::new();
    sandbox.apply_rows(&[sandbox.build_rule_row("Sign tags")], &[]).assert_success();
    let path = sandbox.home.join("memglean/ledger.db");
    let (before, mut newer) = (sandbox.snapshot_user_files(), fs::read(&path).unwrap());
    // The last byte of SQLite's user version.
    newer[63] = 99;
    for (bytes, expected_message) in [(newer, "newer version"), (b"scribbled over".repeat(99), "is damaged")]
    {
        fs::write(&path, &bytes).unwrap();
        for command in [&["apply", "-"][..], &["reject", "-"], &["log"], &["undo"], &["propose"]] {
            sandbox
                .run_with_stdin(sandbox.build_rule_row("Squash merges").to_string(), command)
                .assert_exit_code(1)
                .assert_stderr_contains(expected_message)
                .assert_stderr_contains("ledger.db");
        }
        assert_eq!((fs::read(&path).unwrap(), &sandbox.snapshot_user_files()), (bytes, &before));
    }
}

fn open_ledger(sandbox: &Sandbox) -> rusqlite::Connection {
    rusqlite::Connection::open(sandbox.home.join("memglean/ledger.db")).unwrap()
}

/// Writes the memory `name` with `body`, and returns its path.
fn write_memory(sandbox: &Sandbox, name: &str, body: &str) -> std::path::PathBuf {
    let content = format!("---\nname: {name}\ndescription: Notes on {name}\ntype: project\n---\n{body}\n");
    sandbox.write(sandbox.shop_memory_path(&format!("{name}.md")), content)
}

#[test]
fn damaged_undo_data_is_refused() {
    // The next change splits a large file into chunks.
    for (line_count, table, column) in [(1, "edits", "before_bytes"), (500, "pieces", "bytes")] {
        let sandbox = Sandbox::new();
        sandbox.create_session("shop", "2026-11-02").append_user("Fix the export");
        let path = write_memory(&sandbox, "ports", &"The staging port is 4417.\n".repeat(line_count));
        sandbox.run(&["forget", "ports"]).assert_success();
        sandbox.apply_rows(&[sandbox.build_rule_row("Sign tags")], &[]).assert_success();
        sandbox.run(&["undo"]).assert_success();
        let corrupt =
            format!("UPDATE {table} SET {column} = CAST(replace({column}, '4417', '4418') AS BLOB)");
        open_ledger(&sandbox).execute(&corrupt, []).unwrap();
        sandbox.run(&["undo"]).assert_exit_code(1).assert_stderr_contains("ports.md is damaged");
        assert!(!path.exists());
    }
}

#[test]
fn a_large_move_evicts_no_removed_text() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("Fix the export");
    let path = write_memory(&sandbox, "ports", "The staging port is 4417.");
    for index in 0..6 {
        sandbox
            .write(sandbox.shop_memory_path(&format!("dump{index}.txt")), index.to_string().repeat(3 << 20));
    }
    let (expected_content, destination) = (read_text(&path), sandbox.create_project("store"));
    sandbox.run(&["forget", "ports"]).assert_success();
    sandbox.run(&["move", "src/shop", "src/store"]).assert_success();
    for index in 0..12 {
        let row = json!({"description": format!("Check port {index}"), "project": destination});
        sandbox.apply_rows(&[row], &["--force"]).assert_success();
    }
    let stored_size = "SELECT sum(length(bytes)) FROM pieces";
    assert!(
        open_ledger(&sandbox).query_row(stored_size, [], |row| row.get::<_, i64>(0)).unwrap() <= 16 << 20
    );
    for _ in 0..14 {
        sandbox.run(&["undo"]).assert_success();
    }
    assert_eq!(read_text(path), expected_content);
    assert!(
        (0..6).all(|index| read_text(sandbox.shop_memory_path(&format!("dump{index}.txt"))).len() == 3 << 20)
    );
}
