//! Resolves a project root to its [`ProjectConfig`].

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use unicode_normalization::UnicodeNormalization;

use super::config::list_recorded_projects;
use super::instructions::ImportApprovals;
use super::rule_index::SegmentIndex;
use super::settings::{ClaudeSettings, DISABLE_INSTRUCTIONS, DISABLE_MEMORY, SystemEnvironment};
use super::slug::{self, MAX_SLUG_LENGTH};
use super::{INDEX_FILE, InstructionFile, ProjectConfig};
use crate::environment::Context;

const CONFIG_DIR: &str = "CLAUDE_CONFIG_DIR";
const PROJECT_DIR_NAME: &str = "CLAUDE_CODE_PROJECT_DIR_NAME";

const MANAGED_DIR: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode"
} else if cfg!(windows) {
    r"C:\Program Files\ClaudeCode"
} else {
    "/etc/claude-code"
};

/// Maps the project root that transcripts record to their directory.
type DirectoriesByProject = BTreeMap<Arc<str>, PathBuf>;

/// Resolves the configs of projects. Use one resolver for all projects, so that they share its caches.
#[derive(Debug)]
pub struct ConfigResolver {
    default_config_dir: PathBuf,
    /// For each `projects/` directory, the subdirectories whose names can't be computed from a project root.
    irregular_directories: BoundedCache<PathBuf, DirectoriesByProject>,
    shared: Arc<ResolverCaches>,
}

/// What all configs of one resolver share. Each cache avoids parsing the same files once per project.
#[derive(Debug)]
pub(super) struct ResolverCaches {
    pub system: SystemEnvironment,
    /// Keyed by config directory.
    pub client_states: BoundedCache<PathBuf, ImportApprovals>,
    /// Keyed by the instruction files outside a project root.
    pub segment_indexes: BoundedCache<Vec<InstructionFile>, SegmentIndex>,
}

impl ConfigResolver {
    pub fn from_environment(context: &Context) -> Self {
        let variables = [CONFIG_DIR, PROJECT_DIR_NAME, DISABLE_MEMORY, DISABLE_INSTRUCTIONS]
            .into_iter()
            .filter_map(|name| Some((name, context.get_variable(name)?.to_owned())))
            .collect();
        let system = SystemEnvironment {
            home: context.home.clone(),
            cwd: context.cwd.clone(),
            codex_dir: context.codex_dir.clone(),
            gemini_dir: context.gemini_dir.clone(),
            managed_dir: MANAGED_DIR.into(),
            variables,
        };
        Self::new(system, context.claude_dir.clone())
    }

    pub(super) fn new(system: SystemEnvironment, default_config_dir: PathBuf) -> Self {
        let (client_states, segment_indexes, irregular_directories) = Default::default();
        let shared = Arc::new(ResolverCaches { system, client_states, segment_indexes });
        Self { default_config_dir, irregular_directories, shared }
    }

    /// The settings that apply outside any project.
    pub fn load_user_settings(&self, config_dir: &Path) -> ClaudeSettings {
        ClaudeSettings::load(&self.shared.system, config_dir, None)
    }

    /// The config of `project`, a repository's main root, under `config_dir` or else the default config
    /// directory.
    pub fn resolve_project(&self, project: &str, config_dir: Option<&Path>) -> ProjectConfig {
        let config_dir = config_dir.unwrap_or(&self.default_config_dir);
        let (root, project_dir) = (Path::new(project), self.find_project_directory(project, config_dir));
        ProjectConfig::load(&self.shared, config_dir, project_dir, root, root)
    }

    fn find_project_directory(&self, project: &str, config_dir: &Path) -> PathBuf {
        let projects = config_dir.join("projects");
        if let Some(name) = self.get_project_dir_override().filter(|_| config_dir == self.default_config_dir)
        {
            return projects.join(name);
        }
        let mut candidates = list_candidate_directories(project, &projects);
        let best = candidates.iter().position(|dir| has_memory_index(dir));
        match best.or_else(|| candidates.iter().position(|dir| dir.is_dir())) {
            Some(best) => candidates.swap_remove(best),
            None => self
                .find_nonstandard_slug_directory(project, &projects)
                .unwrap_or_else(|| candidates.swap_remove(0)),
        }
    }

    /// The value of `CLAUDE_CODE_PROJECT_DIR_NAME`, which replaces every slug, if it is valid.
    fn get_project_dir_override(&self) -> Option<&str> {
        let name = self
            .shared
            .system
            .variables
            .get(PROJECT_DIR_NAME)
            .filter(|_| self.shared.system.variables.contains_key(CONFIG_DIR))?;
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        (name.len() <= 64 && name.bytes().all(allowed) && !is_windows_device_name(name)).then_some(name)
    }

