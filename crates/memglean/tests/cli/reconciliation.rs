//! Reconciliation with memory and instruction files: known, contradicted, related and restored rules.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::proposals::{create_history, expect_single_row, list_quotes};
use crate::support::writing::read_text;
use crate::support::{Sandbox, extract_column};

#[test]
fn rule_in_memory_or_instructions_is_known() {
    let memory = |sandbox: &Sandbox| sandbox.memory_dir("shop").join("MEMORY.md");
    let in_project = |file: &'static str| move |sandbox: &Sandbox| sandbox.create_project("shop").join(file);
    type PathBuilder<'a> = &'a dyn Fn(&Sandbox) -> PathBuf;
    let cases: [(PathBuilder, &str, &str); 4] = [
        (&memory, "- [Use pnpm, not npm](pnpm.md) — npm broke CI\r\n", "Always use pnpm instead of npm"),
        (&in_project("CLAUDE.md"), "# Style\n\n- 代码注释一律使用英文。\n", "以後程式碼註解一律用英文"),
        (&in_project(".claude/rules/git.md"), "Do not force-push to main.\n", "never force push to main"),
        (
            &in_project("AGENTS.md"),
            "Run the tests and the linter before each commit.",
            "Always run tests before committing",
        ),
    ];
    for (file, content, user_text) in cases {
        let sandbox = create_history(&[user_text]);
        let path = sandbox.write(file(&sandbox), content);
        assert_eq!(
            sandbox.run(&[]).assert_success().assert_stderr_contains("1 known or decided").stdout,
            "",
            "{user_text}"
        );
        let known = expect_single_row(sandbox.run_json(&["--all"]));
        assert_eq!((&known["status"], &known["known_in"]["path"]), (&json!("known"), &json!(path)));
    }
}

#[test]
fn contradicting_rule_is_new_and_cites_instructions() {
    let sandbox = create_history(&["Always use pnpm, not npm"]);
    sandbox.write("src/shop/CLAUDE.md", "# Tools\n\nUse npm, not pnpm.\n");
    let proposal = expect_single_row(sandbox.run_json(&[]));
    assert_eq!((&proposal["contradicts"][0]["line"], &proposal["status"]), (&json!(3), &json!("new")));
}

#[test]
fn rule_saved_by_claude_is_known_until_file_is_deleted() {
    let sandbox = Sandbox::new();
    let file = sandbox.write(sandbox.memory_dir("shop").join("feedback_tone.md"), "Keep a formal register.");
    let index = sandbox.write(sandbox.memory_dir("shop").join("MEMORY.md"), "");
    sandbox
        .create_session("shop", "2026-09-01")
        .append_user("以後文案一律不要用驚嘆號")
        .append_write_call(&file)
        .append_write_call(&index)
        .append_assistant("記下了。");
    assert_eq!(expect_single_row(sandbox.run_json(&["--all"]))["known_in"]["path"], json!(file));
    std::fs::remove_file(&file).unwrap();
    assert_eq!(expect_single_row(sandbox.run_json(&[]))["missing_from"], json!(file));
}

#[test]
fn narrower_or_descriptive_passage_does_not_cover_rule() {
    for (passage, user_text) in [
        ("Use tabs in Makefiles.", "Always use tabs"),
        ("Never force push.", "Never push"),
        ("Never edit migrations that have shipped.", "Never edit migrations"),
        ("We used to use pnpm but moved to bun.", "Always use pnpm"),
        ("You can use pnpm if you like.", "Always use pnpm"),
        ("以前用 pnpm。", "以後一律用 pnpm"),
        ("Either npm or pnpm.", "Always use pnpm"),
        ("已從 jest 換成 vitest。", "以後一律用 jest"),
        ("The staging database is reset every night.", "Never reset the staging database"),
        (
            "The staging database is reset every night, so never rely on it.",
            "Never reset the staging database",
        ),
    ] {
        let sandbox = create_history(&[user_text]);
        sandbox.write("src/shop/CLAUDE.md", passage);
        assert_eq!(expect_single_row(sandbox.run_json(&["--all"]))["status"], "new", "{passage}");
    }
}

