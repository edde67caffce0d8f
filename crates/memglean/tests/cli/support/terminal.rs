//! Runs the binary in a pseudo-terminal, and reads the rendered screen.

use std::io::{Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::{BINARY, Sandbox};

/// Maximum wait for more output. Only a failing test reaches it.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct PseudoTerminal {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    input: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    parser: vt100::Parser,
    initial_modes: String,
}

impl PseudoTerminal {
    /// Runs the shell command `line` in an 80x24 terminal. `"$0"` expands to the binary.
    pub fn spawn_shell(sandbox: &Sandbox, line: &str) -> Self {
        let pty = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::new("/bin/sh");
        command.args(["-c", line, BINARY]);
        command.cwd(&sandbox.home);
        command.env_clear();
        command.env("TERM", "xterm-256color");
        sandbox.list_environment_variables().into_iter().for_each(|(name, value)| command.env(name, value));
        let initial_modes = get_terminal_modes(&*pty.master);
        let child = pty.slave.spawn_command(command).unwrap();

        let (mut reader, (sender, output)) = (pty.master.try_clone_reader().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(read @ 1..) = reader.read(&mut buffer) {
                let _ = sender.send(buffer[..read].to_vec());
            }
        });
        let input = pty.master.take_writer().unwrap();
        Self { child, master: pty.master, input, output, parser: vt100::Parser::default(), initial_modes }
    }

    pub fn send_keys(&mut self, keys: &str) -> &mut Self {
        self.input.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, cols: u16, rows: u16) -> &mut Self {
        self.parser.screen_mut().set_size(rows.try_into().unwrap(), cols.try_into().unwrap());
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        self
    }

    /// The screen as of the last wait.
    pub fn screen(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    pub fn process_id(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    /// Waits until some row of the screen contains every string of `expected`.
    #[track_caller]
    pub fn wait_for_row(&mut self, expected: &[&str]) -> &mut Self {
        let contains_all = |row: String| expected.iter().all(|text| row.contains(text));
        while !self.parser.screen().rows(0, u16::MAX).any(contains_all) {
            let Ok(bytes) = self.output.recv_timeout(TIMEOUT) else {
                panic!("no {expected:?} on the screen:\n{}", self.parser.screen().contents());
            };
            self.parser.process(&bytes);
        }
        self
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, expected: &str) -> &mut Self {
        self.wait_for_row(&[expected])
    }

    /// Waits for the process to exit successfully, and asserts that it restored the terminal modes.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> &mut Self {
        while let Ok(bytes) = self.output.recv_timeout(TIMEOUT) {
            self.parser.process(&bytes);
        }
        let screen = self.parser.screen();
        assert!(
            !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste(),
            "{}",
            screen.contents()
        );
        assert!(self.child.wait().unwrap().success(), "{}", screen.contents());
        assert_eq!(get_terminal_modes(&*self.master), self.initial_modes);
        self
    }
}

impl Drop for PseudoTerminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.child.kill();
        }
    }
}

fn get_terminal_modes(terminal: &dyn MasterPty) -> String {
    format!(
        "{:?}",
        terminal.get_termios().map(|get_terminal_modes| (
            get_terminal_modes.local_flags,
            get_terminal_modes.input_flags,
            get_terminal_modes.output_flags
        ))
    )
}
