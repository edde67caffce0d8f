//! A guard, its validation, and the reason that it gives for a decision.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use memglean_core::calls::{CallMatcher, MatchConditions};
use memglean_core::path::{is_absolute, is_within, list_equivalent_keys, normalize_path, to_comparison_key};
use memglean_core::propose::Proposal;
use memglean_core::secrets::Masker;
use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::memory::normalize_alphanumeric;
use crate::text::{sanitize_line, truncate_end};

/// Maximum width of the rule in a reason. Claude Code truncates a hook's output at 10,000 characters.
const MAX_REASON_RULE_COLUMNS: usize = 1000;
const MAX_NAME_BYTES: usize = 255;
const MAX_NAME_WORD_COUNT: usize = 4;
/// The lengths of the words that a name takes from a pattern. A single letter is usually a flag.
const NAME_WORD_BYTES: RangeInclusive<usize> = 2..=20;

/// What a guard does with a matching call. If several guards match, the first variant among them applies.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum GuardAction {
    /// Blocks the call, and quotes the rule to the model.
    #[default]
    Deny,
    /// Has Claude Code ask the user.
    Ask,
    /// Lets the call run. It counts in the rule's statistics.
    Count,
}

impl GuardAction {
    /// Returns the name used in JSON and TOML.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A rule, and the conditions under which a tool call breaks it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Guard {
    /// Unique in `guards.toml`. If it is empty when the guard is added, it is derived from `rule`.
    pub name: String,
    /// The rule as one line. It is masked when the guard is added.
    pub rule: String,
    /// The name of the saved rule that the guard enforces.
    pub saved_rule: Option<String>,
    /// The project root. `None` for all projects.
    pub project: Option<Arc<str>>,
    /// What happens to a matching call.
    pub action: GuardAction,
    /// The calls that break the rule.
    #[serde(flatten, serialize_with = "serialize_conditions")]
    pub conditions: MatchConditions,
    /// When the guard was added, or its action last changed.
    pub added: Option<Timestamp>,
}

/// Returns each list of `conditions` with its key in JSON and TOML.
pub(super) fn list_conditions(conditions: &MatchConditions) -> [(&'static str, &[String]); 4] {
    let MatchConditions { commands, paths, contents, branches } = conditions;
    [("command", commands), ("path", paths), ("content", contents), ("branch", branches)]
}

fn serialize_conditions<S: Serializer>(conditions: &MatchConditions, output: S) -> Result<S::Ok, S::Error> {
    output.collect_map(list_conditions(conditions))
}

impl Guard {
    /// Returns a guard that denies matching calls in all projects.
    pub fn new(name: impl Into<String>, rule: impl Into<String>, conditions: MatchConditions) -> Self {
        let (name, rule, action) = (name.into(), rule.into(), GuardAction::default());
        Self { name, rule, saved_rule: None, project: None, action, conditions, added: None }
    }

    /// Returns an error message if a pattern is invalid, or the conditions match no call or every call.
    pub fn validate(&self) -> Result<(), String> {
        self.validate_fields()?;
        CallMatcher::new(self.conditions.clone()).map(drop).map_err(|error| error.to_string())
    }

    /// As [`Self::validate`], without the patterns.
    pub(super) fn validate_fields(&self) -> Result<(), String> {
        let MatchConditions { commands, paths, contents, .. } = &self.conditions;
        let is_reserved = |character: char| character == '`' || character.is_control();
        let message = if self.rule.trim().is_empty() {
            "`rule` is empty"
        } else if self.name.contains(is_reserved) || self.name.len() > MAX_NAME_BYTES {
            "`name` must be at most 255 bytes, without backticks or control characters"
        } else if self.project.as_deref().is_some_and(|project| !is_absolute(project)) {
            "`project` must be an absolute path"
        } else if commands.is_empty() && paths.is_empty() && contents.is_empty() {
            "a guard needs a `command`, `path` or `content` condition"
        } else if !commands.is_empty() && !contents.is_empty() {
            "no call matches both `command` and `content`, because `content` applies to file tools only"
        } else {
            return Ok(());
        };
        Err(message.to_owned())
    }

    /// Whether the guard applies in the directory `project`: its own project root, or a descendant of that.
    pub fn applies_to_project(&self, project: &str) -> bool {
        self.project.as_deref().is_none_or(|root| {
            let root = to_comparison_key(root);
            !project.is_empty() && list_equivalent_keys(project).iter().any(|key| is_within(key, &root))
        })
    }

    /// Whether the guard enforces the saved rule `name`, which has the text `rule`. `project` is `None` for a rule of
    /// all projects.
    pub fn belongs_to(&self, name: &str, rule: &str, project: Option<&str>) -> bool {
        (self.saved_rule.as_deref() == Some(name) || self.has_rule_text(rule))
            && project.is_none_or(|project| self.applies_to_project(project))
    }

    fn has_rule_text(&self, rule: &str) -> bool {
        let normalized = normalize_alphanumeric(rule);
        self.rule == rule || !normalized.is_empty() && normalize_alphanumeric(&self.rule) == normalized
    }

    /// Whether this guard is among those that produced the `block_reason` of a call.
    pub fn is_named_in(&self, block_reason: &str) -> bool {
        block_reason.contains(&self.format_label())
    }

    /// Transcripts store this text, and calls are attributed by it, so it must never change.
    fn format_label(&self) -> String {
        format!("memglean guard `{}`", self.name)
    }

    /// The explanation that the model or the user receives for a matching call.
    pub fn format_reason(&self) -> String {
        // The user may have edited the rule since it was masked.
        let rule = Masker::default().mask(&sanitize_line(&self.rule)).into_owned();
        let rule = truncate_end(&rule, MAX_REASON_RULE_COLUMNS);
        format!("{}: this is the user's own rule: \"{rule}\"", self.format_label())
    }
}

/// The effect of adding a guard on `guards.toml`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GuardEdit {
    /// The guard is new.
    Added,
    /// A guard with the same rule, project and conditions had another action.
    ActionChanged,
    /// The same guard exists already.
    Unchanged,
}

