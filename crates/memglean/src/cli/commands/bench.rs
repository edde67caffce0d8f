//! `memglean bench`.

use std::fs::File;
use std::io;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use memglean_core::turns::{Scan, Scanner};
use unicode_normalization::UnicodeNormalization;

use crate::cli::app::App;
use crate::cli::bench::synthetic::SyntheticHistory;
use crate::cli::bench::{Benchmark, write_tables};
use crate::cli::flags::{AgentSelection, PathArgs};
use crate::cli::ui::Format;
use crate::cli::ui::text::format_count;
use crate::error::{ErrorKind, Outcome, WithHint, create_error};
use crate::history;

/// Measure how fast your transcripts are read
///
/// It also checks that every parser finds the same turns.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean bench --synthetic 500MB")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    #[command(flatten)]
    agents: AgentSelection,
    /// How many threads to compare with one [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Measure a generated history of this size, such as 200MB or 1GB
    #[arg(long, value_name = "SIZE", value_parser = parse_size, conflicts_with_all = ["paths", "agent"], help_heading = SYNTHETIC_HEADING)]
    synthetic: Option<u64>,
    /// How many turns it holds, all different [default: one per 80 kB]
    #[arg(long, value_name = "N", requires = "synthetic", help_heading = SYNTHETIC_HEADING)]
    turns: Option<u32>,
    /// How many transcripts [default: one per 1.2 MB]
    #[arg(long, value_name = "N", requires = "synthetic", help_heading = SYNTHETIC_HEADING)]
    files: Option<NonZeroU32>,
    /// How many projects [default: one per 24 MB]
    #[arg(long, value_name = "N", requires = "synthetic", help_heading = SYNTHETIC_HEADING)]
    projects: Option<NonZeroU32>,
    /// Generate it in this new or empty directory, and keep it
    #[arg(long, value_name = "DIR", requires = "synthetic", help_heading = SYNTHETIC_HEADING)]
    keep: Option<PathBuf>,
}

const SYNTHETIC_HEADING: &str = "Generated history";
const DISK_SPACE_HINT: &str = "free some disk space, or set TMPDIR to a directory that has enough";
/// Keeps a mistyped size from filling the disk.
const MAX_SIZE_BYTES: f64 = 100e9;

pub fn run(app: &App, args: Args) -> Result<Outcome> {
    let mut temp_directory = None;
    let paths = match args.synthetic {
        Some(bytes) => {
            let directory = match &args.keep {
                Some(directory) => app.to_absolute_path(directory),
                None => temp_directory.insert(create_temp_directory()?).path().to_owned(),
            };
            generate_history(app, &args.build_synthetic_history(bytes), &directory)?;
            vec![directory]
        }
        None if args.paths.paths.is_empty() => {
            let roots = history::list_session_roots(app, &args.agents.to_query().resolve_agents(app)?);
            let existing_roots: Vec<_> = roots.iter().filter(|root| root.exists()).cloned().collect();
            if existing_roots.is_empty() { roots } else { existing_roots }
        }
        None => {
            let mut roots = history::resolve_roots(app, &args.paths.paths);
            // Standard input can be read only once, and every stage needs it.
            if let Some(stdin_path) = roots.iter_mut().find(|root| *root == Path::new("-")) {
                *stdin_path = temp_directory.insert(create_temp_directory()?).path().join("stdin.jsonl");
                File::create(&stdin_path)
                    .and_then(|mut copy| io::copy(&mut io::stdin(), &mut copy))
                    .context("cannot keep a copy of standard input")
                    .with_hint(DISK_SPACE_HINT)?;
            }
            roots
        }
    };
    if let Some(pipe) = paths.iter().find(|path| path.exists() && !path.is_file() && !path.is_dir()) {
        return Err(create_error(
            ErrorKind::InvalidInput,
            format!("{} can be read only once", pipe.display()),
            "pipe it to `memglean bench -`",
        ));
    }

    // This scan also warms the disk cache.
    let scanner = Scanner::default().masker(app.masker.clone());
    let expected = scanner.scan_paths(&paths);
    let has_failures = history::report_scan_problems(app, &expected.problems);
    let damage = history::remove_unfinished_lines(expected.damage.clone());
    history::report_damage(app, &history::HistoryQuery::default().paths(&paths), &damage, true);
    if expected.bytes == 0 {
        let searched_paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        return Err(create_error(
            ErrorKind::NotFound,
            format!("found no transcripts to measure in {}", searched_paths.join(", ")),
            "give the PATH of some, or generate them with --synthetic 200MB",
        ));
    }

    let mut thread_counts =
        vec![1, args.threads.map_or_else(rayon::current_num_threads, |threads| threads.get().into())];
    thread_counts.dedup();
    let progress = app.ui.start_progress("Measuring", Some("stages"));
    let measure = |agent, paths: &[PathBuf], expected: &Scan| {
        Benchmark { agent, paths, scanner: scanner.clone(), expected }
            .measure_stages(&thread_counts, &|done, total| progress.set_position(done, total))
    };
    let mut measurements = Vec::new();
    if expected.files_by_agent.len() > 1 {
        for (&agent, files) in &expected.files_by_agent {
            let files: Vec<_> = files.iter().map(|file| file.to_path_buf()).collect();
            measurements.extend(measure(agent, &files, &scanner.scan_paths(&files))?);
        }
    } else {
        let agent = expected.files_by_agent.keys().next().copied().unwrap_or_default();
        measurements = measure(agent, &paths, &expected)?;
    }
    drop(progress);

    match app.ui.format() {
        Format::Jsonl => app.ui.print_json_lines(&measurements)?,
        format => app.ui.print(|out| write_tables(out, format, &measurements))?,
    }
    app.emit_status(format_args!(
        "{:.1} MB in {}; every parser found the same {}",
        expected.bytes as f64 / 1e6,
        format_count(expected.files, "transcript"),
        format_count(expected.turns.len(), "turn"),
    ));
    Ok(if has_failures { Outcome::Failure } else { Outcome::Success })
}

