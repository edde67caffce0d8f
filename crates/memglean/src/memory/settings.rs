//! Claude Code's settings, merged over their scopes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use serde_json::Value;

use super::filesystem::{ReadProblem, expand_home, read_optional_text, resolve_symlinks};
use super::settings_schema::{find_schema_error, parse_day_count};

const DEFAULT_CLEANUP_DAYS: u32 = 30;
/// Claude Code ignores a shorter `autoMemoryDirectory`, such as `/`.
const MIN_MEMORY_DIRECTORY_BYTES: usize = 3;
/// The names of the built-in plugin that loads AGENTS.md.
const AGENTS_PLUGIN_NAMES: [&str; 2] = ["cc-plugin-agents-md@builtin", "agents-md@builtin"];
pub(super) const DISABLE_MEMORY: &str = "CLAUDE_CODE_DISABLE_AUTO_MEMORY";
pub(super) const DISABLE_INSTRUCTIONS: &str = "CLAUDE_CODE_DISABLE_CLAUDE_MDS";

/// The inputs of the settings, other than the config directory and the project.
#[derive(Debug, Default)]
pub(super) struct SystemEnvironment {
    pub home: PathBuf,
    /// The working directory of this process.
    pub cwd: PathBuf,
    pub codex_dir: PathBuf,
    pub gemini_dir: PathBuf,
    pub managed_dir: PathBuf,
    pub variables: BTreeMap<&'static str, String>,
}

/// The settings that determine what Claude Code loads and retains.
#[derive(Debug, Clone, Default)]
pub struct ClaudeSettings {
    /// The reason that auto memory is disabled, if it is.
    pub disabled_reason: Option<String>,
    /// The reason that the hooks of the user's settings do not run, if they do not.
    pub hooks_disabled_reason: Option<String>,
    /// Transcripts older than this many days are deleted.
    pub cleanup_days: u32,
    /// The reason that no transcript is deleted at present, if none is.
    pub cleanup_paused_reason: Option<String>,
    /// The files that were read, highest precedence first.
    pub files: Vec<PathBuf>,
    pub problems: Vec<ReadProblem>,
    /// `autoMemoryDirectory` from a file that the user or their administrator controls, and that file.
    pub memory_dir: Option<(PathBuf, PathBuf)>,
    /// `autoMemoryDirectory` from the repository's checked-in file, unless a higher-precedence file overrides
    /// it.
    pub(super) checked_in_dir: Option<PathBuf>,
    /// The reason that no instruction file is loaded, if none is.
    pub(super) instructions_disabled_reason: Option<String>,
    pub(super) instruction_files: InstructionFileMode,
    /// The glob patterns of the instruction files that are not loaded, each with its matcher.
    pub(super) excludes: Vec<(String, GlobSet)>,
    /// The `claudeMd` text of the managed settings, and that file.
    pub(super) managed_instructions: Option<(String, PathBuf)>,
}

/// Which of CLAUDE.md and AGENTS.md are loaded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum InstructionFileMode {
    ClaudeMd,
    #[default]
    #[strum(serialize = "claude-md-or-agents-md")]
    ClaudeMdElseAgentsMd,
    #[strum(serialize = "claude-md-and-agents-md")]
    Both,
    ManagedOnly,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SettingsScope {
    Administrator,
    User,
    /// The user's settings for one project.
    Local,
    Repository,
}

struct SettingsLayer {
    path: PathBuf,
    scope: SettingsScope,
    json: Value,
}

