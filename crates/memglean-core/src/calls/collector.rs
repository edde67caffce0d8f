//! Collects the calls of one transcript, and joins them with its results.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::call::{Call, CallResult, is_globally_unique};
use super::outcome::classify_result;
use super::tool_input::ToolInput;
use super::{CallInput, CallScanner, MatchOutcome};
use crate::path::is_absolute;
use crate::records::{Agent, Block, Record, RecordKind, ToolUse, claude};
use crate::turns::Source;
use crate::turns::project::{RecordLocation, SessionDirectories, find_checkout};

/// The calls of one transcript. Their text is not masked yet, and their projects are not set.
#[derive(Default)]
pub struct FileCalls {
    pub agent: Option<Agent>,
    pub calls: Vec<Call>,
    /// By call ID, the results whose calls are in another file.
    pub orphaned_results: Vec<(String, CallResult)>,
    pub directories: SessionDirectories,
    /// Gemini CLI's hash of the working directory.
    pub directory_hash: Option<String>,
    /// The file is a fork or is superseded, so deduplication prefers another file with the same call.
    pub is_copy: bool,
    pub is_subagent: bool,
}

pub struct CallCollector<'a> {
    path: Arc<str>,
    scanner: &'a CallScanner,
    file: FileCalls,
    /// The index in `file.calls` of the latest call with each ID.
    call_indexes: HashMap<String, usize>,
    /// The indexes in `file.calls` of the calls that no matcher selects.
    unmatched_indexes: Vec<usize>,
    /// The time of the latest record that has one. Initially the file's mtime, which only other agents fall back to.
    fallback_time: Option<Timestamp>,
    /// Tool names, branches and session IDs.
    interned: foldhash::HashSet<Arc<str>>,
    /// Caches `find_checkout` by working directory.
    checkouts: HashMap<String, Option<String>>,
}

impl<'a> CallCollector<'a> {
    /// `file` has the attributes that are known before reading.
    pub fn new(path: &Path, modified: Option<Timestamp>, scanner: &'a CallScanner, file: FileCalls) -> Self {
        Self {
            path: path.to_string_lossy().into(),
            scanner,
            file,
            call_indexes: HashMap::default(),
            unmatched_indexes: Vec::new(),
            fallback_time: modified,
            interned: Default::default(),
            checkouts: HashMap::default(),
        }
    }

    /// Whether the remaining records may be prefiltered.
    pub fn is_past_claude_header(&self) -> bool {
        self.file.agent == Some(Agent::Claude) && self.file.directories.has_start()
    }

    pub fn read_record(&mut self, record: &Record) {
        self.read_header(record);
        let mut has_tool_block = false;
        for (index, block) in record.blocks().enumerate() {
            match block {
                Block::ToolUse(tool_use) => self.push_call(record, index, &tool_use),
                Block::ToolResult(result) => {
                    let Some(id) = result.tool_use_id else { continue };
                    self.push_result(id.into(), classify_result(record, &result));
                }
                _ => continue,
            }
            has_tool_block = true;
        }
        if !has_tool_block && record.agent() == Agent::Claude {
            self.read_claude_location(record);
        }
    }

    pub fn push_result(&mut self, id: Cow<str>, result: CallResult) {
        match self.call_indexes.get(&*id) {
            Some(&index) => self.file.calls[index].merge_result(result),
            None => self.file.orphaned_results.push((id.into_owned(), result)),
        }
    }

    fn read_header(&mut self, record: &Record) {
        let (file, agent) = (&mut self.file, record.agent());
        file.agent = Some(agent);
        if !file.directories.has_start() && record.cwd().is_some() {
            file.directories.init_start_directory(&build_location(record));
            file.is_copy |= !record.json().get("forkedFrom").is_null();
        }
        if agent == Agent::Gemini && file.directory_hash.is_none() {
            file.directory_hash = record.json().get("projectHash").to_str().map(Into::into);
        }
        if agent != Agent::Claude {
            self.fallback_time = record.time().or(self.fallback_time);
        }
    }

    /// Reads a relocation, or the git root that a prompt records.
    fn read_claude_location(&mut self, record: &Record) {
        let is_relocation = record.kind() == RecordKind::Other("relocated");
        if (is_relocation || record.kind() == RecordKind::User)
            && let Ok(record) = record.json().parse::<claude::Record>()
        {
            let directories = &mut self.file.directories;
            match is_relocation {
                true => directories.replace_start_directory(&record.build_location(&record.relocated_cwd)),
                false => directories.record_turn_location(&record.build_location(&record.cwd)),
            }
        }
    }

