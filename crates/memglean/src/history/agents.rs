//! The coding agents whose sessions can be read, and their default directories.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use memglean_core::turns::{self, Agent, Transcript};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::environment::Context;
use crate::files;

/// The display name of `agent`.
pub fn get_agent_name(agent: Agent) -> &'static str {
    match agent {
        Agent::Claude => "Claude",
        Agent::Codex => "Codex",
        Agent::Gemini => "Gemini",
        Agent::Cursor => "Cursor",
        other => other.as_str(),
    }
}

/// Formats `agents` as "Claude, Codex and Cursor".
pub fn format_agent_names(agents: &[Agent]) -> String {
    let names: Vec<_> = agents.iter().copied().map(get_agent_name).collect();
    match &names[..] {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => names.concat(),
    }
}

/// The home directory of `agent`, which may not exist.
pub fn get_agent_dir(context: &Context, agent: Agent) -> PathBuf {
    match agent {
        Agent::Claude => context.claude_dir.clone(),
        Agent::Codex => context.codex_dir.clone(),
        Agent::Gemini => context.gemini_dir.clone(),
        other => context.home.join(format!(".{}", other.as_str())),
    }
}

/// The paths that hold the sessions of `agents`. Their other subdirectories hold logs, plugins and checkouts.
pub fn list_session_roots(context: &Context, agents: &[Agent]) -> Vec<PathBuf> {
    let list_roots = |&agent: &Agent| {
        let dir = get_agent_dir(context, agent);
        match agent {
            Agent::Codex => {
                ["sessions", "archived_sessions", "history.jsonl"].map(|name| dir.join(name)).into()
            }
            Agent::Gemini => vec![dir.join("tmp")],
            Agent::Cursor => vec![dir.join("projects")],
            _ => vec![dir],
        }
    };
    agents.iter().flat_map(list_roots).collect()
}

/// The transcripts in the default directories of `agent`.
pub fn list_agent_transcripts(context: &Context, agent: Agent) -> Vec<Transcript> {
    let mut roots = list_session_roots(context, &[agent]);
    roots.retain(|root| root.exists());
    turns::list(&roots).transcripts
}

/// The agents that have sessions on this machine, other than Claude Code and those in `excluded`.
pub fn list_other_agents_with_sessions(context: &Context, excluded: &[Agent]) -> Vec<Agent> {
    let others = Agent::ALL.iter().copied().filter(|agent| !agent.is_claude() && !excluded.contains(agent));
    others.filter(|&agent| !list_agent_transcripts(context, agent).is_empty()).collect()
}

/// Whether `path` is a Claude Code config directory. Cursor's also has a `projects` subdirectory.
pub fn is_claude_dir(path: &Path) -> bool {
    let is_cursor_project = |project: fs::DirEntry| project.path().join("agent-transcripts").is_dir();
    let projects = path.join("projects");
    projects.is_dir() && !fs::read_dir(projects).into_iter().flatten().flatten().any(is_cursor_project)
}

/// Claude Code, Codex and Gemini CLI each list their projects under this key.
#[derive(Deserialize)]
struct ProjectRegistry {
    projects: BTreeMap<PathBuf, IgnoredAny>,
}

/// The working directory, `selected_projects`, and the projects that the agents recorded. The scanner matches Gemini
/// CLI's path hashes and Cursor's slugs against these.
pub fn list_known_directories(context: &Context, selected_projects: &[String]) -> Vec<PathBuf> {
    let mut directories = vec![context.cwd.clone()];
    for input in selected_projects.iter().map(|input| context.to_absolute_path(Path::new(input.trim()))) {
        directories.extend(dunce::canonicalize(&input));
        directories.extend((!input.ends_with("..")).then_some(input));
    }
    let registry_files = [
        context.claude_dir.join(".claude.json"),
        context.claude_dir.with_file_name(".claude.json"),
        context.codex_dir.join("config.toml"),
        get_agent_dir(context, Agent::Gemini).join("projects.json"),
    ];
    directories.extend(
        registry_files
            .iter()
            .filter_map(|file| read_project_registry(file))
            .flat_map(|project_registry| project_registry.projects.into_keys()),
    );

    // Claude Code groups transcripts by working directory, so one transcript per group is enough.
    let mut visited_directories = HashSet::new();
    for transcript in list_agent_transcripts(context, Agent::Claude)
        .into_iter()
        .filter(|transcript| !transcript.is_history())
    {
        let transcript_directory = transcript.path.parent().map(Path::to_owned);
        if !visited_directories.contains(&transcript_directory)
            && let Ok(Some(cwd)) = transcript.cwd()
        {
            visited_directories.insert(transcript_directory);
            directories.push(cwd.into());
        }
    }
    directories
}

/// `None` if `file` is unreadable, which only leaves some projects unidentified.
fn read_project_registry(file: &Path) -> Option<ProjectRegistry> {
    let text = files::read_text(file).ok()??;
    if file.ends_with("config.toml") { toml::from_str(&text).ok() } else { serde_json::from_str(&text).ok() }
}
