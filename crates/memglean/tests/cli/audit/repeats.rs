//! `ignored` and `repeated`.

use serde_json::json;

use super::*;

const RULE: &str = "Always use pnpm, not npm";

/// The user states `rule` before `SAVED_TIME`, and again after it.
fn create_sandbox_with_repeated_rule(rule: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for day in ["2025-03-05", "2025-04-02"] {
        sandbox.create_session("shop", day).append_user(rule);
    }
    sandbox
}

fn get_repeat_cause(sandbox: &Sandbox) -> Value {
    get_single_finding(sandbox, "repeated")["cause"].clone()
}

#[test]
fn loaded_rule_repeated_after_saving_yields_ignored() {
    for rule in [RULE, "以後一律用繁體中文回覆"] {
        let sandbox = create_sandbox_with_repeated_rule(rule);
        save_rule(&sandbox, "a", rule);
        let finding = get_single_finding(&sandbox, "ignored");
        assert_contains_text(
            &finding["message"],
            "saved on 2025-03-10 and loaded, but you said it again on 2025-04-02.",
        );
        let later: Vec<_> =
            finding["said"].as_array().unwrap().iter().map(|said| &said["after_saving"]).collect();
        assert_eq!((later, &finding["caveats"]), (vec![&json!(false), &json!(true)], &Value::Null));
    }
}

#[test]
fn ignored_message_omits_attribution() {
    for (rule, again) in
        [(RULE, "I said always use pnpm, not npm"), ("一律用繁體中文回覆", "我說過一律用繁體中文回覆")]
    {
        let sandbox = create_sandbox_with_repeated_rule(again);
        save_rule(&sandbox, "a", rule);
        let finding = get_single_finding(&sandbox, "ignored");
        let message = finding["message"].as_str().unwrap().to_lowercase();
        assert!(message.contains(&rule.to_lowercase()), "{message}");
        assert!(!message.contains("user said") && !message.contains("說過"), "{message}");
    }
}

#[test]
fn rule_saved_after_last_occurrence_is_not_ignored() {
    let sandbox = create_sandbox_with_repeated_rule(RULE);
    save_rule(&sandbox, "a", RULE);
    let file = write_memory_file(&sandbox, "a.md", RULE);
    assert_eq!(list_problems(&sandbox), NO_PROBLEMS);
    sandbox.run(&["audit", "--format", "human"]).assert_stdout_contains("saved since, and not said again");

    let in_march = "2025-03-20T00:00:00Z".parse::<jiff::Timestamp>().unwrap();
    fs::File::options().write(true).open(file).unwrap().set_modified(in_march.try_into().unwrap()).unwrap();
    assert_contains_text(&get_single_finding(&sandbox, "ignored")["message"], "saved on 2025-03-20");
}

#[test]
fn ledger_time_overrides_file_time() {
    let sandbox = create_sandbox_with_repeated_rule(RULE);
    let id = sandbox.run_json(&["propose"])[0]["id"].clone();
    sandbox.run(&["apply", id.as_str().unwrap()]).assert_success();
    let file = PathBuf::from(get_single_finding(&sandbox, "promote")["path"].as_str().unwrap());
    fs::write(&file, format_memory_file("a", RULE)).unwrap();
    assert_eq!(list_problems(&sandbox), NO_PROBLEMS);
    sandbox.create_session("shop", "2099-01-01").append_user(RULE);
    assert_contains_text(&get_single_finding(&sandbox, "ignored")["message"], "again on 2099-01-01.");
    sandbox.run(&["forget", file.to_str().unwrap()]).assert_success();
    assert_eq!(get_repeat_cause(&sandbox), "removed");
}

#[test]
fn reworded_rule_is_traced_to_written_file() {
    let sandbox = Sandbox::new();
    let file = save_rule(&sandbox, "a", "The team settled on pnpm workspaces");
    sandbox.create_session("shop", "2025-03-11").append_user(RULE).append_write_call(&file);
    assert_eq!(run_audit(&sandbox).len(), 0, "said once, though after the time that the file gives");
    sandbox.create_session("shop", "2025-04-02").append_user(RULE);
    assert_contains_text(&get_single_finding(&sandbox, "ignored")["message"], "again on 2025-04-02.");
}

#[test]
fn unrelated_written_file_is_not_rule_location() {
    let sandbox = Sandbox::new();
    let file = save_rule(&sandbox, "staging_host", "The staging host restarts at midnight");
    sandbox.create_session("shop", "2025-03-11").append_user(RULE).append_write_call(&file);
    sandbox.create_session("shop", "2025-04-02").append_user(RULE);
    assert!(run_audit(&sandbox).iter().all(|row| row["saved_in"].is_null()));
    sandbox.run(&["forget", "staging_host"]).assert_success();
    assert_eq!(sandbox.run_json(&["propose"])[0].get("missing_from"), None);
    assert_eq!(get_repeat_cause(&sandbox), "never-saved");

    sandbox
        .create_session("shop", "2025-03-06")
        .append_user(RULE)
        .append_write_call(&file.with_file_name("feedback_pnpm.md"));
    assert_eq!(get_repeat_cause(&sandbox), "removed");
}

