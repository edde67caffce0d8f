//! Selects the turns that a judge receives and the excerpt of each, and expands the quotes that it returns.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memglean_core::facts::{Fact, PROPOSE_AT};
use memglean_core::propose::{Proposal, count_sessions};
use memglean_core::similarity::Statement;
use memglean_core::text::{is_unspaced_script, split_sentences};
use memglean_core::turns::Turn;
use serde::Serialize;

use crate::config::Percent;
use crate::environment::Context;
use crate::text::truncate_end;

/// A history with at most this many turns is sent in full, regardless of the percentage.
const MIN_SHORTLIST_LENGTH: usize = 200;
/// Maximum length of a turn's excerpt. Facts above the proposal threshold may extend it fourfold.
const MAX_EXCERPT_BYTES: usize = 2400;
const MARGIN_BYTES: usize = 200;
const MAX_PARAPHRASE_COUNT: usize = 2;
const PARAPHRASE_COLUMNS: usize = 120;
/// Keeps the lines of a pasted log from dominating the comparison.
const MAX_FACTS_PER_TURN: usize = 5;
const CLAUSE_SEPARATORS: [char; 4] = [',', ';', '，', '；'];

/// The indices of `turns`, by descending score of their best fact.
pub fn rank_turns(turns: &[Turn], facts: &[Fact]) -> Vec<usize> {
    let mut best = vec![0f32; turns.len()];
    for fact in facts {
        best[fact.turn] = best[fact.turn].max(fact.score);
    }
    let mut ranked: Vec<usize> = (0..turns.len()).collect();
    ranked.sort_by(|&a, &b| best[b].total_cmp(&best[a]));
    ranked
}

/// The number of top-ranked turns in the shortlist of a history with `turn_count` turns.
pub fn get_shortlist_length(turn_count: usize, top: Percent) -> usize {
    top.apply_to(turn_count).max(MIN_SHORTLIST_LENGTH)
}

/// The indices of the turns that `offline` proposals cite.
pub fn find_cited_turns(turns: &[Turn], offline: &[Proposal]) -> HashSet<usize> {
    let evidence = offline.iter().flat_map(|proposal| proposal.evidence.iter().chain(&proposal.replaces));
    let lines: HashSet<_> = evidence.map(|evidence| (&evidence.source.path, evidence.source.line)).collect();
    (0..turns.len())
        .filter(|&index| lines.contains(&(&turns[index].source.path, turns[index].source.line)))
        .collect()
}

/// Whether `text` has two words or three letters of an unspaced script, unlike "yes", a number or a path.
pub fn has_prose(text: &str) -> bool {
    let mut words = text.split_whitespace().filter(|word| word.contains(char::is_alphabetic));
    let unspaced =
        text.chars().filter(|&letter| is_unspaced_script(letter) && letter.is_alphabetic()).take(3).count();
    words.nth(1).is_some()
        || unspaced + usize::from(text.contains(|character: char| character.is_ascii_alphabetic())) >= 3
}

/// The facts of the turn at index `turn`. `facts` must be sorted by turn.
pub fn get_turn_facts(facts: &[Fact], turn: usize) -> &[Fact] {
    &facts[facts.partition_point(|fact| fact.turn < turn)..facts.partition_point(|fact| fact.turn <= turn)]
}

/// Returns `text` or, if it is too long, the spans around its highest-scoring `facts`.
pub fn build_excerpt(text: &str, facts: &[Fact]) -> String {
    if text.len() <= MAX_EXCERPT_BYTES || facts.is_empty() {
        return text[..text.floor_char_boundary(MAX_EXCERPT_BYTES)].to_owned();
    }
    let mut ranked: Vec<&Fact> = facts.iter().collect();
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    let (mut spans, mut byte_count) = (Vec::new(), 0);
    for fact in ranked {
        if byte_count < MAX_EXCERPT_BYTES || fact.score >= PROPOSE_AT && byte_count < 4 * MAX_EXCERPT_BYTES {
            let span = add_span_margin(text, fact.span.clone());
            byte_count += span.len();
            spans.push(span);
        }
    }
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    spans.into_iter().map(|span| &text[span]).collect::<Vec<_>>().join("\n[…]\n")
}

/// Extends `span` by [`MARGIN_BYTES`] on both sides, within `text`.
pub fn add_span_margin(text: &str, span: Range<usize>) -> Range<usize> {
    let end = span.end.min(span.start + MAX_EXCERPT_BYTES) + MARGIN_BYTES;
    text.floor_char_boundary(span.start.saturating_sub(MARGIN_BYTES))..text.floor_char_boundary(end)
}

