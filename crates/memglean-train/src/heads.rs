//! Fits each head of the ranker by logistic regression, with averaged stochastic gradient descent and a fixed seed.

use memglean_core::facts::MemoryType;
use memglean_core::facts::training::{POOLING_TEMPERATURE, TYPE_HEADS, pool_logits_log_sum_exp, sigmoid};

use crate::dataset::MemoryWorthLabel;
use crate::examples::{FeatureRow, FeatureVocabulary, SegmentExample, TurnExample};

/// Maximum segments of a negative example. Longer turns are mostly specifications, whose sentences resemble rules.
const MAX_NEGATIVE_SEGMENT_COUNT: usize = 4;
/// Oversampling factor of synthetic correction examples, which are few compared with the real turns.
const SYNTHETIC_CORRECTION_REPEAT_COUNT: usize = 6;

/// A feature row, its label and its sample weight.
pub type WeightedSample<'a> = (&'a FeatureRow, bool, f32);

/// Fits the segment model and the turn model, whose logits add up to the worth of a segment.
///
/// Only real turns are used: all segments of a turn labelled `none`, and the quoted segments of the others.
pub fn fit_worth_head(turns: &[&TurnExample], vocabulary: &FeatureVocabulary) -> [LinearModel; 2] {
    let hyperparameters = Hyperparameters { epochs: 12, learning_rate: 0.08, l2_penalty: 1.5 };
    let real: Vec<_> = turns.iter().filter(|turn| !turn.labelled.is_synthetic).collect();
    let mut logits = Vec::new();
    // Positive turns are too few for contrast rates alone, so these are averaged with uniform rates.
    let classes = real.iter().map(|turn| (&turn.row, turn.labelled.label != MemoryWorthLabel::None));
    let rate_pairs = compute_contrast_learning_rates(&vocabulary.real, classes)
        .into_iter()
        .zip(compute_uniform_learning_rates(&vocabulary.real));
    let rate_multipliers: Vec<_> = rate_pairs.map(|(by_contrast, even)| by_contrast.midpoint(even)).collect();
    fit_models(&real, &rate_multipliers, &hyperparameters, |optimizer: &mut Optimizer<2>, turn| {
        let (target, sample_weight) = match turn.labelled.label {
            MemoryWorthLabel::Keep => (1.0, 8.0),
            MemoryWorthLabel::Maybe => (1.0, 2.4),
            MemoryWorthLabel::None => (0.0, 1.0),
        };
        let model = &optimizer.models[0];
        logits.clear();
        logits.extend(select_labelled_segments(turn).map(|segment| {
            model.compute_logit(&segment.text) + model.compute_dot_product(&segment.position)
        }));
        if logits.is_empty() {
            return;
        }
        let pooled = pool_logits_log_sum_exp(logits.iter().copied());
        let gradient =
            sample_weight * (sigmoid(pooled + optimizer.models[1].compute_logit(&turn.row)) - target);
        optimizer.apply_gradient(1, &turn.row, gradient);
        for (segment, own) in select_labelled_segments(turn).zip(&logits) {
            for row in [&segment.text, &segment.position] {
                optimizer.apply_gradient(0, row, gradient * ((own - pooled) / POOLING_TEMPERATURE).exp());
            }
        }
    })
}

/// Fits plainness: synthetic statements and labelled memories against near misses and other real turns.
pub fn fit_plainness_head(turns: &[&TurnExample], vocabulary: &FeatureVocabulary) -> LinearModel {
    let hyperparameters = Hyperparameters { epochs: 12, learning_rate: 0.3, l2_penalty: 0.25 };
    let sample_weight = |turn: &TurnExample| match (turn.labelled.is_synthetic, turn.labelled.label) {
        (true, MemoryWorthLabel::Keep) => 1.0,
        (true, MemoryWorthLabel::None) => 1.5,
        (false, MemoryWorthLabel::Keep) => 1.0,
        (_, MemoryWorthLabel::Maybe) => 0.3,
        (false, MemoryWorthLabel::None) => 0.5,
    };
    let samples = turns.iter().filter(|turn| is_short_or_useful(turn)).flat_map(|turn| {
        select_labelled_segments(turn)
            .map(move |segment| (&segment.text, segment.kind.is_some(), sample_weight(turn)))
    });
    fit_logistic_regression(
        &samples.collect::<Vec<_>>(),
        &compute_uniform_learning_rates(&vocabulary.any),
        &hyperparameters,
    )
}

/// Fits whether a segment is a labelled line.
pub fn fit_line_quality_head(turns: &[&TurnExample], vocabulary: &FeatureVocabulary) -> LinearModel {
    let hyperparameters = Hyperparameters { epochs: 12, learning_rate: 0.1, l2_penalty: 2.0 };
    let sample_weight = |turn: &TurnExample| match (turn.labelled.is_synthetic, turn.labelled.label) {
        (true, MemoryWorthLabel::Keep) => 0.2,
        (true, MemoryWorthLabel::Maybe) => 1.5,
        (_, MemoryWorthLabel::None) => 0.1,
        (false, _) => 1.0,
    };
    let samples = turns.iter().filter(|turn| is_short_or_useful(turn)).flat_map(|turn| {
        select_labelled_segments(turn)
            .map(move |segment| (&segment.text, segment.is_line, sample_weight(turn)))
    });
    fit_logistic_regression(
        &samples.collect::<Vec<_>>(),
        &compute_uniform_learning_rates(&vocabulary.any),
        &hyperparameters,
    )
}