#[test]
fn only_saved_rule_of_two_in_turn_is_known() {
    let sandbox = Sandbox::new();
    let memory = "The linter is a gate: a commit waits until it is clean.";
    let file = sandbox.write(sandbox.memory_dir("shop").join("feedback_lint.md"), memory);
    sandbox
        .create_session("shop", "2026-09-01")
        .append_user("Always run the linter before a commit. Never put emojis in a commit.")
        .append_write_call(&file)
        .append_assistant("Saved.");
    assert_eq!(
        list_quotes(&expect_single_row(sandbox.run_json(&[])), "evidence"),
        ["Never put emojis in a commit."]
    );
    assert_eq!(
        sandbox.run_json(&["--all"]).iter().filter(|row| row["known_in"]["path"] == json!(file)).count(),
        1
    );
}

/// Writes each `(name, rule)` to `name.md` and to the index, and returns the memory directory.
fn write_memory_files(sandbox: &Sandbox, rules: &[(&str, &str)]) -> PathBuf {
    let (directory, mut index) = (sandbox.memory_dir("shop"), String::new());
    for (name, rule) in rules {
        let file = format!("---\nname: {name}\ndescription: {rule}\ntype: feedback\n---\n\n{rule}\n");
        sandbox.write(directory.join(format!("{name}.md")), file);
        index += &format!("- [{rule}]({name}.md)\n");
    }
    sandbox.write(directory.join("MEMORY.md"), index);
    directory
}

#[test]
fn rule_sharing_rare_word_is_related_and_not_replaced() {
    for (user_text, old) in [
        ("Never use Sentry for cron jobs", "Crashes of the web client go to Sentry"),
        ("以後一律不要用 lodash，改用 radash", "陣列處理一律交給 lodash"),
        ("lodash 不用了，以後一律改用 radash", "陣列處理一律交給 lodash"),
        ("以後發票一律不要寄紙本", "發票號碼由會計部配發"),
    ] {
        let sandbox = create_history(&[user_text]);
        let directory = write_memory_files(&sandbox, &[("old", old), ("other", "Use short commit messages")]);
        let proposal = expect_single_row(sandbox.run_json(&[]));
        let related = json!([{"path": directory.join("old.md"), "line": 3, "text": old}]);
        assert_eq!(proposal["related"], related, "{user_text}");

        let id = proposal["id"].as_str().unwrap();
        sandbox
            .run(&["show", id, "--format", "human"])
            .assert_success()
            .assert_stdout_contains(old)
            .assert_stderr_contains("--instead-of");
        sandbox.run(&["show", id, "--format", "markdown"]).assert_success().assert_stdout_contains(old);
        sandbox.run(&["apply", id, "--dry-run"]).assert_success().assert_stderr_contains(old);
        assert_eq!(expect_single_row(sandbox.run_json(&["apply", id, "--replace"]))["related"], related);
        assert!(directory.join("old.md").exists());
    }
}

#[test]
fn common_word_does_not_relate_rules() {
    let sandbox = create_history(&["Never commit generated files"]);
    sandbox.write("src/shop/CLAUDE.md", "- Keep each file under 300 lines.\n- Sign every commit.\n");
    assert_eq!(expect_single_row(sandbox.run_json(&[]))["related"], json!([]));
}

#[test]
fn instead_of_replaces_only_named_rule_and_undo_restores_it() {
    for is_saved_first in [false, true] {
        let sandbox = create_history(&["Never use Sentry for cron jobs"]);
        let rules = [("errors", "Report all errors to Sentry"), ("seats", "Ines hands out Sentry seats")];
        let directory = write_memory_files(&sandbox, &rules);
        let id = expect_single_row(sandbox.run_json(&[]))["id"].as_str().unwrap().to_owned();
        if is_saved_first {
            sandbox.run(&["apply", &id]).assert_success();
        }
        let before = sandbox.snapshot_user_files();
        sandbox
            .run(&["apply", &id, "--instead-of", "other.md"])
            .assert_exit_code(2)
            .assert_stderr_contains("errors.md:3");
        let apply_result = expect_single_row(sandbox.run_json(&["apply", &id, "--instead-of", "errors.md"]));
        assert_eq!(apply_result["replaced"][0]["text"], rules[0].1);
        assert_eq!(
            expect_single_row(apply_result["related"].as_array().unwrap().clone())["text"],
            rules[1].1
        );
        let index = read_text(directory.join("MEMORY.md"));
        assert!(index.contains("cron") && index.contains("seats.md") && !index.contains("errors"), "{index}");
        assert!(!directory.join("errors.md").exists());
        sandbox.run(&["undo"]).assert_success();
        assert_eq!(sandbox.snapshot_user_files(), before);
    }
}

