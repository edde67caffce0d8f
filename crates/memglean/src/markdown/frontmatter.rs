//! Lenient parsing and repair of YAML frontmatter. Invalid YAML still yields its fields, with the errors
//! recorded.

use std::ops::Range;

use memglean_core::facts::MemoryType;
use serde::Deserialize;
use serde_json::Value;

use super::split_line_spans;

/// The keys with free-text values, which missing quotes can make invalid.
const TEXT_KEYS: [&str; 2] = ["name", "description"];

#[derive(Debug, Default)]
pub struct Frontmatter {
    pub name: Option<String>,
    pub description: Option<String>,
    pub description_line: usize,
    pub kind: Option<MemoryType>,
    pub modified: Option<String>,
    pub body_start: usize,
    pub errors: Vec<FrontmatterError>,
}

/// A frontmatter error at the 1-based `line`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FrontmatterError {
    pub line: usize,
    pub kind: FrontmatterErrorKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FrontmatterErrorKind {
    /// The closing `---` is missing.
    Unclosed,
    /// The YAML parser rejected it with this message.
    Invalid(String),
    /// The frontmatter, its `name` or its `description` is empty.
    Empty,
    /// The unquoted value of `key` contains ` #`, so YAML reads `lost` as a comment.
    Truncated {
        key: String,
        lost: String,
    },
    UnknownType(String),
}

#[derive(Default, Deserialize)]
struct YamlFields {
    name: Option<String>,
    description: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    modified: Option<String>,
    metadata: Option<Box<YamlFields>>,
}

/// A `key: value` line, with the lines that continue it.
struct RawField<'a> {
    key: &'a str,
    indent: usize,
    line: usize,
    value: &'a str,
    span: Range<usize>,
}

/// The position of frontmatter that has both `---` lines.
struct FrontmatterSpan {
    yaml: Range<usize>,
    /// Byte offset after the closing line.
    end: usize,
}

fn find_frontmatter(text: &str) -> Option<FrontmatterSpan> {
    let mut lines = split_line_spans(text);
    let is_delimiter = |line: &Range<usize>| text[line.clone()].trim_end() == "---";
    let opening = lines.next().filter(is_delimiter)?;
    let closing = lines.find(is_delimiter)?;
    Some(FrontmatterSpan { yaml: opening.end..closing.start, end: closing.end })
}

/// The byte offset after the frontmatter of `text`, or 0 if it has none or it is unclosed.
pub fn find_body_start(text: &str) -> usize {
    find_frontmatter(text).map_or(0, |span| span.end)
}

impl Frontmatter {
    pub fn parse(text: &str) -> Self {
        let Some(frontmatter_span) = find_frontmatter(text) else { return Self::parse_unclosed(text) };
        let fields = parse_raw_fields(text, frontmatter_span.yaml.clone());
        let mut frontmatter = Self { body_start: frontmatter_span.end, ..Self::default() };
        let yaml = parse_yaml(&text[frontmatter_span.yaml.clone()]).unwrap_or_else(|error| {
            frontmatter.errors.push(error);
            YamlFields::from_raw_fields(&fields)
        });
        frontmatter.set_fields(yaml, &fields);
        // Claude Code adds `node_type` when it rewrites frontmatter, and may drop the other fields.
        let is_stripped = find_field(&fields, "node_type").is_some()
            && frontmatter.name.is_none()
            && frontmatter.description.is_none();
        let is_empty = is_stripped || text[frontmatter_span.yaml].trim().is_empty();
        let has_blank = |key, value: &Option<String>| find_field(&fields, key).filter(|_| value.is_none());
        let blank =
            has_blank("name", &frontmatter.name).or(has_blank("description", &frontmatter.description));
        if is_empty || blank.is_some() {
            frontmatter.errors.push(FrontmatterError {
                line: blank.map_or(1, |field| field.line),
                kind: FrontmatterErrorKind::Empty,
            });
        }
        frontmatter
    }

    /// Parses `text` that has no frontmatter, or frontmatter without a closing `---`.
    fn parse_unclosed(text: &str) -> Self {
        let mut lines = split_line_spans(text);
        let Some(opening) = lines.next().filter(|line| text[line.clone()].trim_end() == "---") else {
            return Self::default();
        };
        let end =
            lines.find(|line| text[line.clone()].trim().is_empty()).map_or(text.len(), |line| line.start);
        let fields = parse_raw_fields(text, opening.end..end);
        if !TEXT_KEYS.iter().any(|key| find_field(&fields, key).is_some()) {
            return Self::default();
        }
        let mut frontmatter = Self {
            body_start: fields.last().map_or(0, |field| field.span.end),
            errors: vec![FrontmatterError { line: 1, kind: FrontmatterErrorKind::Unclosed }],
            ..Self::default()
        };
        frontmatter.set_fields(YamlFields::from_raw_fields(&fields), &fields);
        frontmatter
    }

