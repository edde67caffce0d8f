//! What all kinds of request share: templates, cache keys, batching and response parsing.
//!
//! The user's text is sent as JSON strings, separate from the instructions, so that it is read as data.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::HashSet;
use memglean_core::text::fold_char;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::backend::{Request, truncate_output};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::text::{format_count, sanitize_line, truncate_end};

/// Tokens for the number and the JSON punctuation of one entry.
pub const ENTRY_OVERHEAD_TOKENS: usize = 8;
/// Maximum width of a rule or a reason from the model.
const MAX_TEXT_COLUMNS: usize = 600;

/// The system prompt and the response schema of one kind of request.
pub struct PromptTemplate {
    /// The label of the progress bar.
    pub label: &'static str,
    /// Appended to the consent request, to name the follow-up requests that the consent covers.
    pub consent_note: &'static str,
    system: &'static str,
    /// Kept as text, because constrained decoding emits the fields in the schema's order.
    schema: &'static str,
    /// Distinguishes this pass's cache keys, which do not depend on `system` or `schema`. Changing it makes every
    /// user send everything again. The files in `key_prefixes/` are the prompts that the first release hashed.
    key_prefix: &'static str,
}

impl PromptTemplate {
    pub fn triage() -> Self {
        Self {
            label: "Judging",
            consent_note: " What it keeps goes there again, with the project's memory, CLAUDE.md and rejected rules, to be worded.",
            system: include_str!("prompts/triage.md"),
            schema: include_str!("prompts/triage.schema.json"),
            key_prefix: include_str!("key_prefixes/triage.txt"),
        }
    }

    pub fn rewrite() -> Self {
        Self {
            label: "Wording",
            consent_note: "",
            system: include_str!("prompts/wording.md"),
            schema: include_str!("prompts/wording.schema.json"),
            key_prefix: include_str!("key_prefixes/wording.txt"),
        }
    }

    pub fn compare() -> Self {
        Self {
            label: "Comparing",
            consent_note: "",
            system: include_str!("prompts/compare.md"),
            schema: include_str!("prompts/compare.schema.json"),
            key_prefix: include_str!("key_prefixes/compare.txt"),
        }
    }

    pub fn follow_up() -> Self {
        Self {
            label: "Checking rules",
            consent_note: " Each turn goes with Claude's last words before it, and no tool input or output.",
            system: include_str!("prompts/follow_up.md"),
            schema: include_str!("prompts/follow_up.schema.json"),
            key_prefix: "follow_up",
        }
    }

    pub fn guard_draft() -> Self {
        Self {
            label: "Drafting guards",
            consent_note: " No tool input or output goes with them.",
            system: include_str!("prompts/guard_draft.md"),
            schema: include_str!("prompts/guard_draft.schema.json"),
            key_prefix: "guard_draft",
        }
    }

    /// Appends the backend's `format_instruction` to the system prompt.
    pub fn build_request(&self, prompt: String, format_instruction: &str) -> Request {
        let schema = RawValue::from_string(self.format_schema()).expect("the built-in schemas are JSON");
        Request { system: format!("{}\n{format_instruction}\n", self.system), prompt, schema }
    }

    /// The schema on one line.
    fn format_schema(&self) -> String {
        self.schema.lines().map(str::trim).collect()
    }

    /// The estimated total tokens of one request for each of `prompts`.
    pub fn estimate_request_tokens(&self, prompts: &[impl AsRef<str>]) -> usize {
        let overhead = estimate_tokens(self.system) + estimate_tokens(&self.format_schema());
        prompts.iter().map(|prompt| overhead + estimate_tokens(prompt.as_ref())).sum()
    }

    /// Returns a function from content to its cache key: a digest of `identity`, `key_prefix` and the content.
    pub fn build_cache_key_function(&self, identity: &str) -> impl Fn(&Value) -> String + use<> {
        let prefix =
            Sha256::new_with_prefix(format!("[{},{}]", Value::from(identity), self.key_prefix.trim_end()));
        move |content| hex::encode(prefix.clone().chain_update(content.to_string()).finalize())
    }
}

/// Counts four ASCII characters, or one other character, as one token.
pub fn estimate_tokens(text: &str) -> usize {
    text.chars().map(|character| if character.is_ascii() { 1 } else { 4 }).sum::<usize>().div_ceil(4)
}

