//! Reports the damaged lines of transcripts, once for each file.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use memglean_core::turns::Damage;
use serde::de::IgnoredAny;

use super::HistoryQuery;
use crate::environment::{Context, DamageReporting};
use crate::events::WarningKind;
use crate::storage::DigestMap;
use crate::text::format_count;

/// Maps a file and its first damaged line to the reported line count.
const REPORTED_DAMAGE_FILE: &str = "reported_damage.json";
/// A file that was modified more recently than this may still be written to.
const MAX_LIVE_FILE_AGE: Duration = Duration::from_mins(10);

/// Removes from `damage` each last line that is still being written.
pub fn remove_unfinished_lines(mut damage: Vec<Damage>) -> Vec<Damage> {
    damage.retain_mut(|file| {
        let Some(line_number) = find_unfinished_line(&file.path) else { return true };
        file.lines = file.lines.saturating_sub(1).max(1);
        file.first_line < line_number
    });
    damage
}

/// The 1-based number of the last line of a recently modified file, if it is an unterminated prefix of a record.
fn find_unfinished_line(path: &Path) -> Option<u64> {
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file() && path != Path::new("-"))?;
    if metadata.modified().ok()?.elapsed().unwrap_or_default() > MAX_LIVE_FILE_AGE {
        return None;
    }
    let (mut file, mut last_byte) = (File::open(path).ok()?, [0]);
    file.seek(SeekFrom::End(-1)).and_then(|_| file.read_exact(&mut last_byte)).ok()?;
    if last_byte == *b"\n" {
        return None;
    }
    file.rewind().ok()?;
    let (line_number, line) = (1..).zip(BufReader::new(file).split(b'\n').map_while(Result::ok)).last()?;
    let is_truncated = serde_json::from_slice::<IgnoredAny>(&line).is_err_and(|error| error.is_eof());
    (line.starts_with(b"{") && is_truncated).then_some(line_number)
}

/// Emits one warning about the `damage` that a scan for `query` found, as `context.damage_reporting` directs.
/// `is_turn_scan` is false for a scan of calls, which reads files that the status report does not cover.
pub fn report_damage(context: &Context, query: &HistoryQuery, damage: &[Damage], is_turn_scan: bool) {
    if damage.is_empty() || context.damage_reporting == DamageReporting::Never {
        return;
    }
    let is_recorded =
        context.damage_reporting == DamageReporting::Once && query.paths.is_empty() && !query.no_store;
    let damage = if is_recorded { record_new_damage(context, damage) } else { Vec::from_iter(damage) };
    let Some(Damage { path, first_line, .. }) = damage.first() else { return };
    let line_count: u64 = damage.iter().map(|file| file.lines).sum();
    let lines = format_count(usize::try_from(line_count).unwrap_or(usize::MAX), "damaged line");
    let details = if is_recorded && is_turn_scan && query.agents.is_empty() {
        "see `memglean status`".to_owned()
    } else if path == Path::new("-") {
        format!("the first is line {first_line} of standard input")
    } else {
        format!("the first is {}:{first_line}", context.format_path(path))
    };
    let files = format_count(damage.len(), "file");
    context.emit_warning(WarningKind::Transcript, format_args!("{lines} in {files}; {details}"));
}

/// Returns the files that have more damage than was reported, and records them unless `context` is read-only.
fn record_new_damage<'a>(context: &Context, damage: &'a [Damage]) -> Vec<&'a Damage> {
    let (mut reported, mut new_damage) =
        (DigestMap::load(&context.state_dir, REPORTED_DAMAGE_FILE), Vec::new());
    for file in damage {
        let (key, line_count) =
            (format!("{}:{}", file.path.display(), file.first_line), file.lines.cast_signed());
        if reported.get(&key) < Some(line_count) {
            reported.insert(&key, line_count);
            new_damage.push(file);
        }
    }
    if !context.is_read_only {
        reported.save();
    }
    new_damage
}
