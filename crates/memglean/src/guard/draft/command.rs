//! Parses the commands that a clause names into patterns of the `command` condition.

use memglean_core::calls::{CallInput, CallMatcher, MatchConditions};

use super::lexicon::{ProgramFamily, WordClass as Class, measure_longest_prefix, skip_phrases};
use super::tokens::{Token, TokenKind};

/// Classes whose phrases end a command that is written without a code span.
const TERMINATORS: &[Class] = &[
    Class::Filler,
    Class::Or,
    Class::And,
    Class::Ban,
    Class::Banned,
    Class::Contrast,
    Class::With,
    Class::PurposeLead,
    Class::Copula,
    Class::Preposition,
    Class::Condition,
    Class::Exception,
    Class::Permission,
    Class::Reason,
    Class::Pronoun,
    Class::BranchLead,
];

/// The verb before a command. The more specific it is, the less else must show that a word is a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    None,
    Use,
    Run,
}

impl Verb {
    /// Removes the leading fillers and verbs from `tokens`.
    pub fn take(tokens: &mut &[Token]) -> Self {
        let mut verb = Self::None;
        loop {
            skip_fillers(tokens);
            if Class::Run.take(tokens) {
                verb = Self::Run;
            } else if !Class::Use.take(tokens) {
                return verb;
            } else if verb == Self::None {
                verb = Self::Use;
            }
        }
    }
}

/// Removes the leading fillers from `tokens`, but not the program in "just test".
pub fn skip_fillers(tokens: &mut &[Token]) {
    let is_command = |tokens: &[Token]| {
        matches!(tokens, [first, second, ..] if is_known_program(first.text)
            && Class::Subcommand.includes(second.text) && !Class::Run.includes(second.text))
    };
    while !is_command(tokens) && Class::Filler.take(tokens) {}
}

pub fn is_known_program(name: &str) -> bool {
    Class::Program.includes(name)
        || Class::AmbiguousProgram.includes(name)
        || ProgramFamily::find(name).is_some()
}

/// Whether `word` is the path of an executable, such as `./gradlew` or `bin/deploy.sh`.
pub fn is_script(word: &str) -> bool {
    let is_in_bin = word.rsplit('/').nth(1) == Some("bin");
    !word.ends_with('/') && (word.starts_with("./") || word.ends_with(".sh") || is_in_bin)
}

/// Whether `word` can be the name of a program or of a subcommand.
pub fn is_command_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_lowercase())
        && word.chars().all(|next| next.is_ascii_lowercase() || next.is_ascii_digit() || "-_:".contains(next))
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && !word.contains(' ')
}

/// Removes a code span, or the words up to the next function word, from `tokens`.
pub fn take_words<'a>(tokens: &mut &[Token<'a>]) -> Vec<&'a str> {
    if let Some(code) = tokens.first().filter(|token| token.kind == TokenKind::Code) {
        *tokens = &tokens[1..];
        return code.text.trim_start_matches("$ ").split_whitespace().collect();
    }
    let mut words = Vec::new();
    while let Some(token) = tokens.first().filter(|token| token.is_ascii_word()) {
        let is_name = if words.is_empty() {
            is_known_program(token.text)
        } else {
            Class::Subcommand.includes(token.text)
        };
        if measure_longest_prefix(tokens, TERMINATORS) > usize::from(is_name) {
            break;
        }
        words.push(token.text);
        *tokens = &tokens[1..];
    }
    words
}

/// Removes the flags at the start of `tokens`, and appends them to each of `commands`.
pub fn take_flags(tokens: &mut &[Token], commands: &mut [String]) -> bool {
    let flag_count = tokens.iter().take_while(|token| !token.is_boundary() && is_flag(token.text)).count();
    for flag in &tokens[..flag_count] {
        for command in commands.iter_mut().filter(|command| !command.ends_with(flag.text)) {
            *command = format!("{command} {}", flag.text);
        }
    }
    *tokens = &tokens[flag_count..];
    flag_count > 0
}

/// Decides which words are commands.
#[derive(Clone, Copy)]
pub struct CommandParser<'a> {
    /// See [`DraftEvidence::was_run`](super::DraftEvidence::was_run).
    pub was_run: Option<&'a dyn Fn(&str) -> bool>,
    /// Whether the rule recommends a program, so that an ambiguous name that it forbids is one too.
    pub recommends_program: bool,
}

