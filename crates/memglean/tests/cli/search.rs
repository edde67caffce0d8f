//! `search`, `show`, `add`, and turns piped to `apply`.

use serde_json::json;

use crate::support::writing::{merge_fields, read_text, to_json_lines};
use crate::support::{CommandOutput, Sandbox, extract_column};

const PLAIN: &str = "the migrations are in db/changes";

fn create_history() -> Sandbox {
    let sandbox = Sandbox::new();
    let filler = "and then look at the cart page once more, ".repeat(12);
    (sandbox.create_session("shop", "2025-10-05").append_user("Why is the deploy red?"))
        .append_assistant("I can't find the schema files.")
        .append_user(PLAIN)
        .append_assistant("Found them.")
        .append_user(&format!("Start the server {filler}then check each MIGRATION {filler}and report"));
    sandbox
        .create_session("shop", "2025-11-02")
        .append_user("資料庫遷移之前先備份")
        .append_user("Never use npm here, always use pnpm");
    sandbox
}

fn find_turn_id(sandbox: &Sandbox, word: &str) -> String {
    extract_column(&sandbox.run_json(&["search", word]), "id")[0].to_owned()
}

#[test]
fn search_ranks_turns_containing_every_term() {
    let sandbox = create_history();
    let found = sandbox.run_json(&["search", "Migrat"]);
    assert_eq!((found.len(), extract_column(&found, "text")[0]), (2, PLAIN));
    let turns = sandbox.run_json(&["turns"]);
    assert!(found.iter().all(|row| turns.contains(row)));
    assert_eq!(sandbox.run_json(&["search", "server", "migration"]), found[1..]);
    assert_eq!(sandbox.run_json(&["search", "migrat", "--limit", "1"]), found[..1]);
    assert_eq!(
        sandbox.run_json(&["search", "migrat", "--since", "oct 2025", "--until", "2025年10月"]),
        found
    );
    assert_eq!(
        extract_column(&sandbox.run_json(&["search", "迁移", "备份"]), "text"),
        ["資料庫遷移之前先備份"]
    );
    assert_eq!(
        sandbox
            .run(&["search", "migration", "pnpm"])
            .assert_success()
            .assert_stderr_contains("0 matches")
            .stdout,
        ""
    );
    sandbox.run(&["search", " "]).assert_exit_code(2);
}

#[test]
fn human_output_has_ids_and_highlighted_matches() {
    let sandbox = create_history();
    let mut command = sandbox.build_command(&["search", "migration", "--format", "human"]);
    let run = CommandOutput::from_command(command.env("CLICOLOR_FORCE", "1")).assert_success();
    assert!(!run.stdout.contains("Start the server"));
    run.assert_stdout_contains(&find_turn_id(&sandbox, "server"))
        .assert_stdout_contains("mMIGRATION\u{1b}[0m")
        .assert_stdout_contains("mmigration\u{1b}[0ms");
}

#[test]
fn show_prints_turn_with_adjacent_turns() {
    let sandbox = create_history();
    let id = find_turn_id(&sandbox, "db/changes");
    let output = sandbox
        .run(&["show", &id[..7], "--format", "human"])
        .assert_success()
        .assert_stderr_contains("--turn")
        .stdout;
    let offsets = ["deploy red", "schema files", PLAIN, "Found them", "Start the"]
        .map(|text| output.find(text).unwrap());
    assert!(offsets.is_sorted() && output.matches("schema files").count() == 1, "{output}");
    let row = &sandbox.run_json(&["show", &id])[0];
    assert_eq!([&row["text"], &row["conversation"][1]["after"]], [PLAIN, "Found them."]);
    sandbox.run(&["show", "t0000000000"]).assert_exit_code(1).assert_stderr_contains("no turn has the id");
}

#[test]
fn show_prints_identical_replies_per_turn() {
    let sandbox = Sandbox::new();
    (sandbox
        .create_session("shop", "2025-10-05")
        .append_user("Rename the cart")
        .append_assistant("All set."))
    .append_user("Now the basket")
    .append_assistant("All set.");
    let output = sandbox
        .run(&["show", &find_turn_id(&sandbox, "basket"), "--format", "human"])
        .assert_success()
        .stdout;
    assert_eq!(output.matches("All set.").count(), 2, "{output}");
}

