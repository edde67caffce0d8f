//! Plans the file edits and decisions that accept proposals.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::Arc;

use anyhow::Result;
use jiff::tz::TimeZone;
use memglean_core::facts::MemoryType;
use memglean_core::propose::wording::{WHY_LABEL, strip_speech_delimiters, terminate_sentence};
use memglean_core::propose::{Citation, Proposal, Status};
use memglean_core::similarity::{Relation, Statement};

use super::destinations::list_instruction_warnings;
use super::{ApplyAction, ApplyResult, Destination, Destinations, summarize_results};
use crate::edit::{self, InstructionFileVisibility, RuleAppender, append_section, format_rule_item};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::hint::Hint;
use crate::memory::{
    IndexLine, InstructionRule, InstructionScope, InstructionTarget, MemoryDirectory, MemoryFile, RuleIndex,
    SegmentedDirectory, TargetSessions, normalize_name, resolve_symlinks,
};
use crate::pipeline::DecisionIndex;
use crate::storage::transaction::Change;
use crate::text;

/// Maximum number of `[[name]]` links in the `Related:` line of a new memory.
const MAX_LINK_COUNT: usize = 2;
/// Maximum columns of a name before its numeric suffix, so that truncating the name keeps the suffix.
const MAX_NAME_STEM_COLUMNS: usize = 50;

/// One proposal to accept, with the options that apply to it.
#[derive(Debug, Clone, PartialEq)]
pub struct AcceptRequest {
    pub proposal: Proposal,
    pub destination: Destination,
    /// Remove the memories that `proposal` contradicts.
    pub replace: bool,
    /// One of the related or contradicting rules of `proposal`, to remove.
    pub instead_of: Option<Citation>,
    pub duplicates: DuplicatePolicy,
    /// Write the reason to a file that other people can read.
    pub with_reason: bool,
}

/// What happens to a proposal that resembles a saved rule. One that was itself accepted is never written again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DuplicatePolicy {
    Skip,
    /// Skips it only if the saved rule is that of an accepted proposal.
    SkipIfAccepted,
    Write,
}

/// Adds accepting all of `requests` to `change`. Fails if any of them cannot be written.
pub fn plan_accept(
    context: &Context,
    destinations: &Destinations,
    change: &mut Change,
    requests: &[AcceptRequest],
) -> Result<Vec<ApplyResult>> {
    let (decisions, directories, rules_by_file) =
        (destinations.decisions().clone(), BTreeMap::new(), BTreeMap::new());
    let mut planner = AcceptPlanner {
        context,
        destinations,
        change,
        decisions,
        directories,
        rules_by_file,
        rule_groups: BTreeMap::new(),
    };
    let mut results = (requests.iter().enumerate())
        .map(|(index, request)| planner.accept_proposal(request, index))
        .collect::<Result<Vec<_>>>()?;
    for (path, directory) in &planner.directories {
        if !directory.new_index_lines.is_empty() {
            edit::add_index_lines(planner.change, path, &directory.new_index_lines)?;
        }
    }
    planner.rules_by_file.values().try_for_each(|rules| rules.write(planner.change))?;
    for group in planner.rule_groups.values() {
        let warnings = list_instruction_warnings(context, planner.change, &group.target, &group.last_item)?;
        group.request_indices.iter().for_each(|&index| results[index].warnings.extend_from_slice(&warnings));
    }
    change.set_summary(summarize_results(&results));
    Ok(results)
}

struct AcceptPlanner<'a> {
    context: &'a Context,
    destinations: &'a Destinations,
    change: &'a mut Change,
    /// The decisions in force, followed by those of this plan.
    decisions: DecisionIndex,
    directories: BTreeMap<PathBuf, DirectoryPlan>,
    rules_by_file: BTreeMap<PathBuf, RuleAppender>,
    /// Keyed by project, file and sessions.
    rule_groups: BTreeMap<(Arc<str>, PathBuf, TargetSessions), RuleGroup>,
}

/// Rules that are written to one instruction file for the same sessions, and so have the same load failures.
struct RuleGroup {
    target: InstructionTarget,
    last_item: String,
    request_indices: Vec<usize>,
}

