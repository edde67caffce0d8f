//! Text is removed only on an exact fact: `action: forget`, `--replace` and `audit --fix`.

use serde_json::json;

use super::*;
use crate::support::writing::{merge_fields, read_text, to_json_lines};

const RULE: &str = "Use pnpm, not npm";

/// Writes `NAME.md` and appends its entry to the index.
fn save_memory(sandbox: &Sandbox, name: &str, description: &str, body: &str) -> PathBuf {
    let index = fs::read_to_string(sandbox.shop_memory_path("MEMORY.md")).unwrap_or_default();
    write_memory_file(sandbox, "MEMORY.md", format!("{index}- [{name}]({name}.md)\n"));
    let header = format!("description: {}\ntype: feedback\nmodified: {SAVED_TIME}", json!(description));
    write_memory_file(sandbox, &format!("{name}.md"), format!("---\n{header}\n---\n\n{body}\n"))
}

/// Runs `audit | forget -`.
fn forget_findings(sandbox: &Sandbox) {
    sandbox.run_with_stdin(sandbox.run(&["audit"]).stdout, &["forget", "-"]).assert_success();
}

fn get_severities(sandbox: &Sandbox, kind: &str) -> Vec<String> {
    let rows = run_audit(sandbox).into_iter().filter(|row| row["kind"] == kind);
    rows.map(|row| row["severity"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn forget_requires_copy_of_every_sentence() {
    let with_reason = "Use pnpm, not npm.\n\n**Why:** the lock file broke twice.";
    for (instructions, body, is_removed) in [
        ("- Use pnpm, not npm\n", "Use pnpm, not npm.", true),
        ("# Shop\n\n## Standing rules\n\n- Use **`pnpm`**, not\n  npm. Sign tags.\n", RULE, true),
        ("## Testing\n- Use pnpm, not npm\n  - **Why:** the lock file broke twice.\n", with_reason, true),
        ("- Use pnpm, not npm\n", with_reason, false),
        ("- Use pnpm, not npm\n", "Use pnpm, not npm.\n\n**How to apply:** except packages/legacy.", false),
        ("- Use pnpm, not npm\n", "Use pnpm, not npm.\n\n```\ncorepack enable\n```", false),
        ("- Use pnpm, not npm\n", "Use pnpm, not npm.\n\n<!-- Mina has the registry login -->", false),
        ("- Use pnpm, not npm\n", "Use [pnpm](https://example.com/setup), not npm.", false),
        ("- Always use pnpm instead of npm\n", RULE, false),
        ("## Storybook\n- Use pnpm, not npm\n", RULE, false),
        ("In the legacy package:\n- Use pnpm, not npm\n", RULE, false),
        ("- Use pnpm, not npm. Only in Docker.\n", RULE, false),
        ("> Use pnpm, not npm\n", RULE, false),
    ] {
        let sandbox = create_shop_sandbox();
        sandbox.write("src/shop/CLAUDE.md", instructions);
        let path = save_memory(&sandbox, "installs", RULE, body);
        forget_findings(&sandbox);
        assert_eq!(!path.exists(), is_removed, "{instructions:?}, {body:?}");
    }
}

#[test]
fn forget_ignores_shared_description_and_keeps_one_duplicate() {
    let sandbox = create_shop_sandbox();
    let description = "Release checklist for the billing service";
    save_memory(&sandbox, "first", description, "Tag the commit.");
    save_memory(&sandbox, "second", description, "Announce it in the channel.");
    let copies = ["x", "y", "z"].map(|name| save_memory(&sandbox, name, RULE, RULE));
    forget_findings(&sandbox);
    forget_findings(&sandbox);
    assert!(sandbox.shop_memory_path("first.md").exists() && sandbox.shop_memory_path("second.md").exists());
    assert_eq!(copies.map(|path| path.exists()), [true, false, false]);
}

#[test]
fn forget_batch_never_removes_both_copies() {
    let sandbox = create_shop_sandbox();
    let [original, copy] = ["a", "b"].map(|name| save_memory(&sandbox, name, RULE, RULE));
    let finding = get_single_finding(&sandbox, "duplicate");
    sandbox.run_with_stdin(to_json_lines(&[json!("a"), finding.clone()]), &["forget", "-"]).assert_success();
    assert_eq!((original.exists(), copy.exists()), (false, true));
    sandbox.run(&["undo"]).assert_success();

    let reversed = merge_fields(finding.clone(), json!({"path": original, "memory_file": original}));
    sandbox.run_with_stdin(to_json_lines(&[reversed, finding]), &["forget", "-"]).assert_success();
    assert_eq!((original.exists(), copy.exists()), (true, false));
}

#[cfg(unix)]
#[test]
fn imported_memory_is_not_its_own_copy() {
    let sandbox = create_shop_sandbox();
    let path = save_memory(&sandbox, "a", RULE, RULE);
    sandbox.write(".claude/CLAUDE.md", format!("@{}\n", path.display()));
    forget_findings(&sandbox);
    assert!(path.exists());
}

#[test]
fn piped_forget_preserves_index_hook_text() {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/CLAUDE.md", RULE);
    let path = save_memory(&sandbox, "a", RULE, RULE);
    let index =
        write_memory_file(&sandbox, "MEMORY.md", "- [Installs](a.md) — the registry mirror needs the VPN\n");
    forget_findings(&sandbox);
    assert!(!path.exists());
    assert_eq!(read_text(index), "- Installs — the registry mirror needs the VPN\n");
}

#[test]
fn revocation_must_quote_whole_memory() {
    let rule = "Indent with tabs";
    for (request, body, is_removed) in [
        ("Forget the rule \"Indent with tabs\".", rule, true),
        ("Forget the rule \"Indent with tabs\".", "Indent with tabs.\n\nWrap at 100 columns.", false),
        ("Forget the rule about tabs.", rule, false),
        ("You forget the rule \"Indent with tabs\".", rule, false),
        ("Forget that, indent with tabs.", rule, false),
        ("Don't forget the rule \"Indent with tabs\".", rule, false),
        ("Forget the rule \"Indent with tabs\" for this file.", rule, false),
        ("From now on, never indent with tabs.", rule, false),
    ] {
        let sandbox = create_shop_sandbox();
        let path = save_memory(&sandbox, "a", rule, body);
        sandbox.create_session("shop", "2025-04-01").append_user(request);
        forget_findings(&sandbox);
        assert_eq!(!path.exists(), is_removed, "{request}, {body:?}");
    }
}

#[test]
fn rules_of_different_scope_do_not_conflict_and_are_not_replaced() {
    for (old_rule, old_body, new_rule, new_body) in [
        (
            "Use tabs",
            "Use tabs.\n\n**How to apply:** in Makefiles.",
            "Use spaces",
            "Use spaces.\n\n**How to apply:** in Python.",
        ),
        ("Use tabs", "## Makefiles\n\nUse tabs.", "Use spaces", "## Python\n\nUse spaces."),
        ("Always rebase on main", "Always rebase on main.", "Never rebase main", "Never rebase main."),
    ] {
        let sandbox = create_shop_sandbox();
        let old_path = save_memory(&sandbox, "old", old_rule, old_body);
        let (old_text, new_path) = (read_text(&old_path), save_memory(&sandbox, "new", new_rule, new_body));
        assert_eq!(get_severities(&sandbox, "conflict"), NO_PROBLEMS, "{old_body}");
        sandbox.run(&["forget", new_path.to_str().unwrap()]).assert_success();

        let row = merge_fields(sandbox.build_rule_row(new_rule), json!({"body": new_body}));
        let rows = sandbox.apply_rows(&[row], &["--replace"]).assert_success().parse_rows();
        assert_eq!((read_text(old_path), &rows[0]["replaced"]), (old_text, &json!([])));
    }
}

#[test]
fn replace_respects_a_scope_in_the_description_or_the_next_paragraph() {
    for (description, body) in
        [("Makefile indentation", "Use tabs."), ("Use tabs", "Use tabs.\n\nThis applies to Makefiles only.")]
    {
        let sandbox = create_shop_sandbox();
        let path = save_memory(&sandbox, "old", description, body);
        let old_text = read_text(&path);
        sandbox.apply_rows(&[sandbox.build_rule_row("Use spaces")], &["--replace"]).assert_success();
        assert_eq!(read_text(path), old_text);
    }
}

#[test]
fn conflict_is_note_and_replace_lists_removed_rules() {
    let sandbox = create_shop_sandbox();
    let path = save_memory(&sandbox, "old", "Use npm, not pnpm", "Use npm, not pnpm.");
    sandbox.write("src/shop/CLAUDE.md", RULE);
    assert_eq!(get_severities(&sandbox, "conflict"), ["note"]);
    forget_findings(&sandbox);
    assert!(path.exists());

    let rows = [sandbox.build_rule_row(RULE)];
    sandbox
        .apply_rows(&rows, &["--replace", "--dry-run"])
        .assert_success()
        .assert_stderr_contains("Would remove")
        .assert_stderr_contains("“Use npm, not pnpm");
    sandbox
        .apply_rows(&rows, &["--replace"])
        .assert_success()
        .assert_stderr_contains("Removing")
        .assert_stderr_contains("old.md");
    assert!(!path.exists());
}

#[test]
fn single_shared_verb_is_not_conflict() {
    for (instruction, rule) in [
        ("Read that first.", "Ask about a message you cannot read"),
        ("Check this daily.", "Flag the totals that you cannot check"),
    ] {
        let sandbox = create_shop_sandbox();
        sandbox.write("src/shop/CLAUDE.md", instruction);
        save_rule(&sandbox, "a", rule);
        assert_eq!(get_severities(&sandbox, "conflict"), NO_PROBLEMS, "{rule}");
    }
}

#[test]
fn date_never_triggers_forget_and_warns_only_for_deadline() {
    for (body, is_warning) in [
        ("Orders until 2025-06-30 are stored in the legacy table", false),
        ("Invoices through 2025-06-30 must use the reduced rate", false),
        ("Use the old schema for events until 2025-06-30", false),
        ("The archive bucket holds uploads until 2025-06-30", false),
        ("2025年6月30日為止的訂單要查舊表", false),
        ("No deploys until 2025-06-30.\n\nAlways tag a release first.", true),
        ("Until 2025-06-30 do not merge to main", true),
    ] {
        let sandbox = create_shop_sandbox();
        let path = save_memory(&sandbox, "a", body.lines().next().unwrap(), body);
        assert_eq!(get_severities(&sandbox, "expired") == ["warning"], is_warning, "{body}");
        forget_findings(&sandbox);
        assert!(path.exists(), "{body}");
    }
}

#[test]
fn piped_finding_is_revalidated() {
    for changes_memory in [true, false] {
        let sandbox = create_shop_sandbox();
        let instructions = sandbox.write("src/shop/CLAUDE.md", RULE);
        let path = save_memory(&sandbox, "a", RULE, RULE);
        let rows = sandbox.run(&["audit"]).assert_stdout_contains(r#""action":"forget""#).stdout;
        sandbox
            .write(if changes_memory { &path } else { &instructions }, "Deploy from the release branch.\n");
        sandbox
            .run_with_stdin(rows, &["forget", "-"])
            .assert_success()
            .assert_stderr_contains("no current finding");
        assert!(path.exists());
    }
}

#[test]
fn forget_ignores_advice_field() {
    let sandbox = create_shop_sandbox();
    let path = save_memory(&sandbox, "a", RULE, RULE);
    let row = json!({"kind": "temporary", "path": path, "advice": "run `memglean forget a`"});
    sandbox
        .run_with_stdin(to_json_lines(&[row]), &["forget", "-"])
        .assert_success()
        .assert_stderr_contains("Nothing to forget");
    assert!(path.exists());
}

#[test]
fn fix_corrects_or_unlinks_a_dead_link_and_keeps_its_text() {
    let sandbox = create_shop_sandbox();
    write_memory_file(&sandbox, "infra/queues.md", "Queues drain at night.\n");
    write_memory_file(&sandbox, "cache.md", "The cache is per region.\n");
    let index = "- [Queues](infra\\queues.md) — retry twice\n- [Cache](cache.md?plain=1) — warm it\n\
                 - [Never edit `schema.sql`](schema.md)\n- [Tags](tags.md) — sign every tag\n";
    let path = write_memory_file(&sandbox, "MEMORY.md", index);
    sandbox.run(&["audit", "--fix"]).assert_success().assert_stderr_contains("2 links corrected");
    assert_eq!(
        read_text(path),
        "- [Queues](infra/queues.md) — retry twice\n- [Cache](cache.md) — warm it\n\
         - Never edit `schema.sql`\n- Tags — sign every tag\n"
    );
}
