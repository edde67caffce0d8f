//! `review` with a judge: first use, background judging, and the `w` key.

use std::sync::mpsc::{self, Sender};

use serde_json::json;

use super::consent::{edit_config, grant_consent, run_in_terminal};
use super::server::{MockResponse, MockServer, RecordedRequest};
use super::{PNPM_RULE, create_history};
use crate::support::terminal::PseudoTerminal;
use crate::support::writing::read_text;
use crate::support::{Sandbox, extract_column};

const DRAFTS_RULE: &str = "Never publish a draft, always ask me first";

fn start_review_in_shop(sandbox: &Sandbox, flags: &str) -> PseudoTerminal {
    PseudoTerminal::spawn_shell(
        sandbox,
        &format!(r#"cd src/shop; "$0" review --to memory {flags}; echo exit $?"#),
    )
}

/// One rule in "shop", and a later one in "blog" whose request blocks until the test sends a response.
fn create_blocked_backlog() -> (Sandbox, MockServer, Sender<Option<MockResponse>>) {
    let (sandbox, (release, receiver)) = (Sandbox::new(), mpsc::channel::<Option<MockResponse>>());
    sandbox.create_session("shop", "2026-11-02").append_user(PNPM_RULE);
    sandbox.create_session("blog", "2026-11-05").append_user(DRAFTS_RULE);
    let server = MockServer::start(move |request| {
        let is_blocked = request.get_list("turns").iter().any(|turn| turn["text"] == DRAFTS_RULE);
        let response =
            if is_blocked { receiver.recv().unwrap_or(Some(MockResponse::NoResponse)) } else { None };
        response.unwrap_or_else(|| request.respond_with_defaults())
    });
    grant_consent(&sandbox, &server);
    (sandbox, server, release)
}

#[test]
fn setup_then_review_saves_five_judged_memories() {
    let statements = [
        ("ugh, yarn again. we're on bun here", "Install packages with bun"),
        ("the staging box is the one called heron", "The staging server is heron"),
        ("commit 訊息我都寫英文啦", "commit 訊息用英文寫"),
        ("prices as floats bit us last year, cents please", "Store prices as whole cents"),
        ("I mostly do data work, CSS is a mystery to me", "The user works on data and is new to CSS"),
    ];
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-01").append_user("fix the failing test");
    statements
        .iter()
        .for_each(|(text, _)| drop(sandbox.create_session("shop", "2026-11-02").append_user(text)));
    let server = MockServer::start(move |request| {
        request.respond_with_overrides(|quote| {
            let (_, rule) = statements.iter().find(|(text, _)| text.contains(quote)).unwrap();
            json!({"rule": rule, "how_to_apply": "In every task here"})
        })
    });

    let mut setup = run_in_terminal(&sandbox, "setup");
    setup
        .wait_for_text("server's URL")
        .send_keys(&format!("{}\n", server.url))
        .wait_for_text("model's name")
        .send_keys("tiny\n");
    setup.wait_for_text("6 turns").wait_for_text("Agree?");
    assert_eq!(server.take_requests().len(), 0);
    // Enter selects the default at each remaining prompt.
    setup
        .send_keys("y\n")
        .wait_for_text("Connection OK")
        .send_keys("\n\n\n")
        .wait_for_text("Next: memglean")
        .wait_for_exit();
    run_in_terminal(&sandbox, "review")
        .wait_for_text("1 of 5")
        .send_keys("aaaaa")
        .wait_for_exit()
        .wait_for_text("5 accepted");

    let index = read_text(sandbox.shop_memory_path("MEMORY.md"));
    assert_eq!(index.lines().count(), 5);
    for (text, rule) in statements {
        let line = index.lines().find(|line| line.contains(rule)).unwrap();
        let memory = read_text(sandbox.shop_memory_path(line.split(['(', ')']).nth(1).unwrap()));
        assert!(memory.contains("**How to apply:** In every task here") && memory.contains(text), "{memory}");
    }
    server.take_requests();
    run_in_terminal(&sandbox, "review").wait_for_exit().wait_for_text("Nothing to review");
    assert_eq!(server.take_requests().len(), 0);
}

#[test]
fn review_opens_on_current_project_while_judge_runs() {
    let (sandbox, _server, release) = create_blocked_backlog();
    let mut terminal = start_review_in_shop(&sandbox, "");
    terminal
        .wait_for_text("Rule: Never use npm")
        .wait_for_text("1 of 1")
        .wait_for_text("1 turn to go")
        .send_keys("a");
    terminal.wait_for_text("That is all so far").send_keys("a");
    assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("Never use npm"));
    terminal.send_keys("b").wait_for_text("1 of 1").send_keys("s").wait_for_text("That is all so far");
    release.send(None).unwrap();
    terminal
        .wait_for_text("Rule: Never publish")
        .wait_for_text("2 of 2")
        .send_keys("a")
        .wait_for_exit()
        .wait_for_text("2 accepted");
    assert!(read_text(sandbox.memory_dir("blog").join("MEMORY.md")).contains("Never publish"));
}

