//! Converts logits to facts, applies score overrides, and explains scores.

use std::borrow::Borrow;
use std::fmt;
use std::iter::once;

use rayon::prelude::*;

use super::features::{FeatureExtractor, FeatureGroup, FeatureList, hash_word_ngrams};
use super::model::{OutputHead, SegmentLogits, WeightSums, Weights, WeightsError, sigmoid};
use super::segmenter::Segment;
use super::{Fact, Intent, MemoryType, PROPOSE_AT, classify_intent};
use crate::lexicon::feature_class::{FeatureSet, GRAMMAR_FEATURES, feature_set};
use crate::text::split_sentences;
use crate::text::tokens::{Token, TokenKind};
use crate::turns::{Channel, Turn};

/// Width of the score range above [`PROPOSE_AT`] for facts that are proposed for plainness alone. All other proposed
/// facts score higher.
const PLAIN_SCORE_RANGE: f32 = 0.05;
/// Maximum score of one occurrence, so that repetition can still raise it.
const MAX_SINGLE_SCORE: f32 = 0.99;
/// Fixed logit boosts for memory writes and interruptions, which the training data does not record.
const SAVED_LOGIT_BOOST: f32 = 1.0;
const INTERRUPTED_LOGIT_BOOST: f32 = 1.0;
/// Minimum worth logit of a remember request, about that of an explicit rule.
const MIN_REQUESTED_WORTH_LOGIT: f32 = 2.0;
/// Log-odds by which `project` or `reference` must exceed the other types in [`Ranker::infer_memory_type`].
const INFERRED_TYPE_MARGIN: f32 = 2.0;
const TURNS_PER_JOB: usize = 64;
const CORRECTION_CLASSES: FeatureSet =
    feature_set!(No | Blame | Undo | Annoyed | Again | Dont | Stop | Never | Instead);

/// Scores and classifies the segments of turns. The default uses the built-in weights.
#[derive(Clone)]
pub struct Ranker {
    pub(super) weights: Weights,
}

impl Default for Ranker {
    fn default() -> Self {
        Self { weights: Weights::built_in() }
    }
}

impl fmt::Debug for Ranker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ranker").finish_non_exhaustive()
    }
}

impl Ranker {
    /// Creates a ranker from the contents of a weights file written by `memglean-train`.
    ///
    /// # Errors
    ///
    /// Returns [`WeightsError`] if `bytes` is not a complete weights file for this version.
    pub fn from_weights(bytes: &[u8]) -> Result<Self, WeightsError> {
        Weights::parse(bytes.to_vec().into()).map(|weights| Self { weights })
    }

    /// Hash of the weights and of this build, for keying cached results.
    #[doc(hidden)]
    pub fn cache_key(&self) -> u64 {
        self.weights.cache_key
    }

    /// Returns the facts of `turns` in input order. Facts below `min_score` are omitted, except corrections and those
    /// whose intent is `Forget` or `PointsBack`. Runs on the current rayon pool.
    pub fn facts(&self, turns: &[Turn], min_score: f32) -> Vec<Fact> {
        self.rank_turns(turns, min_score)
    }

    pub(crate) fn rank_turns(&self, turns: &[impl Borrow<Turn> + Sync], min_score: f32) -> Vec<Fact> {
        let jobs = turns.par_chunks(TURNS_PER_JOB).enumerate();
        let create_extractor = || FeatureExtractor::new(WeightSums::new(&self.weights));
        jobs.map_init(create_extractor, |extractor, (job, turns)| {
            let mut facts = Vec::with_capacity(2 * turns.len());
            for (offset, turn) in turns.iter().map(Borrow::borrow).enumerate() {
                extractor.extract_features(turn);
                add_facts(turn, job * TURNS_PER_JOB + offset, extractor, min_score, &mut facts);
            }
            facts
        })
        .flatten_iter()
        .collect()
    }

    /// Returns the logit that `text` is a correction, and the classes of its phrases.
    pub(crate) fn analyze_text(&self, text: &str) -> (f32, FeatureSet) {
        let mut extractor = FeatureExtractor::new(WeightSums::new(&self.weights));
        extractor.extract_features(&Turn { text: text.to_owned(), ..Turn::default() });
        (extractor.compute_correction_logit(), extractor.segmenter.classes())
    }

