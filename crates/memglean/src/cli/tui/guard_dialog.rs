//! The dialog in which both screens add a guard. It accepts a confirmation only while it displays the replay.

use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Result, anyhow};
use memglean_core::calls::MatchConditions;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;
use strum::VariantArray;

use super::widgets::{
    ACCENT, DIM, KeyBinding, KeyHelp, Pane, PaneScroll, WARNING, to_cell_count, wrap_with_marker,
};
use super::worker::{BackgroundWorker, WorkerEvent};
use super::{Form, is_submit_key, next_in_cycle, to_command_key};
use crate::cli::app::App;
use crate::cli::ui::text::{format_count, sanitize_and_truncate_line, sanitize_line};
use crate::cli::views::guards::{format_effect, format_match};
use crate::events::Level;
use crate::guard::{self, DraftEvidence, Guard, GuardAction, GuardReplay};
use crate::history::{History, HistoryQuery};

const FIELD_LABELS: [(&str, &str); 4] = [
    ("Command", "such as: npm install | npm ci"),
    ("Path", "a file that must not change, such as: db/migrations/**"),
    ("Content", "a regex for text that must not be added"),
    ("Branch", "only on this branch"),
];
/// Separates the patterns of one field. In the content field it is the regex's own alternation.
const PATTERN_SEPARATOR: char = '|';

const EDITOR_KEYS: &[KeyBinding] =
    &[("enter", "replay"), ("tab", "next field"), ("ctrl-u", "clear"), ("esc", "cancel")];
const REPLAY_KEYS: &[KeyBinding] = &[("esc", "cancel")];
const PREVIEW_KEYS: &[KeyBinding] =
    &[("y", "add the guard"), ("e", "edit"), ("t", "deny/ask/count"), ("esc", "cancel")];

/// The result of a key in the dialog.
pub enum GuardDialogOutcome {
    Open,
    Cancelled,
    Confirmed(Box<Guard>),
}

enum GuardDialogStage {
    Editing(Form),
    Replaying(BackgroundWorker<Vec<GuardReplay>>),
    Previewing(GuardReplay),
}

pub struct GuardDialog<'a> {
    context: &'a App,
    /// Its conditions are empty until there is a draft or an input.
    guard: Guard,
    /// The paths that the replay reads. If empty, the default directory.
    transcript_paths: Vec<PathBuf>,
    stage: GuardDialogStage,
    /// Why there is no draft, or why the replay failed. Shown above the form.
    editor_notice: Option<String>,
    /// What confirming does besides adding the guard, and what prevents the guard from running.
    side_effects: Vec<String>,
    replay_warnings: Vec<String>,
    scroll: PaneScroll,
}

impl<'a> GuardDialog<'a> {
    /// Opens on the existing guard of the rule of `template`, else on the conditions that `rule_text` forbids, else
    /// on the form. `side_effect` is a sentence that states what else the screen does on confirmation.
    pub fn open(
        context: &'a App,
        history: &History,
        template: Guard,
        rule_text: &str,
        side_effect: Option<String>,
    ) -> Result<Self> {
        let existing = guard::load_guards(context)?.into_iter().find(|guard| {
            guard.belongs_to(&template.name, &template.rule, template.project.as_deref())
                && (guard.project.is_none() || template.project.is_some())
        });
        let mut side_effects = Vec::from_iter(side_effect);
        side_effects.extend(existing.as_ref().map(|guard| {
            format!("The rule has the guard {} already. Edited patterns make a second one.", guard.name)
        }));
        let hook = guard::read_hook_status(context);
        side_effects.extend((!hook.installed).then(|| {
            let settings = context.format_path(guard::get_settings_path(context));
            format!("Installs the PreToolUse hook in {settings}.")
        }));
        side_effects.extend(hook.disabled_by.map(|cause| format!("No guard is enforced while {cause}.")));
        let mut dialog = Self {
            context,
            guard: existing.unwrap_or(template),
            // Standard input has been consumed.
            transcript_paths: history.paths.iter().filter(|path| *path != Path::new("-")).cloned().collect(),
            stage: GuardDialogStage::Editing(build_form(&MatchConditions::default())),
            editor_notice: None,
            side_effects,
            replay_warnings: Vec::new(),
            scroll: PaneScroll::default(),
        };
        let conditions = match dialog.guard.conditions.is_empty() {
            true => guard::draft_from_text(rule_text, &DraftEvidence::default()).map(|draft| {
                dialog.guard.action = draft.action;
                draft.conditions
            }),
            false => Ok(dialog.guard.conditions.clone()),
        };
        match conditions {
            Ok(conditions) => dialog.start_replay(conditions)?,
            Err(reason) => {
                dialog.editor_notice =
                    Some(format!("No draft: {reason}. If a command or a path breaks this rule, type it."));
            }
        }
        Ok(dialog)
    }

