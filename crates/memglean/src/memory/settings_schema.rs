//! The values that make Claude Code ignore a whole settings file.
//!
//! `claude doctor` reports each of them. A key that Claude Code does not validate, or ignores by itself, is not listed.

use serde_json::Value;

/// A constraint, and the keys for which Claude Code requires it.
struct SettingValueType {
    name: &'static str,
    is_valid: fn(&Value) -> bool,
    /// A dot separates the keys of nested objects.
    keys: &'static [&'static str],
}

const VALUE_TYPES: [SettingValueType; 10] = [
    SettingValueType {
        name: "an integer of at least 1",
        is_valid: |value| parse_day_count(value).is_some(),
        keys: &["cleanupPeriodDays"],
    },
    SettingValueType {
        name: "a number",
        is_valid: Value::is_number,
        keys: &["desktopSessionCleanupPeriodDays", "feedbackSurveyRate", "statusLine.padding"],
    },
    SettingValueType {
        name: "a string",
        is_valid: Value::is_string,
        keys: &[
            "advisorModel",
            "agent",
            "apiKeyHelper",
            "attribution.commit",
            "attribution.pr",
            "autoMemoryDirectory",
            "awsAuthRefresh",
            "awsCredentialExport",
            "gcpAuthRefresh",
            "language",
            "minimumVersion",
            "model",
            "otelHeadersHelper",
            "outputStyle",
            "plansDirectory",
        ],
    },
    SettingValueType {
        name: "true or false, without quotes",
        is_valid: Value::is_boolean,
        keys: &[
            "allowManagedHooksOnly",
            "alwaysThinkingEnabled",
            "autoCompactEnabled",
            "autoDreamEnabled",
            "autoMemoryEnabled",
            "disableAllHooks",
            "enableAllProjectMcpServers",
            "fastMode",
            "includeCoAuthoredBy",
            "includeGitInstructions",
            "prefersReducedMotion",
            "promptSuggestionEnabled",
            "respectGitignore",
            "sandbox.allowUnsandboxedCommands",
            "sandbox.autoAllowBashIfSandboxed",
            "sandbox.enabled",
            "showThinkingSummaries",
            "showTurnDuration",
            "skipDangerousModePermissionPrompt",
            "skipWebFetchPreflight",
            "spinnerTipsEnabled",
            "syntaxHighlightingDisabled",
            "verbose",
            "voiceEnabled",
        ],
    },
    SettingValueType {
        name: "an array of strings",
        is_valid: |value| value.as_array().is_some_and(|list| list.iter().all(Value::is_string)),
        keys: &[
            "allowedHttpHookUrls",
            "availableModels",
            "claudeMdExcludes",
            "companyAnnouncements",
            "disabledMcpjsonServers",
            "enabledMcpjsonServers",
            "permissions.additionalDirectories",
        ],
    },
    SettingValueType {
        name: "an array",
        is_valid: Value::is_array,
        keys: &[
            "permissions.allow",
            "permissions.ask",
            "permissions.deny",
            "sandbox.excludedCommands",
            "spinnerVerbs.verbs",
        ],
    },
    SettingValueType {
        name: "an object",
        is_valid: Value::is_object,
        keys: &[
            "autoMode",
            "enabledPlugins",
            "env",
            "modelOverrides",
            "permissions",
            "pluginConfigs",
            "sandbox",
            "sandbox.network",
            "spinnerVerbs",
            "worktree",
        ],
    },
    SettingValueType {
        name: "true, false or an object",
        is_valid: |value| value.is_boolean() || value.is_object(),
        keys: &["attribution"],
    },
    SettingValueType {
        name: "an object whose values are true or false, without quotes",
        is_valid: |value| {
            value
                .as_object()
                .is_some_and(|plugins| !plugins.values().any(|state| state.is_string() || state.is_number()))
        },
        keys: &["enabledPlugins"],
    },
    SettingValueType {
        name: r#"an object with "type": "command" and a string "command""#,
        is_valid: |value| value["type"] == "command" && value["command"].is_string(),
        keys: &["fileSuggestion", "statusLine"],
    },
];

/// The keys that take one of a fixed set of strings.
const ENUM_VALUES: [(&str, &[&str]); 7] = [
    ("autoUpdatesChannel", &["latest", "rc", "stable"]),
    ("defaultShell", &["bash", "powershell"]),
    ("disableAutoMode", &["disable"]),
    (
        "permissions.defaultMode",
        &["acceptEdits", "auto", "bypassPermissions", "default", "dontAsk", "manual", "plan"],
    ),
    ("permissions.disableBypassPermissionsMode", &["disable"]),
    ("spinnerVerbs.mode", &["append", "replace"]),
    ("tui", &["default", "fullscreen"]),
];

/// The error message for the first invalid value of `settings`.
pub(super) fn find_schema_error(settings: &Value) -> Option<String> {
    if !settings.is_object() {
        return Some("the top-level value must be a JSON object".to_owned());
    }
    let get_value = |key: &str| key.split('.').try_fold(settings, Value::get);
    let type_error = VALUE_TYPES.iter().find_map(|kind| {
        let key = kind.keys.iter().find(|key| get_value(key).is_some_and(|value| !(kind.is_valid)(value)))?;
        Some(format!("`{key}` must be {}", kind.name))
    });
    type_error.or_else(|| {
        ENUM_VALUES.iter().find_map(|(key, names)| {
            let is_valid = get_value(key)?.as_str().is_some_and(|name| names.contains(&name));
            (!is_valid).then(|| format!("`{key}` must be one of: {}", names.join(", ")))
        })
    })
}

/// JavaScript has one number type, so `90.0` and `9e1` are both 90.
pub(super) fn parse_day_count(value: &Value) -> Option<u32> {
    value.as_f64().filter(|days| *days >= 1.0 && days.fract() == 0.0).map(|days| days as u32)
}