/// A prompt entry that receives a verdict, which refers to it by `id`.
#[derive(Serialize)]
pub struct NumberedEntry<T> {
    pub id: usize,
    #[serde(flatten)]
    pub entry: T,
}

/// A prompt entry that verdicts may refer to, and that receives none itself.
#[derive(Serialize)]
pub struct ReferenceEntry<'a> {
    #[serde(rename = "ref")]
    pub number: usize,
    pub text: &'a str,
}

/// Numbers `entries` from 1.
pub fn number_entries<T>(entries: impl IntoIterator<Item = T>) -> Vec<NumberedEntry<T>> {
    (1..).zip(entries).map(|(id, entry)| NumberedEntry { id, entry }).collect()
}

/// Numbers `texts` from `offset + 1`.
pub fn number_reference_entries<'a>(
    offset: usize,
    texts: impl IntoIterator<Item = &'a str>,
) -> Vec<ReferenceEntry<'a>> {
    (offset + 1..).zip(texts).map(|(number, text)| ReferenceEntry { number, text }).collect()
}

/// A prompt is pure JSON, so that user text cannot escape its string and be read as an instruction.
pub fn serialize_prompt(data: &impl Serialize) -> String {
    serde_json::to_string(data).expect("prompts hold only strings, numbers and lists")
}

/// Splits `items` into batches of at most `max_count` items and `max_tokens`. An oversized item is its own batch.
pub fn split_into_batches<T>(
    mut items: &[T],
    max_count: usize,
    max_tokens: usize,
    count_tokens: impl Fn(&T) -> usize,
) -> Vec<&[T]> {
    let mut batches = Vec::new();
    while !items.is_empty() {
        let mut total = 0;
        let within_limits = items.iter().take(max_count).take_while(|item| {
            total += count_tokens(item);
            total <= max_tokens
        });
        let batch;
        (batch, items) = items.split_at(within_limits.count().max(1));
        batches.push(batch);
    }
    batches
}

/// A 1-based entry number in a verdict. Small models also emit `"3"`, and `null` or `""` for none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct EntryNumber(Option<usize>);

impl EntryNumber {
    /// The 0-based index. It is out of range for any list if the value was not a number.
    pub fn to_index(self) -> Option<usize> {
        self.0?.checked_sub(1)
    }
}

impl<'de> Deserialize<'de> for EntryNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        Ok(Self((!text.is_empty()).then(|| text.trim().parse().unwrap_or(usize::MAX))))
    }
}

/// The verdicts of one response.
pub struct JudgeResponse<V> {
    pub verdicts: Vec<V>,
    /// The `id` of each verdict that failed to deserialize.
    pub malformed_ids: Vec<EntryNumber>,
}

impl<V: DeserializeOwned> JudgeResponse<V> {
    /// A `response` of the wrong shape is an error, so that it is not mistaken for an empty list.
    pub fn parse(response: Value) -> Result<Self> {
        let items = response.get("verdicts").unwrap_or(&response).as_array();
        let (mut verdicts, mut malformed_ids) = (Vec::new(), Vec::new());
        for verdict in items.into_iter().flatten() {
            match V::deserialize(verdict) {
                Ok(verdict) => verdicts.push(verdict),
                Err(_) => malformed_ids.push(EntryNumber::deserialize(&verdict["id"]).unwrap_or_default()),
            }
        }
        match items {
            Some(items) if items.is_empty() || !verdicts.is_empty() => Ok(Self { verdicts, malformed_ids }),
            _ => Err(create_error(
                ErrorKind::Judge,
                format!("the response does not fit the schema: {}", truncate_output(&response.to_string())),
                "the judge must return {\"verdicts\": [...]} as the schema describes; try a larger model",
            )),
        }
    }
}

/// The number of verdicts that failed validation, by cause.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct InvalidVerdictCounts {
    pub malformed: usize,
    pub unknown_ids: usize,
    pub inexact_quotes: usize,
}

impl InvalidVerdictCounts {
    pub fn format_summary(self) -> Option<String> {
        let causes = [
            (self.unknown_ids, "with an unknown id"),
            (self.inexact_quotes, "with a quote that is not verbatim in its turn"),
            (self.malformed, "malformed"),
        ];
        let total = causes.iter().map(|(count, _)| count).sum();
        let causes: Vec<_> = causes
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, cause)| format!("{count} {cause}"))
            .collect();
        (total > 0).then(|| {
            format!("dropped {} from the judge: {}", format_count(total, "verdict"), causes.join(", "))
        })
    }
}

