//! Prints an audit on a terminal, as Markdown or as JSON Lines.
//!
//! Each directory lists its own findings, its memories by category, then the repeated rules.

use std::io::{self, Write};
use std::path::Path;

use anstyle::Style;
use anyhow::Result;
use strum::VariantArray;

use super::timeline::{TimelineEvent, build_timeline};
use crate::audit::{
    AuditReport, AuditedMemory, Category, DirectoryAudit, Finding, Kind, RepeatedRule, Severity, Suggestion,
};
use crate::cli::app::App;
use crate::cli::ui::Format;
use crate::cli::ui::style::{ACCENT, BOLD, DIM, ERROR, WARNING};
use crate::cli::ui::text::{
    display_width, escape_markdown, format_count, sanitize_line, truncate_end, wrap_lines,
};
use crate::history::NO_SUCH_PROJECT;
use crate::text::{format_code_span, format_quote};

const REPEATS_TITLE: &str = "Said more than once";
/// A summary goes on its own line if fewer columns than this remain after the memory's name.
const MIN_SUMMARY_COLUMNS: usize = 24;

/// Prints `audit` to stdout in the selected format, and its summary to stderr.
pub fn print_audit_report(context: &App, audit: &AuditReport) -> Result<()> {
    match context.ui.format() {
        Format::Jsonl => context.ui.print_json_lines(audit.findings())?,
        format => context.ui.print(|out| {
            audit.directories.iter().try_for_each(|directory| {
                let mut writer =
                    DirectoryAuditWriter { out, context, directory, columns: context.ui.width() };
                if format == Format::Markdown { writer.write_markdown() } else { writer.write_terminal() }
            })
        })?,
    }
    if audit.matched_nothing {
        context.ui.print_warning("no project matched --project, so nothing was audited");
        context.emit_hint(NO_SUCH_PROJECT);
    } else {
        context.emit_status(format_audit_summary(audit));
    }
    Ok(())
}

fn format_audit_summary(audit: &AuditReport) -> String {
    let has_memory =
        |directory: &&DirectoryAudit| !directory.memories.is_empty() || directory.index_usage.lines > 0;
    let directory_count = audit.directories.iter().filter(has_memory).count();
    if directory_count == 0 {
        return "Found no memory. `memglean status --all` shows where it would be; --project picks a repository."
            .to_owned();
    }
    let severity_counts = [Severity::Error, Severity::Warning, Severity::Note].map(|severity| {
        format_count(
            audit.findings().filter(|finding| finding.severity == severity).count(),
            severity.as_str(),
        )
    });
    let memories =
        format_count(audit.directories.iter().map(|directory| directory.memories.len()).sum(), "memory");
    let fixable = match audit.findings().filter(|finding| finding.fixable).count() {
        0 => String::new(),
        count => format!(" --fix repairs {count} of them."),
    };
    let kept = match audit.directories.iter().map(|directory| directory.kept_count).sum() {
        0 => String::new(),
        count => format!(" Left out: {} that you kept.", format_count(count, "finding")),
    };
    let review = if audit.findings().next().is_some() { " --review takes you through them." } else { "" };
    let directories = format_count(directory_count, "directory");
    format!("{} in {memories} ({directories}).{fixable}{review}{kept}", severity_counts.join(", "))
}

/// The memories of `category` to list, and a note that counts the others: those worth keeping that have no finding.
fn select_listed_memories(
    directory: &DirectoryAudit,
    category: Category,
) -> (Vec<&AuditedMemory>, Option<String>) {
    let (listed, omitted): (Vec<_>, Vec<_>) = directory.get_memories_in(category).partition(|memory| {
        category != Category::Keep
            || memory.is_promotable
            || directory.get_memory_findings(memory).next().is_some()
    });
    let count = format_count(omitted.len(), if listed.is_empty() { "memory" } else { "other" });
    let note = format!("{count} with no finding; `memglean rules` shows which rules held");
    (listed, (!omitted.is_empty()).then_some(note))
}

struct DirectoryAuditWriter<'a> {
    out: &'a mut dyn Write,
    context: &'a App,
    directory: &'a DirectoryAudit,
    columns: usize,
}

