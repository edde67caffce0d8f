//! Fuzzes secret masking.

#![no_main]

use libfuzzer_sys::fuzz_target;
use memglean_core::secrets::{Masker, find_private_spans};

fuzz_target!(|bytes: &[u8]| {
    let (text, masker) = (String::from_utf8_lossy(bytes), Masker::default());
    let secrets = masker.find(&text);
    let mut end = 0;
    for secret in &secrets {
        assert!(secret.span.start >= end, "secret spans must be sorted and disjoint");
        assert!(!text[secret.span.clone()].is_empty());
        end = secret.span.end;
    }

    let masked = masker.mask(&text);
    let has_match = !secrets.is_empty() || !find_private_spans(&text).is_empty();
    assert!(has_match || masked == text, "text without secrets or private spans must be unchanged");
    assert_eq!(masker.mask(&masked), masked, "masking must be idempotent");

    // Assembled at run time, so that the source contains no credential-like text.
    let token = ["ghp", "_", &"Zq7xK2".repeat(6)].concat();
    assert!(
        !masker.mask(&format!("{text} {token} {text}")).contains(&token),
        "a token must be masked in any context"
    );
});
