//! The terminal and Markdown tables of saved rules.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anstyle::Style;
use anyhow::Result;
use jiff::civil::Date;

use super::project_names::ProjectNames;
use super::sparkline::{SAVED_EARLIER_MARKER, SAVED_MARKER, SPARKLINE_COLUMNS, WEEK_COUNT, format_sparkline};
use crate::audit::{MIN_HOLDING_SESSION_COUNT, RuleList, RuleStatistics, RuleStatus};
use crate::cli::app::App;
use crate::cli::ui::Format;
use crate::cli::ui::style::{ACCENT, BOLD, DIM, ERROR, SUCCESS, WARNING};
use crate::cli::ui::text::{
    display_width, escape_markdown, format_count, format_quote, pad_to_width, sanitize_and_truncate_line,
    sanitize_line, wrap_lines,
};
use crate::history::NO_SUCH_PROJECT;

/// The project name of a rule that every project loads.
pub const GLOBAL_PROJECT_NAME: &str = "(all)";
const PROJECT_HEADER: &str = "project";
const COUNTS_HEADER: &str = "before since";
const GAP: &str = "  ";
/// The sparkline is omitted if it would leave the rule fewer columns than this.
const MIN_RULE_COLUMNS: usize = 28;
/// The project column takes at most this fraction of the line, as a divisor.
const PROJECT_WIDTH_DIVISOR: usize = 7;
/// With more rows than this, the broken rules scroll off a common terminal.
const MAX_VISIBLE_ROW_COUNT: usize = 40;

/// Prints the rules of `list` that have one of `statuses`, or all if it is empty, and a summary to stderr.
pub fn print_rules(context: &App, list: &RuleList, statuses: &[RuleStatus]) -> Result<()> {
    let is_selected = |rule: &&RuleStatistics| statuses.is_empty() || statuses.contains(&rule.status);
    let rules: Vec<_> = list.rules.iter().filter(is_selected).collect();
    match context.ui.format() {
        Format::Jsonl => context.ui.print_json_lines(&rules)?,
        _ if rules.is_empty() => {}
        Format::Markdown => context.ui.print(|out| write_markdown(context, out, &rules))?,
        Format::Human => context.ui.print(|out| RuleTable::new(context, list, &rules).write(out))?,
    }
    if list.matched_nothing {
        context.ui.print_warning("no project matched --project");
        context.emit_hint(NO_SUCH_PROJECT);
    } else {
        let summary = format_summary(list, statuses.is_empty() && rules.len() > MAX_VISIBLE_ROW_COUNT);
        context.emit_status(wrap_lines(&summary, context.ui.width()).join("\n"));
    }
    Ok(())
}

/// The status of `rule`, qualified if it rests on a guess.
pub fn get_status_label(rule: &RuleStatistics) -> &'static str {
    match rule.status {
        RuleStatus::Broken if !rule.is_confirmed => "possibly broken",
        status => status.into(),
    }
}

/// The guard of `rule` and its calls: "guard no-npm (deny): 12 calls broke it before, 0 since, 3 blocked".
pub fn format_guard_counts(context: &App, rule: &RuleStatistics) -> Option<String> {
    let (name, action) = (sanitize_line(rule.guard.as_ref()?), rule.guard_action?);
    let (before, since, blocked) =
        (format_count(rule.broken_before?, "call"), rule.broken_since?, rule.blocked?);
    let last = rule.last_broken.map(|time| format!("; last broken {}", context.format_date(Some(time))));
    Some(format!(
        "guard {name} ({action}): {before} broke it before, {since} since, {blocked} blocked{}",
        last.unwrap_or_default()
    ))
}

fn format_summary(list: &RuleList, is_long: bool) -> String {
    let groups = list.rules.chunk_by(|left, right| get_status_label(left) == get_status_label(right));
    let counts: Vec<_> =
        groups.map(|group| format!("{} {}", group.len(), get_status_label(&group[0]))).collect();
    let mut lines = Vec::new();
    if !counts.is_empty() {
        lines.push(format!("{}: {}.", format_count(list.rules.len(), "saved rule"), counts.join(", ")));
    }
    if list.out_of_range_count > 0 {
        let count = format_count(list.out_of_range_count, "rule");
        lines.push(format!("Left out: {count} neither saved nor said in that time."));
    }
    if lines.is_empty() {
        lines.push("No saved rules yet.".to_owned());
        lines
            .push("`memglean review` saves those that you told Claude; `memglean add` saves one.".to_owned());
    }
    if let Some(first) = list.rules.first().filter(|rule| rule.status == RuleStatus::Broken) {
        if is_long {
            let breaches = match first.broken_since {
                Some(call_count @ 1..) => format!("{} ran", format_count(call_count, "call")),
                _ => format!("said {}", format_count(first.said_since, "time")),
            };
            let rule = format_quote(&sanitize_line(&first.rule));
            lines.push(format!("At the top: {rule}, {}, {breaches} since.", get_status_label(first)));
        }
        if list.rules.iter().any(|rule| rule.breaches().next().is_some()) {
            lines.push(
                "`memglean audit` says what to do about each broken rule, and offers guards.".to_owned(),
            );
        }
        if list.rules.iter().any(RuleStatistics::is_broken_by_call) {
            lines.push("`memglean guard list` shows the calls that ran despite a guard.".to_owned());
        }
    }
    if is_long {
        lines.push("--status broken or --project . shortens the list.".to_owned());
    }
    lines.join("\n")
}

