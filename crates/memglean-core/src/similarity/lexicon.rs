//! Lookup tables built from the `[roles]` sections of the language files.

use std::borrow::Cow;
use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use rust_stemmers::{Algorithm, Stemmer};
use serde::{Deserialize, Serialize};

use crate::lexicon::list_section_lines;

/// Shorter words are not stemmed.
const MIN_STEMMED_BYTES: usize = 4;
use crate::text::{fold_text, is_cjk};

/// The grammatical role of a token. `english.txt` documents each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenRole {
    Filler,
    Affirm,
    Not,
    Omit,
    Contrast,
    Over,
    Lacks,
    Unless,
    PostfixNot,
    PostfixContrast,
    PostfixLacks,
    OpensStep(StepOrder),
    ClosesStep(StepOrder),
    /// Indicates an order without its direction, as "first" does.
    Order,
    Only,
    Opens(PhraseRole),
    Closes(PhraseRole),
    Verb(VerbClass),
    Any,
    Break,
    Colon,
    Comma,
    And,
    Or,
    /// A content word, identified by its concept ID.
    Word(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepOrder {
    Earlier,
    Later,
}

/// The semantic role of a phrase in its clause.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PhraseRole {
    #[default]
    Plain,
    /// The selected or rejected option.
    Choice,
    /// The object of a verb such as "write" or "run".
    Object,
    From,
    To,
    /// The new value in a reported change.
    New,
    Location,
    When,
    Which,
    By,
    Is,
    /// The responsible person or team.
    Owner,
}

/// A semantic class of content words. `english.txt` documents each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum WordClass {
    Measure,
    Due,
    Date,
    Change,
    Narrows,
    Label,
    #[strum(serialize = "leave")]
    Permission,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum VerbClass {
    Write,
    Run,
    Keep,
}

/// The lexicon's entry for one string.
#[derive(Debug, Clone, Copy, Default)]
pub struct LexiconEntry {
    /// `None` if the string is only a prefix, or is unknown.
    pub role: Option<TokenRole>,
    /// The string is the first word of a two-word phrase, or a prefix of a CJK entry.
    pub is_prefix: bool,
}

#[derive(Default)]
pub struct RoleLexicon {
    entries: HashMap<u64, LexiconEntry>,
    synonyms: HashMap<u64, u64>,
    families: HashMap<u64, u64>,
    classes: HashSet<(WordClass, u64)>,
    kinds: HashSet<(u64, u64)>,
    implications: HashSet<(u64, u64)>,
}

pub static LEXICON: LazyLock<RoleLexicon> = LazyLock::new(RoleLexicon::load);

impl RoleLexicon {
    fn load() -> Self {
        let mut lexicon = Self::default();
        let lines = list_section_lines("roles").filter_map(|line| line.split_once(": "));
        let lines = lines.flat_map(|(name, sets)| sets.split(", ").map(move |words| (name, words)));
        let (mut word_entries, relations): (Vec<_>, Vec<_>) =
            lines.partition(|(name, _)| matches!(*name, "word" | "same") || parse_role(name).is_some());
        // The first entry for a string wins, so roles are sorted before content words.
        word_entries.sort_by_key(|(name, _)| (*name == "same", *name == "word"));
        for (name, words) in word_entries {
            let words: Vec<_> = words.split(' ').map(fold_text).collect();
            let head = words.first().map_or(0, |word| hash_stem(word));
            for word in words {
                if name == "same" && !word.starts_with('=') {
                    lexicon.synonyms.insert(hash_stem(&word), head);
                }
                let get_concept_role =
                    || TokenRole::Word(if name == "same" { head } else { hash_stem(&word) });
                let role = parse_role(name).unwrap_or_else(get_concept_role);
                lexicon.insert_word(word.trim_start_matches('='), role);
            }
        }
        relations.into_iter().for_each(|(name, words)| lexicon.insert_relation(name, words));
        lexicon
    }

    fn insert_word(&mut self, word: &str, role: TokenRole) {
        let word = if word.starts_with(is_cjk) { &word.replace('_', " ") } else { word };
        let ends = word
            .char_indices()
            .skip(1)
            .filter(|&(_, character)| character == '_' || word.starts_with(is_cjk));
        for (end, _) in ends {
            self.entries.entry(hash_text(&word[..end])).or_default().is_prefix = true;
        }
        self.entries.entry(hash_text(word)).or_default().role.get_or_insert(role);
    }

    fn insert_relation(&mut self, name: &str, words: &str) {
        let get_concept_ids = |words: &str| {
            words.split(' ').map(|word| self.get_concept_id(&fold_text(word))).collect::<Vec<_>>()
        };
        let (words, implied) =
            words.split_once(" > ").map_or((words, Vec::new()), |(a, b)| (a, get_concept_ids(b)));
        let words = get_concept_ids(words);
        let head = words.first().copied().unwrap_or_default();
        for word in words {
            match name {
                "rivals" => self.families.extend([(word, !head)]),
                "kinds" => self.kinds.extend([(head, word)]),
                "implies" => self.implications.extend(implied.iter().map(|&implied| (word, implied))),
                _ => self.classes.extend(name.parse().ok().map(|class| (class, word))),
            }
        }
    }

