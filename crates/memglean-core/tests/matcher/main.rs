//! `CallMatcher` and the shell parser, through the public API.

mod commands;
mod files;
mod lazy;
mod limits;

use memglean_core::calls::{CallInput, CallMatcher, MatchConditions, MatchOutcome};

/// Builds conditions from pairs of a condition's name and a pattern.
fn build_conditions(patterns: &[(&str, &str)]) -> MatchConditions {
    let select = |condition: &str| {
        patterns.iter().filter(|(name, _)| *name == condition).map(|(_, pattern)| (*pattern).into()).collect()
    };
    MatchConditions {
        commands: select("command"),
        paths: select("path"),
        contents: select("content"),
        branches: select("branch"),
    }
}

fn build_matcher(patterns: &[(&str, &str)]) -> CallMatcher {
    CallMatcher::new(build_conditions(patterns)).unwrap()
}

/// Checks command lines that run in `/src/shop`, on the branch `main`.
#[track_caller]
fn assert_command_matches(patterns: &[(&str, &str)], matching: &[&str], non_matching: &[&str]) {
    let matcher = build_matcher(patterns);
    let mut failures = Vec::new();
    for (lines, expected) in [(matching, MatchOutcome::Match), (non_matching, MatchOutcome::NoMatch)] {
        for line in lines {
            let call = CallInput::from_command(line).with_cwd(Some("/src/shop")).with_branch(Some("main"));
            let actual = matcher.match_call(&call);
            if actual != expected {
                failures.push((line, actual));
            }
        }
    }
    assert!(failures.is_empty(), "unexpected outcomes for {patterns:?}: {failures:?}");
}
