//! Prints the shell commands that failed most often in the transcripts at the argument paths.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use memglean_core::calls::{CallOutcome, CallScanner};

fn main() -> io::Result<()> {
    let scan = CallScanner::default().scan_paths(std::env::args_os().skip(1));
    for problem in &scan.problems {
        writeln!(io::stderr(), "{}: {}", problem.path.display(), problem.message)?;
    }
    let mut failure_counts = BTreeMap::<&str, usize>::new();
    let failed_calls = scan.calls.iter().filter(|call| call.outcome == CallOutcome::Error);
    for command in failed_calls.filter_map(|call| call.command.as_deref()) {
        *failure_counts.entry(command).or_default() += 1;
    }
    let mut rows = Vec::from_iter(failure_counts);
    rows.sort_by_key(|&(_, count)| Reverse(count));
    rows.iter().take(20).try_for_each(|(command, count)| writeln!(io::stdout(), "{count:>5}  {command:?}"))
}
