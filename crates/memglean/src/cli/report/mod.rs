//! Renders the proposals and the audit as one self-contained HTML page.
//!
//! The template escapes every value and puts none in a script or a style, so user text cannot execute.

mod chart;
mod problems;
mod related;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use askama::Template;
use memglean_core::facts::MemoryType;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::propose::{Citation, Evidence, Proposal, Status};
use memglean_core::text::{find_code_spans, fold_char, is_cjk, is_hangul, is_kana};
use strum::VariantArray;

use self::chart::{Chart, WeeklyCounts};
use self::problems::{ProblemGroup, group_problems};
use crate::audit::{
    AuditReport, AuditedMemory, Category, DirectoryAudit, Finding, MemorySource, RepeatedRule, RuleList,
    RuleStatistics, RuleStatus, Severity,
};
use crate::cli::app::App;
use crate::cli::flags::Filters;
use crate::cli::ui::text::{self, quote_shell_argument};
use crate::cli::views;
use crate::cli::views::project_names::ProjectNames;
use crate::history::{self, History};
use crate::text::Shell;

#[derive(Template)]
#[template(path = "report/page.html", whitespace = "minimize")]
struct ReportPage<'a> {
    context: &'a App,
    history: &'a History,
    /// A description of each path and filter argument.
    filters: Vec<String>,
    names: &'a ProjectNames<'a>,
    /// The sorted names in the project menu.
    projects: Vec<&'a str>,
    /// The errors and warnings of all directories.
    problems: Vec<ProblemGroup<'a>>,
    problem_count: usize,
    ready: Vec<ProposalCard<'a>>,
    /// The proposals that need editing.
    unready: Vec<ProposalCard<'a>>,
    restored: Vec<ProposalCard<'a>>,
    proposal_count: usize,
    repeats: Vec<(&'a DirectoryAudit, &'a RepeatedRule)>,
    rules: &'a [RuleStatistics],
    sections: Vec<&'a DirectorySection<'a>>,
    memory_count: usize,
    /// By project name. The chart of all projects has an empty name.
    charts: Vec<(&'a str, Chart)>,
    /// The command that the user's decisions are piped into.
    apply_command: String,
}

pub fn render_report(
    context: &App,
    history: &History,
    filters: &Filters,
    audit: &AuditReport,
    rule_list: &RuleList,
) -> Result<String> {
    let (scanned_projects, current_project) =
        (history.map_config_dirs(), history::get_current_project(context));
    let mut proposals = audit.generate_proposals(context, history);
    proposals.retain(|proposal| {
        proposal.status == Status::New
            && scanned_projects.contains_key(&*proposal.project)
            && history.includes_time(proposal.latest_evidence_time())
    });
    proposals.sort_by(|left, right| {
        let is_other_project = |proposal: &Proposal| *proposal.project != *current_project;
        is_other_project(left).cmp(&is_other_project(right)).then(right.score.total_cmp(&left.score))
    });
    let cards = proposals.iter().map(|proposal| ProposalCard::new(proposal, audit));
    let (restored, mined): (Vec<_>, Vec<_>) = cards.partition(|card| card.proposal.restored);
    let (unready, ready) = mined.into_iter().partition(|card| card.proposal.needs_wording);

    let (total_counts, project_counts) = count_weekly_corrections(context, history, audit);
    let project_rules = rule_list.rules.iter().filter(|rule| !rule.is_global);
    let roots = (project_counts.keys().copied())
        .chain(audit.directories.iter().map(get_project_root))
        .chain(project_rules.map(|rule| rule.project.as_deref().unwrap_or_default()))
        .collect();
    let names = &ProjectNames::new(&roots);
    let mut projects: Vec<_> = roots.iter().map(|root| names.get(root)).collect();
    projects.sort_by_key(|name| name.to_lowercase());
    let named_counts = project_counts.iter().map(|(root, counts)| (names.get(root), counts));
    let all_counts = [("", &total_counts)].into_iter().chain(named_counts);

    let directories = audit.directories.iter();
    let sections: Vec<_> = directories.clone().enumerate().map(DirectorySection::new).collect();
    let problems: Vec<_> =
        sections.iter().flat_map(DirectorySection::cards).filter(|card| card.is_problem()).collect();
    let mut repeats: Vec<_> = directories
        .flat_map(|directory| directory.repeats.iter().map(move |repeat| (directory, repeat)))
        .collect();
    repeats.sort_by_key(|(_, repeat)| (repeat.cause, Reverse(repeat.occurrences.len())));

    let page = ReportPage {
        context,
        history,
        filters: describe_filters(context, history, filters),
        names,
        projects,
        problem_count: problems.len(),
        problems: group_problems(problems, &current_project),
        ready,
        unready,
        restored,
        proposal_count: proposals.len(),
        repeats,
        rules: &rule_list.rules,
        sections: sections
            .iter()
            .filter(|section| !section.memories.is_empty() || !section.general.is_empty())
            .collect(),
        memory_count: sections.iter().map(|section| section.memories.len()).sum(),
        charts: all_counts.filter_map(|(name, counts)| Some((name, counts.build_chart()?))).collect(),
        apply_command: build_apply_command(context, history, &proposals),
    };
    Ok(page.render()?)
}

