//! Measures the throughput of each way of reading a history, and formats the measurements.

pub mod synthetic;

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use indicatif::DecimalBytes;
use memglean_core::records::{self, RecordReader, Transcript};
use memglean_core::turns::{Agent, Parser, Scan, Scanner};
use rayon::prelude::*;
use serde::Serialize;
use strum::VariantArray;

use crate::cli::ui::Format;
use crate::cli::ui::style::BOLD;
use crate::error::{ErrorKind, create_error};
use crate::history::get_agent_name;

/// Each stage runs this many times, or until [`STAGE_TIME_LIMIT`]. Its fastest run is reported.
const MAX_RUN_COUNT: usize = 5;
const STAGE_TIME_LIMIT: Duration = Duration::from_secs(2);

/// Equal to the scanner's buffer size.
const READ_BUFFER_BYTES: usize = 128 << 10;

/// A way of reading a transcript. `Read` is first, because it is the baseline of the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum BenchmarkStage {
    #[strum(to_string = "bare read")]
    Read,
    #[strum(to_string = "line splitting")]
    SplitLines,
    #[strum(to_string = "serde_json on every line")]
    SerdeJson,
    #[strum(to_string = "simd-json on every line")]
    SimdJson,
    #[strum(to_string = "memglean (prefilter)")]
    Memglean,
    #[strum(to_string = "all typed records")]
    Records,
}

/// One stage's speed on some number of threads.
#[derive(Debug, Serialize)]
pub struct StageThroughput {
    /// The agent whose transcripts were read.
    pub agent: Agent,
    pub stage: BenchmarkStage,
    pub threads: usize,
    pub seconds: f64,
    pub mb_per_second: f64,
    pub lines_per_second: f64,
    /// The time taken, as a multiple of the bare read's.
    pub ratio_to_read: f64,
    pub bytes: u64,
    pub lines: u64,
    /// Number of turns found. `None` for a stage that does not extract turns.
    pub turns: Option<usize>,
}

/// The files to measure, and the result of a reference scan of them.
pub struct Benchmark<'a> {
    pub agent: Agent,
    pub paths: &'a [PathBuf],
    pub scanner: Scanner,
    pub expected: &'a Scan,
}

impl Benchmark<'_> {
    /// Times every stage on each of `thread_counts`. Fails if two stages find different turns.
    pub fn measure_stages(
        &self,
        thread_counts: &[usize],
        progress: &dyn Fn(u64, u64),
    ) -> Result<Vec<StageThroughput>> {
        let Scan { bytes, lines, .. } = *self.expected;
        let mut measurements = Vec::new();
        for &threads in thread_counts {
            let pool = rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .context("cannot start threads")?;
            let mut read_seconds = None;
            for &stage in BenchmarkStage::VARIANTS {
                progress(
                    measurements.len() as u64,
                    (thread_counts.len() * BenchmarkStage::VARIANTS.len()) as u64,
                );
                let (seconds, turns) = pool.install(|| self.time_stage(stage))?;
                measurements.push(StageThroughput {
                    agent: self.agent,
                    stage,
                    threads,
                    seconds,
                    mb_per_second: bytes as f64 / 1e6 / seconds,
                    lines_per_second: lines as f64 / seconds,
                    ratio_to_read: seconds / *read_seconds.get_or_insert(seconds),
                    bytes,
                    lines,
                    turns,
                });
            }
        }
        Ok(measurements)
    }

    fn time_stage(&self, stage: BenchmarkStage) -> Result<(f64, Option<usize>)> {
        let (stage_start, mut fastest, mut turns) = (Instant::now(), Duration::MAX, None);
        for _ in (0..MAX_RUN_COUNT).take_while(|&run| run == 0 || stage_start.elapsed() < STAGE_TIME_LIMIT) {
            let start = Instant::now();
            let scan = self.run_stage_once(stage);
            fastest = fastest.min(start.elapsed());
            turns = scan.map(|scan| self.verify_turns(stage, &scan)).transpose()?;
        }
        Ok((fastest.as_secs_f64().max(1e-9), turns))
    }

    fn run_stage_once(&self, stage: BenchmarkStage) -> Option<Scan> {
        let scanner = self.scanner.clone();
        let scanner = match stage {
            BenchmarkStage::Read | BenchmarkStage::SplitLines => {
                std::hint::black_box(read_all_files(self.paths, stage == BenchmarkStage::SplitLines));
                return None;
            }
            BenchmarkStage::Records => {
                std::hint::black_box(parse_all_records(self.paths));
                return None;
            }
            BenchmarkStage::SerdeJson => scanner.prefilter(false).parser(Parser::SerdeJson),
            BenchmarkStage::SimdJson => scanner.prefilter(false),
            BenchmarkStage::Memglean => scanner,
        };
        Some(scanner.scan_paths(self.paths))
    }

    /// Returns the turn count of `scan`. Fails if its turns differ from the expected ones, unless a live session
    /// changed the files since the reference scan.
    fn verify_turns(&self, stage: BenchmarkStage, scan: &Scan) -> Result<usize> {
        let (expected, found) = (&self.expected.turns, &scan.turns);
        if scan.bytes != self.expected.bytes || expected == found {
            return Ok(found.len());
        }
        let mismatch_index = expected.iter().zip(found).take_while(|(a, b)| a == b).count();
        let turn = found.get(mismatch_index).or(expected.get(mismatch_index)).map(|turn| &turn.source);
        let location = turn.map(|source| format!("{} line {}", source.path, source.line)).unwrap_or_default();
        Err(create_error(
            ErrorKind::InvalidInput,
            format!("{stage} found other turns than memglean, first at {location}"),
            "this is a bug in memglean: please report it, with that line if you can share it",
        ))
    }
}

