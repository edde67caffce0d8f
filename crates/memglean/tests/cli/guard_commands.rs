//! `guard add`, `guard list`, `guard remove`, and the replay.

use std::fs;

use serde_json::{Value, json};

use crate::calls::{append_call, append_shell_call};
use crate::support::writing::{merge_fields, read_text, to_json_lines};
use crate::support::{CommandOutput, Sandbox, extract_column};

const RULE: &str = "Never use npm";
const NOW: &str = "2026-11-10T00:00:00Z";
const GUARDS: &str = "memglean/guards.toml";
const SETTINGS: &str = ".claude/settings.json";

/// In "shop", `npm` ran twice, once in a subagent, and was rejected once. In "blog" it ran once.
fn create_history() -> Sandbox {
    let sandbox = Sandbox::new();
    let session = sandbox.create_session("shop", "2026-11-02").append_user("Add a cart page");
    let session = append_shell_call(session, "cd web && npm install", None);
    let session = append_shell_call(session, "echo npm; pnpm install", None);
    let refusal = "The user doesn't want to proceed with this tool use.";
    let directory = append_shell_call(session, "npm publish", Some(refusal)).path.with_extension("");
    let subagent =
        append_shell_call(sandbox.create_session("shop", "2026-11-03"), "npm test", Some("Exit code 1"));
    fs::create_dir_all(directory.join("subagents")).unwrap();
    fs::rename(subagent.path, directory.join("subagents/agent-a1.jsonl")).unwrap();
    append_shell_call(
        sandbox.create_session("blog", "2026-11-04").append_user("Fix the feed"),
        "npm ci",
        None,
    );
    sandbox
}

fn write_memory(sandbox: &Sandbox, project: &str, name: &str, rule: &str) {
    let directory = sandbox.memory_dir(project);
    let text = format!("---\nname: {name}\ndescription: {rule}\ntype: feedback\n---\n{rule}\n");
    sandbox.write(directory.join(format!("{name}.md")), text);
}

/// Runs `memglean guard ARGS` in "shop" at `NOW`.
fn run_guard(sandbox: &Sandbox, args: &[&str]) -> CommandOutput {
    let mut command = sandbox.build_command(&[&["guard"], args].concat());
    CommandOutput::from_command(command.current_dir(sandbox.create_project("shop")).env("MEMGLEAN_NOW", NOW))
}

#[track_caller]
fn add_guard(sandbox: &Sandbox, args: &[&str]) -> Value {
    run_guard(sandbox, &[&["add", "--yes"], args].concat()).assert_success().parse_rows().remove(0)
}

fn list_guards(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.run_json(&["guard", "list"])
}

fn read_files(sandbox: &Sandbox) -> [Option<Vec<u8>>; 2] {
    [GUARDS, SETTINGS].map(|path| fs::read(sandbox.home.join(path)).ok())
}

#[test]
fn preview_is_shown_and_nothing_is_written_without_consent() {
    let sandbox = create_history();
    for (flags, code) in [(&["--quiet"][..], 2), (&["--dry-run"], 0)] {
        let output = run_guard(&sandbox, &[&["add", RULE, "--command", "npm"], flags].concat())
            .assert_exit_code(code)
            .assert_stderr_contains("Blocks a call that runs `npm`.")
            .assert_stderr_contains("would have stopped 3 past calls")
            .assert_stderr_contains("cd web && npm install");
        assert_eq!(output.stderr.contains("--yes"), code == 2);
        assert_eq!(output.stdout.contains("+[[guard]]") && output.stdout.contains("PreToolUse"), code == 0);
        assert_eq!(read_files(&sandbox), [None, None]);
    }
}

