//! Computes the relation between two statements.

use super::difference::{AddedTermKind, ComparisonSide, sum_weights};
use super::lexicon::{LEXICON, PhraseRole, StepOrder, WordClass};
use super::statement::Statement;
use super::terms::{Polarity, Term};
use super::tokenizer::{TokenShape, WORD_WEIGHT};

/// Maximum weight of the details by which two statements of the same rule may differ.
const MAX_DETAIL_WEIGHT: u32 = 2 * WORD_WEIGHT;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Same,
    Opposite,
    /// The statements share their subject.
    Related,
    Unrelated,
}

pub struct StatementComparison<'a> {
    pub left: ComparisonSide<'a>,
    pub right: ComparisonSide<'a>,
    /// Total weight of the terms in both statements.
    pub shared_weight: u32,
}

impl<'a> StatementComparison<'a> {
    pub fn new(left: &'a Statement, right: &'a Statement) -> Self {
        let (left, right) =
            (ComparisonSide { this: left, other: right }, ComparisonSide { this: right, other: left });
        Self { left, right, shared_weight: sum_weights(left.shared_terms()) }
    }

    pub fn relation(&self) -> Relation {
        let smaller = self.left.this.weight().min(self.right.this.weight());
        if self.are_opposite() {
            Relation::Opposite
        } else if self.is_same() {
            Relation::Same
        } else if self.shared_weight >= 2 * WORD_WEIGHT && self.shared_weight * 2 >= smaller {
            Relation::Related
        } else {
            Relation::Unrelated
        }
    }

    pub fn does_left_cover_right(&self) -> bool {
        let is_specific = self.shared_weight >= 2 * WORD_WEIGHT
            || self.left.shared_terms().all(Term::has_exclusive_alternatives);
        let may_add =
            |kind| kind == AddedTermKind::Alternative || (kind == AddedTermKind::SeparateRule && is_specific);
        // The limit on additions prevents a chance match of a few terms in a long text.
        sum_weights(self.left.added_terms()) <= 3 * self.shared_weight + 4 * WORD_WEIGHT
            && self.differs_only_by(may_add, |_| false)
            && !self.are_opposite()
    }

    fn is_same(&self) -> bool {
        let is_alternative = |kind| kind == AddedTermKind::Alternative;
        let has_alternative = |side: ComparisonSide| {
            side.classify_added_terms(self.shared_weight).any(|(_, kind)| is_alternative(kind))
        };
        self.differs_only_by(is_alternative, is_alternative)
            && !(has_alternative(self.left) && has_alternative(self.right))
    }

    /// Whether the polarities are compatible, and each side adds only a few details and the kinds that its predicate
    /// allows.
    fn differs_only_by(
        &self,
        is_allowed_left: impl Fn(AddedTermKind) -> bool,
        is_allowed_right: impl Fn(AddedTermKind) -> bool,
    ) -> bool {
        let details = |side: ComparisonSide, is_allowed: &dyn Fn(AddedTermKind) -> bool| -> Option<u32> {
            let cost = |(term, kind): (&Term, AddedTermKind)| match kind {
                AddedTermKind::Detail => Some(term.weight),
                _ => is_allowed(kind).then_some(0),
            };
            side.classify_added_terms(self.shared_weight).map(cost).sum()
        };
        if !self.has_compatible_polarity() {
            return false;
        }
        let Some(left) = details(self.left, &is_allowed_left) else { return false };
        let Some(right) = details(self.right, &is_allowed_right) else { return false };
        let (ours, theirs) = (self.left.this, self.right.this);
        // Without known grammar, only term order distinguishes "A, not B" from "B, not A".
        let words = |side: ComparisonSide<'a>| side.shared_terms().map(|term| term.word);
        if !ours.has_known_grammar && !theirs.has_known_grammar && !words(self.left).eq(words(self.right)) {
            return false;
        }
        // Details on both sides often name different objects: "run *pytest* twice", "run *tox* twice".
        (left == 0 || right == 0)
            && left + right <= MAX_DETAIL_WEIGHT.min(self.shared_weight / 2)
            && !has_reversed_direction(ours, theirs)
            && !has_swapped_arguments(ours, theirs)
    }

