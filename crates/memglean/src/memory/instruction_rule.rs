//! A rule in the form that an instruction file gets, and its redaction for files that other people can read.

use std::sync::LazyLock;

use memglean_core::lexicon::{list_section_entries, phrases};
use memglean_core::propose::wording::terminate_sentence;
use memglean_core::similarity::split_rule_and_reason;
use memglean_core::text::{display_width, get_list_marker_length, push_line_separator, split_sentences};
use regex::{Captures, Regex};

use super::segment::{has_why_or_how_label, is_evidence_paragraph};
use super::{MemoryFile, normalize_alphanumeric};
use crate::markdown::{LineKind, classify_lines, rewrite_outside_code};

/// Matches a cross-reference to other memories: "Related: [[a]], [[b]]", "(see [[a]])".
static CROSS_REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let links = r"\[\[[^\[\]\n]+\]\] (?: (?:[,、，\s]|and)* \[\[[^\[\]\n]+\]\] )*";
    let prefixes: Vec<_> =
        list_section_entries("see_also").map(|phrase| regex::escape(phrase).replace(' ', r"\ ")).collect();
    let prefix = format!("(?:{})", prefixes.join("|"));
    let source = format!(
        r"(?xim) \ *[(（] (?:{prefix}[:：]?\s*)? {links} [)）]
        | (?: ^[-*\ ]* | (?<stop>[.。])\ * ) (?:{prefix}[:：*]*\s*)? {links} (?:[.。]|\ *$)"
    );
    compile_pattern(&source)
});

/// Matches any other wiki link, and captures its name or alias.
static WIKI_LINK: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"\[\[(?:[^\[\]\n|]*\|)?(\w[^\[\]\n]*)\]\]"));

/// A rule for an instruction file. It has no evidence, because the file may be checked in, and no wiki links,
/// because they do not resolve there.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct InstructionRule {
    pub headline: String,
    /// The Markdown lines below the headline. "Why" and "How to apply" are list items.
    pub details: Vec<String>,
}

impl InstructionRule {
    /// The headline is the first paragraph of the body, or else the title or description. `None` if `file` is
    /// empty.
    pub fn from_memory_file(file: &MemoryFile) -> Option<Self> {
        let body = file.body().trim_start();
        let (first, below) = body.split_once('\n').unwrap_or((body, ""));
        let has_title = classify_lines(first)[0].0 == LineKind::Heading;
        let (title, body) = if has_title { (Some(strip_heading_marker(first)), below) } else { (None, body) };
        let mut rule = Self::from_body(body);
        if rule.headline.is_empty() {
            let label = || (!rule.details.is_empty()).then(|| file.display_name());
            rule.headline = title.or(file.description.as_deref()).or_else(label)?.to_owned();
        }
        Some(rule)
    }

    /// Combines `description` with what `body` adds to it. A first paragraph that repeats one of `quotes` is
    /// dropped, because an edited description has replaced it.
    pub fn from_description(description: &str, body: &str, quotes: &[&str]) -> Self {
        let Self { headline: opening, mut details } = Self::from_body(body);
        let (normalized_description, normalized_opening) =
            (normalize_alphanumeric(description), normalize_alphanumeric(&opening));
        // "How to apply" often only repeats the first clause of the rule.
        let is_redundant = |line: &String| {
            let item = line.strip_prefix("- ").filter(|item| has_why_or_how_label(item));
            let text = item
                .and_then(|item| item.split_once([':', '：']))
                .map(|(_, text)| normalize_alphanumeric(text));
            text.is_some_and(|text| !text.is_empty() && normalized_description.contains(&text))
        };
        details.retain(|line| !is_redundant(line));
        if normalized_opening != normalized_description
            && normalized_opening.starts_with(&normalized_description)
            && quotes.iter().all(|quote| !normalize_alphanumeric(quote).contains(&normalized_opening))
        {
            return Self { headline: opening, details };
        }
        if ![description]
            .iter()
            .chain(quotes)
            .any(|text| normalize_alphanumeric(text).contains(&normalized_opening))
        {
            details.insert(0, format!("- {opening}"));
        }
        Self { headline: description.to_owned(), details }
    }

