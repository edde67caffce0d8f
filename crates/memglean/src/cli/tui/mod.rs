//! The driver of both full-screen views: the event loop, the cursor, status messages, and stepwise commit and undo.
//!
//! A view implements [`Screen`] to supply its items, keys and drawing, and gets the rest from [`ScreenDriver`].

mod form;
mod guard_dialog;
mod terminal;
pub mod widgets;
pub mod worker;

use std::fmt::Display;

use anyhow::{Context as _, Result};
use memglean_core::secrets::Masker;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

pub use self::form::{Form, is_submit_key};
pub use self::guard_dialog::{GuardDialog, GuardDialogOutcome};
use self::terminal::{InputEvent, TerminalGuard};
pub use self::terminal::{require_terminal, to_command_key};
use self::widgets::{KeyHelp, PaneScroll, StatusMessage, Viewport};
use crate::environment::Context;
use crate::error::Error;
use crate::operations::ChangeGroup;
use crate::storage::ledger::ChangeId;
use crate::storage::transaction::Change;

/// One committed action on an item.
pub struct CommittedStep<O> {
    pub outcome: O,
    /// `None` if the action had nothing to write.
    pub change_id: Option<ChangeId>,
    /// The position of this step among the commits of all items.
    sequence_number: usize,
}

/// One entry of a screen's list.
pub trait ScreenItem {
    /// The result of a step. It displays as a past participle, such as "accepted".
    type Outcome: Display;

    /// The committed steps, oldest first.
    fn steps(&self) -> &[CommittedStep<Self::Outcome>];
    fn steps_mut(&mut self) -> &mut Vec<CommittedStep<Self::Outcome>>;

    fn last_outcome(&self) -> Option<&Self::Outcome> {
        self.steps().last().map(|step| &step.outcome)
    }
}

/// The state that the driver keeps for a screen.
pub struct ScreenState<I> {
    /// Never empty.
    pub items: Vec<I>,
    /// Index of the current item.
    pub cursor: usize,
    pub panes: PaneScroll,
    /// The response to the last key.
    pub message: Option<StatusMessage>,
    pub is_finished: bool,
    changes: ChangeGroup,
    commit_count: usize,
    masker: Masker,
}

impl<I: ScreenItem> ScreenState<I> {
    /// Returns `None` if `items` is empty. `command` is the name that the log records for each step.
    pub fn new(context: &Context, command: &str, items: Vec<I>) -> Option<Self> {
        (!items.is_empty()).then(|| Self {
            items,
            cursor: 0,
            panes: PaneScroll::default(),
            message: None,
            is_finished: false,
            changes: ChangeGroup::new(context, command),
            commit_count: 0,
            masker: context.masker.clone(),
        })
    }

    pub fn current_item(&self) -> &I {
        &self.items[self.cursor]
    }

    pub fn current_item_mut(&mut self) -> &mut I {
        &mut self.items[self.cursor]
    }

    /// The index of the first item after the cursor that is not in the current item's group.
    pub fn find_group_end(&self, is_same_group: impl Fn(&I, &I) -> bool) -> usize {
        let remaining = self.items[self.cursor..].iter();
        self.cursor + remaining.take_while(|item| is_same_group(item, self.current_item())).count()
    }

    /// Commits the change that `plan` makes for the current item, and records it as a step of that item.
    pub fn commit_step(
        &mut self,
        plan: impl FnOnce(&I, &mut Change) -> Result<I::Outcome>,
    ) -> Result<&CommittedStep<I::Outcome>> {
        let item = &mut self.items[self.cursor];
        let (outcome, change_id) = self.changes.commit(|change| plan(item, change))?;
        self.commit_count += 1;
        Ok(item.steps_mut().push_mut(CommittedStep {
            outcome,
            change_id,
            sequence_number: self.commit_count,
        }))
    }

    pub fn show_success(&mut self, message: impl Display) {
        self.message = Some(StatusMessage::Success(message.to_string()));
    }

    pub fn show_error(&mut self, message: impl Display) {
        self.message = Some(StatusMessage::Error(self.masker.mask(&message.to_string()).into()));
    }
}

/// The parts of a frame that surround the body.
pub struct ScreenSections {
    /// Truncated to half of the window.
    pub heading: Vec<Line<'static>>,
    /// Drawn between the body and the key help.
    pub footnotes: Vec<Line<'static>>,
    pub key_help: KeyHelp,
}

impl From<&GuardDialog<'_>> for ScreenSections {
    fn from(dialog: &GuardDialog) -> Self {
        Self { heading: Vec::new(), footnotes: Vec::new(), key_help: dialog.get_key_help() }
    }
}

/// What a view supplies to the [`ScreenDriver`].
pub trait Screen {
    type Item: ScreenItem;
    /// Names the commands that replace this screen in a script.
    const NO_TERMINAL_HINT: &str;

    fn state(&mut self) -> &mut ScreenState<Self::Item>;

    fn render_sections(&self, viewport: Viewport) -> ScreenSections;
    fn draw_body(&mut self, frame: &mut Frame, area: Rect, viewport: Viewport);

    /// Whether keys go to [`Self::handle_dialog_key`] instead of [`Self::handle_command_key`].
    fn is_dialog_open(&self) -> bool;
    fn handle_dialog_key(&mut self, key: KeyEvent) -> Result<()>;
    fn handle_paste(&mut self, text: &str);
    /// Runs the command bound to `key`. Keys that the screen does not bind go to [`ScreenDriver::handle_common_key`].
    fn handle_command_key(&mut self, key: KeyCode) -> Result<()>;

    /// Called after the cursor was set.
    fn load_current_item(&mut self);
    /// Called when files may have changed: after a step was reverted, or a command failed.
    fn reload_current_item(&mut self);

