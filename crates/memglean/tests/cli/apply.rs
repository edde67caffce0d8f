//! `apply` and `reject`: the files written and the decisions recorded.

use std::fs;

use serde_json::{Value, json};

use crate::support::writing::{merge_fields, read_text, to_json_lines};
use crate::support::{Sandbox, extract_column};

const PNPM: &str = "From now on always use pnpm, not npm, because npm broke the lockfile in CI.";
const OLD_RULE: &str =
    "---\nname: package-manager\ndescription: Always use npm, not pnpm\ntype: feedback\n---\nBody.\n";

fn create_sandbox_with_proposal() -> (Sandbox, Value) {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_assistant("I'll run npm install.").append_user(PNPM);
    let proposal = sandbox.run_json(&["propose"]).remove(0);
    (sandbox, proposal)
}

fn get_id(proposal: &Value) -> &str {
    proposal["id"].as_str().unwrap()
}

fn list_statuses(sandbox: &Sandbox) -> Vec<String> {
    extract_column(&sandbox.run_json(&["propose", "--all"]), "status")
        .into_iter()
        .map(str::to_owned)
        .collect()
}

#[test]
fn apply_writes_previewed_content_and_reports_directory() {
    let (sandbox, proposal) = create_sandbox_with_proposal();
    let preview = sandbox.run_json(&["show", get_id(&proposal)]).remove(0);
    let run = sandbox
        .run(&["apply", get_id(&proposal)])
        .assert_success()
        .assert_stderr_contains(sandbox.memory_dir("shop").to_str().unwrap());

    assert_eq!(run.parse_rows()[0]["path"], preview["file"]);
    assert_eq!(read_text(preview["file"].as_str().unwrap()), preview["file_text"]);
    assert_eq!(
        read_text(sandbox.shop_memory_path("MEMORY.md")),
        format!("{}\n", preview["index_line"].as_str().unwrap())
    );
}

#[test]
fn apply_is_idempotent() {
    let (sandbox, proposal) = create_sandbox_with_proposal();
    sandbox.run(&["apply", get_id(&proposal)]).assert_success();
    let once = sandbox.snapshot_user_files();
    sandbox.run(&["apply", get_id(&proposal)]).assert_success().assert_stderr_contains("Nothing changed");
    sandbox.apply_rows(&[proposal.clone(), proposal.clone()], &[]).assert_success();
    sandbox
        .apply_rows(&[merge_fields(proposal.clone(), json!({"description": "Other words"}))], &[])
        .assert_stderr_contains("was accepted as");
    assert_eq!(sandbox.run_json(&["log"]).len(), 1);

    fs::remove_dir_all(sandbox.home.join("memglean")).unwrap();
    sandbox.apply_rows(&[proposal], &[]).assert_success().assert_stderr_contains("already known");
    assert_eq!(sandbox.snapshot_user_files(), once);
}

#[test]
fn a_dry_run_prints_the_diff_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write(sandbox.shop_memory_path("MEMORY.md"), "- a note\n");
    let before = sandbox.snapshot_user_files();
    let rows = [sandbox.build_rule_row("Indent with tabs")];
    sandbox
        .apply_rows(&rows, &["--dry-run"])
        .assert_success()
        .assert_stdout_contains("--- /dev/null\n")
        .assert_stdout_contains("+name: \"indent-with-tabs\"\n")
        .assert_stdout_contains(
            "@@ -1 +1,2 @@\n+- [Indent with tabs](feedback_indent_with_tabs.md)\n - a note\n",
        );
    let files = sandbox.apply_rows(&rows, &["--dry-run", "--format", "jsonl"]).parse_rows();
    assert_eq!(extract_column(&files, "action"), ["created", "edited"]);
    assert_eq!(sandbox.snapshot_user_files(), before);
    assert!(!sandbox.home.join("memglean").exists());
}

