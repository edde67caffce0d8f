//! `memglean status`.

use std::time::{Duration, SystemTime};

use serde_json::json;

use super::*;

#[test]
fn status_shows_directories_index_usage_and_next_cleanup() {
    let sandbox = create_shop_sandbox();
    let old = sandbox.create_session("shop", "2025-03-02").append_user("hello there").path;
    let eight_days_ago = SystemTime::now() - Duration::from_hours(8 * 24);
    fs::File::options().write(true).open(old).unwrap().set_modified(eight_days_ago).unwrap();
    sandbox.write(".claude/settings.json", r#"{"cleanupPeriodDays":11}"#);
    sandbox.write("src/shop/CLAUDE.md", "Be kind.\n");
    write_memory_file(&sandbox, "MEMORY.md", "#\n".repeat(50));

    let status = &sandbox.run_json(&["status"])[0];
    let (config, project) = (&status["config_dirs"][0], &status["projects"][0]);
    assert_eq!(
        json!([config["transcripts"], config["deleted_within_a_week"], config["auto_memory"]]),
        json!([2, 1, true])
    );
    assert_eq!(project["memory_dir"], sandbox.memory_dir("shop").to_str().unwrap());
    assert_eq!(project["index"], json!({"lines": 50, "units": 99}));
    let human = sandbox.run(&["status", "--project", "shop", "--format", "human"]).assert_success();
    human
        .assert_stdout_contains("deletes it in 3 days")
        .assert_stdout_contains("25% full")
        .assert_stdout_contains("Auto memory       on")
        .assert_stdout_contains("Instructions      CLAUDE.md");
}

#[test]
fn status_explains_disabled_memory_without_sessions() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.build_command(&["status", "--format", "markdown"]);
    let run =
        crate::support::CommandOutput::from_command(command.env("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"));
    run.assert_success()
        .assert_stdout_contains("**Auto memory:** off: CLAUDE")
        .assert_stdout_contains("(none yet)");
}
