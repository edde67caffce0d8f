//! The linear model: its weights file, and the probabilities that it computes from features.
//!
//! The magic number is followed by a scale, a bias and two thresholds per head, as little-endian `f32`, by the row count
//! as `u32`, and then by the rows. A row is a `u32` feature key and one `i8` weight per head. No text is stored.

use foldhash::HashMap;

use super::features::{PairFeatures, build_relation_feature};
use super::{FollowUp, FollowUpKind, RuleLink};
use crate::facts::WeightsError;
use crate::facts::training::sigmoid;

/// The last byte is the format version. Increment it when the layout or the meaning of a key changes.
const MAGIC: &[u8; 8] = b"memglf\0\x01";
const HEADER_BYTES: usize = 4 * (4 * HEAD_COUNT + 1);
const ROW_BYTES: usize = 4 + HEAD_COUNT;

/// The first heads are the logits of [`FollowUpKind::RELATED`] against `Unrelated`.
pub const HEAD_COUNT: usize = 5;
/// The logit that the turn has the rule's subject, from the link features alone. Its threshold is unused.
const RELEVANCE_HEAD: usize = 3;
/// The logit that the turn is a complaint about any rule, from the rule-independent features.
pub const PREFILTER_HEAD: usize = 4;

/// One number per head.
pub type HeadValues = [f32; HEAD_COUNT];

/// The rule count up to which [`Thresholds::few_rules`] applies.
pub const FEW_RULE_COUNT: usize = 4;
/// The rule count at which [`Thresholds::many_rules`] applies.
pub const MANY_RULE_COUNT: usize = 32;
/// The rule count beyond which the thresholds are constant.
const MAX_RULE_COUNT: usize = 128;

/// Minimum probabilities per head. Each additional rule is another chance of a false finding, so they rise with the
/// number of rules.
#[derive(Debug, Clone, Copy, Default)]
pub struct Thresholds {
    /// For up to [`FEW_RULE_COUNT`] rules.
    pub few_rules: HeadValues,
    /// For [`MANY_RULE_COUNT`] rules.
    pub many_rules: HeadValues,
}

impl Thresholds {
    /// Returns the threshold of `head`, which is linear in the logarithm of `rule_count`.
    pub(super) fn interpolate(&self, head: usize, rule_count: usize) -> f32 {
        let count_doublings = |count: usize| (count as f32 / FEW_RULE_COUNT as f32).log2();
        let fraction = count_doublings(rule_count.clamp(FEW_RULE_COUNT, MAX_RULE_COUNT))
            / count_doublings(MANY_RULE_COUNT);
        self.few_rules[head] + fraction * (self.many_rules[head] - self.few_rules[head])
    }
}

#[derive(Debug)]
pub(super) struct Weights {
    rows: HashMap<u32, [i8; HEAD_COUNT]>,
    scale: HeadValues,
    bias: HeadValues,
    pub thresholds: Thresholds,
}

impl Weights {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, WeightsError> {
        if !bytes.starts_with(&MAGIC[..MAGIC.len() - 1]) {
            return Err(WeightsError::NotWeights);
        }
        let body = bytes.strip_prefix(MAGIC).ok_or(WeightsError::OtherVersion)?;
        let (header, rows) = body.split_at_checked(HEADER_BYTES).ok_or(WeightsError::WrongSize)?;
        let ((numbers, _), (rows, remainder)) = (header.as_chunks::<4>(), rows.as_chunks::<ROW_BYTES>());
        if !remainder.is_empty() || rows.len() != u32::from_le_bytes(numbers[4 * HEAD_COUNT]) as usize {
            return Err(WeightsError::WrongSize);
        }
        let fields: [HeadValues; 4] = std::array::from_fn(|field| {
            std::array::from_fn(|head| f32::from_le_bytes(numbers[field * HEAD_COUNT + head]))
        });
        if !fields.iter().flatten().all(|number| number.abs() < 1e3) {
            return Err(WeightsError::Damaged);
        }
        let [scale, bias, few_rules, many_rules] = fields;
        let thresholds = Thresholds { few_rules, many_rules };
        let parse_row = |&[a, b, c, d, weights @ ..]: &[u8; ROW_BYTES]| {
            (u32::from_le_bytes([a, b, c, d]), weights.map(u8::cast_signed))
        };
        Ok(Self { rows: rows.iter().map(parse_row).collect(), scale, bias, thresholds })
    }

