//! The output of `propose` and `show`.

use serde_json::{Value, json};

use crate::support::{Sandbox, extract_column, get_repository_root};

/// Creates one session per day in the project "shop", each with one of `turns`.
pub fn create_history(turns: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (day, turn) in turns.iter().enumerate() {
        sandbox
            .create_session("shop", &format!("2026-{:02}-{:02}", 9 + day / 28, 1 + day % 28))
            .append_user(turn)
            .append_assistant("Done.");
    }
    sandbox
}

#[track_caller]
pub fn expect_single_row(rows: Vec<Value>) -> Value {
    assert_eq!(rows.len(), 1, "{rows:#?}");
    rows[0].clone()
}

pub fn list_quotes<'a>(proposal: &'a Value, field: &str) -> Vec<&'a str> {
    extract_column(proposal[field].as_array().unwrap(), "quote")
}

#[test]
fn demo_yields_every_type_and_no_temporary_requests() {
    let rows =
        Sandbox::new().run_json(&["propose", get_repository_root().join("fixtures/demo").to_str().unwrap()]);
    for kind in ["user", "feedback", "project", "reference"] {
        assert!(extract_column(&rows, "type").contains(&kind), "{kind}");
    }
    assert!(rows[0]["description"].as_str().unwrap().contains("pnpm") && rows[0]["sessions"] == 3);
    for one_off in ["blue", "linter", "sidebar", "PayForm", "這次", "圓餅圖", "total visible"] {
        assert!(!extract_column(&rows, "description").concat().contains(one_off), "{one_off}");
    }
}

#[test]
fn repeated_rule_is_merged_with_its_reason() {
    let once = expect_single_row(create_history(&["Always use pnpm, not npm"]).run_json(&[]));
    let inputs = [
        "Always use pnpm, not npm",
        "no, use pnpm not npm, it broke the lockfile",
        "不要用 npm，一律用 pnpm",
    ];
    let thrice = expect_single_row(create_history(&inputs).run_json(&[]));
    assert_eq!((&thrice["sessions"], list_quotes(&thrice, "evidence").len()), (&json!(3), 3));
    assert!(thrice["score"].as_f64() > once["score"].as_f64());
    assert!(thrice["body"].as_str().unwrap().contains("**Why:** it broke the lockfile."));
    assert!(
        thrice["body"].as_str().unwrap().contains("Said in 3 sessions, as on 2026-09-01: \"Always use pnpm")
    );
    assert!(!once["body"].as_str().unwrap().contains("Why"));
}

#[test]
fn clause_shared_by_fifty_requests_is_one_proposal() {
    let verbs = ["fix", "rename", "move", "speed up", "translate"];
    let things = [
        "login form",
        "cart",
        "footer",
        "search box",
        "invoice",
        "menu",
        "avatar",
        "sitemap",
        "banner",
        "importer",
    ];
    let turns: Vec<_> = (0..50)
        .map(|n| format!("{} the {} and don't add any comments to the code", verbs[n % 5], things[n / 5]))
        .collect();
    let proposal = expect_single_row(
        create_history(&turns.iter().map(String::as_str).collect::<Vec<_>>()).run_json(&[]),
    );
    assert_eq!(proposal["sessions"], 50);
    assert_eq!(proposal["description"], "Don't add any comments to the code");
}

#[test]
fn low_score_clause_is_proposed_when_repeated_across_requests() {
    let things = ["cart", "footer", "search box", "invoice", "menu", "avatar"];
    for clause in ["Show the diff first.", "改完列出檔名。"] {
        let turns = things.map(|thing| format!("Fix the {thing}. {clause}"));
        assert_eq!(create_history(&[&turns[0]]).run_json(&[]), [] as [Value; 0], "{clause}");
        let proposal = expect_single_row(create_history(&turns.each_ref().map(String::as_str)).run_json(&[]));
        assert_eq!(list_quotes(&proposal, "evidence"), [clause; 6]);
    }
    assert_eq!(create_history(&["Start the server. Open the page."; 6]).run_json(&[]), [] as [Value; 0]);
}

#[test]
fn distinct_rules_with_shared_words_are_not_merged() {
    for pair in [
        ["Always merge main into develop", "Always merge develop into main"],
        ["Never push to main", "Never force push to main"],
        ["Always run the tests", "Always run the linter and the tests"],
    ] {
        assert_eq!(create_history(&pair).run_json(&[]).len(), 2, "{pair:?}");
    }
}

#[test]
fn id_is_stable_and_merged_ids_resolve_to_proposal() {
    let sandbox = create_history(&["Always use pnpm, not npm"]);
    let first = expect_single_row(sandbox.run_json(&[]))["id"].clone();
    sandbox.create_session("shop", "2026-10-01").append_user("from now on use pnpm instead of npm");
    let recent = expect_single_row(sandbox.run_json(&["--since", "2026-09-20"]));
    assert_eq!(recent["id"], first);
    let later = recent["aliases"][0].clone();
    assert_ne!(first, later);
    assert_eq!(expect_single_row(sandbox.run_json(&[]))["id"], first);
    assert_eq!(expect_single_row(sandbox.run_json(&["show", later.as_str().unwrap()]))["id"], first);
    assert_eq!(expect_single_row(sandbox.run_json(&["show", &first.as_str().unwrap()[..6]]))["id"], first);
    sandbox
        .run(&["show", "nothing"])
        .assert_exit_code(1)
        .assert_stderr_contains("no proposal has the id 'nothing'")
        .assert_stderr_contains("hint:");
}

