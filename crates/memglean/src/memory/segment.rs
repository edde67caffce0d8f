//! Splits Markdown into masked sentences, each with its line number and role.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{iter, mem};

use memglean_core::lexicon::phrases;
use memglean_core::propose::Citation;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::secrets::{Masker, REDACTED, mask_private};
use memglean_core::similarity::Statement;
use memglean_core::text::{get_list_marker_length, push_line_separator, split_sentences};
use pulldown_cmark::{Event, HeadingLevel, Tag, TagEnd};

use super::polarity::{ListPolarity, format_table_row};
use super::{InstructionFile, MemoryFile, MemoryIndex};
use crate::markdown::{self, Block, BlockKind, InlineElement};

/// Longer text is a sentence, and never the label of a list.
const MAX_LABEL_BYTES: usize = 80;

/// The kind of file that a segment comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SegmentOrigin {
    Index,
    MemoryFile,
    Instructions,
}

/// The function of a segment in its file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SegmentRole {
    /// A memory file's `description`, or the title of a link in the index.
    Summary,
    Heading,
    Prose,
    /// Text under "Why", or a quotation of the user. It supports a rule and is not one itself.
    Reason,
}

/// One sentence of a memory or instruction file, without markup and with secrets masked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segment {
    pub text: String,
    pub path: Arc<Path>,
    /// 1-based.
    pub line: usize,
    /// Whether Claude Code loads it at start-up or, for a memory file, loads an index line that mentions it.
    pub is_loaded: bool,
    pub origin: SegmentOrigin,
    pub role: SegmentRole,
    /// Whether it is under "How to apply".
    pub is_guidance: bool,
    /// The byte offset in `text` at which each further line of the file starts.
    line_starts: Vec<usize>,
}

impl Segment {
    pub fn statement(&self) -> Statement {
        Statement::new(strip_speech_delimiters(&self.text))
    }

    pub fn to_citation(&self) -> Citation {
        Citation::new(self.path.to_path_buf(), Some(self.line), self.text.clone())
    }

    /// The summary of `file` as one segment, however many sentences it has.
    pub(super) fn from_summary(file: &MemoryFile, masker: &Masker) -> Self {
        Self {
            text: masker.mask(file.get_summary()).into_owned(),
            path: file.path.as_path().into(),
            line: file.description_line.max(1),
            is_loaded: false,
            origin: SegmentOrigin::MemoryFile,
            role: SegmentRole::Summary,
            is_guidance: false,
            line_starts: Vec::new(),
        }
    }

    /// The 1-based line number of the byte at `offset` of `text`.
    pub fn get_line_at_offset(&self, offset: usize) -> usize {
        self.line + self.line_starts.partition_point(|&start| start <= offset)
    }

    pub fn from_index(index: &MemoryIndex, path: &Path, is_enabled: bool, masker: &Masker) -> Vec<Self> {
        let mut segments = MemoryFileSegmenter::new(path, SegmentOrigin::Index, masker)
            .split_text(&index.text, markdown::find_body_start(&index.text));
        for segment in &mut segments {
            segment.is_loaded =
                is_enabled && index.lines.get(segment.line - 1).is_some_and(|line| line.is_loaded);
        }
        segments
    }

    pub fn from_memory_file(file: &MemoryFile, is_loaded: bool, masker: &Masker) -> Vec<Self> {
        let mut segmenter = MemoryFileSegmenter {
            is_loaded,
            ..MemoryFileSegmenter::new(&file.path, SegmentOrigin::MemoryFile, masker)
        };
        if let Some(description) =
            file.description.as_ref().filter(|_| !file.is_private_line(file.description_line))
        {
            segmenter.role = SegmentRole::Summary;
            segmenter.push_text(description, file.description_line);
            segmenter.finish_block();
        }
        segmenter.split_text(&file.text, file.body_start)
    }

    /// One segment for each line of the code blocks in `text`, which the other constructors omit.
    pub fn from_code_blocks(text: &str, path: &Path, origin: SegmentOrigin, masker: &Masker) -> Vec<Self> {
        let (text, body_start) = mask_private_parts(text, markdown::find_body_start(text));
        let (path, mut segments) = (Arc::<Path>::from(path), Vec::new());
        for block in markdown::parse_blocks(&text, body_start)
            .into_iter()
            .filter(|block| block.kind == BlockKind::Code)
        {
            let code = masker.mask(&text[block.span]);
            segments.extend((block.lines.start + 1..).zip(code.lines()).map(|(line, content)| Self {
                text: content.trim().to_owned(),
                path: Arc::clone(&path),
                line,
                is_loaded: false,
                origin,
                role: SegmentRole::Prose,
                is_guidance: false,
                line_starts: Vec::new(),
            }));
        }
        segments
    }

