//! The command line's grammar: parsing, dispatch, grouped help, completions and manual pages.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use anyhow::{Context as _, Result};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use super::app::App;
use super::commands::{
    audit, bench, calls, change, guard, history, journal, plugin, propose, review, rules, setup, show, status,
};
use super::ui::{OutputArgs, Ui};
use crate::error::{Outcome, WithHint};

const COMMAND_GROUPS: [(&str, &[&str]); 4] = [
    ("Find", &["propose", "search", "show", "turns", "facts", "calls"]),
    ("Save", &["review", "add", "apply", "reject", "undo", "log"]),
    ("Check", &["rules", "audit", "report", "forget", "promote", "move"]),
    ("Enforce", &["guard"]),
];
const DEFAULT_GROUP: &str = "Other";
const QUOTING_TIP: &str = "put the whole rule in ASCII quotes, as in \"Never run git push --force\"";

/// Correct Claude Code once: find the rule in your history, save it where Claude loads it, check that it held, and enforce it
#[derive(Debug, Parser)]
#[command(name = "memglean", bin_name = "memglean", version, max_term_width = 100)]
#[command(arg_required_else_help = false, override_usage = "memglean [COMMAND] [OPTIONS]")]
#[command(after_help = "Example:\n  memglean --since 7d")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    pub output: OutputArgs,
    /// The command is a dry run, or `show`, which the plugin's skill runs without asking.
    #[arg(skip)]
    is_read_only: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    Setup(setup::Args),
    Propose(propose::ProposeArgs),
    Show(show::ShowArgs),
    Review(review::Args),
    Apply(change::ApplyArgs),
    Reject(change::RejectArgs),
    Search(history::SearchArgs),
    Add(change::AddArgs),
    Log(journal::LogArgs),
    Undo(journal::UndoArgs),
    Rules(rules::Args),
    Guard(guard::Args),
    Audit(audit::AuditArgs),
    Report(audit::ReportArgs),
    Forget(change::ForgetArgs),
    Promote(change::PromoteArgs),
    Move(change::MoveArgs),
    Status(status::Args),
    Bench(bench::Args),
    Turns(history::TurnsArgs),
    Calls(calls::Args),
    Facts(history::FactsArgs),
    #[command(hide = true)]
    Shortlist(plugin::ShortlistArgs),
    #[command(hide = true)]
    Record(plugin::RecordArgs),
    #[command(hide = true)]
    Hook(plugin::HookArgs),
    Completions(CompletionsArgs),
    Man(ManArgs),
}

impl Cli {
    /// Parses the arguments of the process. Exits with clap's message on a usage error.
    pub fn from_process() -> Self {
        let mut arguments: Vec<_> = env::args_os().collect();
        match Self::parse_arguments(&arguments) {
            Err(error) if is_subcommand_missing(&error, &arguments) => {
                arguments.insert(arguments.len().min(1), "propose".into());
                Self::parse_arguments(&arguments).unwrap_or_else(|error| error.exit())
            }
            Err(error) if error.kind() == ErrorKind::DisplayHelp => {
                set_grouped_help_template(Self::command())
                    .try_get_matches_from(&arguments)
                    .err()
                    .unwrap_or(error)
                    .exit()
            }
            // Claude Code shows a hook's failure at each start, and exit code 2 blocks the session.
            Err(error) if error.use_stderr() && find_subcommand_name(&arguments) == Some("hook") => {
                process::exit(0)
            }
            // Exit code 2 would block the tool call.
            Err(error) if error.use_stderr() && super::guard_check::is_invoked(&arguments) => {
                let _ = error.print();
                process::exit(0)
            }
            Err(mut error)
                if error.kind() == ErrorKind::UnknownArgument
                    && arguments.iter().skip(1).take(2).any(|argument| argument == "add") =>
            {
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![QUOTING_TIP.into()]));
                error.exit()
            }
            parsed => parsed.unwrap_or_else(|error| error.exit()),
        }
    }

    fn parse_arguments(arguments: &[OsString]) -> Result<Self, clap::Error> {
        let matches = Self::command().try_get_matches_from(arguments)?;
        let (name, flags) = matches.subcommand().unwrap_or(("", &matches));
        let (name, flags) = flags.subcommand().unwrap_or((name, flags));
        if let Some(flag) = find_flag_in_unquoted_rule(flags).filter(|_| name == "add") {
            let message = format!("--{flag} may be part of the rule; {QUOTING_TIP}");
            return Err(Self::command().error(ErrorKind::ArgumentConflict, message));
        }
        let is_read_only = name == "show" || matches!(flags.try_get_one("dry_run"), Ok(Some(true)));
        Ok(Self { is_read_only, ..Self::from_arg_matches(&matches)? })
    }

    pub fn dispatch_subcommand(self, ui: &Ui) -> Result<Outcome> {
        let create_app = || App::from_process(ui.clone(), self.is_read_only);
        match self.command {
            Command::Setup(args) => setup::run(&create_app()?, args),
            Command::Propose(args) => propose::run_propose(&create_app()?, args),
            Command::Show(args) => show::run_show(&create_app()?, args),
            Command::Review(args) => review::run(&create_app()?, args),
            Command::Apply(args) => change::run_apply(&create_app()?, args),
            Command::Reject(args) => change::run_reject(&create_app()?, args),
            Command::Search(args) => history::run_search(&create_app()?, args),
            Command::Add(args) => change::run_add(&create_app()?, args),
            Command::Log(args) => journal::run_log(&create_app()?, args),
            Command::Undo(args) => journal::run_undo(&create_app()?, args),
            Command::Rules(args) => rules::run(&create_app()?, args),
            Command::Guard(args) => guard::run(create_app, args),
            Command::Audit(args) => audit::run_audit(&create_app()?, args),
            Command::Report(args) => audit::run_report(&create_app()?, args),
            Command::Forget(args) => change::run_forget(&create_app()?, args),
            Command::Promote(args) => change::run_promote(&create_app()?, args),
            Command::Move(args) => change::run_move(&create_app()?, args),
            Command::Status(args) => status::run(&create_app()?, args),
            Command::Bench(args) => bench::run(&create_app()?, args),
            Command::Turns(args) => history::run_turns(&create_app()?, args),
            Command::Calls(args) => calls::run(&create_app()?, args),
            Command::Facts(args) => history::run_facts(&create_app()?, args),
            Command::Shortlist(args) => plugin::run_shortlist(&create_app()?, args),
            Command::Record(args) => plugin::run_record(&create_app()?, args),
            Command::Hook(_) => Ok(plugin::run_hook(ui)),
            Command::Completions(args) => run_completions(ui, args),
            Command::Man(args) => run_man(ui, args),
        }
    }
}

