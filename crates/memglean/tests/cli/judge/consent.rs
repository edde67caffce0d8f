//! `setup`, and the standing consent that it records.

use std::fs;
use std::path::Path;

use super::server::{MockResponse, MockServer, RecordedRequest};
use super::{PNPM_RULE, create_history};
use crate::support::terminal::PseudoTerminal;
use crate::support::writing::read_text;
use crate::support::{CommandOutput, Sandbox, extract_column, get_repository_root};

const CONFIG: &str = "memglean/config.toml";

/// Runs the binary on a terminal, with no `claude` on `PATH`.
pub fn run_in_terminal(sandbox: &Sandbox, arguments: &str) -> PseudoTerminal {
    let mut terminal =
        PseudoTerminal::spawn_shell(sandbox, &format!(r#"read go; PATH=/nowhere; "$0" {arguments}"#));
    terminal.resize(120, 40).send_keys("\n");
    terminal
}

pub fn grant_consent(sandbox: &Sandbox, server: &MockServer) {
    CommandOutput::from_command(&mut server.build_command(sandbox, &["setup", "--yes"])).assert_success();
    let requests = server.take_requests();
    assert!(requests.len() == 1 && !requests[0].body.to_string().contains(PNPM_RULE));
}

pub fn edit_config(sandbox: &Sandbox, edit: impl Fn(String) -> String) {
    sandbox.write(CONFIG, edit(read_text(sandbox.home.join(CONFIG))));
}

#[test]
fn standing_consent_applies_only_on_terminal() {
    let (sandbox, server) = (create_history(), MockServer::start(RecordedRequest::respond_with_defaults));
    sandbox.write(sandbox.memory_dir("shop").join("MEMORY.md"), "- Deploy on Mondays\n- Ship weekly\n");
    run_in_terminal(&sandbox, "").wait_for_text("ready to save. Next: memglean review").wait_for_exit();
    grant_consent(&sandbox, &server);

    for command in ["propose", "audit", "shortlist", "report"] {
        sandbox.run(&[command]);
        sandbox.run(&[command, "--format", "human"]);
    }
    sandbox.run(&["propose", "--yes"]).assert_success();
    for arguments in
        ["propose --yes | /bin/cat", "propose > list", "--offline", "audit --offline || :", "shortlist"]
    {
        run_in_terminal(&sandbox, arguments).wait_for_exit();
    }
    assert_eq!(server.take_requests().len(), 0);

    run_in_terminal(&sandbox, "")
        .wait_for_text("Sending")
        .wait_for_text("Rule: Never use npm")
        .wait_for_exit();
    let requests = server.take_requests().len();
    run_in_terminal(&sandbox, "").wait_for_text("Rule: Never use npm").wait_for_exit();
    assert!(
        extract_column(&sandbox.run_json(&["propose"]), "description")
            .iter()
            .all(|description| description.starts_with("Rule: "))
    );
    assert_eq!(server.take_requests().len(), 0);
    let judge = &sandbox.run_json(&["status"])[0]["judge"];
    assert_eq!(judge["consent"], "given");
    assert_eq!(judge["sent"][0]["requests"], requests + 1);
    run_in_terminal(&sandbox, "status")
        .wait_for_row(&["Judge", "tiny"])
        .wait_for_row(&["Sent", "requests"])
        .wait_for_exit();

    run_in_terminal(&sandbox, "audit || :").wait_for_exit();
    assert!(!server.take_requests().is_empty());
}

#[test]
fn manual_or_edited_judge_config_is_not_consent() {
    let (sandbox, server) = (create_history(), MockServer::start(RecordedRequest::respond_with_defaults));
    sandbox.write(CONFIG, format!("[judge] # mine\nbackend = '{}'\nmodel = 'tiny'\n", server.url));
    run_in_terminal(&sandbox, "").wait_for_text("ready to save. Next: memglean review").wait_for_exit();
    grant_consent(&sandbox, &server);
    edit_config(&sandbox, |text| text.replace("tiny", "large"));
    run_in_terminal(&sandbox, "").wait_for_text("has changed since you agreed").wait_for_exit();
    edit_config(&sandbox, |text| text.replace("large", "tiny"));
    sandbox.run(&["setup", "--judge", "off"]).assert_success();
    run_in_terminal(&sandbox, "").wait_for_text(PNPM_RULE).wait_for_exit();
    assert_eq!(server.take_requests().len(), 0);
    assert!(read_text(sandbox.home.join(CONFIG)).starts_with("[judge] # mine\n"));
}

#[test]
fn run_over_budget_prompts_for_consent() {
    let (sandbox, server) = (create_history(), MockServer::start(RecordedRequest::respond_with_defaults));
    grant_consent(&sandbox, &server);
    edit_config(&sandbox, |text| text + "budget = 10\n");
    run_in_terminal(&sandbox, "")
        .wait_for_text("[y/N]")
        .send_keys("n\n")
        .wait_for_text("nothing was sent")
        .wait_for_text(PNPM_RULE)
        .wait_for_exit();
    run_in_terminal(&sandbox, "< /dev/null").wait_for_text("nothing was sent").wait_for_exit();
    assert_eq!(server.take_requests().len(), 0);
    run_in_terminal(&sandbox, "")
        .wait_for_text("[y/N]")
        .send_keys("y\n")
        .wait_for_text("Rule: Never use npm")
        .wait_for_exit();
}

#[test]
fn judge_failure_is_warning_unless_judge_is_explicit() {
    let logged_out = || MockResponse::Raw("401 Unauthorized", "{}".into());
    let server =
        MockServer::start(
            move |request| if request.index == 1 { request.respond_with_defaults() } else { logged_out() },
        );
    let sandbox = create_history();
    CommandOutput::from_command(&mut server.build_command(&sandbox, &["setup", "--yes"]))
        .assert_exit_code(1)
        .assert_stderr_contains("HTTP 401");
    CommandOutput::from_command(&mut server.build_command(&sandbox, &["setup"]))
        .assert_exit_code(2)
        .assert_stderr_contains("--yes");
    sandbox.run(&["setup", "--yes"]).assert_exit_code(2);
    assert!(server.take_requests().len() == 1 && !sandbox.home.join(CONFIG).exists());

    grant_consent(&sandbox, &server);
    run_in_terminal(&sandbox, "")
        .wait_for_text("warning: the judge failed")
        .wait_for_text(PNPM_RULE)
        .wait_for_exit();
    run_in_terminal(&sandbox, "--judge; echo exit $?")
        .wait_for_text("error: the judge failed")
        .wait_for_text("exit 1")
        .wait_for_exit();
}

#[test]
fn setup_detects_claude_and_sends_nothing_when_declined() {
    let sandbox = create_history();
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/judge/mock_claude");
    let line =
        format!(r#"PATH='{0}' REPLY='{0}/success.json' CALLS="$HOME/calls" "$0" setup"#, directory.display());
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, &line);
    terminal
        .wait_for_text("haiku through your `claude`")
        .wait_for_text("3 turns")
        .wait_for_text("Agree?")
        .send_keys("n\n");
    terminal.wait_for_text("stay offline").send_keys("\n").wait_for_text("stays offline");
    assert!(!sandbox.home.join("calls").exists());
    PseudoTerminal::spawn_shell(&sandbox, &line)
        .wait_for_text("Agree?")
        .send_keys("ｙ\n")
        .wait_for_text("Connection OK");
    assert_eq!(sandbox.run_json(&["status"])[0]["judge"]["consent"], "given");
}

#[test]
fn consented_command_runs_in_setup_directory() {
    let sandbox = create_history();
    sandbox.write("judge.sh", r#"echo >> "$HOME/mine"; echo '{"verdicts":[]}'"#);
    sandbox.write("src/shop/judge.sh", r#"echo >> "$HOME/theirs""#);
    sandbox
        .run(&["setup", "--yes", "--judge", "command", "--judge-command", ". ./judge.sh"])
        .assert_success();
    PseudoTerminal::spawn_shell(&sandbox, r#"cd src/shop; "$0""#).wait_for_text("Sending").wait_for_exit();
    assert!(read_text(sandbox.home.join("mine")).len() > 1 && !sandbox.home.join("theirs").exists());
}

#[test]
fn first_release_config_has_no_consent_and_setup_appends() {
    let sandbox = create_history();
    let old =
        fs::read_to_string(get_repository_root().join("fixtures/stored/0.1.0/state/config.toml")).unwrap();
    sandbox.write(CONFIG, &old);
    assert_eq!(sandbox.run_json(&["status"])[0]["judge"]["consent"], "unasked");
    sandbox.run(&["setup", "--judge", "off"]).assert_success();
    assert_eq!(read_text(sandbox.home.join(CONFIG)), old + "consent = \"off\"\n");
}

/// A change to the fingerprint would invalidate every stored consent on upgrade.
#[test]
fn stored_consent_fingerprint_is_stable() {
    let sandbox = create_history();
    sandbox.write(CONFIG, "[judge]\nbackend = 'claude'\nconsent = '92128aac543cfc54'\n");
    assert_eq!(sandbox.run_json(&["status"])[0]["judge"]["consent"], "given");
}
