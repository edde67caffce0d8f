//! JSON Lines that are also safe to print on a terminal and to split with any line reader.

use std::io::{self, Write};

use rayon::prelude::*;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use super::text::is_unprintable;

/// Rows that one thread serializes at a time.
const ROWS_PER_JOB: usize = 128;
/// Jobs whose output is buffered before it is written.
const MAX_BUFFERED_JOBS: usize = 16;

pub fn write_json_lines(out: &mut impl Write, rows: &[impl Serialize + Sync]) -> io::Result<()> {
    // For one job, starting the thread pool costs more than it saves.
    if rows.len() <= ROWS_PER_JOB {
        return rows.iter().try_for_each(|row| write_json_line(out, row));
    }
    let mut buffers = vec![Vec::new(); MAX_BUFFERED_JOBS];
    for rows in rows.chunks(MAX_BUFFERED_JOBS * ROWS_PER_JOB) {
        let jobs = rows.par_chunks(ROWS_PER_JOB).zip(&mut buffers);
        jobs.try_for_each(|(rows, text)| rows.iter().try_for_each(|row| write_json_line(text, row)))?;
        for text in &mut buffers {
            out.write_all(text)?;
            text.clear();
        }
    }
    Ok(())
}

fn write_json_line(out: &mut impl Write, row: &impl Serialize) -> io::Result<()> {
    row.serialize(&mut Serializer::with_formatter(&mut *out, EscapingFormatter))?;
    out.write_all(b"\n")
}

/// Escapes C1 controls, direction overrides and U+2028, which JSON allows unescaped.
struct EscapingFormatter;

impl Formatter for EscapingFormatter {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        let bytes = fragment.as_bytes();
        let mut written = 0;
        for offset in memchr::memchr3_iter(0x7f, 0xc2, 0xe2, bytes) {
            if let Some(character) =
                fragment[offset..].chars().next().filter(|&character| is_unprintable(character))
            {
                out.write_all(&bytes[written..offset])?;
                write!(out, "\\u{:04x}", u32::from(character))?;
                written = offset + character.len_utf8();
            }
        }
        out.write_all(&bytes[written..])
    }
}

#[cfg(test)]
mod tests {
    use super::{MAX_BUFFERED_JOBS, ROWS_PER_JOB};

    #[test]
    fn write_rows_preserves_order() {
        for count in [0, ROWS_PER_JOB, ROWS_PER_JOB + 1, 2 * MAX_BUFFERED_JOBS * ROWS_PER_JOB + 3] {
            let mut text = Vec::new();
            super::write_json_lines(&mut text, &Vec::from_iter(0..count)).unwrap();
            assert_eq!(text, (0..count).flat_map(|row| format!("{row}\n").into_bytes()).collect::<Vec<_>>());
        }
    }

    #[test]
    fn control_characters_are_escaped_and_round_trip() {
        let text = "a\u{9b}31m\u{2028}b\u{202e}“é”\u{7f}\u{1b}好";
        let mut row = Vec::new();
        super::write_json_line(&mut row, &text).unwrap();
        assert_eq!(String::from_utf8_lossy(&row), "\"a\\u009b31m\\u2028b\\u202e“é”\\u007f\\u001b好\"\n");
        assert_eq!(serde_json::from_slice::<String>(&row).unwrap(), text);
    }
}
