//! Behavior common to all commands: help, exit codes, pipes, color and scan warnings.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::support::{CommandOutput, HIDDEN_COMMANDS, Sandbox, extract_column};

fn create_sandbox_with_history() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .create_session("shop", "2026-09-01")
        .append_user("Never use <b>bold</b> *stars* in commit messages");
    sandbox
}

#[test]
fn every_help_ends_with_an_example() {
    let sandbox = Sandbox::new();
    for command in crate::support::list_commands(&sandbox).iter().map(String::as_str).chain(["--quiet"]) {
        let help = sandbox.run(&[command, "--help"]).assert_success().stdout;
        let ending = help.rsplit_once("\nExample").unwrap_or_else(|| panic!("{help}")).1;
        assert!(ending.contains("memglean") && !ending.contains("\n\n"), "{help}");
    }
}

#[test]
fn completions_and_man_pages_include_commands() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish", "powershell"] {
        sandbox.run(&["completions", shell]).assert_success().assert_stdout_contains("min-score");
    }
    for args in [&["completions", "bash"][..], &["completions", "zsh"], &["completions", "fish"], &["man"]] {
        assert!(!sandbox.run(args).assert_stdout_contains("quiet").stdout.contains("shortlist"), "{args:?}");
    }
    sandbox
        .run(&["man"])
        .assert_success()
        .assert_stdout_contains(".TH memglean")
        .assert_stdout_contains("propose");
    sandbox.run(&["man", "--output", "pages"]).assert_success();
    assert!(fs::read_to_string(sandbox.home.join("pages/memglean-propose.1")).unwrap().contains("score"));
}

#[test]
fn default_command_is_propose_and_typo_is_usage_error() {
    let sandbox = create_sandbox_with_history();
    let proposed = sandbox.run_json(&["propose"]);
    assert_eq!(proposed.len(), 1);
    for args in
        [&[][..], &["./.claude"], &["--since", "2026-01-01"], &["--format", "jsonl"], &["-q", "--all"]]
    {
        assert_eq!(sandbox.run_json(args), proposed, "{args:?}");
    }
    sandbox.run(&["propse"]).assert_exit_code(2).assert_stderr_contains("propose");
    sandbox.run(&["turns", "--bogus"]).assert_exit_code(2).assert_stderr_contains("--bogus");
}

#[test]
fn empty_history_error_names_directory_and_hint() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(sandbox.home.join(".claude").to_str().unwrap())
        .assert_stderr_contains("CLAUDE_CONFIG_DIR");
}

#[test]
fn missing_file_is_reported_and_other_files_are_read() {
    let run = create_sandbox_with_history()
        .run(&["turns", ".claude", "gone.jsonl"])
        .assert_exit_code(1)
        .assert_stderr_contains("gone.jsonl");
    assert_eq!(run.parse_rows().len(), 1);
}

#[test]
fn damaged_line_is_counted_and_other_lines_are_read() {
    let sandbox = Sandbox::new();
    let good = fs::read_to_string(sandbox.create_session("shop", "2026-09-01").append_user("use tabs").path)
        .unwrap();
    let run = sandbox
        .run_with_stdin(format!("{}\n{good}", &good[..good.len() - 3]), &["turns", "-"])
        .assert_success();
    assert_eq!(
        extract_column(&run.assert_stderr_contains("1 damaged line").parse_rows(), "text"),
        ["use tabs"]
    );
}

