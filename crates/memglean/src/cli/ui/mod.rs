//! The terminal: data goes to stdout; progress, warnings and summaries go to stderr.

mod json;
pub mod text;

use std::collections::HashSet;
use std::env;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anstream::AutoStream;
use anstyle::Style;
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

use crate::error::{Error, WithHint};
use crate::events::{ConsentRequest, EventHandler, Level, ProgressCallback};

/// The styles of printed text. Write `{BOLD}text{BOLD:#}`.
pub mod style {
    use anstyle::{AnsiColor, Style};

    pub const BOLD: Style = Style::new().bold();
    pub const DIM: Style = Style::new().dimmed();
    pub const ACCENT: Style = AnsiColor::Cyan.on_default();
    pub const MATCH: Style = AnsiColor::Yellow.on_default().bold();
    pub const SUCCESS: Style = AnsiColor::Green.on_default();
    pub const WARNING: Style = AnsiColor::Yellow.on_default();
    pub const ERROR: Style = AnsiColor::Red.on_default().bold();
}

const OUTPUT_BUFFER_BYTES: usize = 64 << 10;
const DEFAULT_WIDTH: usize = 100;
/// Work that finishes sooner shows no progress bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(400);

/// The flags that every command takes.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// human, jsonl or markdown [default: human on a terminal, jsonl in a pipe]
    #[arg(long, global = true, ignore_case = true, hide_possible_values = true)]
    format: Option<Format>,
    /// Print only results, and what failed or needs action
    #[arg(long, short, global = true)]
    quiet: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Human,
    #[value(alias = "json")]
    Jsonl,
    #[value(alias = "md")]
    Markdown,
}

#[derive(Debug, Clone)]
pub struct Ui {
    requested_format: Option<Format>,
    quiet: bool,
    is_stdout_closed: Arc<AtomicBool>,
    /// The latest message was a printed warning or error. With `quiet`, only then is a hint printed.
    follows_problem: Arc<AtomicBool>,
    printed_warnings: Arc<Mutex<HashSet<String>>>,
}

impl Ui {
    pub fn new(args: &OutputArgs) -> Self {
        Self {
            requested_format: args.format,
            quiet: args.quiet,
            is_stdout_closed: Arc::default(),
            follows_problem: Arc::default(),
            printed_warnings: Arc::default(),
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet
    }

    pub fn format(&self) -> Format {
        self.requested_format.unwrap_or(if io::stdout().is_terminal() {
            Format::Human
        } else {
            Format::Jsonl
        })
    }

    /// The value of `--format`, if it was given.
    pub fn requested_format(&self) -> Option<Format> {
        self.requested_format
    }

    /// The line width for text: `COLUMNS` or the window width, clamped to a readable range.
    pub fn width(&self) -> usize {
        let window = || io::stdout().is_terminal().then(ratatui::crossterm::terminal::size)?.ok();
        let requested = env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let columns = requested.or_else(|| window().map(|(columns, _)| usize::from(columns)));
        columns.filter(|&columns| columns > 0).unwrap_or(DEFAULT_WIDTH).clamp(40, 120)
    }

    /// Writes text to stdout. Styles are stripped if colour is disabled.
    pub fn print(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.write_buffered(AutoStream::auto(io::stdout().lock()), |out| write(out))
    }

    /// Writes one JSON object a line to stdout.
    pub fn print_json_lines<T: Serialize + Sync>(&self, rows: impl IntoIterator<Item = T>) -> Result<()> {
        self.write_buffered(io::stdout().lock(), |out| json::write_json_lines(out, &Vec::from_iter(rows)))
    }

    fn write_buffered<W: Write>(
        &self,
        output: W,
        write: impl FnOnce(&mut BufWriter<W>) -> io::Result<()>,
    ) -> Result<()> {
        let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, output);
        let result = write(&mut out).and_then(|()| out.flush());
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            self.is_stdout_closed.store(true, Ordering::Relaxed);
        }
        result
            .context("cannot write the output")
            .with_hint("redirect it to a destination that has free space")
    }

    /// Whether the reader of stdout closed it, as `head` does. Any other broken pipe is a failure.
    pub fn is_stdout_closed(&self) -> bool {
        self.is_stdout_closed.load(Ordering::Relaxed)
    }

    /// Prints a summary or a step, unless `--quiet` is given.
    pub fn print_status(&self, message: impl Display) {
        self.follows_problem.store(false, Ordering::Relaxed);
        if !self.quiet {
            print_to_stderr(Style::new(), "", message);
        }
    }

    /// Writes styled text to stderr. `--quiet` suppresses it, unless it `is_required`.
    pub fn print_details(&self, is_required: bool, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        if is_required || !self.quiet {
            // A failure to write to stderr cannot be reported.
            let _ = write(&mut AutoStream::auto(io::stderr().lock()));
        }
    }

    /// Prints `message`, unless the same warning was already printed.
    pub fn print_warning(&self, message: impl Display) {
        let is_new =
            self.printed_warnings.lock().is_ok_and(|mut printed| printed.insert(message.to_string()));
        self.follows_problem.store(is_new, Ordering::Relaxed);
        if is_new {
            print_to_stderr(style::WARNING, "warning: ", message);
        }
    }

    pub fn print_error(&self, message: impl Display) {
        self.follows_problem.store(true, Ordering::Relaxed);
        print_to_stderr(style::ERROR, "error: ", message);
    }

    /// Prints advice about the previous message, unless `--quiet` suppressed that.
    pub fn print_hint(&self, message: impl Display) {
        if !self.quiet || self.follows_problem.load(Ordering::Relaxed) {
            print_to_stderr(style::ACCENT, "hint: ", message);
        }
    }

    /// Prints `error` and its hint.
    pub fn report_error(&self, error: &Error) {
        self.print_error(error);
        error.hint().into_iter().for_each(|hint| self.print_hint(hint));
    }

    pub fn is_interactive(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Reads one line. `None` if there is no terminal, or at the end of the input.
    pub fn prompt_line(&self, question: impl Display) -> Option<String> {
        self.is_interactive().then(|| read_answer(io::stdin().lock(), question))?
    }

    /// Asks a yes-or-no question. `None` if there is no terminal.
    pub fn confirm(&self, question: impl Display) -> Option<bool> {
        self.is_interactive().then(|| read_confirmation(io::stdin().lock(), question))
    }

    /// As [`Self::confirm`], but reads the controlling terminal, for a command whose stdin is a pipe.
    pub fn confirm_on_terminal(&self, question: impl Display) -> Option<bool> {
        let path = if cfg!(windows) { "CONIN$" } else { "/dev/tty" };
        let terminal = io::stderr().is_terminal().then(|| File::open(path))?.ok()?;
        Some(read_confirmation(BufReader::new(terminal), question))
    }

    /// Starts a progress bar that counts bytes, or steps of `unit`, such as "batches".
    pub fn start_progress(&self, label: &str, unit: Option<&str>) -> Progress {
        Progress::new(label, unit, !self.quiet && io::stderr().is_terminal())
    }
}