    /// Fails, and stays in the current stage, if `conditions` are invalid.
    fn start_replay(&mut self, conditions: MatchConditions) -> Result<()> {
        let guard = Guard { conditions, ..self.guard.clone() };
        guard.validate().map_err(|message| anyhow!(message))?;
        let (query, replayed) = (HistoryQuery::default().paths(&self.transcript_paths), guard.clone());
        let worker = BackgroundWorker::spawn(self.context, None, move |context, send_output| {
            guard::replay_guards(context, &query, slice::from_ref(&replayed)).map(send_output)
        })?;
        (self.guard, self.stage, self.editor_notice) = (guard, GuardDialogStage::Replaying(worker), None);
        self.replay_warnings.clear();
        Ok(())
    }

    /// Handles one event of the replay. Returns `false` if there is none.
    pub fn poll_replay(&mut self) -> bool {
        let GuardDialogStage::Replaying(worker) = &self.stage else { return false };
        let Some(event) = worker.poll_event() else { return false };
        match event {
            WorkerEvent::Message(Level::Warning(_) | Level::Error, message) => {
                self.replay_warnings.push(message)
            }
            WorkerEvent::Output(mut replays) => {
                self.stage = GuardDialogStage::Previewing(replays.pop().unwrap_or_default())
            }
            WorkerEvent::Finished(Err(error)) => {
                self.editor_notice = Some(format!("The replay failed: {error:#}"));
                self.stage = GuardDialogStage::Editing(build_form(&self.guard.conditions));
            }
            _ => {}
        }
        true
    }

    pub fn handle_key(&mut self, key: KeyEvent) -> Result<GuardDialogOutcome> {
        match (&mut self.stage, to_command_key(key)) {
            _ if key.code == KeyCode::Esc => return Ok(GuardDialogOutcome::Cancelled),
            (GuardDialogStage::Editing(form), _) if is_submit_key(key) => {
                let conditions = parse_form(form);
                self.start_replay(conditions)?;
            }
            (GuardDialogStage::Editing(form), _) => form.handle_key(key),
            (_, Some(KeyCode::Char('n' | 'q'))) => return Ok(GuardDialogOutcome::Cancelled),
            (GuardDialogStage::Replaying(_), _) | (_, None) => {}
            (_, Some(KeyCode::Char('y' | 'Y'))) => {
                return Ok(GuardDialogOutcome::Confirmed(Box::new(self.guard.clone())));
            }
            (_, Some(KeyCode::Char('e'))) => {
                self.stage = GuardDialogStage::Editing(build_form(&self.guard.conditions))
            }
            (_, Some(KeyCode::Char('t'))) => {
                self.guard.action = next_in_cycle(GuardAction::VARIANTS, self.guard.action)
            }
            (_, Some(KeyCode::Tab | KeyCode::BackTab)) => {}
            (_, Some(key)) => self.scroll.handle_key(key),
        }
        Ok(GuardDialogOutcome::Open)
    }

    pub fn handle_paste(&mut self, text: &str) {
        if let GuardDialogStage::Editing(form) = &mut self.stage {
            form.handle_paste(text);
        }
    }

