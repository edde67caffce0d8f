//! A sentence reduced to its content terms, and the predicates that compare two of them.

use std::sync::LazyLock;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::comparison::{Relation, StatementComparison};
use super::lexicon::{LEXICON, PhraseRole, TokenRole, VerbClass, WordClass};
use super::sentence::{ListWithHeading, is_rule_withdrawal, split_rule_and_reason};
use super::terms::{self, Polarity, Term};
use super::tokenizer::{self, TokenShape, WORD_WEIGHT};
use crate::lexicon::{list_section_entries, list_section_lines};
use crate::text::is_unspaced_script;

/// Minimum cosine similarity of a paraphrase. Below it, most pairs of the labelled turns are on different topics.
const MIN_PARAPHRASE_COSINE: f32 = 0.4;

pub(super) static COMMON_WORDS: LazyLock<HashSet<u64>> = LazyLock::new(|| {
    let words = list_section_entries("everyday").flat_map(str::split_whitespace);
    words.flat_map(|word| Statement::parse_entire_text(word).terms).map(|term| term.word).collect()
});

/// The content terms of a rule with their polarity and roles, without its reason and filler words.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub(super) terms: Vec<Term>,
    /// The statement orders two steps: "ask before pushing".
    pub(super) has_order: bool,
    /// The statement allows a step to be omitted: "push without asking".
    pub(super) waives_step: bool,
    pub(super) verb_class: Option<VerbClass>,
    /// The negations of its language are in the lexicon, so an unknown word is not a negation.
    pub(super) has_known_grammar: bool,
}

/// How a statement uses one of its terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TermUsage {
    Prohibited,
    /// The scope of a prohibition: "main" in "never push to main".
    ProhibitionScope,
    Chosen,
    Neutral,
}

impl Statement {
    pub fn new(text: &str) -> Self {
        if let Some(list) = ListWithHeading::parse(text) {
            return Self::parse_entire_text(&list.to_line());
        }
        let (rule, reason) = split_rule_and_reason(text);
        Some(Self::parse_entire_text(rule))
            .filter(|statement| !statement.is_empty() || reason.is_none())
            .unwrap_or_else(|| Self::parse_entire_text(text))
    }

    pub(super) fn parse_entire_text(text: &str) -> Self {
        let mut tokens = tokenizer::tokenize_statement(text);
        let has_known_grammar =
            text.contains(is_unspaced_script) || tokenizer::is_supported_language(&tokens);
        tokenizer::resolve_idioms(&mut tokens);
        let mut roles = tokens.iter().map(|token| token.role);
        let terms = terms::parse_terms(&tokens);
        let is_waived =
            |term: &Term| term.polarity == Polarity::Against && term.phrase_role == PhraseRole::When;
        Self {
            has_order: (roles.clone()).any(|role| {
                matches!(
                    role,
                    TokenRole::OpensStep(_) | TokenRole::ClosesStep(_) | TokenRole::Order | TokenRole::Only
                )
            }),
            waives_step: roles.clone().any(|role| role == TokenRole::Omit)
                || (terms.iter().any(is_waived) && roles.clone().all(|role| role != TokenRole::Not)),
            verb_class: roles.find_map(|role| {
                if let TokenRole::Verb(verb_class) = role { Some(verb_class) } else { None }
            }),
            has_known_grammar,
            terms,
        }
    }

    /// Whether there is no content term, as in "no, don't do that".
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// Number of content words.
    pub fn word_count(&self) -> u32 {
        self.weight().div_ceil(WORD_WEIGHT)
    }

    /// Whether the statement is a sentence whose negations the lexicon may lack. One or two words identify no language.
    pub fn has_unknown_language(&self) -> bool {
        !self.has_known_grammar && self.word_count() > 2
    }

    /// Whether any term is prohibited.
    pub fn has_prohibition(&self) -> bool {
        self.terms.iter().any(|term| term.polarity.is_prohibition())
    }

    pub fn classify_term_usage(&self, word: &str) -> TermUsage {
        let term = Self::parse_entire_text(word).terms.iter().find_map(|term| self.find_term(term.word));
        term.map_or(TermUsage::Neutral, |term| self.classify_concept_usage(term.word))
    }

