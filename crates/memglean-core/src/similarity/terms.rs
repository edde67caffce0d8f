//! Parses tokens into terms, each with its polarity and semantic role.

use std::ops::Range;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::lexicon::{LEXICON, PhraseRole, StepOrder, TokenRole};
use super::tokenizer::{Token, TokenShape};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    pub word: u64,
    /// ID shared by mutually exclusive alternatives, such as pnpm and npm.
    pub family: u64,
    pub weight: u32,
    pub shape: TokenShape,
    pub polarity: Polarity,
    /// ID shared by the terms in the scope of one negation.
    pub clause: u16,
    /// ID shared by the terms under one preposition or verb.
    pub phrase: u16,
    /// ID shared by the terms of one list item.
    pub item: u16,
    /// The term is in a list joined by "or".
    pub is_optional: bool,
    pub phrase_role: PhraseRole,
    pub step: Option<StepOrder>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Polarity {
    For,
    Against,
    /// Prohibited until a condition holds: "push" in "never push without asking".
    Gated,
    /// The scope of a following prohibition: "tests" in "in tests, never mock".
    Topic,
}

impl Term {
    /// Whether the term has mutually exclusive alternatives.
    pub fn has_exclusive_alternatives(&self) -> bool {
        self.family != self.word
    }
}

impl Polarity {
    pub fn is_prohibition(self) -> bool {
        matches!(self, Self::Against | Self::Gated)
    }
}

/// Returns one term per distinct content word of `tokens`, in order of first occurrence.
pub fn parse_terms(tokens: &[Token]) -> Vec<Term> {
    let mut parser = TermParser { terms: Vec::with_capacity(tokens.len()), ..TermParser::default() };
    for (index, token) in tokens.iter().enumerate() {
        parser.consume_token(token, &tokens[index + 1..]);
    }
    parser.start_clause(Polarity::For);
    let mut terms: Vec<Term> = Vec::with_capacity(parser.terms.len());
    for term in parser.terms {
        match terms.iter_mut().find(|earlier| earlier.word == term.word) {
            None => terms.push(term),
            // In "commit to a branch, don't commit to main", "commit" itself is not prohibited.
            Some(earlier) if term.polarity == Polarity::For => earlier.polarity = Polarity::For,
            Some(_) => {}
        }
    }
    assign_statement_level_roles(&mut terms);
    terms
}

#[derive(Default)]
struct TermParser {
    terms: Vec<Term>,
    /// The last ID given to a clause, a phrase or an item.
    last_id: u16,
    clause: ClauseState,
    phrase: PhraseState,
    has_affirmed: bool,
    is_prohibition_list: bool,
    /// Terms of the previous clause, if it only gave a location or a condition.
    scope_terms: Range<usize>,
    /// Terms of a leading "unless I ask", which a prohibition may follow.
    condition: Option<Range<usize>>,
}

#[derive(Default)]
struct ClauseState {
    id: u16,
    start: usize,
    prohibition: Option<Polarity>,
    /// Terms that precede the clause's negation.
    topic: Range<usize>,
    /// The clause contains an instruction, so its terms are not a topic.
    has_instruction: bool,
    is_condition: bool,
    step: Option<StepOrder>,
}

#[derive(Default)]
struct PhraseState {
    id: u16,
    start: usize,
    item: u16,
    is_optional: bool,
    role: PhraseRole,
}