    pub fn from_instruction_file(file: &InstructionFile, masker: &Masker) -> Vec<Self> {
        let segmenter = MemoryFileSegmenter {
            is_loaded: !file.is_conditional,
            ..MemoryFileSegmenter::new(&file.path, SegmentOrigin::Instructions, masker)
        };
        segmenter.split_text(&file.text, markdown::find_body_start(&file.text))
    }
}

/// Masks the `<private>` parts of a whole file, and maps the line start `body_start` to the masked text.
fn mask_private_parts(text: &str, body_start: usize) -> (Cow<'_, str>, usize) {
    let masked = mask_private(text);
    let header_line_count = markdown::split_line_spans(&text[..body_start]).count();
    let body_start =
        markdown::split_line_spans(&masked).take(header_line_count).last().map_or(0, |span| span.end);
    (masked, body_start)
}

struct MemoryFileSegmenter<'a> {
    path: Arc<Path>,
    origin: SegmentOrigin,
    is_loaded: bool,
    masker: &'a Masker,
    /// The text of the current block, with wrapped lines joined.
    block: String,
    /// The byte offset in `block` and the number of each line.
    lines: Vec<(usize, usize)>,
    role: SegmentRole,
    /// Whether the last label outside a list was "Why" or "How to apply". A following list inherits it.
    after_reason: bool,
    after_guidance: bool,
    /// The polarity that each enclosing heading gives to the lists below it, the outermost first.
    sections: Vec<(HeadingLevel, Option<ListPolarity>)>,
    /// The polarity of the last top-level paragraph, then of the open item at each list depth.
    lead_ins: Vec<Option<ListPolarity>>,
    /// Whether the current block is the first of a list item.
    opens_item: bool,
    /// The header cells of the current table.
    header: Vec<String>,
    segments: Vec<Segment>,
}

impl<'a> MemoryFileSegmenter<'a> {
    fn new(path: &Path, origin: SegmentOrigin, masker: &'a Masker) -> Self {
        Self {
            path: path.into(),
            origin,
            is_loaded: true,
            masker,
            block: String::new(),
            lines: Vec::new(),
            role: SegmentRole::Prose,
            after_reason: false,
            after_guidance: false,
            sections: Vec::new(),
            lead_ins: vec![None],
            opens_item: false,
            header: Vec::new(),
            segments: Vec::new(),
        }
    }

    fn split_text(mut self, text: &str, body_start: usize) -> Vec<Segment> {
        let (text, body_start) = mask_private_parts(text, body_start);
        for block in markdown::parse_blocks(&text, body_start) {
            self.add_block(&text, &block);
        }
        self.segments
    }

    fn add_block(&mut self, text: &str, block: &Block) {
        self.lead_ins.resize(block.list_depth + 1, None);
        if block.kind != BlockKind::TableRow {
            self.header.clear();
        }
        match block.kind {
            BlockKind::Heading(level) => {
                self.sections.retain(|(outer_level, _)| *outer_level < level);
                self.sections.push((level, None));
                self.role = SegmentRole::Heading;
            }
            BlockKind::Item => self.opens_item = true,
            _ => {}
        }
        if block.kind == BlockKind::Code || block.is_comment(text) {
            return;
        }
        let mut cells = self.add_inlines(text, &block.inlines);
        if matches!(block.kind, BlockKind::TableHeader | BlockKind::TableRow) {
            // A cell alone states nothing, so a row becomes one text.
            if block.kind == BlockKind::TableHeader {
                (self.block, self.role) = (cells.join(" | "), SegmentRole::Heading);
                mem::swap(&mut self.header, &mut cells);
            } else {
                self.block = format_table_row(&self.header, &cells, self.get_inherited_polarity(0));
            }
            self.lines = vec![(0, block.lines.start + 1)];
        }
        self.finish_block();
    }

