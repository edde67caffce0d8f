//! Streams a file through one reusable buffer, in blocks of complete lines.

use std::io::{self, ErrorKind, Read};
use std::ops::{ControlFlow, Range};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// Maximum size of a line or multi-line record. A longer one is skipped without being fully buffered.
pub const MAX_LINE_BYTES: usize = 128 << 20;

/// Bytes per read, small enough to stay in CPU cache between the read and the search.
const READ_SIZE: usize = 128 << 10;

/// The kernel's copy is about 12% faster when source and destination have equal cache line alignment.
const CACHE_LINE: usize = 64;

/// A block of a stream.
pub enum LineBlock<'a> {
    /// Complete lines. Only the last line of the stream may lack a newline.
    Lines(&'a [u8]),
    /// The start of a line that exceeds `max_line_bytes`. The remainder is skipped.
    LongLine(&'a [u8]),
}

/// The buffered lines of a multi-line record.
#[derive(Default)]
pub struct PartialRecord {
    pub text: Vec<u8>,
    pub first_line: u64,
    /// Format-specific state: Cursor's section kind, or Gemini's indentation.
    pub kind: usize,
}

pub type Utf8Reader<R> = DecodeReaderBytes<R, Vec<u8>>;

/// Strips the byte-order mark of `source`, and transcodes it if the mark is UTF-16's.
pub fn decode_to_utf8<R: Read>(source: R) -> Utf8Reader<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Splits streams into line blocks, reusing one buffer.
pub struct LineReader {
    buffer: Vec<u8>,
    max_line_bytes: usize,
    position: BufferPosition,
}

/// The position in the current stream.
#[derive(Default)]
struct BufferPosition {
    /// The current block. An incomplete line follows it, up to `end`.
    block: Range<usize>,
    end: usize,
    /// The remainder of an oversized line has not been read yet.
    is_skipping: bool,
    is_at_end: bool,
}

impl LineReader {
    pub fn new(max_line_bytes: usize) -> Self {
        let buffer = vec![0; READ_SIZE.min(max_line_bytes) + CACHE_LINE];
        let mut reader = Self { buffer, max_line_bytes, position: BufferPosition::default() };
        reader.reset_position();
        reader
    }

    fn reset_position(&mut self) {
        let start = self.buffer.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        self.position = BufferPosition { block: start..start, end: start, ..BufferPosition::default() };
    }

    /// Calls `visit` with each block of `source` until it breaks. At `offset` 0 a byte-order mark selects the
    /// encoding; otherwise it is UTF-8.
    pub fn read_from(
        &mut self,
        offset: u64,
        mut source: impl Read,
        mut visit: impl FnMut(LineBlock) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let mut visit_blocks = |source: &mut dyn Read| {
            while self.advance(source)? && visit(self.get_block()).is_continue() {}
            Ok(())
        };
        let result =
            if offset == 0 { visit_blocks(&mut decode_to_utf8(source)) } else { visit_blocks(&mut source) };
        self.buffer.truncate(8 * READ_SIZE);
        self.buffer.shrink_to(8 * READ_SIZE);
        self.reset_position();
        result
    }

    /// Returns the block that the last `advance` read.
    pub fn get_block(&self) -> LineBlock<'_> {
        let block = &self.buffer[self.position.block.clone()];
        if self.position.is_skipping { LineBlock::LongLine(block) } else { LineBlock::Lines(block) }
    }

    /// Reads the next block of `source`. Returns `false` after the last one.
    pub fn advance(&mut self, source: &mut dyn Read) -> io::Result<bool> {
        let BufferPosition { block: Range { end: mut start, .. }, mut end, mut is_skipping, is_at_end } =
            self.position;
        if is_at_end {
            return Ok(false);
        }
        // `buffer[start..end]` is the incomplete line.
        loop {
            if start >= CACHE_LINE {
                let aligned_start = start % CACHE_LINE;
                self.buffer.copy_within(start..end, aligned_start);
                (start, end) = (aligned_start, aligned_start + end - start);
            }
            let read_start = end;
            end += match source.read(self.reserve_read_buffer(end, end - start)?) {
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            let new_bytes = &self.buffer[read_start..end];
            if is_skipping {
                let newline = memchr::memchr(b'\n', new_bytes);
                (start, is_skipping) =
                    (newline.map_or(end, |newline| read_start + newline + 1), newline.is_none());
            }
            let (block_end, is_skipping) = match memchr::memrchr(b'\n', new_bytes) {
                Some(last) => (read_start + last + 1, false),
                None if new_bytes.is_empty() => (end, false),
                None if end - start > self.max_line_bytes => (end, true),
                None => continue,
            };
            self.position =
                BufferPosition { block: start..block_end, end, is_skipping, is_at_end: new_bytes.is_empty() };
            return Ok(true);
        }
    }

    /// Returns the buffer for one read at `start`. It extends a line of `buffered_bytes` to at most
    /// `max_line_bytes + 1`.
    fn reserve_read_buffer(&mut self, start: usize, buffered_bytes: usize) -> io::Result<&mut [u8]> {
        let end = start + READ_SIZE.min(self.max_line_bytes + 1 - buffered_bytes);
        if end > self.buffer.capacity() {
            let capacity = (2 * end).min(self.max_line_bytes + CACHE_LINE).max(end);
            self.buffer.try_reserve_exact(capacity - self.buffer.len())?;
        }
        if end > self.buffer.len() {
            self.buffer.resize(end, 0);
        }
        Ok(&mut self.buffer[start..end])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A reader that returns a random number of bytes per call.
    struct ShortReader<'a>(&'a [u8], fastrand::Rng);

    impl Read for ShortReader<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let size = buffer.len().min(self.1.usize(1..300));
            self.0.read(&mut buffer[..size])
        }
    }

    #[test]
    fn lines_within_limit_are_intact_for_any_read_size() {
        const LIMIT: usize = 100;
        let mut reader = LineReader::new(LIMIT);
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let line = |character: char| {
                character.to_string().repeat([0, 1, 63, LIMIT, LIMIT + 1, 700][random.usize(..6)])
            };
            let lines: Vec<_> = ('a'..='p').map(line).collect();
            let text = lines.join("\n");
            let mut read = Vec::new();
            let visit = |line_block: LineBlock| {
                match line_block {
                    LineBlock::Lines(block) => {
                        read.extend(str::from_utf8(block).unwrap().lines().map(str::to_owned))
                    }
                    LineBlock::LongLine(_) => read.push("long".to_owned()),
                }
                ControlFlow::Continue(())
            };
            reader.read_from(0, ShortReader(text.as_bytes(), random), visit).unwrap();
            let expected: Vec<_> =
                text.lines().map(|line| if line.len() > LIMIT { "long" } else { line }).collect();
            assert_eq!(read, expected, "seed {seed}");
            assert!(reader.buffer.capacity() <= LIMIT + 2 * CACHE_LINE);
        }
    }
}
