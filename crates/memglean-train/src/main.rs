//! Trains the weights that `memglean-core` ships, and measures them on authors left out.

mod dataset;
mod evaluation;
mod examples;
mod follow_ups;
mod heads;
mod train;

use std::io::{self, StdoutLock, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use memglean_core::facts::Ranker;

use crate::dataset::LabelledTurn;
use crate::evaluation::ScoredTurnSet;
use crate::examples::TrainingSet;

/// Trains memglean's ranker or follow-up classifier, and prints its cross-validated figures
#[derive(Parser)]
#[command(
    after_help = "Example:\n  memglean-train turns.jsonl.gz --output crates/memglean-core/src/facts/weights.bin"
)]
struct Args {
    /// The labelled turns, as JSON Lines, gzipped or not
    turns: PathBuf,
    /// Train the follow-up classifier in place of the ranker
    #[arg(long, conflicts_with = "statements")]
    follow_ups: bool,
    /// Exclude the rules of these written follow-ups from training, and measure on them
    #[arg(long, value_name = "FILE", requires = "follow_ups")]
    test: Option<PathBuf>,
    /// Learn from these written statements in place of the built-in ones
    #[arg(long, value_name = "FILE")]
    statements: Option<PathBuf>,
    /// Write the weights trained on every fold
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the weights trained without each fold, as without-fold-N.bin
    #[arg(long, value_name = "DIR")]
    folds: Option<PathBuf>,
    /// List this many of the worst errors of each kind
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    misses: usize,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let turns = dataset::read_labelled_turns(&args.turns)?;
    let mut out = io::stdout().lock();
    let train = if args.follow_ups { train_follow_up_classifier } else { train_ranker };
    for (name, value) in train(&args, &turns, &mut out)? {
        writeln!(out, "{name:18} {value:.3}")?;
    }
    Ok(())
}

/// Named figures, in the order in which they are printed.
type Metrics = Vec<(&'static str, f32)>;

fn train_ranker(args: &Args, turns: &[LabelledTurn], out: &mut StdoutLock) -> Result<Metrics> {
    let statements = match &args.statements {
        Some(path) => dataset::parse_statements(read_text(path)?.lines())?,
        None => dataset::load_built_in_statements()?,
    };
    let examples = TrainingSet::new(turns.iter().chain(&statements));

    let mut scored = Vec::new();
    for (held_out_fold, weights) in train::train_all_folds(&examples, &dataset::list_folds(turns))? {
        args.write_requested_weights(held_out_fold, &weights)?;
        let held_out_turns: Vec<_> =
            turns.iter().chain(&statements).filter(|turn| Some(turn.fold) == held_out_fold).collect();
        scored.extend(evaluation::score_turns(&Ranker::from_weights(&weights)?, &held_out_turns));
    }

    let evaluation = ScoredTurnSet::new(scored);
    evaluation.write_worst_predictions(args.misses, out)?;
    Ok(evaluation.compute_metrics().collect())
}

fn train_follow_up_classifier(args: &Args, turns: &[LabelledTurn], out: &mut StdoutLock) -> Result<Metrics> {
    let test_text = args.test.as_deref().map(read_text).transpose()?.unwrap_or_default();
    let folds = dataset::list_folds(turns);
    let examples = follow_ups::build_examples(turns, &follow_ups::load_rows(&test_text, &folds)?);
    let (weights_by_fold, predictions) = follow_ups::train_all_folds(&examples, &folds)?;
    for (held_out_fold, weights) in weights_by_fold {
        args.write_requested_weights(held_out_fold, &weights)?;
    }
    follow_ups::write_worst_predictions(&predictions, args.misses, out)?;
    Ok(follow_ups::compute_metrics(&predictions))
}

impl Args {
    /// Writes `weights`, which were trained without `held_out_fold`, if an option requests them.
    fn write_requested_weights(&self, held_out_fold: Option<u32>, weights: &[u8]) -> Result<()> {
        let path = match held_out_fold {
            Some(fold) => {
                self.folds.as_ref().map(|directory| directory.join(format!("without-fold-{fold}.bin")))
            }
            None => self.output.clone(),
        };
        path.map_or(Ok(()), |path| write_weights(&path, weights))
    }
}

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn write_weights(path: &Path, weights: &[u8]) -> Result<()> {
    let create_directory = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    create_directory
        .and_then(|()| std::fs::write(path, weights))
        .with_context(|| format!("cannot write {}", path.display()))
}
