//! Removes duplicate turns: copies from forks and resumes, rewound prompts, queue and history entries, and
//! script templates.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::mem;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use rayon::prelude::*;

use super::turn::{Agent, Channel, Delivery, RawTurn, Turn};

/// Maximum later prompts with the same parent that a prompt is compared with.
const MAX_SIBLING_COUNT: usize = 8;
/// Maximum delivered turns searched for an enqueued message, which may be joined to others or edited.
const MAX_QUEUE_DISTANCE: usize = 8;
/// Minimum paste-only prompts, with no typed ones, that indicate a front end which pastes every prompt.
const MIN_FRONT_END_PASTES: usize = 3;
/// Maximum delay between a `history.jsonl` entry and its transcript record, for a prompt that was not queued.
const MAX_DELIVERY_SECONDS: i64 = 120;
/// Maximum delay for an entry without a session ID, which is matched by time only.
const MAX_QUEUE_SECONDS: i64 = 24 * 3600;
/// Maximum turns near an entry's timestamp that are compared with it.
const MAX_HISTORY_CANDIDATES: usize = 16;
/// Maximum time by which a transcript record may precede its history entry.
const MAX_CLOCK_SKEW_SECONDS: i64 = 5;
/// A template has more characters than this; users also repeat short prompts.
const MIN_TEMPLATE_CHARS: usize = 200;
const TEMPLATE_PREFIX_CHARS: usize = 60;
const MIN_REPEAT_COUNT: usize = 4;
/// Minimum words not shared with the previous prompt for a prompt to count as a distinct request.
const MIN_DISTINCT_WORDS: usize = 3;
/// Minimum shared words that indicate a template, regardless of the distinct words.
const MIN_BOILERPLATE_WORDS: usize = 120;
/// Maximum characters of each text that are compared.
const MAX_COMPARED_CHARS: usize = 4000;
/// Bits per Unicode scalar value, so that a trigram fits in a `u64`.
const CHAR_BITS: u32 = 21;

/// Returns the distinct turns, oldest first, and the count of excluded chat messages by sender.
///
/// `raw_turns` must be sorted by path and line, which breaks ties.
pub fn deduplicate_across_files<'a>(
    raw_turns: impl Iterator<Item = &'a mut RawTurn>,
) -> (Vec<Turn>, BTreeMap<String, usize>) {
    let mut raw_turns: Vec<_> = raw_turns.collect();
    raw_turns.par_sort_by_cached_key(|raw_turn| (raw_turn.turn.source.time, raw_turn.is_copy));
    remove_imported_duplicates(&mut raw_turns);
    remove_delivered_duplicates(&mut raw_turns);
    raw_turns.retain(|raw_turn| raw_turn.delivery != Delivery::Machine);
    remove_copied_turns(&mut raw_turns);
    let mut excluded_senders = BTreeMap::new();
    for message in raw_turns.extract_if(.., |raw_turn| raw_turn.delivery == Delivery::Outsider) {
        *excluded_senders.entry(mem::take(&mut message.turn.text)).or_default() += 1;
    }
    remove_rewound_prompts(&mut raw_turns);
    remove_prompts_rewound_across_files(&mut raw_turns);
    remove_templated_prompts(&mut raw_turns);
    (raw_turns.into_par_iter().map(|raw_turn| mem::take(&mut raw_turn.turn)).collect(), excluded_senders)
}

/// Removes each imported turn whose original is present: another agent's equal text, in the same project or
/// the same second.
fn remove_imported_duplicates(raw_turns: &mut Vec<&mut RawTurn>) {
    if !raw_turns.iter().any(|raw_turn| raw_turn.is_imported) {
        return;
    }
    let compute_keys = |RawTurn { turn, text_hash, .. }: &RawTurn| {
        let (hash, second) = (FixedState::default(), turn.source.time.map(|time| time.as_second()));
        [hash.hash_one((text_hash, &turn.project)), hash.hash_one((text_hash, second))]
    };
    let originals = raw_turns.iter().filter(|raw_turn| raw_turn.turn.agent != Agent::Codex);
    let original_keys: HashSet<u64> = originals.flat_map(|raw_turn| compute_keys(raw_turn)).collect();
    raw_turns.retain(|raw_turn| {
        !(raw_turn.is_imported && compute_keys(raw_turn).iter().any(|key| original_keys.contains(key)))
    });
}

