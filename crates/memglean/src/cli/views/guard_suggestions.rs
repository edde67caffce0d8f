//! The view of `guard suggest`: the rules that have no draft, then the drafts by origin.

use std::io::{self, Write};
use std::slice;

use anyhow::Result;

use super::guards::write_guards;
use crate::cli::app::App;
use crate::cli::ui::Format;
use crate::cli::ui::style::{BOLD, DIM};
use crate::cli::ui::text::{escape_markdown, format_count, sanitize_and_truncate_line, wrap_lines};
use crate::guard::{DraftOrigin, GuardSuggestions, UnguardableRule};

const ORIGIN_HEADINGS: [(DraftOrigin, &str); 3] = [
    (DraftOrigin::Rule, "Drafted from the rule's words"),
    (DraftOrigin::Refusal, "Drafted from a call that you refused"),
    (DraftOrigin::Judge, "Drafted by the judge"),
];

/// With JSON Lines, the rules without a draft go to stderr, so that every row is a guard.
pub fn print_suggestions(app: &App, result: &GuardSuggestions) -> Result<()> {
    let groups = || result.unguardable_rules.chunk_by(|left, right| left.reason == right.reason);
    if app.ui.format() == Format::Jsonl {
        for group in groups() {
            let lines =
                Vec::from_iter(group.iter().map(|rule| format!("\n  {}", format_rule_line(app, rule))));
            app.emit_status(format_reason_heading(group) + &lines.concat());
        }
        return app.ui.print_json_lines(&result.suggestions);
    }
    app.ui.print(|out| {
        // The drafts are last, where a terminal shows them without scrolling.
        groups().try_for_each(|group| write_unguardable_rules(app, out, group))?;
        for (origin, heading) in ORIGIN_HEADINGS {
            let drafts = result.suggestions.iter().filter(|suggestion| suggestion.origin == origin);
            for (index, draft) in drafts.enumerate() {
                if index == 0 {
                    write_heading(app, out, heading)?;
                }
                write_guards(app, out, slice::from_ref(&draft.summary))?;
            }
        }
        Ok(())
    })
}

fn format_reason_heading(group: &[UnguardableRule]) -> String {
    format!("No guard for {} ({})", format_count(group.len(), "rule"), group[0].reason)
}

fn format_rule_line(app: &App, rule: &UnguardableRule) -> String {
    sanitize_and_truncate_line(&rule.rule, app.ui.width() - 2)
}

fn write_heading(app: &App, out: &mut dyn Write, heading: &str) -> io::Result<()> {
    if app.ui.format() == Format::Markdown {
        return writeln!(out, "\n## {heading}\n");
    }
    wrap_lines(heading, app.ui.width()).iter().try_for_each(|line| writeln!(out, "{BOLD}{line}{BOLD:#}"))
}

fn write_unguardable_rules(app: &App, out: &mut dyn Write, group: &[UnguardableRule]) -> io::Result<()> {
    write_heading(app, out, &format_reason_heading(group))?;
    if app.ui.format() == Format::Markdown {
        return group.iter().try_for_each(|rule| {
            writeln!(out, "- **{}**: {}", escape_markdown(&rule.name), escape_markdown(&rule.rule))
        });
    }
    group.iter().try_for_each(|rule| writeln!(out, "  {DIM}{}{DIM:#}", format_rule_line(app, rule)))?;
    writeln!(out)
}