    fn set_fields(&mut self, yaml: YamlFields, fields: &[RawField]) {
        let metadata = yaml.metadata.unwrap_or_default();
        let mut text_of = |key: &str, value: Option<String>| {
            let cut = find_field(fields, key).and_then(|field| Some((field, field.find_comment_suffix()?)));
            let Some((field, lost)) = cut else { return value.filter(|value| !value.trim().is_empty()) };
            let kind = FrontmatterErrorKind::Truncated { key: key.to_owned(), lost: lost.to_owned() };
            self.errors.push(FrontmatterError { line: field.line, kind });
            Some(field.get_unquoted_value())
        };
        self.name = text_of("name", yaml.name);
        self.description = text_of("description", yaml.description);
        self.description_line = find_field(fields, "description").map_or(1, |field| field.line);
        self.modified = metadata.modified.or(yaml.modified);
        if let Some(kind) = metadata.kind.or(yaml.kind).filter(|kind| !kind.trim().is_empty()) {
            self.kind = MemoryType::named(kind.trim());
            if self.kind.is_none() {
                let field = fields.iter().find(|field| field.key == "type" && field.value.contains(&kind));
                self.errors.push(FrontmatterError {
                    line: field.map_or(1, |field| field.line),
                    kind: FrontmatterErrorKind::UnknownType(kind),
                });
            }
        }
    }
}

/// Quotes the invalid or truncated frontmatter values of `text`. `None` if there are none, or if the YAML
/// stays invalid.
pub fn quote_invalid_values(text: &str) -> Option<String> {
    let (mut repaired, mut copied) = (String::new(), 0);
    for field in parse_raw_fields(text, find_frontmatter(text)?.yaml) {
        let is_text = TEXT_KEYS.contains(&field.key);
        let alone = format!("{}: {}", if is_text { field.key } else { "other" }, field.value);
        if parse_yaml(&alone).is_err() || is_text && field.find_comment_suffix().is_some() {
            repaired.push_str(&text[copied..field.span.start]);
            // A JSON string is a double-quoted YAML scalar.
            repaired.push_str(&serde_json::to_string(&field.get_unquoted_value()).ok()?);
            copied = field.span.end;
        }
    }
    repaired.push_str(&text[copied..]);
    let is_valid = parse_yaml(&repaired[find_frontmatter(&repaired)?.yaml]).is_ok();
    (is_valid && repaired != text).then_some(repaired)
}

/// Sets `description` in the frontmatter of `text`, adding frontmatter if needed. `None` if it is unclosed.
pub fn replace_description(text: &str, description: &str) -> Option<String> {
    let value = serde_json::to_string(description).ok()?;
    let Some(frontmatter_span) = find_frontmatter(text) else {
        let has_none = Frontmatter::parse(text).errors.is_empty();
        return has_none.then(|| format!("---\ndescription: {value}\n---\n\n{text}"));
    };
    let (span, replacement) =
        match find_field(&parse_raw_fields(text, frontmatter_span.yaml.clone()), "description") {
            Some(field) if field.value.is_empty() => (field.span.clone(), format!(" {value}")),
            Some(field) => (field.span.clone(), value),
            None => (frontmatter_span.yaml.end..frontmatter_span.yaml.end, format!("description: {value}\n")),
        };
    Some([&text[..span.start], &replacement, &text[span.end..]].concat())
}

/// Whether the `paths` key makes a rule file apply to some files only. No pattern, or `**`, means all.
pub fn has_path_filter(text: &str) -> bool {
    let Some(frontmatter_span) = find_frontmatter(text) else { return false };
    let limits = |globs: &str| globs.split(',').any(|glob| !matches!(glob.trim(), "" | "**"));
    match serde_saphyr::from_str::<Value>(&text[frontmatter_span.yaml.clone()]) {
        Ok(frontmatter) => match &frontmatter["paths"] {
            Value::Array(globs) => globs.iter().filter_map(Value::as_str).any(limits),
            globs => globs.as_str().is_some_and(limits),
        },
        // YAML parses an unquoted glob as an alias.
        Err(_) => find_field(&parse_raw_fields(text, frontmatter_span.yaml), "paths")
            .is_some_and(|paths| paths.get_unquoted_value() != "**"),
    }
}

