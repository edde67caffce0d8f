//! MEMORY.md: its lines, its links and how much of it Claude Code loads.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use memglean_core::lexicon::phrases;
pub use memglean_core::propose::INDEX_FILE;
use memglean_core::secrets::{Masker, REDACTED, mask_private};
use percent_encoding::percent_decode_str;
use pulldown_cmark::{Event, LinkType, Tag, TagEnd};
use regex::Regex;

use crate::error::{ErrorKind, create_error};
use crate::markdown::{self, Block, InlineElement, LineDocument};
use crate::text::{self, format_count};

/// Claude Code does not load the lines past this count.
pub const MAX_INDEX_LINES: usize = 200;
/// The usage from which the audit and the report flag an index as nearly full.
const NEARLY_FULL_PERCENT: usize = 80;
/// Claude Code does not load the text past this many UTF-16 units, which it calls 25 KB.
pub const MAX_INDEX_UTF16_UNITS: usize = 25_000;

const MAX_REPORTED_LINE_COUNT: usize = 10;

/// Separates a hook from further clauses: a sentence end, a dash, a parenthesis or a table cell border.
static CLAUSE_SEPARATOR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[.!?]\s|\s(?:--?|//|#)\s|[;。；！？—–|（]|\s\(").expect("the pattern is valid")
});

/// A parsed MEMORY.md. An entry is a link, optionally followed by a hook: a short description of the file.
#[derive(Debug, Clone, Default)]
pub struct MemoryIndex {
    pub text: String,
    /// Every line of `text`.
    pub lines: Vec<IndexLine>,
    pub usage: IndexUsage,
}

#[derive(Debug, Clone, Default)]
pub struct IndexLine {
    /// 1-based.
    pub number: usize,
    /// Byte range in the text, including the line ending.
    pub span: Range<usize>,
    /// Whether it counts toward the limits: it is not frontmatter, a comment, or a leading or trailing blank
    /// line.
    pub is_counted: bool,
    /// Whether Claude Code loads the whole line.
    pub is_loaded: bool,
    /// The links to files. URLs and anchors are omitted.
    pub links: Vec<IndexLink>,
    /// Whether the whole line is inside `<private>` tags, which may be on other lines.
    pub is_private: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IndexLink {
    pub title: String,
    /// The path, decoded, without `./` or an anchor.
    pub target: String,
    /// Byte range of the whole `[title](target)`.
    pub span: Range<usize>,
}

/// The size of an index, as Claude Code measures it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct IndexUsage {
    /// Number of lines.
    pub lines: usize,
    /// Length in UTF-16 code units.
    pub units: usize,
}

impl IndexUsage {
    /// Whether Claude Code loads only a part of the index.
    pub fn exceeds_limit(self) -> bool {
        self.lines > MAX_INDEX_LINES || self.units > MAX_INDEX_UTF16_UNITS
    }

    pub(crate) fn is_nearly_full(self) -> bool {
        self.percent() >= NEARLY_FULL_PERCENT
    }

    /// The larger of the line usage and the size usage, rounded down.
    pub fn percent(self) -> usize {
        (self.lines * 100 / MAX_INDEX_LINES).max(self.units * 100 / MAX_INDEX_UTF16_UNITS)
    }
}

impl fmt::Display for IndexUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of {MAX_INDEX_LINES} lines, {} of {MAX_INDEX_UTF16_UNITS} characters",
            self.lines, self.units
        )
    }
}

impl MemoryIndex {
    pub fn parse(text: String) -> Self {
        let mut lines: Vec<_> = markdown::split_line_spans(&text)
            .zip(1..)
            .map(|(span, number)| IndexLine { number, span, ..IndexLine::default() })
            .collect();
        let blocks = markdown::parse_blocks(&text, markdown::find_body_start(&text));
        let usage =
            mark_lines_and_measure_usage(&text, &markdown::find_stripped_spans(&text, &blocks), &mut lines);
        for (line_number, link) in parse_links(blocks) {
            lines[line_number - 1].links.push(link);
        }
        if let Cow::Owned(masked) = mask_private(&text) {
            for (line, masked_line) in lines.iter_mut().zip(masked.lines()) {
                line.is_private = masked_line == REDACTED;
            }
        }
        Self { text, lines, usage }
    }

    /// The text of `line`, without its ending.
    pub fn get_line_text(&self, line: &IndexLine) -> &str {
        self.text[line.span.clone()].trim_end_matches(['\r', '\n'])
    }

    /// The text of `line` for output, which the caller masks. A private line is replaced here, because its tags
    /// may be on other lines.
    pub fn get_display_text(&self, line: &IndexLine) -> &str {
        if line.is_private { REDACTED } else { self.get_line_text(line) }
    }

