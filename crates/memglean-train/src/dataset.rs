//! Reads the labelled turns and the model-written statements, which `data/README.md` describes.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use memglean_core::facts::MemoryType;
use memglean_core::turns::{Channel, Turn};
use serde::Deserialize;

/// Whether a turn contains something worth a memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemoryWorthLabel {
    Keep,
    Maybe,
    #[default]
    None,
}

/// One line of the input file.
#[derive(Debug, Default, Deserialize)]
pub struct LabelledTurn {
    pub text: String,
    #[serde(default)]
    pub channel: Channel,
    #[serde(default)]
    pub after: String,
    pub label: MemoryWorthLabel,
    #[serde(default)]
    pub memories: Vec<LabelledMemory>,
    /// `None` if the turn has no correction label.
    pub correction: Option<bool>,
    #[serde(default)]
    pub repeat: bool,
    #[serde(default)]
    pub project: String,
    pub author: u32,
    pub fold: u32,
    /// The turn is a model-written statement, and has no author.
    #[serde(skip)]
    pub is_synthetic: bool,
}

#[derive(Debug, Deserialize)]
pub struct LabelledMemory {
    #[serde(rename = "type")]
    pub kind: MemoryType,
    pub quote: String,
    /// The text that can be saved unedited, if any.
    pub line: Option<String>,
    /// How the memory should be worded.
    pub rule: Option<String>,
}

impl LabelledTurn {
    pub fn to_turn(&self) -> Turn {
        let mut turn = Turn::default();
        turn.text.clone_from(&self.text);
        turn.after.clone_from(&self.after);
        turn.channel = self.channel;
        turn
    }

    /// Returns the type of the first memory whose quote overlaps `span` by at least 40% of the shorter of the two.
    pub fn find_memory_type(&self, span: &Range<usize>) -> Option<MemoryType> {
        let overlaps = |memory: &&LabelledMemory| {
            self.text.find(&memory.quote).is_some_and(|start| {
                let shared = (start + memory.quote.len()).min(span.end).saturating_sub(start.max(span.start));
                shared > 0 && 5 * shared >= 2 * memory.quote.len().min(span.len())
            })
        };
        self.memories.iter().find(overlaps).map(|memory| memory.kind)
    }

    /// Whether `segment_text` contains at least 80% of the words of a labelled line, and few others.
    pub fn matches_labelled_line(&self, segment_text: &str) -> bool {
        self.memories.iter().filter_map(|memory| memory.line.as_deref()).any(|line| {
            let (mut actual, expected) = (split_words(segment_text), split_words(line));
            let is_short = 2 * actual.len() <= 3 * expected.len() + 8;
            let mut take = |word| {
                actual.iter().position(|candidate| candidate == word).map(|index| actual.swap_remove(index))
            };
            is_short && 5 * expected.iter().filter_map(&mut take).count() >= 4 * expected.len()
        })
    }
}

/// Splits `text` into lowercase ASCII alphanumeric runs and single non-ASCII letters.
fn split_words(text: &str) -> Vec<String> {
    let letters: Vec<_> = text.to_lowercase().chars().collect();
    let runs = letters.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric());
    runs.filter(|run| run[0].is_alphanumeric()).map(String::from_iter).collect()
}

/// Reads JSON Lines from `path`, gzipped if it ends in `.gz`. Repeated turns are dropped so that each text counts
/// once.
pub fn read_labelled_turns(path: &Path) -> Result<Vec<LabelledTurn>> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let is_gzip = path.extension().is_some_and(|extension| extension == "gz");
    let bytes: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut turns = Vec::new();
    for (line_index, line) in BufReader::new(bytes).lines().enumerate() {
        let describe_location = || {
            format!(
                "{}:{}: not a labelled turn; docs/ranking.md lists the fields",
                path.display(),
                line_index + 1
            )
        };
        let line = line.with_context(describe_location)?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            turns.push(serde_json::from_str::<LabelledTurn>(line).with_context(describe_location)?);
        }
    }
    turns.retain(|turn| !turn.repeat);
    validate_folds(&turns)?;
    Ok(turns)
}