impl<'a> AcceptPlanner<'a> {
    fn accept_proposal(&mut self, request: &AcceptRequest, request_index: usize) -> Result<ApplyResult> {
        let (contradicts, replaced) = self.resolve_contradictions(request)?;
        let result = match request.destination.scope() {
            None => self.write_memory_file(request)?,
            Some(scope) => self.write_instruction_rule(request, request_index, scope)?,
        };
        let is_retained = |rule: &&Citation| {
            request.instead_of.as_ref() != Some(rule) && self.is_rule_file_active(&request.proposal, rule)
        };
        let related = request.proposal.related.iter().filter(is_retained).cloned().collect();
        Ok(ApplyResult { contradicts, replaced, related, ..result })
    }

    /// Whether the file of `rule` exists after the edits so far, outside a memory directory that is overridden.
    fn is_rule_file_active(&self, proposal: &Proposal, rule: &Citation) -> bool {
        self.change.exists(&rule.path) && !self.destinations.is_in_overridden_directory(proposal, rule)
    }

    /// The plan for `path`, the memory directory of `proposal`, together with the change that it belongs to.
    fn get_directory_plan(&mut self, proposal: &Proposal, path: &Path) -> (&mut DirectoryPlan, &mut Change) {
        let load = || {
            DirectoryPlan::new(self.context, self.destinations.load_directory(self.context, proposal, path))
        };
        (self.directories.entry(path.to_owned()).or_insert_with(load), self.change)
    }

    /// Removes the contradicting rules that `request` replaces. Returns the remaining rules and the removed ones.
    fn resolve_contradictions(&mut self, request: &AcceptRequest) -> Result<(Vec<Citation>, Vec<Citation>)> {
        let (proposal, destinations) = (&request.proposal, self.destinations);
        let mut rules = proposal.contradicts.clone();
        rules.retain(|rule| !destinations.is_in_overridden_directory(proposal, rule));
        rules.extend(request.instead_of.clone().filter(|rule| !proposal.contradicts.contains(rule)));
        let Ok(path) = destinations.memory_dir(proposal) else { return Ok((rules, Vec::new())) };
        let (directory, change) = self.get_directory_plan(proposal, path);
        for (file, summary) in directory.find_related_files(proposal, true) {
            if rules.iter().all(|rule| rule.path != file.path) {
                rules.push(Citation::new(file.path.clone(), None, summary));
            }
        }
        let is_named = |rule: &Citation| request.instead_of.as_ref() == Some(rule);
        let (to_remove, mut remaining): (Vec<_>, Vec<_>) =
            rules.into_iter().partition(|rule| request.replace || is_named(rule));
        let mut replaced = Vec::new();
        for rule in to_remove {
            let is_named = is_named(&rule);
            let superseded =
                edit::remove_superseded(change, &directory.saved.directory, proposal, rule, is_named)?;
            if let Some(file) = superseded.removed_file {
                directory.used_names.remove(&normalize_name(file.display_name()));
            }
            // A memory may be cited twice: by its own text, and by its index line.
            remaining.retain(|rule| !superseded.remaining.contains(rule));
            remaining.extend(superseded.remaining);
            replaced.extend(superseded.replaced);
        }
        remaining.retain(|rule| change.exists(&rule.path));
        Ok((remaining, replaced))
    }

