//! Splits a turn into segments. A segment is the text of one possible fact: a sentence, a clause, two dependent
//! sentences, or a list with its heading.

use std::ops::Range;

use crate::lexicon::feature_class::{FeatureSet, Lexicon, PROHIBITION_FEATURES, feature_set};
use crate::text::tokens::{Token, TokenKind, tokenize_sentence};
use crate::text::{get_list_marker_length, split_sentences_into};

/// Classes that indicate a lasting statement in any context.
pub(super) const LASTING_CLASSES: FeatureSet = feature_set!(Standing | Future | Remember);
/// Classes that can make a clause an independent statement.
const STATEMENT_CLASSES: FeatureSet = LASTING_CLASSES.union(feature_set!(
    Always
        | Never
        | Reminder
        | Dont
        | Stop
        | MakeSure
        | Taste
        | WeDo
        | IAm
        | MySetup
        | Forget
        | Language
        | Permission
        | Deadline
        | Owner
        | Located
));
const REQUEST_CLASSES: FeatureSet = feature_set!(Task | Chore | Request | Question | Broken | Working);
/// Maximum combined token count of two sentences that are joined into one segment.
const MAX_JOINED_TOKEN_COUNT: usize = 70;
/// Minimum content words before a statement for them to form a separate segment.
const MIN_PREAMBLE_WORD_COUNT: usize = 14;
/// Maximum content words of the alternative next to a prohibition. A longer imperative is a separate task.
const MAX_ALTERNATIVE_WORD_COUNT: usize = 8;

/// The text of one possible fact.
#[derive(Debug, Clone)]
pub(super) struct Segment {
    /// Byte range in the text.
    pub span: Range<usize>,
    pub tokens: Range<usize>,
    pub classes: FeatureSet,
    /// Classes of the opening phrases.
    pub opening_classes: FeatureSet,
    /// Number of non-filler words.
    pub content_word_count: usize,
    pub extent: SegmentExtent,
}

impl Segment {
    fn extend_with(&mut self, next: &Self) {
        self.span.end = next.span.end;
        self.tokens.end = next.tokens.end;
        self.classes = self.classes.difference(feature_set!(Question | QuestionMark)) | next.classes;
        self.content_word_count += next.content_word_count;
        self.extent = SegmentExtent::Sentences;
    }
}

/// The discriminants are hashed into weight keys, so their order must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SegmentExtent {
    Sentence,
    Clause,
    Sentences,
}

/// Holds the segments of the last text given to `segment_text`, and reuses its buffers.
#[derive(Debug, Default)]
pub(super) struct Segmenter {
    pub tokens: Vec<Token>,
    pub segments: Vec<Segment>,
    sentences: Vec<Range<usize>>,
    clauses: Vec<Clause>,
}

impl Segmenter {
    pub(super) fn segment_text(&mut self, text: &str) {
        self.tokens.clear();
        self.segments.clear();
        split_sentences_into(text, &mut self.sentences);
        let mut heading = HeadingScope::None;
        let mut last_end = 0;
        for index in 0..self.sentences.len() {
            let sentence = self.sentences[index].clone();
            let separator = SentenceSeparator::from_sentence_gap(&text[last_end..sentence.start]);
            last_end = sentence.end;
            let (first_token, first_segment) = (self.tokens.len(), self.segments.len());
            tokenize_sentence(text, sentence.clone(), &mut self.tokens);
            find_clauses(&self.tokens, first_token, &mut self.clauses);
            self.append_sentence_segments(sentence);

            if !heading.continues_after(separator) {
                heading = HeadingScope::None;
            }
            if matches!(heading, HeadingScope::Merged { .. }) {
                self.merge_segments_from(first_segment);
                continue;
            }
            match (separator, heading) {
                (SentenceSeparator::Bullet, HeadingScope::Inherited(classes)) => {
                    self.segments[first_segment..].iter_mut().for_each(|segment| segment.classes |= classes);
                }
                (SentenceSeparator::Space | SentenceSeparator::Line, _) => {
                    self.merge_if_dependent(first_segment)
                }
                _ => {}
            }
            let has_colon = self.tokens.last().is_some_and(|last| last.kind == TokenKind::Colon);
            if let Some(last) =
                self.segments.last().filter(|_| has_colon || separator == SentenceSeparator::Heading)
            {
                heading = HeadingScope::from_heading(
                    last.classes,
                    last.opening_classes,
                    last.content_word_count,
                    has_colon,
                );
            }
        }
    }

