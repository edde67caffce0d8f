//! Recognizes rules that forbid a call only without the user's approval, which the action `ask` expresses.
//!
//! A clause about approval is rewritten as a plain ban, so that the other modules judge the rest of its words.

use std::ops::Range;

use memglean_core::calls::MatchConditions;

use super::MAX_SENTENCE_TOKEN_COUNT;
use super::lexicon::{WordClass as Class, contains_phrase, skip_phrases};
use super::prohibition::Prohibition;
use super::tokens::{Token, get_first_clause, tokenize};

const FILLERS: &[Class] = &[Class::Filler, Class::ApprovalFiller];

/// A paragraph without its phrases about approval.
pub struct RewrittenParagraph<'a> {
    pub tokens: Vec<Token<'a>>,
    /// For each removed phrase, the indices in `tokens` of the clause that it qualifies.
    approval_spans: Vec<Range<usize>>,
}

impl<'a> RewrittenParagraph<'a> {
    pub fn new(original: &[Token<'a>]) -> Self {
        let (mut tokens, mut approval_spans) = (Vec::<Token>::new(), Vec::new());
        let (mut previous_span, mut follows_approval) = (0..0, false);
        let mut rest = original;
        while !rest.is_empty() {
            let mut words = get_first_clause(rest);
            let boundary = rest.get(words.len());
            rest = rest.get(words.len() + 1..).unwrap_or_default();
            let continues_sentence = boundary.is_some_and(|token| !token.is_sentence_end());
            if follows_approval {
                // The 否則 of "除非我同意，否則不要…".
                Class::Reason.take(&mut words);
            }
            let precedes_request =
                continues_sentence && is_phrase(get_first_clause(rest), Class::ApprovalRequest);
            let rewritten =
                rewrite_clause(words).or_else(|| precedes_request.then(|| rewrite_temporal_clause(words))?);
            // "Unless I ask, or CI is green" has a second exception.
            let is_alternative = !approval_spans.is_empty() && Class::Or.starts(words);
            let start = tokens.len();
            let starts_sentence = tokens.last().is_none_or(Token::is_sentence_end);
            tokens.extend_from_slice(rewritten.as_deref().unwrap_or(words));
            let span = start..tokens.len();
            if span.is_empty() && rewritten.is_some() {
                // A phrase that is a whole clause qualifies its neighbour: the next one only if it opens their sentence.
                follows_approval = starts_sentence && continues_sentence;
                approval_spans.extend((!follows_approval).then(|| previous_span.clone()));
            } else if !span.is_empty() {
                approval_spans.extend(
                    (follows_approval || is_alternative || rewritten.is_some()).then(|| span.clone()),
                );
                (previous_span, follows_approval) = (span, false);
            }
            tokens.extend(boundary.cloned());
        }
        // The paragraph ended before the clause that a phrase would qualify.
        approval_spans.extend(follows_approval.then_some(0..0));
        Self { tokens, approval_spans }
    }

    pub fn mentions_approval(&self) -> bool {
        !self.approval_spans.is_empty()
    }

    /// Returns the conditions of those of `prohibitions`, which are in `tokens`, that approval lifts. `None` if a phrase
    /// qualifies a clause that forbids nothing, as in "push drafts without asking".
    pub fn select_approvable(&self, prohibitions: &[Prohibition]) -> Option<Vec<MatchConditions>> {
        let mut approvable = Vec::new();
        for span in &self.approval_spans {
            let clause = &self.tokens[span.clone()];
            let overlaps = |other: &&Prohibition| other.span.start < span.end && span.start < other.span.end;
            match prohibitions.iter().rfind(overlaps) {
                Some(prohibition) => approvable.push(prohibition.conditions.clone()),
                None if clause.is_empty() || Class::HowLabel.ends(clause) => {}
                None if contains_phrase(clause, &[Class::Ban]) => {}
                None => return None,
            }
        }
        Some(approvable)
    }
}

/// Returns `clause` without its phrase about approval, or `None` if it has none.
fn rewrite_clause<'a>(clause: &[Token<'a>]) -> Option<Vec<Token<'a>>> {
    // The sentences of a reason are not checked against this limit, and the search takes polynomial time.
    if clause.len() > MAX_SENTENCE_TOKEN_COUNT {
        return None;
    }
    let mut rest = clause;
    skip_phrases(&mut rest, &[Class::Filler, Class::ApprovalFiller, Class::And]);
    if Class::ApprovalRequest.take(&mut rest) {
        skip_phrases(&mut rest, FILLERS);
        if rest.is_empty() {
            return Some(Vec::new());
        } else if rest[0].key == "before" {
            return rewrite_temporal_clause(rest);
        }
    }
    (0..clause.len()).find_map(|index| {
        let (head, tail) = clause.split_at(index);
        (is_phrase(tail, Class::ApprovalRequest).then(|| rewrite_temporal_clause(head)).flatten())
            .or_else(|| rewrite_exclusive_condition(head, tail))
            .or_else(|| remove_adverbial(head, tail))
    })
}

