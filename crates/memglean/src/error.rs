//! Errors with a kind and a hint, and the outcome of a command.

use std::fmt::Display;

use anyhow::{Result, anyhow};

use crate::hint::Hint;

/// The result of a command that ran to completion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// Part of the work failed, and the failure was already reported.
    Failure,
    /// `audit` found errors or warnings.
    Findings,
}

/// The category of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The arguments are invalid or contradict each other. The command line exits with 2.
    Usage,
    /// A piped row, a proposal or a file has invalid content.
    InvalidInput,
    /// No proposal, turn, memory, project or transcript matches.
    NotFound,
    /// An ID or a name matches more than one item.
    Ambiguous,
    /// The current state of a file prevents the change.
    Conflict,
    /// The input or the result exceeds a documented limit.
    LimitExceeded,
    /// The user did not agree to send text or to write to a directory.
    ConsentDenied,
    /// The ledger is damaged, too new or inaccessible.
    Storage,
    /// The judge is unreachable or gave an invalid response.
    Judge,
    /// A file or the environment could not be read or written.
    Io,
}

/// Creates an error of `kind`, with a `hint` for the user.
pub fn create_error(kind: ErrorKind, message: impl Display, hint: impl Into<Hint>) -> anyhow::Error {
    ClassifiedError { kind, cause: anyhow!("{message}"), hint: hint.into() }.into()
}

/// Creates an [`ErrorKind::Usage`] error.
pub fn create_usage_error(message: impl Display, hint: impl Into<Hint>) -> anyhow::Error {
    create_error(ErrorKind::Usage, message, hint)
}

/// Adds a hint to any error. Its kind is [`ErrorKind::Io`], unless a cause has another.
pub trait WithHint<T> {
    fn with_hint(self, hint: impl Into<Hint>) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> WithHint<T> for Result<T, E> {
    fn with_hint(self, hint: impl Into<Hint>) -> Result<T> {
        self.map_err(|cause| {
            ClassifiedError { kind: ErrorKind::Io, cause: cause.into(), hint: hint.into() }.into()
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
struct ClassifiedError {
    kind: ErrorKind,
    cause: anyhow::Error,
    hint: Hint,
}

/// The classification nearest to the root cause, which is the most specific one.
fn find_innermost_classified_error(error: &anyhow::Error) -> Option<&ClassifiedError> {
    if let Some(Error(inner)) = error.downcast_ref() {
        return find_innermost_classified_error(inner);
    }
    let outer = error.chain().find_map(|cause| cause.downcast_ref::<ClassifiedError>())?;
    find_innermost_classified_error(&outer.cause).or(Some(outer))
}

/// Applies `rewrite` to the message of `error`, and keeps its kind and hint.
pub fn rewrite_error_message(error: &anyhow::Error, rewrite: impl FnOnce(&str) -> String) -> anyhow::Error {
    let message = rewrite(&format!("{error:#}"));
    match find_innermost_classified_error(error) {
        Some(ClassifiedError { kind, hint, .. }) => create_error(*kind, message, hint.clone()),
        None => anyhow!("{message}"),
    }
}

/// The error of every library call. It displays with all of its causes.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Error(pub(crate) anyhow::Error);

impl Error {
    /// The category of the error.
    pub fn kind(&self) -> ErrorKind {
        find_innermost_classified_error(&self.0).map_or(ErrorKind::Io, |error| error.kind)
    }

    /// What the user can do about the error.
    pub fn hint(&self) -> Option<&Hint> {
        find_innermost_classified_error(&self.0).map(|error| &error.hint)
    }
}
