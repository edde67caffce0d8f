//! Fits the heads of the follow-up classifier, and calibrates their thresholds on held-out folds.

use std::collections::BTreeMap;
use std::iter::once;

use anyhow::Result;
use memglean_core::follow_ups::training::{HEAD_COUNT, HeadValues, Thresholds, encode_weights};
use memglean_core::follow_ups::{FollowUpClassifier, FollowUpKind};
use rayon::prelude::*;

use super::evaluation::{Prediction, calibrate_thresholds};
use super::examples::{ExampleSource, FollowUpExample};
use super::rows::TEST_FOLD;
use crate::examples::{FeatureIndexer, FeatureRow, MIN_AUTHOR_COUNT};
use crate::heads::{
    Hyperparameters, LinearModel, Optimizer, compute_uniform_learning_rates, fit_logistic_regression,
    fit_models,
};

/// Maximum pairs of one example that are trained on. The remaining links are weaker.
const MAX_TRAINED_PAIR_COUNT: usize = 2;

/// The weights file for each held-out fold. The file under `None` is trained on all folds.
type WeightsByFold = BTreeMap<Option<u32>, Vec<u8>>;

/// Returns the weights files, and a prediction for each example in a fold from weights that were not trained on it.
/// All files share thresholds, which are calibrated on the pooled predictions for `folds`.
pub fn train_all_folds<'a>(
    examples: &'a [FollowUpExample],
    folds: &[u32],
) -> Result<(WeightsByFold, Vec<Prediction<'a>>)> {
    let mut indexer = FeatureIndexer::default();
    let trained = examples
        .iter()
        .filter(|example| example.fold != TEST_FOLD && example.source != ExampleSource::RealTurnFewRules);
    let indexed: Vec<_> = trained.map(|example| IndexedExample::new(example, &mut indexer)).collect();
    let held_out_folds: Vec<_> = once(None).chain(folds.iter().copied().map(Some)).collect();
    let models: Vec<_> =
        held_out_folds.par_iter().map(|&fold| fit_heads(&indexed, &indexer.keys, fold)).collect();

    let encode_all = |thresholds| -> WeightsByFold {
        let files = models.iter().map(|(rows, bias)| encode_weights(rows, *bias, thresholds));
        held_out_folds.iter().copied().zip(files).collect()
    };
    let predict_all = |weights_by_fold: &WeightsByFold| -> Result<Vec<_>> {
        let mut predictions = Vec::new();
        for (fold, weights) in weights_by_fold {
            let classifier = FollowUpClassifier::from_weights(weights)?;
            let held_out = examples.par_iter().filter(|example| example.fold == fold.unwrap_or(TEST_FOLD));
            predictions.par_extend(held_out.map(|example| Prediction::new(example, &classifier)));
        }
        Ok(predictions)
    };
    let mut uncalibrated = predict_all(&encode_all(Thresholds::default()))?;
    uncalibrated.retain(|prediction| prediction.example.fold != TEST_FOLD);
    let weights_by_fold = encode_all(calibrate_thresholds(&uncalibrated));
    let predictions = predict_all(&weights_by_fold)?;
    Ok((weights_by_fold, predictions))
}

struct IndexedExample<'a> {
    example: &'a FollowUpExample,
    text: FeatureRow,
    /// All features of each pair, and its link features alone.
    pairs: Vec<(FeatureRow, FeatureRow)>,
}

impl<'a> IndexedExample<'a> {
    fn new(example: &'a FollowUpExample, indexer: &mut FeatureIndexer) -> Self {
        let text = indexer.index_features(example.features.text.clone());
        let pairs = example.features.pairs.iter().take(MAX_TRAINED_PAIR_COUNT).map(|(_, features)| {
            let link = indexer.index_features(features.link.clone());
            ([indexer.index_features(features.wording.clone()), link.clone()].concat(), link)
        });
        Self { example, text, pairs: pairs.collect() }
    }
}

/// The sample weights of one example. Zero excludes it.
struct SampleWeights {
    kind: f32,
    relevance: f32,
    prefilter: f32,
}