/// Removes the copies made by forks, resumes and compactions: equal text with the same ID, original ID or
/// timestamp.
fn remove_copied_turns(raw_turns: &mut Vec<&mut RawTurn>) {
    let compute_keys = |RawTurn { turn, text_hash, id, original, lacks_time, .. }: &RawTurn| {
        let hash = FixedState::default();
        let time = turn.source.time.filter(|_| !lacks_time);
        let moment = time.map(|time| hash.hash_one((time, &turn.project, turn.agent)));
        [*id, *original, moment].map(|key| Some(hash.hash_one((key?, text_hash))))
    };
    let keys: Vec<_> = raw_turns.par_iter().map(|raw_turn| compute_keys(raw_turn)).collect();
    let mut first_indices = HashMap::with_capacity(2 * raw_turns.len());
    let mut keep = vec![true; raw_turns.len()];
    for (index, keys) in keys.into_iter().enumerate() {
        let mut first = index;
        for key in keys.into_iter().flatten() {
            first = first.min(*first_indices.entry(key).or_insert(first));
        }
        // The reply may exist only in the fork.
        if let Ok([original, copy]) = raw_turns.get_disjoint_mut([first, index]) {
            keep[index] = false;
            if original.turn.after.is_empty() {
                original.turn.after = mem::take(&mut copy.turn.after);
            }
            if original.turn.saved_to.is_empty() {
                original.turn.saved_to = mem::take(&mut copy.turn.saved_to);
                original.turn.saved_texts = mem::take(&mut copy.turn.saved_texts);
            }
        }
    }
    retain_by_mask(raw_turns, &keep);
}

/// Removes each prompt that a rewind abandoned and that a later prompt with the same parent resends.
fn remove_rewound_prompts(raw_turns: &mut Vec<&mut RawTurn>) {
    let can_rewind =
        |turn: &Turn| matches!(turn.channel, Channel::Prompt | Channel::Command | Channel::Queued);
    let parents: Vec<_> =
        raw_turns.par_iter().map(|raw_turn| raw_turn.parent.filter(|_| can_rewind(&raw_turn.turn))).collect();
    let mut next_sibling = vec![None; raw_turns.len()];
    let mut earliest = HashMap::with_capacity(raw_turns.len());
    for (index, parent) in parents.into_iter().enumerate().rev() {
        next_sibling[index] = parent.and_then(|parent| earliest.insert(parent, index));
    }
    let is_final = |(current, &next): (&&mut RawTurn, &Option<usize>)| {
        let siblings = std::iter::successors(next, |&sibling| next_sibling[sibling]);
        !siblings.take(MAX_SIBLING_COUNT).map(|sibling| &raw_turns[sibling].turn).any(|later| {
            later.project == current.turn.project && is_resent_version(&current.turn.text, &later.text)
        })
    };
    let keep: Vec<_> = raw_turns.par_iter().zip(&next_sibling).map(is_final).collect();
    retain_by_mask(raw_turns, &keep);
}

