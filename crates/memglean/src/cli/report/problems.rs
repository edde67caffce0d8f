//! Ranks the errors and warnings by harm, and merges those of one kind into one card.

use std::cmp::Reverse;

use super::{FindingCard, get_project_root};
use crate::audit::{Kind, Severity, Suggestion};

/// The effect of a finding on the user. The worst sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    ExposedSecret,
    /// Claude does not load a memory, loads one that contradicts the user, or breaks a rule.
    IneffectiveMemory,
    OutdatedMemory,
    DamagedMetadata,
    Redundancy,
}

impl From<Kind> for Harm {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Secret => Self::ExposedSecret,
            Kind::OverLimit
            | Kind::DeadLink
            | Kind::Unmerged
            | Kind::Stranded
            | Kind::SharedFolder
            | Kind::Unindexed
            | Kind::Conflict
            | Kind::Ignored
            | Kind::Repeated => Self::IneffectiveMemory,
            Kind::StalePath | Kind::Expired | Kind::Temporary => Self::OutdatedMemory,
            Kind::BadFrontmatter | Kind::DanglingLink => Self::DamagedMetadata,
            Kind::InClaudeMd | Kind::Duplicate | Kind::Promote => Self::Redundancy,
        }
    }
}

/// The findings of all directories that have one severity and one kind.
pub(super) struct ProblemGroup<'a> {
    pub severity: Severity,
    pub kind: Kind,
    /// The most harmful is first.
    pub cards: Vec<&'a FindingCard<'a>>,
    /// The suggestion of every card, if they all have the same one.
    pub common_suggestion: Option<&'a Suggestion>,
}

/// Groups `cards`, and sorts the groups by their most harmful card. `current_project` breaks ties.
pub(super) fn group_problems<'a>(
    mut cards: Vec<&'a FindingCard<'a>>,
    current_project: &str,
) -> Vec<ProblemGroup<'a>> {
    cards.sort_by_cached_key(|card| {
        let (severity, kind) = (card.finding.severity, card.finding.kind);
        let is_other_project = get_project_root(card.directory) != current_project;
        (severity, Harm::from(kind), Reverse(count_affected_items(card)), is_other_project, kind)
    });
    let mut groups = Vec::<ProblemGroup>::new();
    for card in cards {
        let finding = card.finding;
        let (severity, kind) = (finding.severity, finding.kind);
        if let Some(group) = groups.iter_mut().find(|group| (group.severity, group.kind) == (severity, kind))
        {
            if group.cards[0].finding.advice != finding.advice {
                group.common_suggestion = None;
            }
            group.cards.push(card);
        } else {
            let common_suggestion = Some(&finding.suggestion).filter(|suggestion| !suggestion.is_empty());
            groups.push(ProblemGroup { severity, kind, cards: vec![card], common_suggestion });
        }
    }
    groups
}

/// The number of memories that the finding of `card` covers or, for a broken rule, of reminders since it was saved.
fn count_affected_items(card: &FindingCard) -> usize {
    let count = match (&card.finding.repeat, card.finding.kind) {
        (Some(repeat), _) => repeat.occurrences.iter().filter(|occurrence| occurrence.after_saving).count(),
        (None, Kind::Stranded | Kind::SharedFolder) => card.directory.memories.len(),
        (None, _) => card.finding.files.len(),
    };
    count.max(1)
}
