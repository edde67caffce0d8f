//! The backends that run a program for each request: `claude`, or any shell command.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Backend, MAX_RESPONSE_BYTES, Request, RequestError, extract_json, truncate_output};
use crate::error::{ErrorKind, WithHint, create_error};
use crate::files::search_path_for_executable;
use crate::hint::Hint;

/// Set in the child's environment, so that a hook which runs memglean cannot start another judge.
pub const RECURSION_GUARD_VARIABLE: &str = "MEMGLEAN_JUDGING";

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Disables hooks, tools and memory. `--bare` would also ignore a subscription's login.
const ISOLATION_ARGUMENTS: &[&str] =
    &["--safe-mode", "--tools", "", "--strict-mcp-config", "--no-session-persistence", "--effort", "medium"];

/// Set in the child's environment and in `--settings`, because the `env` of a settings file overrides the former.
const CLAUDE_VARIABLES: [(&str, &str); 5] = [
    ("CLAUDE_CODE_SAFE_MODE", "1"),
    ("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1"),
    // `claude` would retry any API error for minutes, even an invalid key. `send_with_retries` decides instead.
    ("CLAUDE_CODE_MAX_RETRIES", "0"),
    ("CLAUDE_CODE_RETRY_WATCHDOG", ""),
    // It would override `--effort`.
    ("CLAUDE_CODE_EFFORT_LEVEL", ""),
];

/// The delay after HTTP 429. `claude` does not report the server's `Retry-After`.
const RATE_LIMIT_DELAY: Duration = Duration::from_secs(5);

/// On Windows, npm installs a batch file, which process creation does not find without its extension.
const WINDOWS_EXECUTABLE_NAMES: &[&str] = &["claude.exe", "claude.cmd"];

/// The user's own `claude` command.
pub struct ClaudeBackend {
    pub model: String,
    /// Arguments that replace [`ISOLATION_ARGUMENTS`].
    pub arguments: Option<Vec<String>>,
    /// What is billed in place of the user's subscription.
    pub billed_credential: Option<&'static str>,
    pub timeout: Duration,
}

/// The last message that `claude -p` prints.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ResultMessage {
    subtype: String,
    is_error: bool,
    result: Option<String>,
    errors: Vec<String>,
    api_error_status: Option<u16>,
    /// The cause of an API error, such as `connection_failed`. Older releases omit it.
    api_error: Value,
    structured_output: Option<Value>,
}

impl ClaudeBackend {
    /// The absolute path of the `claude` on `PATH`.
    pub fn find_executable() -> Option<PathBuf> {
        search_path_for_executable(
            &env::var_os("PATH")?,
            if cfg!(windows) { WINDOWS_EXECUTABLE_NAMES } else { &["claude"] },
        )
    }

    /// The value of `--settings`, which takes precedence over the user's settings files.
    fn build_settings(&self) -> Value {
        let variables = Value::from_iter(CLAUDE_VARIABLES);
        match self.arguments {
            Some(_) => json!({"env": variables}),
            None => {
                json!({"env": variables, "disableAllHooks": true, "language": "", "outputStyle": "default"})
            }
        }
    }
}

impl Backend for ClaudeBackend {
    fn destination(&self) -> String {
        let billing = self.billed_credential.map(|name| format!(", billed to {name}")).unwrap_or_default();
        format!("{} through your `claude` command{billing}", self.model)
    }

    fn identity(&self) -> String {
        json!(["claude", self.model]).to_string()
    }

    /// After a text response, `claude` sends a second request to get this tool call.
    fn format_instruction(&self) -> &'static str {
        "Answer by calling the StructuredOutput tool once."
    }

    fn send_request(&self, request: &Request) -> Result<Value, RequestError> {
        // In a project directory, `claude` would load that project's settings.
        let directory =
            tempfile::tempdir().context("cannot create a temporary directory").with_hint("check TMPDIR")?;
        // A batch file cannot receive a multi-line argument.
        let system_prompt_path = directory.path().join("instructions.md");
        fs::write(&system_prompt_path, &request.system)
            .context("cannot write a temporary file")
            .with_hint("check TMPDIR")?;
        let mut command =
            Command::new(Self::find_executable().filter(|_| cfg!(windows)).unwrap_or("claude".into()));
        // In plan mode, `claude` replaces Haiku with Sonnet. `self.arguments` can override both flags.
        command.args([
            "-p",
            "--permission-mode",
            "default",
            "--settings",
            &self.build_settings().to_string(),
        ]);
        match &self.arguments {
            Some(arguments) => command.args(arguments),
            None => command.args(ISOLATION_ARGUMENTS),
        };
        command
            .args(["--model", &self.model, "--system-prompt-file"])
            .arg(system_prompt_path)
            .args(["--output-format", "json", "--json-schema", request.schema.get()])
            .current_dir(&directory)
            .envs(CLAUDE_VARIABLES)
            .env_remove("CLAUDECODE");
        let input = escape_file_mentions(&request.prompt);
        parse_claude_output(&run_process(&mut command, &input, self.timeout, Hint::InstallClaude)?)
    }
}

