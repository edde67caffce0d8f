//! Finds the clauses of a paragraph that forbid a command or a change to a path.

use std::ops::Range;

use memglean_core::calls::{Call, MatchConditions};

use super::DraftOrigin;
use super::command::{CommandParser, Verb, take_flags};
use super::lexicon::{
    ProgramFamily, WordClass as Class, contains_phrase, measure_longest_prefix, skip_phrases,
};
use super::path::take_path;
use super::qualifier::{has_qualifier, is_purpose};
use super::refusal::match_refused_call;
use super::tokens::{Token, TokenKind, get_first_clause, is_at_boundary};

/// Every clause is tried as the start of a list, so an unbounded one would take quadratic time.
const MAX_LIST_ITEM_COUNT: usize = 12;

#[derive(Debug)]
pub struct Prohibition {
    pub conditions: MatchConditions,
    pub origin: DraftOrigin,
    /// The indices of the tokens that `conditions` accounts for.
    pub span: Range<usize>,
    /// Whether it is the B of "A instead of B".
    pub is_contrast: bool,
}

impl Prohibition {
    /// The family of the first forbidden program.
    pub fn find_family(&self) -> Option<&'static ProgramFamily> {
        find_first_family(&self.conditions)
    }
}

/// Lists the prohibitions in `tokens`, including those that other words of their sentence restrict.
pub fn find_prohibitions(
    tokens: &[Token],
    parser: CommandParser,
    refused_calls: &[Call],
) -> Vec<Prohibition> {
    let (mut prohibitions, mut index) = (Vec::new(), 0);
    while index < tokens.len() {
        if let Some((length, _)) = Class::Hedge.phrases().match_prefix(&tokens[index..]) {
            index += length;
            continue;
        }
        let (mut rest, mut origin) = (&tokens[index..], DraftOrigin::Rule);
        let is_ban = Class::Ban.take(&mut rest);
        let is_contrast = !is_ban && Class::Contrast.take(&mut rest);
        let conditions = if is_ban || is_contrast {
            let verb = if is_contrast { Verb::Use } else { Verb::None };
            take_edited_paths(&mut rest)
                .or_else(|| take_run_commands(&mut rest, parser, verb))
                .or_else(|| take_task_commands(&mut rest, parser))
        } else if index == 0 || tokens[index - 1].is_boundary() {
            take_forbidden_subject(&mut rest, parser)
        } else {
            None
        };
        let conditions = conditions.or_else(|| {
            let clause = is_ban.then(|| get_first_clause(rest))?;
            let conditions = refused_calls.iter().find_map(|call| match_refused_call(clause, call))?;
            (rest, origin) = (&rest[clause.len()..], DraftOrigin::Refusal);
            Some(conditions)
        });
        let Some(conditions) = conditions else {
            index += measure_longest_prefix(&tokens[index..], &[Class::Ban, Class::Contrast]).max(1);
            continue;
        };
        let span = index..tokens.len() - rest.len();
        index = span.end;
        prohibitions.push(Prohibition { conditions, origin, span, is_contrast });
    }
    prohibitions
}

/// Parses "A", "A or B" and "A, B or C". A comma continues the list only if a conjunction follows later.
fn take_list<'t, 'a>(
    tokens: &mut &'t [Token<'a>],
    mut take_item: impl FnMut(&mut &'t [Token<'a>]) -> Option<Vec<String>>,
) -> Option<Vec<String>> {
    let mut rest = *tokens;
    let (mut items, mut pending_items) = (take_item(&mut rest)?, Vec::new());
    *tokens = rest;
    for _ in 0..MAX_LIST_ITEM_COUNT {
        let has_comma = rest.first().is_some_and(|token| token.key == ",");
        rest = &rest[usize::from(has_comma)..];
        // "Never npm, and pnpm for the rest" starts a new clause.
        let may_have_and = !has_comma || !pending_items.is_empty();
        let has_conjunction = Class::Or.take(&mut rest) || may_have_and && Class::And.take(&mut rest);
        let Some(item) = (has_comma || has_conjunction).then(|| take_item(&mut rest)).flatten() else {
            return Some(items);
        };
        pending_items.extend(item);
        if has_conjunction {
            items.append(&mut pending_items);
            *tokens = rest;
        }
    }
    None
}

fn take_paths(tokens: &mut &[Token]) -> Option<MatchConditions> {
    let paths = take_list(tokens, |rest| Some(vec![take_path(rest)?]))?;
    Some(MatchConditions { paths, ..Default::default() })
}

/// Removes verbs such as "edit or delete" from `tokens`, if one of them means to edit.
pub fn take_edit_verbs(tokens: &mut &[Token]) -> bool {
    let (mut rest, mut has_edit_verb) = (*tokens, false);
    loop {
        skip_phrases(&mut rest, &[Class::Filler, Class::Or]);
        if Class::Edit.take(&mut rest) {
            (*tokens, has_edit_verb) = (rest, true);
        } else if !Class::OtherFileVerb.take(&mut rest) {
            return has_edit_verb;
        } else if has_edit_verb {
            *tokens = rest;
        }
    }
}

