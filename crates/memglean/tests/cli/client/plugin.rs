//! The plugin, installed in the client from this repository's marketplace.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

use super::mock_api::{MockApi, Script};
use super::{Client, UNPRIVILEGED_ID, is_root, run_program, run_with_client};
use crate::support::terminal::PseudoTerminal;
use crate::support::writing::read_text;
use crate::support::{extract_column, get_repository_root};

const SKILL_COMMAND: &str = "/memglean:glean";

/// Installs a copy, because the unprivileged user may be unable to read the repository.
fn install_plugin(client: &Client) {
    let marketplace = client.sandbox.home.join("marketplace");
    fs::create_dir(&marketplace).unwrap();
    let marketplace = marketplace.to_str().unwrap();
    for name in ["plugin", ".claude-plugin"] {
        run_program("cp", &["-R", get_repository_root().join(name).to_str().unwrap(), marketplace]);
    }
    client.link_programs();
    let api = MockApi::start(Vec::new());
    client.run_claude(&api, &client.project, &["plugin", "marketplace", "add", marketplace]);
    client.run_claude(&api, &client.project, &["plugin", "install", "memglean@memglean"]);
}

/// The first shell block of the skill that contains `command`.
fn find_skill_script(command: &str) -> String {
    let skill = read_text(get_repository_root().join("plugin/skills/glean/SKILL.md"));
    let mut scripts = skill.split("```sh").skip(1).map(|block| block.split("```").next().unwrap());
    scripts.find(|script| script.contains(command)).unwrap().trim().to_owned()
}

/// Starts the client in a terminal. `env` applies the variables of the test's command there.
fn start_interactive_session(client: &Client, api: &MockApi) -> PseudoTerminal {
    let state = json!({
        "hasCompletedOnboarding": true,
        "customApiKeyResponses": {"approved": ["mock"]},
        "projects": {client.project.to_str().unwrap(): {"hasTrustDialogAccepted": true}}
    });
    client.sandbox.write(".claude/.claude.json", state.to_string());
    let command = client.build_api_command(api, Path::new("claude"));
    let quote = |text: &OsStr| format!("'{}'", text.to_str().unwrap().replace('\'', r"'\''"));
    let assignments =
        command.get_envs().map(|(name, value)| format!("{}={} ", quote(name), quote(value.unwrap())));
    let user_switch = if is_root() {
        format!("/usr/bin/setpriv --reuid {UNPRIVILEGED_ID} --regid {UNPRIVILEGED_ID} --clear-groups")
    } else {
        String::new()
    };
    let (directory, assignments) = (quote(client.project.as_os_str()), String::from_iter(assignments));
    let line = format!("cd {directory} && exec {user_switch} /usr/bin/env {assignments} claude");
    PseudoTerminal::spawn_shell(&client.sandbox, &line)
}

#[test]
#[ignore = "needs Claude Code"]
fn terminal_displays_session_start_line() {
    run_with_client(|client| {
        client
            .sandbox
            .create_session("shop", "2026-11-02")
            .append_user("Never use npm here, always use pnpm");
        install_plugin(client);
        // The hook times out on a busy machine, so this wrapper retries until it prints.
        let (wrapper, home) = (client.sandbox.home.join("bin/memglean"), &client.sandbox.home);
        fs::rename(&wrapper, home.join("bin/memglean-program")).unwrap();
        let script = "#!/bin/sh\nevent=$(cat)\nfor attempt in 1 2 3 4 5; do\n\
                      printf %s \"$event\" | memglean-program \"$@\" | grep . && break\ndone\n";
        fs::write(&wrapper, script).unwrap();
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        start_interactive_session(client, &MockApi::start(Vec::new()))
            .wait_for_row(&["memglean: 1 new thing to remember here."]);
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn skill_receives_whole_chinese_page_and_allow_rule_covers_record() {
    run_with_client(|client| {
        let session = client.sandbox.create_session("shop", "2026-11-02");
        (0..60).fold(session.append_user("Never use npm here, always use pnpm"), |session, number| {
            session.append_user(&format!("第 {number} 頁的{}", "運費算錯了，請檢查優惠券。".repeat(16)))
        });
        install_plugin(client);
        let page = client.run_memglean(&["shortlist"]).assert_stderr_contains("Page 1 of 2");
        let rows = page.parse_rows();
        let ids = extract_column(&rows, "id");
        let record_script = find_skill_script("memglean record")
            .replace("TURN_ID", ids[0])
            .replace("DROPPED_ID", ids[1])
            .replace("never npm", r"don\u0027t use `npm` or $NPM");
        let scripts = [find_skill_script("memglean shortlist").replace("$ARGUMENTS", ""), record_script];
        let tool_calls = scripts.map(|script| ("Bash", json!({"command": script}))).into();
        let api = MockApi::start(vec![Script { prompt: SKILL_COMMAND, tool_calls }]);
        let args = [
            "-p",
            SKILL_COMMAND,
            "--permission-mode",
            "default",
            "--allowedTools",
            "Bash(memglean record:*)",
        ];
        client.run_claude(&api, &client.project, &args);

        let results = api.list_tool_results(SKILL_COMMAND);
        assert!(results[0]["content"].as_str().unwrap().contains(page.stdout.trim()), "{}", results[0]);
        assert_ne!(results[1]["is_error"], true, "{}", results[1]);
        let proposals = client.run_memglean(&["propose"]).parse_rows();
        let expected = "Install packages with pnpm, don't use `npm` or $NPM";
        assert!(extract_column(&proposals, "description").contains(&expected), "{proposals:?}");
    });
}
