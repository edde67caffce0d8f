//! The checks of a directory's files, links and location, which do not depend on what its rules mean.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use memglean_core::text::blank_code_spans;
use unicode_normalization::UnicodeNormalization;

use crate::audit::directory::ParsedDirectory;
use crate::audit::finding::{Category, Finding, Kind, Severity};
use crate::audit::suggestion::Suggestion;
use crate::history::NotLoadedReason;
use crate::markdown::{
    FrontmatterErrorKind, LineNumberIndex, find_merge_conflict_line, quote_invalid_values,
};
use crate::memory::{
    INDEX_FILE, IndexLine, IndexLink, MemoryDirectory, ProjectConfig, find_wiki_links, normalize_name,
};
use crate::text::{format_count, format_quote, format_truncated_list, truncate_end};

const MAX_LISTED_NAMES: usize = 8;
const MAX_LISTED_LINE_COLUMNS: usize = 60;
/// The directories whose entries a `[[name]]` link can refer to, besides memories.
const EXTENSION_DIRECTORIES: [&str; 4] = ["skills", "commands", "agents", "rules"];

/// `over-limit`: Claude Code truncates the index, or soon will.
pub fn check_index_limit(directory: &ParsedDirectory) -> Vec<Finding> {
    const ADVICE: &str =
        "shorten long lines, move detail into topic files, and forget what is no longer needed";
    let (index, path) = (&directory.contents.index, directory.contents.index_path());
    let Some(first) = index.get_truncated_lines().next() else {
        let message = format!("the index is {}% full: {}", index.usage.percent(), index.usage);
        let note = Finding::new(Kind::OverLimit, path, 1, message).into_note(ADVICE);
        return Vec::from_iter(index.usage.is_nearly_full().then_some(note));
    };
    let mask = |text: &str| directory.context.masker.mask(text).into_owned();
    let format_entry = |line: &IndexLine| match line.links.first().filter(|_| !line.is_private) {
        Some(link) => format!("{} ({})", format_quote(&mask(&link.title)), link.target),
        None => {
            let text = mask(index.get_display_text(line));
            format_quote(&truncate_end(
                text.trim_start_matches(['-', '*', '#', ' ']),
                MAX_LISTED_LINE_COLUMNS,
            ))
        }
    };
    let entries: Vec<_> = index.get_truncated_lines().map(format_entry).collect();
    let message = format!(
        "the index has {}, so Claude doesn't get {} from line {}: {}",
        index.usage,
        format_count(entries.len(), "entry"),
        first.number,
        format_truncated_list(&entries, MAX_LISTED_NAMES)
    );
    let files =
        index.get_truncated_lines().flat_map(|line| &line.links).map(|link| link.target.clone()).collect();
    vec![
        Finding { files, ..Finding::new(Kind::OverLimit, path, first.number, message) }
            .with_suggestion(ADVICE),
    ]
}

/// `dead-link`: an index line links to a missing file.
pub fn check_dead_links(directory: &ParsedDirectory) -> Vec<Finding> {
    let (contents, root) = (directory.contents, directory.location.project_config.root());
    let build_finding = |(line, link): (&IndexLine, &IndexLink)| {
        let new_finding = |detail: &str| {
            let message = format!("the index points to {}, {detail}", link.target);
            Finding::new(Kind::DeadLink, contents.index_path(), line.number, message)
        };
        if contents.is_dangling_symlink(&link.target) {
            return new_finding("through a link that leads nowhere")
                .with_suggestion("mount the drive that holds it, or delete the symbolic link");
        }
        let (finding, prefix) = match find_corrected_link_target(contents, root, &link.target) {
            Some(target) => {
                (new_finding(&format!("but the file is spelled {target}")), "to correct the link, ")
            }
            None => (new_finding("which doesn't exist"), "restore the file or, to unlink its text, "),
        };
        Finding { quote: Some(contents.index.get_display_text(line).to_owned()), ..finding }
            .with_suggestion(Suggestion::Repair(directory.formatter.build_fix_command()).with_prefix(prefix))
    };
    find_dead_links(contents, root).into_iter().map(build_finding).collect()
}