    /// Returns how the statement uses the concept `concept_id`. It is `Neutral` for an absent concept.
    pub(crate) fn classify_concept_usage(&self, concept_id: u64) -> TermUsage {
        let term = self.find_term(concept_id);
        match term.map(|term| (term.polarity, term.phrase_role, term.has_exclusive_alternatives())) {
            Some((
                Polarity::Against,
                PhraseRole::Location | PhraseRole::When | PhraseRole::From | PhraseRole::To,
                _,
            )) => TermUsage::ProhibitionScope,
            Some((Polarity::Against, ..)) => TermUsage::Prohibited,
            Some(
                (Polarity::For, PhraseRole::Choice | PhraseRole::New, _)
                | (Polarity::For, PhraseRole::Plain, true),
            ) => TermUsage::Chosen,
            _ => TermUsage::Neutral,
        }
    }

    /// Whether `self` only permits what `rule` prohibits or skips what it requires, as a one-time exception does.
    pub fn is_exception_to(&self, rule: &Self) -> bool {
        let chooses = |term: &Term| {
            term.polarity == Polarity::For
                && (term.has_exclusive_alternatives() || term.phrase_role == PhraseRole::Choice)
        };
        let waives_permission = |term: &Term| {
            term.polarity == Polarity::Against && LEXICON.has_class(WordClass::Permission, term.word)
        };
        self.waives_step
            || self.terms.iter().any(waives_permission)
            || (rule.has_prohibition() && !self.has_prohibition() && !rule.terms.iter().any(chooses))
    }

    /// Whether a term is a new value or an owner, which [`Self::supersedes`] requires.
    pub fn may_supersede(&self) -> bool {
        self.terms.iter().any(|term| matches!(term.phrase_role, PhraseRole::New | PhraseRole::Owner))
    }

    /// Removes the terms that `other` contains.
    pub fn subtract_terms(mut self, other: &Self) -> Self {
        self.terms.retain(|term| other.find_term(term.word).is_none());
        self
    }

    /// Returns the weighted fraction of the terms of `subject` that `self` contains, regardless of polarity.
    pub fn compute_coverage(&self, subject: &Self) -> f32 {
        let shared: u32 = subject
            .terms
            .iter()
            .filter(|term| self.find_term(term.word).is_some())
            .map(|term| term.weight)
            .sum();
        shared as f32 / subject.weight().max(1) as f32
    }

    pub(super) fn weight(&self) -> u32 {
        self.terms.iter().map(|term| term.weight).sum()
    }

    pub(super) fn find_term(&self, word: u64) -> Option<&Term> {
        self.terms.iter().find(|term| term.word == word)
    }

    pub fn relation(&self, other: &Self) -> Relation {
        StatementComparison::new(self, other).relation()
    }

    /// Whether `self` states everything that `rule` states, and possibly more.
    pub fn covers(&self, rule: &Self) -> bool {
        StatementComparison::new(self, rule).does_left_cover_right()
    }

    /// Whether `self` reports a change to `rule`: "from yarn to pnpm", a new date or a new owner.
    pub fn supersedes(&self, rule: &Self) -> bool {
        StatementComparison::new(self, rule).does_left_supersede_right()
    }

    /// Builds a statement from all words in the lexicon sections called `name`.
    pub fn from_word_list(name: &str) -> Self {
        Self::parse_entire_text(&list_section_lines(name).collect::<Vec<_>>().join(" "))
    }

    /// Extracts the subject of the forget `request`. It is empty for a bare "forget that", and if `request` is not a
    /// withdrawal.
    pub fn from_forget_request(request: &str) -> Self {
        static FORGET_WORDS: LazyLock<Statement> = LazyLock::new(|| Statement::from_word_list("forgetting"));
        let clauses = request.split([',', ';', '，', '；', '。', '—']).flat_map(|clause| clause.split(". "));
        let mut clauses: Vec<_> = clauses.map(Self::parse_entire_text).collect();
        // In "forget that, use spaces", the later clause is the new rule and not the subject.
        let last = clauses.iter().rposition(|clause| FORGET_WORDS.compute_coverage(clause) > 0.0);
        clauses.truncate(if is_rule_withdrawal(request) {
            last.map_or(usize::MAX, |index| index + 1)
        } else {
            0
        });
        clauses
            .into_iter()
            .map(|clause| clause.subtract_terms(&FORGET_WORDS))
            .find(|subject| !subject.is_empty())
            .unwrap_or_default()
    }

    /// Whether a request to forget `subject` withdraws this statement.
    pub fn is_about(&self, subject: &Self) -> bool {
        self.compute_coverage(subject) > 0.6
    }

    /// Whether `self` may paraphrase `rule`: they share enough terms, and none has opposite polarity.
    pub fn is_paraphrase_of(&self, rule: &Self) -> bool {
        let comparison = StatementComparison::new(self, rule);
        let cosine = comparison.shared_weight as f32 / ((self.weight() * rule.weight()) as f32).sqrt();
        let shares_enough = || {
            comparison.shared_weight >= 2 * WORD_WEIGHT
                || (comparison.shared_weight >= WORD_WEIGHT && self.shares_specific_term(rule))
        };
        (shares_enough() && cosine >= MIN_PARAPHRASE_COSINE && comparison.is_consistent())
            || comparison.relation() == Relation::Same
    }