    /// Returns the type for a memory that states `text`. It is `feedback` if any part may be a rule: `project` and
    /// `reference` need odds of about 7 to 1, because memories of those types are not checked as rules.
    pub fn infer_memory_type(&self, text: &str) -> MemoryType {
        let mut extractor = FeatureExtractor::new(WeightSums::new(&self.weights));
        let mut classify_text = |text: &str| {
            extractor.extract_features(&Turn { text: text.to_owned(), ..Turn::default() });
            let best_index = extractor.find_best_segment(OutputHead::Segment);
            let kind = best_index.map(|index| extractor.classify_memory_type(index, INFERRED_TYPE_MARGIN));
            let spans = extractor.segmenter.segments.iter().map(|segment| segment.span.clone());
            (kind.unwrap_or_default(), Vec::from_iter(spans))
        };
        let (kind, spans) = classify_text(text);
        // Each segment and sentence is also classified alone, because the rest of the text can outweigh a short rule.
        let mut parts = spans.into_iter().chain(split_sentences(text)).map(|span| &text[span]);
        let has_rule = parts.any(|part| classify_text(part).0 == MemoryType::Feedback);
        if has_rule { MemoryType::Feedback } else { kind }
    }

    /// Returns the reasons for the score of `fact`, largest absolute weight first. `turns` must be the slice from
    /// which `fact` was ranked.
    pub fn explain(&self, turns: &[Turn], fact: &Fact) -> Vec<Reason> {
        let Some(turn) = turns.get(fact.turn) else { return Vec::new() };
        let mut extractor = FeatureExtractor::new(FeatureList::default());
        extractor.extract_features(turn);
        let Some(segment_index) =
            extractor.segmenter.segments.iter().position(|segment| segment.span == fact.span)
        else {
            return Vec::new();
        };
        let features = &extractor.segment_features[segment_index];
        let segment = &extractor.segmenter.segments[segment_index];
        let tokens = extractor.segmenter.get_segment_tokens(segment);

        let lists = [(features, OutputHead::Segment), (&extractor.turn_features, OutputHead::Turn)];
        let totals = self.sum_weights_by_group(lists, segment.classes.difference(GRAMMAR_FEATURES));
        let mut reasons: Vec<_> = totals
            .into_iter()
            .filter(|(_, weight)| weight.abs() >= MIN_REASON_WEIGHT)
            .filter_map(|(group, weight)| {
                Some(Reason { text: self.describe_feature_group(group, weight, turn, tokens)?, weight })
            })
            .collect();
        if !turn.saved_to.is_empty() {
            let text = "Claude answered by writing to memory or an instruction file".to_owned();
            reasons.push(Reason { text, weight: SAVED_LOGIT_BOOST });
        }
        reasons.sort_by(|a, b| b.weight.abs().total_cmp(&a.weight.abs()));

        // The reason that decides whether the fact is proposed gets the largest weight.
        let dominant_weight = 1.0 + reasons.first().map_or(0.0, |reason| reason.weight.abs());
        let primary_reason = match ScoreOverride::detect(segment, extractor.segment_features.len()) {
            Some(ScoreOverride::Requested) => {
                Some(("something that you asked to have remembered", dominant_weight))
            }
            Some(ScoreOverride::Suppressed(description)) => Some((description, -dominant_weight)),
            None => {
                (fact.plainness > PROPOSE_AT).then_some((describe_memory_type(fact.kind), dominant_weight))
            }
        };
        let primary_reason = primary_reason
            .map(|(description, weight)| Reason { text: format!("it reads as {description}"), weight });
        primary_reason.into_iter().chain(reasons).take(MAX_REASON_COUNT).collect()
    }

    /// Sums the weighted features of `lists` per group. Classes outside `reportable_classes` count as
    /// `FeatureGroup::Words`, because they are grammatical or belong to another segment.
    fn sum_weights_by_group(
        &self,
        lists: [(&FeatureList, OutputHead); 2],
        reportable_classes: FeatureSet,
    ) -> Vec<(FeatureGroup, f32)> {
        let mut totals: Vec<(FeatureGroup, f32)> = Vec::new();
        for (list, head) in lists {
            for &(group, key, value) in &list.0 {
                let group = match group {
                    FeatureGroup::FeatureClass(class)
                        if !reportable_classes.intersects(FeatureSet::from_classes(&[class])) =>
                    {
                        FeatureGroup::Words
                    }
                    other => other,
                };
                let weight = value * self.weights.sum_weights(once(key))[head as usize];
                match totals.iter_mut().find(|(existing_group, _)| *existing_group == group) {
                    Some((_, total)) => *total += weight,
                    None => totals.push((group, weight)),
                }
            }
        }
        totals
    }

