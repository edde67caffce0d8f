//! The guard dialog of `audit --review` and `review`, in a pseudo-terminal.

use std::fs;

use super::*;
use crate::support::terminal::PseudoTerminal;

const AUDIT_REVIEW: &str = r#""$0" audit --review"#;
/// The proposal of `shop` is first.
const REVIEW_BOTH_PROJECTS: &str =
    r#"{ "$0" propose --project shop; "$0" propose --project web; } | "$0" review -"#;
const SETTINGS: &str = "{\r\n\t\"model\": \"opus\"\r\n}";

fn spawn_screen(sandbox: &Sandbox, line: &str) -> PseudoTerminal {
    let mut terminal = PseudoTerminal::spawn_shell(sandbox, line);
    terminal.wait_for_text("q quit");
    terminal
}

fn has_guards_file(sandbox: &Sandbox) -> bool {
    sandbox.home.join("memglean/guards.toml").exists()
}

/// Presses `g`, and waits for the replay of the one force-push.
fn open_replay(terminal: &mut PseudoTerminal) -> &mut PseudoTerminal {
    terminal.send_keys("g").wait_for_text("y add the guard");
    terminal.wait_for_row(&["Blocks", "git push --force"]).wait_for_text("matches 1 past call");
    terminal.wait_for_row(&["2025-03-20", "make && git push --force origin cart"])
}

#[test]
fn audit_screen_adds_a_guard_only_after_confirmation_and_undoes_it() {
    let sandbox = create_broken_rule_sandbox(RULE);
    save_rule(&sandbox, "shop", "tags", "Mina reviews the payment code", "2025-03-10");
    let settings = sandbox.write(".claude/settings.json", SETTINGS);
    let mut terminal = spawn_screen(&sandbox, AUDIT_REVIEW);
    terminal.wait_for_text("press g to guard it");
    open_replay(&mut terminal).wait_for_text("settings.json").send_keys("\rgn").wait_for_text("q quit");
    assert!(!has_guards_file(&sandbox));

    open_replay(&mut terminal).send_keys("y").wait_for_text("2 of 2");
    assert!(has_guards_file(&sandbox) && fs::read_to_string(&settings).unwrap().contains("guard check"));
    terminal.send_keys("u").wait_for_text("no longer guarded");
    assert!(!has_guards_file(&sandbox));
    assert_eq!(fs::read_to_string(&settings).unwrap(), SETTINGS);

    open_replay(&mut terminal)
        .send_keys("t")
        .wait_for_text("Asks you")
        .send_keys("y")
        .wait_for_text("2 of 2");
    terminal.send_keys("q").wait_for_exit().wait_for_text("1 guarded");
    assert_eq!(extract_column(&sandbox.run_json(&["guard", "list"]), "action"), ["ask"]);
    assert_eq!(sandbox.run_json(&["rules"]).len(), 2);
    sandbox.run(&["undo"]).assert_success();
    assert_eq!((has_guards_file(&sandbox), &*fs::read_to_string(&settings).unwrap()), (false, SETTINGS));
}

#[test]
fn dialog_without_a_draft_validates_and_replays_typed_patterns() {
    let sandbox = create_broken_rule_sandbox(STYLE_RULE);
    let mut terminal = spawn_screen(&sandbox, AUDIT_REVIEW);
    terminal.send_keys("g").wait_for_text("No draft").send_keys("\r").wait_for_text("✗");
    terminal.send_keys("git status | make\r").wait_for_text("matches 2 past calls");
    terminal.resize(40, 14).wait_for_text("y add the guard").wait_for_text("matches 2 past calls");
    terminal.send_keys("y").wait_for_exit();
    assert_eq!(sandbox.run_json(&["guard", "list"])[0]["command"], json!(["git status", "make"]));
    assert_eq!(sandbox.run_json(&["rules"])[0]["broken_before"], 2);
}