impl Args {
    fn build_synthetic_history(&self, bytes: u64) -> SyntheticHistory {
        let defaults = SyntheticHistory::with_size(bytes);
        SyntheticHistory {
            bytes,
            turns: self.turns.map_or(defaults.turns, u64::from),
            files: self.files.map_or(defaults.files, |files| files.get().into()),
            projects: self.projects.map_or(defaults.projects, |projects| projects.get().into()),
        }
    }
}

fn create_temp_directory() -> Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("memglean-bench-")
        .tempdir()
        .context("cannot make a temporary directory")
        .with_hint(DISK_SPACE_HINT)
}

fn generate_history(app: &App, spec: &SyntheticHistory, directory: &Path) -> Result<()> {
    // Synthetic transcripts must never be mixed with real ones.
    if directory.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(create_error(
            ErrorKind::Conflict,
            format!("{} is not empty", directory.display()),
            "give --keep a new directory",
        ));
    }
    let progress = app.ui.start_progress("Generating", Some("files"));
    spec.write_transcripts(directory, &|done, total| progress.set_position(done, total))
        .with_context(|| format!("cannot generate a history in {}", directory.display()))
        .with_hint("choose a smaller size, or give --keep a directory with enough free space")
}

/// Parses `500MB`, `1.5 GiB`, `64k` or a number of bytes.
fn parse_size(input: &str) -> Result<u64, String> {
    let input = input.nfkc().collect::<String>().trim().to_ascii_lowercase();
    let (number, unit) = input.split_at(input.find(char::is_alphabetic).unwrap_or(input.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000_f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g"].iter().position(|&known| known == prefix);
    let bytes =
        number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * base.powi(power as i32));
    match bytes {
        Some(bytes) if bytes > MAX_SIZE_BYTES => Err("the size exceeds the limit of 100GB".into()),
        Some(bytes) if bytes >= 1.0 => Ok(bytes as u64),
        _ => Err("write a size such as 200MB or 1.5GB".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn size_units_are_case_and_width_insensitive() {
        for input in ["2MB", "2m", " 2 mb ", "2000kB", "0.002G", "2000000", "2000000B", "２ＭＢ"] {
            assert_eq!(parse_size(input), Ok(2_000_000), "{input}");
        }
        assert_eq!(parse_size("1.5GiB"), Ok(3 << 29));
    }

    #[test]
    fn invalid_and_oversized_values_are_rejected() {
        for input in ["", "MB", "0", "-1MB", "1,5GB", "5 bananas", "nan", "101GB", "1TB"] {
            assert!(parse_size(input).is_err(), "{input}");
        }
    }
}