    /// Whether advancing passes over the current item, which has been loaded.
    fn is_current_item_obsolete(&self) -> bool {
        false
    }

    /// Called when the cursor would advance past the last item.
    fn handle_end_of_items(&mut self) {
        self.state().is_finished = true;
    }

    /// Reverts the last uncommitted edit of the current item. Returns `false` if there is none.
    fn revert_uncommitted_edit(&mut self) -> bool {
        false
    }

    /// Handles one event of a background worker. Returns `false` if there is none.
    fn poll_workers(&mut self) -> bool {
        false
    }
}

/// The behaviour that all screens share.
pub trait ScreenDriver: Screen {
    /// Shows the screen until it finishes or the user quits.
    fn run_event_loop(&mut self) -> Result<()> {
        let mut terminal = TerminalGuard::enter(Self::NO_TERMINAL_HINT)?;
        while !self.state().is_finished {
            terminal.draw(|frame| self.draw_frame(frame))?;
            match terminal.read_input(|| self.poll_workers())? {
                InputEvent::Key(key) => self.handle_key(key),
                InputEvent::Paste(text) => self.handle_paste(&text),
                InputEvent::Redraw => {}
                InputEvent::Stop => break,
            }
        }
        Ok(())
    }

    fn draw_frame(&mut self, frame: &mut Frame) {
        let Some(viewport) = Viewport::from_frame(frame) else { return };
        let ScreenSections { mut heading, footnotes: mut footer, key_help } = self.render_sections(viewport);
        heading.truncate(usize::from(viewport.area.height / 2));
        footer.extend(widgets::render_footer(self.state().message.as_ref(), &key_help, viewport.width));
        let [heading_height, footer_height] =
            [&heading, &footer].map(|lines| Constraint::Length(widgets::to_cell_count(lines.len())));
        let layout = Layout::vertical([heading_height, Constraint::Fill(1), footer_height]);
        let [heading_area, body_area, footer_area] = layout.spacing(viewport.gap).areas(viewport.area);
        frame.render_widget(Paragraph::new(heading), heading_area);
        frame.render_widget(Paragraph::new(footer), footer_area);
        self.draw_body(frame, body_area, viewport);
    }

    fn handle_key(&mut self, key: KeyEvent) {
        self.state().message = None;
        let result = match self.is_dialog_open() {
            true => self.handle_dialog_key(key),
            false => to_command_key(key).map_or(Ok(()), |key| self.handle_command_key(key)),
        };
        if let Err(error) = result {
            self.report_error(error);
        }
    }

    /// Shows `error` with its hint.
    fn report_error(&mut self, error: anyhow::Error) {
        let error = Error(error);
        let hint = error.hint().map(|hint| format!("; {hint}")).unwrap_or_default();
        self.state().show_error(format_args!("{error}{hint}"));
        self.reload_current_item();
    }

    /// Runs the keys that all screens bind. Enter and Escape are unbound, because users press them by habit.
    fn handle_common_key(&mut self, key: KeyCode) -> Result<()> {
        let cursor = self.state().cursor;
        match key {
            KeyCode::Char('s' | ' ') | KeyCode::Right => self.advance_cursor(),
            KeyCode::Char('b') | KeyCode::Left => self.move_cursor(cursor.saturating_sub(1)),
            KeyCode::Char('u') => self.undo_last_action()?,
            KeyCode::Char('q') => self.state().is_finished = true,
            _ => self.state().panes.handle_key(key),
        }
        Ok(())
    }

    /// Selects the item at `index`, which must exist.
    fn move_cursor(&mut self, index: usize) {
        let state = self.state();
        (state.cursor, state.panes) = (index, PaneScroll::default());
        self.load_current_item();
    }

    fn advance_cursor(&mut self) {
        let next_index = self.state().cursor + 1;
        self.advance_cursor_to(next_index);
    }

    /// Selects the first item from `start_index` on that is not obsolete.
    fn advance_cursor_to(&mut self, start_index: usize) {
        for index in start_index..self.state().items.len() {
            self.move_cursor(index);
            if !self.is_current_item_obsolete() {
                return;
            }
        }
        self.handle_end_of_items();
    }

    /// Reverts the current item's last step, else its last uncommitted edit, else the latest step of any item.
    fn undo_last_action(&mut self) -> Result<()> {
        let mut index = self.state().cursor;
        if self.state().current_item().steps().is_empty() && !self.revert_uncommitted_edit() {
            let items = self.state().items.iter().enumerate();
            let last_steps =
                items.filter_map(|(index, item)| Some((item.steps().last()?.sequence_number, index)));
            (_, index) = last_steps.max().context("nothing to undo")?;
        }
        self.move_cursor(index);
        self.revert_last_step()
    }

    /// Reverts the current item's last step, if it has one.
    fn revert_last_step(&mut self) -> Result<()> {
        let state = self.state();
        let Some(step) = state.items[state.cursor].steps().last() else { return Ok(()) };
        if let Some(change_id) = step.change_id {
            state.changes.revert(change_id)?;
        }
        let message = format!("no longer {}: decide again", step.outcome);
        state.show_success(message);
        state.current_item_mut().steps_mut().pop();
        self.reload_current_item();
        Ok(())
    }
}

impl<S: Screen> ScreenDriver for S {}

/// The element after `current` in `choices`, wrapping to the first.
pub fn next_in_cycle<T: Copy + PartialEq>(choices: &[T], current: T) -> T {
    let following = choices.iter().skip_while(|choice| **choice != current).skip(1);
    following.chain(choices).next().copied().unwrap_or(current)
}
