//! Decides whether to notify the user of new proposals and broken rules when a session starts, at most once a day for each project.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use memglean_core::propose::{Proposal, Status};
use memglean_core::turns::project_root;
use serde::{Deserialize, Serialize};

use crate::audit::{AuditReport, RuleList, RuleStatistics};
use crate::environment::Context;
use crate::guard::{DraftEvidence, draft_from_text, read_rule_text};
use crate::history::{History, HistoryQuery, ProjectFilter, ScanDepth};
use crate::memory::resolve_symlinks;
use crate::pipeline::{self, MemoryAndLedgerSnapshot, ProposeOptions};
use crate::storage::{ledger, transaction};

const NOTIFICATION_INTERVAL: SignedDuration = SignedDuration::from_hours(24);
/// Only this many of the latest turns are checked for broken rules, because that may read their transcripts.
const MAX_CHECKED_TURN_COUNT: usize = 300;
const RECORDS_FILE: &str = "mentioned.json";

/// The time of a project's last notification, and what notifications have covered.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct NotificationRecord {
    time: Timestamp,
    /// The IDs of the proposals.
    ids: BTreeSet<String>,
    /// The time of the latest turn that was checked for broken rules.
    checked_until: Timestamp,
}

/// A saved rule with a confirmed breach in the turns that no earlier run checked.
pub struct BrokenRule {
    /// Masked.
    pub rule: String,
    /// The local date of the latest such breach.
    pub date: String,
    /// Whether it has no guard, and one can be drafted offline.
    pub is_guardable: bool,
}

/// A notification that is due. If it has no proposal and no rule, it only records which turns were checked.
/// It holds the write lock until it is recorded or dropped.
pub struct Notification {
    pub new_proposal_count: usize,
    /// In the order of [`RuleList::rules`].
    pub broken_rules: Vec<BrokenRule>,
    records_path: PathBuf,
    records_json: Vec<u8>,
    _lock: File,
}

impl Notification {
    /// The notification for the project that contains `working_directory`, if one is due. It mentions no rule
    /// if the rule checks have not finished by `rule_deadline`.
    pub fn prepare(
        context: &Context,
        working_directory: &Path,
        rule_deadline: Instant,
    ) -> Result<Option<Self>> {
        let root = project_root(&context.to_absolute_path(working_directory));
        let (project, records_path) =
            (root.to_string_lossy().into_owned(), context.state_dir.join(RECORDS_FILE));
        let is_due = |record: &NotificationRecord| {
            context.now.timestamp().duration_since(record.time).abs() >= NOTIFICATION_INTERVAL
        };
        let is_excluded = !ProjectFilter::new(context, &HistoryQuery::default()).includes(&project);
        let previous_record = load_records(&records_path).remove(&project).unwrap_or_default();
        if is_excluded || !is_due(&previous_record) {
            return Self::skip(context);
        }
        let history = load_project_history(context, &root)?;
        if history.turns.is_empty() {
            return Ok(None);
        }
        let pending = find_pending_proposals(context, &history)?;
        let rule_check = check_new_turns(context, history, previous_record.checked_until, rule_deadline);
        if pending.is_empty() && rule_check.is_none() {
            return Ok(None);
        }

        // The records are read again under the lock, because another session may have started at the same time.
        let lock = ledger::acquire_write_lock(&context.state_dir)?;
        let mut records = load_records(&records_path);
        let record = records.entry(project).or_default();
        let new_proposal_count =
            pending.iter().filter(|proposal| proposal.ids().all(|id| !record.ids.contains(id))).count();
        if !is_due(record) || new_proposal_count == 0 && rule_check.is_none() {
            return Ok(None);
        }
        let RuleCheck { broken_rules, checked_until } = rule_check.unwrap_or_default();
        record.checked_until = record.checked_until.max(checked_until);
        if new_proposal_count > 0 || !broken_rules.is_empty() {
            record.time = context.now.timestamp();
            record.ids.extend(pending.iter().flat_map(Proposal::ids).map(str::to_owned));
        }
        Ok(Some(Self {
            new_proposal_count,
            broken_rules,
            records_path,
            records_json: serde_json::to_vec(&records)?,
            _lock: lock,
        }))
    }

