//! The screen of `memglean audit --review`: its state, and what each key does to the current memory.

mod item;
mod render;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail};
use clap::ValueEnum;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::layout::Rect;

use self::item::{AuditItem, ItemResolution, StepOutcome};
use crate::audit::{AuditReport, AuditedMemory, MemorySource, Severity};
use crate::cli::app::App;
use crate::cli::tui::widgets::Viewport;
use crate::cli::tui::{
    self, Form, GuardDialog, GuardDialogOutcome, Screen, ScreenDriver, ScreenItem, ScreenSections,
    ScreenState,
};
use crate::cli::ui::text;
use crate::edit::MemoryText;
use crate::events::WarningKind;
use crate::guard::{Guard, read_rule_text};
use crate::history::History;
use crate::memory::{InstructionScope, InstructionTarget, MemoryDirectory};
use crate::operations::{self, MemoryEdit, ProjectMove};

const COMMAND_NAME: &str = "audit --review";
const FILE_FIELD_LABELS: [(&str, &str); 3] = [
    ("Rule", "its description, in one line"),
    ("Text", "what the file says below its header"),
    ("Index", "its line in MEMORY.md, which is all that Claude loads at start-up"),
];

pub fn require_terminal() -> Result<()> {
    tui::require_terminal(COMMAND_NAME, AuditScreen::NO_TERMINAL_HINT)
}

/// Shows the items of `report` until the last is passed or the user quits, then prints a summary.
pub fn run(context: &App, history: &History, report: &AuditReport) -> Result<()> {
    let Some(state) = ScreenState::new(context, COMMAND_NAME, item::list_items(context, report)) else {
        context.emit_status("Found no memory to review. `memglean status --all` shows where it would be.");
        return Ok(());
    };
    let mut screen = AuditScreen {
        context,
        history,
        directory: MemoryDirectory::load(&state.current_item().directory.dir),
        state,
        promotion_scope: InstructionScope::Project,
        promotion_target: None,
        awaits_confirmation: false,
        editor: None,
        guard_dialog: None,
    };
    screen.promotion_target = screen.resolve_promotion_target().ok();
    let result = screen.run_event_loop();
    print_summary(context, &screen.state.items);
    result
}

/// Prints the warnings of all steps, and a line such as "3 forgotten, 1 kept".
fn print_summary(context: &App, items: &[AuditItem]) {
    let (mut counts, mut has_changes) = (BTreeMap::<ItemResolution, usize>::new(), false);
    for step in items.iter().flat_map(|item| item.steps()) {
        step.outcome.warnings.iter().for_each(|warning| context.emit_warning(WarningKind::Change, warning));
        *counts.entry(step.outcome.resolution).or_default() += 1;
        has_changes |= step.change_id.is_some();
    }
    let counts: Vec<_> = counts.iter().map(|(resolution, count)| format!("{count} {resolution}")).collect();
    let prefix = if counts.is_empty() { String::new() } else { counts.join(", ") + ". " };
    let suffix = if has_changes { "`memglean undo` takes this review back." } else { "Nothing was changed." };
    context.emit_status(prefix + suffix);
}

struct MemoryEditor {
    form: Form,
    /// The unmasked text of a memory file. `None` if the memory is a line of the index.
    original_file: Option<MemoryText>,
}

struct AuditScreen<'a> {
    context: &'a App,
    history: &'a History,
    state: ScreenState<AuditItem<'a>>,
    /// The current item's directory, as of the last step.
    directory: MemoryDirectory,
    promotion_scope: InstructionScope,
    /// The instruction file of `promotion_scope` for `directory`, if there is one.
    promotion_target: Option<InstructionTarget>,
    /// The last key was a promotion that runs only if the key is pressed again.
    awaits_confirmation: bool,
    editor: Option<MemoryEditor>,
    guard_dialog: Option<GuardDialog<'a>>,
}

impl<'a> Screen for AuditScreen<'a> {
    type Item = AuditItem<'a>;
    const NO_TERMINAL_HINT: &'static str = "in a script, use `memglean audit --fix`, `memglean audit | memglean forget -` and `memglean promote NAME`";

