//! Parses piped proposals, turns, facts and IDs. Any field of a row may have been edited.

use std::io::Read;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use memglean_core::facts::MemoryType;
use memglean_core::propose::{Evidence, Proposal};
use memglean_core::secrets::Masker;
use memglean_core::text::strip_invisible;
use memglean_core::turns::Turn;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::lookup::{is_proposal_id, is_turn_id, propose_from_quote, propose_from_rule, propose_from_turn};
use super::validation::{has_same_subject, resolve_project_root, validate_and_normalize_proposal};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::text::format_count;

const MAX_INPUT_MIB: u64 = 16;
const MAX_ROW_COUNT: usize = 20_000;
const MAX_ROW_BYTES: usize = 1 << 20;
const LIMIT_HINT: &str = "pipe fewer proposals at a time";

/// One JSON object of the input.
#[derive(Debug)]
pub struct InputRow {
    /// The number of the line on which the object starts.
    pub line: usize,
    fields: Map<String, Value>,
}

/// The `decision` field of a row, with which one command accepts some proposals and rejects others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RowDecision {
    Accept,
    /// Accept, and remove the memories that the proposal contradicts.
    Replace,
    Reject,
}

/// Reads all of `input`. Fails with `hint` if it is larger than `max_mib` MiB.
pub fn read_limited_input(input: impl Read, max_mib: u64, hint: &str) -> Result<Vec<u8>> {
    let (mut bytes, max_bytes) = (Vec::new(), max_mib << 20);
    if input.take(max_bytes + 1).read_to_end(&mut bytes).context("cannot read stdin")? as u64 > max_bytes {
        return Err(create_error(
            ErrorKind::LimitExceeded,
            format!("stdin is larger than {max_mib} MiB"),
            hint,
        ));
    }
    Ok(bytes)
}

/// Reads JSON Lines or other output of `jq`: multi-line objects, an array, and IDs with or without quotes.
pub fn read_rows(input: impl Read) -> Result<Vec<InputRow>> {
    let bytes = read_limited_input(input, MAX_INPUT_MIB, LIMIT_HINT)?;
    let (text, _, has_invalid_bytes) = encoding_rs::UTF_8.decode(&bytes);
    let newline_offsets: Vec<usize> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    let get_line_number = |offset: usize| 1 + newline_offsets.partition_point(|&newline| newline < offset);
    if has_invalid_bytes {
        let line = get_line_number(text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        return Err(create_row_error(
            line,
            &anyhow!("the encoding is neither UTF-8 nor UTF-16 with a byte-order mark"),
        ));
    }

    let (mut rows, mut rest) = (Vec::new(), &*text);
    loop {
        rest = rest.trim_start();
        enforce_row_limit(rows.len())?;
        let start_line = get_line_number(text.len() - rest.len());
        if let Some(id) = parse_bare_id(rest) {
            rows.push(InputRow { line: start_line, fields: Map::from_iter([("id".to_owned(), id.into())]) });
            rest = &rest[id.len()..];
            continue;
        }
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let Some(value) = stream.next() else { return Ok(rows) };
        // A truncated row fails on a later line, which serde counts from the row's start. The error names both.
        let value = value.map_err(|error| {
            let (message, error_line) = (error.to_string(), start_line + error.line().saturating_sub(1));
            let cause = message.split(" at line ").next().unwrap_or_default();
            create_row_error(start_line, &anyhow!("the row is not JSON ({cause} at line {error_line})"))
        })?;
        rest = &rest[stream.byte_offset()..];
        let items = serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]);
        enforce_row_limit(rows.len() + items.len())?;
        for item in items {
            let line = get_line_number(item.get().as_ptr().addr() - text.as_ptr().addr());
            rows.push(InputRow {
                line,
                fields: parse_fields(item).map_err(|error| create_row_error(line, &error))?,
            });
        }
    }
}