/// The existing file that a dead `target` names with the wrong case, backslashes, a query or no extension.
pub fn find_corrected_link_target(
    directory: &MemoryDirectory,
    root: Option<&Path>,
    target: &str,
) -> Option<String> {
    let path = target.split('?').next().unwrap_or(target).replace('\\', "/");
    let path = path.trim().trim_start_matches("./").trim_end_matches('/');
    let file = [target, path, &format!("{path}.md")]
        .into_iter()
        .find_map(|path| directory.find_case_insensitive(path));
    let exists = || [Some(&*directory.dir), root].into_iter().flatten().any(|base| base.join(path).is_file());
    file.map(|file| file.relative_path.clone()).or_else(|| exists().then(|| path.to_owned()))
}

/// The index links whose target exists neither in `directory` nor in the repository at `root`.
pub fn find_dead_links<'a>(
    directory: &'a MemoryDirectory,
    root: Option<&Path>,
) -> Vec<(&'a IndexLine, &'a IndexLink)> {
    let file_names: HashSet<String> =
        directory.files.iter().map(|file| file.relative_path.nfc().collect()).collect();
    let is_dead = |link: &IndexLink| {
        let target = link.target.as_str();
        // A path outside the directory may be valid on the machine where it was written.
        let is_external =
            target.starts_with(['/', '~', '\\']) || target.starts_with("..") || target.contains(':');
        let is_checkable = root.is_some() || target.ends_with(".md");
        let mut bases = [Some(directory.dir.as_path()), root].into_iter().flatten();
        is_checkable
            && !is_external
            && !file_names.contains(&target.nfc().collect::<String>())
            && bases.all(|base| matches!(base.join(target).try_exists(), Ok(false)))
    };
    let links = directory.index.lines.iter().flat_map(|line| line.links.iter().map(move |link| (line, link)));
    links.filter(|(_, link)| is_dead(link)).collect()
}

/// `unindexed`: one finding for all such files, because a missing index would otherwise yield one for each.
pub fn check_unindexed_files(directory: &ParsedDirectory) -> Vec<Finding> {
    let unindexed: Vec<_> = directory.contents.get_unindexed_files().collect();
    let Some(first) = unindexed.first() else { return Vec::new() };
    let files: Vec<_> = unindexed.iter().map(|file| file.relative_path.clone()).collect();
    let names = format_truncated_list(&files, MAX_LISTED_NAMES);
    let message = match files.len() {
        1 => format!("the index doesn't mention {names}, so Claude is not told of it at start-up"),
        count => format!(
            "the index doesn't mention {count} files, so Claude is not told of them at start-up: {names}"
        ),
    };
    let finding = Finding { files, ..Finding::new(Kind::Unindexed, &first.path, 1, message) };
    vec![finding.with_suggestion(Suggestion::Repair(directory.formatter.build_fix_command()))]
}

/// `unmerged`: a file with git's conflict markers, or a sync tool's conflict copy.
pub fn check_merge_conflicts(directory: &ParsedDirectory) -> Vec<Finding> {
    let contents = directory.contents;
    let texts = contents.files.iter().map(|file| (&*file.relative_path, &file.text));
    let marked = [(INDEX_FILE, &contents.index.text)].into_iter().chain(texts).filter_map(|(name, text)| {
        let line = find_merge_conflict_line(text.lines())?;
        let message = format!("{name} has git's conflict markers, so Claude reads both sides");
        let advice = "keep the lines that hold and delete the markers; until then memglean won't edit it";
        Some(Finding::new(Kind::Unmerged, contents.dir.join(name), line, message).with_suggestion(advice))
    });
    let copies = contents.conflict_copies.iter().map(|(copy, original)| {
        let message = format!("{} is a conflict copy of {original}, and is not loaded", copy.relative_path);
        let advice = format!("move what only the copy says into {original}, then delete the copy");
        Finding::new(Kind::Unmerged, &copy.path, 1, message).with_suggestion(&*advice)
    });
    marked.chain(copies).collect()
}