    pub fn get_entry(&self, text: &str) -> LexiconEntry {
        self.entries.get(&hash_text(text)).copied().unwrap_or_default()
    }

    pub fn get_role(&self, word: &str) -> TokenRole {
        self.resolve_role(word, self.get_entry(word))
    }

    /// Like [`Self::get_role`], given the `entry` of `word`.
    pub fn resolve_role(&self, word: &str, entry: LexiconEntry) -> TokenRole {
        entry.role.unwrap_or_else(|| TokenRole::Word(self.get_concept_id(word)))
    }

    /// Returns an ID that is equal for all inflections and synonyms of `word`.
    pub fn get_concept_id(&self, word: &str) -> u64 {
        let stem = hash_stem(word.strip_suffix("'s").unwrap_or(word));
        self.synonyms.get(&stem).copied().unwrap_or(stem)
    }

    /// Returns the ID that `word` shares with its alternatives, or `word` if it has none.
    pub fn get_family_id(&self, word: u64) -> u64 {
        self.families.get(&word).copied().unwrap_or(word)
    }

    pub fn has_class(&self, class: WordClass, word: u64) -> bool {
        self.classes.contains(&(class, word))
    }

    /// Whether either concept is a subtype of the other, as Traditional Chinese is of Chinese.
    pub fn has_subtype_relation(&self, one: u64, other: u64) -> bool {
        self.kinds.contains(&(one, other)) || self.kinds.contains(&(other, one))
    }

    /// Whether the concept `word` implies the concept `implied`.
    pub fn implies(&self, word: u64, implied: u64) -> bool {
        self.implications.contains(&(word, implied))
    }
}

fn parse_role(name: &str) -> Option<TokenRole> {
    Some(match name {
        "filler" => TokenRole::Filler,
        "affirm" => TokenRole::Affirm,
        "not" => TokenRole::Not,
        "omit" => TokenRole::Omit,
        "contrast" => TokenRole::Contrast,
        "over" => TokenRole::Over,
        "lacks" => TokenRole::Lacks,
        "unless" => TokenRole::Unless,
        "denied" => TokenRole::PostfixNot,
        "passed_over" => TokenRole::PostfixContrast,
        "lacked" => TokenRole::PostfixLacks,
        "later" => TokenRole::OpensStep(StepOrder::Later),
        "earlier" => TokenRole::OpensStep(StepOrder::Earlier),
        "was_later" => TokenRole::ClosesStep(StepOrder::Later),
        "was_earlier" => TokenRole::ClosesStep(StepOrder::Earlier),
        "order" => TokenRole::Order,
        "only" => TokenRole::Only,
        "from" => TokenRole::Opens(PhraseRole::From),
        "to" => TokenRole::Opens(PhraseRole::To),
        "new" => TokenRole::Opens(PhraseRole::New),
        "place" => TokenRole::Opens(PhraseRole::Location),
        "when" => TokenRole::Opens(PhraseRole::When),
        "which" => TokenRole::Opens(PhraseRole::Which),
        "by" => TokenRole::Opens(PhraseRole::By),
        "is" => TokenRole::Opens(PhraseRole::Is),
        "plain" => TokenRole::Opens(PhraseRole::Plain),
        "was_from" => TokenRole::Closes(PhraseRole::From),
        "was_to" => TokenRole::Closes(PhraseRole::To),
        "was_when" => TokenRole::Closes(PhraseRole::When),
        "write" => TokenRole::Verb(VerbClass::Write),
        "run" => TokenRole::Verb(VerbClass::Run),
        "keep" => TokenRole::Verb(VerbClass::Keep),
        "any" => TokenRole::Any,
        "break" => TokenRole::Break,
        "and" => TokenRole::And,
        "or" => TokenRole::Or,
        _ => return None,
    })
}

/// Slots of the direct-mapped stem cache. Without it, stemming takes about 10% of a run from the turn store.
const STEM_CACHE_CAPACITY: usize = 8192;

thread_local! {
    /// Pairs of a word's hash and its stem's hash.
    static STEM_CACHE: Vec<Cell<(u64, u64)>> = vec![Cell::default(); STEM_CACHE_CAPACITY];
}

fn hash_text(text: &str) -> u64 {
    FixedState::default().hash_one(text)
}

/// Whether `word` has at least `MIN_STEMMED_BYTES` bytes, all of them lowercase ASCII letters.
pub fn is_stemmable(word: &str) -> bool {
    word.len() >= MIN_STEMMED_BYTES && word.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// Returns the English stem of `word`, or `word` if it is not stemmable.
pub fn stem_word(word: &str) -> Cow<'_, str> {
    if is_stemmable(word) { Stemmer::create(Algorithm::English).stem(word) } else { word.into() }
}

fn hash_stem(word: &str) -> u64 {
    if is_stemmable(word) {
        let word_hash = hash_text(word);
        let stemmed = || (word_hash, hash_text(&stem_word(word)));
        STEM_CACHE.with(|stems| {
            let slot = &stems[word_hash as usize % STEM_CACHE_CAPACITY];
            if slot.get().0 != word_hash {
                slot.set(stemmed());
            }
            slot.get().1
        })
    } else {
        hash_text(word)
    }
}
