//! `stale-path`, against real git repositories.

use std::process::Command;

use super::*;

fn run_git(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let mut git = Command::new("git");
    git.env_clear()
        .envs(sandbox.list_environment_variables())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .current_dir(sandbox.create_project("shop"));
    let output =
        git.args(["-c", "user.name=Mina", "-c", "user.email=mina@example.com"]).args(arguments).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Replaces all tracked files with `files`, each containing its own path, and returns the commit ID.
pub fn commit_files(sandbox: &Sandbox, files: &[&str]) -> String {
    run_git(sandbox, &["init", "-q"]);
    run_git(sandbox, &["rm", "-rqf", "--ignore-unmatch", "."]);
    for file in files {
        sandbox.write(sandbox.create_project("shop").join(file), file);
    }
    run_git(sandbox, &["add", "-A"]);
    run_git(sandbox, &["commit", "-q", "--allow-empty", "-m", "files"]);
    run_git(sandbox, &["rev-parse", "HEAD"])
}

fn create_repository_with_deleted_files() -> Sandbox {
    let sandbox = create_shop_sandbox();
    let kept = ["src/cart.ts", "backend/app.ts", "lib/cleanup.py", "web/home.tsx"];
    let deleted =
        ["src/tax.ts", "ops/rollout.sh", "docs/規格.md", "services/old/a.go", "bench.yml", "web/gen/api.ts"];
    commit_files(&sandbox, &[&kept[..], &deleted, &["pages/home.tsx", "web/src/menu.tsx"]].concat());
    commit_files(&sandbox, &kept);
    sandbox.write("src/shop/web/.gitignore", "/gen/\n");
    sandbox
}

/// Saves each body as a memory, and asserts which paths are reported as stale in it.
fn assert_stale_paths(sandbox: &Sandbox, cases: &[(&str, &[&str])]) {
    for (index, (body, _)) in cases.iter().enumerate() {
        let body = body.replace("ROOT", sandbox.create_project("shop").to_str().unwrap());
        write_memory_file(sandbox, &format!("case{index}.md"), body);
    }
    let rows = run_audit(sandbox);
    for (index, (body, expected)) in cases.iter().enumerate() {
        let is_case_finding = |row: &&Value| {
            row["kind"] == "stale-path" && row["path"].as_str().unwrap().ends_with(&format!("case{index}.md"))
        };
        let stale_paths =
            rows.iter().filter(is_case_finding).map(|row| row["missing_path"].as_str().unwrap());
        assert_eq!(stale_paths.collect::<Vec<_>>(), *expected, "{body}");
    }
}

#[test]
fn deleted_path_is_detected_in_every_notation() {
    assert_stale_paths(
        &create_repository_with_deleted_files(),
        &[
            ("Rates are in src/tax.ts:40, near the top.", &["src/tax.ts"]),
            (r"Rates are in `src\tax.ts`.", &["src/tax.ts"]),
            ("Rates are in ROOT/src/tax.ts.", &["src/tax.ts"]),
            ("Rates are in ~/src/shop/src/tax.ts.", &["src/tax.ts"]),
            ("稅率寫在src/tax.ts裡面，規格見 `docs/規格.md`。", &["src/tax.ts", "docs/規格.md"]),
            ("Don't touch src/tax.ts.", &["src/tax.ts"]),
            ("Call `src/tax.ts` instead of the old tables.", &["src/tax.ts"]),
            ("Release with rollout.sh.", &["rollout.sh"]),
            ("Release so:\n\n```sh\n./ops/rollout.sh --tag\n```", &["ops/rollout.sh"]),
            ("Workers live under `services/old/`.", &["services/old"]),
            ("The menu is `src/menu.tsx`.", &["src/menu.tsx"]),
            ("`src/vat.ts` was replaced by `src/tax.ts`.", &["src/tax.ts"]),
            ("刪除帳號的邏輯在 `src/tax.ts`。", &["src/tax.ts"]),
        ],
    );
}

#[test]
fn untracked_or_acknowledged_paths_are_not_stale() {
    let bodies = [
        "Mina is new to backend/Node.js.",
        "Link uploads as `./files/filename.ext`.",
        "Call `lib/cleanup.remove_row`, as `src/never.ts` does.",
        "删 services/old/",
        "Types are in `web/gen/api.ts`.",
        "The start page is `home.tsx`, and totals are in cart.ts.",
        "`src/tax.ts` was deleted on purpose. People still ask for `src/tax.ts`.",
        "Don't create `bench.yml`.",
        "Rates used to live in `src/tax.ts`.",
        "Timings come from bench.yml in the firmware repo.",
        "`src/tax.ts` → `src/cart.ts`",
        "## Removed\n\n- `src/tax.ts`",
        "Tidy up:\n\n```\ngit rm ops/rollout.sh\n```",
        "Keep modules small.\n\n**Why:** `src/tax.ts` grew to 9,000 lines.",
        "See https://example.com/src/tax.ts, /etc/src/tax.ts and ../src/tax.ts.",
    ];
    assert_stale_paths(&create_repository_with_deleted_files(), &bodies.map(|body| (body, &[][..])));
}

#[test]
fn stale_path_reports_commit_and_rename_target() {
    let sandbox = create_shop_sandbox();
    commit_files(&sandbox, &["src/tax.ts", "src/cart.ts"]);
    save_rule(&sandbox, "tax", "Rates are in `src/tax.ts`");
    assert_eq!(list_problems(&sandbox), NO_PROBLEMS);
    run_git(&sandbox, &["mv", "src/tax.ts", "src/rates.ts"]);
    let uncommitted = get_single_finding(&sandbox, "stale-path");
    assert!(uncommitted["commit"].is_null() && !suggests_forget(&uncommitted));

    run_git(&sandbox, &["commit", "-qm", "rename"]);
    let (id, moved) = (run_git(&sandbox, &["rev-parse", "HEAD"]), get_single_finding(&sandbox, "stale-path"));
    assert_contains_text(&moved["message"], &format!("src/tax.ts is gone: commit {}", &id[..10]));
    assert_eq!((&moved["commit"], &moved["moved_to"]), (&id.into(), &"src/rates.ts".into()));
    assert!(!suggests_forget(&moved));

    commit_files(&sandbox, &["src/cart.ts"]);
    let removed = get_single_finding(&sandbox, "stale-path");
    assert_contains_text(&removed["advice"], "--review");
    assert!(!suggests_forget(&removed));
    commit_files(&sandbox, &["src/tax.ts"]);
    assert_eq!(list_problems(&sandbox), NO_PROBLEMS);
}

#[test]
fn without_git_history_only_absolute_paths_are_stale() {
    let sandbox = create_shop_sandbox();
    sandbox.write("src/shop/src/cart.ts", "");
    assert_stale_paths(
        &sandbox,
        &[("Rates are in `src/tax.ts`.", &[]), ("Read ROOT/src/vat.ts.", &["src/vat.ts"])],
    );
    fs::remove_dir_all(sandbox.create_project("shop")).unwrap();
    assert!(run_audit(&sandbox).iter().all(|row| row["kind"] != "stale-path"));
}

#[cfg(unix)]
fn write_executable(sandbox: &Sandbox, name: &str, script: &str) -> PathBuf {
    use std::os::unix::fs::PermissionsExt;
    let path = sandbox.write(name, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[cfg(unix)]
#[test]
fn git_runs_once_per_repository_with_missing_paths() {
    let sandbox = create_repository_with_deleted_files();
    let counter =
        write_executable(&sandbox, "bin/git", r#"echo >> "$HOME/calls"; PATH=/usr/bin:/bin exec git "$@""#);
    let calls = || {
        sandbox.build_command(&["audit"]).env("PATH", counter.parent().unwrap()).output().unwrap();
        fs::read_to_string(sandbox.home.join("calls")).unwrap_or_default().len()
    };
    save_rule(&sandbox, "a", "Totals are in `src/cart.ts`");
    assert_eq!(calls(), 0);
    save_rule(&sandbox, "b", "Rates are in `src/tax.ts`");
    save_rule(&sandbox, "c", "Release with `ops/rollout.sh`");
    assert_eq!(calls(), 1);
}

#[cfg(unix)]
#[test]
fn programs_in_git_config_are_not_executed() {
    let sandbox = create_repository_with_deleted_files();
    save_rule(&sandbox, "tax", "Rates are in `src/tax.ts`");
    let head = run_git(&sandbox, &["cat-file", "commit", "HEAD"]);
    let signed =
        head.replacen("\n\n", "\ngpgsig -----BEGIN PGP SIGNATURE-----\n -----END PGP SIGNATURE-----\n\n", 1);
    let signed = sandbox.write("signed", signed + "\n");
    let id = run_git(&sandbox, &["hash-object", "-w", "-t", "commit", signed.to_str().unwrap()]);
    run_git(&sandbox, &["update-ref", "HEAD", &id]);
    let first_tree = run_git(&sandbox, &["rev-parse", "HEAD~^{tree}"]);

    let marker = write_executable(&sandbox, "marker", r#"echo >> "$HOME/ran"; exit 1"#);
    sandbox.write("src/shop/.gitattributes", "* diff=own\n");
    for (key, value) in [
        ("log.showSignature", "true"),
        ("remote.origin.url", "."),
        ("remote.origin.promisor", "true"),
        ("protocol.file.allow", "always"),
    ] {
        run_git(&sandbox, &["config", key, value]);
    }
    for key in
        "core.pager diff.external diff.own.textconv gpg.program remote.origin.uploadpack core.fsmonitor"
            .split(' ')
    {
        run_git(&sandbox, &["config", key, marker.to_str().unwrap()]);
    }
    assert_eq!(list_problems(&sandbox), ["stale-path tax.md:9"]);
    // A partial clone that lacks a tree would fetch it.
    let (directory, file) = first_tree.split_at(2);
    fs::remove_file(sandbox.create_project("shop").join(".git/objects").join(directory).join(file)).unwrap();
    assert_eq!(list_problems(&sandbox), NO_PROBLEMS);
    assert!(!sandbox.home.join("ran").exists());
}

#[cfg(unix)]
#[test]
fn review_fix_key_replaces_renamed_path() {
    let sandbox = create_shop_sandbox();
    commit_files(&sandbox, &["src/tax.ts", "src/tax.tsx", "web/src/tax.ts"]);
    run_git(&sandbox, &["mv", "src/tax.ts", "src/vat.ts"]);
    run_git(&sandbox, &["commit", "-qm", "rename"]);
    let rule = |name| format!("稅率寫在`src/{name}.ts`，不是 src/tax.tsx 或 web/src/tax.ts");
    let file = save_rule(&sandbox, "tax", &rule("tax"));
    let line = format!(r#"PATH='{}' "$0" audit --review"#, std::env::var("PATH").unwrap());
    crate::support::terminal::PseudoTerminal::spawn_shell(&sandbox, &line)
        .wait_for_text("press x to correct")
        .send_keys("x")
        .wait_for_exit();
    assert_eq!(fs::read_to_string(&file).unwrap(), format_memory_file("tax", &rule("vat")));
    let index = fs::read_to_string(file.with_file_name("MEMORY.md")).unwrap();
    assert_eq!(index, format!("- [{}](tax.md)\n", rule("vat")));
}

#[test]
fn bare_file_name_is_warning_only_with_evidence() {
    let sandbox = create_shop_sandbox();
    commit_files(&sandbox, &["src/cart.ts", "docs/ROADMAP.md", "config.toml", "auth.py", "db.py"]);
    commit_files(&sandbox, &["src/cart.ts"]);
    for (body, missing_path, severity) in [
        ("Start each feature with a ROADMAP.md.", "ROADMAP.md", "note"),
        ("Plugins ship their own config.toml.", "config.toml", "note"),
        ("Sessions are in auth.py, queries in db.py.", "auth.py", "warning"),
    ] {
        write_memory_file(&sandbox, "a.md", body);
        let rows = run_audit(&sandbox);
        let finding = rows.iter().find(|row| row["missing_path"] == missing_path).expect(body);
        assert_eq!(finding["severity"], severity, "{body}");
    }
}
