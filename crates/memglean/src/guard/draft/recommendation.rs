//! Finds what a rule recommends or permits, which its guard must not match.

use memglean_core::calls::{CallInput, CallMatcher, MatchConditions};

use super::command::{is_known_program, is_script, matches_command, skip_fillers, take_words};
use super::lexicon::{WordClass as Class, contains_phrase, skip_phrases};
use super::path::take_path;
use super::tokens::Token;

#[derive(Debug, Default)]
pub struct Recommendations {
    commands: Vec<String>,
    paths: Vec<String>,
    /// Whether the rule distinguishes new files from existing ones, which a `path` condition cannot.
    has_creation: bool,
}

impl Recommendations {
    /// Collects the objects of the verbs in `clauses` that no ban, contrast or condition precedes.
    pub fn collect<'t, 'a: 't>(clauses: impl Iterator<Item = &'t [Token<'a>]>) -> Self {
        let mut result = Self::default();
        for mut clause in clauses {
            while !clause.is_empty()
                && ![Class::Ban, Class::Contrast, Class::Condition, Class::Reason]
                    .iter()
                    .any(|class| class.starts(clause))
            {
                result.has_creation |= Class::Create.starts(clause);
                if skip_phrases(&mut clause, &[Class::Use, Class::Run, Class::With]) {
                    let mut object = clause;
                    skip_fillers(&mut object);
                    result.commands.push(take_words(&mut object).join(" "));
                } else if Class::Edit.take(&mut clause) {
                    result.paths.extend(take_path(&mut clause));
                } else {
                    clause = &clause[1..];
                }
            }
        }
        result
    }

    pub fn has_program(&self) -> bool {
        let mut programs = self.commands.iter().filter_map(|command| command.split(' ').next());
        programs.any(|program| {
            is_script(program) || is_known_program(program) && !Class::AmbiguousProgram.includes(program)
        }) || self.commands.iter().any(|command| is_unambiguous_command(command))
    }

    pub fn has_command_matching(&self, pattern: &str) -> bool {
        self.commands.iter().any(|command| matches_command(pattern, command))
    }

    /// Whether `conditions` would stop something that the rule recommends.
    pub fn conflicts_with(&self, conditions: &MatchConditions) -> bool {
        let is_directory =
            |path: &String| path.ends_with('*') || !path.rsplit('/').next().unwrap_or(path).contains('.');
        let matches_path = |glob: &String| {
            let path = glob.replace("**/", "").replace('*', "x");
            CallMatcher::new_lazy(conditions.clone())
                .is_match(&CallInput::from_file_change(&path, Vec::new()))
        };
        // On another branch, the same command is what the rule asks for.
        conditions.branches.is_empty()
            && conditions.commands.iter().any(|pattern| self.has_command_matching(pattern))
            || self.paths.iter().any(matches_path)
            || self.has_creation && conditions.paths.iter().any(is_directory)
    }
}

/// Whether `command` starts with an ambiguous name that its version number or its arguments show to be a program.
fn is_unambiguous_command(command: &str) -> bool {
    let (program, arguments) = command.split_once(' ').unwrap_or((command, ""));
    is_known_program(program)
        && (!arguments.is_empty() || program.ends_with(|last: char| last.is_ascii_digit()))
}

/// Whether `clause` permits something that `conditions` may match. "`terraform plan` is fine" does not.
pub fn permits_match(mut clause: &[Token], conditions: &MatchConditions) -> bool {
    if !contains_phrase(clause, &[Class::Permission]) {
        return false;
    }
    let frame = [Class::Permission, Class::Filler, Class::And, Class::Use, Class::Run, Class::Copula];
    skip_phrases(&mut clause, &frame);
    if !conditions.paths.is_empty() {
        let is_other_verb = Class::OtherFileVerb.starts(clause) && !Class::Create.starts(clause);
        return !is_other_verb || contains_phrase(clause, &[Class::Edit, Class::Create]);
    }
    let command = take_words(&mut clause).join(" ");
    skip_phrases(&mut clause, &frame);
    let program = command.split(' ').next().unwrap_or_default();
    let is_distinct = |pattern: &String| match pattern.rsplit_once(' ') {
        // `--force-with-lease` replaces `--force`.
        Some((_, flag)) if command.starts_with('-') => command.starts_with(flag) && command != flag,
        _ => {
            is_known_program(program) && !matches_command(pattern, &command) && !pattern.starts_with(&command)
        }
    };
    !(clause.is_empty() && conditions.commands.iter().all(is_distinct))
}
