//! Edits valid JSON text by byte range, so that all other bytes are preserved.
//!
//! A `pointer` is a JSON Pointer without escapes. Each function returns `None` if it does not resolve.

use std::ops::Range;

use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Serializer};

const DEFAULT_INDENT: &str = "  ";

/// A member of an object, or an element of an array.
struct Item {
    /// The member's key, or the element's index.
    key: String,
    /// The offset of the key, or of the element.
    start: usize,
    value: Range<usize>,
}

/// Appends `value` to the array at `pointer`, or under `key` to the object there, in the layout of its siblings.
pub fn append_item(text: &str, pointer: &str, key: Option<&str>, value: &impl Serialize) -> Option<String> {
    let (container, root_items) = (find_value(text, pointer)?, list_items(text, find_value(text, "")?)?);
    let indent = root_items.first().map_or(DEFAULT_INDENT, |item| get_line_indent(text, item.start));
    let line_ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let (range, separator, prefix, suffix) = match list_items(text, container.clone())?.last() {
        Some(last) => {
            let whitespace = &text[text[..last.start].trim_end().len()..last.start];
            (last.value.end..last.value.end, ",", whitespace.to_owned(), String::new())
        }
        None if indent.is_empty() => {
            (container.start + 1..container.end - 1, "", String::new(), String::new())
        }
        None => {
            let suffix = format!("{line_ending}{}", get_line_indent(text, container.start));
            (container.start + 1..container.end - 1, "", format!("{suffix}{indent}"), suffix)
        }
    };
    let (formatted, colon) = match prefix.rsplit_once('\n') {
        Some((_, margin)) => {
            let mut bytes = Vec::new();
            let formatter = PrettyFormatter::with_indent(indent.as_bytes());
            value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter)).ok()?;
            (String::from_utf8(bytes).ok()?.replace('\n', &format!("{line_ending}{margin}")), ": ")
        }
        None => (serde_json::to_string(value).ok()?, ":"),
    };
    let label = key.map(|key| format!("\"{key}\"{colon}")).unwrap_or_default();
    Some(splice_text(text, range, &format!("{separator}{prefix}{label}{formatted}{suffix}")))
}

pub fn replace_string(text: &str, pointer: &str, value: &str) -> Option<String> {
    Some(splice_text(text, find_value(text, pointer)?, &serde_json::to_string(value).ok()?))
}

/// Removes the item at `pointer` with its separator. This is the inverse of [`append_item`].
pub fn remove_item(text: &str, pointer: &str) -> Option<String> {
    let (parent, key) = pointer.rsplit_once('/')?;
    let container = find_value(text, parent)?;
    let items = list_items(text, container.clone())?;
    let index = items.iter().rposition(|item| item.key == key)?;
    let range = match (items[..index].last(), items.get(index + 1)) {
        (Some(previous), _) => previous.value.end..items[index].value.end,
        (None, Some(next)) => items[index].start..next.start,
        (None, None) => container.start + 1..container.end - 1,
    };
    Some(splice_text(text, range, ""))
}

/// Returns the number of items in the object or array at `pointer`.
pub fn count_items(text: &str, pointer: &str) -> Option<usize> {
    Some(list_items(text, find_value(text, pointer)?)?.len())
}

/// Of duplicate keys the last applies, as in JavaScript.
fn find_value(text: &str, pointer: &str) -> Option<Range<usize>> {
    let root = text.len() - text.trim_start().len()..text.trim_end().len();
    pointer.split('/').skip(1).try_fold(root, |container, key| {
        Some(list_items(text, container)?.into_iter().rfind(|item| item.key == key)?.value)
    })
}

fn list_items(text: &str, container: Range<usize>) -> Option<Vec<Item>> {
    let opening = text.get(container.clone())?.chars().next().filter(|first| matches!(first, '{' | '['))?;
    let (mut spans, mut offset, end) = (Vec::new(), container.start + 1, container.end - 1);
    loop {
        let rest = text.get(offset..end)?.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        let Some(token) = Deserializer::from_str(rest).into_iter::<&RawValue>().next() else { break };
        let start = end - rest.len();
        offset = start + token.ok()?.get().len();
        spans.push(start..offset);
    }
    let groups = spans.chunks(if opening == '{' { 2 } else { 1 }).enumerate();
    let items = groups.map(|(index, group)| {
        let key = match group {
            [key, _] => serde_json::from_str(&text[key.clone()]).ok()?,
            _ => index.to_string(),
        };
        Some(Item { key, start: group.first()?.start, value: group.last()?.clone() })
    });
    items.collect()
}

fn get_line_indent(text: &str, offset: usize) -> &str {
    let line = text[..offset].rsplit('\n').next().unwrap_or_default();
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

fn splice_text(text: &str, range: Range<usize>, replacement: &str) -> String {
    [&text[..range.start], replacement, &text[range.end..]].concat()
}
