//! Prints the token usage of each model as JSON Lines.
//!
//! `cargo run --release -p memglean-core --example usage ~/.claude`

#![expect(clippy::print_stdout, clippy::print_stderr)]

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use memglean_core::records::{RecordReader, list_with_subagents};
use rayon::prelude::*;
use serde_json::json;

fn main() -> ExitCode {
    let paths: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    if paths.is_empty() {
        eprintln!("usage: usage PATH...");
        return ExitCode::from(2);
    }
    let listing = list_with_subagents(&paths);
    listing.problems.iter().for_each(|problem| eprintln!("{}: {}", problem.path.display(), problem.message));

    let mut messages: Vec<_> = (listing.transcripts.par_iter().with_max_len(1))
        .filter_map(|file| RecordReader::open(&file.path).inspect_err(|error| eprintln!("{error}")).ok())
        .flatten_iter()
        .filter_map(|record| {
            let record = record.inspect_err(|error| eprintln!("{error}")).ok()?;
            Some((record.message_id()?.to_owned(), record.model()?.to_owned(), record.usage()?))
        })
        .collect();

    // Content blocks and forked sessions repeat a message. Its largest output count is the final one.
    messages.sort_by(|a, b| a.0.cmp(&b.0).then(b.2.output_tokens.cmp(&a.2.output_tokens)));
    messages.dedup_by(|a, b| a.0 == b.0);

    let mut totals = BTreeMap::<String, (u64, u64, u64)>::new();
    for (_, model, usage) in messages {
        let (count, input, output) = totals.entry(model).or_default();
        *count += 1;
        *input = input.saturating_add(usage.input_tokens);
        *output = output.saturating_add(usage.output_tokens);
    }
    for (model, (count, input, output)) in totals {
        let row =
            json!({"model": model, "message_count": count, "input_tokens": input, "output_tokens": output});
        println!("{row}");
    }
    ExitCode::from(u8::from(listing.problems.iter().any(|problem| problem.is_failure)))
}