/// `claude` attaches the file that an `@path` names, even without tools. The JSON escape preserves the value.
fn escape_file_mentions(prompt: &str) -> String {
    prompt.replace('@', r"\u0040")
}

fn parse_claude_output(output: &ProcessOutput) -> Result<Value, RequestError> {
    let Some(result_message) = parse_result_message(&output.stdout) else {
        let message = format!("`claude` gave no result ({}): {}", output.status, output.format_error_text());
        let hint = "update Claude Code; if it refuses a flag, set claude_args under [judge] in config.toml";
        return Err(create_error(ErrorKind::Judge, message, hint).into());
    };
    let parse_result_text = || extract_json(result_message.result.as_deref()?).ok();
    let response = result_message.structured_output.or_else(parse_result_text);
    let mut error_text = result_message.errors;
    error_text.extend(result_message.result);
    let error_text = truncate_output(&error_text.join("; "));
    let message = match response {
        _ if result_message.subtype != "success" => {
            format!("`claude` stopped with {}: {error_text}", result_message.subtype)
        }
        _ if result_message.is_error => format!("`claude` failed: {error_text}"),
        Some(response) => return Ok(response),
        None => format!("`claude` gave no structured output: {error_text}"),
    };
    let (status, hint) = (result_message.api_error_status.unwrap_or_default(), Hint::CheckClaudeLogin);
    Err(match result_message.api_error.as_str() {
        Some("usage_limit_reached") => RequestError::from_usage_limit(message),
        // `claude` writes its own message for a usage limit, and quotes the server for a rate limit.
        None if status == 429 && !error_text.starts_with("API Error") => {
            RequestError::from_usage_limit(message)
        }
        Some("connection_failed") => RequestError::Transient {
            error: create_error(ErrorKind::Judge, message, "check the network connection"),
            retry_after: None,
        },
        _ => RequestError::from_status(status, message, (status == 429).then_some(RATE_LIMIT_DELAY), hint),
    })
}

/// If the user's `verbose` setting is on, `stdout` is an array of all messages.
fn parse_result_message(stdout: &str) -> Option<ResultMessage> {
    let messages = match serde_json::from_str(stdout).ok()? {
        Value::Array(messages) => messages,
        message => vec![message],
    };
    serde_json::from_value(messages.into_iter().rfind(|message| message["type"] == "result")?).ok()
}

/// A shell command that reads the request on stdin and prints the response on stdout.
pub struct CommandBackend {
    pub command_line: String,
    /// `None` for the current directory.
    pub working_directory: Option<PathBuf>,
    /// Passed to the command as `MEMGLEAN_JUDGE_MODEL`.
    pub model: Option<String>,
    pub timeout: Duration,
}

impl Backend for CommandBackend {
    fn destination(&self) -> String {
        format!("the command `{}`", self.command_line)
    }

    fn identity(&self) -> String {
        json!(["command", self.command_line, self.model]).to_string()
    }

    fn send_request(&self, request: &Request) -> Result<Value, RequestError> {
        let mut command = build_shell_command(&self.command_line);
        if let Some(directory) = &self.working_directory {
            command.current_dir(directory);
        }
        command.envs(self.model.iter().map(|model| ("MEMGLEAN_JUDGE_MODEL", model)));
        let input = serde_json::to_string(request).map_err(anyhow::Error::from)? + "\n";
        let output = run_process(&mut command, &input, self.timeout, Hint::FollowJudgeProtocol)?;
        if !output.status.success() {
            let message = format!("the command ended with {}: {}", output.status, output.format_error_text());
            return Err(create_error(ErrorKind::Judge, message, Hint::FollowJudgeProtocol).into());
        }
        Ok(extract_json(&output.stdout)?)
    }
}

#[cfg(not(windows))]
fn build_shell_command(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]);
    command
}