    fn find_nonstandard_slug_directory(&self, project: &str, projects: &Path) -> Option<PathBuf> {
        self.irregular_directories
            .get_or_insert_with(projects.to_owned(), |dir| list_nonstandard_slug_directories(dir))
            .get(project)
            .cloned()
    }
}

/// The directories under `projects` that may belong to `project`, in the slug encoding that its transcripts
/// use.
fn list_candidate_directories(project: &str, projects: &Path) -> Vec<PathBuf> {
    let mut directories_by_encoding = Vec::from(slug::SLUG_ENCODINGS.map(|encoding| {
        Vec::from_iter(
            slug::list_slugs_for_encodings(project, &[encoding]).iter().map(|name| projects.join(name)),
        )
    }));
    directories_by_encoding.dedup();
    let has_transcripts =
        |dir: &PathBuf| list_recorded_projects(dir).iter().any(|other| other.nfc().eq(project.nfc()));
    let used = directories_by_encoding
        .iter()
        .position(|dirs| directories_by_encoding.len() > 1 && dirs.iter().any(has_transcripts));
    directories_by_encoding.swap_remove(used.unwrap_or(0))
}

fn has_memory_index(project_dir: &Path) -> bool {
    project_dir.join("memory").join(INDEX_FILE).is_file()
}

fn is_windows_device_name(name: &str) -> bool {
    matches!(
        name.to_ascii_lowercase().as_bytes(),
        b"con" | b"prn" | b"aux" | b"nul" | [b'c', b'o', b'm', b'0'..=b'9'] | [b'l', b'p', b't', b'0'..=b'9']
    )
}

/// The directories with a long slug that an older version hashed differently, and user-named ones that have
/// an index.
fn list_nonstandard_slug_directories(projects: &Path) -> DirectoriesByProject {
    let mut dirs: Vec<_> =
        fs::read_dir(projects).into_iter().flatten().flatten().map(|dir| dir.path()).collect();
    dirs.sort();
    let mut directories = DirectoriesByProject::new();
    for dir in dirs {
        let name = dir.file_name().unwrap_or_default().to_string_lossy();
        let prefix = name.get(..MAX_SLUG_LENGTH).filter(|_| name.len() > MAX_SLUG_LENGTH);
        if prefix.is_some() || !slug::is_slug(&name) && has_memory_index(&dir) {
            for project in list_recorded_projects(&dir) {
                if slug::encode_slug(&project).starts_with(prefix.unwrap_or_default()) {
                    directories.entry(project).or_insert_with(|| dir.clone());
                }
            }
        }
    }
    directories
}

/// Bounds the memory that outdated entries use during a long review.
const MAX_CACHE_ENTRY_COUNT: usize = 16;

/// A thread-safe cache that is cleared when it is full.
#[derive(Debug)]
pub(super) struct BoundedCache<K, V>(Mutex<BTreeMap<K, Arc<V>>>);

impl<K, V> Default for BoundedCache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V> BoundedCache<K, V> {
    /// Concurrent callers may each call `create`. All of them get the value that was inserted first.
    pub fn get_or_insert_with(&self, key: K, create: impl FnOnce(&K) -> V) -> Arc<V> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = lock().get(&key) {
            return Arc::clone(value);
        }
        // Runs without the lock, because rayon may run another caller on this thread while `create` waits.
        let value = Arc::new(create(&key));
        let mut values = lock();
        if values.len() >= MAX_CACHE_ENTRY_COUNT {
            values.clear();
        }
        Arc::clone(values.entry(key).or_insert(value))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::memory::slug::encode_slug;
    use crate::memory::test_home::TempHome;

    fn write_transcript(home: &TempHome, directory: &str, session: &str, cwd: &str) {
        let message = json!({"role": "user", "content": format!("please look at {session}")});
        let record =
            json!({"type": "user", "message": message, "cwd": cwd, "sessionId": session, "uuid": session});
        home.write(format!(".claude/projects/{directory}/{session}.jsonl"), format!("{record}\n"));
    }

    #[test]
    fn memory_directory_uses_slug_under_given_config_directory() {
        let home = TempHome::new();
        let company = home.path.join(".claude-company");
        let config = home.create_resolver().resolve_project("/srv/my_app", Some(&company));
        assert_eq!(config.memory_dir, company.join("projects/-srv-my-app/memory"));
        assert_eq!(config.root(), None);
        assert!(home.resolve_config().memory_dir.starts_with(home.path.join(".claude")));
    }

