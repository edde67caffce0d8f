//! The interface between the classifier and `memglean-train`.

pub use super::features::PairFeatures;
use super::features::ParsedTurn;
pub use super::model::{
    FEW_RULE_COUNT, HEAD_COUNT, HeadValues, MANY_RULE_COUNT, PREFILTER_HEAD, Thresholds, encode_weights,
};
use super::{FollowUp, FollowUpClassifier, RuleIndex, RuleLink};
use crate::calls::Call;
use crate::facts::training::SparseFeatures;

/// The features of one turn.
#[derive(Debug)]
pub struct TurnFeatures {
    /// The rule-independent features, for [`PREFILTER_HEAD`].
    pub text: SparseFeatures,
    /// One element per linked rule, strongest link first.
    pub pairs: Vec<(RuleLink, PairFeatures)>,
    rule_count: usize,
}

impl TurnFeatures {
    /// Extracts the features of `text` against each linked rule whose value satisfies `is_selected`.
    pub fn extract<T>(
        rules: &RuleIndex<T>,
        text: &str,
        calls: &[Call],
        is_selected: impl Fn(&T) -> bool,
    ) -> Self {
        let turn = ParsedTurn::new(text, calls);
        let links = rules.find_links(&turn).into_iter().filter(|(_, value, _)| is_selected(value));
        let pairs = links.map(|(rule, _, link)| {
            let (link_features, relation) =
                turn.complete_link_features(rule, turn.extract_overlap_features(rule, link));
            (
                link,
                PairFeatures {
                    wording: turn.extract_pair_wording(rule, link, relation),
                    link: link_features,
                },
            )
        });
        Self { text: turn.extract_text_features(), pairs: pairs.collect(), rule_count: rules.len() }
    }

    /// Returns the probability of [`PREFILTER_HEAD`], and the classification of each pair.
    pub fn classify(&self, classifier: &FollowUpClassifier) -> (f32, Vec<FollowUp>) {
        let weights = classifier.get_weights();
        let follow_ups =
            self.pairs.iter().map(|(link, features)| weights.classify_pair(features, *link, self.rule_count));
        (weights.compute_prefilter_probability(&self.text), follow_ups.collect())
    }
}
