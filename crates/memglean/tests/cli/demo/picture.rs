//! The READMEs' picture: excerpts of the real output of the commands that take one rule of the demo to a guard.
//!
//! `MEMGLEAN_REDRAW=1 cargo test picture` regenerates it.

use std::fmt::Write;
use std::{env, fs};

use vt100::{Cell, Color, Screen};

use super::{check_shell_call, copy_demo_directory};
use crate::support::terminal::PseudoTerminal;
use crate::support::writing::read_text;
use crate::support::{Sandbox, get_repository_root};

const PICTURE_PATH: &str = "assets/demo.svg";
const COLUMNS: u16 = 96;
/// The height of the terminal, which must hold the whole output of one command.
const ROWS: u16 = 60;
const CELL_WIDTH: usize = 9;
const ROW_HEIGHT: usize = 19;
const ELLIPSIS_HEIGHT: usize = 10;
const MARGIN: usize = 16;
const WIDTH: usize = COLUMNS as usize * CELL_WIDTH + 2 * MARGIN;
const PALETTE: [&str; 8] =
    ["#14171c", "#f4796f", "#7bd08b", "#e6c46a", "#79a8f0", "#d49bea", "#63cddb", "#dde2ea"];
const CAPTION_BACKGROUND: &str = "#28303d";
const CAPTION_FONT: &str = r#"font-family="system-ui, 'Segoe UI', Helvetica, Arial, sans-serif""#;

/// The SVG elements so far, from the top down.
#[derive(Default)]
struct Picture {
    elements: String,
    /// The baseline of the last row.
    y: usize,
}

