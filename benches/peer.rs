//! Compares `RecordReader` with the claude-code-transcripts crate. Both parse every record, on rayon.
//!
//! `cargo bench --bench peer -- [DIRECTORY]` reads the `.jsonl` transcripts under the absolute path DIRECTORY,
//! or else a generated history.

#![expect(clippy::print_stdout)]

use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use claude_code_transcripts::types::Entry;
use cpu_time::ProcessTime;
use memglean::internals::SyntheticHistory;
use memglean_core::records::{RecordReader, list_with_subagents};
use rayon::prelude::*;

/// The readers alternate this many times, and the fastest run of each is reported.
const RUN_COUNT: usize = 5;

fn count_records(path: &Path) -> usize {
    RecordReader::open(path).expect("failed to open a transcript").flatten().map(black_box).count()
}

fn count_peer_records(path: &Path) -> usize {
    let lines = BufReader::new(File::open(path).expect("failed to open a transcript")).lines();
    lines.map_while(Result::ok).flat_map(|line| serde_json::from_str::<Entry>(&line)).map(black_box).count()
}

/// Returns the processor time of all threads, and the number of records parsed.
fn measure_reader(paths: &[PathBuf], count: fn(&Path) -> usize) -> (Duration, usize) {
    let start = ProcessTime::now();
    let record_count = paths.par_iter().map(|path| count(path)).sum();
    (start.elapsed(), record_count)
}

fn main() {
    let temp_directory = tempfile::tempdir().expect("failed to create a temporary directory");
    let argument = std::env::args_os().skip(1).find(|argument| argument != "--bench");
    let directory = argument.map(PathBuf::from).filter(|path| path.is_absolute()).unwrap_or_else(|| {
        let history = SyntheticHistory::with_size(64_000_000);
        history
            .write_transcripts(temp_directory.path(), &|_, _| {})
            .expect("failed to write the synthetic history");
        temp_directory.path().to_owned()
    });
    let mut transcripts = list_with_subagents(std::slice::from_ref(&directory)).transcripts;
    transcripts.retain(|file| file.path.extension().is_some_and(|extension| extension == "jsonl"));
    assert!(!transcripts.is_empty(), "found no .jsonl transcripts in {}", directory.display());
    let bytes: u64 = transcripts.iter().map(|file| file.size).sum();
    let paths: Vec<_> = transcripts.into_iter().map(|file| file.path).collect();

    let (mut own, mut peer) = ((Duration::MAX, 0), (Duration::MAX, 0));
    for _ in 0..RUN_COUNT {
        own = own.min(measure_reader(&paths, count_records));
        peer = peer.min(measure_reader(&paths, count_peer_records));
    }
    println!("{:.0} MB in {} files under {}", bytes as f64 / 1e6, paths.len(), directory.display());
    for (name, (time, record_count)) in [("RecordReader", own), ("claude-code-transcripts", peer)] {
        println!("{name:<24} {:.3} CPU seconds, {record_count} records", time.as_secs_f64());
    }
    println!("ratio {:.2}", own.0.div_duration_f64(peer.0));
}
