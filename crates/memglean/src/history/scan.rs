//! Runs the scanner for a query, reports its problems, and maps moved projects to their new paths.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use foldhash::HashMap;
use jiff::Timestamp;
use memglean_core::turns::{Agent, Problem, Scan, Scanner, Turn, project_root};

use super::agents::{list_known_directories, list_session_roots};
use super::{HistoryQuery, ProjectFilter, resolve_roots};
use crate::environment::Context;
use crate::events::WarningKind;
use crate::storage::ledger::{self, ProjectMove};
use crate::storage::turn_store::{ExclusionFilter, ScanCacheSession, StoreReport};
use crate::text::{format_count, format_truncated_list, sanitize_line, truncate_end};

/// The paths that `query` reads, and whether it also reads standard input.
pub fn list_scan_roots(context: &Context, query: &HistoryQuery, agents: &[Agent]) -> (Vec<PathBuf>, bool) {
    let paths = &query.paths;
    let mut roots =
        if paths.is_empty() { list_session_roots(context, agents) } else { resolve_roots(context, paths) };
    let stream_count = roots.extract_if(.., |path| path == Path::new("-")).count();
    (roots, stream_count > 0)
}

pub fn build_scanner(context: &Context, query: &HistoryQuery) -> Scanner {
    let (owned_context, selected_projects) = (context.clone(), query.projects.clone());
    Scanner::default()
        .masker(context.masker.clone())
        .channel_senders(context.config.channel_senders.clone())
        .known_folders(move || list_known_directories(&owned_context, &selected_projects))
}

pub fn scan_transcripts(context: &Context, query: &HistoryQuery, agents: &[Agent]) -> (Scan, StoreReport) {
    let (paths, depth) = (&query.paths, query.depth);
    let (mut roots, has_stdin) = list_scan_roots(context, query, agents);
    let progress = context.event_handler.start_progress("Reading", None);
    let scanner = build_scanner(context, query);
    if paths.is_empty() && !query.no_store {
        let projects = ProjectFilter::new(context, query);
        let is_selected = |directory: &str| projects.includes(directory);
        let moves = LazyLock::new(|| ProjectMoves::load(context));
        let find_exclusion = |turn: &Turn| projects.find_exclusion(&moves.resolve_project(turn));
        let exclusion_filter = projects.has_exclusions().then_some(&find_exclusion as ExclusionFilter);
        return ScanCacheSession::new(context, &roots, depth, &is_selected, exclusion_filter)
            .scan(scanner, progress);
    }
    // A missing default directory is not an error, unlike a missing explicit path.
    roots.retain(|root| !paths.is_empty() || root.exists());
    let mut stdin = io::stdin();
    let stream = has_stdin.then_some(&mut stdin as &mut (dyn Read + Send));
    (depth.configure_scanner(scanner).scan(&roots, stream, &progress), StoreReport::default())
}

/// The maximum number of senders that one warning lists.
const MAX_LISTED_COUNT: usize = 3;

/// In columns. Sender names are untrusted input.
const MAX_SENDER_WIDTH: usize = 40;

/// Emits the errors and warnings of a scan. Returns whether there was an error.
pub fn report_scan_problems(context: &Context, problems: &[Problem]) -> bool {
    for problem in problems {
        let message = format!("{}: {}", problem.path.display(), problem.message);
        if problem.is_failure {
            context.emit_error(message)
        } else {
            context.emit_warning(WarningKind::Transcript, message)
        }
    }
    problems.iter().any(|problem| problem.is_failure)
}

/// Reports skipped channel messages: as a warning, or as a status once `channel_senders` is configured.
pub fn report_channel_messages(context: &Context, scan: &Scan) {
    if scan.channel_messages.is_empty() {
        return;
    }
    let mut senders = Vec::from_iter(&scan.channel_messages);
    senders.sort_by_key(|&(_, messages)| std::cmp::Reverse(messages));
    let names = senders
        .iter()
        .map(|(name, _)| format!("\"{}\"", truncate_end(&sanitize_line(name), MAX_SENDER_WIDTH)));
    let messages = format_count(scan.channel_messages.values().sum(), "chat channel message");
    let summary = format!(
        "left out {messages} from {}",
        format_truncated_list(&Vec::from_iter(names), MAX_LISTED_COUNT)
    );
    if context.config.channel_senders.is_empty() {
        let config = context.format_path(&context.config_path);
        context.emit_warning(WarningKind::Transcript, format_args!(
            "{summary}, since others can write to a channel; to count your own, add yourself to channel_senders = [\"…\"] in {config}"
        ));
    } else {
        context.emit_status(format_args!("{summary}, not in channel_senders"));
    }
}

/// The active project moves, oldest first.
pub struct ProjectMoves(Vec<ResolvedMove>);

struct ResolvedMove {
    record: ProjectMove,
    destination: Arc<str>,
    /// A directory exists at the old path, so turns after the move belong to another project.
    is_source_reused: bool,
    /// Caches `belongs_to_moved_project` by project.
    moved_projects: Mutex<HashMap<Arc<str>, bool>>,
}

impl ProjectMoves {
    pub fn load(context: &Context) -> Self {
        let moves = ledger::load_project_moves(&context.state_dir).into_iter().map(|record| ResolvedMove {
            destination: record.to.as_str().into(),
            is_source_reused: Path::new(&record.from).exists(),
            moved_projects: Mutex::default(),
            record,
        });
        Self(moves.collect())
    }

    /// The current path of the project of `turn`.
    pub fn resolve_project(&self, turn: &Turn) -> Arc<str> {
        self.resolve_project_at(&turn.project, turn.source.time)
    }

    /// The current path of the project that was at the path `project` at `time`.
    pub fn resolve_project_at<'a>(&'a self, mut project: &'a Arc<str>, time: Option<Timestamp>) -> Arc<str> {
        for ResolvedMove { record, destination, is_source_reused, moved_projects } in &self.0 {
            let mut moved_projects = moved_projects.lock().unwrap_or_else(PoisonError::into_inner);
            if (!is_source_reused || time <= Some(record.time))
                && *moved_projects
                    .entry(Arc::clone(project))
                    .or_insert_with(|| belongs_to_moved_project(project, record))
            {
                project = destination;
            }
        }
        Arc::clone(project)
    }
}

/// Whether `project` is the source of `moved` or a subdirectory of it. Without the repository, the scanner takes a
/// subdirectory for a project root.
fn belongs_to_moved_project(project: &str, moved: &ProjectMove) -> bool {
    let (project, to) = (Path::new(project), Path::new(&moved.to));
    project.strip_prefix(&moved.from).is_ok_and(|relative_path| {
        relative_path.as_os_str().is_empty()
            || !project.exists() && project_root(&to.join(relative_path)) == to
    })
}
