//! What memglean writes reaches the model's request, unless memglean warns that it won't.

use std::path::{Path, PathBuf};

use super::mock_api::Script;
use super::{Client, run_with_client};
use crate::support::CommandOutput;

/// A rule for each value of `--to`.
const RULES: [(&str, &str); 4] = [
    ("memory", "Sign each release tag"),
    ("project", "Squash merges into trunk"),
    ("local", "Preview pages on port 4100"),
    ("user", "Answer in British spelling"),
];

fn run_in(client: &Client, program: &Path, cwd: &Path, args: &[&str]) -> CommandOutput {
    CommandOutput::from_command(client.build_command(program).current_dir(cwd).args(args)).assert_success()
}

/// Adds a git worktree at `relative_path` from the project, and returns its canonical path.
fn add_worktree(client: &Client, relative_path: &str) -> PathBuf {
    let run_git = |args: &[&str]| run_in(client, Path::new("/usr/bin/git"), &client.project, args);
    run_git(&[
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "--allow-empty",
        "--message=Start",
    ]);
    run_git(&["worktree", "add", relative_path]);
    client.project.join(relative_path).canonicalize().unwrap()
}

/// Adds each of `RULES` from `cwd`, then starts a session there. Asserts that exactly the rules of
/// `unloaded_destinations` cause a warning and are missing from the requests.
#[track_caller]
fn assert_rules_loaded_except(client: &Client, cwd: &Path, unloaded_destinations: &[&str]) {
    let outputs = RULES.map(|(destination, rule)| {
        run_in(client, &client.get_memglean_path(), cwd, &["add", rule, "--to", destination])
    });
    let api =
        client.run_session_in(cwd, "default", vec![Script { prompt: "Hello.", tool_calls: Vec::new() }]);
    let requests = serde_json::to_string(&api.list_requests()).unwrap();
    for ((destination, rule), output) in RULES.into_iter().zip(outputs) {
        let is_expected = !unloaded_destinations.contains(&destination);
        assert_eq!(requests.contains(rule), is_expected, "--to {destination}: {output:#?}");
        assert_eq!(output.stderr.contains("won't load"), !is_expected, "--to {destination}: {output:#?}");
    }
}

#[test]
#[ignore = "needs Claude Code"]
fn rules_load_in_main_checkout() {
    run_with_client(|client| assert_rules_loaded_except(client, &client.project, &[]));
}

#[test]
#[ignore = "needs Claude Code"]
fn rules_load_in_worktree_outside_main_checkout() {
    run_with_client(|client| assert_rules_loaded_except(client, &add_worktree(client, "../shop-fix"), &[]));
}

#[test]
#[ignore = "needs Claude Code"]
fn rules_load_in_worktree_inside_main_checkout() {
    run_with_client(|client| {
        assert_rules_loaded_except(client, &add_worktree(client, ".claude/worktrees/fix"), &[])
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn warnings_match_settings_of_subdirectory() {
    run_with_client(|client| {
        let settings = r#"{"autoMemoryEnabled":false,"claudeMdExcludes":["**/CLAUDE.local.md"]}"#;
        client.sandbox.write("src/shop/web/.claude/settings.json", settings);
        assert_rules_loaded_except(client, &client.project.join("web"), &["memory", "local"]);
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn invalid_settings_file_is_ignored() {
    run_with_client(|client| {
        let settings = r#"{"autoMemoryEnabled":false,"autoMemoryDirectory":"~/notes","permissions":{"defaultMode":"yolo"}}"#;
        client.sandbox.write(".claude/settings.json", settings);
        assert_rules_loaded_except(client, &client.project, &[]);
    });
}
