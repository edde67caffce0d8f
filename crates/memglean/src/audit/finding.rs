//! The findings of an audit, and their JSON form.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use memglean_core::facts::MemoryType;
use memglean_core::secrets::Masker;
use memglean_core::turns::Source;
use serde::{Serialize, Serializer};

use super::directory::ParsedMemory;
use super::suggestion::{Action, Suggestion};
use crate::guard::Guard;
use crate::memory::Segment;
use crate::storage::ledger::DismissedFinding;
use crate::text::take_columns;

pub(super) const MAX_QUOTE_COLUMNS: usize = 600;

/// One problem, with its location and a suggestion.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The check that reported it.
    pub kind: Kind,
    /// Whether it is an error, a warning or a note.
    pub severity: Severity,
    /// A description of the problem.
    pub message: String,
    /// The project root. `None` if the directory has no transcripts and its project is not on this machine.
    pub project: Option<Arc<str>>,
    /// The file that has the problem.
    #[serde(serialize_with = "serialize_path_lossy")]
    pub path: Arc<Path>,
    /// The 1-based line number in `path`.
    pub line: usize,
    /// `suggestion` as text.
    pub advice: String,
    /// Whether `suggestion` is [`Suggestion::Repair`].
    pub fixable: bool,
    /// The recommended action.
    #[serde(skip)]
    pub suggestion: Suggestion,
    /// The subcommand that carries out `suggestion`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) action: Option<Action>,
    /// The memory's file, which differs from `path` if the problem is in the index.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_optional_path_lossy")]
    pub(crate) memory_file: Option<Arc<Path>>,
    /// Its key in the ledger.
    #[serde(skip)]
    pub(crate) key: DismissedFinding,
    /// The text that has the problem.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quote: Option<String>,
    /// The text that `quote` duplicates or contradicts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) other: Option<Excerpt>,
    /// The affected files, if one finding covers several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The stale path as the memory has it, without the repository root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_path: Option<String>,
    /// The commit that removed or renamed `missing_path`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The new name of `missing_path`, relative to the repository root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<String>,
    #[serde(flatten)]
    pub(crate) repeat: Option<RepeatedRule>,
    /// Index into `DirectoryAudit::memories`.
    #[serde(skip)]
    pub(crate) memory_index: Option<usize>,
    /// The category that it assigns to its memory, unless it is a note.
    #[serde(skip)]
    pub(crate) category: Category,
    /// Whether it applies to all of a page of notes rather than to one line.
    #[serde(skip)]
    pub(crate) is_about_whole_file: bool,
}

/// The check that reported a finding. The manual's audit page describes each under its [`Kind::as_str`] name.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Kind {
    OverLimit,
    DeadLink,
    Secret,
    /// Conflict markers, or a sync tool's conflict copy.
    Unmerged,
    Stranded,
    SharedFolder,
    BadFrontmatter,
    Unindexed,
    Conflict,
    StalePath,
    Expired,
    InClaudeMd,
    Duplicate,
    Temporary,
    /// A rule that the user repeated although it was saved and loaded.
    Ignored,
    /// A rule that the user repeated because it was not saved, or not loaded.
    Repeated,
    Promote,
    DanglingLink,
}

/// The severity of a finding. The most severe sorts first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// Memory is lost or a secret is exposed.
    Error,
    /// The memory should be changed.
    Warning,
    /// The finding is uncertain or harmless.
    Note,
}

/// The verdict on a memory. If its findings assign several, the first variant wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray)]
pub enum Category {
    #[strum(serialize = "No longer true")]
    NoLongerTrue,
    #[strum(serialize = "Already in CLAUDE.md")]
    InClaudeMd,
    #[strum(serialize = "True for one task only")]
    OneTask,
    #[strum(serialize = "Worth keeping")]
    Keep,
}

/// A segment of a file or a quote from a transcript, with its location.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Excerpt {
    pub text: String,
    #[serde(serialize_with = "serialize_path_lossy")]
    pub path: Arc<Path>,
    pub line: usize,
}

/// A rule that the user had to repeat, with its timeline and the cause.
#[derive(Debug, Clone, Serialize)]
pub struct RepeatedRule {
    pub rule: String,
    #[serde(rename = "type")]
    pub kind: MemoryType,
    pub cause: RepeatCause,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_in: Option<Excerpt>,
    pub saved: Option<Timestamp>,
    /// Oldest first.
    #[serde(rename = "said")]
    pub occurrences: Vec<Occurrence>,
    /// One sentence for each circumstance that may have prevented Claude from loading the rule.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
    #[serde(skip)]
    pub suggestion: Suggestion,
    /// A guard without conditions for the saved rule, if `cause` is [`RepeatCause::Ignored`].
    #[serde(skip)]
    pub guard_template: Option<Box<Guard>>,
    /// Whether a guard that denies or asks was added after the last occurrence.
    #[serde(skip)]
    pub is_resolved_by_guard: bool,
}

/// One turn in which the user stated a rule, or complained that it was broken.
#[derive(Debug, Clone, Serialize)]
pub struct Occurrence {
    pub quote: String,
    pub source: Source,
    pub after_saving: bool,
    pub basis: Basis,
}

/// The evidence that a turn concerns a rule. A later variant is stronger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Only the offline classifier, or similar wording.
    Guess,
    /// The offline classifier, and a preceding tool call that the rule prohibits.
    Call,
    /// The turn states the rule.
    Restatement,
    /// A verdict of the judge.
    Judge,
}