#[test]
fn replay_counts_calls_by_scope_time_and_blocking_guard() {
    let sandbox = create_history();
    add_guard(&sandbox, &[RULE, "--command", "npm", "--name", "local"]);
    let event = json!({
        "hook_event_name": "PreToolUse", "cwd": sandbox.create_project("shop"),
        "tool_name": "Bash", "tool_input": {"command": "npm i"},
    });
    let decision = sandbox.run_with_stdin(event.to_string(), &["guard", "check"]).parse_rows().remove(0);
    let reason = decision["hookSpecificOutput"]["permissionDecisionReason"].as_str().unwrap();
    add_guard(&sandbox, &["No npm anywhere", "--command", "npm", "--everywhere", "--action", "count"]);
    add_guard(&sandbox, &["Leave the schema alone", "--path", "db/**"]);

    let session = sandbox.create_session("shop", "2026-11-12");
    let session = append_shell_call(session, "npm i", Some(&format!("PreToolUse:Bash hook error: {reason}")));
    append_shell_call(session, "npm i -g x", Some("PreToolUse:Bash hook error: another hook"));
    let worktree = sandbox.create_project("shop").join(".claude/worktrees/cart");
    let session = append_shell_call(sandbox.create_session_in(&worktree, "2026-11-13"), "npm run x", None);
    append_call(session, "Write", json!({"file_path": worktree.join("db/1.sql"), "content": ""}), None);

    let rows = list_guards(&sandbox);
    let get_counts = |row: &Value| {
        ["matches", "broken_before", "broken_since", "blocked"].map(|key| row[key].as_u64().unwrap())
    };
    assert_eq!(Vec::from_iter(rows.iter().map(get_counts)), [[6, 2, 1, 1], [7, 3, 1, 0], [1, 0, 1, 0]]);
    assert!(rows[0]["last_broken"].as_str().unwrap().starts_with("2026-11-13"));
    let latest = extract_column(rows[0]["latest"].as_array().unwrap(), "command");
    assert_eq!(latest, ["npm run x", "npm i -g x", "npm i", "npm test", "npm publish"]);
    assert_eq!(sandbox.run_json(&["guard", "list", "--project", "blog"]), rows[1..2]);
    for (format, expected) in [("human", "2 ran before it was added"), ("markdown", "- **local** (")] {
        sandbox.run(&["guard", "list", "--format", format]).assert_success().assert_stdout_contains(expected);
    }

    sandbox.write("memglean/config.toml", "exclude = ['shop']\n");
    assert_eq!(Vec::from_iter(list_guards(&sandbox).iter().map(|row| get_counts(row)[0])), [6, 1, 1]);
}

#[test]
fn undo_restores_both_files_byte_for_byte() {
    let sandbox = create_history();
    sandbox.write(SETTINGS, "{\r\n\t\"model\" : \"opus\",\r\n\t\"env\": {\"A\":\"\\u00e9\"}\r\n}");
    sandbox.write(GUARDS, "# mine\r\nversion = 1");
    let original = read_files(&sandbox);
    let name = add_guard(&sandbox, &[RULE, "--command", "npm"])["name"].as_str().unwrap().to_owned();
    let added = read_files(&sandbox);
    assert!(read_text(sandbox.home.join(SETTINGS)).contains("guard check"));

    run_guard(&sandbox, &["remove", &name, "--dry-run"])
        .assert_success()
        .assert_stdout_contains("-[[guard]]");
    assert_eq!(read_files(&sandbox), added);
    let removed = run_guard(&sandbox, &["remove", &name]).assert_success().parse_rows();
    assert_eq!(extract_column(&removed, "result"), ["removed"]);
    assert!(!read_text(sandbox.home.join(SETTINGS)).contains("guard check"));
    for expected in [added, original] {
        sandbox.run(&["undo"]).assert_success();
        assert_eq!(read_files(&sandbox), expected);
    }
}

#[test]
fn repeated_add_changes_only_the_action_and_reinstalls_the_hook() {
    let sandbox = create_history();
    let args = [RULE, "--command", "npm", "--name", "no-npm"];
    assert_eq!(add_guard(&sandbox, &args)["result"], "added");
    let files = read_files(&sandbox);
    assert_eq!(add_guard(&sandbox, &args)["result"], "unchanged");
    assert_eq!(read_files(&sandbox), files);
    assert_eq!(add_guard(&sandbox, &["no-npm", "--action", "count"])["result"], "changed");

    sandbox.write(SETTINGS, "{}");
    sandbox.run(&["guard"]).assert_success().assert_stderr_contains("the hook is not in");
    run_guard(&sandbox, &["add", "no-npm"]).assert_exit_code(2);
    add_guard(&sandbox, &["no-npm"]);
    assert!(read_text(sandbox.home.join(SETTINGS)).contains("guard check"));
    assert_eq!(extract_column(&list_guards(&sandbox), "action"), ["count"]);
    run_guard(&sandbox, &["add", RULE, "--command", "npx", "--yes"])
        .assert_stderr_contains("guard remove no-npm");
}