/// Returns `guard` as it would be stored beside `existing`: masked, validated, dated and uniquely named.
pub fn resolve_guard(context: &Context, existing: &[Guard], guard: &Guard) -> Result<(Guard, GuardEdit)> {
    let mask_line = |text: &str| context.masker.mask(&sanitize_line(text)).into_owned();
    let mut guard = Guard {
        name: mask_line(&guard.name).replace('`', ""),
        rule: mask_line(&guard.rule),
        saved_rule: guard.saved_rule.as_deref().map(mask_line),
        project: guard.project.as_deref().map(|project| normalize_path(project).into()),
        added: Some(context.read_clock()),
        ..guard.clone()
    };
    if guard.name.is_empty() {
        guard.name = generate_name(&guard);
    }
    ensure_no_secret(&context.masker, &guard.conditions).and_then(|()| guard.validate()).map_err(
        |message| {
            create_error(
                ErrorKind::InvalidInput,
                mask_line(&message),
                "correct the guard; nothing was written",
            )
        },
    )?;

    let is_same_guard = |other: &&Guard| {
        other.project == guard.project
            && other.conditions == guard.conditions
            && other.has_rule_text(&guard.rule)
    };
    match existing.iter().find(is_same_guard) {
        Some(same) if same.action == guard.action => Ok((same.clone(), GuardEdit::Unchanged)),
        Some(same) => {
            Ok((Guard { action: guard.action, added: guard.added, ..same.clone() }, GuardEdit::ActionChanged))
        }
        None => {
            let (stem, mut suffix) = (guard.name.clone(), 1);
            while existing.iter().any(|other| other.name == guard.name) {
                suffix += 1;
                guard.name = format!("{stem}-{suffix}");
            }
            Ok((guard, GuardEdit::Added))
        }
    }
}

/// Derives a name from the rule or, if a memory's name would end with a digest, from the first pattern.
fn generate_name(Guard { rule, conditions, .. }: &Guard) -> String {
    let mut proposal = Proposal::default();
    (proposal.id, proposal.description) = (hex::encode(Sha256::digest(rule)), rule.clone());
    let name = proposal.generate_name();
    let has_digest =
        name.rsplit('-').next().is_some_and(|word| word.len() > 3 && proposal.id.starts_with(word));
    let pattern = conditions.commands.iter().chain(&conditions.contents).chain(&conditions.paths).next();
    // The character after a backslash is an escape, such as the `b` of `\b`.
    let parts = pattern.into_iter().flat_map(|pattern| pattern.split('\\')).enumerate();
    let words: Vec<_> = parts
        .filter_map(|(index, part)| part.get(usize::from(index > 0)..))
        .flat_map(|part| part.split(|character: char| !character.is_ascii_alphanumeric()))
        .filter(|word| NAME_WORD_BYTES.contains(&word.len()))
        .take(MAX_NAME_WORD_COUNT)
        .collect();
    if has_digest && !words.is_empty() { format!("no-{}", words.join("-").to_lowercase()) } else { name }
}

/// Fails if a pattern contains a literal secret. Masking it would change what the pattern matches.
fn ensure_no_secret(masker: &Masker, conditions: &MatchConditions) -> Result<(), String> {
    let count_wildcards = |text: &str| text.matches(['*', '\\', '{', '^']).count();
    for (key, patterns) in list_conditions(conditions) {
        for pattern in patterns {
            let masked = masker.mask_certain(pattern);
            if masked != **pattern && count_wildcards(&masked) == count_wildcards(pattern) {
                return Err(format!("a {key} pattern contains a secret; match it with a wildcard instead"));
            }
        }
    }
    Ok(())
}