    /// Merges `segments[index..]` into the preceding segment.
    fn merge_segments_from(&mut self, index: usize) {
        if let Some([first, rest @ ..]) = index.checked_sub(1).map(|before| &mut self.segments[before..]) {
            rest.iter().for_each(|next| first.extend_with(next));
            self.segments.truncate(index);
        }
    }

    /// Tokenizes `text` as one sentence and returns its classes.
    pub(super) fn compute_text_classes(&mut self, text: &str) -> FeatureSet {
        self.tokens.clear();
        tokenize_sentence(text, 0..text.len(), &mut self.tokens);
        find_clauses(&self.tokens, 0, &mut self.clauses);
        self.clauses.iter().fold(FeatureSet::NONE, |classes, clause| classes | clause.classes)
    }

    /// Union of the classes of all segments.
    pub(super) fn classes(&self) -> FeatureSet {
        self.segments.iter().fold(FeatureSet::NONE, |classes, segment| classes | segment.classes)
    }

    pub(super) fn get_segment_tokens(&self, segment: &Segment) -> &[Token] {
        &self.tokens[segment.tokens.clone()]
    }

    /// Appends the segments of `sentence`, whose clauses are in `self.clauses`. Statements and requests become
    /// separate segments.
    fn append_sentence_segments(&mut self, sentence: Range<usize>) {
        let mut rest = self.clauses.as_slice();
        while !rest.is_empty() {
            let opener = rest.iter().find(|clause| {
                clause.content_word_count > 0
                    || clause.classes.intersects(STATEMENT_CLASSES.union(feature_set!(Temporary)))
            });
            let has_preamble = opener.is_some_and(is_request) || has_long_preamble(rest);
            let count =
                if has_preamble { count_request_clauses(rest) } else { count_statement_clauses(rest) };
            let (is_first, is_last) = (rest.len() == self.clauses.len(), count == rest.len());
            let (part, after) = rest.split_at(count);
            rest = after;

            let first_content_clause = part.iter().find(|clause| !self.is_lead_in(clause));
            let mut whole = part[0].clone();
            part[1..].iter().for_each(|clause| whole.extend_with(clause));
            let first = first_content_clause
                .filter(|_| !is_first)
                .map_or(whole.tokens.start, |clause| clause.body_start);
            let start = if is_first { sentence.start } else { self.get_token_start(first) };
            let last = &self.tokens[whole.tokens.end - 1];
            let end = match last.kind {
                _ if is_last => sentence.end,
                TokenKind::Pause | TokenKind::Colon => self.get_end_before_pause(whole.tokens.end - 1, first),
                _ => last.span.end,
            };
            self.segments.push(Segment {
                span: start..end.max(start),
                tokens: first..whole.tokens.end,
                classes: whole.classes,
                opening_classes: first_content_clause.unwrap_or(&part[0]).opening_classes,
                content_word_count: whole.content_word_count,
                extent: if is_first && is_last { SegmentExtent::Sentence } else { SegmentExtent::Clause },
            });
        }
    }

    fn is_lead_in(&self, clause: &Clause) -> bool {
        clause.body_start >= clause.tokens.end || self.tokens[clause.body_start].kind.is_pause()
    }

    fn get_token_start(&self, token: usize) -> usize {
        self.tokens[token].span.start
    }

    fn get_end_before_pause(&self, pause: usize, first: usize) -> usize {
        self.tokens[pause.saturating_sub(1).max(first)].span.end
    }

    /// Merges the segment at `index` into the previous one if either depends on the other.
    fn merge_if_dependent(&mut self, index: usize) {
        let Some([first, second]) =
            index.checked_sub(1).and_then(|before| self.segments.get_mut(before..=index))
        else {
            return;
        };
        let fits = first.extent != SegmentExtent::Sentences
            && second.tokens.end - first.tokens.start <= MAX_JOINED_TOKEN_COUNT;
        if fits && should_join_segments(first, second) {
            first.extend_with(second);
            self.segments.remove(index);
        }
    }
}

fn is_statement(clause: &Clause) -> bool {
    let selects_tool = clause.classes.intersects(feature_set!(Use | Tool))
        && clause.classes.intersects(feature_set!(Instead));
    let asks = clause.opening_classes.intersects(feature_set!(Question))
        || clause.classes.intersects(feature_set!(Narration));
    clause.classes.intersects(LASTING_CLASSES)
        || (!asks && (selects_tool || clause.classes.intersects(STATEMENT_CLASSES)))
}