impl TermParser {
    fn consume_token(&mut self, token: &Token, following: &[Token]) {
        let next = following.iter().map(|token| token.role).find(|role| *role != TokenRole::Filler);
        let (is_negated, has_object) =
            (self.clause.prohibition.is_some(), self.terms.len() > self.clause.start);
        match token.role {
            TokenRole::Word(word) => self.push_term(word, token),
            TokenRole::Any
                if !following.first().is_some_and(|next| matches!(next.role, TokenRole::Word(_))) =>
            {
                self.push_term(LEXICON.get_concept_id("any"), token);
            }
            TokenRole::Not | TokenRole::Omit => self.start_prohibition(),
            TokenRole::Contrast => self.start_contrast(),
            TokenRole::Over if self.has_affirmed && has_object => self.start_contrast(),
            TokenRole::Affirm => self.start_affirmation(PhraseRole::Choice, next.is_some()),
            TokenRole::Opens(PhraseRole::New) => self.start_affirmation(PhraseRole::New, next.is_some()),
            TokenRole::PostfixNot => {
                let polarity = self.resolve_prohibition_polarity();
                self.end_clause_as(polarity, None);
            }
            TokenRole::PostfixContrast => self.end_clause_as(Polarity::Against, Some(PhraseRole::Choice)),
            TokenRole::PostfixLacks => {
                self.condition = Some(self.clause.start..self.terms.len());
                self.end_clause_as(Polarity::Against, Some(PhraseRole::When));
            }
            TokenRole::Unless if is_negated => {
                self.end_clause_as(Polarity::Gated, None);
                self.start_phrase(PhraseRole::When);
            }
            TokenRole::Unless | TokenRole::Lacks => {
                self.start_clause(Polarity::Against);
                self.start_phrase(PhraseRole::When);
                self.clause.is_condition = true;
            }
            TokenRole::OpensStep(step) => {
                self.clause.step = Some(step);
                self.start_phrase(PhraseRole::When);
            }
            // 以前用 npm describes the past.
            TokenRole::ClosesStep(StepOrder::Later)
                if self.terms.is_empty() && next == Some(TokenRole::Affirm) =>
            {
                self.start_contrast()
            }
            TokenRole::ClosesStep(step) => {
                self.terms.iter_mut().skip(self.clause.start).for_each(|term| term.step = Some(step));
                self.close_phrase(PhraseRole::When);
            }
            TokenRole::Order => self.clause.has_instruction = true,
            TokenRole::Only if !is_negated && next.is_none_or(|role| role == TokenRole::Break) => {
                self.close_phrase(PhraseRole::Location)
            }
            TokenRole::Opens(role) => self.start_phrase(role),
            TokenRole::Closes(role) => self.close_phrase(role),
            TokenRole::Verb(_) if self.phrase.role == PhraseRole::Plain => {
                self.start_phrase(PhraseRole::Object)
            }
            TokenRole::Verb(_) => self.start_phrase(PhraseRole::Location),
            TokenRole::And
                if !is_negated
                    && matches!(next, Some(TokenRole::Affirm | TokenRole::Verb(_) | TokenRole::Not)) =>
            {
                self.start_clause(Polarity::For);
            }
            TokenRole::And => self.phrase.item = self.allocate_id(),
            TokenRole::Or => {
                (self.phrase.item, self.phrase.is_optional) = (self.allocate_id(), true);
                self.terms.iter_mut().skip(self.phrase.start).for_each(|term| term.is_optional = true);
            }
            TokenRole::Comma if has_object && continues_list(following, is_negated) => {
                self.phrase.item = self.allocate_id();
            }
            TokenRole::Comma => self.start_clause(Polarity::For),
            // In "Never: var; any" and "mocks | forbidden", the negation crosses the punctuation.
            TokenRole::Colon if is_negated && !has_object && self.terms.is_empty() => {
                self.is_prohibition_list = true
            }
            TokenRole::Colon | TokenRole::Break if next == Some(TokenRole::PostfixNot) => {}
            TokenRole::Colon => {
                if !is_negated && !self.clause.has_instruction && self.phrase.role == PhraseRole::Plain {
                    self.close_phrase(PhraseRole::Location);
                }
                self.start_clause(Polarity::For);
            }
            TokenRole::Break if self.is_prohibition_list => self.start_clause(Polarity::Against),
            TokenRole::Break => {
                self.start_clause(Polarity::For);
                self.condition = self.condition.take().filter(|_| next == Some(TokenRole::Not));
            }
            TokenRole::Filler | TokenRole::Over | TokenRole::Only | TokenRole::Any => {}
        }
    }