fn parse_yaml(yaml: &str) -> Result<YamlFields, FrontmatterError> {
    serde_saphyr::from_str::<Option<YamlFields>>(yaml).map(Option::unwrap_or_default).map_err(|error| {
        let line = error.location().and_then(|location| usize::try_from(location.line()).ok()).unwrap_or(0);
        let reason = error.without_snippet().to_string();
        let reason = reason.split(" at line ").next().unwrap_or_default().to_owned();
        FrontmatterError {
            line: line.min(yaml.lines().count()) + 1,
            kind: FrontmatterErrorKind::Invalid(reason),
        }
    })
}

impl YamlFields {
    fn from_raw_fields(fields: &[RawField]) -> Self {
        let text = |key| find_field(fields, key).map(RawField::get_unquoted_value);
        let word = |key| {
            let value = fields.iter().rfind(|field| field.key == key)?.get_unquoted_value();
            value.split(" #").next().map(str::to_owned)
        };
        Self {
            name: text("name"),
            description: text("description"),
            kind: word("type"),
            modified: word("modified"),
            metadata: None,
        }
    }
}

impl RawField<'_> {
    /// The value on one line, without a pair of quotes or a block marker around it.
    fn get_unquoted_value(&self) -> String {
        let is_marker = |line: &&str| matches!(line.trim_end_matches(['-', '+']), ">" | "|");
        let joined = self.value.lines().map(str::trim).skip_while(is_marker).collect::<Vec<_>>().join(" ");
        let unquoted = |quote: char| joined.strip_prefix(quote)?.strip_suffix(quote).map(str::to_owned);
        serde_json::from_str(&joined)
            .ok()
            .or_else(|| unquoted('"'))
            .or_else(|| unquoted('\''))
            .unwrap_or(joined)
    }

    fn find_comment_suffix(&self) -> Option<&str> {
        if self.value.starts_with(['"', '\'', '>', '|']) {
            return None;
        }
        let starts_comment = |offset: &usize| *offset == 0 || self.value[..*offset].ends_with([' ', '\t']);
        self.value
            .match_indices('#')
            .map(|(offset, _)| offset)
            .find(starts_comment)
            .map(|offset| &self.value[offset..])
    }
}

fn find_field<'a>(fields: &'a [RawField<'a>], key: &str) -> Option<&'a RawField<'a>> {
    fields.iter().filter(|field| field.key == key).min_by_key(|field| field.indent)
}