    fn describe_feature_group(
        &self,
        group: FeatureGroup,
        weight: f32,
        turn: &Turn,
        tokens: &[Token],
    ) -> Option<String> {
        let raises_score = weight > 0.0;
        let select_text = |up: &str, down: &str| if raises_score { up } else { down }.to_owned();
        Some(match group {
            FeatureGroup::FeatureClass(class) => format!("it {}", class.description()),
            FeatureGroup::Words => {
                let category = select_text("things worth remembering", "one-off requests");
                match self.find_strongest_bigram(tokens, raises_score) {
                    Some(words) => {
                        format!("wording such as \"{}\" is usual in {category}", &turn.text[words])
                    }
                    None => format!("its wording is usual in {category}"),
                }
            }
            FeatureGroup::CuePairs => {
                select_text("its parts combine as a rule's do", "its parts combine as a request's do")
            }
            FeatureGroup::Length => select_text(
                "it has the length of a statement",
                "it is very short, or a small part of a long message",
            ),
            FeatureGroup::Channel => describe_channel(turn.channel)?.to_owned(),
            FeatureGroup::Reply => {
                select_text("Claude's reply takes it as guidance", "Claude's reply takes it as a task")
            }
            FeatureGroup::Position => {
                select_text("it stands out in its message", "it is one part of a longer message")
            }
        })
    }

    /// Returns the byte range of the bigram with the largest positive contribution if `raises_score`, else with the
    /// largest negative one.
    fn find_strongest_bigram(&self, tokens: &[Token], raises_score: bool) -> Option<std::ops::Range<usize>> {
        let contribution = |pair: &[Token]| {
            let weight = self.weights.sum_weights(hash_word_ngrams(pair))[OutputHead::Segment as usize];
            if raises_score { weight } else { -weight }
        };
        let is_word = |token: &Token| {
            matches!(
                token.kind,
                TokenKind::Word | TokenKind::Name | TokenKind::Capitals | TokenKind::Character
            )
        };
        let pairs = tokens.windows(2).filter(|pair| pair.iter().all(is_word) && contribution(pair) > 0.0);
        pairs
            .max_by(|a, b| contribution(a).total_cmp(&contribution(b)))
            .map(|pair| pair[0].span.start..pair[1].span.end)
    }
}

fn add_facts(
    turn: &Turn,
    turn_index: usize,
    extractor: &FeatureExtractor<WeightSums>,
    min_score: f32,
    facts: &mut Vec<Fact>,
) {
    let correction_index = extractor.find_best_segment(OutputHead::Correction);
    // A bare "no" has no content to correct.
    let has_content = extractor.segmenter.tokens.len() > 2;
    let interrupted = turn.interrupted && turn.channel != Channel::Rejection;
    let is_correction_turn = has_content
        && extractor.compute_correction_logit() + if interrupted { INTERRUPTED_LOGIT_BOOST } else { 0.0 }
            > 0.0;
    let saved_boost = if turn.saved_to.is_empty() { 0.0 } else { SAVED_LOGIT_BOOST };

    for (segment_index, (segment, logits)) in
        extractor.segmenter.segments.iter().zip(extractor.compute_segment_logits(saved_boost)).enumerate()
    {
        let score_override = ScoreOverride::detect(segment, extractor.segment_features.len());
        let model_score = compute_model_score(logits);
        let score =
            score_override.map_or(model_score, |score_override| score_override.clamp_score(model_score));
        // An explicit request establishes that the segment is worth saving.
        let is_requested = score_override == Some(ScoreOverride::Requested);
        let worth = if is_requested { logits.worth.max(MIN_REQUESTED_WORTH_LOGIT) } else { logits.worth };
        let correction = is_correction_turn
            && (correction_index == Some(segment_index) || segment.classes.intersects(CORRECTION_CLASSES));
        let intent = classify_intent(segment.classes, segment.content_word_count);
        if score >= min_score || correction || matches!(intent, Intent::Forget | Intent::PointsBack) {
            facts.push(Fact {
                quote: turn.text[segment.span.clone()].to_owned(),
                kind: extractor.classify_memory_type(segment_index, 0.0),
                score,
                plainness: sigmoid(logits.plainness),
                readiness: sigmoid(SegmentLogits { worth, ..logits }.readiness()),
                correction,
                project: turn.project.clone(),
                source: turn.source.clone(),
                intent,
                turn: turn_index,
                span: segment.span.clone(),
            });
        }
    }
}

