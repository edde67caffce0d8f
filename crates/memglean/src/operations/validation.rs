//! Validates a proposal that may have been edited, in a pipe or by a caller of the library.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use memglean_core::path::is_absolute;
use memglean_core::propose::Proposal;
use memglean_core::propose::wording::{
    HOW_TO_APPLY_LABEL, RuleText, strip_speech_delimiters, terminate_sentence,
};
use memglean_core::secrets::Masker;
use memglean_core::similarity::{Relation, Statement};
use memglean_core::turns::project_root;

use crate::memory::{is_evidence_paragraph, normalize_alphanumeric};
use crate::text;

pub const MAX_DESCRIPTION_CHARS: usize = 2_000;
const MAX_BODY_CHARS: usize = 100_000;

/// Checks the limits of `proposal`, masks it, resolves its project, gives it an ID and a safe name, and aligns its body
/// with its description. `original_description` is the one that the body was generated from, if that is known.
pub fn validate_and_normalize_proposal(
    mut proposal: Proposal,
    original_description: Option<&str>,
    masker: &Masker,
) -> Result<Proposal> {
    ensure!(proposal.score.is_finite(), "`score` {} is out of range", proposal.score);
    for (field, value, limit) in [
        ("description", &proposal.description, MAX_DESCRIPTION_CHARS),
        ("body", &proposal.body, MAX_BODY_CHARS),
    ] {
        ensure!(
            value.chars().count() <= limit,
            "`{field}` is longer than {}",
            text::format_count(limit, "character")
        );
    }
    proposal.project = resolve_project_root(&proposal.project)?;
    let mut proposal = proposal.mask_secrets(masker);
    ensure!(!proposal.description.is_empty(), "missing field `description`");
    if proposal.id.is_empty() {
        proposal.update_identity();
    }
    sync_body_with_description(&mut proposal, original_description)?;
    proposal.name = proposal.safe_name();
    Ok(proposal)
}

/// The root of the repository that contains `project`. An unknown project stays empty.
pub fn resolve_project_root(project: &Arc<str>) -> Result<Arc<str>> {
    match &**project {
        "" => Ok(project.clone()),
        path if is_absolute(path) => Ok(project_root(Path::new(path)).to_string_lossy().into()),
        path => bail!("`project` '{}' is not an absolute path", text::sanitize_line(path)),
    }
}

/// Rewrites the body of `proposal` if its first line is a description that has since been replaced.
fn sync_body_with_description(proposal: &mut Proposal, original_description: Option<&str>) -> Result<()> {
    let body = proposal.body.trim().to_owned();
    let (first_line, rest) = body.split_once('\n').unwrap_or((&body, ""));
    let is_stale = match original_description {
        Some(original) => original != proposal.description,
        None => {
            normalize_rule(first_line) != normalize_rule(&proposal.description)
                && is_generated_line(proposal, first_line)?
        }
    };
    if !is_stale {
        return Ok(());
    }
    let old_rule = original_description.unwrap_or(first_line);
    let is_same_subject = has_same_subject(old_rule, &proposal.description);
    let [old_text, new_text] = [old_rule, &proposal.description].map(normalize_alphanumeric);
    let is_still_valid =
        |paragraph: &&str| match paragraph.strip_prefix(HOW_TO_APPLY_LABEL).map(normalize_alphanumeric) {
            // A scope that was copied from the old rule is valid only if the new rule has it too.
            Some(scope) => !old_text.contains(&scope) || new_text.contains(&scope),
            None => !paragraph.is_empty(),
        };
    let rule = terminate_sentence(&proposal.description);
    let paragraphs = rest.trim_start().split("\n\n").filter(|_| is_same_subject).filter(is_still_valid);
    let new_body = [rule.as_str()].into_iter().chain(paragraphs).collect::<Vec<_>>().join("\n\n");
    if !is_same_subject && proposal.name == generate_name_for_rule(proposal, old_rule) {
        proposal.name = proposal.generate_name();
    }
    proposal.body = new_body;
    Ok(())
}

/// Whether `first_line` of the body is the generated text and the description is the edit, rather than the reverse.
/// Fails if both are equally likely.
fn is_generated_line(proposal: &Proposal, first_line: &str) -> Result<bool> {
    if proposal.evidence.is_empty() || proposal.restored || first_line.is_empty() {
        return Ok(false);
    }
    // Whether `rule` derives from a quote, and whether the name derives from `rule`; compared in that order.
    let score_origin = |rule: &str| {
        let is_quoted = proposal.evidence.iter().any(|evidence| {
            normalize_rule(&RuleText::from_quote(&evidence.quote, None, None).rule) == normalize_rule(rule)
        });
        (is_quoted, generate_name_for_rule(proposal, rule) == proposal.name)
    };
    let (line_score, description_score) = (score_origin(first_line), score_origin(&proposal.description));
    let extends_description = normalize_rule(first_line).starts_with(&normalize_rule(&proposal.description));
    if line_score == description_score
        && proposal.body.lines().any(is_evidence_paragraph)
        && !extends_description
    {
        bail!("`description` and the first line of `body` differ; make them agree, or remove `body`");
    }
    Ok(line_score > description_score)
}

/// Whether a reason that was given for `old_rule` can be a reason for `new_rule`.
pub fn has_same_subject(old_rule: &str, new_rule: &str) -> bool {
    let [old, new] = [old_rule, new_rule].map(|rule| Statement::new(strip_speech_delimiters(rule)));
    old.relation(&new) != Relation::Opposite
        && (new.is_paraphrase_of(&old) || new.covers(&old) || old.covers(&new))
}

/// The name that `proposal` would have if `rule` were its description.
fn generate_name_for_rule(proposal: &Proposal, rule: &str) -> String {
    let mut renamed = proposal.clone();
    renamed.description = rule.to_owned();
    renamed.generate_name()
}

fn normalize_rule(rule: &str) -> String {
    normalize_alphanumeric(strip_speech_delimiters(rule))
}