    /// Whether `self`, the subject of a terse complaint, refers to `rule`, as "pnpm!" does to "use pnpm, not npm".
    pub fn is_reminder_of(&self, rule: &Self) -> bool {
        let comparison = StatementComparison::new(self, rule);
        comparison.shared_weight >= WORD_WEIGHT
            && comparison.shared_weight * 2 > self.weight()
            && comparison.is_consistent()
    }

    /// Whether both statements have the same subject, regardless of polarity.
    pub fn shares_subject(&self, other: &Self) -> bool {
        self.shares_specific_term(other) || self.relation(other) != Relation::Unrelated
    }

    /// Whether two statements of one turn form one rule: they share a specific term, one contains all terms of the
    /// other, or one prohibits an alternative to the tool that the other selects.
    pub fn complements(&self, other: &Self) -> bool {
        let shared = self.clone().subtract_terms(&self.clone().subtract_terms(other));
        shared.shares_specific_term(other)
            || (self.shares_specific_term(other) && self.has_prohibition() != other.has_prohibition())
            || self.compute_coverage(other).max(other.compute_coverage(self)) == 1.0
            || self.is_paraphrase_of(other)
    }

    /// Whether the statements share an uncommon term, or name tools of one family.
    fn shares_specific_term(&self, other: &Self) -> bool {
        let is_name = |term: &Term| {
            term.weight >= WORD_WEIGHT
                && term.shape != TokenShape::Number
                && !COMMON_WORDS.contains(&term.word)
        };
        // A Chinese word outside the lexicon is a sequence of single-character terms.
        let is_run = |pair: &&[Term]| pair.iter().all(|term| term.weight < WORD_WEIGHT);
        let is_theirs = |ours: &[Term]| {
            other.terms.windows(2).any(|theirs| ours.iter().zip(theirs).all(|(a, b)| a.word == b.word))
        };
        self.terms
            .iter()
            .any(|ours| is_name(ours) && other.terms.iter().any(|other| other.family == ours.family))
            || self.terms.windows(2).filter(is_run).any(is_theirs)
    }

    /// The terms that name a location or a condition: "Makefiles" in "use tabs in Makefiles".
    pub fn extract_scope(&self) -> Self {
        self.filter_terms(|term| {
            let is_linked =
                matches!(term.phrase_role, PhraseRole::Location | PhraseRole::When | PhraseRole::Which);
            !term.has_exclusive_alternatives()
                && (is_linked || LEXICON.has_class(WordClass::Narrows, term.word))
        })
    }

    /// The terms that are neither common words nor generic section labels such as "conventions".
    pub fn extract_specific_terms(&self) -> Self {
        self.filter_terms(|term| {
            !COMMON_WORDS.contains(&term.word) && !LEXICON.has_class(WordClass::Label, term.word)
        })
    }

    /// The terms that `other` neither contains nor implies, as "npm" implies "install".
    pub fn subtract_implied(&self, other: &Self) -> Self {
        self.filter_terms(|term| {
            other.terms.iter().all(|known| known.word != term.word && !LEXICON.implies(known.word, term.word))
        })
    }

    /// Whether a term is one of several alternatives, as "pnpm" is.
    pub fn has_choice(&self) -> bool {
        self.terms.iter().any(Term::has_exclusive_alternatives)
    }

    /// Whether a term is the location in one statement and the object in the other: "rebase on main" and
    /// "rebase main" are different operations.
    pub fn differs_in_role(&self, other: &Self) -> bool {
        let has_location_as_object = |first: &Self, second: &Self| {
            let objects = second.terms.iter().skip(1).filter(|term| {
                matches!(term.phrase_role, PhraseRole::Plain | PhraseRole::Object)
                    && term.polarity != Polarity::Topic
            });
            objects.filter(|term| !term.has_exclusive_alternatives()).any(|object| {
                first
                    .find_term(object.word)
                    .is_some_and(|term| matches!(term.phrase_role, PhraseRole::Location | PhraseRole::To))
            })
        };
        has_location_as_object(self, other) || has_location_as_object(other, self)
    }

    fn filter_terms(&self, predicate: impl Fn(&Term) -> bool) -> Self {
        Self { terms: self.terms.iter().copied().filter(predicate).collect(), ..self.clone() }
    }
}
