//! Classifies a turn against the rules to which it is linked.

use std::sync::{Arc, LazyLock};

use super::features::{PairFeatures, ParsedTurn};
use super::model::{PREFILTER_HEAD, Weights};
use super::{FollowUp, FollowUpKind, RuleIndex};
use crate::calls::Call;
use crate::facts::WeightsError;

static BUILT_IN_WEIGHTS: LazyLock<Arc<Weights>> = LazyLock::new(|| {
    Arc::new(Weights::parse(include_bytes!("weights.bin")).expect("the trainer wrote this file"))
});

/// Exceeds the rounding error of a probability, so that a bound never omits a link that reaches its threshold.
const ROUNDING_MARGIN: f32 = 1e-4;

/// Which of a turn's links are classified.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkSelection {
    /// Every link.
    All,
    /// Omits the links that are too weak for a complaint or a reversal, whatever the wording, which is faster. No
    /// omitted link would precede a complaint or a reversal in the result.
    Strong,
}

/// Classifies turns against earlier rules. The default uses the built-in weights, which are parsed on first use.
#[derive(Debug, Clone, Default)]
pub struct FollowUpClassifier {
    weights: Option<Arc<Weights>>,
}

impl FollowUpClassifier {
    /// Creates a classifier from the contents of a weights file written by `memglean-train --follow-ups`.
    ///
    /// # Errors
    ///
    /// Returns [`WeightsError`] if `bytes` is not a complete weights file for this version.
    pub fn from_weights(bytes: &[u8]) -> Result<Self, WeightsError> {
        Weights::parse(bytes).map(|weights| Self { weights: Some(Arc::new(weights)) })
    }

    pub(super) fn get_weights(&self) -> &Weights {
        self.weights.as_deref().unwrap_or_else(|| &BUILT_IN_WEIGHTS)
    }

    /// Whether `turn` may be a complaint about any rule, so that the calls before it are worth loading.
    pub fn may_be_complaint(&self, turn: &ParsedTurn) -> bool {
        let weights = self.get_weights();
        weights.compute_prefilter_probability(&turn.extract_text_features())
            > weights.thresholds.few_rules[PREFILTER_HEAD]
    }

    /// Classifies `text` against each of the `rules` that it is linked to, up to eight. `calls` are the tool calls
    /// since the previous turn, oldest first. The thresholds rise with the number of `rules`.
    ///
    /// The result is sorted by descending probability, with `Unrelated` last. It is empty if `text` is longer than
    /// [`MAX_TEXT_BYTES`](super::MAX_TEXT_BYTES).
    pub fn classify<'r, T>(
        &self,
        rules: &'r RuleIndex<T>,
        text: &str,
        calls: &[Call],
    ) -> Vec<(&'r T, FollowUp)> {
        let turn = ParsedTurn::parse(text, calls);
        turn.map_or_else(Vec::new, |turn| self.classify_links(rules, &turn, LinkSelection::All))
    }

    /// As [`Self::classify`], for the links of `turn` in `selection`.
    pub fn classify_links<'r, T>(
        &self,
        rules: &'r RuleIndex<T>,
        turn: &ParsedTurn,
        selection: LinkSelection,
    ) -> Vec<(&'r T, FollowUp)> {
        let mut follow_ups = Vec::new();
        let links = rules.find_links(turn);
        if links.is_empty() {
            return follow_ups;
        }
        let weights = self.get_weights();
        let get_threshold = |kind: FollowUpKind| weights.thresholds.interpolate(kind as usize, rules.len());
        let min_relevance = match selection {
            LinkSelection::All => f32::NEG_INFINITY,
            LinkSelection::Strong => {
                get_threshold(FollowUpKind::Complaint).min(get_threshold(FollowUpKind::Reversal))
                    - ROUNDING_MARGIN
            }
        };
        // Each step costs more than the one before it: the words, then the statement, then the ranker and the n-grams.
        for (rule, value, link) in links {
            let overlap_features = turn.extract_overlap_features(rule, link);
            if weights.compute_max_relevance(&overlap_features) < min_relevance {
                continue;
            }
            let (link_features, relation) = turn.complete_link_features(rule, overlap_features);
            if weights.compute_relevance(&link_features) < min_relevance {
                continue;
            }

            let features = PairFeatures {
                wording: turn.extract_pair_wording(rule, link, relation),
                link: link_features,
            };
            follow_ups.push((value, weights.classify_pair(&features, link, rules.len())));
        }
        let compute_rank = |follow_up: &FollowUp| {
            f32::from(follow_up.kind == FollowUpKind::Unrelated)
                - follow_up.probability(follow_up.find_most_probable_kind())
        };
        follow_ups.sort_by(|a, b| compute_rank(&a.1).total_cmp(&compute_rank(&b.1)));
        follow_ups
    }

    /// Returns the first rule that [`Self::classify`] returns without calls, if `text` is a complaint about it.
    pub fn find_broken_rule<'r, T>(&self, rules: &'r RuleIndex<T>, text: &str) -> Option<&'r T> {
        if rules.is_empty() {
            return None;
        }
        let follow_ups = self.classify_links(rules, &ParsedTurn::parse(text, &[])?, LinkSelection::Strong);
        follow_ups
            .first()
            .filter(|(_, follow_up)| follow_up.kind == FollowUpKind::Complaint)
            .map(|&(rule, _)| rule)
    }

    /// Whether `text`, which is known to have the subject of `rule_text`, is more probably a complaint that the rule
    /// was broken than a reversal or an exception. No threshold applies.
    pub fn is_complaint(&self, rule_text: &str, text: &str) -> bool {
        let rules = RuleIndex::from_iter([(rule_text, ())]);
        let follow_ups = self.classify(&rules, text, &[]);
        follow_ups.iter().any(|(_, follow_up)| follow_up.find_most_probable_kind() == FollowUpKind::Complaint)
    }
}