/// As [`remove_rewound_prompts`], for a rewind that continues the session in a new file. `raw_turns` must be
/// sorted by time.
fn remove_prompts_rewound_across_files(raw_turns: &mut Vec<&mut RawTurn>) {
    // Per session, the ordinal and the index of each turn that no rewind has abandoned.
    let mut histories: HashMap<Option<&str>, Vec<(u64, usize)>> = HashMap::default();
    let mut keep = vec![true; raw_turns.len()];
    for (index, raw_turn) in raw_turns.iter().enumerate() {
        let Some(ordinal) = raw_turn.ordinal else { continue };
        let history = histories.entry(raw_turn.turn.source.session.as_deref()).or_default();
        let rewind_ordinal = raw_turn.rewind_ordinal.unwrap_or(u64::MAX);
        while let Some((_, abandoned)) = history.pop_if(|(ordinal, _)| *ordinal >= rewind_ordinal) {
            keep[abandoned] = !is_resent_version(&raw_turns[abandoned].turn.text, &raw_turn.turn.text);
        }
        history.push((ordinal, index));
    }
    retain_by_mask(raw_turns, &keep);
}

/// Resolves paste-only prompts, and removes duplicate queue entries and attachments. `raw_turns` is one file
/// in line order.
pub fn deduplicate_within_file(raw_turns: &mut Vec<RawTurn>) {
    let prompts = |delivery| {
        raw_turns
            .iter()
            .filter(move |raw_turn| raw_turn.delivery == delivery && raw_turn.turn.channel == Channel::Prompt)
    };
    let pastes_all_prompts = prompts(Delivery::Pasted).count() >= MIN_FRONT_END_PASTES
        && prompts(Delivery::Delivered).next().is_none();
    for pasted in raw_turns.iter_mut().filter(|raw_turn| raw_turn.delivery == Delivery::Pasted) {
        pasted.delivery = if pastes_all_prompts { Delivery::Delivered } else { Delivery::Machine };
    }

    let mut seen: HashSet<u64> = raw_turns
        .iter()
        .filter(|raw_turn| raw_turn.delivery != Delivery::Enqueued)
        .map(|raw_turn| raw_turn.text_hash)
        .collect();
    let keep: Vec<bool> = (0..raw_turns.len())
        .map(|index| {
            let (current, later) = (&raw_turns[index], &raw_turns[index + 1..]);
            match current.delivery {
                Delivery::Enqueued => {
                    seen.insert(current.text_hash) && !is_delivered_with_edits(current, later)
                }
                _ => !later.first().is_some_and(|next| is_duplicate_attachment(current, next)),
            }
        })
        .collect();
    retain_by_mask(raw_turns, &keep);
}

fn is_delivered_with_edits(queued: &RawTurn, later: &[RawTurn]) -> bool {
    let delivered =
        later.iter().take(4 * MAX_QUEUE_DISTANCE).filter(|raw_turn| raw_turn.delivery == Delivery::Delivered);
    let allows_fuzzy_match = queued.turn.text.len() > 8;
    delivered.take(MAX_QUEUE_DISTANCE).any(|RawTurn { turn, .. }| {
        turn.text.lines().any(|line| line == queued.turn.text)
            || allows_fuzzy_match
                && (contains_lines_in_order(&turn.text, &queued.turn.text)
                    || is_resent_version(&queued.turn.text, &turn.text))
    })
}

/// Whether `current` is a queued attachment that `next` repeats as a prompt, as some Claude Code versions write
/// it.
fn is_duplicate_attachment(current: &RawTurn, next: &RawTurn) -> bool {
    (current.turn.channel, next.delivery) == (Channel::Queued, Delivery::Delivered)
        && current.text_hash == next.text_hash
        && next.turn.source.line <= current.turn.source.line + 1
}

