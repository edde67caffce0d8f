//! `temporary`: a memory that was saved from a request that the user limited to one occasion.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use memglean_core::lexicon::phrases;
use memglean_core::path::file_name;
use memglean_core::similarity::{Relation, Statement, is_temporary_text};
use memglean_core::text::split_sentences;
use memglean_core::turns::Turn;

use crate::audit::directory::{MemoryForm, MemorySentence, ParsedDirectory, ParsedMemory};
use crate::audit::finding::{Category, Excerpt, Finding, Kind};
use crate::audit::user_statements::{StatementEffect, UserStatements};
use crate::memory::is_evidence_paragraph;

/// A longer turn asks for too much else to be the source of one rule.
const MAX_TURN_BYTES: usize = 600;
/// Maximum time between a request and a memory made from it. A memory's time may be only a date.
const MAX_SAVE_DELAY: SignedDuration = SignedDuration::from_hours(24);

/// The short turns of each project. One-off requests score too low to be among the facts.
pub struct OneOffRequestFinder<'a> {
    statements: &'a UserStatements<'a>,
    turns_by_project: HashMap<&'a str, Vec<&'a Turn>>,
}

impl<'a> OneOffRequestFinder<'a> {
    pub fn new(statements: &'a UserStatements<'a>) -> Self {
        let mut turns_by_project = HashMap::<_, Vec<_>>::new();
        for turn in statements.turns.iter().filter(|turn| turn.text.len() <= MAX_TURN_BYTES) {
            turns_by_project.entry(&*turn.project).or_default().push(turn);
        }
        Self { statements, turns_by_project }
    }

    /// Reports each memory of `directory` that has a one-off request as its source, and no lasting statement.
    pub fn check_directory(&self, directory: &ParsedDirectory) -> Vec<Finding> {
        let projects = directory.location.projects.iter().filter(|_| !directory.memories.is_empty());
        let mut findings = Vec::new();
        for &turn in projects.filter_map(|project| self.turns_by_project.get(&**project)).flatten() {
            for (quote, request) in find_one_off_requests(&turn.text) {
                for (claim, MemorySentence { memory, segment }) in directory.find_similar_claims(&request) {
                    let is_written = memory.file.is_some_and(|file| {
                        turn.saved_to
                            .iter()
                            .any(|path| file_name(path) == file_name(&file.path.to_string_lossy()))
                    });
                    let is_same_request = request.is_paraphrase_of(claim) || request.is_reminder_of(claim);
                    let is_source = is_same_request && (is_written || is_saved_soon_after(memory, turn));
                    if !is_source || is_accepted_by_user(memory) || self.has_lasting_statement(turn, claim) {
                        continue;
                    }
                    let date = directory.context.format_date(turn.source.time);
                    let message =
                        format!("it is kept as a rule, but on {date} you asked for it only that once");
                    let mut finding = Finding::from_segment(Kind::Temporary, segment, message)
                        .with_memory(memory, Category::OneTask);
                    finding.other = Some(Excerpt::from_user_quote(quote, &turn.source));
                    let is_certain = is_written || request.relation(claim) == Relation::Same;
                    findings.push(if is_certain && memory.form != MemoryForm::Notes {
                        let removal = directory.formatter.suggest_claim_removal(memory);
                        finding.with_suggestion(removal.with_prefix("unless you meant it to last, "))
                    } else {
                        Finding {
                            category: Category::OneTask,
                            ..finding.into_note("check that you meant it to last")
                        }
                    });
                }
            }
        }
        findings
    }

    /// Whether the user stated `claim` as a lasting rule in the project of `turn`.
    fn has_lasting_statement(&self, turn: &Turn, claim: &Statement) -> bool {
        self.statements.get_statements_after(&turn.project, Timestamp::MIN).iter().any(|statement| {
            statement.effect == StatementEffect::Lasting
                && !is_temporary_text(statement.quote)
                && statement.parse_rule().is_paraphrase_of(claim)
        })
    }
}

fn is_saved_soon_after(memory: &ParsedMemory, turn: &Turn) -> bool {
    memory
        .saved
        .zip(turn.source.time)
        .is_some_and(|(saved, said)| saved.duration_since(said).abs() <= MAX_SAVE_DELAY)
}

/// Only a memory that the user accepted from a proposal quotes its evidence.
fn is_accepted_by_user(memory: &ParsedMemory) -> bool {
    memory.file.is_some_and(|file| file.body().lines().any(is_evidence_paragraph))
}

/// The sentences of `text` that are limited to one occasion, each with what its limited clause asks for. Empty if
/// `text` also asks for something to last.
fn find_one_off_requests(text: &str) -> Vec<(&str, Statement)> {
    if !is_temporary_text(text) || phrases!("every_time from_now_on Remember").is_match(text) {
        return Vec::new();
    }
    let mut requests = Vec::new();
    for sentence in split_sentences(text).into_iter().map(|span| &text[span]) {
        // "For now, skip the linter" limits the whole sentence.
        let clauses = sentence.split([',', '，', ';', '；']).filter(|clause| clause.len() < sentence.len());
        for part in clauses.chain([sentence]) {
            if let Some(limit) = phrases!("Temporary").find(part) {
                // A marker such as 先不 includes the negation, which belongs to the request.
                let negation_offset = part[limit.span.clone()].find(['不', '別', '别']);
                let marker_end = negation_offset.map_or(limit.span.end, |offset| limit.span.start + offset);
                requests.push((
                    sentence,
                    Statement::new(&[&part[..limit.span.start], &part[marker_end..]].join(" ")),
                ));
            }
        }
    }
    requests
}
