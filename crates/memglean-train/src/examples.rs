//! Converts labelled turns to sparse feature rows.

use std::collections::HashMap;

use memglean_core::facts::MemoryType;
use memglean_core::facts::training::{SparseFeatures, extract_turn_features};

use crate::dataset::LabelledTurn;

/// Minimum number of authors for a feature of real turns to get a weight. A rarer feature may be one person's habit
/// or secret.
pub const MIN_AUTHOR_COUNT: u8 = 3;

/// Pairs of an index into [`TrainingSet::keys`] and a value.
pub type FeatureRow = Vec<(u32, f32)>;

/// Assigns consecutive indices to feature keys.
#[derive(Default)]
pub struct FeatureIndexer {
    /// The key of each index.
    pub keys: Vec<u32>,
    indices: HashMap<u32, u32>,
}

impl FeatureIndexer {
    /// Converts `features` to a row, summing the values of equal keys.
    pub fn index_features(&mut self, mut features: SparseFeatures) -> FeatureRow {
        features.sort_by_key(|&(key, _)| key);
        let indexed = features.chunk_by(|a, b| a.0 == b.0).map(|same| {
            let index = *self.indices.entry(same[0].0).or_insert_with(|| {
                self.keys.push(same[0].0);
                self.keys.len() as u32 - 1
            });
            (index, same.iter().map(|(_, value)| value).sum())
        });
        indexed.collect()
    }
}

pub struct TrainingSet<'a> {
    /// The key of each feature.
    pub keys: Vec<u32>,
    /// Sorted by author.
    pub turns: Vec<TurnExample<'a>>,
}

/// A labelled turn with at least one segment.
pub struct TurnExample<'a> {
    pub labelled: &'a LabelledTurn,
    pub row: FeatureRow,
    pub segments: Vec<SegmentExample>,
}

pub struct SegmentExample {
    pub text: FeatureRow,
    pub position: FeatureRow,
    /// Type of the labelled memory that quotes this segment, if any.
    pub kind: Option<MemoryType>,
    /// The segment matches a labelled line.
    pub is_line: bool,
}

/// Masks of the features that may have a weight.
pub struct FeatureVocabulary {
    /// At least [`MIN_AUTHOR_COUNT`] authors use the feature.
    pub real: Vec<bool>,
    /// The feature is in `real`, or a synthetic statement uses it.
    pub any: Vec<bool>,
}

impl<'a> TrainingSet<'a> {
    pub fn new(all: impl Iterator<Item = &'a LabelledTurn>) -> Self {
        let mut indexer = FeatureIndexer::default();
        let mut turns = Vec::new();
        for labelled in all {
            let turn_features = extract_turn_features(&labelled.to_turn());
            let segments: Vec<_> = (turn_features.segments.into_iter())
                .map(|segment| SegmentExample {
                    text: indexer.index_features(segment.text),
                    position: indexer.index_features(segment.position),
                    kind: labelled.find_memory_type(&segment.span),
                    is_line: labelled.matches_labelled_line(&labelled.text[segment.span]),
                })
                .collect();
            if !segments.is_empty() {
                turns.push(TurnExample {
                    labelled,
                    row: indexer.index_features(turn_features.turn),
                    segments,
                });
            }
        }
        turns.sort_by_key(|turn| turn.labelled.author);
        let mut examples = Self { keys: indexer.keys, turns };
        examples.drop_rare_features();
        examples
    }

    /// Builds the vocabulary of `turns`, which must be sorted by author.
    pub fn build_vocabulary(&self, turns: &[&TurnExample]) -> FeatureVocabulary {
        let mut authors = vec![(None, 0u8); self.keys.len()];
        let mut is_synthetic = vec![false; self.keys.len()];
        for TurnExample { labelled, row, .. } in turns {
            // A turn's row includes the features of its segments.
            for &(feature, _) in row {
                let (last, count) = &mut authors[feature as usize];
                if labelled.is_synthetic {
                    is_synthetic[feature as usize] = true;
                } else if last.replace(labelled.author) != Some(labelled.author) {
                    *count = count.saturating_add(1);
                }
            }
        }
        let real: Vec<_> = authors.into_iter().map(|(_, count)| count >= MIN_AUTHOR_COUNT).collect();
        FeatureVocabulary {
            any: real.iter().zip(is_synthetic).map(|(real, synthetic)| real | synthetic).collect(),
            real,
        }
    }

    /// Removes the features that are outside the vocabulary of all turns, and therefore of every subset.
    fn drop_rare_features(&mut self) {
        let common = self.build_vocabulary(&self.turns.iter().collect::<Vec<_>>()).any;
        let mut positions = vec![None; common.len()];
        let mut keys = Vec::new();
        for feature in (0..common.len()).filter(|&feature| common[feature]) {
            positions[feature] = Some(keys.len() as u32);
            keys.push(self.keys[feature]);
        }
        self.keys = keys;
        for turn in &mut self.turns {
            let rows =
                turn.segments.iter_mut().flat_map(|segment| [&mut segment.text, &mut segment.position]);
            for row in rows.chain([&mut turn.row]) {
                row.retain_mut(|(feature, _)| {
                    positions[*feature as usize].map(|new| *feature = new).is_some()
                });
            }
        }
    }
}
