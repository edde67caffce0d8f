//! `move`, the `stranded` finding that suggests it, and `apply` for a missing project.

use super::*;

/// Gives the project `shop` a memory and renames it to `name`. Returns its old and new paths.
fn rename_shop_project(sandbox: &Sandbox, name: &str) -> [String; 2] {
    write_memory(sandbox, "commits", "Prefer small commits");
    let (old, new) = (sandbox.create_project("shop"), sandbox.home.join(name));
    fs::create_dir_all(new.parent().unwrap()).unwrap();
    fs::rename(&old, &new).unwrap();
    [old, new].map(|path| path.to_str().unwrap().to_owned())
}

fn get_memory_directory(sandbox: &Sandbox, project: &str) -> PathBuf {
    sandbox.transcript_dir(Path::new(project)).join("memory")
}

/// The advice of the one `stranded` finding, if there is one.
fn get_stranded_advice(sandbox: &Sandbox) -> Option<String> {
    let found = list_findings(sandbox, "stranded");
    assert!(found.len() < 2, "{found:#?}");
    found.first().map(|row| row["advice"].as_str().unwrap().to_owned())
}

#[track_caller]
fn assert_suggests_move(sandbox: &Sandbox, new: &str) {
    let advice = get_stranded_advice(sandbox).unwrap();
    assert!(advice.contains("`memglean move ") && advice.contains(new), "{advice}");
}

#[test]
fn audit_suggests_directory_with_same_name() {
    for name in ["work/shop", "src/old/shop"] {
        let sandbox = create_shop_sandbox();
        sandbox.create_project("blog");
        let [_, new] = rename_shop_project(&sandbox, name);
        assert_suggests_move(&sandbox, &new);
        sandbox.create_project("backup/shop");
        assert_suggests_move(&sandbox, " NEW`");
    }
}

#[test]
fn audit_suggests_directory_with_same_git_remote() {
    for (repository, is_recorded, expected) in
        [("shop", false, "商店"), ("Storefront", true, "商店"), ("Storefront", false, " NEW`")]
    {
        let sandbox = create_shop_sandbox();
        let git_config = format!("[remote \"origin\"]\n\turl = git@example.com:acme/{repository}.git\n");
        sandbox.write("src/shop/.git/config", git_config);
        let [old, _] = rename_shop_project(&sandbox, "src/商店");
        if is_recorded {
            sandbox.write(".claude.json", json!({"githubRepoPaths": {"acme/storefront": [old]}}).to_string());
        }
        assert_suggests_move(&sandbox, expected);
    }
}

#[test]
fn audit_does_not_guess_from_similar_name_or_package_name() {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/package.json", "{\n  \"name\": \"shop\"\n}");
    rename_shop_project(&sandbox, "src/shop-v2");
    assert_suggests_move(&sandbox, " NEW`");
}

#[test]
fn moved_project_is_detected_without_transcripts() {
    let sandbox = Sandbox::new();
    let [old, new] = rename_shop_project(&sandbox, "work/shop");
    assert_suggests_move(&sandbox, &new);
    sandbox.run(&["move", &old, &new]).assert_success().assert_stderr_contains("Moved 1 file");
    assert_eq!(get_stranded_advice(&sandbox), None);
}

#[test]
fn active_sibling_project_is_not_suggested() {
    let sandbox = create_shop_sandbox();
    sandbox.create_session("shop-admin", "2025-01-01").append_user("hello there");
    write_memory(&sandbox, "commits", "Prefer small commits");
    fs::remove_dir_all(sandbox.create_project("shop")).unwrap();
    assert_suggests_move(&sandbox, " NEW`");
    sandbox.run(&["audit"]).assert_success();
}

#[test]
fn foreign_or_unmounted_project_is_not_stranded() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2025-01-01").append_user("hello there");
    fs::create_dir_all(sandbox.home.join("mnt")).unwrap();
    let (away, plain) = (sandbox.home.join("mnt/disk/blog"), sandbox.home.join("notes"));
    for project in [Path::new("/Users/mina/src/shop"), Path::new(r"C:\src\shop"), &away, &plain] {
        sandbox.create_session_in(project, "2025-03-01").append_user("what does this module do?");
        write_memory_in(
            &sandbox,
            &sandbox.transcript_dir(project).join("memory"),
            "a",
            "Prefer small commits",
        );
        sandbox.apply_rows(&[json!({"description": "Sign tags", "project": project})], &[]).assert_success();
    }
    assert_eq!(get_stranded_advice(&sandbox), None);
}

