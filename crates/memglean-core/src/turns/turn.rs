//! A turn and its source location, in public and in stored form.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest, Sha256};
use strum::IntoStaticStr;

pub(super) use crate::records::Agent;

/// One message that the user typed, with secrets masked.
///
/// Only `text` is required to deserialize one. Fields that the JSON omits are empty.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Turn {
    /// `t` and 12 hexadecimal digits. Equal in every scan and in every copy of the transcript.
    #[serde(default)]
    pub id: String,
    /// The agent that received the message.
    #[serde(default)]
    pub agent: Agent,
    /// The typed text, without wrapper elements, pastes, invisible characters and `<private>` spans.
    pub text: String,
    /// The input channel.
    #[serde(default)]
    pub channel: Channel,
    /// The main repository's root, as a path of the machine that wrote the transcript. Empty if unknown.
    #[serde(default)]
    pub project: Arc<str>,
    /// The transcript location and timestamp.
    #[serde(default)]
    pub source: Source,
    /// The end of the previous assistant reply. May be empty.
    #[serde(skip)]
    pub before: String,
    /// The start of the next assistant reply. May be empty.
    #[serde(skip)]
    pub after: String,
    /// The user interrupted the assistant, or refused a tool call, directly before this turn.
    #[serde(skip)]
    pub interrupted: bool,
    /// Recorded paths of the memory and instruction files that the assistant wrote in response.
    #[serde(skip)]
    pub saved_to: Vec<String>,
    /// The content of each memory file that the assistant wrote in response, in order. Later edits are not
    /// applied.
    #[serde(skip)]
    pub saved_texts: Vec<SavedText>,
    /// The session's start directory: the project root, a subdirectory or a worktree.
    #[serde(skip)]
    pub cwd: Arc<str>,
    /// The Claude Code config directory that contains the transcript, if any.
    #[serde(skip)]
    pub config_dir: Option<Arc<Path>>,
    /// The front end, such as `cli`, `claude-vscode` or `sdk-ts`.
    #[serde(skip)]
    pub entrypoint: Option<Arc<str>>,
}

/// A memory file as the assistant wrote it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SavedText {
    /// The file, as in [`Turn::saved_to`].
    pub path: String,
    /// The content, trimmed and masked.
    pub text: String,
}

/// The input channel through which user text reaches a transcript.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Channel {
    /// An ordinary prompt.
    #[default]
    Prompt,
    /// Typed while the assistant was working.
    Queued,
    /// The reason given for refusing a tool or a plan.
    Rejection,
    /// Text added to an approval.
    Comment,
    /// A free-text answer to the assistant's question.
    Answer,
    /// The arguments of a slash command.
    Command,
    /// A `#` note.
    Note,
    /// A prompt that exists only in `history.jsonl`.
    History,
}

impl Channel {
    /// Returns the name used in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The location of a turn. Fields that the record lacks are `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Source {
    /// The transcript, or `-` for a stream.
    pub path: Arc<str>,
    /// The 1-based line number.
    pub line: u64,
    /// The session ID.
    pub session: Option<Arc<str>>,
    /// The record ID.
    pub uuid: Option<Arc<str>>,
    /// The record's timestamp.
    #[serde(serialize_with = "serialize_with_milliseconds")]
    pub time: Option<Timestamp>,
    /// The agent that wrote the transcript. Omitted from JSON for Claude Code.
    #[serde(skip_serializing_if = "Agent::is_claude")]
    pub agent: Agent,
}

/// Writes exactly 3 fractional digits in human-readable formats, so that times sort as strings. Binary
/// formats keep full precision.
fn serialize_with_milliseconds<S: Serializer>(
    time: &Option<Timestamp>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) if serializer.is_human_readable() => serializer.collect_str(&format_args!("{time:.3}")),
        _ => time.serialize(serializer),
    }
}

/// How a text reached the transcript, which determines whether it is a turn. Variant names are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    /// Sent by the user and received by the assistant.
    #[default]
    Delivered,
    /// An input queue entry, which is a turn unless the text was also delivered.
    Enqueued,
    /// A prompt that is only a paste, which is a turn only if the front end pastes every prompt.
    Pasted,
    /// Machine-generated. Its queue and history entries are dropped too.
    Machine,
    /// A chat channel message from a sender outside `channel_senders`. The text is the sender's name.
    Outsider,
}

