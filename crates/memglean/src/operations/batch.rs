//! The proposals that one operation accepts or rejects.

use std::collections::HashMap;
use std::io::Read;
use std::mem;
use std::path::Path;
use std::slice;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use memglean_core::propose::Proposal;
use memglean_core::secrets::Masker;
use rayon::prelude::*;

use super::Destinations;
use super::lookup::{self, TurnIndex};
use super::rows::{self, InputRow, RowDecision, create_row_error};
use super::validation::validate_and_normalize_proposal;
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::history::{History, HistoryQuery, ProjectFilter};
use crate::pipeline;

/// Proposals to accept or reject. Those of a `Vec<Proposal>` may have been edited: the operation validates them as it
/// does piped rows, and compares them with memory again.
#[derive(Debug, Clone, Default)]
pub struct ProposalBatch {
    pub(crate) proposals: Vec<Proposal>,
    state: BatchValidationStage,
    /// The `decision` field of piped rows, by project and ID.
    row_decisions: HashMap<(Arc<str>, String), RowDecision>,
}

/// The last check that the proposals of a batch have passed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum BatchValidationStage {
    #[default]
    Unchecked,
    Validated,
    /// Their status and citations reflect the current memory.
    Reconciled,
}

impl From<Vec<Proposal>> for ProposalBatch {
    fn from(proposals: Vec<Proposal>) -> Self {
        Self { proposals, ..Self::default() }
    }
}

impl ProposalBatch {
    /// The proposals, in order.
    pub fn proposals(&self) -> &[Proposal] {
        &self.proposals
    }

    pub(super) fn from_validated(proposals: Vec<Proposal>) -> Self {
        Self { proposals, state: BatchValidationStage::Validated, ..Self::default() }
    }

    /// The proposals that `ids` name, followed by those made from the turns that `ids` name.
    pub(crate) fn from_ids(context: &Context, history: &History, ids: &[String]) -> Result<Self> {
        let (turn_ids, proposal_ids): (Vec<_>, Vec<_>) =
            ids.iter().cloned().partition(|id| lookup::is_turn_id(id));
        let (mut proposals, mut from_turns) =
            (lookup::find_proposals(context, history, &proposal_ids)?, Vec::new());
        for turn in lookup::find_turns(history, &turn_ids)? {
            from_turns.extend(lookup::propose_from_turn(context, turn)?);
        }
        proposals.extend(merge_and_reconcile(context, history, from_turns)?);
        Ok(Self { proposals, state: BatchValidationStage::Reconciled, ..Self::default() })
    }

    /// Reads rows of proposals, turns, facts or IDs, and applies the filters of `query`. Also returns the history that
    /// contains their evidence. The whole history of `query` is loaded only if a row needs completing from it.
    pub(crate) fn from_reader(
        context: &Context,
        input: impl Read,
        query: &HistoryQuery,
        needs_project: bool,
    ) -> Result<(Self, History)> {
        let rows = rows::read_rows(input)?;
        let is_partial = |row: &&InputRow| {
            let has_text = ["description", "text", "quote"].iter().any(|field| row.has_field(field));
            row.id().is_some() && (!has_text || (needs_project && !row.has_field("project")))
        };
        let partial_rows: Vec<&InputRow> = rows.iter().filter(is_partial).collect();
        let is_scanned = !partial_rows.is_empty() || !query.paths.is_empty();
        let mut history = if is_scanned { History::load(context, query)? } else { History::default() };
        let (originals, turns) =
            (find_original_proposals(context, &history, &partial_rows)?, TurnIndex::new(&history));

        let judged_texts = load_judged_texts(context, &rows)?;
        let (mut batch, blank, mut from_turns) =
            (Self::from_validated(Vec::new()), Proposal::default(), Vec::new());
        for row in &rows {
            let id = row.id().filter(|_| is_partial(&row));
            let mut convert_row = || {
                let turn = id.filter(|id| lookup::is_turn_id(id)).map(|id| turns.get(id)).transpose()?;
                let (proposals, list) = match row.to_turn_proposals(context, turn)? {
                    Some(proposals) if !row.has_field("description") => (proposals, &mut from_turns),
                    Some(proposals) => (proposals, &mut batch.proposals),
                    None => {
                        let original = id
                            .and_then(|id| originals.get(id))
                            .or_else(|| judged_texts.get(row.id()?))
                            .unwrap_or(&blank);
                        (vec![row.to_proposal(original, &context.masker)?], &mut batch.proposals)
                    }
                };
                if let Some(decision) = row.parse_field("decision")? {
                    let keys =
                        proposals.iter().map(|proposal| (proposal.project.clone(), proposal.id.clone()));
                    batch.row_decisions.extend(keys.map(|key| (key, decision)));
                }
                list.extend(proposals);
                let lacks_project = needs_project && id.is_none() && !row.has_field("project");
                if lacks_project { Err(anyhow!("missing field `project`")) } else { Ok(()) }
            };
            convert_row().map_err(|error| create_row_error(row.line, &error))?;
        }
        batch.proposals.extend(merge_and_reconcile(context, &history, from_turns)?);
        let (projects, time_range) = (ProjectFilter::new(context, query), query.parse_time_range(context)?);
        batch.proposals.retain(|proposal| {
            let time = proposal.latest_evidence_time();
            projects.includes(&proposal.project)
                && time_range.as_ref().is_none_or(|range| time.is_some_and(|time| range.contains(&time)))
        });
        if !is_scanned {
            let evidence = batch.proposals.iter().flat_map(|proposal| &proposal.evidence);
            history = History::load_for_sources(context, evidence.map(|evidence| &evidence.source));
        }
        Ok((batch, history))
    }