fn is_request(clause: &Clause) -> bool {
    clause.classes.intersects(REQUEST_CLASSES) && !is_statement(clause) && !is_condition(clause)
}

fn is_condition(clause: &Clause) -> bool {
    clause.opening_classes.intersects(feature_set!(Condition | Sequence | ThisProject))
        || (clause.classes.intersects(feature_set!(Condition))
            && !clause.opening_classes.intersects(REQUEST_CLASSES))
}

/// Whether two adjacent clauses are the halves of "A, not B", in either order: one prohibits, the other names the
/// alternative, and no "also" or "from now on" starts a new subject between them.
fn is_contrast(first: &Clause, second: &Clause) -> bool {
    let (prohibition, alternative) =
        if second.classes.intersects(PROHIBITION_FEATURES) { (second, first) } else { (first, second) };
    let names_alternative = alternative.classes.intersects(feature_set!(Use))
        || [first, second].iter().all(|clause| clause.classes.intersects(feature_set!(Tool)))
        // An imperative next to "don't" is its alternative. A clause with "never" is a complete rule.
        || alternative.content_word_count <= MAX_ALTERNATIVE_WORD_COUNT
            && !prohibition.classes.intersects(feature_set!(Never | Standing))
            && !alternative.classes.intersects(feature_set!(Chore | Request | Question | Broken | Working | Now));
    prohibition.classes.intersects(PROHIBITION_FEATURES)
        && alternative.content_word_count > 0
        && names_alternative
        && !second.classes.intersects(feature_set!(Future | Remember | Now))
        && (!second.opening_classes.intersects(feature_set!(Joiner))
            || alternative.classes.intersects(feature_set!(Use)))
}

/// Whether at least [`MIN_PREAMBLE_WORD_COUNT`] content words, outside any condition, precede the first statement.
fn has_long_preamble(clauses: &[Clause]) -> bool {
    clauses.iter().position(is_statement).is_some_and(|index| {
        let before = clauses[..index].iter().take_while(|clause| !is_condition(clause));
        before.map(|clause| clause.content_word_count).sum::<usize>() >= MIN_PREAMBLE_WORD_COUNT
    })
}

/// Returns the number of leading `clauses` that form a request.
fn count_request_clauses(clauses: &[Clause]) -> usize {
    let Some(index) = clauses.iter().position(is_statement) else { return clauses.len() };
    // The statement starts at its condition, or else at a preceding "also" or "remember".
    let after_request = clauses[..index]
        .iter()
        .rposition(|clause| clause.content_word_count > 0)
        .map_or(index, |last| last + 1);
    let start = clauses[..index].iter().position(is_condition).unwrap_or(after_request);
    let statement = &clauses[index];
    let is_temporary =
        clauses[..start].iter().any(|clause| clause.classes.intersects(feature_set!(Temporary)))
            && !statement.classes.intersects(LASTING_CLASSES);
    let needs_antecedent = statement.classes.intersects(feature_set!(Anaphor))
        || clauses[index..].iter().all(|clause| clause.content_word_count == 0);
    let is_second_half = start == index && index > 0 && is_contrast(&clauses[index - 1], statement);
    if start == 0 || is_temporary || needs_antecedent || is_second_half { clauses.len() } else { start }
}

/// Returns the number of `clauses` before the first unrelated request.
fn count_statement_clauses(clauses: &[Clause]) -> usize {
    let mut has_statement = false;
    let is_unrelated_request = |pair: &[Clause]| {
        let (before, clause) = (&pair[0], &pair[1]);
        has_statement |= is_statement(before) && before.content_word_count > 0;
        has_statement
            && is_request(clause)
            && (is_statement(before) || !is_condition(before))
            && clause.classes.intersects(feature_set!(Now | Chore | Request | Question | Temporary))
            && !clause.classes.intersects(feature_set!(Instead | Anaphor))
            && !is_contrast(before, clause)
    };
    clauses.windows(2).position(is_unrelated_request).map_or(clauses.len(), |index| index + 1)
}