#[test]
fn bare_remember_or_forget_refers_to_previous_turn() {
    let sandbox = Sandbox::new();
    sandbox
        .create_session("shop", "2026-09-01")
        .append_user("the staging box listens on 8443")
        .append_assistant("OK.")
        .append_user("remember that");
    sandbox
        .create_session("shop", "2026-09-01")
        .append_user("Never use default exports")
        .append_assistant("OK.")
        .append_user("actually, forget that");
    assert_eq!(
        list_quotes(&expect_single_row(sandbox.run_json(&[])), "evidence"),
        ["the staging box listens on 8443"]
    );
}

#[test]
fn remember_that_after_a_thanks_or_a_question_proposes_nothing() {
    for inputs in
        ["thanks", "Great work, thank you!", "謝謝，太棒了", "ありがとう", "which port does staging use?"]
    {
        let sandbox = Sandbox::new();
        sandbox
            .create_session("shop", "2026-09-01")
            .append_user(inputs)
            .append_assistant("Sure.")
            .append_user("remember that");
        assert_eq!(sandbox.run_json(&[]), [] as [Value; 0], "{inputs}");
    }
}

#[test]
fn rule_in_three_projects_is_marked_everywhere() {
    let sandbox = Sandbox::new();
    let everywhere = |project| {
        sandbox.create_session(project, "2026-09-01").append_user("Never use emojis in commit messages");
        sandbox.run_json(&[]).iter().map(|row| row["everywhere"] == true).collect::<Vec<_>>()
    };
    assert_eq!(
        [everywhere("a"), everywhere("b"), everywhere("c")],
        [vec![false], vec![false; 2], vec![true; 3]]
    );
    assert_eq!(expect_single_row(sandbox.run_json(&["--project", "a"]))["everywhere"], true);
}

#[test]
fn a_relative_date_is_absolute_in_the_body_and_untouched_in_the_quote() {
    let proposal =
        expect_single_row(create_history(&["Remember: the release deadline is next Friday"]).run_json(&[]));
    assert!(proposal["body"].as_str().unwrap().starts_with("The release deadline is Friday 2026-09-04."));
    assert!(list_quotes(&proposal, "evidence")[0].ends_with("next Friday"));
}

#[test]
fn show_prints_file_conversation_and_reasons() {
    let sandbox = Sandbox::new();
    sandbox
        .create_session("shop", "2026-09-01")
        .append_assistant("I amended the commit.")
        .append_user("Never amend commits")
        .append_assistant("Understood.");
    let id = expect_single_row(sandbox.run_json(&[]))["id"].as_str().unwrap().to_owned();
    for format in ["human", "markdown"] {
        let run = sandbox
            .run(&["show", &id, "--explain", "--format", format])
            .assert_success()
            .assert_stderr_contains("memglean apply");
        run.assert_stdout_contains("name: \"never-amend-commits\"")
            .assert_stdout_contains("I amended the commit.")
            .assert_stdout_contains("Understood.")
            .assert_stdout_contains("For:");
    }
}

#[test]
fn human_output_lists_current_project_first_with_five_proposals() {
    let things = [
        "emojis",
        "default exports",
        "global state",
        "raw SQL",
        "inline styles",
        "barrel files",
        "magic numbers",
    ];
    let turns = things.map(|thing| format!("Never use {thing}"));
    let sandbox = create_history(&turns.each_ref().map(String::as_str));
    sandbox
        .create_session("blog", "2026-12-01")
        .append_user("一律用繁體中文\u{1b}[31m回答\u{7}，不要夾雜簡體字或是中國大陸的用語和說法");
    let mut command = sandbox.build_command(&["--format", "human"]);
    let run = crate::support::CommandOutput::from_command(
        command.current_dir(sandbox.create_project("shop")).env("COLUMNS", "60"),
    );
    let run = run
        .assert_success()
        .assert_stdout_contains("and 2 more: memglean propose --project shop")
        .assert_stderr_contains("Next: memglean review");
    assert!(run.stdout.lines().next().unwrap().ends_with("shop  7 proposals"), "{}", run.stdout);
    assert!(!run.stdout.contains(['\u{1b}', '\u{7}']));
    assert!(
        run.stdout.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 60),
        "{}",
        run.stdout
    );
    assert_eq!(
        sandbox.run(&["--format", "human", "--project", "shop"]).stdout.matches("feedback").count(),
        7
    );
}

#[test]
fn human_output_lists_ready_proposals_before_incomplete_ones() {
    let sandbox = create_history(&["Never use default exports"]);
    for project in ["shop", "a", "b", "c", "d", "e"] {
        for thing in ["Redis", "Kafka", "Nginx", "Stripe", "Vite"] {
            sandbox
                .create_session(project, "2026-10-01")
                .append_user(&format!("Remember: never configure {thing} like this"));
        }
    }
    let view = sandbox
        .run(&["--format", "human"])
        .assert_success()
        .assert_stdout_contains("and 10 proposals to edit in 2 other projects")
        .stdout;
    let (ready, incomplete) = view.split_once("Needs editing").unwrap();
    assert_eq!((ready.matches("default exports").count(), ready.matches("configure").count()), (1, 0));
    assert_eq!(
        (incomplete.matches("default exports").count(), incomplete.matches("configure").count()),
        (0, 12)
    );
    assert_eq!(sandbox.run_json(&[]).len(), 31);
}