/// The extra prompt fields of a turn that other sessions repeat.
#[derive(Serialize)]
pub struct RepetitionPromptFields {
    sessions: usize,
    /// Quotes from the other sessions that differ from this turn's text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    again: Vec<String>,
}

/// A transcript's path and a line number.
type TranscriptLine = (Arc<str>, u64);

/// The statements that occur in several sessions. In isolation, each occurrence looks like a one-off request.
pub struct RepeatedStatementIndex {
    /// Clustered as proposals without a minimum score, by descending score.
    groups: Vec<Proposal>,
    /// Maps a line to the index of each of its groups, and to the index of its evidence in that group.
    by_line: HashMap<TranscriptLine, Vec<(usize, usize)>>,
}

impl RepeatedStatementIndex {
    pub fn build(context: &Context, turns: &[Turn], facts: &[Fact]) -> Result<Self> {
        let mut groups = context.build_proposer(0.0)?.build_proposals(turns, select_top_facts(facts), &[]);
        // Pasted output repeats headings and footers, which are not prose.
        groups.retain(|group| {
            count_group_sessions(group) > 1
                && group.evidence.iter().any(|evidence| has_prose(&evidence.quote))
        });
        groups.sort_by(|a, b| b.score.total_cmp(&a.score).then_with(|| a.id.cmp(&b.id)));
        let mut by_line: HashMap<_, Vec<_>> = HashMap::default();
        for (group_index, proposal) in groups.iter().enumerate() {
            for (index, evidence) in proposal.evidence.iter().enumerate() {
                by_line
                    .entry((evidence.source.path.clone(), evidence.source.line))
                    .or_default()
                    .push((group_index, index));
            }
        }
        Ok(Self { groups, by_line })
    }

    pub fn find_cross_session_repetition(&self, turn: &Turn) -> Option<RepetitionPromptFields> {
        let entries = self.by_line.get(&(turn.source.path.clone(), turn.source.line))?;
        let (group, occurrence) = (entries.iter())
            .map(|&(group_index, index)| {
                (&self.groups[group_index], &self.groups[group_index].evidence[index])
            })
            .find(|(_, occurrence)| turn.text.contains(&occurrence.quote))?;
        let others = group
            .evidence
            .iter()
            .rev()
            .filter(|evidence| evidence.source.session != occurrence.source.session);
        let mut again = Vec::new();
        for quote in others
            .filter(|evidence| evidence.quote != turn.text)
            .map(|evidence| truncate_end(&evidence.quote, PARAPHRASE_COLUMNS))
        {
            if again.len() == MAX_PARAPHRASE_COUNT {
                break;
            } else if !again.contains(&quote) {
                again.push(quote);
            }
        }
        Some(RepetitionPromptFields { sessions: count_group_sessions(group), again })
    }
}

/// Includes the sessions that only mention the subject of `group`, since the judge decides whether they repeat it.
fn count_group_sessions(group: &Proposal) -> usize {
    count_sessions(group.evidence.iter().map(|evidence| &evidence.source))
}

/// The [`MAX_FACTS_PER_TURN`] highest-scoring facts of each turn, in their original order.
fn select_top_facts(facts: &[Fact]) -> Vec<Fact> {
    let select_in_turn = |facts: &[Fact]| {
        let mut best: Vec<usize> = (0..facts.len()).collect();
        best.sort_by(|&a, &b| facts[b].score.total_cmp(&facts[a].score));
        best.truncate(MAX_FACTS_PER_TURN);
        best.sort_unstable();
        best.into_iter().map(|index| facts[index].clone()).collect::<Vec<_>>()
    };
    facts.chunk_by(|a, b| a.turn == b.turn).flat_map(select_in_turn).collect()
}

/// Expands a judge's quote at `span`, which may be verbatim and still omit a negation or a condition, to whole
/// clauses, or to whole sentences if the clauses alone mean something else. The spans of `turn_facts` connect a
/// list item to its heading.
pub fn expand_quote_span(text: &str, span: Range<usize>, turn_facts: &[Fact]) -> Range<usize> {
    let units = split_sentences(text).into_iter().chain(turn_facts.iter().map(|fact| fact.span.clone()));
    let sentences = units
        .filter(|range| range.start < span.end && span.start < range.end)
        .fold(span.clone(), |union, range| union.start.min(range.start)..union.end.max(range.end));
    let before =
        text[sentences.start..span.start].rsplit(CLAUSE_SEPARATORS).next().unwrap_or_default().trim_start();
    let rest =
        if text[span.clone()].ends_with(CLAUSE_SEPARATORS) { "" } else { &text[span.end..sentences.end] };
    let after = rest.split(CLAUSE_SEPARATORS).next().unwrap_or_default();
    let clauses = span.start - before.len()..span.end + after.len();
    let is_self_contained =
        Statement::new(&text[sentences.clone()]).covers(&Statement::new(&text[clauses.clone()]));
    if is_self_contained { clauses } else { sentences }
}

