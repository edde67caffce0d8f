//! File discovery, files that change during a scan, and resolution of a session's project.

use std::fs::{self, File};
use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

use memglean_core::calls::CallScanner;
use memglean_core::turns::{Scan, Scanner, list, project_root};
use serde_json::{Value, json};

use crate::support::*;

fn list_sorted_texts(scan: &Scan) -> Vec<&str> {
    let mut texts = list_texts(&scan.turns);
    texts.sort();
    texts
}

/// https://github.com/AgentWorkforce/relayhistory/issues/208, https://github.com/anthropics/claude-code/issues/25032
/// and https://github.com/delexw/claude-code-trace/issues/259
#[test]
fn every_ancestor_path_lists_only_session_files() {
    let scratch = ScratchDirectory::new();
    let write = |path: &str, content| scratch.write(format!(".claude/{path}"), serialize_prompt(content));
    let main = write("projects/work/a.jsonl", "main");
    write("projects/work/a.orphaned-17-x.jsonl", "orphaned");
    write("projects/work/a.jsonl.superseded-17", "superseded");
    for other in [
        "projects/work/a/subagents/agent-1.jsonl",
        "projects/work/a/subagents/workflows/wf_1/journal.jsonl",
        "projects/work/a/tool-results/out.jsonl",
        "projects/work/agent-2.jsonl",
        "projects/work/memory/notes.jsonl",
        "projects/work/sessions-index.json",
        "plugins/cache/fixture.jsonl",
    ] {
        write(other, other);
    }
    for directory in main.ancestors().skip(1).take(4) {
        let scan = scan_paths(&[directory.to_owned(), main.clone()]);
        assert_eq!(
            (list_sorted_texts(&scan), scan.files),
            (vec!["main", "orphaned", "superseded"], 3),
            "{directory:?}"
        );
        let config_dir = scratch.root.join(".claude");
        assert!(
            scan.turns
                .iter()
                .all(|turn| turn.config_dir.as_deref() == Some(&*config_dir) && &*turn.project == CWD)
        );
    }
    assert_eq!(list_sorted_texts(&scan_paths(&[main])), ["main"]);
}

#[test]
fn explicit_file_is_read_regardless_of_name() {
    let scratch = ScratchDirectory::new();
    let scan = scan_paths(&[scratch.write("saved.txt", serialize_prompt("kept"))]);
    assert_eq!((list_texts(&scan.turns), &scan.turns[0].config_dir), (vec!["kept"], &None));
}

#[test]
fn listing_has_size_mtime_and_cwd() {
    let scratch = ScratchDirectory::new();
    let path =
        scratch.write_session("s", &[queue_operation_record("dequeue", ""), assistant_record("Hello.")]);
    let listing = list(std::slice::from_ref(&scratch.root));
    let [transcript] = &listing.transcripts[..] else { panic!("{listing:?}") };
    let metadata = fs::metadata(path).unwrap();
    assert_eq!((transcript.size, transcript.modified), (metadata.len(), metadata.modified().ok()));
    assert_eq!(transcript.cwd().unwrap().as_deref(), Some(CWD));
}

#[test]
fn missing_path_is_reported_and_other_paths_are_read() {
    let scratch = ScratchDirectory::new();
    let missing = scratch.root.join("typo");
    let scan = scan_paths(&[missing.clone(), scratch.write_session("s", &[user_record("kept")])]);
    assert_eq!(
        (list_texts(&scan.turns), &scan.problems[0].path, scan.problems[0].is_failure),
        (vec!["kept"], &missing, true)
    );
}

