//! Random sequences of commands and manual edits, checked against a model of the user's lines.
//!
//! `MEMGLEAN_TEST_SEEDS` sets the number of sequences.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fastrand::Rng;

use crate::support::writing::{FileTree, to_json_lines};
use crate::support::{CommandOutput, Sandbox};

const SEED_COUNT: u64 = 4;
const STEP_COUNT: usize = 12;

/// Substring of every line that the simulated user writes.
const USER_LINE_MARKER: &str = "handwritten";
const TOOLS: [(&str, &str); 4] = [("npm", "pnpm"), ("pip", "uv"), ("jest", "vitest"), ("tabs", "spaces")];
const MEMORIES: [&str; 4] = ["habits", "single", "loose", "broken"];

/// Maps each user line, by file and text, to the heading above it.
type UserLines = BTreeMap<(PathBuf, String), String>;

struct Simulation {
    sandbox: Sandbox,
    random: Rng,
    /// For each command not yet undone, the file tree before it, or `None` after a manual edit.
    previous_trees: Vec<Option<FileTree>>,
    /// For each command not yet undone, the user lines that it removed.
    removed_lines: Vec<UserLines>,
    /// The actions so far, for failure messages.
    action_log: Vec<String>,
}

fn format_rule(preferred: &str, rejected: &str) -> String {
    format!("Always use {preferred}, not {rejected}")
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let (sandbox, mut random) = (Sandbox::new(), Rng::with_seed(seed));
        sandbox.create_session("shop", "2026-11-02").append_user("Good morning");
        let [npm, pip, jest, tabs] = TOOLS.map(|(old, new)| format_rule(old, new));
        let header = |description: &str| format!("---\ndescription: {description}\n---\n\n");
        let memory = |name: &str| sandbox.shop_memory_path(name);
        let instructions =
            ["## Never\n- handwritten ban\n", "# Shop\n\nA handwritten intro.\n", "- handwritten\n"];
        let files = [
            (
                memory("habits.md"),
                format!(
                    "{}- handwritten a\n- {npm}\n\n## Tests\n- {jest}\n- handwritten b\n",
                    header("Habits")
                ),
            ),
            (memory("single.md"), format!("{}{pip}.\n\n**Why:** habit.\n", header(&pip))),
            (memory("loose.md"), "A handwritten page.\n".into()),
            (memory("broken.md"), format!("{}A handwritten body.\n", header("Note: unquoted"))),
            (
                memory("MEMORY.md"),
                format!(
                    "# Memory\n\n- [Habits](habits.md)\n- [One](single.md)\n- [Gone](gone.md)\n\n## Notes\n- {tabs}\n- handwritten c\n"
                ),
            ),
            (sandbox.memory_dir("store").join("taken.md"), "A handwritten rule of the store.\n".into()),
            (memory("taken.md"), "A handwritten rule of the shop.\n".into()),
            (
                sandbox.memory_dir("store").join("MEMORY.md"),
                "- [T](taken.md)\n\n## Never\n- handwritten d\n".into(),
            ),
            (sandbox.create_project("shop").join("CLAUDE.md"), instructions[random.usize(..3)].into()),
        ];
        for (path, text) in files {
            let text = if random.u8(..4) == 0 { text.trim_end() } else { &text };
            sandbox.write(path, if random.u8(..4) == 0 { text.replace('\n', "\r\n") } else { text.into() });
        }
        Self {
            sandbox,
            random,
            previous_trees: Vec::new(),
            removed_lines: Vec::new(),
            action_log: vec![format!("seed {seed}")],
        }
    }

    fn read_markdown_files(&self) -> Vec<(PathBuf, String)> {
        let files = self
            .sandbox
            .snapshot_user_files()
            .into_iter()
            .filter(|(path, _)| path.extension() == Some("md".as_ref()));
        files.map(|(path, bytes)| (path, String::from_utf8(bytes.unwrap()).unwrap())).collect()
    }

    /// Moves the memory of `shop` into `store`, undoes the move, and checks both results.
    fn check_move_and_undo(&mut self) {
        let drop_paths =
            |lines: UserLines| Vec::from_iter(lines.into_iter().map(|((_, line), heading)| (line, heading)));
        let (tree, before) = (self.sandbox.snapshot_user_files(), drop_paths(self.collect_user_lines()));
        let run = self.run_command(&["move", "src/shop", "src/store"], "");
        self.assert_invariant(
            run.code == Some(0) && !self.sandbox.memory_dir("shop").exists(),
            format!("{run:#?}"),
        );
        let now = drop_paths(self.collect_user_lines());
        // A line without its own heading is moved under one that names the old project.
        let is_kept = |(line, heading): &(String, String)| {
            let has_no_heading = ["", "# Memory"].contains(&&**heading);
            now.iter().any(|(other_line, other_heading)| {
                other_line == line
                    && (other_heading == heading || has_no_heading && other_heading == "## From shop")
            })
        };
        self.assert_invariant(before.iter().all(is_kept), format!("lost or moved: {before:#?}"));
        let run = self.run_command(&["undo"], "");
        self.assert_invariant(
            run.code == Some(0) && self.sandbox.snapshot_user_files() == tree,
            format!("not restored: {run:#?}"),
        );
    }

    fn collect_user_lines(&self) -> UserLines {
        let mut lines = UserLines::new();
        for (path, text) in self.read_markdown_files() {
            let mut heading = "";
            for line in text.lines() {
                heading = if line.starts_with('#') { line } else { heading };
                let is_copy = line.contains("](") || path.ends_with("CLAUDE.local.md");
                if line.contains(USER_LINE_MARKER) && !is_copy {
                    lines.insert((path.clone(), line.to_owned()), heading.to_owned());
                }
            }
        }
        lines
    }

    /// Inserts a line or a heading at a random position after a file's frontmatter.
    fn apply_manual_edit(&mut self) {
        let mut files = self.read_markdown_files();
        // Lines that `promote` copies there are indistinguishable from the user's.
        files.retain(|(path, _)| !path.ends_with("CLAUDE.local.md"));
        let shared =
            files.iter().filter(|(path, _)| path.ends_with("CLAUDE.md") || path.ends_with("MEMORY.md"));
        let weighted_files: Vec<_> = files.iter().chain(shared.clone()).chain(shared).collect();
        let (path, text) = weighted_files[self.random.usize(..weighted_files.len())];
        let mut lines: Vec<_> = text.lines().collect();
        let body = lines.iter().rposition(|line| *line == "---").map_or(0, |line| line + 1);
        let index = if self.random.bool() { lines.len() } else { self.random.usize(body..=lines.len()) };
        let line = format!(
            "{}{USER_LINE_MARKER} {}",
            ["- ", "- ", "  - ", "## "][self.random.usize(..4)],
            self.action_log.len()
        );
        lines.insert(index, &line);
        let ending = if text.contains('\r') { "\r\n" } else { "\n" };
        self.sandbox.write(path, lines.join(ending) + ending);
        self.action_log.push(format!("{line:?} at {index} of {}", path.display()));
        self.previous_trees.fill(None);
    }

    /// Runs a command, and checks that it removes user lines only from the memories in `named`.
    fn run_checked_command(&mut self, args: &[&str], input: &str, named: &[&str]) {
        let (tree, mut lines) = (self.sandbox.snapshot_user_files(), self.collect_user_lines());
        let run = self.run_command(args, input);
        let now = self.collect_user_lines();
        lines.retain(|line, heading| now.get(line) != Some(heading));
        let is_named = |path: &PathBuf| named.iter().any(|name| path.ends_with(format!("{name}.md")));
        self.assert_invariant(
            lines.keys().all(|(path, _)| is_named(path)),
            format!("lost or moved: {lines:#?}"),
        );
        if self.count_active_commands() > self.previous_trees.len() {
            self.previous_trees.push(Some(tree));
            self.removed_lines.push(lines);
        } else {
            self.assert_invariant(
                self.sandbox.snapshot_user_files() == tree,
                format!("changed files and logged nothing: {run:#?}"),
            );
        }
    }

    fn count_active_commands(&self) -> usize {
        self.sandbox
            .run_json(&["log"])
            .iter()
            .filter(|row| row["undone"] == false && row["command"] != "undo")
            .count()
    }

    fn check_undo(&mut self) {
        let (Some(tree), Some(removed)) = (self.previous_trees.pop(), self.removed_lines.pop()) else {
            return;
        };
        let lines = self.collect_user_lines();
        let flags: &[&str] = if tree.is_some() { &["undo"] } else { &["undo", "--keep-edited"] };
        let run = self.run_command(flags, "");
        self.assert_invariant(run.code == Some(0), format!("{run:#?}"));
        let now = self.collect_user_lines();
        let lost: Vec<_> =
            lines.iter().chain(&removed).filter(|(line, heading)| now.get(line) != Some(heading)).collect();
        self.assert_invariant(lost.is_empty(), format!("lost or moved: {lost:#?}"));
        self.assert_invariant(
            tree.is_none_or(|tree| tree == self.sandbox.snapshot_user_files()),
            "not restored".into(),
        );
    }

    fn run_command(&mut self, args: &[&str], input: &str) -> CommandOutput {
        self.action_log.push(format!("{} {input}", args.join(" ")));
        let run = self.sandbox.run_with_stdin(input, args);
        self.assert_invariant(matches!(run.code, Some(0 | 1 | 3)), format!("{run:#?}"));
        run
    }

    #[track_caller]
    fn assert_invariant(&self, condition: bool, message: String) {
        assert!(condition, "{message}\n{:#?}\n{:#?}", self.action_log, self.read_markdown_files());
    }

    fn run_random_step(&mut self, allow_manual_edits: bool) {
        let (old, new) = TOOLS[self.random.usize(..TOOLS.len())];
        let description =
            if self.random.u8(..4) == 0 { format_rule(old, new) } else { format_rule(new, old) };
        let row = to_json_lines(&[self.sandbox.build_rule_row(&description)]);
        let name_count = self.random.usize(1..=2);
        let names = self.random.choose_multiple(MEMORIES, name_count);
        let parts: Vec<_> = names.iter().map(|name| &name[self.random.usize(..2)..]).collect();
        let destination = ["memory", "memory", "project", "project", "user"][self.random.usize(..5)];
        match self.random.u8(..if allow_manual_edits { 19 } else { 13 }) {
            0..=1 => self.run_checked_command(&["apply", "-", "--to", destination], &row, &[]),
            2..=4 => self.run_checked_command(&["apply", "-", "--to", destination, "--replace"], &row, &[]),
            5 => self.run_checked_command(&["reject", "-"], &row, &[]),
            6 => self.run_checked_command(&[&["forget"], &*parts].concat(), "", &names),
            10 => self.run_checked_command(&[&["promote", "--to", "local"], &*parts].concat(), "", &names),
            11 => self.run_checked_command(&["forget", "-"], &names.join("\n"), &names),
            12 => self.check_move_and_undo(),
            7 => self.run_checked_command(&["audit", "--fix"], "", &[]),
            8..=9 => self.check_undo(),
            _ => self.apply_manual_edit(),
        }
    }
}

#[test]
fn random_commands_preserve_user_lines_and_undo_restores_tree() {
    let seeds = std::env::var("MEMGLEAN_TEST_SEEDS").map_or(SEED_COUNT, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut simulation = Simulation::new(seed);
        (0..STEP_COUNT).for_each(|_| simulation.run_random_step(seed % 4 != 0));
        while !simulation.previous_trees.is_empty() {
            simulation.check_undo();
        }
        simulation.sandbox.run(&["undo"]).assert_success().assert_stderr_contains("Nothing to undo");
    }
}
