//! Every later build reads all that a release stored. See `fixtures/stored/README.md`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::writing::{FileTree, read_text};
use crate::support::{Sandbox, extract_column, get_repository_root};

const RECORDED_HOME: &str = "/tmp/demo-home";
const MEMORY: &str = ".claude/projects/-home-demo-orchard/memory";
const REJECTED: &str = "6ddf3aee0e";
const ACCEPTED: [&str; 2] = ["1d94e4748b", "60dde67faf"];
const UNDONE: &str = "87b4abf3fb";
const ONLY_JUDGED: &str = "d3357d939c";

fn get_fixture_path(name: &str) -> PathBuf {
    get_repository_root().join("fixtures/stored/0.1.0").join(name)
}

fn copy_recursively(from: &Path, sandbox: &Sandbox, to: &Path) {
    if from.is_file() {
        sandbox.write(to, fs::read(from).unwrap());
        return;
    }
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        copy_recursively(&entry.path(), sandbox, &to.join(entry.file_name()));
    }
}

/// The home directory that release 0.1.0 left, with the paths in the ledger relocated.
fn create_sandbox_from_release_fixture() -> Sandbox {
    let sandbox = Sandbox::new();
    copy_recursively(&get_fixture_path("after"), &sandbox, Path::new(".claude"));
    copy_recursively(&get_fixture_path("state"), &sandbox, Path::new("memglean"));
    relocate_ledger(&sandbox, &[("verdicts", "value"), ("judged", "value")]);
    sandbox
}

/// Replaces `RECORDED_HOME` with the sandbox's home directory in the journal and in `other_columns`.
fn relocate_ledger(sandbox: &Sandbox, other_columns: &[(&str, &str)]) {
    let ledger = rusqlite::Connection::open(sandbox.home.join("memglean/ledger.db")).unwrap();
    let journal_columns = [
        ("changes", "folders"),
        ("edits", "path"),
        ("edits", "before_file"),
        ("edits", "after_file"),
        ("decisions", "record"),
    ];
    for (table, column) in journal_columns.iter().chain(other_columns) {
        let statement = format!("UPDATE {table} SET {column} = replace({column}, ?, ?)");
        ledger.execute(&statement, [RECORDED_HOME, sandbox.home.to_str().unwrap()]).unwrap();
    }
}

/// Asserts that the command `args` prints the rows of `recorded_output`.
#[track_caller]
fn assert_output_matches(sandbox: &Sandbox, args: &[&str], recorded_output: PathBuf) {
    let rows = read_text(recorded_output).replace(RECORDED_HOME, sandbox.home.to_str().unwrap());
    let expected = rows.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_json_superset(&sandbox.run_json(args).into(), &expected);
}

/// Asserts that `actual` equals `expected`, except that objects may have additional fields.
#[track_caller]
fn assert_json_superset(actual: &Value, expected: &Value) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, expected) in expected {
                assert_json_superset(
                    actual.get(key).unwrap_or_else(|| panic!("no {key} in {actual:?}")),
                    expected,
                );
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            actual.iter().zip(expected).for_each(|(actual, expected)| assert_json_superset(actual, expected));
        }
        _ => assert_eq!(actual, expected),
    }
}

fn list_proposal_statuses(sandbox: &Sandbox) -> [String; 4] {
    let rows = sandbox.run_json(&["propose", "--all"]);
    [ACCEPTED[0], ACCEPTED[1], REJECTED, UNDONE].map(|id| {
        let row = rows.iter().find(|row| row["id"] == id).unwrap_or_else(|| panic!("no {id} in {rows:#?}"));
        row["status"].as_str().unwrap().to_owned()
    })
}

fn read_files_except_transcripts(sandbox: &Sandbox) -> FileTree {
    let mut files = sandbox.snapshot_user_files();
    files.retain(|path, bytes| {
        bytes.is_some() && path.extension().is_none_or(|extension| extension != "jsonl")
    });
    files
}

#[test]
fn log_matches_release_output() {
    assert_output_matches(&create_sandbox_from_release_fixture(), &["log"], get_fixture_path("log.jsonl"));
}

