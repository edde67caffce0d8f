//! Codex, Gemini CLI and Cursor: default directories, project resolution, and rules given to several agents.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

#[cfg(unix)]
use crate::support::terminal::PseudoTerminal;
use crate::support::writing::{merge_fields, read_text};
use crate::support::{CommandOutput, Sandbox, extract_column, get_repository_root};

const PNPM: &str = "Never use npm here, always use pnpm";
const RULE_WITHOUT_PROJECT: &str = "From now on, always sign the tags";

/// Creates a sandbox with one Claude session and `fixtures/agents`, rewritten to its project "shop".
fn create_multi_agent_home() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user(PNPM);
    let (fixtures, shop) = (get_repository_root().join("fixtures/agents"), sandbox.create_project("shop"));
    let shop = shop.to_str().unwrap();
    let slug = shop.replace(|character: char| !character.is_alphanumeric(), "-");
    let hash = |path: &str| hex::encode(Sha256::digest(path));
    let mut pending = vec![fixtures.clone()];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let name = path.strip_prefix(&fixtures).unwrap().to_str().unwrap();
        let text = read_text(&path).replace("/home/demo/shop", &shop.replace('\\', r"\\"));
        let text = text.replace(&hash("/home/demo/shop"), &hash(shop));
        sandbox.write(name.replace("home-demo-shop", slug.trim_matches('-')), text);
    }
    sandbox
}

/// Returns the turn counts of Claude, Codex, Gemini and Cursor.
fn count_turns_by_agent(rows: &[Value]) -> [usize; 4] {
    ["claude", "codex", "gemini", "cursor"]
        .map(|agent| rows.iter().filter(|row| row["agent"] == agent).count())
}

fn find_proposal(sandbox: &Sandbox, word: &str) -> Value {
    let rows = sandbox.run_json(&["propose", "--all", "--agent", "all"]);
    let mut matching = rows.into_iter().filter(|row| row["description"].as_str().unwrap().contains(word));
    let (only, None) = (matching.next().unwrap(), matching.next()) else {
        panic!("two proposals about {word}")
    };
    only
}

#[test]
fn only_claude_is_read_unless_flag_or_config_selects_agents() {
    let sandbox = create_multi_agent_home();
    let read = |flags: &[&str]| count_turns_by_agent(&sandbox.run_json(&[&["turns"], flags].concat()));
    assert_eq!(read(&[]), [1, 0, 0, 0]);
    assert_eq!(read(&["--agent", "Codex, cursor"]), [0, 4, 0, 2]);
    assert_eq!(read(&["--agent", "gemini", "--agent", "claude"]), [1, 0, 2, 0]);
    let all = sandbox.run(&["turns", "--agent", "all", "--no-store"]).assert_success();
    assert_eq!(all.stderr, "9 turns in 9 transcripts (Claude, Codex, Gemini and Cursor)\n");
    assert_eq!(sandbox.run_json(&["turns", "--agent", "all"]), all.parse_rows());
    sandbox
        .run(&["turns", "--agent", "copilot"])
        .assert_exit_code(2)
        .assert_stderr_contains("'copilot' is not an agent");

    for (config, expected) in [("['claude', 'codex']", [1, 4, 0, 0]), ("'all'", [1, 4, 2, 2])] {
        sandbox.write("memglean/config.toml", format!("agents = {config}"));
        assert_eq!([read(&[]), read(&["--agent", "claude"])], [expected, [1, 0, 0, 0]]);
    }
    sandbox.write("memglean/config.toml", "agents = ['codx']");
    sandbox.run(&["turns"]).assert_exit_code(1).assert_stderr_contains("'codx' is not an agent");
}

#[test]
fn codex_home_overrides_session_directory() {
    let sandbox = create_multi_agent_home();
    fs::rename(sandbox.home.join(".codex"), sandbox.home.join("moved")).unwrap();
    sandbox.write("moved/log/events.jsonl", "{\"level\": 1}");
    sandbox
        .run(&["turns", "--agent", "codex"])
        .assert_exit_code(1)
        .assert_stderr_contains("CODEX_HOME")
        .assert_stderr_contains("--agent gemini,cursor");
    let run = CommandOutput::from_command(
        sandbox.build_command(&["turns", "--agent", "codex"]).env("CODEX_HOME", "moved"),
    )
    .assert_success();
    assert_eq!(
        (count_turns_by_agent(&run.parse_rows()), run.stderr.contains("warning")),
        ([0, 4, 0, 0], false)
    );
}

