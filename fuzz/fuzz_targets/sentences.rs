//! Fuzzes sentence splitting and fact extraction.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use memglean_core::facts::Ranker;
use memglean_core::text::split_sentences;
use memglean_core::turns::Turn;

static RANKER: LazyLock<Ranker> = LazyLock::new(Ranker::default);

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let mut end = 0;
    for sentence in split_sentences(&text) {
        assert!(sentence.start >= end, "sentence spans must be sorted and disjoint");
        end = sentence.end;
        assert!(!text[sentence].trim().is_empty());
    }

    let mut turn = Turn::default();
    turn.text = text.to_string();
    for fact in RANKER.facts(&[turn], 0.0) {
        assert!(text.contains(&fact.quote), "a quote must be a substring of the turn");
        assert!((0.0..=1.0).contains(&fact.score));
    }
});
