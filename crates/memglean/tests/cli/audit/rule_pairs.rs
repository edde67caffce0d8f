//! `duplicate`, `in-claude-md`, `conflict` and `promote`.

use super::*;

#[test]
fn equivalent_memories_yield_one_duplicate() {
    for pair in
        [["Use pnpm, not npm", "Always use pnpm instead of npm"], ["提交前先跑測試", "提交前先跑测试。"]]
    {
        assert_eq!(list_problems_for_rules(&pair, ""), ["duplicate b.md:9"], "{pair:?}");
    }
    for pair in [
        ["Run the tests before a commit", "Run the linter before a commit"],
        ["提交前先跑測試", "部署前先備份資料庫"],
    ] {
        assert_eq!(list_problems_for_rules(&pair, ""), NO_PROBLEMS, "{pair:?}");
    }
}

/// <https://github.com/anthropics/claude-code/issues/41671>
#[test]
fn free_form_index_lines_are_compared() {
    let sandbox = create_shop_sandbox();
    write_memory_file(&sandbox, "MEMORY.md", "# Habits\n\n- Squash commits before merging a branch\n");
    save_rule(&sandbox, "a", "Squash commits before merging a branch");
    assert_eq!(list_problems(&sandbox), ["duplicate MEMORY.md:3"]);
}

#[test]
fn conflict_is_reported_on_older_memory() {
    for [old, new] in
        [["Indent with tabs", "Never indent with tabs"], ["套件管理用 npm", "不要用 npm，改用 pnpm"]]
    {
        let sandbox = create_shop_sandbox();
        save_rule(&sandbox, "a", new);
        save_rule(&sandbox, "b", old);
        write_memory_file(&sandbox, "b.md", format_memory_file("b", old).replace("2025-03-10", "2025-01-10"));
        assert_eq!(list_problems(&sandbox), ["conflict b.md:9"], "{old}");
        assert_eq!(get_single_finding(&sandbox, "conflict")["other"]["text"], new);
    }
    assert_eq!(
        list_problems_for_rules(&["Use tabs in Makefiles", "Use spaces in Python files"], ""),
        NO_PROBLEMS
    );
}

#[test]
fn claude_md_duplicates_and_conflicts_are_detected() {
    assert_eq!(
        list_problems_for_rules(&["Use pnpm, not npm"], "# Tools\n- Always use **pnpm**, never npm.\n"),
        ["in-claude-md a.md:9"]
    );
    assert_eq!(list_problems_for_rules(&["註解一律用英文"], "- 註解一律用英文。\n"), ["in-claude-md a.md:9"]);
    assert_eq!(list_problems_for_rules(&["Use pnpm, not npm"], "Use npm, not pnpm.\n"), ["conflict a.md:9"]);
    assert_eq!(list_problems_for_rules(&["不要用 npm"], "- 用 npm\n"), ["conflict a.md:9"]);
    for unloaded in
        ["<!-- Use pnpm, not npm -->\n", "```\nUse pnpm, not npm\n```\n", "## Don't\n- use yarn\n"]
    {
        assert_eq!(list_problems_for_rules(&["Use pnpm, not npm"], unloaded), NO_PROBLEMS, "{unloaded}");
    }
}

#[test]
fn prohibition_is_inherited_from_table_or_heading() {
    for claude_md in [
        "| Do | Don't |\n|---|---|\n| sign tags | squash feature branches |\n",
        "| Action | Policy |\n|---|---|\n| squash feature branches | forbidden |\n",
        "## Things to never do\n\nIn this repository:\n\n- squash feature branches\n",
    ] {
        assert_eq!(
            list_problems_for_rules(&["Squash feature branches"], claude_md),
            ["conflict a.md:9"],
            "{claude_md}"
        );
        assert_eq!(
            list_problems_for_rules(&["Never squash feature branches"], claude_md),
            ["in-claude-md a.md:9"],
            "{claude_md}"
        );
    }
    let claude_md = "## 禁止的操作\n- 直接修改正式資料庫\n";
    assert_eq!(list_problems_for_rules(&["直接修改正式資料庫"], claude_md), ["conflict a.md:9"]);
    assert_eq!(list_problems_for_rules(&["不要直接修改正式資料庫"], claude_md), ["in-claude-md a.md:9"]);
}

