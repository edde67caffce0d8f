//! The key of the review screen that accepts a proposal and guards it in one step.

use std::path::Path;

use anyhow::{Result, bail};
use memglean_core::calls::MatchConditions;
use ratatui::crossterm::event::KeyEvent;

use super::editor::ActionAfterSave;
use super::queue::{CommittedDecision, CommittedGuard};
use super::{ReviewScreen, ReviewScreenMode};
use crate::cli::tui::{GuardDialog, GuardDialogOutcome, ScreenDriver, ScreenItem};
use crate::cli::ui::text::format_quote;
use crate::guard::{Guard, read_rule_text};
use crate::memory::INDEX_FILE;
use crate::operations::{self, ApplyAction, ApplyResult};

impl ReviewScreen<'_> {
    /// Opens the dialog, unless the current proposal first needs a project or new wording.
    pub(super) fn open_guard_dialog(&mut self) -> Result<()> {
        let saved = self.find_saved_result();
        if saved.is_none() && self.prompt_for_missing_input(ActionAfterSave::Guard) {
            return Ok(());
        }
        let result = match saved.as_ref().map_or(self.preview.result.as_ref(), Ok) {
            Ok(result) => result,
            Err(message) => bail!("{message}"),
        };
        let (context, proposal) = (self.context, self.draft().proposal());
        let path = result.path.as_deref().unwrap_or(Path::new(""));
        let is_memory =
            self.destinations.memory_dir(proposal).is_ok_and(|directory| path.starts_with(directory));
        let stem = path.file_stem().filter(|_| is_memory && !path.ends_with(INDEX_FILE));
        let name = stem.map_or(proposal.name.clone(), |stem| stem.to_string_lossy().into_owned());
        let is_global = proposal.project.is_empty() || !is_memory && path.starts_with(&context.claude_dir);
        let template = Guard {
            saved_rule: Some(name.clone()),
            project: (!is_global).then(|| proposal.project.clone()),
            ..Guard::new(name, &proposal.description, MatchConditions::default())
        };
        let removals = Vec::from_iter(
            result.replaced.iter().map(|rule| format!(" Removes {}.", format_quote(&rule.text))),
        );
        let (rule_text, side_effect) = match saved.is_none() && result.action == ApplyAction::Accepted {
            true => (
                format!("{}\n{}", proposal.description, proposal.body),
                format!(
                    "Also accepts the proposal, into {}.{}",
                    context.format_path(path),
                    removals.concat()
                ),
            ),
            false => (
                read_rule_text(context, path, &proposal.description),
                format!("The rule is saved already, in {}.", context.format_path(path)),
            ),
        };
        let dialog = GuardDialog::open(context, &self.history, template, &rule_text, Some(side_effect))?;
        self.mode = ReviewScreenMode::Guarding(Box::new(dialog));
        Ok(())
    }

    pub(super) fn handle_guard_dialog_key(&mut self, key: KeyEvent) -> Result<()> {
        let ReviewScreenMode::Guarding(dialog) = &mut self.mode else { return Ok(()) };
        match dialog.handle_key(key)? {
            GuardDialogOutcome::Open => {}
            GuardDialogOutcome::Cancelled => self.mode = ReviewScreenMode::Deciding,
            GuardDialogOutcome::Confirmed(guard) => {
                self.mode = ReviewScreenMode::Deciding;
                self.commit_guard(&guard)?;
            }
        }
        Ok(())
    }

    /// The result that stands for the current proposal if it was accepted in this review, or a file states it.
    fn find_saved_result(&self) -> Option<ApplyResult> {
        let decision = self.queue.state.current_item().last_outcome();
        let accepted = decision.filter(|decision| !decision.is_rejection());
        accepted.map(|decision| decision.result.clone()).or_else(|| self.draft().accept.build_known_result())
    }

    /// Commits `guard` and, unless the proposal is saved already, its acceptance as one change, and advances.
    fn commit_guard(&mut self, guard: &Guard) -> Result<()> {
        if self.queue.state.current_item().last_outcome().is_some_and(CommittedDecision::is_rejection) {
            self.revert_decision()?;
        }
        let saved = self.find_saved_result();
        self.loaded_project = None;
        let Self { context, destinations, preview, queue, .. } = self;
        let mut message = String::new();
        queue.state.commit_step(|item, change| {
            let includes_acceptance = saved.is_none();
            let result = match saved {
                Some(result) => result,
                None => {
                    destinations.reload(context, [&*item.draft.proposal().project])?;
                    item.draft.accept.plan(context, destinations, change)?
                }
            };
            let summary = operations::plan_add_guard(context, change, guard)?.format_summary();
            message = match includes_acceptance {
                true => {
                    format!("{}; {summary}", operations::summarize_results(std::slice::from_ref(&result)))
                }
                false => summary.clone(),
            };
            change.set_summary(&message);
            let guard = Some(CommittedGuard { summary, includes_acceptance });
            Ok(CommittedDecision { result, preview: preview.clone(), guard })
        })?;
        queue.state.show_success(message);
        self.advance_cursor();
        Ok(())
    }
}
