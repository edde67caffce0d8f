//! The screen of `memglean review`: its state, and what each key does to the current proposal.

mod editor;
mod guard;
mod judge;
mod panes;
mod queue;
mod render;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use memglean_core::facts::MemoryType;
use memglean_core::propose::{Citation, Proposal, Status};
use memglean_core::similarity::Relation;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::layout::Rect;

use self::editor::{ActionAfterSave, MergePicker, MergeTarget, WordingEditor};
use self::queue::{CommittedDecision, ProposalDraft, ProposalQueue, ReviewItem};
use crate::cli::app::App;
use crate::cli::flags::JudgeSelection;
use crate::cli::tui::widgets::Viewport;
use crate::cli::tui::worker::{BackgroundWorker, ConsentPrompt};
use crate::cli::tui::{
    Form, GuardDialog, Screen, ScreenDriver, ScreenItem, ScreenSections, ScreenState, is_submit_key,
    next_in_cycle, to_command_key,
};
use crate::cli::ui::text::format_count;
use crate::edit::InstructionFileVisibility;
use crate::events::Level;
use crate::history::{History, resolve_project};
use crate::operations::{self, AcceptPreview, ApplyResult, Destination, Destinations, SingleAcceptRequest};
use strum::VariantArray;

/// The command-line options that the screen uses.
pub struct ReviewOptions {
    /// The initial destination of every proposal. `None` suggests one for each.
    pub destination: Option<Destination>,
    /// Maximum number of proposals.
    pub limit: Option<usize>,
    pub judge: JudgeSelection,
}

impl ReviewOptions {
    fn create_drafts(&self, destinations: &Destinations, proposals: Vec<Proposal>) -> Vec<ProposalDraft> {
        let create_draft = |proposal| {
            let destination = self.destination.unwrap_or_else(|| destinations.suggest_destination(&proposal));
            ProposalDraft::new(proposal, destination)
        };
        proposals.into_iter().map(create_draft).collect()
    }
}

/// All the proposals found so far.
#[derive(Default)]
pub struct PartialProposals {
    pub proposals: Vec<Proposal>,
    /// Number of turns that the judge has not read yet.
    pub remaining_turn_count: usize,
}

/// What the screen opens with.
pub struct ReviewInput {
    pub history: Arc<History>,
    pub destinations: Destinations,
    pub initial: PartialProposals,
    /// The judge, if it may find more proposals.
    pub backlog_worker: Option<BackgroundWorker<PartialProposals>>,
}

/// What the command prints after the screen has closed.
#[derive(Default)]
pub struct ReviewSummary {
    pub results: Vec<ApplyResult>,
    /// The summary of each guard that was added.
    pub guard_summaries: Vec<String>,
    pub undecided_count: usize,
    /// The proposals that no longer make a review the next step.
    pub offered_ids: Vec<String>,
    pub remaining_turn_count: usize,
    /// The messages that the judge emitted while the screen was open.
    pub messages: Vec<(Level, String)>,
    pub judge_error: Option<anyhow::Error>,
}

enum ReviewScreenMode<'a> {
    Deciding,
    Editing(WordingEditor),
    Merging(MergePicker),
    Guarding(Box<GuardDialog<'a>>),
    /// Prompts for the project of a proposal whose transcript names none.
    ChoosingProject(Form),
    Rewording(BackgroundWorker<Proposal>),
    /// The user passed the last proposal, and the judge may find more.
    Waiting,
}

pub struct ReviewScreen<'a> {
    context: &'a App,
    history: Arc<History>,
    /// Caches the formatted call that a turn rejected or answered, by the turn's transcript and line.
    target_calls: RefCell<BTreeMap<(Arc<str>, u64), String>>,
    destinations: Destinations,
    /// The project whose memory in `destinations` is up to date. `None` after a commit.
    loaded_project: Option<Arc<str>>,
    options: ReviewOptions,
    queue: ProposalQueue,
    backlog_worker: Option<BackgroundWorker<PartialProposals>>,
    /// The preview of the current draft.
    preview: AcceptPreview,
    mode: ReviewScreenMode<'a>,
    /// Takes precedence over `mode`.
    consent_prompt: Option<ConsentPrompt>,
    summary: ReviewSummary,
}

