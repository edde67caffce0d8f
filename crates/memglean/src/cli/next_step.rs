//! Selects the one next step that `propose` suggests, without scanning tool calls or classifying turns.
//!
//! What `review` or `guard suggest` has displayed no longer counts, so following a step always leads to another.

use std::path::Path;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use memglean_core::facts::MemoryType;
use memglean_core::propose::{Proposal, Status, is_instruction_path};
use rayon::prelude::*;

use super::app::App;
use crate::environment::Context;
use crate::guard::{DraftEvidence, GuardFile, GuardSuggestions, draft_from_text};
use crate::hint::SOURCE_FLAG;
use crate::history::{History, discover_memory_locations};
use crate::memory::MemoryDirectory;
use crate::pipeline::MemoryAndLedgerSnapshot;
use crate::storage::DigestMap;
use crate::text::format_count;

/// Maps each displayed proposal or rule to the Unix time of its display.
const SHOWN_STEPS_FILE: &str = "shown_steps.json";
/// A ready proposal that a review left undecided counts again after this interval.
const READY_REMINDER_INTERVAL: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Only the memory of this many of the most recently used projects is read, which bounds the time.
const MAX_PROJECT_COUNT: usize = 20;

pub struct NextStepInput<'a> {
    pub history: &'a History,
    pub snapshot: &'a MemoryAndLedgerSnapshot,
    pub proposals: &'a [Proposal],
    /// The user has neither accepted nor declined a judge.
    pub is_judge_undecided: bool,
    /// Other agents have sessions, and the user has not chosen whether to read them.
    pub has_unread_agents: bool,
}

/// A rule that a memory file holds, or that memglean wrote to an instruction file. It is never displayed.
struct RuleText<'a> {
    /// Masked, as in a guard.
    name: String,
    summary: String,
    body: String,
    project: Option<&'a str>,
}

/// Returns one line: the reason, then the command.
pub fn format_next_step(context: &Context, input: &NextStepInput) -> String {
    let shown = DigestMap::load(&context.state_dir, SHOWN_STEPS_FILE);
    let format_paths = |flag| match input.history.paths.iter().any(|path| path == Path::new("-")) {
        // Standard input cannot be read again, and `-` means piped rows to other commands.
        true => format!(" {flag}FILE"),
        false => input.history.format_path_arguments(flag),
    };
    let format_line = |reason: &str, command: &str| format!("{reason}. Next: memglean {command}");
    let format_scan_line = |reason: &str, command: &str| format_line(reason, command) + &format_paths("");

    let pending = list_pending_proposals(context, input, &shown);
    let ready_count = pending.iter().filter(|proposal| !proposal.needs_wording).count();
    if ready_count > 0 {
        return format_scan_line(
            &format!("{} ready to save", format_count(ready_count, "proposal")),
            "review",
        );
    }
    if !pending.is_empty() {
        return match input.is_judge_undecided {
            true => format_line("None is ready offline; a model can finish them", "setup"),
            false => format_scan_line(
                &format!("{} to edit or reject", format_count(pending.len(), "proposal")),
                "review",
            ),
        };
    }

    let (rules, guards) = (list_saved_rules(context, input), GuardFile::load(context).guards);
    let has_draft = |summary: &str, body: &str| {
        draft_from_text(&format!("{summary}\n{body}"), &DraftEvidence::default()).is_ok()
    };
    let is_guardable = |RuleText { name, summary, body, project }: &RuleText| {
        shown.get(&build_rule_key(name)).is_none()
            && !guards.iter().any(|guard| guard.belongs_to(name, summary, *project))
            // A draft needs a prohibition at the start, which is quicker to rule out than the whole body.
            && has_draft(summary, body.trim_start().lines().next().unwrap_or_default())
            && has_draft(summary, body)
    };
    if rules.par_iter().any(is_guardable) {
        format_scan_line("A saved rule can be enforced", "guard suggest")
    } else if !rules.is_empty() || !guards.is_empty() {
        format_scan_line("Check whether your saved rules held", "rules")
    } else if input.has_unread_agents {
        format_line("Your other agents' sessions may have rules", "--agent all")
    } else {
        format_line("No rule is saved yet; write one yourself", "add 'THE RULE'") + &format_paths(SOURCE_FLAG)
    }
}

