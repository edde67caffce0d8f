//! The command line: flags, commands, prompts and views. No other module prints or reads the terminal.

mod app;
mod audit_review;
pub mod bench;
mod commands;
mod flags;
mod grammar;
mod guard_check;
mod next_step;
mod report;
mod review;
mod tui;
mod ui;
mod views;

use std::process::ExitCode;

use self::grammar::Cli;
use self::ui::Ui;
use crate::error::{Error, ErrorKind, Outcome};
use crate::hint::Hint;

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    if let Some(args) = guard_check::Args::from_hook_arguments(&Vec::from_iter(std::env::args_os())) {
        guard_check::run(args);
        return ExitCode::SUCCESS;
    }
    let cli = Cli::from_process();
    let ui = Ui::new(&cli.output);
    ExitCode::from(match cli.dispatch_subcommand(&ui).map_err(Error) {
        Ok(Outcome::Success) => 0,
        Ok(Outcome::Failure) => 1,
        Ok(Outcome::Findings) => 3,
        Err(_) if ui.is_stdout_closed() => 0,
        Err(error) => {
            ui.report_error(&error);
            // Consent that cannot be requested means that `--yes` is missing from the command line.
            if error.kind() == ErrorKind::Usage || error.hint() == Some(&Hint::GrantConsent) { 2 } else { 1 }
        }
    })
}