/// The weekly counts of all projects together, and of each by its root.
fn count_weekly_corrections<'a>(
    context: &App,
    history: &'a History,
    audit: &AuditReport,
) -> (WeeklyCounts, BTreeMap<&'a str, WeeklyCounts>) {
    let (mut total, mut by_project) = (WeeklyCounts::default(), BTreeMap::<_, WeeklyCounts>::new());
    for (index, turn) in history.turns.iter().enumerate() {
        let day = turn.source.time.map(|time| context.to_local_date(time));
        let is_correction = audit.correction_turns.contains(&index);
        total.add_turn(day, is_correction);
        by_project.entry(&*turn.project).or_default().add_turn(day, is_correction);
    }
    (total, by_project)
}

fn describe_filters(context: &App, history: &History, filters: &Filters) -> Vec<String> {
    let paths: Vec<_> = history.paths.iter().map(|path| context.format_path(path)).collect();
    let filter_values = [
        ("read from", &paths[..]),
        ("agents", &filters.agents.agent),
        ("only", &filters.project),
        ("without", &filters.exclude),
        ("since", filters.since.as_slice()),
        ("until", filters.until.as_slice()),
    ];
    let given = filter_values.into_iter().filter(|(_, values)| !values.is_empty());
    given.map(|(label, values)| text::sanitize_line(&format!("{label} {}", values.join(", ")))).collect()
}

fn build_apply_command(context: &App, history: &History, proposals: &[Proposal]) -> String {
    // `config.toml` may exclude a project that `--project` selected.
    let selected = proposals.iter().filter(|_| history.project_filter.has_selection());
    let project_flags: BTreeSet<_> =
        selected.map(|proposal| format!(" --project {}", quote_shell_argument(&proposal.project))).collect();
    let from_flags = history.format_absolute_path_arguments(context, "--from ");
    format!("memglean apply -{from_flags}{}", String::from_iter(project_flags))
}

struct ProposalCard<'a> {
    proposal: &'a Proposal,
    /// Whether it contradicts a memory. A rule in a CLAUDE.md is never replaced.
    can_replace: bool,
}

impl<'a> ProposalCard<'a> {
    fn new(proposal: &'a Proposal, audit: &AuditReport) -> Self {
        let can_replace = (proposal.contradicts.iter())
            .any(|cited| audit.directories.iter().any(|directory| cited.path.starts_with(&directory.dir)));
        Self { proposal, can_replace }
    }

    /// The exact evidence, then the loose evidence, each newest first.
    fn list_evidence(&self) -> Vec<&'a Evidence> {
        let mut evidence: Vec<_> = self.proposal.evidence.iter().rev().collect();
        evidence.sort_by_key(|evidence| evidence.loose);
        evidence
    }

    fn list_related_rules(&self) -> Vec<&'a Citation> {
        let rule = strip_speech_delimiters(&self.proposal.description);
        self.proposal.related.iter().filter(|saved| related::is_closely_related(rule, &saved.text)).collect()
    }
}

struct FindingCard<'a> {
    directory: &'a DirectoryAudit,
    finding: &'a Finding,
    memory: Option<&'a AuditedMemory>,
    /// The type of the memory that `memory` duplicates or contradicts.
    other_type: Option<MemoryType>,
    /// The `id` of its HTML element.
    anchor: String,
}

impl<'a> FindingCard<'a> {
    fn is_problem(&self) -> bool {
        self.finding.severity != Severity::Note
    }

    fn summary(&self) -> &'a str {
        self.memory.map_or("", |memory| &memory.summary)
    }

    fn type_name(&self) -> &'static str {
        let repeat_type = self.finding.repeat.as_ref().map(|repeat| repeat.kind);
        get_type_name(self.memory.and_then(|memory| memory.kind).or(repeat_type))
    }

    /// The types of the memories that the finding covers, separated by a space.
    fn format_types(&self) -> String {
        format!("{} {}", self.type_name(), get_type_name(self.other_type)).trim().to_owned()
    }

    /// The names of the other projects that load the directory, one on each line.
    fn format_other_projects(&self, names: &ProjectNames) -> String {
        let roots = self.directory.location.projects.iter().map(|root| &**root);
        let other_roots = roots.filter(|root| *root != get_project_root(self.directory));
        other_roots.map(|root| names.get(root)).collect::<Vec<_>>().join("\n")
    }
}

type MemoryCards<'a> = (&'a AuditedMemory, Vec<FindingCard<'a>>);

