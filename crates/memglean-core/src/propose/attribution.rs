//! Attributes the memory and instruction files that Claude wrote in reply to a turn to the rules of that turn.

use std::collections::BTreeMap;

use super::cluster::{FactCluster, MIN_CLUSTER_SCORE};
use super::proposal::AmbiguousSave;
use super::render::INDEX_FILE;
use crate::facts::{Fact, Intent, PROPOSE_AT};
use crate::path::file_name;
use crate::similarity::Statement;
use crate::text::is_cjk;
use crate::turns::Turn;

/// Maximum number of other rules of the same turn with which a rule is compared.
const MAX_SIBLING_COUNT: usize = 16;
/// Number of leading lines, including frontmatter, that identify the subject of a memory.
const MAX_OPENING_LINE_COUNT: usize = 10;
/// Minimum fraction of a rule's terms in a memory about that rule.
const MIN_TOPIC_COVERAGE: f32 = 0.25;
/// Minimum fraction of a rule's distinctive terms that attributes a file to it rather than to another rule of the
/// turn.
const MIN_DISTINCTIVE_COVERAGE: f32 = 0.5;

/// The files that Claude wrote in reply to one rule, with paths as recorded in the transcripts.
#[derive(Debug, Clone, Default)]
pub struct SaveAttribution {
    pub certain: Vec<String>,
    pub ambiguous: Vec<AmbiguousSave>,
}

/// Returns the files that Claude wrote in reply to each of `clusters`.
pub fn attribute_files_to_clusters(clusters: &[FactCluster], turns: &[Turn]) -> Vec<SaveAttribution> {
    let mut facts_by_turn = BTreeMap::<usize, Vec<(usize, &Fact)>>::new();
    for (cluster_index, cluster) in clusters.iter().enumerate() {
        for fact in cluster
            .facts
            .iter()
            .filter(|fact| turns.get(fact.turn).is_some_and(|turn| !turn.saved_to.is_empty()))
        {
            facts_by_turn.entry(fact.turn).or_default().push((cluster_index, fact));
        }
    }
    let mut saved = vec![SaveAttribution::default(); clusters.len()];
    for (turn, turn_facts) in facts_by_turn {
        let files = list_written_files(&turns[turn]);
        let min_score = turn_facts.iter().map(|(_, fact)| fact.score).fold(0.0, f32::max).min(PROPOSE_AT);
        let likely: Vec<_> = turn_facts
            .iter()
            .filter(|(_, fact)| fact.score >= min_score)
            .map(|(cluster_index, _)| *cluster_index)
            .collect();
        let files: Vec<_> = files.into_iter().map(|path| WrittenFile::new(path, &turns[turn])).collect();
        for (cluster_index, fact) in turn_facts {
            let others = likely.iter().filter(|&&other| other != cluster_index).take(MAX_SIBLING_COUNT);
            let distinctive_terms = others.fold(clusters[cluster_index].statement.clone(), |rest, &other| {
                rest.subtract_terms(&clusters[other].statement)
            });
            for file in
                files.iter().filter(|file| file.may_contain_rule(fact, &clusters[cluster_index].statement))
            {
                if (fact.score >= min_score && likely.len() <= files.len())
                    || (fact.score >= PROPOSE_AT
                        && file.compute_coverage(&distinctive_terms) >= MIN_DISTINCTIVE_COVERAGE)
                {
                    saved[cluster_index].certain.push(file.path.clone());
                } else {
                    saved[cluster_index].ambiguous.push(AmbiguousSave {
                        file: file.path.clone(),
                        distinctive_terms: distinctive_terms.clone(),
                    });
                }
            }
        }
    }
    for SaveAttribution { certain, .. } in &mut saved {
        certain.sort();
        certain.dedup();
    }
    saved
}

/// A file that Claude wrote in reply to a turn.
struct WrittenFile {
    path: String,
    /// Statements of the file's name and, if the transcript has its text, of its first lines.
    opening: Vec<Statement>,
    /// Whether the text has CJK characters; `None` if the transcript lacks the text, as after an edit.
    is_cjk: Option<bool>,
}

impl WrittenFile {
    fn new(path: String, turn: &Turn) -> Self {
        let text = turn.saved_texts.iter().rfind(|saved| saved.path == path).map(|saved| &saved.text);
        let text = text.filter(|text| text.contains(char::is_alphanumeric));
        let name = file_name(&path).trim_end_matches(".md").replace(['_', '-'], " ");
        let lines =
            text.iter().flat_map(|text| text.lines()).filter(|line| line.contains(char::is_alphanumeric));
        let opening = lines.take(MAX_OPENING_LINE_COUNT).chain([&*name]).map(Statement::new).collect();
        Self { opening, is_cjk: text.map(|text| text.contains(is_cjk)), path }
    }

    fn compute_coverage(&self, rule: &Statement) -> f32 {
        let missing = self.opening.iter().fold(rule.clone(), Statement::subtract_terms);
        if rule.is_empty() { 0.0 } else { 1.0 - missing.compute_coverage(rule) }
    }

    /// Whether the file may contain `rule`. Claude also saves notes that are unrelated to the turn.
    fn may_contain_rule(&self, fact: &Fact, rule: &Statement) -> bool {
        let (coverage, is_quote_cjk) = (self.compute_coverage(rule), fact.quote.contains(is_cjk));
        match self.is_cjk {
            _ if rule.is_empty() || is_instruction_path(&self.path) => true,
            Some(has_cjk) if has_cjk == is_quote_cjk => coverage >= MIN_TOPIC_COVERAGE,
            // Low coverage proves nothing for a translation, or when only the name is known.
            _ => coverage > 0.0 || is_quote_cjk || fact.correction || fact.intent == Intent::Lasting,
        }
    }
}

fn list_written_files(turn: &Turn) -> Vec<String> {
    let mut files = turn.saved_to.clone();
    files.sort();
    files.dedup();
    // The index is written with every memory file and remains after its deletion, so it is no evidence.
    if files.iter().any(|file| file_name(file) != INDEX_FILE && !is_instruction_path(file)) {
        files.retain(|file| file_name(file) != INDEX_FILE);
    }
    files
}

/// Raises `score` to [`PROPOSE_AT`] if it reaches [`MIN_CLUSTER_SCORE`] and `files` includes a memory.
pub fn boost_score_if_saved(score: f32, files: &[String]) -> f32 {
    let is_in_memory = files.iter().any(|file| !is_instruction_path(file));
    if is_in_memory && score >= MIN_CLUSTER_SCORE { score.max(PROPOSE_AT) } else { score }
}

/// Whether `path` is an instruction file, such as CLAUDE.md, rather than a memory.
pub fn is_instruction_path(path: &str) -> bool {
    matches!(file_name(path), "CLAUDE.md" | "CLAUDE.local.md" | "AGENTS.md")
        || path.replace('\\', "/").contains("/rules/")
}