    /// The file that states the rule already. `None` unless `request` skips every duplicate.
    fn find_file_stating_rule<'r>(&self, request: &'r AcceptRequest) -> Option<&'r Path> {
        let (proposal, skips_duplicate) = (&request.proposal, request.duplicates == DuplicatePolicy::Skip);
        let rule =
            proposal.known_in.as_ref().filter(|_| skips_duplicate && proposal.status == Status::Known)?;
        self.is_rule_file_active(proposal, rule).then_some(&rule.path)
    }

    fn write_memory_file(&mut self, request: &AcceptRequest) -> Result<ApplyResult> {
        let (mut proposal, destinations) = (request.proposal.clone(), self.destinations);
        let directory_path = destinations.memory_dir(&proposal)?;
        let is_in_other_directory = |file: &Path| {
            destinations.has_directory_override(&proposal)
                && file.parent().map(resolve_symlinks) != Some(resolve_symlinks(directory_path))
        };
        if let Some(file) = self.find_saved_path(request).filter(|file| !is_in_other_directory(file)) {
            return Ok(self.build_already_accepted_result(&proposal, &file));
        }
        if let Some(file) = self.find_file_stating_rule(request) {
            return Ok(ApplyResult::new(&proposal, ApplyAction::Known, Some(file)));
        }

        destinations.ensure_project_exists(self.context, &proposal)?;
        let time_zone = self.context.now.time_zone();
        let (directory, change) = self.get_directory_plan(&proposal, directory_path);
        let saved_copy = directory.saved.directory.find_applied_proposal_file(&proposal);
        let (path, line) = match saved_copy.filter(|(file, _)| change.exists(&file.path)) {
            Some((file, true)) => {
                return Ok(ApplyResult::new(&proposal, ApplyAction::Known, Some(&file.path)));
            }
            Some((file, false)) => (file.path.clone(), proposal.index_line(&file.relative_path, time_zone)),
            None => {
                let path = directory.reserve_file_name(change, &mut proposal, time_zone);
                change.create_file(
                    &path,
                    &(proposal.file_text() + &directory.format_related_line(change, &proposal)),
                )?;
                (path, proposal.index_line(&proposal.file_name(), time_zone))
            }
        };
        directory.new_index_lines.push((line.clone(), proposal.kind));
        let mut result = self.record_acceptance(&proposal, &path, line);
        result.directory = Some(directory_path.to_owned());
        result
            .warnings
            .splice(..0, destinations.list_memory_warnings(self.context, &proposal, directory_path));
        Ok(result)
    }

    fn write_instruction_rule(
        &mut self,
        request: &AcceptRequest,
        request_index: usize,
        scope: InstructionScope,
    ) -> Result<ApplyResult> {
        let (proposal, context) = (&request.proposal, self.context);
        let target = self.destinations.get_instruction_target(proposal, scope)?;
        if self.find_saved_path(request).as_ref() == Some(&target.path) {
            return Ok(self.build_already_accepted_result(proposal, &target.path));
        }
        let (visibility, display_path) =
            (InstructionFileVisibility::detect(scope, &target.path), context.format_path(&target.path));
        let (rule, omission_warning) = match to_instruction_rule(proposal) {
            rule if request.with_reason => (rule, None),
            rule => visibility.redact_rule_if_shared(rule, &display_path)?,
        };
        let is_known = self.find_file_stating_rule(request) == Some(&target.path);
        let rules = match self.rules_by_file.entry(resolve_symlinks(&target.path)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(RuleAppender::load(self.change, &target.path)?),
        };
        // Proposals of several projects may state the same rule: it is written once, and each is accepted.
        let is_added = !is_known && rules.add(&rule);
        if !is_added && proposal.status == Status::Known {
            return Ok(ApplyResult::new(proposal, ApplyAction::Known, Some(&target.path)));
        }
        let item = format_rule_item(&rule);
        let mut result = self.record_acceptance(proposal, &target.path, item.clone());
        let format_path = |path: &Path| context.format_path(path);
        let warnings = [
            visibility.format_warning(&display_path),
            omission_warning,
            target.shadowed_file.as_deref().map(format_path).map(|agents_file| {
                format!(
                    "creating {display_path} switches off {agents_file}, which Claude Code reads only where there is \
                     no CLAUDE.md; a line `@AGENTS.md` in the new file keeps both"
                )
            }),
        ];
        result.warnings.extend(warnings.into_iter().flatten());
        result.unloaded = target.unloaded_agents_file.clone();
        let key = (proposal.project.clone(), target.path.clone(), self.destinations.get_sessions(proposal));
        let group = self.rule_groups.entry(key).or_insert_with(|| RuleGroup {
            target,
            last_item: String::new(),
            request_indices: Vec::new(),
        });
        group.last_item = item;
        group.request_indices.push(request_index);
        Ok(result)
    }

    /// Records that `proposal` was written to `path`. `line` is its index line or list item.
    fn record_acceptance(&mut self, proposal: &Proposal, path: &Path, line: String) -> ApplyResult {
        self.change.record_decision(self.decisions.add_planned_decision(proposal, Some(path.to_owned())));
        let mut result = ApplyResult::new(proposal, ApplyAction::Accepted, Some(path));
        if let Some(rule) = proposal
            .known_in
            .as_ref()
            .filter(|rule| rule.path != path && self.is_rule_file_active(proposal, rule))
        {
            result
                .warnings
                .push(format!("{} says much the same already", self.context.format_path(&rule.path)));
        }
        ApplyResult { line: Some(line), ..result }
    }

    /// The file that contains `proposal` as the result of an earlier decision.
    fn find_saved_path(&self, AcceptRequest { proposal, duplicates, .. }: &AcceptRequest) -> Option<PathBuf> {
        if *duplicates == DuplicatePolicy::Write
            && self.decisions.iter().all(|decision| decision.id != proposal.id)
        {
            return None;
        }
        self.decisions.find_saved_file(proposal, |file| {
            self.change.exists(file) || self.rules_by_file.contains_key(file)
        })
    }

    fn build_already_accepted_result(&self, proposal: &Proposal, file: &Path) -> ApplyResult {
        let mut result = ApplyResult::new(proposal, ApplyAction::AlreadyAccepted, Some(file));
        if let Some(decision) = self.decisions.find_decision(proposal)
            && decision.description != proposal.description
        {
            let (id, saved_rule) = (&proposal.id, &decision.description);
            result.warnings.push(if decision.id == *id {
                format!("{id} was accepted as “{saved_rule}”, and that stays; edit the file, or `memglean forget` it first")
            } else {
                format!("{id} was taken for the accepted “{saved_rule}”; {}", Hint::ForceSimilarProposal)
            });
        }
        result
    }
}

