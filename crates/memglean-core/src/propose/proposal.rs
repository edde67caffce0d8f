//! The proposal type, with its evidence, identity and merge.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::wording::{self, HOW_TO_APPLY_LABEL, RuleText, WHY_LABEL};
use super::{name, render};
use crate::facts::{Fact, MemoryType};
use crate::lexicon::phrases;
use crate::secrets::Masker;
use crate::similarity::{Statement, is_hard_rule};
use crate::text;
use crate::turns::{Agent, Source};

const ID_BYTES: usize = 5;

/// A rule proposed for saving to memory.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Proposal {
    /// Hash of the project and the first quote; stable across runs.
    pub id: String,
    /// The memory type.
    #[serde(rename = "type")]
    pub kind: MemoryType,
    /// ASCII words joined by hyphens.
    pub name: String,
    /// The rule on one line.
    pub description: String,
    /// The memory file's text below the frontmatter.
    pub body: String,
    /// Estimated probability that the rule is worth saving, from 0 to 1.
    pub score: f32,
    /// `New`, until the proposal is compared with memory and earlier decisions.
    pub status: Status,
    /// The description may be incomplete without the conversation, or may not be a lasting rule.
    pub needs_wording: bool,
    /// Number of distinct sessions whose `evidence` states the rule.
    pub sessions: usize,
    /// The agents whose transcripts are in `evidence`. Empty if that is only Claude Code.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<Agent>,
    /// Root of the repository, or empty if it is unknown.
    pub project: Arc<str>,
    /// Oldest first.
    pub evidence: Vec<Evidence>,
    /// The ids of the proposals that were merged into this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// Earlier quotes that this rule supersedes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<Evidence>,
    /// The later quote that withdrew this rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withdrawn_by: Option<Evidence>,
    /// The text in a memory or an instruction file that already states this rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_in: Option<Citation>,
    /// Saved rules that contradict this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub contradicts: Vec<Citation>,
    /// Other saved rules on the same subject, which may or may not agree with this one.
    pub related: Vec<Citation>,
    /// The memory file in which the rule was saved, and which no longer exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_from: Option<PathBuf>,
    /// The description and body are those that Claude wrote to `missing_from`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restored: bool,
    /// The rule allows no exception, so it belongs in a CLAUDE.md, which is always loaded in full.
    pub hard_rule: bool,
    /// The rule occurs in three or more projects, so it belongs in the user-level CLAUDE.md.
    pub everywhere: bool,
    /// The judge model that wrote the description, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judged_by: Option<String>,
    /// The judge model that read every quote and kept no rule from them, if `status` is `Dropped`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_by: Option<String>,
    /// Files that Claude wrote in reply to the rule, with paths as recorded in the transcripts.
    #[serde(skip)]
    #[doc(hidden)]
    pub saved_to: Vec<String>,
    /// Files that Claude wrote in reply to a turn that also contained other rules.
    #[serde(skip)]
    #[doc(hidden)]
    pub ambiguous_saves: Vec<AmbiguousSave>,
}

/// A quote from the user, with its source.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Evidence {
    /// Verbatim, with secrets masked.
    pub quote: String,
    /// The transcript, line and time.
    pub source: Source,
    /// The quote is only similar to the rule, so a decision on one does not apply to the other.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub loose: bool,
    /// The quote is loose, and mentions the rule's subject without stating the rule.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mention: bool,
}

/// A reference to text in a memory or an instruction file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Citation {
    /// The file.
    pub path: PathBuf,
    /// One-based line number.
    pub line: Option<usize>,
    /// Empty when only the file is known.
    pub text: String,
}

/// The review status of a proposal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// No decision has been recorded.
    #[default]
    New,
    /// A memory or an instruction file already states the rule.
    Known,
    /// The user accepted the proposal.
    Accepted,
    /// The user rejected the proposal or withdrew the rule.
    Rejected,
    /// A judge found no lasting rule in the evidence. The user can still accept the proposal.
    Dropped,
}

