//! `stale-path`: a memory names a file that its repository once had and no longer has.
//!
//! Memories also name examples, branches and other repositories' files. The git history has none of those.
//!
//! A path may be written from the root, from a subdirectory or as a bare file name. It is not reported if
//! it is ignored, generated, in a submodule or outside a sparse checkout, or still fits an existing file.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::ops::Range;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use memglean_core::lexicon::phrases;
use memglean_core::path::file_name;
use memglean_core::text::find_code_spans;
use rayon::prelude::*;

use super::MAX_SENTENCE_BYTES;
use super::git_history::{GIT_TIMEOUT, GitLogOutcome, GitPathHistory, PathRemoval, PathState};
use crate::audit::directory::{MemoryForm, ParsedDirectory, ParsedMemory};
use crate::audit::finding::{Category, Finding, Kind};
use crate::audit::suggestion::Suggestion;
use crate::events::WarningKind;
use crate::files;
use crate::history::NotLoadedReason;
use crate::memory::{Segment, SegmentRole};

const COMMIT_ID_LENGTH: usize = 10;
/// Bytes on each side of a path that are searched for a statement that it is absent.
const CONTEXT_BYTES: usize = 120;
const CREATE_OR_DELETE_COMMANDS: [&str; 5] = ["rm", "rmdir", "mv", "mkdir", "touch"];
/// A name that more files than this had, such as `index.ts`, identifies none of them.
const MAX_SAME_NAME_COUNT: usize = 2;
/// Directories that a build or an install creates, even where they were once committed.
const GENERATED_DIRECTORIES: [&str; 10] =
    ["node_modules", "target", "dist", "vendor", ".venv", "venv", "__pycache__", ".next", "coverage", "tmp"];

/// A token that may be a path in the repository.
struct PathMention {
    /// With forward slashes, and without the root, `./`, a trailing slash or a line number.
    path: String,
    /// Byte range in the segment's text.
    span: Range<usize>,
    /// Whether the token starts with the repository root.
    is_absolute: bool,
    /// Whether the token ends with a slash.
    is_directory: bool,
}

/// A mention of a path that the working tree does not have.
struct MissingPath<'a> {
    /// `None` for a code block of the index.
    memory: Option<&'a ParsedMemory<'a>>,
    segment: Segment,
    mention: PathMention,
}

/// What the repository records about a missing path.
struct DeletedPath {
    /// Relative to the repository root.
    former_path: String,
    /// `None` if the deletion is not committed.
    removal: Option<PathRemoval>,
    /// The only existing file with the same name.
    same_name_path: Option<String>,
    /// Whether the mention may refer to something else of that name.
    is_ambiguous: bool,
}

/// The result is parallel to `directories`. Git runs once for each repository that has a missing path.
pub fn check_stale_paths(directories: &[ParsedDirectory]) -> Vec<Vec<Finding>> {
    let mut by_root: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, directory) in directories.iter().enumerate() {
        if let Some(root) = get_checkable_root(directory) {
            by_root.entry(root).or_default().push(index);
        }
    }
    let check_repository = |(root, indices): (&Path, Vec<usize>)| {
        let missing: Vec<_> =
            indices.iter().map(|&index| find_missing_paths(&directories[index], root)).collect();
        let names: HashSet<_> =
            missing.iter().flatten().map(|missing| file_name(&missing.mention.path)).collect();
        if names.is_empty() {
            return Vec::new();
        }
        let checkout = GitCheckout {
            root,
            history: GitPathHistory::read(root, &names),
            ignore_rules: RefCell::default(),
        };
        if checkout.history.outcome == GitLogOutcome::TimedOut {
            let context = directories[indices[0]].context;
            let (root, seconds) = (context.format_path(root), GIT_TIMEOUT.as_secs());
            let message =
                format!("{root}: git log timed out after {seconds} s, so stale paths may be missed");
            context.emit_warning(WarningKind::File, message);
        }
        (indices.into_iter().zip(&missing))
            .map(|(index, missing)| {
                (index, build_directory_findings(&directories[index], missing, &checkout))
            })
            .collect()
    };
    let mut findings: HashMap<_, _> = by_root.into_par_iter().flat_map_iter(check_repository).collect();
    (0..directories.len()).map(|index| findings.remove(&index).unwrap_or_default()).collect()
}

