//! An inverted index that finds similar statements at a cost independent of its size.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::comparison::Relation;
use super::statement::Statement;
use super::terms::Polarity;

/// Maximum postings scanned per query, shortest lists first. A match shares most terms, so the rarest terms find it.
const MAX_SCANNED_POSTING_COUNT: usize = 96;
const MAX_CANDIDATE_COUNT: usize = 12;
/// Maximum postings of a rare term. One memory may contribute its title, summary, text and quote.
const MAX_RARE_POSTING_COUNT: usize = 16;

/// An index of statements, each with an associated value.
#[derive(Debug)]
pub struct StatementIndex<T> {
    entries: Vec<(Statement, T)>,
    by_family: HashMap<u64, Vec<Posting>>,
    /// Finds an identical statement even if all of its terms are common.
    by_fingerprint: HashMap<u64, u32>,
}

#[derive(Debug, Clone, Copy)]
struct Posting {
    entry: u32,
    bitset: TermBitset,
}

/// A 128-bit set of term families, for estimating overlap without reading the entry.
#[derive(Debug, Clone, Copy)]
struct TermBitset {
    bits: [u32; 4],
    term_count: u32,
}

impl<T> Default for StatementIndex<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), by_family: HashMap::default(), by_fingerprint: HashMap::default() }
    }
}

impl<T> StatementIndex<T> {
    pub fn insert(&mut self, statement: Statement, value: T) {
        let posting =
            Posting { entry: self.entries.len() as u32, bitset: TermBitset::from_statement(&statement) };
        for term in &statement.terms {
            self.by_family.entry(term.family).or_default().push(posting);
        }
        self.by_fingerprint.insert(compute_fingerprint(&statement), posting.entry);
        self.entries.push((statement, value));
    }

    /// Returns up to `MAX_CANDIDATE_COUNT` entries, by descending similarity to `statement` and then newest first.
    pub fn find_candidates(
        &self,
        statement: &Statement,
    ) -> impl Iterator<Item = (&Statement, &T)> + use<'_, T> {
        let ours = TermBitset::from_statement(statement);
        let mut lists: Vec<_> =
            statement.terms.iter().filter_map(|term| self.by_family.get(&term.family)).collect();
        lists.sort_by_key(|list| list.len());
        let score_posting =
            |posting: &Posting| Some((ours.estimate_similarity(&posting.bitset)?, posting.entry));
        let scanned_postings =
            lists.into_iter().flat_map(|list| list.iter().rev()).take(MAX_SCANNED_POSTING_COUNT);
        let mut ranked_entries: Vec<_> = scanned_postings.filter_map(score_posting).collect();
        let equal = self
            .by_fingerprint
            .get(&compute_fingerprint(statement))
            .copied()
            .filter(|_| !statement.is_empty());
        ranked_entries.retain(|&(_, entry)| Some(entry) != equal);
        ranked_entries.sort_unstable_by_key(|&ranked| Reverse(ranked));
        ranked_entries.dedup();
        let entries = equal
            .into_iter()
            .chain(ranked_entries.into_iter().map(|(_, entry)| entry))
            .take(MAX_CANDIDATE_COUNT);
        entries
            .filter_map(|entry| self.entries.get(entry as usize))
            .map(|(statement, value)| (statement, value))
    }

    /// Returns the relation and value of each candidate that is not unrelated to `statement`, most similar first.
    pub fn find_related<'a>(&'a self, statement: &'a Statement) -> impl Iterator<Item = (Relation, &'a T)> {
        let relations =
            self.find_candidates(statement).map(|(theirs, value)| (statement.relation(theirs), value));
        relations.filter(|(relation, _)| *relation != Relation::Unrelated)
    }

    /// Returns the entries that share a rare term and the subject with `statement`, then the related candidates. The
    /// result may contain duplicates.
    pub fn find_by_subject(&self, statement: &Statement) -> Vec<(&Statement, &T)> {
        let lists = statement.terms.iter().filter_map(|term| self.by_family.get(&term.family));
        let postings = lists
            .filter(|list| list.len() <= MAX_RARE_POSTING_COUNT)
            .flatten()
            .take(MAX_SCANNED_POSTING_COUNT);
        let sharing = postings
            .filter_map(|posting| self.entries.get(posting.entry as usize))
            .map(|(theirs, value)| (theirs, value));
        let is_related = |theirs: &Statement| statement.relation(theirs) != Relation::Unrelated;
        (sharing.filter(|(theirs, _)| statement.shares_subject(theirs)))
            .chain(self.find_candidates(statement).filter(|(theirs, _)| is_related(theirs)))
            .collect()
    }
}

impl<T> FromIterator<(Statement, T)> for StatementIndex<T> {
    fn from_iter<I: IntoIterator<Item = (Statement, T)>>(entries: I) -> Self {
        let mut index = Self::default();
        entries.into_iter().for_each(|(statement, value)| index.insert(statement, value));
        index
    }
}

impl TermBitset {
    fn from_statement(statement: &Statement) -> Self {
        let mut bits = [0_u32; 4];
        for term in &statement.terms {
            bits[(term.family >> 62) as usize] |= 1 << (term.family >> 57 & 31);
        }
        Self { bits, term_count: bits.iter().map(|part| part.count_ones()).sum() }
    }

    /// Returns an overlap score, or `None` if less than half of the smaller set is shared.
    fn estimate_similarity(&self, other: &Self) -> Option<u32> {
        let shared: u32 =
            self.bits.iter().zip(other.bits).map(|(ours, theirs)| (ours & theirs).count_ones()).sum();
        let (smaller, union_count) =
            (self.term_count.min(other.term_count), self.term_count + other.term_count - shared);
        (shared > 0 && shared * 2 >= smaller).then(|| shared * 128 / smaller + shared * 64 / union_count)
    }
}

fn compute_fingerprint(statement: &Statement) -> u64 {
    let hashes = statement
        .terms
        .iter()
        .map(|term| FixedState::default().hash_one((term.word, term.polarity == Polarity::For)));
    hashes.fold(0, u64::wrapping_add)
}
