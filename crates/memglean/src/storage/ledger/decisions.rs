//! Decisions on proposals, project moves and dismissed findings. Each applies until its change is undone.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use memglean_core::facts::MemoryType;
use memglean_core::secrets::Masker;
use memglean_core::turns::Source;
use rusqlite::Row;
use serde::{Deserialize, Deserializer, Serialize};

use super::{ChangeId, Ledger};
use crate::storage::sqlite::JsonColumn;

/// A decision, with enough of its proposal to display it after the transcripts are deleted. Only `id` and `status` are
/// required, so that records of other versions can be read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// The ID of the proposal.
    pub id: String,
    /// The IDs of the proposals that were merged into it.
    #[serde(default)]
    pub aliases: Vec<String>,
    #[serde(default)]
    pub project: String,
    pub status: DecisionStatus,
    #[serde(default)]
    pub time: Timestamp,
    #[serde(rename = "type", default)]
    pub kind: MemoryType,
    /// `name`, `description` and `body` include the user's edits, and may differ from `quotes`.
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub body: String,
    #[serde(default, deserialize_with = "deserialize_score")]
    pub score: f32,
    #[serde(default)]
    pub quotes: Vec<Quote>,
    /// The earlier quotes that the rule superseded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<Quote>,
    /// The memory file or CLAUDE.md that holds an accepted rule.
    pub file: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DecisionStatus {
    #[default]
    Accepted,
    Rejected,
}

/// Verbatim user text and its location.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quote {
    pub quote: String,
    pub source: Source,
}

impl Decision {
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.id).chain(&self.aliases).map(String::as_str)
    }

    fn apply_move(self, moved: &ProjectMove) -> Self {
        if self.project != moved.from && self.project != moved.to {
            return self;
        }
        let file =
            self.file.as_ref().map(|file| moved.map_to_moved_path(file).unwrap_or_else(|| file.clone()));
        Self { project: moved.to.clone(), file, ..self }
    }

    /// Decodes a row of `id` and `record`. The inner error is a warning for the user.
    pub(super) fn from_row(row: &Row) -> rusqlite::Result<Result<Self, String>> {
        let row_id: i64 = row.get(0)?;
        let format_warning =
            |_| format!("decision {row_id} in the ledger could not be read, and was skipped");
        Ok(row.get(1).map(|JsonColumn(decision)| decision).map_err(format_warning))
    }
}

/// Reads `null`, which is how JSON stores a non-finite score, as 0.
fn deserialize_score<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f32, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// As [`Ledger::list_decisions`], for the ledger in `state_dir`. A missing ledger has no decisions.
pub fn load_decisions(state_dir: &Path, warn: impl Fn(String)) -> Result<Vec<Decision>> {
    Ledger::open(state_dir)?.map_or(Ok(Vec::new()), |ledger| ledger.list_decisions(warn))
}

impl Ledger {
    /// The latest active decision on each proposal, oldest first. `warn` receives a message for each unreadable record.
    pub fn list_decisions(&self, warn: impl Fn(String)) -> Result<Vec<Decision>> {
        let rows: Vec<_> = self.read(|db| {
            db.prepare(
                "SELECT decisions.id, record, change FROM decisions JOIN changes_in_force ON changes_in_force.id = change
                 ORDER BY decisions.id DESC",
            )?
            .query_map([], |row| Ok((Decision::from_row(row)?, row.get::<_, ChangeId>(2)?)))?
            .collect()
        })?;
        let moves = self.load_active_moves()?;
        let apply_later_moves = |(row, change): (Result<Decision, String>, ChangeId)| {
            let later_moves = moves.iter().filter(|(move_change, _)| *move_change > change);
            Some(
                later_moves.fold(row.map_err(&warn).ok()?, |decision, (_, moved)| decision.apply_move(moved)),
            )
        };
        let mut decisions: Vec<_> = rows.into_iter().filter_map(apply_later_moves).collect();
        let mut seen_keys = HashSet::new();
        decisions.retain(|decision| seen_keys.insert((decision.project.clone(), decision.id.clone())));
        decisions.reverse();
        Ok(decisions)
    }
}

/// A ledger record other than a decision. The variant names are a stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LedgerAnnotation {
    Moved(ProjectMove),
    Kept(DismissedFinding),
}

/// The move of a project from `from` to `to`, and of its memory directory from `from_dir` to `to_dir`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProjectMove {
    pub from: String,
    pub to: String,
    pub time: Timestamp,
    pub from_dir: PathBuf,
    pub to_dir: PathBuf,
    /// Old and new relative paths of the files that were renamed to avoid a collision.
    pub renamed: BTreeMap<String, String>,
}

/// An audit finding that the user dismissed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DismissedFinding {
    pub file: PathBuf,
    /// A hash of the finding's kind and of the text that it concerns.
    pub digest: String,
}

impl ProjectMove {
    /// The path of the memory or instruction `file` after the move. `None` if the move did not affect it.
    pub fn map_to_moved_path(&self, file: &Path) -> Option<PathBuf> {
        let Ok(relative_path) = file.strip_prefix(&self.from_dir) else {
            let moved = Path::new(&self.to).join(file.strip_prefix(&self.from).ok()?);
            return (!file.exists()).then_some(moved);
        };
        let renamed = self.renamed.iter().find(|(old, _)| Path::new(old) == relative_path);
        Some(self.to_dir.join(renamed.map_or(relative_path, |(_, new)| Path::new(new))))
    }
}