/// `None` if the project is ambiguous, the directory is a worktree's, or the root is empty, as a mount point is.
fn get_checkable_root<'a>(directory: &ParsedDirectory<'a>) -> Option<&'a Path> {
    let location = directory.location;
    let is_own =
        location.projects.len() == 1 && location.not_loaded != Some(NotLoadedReason::NotRepositoryRoot);
    let root = location.project_config.root();
    root.filter(|root| is_own && fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_some()))
}

/// The mentions in the prose and code blocks of `directory` that do not exist below `root`, grouped by memory.
fn find_missing_paths<'a>(directory: &'a ParsedDirectory, root: &Path) -> Vec<MissingPath<'a>> {
    let from_home = root.strip_prefix(&directory.context.home).ok().map(|rest| Path::new("~").join(rest));
    let to_prefix =
        |path: &Path| format!("{}/", path.to_string_lossy().replace('\\', "/").trim_end_matches('/'));
    let root_prefixes: Vec<_> = [root].into_iter().chain(from_home.as_deref()).map(to_prefix).collect();
    let claude_directories = [&directory.location.dir, &directory.location.project_config.config_dir];
    let is_missing = |PathMention { path, is_absolute, .. }: &PathMention| {
        let is_claude_file =
            || path.contains('.') && claude_directories.iter().any(|base| may_exist(base, path));
        !may_exist(root, path) && (*is_absolute || !is_claude_file())
    };
    let mut missing = Vec::new();
    let mut scan_segment = |memory, segment: &Segment, is_code| {
        if segment.text.len() <= MAX_SENTENCE_BYTES {
            let tokens = split_path_tokens(&segment.text, is_code);
            let mentions =
                tokens.filter_map(|token| parse_path_mention(&segment.text, token, &root_prefixes));
            missing.extend(mentions.filter(is_missing).map(|mention| MissingPath {
                memory,
                segment: segment.clone(),
                mention,
            }));
        }
    };
    for memory in &directory.memories {
        memory.segments().for_each(|segment| scan_segment(Some(memory), segment, false));
        if memory.file.is_some() {
            directory
                .extract_code_lines(memory.file)
                .iter()
                .for_each(|line| scan_segment(Some(memory), line, true));
        }
    }
    directory.extract_code_lines(None).iter().for_each(|line| scan_segment(None, line, true));
    missing
}

/// The tokens of `text` that contain a slash or a dot. Outside code, a CJK character ends a token.
fn split_path_tokens(text: &str, is_code: bool) -> impl Iterator<Item = &str> {
    let mut is_in_code_span = false;
    let tokens = text.split(move |character: char| {
        is_in_code_span ^= character == '`';
        let is_code_letter = (is_code || is_in_code_span) && character.is_alphanumeric();
        character.is_whitespace()
            || "`'\"(),;!?|=".contains(character)
            || character > '\u{2000}' && character != '…' && !is_code_letter
    });
    tokens.filter(|token| token.contains(['/', '\\', '.']))
}

/// `token` is a substring of `text`. Each of `root_prefixes` is the repository root with a trailing slash.
fn parse_path_mention(text: &str, token: &str, root_prefixes: &[String]) -> Option<PathMention> {
    // The colon of a drive letter starts no line number.
    let suffix =
        token.char_indices().find(|&(offset, character)| offset > 1 && matches!(character, ':' | '#'));
    let normalized =
        suffix.map_or(token, |(offset, _)| &token[..offset]).trim_end_matches('.').replace('\\', "/");
    let from_root = root_prefixes.iter().find_map(|prefix| normalized.strip_prefix(prefix));
    let path = from_root.unwrap_or(&normalized).trim_start_matches("./").trim_end_matches('/');
    let is_external = path.starts_with(['/', '~', '$']) || path.contains(':') || path.contains("..");
    let start = token.as_ptr().addr() - text.as_ptr().addr();
    (normalized.contains(['/', '.']) && path.contains(char::is_alphabetic) && !is_external).then(|| {
        PathMention {
            path: path.to_owned(),
            span: start..start + token.len(),
            is_absolute: from_root.is_some(),
            is_directory: normalized.ends_with('/'),
        }
    })
}

