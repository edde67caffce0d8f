//! The text that a writing command must preserve, and the cases in which it must fail.

use std::fs;

use crate::support::writing::read_text;
use crate::support::{Sandbox, extract_column};

const NEW_RULE: &str = "Always use pnpm, not npm";
const OLD_RULE: &str = "Always use npm, not pnpm";

fn format_memory(description: &str, body: &str) -> String {
    format!("---\nname: tools\ndescription: {description}\n---\n\n{body}")
}

/// A sandbox with the project `shop`, whose only memory is `tools.md` with the content `text`.
fn create_sandbox_with_memory(text: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("Good morning");
    sandbox.write(sandbox.shop_memory_path("tools.md"), text);
    sandbox.write(sandbox.shop_memory_path("MEMORY.md"), "- [Tools](tools.md)\n");
    sandbox
}

#[test]
fn replace_removes_only_superseded_lines_from_multi_rule_memory() {
    for (above, old, below) in [
        ("- Sign tags\n- Squash merges\n", "- Always use npm, not pnpm\n", "- Deploy on Mondays\n"),
        ("- Sign tags\r\n", "- Always use npm,\r\n  not pnpm\r\n  - **Why:** habit\r\n", ""),
        ("- Tooling\n  - Sign tags\n", "  - Always use npm, not pnpm\n", "- Squash merges\n"),
        ("", "Always use npm, not pnpm.\n", "\n**Why:** habit.\n\n- Sign tags\n"),
        ("Keep builds quick.\n\n**How to apply:**\n", "- Always use npm, not pnpm\n", "- Cache layers\n"),
        ("", "Always use npm, not pnpm.\n", "\n## Release\n\n```\nmake ship\n```\n\n## Undo\n"),
    ] {
        let sandbox = create_sandbox_with_memory(format_memory("Team habits", &[above, old, below].concat()));
        let before = sandbox.snapshot_user_files();
        let rows = sandbox
            .apply_rows(&[sandbox.build_rule_row(NEW_RULE)], &["--replace"])
            .assert_success()
            .parse_rows();
        assert_eq!(
            read_text(sandbox.shop_memory_path("tools.md")),
            format_memory("Team habits", &[above, below].concat())
        );
        assert_eq!(rows[0]["replaced"].as_array().unwrap().len(), 1);
        assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("(tools.md)"));
        sandbox.run(&["undo"]).assert_success();
        assert_eq!(sandbox.snapshot_user_files(), before);
    }
}

#[test]
fn replace_keeps_and_reports_rule_that_shares_lines() {
    for (description, body) in [
        ("Team habits", "- Always use npm, not pnpm. Sign tags.\n"),
        ("Team habits", "- Always use npm, not pnpm\n  - Sign tags\n"),
        (OLD_RULE, "- Sign tags\n- Squash merges\n"),
    ] {
        let sandbox = create_sandbox_with_memory(format_memory(description, body));
        sandbox
            .apply_rows(&[sandbox.build_rule_row(NEW_RULE)], &["--replace"])
            .assert_success()
            .assert_stderr_contains("edit these yourself");
        assert_eq!(read_text(sandbox.shop_memory_path("tools.md")), format_memory(description, body));
    }
}

#[test]
fn replace_removes_single_rule_memory_file() {
    for body in [
        "# Installs\n\nAlways use npm, not pnpm.\n\n**Why:** habit.\n\n**How to apply:**\n- run npm\n",
        "The team installs everything with npm.\n\nRelated: [[ci]]\n",
    ] {
        let sandbox = create_sandbox_with_memory(format_memory(OLD_RULE, body));
        sandbox.apply_rows(&[sandbox.build_rule_row(NEW_RULE)], &["--replace"]).assert_success();
        assert!(!sandbox.shop_memory_path("tools.md").exists(), "{body}");
    }
}

#[test]
fn undo_keeps_heading_or_item_with_later_children() {
    for (added_line, left) in [("- Deploy on Mondays\n", ""), ("  - with the team's key\n", "- Sign tags\n")]
    {
        let sandbox = Sandbox::new();
        let file = sandbox.write("src/shop/CLAUDE.md", "## Never\n- push to main\n");
        sandbox.apply_rows(&[sandbox.build_rule_row("Sign tags")], &["--to", "project"]).assert_success();
        sandbox.write(&file, read_text(&file) + added_line);
        sandbox.run(&["undo"]).assert_success().assert_stderr_contains("others stand under it");
        assert_eq!(
            read_text(file),
            format!("## Never\n- push to main\n\n## Standing rules\n\n{left}{added_line}")
        );
    }
}