/// Fits whether a turn is a correction.
pub fn fit_correction_head(turns: &[&TurnExample], vocabulary: &FeatureVocabulary) -> LinearModel {
    let hyperparameters = Hyperparameters { epochs: 12, learning_rate: 0.5, l2_penalty: 0.1 };
    let judged = turns.iter().filter_map(|turn| {
        let times = if turn.labelled.is_synthetic { SYNTHETIC_CORRECTION_REPEAT_COUNT } else { 1 };
        Some(std::iter::repeat_n((&turn.row, turn.labelled.correction?, 1.0), times))
    });
    let samples: Vec<_> = judged.flatten().collect();
    let rate_multipliers = compute_contrast_learning_rates(
        &vocabulary.any,
        samples.iter().map(|&(row, corrects, _)| (row, corrects)),
    );
    fit_logistic_regression(&samples, &rate_multipliers, &hyperparameters)
}

/// Fits the logit of each of [`TYPE_HEADS`] against `feedback`, from a quoted segment and its turn.
pub fn fit_type_heads(turns: &[&TurnExample], vocabulary: &FeatureVocabulary) -> [LinearModel; 3] {
    let hyperparameters = Hyperparameters { epochs: 30, learning_rate: 0.1, l2_penalty: 0.5 };
    let quoted = turns.iter().flat_map(|turn| {
        let sample_weight = if turn.labelled.is_synthetic { 0.5 } else { 1.0 };
        let row = |segment: &SegmentExample| [&segment.text[..], &segment.position, &turn.row].concat();
        turn.segments
            .iter()
            .filter_map(move |segment| segment.kind.map(|kind| (row(segment), kind, sample_weight)))
    });
    let quoted: Vec<_> = quoted.collect();
    let classes = quoted.iter().map(|(row, kind, _)| (row, *kind != MemoryType::Feedback));
    let rate_multipliers = compute_contrast_learning_rates(&vocabulary.any, classes);
    fit_models(
        &quoted,
        &rate_multipliers,
        &hyperparameters,
        |optimizer: &mut Optimizer<3>, (row, labelled, sample_weight)| {
            let target = TYPE_HEADS.iter().position(|(kind, _)| kind == labelled);
            optimizer.apply_softmax_gradient(row, target, *sample_weight);
        },
    )
}

/// Returns the segments to which the label of `turn` applies.
fn select_labelled_segments<'a>(turn: &'a TurnExample) -> impl Iterator<Item = &'a SegmentExample> {
    turn.segments
        .iter()
        .filter(|segment| turn.labelled.label == MemoryWorthLabel::None || segment.kind.is_some())
}

fn is_short_or_useful(turn: &TurnExample) -> bool {
    turn.segments.len() <= MAX_NEGATIVE_SEGMENT_COUNT || turn.labelled.label != MemoryWorthLabel::None
}

pub fn fit_logistic_regression(
    samples: &[WeightedSample],
    rate_multipliers: &[f32],
    hyperparameters: &Hyperparameters,
) -> LinearModel {
    let [model] = fit_models(
        samples,
        rate_multipliers,
        hyperparameters,
        |optimizer: &mut Optimizer<1>, &(row, target, sample_weight)| {
            optimizer.apply_gradient(
                0,
                row,
                sample_weight * (sigmoid(optimizer.models[0].compute_logit(row)) - f32::from(target)),
            );
        },
    );
    model
}

pub fn compute_uniform_learning_rates(vocabulary: &[bool]) -> Vec<f32> {
    vocabulary.iter().map(|&known| known.into()).collect()
}

/// Returns per-feature learning rate multipliers that grow with the squared log ratio of the feature's frequency in
/// the two classes.
pub fn compute_contrast_learning_rates<'a>(
    vocabulary: &[bool],
    rows: impl Iterator<Item = (&'a FeatureRow, bool)>,
) -> Vec<f32> {
    /// Multiplier of a feature that is equally frequent in both classes.
    const MIN_RATE_MULTIPLIER: f32 = 0.1;
    /// Pseudo-count for additive smoothing.
    const SMOOTHING: f32 = 10.0;

    let mut counts = vec![[0f32; 2]; vocabulary.len()];
    let mut last_row = vec![usize::MAX; vocabulary.len()];
    let mut totals = [1f64; 2];
    for (index, (row, class)) in rows.enumerate() {
        for &(feature, _) in row.iter().filter(|(feature, _)| vocabulary[*feature as usize]) {
            if std::mem::replace(&mut last_row[feature as usize], index) != index {
                counts[feature as usize][usize::from(class)] += 1.0;
                totals[usize::from(class)] += 1.0;
            }
        }
    }
    let totals = totals.map(|total| total as f32);
    let prior = SMOOTHING / (totals[0] + totals[1]);
    let contrast =
        |[without, with]: [f32; 2]| ((with / totals[1] + prior) / (without / totals[0] + prior)).ln();
    let compute_rate =
        |(counts, &known)| if known { MIN_RATE_MULTIPLIER + contrast(counts).powi(2) } else { 0.0 };
    counts.into_iter().zip(vocabulary).map(compute_rate).collect()
}

