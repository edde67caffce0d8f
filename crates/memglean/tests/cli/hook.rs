//! `memglean hook` prints one line if there are new proposals, and nothing on any error.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::writing::{merge_fields, read_text};
use crate::support::{CommandOutput, Sandbox};

fn create_history() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("Never use npm here, always use pnpm");
    sandbox.create_session("shop", "2026-11-03").append_user("From now on, never commit to main");
    sandbox.create_session("blog", "2026-11-04").append_user("From now on, always sign the tags");
    sandbox
}

pub fn build_event(sandbox: &Sandbox, project: &str) -> Value {
    json!({"hook_event_name": "SessionStart", "source": "startup", "cwd": sandbox.create_project(project)})
}

/// The first non-empty output of up to `tries` calls of `attempt`. The hook times out on a busy machine.
fn retry_until_output(attempt: impl Fn() -> String, tries: usize) -> String {
    (0..tries).map(|_| attempt()).find(|output| !output.is_empty()).unwrap_or_default()
}

fn run_hook(sandbox: &Sandbox, event: &Value) -> String {
    let run = sandbox.run_with_stdin(event.to_string(), &["hook"]).assert_success();
    assert_eq!(run.stderr, "");
    run.stdout
}

/// The `systemMessage` that the hook prints for a session in `project`.
#[track_caller]
pub fn wait_for_hook_message(sandbox: &Sandbox, project: &str) -> String {
    let output = retry_until_output(|| run_hook(sandbox, &build_event(sandbox, project)), 60);
    output.parse::<Value>().unwrap()["systemMessage"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_hook_notifies(sandbox: &Sandbox, project: &str, count_text: &str) {
    let message =
        json!({"systemMessage": format!("memglean: {count_text} to remember here. /memglean:glean")});
    assert_eq!(
        retry_until_output(|| run_hook(sandbox, &build_event(sandbox, project)), 60),
        format!("{message}\n")
    );
}

#[track_caller]
pub fn assert_hook_is_silent(sandbox: &Sandbox, event: &Value) {
    assert_eq!(retry_until_output(|| run_hook(sandbox, event), 2), "", "{event}");
}

pub fn expire_notification_times(sandbox: &Sandbox) {
    let mut record: Value = read_text(sandbox.home.join("memglean/mentioned.json")).parse().unwrap();
    record
        .as_object_mut()
        .unwrap()
        .values_mut()
        .for_each(|entry| entry["time"] = "2020-01-01T00:00:00Z".into());
    sandbox.write("memglean/mentioned.json", record.to_string());
}

#[test]
fn hook_notifies_once_per_proposal_and_at_most_daily() {
    let sandbox = create_history();
    let files = sandbox.snapshot_user_files();
    assert_hook_notifies(&sandbox, "shop", "2 new things");
    assert_hook_notifies(&sandbox, "blog", "1 new thing");
    assert_eq!(sandbox.snapshot_user_files(), files);
    sandbox
        .create_session("shop", "2026-11-05")
        .append_user("From now on, always write the changelog in French");
    assert_hook_is_silent(&sandbox, &build_event(&sandbox, "shop"));
    expire_notification_times(&sandbox);
    assert_hook_is_silent(&sandbox, &build_event(&sandbox, "blog"));
    assert_hook_notifies(&sandbox, "shop", "1 new thing");
}

#[test]
fn hook_is_silent_for_decided_excluded_or_mid_session_events() {
    let sandbox = create_history();
    for other in [
        json!({"source": "compact"}),
        json!({"hook_event_name": "PreCompact"}),
        json!({"agent_id": "a1"}),
        json!({"cwd": sandbox.home}),
    ] {
        assert_hook_is_silent(&sandbox, &merge_fields(build_event(&sandbox, "shop"), other));
    }
    sandbox
        .run_with_stdin(sandbox.run(&["propose", "--project", "blog"]).stdout, &["reject", "-"])
        .assert_success();
    assert_hook_is_silent(&sandbox, &build_event(&sandbox, "blog"));
    sandbox.write("memglean/config.toml", "exclude = ['shop']");
    assert_hook_is_silent(&sandbox, &build_event(&sandbox, "shop"));
    sandbox.write("memglean/config.toml", "");
    assert_hook_notifies(&sandbox, "shop", "2 new things");
}

#[test]
fn hook_exits_zero_silently_on_any_error() {
    let sandbox = create_history();
    let good = build_event(&sandbox, "shop").to_string();
    let is_quiet = |run: CommandOutput| assert_eq!((run.code, &*run.stdout, &*run.stderr), (Some(0), "", ""));
    for input in [&b""[..], b"{", b"\xff\xfe\0", br#"{"cwd": 7}"#] {
        is_quiet(sandbox.run_with_stdin(input, &["hook"]));
    }
    for args in [&["hook", "--bogus"][..], &["hook", "stray"], &["--format", "yaml", "hook"]] {
        is_quiet(sandbox.run_with_stdin(&good, args));
    }
    let (never_closed, _writer) = std::io::pipe().unwrap();
    is_quiet(CommandOutput::from_command(sandbox.build_command(&["hook"]).stdin(Stdio::from(never_closed))));
    for (file, content) in [("config.toml", "exclude = ["), ("ledger.db", &"not a database".repeat(99))] {
        let broken = sandbox.write(format!("memglean/{file}"), content);
        is_quiet(sandbox.run_with_stdin(&good, &["hook"]));
        std::fs::remove_file(broken).unwrap();
    }
    sandbox.write("memglean/mentioned.json", "{\"cut short");
    assert_hook_notifies(&sandbox, "shop", "2 new things");
}

#[cfg(unix)]
#[test]
fn plugin_hook_notifies_only_with_memglean_on_path() {
    use std::path::Path;

    let sandbox = create_history();
    let hooks: Value =
        read_text(crate::support::get_repository_root().join("plugin/hooks/hooks.json")).parse().unwrap();
    let script = hooks["hooks"]["SessionStart"][0]["hooks"][0]["command"].as_str().unwrap();
    let input = sandbox.write("event.json", build_event(&sandbox, "blog").to_string());
    let launch = |path: &Path| {
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", script]).env_clear().envs(sandbox.list_environment_variables()).env("PATH", path);
        let run =
            CommandOutput::from_command(shell.stdin(std::fs::File::open(&input).unwrap())).assert_success();
        run.stdout + &run.stderr
    };
    assert_eq!(launch(&sandbox.home), "");
    let installed = Path::new(crate::support::BINARY).parent().unwrap();
    assert!(retry_until_output(|| launch(installed), 60).contains("1 new thing"));
}

#[test]
fn hook_keeps_new_turns_after_daily_notification() {
    let sandbox = create_history();
    sandbox.write("memglean/config.toml", "keep = true");
    assert_hook_notifies(&sandbox, "shop", "2 new things");
    let kept = || {
        let path = sandbox.create_session("shop", "2026-11-06").append_user("The tills close at nine").path;
        assert_eq!(run_hook(&sandbox, &build_event(&sandbox, "shop")), "");
        std::fs::remove_file(path).unwrap();
        sandbox.run(&["search", "tills"]).stdout
    };
    assert!(retry_until_output(kept, 60).contains("close at nine"));
}

#[test]
fn hook_in_graphical_client_keeps_turns_and_leaves_notification_due() {
    let sandbox = create_history();
    sandbox.write("memglean/config.toml", "keep = true");
    let event_path = sandbox.write("event.json", build_event(&sandbox, "shop").to_string());
    let run_in_client = |entrypoint: &str| {
        let mut command = sandbox.build_command(&["hook"]);
        command.env("CLAUDE_CODE_ENTRYPOINT", entrypoint).stdin(std::fs::File::open(&event_path).unwrap());
        CommandOutput::from_command(&mut command).assert_success().stdout
    };
    for (entrypoint, word) in
        [("claude-vscode", "ledgers"), ("claude-desktop", "tills"), ("sdk-ts", "depots")]
    {
        let search_deleted_turn = || {
            let text = format!("The {word} close at nine");
            let path = sandbox.create_session("blog", "2026-11-06").append_user(&text).path;
            assert_eq!(run_in_client(entrypoint), "");
            std::fs::remove_file(path).unwrap();
            sandbox.run(&["search", word]).stdout
        };
        assert!(retry_until_output(search_deleted_turn, 60).contains("close at nine"));
    }
    assert!(retry_until_output(|| run_in_client("cli"), 60).contains("2 new things"));
}