    /// Returns no notification. With prompt retention on, it still stores the new turns, because this may be the
    /// only run before a transcript is deleted.
    pub fn skip(context: &Context) -> Result<Option<Self>> {
        if context.config.keep {
            History::load(context, &HistoryQuery::default())?.finish();
        }
        Ok(None)
    }

    /// Records that the notification was shown.
    pub fn record(self) -> Result<()> {
        transaction::replace_private_file(&self.records_path, self.records_json)
    }
}

/// The turns of the project at `root`, and of no other.
fn load_project_history(context: &Context, root: &Path) -> Result<History> {
    let query =
        HistoryQuery { projects: vec![root.to_string_lossy().into_owned()], ..HistoryQuery::default() };
    let mut history = History::load(context, &query.depth(ScanDepth::Replies))?;
    history.other_project_turns.clear();
    // The filter also selects projects below `root`, such as all of those in the home directory.
    let root = resolve_symlinks(root);
    let mut projects = BTreeSet::from_iter(history.turns.iter().map(|turn| turn.project.clone()));
    projects.retain(|project| resolve_symlinks(Path::new(&**project)) == root);
    history.turns.retain(|turn| projects.contains(&turn.project));
    Ok(history)
}

/// The undecided proposals of the projects in `history` that need no editing or occur in more than one session.
fn find_pending_proposals(context: &Context, history: &History) -> Result<Vec<Proposal>> {
    let mut snapshot = MemoryAndLedgerSnapshot::load(context)?;
    let mut proposals =
        pipeline::generate_proposals(context, history, &mut snapshot, &ProposeOptions::default())?;
    let projects = history.map_config_dirs();
    proposals.retain(|proposal| {
        proposal.status == Status::New
            && (!proposal.needs_wording || proposal.sessions > 1)
            && projects.contains_key(&*proposal.project)
    });
    Ok(proposals)
}

#[derive(Default)]
struct RuleCheck {
    broken_rules: Vec<BrokenRule>,
    /// The time of the latest turn that was checked.
    checked_until: Timestamp,
}

/// Checks the turns after `previously_checked_until` for broken rules. `None` if there is no such turn, on an error,
/// and if the checks run past `deadline`.
fn check_new_turns(
    context: &Context,
    mut history: History,
    previously_checked_until: Timestamp,
    deadline: Instant,
) -> Option<RuleCheck> {
    // A time in the future would exclude all turns until then from later checks.
    let is_new = |time: &Timestamp| *time > previously_checked_until && *time <= context.now.timestamp();
    let times = history.turns.iter().rev().filter_map(|turn| turn.source.time);
    let times: Vec<_> = times.filter(is_new).take(MAX_CHECKED_TURN_COUNT).collect();
    let (start, checked_until) = (*times.last()?, *times.first()?);
    history.apply_time_range(start..Timestamp::MAX);
    // With the default path, the discovery of memory directories opens the transcripts of all other projects.
    let directories = history.turns.iter().filter_map(|turn| Path::new(&*turn.source.path).parent());
    history.paths = BTreeSet::from_iter(directories).into_iter().map(Path::to_owned).collect();

    let ((sender, receiver), thread_context) = (mpsc::channel(), context.clone());
    let list_rules = move || {
        let audit = AuditReport::run_rule_checks(&thread_context, &history);
        let _ =
            sender.send(audit.map(|audit| RuleList::new(&thread_context, &history, &audit, &[], None).rules));
    };
    thread::Builder::new().spawn(list_rules).ok()?;
    let rules = receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?.ok()?;
    let find_new_breach = |rule: RuleStatistics| {
        let time = (rule.breaches().filter(|breach| breach.is_certain()))
            .filter_map(|breach| breach.source.time)
            .rfind(|time| (start..=checked_until).contains(time))?;
        let is_guardable = rule.guard.is_none()
            && draft_from_text(&read_rule_text(context, &rule.path, &rule.rule), &DraftEvidence::default())
                .is_ok();
        Some(BrokenRule { rule: rule.rule, date: context.format_date(Some(time)), is_guardable })
    };
    Some(RuleCheck { broken_rules: rules.into_iter().filter_map(find_new_breach).collect(), checked_until })
}

/// The records by project. An unreadable file counts as empty, which costs one repeated notification.
fn load_records(path: &Path) -> BTreeMap<String, NotificationRecord> {
    fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}