/// The saved memories of one directory, and what the plan adds to it.
struct DirectoryPlan {
    saved: Arc<SegmentedDirectory>,
    summaries: RuleIndex,
    /// The normalized names of saved and planned memories.
    used_names: HashSet<String>,
    /// The last numeric suffix that was tried for each name.
    last_suffixes: HashMap<String, usize>,
    /// Added to the index in one edit, so that a capacity error counts all of them.
    new_index_lines: Vec<(String, MemoryType)>,
}

impl DirectoryPlan {
    fn new(context: &Context, saved: Arc<SegmentedDirectory>) -> Self {
        Self {
            summaries: RuleIndex::from_summaries(&saved.directory, &context.masker),
            used_names: saved
                .directory
                .files
                .iter()
                .map(|file| normalize_name(file.display_name()))
                .collect(),
            saved,
            last_suffixes: HashMap::new(),
            new_index_lines: Vec::new(),
        }
    }

    /// The files on the subject of `proposal` that contradict it if `is_opposite`, else the others. Each comes with its
    /// masked summary.
    fn find_related_files(&self, proposal: &Proposal, is_opposite: bool) -> Vec<(&MemoryFile, &str)> {
        let (statement, files) = (proposal.statement(), &self.saved.directory.files);
        let relations = self.summaries.find_relations(&statement);
        relations
            .filter(|(relation, _)| (*relation == Relation::Opposite) == is_opposite)
            .filter_map(|(_, summary)| {
                Some((files.iter().find(|file| file.path == *summary.path)?, &*summary.text))
            })
            .collect()
    }

    /// Adds a numeric suffix to `proposal.name` until no file, memory or index line uses it. Returns the file's path.
    fn reserve_file_name(
        &mut self,
        change: &Change,
        proposal: &mut Proposal,
        time_zone: &TimeZone,
    ) -> PathBuf {
        let (name, MemoryDirectory { dir, index, .. }) = (proposal.safe_name(), &self.saved.directory);
        let suffix = self.last_suffixes.entry(name.clone()).or_insert(1);
        proposal.name.clone_from(&name);
        loop {
            let file_name = proposal.file_name();
            // A dead link to this name would resolve again, with the description of another memory.
            let is_stale_link = |line: &IndexLine| {
                line.links.iter().any(|link| link.target == file_name)
                    && index.get_line_text(line) != proposal.index_line(&file_name, time_zone)
            };
            let path = dir.join(&file_name);
            let is_unused = !change.exists(&path) && !index.lines.iter().any(is_stale_link);
            if is_unused && self.used_names.insert(normalize_name(&proposal.safe_name())) {
                return path;
            }
            *suffix += 1;
            proposal.name = format!("{}-{suffix}", text::take_columns(&name, MAX_NAME_STEM_COLUMNS));
        }
    }

