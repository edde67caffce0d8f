//! Enters raw mode and the alternate screen, reads input, and restores the terminal on exit or panic.

use std::io::{self, IsTerminal, Stdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, panic};

use anyhow::{Context as _, Result};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::{Frame, Terminal};
use signal_hook::consts::{SIGINT, SIGTERM};
use unicode_normalization::UnicodeNormalization;

use crate::error::{ErrorKind, WithHint, create_error};

/// Maximum delay before a signal or a worker event is handled.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Fails unless stdout is a terminal. Stdin may be a pipe, because keys are read from the controlling terminal.
pub fn require_terminal(command: &str, hint: &str) -> Result<()> {
    if io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb") {
        return Ok(());
    }
    Err(create_error(ErrorKind::Io, format!("{command} needs a terminal"), hint))
}

/// The code of `key`, with full-width letters from an input method normalised. `None` with Ctrl or Alt.
pub fn to_command_key(key: KeyEvent) -> Option<KeyCode> {
    match key.code {
        _ if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => None,
        KeyCode::Char(letter) => Some(KeyCode::Char(letter.nfkc().next().unwrap_or(letter))),
        code => Some(code),
    }
}

pub enum InputEvent {
    Key(KeyEvent),
    Paste(String),
    /// The window was resized, or a worker changed the state.
    Redraw,
    /// Ctrl-C, SIGINT or SIGTERM.
    Stop,
}

pub struct TerminalGuard {
    terminal: Terminal<CrosstermBackend<Stdout>>,
    is_signalled: Arc<AtomicBool>,
}

impl TerminalGuard {
    /// `hint` is attached to the error if raw mode is unavailable.
    pub fn enter(hint: &str) -> Result<Self> {
        let is_signalled = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&is_signalled))?;
        }
        // A panic prints its message before `drop` runs, so the message would be lost with the alternate screen.
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore_terminal();
            previous_hook(panic);
        }));
        let screen = Self { terminal: Terminal::new(CrosstermBackend::new(io::stdout()))?, is_signalled };
        terminal::enable_raw_mode()
            .map_err(|error| anyhow::anyhow!("this view needs a terminal: {error}"))
            .with_hint(hint)?;
        execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))?;
        // Bracketed paste keeps pasted letters from running commands. Old Windows consoles do not support it.
        let _ = execute!(io::stdout(), event::EnableBracketedPaste);
        // The first poll installs the resize handler, which must be active before the first frame.
        event::poll(Duration::ZERO)?;
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(draw).map(drop)
    }

    /// Blocks until there is input, or until `needs_redraw`, called every [`POLL_INTERVAL`], returns `true`.
    pub fn read_input(&mut self, mut needs_redraw: impl FnMut() -> bool) -> Result<InputEvent> {
        while !self.is_signalled.load(Ordering::Relaxed) {
            let event =
                event::poll(POLL_INTERVAL).and_then(|is_ready| is_ready.then(event::read).transpose());
            match event.context("cannot read the keyboard")? {
                Some(Event::Key(key)) if key.kind == KeyEventKind::Release => {}
                Some(Event::Key(key)) => match (key.code, key.modifiers) {
                    (KeyCode::Char('c'), KeyModifiers::CONTROL) => break,
                    // Ctrl-L repaints every cell, in case another process wrote to the terminal.
                    (KeyCode::Char('l'), KeyModifiers::CONTROL) => {
                        let area = self.terminal.get_frame().area();
                        self.terminal.resize(area)?;
                        return Ok(InputEvent::Redraw);
                    }
                    _ => return Ok(InputEvent::Key(key)),
                },
                Some(Event::Paste(text)) => return Ok(InputEvent::Paste(text)),
                Some(Event::Resize(..)) => return Ok(InputEvent::Redraw),
                _ if needs_redraw() => return Ok(InputEvent::Redraw),
                _ => {}
            }
        }
        Ok(InputEvent::Stop)
    }
}

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        restore_terminal();
    }
}

/// Runs every step, even if an earlier one fails.
fn restore_terminal() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = execute!(io::stdout(), event::DisableBracketedPaste);
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    use super::*;

    /// Runs itself as a child process in a pseudo-terminal, where it panics.
    #[test]
    fn panic_restores_terminal_before_printing_message() {
        const CHILD_VARIABLE: &str = "MEMGLEAN_TEST_PANICS";
        if env::var_os(CHILD_VARIABLE).is_some() {
            let _screen = TerminalGuard::enter("").unwrap();
            panic!("on purpose");
        }
        let pty = native_pty_system().openpty(PtySize::default()).unwrap();
        let modes = pty.master.get_termios().unwrap();
        let mut command = CommandBuilder::new(env::current_exe().unwrap());
        command.args(["panic_restores_terminal", "--nocapture"]);
        command.env(CHILD_VARIABLE, "1");
        command.env("RUST_BACKTRACE", "0");
        let mut child = pty.slave.spawn_command(command).unwrap();
        drop(pty.slave);
        let mut output = Vec::new();
        pty.master.try_clone_reader().unwrap().read_to_end(&mut output).unwrap();

        assert!(!child.wait().unwrap().success());
        assert!(String::from_utf8_lossy(&output).contains("\x1b[?1049h"));
        let mut terminal = vt100::Parser::default();
        terminal.process(&output);
        assert!(!terminal.screen().alternate_screen() && terminal.screen().contents().contains("on purpose"));
        assert_eq!(pty.master.get_termios().unwrap().local_flags, modes.local_flags);
    }
}
