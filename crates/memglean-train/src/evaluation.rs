//! Evaluates rankers on held-out turns.

use std::collections::BTreeMap;
use std::io::{self, Write};

use memglean_core::facts::{Fact, PROPOSE_AT, READY_AT, Ranker};

use crate::dataset::{LabelledTurn, MemoryWorthLabel};

/// A labelled turn and the ranker's predictions for it.
pub struct ScoredTurn<'a> {
    turn: &'a LabelledTurn,
    best_fact: Option<Fact>,
    is_correction: bool,
    /// For each proposed and ready fact, whether it matches a labelled line.
    ready_matches: Vec<bool>,
    /// Number of segments that match a labelled line.
    matched_line_count: usize,
}

impl ScoredTurn<'_> {
    fn best_score(&self) -> f32 {
        self.best_fact.as_ref().map_or(-1.0, |fact| fact.score)
    }

    fn is_labelled_keep(&self) -> bool {
        self.turn.label == MemoryWorthLabel::Keep
    }

    fn is_proposed(&self) -> bool {
        self.best_score() >= PROPOSE_AT
    }

    fn has_correct_type(&self) -> Option<bool> {
        self.best_fact.as_ref().map(|fact| self.turn.memories.iter().any(|memory| memory.kind == fact.kind))
    }

    fn is_useful(&self) -> bool {
        self.turn.label != MemoryWorthLabel::None
    }
}

pub fn score_turns<'a>(ranker: &Ranker, labelled: &[&'a LabelledTurn]) -> Vec<ScoredTurn<'a>> {
    let turns: Vec<_> = labelled.iter().map(|turn| turn.to_turn()).collect();
    let mut scored: Vec<_> = labelled
        .iter()
        .map(|turn| ScoredTurn {
            turn,
            best_fact: None,
            is_correction: false,
            ready_matches: Vec::new(),
            matched_line_count: 0,
        })
        .collect();
    for fact in ranker.facts(&turns, 0.0) {
        let turn = &mut scored[fact.turn];
        turn.is_correction |= fact.correction;
        let is_line = turn.turn.matches_labelled_line(&fact.quote);
        turn.matched_line_count += usize::from(is_line);
        if fact.score >= PROPOSE_AT && fact.readiness >= READY_AT {
            turn.ready_matches.push(is_line);
        }
        if fact.score > turn.best_score() {
            turn.best_fact = Some(fact);
        }
    }
    scored
}

/// Scored turns, by descending score.
pub struct ScoredTurnSet<'a> {
    real: Vec<ScoredTurn<'a>>,
    synthetic: Vec<ScoredTurn<'a>>,
}

impl<'a> ScoredTurnSet<'a> {
    pub fn new(mut scored: Vec<ScoredTurn<'a>>) -> Self {
        scored.sort_by(|a, b| b.best_score().total_cmp(&a.best_score()));
        let (synthetic, real) = scored.into_iter().partition(|scored_turn| scored_turn.turn.is_synthetic);
        Self { real, synthetic }
    }

    /// Returns all metrics by name. The list metrics count turns, whereas `propose` merges some turns.
    pub fn compute_metrics(&self) -> impl Iterator<Item = (&'static str, f32)> {
        let keeps = || self.real.iter().enumerate().filter(|(_, turn)| turn.is_labelled_keep());
        let lines = keeps()
            .flat_map(|(_, scored_turn)| &scored_turn.turn.memories)
            .filter(|memory| memory.line.is_some())
            .count();
        let ready_lines = keeps().flat_map(|(_, turn)| &turn.ready_matches).filter(|&&is_line| is_line);
        let turn_metrics = [
            ("average_precision", self.compute_average_precision()),
            ("shortlist_recall", compute_true_fraction(keeps().map(|(rank, _)| rank < self.real.len() / 4))),
            ("top5_useful", self.compute_top_five_precision()),
            ("list_useful", compute_true_fraction(self.proposed_turns().map(ScoredTurn::is_useful))),
            ("list_recall", compute_true_fraction(keeps().map(|(_, turn)| turn.is_proposed()))),
            ("type_accuracy", compute_true_fraction(keeps().filter_map(|(_, turn)| turn.has_correct_type()))),
            ("correction_f1", self.compute_correction_f1()),
            (
                "ready_right",
                compute_true_fraction(self.real.iter().flat_map(|turn| turn.ready_matches.iter().copied())),
            ),
            ("ready_recall", compute_ratio(ready_lines.count(), lines)),
            ("lines_cut", compute_ratio(keeps().map(|(_, turn)| turn.matched_line_count).sum(), lines)),
        ];
        turn_metrics.into_iter().chain(self.compute_synthetic_metrics())
    }