#[test]
fn instead_of_removes_one_index_line_and_preserves_claude_md() {
    let sandbox = create_history(&["Never use Sentry for cron jobs"]);
    let list = "- Sign tags\n- Report all errors to Sentry\n- Squash merges\n";
    let index = sandbox.write(sandbox.memory_dir("shop").join("MEMORY.md"), list);
    let instructions = sandbox.write("src/shop/CLAUDE.md", list);
    let id = expect_single_row(sandbox.run_json(&[]))["id"].as_str().unwrap().to_owned();
    sandbox.run(&["apply", &id, "--instead-of", "MEMORY.md:2"]).assert_success();
    sandbox
        .run(&["apply", &id, "--instead-of", "CLAUDE.md"])
        .assert_success()
        .assert_stderr_contains("edit these yourself");
    let index = read_text(index);
    assert!(index.contains("- Sign tags\n- Squash merges\n") && !index.contains("errors"), "{index}");
    assert_eq!(read_text(instructions), list);
}

const SUMMARY: &str = "Never mock the database in integration tests";
const BODY: &str =
    "Integration tests run against a real database.\n\n**Why:** a mock hid a broken migration.";

fn format_memory_file() -> String {
    format!("---\nname: Real database\ndescription: {SUMMARY}\ntype: feedback\n---\n\n{BODY}\n")
}

/// A history in which Claude writes a memory file in response to `user_text`. The file does not exist.
fn create_history_with_missing_memory(user_text: &str) -> (Sandbox, PathBuf) {
    let sandbox = Sandbox::new();
    let file = sandbox.memory_dir("shop").join("feedback_db.md");
    sandbox
        .create_session("shop", "2026-09-01")
        .append_user(user_text)
        .append_write_call_with_content(&file, &format_memory_file())
        .append_assistant("Saved.");
    (sandbox, file)
}

#[test]
fn missing_memory_is_proposed_once_for_any_prompt() {
    for user_text in ["Never mock the database again", "ok go on"] {
        let (sandbox, file) = create_history_with_missing_memory(user_text);
        let proposal = expect_single_row(sandbox.run_json(&[]));
        assert_eq!([&proposal["description"], &proposal["body"]], [SUMMARY, BODY]);
        assert_eq!([&proposal["missing_from"], &proposal["restored"]], [&json!(file), &json!(true)]);
        assert_eq!(proposal["evidence"][0]["quote"], user_text);
        let apply_result = expect_single_row(sandbox.run_json(&["apply", proposal["id"].as_str().unwrap()]));
        assert!(read_text(apply_result["path"].as_str().unwrap()).contains(BODY));
        assert_eq!(extract_column(&sandbox.run_json(&["--all"]), "status"), ["accepted"], "{user_text}");
    }
}

#[test]
fn rejected_restoration_stays_rejected() {
    for user_text in ["Never mock the database again", "ok go on"] {
        let (sandbox, _) = create_history_with_missing_memory(user_text);
        sandbox
            .run(&["reject", expect_single_row(sandbox.run_json(&[]))["id"].as_str().unwrap()])
            .assert_success();
        assert_eq!(extract_column(&sandbox.run_json(&["--all"]), "status"), ["rejected"], "{user_text}");
    }
}

#[test]
fn unrelated_missing_file_is_not_attributed_to_rule() {
    let (sandbox, _) = create_history_with_missing_memory("Never use emojis in commit messages");
    let rows = sandbox.run_json(&[]);
    assert_eq!(extract_column(&rows, "description"), ["Never use emojis in commit messages", SUMMARY]);
    assert_eq!(rows[0]["missing_from"], Value::Null);
}

#[test]
fn renamed_forgotten_or_superseded_memory_is_not_restored() {
    let is_offered = |sandbox: &Sandbox| sandbox.run_json(&[]).iter().any(|row| row["restored"] == true);
    let (renamed, file) = create_history_with_missing_memory("Never mock the database again");
    renamed.write(file.with_file_name("testing.md"), format_memory_file());
    assert_eq!(renamed.run_json(&[]), [] as [Value; 0]);

    let (forgotten, file) = create_history_with_missing_memory("ok go on");
    forgotten.write(&file, format_memory_file());
    forgotten.run(&["forget", "feedback_db.md"]).assert_success();
    assert!(!file.exists() && !is_offered(&forgotten));

    let (reversed, _) = create_history_with_missing_memory("ok go on");
    reversed
        .create_session("shop", "2026-10-01")
        .append_user("From now on always mock the database in integration tests");
    assert!(!is_offered(&reversed));
}

