//! Rewording, restored text, reloads and touch targets in Chromium. `cargo test -- --ignored` runs these.

use serde_json::{Value, json};

use super::browser::{WIDTHS, open_report, run_shell_command};
use super::chromium::Chromium;
use super::{HTML_INJECTION_RULE, create_report_sandbox};
use crate::support::{Sandbox, extract_column};

const ACCEPT: &str = "[value=accept]";
const REWORD: &str = ".reword";

/// Clicks the control that `selector` matches in the first proposal.
fn click_control(page: &mut Chromium, selector: &str) {
    page.eval(&format!("shown('[data-id]')[0].querySelector('{selector}').click()"));
}

fn type_wording(page: &mut Chromium, wording: &str) {
    click_control(page, REWORD);
    page.eval("document.activeElement.select(); document.execCommand('delete')");
    page.call_method("Input.insertText", json!({"text": wording}));
}

fn get_heading_and_decision(page: &mut Chromium) -> Value {
    page.eval("[shown('[data-id] h3')[0].textContent, shown('[data-id]')[0].dataset.decision]")
}

#[test]
#[ignore = "needs Chromium"]
fn edited_wording_survives_closing_editor_and_becomes_heading() {
    const RULE: &str = "Never commit to main";
    for width in WIDTHS {
        let sandbox = Sandbox::new();
        sandbox.create_session("shop", "2026-10-05").append_user(RULE);
        let mut page = open_report(&sandbox, &[], width);
        type_wording(&mut page, " ");
        click_control(&mut page, REWORD);
        assert_eq!(get_heading_and_decision(&mut page), json!([RULE, ""]));

        for (index, controls) in [&[ACCEPT][..], &[REWORD], &[REWORD, ACCEPT]].into_iter().enumerate() {
            let wording = format!("{HTML_INJECTION_RULE} {index}");
            type_wording(&mut page, &wording);
            controls.iter().for_each(|control| click_control(&mut page, control));
            assert_eq!(get_heading_and_decision(&mut page), json!([wording, "accept"]), "{controls:?}");
            assert_eq!(page.eval("shown('textarea').length + document.images.length"), 0);
        }
        let wording = format!("{HTML_INJECTION_RULE} 2");
        click_control(&mut page, ACCEPT);
        page.reload();
        assert_eq!(get_heading_and_decision(&mut page), json!([wording, ""]));
        click_control(&mut page, ACCEPT);
        let command = page.eval("shown('#block')[0].textContent");
        let results = run_shell_command(&sandbox, command.as_str().unwrap()).assert_success().parse_rows();
        assert_eq!(extract_column(&results, "description"), [wording.as_str()]);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn restored_card_shows_whole_body_as_text() {
    let sandbox = Sandbox::new();
    let body =
        format!("Templates are escaped.\n\n- {HTML_INJECTION_RULE}\n- 金額用 {}", "Decimal".repeat(30));
    let file =
        format!("---\nname: escaping\ndescription: Escape all templates\ntype: feedback\n---\n\n{body}\n");
    let path = sandbox.memory_dir("shop").join("escaping.md");
    sandbox
        .create_session("shop", "2026-10-05")
        .append_user("ok go on")
        .append_write_call_with_content(&path, &file)
        .append_assistant("Saved.");
    for width in WIDTHS {
        let mut page = open_report(&sandbox, &[], width);
        assert_eq!(page.eval("shown('#restored .memory-text').map((it) => it.innerText)"), json!([body]));
        assert_eq!(page.eval("document.images.length + shown('.when-edited').length"), 0);
        assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth"), true);
        type_wording(&mut page, "Escape every template");
        assert_eq!(page.eval("shown('.when-edited').length"), 1);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn reload_keeps_position_and_controls_fit_touch_screens() {
    const POSITION_SCRIPT: &str = "[scrollY, shown('article, tr').length, shown('details[open]').length]";
    let sandbox = create_report_sandbox();
    for number in 0..12 {
        let file = format!("---\ntype: feedback\n---\nAlways label crate {number} with zone {number}.\n");
        sandbox.write(sandbox.memory_dir("shop").join(format!("crate-{number}.md")), file);
    }
    for width in WIDTHS {
        let mut page = open_report(&sandbox, &[], width);
        assert_eq!(page.eval("shown('.more').length > 0"), true);
        page.eval("shown('.more, .fold > summary').forEach((it) => it.click()); scrollTo(0, 1200)");
        let position = page.eval(POSITION_SCRIPT);
        page.reload();
        assert_eq!([&page.eval(POSITION_SCRIPT), &position[0]], [&position, &json!(1200)]);

        type_wording(&mut page, &"Keep each reply short. ".repeat(30));
        assert_eq!(page.eval("document.activeElement.scrollHeight - document.activeElement.clientHeight"), 0);
        if width == WIDTHS[1] {
            let small_controls = "shown('button, select, summary, a').filter((it) => Math.min(it.offsetWidth, it.offsetHeight) < 44)";
            assert_eq!(page.eval(&format!("{small_controls}.map((it) => it.outerHTML)")), json!([]));
        }
    }
}