    #[test]
    fn slug_variant_with_index_is_preferred() {
        let home = TempHome::new();
        home.write(".claude/projects/Q--app/one.jsonl", "");
        let index = home.write(".claude/projects/q--app/memory/MEMORY.md", "");
        assert!(
            home.create_resolver().resolve_project(r"Q:\app", None).memory_dir.join(INDEX_FILE).is_file(),
            "{index:?}"
        );
    }

    #[cfg(unix)]
    #[test]
    fn symlinked_project_uses_target_memory_directory() {
        let home = TempHome::new();
        let link = home.path.join("shortcut");
        std::os::unix::fs::symlink(home.get_project_path(), &link).unwrap();
        let config = home.create_resolver().resolve_project(link.to_str().unwrap(), None);
        assert_eq!(config.memory_dir, home.resolve_config().memory_dir);
        assert!(!config.has_slug_collision(&home.get_project_path()));
    }

    #[test]
    fn user_setting_overrides_memory_directory_and_checked_in_setting_does_not() {
        let home = TempHome::new();
        let default = home.resolve_config().memory_dir;
        home.write("app/.claude/settings.json", r#"{"autoMemoryDirectory":"~/chosen-by-repo"}"#);
        let config = home.resolve_config();
        assert_eq!(
            (config.memory_dir, config.checked_in_dir),
            (default, Some(home.path.join("chosen-by-repo")))
        );

        home.write(".claude/settings.json", r#"{"autoMemoryDirectory":"~/all/"}"#);
        assert_eq!(home.resolve_config().memory_dir, home.path.join("all"));
        assert!(home.resolve_config().list_write_warnings()[0].starts_with("every project shares"));

        home.write("app/.claude/settings.local.json", r#"{"autoMemoryDirectory":"~/mine"}"#);
        let config = home.resolve_config();
        assert_eq!(config.list_write_warnings(), [""; 0]);
        assert_eq!((config.memory_dir, config.checked_in_dir), (home.path.join("mine"), None));
    }

    #[test]
    fn project_dir_override_requires_config_variable_and_valid_name() {
        let home = TempHome::new();
        let resolve_directory = |variables: &[(&'static str, &str)]| {
            let resolver = home.create_resolver_with(variables);
            resolver.resolve_project("/srv/app", None).project_dir
        };
        assert!(
            resolve_directory(&[(CONFIG_DIR, "x"), (PROJECT_DIR_NAME, "work")]).ends_with("projects/work")
        );
        assert!(resolve_directory(&[(PROJECT_DIR_NAME, "work")]).ends_with("-srv-app"));
        for name in ["../up", "COM1"] {
            assert!(resolve_directory(&[(CONFIG_DIR, "x"), (PROJECT_DIR_NAME, name)]).ends_with("-srv-app"));
        }
    }

    #[test]
    fn irregular_directories_are_found_by_transcript_cwd() {
        let home = TempHome::new();
        let long = format!("/{}", "a".repeat(220));
        let older = format!("{}-1x2y3z", &encode_slug(&long)[..MAX_SLUG_LENGTH]);
        write_transcript(&home, &older, "one", &long);
        write_transcript(&home, "work", "two", "/srv/app");
        home.write(".claude/projects/work/memory/MEMORY.md", "");
        let resolver = home.create_resolver();
        assert!(resolver.resolve_project(&long, None).project_dir.ends_with(&older));
        assert!(!resolver.resolve_project(&format!("{long}b"), None).project_dir.ends_with(&older));
        assert!(resolver.resolve_project("/srv/app", None).project_dir.ends_with("work"));
    }

    /// <https://github.com/anthropics/claude-code/issues/91735>
    #[test]
    fn write_warnings_report_slug_collision_and_disabled_memory() {
        let home = TempHome::new();
        write_transcript(&home, "-srv---", "one", "/srv/帳務");
        assert_eq!(home.create_resolver().resolve_project("/srv/帳務", None).list_write_warnings(), [""; 0]);
        write_transcript(&home, "-srv---", "two", "/srv/草稿");
        home.write(".claude/settings.json", r#"{"autoMemoryEnabled":false}"#);
        let warnings = home.create_resolver().resolve_project("/srv/帳務", None).list_write_warnings();
        assert_eq!(warnings.len(), 2);
        assert!(warnings[0].starts_with("auto memory is off") && warnings[1].contains("with /srv/草稿"));
    }

    #[test]
    fn equivalent_windows_paths_do_not_collide() {
        let config = TempHome::new().create_resolver().resolve_project(r"Q:\my-app", None);
        assert!(!config.has_slug_collision(r"q:\my-app") && !config.has_slug_collision("Q:/my-app"));
        assert!(config.has_slug_collision(r"Q:\my_app"));
    }
}
