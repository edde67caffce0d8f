//! The terminal and Markdown output.

use unicode_width::UnicodeWidthStr;

use super::*;
use crate::support::{CommandOutput, get_repository_root};

#[test]
fn chinese_output_wraps_to_width_and_quotes_other_text() {
    let sandbox = create_shop_sandbox();
    let rule = "所有對外的錯誤訊息一律使用繁體中文，並且附上下一步該怎麼做的說明，以及可以聯絡的窗口";
    save_rule(&sandbox, "a", rule);
    sandbox.write("src/shop/CLAUDE.md", format!("- {rule}\n"));
    let run = CommandOutput::from_command(
        sandbox.build_command(&["audit", "--format", "human"]).env("COLUMNS", "60"),
    );
    let run = run
        .assert_stdout_contains("CLAUDE.md:1 already says it: “所有對外")
        .assert_stdout_contains("→ run `memglean forget a`");
    assert!(run.stdout.lines().skip(2).all(|line| line.width() <= 60), "{}", run.stdout);
}

#[test]
fn dangling_links_are_aggregated_except_in_json() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "a", "Sign tags");
    write_memory_file(&sandbox, "a.md", "Sign tags. See [[one]], [[two]], [[three]] and [[four]].");
    assert_eq!(run_audit(&sandbox).len(), 4);
    for format in ["human", "markdown"] {
        let run = sandbox.run(&["audit", "--format", format]).assert_stdout_contains("match no memory, in a");
        assert_eq!(run.stdout.matches("dangling-link").count(), 1, "{}", run.stdout);
    }
}

#[test]
fn unmatched_project_filter_warns() {
    let sandbox = create_shop_sandbox();
    sandbox
        .run(&["audit", "--project", "nope"])
        .assert_success()
        .assert_stderr_contains("no project matched");
    sandbox.run(&["audit", "--project", "shop"]).assert_success().assert_stderr_contains("Found no memory");
}

#[test]
fn memory_text_is_escaped() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "a", "Use <img src=x> and \u{1b}[2J for now");
    assert!(
        !sandbox
            .run(&["audit", "--format", "human"])
            .assert_stdout_contains("temporary")
            .stdout
            .contains('\u{1b}')
    );
    sandbox
        .run(&["audit", "--format", "markdown"])
        .assert_stdout_contains("### True for one task only")
        .assert_stdout_contains(r"\<img src=x\>");
}

#[test]
fn output_is_independent_of_thread_count() {
    let demo = get_repository_root().join("fixtures/demo");
    let with = |threads| {
        Sandbox::new()
            .run(&["audit", demo.to_str().unwrap(), "--threads", threads])
            .assert_exit_code(3)
            .stdout
    };
    assert_eq!(with("1"), with("5"));
}

#[test]
fn promote_advice_uses_user_scope_for_remote_project() {
    let (sandbox, project) = (Sandbox::new(), std::path::Path::new("/Users/nobody/shop"));
    sandbox.create_session_in(project, "2025-03-01").append_user("what does this module do?");
    let memory = sandbox.transcript_dir(project).join("memory");
    super::save_rule_in(&sandbox, &memory, "pushes", "Never push to main without asking.");
    super::assert_contains_text(
        &super::get_single_finding(&sandbox, "promote")["advice"],
        "`memglean promote pushes --to user`",
    );
    sandbox.run(&["promote", "pushes", "--to", "user"]).assert_success();
    assert!(!memory.join("pushes.md").exists());
}
