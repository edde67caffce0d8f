//! Links a turn to an earlier rule, by its words and by the tool calls before it, and classifies it as a complaint, a
//! reversal, an exception or unrelated.
//!
//! A turn is linked to a rule if it or the last call shares a term with the rule, or if a recent call runs
//! what the rule prohibits. One head scores the link, three score the wording, and their product is the
//! probability.
//!
//! ```
//! use memglean_core::follow_ups::{FollowUpClassifier, FollowUpKind, RuleIndex};
//!
//! let rules = RuleIndex::from_iter([("Use pnpm, not npm", "pnpm.md"), ("Never push to main", "push.md")]);
//! let follow_ups = FollowUpClassifier::default().classify(&rules, "why are you using npm again?", &[]);
//! assert_eq!((*follow_ups[0].0, follow_ups[0].1.kind), ("pnpm.md", FollowUpKind::Complaint));
//! ```

mod call;
mod classifier;
mod features;
mod index;
mod model;
mod rule;
pub mod training;

use serde::{Deserialize, Serialize};

pub use self::classifier::{FollowUpClassifier, LinkSelection};
pub use self::features::ParsedTurn;
pub use self::index::RuleIndex;

/// Maximum length of a text that is classified. A longer one shares words with too many rules.
pub const MAX_TEXT_BYTES: usize = 600;

/// What a turn says about an earlier rule. The discriminants index the model's heads, so their order is data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FollowUpKind {
    /// The rule was broken.
    Complaint,
    /// The rule is changed permanently.
    Reversal,
    /// The rule is lifted once.
    Exception,
    /// The turn only shares a term with the rule, or no other kind reaches its threshold.
    Unrelated,
}

impl FollowUpKind {
    /// The kinds other than `Unrelated`, in the order of their discriminants.
    pub const RELATED: [Self; 3] = [Self::Complaint, Self::Reversal, Self::Exception];
}

/// How a turn is linked to a rule.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RuleLink {
    /// The turn's text shares a term with the rule, or names an alternative to one.
    pub by_text: bool,
    /// Index of the call that the rule prohibits; else of the last call, if it shares a term with the rule.
    pub call_index: Option<usize>,
    /// That call runs what the rule prohibits, or an alternative to the program that the rule selects.
    pub is_call_prohibited: bool,
}

/// The classification of one turn against one rule.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FollowUp {
    /// The most probable related kind if it reaches its calibrated threshold, else `Unrelated`.
    pub kind: FollowUpKind,
    /// How the turn is linked to the rule.
    pub link: RuleLink,
    probabilities: [f32; 3],
}

impl FollowUp {
    /// Returns the estimated probability of `kind`. The four probabilities sum to 1.
    pub fn probability(&self, kind: FollowUpKind) -> f32 {
        let get_remainder = || (1.0 - self.probabilities.iter().sum::<f32>()).max(0.0);
        self.probabilities.get(kind as usize).copied().unwrap_or_else(get_remainder)
    }

    /// Returns the most probable kind other than `Unrelated`, regardless of the thresholds.
    pub fn find_most_probable_kind(&self) -> FollowUpKind {
        let select = |a, b| if self.probability(b) > self.probability(a) { b } else { a };
        FollowUpKind::RELATED.into_iter().fold(FollowUpKind::Complaint, select)
    }
}