/// <https://github.com/anthropics/claude-code/issues/47959>
#[test]
fn decision_persists_after_memory_and_transcript_are_deleted() {
    let (sandbox, proposal) = create_sandbox_with_proposal();
    sandbox.run(&["apply", get_id(&proposal)]).assert_success();
    fs::remove_dir_all(sandbox.home.join(".claude/projects")).unwrap();
    assert_eq!(sandbox.run_json(&["propose", "--all"])[0]["evidence"], proposal["evidence"]);

    sandbox.create_session("shop", "2026-12-20").append_user("Remember: always use pnpm, not npm.");
    assert_eq!(list_statuses(&sandbox), ["accepted"]);
    sandbox.run(&["apply", get_id(&proposal)]).assert_success();
    assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("pnpm"));
}

#[test]
fn a_rejection_holds_until_apply_overrides_it() {
    let (sandbox, proposal) = create_sandbox_with_proposal();
    let before = sandbox.snapshot_user_files();
    sandbox.run(&["reject", get_id(&proposal)]).assert_success();
    sandbox
        .run_with_stdin(proposal.to_string(), &["reject", "-"])
        .assert_success()
        .assert_stderr_contains("1 already rejected");
    assert_eq!((sandbox.snapshot_user_files(), sandbox.run_json(&["log"]).len()), (before, 1));
    sandbox.create_session("shop", "2026-11-09").append_user("Remember: always use pnpm, not npm.");
    assert_eq!(list_statuses(&sandbox), ["rejected"]);

    sandbox.run(&["apply", get_id(&proposal)]).assert_success();
    sandbox.run(&["reject", get_id(&proposal)]).assert_exit_code(1).assert_stderr_contains("memglean forget");
    assert_eq!(list_statuses(&sandbox), ["accepted"]);
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(list_statuses(&sandbox), ["rejected"]);
}

#[test]
fn a_known_proposal_needs_force() {
    let (sandbox, proposal) = create_sandbox_with_proposal();
    sandbox.write("src/shop/CLAUDE.md", "- Always use pnpm, not npm.\n");
    sandbox.run(&["apply", get_id(&proposal)]).assert_success().assert_stderr_contains("--force");
    assert!(!sandbox.memory_dir("shop").exists());
    sandbox
        .run(&["apply", get_id(&proposal), "--force"])
        .assert_success()
        .assert_stderr_contains("says much the same");
    assert!(sandbox.shop_memory_path("MEMORY.md").exists());
}

#[test]
fn piped_edits_are_applied_and_path_fields_are_ignored() {
    let (sandbox, proposal) = create_sandbox_with_proposal();
    let elsewhere = sandbox.home.join("elsewhere.md");
    let edits = json!({"name": "installs", "type": "project", "description": "Install with pnpm", "body": "Mine.",
        "file": elsewhere, "path": elsewhere, "needs_wording": true});
    let pretty = serde_json::to_string_pretty(&merge_fields(proposal, edits)).unwrap();
    sandbox.run_with_stdin(pretty, &["apply", "-"]).assert_success().assert_stderr_contains("needs editing");
    assert_eq!(
        read_text(sandbox.shop_memory_path("project_installs.md")),
        "---\nname: \"installs\"\ndescription: \"Install with pnpm\"\nmetadata:\n  type: project\n---\n\nMine.\n"
    );
    assert!(!elsewhere.exists());
}

#[test]
fn a_row_with_an_id_is_completed_from_the_transcripts() {
    let (sandbox, proposal) = create_sandbox_with_proposal();
    let row = json!({"id": &get_id(&proposal)[..6], "name": "mine"});
    sandbox
        .apply_rows(&[row.clone(), json!({"id": "0000000000"})], &[])
        .assert_exit_code(1)
        .assert_stderr_contains("line 2")
        .assert_stderr_contains("no proposal");
    sandbox.apply_rows(&[row], &[]).assert_success();
    assert!(read_text(sandbox.shop_memory_path("feedback_mine.md")).contains("broke the lockfile"));
    assert_eq!(list_statuses(&sandbox), ["accepted"]);
}

