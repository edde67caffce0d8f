//! Decides whether the rest of a turn can change the meaning of a segment that was cut from it.
//!
//! A condition, a scope, a retraction or an attribution can be worded in any way. So this lists the few structures
//! that cannot qualify an adjacent segment, and treats everything else as a qualifier: a fragment, a heading, a
//! lead-in with a colon, a declarative sentence, code and pasted output.

use std::ops::Range;

use super::wording::RuleText;
use crate::facts::{Intent, intent};
use crate::lexicon::phrases;
use crate::similarity::{Relation, Statement, split_rule_and_reason};
use crate::text::{get_list_marker_length, split_sentences};

/// A longer prefix or suffix counts as a qualifier without being tokenized.
const MAX_CONTEXT_BYTES: usize = 600;
/// A pronoun within this many bytes of a sentence's start refers to the previous sentence.
const BACK_REFERENCE_BYTES: usize = 24;
const COLONS: [char; 2] = [':', '：'];
const CLAUSE_SEPARATORS: [char; 10] = [',', ';', '(', '—', '–', '，', '；', '、', '（', '…'];
const SENTENCE_TERMINATORS: [char; 6] = ['.', '!', '?', '。', '！', '？'];

/// Whether no other text of `turn_text` can qualify the segment at byte range `span`.
pub fn is_context_independent(turn_text: &str, span: &Range<usize>) -> bool {
    let (Some(prefix), Some(quote), Some(suffix)) =
        (turn_text.get(..span.start), turn_text.get(span.clone()), turn_text.get(span.end..))
    else {
        return false;
    };
    prefix.len().max(suffix.len()) <= MAX_CONTEXT_BYTES
        && !split_rule_and_reason(quote).1.is_some_and(may_reason_contain_qualifier)
        && (is_neutral_prefix(prefix) || is_independent_prefix(prefix))
        && (is_courtesy_phrase(suffix)
            || is_reason_sentence(quote, suffix)
            || is_independent_suffix(quote, suffix))
}

fn is_courtesy_phrase(text: &str) -> bool {
    phrases!("closer nags courtesy").covers_text(text)
}

/// A lead-in with a colon labels what follows, so "Wrong:" is not neutral although "Wrong." is.
fn is_neutral_prefix(prefix: &str) -> bool {
    phrases!("opener from_now_on announces nags courtesy LeadIn Remember RuleWord").covers_text(prefix)
        || !prefix.contains(COLONS)
            && phrases!("opener from_now_on nags courtesy interjection LeadIn No Praise").covers_text(prefix)
}

/// Earlier text can scope the segment or attribute it to someone else. The nearest sentence that is not another
/// rule decides: a request, a question or a complaint on the same line does neither.
fn is_independent_prefix(prefix: &str) -> bool {
    let Some(sentences) = split_if_only_prose(prefix) else { return false };
    let introduces_text =
        |sentence: &&str| sentence.contains(COLONS) || phrases!("Temporary").is_match(sentence);
    if sentences.iter().any(introduces_text) {
        return false;
    }
    let mut preceding = sentences.iter().rev();
    let is_skipped = |sentence: &str| {
        is_neutral_prefix(sentence) || is_rule_sentence(sentence) && !may_restrict_following_text(sentence)
    };
    let Some(nearest) = preceding.find(|sentence| !is_skipped(sentence)) else { return true };
    // The lines below a request are often the pasted text that the request is about.
    let is_on_same_line = prefix.rsplit('\n').next().is_some_and(|line| line.contains(nearest));
    let is_complete =
        nearest.ends_with(SENTENCE_TERMINATORS) || phrases!("Joiner LeadIn").matches_suffix(nearest);
    is_on_same_line
        && is_complete
        && !may_restrict_following_text(nearest)
        && (is_request_sentence(nearest)
            || is_question(nearest)
            || phrases!("Blame").matches_prefix(strip_lead_in(nearest)))
}

