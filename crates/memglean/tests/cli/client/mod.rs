//! Tests against a private copy of Claude Code, which `.ci/install-client` installs.
//!
//! The client runs as an unprivileged user, with a cleared environment, in an empty network namespace.

mod guards;
mod judge;
mod loading;
mod mock_api;
mod plugin;

use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use tempfile::TempDir;

use self::mock_api::{MockApi, Script};
use crate::support::{BINARY, CommandOutput, Sandbox, get_repository_root};

const CLIENT_PATH: &str = "target/client/node_modules/.bin/claude";
/// Set in the test process that runs inside the network namespace.
const NAMESPACE_VARIABLE: &str = "MEMGLEAN_TEST_NAMESPACE";
/// The user and group `nobody`.
const UNPRIVILEGED_ID: u32 = 65534;
const TIMEOUT_SECONDS: &str = "120";

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

fn run_program(program: &str, args: &[&str]) -> String {
    CommandOutput::from_command(Command::new(program).args(args)).assert_success().stdout
}

/// Starts the current test again in an empty network namespace, where it calls `test`.
fn run_with_client(test: impl FnOnce(&Client)) {
    if env::var_os(NAMESPACE_VARIABLE).is_some() {
        assert_eq!(
            run_program("ip", &["-o", "link", "show", "up"]),
            "",
            "the network namespace must be empty"
        );
        run_program("ip", &["link", "set", "lo", "up"]);
        return test(&Client::new());
    }
    let mut command = Command::new("unshare");
    if !is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    command.arg("--net").arg(env::current_exe().unwrap()).env(NAMESPACE_VARIABLE, "1");
    let output = CommandOutput::from_command(command.args([
        "--ignored",
        "--exact",
        thread::current().name().unwrap(),
    ]));
    assert!(output.stdout.contains("ok. 1 passed"), "{}{}", output.stdout, output.stderr);
}

/// A home directory with one project, and copies of both programs that an unprivileged user can run.
struct Client {
    sandbox: Sandbox,
    project: PathBuf,
    program_directory: TempDir,
}

impl Client {
    fn new() -> Self {
        // The hook's command line must quote this name.
        let program_directory = TempDir::with_prefix("the user's $programs ").unwrap();
        fs::set_permissions(&program_directory, fs::Permissions::from_mode(0o755)).unwrap();
        fs::copy(BINARY, program_directory.path().join("memglean")).unwrap();
        fs::copy(get_repository_root().join(CLIENT_PATH), program_directory.path().join("claude"))
            .expect("this test needs the client: run .ci/install-client");
        let sandbox = Sandbox::new();
        let project = sandbox.create_project("shop");
        run_program("git", &["init", "--quiet", "--initial-branch=main", project.to_str().unwrap()]);
        Self { sandbox, project, program_directory }
    }

    fn get_memglean_path(&self) -> PathBuf {
        self.program_directory.path().join("memglean")
    }

    fn get_claude_path(&self) -> PathBuf {
        self.program_directory.path().join("claude")
    }

    /// Links both programs into `~/bin`, which is on `PATH`.
    fn link_programs(&self) {
        let directory = self.sandbox.home.join("bin");
        fs::create_dir(&directory).unwrap();
        for program in [self.get_memglean_path(), self.get_claude_path()] {
            symlink(&program, directory.join(program.file_name().unwrap())).unwrap();
        }
    }

    fn build_command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.sandbox.list_environment_variables())
            .env("PATH", format!("{}/bin:/usr/bin:/bin", self.sandbox.home.display()));
        command.current_dir(&self.project).stdin(Stdio::null());
        if is_root() {
            let owner = format!("{UNPRIVILEGED_ID}:{UNPRIVILEGED_ID}");
            run_program("chown", &["-R", &owner, self.sandbox.home.to_str().unwrap()]);
            command.uid(UNPRIVILEGED_ID).gid(UNPRIVILEGED_ID);
        }
        command
    }

    fn run_memglean(&self, args: &[&str]) -> CommandOutput {
        CommandOutput::from_command(self.build_command(&self.get_memglean_path()).args(args)).assert_success()
    }

    /// A command that runs `program` with a timeout, and with the variables that connect the client to `api`.
    fn build_api_command(&self, api: &MockApi, program: &Path) -> Command {
        let mut command = self.build_command(Path::new("/usr/bin/timeout"));
        command.args(["--kill-after=5", TIMEOUT_SECONDS]).arg(program);
        command.env("ANTHROPIC_BASE_URL", &api.url).env("ANTHROPIC_API_KEY", "mock");
        command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("TMPDIR", &self.sandbox.home);
        command
    }

    fn run_claude(&self, api: &MockApi, directory: &Path, args: &[&str]) -> CommandOutput {
        let mut command = self.build_api_command(api, &self.get_claude_path());
        CommandOutput::from_command(command.current_dir(directory).args(args)).assert_success()
    }

    /// Runs `claude -p` with the prompt of the first of `scripts`. Shell commands and edits need no permission.
    fn run_session(&self, permission_mode: &str, scripts: Vec<Script>) -> MockApi {
        self.run_session_in(&self.project, permission_mode, scripts)
    }

    fn run_session_in(&self, cwd: &Path, permission_mode: &str, scripts: Vec<Script>) -> MockApi {
        let prompt = scripts[0].prompt;
        let api = MockApi::start(scripts);
        let args = ["-p", prompt, "--permission-mode", permission_mode, "--allowedTools", "Agent,Bash,Write"];
        self.run_claude(&api, cwd, &args);
        api
    }
}
