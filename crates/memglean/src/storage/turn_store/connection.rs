//! Opens the turn store, rebuilds it when it is corrupt, and reports its errors as warnings.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Error, Result};

use super::database::{StoreWrite, TurnDatabase, has_valid_checksum, is_corruption_error};
use crate::environment::Context;
use crate::events::WarningKind;
use crate::hint::Hint;
use crate::storage::sqlite;

pub struct StoreConnection<'a> {
    context: &'a Context,
    db: Option<TurnDatabase>,
    was_rebuilt: bool,
    /// The first unrecoverable error, after which the store is no longer accessed.
    failure: Option<Error>,
}

impl<'a> StoreConnection<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, db: None, was_rebuilt: false, failure: None }
    }

    /// Runs `work`. `None` if the store does not exist or has failed.
    pub fn query_if_exists<T>(&mut self, mut work: impl FnMut(&TurnDatabase) -> Result<T>) -> Option<T> {
        let store_exists = self.db.is_some() || get_store_path(self.context).exists();
        store_exists.then(|| self.run_with_recovery(&mut work)).flatten()
    }

    /// Applies `writes` in one transaction, creating the store if it does not exist.
    pub fn apply_writes(&mut self, writes: &[StoreWrite]) {
        if !writes.is_empty() {
            self.run_with_recovery(&mut |db| db.apply_writes(writes));
        }
    }

    fn run_with_recovery<T>(&mut self, work: &mut dyn FnMut(&TurnDatabase) -> Result<T>) -> Option<T> {
        while self.failure.is_none() {
            let db = self.db.take().map_or_else(|| open_or_create_store(self.context), Ok);
            match db.and_then(|db| work(self.db.insert(db))) {
                Ok(value) => return Some(value),
                Err(error) if is_corruption_error(&error) => self.rebuild_store(error),
                Err(error) => self.failure = Some(error),
            }
        }
        None
    }

    /// Rebuilds the store after the corruption error `cause`, at most once per connection.
    pub fn rebuild_store(&mut self, cause: Error) {
        let context = self.context;
        self.db = None;
        if context.is_read_only || std::mem::replace(&mut self.was_rebuilt, true) {
            self.failure = Some(cause);
            return;
        }
        match rebuild_store(context) {
            Ok(None) => context.emit_warning(
                WarningKind::Storage,
                format_args!("the store was damaged ({cause}), and was rebuilt"),
            ),
            Ok(Some(quarantine_path)) => context.emit_warning(
                WarningKind::Storage,
                format_args!(
                    "the store was damaged ({cause}), so some kept turns may be missing; \
                 a new one has all that could be read, and the old one is now {}",
                    context.format_path(quarantine_path)
                ),
            ),
            Err(error) => self.failure = Some(error),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn report_failure(&self) {
        let (context, Some(cause)) = (self.context, &self.failure) else { return };
        let unusable =
            format!("cannot use the store {} ({cause})", context.format_path(get_store_path(context)));
        if context.config.keep {
            context.emit_warning(
                WarningKind::Storage,
                format_args!("{unusable}, so kept turns may be missing and new ones are not kept"),
            );
        } else {
            context.emit_warning(
                WarningKind::Storage,
                format_args!("{unusable}; results are the same, but slower"),
            );
            context.emit_hint(Hint::BypassStore);
        }
    }
}

const STORE_FILE: &str = "turns.db";
const QUARANTINE_PREFIX: &str = "turns.db.damaged-";

/// How long to wait for another process's write. Reading the transcripts instead takes about as long.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer, because kept turns cannot be read from a transcript instead.
const RETENTION_BUSY_TIMEOUT: Duration = Duration::from_secs(10);

pub fn get_store_path(context: &Context) -> PathBuf {
    context.state_dir.join(STORE_FILE)
}

/// `None` if the store does not exist. Creates nothing.
pub fn open_store(context: &Context) -> Result<Option<TurnDatabase>> {
    get_store_path(context).exists().then(|| open_or_create_store(context)).transpose()
}

pub fn open_or_create_store(context: &Context) -> Result<TurnDatabase> {
    let (path, keeps_turns) = (get_store_path(context), context.config.keep);
    sqlite::create_database_file(&path)?;
    TurnDatabase::open(&path, if keeps_turns { RETENTION_BUSY_TIMEOUT } else { BUSY_TIMEOUT }, keeps_turns)
}

/// Replaces a corrupt store. If it may hold kept turns, its valid rows are copied to the new store, and it is renamed
/// instead of deleted. Returns the path that it was renamed to.
pub fn rebuild_store(context: &Context) -> Result<Option<PathBuf>> {
    let mut rows = TurnDatabase::recover_readable_rows(&get_store_path(context)).unwrap_or_default();
    rows.retain(|row| context.config.keep || matches!(row, StoreWrite::Scan { is_kept: true, .. }));
    let numbered = (1..).map(|number| context.state_dir.join(format!("{QUARANTINE_PREFIX}{number}")));
    let quarantine_path =
        numbered.into_iter().find(|path| !path.exists()).filter(|_| context.config.keep || !rows.is_empty());
    match &quarantine_path {
        Some(quarantine_path) => fs::rename(get_store_path(context), quarantine_path)?,
        None => remove_file_if_exists(&get_store_path(context))?,
    }
    remove_file_if_exists(&context.state_dir.join(format!("{STORE_FILE}-journal")))?;
    rows.retain(|row| matches!(row, StoreWrite::Scan { scan, .. } if has_valid_checksum(scan)));
    open_or_create_store(context)?.apply_writes(&rows)?;
    Ok(quarantine_path)
}

/// The corrupt stores that [`rebuild_store`] renamed.
pub fn list_quarantined_stores(context: &Context) -> Vec<PathBuf> {
    let entries = fs::read_dir(&context.state_dir).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(QUARANTINE_PREFIX))
        .map(|entry| entry.path())
        .collect()
}

pub fn remove_file_if_exists(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
