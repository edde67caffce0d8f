//! One table per agent of the text that its client writes as a user message, with no field that marks it.

use self::TextPattern::{Contains, Element, Exact, Prefix, Template};
use super::prompt::parse_opening_tag;

/// Matches a trimmed message.
pub enum TextPattern {
    /// The message starts with the opening tag of this element.
    Element(&'static str),
    Prefix(&'static str),
    /// The whole message, without a final period. For text with which a typed message may start.
    Exact(&'static str),
    /// A prefix and a suffix, around a value that the client substitutes.
    Template(&'static str, &'static str),
    Contains(&'static str),
}

/// Claude Code and its front ends. Applies to every agent, since Codex imports Claude Code's sessions.
pub const CLAUDE: &[TextPattern] = &[
    Element("agent-message"),
    Element("bash-input"),
    Element("bash-stderr"),
    Element("bash-stdout"),
    Element("channel"),
    Element("ci-monitor-event"),
    Element("cross-session-message"),
    Element("goal"),
    Element("local-command-stderr"),
    Element("local-command-stdout"),
    Element("post-tool-use-hook"),
    Element("scheduled-task"),
    Element("session-start-hook"),
    Element("task-notification"),
    Element("teammate-message"),
    Element("tick"),
    Prefix("Goal set:"),
    Prefix("This session is being continued"),
    Prefix("Caveat: The messages below"),
    Prefix("Base directory for this skill"),
    Prefix("Another Claude session sent a message"),
    Prefix("Operation stopped by hook"),
    Prefix("Unknown skill:"),
    Prefix("Unknown slash command:"),
    Prefix("Unknown command:"),
    Prefix("Args from unknown skill:"),
    Prefix("[Image: source"),
    Prefix("[Image: original"),
    Prefix("[Image source:"),
    Prefix("[SYSTEM NOTIFICATION"),
    Prefix("Your task is to create a detailed summary of the conversation"),
    Exact("Continue from where you left off"),
    Exact("Tool loaded"),
    Exact("Warmup"),
    // The desktop application resumes a session.
    Prefix("I hit my usage limit while you were working"),
    Prefix("The app was quit while you were working"),
    // T3 Code delivers another thread's result.
    Prefix("Delegated task node:"),
    Prefix("[T3 Code:"),
];

pub const CODEX: &[TextPattern] = &[
    Element("codex_delegation"),
    Element("environment_context"),
    Element("heartbeat"),
    Element("image"),
    Element("recommended_plugins"),
    Element("skill"),
    Element("subagent_notification"),
    Element("task"),
    Element("user_instructions"),
    Element("user_shell_command"),
    Prefix("</image>"),
    Prefix("# AGENTS.md instructions"),
    // An automation, in versions without `thread_source`.
    Contains("\nAutomation ID: "),
    // Editor context without a request.
    Prefix("# Chrome tabs:"),
    Prefix("# Context from my IDE setup:"),
    Prefix("# Files mentioned by the user:"),
    Prefix("# In app browser:"),
    Prefix("# Response annotations:"),
    Prefix("# Review findings:"),
    Prefix("# Selected text:"),
    // Plan approval, `/goal`, `/init` and `/review`.
    Exact("Implement the plan"),
    Exact("Implement the proposed plan"),
    Prefix("PLEASE IMPLEMENT THIS PLAN:"),
    Prefix("A previous agent produced the plan below"),
    Template("Read the approved plan at ", " and implement it."),
    Template("Read the Codex goal objective file at ", " before continuing."),
    Prefix("Generate a file named AGENTS.md that serves as"),
    Prefix("Review the current code changes (staged, unstaged"),
    Template("Review the code changes against the base branch ", "findings."),
    Template("Review the code changes introduced by commit ", "findings."),
];

/// Matched against each part of a message.
pub const GEMINI: &[TextPattern] = &[
    // A `!` command and its output, and a background command's output.
    Prefix("I ran the following shell command:"),
    Prefix("Background execution update:"),
    // Environment and editor context.
    Prefix("This is the Gemini CLI. We are setting up"),
    Prefix("- **Workspace Directories:**"),
    Prefix("Here is the user's editor context"),
    Prefix("Here is a summary of changes in the user's editor context"),
    // The summary that `/compress` writes.
    Element("scratchpad"),
    Element("state_snapshot"),
    Contains("\n<state_snapshot>"),
    // Continuations and `/init`.
    Exact("Please continue"),
    Prefix("System: Please continue."),
    Prefix("System: Potential loop detected"),
    Prefix("[System: "),
    Prefix("User has manually exited Plan Mode."),
    Prefix("You are an AI agent that brings the power of Gemini"),
];

/// Matched against the content of `<user_query>`.
pub const CURSOR: &[TextPattern] = &[
    Contains("Implement the plan as specified, it is attached for your reference"),
    Prefix("Briefly inform the user about the task result"),
    Prefix("Perform any necessary follow-up actions in response to"),
    Template("Execute the selected diff-tab ", " action."),
];

/// Whether a pattern of `table` matches `text`.
pub fn is_client_text(table: &[TextPattern], text: &str) -> bool {
    let text = text.trim();
    let opening_tag = parse_opening_tag(text);
    table.iter().any(|pattern| match *pattern {
        Element(tag) => opening_tag == Some(tag),
        Prefix(prefix) => text.starts_with(prefix),
        Exact(message) => text.trim_end_matches('.') == message,
        Template(prefix, suffix) => text.starts_with(prefix) && text.ends_with(suffix),
        Contains(fragment) => text.contains(fragment),
    })
}
