//! Finds the credential that `claude -p` bills in place of the user's subscription.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::Value;

/// Each environment variable that selects a credential, and its display name, highest precedence first.
const BILLING_VARIABLES: [(&str, &str); 5] = [
    ("CLAUDE_CODE_USE_BEDROCK", "Amazon Bedrock"),
    ("CLAUDE_CODE_USE_FOUNDRY", "Microsoft Foundry"),
    ("CLAUDE_CODE_USE_VERTEX", "Google Vertex AI"),
    ("ANTHROPIC_API_KEY", "ANTHROPIC_API_KEY"),
    ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"),
];

/// The display name of the credential, or `None` for the login. `settings_paths` are Claude Code's settings files,
/// highest precedence first. Their `env` overrides the process environment.
pub fn find_billed_credential(settings_paths: &[PathBuf]) -> Option<&'static str> {
    let read_settings = |path: &PathBuf| -> Option<Value> {
        serde_json::from_str(&encoding_rs::UTF_8.decode(&fs::read(path).ok()?).0).ok()
    };
    let layers: Vec<_> = settings_paths.iter().filter_map(read_settings).collect();
    let is_variable_set = |name: &str| {
        let in_settings = layers.iter().find_map(|layer| layer["env"].get(name));
        let value = in_settings
            .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            .or_else(|| env::var(name).ok());
        value.is_some_and(|value| !matches!(&*value.trim().to_lowercase(), "" | "0" | "false" | "no" | "off"))
    };
    let helper = layers.iter().find_map(|layer| layer["apiKeyHelper"].as_str());
    (BILLING_VARIABLES.into_iter())
        .find_map(|(name, display_name)| is_variable_set(name).then_some(display_name))
        .or(helper.filter(|command| !command.is_empty()).map(|_| "the key from apiKeyHelper"))
}