fn collect_project_names<'a>(rules: &[&'a RuleStatistics]) -> ProjectNames<'a> {
    ProjectNames::new(&rules.iter().map(|rule| rule.project.as_deref().unwrap_or_default()).collect())
}

/// The display name of the project of `rule`. `names` must include its root.
pub fn get_project_name<'a>(names: &'a ProjectNames, rule: &RuleStatistics) -> &'a str {
    if rule.is_global { GLOBAL_PROJECT_NAME } else { names.get(rule.project.as_deref().unwrap_or_default()) }
}

/// The layout of the terminal table.
struct RuleTable<'a> {
    context: &'a App,
    rules: &'a [&'a RuleStatistics],
    names: ProjectNames<'a>,
    rule_columns: usize,
    /// `None` if all rules have the same project, which is then the table's title.
    project_columns: Option<usize>,
    /// The last day of the sparklines. `None` if they do not fit.
    last_day: Option<Date>,
}

impl<'a> RuleTable<'a> {
    /// `rules` is not empty.
    fn new(context: &'a App, list: &RuleList, rules: &'a [&'a RuleStatistics]) -> Self {
        let (width, names) = (context.ui.width(), collect_project_names(rules));
        let projects: BTreeSet<_> = rules.iter().map(|rule| get_project_name(&names, rule)).collect();
        let longest_name = projects.iter().map(|name| display_width(name)).max().unwrap_or_default();
        let project_columns = (projects.len() > 1)
            .then(|| longest_name.min(width / PROJECT_WIDTH_DIVISOR).max(PROJECT_HEADER.len()));
        let fixed_columns = 2 * GAP.len() + COUNTS_HEADER.len();
        let available = width - fixed_columns - project_columns.map_or(0, |columns| columns + GAP.len());
        let columns_with_sparkline = available
            .checked_sub(SPARKLINE_COLUMNS + GAP.len())
            .filter(|&columns| columns >= MIN_RULE_COLUMNS);
        let longest_rule = rules.iter().map(|rule| display_width(&sanitize_line(&rule.rule))).max();
        let now = context.now.timestamp();
        Self {
            context,
            rules,
            rule_columns: columns_with_sparkline
                .unwrap_or(available)
                .min(longest_rule.unwrap_or(0).max(MIN_RULE_COLUMNS)),
            project_columns,
            last_day: columns_with_sparkline
                .map(|_| context.to_local_date(list.latest_time.unwrap_or(now).min(now))),
            names,
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.project_columns.is_none() {
            let project = self.rules[0].project.as_deref().unwrap_or_default();
            let title = match self.rules[0].is_global {
                true => "All projects".to_owned(),
                false => self.context.format_project(project),
            };
            writeln!(out, "{BOLD}{title}{BOLD:#}\n")?;
        }
        for group in self.rules.chunk_by(|left, right| get_status_label(left) == get_status_label(right)) {
            self.write_header(out, group)?;
            for rule in group {
                self.write_row(out, rule)?;
                let guard_counts = format_guard_counts(self.context, rule);
                let width = self.context.ui.width() - 2 * GAP.len();
                for line in guard_counts.iter().flat_map(|text| wrap_lines(text, width)) {
                    writeln!(out, "{GAP}{GAP}{ACCENT}{line}{ACCENT:#}")?;
                }
            }
            writeln!(out)?;
        }
        if self.context.ui.is_quiet() {
            return Ok(());
        }
        let lines = wrap_lines(&self.format_legend(), self.context.ui.width());
        lines.iter().try_for_each(|line| writeln!(out, "{DIM}{line}{DIM:#}"))
    }

    /// Writes the status and size of `group`, and the column headers.
    fn write_header(&self, out: &mut dyn Write, group: &[&RuleStatistics]) -> io::Result<()> {
        let style = match group[0].status {
            RuleStatus::Broken if group[0].is_confirmed => ERROR,
            RuleStatus::Broken => WARNING.bold(),
            RuleStatus::Holding => SUCCESS.bold(),
            RuleStatus::Unknown => BOLD,
        };
        let (initial, rest) = get_status_label(group[0]).split_at(1);
        let title = format!("{}{rest} ({})", initial.to_uppercase(), group.len());
        let title = fit_to_columns(&title, GAP.len() + self.rule_columns);
        let project = self.format_project_cell(PROJECT_HEADER);
        let weeks = self.last_day.map(|_| format!("{GAP}{WEEK_COUNT} weeks")).unwrap_or_default();
        writeln!(out, "{style}{title}{style:#}{GAP}{DIM}{project}{COUNTS_HEADER}{weeks}{DIM:#}")
    }

    fn write_row(&self, out: &mut dyn Write, rule: &RuleStatistics) -> io::Result<()> {
        let RuleStatistics { said_before, said_since, .. } = *rule;
        let text = fit_to_columns(&rule.rule, self.rule_columns);
        let project = self.format_project_cell(get_project_name(&self.names, rule));
        let before_style = if said_before == 0 { DIM } else { Style::new() };
        let since_style = if said_since == 0 { DIM } else { WARNING };
        write!(out, "{GAP}{text}{GAP}{DIM}{project}{DIM:#}")?;
        write!(
            out,
            "{before_style}{said_before:6}{before_style:#} {since_style}{said_since:5}{since_style:#}"
        )?;
        // The sparkline is last, because East Asian terminals may draw its characters two columns wide.
        match self.last_day {
            Some(last_day) => writeln!(out, "{GAP}{}", format_sparkline(self.context, rule, last_day)),
            None => writeln!(out),
        }
    }

    fn format_project_cell(&self, name: &str) -> String {
        self.project_columns.map(|columns| fit_to_columns(name, columns) + GAP).unwrap_or_default()
    }

    fn format_legend(&self) -> String {
        let mut lines =
            vec!["Counts are how often you said a rule before and since it was saved.".to_owned()];
        lines.extend(self.last_day.map(|day| {
            format!(
                "Bars are weeks, up to {day}; {SAVED_MARKER} saved, {SAVED_EARLIER_MARKER} saved earlier."
            )
        }));
        if self.rules.iter().any(|rule| rule.status == RuleStatus::Unknown) {
            lines.push(format!(
                "Unknown: fewer than {MIN_HOLDING_SESSION_COUNT} sessions since it was saved."
            ));
        }
        if self.rules.iter().any(|rule| rule.guard.is_some()) {
            lines.push("With a guard, the status and the calls count from when it was added.".to_owned());
        }
        lines.join("\n")
    }
}

/// `text` as one sanitized line of exactly `columns`.
fn fit_to_columns(text: &str, columns: usize) -> String {
    pad_to_width(&sanitize_and_truncate_line(text, columns), columns)
}

fn write_markdown(context: &App, out: &mut dyn Write, rules: &[&RuleStatistics]) -> io::Result<()> {
    let names = collect_project_names(rules);
    let has_guard = rules.iter().any(|rule| rule.guard.is_some());
    let [guard_headers, guard_alignments] = match has_guard {
        true => [" Guard | Broken before | Broken since | Blocked |", "---|--:|--:|--:|"],
        false => ["", ""],
    };
    writeln!(out, "| Status | Rule | Name | Project | Saved | Said before | Said since |{guard_headers}")?;
    writeln!(out, "|---|---|---|---|---|--:|--:|{guard_alignments}")?;
    rules.iter().try_for_each(|rule| {
        let [text, name, project] =
            [&*rule.rule, &*rule.name, get_project_name(&names, rule)].map(escape_markdown);
        let (status, saved) = (get_status_label(rule), context.format_date(rule.saved));
        write!(
            out,
            "| {status} | {text} | {name} | {project} | {saved} | {} | {} |",
            rule.said_before, rule.said_since
        )?;
        if has_guard {
            let guard = escape_markdown(rule.guard.as_deref().unwrap_or_default());
            let [before, since, blocked] = [rule.broken_before, rule.broken_since, rule.blocked]
                .map(|count| count.map(|count| count.to_string()).unwrap_or_default());
            write!(out, " {guard} | {before} | {since} | {blocked} |")?;
        }
        writeln!(out)
    })
}
