//! A write selects a file that will be loaded. If there is none, the write and `status` name the cause.

use std::path::Path;

use serde_json::json;

use crate::loading::add_worktree;
use crate::support::writing::read_text;
use crate::support::{CommandOutput, Sandbox};

const PROMPT: &str = "From now on, always indent with tabs, never with spaces.";
const WARNING: &str = "won't load";
const MEMORY_OFF: &str = r#"{"autoMemoryEnabled":false}"#;

#[track_caller]
fn run_in(sandbox: &Sandbox, cwd: &Path, args: &[&str]) -> CommandOutput {
    CommandOutput::from_command(sandbox.build_command(args).current_dir(cwd)).assert_success()
}

/// Writes `files`, then adds a rule to `destination` of the project `shop`. Asserts that the command and `status` both
/// report `expected_cause`, or that neither reports a load failure.
#[track_caller]
fn assert_load_warning(destination: &str, files: &[(&str, &str)], expected_cause: Option<&str>) -> Sandbox {
    let sandbox = Sandbox::new();
    let project = sandbox.create_project("shop");
    sandbox.create_session("shop", "2026-11-02").append_user("what does this module do?");
    for (path, text) in files {
        sandbox.write(path, text.replace("\"SHOP\"", &json!(project).to_string()));
    }
    let stderr = run_in(&sandbox, &project, &["add", "Sign tags", "--to", destination]).stderr;
    let not_loaded = sandbox.run_json(&["status"])[0]["projects"][0]["not_loaded"].to_string();
    for output in [stderr, not_loaded] {
        assert_eq!(output.contains(WARNING), expected_cause.is_some(), "{output}");
        assert!(output.contains(expected_cause.unwrap_or_default()), "{output}");
    }
    sandbox
}

#[test]
fn write_from_worktree_selects_the_file_that_it_loads() {
    let nested = "src/shop/.claude/worktrees/fix";
    for (worktree, destination, expected_directory, name) in [
        ("src/shop-fix", "project", "src/shop-fix", "CLAUDE.md"),
        ("src/shop-fix", "agents", "src/shop-fix", "AGENTS.md"),
        ("src/shop-fix", "local", "src/shop-fix", "CLAUDE.local.md"),
        (nested, "project", nested, "CLAUDE.md"),
        (nested, "local", "src/shop", "CLAUDE.local.md"),
    ] {
        let sandbox = Sandbox::new();
        add_worktree(&sandbox, &sandbox.home.join(worktree));
        let source_file = sandbox.write(format!("{worktree}/web/index.html"), "");
        let cwd = source_file.parent().unwrap();
        sandbox.create_session_in(cwd, "2026-11-02").append_user("what does this module do?");
        run_in(&sandbox, cwd, &["add", "Squash merges"]);
        for args in [["add", "Sign tags"], ["promote", "squash-merges"]] {
            let output = run_in(&sandbox, cwd, &[args[0], args[1], "--to", destination]);
            assert!(!output.stderr.contains(WARNING), "{output:#?}");
        }
        assert_eq!(
            read_text(sandbox.home.join(expected_directory).join(name)),
            "- Sign tags\n- Squash merges.\n"
        );
    }
}

#[test]
fn rule_from_worktree_is_written_there_unless_run_in_main_checkout() {
    for (cwd, expected_file, has_warning) in
        [("src", "src/shop-fix/CLAUDE.md", false), ("src/shop", "src/shop/CLAUDE.md", true)]
    {
        let sandbox = Sandbox::new();
        let worktree = sandbox.home.join("src").join("shop-fix");
        add_worktree(&sandbox, &worktree);
        sandbox.create_session_in(&worktree, "2026-11-02").append_user(PROMPT);
        let rows = sandbox.run_json(&["propose"]);
        let output = run_in(
            &sandbox,
            &sandbox.home.join(cwd),
            &["apply", rows[0]["id"].as_str().unwrap(), "--to", "project"],
        );
        assert_eq!(output.stderr.contains("another worktree"), has_warning, "{output:#?}");
        assert!(read_text(sandbox.home.join(expected_file)).contains("tabs"));
        assert!(sandbox.run_json(&["propose"]).is_empty());
    }
}

