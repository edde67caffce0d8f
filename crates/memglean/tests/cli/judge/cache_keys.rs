//! A changed cache key makes users pay to send their history again.

use std::path::Path;

use crate::support::Sandbox;

/// The keys that release 0.1.0 stored for the input below: one for each of its three passes.
const RELEASE_KEYS: [&str; 3] = [
    "141dce79e021c3c7e6dbd2dbc29a9a5d7c5f7b073a11f97f78fc5ea6b662dde0",
    "76dedb7e19f8fa0733bf1f71b695ab643959fc4caa7d30f264809a0c74ab4706",
    "3e383b3e1e7ec583b6c6514d4bea9e163cd82199e428a415d1a61a5d810c3b02",
];

#[test]
fn cache_keys_equal_those_of_first_release() {
    let (sandbox, project) = (Sandbox::new(), Path::new("/nonexistent/shop"));
    sandbox.create_session_in(project, "2026-11-02").append_user("Never use npm here, always use pnpm");
    let memory_directory = sandbox.transcript_dir(project).join("memory");
    sandbox.write(
        memory_directory.join("cents.md"),
        "---\nname: cents\ndescription: Prices are in cents\n---\n\nStore integers. Round once.\n",
    );
    let command = r#"echo '{"verdicts":[{"id":1,"keep":true,"type":"feedback","relation":"temporary"}]}'"#;
    for subcommand in ["propose", "audit"] {
        sandbox.run(&[subcommand, "--judge", "command", "--judge-command", command, "--yes"]);
    }
    let ledger = rusqlite::Connection::open(sandbox.home.join("memglean/ledger.db")).unwrap();
    let mut statement = ledger.prepare("SELECT key FROM verdicts").unwrap();
    let keys: Vec<String> = statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    for expected in RELEASE_KEYS {
        assert!(keys.iter().any(|key| key == expected), "no {expected} in {keys:?}");
    }
}
