//! The linear model: its weights file, and the logits that it computes from features.
//!
//! The file is a hash table from a feature key to one `i8` weight per head. The magic number is followed by a scale
//! and a bias per head, as little-endian `f32`, and then the buckets. A bucket has a two-byte checksumsum for each of
//! three keys, two unused bytes, and eight weights per key. No text is stored.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::hint::select_unpredictable;

use foldhash::quality::FixedState;

use super::MemoryType;
use super::features::{FeatureExtractor, FeatureGroup, FeatureSink};

/// The last byte is the format version. Increment it when the layout or the meaning of a key changes.
const MAGIC: &[u8; 8] = b"memglw\0\x02";
const HEADER_BYTES: usize = MAGIC.len() + HEAD_COUNT * 8;
const BUCKET_BITS: u32 = 15;
const SLOTS_PER_BUCKET: usize = 3;
const BUCKET_BYTES: usize = (1 + SLOTS_PER_BUCKET) * HEAD_COUNT;
const FILE_BYTES: usize = HEADER_BYTES + (BUCKET_BYTES << BUCKET_BITS);

/// Number of [`OutputHead`] variants.
pub const HEAD_COUNT: usize = 8;

/// One number for each [`OutputHead`].
pub type HeadValues = [f32; HEAD_COUNT];

/// One output of the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputHead {
    /// Worth of a segment, from its own features.
    Segment,
    /// Contribution of the turn's features to that worth.
    Turn,
    /// Whether a turn is a correction.
    Correction,
    /// Type `user` against `feedback`.
    User,
    /// Type `project` against `feedback`.
    Project,
    /// Type `reference` against `feedback`.
    Reference,
    /// Whether a segment is a plain statement.
    Plainness,
    /// Whether a segment is well formed as a line of memory.
    LineQuality,
}

/// An error from parsing a weights file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WeightsError {
    /// The magic number is missing.
    #[error("not a memglean weights file; write one with memglean-train")]
    NotWeights,
    /// The format version differs from this build's.
    #[error("the weights file is for another version of memglean; write one with memglean-train")]
    OtherVersion,
    /// The file is truncated or has trailing bytes.
    #[error("the weights file has the wrong size; write one with memglean-train")]
    WrongSize,
    /// A scale or a bias is not finite or is out of range.
    #[error("the weights file is damaged; write one with memglean-train")]
    Damaged,
}

#[derive(Clone)]
pub(super) struct Weights {
    bytes: Cow<'static, [u8]>,
    scale: HeadValues,
    bias: HeadValues,
    /// Hash of `bytes` and of the build ID.
    pub cache_key: u64,
}

impl Weights {
    pub(super) fn built_in() -> Self {
        Self::parse(Cow::Borrowed(include_bytes!("weights.bin"))).expect("the trainer wrote this file")
    }

    pub(super) fn parse(bytes: Cow<'static, [u8]>) -> Result<Self, WeightsError> {
        if !bytes.starts_with(&MAGIC[..MAGIC.len() - 1]) {
            return Err(WeightsError::NotWeights);
        } else if !bytes.starts_with(MAGIC) {
            return Err(WeightsError::OtherVersion);
        } else if bytes.len() != FILE_BYTES {
            return Err(WeightsError::WrongSize);
        }
        let (numbers, _) = bytes[MAGIC.len()..HEADER_BYTES].as_chunks();
        let row = |first: usize| std::array::from_fn(|head| f32::from_le_bytes(numbers[first + head]));
        let (scale, bias): (HeadValues, HeadValues) = (row(0), row(HEAD_COUNT));
        if !scale.iter().chain(&bias).all(|number| number.abs() < 1e3) {
            return Err(WeightsError::Damaged);
        }
        // The build ID already covers the built-in weights.
        let cache_key = FixedState::default()
            .hash_one((crate::BUILD_ID, matches!(bytes, Cow::Owned(_)).then_some(&bytes)));
        Ok(Self { bytes, scale, bias, cache_key })
    }

