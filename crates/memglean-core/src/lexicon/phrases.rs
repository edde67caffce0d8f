//! Parses the language files, and matches their phrase lists against text.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use foldhash::{HashMap, HashMapExt};

use crate::text::tokens::{Token, combine_hashes, hash_str, tokenize, tokenize_sentence};

/// Maximum bytes tokenized for a prefix or suffix match.
const MAX_PHRASE_BYTES: usize = 240;
const UNANCHORED_ROOT: u32 = hash_str("anywhere");
const CLAUSE_START_ROOT: u32 = hash_str("clause start");
const WORD_WILDCARD: u32 = hash_str("any word");
const GAP_WILDCARD: u32 = hash_str("any few words");
/// Maximum tokens that the `~` wildcard matches.
const MAX_GAP_TOKENS: usize = 16;

/// Returns a static [`PhraseMatcher`] for the space-separated list names. It is built on first use.
#[doc(hidden)]
#[macro_export]
macro_rules! phrases {
    ($names:literal) => {{
        static PHRASES: $crate::lexicon::PhraseMatcher =
            $crate::lexicon::PhraseMatcher::from_list_names($names);
        &PHRASES
    }};
}

/// Matches phrases at word boundaries, ignoring case, character width and Chinese script. Skips code spans
/// and quotations.
pub struct PhraseMatcher {
    names: &'static str,
    built: OnceLock<(PhraseTrie, Vec<&'static str>)>,
}

pub struct PhraseMatch {
    /// Byte range of the match, excluding trailing punctuation that the phrase requires.
    pub span: Range<usize>,
    /// The text after the entry's `=`, or else the name of its list.
    pub value: &'static str,
}

impl PhraseMatcher {
    pub const fn from_list_names(names: &'static str) -> Self {
        Self { names, built: OnceLock::new() }
    }

    fn get_or_build(&self) -> &(PhraseTrie, Vec<&'static str>) {
        self.built.get_or_init(|| {
            let (mut trie, mut values, mut tokens) = (PhraseTrie::with_capacity(128), vec![""], Vec::new());
            for name in self.names.split(' ') {
                debug_assert!(list_section_entries(name).next().is_some(), "no language has [{name}]");
                for entry in list_section_entries(name) {
                    let (phrase, value) = entry.split_once('=').unwrap_or((entry, name));
                    values.push(value.trim());
                    trie.insert_phrase(phrase, &mut tokens, |_| values.len() as u16 - 1);
                }
            }
            (trie, values)
        })
    }

    /// Returns the longest phrase that starts at `tokens[index]`, and its exclusive end index.
    fn find_longest_at(&self, tokens: &[Token], index: usize) -> Option<(TrieNode, usize)> {
        let mut longest: Option<(TrieNode, usize)> = None;
        let starts_clause = index == 0 || tokens[index - 1].kind.is_pause();
        self.get_or_build().0.find_prefix_matches(&tokens[index..], starts_clause, |node, length| {
            if longest.is_none_or(|(_, end)| (index + length, node.is_exclusion) > (end, false)) {
                longest = Some((node, index + length));
            }
        });
        longest
    }

    fn build_match(&self, node: TrieNode, tokens: &[Token]) -> Option<PhraseMatch> {
        let last = tokens.iter().rfind(|token| !token.kind.is_pause()).filter(|_| !node.is_exclusion)?;
        Some(PhraseMatch {
            span: tokens[0].span.start..last.span.end,
            value: self.get_or_build().1[usize::from(node.value)],
        })
    }

    /// Returns the leftmost-longest, non-overlapping matches in `text`.
    pub fn find_all(&self, text: &str) -> Vec<PhraseMatch> {
        let (tokens, mut matches, mut index) = (tokenize_span(text, 0..text.len()), Vec::new(), 0);
        while index < tokens.len() {
            let longest = self.find_longest_at(&tokens, index);
            matches.extend(longest.and_then(|(node, end)| self.build_match(node, &tokens[index..end])));
            index = longest.map_or(index + 1, |(_, end)| end);
        }
        matches
    }

    pub fn find(&self, text: &str) -> Option<PhraseMatch> {
        self.find_all(text).into_iter().next()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.find(text).is_some()
    }

    /// Returns the longest phrase at the start of `text`.
    pub fn match_prefix(&self, text: &str) -> Option<PhraseMatch> {
        let tokens = tokenize_span(text, 0..text.floor_char_boundary(MAX_PHRASE_BYTES));
        self.find_longest_at(&tokens, 0).and_then(|(node, end)| self.build_match(node, &tokens[..end]))
    }

