//! Samples the newest transcripts for signs of a format change. A scan can't, because it skips most lines
//! without parsing them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memglean_core::records::{Record, RecordReader, Transcript};
use serde::Serialize;

const MAX_SAMPLED_FILES: usize = 32;
const MAX_SAMPLED_BYTES: usize = 4 << 20;
const MAX_BYTES_PER_FILE: usize = 1 << 20;
/// Limits a file of damaged lines, which add no bytes to the sample.
const MAX_LINES_PER_FILE: usize = 20_000;
/// Maximum files whose first lines are searched for a version. In a copied history, modification times don't
/// identify the newest files.
const MAX_VERSION_FILES: usize = 256;
const MAX_HEADER_LINES: usize = 16;
/// Maximum characters of a reported type or version.
const MAX_NAME_CHARS: usize = 60;

/// What a sample of an agent's newest transcripts shows about their format.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct FormatStatus {
    /// The highest client version in the sample. Gemini CLI and Cursor record none.
    pub client_version: Option<String>,
    /// Number of records in the sample.
    pub sampled_records: usize,
    /// The count of each record type that memglean doesn't know, and therefore skips.
    pub unknown_records: BTreeMap<String, usize>,
}

impl FormatStatus {
    fn update_version(&mut self, record: &Record) {
        if let Some(version) = record.client_version()
            && parse_version(&version) > self.client_version.as_deref().and_then(parse_version)
        {
            self.client_version = Some(truncate_name(&version));
        }
    }
}

/// Reads the start of the most recently modified of `transcripts`. Errors are left to the scan to report.
pub fn sample_format(transcripts: &[Transcript]) -> FormatStatus {
    // A FIFO has size 0, and opening it would block.
    let mut newest: Vec<_> = transcripts.iter().filter(|file| file.size > 0 && !file.is_history()).collect();
    newest.sort_by_key(|file| Reverse(file.modified));
    let readers = || newest.iter().filter_map(|file| RecordReader::from_transcript(file).ok());
    let (mut status, mut sampled_bytes) = (FormatStatus::default(), 0);
    for reader in readers().take(MAX_VERSION_FILES) {
        let mut header = reader.take(MAX_HEADER_LINES).flatten();
        if let Some(record) = header.find(|record| record.client_version().is_some()) {
            status.update_version(&record);
        }
    }
    for reader in readers().take(MAX_SAMPLED_FILES) {
        let byte_limit = sampled_bytes + MAX_BYTES_PER_FILE;
        for record in reader.take(MAX_LINES_PER_FILE).flatten() {
            status.sampled_records += 1;
            if let Some(kind) = record.find_unknown_kind() {
                *status.unknown_records.entry(truncate_name(&kind)).or_default() += 1;
            }
            status.update_version(&record);
            sampled_bytes += record.json().as_raw().len();
            if sampled_bytes >= byte_limit {
                break;
            }
        }
        if sampled_bytes >= MAX_SAMPLED_BYTES {
            break;
        }
    }
    status
}

/// Returns a sort key: the numeric components of `version`, and whether it lacks a pre-release suffix.
fn parse_version(version: &str) -> Option<(Vec<u64>, bool)> {
    let components = version.split(['-', '+']).next()?.split('.').map(|component| component.parse().ok());
    Some((components.collect::<Option<_>>()?, !version.contains('-')))
}

fn truncate_name(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARS).collect()
}