/// `stranded`: Claude Code does not load the directory.
pub fn check_unloaded_directory(directory: &ParsedDirectory) -> Vec<Finding> {
    let ParsedDirectory { context, location, formatter, .. } = directory;
    let Some(path) = get_representative_file(directory.contents) else { return Vec::new() };
    let new_finding = |reason: &str| {
        Finding::new(Kind::Stranded, &path, 1, format!("Claude Code doesn't load this directory: {reason}"))
    };
    if let Some(missing) = &location.missing_project {
        // Without a destination, the project may have been deleted on purpose.
        let severity = if missing.to.is_some() { Severity::Warning } else { Severity::Note };
        let finding = Finding { severity, ..new_finding(&missing.format_description(context)) };
        return vec![finding.with_suggestion(formatter.suggest_project_move(missing))];
    }
    let suggest_manual_move = || {
        let destination = match (location.project(), &location.not_loaded) {
            (None, Some(NotLoadedReason::NotRepositoryRoot)) => {
                "the main repository's memory directory".to_owned()
            }
            (None, Some(NotLoadedReason::Nested(project_dir))) => {
                context.format_path(project_dir.join("memory"))
            }
            _ => context.format_path(&location.project_config.memory_dir),
        };
        let prefix = format!("move what is worth keeping to {destination}, then ");
        Suggestion::RunCommand(formatter.build_fix_command()).with_prefix(&prefix)
    };
    let (reason, suggestion) = match (&location.not_loaded, &location.project_config.settings.disabled_reason)
    {
        (Some(NotLoadedReason::NotRepositoryRoot), _) => (
            "it is a worktree's or a subdirectory's, and those use the main repository's".into(),
            suggest_manual_move(),
        ),
        (Some(NotLoadedReason::Nested(project_dir)), _) => (
            format!("its project directory is nested inside {}", context.format_path(project_dir)),
            suggest_manual_move(),
        ),
        (Some(NotLoadedReason::Replaced(file)), _) => (
            format!("autoMemoryDirectory in {} has replaced it", context.format_path(file)),
            suggest_manual_move(),
        ),
        (None, Some(reason)) => (
            format!("auto memory is off ({reason})"),
            "turn it on with /memory, or promote the rules into a CLAUDE.md".into(),
        ),
        (None, None) => return Vec::new(),
    };
    vec![new_finding(&reason).with_suggestion(formatter.suggest_directory_merge().unwrap_or(suggestion))]
}

/// `shared-folder`: the paths of two projects have the same slug.
pub fn check_slug_collision(directory: &ParsedDirectory) -> Vec<Finding> {
    let ParsedDirectory { context, location, .. } = directory;
    let (Some(path), Some(project)) = (get_representative_file(directory.contents), location.project())
    else {
        return Vec::new();
    };
    let others = location.projects.iter().filter(|other| location.project_config.has_slug_collision(other));
    let others: Vec<_> = others.map(|other| context.format_project(other)).collect();
    // A directory that the user configured for several projects is shared on purpose.
    if others.is_empty() || !location.dir.starts_with(&location.project_config.project_dir) {
        return Vec::new();
    }
    let (project, others) = (context.format_project(project), others.join(", "));
    let message =
        format!("{project} and {others} get the same directory name, so each loads the other's memory");
    let advice =
        "rename one project's directory, or set autoMemoryDirectory in its .claude/settings.local.json";
    vec![Finding::new(Kind::SharedFolder, path, 1, message).with_suggestion(advice)]
}

/// The file to report a finding about the whole directory on. `None` if the directory is empty.
fn get_representative_file(contents: &MemoryDirectory) -> Option<PathBuf> {
    if contents.index.usage.lines > 0 {
        Some(contents.index_path())
    } else {
        Some(contents.files.first()?.path.clone())
    }
}

/// `bad-frontmatter`: Claude Code cannot parse the frontmatter, or drops part of it.
pub fn check_frontmatter(directory: &ParsedDirectory) -> Vec<Finding> {
    use FrontmatterErrorKind::{Empty, Invalid, Truncated, Unclosed, UnknownType};
    let quote_masked = |text: &str| format_quote(&directory.context.masker.mask(text));
    let mut findings = Vec::new();
    for (memory, file) in directory.memories.iter().zip(&directory.contents.files) {
        for error in &file.frontmatter_errors {
            let (message, advice) = match &error.kind {
                Unclosed => ("the frontmatter is never closed".into(), "end it with a line of ---"),
                Invalid(reason) => {
                    (format!("the frontmatter is not valid YAML: {reason}"), "correct it in an editor")
                }
                Empty => (
                    "the frontmatter has been blanked, so Claude can't tell what the file is about".into(),
                    "write its name and description again; the body is intact",
                ),
                Truncated { key, lost } => (
                    format!(
                        "YAML takes the end of the {key} for a comment and drops it: {}",
                        quote_masked(lost)
                    ),
                    "put the value in double quotes",
                ),
                UnknownType(kind) => (
                    format!("{} is not a type of memory", quote_masked(kind)),
                    "make it user, feedback, project or reference",
                ),
            };
            let needs_quotes = matches!(error.kind, Invalid(_) | Truncated { .. });
            let suggestion = if needs_quotes && quote_invalid_values(&file.text).is_some() {
                Suggestion::Repair(directory.formatter.build_fix_command())
                    .with_prefix("to quote the value, ")
            } else {
                advice.into()
            };
            let finding = Finding::new(Kind::BadFrontmatter, &file.path, error.line, message);
            findings.push(finding.with_memory(memory, Category::Keep).with_suggestion(suggestion));
        }
    }
    findings
}