    /// The non-blank lines that are past a limit.
    pub fn get_truncated_lines(&self) -> impl Iterator<Item = &IndexLine> {
        self.lines
            .iter()
            .filter(|line| line.is_counted && !line.is_loaded && !self.get_line_text(line).trim().is_empty())
    }

    /// Whether `line` has nothing but the link or name at the byte range `reference`, and at most a hook.
    /// Further clauses are allowed if `file_text`, the text of the referenced file, contains them.
    pub fn is_reference_only_entry(
        &self,
        line: &IndexLine,
        reference: &Range<usize>,
        file_text: &str,
    ) -> bool {
        let (Some(prefix), Some(rest)) =
            (self.text.get(line.span.start..reference.start), self.text.get(reference.end..line.span.end))
        else {
            return false;
        };
        let rest = rest.trim_start_matches([' ', '\t', '*', '_', '`']).trim_end();
        let hook = rest.trim_start_matches([' ', '—', '–', '-', ':', '：', '|', '(', '（']);
        if has_alphabetic_text(prefix)
            || prefix.contains('#')
            || hook == rest && has_alphabetic_text(rest)
            || self.has_children(line)
        {
            return false;
        }
        let file_text = normalize_alphanumeric(file_text);
        let is_own = |clause: &str| {
            has_alphabetic_text(clause) && !file_text.contains(&normalize_alphanumeric(clause))
        };
        let mut clauses = CLAUSE_SEPARATOR.split(hook);
        line.links.len() <= 1
            && !clauses.next().is_some_and(|first| has_extra_content(first) && is_own(first))
            && !clauses.any(is_own)
    }

    /// Whether the next non-blank line is nested under `line`.
    fn has_children(&self, line: &IndexLine) -> bool {
        let indent = |text: &str| text.len() - text.trim_start().len();
        let mut later = self.lines.iter().skip(line.number).map(|line| self.get_line_text(line));
        later
            .find(|text| !text.trim().is_empty())
            .is_some_and(|next| indent(next) > indent(self.get_line_text(line)))
    }
}

/// Whether `hook` contains another reference, a comment or a phrase that introduces a side note.
fn has_extra_content(hook: &str) -> bool {
    let mut labels = hook.rsplit([':', '：']).skip(1).map(|label| label.trim_end_matches(['*', ' ']));
    ["](", "[[", "://", "www.", "<!--", ".md"].iter().any(|mark| hook.to_ascii_lowercase().contains(mark))
        || phrases!("aside").is_match(hook)
        || labels.any(|label| phrases!("aside_label").matches_suffix(label))
}

/// An undecodable byte counts as a letter.
fn has_alphabetic_text(text: &str) -> bool {
    text.contains(|character: char| character.is_alphabetic() || character == char::REPLACEMENT_CHARACTER)
}