#[test]
fn scan_tolerates_concurrent_append_truncation_and_deletion() {
    let scratch = ScratchDirectory::new();
    // The largest file is read first, and the progress callback modifies the others.
    let growing =
        scratch.write_session("growing", &[user_record("grew"), assistant_record(&"x".repeat(300_000))]);
    let shrinking = scratch.write_session("shrinking", &[user_record("shrank"), user_record("lost")]);
    let vanishing = scratch.write_session("vanishing", &[user_record("vanished")]);
    let once = Once::new();
    let modify_files = |_, _| {
        writeln!(File::options().append(true).open(&growing).unwrap(), "{}", serialize_prompt("too late"))
            .unwrap();
        once.call_once(|| {
            fs::write(&shrinking, serialize_session("shrinking", &[user_record("shrank")]) + "{\"ty")
                .unwrap();
            fs::remove_file(&vanishing).unwrap();
        });
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let scan =
        pool.install(|| Scanner::default().scan(std::slice::from_ref(&scratch.root), None, &modify_files));
    assert_eq!(
        (list_sorted_texts(&scan), scan.count_damaged_lines(), scan.problems.len()),
        (vec!["grew", "shrank"], 1, 0)
    );
}

#[test]
fn progress_callback_cancels_scan() {
    let scratch = ScratchDirectory::new();
    for id in ["first", "second", "third"] {
        let records = [user_record(id), assistant_record(&"x".repeat(1 << 20))];
        scratch.write(format!("projects/p/{id}.jsonl"), serialize_session(id, &records));
    }
    let (paths, call_count) = (std::slice::from_ref(&scratch.root), AtomicUsize::new(0));
    let cancel = |read, total| {
        assert!(read < total);
        call_count.fetch_add(1, Ordering::Relaxed);
        ControlFlow::Break(())
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let scan = pool.install(|| Scanner::default().scan(paths, None, &cancel));
    assert!(scan.is_cancelled && scan.turns.is_empty() && scan.problems.is_empty());
    assert!(pool.install(|| CallScanner::default().scan(paths, None, &cancel)).is_cancelled);
    assert_eq!(call_count.into_inner(), 2);

    let scan = Scanner::default().scan(paths, None, &|_, _| ControlFlow::Continue(()));
    assert!(!scan.is_cancelled && scan.turns.len() == 3);
    assert!(scan.turns == Scanner::default().scan_paths([&scratch.root]).turns);
}

#[test]
fn scan_is_deterministic_across_thread_counts() {
    let scratch = ScratchDirectory::new();
    for file in 0..24 {
        // Every session has a duplicate, and all have the same start time.
        let id = format!("{}{}", char::from(b'a' + file % 12), char::from(b'z' - file % 12));
        let padding = assistant_record(&"x".repeat(1000 * usize::from(file % 5)));
        scratch.write(
            format!("projects/p/{file}.jsonl"),
            serialize_session(&id, &[user_record(id.as_str()), padding]),
        );
    }
    let scan_with_threads = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| scratch.scan().turns)
    };
    assert_eq!(scan_with_threads(1).len(), 12);
    assert!(scan_with_threads(1) == scan_with_threads(2) && scan_with_threads(1) == scan_with_threads(7));
}

#[cfg(unix)]
#[test]
fn links_are_followed_once_and_a_fifo_is_not_opened() {
    use std::os::unix::fs::symlink;

    let (scratch, elsewhere) = (ScratchDirectory::new(), ScratchDirectory::new());
    let real = scratch.write_session("s", &[user_record("here")]);
    let directory = real.parent().unwrap();
    elsewhere.write("t.jsonl", serialize_prompt("elsewhere"));
    symlink(&elsewhere.root, scratch.root.join("projects/linked")).unwrap();
    symlink(&scratch.root, directory.join("loop")).unwrap();
    symlink(&real, directory.join("again.jsonl")).unwrap();
    symlink("self.jsonl", directory.join("self.jsonl")).unwrap();
    symlink("gone", directory.join("dangling.jsonl")).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(directory.join("pipe.jsonl")).status().unwrap().success()
    );

    let scan = scratch.scan();
    assert_eq!((list_sorted_texts(&scan), scan.files), (vec!["elsewhere", "here"], 2));
    let named: Vec<_> = scan
        .problems
        .iter()
        .map(|problem| (problem.path.file_stem().unwrap().to_str().unwrap(), problem.is_failure))
        .collect();
    assert_eq!(named, [("dangling", true), ("pipe", false), ("self", false)]);
}

/// Returns the project of each session, given the fields of its only prompt.
fn resolve_session_projects(sessions: &[Value]) -> Vec<String> {
    let scratch = ScratchDirectory::new();
    for (number, fields) in sessions.iter().enumerate() {
        scratch.write_session(&number.to_string(), &[user_record("hello").with_fields(fields.clone())]);
    }
    let mut turns = scratch.scan().turns;
    turns.sort_by_key(|turn| turn.source.session.clone());
    turns.iter().map(|turn| turn.project.to_string()).collect()
}

fn create_repository(disk: &ScratchDirectory) -> PathBuf {
    disk.write("shop/.git/HEAD", "ref: refs/heads/main\n");
    disk.root.join("shop")
}

/// https://github.com/anthropics/claude-code/issues/91735 and https://github.com/anthropics/claude-code/issues/35162
#[test]
fn projects_with_same_slug_stay_distinct() {
    let directories = ["/nowhere/work/新聞", "/nowhere/work/暫存", "/nowhere/spec-rl", "/nowhere/spec/rl"];
    assert_eq!(resolve_session_projects(&directories.map(|cwd| json!({"cwd": cwd}))), directories);
}