    /// The `Related: [[name]]` paragraph for memories on the subject of `proposal`. Empty if it links all of them.
    fn format_related_line(&self, change: &Change, proposal: &Proposal) -> String {
        let is_linkable = |name: &&str| {
            name.chars().all(|character| character.is_alphanumeric() || "-_.".contains(character))
        };
        let links: Vec<_> = (self.find_related_files(proposal, false).into_iter())
            .filter(|(file, _)| change.exists(&file.path))
            .filter_map(|(file, _)| [file.display_name(), file.stem()].into_iter().find(is_linkable))
            .map(|name| format!("[[{name}]]"))
            .take(MAX_LINK_COUNT)
            .filter(|link| !proposal.body.contains(link))
            .collect();
        if links.is_empty() { String::new() } else { format!("\nRelated: {}\n", links.join(", ")) }
    }
}

/// Converts `proposal` without its quotation marks, because "I" in an instruction file is the user.
fn to_instruction_rule(proposal: &Proposal) -> InstructionRule {
    let strip_speech = |line: &str| match line.strip_prefix(WHY_LABEL) {
        Some(reason) => format!("{WHY_LABEL} {}", strip_speech_delimiters(reason.trim())),
        None => strip_speech_delimiters(line).to_owned(),
    };
    let body: Vec<_> = proposal.body.lines().map(strip_speech).collect();
    let quotes: Vec<_> = proposal.evidence.iter().map(|evidence| &*evidence.quote).collect();
    InstructionRule::from_description(
        strip_speech_delimiters(&proposal.description),
        &body.join("\n"),
        &quotes,
    )
}

/// Cites each memory file in `directory` by its masked summary.
pub fn cite_memory_summaries(context: &Context, directory: &Path) -> Vec<Citation> {
    let cite =
        |file: &MemoryFile| Citation::new(file.path.clone(), None, context.masker.mask(file.get_summary()));
    MemoryDirectory::load(directory).files.iter().map(cite).collect()
}

/// Accepts `proposal` into the existing memory at `path`, by appending the paragraphs that the file lacks. The
/// result's `line` is the appended text.
pub fn plan_append_to_memory(
    context: &Context,
    destinations: &Destinations,
    change: &mut Change,
    proposal: &Proposal,
    path: &Path,
) -> Result<ApplyResult> {
    let document = change.read_document(path)?.ok_or_else(|| {
        let message = format!("{} no longer exists", context.format_path(path));
        create_error(ErrorKind::NotFound, message, "save it as a memory of its own")
    })?;
    let [saved, proposed] = [document.text(), proposal.file_text()]
        .map(|text| MemoryFile::parse(PathBuf::new(), String::new(), text));
    let is_covered = Statement::new(saved.get_summary()).covers(&proposal.statement());
    let (saved_body, rule) = (saved.body().replace('\r', ""), terminate_sentence(&proposal.description));
    let is_new = |paragraph: &&str| {
        !(is_covered && *paragraph == rule
            || saved_body.split("\n\n").any(|saved| saved.trim() == paragraph.trim()))
    };
    let appended = proposed.body().trim().split("\n\n").filter(is_new).collect::<Vec<_>>().join("\n\n");
    change.edit_file(path, |document| {
        append_section(document, &appended, &format!("Added on {}", context.now.date()));
        Ok(())
    })?;
    change.record_decision(
        destinations.decisions().clone().add_planned_decision(proposal, Some(path.to_owned())),
    );
    let mut result =
        ApplyResult { line: Some(appended), ..ApplyResult::new(proposal, ApplyAction::Accepted, Some(path)) };
    result.warnings = destinations.list_memory_warnings(
        context,
        proposal,
        destinations.memory_dir(proposal).unwrap_or(path),
    );
    if !is_covered {
        result
            .warnings
            .push("The index stays as it is, so Claude sees this only if it opens the memory".to_owned());
    }
    change.set_summary(summarize_results(slice::from_ref(&result)));
    Ok(result)
}