    /// Returns the metrics of the synthetic statements.
    pub fn compute_synthetic_metrics(&self) -> [(&'static str, f32); 4] {
        let (statements, near_misses): (Vec<_>, Vec<_>) =
            self.synthetic.iter().partition(|scored_turn| scored_turn.is_useful());
        let found = || statements.iter().filter(|scored_turn| scored_turn.is_proposed());
        [
            ("plain_found", compute_ratio(found().count(), statements.len())),
            (
                "plain_false",
                compute_true_fraction(near_misses.iter().map(|scored_turn| scored_turn.is_proposed())),
            ),
            (
                "plain_type",
                compute_true_fraction(found().filter_map(|scored_turn| scored_turn.has_correct_type())),
            ),
            (
                "plain_ready",
                compute_true_fraction(found().map(|scored_turn| !scored_turn.ready_matches.is_empty())),
            ),
        ]
    }

    /// Writes the `count` highest-scoring turns labelled `none` and the `count` lowest labelled `keep`.
    pub fn write_worst_predictions(&self, count: usize, out: &mut impl Write) -> io::Result<()> {
        let wrong = self.real.iter().filter(|turn| !turn.is_useful()).take(count);
        for fact in wrong.filter_map(|turn| turn.best_fact.as_ref()) {
            writeln!(out, "wrong  {:.2} {:?}", fact.score, fact.quote)?;
        }
        for turn in self.real.iter().rev().filter(|turn| turn.is_labelled_keep()).take(count) {
            let quote = turn.turn.memories.first().map_or(&turn.turn.text, |memory| &memory.quote);
            writeln!(out, "missed {:.2} {quote:?}", turn.best_score().max(0.0))?;
        }
        Ok(())
    }

    fn proposed_turns(&self) -> impl Iterator<Item = &ScoredTurn<'a>> {
        self.real.iter().take_while(|turn| turn.is_proposed())
    }

    fn compute_average_precision(&self) -> f32 {
        let sure: Vec<_> =
            self.real.iter().filter(|turn| turn.turn.label != MemoryWorthLabel::Maybe).collect();
        let (mut seen, mut found, mut area) = (0, 0, 0.0);
        for tied in sure.chunk_by(|a, b| a.best_score() == b.best_score()) {
            let keeps = tied.iter().filter(|turn| turn.is_labelled_keep()).count();
            (seen, found) = (seen + tied.len(), found + keeps);
            area += keeps as f32 * compute_ratio(found, seen);
        }
        area / found.max(1) as f32
    }

    /// Precision at five, over the projects with four or more `keep` turns. A missing result counts as wrong.
    fn compute_top_five_precision(&self) -> f32 {
        let mut keeps = BTreeMap::<&str, usize>::new();
        for turn in self.real.iter().filter(|turn| turn.is_labelled_keep()) {
            *keeps.entry(&turn.turn.project).or_default() += 1;
        }
        keeps.retain(|_, count| *count >= 4);
        let useful_in = |project: &&str| {
            let best = self.proposed_turns().filter(|turn| turn.turn.project == *project).take(5);
            best.filter(|turn| turn.is_useful()).count()
        };
        compute_ratio(keeps.keys().map(useful_in).sum(), 5 * keeps.len())
    }

    fn compute_correction_f1(&self) -> f32 {
        let judged = self.real.iter().filter_map(|turn| Some((turn.is_correction, turn.turn.correction?)));
        let count = |expected| judged.clone().filter(|&pair| pair == expected).count();
        let right = count((true, true));
        compute_ratio(2 * right, 2 * right + count((true, false)) + count((false, true)))
    }
}

fn compute_ratio(part: usize, whole: usize) -> f32 {
    part as f32 / whole.max(1) as f32
}

fn compute_true_fraction(flags: impl Iterator<Item = bool>) -> f32 {
    let (part, whole) = flags.fold((0, 0), |(part, whole), flag| (part + usize::from(flag), whole + 1));
    compute_ratio(part, whole)
}
