//! Adds rules and imports to instruction files, and decides what a shared file may contain.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::Result;
use foldhash::HashMap;
use pulldown_cmark::HeadingLevel;
use regex::Regex;

use crate::error::{ErrorKind, create_error};
use crate::hint::Hint;
use crate::markdown::{
    BlockKind, LineDocument, find_append_line, find_section, parse_outline, rewrite_outside_code,
};
use crate::memory::{InstructionRule, InstructionScope, ListPolarity};
use crate::storage::transaction::Change;
use crate::text;

/// Under any other heading, a rule would appear to apply to that subject only.
const RULES_HEADING: &str = "Standing rules";

/// Matches `@path` without trailing sentence punctuation. It does not match an email address.
static IMPORT_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?:^|[^A-Za-z0-9])(@(?:\\ |[^\s`，。；：！？、）」』])*[^\s`，。；：！？、）」』.,;:!?)\]"'*])"#,
    )
    .expect("the pattern is valid")
});

/// Number of leading non-blank lines that are searched for [`GENERATED_NOTICE`].
const MAX_NOTICE_LINES: usize = 8;

/// Matches a notice that this file is generated, but not a rule about other generated files.
static GENERATED_NOTICE: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?xi) ^[^\p{L}]* (?: (?:note|warning|important|caution|注意|警告) [^\p{L}]+ )? (?:
          (?:code\ |file\ )? (?:auto(?:matically)?[-\ ]?)? generated (?:\ file)? (?: \ (?:by|from|with|on|at|using)\ | \ *(?:[^\p{L}\ ]|$) )
        | (?:this(?:\ \S+)?(?:\ (?:file|document))? | \S+\.md\W?) \ (?:is|was|has\ been) \ (?:an?\ )?
            (?:auto(?:matically)?[-\ ]?)? (?:re)?generated
        | (?:do\ not|don.t) \ (?:manually\ )? (?:edit|modify) (?: \ (?:this\ file|directly|manually|by\ hand) | \ *(?:[-—–:.!,*]+(?:\ |>|$)|$) )
        | (?:[此本這这][個个份]?(?:檔案?|文件|文档)|このファイル) .{0,40} (?:產生|产生|生成)
        | (?:由.{1,40})? 自[動动](?:產生|产生|生成) (?:[^\p{L}]|$)
        | [請请]勿(?:手[動动]|直接)?(?:編輯|编辑|修改) (?:[此本]|[^\p{L}\ ]|$) )";
    Regex::new(source).expect("the pattern is valid")
});

/// Collects rules for one instruction file and appends them together, so that the file is parsed once.
pub struct RuleAppender {
    path: PathBuf,
    /// The lines of the file, followed by those of `items`.
    lines: Vec<String>,
    /// The indices in `lines` of each line text.
    positions: HashMap<String, Vec<usize>>,
    items: Vec<String>,
}

impl RuleAppender {
    pub fn load(change: &Change, path: &Path) -> Result<Self> {
        let document = change.read_document(path)?.unwrap_or_default();
        let (lines, positions, items) = Default::default();
        let mut appender = Self { path: path.to_owned(), lines, positions, items };
        document.lines().into_iter().for_each(|line| appender.record_line(line.trim_end()));
        Ok(appender)
    }

    /// Adds `rule` as one list item. Returns false if the file already has that item.
    pub fn add(&mut self, rule: &InstructionRule) -> bool {
        let item = format_rule_item(rule);
        let lines: Vec<_> = item.split('\n').collect();
        let matches_at = |&line_index: &usize| {
            self.lines.get(line_index..line_index + lines.len()).is_some_and(|existing| existing == lines)
        };
        let is_new = !self.positions.get(lines[0]).is_some_and(|starts| starts.iter().any(matches_at));
        if is_new {
            lines.into_iter().for_each(|line| self.record_line(line));
            self.items.push(item);
        }
        is_new
    }

    fn record_line(&mut self, line: &str) {
        self.positions.entry(line.to_owned()).or_default().push(self.lines.len());
        self.lines.push(line.to_owned());
    }

