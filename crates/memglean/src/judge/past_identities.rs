//! Reconstructs the identities of the judges that earlier runs used, which are part of their cache keys.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Judge, load_request_totals};
use crate::environment::Context;

/// Maps the identity of the configured judge, and of each destination in the request log, to its `judged_by` name.
/// The log omits the model of a command, so each of `models` is tried.
pub fn list_past_identities(context: &Context, models: &[&str]) -> BTreeMap<String, String> {
    let mut identities = BTreeMap::new();
    for entry in load_request_totals(context) {
        let mut insert = |identity: serde_json::Value, name: &str| {
            identities.insert(identity.to_string(), name.to_owned())
        };
        if let Some(command_line) =
            entry.to.strip_prefix("the command `").and_then(|rest| rest.strip_suffix('`'))
        {
            insert(json!(["command", command_line, null]), "command");
            for model in models {
                insert(json!(["command", command_line, model]), model);
            }
        } else if let Some((model, _)) = entry.to.split_once(" through your `claude` command") {
            insert(json!(["claude", model]), model);
        } else if let Some((model, url)) = entry.to.rsplit_once(" at ") {
            insert(json!([url.trim_end_matches(", unencrypted"), model]), model);
        }
    }
    // The log masks secrets in a URL or a command line.
    if let Ok(judge) = Judge::new(context, &context.config.judge, false) {
        identities.insert(judge.identity(), judge.model().to_owned());
    }
    identities
}