/// The new proposals, without those that the user has already left undecided.
fn list_pending_proposals<'a>(
    context: &Context,
    input: &NextStepInput<'a>,
    shown: &DigestMap,
) -> Vec<&'a Proposal> {
    // Decisions are sorted oldest first. One without quotes is from `add`.
    let decisions = input.snapshot.decisions.as_slice().iter().filter(|decision| !decision.quotes.is_empty());
    let last_decision_times: HashMap<&str, Timestamp> =
        decisions.map(|decision| (&*decision.project, decision.time)).collect();
    let is_pending = |proposal: &&Proposal| {
        let shown_time = shown.get(&proposal.id).and_then(|second| Timestamp::from_second(second).ok());
        if proposal.needs_wording {
            let last_time = shown_time.max(last_decision_times.get(&*proposal.project).copied());
            last_time.is_none() || proposal.latest_evidence_time() > last_time
        } else {
            shown_time
                .is_none_or(|time| context.now.timestamp().duration_since(time) >= READY_REMINDER_INTERVAL)
        }
    };
    input.proposals.iter().filter(|proposal| proposal.status == Status::New).filter(is_pending).collect()
}

fn list_saved_rules<'a>(context: &Context, input: &NextStepInput<'a>) -> Vec<RuleText<'a>> {
    let NextStepInput { history, snapshot, .. } = *input;
    let mask = |text: &str| context.masker.mask(text).into_owned();
    let list_directory_rules = |directory: &MemoryDirectory, project: Option<&'a str>| {
        let files = directory.files.iter().filter(|file| {
            file.kind.is_some_and(MemoryType::is_rule) && file.find_superseded_notice().is_none()
        });
        Vec::from_iter(files.map(|file| RuleText {
            name: mask(file.stem()),
            summary: file.get_summary().to_owned(),
            body: file.body().to_owned(),
            project,
        }))
    };
    let list_project_rules =
        |(project, config_dir): (&'a str, Option<&Path>)| match snapshot.get_project(project) {
            Some(memory) => list_directory_rules(memory.directory(), Some(project)),
            None => {
                let config = snapshot.resolver().resolve_project(project, config_dir);
                list_directory_rules(&MemoryDirectory::load(&config.memory_dir), Some(project))
            }
        };
    let (mut config_dirs, latest_turns) = (history.map_config_dirs(), history.turns.iter().rev());
    let projects = latest_turns.filter_map(|turn| config_dirs.remove_entry(&*turn.project));
    let projects = Vec::from_iter(projects.take(MAX_PROJECT_COUNT));
    let mut rules: Vec<_> = projects.into_par_iter().flat_map_iter(list_project_rules).collect();

    for decision in snapshot.decisions.as_slice() {
        if decision.file.as_ref().is_some_and(|file| is_instruction_path(&file.to_string_lossy()))
            && history.project_filter.includes(&decision.project)
            && snapshot.decisions.find_saved_file(&Proposal::from(decision), Path::exists).is_some()
        {
            let (name, summary) = (mask(&decision.name), decision.description.clone());
            rules.push(RuleText { name, summary, body: String::new(), project: Some(&decision.project) });
        }
    }
    // Discovery also finds the memory of older projects and of those without turns, but it is slower.
    if rules.is_empty() {
        for location in discover_memory_locations(context, snapshot.resolver(), history) {
            rules = list_directory_rules(&MemoryDirectory::load(&location.dir), None);
            if !rules.is_empty() {
                break;
            }
        }
    }
    rules
}

fn build_rule_key(name: &str) -> String {
    format!("rule {name}")
}

/// Records that `guard suggest` displayed `result`.
pub fn record_suggested_guards(app: &App, result: &GuardSuggestions) {
    let drafted_names = result.suggestions.iter().filter_map(|draft| draft.summary.guard.saved_rule.as_ref());
    let names = drafted_names.chain(result.unguardable_rules.iter().map(|rule| &rule.name));
    record_shown_keys(app, names.map(|name| build_rule_key(name)));
}

/// Records that the user was shown `keys`, which are proposal IDs or rule keys.
pub fn record_shown_keys(context: &Context, keys: impl IntoIterator<Item = String>) {
    let mut shown = DigestMap::load(&context.state_dir, SHOWN_STEPS_FILE);
    // Rounded up, so that it is not before the evidence of the same second.
    let time = context.now.timestamp().as_second() + 1;
    keys.into_iter().for_each(|key| shown.insert(&key, time));
    shown.save();
}