fn get_sample_weights(example: &FollowUpExample) -> SampleWeights {
    let (kind, relevance, prefilter) = match (example.source, example.kind) {
        // These rows share the rule's subject, and differ from the others only in wording.
        (ExampleSource::Written, FollowUpKind::Unrelated) => (1.0, 0.0, 1.0),
        (ExampleSource::Written, _) => (1.0, 1.0, 1.0),
        (ExampleSource::RealTurnFewRules, _) => (0.0, 0.0, 0.0),
        (ExampleSource::Mismatched, _) => (0.0, 0.3, 0.0),
        (ExampleSource::RealCorrection, _) => (0.3, 0.3, 0.3),
        (ExampleSource::RealTurn | ExampleSource::RealTurnAfterCall, _) => (0.05, 0.03, 0.1),
    };
    SampleWeights { kind, relevance, prefilter }
}

/// Returns the weights by feature key, and the biases.
fn fit_heads(
    examples: &[IndexedExample],
    keys: &[u32],
    held_out_fold: Option<u32>,
) -> (Vec<(u32, HeadValues)>, HeadValues) {
    let examples: Vec<_> =
        examples.iter().filter(|indexed| Some(indexed.example.fold) != held_out_fold).collect();
    let rate_multipliers = compute_uniform_learning_rates(&build_vocabulary(&examples, keys.len()));
    let (mut kind_samples, mut relevance_samples, mut prefilter_samples) =
        (Vec::new(), Vec::new(), Vec::new());
    for IndexedExample { example, text, pairs } in examples {
        let weights = get_sample_weights(example);
        let target = FollowUpKind::RELATED.iter().position(|&kind| kind == example.kind);
        prefilter_samples.push((text, example.kind == FollowUpKind::Complaint, weights.prefilter));
        for (all, link) in pairs {
            kind_samples.push((all, target, weights.kind));
            relevance_samples.push((link, target.is_some(), weights.relevance));
        }
    }
    kind_samples.retain(|sample| sample.2 > 0.0);
    let hyperparameters = Hyperparameters { epochs: 9, learning_rate: 0.3, l2_penalty: 0.3 };
    let [complaint, reversal, exception] = fit_models(
        &kind_samples,
        &rate_multipliers,
        &hyperparameters,
        |optimizer: &mut Optimizer<3>, &(row, target, sample_weight)| {
            optimizer.apply_softmax_gradient(row, target, sample_weight);
        },
    );
    let [relevance, prefilter] = [relevance_samples, prefilter_samples]
        .map(|samples| fit_logistic_regression(&samples, &rate_multipliers, &hyperparameters));
    let heads: [LinearModel; HEAD_COUNT] = [complaint, reversal, exception, relevance, prefilter];
    let rows = keys.iter().enumerate().filter(|&(feature, _)| rate_multipliers[feature] > 0.0);
    let rows = rows.map(|(feature, &key)| (key, heads.each_ref().map(|head| head.weights[feature])));
    (rows.collect(), heads.each_ref().map(|head| head.bias))
}

/// Returns the mask of the features that two written rows or [`MIN_AUTHOR_COUNT`] authors use. The real turns among
/// `examples` must be sorted by author.
fn build_vocabulary(examples: &[&IndexedExample], feature_count: usize) -> Vec<bool> {
    const MIN_WRITTEN_ROW_COUNT: u8 = 2;
    // The last user of each feature and the number of users, for real turns and for written rows.
    let mut users = vec![[(None, 0_u8); 2]; feature_count];
    for (index, IndexedExample { example, text, pairs }) in examples.iter().enumerate() {
        if example.source == ExampleSource::Mismatched {
            continue;
        }
        let user = example.author.unwrap_or(index as u32);
        for &(feature, _) in once(text).chain(pairs.iter().map(|(all, _)| all)).flatten() {
            let (last_user, count) = &mut users[feature as usize][usize::from(example.author.is_none())];
            *count = count.saturating_add(u8::from(last_user.replace(user) != Some(user)));
        }
    }
    users
        .into_iter()
        .map(|[real, written]| real.1 >= MIN_AUTHOR_COUNT || written.1 >= MIN_WRITTEN_ROW_COUNT)
        .collect()
}