    pub fn write(&self, change: &mut Change) -> Result<()> {
        if self.items.is_empty() {
            return Ok(());
        }
        change.edit_shared_file(&self.path, |document| {
            check_instruction_file_editable(&self.path, &document.lines())?;
            append_rule_items(document, &self.items.join("\n"));
            Ok(())
        })
    }
}

/// Adds `rule` to the instruction file at `path`, unless the file already has it.
pub fn add_rule(change: &mut Change, path: &Path, rule: &InstructionRule) -> Result<()> {
    let mut appender = RuleAppender::load(change, path)?;
    appender.add(rule);
    appender.write(change)
}

/// Appends the `@path` import `line` to the instruction file at `path`, as a separate paragraph.
pub fn add_import(change: &mut Change, path: &Path, line: &str) -> Result<()> {
    change.edit_shared_file(path, |document| {
        check_instruction_file_editable(path, &document.lines())?;
        let line_index = find_append_line(document, &parse_outline(document));
        document.insert(line_index, &if line_index == 0 { line.to_owned() } else { format!("\n{line}") });
        Ok(())
    })
}

/// Formats `rule` as a list item with indented details. Imports and comment openers are escaped.
pub fn format_rule_item(rule: &InstructionRule) -> String {
    let words = rule.headline.split(|character: char| character.is_whitespace() || character.is_control());
    let mut item = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    // At the start of a list item, these would open another kind of block.
    if ["#", ">", "<", "```", "~~~", "--"].iter().any(|start| item.starts_with(start)) {
        item.insert(0, '\\');
    }
    item.insert_str(0, "- ");
    for line in &rule.details {
        item += format!("\n  {}", text::sanitize_text(&line.replace('\t', "    "))).trim_end_matches(' ');
    }
    rewrite_outside_code(&item, escape_imports)
}

/// Wraps each `@path` of `prose` in a code span, and escapes `<!--`.
fn escape_imports(prose: &str) -> String {
    // An unpaired backtick would pair with one that is added here.
    let prose = prose.replace("\\`", "`").replace('`', "\\`").replace("<!--", "<\\!--");
    let (mut escaped, mut copied_end) = (String::new(), 0);
    for import in IMPORT_PATTERN.captures_iter(&prose).filter_map(|groups| groups.get(1)) {
        escaped += prose[copied_end..import.start()].trim_end_matches('\\');
        escaped += &format!("`{}`", import.as_str());
        copied_end = import.end();
    }
    escaped + &prose[copied_end..]
}

/// Inserts the list `items` at the end of the rules section or of the file, adding that section if needed.
fn append_rule_items(document: &mut LineDocument, items: &str) {
    let (blocks, lines) = (parse_outline(document), document.lines());
    let rules_section = find_section(document, &blocks, |title| title.eq_ignore_ascii_case(RULES_HEADING));
    let end = find_append_line(document, &blocks);
    let mut line_index = rules_section.and_then(<[_]>::last).map_or(end, |last| last.lines.end.min(end));
    let preceding = &blocks[..blocks.partition_point(|block| block.lines.end <= line_index)];

    let has_sections =
        blocks.iter().filter(|block| !block.kind.is_hidden()).enumerate().any(|(index, block)| {
            match block.kind {
                BlockKind::Heading(level) => index > 0 || level > HeadingLevel::H1,
                kind => kind == BlockKind::Generated,
            }
        });
    // In a list of prohibitions, a rule would mean its opposite.
    let lead_in = preceding.iter().rfind(|block| block.kind != BlockKind::Item);
    let polarity = lead_in.and_then(|block| ListPolarity::from_label(lines[block.lines.end - 1]));
    let needs_heading =
        rules_section.is_none() && (has_sections || matches!(polarity, Some(ListPolarity::Forbids(_))));
    let heading = if needs_heading { format!("## {RULES_HEADING}\n\n") } else { String::new() };

    let joins_list = !needs_heading && preceding.last().is_none_or(|block| block.kind == BlockKind::Item);
    // Trailing blank lines stay before a new block.
    if !joins_list && lines[line_index..].iter().all(|line| line.trim().is_empty()) {
        line_index = lines.len();
    }
    let gap =
        if joins_list || line_index == 0 || lines[line_index - 1].trim().is_empty() { "" } else { "\n" };
    document.insert(line_index, &format!("{gap}{heading}{items}"));
}

