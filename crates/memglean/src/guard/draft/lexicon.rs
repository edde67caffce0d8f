//! The word lists of `words.txt` and `programs.txt`, and the functions that consume their phrases from tokens.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::tokens::{Token, TokenKind, tokenize};

const MAX_PHRASE_TOKEN_COUNT: usize = 8;

/// A section of `words.txt`, which describes each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::EnumString)]
pub enum WordClass {
    Ban,
    Contrast,
    Banned,
    ReadOnly,
    Copula,
    Use,
    Run,
    With,
    Edit,
    OtherFileVerb,
    Create,
    Filler,
    Directly,
    Or,
    And,
    Pronoun,
    GenericNoun,
    PurposeLead,
    PurposeEnd,
    Preposition,
    Condition,
    ConditionEnd,
    Scope,
    Hedge,
    Exception,
    Unapproved,
    ApprovalCondition,
    ApprovalRequest,
    BeforeSuffix,
    BanSuffix,
    ApprovalFiller,
    Permission,
    Reason,
    WhyLabel,
    HowLabel,
    FileNoun,
    DirectoryNoun,
    Location,
    BranchLead,
    BranchName,
    BranchNoun,
    Idiom,
    GitVerb,
    Alias,
    Subcommand,
    Program,
    AmbiguousProgram,
    Keyword,
    Extension,
    FileName,
    DirectoryName,
}

/// Phrases by their joined token keys, each with the text after its `=`.
#[derive(Default)]
pub struct PhraseSet(HashMap<String, &'static str>);

impl PhraseSet {
    fn insert_entries(&mut self, line: &'static str) {
        for entry in line.split(',') {
            let (phrase, value) = entry.split_once('=').unwrap_or((entry, ""));
            for variant in expand_alternatives(phrase) {
                let key = tokenize(&variant).iter().map(|token| format!("{} ", token.key)).collect();
                self.0.insert(key, value.trim());
            }
        }
    }

    /// The token count and the value of the longest phrase at the start of `tokens`.
    pub fn match_prefix(&self, tokens: &[Token]) -> Option<(usize, &'static str)> {
        let (mut key, mut longest) = (String::new(), None);
        let words =
            tokens.iter().take(MAX_PHRASE_TOKEN_COUNT).take_while(|token| token.kind == TokenKind::Word);
        for (index, token) in words.enumerate() {
            key.extend([&token.key, " "]);
            longest = self.0.get(&key).map(|&value| (index + 1, value)).or(longest);
        }
        longest
    }

    /// Removes the longest phrase from the start of `tokens`, and returns its value.
    pub fn take_value(&self, tokens: &mut &[Token]) -> Option<&'static str> {
        let (length, value) = self.match_prefix(tokens)?;
        *tokens = &tokens[length..];
        Some(value)
    }
}

/// Expands each `(a|b)` in `phrase`.
fn expand_alternatives(phrase: &str) -> Vec<String> {
    let group = phrase.split_once('(').and_then(|(head, rest)| Some((head, rest.split_once(')')?)));
    let Some((head, (options, tail))) = group else { return vec![phrase.to_owned()] };
    options.split('|').flat_map(|option| expand_alternatives(&format!("{head}{option}{tail}"))).collect()
}

fn iter_data_lines(file: &'static str) -> impl Iterator<Item = &'static str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

static PHRASES: LazyLock<HashMap<WordClass, PhraseSet>> = LazyLock::new(|| {
    let (mut sets, mut classes) = (HashMap::<WordClass, PhraseSet>::default(), Vec::new());
    for line in iter_data_lines(include_str!("words.txt")) {
        if let Some(names) = line.strip_prefix('[') {
            let parse = |name: &str| name.parse::<WordClass>().expect("each heading names a `WordClass`");
            classes = names.trim_end_matches(']').split(' ').map(parse).collect();
        } else {
            classes.iter().for_each(|&class| sets.entry(class).or_default().insert_entries(line));
        }
    }
    sets
});

impl WordClass {
    pub fn phrases(self) -> &'static PhraseSet {
        &PHRASES[&self]
    }

    /// Removes a phrase of this class from the start of `tokens`, if there is one.
    pub fn take(self, tokens: &mut &[Token]) -> bool {
        self.phrases().take_value(tokens).is_some()
    }

    pub fn starts(self, tokens: &[Token]) -> bool {
        self.phrases().match_prefix(tokens).is_some()
    }

    pub fn ends(self, tokens: &[Token]) -> bool {
        let first_index = tokens.len().saturating_sub(MAX_PHRASE_TOKEN_COUNT);
        (first_index..tokens.len()).any(|index| self.measure_prefix(&tokens[index..]) == tokens.len() - index)
    }

    /// The value of the phrase that is all of `text`.
    pub fn get_value(self, text: &str) -> Option<&'static str> {
        let tokens = tokenize(text);
        self.phrases()
            .match_prefix(&tokens)
            .filter(|&(length, _)| length == tokens.len())
            .map(|(_, value)| value)
    }

    pub fn includes(self, text: &str) -> bool {
        self.get_value(text).is_some()
    }

    fn measure_prefix(self, tokens: &[Token]) -> usize {
        self.phrases().match_prefix(tokens).map_or(0, |(length, _)| length)
    }
}

/// The token count of the longest phrase of `classes` at the start of `tokens`, or 0.
pub fn measure_longest_prefix(tokens: &[Token], classes: &[WordClass]) -> usize {
    classes.iter().map(|class| class.measure_prefix(tokens)).max().unwrap_or(0)
}

/// Removes all leading phrases of `classes` from `tokens`. Returns whether there was one.
pub fn skip_phrases(tokens: &mut &[Token], classes: &[WordClass]) -> bool {
    let initial_length = tokens.len();
    while let length @ 1.. = measure_longest_prefix(tokens, classes) {
        *tokens = &tokens[length..];
    }
    tokens.len() < initial_length
}

/// Whether `tokens` has a phrase of `classes` that is not part of a longer filler or ban, as "in" is of "in this repo".
pub fn contains_phrase(mut tokens: &[Token], classes: &[WordClass]) -> bool {
    while !tokens.is_empty() {
        let neutral_length = measure_longest_prefix(tokens, &[WordClass::Filler, WordClass::Ban]).max(1);
        if measure_longest_prefix(tokens, classes) >= neutral_length {
            return true;
        }
        tokens = &tokens[neutral_length..];
    }
    false
}

/// Programs that replace one another, and the words for the task that they share.
pub struct ProgramFamily {
    programs: Vec<&'static str>,
    pub purposes: PhraseSet,
}

impl ProgramFamily {
    pub fn find(program: &str) -> Option<&'static Self> {
        static FAMILIES: LazyLock<Vec<ProgramFamily>> = LazyLock::new(|| {
            let lines = iter_data_lines(include_str!("programs.txt")).filter_map(|line| line.split_once(':'));
            let parse = |(programs, entries): (&'static str, &'static str)| {
                let mut purposes = PhraseSet::default();
                purposes.insert_entries(entries);
                ProgramFamily { programs: programs.split(' ').collect(), purposes }
            };
            lines.map(parse).collect()
        });
        FAMILIES.iter().find(|family| family.includes(program))
    }

    pub fn includes(&self, program: &str) -> bool {
        self.programs.contains(&program)
    }
}