    fn from_body(body: &str) -> Self {
        let body = rewrite_outside_code(body, strip_wiki_links);
        let mut lines = classify_lines(&body).into_iter().skip_while(|(_, line)| line.is_empty()).peekable();
        let mut headline = String::new();
        let is_plain =
            |line: &str| !(line.is_empty() || has_why_or_how_label(line) || is_evidence_paragraph(line));
        while let Some((_, line)) =
            lines.next_if(|(block, line)| *block == LineKind::Prose && is_plain(line.trim_start()))
        {
            push_line_separator(&mut headline);
            headline.push_str(line.trim_start());
        }
        Self { headline, details: format_details(lines) }
    }

    /// Removes reasons and quotations, and fails closed: after the first sentence, prose is kept only if it
    /// instructs or limits. `None` if the first sentence is itself a quotation of the user.
    pub fn redact(&self) -> Option<RedactedRule> {
        let mut omitted = Vec::new();
        let first_sentence =
            split_sentences(&self.headline).first().map_or(self.headline.len(), |span| span.end);
        let (opening, rest) = self.headline.split_at(first_sentence);
        let mut headline = strip_private_clauses(opening)?;
        omitted.extend((headline != opening).then(|| opening.to_owned()));
        let rest = redact_prose(rest, is_directive, &mut omitted);
        if !rest.trim().is_empty() {
            headline = terminate_sentence(&headline) + rest.trim_end();
        }
        let details = redact_details(&self.details, &mut omitted);
        Some(RedactedRule { rule: Self { headline, details }, omitted })
    }
}

/// A rule without details.
impl From<&str> for InstructionRule {
    fn from(headline: &str) -> Self {
        Self { headline: headline.to_owned(), details: Vec::new() }
    }
}

fn format_details<'a>(lines: impl Iterator<Item = (LineKind, &'a str)>) -> Vec<String> {
    let mut details: Vec<String> = Vec::new();
    let (mut under_label, mut after_gap) = (false, false);
    for (block, line) in lines.filter(|(block, _)| *block != LineKind::Underline) {
        let (in_code, is_item) = (block == LineKind::Code, block == LineKind::Item);
        if !in_code && (line.is_empty() || is_evidence_paragraph(line)) {
            after_gap = true;
            continue;
        }
        let is_label = !in_code && has_why_or_how_label(line);
        if !in_code && (is_label || after_gap && !is_item && !line.starts_with(' ')) {
            under_label = false;
        }
        let needs_gap = !(is_label || details.is_empty() && is_item);
        if std::mem::take(&mut after_gap) && needs_gap {
            details.push(String::new());
        }
        details.push(match block {
            // A heading would make the rest of the instruction file part of its section.
            LineKind::Heading => format!("**{}**", strip_heading_marker(line)),
            _ if is_label => format!("- {line}"),
            _ if under_label => format!("  {line}"),
            _ => line.to_owned(),
        });
        under_label |= is_label;
    }
    details
}

fn strip_wiki_links(prose: &str) -> String {
    let prose = CROSS_REFERENCE.replace_all(prose, "$stop");
    WIKI_LINK.replace_all(&prose, |link: &Captures| link[1].replace(['_', '-'], " ")).into_owned()
}

fn strip_heading_marker(heading: &str) -> &str {
    heading.trim().trim_start_matches('#').trim_start()
}

/// Minimum display width of quoted text that counts as a quotation, rather than a name or a value.
const MIN_QUOTATION_WIDTH: usize = 14;

static PARENTHESIS: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"\s*[(（]([^()（）]*)[)）]"));
static QUOTATION: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r#""([^"]*)"|“([^”]*)”|「([^」]*)」|『([^』]*)』"#));
static CLAUSE_SEPARATOR: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"[,;:]\s+|[，；：、]|\s+[-–]+\s+|\s*—+\s*"));

fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// The label or heading that a line of [`InstructionRule::details`] is under.
#[derive(Clone, Copy, PartialEq)]
enum RuleDetailSection {
    Unlabeled,
    Reason,
    Scope,
}

/// A rule without its reasons and quotations.
pub struct RedactedRule {
    pub rule: InstructionRule,
    /// The sentences and lines that were removed or shortened, as they were.
    pub omitted: Vec<String>,
}

