//! The Claude Code plugin: its manifests, and the commands that its skill names.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Sandbox, get_repository_root};

fn read_manifest(path: &Path) -> Value {
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

fn get_plugin_directory() -> PathBuf {
    let marketplace = read_manifest(&get_repository_root().join(".claude-plugin/marketplace.json"));
    assert!(marketplace["name"].is_string() && marketplace["owner"]["name"].is_string());
    assert_eq!(marketplace["plugins"][0]["name"], "memglean");
    get_repository_root()
        .join(marketplace["plugins"][0]["source"].as_str().unwrap().strip_prefix("./").unwrap())
}

fn read_skill() -> String {
    fs::read_to_string(get_plugin_directory().join("skills/glean/SKILL.md")).unwrap()
}

/// The command prefixes that the skill's `allowed-tools` permits.
fn get_pre_approved_prefixes() -> Vec<String> {
    let skill = read_skill();
    let tools = skill.lines().find_map(|line| line.strip_prefix("allowed-tools: ")).unwrap();
    let prefix = |tool: &str| tool.strip_prefix("Bash(memglean ")?.strip_suffix(":*)").map(str::to_owned);
    tools.split(", ").map(|tool| prefix(tool).unwrap()).collect()
}

#[test]
fn pre_approved_commands_have_only_read_only_flags() {
    let read_only_flags = "--page --limit --project --exclude --since --until --threads --from --agent \
                    --no-store --explain --format --color --quiet --help";
    for prefix in get_pre_approved_prefixes() {
        let help = Sandbox::new().run(&[prefix.split(' ').next().unwrap(), "--help"]).assert_success().stdout;
        for flag in help.split([' ', ',', '\n']).filter(|word| word.starts_with("--")) {
            assert!(
                read_only_flags.split(' ').any(|read_only_flag| read_only_flag == flag),
                "`{prefix}` is pre-approved, and {flag} is not a read-only flag"
            );
        }
    }
}

#[test]
fn pre_approved_prefix_cannot_execute_send_or_write() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("Never use npm here, always use pnpm");
    let user_files = sandbox.snapshot_user_files();
    for prefix in get_pre_approved_prefixes() {
        for suffix in [
            " --judge command --judge-command mkdir${IFS}made --yes",
            "/.. . --judge command --judge-command mkdir${IFS}made --yes",
            " propose --judge-command mkdir${IFS}made --judge --yes",
            " --output made",
            " --fix",
        ] {
            let line = format!("{prefix}{suffix}");
            sandbox.run(&Vec::from_iter(line.split(' '))).assert_exit_code(2);
        }
    }
    let turn = sandbox.run_json(&["shortlist"])[0]["id"].as_str().unwrap().to_owned();
    sandbox.run(&["show", "--format", "markdown", &turn]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), user_files);
    let state_files = std::fs::read_dir(sandbox.home.join("memglean")).unwrap();
    assert_eq!(Vec::from_iter(state_files.map(|entry| entry.unwrap().file_name())), ["turns.db"]);
}

#[test]
fn no_command_that_prints_a_replay_is_pre_approved() {
    for prefix in get_pre_approved_prefixes() {
        assert!(
            ["shortlist ", "show --format markdown"].iter().any(|command| prefix.starts_with(command)),
            "{prefix}"
        );
    }
}

#[test]
fn marketplace_references_plugin_of_current_version() {
    let manifest = read_manifest(&get_plugin_directory().join(".claude-plugin/plugin.json"));
    assert_eq!([&manifest["name"], &manifest["version"]], ["memglean", env!("CARGO_PKG_VERSION")]);
}

#[cfg(unix)]
#[test]
fn skill_commands_save_memory_and_next_run_lists_only_new_turns() {
    use crate::support::{BINARY, CommandOutput, extract_column};

    let sandbox = Sandbox::new();
    sandbox
        .create_session("shop", "2026-11-02")
        .append_user("Never use npm here, always use pnpm")
        .append_user("fix the cart");
    sandbox.create_session("blog", "2026-11-04").append_user("From now on, always sign the tags");
    let shell = |script: &str| {
        let mut command = std::process::Command::new("/bin/sh");
        command.args(["-c", script]).env_clear().envs(sandbox.list_environment_variables());
        command.env("PATH", Path::new(BINARY).parent().unwrap()).current_dir(sandbox.create_project("shop"));
        CommandOutput::from_command(&mut command).assert_success()
    };
    let skill = read_skill();
    let scripts: Vec<_> =
        skill.split("```sh").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let [list, show, record, apply, reject, undo, rules, preview, guard] = scripts[..] else {
        panic!("the skill has {scripts:#?}")
    };
    for (script, prefix) in [list, show].iter().zip(get_pre_approved_prefixes()) {
        assert!(script.trim().starts_with(&format!("memglean {prefix} ")), "{script}");
    }

    let turns = shell(list).parse_rows();
    let [rule, dropped] = extract_column(&turns, "id")[..] else { panic!("{turns:?}") };
    let later_flags = "--limit 2 --limit 1 --format markdown";
    let listed = shell(&list.replace("$ARGUMENTS", later_flags)).stdout;
    assert!(listed.starts_with("## ") && listed.contains(rule) && !listed.contains(dropped), "{listed}");
    shell(&show.replace("TURN_ID", rule)).assert_stdout_contains("always use pnpm");
    let proposals = shell(&record.replace("TURN_ID", rule).replace("DROPPED_ID", dropped)).parse_rows();
    let [id] = extract_column(&proposals, "id")[..] else { panic!("{proposals:?}") };
    assert_eq!(shell(list).assert_stderr_contains("No new turns").stdout, "");

    shell(&reject.replace("REFUSED_ID", id));
    assert_eq!(shell("memglean propose --project .").stdout, "");
    shell(undo);
    shell(&apply.replace("CHOSEN_ID", id));
    let index = fs::read_to_string(sandbox.memory_dir("shop").join("MEMORY.md")).unwrap();
    assert!(
        index.contains("[Install packages with pnpm, never npm]") && index.contains("rewrote"),
        "{index}"
    );

    sandbox.create_session("shop", "2026-11-09").append_user("the staging server sleeps at night");
    assert_eq!(extract_column(&shell(list).parse_rows(), "text"), ["the staging server sleeps at night"]);

    // The rule was saved now, so only a session in the future breaks it.
    sandbox.create_session("shop", "2099-01-05").append_user("Install packages with pnpm, never npm");
    let broken_rules = shell(rules).parse_rows();
    let [name] = extract_column(&broken_rules, "name")[..] else { panic!("{broken_rules:?}") };
    shell(&preview.replace("RULE_NAME", name)).assert_stdout_contains("npm");
    assert!(shell(rules).parse_rows()[0]["guard"].is_null());
    shell(&guard.replace("RULE_NAME", name));
    assert!(shell(rules).parse_rows()[0]["guard"].is_string());
}
