//! The recommended action for a finding, and the command lines that carry it out.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use memglean_core::calls::MatchConditions;
use memglean_core::propose::Proposal;
use memglean_core::secrets::Masker;
use serde::Serialize;

use super::directory::{LoadedDirectory, MemoryForm, ParsedMemory};
use crate::environment::Context;
use crate::guard::{Guard, GuardAction, GuardDraft};
use crate::history::{History, MemoryLocation, MissingProject};
use crate::memory::{MemoryFile, normalize_name};
use crate::text::{format_code_span, quote_shell_argument};

const DELETE_LINE_ADVICE: &str = "delete the line";
pub(super) const LIST_DANGLING_LINKS_ADVICE: &str =
    "correct or remove them; `memglean audit --format jsonl` has each one's line";

/// The recommended action for a finding. A finding's `advice`, `action` and `fixable` are derived from it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Suggestion {
    /// Removing the memory loses nothing that the user wants.
    Forget {
        /// The `forget` command.
        hint: CommandHint,
        /// The files that contain its sentences and must stay. Empty if the user revoked the rule.
        copies: Vec<PathBuf>,
    },
    /// The finding rests on a heuristic, so the user decides in the audit's review whether to forget the memory.
    Review(CommandHint),
    /// The rule belongs in a CLAUDE.md.
    Promote(CommandHint),
    /// A guard can stop the calls that break the rule.
    AddGuard {
        /// The `guard add` command, which shows the replay and asks.
        hint: CommandHint,
        /// If it is false, the command contains the placeholder `COMMAND`.
        has_draft: bool,
    },
    /// The directory belongs to a project at another path.
    MoveProject {
        /// The `move` command.
        hint: CommandHint,
        /// If it is false, the command contains the placeholder `NEW`.
        has_destination: bool,
    },
    /// Git recorded a rename.
    ReplacePath {
        /// The path in the memory.
        old: String,
        /// The current path, relative to the repository root.
        new: String,
    },
    /// The audit's automatic repair fixes it.
    Repair(CommandHint),
    /// A command that neither a pipe nor the review screen runs.
    RunCommand(CommandHint),
    /// Instructions for the user. Empty if there is nothing to do.
    Manual(String),
}

/// A command line, and the clause that introduces it.
#[derive(Debug, Clone)]
pub struct CommandHint {
    /// Empty, or a clause with its trailing separator: "if it moved there, ".
    pub prefix: String,
    /// The command line, quoted for this platform's shell.
    pub command: String,
}

/// A finding's `action` field: the subcommand that acts on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Forget,
    Promote,
    Move,
    Guard,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl From<String> for CommandHint {
    fn from(command: String) -> Self {
        Self { prefix: String::new(), command }
    }
}

impl Suggestion {
    pub(super) fn action(&self) -> Option<Action> {
        match self {
            Self::Forget { .. } => Some(Action::Forget),
            Self::Promote(_) => Some(Action::Promote),
            Self::MoveProject { .. } => Some(Action::Move),
            Self::AddGuard { has_draft: true, .. } => Some(Action::Guard),
            _ => None,
        }
    }

    /// Prepends `prefix`, a clause with its trailing separator, to the advice.
    pub(super) fn with_prefix(mut self, prefix: &str) -> Self {
        if let Some(text) = self.strings_mut().into_iter().next() {
            text.insert_str(0, prefix);
        }
        self
    }

    pub(super) fn mask_secrets(mut self, masker: &Masker) -> Self {
        self.strings_mut().into_iter().for_each(|text| *text = masker.mask(text).into_owned());
        self
    }

    /// The strings that are displayed, in display order.
    fn strings_mut(&mut self) -> Vec<&mut String> {
        match self {
            Self::Forget { hint, .. }
            | Self::MoveProject { hint, .. }
            | Self::Review(hint)
            | Self::Promote(hint)
            | Self::AddGuard { hint, .. }
            | Self::Repair(hint)
            | Self::RunCommand(hint) => vec![&mut hint.prefix, &mut hint.command],
            Self::Manual(text) => vec![text],
            Self::ReplacePath { .. } => Vec::new(),
        }
    }

    /// The advice as prose, and the command line that ends it.
    pub(crate) fn split_advice(&self) -> (String, Option<&str>) {
        match self {
            Self::Review(hint) => (format!("{}forget it in ", hint.prefix), Some(&hint.command)),
            Self::Forget { hint, .. }
            | Self::MoveProject { hint, .. }
            | Self::Promote(hint)
            | Self::AddGuard { hint, .. }
            | Self::Repair(hint)
            | Self::RunCommand(hint) => (format!("{}run ", hint.prefix), Some(&hint.command)),
            Self::ReplacePath { .. } => ("correct the path".to_owned(), None),
            Self::Manual(text) => (text.clone(), None),
        }
    }