fn should_join_segments(first: &Segment, second: &Segment) -> bool {
    let announces =
        first.content_word_count == 0 && first.classes.intersects(feature_set!(Remember | Future | RuleWord));
    let points_back =
        second.classes.intersects(LASTING_CLASSES.union(PROHIBITION_FEATURES).union(feature_set!(KeepDoing)))
            && (second.content_word_count == 0
                || (second.classes.intersects(feature_set!(Anaphor)) && second.content_word_count <= 3))
            && first.content_word_count > 0;
    let replaces = (first.classes.intersects(PROHIBITION_FEATURES)
        && second.opening_classes.intersects(feature_set!(Use))
        && !second.classes.intersects(LASTING_CLASSES))
        || (first.classes.intersects(PROHIBITION_FEATURES)
            && second.classes.intersects(feature_set!(Instead))
            && !second.classes.intersects(feature_set!(Use | Tool)))
        || (first.classes.intersects(feature_set!(Use))
            && second.opening_classes.intersects(feature_set!(Dependent)));
    let qualifies = first.classes.intersects(STATEMENT_CLASSES.union(feature_set!(Use)))
        && (second.opening_classes.intersects(feature_set!(Exception))
            || (second.classes.intersects(feature_set!(Temporary)) && second.content_word_count <= 3));
    announces || points_back || replaces || qualifies
}

/// Classes of words that do not count as content. "ok, never do that again" has only these.
const FILLER_CLASSES: FeatureSet = feature_set!(
    LeadIn
        | Joiner
        | Particle
        | Deictic
        | Anaphor
        | Remember
        | Reminder
        | MemoryFile
        | Future
        | Always
        | Never
        | Dont
        | Stop
        | Again
        | No
        | RuleWord
        | Me
        | You
        | We
        | Request
        | Must
        | Should
        | Annoyed
        | Praise
        | Taste
        | KeepDoing
        | Temporary
);

#[derive(Debug, Clone, Default)]
struct Clause {
    /// Token range, including the terminating pause.
    tokens: Range<usize>,
    /// Index of the first token after any lead-in such as "and", "also" or "by the way".
    body_start: usize,
    classes: FeatureSet,
    /// Classes of the phrases that start at or before `body_start`.
    opening_classes: FeatureSet,
    /// Number of non-filler words. Two CJK characters count as one word.
    content_word_count: usize,
}

impl Clause {
    fn from_start(token: usize) -> Self {
        Self { tokens: token..token, body_start: token, ..Self::default() }
    }

    fn extend_with(&mut self, next: &Self) {
        self.tokens.end = next.tokens.end;
        self.classes |= next.classes;
        self.content_word_count += next.content_word_count;
    }
}

/// Combined lexicon matches that start at one token.
#[derive(Default)]
struct PhraseMatches {
    classes: FeatureSet,
    lead_in_length: usize,
    filler_length: usize,
}

/// Replaces `clauses` with the clauses of the sentence in `tokens[first_token..]`.
fn find_clauses(tokens: &[Token], first_token: usize, clauses: &mut Vec<Clause>) {
    let lexicon = Lexicon::built_in();
    clauses.clear();
    let mut clause = Clause::from_start(first_token);
    let (mut hidden_until, mut filler_until, mut known_until) = (first_token, first_token, first_token);
    let mut is_odd_character = false;
    for (token_index, token) in tokens.iter().enumerate().skip(first_token) {
        let mut matches = PhraseMatches::default();
        lexicon.find_prefix_matches(&tokens[token_index..], token_index == clause.body_start, |phrase| {
            if token_index + phrase.token_count <= hidden_until {
                return;
            }
            if phrase.is_exclusion {
                matches = PhraseMatches::default();
                hidden_until = token_index + phrase.token_count;
            }
            matches.classes |= phrase.classes;
            known_until = known_until.max(token_index + phrase.token_count);
            if phrase.classes.intersects(feature_set!(LeadIn | Joiner)) {
                matches.lead_in_length = matches.lead_in_length.max(phrase.token_count);
            }
            if phrase.classes.intersects(FILLER_CLASSES) {
                matches.filler_length = matches.filler_length.max(phrase.token_count);
            }
        });
        if matches.classes.intersects(feature_set!(Joiner)) && token_index > clause.body_start {
            push_or_merge_clause(std::mem::replace(&mut clause, Clause::from_start(token_index)), clauses);
        }
        clause.tokens.end = token_index + 1;
        if token.kind == TokenKind::Name && matches.classes == FeatureSet::NONE && token_index >= known_until
        {
            matches.classes = feature_set!(Name);
        }
        matches.classes |= FeatureSet::from_token_kind(token.kind);
        clause.classes |= matches.classes;
        if token_index == clause.body_start {
            clause.opening_classes |= matches.classes;
            clause.body_start += matches.lead_in_length;
        }
        filler_until = filler_until.max(token_index + matches.filler_length);
        if token.kind.is_pause() {
            push_or_merge_clause(
                std::mem::replace(&mut clause, Clause::from_start(token_index + 1)),
                clauses,
            );
        } else if token_index >= filler_until {
            is_odd_character = token.kind == TokenKind::Character && !is_odd_character;
            clause.content_word_count += usize::from(is_odd_character || token.kind != TokenKind::Character);
        }
    }
}

