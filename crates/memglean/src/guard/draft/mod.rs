//! Drafts a guard's conditions from the text of a rule, offline.
//!
//! A guard blocks, so a draft needs a prohibition whose every word is accounted for, and a memory without exceptions
//! other than the user's approval. The lists in `words.txt` and `programs.txt` classify the words.

mod approval;
mod command;
mod lexicon;
mod path;
mod prohibition;
mod qualifier;
mod recommendation;
mod refusal;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::HashSet;
use std::path::Path;

use memglean_core::calls::{Call, CallMatcher, MatchConditions};
use serde::Serialize;

use self::approval::RewrittenParagraph;
use self::command::{CommandParser, list_aliases};
use self::lexicon::{WordClass as Class, contains_phrase};
use self::prohibition::{Prohibition, find_prohibitions};
use self::qualifier::{has_qualifier, is_scope_statement, is_unrestricted};
use self::recommendation::{Recommendations, permits_match};
use self::refusal::find_replaced_program;
use self::tokens::{Token, get_first_clause, tokenize_paragraphs};
use super::GuardAction;
use crate::environment::Context;
use crate::files::read_text;
use crate::memory::MemoryFile;
use crate::text::sanitize_line;

/// Maximum length of a rule with its memory's body.
pub const MAX_RULE_BYTES: usize = 8_000;
/// The time to parse a sentence is quadratic in its length.
const MAX_SENTENCE_TOKEN_COUNT: usize = 300;
/// A prohibition counts only in the rule's line and in the first paragraph of its body. Later ones have a context.
const MAIN_PARAGRAPH_COUNT: usize = 2;

/// What the history adds to a rule's text. The default adds nothing.
#[derive(Clone, Copy, Default)]
pub struct DraftEvidence<'a> {
    /// Whether a past call matches a command pattern. It is asked about words that no built-in list has.
    pub was_run: Option<&'a dyn Fn(&str) -> bool>,
    /// The calls that the user refused while stating the rule.
    pub refused_calls: &'a [Call],
}

/// The matcher and the action that enforce a rule.
#[derive(Debug, PartialEq, Eq)]
pub struct GuardDraft {
    pub conditions: MatchConditions,
    pub action: GuardAction,
    pub origin: DraftOrigin,
}

/// Where the conditions of a draft come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DraftOrigin {
    /// The rule names the command or the path.
    Rule,
    /// The user refused such a call while stating the rule.
    Refusal,
    /// The judge wrote them.
    Judge,
}

/// Why a rule has no draft.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
pub enum NoDraftReason {
    /// The rule has a condition, a scope or an exception.
    #[error("it has a condition, scope or exception that a guard can't express")]
    Qualified,
    /// The draft matches a call that the rule recommends.
    #[error("a guard would also stop what it recommends")]
    MatchesRecommendation,
    /// The judge's draft is invalid, or fails its own examples.
    #[error("the judge's draft is invalid or fails its own examples")]
    InvalidJudgeDraft,
    /// The memory exceeds a length limit.
    #[error(
        "its memory is over {MAX_RULE_BYTES} bytes, or has a sentence of over {MAX_SENTENCE_TOKEN_COUNT} words"
    )]
    TooLong,
    /// The rule's memory directory belongs to no known project, so its guard would have no scope.
    #[error("its project is unknown")]
    UnknownProject,
    /// The judge drafted nothing.
    #[error("the judge found no command, path or text that always breaks it")]
    DeclinedByJudge,
    /// No clause forbids a command or a change to a path.
    #[error("it does not forbid a named command, or every change to a named path")]
    NoProhibition,
}

/// Returns the masked description and body of the memory at `path` if `rule` is its summary, else `rule`.
pub fn read_rule_text(context: &Context, path: &Path, rule: &str) -> String {
    let text = read_text(path).ok().flatten().unwrap_or_default();
    let file = MemoryFile::parse(path.to_owned(), String::new(), text);
    // An instruction file has no type, and its other lines are other rules.
    if file.kind.is_some() {
        // A summary is the first sentence of the description, whose other sentences may restrict it.
        let description =
            sanitize_line(&context.masker.mask(file.description.as_deref().unwrap_or_default()));
        let rule = if description.contains(rule) { &description } else { rule };
        format!("{rule}\n{}", context.masker.mask(file.body()))
    } else {
        rule.to_owned()
    }
}

