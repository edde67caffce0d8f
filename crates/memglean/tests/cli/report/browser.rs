//! The page in headless Chromium, at desktop and phone width. `cargo test -- --ignored` runs these.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::chromium::Chromium;
use super::{HTML_INJECTION_RULE, create_report_sandbox};
use crate::support::{BINARY, CommandOutput, Sandbox, extract_column};

pub(super) const WIDTHS: [u16; 2] = [1280, 360];
const TOTALS_SCRIPT: &str = "shown('.totals b').map((it) => Number(it.textContent))";

pub(super) fn open_report(sandbox: &Sandbox, args: &[&str], width: u16) -> Chromium {
    let page = sandbox.write("page.html", sandbox.run(&[&["report"], args].concat()).assert_success().stdout);
    let mut browser = Chromium::start();
    browser.open_page(&page, width);
    browser
}

/// Runs `line` as if it were pasted into a shell in another directory.
pub(super) fn run_shell_command(sandbox: &Sandbox, line: &str) -> CommandOutput {
    let path = format!("{}:/usr/bin:/bin", Path::new(BINARY).parent().unwrap().display());
    let mut shell = Command::new("sh");
    CommandOutput::from_command(
        shell
            .args(["-c", line])
            .env_clear()
            .envs(sandbox.list_environment_variables())
            .env("PATH", path)
            .current_dir("/"),
    )
}

/// Presses Tab until the focus is on the control with `label`, in a card that contains `card_text`.
#[track_caller]
fn tab_to_control(browser: &mut Chromium, card_text: &str, label: &str) {
    let focus_script = format!(
        "document.activeElement.textContent.startsWith({}) && (document.activeElement.closest('article') ?? document.body).textContent.includes({})",
        json!(label),
        json!(card_text)
    );
    let press_tab_and_check = |_| {
        browser.press_key("Tab");
        browser.eval(&focus_script) == true
    };
    assert!((0..200).any(press_tab_and_check), "the keyboard can't reach {label} for {card_text}");
}

pub(super) fn select_option(browser: &mut Chromium, menu: &str, value: &str) {
    browser.eval(&format!("{{ const menu = document.getElementById('{menu}'); menu.value = {}; menu.dispatchEvent(new Event('change')) }}", json!(value)));
}

#[test]
#[ignore = "needs Chromium"]
fn page_shows_errors_first_escapes_text_and_fits_viewport() {
    let sandbox = create_report_sandbox();
    sandbox
        .create_session("shop", "2026-10-23")
        .append_user(&format!("Always read {} first", "very_long_name".repeat(12)));
    sandbox.create_session("old/shop", "2026-09-01").append_user("add a cart page");
    let token = format!("ghp_{}", "a1B2".repeat(9));
    sandbox.write(sandbox.memory_dir("old/shop").join("key.md"), format!("The token is {token}.\n"));
    for width in WIDTHS {
        let mut page = open_report(&sandbox, &[], width);
        let first =
            page.eval("[shown('article')[0].innerText, shown('article')[0].getBoundingClientRect().top]");
        assert!(first[0].as_str().unwrap().contains("error: secret") && first[1].as_f64().unwrap() < 600.0);
        assert_eq!(page.eval("shown('#memory article, figure').length"), 0);
        let names = page.eval("[...document.getElementById('project').options].map((it) => it.value)");
        assert_eq!(names, json!(["", "old/shop", "src/shop", "部落格 \"&"]));

        page.eval("document.querySelectorAll('details').forEach((it) => it.open = true); shown('.more').forEach((it) => it.click())");
        assert!(page.eval("document.body.innerText").as_str().unwrap().contains(HTML_INJECTION_RULE));
        assert_eq!(
            page.eval("[document.title.split(',')[0], document.images.length]"),
            json!(["memglean report", 0])
        );
        assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth"), true);

        // Only moving the focus backwards can scroll it under the sticky bar.
        page.eval("shown('summary').at(-1).focus()");
        let is_clear = "!document.activeElement.closest('main') || document.activeElement.getBoundingClientRect().top >= document.getElementById('bar').getBoundingClientRect().bottom";
        while page.eval("document.activeElement.closest('main') != null") == true {
            page.press_key("Shift-Tab");
            assert_eq!(page.eval(is_clear), true);
        }
        let is_dark = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128";
        assert_eq!(page.eval(is_dark), false);
        page.call_method(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}),
        );
        assert_eq!(page.eval(is_dark), true);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn totals_link_to_sections_and_filters_survive_reload() {
    let sandbox = create_report_sandbox();
    for width in WIDTHS {
        let mut page = open_report(&sandbox, &[], width);
        assert_eq!(page.eval(TOTALS_SCRIPT)[1], sandbox.run_json(&["propose"]).len());
        tab_to_control(&mut page, "", "2 in memory");
        page.press_key("Enter");
        assert_eq!(
            page.eval("[document.activeElement.id, shown('#memory article').length, scrollY > 0]"),
            json!(["memory", 2, true])
        );

        select_option(&mut page, "project", "部落格 \"&");
        assert_eq!([page.eval(TOTALS_SCRIPT), page.eval("scrollY")], [json!([0, 1, 0, 0]), json!(0)]);
        page.reload();
        assert_eq!(page.eval(TOTALS_SCRIPT), json!([0, 1, 0, 0]));
        select_option(&mut page, "project", "");
        page.eval("document.getElementById('type').focus()");
        page.press_key("ArrowDown");
        assert_eq!(
            page.eval("[location.hash, shown('article').map((it) => it.dataset.type)]"),
            json!(["#type=user", ["user"]])
        );
    }
}

