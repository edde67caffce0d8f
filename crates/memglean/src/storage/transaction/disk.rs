//! Atomic writes to the user's files, and their platform-specific parts. No other module writes those files.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use tempfile::TempPath;

use super::merge::{LineFilter, has_same_content, parse_document, rebase_edit};
use crate::error::{ErrorKind, create_error};
use crate::files::MAX_TEXT_BYTES;
use crate::markdown::LineDocument;
use crate::storage::ledger::{FileEdit, FileSnapshot};

const MAX_LINKS: usize = 40;
/// The maximum number of retries on a file that another process keeps modifying.
const MAX_ATTEMPTS: u64 = 100;
/// How long to wait for a write that the rename delayed. Unit tests inject such writes synchronously.
const LATE_WRITE_DELAY: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 50 });
/// The delay between retries, and their number, while another program has the file open on Windows.
const IN_USE_RETRY_DELAY: Duration = Duration::from_millis(50);
const IN_USE_ATTEMPTS: u64 = 40;
/// After this many failures our own handle is closed: on Windows, FAT drives and shares cannot replace an open file.
const MAX_FAILURES_WITH_OPEN_HANDLE: u32 = 3;
/// Hidden and not `.md`, so that Claude Code never loads a partly written file.
const TEMP_PREFIX: &str = ".memglean-";
const TEMP_SUFFIX: &str = ".tmp";

/// Validates the merged content of a shared file before it is written.
pub type MergeValidator<'a> = &'a dyn Fn(&LineDocument) -> Result<()>;

/// The file that a write to `path` would reach, whether or not it exists.
pub fn resolve_write_target(path: &Path) -> Result<PathBuf> {
    let mut path = resolve_parent_symlinks(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        let target = resolve_parent_symlinks(&get_parent_directory(&path).join(target))?;
        if !get_parent_directory(&target).exists() {
            return Err(build_dangling_link_error(&path));
        }
        path = target;
    }
    Err(create_error(
        ErrorKind::Io,
        format!("{} is a loop of symbolic links", path.display()),
        "point it at a file, or remove it",
    ))
}

/// Resolves symbolic links in the parent directories of `path`, but not in its last component.
pub fn resolve_parent_symlinks(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path).with_context(|| format!("cannot find {}", path.display()))?;
    let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { return Ok(path) };
    match dunce::canonicalize(directory) {
        Ok(directory) => Ok(directory.join(name)),
        Err(error) if is_not_found(&error) && directory.is_symlink() => {
            Err(build_dangling_link_error(directory))
        }
        Err(error) if is_not_found(&error) => Ok(resolve_parent_symlinks(directory)?.join(name)),
        Err(error) => Err(build_read_error(directory, &error)),
    }
}

/// The target is not created, because that would hide the files once the drive is mounted there again.
fn build_dangling_link_error(link: &Path) -> anyhow::Error {
    let target = fs::read_link(link).unwrap_or_default();
    create_error(
        ErrorKind::Io,
        format!("{} is a link to {}, which is not there", link.display(), target.display()),
        "mount the drive or create that directory, then run the same command again",
    )
}

/// Reads `path` without following a symbolic link. `None` if it does not exist.
pub fn read_snapshot(path: &Path) -> Result<Option<FileSnapshot>> {
    Ok(open_snapshot(path)?.0)
}

fn open_snapshot(path: &Path) -> Result<(Option<FileSnapshot>, Option<File>)> {
    let read = || {
        let metadata = fs::symlink_metadata(path)?;
        if metadata.is_symlink() {
            return Ok((
                Some(FileSnapshot { link: Some(fs::read_link(path)?), ..FileSnapshot::default() }),
                None,
            ));
        }
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let modified = metadata.modified().ok().and_then(|time| time.try_into().ok());
        let snapshot = FileSnapshot {
            bytes: read_contents(&file)?,
            mode: get_unix_mode(&metadata),
            modified,
            link: None,
        };
        Ok((Some(snapshot), Some(file)))
    };
    read().or_else(
        |error| if is_not_found(&error) { Ok((None, None)) } else { Err(build_read_error(path, &error)) },
    )
}