    pub fn get_key_help(&self) -> KeyHelp {
        match self.stage {
            GuardDialogStage::Editing(_) => EDITOR_KEYS,
            GuardDialogStage::Replaying(_) => REPLAY_KEYS,
            GuardDialogStage::Previewing(_) => PREVIEW_KEYS,
        }
        .into()
    }

    /// Draws the dialog in `area`. The screen draws no heading, so that a small window has room for the replay.
    pub fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let width = usize::from(area.width);
        let rule = sanitize_and_truncate_line(&self.guard.rule, width * 3 / 2);
        let mut heading = self.wrap_sentence(&rule, width, Style::new().bold());
        heading
            .extend(self.editor_notice.iter().flat_map(|notice| self.wrap_sentence(notice, width, WARNING)));
        let [heading_area, body_area] =
            Layout::vertical([Constraint::Length(to_cell_count(heading.len())), Constraint::Fill(1)])
                .areas(area);
        frame.render_widget(Paragraph::new(heading), heading_area);
        let mut lines = self.wrap_sentence(&format_effect(&self.guard), width, ACCENT);
        match &self.stage {
            GuardDialogStage::Editing(form) => return form.draw(frame, "Guard", body_area),
            GuardDialogStage::Replaying(_) => lines.push(Line::styled("Replaying past calls…", DIM)),
            GuardDialogStage::Previewing(replay) => lines.extend(self.render_replay(replay, width)),
        }
        let detail = match &self.guard.project {
            Some(project) => format!("in {}", self.context.format_project(project)),
            None => "in all projects".to_owned(),
        };
        self.scroll.draw_pane(frame, 0, Pane { title: "Guard", detail, lines }, body_area);
    }

    /// The number of matching calls, the latest of them, the side effects and the warnings.
    fn render_replay(&self, replay: &GuardReplay, width: usize) -> Vec<Line<'static>> {
        let paths = Vec::from_iter(self.transcript_paths.iter().map(|path| self.context.format_path(path)));
        let source = if paths.is_empty() { String::new() } else { format!(" in {}", paths.join(", ")) };
        let ending = if replay.latest_calls.is_empty() { "." } else { ". The latest:" };
        let count = format!("It matches {}{source}{ending}", format_count(replay.match_count, "past call"));
        let mut lines = self.wrap_sentence(&count, width, Style::new().bold());
        for call in &replay.latest_calls {
            let date = format!("{}  ", self.context.format_date(call.source.time));
            let text = sanitize_and_truncate_line(&format_match(self.context, &self.guard, call), width);
            lines.extend(wrap_with_marker(&date, &text, width, Style::new()));
        }
        lines.extend(self.side_effects.iter().flat_map(|sentence| self.wrap_sentence(sentence, width, DIM)));
        lines.extend(
            self.replay_warnings.iter().flat_map(|warning| self.wrap_sentence(warning, width, WARNING)),
        );
        lines
    }

    /// Masks, sanitizes and wraps `sentence`.
    fn wrap_sentence(&self, sentence: &str, width: usize, style: Style) -> Vec<Line<'static>> {
        wrap_with_marker("", &sanitize_line(&self.context.masker.mask(sentence)), width, style)
    }
}

fn build_form(MatchConditions { commands, paths, contents, branches }: &MatchConditions) -> Form {
    let join = |patterns: &[String]| sanitize_line(&patterns.join(&format!(" {PATTERN_SEPARATOR} ")));
    let content = sanitize_line(&contents.join(&PATTERN_SEPARATOR.to_string()));
    Form::new(FIELD_LABELS, &[join(commands), join(paths), content, join(branches)])
}

fn parse_form(form: &Form) -> MatchConditions {
    let [command, path, content, branch] = [0, 1, 2, 3].map(|index| form.get_value(index));
    let split = |value: &str| {
        let patterns = value.split(PATTERN_SEPARATOR).map(str::trim);
        patterns.filter(|pattern| !pattern.is_empty()).map(str::to_owned).collect()
    };
    MatchConditions {
        commands: split(&command),
        paths: split(&path),
        contents: Vec::from_iter((!content.is_empty()).then_some(content)),
        branches: split(&branch),
    }
}
