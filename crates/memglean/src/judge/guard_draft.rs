//! Asks for a guard's conditions, with examples, from the text of a saved rule. No tool call is sent.

use anyhow::Result;
use foldhash::HashSet;
use memglean_core::calls::{CallInput, CallMatcher, MatchConditions, TextEdit};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Judge;
use super::prompt::{
    ENTRY_OVERHEAD_TOKENS, EntryNumber, InvalidVerdictCounts, JudgeResponse, PromptTemplate, estimate_tokens,
    number_entries, serialize_prompt, split_into_batches,
};
use crate::environment::Context;
use crate::storage::ledger::{CacheTable, Ledger};
use crate::text::format_count;

/// The identity under which the verdict of the last judge is cached, so that an offline run can find it.
const LAST_JUDGE_IDENTITY: &str = "";
/// The directories in which examples are evaluated.
const EXAMPLE_ROOT: &str = "/home/user/project";
const EXAMPLE_HOME: &str = "/home/user";

/// The judge's guard for one rule. Its field names are stored in the ledger.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GuardVerdict {
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    path: Vec<String>,
    #[serde(default)]
    content: Vec<String>,
    #[serde(default)]
    branch: Vec<String>,
    action: Option<String>,
    #[serde(default)]
    must_match: Vec<ExampleCall>,
    #[serde(default)]
    must_not_match: Vec<ExampleCall>,
}

/// A shell call if `command` is not empty, else a change to a file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct ExampleCall {
    command: String,
    path: String,
    content: String,
    branch: String,
}

impl ExampleCall {
    fn is_empty(&self) -> bool {
        self.command.is_empty() && self.path.is_empty()
    }

    fn to_input(&self) -> CallInput<'_> {
        let input = if self.command.is_empty() {
            let edit = TextEdit { new_text: self.content.as_str().into(), ..TextEdit::default() };
            CallInput::from_file_change(&self.path, vec![edit])
        } else {
            CallInput::from_command(&self.command)
        };
        let branch = Some(self.branch.as_str()).filter(|branch| !branch.is_empty());
        input.with_root(Some(EXAMPLE_ROOT)).with_home_directory(Some(EXAMPLE_HOME)).with_branch(branch)
    }
}

impl GuardVerdict {
    /// The verdict of the judge that was last used for each of `texts`. Sends nothing, and creates no ledger.
    pub fn load_cached(context: &Context, texts: &[&str]) -> Result<Vec<Option<Self>>> {
        match Ledger::open(&context.state_dir)? {
            Some(ledger) => read_verdicts(&ledger, &compute_cache_keys(LAST_JUDGE_IDENTITY, texts)),
            None => Ok(vec![None; texts.len()]),
        }
    }

    /// Empty if the judge found that the rule cannot be guarded.
    pub fn to_conditions(&self) -> MatchConditions {
        let [commands, paths, contents, branches] =
            [&self.command, &self.path, &self.content, &self.branch].map(Vec::clone);
        MatchConditions { commands, paths, contents, branches }
    }

    /// Whether the rule allows a matching call once the user agrees.
    pub fn requires_approval(&self) -> bool {
        self.action.as_deref() == Some("ask")
    }

    /// Whether the patterns are valid, there are examples of both kinds, and each has its expected result.
    pub fn passes_examples(&self) -> bool {
        let Ok(matcher) = CallMatcher::new(self.to_conditions()) else { return false };
        [(&self.must_match, true), (&self.must_not_match, false)].into_iter().all(|(examples, expected)| {
            let passes = |example: &ExampleCall| {
                !example.is_empty() && matcher.is_match(&example.to_input()) == expected
            };
            !examples.is_empty() && examples.iter().all(passes)
        })
    }
}

fn compute_cache_keys(identity: &str, texts: &[&str]) -> Vec<String> {
    let compute_key = PromptTemplate::guard_draft().build_cache_key_function(identity);
    texts.iter().map(|text| compute_key(&json!(text))).collect()
}

fn read_verdicts(ledger: &Ledger, keys: &[String]) -> Result<Vec<Option<GuardVerdict>>> {
    keys.iter().map(|key| ledger.get_cached_value(CacheTable::Verdicts, key)).collect()
}

#[derive(Deserialize)]
struct GuardResponseItem {
    id: EntryNumber,
    #[serde(flatten)]
    verdict: GuardVerdict,
}

impl Judge<'_> {
    /// Requests a verdict on each of the masked rule `texts` that this judge has not seen, and makes this judge's
    /// verdicts those that [`GuardVerdict::load_cached`] returns.
    pub fn request_guard_drafts(&self, texts: &[&str]) -> Result<()> {
        if texts.is_empty() {
            return Ok(());
        }
        let (template, ledger) =
            (PromptTemplate::guard_draft(), Ledger::open_or_create(&self.context.state_dir)?);
        let (keys, mut seen_texts) = (compute_cache_keys(&self.identity(), texts), HashSet::default());
        let pending: Vec<_> = (keys.iter().zip(texts).zip(read_verdicts(&ledger, &keys)?))
            .filter_map(|((key, &text), cached)| {
                (cached.is_none() && seen_texts.insert(text)).then_some((key, text))
            })
            .collect();
        let max_tokens = self.settings.backend.max_batch_tokens();
        let batches = split_into_batches(&pending, self.settings.batch_size, max_tokens, |(_, text)| {
            estimate_tokens(text) + ENTRY_OVERHEAD_TOKENS
        });
        let build_prompt = |batch: &&[(&String, &str)]| {
            let rules = number_entries(batch.iter().map(|(_, text)| json!({"text": text})));
            serialize_prompt(&json!({"rules": rules}))
        };
        let prompts: Vec<_> = batches.iter().map(build_prompt).collect();
        self.request_consent(format_count(pending.len(), "saved rule"), &template, &prompts)?;

        let mut invalid_counts = InvalidVerdictCounts::default();
        let result = self.send_prompts(
            &template,
            prompts,
            |batch_index, response: JudgeResponse<GuardResponseItem>| {
                let resolve_item = |item: &GuardResponseItem| {
                    Some((batches[batch_index].get(item.id.to_index()?)?.0.clone(), item.verdict.clone()))
                };
                let rows: Vec<_> = response.verdicts.iter().filter_map(resolve_item).collect();
                invalid_counts.malformed += response.malformed_ids.len();
                invalid_counts.unknown_ids += response.verdicts.len() - rows.len();
                ledger.put_cached_values(CacheTable::Verdicts, &rows)
            },
        );
        let last_judge_keys = compute_cache_keys(LAST_JUDGE_IDENTITY, texts);
        let rows: Vec<_> = (last_judge_keys.into_iter().zip(read_verdicts(&ledger, &keys)?))
            .filter_map(|(key, verdict)| Some((key, verdict?)))
            .collect();
        ledger.put_cached_values(CacheTable::Verdicts, &rows)?;
        self.report_invalid_verdicts(result, invalid_counts, !rows.is_empty())?;
        self.warn_missing_verdicts(texts.len() - rows.len(), "rule");
        Ok(())
    }
}
