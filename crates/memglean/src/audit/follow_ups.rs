//! Links each turn to the saved rules that it concerns, and classifies it: offline, then by the judge's verdicts.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ptr;

use anyhow::Result;
use jiff::Timestamp;
use memglean_core::follow_ups::{
    FollowUp, FollowUpClassifier, FollowUpKind, LinkSelection, ParsedTurn, RuleIndex,
};
use memglean_core::turns::Turn;
use rayon::prelude::*;

use super::directory::{ParsedDirectory, map_directories_by_project};
use super::finding::Basis;
use super::saved_rule::ParsedRule;
use super::user_statements::UserStatements;
use crate::environment::Context;
use crate::history::load_turn_calls;
use crate::judge::{FollowUpPair, FollowUpVerdicts, Judge};

/// Loading a turn's calls reads its whole transcript. Besides the complaints that their text identifies, they are
/// loaded for this many of a project's latest possible complaints.
const MAX_UNLINKED_CALL_LOAD_COUNT: usize = 16;
/// Maximum number of rules that are sent to the judge with one turn.
const MAX_SENT_RULE_COUNT: usize = 5;
/// A longer turn is a task description or a paste, and is not sent to the judge.
const MAX_SENT_TURN_BYTES: usize = 2_000;

/// A turn's classification with respect to one rule. Only the judge yields `Exception` and `Unrelated`.
pub struct RuleFollowUp<'a> {
    pub rule: &'a ParsedRule<'a>,
    pub turn: &'a Turn,
    pub kind: FollowUpKind,
    pub basis: Basis,
}

/// The rules of all memory directories and instruction files of one project.
struct ProjectRules<'a> {
    index: RuleIndex<&'a ParsedRule<'a>>,
    /// The rules about Claude's behavior, newest first.
    behavior_rules: Vec<&'a ParsedRule<'a>>,
    first_save_time: Option<Timestamp>,
}

/// A turn of a project that has rules.
struct CandidateTurn<'p, 'a> {
    turn: &'a Turn,
    rules: &'p ProjectRules<'a>,
    classifier: &'p FollowUpClassifier,
    selection: LinkSelection,
    is_correction: bool,
    /// The turn follows a rule about Claude's behavior, and its text suggests a complaint or a correction. That costs
    /// as much as ranking the turn, so with `LinkSelection::Strong` it is computed only for the latest turns.
    may_be_complaint: bool,
    needs_calls: bool,
    /// The most probable finding is first.
    links: Vec<(&'a ParsedRule<'a>, FollowUp)>,
}

/// Returns the follow-ups of `rules`, which is parallel to `directories`, oldest first.
pub fn find_follow_ups<'a>(
    context: &Context,
    directories: &[ParsedDirectory],
    rules: &'a [Vec<ParsedRule<'a>>],
    statements: &UserStatements<'a>,
    judge: Option<&Judge>,
) -> Result<Vec<RuleFollowUp<'a>>> {
    let classifier = context.load_follow_up_classifier()?;
    let mut rules_by_project: HashMap<_, _> = (map_directories_by_project(directories).into_par_iter())
        .map(|(project, indices)| {
            (project, ProjectRules::new(indices.iter().flat_map(|&index| &rules[index])))
        })
        .collect();
    rules_by_project.retain(|_, rules| !rules.index.is_empty());
    let mut verdicts = FollowUpVerdicts::load(context)?;
    // A weak link yields no offline finding, but the judge may receive it or have a cached verdict on it.
    let selection =
        if judge.is_some() || !verdicts.is_empty() { LinkSelection::All } else { LinkSelection::Strong };
    let build_candidate = |turn: &'a Turn| {
        let rules = rules_by_project.get(&*turn.project)?;
        // A turn before every rule breaks none, and only adds to their counts. Classifying each such turn would
        // triple the time of an audit.
        let is_correction = statements.has_correction(turn);
        if !is_correction && turn.source.time <= rules.first_save_time {
            return None;
        }
        Some(CandidateTurn {
            turn,
            rules,
            classifier: &classifier,
            selection,
            is_correction,
            may_be_complaint: false,
            needs_calls: false,
            links: Vec::new(),
        })
    };
    let mut candidates: Vec<_> = statements.turns.par_iter().filter_map(build_candidate).collect();
    classify_without_calls(&mut candidates);
    classify_with_calls(context, &mut candidates);

    if let Some(judge) = judge {
        request_verdicts(judge, &candidates)?;
        verdicts = FollowUpVerdicts::load(context)?;
    }
    let mut follow_ups: Vec<_> =
        candidates.par_iter().flat_map_iter(|candidate| candidate.resolve_follow_ups(&verdicts)).collect();
    // Other agents do not load Claude's memory, so they cannot break its rules.
    follow_ups
        .retain(|follow_up| follow_up.kind != FollowUpKind::Complaint || follow_up.turn.agent.is_claude());
    Ok(follow_ups)
}

