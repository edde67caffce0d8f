//! Which proposals a decision covers after files, projects or rules change.

use std::fs;

use serde_json::{Value, json};

use crate::support::writing::{merge_fields, read_text};
use crate::support::{Sandbox, extract_column};

const PNPM_RULE: &str = "From now on always use pnpm, not npm.";
const NPM_RULE: &str = "From now on always use npm, not pnpm.";
const TAGS_RULE: &str = "Remember: never delete release tags.";

/// Adds a turn with `user_text` on `day`, and returns the only new proposal.
#[track_caller]
fn add_turn_and_propose(sandbox: &Sandbox, day: &str, user_text: &str) -> Value {
    sandbox.create_session("shop", day).append_user(user_text);
    let mut rows = sandbox.run_json(&["propose"]);
    assert_eq!(rows.len(), 1, "{rows:#?}");
    rows.remove(0)
}

fn run_decision_command(sandbox: &Sandbox, command: &[&str], proposal: &Value) -> Value {
    sandbox.run_json(&[command, &[proposal["id"].as_str().unwrap()]].concat()).remove(0)
}

fn get_sorted_statuses(sandbox: &Sandbox) -> Vec<String> {
    let mut statuses: Vec<_> = extract_column(&sandbox.run_json(&["propose", "--all"]), "status")
        .into_iter()
        .map(str::to_owned)
        .collect();
    statuses.sort();
    statuses
}

#[test]
fn rule_removed_from_claude_md_is_reproposed_but_edited_rule_is_not() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("src/shop/CLAUDE.md", "- Run pnpm test\n");
    let proposal = add_turn_and_propose(&sandbox, "2026-10-01", PNPM_RULE);
    run_decision_command(&sandbox, &["apply", "--to", "project"], &proposal);
    fs::write(&file, "* In the web folder, please use pnpm and not npm\n").unwrap();
    assert_eq!(get_sorted_statuses(&sandbox), ["accepted"]);

    fs::write(&file, "- Run pnpm test\n").unwrap();
    assert_eq!(sandbox.run_json(&["propose"])[0]["missing_from"], json!(file));
    assert_eq!(
        run_decision_command(&sandbox, &["apply", "--to", "project"], &proposal)["action"],
        "accepted"
    );
    assert!(read_text(&file).contains("use pnpm, not npm"));
}

#[test]
fn forgotten_memory_is_reproposed_only_with_new_evidence() {
    let sandbox = Sandbox::new();
    let proposal = add_turn_and_propose(&sandbox, "2026-10-01", PNPM_RULE);
    let apply_result = run_decision_command(&sandbox, &["apply"], &proposal);
    sandbox.run(&["forget", proposal["name"].as_str().unwrap()]).assert_success();
    assert_eq!(get_sorted_statuses(&sandbox), ["accepted"]);
    assert_eq!(add_turn_and_propose(&sandbox, "2026-10-09", PNPM_RULE)["missing_from"], apply_result["path"]);
}

#[test]
fn same_text_with_different_date_is_new_proposal() {
    for user_text in ["Remember: the deadline is next Friday.", "記住：下週五要上線"] {
        for command in ["apply", "reject"] {
            let sandbox = Sandbox::new();
            run_decision_command(
                &sandbox,
                &[command],
                &add_turn_and_propose(&sandbox, "2026-10-05", user_text),
            );
            sandbox.create_session("shop", "2026-10-06").append_user(user_text);
            assert!(sandbox.run_json(&["propose"]).is_empty());

            let later = add_turn_and_propose(&sandbox, "2026-12-07", user_text);
            assert!(later["description"].as_str().unwrap().contains("2026-12-1"), "{later}");
            assert_eq!(run_decision_command(&sandbox, &["apply"], &later)["action"], "accepted");
            assert_eq!(get_sorted_statuses(&sandbox), ["accepted"]);
        }
    }
}

#[test]
fn reverting_to_earlier_rule_is_new_proposal() {
    for first in ["apply", "reject"] {
        let sandbox = Sandbox::new();
        run_decision_command(&sandbox, &[first], &add_turn_and_propose(&sandbox, "2026-10-01", PNPM_RULE));
        for (day, user_text, kept) in
            [("2026-10-08", NPM_RULE, "use npm"), ("2026-10-15", PNPM_RULE, "use pnpm")]
        {
            run_decision_command(
                &sandbox,
                &["apply", "--replace"],
                &add_turn_and_propose(&sandbox, day, user_text),
            );
            let index = read_text(sandbox.shop_memory_path("MEMORY.md"));
            assert!(index.lines().count() == 1 && index.contains(kept), "{index}");
        }
        assert!(sandbox.run_json(&["propose"]).is_empty());
    }
}

