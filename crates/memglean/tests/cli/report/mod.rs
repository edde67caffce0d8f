//! `report`.

#[cfg(unix)]
mod browser;
#[cfg(unix)]
mod chromium;
#[cfg(unix)]
mod editing;
#[cfg(unix)]
mod findings;

use std::fs;

use serde_json::json;

use crate::support::{Sandbox, extract_column};

const HTML_INJECTION_RULE: &str = "Never use </script><img src=x onerror=document.title='run'> in templates";

/// Two projects: one with a memory that was ignored and one that expired, and one in Chinese.
fn create_report_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    for day in ["2026-10-05", "2026-10-20"] {
        sandbox
            .create_session("shop", day)
            .append_user("add a cart page")
            .append_user("No, never commit to main");
    }
    sandbox
        .create_session("shop", "2026-10-21")
        .append_user(HTML_INJECTION_RULE)
        .append_user("I'm a backend engineer and new to React");
    sandbox.create_session("部落格 \"&", "2026-10-22").append_user("以後一律用繁體中文回覆");
    let memory = sandbox.memory_dir("shop");
    let write_memory = |name: &str, rule: &str| {
        let frontmatter = format!("name: {name}\ndescription: {rule}\nmetadata:\n  type: feedback");
        let text = format!("---\n{frontmatter}\n  modified: 2026-10-10T09:00:00Z\n---\n\n{rule}.\n");
        sandbox.write(memory.join(format!("{name}.md")), text);
        format!("- [{rule}]({name}.md)\n")
    };
    let index =
        write_memory("branches", "Never commit to main") + &write_memory("lint", "Skip the linter for now");
    sandbox.write(memory.join("MEMORY.md"), index);
    sandbox
}

#[test]
fn page_contains_proposals_audit_and_charts() {
    let sandbox = create_report_sandbox();
    let mut run = sandbox.run(&["report"]).assert_success();
    for id in extract_column(&sandbox.run_json(&["propose"]), "id") {
        run = run.assert_stdout_contains(&format!("data-id=\"{id}\""));
    }
    let run = run
        .assert_stdout_contains("<span lang=\"zh-Hant\">以後一律用繁體中文回覆</span>")
        .assert_stdout_contains("index 1% full");
    assert!(!run.stdout.contains("No longer true"), "an empty category is left out");
    let run = run.assert_stdout_contains("Worth keeping");
    let run = run.assert_stdout_contains("True for one task only <span class=\"count\">1</span>");
    let run = run
        .assert_stdout_contains("Claude broke this saved rule")
        .assert_stdout_contains("\"saved\">saved 2026-10-10<");
    let run = run.assert_stdout_contains("\"again\">said 2026-10-20<");
    run.assert_stdout_contains("Week of 2026-10-05: 1 of 2 turns");
}

#[test]
fn page_escapes_and_masks_text_and_has_no_external_resources() {
    let sandbox = create_report_sandbox();
    let token = format!("ghp_{}", "a1B2".repeat(9));
    sandbox
        .create_session("shop", "2026-10-23")
        .append_user(&format!("From now on, always deploy with {token} \u{1b}[31m"));
    sandbox.write(sandbox.memory_dir("shop").join("key.md"), format!("The token is {token}.\n"));
    let page = sandbox
        .run(&["report"])
        .assert_success()
        .assert_stdout_contains("onerror")
        .assert_stdout_contains("[REDACTED]")
        .stdout;
    assert_eq!(page.matches("</script>").count(), 1);
    assert_eq!(page.matches(" href=").count(), page.matches(" href=\"#").count());
    for unwanted in ["<img", "<link", " src=\"", "url(", "://", "ghp_", "\u{1b}"] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }
}

#[test]
fn report_applies_filters_and_uses_absolute_paths() {
    let sandbox = create_report_sandbox();
    let run = sandbox.run(&["report", ".claude", "--project", "shop"]).assert_success();
    assert!(!run.stdout.contains("繁體中文"));
    let run = run.assert_stdout_contains("This report is limited: read from .claude; only shop.");
    let apply = run.stdout.split("data-apply=").nth(1).unwrap().split('>').next().unwrap();
    assert!(apply.contains(sandbox.home.join(".claude").to_str().unwrap()), "{apply}");
}