#[test]
fn one_invalid_row_refuses_the_batch() {
    let sandbox = Sandbox::new();
    let good = to_json_lines(&[sandbox.build_rule_row("Indent with tabs")]);
    let before = sandbox.snapshot_user_files();
    for bad in ["{oops", "{}", r#"{"description": "No project"}"#] {
        for command in ["apply", "reject"] {
            sandbox
                .run_with_stdin(format!("{good}{bad}\n{good}"), &[command, "-"])
                .assert_exit_code(1)
                .assert_stderr_contains("stdin line 2:");
        }
    }
    sandbox.run(&["apply", "-", "abc123"]).assert_exit_code(2);
    sandbox.run_with_stdin("", &["apply", "-"]).assert_success().assert_stderr_contains("No proposals");
    assert_eq!(sandbox.snapshot_user_files(), before);
    assert!(!sandbox.home.join("memglean/ledger.db").exists());
}

/// <https://github.com/anthropics/claude-code/issues/74666>
#[test]
fn row_text_cannot_escape_frontmatter_index_line_or_directory() {
    let sandbox = Sandbox::new();
    let description = "Fix #12: \"x\" \\\n---\ntype: user\n- [a](../b.md) <!--\u{1b}[2J";
    let names = ["../../up", "/tmp/abs", "..\\..\\win", "MEMORY", "..", "a\0b", &"n".repeat(400)];
    let rows = names
        .map(|name| merge_fields(sandbox.build_rule_row(description), json!({"name": name, "id": name})));
    for result in sandbox.apply_rows(&rows, &[]).assert_success().parse_rows() {
        let path = std::path::Path::new(result["path"].as_str().unwrap());
        assert_eq!(path.parent().unwrap(), sandbox.memory_dir("shop"));
        let header: Value = serde_saphyr::from_str(read_text(path).split("\n---\n").next().unwrap()).unwrap();
        assert_eq!(header["description"], "Fix #12: \"x\" \\ --- type: user - [a](../b.md) <!--");
        assert_eq!(header["metadata"], json!({"type": "feedback"}));
    }
    let index = read_text(sandbox.shop_memory_path("MEMORY.md"));
    let events = pulldown_cmark::Parser::new(&index);
    let links =
        events.filter(|event| matches!(event, pulldown_cmark::Event::End(pulldown_cmark::TagEnd::Link)));
    assert_eq!((index.lines().count(), links.count()), (names.len(), names.len()));
}

#[test]
fn secrets_in_piped_rows_are_masked_in_files_and_ledger() {
    let sandbox = Sandbox::new();
    let tail = "a1b2c3d4e5f6".repeat(3);
    let token = format!("ghp_{tail}");
    let fields = json!({"name": token, "body": format!("gh\u{7}p_{tail}"), "evidence": [{"quote": token}]});
    let run = sandbox
        .apply_rows(&[merge_fields(sandbox.build_rule_row(&format!("Push with {token}")), fields)], &[])
        .assert_success();
    let mut stored: Vec<u8> = sandbox.snapshot_user_files().into_values().flatten().flatten().collect();
    stored.extend(fs::read(sandbox.home.join("memglean/ledger.db")).unwrap());
    let everything = format!("{}{run:?}", String::from_utf8_lossy(&stored));
    assert!(everything.contains("Push with [REDACTED]") && !everything.contains(&tail[..12]));
}

#[test]
fn an_existing_file_is_never_overwritten() {
    let sandbox = Sandbox::new();
    let theirs = sandbox.write(sandbox.shop_memory_path("feedback_style.md"), "Theirs.");
    let rows = ["Indent with tabs", "Squash merges"]
        .map(|rule| merge_fields(sandbox.build_rule_row(rule), json!({"name": "style"})));
    sandbox.apply_rows(&rows, &[]).assert_success();
    assert_eq!(read_text(theirs), "Theirs.");
    assert_eq!(
        read_text(sandbox.shop_memory_path("MEMORY.md")),
        "- [Indent with tabs](feedback_style_2.md)\n- [Squash merges](feedback_style_3.md)\n"
    );
}