    /// Whether the statements share a term, and no term is affirmed by one and prohibited by the other.
    fn has_compatible_polarity(&self) -> bool {
        let (left, right) = (self.left.this, self.right.this);
        let is_compatible = |ours: &Term, theirs: &Term| match (ours.polarity, theirs.polarity) {
            (Polarity::For, Polarity::Against) | (Polarity::Against, Polarity::For) => false,
            (Polarity::For, Polarity::Gated) => left.has_order,
            (Polarity::Gated, Polarity::For) => right.has_order,
            _ => true,
        };
        self.shared_weight > 0
            && left
                .terms
                .iter()
                .all(|ours| right.find_term(ours.word).is_none_or(|term| is_compatible(ours, term)))
            && !self.has_different_verb_class()
    }

    /// Whether the verbs are of different classes, as in "add tests" and "run tests".
    fn has_different_verb_class(&self) -> bool {
        self.left.this.verb_class.zip(self.right.this.verb_class).is_some_and(|(ours, theirs)| ours != theirs)
    }

    pub fn is_consistent(&self) -> bool {
        let (ours, theirs) = (self.left.this, self.right.this);
        // Without known grammar, any added word may be a negation.
        (ours.has_known_grammar || theirs.has_known_grammar)
            && self.has_compatible_polarity()
            && !self.are_opposite()
            && !has_reversed_direction(ours, theirs)
    }

    fn are_opposite(&self) -> bool {
        let (left, right) = (self.left, self.right);
        self.find_conflicting_attribute().is_some()
            || self.has_contradiction()
            || (self.shared_weight > 0 && (left.replaces_tool_of(right) || right.replaces_tool_of(left)))
    }

    pub fn does_left_supersede_right(&self) -> bool {
        let left = self.left;
        let names_old_and_new =
            left.reports_change() && left.shared_terms().any(|term| term.polarity == Polarity::Against);
        match self.find_conflicting_attribute() {
            Some(SingleValuedAttribute::Owner) => true,
            Some(SingleValuedAttribute::Date | SingleValuedAttribute::Family(_))
                if self.shared_weight > 0 && left.reports_change() =>
            {
                true
            }
            _ => names_old_and_new && self.has_contradiction(),
        }
    }

    fn has_contradiction(&self) -> bool {
        let (left, right) = (self.left, self.right);
        self.shared_weight > 0
            && !self.has_different_verb_class()
            && (left.is_contradicted(self.shared_weight) || right.is_contradicted(self.shared_weight))
            && !(left.has_own_scope() && right.has_own_scope())
            // "Never deploy before testing" agrees with "test before deploying".
            && (!has_reversed_direction(left.this, right.this) || (left.reports_change() && right.reports_change()))
    }

    /// Returns the attribute (tool, owner, date or amount) to which the statements give different values, if they
    /// differ in little else.
    fn find_conflicting_attribute(&self) -> Option<SingleValuedAttribute> {
        let has_different_value = |ours: &Term, attribute| {
            self.right.affirmed_added_terms().any(|other| {
                self.classify_attribute(other) == Some(attribute)
                    && !LEXICON.has_subtype_relation(ours.word, other.word)
            })
        };
        let contested = |ours: &Term| {
            self.classify_attribute(ours).filter(|&attribute| has_different_value(ours, attribute))
        };
        // "March 3" and "moved to March 17" may differ in nothing but the new number.
        let moves_a_date = |side: ComparisonSide| {
            let is_date = |term: &Term| self.classify_attribute(term) == Some(SingleValuedAttribute::Date);
            side.affirmed_added_terms().any(|term| term.phrase_role == PhraseRole::New && is_date(term))
                && side.other.terms.iter().any(is_date)
        };
        let moved =
            || (moves_a_date(self.left) || moves_a_date(self.right)).then_some(SingleValuedAttribute::Date);
        let attribute = self.left.affirmed_added_terms().find_map(contested).or_else(moved)?;
        let rest = |side: ComparisonSide| {
            let is_attribute_value = |term: &&Term| self.classify_attribute(term) == Some(attribute);
            let is_implied = |term: &Term| {
                side.affirmed_added_terms()
                    .filter(is_attribute_value)
                    .any(|other| LEXICON.implies(other.word, term.word))
            };
            sum_weights(
                side.affirmed_added_terms().filter(|term| !is_attribute_value(term) && !is_implied(term)),
            )
        };
        let (left, right) = (rest(self.left), rest(self.right));
        // The tolerance is lower here, because two parts of one system can have different owners or dates.
        let tolerance = if matches!(attribute, SingleValuedAttribute::Owner | SingleValuedAttribute::Date) {
            self.shared_weight / 3
        } else {
            self.shared_weight / 2
        };
        ((left == 0 || right == 0) && left + right <= tolerance).then_some(attribute)
    }