impl DirectoryAuditWriter<'_> {
    /// The project, the directory's path, and its size: "9 memories, index 4% full".
    fn format_header(&self) -> [String; 3] {
        let DirectoryAudit { project, dir, memories, index_usage, .. } = self.directory;
        let size = match (memories.len(), index_usage.lines) {
            (0, 0) => "no memory yet".to_owned(),
            (count, 0) => format!("{}, no index", format_count(count, "memory")),
            (count, _) => format!("{}, index {}% full", format_count(count, "memory"), index_usage.percent()),
        };
        [
            self.context.format_project(project.as_deref().unwrap_or_default()),
            self.context.format_path(dir),
            size,
        ]
    }

    fn format_saved_location(&self, repeat: &RepeatedRule) -> Option<String> {
        repeat
            .saved_in
            .as_ref()
            .map(|saved| format_location(self.context, self.directory, &saved.path, saved.line))
    }

    /// "said 2026-10-01, saved 2026-10-02, said 2026-10-09 ×2".
    fn format_timeline(&self, repeat: &RepeatedRule) -> String {
        build_timeline(self.context, &repeat.occurrences, repeat.saved.as_ref())
            .iter()
            .map(TimelineEvent::to_string)
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn write_terminal(&mut self) -> io::Result<()> {
        let (directory, [project, path, size]) = (self.directory, self.format_header());
        writeln!(self.out, "{BOLD}{project}{BOLD:#}  {size}\n{DIM}{path}{DIM:#}")?;
        for finding in directory.get_directory_findings() {
            writeln!(self.out)?;
            self.write_finding(2, finding, "")?;
        }
        for &category in Category::VARIANTS {
            self.write_title(category.title(), directory.get_memories_in(category).count())?;
            let (memories, omission_note) = select_listed_memories(directory, category);
            memories.into_iter().try_for_each(|memory| self.write_memory(memory))?;
            omission_note.iter().try_for_each(|note| self.write_wrapped(4, DIM, note))?;
        }
        self.write_title(REPEATS_TITLE, directory.repeats.len())?;
        directory.repeats.iter().try_for_each(|repeat| self.write_repeated_rule(repeat))?;
        writeln!(self.out)
    }

    fn write_title(&mut self, title: &str, count: usize) -> io::Result<()> {
        if count == 0 { Ok(()) } else { writeln!(self.out, "\n  {BOLD}{title} ({count}){BOLD:#}") }
    }

    fn write_memory(&mut self, memory: &AuditedMemory) -> io::Result<()> {
        let (name, summary) = (sanitize_line(&memory.name), sanitize_line(&memory.summary));
        let marker = if memory.is_promotable { "↑" } else { " " };
        let (separator, width) = match self.columns.saturating_sub(display_width(&name) + 6) {
            ..MIN_SUMMARY_COLUMNS => ("\n      ", self.columns - 6),
            width => ("  ", width),
        };
        writeln!(
            self.out,
            "  {ACCENT}{marker} {name}{ACCENT:#}{separator}{}",
            truncate_end(&summary, width)
        )?;
        let displayed_summary = if display_width(&summary) <= width { &*summary } else { "" };
        for finding in self.directory.get_memory_findings(memory) {
            // A conflict can only be assessed with both sides in view.
            if finding.severity == Severity::Note && finding.kind != Kind::Conflict {
                self.write_note(finding)?;
            } else {
                self.write_finding(6, finding, displayed_summary)?;
            }
        }
        Ok(())
    }

    /// The short form of a finding, without its quotes.
    fn write_note(&mut self, note: &Finding) -> io::Result<()> {
        let message = format!("note {}, line {}: {}", note.kind, note.line, note.message);
        if note.suggestion.split_advice().1.is_some() {
            self.write_wrapped(6, DIM, &message)?;
            return self.write_suggestion(8, &note.suggestion);
        }
        self.write_wrapped(6, DIM, &format!("{message}; {}", note.advice))
    }

    fn write_finding(&mut self, indent: usize, finding: &Finding, summary: &str) -> io::Result<()> {
        let Finding { severity, kind, message, other, suggestion, .. } = finding;
        let style = match severity {
            Severity::Error => ERROR,
            Severity::Warning => WARNING,
            Severity::Note => DIM,
        };
        let location = format_finding_location(self.context, self.directory, finding);
        writeln!(self.out, "{:indent$}{style}{severity} {kind}{style:#}  {DIM}{location}{DIM:#}", "")?;
        if let Some(quote) = get_distinct_quote(finding, summary) {
            self.write_wrapped(indent + 2, DIM, &format_quote(quote))?;
        }
        let other =
            other.as_ref().map(|other| format!(": {}", format_quote(&other.text))).unwrap_or_default();
        self.write_wrapped(indent + 2, Style::new(), &format!("{message}{other}"))?;
        self.write_suggestion(indent + 2, suggestion)
    }

    fn write_repeated_rule(&mut self, repeat: &RepeatedRule) -> io::Result<()> {
        self.write_wrapped(4, Style::new(), &format_quote(&repeat.rule))?;
        let style = if repeat.is_warning() { WARNING } else { ACCENT };
        let location =
            self.format_saved_location(repeat).map(|location| format!("  {location}")).unwrap_or_default();
        writeln!(self.out, "      {style}{}{style:#}{DIM}{location}{DIM:#}", repeat.title())?;
        self.write_wrapped(8, DIM, &self.format_timeline(repeat))?;
        repeat.caveats.iter().try_for_each(|caveat| self.write_wrapped(8, Style::new(), caveat))?;
        self.write_suggestion(8, &repeat.suggestion)
    }

    /// A command is never wrapped, so that it can be copied.
    fn write_suggestion(&mut self, indent: usize, suggestion: &Suggestion) -> io::Result<()> {
        let (advice, width) = (sanitize_line(&suggestion.to_string()), self.columns - indent - 2);
        let (prose, command) = match suggestion.split_advice() {
            (prose, Some(command)) if display_width(&advice) > width => {
                (sanitize_line(&prose), sanitize_line(&format_code_span(command)))
            }
            _ => (advice, String::new()),
        };
        let lines = wrap_lines(&prose, width).into_iter().chain([command]).filter(|line| !line.is_empty());
        lines.enumerate().try_for_each(|(index, line)| {
            writeln!(self.out, "{:indent$}{} {line}", "", if index == 0 { '→' } else { ' ' })
        })
    }

    fn write_wrapped(&mut self, indent: usize, style: Style, text: &str) -> io::Result<()> {
        let lines = wrap_lines(&sanitize_line(text), self.columns - indent);
        lines.into_iter().try_for_each(|line| writeln!(self.out, "{:indent$}{style}{line}{style:#}", ""))
    }

    fn write_markdown(&mut self) -> io::Result<()> {
        let (directory, [project, path, size]) = (self.directory, self.format_header());
        writeln!(self.out, "## {}\n\n{}: {size}\n", escape_markdown(&project), escape_markdown(&path))?;
        if directory.get_directory_findings().next().is_some() {
            directory
                .get_directory_findings()
                .try_for_each(|finding| self.write_markdown_finding("", finding, ""))?;
            writeln!(self.out)?;
        }
        for &category in Category::VARIANTS {
            if directory.get_memories_in(category).next().is_none() {
                continue;
            }
            writeln!(self.out, "### {}\n", category.title())?;
            let (memories, omission_note) = select_listed_memories(directory, category);
            for memory in memories {
                writeln!(
                    self.out,
                    "- **{}**: {}",
                    escape_markdown(&memory.name),
                    escape_markdown(&memory.summary)
                )?;
                for finding in directory.get_memory_findings(memory) {
                    self.write_markdown_finding("  ", finding, &memory.summary)?;
                }
            }
            omission_note.iter().try_for_each(|note| writeln!(self.out, "- {note}"))?;
            writeln!(self.out)?;
        }
        if !directory.repeats.is_empty() {
            writeln!(self.out, "### {REPEATS_TITLE}\n")?;
            directory.repeats.iter().try_for_each(|repeat| self.write_markdown_repeated_rule(repeat))?;
            writeln!(self.out)?;
        }
        Ok(())
    }

    fn write_markdown_finding(&mut self, indent: &str, finding: &Finding, summary: &str) -> io::Result<()> {
        let Finding { severity, kind, message, other, advice, .. } = finding;
        let location = escape_markdown(&format_finding_location(self.context, self.directory, finding));
        writeln!(self.out, "{indent}- **{severity} {kind}**, {location}: {}", escape_markdown(message))?;
        if let Some(quote) = get_distinct_quote(finding, summary) {
            writeln!(self.out, "{indent}  - Here: “{}”", escape_markdown(quote))?;
        }
        if let Some(other) = other {
            writeln!(self.out, "{indent}  - There: “{}”", escape_markdown(&other.text))?;
        }
        writeln!(self.out, "{indent}  - To do: {}", escape_markdown(advice))
    }

    fn write_markdown_repeated_rule(&mut self, repeat: &RepeatedRule) -> io::Result<()> {
        let location =
            self.format_saved_location(repeat).map(|location| format!(", {}", escape_markdown(&location)));
        let rule = escape_markdown(&repeat.rule);
        writeln!(self.out, "- “{rule}”: **{}**{}", repeat.title(), location.unwrap_or_default())?;
        let advice = (!repeat.suggestion.is_empty()).then(|| format!("To do: {}", repeat.suggestion));
        for line in [self.format_timeline(repeat)].iter().chain(&repeat.caveats).chain(&advice) {
            writeln!(self.out, "  - {}", escape_markdown(line))?;
        }
        Ok(())
    }
}

pub fn format_location(context: &App, directory: &DirectoryAudit, path: &Path, line: usize) -> String {
    format!("{}:{line}", context.format_path(directory.shorten_path(path)))
}

/// The file and line of `finding`, or the file count if its message lists several files.
pub fn format_finding_location(context: &App, directory: &DirectoryAudit, finding: &Finding) -> String {
    match finding.files.len() {
        file_count @ 2.. if finding.kind != Kind::OverLimit => format_count(file_count, "file"),
        _ => format_location(context, directory, &finding.path, finding.line),
    }
}

/// The quote of `finding`, unless it equals the `summary` that is already displayed.
pub fn get_distinct_quote<'a>(finding: &'a Finding, summary: &str) -> Option<&'a str> {
    const PERIODS: [char; 2] = ['.', '。'];
    finding
        .quote
        .as_deref()
        .filter(|quote| quote.trim_end_matches(PERIODS) != summary.trim_end_matches(PERIODS))
}
