//! The error type of the record reader.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::line_reader::MAX_LINE_BYTES;
use super::problem::Problem;

/// A file or a line that could not be read.
#[derive(Debug)]
pub struct RecordError {
    pub(super) path: PathBuf,
    pub(super) line: Option<u64>,
    pub(super) cause: ErrorCause,
}

#[derive(Debug)]
pub(super) enum ErrorCause {
    Io(io::Error),
    InvalidRecord,
    LineTooLong,
    UnknownFormat { diagnosis: &'static str, is_named: bool },
}

/// The category of a [`RecordError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RecordErrorKind {
    /// The file could not be opened, read or decompressed. No item follows.
    Io,
    /// The line is not one valid JSON object. Reading continues.
    InvalidRecord,
    /// The line exceeds 128 MiB. Reading continues.
    LineTooLong,
    /// The file is not a JSON transcript of a known agent. No item follows.
    UnknownFormat,
}

impl RecordError {
    /// Returns the category.
    pub fn kind(&self) -> RecordErrorKind {
        match self.cause {
            ErrorCause::Io(_) => RecordErrorKind::Io,
            ErrorCause::InvalidRecord => RecordErrorKind::InvalidRecord,
            ErrorCause::LineTooLong => RecordErrorKind::LineTooLong,
            ErrorCause::UnknownFormat { .. } => RecordErrorKind::UnknownFormat,
        }
    }

    /// Returns the file's path, or `-` for a stream.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the 1-based line number, or `None` if the error concerns the whole file.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// Returns the underlying error, if the kind is [`RecordErrorKind::Io`].
    pub fn io_error(&self) -> Option<&io::Error> {
        match &self.cause {
            ErrorCause::Io(error) => Some(error),
            _ => None,
        }
    }
}

impl fmt::Display for RecordError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.path.display())?;
        if let Some(line) = self.line {
            write!(formatter, ":{line}")?;
        }
        match &self.cause {
            ErrorCause::Io(error) => write!(formatter, ": could not be read: {error}"),
            ErrorCause::InvalidRecord => write!(formatter, ": the line is not one valid JSON object"),
            ErrorCause::LineTooLong => {
                write!(formatter, ": the line exceeds the limit of {} MiB", MAX_LINE_BYTES >> 20)
            }
            ErrorCause::UnknownFormat { diagnosis, .. } => write!(formatter, ": unknown format: {diagnosis}"),
        }
    }
}

impl std::error::Error for RecordError {}

impl From<RecordError> for Problem {
    fn from(RecordError { path, line, cause }: RecordError) -> Self {
        let line = line.unwrap_or_default();
        match cause {
            ErrorCause::Io(error) => Self::from_io_error(&path, &error),
            ErrorCause::InvalidRecord => Self::new(&path, format!("line {line} is damaged"), false),
            ErrorCause::LineTooLong => Self::from_oversized_line(&path, line),
            ErrorCause::UnknownFormat { diagnosis, is_named } => {
                Self::from_unknown_format(&path, diagnosis, is_named)
            }
        }
    }
}
