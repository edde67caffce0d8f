//! Extracts hashed features from a turn and a rule, for classification and training.
//!
//! Every string and number that is hashed here is part of a key in the weights file, so changing one requires
//! retraining. So does retraining the ranker, whose correction logit is a feature.

use std::cell::OnceCell;
use std::iter::once;
use std::sync::LazyLock;

use super::call::ParsedCalls;
use super::rule::{ParsedRule, TermRole, hash_word_bigrams, list_link_keys};
use super::{MAX_TEXT_BYTES, RuleLink};
use crate::calls::Call;
use crate::facts::Ranker;
use crate::facts::features::{compute_feature_scale, key, quantize_count};
use crate::facts::training::SparseFeatures;
use crate::lexicon::feature_class::FeatureSet;
use crate::similarity::{Relation, Specificity, Statement, Word, split_words};
use crate::text::is_cjk;
use crate::text::tokens::{combine_hashes, hash_str};

/// Value of a one-hot feature.
const CATEGORICAL_VALUE: f32 = 0.3;
/// Length of the character n-grams inside a word of a spaced script.
const SUBWORD_LENGTH: usize = 4;
/// Capacity that is reserved for the features whose count does not grow with the text.
const RESERVED_FEATURE_COUNT: usize = 32;
const TERM_PLACEHOLDER: u32 = hash_str("rule term");
const TEXT_BOUNDARY: u32 = hash_str("text boundary");

/// The built-in ranker, with which the weights were trained.
static RANKER: LazyLock<Ranker> = LazyLock::new(Ranker::default);

/// The features of one turn against one rule.
#[derive(Debug)]
pub struct PairFeatures {
    /// What the turn says, with the rule's terms replaced by placeholders.
    pub wording: SparseFeatures,
    /// What the turn and its calls share with the rule.
    pub link: SparseFeatures,
}

/// The rule-independent analysis of a turn, which several classifications can share.
#[derive(Debug)]
pub struct ParsedTurn<'a> {
    text: &'a str,
    words: Vec<Word>,
    pub(super) link_keys: Vec<(u64, Specificity)>,
    pub(super) calls: ParsedCalls,
    // These are computed on first use, because most turns have no strong link.
    bigrams: OnceCell<Vec<u32>>,
    statement: OnceCell<Statement>,
    /// See [`Ranker::analyze_text`].
    ranking: OnceCell<(f32, FeatureSet)>,
}

impl<'a> ParsedTurn<'a> {
    /// Returns `None` if `text` is longer than [`MAX_TEXT_BYTES`]. `calls` are the tool calls since the previous turn,
    /// oldest first.
    pub fn parse(text: &'a str, calls: &[Call]) -> Option<Self> {
        (text.len() <= MAX_TEXT_BYTES).then(|| Self::new(text, calls))
    }

    pub(super) fn new(text: &'a str, calls: &[Call]) -> Self {
        let words = split_words(text);
        let (link_keys, calls) = (list_link_keys(&words), ParsedCalls::new(calls));
        let (bigrams, statement, ranking) = Default::default();
        Self { text, words, link_keys, calls, bigrams, statement, ranking }
    }

    fn get_statement(&self) -> &Statement {
        self.statement.get_or_init(|| Statement::new(self.text))
    }

    fn get_ranking(&self) -> &(f32, FeatureSet) {
        self.ranking.get_or_init(|| RANKER.analyze_text(self.text))
    }

    /// Returns the features that depend on no rule.
    pub(super) fn extract_text_features(&self) -> SparseFeatures {
        self.extract_wording_features(&ParsedRule::default())
    }

    /// Adds the relation of the turn to `rule` to `overlap_features`, which gives [`PairFeatures::link`].
    pub(super) fn complete_link_features(
        &self,
        rule: &ParsedRule,
        mut overlap_features: SparseFeatures,
    ) -> (SparseFeatures, Relation) {
        let relation = self.get_statement().relation(&rule.statement);
        let feature = build_relation_feature(relation != Relation::Unrelated);
        if let Err(index) = overlap_features.binary_search_by_key(&feature.0, |other| other.0) {
            overlap_features.insert(index, feature);
        }
        (overlap_features, relation)
    }

