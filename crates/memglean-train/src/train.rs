//! Cross-validation: fits all heads on each subset of folds, and calibrates their thresholds on held-out turns.

use std::collections::BTreeMap;

use anyhow::Result;
use memglean_core::facts::Ranker;
use memglean_core::facts::training::{
    self, HEAD_COUNT, HeadValues, OutputHead, SegmentLogits, TYPE_HEADS, TurnLogits, encode_weights,
};
use rayon::prelude::*;

use crate::dataset::LabelledTurn;
use crate::examples::TrainingSet;
use crate::heads::{
    LinearModel, fit_correction_head, fit_line_quality_head, fit_plainness_head, fit_type_heads,
    fit_worth_head,
};

/// Fraction of the plainness weights added to the worth head, because the statements have wordings that real turns
/// lack.
const PLAINNESS_TRANSFER_COEFFICIENT: f32 = 0.3;

/// Returns a weights file per held-out fold, whose vocabulary, weights and thresholds are independent of that fold.
/// The file under `None` is trained on all folds.
pub fn train_all_folds(examples: &TrainingSet, folds: &[u32]) -> Result<BTreeMap<Option<u32>, Vec<u8>>> {
    let singles = folds.iter().map(|&fold| vec![fold]);
    let pairs = folds.iter().flat_map(|&a| folds.iter().filter(move |&&b| a < b).map(move |&b| vec![a, b]));
    let held_out_folds: Vec<_> = [Vec::new()].into_iter().chain(singles).chain(pairs).collect();
    let models: Vec<_> =
        held_out_folds.into_par_iter().map(|folds| UncalibratedModel::fit(examples, folds)).collect();

    // A model is overconfident on its training turns, so its thresholds come from the models that hold out one more
    // fold.
    let finish = |model: &UncalibratedModel| {
        let mut predictions = Vec::new();
        for other in
            models.iter().filter(|other| other.held_out_folds.len() == model.held_out_folds.len() + 1)
        {
            if let [&fold] = other
                .held_out_folds
                .iter()
                .filter(|fold| !model.held_out_folds.contains(fold))
                .collect::<Vec<_>>()[..]
            {
                predictions.extend(other.predict_fold(examples, fold)?);
            }
        }
        let mut bias = model.bias;
        calibrate_thresholds(&predictions)
            .into_iter()
            .for_each(|(head, threshold)| bias[head as usize] -= threshold);
        Ok((model.held_out_folds.first().copied(), encode_weights(&model.rows, bias)))
    };
    models[..=folds.len()].par_iter().map(finish).collect()
}

/// The weights of all heads, before calibration.
struct UncalibratedModel {
    held_out_folds: Vec<u32>,
    /// Sorted by descending norm.
    rows: Vec<(u32, HeadValues)>,
    bias: HeadValues,
}

impl UncalibratedModel {
    fn fit(examples: &TrainingSet, held_out_folds: Vec<u32>) -> Self {
        let turns: Vec<_> =
            examples.turns.iter().filter(|turn| !held_out_folds.contains(&turn.labelled.fold)).collect();
        let vocabulary = examples.build_vocabulary(&turns);
        let plain = fit_plainness_head(&turns, &vocabulary);
        let [mut segment, turn] = fit_worth_head(&turns, &vocabulary);
        segment.add_scaled_weights(&plain, PLAINNESS_TRANSFER_COEFFICIENT);
        segment.bias += turn.bias;
        let mut heads = vec![
            (OutputHead::Segment, segment),
            (OutputHead::Turn, turn),
            (OutputHead::Plainness, plain),
            (OutputHead::LineQuality, fit_line_quality_head(&turns, &vocabulary)),
            (OutputHead::Correction, fit_correction_head(&turns, &vocabulary)),
        ];
        // A model with two held-out folds is used only for calibration, which the type heads do not need.
        if held_out_folds.len() < 2 {
            heads.extend(
                TYPE_HEADS.into_iter().map(|(_, head)| head).zip(fit_type_heads(&turns, &vocabulary)),
            );
        }
        let per_head = |number: &dyn Fn(&LinearModel) -> f32| {
            let mut row: HeadValues = [0.0; HEAD_COUNT];
            heads.iter().for_each(|(head, model)| row[*head as usize] = number(model));
            row
        };
        let known = (0..examples.keys.len()).filter(|&feature| vocabulary.any[feature]);
        let mut rows: Vec<_> = known
            .map(|feature| (examples.keys[feature], per_head(&|model| model.weights[feature])))
            .collect();
        let size = |row: &HeadValues| row.iter().map(|weight| weight * weight).sum::<f32>();
        rows.sort_by(|a, b| size(&b.1).total_cmp(&size(&a.1)).then(a.0.cmp(&b.0)));
        Self { held_out_folds, rows, bias: per_head(&|model| model.bias) }
    }