impl ClaudeSettings {
    /// Loads the settings of a session with the given project root and start directory, or those that apply outside
    /// any project.
    pub(super) fn load(
        system: &SystemEnvironment,
        config_dir: &Path,
        session: Option<(&Path, &Path)>,
    ) -> Self {
        let mut settings = Self::default();
        let layers = read_settings_layers(system, config_dir, session, &mut settings);
        let list_values = |key: &'static str| layers.iter().map(move |layer| (&layer.json[key], layer));

        settings.instructions_disabled_reason = read_flag(system, &layers, DISABLE_INSTRUCTIONS)
            .and_then(|(is_set, reason)| is_set.then_some(reason));
        settings.disabled_reason =
            settings.instructions_disabled_reason.clone().or_else(|| find_disabled_reason(system, &layers));
        settings.hooks_disabled_reason = find_hooks_disabled_reason(&layers);
        settings.cleanup_days = list_values("cleanupPeriodDays")
            .find_map(|(days, _)| parse_day_count(days))
            .unwrap_or(DEFAULT_CLEANUP_DAYS);
        settings.instruction_files = list_values("pluginConfigs")
            .filter(|(_, layer)| matches!(layer.scope, SettingsScope::Administrator | SettingsScope::User))
            .flat_map(|(plugins, _)| {
                AGENTS_PLUGIN_NAMES.map(|name| &plugins[name]["options"]["instructionFiles"])
            })
            .find_map(|mode| mode.as_str()?.parse().ok())
            .unwrap_or_default();
        settings.excludes = list_values("claudeMdExcludes")
            .filter_map(|(globs, _)| globs.as_array())
            .flatten()
            .filter_map(Value::as_str)
            .filter_map(|pattern| {
                let glob = GlobBuilder::new(pattern).literal_separator(true).build().ok()?;
                Some((pattern.to_owned(), GlobSet::new([glob]).ok()?))
            })
            .collect();
        settings.managed_instructions = list_values("claudeMd")
            .filter(|(_, layer)| layer.scope == SettingsScope::Administrator)
            .find_map(|(text, layer)| Some((text.as_str()?.to_owned(), layer.path.clone())));
        for (dir, layer) in list_values("autoMemoryDirectory") {
            let Some(dir) = dir.as_str().filter(|dir| !dir.is_empty()) else { continue };
            let Some(dir) = parse_memory_directory(dir, &system.home) else {
                let message =
                    "`autoMemoryDirectory` is ignored, because it does not name a directory below / or ~/";
                settings.problems.push(ReadProblem::new(&layer.path, message));
                // The default directory applies, not that of a lower-precedence file.
                break;
            };
            if layer.scope == SettingsScope::Repository {
                settings.checked_in_dir = Some(dir);
            } else {
                settings.memory_dir = Some((dir, layer.path.clone()));
                break;
            }
        }
        settings.files = layers.into_iter().map(|layer| layer.path).collect();
        settings
    }

    /// The pattern of `claudeMdExcludes` that matches `path` or, if `path` is a symbolic link, its target.
    pub(super) fn find_exclude_pattern(&self, path: &Path) -> Option<&str> {
        let (pattern, _) = (self.excludes.iter())
            .find(|(_, matcher)| matcher.is_match(path) || matcher.is_match(resolve_symlinks(path)))?;
        Some(pattern.as_str())
    }
}

/// The valid settings files, highest precedence first. Records the invalid ones in `settings`.
fn read_settings_layers(
    system: &SystemEnvironment,
    config_dir: &Path,
    session: Option<(&Path, &Path)>,
    settings: &mut ClaudeSettings,
) -> Vec<SettingsLayer> {
    let user = config_dir.join("settings.json");
    let (root, start_directory) = session.unzip();
    let join_name = |directory: Option<&Path>, name: &str| Some(directory?.join(".claude").join(name));
    let sources = [
        (join_name(root, "settings.local.json"), SettingsScope::Local),
        (
            join_name(start_directory.filter(|_| start_directory != root), "settings.local.json"),
            SettingsScope::Local,
        ),
        // If the session starts in the home directory, this path is the user's own file.
        (join_name(start_directory, "settings.json").filter(|path| *path != user), SettingsScope::Repository),
        (Some(user), SettingsScope::User),
    ];
    let read_layer = |(path, scope): (Option<PathBuf>, SettingsScope)| {
        let path = path?;
        let text =
            read_optional_text(&path, &mut settings.problems).filter(|text| !text.trim().is_empty())?;
        let (error_message, may_set_cleanup_period) = match serde_json::from_str::<Value>(&text) {
            // In a managed file, only the invalid value is ignored.
            Ok(json) => match find_schema_error(&json).filter(|_| scope != SettingsScope::Administrator) {
                Some(error_message) => {
                    (error_message, !json.is_object() || json.get("cleanupPeriodDays").is_some())
                }
                None => return Some(SettingsLayer { path, scope, json }),
            },
            Err(error) => (format!("invalid JSON ({error})"), true),
        };
        if may_set_cleanup_period {
            settings.cleanup_paused_reason = Some(format!("{} is invalid", path.display()));
        }
        settings.problems.push(ReadProblem::new(
            &path,
            format!("{error_message}; the whole file is ignored until this is fixed"),
        ));
        None
    };
    let managed = list_managed_settings_files(&system.managed_dir)
        .map(|path| (Some(path), SettingsScope::Administrator));
    managed.chain(sources).filter_map(read_layer).collect()
}

