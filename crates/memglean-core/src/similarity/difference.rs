//! Classifies the terms that one statement adds to another, and finds the terms that the other contradicts.

use super::lexicon::{LEXICON, PhraseRole, WordClass};
use super::statement::Statement;
use super::terms::{Polarity, Term};
use super::tokenizer::{TokenShape, WORD_WEIGHT};

/// Minimum shared weight at which an added plain word that is not an object counts as a detail.
const LONG_MATCH_WEIGHT: u32 = 5 * WORD_WEIGHT;
/// Maximum weight of a clause that only names an alternative.
const MAX_CHOICE_WEIGHT: u32 = 3 * WORD_WEIGHT;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddedTermKind {
    /// Implied by the shared terms: "use pnpm *for installs*", "use rg, *not grep*".
    Implied,
    /// The alternative to a shared prohibition: "don't use mocks, *use a real server*".
    Alternative,
    /// A more specific form of the same rule: "run *cargo* test before pushing".
    Detail,
    /// An additional rule: "run *the linter and* the tests".
    SeparateRule,
    /// A restriction of the rule: "use tabs *in Makefiles*", "never *force* push".
    Narrowing,
}

/// One side of a comparison: `this` statement, relative to the `other`.
#[derive(Clone, Copy)]
pub struct ComparisonSide<'a> {
    pub this: &'a Statement,
    pub other: &'a Statement,
}

