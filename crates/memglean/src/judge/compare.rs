//! The audit's pass: asks which memories are paraphrased duplicates, contradictory, outdated or temporary.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Judge;
use super::prompt::{
    ENTRY_OVERHEAD_TOKENS, EntryNumber, InvalidVerdictCounts, JudgeResponse, NumberedEntry, PromptTemplate,
    ReferenceEntry, estimate_tokens, number_entries, number_reference_entries, sanitize_model_text,
    select_related_texts, serialize_prompt, split_into_batches,
};
use crate::storage::ledger::{CacheTable, Ledger};
use crate::text::format_count;

/// Maximum width of one sentence in an entry.
pub const MAX_SENTENCE_COLUMNS: usize = 1200;

/// An entry number in a reason: `[[14]]` as the prompt asks, or "entry 14".
static ENTRY_MENTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\[\[([0-9]+)\]\]|(?-u:\b)(?:[Ee]ntry|[Mm]emory|[Rr]ef) #?([0-9]+)(?-u:\b)")
        .expect("the pattern is valid")
});

/// One project's memories, and the segments of its instruction files.
pub struct ProjectMemoryTexts<'a> {
    pub memories: Vec<ComparedText<'a>>,
    pub instructions: Vec<ComparedText<'a>>,
}

pub struct ComparedText<'a> {
    /// Replaces the entry's number in a reason. It is not sent.
    pub file_name: String,
    pub text: &'a str,
}

impl ProjectMemoryTexts<'_> {
    /// The memories, then the instructions.
    fn iterate_texts(&self) -> impl Iterator<Item = &ComparedText<'_>> {
        self.memories.iter().chain(&self.instructions)
    }
}

/// A problem with the memory at index `memory` of its group.
#[derive(Debug, PartialEq)]
pub struct ComparisonFinding {
    pub memory: usize,
    /// `None` if the problem involves no second entry. It is `memory` itself for two sentences of one entry.
    pub other: Option<ComparedTextIndex>,
    pub relation: MemoryRelation,
    pub reason: String,
    /// The judge's quotes from `memory` and from `other`. Each may be empty or inexact.
    pub quotes: [String; 2],
}

/// An index into one of the lists of a [`ProjectMemoryTexts`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ComparedTextIndex {
    MemoryEntry(usize),
    Instruction(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemoryRelation {
    Duplicate,
    Conflict,
    Outdated,
    Temporary,
}

#[derive(Serialize)]
struct ComparisonPrompt<'a> {
    memories: Vec<NumberedEntry<MemoryEntry<'a>>>,
    others: Vec<ReferenceEntry<'a>>,
}

#[derive(Serialize)]
struct MemoryEntry<'a> {
    text: &'a str,
}

#[derive(Deserialize)]
struct ComparisonResponseItem {
    id: EntryNumber,
    #[serde(default)]
    other: EntryNumber,
    relation: MemoryRelation,
    reason: Option<String>,
    quote: Option<String>,
    other_quote: Option<String>,
}

