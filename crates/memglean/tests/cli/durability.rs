//! Concurrent, killed and disk-full processes. The unit tests of `storage::transaction` fail each single step.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::support::Sandbox;
use crate::support::writing::{read_text, to_json_lines};

const NOTE: &str = "- an old note\n";

fn create_sandbox_with_index() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(sandbox.shop_memory_path("MEMORY.md"), NOTE);
    sandbox
}

fn build_rule_rows(sandbox: &Sandbox, numbers: impl Iterator<Item = usize>) -> Vec<Value> {
    numbers.map(|number| sandbox.build_rule_row(&format!("Rule {number}"))).collect()
}

fn spawn_with_rows(mut command: Command, rows: &[Value]) -> Child {
    let input = tempfile::NamedTempFile::new().unwrap();
    fs::write(&input, to_json_lines(rows)).unwrap();
    command.stdin(File::open(&input).unwrap()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// Asserts that the original index line remains and that every new line links to a complete file. Returns the count of
/// new lines.
#[track_caller]
fn assert_index_consistent(sandbox: &Sandbox) -> usize {
    let index = read_text(sandbox.shop_memory_path("MEMORY.md"));
    let entries = index.strip_suffix(NOTE).expect(&index);
    for line in entries.lines() {
        let (rule, file) =
            line.strip_prefix("- [").and_then(|line| line.strip_suffix(')')?.split_once("](")).unwrap();
        assert!(read_text(sandbox.shop_memory_path(file)).contains(&format!("---\n\n{rule}\n")));
    }
    entries.lines().count()
}

#[track_caller]
fn assert_all_rules_written(sandbox: &Sandbox, rules: usize) {
    assert_eq!(assert_index_consistent(sandbox), rules);
    assert_eq!(fs::read_dir(sandbox.memory_dir("shop")).unwrap().count(), rules + 1);
}

#[test]
fn concurrent_applies_lose_no_index_line() {
    for shares_a_ledger in [true, false] {
        let sandbox = create_sandbox_with_index();
        let children: Vec<Child> = (0..8)
            .map(|process| {
                let mut command = sandbox.build_command(&["apply", "-"]);
                if !shares_a_ledger && cfg!(unix) {
                    command.env("MEMGLEAN_HOME", sandbox.home.join(format!("state{process}")));
                }
                spawn_with_rows(command, &build_rule_rows(&sandbox, [process, process + 8].into_iter()))
            })
            .collect();
        children.into_iter().for_each(|mut child| assert!(child.wait().unwrap().success()));
        assert_all_rules_written(&sandbox, 16);
    }
}

#[test]
fn concurrent_applies_write_same_proposal_once() {
    let sandbox = create_sandbox_with_index();
    let children = [(); 8]
        .map(|()| spawn_with_rows(sandbox.build_command(&["apply", "-"]), &build_rule_rows(&sandbox, 0..1)));
    children.into_iter().for_each(|mut child| assert!(child.wait().unwrap().success()));
    assert_all_rules_written(&sandbox, 1);
    assert_eq!(sandbox.run_json(&["log"]).len(), 1);
}

#[test]
fn retry_completes_after_kill() {
    const RULES: usize = 12;
    for files_seen in [1, 2, 6, RULES + 1] {
        let sandbox = create_sandbox_with_index();
        let (rows, before) = (build_rule_rows(&sandbox, 0..RULES), sandbox.snapshot_user_files());
        let mut child = spawn_with_rows(sandbox.build_command(&["apply", "-"]), &rows);
        let is_ready = || {
            sandbox.home.join("memglean/ledger.db").exists()
                && fs::read_dir(sandbox.memory_dir("shop")).unwrap().count() >= files_seen
        };
        while !is_ready() && child.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_micros(100));
        }
        child.kill().and_then(|()| child.wait()).unwrap();

        assert_index_consistent(&sandbox);
        sandbox.apply_rows(&rows, &[]).assert_success();
        assert_all_rules_written(&sandbox, RULES);
        sandbox.run(&["undo"]).assert_success();
        assert_eq!(sandbox.snapshot_user_files(), before);
    }
}

/// A limit on the size of files makes writes fail part-way, as a full disk does.
#[cfg(unix)]
#[test]
fn retry_completes_after_disk_full_error() {
    for blocks in [0, 1, 16, 32] {
        let sandbox = create_sandbox_with_index();
        let (rows, before) = (build_rule_rows(&sandbox, 0..3), sandbox.snapshot_user_files());
        let mut limited = Command::new("/bin/sh");
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" apply -");
        limited
            .args(["-c", &script, crate::support::BINARY])
            .env_clear()
            .envs(sandbox.list_environment_variables());

        assert_eq!(spawn_with_rows(limited, &rows).wait().unwrap().code(), Some(1));
        assert_eq!(sandbox.snapshot_user_files(), before);
        sandbox.apply_rows(&rows, &[]).assert_success();
        assert_all_rules_written(&sandbox, 3);
    }
}