fn parse_raw_fields(text: &str, yaml: Range<usize>) -> Vec<RawField<'_>> {
    let mut fields: Vec<RawField> = Vec::new();
    for (span, number) in split_line_spans(&text[yaml.clone()]).zip(2..) {
        let line = text[yaml.start + span.start..yaml.start + span.end].trim_end();
        let end = yaml.start + span.start + line.len();
        let content = line.trim_start();
        let indent = line.len() - content.len();
        if let Some(last) = fields.last_mut().filter(|last| indent > last.indent && !last.value.is_empty()) {
            if !content.starts_with('#') || last.value.starts_with(['"', '\'', '>', '|']) {
                last.span.end = end;
                last.value = &text[last.span.clone()];
            }
        } else if let Some((key, value)) = content.split_once(':')
            && key.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '-'))
        {
            let value = value.trim_start();
            fields.push(RawField { key, indent, line: number, value, span: end - value.len()..end });
        }
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_frontmatter(yaml: &str) -> Frontmatter {
        Frontmatter::parse(&format!("---\n{yaml}\n---\nBody\n"))
    }

    /// <https://github.com/anthropics/claude-code/issues/61099>
    #[test]
    fn type_is_read_at_top_level_or_under_metadata() {
        let old = parse_frontmatter("name: Short replies\ndescription: Keep it brief\ntype: user");
        let new = parse_frontmatter(
            "name: no\ndescription: >-\n  Keep it\n  brief\nmetadata: \n  type: user\n  modified: 2026-03-01T10:00:00Z",
        );
        for frontmatter in [&old, &new] {
            assert_eq!(
                (frontmatter.kind, frontmatter.description.as_deref()),
                (Some(MemoryType::User), Some("Keep it brief"))
            );
            assert_eq!(frontmatter.errors, []);
        }
        assert_eq!(
            (new.name.as_deref(), new.modified.as_deref()),
            (Some("no"), Some("2026-03-01T10:00:00Z"))
        );
    }

    #[test]
    fn missing_frontmatter_is_not_an_error() {
        for text in ["", "# Notes\n\n---\nname: x\n---\n", "---\nA rule, then prose.\n"] {
            let frontmatter = Frontmatter::parse(text);
            assert_eq!((frontmatter.body_start, frontmatter.errors), (0, vec![]), "{text}");
        }
    }

    /// <https://github.com/gptme/gptme/pull/3638>
    #[test]
    fn invalid_yaml_is_parsed_leniently() {
        let frontmatter = parse_frontmatter(
            "name: tabs\ndescription: Makefiles: indent with tabs\nmetadata:\n  type: feedback",
        );
        assert_eq!(frontmatter.description.as_deref(), Some("Makefiles: indent with tabs"));
        assert_eq!(frontmatter.kind, Some(MemoryType::Feedback));
        assert!(
            matches!(
                frontmatter.errors[..],
                [FrontmatterError { line: 3, kind: FrontmatterErrorKind::Invalid(_) }]
            ),
            "{:?}",
            frontmatter.errors
        );
    }

    /// <https://github.com/anthropics/claude-code/issues/74666>
    #[test]
    fn value_truncated_by_comment_is_read_in_full() {
        let frontmatter = parse_frontmatter("name: retry\ndescription: Retry rule from bug #88");
        assert_eq!(frontmatter.description.as_deref(), Some("Retry rule from bug #88"));
        let kind = FrontmatterErrorKind::Truncated { key: "description".into(), lost: "#88".into() };
        assert_eq!(frontmatter.errors, [FrontmatterError { line: 3, kind }]);
        for sound in ["description: \"bug #88\"", "description: C# and bug-#88\n  # note", "type: user # who"]
        {
            assert_eq!(parse_frontmatter(sound).errors, [], "{sound}");
        }
    }

    /// <https://github.com/anthropics/claude-code/issues/76868>
    #[test]
    fn empty_unclosed_and_unknown_type_frontmatter_are_errors() {
        assert_eq!(
            parse_frontmatter("name: \"\"\nmetadata:\n  node_type: memory").errors,
            [FrontmatterError { line: 2, kind: FrontmatterErrorKind::Empty }]
        );
        for yaml in ["", "metadata:\n  node_type: memory"] {
            assert_eq!(
                parse_frontmatter(yaml).errors,
                [FrontmatterError { line: 1, kind: FrontmatterErrorKind::Empty }]
            );
        }
        assert_eq!(
            parse_frontmatter("name: a\ntype: rule").errors,
            [FrontmatterError { line: 3, kind: FrontmatterErrorKind::UnknownType("rule".into()) }]
        );
        let unclosed = Frontmatter::parse("---\nname: a\n\nBody\n");
        assert_eq!(
            (unclosed.name.as_deref(), &unclosed.errors[0].kind),
            (Some("a"), &FrontmatterErrorKind::Unclosed)
        );
    }

    #[test]
    fn quoting_changes_only_invalid_values() {
        let text = "---\r\nname: `just`\r\n# kept\r\ndescription: 規則: say \"hi\" #2\r\ntags: [a, b]\r\n---\r\nx: y: z";
        let expected = "---\r\nname: \"`just`\"\r\n# kept\r\ndescription: \"規則: say \\\"hi\\\" #2\"\r\ntags: [a, b]\r\n---\r\nx: y: z";
        assert_eq!(quote_invalid_values(text).as_deref(), Some(expected));
        assert_eq!(quote_invalid_values(expected), None);
        assert_eq!(quote_invalid_values("---\nname: a: b\nname: c\n---\n"), None);
    }

    #[test]
    fn quoting_yields_valid_yaml_and_preserves_body() {
        let fragments = [
            "name: ",
            "description: ",
            "\n",
            "\n  ",
            ": ",
            " #",
            "\"",
            "'",
            "[",
            ">",
            "\\",
            "字",
            "a",
            "\t",
            "*",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..1_000 {
            let yaml: String =
                (0..random.usize(..10)).map(|_| fragments[random.usize(..fragments.len())]).collect();
            let text = format!("---\nname: {yaml}\n---\nBody");
            assert_eq!(&text[Frontmatter::parse(&text).body_start..], "Body");
            if let Some(repaired) = quote_invalid_values(&text) {
                let frontmatter = Frontmatter::parse(&repaired);
                assert_eq!(&repaired[frontmatter.body_start..], "Body");
                assert!(
                    frontmatter.errors.iter().all(|fault| fault.kind == FrontmatterErrorKind::Empty),
                    "{text:?}"
                );
            }
        }
    }
}