    pub(super) fn bias(&self, head: OutputHead) -> f32 {
        self.bias[head as usize]
    }

    /// Sums the weights of `keys` per head. An unknown key contributes zero.
    #[inline]
    pub(super) fn sum_weights(&self, keys: impl Iterator<Item = u32>) -> HeadValues {
        let buckets = &self.bytes[HEADER_BYTES..].as_chunks::<BUCKET_BYTES>().0[..1 << BUCKET_BITS];
        // Each `u64` holds two 32-bit running sums of weights, offset by 0x80 to be non-negative.
        let (sums, count) = keys.fold(([0u64; 4], 0), |(sums, count), key| {
            let (bucket, checksum) = compute_bucket_and_checksum(key);
            let (parts, _) = buckets[bucket].as_chunks();
            let checksums = u64::from_le_bytes(parts[0]);
            // Key presence is unpredictable, so the lookup is branchless.
            let found = (0..SLOTS_PER_BUCKET).fold(0, |found, slot| {
                let is_match = (checksums >> (16 * slot)) as u16 == checksum;
                select_unpredictable(is_match, u64::from_le_bytes(parts[1 + slot]), found)
            });
            let shifted = found ^ 0x8080_8080_8080_8080;
            (std::array::from_fn(|lane| sums[lane] + (shifted >> (8 * lane) & 0xff_0000_00ff)), count + 1)
        });
        std::array::from_fn(|head| {
            let shifted = (sums[head % 4] >> (32 * (head / 4))) as i32;
            (shifted - 0x80 * count) as f32 * self.scale[head]
        })
    }
}

/// Returns the bucket index and the checksum of `key`. A checksum is never zero, which marks an empty slot.
fn compute_bucket_and_checksum(key: u32) -> (usize, u16) {
    ((key >> (u32::BITS - BUCKET_BITS)) as usize, key as u16 | 1)
}

/// Encodes a weights file. If a bucket overflows, the features that come first in `weights` are kept.
pub fn encode_weights(weights: &[(u32, HeadValues)], bias: HeadValues) -> Vec<u8> {
    let largest = |head: usize| weights.iter().map(|(_, row)| row[head].abs()).fold(f32::EPSILON, f32::max);
    let scale: HeadValues = std::array::from_fn(|head| largest(head) / f32::from(i8::MAX));
    let mut bytes = MAGIC.to_vec();
    bytes.extend(scale.iter().chain(&bias).flat_map(|number| number.to_le_bytes()));
    bytes.resize(FILE_BYTES, 0);
    let (buckets, _) = bytes[HEADER_BYTES..].as_chunks_mut::<BUCKET_BYTES>();
    for (key, row) in weights {
        let (bucket, checksum) = compute_bucket_and_checksum(*key);
        let (checksums, rows) = buckets[bucket].split_at_mut(HEAD_COUNT);
        let checksums = &mut checksums.as_chunks_mut().0[..SLOTS_PER_BUCKET];
        let is_taken = checksums.contains(&checksum.to_le_bytes());
        if let Some(slot) = checksums.iter().position(|other| !is_taken && *other == [0, 0]) {
            checksums[slot] = checksum.to_le_bytes();
            for head in 0..HEAD_COUNT {
                rows[slot * HEAD_COUNT + head] = (row[head] / scale[head]).round() as i8 as u8;
            }
        }
    }
    bytes
}

/// Temperature of [`pool_logits_log_sum_exp`]. The lower it is, the closer the result is to the maximum.
pub const POOLING_TEMPERATURE: f32 = 0.5;
/// Logit penalty per doubling of the turn's segment count. A long turn is often a specification, whose sentences
/// seldom stand alone.
const SEGMENT_COUNT_PENALTY: SegmentLogits = SegmentLogits { worth: 0.15, plainness: 1.2, line_quality: 1.1 };
/// Line quality loses [`LENGTH_PENALTY`] per doubling of a segment's length beyond this many bytes.
const UNPENALIZED_SEGMENT_BYTES: f32 = 100.0;
const LENGTH_PENALTY: f32 = 1.2;
/// Coefficients of the readiness logit, chosen by cross-validation.
const READINESS_WORTH_COEFFICIENT: f32 = 0.7;
const READINESS_PLAINNESS_COEFFICIENT: f32 = 0.5;