#[doc(hidden)]
impl Proposal {
    /// The ID, followed by the aliases.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.id).chain(&self.aliases).map(String::as_str)
    }

    /// The evidence that is not `loose`, oldest first.
    pub fn exact_evidence(&self) -> impl DoubleEndedIterator<Item = &Evidence> {
        self.evidence.iter().filter(|evidence| !evidence.loose)
    }

    /// The exact evidence that best states the description: the earliest of the closest quotes, and a reminder only
    /// if there is no other. Of identical quotes, it is the latest.
    pub fn find_defining_evidence(&self, time_zone: &TimeZone) -> Option<&Evidence> {
        let latest = self.exact_evidence().next_back()?;
        if self.exact_evidence().all(|evidence| evidence.quote == latest.quote) {
            return Some(latest);
        }
        let rule = self.statement();
        let is_outdated = |evidence: &Evidence| {
            latest.source.time.is_some_and(|time| evidence.has_different_date_at(time, time_zone))
        };
        let best = self.exact_evidence().rev().max_by_key(|evidence| {
            let statement = Statement::new(&evidence.quote);
            let is_reminder = phrases!("Again").is_match(&evidence.quote);
            // Non-negative floats order as their bit patterns do.
            let coverage = statement.compute_coverage(&rule).to_bits();
            (!is_outdated(evidence), !is_reminder, statement.covers(&rule), coverage)
        })?;
        self.exact_evidence().rfind(|evidence| evidence.quote == best.quote)
    }

    pub fn statement(&self) -> Statement {
        Statement::new(wording::strip_speech_delimiters(&self.description))
    }

    pub fn latest_evidence_time(&self) -> Option<Timestamp> {
        self.evidence.iter().filter_map(|evidence| evidence.source.time).max()
    }

    /// Masks secrets and removes control characters in every stored text field.
    pub fn mask_secrets(mut self, masker: &Masker) -> Self {
        // Sanitizing comes first, because removing a control character can join the halves of a secret.
        let mask = |text: &str| masker.mask(&text::sanitize_text(&text.replace('\t', "    "))).into_owned();
        for line in [&mut self.id, &mut self.name, &mut self.description].into_iter().chain(&mut self.aliases)
        {
            *line = mask(&text::sanitize_line(&mask(line)));
        }
        self.body = mask(&self.body);
        for evidence in self.evidence.iter_mut().chain(&mut self.replaces).chain(&mut self.withdrawn_by) {
            evidence.quote = masker.mask(&evidence.quote).into_owned();
        }
        self
    }

    /// Sets the description to `rule`, and regenerates the name, `hard_rule` and the body.
    pub fn set_rule_text(
        &mut self,
        time_zone: &TimeZone,
        rule: &str,
        reason: Option<&str>,
        application: Option<&str>,
    ) {
        self.description = text::sanitize_line(rule);
        self.name = self.generate_name();
        self.hard_rule = self.kind == MemoryType::Feedback && is_hard_rule(rule);
        self.body = render::render_body(self, time_zone, reason, application);
    }

    /// The text after **Why:** in the body.
    pub fn reason(&self) -> Option<&str> {
        let reason = self.body.lines().find_map(|line| line.trim().strip_prefix(WHY_LABEL))?;
        Some(reason.trim().trim_end_matches(['.', '。'])).filter(|reason| !reason.is_empty())
    }

    /// The text after **How to apply:** in the body.
    pub fn application(&self) -> Option<&str> {
        let application = self.body.lines().find_map(|line| line.trim().strip_prefix(HOW_TO_APPLY_LABEL))?;
        Some(application.trim()).filter(|application| !application.is_empty())
    }

    /// Regenerates the body for the current evidence, keeping the rule, reason and application. The name is
    /// regenerated only if it was derived from an ID that is now an alias.
    pub fn refresh_body(&mut self, time_zone: &TimeZone) {
        self.body = render::render_body(self, time_zone, self.reason(), self.application());
        if name::has_alias_suffix(self) {
            self.name = self.generate_name();
        }
    }

    /// Derives a name from the description.
    pub fn generate_name(&self) -> String {
        name::generate_name(self)
    }

    /// `name`, without anything that is unsafe in a file name or may be a secret.
    pub fn safe_name(&self) -> String {
        name::sanitize_name(self)
    }

    pub fn file_name(&self) -> String {
        render::render_file_name(self)
    }

    pub fn file_text(&self) -> String {
        render::render_file_text(self)
    }

    /// The line of MEMORY.md that links to `file`.
    pub fn index_line(&self, file: &str, time_zone: &TimeZone) -> String {
        render::render_index_line(self, file, time_zone)
    }

    /// Merges the evidence, replaced quotes, IDs and saved files of `other` into `self`, takes the higher score,
    /// and sets `everywhere` if either has it. Every ID of both proposals remains the ID or an alias.
    ///
    /// The text, type, project, withdrawal and reconciliation results of `self` are unchanged.
    pub fn merge(&mut self, other: &Self) {
        merge_evidence(&mut self.evidence, &other.evidence);
        merge_evidence(&mut self.replaces, &other.replaces);
        extend_distinct(&mut self.saved_to, &other.saved_to);
        extend_distinct(&mut self.ambiguous_saves, &other.ambiguous_saves);
        let ids = other.ids().chain([self.id.as_str()]).filter(|id| !id.is_empty());
        self.aliases.extend(ids.map(str::to_owned));
        self.score = self.score.max(other.score);
        self.everywhere |= other.everywhere;
        self.update_identity();
    }

    /// Sets [`Proposal::agents`] from the evidence.
    pub fn update_agents(&mut self) {
        let has_evidence =
            |agent: &Agent| self.evidence.iter().any(|evidence| evidence.source.agent == *agent);
        self.agents = Agent::ALL.iter().copied().filter(has_evidence).collect();
        if self.agents == [Agent::Claude] {
            self.agents.clear();
        }
    }

    /// Sorts the evidence by time, and derives `id`, `aliases`, `agents` and `sessions` from it.
    pub fn update_identity(&mut self) {
        self.evidence.sort_by_key(|evidence| evidence.source.time);
        let mut ids: Vec<_> = self
            .exact_evidence()
            .map(|evidence| compute_proposal_id(&self.project, &evidence.quote))
            .collect();
        self.id =
            ids.first().cloned().unwrap_or_else(|| compute_proposal_id(&self.project, &self.description));
        ids.append(&mut self.aliases);
        ids.sort_unstable();
        ids.dedup();
        ids.retain(|id| *id != self.id);
        self.aliases = ids;
        self.update_agents();
        let statements = self.evidence.iter().filter(|evidence| !evidence.mention);
        self.sessions = count_sessions(statements.map(|evidence| &evidence.source));
    }
}

