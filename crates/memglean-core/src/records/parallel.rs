//! Reads many transcripts in parallel, with progress reports and cancellation.

use std::cmp::Reverse;
use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use rayon::prelude::*;

use super::Transcript;

/// The return type of a progress callback: `()` to observe a scan, or [`ControlFlow`] to be able to cancel it.
pub trait ProgressOutput {
    /// Whether the scan must stop.
    fn is_break(&self) -> bool;
}

impl ProgressOutput for () {
    fn is_break(&self) -> bool {
        false
    }
}

impl ProgressOutput for ControlFlow<()> {
    fn is_break(&self) -> bool {
        ControlFlow::is_break(self)
    }
}

/// Receives the bytes read and the total bytes, and returns whether to cancel.
pub(crate) type ProgressCallback<'a> = &'a (dyn Fn(u64, u64) -> bool + Sync);

/// One parallel pass over a list of transcripts.
pub(crate) struct ParallelReader<'a> {
    transcripts: &'a [Transcript],
    callback: ProgressCallback<'a>,
    pub total_bytes: u64,
    bytes_read: AtomicU64,
    is_cancelled: AtomicBool,
}

impl<'a> ParallelReader<'a> {
    pub fn new(transcripts: &'a [Transcript], callback: ProgressCallback<'a>) -> Self {
        let total_bytes = transcripts.iter().map(|transcript| transcript.size).sum();
        Self { transcripts, callback, total_bytes, bytes_read: 0.into(), is_cancelled: false.into() }
    }

    /// Reports `byte_count` more bytes as read. Fails once the callback has cancelled, which ends the current file.
    pub fn report_bytes(&self, byte_count: u64) -> io::Result<()> {
        if byte_count > 0 && !self.is_cancelled() {
            let bytes_read = self.bytes_read.fetch_add(byte_count, Ordering::Relaxed) + byte_count;
            self.is_cancelled.fetch_or((self.callback)(bytes_read, self.total_bytes), Ordering::Relaxed);
        }
        if self.is_cancelled() { Err(io::Error::other("the scan was cancelled")) } else { Ok(()) }
    }

    fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    /// Calls `read` with each transcript, largest first to balance the threads, and with its thread's result of
    /// `create_state`. Returns the results in input order, or `None` if the callback cancelled.
    pub fn read_all<S, T: Send>(
        &self,
        create_state: impl Fn() -> S + Sync,
        read: impl Fn(&mut S, &Transcript) -> T + Sync,
    ) -> Option<Vec<T>> {
        let mut queue = Vec::from_iter(self.transcripts.iter().enumerate());
        queue.sort_by_key(|(_, transcript)| Reverse(transcript.size));
        let next_index = AtomicUsize::new(0);
        let read_until_empty = |_| {
            let (mut state, mut results) = (create_state(), Vec::new());
            while !self.is_cancelled()
                && let Some(&(index, transcript)) = queue.get(next_index.fetch_add(1, Ordering::Relaxed))
            {
                results.push((index, read(&mut state, transcript)));
            }
            results
        };
        let workers = (0..rayon::current_num_threads().min(queue.len())).into_par_iter().with_max_len(1);
        let mut results: Vec<_> = workers.flat_map_iter(read_until_empty).collect();
        results.sort_unstable_by_key(|&(index, _)| index);
        (!self.is_cancelled()).then(|| results.into_iter().map(|(_, result)| result).collect())
    }
}
