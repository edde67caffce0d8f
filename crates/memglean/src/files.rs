//! Reads the small text files that people edit: memory, instructions, settings and config.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{self, Path, PathBuf};

/// Claude Code skips larger instruction files too.
pub const MAX_TEXT_BYTES: u64 = 4 << 20;

/// Reads the regular file at `path`, up to [`MAX_TEXT_BYTES`]. `None` if it does not exist.
pub fn read_bytes(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let metadata = match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        other => other?,
    };
    // Opening a FIFO would block until it has a writer.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(io::Error::new(ErrorKind::FileTooLarge, "it is larger than 4 MiB"));
    }
    Ok(Some(bytes))
}

/// As [`read_bytes`], decoded by its byte-order mark, else as UTF-8.
pub fn read_text(path: &Path) -> io::Result<Option<String>> {
    Ok(read_bytes(path)?.map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}

/// The absolute path of the first of `names` in the directories of `search_path`, which has the format of `PATH`.
pub fn search_path_for_executable(search_path: &OsStr, names: &[&str]) -> Option<PathBuf> {
    let mut files = env::split_paths(search_path)
        .flat_map(|directory| names.iter().map(move |name| directory.join(name)));
    path::absolute(files.find(|file| file.is_file())?).ok()
}

/// An error message if `text` was decoded from a binary file or a legacy encoding such as Big5.
pub fn detect_encoding_problem(text: &str) -> Option<&'static str> {
    // Two single-character searches use `memchr`; a search for either character does not.
    let has_invalid_text = text.contains('\u{fffd}') || text.contains('\0');
    has_invalid_text.then_some("some of it is not UTF-8 text; save it again as UTF-8")
}
