//! Property: no command removes the only copy of a sentence, unless the user named its memory.

use super::*;

const SEED_COUNT: u64 = 12;
const COMMANDS_PER_SEED: usize = 6;

/// Copies, paraphrases, opposites, one-offs and deadlines of a few rules, so that most checks fire.
const RULES: [&str; 10] = [
    "Always use pnpm, not npm",
    "Always use pnpm instead of npm",
    "Always use npm, not pnpm",
    "Never force-push to a shared branch",
    "Never indent with tabs",
    "Indent with tabs",
    "Skip the slow tests for now",
    "No deploys until 2024-12-24",
    "提交前一律先跑測試",
    "Release notes for the billing service",
];
/// The ways to mark up a sentence that only one memory has.
const DETAIL_PREFIXES: [&str; 5] = ["", "**Why:** ", "**How to apply:** ", "- ", "    "];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next_index(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    fn choose<'a>(&mut self, items: &[&'a str]) -> &'a str {
        items[self.next_index(items.len())]
    }
}

/// Writes instruction files and a memory directory, and returns the sentences in them.
fn generate_files(sandbox: &Sandbox, random: &mut Random) -> Vec<String> {
    let (mut sentences, mut index) = (Vec::new(), String::new());
    for path in ["src/shop/CLAUDE.md", ".claude/CLAUDE.md"] {
        let rules = [random.choose(&RULES), random.choose(&RULES)];
        sandbox.write(path, rules.map(|rule| format!("- {rule}\n")).concat());
        sentences.extend(rules.map(str::to_owned));
    }
    for number in 0..8 {
        let (rule, file) = (random.choose(&RULES), format!("m{number}.md"));
        let description = if random.next_index(4) == 0 { random.choose(&RULES) } else { rule };
        let mut text = format!(
            "---\ndescription: {description}\ntype: feedback\nmodified: 2024-10-0{}\n---\n\n{rule}.\n",
            number + 1
        );
        sentences.extend([rule, description].map(str::to_owned));
        if random.next_index(2) == 0 {
            let detail = format!("except in package p{number}");
            text += &format!("\n{}{detail}\n", random.choose(&DETAIL_PREFIXES));
            sentences.push(detail);
        }
        sandbox.write(sandbox.shop_memory_path(&file), text);
        let target = match random.next_index(8) {
            0 => continue,
            1 => format!("{file}?plain=1"),
            2 => format!("missing-{file}"),
            _ => file,
        };
        let hook =
            if random.next_index(3) == 0 { format!("ask team t{number} first") } else { rule.to_owned() };
        index += &format!("- [Rule]({target}) — {hook}\n");
        sentences.push(hook);
    }
    sandbox.write(sandbox.shop_memory_path("MEMORY.md"), index);
    sentences
}

/// The text of all Markdown files in the home directory.
fn read_markdown(sandbox: &Sandbox) -> String {
    let files =
        sandbox.snapshot_user_files().into_iter().filter(|(path, _)| path.extension() == Some("md".as_ref()));
    files.filter_map(|(_, bytes)| String::from_utf8(bytes?).ok()).collect()
}

#[test]
fn no_command_removes_the_only_copy_of_a_sentence() {
    let mut removal_count = 0;
    for seed in 0..SEED_COUNT {
        let (sandbox, mut random) = (create_shop_sandbox(), Random(seed));
        let sentences = generate_files(&sandbox, &mut random);
        let (mut project, saved_rows) = ("src/shop", sandbox.run(&["audit"]).stdout);
        for step in 0..COMMANDS_PER_SEED {
            let pipe_audit =
                |arguments: &[&str]| sandbox.run_with_stdin(sandbox.run(&["audit"]).stdout, arguments);
            let rule = random.choose(&RULES);
            let run = match if step == 0 { seed as usize % 3 } else { random.next_index(8) } {
                0 => pipe_audit(&["forget", "-"]).assert_success(),
                1 => pipe_audit(&["promote", "-", "--to", random.choose(&["project", "local", "user"])])
                    .assert_success(),
                2 => sandbox.run(&["audit", "--fix"]),
                3 => sandbox.run_with_stdin(&saved_rows, &["forget", "-"]).assert_success(),
                4 => {
                    // Rows of earlier releases have this action on heuristic findings too.
                    let mut rows = sandbox.run(&["audit"]).parse_rows();
                    rows.retain(|row| row["memory_file"].is_string());
                    rows.iter_mut().for_each(|row| row["action"] = "forget".into());
                    sandbox.run_with_stdin(to_json_lines(&rows), &["forget", "-"]).assert_success()
                }
                5 => sandbox
                    .apply_rows(&[json!({"description": rule, "project": sandbox.home.join(project)})], &[])
                    .assert_success(),
                7 if project == "src/shop" => {
                    sandbox.create_project("store");
                    project = "src/store";
                    sandbox.run(&["move", "src/shop", project]).assert_success()
                }
                _ => crate::support::CommandOutput::from_command(
                    sandbox.build_command(&["add", rule]).current_dir(sandbox.home.join(project)),
                )
                .assert_success(),
            };
            assert!(matches!(run.code, Some(0 | 3)), "seed {seed}, step {step}: {run:#?}");
            removal_count += run.stderr.matches("Removed ").count();
            let text = read_markdown(&sandbox);
            let lost: Vec<_> = sentences.iter().filter(|sentence| !text.contains(*sentence)).collect();
            assert!(lost.is_empty(), "seed {seed}, step {step} lost {lost:?}: {run:#?}");
        }
    }
    assert!(removal_count > 0, "no generated directory had a removable memory");
}
