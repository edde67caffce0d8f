//! Extracts hashed features from a turn and its segments, for scoring, explanation and training.
//!
//! A small feature value acts as stronger regularization. Every string and number that is hashed here is part of a
//! key in the weights file, so changing one requires retraining.

use super::segmenter::{Segment, Segmenter};
use crate::lexicon::feature_class::{FeatureClass, FeatureSet, GRAMMAR_FEATURES, feature_set};
use crate::text::tokens::{Token, TokenKind, combine_hashes, hash_str};
use crate::turns::{Channel, Turn};

/// Bytes of the assistant's reply that are read. The reply before a turn is not predictive, and is ignored.
const MAX_REPLY_BYTES: usize = 96;
/// Maximum tokens of a segment that yield n-grams. A longer segment is usually pasted text.
const MAX_TOKEN_COUNT: usize = 80;
/// Number of leading tokens of a turn that get their own features.
const OPENING_TOKEN_COUNT: usize = 3;
/// Value of a one-hot feature, such as the channel.
const CATEGORICAL_VALUE: f32 = 0.3;
/// Classes that indicate agreement or disagreement with the assistant.
const ATTITUDE_CLASSES: FeatureSet = feature_set!(
    No | Assent
        | Negation
        | Still
        | But
        | Complaint
        | Doubt
        | Clarifies
        | Concedes
        | Blame
        | Undo
        | Annoyed
        | Broken
        | Narration
        | Praise
        | Again
        | Dont
        | Instead
        | Should
        | Must
        | Want
        | Task
        | Request
        | Question
        | QuestionMark
        | Me
        | You
        | We
        | Deictic
        | Now
        | Copula
        | Hedge
        | Only
        | Screen
        | Condition
        | Code
);

/// Classes that indicate an instruction.
const DIRECTIVE_CLASSES: FeatureSet = feature_set!(
    Standing
        | Always
        | Never
        | Dont
        | Stop
        | Must
        | Should
        | MakeSure
        | Use
        | Manner
        | Permission
        | Want
        | Urges
        | Task
        | Instead
);

/// Groups of classes, whose weights have more training data than those of a single class.
const TOPIC_GROUPS: [FeatureSet; 6] = [
    feature_set!(Git | Testing | Docs | Style | Design | Tool | Language | Reply | Permission),
    feature_set!(Screen | Feature),
    feature_set!(IAm | Role | Experience | Trait | MySetup | Machine | Taste),
    feature_set!(
        We | ThisProject | Decision | Goal | Purpose | Background | Constraint | Deadline | Owner | People
    ),
    feature_set!(Operations | Service | Venue | Url),
    feature_set!(Always | Never | Future | Remember | Usually | RuleWord | Again | Reminder),
];

/// The category under which a feature is explained.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FeatureGroup {
    Words,
    FeatureClass(FeatureClass),
    CuePairs,
    Length,
    /// Position and extent of a segment in its turn.
    Position,
    Channel,
    Reply,
}

/// Accumulates features, as a sum of their weights or as a list.
pub(super) trait FeatureSink: Clone {
    fn add(&mut self, group: FeatureGroup, value: f32, keys: impl Iterator<Item = u32>);
    fn add_scaled(&mut self, other: &Self, scale: f32);

    fn add_one(&mut self, group: FeatureGroup, value: f32, key: u32) {
        self.add(group, value, std::iter::once(key));
    }

    /// Adds one feature per class in `classes`. The default discards the group, which a sum does not record.
    fn add_classes(&mut self, value: f32, classes: FeatureSet, key: fn(FeatureClass) -> u32) {
        self.add(FeatureGroup::Words, value, classes.iter().map(key));
    }
}

/// Features as (group, key, value), in insertion order.
#[derive(Debug, Clone, Default)]
pub(super) struct FeatureList(pub Vec<(FeatureGroup, u32, f32)>);

impl FeatureSink for FeatureList {
    fn add(&mut self, group: FeatureGroup, value: f32, keys: impl Iterator<Item = u32>) {
        self.0.extend(keys.map(|key| (group, key, value)));
    }

    fn add_classes(&mut self, value: f32, classes: FeatureSet, key: fn(FeatureClass) -> u32) {
        self.0.extend(classes.iter().map(|class| (FeatureGroup::FeatureClass(class), key(class), value)));
    }

    fn add_scaled(&mut self, other: &Self, scale: f32) {
        self.0.extend(other.0.iter().map(|&(group, key, value)| (group, key, value * scale)));
    }
}

/// Holds the features of the last turn given to `extract_features`, and reuses its buffers.
pub(super) struct FeatureExtractor<T> {
    pub segmenter: Segmenter,
    /// One element per segment of `segmenter`.
    pub segment_features: Vec<T>,
    pub turn_features: T,
    reply_segmenter: Segmenter,
    empty_sink: T,
}