impl Delivery {
    pub fn is_from_user(self) -> bool {
        !matches!(self, Self::Machine | Self::Outsider)
    }
}

/// A turn before deduplication, with the keys that identify its duplicates.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RawTurn {
    #[serde(with = "StoredTurn")]
    pub turn: Turn,
    // Retained turns are stored under this key.
    #[serde(rename = "standing", skip_serializing_if = "is_default")]
    pub delivery: Delivery,
    /// Hash of the masked text. For machine-generated text, only this hash is kept.
    #[serde(rename = "words")]
    pub text_hash: u64,
    /// Hash of the record ID.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<u64>,
    /// Hash of the ID of the record that this one copies.
    #[serde(skip_serializing_if = "is_default")]
    pub original: Option<u64>,
    /// Hash of the parent record's ID.
    #[serde(skip_serializing_if = "is_default")]
    pub parent: Option<u64>,
    /// The record is marked as keyboard input.
    #[serde(skip_serializing_if = "is_default")]
    pub is_typed: bool,
    /// The record is in a fork, or in a superseded or deleted file.
    #[serde(skip_serializing_if = "is_default")]
    pub is_copy: bool,
    /// The record is a `history.jsonl` entry with a paste placeholder.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_paste: bool,
    /// Codex imported the record from another agent's session.
    #[serde(skip_serializing_if = "is_default")]
    pub is_imported: bool,
    /// The record's sequence number in its session, if the format has one.
    #[serde(skip_serializing_if = "is_default")]
    pub ordinal: Option<u64>,
    /// This is the first turn after a rewind that abandoned the session's records from this `ordinal` on.
    #[serde(skip_serializing_if = "is_default")]
    pub rewind_ordinal: Option<u64>,
    /// The record has no timestamp, so `turn.source.time` is the previous turn's, the session's or the file's.
    #[serde(skip)]
    pub lacks_time: bool,
}

impl RawTurn {
    /// Returns the turn ID, which is equal for all copies of the record, regardless of path.
    pub fn compute_turn_id(&self) -> String {
        let Source { session, time, line, .. } = &self.turn.source;
        let record_hash = self.original.or(self.id).unwrap_or_else(|| {
            let moment = time.map_or(*line, |time| time.as_millisecond().unsigned_abs());
            hash_session_index(session.as_deref().unwrap_or_default(), moment)
        });
        let number = hash_bytes([record_hash, self.text_hash].map(u64::to_le_bytes).as_flattened()) >> 16;
        format!("t{number:012x}")
    }
}

/// The stored form of a [`Turn`]. Skipped fields are recomputed from the file and the other files.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Turn", default = "Turn::default")]
struct StoredTurn {
    #[serde(skip)]
    id: String,
    #[serde(skip)]
    agent: Agent,
    text: String,
    #[serde(skip_serializing_if = "is_default")]
    channel: Channel,
    #[serde(skip)]
    project: Arc<str>,
    #[serde(with = "StoredSource")]
    source: Source,
    #[serde(skip_serializing_if = "is_default")]
    before: String,
    #[serde(skip_serializing_if = "is_default")]
    after: String,
    #[serde(skip_serializing_if = "is_default")]
    interrupted: bool,
    #[serde(skip_serializing_if = "is_default")]
    saved_to: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    saved_texts: Vec<SavedText>,
    #[serde(skip_serializing_if = "is_default")]
    cwd: Arc<str>,
    #[serde(skip)]
    config_dir: Option<Arc<std::path::Path>>,
    #[serde(skip_serializing_if = "is_default")]
    entrypoint: Option<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Source", default = "Source::default")]
struct StoredSource {
    #[serde(skip)]
    path: Arc<str>,
    line: u64,
    session: Option<Arc<str>>,
    uuid: Option<Arc<str>>,
    time: Option<Timestamp>,
    #[serde(skip)]
    agent: Agent,
}

/// Most fields are empty in most turns; omitting them halves the decoding time.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Returns the first 64 bits of the SHA-256 of `bytes`. Turn IDs and stored hashes depend on this function.
pub fn hash_bytes(bytes: impl AsRef<[u8]>) -> u64 {
    Sha256::digest(bytes).first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// Returns a synthetic ID for a record that has none, from its `session` and `index`.
pub fn hash_session_index(session: &str, index: u64) -> u64 {
    hash_bytes([&index.to_le_bytes(), session.as_bytes()].concat())
}
