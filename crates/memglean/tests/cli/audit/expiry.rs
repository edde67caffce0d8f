//! `expired` and `temporary`.

use super::*;

#[test]
fn superseded_file_is_expired_and_not_reindexed() {
    let sandbox = create_shop_sandbox();
    let index = write_memory_file(&sandbox, "MEMORY.md", "# Index\n");
    write_memory_file(
        &sandbox,
        "jobs.md",
        "# Jobs\n\n**SUPERSEDED** by the queue.\n\nCron runs them. Logs rotate. Mail follows. Then it sleeps.\n",
    );
    assert_eq!(list_problems(&sandbox), ["expired jobs.md:3"]);
    sandbox.run(&["audit", "--format", "human"]).assert_stdout_contains("No longer true (1)");
    sandbox.run(&["audit", "--fix"]);
    assert_eq!(fs::read_to_string(index).unwrap(), "# Index\n");
}

#[test]
fn task_state_file_is_temporary() {
    for (description, body, expected) in [
        (
            "Status of the coupon rewrite",
            "## Done\n- Parser\n\n## Remaining\n- Export, on this branch",
            Some("temporary a.md:2"),
        ),
        ("優惠券進度", "## 已完成\n- 解析\n\n## 待完成\n- 這個分支的匯出", Some("temporary a.md:2")),
        ("Order status", "An order has three states.\n\n- Pending: unpaid\n- Completed: paid", None),
    ] {
        let sandbox = create_shop_sandbox();
        save_typed_memory(&sandbox, "a", "project", description, body);
        assert_eq!(list_problems(&sandbox), Vec::from_iter(expected), "{body}");
    }
}

#[test]
fn temporary_matches_one_offs_but_not_rules_about_temporary_files() {
    assert_eq!(
        list_problems_for_rules(&["Skip the slow tests for now", "這次先不要改資料庫"], ""),
        ["temporary a.md:9", "temporary b.md:9"]
    );
    assert_eq!(
        list_problems_for_rules(&["Keep temporary files out of the repository", "暫存檔放在 tmp"], ""),
        NO_PROBLEMS
    );
}

#[test]
fn only_past_deadlines_are_expired() {
    assert_eq!(
        list_problems_for_rules(&["No deploys until 2024-12-24", "2025年6月1日前要完成搬遷"], ""),
        ["expired a.md:9", "expired b.md:9"]
    );
    assert_eq!(
        list_problems_for_rules(&["No deploys until 2099-12-24", "We left Heroku on 2024-06-01"], ""),
        NO_PROBLEMS
    );
}

#[test]
fn date_long_before_saving_is_not_deadline() {
    assert_eq!(
        list_problems_for_rules(&["The audit deadline is 2018-05-25", "舊合約 2019年6月1日 到期"], ""),
        NO_PROBLEMS
    );

    // A modification time may be that of a copy, so without a frontmatter date the wording decides.
    let sandbox = create_shop_sandbox();
    write_memory_file(
        &sandbox,
        "MEMORY.md",
        "- The old ledger covers orders through 2019-06-30\n- No deploys until 2019-06-30\n",
    );
    assert_eq!(list_problems(&sandbox), ["expired MEMORY.md:2"]);
}

#[test]
fn incidental_temporary_phrase_is_not_reported() {
    let list_problems_for = |kind: &str, body: &str| {
        let sandbox = create_shop_sandbox();
        write_memory_file(&sandbox, "MEMORY.md", "- [A](a.md)\n");
        write_memory_file(&sandbox, "a.md", format!("---\ntype: {kind}\n---\n{body}\n"));
        list_problems(&sandbox)
    };
    for (kind, body) in [
        ("feedback", "Keep changes focused.\n\n**How to apply:** Leave out what isn't needed for this task."),
        ("feedback", "改動要聚焦。\n\n**如何套用：**\n- 和這個任務無關的先不動"),
    ] {
        assert_eq!(list_problems_for(kind, body), NO_PROBLEMS, "{body}");
    }
    for (kind, body) in [
        ("user", "Mina wants short answers for this session."),
        ("project", "The importer is slow. Leave it alone for now."),
    ] {
        assert_eq!(list_problems_for(kind, body), ["temporary a.md:4"], "{body}");
    }
}

#[test]
fn unchanged_project_memory_yields_expired_note() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "a", "Mina owns the checkout");
    assert_eq!(run_audit(&sandbox).len(), 0);
    let project = format_memory_file("a", "Mina owns the checkout").replace("feedback", "project");
    write_memory_file(&sandbox, "a.md", &project);
    assert_eq!(get_single_finding(&sandbox, "expired")["severity"], "note");
    write_memory_file(&sandbox, "a.md", project.replace("modified", "other"));
    assert_eq!(run_audit(&sandbox).len(), 0, "the file itself is new");
}

