//! Lists the transcript files under a path, and opens them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use flate2::read::MultiGzDecoder;
use rayon::prelude::*;

use super::claude::parse_cwd;
use super::line_reader::{LineBlock, LineReader, MAX_LINE_BYTES};
use super::problem::Problem;

const SUPERSEDED_MARKER: &str = ".jsonl.superseded-";
/// Maximum ratio of decompressed to compressed size, beyond `2 * MAX_LINE_BYTES`. Real transcripts reach
/// about 50.
const MAX_EXPANSION_RATIO: u64 = 1000;
/// An archive may decompress to `BASE_LINE_LIMIT` lines plus this many per compressed byte. Each line costs
/// time regardless of length, and a real record compresses to tens of bytes.
const MAX_LINES_PER_BYTE: u64 = 2;
const BASE_LINE_LIMIT: u64 = 1_000_000;

const SUBAGENT_DIRECTORY: &str = "subagents";
/// Directories that contain no transcripts.
const SKIPPED_DIRECTORIES: [&str; 4] = ["tool-results", "memory", ".git", "node_modules"];

const CODEX_DIRECTORIES: [&str; 2] = ["sessions", "archived_sessions"];

/// xz and bzip2 are unsupported, and are listed so that the scan reports them.
const TRANSCRIPT_SUFFIXES: [&str; 5] = [".jsonl", ".jsonl.gz", ".jsonl.zst", ".jsonl.xz", ".jsonl.bz2"];

/// The result of [`list`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// The distinct files, sorted by path.
    pub transcripts: Vec<Transcript>,
    /// The paths that could not be listed.
    pub problems: Vec<Problem>,
}

/// Lists the transcripts under `paths`, without reading them.
///
/// Each path is a transcript, a directory of transcripts, a `projects` directory or an agent's config
/// directory. Subagent transcripts are excluded.
pub fn list(paths: &[PathBuf]) -> Listing {
    list_transcripts(paths, DirectoryWalker::default())
}

/// As [`list`], but includes the transcripts of subagents.
pub fn list_with_subagents(paths: &[PathBuf]) -> Listing {
    list_transcripts(paths, DirectoryWalker { includes_subagents: true, ..DirectoryWalker::default() })
}

fn list_transcripts(paths: &[PathBuf], mut walker: DirectoryWalker) -> Listing {
    let (directories, files): (Vec<_>, Vec<_>) = paths.iter().partition(|path| path.is_dir());
    for file in files {
        // A pipe such as /dev/fd/63 has no canonical path.
        let canonical_path = fs::canonicalize(file).unwrap_or_else(|_| file.clone());
        let config_dir = std::path::absolute(file).ok().and_then(|file| find_config_directory(&file));
        walker.add_file(CandidateFile { path: file.clone(), config_dir, is_named: true }, canonical_path);
    }
    directories.into_iter().for_each(|directory| walker.walk_tree(directory));

    let mut listing = Listing { transcripts: Vec::new(), problems: walker.problems };
    walker.candidates.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    let examined: Vec<_> =
        walker.candidates.into_par_iter().filter_map(CandidateFile::read_metadata).collect();
    for result in examined {
        match result {
            Ok(transcript) => listing.transcripts.push(transcript),
            Err(problem) => listing.problems.push(problem),
        }
    }
    listing
}

struct CandidateFile {
    path: PathBuf,
    config_dir: Option<Arc<Path>>,
    is_named: bool,
}

impl CandidateFile {
    /// Returns `None` if the file was deleted after its directory was read.
    fn read_metadata(self) -> Option<Result<Transcript, Problem>> {
        match fs::metadata(&self.path) {
            Ok(metadata) if metadata.is_file() || self.is_named => Some(Ok(self.into_transcript(&metadata))),
            Ok(_) => Some(Err(Problem::from_irregular_file(&self.path))),
            Err(error) => match (error.kind(), self.is_named, self.path.is_symlink()) {
                (ErrorKind::NotFound, false, false) => None,
                // `ErrorKind::FilesystemLoop` is unstable, and a loop is the only other likely error for a
                // symlink.
                (kind, false, true) if !matches!(kind, ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                    Some(Err(Problem::from_symlink_loop(&self.path)))
                }
                _ => Some(Err(Problem::from_io_error(&self.path, &error))),
            },
        }
    }