fn redact_details(details: &[String], omitted: &mut Vec<String>) -> Vec<String> {
    let (mut kept, mut section, mut is_under_heading) =
        (Vec::<String>::new(), RuleDetailSection::Unlabeled, false);
    for (block, line) in join_wrapped_lines(&details.join("\n")) {
        let content = line.trim_start();
        let text_start = line.len() - content.len() + get_list_marker_length(content);
        let (prefix, text) = line.split_at(text_start);
        if matches!(block, LineKind::Prose | LineKind::Item) && !content.is_empty() {
            let heading = line.strip_prefix("**").and_then(|title| title.strip_suffix("**"));
            let label = heading.or_else(|| Some(text.split_once([':', '：'])?.0));
            match label.map_or(RuleDetailSection::Unlabeled, parse_section_label) {
                RuleDetailSection::Unlabeled
                    if heading.is_none() && (is_under_heading || line.starts_with(' ')) => {}
                labeled => (section, is_under_heading) = (labeled, heading.is_some()),
            }
        }
        if content.is_empty() {
            if block == LineKind::Code || kept.last().is_some_and(|last| !last.is_empty()) {
                kept.push(line);
            }
        } else if section == RuleDetailSection::Reason || block == LineKind::Prose && content.starts_with('>')
        {
            omitted.push(text.to_owned());
        } else if matches!(block, LineKind::Code | LineKind::Table)
            || is_under_heading && line.starts_with("**")
        {
            kept.push(line);
        } else {
            let is_part_of_rule = block == LineKind::Item || section == RuleDetailSection::Scope;
            let text = redact_prose(text, |text| is_part_of_rule || is_directive(text), omitted);
            kept.extend((!text.trim().is_empty()).then(|| format!("{prefix}{}", text.trim())));
        }
    }
    kept.pop_if(|last| last.is_empty());
    // A paragraph directly below the headline would be read as its continuation.
    if kept.first().is_some_and(|first| get_list_marker_length(first) == 0) {
        kept.insert(0, String::new());
    }
    kept
}

/// The lines of `markdown`, with each paragraph and list item on one line.
fn join_wrapped_lines(markdown: &str) -> Vec<(LineKind, String)> {
    let mut lines: Vec<(LineKind, String)> = Vec::new();
    for (block, line) in classify_lines(markdown) {
        match lines.last_mut() {
            Some((LineKind::Prose | LineKind::Item, previous))
                if block == LineKind::Prose
                    && !line.is_empty()
                    && !previous.is_empty()
                    && !previous.ends_with("**") =>
            {
                push_line_separator(previous);
                previous.push_str(line.trim_start());
            }
            _ => lines.push((block, line.to_owned())),
        }
    }
    lines
}

fn parse_section_label(label: &str) -> RuleDetailSection {
    let label = label.trim_matches(['*', ':', '：', ' ']);
    if phrases!("why_label").matches_exactly(label) {
        RuleDetailSection::Reason
    } else if phrases!("how_label").matches_exactly(label) {
        RuleDetailSection::Scope
    } else {
        RuleDetailSection::Unlabeled
    }
}

/// Keeps the impersonal sentences of `text` that `is_allowed` accepts, without their private clauses.
fn redact_prose(text: &str, is_allowed: impl Fn(&str) -> bool, omitted: &mut Vec<String>) -> String {
    let mut ends: Vec<_> = split_sentences(text).into_iter().map(|span| span.end).collect();
    ends.pop();
    ends.push(text.len());
    let (mut kept, mut start) = (String::new(), 0);
    for end in ends {
        let spaced = &text[std::mem::replace(&mut start, end)..end];
        let original = spaced.trim_start();
        let stripped = strip_private_clauses(original)
            .filter(|stripped| !has_user_as_subject(stripped) && is_allowed(stripped));
        if stripped.as_deref() == Some(original) || original.is_empty() {
            kept += spaced;
        } else {
            omitted.push(original.to_owned());
            let indent = &spaced[..spaced.len() - original.len()];
            kept.extend(stripped.map(|stripped| format!("{indent}{}", terminate_sentence(&stripped))));
        }
    }
    kept
}