/// Removes queue and history entries that any file contains as delivered. `raw_turns` must be sorted by time.
fn remove_delivered_duplicates(raw_turns: &mut Vec<&mut RawTurn>) {
    let is_secondary = |raw_turn: &RawTurn| {
        raw_turn.turn.channel == Channel::History || raw_turn.delivery == Delivery::Enqueued
    };
    let in_session = |raw_turn: &RawTurn| {
        Some(FixedState::default().hash_one((raw_turn.turn.source.session.as_deref()?, raw_turn.text_hash)))
    };
    let keys: Vec<_> =
        raw_turns.par_iter().map(|raw_turn| (is_secondary(raw_turn), in_session(raw_turn))).collect();
    let delivered: HashSet<u64> =
        keys.iter().filter_map(|&(is_secondary, key)| key.filter(|_| !is_secondary)).collect();
    let is_delivered = |key: Option<u64>| key.is_some_and(|key| delivered.contains(&key));
    retain_by_mask(
        raw_turns,
        &Vec::from_iter(keys.iter().map(|&(is_secondary, key)| !(is_secondary && is_delivered(key)))),
    );

    if !raw_turns.iter().any(|raw_turn| raw_turn.turn.channel == Channel::History) {
        return;
    }
    let mut turn_index = TranscriptTurnIndex::default();
    raw_turns
        .iter()
        .filter(|raw_turn| raw_turn.turn.channel != Channel::History)
        .for_each(|raw_turn| turn_index.insert(raw_turn));
    let keep: Vec<bool> = raw_turns
        .iter()
        .map(|raw_turn| raw_turn.turn.channel != Channel::History || !turn_index.contains(raw_turn))
        .collect();
    retain_by_mask(raw_turns, &keep);
}

/// The turns from transcripts, indexed by project and sorted by time.
#[derive(Default)]
struct TranscriptTurnIndex<'a> {
    times: HashMap<(&'a str, u64), Vec<i64>>,
    texts: HashMap<&'a str, Vec<(i64, &'a str)>>,
}

impl<'a> TranscriptTurnIndex<'a> {
    fn insert(&mut self, RawTurn { turn, text_hash, .. }: &'a RawTurn) {
        if let Some(time) = turn.source.time {
            self.times.entry((&turn.project, *text_hash)).or_default().push(time.as_second());
            self.texts.entry(&turn.project).or_default().push((time.as_second(), &turn.text));
        }
    }

    fn contains(&self, RawTurn { turn, text_hash, lacks_paste, .. }: &RawTurn) -> bool {
        let Some(time) = turn.source.time.map(|time| time.as_second()) else { return false };
        let tolerance = if turn.source.session.is_some() { MAX_DELIVERY_SECONDS } else { MAX_QUEUE_SECONDS };
        let is_equal = self.times.get(&(&*turn.project, *text_hash)).is_some_and(|times| {
            times
                .get(times.partition_point(|&seconds| seconds < time - tolerance))
                .is_some_and(|&seconds| seconds <= time + tolerance)
        });
        // Where the entry has a paste placeholder, an old transcript has the pasted text.
        is_equal
            || *lacks_paste
                && self.texts.get(&*turn.project).is_some_and(|texts| {
                    let near = &texts
                        [texts.partition_point(|&(seconds, _)| seconds < time - MAX_CLOCK_SKEW_SECONDS)..];
                    let mut near = near
                        .iter()
                        .take(MAX_HISTORY_CANDIDATES)
                        .take_while(|&&(seconds, _)| seconds <= time + MAX_DELIVERY_SECONDS);
                    near.any(|(_, text)| contains_lines_in_order(text, &turn.text))
                })
    }
}

/// Removes the templated prompts of unmarked scripts, but keeps a rule that a user prepends to distinct
/// requests.
fn remove_templated_prompts(raw_turns: &mut Vec<&mut RawTurn>) {
    let mut candidates: Vec<_> = raw_turns
        .par_iter()
        .enumerate()
        .filter_map(|(index, raw_turn)| Some((hash_template_prefix(raw_turn)?, index)))
        .collect();
    candidates.par_sort_unstable();
    let groups = candidates.par_chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() >= MIN_REPEAT_COUNT);
    let texts =
        |group: &[(u64, usize)]| Vec::from_iter(group.iter().map(|&(_, index)| &*raw_turns[index].turn.text));
    let templates: Vec<_> = groups.filter(|group| are_texts_templated(&texts(group))).collect();
    let mut keep = vec![true; raw_turns.len()];
    templates.into_iter().flatten().for_each(|&(_, index)| keep[index] = false);
    retain_by_mask(raw_turns, &keep);
}

