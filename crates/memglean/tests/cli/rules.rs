//! `memglean rules`, and the saved rules in the report, the audit and the hook.

use std::fs;

use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::hook::{assert_hook_is_silent, build_event, expire_notification_times, wait_for_hook_message};
use crate::support::{CommandOutput, Sandbox, extract_column};

const PUSH_RULE: &str = "Never commit to main";
const GUARD_OFFER: &str = "`memglean audit` offers a guard for it.";
const CHINESE_RULE: &str =
    "所有對外的錯誤訊息一律使用繁體中文，並且附上下一步該怎麼做的說明，以及可以聯絡的窗口";

/// Saves and indexes a feedback memory in `project`, at noon on `day`.
pub fn save_rule(sandbox: &Sandbox, project: &str, name: &str, rule: &str, day: &str) {
    let directory = sandbox.memory_dir(project);
    let index = fs::read_to_string(directory.join("MEMORY.md")).unwrap_or_default();
    sandbox.write(directory.join("MEMORY.md"), format!("{index}- [{name}]({name}.md)\n"));
    let frontmatter =
        format!("description: {}\ntype: feedback\nmodified: {day}T12:00:00Z", Value::from(rule));
    sandbox.write(directory.join(format!("{name}.md")), format!("---\n{frontmatter}\n---\n\n{rule}\n"));
}

fn create_unrelated_sessions(sandbox: &Sandbox, project: &str, day: &str, session_count: usize) {
    for number in 0..session_count {
        sandbox.create_session(project, day).append_user(&format!("what does module {number} do?"));
    }
}

/// `shop` has a broken, a holding and an unknown rule.
fn create_rules_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    save_rule(&sandbox, "shop", "errors", CHINESE_RULE, "2025-03-01");
    save_rule(&sandbox, "shop", "tags", "Sign every release tag", "2025-04-20");
    save_rule(&sandbox, "shop", "branches", PUSH_RULE, "2025-03-12");
    for day in ["2025-03-03", "2025-03-25", "2025-04-15", "2025-04-16"] {
        sandbox
            .create_session("shop", day)
            .append_user("add a cart page")
            .append_user("No, never commit to main");
    }
    create_unrelated_sessions(&sandbox, "shop", "2025-04-22", 1);
    sandbox
}

fn render_table(sandbox: &Sandbox, columns: usize) -> String {
    let mut command = sandbox.build_command(&["rules", "--format", "human"]);
    CommandOutput::from_command(command.env("COLUMNS", columns.to_string())).assert_success().stdout
}

#[test]
fn rows_have_counts_and_null_guard_fields_with_broken_first() {
    let sandbox = create_rules_sandbox();
    let mut rows = sandbox.run_json(&["rules"]);
    assert_eq!(extract_column(&rows, "name"), ["branches", "errors", "tags"]);
    assert_eq!(extract_column(&rows, "status"), ["broken", "holding", "unknown"]);
    let row = rows[0].as_object_mut().unwrap();
    assert_eq!(row.remove("said").unwrap().as_array().unwrap().len(), 4);
    assert!(row.remove("line").unwrap().is_u64());
    let expected = json!({
        "name": "branches", "rule": PUSH_RULE, "project": sandbox.create_project("shop"),
        "path": sandbox.memory_dir("shop").join("branches.md"), "saved": "2025-03-12T12:00:00Z",
        "said_before": 1, "said_since": 3, "status": "broken", "confirmed": true, "later_sessions": 4,
        "guard": null, "broken_before": null, "broken_since": null, "blocked": null, "last_broken": null,
    });
    assert_eq!(rows[0], expected);
    assert_eq!(
        extract_column(&sandbox.run_json(&["rules", "--status", "unknown,holding"]), "name"),
        ["errors", "tags"]
    );
}