/// One finding for each deleted path of each memory, unless that memory states that the path is absent.
fn build_directory_findings(
    directory: &ParsedDirectory,
    missing: &[MissingPath],
    checkout: &GitCheckout,
) -> Vec<Finding> {
    let mut deleted: Vec<_> = missing
        .iter()
        .filter_map(|missing| Some((missing, checkout.find_deleted_path(&missing.mention)?)))
        .collect();
    let get_key =
        |missing: &MissingPath| (missing.memory.map(|memory| memory.index), missing.mention.path.clone());
    let (mut handled, mut former_paths) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
    for (missing, deleted) in &deleted {
        former_paths.entry(&missing.segment.path).or_default().push(PathBuf::from(&deleted.former_path));
        if is_described_as_absent(&missing.segment.text, &missing.mention.span)
            || is_in_section_of_absent_paths(missing)
        {
            handled.insert(get_key(missing));
        }
    }
    // The body is a better location to report than the description. A reason describes the past.
    deleted.sort_by_key(|(missing, _)| missing.segment.role == SegmentRole::Summary);
    deleted.retain(|(missing, _)| {
        missing.segment.role != SegmentRole::Reason && handled.insert(get_key(missing))
    });
    let findings = deleted.into_iter().map(|(missing, mut deleted)| {
        deleted.is_ambiguous |=
            !refers_to_deleted_file(missing, &deleted, &former_paths[&missing.segment.path]);
        build_stale_path_finding(directory, missing, deleted)
    });
    findings.collect()
}

/// Whether the text around the path at `path_span` says that it is removed, unwanted, an example or elsewhere.
fn is_described_as_absent(text: &str, path_span: &Range<usize>) -> bool {
    let code_span = find_code_spans(text).into_iter().find(|code| code.contains(&path_span.start));
    let span = code_span.unwrap_or(path_span.clone());
    let before = &text[text.ceil_char_boundary(span.start.saturating_sub(CONTEXT_BYTES))..span.start];
    let after = &text[span.end..text.floor_char_boundary(span.end + CONTEXT_BYTES)];
    let is_former =
        phrases!("path_absent path_unwanted").is_match(before) || phrases!("path_absent").is_match(after);
    let is_successor =
        phrases!("path_present").matches_suffix(before) || before.trim_end().ends_with(['→', '>']);
    let command = text[..path_span.start].rsplit(['`', '&', ';', '|']).next().unwrap_or_default();
    let program = command.split_whitespace().find(|word| !["$", "sudo", "git"].contains(word));
    program.is_some_and(|program| CREATE_OR_DELETE_COMMANDS.contains(&program))
        || [" > ", " >> "].iter().any(|redirection| command.ends_with(redirection))
        || phrases!("path_elsewhere").is_match(text)
        || ["→", "->"].iter().any(|arrow| after.trim_start().starts_with(arrow))
        || phrases!("path_absent").matches_prefix(after)
        || !is_successor && is_former
}

/// Whether the heading or lead-in above the mention, such as "## Removed", says that its paths are absent.
fn is_in_section_of_absent_paths(MissingPath { memory, segment, .. }: &MissingPath) -> bool {
    let is_heading_above = |other: &&Segment| {
        (other.path == segment.path && other.line < segment.line)
            && (other.role == SegmentRole::Heading || other.text.ends_with([':', '：']))
    };
    let heading = memory.and_then(|memory| memory.segments().rfind(is_heading_above));
    heading
        .is_some_and(|heading| phrases!("path_absent path_unwanted path_elsewhere").is_match(&heading.text))
}

