//! `memglean setup`: the questions about the judge, prompt retention and other agents.

use anyhow::{Context as _, Result};
use memglean_core::turns::Agent;

use crate::cli::app::App;
use crate::cli::ui::text::format_count;
use crate::config::{CONSENT_DECLINED, JudgeConsentState};
use crate::error::{Error, ErrorKind, Outcome, create_error, create_usage_error};
use crate::history::{HistoryQuery, format_agent_names, list_other_agents_with_sessions};
use crate::judge::{ClaudeBackend, Judge, JudgeArgs, format_token_estimate};
use crate::memory::ConfigResolver;
use crate::operations::settings;
use crate::storage::turn_store::{self, KeptTurns};

const NO_TERMINAL_MESSAGE: &str = "there is no terminal to ask on, so nothing was changed";
const PLUGIN_INSTRUCTIONS: &str = "\nTo review inside Claude Code too, add the plugin there:\n  \
    /plugin marketplace add REPOSITORY-URL-OR-PATH\n  /plugin install memglean@memglean\n";

/// Choose a judge, prompt retention and the agents to read
///
/// A judge is a model that finishes your proposals. Without flags it asks each question. With flags it sets only
/// what they name. It edits config.toml, and keeps its comments.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean setup --judge claude --yes")]
#[command(mut_arg("judge", |flag| flag.value_name("BACKEND|off").help(
    "The model to use from now on: claude, an OpenAI-compatible URL, command, or off"
)))]
pub struct Args {
    /// Whether to retain your prompts after Claude Code deletes their transcript; off erases the retained ones
    #[arg(long, value_name = "on|off", ignore_case = true, hide_possible_values = true)]
    keep: Option<Switch>,
    /// Whose sessions to read from now on: claude, codex, gemini, cursor or all, separated by commas
    #[arg(long, value_name = "AGENT")]
    agent: Vec<String>,
    #[command(flatten)]
    judge: JudgeArgs,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

pub fn run(app: &App, args: Args) -> Result<Outcome> {
    if args.judge.judge.is_none() && args.keep.is_none() && args.agent.is_empty() {
        if !app.ui.is_interactive() {
            let hint = "in a script, answer with flags: memglean setup --judge claude --yes, or --judge off";
            return Err(create_usage_error(NO_TERMINAL_MESSAGE, hint));
        }
        prompt_for_judge(app)?;
        prompt_for_retention(app)?;
        prompt_for_agents(app)?;
        app.emit_status(PLUGIN_INSTRUCTIONS);
    } else {
        apply_setup_flags(app, args)?;
    }
    app.emit_status("Next: memglean");
    Ok(Outcome::Success)
}

fn apply_setup_flags(app: &App, args: Args) -> Result<()> {
    // Parsed first, so that an invalid agent name changes no setting.
    let agents = HistoryQuery { agents: args.agent, ..HistoryQuery::default() }.parse_explicit_agents()?;
    match &args.judge.judge {
        Some(Some(name)) if is_off(name) => disable_judge(app)?,
        Some(_) if !enable_judge(app, &args.judge)? => {
            let hint = "`memglean setup --judge off` stays offline";
            return Err(create_error(ErrorKind::ConsentDenied, "nothing was sent or changed", hint));
        }
        _ => {}
    }
    match args.keep {
        Some(Switch::On) => enable_retention(app)?,
        Some(Switch::Off) if !disable_retention(app, args.judge.yes)? => {
            let hint = "answer y to erase them";
            return Err(create_error(ErrorKind::ConsentDenied, "nothing was erased or changed", hint));
        }
        _ => {}
    }
    agents.map_or(Ok(()), |agents| save_agents(app, &agents))
}

fn prompt_for_judge(app: &App) -> Result<()> {
    let config = &app.config.judge;
    let create_args = |name: &str| JudgeArgs { judge: Some(Some(name.to_owned())), ..JudgeArgs::default() };
    // A failure is reported, and the next question follows.
    let try_enable_judge = |args: &JudgeArgs| {
        enable_judge(app, args).map_err(|error| app.ui.report_error(&Error(error))) == Ok(true)
    };
    if config.consent() == JudgeConsentState::Given {
        let destination = Judge::describe_destination(app, config);
        if app.ui.confirm(format_args!("You have agreed to a judge: {destination}. Change that?"))
            != Some(true)
        {
            return Ok(());
        }
    } else {
        app.emit_status(
            "Offline, most proposals need editing. A model drops the noise and rewrites the rest.\n",
        );
        match config.backend.as_deref().or(ClaudeBackend::find_executable().map(|_| "claude")) {
            Some(name) if try_enable_judge(&create_args(name)) => return Ok(()),
            Some(_) => {}
            None => app.emit_status("There is no `claude` on your PATH."),
        }
    }
    let read_answer = |question| {
        let answer = app.ui.prompt_line(question);
        answer.ok_or_else(|| {
            create_error(ErrorKind::Io, "the input ended, so nothing was changed", "run it again")
        })
    };
    loop {
        let name =
            read_answer("\nType claude, or an OpenAI-compatible server's URL, or Enter to stay offline:")?;
        if name.is_empty() || is_off(&name) {
            return disable_judge(app);
        }
        let mut args = create_args(&name);
        if name.contains("://") {
            app.emit_status(
                "A key, if the server needs one, is read from MEMGLEAN_JUDGE_KEY and never saved.",
            );
            args.judge_model =
                Some(read_answer("The model's name on that server:")?).filter(|model| !model.is_empty());
        }
        if try_enable_judge(&args) {
            return Ok(());
        }
    }
}

/// Shows what would be sent, checks the connection and saves the judge. Returns `false` if the user declines.
fn enable_judge(app: &App, args: &JudgeArgs) -> Result<bool> {
    let mut config = args.override_config(&app.config.judge)?;
    if config.backend.as_deref() == Some("command")
        && (config.folder.is_none() || args.judge_command.is_some())
    {
        // Otherwise a relative command would resolve in whichever repository memglean later runs in.
        config.folder = Some(app.cwd.clone());
    }
    let judge = Judge::new(app, &config, true)?;
    let (turn_count, token_count) =
        judge.estimate_unjudged_turns(&app.memglean.load_history(&HistoryQuery::default())?)?;
    let terms = format!(
        "To:     {}\n\
         What:   what you typed, with a little of Claude's words around it, and lines of\n        \
                 your memory, CLAUDE.md and rejected rules. Secrets are masked, and no\n        \
                 tool output is sent.\n\
         When:   as propose, review, audit or guard suggest run on a terminal, for what\n        \
                 it hasn't seen. Never in a pipe, or with --offline.\n\
         Size:   {} now ({}), and then what it keeps, to be\n        \
                 worded. A run of more than {} asks first.",
        judge.destination(),
        format_count(turn_count, "turn"),
        format_token_estimate(token_count),
        format_count(config.budget(), "token"),
    );
    if args.yes {
        app.emit_status(terms);
    } else if !app.ui.is_interactive() {
        app.emit_status(terms);
        return Err(create_usage_error(NO_TERMINAL_MESSAGE, "add --yes to agree"));
    } else if app.ui.confirm(format_args!("{terms}\nAgree?")) != Some(true) {
        return Ok(false);
    }
    app.emit_status("Sending one test request, which contains none of your text.");
    judge.check_connection().context("nothing was saved")?;
    settings::save_judge_consent(app, &config)?;
    let path = app.format_path(&app.config_path);
    app.emit_status(format_args!("Connection OK. Saved in {path}; `memglean setup --judge off` ends it."));
    Ok(true)
}

fn disable_judge(app: &App) -> Result<()> {
    settings::decline_judge_consent(app)?;
    app.emit_status("memglean stays offline: nothing is sent unless you pass --judge.");
    Ok(())
}

fn is_off(answer: &str) -> bool {
    answer.trim().eq_ignore_ascii_case(CONSENT_DECLINED)
}

fn prompt_for_retention(app: &App) -> Result<()> {
    if app.config.keep {
        if app.ui.confirm("\nPrompt retention is on. Turn it off?") == Some(true) {
            disable_retention(app, false)?;
        }
        return Ok(());
    }
    let days = ConfigResolver::from_environment(app).load_user_settings(&app.claude_dir).cleanup_days;
    let question = format!(
        "\nClaude Code deletes a transcript {} after its last use. memglean can keep\n\
         what you typed and a little of Claude's words around it, with secrets masked,\n\
         in a file on this machine.\nRetain your prompts?",
        format_count(days as usize, "day")
    );
    if app.ui.confirm(question) == Some(true) {
        return enable_retention(app);
    }
    app.emit_status("Prompt retention: off. `memglean setup --keep on` changes that.");
    Ok(())
}

fn enable_retention(app: &App) -> Result<()> {
    settings::enable_retention(app)?;
    app.emit_status(format_args!(
        "Prompt retention: on, in {}.\nEach run of memglean, or of the plugin's hook, adds what is new.",
        app.format_path(turn_store::get_store_path(app))
    ));
    Ok(())
}

/// Asks before erasing retained turns, unless `is_confirmed`. Returns `false` if the user declines.
fn disable_retention(app: &App, is_confirmed: bool) -> Result<bool> {
    let kept_turns = KeptTurns::load(app)?;
    let data_loss = describe_data_loss(&kept_turns);
    if let Some(data_loss) = data_loss.as_ref().filter(|_| !is_confirmed) {
        match app.ui.confirm(format_args!("This erases {data_loss} permanently. Continue?")) {
            Some(true) => {}
            Some(false) => return Ok(false),
            None => {
                let message = format!("this would erase {data_loss}, and there is no terminal to ask on");
                return Err(create_usage_error(message, "add --yes to erase them"));
            }
        }
    }
    settings::disable_retention(app, kept_turns)?;
    let suffix = data_loss.map(|data_loss| format!(" Erased {data_loss}.")).unwrap_or_default();
    app.emit_status(format_args!("Prompt retention: off.{suffix}"));
    Ok(true)
}

/// For example "3 turns of 1 deleted transcript". `None` if nothing would be erased.
fn describe_data_loss(
    KeptTurns { turn_count, transcript_count, corrupt_stores, .. }: &KeptTurns,
) -> Option<String> {
    let transcripts = format_count(*transcript_count, "deleted transcript");
    let turns = (*turn_count > 0).then(|| format!("{} of {transcripts}", format_count(*turn_count, "turn")));
    let stores = (!corrupt_stores.is_empty()).then(|| format_count(corrupt_stores.len(), "damaged store"));
    turns.into_iter().chain(stores).reduce(|turns, stores| format!("{turns} and {stores}"))
}

/// Offers the agents that have sessions on this machine and are not selected yet, if there are any.
fn prompt_for_agents(app: &App) -> Result<()> {
    let mut agents = HistoryQuery::default().resolve_agents(app)?;
    let other_agents = list_other_agents_with_sessions(app, &agents);
    if other_agents.is_empty() {
        return Ok(());
    }
    let question = format!(
        "\nThere are sessions of {} on this machine. What you told one agent can\n\
         become a rule for all. Your choices above would cover those prompts as well.\nRead them too?",
        format_agent_names(&other_agents)
    );
    if app.ui.confirm(question) == Some(true) {
        agents.extend(other_agents);
        agents.sort();
    }
    save_agents(app, &agents)
}

fn save_agents(app: &App, agents: &[Agent]) -> Result<()> {
    settings::save_agents(app, agents)?;
    app.emit_status(format_args!(
        "memglean reads the sessions of {}. `memglean setup --agent AGENT` changes that.",
        format_agent_names(agents)
    ));
    Ok(())
}