/// The findings of `kind` on `today`, for one project memory with `text` that was saved on `saved_day`.
fn list_findings_on(sandbox: &Sandbox, kind: &str, text: &str, [saved_day, today]: [&str; 2]) -> Vec<Value> {
    write_memory_file(sandbox, "MEMORY.md", "- [A](a.md)\n");
    let header = format!("name: a\ndescription: {text}\ntype: project\nmodified: {saved_day}T12:00:00Z");
    write_memory_file(sandbox, "a.md", format!("---\n{header}\n---\n{text}\n"));
    let mut command = sandbox.build_command(&["audit"]);
    command.env("MEMGLEAN_NOW", format!("{today}T12:00:00Z"));
    let mut findings = crate::support::CommandOutput::from_command(&mut command).parse_rows();
    assert!(!findings.iter().any(|finding| finding["action"] == "forget"), "{findings:?}");
    findings.retain(|finding| finding["kind"] == kind);
    findings
}

#[test]
fn month_day_range_expires_after_its_last_day() {
    let sandbox = create_shop_sandbox();
    for text in [
        "12/15 到 1/5 是 code freeze",
        "１２／１５～１／５ 不要部署",
        "12月15日至1月5日是 code freeze",
        "Code freeze is 12/15-1/5",
        "No deploys between 15/12 and 5/1",
        "Dec 15 to Jan 5 is the code freeze",
        "發版凍結到 1/5",
    ] {
        for saved_day in ["2025-12-02", "2025-12-20", "2026-01-02"] {
            let list_expired = |today| list_findings_on(&sandbox, "expired", text, [saved_day, today]);
            assert_eq!(list_expired("2026-01-05").len(), 0, "{text} {saved_day}");
            let findings = list_expired("2026-01-06");
            assert_eq!(findings.len(), 1, "{text} {saved_day}");
            assert_eq!(findings[0]["severity"], "warning", "{text}");
            assert_contains_text(&findings[0]["message"], "2026-01-05");
        }
    }
}

#[test]
fn ambiguous_recurring_or_fractional_range_is_not_expired() {
    let sandbox = create_shop_sandbox();
    for text in [
        "Code freeze is 1/2 to 1/6",
        "每年 12/15 到 1/5 是 code freeze",
        "The annual freeze is 12/15 to 1/5",
        "快取要用 1/4 到 1/2 的記憶體",
        "Keep the logs in archive/12/15 to archive/1/5",
    ] {
        let findings = list_findings_on(&sandbox, "expired", text, ["2025-12-02", "2026-02-01"]);
        assert_eq!(findings.len(), 0, "{text}");
    }
}

#[test]
fn memory_saved_from_one_off_request_is_temporary() {
    for (request, memory, is_written, expected_severity) in [
        ("這次先 hardcode", "設定值直接 hardcode，不用抽成環境變數", true, Some("warning")),
        ("這次先 hardcode 匯率，明天要 demo", "匯率直接 hardcode", true, Some("warning")),
        ("Skip the browser tests this time", "Skip the browser tests", false, Some("warning")),
        (
            "For now, hardcode the tax rate",
            "Hardcode the tax rate in the checkout module",
            false,
            Some("note"),
        ),
        ("Skip the browser tests this time", "Never skip the browser tests", true, None),
        ("先不要改資料庫", "不要改資料庫", true, Some("warning")),
        ("這次先 hardcode，以後一律 hardcode 匯率", "匯率直接 hardcode", true, None),
        ("Hardcode the tax rate", "Hardcode the tax rate", true, None),
    ] {
        let sandbox = Sandbox::new();
        let session = sandbox.create_session("shop", "2025-12-02").append_user(request);
        if is_written {
            session.append_write_call(&sandbox.memory_dir("shop").join("a.md"));
        }
        let findings = list_findings_on(&sandbox, "temporary", memory, ["2025-12-02", "2025-12-20"]);
        let severities = crate::support::extract_column(&findings, "severity");
        assert_eq!(severities, Vec::from_iter(expected_severity), "{request}");
    }
}

#[test]
fn rule_with_lasting_statement_or_earlier_save_is_not_temporary() {
    let (sandbox, rule) = (Sandbox::new(), "Skip the browser tests");
    sandbox.create_session("shop", "2025-12-02").append_user("Skip the browser tests this time");
    assert_eq!(list_findings_on(&sandbox, "temporary", rule, ["2025-11-02", "2025-12-20"]).len(), 0);
    sandbox.create_session("shop", "2025-12-03").append_user("From now on always skip the browser tests");
    assert_eq!(list_findings_on(&sandbox, "temporary", rule, ["2025-12-02", "2025-12-20"]).len(), 0);
}