/// Hashes a feature name and its values into a weight key.
macro_rules! key {
    ($name:literal $(, $value:expr)+) => {{
        let key = const { hash_str($name) };
        $(let key = combine_hashes(key, $value as u32);)+
        key
    }};
}
pub(crate) use key;

impl<T: FeatureSink> FeatureExtractor<T> {
    pub(super) fn new(empty_sink: T) -> Self {
        let (segmenter, reply_segmenter) = Default::default();
        Self {
            segmenter,
            reply_segmenter,
            segment_features: Vec::new(),
            turn_features: empty_sink.clone(),
            empty_sink,
        }
    }

    pub(super) fn extract_features(&mut self, turn: &Turn) {
        self.segmenter.segment_text(&turn.text);
        if turn.channel == Channel::Note {
            // Claude Code's `#` shortcut is a request to remember.
            for segment in &mut self.segmenter.segments {
                segment.classes |= feature_set!(Remember);
                segment.opening_classes |= feature_set!(Remember);
            }
        }
        self.segment_features.clear();
        self.turn_features = self.empty_sink.clone();
        if !self.segmenter.segments.is_empty() {
            self.add_segment_features();
            self.add_turn_features(turn);
            self.add_reply_features(&turn.after);
        }
    }

    fn add_segment_features(&mut self) {
        let count = self.segmenter.segments.len();
        for (index, segment) in self.segmenter.segments.iter().enumerate() {
            let tokens = self.segmenter.get_segment_tokens(segment);
            let (mut word_features, mut segment_features) =
                (self.empty_sink.clone(), self.empty_sink.clone());
            word_features.add(FeatureGroup::Words, 1.0, hash_word_ngrams(tokens));
            segment_features.add_scaled(&word_features, compute_feature_scale(tokens.len()));
            add_structure_features(&mut segment_features, segment, tokens);
            let position_keys = [
                key!("extent", segment.extent),
                key!("place", usize::from(index == 0) + 2 * usize::from(index + 1 == count)),
            ];
            segment_features.add(FeatureGroup::Position, CATEGORICAL_VALUE, position_keys.into_iter());

            // Earlier segments weigh more, because a reaction usually opens the turn.
            let position_weight = 1.0 / (1 + index) as f32;
            self.turn_features.add_scaled(
                &word_features,
                0.1 * compute_feature_scale(self.segmenter.tokens.len()) + 0.04 * position_weight,
            );
            self.turn_features.add_scaled(&segment_features, 0.3 * position_weight);
            self.segment_features.push(segment_features);
        }
    }

    fn add_turn_features(&mut self, turn: &Turn) {
        let Segmenter { segments, tokens, .. } = &self.segmenter;
        let (classes, first) = (self.segmenter.classes(), &segments[0]);
        self.turn_features.add(
            FeatureGroup::Words,
            0.3 * compute_feature_scale(classes.len()),
            classes.iter().map(FeatureClass::weight_key),
        );
        let attitude_classes = classes.intersection(ATTITUDE_CLASSES);
        self.turn_features.add(
            FeatureGroup::CuePairs,
            0.5 * compute_feature_scale(attitude_classes.len().pow(2) / 2),
            hash_class_pairs(attitude_classes),
        );
        self.turn_features.add(
            FeatureGroup::Words,
            0.2,
            first.opening_classes.iter().map(hash_opening_class),
        );
        self.turn_features.add(
            FeatureGroup::Words,
            0.1,
            first.classes.iter().map(|class| key!("first", class.weight_key())),
        );
        self.turn_features.add(
            FeatureGroup::Words,
            0.15,
            tokens.iter().take(OPENING_TOKEN_COUNT).map(|token| key!("first", token.hash)),
        );

        let prose_bytes: usize = segments.iter().map(|segment| segment.span.len()).sum();
        let sizes = [
            key!("passages", quantize_count(segments.len())),
            key!("bytes", quantize_count(turn.text.len()) / 2),
            key!("prose", 4 * prose_bytes / turn.text.len()),
        ];
        self.turn_features.add(FeatureGroup::Length, CATEGORICAL_VALUE, sizes.into_iter());
        let channel = if turn.channel == Channel::History { Channel::Prompt } else { turn.channel };
        self.turn_features.add_one(
            FeatureGroup::Channel,
            CATEGORICAL_VALUE,
            key!("channel", hash_str(channel.as_str())),
        );
    }

