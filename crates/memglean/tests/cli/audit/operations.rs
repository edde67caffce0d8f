//! `audit --fix`, `forget` and `promote`, and their `undo`.

use std::collections::BTreeMap;

use super::*;

/// The content of every file in the config directory and the projects.
fn snapshot_files(sandbox: &Sandbox) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    let mut pending = vec![sandbox.home.join(".claude"), sandbox.home.join("src")];
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => drop(files.insert(path.clone(), fs::read(path).unwrap())),
        }
    }
    files
}

fn read_memory_file(sandbox: &Sandbox, file: &str) -> String {
    fs::read_to_string(sandbox.memory_dir("shop").join(file)).unwrap()
}

fn create_sandbox_with_three_repairs() -> Sandbox {
    let sandbox = create_shop_sandbox();
    write_memory_file(
        &sandbox,
        "MEMORY.md",
        "# Mine\r\n\r\n- [Gone](gone.md) — x\r\n- [Backups](yaml.md)\r\n",
    );
    write_memory_file(
        &sandbox,
        "yaml.md",
        "---\r\nname: b\r\ndescription: 注意: 先備份\r\n  再刪除\r\ntype: user\r\n---\r\n先備份。",
    );
    write_memory_file(&sandbox, "my notes (1).md", format_memory_file("notes", "Prefer [small] commits"));
    sandbox
}

#[test]
fn audit_and_dry_run_write_no_files() {
    let sandbox = create_sandbox_with_three_repairs();
    let before = snapshot_files(&sandbox);
    sandbox
        .run(&["audit", "--fix", "--dry-run"])
        .assert_exit_code(3)
        .assert_stdout_contains("-- [Gone](gone.md)");
    sandbox
        .run(&["forget", "b", "--dry-run"])
        .assert_success()
        .assert_stdout_contains("-- [Backups](yaml.md)");
    sandbox
        .run(&["promote", "notes", "--dry-run"])
        .assert_success()
        .assert_stdout_contains("+- Prefer [small] commits");
    sandbox.run(&["audit", "--dry-run"]).assert_exit_code(2);
    assert!(!sandbox.home.join("memglean").exists());
    sandbox.run(&["audit"]).assert_exit_code(3).assert_stderr_contains("--fix repairs 3");
    assert_eq!(snapshot_files(&sandbox), before);
    assert!(!sandbox.home.join("memglean/ledger.db").exists());
}

#[test]
fn fix_repairs_files_and_undo_restores_them() {
    let sandbox = create_sandbox_with_three_repairs();
    let before = snapshot_files(&sandbox);
    sandbox
        .run(&["audit", "--fix"])
        .assert_success()
        .assert_stderr_contains("1 file indexed, 1 dead link dropped, 1 header quoted");
    let index = "# Mine\r\n\r\n- [Prefer \\[small\\] commits](my%20notes%20%281%29.md)\r\n- Gone — x\r\n- [Backups](yaml.md)\r\n";
    assert_eq!(read_memory_file(&sandbox, "MEMORY.md"), index);
    assert_eq!(
        read_memory_file(&sandbox, "yaml.md"),
        "---\r\nname: b\r\ndescription: \"注意: 先備份 再刪除\"\r\ntype: user\r\n---\r\n先備份。"
    );
    sandbox.run(&["audit", "--fix"]).assert_success().assert_stderr_contains("Nothing that --fix can repair");
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(snapshot_files(&sandbox), before);
}

#[test]
fn fix_preserves_mtime_and_uses_long_description_as_hook() {
    let sandbox = create_shop_sandbox();
    let description = "Retries: three, with a pause between them that doubles each time";
    let file = write_memory_file(
        &sandbox,
        "a.md",
        format!("---\nname: retry-policy\ndescription: {description}\n---\n"),
    );
    let saved = std::time::UNIX_EPOCH + std::time::Duration::from_hours(400_000);
    fs::File::options().write(true).open(&file).unwrap().set_modified(saved).unwrap();
    sandbox.run(&["audit", "--fix"]).assert_success().assert_stderr_contains("1 header quoted");
    assert_eq!(fs::metadata(file).unwrap().modified().unwrap(), saved);
    assert_eq!(read_memory_file(&sandbox, "MEMORY.md"), format!("- [retry policy](a.md) — {description}\n"));
}