#[test]
fn task_state_is_not_restored() {
    for (file_name, memory_type, description, body) in [
        ("checkpoint.md", "project", "Importer rewrite", "The parser is ported. The exporter is next."),
        ("project_roadmap.md", "project", "Features for the beta", "1. Coupons\n2. Gift cards"),
        ("billing.md", "project", "Billing rework", "## Done\n- invoices\n\n## Remaining\n- refunds"),
        ("search.md", "project", "Search rework", "- [x] index titles\n- [ ] index tags"),
        ("export.md", "project", "匯出功能的進度", "CSV 可以用了，PDF 還沒做完。"),
        ("auth.md", "project", "認証まわりの進捗", "ログインは実装済み。"),
        ("handoff.md", "feedback", "Cart rework", "Done: totals\n\nNext steps: taxes"),
    ] {
        let sandbox = Sandbox::new();
        let file_text = format!("---\ndescription: {description}\ntype: {memory_type}\n---\n\n{body}\n");
        let path = sandbox.memory_dir("shop").join(file_name);
        sandbox
            .create_session("shop", "2026-09-01")
            .append_user("ok go on")
            .append_write_call_with_content(&path, &file_text)
            .append_assistant("Saved.");
        assert_eq!(sandbox.run_json(&[]), [] as [Value; 0], "{file_name}");
    }
}

#[test]
fn durable_facts_and_rules_about_plans_are_restored() {
    for (file_name, memory_type, description) in [
        ("project_billing.md", "project", "Invoices are kept for ten years by law"),
        ("feedback_roadmap.md", "feedback", "Never edit the roadmap without asking"),
    ] {
        let sandbox = Sandbox::new();
        let file_text =
            format!("---\ndescription: {description}\ntype: {memory_type}\n---\n\n{description}.\n");
        let path = sandbox.memory_dir("shop").join(file_name);
        sandbox
            .create_session("shop", "2026-09-01")
            .append_user("ok go on")
            .append_write_call_with_content(&path, &file_text)
            .append_assistant("Saved.");
        assert_eq!(expect_single_row(sandbox.run_json(&[]))["description"], description);
    }
}

#[test]
fn restored_text_is_listed_last_under_its_own_heading() {
    let (sandbox, _) = create_history_with_missing_memory("Never mock the database again");
    sandbox.create_session("shop", "2026-08-01").append_user("Remember: configure Redis like this");
    sandbox.create_session("shop", "2026-08-02").append_user("Never use default exports");
    let rows = sandbox.run_json(&[]);
    assert_eq!(rows.iter().map(|row| row["restored"] == true).collect::<Vec<_>>(), [false, false, true]);
    for format in ["human", "markdown"] {
        let stdout = sandbox.run(&["--format", format]).assert_success().stdout;
        let (rules, restored) = stdout.split_once("Deleted memories that can be restored").unwrap();
        assert!(rules.contains("default exports") && rules.contains("Redis"), "{stdout}");
        assert!(restored.contains(SUMMARY) && !rules.contains(SUMMARY), "{stdout}");
    }
}

#[test]
fn lookup_by_full_id_loads_only_that_project() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-09-01").append_user("Never use default exports");
    sandbox.create_session("blog", "2026-09-02").append_user("Never use emojis in commit messages");
    sandbox.write("src/shop/CLAUDE.md", "Never use default exports.\n");
    sandbox.write("src/blog/.claude/settings.json", "{");
    let rows = sandbox.run(&["--all"]).assert_success().assert_stderr_contains("settings.json").parse_rows();
    let known = rows.iter().find(|row| row["status"] == "known").unwrap();
    let id = known["id"].as_str().unwrap();
    for (input, loads_all_projects) in [(id, false), (&id[..6], true)] {
        let output = sandbox.run(&["show", input]).assert_success();
        assert_eq!(output.stderr.contains("settings.json"), loads_all_projects, "{}", output.stderr);
        // `show` prints the fields of `propose` and some of its own.
        let row = expect_single_row(output.parse_rows());
        for (field, expected) in known.as_object().unwrap() {
            assert_eq!(row[field], *expected, "{field}");
        }
    }
}