/// The head for each memory type other than `feedback`, which is the baseline.
pub const TYPE_HEADS: [(MemoryType, OutputHead); 3] = [
    (MemoryType::User, OutputHead::User),
    (MemoryType::Project, OutputHead::Project),
    (MemoryType::Reference, OutputHead::Reference),
];

/// The logits of one segment. The decision threshold of each is zero.
#[derive(Debug, Clone, Copy)]
pub struct SegmentLogits {
    /// The segment is worth remembering, given its turn and the reply.
    pub worth: f32,
    /// The segment is a plain, lasting statement.
    pub plainness: f32,
    /// The segment is well formed as a line of memory.
    pub line_quality: f32,
}

impl SegmentLogits {
    /// Returns the logit that the segment can be saved unedited, which depends on line quality, worth and plainness.
    pub fn readiness(self) -> f32 {
        self.line_quality
            + READINESS_WORTH_COEFFICIENT * self.worth
            + READINESS_PLAINNESS_COEFFICIENT * self.plainness.max(0.0)
    }
}

impl FeatureExtractor<WeightSums<'_>> {
    /// Returns the logits of each segment. `score_boost` is added to the worth of the best segment.
    pub(super) fn compute_segment_logits(&self, score_boost: f32) -> impl Iterator<Item = SegmentLogits> {
        let weights = self.turn_features.weights;
        let best = self.find_best_segment(OutputHead::Segment);
        let doublings = (self.segment_features.len() as f32).log2();
        self.segment_features.iter().enumerate().map(move |(index, sums)| {
            let segment_logit = if best == Some(index) {
                score_boost
                    + pool_logits_log_sum_exp(
                        self.segment_features.iter().map(|sums| sums.get(OutputHead::Segment)),
                    )
            } else {
                sums.get(OutputHead::Segment)
            };
            let worth = segment_logit + self.turn_features.get(OutputHead::Turn);
            let excess = (self.segmenter.segments[index].span.len() as f32 / UNPENALIZED_SEGMENT_BYTES)
                .max(1.0)
                .log2();
            let get_logit = |head| weights.bias(head) + sums.get(head);
            SegmentLogits {
                worth: weights.bias(OutputHead::Segment) + worth - SEGMENT_COUNT_PENALTY.worth * doublings,
                plainness: get_logit(OutputHead::Plainness) - SEGMENT_COUNT_PENALTY.plainness * doublings,
                line_quality: get_logit(OutputHead::LineQuality)
                    - SEGMENT_COUNT_PENALTY.line_quality * doublings
                    - LENGTH_PENALTY * excess,
            }
        })
    }

    /// Returns the logit that the turn is a correction.
    pub(super) fn compute_correction_logit(&self) -> f32 {
        self.turn_features.weights.bias(OutputHead::Correction)
            + self.turn_features.get(OutputHead::Correction)
    }

    /// Returns the index of the first segment with the highest logit for `head`.
    pub(super) fn find_best_segment(&self, head: OutputHead) -> Option<usize> {
        let get_logit = |index: usize| self.segment_features[index].get(head);
        (0..self.segment_features.len()).rev().max_by(|&a, &b| get_logit(a).total_cmp(&get_logit(b)))
    }

    /// Returns the type with the highest logit, after subtracting `margin` from those of `project` and `reference`.
    pub(super) fn classify_memory_type(&self, segment_index: usize, margin: f32) -> MemoryType {
        let get_logit = |head| {
            self.turn_features.weights.bias(head)
                + self.segment_features[segment_index].get(head)
                + self.turn_features.get(head)
                - if head == OutputHead::User { 0.0 } else { margin }
        };
        let others = TYPE_HEADS.into_iter().map(|(kind, head)| (kind, get_logit(head)));
        others.fold((MemoryType::Feedback, 0.0), |best, next| if next.1 > best.1 { next } else { best }).0
    }
}