    fn add_reply_features(&mut self, reply: &str) {
        let classes =
            self.reply_segmenter.compute_text_classes(&reply[..reply.floor_char_boundary(MAX_REPLY_BYTES)]);
        self.turn_features.add(
            FeatureGroup::Reply,
            0.15,
            classes.iter().map(|class| key!("reply", class.weight_key())),
        );
        let tokens = &self.reply_segmenter.tokens;
        self.turn_features.add(
            FeatureGroup::Reply,
            0.5 * compute_feature_scale(tokens.len()),
            tokens.iter().map(|token| key!("reply", token.hash)),
        );
    }
}

/// Adds the length, template and class features of `segment`.
fn add_structure_features(sink: &mut impl FeatureSink, segment: &Segment, tokens: &[Token]) {
    let sizes = [
        key!("tokens", quantize_count(tokens.len())),
        key!("substance", quantize_count(segment.content_word_count)),
    ];
    sink.add(FeatureGroup::Length, CATEGORICAL_VALUE, sizes.into_iter());
    if tokens.iter().any(|token| token.kind == TokenKind::Character) {
        sink.add(FeatureGroup::Words, compute_feature_scale(tokens.len()), hash_template_ngrams(tokens));
    }
    sink.add_classes(
        0.12 + 1.1 * compute_feature_scale(segment.tokens.len()),
        segment.classes,
        FeatureClass::weight_key,
    );
    sink.add_classes(0.3, segment.opening_classes, hash_opening_class);
    let paired = segment.classes.difference(GRAMMAR_FEATURES);
    sink.add(FeatureGroup::CuePairs, 0.25 * compute_feature_scale(paired.len()), hash_class_pairs(paired));
    let themes = TOPIC_GROUPS.iter().enumerate().filter(|(_, theme)| segment.classes.intersects(**theme));
    let themes = themes.fold(0u32, |present, (index, _)| present | 1 << index);
    // Each topic is crossed with `is_directive`: "we deploy on Fridays" is a fact, not an instruction.
    let is_directive = u32::from(segment.classes.intersects(DIRECTIVE_CLASSES));
    let addresses_assistant =
        u32::from(segment.classes.intersects(feature_set!(You | Request | Permission | Blame)));
    sink.add_one(FeatureGroup::CuePairs, 0.5, key!("mood", addresses_assistant << 1 | is_directive));
    sink.add(
        FeatureGroup::CuePairs,
        0.25,
        (0..TOPIC_GROUPS.len() as u32)
            .map(|index| key!("theme", index << 2 | (themes >> index & 1) << 1 | is_directive)),
    );
}

/// Hashes each token's unigram and bigram, and its stem if it has one, else its trigram.
pub(super) fn hash_word_ngrams(tokens: &[Token]) -> impl Iterator<Item = u32> {
    let (mut last, mut last_pair) = (0, 0);
    tokens[..tokens.len().min(MAX_TOKEN_COUNT)].iter().flat_map(move |token| {
        let (pair, triple) =
            (combine_hashes(combine_hashes(last, 0), token.hash), combine_hashes(last_pair, token.hash));
        (last, last_pair) = (token.hash, pair);
        [token.hash, pair, if token.stem == token.hash { triple } else { token.stem }]
    })
}

/// Hashes bigrams and trigrams with each Latin term replaced by one placeholder, so that 用 uv 不要 pip
/// generalizes to 用 A 不要 B.
fn hash_template_ngrams(tokens: &[Token]) -> impl Iterator<Item = u32> {
    const TERM: u32 = hash_str("any term");
    let mut last = [0; 3];
    tokens[..tokens.len().min(MAX_TOKEN_COUNT)].iter().flat_map(move |token| {
        let is_term =
            matches!(token.kind, TokenKind::Word | TokenKind::Name | TokenKind::Capitals | TokenKind::Code);
        last = [last[1], last[2], if is_term { TERM } else { token.hash }];
        let pair = combine_hashes(combine_hashes(TERM, last[1]), last[2]);
        [
            last[1..].contains(&TERM).then_some(pair),
            last.contains(&TERM).then(|| combine_hashes(pair, last[0])),
        ]
        .into_iter()
        .flatten()
    })
}

fn hash_opening_class(class: FeatureClass) -> u32 {
    key!("opening", class.weight_key())
}

fn hash_class_pairs(classes: FeatureSet) -> impl Iterator<Item = u32> {
    classes.iter().flat_map(move |class| {
        classes
            .filter_classes_before(class)
            .iter()
            .map(move |other| combine_hashes(class.weight_key(), other.weight_key()))
    })
}

/// Returns the scale for each of `count` features, which keeps their sum from growing linearly with `count`.
pub(crate) fn compute_feature_scale(count: usize) -> f32 {
    1.0 / (count as f32 + 2.0).sqrt()
}

/// Quantizes `count` logarithmically, with two levels per doubling.
pub(crate) fn quantize_count(count: usize) -> u32 {
    (count + 1).saturating_pow(2).ilog2()
}
