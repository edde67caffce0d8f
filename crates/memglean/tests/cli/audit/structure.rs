//! The checks of a directory's files, links and location.

use super::*;

#[test]
fn valid_memory_in_every_layout_has_no_findings() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "new", "Prefer small commits");
    write_memory_file(
        &sandbox,
        "old.md",
        "---\nname: Reply style\ndescription: 回覆要簡短\ntype: user\n---\n回覆要簡短。\n",
    );
    write_memory_file(&sandbox, "plain.md", "# Debugging\n\nThe cache hides most errors.\n");
    let index = "# Memory\r\n\r\n- [Commits](./new.md)\r\n- 風格見 old.md\r\n- [[plain]]\r\n- The shop sells tea\r\n\
                 - [Docs](https://example.com/guide.md)";
    write_memory_file(&sandbox, "MEMORY.md", format!("\u{feff}{index}"));
    assert_eq!(run_audit(&sandbox), [Value::Null; 0]);
}

#[test]
fn audit_reports_absence_of_memory() {
    Sandbox::new().run(&["audit"]).assert_success().assert_stderr_contains("Found no memory");
    Sandbox::new().run(&["audit", "nowhere"]).assert_exit_code(1).assert_stderr_contains("nowhere");
}

#[test]
fn index_usage_is_note_at_80_percent_and_error_over_limit() {
    let sandbox = create_shop_sandbox();
    let with_lines = |lines| write_memory_file(&sandbox, "MEMORY.md", "#\n".repeat(lines));
    with_lines(159);
    assert_eq!(run_audit(&sandbox).len(), 0);
    for lines in [160, 200] {
        with_lines(lines);
        assert_eq!(get_single_finding(&sandbox, "over-limit")["severity"], "note");
    }
    save_rule(&sandbox, "late", "提交訊息用英文");
    assert_eq!(list_problems(&sandbox), ["over-limit MEMORY.md:201"]);
    assert_contains_text(
        &get_single_finding(&sandbox, "over-limit")["message"],
        "“提交訊息用英文” (late.md)",
    );
}

/// <https://github.com/Synaptic-Labs-AI/PACT-Plugin/issues/1364>
#[test]
fn index_limit_counts_characters_not_bytes() {
    let sandbox = create_shop_sandbox();
    write_memory_file(&sandbox, "MEMORY.md", format!("# {}\n", "記".repeat(10_000)));
    assert_eq!(run_audit(&sandbox).len(), 0);
    write_memory_file(&sandbox, "MEMORY.md", format!("# {}\n", "記".repeat(10_000)).repeat(3));
    assert_eq!(list_problems(&sandbox), ["over-limit MEMORY.md:3"]);
}

#[test]
fn dead_link_requires_verifiably_missing_file() {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/docs/guide.md", "");
    let index =
        "- [Guide](docs/guide.md)\n- [Far](/mnt/notes/a.md)\n<!-- [Old](old.md) -->\n- [部署](部署.md)\n";
    write_memory_file(&sandbox, "MEMORY.md", index);
    assert_eq!(list_problems(&sandbox), ["dead-link MEMORY.md:4"]);
}

#[test]
fn unindexed_files_are_one_finding() {
    let sandbox = create_shop_sandbox();
    write_memory_file(&sandbox, "a.md", format_memory_file("a", "Prefer small commits"));
    write_memory_file(&sandbox, "b.md", format_memory_file("b", "回覆要簡短"));
    assert_eq!(list_problems(&sandbox), ["unindexed a.md:1"]);
    assert_eq!(get_single_finding(&sandbox, "unindexed")["files"], serde_json::json!(["a.md", "b.md"]));
}

#[test]
fn secret_is_reported_without_its_value() {
    let sandbox = create_shop_sandbox();
    let token = ["ghp", "_", &"aB3dE6gH9".repeat(4)].concat();
    save_rule(&sandbox, "ci", &format!("部署暫時用 {token}"));
    save_rule(&sandbox, "env", "The token is in the GITHUB_TOKEN variable");
    write_memory_file(&sandbox, "cut.md", format!("---\ndescription: key #{token}\n---\n"));
    let secrets: Vec<_> =
        list_problems(&sandbox).into_iter().filter(|problem| problem.starts_with("secret")).collect();
    assert_eq!(secrets, ["secret MEMORY.md:1", "secret ci.md:3", "secret ci.md:9", "secret cut.md:2"]);
    for format in ["human", "jsonl", "markdown"] {
        let run = sandbox.run(&["audit", "--format", format]);
        assert!(!run.stdout.contains("aB3dE6") && !run.stderr.contains("aB3dE6"), "{}", run.stdout);
    }
}