    fn classify_attribute(&self, term: &Term) -> Option<SingleValuedAttribute> {
        let shares = |class| self.left.shared_terms().any(|other| LEXICON.has_class(class, other.word));
        let is_date = || term.shape == TokenShape::Number || LEXICON.has_class(WordClass::Date, term.word);
        let is_moved =
            || self.shared_weight > 0 && (self.left.reports_change() || self.right.reports_change());
        if term.has_exclusive_alternatives() {
            Some(SingleValuedAttribute::Family(term.family))
        } else if term.phrase_role == PhraseRole::Owner {
            Some(SingleValuedAttribute::Owner)
        } else if term.shape == TokenShape::Number && shares(WordClass::Measure) {
            Some(SingleValuedAttribute::Amount)
        } else {
            (is_date() && (shares(WordClass::Due) || is_moved())).then_some(SingleValuedAttribute::Date)
        }
    }
}

/// A property that has only one value at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SingleValuedAttribute {
    Family(u64),
    Owner,
    Date,
    Amount,
}

/// Whether source and target, or two steps, are exchanged: "merge main into develop" and "merge develop into main";
/// "lint before tests" and "tests before lint".
fn has_reversed_direction(left: &Statement, right: &Statement) -> bool {
    let has_steps = |statement: &Statement| statement.terms.first().is_some_and(|term| term.step.is_some());
    has_exchanged_roles(left, right, |term| matches!(term.phrase_role, PhraseRole::To | PhraseRole::New))
        || has_exchanged_roles(left, right, |term| term.phrase_role == PhraseRole::From)
        || (has_steps(left)
            && has_steps(right)
            && has_exchanged_roles(left, right, |term| term.step == Some(StepOrder::Later)))
}

/// Whether two arguments are exchanged: "tabs in Go, spaces in Python" and "spaces in Go, tabs in Python".
fn has_swapped_arguments(left: &Statement, right: &Statement) -> bool {
    let is_topic = |term: &Term| term.polarity == Polarity::Topic;
    // The position of a topic or a step in the sentence is not significant.
    let is_rearranged = (left.has_order && right.has_order)
        || left.terms.iter().any(is_topic) != right.terms.iter().any(is_topic);
    has_exchanged_roles(left, right, is_topic) || (!is_rearranged && has_swap_around_pivot(left, right))
}

/// Whether each statement has a shared term that satisfies `has_role` there but not in the other statement.
fn has_exchanged_roles(left: &Statement, right: &Statement, has_role: impl Fn(&Term) -> bool) -> bool {
    let gives = |this: &Statement, other: &Statement| {
        this.terms
            .iter()
            .any(|ours| has_role(ours) && other.find_term(ours.word).is_some_and(|other| !has_role(other)))
    };
    gives(left, right) && gives(right, left)
}

/// Whether two runs of shared terms are exchanged around a third. Moving a single run does not change the meaning.
fn has_swap_around_pivot(left: &Statement, right: &Statement) -> bool {
    let theirs: Vec<_> = right.terms.iter().filter(|term| left.find_term(term.word).is_some()).collect();
    let positions: Vec<_> = left
        .terms
        .iter()
        .filter_map(|ours| theirs.iter().position(|other| other.word == ours.word))
        .collect();
    let starts: Vec<_> = positions.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]).collect();
    starts.windows(3).any(|runs| runs[0] > runs[1] && runs[1] > runs[2])
}