#[test]
#[ignore = "needs Chromium"]
fn rule_table_escapes_text_fits_viewport_and_follows_project_menu() {
    let sandbox = create_report_sandbox();
    let rule = format!("{HTML_INJECTION_RULE} or {}", "very_long_name".repeat(8));
    sandbox.write(sandbox.memory_dir("shop").join("html.md"), format!("---\ntype: feedback\n---\n{rule}\n"));
    sandbox.run(&["add", "Sign every release tag", "--project", "shop", "--to", "user"]).assert_success();
    let rules_script = "shown('#rules tbody th > :first-child').map((it) => it.textContent)";
    for width in WIDTHS {
        let mut page = open_report(&sandbox, &[], width);
        let rules = page.eval(rules_script);
        assert!(
            rules[0] == "Never commit to main" && rules.as_array().unwrap().contains(&json!(rule)),
            "{rules}"
        );
        assert_eq!(
            page.eval("document.images.length == 0 && document.documentElement.scrollWidth <= innerWidth"),
            true
        );
        select_option(&mut page, "project", "部落格 \"&");
        let rules = page.eval(rules_script);
        assert!(
            rules[0].as_str().unwrap().starts_with("Sign every release tag") && rules[1].is_null(),
            "{rules}"
        );
    }
}

#[test]
#[ignore = "needs Chromium"]
fn keyboard_choices_produce_one_runnable_command() {
    const WORDING: &str = "Don't put \\n, $(date) or \"引號\" in replies";
    for width in WIDTHS {
        let sandbox = create_report_sandbox();
        sandbox.create_session("shop", "2026-10-24").append_user("From now on, always commit to main");
        let mut page = open_report(&sandbox, &[".claude"], width);
        page.eval("document.getElementById('unready')?.setAttribute('open', '')");
        let contradicting = "shown('[data-id]').find((it) => it.textContent.includes('Contradicts'))";
        let offered = page
            .eval(&format!("[...{contradicting}.querySelectorAll('button')].map((it) => it.textContent)"));
        assert_eq!(offered, json!(["Replace the old", "Accept both", "Reword", "Reject"]));

        for (card_text, label) in [("Contradicts", "Replace"), ("onerror", "Reject"), ("繁體中文", "Reword")]
        {
            tab_to_control(&mut page, card_text, label);
            page.press_key("Enter");
        }
        page.eval("document.activeElement.select()");
        page.call_method("Input.insertText", json!({"text": WORDING}));
        page.reload();
        assert_eq!(page.eval("shown('#chosen a')[0].textContent"), "2 to accept, 1 to reject");

        let block = page.eval("shown('#block')[0].textContent");
        let results = run_shell_command(&sandbox, block.as_str().unwrap()).assert_success().parse_rows();
        assert_eq!(extract_column(&results, "action"), ["accepted", "accepted", "rejected"]);
        assert!(extract_column(&results, "description").contains(&WORDING), "{results:?}");
        assert!(!sandbox.memory_dir("shop").join("branches.md").exists());
    }
}

#[test]
#[ignore = "needs Chromium"]
fn printed_commands_run_from_any_directory_and_stay_in_scope() {
    let sandbox = create_report_sandbox();
    let (outer, other) = (sandbox.memory_dir("shop"), sandbox.memory_dir("shop/it's `inside`"));
    sandbox.create_session("shop/it's `inside`", "2026-10-24").append_user("add a cart page");
    for number in 0..12 {
        sandbox.write(
            outer.join(format!("note-{number}.md")),
            format!("Warehouse {number} ships on Mondays.\n"),
        );
    }
    for name in ["lint.md", "branches.md"] {
        sandbox.write(other.join(name), fs::read(outer.join(name)).unwrap());
    }
    for (args, untouched) in [(["--project", "shop"], &other), (["--project", "it's `inside`"], &outer)] {
        let mut page = open_report(&sandbox, &[&[".claude"], &args[..]].concat(), WIDTHS[0]);
        assert_eq!(
            page.eval("document.querySelectorAll('.finding li').length"),
            if *untouched == other { 12 } else { 2 }
        );
        let commands =
            page.eval("[...document.querySelectorAll('.command code')].map((it) => it.textContent)");
        let commands = commands.as_array().unwrap();
        assert!(commands.len() >= 2, "{commands:?}");
        let listing = |dir: &Path| (fs::read_dir(dir).unwrap().count(), fs::read(dir.join("MEMORY.md")).ok());
        for command in commands.iter().map(|command| command.as_str().unwrap()) {
            // `guard add` asks for confirmation, and this shell has no terminal.
            let confirmation = if command.starts_with("memglean guard add ") { " --yes" } else { "" };
            let before = listing(untouched);
            let run = run_shell_command(&sandbox, &format!("{command}{confirmation}"));
            if command.ends_with(" --review") {
                run.assert_exit_code(1).assert_stderr_contains("needs a terminal");
                continue;
            }
            // Exit code 3 means that the audit still has findings.
            assert!(matches!(run.code, Some(0 | 3)), "{command}: {run:?}");
            assert_eq!(listing(untouched), before, "{command}");
            sandbox.run(&["undo"]).assert_success();
        }
    }
}