fn enforce_row_limit(row_count: usize) -> Result<()> {
    if row_count > MAX_ROW_COUNT {
        let message = format!("stdin has more than {}", format_count(MAX_ROW_COUNT, "row"));
        return Err(create_error(ErrorKind::LimitExceeded, message, LIMIT_HINT));
    }
    Ok(())
}

/// The unquoted ID or name that `input` starts with, as `jq -r` prints it.
fn parse_bare_id(input: &str) -> Option<&str> {
    let rest =
        input.trim_start_matches(|character: char| character.is_ascii_alphanumeric() || character == '-');
    let token = &input[..input.len() - rest.len()];
    let is_name = token.trim_matches('-').contains('-');
    let is_delimited = rest.chars().next().is_none_or(char::is_whitespace);
    (is_delimited && (is_name || is_proposal_id(token) || is_turn_id(token))).then_some(token)
}

fn parse_fields(item: &RawValue) -> Result<Map<String, Value>> {
    ensure!(item.get().len() <= MAX_ROW_BYTES, "the row is larger than 1 MiB");
    let mut fields = match serde_json::from_str(item.get())? {
        Value::Object(fields) => fields,
        id @ Value::String(_) => Map::from_iter([("id".to_owned(), id)]),
        _ => bail!("the row is not a JSON object"),
    };
    // jq writes null for a selected field that does not exist.
    fields.retain(|_, value| !value.is_null());
    Ok(fields)
}

/// The error for an invalid row at `line`, which fails the whole input.
pub fn create_row_error(line: usize, cause: &anyhow::Error) -> anyhow::Error {
    create_error(
        ErrorKind::InvalidInput,
        format!("stdin line {line}: {cause:#}. Nothing was written"),
        "give rows as `memglean propose`, `search` or `facts` prints them: each needs an id, or a description and a project",
    )
}

impl InputRow {
    pub fn id(&self) -> Option<&str> {
        self.fields.get("id")?.as_str()
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    pub fn parse_field<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |value| T::deserialize(value).with_context(|| format!("invalid field `{name}`"));
        self.fields.get(name).map(parse).transpose()
    }

    /// Overlays the row's fields on `original`, and validates the result.
    pub fn to_proposal(&self, original: &Proposal, masker: &Masker) -> Result<Proposal> {
        let mut merged = serde_json::to_value(original)?;
        for (name, value) in &self.fields {
            merged[name] = validate_field(name, value)?;
        }
        let mut proposal: Proposal = serde_json::from_value(merged)?;
        if !original.id.is_empty() {
            // The row's `id` may be an alias or a prefix.
            proposal.id.clone_from(&original.id);
        }
        let inherits_body =
            !original.body.is_empty() && proposal.body.lines().next() == original.body.lines().next();
        let inherits_name = proposal.name == original.name;
        let mut proposal = validate_and_normalize_proposal(
            proposal,
            inherits_body.then_some(&*original.description),
            masker,
        )?;
        // A judge's name is kept while the rule has the same subject.
        if inherits_body
            && inherits_name
            && proposal.description != original.description
            && (!self.has_field("name") && original.name == original.generate_name()
                || !has_same_subject(&original.description, &proposal.description))
        {
            proposal.name = proposal.generate_name();
            proposal.name = proposal.safe_name();
        }
        Ok(proposal)
    }

    /// The proposals of a row that is a turn or a fact, or whose ID names `named_turn`. `None` for any other row.
    pub fn to_turn_proposals(
        &self,
        context: &Context,
        named_turn: Option<&Turn>,
    ) -> Result<Option<Vec<Proposal>>> {
        let has_rule = self.has_field("description");
        let is_turn = self.has_field("text") && (!has_rule || self.id().is_some_and(is_turn_id));
        if named_turn.is_none() && !is_turn && (has_rule || !self.has_field("quote")) {
            return Ok(None);
        }
        let mut turn = named_turn.cloned().unwrap_or_default();
        if let Some(text) = self.parse_field::<String>(if is_turn { "text" } else { "quote" })? {
            turn.text = context.masker.mask(&strip_invisible(&text)).into_owned();
        }
        turn.source = self.parse_field("source")?.unwrap_or(turn.source);
        turn.project = resolve_project_root(&self.parse_field("project")?.unwrap_or(turn.project))?;
        let kind = self.fields.get("type").map(parse_memory_type).transpose()?.unwrap_or_default();
        let originals = match self.parse_field::<String>("description")? {
            Some(rule) => vec![propose_from_rule(context, &turn.project, kind, &rule, Some(&turn))],
            None if is_turn || named_turn.is_some() => propose_from_turn(context, &turn)?,
            None => {
                vec![propose_from_quote(context, &turn.project, kind, Evidence::new(turn.text, turn.source))]
            }
        };
        originals
            .iter()
            .map(|original| self.to_proposal(original, &context.masker))
            .collect::<Result<_>>()
            .map(Some)
    }
}

