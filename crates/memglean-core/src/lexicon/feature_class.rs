//! Language-independent classes of phrases, such as "from now on" and 以後, and the lexicon that finds them.
//!
//! The phrases are in `data/`. The weights are in `facts`.

use std::ops::{BitOr, BitOrAssign};
use std::sync::LazyLock;

use strum::{EnumString, VariantArray};

use super::phrases::{PhraseTrie, SECTIONS};
use crate::text::tokens::{Token, TokenKind, hash_str};

macro_rules! define_feature_classes {
    ($($class:ident $description:literal,)*) => {
        /// A class of phrases. The variant name is data: it is a heading in `data/` and is hashed into the
        /// weight keys.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, VariantArray)]
        pub(crate) enum FeatureClass { $($class,)* }

        impl FeatureClass {
            // The "cue " prefix is part of the weight keys.
            const KEYS: &[u32] = &[$(hash_str(concat!("cue ", stringify!($class))),)*];
            const DESCRIPTIONS: &[&str] = &[$($description,)*];
        }
    };
}

define_feature_classes! {
    // Sentence structure.
    LeadIn "opens as an aside",
    Joiner "joins several things",
    Dependent "adds a qualification",
    Particle "is conversational",
    Idiom "uses a figure of speech",
    Condition "names the occasion on which it applies",
    Sequence "says what comes before or after what",
    Occasion "names a step that comes round again and again",
    Reason "gives a reason",
    Exception "names an exception",
    Deictic "points at something in front of you",
    Definite "speaks of particular things",
    Anaphor "leans on what was said before",
    // Duration.
    Always "says always or every time",
    Never "says never",
    Standing "gives a standing order",
    Future "says from now on",
    Someday "speaks of the future",
    Remember "asks for something to be remembered",
    Reminder "is a reminder",
    Forget "asks for something to be forgotten",
    Temporary "is only for now",
    Yet "says that something has not happened yet",
    Now "is about the present moment",
    Working "describes the work in hand",
    Later "puts something off",
    Again "says that this has come up before",
    Usually "describes a habit or a default",
    Everything "applies across the board",
    ThisProject "speaks of the project as a whole",
    RuleWord "speaks of a rule or a convention",
    MemoryFile "mentions memory or an instruction file",
    // Speech act.
    Dont "says what not to do",
    Stop "asks for a habit to stop",
    Must "says what must be done",
    Should "says what should be done",
    MakeSure "asks to make sure of something",
    Urges "reminds Claude to do something",
    Use "says what to use",
    Instead "picks one thing over another",
    Contrast "says this and not that",
    Only "sets a limit",
    Manner "says how to go about things",
    Permission "is about asking first",
    Want "says what you want",
    Task "asks for a piece of work",
    Chore "asks to get on with a task",
    Request "is a polite request",
    Question "asks a question",
    Asking "ends as a question",
    Hedge "is tentative",
    // Reaction.
    No "says no",
    Assent "agrees",
    Copula "says what something is",
    Negation "has a negation",
    Still "says that nothing has changed",
    But "raises an objection",
    Complaint "finds fault with a result",
    Doubt "doubts what Claude said",
    Clarifies "explains what you meant",
    Blame "objects to what Claude did",
    Undo "asks to take something back",
    Annoyed "sounds annoyed",
    Broken "reports a fault",
    Narration "describes what a program does",
    Praise "praises the work",
    Endorses "says that a choice was the right one",
    Approach "names a way of working",
    KeepDoing "asks for more of the same",
    // Person.
    Me "is about you",
    We "speaks for the team",
    You "addresses Claude",
    WeDo "says how the team does things",
    IAm "introduces you",
    Role "names a role",
    Experience "says what you know or don't know",
    Trait "says something personal",
    MySetup "describes your own set-up",
    Machine "names a system or an editor",
    Taste "states a taste",
    // Project context.
    Decision "records a decision",
    Goal "says what the project is for",
    Purpose "says what the project is",
    ThisIs "says what this is",
    Product "names a kind of software",
    Background "gives background that the code doesn't show",
    Constraint "names an outside constraint",
    Deadline "mentions a deadline or a release",
    Date "names a date",
    Owner "says who does what",
    Doing "says what somebody is doing",
    People "mentions other people",
    Resource "names a kind of outside information",
    Venue "names a dashboard, a tracker or a wiki",
    Local "names something on your own machine",
    Service "names an outside service",
    Consult "says where to look",
    Located "says where something is kept",
    // Topic.
    Git "is about commits and branches",
    Testing "is about tests and checks",
    Docs "is about documentation",
    Style "is about coding style",
    Design "is about design principles",
    Tool "names a tool or a library",
    Language "is about which language to write in",
    Reply "is about how Claude writes",
    Operations "is about running or deploying things",
    Process "is about the way of working",
    Screen "is about what is on a screen",
    Feature "is about how the product behaves",
    // Assistant replies.
    Concedes "admits a mistake",
    Noted "promises to keep to it",
    // Derived from the token kind, not from a phrase.
    Name "has a name",
    Capitals "has a word in capitals",
    Number "has a number",
    Code "names something in the code",
    Path "names a file",
    Url "has a link",
    Quotation "quotes something",
    Colon "introduces something with a colon",
    QuestionMark "has a question mark",
    ExclamationMark "has an exclamation mark",
}