#[doc(hidden)]
impl Citation {
    pub fn new(path: impl Into<PathBuf>, line: Option<usize>, text: impl Into<String>) -> Self {
        Self { path: path.into(), line, text: text.into() }
    }
}

#[doc(hidden)]
impl Evidence {
    pub fn new(quote: String, source: Source) -> Self {
        Self { quote, source, loose: false, mention: false }
    }

    /// Whether the quote has a relative date, such as "next Friday", that resolves to a different day at `time`.
    pub fn has_different_date_at(&self, time: Timestamp, time_zone: &TimeZone) -> bool {
        let resolve_text = |timestamp: Option<Timestamp>| {
            RuleText::from_quote(
                &self.quote,
                None,
                timestamp.map(|timestamp| time_zone.to_datetime(timestamp).date()),
            )
            .rule
        };
        let resolved_text = resolve_text(self.source.time);
        resolved_text != resolve_text(Some(time)) && !resolved_text.starts_with(&resolve_text(None))
    }
}

/// Appends `additions` to `evidence` and sorts by time. A quote with the same source is kept once, and is loose
/// or a mention only if both copies are.
fn merge_evidence(evidence: &mut Vec<Evidence>, additions: &[Evidence]) {
    for addition in additions {
        match evidence.iter_mut().find(|old| old.source == addition.source && old.quote == addition.quote) {
            Some(duplicate) => {
                duplicate.loose &= addition.loose;
                duplicate.mention &= addition.mention;
            }
            None => evidence.push(addition.clone()),
        }
    }
    evidence.sort_by_key(|evidence| evidence.source.time);
}