/// A cached verdict: the prompt indices of the memory and of the other entry, the relation, the reason and the quotes.
#[derive(Serialize, Deserialize)]
struct ComparisonVerdict(usize, Option<usize>, MemoryRelation, String, #[serde(default)] [String; 2]);

/// One request.
struct ComparisonBatch {
    group_index: usize,
    /// For each prompt entry, its index in the concatenation of the group's memories and instructions.
    entry_indices: Vec<usize>,
    /// The number of leading entries that receive verdicts.
    memory_count: usize,
    prompt: String,
}

impl ComparisonBatch {
    /// Replaces each entry number in `reason` with the name of that entry's file in `group`.
    fn insert_file_names(&self, reason: &str, group: &ProjectMemoryTexts) -> String {
        let find_file_name = |captures: &Captures| {
            let number: usize = captures.get(1).or(captures.get(2))?.as_str().parse().ok()?;
            let index = *self.entry_indices.get(number.checked_sub(1)?)?;
            Some(group.iterate_texts().nth(index)?.file_name.clone())
        };
        let replace_mention =
            |captures: &Captures| find_file_name(captures).unwrap_or_else(|| captures[0].to_owned());
        ENTRY_MENTION.replace_all(reason, replace_mention).into_owned()
    }
}

impl Judge<'_> {
    /// Splits the `items` of one file into as few entries as possible, such that any two entries fit one request.
    pub fn split_into_entries<'i, T>(&self, items: &'i [T], get_text: impl Fn(&T) -> &str) -> Vec<&'i [T]> {
        let max_tokens = self.settings.backend.max_batch_tokens() / 2 - ENTRY_OVERHEAD_TOKENS;
        split_into_batches(items, usize::MAX, max_tokens, |item| estimate_tokens(get_text(item)) + 1)
    }

    /// Returns the findings for each of `groups`, at most one per pair of entries and quotes.
    pub fn compare_memories(&self, groups: &[ProjectMemoryTexts]) -> Result<Vec<Vec<ComparisonFinding>>> {
        let batches: Vec<_> = groups
            .iter()
            .zip(0..)
            .flat_map(|(group, index)| self.build_comparison_batches(index, group))
            .collect();
        let mut findings: Vec<_> = groups.iter().map(|_| BTreeMap::new()).collect();
        for (batch, verdicts) in batches.iter().zip(self.request_comparison_verdicts(&batches)?) {
            let group = &groups[batch.group_index];
            let memory_count = group.memories.len();
            for ComparisonVerdict(memory, other, relation, reason, quotes) in verdicts.into_iter().flatten() {
                let Some(&memory) = batch.entry_indices.get(memory) else { continue };
                let other_index = other.and_then(|other| batch.entry_indices.get(other).copied());
                let other = other_index.map(|index| match index.checked_sub(memory_count) {
                    Some(index) => ComparedTextIndex::Instruction(index),
                    None => ComparedTextIndex::MemoryEntry(index),
                });
                let other_index = other_index.unwrap_or(memory);
                let mut sides = [(memory, quotes[0].clone()), (other_index, quotes[1].clone())];
                sides.sort();
                let key = (sides, other.is_none().then_some(relation));
                findings[batch.group_index].entry(key).or_insert(ComparisonFinding {
                    memory,
                    other,
                    relation,
                    reason: batch.insert_file_names(&reason, group),
                    quotes,
                });
            }
        }
        Ok(findings.into_iter().map(|findings| findings.into_values().collect()).collect())
    }

    /// Returns the cached or newly requested verdicts of each of `batches`, or `None` where none was valid.
    fn request_comparison_verdicts(
        &self,
        batches: &[ComparisonBatch],
    ) -> Result<Vec<Option<Vec<ComparisonVerdict>>>> {
        let (ledger, template) =
            (Ledger::open_or_create(&self.context.state_dir)?, PromptTemplate::compare());
        let compute_key = template.build_cache_key_function(&self.identity());
        let keys: Vec<_> = batches.iter().map(|batch| compute_key(&json!(batch.prompt))).collect();
        let cached = keys.iter().map(|key| ledger.get_cached_value(CacheTable::Verdicts, key));
        let mut verdicts: Vec<Option<_>> = cached.collect::<Result<_>>()?;

        let pending: Vec<usize> = (0..batches.len()).filter(|&index| verdicts[index].is_none()).collect();
        let prompts: Vec<_> = pending.iter().map(|&index| batches[index].prompt.clone()).collect();
        let memories = format_count(pending.iter().map(|&index| batches[index].memory_count).sum(), "memory");
        self.request_consent(
            format_args!("{memories} and their projects' instructions"),
            &template,
            &prompts,
        )?;
        let mut invalid_counts = InvalidVerdictCounts::default();
        let result = self.send_prompts(&template, prompts, |prompt_index, response| {
            let (index, previous_counts) = (pending[prompt_index], invalid_counts);
            verdicts[index] =
                self.validate_comparison_response(&batches[index], response, &mut invalid_counts);
            // A response with an invalid verdict is used in this run but not cached.
            let cacheable = verdicts[index].iter().filter(|_| invalid_counts == previous_counts);
            let rows: Vec<_> = cacheable.map(|verdicts| (keys[index].clone(), verdicts)).collect();
            ledger.put_cached_values(CacheTable::Verdicts, &rows)
        });
        self.report_invalid_verdicts(result, invalid_counts, verdicts.iter().any(Option::is_some))?;
        Ok(verdicts)
    }

    /// Splits the memories of `group` into batches, each with the most related other entries that fit.
    fn build_comparison_batches(
        &self,
        group_index: usize,
        group: &ProjectMemoryTexts,
    ) -> Vec<ComparisonBatch> {
        if group.memories.is_empty() {
            return Vec::new();
        }
        let texts: Vec<_> =
            group.iterate_texts().map(|entry| self.context.masker.mask(entry.text).into_owned()).collect();
        let get_text = |&index: &usize| texts[index].as_str();
        let max_tokens = self.settings.backend.max_batch_tokens();
        let build_batch = |indices: &[usize]| {
            let subject = indices.iter().map(get_text).collect::<Vec<_>>().join("\n");
            let other_indices: Vec<usize> =
                (0..texts.len()).filter(|index| !indices.contains(index)).collect();
            let other_texts: Vec<_> = other_indices.iter().map(get_text).collect();
            let selected = select_related_texts(
                &other_texts,
                &subject,
                max_tokens.saturating_sub(estimate_tokens(&subject)),
            );
            let related_indices: Vec<usize> =
                selected.into_iter().map(|index| other_indices[index]).collect();
            let prompt = serialize_prompt(&ComparisonPrompt {
                memories: number_entries(indices.iter().map(get_text).map(|text| MemoryEntry { text })),
                others: number_reference_entries(indices.len(), related_indices.iter().map(get_text)),
            });
            let entry_indices = [indices, &related_indices].concat();
            ComparisonBatch { group_index, entry_indices, memory_count: indices.len(), prompt }
        };
        let memory_indices: Vec<usize> = (0..group.memories.len()).collect();
        let count_tokens = |index: &usize| estimate_tokens(get_text(index));
        let batches =
            split_into_batches(&memory_indices, self.settings.batch_size, max_tokens / 2, count_tokens);
        batches.into_iter().map(build_batch).collect()
    }

    /// Adds the invalid verdicts to `invalid_counts`. `None` if `response` has verdicts and none is valid.
    fn validate_comparison_response(
        &self,
        batch: &ComparisonBatch,
        response: JudgeResponse<ComparisonResponseItem>,
        invalid_counts: &mut InvalidVerdictCounts,
    ) -> Option<Vec<ComparisonVerdict>> {
        let resolve_item = |item: &ComparisonResponseItem| {
            let memory = item.id.to_index().filter(|&index| index < batch.memory_count)?;
            let quotes = [&item.quote, &item.other_quote]
                .map(|quote| sanitize_model_text(self.context, quote.as_deref()).unwrap_or_default());
            let has_distinct_quotes = quotes[0] != quotes[1] && !quotes.contains(&String::new());
            let other = item.other.to_index().filter(|&index| index != memory || has_distinct_quotes);
            let other = match (item.relation, other) {
                (MemoryRelation::Temporary, _) | (MemoryRelation::Outdated, None) => None,
                (_, other) => Some(other.filter(|&index| index < batch.entry_indices.len())?),
            };
            let reason = sanitize_model_text(self.context, item.reason.as_deref()).unwrap_or_default();
            Some(ComparisonVerdict(memory, other, item.relation, reason, quotes))
        };
        let verdicts: Vec<_> = response.verdicts.iter().filter_map(resolve_item).collect();
        invalid_counts.malformed += response.malformed_ids.len();
        invalid_counts.unknown_ids += response.verdicts.len() - verdicts.len();
        (response.verdicts.is_empty() || !verdicts.is_empty()).then_some(verdicts)
    }
}
