//! Parses a line into records, tolerating unexpected field types and recovering from damage.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Json;

/// Maximum line length for simd-json. A longer line is mostly image data, which serde_json skips without
/// copying.
const MAX_SIMD_LINE_BYTES: usize = 64 << 10;
/// Below serde_json's recursion limit, so that serde_json handles every deeply nested line.
const MAX_SIMD_DEPTH: usize = 100;
/// Minimum length of a record with its IDs. A shorter line is parsed to detect damage.
const MIN_RECORD_BYTES: usize = 64;
/// Maximum items kept from one array, far above the API's limit on content blocks.
pub const MAX_ITEMS: usize = 10_000;
/// Minimum run of NULs that indicates a crash during a write. Shorter runs indicate UTF-16 or UTF-32 without
/// a byte-order mark.
const NUL_RUN: &str = "\0\0\0\0";

/// The JSON parser that is tried first on each line. Both produce the same turns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Parser {
    /// simd-json, falling back to serde_json for the lines that it rejects.
    #[default]
    SimdJson,
    /// serde_json only: the reference implementation.
    SerdeJson,
}

/// A line parser with reusable buffers.
pub struct LineParser {
    parser: Parser,
    /// Copy of the line: simd-json modifies its input, and the fallback needs the original.
    scratch: Vec<u8>,
    buffers: simd_json::Buffers,
}

impl LineParser {
    pub fn new(parser: Parser) -> Self {
        Self { parser, scratch: Vec::new(), buffers: simd_json::Buffers::with_max_depth(0, MAX_SIMD_DEPTH) }
    }

    /// As [`parse_records`], but tries simd-json first.
    pub fn parse_records<S: RecordSchema>(
        &mut self,
        line: &[u8],
        visit: &mut dyn FnMut(&S::Record<'_>),
    ) -> bool {
        if self.parser == Parser::SimdJson && line.len() <= MAX_SIMD_LINE_BYTES && line.starts_with(b"{") {
            self.scratch.clear();
            self.scratch.extend_from_slice(line);
            if let Ok(record) =
                &simd_json::serde::from_slice_with_buffers(&mut self.scratch, &mut self.buffers)
            {
                visit(record);
                return true;
            }
        }
        parse_records::<S>(line, visit)
    }
}

/// Calls `visit` with each complete record in `line`. Returns `false` if the line is damaged.
pub fn parse_records<S: RecordSchema>(line: &[u8], visit: &mut dyn FnMut(&S::Record<'_>)) -> bool {
    // Each of several concatenated files may start with a byte-order mark.
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if line.starts_with(b"{")
        && let Ok(record) = &serde_json::from_slice(line)
    {
        visit(record);
        return true;
    }
    line.is_empty() || recover_records::<S>(line, visit)
}

/// Any JSON value, with objects deserialized as `T`. Accessors return `None` for an unexpected type, so a
/// format change is not an error.
#[derive(Debug, Default)]
pub enum LenientJsonValue<'a, T = IgnoredAny> {
    #[default]
    Absent,
    Flag(bool),
    Number(f64),
    Text(Cow<'a, str>),
    Object(T),
    List(Vec<LenientJsonValue<'a, T>>),
}

impl<T> LenientJsonValue<'_, T> {
    pub fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Flag(true))
    }

    pub fn equals(&self, expected: &str) -> bool {
        self.as_str() == Some(expected)
    }

    /// Returns the value if it is a non-empty string.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    pub fn as_number(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    /// Parses an RFC 3339 string, or a number of milliseconds since the Unix epoch.
    pub fn to_timestamp(&self) -> Option<Timestamp> {
        match self.as_number() {
            Some(milliseconds) => Timestamp::from_millisecond(milliseconds as i64).ok(),
            None => self.as_str()?.parse().ok(),
        }
    }

    pub fn as_object(&self) -> Option<&T> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    /// Returns the items of an array, or any other value as a one-item slice.
    pub fn as_slice(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn iter_objects(&self) -> impl Iterator<Item = &T> {
        self.as_slice().iter().filter_map(Self::as_object)
    }
}

impl<'de: 'a, 'a, T: Deserialize<'de>> Deserialize<'de> for LenientJsonValue<'a, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LenientJsonValueVisitor(PhantomData))
    }
}

struct LenientJsonValueVisitor<'a, T>(PhantomData<LenientJsonValue<'a, T>>);