    fn into_transcript(self, metadata: &Metadata) -> Transcript {
        let Self { path, config_dir, is_named } = self;
        let (size, modified) = (metadata.len(), metadata.modified().ok());
        #[cfg(unix)]
        let (inode, changed) = {
            use std::os::unix::fs::MetadataExt;
            (metadata.ino(), (metadata.ctime(), metadata.ctime_nsec()))
        };
        #[cfg(not(unix))]
        let (inode, changed) = Default::default();
        Transcript {
            path,
            size,
            modified,
            config_dir,
            is_named,
            is_regular: metadata.is_file(),
            inode,
            changed,
        }
    }
}

#[derive(Default)]
struct DirectoryWalker {
    includes_subagents: bool,
    candidates: Vec<CandidateFile>,
    problems: Vec<Problem>,
    /// Canonical paths already visited, so that symlinks and overlapping arguments add no duplicates.
    seen: foldhash::HashSet<std::ffi::OsString>,
}

impl DirectoryWalker {
    fn add_file(&mut self, candidate: CandidateFile, canonical_path: PathBuf) {
        if self.seen.insert(canonical_path.into_os_string()) {
            self.candidates.push(candidate);
        }
    }

    fn walk_tree(&mut self, root: &Path) {
        // For a home directory, walk only its `.claude`.
        let config_directory = root.join(".claude");
        let root = if config_directory.join("projects").is_dir() { &config_directory } else { root };
        // Symlinks sort last, so a file is listed by its direct path if it has one.
        let mut pending = BTreeSet::from([(false, root.to_owned())]);
        while let Some((_, directory)) = pending.pop_first() {
            if let Err(error) = self.read_directory(&directory, &mut pending) {
                self.problems.push(Problem::from_io_error(&directory, &error));
            }
        }
    }

    fn read_directory(
        &mut self,
        directory: &Path,
        pending: &mut BTreeSet<(bool, PathBuf)>,
    ) -> io::Result<()> {
        let canonical_path = match fs::canonicalize(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            canonical_path => canonical_path?,
        };
        if !self.seen.insert(canonical_path.clone().into_os_string()) {
            return Ok(());
        }
        let absolute = std::path::absolute(directory)?;
        let included = get_session_subdirectories(&absolute);
        let is_projects = absolute.ends_with("projects");
        let config_dir = find_config_directory_above(&absolute);
        let mut entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_cached_key(|entry| {
            (entry.file_type().is_ok_and(|kind| kind.is_symlink()), entry.file_name())
        });
        for entry in entries {
            let (name, path) = (entry.file_name(), entry.path());
            let Ok(kind) = entry.file_type() else { continue };
            if kind.is_dir() || kind.is_symlink() && path.is_dir() {
                let is_skipped = !is_projects
                    && (SKIPPED_DIRECTORIES.iter().any(|skipped| name == *skipped)
                        || name == SUBAGENT_DIRECTORY && !self.includes_subagents);
                let is_included = included
                    .map_or(!is_skipped, |included| included.iter().any(|included| name == *included));
                if is_included {
                    pending.insert((kind.is_symlink(), path));
                }
            } else if is_transcript_name(&name, &absolute)
                && (self.includes_subagents || !is_subagent_name(&name))
            {
                let target = kind.is_symlink().then(|| fs::canonicalize(&path).ok()).flatten();
                let config_dir =
                    if is_history(&path) { Some(absolute.as_path().into()) } else { config_dir.clone() };
                self.add_file(
                    CandidateFile { path, config_dir, is_named: false },
                    target.unwrap_or_else(|| canonical_path.join(name)),
                );
            }
        }
        Ok(())
    }
}