/// Fails if the file at `path`, which has `lines`, is generated or is a symbolic link checked out as text.
fn check_instruction_file_editable(path: &Path, lines: &[&str]) -> Result<()> {
    let create_conflict = |cause: String, source: &str| {
        let destination = if path.ends_with("CLAUDE.local.md") { "project" } else { "local" };
        let hint = Hint::EditSourceOrChangeDestination { source: source.to_owned(), destination };
        Err(create_error(ErrorKind::Conflict, format!("{} {cause}", path.display()), hint))
    };
    let lines: Vec<_> = lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty()).collect();
    if let [target] = lines[..]
        && is_symlink_target_text(path, target)
    {
        return create_conflict(
            format!("is a symbolic link to {target} that git checked out as text"),
            target,
        );
    }
    let starts_content = |line: &str| ["- ", "* ", "## "].iter().any(|marker| line.starts_with(marker));
    let mut opening = lines.iter().take(MAX_NOTICE_LINES).take_while(|line| !starts_content(line));
    if opening.any(|line| GENERATED_NOTICE.is_match(line)) {
        let cause = "is marked as generated, so a rule added there would be overwritten";
        return create_conflict(cause.to_owned(), "the file that it is generated from");
    }
    Ok(())
}

/// Whether `line`, the only line of the file at `path`, is the path of another file. An import starts with `@`.
fn is_symlink_target_text(path: &Path, line: &str) -> bool {
    let is_bare =
        line.chars().all(|character| character.is_ascii_alphanumeric() || "./\\_-".contains(character));
    (is_bare && line.ends_with(".md")) || path.with_file_name(line).is_file()
}

/// Who can read an instruction file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InstructionFileVisibility {
    Private,
    /// The file is meant to be committed.
    Shared,
    /// The file is meant to be private, but git would commit it.
    NotIgnored,
}

impl InstructionFileVisibility {
    /// The visibility of `path`, which is the file of `scope`.
    pub fn detect(scope: InstructionScope, path: &Path) -> Self {
        match scope {
            InstructionScope::Project | InstructionScope::Agents => Self::Shared,
            InstructionScope::Local if path.with_file_name(".git").exists() && !is_git_ignored(path) => {
                Self::NotIgnored
            }
            InstructionScope::Local | InstructionScope::User => Self::Private,
        }
    }

    /// The warning for [`Self::NotIgnored`].
    pub fn format_warning(self, display_path: &str) -> Option<String> {
        (self == Self::NotIgnored).then(|| {
            format!("git does not ignore {display_path}, so it counts as shared; add it to .gitignore")
        })
    }

    /// The part of `rule` that a file of this visibility may contain, and a warning that quotes the rest.
    pub fn redact_rule_if_shared(
        self,
        rule: InstructionRule,
        display_path: &str,
    ) -> Result<(InstructionRule, Option<String>)> {
        if self == Self::Private {
            return Ok((rule, None));
        }
        let redacted = rule.redact().ok_or_else(|| {
            create_error(
                ErrorKind::InvalidInput,
                format!("the rule is a quotation of your words, and {display_path} is shared"),
                "reword the rule, or write it to a private file",
            )
        })?;
        let omitted = text::sanitize_line(&redacted.omitted.join(" ")).replace("**", "");
        let warning = (!omitted.is_empty()).then(|| {
            format!(
                "{display_path} is shared, so it gets the rule and its scope alone; omitted: {}",
                text::format_quote(&omitted)
            )
        });
        Ok((redacted.rule, warning))
    }
}