fn read_contents(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    if file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_TEXT_BYTES {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    Ok(bytes)
}

/// Applies `edit` to the current file. Returns `false` if the file is not shared and was modified concurrently.
pub fn apply_file_edit(edit: &FileEdit, validate: MergeValidator) -> Result<bool> {
    let _guard = lock_directory(get_parent_directory(&edit.path));
    rewrite_file(edit, None, validate)
}

fn rewrite_file(edit: &FileEdit, keep: Option<LineFilter>, validate: MergeValidator) -> Result<bool> {
    let path = &edit.path;
    let mut failure_count = 0;
    for attempt in 0..MAX_ATTEMPTS {
        let current = read_snapshot(path)?;
        let Some(target) = rebase_edit(edit, &current, keep)?.map(|rebased| rebased.file) else {
            return Ok(false);
        };
        if has_same_content(&current, &target) {
            return Ok(true);
        }
        if !has_same_content(&target, &edit.after) {
            validate(&parse_document(&target)?)?;
        }
        let staged = target.as_ref().map(|file| write_temp_file(path, file)).transpose();
        let staged = staged.map_err(|error| build_write_error(path, &error))?;

        // Claude Code takes no lock, so check for modifications again just before the rename.
        trigger_fail_point(FailPoint::Reread, path).map_err(|error| build_read_error(path, &error))?;
        let (latest, old_file) = open_snapshot(path)?;
        let old_file = old_file.filter(|_| failure_count < MAX_FAILURES_WITH_OPEN_HANDLE);
        if has_same_content(&current, &latest) {
            match commit_temp_file(path, staged, current.is_some()) {
                Ok(()) => return merge_concurrent_writes(edit, current, old_file).map(|()| true),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                // That program may be writing, so the next attempt reads the file again.
                Err(error)
                    if OperatingSystem::CURRENT.is_file_in_use_error(&error) && attempt < IN_USE_ATTEMPTS =>
                {
                    failure_count += 1;
                    thread::sleep(IN_USE_RETRY_DELAY);
                }
                Err(error) => return Err(build_write_error(path, &error)),
            }
        }
        thread::sleep(Duration::from_micros(fastrand::u64(..=attempt * 200)));
    }
    Err(create_error(
        ErrorKind::Conflict,
        format!("another program keeps writing to {}", path.display()),
        "run the same command again when it has finished",
    ))
}

/// Merges the lines that another process wrote to `old_file` through a handle opened before the rename.
fn merge_concurrent_writes(
    edit: &FileEdit,
    mut last_snapshot: Option<FileSnapshot>,
    old_file: Option<File>,
) -> Result<()> {
    let Some(old_file) = old_file.filter(|_| edit.is_shared) else { return Ok(()) };
    for wait in [Duration::ZERO, LATE_WRITE_DELAY] {
        thread::sleep(wait);
        let bytes = trigger_fail_point(FailPoint::MergeLateWrites, &edit.path)
            .and_then(|()| read_contents(&old_file));
        let bytes = bytes.map_err(|error| build_read_error(&edit.path, &error))?;
        let after = Some(FileSnapshot { bytes, ..FileSnapshot::default() });
        if !has_same_content(&last_snapshot, &after) {
            let before = std::mem::replace(&mut last_snapshot, after.clone());
            let late = FileEdit { path: edit.path.clone(), is_shared: true, before, after };
            // The other write may be incomplete, so no line is removed.
            rewrite_file(&late, Some(&|_| true), &|_| Ok(()))?;
        }
    }
    Ok(())
}

/// Writes `file` to a temporary file in the directory of `path`, and syncs it.
fn write_temp_file(path: &Path, file: &FileSnapshot) -> io::Result<TempPath> {
    let mut temp = tempfile::Builder::new();
    temp.prefix(TEMP_PREFIX).suffix(TEMP_SUFFIX);
    trigger_fail_point(FailPoint::Create, path)?;
    let long_path = to_extended_length_path(path)?;
    if let Some(target) = &file.link {
        return Ok(temp
            .make_in(get_parent_directory(&long_path), |link| symlink(target, link))?
            .into_temp_path());
    }
    let temp = temp.make_in(get_parent_directory(&long_path), |name| File::create_new(name))?;
    let mut handle = temp.as_file();
    copy_permissions(handle, fs::metadata(path).ok().as_ref(), file.mode)?;
    trigger_fail_point(FailPoint::Write, path)?;
    handle.write_all(&file.bytes)?;
    if let Some(time) = file.modified.and_then(|time| time.try_into().ok()) {
        handle.set_modified(time)?;
    }
    trigger_fail_point(FailPoint::Sync, path)?;
    sync_file(handle)?;
    Ok(temp.into_temp_path())
}

fn commit_temp_file(path: &Path, staged: Option<TempPath>, is_replacing: bool) -> io::Result<()> {
    trigger_fail_point(FailPoint::Swap, path)?;
    match staged {
        None => fs::remove_file(path),
        // Unlike `persist`, this replaces a file that is open on Windows too.
        Some(temp) if is_replacing => fs::rename(&temp, path),
        Some(temp) => temp.persist_noclobber(to_extended_length_path(path)?).map_err(|failure| failure.error),
    }
}

/// Atomically replaces `path` with `bytes`, without a ledger record. A new file gets owner-only permissions.
pub fn replace_private_file(path: &Path, bytes: Vec<u8>) -> Result<()> {
    // A device or a pipe cannot be replaced by a rename.
    if fs::metadata(path).is_ok_and(|file| !file.is_file()) {
        return Ok(fs::write(path, bytes)?);
    }
    let path = resolve_write_target(path)?;
    if fs::metadata(&path).is_ok_and(|file| file.permissions().readonly()) {
        bail!("it is read-only");
    }
    let staged =
        write_temp_file(&path, &FileSnapshot { bytes, mode: Some(0o600), ..FileSnapshot::default() })?;
    Ok(commit_temp_file(&path, Some(staged), true)?)
}

/// Creates `directory` and syncs its parent.
pub fn create_directory(directory: &Path) -> Result<()> {
    let made = trigger_fail_point(FailPoint::Create, directory).and_then(|()| fs::create_dir_all(directory));
    made.map_err(|error| build_write_error(directory, &error))?;
    sync_directory(get_parent_directory(directory))
}

/// Removes those of `directories` that are empty, deepest first.
pub fn remove_empty_directories(directories: &[PathBuf]) {
    let mut directories: Vec<_> = directories.iter().collect();
    directories.sort();
    for directory in directories.iter().rev() {
        // This fails, as intended, if another program has added a file.
        let _ = fs::remove_dir(directory);
    }
}

/// Makes the renames in `directory` durable.
pub fn sync_directory(directory: &Path) -> Result<()> {
    trigger_fail_point(FailPoint::Sync, directory).map_err(|error| build_write_error(directory, &error))?;
    // Windows cannot open a directory.
    File::open(directory)
        .map_or(Ok(()), |handle| sync_file(&handle))
        .map_err(|error| build_write_error(directory, &error))
}

/// Removes the temporary files that a killed process left in `directory`.
pub fn remove_temp_files(directory: &Path) {
    let _guard = lock_directory(directory);
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_str()
            .is_some_and(|name| name.starts_with(TEMP_PREFIX) && name.ends_with(TEMP_SUFFIX))
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Excludes memglean processes that use another ledger, on systems that can lock a directory.
fn lock_directory(directory: &Path) -> Option<File> {
    File::open(directory).ok().filter(|handle| handle.lock().is_ok())
}

pub fn get_parent_directory(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn is_not_found(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn build_read_error(path: &Path, error: &io::Error) -> anyhow::Error {
    create_error(
        ErrorKind::Io,
        format!("cannot read {}: {error}", path.display()),
        "repair or move it, then run the same command again",
    )
}

fn build_write_error(path: &Path, error: &io::Error) -> anyhow::Error {
    let action = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some disk space",
        _ if OperatingSystem::CURRENT.is_file_in_use_error(error) => {
            "close any program that has it open, or clear its read-only attribute"
        }
        _ => "check that its directory is writable",
    };
    create_error(
        ErrorKind::Io,
        format!("cannot write {}: {error}", path.display()),
        format!("{action}, then run the same command again"),
    )
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailPoint {
    Journal,
    Create,
    Write,
    Sync,
    Reread,
    Swap,
    MergeLateWrites,
}

#[cfg(not(test))]
pub fn trigger_fail_point(_: FailPoint, _: &std::path::Path) -> std::io::Result<()> {
    Ok(())
}

#[cfg(test)]
pub use self::injected::{trigger_fail_point, with_fail_point_hook};

#[cfg(test)]
mod injected {
    use std::cell::RefCell;
    use std::io;
    use std::path::Path;

    use super::FailPoint;

    type Hook = Box<dyn FnMut(FailPoint, &Path) -> io::Result<()>>;

    thread_local!(static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) });

    pub fn trigger_fail_point(step: FailPoint, path: &Path) -> io::Result<()> {
        HOOK.with_borrow_mut(|hook| hook.as_mut().map_or(Ok(()), |hook| hook(step, path)))
    }

    /// Runs `work`, and calls `hook` at each fail point.
    pub fn with_fail_point_hook<T>(
        hook: impl FnMut(FailPoint, &Path) -> io::Result<()> + 'static,
        work: impl FnOnce() -> T,
    ) -> T {
        HOOK.set(Some(Box::new(hook)));
        let value = work();
        HOOK.set(None);
        value
    }
}

/// Determines the meaning of raw OS error codes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OperatingSystem {
    Windows,
    MacOs,
    Other,
}

/// Windows returns this for a file that is open or pending deletion, as well as for missing permission.
const ERROR_ACCESS_DENIED: i32 = 5;
const ERROR_SHARING_VIOLATION: i32 = 32;
const ERROR_LOCK_VIOLATION: i32 = 33;
/// macOS returns these for `F_FULLFSYNC` on a network share.
const MACOS_ENOTTY: i32 = 25;
const MACOS_ENOTSUP: i32 = 45;

impl OperatingSystem {
    const CURRENT: Self = match (cfg!(windows), cfg!(target_os = "macos")) {
        (true, _) => Self::Windows,
        (_, true) => Self::MacOs,
        _ => Self::Other,
    };

    /// Whether `error` may only mean that a virus scanner, an indexer or an editor has the file open.
    fn is_file_in_use_error(self, error: &io::Error) -> bool {
        self == Self::Windows
            && matches!(
                error.raw_os_error(),
                Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION | ERROR_LOCK_VIOLATION)
            )
    }

    fn is_sync_unsupported(self, error: &io::Error) -> bool {
        matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported)
            || self == Self::MacOs && matches!(error.raw_os_error(), Some(MACOS_ENOTTY | MACOS_ENOTSUP))
    }
}