impl CommandParser<'_> {
    /// Removes one command, or several programs joined by `/`, from `tokens`. Does not change `tokens` on failure.
    pub fn take_commands(&self, tokens: &mut &[Token], verb: Verb) -> Option<Vec<String>> {
        let (first, mut rest) = (tokens.first()?, *tokens);
        let is_code = first.kind == TokenKind::Code;
        let name = if is_code {
            Class::Idiom.get_value(first.text).inspect(|_| rest = &rest[1..])
        } else {
            let idiom = Class::Idiom.phrases().take_value(&mut rest);
            idiom.or_else(|| (verb != Verb::Use).then(|| Class::GitVerb.phrases().take_value(&mut rest))?)
        };
        let mut commands = match name {
            Some(command) => vec![command.to_owned()],
            None => match &take_words(&mut rest)[..] {
                [word] if word.contains('/') && word.split('/').all(is_known_program) => {
                    word.split('/').map(str::to_owned).collect()
                }
                words => vec![self.parse_words(words, verb, is_code)?],
            },
        };
        take_flags(&mut rest, &mut commands);
        let mut after_preposition = rest;
        if Class::With.take(&mut after_preposition) {
            skip_phrases(&mut after_preposition, &[Class::Filler]);
            if take_flags(&mut after_preposition, &mut commands) {
                rest = after_preposition;
            }
        }
        *tokens = rest;
        Some(commands)
    }

    fn parse_words(&self, words: &[&str], verb: Verb, is_code: bool) -> Option<String> {
        let is_placeholder =
            |word: &&&str| word.starts_with('<') && word.ends_with('>') || ["...", "…"].contains(word);
        let placeholder_count = words.iter().rev().take_while(is_placeholder).count();
        let (&name, arguments) = words[..words.len() - placeholder_count].split_first()?;
        // "Yarn" is a program, but "Python" and "SSH" are not.
        let (is_ambiguous, lowercase_name) = (Class::AmbiguousProgram.includes(name), name.to_lowercase());
        let is_tool_name = !is_ambiguous && ProgramFamily::find(&lowercase_name).is_some();
        let program = if is_tool_name { &lowercase_name } else { name };
        if !is_command_name(program) && !is_script(program) {
            return None;
        }
        let is_program = match verb {
            _ if is_ambiguous => verb == Verb::Run || !arguments.is_empty() || self.recommends_program,
            _ if is_known_program(program) => true,
            Verb::Run => is_script(program) || is_code && !arguments.is_empty(),
            _ => is_code && arguments.iter().any(|argument| argument.starts_with("--")),
        };
        let is_argument = |(index, word): (usize, &&str)| {
            is_flag(word)
                || Class::Subcommand.includes(word)
                || *word == "."
                || word.contains(['/', ':', '.'])
                || index > 0 && ["run", "-m"].contains(&arguments[index - 1])
                || index == 0 && ["sudo", "npx"].contains(&program) && is_known_program(word)
        };
        let command = format_pattern([program].iter().chain(arguments).copied())?;
        let is_evident = is_program && (is_code || arguments.iter().enumerate().all(is_argument));
        let may_be_program = !Class::Keyword.includes(program) && (is_program || !is_ambiguous);
        (is_evident || may_be_program && self.was_run.is_some_and(|was_run| was_run(&command)))
            .then_some(command)
    }
}

/// Joins `words` into a pattern. `None` if it would not match that command, as with a pipeline or a variable.
pub fn format_pattern<'a>(words: impl Iterator<Item = &'a str> + Clone) -> Option<String> {
    // A lone `*` is the shell's glob, and must not match every argument.
    let pattern = Vec::from_iter(words.clone().map(|word| if word == "*" { "'*'" } else { word })).join(" ");
    matches_command(&pattern, &Vec::from_iter(words).join(" ")).then_some(pattern)
}

pub fn matches_command(pattern: &str, command_line: &str) -> bool {
    let conditions = MatchConditions { commands: vec![pattern.to_owned()], ..Default::default() };
    CallMatcher::new_lazy(conditions).is_match(&CallInput::from_command(command_line))
}

/// The patterns for the other spellings of `command`.
pub fn list_aliases(command: &str) -> Vec<String> {
    if is_script(command) && !command.contains(' ') && !command.starts_with(['/', '~']) {
        let path = command.trim_start_matches("./");
        let interpreted = path.ends_with(".sh").then(|| format!("{{bash,sh}} {{,*/}}{path}"));
        return [path.to_owned(), format!("*/{path}")].into_iter().chain(interpreted).collect();
    }
    let aliases = Class::Alias.get_value(command);
    aliases.into_iter().flat_map(|value| value.split('|')).map(str::to_owned).collect()
}