#[test]
fn undo_fails_while_directory_is_missing() {
    let sandbox = create_sandbox_with_memory("Squash merges.\n");
    let (before, dir, renamed_directory) =
        (sandbox.snapshot_user_files(), sandbox.memory_dir("shop"), sandbox.home.join("away"));
    sandbox.apply_rows(&[sandbox.build_rule_row("Sign tags")], &[]).assert_success();
    fs::rename(&dir, &renamed_directory).unwrap();
    sandbox.run(&["undo", "--keep-edited"]).assert_exit_code(1).assert_stderr_contains("is not there");
    fs::create_dir(&dir).unwrap();
    sandbox.run(&["undo"]).assert_exit_code(1).assert_stderr_contains("is empty");
    fs::remove_dir(&dir).unwrap();
    fs::rename(&renamed_directory, &dir).unwrap();
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[cfg(unix)]
#[test]
fn dangling_symlink_is_neither_created_nor_removed() {
    use std::os::unix::fs::symlink;
    let sandbox = create_sandbox_with_memory("Squash merges.\n");
    let (drive, dir) = (sandbox.home.join("drive"), sandbox.memory_dir("shop"));
    fs::remove_file(dir.join("tools.md")).unwrap();
    symlink(drive.join("tools.md"), dir.join("tools.md")).unwrap();
    sandbox.run(&["audit", "--fix"]).assert_stderr_contains("Nothing that --fix can repair");

    fs::remove_dir_all(&dir).unwrap();
    symlink(drive.join("memory"), dir).unwrap();
    symlink(drive.join("CLAUDE.md"), sandbox.create_project("shop").join("CLAUDE.md")).unwrap();
    for destination in ["memory", "project"] {
        sandbox
            .apply_rows(&[sandbox.build_rule_row("Sign tags")], &["--to", destination])
            .assert_exit_code(1)
            .assert_stderr_contains("which is not there");
    }
    assert!(!drive.exists());
}

#[test]
fn write_refuses_generated_file_and_symlink_checked_out_as_text() {
    for (text, cause) in
        [("<!-- Generated by rulegen -->\n- a\n", "generated"), ("AGENTS.md", "symbolic link")]
    {
        let sandbox = create_sandbox_with_memory("Squash merges.\n");
        sandbox.write("src/shop/CLAUDE.md", text);
        let before = sandbox.snapshot_user_files();
        sandbox
            .run(&["promote", "tools"])
            .assert_exit_code(1)
            .assert_stderr_contains(cause)
            .assert_stderr_contains("--to local");
        sandbox
            .apply_rows(&[sandbox.build_rule_row("Sign tags")], &["--to", "project"])
            .assert_exit_code(1)
            .assert_stderr_contains(cause);
        assert_eq!(sandbox.snapshot_user_files(), before);
        sandbox.run(&["promote", "tools", "--to", "local"]).assert_success();
    }
}

#[test]
fn file_with_conflict_markers_is_reported_and_not_edited() {
    let sandbox = create_sandbox_with_memory("Squash merges.\n");
    sandbox.apply_rows(&[sandbox.build_rule_row("Indent with tabs")], &[]).assert_success();
    let index = sandbox.shop_memory_path("MEMORY.md");
    sandbox.write(&index, format!("<<<<<<< HEAD\n- ours\n=======\n{}>>>>>>> theirs\n", read_text(&index)));
    sandbox.write(sandbox.shop_memory_path("loose.md"), "Wrap long lines.\n");
    let before = sandbox.snapshot_user_files();
    sandbox
        .apply_rows(&[sandbox.build_rule_row("Sign tags")], &[])
        .assert_exit_code(1)
        .assert_stderr_contains("merge conflict at line 1");
    for command in [&["forget", "tools"][..], &["undo"], &["audit", "--fix"]] {
        sandbox.run(command).assert_stderr_contains("merge conflict");
    }
    assert_eq!(sandbox.snapshot_user_files(), before);
    assert!(extract_column(&sandbox.run(&["audit"]).parse_rows(), "kind").contains(&"unmerged"));
}

#[test]
fn conflict_copy_is_reported_and_not_indexed() {
    let text = format_memory("Squash merges", "Squash merges.\n");
    let sandbox = create_sandbox_with_memory(&text);
    for copy in [
        "MEMORY.sync-conflict-20260102-101500-K3J.md",
        "MEMORY (Mei 的衝突複本).md",
        "MEMORY 2.md",
        "MEMORY-LAPTOP.md",
    ] {
        sandbox.write(sandbox.shop_memory_path(copy), "- [Tools](tools.md)\n- only here\n");
    }
    sandbox.write(sandbox.shop_memory_path("tools (1).md"), &text);
    sandbox.write(sandbox.shop_memory_path("tools 2.md"), "Sign tags.\n");
    sandbox.write(sandbox.shop_memory_path("tools_conflict.md"), "Wrap long lines.\n");
    assert_eq!(
        extract_column(
            &sandbox.run(&["audit", "--fix"]).assert_stderr_contains("2 files indexed").parse_rows(),
            "kind"
        ),
        ["unmerged"; 5]
    );
}

#[test]
fn quoting_frontmatter_preserves_other_bytes() {
    let header = |name: &[u8], description: &[u8]| {
        [b"---\nname: ", name, b"\ndescription: ", description, b"\n---\n"].concat()
    };
    let (sandbox, garbled) =
        (create_sandbox_with_memory(header(b"caf\xe9", b"Tags: sign")), header(b"b", b"Caf\xe9: open"));
    let other = sandbox.write(sandbox.shop_memory_path("b.md"), &garbled);
    sandbox.run(&["audit", "--fix"]).assert_stderr_contains("line 3 is not UTF-8");
    assert_eq!(
        fs::read(sandbox.shop_memory_path("tools.md")).unwrap(),
        header(b"caf\xe9", b"\"Tags: sign\"")
    );
    assert_eq!(fs::read(other).unwrap(), garbled);
}

#[test]
fn read_only_file_fails_undo_and_forget() {
    for (file, command) in [("MEMORY.md", &["undo"][..]), ("tools.md", &["forget", "tools"])] {
        let sandbox = create_sandbox_with_memory("Squash merges.\n");
        sandbox.apply_rows(&[sandbox.build_rule_row("Sign tags")], &[]).assert_success();
        let mut permissions = fs::metadata(sandbox.shop_memory_path(file)).unwrap().permissions();
        permissions.set_readonly(true);
        fs::set_permissions(sandbox.shop_memory_path(file), permissions).unwrap();
        let before = sandbox.snapshot_user_files();
        sandbox.run(command).assert_exit_code(1).assert_stderr_contains("is read-only");
        assert_eq!(sandbox.snapshot_user_files(), before);
    }
}

#[test]
fn undo_leaves_no_index_entry_for_reused_file_name() {
    let sandbox = create_sandbox_with_memory("Squash merges.\n");
    sandbox.run(&["promote", "tools"]).assert_success();
    let successor = sandbox.write(sandbox.shop_memory_path("tools.md"), "Wrap long lines.\n");
    let before = sandbox.snapshot_user_files();
    sandbox
        .run(&["undo", "--keep-edited"])
        .assert_exit_code(1)
        .assert_stderr_contains("belongs to another memory");
    assert_eq!(sandbox.snapshot_user_files(), before);
    fs::remove_file(successor).unwrap();
    sandbox.run(&["undo"]).assert_success();

    sandbox.apply_rows(&[sandbox.build_rule_row("Sign tags")], &[]).assert_success();
    sandbox.write(
        sandbox.shop_memory_path("feedback_sign_tags.md"),
        format_memory("Wrap long lines", "At 100.\n"),
    );
    sandbox.run(&["undo", "--keep-edited"]).assert_success();
    assert_eq!(read_text(sandbox.shop_memory_path("MEMORY.md")), "- [Tools](tools.md)\n");
}

#[cfg(unix)]
#[test]
fn failed_report_write_preserves_old_report() {
    use crate::support::{BINARY, CommandOutput};
    let sandbox = create_sandbox_with_memory("Squash merges.\n");
    sandbox.write("report.html", "the old report");
    let before = sandbox.snapshot_user_files();
    let mut limited = std::process::Command::new("/bin/sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$0\" report -o report.html", BINARY]);
    CommandOutput::from_command(
        limited.env_clear().envs(sandbox.list_environment_variables()).current_dir(&sandbox.home),
    )
    .assert_exit_code(1)
    .assert_stderr_contains("cannot write");
    assert_eq!(sandbox.snapshot_user_files(), before);
}