#[test]
fn single_shared_word_does_not_match_saved_rule() {
    let sandbox = create_sandbox_with_repeated_rule("From now on, always rebase.");
    save_rule(&sandbox, "a", "Send release notes to the support desk ahead of a rebase");
    assert!(run_audit(&sandbox).iter().all(|row| row["saved_in"].is_null()));
}

#[test]
fn resent_prompt_counts_once() {
    for [first, corrected] in
        [[RULE, "Always use pnpm, not npm, please"], ["以後一律用繁體中文回覆", "以後一律用繁體中文回覆我"]]
    {
        let sandbox = Sandbox::new();
        for (prompt, time) in [(first, "2025-03-10T11:59:30Z"), (corrected, "2025-03-10T12:00:20Z")] {
            let message = json!({"role": "user", "content": prompt});
            sandbox
                .create_session("shop", "2025-03-10")
                .append_record(json!({"type": "user", "message": message, "timestamp": time}));
        }
        assert_eq!(run_audit(&sandbox).len(), 0, "{first}");
        save_rule(&sandbox, "a", first);
        assert_eq!(list_problems(&sandbox), NO_PROBLEMS, "{first}");
    }
}

#[test]
fn repeated_claude_md_rule_yields_ignored() {
    let sandbox = create_sandbox_with_repeated_rule(RULE);
    sandbox.write("src/shop/CLAUDE.md", format!("# Tools\n{RULE}.\n"));
    assert_eq!(list_problems(&sandbox), NO_PROBLEMS);
    sandbox.create_session("shop", "2099-01-01").append_user(RULE);
    assert_eq!(list_problems(&sandbox), ["ignored CLAUDE.md:2"]);
}

#[test]
fn each_load_obstacle_has_distinct_cause() {
    let sandbox = create_sandbox_with_repeated_rule(RULE);
    assert_eq!(get_repeat_cause(&sandbox), "never-saved");
    let id = sandbox.run_json(&["propose"])[0]["id"].clone();
    assert_contains_text(
        &get_single_finding(&sandbox, "repeated")["advice"],
        &format!("memglean apply {}", id.as_str().unwrap()),
    );

    sandbox.create_session("blog", "2025-03-01").append_user("hello there");
    save_rule_in(&sandbox, &sandbox.memory_dir("blog"), "a", RULE);
    assert_eq!(get_repeat_cause(&sandbox), "another-folder");

    write_memory_file(&sandbox, "a.md", format_memory_file("a", RULE));
    assert_eq!(get_repeat_cause(&sandbox), "unindexed");

    write_memory_file(&sandbox, "MEMORY.md", "#\n".repeat(200));
    save_rule(&sandbox, "a", RULE);
    assert_eq!(get_repeat_cause(&sandbox), "past-index-limit");

    sandbox.write(".claude/settings.json", r#"{"autoMemoryEnabled":false}"#);
    assert_eq!(get_repeat_cause(&sandbox), "memory-off");
    assert!(run_audit(&sandbox).iter().all(|row| row["kind"] != "ignored"));
}

#[test]
fn single_session_or_rejected_rule_is_not_repeated() {
    let once = Sandbox::new();
    once.create_session("shop", "2025-03-05").append_user(RULE).append_assistant("Right.").append_user(RULE);
    assert_eq!(run_audit(&once).len(), 0);

    let sandbox = create_sandbox_with_repeated_rule(RULE);
    let id = sandbox.run_json(&["propose"])[0]["id"].clone();
    sandbox.run(&["reject", id.as_str().unwrap()]).assert_success();
    assert_eq!(run_audit(&sandbox).len(), 0);
}

#[test]
fn sdk_programs_subagents_and_older_sessions_are_named_as_possible_causes() {
    let said = json!({"role": "user", "content": RULE});
    let message_with = |prepare: &dyn Fn(&Sandbox)| {
        let sandbox = create_shop_sandbox();
        save_rule(&sandbox, "a", RULE);
        prepare(&sandbox);
        get_single_finding(&sandbox, "ignored")["message"].clone()
    };
    let in_sdk = message_with(&|sandbox| {
        sandbox
            .create_session("shop", "2025-04-02")
            .append_record(json!({"type": "user", "message": said, "entrypoint": "sdk-ts"}));
    });
    assert_contains_text(
        &in_sdk,
        "saved on 2025-03-10, but you said it again on 2025-04-02. Possible cause: an SDK program",
    );
    let with_subagents = message_with(&|sandbox| {
        let session = sandbox.create_session("shop", "2025-04-02").append_user(RULE);
        fs::create_dir_all(session.path.with_extension("").join("subagents")).unwrap();
    });
    assert_contains_text(&with_subagents, "subagents");
    let resumed = message_with(&|sandbox| {
        let later = json!({"type": "user", "message": said, "timestamp": "2025-04-02T09:00:00Z"});
        sandbox.create_session("shop", "2025-03-02").append_user("hello there").append_record(later);
    });
    assert_contains_text(&resumed, "began before it was saved");
}