#[test]
fn name_selects_the_saved_rule_and_its_project() {
    let sandbox = create_history();
    write_memory(&sandbox, "shop", "package-manager", "Never run `npm install`");
    write_memory(&sandbox, "blog", "package-manager", "Never run `yarn add`");
    write_memory(&sandbox, "blog", "generated-feed", "Never edit `feed.xml` by hand");
    let [shop, blog] = ["shop", "blog"].map(|name| json!(sandbox.create_project(name)));
    sandbox
        .run(&["guard", "add", "package-manager"])
        .assert_exit_code(1)
        .assert_stderr_contains("2 saved rules");

    let row = add_guard(&sandbox, &["package-manager"]);
    assert_eq!(
        (&row["command"], &row["project"], &row["matches"]),
        (&json!(["npm install", "npm i"]), &shop, &json!(1))
    );
    assert_eq!(row["saved_rule"], "package-manager");
    assert_eq!(
        add_guard(&sandbox, &["package-manager", "--project", "blog"])["command"],
        json!(["yarn add"])
    );
    let path = sandbox.memory_dir("blog").join("generated-feed.md");
    for input in [path.to_str().unwrap(), "feed"] {
        assert_eq!(add_guard(&sandbox, &[input, "--path", "feed.xml"])["project"], blog);
    }
    // A sentence names no rule of another project.
    let row = add_guard(&sandbox, &["Never edit `feed.xml` by hand", "--path", "feed.xml"]);
    assert_eq!((&row["project"], &row["saved_rule"]), (&shop, &Value::Null));

    sandbox.run(&["add", "Never run `docker system prune`", "--to", "user"]).assert_success();
    let rules = sandbox.run_json(&["rules"]);
    let name = rules.iter().find(|rule| rule["project"].is_null()).unwrap()["name"].as_str().unwrap();
    let row = add_guard(&sandbox, &[name, "--command", "docker system prune"]);
    assert_eq!((&row["everywhere"], row["saved_rule"].as_str()), (&json!(true), Some(name)));
}

#[test]
fn invalid_requests_write_nothing() {
    let sandbox = create_history();
    write_memory(&sandbox, "shop", "package-manager", RULE);
    let cases: [(&[&str], i32, &str); 8] = [
        (&["add", "pakage-manager", "--command", "npm", "-y"], 1, "did you mean package-manager?"),
        (&["add", "missing.md", "--command", "npm", "-y"], 1, "no memory or saved rule"),
        (&["add", "Keep your answers short", "-y"], 2, "--command"),
        (&["add", "Never work on main", "--branch", "main", "-y"], 2, "every call"),
        (&["add", RULE, "--content", "(", "-y"], 2, "invalid content pattern"),
        (&["add", RULE, "--command", "npm", "--project", "nowhere", "-y"], 1, "nowhere"),
        (&["add", "-", "--command", "npm", "-y"], 2, "cannot be mixed"),
        (&["feed.xml"], 2, "unrecognized subcommand"),
    ];
    for (args, code, expected) in cases {
        run_guard(&sandbox, args).assert_exit_code(code).assert_stderr_contains(expected);
        assert_eq!(read_files(&sandbox), [None, None], "{args:?}");
    }
    add_guard(&sandbox, &["package-manager", "--command", "npm"]);
    run_guard(&sandbox, &["remove", "pakage-manager"])
        .assert_exit_code(1)
        .assert_stderr_contains("package-manager");
}