#[test]
fn holding_needs_five_sessions_of_the_project_that_start_after_the_save() {
    let sandbox = Sandbox::new();
    save_rule(&sandbox, "shop", "tags", "Sign every release tag", "2025-03-10");
    let later_turn =
        json!({"type": "user", "timestamp": "2025-03-11T10:00:00Z", "message": {"content": "and now?"}});
    sandbox.create_session("shop", "2025-03-09").append_user("list the routes").append_record(later_turn);
    create_unrelated_sessions(&sandbox, "blog", "2025-03-12", 5);
    create_unrelated_sessions(&sandbox, "shop", "2025-03-13", 4);
    assert_eq!(extract_column(&sandbox.run_json(&["rules"]), "status"), ["unknown"]);
    create_unrelated_sessions(&sandbox, "shop", "2025-03-14", 1);
    assert_eq!(extract_column(&sandbox.run_json(&["rules"]), "status"), ["holding"]);
}

#[test]
fn global_rule_is_listed_once_and_counts_sessions_of_any_project() {
    let sandbox = Sandbox::new();
    create_unrelated_sessions(&sandbox, "shop", "2025-03-12", 3);
    create_unrelated_sessions(&sandbox, "blog", "2025-03-13", 2);
    let mut add =
        sandbox.build_command(&["add", "Sign every release tag", "--project", "shop", "--to", "user"]);
    CommandOutput::from_command(add.env("MEMGLEAN_NOW", "2025-03-10T12:00:00Z")).assert_success();
    let rows = sandbox.run_json(&["rules"]);
    assert_eq!(extract_column(&rows, "status"), ["holding"]);
    assert_eq!([&rows[0]["project"], &rows[0]["later_sessions"]], [&Value::Null, &json!(5)]);
}

#[test]
fn time_range_selects_rules_and_does_not_change_counts() {
    let sandbox = create_rules_sandbox();
    let all_rows = sandbox.run_json(&["rules"]);
    let run = sandbox.run(&["rules", "--since", "2025-04-16"]).assert_stderr_contains("Left out: 1 rule");
    assert_eq!(run.parse_rows(), [all_rows[0].clone(), all_rows[2].clone()]);
    assert_eq!(sandbox.run_json(&["rules", "--until", "2025-03-05"]), all_rows[..2]);
    sandbox
        .run(&["report", "--since", "2025-04-16"])
        .assert_stdout_contains("\"said before\">1<")
        .assert_stdout_contains("\"since\">3<")
        .assert_stdout_contains("From 3 turns");
}

#[test]
fn sparkline_splits_the_weeks_at_the_save() {
    let sandbox = create_rules_sandbox();
    save_rule(&sandbox, "shop", "old", "Write dates as ISO 8601", "2024-01-01");
    let table = render_table(&sandbox, 80);
    let find_row = |text| table.lines().find(|line| line.contains(text)).unwrap();
    assert!(find_row(PUSH_RULE).ends_with("1     3  ····▂·│··▂··▄·"), "{table}");
    assert!(find_row("ISO 8601").ends_with("0     0   ‹············"), "{table}");
}

#[test]
fn table_has_one_aligned_line_per_rule_at_every_width() {
    let sandbox = create_rules_sandbox();
    let project = "一個名字很長很長的部落格";
    create_unrelated_sessions(&sandbox, project, "2025-04-01", 1);
    save_rule(&sandbox, project, "escape", "Avoid \u{1b}[2J\tin logs", "2025-03-01");
    for columns in [40, 60, 80, 120] {
        let table = render_table(&sandbox, columns);
        assert!(table.lines().all(|line| line.width() <= columns) && !table.contains('\u{1b}'), "{table}");
        let widths: Vec<_> =
            table.lines().filter(|line| line.starts_with("  ")).map(|line| line.width()).collect();
        assert_eq!(widths, [widths[0]; 4], "{table}");
    }
}