/// The sorted indices of the `texts` that fit `token_budget`, preferring those most similar to `subject`.
pub fn select_related_texts(texts: &[&str], subject: &str, token_budget: usize) -> Vec<usize> {
    let subject_terms = extract_terms(subject);
    let mut ranked: Vec<usize> = (0..texts.len()).collect();
    ranked.sort_by_cached_key(|&index| {
        let terms = extract_terms(texts[index]);
        Reverse(terms.intersection(&subject_terms).count() * 1000 / (terms.len() + 4))
    });
    let mut remaining_tokens = token_budget;
    ranked.retain(|&index| {
        remaining_tokens
            .checked_sub(estimate_tokens(texts[index]) + ENTRY_OVERHEAD_TOKENS)
            .map(|rest| remaining_tokens = rest)
            .is_some()
    });
    ranked.sort_unstable();
    ranked
}

/// The ASCII words of at least three characters, and the bigrams of non-ASCII letters.
fn extract_terms(text: &str) -> HashSet<Vec<char>> {
    let letters: Vec<char> = text.chars().map(fold_char).collect();
    let words = letters.split(|letter| !letter.is_ascii_alphanumeric()).filter(|word| word.len() > 2);
    let bigrams = letters
        .windows(2)
        .filter(|pair| pair.iter().all(|character| !character.is_ascii() && character.is_alphabetic()));
    words.chain(bigrams).map(<[char]>::to_vec).collect()
}

/// Masks, sanitizes and truncates `text` from a model, for display and storage. `None` if nothing remains.
pub fn sanitize_model_text(context: &Context, text: Option<&str>) -> Option<String> {
    let text = truncate_end(&context.masker.mask(&sanitize_line(text?)), MAX_TEXT_COLUMNS);
    (!text.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn batches_respect_both_limits_and_keep_oversized_items() {
        let sizes = [1, 1, 1, 9, 20, 2];
        assert_eq!(split_into_batches(&sizes, 2, 10, |size| *size), [&[1, 1][..], &[1, 9], &[20], &[2]]);
    }

    #[test]
    fn entry_number_accepts_strings_and_null() {
        let numbers: Vec<EntryNumber> = serde_json::from_str(r#"[3, "3", 0, null, "", -1, "t3"]"#).unwrap();
        let indices: Vec<_> = numbers.into_iter().map(EntryNumber::to_index).collect();
        let unknown = Some(usize::MAX - 1);
        assert_eq!(indices, [Some(2), Some(2), None, None, None, unknown, unknown]);
    }

    #[test]
    fn response_with_wrong_shape_is_an_error() {
        for response in [json!({}), json!({"results": []}), json!("no"), json!({"verdicts": ["yes"]})] {
            assert!(JudgeResponse::<u8>::parse(response).is_err());
        }
        let response = JudgeResponse::<u8>::parse(json!({"verdicts": [7, "x"]})).unwrap();
        assert_eq!((response.verdicts, response.malformed_ids.len()), (vec![7], 1));
    }

    /// Hosted servers refuse a strict schema that has an optional field.
    #[test]
    fn schema_fields_are_required_and_described() {
        for template in [
            PromptTemplate::triage(),
            PromptTemplate::rewrite(),
            PromptTemplate::compare(),
            PromptTemplate::follow_up(),
        ] {
            let schema: Value = serde_json::from_str(&template.format_schema()).unwrap();
            assert_eq!(schema["properties"]["verdicts"].get("maxItems"), None);
            let verdict = &schema["properties"]["verdicts"]["items"];
            let fields = verdict["properties"].as_object().unwrap();
            assert_eq!(verdict["required"].as_array().unwrap().len(), fields.len());
            for (name, field) in fields {
                assert!(verdict["required"].as_array().unwrap().contains(&json!(name)), "{name}");
                assert!(field["description"].is_string(), "{name}");
            }
        }
    }

    #[test]
    fn selection_prefers_most_similar_texts_within_budget() {
        let texts = ["Sign every tag", "提交訊息用中文", "Install with pnpm"];
        assert_eq!(select_related_texts(&texts, "use PNPM", 100), [0, 1, 2]);
        assert_eq!(select_related_texts(&texts, "use PNPM", 16), [2]);
        assert_eq!(select_related_texts(&texts, "提交前先跑測試", 16), [1]);
    }
}
