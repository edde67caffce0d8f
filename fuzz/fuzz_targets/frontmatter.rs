//! Fuzzes frontmatter parsing and repair.

#![no_main]

use libfuzzer_sys::fuzz_target;
use memglean::internals::{Frontmatter, FrontmatterErrorKind, quote_invalid_values};

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let frontmatter = Frontmatter::parse(&text);
    let body = &text[frontmatter.body_start..];
    let line_count = text.split('\n').count();
    assert!(
        frontmatter.errors.iter().all(|error| (1..=line_count).contains(&error.line)),
        "an error line must be within the input"
    );

    if let Some(repaired) = quote_invalid_values(&text) {
        let reparsed = Frontmatter::parse(&repaired);
        assert_eq!(&repaired[reparsed.body_start..], body, "a repair must not change the body");
        assert!(!reparsed.errors.iter().any(|error| matches!(error.kind, FrontmatterErrorKind::Invalid(_))));
    }
});
