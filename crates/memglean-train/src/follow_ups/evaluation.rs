//! Derives the thresholds and the figures of the follow-up classifier from held-out predictions.

use std::io::{self, Write};

use memglean_core::follow_ups::FollowUpKind::{self, Complaint, Exception, Reversal, Unrelated};
use memglean_core::follow_ups::training::{PREFILTER_HEAD, Thresholds};
use memglean_core::follow_ups::{FollowUp, FollowUpClassifier};

use super::examples::ExampleSource::{
    self, Mismatched, RealCorrection, RealTurn, RealTurnAfterCall, RealTurnFewRules, Written,
};
use super::examples::FollowUpExample;
use super::rows::TEST_FOLD;
use crate::train::find_upper_quantile;

/// Fraction of real turns that pass the prefilter.
const PREFILTER_FRACTION: f32 = 0.2;

/// The output of weights that were not trained on the example's fold.
pub struct Prediction<'a> {
    pub example: &'a FollowUpExample,
    prefilter_probability: f32,
    follow_ups: Vec<FollowUp>,
}

impl<'a> Prediction<'a> {
    pub fn new(example: &'a FollowUpExample, classifier: &FollowUpClassifier) -> Self {
        let (prefilter_probability, follow_ups) = example.features.classify(classifier);
        Self { example, prefilter_probability, follow_ups }
    }

    /// Returns the highest probability of `kind` among the pairs classified as `kind`, or zero if there is none.
    fn find_max_probability(&self, kind: FollowUpKind) -> f32 {
        let pairs = self.follow_ups.iter().filter(|follow_up| follow_up.kind == kind);
        pairs.map(|follow_up| follow_up.probability(kind)).fold(0.0, f32::max)
    }
}

/// Selects the `predictions` from `source` whose label is one of `labels`.
fn select_predictions<'a>(
    predictions: &'a [Prediction<'a>],
    source: ExampleSource,
    labels: &'a [FollowUpKind],
) -> impl Iterator<Item = &'a Prediction<'a>> + Clone {
    predictions
        .iter()
        .filter(move |Prediction { example, .. }| example.source == source && labels.contains(&example.kind))
}

fn compute_prefilter_threshold(predictions: &[Prediction]) -> f32 {
    let real_turns = select_predictions(predictions, RealTurn, &[Unrelated]);
    find_upper_quantile(PREFILTER_FRACTION, real_turns.map(|prediction| prediction.prefilter_probability))
}

/// Returns the lowest thresholds that satisfy every limit. `predictions` must come from zero thresholds.
pub fn calibrate_thresholds(predictions: &[Prediction]) -> Thresholds {
    // The predicted kind, the source and labels for which that is an error, and the maximum error rate.
    let limits: [(FollowUpKind, ExampleSource, &[FollowUpKind], f32); 10] = [
        (Complaint, Written, &[Exception, Unrelated], 0.08),
        (Complaint, Written, &[Reversal], 0.04),
        (Complaint, RealTurnFewRules, &[Unrelated], 0.005),
        (Complaint, RealTurn, &[Unrelated], 0.005),
        (Reversal, Written, &[Exception, Unrelated], 0.015),
        (Reversal, Written, &[Complaint], 0.002),
        (Reversal, RealTurnFewRules, &[Unrelated], 0.001),
        (Reversal, RealTurn, &[Unrelated], 0.001),
        (Exception, Written, &[Complaint, Reversal], 0.02),
        (Exception, RealTurn, &[Unrelated], 0.005),
    ];
    let mut thresholds = Thresholds::default();
    for (kind, source, labels, max_rate) in limits {
        let selected = select_predictions(predictions, source, labels);
        let threshold =
            find_upper_quantile(max_rate, selected.map(|prediction| prediction.find_max_probability(kind)));
        let (few_rules, many_rules) =
            (&mut thresholds.few_rules[kind as usize], &mut thresholds.many_rules[kind as usize]);
        *many_rules = many_rules.max(threshold);
        if source != RealTurn {
            *few_rules = few_rules.max(threshold);
        }
    }
    thresholds.few_rules[PREFILTER_HEAD] = compute_prefilter_threshold(predictions);
    thresholds
}