/// The lowercase letters and digits of `text`.
pub fn normalize_alphanumeric(text: &str) -> String {
    text.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Sets `is_counted` and `is_loaded` on `lines`, and returns the total usage.
fn mark_lines_and_measure_usage(
    text: &str,
    stripped_spans: &[Range<usize>],
    lines: &mut [IndexLine],
) -> IndexUsage {
    let visible: Vec<_> =
        lines.iter().map(|line| get_visible_text(text, &line.span, stripped_spans)).collect();
    let has_text = |part: &Option<String>| part.as_ref().is_some_and(|part| !part.trim().is_empty());
    let mut usage = IndexUsage::default();
    let (Some(first), Some(last)) = (visible.iter().position(has_text), visible.iter().rposition(has_text))
    else {
        return usage;
    };
    for position in first..=last {
        let Some(mut part) = visible[position].as_deref() else { continue };
        if position == first {
            part = part.trim_start();
        }
        if position == last {
            part = part.trim_end();
        }
        usage.lines += 1;
        usage.units += usize::from(position > first) + part.encode_utf16().count();
        lines[position].is_counted = true;
        lines[position].is_loaded = !usage.exceeds_limit();
    }
    usage
}

/// The text of `line` without `stripped_spans` and its line feed. `None` if stripping leaves it blank.
fn get_visible_text(text: &str, line: &Range<usize>, stripped_spans: &[Range<usize>]) -> Option<String> {
    let after = &stripped_spans[stripped_spans.partition_point(|span| span.end <= line.start)..];
    let mut part = String::new();
    let mut from = line.start;
    for span in after.iter().take_while(|span| span.start < line.end) {
        part.push_str(&text[from..span.start.max(from)]);
        from = span.end.min(line.end);
    }
    part.push_str(text[from..line.end].trim_end_matches('\n'));
    (from == line.start || !part.trim().is_empty()).then_some(part)
}

/// The file links in `blocks`, each with the 1-based number of the line on which it starts.
fn parse_links(blocks: Vec<Block>) -> Vec<(usize, IndexLink)> {
    let (mut links, mut open_link) = (Vec::new(), None);
    for InlineElement { event, span, line } in blocks.into_iter().flat_map(|block| block.inlines) {
        match (event, &mut open_link) {
            (Event::Start(Tag::Link { link_type, dest_url, .. }), _) if link_type != LinkType::Email => {
                let target = parse_file_target(&dest_url);
                open_link = target.map(|target| (line, IndexLink { title: String::new(), target, span }));
            }
            // The title keeps its tags, so that `<private>` still applies to it.
            (Event::Text(text) | Event::Code(text) | Event::InlineHtml(text), Some((_, link))) => {
                link.title.push_str(&text);
            }
            (Event::End(TagEnd::Link), _) => links.extend(open_link.take()),
            _ => {}
        }
    }
    links
}

/// The targets of the file links in one index `line`.
pub fn parse_link_targets(line: &str) -> Vec<String> {
    parse_links(markdown::parse_blocks(line.trim_start(), 0))
        .into_iter()
        .map(|(_, link)| link.target)
        .collect()
}

/// Whether the index `line` links to a file with the file name of `path`.
pub fn has_link_to(line: &str, path: &Path) -> bool {
    parse_link_targets(line).iter().any(|target| Path::new(target).file_name() == path.file_name())
}

/// Fails, listing the truncated lines, unless Claude Code would load all of `document` as the index at `path`.
pub fn check_index_capacity(path: &Path, document: &LineDocument, masker: &Masker) -> Result<()> {
    let index = MemoryIndex::parse(document.text());
    if !index.usage.exceeds_limit() {
        return Ok(());
    }
    let mut message = format!(
        "{} is full: it would have {} and {}, and Claude Code loads only {MAX_INDEX_LINES} lines and {}. \
         Nothing was written. These lines would not be loaded:",
        path.display(),
        format_count(index.usage.lines, "line"),
        format_count(index.usage.units, "character"),
        format_count(MAX_INDEX_UTF16_UNITS, "character"),
    );
    let mut truncated_lines = index.get_truncated_lines();
    for line in truncated_lines.by_ref().take(MAX_REPORTED_LINE_COUNT) {
        let display_text = text::sanitize_line(&masker.mask(index.get_display_text(line)));
        message += &format!("\n  {}", text::truncate_end(&display_text, 100));
    }
    if let omitted_count @ 1.. = truncated_lines.count() {
        message += &format!("\n  … and {}", format_count(omitted_count, "more line"));
    }
    let hint =
        "remove entries with `memglean audit` and `memglean forget NAME`, or write the rule to a CLAUDE.md";
    Err(create_error(ErrorKind::LimitExceeded, message, hint))
}

fn parse_file_target(url: &str) -> Option<String> {
    let path = url.split('#').next().unwrap_or_default();
    let has_scheme = path.find(':').is_some_and(|colon| colon > 1 && !path[..colon].contains(['/', '.']));
    let is_web = has_scheme || path.starts_with("//") || path.starts_with("www.");
    (!path.is_empty() && !is_web).then(|| decode_percent_escapes(path.trim_start_matches("./")))
}

fn decode_percent_escapes(path: &str) -> String {
    percent_decode_str(path).decode_utf8().unwrap_or(path.into()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_index(text: impl Into<String>) -> MemoryIndex {
        MemoryIndex::parse(text.into())
    }

    fn get_truncated_line_numbers(index: &MemoryIndex) -> Vec<usize> {
        index.get_truncated_lines().map(|line| line.number).collect()
    }

    /// <https://github.com/anthropics/claude-code/issues/39811>
    #[test]
    fn index_is_truncated_after_200_lines() {
        let full = parse_index("- a\n".repeat(200) + "\n\n");
        assert_eq!((full.usage.lines, full.usage.exceeds_limit(), full.usage.percent()), (200, false, 100));
        assert_eq!(get_truncated_line_numbers(&parse_index("- a\n".repeat(200) + "\n- b")), [202]);
    }

    /// <https://github.com/anthropics/claude-code/issues/57574>
    #[test]
    fn size_limit_counts_utf16_units_and_truncates_whole_lines() {
        assert!(!parse_index("字".repeat(25_000) + "\n").usage.exceeds_limit());
        assert!(parse_index("😀".repeat(12_500) + "a").usage.exceeds_limit());
        let two = |second: usize| parse_index(format!("{}\n{}\n", "a".repeat(20_000), "b".repeat(second)));
        assert_eq!((two(4_999).usage.units, get_truncated_line_numbers(&two(4_999))), (25_000, vec![]));
        assert_eq!(get_truncated_line_numbers(&two(5_000)), [2]);
    }

    #[test]
    fn frontmatter_and_block_comments_do_not_count() {
        let index =
            parse_index("---\nowner: me\n---\n# Notes\n<!-- one\n\ntwo -->\n- a <!-- x -->\n<!-- y --> b\n");
        let counted: Vec<_> =
            index.lines.iter().filter(|line| line.is_counted).map(|line| line.number).collect();
        assert_eq!(counted, [4, 8, 9]);
        assert_eq!(index.usage, IndexUsage { lines: 3, units: "# Notes\n- a <!-- x -->\n b".len() });
    }

    #[test]
    fn fenced_or_unclosed_comment_counts_toward_limit() {
        assert_eq!(parse_index("```\n<!-- kept -->\n```\n").usage.lines, 3);
        assert_eq!(parse_index("<!-- never closed\n- a\n").usage.lines, 2);
    }

    #[test]
    fn file_links_are_parsed_with_line_and_span() {
        let index = parse_index(
            "# Index\r\n- [Use `just`](./just.md#why) — hook\r\n- prose\r\n- [a](my%20notes.md), [b](<設計 稿.md>)\r\n\
         - [web](https://example.com/a.md) [top](#index) `[code](code.md)` <me@example.com>\r\n\
         <!-- [old](old.md) -->",
        );
        let links: Vec<_> = (index.lines.iter())
            .flat_map(|line| line.links.iter().map(|link| (line.number, &*link.title, &*link.target)))
            .collect();
        assert_eq!(links, [(2, "Use just", "just.md"), (4, "a", "my notes.md"), (4, "b", "設計 稿.md")]);
        assert_eq!(&index.text[index.lines[1].links[0].span.clone()], "[Use `just`](./just.md#why)");
        assert_eq!(index.get_line_text(&index.lines[2]), "- prose");
    }

    #[test]
    fn line_spans_cover_random_text_exactly() {
        let fragments = [
            "---", "\n", "\r\n", "\r", "<!--", "-->", "- ", "[", "](", ")", "a.md", "%e4", "`", "字", "    ",
            ">",
        ];
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2_000 {
            let text: String =
                (0..random.usize(..24)).map(|_| fragments[random.usize(..fragments.len())]).collect();
            let index = parse_index(text.clone());
            assert_eq!(index.lines.iter().map(|line| &text[line.span.clone()]).collect::<String>(), text);
            assert_eq!(index.lines.iter().filter(|line| line.is_counted).count(), index.usage.lines);
            assert!(index.usage.units <= text.encode_utf16().count());
        }
    }

    fn is_first_line_bare(text: &str) -> bool {
        let index = MemoryIndex::parse(text.to_owned());
        let line = &index.lines[0];
        index.is_reference_only_entry(
            line,
            &line.links[0].span,
            "Indent with tabs. Make needs them; see STYLE.md.",
        )
    }

    #[test]
    fn title_with_hook_is_bare_entry() {
        for text in [
            "- [Tabs](t.md)",
            "* **[Tabs](t.md)**: in every file, tests too.\r\n- next",
            "1. [Tabs](t.md) - in v1.2 and later (2026-03-01)\n\nSome prose.",
            "- [縮排](t.md)——一律用 tab。",
            "| [Tabs](t.md) | in every file |",
            "- [Tabs](t.md) — indent with tabs. Make needs them; see STYLE.md",
        ] {
            assert!(is_first_line_bare(text), "{text}");
        }
    }

    #[test]
    fn line_with_notes_or_other_links_is_not_bare_entry() {
        for text in [
            "- Ask Mina before a release, see [Tabs](t.md)",
            "- 發版前先問 Mina，見[縮排](t.md)",
            "- [Tabs](t.md) is out of date, so ask Mina",
            "- [Tabs](t.md) — in every file. Staging resets on Mondays",
            "- [Tabs](t.md) — in every file; staging resets on Mondays",
            "- [Tabs](t.md) — in every file (ask Mina first)",
            "- [Tabs](t.md) — NOTE: staging resets on Mondays",
            "- [縮排](t.md) — 一律用 tab。週五不要部署",
            "- [縮排](t.md) — 一律用 tab，另外週五不要部署",
            "- [Tabs](t.md) — as in [the guide](https://example.com/style)",
            "- [Tabs](t.md) — as in <https://example.com/style>",
            "- [Tabs](t.md) — goes with [[wrapping]]",
            "- [Tabs](t.md) — goes with wrapping.md",
            "- [Tabs](t.md) <!-- ask Mina -->",
            "- [Tabs](t.md) — in every file\n  - but not in YAML",
            "## [Tabs](t.md)",
            "| [Tabs](t.md) | in every file | ask Mina first |",
        ] {
            assert!(!is_first_line_bare(text), "{text}");
        }
    }
}