    /// Returns [`PairFeatures::wording`]. `relation` is that of the turn to `rule`.
    pub(super) fn extract_pair_wording(
        &self,
        rule: &ParsedRule,
        link: RuleLink,
        relation: Relation,
    ) -> SparseFeatures {
        let mut wording = self.extract_wording_features(rule);
        self.add_polarity_features(&mut wording, rule, link, relation);
        wording
    }

    fn extract_wording_features(&self, rule: &ParsedRule) -> SparseFeatures {
        // A unit is a word, a CJK character, a punctuation mark, or a run of the rule's terms with its role.
        let mut units = Vec::with_capacity(self.words.len() + 2);
        let (mut subwords, mut padded) = (Vec::with_capacity(self.text.len()), Vec::new());
        units.push((TEXT_BOUNDARY, None));
        for word in &self.words {
            if let Some((_, role)) = rule.find_word_role(word) {
                let unit = (TERM_PLACEHOLDER, Some(role));
                if units.last() != Some(&unit) {
                    units.push(unit);
                }
            } else if word.text.starts_with(is_cjk) {
                units.extend(word.text.chars().map(|character| (key!("character", character), None)));
            } else {
                units.push((hash_str(&word.text), None));
                padded.clear();
                padded.extend(once(0).chain(word.text.chars().map(u32::from)).chain(once(0)));
                let hash_subword = |characters: &[u32]| characters.iter().copied().fold(1, combine_hashes);
                subwords.extend(padded.windows(SUBWORD_LENGTH).map(hash_subword));
            }
        }
        units.push((TEXT_BOUNDARY, None));

        let mut features =
            SparseFeatures::with_capacity(4 * units.len() + subwords.len() + RESERVED_FEATURE_COUNT);
        let scale = compute_feature_scale(units.len());
        for length in 1..=3 {
            for ngram in units.windows(length) {
                let key = ngram.iter().map(|unit| unit.0).fold(length as u32, combine_hashes);
                features.push((key, if length == 3 { 0.7 * scale } else { scale }));
                if let Some(role) = ngram.iter().find_map(|unit| unit.1) {
                    features.push((key!("role", key, role), 0.7 * scale));
                }
            }
        }
        features.extend(subwords.into_iter().map(|key| (key, 0.4 * scale)));

        let (correction_logit, classes) = self.get_ranking();
        features.extend(classes.iter().map(|class| (class.weight_key(), 0.1 + 0.6 * scale)));
        features.push((hash_str("correction"), 0.15 * (correction_logit.clamp(-5.0, 3.0) + 1.5)));
        features.push((key!("length", quantize_count(units.len())), CATEGORICAL_VALUE));
        features
    }

    /// Adds which side of "A, not B" the text names, and whether it affirms or negates that side.
    fn add_polarity_features(
        &self,
        features: &mut SparseFeatures,
        rule: &ParsedRule,
        link: RuleLink,
        relation: Relation,
    ) {
        let ((_, classes), statement) = (self.get_ranking(), self.get_statement());
        let roles = self.words.iter().filter_map(|word| rule.find_word_role(word));
        let polarity_bits = roles.fold(0_u32, |bits, (concept, role)| {
            bits | 1 << (2 * role as u32 + u32::from(statement.prohibits_concept(concept.id)))
        });
        let is_terse = self.link_keys.len() <= rule.list_shared_keys(&self.link_keys).count();
        let rule_shape = key!("shape", rule.has_role(TermRole::Prohibited), rule.has_role(TermRole::Chosen));
        let keys = [
            key!("stance", polarity_bits),
            key!("shaped stance", polarity_bits, rule_shape),
            key!("terse stance", polarity_bits, is_terse),
            key!("call stance", polarity_bits, link.is_call_prohibited),
            key!("change", statement.may_supersede(), statement.supersedes(&rule.statement)),
        ];
        features.extend(keys.map(|key| (key, CATEGORICAL_VALUE)));
        // The low four bits are those of `Prohibited` and `Chosen`.
        for bit in (0..4_u32).filter(|bit| polarity_bits >> bit & 1 == 1) {
            features.push((key!("side", bit), CATEGORICAL_VALUE));
            features.extend(classes.iter().map(|class| (key!("side class", bit, class.weight_key()), 0.12)));
        }
        if matches!(relation, Relation::Same | Relation::Opposite) {
            features.push((key!("opposite", relation == Relation::Opposite), CATEGORICAL_VALUE));
        }
    }

