use std::fs;

use rusqlite::Connection;

use super::{
    backdate_file, get_store_path, is_text_stored, replace_stored_text, run_with_and_without_store,
    write_transcript,
};
use crate::support::{CommandOutput, Sandbox};

#[test]
fn only_a_project_whose_turns_changed_is_mined_again() {
    let sandbox = Sandbox::new();
    write_transcript(&sandbox, "shop", "Always use pnpm, never npm");
    write_transcript(&sandbox, "blog", "Never push on a Friday");
    sandbox.run(&["propose"]).assert_success();
    replace_stored_text(&sandbox, "drafts", "drafts", ["pnpm", "yarn"]);
    write_transcript(&sandbox, "blog", "Always sign release tags");
    sandbox
        .run(&["propose"])
        .assert_success()
        .assert_stdout_contains("yarn")
        .assert_stdout_contains("sign release tags");
    write_transcript(&sandbox, "shop", "Fix the export");
    assert!(!run_with_and_without_store(&sandbox, &["propose"]).contains("yarn"));
}

#[test]
fn stored_drafts_preserve_timestamps_and_saved_memories() {
    let sandbox = Sandbox::new();
    let memory =
        "---\nname: pnpm\ndescription: Install with pnpm, never npm\ntype: feedback\n---\nUse pnpm.\n";
    let session = sandbox.create_session("shop", "2026-03-02").append_user("Always use pnpm, never npm");
    let session = session
        .append_write_call_with_content(&sandbox.shop_memory_path("pnpm.md"), memory)
        .append_user("Never squash merges");
    let path = session
        .append_write_call_with_content(&sandbox.shop_memory_path("squash.md"), "Never squash merges.")
        .path;
    let later =
        sandbox.create_session("shop", "2026-03-05").append_user("From now on, always squash merges").path;
    for path in [path, later] {
        let finer = fs::read_to_string(&path).unwrap().replace("Z\"", "123Z\"");
        assert!(finer.contains("123Z"));
        backdate_file(&sandbox.write(path, finer), 60);
    }
    for _ in 0..2 {
        let printed = run_with_and_without_store(&sandbox, &["propose", "--all"]);
        assert!(printed.contains("Install with pnpm") && !printed.contains("squash.md"), "{printed}");
    }
}

#[test]
fn stored_drafts_reflect_time_zone_time_range_and_memory() {
    let sandbox = Sandbox::new();
    write_transcript(&sandbox, "shop", "Always use pnpm, never npm");
    sandbox.run(&["propose"]).assert_success().assert_stdout_contains("Said on 2026-03-02");
    CommandOutput::from_command(sandbox.build_command(&["propose"]).env("TZ", "WWW12"))
        .assert_success()
        .assert_stdout_contains("Said on 2026-03-01");
    assert!(run_with_and_without_store(&sandbox, &["propose", "--since", "2026-04-01"]).is_empty());
    sandbox.run(&["propose"]).assert_success().assert_stdout_contains("Said on 2026-03-02");
    sandbox.write(sandbox.create_project("shop").join("CLAUDE.md"), "Always use pnpm, never npm\n");
    assert!(run_with_and_without_store(&sandbox, &["propose", "--all"]).contains(r#""status":"known""#));
}

#[test]
fn any_command_erases_the_drafts_of_a_transcript_that_was_rewritten_or_deleted() {
    let sandbox = Sandbox::new();
    let rewritten = write_transcript(&sandbox, "shop", "Always deploy to zanzibar first");
    let deleted = write_transcript(&sandbox, "blog", "Never push to timbuktu");
    sandbox.run(&["propose"]).assert_success();
    assert!(is_text_stored(&sandbox, "to-zanzibar") && is_text_stored(&sandbox, "to-timbuktu"));
    fs::write(&rewritten, fs::read_to_string(&rewritten).unwrap().replace("zanzibar", "staging")).unwrap();
    sandbox.run(&["turns"]).assert_success();
    assert!(!is_text_stored(&sandbox, "zanzibar") && is_text_stored(&sandbox, "to-timbuktu"));
    fs::remove_file(deleted).unwrap();
    sandbox.run(&["turns"]).assert_success();
    assert!(!is_text_stored(&sandbox, "timbuktu"));
}

#[test]
fn other_projects_are_not_ranked_unless_a_proposal_depends_on_them() {
    let sandbox = Sandbox::new();
    write_transcript(&sandbox, "shop", "Fix the export");
    write_transcript(&sandbox, "blog", "Never push on a Friday");
    for command in ["facts", "propose"] {
        sandbox.run(&[command, "--project", "shop"]).assert_success();
    }
    let db = Connection::open(get_store_path(&sandbox)).unwrap();
    let rows = |table| -> i64 {
        db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    };
    assert_eq!(["transcripts", "facts", "drafts"].map(rows), [2, 1, 1]);
}