#[test]
fn add_saves_verbatim_text_once_and_is_undoable() {
    let sandbox = create_history();
    let (before, inside) = (sandbox.snapshot_user_files(), sandbox.create_project("shop").join(".git"));
    let add = |flags: &[&str]| {
        let args = [&["add", "always squash, as 「合併」 is noisy"], flags].concat();
        CommandOutput::from_command(sandbox.build_command(&args).current_dir(&inside)).assert_success()
    };
    add(&["--dry-run"]).assert_stdout_contains("+always squash");
    assert_eq!(sandbox.snapshot_user_files(), before);
    let path = add(&["--type", "project"]).parse_rows()[0]["path"].as_str().unwrap().to_owned();
    assert!(
        read_text(path)
            .contains("description: \"always squash, as 「合併」 is noisy\"\nmetadata:\n  type: project")
    );
    assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("always squash"));
    assert_eq!(add(&[]).parse_rows()[0]["action"], "already-accepted");
    sandbox.run(&["undo"]).assert_success();
    assert_eq!(sandbox.snapshot_user_files(), before);
}

#[test]
fn add_refuses_an_unquoted_rule_that_would_lose_a_flag() {
    let sandbox = Sandbox::new();
    let before = sandbox.snapshot_user_files();
    for line in
        ["add 不要用 git push --force", "add run pytest -q", "add 禁止 rm -rf", "guard add never npx --yes"]
    {
        let args = Vec::from_iter(line.split(' '));
        sandbox.run(&args).assert_exit_code(2).assert_stderr_contains("ASCII quotes");
    }
    assert_eq!(sandbox.snapshot_user_files(), before);
    for (args, expected) in [
        (&["add", "--force", "Sign", "tags"][..], "Sign tags"),
        (&["add", "Never git push --force", "--force", "-q"], "Never git push --force"),
        (&["add", "Keep", "answers", "short", "--type", "user"], "Keep answers short"),
    ] {
        assert_eq!(extract_column(&sandbox.run_json(args), "description"), [expected]);
    }
}

#[test]
fn add_with_force_saves_a_rule_that_resembles_an_accepted_one() {
    let sandbox = Sandbox::new();
    sandbox.run(&["add", "Use pnpm, not npm"]).assert_stderr_contains("not a repository and has no session");
    sandbox.run(&["add", "Use pnpm, not bun"]).assert_stderr_contains("--force saves it too");
    for expected in ["accepted", "already-accepted"] {
        assert_eq!(
            extract_column(&sandbox.run_json(&["add", "Use pnpm, not bun", "--force"]), "action"),
            [expected]
        );
    }
}

#[test]
fn add_infers_type_and_keeps_rules_as_feedback() {
    let sandbox = Sandbox::new();
    let project = sandbox.create_project("shop");
    let add = |args: &[&str]| {
        sandbox.run(&[&["add", "--project", project.to_str().unwrap()], args].concat()).assert_success()
    };
    for (text, expected) in [
        ("Never use npm", "feedback"),
        ("不要用 yarn", "feedback"),
        ("No Friday deploys", "feedback"),
        ("The runbook is in Notion under Ops. Never edit it.", "feedback"),
        ("The user is new to React", "user"),
        ("The release is on March 3", "project"),
        ("Staging is at https://staging.example.test", "reference"),
    ] {
        let output = add(&[text]).assert_stderr_contains(&format!("Type: {expected} (inferred; --type"));
        let file = read_text(extract_column(&output.parse_rows(), "path")[0]);
        assert!(file.contains(&format!("type: {expected}")), "{file}");
    }
    for args in [["Sign tags", "--type", "user"], ["Squash merges", "--to", "local"]] {
        assert!(!add(&args).stderr.contains("inferred"), "{args:?}");
    }
}