#[test]
fn mixed_decisions_apply_and_undo_as_one_change() {
    let sandbox = create_report_sandbox();
    let before = sandbox.run_json(&["propose"]);
    let id = |text: &str| {
        before.iter().find(|row| row["description"].as_str().unwrap().contains(text)).unwrap()["id"].clone()
    };
    let rows = [
        json!({"id": id("繁體中文"), "decision": "accept", "description": "Reply in Traditional Chinese"}),
        json!({"id": id("templates"), "decision": "reject"}),
    ];
    let results =
        sandbox.run_with_stdin(json!(rows).to_string(), &["apply", "-"]).assert_success().parse_rows();
    assert_eq!(extract_column(&results, "action"), ["accepted", "rejected"]);
    let file = results[0]["path"].as_str().unwrap();
    assert!(file.ends_with("reply_in_traditional_chinese.md"), "{file}");
    let text = fs::read_to_string(file).unwrap();
    assert!(text.contains("\n\nReply in Traditional Chinese.\n\nSaid on 2026-10-22"), "{text}");
    assert_eq!(sandbox.run_json(&["propose"]).len(), before.len() - 2);

    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.run_json(&["propose"]), before);
    let unclear = json!([rows[0], {"id": id("templates"), "decision": "maybe"}]).to_string();
    sandbox
        .run_with_stdin(unclear, &["apply", "-"])
        .assert_exit_code(1)
        .assert_stderr_contains("invalid field `decision`")
        .assert_stderr_contains("Nothing was written");
}

#[test]
fn output_overwrites_report_but_refuses_transcript() {
    let sandbox = create_report_sandbox();
    let file = sandbox.write("page.html", "old ".repeat(100_000));
    assert_eq!(
        sandbox
            .run(&["report", "--output", "page.html"])
            .assert_success()
            .assert_stderr_contains("page.html")
            .stdout,
        ""
    );
    assert!(fs::read_to_string(file).unwrap().trim_end().ends_with("</html>"));

    let transcript = sandbox.write("session.jsonl", "{}\n");
    sandbox
        .run(&["report", "-o", "session.jsonl"])
        .assert_exit_code(2)
        .assert_stderr_contains("is not a report");
    assert_eq!(fs::read_to_string(transcript).unwrap(), "{}\n");
    sandbox
        .run(&["report", "-o", "no/such/page.html"])
        .assert_exit_code(1)
        .assert_stderr_contains("cannot write")
        .assert_stderr_contains("hint: ");
}

#[test]
fn report_fails_without_transcripts() {
    Sandbox::new().run(&["report"]).assert_exit_code(1).assert_stderr_contains("found no transcripts");
}

#[test]
fn repeat_card_and_proposal_agree_on_deleted_memory() {
    const RULE: &str = "Never mock the database in integration tests";
    let file = format!("---\nname: lesson\ndescription: {RULE}\ntype: feedback\n---\n\n{RULE}.\n");
    let checkpoint = "---\ndescription: Importer checkpoint\ntype: project\n---\n\n- [ ] port the exporter\n";
    for (prompt, content, was_saved) in
        [(RULE, &*file, true), ("ok go on", &*file, true), (RULE, checkpoint, false)]
    {
        let sandbox = Sandbox::new();
        sandbox
            .create_session("shop", "2026-09-01")
            .append_user(prompt)
            .append_write_call_with_content(&sandbox.memory_dir("shop").join("notes.md"), content)
            .append_assistant("Saved.");
        for day in ["2026-09-10", "2026-09-20"] {
            sandbox.create_session("shop", day).append_user(RULE);
        }
        let page = sandbox.run(&["report"]).assert_success().stdout;
        assert_eq!(
            ["Saved once, now missing", "saved once, and since removed", "never saved"]
                .map(|text| page.contains(text)),
            [was_saved, was_saved, !was_saved],
            "{prompt}: {content}"
        );
    }
}

#[test]
fn card_omits_rule_that_shares_word_by_chance() {
    for (prompt, saved_rule, is_shown) in [
        ("Never use Sentry for cron jobs", "Crashes of the web client go to Sentry", true),
        ("以後一律不要用 lodash，改用 radash", "陣列處理一律交給 lodash", true),
        ("Always write tests with vitest", "Mock timers with jest", true),
        (
            "Never put banners or popups on the warehouse login page",
            "Parcels leave the warehouse by truck on Mondays after customs stamps the manifest",
            false,
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.create_session("shop", "2026-09-01").append_user(prompt);
        let file = format!("---\ndescription: {saved_rule}\ntype: feedback\n---\n\n{saved_rule}\n");
        sandbox.write(sandbox.memory_dir("shop").join("saved.md"), file);
        assert_eq!(sandbox.run_json(&["propose"])[0]["related"][0]["text"], saved_rule);
        let page = sandbox.run(&["report"]).assert_success().stdout;
        assert_eq!(page.contains("Related to"), is_shown, "{prompt}");
        assert_eq!(page.contains("<p class=\"meta related\">"), is_shown, "{prompt}");
    }
}