    fn push_term(&mut self, word: u64, token: &Token) {
        self.terms.push(Term {
            word,
            family: LEXICON.get_family_id(word),
            weight: token.weight,
            shape: token.shape,
            polarity: self.clause.prohibition.unwrap_or(Polarity::For),
            clause: self.clause.id,
            phrase: self.phrase.id,
            item: self.phrase.item,
            is_optional: self.phrase.is_optional,
            phrase_role: self.phrase.role,
            step: self.clause.step,
        });
    }

    fn start_prohibition(&mut self) {
        let clause_terms = self.clause.start..self.terms.len();
        let has_topic =
            !clause_terms.is_empty() && self.clause.prohibition.is_none() && !self.clause.has_instruction;
        let (id, scope_terms) = (self.clause.id, self.scope_terms.clone());
        let topic = if has_topic {
            clause_terms.clone()
        } else if clause_terms.is_empty() {
            scope_terms
        } else {
            0..0
        };
        self.start_clause(Polarity::Against);
        for term in self.terms[topic]
            .iter_mut()
            .filter(|term| term.polarity == Polarity::For && !term.has_exclusive_alternatives())
        {
            term.polarity = Polarity::Topic;
        }
        if has_topic {
            (self.clause.id, self.clause.topic) = (id, clause_terms);
        }
        self.clause.prohibition = Some(self.resolve_prohibition_polarity());
    }

    /// Returns `Gated` for a prohibition that follows a condition such as "unless I ask", else `Against`.
    fn resolve_prohibition_polarity(&mut self) -> Polarity {
        match self.condition.take().filter(|range| !range.is_empty() && range.end == self.clause.start) {
            Some(condition) => {
                self.terms[condition].iter_mut().for_each(|term| term.polarity = Polarity::For);
                Polarity::Gated
            }
            None => Polarity::Against,
        }
    }

    fn start_contrast(&mut self) {
        self.start_clause(Polarity::Against);
        self.start_phrase(PhraseRole::Choice);
    }

    fn start_affirmation(&mut self, role: PhraseRole, has_next_token: bool) {
        self.has_affirmed = true;
        // In 不要在測試裡用 mock, the prohibited term follows the verb.
        let mut clause_terms = self.terms.iter().skip(self.clause.start);
        if self.clause.prohibition.is_some()
            && has_next_token
            && clause_terms.any(|term| !matches!(term.phrase_role, PhraseRole::Location | PhraseRole::When))
        {
            self.start_clause(Polarity::For);
        }
        self.clause.has_instruction = true;
        // "when you use Make" is still a condition.
        if self.phrase.role != PhraseRole::When || self.terms.len() > self.phrase.start {
            self.clause.step = None;
            self.start_phrase(role);
        }
    }

    fn start_clause(&mut self, polarity: Polarity) {
        let clause_terms = self.clause.start..self.terms.len();
        if clause_terms.is_empty() {
            // 註解不要寫 prohibits its topic.
            self.terms[self.clause.topic.clone()]
                .iter_mut()
                .for_each(|term| term.polarity = Polarity::Against);
        } else {
            let sets_scope =
                matches!(self.terms[clause_terms.start].phrase_role, PhraseRole::Location | PhraseRole::When)
                    && !self.clause.has_instruction;
            self.scope_terms = if sets_scope { clause_terms.clone() } else { 0..0 };
        }
        if self.clause.is_condition {
            self.condition = Some(clause_terms);
        }
        let prohibition = Some(polarity).filter(|polarity| polarity.is_prohibition());
        self.clause = ClauseState {
            id: self.allocate_id(),
            start: self.terms.len(),
            prohibition,
            ..ClauseState::default()
        };
        self.start_phrase(PhraseRole::Plain);
    }

    fn end_clause_as(&mut self, polarity: Polarity, role: Option<PhraseRole>) {
        for term in self.terms.iter_mut().skip(self.clause.start) {
            (term.polarity, term.phrase_role) = (polarity, role.unwrap_or(term.phrase_role));
        }
        self.start_clause(Polarity::For);
    }