/// Returns the session subdirectories if `directory` is an agent's config directory. The others contain
/// plugins, logs and checkouts.
fn get_session_subdirectories(directory: &Path) -> Option<&'static [&'static str]> {
    if directory.ends_with(".gemini") {
        Some(&["tmp"])
    } else if directory.ends_with(".codex") {
        Some(&CODEX_DIRECTORIES)
    } else if directory.join("projects").is_dir() {
        Some(&["projects"])
    } else {
        (directory.join("sessions").is_dir() && directory.join("config.toml").is_file())
            .then_some(&CODEX_DIRECTORIES)
    }
}

/// Old Claude Code versions write `agent-*` next to sessions.
fn is_subagent_name(name: &OsStr) -> bool {
    name.as_encoded_bytes().get(..6).is_some_and(|prefix| prefix.eq_ignore_ascii_case(b"agent-"))
}

fn is_transcript_name(name: &OsStr, directory: &Path) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    // macOS writes `._*` files on non-Apple file systems, and a workflow's journal is no transcript.
    let is_other = name.starts_with("._")
        || name == "session_index.jsonl"
        || name == "journal.jsonl" && directory.iter().any(|ancestor| ancestor == SUBAGENT_DIRECTORY);
    let is_gemini_session =
        name.starts_with("session-") && name.ends_with(".json") && directory.ends_with("chats");
    let is_cursor_transcript = name.ends_with(".txt")
        && directory.iter().rev().take(2).any(|ancestor| ancestor == "agent-transcripts");
    !is_other
        && (is_gemini_session
            || is_cursor_transcript
            || TRANSCRIPT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
            || name.contains(SUPERSEDED_MARKER))
}

fn find_config_directory(file: &Path) -> Option<Arc<Path>> {
    let directory = file.parent()?;
    if is_history(file) { Some(directory.into()) } else { find_config_directory_above(directory) }
}

/// Returns `<config>` if `directory` is `<config>/projects/<name>`.
fn find_config_directory_above(directory: &Path) -> Option<Arc<Path>> {
    directory.parent().filter(|projects| projects.ends_with("projects"))?.parent().map(Arc::from)
}

/// A transcript, or a `history.jsonl`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Transcript {
    /// The file's path, starting with the argument under which it was found.
    pub path: PathBuf,
    /// The size on disk, in bytes.
    pub size: u64,
    /// The modification time.
    pub modified: Option<SystemTime>,
    /// The Claude Code config directory that contains the file, if any.
    pub config_dir: Option<Arc<Path>>,
    /// The file was an explicit path argument.
    pub(crate) is_named: bool,
    pub(crate) is_regular: bool,
    pub(crate) inode: u64,
    /// The ctime, in seconds and nanoseconds.
    pub(crate) changed: (i64, i64),
}