/// Returns the distinct fold numbers of `turns`, in ascending order.
pub fn list_folds(turns: &[LabelledTurn]) -> Vec<u32> {
    turns.iter().map(|turn| turn.fold).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn validate_folds(turns: &[LabelledTurn]) -> Result<()> {
    let count = list_folds(turns).len();
    ensure!(count >= 3, "field `fold` has {count} distinct values; expected three or more");
    let mut fold_by_author = std::collections::HashMap::new();
    for turn in turns {
        let fold = *fold_by_author.entry(turn.author).or_insert(turn.fold);
        ensure!(
            fold == turn.fold,
            "author {} is in folds {fold} and {}; all turns of an author must have the same `fold`",
            turn.author,
            turn.fold
        );
    }
    Ok(())
}

/// Statements with fold numbers, which cross-validation scores.
const SCORED_STATEMENTS: &str = include_str!("../data/statements.tsv");
const EXTRA_STATEMENTS: &str = include_str!("../data/extra.tsv");
/// Every nth scored statement is excluded from training, for testing the built-in weights.
const HELD_OUT_INTERVAL: usize = 10;
/// Fold number of a statement that is in every training set.
pub const NO_FOLD: u32 = u32::MAX;

/// Returns the built-in statements, except the held-out ones.
pub fn load_built_in_statements() -> Result<Vec<LabelledTurn>> {
    // Compared by text, because two languages can have the same line.
    let held_out: HashSet<_> =
        load_held_out_statements()?.into_iter().map(|statement| statement.text).collect();
    let mut statements = parse_statements(SCORED_STATEMENTS.lines().chain(EXTRA_STATEMENTS.lines()))?;
    statements.retain(|statement| !held_out.contains(&statement.text));
    Ok(statements)
}

fn load_held_out_statements() -> Result<Vec<LabelledTurn>> {
    parse_statements(SCORED_STATEMENTS.lines().step_by(HELD_OUT_INTERVAL))
}

pub fn parse_statements<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Vec<LabelledTurn>> {
    let lines = lines.map(|line| line.trim_start_matches('\u{feff}')).filter(|line| !line.trim().is_empty());
    lines.map(|line| parse_statement(line).with_context(|| format!("not a statement: {line:?}"))).collect()
}

fn parse_statement(line: &str) -> Result<LabelledTurn> {
    let [_language, fold, kind, text, ref marks @ ..] = line.split('\t').collect::<Vec<_>>()[..] else {
        bail!("expected the tab-separated fields language, fold, type and text");
    };
    let fold =
        if fold == "-" { NO_FOLD } else { fold.parse().context("field `fold` must be a number or -")? };
    let (correction, needs_context) = match marks {
        [] => (None, false),
        ["corrects"] => (Some(true), false),
        ["calm"] => (Some(false), false),
        ["leans"] => (None, true),
        _ => bail!("the fifth field must be corrects, calm or leans"),
    };
    let mut turn =
        LabelledTurn { text: text.into(), fold, correction, is_synthetic: true, ..LabelledTurn::default() };
    if kind != "none" {
        let kind = MemoryType::named(kind)
            .context("field `type` must be user, feedback, project, reference or none")?;
        turn.label = if needs_context { MemoryWorthLabel::Maybe } else { MemoryWorthLabel::Keep };
        turn.memories.push(LabelledMemory {
            kind,
            quote: text.into(),
            line: (!needs_context).then(|| text.into()),
            rule: None,
        });
    }
    Ok(turn)
}

#[cfg(test)]
mod tests {
    use memglean_core::facts::Ranker;
    use memglean_core::facts::training::{HEAD_COUNT, encode_weights};

    use super::*;
    use crate::evaluation::{ScoredTurnSet, score_turns};

    /// Each minimum is below the measured value, because retraining moves this small sample by a few points.
    fn check_minimum_metrics(ranker: &Ranker, language: &str) -> Result<(), String> {
        let held_out = parse_statements(
            SCORED_STATEMENTS.lines().step_by(HELD_OUT_INTERVAL).filter(|line| line.starts_with(language)),
        )
        .unwrap();
        let metrics = ScoredTurnSet::new(score_turns(ranker, &held_out.iter().collect::<Vec<_>>()))
            .compute_synthetic_metrics();
        let [found, wrongly_found, typed_right, ready] = metrics.map(|(_, value)| value);
        let passes = found >= 0.62 && wrongly_found <= 0.13 && typed_right >= 0.8 && ready >= 0.55;
        passes.then_some(()).ok_or(format!("{metrics:?}"))
    }

    #[test]
    fn built_in_weights_reach_minimum_on_held_out_statements() {
        assert_eq!(check_minimum_metrics(&Ranker::default(), ""), Ok(()));
        assert_eq!(check_minimum_metrics(&Ranker::default(), "zh-tw"), Ok(()));
    }

    #[test]
    fn empty_weights_fail_minimum_metrics() {
        for bias in [-1.0, 0.0, 1.0] {
            assert!(
                check_minimum_metrics(
                    &Ranker::from_weights(&encode_weights(&[], [bias; HEAD_COUNT])).unwrap(),
                    ""
                )
                .is_err()
            );
        }
    }

    #[test]
    fn training_set_excludes_held_out_statements() {
        let trained: HashSet<_> =
            load_built_in_statements().unwrap().into_iter().map(|statement| statement.text).collect();
        for statement in load_held_out_statements().unwrap() {
            assert!(!trained.contains(&statement.text), "{}", statement.text);
        }
    }
}
