//! The record types that each agent is known to write. Any other type indicates a format change.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::{Agent, Json, Record, RecordKind};

/// The name reported for a record without a type.
const MISSING_KIND: &str = "(no type)";

/// Types other than those of [`RecordKind`], separated by whitespace.
const CLAUDE_KINDS: &str = "agent-color agent-name agent-setting ai-title api-request api-request-blob
    api-request-shape artifact-autoreact-ledger artifact-comment-monitor atis-latch attribution-snapshot
    bridge-session content-replacement continued-in cost-state custom-title declined-call dev-mods
    file-history-delta file-history-snapshot fork-context-ref frame-link last-prompt mode permission-mode
    pr-link queue-operation relocated session-owner tag tools-used worktree-state";
const CODEX_KINDS: &str = "compacted dynamic_tools_updated inter_agent_communication
    inter_agent_communication_metadata realtime_item retained_context security_risk_score session_meta
    token_usage_record turn_context world_state";
/// The `payload.type` of an `event_msg`, or of a `response_item` that has no role.
const CODEX_PAYLOAD_KINDS: &str = "agent_message agent_reasoning agent_reasoning_raw_content compaction
    context_compacted entered_review_mode error exec_command_end exited_review_mode ghost_snapshot
    image_generation_call image_generation_end item_completed mcp_tool_call_end patch_apply_end task_complete
    task_completed task_started thread_goal_updated thread_name_updated thread_rolled_back
    thread_settings_applied token_count turn_aborted user_message web_search_end";
/// Message types, and the keys of update records.
const GEMINI_KINDS: &str = "error info warning $patch $rewindTo $set";
const CURSOR_KINDS: &str = "turn_ended";

impl Record {
    /// Returns the version of the client, if this record states it. Gemini CLI and Cursor record none.
    pub fn client_version(&self) -> Option<Cow<'_, str>> {
        match (self.agent(), self.kind()) {
            (Agent::Claude, _) => self.json().get("version").to_str(),
            (Agent::Codex, RecordKind::Other("session_meta")) => {
                self.json().get("payload").get("cli_version").to_str()
            }
            _ => None,
        }
    }

    /// Returns the name of the record's type if this library doesn't know it, which indicates that the
    /// agent's format has changed. A type of Codex's includes its payload's, as in `event_msg/new_event`.
    pub fn find_unknown_kind(&self) -> Option<String> {
        let RecordKind::Other(name) = self.kind() else { return None };
        let json = self.json();
        let has_any_key = |keys: &[&str]| keys.iter().any(|key| !json.get(key).is_null());
        match (self.agent(), name) {
            (Agent::Codex, "event_msg" | "response_item") => {
                let payload_kind = json.get("payload").get("type").to_str().unwrap_or_default();
                check_kind(CODEX_PAYLOAD_KINDS, &payload_kind).map(|kind| format!("{name}/{kind}"))
            }
            // A history entry, a header, or a state record of Codex's oldest format.
            (Agent::Claude, "") if has_any_key(&["display"]) => None,
            (Agent::Codex, "") if has_any_key(&["id", "record_type", "session_id"]) => None,
            (Agent::Gemini, "") if has_any_key(&["sessionId", "projectHash"]) => None,
            (Agent::Gemini, "") => check_kind(GEMINI_KINDS, &find_update_key(json).unwrap_or_default()),
            (Agent::Claude, _) => check_kind(CLAUDE_KINDS, name),
            (Agent::Codex, _) => check_kind(CODEX_KINDS, name),
            (Agent::Gemini, _) => check_kind(GEMINI_KINDS, name),
            (Agent::Cursor, _) => check_kind(CURSOR_KINDS, name),
        }
    }
}

/// Returns the display name of `kind`, unless `known_kinds` contains it.
fn check_kind(known_kinds: &str, kind: &str) -> Option<String> {
    let is_known = known_kinds.split_ascii_whitespace().any(|known| known == kind);
    (!is_known).then(|| if kind.is_empty() { MISSING_KIND } else { kind }.to_owned())
}

/// Returns the first key of `record` that starts with `$`.
fn find_update_key(record: Json) -> Option<String> {
    record.parse::<BTreeMap<String, IgnoredAny>>().ok()?.into_keys().find(|key| key.starts_with('$'))
}
