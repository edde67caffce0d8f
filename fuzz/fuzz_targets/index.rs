//! Fuzzes the parsing of `MEMORY.md`: lines, links and load limits.

#![no_main]

use libfuzzer_sys::fuzz_target;
use memglean::internals::MemoryIndex;

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let index = MemoryIndex::parse(text.to_string());

    let joined: String = index.lines.iter().map(|line| &text[line.span.clone()]).collect();
    assert_eq!(joined, text, "line spans must cover the input exactly");
    for line in &index.lines {
        for link in &line.links {
            assert!(line.span.contains(&link.span.start), "a link must start within its line");
            assert!(!text[link.span.clone()].is_empty());
        }
    }
    assert!(index.usage.lines <= index.lines.len());
    assert!(index.usage.units <= text.encode_utf16().count());
    assert!(
        index.usage.exceeds_limit() || index.get_truncated_lines().next().is_none(),
        "an index within the limits must not be truncated"
    );
});