impl Picture {
    fn draw_caption(&mut self, title: &str, description: &str) {
        let top = if self.y == 0 { 0 } else { self.y + 12 };
        let bar = format!(r#"<rect y="{top}" width="{WIDTH}" height="30" fill="{CAPTION_BACKGROUND}"/>"#);
        writeln!(self.elements, "{bar}").unwrap();
        self.y = top + 21;
        self.draw_text(
            0,
            title,
            &format!(r#"{CAPTION_FONT} font-size="18" font-weight="bold" fill="{}""#, PALETTE[3]),
        );
        self.draw_text(14, description, &format!(r#"{CAPTION_FONT} font-size="17" fill="{}""#, PALETTE[7]));
        self.y += 12;
    }

    fn draw_text(&mut self, column: usize, text: &str, attributes: &str) {
        let (x, y, text) =
            (MARGIN + column * CELL_WIDTH, self.y, text.replace('&', "&amp;").replace('<', "&lt;"));
        writeln!(self.elements, r#"<text x="{x}" y="{y}" {attributes}>{text}</text>"#).unwrap();
    }

    /// Draws `text` on the grid of the terminal, whatever the width of the viewer's font.
    fn draw_cells(&mut self, column: usize, text: &str, style: &str) {
        let length = text.chars().count() * CELL_WIDTH;
        self.draw_text(column, text, &format!(r#"textLength="{length}" {style}"#));
    }

    fn draw_row(&mut self, text: &str, style: &str) {
        self.y += ROW_HEIGHT;
        self.draw_cells(0, text, style);
    }

    /// Draws `command` and the `excerpts` of `screen`, with an ellipsis for other rows. An excerpt is a substring of its
    /// first row, and its row count.
    fn draw_command(&mut self, command: &str, screen: &Screen, excerpts: &[(&str, usize)]) {
        self.draw_row(&format!("$ memglean {command}"), &format_style(2, true, false));
        let (rows, mut next_index) = (Vec::from_iter(screen.rows(0, COLUMNS)), 0);
        for &(text, row_count) in excerpts {
            let start = (next_index..rows.len()).find(|&index| rows[index].contains(text));
            let start = start.unwrap_or_else(|| panic!("no {text:?} in:\n{}", screen.contents()));
            self.draw_ellipsis(&rows[next_index..start]);
            next_index = start + row_count;
            (start..next_index).for_each(|index| self.draw_screen_row(screen, index as u16));
        }
        self.draw_ellipsis(&rows[next_index..]);
    }

    fn draw_ellipsis(&mut self, omitted_rows: &[String]) {
        if omitted_rows.iter().any(|row| !row.trim().is_empty()) {
            self.y += ELLIPSIS_HEIGHT;
            self.draw_text(0, "…", &format_style(7, false, true));
        }
    }

    fn draw_screen_row(&mut self, screen: &Screen, row: u16) {
        self.y += ROW_HEIGHT;
        let cells = Vec::from_iter((0..COLUMNS).map(|column| screen.cell(row, column).unwrap()));
        let mut column = 0;
        for run in cells.chunk_by(|left, right| format_cell_style(left) == format_cell_style(right)) {
            let text: String =
                run.iter().map(|cell| if cell.has_contents() { cell.contents() } else { " " }).collect();
            if !text.trim().is_empty() {
                let indentation = text.len() - text.trim_start().len();
                self.draw_cells(column + indentation, text.trim(), &format_cell_style(run[0]));
            }
            column += run.len();
        }
    }

    fn to_svg(&self) -> String {
        let height = self.y + MARGIN;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height}\" width=\"{WIDTH}\" \
             font-family=\"ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace\" font-size=\"15\">\n\
             <style>text {{ white-space: pre }}</style>\n\
             <clipPath id=\"frame\"><rect width=\"{WIDTH}\" height=\"{height}\" rx=\"8\"/></clipPath>\n\
             <g clip-path=\"url(#frame)\">\n\
             <rect width=\"{WIDTH}\" height=\"{height}\" fill=\"{}\"/>\n{}</g>\n</svg>\n",
            PALETTE[0], self.elements
        )
    }
}

fn format_style(palette_index: usize, is_bold: bool, is_dim: bool) -> String {
    let weight = if is_bold { r#" font-weight="bold""# } else { "" };
    format!(r#"fill="{}"{weight}{}"#, PALETTE[palette_index], if is_dim { r#" opacity=".65""# } else { "" })
}

fn format_cell_style(cell: &Cell) -> String {
    let palette_index = if let Color::Idx(index) = cell.fgcolor() { usize::from(index % 8) } else { 7 };
    format_style(palette_index, cell.bold(), cell.dim())
}

/// Starts `memglean command` in a terminal, at noon on `day`.
fn spawn_command(sandbox: &Sandbox, day: &str, command: &str) -> PseudoTerminal {
    let line = format!(r#"read go; MEMGLEAN_NOW={day}T12:00:00Z "$0" {command}"#);
    let mut terminal = PseudoTerminal::spawn_shell(sandbox, &line);
    terminal.resize(COLUMNS, ROWS).send_keys("\n");
    terminal
}

#[test]
fn readme_picture_matches_command_output() {
    let (sandbox, mut picture) = (Sandbox::new(), Picture::default());
    let record_command = |picture: &mut Picture, day: &str, command: &str, excerpts: &[(&str, usize)]| {
        picture.draw_command(
            command,
            spawn_command(&sandbox, day, command).wait_for_exit().screen(),
            excerpts,
        );
    };

    copy_demo_directory(&sandbox, "projects/-home-demo-shop");
    picture.draw_caption("1  Find", "You said it in two sessions, and it was never saved.");
    record_command(&mut picture, "2026-10-22", "propose", &[("Use pnpm", 2)]);
    picture.draw_caption("2  Save", "Claude Code loads it from the next session on.");
    record_command(&mut picture, "2026-10-22", "apply 75d94502c8", &[("accepted 75d94502c8", 2)]);

    copy_demo_directory(&sandbox, "projects/-home-demo-shop--claude-worktrees-checkout");
    picture.draw_caption(
        "3  Check",
        "Claude broke it anyway: you said it twice before it was saved, and once since.",
    );
    record_command(&mut picture, "2026-11-02", "rules", &[("Broken (2)", 3)]);

    picture.draw_caption("4  Enforce", "A guard stops the call, and tells Claude your rule.");
    let command = "guard add use-pnpm-not-npm";
    let mut terminal = spawn_command(&sandbox, "2026-11-02", command);
    terminal.wait_for_text("Add this guard").send_keys("y\n").wait_for_exit();
    picture.draw_command(command, terminal.screen(), &[("Blocks a call", 6), ("Add this guard", 1)]);

    let (call, comment_style) = ("npm install zod", format_style(7, false, true));
    let decision = check_shell_call(&sandbox, call);
    assert_eq!(decision["permissionDecision"], "deny");
    picture.draw_row(&format!("# Next time, `{call}` does not run, and Claude reads:"), &comment_style);
    for line in decision["permissionDecisionReason"].as_str().unwrap().lines() {
        assert!(line.chars().count() <= usize::from(COLUMNS), "{line}");
        picture.draw_row(line, &format_style(1, false, false));
    }

    let path = get_repository_root().join(PICTURE_PATH);
    if env::var_os("MEMGLEAN_REDRAW").is_some() {
        fs::write(&path, picture.to_svg()).unwrap();
    }
    assert_eq!(read_text(path), picture.to_svg(), "run MEMGLEAN_REDRAW=1 cargo test picture");
}