    fn state(&mut self) -> &mut ScreenState<AuditItem<'a>> {
        &mut self.state
    }

    fn render_sections(&self, viewport: Viewport) -> ScreenSections {
        self.guard_dialog
            .as_ref()
            .map_or_else(|| render::render_sections(self, viewport), ScreenSections::from)
    }

    fn draw_body(&mut self, frame: &mut Frame, area: Rect, viewport: Viewport) {
        match (&self.editor, &mut self.guard_dialog) {
            (Some(editor), _) => editor.form.draw(frame, "Edit", area),
            (_, Some(dialog)) => dialog.draw(frame, area),
            (None, None) => render::draw_panes(self, frame, area, viewport),
        }
    }

    fn is_dialog_open(&self) -> bool {
        self.editor.is_some() || self.guard_dialog.is_some()
    }

    fn handle_dialog_key(&mut self, key: KeyEvent) -> Result<()> {
        if let Some(dialog) = &mut self.guard_dialog {
            match dialog.handle_key(key)? {
                GuardDialogOutcome::Open => {}
                GuardDialogOutcome::Cancelled => self.guard_dialog = None,
                GuardDialogOutcome::Confirmed(guard) => {
                    self.guard_dialog = None;
                    self.commit_guard(&guard)?;
                }
            }
        } else if key.code == KeyCode::Esc {
            self.editor = None;
        } else if tui::is_submit_key(key) {
            // After an error, the editor stays open with the input.
            self.commit_editor_input()?;
            self.editor = None;
        } else if let Some(editor) = &mut self.editor {
            editor.form.handle_key(key);
        }
        Ok(())
    }

    fn handle_paste(&mut self, text: &str) {
        if let Some(editor) = &mut self.editor {
            editor.form.handle_paste(text);
        } else if let Some(dialog) = &mut self.guard_dialog {
            dialog.handle_paste(text);
        }
    }

    fn poll_workers(&mut self) -> bool {
        self.guard_dialog.as_mut().is_some_and(GuardDialog::poll_replay)
    }

    fn handle_command_key(&mut self, key: KeyCode) -> Result<()> {
        let is_confirmed = std::mem::take(&mut self.awaits_confirmation);
        match key {
            KeyCode::Char('k') => self.dismiss_item_findings()?,
            KeyCode::Char('f') => self.forget_memory()?,
            KeyCode::Char('o') => self.forget_counterpart_memory()?,
            KeyCode::Char('e') => self.open_editor()?,
            KeyCode::Char('m') => self.merge_duplicate()?,
            KeyCode::Char('p') => self.promote_memory(is_confirmed)?,
            KeyCode::Char('g') => self.open_guard_dialog()?,
            KeyCode::Char('x') => self.fix_item()?,
            KeyCode::Char('d') => {
                self.promotion_scope =
                    tui::next_in_cycle(InstructionScope::value_variants(), self.promotion_scope);
                self.promotion_target = self.resolve_promotion_target().ok();
            }
            KeyCode::Char('S') => {
                self.advance_cursor_to(self.state.find_group_end(AuditItem::is_in_same_group))
            }
            _ => self.handle_common_key(key)?,
        }
        Ok(())
    }

    fn load_current_item(&mut self) {
        if self.directory.dir != self.item().directory.dir {
            self.reload_current_item();
        }
    }

    fn reload_current_item(&mut self) {
        self.directory = MemoryDirectory::load(&self.item().directory.dir);
        self.promotion_target = self.resolve_promotion_target().ok();
    }

    /// A step on another item has removed this one's memory.
    fn is_current_item_obsolete(&self) -> bool {
        !self.is_item_present() && self.item().steps().is_empty()
    }
}