impl<'a> ComparisonSide<'a> {
    pub fn shared_terms(self) -> impl Iterator<Item = &'a Term> {
        self.this.terms.iter().filter(move |term| self.other.find_term(term.word).is_some())
    }

    /// Returns the terms of `this` that `other` lacks.
    pub fn added_terms(self) -> impl Iterator<Item = &'a Term> {
        self.this.terms.iter().filter(move |term| self.other.find_term(term.word).is_none())
    }

    /// Returns each added term with its kind, omitting implied terms.
    pub fn classify_added_terms(self, shared_weight: u32) -> impl Iterator<Item = (&'a Term, AddedTermKind)> {
        let additions =
            self.added_terms().map(move |term| (term, self.classify_added_term(term, shared_weight)));
        additions.filter(|(_, kind)| *kind != AddedTermKind::Implied)
    }

    fn classify_added_term(self, term: &Term, shared_weight: u32) -> AddedTermKind {
        let competes_with_choice =
            self.shared_terms().any(|other| other.family == term.family && other.polarity == Polarity::For);
        if competes_with_choice {
            return if term.polarity == Polarity::Against {
                AddedTermKind::Implied
            } else {
                AddedTermKind::Narrowing
            };
        }
        if self.is_implied(term) {
            AddedTermKind::Implied
        } else if !self.this.has_known_grammar {
            // The term may be an unknown negation.
            AddedTermKind::Narrowing
        } else if !self.shared_terms().any(|other| other.clause == term.clause) {
            self.classify_unshared_clause_term(term, shared_weight)
        } else if self.is_sibling_list_item(term) {
            // "Run the tests or the linter" requires neither item.
            if term.is_optional && term.polarity == Polarity::For {
                AddedTermKind::Narrowing
            } else {
                AddedTermKind::SeparateRule
            }
        } else if self.is_detail(term, shared_weight) {
            AddedTermKind::Detail
        } else {
            AddedTermKind::Narrowing
        }
    }

    fn is_implied(self, term: &Term) -> bool {
        let weakens_prohibition = |ours: &Term| {
            ours.polarity == Polarity::Gated
                && self.other.find_term(ours.word).is_some_and(|other| other.polarity == Polarity::Against)
        };
        let is_heading =
            !term.polarity.is_prohibition() && !self.shared_terms().any(|other| other.clause == term.clause);
        (self.shared_terms().any(|other| LEXICON.implies(other.word, term.word))
            && !self.is_sibling_list_item(term))
            || (is_heading && LEXICON.has_class(WordClass::Label, term.word))
            || (LEXICON.has_class(WordClass::Permission, term.word)
                && self.this.terms.iter().any(weakens_prohibition))
    }

    /// Classifies `term` when its clause shares no term with the other statement.
    fn classify_unshared_clause_term(self, term: &Term, shared_weight: u32) -> AddedTermKind {
        let head = self.this.terms.iter().find(|other| other.clause == term.clause).unwrap_or(term);
        // One shared plain word does not establish that both statements concern the same choice.
        let is_distinctive = |other: &Term| {
            shared_weight >= 2 * WORD_WEIGHT
                || other.has_exclusive_alternatives()
                || matches!(other.phrase_role, PhraseRole::Choice | PhraseRole::New)
        };
        let shares = |is_prohibition: bool| {
            self.shared_terms()
                .any(|other| other.polarity.is_prohibition() == is_prohibition && is_distinctive(other))
        };
        let size = sum_weights(self.this.terms.iter().filter(|other| other.clause == term.clause));
        match (head.phrase_role, head.polarity) {
            (PhraseRole::Choice, Polarity::Against) if shares(false) && size <= MAX_CHOICE_WEIGHT => {
                AddedTermKind::Implied
            }
            (PhraseRole::Choice | PhraseRole::New, Polarity::For)
                if shares(true) && size <= MAX_CHOICE_WEIGHT =>
            {
                AddedTermKind::Alternative
            }
            (_, Polarity::For)
                if head.has_exclusive_alternatives()
                    && self.shared_terms().any(|other| other.family == head.family) =>
            {
                AddedTermKind::Alternative
            }
            (
                PhraseRole::Location
                | PhraseRole::When
                | PhraseRole::From
                | PhraseRole::To
                | PhraseRole::Which,
                _,
            ) => AddedTermKind::Narrowing,
            (PhraseRole::Choice | PhraseRole::Object | PhraseRole::New, _)
            | (_, Polarity::Against | Polarity::Gated) => AddedTermKind::SeparateRule,
            _ if self.shared_terms().any(|other| other.clause < term.clause) => AddedTermKind::SeparateRule,
            // One word is a label, as in "Makefiles | use tabs".
            _ if size <= WORD_WEIGHT => AddedTermKind::Narrowing,
            _ => AddedTermKind::SeparateRule,
        }
    }

    /// Whether `term` is in a list of which a different item is shared.
    fn is_sibling_list_item(self, term: &Term) -> bool {
        let in_phrase = || self.shared_terms().filter(|other| other.phrase == term.phrase);
        if !in_phrase().any(|other| other.item == term.item) {
            return in_phrase().next().is_some();
        }
        // The first item also contains the verb: "never commit *secrets* or keys".
        let rest = self.this.terms.iter().skip_while(|other| other.word != term.word);
        let mut shared_later =
            rest.filter(|other| other.phrase == term.phrase && self.other.find_term(other.word).is_some());
        shared_later.next().is_some_and(|next| next.item != term.item)
    }

    fn is_detail(self, term: &Term, shared_weight: u32) -> bool {
        let is_object = term.polarity == Polarity::For
            && matches!(term.phrase_role, PhraseRole::Choice | PhraseRole::Object);
        shared_weight >= if is_object { 2 * WORD_WEIGHT } else { LONG_MATCH_WEIGHT }
            && term.shape == TokenShape::Plain
            && !LEXICON.has_class(WordClass::Narrows, term.word)
            && self.shared_terms().any(|other| other.phrase == term.phrase)
            && self.this.terms.iter().all(|other| other.phrase != term.phrase || other.item == term.item)
    }

    /// Returns the added terms that are not prohibited.
    pub fn affirmed_added_terms(self) -> impl Iterator<Item = &'a Term> {
        self.added_terms().filter(|term| matches!(term.polarity, Polarity::For | Polarity::Topic))
    }

    pub fn reports_change(self) -> bool {
        self.this.terms.iter().any(|term| term.phrase_role == PhraseRole::New)
    }

    /// Whether `self` replaces the tool of `other`: "switch to valibot for validation" against "use zod for
    /// validation".
    pub fn replaces_tool_of(self, other: Self) -> bool {
        let adds_only = |side: Self, role| {
            side.added_terms().next().is_some()
                && side.added_terms().all(|term| term.phrase_role == role && term.polarity == Polarity::For)
                && side.shared_terms().all(|term| term.phrase_role != role)
        };
        adds_only(self, PhraseRole::New) && adds_only(other, PhraseRole::Choice)
    }

    /// Whether a scope that the other statement lacks, such as "in Go", precedes the first prohibition.
    pub fn has_own_scope(self) -> bool {
        let mut opening = self.this.terms.iter().take_while(|term| !term.polarity.is_prohibition());
        opening.any(|term| !term.has_exclusive_alternatives() && self.other.find_term(term.word).is_none())
    }

    /// Whether the other statement affirms something that this one prohibits.
    pub fn is_contradicted(self, shared_weight: u32) -> bool {
        let is_prohibited = |term: &Term| match term.polarity {
            Polarity::For | Polarity::Topic => false,
            Polarity::Against => true,
            Polarity::Gated => !self.other.has_order,
        };
        let is_affirmed = |term: &Term| {
            self.other.find_term(term.word).is_some_and(|other| other.polarity == Polarity::For)
        };
        let addition_weight =
            sum_weights(ComparisonSide { this: self.other, other: self.this }.affirmed_added_terms());
        // "Don't rush to edit, make the smallest edit" agrees with "make the smallest edit".
        let is_granted = |clause: &[Term]| {
            sum_weights(clause.iter()) >= 2 * WORD_WEIGHT
                && clause.iter().all(|other| other.polarity == Polarity::For && is_affirmed(other))
        };
        let clauses = self.this.terms.chunk_by(|a, b| a.clause == b.clause);
        if clauses
            .skip_while(|clause| clause.iter().all(|other| !other.polarity.is_prohibition()))
            .any(is_granted)
        {
            return false;
        }
        let mut prohibitions =
            self.this.terms.chunk_by(|a, b| a.clause == b.clause && a.polarity == b.polarity);
        prohibitions.any(|prohibition| {
            let Some(head) = prohibition.first().filter(|head| is_prohibited(head) && is_affirmed(head))
            else {
                return false;
            };
            // "No need to ask before pushing" names the step that the other statement makes conditional.
            let is_awaited = |term: &Term| {
                self.other
                    .find_term(term.word)
                    .is_some_and(|other| other.polarity == Polarity::Gated && other.step == term.step)
            };
            let (affirmed_weight, total_weight) = (
                sum_weights(prohibition.iter().filter(|term| is_affirmed(term) || is_awaited(term))),
                sum_weights(prohibition.iter()),
            );
            let offers_alternative = self
                .this
                .terms
                .iter()
                .any(|other| other.polarity == Polarity::For && other.family == head.family);
            if affirmed_weight < total_weight {
                addition_weight == 0 && (affirmed_weight * 3 >= total_weight * 2 || offers_alternative)
            } else if offers_alternative {
                addition_weight <= shared_weight + WORD_WEIGHT
            } else {
                // "use tabs in Makefiles" is an exception to "no tabs", not its reversal.
                addition_weight == 0 || (shared_weight >= 2 * WORD_WEIGHT && addition_weight <= shared_weight)
            }
        })
    }
}

pub fn sum_weights<'a>(terms: impl Iterator<Item = &'a Term>) -> u32 {
    terms.map(|term| term.weight).sum()
}