/// Maps `logits` to a score. A segment that passes on plainness alone is useful half as often, so it scores below
/// other proposals.
fn compute_model_score(logits: SegmentLogits) -> f32 {
    let worth = sigmoid(logits.worth);
    if worth >= PROPOSE_AT {
        let lowest = PROPOSE_AT + PLAIN_SCORE_RANGE;
        lowest + (MAX_SINGLE_SCORE - lowest) * (worth - PROPOSE_AT) / (1.0 - PROPOSE_AT)
    } else if logits.plainness > 0.0 {
        PROPOSE_AT + PLAIN_SCORE_RANGE * worth / PROPOSE_AT
    } else {
        worth
    }
}

/// Width of the range above [`PROPOSE_AT`] into which low-scoring remember requests are mapped.
const REQUESTED_SCORE_RANGE: f32 = 0.2;
/// Approximate maximum score of a suppressed segment, too low for repetition to make it a proposal.
const SUPPRESSED_BASE_SCORE: f32 = 0.17;
const SUPPRESSED_SCORE_RANGE: f32 = 0.025;
/// Limits on a remember request. Beyond them, "remember" is usually part of pasted text or a specification.
const MAX_REQUEST_WORD_COUNT: usize = 60;
const MAX_REQUEST_SEGMENT_COUNT: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ScoreOverride {
    /// The user asked for the segment to be remembered.
    Requested,
    /// The segment must not be proposed. The string completes "it reads as …".
    Suppressed(&'static str),
}

impl ScoreOverride {
    /// Returns the override that explicit wording implies, if any. `segment_count` is the number of segments in the
    /// turn.
    pub(super) fn detect(segment: &Segment, segment_count: usize) -> Option<Self> {
        Some(match classify_intent(segment.classes, segment.content_word_count) {
            Intent::Temporary => Self::Suppressed("meant only for the moment"),
            Intent::Forget => Self::Suppressed("a request to forget"),
            Intent::PointsBack => Self::Suppressed("a pointer to what was said before"),
            _ if segment.content_word_count == 0 => {
                Self::Suppressed("a reaction that says nothing by itself")
            }
            _ if segment_count <= MAX_REQUEST_SEGMENT_COUNT && is_remember_request(segment) => {
                Self::Requested
            }
            _ => return None,
        })
    }

    /// Maps `model_score` to the required side of [`PROPOSE_AT`], preserving order.
    pub(super) fn clamp_score(self, model_score: f32) -> f32 {
        match self {
            Self::Requested => model_score.max(PROPOSE_AT + REQUESTED_SCORE_RANGE * model_score),
            Self::Suppressed(_) => {
                model_score.min(SUPPRESSED_BASE_SCORE + SUPPRESSED_SCORE_RANGE * model_score)
            }
        }
    }
}

fn is_remember_request(segment: &Segment) -> bool {
    // In "the form should remember the last choice", the subject is the product and not the assistant.
    let is_addressed = segment.opening_classes.intersects(feature_set!(Remember))
        || !segment.classes.intersects(feature_set!(Screen | Feature));
    let is_question = segment.classes.intersects(feature_set!(QuestionMark | Asking))
        && !segment.classes.intersects(feature_set!(Request));
    segment.classes.intersects(feature_set!(Remember))
        && is_addressed
        && !is_question
        && segment.content_word_count <= MAX_REQUEST_WORD_COUNT
}

/// Minimum absolute logit contribution of a reported reason.
const MIN_REASON_WEIGHT: f32 = 0.15;
const MAX_REASON_COUNT: usize = 6;

/// One contribution to a score.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Reason {
    /// Description of the feature, such as "it says always or every time".
    pub text: String,
    /// Contribution in log-odds; positive if it raised the score.
    pub weight: f32,
}

/// Returns the phrase that completes "it reads as …".
fn describe_memory_type(kind: MemoryType) -> &'static str {
    match kind {
        MemoryType::User => "something about you",
        MemoryType::Feedback => "a standing rule",
        MemoryType::Project => "background to the project",
        MemoryType::Reference => "a pointer to outside information",
    }
}

fn describe_channel(channel: Channel) -> Option<&'static str> {
    match channel {
        Channel::Queued => Some("it was typed while Claude was working"),
        Channel::Rejection => Some("it was the reason for refusing a tool or a plan"),
        Channel::Comment => Some("it was added to an approval"),
        Channel::Answer => Some("it answered a question from Claude"),
        Channel::Command => Some("it was the argument of a slash command"),
        Channel::Prompt | Channel::History | Channel::Note => None,
    }
}
