//! The finding of a repeated rule: its message, caveats and suggestion.

use std::path::Path;

use jiff::Timestamp;
use memglean_core::turns::Turn;

use super::{RepeatedRuleAnalyzer, RuleGroup};
use crate::audit::checks::CheckResults;
use crate::audit::directory::ParsedDirectory;
use crate::audit::finding::{Basis, Excerpt, Finding, Kind, Occurrence, RepeatCause, RepeatedRule, Severity};
use crate::audit::saved_rule::RuleSegment;
use crate::audit::suggestion::Suggestion;
use crate::text::{format_quote, format_truncated_list};

type TurnPredicate<'a> = &'a dyn Fn(&Turn) -> bool;

const MAX_LISTED_DATES: usize = 6;

impl RepeatedRuleAnalyzer<'_> {
    /// The reasons why the sessions of the `occurrences` after `saved` may not have loaded the rule.
    pub(super) fn list_load_caveats(
        &self,
        group: &RuleGroup,
        occurrences: &[Occurrence],
        saved: Option<Timestamp>,
    ) -> Vec<String> {
        let later = occurrences.iter().filter(|occurrence| occurrence.after_saving);
        let first_turns: Vec<_> =
            later.filter_map(|occurrence| self.first_turns.get(&*occurrence.source.path)).collect();
        let is_memory = group.saved_rule.is_some_and(|saved| saved.memory.is_some());
        let is_sdk = |turn: &Turn| turn.entrypoint.as_ref().is_some_and(|name| name.starts_with("sdk"));
        let has_subagents = |turn: &Turn| {
            is_memory && Path::new(&*turn.source.path).with_extension("").join("subagents").is_dir()
        };
        let started_earlier = |turn: &Turn| turn.source.time < saved;
        let caveats: [(TurnPredicate, _); 3] = [
            (&is_sdk, "an SDK program ran that session, and by default those load no memory"),
            (&has_subagents, "that session handed work to subagents, which load no memory"),
            (&started_earlier, "that session began before it was saved, and files load at start-up"),
        ];
        let applicable =
            caveats.into_iter().filter(|(applies, _)| first_turns.iter().any(|turn| applies(turn)));
        applicable.map(|(_, cause)| format!("Possible cause: {cause}.")).collect()
    }

    pub(super) fn build_suggestion(
        &self,
        group: &RuleGroup,
        repeat: &RepeatedRule,
        results: &[CheckResults],
    ) -> Suggestion {
        let directory_index = group.saved_rule.map_or(group.directory_index, |saved| saved.directory_index);
        let ParsedDirectory { formatter, contents, .. } = &self.directories[directory_index];
        let memory = group.saved_rule.and_then(|saved| saved.memory);
        let promotion = memory
            .filter(|memory| !results[directory_index].unpromotable.contains(&memory.index))
            .map(|memory| formatter.suggest_promotion(memory));
        // The automatic repair does not index a file that a sub-index lists.
        let is_repairable =
            |saved: RuleSegment| contents.get_unindexed_files().any(|file| *file.path == *saved.segment.path);
        let apply = group.proposals.first().map(|proposal| formatter.suggest_apply(proposal));
        let apply =
            apply.or_else(|| formatter.suggest_directory_merge()).unwrap_or_else(|| "copy its file".into());
        match (repeat.cause, promotion) {
            (RepeatCause::Ignored, promotion) => {
                self.suggest_enforcement(group, repeat, promotion).unwrap_or_else(|| "".into())
            }
            (RepeatCause::PastIndexLimit, _) => "move its line up, or shorten the index".into(),
            (RepeatCause::Unindexed, _) if group.saved_rule.is_some_and(is_repairable) => {
                Suggestion::RunCommand(formatter.build_fix_command())
            }
            (RepeatCause::Unindexed, _) => "give it a line of its own in the index".into(),
            (RepeatCause::MemoryOff, Some(promotion)) => {
                promotion.with_prefix("turn it on with /memory, or use CLAUDE.md: ")
            }
            (RepeatCause::MemoryOff, None) => "turn it on with /memory".into(),
            (RepeatCause::OtherDirectory, _) => apply.with_prefix("to save it here too, "),
            (RepeatCause::Removed | RepeatCause::NeverSaved, _) => apply.with_prefix("to save it, "),
            (RepeatCause::SavedSince, _) => "".into(),
        }
    }

    pub(super) fn build_finding(&self, group: &RuleGroup, repeat: &RepeatedRule) -> Option<Finding> {
        let context = self.directories[group.directory_index].context;
        let is_ignored = repeat.cause == RepeatCause::Ignored;
        let mut listed: Vec<_> =
            repeat.occurrences.iter().filter(|occurrence| occurrence.after_saving || !is_ignored).collect();
        let is_guess = !listed.iter().any(|occurrence| occurrence.is_certain());
        listed.retain(|occurrence| is_guess || !is_ignored || occurrence.is_certain());
        let mut dates: Vec<_> =
            listed.iter().map(|occurrence| context.format_date(occurrence.source.time)).collect();
        dates.dedup();
        let (rule, dates) = (format_quote(&repeat.rule), format_truncated_list(&dates, MAX_LISTED_DATES));
        let (kind, message) = match repeat.cause {
            RepeatCause::SavedSince => return None,
            RepeatCause::Ignored => {
                let saved = context.format_date(repeat.saved);
                let loaded = if repeat.caveats.is_empty() { " and loaded" } else { "" };
                let claim = if is_guess {
                    "Claude may have broken it"
                } else if listed.iter().all(|occurrence| occurrence.basis == Basis::Restatement) {
                    "you said it again"
                } else {
                    "you had to remind Claude of it"
                };
                let summary = format!("{rule} was saved on {saved}{loaded}, but {claim} on {dates}.");
                (Kind::Ignored, [&[summary][..], &repeat.caveats].concat().join(" "))
            }
            _ if is_guess => {
                (Kind::Repeated, format!("you may have repeated {rule} on {dates}: {}", repeat.title()))
            }
            _ => (Kind::Repeated, format!("you said {rule} on {dates}: {}", repeat.title())),
        };
        let last = repeat.occurrences.last()?;
        let location =
            repeat.saved_in.clone().unwrap_or_else(|| Excerpt::from_user_quote(&last.quote, &last.source));
        let local_rule = group.saved_rule.filter(|saved| saved.directory_index == group.directory_index);
        let finding = Finding {
            project: Some(group.project.clone()),
            severity: if repeat.is_warning() { Severity::Warning } else { Severity::Note },
            // The quote is part of the ledger key, so keeping a memory despite a guess hides no later warning.
            other: (is_guess && is_ignored).then(|| Excerpt::from_user_quote(&last.quote, &last.source)),
            memory_index: local_rule.and_then(|saved| Some(saved.memory?.index)),
            repeat: Some(repeat.clone()),
            ..Finding::new(kind, location.path, location.line, message)
        };
        Some(finding.with_suggestion(repeat.suggestion.clone()))
    }
}