    /// Appends the text of `inlines` to `block`, and returns the table cells among them.
    fn add_inlines(&mut self, text: &str, inlines: &[InlineElement]) -> Vec<String> {
        let (mut cells, mut strikethrough_end) = (Vec::new(), 0);
        for &InlineElement { ref event, ref span, line } in inlines {
            match event {
                Event::End(TagEnd::TableCell) => cells.push(mem::take(&mut self.block)),
                _ if span.end <= strikethrough_end => {}
                Event::Start(Tag::Strikethrough) => strikethrough_end = span.end,
                // In the index, a link's title and the hook after it are separate statements.
                Event::End(TagEnd::Link)
                    if self.origin == SegmentOrigin::Index
                        && self.header.is_empty()
                        && is_title_end(&text[span.end..]) =>
                {
                    self.role = SegmentRole::Summary;
                    self.finish_block();
                }
                Event::Text(content) => self.push_text(content, line),
                Event::Code(code) => self.push_text(&format!("`{code}`"), line),
                Event::InlineHtml(tag) if !tag.starts_with("<!--") => self.push_text(tag, line),
                // Rules that are wrapped in custom tags are parsed as lines of an HTML block.
                Event::Html(content) if !content.trim_start().starts_with('<') => {
                    let (content, marker_length) = (content.trim(), get_list_marker_length(content.trim()));
                    if marker_length > 0 || !self.is_continuation_line(content) {
                        self.finish_block();
                    }
                    push_line_separator(&mut self.block);
                    self.push_text(&content[marker_length..], line);
                }
                Event::SoftBreak | Event::HardBreak if self.is_continuation_line(&text[span.end..]) => {
                    push_line_separator(&mut self.block)
                }
                Event::Html(_) | Event::SoftBreak | Event::HardBreak => self.finish_block(),
                _ => {}
            }
        }
        cells
    }

    /// Whether the first line of `rest` continues the current text. It does not if it has a label or if,
    /// outside a list, it is a capitalized directive that follows a complete clause.
    fn is_continuation_line(&self, rest: &str) -> bool {
        let next = rest.trim_start_matches([' ', '\t', '>']).lines().next().unwrap_or_default();
        let has_label = has_why_or_how_label(next) || next.starts_with("**") && next.contains([':', '：']);
        let is_new_directive = self.lead_ins.len() == 1
            && next.starts_with(char::is_uppercase)
            && !next.chars().nth(1).is_some_and(char::is_uppercase)
            && phrases!("Standing Dont Use Manner Task").matches_prefix(next)
            && !self.block.ends_with(',')
            && !phrases!("loose_end takes_object").matches_suffix(&self.block);
        !has_label && !is_new_directive
    }

    /// The polarity of the items of a list at `depth`. The polarity of a heading applies at depth 0 only.
    fn get_inherited_polarity(&self, depth: usize) -> Option<&ListPolarity> {
        let section = || self.sections.iter().rev().find_map(|(_, polarity)| polarity.as_ref());
        self.lead_ins.get(depth)?.as_ref().or_else(|| section().filter(|_| depth == 0))
    }

    /// Records the polarity that `content` gives to a list below it, and returns the negation prefix that
    /// `content` itself needs.
    fn update_polarity(&mut self, content: &str, role: SegmentRole) -> Option<String> {
        let (depth, opens_item) = (self.lead_ins.len() - 1, mem::take(&mut self.opens_item));
        if !self.header.is_empty() {
            return None;
        }
        let mut polarity =
            (content.len() <= MAX_LABEL_BYTES).then(|| ListPolarity::from_label(content)).flatten();
        let is_label = polarity.is_some();
        if let Some((_, section)) = self.sections.last_mut().filter(|_| role == SegmentRole::Heading) {
            *section = polarity.take();
        }
        self.lead_ins[depth] = polarity;
        self.get_inherited_polarity(depth.checked_sub(1)?)
            .filter(|_| opens_item && !is_label)?
            .get_negation_prefix(content)
    }

    fn push_text(&mut self, content: &str, line: usize) {
        if self.lines.last().is_none_or(|(_, last)| *last != line) {
            self.lines.push((self.block.len(), line));
        }
        self.block
            .extend(content.chars().map(|character| if character.is_whitespace() { ' ' } else { character }));
    }

