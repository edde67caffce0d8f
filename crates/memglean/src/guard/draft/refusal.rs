//! Drafts conditions from a call that the user refused, if the rule's words describe that call.

use memglean_core::calls::{Call, MatchConditions, parse_simple_commands};

use super::command::{format_pattern, is_command_name};
use super::lexicon::{ProgramFamily, WordClass as Class, skip_phrases};
use super::prohibition::take_edit_verbs;
use super::qualifier::is_plain_recommendation;
use super::tokens::Token;

/// The conditions for `call`, if each word of `clause`, which follows a ban, is in the call or refers to it.
pub fn match_refused_call(mut clause: &[Token], call: &Call) -> Option<MatchConditions> {
    if call.command.is_none() {
        take_edit_verbs(&mut clause).then_some(())?;
        return Some(MatchConditions { paths: vec![match_path(clause, call)?], ..Default::default() });
    }
    let commands = list_commands(call);
    let is_only_command = commands.len() == 1;
    let pattern = commands.iter().find_map(|words| match_command(clause, words, is_only_command))?;
    Some(MatchConditions { commands: vec![pattern], ..Default::default() })
}

/// The program of `call` that `rule`, which only says what to use, replaces: `npm` for "we use pnpm".
pub fn find_replaced_program(rule: &[Token], call: &Call) -> Option<String> {
    list_commands(call).into_iter().filter_map(|words| words.into_iter().next()).find(|program| {
        ProgramFamily::find(program).is_some_and(|family| {
            rule.iter().any(|token| family.includes(&token.key))
                && rule.iter().all(|token| !token.key.split(' ').any(|word| word == program))
                && is_plain_recommendation(rule, Some(family))
        })
    })
}

/// The leading literal words of each simple command of `call`, except `cd`.
fn list_commands(call: &Call) -> Vec<Vec<String>> {
    let commands = call.command.as_deref().and_then(|line| parse_simple_commands(line).ok());
    (commands.into_iter().flatten())
        .map(|words| Vec::from_iter(words.iter().map_while(|word| word.as_literal().map(str::to_owned))))
        .filter(|words| words.first().is_some_and(|program| program != "cd"))
        .collect()
}

/// Whether `token` is `name` or one of its parts, in the singular or the plural.
fn is_named_by(name: &str, token: &Token) -> bool {
    let key = token.key.trim_end_matches('s');
    let mut parts = name.split(['-', '_', ':', '.', '/']).chain([name]);
    !key.is_empty() && parts.any(|part| part.trim_end_matches('s').eq_ignore_ascii_case(key))
}

/// The indices of the `names` that `clause` mentions. `None` if it has a word that is in neither them nor `classes`.
fn list_mentioned_indices(mut clause: &[Token], names: &[&str], classes: &[Class]) -> Option<Vec<usize>> {
    let mut indices = Vec::new();
    while let Some(token) = clause.first() {
        if classes.iter().any(|class| class.take(&mut clause)) {
            continue;
        }
        indices.push(names.iter().position(|name| is_named_by(name, token))?);
        clause = &clause[1..];
    }
    Some(indices)
}

fn match_command(clause: &[Token], words: &[String], is_only_command: bool) -> Option<String> {
    let operation_length = 1 + words[1..].iter().take_while(|word| is_command_name(word)).count();
    let flags = words[operation_length..].iter().filter(|word| word.starts_with('-') && !word.contains(' '));
    let names = Vec::from_iter(words[..operation_length].iter().chain(flags).map(String::as_str));
    let classes = [Class::Filler, Class::Run, Class::Use, Class::Pronoun, Class::GenericNoun];
    let indices = list_mentioned_indices(clause, &names, &classes)?;
    let Some(&last_index) = indices.iter().max() else {
        let mut object = clause;
        skip_phrases(&mut object, &[Class::Filler]);
        let is_reference =
            skip_phrases(&mut object, &[Class::Run, Class::Use]) && Class::Pronoun.starts(object);
        return (is_reference && is_only_command && names.len() > 1)
            .then(|| format_pattern(names.into_iter()))?;
    };
    let is_kept =
        |index: &usize| *index <= last_index && *index < operation_length || indices.contains(index);
    format_pattern((0..names.len()).filter(is_kept).map(|index| names[index]))
}

fn match_path(clause: &[Token], call: &Call) -> Option<String> {
    let path = call.path.as_deref()?.strip_prefix(&*call.project)?.strip_prefix(['/', '\\'])?;
    let components = Vec::from_iter(path.split(['/', '\\']));
    let classes = [Class::Filler, Class::Pronoun, Class::FileNoun, Class::DirectoryNoun, Class::Location];
    // The path of a worktree does not recur.
    if call.project.is_empty() || path.contains("worktrees") {
        return None;
    }
    match list_mentioned_indices(clause, &components, &classes)?.into_iter().max() {
        Some(index) if index + 1 < components.len() => Some(format!("{}/**", components[..=index].join("/"))),
        Some(_) => Some(components.join("/")),
        None => {
            let is_directory = (0..clause.len()).any(|index| Class::DirectoryNoun.starts(&clause[index..]));
            (Class::Pronoun.starts(clause) && !is_directory).then(|| components.join("/"))
        }
    }
}
