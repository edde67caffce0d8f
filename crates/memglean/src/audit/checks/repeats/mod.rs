//! `ignored` and `repeated`: finds the cause for each rule that the user had to repeat.

mod guard;
mod message;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use memglean_core::facts::PROPOSE_AT;
use memglean_core::follow_ups::FollowUpKind;
use memglean_core::lexicon::phrases;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::propose::{Citation, Evidence, Proposal, Status, count_sessions};
use memglean_core::similarity::{Statement, StatementIndex};
use memglean_core::turns::{Source, Turn};
use rayon::prelude::*;

use super::CheckResults;
use crate::audit::directory::{ParsedDirectory, map_directories_by_project};
use crate::audit::finding::{
    Basis, Category, Excerpt, Kind, MAX_QUOTE_COLUMNS, Occurrence, RepeatCause, RepeatedRule,
};
use crate::audit::follow_ups::RuleFollowUp;
use crate::audit::saved_rule::{ParsedRule, RuleKey, RuleSegment};
use crate::audit::user_statements::UserStatements;
use crate::guard::Guard;
use crate::memory::{RuleQuery, get_modified_time};
use crate::text::take_columns;

/// Minimum score at which a proposal that needs wording counts as a repeated rule.
const MIN_UNWORDED_SCORE: f32 = 0.85;
/// Minimum fraction of one text's words that another text on the same subject has.
const MIN_SUBJECT_OVERLAP: f32 = 0.3;
/// A second occurrence within this time is a resent prompt, not a repeat.
const RESEND_WINDOW: SignedDuration = SignedDuration::from_mins(5);

/// The proposals and complaints of one project that concern the same rule.
struct RuleGroup<'a> {
    project: &'a Arc<str>,
    /// The directory that Claude Code loads for the project.
    directory_index: usize,
    saved_rule: Option<RuleSegment<'a>>,
    /// The best is first. Not empty if `saved_rule` is `None`.
    proposals: Vec<&'a Proposal>,
    complaints: Vec<&'a RuleFollowUp<'a>>,
}

struct RepeatedRuleAnalyzer<'a> {
    directories: &'a [ParsedDirectory<'a>],
    statements: &'a UserStatements<'a>,
    follow_ups: &'a [RuleFollowUp<'a>],
    /// `follow_ups` by transcript path and line.
    follow_ups_by_turn: HashMap<(&'a str, u64), Vec<&'a RuleFollowUp<'a>>>,
    /// The time of each rule that memglean wrote to an instruction file.
    acceptance_times: HashMap<RuleKey<'a>, Timestamp>,
    /// The name of each rule that is reported as a saved rule.
    rule_names: HashMap<RuleKey<'a>, &'a str>,
    guards: &'a [Guard],
    /// The directory indices of each project. The directory that Claude Code loads is first.
    by_project: HashMap<&'a str, Vec<usize>>,
    /// Each memory segment by path and line, and each file's summary by path alone.
    by_location: HashMap<(&'a Path, Option<usize>), RuleSegment<'a>>,
    /// The claims of all directories.
    all_claims: StatementIndex<RuleSegment<'a>>,
    /// The description and the first line of each deleted memory that can be restored, by project.
    restorable_rules: HashMap<&'a str, Vec<Statement>>,
    /// The first turn of each transcript, by path.
    first_turns: HashMap<&'a str, &'a Turn>,
}

/// Adds each repeated rule to `results`, with a finding unless it needs no action. Returns the occurrences of every
/// rule that a file states. `rules` and `results` are parallel to `directories`.
pub fn add_repeated_rules<'a>(
    directories: &'a [ParsedDirectory<'a>],
    statements: &'a UserStatements<'a>,
    rules: &[Vec<ParsedRule<'a>>],
    follow_ups: &'a [RuleFollowUp<'a>],
    guards: &'a [Guard],
    results: &mut [CheckResults],
) -> HashMap<RuleKey<'a>, Vec<Occurrence>> {
    let analyzer = RepeatedRuleAnalyzer::new(directories, statements, rules, follow_ups, guards);
    let mut occurrences_by_rule = HashMap::<_, Vec<_>>::new();
    for group in analyzer.build_groups() {
        let saved = analyzer.get_saved_time(group.saved_rule, &group.proposals);
        let occurrences = analyzer.collect_occurrences(&group, saved);
        if let Some(saved_rule) = group.saved_rule.filter(|rule| analyzer.is_in_project(rule, &group)) {
            occurrences_by_rule.entry(saved_rule.get_key()).or_default().extend(occurrences.iter().cloned());
        }
        if let Some(repeat) = analyzer.diagnose_repeated_rule(&group, saved, occurrences, results) {
            results[group.directory_index].findings.extend(analyzer.build_finding(&group, &repeat));
            results[group.directory_index].repeats.push(repeat);
        }
    }
    for CheckResults { repeats, .. } in results {
        repeats.sort_by_key(|repeat| (repeat.cause, Reverse(repeat.occurrences.len())));
    }
    occurrences_by_rule
}

