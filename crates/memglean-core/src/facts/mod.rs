//! Splits turns into segments, then classifies and scores them.
//!
//! Few of the turns that are worth a memory have a marker such as "always", so every segment is scored:
//!
//! 1. Code, logs and pasted output are skipped, and the rest is segmented. A segment keeps its negation, its
//!    condition and both halves of "A, not B", and loses a preceding request or long preamble.
//! 2. Phrases map to language-independent classes. Traditional and Simplified characters are folded together.
//! 3. The features are the classes and their pairs, hashed n-grams, lengths, the channel and the start of the
//!    reply.
//! 4. A linear model has heads for worth, plainness, readiness, type and correction. Worth is learned from
//!    real turns, and plainness from written statements and real memories.
//! 5. Explicit wording overrides the model: "remember this" is always proposed, and "for now", task state and
//!    requests to forget never are.
//!
//! ```
//! use memglean_core::facts::{MemoryType, PROPOSE_AT, Ranker};
//! use memglean_core::turns::Turn;
//!
//! let mut turn = Turn::default();
//! turn.text = "Fix the login test, and never push without asking me".into();
//! let facts = Ranker::default().facts(&[turn], PROPOSE_AT);
//! assert_eq!(facts[0].quote, "never push without asking me");
//! assert_eq!(facts[0].kind, MemoryType::Feedback);
//! ```

pub(crate) mod features;
mod model;
mod ranker;
mod segmenter;
#[cfg(test)]
mod tests;
#[doc(hidden)]
pub mod training;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::model::WeightsError;
pub use self::ranker::{Ranker, Reason};
use self::segmenter::{LASTING_CLASSES, Segmenter};
use crate::lexicon::feature_class::{FeatureSet, feature_set};
use crate::turns::Source;

/// Default minimum score of a proposed fact.
pub const PROPOSE_AT: f32 = 0.5;
/// Minimum readiness of a quote that needs no editing. A ready proposal also needs a high score, and a turn in which
/// nothing qualifies the quote.
pub const READY_AT: f32 = 0.5;

/// A correction or preference, quoted from the user.
///
/// It round-trips through JSON, except for `turn` and `span`, which index the ranked slice.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fact {
    /// The verbatim text.
    pub quote: String,
    /// The predicted memory type.
    #[serde(rename = "type")]
    pub kind: MemoryType,
    /// Estimated probability that the quote is worth remembering, from 0 to 1.
    pub score: f32,
    /// Estimated probability that the quote is a plain, lasting statement. From 0.5 the fact is proposed.
    #[serde(default)]
    pub plainness: f32,
    /// Estimated probability that the quote can be saved without editing. See [`READY_AT`].
    #[serde(default)]
    pub readiness: f32,
    /// Whether the quote objects to an action or a reply of the assistant, regardless of `intent`.
    pub correction: bool,
    /// Root of the repository's main checkout.
    pub project: Arc<str>,
    /// Transcript location and time.
    pub source: Source,
    /// The intended duration.
    #[serde(default)]
    pub intent: Intent,
    /// Index of the turn in the ranked slice.
    #[serde(skip)]
    pub turn: usize,
    /// Byte range of `quote` in the turn's text.
    #[serde(skip)]
    pub span: Range<usize>,
}

/// Claude Code's four types of memory.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum MemoryType {
    /// Role, expertise, machine and personal taste.
    User,
    /// How to work.
    #[default]
    Feedback,
    /// Decisions, constraints, owners and deadlines.
    Project,
    /// Where outside information lives.
    Reference,
}

impl MemoryType {
    /// All variants.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The name used in JSON and in frontmatter.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether a memory of this type says how Claude should behave, so that it can be broken and guarded.
    pub fn is_rule(self) -> bool {
        matches!(self, Self::Feedback | Self::User)
    }

    /// Parses `name`, ignoring ASCII case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.as_str().eq_ignore_ascii_case(name))
    }
}

/// The intended duration of a statement, as its wording indicates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Intent {
    /// No duration is indicated.
    #[default]
    Unstated,
    /// Permanent: "always", "never", "from now on", "remember".
    Lasting,
    /// Limited to the current task: "for now", "this time", or task state.
    Temporary,
    /// Withdraws an earlier statement: "forget the rule about tabs".
    Forget,
    /// A bare "remember that", which refers to the previous turn.
    PointsBack,
}

/// Classifies the intended duration of `text`.
///
/// ```
/// use memglean_core::facts::{Intent, intent};
///
/// assert_eq!(intent("Never push without asking"), Intent::Lasting);
/// assert_eq!(intent("這次先不要跑測試"), Intent::Temporary);
/// ```
pub fn intent(text: &str) -> Intent {
    let mut segmenter = Segmenter::default();
    segmenter.segment_text(text);
    classify_intent(
        segmenter.classes(),
        segmenter.segments.iter().map(|segment| segment.content_word_count).sum(),
    )
}

fn classify_intent(classes: FeatureSet, content_word_count: usize) -> Intent {
    let is_task_state = classes.intersects(feature_set!(Working))
        && !classes.intersects(
            LASTING_CLASSES
                .union(feature_set!(Role | Deadline | Goal | Constraint | Background | Decision | Owner)),
        );
    let is_pending = classes.intersects(feature_set!(Yet))
        && !classes.intersects(feature_set!(Background | Experience | Role | Remember));
    let is_temporary = (classes.intersects(feature_set!(Temporary)) || is_pending)
        && !classes.intersects(feature_set!(Future));
    if classes.intersects(feature_set!(Forget)) {
        Intent::Forget
    } else if classes.intersects(feature_set!(Remember)) && content_word_count == 0 {
        Intent::PointsBack
    } else if is_temporary || is_task_state {
        Intent::Temporary
    } else if classes.intersects(LASTING_CLASSES)
        || (classes.intersects(feature_set!(Always | Never))
            && !classes.intersects(feature_set!(Narration | Broken)))
    {
        Intent::Lasting
    } else {
        Intent::Unstated
    }
}
