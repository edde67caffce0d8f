//! Classifies two statements, in any script, as the same, opposite, related or unrelated.
//!
//! A false match hides a rule, while a missed match only duplicates it, so an uncertain pair is not the same.
//!
//! A sentence is reduced to its content terms, without its reason. Each term is affirmed or prohibited, and
//! has a role such as source, target, step or scope. English is stemmed, Traditional Chinese is folded to
//! Simplified, and the lexicon links development terms across English, Chinese and Japanese. In a language
//! whose negations the lexicon lacks, only the same words in the same order are the same.
//!
//! | Relation | When | Example |
//! |---|---|---|
//! | Same | Only the wording or the language differs | "never skip the tests", "always run the tests" |
//! | Same | The added terms are implied | "use pnpm", "use pnpm for installs" |
//! | Opposite | One prohibits what the other affirms | "always add docstrings", "never add docstrings" |
//! | Opposite | A tool, number, date or owner differs | "always use pnpm", "always use yarn" |
//! | Neither | One is narrower | "never push to main", "never force push to main" |
//! | Neither | One requires more | "run the tests", "run the linter and the tests" |
//! | Neither | The roles are swapped | "merge main into develop", "merge develop into main" |

mod comparison;
mod difference;
mod index;
mod lexicon;
mod sentence;
mod statement;
mod terms;
#[cfg(test)]
mod tests;
mod tokenizer;
mod words;

pub use comparison::Relation;
pub use index::StatementIndex;
pub use lexicon::{is_stemmable, stem_word};
pub use sentence::{
    ListWithHeading, is_hard_rule, is_hedged, is_rule_withdrawal, is_temporary_text, split_rule_and_reason,
};
pub use statement::{Statement, TermUsage};
pub(crate) use words::{Concept, Specificity, Word, split_words};