impl Screen for ReviewScreen<'_> {
    type Item = ReviewItem;
    const NO_TERMINAL_HINT: &'static str = "in a script, list proposals with `memglean propose`, read one with \
        `memglean show ID`, and decide with `memglean apply ID` or `memglean reject ID`";

    fn state(&mut self) -> &mut ScreenState<ReviewItem> {
        &mut self.queue.state
    }

    fn render_sections(&self, viewport: Viewport) -> ScreenSections {
        render::render_sections(self, viewport)
    }

    fn draw_body(&mut self, frame: &mut Frame, area: Rect, viewport: Viewport) {
        render::draw_body(self, frame, area, viewport);
    }

    fn is_dialog_open(&self) -> bool {
        self.consent_prompt.is_some() || !matches!(self.mode, ReviewScreenMode::Deciding)
    }

    fn handle_dialog_key(&mut self, key: KeyEvent) -> Result<()> {
        let (command_key, is_submit) = (to_command_key(key), is_submit_key(key));
        match (&mut self.mode, command_key) {
            _ if self.consent_prompt.is_some() => self.answer_consent_prompt(command_key),
            (ReviewScreenMode::Guarding(_), _) => self.handle_guard_dialog_key(key)?,
            (ReviewScreenMode::Waiting, Some(KeyCode::Char('b') | KeyCode::Left)) => {
                self.move_cursor(self.queue.state.cursor)
            }
            (ReviewScreenMode::Waiting, Some(KeyCode::Char('u'))) => self.undo_last_action()?,
            (ReviewScreenMode::Waiting | ReviewScreenMode::Rewording(_), Some(KeyCode::Char('q'))) => {
                self.state().is_finished = true
            }
            (ReviewScreenMode::Waiting | ReviewScreenMode::Deciding, _) => {}
            _ if key.code == KeyCode::Esc => self.mode = ReviewScreenMode::Deciding,
            (ReviewScreenMode::Editing(_), _) if is_submit => self.save_wording()?,
            (ReviewScreenMode::Merging(_), _) if is_submit => self.merge_into_selected_target()?,
            (ReviewScreenMode::ChoosingProject(_), _) if is_submit => self.assign_project()?,
            (
                ReviewScreenMode::Editing(WordingEditor { form, .. })
                | ReviewScreenMode::ChoosingProject(form),
                _,
            ) => form.handle_key(key),
            (ReviewScreenMode::Merging(picker), _) => picker.handle_key(key),
            (ReviewScreenMode::Rewording(_), _) => {}
        }
        Ok(())
    }

    fn handle_paste(&mut self, text: &str) {
        match &mut self.mode {
            ReviewScreenMode::Editing(WordingEditor { form, .. })
            | ReviewScreenMode::ChoosingProject(form) => form.handle_paste(text),
            ReviewScreenMode::Merging(picker) => picker.handle_paste(text),
            ReviewScreenMode::Guarding(dialog) => dialog.handle_paste(text),
            _ => {}
        }
    }

    fn handle_command_key(&mut self, key: KeyCode) -> Result<()> {
        match key {
            KeyCode::Char('a') => self.accept_or_prompt()?,
            KeyCode::Char('g') => self.open_guard_dialog()?,
            KeyCode::Char('r') => self.commit_decision(Status::Rejected)?,
            KeyCode::Char('e') => self.open_editor(ActionAfterSave::Nothing),
            KeyCode::Char('w') => self.start_rewording()?,
            KeyCode::Char('m') => self.open_merge_picker()?,
            KeyCode::Char('t') => self.cycle_type()?,
            KeyCode::Char('d') => self.cycle_destination()?,
            KeyCode::Char('x') => self.cycle_replaced_rule()?,
            KeyCode::Char('i') if self.is_destination_shared() => {
                self.update_draft_options(|accept| accept.request.with_reason ^= true)?;
            }
            KeyCode::Char('S') => {
                let next_project_index = self.queue.skip_project();
                self.advance_cursor_to(next_project_index);
            }
            KeyCode::Char('j') => self.handle_common_key(KeyCode::Down)?,
            KeyCode::Char('k') => self.handle_common_key(KeyCode::Up)?,
            _ => self.handle_common_key(key)?,
        }
        Ok(())
    }

    fn load_current_item(&mut self) {
        self.mode = ReviewScreenMode::Deciding;
        self.queue.mark_visited(self.queue.state.cursor + 1);
        if self.loaded_project.as_ref() == Some(&self.draft().proposal().project) {
            self.refresh_preview();
        } else {
            self.reload_current_item();
        }
    }

    fn reload_current_item(&mut self) {
        let project = self.draft().proposal().project.clone();
        // If the ledger is unreadable, the preview is outdated and the next commit reports the error.
        self.loaded_project = self.destinations.reload(self.context, [&*project]).ok().map(|()| project);
        self.refresh_preview();
    }

    fn handle_end_of_items(&mut self) {
        let item_count = self.queue.state.items.len();
        self.queue.mark_visited(item_count);
        if self.backlog_worker.is_some() && self.options.limit.is_none_or(|limit| item_count < limit) {
            self.mode = ReviewScreenMode::Waiting;
        } else {
            self.state().is_finished = true;
        }
    }

    fn revert_uncommitted_edit(&mut self) -> bool {
        let is_reverted = self.queue.pop_revision();
        if is_reverted {
            self.state().show_success("restored the previous version");
        }
        is_reverted
    }

    fn poll_workers(&mut self) -> bool {
        match &mut self.mode {
            _ if self.consent_prompt.is_some() => false,
            ReviewScreenMode::Guarding(dialog) => dialog.poll_replay(),
            ReviewScreenMode::Rewording(worker) => {
                worker.poll_event().map(|event| self.handle_rewording_event(event)).is_some()
            }
            // A consent prompt would capture typed letters, and new items would shift the picker's indices.
            ReviewScreenMode::Editing(_)
            | ReviewScreenMode::Merging(_)
            | ReviewScreenMode::ChoosingProject(_) => false,
            ReviewScreenMode::Deciding | ReviewScreenMode::Waiting => self.poll_backlog_worker(),
        }
    }
}