/// A memory directory, with its findings grouped by memory.
struct DirectorySection<'a> {
    directory: &'a DirectoryAudit,
    /// The findings that belong to no memory.
    general: Vec<FindingCard<'a>>,
    memories: Vec<MemoryCards<'a>>,
}

impl<'a> DirectorySection<'a> {
    /// `directory_index` makes the anchors unique on the page.
    fn new((directory_index, directory): (usize, &'a DirectoryAudit)) -> Self {
        let memories = directory.memories.iter().map(|memory| (memory, Vec::new())).collect();
        let mut section = Self { directory, general: Vec::new(), memories };
        let types_by_path: HashMap<_, _> = (directory.memories.iter())
            .filter_map(|memory| match &memory.source {
                MemorySource::File { file, .. } => Some((directory.dir.join(file), memory.kind?)),
                MemorySource::Line { .. } => None,
            })
            .collect();
        for (finding_index, finding) in directory.findings.iter().enumerate() {
            let anchor = format!("finding-{directory_index}-{finding_index}");
            let memory = finding.memory_index.map(|index| &directory.memories[index]);
            let other_type =
                finding.other.as_ref().and_then(|other| types_by_path.get(&*other.path).copied());
            let card = FindingCard { directory, finding, memory, other_type, anchor };
            match finding.memory_index {
                // The repeated rule's own card says all that such a note does.
                _ if finding.repeat.is_some() && !card.is_problem() => {}
                Some(index) => section.memories[index].1.push(card),
                None => section.general.push(card),
            }
        }
        section
    }

    fn cards(&self) -> impl Iterator<Item = &FindingCard<'a>> {
        self.general.iter().chain(self.memories.iter().flat_map(|(_, cards)| cards))
    }

    fn count_notes(&self) -> usize {
        self.cards().filter(|card| !card.is_problem()).count()
    }

    /// The categories that have members.
    fn group_by_category(&self) -> Vec<(Category, Vec<&MemoryCards<'a>>)> {
        let groups = Category::VARIANTS.iter().map(|&category| {
            (
                category,
                self.memories.iter().filter(|(memory, _)| memory.category == category).collect::<Vec<_>>(),
            )
        });
        groups.filter(|(_, members)| !members.is_empty()).collect()
    }

    /// The CSS class of the index's usage meter.
    fn get_usage_class(&self) -> &'static str {
        match self.directory.index_usage {
            usage if usage.exceeds_limit() => "error",
            usage if usage.is_nearly_full() => "warning",
            _ => "fine",
        }
    }
}

fn get_project_root(directory: &DirectoryAudit) -> &str {
    directory.project.as_deref().unwrap_or_default()
}

/// The CSS class that colors the status of `rule`.
fn get_status_class(rule: &RuleStatistics) -> &'static str {
    match rule.status {
        RuleStatus::Broken if rule.is_confirmed => "error",
        RuleStatus::Broken => "warning",
        RuleStatus::Holding => "fine",
        RuleStatus::Unknown => "note",
    }
}

fn get_type_name(kind: Option<MemoryType>) -> &'static str {
    kind.map_or("", MemoryType::as_str)
}

/// The HTML `lang` of `input`, by which a browser selects the glyphs of Han characters.
fn detect_language_tag(input: &str) -> &'static str {
    let is_traditional =
        |character| matches!(character, '\u{4e00}'..='\u{9fff}') && fold_char(character) != character;
    if input.contains(is_kana) {
        "ja"
    } else if input.contains(is_traditional) {
        "zh-Hant"
    } else if input.contains(is_hangul) {
        "ko"
    } else if input.contains(is_cjk) {
        "zh"
    } else {
        "en"
    }
}

/// Splits `input`, on one line, at each pair of backticks. `true` marks code.
fn split_code_spans(input: &str) -> Vec<(bool, String)> {
    let line = text::sanitize_line(input);
    let (mut chunks, mut byte_offset) = (Vec::new(), 0);
    for span in find_code_spans(&line) {
        chunks.push((false, line[byte_offset..span.start].to_owned()));
        chunks.push((true, line[span.clone()].trim_matches('`').to_owned()));
        byte_offset = span.end;
    }
    chunks.push((false, line[byte_offset..].to_owned()));
    chunks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn language_tag_follows_script() {
        assert_eq!(
            ["請用 pnpm", "请用 pnpm", "pnpm を使って", "Use pnpm", "pnpm 사용"].map(detect_language_tag),
            ["zh-Hant", "zh", "ja", "en", "ko"]
        );
    }

    #[test]
    fn only_paired_backticks_form_code_spans() {
        assert_eq!(
            split_code_spans("run `x`."),
            [(false, "run ".into()), (true, "x".into()), (false, ".".into())]
        );
        assert_eq!(split_code_spans("don`t"), [(false, "don`t".into())]);
    }
}
