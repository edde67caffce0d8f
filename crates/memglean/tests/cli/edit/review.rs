//! `audit --review` in a pseudo-terminal.

use super::*;
use crate::support::terminal::PseudoTerminal;

const AUDIT_REVIEW_COMMAND: &str = r#""$0" audit --review"#;

/// Writes a memory whose `modified` date is `day`, which decides the older memory of a pair.
fn write_dated_memory(sandbox: &Sandbox, name: &str, day: &str, body: &str) {
    let path = write_memory(sandbox, name, body);
    let dated =
        read_text(&path).replace("  type: feedback\n", &format!("  type: feedback\n  modified: {day}\n"));
    sandbox.write(path, dated);
}

fn build_fake_password() -> String {
    ["q7Vt", "Lm29", "xZr4"].concat()
}

/// Twenty memories, twelve of them with findings, and an index with CRLF line endings and a dead link.
fn create_sandbox_with_findings() -> Sandbox {
    let sandbox = create_shop_sandbox();
    sandbox.write(
        "src/shop/CLAUDE.md",
        "# Shop\n\n- Use pnpm, not npm\n- Indent with tabs, not spaces\n- 註解用繁體中文\n",
    );
    let secret = format!("Staging has its own login\n\nDB_PASSWORD={}", build_fake_password());
    for (name, day, body) in [
        ("a-npm", "2025-03-02", "Use npm, not pnpm"),
        ("b-jest", "2025-03-02", "Use jest, not vitest"),
        ("c-vitest", "2025-03-09", "Use vitest, not jest"),
        ("d-tabs", "2025-03-02", "Indent with tabs, not spaces"),
        ("e-comments", "2025-03-02", "註解用繁體中文"),
        ("f-slow", "2025-03-02", "Skip the slow tests for now"),
        ("g-lint", "2025-03-02", "這次先不用跑 lint"),
        ("h-login", "2025-03-02", &secret),
        ("i-commits", "2025-03-02", "Prefer small commits with clear messages"),
        (
            "j-commits",
            "2025-03-09",
            "Prefer small commits with clear messages\n\n**Why:** reviews go faster.",
        ),
        ("k-push", "2025-03-02", "Never force-push to a shared branch"),
        ("m-mina", "2025-03-02", "Mina reviews the payment code"),
        ("n-board", "2025-03-02", "Bugs are tracked on the SHOP board"),
        ("o-charts", "2025-03-02", "The dashboards live in Grafana"),
        ("p-tone", "2025-03-02", "回答盡量簡短"),
        ("q-dates", "2025-03-02", "Prefer ISO dates in logs"),
    ] {
        write_dated_memory(&sandbox, name, day, body);
    }
    for (name, text) in [
        (
            "l-retries",
            "---\nname: l-retries\ndescription: Retries: three at most\n---\n\nThree retries at most.\n",
        ),
        ("r-loose", "The design team works from Lisbon.\n"),
        ("s-loose", "Invoices are rounded to whole cents.\n"),
    ] {
        sandbox.write(sandbox.shop_memory_path(&format!("{name}.md")), text);
    }
    let index = read_text(sandbox.shop_memory_path("MEMORY.md"));
    let more = "- [Retries](l-retries.md)\n- [Gone](gone.md)\n- Leave the changelog alone for now\n";
    sandbox.write(
        sandbox.shop_memory_path("MEMORY.md"),
        format!("# Memory\n\n{index}{more}").replace('\n', "\r\n"),
    );
    sandbox
}

