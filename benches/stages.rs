//! Criterion benchmarks of each stage, on the history that `memglean bench --synthetic` generates.

use std::hint::black_box;
use std::path::PathBuf;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use memglean::internals::{SyntheticHistory, miner};
use memglean_core::facts::{PROPOSE_AT, Ranker};
use memglean_core::secrets::Masker;
use memglean_core::text::split_sentences;
use memglean_core::turns::{Parser, Scanner, list};
use tempfile::TempDir;

fn generate_history(history: SyntheticHistory) -> (TempDir, [PathBuf; 1]) {
    let directory = tempfile::tempdir().expect("failed to create a temporary directory");
    history.write_transcripts(directory.path(), &|_, _| {}).expect("failed to write the synthetic history");
    let paths = [directory.path().to_owned()];
    (directory, paths)
}

/// Benchmarks `Scanner::scan`, in transcript bytes per second.
fn bench_scan(criterion: &mut Criterion) {
    let history = SyntheticHistory::with_size(64_000_000);
    let (_directory, paths) = generate_history(history);
    criterion.bench_function("list", |bencher| bencher.iter(|| list(&paths)));

    let mut group = criterion.benchmark_group("scan");
    group.throughput(Throughput::Bytes(history.bytes)).sample_size(20);
    for (name, scanner) in [
        ("serde_json on every line", Scanner::default().prefilter(false).parser(Parser::SerdeJson)),
        ("simd-json on every line", Scanner::default().prefilter(false)),
        ("prefilter", Scanner::default()),
        ("prefilter without context", Scanner::default().context(false)),
    ] {
        group.bench_function(name, |bencher| bencher.iter(|| scanner.scan_paths(&paths)));
    }
}

/// Benchmarks masking, sentence splitting, ranking and merging, in turns per second.
fn bench_mining(criterion: &mut Criterion) {
    let history = SyntheticHistory { bytes: 0, turns: 5000, files: 50, projects: 1 };
    let (directory, paths) = generate_history(history);
    let turns = Scanner::default().scan_paths(&paths).turns;
    let texts = || turns.iter().map(|turn| black_box(turn.text.as_str()));
    let (masker, ranker) = (Masker::default(), Ranker::default());

    let mut group = criterion.benchmark_group("turns");
    group.throughput(Throughput::Elements(history.turns)).sample_size(20);
    group.bench_function("mask", |bencher| {
        bencher.iter(|| texts().map(|text| masker.mask(text).len()).sum::<usize>())
    });
    group.bench_function("split", |bencher| {
        bencher.iter(|| texts().map(|text| split_sentences(text).len()).sum::<usize>())
    });
    group.bench_function("score", |bencher| bencher.iter(|| ranker.facts(&turns, PROPOSE_AT)));
    let mine = miner(directory.path()).expect("failed to load the history");
    group.bench_function("score and merge", |bencher| {
        bencher.iter(|| mine().expect("failed to generate proposals"))
    });
}

criterion_group!(stages, bench_scan, bench_mining);
criterion_main!(stages);