#[test]
fn full_index_blocks_indexing_but_not_other_repairs() {
    let sandbox = create_sandbox_with_three_repairs();
    write_memory_file(&sandbox, "MEMORY.md", "#\n".repeat(200));
    sandbox
        .run(&["audit", "--fix"])
        .assert_exit_code(3)
        .assert_stderr_contains("not repaired")
        .assert_stderr_contains("1 header quoted");
    assert_eq!(read_memory_file(&sandbox, "MEMORY.md"), "#\n".repeat(200));
}

#[test]
fn directory_from_checked_in_settings_requires_consent() {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/.claude/settings.json", r#"{"autoMemoryDirectory":"~/src/letters"}"#);
    sandbox.write("src/letters/draft.md", "Dear all");
    let before = snapshot_files(&sandbox);
    sandbox.run(&["audit", "--fix"]).assert_exit_code(3).assert_stderr_contains("checked-in settings");
    sandbox.run(&["forget", "draft"]).assert_exit_code(1).assert_stderr_contains("checked-in settings");
    assert_eq!(snapshot_files(&sandbox), before);
}

#[test]
fn forget_accepts_name_path_or_title() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "keep", "Prefer small commits");
    let file = save_rule(&sandbox, "no_npm", "不要用 npm");
    let before = snapshot_files(&sandbox);
    for name in ["no-npm", "no_npm.md", "不要用 npm", file.to_str().unwrap()] {
        sandbox.run(&["forget", name]).assert_success().assert_stderr_contains("memglean undo");
        assert_eq!(
            (file.exists(), &*read_memory_file(&sandbox, "MEMORY.md")),
            (false, "- [Prefer small commits](keep.md)\n")
        );
        sandbox.run(&["undo"]).assert_success();
        assert_eq!(snapshot_files(&sandbox), before);
    }
    for outside in ["MEMORY.md", "../../../../src/shop/CLAUDE.md", ""] {
        sandbox.run(&["forget", outside]).assert_exit_code(1).assert_stderr_contains("no memory is called");
    }
}

#[test]
fn forget_keeps_index_line_that_mentions_other_files() {
    let sandbox = create_shop_sandbox();
    write_memory_file(&sandbox, "a.md", "One.");
    write_memory_file(&sandbox, "b.md", "Two.");
    write_memory_file(&sandbox, "MEMORY.md", "- a.md: the first\n- see a.md and b.md\n");
    sandbox
        .run(&["forget", "a"])
        .assert_success()
        .assert_stderr_contains("besides this memory: “- see a.md and b.md”");
    assert_eq!(read_memory_file(&sandbox, "MEMORY.md"), "- see a.md and b.md\n");
}

#[test]
fn unlinking_preserves_text_of_index_line() {
    let index = "- [A](a.md) — small commits\n- Ask Mina first, see [A](a.md)\n- [甲](a.md) — 小步提交。週五不要部署\n\
                 - [A](a.md) — as in [the guide](https://example.com)\n- Back up first (more in a.md)\n";
    let expected_index = "- Ask Mina first, see A\n- 甲 — 小步提交。週五不要部署\n\
                - A — as in [the guide](https://example.com)\n- Back up first (more in a.md)\n";
    let sandbox = create_shop_sandbox();
    write_memory_file(&sandbox, "MEMORY.md", index);
    sandbox.run(&["audit", "--fix"]).assert_success().assert_stderr_contains("4 dead links dropped");
    assert_eq!(read_memory_file(&sandbox, "MEMORY.md"), format!("- A — small commits\n{expected_index}"));

    write_memory_file(&sandbox, "MEMORY.md", index);
    write_memory_file(&sandbox, "a.md", format_memory_file("a", "Prefer small commits"));
    sandbox
        .run(&["forget", "a"])
        .assert_success()
        .assert_stderr_contains("besides this memory: “- Ask Mina first, see A”");
    assert_eq!(read_memory_file(&sandbox, "MEMORY.md"), expected_index);
}