impl<'a> AuditScreen<'a> {
    fn item(&self) -> &AuditItem<'a> {
        self.state.current_item()
    }

    /// Whether the current item's file, index line or directory still exists.
    fn is_item_present(&self) -> bool {
        let MemoryDirectory { files, index, .. } = &self.directory;
        match self.item().source() {
            Some(MemorySource::File { file, .. }) => files.iter().any(|other| other.relative_path == *file),
            Some(MemorySource::Line { raw_text, .. }) => {
                index.lines.iter().any(|line| index.get_line_text(line) == raw_text)
            }
            None => self.item().find_broken_instruction().is_some() || !self.directory.is_empty(),
        }
    }

    fn ensure_item_present(&self) -> Result<()> {
        match (self.is_item_present(), self.item().resolution()) {
            (true, _) => Ok(()),
            (false, Some(resolution)) => bail!("this item was {resolution}; u undoes that"),
            (false, None) => bail!("this item no longer exists"),
        }
    }

    /// The current item's memory. Fails if it no longer exists, or the item is about the directory.
    fn require_memory(&self) -> Result<&'a AuditedMemory> {
        self.ensure_item_present()?;
        self.item().memory.context("this item is not about one memory")
    }

    fn resolve_promotion_target(&self) -> Result<InstructionTarget> {
        let location = &self.item().directory.location;
        operations::resolve_promotion_target(self.context, self.history, location, self.promotion_scope)
    }

    /// Commits `edit` as a step of the current item. Advances, unless a fix leaves errors or warnings open.
    fn commit_edit(&mut self, resolution: ItemResolution, edit: MemoryEdit) -> Result<()> {
        let mut message = String::new();
        let step = self.state.commit_step(|_, change| {
            let result = edit.plan(self.context, change)?;
            message = result
                .warnings
                .iter()
                .fold(result.summary, |message, warning| format!("{message}; {warning}"));
            Ok(StepOutcome { resolution, warnings: result.warnings })
        })?;
        let is_fix = resolution == ItemResolution::Fixed;
        if is_fix && step.change_id.is_none() {
            self.state.current_item_mut().steps_mut().pop();
            bail!("no remaining finding can be fixed automatically");
        }
        self.state.show_success(message);
        self.reload_current_item();
        if !is_fix || self.item().open_findings().all(|finding| finding.severity == Severity::Note) {
            self.advance_cursor();
        }
        Ok(())
    }

    fn dismiss_item_findings(&mut self) -> Result<()> {
        self.ensure_item_present()?;
        if self.item().resolution() == Some(ItemResolution::Kept) {
            self.advance_cursor();
            return Ok(());
        }
        let findings: Vec<_> = self.item().open_findings().collect();
        let subject =
            self.item().find_broken_instruction().map_or("the directory as it is", |_| "the instruction");
        let name = self.item().memory.map_or(subject, |memory| &memory.name);
        self.commit_edit(ItemResolution::Kept, MemoryEdit::KeepFindings { findings: &findings, name })
    }

    fn forget_memory(&mut self) -> Result<()> {
        let (AuditedMemory { source, name, .. }, directory) =
            (self.require_memory()?, &self.item().directory.dir);
        let edit = match source {
            MemorySource::File { file, .. } => {
                MemoryEdit::Forget { memories: &[self.item().select_file(file)] }
            }
            MemorySource::Line { raw_text, .. } => MemoryEdit::ForgetLine { directory, line: raw_text, name },
        };
        self.commit_edit(ItemResolution::Forgotten, edit)
    }

    fn forget_counterpart_memory(&mut self) -> Result<()> {
        self.require_memory()?;
        let other = self
            .item()
            .find_duplicate_or_conflict()
            .context("no other memory duplicates or contradicts this one")?;
        self.commit_edit(ItemResolution::Preferred, MemoryEdit::Forget { memories: &[other] })
    }

    fn merge_duplicate(&mut self) -> Result<()> {
        let AuditedMemory { source, name, .. } = self.require_memory()?;
        let (MemorySource::File { file, .. }, Some((finding, target))) =
            (source, self.item().find_merge_target())
        else {
            bail!("this memory duplicates no other memory");
        };
        let (duplicate, shared_text) =
            (&self.item().select_file(file), finding.quote.as_deref().unwrap_or_default());
        self.commit_edit(
            ItemResolution::Merged,
            MemoryEdit::MergeDuplicate { duplicate, into: &target.file, shared_text, name },
        )
    }

    /// Creating a file that shadows an AGENTS.md fails unless `is_confirmed`.
    fn promote_memory(&mut self, is_confirmed: bool) -> Result<()> {
        let (AuditedMemory { source, name, .. }, directory) =
            (self.require_memory()?, &self.item().directory.dir);
        let target = &self
            .resolve_promotion_target()
            .map_err(|error| anyhow!("{error}; d picks another CLAUDE.md"))?;
        if let Some(shadowed_file) = target.shadowed_file.as_ref().filter(|_| !is_confirmed) {
            self.awaits_confirmation = true;
            let [created, shadowed] =
                [&target.path, shadowed_file].map(|path| self.context.format_path(path));
            bail!("creating {created} switches off {shadowed}; press p again to confirm, or d");
        }
        let scope = self.promotion_scope;
        let edit = match source {
            MemorySource::File { file, .. } => {
                MemoryEdit::Promote { memory: &self.item().select_file(file), target, scope, name }
            }
            MemorySource::Line { raw_text, rule } => {
                MemoryEdit::PromoteLine { directory, line: raw_text, rule, target, scope, name }
            }
        };
        self.commit_edit(ItemResolution::Promoted, edit)
    }

    fn open_guard_dialog(&mut self) -> Result<()> {
        self.ensure_item_present()?;
        let (template, path) = (self.item().build_guard_template(&self.directory)).context(
            "this item is not one rule of a known project; `memglean guard add` takes a rule's text",
        )?;
        let rule_text = read_rule_text(self.context, &path, &template.rule);
        self.guard_dialog = Some(GuardDialog::open(self.context, self.history, template, &rule_text, None)?);
        Ok(())
    }

    /// Commits `guard` as a step of the current item, and advances.
    fn commit_guard(&mut self, guard: &Guard) -> Result<()> {
        let mut summary = String::new();
        self.state.commit_step(|_, change| {
            summary = operations::plan_add_guard(self.context, change, guard)?.format_summary();
            change.set_summary(&summary);
            Ok(StepOutcome { resolution: ItemResolution::Guarded, warnings: Vec::new() })
        })?;
        self.state.show_success(summary);
        self.advance_cursor();
        Ok(())
    }

    /// Moves a stranded directory, or repairs the current item's findings.
    fn fix_item(&mut self) -> Result<()> {
        self.ensure_item_present()?;
        let item = self.item();
        if let Some((old_path, new_path)) = item.find_move_arguments() {
            let project_move = ProjectMove::new(self.context, self.history, &old_path, Path::new(&new_path))?;
            return self.commit_edit(ItemResolution::Moved, MemoryEdit::Move(&project_move));
        }
        let (location, mut findings) = (&item.directory.location, Vec::from_iter(item.repairable_findings()));
        findings.dedup_by_key(|finding| (finding.kind, &finding.path, &finding.missing_path));
        if findings.is_empty() {
            bail!("no finding of this item can be fixed automatically");
        }
        let name = item.memory.map_or("the index", |memory| &memory.name);
        self.commit_edit(ItemResolution::Fixed, MemoryEdit::Repair { location, findings: &findings, name })
    }

    fn open_editor(&mut self) -> Result<()> {
        self.reload_current_item();
        self.editor = match &self.require_memory()?.source {
            MemorySource::File { file, .. } => {
                MemoryText::from_directory(&self.directory, file).map(|original| {
                    let form = Form::new(FILE_FIELD_LABELS, &original.mask_for_display(&self.context.masker));
                    MemoryEditor { form: form.with_multiline_field(1), original_file: Some(original) }
                })
            }
            MemorySource::Line { raw_text, .. } => Some(MemoryEditor {
                form: Form::new([("Line", "")], &[self.mask_line(raw_text)]),
                original_file: None,
            }),
        };
        Ok(())
    }

    /// Commits the editor's input, unless it equals the text that the editor opened with.
    fn commit_editor_input(&mut self) -> Result<()> {
        let Some(MemoryEditor { form, original_file }) = &self.editor else { return Ok(()) };
        let (AuditedMemory { source, name, .. }, masker) = (self.require_memory()?, &self.context.masker);
        match (source, original_file.clone()) {
            (MemorySource::File { file, .. }, Some(old)) => {
                let input = [0, 1, 2].map(|index| form.get_value(index));
                if input == old.mask_for_display(masker) {
                    return Ok(());
                }
                let (memory, new) = (&self.item().select_file(file), &old.apply_input(input, masker));
                self.commit_edit(ItemResolution::Edited, MemoryEdit::Edit { memory, old: &old, new, name })
            }
            (MemorySource::Line { raw_text: old, .. }, _) if form.get_value(0) != self.mask_line(old) => {
                let (input, directory) = (form.get_value(0), &self.item().directory.dir);
                if input.is_empty() {
                    bail!("the line is empty; press esc, then f to forget it");
                }
                let indent = &old[..old.len() - old.trim_start().len()];
                let new = &format!("{indent}{input}");
                self.commit_edit(ItemResolution::Edited, MemoryEdit::EditLine { directory, old, new, name })
            }
            _ => Ok(()),
        }
    }

    /// `raw_text` as one sanitized line, with secrets masked.
    fn mask_line(&self, raw_text: &str) -> String {
        text::sanitize_line(&self.context.masker.mask(raw_text))
    }
}