impl Ledger {
    /// Attaches `marks` to the unfinished `change`.
    pub fn insert_annotations(&self, change: ChangeId, marks: &[LedgerAnnotation]) -> Result<()> {
        if marks.is_empty() {
            return Ok(());
        }
        self.write(|db| {
            let mut insert = db.prepare("INSERT INTO marks VALUES (NULL, ?, ?)")?;
            marks.iter().try_for_each(|mark| insert.execute((change, JsonColumn(mark))).map(drop))
        })
    }

    /// The marks of active changes, oldest first. Variants from later versions are skipped.
    fn load_active_annotations(&self) -> Result<Vec<(ChangeId, LedgerAnnotation)>> {
        let rows: Vec<(ChangeId, String)> = self.run_with_error_context(|database| {
            database.read_or_default("marks", |db| {
                let query = "SELECT change, record FROM marks
                         JOIN changes_in_force ON changes_in_force.id = change ORDER BY marks.id";
                db.prepare(query)?.query_map([], |row| row.try_into())?.collect()
            })
        })?;
        Ok(rows.into_iter().filter_map(|(id, text)| Some((id, serde_json::from_str(&text).ok()?))).collect())
    }

    /// The moves of active changes, oldest first.
    pub(super) fn load_active_moves(&self) -> Result<Vec<(ChangeId, ProjectMove)>> {
        let moved =
            |(id, mark)| if let LedgerAnnotation::Moved(moved) = mark { Some((id, moved)) } else { None };
        Ok(self.load_active_annotations()?.into_iter().filter_map(moved).collect())
    }
}

/// The moves of active changes, oldest first. Empty if the ledger is unreadable.
pub fn load_project_moves(state_dir: &Path) -> Vec<ProjectMove> {
    Ledger::query_without_integrity_check(state_dir, Ledger::load_active_moves)
        .into_iter()
        .map(|(_, moved)| moved)
        .collect()
}

/// The dismissed findings, with their paths updated for later project moves.
pub fn load_dismissed_findings(state_dir: &Path) -> Result<Vec<DismissedFinding>> {
    let Some(ledger) = Ledger::open(state_dir)? else { return Ok(Vec::new()) };
    let mut dismissed = Vec::new();
    for (_, mark) in ledger.load_active_annotations()? {
        match mark {
            LedgerAnnotation::Kept(finding) => dismissed.push(finding),
            LedgerAnnotation::Moved(moved) => {
                for DismissedFinding { file, .. } in &mut dismissed {
                    *file = moved.map_to_moved_path(file).unwrap_or_else(|| file.clone());
                }
            }
        }
    }
    Ok(dismissed)
}

/// Masks stored decisions with the current secret patterns, including secrets that became part of a file name.
pub struct DecisionMasker<'a> {
    masker: &'a Masker,
    name_masker: Masker,
}

impl<'a> DecisionMasker<'a> {
    pub fn new<'b>(masker: &'a Masker, decisions: impl IntoIterator<Item = &'b Decision>) -> Self {
        let mut patterns = Vec::new();
        for text in decisions.into_iter().map(|decision| &decision.description) {
            patterns.extend(
                masker.find(text).into_iter().filter_map(|secret| build_slug_pattern(&text[secret.span])),
            );
        }
        Self { masker, name_masker: Masker::with_patterns(&patterns).unwrap_or_default() }
    }

    /// Masks `text`, which is a memory name, or a path or summary that may contain one.
    pub fn mask_name(&self, text: &str) -> String {
        self.name_masker.mask(&self.masker.mask(text)).into_owned()
    }

    pub fn mask_decision(&self, decision: &Decision) -> Decision {
        let mut decision = decision.clone();
        let quotes = decision.quotes.iter_mut().chain(&mut decision.replaces).map(|quote| &mut quote.quote);
        for text in quotes.chain([&mut decision.description, &mut decision.body]) {
            *text = self.masker.mask(text).into_owned();
        }
        decision.name = self.mask_name(&decision.name);
        decision.file = decision.file.map(|file| self.mask_name(&file.to_string_lossy()).into());
        decision
    }
}

/// A regular expression for `secret` as a slug: lowercase, with optional separators, and possibly truncated.
fn build_slug_pattern(secret: &str) -> Option<String> {
    /// A shorter prefix would match ordinary names.
    const MIN_MATCHED_LETTERS: usize = 6;
    let letters: Vec<_> = secret.chars().filter(char::is_ascii_alphanumeric).take(60).collect();
    let build_letter_pattern = |(index, letter): (usize, &char)| {
        let letter = letter.to_ascii_lowercase();
        match index {
            0 => letter.to_string(),
            1..MIN_MATCHED_LETTERS => format!("[-_]?{letter}"),
            _ => format!("(?:[-_]?{letter})?"),
        }
    };
    (letters.len() >= 4).then(|| letters.iter().enumerate().map(build_letter_pattern).collect())
}