/// Later text can limit or replace the segment. The next sentence must be a rule, a request or a question on
/// another subject. The sentences after that attach to it, unless they revise something.
fn is_independent_suffix(quote: &str, suffix: &str) -> bool {
    let Some(mut sentences) = split_if_only_prose(suffix) else { return false };
    sentences.retain(|sentence| !is_courtesy_phrase(sentence));
    let rule = Statement::new(quote);
    let may_revise_rule = |sentence: &&str| {
        phrases!("But No Clarifies Undo Instead Only Exception exemption RuleWord Temporary")
            .is_match(sentence)
            || phrases!("Deictic Anaphor pronoun")
                .is_match(&sentence[..sentence.floor_char_boundary(BACK_REFERENCE_BYTES)])
            || intent(sentence) == Intent::Forget
            || [quote, sentence].iter().all(|text| phrases!("Tool Use").is_match(text))
            || Statement::new(sentence).relation(&rule) == Relation::Opposite
    };
    let starts_another_subject = |sentence: &&str| {
        let statement = Statement::new(sentence);
        (is_rule_sentence(sentence) || is_request_sentence(sentence) || is_question(sentence))
            && !phrases!("Condition").is_match(sentence)
            && statement.word_count() >= 2
            && statement.compute_coverage(&rule) == 0.0
    };
    sentences.first().is_none_or(starts_another_subject) && !sentences.iter().any(may_revise_rule)
}

/// Whether `sentence` points at other text, or names a limit that the following sentences could inherit.
fn may_restrict_following_text(sentence: &str) -> bool {
    phrases!("Deictic Only Exception RuleWord").is_match(sentence)
        || phrases!("Condition").matches_prefix(strip_lead_in(sentence))
}

/// The sentences of `text`, or `None` if it also has a heading, code, a quotation or pasted output.
fn split_if_only_prose(text: &str) -> Option<Vec<&str>> {
    let spans = split_sentences(text);
    let count_letters = |text: &str| text.matches(char::is_alphabetic).count();
    let sentences: Vec<_> = spans.into_iter().map(|span| &text[span]).collect();
    let has_heading = text.lines().any(|line| line.starts_with('#') && get_list_marker_length(line) > 0);
    let is_prose = sentences.iter().copied().map(count_letters).sum::<usize>() == count_letters(text);
    (is_prose && !has_heading).then_some(sentences)
}

/// A bare "Never" is a heading, and "Never for hotfixes" has no verb of its own, so neither is a rule.
fn is_rule_sentence(sentence: &str) -> bool {
    let text = strip_lead_in(sentence);
    phrases!("Standing MakeSure").match_prefix(text).is_some_and(|marker| {
        let predicate = &text[marker.span.end..];
        !Statement::new(predicate).is_empty()
            && !phrases!("opens_phrase Condition Sequence").matches_prefix(predicate)
    })
}

/// Many verbs are also nouns, as in "Test files are exempt", so a determiner must follow.
fn is_request_sentence(sentence: &str) -> bool {
    let text = strip_lead_in(sentence);
    phrases!("explicit_request").is_match(text)
        || phrases!("Task")
            .match_prefix(text)
            .is_some_and(|verb| phrases!("determiner").matches_prefix(&text[verb.span.end..]))
}

fn is_question(sentence: &str) -> bool {
    sentence.ends_with(['?', '？']) && phrases!("Question").is_match(sentence)
}

fn strip_lead_in(sentence: &str) -> &str {
    let mut text = sentence.trim_start_matches(CLAUSE_SEPARATORS).trim_start();
    while let Some(lead_in) = phrases!("LeadIn Joiner").match_prefix(text) {
        text = text[lead_in.span.end..].trim_start_matches(CLAUSE_SEPARATORS).trim_start();
    }
    text
}

/// Whether `suffix` is one sentence that becomes the reason of `quote`. A bare "It …" may be a limit instead.
fn is_reason_sentence(quote: &str, suffix: &str) -> bool {
    let sentence = suffix.trim_start().trim_start_matches(CLAUSE_SEPARATORS);
    let Some(marker) = phrases!("because reason_label explains").match_prefix(sentence) else { return false };
    let reason = &sentence[marker.span.end..];
    !may_reason_contain_qualifier(reason.trim_start_matches(COLONS).trim_start_matches(CLAUSE_SEPARATORS))
        && RuleText::from_quote(quote, Some(suffix), None).reason
            != RuleText::from_quote(quote, None, None).reason
}

/// The description omits the reason, and with it a second clause: "…because it is faster, except in web/".
fn may_reason_contain_qualifier(reason: &str) -> bool {
    let reason = reason.trim();
    reason.contains(CLAUSE_SEPARATORS)
        || reason.contains('\n')
        || reason.contains(" - ")
        || split_sentences(reason).len() > 1
        || phrases!("Only Exception but").is_match(reason)
}