#[test]
fn decisions_survive_project_root_change() {
    let sandbox = Sandbox::new();
    let directory = sandbox.home.join("src/mall/api");
    fs::create_dir_all(&directory).unwrap();
    sandbox.create_session_in(&directory, "2026-10-01").append_user(PNPM_RULE).append_user(TAGS_RULE);
    let rows = sandbox.run_json(&["propose"]);
    run_decision_command(&sandbox, &["apply", "--to", "project"], &rows[0]);
    run_decision_command(&sandbox, &["reject"], &rows[1]);

    let root = sandbox.create_project("mall");
    assert_eq!(get_sorted_statuses(&sandbox), ["accepted", "rejected"]);
    let moved = sandbox.run_json(&["propose", "--all"]);
    assert_eq!(moved[1]["project"], json!(root));
    assert_eq!(run_decision_command(&sandbox, &["reject"], &moved[1])["action"], "already-rejected");
    fs::rename(&root, sandbox.home.join("elsewhere")).unwrap();
    assert_eq!(get_sorted_statuses(&sandbox), ["accepted", "rejected"]);
}

#[test]
fn decision_on_copied_row_covers_only_target_project() {
    let sandbox = Sandbox::new();
    let proposal = add_turn_and_propose(&sandbox, "2026-10-01", PNPM_RULE);
    let copy = merge_fields(proposal.clone(), json!({"project": sandbox.create_project("blog")}));
    sandbox.apply_rows(&[copy], &[]).assert_success();
    assert_eq!(run_decision_command(&sandbox, &["apply"], &proposal)["action"], "accepted");
}

#[test]
fn decision_covers_overlapping_quote_of_same_turn() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-10-01").append_user(&format!("{PNPM_RULE} {TAGS_RULE}"));
    let rows = sandbox.run_json(&["propose"]);
    let mut row = rows.into_iter().find(|row| row["description"].to_string().contains("tags")).unwrap();
    row["evidence"][0]["quote"] = json!("never delete release");
    let row = merge_fields(row, json!({"id": "0123456789", "description": "Keep what was published"}));
    sandbox.run_with_stdin(row.to_string(), &["reject", "-"]).assert_success();
    assert_eq!(get_sorted_statuses(&sandbox), ["new", "rejected"]);
    assert!(sandbox.run_json(&["propose"])[0]["description"].to_string().contains("pnpm"));
}

#[test]
fn decision_on_reported_speech_covers_reworded_rule() {
    for (user_text, reported_speech) in [
        (
            "I always want you to ask me before rebasing",
            "User said: \"I always want you to ask me before rebasing\"",
        ),
        ("我希望 commit message 一律用英文", "使用者說：「我希望 commit message 一律用英文」"),
    ] {
        let sandbox = Sandbox::new();
        sandbox
            .run_with_stdin(sandbox.build_rule_row(reported_speech).to_string(), &["reject", "-"])
            .assert_success();
        sandbox.create_session("shop", "2026-09-01").append_user(user_text);
        let rows = sandbox.run_json(&["--all"]);
        assert_eq!(
            (get_sorted_statuses(&sandbox), &rows[0]["evidence"][0]["quote"]),
            (vec!["rejected".into()], &user_text.into())
        );
    }
}

#[test]
fn rejection_survives_secret_pattern_change() {
    let sandbox = Sandbox::new();
    let user_text = "Always deploy through the osprey gateway.";
    run_decision_command(&sandbox, &["reject"], &add_turn_and_propose(&sandbox, "2026-10-01", user_text));
    sandbox.write("memglean/config.toml", "secret_patterns = ['osprey']\n");
    assert_eq!(get_sorted_statuses(&sandbox), ["rejected"]);
    fs::remove_dir_all(sandbox.home.join(".claude/projects")).unwrap();
    sandbox.create_session("shop", "2026-10-09").append_user(user_text);
    assert_eq!(get_sorted_statuses(&sandbox), ["rejected"]);
}

