//! `memglean guard check`. It runs before every tool call, so it bypasses clap, `config.toml` and the databases.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::panic;
use std::path::PathBuf;

use memglean_core::records::replace_lone_surrogates;

use crate::environment::locate_home_and_config_dir;
use crate::error::Outcome;
use crate::guard::{GUARDS_FILE, check_event};

/// Maximum size of an event. A larger one gets no decision.
const MAX_EVENT_BYTES: u64 = 32 << 20;

/// Claude Code's PreToolUse hook: deny a call that matches a guard, or ask about it
///
/// It reads the event on standard input, prints a decision or nothing, and always exits with 0. It never allows a
/// call.
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Example:
  echo '{"tool_name": "Bash", "tool_input": {"command": "npm install"}}' | memglean guard check"#)]
pub struct Args {
    /// The guards to enforce [default: guards.toml beside config.toml]
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
}

impl Args {
    /// Parses the `arguments` of the process if they have one of the two forms that hooks use.
    pub fn from_hook_arguments(arguments: &[OsString]) -> Option<Self> {
        match arguments.get(1..)?.split_at_checked(2)? {
            (command, _) if command != ["guard", "check"] => None,
            (_, []) => Some(Self { file: None }),
            (_, [flag, path]) if flag == "--file" => Some(Self { file: Some(path.into()) }),
            _ => None,
        }
    }
}

/// Whether `arguments` have the words `guard check`, whatever flags surround them.
pub fn is_invoked(arguments: &[OsString]) -> bool {
    arguments.windows(2).any(|words| words == ["guard", "check"])
}

pub fn run(args: Args) -> Outcome {
    // After any failure, the call must proceed.
    let _ = panic::catch_unwind(|| print_decision(args));
    Outcome::Success
}

fn print_decision(Args { file }: Args) -> Option<()> {
    let (stdin, mut input) = (Some(io::stdin()).filter(|stdin| !stdin.is_terminal())?, Vec::new());
    stdin.take(MAX_EVENT_BYTES).read_to_end(&mut input).ok()?;
    let event = serde_json::from_str(&replace_lone_surrogates(&encoding_rs::UTF_8.decode(&input).0)).ok()?;
    let (home, config_dir) = locate_home_and_config_dir().unzip();
    let guards_path = file.or_else(|| Some(config_dir?.join(GUARDS_FILE)))?;
    let output = check_event(&event, &guards_path, &home.unwrap_or_else(|| "~".into()))?;
    io::stdout().write_all(format!("{output}\n").as_bytes()).ok()
}
