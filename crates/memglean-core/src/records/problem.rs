//! Describes the files that could not be read completely.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::line_reader::MAX_LINE_BYTES;

/// Bytes kept from the start of a file, to detect its format or diagnose an unknown one.
pub const HEAD_BYTES: usize = 4096;

/// An error or warning that prevented a file from being read completely.
#[derive(Debug)]
#[non_exhaustive]
pub struct Problem {
    /// The affected file or directory.
    pub path: PathBuf,
    /// The cause, and a suggested fix.
    pub message: String,
    /// `true` for an error, `false` for a warning.
    pub is_failure: bool,
}

impl Problem {
    pub(crate) fn new(path: &Path, message: String, is_failure: bool) -> Self {
        Self { path: path.to_owned(), message, is_failure }
    }

    pub(crate) fn from_io_error(path: &Path, error: &io::Error) -> Self {
        let hint = match error.kind() {
            ErrorKind::NotFound => "check the path",
            ErrorKind::PermissionDenied => "check the file permissions",
            ErrorKind::OutOfMemory => "free memory or use fewer threads",
            ErrorKind::InvalidInput | ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                "restore the file from a backup, or remove the .gz or .zst extension if it is not compressed"
            }
            ErrorKind::Unsupported => "enable that feature, or decompress the file",
            ErrorKind::FileTooLarge => "decompress the file manually if it is valid",
            _ => "repair or remove the file",
        };
        Self::new(path, format!("could not be read: {error}; {hint}"), true)
    }

    pub(crate) fn from_irregular_file(path: &Path) -> Self {
        Self::new(path, "skipped: not a regular file; pass its path as an argument to read it".into(), false)
    }

    pub(crate) fn from_symlink_loop(path: &Path) -> Self {
        Self::new(path, "skipped: symlink loop; remove the symlink".into(), false)
    }

    pub(crate) fn from_oversized_line(path: &Path, line: u64) -> Self {
        let limit = MAX_LINE_BYTES >> 20;
        Self::new(path, format!("line {line} exceeds the limit of {limit} MiB and was skipped"), false)
    }

    pub(crate) fn from_unknown_format(path: &Path, cause: &str, is_named: bool) -> Self {
        Self::new(path, format!("not a Claude Code transcript: {cause}"), is_named)
    }
}

/// Describes a file of unknown format from its first bytes, `head`.
pub fn diagnose_unknown_format(head: &[u8]) -> &'static str {
    const ARCHIVES: [&[u8]; 3] = [b"\xfd7zXZ", b"BZh", b"PK\x03\x04"];
    let contains = |text: &str| memchr::memmem::find(head, text.as_bytes()).is_some();
    let first_line = head.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    match head {
        [0x1f, 0x8b, ..] => "found gzip data; add the extension .gz, or decompress the file",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "found zstd data; add the extension .zst, or decompress the file",
        _ if ARCHIVES.iter().any(|magic| head.starts_with(magic)) => {
            "found an xz, bzip2 or zip archive; decompress the file first"
        }
        [b'{', 0, _, 0, ..] | [0, b'{', 0, ..] => {
            "found UTF-16 without a byte-order mark; convert the file to UTF-8"
        }
        _ if head.contains(&0)
            || String::from_utf8_lossy(head).matches('\u{fffd}').count() > head.len() / 8 =>
        {
            "found binary data; transcripts are the .jsonl files in ~/.claude/projects"
        }
        _ if contains("\"chat_messages\"") => {
            "found a claude.ai export; only Claude Code's own transcripts, in ~/.claude/projects, can be read"
        }
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => {
            "expected JSON Lines, found a JSON array; convert a transcript with `jq -c '.[]'`"
        }
        _ if first_line == b"{" => {
            "expected JSON Lines, found pretty-printed JSON; convert a transcript with `jq -c .`"
        }
        [b'{', ..]
            if first_line.ends_with(b"}")
                || first_line.len() == HEAD_BYTES && !contains("\"parentUuid\"") =>
        {
            "found JSON from another agent or program; only Claude Code, Codex, Gemini CLI and Cursor can be read"
        }
        [b'{', ..] => "found JSON without a complete Claude Code record; the file may be truncated",
        _ => "expected JSON Lines, found plain text; use the session's .jsonl file in ~/.claude/projects",
    }
}