#[test]
fn gemini_cli_home_overrides_parent_of_session_directory() {
    let sandbox = create_multi_agent_home();
    fs::create_dir(sandbox.home.join("moved")).unwrap();
    fs::rename(sandbox.home.join(".gemini"), sandbox.home.join("moved/.gemini")).unwrap();
    sandbox
        .run(&["turns", "--agent", "gemini"])
        .assert_exit_code(1)
        .assert_stderr_contains("GEMINI_CLI_HOME");
    let mut command = sandbox.build_command(&["turns", "--agent", "gemini"]);
    let run = CommandOutput::from_command(command.env("GEMINI_CLI_HOME", sandbox.home.join("moved")));
    assert_eq!(count_turns_by_agent(&run.assert_success().parse_rows()), [0, 0, 2, 0]);
}

#[test]
fn status_counts_unknown_record_kinds_and_names_newest_version() {
    let sandbox = create_multi_agent_home();
    let read_formats = |flags: &[&str]| {
        let status = sandbox.run_json(&[&["status"], flags].concat()).remove(0);
        let entries = ["config_dirs", "agents"].into_iter().flat_map(|key| status[key].as_array().unwrap());
        Value::from_iter(entries.map(|entry| entry["unknown_records"].clone()))
    };
    assert_eq!(read_formats(&["--agent", "all"]), json!([{}, {}, {}, {}]));

    sandbox
        .create_session("shop", "2026-11-03")
        .append_record(json!({"type": "user-input", "version": "2.1.1000"}))
        .append_record(json!({"type": "user-input", "version": "2.1.999"}))
        .append_record(json!({"type": "ai-title", "version": "unknown"}));
    let header = json!({"type": "session_meta", "payload": {"id": "n", "cli_version": "9.10.0"}});
    let event = json!({"type": "event_msg", "payload": {"type": "user_input"}});
    sandbox.write(".codex/sessions/new.jsonl", format!("{header}\n{event}\n"));
    let header = json!({"sessionId": "n", "projectHash": "0"});
    sandbox.write(".gemini/tmp/shop/chats/new.jsonl", format!("{header}\n{}\n", json!({"$move": []})));
    assert_eq!(
        read_formats(&["--agent", "all"]),
        json!([{"user-input": 2}, {"event_msg/user_input": 1}, {"$move": 1}, {}])
    );
    assert_eq!(read_formats(&[]), json!([{"user-input": 2}, {}, {}, {}]));
    sandbox
        .run(&["status", "--all", "--agent", "all", "--format", "human"])
        .assert_success()
        .assert_stdout_contains("Newest version    2.1.1000")
        .assert_stdout_contains("Unknown records   2 of 4 recent: user-input (2)")
        .assert_stdout_contains("newest version 9.10.0");
}

#[test]
fn status_finds_newest_version_outside_the_record_sample() {
    let sandbox = Sandbox::new();
    let append_session = |version: &str| {
        sandbox
            .create_session("shop", "2026-11-03")
            .append_record(json!({"type": "mode", "version": version}))
            .path
    };
    let oldest = fs::File::options().write(true).open(append_session("2.1.300")).unwrap();
    oldest.set_modified(std::time::UNIX_EPOCH).unwrap();
    for _ in 0..40 {
        append_session("2.1.20");
    }
    let status = &sandbox.run_json(&["status"])[0]["config_dirs"][0];
    assert_eq!(json!([status["client_version"], status["sampled_records"]]), json!(["2.1.300", 32]));
}