impl<'de: 'a, 'a, T: Deserialize<'de>> Visitor<'de> for LenientJsonValueVisitor<'a, T> {
    type Value = LenientJsonValue<'a, T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(LenientJsonValue::Absent)
    }

    fn visit_bool<E: Error>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(LenientJsonValue::Flag(flag))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Self::Value, E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self::Value, E> {
        self.visit_f64(number as f64)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self::Value, E> {
        Ok(LenientJsonValue::Number(number))
    }

    fn visit_borrowed_str<E: Error>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(LenientJsonValue::Text(Cow::Borrowed(text)))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(LenientJsonValue::Text(Cow::Owned(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        // Most arrays have one content block, and `push` would allocate for four.
        let mut items = Vec::with_capacity(1);
        while let Some(item) = list.next_element()? {
            // Other item types are unused, and a line of a million zeros would exhaust memory.
            if matches!(item, LenientJsonValue::Text(_) | LenientJsonValue::Object(_))
                && items.len() < MAX_ITEMS
            {
                items.push(item);
            }
        }
        Ok(LenientJsonValue::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(LenientJsonValue::Object)
    }
}

/// Declares a deserializable struct in which every field is optional.
macro_rules! object {
    ($name:ident { $($(#[$attribute:meta])* $field:ident: $shape:ty),+ $(,)? }) => {
        #[derive(Default, Deserialize)]
        #[serde(default, bound(deserialize = "'de: 'a"))]
        pub struct $name<'a> {
            $($(#[$attribute])* pub $field: $shape),+
        }
    };
}
pub(crate) use object;

/// The record type of a transcript format.
pub trait RecordSchema: 'static {
    type Record<'a>: Deserialize<'a>;

    /// Whether `record` is certainly a top-level record, and not an object nested in one.
    fn is_top_level(record: &Self::Record<'_>) -> bool;
}

/// The schema `S`, with each record left unparsed.
pub struct RawRecord<S>(PhantomData<S>);

impl<S: RecordSchema> RecordSchema for RawRecord<S> {
    type Record<'a> = Json<'a>;

    fn is_top_level(record: &Json) -> bool {
        record.parse().is_ok_and(|record| S::is_top_level(&record))
    }
}

/// Calls `visit` with each recoverable record of an invalid `line`, in linear time. Returns `true` if lone
/// surrogates were the only error.
fn recover_records<S: RecordSchema>(line: &[u8], visit: &mut dyn FnMut(&S::Record<'_>)) -> bool {
    if !line.contains(&b'}') {
        return false;
    }
    let decoded = String::from_utf8_lossy(line);
    let text = replace_lone_surrogates(&decoded);
    if let Some(record) = parse_whole_record::<S>(&text) {
        visit(&record);
        return matches!(decoded, Cow::Borrowed(_));
    }
    let text = strip_nul_runs(&text);
    let rest = visit_leading_records::<S>(&text, visit);
    visit_trailing_records::<S>(rest, visit);
    false
}

fn parse_whole_record<S: RecordSchema>(text: &str) -> Option<S::Record<'_>> {
    text.starts_with('{').then(|| serde_json::from_slice(text.as_bytes()).ok())?
}

fn strip_nul_runs(text: &str) -> Cow<'_, str> {
    if text.contains(NUL_RUN) {
        Cow::Owned(text.split(NUL_RUN).map(|part| part.trim_start_matches('\0')).collect())
    } else {
        Cow::Borrowed(text.trim_matches('\0'))
    }
}

/// Visits the complete records at the start of `text`, and returns the remainder.
fn visit_leading_records<'a, S: RecordSchema>(
    mut text: &'a str,
    visit: &mut dyn FnMut(&S::Record<'_>),
) -> &'a str {
    while text.starts_with('{') {
        let mut records = serde_json::Deserializer::from_slice(text.as_bytes()).into_iter();
        let Some(Ok(record)) = records.next() else { break };
        visit(&record);
        text = text[records.byte_offset()..].trim_start();
    }
    text
}

/// Visits the complete records at the end of `text`, which were appended after a truncated record.
fn visit_trailing_records<S: RecordSchema>(text: &str, visit: &mut dyn FnMut(&S::Record<'_>)) {
    let mut first = text.len();
    while let Some(start) = find_last_object_start(text[..first].trim_end().as_bytes()) {
        let Some(record) = parse_whole_record::<S>(&text[start..first]) else { break };
        // In value position, the object may be a message nested in the truncated record.
        if text[..start].trim_end().ends_with([':', '[', ',']) && !S::is_top_level(&record) {
            break;
        }
        first = start;
    }
    visit_leading_records::<S>(&text[first..], visit);
}

/// Returns the offset of the `{` that matches the `}` at the end of `text`.
fn find_last_object_start(text: &[u8]) -> Option<usize> {
    if !text.ends_with(b"}") {
        return None;
    }
    let (mut depth, mut in_string) = (0_usize, false);
    for (offset, byte) in text.iter().enumerate().rev() {
        match byte {
            b'"' if !is_escaped(text, offset) => in_string = !in_string,
            b'}' if !in_string => depth += 1,
            b'{' if !in_string && depth == 1 => return Some(offset),
            b'{' if !in_string => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Replaces each unpaired surrogate escape with U+FFFD. JavaScript writes one when it truncates a string
/// inside an emoji.
pub fn replace_lone_surrogates(text: &str) -> Cow<'_, str> {
    const ESCAPE_BYTES: usize = r"\ud83d".len();
    let unit_at = |offset: usize| {
        let digits = text.get(offset..offset + ESCAPE_BYTES)?.strip_prefix(r"\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut repaired = Cow::Borrowed(text);
    let mut next = 0;
    for offset in memchr::memchr_iter(b'\\', text.as_bytes()) {
        if offset < next {
            continue;
        }
        next = offset + 2;
        match unit_at(offset) {
            Some(0xD800..=0xDBFF) if matches!(unit_at(offset + ESCAPE_BYTES), Some(0xDC00..=0xDFFF)) => {
                next = offset + 2 * ESCAPE_BYTES
            }
            Some(0xD800..=0xDFFF) => {
                repaired.to_mut().replace_range(offset..offset + ESCAPE_BYTES, r"\ufffd")
            }
            _ => {}
        }
    }
    repaired
}

/// Whether `bytes[offset]` follows an odd number of backslashes.
pub fn is_escaped(bytes: &[u8], offset: usize) -> bool {
    bytes[..offset].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

pub fn contains_text(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}
/// Whether `line` has the length and the delimiters of a complete JSON record.
pub fn looks_like_record(line: &[u8]) -> bool {
    let members = line.trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    line.len() >= MIN_RECORD_BYTES
        && line.trim_ascii_end().ends_with(b"}")
        && members.is_some_and(|members| members.starts_with(b"\""))
}
