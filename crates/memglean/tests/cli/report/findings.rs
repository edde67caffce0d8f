//! The "Fix first" section in Chromium. `cargo test -- --ignored` runs these.

use serde_json::json;

use super::browser::{WIDTHS, open_report, select_option};
use crate::support::Sandbox;

const TITLES_SCRIPT: &str = "shown('#fix h3').map((it) => it.innerText)";

/// Writes the memory `name` of `project`, and returns its index line.
fn write_memory(
    sandbox: &Sandbox,
    project: &str,
    name: &str,
    memory_type: &str,
    description: &str,
) -> String {
    let file =
        format!("---\nname: {name}\ndescription: {description}\ntype: {memory_type}\n---\n\n{description}\n");
    sandbox.write(sandbox.memory_dir(project).join(format!("{name}.md")), file);
    format!("- [{name}]({name}.md)\n")
}

#[test]
#[ignore = "needs Chromium"]
fn findings_of_one_kind_merge_and_rank_by_harm() {
    let sandbox = Sandbox::new();
    for project in ["blog", "shop"] {
        sandbox.create_session(project, "2026-10-05").append_user("add a cart page");
    }
    let subjects = ["Coupons", "Refunds", "Invoices", "Parcels", "Taxes"];
    let write_truncated =
        |subject| write_memory(&sandbox, "blog", subject, "reference", &format!("{subject} #12"));
    sandbox.write(sandbox.memory_dir("blog").join("MEMORY.md"), subjects.map(write_truncated).concat());
    for (project, subject) in [("blog", "Drafts"), ("shop", "Stock"), ("shop", "Prices")] {
        write_memory(&sandbox, project, subject, "reference", &format!("{subject} dashboard"));
    }
    for width in WIDTHS {
        let mut page = open_report(&sandbox, &[], width);
        assert_eq!(page.eval(TITLES_SCRIPT), json!(["warning: unindexed 2", "warning: bad-frontmatter 5"]));
        assert_eq!(
            page.eval("shown('#fix .finding').map((it) => it.dataset.project)"),
            json!(["shop", "blog", "blog", "blog"])
        );
        // Each directory has its own command, and equal commands appear once.
        assert_eq!(
            page.eval("shown('#fix article').map((it) => it.querySelectorAll('.command').length)"),
            json!([2, 1])
        );
        page.eval("[...document.querySelectorAll('#memory a')].find((it) => it.closest('article')?.textContent.includes('Taxes')).click()");
        assert_eq!(
            page.eval("[shown('#fix .finding').length, document.activeElement.innerText.includes('Taxes')]"),
            json!([7, true])
        );
        assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth"), true);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn type_filter_keeps_findings_that_cover_memories_of_that_type() {
    let sandbox = Sandbox::new();
    for project in ["blog", "shop"] {
        sandbox.create_session(project, "2026-10-05").append_user("add a cart page");
    }
    let write_copy =
        |name, memory_type| write_memory(&sandbox, "shop", name, memory_type, "Never commit to main");
    let index = write_copy("branches", "feedback") + &write_copy("workflow", "project");
    sandbox.write(sandbox.memory_dir("shop").join("MEMORY.md"), index);
    write_memory(&sandbox, "shop", "role", "user", "The user is a backend engineer");
    sandbox.write(sandbox.memory_dir("blog").join("MEMORY.md"), "- Posts are written in Markdown\n");
    for width in WIDTHS {
        let mut page = open_report(&sandbox, &[], width);
        for memory_type in ["feedback", "project"] {
            select_option(&mut page, "type", memory_type);
            assert_eq!(page.eval(TITLES_SCRIPT), json!(["warning: unindexed", "warning: duplicate"]));
        }
        select_option(&mut page, "type", "user");
        assert_eq!(page.eval(TITLES_SCRIPT), json!(["warning: unindexed"]));
        assert_eq!(page.eval("shown('#fix .empty').length"), 0);
        select_option(&mut page, "project", "blog");
        assert_eq!(page.eval("shown('#fix .empty')[0].textContent"), "The filters hide 2.");
    }
}
