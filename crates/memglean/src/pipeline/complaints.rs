//! Treats a candidate that only complains about a broken saved rule as evidence for that rule.

use jiff::civil::Date;
use memglean_core::follow_ups::{FollowUpClassifier, RuleIndex};
use memglean_core::propose::{Citation, Evidence, Proposal, Status};
use memglean_core::text::{find_dates, fold_text};

use crate::history::History;
use crate::memory::is_imperative_text;

/// Marks `proposal` as known if each of its turns is a complaint about a saved rule that it cites. A complaint names
/// what the rule prohibits, so its wording resembles a contradiction.
pub(super) fn resolve_complaint(proposal: &mut Proposal, history: &History, classifier: &FollowUpClassifier) {
    if proposal.status != Status::New || proposal.judged_by.is_some() || proposal.restored {
        return;
    }
    // A guess must not hide an instruction, which may be the user's new rule.
    if is_imperative_text(&proposal.description) && !proposal.description.ends_with(['?', '？']) {
        return;
    }
    // The classifier reads a repetition as a complaint, and detects neither a new date nor an unknown negation.
    let has_date = !find_dates(&fold_text(&proposal.description), Some(Date::ZERO)).is_empty();
    if has_date || proposal.statement().has_unknown_language() {
        return;
    }
    // A ready proposal that contradicts nothing is a rule of its own.
    let related = proposal.related.iter().filter(|_| proposal.needs_wording);
    let rules: RuleIndex<&Citation> =
        proposal.contradicts.iter().chain(related).map(|rule| (&*rule.text, rule)).collect();
    if rules.is_empty() {
        return;
    }
    let find_broken_rule = |Evidence { quote, source, .. }: &Evidence| {
        let text = history.find_turn(source, quote).map_or(quote, |turn| &turn.text);
        classifier.find_broken_rule(&rules, text).map(|&rule| rule.clone())
    };
    let broken_rules: Option<Vec<_>> = proposal.exact_evidence().map(find_broken_rule).collect();
    if let Some(rule) = broken_rules.and_then(|mut rules| rules.pop()) {
        proposal.contradicts.clear();
        proposal.related.retain(|related| *related != rule);
        (proposal.known_in, proposal.missing_from, proposal.status) = (Some(rule), None, Status::Known);
    }
}
