//! Evaluates the guards for one PreToolUse event. It reads `guards.toml` and git metadata, and runs nothing.

use std::collections::HashMap;
use std::path::{Component, Path};

use memglean_core::calls::CallInput;
use memglean_core::path::{is_within, list_equivalent_keys, to_comparison_key};
use memglean_core::secrets::Masker;
use memglean_core::turns::{find_checkout, project_root, read_branch};
use serde_json::{Map, Value, json};

use super::hook::EVENT_NAME;
use super::{Guard, GuardAction, GuardFile};
use crate::memory::resolve_symlinks;
use crate::text::{sanitize_line, truncate_end};

/// Maximum number of guards that one reason names.
const MAX_REASON_COUNT: usize = 7;
const MAX_PROBLEM_COLUMNS: usize = 400;
const DENIAL_INSTRUCTION: &str =
    "Follow the rule. Do not repeat the call in another form; if the task needs it, ask the user.";

/// Returns the hook's output for `event`, or `None` if there is neither a decision nor a problem to report.
pub fn check_event(event: &Value, guards_path: &Path, home: &Path) -> Option<Value> {
    if event["hook_event_name"].as_str().is_some_and(|name| name != EVENT_NAME) {
        return None;
    }
    let (tool_name, file) = (event["tool_name"].as_str()?, GuardFile::read(guards_path, home));
    let mut output = Map::new();
    if let Some(problem) = file.problems.first() {
        let effect = if file.guards.is_empty() { "No guard is" } else { "Only the valid guards are" };
        let problem = Masker::default().mask(&sanitize_line(problem)).into_owned();
        let (path, problem) = (guards_path.display(), truncate_end(&problem, MAX_PROBLEM_COLUMNS));
        let message = format!("memglean: {path}: {problem}. {effect} enforced until this is corrected.");
        output.insert("systemMessage".into(), message.into());
    }
    let matches = find_matching_guards(&file, event, tool_name, home);
    if let Some(action) = matches.iter().map(|guard| guard.action).min() {
        let deciding_guards = matches.iter().filter(|guard| guard.action == action).take(MAX_REASON_COUNT);
        let mut lines: Vec<_> = deciding_guards.map(|guard| guard.format_reason()).collect();
        lines.extend((action == GuardAction::Deny).then(|| DENIAL_INSTRUCTION.to_owned()));
        let decision = json!({
            "hookEventName": EVENT_NAME,
            "permissionDecision": action.as_str(),
            "permissionDecisionReason": lines.join("\n"),
        });
        output.insert("hookSpecificOutput".into(), decision);
    }
    (!output.is_empty()).then(|| output.into())
}

/// Returns the guards that deny the call of `event`, or ask about it.
fn find_matching_guards<'a>(
    file: &'a GuardFile,
    event: &Value,
    tool_name: &str,
    home: &Path,
) -> Vec<&'a Guard> {
    let input = &event["tool_input"];
    let get_directory = |key: &str| event[key].as_str().map(Path::new);
    let cwd = Location::new(get_directory("cwd").unwrap_or(Path::new(".")));
    let session = get_directory("session_root_dir").filter(|root| *root != Path::new(&cwd.directory));
    let session = session.map(Location::new);
    // A changed file may be in another worktree or project than the working directory.
    let target = input["file_path"].as_str().or(input["notebook_path"].as_str()).map(Path::new);
    let target = target
        .filter(|path| path.is_absolute() && !path.components().any(|part| part == Component::ParentDir));
    let target = target.and_then(Path::parent).map(Location::new);

    // Returns the location from which the call is evaluated for `project`, and the root of its relative paths.
    let locate_call = |project: Option<&'a str>| match project {
        Some(project) => {
            let key = to_comparison_key(project);
            let candidates = [
                (target.as_ref(), target.as_ref()),
                (Some(&cwd), Some(&cwd)),
                (session.as_ref(), Some(&cwd)),
            ];
            candidates
                .into_iter()
                .find_map(|(member, location)| Some((location?, member?.find_root(project, &key)?)))
        }
        None => {
            let location = target.as_ref().filter(|target| target.checkout.is_some()).unwrap_or(&cwd);
            let start = session.as_ref().unwrap_or(&cwd);
            Some((location, location.checkout.as_deref().unwrap_or(&start.directory)))
        }
    };
    // The guards of one project share a `CallInput`, which caches the parsed command line.
    let (mut calls, mut matches) = (HashMap::new(), Vec::new());
    for (guard, matcher) in file.guards.iter().zip(&file.matchers) {
        let project = guard.project.as_deref();
        let call = calls.entry(project).or_insert_with(|| {
            let (location, root) = locate_call(project)?;
            let call = CallInput::from_tool_input(tool_name, input).with_home_directory(home.to_str());
            Some(
                call.with_cwd(Some(&location.directory))
                    .with_root(Some(root))
                    .with_branch(location.branch.as_deref()),
            )
        });
        if guard.action != GuardAction::Count && call.as_ref().is_some_and(|call| matcher.is_match(call)) {
            matches.push(guard);
        }
    }
    matches
}

/// A directory, and the checkout that contains it.
struct Location {
    directory: String,
    /// The root of the checkout or worktree.
    checkout: Option<String>,
    branch: Option<String>,
    /// The comparison keys of the main repository, with and without symlinks resolved.
    repository_keys: Vec<String>,
}

impl Location {
    fn new(directory: &Path) -> Self {
        let directory = std::path::absolute(directory).unwrap_or_else(|_| directory.to_owned());
        let checkout = find_checkout(&directory);
        let repository = project_root(checkout.unwrap_or(&directory));
        let forms = [resolve_symlinks(&repository), repository];
        Self {
            directory: directory.to_string_lossy().into_owned(),
            checkout: checkout.map(|checkout| checkout.to_string_lossy().into_owned()),
            branch: checkout.and_then(read_branch),
            repository_keys: forms
                .iter()
                .flat_map(|path| list_equivalent_keys(&path.to_string_lossy()))
                .collect(),
        }
    }

    /// Returns the root of the checkout of `project` that contains this location. `key` is its comparison key.
    fn find_root<'a>(&'a self, project: &'a str, key: &str) -> Option<&'a str> {
        if self.checkout.is_some() && self.repository_keys.iter().any(|repository| repository == key) {
            return self.checkout.as_deref();
        }
        let is_descendant = self.repository_keys.iter().any(|repository| is_within(repository, key))
            || is_within(&to_comparison_key(&self.directory), key);
        is_descendant.then_some(project)
    }
}
