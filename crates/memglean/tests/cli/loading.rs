//! A rule is `known` exactly if Claude Code loads the file that has it.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::Sandbox;

const RULE: &str = "Always use tabs in Makefiles, never spaces.";

/// Whether `RULE`, typed in the project `shop`, is known after `files` are written.
#[track_caller]
fn is_rule_known_with_files(files: &[(&str, &str)]) -> bool {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user(RULE);
    for (path, text) in files {
        sandbox.write(path, text.replace("\"SHOP\"", &json!(sandbox.create_project("shop")).to_string()));
    }
    is_rule_known(&sandbox)
}

#[track_caller]
fn is_rule_known(sandbox: &Sandbox) -> bool {
    sandbox.run_json(&["propose", "--all"])[0]["status"] == "known"
}

fn apply_and_get_directory(sandbox: &Sandbox, rows: &[Value]) -> Value {
    sandbox.apply_rows(rows, &[]).assert_success().parse_rows()[0]["folder"].clone()
}

#[test]
fn instruction_file_mode_is_read_only_from_user_plugin_options() {
    let is_known_by = |file: &str, settings: &Value| {
        let settings = settings.to_string();
        is_rule_known_with_files(&[
            ("src/shop/CLAUDE.md", "# Shop"),
            ("src/shop/AGENTS.md", RULE),
            (file, &settings),
        ])
    };
    let both = json!({"instructionFiles": "claude-md-and-agents-md"});
    assert!(!is_known_by(".claude/settings.json", &both));
    for plugin in ["cc-plugin-agents-md@builtin", "agents-md@builtin"] {
        let settings = json!({"pluginConfigs": {plugin: {"options": both}}});
        assert!(is_known_by(".claude/settings.json", &settings));
        assert!(!is_known_by("src/shop/.claude/settings.json", &settings));
        assert!(!is_known_by("src/shop/.claude/settings.local.json", &settings));
    }
}

#[test]
fn import_requires_path_prefix_and_allows_trailing_punctuation() {
    for (line, file, loads) in [
        ("See @rules.md.", "rules.md", true),
        ("@規範.md", "規範.md", false),
        ("@équipe.md", "équipe.md", false),
        ("@./規範.md", "規範.md", true),
        ("@docs/規範.md", "docs/規範.md", true),
    ] {
        let file = format!("src/shop/{file}");
        assert_eq!(is_rule_known_with_files(&[("src/shop/CLAUDE.md", line), (&file, RULE)]), loads, "{line}");
    }
}

#[test]
fn external_import_requires_approval() {
    let approved = r#"{"projects":{"SHOP":{"hasClaudeMdExternalIncludesApproved":true}}}"#;
    let declined = approved.replace("true", "false");
    for import in [("src/shop/CLAUDE.md", "@~/team.md"), ("src/shop/CLAUDE.local.md", "@../../team.md")] {
        let team = ("team.md", RULE);
        assert!(!is_rule_known_with_files(&[import, team]));
        assert!(!is_rule_known_with_files(&[import, team, (".claude/.claude.json", &declined)]));
        assert!(is_rule_known_with_files(&[import, team, (".claude/.claude.json", approved)]));
    }
    assert!(is_rule_known_with_files(&[(".claude/CLAUDE.md", "@~/team.md"), ("team.md", RULE)]));
}