#[test]
fn apply_to_missing_project_requires_allow_missing() {
    let sandbox = create_shop_sandbox();
    let rows = [
        sandbox.build_rule_row("Sign tags"),
        json!({"description": "Use tabs", "project": sandbox.create_project("blog")}),
    ];
    let [old, _] = rename_shop_project(&sandbox, "src/shop-v2");
    sandbox
        .apply_rows(&rows, &[])
        .assert_exit_code(1)
        .assert_stderr_contains("memglean move ")
        .assert_stderr_contains("--allow-missing")
        .assert_stderr_contains("1 accepted");
    assert_eq!(list_file_names(&get_memory_directory(&sandbox, &old)), ["MEMORY.md", "commits.md"]);
    sandbox.apply_rows(&rows[..1], &["--to", "user"]).assert_success();
    sandbox.run(&["undo"]).assert_success();
    sandbox.apply_rows(&rows[..1], &["--allow-missing"]).assert_success();
    assert_eq!(list_file_names(&get_memory_directory(&sandbox, &old)).len(), 3);
}

#[test]
fn move_transfers_memory_decisions_and_history() {
    let sandbox = Sandbox::new();
    let prompts =
        ["Never use npm here, always use pnpm", "From now on, never commit to main", "Always sign your tags"];
    prompts.iter().for_each(|prompt| drop(sandbox.create_session("shop", "2025-03-01").append_user(prompt)));
    let proposed = sandbox.run_json(&["propose"]);
    sandbox.apply_rows(&proposed[..1], &[]).assert_success();
    sandbox.run_with_stdin(to_json_lines(&proposed[1..2]), &["reject", "-"]).assert_success();
    sandbox.write(sandbox.shop_memory_path("archive/.old.bin"), b"\0\xff");
    let [old, new] = rename_shop_project(&sandbox, "work/storefront");
    let (before, files) =
        (sandbox.snapshot_user_files(), list_file_names(&get_memory_directory(&sandbox, &old)));
    let age = |project: &str| {
        fs::metadata(get_memory_directory(&sandbox, project).join("commits.md")).unwrap().modified()
    };
    let saved = age(&old).unwrap();

    sandbox
        .run(&["move", &old, &new, "--dry-run"])
        .assert_success()
        .assert_stdout_contains("+- [Prefer small commits]");
    assert_eq!(sandbox.snapshot_user_files(), before);
    sandbox
        .run(&["move", "shop", "work/storefront/"])
        .assert_success()
        .assert_stderr_contains("3 files and 2 decisions");
    assert_eq!((list_file_names(&get_memory_directory(&sandbox, &new)), age(&new).unwrap()), (files, saved));
    assert!(!get_memory_directory(&sandbox, &old).exists());
    sandbox.run(&["audit"]).assert_success();
    sandbox.run(&["move", &old, &new]).assert_success().assert_stderr_contains("there already");

    let rows = sandbox.run_json(&["propose", "--all"]);
    let mut statuses = crate::support::extract_column(&rows, "status");
    statuses.sort_unstable();
    assert_eq!(statuses, ["accepted", "new", "rejected"]);
    assert!(rows.iter().all(|row| row["project"] == *new), "{rows:#?}");
    let applied = sandbox.apply_rows(&sandbox.run_json(&["propose"]), &[]).assert_success().parse_rows();
    assert_eq!(applied[0]["folder"], json!(get_memory_directory(&sandbox, &new)));

    (0..2).for_each(|_| drop(sandbox.run(&["undo"]).assert_success()));
    assert_eq!(sandbox.snapshot_user_files(), before);
    assert!(sandbox.run_json(&["propose", "--all"]).iter().all(|row| row["project"] == *old));
}