/// Whether a conflict finding in `results` says that the memory of `saved` is no longer true.
fn has_conflict_finding(results: &[CheckResults], saved: RuleSegment) -> bool {
    results[saved.directory_index].findings.iter().any(|finding| {
        (finding.kind, finding.category) == (Kind::Conflict, Category::NoLongerTrue)
            && finding.memory_index == saved.memory.map(|memory| memory.index)
    })
}

impl<'a> RepeatedRuleAnalyzer<'a> {
    fn new(
        directories: &'a [ParsedDirectory],
        statements: &'a UserStatements,
        rules: &[Vec<ParsedRule<'a>>],
        follow_ups: &'a [RuleFollowUp<'a>],
        guards: &'a [Guard],
    ) -> Self {
        let (by_project, mut by_location) = (map_directories_by_project(directories), HashMap::new());
        let mut all_claims = StatementIndex::default();
        for (directory_index, directory) in directories.iter().enumerate() {
            for memory in &directory.memories {
                let lines = memory.segments().rev().map(|segment| (Some(segment.line), segment));
                let summary = memory.file.and(memory.summary()).map(|summary| (None, summary));
                for (line, segment) in lines.chain(summary) {
                    by_location.insert(
                        (&*segment.path, line),
                        RuleSegment { directory_index, memory: Some(memory), segment },
                    );
                }
            }
            for (statement, sentence) in directory.claims() {
                all_claims.insert(statement.clone(), RuleSegment::from_sentence(directory_index, sentence));
            }
        }
        let mut follow_ups_by_turn = HashMap::<_, Vec<_>>::new();
        for follow_up in follow_ups {
            let source = &follow_up.turn.source;
            follow_ups_by_turn.entry((&*source.path, source.line)).or_default().push(follow_up);
        }
        let first_turns = statements.turns.iter().rev().map(|turn| (&*turn.source.path, turn)).collect();
        let accepted =
            rules.iter().flatten().filter(|rule| rule.label.is_some() && rule.location.memory.is_none());
        let acceptance_times =
            accepted.filter_map(|rule| Some((rule.location.get_key(), rule.saved?))).collect();
        let rule_names = rules
            .iter()
            .flatten()
            .filter_map(|rule| Some((rule.location.get_key(), rule.label?.0)))
            .collect();
        let mut restorable_rules = HashMap::<_, Vec<_>>::new();
        for proposal in statements.proposals.iter().filter(|proposal| proposal.restored) {
            let lines = [&*proposal.description].into_iter().chain(proposal.body.lines().next());
            restorable_rules.entry(&*proposal.project).or_default().extend(lines.map(Statement::new));
        }
        Self {
            restorable_rules,
            rule_names,
            guards,
            directories,
            statements,
            follow_ups,
            follow_ups_by_turn,
            acceptance_times,
            by_project,
            by_location,
            all_claims,
            first_turns,
        }
    }