const _: () = assert!(FeatureClass::VARIANTS.len() <= u128::BITS as usize);

impl FeatureClass {
    /// Returns the hash of the variant name, so adding a variant does not change the other keys.
    pub(crate) fn weight_key(self) -> u32 {
        Self::KEYS[self as usize]
    }

    /// Returns the verb phrase that explains this class to the user, such as "gives a reason".
    pub(crate) fn description(self) -> &'static str {
        Self::DESCRIPTIONS[self as usize]
    }
}

/// A bit set of [`FeatureClass`] values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FeatureSet(u128);

/// Builds a constant [`FeatureSet`] from variant names separated by `|`.
macro_rules! feature_set {
    ($($class:ident)|*) => {
        const {
            use $crate::lexicon::feature_class::{FeatureClass, FeatureSet};
            FeatureSet::from_classes(&[$(FeatureClass::$class),*])
        }
    };
}
pub(crate) use feature_set;

/// Classes that mark syntax and carry little meaning.
pub(crate) const GRAMMAR_FEATURES: FeatureSet =
    feature_set!(LeadIn | Joiner | Dependent | Particle | Idiom | Name | Capitals | Colon);

pub(crate) const PROHIBITION_FEATURES: FeatureSet = feature_set!(Dont | Stop | Never);

impl FeatureSet {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) const fn from_classes(classes: &[FeatureClass]) -> Self {
        match classes {
            [] => Self::NONE,
            [first, rest @ ..] => Self(1 << *first as u32).union(Self::from_classes(rest)),
        }
    }

    pub(crate) fn from_token_kind(kind: TokenKind) -> Self {
        match kind {
            TokenKind::Word | TokenKind::Name | TokenKind::Character | TokenKind::Pause => Self::NONE,
            TokenKind::Capitals => feature_set!(Capitals),
            TokenKind::Number => feature_set!(Number),
            TokenKind::Code => feature_set!(Code),
            TokenKind::Path => feature_set!(Path),
            TokenKind::Url => feature_set!(Url),
            TokenKind::Quotation => feature_set!(Quotation),
            TokenKind::Colon => feature_set!(Colon),
            TokenKind::QuestionMark => feature_set!(QuestionMark),
            TokenKind::ExclamationMark => feature_set!(ExclamationMark),
        }
    }

    pub(crate) const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) const fn difference(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(crate) const fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Whether the two sets have a class in common.
    pub(crate) fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Returns the subset of classes whose discriminant is less than the argument's.
    pub(crate) fn filter_classes_before(self, class: FeatureClass) -> Self {
        Self(self.0 & ((1 << class as u32) - 1))
    }

    pub(crate) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub(crate) fn iter(mut self) -> impl Iterator<Item = FeatureClass> {
        std::iter::from_fn(move || {
            let class = *FeatureClass::VARIANTS.get(self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(class)
        })
    }
}

impl BitOr for FeatureSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.union(other)
    }
}

impl BitOrAssign for FeatureSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// The phrases of all feature classes in all languages.
#[derive(Debug)]
pub(crate) struct Lexicon {
    trie: PhraseTrie,
    /// Indexed by the `value` of a trie node.
    feature_sets: Vec<FeatureSet>,
}

/// One phrase matched by the lexicon.
pub(crate) struct LexiconMatch {
    pub classes: FeatureSet,
    pub token_count: usize,
    pub is_exclusion: bool,
}

impl Lexicon {
    pub(crate) fn built_in() -> &'static Self {
        static LEXICON: LazyLock<Lexicon> = LazyLock::new(Lexicon::build);
        &LEXICON
    }

    fn build() -> Self {
        // Preallocated for all built-in phrases, to avoid rehashing at start-up.
        let (mut trie, mut feature_sets, mut tokens) =
            (PhraseTrie::with_capacity(1 << 15), vec![FeatureSet::NONE], Vec::new());
        for section in SECTIONS.iter() {
            let classes = FeatureSet::from_classes(
                &section.names.iter().filter_map(|name| name.parse().ok()).collect::<Vec<_>>(),
            );
            let mut intern_union = |previous_index: u16| {
                let merged = feature_sets[usize::from(previous_index)] | classes;
                feature_sets.iter().rposition(|&set| set == merged).unwrap_or_else(|| {
                    feature_sets.push(merged);
                    feature_sets.len() - 1
                }) as u16
            };
            if classes != FeatureSet::NONE {
                let section_index = intern_union(0);
                for phrase in section.iter_phrases() {
                    trie.insert_phrase(phrase, &mut tokens, |previous_index| {
                        if previous_index == 0 { section_index } else { intern_union(previous_index) }
                    });
                }
            }
        }
        Self { trie, feature_sets }
    }

    /// Calls `on_match` for each phrase that is a prefix of `tokens`.
    #[inline]
    pub(crate) fn find_prefix_matches(
        &self,
        tokens: &[Token],
        starts_clause: bool,
        mut on_match: impl FnMut(LexiconMatch),
    ) {
        self.trie.find_prefix_matches(tokens, starts_clause, |node, token_count| {
            on_match(LexiconMatch {
                classes: self.feature_sets[usize::from(node.value)],
                token_count,
                is_exclusion: node.is_exclusion,
            });
        });
    }
}