#[test]
fn audit_review_resolves_all_findings_and_one_undo_reverts_them() {
    let sandbox = create_sandbox_with_findings();
    let before = sandbox.snapshot_user_files();
    sandbox.run(&["audit"]).assert_exit_code(3).assert_stderr_contains("in 20 memories");
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, AUDIT_REVIEW_COMMAND);
    terminal
        .wait_for_text("Already in CLAUDE.md 1/2")
        .send_keys("f")
        .wait_for_row(&["There", "註解用繁體中文"])
        .send_keys("f");
    terminal.wait_for_text("True for one task only 1/3").send_keys("e").wait_for_text("enter save");
    terminal.send_keys("\x15Skip the slow tests on battery power\r").wait_for_text("Edited f-slow");
    terminal.wait_for_text("g-lint.md").send_keys("k").wait_for_text("a line of MEMORY.md").send_keys("f");
    terminal.wait_for_text("x mask secret").wait_for_text("DB_PASSWORD=[REDACTED]").send_keys("x");
    terminal.wait_for_text("bad-frontmatter").send_keys("x").wait_for_text("m merge").send_keys("m");
    terminal.wait_for_row(&["There", "Use pnpm, not npm"]).send_keys("f");
    terminal.wait_for_row(&["There", "Use vitest, not jest"]).send_keys("f");
    terminal
        .wait_for_text("k-push.md")
        .send_keys("p")
        .wait_for_text("dead-link")
        .send_keys("x")
        .wait_for_text("unindexed")
        .send_keys("x");
    terminal.wait_for_text("Nothing found wrong 1/").send_keys("S").wait_for_exit();
    terminal.wait_for_text("5 forgotten, 1 merged, 1 promoted, 1 edited, 4 fixed, 1 kept");

    assert_eq!(
        sandbox.run(&["audit"]).assert_success().assert_stderr_contains("1 finding that you kept").stdout,
        ""
    );
    let read = |file: &str| read_text(sandbox.shop_memory_path(file));
    assert!(
        read("i-commits.md")
            .ends_with("\n\nPrefer small commits with clear messages\n\n**Why:** reviews go faster.\n")
    );
    assert_eq!(read("f-slow.md").matches("on battery power").count(), 2);
    assert!(read("MEMORY.md").contains("- [Skip the slow tests on battery power](f-slow.md)\r\n"));
    assert!(!read("h-login.md").contains(&build_fake_password()) && !read("MEMORY.md").contains("changelog"));
    assert!(read_text(sandbox.create_project("shop").join("CLAUDE.md")).ends_with("a shared branch\n"));

    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
    assert_eq!(list_findings(&sandbox, "temporary").len(), 3);
}

#[test]
fn kept_finding_is_suppressed_until_memory_changes() {
    let sandbox = create_shop_sandbox();
    let file = write_memory(&sandbox, "slow", "Skip the slow tests for now");
    PseudoTerminal::spawn_shell(&sandbox, AUDIT_REVIEW_COMMAND)
        .wait_for_text("k keep")
        .send_keys("k")
        .wait_for_exit()
        .wait_for_text("1 kept");
    let report = || {
        sandbox.run(&["report", "-o", "report.html"]).assert_success();
        read_text(sandbox.home.join("report.html")).contains("meant for the moment")
    };
    // Changes to the frontmatter or the line endings must not invalidate the mark.
    sandbox.write(
        &file,
        read_text(&file).replace("metadata:\n", "metadata:\n  node_type: memory\n").replace('\n', "\r\n"),
    );
    assert!(list_findings(&sandbox, "temporary").is_empty() && !report());
    sandbox.create_project("store");
    sandbox.run(&["move", "src/shop", "src/store"]).assert_success();
    assert!(list_findings(&sandbox, "temporary").is_empty());
    sandbox.run(&["undo"]).assert_success();

    sandbox.write(&file, read_text(&file) + "And the flaky ones.\r\n");
    assert!(list_findings(&sandbox, "temporary").len() == 1 && report());
}

