//! Describes a guard's conditions in words.

use memglean_core::calls::MatchConditions;

use crate::text::{format_code_span, sanitize_line};

/// Formats `conditions` as a phrase that follows "a call that", such as "runs `git push` on the branch `main`".
pub fn describe_conditions(conditions: &MatchConditions) -> String {
    let describe = |prefix: &str, patterns: &[String]| {
        let spans = Vec::from_iter(patterns.iter().map(|pattern| format_code_span(&sanitize_line(pattern))));
        (!spans.is_empty()).then(|| format!("{prefix} {}", spans.join(" or ")))
    };
    let MatchConditions { commands, paths, contents, branches } = conditions;
    let actions =
        [describe("runs", commands), describe("changes", paths), describe("adds text matching", contents)];
    let actions = Vec::from_iter(actions.into_iter().flatten()).join(", and ");
    actions + &describe(" on the branch", branches).unwrap_or_default()
}