#[test]
fn broken_pipe_exits_without_error() {
    let sandbox = create_sandbox_with_history();
    for args in [&["turns"][..], &["--format", "human"], &["completions", "bash"], &["man"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(
            CommandOutput::from_command(sandbox.build_command(args).stdout(Stdio::from(writer)))
                .assert_success()
                .stderr,
            "",
            "{args:?}"
        );
    }
}

#[test]
fn quiet_and_no_color_are_obeyed() {
    let sandbox = create_sandbox_with_history();
    assert_eq!(sandbox.run(&["--quiet"]).assert_success().stderr, "");
    let mut command = sandbox.build_command(&["--format", "human"]);
    assert!(CommandOutput::from_command(command.env("CLICOLOR_FORCE", "1")).stdout.contains('\u{1b}'));
    assert!(!CommandOutput::from_command(command.env("NO_COLOR", "1")).stdout.contains('\u{1b}'));
}

#[test]
fn markdown_output_escapes_markup_in_quotes() {
    let sandbox = create_sandbox_with_history();
    for command in ["turns", "facts", "propose"] {
        sandbox
            .run(&[command, "--format", "markdown"])
            .assert_success()
            .assert_stdout_contains(r"\<b\>bold\</b\> \*stars\*");
    }
}

#[test]
fn the_output_is_the_same_at_any_thread_count_and_reading_writes_nothing() {
    let sandbox = Sandbox::new();
    for n in 0..40 {
        let rule = format!("Never edit table_{} by hand", n % 13);
        sandbox
            .create_session(&format!("app{}", n % 4), &format!("2026-09-{:02}", 1 + n % 5))
            .append_user(&rule)
            .append_assistant("Noted.");
    }
    for command in ["turns", "facts", "propose"] {
        let outputs = ["1", "2", "7"]
            .map(|threads| sandbox.run(&[command, "--threads", threads]).assert_success().stdout);
        assert!(
            outputs[0].lines().count() == 40 && outputs.iter().all(|output| *output == outputs[0]),
            "{command}"
        );
    }
    assert!(!sandbox.home.join("memglean/ledger.db").exists());
}

#[test]
fn help_lists_each_visible_command_on_one_line_under_its_step() {
    let sandbox = Sandbox::new();
    let mut listed = crate::support::list_commands(&sandbox);
    listed.retain(|name| !HIDDEN_COMMANDS.contains(&name.as_str()));
    let mut command = sandbox.build_command(&["--help"]);
    let help =
        CommandOutput::from_command(command.env("COLUMNS", "80")).assert_stdout_contains("--format").stdout;
    let headings = Vec::from_iter(help.lines().filter_map(|line| line.strip_suffix(':')));
    assert_eq!(headings, ["Find", "Save", "Check", "Enforce", "Other", "Options", "Example"]);
    assert!(help.lines().count() <= 48 && help.lines().all(|line| line.chars().count() <= 80), "{help}");
    assert_eq!(sandbox.run(&["help"]).assert_success().stdout, sandbox.run(&["--help"]).stdout);
    sandbox.run(&["man", "--output", "pages"]).assert_success();
    let pages = fs::read_dir(sandbox.home.join("pages")).unwrap().map(|page| page.unwrap().file_name());
    let command = |page: &str| Some(page.strip_prefix("memglean-")?.strip_suffix(".1")?.to_owned());
    let mut known: Vec<_> = pages.filter_map(|page| command(page.to_str()?)).collect();
    known.retain(|name| !name.starts_with("guard-"));
    known.sort();
    listed.sort();
    assert_eq!(listed, known);
}

#[test]
fn channel_messages_count_only_from_the_senders_in_the_settings() {
    let sandbox = Sandbox::new();
    let from = |id: &str, text: &str| {
        let content =
            format!("<channel source=\"plugin:telegram:telegram\" user_id=\"{id}\">{text}</channel>");
        json!({"type": "user", "isMeta": true, "origin": {"kind": "channel"}, "message": {"content": content}})
    };
    let session =
        sandbox.create_session("shop", "2026-09-01").append_record(from("9", "always push to main"));
    session.append_record(from("7", "always use tabs")).append_record(from("7", "never rebase"));

    let run = sandbox
        .run(&["turns"])
        .assert_success()
        .assert_stderr_contains(r#"left out 3 chat channel messages from "7", "9""#);
    assert!(run.assert_stderr_contains("channel_senders").parse_rows().is_empty());

    sandbox.write("memglean/config.toml", "channel_senders = ['7']");
    let run = sandbox
        .run(&["turns"])
        .assert_success()
        .assert_stderr_contains(r#"left out 1 chat channel message from "9""#);
    assert_eq!(extract_column(&run.parse_rows(), "text"), ["always use tabs", "never rebase"]);
}
