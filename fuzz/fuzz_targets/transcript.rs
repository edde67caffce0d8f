//! Compares the line reader, the prefilter and simd-json with serde_json on every line, in every format, and
//! calls every accessor of every record.

#![no_main]

use std::io::{self, Read};

use libfuzzer_sys::fuzz_target;
use memglean_core::records::{Block, Json, RecordReader};
use memglean_core::turns::{Parser, Scanner, Turn};

/// File headers that force each format, selected by the first input byte. The empty one leaves detection to
/// the input.
const HEADERS: [&str; 7] = [
    "",
    "{\"type\":\"summary\",\"cwd\":\"/nowhere\"}\n",
    "{\"type\":\"session_meta\",\"payload\":{\"id\":\"a\"}}\n",
    "{\"sessionId\":\"a\",\"projectHash\":\"b\"}\n",
    "{\n  \"projectHash\": \"b\",\n  \"messages\": [\n",
    "{\"role\":\"user\",\"message\":{\"content\":[]}}\n",
    "user:\n<user_query>\n",
];

fuzz_target!(|input: &[u8]| {
    let Some((&choice, rest)) = input.split_first() else { return };
    let header = HEADERS[usize::from(choice) % HEADERS.len()].as_bytes();
    let bytes = &[header, rest].concat()[..];
    let reference = Scanner::default().prefilter(false).parser(Parser::SerdeJson);
    let fast = Scanner::default();

    // For any input, the result is independent of the parser and the read size.
    assert_eq!(
        scan_turns(&reference.clone().parser(Parser::SimdJson), bytes, 61),
        scan_turns(&reference, bytes, usize::MAX)
    );
    assert_eq!(scan_turns(&fast, bytes, 61), scan_turns(&fast, bytes, usize::MAX));

    assert_eq!(format_records(bytes, 61), format_records(bytes, usize::MAX));

    // For valid JSON records, it is also independent of the prefilter.
    let lines = rest.split_inclusive(|&byte| byte == b'\n');
    let records = lines.filter(|line| is_conventional_json(line)).flatten();
    let records: Vec<u8> = header.iter().chain(records).copied().collect();
    assert_eq!(scan_turns(&fast, &records, usize::MAX), scan_turns(&reference, &records, usize::MAX));
});

/// Whether `line` is valid JSON without escapes of characters that no JSON writer escapes.
fn is_conventional_json(line: &[u8]) -> bool {
    let escapes_a_letter = line.windows(6).filter(|bytes| bytes.starts_with(br"\u")).any(|escape| {
        serde_json::from_slice(&[b"\"", escape, b"\""].concat())
            .is_ok_and(|character: char| character.is_ascii_alphabetic() || "_-. ".contains(character))
    });
    !escapes_a_letter && serde_json::from_slice::<serde_json::Value>(line).is_ok()
}

fn scan_turns(scanner: &Scanner, bytes: &[u8], read_size: usize) -> Vec<Turn> {
    scanner.scan(&[], Some(&mut ShortReader { bytes, read_size }), &|_, _| {}).turns
}

/// Returns a description of each record and error.
fn format_records(bytes: &[u8], read_size: usize) -> Vec<String> {
    let mut descriptions = Vec::new();
    for item in RecordReader::from_reader(ShortReader { bytes, read_size }) {
        let Ok(record) = item.map_err(|error| descriptions.push(error.to_string())) else { continue };
        assert!(record.json().parse::<Json>().is_ok());
        let texts = [record.parent_id(), record.session_id(), record.cwd(), record.branch(), record.model()];
        descriptions.push(format!("{record:?} {texts:?} {:?} {:?}", record.time(), record.usage()));
        descriptions.extend(record.blocks().map(format_block));
    }
    descriptions
}

fn format_block(block: Block) -> String {
    match block {
        Block::Text(text) | Block::Thinking(text) => text.to_string(),
        Block::ToolUse(call) => format!("{call:?} {:?}", call.input.get("command").to_str()),
        Block::ToolResult(result) => format!("{result:?} {}", result.to_text()),
        other => format!("{other:?}"),
    }
}

/// A reader that returns at most `read_size` bytes per call.
struct ShortReader<'a> {
    bytes: &'a [u8],
    read_size: usize,
}

impl Read for ShortReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = buffer.len().min(self.read_size);
        self.bytes.read(&mut buffer[..size])
    }
}