/// Examples between applications of weight decay. Decaying after each example would dominate the running time.
const WEIGHT_DECAY_INTERVAL: usize = 1024;
/// Smaller steps are skipped. Most segments of a long turn have a negligible gradient.
const MIN_STEP_SIZE: f32 = 1e-5;
const BIAS_RATE_MULTIPLIER: f32 = 0.1;

#[derive(Clone)]
pub struct LinearModel {
    pub weights: Vec<f32>,
    pub bias: f32,
}

impl LinearModel {
    pub fn compute_logit(&self, row: &FeatureRow) -> f32 {
        self.bias + self.compute_dot_product(row)
    }

    pub fn compute_dot_product(&self, row: &FeatureRow) -> f32 {
        row.iter().map(|&(feature, value)| self.weights[feature as usize] * value).sum()
    }

    /// Adds the weights of `other`, multiplied by `scale`.
    pub fn add_scaled_weights(&mut self, other: &Self, scale: f32) {
        self.weights.iter_mut().zip(&other.weights).for_each(|(own, other)| *own += scale * other);
    }
}

pub struct Hyperparameters {
    pub epochs: usize,
    pub learning_rate: f32,
    /// Coefficient of the L2 penalty, relative to the summed loss.
    pub l2_penalty: f32,
}

/// The state of `N` jointly fitted models.
pub struct Optimizer<'a, const N: usize> {
    pub models: [LinearModel; N],
    rate_multipliers: &'a [f32],
    learning_rate: f32,
}

impl<const N: usize> Optimizer<'_, N> {
    /// Takes one descent step on `models[model]`. `gradient` is the derivative of the loss by the logit of `row`.
    pub fn apply_gradient(&mut self, model: usize, row: &FeatureRow, gradient: f32) {
        let (model, step) = (&mut self.models[model], self.learning_rate * gradient);
        if step.abs() < MIN_STEP_SIZE {
            return;
        }
        model.bias -= BIAS_RATE_MULTIPLIER * step;
        for &(feature, value) in row {
            model.weights[feature as usize] -= step * value * self.rate_multipliers[feature as usize];
        }
    }

    /// Takes one descent step on the cross-entropy of `N` classes and a baseline class, whose logit is zero. `target`
    /// is `None` for the baseline.
    pub fn apply_softmax_gradient(&mut self, row: &FeatureRow, target: Option<usize>, sample_weight: f32) {
        let odds = self.models.each_ref().map(|model| model.compute_logit(row).exp());
        let total = 1.0 + odds.iter().sum::<f32>();
        for (index, odds) in odds.into_iter().enumerate() {
            self.apply_gradient(
                index,
                row,
                sample_weight * (odds / total - f32::from(target == Some(index))),
            );
        }
    }
}

/// Calls `train_step` on every example in each epoch, and returns the models averaged over the last two thirds of the
/// epochs. `rate_multipliers` scales the learning rate per feature; zero freezes its weight.
pub fn fit_models<T, const N: usize>(
    examples: &[T],
    rate_multipliers: &[f32],
    hyperparameters: &Hyperparameters,
    mut train_step: impl FnMut(&mut Optimizer<N>, &T),
) -> [LinearModel; N] {
    let zeros =
        || std::array::from_fn(|_| LinearModel { weights: vec![0.0; rate_multipliers.len()], bias: 0.0 });
    let mut optimizer =
        Optimizer { models: zeros(), rate_multipliers, learning_rate: hyperparameters.learning_rate };
    let mut mean: [LinearModel; N] = zeros();
    let mut snapshots = 0.0;
    let mut order: Vec<_> = examples.iter().collect();
    let mut random = fastrand::Rng::with_seed(0);
    for epoch in 0..hyperparameters.epochs {
        random.shuffle(&mut order);
        for batch in order.chunks(WEIGHT_DECAY_INTERVAL) {
            batch.iter().for_each(|example| train_step(&mut optimizer, example));
            let decay = (-hyperparameters.learning_rate * hyperparameters.l2_penalty * batch.len() as f32
                / examples.len() as f32)
                .exp();
            optimizer
                .models
                .iter_mut()
                .flat_map(|model| &mut model.weights)
                .for_each(|weight| *weight *= decay);
            if 3 * epoch >= hyperparameters.epochs {
                snapshots += 1.0;
                for (mean, model) in mean.iter_mut().zip(&optimizer.models) {
                    mean.bias += (model.bias - mean.bias) / snapshots;
                    mean.weights
                        .iter_mut()
                        .zip(&model.weights)
                        .for_each(|(mean, now)| *mean += (now - *mean) / snapshots);
                }
            }
        }
    }
    mean
}
