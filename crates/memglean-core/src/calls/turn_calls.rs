//! Finds the tool calls that given turns respond to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rayon::prelude::*;

use super::{Call, CallOutcome, CallScanner};
use crate::turns::{Channel, Source, Turn};

/// The tool calls that precede one turn in its transcript.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TurnCalls {
    /// The calls since the previous turn, in file order.
    pub preceding: Vec<Call>,
    /// The call that the turn rejects, answers or comments on; else the last of `preceding`, if the user rejected or
    /// interrupted it.
    pub target: Option<Call>,
}

impl CallScanner {
    /// Returns the calls of the turn at each of `sources`, in the same order. Reads only the transcripts of `sources`,
    /// and ignores the matchers. The result is empty for a turn that its transcript no longer contains.
    pub fn scan_turn_calls(&self, sources: &[&Source]) -> Vec<TurnCalls> {
        let turn_scanner = self.turn_scanner.clone().context(false);
        // The prefilter omits the line numbers of successful results.
        let call_scanner = Self::new(turn_scanner.clone().prefilter(false));
        let paths: BTreeSet<_> = sources.iter().map(|source| &*source.path).collect();
        let files: BTreeMap<_, _> = paths
            .into_par_iter()
            // A stream or a pipe cannot be read again.
            .filter(|&path| path != "-" && Path::new(path).is_file())
            .map(|path| {
                let mut calls = call_scanner.scan_paths([path]).calls;
                calls.retain(|call| !call.subagent);
                calls.sort_by_key(|call| call.source.line);
                (path, (turn_scanner.scan_paths([path]).turns, calls))
            })
            .collect();
        let find_calls = |source: &Source| {
            let (turns, calls) = files.get(&*source.path)?;
            let turn = turns
                .iter()
                .find(|turn| turn.source.line == source.line && turn.source.uuid == source.uuid)?;
            Some(select_turn_calls(turn, turns, calls))
        };
        sources.iter().map(|source| find_calls(source).unwrap_or_default()).collect()
    }
}

/// `turns` and `calls` are those of the transcript of `turn`, and `calls` is sorted by line.
fn select_turn_calls(turn: &Turn, turns: &[Turn], calls: &[Call]) -> TurnCalls {
    let line = turn.source.line;
    let previous_line = turns.iter().map(|other| other.source.line).filter(|&other| other < line).max();
    let count_calls_before = |line| calls.partition_point(|call| call.source.line < line);
    let preceding = &calls[count_calls_before(previous_line.unwrap_or(0))..count_calls_before(line)];
    let is_stopped = |call: &&Call| matches!(call.outcome, CallOutcome::Rejected | CallOutcome::Interrupted);
    let target = match turn.channel {
        Channel::Rejection | Channel::Answer | Channel::Comment => {
            // One record may hold the results of several calls.
            calls.iter().filter(|call| call.result_line == Some(line)).min_by_key(|call| !is_stopped(call))
        }
        _ => preceding.last().filter(is_stopped).filter(|call| call.result_line <= Some(line)),
    };
    TurnCalls { preceding: preceding.to_vec(), target: target.cloned() }
}