    /// Computes the logits of the turns of `fold`.
    fn predict_fold<'a>(&self, examples: &TrainingSet<'a>, fold: u32) -> Result<Vec<HeldOutPrediction<'a>>> {
        let ranker = Ranker::from_weights(&encode_weights(&self.rows, self.bias))?;
        let turns = examples.turns.iter().map(|turn| turn.labelled).filter(|turn| turn.fold == fold);
        let logits = training::compute_turn_logits(&ranker, turns.clone().map(|turn| turn.to_turn()));
        Ok(turns.zip(logits).map(|(turn, logits)| HeldOutPrediction { turn, logits }).collect())
    }
}

/// Target fractions of real turns that are proposed: for worth alone, and including plain statements. Beyond these,
/// more than half of the proposals are false positives.
const WORTHY_FRACTION: f32 = 0.038;
const PROPOSED_FRACTION: f32 = 0.05;
/// Target fraction of proposed facts whose readiness passes.
const READY_FRACTION: f32 = 0.38;

/// The logits of a turn under a model that was fitted without its fold.
pub struct HeldOutPrediction<'a> {
    pub turn: &'a LabelledTurn,
    pub logits: TurnLogits,
}

impl HeldOutPrediction<'_> {
    fn find_max_logit(&self, select_logit: fn(&SegmentLogits) -> f32) -> f32 {
        self.logits.segments.iter().map(select_logit).fold(f32::NEG_INFINITY, f32::max)
    }
}

pub fn calibrate_thresholds(predictions: &[HeldOutPrediction]) -> [(OutputHead, f32); 4] {
    let real: Vec<_> = predictions.iter().filter(|prediction| !prediction.turn.is_synthetic).collect();
    let worth_of = |prediction: &HeldOutPrediction| {
        if prediction.logits.is_requested {
            f32::INFINITY
        } else {
            prediction.find_max_logit(|logits| logits.worth)
        }
    };
    let worth = find_upper_quantile(WORTHY_FRACTION, real.iter().map(|prediction| worth_of(prediction)));
    let plain_of = |prediction: &HeldOutPrediction| {
        if worth_of(prediction) > worth {
            f32::INFINITY
        } else {
            prediction.find_max_logit(|logits| logits.plainness)
        }
    };
    let plain = find_upper_quantile(PROPOSED_FRACTION, real.iter().map(|prediction| plain_of(prediction)));
    let segments = real.iter().flat_map(|prediction| &prediction.logits.segments);
    let shifted = segments.map(|&logits| SegmentLogits {
        worth: logits.worth - worth,
        plainness: logits.plainness - plain,
        ..logits
    });
    let proposed = shifted.filter(|logits| logits.worth > 0.0 || logits.plainness > 0.0);
    let ready = find_upper_quantile(READY_FRACTION, proposed.map(SegmentLogits::readiness));
    [
        (OutputHead::Segment, worth),
        (OutputHead::Plainness, plain),
        (OutputHead::LineQuality, ready),
        (OutputHead::Correction, find_best_f1_threshold(&real)),
    ]
}

/// Returns the threshold that `fraction` of `logits` exceed.
pub fn find_upper_quantile(fraction: f32, logits: impl Iterator<Item = f32>) -> f32 {
    let mut logits: Vec<_> = logits.collect();
    logits.sort_by(|a, b| b.total_cmp(a));
    let first_left_out = (logits.len() as f32 * fraction) as usize;
    logits[first_left_out..].iter().copied().find(|logits| logits.is_finite()).unwrap_or(0.0)
}

/// Returns the correction threshold that maximizes F1.
fn find_best_f1_threshold(predictions: &[&HeldOutPrediction]) -> f32 {
    let mut ranked: Vec<_> = predictions
        .iter()
        .filter_map(|prediction| Some((prediction.logits.correction, prediction.turn.correction?)))
        .collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let corrections = ranked.iter().filter(|(_, corrects)| *corrects).count();
    let (mut true_positive_count, mut best) = (0, (0.0, 0.0));
    for (index, &(logits, corrects)) in ranked.iter().enumerate() {
        true_positive_count += usize::from(corrects);
        let f1 = true_positive_count as f32 / (index + 1 + corrections) as f32;
        if f1 > best.0 {
            best = (f1, logits.midpoint(ranked.get(index + 1).map_or(logits, |next| next.0)));
        }
    }
    best.1
}
