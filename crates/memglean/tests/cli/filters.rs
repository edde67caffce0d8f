//! The filters that scanning commands share, and `config.toml`.

use crate::support::{CommandOutput, Sandbox, extract_column};

fn create_history() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-09-01").append_user("Never use default exports");
    sandbox
        .create_session("shop", "2026-10-05")
        .append_user("no, the other file")
        .append_user("I'm a designer and new to git");
    sandbox.create_session("work/blog", "2026-11-01").append_user("Always write alt text for images");
    sandbox
}

fn list_project_names(sandbox: &Sandbox, flags: &[&str]) -> Vec<String> {
    let rows = sandbox.run_json(&[&["turns"], flags].concat());
    let mut names: Vec<_> = extract_column(&rows, "project")
        .iter()
        .map(|project| project[project.len() - 4..].to_owned())
        .collect();
    names.dedup();
    names
}

#[test]
fn project_is_selected_by_name_path_or_parent_directory() {
    let sandbox = create_history();
    sandbox.write("src/work/blog/posts/a.md", "");
    for input in ["blog", "Blog", "work/blog", "~/src/work/blog/", "./src/work/blog/posts", "src/work"] {
        assert_eq!(list_project_names(&sandbox, &["--project", input]), ["blog"], "{input}");
        assert_eq!(list_project_names(&sandbox, &["--exclude", input]), ["shop"], "{input}");
    }
    sandbox
        .run(&["turns", "--project", "log"])
        .assert_success()
        .assert_stderr_contains("no turns belong to the selected project");
}

#[test]
fn since_and_until_include_whole_days() {
    let sandbox = create_history();
    assert_eq!(sandbox.run_json(&["turns", "--since", "2026/10/5", "--until", "2026-10-05"]).len(), 2);
    sandbox.run(&["turns", "--since", "3m"]).assert_exit_code(2).assert_stderr_contains("minutes or months");
    sandbox
        .run(&["turns", "--since", "2026-11-01", "--until", "2026-10-01"])
        .assert_exit_code(2)
        .assert_stderr_contains("later than");
}

#[test]
fn facts_filter_by_score_type_and_correction() {
    let sandbox = create_history();
    let quotes =
        |flags: &[&str]| extract_column(&sandbox.run_json(&[&["facts"], flags].concat()), "quote").join("|");
    assert!(!quotes(&[]).contains("other file") && quotes(&["--corrections"]).contains("other file"));
    assert_eq!(quotes(&["--min-score", "0"]).split('|').count(), 4);
    assert_eq!(quotes(&["--type", "user"]), "I'm a designer and new to git");
    assert_eq!(sandbox.run_json(&["propose", "--limit", "2"]).len(), 2);
    sandbox.run(&["facts", "--min-score", "50"]).assert_exit_code(2).assert_stderr_contains("from 0 to 1");
}

#[test]
fn config_loads_as_utf8_and_utf16() {
    let config = "exclude = ['shop']\r\nsecret_patterns = ['alt \\w+']";
    let utf16 = "\u{feff}".encode_utf16().chain(config.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for saved in [config.as_bytes().to_vec(), format!("\u{feff}{config}").into_bytes(), utf16] {
        let sandbox = create_history();
        sandbox.write("memglean/config.toml", saved);
        assert_eq!(
            extract_column(&sandbox.run_json(&["turns"]), "text"),
            ["Always write [REDACTED] for images"]
        );
        assert_eq!(list_project_names(&sandbox, &["--project", "shop"]), ["shop"]);
    }
}

#[test]
fn config_error_names_invalid_key() {
    let sandbox = create_history();
    for (config, named) in
        [("exlude = []", "exlude"), ("[judge]\nmodle = 'x'", "modle"), ("secret_patterns = ['(']", "(")]
    {
        sandbox.write("memglean/config.toml", config);
        sandbox
            .run(&["turns"])
            .assert_exit_code(1)
            .assert_stderr_contains(named)
            .assert_stderr_contains("config.toml");
    }
}

#[test]
fn weights_that_cannot_be_loaded_are_an_error() {
    let sandbox = create_history();
    let weights = sandbox.write("weights.bin", "not weights");
    CommandOutput::from_command(sandbox.build_command(&["facts"]).env("MEMGLEAN_MODEL", weights))
        .assert_exit_code(1)
        .assert_stderr_contains("weights.bin")
        .assert_stderr_contains("MEMGLEAN_MODEL");
}
