//! The judge's background work in `review`: rewording, the backlog of unjudged turns, and their consent prompts.

use std::sync::Arc;

use anyhow::Result;
use memglean_core::propose::Proposal;
use ratatui::crossterm::event::KeyCode;

use super::{PartialProposals, ReviewScreen, ReviewScreenMode};
use crate::cli::tui::worker::{BackgroundWorker, WorkerEvent};
use crate::cli::tui::{Screen, ScreenDriver};
use crate::events::Level;

impl ReviewScreen<'_> {
    pub(super) fn start_rewording(&mut self) -> Result<()> {
        let (judge, history) = (self.options.judge.clone(), Arc::clone(&self.history));
        let proposal = self.draft().proposal().clone();
        self.mode = ReviewScreenMode::Rewording(BackgroundWorker::spawn(
            self.context,
            None,
            move |context, send_output| {
                judge.select_judge_on_request(context)?.reword_proposal(&history, &proposal).map(send_output)
            },
        )?);
        Ok(())
    }

    /// A prompt can appear between two key presses, so the keys that decide on a proposal do not answer it.
    pub(super) fn answer_consent_prompt(&mut self, key: Option<KeyCode>) {
        let is_granted = match key {
            Some(KeyCode::Char('y' | 'Y')) => true,
            Some(KeyCode::Char('n' | 'N' | 'q') | KeyCode::Esc) => false,
            _ => return,
        };
        if let Some(prompt) = self.consent_prompt.take() {
            prompt.send_answer(is_granted);
        }
        self.state().is_finished = key == Some(KeyCode::Char('q'));
        if !is_granted && matches!(self.mode, ReviewScreenMode::Rewording(_)) {
            self.mode = ReviewScreenMode::Deciding;
            self.state().show_success("nothing was sent");
        }
    }

    pub(super) fn handle_rewording_event(&mut self, event: WorkerEvent<Proposal>) {
        let result = match event {
            WorkerEvent::Message(Level::Status, message) => return self.state().show_success(message),
            WorkerEvent::Message(..) => return,
            WorkerEvent::ConsentPrompt(prompt) => return self.consent_prompt = Some(prompt),
            WorkerEvent::Output(proposal) => self.revert_decision().map(|()| {
                let draft = self.build_draft(proposal);
                self.push_draft_revision(draft, None, "reworded: a accepts, u undoes");
            }),
            WorkerEvent::Finished(result) => result,
        };
        self.mode = ReviewScreenMode::Deciding;
        if let Err(error) = result {
            self.report_error(error);
        }
    }

    /// Handles one event of the backlog worker. Returns `false` if there is none.
    pub(super) fn poll_backlog_worker(&mut self) -> bool {
        let Some(event) = self.backlog_worker.as_ref().and_then(BackgroundWorker::poll_event) else {
            return false;
        };
        let is_waiting = matches!(self.mode, ReviewScreenMode::Waiting);
        match event {
            WorkerEvent::Message(level, message) => {
                if matches!(level, Level::Warning(_) | Level::Error) {
                    self.state().show_error(&message);
                }
                self.summary.messages.push((level, message));
            }
            WorkerEvent::ConsentPrompt(prompt) => self.consent_prompt = Some(prompt),
            WorkerEvent::Output(PartialProposals { proposals, remaining_turn_count }) => {
                let previous_count = self.queue.state.items.len();
                self.summary.remaining_turn_count = remaining_turn_count;
                self.destinations.add_proposal_projects(self.context, &proposals, &self.history);
                let drafts = self.options.create_drafts(&self.destinations, proposals);
                self.queue.replace_unvisited(drafts, self.options.limit);
                if is_waiting {
                    self.advance_cursor_to(previous_count);
                }
            }
            WorkerEvent::Finished(result) => {
                (self.backlog_worker, self.summary.remaining_turn_count) = (None, 0);
                self.state().is_finished |= is_waiting;
                if let Err(error) = result {
                    self.state().show_error(format_args!("{error:#}"));
                    self.summary.judge_error = Some(error);
                }
            }
        }
        true
    }
}