#[test]
fn audit_screen_guards_a_broken_instruction_of_a_project_without_memory() {
    let sandbox = Sandbox::new();
    append_breach(&sandbox, RULE);
    let mut add = sandbox.build_command(&["add", RULE, "--project", "shop", "--to", "project", "--force"]);
    CommandOutput::from_command(add.env("MEMGLEAN_NOW", "2025-03-10T12:00:00Z")).assert_success();
    let mut terminal = spawn_screen(&sandbox, AUDIT_REVIEW);
    terminal.wait_for_row(&["Instruction", "CLAUDE.md"]);
    open_replay(&mut terminal).send_keys("y").wait_for_exit();
    assert_eq!(extract_column(&sandbox.run_json(&["rules"]), "guard").len(), 1);
}

#[test]
fn review_screen_accepts_and_guards_in_one_step() {
    for destination in ["memory", "project", "user"] {
        let sandbox = Sandbox::new();
        append_breach(&sandbox, "From now on, never run `git push --force`");
        sandbox.create_session("web", "2025-03-21").append_user("From now on, write the changelog in French");
        let files = sandbox.snapshot_user_files();
        let mut terminal = spawn_screen(&sandbox, &format!("{REVIEW_BOTH_PROJECTS} --to {destination}"));
        terminal.wait_for_text("g guard");
        open_replay(&mut terminal).wait_for_text("Also accepts").send_keys("y").wait_for_text("2 of 2");
        let [row] = &sandbox.run_json(&["rules"])[..] else { panic!("expected one rule for {destination}") };
        assert!(row["guard"].is_string() && row["path"].as_str().unwrap().ends_with(".md"), "{row}");
        assert_eq!(sandbox.run_json(&["guard", "list"])[0]["project"].is_null(), destination == "user");
        terminal
            .send_keys("u")
            .wait_for_text("no longer accepted and guarded")
            .send_keys("q")
            .wait_for_exit();
        assert_eq!((sandbox.snapshot_user_files(), has_guards_file(&sandbox)), (files, false));
    }
}

#[test]
fn rejection_reverts_an_acceptance_and_its_later_guard() {
    let sandbox = Sandbox::new();
    append_breach(&sandbox, "From now on, never run `git push --force`");
    sandbox.create_session("web", "2025-03-21").append_user("From now on, write the changelog in French");
    let files = sandbox.snapshot_user_files();
    let mut terminal = spawn_screen(&sandbox, REVIEW_BOTH_PROJECTS);
    terminal.send_keys("a").wait_for_text("2 of 2").send_keys("b").wait_for_text("1 of 2");
    open_replay(&mut terminal).wait_for_text("saved already").send_keys("y").wait_for_text("2 of 2");
    assert!(has_guards_file(&sandbox));
    terminal.send_keys("brq").wait_for_exit().wait_for_text("1 rejected");
    assert_eq!((sandbox.snapshot_user_files(), has_guards_file(&sandbox)), (files, false));
}

#[test]
fn review_screen_only_guards_a_known_proposal() {
    let sandbox = create_broken_rule_sandbox(RULE);
    let mut terminal = spawn_screen(&sandbox, r#""$0" propose --all | "$0" review -"#);
    open_replay(&mut terminal).wait_for_text("saved already").send_keys("y").wait_for_exit();
    assert!(!sandbox.create_project("shop").join("CLAUDE.md").exists());
    let rows = sandbox.run_json(&["rules"]);
    assert_eq!((extract_column(&rows, "name"), extract_column(&rows, "guard").len()), (vec!["pushes"], 1));
}

#[test]
fn proposal_that_needs_wording_opens_the_editor_and_then_the_replay() {
    let sandbox = Sandbox::new();
    append_breach(&sandbox, RULE);
    let mut terminal = spawn_screen(&sandbox, r#""$0" review"#);
    terminal
        .send_keys("g")
        .wait_for_text("save and guard")
        .send_keys("\r")
        .wait_for_text("matches 1 past call");
    assert!(!has_guards_file(&sandbox));
    terminal.send_keys("y").wait_for_exit().wait_for_text("Added the guard");
    assert_eq!(extract_column(&sandbox.run_json(&["rules"]), "guard").len(), 1);
}
