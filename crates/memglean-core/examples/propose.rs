//! Prints one JSON line for each memory entry proposed from the transcripts at the argument paths.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use memglean_core::propose::Proposer;
use memglean_core::turns::Scanner;

fn main() -> io::Result<()> {
    let scan = Scanner::default().scan_paths(std::env::args_os().skip(1));
    for problem in &scan.problems {
        writeln!(io::stderr(), "{}: {}", problem.path.display(), problem.message)?;
    }
    for entry in Proposer::default().time_zone(TimeZone::system()).entries(&scan.turns) {
        writeln!(io::stdout(), "{}", serde_json::to_string(&entry)?)?;
    }
    Ok(())
}
