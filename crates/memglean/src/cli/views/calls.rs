//! Views of tool calls: a listing by project, and one call as a line.

use std::io::{self, Write};

use memglean_core::calls::{Call, CallOutcome};

use super::turns::{ListingItem, write_listing};
use crate::cli::app::App;
use crate::cli::ui::text::{format_count, sanitize_line, truncate_end};
use crate::events::WarningKind;

/// Maximum width of a call's command or paths. A here-document can be a whole file.
const MAX_ARGUMENT_COLUMNS: usize = 240;

/// The tool of `call` and its command or paths, as one sanitized line. A path in the project is relative.
pub fn format_call(context: &App, call: &Call) -> String {
    let format_path = |path: &String| {
        let relative = path.strip_prefix(&*call.project).and_then(|rest| rest.strip_prefix(['/', '\\']));
        relative.filter(|_| !call.project.is_empty()).map_or_else(|| context.format_path(path), str::to_owned)
    };
    let argument = match &call.command {
        // Without a marker, two commands on separate lines would read as one.
        Some(command) => command.trim().replace('\n', " ↵ "),
        None => Vec::from_iter(call.path.iter().chain(&call.other_paths).map(format_path)).join(", "),
    };
    let (tool, argument) = (sanitize_line(&call.tool), sanitize_line(&argument));
    if argument.is_empty() {
        tool
    } else {
        format!("{tool}: {}", truncate_end(&argument, MAX_ARGUMENT_COLUMNS))
    }
}

/// The speaker label of a call in a conversation.
pub const CALL_LABEL: &str = "Call";

/// As [`format_call`], for the call that a turn responds to. An outcome other than `ok` comes first.
pub fn format_target_call(context: &App, call: &Call) -> String {
    match call.outcome {
        CallOutcome::Ok => format_call(context, call),
        outcome => format!("({}) {}", outcome.as_str(), format_call(context, call)),
    }
}

/// Writes `calls` grouped by project, in the human or the Markdown format.
pub fn write_calls(context: &App, out: &mut dyn Write, calls: &[Call]) -> io::Result<()> {
    let lines = Vec::from_iter(calls.iter().map(|call| format_call(context, call)));
    let items = calls.iter().zip(&lines).map(|(call, text)| ListingItem {
        project: &call.project,
        label: format!("{} {}", context.format_date(call.source.time), call.outcome.as_str()),
        text,
    });
    write_listing(context, out, items)
}

/// Reports how many commands could not be parsed, and the location of the latest.
pub fn warn_about_unparsed_calls(context: &App, calls: &[Call]) {
    let Some(Call { source, .. }) = calls.last() else { return };
    let (count, path) = (format_count(calls.len(), "command"), context.format_path(&*source.path));
    let message =
        format!("{count} could not be parsed, and matched nothing. The latest is at {path}:{}", source.line);
    context.emit_warning(WarningKind::Transcript, message);
}