/// Removes the clauses of one sentence that give a reason, describe the user or quote them. `None` if the
/// main clause is a quotation.
fn strip_private_clauses(text: &str) -> Option<String> {
    let text = PARENTHESIS.replace_all(text, |groups: &Captures| {
        let inner = &groups[1];
        let is_private = has_user_as_subject(inner)
            || find_quotation(inner).is_some()
            || phrases!("because since explains reason_label").matches_prefix(inner);
        if is_private { String::new() } else { groups[0].to_owned() }
    });
    let (rule, reason) = split_rule_and_reason(&text);
    let separators: Vec<_> = CLAUSE_SEPARATOR.find_iter(rule).collect();
    let personal_clause = separators.iter().find(|separator| {
        let (before, after) = (&rule[..separator.start()], &rule[separator.end()..]);
        has_user_as_subject(after)
            && !is_condition(before)
            && !phrases!("how_label").matches_exactly(before.trim_matches('*'))
    });
    let mut rule = &rule[..personal_clause.map_or(rule.len(), |separator| separator.start())];
    if let Some(offset) = find_quotation(rule) {
        let separator = separators.iter().rfind(|separator| separator.end() <= offset);
        rule = &rule[..separator.filter(|_| !has_user_as_subject(rule))?.start()];
    }
    // An exception that follows the reason still limits the rule.
    let exception = reason.and_then(|reason| Some(&reason[phrases!("Exception").find(reason)?.span.start..]));
    Some(exception.map_or_else(|| rule.to_owned(), |exception| format!("{rule}, {exception}")))
}

/// The byte offset of the first quotation that `text` attributes to the user.
fn find_quotation(text: &str) -> Option<usize> {
    let mentions_user = phrases!("a_user").is_match(text) && !is_condition(text);
    QUOTATION.captures_iter(text).find_map(|groups| {
        let (quoted, offset) = (groups.iter().skip(1).flatten().next()?.as_str(), groups.get(0)?.start());
        let is_attributed = mentions_user || offset == 0 || phrases!("Me").is_match(quoted);
        (is_attributed && display_width(quoted) >= MIN_QUOTATION_WIDTH).then_some(offset)
    })
}

/// Whether the subject of `text` is the user.
fn has_user_as_subject(text: &str) -> bool {
    let text = text.trim_start_matches(['*', '_', ' ']);
    let subject = text.strip_prefix("The ").or_else(|| text.strip_prefix("the ")).unwrap_or(text);
    phrases!("Me speaker a_user").matches_prefix(subject)
}

fn is_condition(text: &str) -> bool {
    let text = text.rsplit("** ").next().unwrap_or(text);
    phrases!("Condition opens_occasion").matches_prefix(text)
        || phrases!("Condition closes_occasion").matches_suffix(text)
}