/// Whether `missing` refers to the `deleted` file. A bare name may be any file of that name, so it needs
/// evidence. `former_paths` are all the deleted files that the same memory file mentions.
fn refers_to_deleted_file(missing: &MissingPath, deleted: &DeletedPath, former_paths: &[PathBuf]) -> bool {
    let PathMention { path, is_absolute, is_directory, .. } = &missing.mention;
    let is_renamed = deleted.removal.as_ref().is_some_and(|removal| removal.moved_to.is_some());
    if path.contains('/') || *is_absolute || *is_directory || is_renamed {
        return true;
    }
    // An upper-case name is a convention for a kind of document, which projects create and delete repeatedly.
    let former_path = Path::new(&deleted.former_path);
    let stem = former_path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    if stem.contains(char::is_uppercase) && !stem.contains(char::is_lowercase) {
        return false;
    }
    let saved_date =
        missing.memory.and_then(|memory| memory.saved).map(|time| time.strftime("%F").to_string());
    let predates_removal =
        saved_date.zip(deleted.removal.as_ref()).is_some_and(|(saved, removal)| saved < removal.date);
    let is_sibling = |other: &PathBuf| {
        other != former_path
            && (other.parent(), other.extension()) == (former_path.parent(), former_path.extension())
    };
    predates_removal || former_paths.iter().any(is_sibling)
}

fn build_stale_path_finding(
    directory: &ParsedDirectory,
    missing: &MissingPath,
    deleted: DeletedPath,
) -> Finding {
    let MissingPath { memory, segment, mention: PathMention { path, span, .. } } = missing;
    let message = match &deleted.removal {
        Some(PathRemoval { commit, date, moved_to }) => {
            let change = match (moved_to, &deleted.same_name_path) {
                (Some(new_path), _) => format!("moved it to {new_path}"),
                (None, Some(same_name_path)) => format!("removed it; there is a {same_name_path}"),
                (None, None) => "removed it".to_owned(),
            };
            format!("{path} is gone: commit {commit:.COMMIT_ID_LENGTH$} of {date} {change}")
        }
        None => format!("{path} is gone from the working tree"),
    };
    // Only a path in a claim makes the whole memory untrue.
    let untrue_memory = memory.filter(|memory| {
        memory.form != MemoryForm::Notes && memory.claims.iter().any(|claim| claim.text.contains(path))
    });
    let (commit, moved_to) =
        deleted.removal.map_or((None, None), |removal| (Some(removal.commit), removal.moved_to));
    let finding = Finding {
        memory_index: memory.map(|memory| memory.index),
        category: untrue_memory.map_or(Category::Keep, |_| Category::NoLongerTrue),
        line: segment.get_line_at_offset(span.start),
        missing_path: Some(path.clone()),
        commit,
        moved_to,
        ..Finding::from_segment(Kind::StalePath, segment, message)
    };
    let suggestion = match (untrue_memory, &finding.moved_to) {
        _ if deleted.is_ambiguous => return finding.into_note("if it means that one, update it"),
        (_, Some(new)) => {
            Suggestion::ReplacePath { old: path.clone(), new: new.trim_end_matches('/').to_owned() }
        }
        _ if deleted.same_name_path.is_some() => "correct the path".into(),
        (Some(memory), _) if finding.commit.is_some() => {
            directory.formatter.suggest_claim_removal(memory).with_prefix("update it, or ")
        }
        _ => "update it".into(),
    };
    finding.with_suggestion(suggestion)
}

/// A repository's working tree, ignore rules and history.
struct GitCheckout<'a> {
    root: &'a Path,
    history: GitPathHistory,
    /// The ignore rules of each directory that was queried, by path relative to `root`.
    ignore_rules: RefCell<HashMap<PathBuf, Option<Gitignore>>>,
}