impl<'a> ReviewScreen<'a> {
    /// Returns `None` if `input` has no proposals.
    pub fn new(context: &'a App, input: ReviewInput, options: ReviewOptions) -> Option<Self> {
        let ReviewInput { history, destinations, initial, backlog_worker } = input;
        let queue = ProposalQueue::new(context, options.create_drafts(&destinations, initial.proposals))?;
        let draft = &queue.state.current_item().draft;
        Some(Self {
            preview: draft.accept.build_preview(context, &destinations),
            loaded_project: Some(draft.proposal().project.clone()),
            context,
            history,
            target_calls: RefCell::default(),
            destinations,
            options,
            queue,
            backlog_worker,
            mode: ReviewScreenMode::Deciding,
            consent_prompt: None,
            summary: ReviewSummary {
                remaining_turn_count: initial.remaining_turn_count,
                ..Default::default()
            },
        })
    }

    /// Handles the judge's pending events, such as a failure, and collects the decisions.
    pub fn into_summary(mut self) -> ReviewSummary {
        while self.poll_backlog_worker() {}
        let items = &self.queue.state.items;
        let results: Vec<_> =
            items.iter().filter_map(|item| Some(item.last_outcome()?.result.clone())).collect();
        let guards =
            items.iter().flat_map(|item| item.steps()).filter_map(|step| step.outcome.guard.as_ref());
        let guard_summaries = guards.map(|guard| guard.summary.clone()).collect();
        ReviewSummary {
            undecided_count: items.len() + self.queue.removed_count - results.len(),
            offered_ids: self.queue.list_offered_ids(),
            results,
            guard_summaries,
            ..self.summary
        }
    }

    fn draft(&self) -> &ProposalDraft {
        &self.queue.state.current_item().draft
    }

    /// Plans the current draft against the loaded snapshot.
    fn refresh_preview(&mut self) {
        let item = self.queue.state.current_item();
        self.preview = match item.last_outcome() {
            Some(decision) => decision.preview.clone(),
            None => item.draft.accept.build_preview(self.context, &self.destinations),
        };
    }

    /// Whether other people can read the destination file.
    fn is_destination_shared(&self) -> bool {
        self.preview.visibility != InstructionFileVisibility::Private
    }

    fn has_contradiction(&self) -> bool {
        self.preview.result.as_ref().is_ok_and(|result| !result.contradicts.is_empty())
    }

    /// Whether `rule` is in the current proposal's memory directory. Only such rules can be replaced.
    fn is_replaceable(&self, rule: &Citation) -> bool {
        self.destinations
            .memory_dir(self.draft().proposal())
            .is_ok_and(|directory| rule.path.starts_with(directory))
    }

    /// The saved rules on the current proposal's subject that are still loaded, replaceable ones first.
    fn list_related_rules(&self) -> Vec<&Citation> {
        let (proposal, is_decided) = (self.draft().proposal(), self.queue.state.current_item().is_decided());
        let is_loaded = |rule: &&Citation| {
            (is_decided || rule.path.exists())
                && !self.destinations.is_in_overridden_directory(proposal, rule)
        };
        let mut rules: Vec<_> = proposal.related.iter().filter(is_loaded).collect();
        rules.sort_by_key(|rule| !self.is_replaceable(rule));
        rules
    }