#[test]
fn ctrl_c_exits_immediately_and_keeps_cached_verdicts() {
    let (sandbox, server, release) = create_blocked_backlog();
    start_review_in_shop(&sandbox, "")
        .wait_for_text("1 of 1")
        .send_keys("\x03")
        .wait_for_exit()
        .wait_for_text("up to 1 turn left");
    assert!(
        extract_column(&sandbox.run_json(&["propose"]), "description")
            .contains(&&*format!("Rule: {PNPM_RULE}"))
    );
    // One response for the interrupted request, if it was sent, and one for the next run.
    (0..2).for_each(|_| release.send(None).unwrap());
    server.take_requests();
    start_review_in_shop(&sandbox, "").wait_for_text("1 of 2").send_keys("q").wait_for_exit();
    assert!(
        server
            .take_requests()
            .iter()
            .flat_map(|request| request.get_list("turns"))
            .all(|turn| turn["text"] == DRAFTS_RULE)
    );
}

#[test]
fn background_failure_adds_offline_proposals_unless_judge_is_explicit() {
    let logged_out = || Some(MockResponse::Raw("401 Unauthorized", "{}".into()));
    let (sandbox, _server, release) = create_blocked_backlog();
    let mut terminal = start_review_in_shop(&sandbox, "");
    terminal.wait_for_text("1 of 1");
    release.send(logged_out()).unwrap();
    terminal
        .wait_for_text("1 of 2")
        .wait_for_text("HTTP 401")
        .send_keys("s")
        .wait_for_text("Never publish a draft")
        .send_keys("q");
    terminal.wait_for_exit().wait_for_text("warning: the judge failed").wait_for_text("exit 0");

    let mut terminal = start_review_in_shop(&sandbox, "--judge");
    terminal.wait_for_text("1 of 1").send_keys("a").wait_for_text("That is all so far");
    release.send(logged_out()).unwrap();
    terminal
        .wait_for_exit()
        .wait_for_text("1 accepted")
        .wait_for_text("error: the judge failed")
        .wait_for_text("exit 1");
}

#[test]
fn implicit_judge_stops_after_two_attempts_and_shows_error() {
    let busy = || MockResponse::Raw("503 Busy\r\nretry-after: 0", String::new());
    let server = MockServer::start(
        move |request| if request.index == 0 { request.respond_with_defaults() } else { busy() },
    );
    let sandbox = create_history();
    grant_consent(&sandbox, &server);
    let mut terminal = start_review_in_shop(&sandbox, "");
    terminal
        .wait_for_text("q quit")
        .wait_for_row(&["✗", "the judge failed"])
        .send_keys("q")
        .wait_for_exit()
        .wait_for_text("exit 0");
    assert_eq!(server.take_requests().len(), 2);
}

#[test]
fn backlog_over_budget_prompts_before_first_request() {
    let (sandbox, server, _release) = create_blocked_backlog();
    let session = sandbox.create_session("blog", "2026-11-06");
    (0..60).fold(session, |session, number| {
        session.append_user(&format!("tidy the wording of post {number} a bit"))
    });
    edit_config(&sandbox, |text| text.replace("[judge]", "[judge]\nbudget = 2000"));
    start_review_in_shop(&sandbox, "")
        .wait_for_text("[y/N]")
        .send_keys("n\n")
        .wait_for_text("q quit")
        .send_keys("q")
        .wait_for_exit();
    assert_eq!(server.take_requests().len(), 0);
}

#[test]
fn w_key_rewords_proposal_and_prompts_without_standing_consent() {
    let (sandbox, server) = (create_history(), MockServer::start(RecordedRequest::respond_with_defaults));
    let mut terminal = run_in_terminal(&sandbox, "review --to memory");
    terminal
        .wait_for_text("w reword")
        .send_keys("w")
        .wait_for_text("there is no judge")
        .send_keys("q")
        .wait_for_exit();

    sandbox.write("memglean/config.toml", format!("[judge]\nbackend = '{}'\nmodel = 'tiny'\n", server.url));
    run_in_terminal(&sandbox, "review --offline")
        .wait_for_text("q quit")
        .send_keys("w")
        .wait_for_text("asks no model")
        .send_keys("q")
        .wait_for_exit();
    let mut terminal = run_in_terminal(&sandbox, "review --to memory --yes");
    terminal
        .wait_for_text("q quit")
        .send_keys("w")
        .wait_for_text("y send")
        .send_keys("a\rn")
        .wait_for_text("nothing was sent");
    assert!(server.take_requests().is_empty() && !sandbox.memory_dir("shop").exists());
    terminal
        .send_keys("w")
        .wait_for_text("y send")
        .send_keys("y")
        .wait_for_text("Rule: Never use npm")
        .send_keys("u")
        .wait_for_text("restored the previous version");
    assert!(!terminal.wait_for_text("+ - [Never use npm here").screen().contents().contains("Rule: Never"));
    terminal.send_keys("q").wait_for_exit();
    let sent = server.take_requests();
    assert!(sent.len() == 1 && sent[0].get_list("candidates").len() == 1);

    grant_consent(&sandbox, &server);
    let mut terminal =
        PseudoTerminal::spawn_shell(&sandbox, r#""$0" propose -qn 1 | "$0" review - --to memory"#);
    terminal.wait_for_text("q quit").send_keys("w").wait_for_text("reworded").send_keys("a").wait_for_exit();
    assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("Rule: Never use npm"));
    assert_eq!(server.take_requests().len(), 1);
}
