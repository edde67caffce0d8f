//! Compares sequences of lines.
//!
//! Every comparison goes through [`diff_lines`]. `similar`'s shortcuts instantiate all of its algorithms for several item
//! types, which adds a megabyte of code and half a minute to a release build.

use std::time::{Duration, Instant};

use similar::algorithms::{Capture, Compact, Replace, myers};
use similar::udiff::UnifiedHunkHeader;
use similar::{DiffOp, diff_ratio, group_diff_ops};

/// After this time the diff becomes coarser, which only makes lines appear moved.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// The edits that turn `old` into `new`, including the ranges that are equal.
pub fn diff_lines(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    let mut hook = Compact::new(Replace::new(Capture::new()), old, new);
    let deadline = Some(Instant::now() + DIFF_TIMEOUT);
    let Ok(()) = myers::diff_deadline(&mut hook, old, 0..old.len(), new, 0..new.len(), deadline);
    hook.into_inner().into_inner().into_ops()
}

/// The hunks of the unified diff from `old` to `new`, with `context_line_count` lines around each edit.
pub fn format_hunks(old: &str, new: &str, context_line_count: usize) -> String {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let mut output = String::new();
    for hunk in group_diff_ops(diff_lines(&old, &new), context_line_count) {
        output += &format!("{}\n", UnifiedHunkHeader::new(&hunk));
        for change in hunk.iter().flat_map(|edit| edit.iter_changes(&old, &new)) {
            let line = change.value();
            let suffix = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            output += &format!("{}{line}{suffix}", change.tag());
        }
    }
    output
}

/// The share of the characters of `a` and `b` that they have in common, from 0 to 1.
pub fn compute_similarity(a: &str, b: &str) -> f32 {
    let [a, b] = [a, b].map(|text| Vec::from_iter(text.matches(|_| true)));
    diff_ratio(&diff_lines(&a, &b), a.len(), b.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hunks_equal_those_of_the_library_formatter() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut generate_text = || {
            let lines = (0..rng.usize(..12)).map(|_| ["a\n", "b\r\n", "規則\n", "\n"][rng.usize(..4)]);
            String::from_iter(lines) + ["", "a"][rng.usize(..2)]
        };
        for context_line_count in (0..4).cycle().take(400) {
            let (old, new) = (generate_text(), generate_text());
            let diff = similar::TextDiff::from_lines(&old, &new);
            let expected = diff.unified_diff().context_radius(context_line_count).to_string();
            assert_eq!(format_hunks(&old, &new, context_line_count), expected, "{old:?} {new:?}");
        }
    }

    #[test]
    fn similarity_counts_characters() {
        assert_eq!(
            [("記帳本", "記帳本"), ("記帳", "記事"), ("a", "b")].map(|(a, b)| compute_similarity(a, b)),
            [1.0, 0.5, 0.0]
        );
    }
}