/// Highest precedence first: each drop-in overrides the main file and the drop-ins that sort before it.
fn list_managed_settings_files(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(dir.join("managed-settings.d")).into_iter().flatten().flatten();
    let is_drop_in = |name: &str| name.ends_with(".json") && !name.starts_with('.');
    let mut drop_ins: Vec<_> = entries
        .filter(|entry| is_drop_in(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    drop_ins.sort();
    drop_ins.into_iter().rev().chain([dir.join("managed-settings.json")])
}

/// The value of the Boolean environment variable `name`, which a settings file can set too, and its origin.
fn read_flag(system: &SystemEnvironment, layers: &[SettingsLayer], name: &str) -> Option<(bool, String)> {
    let in_file = |layer: &SettingsLayer| {
        let value = &layer.json["env"][name];
        let is_set = parse_boolean(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))?;
        Some((is_set, format!("{name} is set in {}", layer.path.display())))
    };
    let in_process = || Some((parse_boolean(system.variables.get(name)?)?, format!("{name} is set")));
    layers.iter().find_map(in_file).or_else(in_process)
}

fn find_disabled_reason(system: &SystemEnvironment, layers: &[SettingsLayer]) -> Option<String> {
    if let Some((disabled, reason)) = read_flag(system, layers, DISABLE_MEMORY) {
        return disabled.then_some(reason);
    }
    let (enabled, layer) =
        layers.iter().find_map(|layer| Some((layer.json["autoMemoryEnabled"].as_bool()?, layer)))?;
    (!enabled).then(|| format!("autoMemoryEnabled is false in {}", layer.path.display()))
}

fn find_hooks_disabled_reason(layers: &[SettingsLayer]) -> Option<String> {
    let managed_count = layers.iter().take_while(|layer| layer.scope == SettingsScope::Administrator).count();
    let keys = [("disableAllHooks", layers), ("allowManagedHooksOnly", &layers[..managed_count])];
    keys.into_iter().find_map(|(key, layers)| {
        let (is_set, layer) = layers.iter().find_map(|layer| Some((layer.json[key].as_bool()?, layer)))?;
        is_set.then(|| format!("{key} is true in {}", layer.path.display()))
    })
}

fn parse_boolean(value: &str) -> Option<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// The directory that the `autoMemoryDirectory` value `text` names. `None` if Claude Code ignores the value.
fn parse_memory_directory(text: &str, home: &Path) -> Option<PathBuf> {
    let directory: PathBuf = expand_home(text, home).components().collect();
    let is_valid = match directory.strip_prefix(home) {
        Ok(relative_path) if text.starts_with('~') => {
            let add_component = |depth: usize, component: Component| match component {
                Component::ParentDir => depth.checked_sub(1),
                _ => Some(depth + 1),
            };
            relative_path.components().try_fold(0, add_component).is_some_and(|depth| depth > 0)
        }
        _ => directory.is_absolute() && directory.as_os_str().len() >= MIN_MEMORY_DIRECTORY_BYTES,
    };
    is_valid.then_some(directory)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::test_home::TempHome;

    #[test]
    fn defaults_enable_memory_and_30_day_cleanup() {
        let settings = TempHome::new().resolve_config().settings;
        assert_eq!((settings.disabled_reason, settings.cleanup_days, settings.problems), (None, 30, vec![]));
    }

    #[test]
    fn highest_precedence_scope_sets_each_key() {
        let home = TempHome::new();
        home.write(".claude/settings.json", r#"{"autoMemoryEnabled":false,"cleanupPeriodDays":90}"#);
        assert!(
            home.resolve_config().settings.disabled_reason.unwrap().contains("autoMemoryEnabled is false")
        );
        home.write("app/.claude/settings.json", r#"{"autoMemoryEnabled":true}"#);
        let settings = home.resolve_config().settings;
        assert_eq!((settings.disabled_reason, settings.cleanup_days), (None, 90));
        home.write("app/.claude/settings.local.json", r#"{"cleanupPeriodDays":60}"#);
        assert_eq!(home.resolve_config().settings.cleanup_days, 60);
        home.write("managed/managed-settings.json", r#"{"cleanupPeriodDays":7}"#);
        assert_eq!(home.resolve_config().settings.cleanup_days, 7);
    }

    #[test]
    fn managed_drop_ins_override_main_file_in_name_order() {
        let home = TempHome::new();
        home.write("managed/managed-settings.json", r#"{"cleanupPeriodDays":7,"claudeMdExcludes":["a"]}"#);
        for (name, json) in [
            ("20-legal.json", r#"{"cleanupPeriodDays":20,"model":5}"#),
            ("10-it.json", r#"{"cleanupPeriodDays":10,"claudeMdExcludes":["b"],"claudeMd":"Sign tags."}"#),
            ("30-old.json.bak", r#"{"cleanupPeriodDays":30}"#),
            (".hidden.json", r#"{"autoMemoryEnabled":false}"#),
        ] {
            home.write(format!("managed/managed-settings.d/{name}"), json);
        }
        let settings = home.resolve_config().settings;
        assert_eq!((settings.cleanup_days, settings.disabled_reason), (20, None));
        assert_eq!(Vec::from_iter(settings.excludes.iter().map(|(pattern, _)| pattern.as_str())), ["b", "a"]);
        assert_eq!(settings.managed_instructions.unwrap().0, "Sign tags.");
    }

    #[test]
    fn environment_variable_overrides_auto_memory_setting() {
        let home = TempHome::new();
        let get_disabled_reason = |value: &str| {
            let resolver = home.create_resolver_with(&[(DISABLE_MEMORY, value)]);
            resolver.resolve_project(&home.get_project_path(), None).settings.disabled_reason
        };
        assert_eq!(get_disabled_reason("1"), Some(format!("{DISABLE_MEMORY} is set")));
        home.write(".claude/settings.json", r#"{"autoMemoryEnabled":false}"#);
        assert_eq!(get_disabled_reason("0"), None);
        home.write(".claude/settings.json", format!(r#"{{"env":{{"{DISABLE_MEMORY}":"1"}}}}"#));
        assert!(home.resolve_config().settings.disabled_reason.unwrap().ends_with("settings.json"));
    }

    #[test]
    fn settings_with_bom_or_utf16_are_parsed() {
        let home = TempHome::new();
        let json = "\u{feff}{\r\n\t\"cleanupPeriodDays\": 5\r\n}";
        let utf16: Vec<u8> = json.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [json.as_bytes(), &utf16] {
            home.write(".claude/settings.json", bytes);
            assert_eq!(home.resolve_config().settings.cleanup_days, 5);
        }
    }

    #[test]
    fn invalid_json_and_relative_memory_directory_are_reported() {
        let home = TempHome::new();
        let broken = home.write("app/.claude/settings.local.json", r#"{"autoMemoryEnabled":false,}"#);
        let relative = home.write(".claude/settings.json", r#"{"autoMemoryDirectory":"notes"}"#);
        let settings = home.resolve_config().settings;
        let paths: Vec<_> = settings.problems.into_iter().map(|problem| problem.path).collect();
        assert_eq!(
            (paths, settings.disabled_reason, settings.memory_dir),
            (vec![broken, relative], None, None)
        );
    }
}
