//! Claude Code's transcripts and `history.jsonl`.

mod prefilter;
mod user_events;

use self::user_events::{UserEvent, extract_user_events, is_script_entrypoint};
use super::{LineAction, TranscriptFormat, prompt};
use crate::records::claude::Record;
use crate::records::json;
use crate::records::json::{LenientJsonValue, LineParser};
use crate::turns::collector::{TranscriptParseState, TurnCollector, reuse_or_replace_arc};
use crate::turns::project::RecordLocation;
use crate::turns::turn::{Channel, Delivery, RawTurn, Source, Turn, hash_bytes};

pub struct ClaudeFormat;

impl TranscriptFormat for ClaudeFormat {
    fn classify_lines(&self, block: &[u8], visit: &mut dyn FnMut(&[u8], LineAction)) {
        prefilter::classify_lines(block, visit);
    }

    /// Every line is parsed until one records the session's start directory.
    fn is_reading_header(&self, state: &TranscriptParseState) -> bool {
        !state.directories.has_start()
    }

    fn read_line(&self, line: &[u8], parser: &mut LineParser, collector: &mut TurnCollector) -> bool {
        parser.parse_records::<Record>(line, &mut |record| read_record(record, collector))
    }

    fn read_reply_line(&self, line: &[u8], collector: &mut TurnCollector) {
        collector.push_reply_line(line, parse_reply_line);
    }
}

impl Record<'_> {
    /// Returns the session and git metadata of this record, with its field `directory` as the working
    /// directory.
    pub(crate) fn build_location<'b>(&'b self, directory: &'b LenientJsonValue) -> RecordLocation<'b> {
        let git_root = || {
            self.server_classifier_context
                .as_object()?
                .context
                .as_object()?
                .git_state
                .as_object()?
                .root
                .as_str()
        };
        RecordLocation {
            session: self.session_id.as_str(),
            cwd: directory.as_str(),
            branch: self.git_branch.as_str(),
            git_root: git_root(),
        }
    }
}

fn read_record(record: &Record, collector: &mut TurnCollector) {
    let TranscriptParseState { directories, session, .. } = &mut *collector.state;
    if !directories.has_start() {
        reuse_or_replace_arc(&mut session.entrypoint, record.entrypoint.as_str());
    }
    directories.init_start_directory(&record.build_location(&record.cwd));
    if record.kind.equals("relocated") {
        directories.replace_start_directory(&record.build_location(&record.relocated_cwd));
    }
    if collector.options.context {
        extract_reply_text(record).into_iter().for_each(|reply| collector.push_reply(reply));
        extract_memory_writes(record)
            .for_each(|(call_id, path, text)| collector.record_memory_write(call_id, path, text));
    }
    for event in extract_user_events(record, &collector.options.channel_senders) {
        match event {
            UserEvent::Text(channel, delivery, text) => {
                read_user_text(record, channel, delivery, &text, collector)
            }
            UserEvent::Interruption(call_id) => collector.record_interruption(call_id),
        }
    }
    let session = &mut collector.state.session;
    session.is_scripted = session.entrypoint.as_deref().is_some_and(is_script_entrypoint);
}

