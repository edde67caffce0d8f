//! The judge's findings. The mock judge is a command that saves its request and prints a fixed response.

use serde_json::json;

use super::*;

fn run_audit_with_verdicts(sandbox: &Sandbox, verdicts: &[(usize, usize, &str)]) -> Vec<Value> {
    let verdict = |(id, other, relation): &_| json!({"id": id, "other": other, "relation": relation, "reason": "so it reads"});
    run_audit_with_response(sandbox, &Value::from_iter(verdicts.iter().map(verdict)))
}

fn run_audit_with_response(sandbox: &Sandbox, verdicts: &Value) -> Vec<Value> {
    let answer = json!({"verdicts": verdicts});
    let command = format!(r#"cat >> "$HOME/request"; echo '{answer}'"#);
    sandbox.run(&["audit", "--judge", "command", "--judge-command", &command, "--yes"]).parse_rows()
}

#[test]
fn verdict_relations_map_to_finding_kinds() {
    for (verdict, kind, file, other) in [
        ((1, 2, "duplicate"), "duplicate", "b.md", Some("Keep replies brief")),
        ((1, 3, "duplicate"), "in-claude-md", "a.md", Some("Be terse.")),
        ((2, 3, "conflict"), "conflict", "b.md", Some("Be terse.")),
        ((2, 1, "outdated"), "expired", "b.md", Some("Keep replies brief")),
        ((2, 0, "temporary"), "temporary", "b.md", None),
    ] {
        let sandbox = create_shop_sandbox();
        sandbox.write("src/shop/CLAUDE.md", "Be terse.\n");
        save_rule(&sandbox, "a", "Keep replies brief");
        save_rule(&sandbox, "b", "回覆講重點就好");
        assert_eq!(list_problems(&sandbox), NO_PROBLEMS);
        let [row] = &run_audit_with_verdicts(&sandbox, &[verdict])[..] else { panic!("{verdict:?}") };
        assert_eq!((&row["kind"], &row["severity"]), (&kind.into(), &"warning".into()));
        assert_eq!(row["other"]["text"].as_str(), other);
        assert!(!suggests_forget(row));
        assert_contains_text(&row["path"], file);
        assert_contains_text(&row["message"], "in the judge's view: so it reads");
    }
}

#[test]
fn unsupported_verdict_is_note_and_invalid_ids_are_dropped() {
    let sandbox = create_shop_sandbox();
    save_rule(&sandbox, "a", "The cart runs on the first engine");
    let rows = run_audit_with_verdicts(
        &sandbox,
        &[(1, 0, "outdated"), (1, 0, "duplicate"), (1, 9, "conflict"), (7, 0, "temporary")],
    );
    let [row] = &rows[..] else { panic!("{rows:#?}") };
    assert_eq!((&row["kind"], &row["severity"]), (&"expired".into(), &"note".into()));
    assert!(!suggests_forget(row));
}

#[test]
fn judge_receives_memory_body_and_never_suggests_forget() {
    for (line_count, is_read_whole) in [(1, true), (80, true), (800, false)] {
        let sandbox = create_shop_sandbox();
        let path = save_rule(&sandbox, "a", "The cart has two engines");
        let rest: String =
            (0..line_count).map(|index| format!("- Shelf {index} holds the spare parts\n")).collect();
        sandbox.write(&path, format!("{}\n{rest}", fs::read_to_string(&path).unwrap()));
        let mut rows = run_audit_with_verdicts(&sandbox, &[(1, 0, "temporary")]);
        rows.retain(|row| row["kind"] == "temporary");
        let requests = fs::read_to_string(sandbox.home.join("request")).unwrap();
        assert!([0, line_count - 1].iter().all(|index| requests.contains(&format!("Shelf {index} holds"))));
        assert_contains_text(&rows[0]["advice"], if is_read_whole { "--review" } else { "read the rest" });
        assert!(!suggests_forget(&rows[0]));
    }
}

/// Two pages of notes, which the judge receives as entries 1 and 2.
fn create_sandbox_with_notes() -> Sandbox {
    let sandbox = create_shop_sandbox();
    write_memory_file(&sandbox, "MEMORY.md", "- [Build](build.md)\n- [Team](team.md)\n");
    write_memory_file(
        &sandbox,
        "build.md",
        "# Staging\n\n- Images come from the nightly job\n- Releases ship on Fridays\n- Logs rotate weekly\n- The tail end of the week is quiet\n",
    );
    write_memory_file(
        &sandbox,
        "team.md",
        "# Team\n\n- Mia owns billing\n- Reviews take a day\n- Nothing goes out before a weekend\n- Stand-up is at ten\n",
    );
    sandbox
}

#[test]
fn pages_of_notes_are_compared_whole_and_reasons_name_files() {
    let sandbox = create_sandbox_with_notes();
    let verdicts = json!([{
        "id": 1, "other": 2, "relation": "conflict", "reason": "[[2]] forbids what entry 1 plans, as in entry 99",
        "quote": "Releases ship on Fridays.", "other_quote": "goes out before a weekend",
    }]);
    let rows = run_audit_with_response(&sandbox, &verdicts);
    let [row] = &rows[..] else { panic!("{rows:#?}") };
    assert_eq!([&row["kind"], &row["severity"]], ["conflict", "warning"]);
    assert_eq!([&row["line"], &row["other"]["line"]], [4, 5]);
    assert_contains_text(&row["message"], "team.md forbids what build.md plans, as in entry 99");

    let request: Value = serde_json::from_slice(&fs::read(sandbox.home.join("request")).unwrap()).unwrap();
    assert_contains_text(&request["system"], "one JSON object");
    let prompt: Value = serde_json::from_str(request["prompt"].as_str().unwrap()).unwrap();
    assert_eq!(prompt["memories"].as_array().unwrap().len(), 2);
    assert_contains_text(&prompt["memories"][0]["text"], "Staging\nImages come");
    assert!(!prompt.to_string().contains(".md"), "{prompt}");
    assert_eq!(run_audit_with_response(&sandbox, &verdicts), rows);
}

#[test]
fn verdicts_on_one_page_cite_quoted_lines_or_are_notes() {
    let rows = run_audit_with_response(
        &create_sandbox_with_notes(),
        &json!([
            {"id": 1, "other": 1, "relation": "conflict", "quote": "Releases ship on Fridays", "other_quote": "week is quiet"},
            {"id": 2, "other": 0, "relation": "temporary", "quote": "Reviews take a day"},
            {"id": 2, "other": 0, "relation": "temporary", "quote": "not on the page"},
        ]),
    );
    let mut summaries: Vec<_> =
        rows.iter().map(|row| json!([row["kind"], row["severity"], row["line"]]).to_string()).collect();
    summaries.sort();
    assert_eq!(
        summaries,
        [r#"["conflict","warning",4]"#, r#"["temporary","note",1]"#, r#"["temporary","warning",4]"#]
    );
}