#[test]
fn conflict_is_reported_once_per_pair() {
    assert_eq!(
        list_problems_for_rules(&["Use npm, not pnpm", "Use pnpm, not npm"], "Use npm, not pnpm.\n"),
        ["in-claude-md a.md:9", "conflict b.md:9"]
    );
}

#[test]
fn later_sentences_of_short_memory_are_checked() {
    assert_eq!(
        list_problems_for_rules(&["Installs are slow here. Use npm, not pnpm."], "Use pnpm, not npm.\n"),
        ["conflict a.md:3"]
    );
    assert_eq!(
        list_problems_for_rules(&["Leave the flaky test out. That is only for now."], ""),
        ["temporary a.md:3"]
    );
}

#[test]
fn list_items_are_duplicates_only_if_they_are_statements() {
    let list_problems_for = |index: &str| {
        let sandbox = create_shop_sandbox();
        write_memory_file(&sandbox, "MEMORY.md", index);
        list_problems(&sandbox)
    };
    assert_eq!(
        list_problems_for("# Web\n- Use pnpm, not npm\n# Tools\n- Use pnpm, not npm\n"),
        ["duplicate MEMORY.md:4"]
    );
    assert_eq!(
        list_problems_for("# Web\n- Vite\n- Owner: Mina\n# Admin\n- Vite\n- Owner: Mina\n"),
        NO_PROBLEMS
    );
}

#[test]
fn unconditional_instruction_files_are_compared() {
    let rule = "Squash commits before merging a branch";
    for (file, header, counts) in [
        (".claude/CLAUDE.md", "", true),
        ("src/CLAUDE.md", "", true),
        ("src/shop/AGENTS.md", "", true),
        ("src/shop/.claude/rules/git.md", "", true),
        ("src/shop/docs/imported.md", "", true),
        ("src/shop/.claude/rules/git.md", "---\npaths: [\"*.sql\"]\n---\n", false),
        ("src/shop/web/CLAUDE.md", "", false),
    ] {
        let sandbox = create_shop_sandbox();
        save_rule(&sandbox, "a", rule);
        sandbox.write("src/shop/.claude/rules/all.md", "@../../docs/imported.md\n");
        let path = sandbox.write(file, format!("{header}{rule}.\n"));
        let others: Vec<_> = run_audit(&sandbox)
            .iter()
            .map(|row| PathBuf::from(row["other"]["path"].as_str().unwrap()))
            .collect();
        assert_eq!(others, Vec::from_iter(counts.then_some(path)), "{file}");
    }
}

fn list_problems_after_sessions(rule: &str, sessions: &[(&str, &str)]) -> Vec<String> {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "a", rule);
    for (day, prompt) in sessions {
        sandbox.create_session("shop", day).append_user(prompt);
    }
    list_problems(&sandbox)
}

#[test]
fn later_user_statement_conflicts_with_memory() {
    for (rule, prompt) in [
        ("Use pnpm, not npm", "From now on, always use npm, not pnpm."),
        ("Indent with tabs", "Forget the rule about tabs."),
        ("一律用 pnpm", "以後一律用 npm，不要用 pnpm。"),
    ] {
        assert_eq!(
            list_problems_after_sessions(rule, &[("2025-04-01", prompt)]),
            ["conflict a.md:9"],
            "{prompt}"
        );
        assert_eq!(
            list_problems_after_sessions(rule, &[("2025-02-01", prompt)]),
            NO_PROBLEMS,
            "said before it was saved: {prompt}"
        );
    }
    assert_eq!(
        list_problems_after_sessions(
            "Use pnpm, not npm",
            &[("2025-04-01", "Use npm, not pnpm, just this once.")]
        ),
        NO_PROBLEMS
    );
    let changed_back = [
        ("2025-04-01", "From now on, always use npm, not pnpm."),
        ("2025-05-01", "Always use pnpm, not npm."),
    ];
    assert_eq!(list_problems_after_sessions("Use pnpm, not npm", &changed_back), ["ignored a.md:9"]);
}

