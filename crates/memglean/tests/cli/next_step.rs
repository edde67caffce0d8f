//! The one next step that a bare `memglean` ends with.

use crate::support::{CommandOutput, Sandbox, extract_column};

const READY_RULE: &str = "Never use npm here, always use pnpm";
const UNREADY_RULE: &str = "No, don't do it like that, always use the other one";

fn create_history(turns: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    for turn in turns {
        sandbox.create_session("shop", "2026-09-01").append_user(turn);
    }
    sandbox
}

/// Returns the command on the last line of stderr, and asserts that no other line has a next step.
#[track_caller]
fn extract_next_command(output: CommandOutput) -> String {
    let stderr = output.assert_success().stderr;
    assert_eq!(stderr.matches("Next:").count(), 1, "{stderr}");
    let (reason, command) = stderr.lines().last().unwrap().split_once(". Next: ").unwrap();
    assert!(!reason.is_empty() && !reason.contains("memglean"), "{stderr}");
    command.to_owned()
}

#[track_caller]
fn get_next_command(sandbox: &Sandbox, args: &[&str]) -> String {
    extract_next_command(sandbox.run(&[args, &["--format", "human"]].concat()))
}

#[test]
fn ready_proposal_leads_to_review_with_the_same_paths() {
    let sandbox = create_history(&[READY_RULE, UNREADY_RULE]);
    assert_eq!(get_next_command(&sandbox, &[]), "memglean review");
    std::fs::rename(sandbox.home.join(".claude"), sandbox.home.join("old history")).unwrap();
    assert_eq!(get_next_command(&sandbox, &["./old history"]), "memglean review './old history'");
}

#[test]
fn unready_proposals_lead_to_setup_until_it_is_answered() {
    let sandbox = create_history(&[UNREADY_RULE]);
    assert_eq!(sandbox.run_json(&["propose"])[0]["needs_wording"], true);
    assert_eq!(get_next_command(&sandbox, &[]), "memglean setup");
    assert_eq!(get_next_command(&sandbox, &["--offline"]), "memglean review");
    sandbox.run(&["setup", "--judge", "off"]).assert_success();
    assert_eq!(get_next_command(&sandbox, &[]), "memglean review");
}

#[test]
fn saved_rule_leads_to_guard_suggest_until_it_has_a_guard() {
    for destination in ["memory", "project"] {
        let sandbox = create_history(&[READY_RULE, UNREADY_RULE]);
        let mut rows = sandbox.run_json(&["propose"]);
        rows.retain(|row| row["needs_wording"] != true);
        sandbox.apply_rows(&rows, &["--to", destination]).assert_success();
        assert_eq!(extract_column(&sandbox.run_json(&["propose"]), "status"), ["new"]);
        assert_eq!(get_next_command(&sandbox, &[]), "memglean guard suggest", "{destination}");
        let drafts = sandbox.run(&["guard", "suggest"]).assert_success().stdout;
        assert_eq!(get_next_command(&sandbox, &[]), "memglean guard suggest");
        sandbox.run_with_stdin(drafts, &["guard", "add", "-", "--yes"]).assert_success();
        assert_eq!(get_next_command(&sandbox, &[]), "memglean rules");
    }
}

#[test]
fn guard_suggestion_that_was_displayed_is_not_suggested_again() {
    let sandbox = create_history(&["hello there"]);
    sandbox.run(&["add", READY_RULE, "--project", "shop"]).assert_success();
    assert_eq!(get_next_command(&sandbox, &[]), "memglean guard suggest");
    sandbox.run(&["guard", "suggest", "--format", "human"]).assert_success();
    assert_eq!(get_next_command(&sandbox, &[]), "memglean rules");
}

#[test]
fn empty_memory_leads_to_add_and_any_saved_rule_to_rules() {
    let sandbox = create_history(&["hello there"]);
    assert_eq!(get_next_command(&sandbox, &[]), "memglean add 'THE RULE'");
    assert_eq!(get_next_command(&sandbox, &["./.claude"]), "memglean add 'THE RULE' --from ./.claude");
    // This project has no turns.
    let memory =
        "---\nname: brief\ndescription: Keep answers short\ntype: feedback\n---\nKeep answers short\n";
    sandbox.write(sandbox.memory_dir("blog").join("brief.md"), memory);
    assert_eq!(get_next_command(&sandbox, &[]), "memglean rules");
}

#[test]
fn empty_memory_leads_to_other_agents_that_have_sessions() {
    let sandbox = create_history(&["hello there"]);
    let session =
        r#"{"timestamp":"2026-09-01T10:00:00Z","type":"session_meta","payload":{"id":"1","cwd":"/srv"}}"#;
    sandbox.write(".codex/sessions/2026/09/01/rollout-2026-09-01T10-00-00-1.jsonl", format!("{session}\n"));
    assert_eq!(get_next_command(&sandbox, &[]), "memglean --agent all");
    assert_eq!(get_next_command(&sandbox, &["--agent", "all"]), "memglean add 'THE RULE' --agent all");
}

#[test]
fn missing_transcripts_and_unknown_project_end_with_a_hint() {
    let sandbox = create_history(&[READY_RULE]);
    std::fs::create_dir(sandbox.home.join("empty")).unwrap();
    for (args, expected) in [(&["./empty"][..], "give the PATH"), (&["--project", "shpo"], "status --all")] {
        let stderr = sandbox.run(args).stderr;
        let hints = Vec::from_iter(stderr.lines().filter(|line| line.starts_with("hint: ")));
        assert!(
            matches!(hints[..], [hint] if hint.contains(expected)) && !stderr.contains("Next:"),
            "{stderr}"
        );
    }
}

#[cfg(unix)]
#[test]
fn proposals_left_in_a_review_count_again_only_if_ready_and_a_week_later() {
    use crate::support::terminal::PseudoTerminal;

    for (rule, expected_later) in [(READY_RULE, "memglean review"), (UNREADY_RULE, "memglean add 'THE RULE'")]
    {
        let sandbox = create_history(&[rule]);
        let get_command_at = |time| {
            extract_next_command(CommandOutput::from_command(
                sandbox.build_command(&[]).env("MEMGLEAN_NOW", time),
            ))
        };
        let mut terminal =
            PseudoTerminal::spawn_shell(&sandbox, "MEMGLEAN_NOW=2026-09-02T00:00:00Z \"$0\" review");
        terminal.wait_for_text("always use").send_keys("q").wait_for_text("Nothing decided");
        assert_eq!(get_command_at("2026-09-03T00:00:00Z"), "memglean add 'THE RULE'");
        assert_eq!(get_command_at("2026-09-10T00:00:00Z"), expected_later);
    }
}

#[cfg(unix)]
#[test]
fn ready_proposal_that_a_review_did_not_reach_leads_to_review() {
    let sandbox = create_history(&[READY_RULE, "Never force-push to the release branch"]);
    let mut terminal = crate::support::terminal::PseudoTerminal::spawn_shell(&sandbox, "\"$0\" review");
    terminal.wait_for_text("1 of 2").send_keys("q").wait_for_text("Nothing decided");
    sandbox.run(&[]).assert_stderr_contains("1 proposal ready to save. Next: memglean review");
}

#[test]
fn missing_default_history_leads_to_add() {
    let sandbox = Sandbox::new();
    sandbox.run(&[]).assert_exit_code(1).assert_stderr_contains("memglean add");
    let stderr = sandbox.run(&["setup", "--judge", "off"]).assert_success().stderr;
    assert!(stderr.ends_with("Next: memglean\n"), "{stderr}");
}