fn take_edited_paths(tokens: &mut &[Token]) -> Option<MatchConditions> {
    let mut rest = *tokens;
    let conditions = take_edit_verbs(&mut rest).then(|| take_paths(&mut rest))??;
    *tokens = rest;
    Some(conditions)
}

/// Parses "run A or B", with the branch before or after a git command.
fn take_run_commands(
    tokens: &mut &[Token],
    parser: CommandParser,
    default_verb: Verb,
) -> Option<MatchConditions> {
    let mut rest = *tokens;
    let leading_branches = take_branches(&mut rest);
    let mut verb = default_verb;
    let commands = take_list(&mut rest, |rest| {
        verb = Some(Verb::take(rest)).filter(|&next| next != Verb::None).unwrap_or(verb);
        parser.take_commands(rest, verb)
    })?;
    let is_branch_command =
        |command: &String| command.starts_with("git push") || command.starts_with("git commit");
    let branches = if commands.iter().all(is_branch_command) {
        leading_branches.or_else(|| take_branches(&mut rest)).unwrap_or_default()
    } else if leading_branches.is_some() {
        return None;
    } else {
        Vec::new()
    };
    // "Don't push directly" omits the branch that it is about.
    let clause = get_first_clause(tokens);
    let is_plain = |command: &String| ["git push", "git commit"].contains(&command.as_str());
    if branches.is_empty() && commands.iter().any(is_plain) && contains_phrase(clause, &[Class::Directly]) {
        return None;
    }
    *tokens = rest;
    Some(MatchConditions { commands, branches, ..Default::default() })
}

/// Parses "install packages with A", if that is the task of the program A.
fn take_task_commands(tokens: &mut &[Token], parser: CommandParser) -> Option<MatchConditions> {
    let task_length =
        (1..get_first_clause(tokens).len()).find(|&index| Class::With.starts(&tokens[index..]))?;
    let (task, mut rest) = tokens.split_at(task_length);
    Class::With.take(&mut rest);
    let conditions = take_run_commands(&mut rest, CommandParser { was_run: None, ..parser }, Verb::Use)?;
    is_purpose(task, Some(find_first_family(&conditions)?)).then(|| *tokens = rest)?;
    Some(conditions)
}

fn find_first_family(conditions: &MatchConditions) -> Option<&'static ProgramFamily> {
    ProgramFamily::find(conditions.commands.first()?.split(' ').next()?)
}

/// Parses "to main or master" and "on the `stable` branch".
fn take_branches(tokens: &mut &[Token]) -> Option<Vec<String>> {
    let mut rest = *tokens;
    skip_phrases(&mut rest, &[Class::Filler, Class::BranchLead]);
    let branches = take_list(&mut rest, |rest| {
        let (name, mut tail) = rest.split_first()?;
        let has_noun = skip_phrases(&mut tail, &[Class::BranchNoun]);
        let is_quoted_name = name.kind == TokenKind::Code && has_noun && !name.text.contains(' ');
        let names = if name.key.split('/').all(|part| Class::BranchName.includes(part)) {
            name.key.split('/').map(str::to_owned).collect()
        } else {
            is_quoted_name.then(|| vec![name.text.to_owned()])?
        };
        *rest = tail;
        Some(names)
    })?;
    *tokens = rest;
    Some(branches)
}

/// Parses a clause whose subject is forbidden: "sudo is banned", "dist/ is generated, so don't edit it".
fn take_forbidden_subject(tokens: &mut &[Token], parser: CommandParser) -> Option<MatchConditions> {
    let mut rest = *tokens;
    if let Some(conditions) = take_paths(&mut rest) {
        if !Class::ReadOnly.take(&mut rest) {
            let description = get_first_clause(rest);
            if Class::Copula.starts(rest) && !has_qualifier(description) {
                rest = rest.get(description.len() + 1..)?;
            }
            skip_phrases(&mut rest, &[Class::Filler]);
            (Class::Ban.take(&mut rest) && take_edit_verbs(&mut rest)).then_some(())?;
            Class::Pronoun.take(&mut rest);
        }
        *tokens = rest;
        return Some(conditions);
    }
    skip_phrases(&mut rest, &[Class::Filler]);
    // Only a built-in program is looked for, since any clause can have a subject.
    let parser = CommandParser { was_run: None, ..parser };
    let mut commands = take_list(&mut rest, |rest| parser.take_commands(rest, Verb::Use))?;
    skip_phrases(&mut rest, &[Class::Filler]);
    let mut predicate = rest;
    let has_flag = |predicate: &mut &[Token], commands: &mut [String]| {
        skip_phrases(predicate, &[Class::With, Class::Use]) && take_flags(predicate, commands)
    };
    if Class::Ban.take(&mut predicate) {
        let mut with_flag = predicate;
        if has_flag(&mut with_flag, &mut commands) {
            rest = with_flag;
        } else if (Verb::take(&mut predicate) != Verb::None || Class::Banned.starts(rest))
            && is_at_boundary(predicate)
        {
            rest = predicate;
        } else {
            return None;
        }
    } else if !Class::Banned.take(&mut rest) {
        return None;
    }
    *tokens = rest;
    Some(MatchConditions { commands, ..Default::default() })
}