    /// An unknown key contributes zero.
    fn compute_logits<'a>(&self, features: impl Iterator<Item = &'a (u32, f32)>) -> HeadValues {
        let mut sums = [0.0; HEAD_COUNT];
        for (row, value) in features.filter_map(|(key, value)| Some((self.rows.get(key)?, value))) {
            sums.iter_mut().zip(row).for_each(|(sum, &weight)| *sum += f32::from(weight) * value);
        }
        std::array::from_fn(|head| self.bias[head] + self.scale[head] * sums[head])
    }

    pub(super) fn compute_prefilter_probability(&self, text_features: &[(u32, f32)]) -> f32 {
        sigmoid(self.compute_logits(text_features.iter())[PREFILTER_HEAD])
    }

    /// Returns the probability that the turn has the rule's subject, which bounds that of every related kind.
    pub(super) fn compute_relevance(&self, link_features: &[(u32, f32)]) -> f32 {
        sigmoid(self.compute_logits(link_features.iter())[RELEVANCE_HEAD])
    }

    /// Returns the maximum of [`Self::compute_relevance`] over both values of the feature that `overlap_features` lacks.
    pub(super) fn compute_max_relevance(&self, overlap_features: &[(u32, f32)]) -> f32 {
        let get_weight = |is_related| {
            self.rows.get(&build_relation_feature(is_related).0).map_or(0, |row| row[RELEVANCE_HEAD])
        };
        let compute_term = |is_related| self.scale[RELEVANCE_HEAD] * f32::from(get_weight(is_related));
        let feature = build_relation_feature(compute_term(true) > compute_term(false));
        sigmoid(self.compute_logits(overlap_features.iter().chain([&feature]))[RELEVANCE_HEAD])
    }

    pub(super) fn classify_pair(
        &self,
        features: &PairFeatures,
        link: RuleLink,
        rule_count: usize,
    ) -> FollowUp {
        /// Keeps the sum of the odds finite.
        const MAX_LOGIT: f32 = 80.0;
        let logits = self.compute_logits(features.wording.iter().chain(&features.link));
        let odds = FollowUpKind::RELATED.map(|kind| logits[kind as usize].min(MAX_LOGIT).exp());
        // The product requires both the wording and the link. In a sum, strong wording would outweigh a weak link.
        let factor = self.compute_relevance(&features.link) / (1.0 + odds.iter().sum::<f32>());
        let follow_up =
            FollowUp { kind: FollowUpKind::Unrelated, link, probabilities: odds.map(|odds| odds * factor) };
        let kind = follow_up.find_most_probable_kind();
        if follow_up.probability(kind) > self.thresholds.interpolate(kind as usize, rule_count) {
            FollowUp { kind, ..follow_up }
        } else {
            follow_up
        }
    }
}

/// Encodes a weights file. Rows whose weights all round to zero are omitted.
pub fn encode_weights(rows: &[(u32, HeadValues)], bias: HeadValues, thresholds: Thresholds) -> Vec<u8> {
    let find_largest = |head: usize| rows.iter().map(|(_, row)| row[head].abs()).fold(f32::EPSILON, f32::max);
    let scale: HeadValues = std::array::from_fn(|head| find_largest(head) / f32::from(i8::MAX));
    let quantize_row = |(key, row): &(u32, HeadValues)| {
        let weights: [u8; HEAD_COUNT] =
            std::array::from_fn(|head| (row[head] / scale[head]).round() as i8 as u8);
        (weights != [0; HEAD_COUNT]).then_some((*key, weights))
    };
    let mut rows: Vec<_> = rows.iter().filter_map(quantize_row).collect();
    // The input order could reveal the order of words in the training data.
    rows.sort_unstable();
    let mut bytes = MAGIC.to_vec();
    let fields = [scale, bias, thresholds.few_rules, thresholds.many_rules];
    bytes.extend(fields.iter().flatten().flat_map(|number| number.to_le_bytes()));
    bytes.extend((rows.len() as u32).to_le_bytes());
    bytes.extend(rows.into_iter().flat_map(|(key, weights)| key.to_le_bytes().into_iter().chain(weights)));
    bytes
}
