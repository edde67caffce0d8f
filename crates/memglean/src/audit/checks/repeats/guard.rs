//! The guard of a rule that Claude broke: the one that it has, or the one to suggest.

use memglean_core::calls::MatchConditions;
use memglean_core::propose::wording::strip_speech_delimiters;

use super::{RepeatedRuleAnalyzer, RuleGroup};
use crate::audit::finding::{Occurrence, RepeatedRule};
use crate::audit::saved_rule::RuleSegment;
use crate::audit::suggestion::Suggestion;
use crate::guard::{DraftEvidence, Guard, GuardAction, draft_from_text, read_rule_text};

impl RepeatedRuleAnalyzer<'_> {
    /// A guard without conditions for `saved`, in the project of `group` unless all projects load the rule.
    pub(super) fn build_guard_template(&self, group: &RuleGroup, saved: RuleSegment) -> Guard {
        let (directory, file) = (&self.directories[saved.directory_index], saved.get_single_rule_file());
        let segment = file.and(saved.memory).and_then(|memory| memory.summary()).unwrap_or(saved.segment);
        let name = file.map(|file| file.stem()).or_else(|| self.rule_names.get(&saved.get_key()).copied());
        let name = name.map(|name| directory.context.masker.mask(name).into_owned());
        Guard {
            saved_rule: name.clone(),
            project: (!saved.is_global(directory)).then(|| group.project.clone()),
            ..Guard::new(
                name.unwrap_or_default(),
                strip_speech_delimiters(&segment.text),
                MatchConditions::default(),
            )
        }
    }

    /// The guard of the rule of `template` in the project of `group`. One that denies or asks takes precedence.
    fn find_guard(&self, group: &RuleGroup, template: &Guard) -> Option<&Guard> {
        (self.guards.iter())
            .filter(|guard| guard.belongs_to(&template.name, &template.rule, Some(group.project)))
            .min_by_key(|guard| guard.action == GuardAction::Count)
    }

    /// Whether the rule of `template` has a guard that denies or asks, and was added after all `occurrences`.
    pub(super) fn is_guarded_after(
        &self,
        group: &RuleGroup,
        template: &Guard,
        occurrences: &[Occurrence],
    ) -> bool {
        self.find_guard(group, template).is_some_and(|guard| {
            guard.action != GuardAction::Count
                && occurrences.iter().all(|occurrence| occurrence.source.time < guard.added)
        })
    }

    /// What the user can do about the broken rule `repeat`: guard it if there is a draft, else run `promotion`.
    /// `None` if the rule is not saved.
    pub(super) fn suggest_enforcement(
        &self,
        group: &RuleGroup,
        repeat: &RepeatedRule,
        promotion: Option<Suggestion>,
    ) -> Option<Suggestion> {
        let (saved, template) = (group.saved_rule?, repeat.guard_template.as_deref()?);
        let (directory, file) = (&self.directories[saved.directory_index], saved.get_single_rule_file());
        let suggestion = if let Some(Guard { name, action, .. }) = self.find_guard(group, template) {
            Suggestion::Manual(match action {
                _ if repeat.is_resolved_by_guard => {
                    return Some(Suggestion::Manual(format!(
                        "its guard {name} was added since; `memglean rules` shows whether it holds"
                    )));
                }
                GuardAction::Count => {
                    format!("its guard {name} only counts; set its action to \"deny\" in guards.toml")
                }
                _ => format!(
                    "its guard {name} missed this; `memglean guard list` shows what it matches, and `memglean status` whether it runs"
                ),
            })
        } else {
            let text = file.map_or(template.rule.clone(), |file| {
                read_rule_text(directory.context, &file.path, &template.rule)
            });
            match (draft_from_text(&text, &DraftEvidence::default()), promotion) {
                (Ok(draft), _) => directory.formatter.suggest_guard(template, file, &draft),
                (Err(_), Some(promotion)) if repeat.is_warning() => {
                    promotion.with_prefix("CLAUDE.md is loaded whole, by subagents too, so ")
                }
                (Err(_), _) => directory.formatter.suggest_manual_guard(template, file),
            }
        };
        Some(if repeat.is_warning() { suggestion } else { suggestion.with_prefix("if so, ") })
    }
}