#[test]
fn add_finds_a_project_by_name_cites_a_turn_and_masks_secrets() {
    let sandbox = create_history();
    sandbox.create_session("shop", "2025-11-03").append_user("Never commit to main. The logs are under var.");
    let token = ["ghp", "_", &"a1B2c3".repeat(6)].concat();
    let (rule, id) = (format!("Logs are under var; read them with {token}"), find_turn_id(&sandbox, "logs"));
    let rows = sandbox.run_json(&["add", &rule, "--project", "shop", "--turn", &id]);
    let file = read_text(extract_column(&rows, "path")[0]);
    assert!(
        file.contains("Said on 2025-11-03: \"The logs are under var.\"") && !file.contains(&token),
        "{file}"
    );
    sandbox.run(&["propose"]).assert_success().assert_stdout_contains("commit to main");
    sandbox.run(&["add", "Sign tags", "--to", "project", "--project", "~/src/shop"]).assert_success();
    assert!(read_text(sandbox.create_project("shop").join("CLAUDE.md")).contains("- Sign tags"));
    sandbox
        .run(&["add", "Sign tags", "--project", "shpo"])
        .assert_exit_code(1)
        .assert_stderr_contains("neither a directory nor");
    sandbox.run(&["add", " \u{200b}"]).assert_exit_code(2);
}

#[test]
fn apply_accepts_turn_as_row_id_or_argument() {
    let sandbox = create_history();
    let (row, id) = (sandbox.run(&["search", "db/changes"]).stdout, find_turn_id(&sandbox, "db/changes"));
    let diff =
        sandbox.run(&["apply", &id, "--dry-run"]).assert_success().assert_stdout_contains(PLAIN).stdout;
    for input in [row.repeat(2), format!("{id}\n"), format!("\u{feff} {id}\r\n\"{id}\"")] {
        assert_eq!(sandbox.run_with_stdin(input, &["apply", "-", "--dry-run"]).assert_success().stdout, diff);
    }
    sandbox
        .run_with_stdin(format!("{id}\nt000000000000\n"), &["apply", "-"])
        .assert_exit_code(1)
        .assert_stderr_contains("line 2")
        .assert_stderr_contains("no turn");
    assert!(!sandbox.memory_dir("shop").exists());
}

#[test]
fn piped_turn_fact_or_id_marks_its_proposal_accepted() {
    for producer in [&["search", "pnpm"][..], &["facts"], &["propose"]] {
        let sandbox = create_history();
        let about_pnpm = |args: &[&str]| {
            sandbox
                .run_json(args)
                .into_iter()
                .filter(|row| row.to_string().contains("pnpm"))
                .collect::<Vec<_>>()
        };
        let rows = about_pnpm(producer);
        let input = if producer == ["propose"] {
            extract_column(&rows, "id").join("\n")
        } else {
            to_json_lines(&rows)
        };
        assert_eq!(
            extract_column(
                &sandbox.run_with_stdin(input, &["apply", "-"]).assert_success().parse_rows(),
                "action"
            ),
            ["accepted"]
        );
        assert_eq!(
            extract_column(&about_pnpm(&["propose", "--all"]), "status"),
            ["accepted"],
            "{producer:?}"
        );
    }
}

#[test]
fn piped_turn_accepts_description_and_is_skipped_when_known() {
    let sandbox = create_history();
    sandbox.write("src/shop/CLAUDE.md", "- Never use npm here, always use pnpm\n");
    let known = sandbox.apply_rows(&sandbox.run_json(&["search", "pnpm"]), &[]).assert_success().parse_rows();
    assert_eq!(extract_column(&known, "action"), ["known"]);
    let turn = sandbox.run_json(&["search", "db/changes"]).remove(0);
    let worded =
        merge_fields(turn, json!({"description": "Migrations live in db/changes", "type": "reference"}));
    let file = read_text(
        extract_column(&sandbox.apply_rows(&[worded], &[]).assert_success().parse_rows(), "path")[0],
    );
    assert!(
        file.contains("reference\n---\n\nMigrations live in db/changes") && file.contains(PLAIN),
        "{file}"
    );
}

#[cfg(unix)]
#[test]
fn review_shows_search_hits_with_conversation() {
    let sandbox = create_history();
    let line = r#""$0" search pnpm | "$0" review - --to memory"#;
    let mut terminal = crate::support::terminal::PseudoTerminal::spawn_shell(&sandbox, line);
    terminal.wait_for_row(&["You", "Never use npm here"]).wait_for_text("q quit");
    terminal.send_keys("a").wait_for_exit().wait_for_text("1 accepted");
    assert!(read_text(sandbox.shop_memory_path("MEMORY.md")).contains("pnpm"));
}

