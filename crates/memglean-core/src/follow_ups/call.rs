//! The parsed form of the tool calls before a turn, and the test of whether a rule prohibits one.

use super::rule::{ParsedRule, TermRole, list_link_keys};
use crate::calls::{Call, parse_simple_commands};
use crate::similarity::{Concept, Specificity, Word, split_words};

/// Number of most recent calls that are tested against prohibitions.
const MAX_CALL_COUNT: usize = 8;
/// Maximum length of a command line that is parsed.
const MAX_PARSED_BYTES: usize = 4096;
/// Length of the prefix of a command line whose words are compared with a rule. The rest is usually a script.
const MAX_COMPARED_BYTES: usize = 200;
/// Number of trailing path components that are compared with a rule.
const MAX_PATH_COMPONENT_COUNT: usize = 3;

#[derive(Debug, Default)]
pub(super) struct ParsedCalls {
    /// Index of the last call.
    pub last_index: usize,
    /// The words and the link keys of the last call.
    pub words: Vec<Word>,
    pub link_keys: Vec<(u64, Specificity)>,
    /// The simple commands of the most recent calls, oldest first.
    commands: Vec<ParsedCommand>,
}

#[derive(Debug)]
struct ParsedCommand {
    call_index: usize,
    program: Vec<Concept>,
    /// The concepts of the program, of its options and of a git subcommand.
    operation: Vec<Concept>,
    /// The concepts of all words, except those with whitespace, such as a commit message.
    concepts: Vec<Concept>,
}

impl ParsedCalls {
    pub(super) fn new(calls: &[Call]) -> Self {
        let Some(last) = calls.last() else { return Self::default() };
        let words = match (&last.command, &last.path) {
            (Some(command), _) => split_words(&command[..command.floor_char_boundary(MAX_COMPARED_BYTES)]),
            (None, Some(path)) => {
                path.rsplit(['/', '\\']).take(MAX_PATH_COMPONENT_COUNT).flat_map(split_words).collect()
            }
            (None, None) => Vec::new(),
        };
        let mut commands = Vec::new();
        for (call_index, call) in calls.iter().enumerate().skip(calls.len().saturating_sub(MAX_CALL_COUNT)) {
            let command_line = call.command.as_deref().filter(|line| line.len() <= MAX_PARSED_BYTES);
            for words in command_line.and_then(|line| parse_simple_commands(line).ok()).unwrap_or_default() {
                let literals: Vec<_> =
                    words.iter().map(|word| word.as_literal().unwrap_or_default()).collect();
                commands.extend(ParsedCommand::new(call_index, &literals));
            }
        }
        Self { last_index: calls.len() - 1, link_keys: list_link_keys(&words), words, commands }
    }

    /// Returns the family of each concept that a rule must contain to prohibit one of the commands.
    pub(super) fn list_operation_families(&self) -> impl Iterator<Item = u64> {
        self.commands.iter().flat_map(|command| &command.operation).map(|concept| concept.family)
    }

    /// Returns the index of the latest call that `rule` prohibits.
    pub(super) fn find_prohibited_call(&self, rule: &ParsedRule) -> Option<usize> {
        self.commands.iter().rfind(|command| command.is_prohibited_by(rule)).map(|command| command.call_index)
    }
}

impl ParsedCommand {
    fn new(call_index: usize, words: &[&str]) -> Option<Self> {
        let (path, arguments) = words.split_first()?;
        let name = path.rsplit('/').next()?;
        let program = list_concepts([&name]);
        let subcommand = arguments.first().filter(|_| name == "git");
        let options = arguments.iter().filter(|argument| argument.starts_with('-'));
        Some(Self {
            call_index,
            operation: [program.clone(), list_concepts(options.chain(subcommand))].concat(),
            concepts: list_concepts([&name].into_iter().chain(arguments)),
            program,
        })
    }

    fn is_prohibited_by(&self, rule: &ParsedRule) -> bool {
        let contains = |concepts: &[Concept], id: &u64| concepts.iter().any(|concept| concept.id == *id);
        let is_alternative = |concept: &Concept| {
            rule.terms.iter().all(|(term, _)| term.id != concept.id)
                && rule.find_role(concept) == Some(TermRole::Prohibited)
        };
        // `grep npm README.md` contains a prohibited term, but not as its operation.
        let matches = |prohibition: &Vec<u64>| {
            prohibition.iter().all(|id| contains(&self.concepts, id))
                && prohibition.iter().any(|id| contains(&self.operation, id))
        };
        self.program.first().is_some_and(is_alternative) || rule.prohibitions.iter().any(matches)
    }
}

fn list_concepts<'a>(words: impl IntoIterator<Item = &'a &'a str>) -> Vec<Concept> {
    let words = words.into_iter().filter(|word| !word.contains(char::is_whitespace));
    words.flat_map(|word| split_words(word)).flat_map(|word| word.concepts).collect()
}