    fn start_phrase(&mut self, role: PhraseRole) {
        let id = self.allocate_id();
        self.phrase = PhraseState { id, start: self.terms.len(), item: id, is_optional: false, role };
    }

    fn close_phrase(&mut self, role: PhraseRole) {
        self.terms.iter_mut().skip(self.phrase.start).for_each(|term| term.phrase_role = role);
        self.start_phrase(PhraseRole::Plain);
    }

    fn allocate_id(&mut self) -> u16 {
        self.last_id = self.last_id.wrapping_add(1);
        self.last_id
    }
}

/// Whether the comma before `following` is inside a list, as in "never use npm, yarn or bun".
fn continues_list(following: &[Token], is_negated: bool) -> bool {
    let is_item =
        |role: &TokenRole| matches!(role, TokenRole::Word(_) | TokenRole::Comma | TokenRole::Filler);
    let mut roles = following.iter().take(8).map(|token| token.role);
    match roles.find(|role| !is_item(role)) {
        Some(TokenRole::Or) => true,
        Some(TokenRole::And) => !is_negated,
        _ => false,
    }
}

static OWNER_CONCEPT_ID: LazyLock<u64> = LazyLock::new(|| LEXICON.get_concept_id("owner"));

/// Assigns the roles that depend on the whole statement.
fn assign_statement_level_roles(terms: &mut [Term]) {
    infer_step_order(terms);
    prohibit_replaced_alternatives(terms);
    assign_owner_role(terms);
}

/// If a term has a step order, assigns the opposite order to the terms that have none.
fn infer_step_order(terms: &mut [Term]) {
    for term in terms.iter_mut().filter(|term| term.polarity == Polarity::Gated) {
        term.step = Some(StepOrder::Later);
    }
    let Some(named) = terms.iter().find_map(|term| term.step) else { return };
    let other = if named == StepOrder::Later { StepOrder::Earlier } else { StepOrder::Later };
    terms.iter_mut().for_each(|term| term.step = term.step.or(Some(other)));
}

/// Prohibits the earlier alternatives of a new choice: yarn in 把 yarn 換成 pnpm.
fn prohibit_replaced_alternatives(terms: &mut [Term]) {
    let is_new = |term: &Term| {
        term.phrase_role == PhraseRole::New
            && term.polarity == Polarity::For
            && term.has_exclusive_alternatives()
    };
    let Some(index) = terms.iter().position(is_new) else { return };
    let family = terms[index].family;
    terms[..index]
        .iter_mut()
        .filter(|term| term.family == family)
        .for_each(|term| term.polarity = Polarity::Against);
}

/// Assigns the `Owner` role. The owner follows the keyword in "the owner is Mei" and "owned by Mei", and otherwise
/// directly precedes it.
fn assign_owner_role(terms: &mut [Term]) {
    let Some(index) = terms.iter().position(|term| term.word == *OWNER_CONCEPT_ID) else { return };
    // In "took over billing from Mei", Mei is no longer the owner.
    terms
        .iter_mut()
        .filter(|term| term.phrase_role == PhraseRole::From)
        .for_each(|term| term.polarity = Polarity::Against);
    let (before, after) = (0..index, index + 1..terms.len());
    let named_after = after
        .clone()
        .find(|&index| matches!(terms[index].phrase_role, PhraseRole::Is | PhraseRole::By | PhraseRole::New));
    let (side, owner_index) = match named_after.filter(|&owner| terms[owner].phrase != terms[index].phrase) {
        Some(owner_index) => (after, Some(owner_index)),
        None => (before, index.checked_sub(1)),
    };
    let phrase = owner_index.map(|index| terms[index].phrase);
    terms[side]
        .iter_mut()
        .filter(|term| Some(term.phrase) == phrase)
        .for_each(|term| term.phrase_role = PhraseRole::Owner);
}