#[test]
fn hash_and_slug_resolve_against_every_known_directory_source() {
    let sandbox = create_multi_agent_home();
    let shop = sandbox.create_project("shop");
    let projects = |command: &mut std::process::Command| {
        let rows = CommandOutput::from_command(command.args(["--agent", "gemini,cursor"]))
            .assert_success()
            .parse_rows();
        extract_column(&rows, "project")
            .iter()
            .map(|project| *project == shop.to_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(projects(&mut sandbox.build_command(&["turns"])), [true; 4]);
    fs::remove_dir_all(sandbox.home.join(".claude")).unwrap();
    assert_eq!(projects(&mut sandbox.build_command(&["turns"])), [false; 4]);
    assert_eq!(projects(sandbox.build_command(&["turns"]).current_dir(&shop)), [true; 4]);
    assert_eq!(projects(&mut sandbox.build_command(&["turns", "--project", "~/src/shop"])), [true; 4]);
    let listed = json!({"projects": {shop.to_str().unwrap(): "shop"}}).to_string();
    let trusted = format!("[projects.'{}']\ntrust_level = 'trusted'", shop.display());
    for (file, text) in
        [(".claude.json", &listed), (".gemini/projects.json", &listed), (".codex/config.toml", &trusted)]
    {
        let registry = sandbox.write(file, text);
        assert_eq!(projects(&mut sandbox.build_command(&["turns"])), [true; 4], "{file}");
        fs::remove_file(registry).unwrap();
    }
}

#[test]
fn rule_from_two_agents_is_one_proposal_listing_both() {
    let sandbox = create_multi_agent_home();
    let both = find_proposal(&sandbox, "pnpm");
    assert_eq!([&both["agents"], &both["sessions"]], [&json!(["claude", "codex"]), &json!(2)]);
    assert!(
        !sandbox.run(&["propose"]).assert_success().assert_stdout_contains("pnpm").stdout.contains("\"agent")
    );
    let listed = sandbox.run(&["propose", "--agent", "claude,codex", "--format", "human"]).assert_success();
    listed
        .assert_stdout_contains("Said to Claude and Codex")
        .assert_stderr_contains("Next: memglean review --agent claude,codex");
    let output =
        sandbox.run(&["show", both["id"].as_str().unwrap(), "--agent", "all", "--format", "human"]).stdout;
    assert!(
        output.lines().any(|line| line.contains("Codex") && line.contains("Switching to pnpm")),
        "{output}"
    );
}

#[test]
fn other_agent_turn_is_applied_but_not_reported_as_ignored() {
    let sandbox = create_multi_agent_home();
    let rows = sandbox.run_json(&["propose", ".cursor"]);
    sandbox.run_json(&["apply", extract_column(&rows, "id")[0], "--from", ".cursor"]);
    assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("commit to main"));

    let saved = sandbox.write("src/shop/CLAUDE.md", format!("- {PNPM}\n"));
    let between: jiff::Timestamp = "2026-11-02T20:00:00Z".parse().unwrap();
    let between = std::time::UNIX_EPOCH + between.as_duration().unsigned_abs();
    fs::File::options().write(true).open(saved).unwrap().set_modified(between).unwrap();
    let is_ignored = || {
        extract_column(&sandbox.run(&["audit", "--agent", "all"]).parse_rows(), "kind").contains(&"ignored")
    };
    assert!(!is_ignored());
    sandbox.create_session("shop", "2026-11-06").append_user(PNPM);
    assert!(is_ignored());
}

#[test]
fn proposal_without_project_is_applied_only_with_project() {
    for is_piped in [false, true] {
        let sandbox = create_multi_agent_home();
        let (row, before) = (find_proposal(&sandbox, "sign the tags"), sandbox.snapshot_user_files());
        let id = row["id"].as_str().unwrap().to_owned();
        assert_eq!([&row["project"], &row["evidence"][0]["quote"]], ["", RULE_WITHOUT_PROJECT]);
        sandbox
            .run(&["apply", &id, "--agent", "all"])
            .assert_exit_code(1)
            .assert_stderr_contains("--project PATH");
        sandbox
            .apply_rows(std::slice::from_ref(&row), &["--to", "agents"])
            .assert_exit_code(1)
            .assert_stderr_contains("project");
        sandbox.apply_rows(std::slice::from_ref(&row), &["--project", "shop"]).assert_success();
        assert_eq!(sandbox.snapshot_user_files(), before);
        match is_piped {
            true => sandbox
                .apply_rows(&[merge_fields(row, json!({"project": sandbox.create_project("shop")}))], &[])
                .assert_success(),
            false => sandbox.run(&["apply", &id, "--agent", "all", "--project", "shop"]).assert_success(),
        };
        assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("sign the tags"));
        assert_eq!(find_proposal(&sandbox, "sign the tags")["status"], "accepted");
    }
}

#[cfg(unix)]
#[test]
fn interactive_apply_prompts_for_project() {
    let sandbox = create_multi_agent_home();
    let line = format!(r#""$0" apply {} --agent codex"#, find_proposal(&sandbox, "sign the tags")["id"]);
    PseudoTerminal::spawn_shell(&sandbox, &line)
        .wait_for_text("Which project")
        .send_keys("ｓｈｏｐ\r")
        .wait_for_exit()
        .wait_for_text("1 accepted");
    assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("sign the tags"));
}