/// Prints `question` to stderr, and reads one line. `None` at the end of `input`.
fn read_answer(mut input: impl BufRead, question: impl Display) -> Option<String> {
    write!(io::stderr(), "{} ", text::sanitize_text(&question.to_string())).ok()?;
    let mut answer = String::new();
    // NFKC converts the full-width letters of an input method.
    (input.read_line(&mut answer).ok()? > 0).then(|| answer.trim().nfkc().collect())
}

fn read_confirmation(input: impl BufRead, question: impl Display) -> bool {
    let answer = read_answer(input, format_args!("{question} [y/N]")).unwrap_or_default();
    matches!(answer.to_lowercase().as_str(), "y" | "yes")
}

fn print_to_stderr(style: Style, label: &str, message: impl Display) {
    let message = text::sanitize_text(&message.to_string());
    // A failure to write to stderr cannot be reported.
    let _ = writeln!(AutoStream::auto(io::stderr().lock()), "{style}{label}{style:#}{}", message.trim_end());
}

impl EventHandler for Ui {
    fn emit(&self, level: Level, message: String) {
        match level {
            Level::Status => self.print_status(message),
            Level::Hint => self.print_hint(message),
            Level::Warning(kind) if self.quiet && kind.is_routine() => {
                self.follows_problem.store(false, Ordering::Relaxed)
            }
            Level::Warning(_) => self.print_warning(message),
            Level::Error => self.print_error(message),
        }
    }

    fn request_consent(&self, _: &ConsentRequest, question: &str) -> Option<bool> {
        Ui::confirm(self, question)
    }

    fn start_progress(&self, label: &str, unit: Option<&str>) -> ProgressCallback {
        let progress = self.start_progress(label, unit);
        Box::new(move |position, total| progress.set_position(position, total))
    }
}

/// A progress bar on stderr, cleared when dropped.
pub struct Progress {
    /// `None` if the bar is hidden.
    template: Option<String>,
    start_time: Instant,
    bar: OnceLock<ProgressBar>,
}

impl Progress {
    fn new(label: &str, unit: Option<&str>, is_visible: bool) -> Self {
        let count = unit.map_or("{bytes}/{total_bytes}".to_owned(), |unit| format!("{{pos}}/{{len}} {unit}"));
        let template = is_visible.then(|| format!("{label} {{bar:30}} {count}"));
        Self { template, start_time: Instant::now(), bar: OnceLock::new() }
    }

    pub fn set_position(&self, position: u64, total: u64) {
        let Some(template) = self.template.as_ref().filter(|_| self.start_time.elapsed() >= PROGRESS_DELAY)
        else {
            return;
        };
        let bar = self.bar.get_or_init(|| {
            let style =
                ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(total).with_style(style)
        });
        bar.set_length(total.max(position));
        bar.set_position(position);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = self.bar.get() {
            bar.finish_and_clear();
        }
    }
}