/// Syncs `file`, unless its file system does not support that.
fn sync_file(file: &File) -> io::Result<()> {
    file.sync_all().or_else(|error| {
        if OperatingSystem::CURRENT.is_sync_unsupported(&error) { Ok(()) } else { Err(error) }
    })
}

/// `path` in the `\\?\` form, which has no limit of 260 characters. The standard library does this for
/// its own calls, and `tempfile` doesn't.
fn to_extended_length_path(path: &Path) -> io::Result<PathBuf> {
    match path.parent().zip(path.file_name()) {
        Some((directory, name)) if OperatingSystem::CURRENT == OperatingSystem::Windows => {
            Ok(directory.canonicalize()?.join(name))
        }
        _ => Ok(path.to_owned()),
    }
}

#[cfg(unix)]
pub fn get_unix_mode(metadata: &Metadata) -> Option<u32> {
    Some(std::os::unix::fs::MetadataExt::mode(metadata) & 0o7777)
}

/// Gives `file` the owner and mode of the `replaced` file, else the `recorded` mode.
#[cfg(unix)]
fn copy_permissions(file: &File, replaced: Option<&Metadata>, recorded: Option<u32>) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    if let Some(old) = replaced {
        // Only root may change the owner, but any user may set a group that they belong to.
        let _ =
            fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid())));
    }
    match replaced.and_then(get_unix_mode).or(recorded) {
        Some(target_mode) if Some(target_mode) != get_unix_mode(&file.metadata()?) => {
            file.set_permissions(std::fs::Permissions::from_mode(target_mode))
        }
        _ => Ok(()),
    }
}