#[test]
fn dangling_index_link_is_reused_only_for_matching_memory() {
    let sandbox = Sandbox::new();
    let dead = "- [Sign tags](feedback_sign_tags.md)\n- [Other](feedback_squash_merges.md)\n";
    let index = sandbox.write(sandbox.shop_memory_path("MEMORY.md"), dead);
    sandbox
        .apply_rows(&[sandbox.build_rule_row("Sign tags"), sandbox.build_rule_row("Squash merges")], &[])
        .assert_success();
    assert_eq!(read_text(index), format!("{dead}- [Squash merges](feedback_squash_merges_2.md)\n"));
    assert!(sandbox.shop_memory_path("feedback_sign_tags.md").exists());
}

#[test]
fn only_a_related_memory_is_linked() {
    let sandbox = Sandbox::new();
    sandbox.apply_rows(
        &[
            sandbox.build_rule_row("Run database migrations on staging first"),
            sandbox.build_rule_row("Indent with tabs"),
        ],
        &[],
    );
    let rows = sandbox
        .apply_rows(&[sandbox.build_rule_row("Review database migrations with the platform team")], &[])
        .parse_rows();
    let text = read_text(rows[0]["path"].as_str().unwrap());
    assert!(
        text.ends_with(&format!("\n\nRelated: [[{}]]\n", "run-database-migrations-on-staging-first")),
        "{text}"
    );
}

#[test]
fn contradicted_memory_is_removed_only_with_replace() {
    let (sandbox, proposal) = create_sandbox_with_proposal();
    let old = sandbox.write(sandbox.shop_memory_path("npm.md"), OLD_RULE);
    let index =
        sandbox.write(sandbox.shop_memory_path("MEMORY.md"), "- [Package manager](npm.md)\n- a note\n");
    let instructions = sandbox.write("src/shop/CLAUDE.md", "Always use npm, not pnpm.\n");
    let before = sandbox.snapshot_user_files();

    sandbox
        .run(&["apply", get_id(&proposal)])
        .assert_success()
        .assert_stderr_contains("there: Always use npm, not pnpm")
        .assert_stderr_contains("use pnpm, not npm");
    assert_eq!(read_text(&old), OLD_RULE);
    sandbox
        .run(&["apply", get_id(&proposal), "--replace"])
        .assert_success()
        .assert_stderr_contains("CLAUDE.md:1");
    assert!(
        !old.exists() && !read_text(&index).contains("(npm.md)") && read_text(&index).contains("- a note")
    );
    assert_eq!(read_text(instructions), "Always use npm, not pnpm.\n");
    (0..2).for_each(|_| drop(sandbox.run(&["undo"]).assert_success()));
    assert_eq!(sandbox.snapshot_user_files(), before);
}

/// <https://github.com/anthropics/claude-code/issues/41671>
#[test]
fn replace_removes_only_contradicted_line() {
    let (sandbox, proposal) = create_sandbox_with_proposal();
    let notes = sandbox
        .write(sandbox.shop_memory_path("notes.md"), "- Deploy on Mondays\n- Always use `npm`, not pnpm\n");
    let line = "Always use npm, not pnpm. The office closes at six.\n";
    let index = sandbox.write(sandbox.shop_memory_path("MEMORY.md"), line);
    sandbox
        .run(&["apply", get_id(&proposal), "--replace"])
        .assert_success()
        .assert_stderr_contains("edit these yourself");
    assert_eq!(read_text(notes), "- Deploy on Mondays\n");
    assert!(read_text(index).ends_with(line));
}

#[test]
fn full_index_refuses_batch_and_lists_truncated_lines() {
    let sandbox = Sandbox::new();
    sandbox.write(
        sandbox.shop_memory_path("MEMORY.md"),
        (1..=199).map(|n| format!("- note {n}\n")).collect::<String>(),
    );
    let before = sandbox.snapshot_user_files();
    let rows = ["Indent with tabs", "Squash merges", "Sign tags"].map(|rule| sandbox.build_rule_row(rule));
    sandbox
        .apply_rows(&rows, &[])
        .assert_exit_code(1)
        .assert_stderr_contains("202 lines")
        .assert_stderr_contains("  - note 198\n  - note 199\n");
    assert_eq!((sandbox.snapshot_user_files(), sandbox.run_json(&["log"]).len()), (before, 0));
    sandbox.apply_rows(&rows[..1], &[]).assert_success();
}