#[cfg(windows)]
fn build_shell_command(line: &str) -> Command {
    use std::os::windows::process::CommandExt;

    let mut command = Command::new("cmd");
    command.args(["/S", "/C"]).raw_arg(format!("\"{line}\""));
    command
}

struct ProcessOutput {
    status: ExitStatus,
    stdout: String,
    stderr: String,
}

impl ProcessOutput {
    /// The start of stderr, or of stdout if stderr is blank.
    fn format_error_text(&self) -> String {
        truncate_output(if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr })
    }
}

enum ProcessOutcome {
    Exited(ProcessOutput),
    TimedOut,
    OutputLimitExceeded,
}

/// Runs `command` with `input` on stdin. `hint` applies if the program cannot be started.
fn run_process(
    command: &mut Command,
    input: &str,
    timeout: Duration,
    hint: Hint,
) -> Result<ProcessOutput, RequestError> {
    let program = command.get_program().display().to_string();
    match supervise_process(command, input, timeout)
        .with_context(|| format!("cannot run `{program}`"))
        .with_hint(hint)?
    {
        ProcessOutcome::Exited(output) => Ok(output),
        ProcessOutcome::TimedOut => Err(RequestError::from_timeout(timeout)),
        ProcessOutcome::OutputLimitExceeded => {
            let message = format!("the judge printed more than {} MiB", MAX_RESPONSE_BYTES >> 20);
            Err(create_error(ErrorKind::Judge, message, "the program must print one JSON response and exit")
                .into())
        }
    }
}

/// The standard streams are unlinked files, because a pipe can fill up or be held open by a grandchild.
fn supervise_process(command: &mut Command, input: &str, timeout: Duration) -> io::Result<ProcessOutcome> {
    let (mut stdin, stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    command
        .env(RECURSION_GUARD_VARIABLE, "1")
        .stdin(stdin)
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    let mut process_group = ProcessGroup::spawn(command)?;
    let start_time = Instant::now();
    loop {
        let status = process_group.child.try_wait()?;
        if stdout.metadata()?.len() + stderr.metadata()?.len() > MAX_RESPONSE_BYTES {
            return Ok(ProcessOutcome::OutputLimitExceeded);
        } else if let Some(status) = status {
            return Ok(ProcessOutcome::Exited(ProcessOutput {
                status,
                stdout: read_output(stdout)?,
                stderr: read_output(stderr)?,
            }));
        } else if start_time.elapsed() > timeout {
            return Ok(ProcessOutcome::TimedOut);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn read_output(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_RESPONSE_BYTES).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// A child process and its descendants. Dropping it kills all of them, unless the child has exited.
struct ProcessGroup {
    child: Child,
    /// The group leader. It kills the group when its stdin closes, which includes memglean being killed.
    #[cfg(unix)]
    watchdog: Child,
}

impl ProcessGroup {
    #[cfg(unix)]
    fn spawn(command: &mut Command) -> io::Result<Self> {
        use std::os::unix::process::CommandExt;
        use std::process::Stdio;

        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", "read -r line; kill -s KILL 0"]).process_group(0);
        let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child: command.process_group(watchdog.id().cast_signed()).spawn()?, watchdog })
    }

    #[cfg(not(unix))]
    fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self { child: command.spawn()? })
    }
}

impl Drop for ProcessGroup {
    // Errors are ignored, because each call fails only if its process has already exited.
    fn drop(&mut self) {
        let has_exited = matches!(self.child.try_wait(), Ok(Some(_)));
        #[cfg(unix)]
        {
            // A server that the command started in the background keeps running.
            if has_exited {
                let _ = self.watchdog.kill();
            }
            let _ = self.watchdog.wait();
        }
        #[cfg(not(unix))]
        if !has_exited {
            let _ =
                Command::new("taskkill").args(["/T", "/F", "/PID", &self.child.id().to_string()]).output();
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_search_finds_batch_file_and_skips_shell_script() {
        let [empty, npm] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let search_path = env::join_paths([empty.path(), npm.path()]).unwrap();
        fs::write(npm.path().join("claude"), "").unwrap();
        assert_eq!(search_path_for_executable(&search_path, WINDOWS_EXECUTABLE_NAMES), None);
        fs::write(npm.path().join("claude.cmd"), "").unwrap();
        assert_eq!(
            search_path_for_executable(&search_path, WINDOWS_EXECUTABLE_NAMES),
            Some(npm.path().join("claude.cmd"))
        );
    }
}
