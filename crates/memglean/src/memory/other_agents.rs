//! The instruction files that Codex and Gemini CLI load from the root of a checkout.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::config::{AGENTS_FILES, ProjectConfig};
use super::filesystem::{is_same_file, resolve_symlinks};
use super::instructions::imports_file;
use super::loading::LoadFailureCause;
use crate::files;

const CODEX_OVERRIDE_FILE: &str = "AGENTS.override.md";
const CODEX_DEFAULT_MAX_BYTES: usize = 32 << 10;
const GEMINI_FILE: &str = "GEMINI.md";

/// Matches a JSON string, in group 1, or a comment.
static JSON_STRING_OR_COMMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"("(?:[^"\\]|\\.)*")|//.*|/\*(?s:.*?)\*/"#).expect("the pattern is valid"));

/// The keys of Codex's `config.toml` that determine what it loads.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CodexConfig {
    project_doc_max_bytes: Option<usize>,
    project_doc_fallback_filenames: Option<Vec<String>>,
    projects: BTreeMap<PathBuf, CodexProject>,
}

#[derive(Deserialize)]
struct CodexProject {
    trust_level: Option<String>,
}

impl CodexConfig {
    /// The defaults if the file at `path` is missing or invalid.
    fn load(path: &Path) -> Self {
        read_text(path).and_then(|text| toml::from_str(&text).ok()).unwrap_or_default()
    }
}

fn read_text(path: &Path) -> Option<String> {
    files::read_text(path).ok().flatten()
}

/// Codex reads one file in each directory, up to a size limit, and resolves no imports.
pub(super) fn find_codex_failure_cause(
    config: &ProjectConfig,
    path: &Path,
    end_offset: usize,
) -> Option<LoadFailureCause> {
    let codex_dir = &config.shared.system.codex_dir;
    // The user's own file has no size limit.
    if is_same_file(&codex_dir.join(AGENTS_FILES[0]), path) {
        return None;
    }
    let user_config_path = codex_dir.join("config.toml");
    let user_config = CodexConfig::load(&user_config_path);
    let trust_level = [&config.checkout, &config.project]
        .into_iter()
        .find_map(|root| user_config.projects.get(root)?.trust_level.as_deref());
    let project_config = match trust_level {
        Some("trusted") => CodexConfig::load(&config.checkout.join(".codex").join("config.toml")),
        _ => CodexConfig::default(),
    };
    let fallback_names = project_config
        .project_doc_fallback_filenames
        .as_ref()
        .or(user_config.project_doc_fallback_filenames.as_ref());
    let names = [CODEX_OVERRIDE_FILE, AGENTS_FILES[0]]
        .into_iter()
        .chain(fallback_names.into_iter().flatten().map(String::as_str));
    let candidates: Vec<_> = names.map(|name| config.checkout.join(name)).collect();
    let Some(index) = candidates.iter().position(|candidate| is_same_file(candidate, path)) else {
        return Some(LoadFailureCause::OtherFileName(AGENTS_FILES[0]));
    };
    if trust_level == Some("untrusted") {
        return Some(LoadFailureCause::Untrusted(user_config_path));
    }
    // An empty file shadows the later candidates too.
    if let Some(file) = candidates[..index].iter().find(|file| file.is_file()) {
        return Some(LoadFailureCause::Shadowed(file.clone()));
    }
    let max_bytes = project_config
        .project_doc_max_bytes
        .or(user_config.project_doc_max_bytes)
        .unwrap_or(CODEX_DEFAULT_MAX_BYTES);
    (end_offset > max_bytes).then_some(LoadFailureCause::SizeLimit(max_bytes))
}

/// Whether the user or the checkout has a file of Gemini CLI.
pub(super) fn is_gemini_in_use(config: &ProjectConfig) -> bool {
    config.shared.system.gemini_dir.is_dir()
        || [GEMINI_FILE, ".gemini"].iter().any(|name| config.checkout.join(name).exists())
}

/// Gemini CLI reads GEMINI.md, the files that `context.fileName` adds, and their imports.
pub(super) fn find_gemini_failure_cause(config: &ProjectConfig, path: &Path) -> Option<LoadFailureCause> {
    let system = &config.shared.system;
    let configured_names = [&config.checkout.join(".gemini"), &system.gemini_dir]
        .into_iter()
        .find_map(|directory| read_gemini_file_names(&directory.join("settings.json")))
        .unwrap_or_default();
    let loads_path = |file: PathBuf| {
        is_same_file(&file, path)
            || read_text(&file)
                .is_some_and(|text| imports_file(&text, &resolve_symlinks(&file), &system.home, path))
    };
    let is_loaded = (configured_names.iter().map(|name| name.trim()).chain([GEMINI_FILE]))
        .flat_map(|name| [config.checkout.join(name), system.gemini_dir.join(name)])
        .any(loads_path);
    (!is_loaded).then_some(LoadFailureCause::OtherFileName(GEMINI_FILE))
}

/// The value of `context.fileName` in the settings file at `path`, which may have comments.
fn read_gemini_file_names(path: &Path) -> Option<Vec<String>> {
    let text = read_text(path)?;
    let settings: Value = serde_json::from_str(&JSON_STRING_OR_COMMENT.replace_all(&text, "$1")).ok()?;
    match &settings["context"]["fileName"] {
        Value::String(name) => Some(vec![name.clone()]),
        names => Vec::<String>::deserialize(names).ok(),
    }
}