    fn finish_block(&mut self) {
        let (block, lines) = (mem::take(&mut self.block), mem::take(&mut self.lines));
        let mut role = mem::replace(&mut self.role, SegmentRole::Prose);
        let masked = self.masker.mask(&block);
        let mut content = masked.trim_start_matches([' ', '—', '–', '-', ':', '：']);
        if content.is_empty() {
            return;
        }
        let mut negation_prefix = self.update_polarity(content, role);
        let mut is_guidance = false;
        if let Some((label, rest)) = content.split_once([':', '：']) {
            is_guidance = phrases!("how_label").matches_exactly(label);
            if phrases!("why_label").matches_exactly(label) || is_evidence_paragraph(content) {
                (role, content) = (SegmentRole::Reason, rest);
            } else if is_guidance || phrases!("rule_label").matches_exactly(label) {
                content = rest;
            }
        }
        if self.lead_ins.len() == 1 {
            let is_guidance_heading =
                role == SegmentRole::Heading && phrases!("how_label").matches_exactly(content);
            (self.after_reason, self.after_guidance) =
                (role == SegmentRole::Reason, is_guidance || is_guidance_heading);
        } else if self.after_reason && role == SegmentRole::Prose {
            role = SegmentRole::Reason;
        }
        let offset = masked.len() - content.len();
        for span in split_sentences_and_gaps(content) {
            let from = offset + span.start;
            let line_index = lines.partition_point(|(start, _)| *start <= from);
            let offsets = lines[line_index..]
                .iter()
                .map(|(start, _)| start - from)
                .take_while(|&start| start < span.len());
            let line_starts = offsets.collect();
            self.segments.push(Segment {
                text: format!("{}{}", negation_prefix.take().unwrap_or_default(), content[span].trim()),
                path: Arc::clone(&self.path),
                line: lines[line_index.saturating_sub(1)].1,
                is_loaded: self.is_loaded,
                origin: self.origin,
                role,
                is_guidance: is_guidance || self.after_guidance,
                line_starts,
            });
        }
    }
}

/// The byte ranges of the sentences of `content`, and of the text between them. The sentence splitter skips
/// pasted text such as a list of paths, which in a memory is content.
fn split_sentences_and_gaps(content: &str) -> Vec<Range<usize>> {
    let mut chunks = Vec::new();
    let mut from = 0;
    for sentence in split_sentences(content).into_iter().chain(iter::once(content.len()..content.len())) {
        chunks.extend([from..sentence.start.max(from), sentence.clone()]);
        from = sentence.end;
    }
    chunks.retain(|chunk| {
        content[chunk.clone()].split(REDACTED).any(|text| text.contains(char::is_alphabetic))
    });
    chunks
}

/// Whether `paragraph` is one of the quotations that memglean writes below a rule.
pub fn is_evidence_paragraph(paragraph: &str) -> bool {
    let openings = ["Said on ", "Said in ", "Said: ", "Replaces what was said"];
    openings.iter().any(|opening| paragraph.starts_with(opening)) && paragraph.contains(": \"")
}

/// Whether a line of Markdown opens with "Why:" or "How to apply:".
pub fn has_why_or_how_label(line: &str) -> bool {
    let label = line.split_once([':', '：']).map(|(label, _)| label.trim_matches('*'));
    label.is_some_and(|label| {
        label.starts_with(char::is_alphabetic) && phrases!("why_label how_label").matches_exactly(label)
    })
}