    /// Whether the command line must be edited before it is run.
    pub(crate) fn has_placeholder(&self) -> bool {
        matches!(
            self,
            Self::MoveProject { has_destination: false, .. } | Self::AddGuard { has_draft: false, .. }
        )
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Manual(text) if text.is_empty())
    }
}

impl From<&str> for Suggestion {
    fn from(text: &str) -> Self {
        Self::Manual(text.to_owned())
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prose, command) = self.split_advice();
        write!(formatter, "{prose}{}", command.map(format_code_span).unwrap_or_default())
    }
}

/// What a suggested command needs to know in order to select one directory or memory of this audit.
pub struct SuggestedCommandScope<'a> {
    /// The audited paths as positional arguments, each with a leading space.
    path_arguments: String,
    /// The same paths as `--from` flags.
    from_flags: String,
    is_filtered: bool,
    directory_count: usize,
    /// Number of memories with each normalized name.
    name_counts: HashMap<String, usize>,
    /// Includes the projects that the filter excluded.
    project_roots: BTreeSet<&'a Path>,
}

impl<'a> SuggestedCommandScope<'a> {
    pub fn new(context: &Context, history: &'a History, directories: &'a [LoadedDirectory]) -> Self {
        let mut name_counts = HashMap::new();
        for file in directories.iter().flat_map(|loaded| &loaded.segmented.directory.files) {
            for name in BTreeSet::from([file.stem(), file.display_name()].map(normalize_name)) {
                *name_counts.entry(name).or_default() += 1;
            }
        }
        let audited = directories.iter().flat_map(|loaded| &loaded.location.projects);
        let roots = audited.chain(history.other_project_turns.iter().map(|turn| &turn.project));
        Self {
            path_arguments: history.format_absolute_path_arguments(context, ""),
            from_flags: history.format_absolute_path_arguments(context, "--from "),
            is_filtered: history.project_filter.is_filtered(),
            directory_count: directories.len(),
            name_counts,
            project_roots: roots.map(|root| Path::new(&**root)).collect(),
        }
    }

    fn has_nested_project(&self, root: &Path) -> bool {
        let mut later_roots = self.project_roots.range::<Path, _>((Bound::Excluded(root), Bound::Unbounded));
        later_roots.next().is_some_and(|next| next.starts_with(root))
    }

    /// The flags that find a memory or a proposal ID again, even in a `project` that `config.toml` excludes.
    fn format_flags(&self, project: Option<&str>) -> String {
        match project.filter(|_| self.is_filtered) {
            Some(root) => format!("{} --project {}", self.from_flags, quote_shell_argument(root)),
            None => self.from_flags.clone(),
        }
    }
}

/// Builds the suggestions for one memory directory.
pub struct SuggestionFormatter<'a> {
    pub scope: &'a SuggestedCommandScope<'a>,
    pub location: &'a MemoryLocation,
}