/// False also for a tracked file, and when git is missing or fails.
fn is_git_ignored(path: &Path) -> bool {
    let mut git = Command::new("git");
    git.arg("-C").arg(path.with_file_name(".")).args([
        "-c",
        "core.fsmonitor=",
        "check-ignore",
        "--quiet",
        "--",
    ]);
    git.args(path.file_name()).env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    git.stdin(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append_to_text(text: &str) -> String {
        let mut document = LineDocument::parse(text.as_bytes()).unwrap();
        append_rule_items(&mut document, "- new");
        document.text()
    }

    #[test]
    fn rule_is_appended_to_file_without_sections() {
        assert_eq!(append_to_text(""), "- new\n");
        assert_eq!(append_to_text("- old"), "- old\n- new\n");
        assert_eq!(append_to_text("# Shop\r\n\r\nA shop.\r\n"), "# Shop\r\n\r\nA shop.\r\n\r\n- new\r\n");
    }

    #[test]
    fn rule_is_not_appended_to_unrelated_section() {
        assert_eq!(
            append_to_text("## Legacy\n- old\n\n"),
            "## Legacy\n- old\n\n## Standing rules\n\n- new\n"
        );
        assert_eq!(
            append_to_text("## Standing rules\n\n- old\n  more\n\n## Build\n"),
            "## Standing rules\n\n- old\n  more\n- new\n\n## Build\n"
        );
    }

    #[test]
    fn rule_is_not_appended_to_prohibition_list() {
        for prohibitions in ["Don't:\n- push\n", "# 禁止\n- 推送\n"] {
            assert_eq!(append_to_text(prohibitions), format!("{prohibitions}\n## Standing rules\n\n- new\n"));
        }
    }

    #[test]
    fn details_are_indented_and_imports_escaped() {
        let details =
            ["- **Why:** see @why.md <!--", "", "```", "cat @list", "```"].map(str::to_owned).into();
        assert_eq!(
            format_rule_item(&InstructionRule { headline: "Use tabs".into(), details }),
            "- Use tabs\n  - **Why:** see `@why.md` <\\!--\n\n  ```\n  cat @list\n  ```"
        );
    }

    #[test]
    fn rule_is_inserted_before_unclosed_block() {
        assert_eq!(append_to_text("- old\n\n```sh\nmake\n"), "- old\n- new\n\n```sh\nmake\n");
        assert_eq!(append_to_text("<!-- draft\n- old\n"), "- new\n<!-- draft\n- old\n");
    }

    #[test]
    fn paths_do_not_become_imports() {
        for (rule, item) in [
            ("Read @docs/style.md.", "- Read `@docs/style.md`."),
            ("@~/notes (or @a.md) first", "- `@~/notes` (or `@a.md`) first"),
            (
                "Import from `@scope/ui`, mail ops@example.com",
                "- Import from `@scope/ui`, mail ops@example.com",
            ),
            ("先讀@docs/規範.md，再動手", "- 先讀`@docs/規範.md`，再動手"),
            ("a stray ` then @x.md", "- a stray \\` then `@x.md`"),
        ] {
            assert_eq!(format_rule_item(&rule.into()), item);
        }
    }

    #[test]
    fn headline_is_collapsed_and_escaped() {
        assert_eq!(format_rule_item(&"# Two\r\n\u{1b}lines <!-- x".into()), "- \\# Two lines <\\!-- x");
    }

    fn is_editable(text: &str) -> bool {
        check_instruction_file_editable(Path::new("/nowhere/CLAUDE.md"), &text.lines().collect::<Vec<_>>())
            .is_ok()
    }

    #[test]
    fn generated_notice_or_symlink_text_is_rejected() {
        for text in [
            "<!-- Generated by rulegen 2.1 -->\n# Shop",
            "# Shop\n\n> **Note:** This file is auto-generated from `docs/ai`.",
            "<!--\n  AUTO-GENERATED FILE. Run make docs.\n-->",
            "<!-- DO NOT EDIT: run make docs -->",
            "<!-- @generated -->",
            "<!-- 本檔案由 make docs 自動產生 -->",
            "> 请勿手动修改",
            "<!-- このファイルは自動生成されます -->",
            "AGENTS.md",
            "../docs/AGENTS.md\n",
        ] {
            assert!(!is_editable(text), "{text}");
        }
    }

    #[test]
    fn rule_about_generated_files_is_not_a_notice() {
        for text in [
            "Generated files live in dist/.",
            "# Shop\n\nDo not edit generated code by hand.",
            "Do not edit .env",
            "The client is generated from the schema.",
            "- Generated by protoc: api/",
            "請勿修改 dist 裡自動產生的檔案",
            "@AGENTS.md",
            "See AGENTS.md",
        ] {
            assert!(is_editable(text), "{text}");
        }
    }
}