/// Classifies `candidates`, which are oldest first, and marks the few whose result a call may change.
fn classify_without_calls(candidates: &mut [CandidateTurn]) {
    // The key separates the turns that cannot be unlinked complaints, so that none of them is classified sequentially.
    let mut groups = HashMap::<_, Vec<_>>::new();
    for candidate in candidates {
        let turn = candidate.turn;
        groups.entry((&*turn.project, candidate.follows_behavior_rule())).or_default().push(candidate);
    }
    groups.into_par_iter().for_each(|((_, follows_behavior_rule), mut group)| {
        let mut remaining_count = if follows_behavior_rule { MAX_UNLINKED_CALL_LOAD_COUNT } else { 0 };
        while remaining_count > 0
            && let Some(candidate) = group.pop()
        {
            candidate.classify_text(true);
            if !candidate.needs_calls && candidate.may_be_complaint {
                candidate.needs_calls = true;
                remaining_count -= 1;
            }
        }
        group.into_par_iter().for_each(|candidate| candidate.classify_text(false));
    });
}

/// Classifies again, with their preceding calls, the `candidates` that need them.
fn classify_with_calls(context: &Context, candidates: &mut [CandidateTurn]) {
    let selected: Vec<_> = candidates.iter_mut().filter(|candidate| candidate.needs_calls).collect();
    let sources: Vec<_> = selected.iter().map(|candidate| &candidate.turn.source).collect();
    let calls = load_turn_calls(context, &sources);
    (selected.into_par_iter().zip(calls)).for_each(|(candidate, calls)| {
        // Without calls, the result would be the same.
        if !calls.preceding.is_empty() {
            let turn = candidate.turn;
            candidate.classify_links(ParsedTurn::parse(&turn.text, &calls.preceding).as_ref());
        }
    });
}

/// Sends each of `candidates` to `judge` with its most probable rules. The judge caches its verdicts.
fn request_verdicts(judge: &Judge, candidates: &[CandidateTurn]) -> Result<()> {
    let pairs =
        candidates.iter().flat_map(|candidate| candidate.rank_pairs().into_iter().take(MAX_SENT_RULE_COUNT));
    let pairs: Vec<_> = pairs.map(|(_, pair)| pair).collect();
    judge.downgrade_error_to_warning(judge.classify_follow_ups(&pairs)).map(drop)
}

impl<'a> ProjectRules<'a> {
    fn new(rules: impl Iterator<Item = &'a ParsedRule<'a>>) -> Self {
        let (mut index, mut behavior_rules, mut keys) = (RuleIndex::default(), Vec::new(), HashSet::new());
        let mut first_save_time = None;
        // The directories of one project share its instruction files.
        for rule in rules.filter(|rule| keys.insert((rule.location.get_key(), &rule.text))) {
            rule.sentences.iter().for_each(|sentence| index.insert(sentence, rule));
            first_save_time = first_save_time.into_iter().chain(rule.saved).min();
            behavior_rules.extend(rule.is_about_behavior().then_some(rule));
        }
        behavior_rules.sort_by_key(|rule| Reverse(rule.saved));
        Self { index, behavior_rules, first_save_time }
    }
}