    /// Each proposal with the `decision` of its row, which defaults to accepting.
    pub(super) fn into_decisions(self) -> impl Iterator<Item = (Proposal, RowDecision)> {
        self.proposals.into_iter().map(move |proposal| {
            let decision = self.row_decisions.get(&(proposal.project.clone(), proposal.id.clone()));
            (proposal, decision.copied().unwrap_or(RowDecision::Accept))
        })
    }

    /// Sets the project of the proposal at `index`, and compares it with that project's memory. Its ID is unchanged.
    pub(crate) fn assign_project(
        &mut self,
        context: &Context,
        history: &History,
        index: usize,
        project: Arc<str>,
    ) -> Result<()> {
        let proposal = &mut self.proposals[index];
        proposal.project = project;
        let destinations = Destinations::load(context, slice::from_ref(proposal), history, None)?;
        destinations.warn_about_unreadable_files(context);
        *proposal = destinations.reconcile_proposal(mem::take(proposal));
        Ok(())
    }

    pub(super) fn validate(&mut self, masker: &Masker) -> Result<()> {
        if self.state == BatchValidationStage::Unchecked {
            for (index, proposal) in self.proposals.iter_mut().enumerate() {
                *proposal =
                    validate_and_normalize_proposal(mem::take(proposal), None, masker).map_err(|error| {
                        let message = format!("proposal at index {index}: {error:#}. Nothing was written");
                        create_error(
                            ErrorKind::InvalidInput,
                            message,
                            "correct the proposal, or leave it out",
                        )
                    })?;
            }
            self.state = BatchValidationStage::Validated;
        }
        Ok(())
    }

    /// Loads the destinations of the proposals, with `memory_dir` as the override. Proposals that may have been edited
    /// are validated and compared with the loaded memory.
    pub(crate) fn resolve_destinations(
        &mut self,
        context: &Context,
        history: &History,
        memory_dir: Option<&Path>,
    ) -> Result<Destinations> {
        self.validate(&context.masker)?;
        let destinations = Destinations::load(context, &self.proposals, history, memory_dir)?;
        if mem::replace(&mut self.state, BatchValidationStage::Reconciled) != BatchValidationStage::Reconciled
        {
            destinations.warn_about_unreadable_files(context);
            let proposals = mem::take(&mut self.proposals).into_par_iter();
            self.proposals =
                proposals.map(|proposal| destinations.reconcile_edited_proposal(proposal)).collect();
        }
        Ok(destinations)
    }
}

/// Merges the `proposals` that have the same ID, groups them by project, and compares them with memory.
fn merge_and_reconcile(
    context: &Context,
    history: &History,
    proposals: Vec<Proposal>,
) -> Result<Vec<Proposal>> {
    if proposals.is_empty() {
        return Ok(proposals);
    }
    let (mut merged, mut index_by_id, mut first_index_by_project) =
        (Vec::<Proposal>::new(), HashMap::new(), HashMap::new());
    for proposal in proposals {
        first_index_by_project.entry(proposal.project.clone()).or_insert(merged.len());
        let index = *index_by_id.entry(proposal.id.clone()).or_insert(merged.len());
        match merged.get_mut(index) {
            Some(first) if proposal.evidence.iter().all(|evidence| first.evidence.contains(evidence)) => {}
            Some(first) => {
                first.merge(&proposal);
                first.refresh_body(context.now.time_zone());
            }
            None => merged.push(proposal),
        }
    }
    merged.sort_by_key(|proposal| first_index_by_project[&proposal.project]);
    let destinations = Destinations::load(context, &merged, history, None)?;
    destinations.warn_about_unreadable_files(context);
    Ok(merged.into_par_iter().map(|proposal| destinations.reconcile_proposal(proposal)).collect())
}

/// The name, description and body of each judged proposal, by ID, if any of `rows` has `judged_by`. They show which
/// fields of such a row were edited, which its quotes cannot.
fn load_judged_texts(context: &Context, rows: &[InputRow]) -> Result<HashMap<String, Proposal>> {
    let mut texts = HashMap::new();
    if rows.iter().any(|row| row.has_field("judged_by")) {
        for judged in pipeline::load_judged_proposals(context)? {
            let judged = judged.mask_secrets(&context.masker);
            let mut text = Proposal::default();
            (text.name, text.description, text.body) = (judged.name, judged.description, judged.body);
            texts.entry(judged.id).or_insert(text);
        }
    }
    Ok(texts)
}

/// The proposals that `rows` name, keyed by the ID that each row gives.
fn find_original_proposals(
    context: &Context,
    history: &History,
    rows: &[&InputRow],
) -> Result<HashMap<String, Proposal>> {
    let ids_with_lines = rows.iter().filter_map(|row| Some((row.id()?.to_owned(), row.line)));
    let (ids, lines): (Vec<_>, Vec<_>) = ids_with_lines.filter(|(id, _)| !lookup::is_turn_id(id)).unzip();
    let (mut finder, mut originals) = (lookup::ProposalFinder::new(context, history, &ids), HashMap::new());
    for (id, line) in ids.iter().zip(lines) {
        originals.insert(id.clone(), finder.find(id).map_err(|error| create_row_error(line, &error))?);
    }
    Ok(originals)
}
