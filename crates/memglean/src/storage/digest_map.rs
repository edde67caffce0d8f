//! A small JSON file in the state directory that records what the user has already been shown.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use memglean_core::turns::hash_bytes;

use super::{sqlite, transaction};

/// Maps keys to numbers. Only a digest of each key is stored, since a key may name an excluded project.
///
/// Losing an entry costs one repeated message, so I/O errors are ignored and concurrent writers take no lock.
pub struct DigestMap {
    path: PathBuf,
    entries: BTreeMap<u64, i64>,
    is_modified: bool,
}

impl DigestMap {
    /// A missing or invalid file gives an empty map.
    pub fn load(state_dir: &Path, file_name: &str) -> Self {
        let path = state_dir.join(file_name);
        let entries = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { path, entries: entries.unwrap_or_default(), is_modified: false }
    }

    pub fn get(&self, key: &str) -> Option<i64> {
        self.entries.get(&hash_bytes(key)).copied()
    }

    pub fn insert(&mut self, key: &str, value: i64) {
        self.is_modified |= self.entries.insert(hash_bytes(key), value) != Some(value);
    }

    /// Writes the file if an entry changed.
    pub fn save(self) {
        // Opening the file creates the state directory with owner-only permissions.
        if self.is_modified
            && sqlite::open_private_file(&self.path).is_ok()
            && let Ok(bytes) = serde_json::to_vec(&self.entries)
        {
            let _ = transaction::replace_private_file(&self.path, bytes);
        }
    }
}