fn read_user_text(
    record: &Record,
    channel: Channel,
    delivery: Delivery,
    text: &str,
    collector: &mut TurnCollector,
) {
    let TranscriptParseState { directories, session, .. } = &mut *collector.state;
    let source = Source {
        session: reuse_or_replace_arc(&mut session.id, record.session_id.as_str()),
        uuid: record.uuid.as_str().map(Into::into),
        time: record.timestamp.to_timestamp(),
        ..Source::default()
    };
    let entrypoint = reuse_or_replace_arc(&mut session.entrypoint, record.entrypoint.as_str());
    let mut turn = Turn { channel, source, entrypoint, ..Turn::default() };
    if channel == Channel::History {
        turn.cwd = directories.intern_history_directory(record.project.as_str().unwrap_or_default());
    } else if delivery.is_from_user() {
        directories.record_turn_location(&record.build_location(&record.cwd));
    }
    let forked_from = record.forked_from.as_object().and_then(|fork| fork.message_uuid.as_str());
    let queued_as = record.attachment.as_object().and_then(|attachment| attachment.source_uuid.as_str());
    let raw_turn = RawTurn {
        turn,
        delivery,
        id: record.uuid.as_str().map(hash_bytes),
        original: forked_from.or(queued_as).map(hash_bytes),
        parent: record.parent_uuid.as_str().map(hash_bytes),
        is_typed: record.is_keyboard_input(),
        is_copy: forked_from.is_some(),
        lacks_paste: record.display.as_str().is_some_and(prompt::has_paste_marker),
        ..RawTurn::default()
    };
    collector.push_turn(text, raw_turn);
    if let Some(message) = record.message.as_object().filter(|_| delivery.is_from_user()) {
        // Pasted text is not part of the turn, but may contain a `<private>` span.
        message
            .content
            .texts()
            .filter(|&sent| sent != text)
            .for_each(|sent| collector.suppress_assistant_text_if_private(sent));
    }
}

/// Substrings of which every memory or instruction file path contains at least one.
pub const MEMORY_PATH_HINTS: [&str; 5] = ["memory", "MEMORY", "CLAUDE", "AGENTS", "rules"];

fn is_assistant_record(record: &Record) -> bool {
    record.kind.equals("assistant") && !record.is_sidechain.is_true()
}

fn parse_reply_line(line: &[u8]) -> Option<String> {
    let mut last = None;
    json::parse_records::<Record>(line, &mut |record| last = extract_reply_text(record).or(last.take()));
    last
}

/// Returns the model's text in `record`, excluding the errors and placeholders that Claude Code synthesizes.
pub fn extract_reply_text(record: &Record) -> Option<String> {
    let message = record.message.as_object().filter(|_| is_assistant_record(record))?;
    if message.model.equals("<synthetic>") || record.is_api_error_message.is_true() {
        return None;
    }
    let texts = record.blocks().filter_map(|block| block.as_text()).map(str::trim);
    let texts: Vec<_> = texts.filter(|text| is_reply_text(text)).collect();
    (!texts.is_empty()).then(|| texts.join("\n"))
}

fn is_reply_text(text: &str) -> bool {
    !matches!(text, "" | "(no content)")
}

/// Returns the call ID, path and, for a `Write` of a memory file, content of each write to a memory or
/// instruction file.
fn extract_memory_writes<'a>(
    record: &'a Record,
) -> impl Iterator<Item = (&'a str, &'a str, Option<&'a str>)> {
    record.blocks().filter(|_| is_assistant_record(record)).filter_map(|block| {
        let input = block.input.as_object()?;
        let path = input.file_path.as_str()?;
        let parts: Vec<_> = path.split(['/', '\\']).collect();
        let is_write =
            matches!(block.name.as_str()?, "Write" | "Edit" | "MultiEdit") && path.ends_with(".md");
        let text = input.content.as_str().filter(|_| block.name.equals("Write") && is_memory_path(&parts));
        (is_write && (is_memory_path(&parts) || is_instruction_path(&parts)))
            .then(|| (block.id.as_str().unwrap_or_default(), path, text))
    })
}

fn is_memory_path(parts: &[&str]) -> bool {
    matches!(
        parts,
        [.., "MEMORY.md"] | [.., "projects", _, "memory", _] | [.., "projects", _, "memory", _, _]
    ) || is_under_config_directory(parts, "memory")
}

fn is_instruction_path(parts: &[&str]) -> bool {
    matches!(parts, [.., "CLAUDE.md" | "CLAUDE.local.md" | "AGENTS.md"])
        || is_under_config_directory(parts, "rules")
}

fn is_under_config_directory(parts: &[&str], directory: &str) -> bool {
    parts.windows(2).any(|pair| pair[0].starts_with(".claude") && pair[1] == directory)
}