#[cfg(test)]
mod tests {
    use memglean_core::facts::Ranker;

    use super::*;

    fn create_fact(turn: usize, score: f32, span: Range<usize>) -> Fact {
        let mut fact = Fact::default();
        (fact.turn, fact.score, fact.span) = (turn, score, span);
        fact
    }

    #[test]
    fn shortlist_is_top_percentage_with_minimum_of_200() {
        let lengths = [(1000, 25), (1000, 100), (400, 25), (30, 0)];
        assert_eq!(
            lengths.map(|(turns, top)| get_shortlist_length(turns, top.try_into().unwrap())),
            [250, 1000, 200, 200]
        );
        let facts = [create_fact(0, 0.2, 0..0), create_fact(2, 0.1, 0..0), create_fact(2, 0.7, 0..0)];
        assert_eq!(rank_turns(&vec![Turn::default(); 3], &facts), [2, 0, 1]);
    }

    #[test]
    fn has_prose_accepts_short_rules_and_rejects_bare_replies() {
        for text in ["no mocks", "use `uv`", "用中文", "別用npm", "짧게 답해"] {
            assert!(has_prose(text), "{text}");
        }
        for text in ["yes", "continue", "1 2", "繼續", "好。", "src/cart/total.ts", ""] {
            assert!(!has_prose(text), "{text}");
        }
    }

    #[test]
    fn excerpt_includes_rule_at_end_of_long_turn() {
        let text = format!("{}不要用 npm", "日誌。".repeat(2000));
        let sent =
            build_excerpt(&text, &[create_fact(0, 0.1, 0..9), create_fact(0, 0.9, 18_000..text.len())]);
        assert!(sent.ends_with("。不要用 npm") && sent.contains("[…]") && sent.len() < 500, "{sent}");
    }

    #[test]
    fn select_top_facts_limits_facts_per_turn() {
        let facts = [(0, 0.3), (0, 0.1), (0, 0.4), (0, 0.2), (0, 0.6), (0, 0.5), (1, 0.0)]
            .map(|(turn, score)| create_fact(turn, score, 0..0));
        assert_eq!(
            Vec::from_iter(select_top_facts(&facts).iter().map(|fact| fact.score)),
            [0.3, 0.4, 0.2, 0.6, 0.5, 0.0]
        );
    }

    fn expand_quote<'a>(text: &'a str, quote: &str) -> &'a str {
        let mut turn = Turn::default();
        turn.text = text.to_owned();
        let start = text.find(quote).unwrap();
        &text[expand_quote_span(text, start..start + quote.len(), &Ranker::default().facts(&[turn], 0.0))]
    }

    #[test]
    fn expansion_restores_negation_and_condition() {
        for (text, quote) in [
            ("Never run migrations against production", "run migrations against production"),
            ("Don't, under any circumstances, edit the vendor folder", "edit the vendor folder"),
            ("If the schema changed, regenerate the client", "regenerate the client"),
            ("Skip the linter, but only for generated files", "Skip the linter"),
            ("Don't push, unless I ask", "Don't push"),
            ("Push straight to main only for hotfixes", "Push straight to main"),
            ("In the billing service, use decimals", "use decimals"),
            ("Never use eval, exec, or pickle", "exec"),
            ("Never:\n- use var\n- commit logs", "commit logs"),
            ("千萬不要直接改正式資料庫", "直接改正式資料庫"),
            ("如果改了 schema，要重新產生 client", "要重新產生 client"),
            ("本番で直接マイグレーションを実行しないで", "本番で直接マイグレーションを実行"),
            ("Nunca ejecutes migraciones en producción", "ejecutes migraciones en producción"),
            ("Si cambia el esquema, regenera el cliente", "regenera el cliente"),
        ] {
            assert_eq!(expand_quote(text, quote), text);
        }
    }

    #[test]
    fn expansion_excludes_other_sentences_and_rules() {
        assert_eq!(
            expand_quote("Add a cart. Never mock the database. Thanks", "mock the database"),
            "Never mock the database."
        );
        assert_eq!(
            expand_quote("Always sign tags, never squash merges", "squash merges"),
            "never squash merges"
        );
    }
}
