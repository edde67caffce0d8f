//! A temporary home directory for unit tests.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::settings::SystemEnvironment;
use super::{ConfigResolver, ProjectConfig};

/// A home directory with a config directory, `.claude`, and one project, `app`.
pub struct TempHome {
    _guard: TempDir,
    pub path: PathBuf,
}

impl TempHome {
    pub fn new() -> Self {
        let guard = TempDir::new().unwrap();
        let home = dunce::canonicalize(guard.path()).unwrap();
        fs::create_dir_all(home.join("app/.git")).unwrap();
        Self { _guard: guard, path: home }
    }

    /// Writes a file at `path`, which is absolute or relative to the home directory.
    pub fn write(&self, path: impl AsRef<std::path::Path>, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    pub fn get_project_path(&self) -> String {
        self.path.join("app").to_string_lossy().into_owned()
    }

    pub fn create_resolver(&self) -> ConfigResolver {
        self.create_resolver_with(&[])
    }

    pub fn create_resolver_with(&self, variables: &[(&'static str, &str)]) -> ConfigResolver {
        let variables = variables.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        let system = SystemEnvironment {
            home: self.path.clone(),
            managed_dir: self.path.join("managed"),
            variables,
            ..SystemEnvironment::default()
        };
        ConfigResolver::new(system, self.path.join(".claude"))
    }

    pub fn resolve_config(&self) -> ProjectConfig {
        self.create_resolver().resolve_project(&self.get_project_path(), None)
    }
}