impl<'a> CandidateTurn<'_, 'a> {
    /// Classifies the turn without its calls. `is_recent` requests `may_be_complaint` with any `selection`.
    fn classify_text(&mut self, is_recent: bool) {
        let turn = self.turn;
        let parsed = ParsedTurn::parse(&turn.text, &[]);
        self.classify_links(parsed.as_ref());
        self.needs_calls = (self.links.iter())
            .any(|(rule, follow_up)| follow_up.kind == FollowUpKind::Complaint && rule.is_saved_before(turn));
        self.may_be_complaint = (is_recent || self.selection == LinkSelection::All)
            && self.follows_behavior_rule()
            && (self.is_correction || parsed.is_some_and(|parsed| self.classifier.may_be_complaint(&parsed)));
    }

    /// `parsed` is `None` for a turn that is too long to have links.
    fn classify_links(&mut self, parsed: Option<&ParsedTurn>) {
        let Some(parsed) = parsed else { return };
        let links = self.classifier.classify_links(&self.rules.index, parsed, self.selection);
        self.links = links.into_iter().map(|(rule, follow_up)| (*rule, follow_up)).collect();
    }

    fn follows_behavior_rule(&self) -> bool {
        self.list_behavior_rules().next().is_some()
    }

    /// The rules about Claude's behavior that were saved before the turn, newest first.
    fn list_behavior_rules(&self) -> impl Iterator<Item = &'a ParsedRule<'a>> {
        self.rules.behavior_rules.iter().copied().filter(|rule| rule.is_saved_before(self.turn))
    }

    /// The cached `verdicts` on the turn, and its offline follow-up unless they overrule it.
    fn resolve_follow_ups(&self, verdicts: &FollowUpVerdicts) -> Vec<RuleFollowUp<'a>> {
        // The ranks depend on which calls were loaded, so an earlier run may have sent any of the pairs.
        let pairs = if verdicts.is_empty() { Vec::new() } else { self.rank_pairs() };
        let find_verdict = |(rule, pair): (&'a ParsedRule<'a>, FollowUpPair)| {
            Some(RuleFollowUp { rule, turn: self.turn, kind: verdicts.get(&pair)?, basis: Basis::Judge })
        };
        let mut follow_ups: Vec<_> = pairs.into_iter().filter_map(find_verdict).collect();
        let offline = self.select_offline_follow_up().filter(|offline| {
            !follow_ups.iter().any(|verdict| {
                ptr::eq(verdict.rule, offline.rule)
                    || matches!(verdict.kind, FollowUpKind::Complaint | FollowUpKind::Reversal)
            })
        });
        follow_ups.extend(offline);
        follow_ups
    }

    /// The earlier rules that the turn may concern, most probable first.
    fn rank_pairs(&self) -> Vec<(&'a ParsedRule<'a>, FollowUpPair<'a>)> {
        if self.turn.text.len() > MAX_SENT_TURN_BYTES {
            return Vec::new();
        }
        let linked = self.links.iter().filter(|(rule, _)| rule.is_saved_before(self.turn));
        let linked = linked.map(|(rule, follow_up)| (*rule, follow_up.link.call_index.is_some()));
        // A complaint may share no term with its rule.
        let unlinked =
            self.list_behavior_rules().take_while(|_| self.may_be_complaint).map(|rule| (rule, false));
        let mut seen = HashSet::new();
        (linked.chain(unlinked).filter(|(rule, _)| seen.insert(ptr::from_ref(*rule))))
            .map(|(rule, follows_related_call)| {
                (rule, FollowUpPair { rule: &rule.text, turn: self.turn, follows_related_call })
            })
            .collect()
    }

    /// The most probable complaint or reversal that is plausible for its rule.
    fn select_offline_follow_up(&self) -> Option<RuleFollowUp<'a>> {
        let turn = self.turn;
        self.links.iter().find_map(|&(rule, ref follow_up)| {
            let basis = match follow_up.kind {
                FollowUpKind::Complaint if rule.is_stated_in(&turn.text) => Basis::Restatement,
                FollowUpKind::Complaint if follow_up.link.is_call_prohibited => Basis::Call,
                // A memory of a fact shares terms with every bug report on its subject.
                FollowUpKind::Complaint if rule.is_about_behavior() || rule.location.memory.is_none() => {
                    Basis::Guess
                }
                FollowUpKind::Reversal if rule.is_saved_before(turn) && !rule.is_stated_in(&turn.text) => {
                    Basis::Guess
                }
                _ => return None,
            };
            (rule.label.is_some() || rule.is_saved_before(turn)).then_some(RuleFollowUp {
                rule,
                turn,
                kind: follow_up.kind,
                basis,
            })
        })
    }
}
