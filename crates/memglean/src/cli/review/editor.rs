//! The dialogs that change a proposal's text: the wording editor and the merge picker.

use std::path::PathBuf;

use jiff::tz::TimeZone;
use memglean_core::propose::Proposal;
use memglean_core::propose::wording::{HOW_TO_APPLY_LABEL, WHY_LABEL, terminate_sentence};
use memglean_core::similarity::Statement;
use memglean_core::text::fold_char;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::queue::ReviewItem;
use crate::cli::tui::widgets::{ACCENT, DIM};
use crate::cli::tui::{Form, ScreenState};
use crate::cli::ui::text;
use crate::environment::Context;
use crate::operations::{self, Destinations};

const EDITOR_LABELS: [(&str, &str); 4] = [
    ("Rule", "one line that makes sense without the conversation"),
    ("Why", "optional"),
    ("How", "optional: when and how to apply it"),
    ("Name", "optional: ASCII words that name the file"),
];
const NAME_FIELD_INDEX: usize = 3;
/// Width of the picker's first column, such as "▸ proposal  ".
const TARGET_KIND_COLUMNS: usize = 12;

/// A proposal's rule, its reason and how to apply it. A missing part is empty.
type Wording = [String; 3];

/// What follows saving the wording. It depends on the key that opened the editor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ActionAfterSave {
    Nothing,
    Accept,
    Guard,
}

pub struct WordingEditor {
    pub form: Form,
    pub next_action: ActionAfterSave,
}

impl WordingEditor {
    pub fn new(proposal: &Proposal, next_action: ActionAfterSave) -> Self {
        let [rule, reason, application] = extract_wording(proposal);
        let values = [rule, reason, application, proposal.safe_name()];
        Self { form: Form::new(EDITOR_LABELS, &values), next_action }
    }

    /// `proposal` with the form's wording and name, neither masked nor sanitized. `None` if the rule field is empty.
    pub fn build_proposal(&self, proposal: &Proposal, zone: &TimeZone) -> Option<Proposal> {
        let (old, new) = (extract_wording(proposal), [0, 1, 2].map(|index| self.form.get_value(index)));
        if new[0].is_empty() {
            return None;
        }
        let mut reworded = proposal.clone();
        reworded.needs_wording = false;
        if new != old {
            reworded = with_wording(&reworded, &new, zone);
            // A piped proposal may have a custom name and paragraphs.
            if new[0] == old[0] || with_wording(proposal, &old, zone).name != proposal.name {
                reworded.name.clone_from(&proposal.name);
            }
            reworded.body += &extract_custom_paragraphs(proposal, zone);
        }
        let name = self.form.get_value(NAME_FIELD_INDEX);
        if name != proposal.safe_name() {
            reworded.name = name;
        }
        Some(reworded)
    }
}

/// Merges `source` into `target`, and appends the text of `source` that `target` lacks. The name stays `target`'s.
pub fn merge_with_text(target: &Proposal, source: &Proposal, zone: &TimeZone) -> Proposal {
    let (mut wording, source_wording) = (extract_wording(target), extract_wording(source));
    for (field, addition) in wording.iter_mut().zip(&source_wording).skip(1) {
        if field != addition {
            *field = format!("{field} {addition}").trim().to_owned();
        }
    }
    let mut merged = target.clone();
    merged.merge(source);
    merged = with_wording(&merged, &wording, zone);
    merged.name.clone_from(&target.name);
    if !target.statement().covers(&source.statement()) {
        let [rule, source_rule] = [&wording[0], &source_wording[0]].map(|rule| terminate_sentence(rule));
        merged.body = merged.body.replacen(&rule, &format!("{rule}\n\n{source_rule}"), 1);
    }
    merged.body.extend([target, source].map(|proposal| extract_custom_paragraphs(proposal, zone)));
    merged
}

fn extract_wording(proposal: &Proposal) -> Wording {
    [Some(proposal.description.as_str()), proposal.reason(), proposal.application()]
        .map(|field| text::sanitize_line(field.unwrap_or_default()))
}

fn with_wording(proposal: &Proposal, [rule, reason, application]: &Wording, zone: &TimeZone) -> Proposal {
    let mut proposal = proposal.clone();
    let [reason, application] =
        [reason, application].map(|field| (!field.is_empty()).then_some(field.as_str()));
    proposal.set_rule_text(zone, rule, reason, application);
    proposal
}

/// The paragraphs of the body that are not generated from the wording or the evidence, each after a blank line.
fn extract_custom_paragraphs(proposal: &Proposal, zone: &TimeZone) -> String {
    let generated_body = with_wording(proposal, &extract_wording(proposal), zone).body;
    let is_labelled =
        |line: &&str| [WHY_LABEL, HOW_TO_APPLY_LABEL].iter().any(|label| line.trim().starts_with(label));
    let unlabelled = proposal.body.lines().filter(|line| !is_labelled(line)).collect::<Vec<_>>().join("\n");
    let paragraphs = unlabelled.split("\n\n").map(|paragraph| paragraph.trim_matches('\n'));
    paragraphs
        .filter(|paragraph| !generated_body.contains(paragraph))
        .flat_map(|paragraph| ["\n\n", paragraph])
        .collect()
}