/// The flag that follows the start of a rule of several arguments, if it would silently be missing from the saved text,
/// as in `add never git push --force`.
fn find_flag_in_unquoted_rule(flags: &ArgMatches) -> Option<&'static str> {
    let get_indices = |id: &str| {
        let is_given =
            flags.ids().any(|other| other == id) && flags.value_source(id)? == ValueSource::CommandLine;
        is_given.then(|| flags.indices_of(id))?
    };
    let rule_index = get_indices("words").filter(|indices| indices.len() > 1)?.min()?;
    ["force", "replace", "quiet", "yes"]
        .into_iter()
        .find(|id| get_indices(id).and_then(Iterator::max) > Some(rule_index))
}

fn find_subcommand_name(arguments: &[OsString]) -> Option<&str> {
    arguments
        .iter()
        .skip(1)
        .filter_map(|argument| argument.to_str())
        .find(|argument| Command::has_subcommand(argument))
}

/// Whether `error` means that `propose` is implied. An unknown word counts as its PATH only if it looks like a path, so
/// that a mistyped command gets clap's suggestion.
fn is_subcommand_missing(error: &clap::Error, arguments: &[OsString]) -> bool {
    match (error.kind(), error.get(ContextKind::InvalidSubcommand)) {
        (ErrorKind::MissingSubcommand, _) => true,
        (ErrorKind::UnknownArgument, _) => find_subcommand_name(arguments).is_none(),
        (ErrorKind::InvalidSubcommand, Some(ContextValue::String(argument))) => {
            let index = arguments.iter().position(|other| other == argument.as_str()).unwrap_or_default();
            find_subcommand_name(&arguments[..index]).is_none()
                && (argument == "-" || argument.contains(['/', '\\', '.']) || Path::new(argument).exists())
        }
        _ => false,
    }
}

fn list_visible_subcommands(root: &clap::Command) -> impl Iterator<Item = &clap::Command> {
    root.get_subcommands().filter(|command| !command.is_hide_set())
}

/// Sets a help template that lists the subcommands of `root` by group, which clap does not support.
fn set_grouped_help_template(root: clap::Command) -> clap::Command {
    let names = || list_visible_subcommands(&root).map(clap::Command::get_name);
    let ungrouped: Vec<_> =
        names().filter(|name| COMMAND_GROUPS.iter().all(|(_, group)| !group.contains(name))).collect();
    let width = names().map(str::len).max().unwrap_or_default();
    let (heading, literal) = (*root.get_styles().get_header(), *root.get_styles().get_literal());
    let mut list = String::new();
    for (title, group) in COMMAND_GROUPS.into_iter().chain([(DEFAULT_GROUP, &ungrouped[..])]) {
        let _ = writeln!(list, "{heading}{title}:{heading:#}");
        for command in group.iter().filter_map(|name| root.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about().cloned().unwrap_or_default());
            let _ = writeln!(list, "  {literal}{name:width$}{literal:#}  {about}");
        }
        list.push('\n');
    }
    let options = format!("{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    root.help_template(format!("{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{list}{options}"))
}

/// Print the script that completes commands in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean completions zsh > ~/.zfunc/_memglean")]
struct CompletionsArgs {
    /// The shell to write it for
    #[arg(ignore_case = true)]
    shell: Shell,
}

fn run_completions(ui: &Ui, args: CompletionsArgs) -> Result<Outcome> {
    // The generator panics on a closed pipe, so it writes to a buffer.
    let mut script = Vec::new();
    // It also includes hidden subcommands, and clap cannot remove one.
    let root = Cli::command();
    let mut visible_root = clap::Command::new("memglean")
        .version(env!("CARGO_PKG_VERSION"))
        .args(root.get_arguments().cloned())
        .subcommands(list_visible_subcommands(&root).cloned());
    clap_complete::generate(args.shell, &mut visible_root, "memglean", &mut script);
    ui.print(|out| out.write_all(&script)).map(|()| Outcome::Success)
}

/// Print the manual page, or write one for each command
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean man --output ~/.local/share/man/man1")]
struct ManArgs {
    /// The directory for memglean.1, memglean-propose.1 and the rest
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
}

fn run_man(ui: &Ui, args: ManArgs) -> Result<Outcome> {
    let Some(directory) = args.output else {
        return ui.print(|out| clap_mangen::Man::new(Cli::command()).render(out)).map(|()| Outcome::Success);
    };
    fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory))
        .with_context(|| format!("cannot write to {}", directory.display()))
        .with_hint("name a writable directory")?;
    ui.print_status(format_args!("Wrote the manual pages to {}", directory.display()));
    Ok(Outcome::Success)
}