fn extend_distinct<T: Clone + PartialEq>(items: &mut Vec<T>, additions: &[T]) {
    for addition in additions {
        if !items.contains(addition) {
            items.push(addition.clone());
        }
    }
}

/// Counts the distinct sessions of `sources`. A source without a session ID is identified by its path.
pub fn count_sessions<'a>(sources: impl Iterator<Item = &'a Source>) -> usize {
    let mut sessions: Vec<_> =
        sources.map(|source| source.session.as_ref().unwrap_or(&source.path)).collect();
    sessions.sort_unstable();
    sessions.dedup();
    sessions.len()
}

/// Hashes `project` and `quote`, ignoring case, spacing and final punctuation. Ledgers store the result, so the
/// algorithm must not change.
pub fn compute_proposal_id(project: &str, quote: &str) -> String {
    let mut hash = Sha256::new_with_prefix(project);
    for word in quote.trim_end_matches(['.', '!', '。', '！', ' ']).to_lowercase().split_whitespace() {
        hash.update([0]);
        hash.update(word);
    }
    let number = hash.finalize().iter().take(ID_BYTES).fold(0, |number, &byte| number << 8 | u64::from(byte));
    format!("{number:0digits$x}", digits = ID_BYTES * 2)
}

impl From<&Fact> for Evidence {
    fn from(fact: &Fact) -> Self {
        Self::new(fact.quote.clone(), fact.source.clone())
    }
}

/// A file written in reply to several rules, which may contain only some of them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct AmbiguousSave {
    pub file: String,
    /// The terms that distinguish this rule from the others of its turn.
    pub distinctive_terms: Statement,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a proposal whose one quote is from session number `day`, on that day after the epoch.
    fn build_proposal(quote: &str, day: i64) -> Proposal {
        let time = Timestamp::from_second(day * 86_400).ok();
        let source = Source { session: Some(day.to_string().into()), time, ..Source::default() };
        let evidence = vec![Evidence::new(quote.into(), source)];
        let mut proposal = Proposal { description: quote.into(), evidence, ..Proposal::default() };
        proposal.update_identity();
        proposal
    }

    #[test]
    fn merge_combines_metadata_and_keeps_text_of_receiver() {
        let receiver = Proposal { id: "piped".into(), score: 0.6, ..build_proposal("Use pnpm", 3) };
        let other = Proposal {
            score: 0.9,
            everywhere: true,
            aliases: vec!["older".into()],
            saved_to: vec!["pnpm.md".into()],
            replaces: build_proposal("Use npm", 1).evidence,
            ..build_proposal("Always use pnpm", 2)
        };
        let mut merged = receiver.clone();
        merged.merge(&other);
        assert_eq!((merged.description.as_str(), merged.score, merged.everywhere), ("Use pnpm", 0.9, true));
        assert_eq!(merged.evidence, [&other.evidence[..], &receiver.evidence].concat());
        assert_eq!((&merged.id, merged.sessions), (&other.id, 2));
        assert_eq!((&merged.saved_to, &merged.replaces), (&other.saved_to, &other.replaces));
        for expected in receiver.ids().chain(other.ids()) {
            assert!(merged.ids().any(|id| id == expected), "{expected}");
        }
        let merged_once = merged.clone();
        merged.merge(&other);
        assert_eq!(merged, merged_once);
    }

    #[test]
    fn merge_prefers_exact_copy_of_duplicate_evidence() {
        let exact = build_proposal("Use pnpm", 1);
        let mut loose = exact.clone();
        loose.evidence[0].loose = true;
        for (mut merged, other) in [(exact.clone(), &loose), (loose.clone(), &exact)] {
            merged.merge(other);
            assert_eq!(merged.evidence, exact.evidence);
        }
    }
}