#[test]
fn ledger_with_move_and_chunks_loads_and_undoes_in_every_format() {
    for name in ["ledger-1", "ledger-2"] {
        let (sandbox, fixture) = (Sandbox::new(), get_repository_root().join("fixtures/stored").join(name));
        copy_recursively(&fixture.join("after"), &sandbox, Path::new(&MEMORY.replace("orchard", "grove")));
        copy_recursively(&fixture.join("ledger.db"), &sandbox, Path::new("memglean/ledger.db"));
        relocate_ledger(&sandbox, &[("marks", "record")]);
        sandbox.create_session("shop", "2026-11-20").append_user("Run the build.");
        assert_output_matches(&sandbox, &["log"], fixture.join("log.jsonl"));
        assert_eq!(sandbox.run_json(&["show", "d6d4c1e3eb"])[0]["project"], "/home/demo/grove");

        for _ in ["move", "apply", "forget"] {
            sandbox.run(&["undo"]).assert_success();
        }
        for file in ["MEMORY.md", "ports.md"] {
            assert_eq!(
                read_text(sandbox.home.join(MEMORY).join(file)),
                read_text(fixture.join("before").join(file))
            );
        }
    }
}

#[test]
fn decisions_load_with_and_without_transcripts() {
    let sandbox = create_sandbox_from_release_fixture();
    assert_eq!(list_proposal_statuses(&sandbox), ["accepted", "accepted", "rejected", "new"]);
    for path in sandbox
        .snapshot_user_files()
        .into_keys()
        .filter(|path| path.extension().is_some_and(|extension| extension == "jsonl"))
    {
        fs::remove_file(sandbox.home.join(path)).unwrap();
    }
    sandbox.create_session("shop", "2026-11-20").append_user("Run the build.");
    let show_proposal = |id| sandbox.run_json(&["show", id]).remove(0);
    assert_eq!(show_proposal(REJECTED)["status"], "rejected");
    assert_eq!(show_proposal(ACCEPTED[0])["status"], "accepted");
    assert_eq!(show_proposal(ACCEPTED[1])["description"], "回覆一律使用繁體中文");
}

#[test]
fn decisions_match_resegmented_turns() {
    let sandbox = create_sandbox_from_release_fixture();
    // Without the memories, only the ledger can tell what was decided.
    fs::remove_dir_all(sandbox.home.join(MEMORY)).unwrap();
    let transcripts = sandbox
        .snapshot_user_files()
        .into_keys()
        .filter(|extension| extension.extension().is_some_and(|extension| extension == "jsonl"));
    for path in transcripts.map(|path| sandbox.home.join(path)) {
        let text = read_text(&path)
            .replace("in commit messages.", "in commit messages or tag names. I never want to see an emoji.")
            .replace(
                "No, always use pytest here, not unittest, because the",
                "Always use pytest here, not unittest. The",
            )
            .replace("以後都用繁體中文回覆我。", "以後都用繁體中文回覆我，術語保留英文。");
        fs::write(path, text).unwrap();
    }
    let rows = sandbox.run_json(&["propose", "--all"]);
    for (word, status) in [("emoji", "rejected"), ("pytest", "accepted"), ("繁體", "accepted")] {
        let about = rows.iter().filter(|row| row["description"].as_str().unwrap().contains(word));
        assert_eq!(about.map(|row| &row["status"]).collect::<Vec<_>>(), [status], "{rows:#?}");
    }
}

#[test]
fn the_config_still_excludes_and_masks() {
    let sandbox = create_sandbox_from_release_fixture();
    let turns =
        sandbox.run(&["turns"]).assert_success().assert_stdout_contains("[REDACTED] from the vault").stdout;
    assert!(!turns.contains("Makefiles"), "{turns}");
    fs::remove_file(sandbox.home.join("memglean/config.toml")).unwrap();
    sandbox.run(&["turns"]).assert_success().assert_stdout_contains("Makefiles");
}

#[test]
fn cached_judge_text_is_shown_and_applied_offline() {
    let sandbox = create_sandbox_from_release_fixture();
    let wording = "Add a changelog line with every user-facing change";
    let proposal = sandbox.run_json(&["show", ONLY_JUDGED]).remove(0);
    assert_eq!([&proposal["description"], &proposal["judged_by"]], [wording, "stand-in"]);
    let result = sandbox.run_json(&["apply", ONLY_JUDGED]).remove(0);
    let memory = read_text(result["path"].as_str().unwrap());
    assert!(memory.contains(wording) && memory.contains("**Why:** support reads it each Monday"), "{memory}");
}

#[test]
fn the_memories_pass_the_audit() {
    let sandbox = create_sandbox_from_release_fixture();
    let findings = sandbox.run_json(&["audit"]);
    assert!(findings.iter().all(|finding| finding["severity"] == "note"), "{findings:#?}");
    sandbox.run(&["forget", "run-tests-with-pytest-rather-than-unittest"]).assert_success();
    assert!(!read_text(sandbox.home.join(MEMORY).join("MEMORY.md")).contains("pytest"));
}

