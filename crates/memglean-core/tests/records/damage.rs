//! Encodings, compression, damage and limits.

use std::fs;
use std::io::{self, Read, Write};

use flate2::write::GzEncoder;
use memglean_core::records::RecordErrorKind::{self, InvalidRecord, Io, LineTooLong, UnknownFormat};
use memglean_core::records::RecordReader;

use crate::{format_blocks, read_records};

const LINE: &str = r#"{"type":"user","sessionId":"s","message":{"content":"用 tabs"}}"#;

/// Returns the line number of each item, with its kind if it is an error.
fn list_items(reader: RecordReader<impl Read>) -> Vec<(u64, Option<RecordErrorKind>)> {
    let items = reader.map(|item| match item {
        Ok(record) => (record.line(), None),
        Err(error) => (error.line().unwrap_or(0), Some(error.kind())),
    });
    items.collect()
}

fn list_stream_items(bytes: impl AsRef<[u8]>) -> Vec<(u64, Option<RecordErrorKind>)> {
    list_items(RecordReader::from_reader(bytes.as_ref()))
}

fn compress_gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_encoding_and_compression_gives_the_same_records() {
    let text = format!("{LINE}\n{LINE}\n");
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in [
        ("unterminated.jsonl", text.trim_end().as_bytes().to_vec()),
        ("concatenated.jsonl", format!("\u{feff}{LINE}\n").repeat(2).into_bytes()),
        ("crlf.jsonl", marked.clone().into_bytes()),
        ("le.jsonl", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("be.jsonl", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("a.jsonl.gz", compress_gzip(&text)),
        #[cfg(feature = "zstd")]
        ("a.jsonl.zst", zstd::encode_all(text.as_bytes(), 1).unwrap()),
    ] {
        let path = directory.path().join(name);
        fs::write(&path, bytes).unwrap();
        let records = RecordReader::open(path).unwrap().map(|record| record.unwrap().json().to_string());
        assert_eq!(Vec::from_iter(records), [LINE, LINE], "{name}");
    }
}

#[cfg(not(feature = "zstd"))]
#[test]
fn zstd_file_error_names_the_missing_feature() {
    let file = tempfile::NamedTempFile::with_suffix(".jsonl.zst").unwrap();
    fs::write(&file, zstd::encode_all(LINE.as_bytes(), 1).unwrap()).unwrap();
    assert!(RecordReader::open(&file).unwrap_err().to_string().contains("`zstd` feature"));
}

#[test]
fn reading_continues_after_invalid_lines() {
    let invalid = Some(InvalidRecord);
    let transcript =
        format!("oops\n{LINE}\n[1]\n\n{}{LINE}\n{LINE}{LINE}\n\0\0\0\0{LINE}\n{}", &LINE[..20], &LINE[..20]);
    assert_eq!(
        list_stream_items(transcript),
        [
            (1, invalid),
            (2, None),
            (3, invalid),
            (5, None),
            (5, invalid),
            (6, None),
            (6, None),
            (6, invalid),
            (7, None),
            (7, invalid),
            (8, invalid)
        ]
    );
}

#[test]
fn lone_surrogates_and_invalid_utf8_become_replacement_characters() {
    for content in [r#""a\ud83d""#, r#"[{"type":"text","text":"a\ud83d"}]"#] {
        let records = read_records(format!(r#"{{"type":"user","message":{{"content":{content}}}}}"#));
        assert_eq!(format_blocks(&records[0]), ["text a\u{fffd}"]);
    }
    let mut reader =
        RecordReader::from_reader(&b"{\"type\":\"user\",\"message\":{\"content\":\"a\xff\"}}"[..]);
    assert_eq!(format_blocks(&reader.next().unwrap().unwrap()), ["text a\u{fffd}"]);
    assert_eq!(reader.next().unwrap().unwrap_err().to_string(), "-:1: the line is not one valid JSON object");
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let nested = "[".repeat(100_000) + &"]".repeat(100_000);
    let transcript = format!("{LINE}\n{{\"toolUseResult\":{nested}}}\n{{\"message\":{nested}}}");
    assert_eq!(list_stream_items(transcript), [(1, None), (2, None), (3, Some(InvalidRecord))]);
}

#[test]
fn oversized_line_is_a_numbered_error() {
    let (before, after) = (format!("{LINE}\n"), format!("\n{LINE}"));
    let stream = before.as_bytes().chain(io::repeat(b'x').take(129 << 20)).chain(after.as_bytes());
    assert_eq!(list_items(RecordReader::from_reader(stream)), [(1, None), (2, Some(LineTooLong)), (3, None)]);
}

#[test]
fn records_of_an_infinite_stream_are_yielded_incrementally() {
    let first = format!("{LINE}\n");
    let mut reader = RecordReader::from_reader(first.as_bytes().chain(io::repeat(b'\n')));
    assert_eq!(reader.next().unwrap().unwrap().session_id(), Some("s"));
}

#[test]
fn unknown_format_is_one_error_with_a_diagnosis() {
    assert_eq!(list_stream_items("a\nb\nc\n"), [(1, Some(UnknownFormat))]);
    assert_eq!(list_stream_items(" \n"), []);
    let error = RecordReader::from_reader(&b"{\n}\n"[..]).next().unwrap().unwrap_err();
    assert!(error.to_string().contains("pretty-printed JSON"), "{error}");
}

#[test]
fn io_errors_have_the_path_and_end_the_iteration() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.jsonl.gz");
    for path in [&path, directory.path()] {
        let error = RecordReader::open(path).unwrap_err();
        assert_eq!((error.kind(), error.path(), error.line()), (Io, path, None));
    }
    let archive = compress_gzip(&format!("{LINE}\n"));
    fs::write(&path, &archive[..archive.len() - 4]).unwrap();
    assert_eq!(list_items(RecordReader::open(path).unwrap()), [(1, None), (2, Some(Io))]);
}
