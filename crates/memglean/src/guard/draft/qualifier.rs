//! Decides whether the words around a prohibition restrict it to a place, a time or a case.

use super::command::{skip_fillers, take_words};
use super::lexicon::{ProgramFamily, WordClass as Class, contains_phrase, skip_phrases};
use super::path::parse_path;
use super::prohibition::Prohibition;
use super::tokens::{Token, get_first_clause, get_last_clause};

/// Whether a clause of `tokens` has a word that can restrict a rule.
pub fn has_qualifier(tokens: &[Token]) -> bool {
    contains_phrase(tokens, &[Class::Preposition, Class::Condition, Class::Scope])
        || tokens.split(Token::is_boundary).any(has_condition_end)
}

fn has_condition_end(clause: &[Token]) -> bool {
    Class::ConditionEnd.ends(clause) && !Class::Filler.ends(clause)
}

/// Whether `clause` is a condition or a scope as a whole, such as "on Fridays".
fn is_adverbial(mut clause: &[Token]) -> bool {
    skip_phrases(&mut clause, &[Class::Filler, Class::And]);
    Class::Preposition.starts(clause) || Class::Condition.starts(clause) || has_condition_end(clause)
}

/// Removes a phrase that names the task of `family`, such as "to install packages", from `tokens`.
fn take_purpose(tokens: &mut &[Token], family: Option<&ProgramFamily>) -> bool {
    let mut rest = *tokens;
    skip_phrases(&mut rest, &[Class::PurposeLead, Class::Run, Class::Filler]);
    let has_purpose = family.and_then(|family| family.purposes.take_value(&mut rest)).is_some();
    if has_purpose {
        Class::PurposeEnd.take(&mut rest);
        *tokens = rest;
    }
    has_purpose
}

/// Whether `tokens` has only fillers and the task of `family`.
pub fn is_purpose(mut tokens: &[Token], family: Option<&ProgramFamily>) -> bool {
    while take_purpose(&mut tokens, family)
        || skip_phrases(&mut tokens, &[Class::Filler, Class::And, Class::Or])
    {}
    tokens.is_empty()
}

fn is_family_member(token: &Token, family: Option<&ProgramFamily>) -> bool {
    family.is_some_and(|family| family.includes(token.key.split(' ').next().unwrap_or_default()))
}

/// Whether `tokens` has only fillers, the task of `family`, and what to use: "we use uv for packages".
pub fn is_plain_recommendation(mut tokens: &[Token], family: Option<&ProgramFamily>) -> bool {
    while let Some(first) = tokens.first() {
        let remaining_count = tokens.len();
        if first.is_boundary() || first.key == "only" {
            tokens = &tokens[1..];
        } else if !take_purpose(&mut tokens, family) {
            if skip_phrases(&mut tokens, &[Class::Use, Class::Run, Class::With])
                || is_family_member(first, family)
            {
                skip_fillers(&mut tokens);
                take_words(&mut tokens);
            } else {
                skip_phrases(&mut tokens, &[Class::Filler, Class::Copula, Class::And, Class::Or]);
            }
        }
        if tokens.len() == remaining_count {
            return false;
        }
    }
    true
}

/// Whether every word of the clause of `prohibition` is accounted for, and no other clause restricts it.
/// `previous_end` is the index at which the previous unrestricted prohibition in `tokens` ends, or 0.
pub fn is_unrestricted(tokens: &[Token], prohibition: &Prohibition, previous_end: usize) -> bool {
    let (before, after) = (&tokens[previous_end..prohibition.span.start], &tokens[prohibition.span.end..]);
    let sentence_start = before.iter().rposition(Token::is_sentence_end).map_or(0, |index| index + 1);
    let (earlier_sentences, before) = before.split_at(sentence_start);
    let after = after.split(Token::is_sentence_end).next().unwrap_or_default();
    let reason_start = (0..after.len()).find(|&index| Class::Reason.starts(&after[index..]));
    let after = &after[..reason_start.unwrap_or(after.len())];
    let family = prohibition.find_family();
    let is_plain = |tokens: &[Token]| is_plain_recommendation(tokens, family);

    // A task such as "for JSON" restricts a whole program, but "git add -A" already names its task.
    let is_whole_program = prohibition.conditions.commands.iter().any(|command| !command.contains(' '));
    let is_start_accepted = is_plain(before) || !is_whole_program && !has_qualifier(before);
    // Other words before a ban are its subject or its topic: "scripts must not use sudo".
    let lead = get_last_clause(before);
    let is_lead_accepted = prohibition.is_contrast
        || Class::And.ends(lead)
        || is_purpose(lead, family)
        || lead.iter().any(|token| is_family_member(token, family));
    let has_choice = contains_phrase(before, &[Class::Use, Class::Run, Class::With, Class::Edit])
        || is_plain(before)
            && (previous_end > 0 || before.iter().any(|token| is_family_member(token, family)))
        || before.is_empty() && contains_phrase(after, &[Class::Use, Class::Run]);
    let may_qualify_rule = contains_phrase(earlier_sentences, &[Class::Scope, Class::Condition])
        || is_whole_program && family.is_none() && contains_phrase(earlier_sentences, &[Class::Use]);
    let are_earlier_sentences_accepted = is_plain(earlier_sentences) || !may_qualify_rule;
    let restricts = |clause: &[Token]| {
        let mut remainder = clause;
        let is_scope = skip_phrases(&mut remainder, &[Class::Scope]) && is_plain(remainder);
        !is_plain(clause) && (is_adverbial(clause) || is_scope)
    };
    is_start_accepted
        && is_lead_accepted
        && are_earlier_sentences_accepted
        && (!prohibition.is_contrast || has_choice)
        && !contains_phrase(before, &[Class::Hedge])
        && is_clause_end_accepted(get_first_clause(after), family)
        && !after.split(Token::is_boundary).skip(1).any(restricts)
        && !after.iter().any(|token| token.key.ends_with('?'))
}

/// Whether `tokens`, which follow what is forbidden in its clause, are fillers, its task or a new clause.
fn is_clause_end_accepted(mut tokens: &[Token], family: Option<&ProgramFamily>) -> bool {
    skip_phrases(&mut tokens, &[Class::Filler]);
    let mut next_clause = tokens;
    skip_phrases(&mut next_clause, &[Class::And, Class::Filler]);
    if Class::Ban.starts(next_clause) || Class::Contrast.starts(next_clause) {
        return true;
    }
    if Class::Use.starts(next_clause) && Class::And.starts(tokens) {
        return is_plain_recommendation(next_clause, family);
    }
    // "npm packages" is not the program, but "npm for packages" is.
    let starts_phrase =
        tokens.first().is_none_or(|token| !token.text.is_ascii()) || Class::PurposeLead.starts(tokens);
    starts_phrase && is_purpose(tokens, family)
}

/// Whether `sentence`, which is elsewhere in the memory, says where or when the rule applies.
pub fn is_scope_statement(mut sentence: &[Token], prohibition: &Prohibition) -> bool {
    if Class::HowLabel.take(&mut sentence) {
        sentence = sentence.get(1..).unwrap_or_default();
    }
    let clause = get_first_clause(sentence);
    let names_path =
        || clause.iter().any(|token| token.text.contains('/') && parse_path(token, false).is_some());
    is_adverbial(clause)
        && !is_plain_recommendation(clause, prohibition.find_family())
        && (clause.len() == sentence.len()
            || contains_phrase(clause, &[Class::Scope])
            || prohibition.conditions.paths.is_empty() && names_path())
}