#[cfg(unix)]
#[test]
fn review_asks_for_the_project_and_then_offers_the_import() {
    let sandbox = create_multi_agent_home();
    let claude = sandbox.write("src/shop/CLAUDE.md", "# Shop\n");
    let mut terminal = PseudoTerminal::spawn_shell(
        &sandbox,
        r#""$0" review .codex/history.jsonl --until 2026-10 --to agents"#,
    );
    terminal
        .wait_for_text("(unknown project)")
        .send_keys("a")
        .wait_for_text("Which project")
        .send_keys("shpo\r")
        .wait_for_text("neither a directory");
    terminal.send_keys("\x15~/src/shop\r").wait_for_text("project set").send_keys("a");
    terminal.wait_for_text("Add `@AGENTS.md`").send_keys("y\r").wait_for_exit();
    assert!(read_text(sandbox.create_project("shop").join("AGENTS.md")).contains("sign the tags"));
    assert_eq!(read_text(claude), "# Shop\n\n@AGENTS.md\n");
}

#[test]
fn unknown_project_does_not_count_toward_everywhere() {
    let sandbox = create_multi_agent_home();
    let is_everywhere = |project: &str| {
        sandbox.create_session(project, "2026-11-07").append_user(RULE_WITHOUT_PROJECT);
        sandbox.run_json(&["propose", "--agent", "all"]).iter().any(|row| row["everywhere"] == true)
    };
    assert_eq!(["shop", "blog", "wiki"].map(is_everywhere), [false, false, true]);
}

#[test]
fn suggested_command_resolves_other_agent_turn() {
    let sandbox = create_multi_agent_home();
    let search_run = sandbox
        .run(&["search", "结帐", "--agent", "all", "--format", "human"])
        .assert_success()
        .assert_stderr_contains("--agent all");
    let next: Vec<_> =
        search_run.stderr.rsplit_once("Next: memglean ").unwrap().1.split_whitespace().collect();
    assert_eq!(sandbox.run_json(&next)[0]["conversation"][0]["after"], "它每次都重算運費。");
    let cited = sandbox.run_json(&[&["add", "快取運費", "--no-store", "--turn"], &next[1..]].concat());
    assert!(read_text(extract_column(&cited, "path")[0]).contains("結帳頁為什麼這麼慢"));
}

#[test]
fn status_and_summary_list_unread_agents() {
    let sandbox = create_multi_agent_home();
    let closing = || sandbox.run(&["propose", "--format", "human"]).assert_success().stderr;
    assert!(closing().contains("Codex, Gemini and Cursor not read"));
    assert!(!sandbox.run(&["propose"]).stderr.contains("Codex"));
    sandbox
        .run(&["status", "--format", "human"])
        .assert_success()
        .assert_stdout_contains("not read without --agent cursor");

    sandbox.run(&["setup", "--agent", "claude,gemini"]).assert_success();
    assert!(!closing().contains("not read"));
    let status = sandbox.run_json(&["status"]).remove(0);
    let listed = status["agents"].as_array().unwrap().iter().map(|labelled_value| {
        json!([labelled_value["agent"], labelled_value["transcripts"], labelled_value["read"]])
    });
    assert_eq!(
        Value::from_iter(listed),
        json!([["codex", 4, false], ["gemini", 2, true], ["cursor", 2, false]])
    );
}

#[cfg(unix)]
#[test]
fn setup_offers_detected_agents() {
    let sandbox = create_multi_agent_home();
    fs::remove_dir_all(sandbox.home.join(".gemini")).unwrap();
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, r#"PATH=/nowhere "$0" setup"#);
    terminal
        .wait_for_text("stay offline")
        .send_keys("\r")
        .wait_for_text("Retain your prompts?")
        .send_keys("n\r");
    terminal.wait_for_text("sessions of Codex and Cursor").send_keys("y\r").wait_for_exit();
    assert_eq!(count_turns_by_agent(&sandbox.run_json(&["turns"])), [1, 4, 0, 2]);
}

#[test]
fn bench_reports_each_format() {
    let sandbox = create_multi_agent_home();
    let rows = sandbox.run_json(&["bench", "--agent", "all", "--threads", "1"]);
    let own =
        rows.iter().filter(|row| row["stage"] == "memglean").map(|row| json!([row["agent"], row["turns"]]));
    assert_eq!(Value::from_iter(own), json!([["claude", 1], ["codex", 4], ["gemini", 2], ["cursor", 2]]));
    sandbox
        .run(&["bench", ".gemini", "--threads", "1", "--format", "human"])
        .assert_success()
        .assert_stdout_contains("Gemini, ");
}