impl Transcript {
    pub(super) fn from_path(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            return Err(io::Error::new(
                ErrorKind::IsADirectory,
                "it is a directory; `list` finds its transcripts",
            ));
        }
        Ok(CandidateFile { path: path.to_owned(), config_dir: None, is_named: true }
            .into_transcript(&metadata))
    }

    /// Whether the file's name or directory marks it as a subagent's transcript.
    pub fn is_subagent(&self) -> bool {
        self.path.file_name().is_some_and(is_subagent_name)
            || self.path.parent().is_some_and(|directory| directory.ends_with(SUBAGENT_DIRECTORY))
    }

    /// Returns the first working directory recorded in a Claude Code transcript. Reads only as far as that
    /// line.
    pub fn cwd(&self) -> io::Result<Option<String>> {
        let mut cwd = None;
        LineReader::new(MAX_LINE_BYTES).read_from(0, self.open(|_| Ok(()))?, |line_block| {
            if let LineBlock::Lines(block) = line_block {
                cwd = block.split(|&byte| byte == b'\n').find_map(parse_cwd);
            }
            if cwd.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(cwd)
    }

    /// Whether this is `history.jsonl`, the prompt log that outlives the transcripts.
    pub fn is_history(&self) -> bool {
        is_history(&self.path)
    }

    pub(crate) fn is_superseded(&self) -> bool {
        let name = get_lowercase_name(&self.path);
        name.contains(".orphaned-") || name.contains(SUPERSEDED_MARKER)
    }

    /// Whether lines can be located from any byte offset: the file is regular, and neither compressed nor
    /// UTF-16.
    pub(crate) fn is_splittable(&self) -> bool {
        let (name, mut first_bytes) = (get_lowercase_name(&self.path), [0; 2]);
        self.is_regular
            && !name.ends_with(".gz")
            && !name.ends_with(".zst")
            && File::open(&self.path).and_then(|mut file| file.read_exact(&mut first_bytes)).is_ok()
            && !matches!(first_bytes, [0xff, 0xfe] | [0xfe, 0xff])
    }

    /// Opens the file with decompression. `on_read` receives the byte count of each read from disk, and its
    /// error fails that read.
    pub(crate) fn open<'a>(
        &self,
        on_read: impl Fn(u64) -> io::Result<()> + Send + 'a,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        // An active session keeps appending, so stop at the listed size.
        let size = if self.is_regular { self.size } else { u64::MAX };
        let file = ProgressReader { source: File::open(&self.path)?.take(size), on_read };
        Ok(match get_lowercase_name(&self.path).rsplit_once('.').filter(|_| size > 0) {
            Some((_, "gz")) => Box::new(DecompressionLimiter::new(MultiGzDecoder::new(file), size)),
            #[cfg(not(feature = "zstd"))]
            Some((_, "zst")) => {
                return Err(io::Error::new(ErrorKind::Unsupported, "this build lacks the `zstd` feature"));
            }
            #[cfg(feature = "zstd")]
            Some((_, "zst")) => Box::new(DecompressionLimiter::new(zstd::Decoder::new(file)?, size)),
            _ => Box::new(file),
        })
    }
}

struct ProgressReader<R, F> {
    source: R,
    on_read: F,
}

impl<R: Read, F: Fn(u64) -> io::Result<()>> Read for ProgressReader<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        (self.on_read)(count as u64)?;
        Ok(count)
    }
}

struct DecompressionLimiter<R> {
    source: R,
    remaining_bytes: u64,
    line_count: u64,
    max_line_count: u64,
}

impl<R> DecompressionLimiter<R> {
    fn new(source: R, compressed_size: u64) -> Self {
        let remaining_bytes =
            compressed_size.saturating_mul(MAX_EXPANSION_RATIO).saturating_add(2 * MAX_LINE_BYTES as u64);
        let max_line_count =
            compressed_size.saturating_mul(MAX_LINES_PER_BYTE).saturating_add(BASE_LINE_LIMIT);
        Self { source, remaining_bytes, line_count: 0, max_line_count }
    }
}

impl<R: Read> Read for DecompressionLimiter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line_count > self.max_line_count {
            let message = format!(
                "the archive decompresses to over {} lines, the limit for its size",
                self.max_line_count
            );
            return Err(io::Error::new(ErrorKind::FileTooLarge, message));
        }
        let count = self.source.read(buffer)?;
        self.line_count += memchr::memchr_iter(b'\n', &buffer[..count]).count() as u64;
        self.remaining_bytes = self.remaining_bytes.checked_sub(count as u64).ok_or_else(|| {
            io::Error::new(
                ErrorKind::FileTooLarge,
                format!("the archive decompresses to over {MAX_EXPANSION_RATIO} times its size"),
            )
        })?;
        Ok(count)
    }
}

fn get_lowercase_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn is_history(path: &Path) -> bool {
    matches!(get_lowercase_name(path).as_str(), "history.jsonl" | "history.jsonl.gz" | "history.jsonl.zst")
}
