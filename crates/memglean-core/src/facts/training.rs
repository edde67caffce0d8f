//! The interface between the ranker and `memglean-train`. It is outside the stable API.

use std::ops::Range;

use super::features::{FeatureExtractor, FeatureGroup, FeatureList};
use super::model::WeightSums;
pub use super::model::{
    HEAD_COUNT, HeadValues, OutputHead, POOLING_TEMPERATURE, SegmentLogits, TYPE_HEADS, encode_weights,
    pool_logits_log_sum_exp, sigmoid,
};
use super::ranker::{Ranker, ScoreOverride};
use crate::turns::Turn;

/// Features as (key, value) pairs.
pub type SparseFeatures = Vec<(u32, f32)>;

/// The features of a turn and of its segments.
#[derive(Debug)]
pub struct TurnFeatures {
    /// For [`OutputHead::Turn`] and [`OutputHead::Correction`].
    pub turn: SparseFeatures,
    /// For the other heads.
    pub segments: Vec<SegmentFeatures>,
}

/// The features of one segment.
#[derive(Debug)]
pub struct SegmentFeatures {
    /// Byte range in the turn's text.
    pub span: Range<usize>,
    /// Features of the segment's text.
    pub text: SparseFeatures,
    /// Features of the segment's position in its turn.
    pub position: SparseFeatures,
}

/// Extracts the features of `turn`.
pub fn extract_turn_features(turn: &Turn) -> TurnFeatures {
    let mut extractor = FeatureExtractor::new(FeatureList::default());
    extractor.extract_features(turn);
    let select_features = |list: &FeatureList, predicate: fn(FeatureGroup) -> bool| {
        list.0.iter().filter(|(group, ..)| predicate(*group)).map(|&(_, key, value)| (key, value)).collect()
    };
    let segments =
        extractor.segmenter.segments.iter().zip(&extractor.segment_features).map(|(segment, list)| {
            SegmentFeatures {
                span: segment.span.clone(),
                text: select_features(list, |group| group != FeatureGroup::Position),
                position: select_features(list, |group| group == FeatureGroup::Position),
            }
        });
    TurnFeatures { turn: select_features(&extractor.turn_features, |_| true), segments: segments.collect() }
}

/// The logits of one turn, before any threshold.
#[derive(Debug)]
pub struct TurnLogits {
    /// Logit that the turn is a correction.
    pub correction: f32,
    /// The turn contains a remember request, which is proposed regardless of the weights.
    pub is_requested: bool,
    /// Logits of the segments that are not suppressed.
    pub segments: Vec<SegmentLogits>,
}

/// Computes the logits of each of `turns`.
pub fn compute_turn_logits(
    ranker: &Ranker,
    turns: impl Iterator<Item = Turn>,
) -> impl Iterator<Item = TurnLogits> {
    let mut extractor = FeatureExtractor::new(WeightSums::new(&ranker.weights));
    turns.map(move |turn| {
        extractor.extract_features(&turn);
        let overrides = extractor
            .segmenter
            .segments
            .iter()
            .map(|segment| ScoreOverride::detect(segment, extractor.segment_features.len()));
        let unsuppressed = extractor.compute_segment_logits(0.0).zip(overrides.clone());
        let unsuppressed = unsuppressed
            .filter(|(_, score_override)| !matches!(score_override, Some(ScoreOverride::Suppressed(_))));
        TurnLogits {
            correction: extractor.compute_correction_logit(),
            is_requested: overrides.clone().any(|detected| detected == Some(ScoreOverride::Requested)),
            segments: unsuppressed.map(|(logits, _)| logits).collect(),
        }
    })
}
