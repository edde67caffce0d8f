//! Verifies the commands and links in the READMEs and `docs/`.

use std::fs;
use std::path::PathBuf;

use crate::support::{Sandbox, get_repository_root, list_commands};

const READMES: [&str; 2] = ["README.md", "README.zh-TW.md"];

fn read_page(page: &str) -> String {
    fs::read_to_string(get_repository_root().join(page)).unwrap().replace("\r\n", "\n")
}

fn list_doc_pages() -> Vec<String> {
    let names =
        fs::read_dir(get_repository_root().join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    names.map(|name| format!("docs/{}", name.to_str().unwrap())).collect()
}

fn extract_code_blocks(page: &str, language: &str) -> Vec<String> {
    let text = read_page(page);
    let opened = text.split(&format!("```{language}\n")).skip(1).map(str::to_owned).collect::<Vec<_>>();
    opened.iter().map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// Returns each command in the `sh` blocks of `page`, without its comment.
fn extract_shell_commands(page: &str) -> Vec<String> {
    let code = |line: &str| line.split("  #").next().unwrap().trim().to_owned();
    extract_code_blocks(page, "sh").iter().flat_map(|block| block.lines().map(code)).collect()
}

#[test]
fn both_readmes_give_the_same_commands_and_ci_runs_the_test_command() {
    let lines = extract_shell_commands(READMES[0]);
    let translated_lines =
        lines.iter().map(|line| line.replace("Use pnpm, not npm", "不要用 npm，請用 pnpm"));
    assert_eq!(Vec::from_iter(translated_lines), extract_shell_commands(READMES[1]));
    assert!(lines.contains(&"cargo test".to_owned()));
    assert!(read_page(".ci/run").lines().any(|line| line == "cargo test"));
    let installed =
        lines.iter().find_map(|line| line.strip_prefix("cargo install --locked --path ")).unwrap();
    assert_eq!(
        get_repository_root().join(installed),
        dunce::canonicalize(env!("CARGO_MANIFEST_DIR")).unwrap()
    );
}

#[cfg(unix)]
#[test]
#[ignore = "needs jq"]
fn the_commands_of_the_readme_and_the_recipes_run() {
    use std::path::Path;
    use std::process::Command;

    use crate::support::CommandOutput;

    let sandbox = Sandbox::new();
    let today = jiff::Timestamp::now().to_string()[..10].to_owned();
    for day in ["2026-01-05", &today] {
        sandbox.create_session("shop", day).append_user("Never use npm here, always use pnpm");
    }
    sandbox.create_session("shop", &today).append_user("From now on, never commit to main");
    sandbox.create_session("shop", &today).append_user("Bugs are tracked in Linear, in the SHOP project");
    std::os::unix::fs::symlink(get_repository_root().join("fixtures"), sandbox.home.join("fixtures"))
        .unwrap();
    let installed = Path::new(crate::support::BINARY).parent().unwrap();
    let path = format!("{}:{}", installed.display(), std::env::var("PATH").unwrap());

    let lines = [extract_shell_commands("README.md"), extract_shell_commands("docs/json.md")].concat();
    for line in lines.iter().filter(|line| !line.starts_with("cargo install") && *line != "cargo test") {
        // Replace interactive commands: confirm each guard, and accept without a review.
        let script = (line.replace("cargo run --", "memglean"))
            .replace("guard add", "guard add --yes")
            .replace("memglean review -", "memglean apply -")
            .replace("memglean review", "memglean propose --limit 1 | memglean apply -");
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", &script]).env_clear().envs(sandbox.list_environment_variables());
        CommandOutput::from_command(shell.env("PATH", &path).current_dir(&sandbox.home)).assert_success();
    }
    let read_output = |name| fs::read_to_string(sandbox.home.join(name)).unwrap();
    assert!(read_output("report.html").contains("Use pnpm"));
    assert!(read_output("proposals.csv").contains("\"feedback\",\"accepted\""));
    assert_eq!(read_output("rules.md"), "- Never commit to main\n");
}

#[test]
fn every_command_and_every_page_is_listed() {
    let reference = read_page("docs/commands.md");
    for command in list_commands(&Sandbox::new()) {
        assert!(reference.contains(&format!("`{command}")), "docs/commands.md lacks {command}");
    }
    for (readme, page) in
        READMES.iter().flat_map(|readme| list_doc_pages().into_iter().map(move |page| (readme, page)))
    {
        assert!(read_page(readme).contains(&format!("]({page})")), "{readme} lacks {page}");
    }
}

#[test]
fn links_resolve_to_files_and_headings() {
    let anchor = |heading: &str| {
        let slug = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        slug.replace(|character: char| !character.is_alphanumeric() && character != '-', "")
    };
    let other_pages =
        ["CHANGELOG.md", "CONTRIBUTING.md", ".ci/README.md", "benches/README.md", "fuzz/README.md"];
    for page in list_doc_pages().into_iter().chain(READMES.into_iter().chain(other_pages).map(str::to_owned))
    {
        let (text, here) = (read_page(&page), get_repository_root().join(&page));
        for event in pulldown_cmark::Parser::new(&text) {
            let pulldown_cmark::Event::Start(pulldown_cmark::Tag::Link { dest_url, .. }) = event else {
                continue;
            };
            let (file, heading) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target: PathBuf = if file.is_empty() { here.clone() } else { here.with_file_name(file) };
            assert!(file.starts_with("https:") || target.exists(), "{page} links to {dest_url}");
            if !heading.is_empty() {
                let linked = fs::read_to_string(target).unwrap();
                let mut headings = linked.lines().filter(|line| line.starts_with('#')).map(anchor);
                assert!(headings.any(|candidate| candidate == heading), "{page} links to {dest_url}");
            }
        }
    }
}