/// Returns the figures. Those of written rows are measured on the test rows, if there are any.
pub fn compute_metrics(predictions: &[Prediction]) -> Vec<(&'static str, f32)> {
    let has_test_rows = predictions.iter().any(|prediction| prediction.example.fold == TEST_FOLD);
    let compute_rate = |source, labels: &[FollowUpKind], predicate: &dyn Fn(&Prediction) -> bool| {
        let selected = select_predictions(predictions, source, labels).filter(|prediction| {
            source != Written || has_test_rows == (prediction.example.fold == TEST_FOLD)
        });
        selected.clone().filter(|prediction| predicate(prediction)).count() as f32
            / selected.count().max(1) as f32
    };
    let compute_kind_rate = |source, labels: &[FollowUpKind], kinds: &[FollowUpKind]| {
        compute_rate(source, labels, &|prediction| {
            prediction.follow_ups.iter().any(|pair| kinds.contains(&pair.kind))
        })
    };
    let prefilter_threshold = compute_prefilter_threshold(predictions);
    let has_most_probable_kind = |prediction: &Prediction| {
        prediction.follow_ups.iter().any(|pair| pair.find_most_probable_kind() == Complaint)
    };
    vec![
        (
            "complaint_linked",
            compute_rate(Written, &[Complaint], &|prediction| !prediction.follow_ups.is_empty()),
        ),
        (
            "prefilter_recall",
            compute_rate(Written, &[Complaint], &|prediction| {
                prediction.prefilter_probability > prefilter_threshold
            }),
        ),
        ("complaint_found", compute_kind_rate(Written, &[Complaint], &[Complaint])),
        ("complaint_inverted", compute_kind_rate(Written, &[Complaint], &[Reversal])),
        ("reversal_found", compute_kind_rate(Written, &[Reversal], &[Reversal])),
        ("reversal_inverted", compute_kind_rate(Written, &[Reversal], &[Complaint])),
        ("reversal_blocked", compute_rate(Written, &[Reversal], &has_most_probable_kind)),
        ("false_finding", compute_kind_rate(Written, &[Exception, Unrelated], &[Complaint, Reversal])),
        ("wrong_rule", compute_kind_rate(Mismatched, &[Unrelated], &[Complaint, Reversal])),
        ("real_found", compute_kind_rate(RealCorrection, &[Complaint], &[Complaint])),
        ("real_inverted", compute_kind_rate(RealCorrection, &[Complaint], &[Reversal])),
        ("real_false", compute_kind_rate(RealTurn, &[Unrelated], &[Complaint, Reversal])),
        ("real_few_false", compute_kind_rate(RealTurnFewRules, &[Unrelated], &[Complaint, Reversal])),
        ("real_call_false", compute_kind_rate(RealTurnAfterCall, &[Unrelated], &[Complaint, Reversal])),
    ]
}

/// Writes the `count` most confident false complaints, and as many false reversals.
pub fn write_worst_predictions(
    predictions: &[Prediction],
    count: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    for kind in [Complaint, Reversal] {
        let mislabelled = predictions.iter().filter(|prediction| prediction.example.kind != kind);
        let mut errors: Vec<_> = mislabelled
            .map(|prediction| (prediction.find_max_probability(kind), prediction.example))
            .collect();
        errors.retain(|(probability, _)| *probability > 0.0);
        errors.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (probability, FollowUpExample { source, kind: label, description, .. }) in
            errors.into_iter().take(count)
        {
            writeln!(out, "{kind:?} {probability:.2}, labelled {label:?} ({source:?}): {description}")?;
        }
    }
    Ok(())
}
