//! The result of a scan for tool calls: combines the files, removes duplicates and masks secrets.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::io::ErrorKind;
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

use super::call::{Call, CallResult};
use super::collector::FileCalls;
use crate::records::{Problem, RecordError};
use crate::secrets::Masker;
use crate::turns::Damage;
use crate::turns::project::resolve_projects;

/// The result of [`CallScanner::scan`](super::CallScanner::scan).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CallScan {
    /// The distinct selected calls, oldest first.
    pub calls: Vec<Call>,
    /// The calls that matched no matcher, and whose command one of them could not parse. Oldest first.
    pub unparsed_calls: Vec<Call>,
    /// The project of each transcript that was read, by path. Empty if unknown.
    pub projects_by_file: BTreeMap<Arc<str>, Arc<str>>,
    /// The files with damaged lines, sorted by path.
    pub damage: Vec<Damage>,
    /// The files that were skipped or only partly read.
    pub problems: Vec<Problem>,
    /// Whether the progress callback cancelled the scan. The other fields are then empty.
    pub is_cancelled: bool,
}

/// One file's contribution to a scan.
pub(super) struct ScannedFile {
    pub path: PathBuf,
    pub contents: FileCalls,
    pub damage: Option<Damage>,
    pub errors: Vec<RecordError>,
}

impl ScannedFile {
    pub fn is_missing(&self) -> bool {
        self.errors.iter().filter_map(RecordError::io_error).any(|error| error.kind() == ErrorKind::NotFound)
    }
}

impl CallScan {
    /// Combines `files`, which are sorted by path.
    pub(super) fn from_files(
        mut files: Vec<ScannedFile>,
        problems: Vec<Problem>,
        has_matchers: bool,
        masker: &Masker,
    ) -> Self {
        let mut scan = Self { problems, ..Self::default() };
        let file_projects = assign_projects(&mut files);
        for (file, project) in files.iter_mut().zip(file_projects) {
            if file.contents.agent.is_some() || file.errors.is_empty() {
                scan.projects_by_file.insert(file.path.to_string_lossy().into(), project);
                scan.damage.extend(file.damage.take());
            }
            scan.problems.extend(file.errors.drain(..).map(Problem::from));
        }

        files.sort_by_key(|file| file.contents.is_copy);
        let mut calls = Vec::with_capacity(files.iter().map(|file| file.contents.calls.len()).sum());
        let mut results = Vec::new();
        for ScannedFile { contents, .. } in files {
            calls.extend(contents.calls);
            results.extend(contents.orphaned_results);
        }
        deduplicate_calls(&mut calls);
        join_results(&mut calls, results);
        calls.par_iter_mut().for_each(|call| mask_call(call, masker));
        // Caching the keys sorts small pairs, and then moves each call once.
        calls.sort_by_cached_key(|call| call.source.time);
        scan.unparsed_calls =
            calls.extract_if(.., |call| has_matchers && call.matcher_indexes.is_empty()).collect();
        Self { calls, ..scan }
    }
}

/// Sets the project of each call, and returns that of each file. A subagent belongs to the project of its session,
/// whichever directory it starts in.
fn assign_projects(files: &mut [ScannedFile]) -> Vec<Arc<str>> {
    let list_starts = |file: &ScannedFile| file.contents.directories.clone().into_start_directories();
    let (subagent_files, main_files): (Vec<_>, Vec<_>) =
        files.iter().partition(|file| file.contents.is_subagent);
    let [subagent_starts, main_starts] =
        [subagent_files, main_files].map(|files| Vec::from_iter(files.into_iter().flat_map(list_starts)));
    let mut projects = resolve_projects(subagent_starts.iter().chain(&main_starts));
    // Subagents must not change the projects that a scan for turns infers.
    projects.extend(resolve_projects(main_starts.iter()));

    let mut session_directories = HashMap::default();
    for FileCalls { directories, calls, .. } in
        files.iter().map(|file| &file.contents).filter(|file| !file.is_subagent)
    {
        for session in
            calls.iter().filter_map(|call| call.source.session.as_deref()).chain(directories.first_session())
        {
            if directories.has_start() && !session_directories.contains_key(session) {
                session_directories
                    .insert(session.to_owned(), directories.get_session_directory(Some(session)));
            }
        }
    }
    let assign = |file: &mut ScannedFile| {
        let FileCalls { directories, calls, is_subagent, .. } = &mut file.contents;
        let find_project = |session: Option<&str>| {
            let parent_directory =
                session.filter(|_| *is_subagent).and_then(|session| session_directories.get(session));
            let directory =
                parent_directory.cloned().unwrap_or_else(|| directories.get_session_directory(session));
            projects.get(&directory).cloned().unwrap_or_default()
        };
        for calls in calls.chunk_by_mut(|a, b| a.source.session == b.source.session) {
            let project = find_project(calls[0].source.session.as_deref());
            calls.iter_mut().for_each(|call| call.project = Arc::clone(&project));
        }
        find_project(directories.first_session())
    };
    files.iter_mut().map(assign).collect()
}

/// Keeps the first copy of each call, with the result of whichever copy has one.
fn deduplicate_calls(calls: &mut Vec<Call>) {
    let mut first_indexes = HashMap::with_capacity_and_hasher(calls.len(), Default::default());
    let mut duplicates = Vec::new();
    for (index, call) in calls.iter().enumerate() {
        match first_indexes.entry(call.build_key()) {
            Entry::Occupied(first) => duplicates.push((index, *first.get())),
            Entry::Vacant(entry) => drop(entry.insert(index)),
        }
    }
    drop(first_indexes);
    for &(index, first_index) in &duplicates {
        let Call { outcome, block_reason, .. } = mem::take(&mut calls[index]);
        calls[first_index].merge_result(CallResult { outcome, block_reason, line: None });
    }
    // `mem::take` left each duplicate without a line number.
    calls.retain(|call| call.source.line > 0);
}

/// Applies the `results` that a resumed session wrote to another file than their calls.
fn join_results(calls: &mut [Call], mut results: Vec<(String, CallResult)>) {
    results.sort_by_key(|(_, result)| std::cmp::Reverse(result.outcome));
    let results = HashMap::from_iter(results);
    for call in calls {
        if let Some(result) = results.get(&call.id) {
            call.merge_result(result.clone());
        }
    }
}

fn mask_call(call: &mut Call, masker: &Masker) {
    let Call { command, path, other_paths, block_reason, branch, .. } = call;
    for text in [command, path, block_reason].into_iter().flatten().chain(other_paths) {
        if let Cow::Owned(masked) = masker.mask(text) {
            *text = masked;
        }
    }
    if let Some(Cow::Owned(masked)) = branch.as_deref().map(|branch| masker.mask(branch)) {
        *branch = Some(masked.into());
    }
}