#[cfg(target_os = "linux")]
#[test]
fn fix_corrects_link_case_in_one_run() {
    let sandbox = create_shop_sandbox();
    write_memory_file(
        &sandbox,
        "MEMORY.md",
        "- [*Small*](Commits.md) — easier to review\n- [tags.md](old/tags.md)\n",
    );
    write_memory_file(&sandbox, "commits.md", format_memory_file("commits", "Prefer small commits"));
    write_memory_file(&sandbox, "tags.md", format_memory_file("tags", "Sign tags"));
    assert_contains_text(&run_audit(&sandbox)[0]["message"], "the file is spelled commits.md");
    sandbox
        .run(&["audit", "--fix"])
        .assert_success()
        .assert_stderr_contains("1 file indexed, 1 link corrected, 1 dead link dropped");
    assert_eq!(
        read_memory_file(&sandbox, "MEMORY.md"),
        "- [*Small*](commits.md) — easier to review\n- [Sign tags](tags.md)\n"
    );
}

#[test]
fn forget_refuses_name_shared_by_two_projects() {
    let sandbox = create_shop_sandbox();
    sandbox.create_session("blog", "2025-03-01").append_user("hello there");
    sandbox.write("src/shop/CLAUDE.md", "Sign every tag.\n");
    let ours = save_rule(&sandbox, "a", "Sign every tag");
    let theirs = save_rule_in(&sandbox, &sandbox.memory_dir("blog"), "a", "Prefer small commits");
    assert_contains_text(&get_single_finding(&sandbox, "in-claude-md")["advice"], ours.to_str().unwrap());
    sandbox
        .run(&["forget", "a"])
        .assert_exit_code(1)
        .assert_stderr_contains("2 memories are called 'a'")
        .assert_stderr_contains("--project");
    sandbox.run(&["forget", "a", "--project", "shop"]).assert_success();
    assert_eq!((ours.exists(), theirs.exists()), (false, true));
}

#[test]
fn promote_writes_each_scope_and_undo_reverts() {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/CLAUDE.md", "- Be kind\n");
    let file = save_rule(&sandbox, "a", "Never edit @schema.sql");
    let before = snapshot_files(&sandbox);
    for (scope, target, text) in [
        ("project", "src/shop/CLAUDE.md", "- Be kind\n- Never edit `@schema.sql`\n"),
        ("local", "src/shop/CLAUDE.local.md", "- Never edit `@schema.sql`\n"),
        ("user", ".claude/CLAUDE.md", "- Never edit `@schema.sql`\n"),
    ] {
        sandbox.run(&["promote", "a", "--to", scope]).assert_success();
        assert_eq!(fs::read_to_string(sandbox.home.join(target)).unwrap(), text);
        assert_eq!((file.exists(), &*read_memory_file(&sandbox, "MEMORY.md")), (false, ""));
        sandbox.run(&["undo"]).assert_success();
        assert_eq!(snapshot_files(&sandbox), before);
    }
}

#[test]
fn promote_keeps_reason_and_code_and_drops_wiki_links() {
    let sandbox = create_shop_sandbox();
    let body = "Release with:\n\n```\njust ship\n```\n\n**Why:** it signs the tag (see [[tags]]).\n\n\
                **How to apply:** on main only.\n\nRelated: [[ci]]\n";
    write_memory_file(&sandbox, "a.md", body);
    sandbox.run(&["promote", "a", "--with-reason"]).assert_success();
    assert_eq!(
        fs::read_to_string(sandbox.create_project("shop").join("CLAUDE.md")).unwrap(),
        "- Release with:\n\n  ```\n  just ship\n  ```\n  - **Why:** it signs the tag.\n  - **How to apply:** on main only.\n"
    );
}

#[test]
fn promote_warns_of_agents_md_and_refuses_an_empty_memory() {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/AGENTS.md", "Be kind.\n");
    write_memory_file(&sandbox, "a.md", "\n");
    let before = snapshot_files(&sandbox);
    sandbox.run(&["promote", "a"]).assert_exit_code(1).assert_stderr_contains("--text");
    assert_eq!(snapshot_files(&sandbox), before);
    sandbox
        .run(&["promote", "a", "--text", "Release with `just ship`"])
        .assert_success()
        .assert_stderr_contains("stops loading");

    save_rule(&sandbox, "b", "Never skip hooks");
    fs::remove_dir_all(sandbox.create_project("shop")).unwrap();
    sandbox.run(&["promote", "b"]).assert_exit_code(1).assert_stderr_contains("is not on this machine");
}