    fn build_groups(&self) -> Vec<RuleGroup<'a>> {
        let proposals =
            self.statements.proposals.par_iter().filter(|proposal| proposal.status != Status::Rejected);
        let ungrouped: Vec<_> =
            proposals.filter_map(|proposal| self.build_single_proposal_group(proposal)).collect();
        let (mut groups, mut group_indices) = (Vec::<RuleGroup>::new(), HashMap::new());
        let complaints = self.follow_ups.iter().filter(|follow_up| follow_up.kind == FollowUpKind::Complaint);
        for group in
            ungrouped.into_iter().chain(complaints.map(|complaint| self.build_complaint_group(complaint)))
        {
            let key = group.saved_rule.map(|saved| (group.project, saved.get_key()));
            let index = key.map_or(groups.len(), |key| *group_indices.entry(key).or_insert(groups.len()));
            match groups.get_mut(index) {
                Some(existing) => {
                    existing.proposals.extend(group.proposals);
                    existing.complaints.extend(group.complaints);
                }
                None => groups.push(group),
            }
        }
        groups
    }

    fn build_complaint_group(&self, complaint: &'a RuleFollowUp<'a>) -> RuleGroup<'a> {
        let project = &complaint.turn.project;
        RuleGroup {
            project,
            directory_index: self.by_project[&**project][0],
            saved_rule: Some(complaint.rule.location),
            proposals: Vec::new(),
            complaints: vec![complaint],
        }
    }

    /// A group of `proposal` alone, if it is saved or was stated in several sessions.
    fn build_single_proposal_group(&self, proposal: &'a Proposal) -> Option<RuleGroup<'a>> {
        let directory_indices = self.by_project.get(&*proposal.project)?;
        let (directory_index, rule) = (directory_indices[0], proposal.statement());
        let min_score = if proposal.needs_wording { MIN_UNWORDED_SCORE } else { PROPOSE_AT };
        let is_repeated =
            proposal.sessions > 1 && proposal.score >= min_score && proposal.status != Status::Dropped;
        let rank = |saved: &RuleSegment| {
            (
                self.find_not_loaded_cause(saved, directory_index),
                self.get_saved_time(Some(*saved), &[proposal]),
            )
        };
        let mut saved_rule =
            self.find_saved_rules_in_project(proposal, &rule, directory_indices).into_iter().min_by_key(rank);
        if saved_rule.is_none() && (is_repeated || proposal.status == Status::Accepted) {
            saved_rule = self.find_written_file(proposal, &rule);
        }
        if saved_rule.is_none() {
            // The cause is unknown for a rule that is known from a file outside this audit.
            if !is_repeated || proposal.known_in.is_some() {
                return None;
            }
            let query = RuleQuery::for_audit(&rule);
            let mut claims = self.all_claims.find_candidates(&rule);
            saved_rule = claims
                .find(|(claim, saved)| {
                    query.is_stated_by(claim, saved.segment) && !is_coincidental_match(&rule, claim)
                })
                .map(|(_, saved)| *saved);
        }
        let (project, proposals) = (&proposal.project, vec![proposal]);
        Some(RuleGroup { project, directory_index, saved_rule, proposals, complaints: Vec::new() })
    }

    /// The segments that state `rule` in the directories and instruction files of the project of `proposal`.
    fn find_saved_rules_in_project(
        &self,
        proposal: &Proposal,
        rule: &Statement,
        directory_indices: &[usize],
    ) -> Vec<RuleSegment<'a>> {
        let (query, citation) = (RuleQuery::for_audit(rule), proposal.known_in.as_ref());
        let find_cited = |cited: &Citation| self.by_location.get(&(&*cited.path, Some(cited.line?))).copied();
        let mut saved_rules = Vec::from_iter(citation.and_then(find_cited));
        for &directory_index in directory_indices {
            let directory = &self.directories[directory_index];
            for (claim, sentence) in directory.find_similar_claims(rule) {
                if query.is_stated_by(claim, sentence.segment) {
                    saved_rules.push(RuleSegment::from_sentence(directory_index, sentence));
                }
            }
            if directory_index == directory_indices[0] {
                let similar = directory.find_similar_instructions(rule).into_iter();
                let covering = similar.filter(|(statement, segment)| query.is_stated_by(statement, segment));
                let cited = citation.and_then(|cited| {
                    directory
                        .instructions()
                        .rfind(|segment| Some(segment.line) == cited.line && *segment.path == *cited.path)
                });
                let segments = covering.map(|(_, segment)| segment).chain(cited);
                saved_rules.extend(segments.map(|segment| RuleSegment {
                    directory_index,
                    memory: None,
                    segment,
                }));
            }
        }
        saved_rules.retain(|saved| !is_coincidental_match(rule, &saved.segment.statement()));
        saved_rules
    }

    /// The file that Claude or memglean wrote for `proposal`, whatever its wording.
    fn find_written_file(&self, proposal: &Proposal, rule: &Statement) -> Option<RuleSegment<'a>> {
        let saved = *self.by_location.get(&(&*proposal.known_in.as_ref()?.path, None))?;
        // Claude may have saved something else in that turn.
        let is_match = proposal.status == Status::Accepted
            || saved.memory?.claims.iter().any(|claim| has_common_subject(rule, &claim.statement()));
        is_match.then_some(saved)
    }

    /// Whether a deleted memory stated the rule of `proposal`, whichever turn Claude wrote it for.
    fn has_deleted_memory(&self, proposal: &Proposal) -> bool {
        let rule = proposal.statement();
        let mut deleted_rules = self.restorable_rules.get(&*proposal.project).into_iter().flatten();
        proposal.missing_from.is_some()
            || deleted_rules.any(|deleted| deleted.covers(&rule) || deleted.is_paraphrase_of(&rule))
    }

    /// Why a session that loads the directory `loaded_index` does not get `saved`. `None` if it does.
    fn find_not_loaded_cause(&self, saved: &RuleSegment, loaded_index: usize) -> Option<RepeatCause> {
        let (memory, directory) = (saved.memory?, &self.directories[saved.directory_index]);
        if saved.directory_index != loaded_index {
            Some(RepeatCause::OtherDirectory)
        } else if directory.location.project_config.settings.disabled_reason.is_some() {
            Some(RepeatCause::MemoryOff)
        } else if saved.segment.is_loaded {
            None
        } else if memory.file.is_some() && directory.contents.get_index_lines(memory.index).next().is_none() {
            Some(RepeatCause::Unindexed)
        } else {
            Some(RepeatCause::PastIndexLimit)
        }
    }

    /// The memory's time, else the time at which one of `proposals` was accepted, else the instruction file's.
    fn get_saved_time(&self, saved: Option<RuleSegment>, proposals: &[&Proposal]) -> Option<Timestamp> {
        if let Some(memory) = saved.and_then(|saved| saved.memory) {
            return memory.saved;
        }
        let acceptance = proposals.iter().find_map(|proposal| self.statements.find_acceptance(proposal));
        (saved.and_then(|saved| self.acceptance_times.get(&saved.get_key()).copied()))
            .or(acceptance.map(|decision| decision.time))
            .or_else(|| get_modified_time(&saved?.segment.path))
    }

    /// Whether `saved` is in a directory of the project of `group`.
    fn is_in_project(&self, saved: &RuleSegment, group: &RuleGroup) -> bool {
        self.directories[saved.directory_index].location.projects.contains(group.project)
    }

    fn diagnose_repeated_rule(
        &self,
        group: &RuleGroup,
        saved: Option<Timestamp>,
        occurrences: Vec<Occurrence>,
        results: &[CheckResults],
    ) -> Option<RepeatedRule> {
        let (best, saved_rule) = (group.proposals.first().copied(), group.saved_rule);
        // An instruction file has many sentences, so a guess about one that memglean did not write is too weak.
        let accepts_guesses = saved_rule
            .is_none_or(|rule| rule.memory.is_some() || self.acceptance_times.contains_key(&rule.get_key()));
        let is_said_after_saving = (occurrences.iter())
            .any(|occurrence| occurrence.after_saving && (accepts_guesses || occurrence.is_certain()));
        let counted = occurrences.iter().filter(|occurrence| saved_rule.is_none() || occurrence.is_certain());
        let session_count = count_sessions(counted.map(|occurrence| &occurrence.source));
        if !is_said_after_saving && session_count < 2
            || saved_rule.is_some_and(|saved| has_conflict_finding(results, saved))
        {
            return None;
        }
        let cause = match saved_rule.map(|saved| self.find_not_loaded_cause(&saved, group.directory_index)) {
            Some(Some(obstacle)) => obstacle,
            Some(None) if is_said_after_saving => RepeatCause::Ignored,
            Some(None) => RepeatCause::SavedSince,
            // It was accepted, and the user may have removed it on purpose.
            None if saved.is_some() && !is_said_after_saving => return None,
            None if saved.is_some() || best.is_some_and(|best| self.has_deleted_memory(best)) => {
                RepeatCause::Removed
            }
            None => RepeatCause::NeverSaved,
        };
        let caveats = if cause == RepeatCause::Ignored {
            self.list_load_caveats(group, &occurrences, saved)
        } else {
            Vec::new()
        };
        let saved_in = saved_rule.map(|saved| Excerpt::from(saved.segment));
        let text = match (best, &saved_in) {
            (Some(best), _) if !best.needs_wording => &best.description,
            (_, Some(excerpt)) => &excerpt.text,
            (_, None) => &best?.description,
        };
        let rule = strip_user_said_prefix(text).to_owned();
        let kind = best.map(|best| best.kind).or_else(|| saved_rule?.memory?.kind).unwrap_or_default();
        let guard_template = (saved_rule.filter(|_| cause == RepeatCause::Ignored))
            .map(|saved| Box::new(self.build_guard_template(group, saved)));
        let is_resolved_by_guard = guard_template
            .as_ref()
            .is_some_and(|template| self.is_guarded_after(group, template, &occurrences));
        let mut repeat = RepeatedRule {
            rule,
            kind,
            cause,
            saved_in,
            saved,
            occurrences,
            caveats,
            suggestion: "".into(),
            guard_template,
            is_resolved_by_guard,
        };
        let masker = &self.directories[group.directory_index].context.masker;
        repeat.suggestion = self.build_suggestion(group, &repeat, results).mask_secrets(masker);
        Some(repeat)
    }

    /// Whether a follow-up of the turn at `source` shows that it is not an occurrence of `proposal` in `group`.
    fn is_reclassified(&self, group: &RuleGroup, proposal: &Proposal, source: &Source) -> bool {
        let mut follow_ups = self.follow_ups_by_turn.get(&(&*source.path, source.line)).into_iter().flatten();
        follow_ups.any(|RuleFollowUp { rule, kind, basis, .. }| match group.saved_rule {
            Some(saved) if self.is_in_project(&saved, group) => {
                *basis == Basis::Judge
                    && *kind != FollowUpKind::Complaint
                    && rule.location.get_key() == saved.get_key()
            }
            // A complaint about a saved rule is not a second, unsaved rule.
            _ => {
                *kind == FollowUpKind::Complaint
                    && (proposal.needs_wording
                        || proposal.statement().shares_subject(&rule.location.segment.statement()))
            }
        })
    }

    /// One occurrence for each turn that states the rule of `group` to Claude or complains about it, oldest first.
    fn collect_occurrences(&self, group: &RuleGroup, saved: Option<Timestamp>) -> Vec<Occurrence> {
        let mut by_turn = BTreeMap::new();
        for proposal in &group.proposals {
            // Other agents do not load Claude's memory.
            let states_rule = |evidence: &&Evidence| {
                evidence.source.agent.is_claude()
                    && !evidence.mention
                    && (proposal.score >= PROPOSE_AT && !evidence.loose
                        || self.statements.is_correction(evidence))
                    && !self.is_reclassified(group, proposal, &evidence.source)
            };
            for (index, Evidence { quote, source, loose, .. }) in
                proposal.evidence.iter().filter(states_rule).enumerate()
            {
                // The turn that made Claude save the rule precedes the save, whatever time the file has.
                let caused_save = index == 0 && !proposal.saved_to.is_empty();
                let after_saving = saved.is_some() && source.time > saved && !caused_save;
                let basis = if *loose { Basis::Guess } else { Basis::Restatement };
                let occurrence =
                    Occurrence { quote: quote.clone(), source: source.clone(), after_saving, basis };
                by_turn.entry((source.time, &source.path, source.line)).or_insert(occurrence);
            }
        }
        for RuleFollowUp { rule, turn, basis, .. } in &group.complaints {
            let (source, after_saving) = (&turn.source, rule.is_saved_before(turn));
            let quote = take_columns(&turn.text, MAX_QUOTE_COLUMNS).to_owned();
            (by_turn.entry((source.time, &source.path, source.line)))
                .and_modify(|occurrence: &mut Occurrence| occurrence.basis = occurrence.basis.max(*basis))
                .or_insert(Occurrence { quote, source: source.clone(), after_saving, basis: *basis });
        }
        let mut occurrences: Vec<_> = by_turn.into_values().collect();
        occurrences.dedup_by(|later, earlier| {
            let times = later.source.time.zip(earlier.source.time);
            let is_resent =
                times.is_some_and(|(later, earlier)| later.duration_since(earlier) <= RESEND_WINDOW);
            if is_resent {
                earlier.basis = earlier.basis.max(later.basis);
            }
            is_resent
        });
        occurrences
    }
}

/// `rule` without a leading "the user said", which the finding's message makes redundant.
fn strip_user_said_prefix(rule: &str) -> &str {
    let rule = strip_speech_delimiters(rule);
    let rest = phrases!("user_said").match_prefix(rule).map(|attribution| &rule[attribution.span.end..]);
    let rest = rest.map(|rest| rest.trim_start_matches([' ', ',', ':', '，', '：']));
    rest.filter(|rest| rest.contains(char::is_alphanumeric)).unwrap_or(rule)
}

fn has_common_subject(rule: &Statement, other: &Statement) -> bool {
    rule.compute_coverage(other).max(other.compute_coverage(rule)) >= MIN_SUBJECT_OVERLAP
        && !is_coincidental_match(rule, other)
}

/// A one-word `rule`, such as "merge it", also occurs in sentences on other subjects.
fn is_coincidental_match(rule: &Statement, other: &Statement) -> bool {
    rule.word_count() <= 1 && rule.compute_coverage(other) < MIN_SUBJECT_OVERLAP
}