    /// Accepts the current proposal, unless it first needs a project or new wording.
    fn accept_or_prompt(&mut self) -> Result<()> {
        if self.prompt_for_missing_input(ActionAfterSave::Accept) {
            Ok(())
        } else {
            self.commit_decision(Status::Accepted)
        }
    }

    /// Opens the dialog for the project or the wording that the current proposal lacks. `false` if it lacks neither.
    fn prompt_for_missing_input(&mut self, next_action: ActionAfterSave) -> bool {
        let request = self.draft().request();
        let has_destination = match request.destination.scope() {
            Some(scope) => self.destinations.get_instruction_target(&request.proposal, scope).is_ok(),
            None => self.destinations.memory_dir(&request.proposal).is_ok(),
        };
        if request.proposal.project.is_empty() && !has_destination {
            let label = ("Project", "its path or its name; the transcript doesn't say");
            self.mode = ReviewScreenMode::ChoosingProject(Form::new([label], &[String::new()]));
        } else if request.proposal.needs_wording {
            self.open_editor(next_action);
        } else {
            return false;
        }
        true
    }

    /// Reverts the decision on the current proposal, with its guards.
    fn revert_decision(&mut self) -> Result<()> {
        while self.queue.state.current_item().is_decided() {
            self.revert_last_step()?;
        }
        Ok(())
    }

    /// Commits `status` for the current proposal, reverting a different earlier decision, and advances.
    fn commit_decision(&mut self, status: Status) -> Result<()> {
        if self
            .queue
            .state
            .current_item()
            .last_outcome()
            .is_none_or(|decision| decision.result.status != status)
        {
            self.revert_decision()?;
            self.loaded_project = None;
            let Self { context, destinations, preview, queue, .. } = self;
            let step = queue.state.commit_step(|item, change| {
                destinations.reload(context, [&*item.draft.proposal().project])?;
                let result = match status {
                    Status::Rejected => {
                        operations::plan_single_reject(destinations, change, item.draft.proposal())
                    }
                    _ => item.draft.accept.plan(context, destinations, change),
                }?;
                Ok(CommittedDecision { result, preview: preview.clone(), guard: None })
            })?;
            let (action, rule) =
                (step.outcome.result.action.label(), step.outcome.result.description.clone());
            let message = match queue.count_duplicates() {
                0 => format!("{action}: {rule}"),
                count => format!("{action}, and {} marked ≈: {rule}", format_count(count, "duplicate")),
            };
            queue.state.show_success(message);
        }
        self.advance_cursor();
        Ok(())
    }

    /// Reverts any decision on the current proposal, and applies `update` to its options.
    fn update_draft_options(&mut self, update: impl FnOnce(&mut SingleAcceptRequest)) -> Result<()> {
        self.revert_decision()?;
        update(&mut self.state().current_item_mut().draft.accept);
        self.refresh_preview();
        Ok(())
    }

    /// Replaces the current draft in a way that the undo key can revert, and closes any dialog.
    fn push_draft_revision(&mut self, draft: ProposalDraft, merged_index: Option<usize>, message: &str) {
        self.queue.push_revision(draft, merged_index);
        self.mode = ReviewScreenMode::Deciding;
        self.state().show_success(message);
        self.refresh_preview();
    }

    /// The current draft with `proposal`, compared with the saved rules.
    fn build_draft(&self, proposal: Proposal) -> ProposalDraft {
        self.draft().with_proposal(self.destinations.reconcile_edited_proposal(proposal))
    }

    fn cycle_type(&mut self) -> Result<()> {
        let kind = next_in_cycle(MemoryType::ALL, self.draft().proposal().kind);
        self.update_draft_options(|accept| accept.request.proposal.kind = kind)
    }

    /// Clears the merge target if there is one, and otherwise selects the next available destination.
    fn cycle_destination(&mut self) -> Result<()> {
        let mut available = Destination::VARIANTS.to_vec();
        available.retain(|destination| {
            let get_target = |scope| self.destinations.get_instruction_target(self.draft().proposal(), scope);
            destination.scope().is_none_or(|scope| get_target(scope).is_ok())
        });
        self.update_draft_options(|SingleAcceptRequest { request, merge_target }| {
            if merge_target.take().is_none() {
                request.destination = next_in_cycle(&available, request.destination);
            }
            request.with_reason = false;
        })
    }