#[test]
fn rule_file_with_unrestricted_paths_always_loads() {
    for (header, loads) in [
        (r#"paths: ["**"]"#, true),
        ("paths: []", true),
        ("paths:", true),
        ("paths: **", true),
        ("paths:\r\n  - '**'", true),
        ("paths: src/**, lib/**", false),
        ("paths:\n  - **/*.mk", false),
    ] {
        let text = format!("---\n{header}\n---\n{RULE}\n");
        assert_eq!(is_rule_known_with_files(&[("src/shop/.claude/rules/make.md", &text)]), loads, "{header}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn memory_directory_follows_unicode_normalization_of_transcripts() {
    let (decomposed, composed) = ("cafe\u{301}", "caf\u{e9}");
    for (filed_as, other) in [(decomposed, composed), (composed, decomposed)] {
        let sandbox = Sandbox::new();
        let written = sandbox.create_session(decomposed, "2026-11-02").append_user(RULE).path;
        let transcript = std::fs::read(&written).unwrap();
        std::fs::remove_file(written).unwrap();
        sandbox.write(sandbox.memory_dir(filed_as).with_file_name("session.jsonl"), transcript);
        sandbox.write(sandbox.memory_dir(other).join("MEMORY.md"), "");
        assert_eq!(
            apply_and_get_directory(&sandbox, &sandbox.run_json(&["propose"])),
            json!(sandbox.memory_dir(filed_as))
        );
    }
}

#[test]
fn invalid_value_disables_settings_file_and_is_reported() {
    for (key, value) in [
        ("cleanupPeriodDays", json!(0)),
        ("cleanupPeriodDays", json!(1.5)),
        ("model", json!(5)),
        ("autoMemoryEnabled", json!("true")),
        ("permissions", json!({"allow": "Bash"})),
        ("permissions", json!({"defaultMode": "yolo"})),
        ("statusLine", json!({"command": "date"})),
        ("statusLine", json!({"type": "command", "command": "date", "padding": "1"})),
        ("autoUpdatesChannel", json!("beta")),
        ("enabledPlugins", json!({"memglean@memglean": "yes"})),
        ("sandbox", json!({"enabled": "true"})),
    ] {
        let sandbox = Sandbox::new();
        sandbox.create_session("shop", "2026-11-02").append_user(RULE);
        sandbox.write(
            ".claude/settings.json",
            json!({"autoMemoryDirectory": "~/notes", key: value}).to_string(),
        );
        let rows = sandbox
            .run(&["propose"])
            .assert_success()
            .assert_stderr_contains(&format!("`{key}"))
            .parse_rows();
        assert_eq!(apply_and_get_directory(&sandbox, &rows), json!(sandbox.memory_dir("shop")));
    }
}

#[test]
fn settings_accept_integral_float_and_unknown_keys() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user(RULE);
    sandbox.write(".claude/settings.json", r#"{"cleanupPeriodDays":90.0,"fromTheFuture":null}"#);
    sandbox.run(&["status"]).assert_success().assert_stdout_contains(r#""cleanup_period_days":90"#);
}

#[test]
fn cleanup_pauses_while_invalid_settings_may_set_the_period() {
    for (settings, is_paused) in [
        (r#"{"cleanupPeriodDays":5,"permissions":{"defaultMode":"yolo"}}"#, true),
        ("{broken", true),
        (r#"{"permissions":{"defaultMode":"yolo"}}"#, false),
        (
            r#"{"cleanupPeriodDays":5,"permissions":{"defaultMode":"manual"},"statusLine":{"type":"command","command":"date"}}"#,
            false,
        ),
    ] {
        let sandbox = Sandbox::new();
        let transcript = sandbox.create_session("shop", "2026-11-02").append_user(RULE).path;
        let modified_time = SystemTime::now() - Duration::from_hours(28 * 24);
        File::options().write(true).open(transcript).unwrap().set_modified(modified_time).unwrap();
        sandbox.write(".claude/settings.json", settings);
        let status = &sandbox.run_json(&["status"])[0]["config_dirs"][0];
        assert_eq!(status["next_deletion"].is_null(), is_paused, "{settings}");
        assert_eq!(status["cleanup_paused_because"].is_string(), is_paused, "{settings}");
        assert_eq!(sandbox.run(&["propose"]).stderr.contains("will be lost"), !is_paused, "{settings}");
    }
}

#[test]
fn invalid_memory_directory_selects_the_default() {
    for value in ["~/", "~/.", "~/notes/..", "~/../notes", "/", "notes"] {
        let sandbox = Sandbox::new();
        sandbox.write(".claude/settings.json", r#"{"autoMemoryDirectory":"~/all"}"#);
        sandbox
            .write("src/shop/.claude/settings.local.json", json!({"autoMemoryDirectory": value}).to_string());
        sandbox.create_session("shop", "2026-11-02").append_user(RULE);
        let output = sandbox.run(&["status"]).assert_stderr_contains("`autoMemoryDirectory` is ignored");
        assert_eq!(
            output.parse_rows()[0]["projects"][0]["memory_dir"],
            json!(sandbox.memory_dir("shop")),
            "{value}"
        );
    }
}

#[test]
fn rule_file_may_be_hidden_and_needs_lowercase_extension() {
    for (name, is_loaded) in
        [(".hidden.md", true), (".drafts/make.md", true), ("U.MD", false), ("make.Md", false)]
    {
        let path = format!("src/shop/.claude/rules/{name}");
        assert_eq!(is_rule_known_with_files(&[(&path, RULE)]), is_loaded, "{name}");
    }
}

#[test]
fn blank_or_excluded_claude_md_does_not_shadow_agents_md() {
    let agents_file = ("src/shop/AGENTS.md", RULE);
    assert!(is_rule_known_with_files(&[agents_file, ("src/shop/CLAUDE.md", " \n")]));
    let settings = (".claude/settings.json", r#"{"claudeMdExcludes":["**/CLAUDE.md"]}"#);
    assert!(is_rule_known_with_files(&[agents_file, ("src/shop/CLAUDE.md", "# Shop"), settings]));
}

pub fn add_worktree(sandbox: &Sandbox, directory: &Path) {
    let admin = sandbox.create_project("shop").join(".git/worktrees/fix");
    sandbox.write(admin.join("commondir"), "../..\n");
    let pointer = sandbox.write(directory.join(".git"), format!("gitdir: {}\n", admin.display()));
    sandbox.write(admin.join("gitdir"), pointer.to_str().unwrap());
}

#[test]
fn local_rule_loads_only_in_worktrees_below_root() {
    for (directory, is_reached) in [("src/shop-fix", false), ("src/shop/.claude/worktrees/fix", true)] {
        let sandbox = Sandbox::new();
        let worktree = sandbox.home.join(directory);
        add_worktree(&sandbox, &worktree);
        let run = sandbox
            .apply_rows(&[sandbox.build_rule_row("Squash merges")], &["--to", "local"])
            .assert_success();
        assert_eq!(run.stderr.contains("another worktree"), !is_reached, "{run:#?}");

        sandbox.write("src/shop/CLAUDE.local.md", RULE);
        sandbox.create_session_in(&worktree, "2026-11-02").append_user(RULE);
        assert_eq!(is_rule_known(&sandbox), is_reached);
    }
}