#[test]
fn promoted_rule_is_not_written_again() {
    for text in [&[][..], &["--text", "套件一律交給 corepack 管"]] {
        let sandbox = Sandbox::new();
        let proposal = add_turn_and_propose(&sandbox, "2026-10-01", PNPM_RULE);
        run_decision_command(&sandbox, &["apply"], &proposal);
        sandbox.run(&[&["promote", proposal["name"].as_str().unwrap()], text].concat()).assert_success();
        let promoted = sandbox.snapshot_user_files();
        assert_eq!(run_decision_command(&sandbox, &["apply"], &proposal)["action"], "already-accepted");
        run_decision_command(&sandbox, &["apply", "--to", "project"], &proposal);
        sandbox.apply_rows(&[proposal], &[]).assert_success();
        assert_eq!(sandbox.snapshot_user_files(), promoted);
    }
}

#[test]
fn edited_description_updates_body() {
    let sandbox = Sandbox::new();
    let proposal = add_turn_and_propose(
        &sandbox,
        "2026-10-01",
        "Always use pnpm, not npm, because npm broke the lockfile",
    );
    let (same_subject, other_subject) = ("Always use pnpm for installs, not npm", "Sign every release tag");
    for (row, expected_rule, keeps_reason) in [
        (merge_fields(proposal.clone(), json!({"description": same_subject})), same_subject, true),
        (
            merge_fields(proposal.clone(), json!({"description": same_subject, "name": "installs"})),
            same_subject,
            true,
        ),
        (merge_fields(proposal.clone(), json!({"description": other_subject})), other_subject, false),
        (
            merge_fields(proposal.clone(), json!({"description": "Always use npm, not pnpm"})),
            "Always use npm, not pnpm",
            false,
        ),
        (json!({"id": proposal["id"], "description": same_subject}), same_subject, true),
        (json!({"id": proposal["id"], "description": other_subject}), other_subject, false),
        (
            merge_fields(proposal.clone(), json!({"description": other_subject, "body": "Use GPG."})),
            "Use GPG",
            false,
        ),
        (
            merge_fields(proposal.clone(), json!({"body": "Corepack installs pnpm."})),
            "Corepack installs pnpm",
            false,
        ),
    ] {
        let apply_result =
            sandbox.apply_rows(std::slice::from_ref(&row), &[]).assert_success().parse_rows().remove(0);
        let text = std::fs::read_to_string(apply_result["path"].as_str().unwrap()).unwrap();
        let body = text.split_once("---\n\n").unwrap().1;
        assert!(body.starts_with(&format!("{expected_rule}.\n")), "{row}: {text}");
        assert_eq!(body.contains("lockfile"), keeps_reason, "{row}: {text}");
        sandbox.run(&["undo"]).assert_success();
    }
}

#[test]
fn corrupt_decision_is_skipped_with_warning() {
    let sandbox = Sandbox::new();
    let huge = merge_fields(sandbox.build_rule_row("Sign tags"), json!({"score": 1e39}));
    sandbox
        .apply_rows(&[huge], &[])
        .assert_exit_code(1)
        .assert_stderr_contains("`score` inf is out of range");
    let rules = ["Sign tags", "Squash merges", "Indent with tabs"].map(|rule| sandbox.build_rule_row(rule));
    sandbox.apply_rows(&rules, &[]).assert_success();
    let edits = "UPDATE decisions SET record = json_set(record, '$.score', NULL) WHERE id = 1;
        UPDATE decisions SET record = json_remove(record, '$.aliases', '$.body') WHERE id = 2;
        UPDATE decisions SET record = '{oops' WHERE id = 3";
    rusqlite::Connection::open(sandbox.home.join("memglean/ledger.db"))
        .unwrap()
        .execute_batch(edits)
        .unwrap();

    assert_eq!(
        sandbox
            .run(&["propose", "--all"])
            .assert_success()
            .assert_stderr_contains("decision 3")
            .parse_rows()
            .len(),
        2
    );
    sandbox
        .run(&["log"])
        .assert_success()
        .assert_stderr_contains("decision 3")
        .assert_stdout_contains("Squash merges");
    sandbox.run(&["undo"]).assert_success();
    assert!(!sandbox.shop_memory_path("MEMORY.md").exists());
}