fn is_title_end(rest: &str) -> bool {
    let rest = rest.trim_start_matches([' ', '*']);
    rest.is_empty() || rest.starts_with(['—', '–', '-', ':', '：', '\r', '\n'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_segments(text: &str) -> Vec<(usize, String)> {
        let file = InstructionFile { path: "CLAUDE.md".into(), text: text.to_owned(), is_conditional: false };
        Segment::from_instruction_file(&file, &Masker::default())
            .into_iter()
            .map(|segment| (segment.line, segment.text))
            .collect()
    }

    #[track_caller]
    fn assert_segments(text: &str, expected: &[(usize, &str)]) {
        let expected: Vec<_> = expected.iter().map(|(line, text)| (*line, (*text).to_owned())).collect();
        assert_eq!(split_segments(text), expected);
        assert_eq!(split_segments(&text.replace('\n', "\r\n")), expected);
    }

    #[test]
    fn segments_drop_markup_and_keep_line_numbers() {
        assert_segments(
            "---\npaths: x\n---\n# Style\n\n- **Always** run `just fmt`\n  before a commit. Keep diffs small.\n- [ ] See [the guide](g.md)\n",
            &[
                (4, "Style"),
                (6, "Always run `just fmt` before a commit."),
                (7, "Keep diffs small."),
                (8, "See the guide"),
            ],
        );
    }

    #[test]
    fn code_comments_and_strikethrough_yield_no_segments() {
        assert_segments(
            "```\nuse yarn\n```\n<!--\nuse bower\n-->\n- ~~use npm~~ use pnpm\n- tabs only\n  ```\n  x\n  ```\n- short lines\n",
            &[(7, "use pnpm"), (8, "tabs only"), (12, "short lines")],
        );
    }

    #[test]
    fn short_lines_are_separate_and_wrapped_chinese_is_joined() {
        assert_segments("Use tabs\nSign each commit\n", &[(1, "Use tabs"), (2, "Sign each commit")]);
        assert_segments("Use\u{a0}tabs", &[(1, "Use tabs")]);
        assert_segments("提交之前，\n先跑測試\n", &[(1, "提交之前，先跑測試")]);
        assert_segments("<rules>\n- Sign each commit\n</rules>\n", &[(2, "Sign each commit")]);
    }

    #[test]
    fn wrapped_rule_is_one_segment() {
        for (wrapped, whole) in [
            ("- Do not call\n  `make clean` here.", "Do not call `make clean` here."),
            ("Never commit\n`build/` files", "Never commit `build/` files"),
            ("Never start\nDocker by hand", "Never start Docker by hand"),
            ("Do not use\nMake for this", "Do not use Make for this"),
            ("1. Keep under  \n   80 columns", "Keep under 80 columns"),
            ("> Never edit\n> **generated** code", "Never edit generated code"),
            ("- 不要修改\n  已上線的檔案", "不要修改已上線的檔案"),
            ("- 비밀 값은\n  커밋하지 마", "비밀 값은 커밋하지 마"),
        ] {
            assert_segments(wrapped, &[(1, whole)]);
        }
        assert_segments("<rules>\n- Never edit\n  `a.lock`\n</rules>\n", &[(2, "Never edit `a.lock`")]);
    }

    #[test]
    fn table_row_is_one_segment() {
        assert_segments(
            "| Job | Tool |\n|---|---|\n| Linting | ruff |\n",
            &[(1, "Job | Tool"), (3, "Linting | ruff")],
        );
    }

    #[test]
    fn prohibition_heading_negates_its_list_items() {
        let segment = split_segments(
            "## Don't\n- push to main\n- never skip hooks\n\n## Do\n- rebase\n\n禁止：\n- 使用 npm\n",
        );
        let items: Vec<_> =
            segment.iter().filter(|(line, _)| [2, 3, 6, 9].contains(line)).map(|(_, text)| text).collect();
        assert_eq!(items, ["Never push to main", "never skip hooks", "rebase", "不要使用 npm"]);
    }

    #[test]
    fn memory_file_yields_summary_prose_and_reason_segments() {
        let text = "---\nname: a\ndescription: Use uv\n---\nInstall with uv.\n**Why:** pip was slow.\n**How to apply:** Run uv sync.\n";
        let file = MemoryFile::parse("a.md".into(), "a.md".into(), text.into());
        let segments = Segment::from_memory_file(&file, true, &Masker::default());
        let segment: Vec<_> =
            segments.iter().map(|segment| (segment.line, segment.role, &*segment.text)).collect();
        let expected = [
            (3, SegmentRole::Summary, "Use uv"),
            (5, SegmentRole::Prose, "Install with uv."),
            (6, SegmentRole::Reason, "pip was slow."),
            (7, SegmentRole::Prose, "Run uv sync."),
        ];
        assert_eq!(segment, expected);
    }

    #[test]
    fn non_prose_is_kept_and_list_inherits_reason_role() {
        assert_segments(
            "- src/a.rs, src/b.rs, [[one_name]], [[two_names]]",
            &[(1, "src/a.rs, src/b.rs, [[one_name]], [[two_names]]")],
        );
        let file =
            MemoryFile::parse("a.md".into(), "a.md".into(), "Why:\n- it broke\n\nUse uv.\n- always\n".into());
        let roles: Vec<_> = Segment::from_memory_file(&file, true, &Masker::default())
            .iter()
            .map(|segment| segment.role)
            .collect();
        assert_eq!(roles, [SegmentRole::Reason, SegmentRole::Prose, SegmentRole::Prose]);
    }

    #[test]
    fn index_line_yields_title_and_hook_with_load_state() {
        let index = MemoryIndex::parse("- filler\n".repeat(200) + "- [Use uv](uv.md) — pip was slow\n");
        let segments = Segment::from_index(&index, Path::new("MEMORY.md"), true, &Masker::default());
        let last: Vec<_> =
            segments[199..].iter().map(|segment| (&*segment.text, segment.is_loaded)).collect();
        assert_eq!(last, [("filler", true), ("Use uv", false), ("pip was slow", false)]);
    }

    #[test]
    fn random_markdown_yields_valid_line_numbers() {
        let fragments = [
            "\n", "\n\n", "- ", "  ", "# ", "```", "~~", "**", "<!--", "-->", "<a>", "|", "-|-", "> ",
            "Why: ", "字。", "go on",
        ];
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..2_000 {
            let text: String =
                (0..random.usize(..20)).map(|_| fragments[random.usize(..fragments.len())]).collect();
            assert!(
                split_segments(&text).iter().all(|(line, _)| (1..=text.lines().count()).contains(line)),
                "{text:?}"
            );
        }
    }
}
