//! The complete view of `memglean status`, as sections of labelled rows.

use std::io::{self, Write};
use std::path::Path;

use indicatif::DecimalBytes;

use crate::cli::app::App;
use crate::cli::ui::Format;
use crate::cli::ui::style::{BOLD, DIM};
use crate::cli::ui::text::{self, escape_markdown, format_count, format_truncated_list};
use crate::config::JudgeConsentState;
use crate::history::{format_agent_flag, get_agent_name};
use crate::judge::{RequestLogEntry, format_token_estimate};
use crate::pipeline::expiring::EXPIRY_WARNING_DAYS;
use crate::status::{
    AgentStatus, ConfigDirStatus, DamageStatus, FormatStatus, GuardStatus, JudgeStatus, ProjectStatus,
    StatusReport,
};

pub const LABEL_COLUMNS: usize = 18;
const MAX_LISTED_NAMES: usize = 4;

/// A label and its value.
pub type Row = (&'static str, String);
/// A title and its rows.
pub type Section = (String, Vec<Row>);

pub fn write_report(app: &App, out: &mut dyn Write, format: Format, report: &StatusReport) -> io::Result<()> {
    let mut sections = Vec::new();
    for config_dir in &report.config_dirs {
        sections.push(("Claude Code".to_owned(), format_config_dir_rows(app, config_dir)));
    }
    if !report.damage.is_empty() {
        sections.push((
            "Transcripts".to_owned(),
            format_damage_rows(app, &report.damage, usize::MAX, str::to_owned),
        ));
    }
    sections.extend(build_agent_and_memglean_sections(app, report));
    for project in &report.projects {
        let title = app.format_project(project.project.as_deref().unwrap_or_default());
        sections.push((title, format_project_rows(app, project)));
    }
    for (index, section) in sections.iter().enumerate() {
        write!(out, "{}", if index == 0 { "" } else { "\n" })?;
        write_section(out, format, section)?;
    }
    Ok(())
}

pub fn build_agent_and_memglean_sections(app: &App, report: &StatusReport) -> Vec<Section> {
    let agent_rows = Vec::from_iter(report.agents.iter().flat_map(|agent| format_agent_rows(app, agent)));
    let agents = (!agent_rows.is_empty()).then(|| ("Other agents".to_owned(), agent_rows));
    agents.into_iter().chain([("memglean".to_owned(), format_memglean_rows(app, report))]).collect()
}

pub fn write_section(out: &mut dyn Write, format: Format, (title, rows): &Section) -> io::Result<()> {
    match format {
        Format::Markdown => writeln!(out, "## {}\n", escape_markdown(title))?,
        _ => writeln!(out, "{BOLD}{title}{BOLD:#}")?,
    }
    rows.iter().try_for_each(|(label, value)| match format {
        Format::Markdown if label.is_empty() => writeln!(out, "- {}", escape_markdown(value)),
        Format::Markdown => writeln!(out, "- **{label}:** {}", escape_markdown(value)),
        _ => writeln!(out, "  {DIM}{label:LABEL_COLUMNS$}{DIM:#}{}", text::sanitize_line(value)),
    })
}

/// The totals of `damage`, then the first damaged line of up to `max_file_count` files.
pub fn format_damage_rows(
    app: &App,
    damage: &[DamageStatus],
    max_file_count: usize,
    format_location: impl Fn(&str) -> String,
) -> Vec<Row> {
    let (line_count, files) =
        (damage.iter().map(|file| file.lines).sum::<u64>(), format_count(damage.len(), "file"));
    let totals = (!damage.is_empty())
        .then(|| ("Damaged lines", format!("{line_count} in {files}; the other lines were read")));
    let locations = damage.iter().take(max_file_count).enumerate().map(|(index, file)| {
        let location = format!("{}:{}", app.format_path(&file.path), file.first_line);
        (if index == 0 { "First at" } else { "" }, format_location(&location))
    });
    totals.into_iter().chain(locations).collect()
}

pub fn format_config_dir_rows(app: &App, status: &ConfigDirStatus) -> Vec<Row> {
    let (count, size) = (status.transcripts, DecimalBytes(status.bytes));
    let period = format_count(status.cleanup_period_days as usize, "day");
    let mut rows = vec![
        ("Directory", format_optional_path(app, &status.path)),
        format_auto_memory_row(status.auto_memory_off_because.as_deref()),
        ("Transcripts", format!("{count} ({size}), each kept for {period} after its last use")),
    ];
    rows.extend(status.format.client_version.clone().map(|version| ("Newest version", version)));
    rows.extend(format_unknown_records_row(&status.format));
    if let Some(reason) = &status.cleanup_paused_because {
        rows.push(("Cleanup", format!("paused: {reason}")));
    }
    if let Some(time) = status.next_deletion {
        let deadline = match usize::try_from(time.duration_since(app.now.timestamp()).as_hours()) {
            Ok(hours @ 12..) => {
                format!("in {}, on {}", format_count((hours + 12) / 24, "day"), app.to_local_date(time))
            }
            Ok(_) => "within a day".to_owned(),
            Err(_) => "when it next starts".to_owned(),
        };
        rows.push((
            "Oldest",
            format!("from {}; Claude Code deletes it {deadline}", app.format_date(status.oldest)),
        ));
    }
    if status.deleted_within_a_week > 0 && !app.config.keep {
        let (count, hint) = (status.deleted_within_a_week, "see `memglean setup --keep on`");
        rows.push(("Expiring", format!("{count} within {EXPIRY_WARNING_DAYS} days; {hint}")));
    }
    rows
}

fn format_agent_rows(app: &App, status: &AgentStatus) -> Vec<Row> {
    let (transcripts, size) = (format_count(status.transcripts, "transcript"), DecimalBytes(status.bytes));
    let selection = match status.read {
        true => "read".to_owned(),
        false => format!("not read without {} or `memglean setup`", format_agent_flag(&[status.agent])),
    };
    let path = app.format_path(&status.path);
    let version = status.format.client_version.as_ref().map(|version| format!("; newest version {version}"));
    let summary = format!("{transcripts} ({size}) in {path}; {selection}{}", version.unwrap_or_default());
    [(get_agent_name(status.agent), summary)]
        .into_iter()
        .chain(format_unknown_records_row(&status.format))
        .collect()
}

/// Returns `None` if every sampled record has a known type.
fn format_unknown_records_row(status: &FormatStatus) -> Option<Row> {
    let mut counts: Vec<_> = status.unknown_records.iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let kinds: Vec<_> = counts.iter().map(|(kind, count)| format!("{kind} ({count})")).collect();
    let (unknown_count, sampled_count) =
        (status.unknown_records.values().sum::<usize>(), status.sampled_records);
    let kinds = format_truncated_list(&kinds, MAX_LISTED_NAMES);
    let hint = "if turns are missing, update memglean";
    (unknown_count > 0)
        .then(|| ("Unknown records", format!("{unknown_count} of {sampled_count} recent: {kinds}; {hint}")))
}

fn format_memglean_rows(app: &App, report: &StatusReport) -> Vec<Row> {
    let store_size =
        report.store.bytes.map_or("none yet".to_owned(), |bytes| DecimalBytes(bytes).to_string());
    let retention = match (report.store.keep, report.store.kept_transcripts) {
        (false, _) => "off".to_owned(),
        (true, 0) => "on".to_owned(),
        (true, count) => format!("on, with the turns of {}", format_count(count, "deleted transcript")),
    };
    let mut rows = vec![
        ("Ledger", format_optional_path(app, &report.ledger)),
        ("Settings", format_optional_path(app, &report.config)),
        ("Weights", report.model.as_ref().map_or("built in".to_owned(), |path| app.format_path(path))),
        ("Store", format!("{} ({store_size})", app.format_path(&report.store.path))),
        ("Prompt retention", retention),
    ];
    rows.extend(format_guard_rows(app, &report.guards));
    rows.extend(format_judge_rows(app, &report.judge));
    rows
}

fn format_guard_rows(app: &App, GuardStatus { path, count, problems, hook }: &GuardStatus) -> Vec<Row> {
    if *count == 0 && problems.is_empty() && !hook.installed {
        return vec![("Guards", "none; `memglean guard suggest` drafts them from your rules".to_owned())];
    }
    let mut rows = vec![("Guards", format!("{count} in {}", app.format_path(path)))];
    rows.extend(problems.iter().take(MAX_LISTED_NAMES).map(|problem| ("Not enforced", problem.clone())));
    let (settings, program) =
        (app.format_path(&hook.settings), hook.program.as_ref().map(|path| app.format_path(path)));
    let state = match program {
        None => format!("not installed in {settings}; the next `memglean guard add` installs it"),
        Some(program) if hook.program_exists => format!("installed in {settings}; it runs {program}"),
        Some(program) => {
            format!(
                "installed in {settings}, but {program} is missing; the next `memglean guard add` repairs it"
            )
        }
    };
    rows.push(("Guard hook", state));
    rows.extend(hook.disabled_by.clone().map(|reason| ("Hooks", format!("off: {reason}"))));
    rows
}

fn format_judge_rows(app: &App, status: &JudgeStatus) -> Vec<Row> {
    let judge = match status.consent {
        JudgeConsentState::Unasked => "none; `memglean setup` has a model finish proposals",
        JudgeConsentState::Declined => "off, as you chose in `memglean setup`",
        JudgeConsentState::Lapsed => "none: [judge] has changed since you agreed; run `memglean setup`",
        JudgeConsentState::Given => status.to.as_deref().unwrap_or_default(),
    };
    let mut rows = vec![("Judge", judge.to_owned())];
    if status.consent == JudgeConsentState::Given {
        let date_prefix = status.since.as_ref().map(|date| format!("{date}: ")).unwrap_or_default();
        let budget = format_count(status.budget, "token");
        rows.push(("Agreed", format!("{date_prefix}on a terminal, up to {budget} a run unasked")));
    }
    for RequestLogEntry { to, requests, tokens, last } in &status.sent {
        let (requests, tokens) = (format_count(*requests, "request"), format_token_estimate(*tokens));
        rows.push(("Sent", format!("{requests} ({tokens}), last on {}, to {to}", app.to_local_date(*last))));
    }
    rows.extend(status.sent.is_empty().then(|| ("Sent", "nothing on record".to_owned())));
    rows
}

fn format_project_rows(app: &App, status: &ProjectStatus) -> Vec<Row> {
    let mut rows = vec![("Memory", format_optional_path(app, &status.memory_dir))];
    let files = format_count(status.memories, "file");
    if let Some(usage) = status.index {
        rows.push(("Index", format!("{}% full ({usage}), with {files}", status.index_percent)));
    } else if status.memories > 0 {
        rows.push(("Index", format!("none for {files}; `memglean audit --fix` writes one")));
    }
    if !status.auto_memory {
        rows.push(format_auto_memory_row(status.auto_memory_off_because.as_deref()));
    } else if !status.loaded {
        rows.push(("Loaded", "no; `memglean audit` says why".to_owned()));
    }
    let format_relative_path = |path: &String| {
        let relative_path =
            status.project.as_deref().and_then(|root| Path::new(path).strip_prefix(root).ok());
        app.format_path(relative_path.unwrap_or(Path::new(path)))
    };
    let projects: Vec<_> = status.shared_with.iter().map(|project| app.format_project(project)).collect();
    let instruction_files = status.instruction_files.iter().map(format_relative_path).collect();
    for (label, names) in [("Shared with", projects), ("Instructions", instruction_files)] {
        rows.extend((!names.is_empty()).then(|| (label, format_truncated_list(&names, MAX_LISTED_NAMES))));
    }
    rows.extend(status.not_loaded.iter().map(|failure| ("Not loaded", failure.message.clone())));
    rows
}

/// Appends "(none yet)" if `path` does not exist.
fn format_optional_path(app: &App, path: &str) -> String {
    app.format_path(path) + if Path::new(path).exists() { "" } else { " (none yet)" }
}

fn format_auto_memory_row(disabled_reason: Option<&str>) -> Row {
    ("Auto memory", disabled_reason.map_or("on".to_owned(), |reason| format!("off: {reason}")))
}