/// Deserializes the field `name` alone, because serde's errors do not name the field.
fn validate_field(name: &str, value: &Value) -> Result<Value> {
    if name == "type" {
        return Ok(parse_memory_type(value)?.as_str().into());
    }
    let object = Value::Object(Map::from_iter([(name.to_owned(), value.clone())]));
    Proposal::deserialize(object).with_context(|| format!("invalid field `{name}`"))?;
    Ok(value.clone())
}

fn parse_memory_type(value: &Value) -> Result<MemoryType> {
    let kind = value.as_str().and_then(|name| MemoryType::named(name.trim()));
    kind.ok_or_else(|| anyhow!("`type` {value} is not user, feedback, project or reference"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_proposals(input: &[u8]) -> Result<Vec<Proposal>> {
        let convert = |row: &InputRow| {
            row.to_proposal(&Proposal::default(), &Masker::default())
                .map_err(|error| create_row_error(row.line, &error))
        };
        read_rows(input)?.iter().map(convert).collect()
    }

    #[test]
    fn equivalent_encodings_parse_to_equal_proposals() {
        let row =
            r#"{"description":"用 pnpm","project":"/no/such/shop","type":"Project","body":null,"extra":1}"#;
        let expected = parse_proposals(format!("{row}\n{row}\n").as_bytes()).unwrap();
        assert_eq!(
            (expected.len(), expected[0].kind, &*expected[0].description),
            (2, MemoryType::Project, "用 pnpm")
        );

        let pretty = row.replace(',', ",\r\n\t");
        let utf16: Vec<u8> =
            format!("\u{feff}{row}\r\n{row}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let encodings = [format!("\u{feff}{pretty}\n\n{pretty}"), format!("[{row},\n{row}]"), row.repeat(2)];
        for input in encodings.map(String::into_bytes).iter().chain([&utf16]) {
            assert_eq!(parse_proposals(input).unwrap(), expected);
        }
    }

    #[test]
    fn invalid_row_error_names_its_first_line() {
        let long = format!(r#"{{"description":"{}"}}"#, "x".repeat(2_001));
        let deep = format!(r#"{{"body":{}{}}}"#, "[".repeat(9_999), "]".repeat(9_999));
        for (row, cause) in [
            (&br#"{"description":"cut short","#[..], "not JSON"),
            (b"7", "not a JSON object"),
            (br#"{"description":" "}"#, "missing field `description`"),
            (br#"{"description":"x","type":"rule"}"#, r#"`type` "rule" is not"#),
            (br#"{"description":"x","body":["a"]}"#, "invalid field `body`"),
            (br#"{"description":"x","score":-1e39}"#, "out of range"),
            (br#"{"description":"x","project":"../up"}"#, "not an absolute path"),
            (b"{\"description\":\"caf\xe9\"}", "neither UTF-8"),
            (long.as_bytes(), "longer than 2,000 characters"),
            (deep.as_bytes(), "recursion limit"),
        ] {
            let valid_row = br#"{"description":"fine"}"#;
            let error = parse_proposals(&[valid_row, &b"\n\n"[..], row, b"\n", valid_row].concat())
                .unwrap_err()
                .to_string();
            assert!(error.starts_with("stdin line 3:") && error.contains(cause), "{error}");
        }
    }
}
