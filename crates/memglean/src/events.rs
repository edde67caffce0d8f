//! The events that the library emits, and the consent that it requests, through one handler.

use std::path::PathBuf;

/// The severity of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// A step or a summary.
    Status,
    /// Advice about the previous message.
    Hint,
    /// The result may not be what the user expects.
    Warning(WarningKind),
    /// Part of the work failed, and the rest continues.
    Error,
}

/// The subject of a warning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WarningKind {
    /// A transcript is damaged, was partly skipped, or is about to be deleted.
    Transcript,
    /// A filter matches nothing, or does not apply.
    Filter,
    /// A memory, instruction or settings file could not be read.
    File,
    /// The ledger or the turn store is damaged or unavailable.
    Storage,
    /// The judge failed, or its consent has lapsed.
    Judge,
    /// A change has a side effect, was skipped, or may not be loaded.
    Change,
}

impl WarningKind {
    /// Whether warnings of this kind occur on a healthy installation, and need no immediate action. The others mean
    /// that something failed. A transcript that cannot be read is a [`Level::Error`].
    pub fn is_routine(self) -> bool {
        match self {
            Self::Transcript => true,
            Self::Filter | Self::File | Self::Storage | Self::Judge | Self::Change => false,
        }
    }
}

/// An action that needs the user's agreement.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConsentRequest {
    /// Send masked text to a judge.
    SendText {
        /// The model and its address or command.
        destination: String,
        /// An estimate from the length of the text.
        token_count: usize,
    },
    /// Write to a memory directory that may be the wrong one.
    WriteDirectory {
        /// The directory, or its project if that is missing.
        path: PathBuf,
        /// Why the directory is in doubt.
        reason: WriteReason,
    },
    /// Create an instruction file that makes Claude Code stop loading another. Only an explicit refusal prevents it.
    ShadowFile {
        /// The file to create.
        path: PathBuf,
        /// The file that is no longer loaded.
        shadowed_file: PathBuf,
    },
}

/// Why writing to a directory needs consent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteReason {
    /// Only the repository's checked-in settings name it, and anyone who can commit can change those.
    CheckedInSettings,
    /// Its project was moved or deleted.
    MissingProject,
}

/// Receives the completed and the total amount of some work. It is dropped when the work ends.
pub type ProgressCallback = Box<dyn Fn(u64, u64) + Send + Sync>;

/// Receives messages and progress, and answers consent requests.
pub trait EventHandler: Send + Sync {
    /// Receives a message for the user, with secrets masked.
    fn emit(&self, level: Level, message: String);

    /// Answers `request`, which `question` describes for the user. `None` when there is no user to ask.
    fn request_consent(&self, _request: &ConsentRequest, _question: &str) -> Option<bool> {
        None
    }

    /// Whether the caller has stopped waiting, so that no further judge request should start.
    fn is_cancelled(&self) -> bool {
        false
    }

    /// Starts a progress report, counted in bytes or in steps of `unit`, such as "requests".
    fn start_progress(&self, _label: &str, _unit: Option<&str>) -> ProgressCallback {
        Box::new(|_, _| {})
    }
}