#[test]
fn undoing_a_new_change_and_all_the_old_ones_restores_every_byte() {
    let (sandbox, original) = (create_sandbox_from_release_fixture(), Sandbox::new());
    copy_recursively(&get_fixture_path("before"), &original, Path::new(".claude"));
    sandbox.run(&["apply", ONLY_JUDGED]).assert_success();
    for _ in ["the new apply", "apply --to user", "forget", "reject", "apply"] {
        assert_ne!(read_files_except_transcripts(&sandbox), read_files_except_transcripts(&original));
        sandbox.run(&["undo"]).assert_success();
    }
    assert_eq!(read_files_except_transcripts(&sandbox), read_files_except_transcripts(&original));
    assert_eq!(list_proposal_statuses(&sandbox), ["new"; 4]);
}

#[test]
fn guards_format_1_is_listed_enforced_and_removed() {
    let sandbox = Sandbox::new();
    let read_fixture = |name: &str| {
        let text = read_text(get_repository_root().join("fixtures/stored/guards-1").join(name));
        text.replace(RECORDED_HOME, sandbox.home.to_str().unwrap())
    };
    sandbox.write("memglean/guards.toml", read_fixture("guards.toml"));
    let settings_path = sandbox.write(".claude/settings.json", read_fixture("settings.json"));
    let rows: Vec<Value> = read_fixture("list.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    assert_json_superset(&sandbox.run_json(&["guard", "list"]).into(), &rows.clone().into());

    let cwd = sandbox.home.join("orchard");
    let event = serde_json::json!({"cwd": cwd, "tool_name": "Bash", "tool_input": {"command": "npm i"}});
    sandbox.run_with_stdin(event.to_string(), &["guard", "check"]).assert_stdout_contains(r#""deny""#);
    let denial: Value = read_fixture("denial.json").parse().unwrap();
    let reason = denial["hookSpecificOutput"]["permissionDecisionReason"].as_str().unwrap();
    assert!(memglean::Guard::new("use-pnpm", "", Default::default()).is_named_in(reason));

    for row in &rows {
        sandbox.run(&["guard", "remove", row["name"].as_str().unwrap()]).assert_success();
    }
    assert_eq!(read_text(settings_path), "{\n  \"model\": \"opus\"\n}\n");
}

#[test]
fn every_file_of_release_0_2_0_loads_and_every_change_is_undone() {
    let (sandbox, fixture) = (Sandbox::new(), get_repository_root().join("fixtures/stored/0.2.0"));
    copy_recursively(&fixture.join("after"), &sandbox, Path::new(".claude"));
    copy_recursively(&fixture.join("state"), &sandbox, Path::new("memglean"));
    relocate_ledger(&sandbox, &[("verdicts", "value"), ("judged", "value")]);
    let relocation = "UPDATE transcripts SET path = replace(path, ?, ?)";
    (rusqlite::Connection::open(sandbox.home.join("memglean/turns.db")).unwrap())
        .execute(relocation, [RECORDED_HOME, sandbox.home.to_str().unwrap()])
        .unwrap();

    assert_output_matches(&sandbox, &["log"], fixture.join("log.jsonl"));
    // A kept turn has its transcript's path inside a blob, which is not relocated.
    let recorded_turns: Vec<Value> =
        read_text(fixture.join("turns.jsonl")).lines().map(|line| line.parse().unwrap()).collect();
    for field in ["id", "text", "project"] {
        assert_eq!(
            extract_column(&sandbox.run_json(&["turns"]), field),
            extract_column(&recorded_turns, field)
        );
    }
    assert_output_matches(&sandbox, &["guard", "list"], fixture.join("guards.jsonl"));
    assert_eq!(list_proposal_statuses(&sandbox), ["accepted", "accepted", "rejected", "new"]);
    // Its transcript is deleted, so it needs both the kept turn and the judge's verdict.
    let proposal = sandbox.run_json(&["show", ONLY_JUDGED]).remove(0);
    assert_eq!(proposal["description"], "Add a changelog line with every user-facing change");
    let judge_status = &sandbox.run_json(&["status"])[0]["judge"];
    assert_json_superset(judge_status, &serde_json::json!({"consent": "given", "sent": [{"requests": 3}]}));

    for _ in ["guard add", "apply --to user", "forget", "reject", "apply"] {
        sandbox.run(&["undo"]).assert_success();
    }
    let original = Sandbox::new();
    copy_recursively(&fixture.join("before"), &original, Path::new(".claude"));
    assert_eq!(read_files_except_transcripts(&sandbox), read_files_except_transcripts(&original));
    assert!(sandbox.run_json(&["guard", "list"]).is_empty());
}
