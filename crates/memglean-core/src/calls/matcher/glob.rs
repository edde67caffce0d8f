//! A glob that is compiled only when its literal parts do not decide the result.

use std::sync::OnceLock;

use globset::{GlobBuilder, GlobMatcher};

use crate::calls::shell::UNKNOWN;

const METACHARACTERS: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];
/// globset recurses on nested alternations, and panics if its regex exceeds the size limit.
const MAX_GLOB_BYTES: usize = 1024;
const MAX_ALTERNATION_COUNT: usize = 32;

#[derive(Debug, Clone)]
pub struct LazyGlob {
    source: String,
    /// Whether `*` and `?` stop at `/`.
    is_path: bool,
    matcher: OnceLock<Option<GlobMatcher>>,
}

impl LazyGlob {
    pub fn new(source: String, is_path: bool) -> Self {
        Self { source, is_path, matcher: OnceLock::new() }
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn is_literal(&self) -> bool {
        !self.source.contains(METACHARACTERS)
    }

    /// Returns the text with which every match starts.
    pub fn get_literal_prefix(&self) -> &str {
        self.source.split(METACHARACTERS).next().unwrap_or_default()
    }

    pub fn validate(&self) -> Result<(), String> {
        if self.is_literal() { Ok(()) } else { self.parse().map(drop) }
    }

    /// Whether `text` matches. Only `*` matches the result of an expansion.
    pub fn is_match(&self, text: &str) -> bool {
        // A name such as `app/[id]/page.tsx` or `stash@{0}` also matches itself.
        if text == self.source {
            return self.validate().is_ok();
        }
        // `**/` and `/**` can match without their separator.
        let suffix = self.source.rsplit(METACHARACTERS).next().unwrap_or_default().trim_start_matches('/');
        if self.is_literal()
            || !text.starts_with(self.get_literal_prefix())
            || !text.ends_with(suffix)
            || !self.has_inner_literals(text)
            || text.contains(UNKNOWN) && self.source.contains(['?', '['])
        {
            return false;
        }
        let matcher = self.matcher.get_or_init(|| Some(self.parse().ok()?.compile_matcher()));
        matcher.as_ref().is_some_and(|matcher| matcher.is_match(text))
    }

    /// Whether `text` contains each literal that precedes the first class, alternation or escape.
    fn has_inner_literals(&self, text: &str) -> bool {
        let start = self.source.split(['[', '{', '\\']).next().unwrap_or_default();
        start.split(['*', '?']).all(|literal| text.contains(literal.trim_matches('/')))
    }

    fn parse(&self) -> Result<globset::Glob, String> {
        if self.source.len() > MAX_GLOB_BYTES || self.source.matches('{').count() > MAX_ALTERNATION_COUNT {
            return Err(format!(
                "glob exceeds {MAX_GLOB_BYTES} bytes or {MAX_ALTERNATION_COUNT} alternations"
            ));
        }
        let mut builder = GlobBuilder::new(&self.source);
        builder.literal_separator(self.is_path).backslash_escape(true).empty_alternates(true);
        builder.build().map_err(|error| error.kind().to_string())
    }
}

/// Appends `character` to the glob `source`, such that it matches only itself.
pub fn push_literal(source: &mut String, character: char) {
    if METACHARACTERS.contains(&character) {
        source.push('\\');
    }
    source.push(character);
}
