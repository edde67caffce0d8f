//! Reading and editing `guards.toml`.

use std::fs;

use memglean::{GuardAction, GuardEdit, Operation, OperationResult};
use serde_json::json;

use super::{
    GUARDS, add_guard, build_guard, check_command, commit_operation, encode_utf16, get_decision,
    open_library, remove_guard,
};
use crate::support::writing::read_text;
use crate::support::{BINARY, Sandbox};

const HAND_WRITTEN: &str = "# 我的規則\nversion = 1\n\n# Why: the lock file\n[[guard]]  # first\n\
    name = 'npm'\nrule = 'Never run npm.'\ncommand = [\n  'npm',  # any subcommand\n]\n\n# The end\n";

#[test]
fn add_and_remove_preserve_the_other_bytes() {
    let crlf = HAND_WRITTEN.replace('\n', "\r\n");
    for original in [HAND_WRITTEN.into(), format!("\u{feff}{crlf}").into_bytes(), encode_utf16(&crlf)] {
        let sandbox = Sandbox::new();
        let path = sandbox.write(GUARDS, &original);
        add_guard(&sandbox, "yarn", "yarn");
        assert!(fs::read(&path).unwrap().starts_with(&original));
        for command in ["npm ci", "yarn"] {
            assert_eq!(get_decision(&check_command(&sandbox, &sandbox.home, command)), Some("deny"));
        }
        remove_guard(&sandbox, "yarn");
        assert_eq!(fs::read(&path).unwrap(), original);
    }
}

#[test]
fn remove_keeps_comments_outside_the_table() {
    let sandbox = Sandbox::new();
    let path = sandbox.write(GUARDS, HAND_WRITTEN);
    remove_guard(&sandbox, "npm");
    assert_eq!(read_text(path), "# 我的規則\nversion = 1\n\n# Why: the lock file\n\n# The end\n");
}

#[test]
fn repeated_add_changes_only_the_action() {
    let sandbox = Sandbox::new();
    sandbox.write(GUARDS, HAND_WRITTEN);
    let add = |command, action| {
        let mut guard = build_guard("npm", command);
        guard.action = action;
        match commit_operation(&sandbox, Operation::AddGuard(guard)).unwrap() {
            OperationResult::GuardAdded(result) => (result.guard.name, result.edit),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(add("npm", GuardAction::Deny), ("npm".into(), GuardEdit::Unchanged));
    assert_eq!(add("npm", GuardAction::Ask), ("npm".into(), GuardEdit::ActionChanged));
    assert_eq!(add("npx", GuardAction::Deny), ("npm-2".into(), GuardEdit::Added));
    assert_eq!(get_decision(&check_command(&sandbox, &sandbox.home, "npm ci")), Some("ask"));
}

#[test]
fn rule_is_masked_and_stays_text() {
    let (sandbox, token) = (Sandbox::new(), ["ghp", "Zk3VbQ8xLw2NcR7tYh5JmD9sFg4PaE6uXo1B"].join("_"));
    let mut guard = build_guard("", "npm");
    guard.rule = format!("別用 '''npm\"\"\" \\n \u{fffd}\n[[guard]]\nwith {token}");
    commit_operation(&sandbox, Operation::AddGuard(guard)).unwrap();
    let guards = open_library(&sandbox, BINARY).list_guards().unwrap();
    assert_eq!(guards.len(), 1);
    assert!(guards[0].rule.starts_with("別用 '''npm\"\"\" \\n \u{fffd} [[guard]] with "), "{guards:?}");

    let mut guard = build_guard("token", "curl");
    guard.conditions.commands = vec![format!("curl {token}")];
    let error = commit_operation(&sandbox, Operation::AddGuard(guard)).unwrap_err().to_string();
    assert!(error.contains("contains a secret"), "{error}");
    assert!(!read_text(sandbox.home.join(GUARDS)).contains(&token[4..]));
}

#[test]
fn name_is_derived_from_the_rule_or_else_from_the_pattern() {
    let sandbox = Sandbox::new();
    for (rule, command) in
        [("Never use sudo", "sudo"), ("不要直接推到 main", "git push -f"), ("不要刪除", "rm")]
    {
        let mut guard = build_guard("", command);
        guard.rule = rule.into();
        commit_operation(&sandbox, Operation::AddGuard(guard)).unwrap();
    }
    let guards = open_library(&sandbox, BINARY).list_guards().unwrap();
    assert_eq!(
        Vec::from_iter(guards.iter().map(|guard| &guard.name)),
        ["never-use-sudo", "no-git-push", "no-rm"]
    );
}

#[test]
fn regex_that_parses_but_does_not_compile_is_reported() {
    let sandbox = Sandbox::new();
    sandbox.write(GUARDS, "[[guard]]\nname = 'script'\nrule = 'No Klingon.'\ncontent = '\\p{Klingon}'\n");
    let error = open_library(&sandbox, BINARY).list_guards().unwrap_err().to_string();
    assert!(error.contains("guard `script`: invalid content pattern"), "{error}");
}

#[test]
fn add_refuses_a_file_that_it_cannot_extend() {
    for (text, expected) in [
        (HAND_WRITTEN.replace("command", "comand"), "line 8: unknown key `comand`"),
        (HAND_WRITTEN.replace("version = 1", "version = 3"), "format version 3"),
        ("guard = [{ name = 'a', rule = 'b', command = 'c' }]".into(), "`[[guard]]` tables"),
    ] {
        let sandbox = Sandbox::new();
        let path = sandbox.write(GUARDS, &text);
        let error = commit_operation(&sandbox, Operation::AddGuard(build_guard("yarn", "yarn"))).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(read_text(path), text);
        assert!(!sandbox.home.join(".claude").exists());
    }
}

#[test]
fn guards_follow_a_move_and_its_undo() {
    let sandbox = Sandbox::new();
    let (old, new) = (sandbox.create_project("shop"), sandbox.home.join("src").join("store"));
    let mut guard = build_guard("npm", "npm");
    guard.project = Some(old.to_str().unwrap().into());
    commit_operation(&sandbox, Operation::AddGuard(guard)).unwrap();
    let before = read_text(sandbox.home.join(GUARDS));
    fs::rename(&old, &new).unwrap();
    assert_eq!(check_command(&sandbox, &new, "npm ci"), json!(null));

    let arguments = ["move", old.to_str().unwrap(), new.to_str().unwrap()];
    sandbox.run(&arguments).assert_success().assert_stderr_contains("and 1 guard from");
    assert_eq!(get_decision(&check_command(&sandbox, &new, "npm ci")), Some("deny"));
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(read_text(sandbox.home.join(GUARDS)), before);
}