/// Sets the mode of a new `directory`. An existing one only loses the permissions that `new_mode` denies to others.
#[cfg(unix)]
pub fn apply_directory_mode(directory: &Path, new_mode: u32, is_new: bool) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let Some(old_mode) = directory.metadata().ok().as_ref().and_then(get_unix_mode) else { return Ok(()) };
    let new_mode = if is_new { new_mode | 0o700 } else { old_mode & (new_mode | !0o077) };
    if new_mode == old_mode {
        return Ok(());
    }
    std::fs::set_permissions(directory, std::fs::Permissions::from_mode(new_mode))
}

#[cfg(windows)]
pub fn apply_directory_mode(_: &Path, _: u32, _: bool) -> io::Result<()> {
    Ok(())
}

#[cfg(windows)]
pub fn get_unix_mode(_: &Metadata) -> Option<u32> {
    None
}

/// A new file inherits the access control list of its directory, as the replaced file did.
#[cfg(windows)]
fn copy_permissions(_: &File, _: Option<&Metadata>, _: Option<u32>) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_codes_are_interpreted_per_operating_system() {
        let error = io::Error::from_raw_os_error;
        let in_use = |system: OperatingSystem| {
            [2, 5, 32, 33].map(|number| system.is_file_in_use_error(&error(number)))
        };
        assert_eq!(in_use(OperatingSystem::Windows), [false, true, true, true]);
        assert_eq!(in_use(OperatingSystem::Other), [false; 4]);
        assert_eq!(
            [OperatingSystem::MacOs, OperatingSystem::Other]
                .map(|system| system.is_sync_unsupported(&error(45))),
            [true, false]
        );
        assert!(!OperatingSystem::MacOs.is_sync_unsupported(&io::ErrorKind::StorageFull.into()));
    }
}