#[test]
fn frontmatter_errors_report_their_line() {
    for (yaml, line, expected_message) in [
        ("name: a\ndescription: 注意: 先備份", 3, "not valid YAML"),
        ("name: a\ndescription: Retry as in #12", 3, "#12"),
        ("name: \"\"", 2, "blanked"),
        ("name: a\nmetadata:\n  type: rule", 4, "“rule” is not a type"),
    ] {
        let sandbox = create_shop_sandbox();
        save_rule(&sandbox, "a", "Back up first");
        write_memory_file(&sandbox, "a.md", format!("---\n{yaml}\n---\nBack up first.\n"));
        assert_eq!(list_problems(&sandbox), [format!("bad-frontmatter a.md:{line}")]);
        assert_contains_text(&get_single_finding(&sandbox, "bad-frontmatter")["message"], expected_message);
    }
}

#[test]
fn wiki_link_resolves_by_name_or_file_stem() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "db_rules", "Migrations are reversible");
    let body = "See [[db-rules]], `[[bin]]` and\n[[發版流程]].";
    write_memory_file(&sandbox, "a.md", format!("---\nname: a\n---\n{body}\n"));
    let finding = get_single_finding(&sandbox, "dangling-link");
    assert_eq!((&finding["line"], &finding["severity"]), (&5.into(), &"note".into()));
    assert_contains_text(&finding["message"], "[[發版流程]]");
}

#[test]
fn worktree_or_subdirectory_memory_is_stranded() {
    for start in [".claude/worktrees/fix", "web"] {
        let sandbox = create_shop_sandbox();
        let cwd = sandbox.create_project("shop").join(start);
        fs::create_dir_all(sandbox.create_project("shop").join("web")).unwrap();
        let dir = sandbox.transcript_dir(&cwd).join("memory");
        fs::create_dir_all(&dir).unwrap();
        assert_eq!(list_problems(&sandbox), NO_PROBLEMS);
        save_rule_in(&sandbox, &dir, "a", "Prefer small commits");
        let without_transcripts = get_single_finding(&sandbox, "stranded");
        sandbox.create_session_in(&cwd, "2025-03-02").append_user("hello there");
        assert_eq!(get_single_finding(&sandbox, "stranded"), without_transcripts);
        assert_eq!(without_transcripts["project"], sandbox.create_project("shop").to_str().unwrap());
    }
}

