//! The checks, and the order in which they run. A check that lacks evidence reports nothing.

mod expiry;
mod git_history;
mod judged;
mod removal;
mod repeats;
mod reversals;
mod rule_pairs;
mod stale_path;
mod structure;

use std::collections::HashSet;

use anyhow::Result;
use memglean_core::facts::MemoryType;
use memglean_core::similarity::is_hard_rule;
use rayon::prelude::*;

pub use self::structure::{find_corrected_link_target, find_dead_links};
use super::directory::{MemoryForm, ParsedDirectory, ParsedMemory};
use super::finding::{Category, Finding, Kind, RepeatedRule};
use super::follow_ups::{RuleFollowUp, find_follow_ups};
use super::saved_rule::{SavedRule, build_saved_rules, list_rules};
use super::user_statements::UserStatements;
use crate::environment::Context;
use crate::guard::Guard;
use crate::judge::Judge;

/// A longer segment is a log or a listing, and is not searched for paths or deadlines.
const MAX_SENTENCE_BYTES: usize = 2_000;

/// The checks that need nothing but their directory.
const DIRECTORY_CHECKS: [fn(&ParsedDirectory) -> Vec<Finding>; 12] = [
    structure::check_index_limit,
    structure::check_dead_links,
    structure::check_unindexed_files,
    structure::check_merge_conflicts,
    structure::check_unloaded_directory,
    structure::check_slug_collision,
    structure::check_frontmatter,
    structure::check_secrets,
    structure::check_dangling_wiki_links,
    expiry::check_superseded_notices,
    expiry::check_expired_memories,
    expiry::check_temporary_memories,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CheckSelection {
    All,
    /// Only `ignored` and `repeated`.
    RepeatedRules,
}

/// What the checks report for one directory.
#[derive(Default)]
pub struct CheckResults {
    pub findings: Vec<Finding>,
    pub repeats: Vec<RepeatedRule>,
    /// The indices of the memories that must not be promoted.
    pub unpromotable: HashSet<usize>,
}

/// Runs the checks in `selection`. Returns results that are parallel to `directories`, and all saved rules.
pub fn run_checks(
    context: &Context,
    directories: &[ParsedDirectory],
    statements: &UserStatements,
    guards: &[Guard],
    judge: Option<&Judge>,
    selection: CheckSelection,
) -> Result<(Vec<CheckResults>, Vec<SavedRule>)> {
    let acceptances = statements.map_instruction_acceptances();
    let rules: Vec<_> = (directories.par_iter().enumerate())
        .map(|(index, directory)| list_rules(index, directory, &acceptances))
        .collect();
    let follow_ups = find_follow_ups(context, directories, &rules, statements, judge)?;
    let mut results = match selection {
        CheckSelection::All => check_memories(directories, statements, &follow_ups, judge)?,
        CheckSelection::RepeatedRules => directories.iter().map(|_| CheckResults::default()).collect(),
    };
    let occurrences =
        repeats::add_repeated_rules(directories, statements, &rules, &follow_ups, guards, &mut results);
    Ok((results, build_saved_rules(directories, &rules, occurrences)))
}

/// Runs every check except `ignored` and `repeated`. The results are parallel to `directories`.
fn check_memories(
    directories: &[ParsedDirectory],
    statements: &UserStatements,
    follow_ups: &[RuleFollowUp],
    judge: Option<&Judge>,
) -> Result<Vec<CheckResults>> {
    let one_off_finder = expiry::OneOffRequestFinder::new(statements);
    let mut follow_ups_by_directory = vec![Vec::new(); directories.len()];
    for follow_up in follow_ups {
        follow_ups_by_directory[follow_up.rule.location.directory_index].push(follow_up);
    }
    let check_offline = |(index, mut findings): (usize, Vec<Finding>)| {
        let directory = &directories[index];
        findings.par_extend(DIRECTORY_CHECKS.par_iter().flat_map_iter(|check| check(directory)));
        findings.extend(rule_pairs::check_rule_pairs(directory));
        for project in &directory.location.projects {
            findings.extend(reversals::check_revocations(directory, statements, project));
        }
        findings.extend(reversals::check_reversals(directory, statements, &follow_ups_by_directory[index]));
        findings.extend(removal::check_revoked_memories(directory, statements));
        findings.extend(one_off_finder.check_directory(directory));
        deduplicate_findings(directory, &mut findings);
        // This precedes the judge, whose findings never suggest `forget`.
        removal::suggest_forget_for_copies(directory, &mut findings);
        findings
    };
    let stale_paths = stale_path::check_stale_paths(directories);
    let mut findings: Vec<_> = stale_paths.into_par_iter().enumerate().map(check_offline).collect();
    if let Some(judge) = judge {
        judge.downgrade_error_to_warning(judged::add_judge_findings(judge, directories, &mut findings))?;
    }
    let finish_results = |(directory, mut findings): (&ParsedDirectory, Vec<Finding>)| {
        let unpromotable = find_unpromotable_memories(&findings);
        let eligible = directory.memories.iter().filter(|memory| !unpromotable.contains(&memory.index));
        findings.extend(eligible.filter_map(|memory| check_promotable(directory, memory)));
        CheckResults { findings, repeats: Vec::new(), unpromotable }
    };
    Ok(directories.par_iter().zip(findings).map(finish_results).collect())
}

/// Retains the most severe finding of each kind for each memory or, on a page of notes, for each line.
fn deduplicate_findings(directory: &ParsedDirectory, findings: &mut Vec<Finding>) {
    use Kind::{Conflict, Duplicate, Expired, InClaudeMd, Temporary};
    findings.sort_by_key(|finding| (finding.severity, finding.category));
    let mut seen = HashSet::new();
    findings.retain(|finding| {
        !matches!(finding.kind, Duplicate | InClaudeMd | Conflict | Temporary | Expired)
            || finding.memory_index.is_none()
            || seen.insert((finding.kind, get_memory_line_key(directory, finding)))
    });
}

/// The memory index of `finding` and, on a page of notes, its line.
fn get_memory_line_key(directory: &ParsedDirectory, finding: &Finding) -> (Option<usize>, Option<usize>) {
    let is_notes =
        finding.memory_index.is_some_and(|index| directory.memories[index].form == MemoryForm::Notes);
    (finding.memory_index, is_notes.then_some(finding.line))
}

/// Even a note prevents promotion, because a CLAUDE.md is shared and always loaded.
fn find_unpromotable_memories(findings: &[Finding]) -> HashSet<usize> {
    use Kind::{Conflict, Duplicate, InClaudeMd, Secret, Temporary};
    let prevents_promotion = |finding: &&Finding| {
        finding.category != Category::Keep
            || matches!(finding.kind, Conflict | Duplicate | InClaudeMd | Secret | Temporary)
    };
    findings.iter().filter(prevents_promotion).filter_map(|finding| finding.memory_index).collect()
}

/// `promote`: a hard rule. Claude loads only a memory's index line, but all of a CLAUDE.md, also in subagents.
fn check_promotable(directory: &ParsedDirectory, memory: &ParsedMemory) -> Option<Finding> {
    if memory.form == MemoryForm::Notes || memory.kind == Some(MemoryType::Reference) {
        return None;
    }
    let claim = memory.claims.iter().find(|claim| is_hard_rule(&claim.text))?;
    let finding = Finding::from_segment(Kind::Promote, claim, "a hard rule, which belongs in CLAUDE.md");
    Some(
        finding
            .with_memory(memory, Category::Keep)
            .with_suggestion(directory.formatter.suggest_promotion(memory)),
    )
}
