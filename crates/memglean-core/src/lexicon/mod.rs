//! Word lists, one file per language in `data/`, and a matcher that respects word boundaries.
//!
//! `data/README.md` describes the notation.

pub(crate) mod feature_class;
mod phrases;
#[cfg(test)]
mod tests;

pub(crate) use self::phrases::list_section_lines;
pub use self::phrases::{PhraseMatch, PhraseMatcher, list_section_entries};
pub use crate::phrases;