/// `secret`: a credential in a memory file or in the index.
pub fn check_secrets(directory: &ParsedDirectory) -> Vec<Finding> {
    let (contents, index_path) = (directory.contents, directory.contents.index_path());
    let files = contents.files.iter().enumerate().map(|(index, file)| (Some(index), &file.path, &file.text));
    let mut findings = Vec::new();
    for (memory_index, path, text) in files.chain([(None, &index_path, &contents.index.text)]) {
        let line_numbers = LazyCell::new(|| LineNumberIndex::new(text));
        let mut matches: Vec<_> = (directory.context.masker.find(text).iter())
            .map(|secret| (line_numbers.get_line_number(secret.span.start), !secret.is_certain, secret.kind))
            .collect();
        // A line with a certain secret needs no note about a suspected one.
        matches.sort_by_key(|&(line, is_suspected, _)| (line, is_suspected));
        matches.dedup_by(|next, previous| next == previous || next.0 == previous.0 && next.1);
        for (line, is_suspected, kind) in matches {
            let message = format!("it {} {kind}", if is_suspected { "may hold" } else { "holds" });
            let finding = Finding { memory_index, ..Finding::new(Kind::Secret, path, line, message) };
            findings.push(if is_suspected {
                finding.into_note("if it is one, take it out of the file and revoke it")
            } else {
                finding.with_suggestion(
                    "take it out of the file, and revoke it: it may have been sent in any session since",
                )
            });
        }
    }
    findings
}

/// `dangling-link`: a `[[name]]` that matches no memory and no installed extension.
pub fn check_dangling_wiki_links(directory: &ParsedDirectory) -> Vec<Finding> {
    let names = directory
        .contents
        .files
        .iter()
        .flat_map(|file| [file.stem(), file.display_name(), &file.relative_path]);
    let memory_names: HashSet<_> = names.chain(["memory"]).map(normalize_name).collect();
    let extensions = LazyCell::new(|| list_installed_extensions(&directory.location.project_config));
    let is_known =
        |key: &str| memory_names.contains(key) || extensions.contains(key.rsplit(':').next().unwrap_or(key));
    let mut findings = Vec::new();
    for memory in &directory.memories {
        let mut reported = HashSet::new();
        for segment in memory.segments().filter(|segment| segment.text.contains("[[")) {
            for (offset, name) in find_wiki_links(&blank_code_spans(&segment.text)) {
                let key = normalize_name(name);
                if !is_known(&key) && !name.contains(',') && reported.insert(key) {
                    let (line, message) =
                        (segment.get_line_at_offset(offset), format!("[[{name}]] matches no memory"));
                    let finding = Finding::new(Kind::DanglingLink, &segment.path, line, message);
                    findings.push(
                        finding.with_memory(memory, Category::Keep).with_suggestion("correct or remove it"),
                    );
                }
            }
        }
    }
    findings
}

/// The normalized names of the skills, commands, agents and rules of the user, the project and the plugins.
fn list_installed_extensions(config: &ProjectConfig) -> HashSet<String> {
    let list_entries =
        |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    // One level each for the marketplace, the plugin and its version.
    let plugins =
        list_entries(config.config_dir.join("plugins/cache")).flat_map(list_entries).flat_map(list_entries);
    let bases =
        plugins.chain([config.config_dir.clone()]).chain(config.root().map(|root| root.join(".claude")));
    let entries =
        bases.flat_map(|base| EXTENSION_DIRECTORIES.map(|name| base.join(name))).flat_map(list_entries);
    entries.filter_map(|path| Some(normalize_name(path.file_name()?.to_str()?))).collect()
}
