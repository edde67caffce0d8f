//! The second pass's verdict on one candidate, and the checks on its wording.

use jiff::tz::TimeZone;
use memglean_core::facts::MemoryType;
use memglean_core::lexicon::phrases;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::propose::{Citation, Proposal};
use memglean_core::similarity::{Relation, Statement};
use serde::{Deserialize, Serialize};

/// The validated verdict on one candidate. The field names are stored in the ledger.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RewriteVerdict {
    pub keep: bool,
    pub kind: Option<MemoryType>,
    /// ID of a candidate that states the same rule.
    pub same_as: Option<String>,
    /// ID of a candidate that this one supersedes.
    pub replaces: Option<String>,
    /// ID of a later candidate that supersedes this one and was judged first.
    pub replaced_by: Option<String>,
    pub known_in: Option<Citation>,
    /// ID of a rejected proposal, not among the candidates, that states the same rule.
    pub rejected_as: Option<String>,
    /// The candidate says that the rule in `same_as`, `known_in` or `rejected_as` was broken, so its statement
    /// may be the opposite of that rule's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_complaint: bool,
    /// Digest of the related existing rules at the time of the verdict.
    pub compared_with: String,
    pub rule: Option<String>,
    /// An English name for `rule`. It is `None` without `rule`, so that both are erased together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub why: Option<String>,
    pub how: Option<String>,
}

impl RewriteVerdict {
    /// Sets the type, text and name of `proposal`, and sets `needs_wording` if the text may misstate its offline
    /// description. Returns false, and keeps the text, if `rule` is absent.
    pub fn apply_wording(&self, proposal: &mut Proposal, model: &str, zone: &TimeZone) -> bool {
        proposal.kind = self.kind.unwrap_or(proposal.kind);
        let Some(rule) = &self.rule else { return false };
        let wording = format!("{rule}\n{}", self.how.as_deref().unwrap_or_default());
        proposal.needs_wording = !self.is_complaint
            && (contradicts_proposal(rule, proposal)
                || omits_condition(&wording, strip_speech_delimiters(&proposal.description)));
        proposal.set_rule_text(zone, rule, self.why.as_deref(), self.how.as_deref());
        if let Some(name) = &self.name {
            proposal.name.clone_from(name);
            proposal.name = proposal.safe_name();
        }
        proposal.judged_by = Some(model.to_owned());
        true
    }
}

pub fn contradicts_proposal(rule: &str, proposal: &Proposal) -> bool {
    Statement::new(rule).relation(&proposal.statement()) == Relation::Opposite
}

/// Whether `quote` has a condition or an exception, and `wording` has neither a limiting phrase nor any of its terms.
fn omits_condition(wording: &str, quote: &str) -> bool {
    phrases!("Condition Exception").is_match(quote)
        && !phrases!("Condition Exception Sequence Only exempts").is_match(wording)
        && Statement::new(wording).compute_coverage(&Statement::new(quote).extract_scope()) == 0.0
}