#[test]
fn undo_key_reverts_each_action() {
    let sandbox = create_shop_sandbox();
    write_dated_memory(&sandbox, "jest", "2025-03-02", "Use jest, not vitest");
    write_dated_memory(&sandbox, "vitest", "2025-03-09", "Use vitest, not jest");
    write_dated_memory(&sandbox, "tone", "2025-03-09", "回答盡量簡短");
    sandbox.write("src/shop/AGENTS.md", "Be kind.\n");
    let before = sandbox.snapshot_user_files();
    let mut terminal = PseudoTerminal::spawn_shell(&sandbox, AUDIT_REVIEW_COMMAND);
    terminal
        .wait_for_text("o forget other")
        .send_keys("o")
        .wait_for_text("Forgot vitest")
        .send_keys("u")
        .wait_for_text("no longer preferred");
    terminal
        .send_keys("m")
        .wait_for_text("duplicates no other memory")
        .send_keys("ｆ")
        .wait_for_text("Forgot jest");
    terminal
        .send_keys("bp")
        .wait_for_text("was forgotten; u undoes that")
        .send_keys("u")
        .wait_for_text("no longer forgotten");
    terminal
        .send_keys("p")
        .wait_for_text("switches off")
        .send_keys("p")
        .wait_for_text("Promoted jest")
        .send_keys("u")
        .wait_for_text("no longer promoted");
    terminal
        .send_keys("u")
        .wait_for_text("nothing to undo")
        .send_keys("q")
        .wait_for_exit()
        .wait_for_text("Nothing was changed");
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn edit_preserves_masked_secret_on_unchanged_line() {
    let sandbox = create_shop_sandbox();
    let file = write_memory(
        &sandbox,
        "login",
        &format!("Staging has its own login\n\nDB_PASSWORD={}\n\nAsk Mina", build_fake_password()),
    );
    let (old, mut terminal) = (read_text(&file), PseudoTerminal::spawn_shell(&sandbox, AUDIT_REVIEW_COMMAND));
    terminal
        .wait_for_text("e edit")
        .send_keys("e")
        .wait_for_text("enter save")
        .wait_for_text("DB_PASSWORD=[REDACTED]");
    terminal.send_keys("\t\x1b[B\x1b[B\x1b[B\x1b[B\x05 first.\x0e週五不行\r").wait_for_exit();
    assert_eq!(read_text(&file), old.replace("Ask Mina", "Ask Mina first.\n週五不行"));
}

#[test]
fn fix_key_moves_stranded_directory() {
    let sandbox = create_shop_sandbox();
    write_memory(&sandbox, "commits", "Prefer small commits");
    sandbox.write("src/shop/.git/config", "[remote \"origin\"]\n\turl = git@example.com:acme/shop.git\n");
    fs::rename(sandbox.create_project("shop"), sandbox.home.join("src/shop-v2")).unwrap();
    PseudoTerminal::spawn_shell(&sandbox, AUDIT_REVIEW_COMMAND)
        .wait_for_text("x move")
        .send_keys("x")
        .wait_for_exit()
        .wait_for_text("1 moved");
    assert_eq!(list_file_names(&sandbox.memory_dir("shop-v2")), ["MEMORY.md", "commits.md"]);
}

#[test]
fn audit_review_without_terminal_suggests_scriptable_commands() {
    create_shop_sandbox()
        .run(&["audit", "--review"])
        .assert_exit_code(1)
        .assert_stderr_contains("needs a terminal")
        .assert_stderr_contains("memglean forget -");
}

#[test]
fn merged_text_gets_own_section_in_target_memory() {
    let (sandbox, rule) = (create_shop_sandbox(), "Prefer small commits with clear messages");
    write_dated_memory(&sandbox, "first", "2025-03-02", &format!("{rule}\n\n## Avoid\n- amending"));
    write_dated_memory(&sandbox, "second", "2025-03-09", &format!("{rule}\n\n- one topic each"));
    PseudoTerminal::spawn_shell(&sandbox, AUDIT_REVIEW_COMMAND)
        .wait_for_text("m merge")
        .send_keys("m")
        .wait_for_text("Merged")
        .send_keys("q")
        .wait_for_exit();
    let merged = read_text(sandbox.shop_memory_path("first.md"));
    assert!(merged.ends_with("## Avoid\n- amending\n\n## From second\n\n- one topic each\n"), "{merged}");
}