#[test]
fn move_merges_with_destination_files() {
    let sandbox = create_shop_sandbox();
    let there = sandbox.memory_dir("store");
    write_memory(&sandbox, "tags", "Sign tags");
    write_memory(&sandbox, "deploy", "Deploy on Mondays");
    write_memory_in(&sandbox, &there, "tags", "Sign tags");
    write_memory_in(&sandbox, &there, "deploy", "Deploys need a second pair of eyes");
    let (ours, theirs) =
        (read_text(sandbox.shop_memory_path("MEMORY.md")), read_text(there.join("MEMORY.md")));
    let notes = "\n## 技術\n- Rust\n- [Steps](steps.md)\n\n## Never\n- push on Fridays\n";
    sandbox.write(sandbox.shop_memory_path("MEMORY.md"), format!("# Memory\n\n{ours}- use npm\n{notes}"));
    sandbox.write(sandbox.shop_memory_path("steps.md"), "First see [the day](deploy.md).\n");
    let theirs = format!("{theirs}\n## Never\n- use npm\n- push on Fridays\n").replace('\n', "\r\n");
    sandbox.write(there.join("MEMORY.md"), &theirs);
    let (before, deploy) = (sandbox.snapshot_user_files(), read_text(there.join("deploy.md")));

    sandbox
        .run(&["move", "src/shop", "src/store"])
        .assert_success()
        .assert_stderr_contains("kept as deploy-2.md")
        .assert_stderr_contains("1 there already");
    let added = "\n## From shop\n\n- [Deploy on Mondays](deploy-2.md)\n- use npm\n\n## 技術\n\n- Rust\n- [Steps](steps.md)\n";
    assert_eq!(read_text(there.join("MEMORY.md")), theirs + &added.replace('\n', "\r\n"));
    assert_eq!(read_text(there.join("deploy.md")), deploy);
    assert_eq!(read_text(there.join("steps.md")), "First see [the day](deploy-2.md).\n");
    assert!(
        list_findings(&sandbox, "dead-link").is_empty() && list_findings(&sandbox, "unindexed").is_empty()
    );
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn invalid_move_changes_no_files() {
    let sandbox = create_shop_sandbox();
    let [old, new] = rename_shop_project(&sandbox, "src/store");
    let before = sandbox.snapshot_user_files();
    sandbox.run(&["move", &new, &old]).assert_exit_code(1).assert_stderr_contains("is not a directory");
    sandbox.run(&["move", "src/shpo", &new]).assert_exit_code(1).assert_stderr_contains("found no memory");
    sandbox.run(&["move", &old, &old, "--allow-missing"]).assert_exit_code(2);
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn move_copies_shared_memory_directory() {
    let sandbox = Sandbox::new();
    ["新聞", "暫存"]
        .iter()
        .for_each(|name| drop(sandbox.create_session(name, "2025-03-01").append_user("hello there")));
    let file = write_memory_in(&sandbox, &sandbox.memory_dir("新聞"), "tags", "Sign tags");
    fs::rename(sandbox.create_project("新聞"), sandbox.home.join("src/news")).unwrap();
    assert_eq!(get_stranded_advice(&sandbox), None);
    sandbox.run(&["move", "新聞", "src/news"]).assert_success().assert_stderr_contains("are copied");
    assert!(file.exists() && sandbox.memory_dir("news").join("tags.md").exists());
}

#[cfg(unix)]
#[test]
fn move_relocates_symlink_not_target() {
    let sandbox = create_shop_sandbox();
    let file = write_memory_in(&sandbox, &sandbox.home.join("dotfiles"), "tags", "Sign tags");
    std::os::unix::fs::symlink(sandbox.home.join("dotfiles"), sandbox.memory_dir("shop")).unwrap();
    let (old, new) = (sandbox.memory_dir("shop"), sandbox.memory_dir("store"));
    let before = sandbox.snapshot_user_files();
    sandbox.run(&["move", "src/shop", "src/store"]).assert_success();
    assert!(file.exists() && new.is_symlink() && !old.is_symlink());
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn foreign_project_is_stranded_only_without_later_sessions() {
    let (sandbox, away) = (create_shop_sandbox(), Path::new("/Users/mina/src/shop"));
    ["lib/cart.ts", "lib/tax.ts"].iter().for_each(|file| drop(sandbox.write(format!("src/shop/{file}"), "")));
    let dir = sandbox.transcript_dir(away).join("memory");
    write_memory_in(&sandbox, &dir, "totals", "Totals come from lib/cart.ts and lib/tax.ts");
    sandbox.create_session_in(away, "2025-01-01").append_user("hello there");
    assert_suggests_move(&sandbox, sandbox.create_project("shop").to_str().unwrap());
    sandbox.create_session_in(away, "2025-06-01").append_user("back on the laptop");
    assert_eq!(get_stranded_advice(&sandbox), None);
    sandbox.apply_rows(&[json!({"description": "Sign tags", "project": away})], &[]).assert_success();
}

#[test]
fn suggested_move_merges_worktree_memory_into_repository() {
    let sandbox = create_shop_sandbox();
    let dir =
        sandbox.transcript_dir(&sandbox.create_project("shop").join(".claude/worktrees/fix")).join("memory");
    write_memory_in(&sandbox, &dir, "tags", "Sign tags");
    write_memory(&sandbox, "commits", "Prefer small commits");
    let advice = get_stranded_advice(&sandbox).unwrap();
    let words = advice.split('`').nth(1).unwrap().split(' ').skip(1);
    sandbox.run(&Vec::from_iter(words.map(|word| word.trim_matches('\'')))).assert_success();
    assert_eq!(
        read_text(sandbox.shop_memory_path("MEMORY.md")),
        "- [Prefer small commits](commits.md)\n- [Sign tags](tags.md)\n"
    );
    assert_eq!((get_stranded_advice(&sandbox), dir.exists()), (None, false));
}

#[cfg(unix)]
#[test]
fn add_asks_and_review_refuses_for_a_project_that_moved() {
    use crate::support::terminal::PseudoTerminal;

    let sandbox = create_shop_sandbox();
    sandbox.create_session("shop", "2025-03-02").append_user("Never use npm here, always use pnpm");
    let [old, _] = rename_shop_project(&sandbox, "src/shop-v2");
    let before = sandbox.snapshot_user_files();
    sandbox
        .run(&["add", "Sign tags", "--project", "shop"])
        .assert_exit_code(1)
        .assert_stderr_contains("memglean move ");
    PseudoTerminal::spawn_shell(&sandbox, r#""$0" review --to memory"#)
        .wait_for_text("is gone")
        .send_keys("aq")
        .wait_for_exit();
    assert_eq!(sandbox.snapshot_user_files(), before);
    PseudoTerminal::spawn_shell(&sandbox, r#""$0" add 'Sign tags' --project shop"#)
        .wait_for_text("[y/N]")
        .send_keys("y\n")
        .wait_for_exit();
    assert_eq!(list_file_names(&get_memory_directory(&sandbox, &old)).len(), 3);
}

#[cfg(unix)]
#[test]
fn move_and_undo_keep_the_mode_of_a_private_directory() {
    use std::os::unix::fs::PermissionsExt;
    let get_mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    for destination_exists in [false, true] {
        let sandbox = create_shop_sandbox();
        let [old, new] = rename_shop_project(&sandbox, "src/storefront");
        let (source, destination) =
            (get_memory_directory(&sandbox, &old), get_memory_directory(&sandbox, &new));
        fs::set_permissions(&source, fs::Permissions::from_mode(0o700)).unwrap();
        if destination_exists {
            fs::create_dir_all(&destination).unwrap();
        }
        sandbox.run(&["move", &old, &new]).assert_success();
        assert_eq!(get_mode(&destination), 0o700);
        sandbox.run(&["undo"]).assert_success();
        assert_eq!(get_mode(&source), 0o700);
    }
}

#[test]
fn move_of_a_parent_directory_moves_or_names_each_nested_project() {
    let sandbox = create_shop_sandbox();
    write_memory(&sandbox, "commits", "Prefer small commits");
    sandbox.apply_rows(&[sandbox.build_rule_row("Use tabs")], &[]).assert_success();
    sandbox.create_session("deleted", "2025-03-01").append_user("hello there");
    for name in ["no-transcripts", "deleted"] {
        write_memory_in(&sandbox, &sandbox.memory_dir(name), "tags", "Sign tags");
    }
    let deleted_memory = sandbox.memory_dir("deleted");
    fs::remove_dir_all(sandbox.create_project("deleted")).unwrap();
    fs::rename(sandbox.home.join("src"), sandbox.home.join("work")).unwrap();
    let before = sandbox.snapshot_user_files();

    sandbox
        .run(&["move", "src", "work"])
        .assert_success()
        .assert_stderr_contains("3 files and 1 decision")
        .assert_stderr_contains("deleted is inside the old path");
    for (name, file) in [("shop", "commits.md"), ("no-transcripts", "tags.md")] {
        let project = sandbox.home.join("work").join(name);
        assert!(sandbox.transcript_dir(&project).join("memory").join(file).exists(), "{name}");
    }
    assert!(deleted_memory.join("tags.md").exists());
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[cfg(unix)]
#[test]
fn move_rewrites_paths_into_the_old_directories() {
    use std::os::unix::fs::PermissionsExt;

    let sandbox = create_shop_sandbox();
    let [old, new] = rename_shop_project(&sandbox, "work/store");
    let [old_dir, new_dir] = [&old, &new].map(|project| get_memory_directory(&sandbox, project));
    let format_body = |project: &str, short_path: &str, dir: &Path| {
        let dir = dir.display();
        format!("Run {project}/ci.sh in {short_path}.\nSee {dir}/commits.md, not {old}-v2 or /mnt{old}.")
    };
    let source = write_memory_in(&sandbox, &old_dir, "paths", &format_body(&old, "~/src/shop", &old_dir));
    fs::set_permissions(&source, fs::Permissions::from_mode(0o600)).unwrap();
    let (before, modified) = (sandbox.snapshot_user_files(), source.metadata().unwrap().modified().unwrap());

    sandbox.run(&["move", &old, &new]).assert_success().assert_stderr_contains("paths.md");
    let target = new_dir.join("paths.md");
    assert!(read_text(&target).contains(&format_body(&new, "~/work/store", &new_dir)));
    assert!(read_text(new_dir.join("MEMORY.md")).contains(&format!("{new}/ci.sh")));
    let metadata = target.metadata().unwrap();
    assert_eq!((metadata.permissions().mode() & 0o777, metadata.modified().unwrap()), (0o600, modified));
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn move_names_a_memory_whose_old_path_still_exists() {
    let sandbox = create_shop_sandbox();
    let body = format!("Logs are in {}", sandbox.create_project("shop").join("logs").display());
    write_memory(&sandbox, "logs", &body);
    let new_dir = sandbox.memory_dir("store");
    sandbox
        .run(&["move", "src/shop", "src/store"])
        .assert_success()
        .assert_stderr_contains("logs.md still contains the old path");
    assert!(read_text(new_dir.join("logs.md")).contains(&body));
}

#[test]
fn memory_nested_in_another_project_directory_is_stranded() {
    for has_transcripts in [false, true] {
        let sandbox = if has_transcripts { create_shop_sandbox() } else { Sandbox::new() };
        let [old, new] = rename_shop_project(&sandbox, "src/store");
        sandbox.create_session("store", "2025-04-01").append_user("hello there");
        let [old_dir, new_dir] = [&old, &new].map(|project| sandbox.transcript_dir(Path::new(project)));
        fs::rename(&old_dir, new_dir.join(old_dir.file_name().unwrap())).unwrap();

        let advice = get_stranded_advice(&sandbox).unwrap();
        let words = advice.split('`').nth(1).unwrap().split(' ').skip(1);
        sandbox.run(&Vec::from_iter(words.map(|word| word.trim_matches('\'')))).assert_success();
        assert_eq!(list_file_names(&new_dir.join("memory")), ["MEMORY.md", "commits.md"]);
        assert_eq!(get_stranded_advice(&sandbox), None);
    }
}