/// https://github.com/anthropics/claude-code/issues/30667 and https://github.com/thedotmack/claude-mem/issues/1276
#[test]
fn subdirectories_and_worktrees_resolve_to_main_repository() {
    let disk = ScratchDirectory::new();
    let main = create_repository(&disk);
    disk.write("shop/.git/worktrees/live/commondir", "../..\n");
    disk.write("live/.git", "gitdir: ../shop/.git/worktrees/live\r\n");
    disk.write("pruned/.git", format!("gitdir: {}\n", main.join(".git/worktrees/pruned").display()));
    for directory in ["shop", "shop/web/deleted", "shop/.claude/worktrees/deleted", "live/src", "pruned"] {
        assert_eq!(project_root(&disk.root.join(directory)), main, "{directory}");
    }

    disk.write(
        "shop/.git/worktrees/deleted/gitdir",
        disk.root.join("deleted").join(".git").to_str().unwrap(),
    );
    let sessions = [json!({"cwd": main.join("web")}), json!({"cwd": disk.root.join("deleted").join("src")})];
    assert_eq!(resolve_session_projects(&sessions), [main.to_str().unwrap(); 2]);
}

/// https://github.com/anthropics/claude-code/issues/38617
#[test]
fn a_submodule_and_a_bare_repository_are_their_own_roots() {
    let disk = ScratchDirectory::new();
    let main = create_repository(&disk);
    disk.write("shop/.git/modules/lib/HEAD", "");
    disk.write("shop/lib/.git", "gitdir: ../.git/modules/lib\n");
    assert_eq!(project_root(&main.join("lib/src")), main.join("lib"));

    disk.write("bare.git/worktrees/one/commondir", "../..\n");
    disk.write("one/.git", "gitdir: ../bare.git/worktrees/one\n");
    assert_eq!(project_root(&disk.root.join("one")), disk.root.join("bare.git"));
}

#[test]
fn windows_paths_are_normalized_on_any_platform() {
    for variant in [r"Q:\shop", r"q:\shop\", "q:/shop", r"\\?\Q:\shop", r"Q:\shop\.claude\worktrees\fix\src"]
    {
        assert_eq!(resolve_session_projects(&[json!({"cwd": variant})]), [r"Q:\shop"]);
    }
    assert_eq!(project_root(Path::new(r"q:\")), Path::new(r"Q:\"));
}

#[test]
fn missing_directories_resolve_from_recorded_git_metadata() {
    let build_fields = |cwd: &str, branch: &str| json!({"cwd": cwd, "gitBranch": branch});
    let sessions = [
        (build_fields("/nowhere/me", "main"), "/nowhere/me"),
        (build_fields("/nowhere/me/code", "HEAD"), "/nowhere/me/code"),
        (build_fields("/nowhere/me/code/shop", "main"), "/nowhere/me/code/shop"),
        (build_fields("/nowhere/me/code/shop/web", "main"), "/nowhere/me/code/shop"),
        (build_fields("/nowhere/me/code/shopping", "main"), "/nowhere/me/code/shopping"),
        (
            build_fields("/nowhere/me/blog/posts", "main").with_fields(
                json!({"serverClassifierContext": {"context": {"git_state": {"root": "/nowhere/me/blog"}}}}),
            ),
            "/nowhere/me/blog",
        ),
    ];
    let (sessions, expected): (Vec<_>, Vec<_>) = sessions.into_iter().unzip();
    assert_eq!(resolve_session_projects(&sessions), expected);
}

#[test]
fn first_cwd_applies_until_session_is_relocated() {
    let drifted = user_record("two").with_fields(json!({"cwd": "/nowhere/tmp"}));
    let moved = |cwd| json!({"type": "relocated", "relocatedCwd": cwd, "cwd": null});
    assert!(scan_records(&[user_record("one"), drifted.clone()]).iter().all(|turn| &*turn.project == CWD));
    let turns = scan_records(&[user_record("one"), moved("/nowhere/a"), drifted, moved("/nowhere/b")]);
    assert!(turns.iter().all(|turn| &*turn.project == "/nowhere/b"));
}

#[test]
fn concatenated_transcripts_keep_their_projects() {
    let blog = serialize_session("b", &[user_record("two").with_fields(json!({"cwd": "/nowhere/blog"}))]);
    let turns = scan_bytes(serialize_session("a", &[user_record("one")]) + &blog).turns;
    assert_eq!(turns.iter().map(|turn| &*turn.project).collect::<Vec<_>>(), [CWD, "/nowhere/blog"]);
}

#[test]
fn transcript_without_cwd_inherits_sibling_project() {
    assert_eq!(resolve_session_projects(&[json!({"cwd": null}), json!({})]), [CWD; 2]);
}
