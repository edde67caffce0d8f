//! The parsed form of a rule: its terms, and the role that each has in it.

use crate::similarity::{
    Concept, Specificity, Statement, TermUsage, Word, split_rule_and_reason, split_words,
};
use crate::text::tokens::{combine_hashes, hash_str};

/// The role of a concept in a rule. The discriminants are hashed into weight keys, so their order is data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TermRole {
    /// B in "use A, not B", or an unnamed alternative to A.
    Prohibited,
    /// A in "use A, not B", or an unnamed alternative to B.
    Chosen,
    /// Any other term of the rule.
    Neutral,
}

#[derive(Debug, Default)]
pub(super) struct ParsedRule {
    pub statement: Statement,
    /// One element per distinct concept.
    pub terms: Vec<(Concept, TermRole)>,
    /// See [`Statement::list_prohibitions`].
    pub prohibitions: Vec<Vec<u64>>,
    /// See [`list_link_keys`].
    pub link_keys: Vec<(u64, Specificity)>,
    /// See [`hash_word_bigrams`].
    pub bigrams: Vec<u32>,
}

impl ParsedRule {
    pub(super) fn new(text: &str) -> Self {
        let (statement, words) = (Statement::new(text), split_words(split_rule_and_reason(text).0));
        let mut terms: Vec<(Concept, TermRole)> = Vec::new();
        for word in &words {
            let Some(whole) = word.concepts.first() else { continue };
            let role = match statement.classify_concept_usage(whole.id) {
                _ if statement.prohibits_concept(whole.id) => TermRole::Prohibited,
                TermUsage::Chosen => TermRole::Chosen,
                _ => TermRole::Neutral,
            };
            for &concept in &word.concepts {
                if terms.iter().all(|(known, _)| known.id != concept.id) {
                    terms.push((concept, role));
                }
            }
        }
        Self {
            prohibitions: statement.list_prohibitions(),
            link_keys: list_link_keys(&words),
            bigrams: hash_word_bigrams(&words).collect(),
            statement,
            terms,
        }
    }

    /// Returns the role of `concept`, or `None` if the rule names neither it nor an alternative to it.
    pub(super) fn find_role(&self, concept: &Concept) -> Option<TermRole> {
        let family = || self.terms.iter().filter(|(term, _)| term.family == concept.family);
        if let Some(&(_, role)) = family().find(|(term, _)| term.id == concept.id) {
            return Some(role);
        }
        let infer_role = |(_, role): &(Concept, TermRole)| match role {
            TermRole::Chosen => TermRole::Prohibited,
            TermRole::Prohibited => TermRole::Chosen,
            TermRole::Neutral => TermRole::Neutral,
        };
        family().map(infer_role).min()
    }

    /// Returns the first concept of `word` that has a role, with that role.
    pub(super) fn find_word_role(&self, word: &Word) -> Option<(Concept, TermRole)> {
        word.concepts.iter().find_map(|concept| Some((*concept, self.find_role(concept)?)))
    }

    pub(super) fn has_role(&self, role: TermRole) -> bool {
        self.terms.iter().any(|term| term.1 == role)
    }

    /// Returns the specificity of each of `link_keys` that the rule shares.
    pub(super) fn list_shared_keys(
        &self,
        link_keys: &[(u64, Specificity)],
    ) -> impl Iterator<Item = Specificity> {
        let is_shared = |key: u64| link_keys.binary_search_by_key(&key, |other| other.0).is_ok();
        self.link_keys.iter().filter(move |key| is_shared(key.0)).map(|key| key.1)
    }
}

/// Returns the sorted, distinct keys by which `words` can be linked: the family of each concept, and each pair of
/// adjacent fragments.
pub(super) fn list_link_keys(words: &[Word]) -> Vec<(u64, Specificity)> {
    let is_fragment = |concept: &&Concept| concept.specificity == Specificity::Fragment;
    let concepts = words.iter().flat_map(|word| &word.concepts).filter(|concept| !is_fragment(concept));
    let get_fragment_id = |word: &Word| word.concepts.first().filter(is_fragment).map(|concept| concept.id);
    let pairs = words.windows(2).filter_map(|pair| {
        Some((get_fragment_id(&pair[0])?.rotate_left(1) ^ get_fragment_id(&pair[1])?, Specificity::Fragment))
    });
    let mut keys: Vec<_> =
        concepts.map(|concept| (concept.family, concept.specificity)).chain(pairs).collect();
    keys.sort_unstable();
    keys.dedup_by_key(|key| key.0);
    keys
}

/// Hashes each pair of adjacent `words` of which at least one has a concept, such as "make test".
pub(super) fn hash_word_bigrams(words: &[Word]) -> impl Iterator<Item = u32> {
    let pairs = words.windows(2).filter(|pair| pair.iter().any(|word| !word.concepts.is_empty()));
    pairs.map(|pair| combine_hashes(hash_str(&pair[0].text), hash_str(&pair[1].text)))
}
