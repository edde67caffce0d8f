//! Detects the proposals whose transcripts Claude Code's cleanup is about to delete.

use std::path::Path;

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use memglean_core::propose::{Proposal, Status};
use rayon::prelude::*;

use crate::environment::Context;
use crate::events::WarningKind;
use crate::hint::Hint;
use crate::memory::{ConfigResolver, get_modified_time};
use crate::text::format_count;

/// A transcript causes a warning this many days before its deletion.
pub const EXPIRY_WARNING_DAYS: i64 = 7;

/// The earliest time at which Claude Code deletes a transcript with `modified_time`.
pub fn get_deletion_time(modified_time: Timestamp, cleanup_days: u32) -> Option<Timestamp> {
    modified_time.checked_add(SignedDuration::from_hours(i64::from(cleanup_days) * 24)).ok()
}

pub fn is_expiring_soon(context: &Context, deletion_time: Timestamp) -> bool {
    deletion_time.duration_since(context.now.timestamp())
        < SignedDuration::from_hours(EXPIRY_WARNING_DAYS * 24)
}

/// Emits a warning with the number of new `proposals` whose transcripts all expire soon, unless retention is on.
pub fn warn_about_expiring_proposals(context: &Context, proposals: &[Proposal]) {
    if context.config.keep {
        return;
    }
    let projects_dir = context.claude_dir.join("projects");
    let settings = ConfigResolver::from_environment(context).load_user_settings(&context.claude_dir);
    if settings.cleanup_paused_reason.is_some() {
        return;
    }
    let is_expiring = |path: &Path| {
        path.starts_with(&projects_dir)
            && get_modified_time(path)
                .and_then(|time| get_deletion_time(time, settings.cleanup_days))
                .is_some_and(|time| is_expiring_soon(context, time))
    };
    let evidence_lists = (proposals.iter())
        .filter(|proposal| proposal.status == Status::New && !proposal.evidence.is_empty())
        .map(|proposal| &proposal.evidence);
    let paths: HashSet<_> = evidence_lists.clone().flatten().map(|evidence| &*evidence.source.path).collect();
    let expiring_paths: HashSet<_> =
        paths.into_par_iter().filter(|path| is_expiring(Path::new(path))).collect();
    let expiring_count = evidence_lists
        .filter(|list| list.iter().all(|evidence| expiring_paths.contains(&*evidence.source.path)))
        .count();
    if expiring_count > 0 {
        let proposals = format_count(expiring_count, "proposal");
        let message =
            format!("{proposals} will be lost within {EXPIRY_WARNING_DAYS} days; {}", Hint::EnableRetention);
        context.emit_warning(WarningKind::Transcript, message);
    }
}