impl GitCheckout<'_> {
    /// `None` unless the repository had the path of `mention` and tracked it.
    fn find_deleted_path(&self, mention: &PathMention) -> Option<DeletedPath> {
        let (path, is_nested) = (mention.path.as_str(), mention.path.contains('/'));
        let matches_mention = |(full_path, state): &(&str, &PathState)| {
            (!mention.is_absolute || *full_path == path)
                && if mention.is_directory { state.is_directory } else { is_nested || !state.is_directory }
        };
        let states: Vec<_> = self.history.find_by_suffix(path).filter(matches_mention).collect();
        let exact = states.iter().find(|(full_path, _)| *full_path == path);
        let (full_path, state) = match exact.filter(|_| is_nested || mention.is_absolute) {
            Some(exact) => exact,
            None if self.history.outcome != GitLogOutcome::Complete => {
                return self.infer_deletion_without_history(mention);
            }
            // The path may be relative to any directory, so no existing path may end with it.
            None if states.iter().any(|(full_path, _)| may_exist(self.root, full_path)) => return None,
            None => {
                states.iter().max_by_key(|(_, state)| state.removal.as_ref().map(|removal| &removal.date))?
            }
        };
        let is_sparse_excluded = state.removal.is_none() && may_exist(self.root, ".git/info/sparse-checkout");
        if is_sparse_excluded
            || self.history.is_in_submodule(full_path)
            || self.is_generated_or_ignored(full_path)
            || self.is_generated_or_ignored(path)
        {
            return None;
        }
        let removal = state.removal.clone().map(|removal| PathRemoval {
            moved_to: removal.moved_to.filter(|target| may_exist(self.root, target)),
            ..removal
        });
        let mut same_name_paths = self.history.find_by_suffix(file_name(path)).filter(|(other, state)| {
            !state.is_directory && state.removal.is_none() && may_exist(self.root, other)
        });
        let same_name_path = same_name_paths.next().filter(|_| same_name_paths.next().is_none());
        // `api/users` may be a route, and `hooks/` any directory of that name.
        let is_generic =
            state.is_directory && !(is_nested && mention.is_directory) || states.len() > MAX_SAME_NAME_COUNT;
        Some(DeletedPath {
            former_path: (*full_path).to_owned(),
            removal,
            same_name_path: same_name_path.map(|(other, _)| other.to_owned()),
            is_ambiguous: exact.is_none() && is_generic,
        })
    }

    /// Without a history, only an absolute file path is known to belong to this repository.
    fn infer_deletion_without_history(
        &self,
        PathMention { path, is_absolute, .. }: &PathMention,
    ) -> Option<DeletedPath> {
        let is_file = Path::new(path).extension().is_some() && !path.starts_with('.');
        (*is_absolute && is_file && !self.is_generated_or_ignored(path)).then(|| DeletedPath {
            former_path: path.clone(),
            removal: None,
            same_name_path: None,
            is_ambiguous: false,
        })
    }

    /// Whether `path`, as a file or as a directory, is generated or ignored, and so exists only in some checkouts.
    fn is_generated_or_ignored(&self, path: &str) -> bool {
        path.split('/').any(|component| GENERATED_DIRECTORIES.contains(&component))
            || self.is_ignored(Path::new(path), false)
            || Path::new(path).ancestors().any(|directory| self.is_ignored(directory, true))
    }

    /// The innermost directory with a rule that matches `path` decides.
    fn is_ignored(&self, path: &Path, is_directory: bool) -> bool {
        let mut cache = self.ignore_rules.borrow_mut();
        let match_rules = |directory: &Path| {
            let rules = cache
                .entry(directory.to_owned())
                .or_insert_with(|| read_ignore_rules(&self.root.join(directory)));
            let rule = rules.as_ref()?.matched(path.strip_prefix(directory).ok()?, is_directory);
            (!rule.is_none()).then(|| rule.is_ignore())
        };
        path.ancestors().skip(1).find_map(match_rules).unwrap_or(false)
    }
}

/// False only if `path` is known not to exist in `directory`.
fn may_exist(directory: &Path, path: &str) -> bool {
    !directory
        .join(path)
        .symlink_metadata()
        .is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
}

fn read_ignore_rules(directory: &Path) -> Option<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    let texts = [".git/info/exclude", ".gitignore"]
        .map(|name| files::read_text(&directory.join(name)).ok().flatten());
    for line in texts.iter().flatten().flat_map(|text| text.lines()) {
        // Git also skips a malformed pattern.
        let _ = builder.add_line(None, line);
    }
    builder.build().ok().filter(|rules| !rules.is_empty())
}