/// Hashes the project and the prefix of a prompt. Returns `None` if the prompt cannot be a template.
fn hash_template_prefix(RawTurn { turn, is_typed, .. }: &RawTurn) -> Option<u64> {
    if !matches!(turn.channel, Channel::Prompt | Channel::Queued)
        || *is_typed
        || turn.text.len() <= MIN_TEMPLATE_CHARS
    {
        return None;
    }
    let (end, _) = turn.text.char_indices().nth(TEMPLATE_PREFIX_CHARS)?;
    turn.text[end..].chars().nth(MIN_TEMPLATE_CHARS - TEMPLATE_PREFIX_CHARS)?;
    Some(FixedState::default().hash_one((&turn.project, &turn.text[..end])))
}

/// Whether at least 90% of consecutive `texts` differ only in substituted values.
fn are_texts_templated(texts: &[&str]) -> bool {
    const SAMPLE_SIZE: usize = 32;
    if texts[0].starts_with("You are a") {
        return true;
    }
    let sample: Vec<HashSet<&str>> =
        texts.iter().take(SAMPLE_SIZE).map(|text| split_words(text).collect()).collect();
    let forms = sample.windows(2).filter(|pair| {
        let shared = pair[0].intersection(&pair[1]).count();
        pair[0].len().max(pair[1].len()) - shared < MIN_DISTINCT_WORDS || shared >= MIN_BOILERPLATE_WORDS
    });
    10 * forms.count() >= 9 * (sample.len() - 1)
}

/// Returns the alphabetic words of `text`, excluding numbers, IDs and paths. Each CJK character is one word.
fn split_words(text: &str) -> impl Iterator<Item = &str> {
    let is_wide = |character: char| character >= '\u{2e80}';
    let spaced = text.split(move |character: char| character.is_whitespace() || is_wide(character));
    let spaced = spaced.map(|word| word.trim_matches(|character: char| !character.is_alphanumeric()));
    spaced
        .filter(|word| !word.is_empty() && word.chars().all(char::is_alphabetic))
        .chain(text.matches(is_wide))
}

/// Whether `whole` contains every line of `part` in order, possibly with other text between them.
fn contains_lines_in_order<'a>(whole: &'a str, part: &str) -> bool {
    // `contains` is vectorized, and `split_once` is not.
    let after = |rest: &'a str, line| Some(rest.contains(line).then(|| rest.split_once(line))??.1);
    part.lines().map(str::trim).try_fold(whole, after).is_some()
}

/// Whether `later` extends `earlier`, or has a similar length and a trigram Dice coefficient of at least 0.8.
fn is_resent_version(earlier: &str, later: &str) -> bool {
    if later.starts_with(earlier) {
        return true;
    }
    if 3 * earlier.len().min(later.len()) < 2 * earlier.len().max(later.len()) {
        return false;
    }
    let (earlier, later) = (collect_trigrams(earlier), collect_trigrams(later));
    let shared = earlier.intersection(&later).count();
    shared > 0 && 5 * shared >= 2 * (earlier.len() + later.len())
}

fn collect_trigrams(text: &str) -> HashSet<u64> {
    let mut trigrams = HashSet::with_capacity(text.len().min(MAX_COMPARED_CHARS));
    let mut window = (u64::from(' ') << CHAR_BITS) | u64::from(' ');
    for character in text.chars().take(MAX_COMPARED_CHARS) {
        window = (window << CHAR_BITS | u64::from(character.to_ascii_lowercase())) % (1 << (3 * CHAR_BITS));
        trigrams.insert(window);
    }
    trigrams
}

/// Keeps each item whose element in `keep` is `true`.
fn retain_by_mask<T>(items: &mut Vec<T>, keep: &[bool]) {
    let mut keep = keep.iter();
    items.retain(|_| keep.next() == Some(&true));
}