/// Whether `text` instructs, limits a rule, or introduces a list or a code block.
fn is_directive(text: &str) -> bool {
    text.ends_with([':', '：'])
        || phrases!("Standing Dont Must Should MakeSure Use Only Exception exempts").is_match(text)
        || phrases!("Manner Task Condition").matches_prefix(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_rule(rule: InstructionRule) -> String {
        [vec![rule.headline], rule.details].concat().join("\n")
    }

    fn convert_body(body: &str) -> String {
        let file = format!("---\ndescription: Use uv\n---\n\n{body}\n");
        format_rule(
            InstructionRule::from_memory_file(&MemoryFile::parse("a.md".into(), "a.md".into(), file))
                .unwrap(),
        )
    }

    #[test]
    fn conversion_keeps_reason_and_drops_evidence() {
        let body = "# Installs\n\nInstall with uv,\nnever pip\n\n**Why:** pip broke\nCI.\n\n**How to apply:**\n- sync first\n\n\
                    Said in 2 sessions, last on 2025-03-01: \"no, uv\"";
        assert_eq!(
            convert_body(body),
            "Install with uv, never pip\n- **Why:** pip broke\n  CI.\n- **How to apply:**\n  - sync first"
        );
        assert_eq!(
            convert_body("提交前：\n- 跑測試\n\n**原因：** CI 很慢"),
            "提交前：\n- 跑測試\n- **原因：** CI 很慢"
        );
        assert_eq!(
            convert_body("Pin it.\n\nSaid in review, it is final."),
            "Pin it.\n\nSaid in review, it is final."
        );
    }

    #[test]
    fn wiki_links_are_removed_or_replaced_by_text() {
        for (body, expected) in [
            ("Pin it.\n\nRelated: [[ci]],\n[[locks]]", "Pin it."),
            ("Pin it (see [[ci]]). See also [[a]] and [[b]]. Then lock.", "Pin it. Then lock."),
            ("鎖定版本（見 [[ci]]）。另見 [[發版]]。", "鎖定版本。"),
            (
                "Pin it as [[release_steps]] and [[ci|the CI notes]] say.",
                "Pin it as release steps and the CI notes say.",
            ),
            ("List it under `[[bin]]`.", "List it under `[[bin]]`."),
        ] {
            assert_eq!(convert_body(body), expected);
        }
    }

    #[test]
    fn headline_falls_back_to_title_or_description() {
        assert_eq!(convert_body(""), "Use uv");
        assert_eq!(convert_body("**Why:** speed."), "Use uv\n- **Why:** speed.");
        assert_eq!(convert_body("# Never\n- use pip"), "Never\n- use pip");
    }

    #[test]
    fn conversion_preserves_code_and_tables() {
        let body = "Run:\n```\n# [[all]]\n\nuv sync\n```\n\n| a | b |\n|---|---|";
        assert_eq!(convert_body(body), body);
        assert_eq!(convert_body("Use uv.\n\n## Locks\nCommit them."), "Use uv.\n\n**Locks**\nCommit them.");
    }

    #[test]
    fn from_description_omits_redundant_body_text() {
        let convert = |description, body| {
            format_rule(InstructionRule::from_description(description, body, &["no, use tabs here"]))
        };
        assert_eq!(
            convert("In Go, use tabs", "In Go, use tabs.\n\n**How to apply:** In Go."),
            "In Go, use tabs"
        );
        assert_eq!(convert("Indent with tabs", "Use tabs here."), "Indent with tabs");
        assert_eq!(convert("Use tabs", "Use tabs, except in YAML."), "Use tabs, except in YAML.");
        assert_eq!(convert("Use tabs", "YAML 除外。"), "Use tabs\n- YAML 除外。");
    }

    fn redact_body(body: &str) -> Option<String> {
        let InstructionRule { headline, details } = InstructionRule::from_body(body).redact()?.rule;
        Some([vec![headline], details].concat().join("\n"))
    }

    #[test]
    fn removes_reasons_and_quotations() {
        for body in [
            "Never deploy on Mondays, because I see the dentist then.",
            "Never deploy on Mondays (I see the dentist then)",
            "Never deploy on Mondays — the user sees the dentist then.",
            "Never deploy on Mondays, I see the dentist then",
            "Never deploy on Mondays. That is dentist day.",
            "Never deploy on Mondays (user: \"dentist all morning, sorry\")",
            "Never deploy on Mondays\n\n**Why:** the dentist\ncalls.\n- dentist again\n\nDentist visits are long.",
            "Never deploy on Mondays\n\n> dentist all morning\n\n## Why\n\nMust see the dentist.\n\n- dentist",
            "Never deploy on Mondays\n\nThe user said: \"you must wait, the dentist has me\".",
        ] {
            let rule = redact_body(body).unwrap();
            assert_eq!(rule.trim_end_matches('.'), "Never deploy on Mondays", "{body}");
        }
        assert_eq!(redact_body("週一不要部署，我要去看牙醫").unwrap(), "週一不要部署");
        assert_eq!(redact_body("The user said \"no deploys, dentist on Mondays\""), None);
    }

    #[test]
    fn keeps_the_instruction_and_its_scope() {
        for body in [
            "Sign tags. Never force-push them.",
            "Before merging, I want to see the diff",
            "If the user says \"ship the current branch\", run `just ship` (see the justfile)",
            "Release with:\n\n```\njust ship\n\njust tag\n```\n\n| a | b |\n|---|---|",
            "Before a commit:\n- lint\n- `cargo test`",
        ] {
            assert_eq!(redact_body(body).unwrap(), body);
        }
        assert_eq!(
            redact_body("Sign tags.\n\n**Why:** audits.\n\n**How to apply:** on main, so that CI passes.")
                .unwrap(),
            "Sign tags.\n- **How to apply:** on main."
        );
        assert_eq!(
            redact_body("Never deploy on Mondays because I am out, unless it is a hotfix").unwrap(),
            "Never deploy on Mondays, unless it is a hotfix"
        );
    }
}
