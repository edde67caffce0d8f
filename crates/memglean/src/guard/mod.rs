//! Guards: saved rules with a call matcher, which Claude Code's PreToolUse hook enforces.

mod check;
mod definition;
mod describe;
mod draft;
mod file;
mod file_edit;
mod hook;
mod json_edit;
mod replay;
mod suggestion;

pub use self::check::check_event;
pub use self::definition::{Guard, GuardAction, GuardEdit, resolve_guard};
pub use self::describe::describe_conditions;
pub use self::draft::{
    DraftEvidence, DraftOrigin, GuardDraft, NoDraftReason, draft_from_text, read_rule_text,
};
pub use self::file::{GUARDS_FILE, GuardFile, get_guards_path, load_guards, load_valid_guards};
pub use self::file_edit::{GuardFileEditor, GuardValue};
pub use self::hook::{
    HookEdit, HookStatus, get_settings_path, plan_hook_installation, plan_hook_removal, read_hook_status,
};
pub use self::replay::{GuardReplay, GuardSummary, mask_guard, replay_guards, summarize_guards};
pub use self::suggestion::{
    GuardSuggestion, GuardSuggestions, RuleEvidence, SavedRuleEvidence, UnguardableRule, draft_guards,
    suggest_guards,
};