/// Lists the files in the order in which the scanner reads them.
fn list_largest_first(paths: &[PathBuf]) -> impl ParallelIterator<Item = Transcript> {
    let mut transcripts = records::list(paths).transcripts;
    transcripts.sort_by_key(|transcript| Reverse(transcript.size));
    transcripts.into_iter().par_bridge()
}

/// Parses every record of the files, and returns their number.
fn parse_all_records(paths: &[PathBuf]) -> usize {
    let readers = list_largest_first(paths).filter_map(|file| RecordReader::from_transcript(&file).ok());
    readers.map(|reader| reader.flatten().map(std::hint::black_box).count()).sum()
}

/// Reads the files without parsing. Counts the lines if `split_lines`.
fn read_all_files(paths: &[PathBuf], split_lines: bool) -> usize {
    let read = |buffer: &mut Vec<u8>, transcript: Transcript| -> io::Result<usize> {
        let (mut file, mut lines) = (File::open(transcript.path)?, 0);
        let aligned = buffer.as_ptr().align_offset(64).min(64);
        let buffer = &mut buffer[aligned..][..READ_BUFFER_BYTES];
        while let count @ 1.. = file.read(buffer)? {
            if split_lines {
                lines += memchr::memchr_iter(b'\n', &buffer[..count]).map(std::hint::black_box).count();
            }
        }
        Ok(lines)
    };
    // The reference scan has already reported unreadable files.
    list_largest_first(paths).map_init(|| vec![0; READ_BUFFER_BYTES + 64], read).flatten().sum()
}

const HEADINGS: [&str; 6] = ["Stage", "Threads", "ms", "MB/s", "lines/s", "x bare read"];

/// Writes one table for each agent, with titles unless all measurements are of Claude Code's transcripts.
pub fn write_tables(out: &mut dyn Write, format: Format, measurements: &[StageThroughput]) -> io::Result<()> {
    let has_titles = measurements.iter().any(|row| !row.agent.is_claude());
    if !has_titles {
        return write_table(out, format, measurements);
    }
    for (index, rows) in measurements.chunk_by(|a, b| a.agent == b.agent).enumerate() {
        let (separator, marker) =
            (if index == 0 { "" } else { "\n" }, if format == Format::Markdown { "## " } else { "" });
        writeln!(
            out,
            "{separator}{marker}{}, {}\n",
            get_agent_name(rows[0].agent),
            DecimalBytes(rows[0].bytes)
        )?;
        write_table(out, format, rows)?;
    }
    Ok(())
}

fn write_table(out: &mut dyn Write, format: Format, measurements: &[StageThroughput]) -> io::Result<()> {
    let rows = measurements.iter().map(|row| {
        [
            row.stage.to_string(),
            row.threads.to_string(),
            format!("{:.1}", row.seconds * 1e3),
            format!("{:.0}", row.mb_per_second),
            format!("{:.0}", row.lines_per_second),
            format!("{:.2}", row.ratio_to_read),
        ]
    });
    if format == Format::Markdown {
        writeln!(out, "| {} |\n|---|{}", HEADINGS.join(" | "), "--:|".repeat(HEADINGS.len() - 1))?;
        return rows.into_iter().try_for_each(|cells| writeln!(out, "| {} |", cells.join(" | ")));
    }
    writeln!(out, "{BOLD}{}{BOLD:#}", align_columns(HEADINGS.map(str::to_owned)))?;
    rows.into_iter().try_for_each(|cells| writeln!(out, "{}", align_columns(cells)))
}

fn align_columns([stage, threads, time, bytes, lines, ratio]: [String; 6]) -> String {
    format!("{stage:<24} {threads:>8} {time:>9} {bytes:>8} {lines:>11} {ratio:>12}")
}