    /// Returns the longest phrase at the end of `text`.
    pub fn match_suffix(&self, text: &str) -> Option<PhraseMatch> {
        let tokens = tokenize_span(
            text,
            text.ceil_char_boundary(text.len().saturating_sub(MAX_PHRASE_BYTES))..text.len(),
        );
        let match_to_end = |index| {
            Some((index, self.find_longest_at(&tokens, index).filter(|(_, end)| end + 1 >= tokens.len())?))
        };
        let (index, (node, end)) = (0..tokens.len()).find_map(match_to_end)?;
        self.build_match(node, &tokens[index..end])
    }

    pub fn matches_prefix(&self, text: &str) -> bool {
        self.match_prefix(text).is_some()
    }

    pub fn matches_suffix(&self, text: &str) -> bool {
        self.match_suffix(text).is_some()
    }

    /// Whether every alphanumeric character of `text` is inside a match.
    pub fn covers_text(&self, text: &str) -> bool {
        let count_alphanumeric = |text: &str| text.matches(char::is_alphanumeric).count();
        self.find_all(text)
            .into_iter()
            .map(|phrase_match| count_alphanumeric(&text[phrase_match.span]))
            .sum::<usize>()
            == count_alphanumeric(text)
    }

    /// Whether `text` is exactly one phrase, ignoring trailing punctuation.
    pub fn matches_exactly(&self, text: &str) -> bool {
        self.match_prefix(text)
            .is_some_and(|phrase_match| !text[phrase_match.span.end..].contains(char::is_alphanumeric))
    }
}

fn tokenize_span(text: &str, span: Range<usize>) -> Vec<Token> {
    let mut tokens = Vec::with_capacity(span.len() / 3 + 1);
    tokenize_sentence(text, span, &mut tokens);
    tokens
}

const LANGUAGE_FILES: &[&str] = include!(concat!(env!("OUT_DIR"), "/languages.rs"));

/// The lines under one `[heading]` of a language file.
pub(super) struct LanguageFileSection {
    pub names: Vec<&'static str>,
    body: &'static str,
}

pub(super) static SECTIONS: LazyLock<Vec<LanguageFileSection>> = LazyLock::new(|| {
    let sections = LANGUAGE_FILES
        .iter()
        .flat_map(|file| file.split("\n[").skip(1))
        .filter_map(|section| section.split_once(']'));
    sections.map(|(names, body)| LanguageFileSection { names: names.split(' ').collect(), body }).collect()
});

impl LanguageFileSection {
    fn iter_lines(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.body.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
    }

    pub(super) fn iter_phrases(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.iter_lines().flat_map(|line| line.split(',')).map(str::trim).filter(|phrase| !phrase.is_empty())
    }
}

/// Returns the sections of all languages whose heading contains `name`.
fn find_sections(name: &str) -> impl Iterator<Item = &'static LanguageFileSection> {
    SECTIONS.iter().filter(move |section| section.names.contains(&name))
}

pub(crate) fn list_section_lines(name: &str) -> impl Iterator<Item = &'static str> {
    find_sections(name).flat_map(LanguageFileSection::iter_lines)
}

/// Returns the unparsed comma-separated entries of the sections whose heading contains `name`.
pub fn list_section_entries(name: &str) -> impl Iterator<Item = &'static str> {
    find_sections(name).flat_map(LanguageFileSection::iter_phrases)
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TrieNode {
    /// The caller's value for the phrase that ends at this node, or 0 if none does.
    pub value: u16,
    /// The phrase starts with `!`: it suppresses the shorter phrases that it contains.
    pub is_exclusion: bool,
    /// The union of [`get_child_bit`] over the node's children, which rejects most tokens without a table lookup.
    child_mask: u32,
}

/// Maps the hash of a token to one of 30 bits. Each wildcard has a bit of its own.
fn get_child_bit(hash: u32) -> u32 {
    match hash {
        WORD_WILDCARD => 1,
        GAP_WILDCARD => 2,
        _ => 4 << (((hash >> 24) * 30) >> 8),
    }
}

/// A trie of token hashes, so that a phrase starts and ends at word boundaries.
#[derive(Debug)]
pub(super) struct PhraseTrie {
    /// Keyed by state: the hash of the root and of the tokens that lead to the node.
    nodes: HashMap<u32, TrieNode>,
    /// Copies of the nodes at `UNANCHORED_ROOT` and `CLAUSE_START_ROOT`.
    roots: [TrieNode; 2],
}

impl PhraseTrie {
    pub(super) fn with_capacity(node_count: usize) -> Self {
        Self { nodes: HashMap::with_capacity(node_count), roots: Default::default() }
    }