/// Combines segment `logits` into a turn's logit by log-sum-exp.
pub fn pool_logits_log_sum_exp(logits: impl Iterator<Item = f32> + Clone) -> f32 {
    let best = logits.clone().fold(f32::NEG_INFINITY, f32::max);
    best + POOLING_TEMPERATURE
        * logits.map(|logit| ((logit - best) / POOLING_TEMPERATURE).exp()).sum::<f32>().ln()
}

/// Converts `logit` to a probability.
pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// Per-head sum of the weighted features added so far.
#[derive(Clone)]
pub(super) struct WeightSums<'a> {
    weights: &'a Weights,
    total: HeadValues,
}

impl<'a> WeightSums<'a> {
    pub(super) fn new(weights: &'a Weights) -> Self {
        Self { weights, total: [0.0; HEAD_COUNT] }
    }

    pub(super) fn get(&self, head: OutputHead) -> f32 {
        self.total[head as usize]
    }

    fn add_row(&mut self, row: HeadValues, scale: f32) {
        self.total.iter_mut().zip(row).for_each(|(total, weight)| *total += weight * scale);
    }
}

impl FeatureSink for WeightSums<'_> {
    #[inline]
    fn add(&mut self, _: FeatureGroup, value: f32, keys: impl Iterator<Item = u32>) {
        self.add_row(self.weights.sum_weights(keys), value);
    }

    fn add_scaled(&mut self, other: &Self, scale: f32) {
        self.add_row(other.total, scale);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_weights(bytes: Vec<u8>) -> Result<Weights, String> {
        Weights::parse(bytes.into()).map_err(|error| error.to_string())
    }

    #[test]
    fn encoded_weights_are_summed_and_unknown_keys_ignored() {
        let rows = [
            (0x1234_5678, [1.0, -2.0, 0.0, 0.5, 0.0, 0.0, 1.0, -1.0]),
            (0xfedc_ba98, [0.25, 1.0, 0.0, 0.0, 0.0, 3.0, 0.0, -1.0]),
        ];
        let weights =
            parse_weights(encode_weights(&rows, [0.0, 0.0, -1.5, 0.0, 0.0, 0.0, 0.0, 0.0])).unwrap();
        let sum = weights.sum_weights([0x1234_5678, 0x1234_5670, 0, 0xfedc_ba98].into_iter());
        for (found, expected) in sum.into_iter().zip([1.25, -1.0, 0.0, 0.5, 0.0, 3.0, 1.0, -2.0]) {
            assert!((found - expected).abs() < 0.02, "{sum:?}");
        }
        assert_eq!(weights.bias(OutputHead::Correction), -1.5);
    }

    #[test]
    fn full_bucket_keeps_first_features() {
        let weights = parse_weights(encode_weights(
            &[2, 4, 6, 8].map(|key| (key, [1.0; HEAD_COUNT])),
            [0.0; HEAD_COUNT],
        ))
        .unwrap();
        assert_eq!(
            [2, 4, 6, 8].map(|key| weights.sum_weights([key].into_iter())[0].round()),
            [1.0, 1.0, 1.0, 0.0]
        );
    }

    #[test]
    fn invalid_files_are_rejected_with_cause() {
        let good = encode_weights(&[], [0.0; HEAD_COUNT]);
        let cause = |bytes: Vec<u8>| parse_weights(bytes).err().unwrap();
        assert!(cause(Vec::new()).contains("not a memglean weights file"));
        assert!(cause([&good[..7], &[9], &good[8..]].concat()).contains("another version"));
        assert!(cause(good[..100].to_vec()).contains("wrong size"));
        assert!(cause(encode_weights(&[], [f32::NAN; HEAD_COUNT])).contains("damaged"));
    }
}