/// Rewrites "before A", "A 之前" and "A する前に", which accompany a request for approval.
fn rewrite_temporal_clause<'a>(mut clause: &[Token<'a>]) -> Option<Vec<Token<'a>>> {
    skip_phrases(&mut clause, FILLERS);
    let (first, rest) = clause.split_first()?;
    if first.key == "before" {
        return Some(build_ban(rest));
    }
    // In "在 A 之前" the preposition belongs to the suffix, but in "在 main 上 A" to the branch.
    if first.key == "在" && !Class::BranchName.starts(rest) {
        clause = rest;
    }
    rewrite_suffix(clause, Class::BeforeSuffix)
}

/// Rewrites `clause` as a ban on what precedes its final phrase of the class `suffix`.
fn rewrite_suffix<'a>(clause: &[Token<'a>], suffix: Class) -> Option<Vec<Token<'a>>> {
    let index = (0..clause.len()).find(|&index| is_phrase(&clause[index..], suffix))?;
    Some(build_ban(&clause[..index]))
}

/// Rewrites "only A when I ask" and "A only when I ask", where `condition` starts at "when".
fn rewrite_exclusive_condition<'a>(mut head: &[Token<'a>], condition: &[Token]) -> Option<Vec<Token<'a>>> {
    is_phrase(condition, Class::ApprovalCondition).then_some(())?;
    skip_phrases(&mut head, FILLERS);
    match head {
        [first, action @ ..] if first.key == "only" => Some(build_ban(action)),
        [action @ .., last] if last.key == "only" => Some(build_ban(action)),
        _ => None,
    }
}

/// Removes a phrase such as "without asking" from the start of `tail`, which follows `head` in a clause.
fn remove_adverbial<'a>(head: &[Token<'a>], tail: &[Token<'a>]) -> Option<Vec<Token<'a>>> {
    let mut rest = tail;
    Class::Unapproved.take(&mut rest).then_some(())?;
    skip_phrases(&mut rest, FILLERS);
    // Other English words continue the phrase: "unless I ask for a release".
    let is_complete =
        !tail[0].is_ascii_word() || rest.is_empty() || Class::Reason.starts(rest) || Class::Ban.starts(rest);
    let clause = is_complete.then(|| [head, rest].concat())?;
    Some(rewrite_suffix(&clause, Class::BanSuffix).unwrap_or(clause))
}

/// Whether `tokens` is one phrase of `class`, with only fillers around it.
fn is_phrase(mut tokens: &[Token], class: Class) -> bool {
    let has_phrase = class.take(&mut tokens) || skip_phrases(&mut tokens, FILLERS) && class.take(&mut tokens);
    has_phrase && (tokens.is_empty() || skip_phrases(&mut tokens, FILLERS) && tokens.is_empty())
}

fn build_ban<'a>(action: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut tokens = tokenize("never");
    tokens.extend_from_slice(action);
    tokens
}