impl SuggestionFormatter<'_> {
    pub fn build_fix_command(&self) -> CommandHint {
        self.build_audit_command("--fix")
    }

    /// The `audit` command with `flag`, for this directory alone.
    fn build_audit_command(&self, flag: &str) -> CommandHint {
        let paths = &self.scope.path_arguments;
        let selection = match self.location.project() {
            _ if self.scope.directory_count == 1 && !self.scope.is_filtered => paths.clone(),
            // `--project` also selects the projects inside the one that it names.
            Some(root) if !self.scope.has_nested_project(Path::new(&**root)) => {
                format!("{paths} --project {}", quote_shell_argument(root))
            }
            _ => format!(" {}", quote_shell_argument(&self.location.dir.to_string_lossy())),
        };
        format!("memglean audit{selection} {flag}").into()
    }

    /// `subcommand` for the file of `memory`. `None` for an index line.
    fn build_memory_command(
        &self,
        subcommand: &str,
        memory: &ParsedMemory,
        flags: &str,
    ) -> Option<CommandHint> {
        let name = self.get_unique_name(memory.file?);
        let scope_flags = self.scope.format_flags(self.location.project().map(|root| &**root));
        Some(format!("memglean {subcommand} {}{flags}{scope_flags}", quote_shell_argument(&name)).into())
    }

    /// The stem of `file` if that selects it, and otherwise its path.
    fn get_unique_name<'f>(&self, file: &'f MemoryFile) -> Cow<'f, str> {
        // A project that the filter excluded may have a memory of the same name.
        let is_unique = self.scope.name_counts.get(&normalize_name(file.stem())) == Some(&1)
            && !self.scope.is_filtered
            && !file.stem().starts_with('-');
        if is_unique { file.stem().into() } else { file.path.to_string_lossy() }
    }

    /// The `guard add` command with `flags` for the rule of `template`, which is all of `file` if that is given.
    fn build_guard_command(&self, template: &Guard, file: Option<&MemoryFile>, flags: &str) -> String {
        let rule = file.map_or(Cow::from(&template.rule), |file| self.get_unique_name(file));
        let scope_flag = match &template.project {
            Some(root) => format!(" --project {}", quote_shell_argument(root)),
            None => " --everywhere".to_owned(),
        };
        let (quoted_rule, from_flags) = (quote_shell_argument(&rule), &self.scope.from_flags);
        match rule.starts_with('-') {
            true => format!("memglean guard add{flags}{scope_flag}{from_flags} -- {quoted_rule}"),
            false => format!("memglean guard add {quoted_rule}{flags}{scope_flag}{from_flags}"),
        }
    }

    /// Adds a guard with `conditions` for the rule of `template`.
    pub fn suggest_guard(
        &self,
        template: &Guard,
        file: Option<&MemoryFile>,
        draft: &GuardDraft,
    ) -> Suggestion {
        let MatchConditions { commands, paths, contents, branches } = &draft.conditions;
        let mut flags = String::new();
        for (name, patterns) in
            [("command", commands), ("path", paths), ("content", contents), ("branch", branches)]
        {
            for pattern in patterns {
                let separator = if pattern.starts_with('-') { '=' } else { ' ' };
                flags += &format!(" --{name}{separator}{}", quote_shell_argument(pattern));
            }
        }
        if draft.action != GuardAction::default() {
            flags += &format!(" --action {}", draft.action);
        }
        let hint = self.build_guard_command(template, file, &flags).into();
        Suggestion::AddGuard { hint, has_draft: true }.with_prefix("to stop such calls, ")
    }

    /// What the user can do about the broken rule of `template`, for which there is no draft.
    pub fn suggest_manual_guard(&self, template: &Guard, file: Option<&MemoryFile>) -> Suggestion {
        let hint = self.build_guard_command(template, file, " --command COMMAND").into();
        Suggestion::AddGuard { hint, has_draft: false }
            .with_prefix("word it more exactly and give its reason or, if one command breaks it, ")
    }

    pub fn suggest_apply(&self, proposal: &Proposal) -> Suggestion {
        let flags = self.scope.format_flags(Some(&proposal.project));
        Suggestion::RunCommand(format!("memglean apply {}{flags}", proposal.id).into())
    }

    /// Moves the memory of `missing_project` to its new path.
    pub fn suggest_project_move(&self, missing_project: &MissingProject) -> Suggestion {
        let (prefix, command) = missing_project.build_move_command(&self.scope.from_flags);
        let hint = CommandHint { prefix: prefix.to_owned(), command };
        Suggestion::MoveProject { hint, has_destination: missing_project.to.is_some() }
    }

    /// Merges this directory into the one that Claude Code loads for its project, if that is known.
    pub fn suggest_directory_merge(&self) -> Option<Suggestion> {
        let (old, new) = self.location.get_move_arguments()?;
        let [old, new] = [&old, &new].map(|path| quote_shell_argument(path));
        let hint = format!("memglean move {old} {new}{}", self.scope.from_flags).into();
        Some(Suggestion::MoveProject { hint, has_destination: true })
    }

    /// How the user can remove one claim of `memory`, after checking the finding.
    pub fn suggest_claim_removal(&self, memory: &ParsedMemory) -> Suggestion {
        if memory.form == MemoryForm::SingleRule { self.suggest_review() } else { DELETE_LINE_ADVICE.into() }
    }

    /// How the user can remove a memory file, after checking the finding.
    pub fn suggest_review(&self) -> Suggestion {
        Suggestion::Review(self.build_audit_command("--review"))
    }

    /// How the user can reword a rule of `memory`, or of an instruction file if it is `None`.
    pub fn suggest_update(&self, memory: Option<&ParsedMemory>) -> Suggestion {
        match memory.filter(|memory| memory.form == MemoryForm::SingleRule) {
            Some(_) => {
                Suggestion::RunCommand(self.build_audit_command("--review")).with_prefix("to update it, ")
            }
            None => "update the line".into(),
        }
    }

    /// Only for a `memory` that `checks::removal` has shown to be safe to remove.
    pub fn suggest_forget(&self, memory: &ParsedMemory, copies: Vec<PathBuf>) -> Suggestion {
        let hint = self.build_memory_command("forget", memory, "");
        hint.map_or(DELETE_LINE_ADVICE.into(), |hint| Suggestion::Forget { hint, copies })
    }

    /// Moves `memory` into a CLAUDE.md.
    pub fn suggest_promotion(&self, memory: &ParsedMemory) -> Suggestion {
        let (prefix, flags) = match (&self.location.projects[..], self.location.project_config.root()) {
            ([_], Some(_)) => ("", ""),
            // There is no single project on this machine to write to.
            _ => ("move it to its project's CLAUDE.md by hand or, for all your projects, ", " --to user"),
        };
        self.build_memory_command("promote", memory, flags)
            .filter(|_| memory.form == MemoryForm::SingleRule)
            .map_or("move the line there".into(), |hint| Suggestion::Promote(hint).with_prefix(prefix))
    }
}
