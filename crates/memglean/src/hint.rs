//! What the user can do about an error or a warning. Outside `cli`, only this file and the audit's suggestion
//! formatter name command-line flags.

use std::fmt;

use memglean_core::turns::Agent;

use crate::config::ALL_AGENTS_NAME;

/// The prefix of each transcript path in a suggested command whose positional arguments are not paths.
pub(crate) const SOURCE_FLAG: &str = "--from ";

/// A typed next step. It displays as advice for the command line.
#[derive(Debug, Clone, PartialEq, Eq, strum::Display)]
#[allow(missing_docs, reason = "each variant is described by its text")]
#[non_exhaustive]
pub enum Hint {
    /// Advice that names no flag.
    #[strum(to_string = "{0}")]
    Text(String),
    #[strum(
        to_string = "`memglean propose --all` lists the ids; if you gave it a PATH, give the same here with --from"
    )]
    UseAllProposalsOrSource,
    #[strum(
        to_string = "`memglean search` shows the ids; if you gave it --from or --agent, give the same here"
    )]
    UseSearchOrSource,
    #[strum(to_string = "if you gave `memglean audit` a PATH, give the same here with --from")]
    UseAuditSource,
    #[strum(to_string = "copy it from `memglean shortlist`, and give the same --agent")]
    UseShortlistAgent,
    #[strum(
        to_string = "name it with `memglean apply ID --project PATH`, or in a piped row's `project`; --memory-dir and --to user need none"
    )]
    SpecifyProject,
    #[strum(to_string = "`memglean rules` lists the saved rules, and `memglean report` every memory")]
    ListMemories,
    #[strum(to_string = "give more of the name or the file's path, or add --project")]
    NarrowMemoryName,
    #[strum(
        to_string = "a guard matches a command, a changed file or added text: give --command 'git push', --path 'dist/**' or --content REGEX. Any other rule can't be guarded"
    )]
    SpecifyGuardConditions,
    #[strum(to_string = "run this in the project, or add --project PATH or --everywhere")]
    SelectGuardScope,
    #[strum(to_string = "run this in the project, or add --project PATH or --to user")]
    SelectRuleProject,
    #[strum(to_string = "With no history, save a rule yourself: memglean add 'THE RULE'")]
    AddRuleWithoutHistory,
    #[strum(to_string = "if it is another rule, `apply` or `add` with --force saves it too")]
    ForceSimilarProposal,
    #[strum(to_string = "give the rule with --text")]
    SpecifyRuleText,
    #[strum(to_string = "use --to {destination}, or add the rule to {source}")]
    EditSourceOrChangeDestination { source: String, destination: &'static str },
    #[strum(to_string = "turn it on with /memory, or write to a CLAUDE.md with --to")]
    EnableAutoMemory,
    #[strum(to_string = "use --to local for a rule that is for this project alone")]
    UseLocalFile,
    #[strum(to_string = "use --to user")]
    UseUserFile,
    #[strum(to_string = "pick one with --project, or use --to user")]
    SelectProjectOrUserFile,
    #[strum(to_string = "run this where it is, or use --to user")]
    ChangeMachineOrUseUserFile,
    #[strum(to_string = "`memglean undo --keep-edited` leaves edited files in place and takes back the rest")]
    KeepEditedFiles,
    #[strum(
        to_string = "bring it back and undo again; if its files are gone for good, use `memglean undo --allow-missing`"
    )]
    RestoreDirectoryOrAllowMissing,
    #[strum(to_string = "`memglean setup --keep on` prevents it")]
    EnableRetention,
    #[strum(to_string = "`memglean setup --keep on` uses them again, and `--keep off` erases them")]
    EnableRetentionOrErase,
    #[strum(to_string = "--no-store does without it")]
    BypassStore,
    #[strum(to_string = "add --yes to agree")]
    GrantConsent,
    #[strum(to_string = "take --judge out of the hook or command that ran memglean")]
    RemoveNestedJudge,
    #[strum(to_string = "run `memglean setup --judge-command CMD --judge` in another directory")]
    ReconfigureJudgeCommand,
    #[strum(to_string = "allow more time with --judge-timeout")]
    IncreaseJudgeTimeout,
    #[strum(to_string = "try again later, or with --judge-jobs 1")]
    ReduceJudgeJobs,
    #[strum(to_string = "send less at once with --judge-batch, or give the model a longer context")]
    ReduceJudgeBatch,
    #[strum(to_string = "install Claude Code so that `claude` is on PATH, or pick another --judge")]
    InstallClaude,
    #[strum(to_string = "check that `claude -p hello` works and is logged in, or try another --judge-model")]
    CheckClaudeLogin,
    /// Advice on moving a missing project.
    #[strum(to_string = "{0}; --allow-missing writes there anyway")]
    MoveOrAllowMissing(String),
    #[strum(to_string = "to write there, name it with --memory-dir")]
    NameMemoryDirectory,
    #[strum(to_string = "related rules stay; to replace one, apply the id with --instead-of FILE")]
    ReplaceRelatedRule,
    #[strum(
        to_string = "both sides stay; --replace removes the older memory, and a CLAUDE.md is yours to edit"
    )]
    ReplaceContradictions,
    #[strum(
        to_string = "these have another scope, share a line or are in a CLAUDE.md: edit these yourself, or name a memory with --instead-of FILE"
    )]
    EditContradictions,
    #[strum(to_string = "what is already known is not written again; --force writes it anyway")]
    ForceKnownProposal,
    /// The display path of the AGENTS.md.
    #[strum(to_string = "--to agents moves the rule into {0}")]
    UseAgentsFile(String),
    #[strum(
        to_string = "give the old path first and the new one second; to move the memory ahead of the project, add --allow-missing"
    )]
    SwapPathsOrAllowMissing,
    #[strum(to_string = "`memglean audit --review` shows the memories that say the same or the opposite")]
    ReviewDuplicates,
    #[strum(to_string = "`memglean audit --review` helps to shorten it")]
    ShortenIndexInReview,
    #[strum(
        to_string = "run `memglean setup`, or use --judge claude, --judge URL --judge-model NAME, or --judge command --judge-command CMD"
    )]
    SelectJudgeBackend,
    #[strum(
        to_string = "use --judge claude, --judge URL --judge-model NAME, or --judge command --judge-command CMD; a URL starts with http:// or https://, and a PATH goes first"
    )]
    CorrectJudgeBackend,
    #[strum(
        to_string = "--judge-command must read a JSON object with `system`, `prompt` and `schema` on stdin, print JSON and exit with 0"
    )]
    FollowJudgeProtocol,
    #[strum(to_string = "check the --judge URL, and that its server is running")]
    CheckJudgeServer,
    #[strum(to_string = "check the --judge URL and --judge-model")]
    CheckJudgeUrlAndModel,
    #[strum(to_string = "redirects are not followed; give --judge the final URL")]
    UseFinalJudgeUrl,
    #[strum(to_string = "leave out --judge to work offline")]
    OmitJudge,
    #[strum(to_string = "send less with --project or --since, or raise budget under [judge] in config.toml")]
    NarrowHistoryOrRaiseBudget,
}

impl From<String> for Hint {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Hint {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<fmt::Arguments<'_>> for Hint {
    fn from(text: fmt::Arguments) -> Self {
        Self::Text(text.to_string())
    }
}

/// Formats the flag that selects `agents`, such as `--agent claude,codex`.
pub fn format_agent_flag(agents: &[Agent]) -> String {
    let names = Vec::from_iter(agents.iter().map(|agent| agent.as_str())).join(",");
    format!("--agent {}", if agents == Agent::ALL { ALL_AGENTS_NAME } else { &names })
}