/// Drafts the guard for what `text` forbids. Its first line is the rule, and the rest the body of its memory.
pub fn draft_from_text(text: &str, evidence: &DraftEvidence) -> Result<GuardDraft, NoDraftReason> {
    if text.len() > MAX_RULE_BYTES {
        return Err(NoDraftReason::TooLong);
    }
    let original_paragraphs = tokenize_paragraphs(text);
    let is_rule_paragraph = |tokens: &[Token]| !Class::WhyLabel.starts(tokens);
    let mut original_sentences = (original_paragraphs.iter())
        .filter(|tokens| is_rule_paragraph(tokens))
        .flat_map(|tokens| tokens.split(Token::is_sentence_end));
    if original_sentences.any(|tokens| tokens.len() > MAX_SENTENCE_TOKEN_COUNT) {
        return Err(NoDraftReason::TooLong);
    }
    let all_paragraphs =
        Vec::from_iter(original_paragraphs.iter().map(|tokens| RewrittenParagraph::new(tokens)));
    let rule_paragraphs = all_paragraphs.iter().filter(|paragraph| is_rule_paragraph(&paragraph.tokens));
    let paragraphs = Vec::from_iter(rule_paragraphs.clone().map(|paragraph| &paragraph.tokens[..]));
    let mut sentences = paragraphs.iter().flat_map(|tokens| tokens.split(Token::is_sentence_end));
    let recommendations =
        Recommendations::collect(paragraphs.iter().flat_map(|tokens| tokens.split(Token::is_boundary)));
    let parser =
        CommandParser { was_run: evidence.was_run, recommends_program: recommendations.has_program() };
    let prohibition = select_prohibition(&paragraphs, parser, evidence.refused_calls)?;

    let has_exception = |RewrittenParagraph { tokens, .. }: &RewrittenParagraph| {
        contains_phrase(tokens, &[Class::Exception])
            || tokens.split(Token::is_boundary).any(|clause| permits_match(clause, &prohibition.conditions))
    };
    if all_paragraphs.iter().any(has_exception)
        || sentences.any(|tokens| is_scope_statement(tokens, &prohibition))
    {
        return Err(NoDraftReason::Qualified);
    }
    let Prohibition { mut conditions, origin, .. } = prohibition;
    let action = if !all_paragraphs.iter().any(RewrittenParagraph::mentions_approval) {
        GuardAction::Deny
    } else if is_lifted_by_approval(&conditions, rule_paragraphs, parser, evidence.refused_calls) {
        GuardAction::Ask
    } else {
        return Err(NoDraftReason::Qualified);
    };
    if recommendations.conflicts_with(&conditions) {
        return Err(NoDraftReason::MatchesRecommendation);
    }
    let aliases = Vec::from_iter(conditions.commands.iter().flat_map(|command| list_aliases(command)));
    conditions
        .commands
        .extend(aliases.into_iter().filter(|alias| !recommendations.has_command_matching(alias)));
    for patterns in [&mut conditions.commands, &mut conditions.paths] {
        let mut seen = HashSet::new();
        patterns.retain(|pattern| seen.insert(pattern.clone()));
    }
    CallMatcher::new(conditions.clone()).map_err(|_| NoDraftReason::NoProhibition)?;
    Ok(GuardDraft { conditions, action, origin })
}

/// Whether `paragraphs` permit every pattern of `conditions` once the user approves, and none without approval.
fn is_lifted_by_approval<'p, 'a: 'p>(
    conditions: &MatchConditions,
    paragraphs: impl Iterator<Item = &'p RewrittenParagraph<'a>>,
    parser: CommandParser,
    refused_calls: &[Call],
) -> bool {
    let select_approvable = |paragraph: &RewrittenParagraph| {
        paragraph.select_approvable(&find_prohibitions(&paragraph.tokens, parser, refused_calls))
    };
    paragraphs.map(select_approvable).collect::<Option<Vec<_>>>().is_some_and(|approvable| {
        let approvable = approvable.iter().flatten().filter(|other| other.branches == conditions.branches);
        let patterns = Vec::from_iter(approvable.flat_map(|other| other.commands.iter().chain(&other.paths)));
        conditions.commands.iter().chain(&conditions.paths).all(|pattern| patterns.contains(&pattern))
    })
}

/// Merges the unrestricted prohibitions of the first main paragraph that has one.
fn select_prohibition(
    paragraphs: &[&[Token]],
    parser: CommandParser,
    refused_calls: &[Call],
) -> Result<Prohibition, NoDraftReason> {
    let (mut selected, mut restricted) = (None::<Prohibition>, Vec::new());
    for (index, &tokens) in paragraphs.iter().enumerate() {
        let is_main =
            index == 0 || index < MAIN_PARAGRAPH_COUNT && selected.is_none() && !has_qualifier(paragraphs[0]);
        let mut previous_end = 0;
        for prohibition in find_prohibitions(tokens, parser, refused_calls) {
            if !is_unrestricted(tokens, &prohibition, previous_end) {
                // The body may repeat the rule in words that are not listed. Only a qualifier there restricts it.
                if is_main || has_qualifier(get_first_clause(&tokens[prohibition.span.end..])) {
                    restricted.push((index, prohibition.conditions));
                }
            } else if is_main {
                previous_end = prohibition.span.end;
                match &mut selected {
                    Some(first) => merge_conditions(&mut first.conditions, prohibition.conditions),
                    None => selected = Some(prohibition),
                }
            }
        }
    }
    let find_replacement = || {
        let program =
            refused_calls.iter().find_map(|call| find_replaced_program(paragraphs.first()?, call))?;
        let conditions = MatchConditions { commands: vec![program], ..Default::default() };
        Some(Prohibition { conditions, origin: DraftOrigin::Refusal, span: 0..0, is_contrast: false })
    };
    match selected.or_else(find_replacement) {
        Some(selected) if restricted.iter().all(|(_, other)| *other != selected.conditions) => Ok(selected),
        None if restricted.iter().all(|&(index, _)| index >= MAIN_PARAGRAPH_COUNT) => {
            Err(NoDraftReason::NoProhibition)
        }
        _ => Err(NoDraftReason::Qualified),
    }
}

/// Adds the patterns of `other` to `conditions`, if they are alternatives. Those of another kind would all have to hold.
fn merge_conditions(conditions: &mut MatchConditions, other: MatchConditions) {
    if conditions.branches == other.branches && conditions.paths.is_empty() == other.paths.is_empty() {
        conditions.commands.extend(other.commands);
        conditions.paths.extend(other.paths);
    }
}
