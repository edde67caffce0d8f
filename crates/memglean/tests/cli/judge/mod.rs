//! `--judge`, against a mock server on loopback and mock programs.

#[cfg(unix)]
mod cache_keys;
#[cfg(unix)]
mod consent;
mod dropped;
mod follow_ups;
mod http_backend;
#[cfg(unix)]
mod process_backends;
mod requests;
#[cfg(unix)]
mod review;
pub mod server;
#[cfg(unix)]
mod skill;
mod verdicts;
mod wording;

use crate::support::Sandbox;

const PNPM_RULE: &str = "Never use npm here, always use pnpm";
const TAGS_RULE: &str = "releases get a signed tag";

/// A history with a rule that the ranker finds, a rule that only a judge finds, and a one-off task.
fn create_history() -> Sandbox {
    let sandbox = Sandbox::new();
    let session = sandbox
        .create_session("shop", "2026-11-02")
        .append_assistant("Installing with npm.")
        .append_user(PNPM_RULE);
    session
        .append_assistant("Switching over.")
        .append_user("fix the failing test")
        .append_assistant("Fixed.");
    sandbox.create_session("shop", "2026-11-03").append_user(TAGS_RULE);
    sandbox
}
