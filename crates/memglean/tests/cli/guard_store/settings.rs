//! The hook in `settings.json`.

use std::fs;

use memglean::{History, HookEdit, Memglean, Operation, OperationResult};
use serde_json::{Value, json};

use super::{
    GUARDS, SETTINGS, add_guard, build_guard, commit_operation, encode_utf16, open_library, remove_guard,
};
use crate::support::writing::read_text;
use crate::support::{BINARY, Sandbox};

const OTHER_GROUP: &str = r#"{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint ]},"}]}"#;

fn read_hook_status(sandbox: &Sandbox) -> Value {
    sandbox.run_json(&["status"])[0]["guards"]["hook"].take()
}

#[test]
fn remove_and_undo_restore_each_layout_byte_for_byte() {
    let layouts = [
        "{}".to_owned(),
        r#"{"model":"opus","n":1.50}"#.to_owned(),
        "\u{feff}{\r\n\t\"language\": \"繁體\\u4e2d\"\r\n}".to_owned(),
        "{\n    \"hooks\": {\n        \"Stop\": []\n    },\n    \"a\": 1,\n    \"a\": 2\n}\n\n".to_owned(),
        format!("{{\n  \"hooks\": {{\n    \"PreToolUse\": [\n      {OTHER_GROUP}\n    ]\n  }}\n}}\n"),
    ];
    for original in
        layouts.map(String::into_bytes).into_iter().chain([encode_utf16("{\r\n  \"a\": 1\r\n}\r\n")])
    {
        let sandbox = Sandbox::new();
        let path = sandbox.write(SETTINGS, &original);
        add_guard(&sandbox, "npm", "npm");
        let installed = fs::read(&path).unwrap();
        assert_eq!(read_hook_status(&sandbox)["installed"], true);
        add_guard(&sandbox, "yarn", "yarn");
        remove_guard(&sandbox, "npm");
        assert_eq!(fs::read(&path).unwrap(), installed);
        remove_guard(&sandbox, "yarn");
        assert_eq!(fs::read(&path).unwrap(), original);
        for _ in 0..4 {
            sandbox.run(&["undo"]).assert_success();
        }
        assert_eq!(fs::read(&path).unwrap(), original);
        assert!(!sandbox.home.join(GUARDS).exists());
    }
}

