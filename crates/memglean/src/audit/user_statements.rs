//! What the user said and decided, indexed by project for comparison with memory.

use std::collections::HashMap;
use std::path::PathBuf;

use jiff::Timestamp;
use memglean_core::facts::{Fact, Intent, PROPOSE_AT};
use memglean_core::propose::{Evidence, Proposal, Status, is_instruction_path};
use memglean_core::similarity::Statement;
use memglean_core::turns::{Source, Turn};

use crate::memory::resolve_symlinks;
use crate::pipeline::DecisionIndex;
use crate::storage::ledger::{Decision, DecisionStatus};

pub struct UserStatements<'a> {
    pub turns: &'a [Turn],
    pub proposals: &'a [Proposal],
    decisions: &'a DecisionIndex,
    /// Oldest first, without the statements that the user rejected as rules.
    by_project: HashMap<&'a str, Vec<UserStatement<'a>>>,
    /// By project: the turns with a sentence that asks to forget something.
    forget_requests: HashMap<&'a str, Vec<&'a Turn>>,
    accepted_by_id: HashMap<&'a str, &'a Decision>,
    /// By transcript path and line: the sentences that correct the agent or state a lasting rule.
    corrections: HashMap<(&'a str, u64), Vec<&'a str>>,
}

/// A sentence of the user's that may affect a memory.
pub struct UserStatement<'a> {
    pub quote: &'a str,
    pub source: &'a Source,
    pub effect: StatementEffect,
    /// The proposal that it withdraws. A bare "forget that" does not name its subject.
    withdrawn: Option<&'a Proposal>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatementEffect {
    /// An exception, such as "use npm here".
    Temporary,
    Lasting,
    Revocation,
}

impl<'a> UserStatements<'a> {
    /// `facts` and the reconciled `proposals` are mined from `turns`.
    pub fn new(
        turns: &'a [Turn],
        facts: &'a [Fact],
        proposals: &'a [Proposal],
        decisions: &'a DecisionIndex,
    ) -> Self {
        let (mut by_project, mut forget_requests) =
            (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        let mut corrections = HashMap::<_, Vec<_>>::new();
        for fact in facts {
            if !decisions.is_evidence_rejected(&Evidence::from(fact)) {
                by_project.entry(&*fact.project).or_default().push(UserStatement::from_fact(fact));
            }
            if fact.intent == Intent::Forget {
                forget_requests.entry(&*fact.project).or_default().push(&turns[fact.turn]);
            }
            if fact.intent == Intent::Lasting || fact.correction && fact.intent != Intent::Temporary {
                corrections.entry((&*fact.source.path, fact.source.line)).or_default().push(&*fact.quote);
            }
        }
        for proposal in proposals {
            if let Some(Evidence { quote, source, .. }) = &proposal.withdrawn_by {
                let (effect, withdrawn) = (StatementEffect::Revocation, Some(proposal));
                by_project.entry(&proposal.project).or_default().push(UserStatement {
                    quote,
                    source,
                    effect,
                    withdrawn,
                });
            }
        }
        for statements in by_project.values_mut() {
            statements.sort_by_key(|statement| statement.source.time);
        }
        let accepted_by_id = filter_accepted(decisions).map(|decision| (&*decision.id, decision)).collect();
        Self { turns, proposals, decisions, by_project, forget_requests, accepted_by_id, corrections }
    }

    /// The statements in `project` that are later than `time`, oldest first.
    pub fn get_statements_after(&self, project: &str, time: Timestamp) -> &[UserStatement<'a>] {
        let statements = self.by_project.get(project).map_or(&[][..], Vec::as_slice);
        &statements[statements.partition_point(|statement| statement.source.time <= Some(time))..]
    }

    pub fn get_forget_requests(&self, project: &str) -> &[&'a Turn] {
        self.forget_requests.get(project).map_or(&[], Vec::as_slice)
    }

    /// The time of the last acceptance into each file, by resolved path.
    pub fn map_acceptance_times_by_path(&self) -> HashMap<PathBuf, Timestamp> {
        let to_entry = |decision: &Decision| Some((resolve_symlinks(decision.file.as_ref()?), decision.time));
        filter_accepted(self.decisions).filter_map(to_entry).collect()
    }

    /// The acceptances into each instruction file, by resolved path and oldest first.
    pub fn map_instruction_acceptances(&self) -> HashMap<PathBuf, Vec<&'a Decision>> {
        let mut by_path = HashMap::<_, Vec<_>>::new();
        for decision in filter_accepted(self.decisions) {
            if let Some(file) =
                decision.file.as_ref().filter(|file| is_instruction_path(&file.to_string_lossy()))
            {
                by_path.entry(resolve_symlinks(file)).or_default().push(decision);
            }
        }
        by_path
    }

    /// The decision that accepted `proposal`.
    pub fn find_acceptance(&self, proposal: &Proposal) -> Option<&'a Decision> {
        let decision = proposal.ids().find_map(|id| self.accepted_by_id.get(id).copied());
        decision.filter(|_| proposal.status == Status::Accepted || proposal.missing_from.is_some())
    }

    pub fn is_correction(&self, evidence: &Evidence) -> bool {
        let quotes = self.corrections.get(&(&*evidence.source.path, evidence.source.line));
        quotes.is_some_and(|quotes| quotes.contains(&&*evidence.quote))
    }

    pub fn has_correction(&self, turn: &Turn) -> bool {
        self.corrections.contains_key(&(&*turn.source.path, turn.source.line))
    }

    /// Whether the user rejected a proposal that quotes `turn`.
    pub fn is_turn_rejected(&self, turn: &Turn) -> bool {
        self.decisions.is_evidence_rejected(&Evidence::new(turn.text.clone(), turn.source.clone()))
    }
}

fn filter_accepted(decisions: &DecisionIndex) -> impl Iterator<Item = &Decision> {
    decisions.as_slice().iter().filter(|decision| decision.status == DecisionStatus::Accepted)
}

impl<'a> UserStatement<'a> {
    fn from_fact(fact: &'a Fact) -> Self {
        let effect = match fact.intent {
            Intent::Forget => StatementEffect::Revocation,
            Intent::Temporary => StatementEffect::Temporary,
            intent if intent == Intent::Lasting || fact.score >= PROPOSE_AT => StatementEffect::Lasting,
            _ => StatementEffect::Temporary,
        };
        Self { quote: &fact.quote, source: &fact.source, effect, withdrawn: None }
    }

    /// The rule that it states or revokes.
    pub fn parse_rule(&self) -> Statement {
        match (self.withdrawn, self.effect) {
            (Some(proposal), _) => proposal.statement(),
            (None, StatementEffect::Revocation) => Statement::from_forget_request(self.quote),
            (None, _) => Statement::new(self.quote),
        }
    }
}