#[test]
fn chinese_rules_get_distinct_names_and_secrets_are_masked() {
    let sandbox = Sandbox::new();
    sandbox.write("memglean/config.toml", "secret_patterns = ['plum-[0-9]+']\n");
    add_guard(&sandbox, &["不要刪除資料庫", "--command", "dropdb"]);
    add_guard(&sandbox, &["不要改README.md", "--path", "README.md"]);
    let output =
        run_guard(&sandbox, &["add", "Never log in with plum-42", "--command", "ssh", "-y"]).assert_success();
    assert!(!(output.stdout + &output.stderr + &read_text(sandbox.home.join(GUARDS))).contains("plum-42"));
    let rows = list_guards(&sandbox);
    assert_eq!(extract_column(&rows, "rule")[..2], ["不要刪除資料庫", "不要改README.md"]);
    run_guard(&sandbox, &[&["remove"], &*extract_column(&rows, "name")].concat()).assert_success();
    assert!(list_guards(&sandbox).is_empty());
}

#[test]
fn piped_rows_are_validated_and_added_as_one_change() {
    let sandbox = create_history();
    let row = json!({"rule": RULE, "command": "npm", "project": sandbox.create_project("shop")});
    let add_rows = |input: &[u8]| sandbox.run_with_stdin(input, &["guard", "add", "-", "--yes"]);
    for (fields, expected) in [
        (json!({"rule": null}), "missing field `rule`"),
        (json!({"command": 7}), "invalid field `command`"),
        (json!({"action": "allow"}), "invalid field `action`"),
        (json!({"everywhere": true}), "`project` must be null"),
        (json!({"project": "shop"}), "not an absolute path"),
        (json!({"command": null, "branch": "main"}), "command"),
        (json!({"said_since": 1}), "not a guard"),
    ] {
        let input = to_json_lines(&[row.clone(), merge_fields(row.clone(), fields)]);
        add_rows(input.as_bytes())
            .assert_exit_code(1)
            .assert_stderr_contains("stdin line 2")
            .assert_stderr_contains(expected);
    }
    add_rows(to_json_lines(&vec![row.clone(); 501]).as_bytes())
        .assert_exit_code(1)
        .assert_stderr_contains("500 rows");
    add_rows(b"").assert_success();
    assert_eq!(read_files(&sandbox), [None, None]);

    let global = json!({"rule": "不要改 dist", "path": ["dist/**"], "everywhere": true, "action": "ask"});
    let input = format!("\u{feff}{row}\r\n{global}");
    add_rows(&Vec::from_iter(input.encode_utf16().flat_map(u16::to_le_bytes))).assert_success();
    let rows = list_guards(&sandbox);
    assert_eq!(extract_column(&rows, "action"), ["deny", "ask"]);
    let repeated = add_rows(to_json_lines(&rows).as_bytes()).assert_success().parse_rows();
    assert_eq!(extract_column(&repeated, "result"), ["unchanged", "unchanged"]);
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(read_files(&sandbox), [None, None]);
}

#[cfg(unix)]
#[test]
fn terminal_is_asked_about_each_guard_also_behind_a_pipe() {
    use crate::support::terminal::PseudoTerminal;

    let sandbox = create_history();
    let mut terminal =
        PseudoTerminal::spawn_shell(&sandbox, r#""$0" guard add 'No npm' --command npm --everywhere"#);
    terminal.wait_for_text("would have stopped 4 past calls").wait_for_text("Add this guard");
    terminal.send_keys("\n").wait_for_exit();
    assert_eq!(read_files(&sandbox), [None, None]);

    let rows = ["npm", "yarn"].map(|program| json!({"rule": format!("No {program}"), "command": program}));
    sandbox.write("rows.jsonl", to_json_lines(&rows));
    let mut terminal =
        PseudoTerminal::spawn_shell(&sandbox, r#"cat rows.jsonl | "$0" guard add - --project shop"#);
    terminal.wait_for_text("Add this guard").send_keys("n\n").wait_for_text("runs `yarn`");
    terminal.send_keys("y\n").wait_for_exit();
    assert_eq!(extract_column(&list_guards(&sandbox), "rule"), ["No yarn"]);
}

#[test]
fn preview_shows_the_matching_part_of_a_long_command() {
    let sandbox = Sandbox::new();
    let command = format!("{}npm install left-pad", "pnpm install && ".repeat(30));
    append_shell_call(sandbox.create_session("shop", "2026-11-02"), &command, None);
    run_guard(&sandbox, &["add", "Never run `npm install`", "--dry-run"])
        .assert_success()
        .assert_stderr_contains("Bash: … npm install left-pad");
}