    /// Calls `on_match` with the node and token count of each phrase that is a prefix of `tokens`.
    #[inline]
    pub(super) fn find_prefix_matches(
        &self,
        tokens: &[Token],
        starts_clause: bool,
        mut on_match: impl FnMut(TrieNode, usize),
    ) {
        let [unanchored, clause_start] = self.roots;
        self.match_trie_descendants((UNANCHORED_ROOT, unanchored), tokens, 0, &mut on_match);
        if starts_clause {
            self.match_trie_descendants((CLAUSE_START_ROOT, clause_start), tokens, 0, &mut on_match);
        }
    }

    /// Returns the state and the node that the token or wildcard with `hash` leads to.
    #[inline]
    fn find_child(&self, (state, node): (u32, TrieNode), hash: u32) -> Option<(u32, TrieNode)> {
        if node.child_mask & get_child_bit(hash) == 0 {
            return None;
        }
        let child_state = combine_hashes(state, hash);
        Some((child_state, *self.nodes.get(&child_state)?))
    }

    /// Matches `tokens[index..]` against the descendants of `parent`, a state and its node.
    fn match_trie_descendants(
        &self,
        parent: (u32, TrieNode),
        tokens: &[Token],
        index: usize,
        on_match: &mut impl FnMut(TrieNode, usize),
    ) {
        let Some(token) = tokens.get(index) else { return };
        let mut visit_child = |child @ (_, node): (u32, TrieNode)| {
            if node.value != 0 {
                on_match(node, index + 1);
            }
            if node.child_mask != 0 {
                self.match_trie_descendants(child, tokens, index + 1, on_match);
            }
        };
        if let Some(child) = self.find_child(parent, token.hash) {
            visit_child(child);
        }
        if let Some(child) = self.find_child(parent, WORD_WILDCARD).filter(|_| !token.kind.is_pause()) {
            visit_child(child);
        }
        if let Some(child) = self.find_child(parent, GAP_WILDCARD) {
            let gap = tokens[index..].iter().take(MAX_GAP_TOKENS).take_while(|token| !token.kind.is_pause());
            for gap_end in index..=index + gap.count() {
                self.match_trie_descendants(child, tokens, gap_end, on_match);
            }
        }
    }

    /// Inserts every expansion of `phrase`. `value` maps the node's previous value, or 0, to its new value.
    /// `tokens` is a scratch buffer.
    pub(super) fn insert_phrase(
        &mut self,
        phrase: &str,
        tokens: &mut Vec<Token>,
        mut value: impl FnMut(u16) -> u16,
    ) {
        let root = if phrase.contains('^') { CLAUSE_START_ROOT } else { UNANCHORED_ROOT };
        for state in self.insert_alternatives(vec![root], phrase.trim_start_matches(['!', '^']), tokens) {
            let node = self.nodes.entry(state).or_default();
            node.value = value(node.value);
            node.is_exclusion |= phrase.starts_with('!');
        }
        self.roots[usize::from(root == CLAUSE_START_ROOT)] =
            self.nodes.get(&root).copied().unwrap_or_default();
    }

    /// Inserts `phrase` below each of `states`, and returns the end states.
    fn insert_alternatives(
        &mut self,
        mut states: Vec<u32>,
        phrase: &str,
        tokens: &mut Vec<Token>,
    ) -> Vec<u32> {
        for part in phrase.split(['(', ')']).filter(|part| !part.trim().is_empty()) {
            let state_count = states.len();
            for alternative in part.split('|').map(str::trim) {
                if let Some(list) = alternative.strip_prefix('@') {
                    for entry in list_section_entries(list).filter(|entry| !entry.starts_with('!')) {
                        let (pattern, parents) =
                            (entry.split('=').next().unwrap_or(entry), states[..state_count].to_vec());
                        states.extend(self.insert_alternatives(parents, pattern, tokens));
                    }
                    continue;
                }
                let wildcard = match alternative {
                    "*" => Some(WORD_WILDCARD),
                    "~" => Some(GAP_WILDCARD),
                    _ => None,
                };
                tokens.clear();
                tokenize(alternative, 0..alternative.len(), tokens);
                if alternative.ends_with('$') {
                    tokenize(";", 0..1, tokens);
                }
                for state_index in 0..state_count {
                    let mut state = states[state_index];
                    for hash in tokens.iter().map(|token| token.hash).chain(wildcard) {
                        self.nodes.entry(state).or_default().child_mask |= get_child_bit(hash);
                        state = combine_hashes(state, hash);
                    }
                    states.push(state);
                }
            }
            states.drain(..state_count);
        }
        states
    }
}