#[test]
fn undo_removes_the_files_that_add_created() {
    let sandbox = Sandbox::new();
    let before = sandbox.snapshot_user_files();
    add_guard(&sandbox, "npm", "npm");
    let settings: Value = serde_json::from_str(&read_text(sandbox.home.join(SETTINGS))).unwrap();
    assert_eq!(settings["hooks"]["PreToolUse"][0]["matcher"], "Bash|Write|Edit|MultiEdit|NotebookEdit");
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn invalid_settings_are_refused_and_nothing_is_written() {
    for (text, expected) in [
        ("{\"a\": 1,}", "not valid JSON"),
        ("// comment\n{}", "not valid JSON"),
        ("[]", "must be a JSON object"),
        (r#"{"hooks": {"PreToolUse": {}}}"#, "must be an array"),
    ] {
        let sandbox = Sandbox::new();
        let path = sandbox.write(SETTINGS, text);
        let error = commit_operation(&sandbox, Operation::AddGuard(build_guard("npm", "npm"))).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(read_text(path), text);
        assert!(!sandbox.home.join(GUARDS).exists());
    }
}

#[test]
fn undecodable_settings_are_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write(SETTINGS, b"{\"language\": \"fran\xe7ais\"}");
    let error = commit_operation(&sandbox, Operation::AddGuard(build_guard("npm", "npm"))).unwrap_err();
    assert!(error.to_string().contains("settings.json: line 1 is not UTF-8"), "{error}");
}

#[test]
fn accept_and_guards_are_one_undoable_change() {
    let sandbox = Sandbox::new();
    let proposal = serde_json::from_value(sandbox.build_rule_row("Never run npm in this project")).unwrap();
    let before = sandbox.snapshot_user_files();
    let operations = [
        Operation::Accept { proposals: vec![proposal].into(), options: Default::default() },
        Operation::AddGuard(build_guard("npm", "npm")),
        Operation::AddGuard(build_guard("npx", "npx")),
    ];
    let library = open_library(&sandbox, BINARY);
    library.commit_change(&History::default(), &operations).unwrap();
    assert!(sandbox.shop_memory_path("MEMORY.md").exists());
    assert_eq!(library.list_guards().unwrap().len(), 2);
    assert_eq!(read_text(sandbox.home.join(SETTINGS)).matches("guard check").count(), 1);
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
    assert!(library.list_guards().unwrap().is_empty());
}

#[test]
fn add_repairs_a_hook_whose_program_moved() {
    let sandbox = Sandbox::new();
    let operation = Operation::AddGuard(build_guard("npm", "npm"));
    let library = open_library(&sandbox, sandbox.home.join("old/memglean"));
    library.commit_change(&History::default(), std::slice::from_ref(&operation)).unwrap();
    assert_eq!(read_hook_status(&sandbox)["program_exists"], false);
    sandbox.run(&["status", "--format", "human"]).assert_stdout_contains("is missing");

    let result = commit_operation(&sandbox, operation).unwrap();
    assert!(
        matches!(&result, OperationResult::GuardAdded(added) if added.hook == HookEdit::Repaired),
        "{result:?}"
    );
    assert_eq!(read_hook_status(&sandbox)["program_exists"], true);
    assert_eq!(read_text(sandbox.home.join(SETTINGS)).matches("guard check").count(), 1);
}

#[test]
fn library_finds_the_program_on_path() {
    let sandbox = Sandbox::new();
    let add = |path: &std::path::Path| {
        let variables = sandbox.list_environment_variables().into_iter().chain([("PATH", path.to_owned())]);
        let library = Memglean::builder().variables(variables).home(&sandbox.home).build().unwrap();
        library.commit_change(&History::default(), &[Operation::AddGuard(build_guard("npm", "npm"))])
    };
    assert_eq!(add(&sandbox.home).unwrap_err().kind(), memglean::ErrorKind::NotFound);
    add(std::path::Path::new(BINARY).parent().unwrap()).unwrap();
    assert_eq!(std::path::Path::new(read_hook_status(&sandbox)["program"].as_str().unwrap()), BINARY);
}

#[test]
fn status_names_the_setting_that_disables_hooks() {
    let sandbox = Sandbox::new();
    sandbox.write(SETTINGS, json!({"disableAllHooks": true}).to_string());
    add_guard(&sandbox, "npm", "npm");
    let output = sandbox.run(&["status", "--format", "human"]).assert_stdout_contains("1 in ~");
    output.assert_stdout_contains("off: disableAllHooks is true in");
}

#[cfg(unix)]
#[test]
fn symlinked_settings_stay_a_symlink() {
    let sandbox = Sandbox::new();
    let (target, link) = (sandbox.write("dotfiles/claude.json", "{}\n"), sandbox.home.join(SETTINGS));
    fs::create_dir(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    add_guard(&sandbox, "npm", "npm");
    assert!(link.is_symlink() && read_text(target).contains("guard check"));
}

#[cfg(unix)]
#[test]
fn command_line_needs_no_variable_and_never_fails() {
    use std::os::unix::fs::symlink;
    use std::process::Command;

    use super::{build_event, get_decision};
    use crate::support::CommandOutput;

    let sandbox = Sandbox::new();
    let program = sandbox.home.join("it's $(a) `b` 工具");
    symlink(BINARY, &program).unwrap();
    let operations = [Operation::AddGuard(build_guard("npm", "npm"))];
    open_library(&sandbox, &program).commit_change(&History::default(), &operations).unwrap();
    let settings: Value = serde_json::from_str(&read_text(sandbox.home.join(SETTINGS))).unwrap();
    let event =
        sandbox.write("event", build_event(&sandbox.home, "Bash", json!({"command": "npm ci"})).to_string());
    let run_hook = || {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap()]);
        shell.env_clear().env("HOME", sandbox.home.join("elsewhere")).env("PATH", "/usr/bin:/bin");
        let output =
            CommandOutput::from_command(shell.stdin(fs::File::open(&event).unwrap())).assert_success();
        assert_eq!(output.stderr, "");
        output.parse_rows()
    };
    assert_eq!(get_decision(&run_hook()[0]), Some("deny"));
    fs::remove_file(&program).unwrap();
    assert!(run_hook().is_empty());
    // Like a release without the subcommand, `sh guard check` prints an error and fails.
    symlink("/bin/sh", &program).unwrap();
    assert!(run_hook().is_empty());
}
