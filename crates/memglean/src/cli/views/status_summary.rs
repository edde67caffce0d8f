//! The default view of `memglean status`, which fits one screen.

use std::io::{self, Write};

use memglean_core::path::file_name;

use super::status::{self, LABEL_COLUMNS, Section};
use crate::cli::app::App;
use crate::cli::ui::Format;
use crate::cli::ui::text::{
    display_width, format_count, quote_shell_argument, sanitize_line, truncate_start,
};
use crate::status::{ProjectStatus, StatusReport};

const SCREEN_COLUMNS: usize = 80;
/// A terminal of 24 lines also shows the shell's prompt.
const MAX_LINE_COUNT: usize = 23;
const VALUE_COLUMNS: usize = SCREEN_COLUMNS - LABEL_COLUMNS - 2;
const MAX_DAMAGED_FILE_COUNT: usize = 4;
/// The labels of the rows that are omitted, in this order, until the view fits with blank lines between sections.
const MINOR_LABELS: [&str; 4] = ["Weights", "Ledger", "Agreed", "Newest version"];
/// As [`MINOR_LABELS`], if the view does not fit even without the blank lines. No row in either list states an error.
/// The empty label is that of each damaged file after the first.
const OPTIONAL_LABELS: [&str; 7] = ["Store", "", "Settings", "Oldest", "Sent", "Transcripts", "Directory"];

/// `path_arguments` select the same transcripts in a suggested command.
pub fn write_summary(
    app: &App,
    out: &mut dyn Write,
    report: &StatusReport,
    path_arguments: &str,
) -> io::Result<()> {
    let (mut sections, footer) = (build_sections(app, report), format_footer(app, report, path_arguments));
    let count_lines = |width: usize| width.div_ceil(SCREEN_COLUMNS).max(1);
    let count_text_lines = |sections: &[Section]| {
        let rows = sections.iter().flat_map(|(_, rows)| rows);
        let widths = rows.map(|(_, value)| SCREEN_COLUMNS - VALUE_COLUMNS + display_width(value));
        sections.len()
            + widths.chain(footer.iter().map(|line| display_width(line))).map(count_lines).sum::<usize>()
    };
    let blank_line_count = sections.len();
    for (labels, reserved_count) in [(&MINOR_LABELS[..], blank_line_count), (&OPTIONAL_LABELS[..], 0)] {
        for label in labels {
            if count_text_lines(&sections) + reserved_count > MAX_LINE_COUNT {
                sections.iter_mut().for_each(|(_, rows)| rows.retain(|row| row.0 != *label));
            }
        }
    }
    let separator = if count_text_lines(&sections) + blank_line_count > MAX_LINE_COUNT { "" } else { "\n" };
    for section in &sections {
        status::write_section(out, Format::Human, section)?;
        write!(out, "{separator}")?;
    }
    footer.iter().try_for_each(|line| writeln!(out, "{}", sanitize_line(line)))
}

fn build_sections(app: &App, report: &StatusReport) -> Vec<Section> {
    let config_dir = report.config_dirs.iter().min_by_key(|config_dir| config_dir.auto_memory);
    let mut rows =
        config_dir.map(|config_dir| status::format_config_dir_rows(app, config_dir)).unwrap_or_default();
    if let other_count @ 1.. = report.config_dirs.len().saturating_sub(1) {
        rows.push(("Also read", format_count(other_count, "other config directory")));
    }
    rows.extend(status::format_damage_rows(app, &report.damage, MAX_DAMAGED_FILE_COUNT, |location| {
        truncate_start(location, VALUE_COLUMNS)
    }));
    let sections = [("Claude Code".to_owned(), rows)].into_iter();
    sections.chain(status::build_agent_and_memglean_sections(app, report)).collect()
}

/// The counts of the projects and of their problems, and the command that shows the details.
fn format_footer(app: &App, report: &StatusReport, path_arguments: &str) -> Vec<String> {
    let memory_count = report.projects.iter().map(|project| project.memories).sum();
    let (projects, memories) =
        (format_count(report.projects.len(), "project"), format_count(memory_count, "memory file"));
    let mut lines = vec![format!("{projects}, with {memories}.")];
    // Auto memory that is off for every project has its own row.
    let has_auto_memory = report.config_dirs.iter().any(|config_dir| config_dir.auto_memory);
    let find_problem = |project: &ProjectStatus| match project {
        ProjectStatus { auto_memory: false, .. } if has_auto_memory => Some("with auto memory off"),
        ProjectStatus { auto_memory: true, loaded: false, .. } => Some("with memory that is not loaded"),
        _ if !project.not_loaded.is_empty() => Some("with a file that is not loaded"),
        ProjectStatus { index: None, memories: 1.., .. } => Some("with no index"),
        ProjectStatus { index_percent: 100.., .. } => Some("with a full index"),
        _ => None,
    };
    let mut problems = Vec::from_iter(report.projects.iter().filter_map(find_problem));
    if !problems.is_empty() {
        let verb = if problems.len() == 1 { "needs" } else { "need" };
        lines[0] += &format!(" {} {verb} attention: `memglean audit{path_arguments}`", problems.len());
        problems.sort_unstable();
        let counts = problems.chunk_by(|a, b| a == b).map(|group| format!("{} {}", group.len(), group[0]));
        lines.push(format!("({})", Vec::from_iter(counts).join(", ")));
    }
    if !app.ui.is_quiet() {
        let example = report.projects.iter().find(|project| find_problem(project).is_some());
        let name = example.and_then(|project| project.project.as_deref()).map(file_name);
        let name = name.filter(|name| !name.is_empty() && !name.starts_with(['-', '~']));
        let argument = name.map_or("NAME".to_owned(), quote_shell_argument);
        lines.push(format!("Details: `memglean status{path_arguments} --project {argument}`, or --all"));
    }
    lines
}