#[derive(Clone)]
pub enum MergeTarget {
    /// The index of an undecided item of the same project.
    Proposal(usize),
    Memory(PathBuf),
}

/// A filterable list of the memories and proposals that the current proposal can be merged into.
pub struct MergePicker {
    filter: Form,
    /// Each target with its rule, most similar first.
    candidates: Vec<(MergeTarget, String)>,
    /// Index into the filtered candidates.
    cursor: usize,
}

impl MergePicker {
    /// Returns `None` if there is no candidate.
    pub fn new(
        context: &Context,
        destinations: &Destinations,
        state: &ScreenState<ReviewItem>,
    ) -> Option<Self> {
        let draft = &state.current_item().draft;
        let mut candidates = Vec::new();
        if let Ok(directory) = destinations.memory_dir(draft.proposal()) {
            let memories = operations::cite_memory_summaries(context, directory).into_iter();
            candidates.extend(memories.map(|memory| (MergeTarget::Memory(memory.path), memory.text)));
        }
        for (index, item) in state.items.iter().enumerate() {
            let proposal = item.draft.proposal();
            if index != state.cursor && !item.is_decided() && proposal.project == draft.proposal().project {
                candidates.push((MergeTarget::Proposal(index), proposal.description.clone()));
            }
        }
        let compute_similarity = |rule: &str| Statement::new(rule).compute_coverage(&draft.statement);
        let mut scored: Vec<_> =
            candidates.into_iter().map(|candidate| (compute_similarity(&candidate.1), candidate)).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        (!scored.is_empty()).then(|| Self {
            filter: Form::new([("Find", "type to narrow the list")], &[String::new()]),
            candidates: scored.into_iter().map(|(_, candidate)| candidate).collect(),
            cursor: 0,
        })
    }

    /// The candidates whose rule contains every term of the filter.
    fn filter_candidates(&self) -> impl Iterator<Item = &(MergeTarget, String)> {
        let fold_text = |text: &str| text.chars().map(fold_char).collect::<String>();
        let query = fold_text(&self.filter.get_value(0));
        self.candidates.iter().filter(move |(_, rule)| {
            let rule = fold_text(rule);
            query.split_whitespace().all(|term| rule.contains(term))
        })
    }

    pub fn selected_target(&self) -> Option<MergeTarget> {
        self.filter_candidates().nth(self.cursor).map(|(target, _)| target.clone())
    }

    pub fn handle_key(&mut self, key: KeyEvent) {
        self.cursor = match key.code {
            KeyCode::Down | KeyCode::Tab => {
                (self.cursor + 1).min(self.filter_candidates().count().saturating_sub(1))
            }
            KeyCode::Up | KeyCode::BackTab => self.cursor.saturating_sub(1),
            _ => {
                self.filter.handle_key(key);
                0
            }
        };
    }

    pub fn handle_paste(&mut self, text: &str) {
        self.filter.handle_paste(text);
        self.cursor = 0;
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect) {
        let [filter_area, list_area] =
            Layout::vertical([Constraint::Length(2), Constraint::Fill(1)]).areas(area);
        self.filter.draw(frame, "Merge into", filter_area);
        let (row_count, width) = (usize::from(list_area.height), usize::from(list_area.width));
        let first_index = (self.cursor + 1).saturating_sub(row_count);
        let visible = self.filter_candidates().enumerate().skip(first_index).take(row_count);
        let lines = visible.map(|(index, (target, rule))| {
            let kind = if matches!(target, MergeTarget::Memory(_)) { "memory" } else { "proposal" };
            let (marker, kind_style, rule_style) = match index == self.cursor {
                true => ("▸", ACCENT.bold(), ACCENT.bold()),
                false => (" ", DIM, Style::new()),
            };
            Line::from(vec![
                Span::styled(
                    text::pad_to_width(&format!("{marker} {kind}"), TARGET_KIND_COLUMNS),
                    kind_style,
                ),
                Span::styled(
                    text::sanitize_and_truncate_line(rule, width.saturating_sub(TARGET_KIND_COLUMNS)),
                    rule_style,
                ),
            ])
        });
        frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()), list_area);
    }
}

#[cfg(test)]
mod tests {
    use ratatui::crossterm::event::KeyModifiers;

    use super::*;

    #[test]
    fn rewording_keeps_custom_name_and_paragraphs() {
        let body = "Use tabs.\n\n**Why:** habit.\n\nExcept in:\n- YAML";
        let mut proposal = Proposal::default();
        proposal.name = "mine".into();
        proposal.description = "Use tabs".into();
        proposal.body = body.into();
        let mut editor = WordingEditor::new(&proposal, ActionAfterSave::Nothing);
        editor.form.handle_paste(" in\rGo");
        editor.form.handle_key(KeyCode::Tab.into());
        editor.form.handle_key(KeyEvent::new(KeyCode::Char('u'), KeyModifiers::CONTROL));

        let reworded = editor.build_proposal(&proposal, &TimeZone::UTC).unwrap();
        assert_eq!([&*reworded.name, &reworded.description], ["mine", "Use tabs in Go"]);
        assert_eq!(reworded.body, "Use tabs in Go.\n\nExcept in:\n- YAML");
    }
}
