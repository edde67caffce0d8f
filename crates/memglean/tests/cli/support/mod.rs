//! A temporary home directory in which the binary runs with a cleared environment.

#[cfg(unix)]
pub mod terminal;
mod transcript;
pub mod writing;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub use transcript::SessionWriter;

pub const BINARY: &str = env!("CARGO_BIN_EXE_memglean");

/// Returns the root of this repository.
pub fn get_repository_root() -> PathBuf {
    dunce::canonicalize(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")).unwrap()
}

/// Returns `path` with the platform's separators, as the binary prints it.
pub fn to_native_path(path: &Path) -> PathBuf {
    path.components().collect()
}

pub struct Sandbox {
    pub home: PathBuf,
    _directory: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self { home: dunce::canonicalize(directory.path()).unwrap(), _directory: directory }
    }

    /// Writes `content` to `path` under the home directory, creating parent directories.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = to_native_path(&self.home.join(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Returns the git repository `~/src/NAME`, creating it if it is missing.
    pub fn create_project(&self, name: &str) -> PathBuf {
        let root = to_native_path(&self.home.join("src").join(name));
        fs::create_dir_all(root.join(".git")).unwrap();
        root
    }

    /// Returns the directory in which Claude Code stores the sessions started in `cwd`.
    pub fn transcript_dir(&self, cwd: &Path) -> PathBuf {
        let dash = |unit| char::from_u32(u32::from(unit)).filter(char::is_ascii_alphanumeric).unwrap_or('-');
        let slug: String = cwd.to_str().unwrap().encode_utf16().map(dash).collect();
        self.home.join(".claude").join("projects").join(slug)
    }

    pub fn memory_dir(&self, project: &str) -> PathBuf {
        self.transcript_dir(&self.create_project(project)).join("memory")
    }

    /// Creates a session in `project` on `day`, such as "2026-11-02". Each record is written when it is
    /// appended.
    pub fn create_session(&self, project: &str, day: &str) -> SessionWriter {
        self.create_session_in(&self.create_project(project), day)
    }

    pub fn create_session_in(&self, cwd: &Path, day: &str) -> SessionWriter {
        SessionWriter::new(&self.transcript_dir(cwd), cwd, day)
    }

    /// Returns the complete environment of the binary.
    pub fn list_environment_variables(&self) -> Vec<(&'static str, PathBuf)> {
        let mut variables = vec![
            ("HOME", self.home.clone()),
            ("USERPROFILE", self.home.clone()),
            ("CLAUDE_CONFIG_DIR", self.home.join(".claude")),
            ("CODEX_HOME", self.home.join(".codex")),
            ("MEMGLEAN_HOME", self.home.join("memglean")),
            ("TZ", "UTC0".into()),
        ];
        // A Windows process needs these for sockets and a temporary directory.
        if cfg!(windows) {
            let inherited = |name| Some((name, std::env::var_os(name)?.into()));
            variables.extend(["SystemRoot", "TEMP"].into_iter().filter_map(inherited));
        }
        variables
    }

    pub fn build_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(args)
            .env_clear()
            .envs(self.list_environment_variables())
            .current_dir(&self.home)
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, args: &[&str]) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command(args))
    }

    /// Runs with `input` on stdin.
    pub fn run_with_stdin(&self, input: impl AsRef<[u8]>, args: &[&str]) -> CommandOutput {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(input.as_ref()).unwrap();
        CommandOutput::from_command(self.build_command(args).stdin(file.reopen().unwrap()))
    }

    /// Runs `args`, asserts success, and parses stdout as JSON Lines.
    #[track_caller]
    pub fn run_json(&self, args: &[&str]) -> Vec<Value> {
        self.run(args).assert_success().parse_rows()
    }
}

#[derive(Debug)]
pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn from_command(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn assert_success(self) -> Self {
        self.assert_exit_code(0)
    }

    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    /// Asserts that stderr contains `expected`.
    #[track_caller]
    pub fn assert_stderr_contains(self, expected: &str) -> Self {
        assert!(self.stderr.contains(expected), "no {expected:?} in {self:#?}");
        self
    }

    /// Asserts that stdout contains `expected`.
    #[track_caller]
    pub fn assert_stdout_contains(self, expected: &str) -> Self {
        assert!(self.stdout.contains(expected), "no {expected:?} in:\n{}", self.stdout);
        self
    }

    pub fn parse_rows(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// Returns the string `field` of each row.
pub fn extract_column<'a>(rows: &'a [Value], field: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[field].as_str().unwrap()).collect()
}

/// The plugin's commands, which `memglean --help` does not list.
pub const HIDDEN_COMMANDS: [&str; 3] = ["shortlist", "record", "hook"];

/// Returns the commands that `memglean --help` lists, then the hidden ones.
pub fn list_commands(sandbox: &Sandbox) -> Vec<String> {
    let help = sandbox.run(&["--help"]).assert_success().stdout;
    let list = help.split_once("\nFind:\n").unwrap().1.split_once("\nOptions:").unwrap().0;
    let names = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.chain(HIDDEN_COMMANDS).map(str::to_owned).collect()
}