#[test]
fn forget_that_revokes_preceding_rule() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "a", "Always squash commits before merging");
    sandbox
        .create_session("shop", "2025-04-01")
        .append_user("Always squash commits before merging.")
        .append_assistant("Noted.")
        .append_user("Forget that.");
    assert_eq!(list_problems(&sandbox), ["conflict a.md:9"]);
}

#[test]
fn promote_is_suggested_only_for_valid_hard_rules() {
    for (rule, is_promoted) in [
        ("Never force-push to a shared branch", true),
        ("絕對不要直接改正式資料庫", true),
        ("Prefer small commits", false),
        ("Never deploy until 2024-12-24", false),
    ] {
        let sandbox = create_shop_sandbox();
        save_rule(&sandbox, "a", rule);
        let advice: Vec<_> = run_audit(&sandbox)
            .into_iter()
            .filter(|row| row["kind"] == "promote")
            .map(|row| row["advice"].clone())
            .collect();
        assert_eq!(advice, Vec::from_iter(is_promoted.then_some("run `memglean promote a`")), "{rule}");
    }
}

#[test]
fn same_opening_sentence_is_not_duplicate() {
    let sandbox = create_shop_sandbox();
    save_typed_memory(&sandbox, "a", "feedback", "Issue", "Coupons stack in the wrong order.");
    save_typed_memory(&sandbox, "b", "feedback", "Issue", "The tax report rounds twice.");
    save_typed_memory(
        &sandbox,
        "c",
        "reference",
        "Carrier limits",
        "Last checked with the team on 2024-10-01.\n\nParcels weigh 20 kg at most.",
    );
    save_typed_memory(
        &sandbox,
        "d",
        "reference",
        "Refund window",
        "Last checked with the team on 2024-10-01.\n\nRefunds close after a month.",
    );
    assert_eq!(run_audit(&sandbox).len(), 0);
}

#[test]
fn finding_on_later_sentence_does_not_suggest_forget() {
    let body = "Review in the morning.\n\n## Size\nKeep diffs small. Split refactors off. Name a reviewer. Link the ticket. \
                Attach a screenshot.\n\n## Merging\nNever squash feature branches.";
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/CLAUDE.md", "Always squash feature branches.");
    save_typed_memory(&sandbox, "a", "feedback", "How reviews go", body);
    assert_eq!(list_problems(&sandbox), ["conflict a.md:12"]);
    assert!(!suggests_forget(&get_single_finding(&sandbox, "conflict")));
}

#[test]
fn instruction_with_pronoun_subject_is_not_conflict() {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/CLAUDE.md", "The price list is secret. It is never committed to git.");
    save_rule(&sandbox, "a", "Always commit to git");
    assert_eq!(list_problems(&sandbox), NO_PROBLEMS);
}

#[test]
fn restatement_is_reported_without_forget_or_promote() {
    let sandbox = create_shop_sandbox();
    let claude_md = "- Schema changes need a reversible migration and a ticket.\n- Seed data lives in the fixtures folder, sorted by table.\n";
    sandbox.write("src/shop/CLAUDE.md", claude_md);
    let body = "Schema changes must ship with a reversible migration.\n\nKeep sample seed data in the fixtures folder.";
    save_typed_memory(&sandbox, "a", "feedback", "Database habits", body);
    let rows = run_audit(&sandbox);
    let [row] = &rows[..] else { panic!("{rows:#?}") };
    assert_eq!((&row["kind"], &row["severity"]), (&"in-claude-md".into(), &"warning".into()));
    assert!(!suggests_forget(row));
}