#[test]
fn memory_disabled_by_settings_is_stranded() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "a", "Prefer small commits");
    sandbox.write("src/shop/.claude/settings.json", r#"{"autoMemoryDirectory":"~/notes"}"#);
    assert_eq!(list_problems(&sandbox), NO_PROBLEMS, "Claude Code may not obey the checked-in file");
    sandbox.write("src/shop/.claude/settings.local.json", r#"{"autoMemoryDirectory":"~/notes"}"#);
    sandbox.write("notes/MEMORY.md", "- [Gone](gone.md)\n");
    assert_eq!(list_problems(&sandbox), ["dead-link MEMORY.md:1", "stranded MEMORY.md:1"]);
    sandbox.write("src/shop/.claude/settings.local.json", r#"{"autoMemoryEnabled":false}"#);
    fs::remove_dir_all(sandbox.home.join("notes")).unwrap();
    assert_contains_text(&get_single_finding(&sandbox, "stranded")["message"], "auto memory is off");
}

/// <https://github.com/anthropics/claude-code/issues/35162>
#[test]
fn directory_name_collision_is_reported_despite_project_filter() {
    for (one, other) in [("web-app", "web_app"), ("帳務", "草稿")] {
        let sandbox = Sandbox::new();
        sandbox.create_session(one, "2025-03-01").append_user("hello there");
        save_rule_in(&sandbox, &sandbox.memory_dir(one), "a", "Prefer small commits");
        assert_eq!(list_problems(&sandbox), NO_PROBLEMS);
        sandbox.create_session(other, "2025-03-02").append_user("good morning");
        assert_eq!(list_problems(&sandbox), ["shared-folder MEMORY.md:1"]);
        let rows = sandbox.run(&["audit", "--project", other]).assert_exit_code(3).parse_rows();
        assert_contains_text(&rows[0]["project"], other);
        assert_contains_text(&rows[0]["message"], one);
    }
}

#[test]
fn audit_accepts_ancestor_paths_and_applies_filters() {
    let sandbox = create_shop_sandbox();
    let transcript = sandbox.create_session("shop", "2025-03-02").append_user("hello there").path;
    write_memory_file(&sandbox, "MEMORY.md", "- [Gone](gone.md)\n");
    let dir = sandbox.memory_dir("shop");
    for path in dir.ancestors().take(4).chain([&*transcript]) {
        let rows = sandbox.run(&["audit", path.to_str().unwrap()]).assert_exit_code(3).parse_rows();
        assert_eq!(
            (rows.len(), rows[0]["project"].as_str()),
            (1, sandbox.create_project("shop").to_str()),
            "{path:?}"
        );
    }
    sandbox.run(&["audit", "--since", "2025-06-01", "--project", "shop"]).assert_exit_code(3);
    sandbox.run(&["audit", "--exclude", "shop"]).assert_success();
}

#[test]
fn repository_path_is_not_treated_as_memory_directory() {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/MEMORY.md", "- [Gone](gone.md)\n");
    sandbox.write("src/shop/kernel/memory/paging.md", "Pages are small.\n");
    sandbox
        .run(&["audit", "src/shop"])
        .assert_success()
        .assert_stderr_contains("Found no memory")
        .assert_stderr_contains("--project");
}

#[test]
fn renamed_directory_resolves_project_from_transcripts() {
    let sandbox = create_shop_sandbox();
    stale_path::commit_files(&sandbox, &["src/tax.ts"]);
    stale_path::commit_files(&sandbox, &[]);
    save_rule(&sandbox, "tax", "Rates are in `src/tax.ts`");
    let directory = sandbox.transcript_dir(&sandbox.create_project("shop"));
    fs::rename(&directory, directory.with_file_name("-work-shop")).unwrap();
    assert_eq!(list_problems(&sandbox), ["stale-path tax.md:9"]);
}

#[test]
fn directory_with_unknown_project_is_audited() {
    let sandbox = Sandbox::new();
    sandbox.write(".claude/projects/-mnt-long-gone/memory/MEMORY.md", "- [Gone](gone.md)\n");
    assert_eq!(get_single_finding(&sandbox, "dead-link")["project"], Value::Null);
}

#[test]
fn oversized_index_warns_once_and_yields_no_findings() {
    let sandbox = create_shop_sandbox();
    sandbox.create_session("shop", "2025-03-02").append_user("From now on, always use pnpm, not npm.");
    write_memory_file(&sandbox, "a.md", format_memory_file("a", "Prefer small commits"));
    write_memory_file(&sandbox, "MEMORY.md", "x".repeat(5 << 20));
    let run = sandbox.run(&["audit"]).assert_success();
    assert_eq!(run.stderr.matches("MEMORY.md: it is larger than 4 MiB").count(), 1, "{}", run.stderr);
}

#[test]
fn file_reachable_through_sub_index_is_indexed() {
    let sandbox = create_shop_sandbox();
    write_memory_file(
        &sandbox,
        "MEMORY.md",
        "- [Billing](billing.md)\n- [Team](team/MEMORY.md)\n- [Rule](rule.md)\n",
    );
    write_memory_file(
        &sandbox,
        "billing.md",
        "# Billing\n- [Tax](tax.md)\n- [[refunds]]\n- [Back](billing.md)\n",
    );
    write_memory_file(&sandbox, "team/MEMORY.md", "- [Rota](rota.md)\n");
    write_memory_file(&sandbox, "rule.md", "Round half up.\n\nRelated: [[lost]]\n");
    write_memory_file(&sandbox, "lost.md", "- [Further](further.md)\n");
    for file in ["tax.md", "refunds.md", "team/rota.md", "further.md"] {
        write_memory_file(&sandbox, file, "");
    }
    assert_eq!(
        get_single_finding(&sandbox, "unindexed")["files"],
        serde_json::json!(["further.md", "lost.md"])
    );
}

#[test]
fn link_to_installed_skill_is_not_dangling() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "a", "Finish with [[ship-it]], [[lint]], [[tools:tag]] and [[nothing]]");
    sandbox.write(".claude/skills/ship-it/SKILL.md", "");
    sandbox.write("src/shop/.claude/commands/lint.md", "");
    sandbox.write(".claude/plugins/cache/market/tools/1.0/skills/tag/SKILL.md", "");
    assert_contains_text(&get_single_finding(&sandbox, "dangling-link")["message"], "[[nothing]]");
}