#[test]
fn markdown_cells_are_escaped_and_masked() {
    let sandbox = create_rules_sandbox();
    let token = format!("ghp_{}", "a1B2".repeat(9));
    save_rule(&sandbox, "shop", "pipes", &format!("Never run a | <b> with {token}"), "2025-03-01");
    sandbox
        .run(&["rules", "--format", "markdown"])
        .assert_stdout_contains("| broken | Never commit to main | branches | shop | 2025-03-12 | 1 | 3 |")
        .assert_stdout_contains(r"| Never run a \| \<b\> with \[REDACTED\] |");
}

#[test]
fn empty_list_names_the_next_step() {
    let sandbox = Sandbox::new();
    create_unrelated_sessions(&sandbox, "shop", "2025-03-12", 1);
    let run = sandbox.run(&["rules", "--format", "human"]).assert_success();
    assert_eq!(run.assert_stderr_contains("`memglean review`").stdout, "");
    sandbox
        .run(&["rules", "--project", "nope"])
        .assert_success()
        .assert_stderr_contains("no project matched");
}

#[test]
fn audit_counts_the_memories_without_findings() {
    let sandbox = create_rules_sandbox();
    save_rule(&sandbox, "shop", "dates", "Write dates as ISO 8601", "2025-03-01");
    for format in ["human", "markdown"] {
        let run = sandbox.run(&["audit", "--format", format]).assert_stdout_contains("with no finding");
        assert!(!run.assert_stdout_contains("`memglean rules`").stdout.contains("ISO 8601"));
    }
}

#[test]
fn long_list_repeats_its_first_broken_rule_in_the_summary() {
    let sandbox = create_rules_sandbox();
    for number in 0..40 {
        save_rule(
            &sandbox,
            "shop",
            &format!("port{number}"),
            &format!("Reserve port 80{number}"),
            "2025-03-01",
        );
    }
    let run = sandbox.run(&["rules", "--format", "human"]).assert_stderr_contains("--status broken");
    let run = run.assert_stderr_contains("“Never commit to main”, broken, said 3 times since");
    assert_eq!(run.stdout.lines().filter(|line| line.starts_with("  ")).count(), 43);
}

#[test]
fn guessed_breach_is_qualified_and_the_hook_omits_it() {
    let sandbox = Sandbox::new();
    save_rule(&sandbox, "shop", "pnpm", "Use pnpm, never npm", "2025-03-01");
    sandbox.create_session("shop", "2025-03-05").append_user("why are you using npm again?");
    sandbox
        .create_session("shop", "2025-03-06")
        .append_user("From now on, always write the changelog in French");
    let row = &sandbox.run_json(&["rules"])[0];
    assert_eq!(
        [&row["status"], &row["confirmed"], &row["said_since"]],
        [&json!("broken"), &json!(false), &json!(1)]
    );
    assert!(render_table(&sandbox, 80).contains("Possibly broken (1)"));
    sandbox.run(&["report"]).assert_stdout_contains("\"guess\">possibly said 2025-03-05<");
    assert_eq!(
        wait_for_hook_message(&sandbox, "shop"),
        "memglean: 1 new thing to remember here. /memglean:glean"
    );
}

#[test]
fn hook_mentions_each_breach_once() {
    let sandbox = create_rules_sandbox();
    let expected =
        |day| format!("memglean: Claude broke “{PUSH_RULE}” on {day} (see `memglean rules`). {GUARD_OFFER}");
    assert_eq!(wait_for_hook_message(&sandbox, "shop"), expected("2025-04-16"));
    expire_notification_times(&sandbox);
    assert_hook_is_silent(&sandbox, &build_event(&sandbox, "shop"));

    sandbox.create_session("shop", "2025-04-24").append_user("No, never commit to main");
    sandbox
        .create_session("shop", "2025-04-25")
        .append_user("From now on, always write the changelog in French");
    create_unrelated_sessions(&sandbox, "blog", "2025-04-25", 1);
    assert_hook_is_silent(&sandbox, &build_event(&sandbox, "blog"));
    let message = wait_for_hook_message(&sandbox, "shop");
    assert_eq!(message, expected("2025-04-24") + " 1 new thing to remember here. /memglean:glean");
}
