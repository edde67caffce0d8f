//! Borrowed JSON values and strings that are decoded on demand.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::json::replace_lone_surrogates;

/// A JSON value that is borrowed from a record, and parsed on demand. A missing value is `null`.
///
/// Each accessor scans the value. To read several members, [`parse`](Self::parse) it into a struct.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Json<'a>(pub(super) &'a str);

impl<'a> Json<'a> {
    /// Returns the JSON text.
    pub fn as_raw(self) -> &'a str {
        self.0
    }

    /// Whether the value is `null` or missing.
    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    /// Whether the value is `true`.
    pub fn is_true(self) -> bool {
        self.0 == "true"
    }

    /// Returns the member `key`, or `null` if this is not an object with that member.
    pub fn get(self, key: &str) -> Self {
        if !self.0.starts_with('{') {
            return Self::default();
        }
        serde_json::Deserializer::from_str(self.0).deserialize_map(MemberVisitor(key)).unwrap_or_default()
    }

    /// Returns the items of an array. Any other value has none.
    pub fn items(self) -> Vec<Self> {
        if self.0.starts_with('[') { self.parse().unwrap_or_default() } else { Vec::new() }
    }

    /// Returns the value if it is a string. It is copied only if it has escapes, and an unpaired surrogate
    /// becomes U+FFFD.
    pub fn to_str(self) -> Option<Cow<'a, str>> {
        let content = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if !content.contains('\\') {
            return Some(Cow::Borrowed(content));
        }
        let unescaped = self.parse().or_else(|_| serde_json::from_str(&replace_lone_surrogates(self.0)));
        unescaped.ok().map(Cow::Owned)
    }

    /// Deserializes the value, into `serde_json::Value` or a type of your own.
    pub fn parse<T: Deserialize<'a>>(self) -> serde_json::Result<T> {
        serde_json::from_str(self.0)
    }
}

impl Default for Json<'_> {
    fn default() -> Self {
        Self("null")
    }
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.0)
    }
}

/// Borrows from the input, so it requires `serde_json::from_str` or `from_slice`.
impl<'de: 'a, 'a> Deserialize<'de> for Json<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Self(raw.get()))
    }
}

/// Extracts the last member with this key, as JavaScript does.
struct MemberVisitor<'k>(&'k str);

impl<'de> Visitor<'de> for MemberVisitor<'_> {
    type Value = Json<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut member = Json::default();
        while let Some(key) = map.next_key::<Json>()? {
            if key.to_str().as_deref() == Some(self.0) {
                member = map.next_value()?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(member)
    }
}

/// The text of a content block, unescaped by [`to_str`](Self::to_str) or by printing it.
#[derive(Debug, Clone, Copy)]
pub struct Text<'a> {
    pub(super) source: &'a str,
    /// `source` is a JSON value, and not yet the text itself.
    pub(super) is_json: bool,
}

impl<'a> Text<'a> {
    /// Returns the text. It is copied only if it has escapes.
    pub fn to_str(self) -> Cow<'a, str> {
        if self.is_json { Json(self.source).to_str().unwrap_or_default() } else { self.source.into() }
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.to_str())
    }
}
