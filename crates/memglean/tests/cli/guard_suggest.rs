//! `guard suggest`, offline and with a judge.

use serde_json::{Value, json};

use crate::calls::append_shell_call;
use crate::judge::server::{MockResponse, MockServer};
use crate::support::writing::to_json_lines;
use crate::support::{CommandOutput, Sandbox, extract_column};

const TONE_RULE: &str = "Keep answers short";

fn write_memory(sandbox: &Sandbox, name: &str, rule: &str, body: &str) {
    let text = format!("---\ndescription: {}\ntype: feedback\n---\n{body}\n", Value::from(rule));
    sandbox.write(sandbox.memory_dir("shop").join(format!("{name}.md")), text);
}

fn create_history() -> Sandbox {
    let sandbox = Sandbox::new();
    let session = sandbox.create_session("shop", "2026-11-02").append_user("Add a cart page");
    append_shell_call(append_shell_call(session, "npm install private-widget", None), "frob --all", None);
    write_memory(&sandbox, "pnpm", "Use pnpm, not npm", "");
    write_memory(&sandbox, "tone", TONE_RULE, "Said on 2026-11-01: \"quoted turn\"");
    sandbox
}

fn find_row<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no row {name} in {rows:?}"))
}

#[test]
fn later_sentence_of_description_restricts_draft() {
    let sandbox = create_history();
    write_memory(&sandbox, "sudo", "Never use sudo. The build server is an exception.", "");
    write_memory(&sandbox, "yarn", "Never use yarn. Ask me first.", "");
    let rows = sandbox.run_json(&["guard", "suggest"]);
    assert_eq!(rows.len(), 2, "{rows:?}");
    assert_eq!(["pnpm", "yarn"].map(|name| &find_row(&rows, name)["action"]), ["deny", "ask"]);
}

#[test]
fn rows_are_guards_that_add_reads_and_other_rules_go_to_stderr() {
    let sandbox = create_history();
    write_memory(&sandbox, "sudo", "Never use sudo", "**How to apply:** Only on the build server.");
    let output = (sandbox.run(&["guard", "suggest", "--project", "shop"]).assert_success())
        .assert_stderr_contains(TONE_RULE)
        .assert_stderr_contains("can't express)\n  Never use sudo");
    assert!(!output.stderr.contains("Next:"), "{}", output.stderr);
    (sandbox.run(&["guard", "suggest", "--project", "shop", "--format", "human"]))
        .assert_stderr_contains("`memglean guard suggest --project shop | memglean guard add -`");
    let rows = output.parse_rows();
    assert_eq!(extract_column(&rows, "name"), ["pnpm"]);
    let fields = ["command", "origin", "matches", "project"].map(|field| &rows[0][field]);
    assert_eq!(json!(fields), json!([["npm"], "rule", 1, sandbox.create_project("shop")]));
    for format in ["human", "markdown"] {
        let output = sandbox.run(&["guard", "suggest", "--format", format]).assert_success();
        output.assert_stdout_contains(TONE_RULE).assert_stdout_contains("would have stopped 1 past call");
    }

    sandbox.run_with_stdin(to_json_lines(&rows), &["guard", "add", "-", "--yes"]).assert_success();
    let output =
        sandbox.run(&["guard", "suggest"]).assert_success().assert_stderr_contains("1 already guarded");
    assert_eq!(output.stdout, "");
}

#[test]
fn history_supplies_unlisted_programs_and_refused_calls() {
    let sandbox = create_history();
    let rule = "Never start the dev server";
    let refusal = format!(
        "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\n{rule}"
    );
    append_shell_call(
        sandbox.create_session("shop", "2026-11-03").append_user("Fix it"),
        "yarn dev",
        Some(&refusal),
    );
    write_memory(&sandbox, "server", rule, "");
    write_memory(&sandbox, "frob", "Never use frob", "");
    write_memory(&sandbox, "emojis", "Never use emojis", "");
    let rows = sandbox.run_json(&["guard", "suggest"]);
    assert_eq!(rows.len(), 3, "{rows:?}");
    assert_eq!(find_row(&rows, "frob")["command"], json!(["frob"]));
    let row = find_row(&rows, "server");
    assert_eq!(json!([row["command"], row["origin"]]), json!([["yarn dev"], "refusal"]));
    assert_eq!(sandbox.run_json(&["guard", "add", "server", "--yes"])[0]["command"], row["command"]);
}

#[test]
fn judge_gets_only_rule_text_and_its_drafts_must_pass_their_examples() {
    let sandbox = create_history();
    for (name, rule) in [
        ("debug", "No debug prints"),
        ("ask", "Ask before pushing"),
        ("wide", "Be careful"),
        ("regex", "No hacks"),
    ] {
        write_memory(&sandbox, name, rule, "");
    }
    let server = MockServer::start(|request| {
        let draft = |rule: &Value| {
            let mut verdict = match rule["text"].as_str().unwrap() {
                "No debug prints" => json!({
                    "path": ["**/*.rs"], "content": ["dbg!"],
                    "must_match": [{"path": "src/a.rs", "content": "dbg!(x)"}],
                    "must_not_match": [{"path": "notes.md", "content": "dbg!(x)"}],
                }),
                "Ask before pushing" => json!({
                    "command": ["git push"], "action": "ask",
                    "must_match": [{"command": "make && git push"}], "must_not_match": [{"command": "git stash push"}],
                }),
                "Be careful" => json!({
                    "command": ["git"], "must_match": [{"command": "git push"}], "must_not_match": [{"command": "git log"}],
                }),
                "No hacks" => json!({
                    "content": ["(?<!x)hack"], "must_match": [{"path": "a", "content": "hack"}], "must_not_match": [{"path": "a"}],
                }),
                _ => json!({}),
            };
            verdict["id"] = rule["id"].clone();
            verdict
        };
        MockResponse::Verdicts(request.prompt["rules"].as_array().unwrap().iter().map(draft).collect())
    });
    let run_judged = |flags: &[&str]| {
        CommandOutput::from_command(server.build_command(&sandbox, &["guard", "suggest"]).args(flags))
    };
    run_judged(&[]).assert_stderr_contains("nothing was sent");
    assert!(server.take_requests().is_empty());

    let output = run_judged(&["--yes"])
        .assert_success()
        .assert_stderr_contains("2 rules (the judge's draft is invalid");
    let (rows, requests) = (output.parse_rows(), server.take_requests());
    assert_eq!(requests.len(), 1);
    let prompt = requests[0].prompt.to_string();
    assert!(prompt.contains(TONE_RULE), "{prompt}");
    assert!(["private-widget", "quoted turn", "pnpm"].iter().all(|text| !prompt.contains(text)), "{prompt}");
    assert_eq!(rows.len(), 3, "{rows:?}");
    assert_eq!(find_row(&rows, "debug")["origin"], "judge");
    assert_eq!(find_row(&rows, "ask")["action"], "ask");

    assert_eq!(run_judged(&["--yes"]).assert_success().parse_rows(), rows);
    assert_eq!(sandbox.run_json(&["guard", "suggest"]), rows);
    assert!(server.take_requests().is_empty());
}