/// Appends `clause`, or extends the last clause if `clause` is dependent, as "not npm" and "unless I ask" are.
fn push_or_merge_clause(clause: Clause, clauses: &mut Vec<Clause>) {
    match clauses.last_mut() {
        Some(last) if clause.opening_classes.intersects(feature_set!(Dependent | Exception)) => {
            last.extend_with(&clause)
        }
        _ => clauses.push(clause),
    }
}

/// The kind of text between two consecutive sentences.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum SentenceSeparator {
    Space,
    Line,
    /// A blank line, or code or a log.
    Break,
    /// A list item marker.
    Bullet,
    /// A Markdown heading marker.
    Heading,
}

impl SentenceSeparator {
    fn from_sentence_gap(separator: &str) -> Self {
        if matches!(separator, "" | " ") {
            return Self::Space;
        }
        let marker = separator.rsplit('\n').next().unwrap_or(separator).trim_start();
        match separator.matches('\n').count() {
            _ if marker.starts_with('#') => Self::Heading,
            _ if get_list_marker_length(marker) > 0 => Self::Bullet,
            _ if !separator.trim().is_empty() => Self::Break,
            0 => Self::Space,
            1 => Self::Line,
            _ => Self::Break,
        }
    }
}

/// The effect of the current heading on the sentences under it.
#[derive(Debug, Clone, Copy)]
enum HeadingScope {
    None,
    /// Items inherit these duration classes from a heading such as "From now on:" or "Just for today:".
    Inherited(FeatureSet),
    /// The heading negates or limits its items ("Never:", "When you commit:"), so they form one segment.
    Merged {
        /// The heading has no content word, so it also covers following lines without bullets.
        is_bare: bool,
    },
}

impl HeadingScope {
    fn from_heading(
        classes: FeatureSet,
        opening: FeatureSet,
        content_word_count: usize,
        has_colon: bool,
    ) -> Self {
        let restricts = opening.intersects(feature_set!(Condition | Only | Exception))
            && !classes.intersects(feature_set!(Narration | Broken));
        let merges_items = if has_colon {
            classes.intersects(PROHIBITION_FEATURES) || restricts
        } else {
            classes.intersects(PROHIBITION_FEATURES) && content_word_count <= 2
        };
        if merges_items {
            Self::Merged { is_bare: content_word_count == 0 }
        } else {
            Self::Inherited(classes.intersection(feature_set!(Future | Remember | Temporary | Forget)))
        }
    }

    fn continues_after(self, separator: SentenceSeparator) -> bool {
        match separator {
            SentenceSeparator::Space | SentenceSeparator::Bullet => true,
            SentenceSeparator::Line => matches!(self, Self::Merged { is_bare: true }),
            SentenceSeparator::Break | SentenceSeparator::Heading => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extract_classes(text: &str) -> FeatureSet {
        Segmenter::default().compute_text_classes(text)
    }

    #[test]
    fn numbers_paths_and_urls_have_only_shape_classes() {
        assert_eq!(extract_classes("42"), feature_set!(Number));
        assert_eq!(extract_classes("src/a.rs, https://example.com"), feature_set!(Path | Url));
    }

    #[test]
    fn anchored_phrase_matches_only_at_clause_start() {
        assert!(extract_classes("ok, please always rebase").intersects(feature_set!(Standing)));
        assert!(!extract_classes("the cron job always rebases").intersects(feature_set!(Standing)));
    }

    #[test]
    fn idiom_suppresses_nested_class() {
        assert!(!extract_classes("never mind").intersects(feature_set!(Never)));
        assert!(!extract_classes("這個特別慢").intersects(feature_set!(Dont)));
        assert!(extract_classes("别这样写").intersects(feature_set!(Dont)));
    }
}