#[test]
fn excluded_file_is_reported() {
    let settings = [(".claude/settings.json", r#"{"claudeMdExcludes":["**/*.md"]}"#)];
    for destination in ["project", "local", "user", "agents"] {
        assert_load_warning(destination, &settings, Some("claudeMdExcludes has the pattern `**/*.md`"));
    }
}

#[test]
fn project_rule_avoids_excluded_file() {
    let settings = (".claude/settings.json", r#"{"claudeMdExcludes":["**/shop/CLAUDE.md"]}"#);
    let sandbox = assert_load_warning("project", &[settings], None);
    assert_eq!(read_text(sandbox.home.join("src/shop/.claude/CLAUDE.md")), "- Sign tags\n");
}

#[test]
fn setting_that_disables_instruction_files_is_reported() {
    let plugins = json!({"agents-md@builtin": {"options": {"instructionFiles": "managed-only"}}});
    for (settings, cause) in [
        (json!({"pluginConfigs": plugins}), "instructionFiles"),
        (json!({"env": {"CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1"}}), "CLAUDE_CODE_DISABLE_CLAUDE_MDS"),
    ] {
        assert_load_warning("project", &[(".claude/settings.json", &settings.to_string())], Some(cause));
    }
}

#[test]
fn memory_settings_of_start_directory_are_reported() {
    for (directory, name, settings, cause) in [
        ("src/shop/web", "settings.json", MEMORY_OFF, "auto memory is off in"),
        ("src/shop-fix", "settings.local.json", MEMORY_OFF, "auto memory is off in"),
        (
            "src/shop/web",
            "settings.local.json",
            r#"{"autoMemoryDirectory":"~/notes"}"#,
            "autoMemoryDirectory differs",
        ),
    ] {
        let sandbox = Sandbox::new();
        add_worktree(&sandbox, &sandbox.home.join("src/shop-fix"));
        let settings_file = sandbox.write(format!("{directory}/.claude/{name}"), settings);
        let cwd = settings_file.ancestors().nth(2).unwrap();
        sandbox.create_session_in(cwd, "2026-11-02").append_user(PROMPT);
        sandbox
            .apply_rows(&sandbox.run_json(&["propose"]), &[])
            .assert_success()
            .assert_stderr_contains(cause);
        run_in(&sandbox, cwd, &["add", "Sign tags"]).assert_stderr_contains(cause);
        sandbox.run(&["status", "--format", "human"]).assert_stdout_contains("1 needs attention");
        sandbox.run(&["status", "--all", "--format", "human"]).assert_stdout_contains(cause);
        let output = run_in(&sandbox, &sandbox.create_project("shop"), &["add", "Squash merges"]);
        assert!(!output.stderr.contains(WARNING), "{output:#?}");
    }
}

#[test]
fn codex_size_limit_is_reported() {
    let build_text = |byte_count: usize| format!("- {}\n", "x".repeat(byte_count - 3));
    let (fitting_text, long_text) = (build_text(32_768 - "- Sign tags\n".len()), build_text(32_760));
    let (long_file, higher_limit) = (("src/shop/AGENTS.md", &*long_text), "project_doc_max_bytes = 65536");
    assert_load_warning("agents", &[("src/shop/AGENTS.md", &fitting_text)], None);
    assert_load_warning("agents", &[long_file], Some("32,768 bytes"));
    assert_load_warning("agents", &[long_file, (".codex/config.toml", higher_limit)], None);
    assert_load_warning("agents", &[(".codex/config.toml", "project_doc_max_bytes = 5")], Some("5 bytes"));

    let project_config = ("src/shop/.codex/config.toml", higher_limit);
    let trusted = (".codex/config.toml", "[projects.\"SHOP\"]\ntrust_level = 'trusted'");
    assert_load_warning("agents", &[long_file, project_config], Some("32,768 bytes"));
    assert_load_warning("agents", &[long_file, project_config, trusted], None);
}

#[test]
fn rule_before_codex_size_limit_has_no_warning() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "src/shop/AGENTS.md",
        format!("## Standing rules\n\n- Be brief\n\n## API\n\n{}\n", "x".repeat(40_000)),
    );
    let output = run_in(&sandbox, &sandbox.create_project("shop"), &["add", "Sign tags", "--to", "agents"]);
    assert!(!output.stderr.contains(WARNING), "{output:#?}");
}

#[test]
fn codex_override_file_and_untrusted_project_are_reported() {
    for text in ["", "- Be brief\n"] {
        assert_load_warning(
            "agents",
            &[("src/shop/AGENTS.override.md", text)],
            Some("AGENTS.override.md exists"),
        );
    }
    let untrusted = (".codex/config.toml", "[projects.\"SHOP\"]\ntrust_level = 'untrusted'");
    assert_load_warning("agents", &[untrusted], Some("as untrusted"));
}

#[test]
fn gemini_needs_an_import_or_a_file_name_setting() {
    let user_settings = (".gemini/settings.json", "{}");
    assert_load_warning("agents", &[user_settings], Some("it reads GEMINI.md; a line `@AGENTS.md`"));
    assert_load_warning("agents", &[("src/shop/GEMINI.md", "# Shop\n")], Some("it reads GEMINI.md"));
    for file in [
        ("src/shop/GEMINI.md", "@./AGENTS.md\n"),
        (".gemini/settings.json", r#"{"context":{"fileName":"AGENTS.md"}}"#),
        (
            "src/shop/.gemini/settings.json",
            "\u{feff}// Shared\r\n{\"$schema\":\"https://example.com\",\"context\":{\"fileName\":[\"AGENTS.md\"]}}",
        ),
    ] {
        assert_load_warning("agents", &[user_settings, file], None);
    }
}

#[test]
fn rule_said_only_to_codex_warns_unless_codex_loads_the_destination() {
    for (destination, has_warning) in [("memory", true), ("project", true), ("agents", false)] {
        let sandbox = Sandbox::new();
        let records = [
            ("session_meta", json!({"id": "one", "cwd": sandbox.create_project("shop"), "source": "cli"})),
            ("event_msg", json!({"type": "user_message", "message": PROMPT})),
        ]
        .map(|(kind, payload)| {
            format!(
                "{}\n",
                json!({"timestamp": "2026-11-02T10:00:00.000Z", "type": kind, "payload": payload})
            )
        });
        sandbox.write(".codex/sessions/rollout-one.jsonl", records.concat());
        let rows = sandbox.run_json(&["propose", "--agent", "codex"]);
        let output = sandbox.apply_rows(&rows, &["--to", destination]).assert_success();
        assert_eq!(output.stderr.contains("Codex won't load"), has_warning, "{output:#?}");
    }
}