/// Why the user had to repeat a rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
pub enum RepeatCause {
    #[strum(serialize = "Claude broke this saved rule")]
    Ignored,
    #[strum(serialize = "saved, but past the index limit")]
    PastIndexLimit,
    #[strum(serialize = "saved, but not in the index")]
    Unindexed,
    #[strum(serialize = "saved in another directory, which is not loaded here")]
    #[serde(rename = "another-folder")]
    OtherDirectory,
    #[strum(serialize = "saved, but auto memory is off")]
    MemoryOff,
    #[strum(serialize = "saved once, and since removed")]
    Removed,
    #[strum(serialize = "never saved")]
    NeverSaved,
    #[strum(serialize = "saved since, and not said again")]
    SavedSince,
}

impl Finding {
    /// A finding with the default severity of `kind`, and without a suggestion.
    pub(super) fn new(kind: Kind, path: impl AsRef<Path>, line: usize, message: impl Into<String>) -> Self {
        let severity = match kind {
            Kind::OverLimit | Kind::DeadLink | Kind::Secret => Severity::Error,
            Kind::Repeated | Kind::Promote | Kind::DanglingLink => Severity::Note,
            _ => Severity::Warning,
        };
        Self {
            kind,
            severity,
            message: message.into(),
            project: None,
            path: path.as_ref().into(),
            line,
            advice: String::new(),
            fixable: false,
            suggestion: Suggestion::from(""),
            action: None,
            memory_file: None,
            key: DismissedFinding::default(),
            quote: None,
            other: None,
            files: Vec::new(),
            missing_path: None,
            commit: None,
            moved_to: None,
            repeat: None,
            memory_index: None,
            category: Category::Keep,
            is_about_whole_file: false,
        }
    }

    /// A finding that quotes `segment`.
    pub(super) fn from_segment(kind: Kind, segment: &Segment, message: impl Into<String>) -> Self {
        let quote = Some(take_columns(&segment.text, MAX_QUOTE_COLUMNS).to_owned());
        Self { quote, ..Self::new(kind, &segment.path, segment.line, message) }
    }

    /// Attaches the finding to `memory`, and assigns that `category`.
    pub(super) fn with_memory(self, memory: &ParsedMemory, category: Category) -> Self {
        Self { memory_index: Some(memory.index), category, ..self }
    }

    pub(super) fn with_suggestion(mut self, suggestion: impl Into<Suggestion>) -> Self {
        self.set_suggestion(suggestion.into());
        self
    }

    pub(super) fn set_suggestion(&mut self, suggestion: Suggestion) {
        self.advice = suggestion.to_string();
        // A script must not act on a guess.
        self.action =
            suggestion.action().filter(|&action| action != Action::Guard || self.severity != Severity::Note);
        self.fixable = matches!(suggestion, Suggestion::Repair(_));
        self.suggestion = suggestion;
    }

    /// Downgrades an uncertain finding to a note, which assigns no category.
    pub(super) fn into_note(self, advice: &str) -> Self {
        Self { severity: Severity::Note, category: Category::Keep, ..self.with_suggestion(advice) }
    }

    /// Masks the fields that can contain raw lines and file names. Segments are masked when they are read.
    pub(super) fn mask_secrets(&mut self, masker: &Masker) {
        for text in [&mut self.message].into_iter().chain(&mut self.quote).chain(&mut self.missing_path) {
            *text = masker.mask(text).into_owned();
        }
        self.set_suggestion(self.suggestion.clone().mask_secrets(masker));
    }
}

impl Kind {
    /// The name in JSON and on the terminal.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Severity {
    /// The name in JSON and on the terminal.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Category {
    pub fn title(self) -> &'static str {
        self.into()
    }
}

impl RepeatedRule {
    /// A description of `cause`, qualified if it is a guess or there are `caveats`.
    pub fn title(&self) -> &'static str {
        if self.is_resolved_by_guard {
            "guarded since, and not said again"
        } else if self.cause == RepeatCause::Ignored && !self.is_warning() {
            "Claude may have broken this saved rule"
        } else if self.caveats.is_empty() {
            self.cause.into()
        } else {
            "Claude broke this saved rule, or didn't load it"
        }
    }

    /// Whether its finding is a warning.
    pub fn is_warning(&self) -> bool {
        self.cause == RepeatCause::Ignored
            && !self.is_resolved_by_guard
            && self.occurrences.iter().any(|occurrence| occurrence.after_saving && occurrence.is_certain())
    }
}

impl Occurrence {
    /// Whether `basis` justifies a warning.
    pub fn is_certain(&self) -> bool {
        self.basis != Basis::Guess
    }
}

impl Excerpt {
    pub(super) fn from_user_quote(quote: &str, source: &Source) -> Self {
        let line = usize::try_from(source.line).unwrap_or(usize::MAX);
        let text = take_columns(quote, MAX_QUOTE_COLUMNS).to_owned();
        Self { text, path: Path::new(&*source.path).into(), line }
    }
}

impl From<&Segment> for Excerpt {
    fn from(segment: &Segment) -> Self {
        Self { text: segment.text.clone(), path: Arc::clone(&segment.path), line: segment.line }
    }
}

/// Serde rejects a `path` that is not valid Unicode, which would abort the whole output.
pub(super) fn serialize_path_lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

fn serialize_optional_path_lossy<S: Serializer>(
    path: &Option<Arc<Path>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}