    /// Returns the link features that need only the words of the turn, sorted by key.
    pub(super) fn extract_overlap_features(&self, rule: &ParsedRule, link: RuleLink) -> SparseFeatures {
        let (text, call) = (Overlap::new(rule, &self.link_keys), Overlap::new(rule, &self.calls.link_keys));
        let length = quantize_count(self.link_keys.len());
        let text_coverage = quantize_fraction(text.key_count, self.link_keys.len());
        let bigrams = self.bigrams.get_or_init(|| hash_word_bigrams(&self.words).collect());
        let shared_bigram_count = bigrams.iter().filter(|key| rule.bigrams.contains(key)).count();
        let has_call_term = |key: &(u64, Specificity)| self.calls.link_keys.contains(key);
        let mut keys = Vec::with_capacity(RESERVED_FEATURE_COUNT);
        keys.extend([
            key!("link", link.by_text, link.call_index.is_some(), link.is_call_prohibited),
            key!("link length", link.by_text, link.is_call_prohibited, length / 2),
            key!("shared", text.key_count.min(4), text.specific_count.min(3)),
            key!("rule coverage", text.rule_coverage),
            key!("text coverage", text_coverage),
            key!("coverages", text.rule_coverage / 2, text_coverage / 2, text.specific_count > 0),
            key!("rule length", quantize_count(rule.link_keys.len())),
            key!("turn length", length),
            key!("bigrams", shared_bigram_count.min(3)),
        ]);
        if link.call_index.is_some() {
            keys.extend([
                key!("call shared", call.key_count.min(3), call.specific_count.min(2)),
                key!("call coverage", call.rule_coverage, link.by_text),
                key!("names call", self.link_keys.iter().any(has_call_term)),
            ]);
        }
        for (source, words) in [&self.words, &self.calls.words].into_iter().enumerate() {
            for word in words {
                let Some((concept, role)) = rule.find_word_role(word) else { continue };
                let has_alternatives = concept.id != concept.family;
                keys.push(key!("term", source, role, concept.specificity, has_alternatives));
                keys.push(key!("shared word", source, hash_str(&word.text)));
            }
        }
        keys.sort_unstable();
        keys.dedup();
        keys.into_iter().map(|key| (key, CATEGORICAL_VALUE)).collect()
    }
}

/// Returns the only link feature that needs the turn's [`Statement`].
pub(super) fn build_relation_feature(is_related: bool) -> (u32, f32) {
    (key!("related", is_related), CATEGORICAL_VALUE)
}

/// The link keys that a text or a call shares with a rule.
struct Overlap {
    key_count: usize,
    specific_count: usize,
    /// The quantized fraction of the rule's keys.
    rule_coverage: usize,
}

impl Overlap {
    fn new(rule: &ParsedRule, link_keys: &[(u64, Specificity)]) -> Self {
        let key_count = rule.list_shared_keys(link_keys).count();
        let specific_count =
            rule.list_shared_keys(link_keys).filter(|key| *key == Specificity::Specific).count();
        Self { key_count, specific_count, rule_coverage: quantize_fraction(key_count, rule.link_keys.len()) }
    }
}

/// Quantizes `part / total` to the range 0 to 6, with finer levels near zero.
fn quantize_fraction(part: usize, total: usize) -> usize {
    (36 * part / total.max(1)).isqrt()
}