    fn push_call(&mut self, record: &Record, block_index: usize, tool_use: &ToolUse) {
        self.file.directories.record_turn_location(&build_location(record));
        let (agent, line, input) = (record.agent(), record.line(), ToolInput::from_tool_use(tool_use));
        let path = Arc::clone(&self.path);
        // Cursor's session ID is the file name.
        let session =
            record.session_id().or_else(|| Path::new(&*path).file_stem()?.to_str()).unwrap_or_default();
        let mut paths = input.list_paths().into_iter();
        let mut call = Call {
            id: tool_use.id.map_or_else(|| format!("{session}:{line}:{block_index}"), str::to_owned),
            tool: self.intern(tool_use.name),
            command: input.command().map(str::to_owned),
            path: paths.next(),
            other_paths: Vec::from_iter(paths),
            branch: record.branch().filter(|branch| !branch.is_empty()).map(|branch| self.intern(branch)),
            subagent: self.file.is_subagent || record.is_subagent(),
            agent,
            source: Source {
                path: Arc::clone(&path),
                line,
                session: (agent == Agent::Cursor || record.session_id().is_some())
                    .then(|| self.intern(session)),
                uuid: record.id().map(Into::into),
                time: if agent == Agent::Claude { record.time() } else { self.fallback_time },
                agent,
            },
            ..Call::default()
        };
        call.other_paths.shrink_to_fit();
        let previous = self.call_indexes.get(&call.id).map(|&index| &self.file.calls[index]);
        if previous.is_some_and(|previous| previous.build_key() == call.build_key()) {
            return;
        }
        let index = self.file.calls.len();
        if !self.scanner.matchers.is_empty() && !self.apply_matchers(&mut call, record, &input) {
            self.unmatched_indexes.push(index);
        }
        self.call_indexes.insert(call.id.clone(), index);
        self.file.calls.push(call);
    }

    /// Sets `call.matcher_indexes`. Returns whether any matcher matches, or fails to parse the command.
    fn apply_matchers(&mut self, call: &mut Call, record: &Record, input: &ToolInput) -> bool {
        let start_directory = self.file.directories.get_session_directory(record.session_id());
        let start_directory = Some(&*start_directory).filter(|directory| !directory.is_empty());
        let cwd =
            input.working_directory().filter(|path| is_absolute(path)).or(record.cwd()).or(start_directory);
        let checkout = cwd.and_then(|cwd| {
            self.checkouts
                .entry(cwd.to_owned())
                .or_insert_with(|| Some(find_checkout(Path::new(cwd))?.to_str()?.to_owned()))
                .as_deref()
        });
        let (root, mut is_unparsable) = (checkout.or(start_directory), false);
        input.with_call_inputs(|inputs| {
            let add_location = |input| {
                CallInput::with_cwd(input, cwd)
                    .with_root(root)
                    .with_home_directory(self.scanner.home_directory.as_deref())
                    .with_branch(record.branch())
            };
            let inputs = Vec::from_iter(inputs.into_iter().map(add_location));
            for (index, matcher) in self.scanner.matchers.iter().enumerate() {
                let outcomes = inputs.iter().map(|input| matcher.match_call(input));
                let mut outcomes = outcomes
                    .inspect(|outcome| is_unparsable |= matches!(outcome, MatchOutcome::Unparsable(_)));
                if outcomes.any(|outcome| matches!(outcome, MatchOutcome::Match)) {
                    call.matcher_indexes.push(index);
                }
            }
        });
        is_unparsable || !call.matcher_indexes.is_empty()
    }

    fn intern(&mut self, text: &str) -> Arc<str> {
        self.interned.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.interned.insert(Arc::clone(&text));
            text
        })
    }

    /// Joins the results that preceded their calls, and drops the calls that no matcher selects.
    pub fn finish(mut self) -> FileCalls {
        let FileCalls { calls, orphaned_results, .. } = &mut self.file;
        orphaned_results.retain_mut(|(id, result)| {
            if let Some(&index) = self.call_indexes.get(id) {
                calls[index].merge_result(result.clone());
                return false;
            }
            result.line = None;
            is_globally_unique(id)
        });
        let mut indexes = 0..;
        calls.retain(|_| {
            indexes.next().is_some_and(|index| self.unmatched_indexes.binary_search(&index).is_err())
        });
        calls.shrink_to_fit();
        self.file
    }
}

fn build_location(record: &Record) -> RecordLocation<'_> {
    RecordLocation {
        session: record.session_id(),
        cwd: record.cwd(),
        branch: record.branch(),
        git_root: None,
    }
}
