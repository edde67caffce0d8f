//! `review`, driven through a pseudo-terminal.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::terminal::PseudoTerminal;
use crate::support::writing::{merge_fields, read_text, to_json_lines};
use crate::support::{Sandbox, extract_column};

fn start_review(sandbox: &Sandbox, rows: &[Value]) -> PseudoTerminal {
    sandbox.write("memglean/rows.jsonl", to_json_lines(rows));
    let mut terminal = PseudoTerminal::spawn_shell(sandbox, r#"exec "$0" review - < memglean/rows.jsonl"#);
    terminal.wait_for_text("q quit");
    terminal
}

fn read_decisions(sandbox: &Sandbox) -> Vec<String> {
    let log = sandbox.run_json(&["log"]);
    let in_force = log.iter().rev().filter(|change| change["undone"] == false);
    let decisions = in_force.flat_map(|change| change["decisions"].as_array().unwrap());
    decisions
        .map(|decision| {
            format!("{} {}", decision["status"].as_str().unwrap(), decision["description"].as_str().unwrap())
        })
        .collect()
}

#[test]
fn review_without_terminal_suggests_scriptable_commands() {
    Sandbox::new()
        .run(&["review"])
        .assert_exit_code(1)
        .assert_stderr_contains("memglean apply ID")
        .assert_stderr_contains("memglean reject ID");
}

#[test]
fn review_shows_evidence_preview_and_keys_at_80x24() {
    let sandbox = Sandbox::new();
    let rule = "以後一律用 pnpm 安裝套件，不要用 npm";
    sandbox
        .create_session("shop", "2026-11-02")
        .append_assistant("我先跑 npm install。")
        .append_user(rule)
        .append_assistant("好，改用 pnpm。");
    sandbox.write(sandbox.shop_memory_path("MEMORY.md"), "- a note\n");
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, r#""$0" propose | "$0" review - --to memory"#);
    for row in [
        &["~/src/shop", "1 of 1"][..],
        &["Claude", "我先跑 npm install。"],
        &["You", rule],
        &["Claude", "好，改用 pnpm。"],
        &["Writes", "feedback_"],
        &["src-shop/memory"],
        &["type: feedback"],
        &["MEMORY.md", "198 lines"],
        &["a accept", "r reject", "s skip", "b back", "e edit", "t type", "d destination", "q quit"],
    ] {
        terminal.wait_for_row(row);
    }
    terminal.resize(160, 40).wait_for_row(&["Said 2026-11-02", "Writes"]);
    terminal.resize(30, 8).wait_for_text("Enlarge the window").resize(80, 24).wait_for_row(&["You", rule]);
    terminal.send_keys("ａ").wait_for_exit().wait_for_text("1 accepted");
    assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("pnpm 安裝套件"));
    PseudoTerminal::spawn_shell(&sandbox, r#""$0" review"#)
        .wait_for_exit()
        .wait_for_text("Nothing to review");
}

#[test]
fn decisions_commit_immediately_and_undo_as_one_group() {
    let sandbox = Sandbox::new();
    let rows = ["Sign tags", "Squash merges", "Indent with tabs", "Pin versions"]
        .map(|rule| sandbox.build_rule_row(rule));
    let before = sandbox.snapshot_user_files();
    let mut terminal = start_review(&sandbox, &rows);
    terminal.send_keys("\r\x1b[200~aaa\x1b[201~ar").wait_for_text("3 of 4");
    assert_eq!(read_decisions(&sandbox), ["accepted Sign tags", "rejected Squash merges"]);

    terminal
        .send_keys("bb")
        .wait_for_row(&["accepted", "feedback → memory"])
        .send_keys("rtt")
        .wait_for_text("reference → memory");
    terminal.send_keys("asa").wait_for_exit().wait_for_text("2 accepted, 1 rejected; 1 left");
    assert_eq!(
        read_decisions(&sandbox),
        ["rejected Sign tags", "accepted Squash merges", "accepted Pin versions"]
    );
    assert_eq!(
        read_text(sandbox.shop_memory_path("MEMORY.md")),
        "- [Pin versions](feedback_pin_versions.md)\n- [Squash merges](reference_squash_merges.md)\n"
    );
    sandbox.run(&["undo"]).assert_success();
    assert_eq!((sandbox.snapshot_user_files(), read_decisions(&sandbox).len()), (before, 0));
}

#[test]
fn review_rejects_corrupt_ledger_before_drawing() {
    let sandbox = Sandbox::new();
    sandbox.apply_rows(&[sandbox.build_rule_row("Sign tags")], &[]).assert_success();
    sandbox.create_session("shop", "2026-11-02").append_user("Never use npm here, always use pnpm");
    let mut bytes = std::fs::read(sandbox.home.join("memglean/ledger.db")).unwrap();
    let last_page = bytes.len() - 4096;
    bytes[last_page..].fill(0xff);
    let ledger = sandbox.write("memglean/ledger.db", &bytes);
    PseudoTerminal::spawn_shell(&sandbox, r#"read go; "$0" review; echo exit $?"#)
        .resize(200, 24)
        .send_keys("\n")
        .wait_for_text("is damaged")
        .wait_for_text("exit 1");
    assert_eq!(std::fs::read(ledger).unwrap(), bytes);
}

#[test]
fn undo_key_reverts_last_decision() {
    let sandbox = Sandbox::new();
    let rows = ["Sign tags", "Squash merges"].map(|rule| sandbox.build_rule_row(rule));
    let before = sandbox.snapshot_user_files();
    start_review(&sandbox, &rows)
        .send_keys("au")
        .wait_for_text("no longer accepted")
        .wait_for_text("1 of 2")
        .send_keys("S")
        .wait_for_exit();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn preview_reflects_each_commit_and_undo() {
    let sandbox = Sandbox::new();
    let mut terminal =
        start_review(&sandbox, &["Sign tags", "Squash merges"].map(|rule| sandbox.build_rule_row(rule)));
    terminal.wait_for_text("199 lines").send_keys("a").wait_for_text("2 of 2").wait_for_text("198 lines");
    terminal
        .send_keys("us")
        .wait_for_row(&["·•  2 of 2"])
        .wait_for_text("199 lines")
        .send_keys("q")
        .wait_for_exit();
}

#[test]
fn review_sees_undo_from_another_process() {
    let sandbox = Sandbox::new();
    sandbox.apply_rows(&[sandbox.build_rule_row("Always sign the tags")], &[]).assert_success();
    let mut terminal =
        start_review(&sandbox, &["Pin versions", "Sign tags"].map(|rule| sandbox.build_rule_row(rule)));
    terminal.send_keys("s").wait_for_text("Nothing to write");
    sandbox.run(&["undo"]).assert_success();
    terminal.send_keys("baa").wait_for_exit().wait_for_text("2 accepted");
    assert_eq!(read_decisions(&sandbox), ["accepted Pin versions", "accepted Sign tags"]);
}

#[test]
fn accept_opens_editor_when_proposal_needs_wording() {
    let sandbox = Sandbox::new();
    let mut terminal = start_review(
        &sandbox,
        &[merge_fields(sandbox.build_rule_row("Do it like this"), json!({"needs_wording": true}))],
    );
    terminal.send_keys("a").wait_for_text("save and accept").send_keys("\x1b").wait_for_text("q quit");
    terminal.send_keys("a\x15\r").wait_for_text("the rule is empty");
    assert!(!sandbox.memory_dir("shop").exists());
    terminal.send_keys("Sign tags\t\x1b[200~發版\r要驗證\x1b[201~\r").wait_for_exit();
    assert!(
        read_text(sandbox.shop_memory_path("feedback_sign_tags.md"))
            .ends_with("Sign tags.\n\n**Why:** 發版 要驗證。\n")
    );
}

#[test]
fn hard_rule_defaults_to_claude_md() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("Never push to main, ever. Remember that.");
    sandbox.write("src/shop/AGENTS.md", "Be brief.\n");
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, r#""$0" review"#);
    terminal.wait_for_row(&["→ CLAUDE.md", "hard rule"]).wait_for_text("switches off");
    terminal.send_keys("d").wait_for_text("~/src/shop/CLAUDE.local.md").send_keys("a").wait_for_exit();
    assert!(read_text(sandbox.home.join("src/shop/CLAUDE.local.md")).starts_with("- Never push to main"));
}

#[test]
fn replace_key_removes_contradicted_memory() {
    let sandbox = Sandbox::new();
    sandbox.apply_rows(&[sandbox.build_rule_row("Use npm, not pnpm")], &[]).assert_success();
    let mut terminal = start_review(&sandbox, &[sandbox.build_rule_row("Use pnpm, not npm")]);
    terminal
        .wait_for_row(&["Contradicts", "Use npm, not pnpm"])
        .send_keys("x")
        .wait_for_text("Will remove")
        .send_keys("a")
        .wait_for_exit();
    assert_eq!(
        read_text(sandbox.shop_memory_path("MEMORY.md")),
        "- [Use pnpm, not npm](feedback_use_pnpm_not_npm.md)\n"
    );
    assert!(!sandbox.shop_memory_path("feedback_use_npm_not_pnpm.md").exists());
}

#[test]
fn accept_into_full_index_keeps_proposal_selected() {
    let sandbox = Sandbox::new();
    sandbox.write(sandbox.shop_memory_path("MEMORY.md"), "- a note\n".repeat(200));
    let mut terminal = start_review(&sandbox, &[sandbox.build_rule_row("Sign tags")]);
    terminal.wait_for_text("0 lines and").wait_for_text("is full").send_keys("ada").wait_for_exit();
    assert_eq!(
        extract_column(sandbox.run_json(&["log"])[0]["files"].as_array().unwrap(), "action"),
        ["created"]
    );
    assert_eq!(read_text(sandbox.home.join("src/shop/CLAUDE.md")), "- Sign tags\n");
}

#[test]
fn terminal_is_restored_after_ctrl_c_or_sigterm() {
    let sandbox = Sandbox::new();
    let rows = ["Sign tags", "Squash merges"].map(|rule| sandbox.build_rule_row(rule));
    start_review(&sandbox, &rows).send_keys("ae").wait_for_text("Wording").send_keys("\x03").wait_for_exit();
    assert_eq!(read_decisions(&sandbox), ["accepted Sign tags"]);

    let mut terminal = start_review(&sandbox, &rows);
    let kill = format!("kill -TERM {}", terminal.process_id());
    assert!(Command::new("/bin/sh").args(["-c", &kill]).status().unwrap().success());
    terminal.wait_for_exit();
}

fn create_sandbox_with_two_rules() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .create_session("shop", "2026-11-02")
        .append_user("Always sign release tags, because the registry checks them.");
    sandbox.create_session("shop", "2026-11-03").append_user("From now on, never publish from a laptop.");
    sandbox
}

#[test]
fn merging_two_proposals_writes_one_memory_and_accepts_both() {
    let sandbox = create_sandbox_with_two_rules();
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, r#""$0" review --to memory"#);
    terminal
        .wait_for_text("1 of 2")
        .send_keys("mzzz\r")
        .wait_for_text("no memory or proposal matches")
        .send_keys("\x15\r");
    terminal
        .wait_for_text("1 of 1")
        .wait_for_text("said in 2 sessions")
        .send_keys("u")
        .wait_for_text("1 of 2");
    assert!(!sandbox.memory_dir("shop").exists());
    terminal
        .send_keys("sm")
        .wait_for_text("▸ proposal")
        .send_keys("\r")
        .wait_for_text("1 of 1")
        .send_keys("a")
        .wait_for_exit()
        .wait_for_text("1 accepted");

    let index = read_text(sandbox.shop_memory_path("MEMORY.md"));
    assert_eq!(index.lines().count(), 1);
    let memory = read_text(sandbox.shop_memory_path(index.split(['(', ')']).nth(1).unwrap()));
    for expected in ["sign release tags.", "publish from a laptop.", "**Why:** the registry checks them"] {
        assert!(memory.contains(expected), "{memory}");
    }
    assert_eq!(extract_column(&sandbox.run_json(&["propose", "--all"]), "status"), ["accepted"; 2]);
}

#[test]
fn merging_into_memory_preserves_existing_bytes() {
    let sandbox = create_sandbox_with_two_rules();
    let old =
        "---\r\nname: releases\r\ndescription: 發版流程 Checklist\r\n---\r\n\r\nBump the version first.";
    let memory = sandbox.write(sandbox.shop_memory_path("releases.md"), old);
    sandbox.write(sandbox.shop_memory_path("MEMORY.md"), "- [發版流程](releases.md)\n");
    let before = sandbox.snapshot_user_files();
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, r#""$0" review"#);
    terminal
        .wait_for_text("1 of 2")
        .send_keys("m發版 check\r")
        .wait_for_row(&["Adds to", "releases.md"])
        .wait_for_text("only if it opens");
    terminal.send_keys("am發版\ra").wait_for_exit().wait_for_text("2 accepted");

    let text = read_text(&memory);
    assert!(
        text.starts_with(&format!("{old}\r\n\r\n")) && !text.replace("\r\n", "").contains('\n'),
        "{text}"
    );
    assert!(text.contains("sign release tags.") && text.contains("publish from a laptop."), "{text}");
    assert_eq!(sandbox.snapshot_user_files().len(), before.len());
    assert!(sandbox.run_json(&["propose"]).is_empty());
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn merged_text_is_inserted_outside_last_section_and_open_fence() {
    let sandbox = Sandbox::new();
    let memory = sandbox
        .write(sandbox.shop_memory_path("git.md"), "Git habits.\n\n## Never\n\n- rebase\n\n```sh\nmake\n");
    start_review(&sandbox, &[sandbox.build_rule_row("Sign tags")]).send_keys("m\ra").wait_for_exit();
    let text = read_text(memory);
    assert!(
        text.contains("- rebase\n\n## Added on ") && text.ends_with("\n\nSign tags\n\n```sh\nmake\n"),
        "{text}"
    );
}

#[test]
fn merge_refuses_contradictory_proposals() {
    let sandbox = Sandbox::new();
    let rows = ["Use npm, not pnpm", "Use pnpm, not npm"].map(|rule| sandbox.build_rule_row(rule));
    start_review(&sandbox, &rows)
        .send_keys("m\r")
        .wait_for_text("contradict each other")
        .wait_for_text("1 of 2")
        .send_keys("\x03")
        .wait_for_exit();
}

#[test]
fn accept_marks_duplicates_until_undone() {
    let sandbox = Sandbox::new();
    let rows = ["Run the linter before each commit", "Indent with tabs", "Run the linter before you commit"];
    let mut terminal = start_review(&sandbox, &rows.map(|rule| sandbox.build_rule_row(rule)));
    terminal
        .wait_for_text("•··  1 of 3")
        .send_keys("a")
        .wait_for_text("1 duplicate marked")
        .wait_for_text("✓•≈  2 of 3");
    terminal.send_keys("s").wait_for_text("Duplicate of “Run the linter before each commit”");
    terminal
        .send_keys("u")
        .wait_for_text("•··  1 of 3")
        .send_keys("r")
        .wait_for_text("✗•·  2 of 3")
        .send_keys("q")
        .wait_for_exit();
}

#[test]
fn related_saved_rule_is_shown_and_can_be_replaced() {
    let sandbox = Sandbox::new();
    sandbox
        .apply_rows(&[sandbox.build_rule_row("表單驗證一律過 yup"), sandbox.build_rule_row("Sign tags")], &[])
        .assert_success();
    let mut terminal = start_review(&sandbox, &[sandbox.build_rule_row("yup 不用了，以後一律改用 valibot")]);
    terminal.wait_for_row(&["改用 valibot", "│ · 表單驗證一律過 yup"]);
    terminal
        .send_keys("x")
        .wait_for_text("Will remove")
        .send_keys("x")
        .wait_for_text("│ · 表單")
        .send_keys("xa")
        .wait_for_exit();
    let index = read_text(sandbox.shop_memory_path("MEMORY.md"));
    assert!(index.contains("valibot") && index.contains("Sign tags") && !index.contains("表單"), "{index}");
}

#[test]
fn editor_sets_the_file_name() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("以後一律用繁體中文回覆");
    let row = merge_fields(sandbox.run_json(&["propose"]).remove(0), json!({"hard_rule": false}));
    let mut terminal = start_review(&sandbox, &[row]);
    terminal.send_keys("e").wait_for_text("Name");
    terminal.send_keys("\t\t\t\x15../Reply in Chinese\r").wait_for_text("feedback_reply_in_chinese.md");
    terminal.send_keys("a").wait_for_exit();
    let text = read_text(sandbox.memory_dir("shop").join("feedback_reply_in_chinese.md"));
    assert!(text.contains("name: \"reply-in-chinese\""), "{text}");
}
