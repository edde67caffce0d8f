//! An inverted index that finds the rules to which a turn is linked.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::RuleLink;
use super::features::ParsedTurn;
use super::rule::ParsedRule;
use crate::similarity::Specificity;

/// Maximum number of rules to which one turn is linked.
const MAX_LINK_COUNT: usize = 8;
/// Maximum postings scanned per key, newest first.
const MAX_POSTING_COUNT: usize = 128;
/// Link strength of a prohibited call, which exceeds that of two specific terms.
const PROHIBITED_CALL_STRENGTH: usize = 16;

/// An index of rules, each with an associated value.
#[derive(Debug)]
pub struct RuleIndex<T> {
    entries: Vec<(ParsedRule, T)>,
    postings: HashMap<u64, Vec<usize>>,
}

impl<T> Default for RuleIndex<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), postings: HashMap::default() }
    }
}

impl<T> RuleIndex<T> {
    /// Adds `rule_text`, which should be one short statement.
    pub fn insert(&mut self, rule_text: &str, value: T) {
        let rule = ParsedRule::new(rule_text);
        for &(key, _) in &rule.link_keys {
            self.postings.entry(key).or_default().push(self.entries.len());
        }
        self.entries.push((rule, value));
    }

    /// Number of rules.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether the index has no rule.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns up to [`MAX_LINK_COUNT`] rules that `turn` is linked to, by descending strength and then newest first.
    pub(super) fn find_links(&self, turn: &ParsedTurn) -> Vec<(&ParsedRule, &T, RuleLink)> {
        let keys = turn.link_keys.iter().chain(&turn.calls.link_keys).map(|key| key.0);
        let lists =
            keys.chain(turn.calls.list_operation_families()).filter_map(|key| self.postings.get(&key));
        let mut indices: Vec<_> = lists.flat_map(|list| list.iter().rev().take(MAX_POSTING_COUNT)).collect();
        indices.sort_unstable_by_key(|&&index| Reverse(index));
        indices.dedup();
        let link_entry = |&index: &usize| {
            let (rule, value) = &self.entries[index];
            let (text_strength, call_strength) =
                (compute_strength(rule, &turn.link_keys), compute_strength(rule, &turn.calls.link_keys));
            let prohibited_index = turn.calls.find_prohibited_call(rule);
            let link = RuleLink {
                by_text: text_strength > 0,
                call_index: prohibited_index.or((call_strength > 0).then_some(turn.calls.last_index)),
                is_call_prohibited: prohibited_index.is_some(),
            };
            let strength = 2 * text_strength
                + call_strength
                + PROHIBITED_CALL_STRENGTH * usize::from(link.is_call_prohibited);
            (strength > 0).then_some((strength, (rule, value, link)))
        };
        let mut links: Vec<_> = indices.into_iter().filter_map(link_entry).collect();
        links.sort_by_key(|&(strength, _)| Reverse(strength));
        links.into_iter().take(MAX_LINK_COUNT).map(|(_, link)| link).collect()
    }
}

impl<S: AsRef<str>, T> FromIterator<(S, T)> for RuleIndex<T> {
    fn from_iter<I: IntoIterator<Item = (S, T)>>(entries: I) -> Self {
        let mut index = Self::default();
        entries.into_iter().for_each(|(rule_text, value)| index.insert(rule_text.as_ref(), value));
        index
    }
}

fn compute_strength(rule: &ParsedRule, link_keys: &[(u64, Specificity)]) -> usize {
    rule.list_shared_keys(link_keys)
        .map(|specificity| if specificity == Specificity::Specific { 3 } else { 1 })
        .sum()
}
