//! Searches for newlines and marker tokens with AVX2 or AVX-512.
//!
//! A position is a candidate if it holds a quote and the low nibbles of 4 later bytes match one token. A byte
//! shuffle maps each nibble to a bit mask of the tokens that allow it; token `i` uses bit `i % 8`.

#![allow(unsafe_code, reason = "several times as fast as the portable search")]

use std::arch::x86_64::*;

use super::{CHUNK_BYTES, TOKENS};

/// Offsets from the quote that best distinguish the tokens from Claude Code's other keys. A byte above 127
/// fails every probe, but in JSON none occurs that soon after a closing quote.
const PROBES: [usize; 4] = [1, 3, 5, 7];

/// Bytes that a step reads beyond its last position.
const LOOKAHEAD_BYTES: usize = PROBES[3];

/// Positions tested per step, and per batch of steps.
const STEP_BYTES: usize = 64;
const BATCH_BYTES: usize = 64 * STEP_BYTES;
const _: () = assert!(CHUNK_BYTES.is_multiple_of(BATCH_BYTES));

/// Prefetch distance. Unaligned loads that miss L1 cache are slow.
const PREFETCH_BYTES: usize = 8 * STEP_BYTES;

/// For each probe and low nibble, the bit mask of tokens that allow it. Repeated for each 16-byte lane.
const TABLES: [[u8; STEP_BYTES]; 4] = {
    let mut tables = [[0; STEP_BYTES]; 4];
    let mut cell = 0;
    while cell < PROBES.len() * STEP_BYTES * TOKENS.len() {
        let (probe, index, token) = (cell % 4, cell / 4 % STEP_BYTES, cell / 4 / STEP_BYTES);
        let bytes = TOKENS[token].0;
        if PROBES[probe] >= bytes.len() || bytes[PROBES[probe]] as usize % 16 == index % 16 {
            tables[probe][index] |= 1 << (token % 8);
        }
        cell += 1;
    }
    tables
};

/// Appends the candidate offsets in `block` using AVX-512. Returns `false` if the CPU lacks it.
pub fn try_find_offsets_avx512(block: &[u8], offsets: &mut Vec<usize>) -> bool {
    let is_available = is_x86_feature_detected!("avx512bw");
    if is_available {
        // SAFETY: the function needs only the extension just detected.
        unsafe { search_avx512(block, offsets) };
    }
    is_available
}

/// Appends the candidate offsets in `block` using AVX2. Returns `false` if the CPU lacks it.
pub fn try_find_offsets_avx2(block: &[u8], offsets: &mut Vec<usize>) -> bool {
    let is_available = is_x86_feature_detected!("avx2");
    if is_available {
        // SAFETY: the function needs only the extension just detected.
        unsafe { search_avx2(block, offsets) };
    }
    is_available
}

#[target_feature(enable = "avx512bw")]
fn search_avx512(block: &[u8], offsets: &mut Vec<usize>) {
    // SAFETY: the slicing checks that the 64 bytes are there, and the load needs no alignment.
    let load = |bytes: &[u8]| unsafe { _mm512_loadu_si512(bytes[..64].as_ptr().cast()) };
    collect_candidate_offsets(block, offsets, |window| {
        let allowed =
            |probe: usize| _mm512_shuffle_epi8(load(&TABLES[probe]), load(&window[PROBES[probe]..]));
        let equals_byte = |byte: u8| _mm512_cmpeq_epi8_mask(load(window), _mm512_set1_epi8(byte as i8));
        let first_three = _mm512_and_si512(_mm512_and_si512(allowed(0), allowed(1)), allowed(2));
        _mm512_mask_test_epi8_mask(equals_byte(b'"'), first_three, allowed(3)) | equals_byte(b'\n')
    });
}

#[target_feature(enable = "avx2")]
fn search_avx2(block: &[u8], offsets: &mut Vec<usize>) {
    // SAFETY: the slicing checks that the 32 bytes are there, and the load needs no alignment.
    let load = |bytes: &[u8]| unsafe { _mm256_loadu_si256(bytes[..32].as_ptr().cast()) };
    let half = |bytes: &[u8]| {
        let allowed = |probe: usize| _mm256_shuffle_epi8(load(&TABLES[probe]), load(&bytes[PROBES[probe]..]));
        let equals_byte = |byte: u8| _mm256_cmpeq_epi8(load(bytes), _mm256_set1_epi8(byte as i8));
        let both = |a, b| _mm256_and_si256(a, b);
        let tokens = both(both(allowed(0), allowed(1)), both(allowed(2), allowed(3)));
        let hits = _mm256_or_si256(both(equals_byte(b'"'), tokens), equals_byte(b'\n'));
        u64::from(!_mm256_movemask_epi8(_mm256_cmpeq_epi8(hits, _mm256_setzero_si256())) as u32)
    };
    collect_candidate_offsets(block, offsets, |window| {
        half(window) | half(&window[STEP_BYTES / 2..]) << (STEP_BYTES / 2)
    });
}

/// Applies `candidates`, which returns one bit per position of a step, to the first `CHUNK_BYTES` of `block`.
#[inline(always)]
fn collect_candidate_offsets(block: &[u8], offsets: &mut Vec<usize>, candidates: impl Fn(&[u8]) -> u64) {
    let mut steps = [0; BATCH_BYTES / STEP_BYTES];
    for batch_start in (0..block.len().min(CHUNK_BYTES)).step_by(BATCH_BYTES) {
        let mut padded;
        let bytes: &[u8; BATCH_BYTES + LOOKAHEAD_BYTES] = match block[batch_start..].first_chunk() {
            Some(bytes) => bytes,
            None => {
                padded = [0; BATCH_BYTES + LOOKAHEAD_BYTES];
                padded[..block.len() - batch_start].copy_from_slice(&block[batch_start..]);
                &padded
            }
        };
        // This loop has no data-dependent branch.
        for (step, bits) in steps.iter_mut().enumerate() {
            // SAFETY: every x86-64 CPU has this instruction, and a prefetch does not fault on any address.
            unsafe {
                _mm_prefetch::<_MM_HINT_T0>(
                    bytes.as_ptr().wrapping_add(step * STEP_BYTES + PREFETCH_BYTES).cast(),
                )
            };
            // `first_chunk` would leave a null check in the loop and reload the tables at every step.
            *bits = candidates(&bytes[step * STEP_BYTES..][..STEP_BYTES + LOOKAHEAD_BYTES]);
        }
        let nonzero_steps = steps
            .iter()
            .enumerate()
            .fold(0, |nonzero_steps, (step, &bits)| nonzero_steps | u64::from(bits != 0) << step);
        for step in iter_set_bits(nonzero_steps) {
            iter_set_bits(steps[step])
                .for_each(|position| offsets.push(batch_start + step * STEP_BYTES + position));
        }
    }
}

/// Returns the indices of the set bits in ascending order.
#[inline(always)]
fn iter_set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        position
    })
}