#[test]
fn a_kept_turn_is_found_shown_and_saved_after_its_transcript_is_deleted() {
    let sandbox = create_history();
    sandbox.write("memglean/config.toml", "keep = true");
    let hit = sandbox.run_json(&["search", "db/changes"]).remove(0);
    std::fs::remove_file(hit["source"]["path"].as_str().unwrap()).unwrap();
    let id = find_turn_id(&sandbox, "db/changes");
    let output = sandbox.run(&["show", &id, "--format", "human"]).assert_success();
    output
        .assert_stdout_contains(PLAIN)
        .assert_stdout_contains("Found them")
        .assert_stdout_contains("the turn was kept");
    assert_eq!(extract_column(&sandbox.run_json(&["apply", &id]), "action"), ["accepted"]);
    assert_eq!(sandbox.run(&["search", "db/changes", "--no-store"]).assert_success().stdout, "");
}

/// Asserts that each query finds its first text and not its second.
fn assert_queries_select(cases: &[(&str, &str, &str)]) {
    let sandbox = Sandbox::new();
    for text in cases.iter().flat_map(|(_, expected, unexpected)| [expected, unexpected]) {
        sandbox.create_session("shop", "2025-10-05").append_user(text);
    }
    for (query, expected, unexpected) in cases {
        let rows = sandbox.run_json(&["search", query]);
        let texts = extract_column(&rows, "text");
        assert!(texts.contains(expected) && !texts.contains(unexpected), "{query}: {texts:?}");
    }
}

#[test]
fn quotation_marks_make_a_phrase() {
    assert_queries_select(&[
        ("\"connection pool\"", "the Connection pool is full", "the pool has no connection"),
        ("“rate limit” api", "the API rate-limits us", "limit the api rate"),
        ("\"log\"", "read the log", "fix the login"),
        ("\"not able\"", "I was not able to", "a notable case"),
        ("「消费延迟」", "消費延遲很高", "消费的延迟"),
        ("\"unclosed quote", "a quote left unclosed", "a quote alone"),
    ]);
}

#[test]
fn sentence_punctuation_is_ignored_and_other_symbols_match_literally() {
    assert_queries_select(&[
        ("retry?", "add a retry here", "try it again"),
        ("(timeout),backoff.", "backoff after a timeout", "a timeout alone"),
        ("超时？", "請求超時了", "超过时间"),
        ("c++", "build it as C++20", "plain c code"),
        (".env", "load the .env file", "the env is wrong"),
        ("i/o", "blocking I/O again", "I opened it"),
        ("!=", "use != there", "use == there"),
        ("??", "prefer ?? to or", "why is that?"),
    ]);
}

#[test]
fn query_and_text_are_tokenized_and_normalized_alike() {
    assert_queries_select(&[
        ("kafka延迟", "kafka消费延迟", "kafka消费正常"),
        ("数据库迁移", "先遷移這個數據庫", "迁移这些数据"),
        ("データベース移行", "データベースの移行です", "データベースの設定です"),
        ("decoder", "use JSONDecoder here", "the videodecoder crashed"),
        ("ls", "run ls first", "list the URLs"),
        ("useeffect", "drop the useEffect", "we use effect types"),
        ("GitHub", "push to github", "push to gitlab"),
        ("userId", "rename user_id", "the id of a user"),
        ("migrations", "one migration failed", "a migraine again"),
        ("policy", "both policies apply", "polish the page"),
        ("zurich", "the Zürich office", "the Munich office"),
        ("Straße", "the strasse field", "the stress field"),
        ("lodz", "ship to Łódź", "ship to Lyon"),
        ("ガス", "ガスの料金", "カスタムの料金"),
    ]);
}

#[test]
fn highlight_covers_the_source_text_of_a_normalized_match() {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2025-10-05").append_user("Große Zürich retries in XMLParser");
    let mut command = sandbox.build_command(&["search", "gros zurich retry parser", "--format", "human"]);
    let output = CommandOutput::from_command(command.env("CLICOLOR_FORCE", "1")).assert_success().stdout;
    for expected in ["Groß", "Zürich", "retries", "Parser"] {
        assert!(output.contains(&format!("m{expected}\u{1b}[0m")), "{expected}: {output}");
    }
}