    /// Cycles what accepting removes: nothing, the contradicted rules, then each related rule.
    fn cycle_replaced_rule(&mut self) -> Result<()> {
        let SingleAcceptRequest { request, merge_target } = &self.draft().accept;
        let mut choices = vec![(false, None)];
        choices.extend((request.replace || self.has_contradiction()).then_some((true, None)));
        choices.extend(self.list_related_rules().into_iter().map(|rule| (false, Some(rule))));
        if choices.len() == 1 || merge_target.is_some() {
            return Ok(());
        }
        let (replace, rule) = next_in_cycle(&choices, (request.replace, request.instead_of.as_ref()));
        let rule = rule.cloned();
        self.update_draft_options(|accept| {
            (accept.request.replace, accept.request.instead_of) = (replace, rule)
        })
    }

    /// Sets the project that was typed. It does not accept, so that the user sees the destination first.
    fn assign_project(&mut self) -> Result<()> {
        let ReviewScreenMode::ChoosingProject(form) = &self.mode else { return Ok(()) };
        let (input, mut proposal) = (form.get_value(0), self.draft().proposal().clone());
        if input.is_empty() {
            bail!("the project is empty: give its path or its name");
        }
        proposal.project = resolve_project(self.context, &input, &self.history.turns)?;
        self.revert_decision()?;
        self.destinations.add_proposal_projects(self.context, slice::from_ref(&proposal), &self.history);
        let draft = self.build_draft(proposal);
        self.push_draft_revision(draft, None, "project set: a accepts, u undoes");
        Ok(())
    }

    fn open_editor(&mut self, next_action: ActionAfterSave) {
        self.mode = ReviewScreenMode::Editing(WordingEditor::new(self.draft().proposal(), next_action));
    }

    fn save_wording(&mut self) -> Result<()> {
        let ReviewScreenMode::Editing(editor) = &self.mode else { return Ok(()) };
        let (old, next_action) = (self.draft().proposal(), editor.next_action);
        let reworded =
            editor.build_proposal(old, self.context.now.time_zone()).context("the rule is empty")?;
        let mut reworded = reworded.mask_secrets(&self.context.masker);
        if reworded.name != old.name {
            reworded.name = reworded.safe_name();
        }
        if reworded != *old {
            // A reason that was typed while a shared destination was displayed is intended for that file.
            let has_new_reason = reworded.reason().is_some() && reworded.reason() != old.reason();
            let with_reason =
                self.draft().request().with_reason || has_new_reason && self.is_destination_shared();
            self.revert_decision()?;
            let mut draft = self.build_draft(reworded);
            draft.accept.request.with_reason = with_reason;
            self.state().current_item_mut().draft = draft;
            self.refresh_preview();
        }
        self.mode = ReviewScreenMode::Deciding;
        if next_action == ActionAfterSave::Guard {
            self.open_guard_dialog()?;
        } else if next_action == ActionAfterSave::Accept && self.has_contradiction() {
            self.state().show_error("edited but not accepted: check the rule that it contradicts");
        } else if next_action == ActionAfterSave::Accept {
            self.commit_decision(Status::Accepted)?;
        }
        Ok(())
    }

    fn open_merge_picker(&mut self) -> Result<()> {
        self.revert_decision()?;
        let picker = MergePicker::new(self.context, &self.destinations, &self.queue.state);
        self.mode = ReviewScreenMode::Merging(
            picker.context("this project has no memory and no other proposal to merge it into")?,
        );
        Ok(())
    }

    /// Changes only the draft. Nothing is written until it is accepted.
    fn merge_into_selected_target(&mut self) -> Result<()> {
        let ReviewScreenMode::Merging(picker) = &self.mode else { return Ok(()) };
        let (mut draft, mut merged_index) = (self.draft().clone(), None);
        match picker.selected_target().context("no memory or proposal matches the filter")? {
            MergeTarget::Memory(path) => {
                draft.accept.merge_target = Some(path);
                (draft.accept.request.instead_of, draft.accept.request.replace) = (None, false);
            }
            MergeTarget::Proposal(index) => {
                let target = &self.queue.state.items[index].draft;
                if target.statement.relation(&draft.statement) == Relation::Opposite {
                    bail!("the two proposals contradict each other: reject one of them instead");
                }
                let merged = editor::merge_with_text(
                    target.proposal(),
                    draft.proposal(),
                    self.context.now.time_zone(),
                );
                let merged = self.destinations.reconcile_edited_proposal(merged);
                (draft, merged_index) = (target.with_proposal(merged), Some(index));
            }
        }
        self.push_draft_revision(draft, merged_index, "merged: a accepts, u undoes");
        Ok(())
    }
}
