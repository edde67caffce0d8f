//! A memory directory: its index, its memory files, and which index lines mention which files.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use aho_corasick::AhoCorasick;
use memglean_core::propose::Proposal;
use memglean_core::text::get_list_marker_length;
use rayon::prelude::*;
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::filesystem::{ReadProblem, get_modified_time, is_markdown, list_files, read_optional_text};
use super::{INDEX_FILE, IndexLine, MemoryFile, MemoryIndex};

/// Subdirectories whose files are not memories.
const EXCLUDED_SUBDIRECTORIES: [&str; 5] = ["archive", "archived", "_archive", "backup", "logs"];

/// Number of subdirectory levels that are read. A setting can name any directory, even the home directory.
const MAX_DEPTH: usize = 2;

#[derive(Debug, Clone, Default)]
pub struct MemoryDirectory {
    pub dir: PathBuf,
    /// Empty when there is no MEMORY.md.
    pub index: MemoryIndex,
    /// Sorted by path.
    pub files: Vec<MemoryFile>,
    /// Conflict copies that the index doesn't mention, each with the relative path of its original. They are
    /// not in `files`.
    pub conflict_copies: Vec<(MemoryFile, String)>,
    pub problems: Vec<ReadProblem>,
    /// For each of `files`, the indices of the index lines that mention it.
    mentions: Vec<Vec<usize>>,
    /// Maps each lowercase relative path to its index in `files`, or to `None` if several files have it.
    by_lowercase_path: OnceLock<HashMap<String, Option<usize>>>,
    /// For each of `files`, whether the index leads to it, directly or through other files.
    is_reachable: Vec<bool>,
}

impl MemoryDirectory {
    /// Reads `dir`. A missing directory is empty.
    pub fn load(dir: &Path) -> Self {
        let mut problems = Vec::new();
        let index =
            MemoryIndex::parse(read_optional_text(&dir.join(INDEX_FILE), &mut problems).unwrap_or_default());
        let should_enter = |directory: &Path| {
            directory.ancestors().take(MAX_DEPTH + 1).any(|ancestor| ancestor == dir)
                && !EXCLUDED_SUBDIRECTORIES.iter().any(|name| directory.ends_with(name))
                && !directory.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        let is_selected = |name: &str| is_markdown(name) && !name.starts_with('.');
        let mut paths = list_files(dir, should_enter, is_selected, &mut problems);
        paths.retain(|path| !path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(INDEX_FILE)));
        let (files, file_problems): (Vec<_>, Vec<_>) =
            paths.into_par_iter().map(|path| load_memory_file(dir, path)).unzip();
        problems.extend(file_problems.into_iter().flatten());
        let files: Vec<_> = files.into_iter().flatten().collect();
        let (mentions, originals) = (
            FileMentionFinder::new(&files).find_index_lines(&index),
            find_conflict_copy_originals(&index, &files),
        );
        let mut directory = Self { dir: dir.to_owned(), index, problems, ..Self::default() };
        for ((memory_file, lines), original) in files.into_iter().zip(mentions).zip(originals) {
            match original.filter(|_| lines.is_empty()) {
                Some(original) => directory.conflict_copies.push((memory_file, original)),
                None => {
                    directory.files.push(memory_file);
                    directory.mentions.push(lines);
                }
            }
        }
        directory.compute_reachability()
    }

    fn compute_reachability(self) -> Self {
        let is_mentioned = self.mentions.iter().map(|lines| !lines.is_empty()).collect();
        Self { is_reachable: find_reachable_files(&self.dir, &self.index, &self.files, is_mentioned), ..self }
    }

    /// Whether `target` or one of its parents is a dangling symbolic link, such as one to an unmounted drive.
    pub fn is_dangling_symlink(&self, target: &str) -> bool {
        Path::new(target)
            .ancestors()
            .map(|part| self.dir.join(part))
            .any(|path| path.is_symlink() && !path.exists())
    }

    /// Replaces the index with `text`.
    pub fn with_index(self, text: String) -> Self {
        let index = MemoryIndex::parse(text);
        Self { mentions: FileMentionFinder::new(&self.files).find_index_lines(&index), index, ..self }
            .compute_reachability()
    }

    /// The only file whose relative path equals `target`, ignoring case.
    pub fn find_case_insensitive(&self, target: &str) -> Option<&MemoryFile> {
        let key = |file: &str| file.nfc().collect::<String>().to_lowercase();
        let by_lower_case = self.by_lowercase_path.get_or_init(|| {
            let mut positions = HashMap::new();
            for (position, memory_file) in self.files.iter().enumerate() {
                positions
                    .entry(key(&memory_file.relative_path))
                    .and_modify(|shared| *shared = None)
                    .or_insert(Some(position));
            }
            positions
        });
        self.files.get((*by_lower_case.get(&key(target))?)?)
    }

    /// The file at `relative_path`, and its index in `files`.
    pub fn find_file(&self, relative_path: &str) -> Option<(usize, &MemoryFile)> {
        self.files.iter().enumerate().find(|(_, file)| file.relative_path == relative_path)
    }

    /// The file that applying `proposal` wrote earlier, and whether the index mentions it.
    pub fn find_applied_proposal_file(&self, proposal: &Proposal) -> Option<(&MemoryFile, bool)> {
        let expected = MemoryFile::parse(PathBuf::new(), String::new(), proposal.file_text());
        let file_index = self.files.iter().position(|file| {
            file.description == expected.description
                && file.display_name().starts_with(expected.display_name())
                && file.body().replace('\r', "").trim().starts_with(expected.body().trim())
        })?;
        Some((&self.files[file_index], !self.mentions[file_index].is_empty()))
    }

    pub fn index_path(&self) -> PathBuf {
        self.dir.join(INDEX_FILE)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.index.usage.lines == 0
    }

    /// The index lines that mention `files[file_index]`: by a link, by its file name or as `[[name]]`.
    pub fn get_index_lines(&self, file_index: usize) -> impl Iterator<Item = &IndexLine> {
        self.mentions[file_index].iter().map(|&position| &self.index.lines[position])
    }

    /// The files that the index does not lead to, except superseded ones. Empty if the index is unreadable.
    pub fn get_unindexed_files(&self) -> impl Iterator<Item = &MemoryFile> {
        let is_index_readable = !self.index.text.is_empty()
            || self.problems.iter().all(|problem| !problem.path.ends_with(INDEX_FILE));
        let unreached = self
            .files
            .iter()
            .zip(&self.is_reachable)
            .filter(move |(_, is_reachable)| is_index_readable && !**is_reachable);
        unreached
            .map(|(memory_file, _)| memory_file)
            .filter(|memory_file| memory_file.find_superseded_notice().is_none())
    }
}

fn load_memory_file(dir: &Path, path: PathBuf) -> (Option<MemoryFile>, Vec<ReadProblem>) {
    let mut problems = Vec::new();
    let memory_file = read_optional_text(&path, &mut problems).map(|text| {
        let parts: Vec<_> =
            path.strip_prefix(dir).unwrap_or(&path).iter().map(|part| part.to_string_lossy()).collect();
        let relative_path = parts.join("/");
        let mut memory_file = MemoryFile::parse(path, relative_path, text);
        memory_file.modified = memory_file.modified.or_else(|| get_modified_time(&memory_file.path));
        memory_file
    });
    (memory_file, problems)
}

/// Finds the memory files that a text mentions by relative path or as `[[name]]`.
struct FileMentionFinder {
    file_count: usize,
    path_matcher: Option<AhoCorasick>,
    by_name: HashMap<String, usize>,
}

impl FileMentionFinder {
    fn new(memory_files: &[MemoryFile]) -> Self {
        let files = memory_files.iter().map(|file| file.relative_path.nfc().collect::<String>());
        let mut by_name = HashMap::new();
        by_name.extend(
            memory_files
                .iter()
                .enumerate()
                .map(|(position, file)| (normalize_name(file.display_name()), position)),
        );
        by_name.extend(
            memory_files.iter().enumerate().map(|(position, file)| (normalize_name(file.stem()), position)),
        );
        let automaton = || AhoCorasick::builder().ascii_case_insensitive(true).build(files).ok();
        let path_matcher = (!memory_files.is_empty()).then(automaton).flatten();
        Self { file_count: memory_files.len(), path_matcher, by_name }
    }

    /// For each file, the indices of the lines of `index` that mention it.
    fn find_index_lines(&self, index: &MemoryIndex) -> Vec<Vec<usize>> {
        let mut mentions = vec![Vec::new(); self.file_count];
        for (position, line) in index.lines.iter().enumerate().filter(|(_, line)| line.is_counted) {
            let targets = line.links.iter().map(|link| link.target.as_str());
            let parts: Vec<_> = [index.get_line_text(line)].into_iter().chain(targets).collect();
            for file_index in self.find_mentioned_files(&parts.join("\n")) {
                if mentions[file_index].last() != Some(&position) {
                    mentions[file_index].push(position);
                }
            }
        }
        mentions
    }

    /// The indices of the files that `text` mentions.
    fn find_mentioned_files(&self, text: &str) -> Vec<usize> {
        let text: String = text.nfc().collect();
        let matches = self.path_matcher.iter().flat_map(|files| files.find_overlapping_iter(&text));
        let by_file = matches
            .filter(|name_match| is_whole_file_name(&text, name_match.range()))
            .map(|name_match| name_match.pattern().as_usize());
        let by_link =
            find_wiki_links(&text).filter_map(|(_, name)| self.by_name.get(&normalize_name(name)).copied());
        by_file.chain(by_link).collect()
    }
}

/// The form in which names and file stems are compared.
pub fn normalize_name(name: &str) -> String {
    let name = name.trim();
    let stem = if is_markdown(name) { &name[..name.len() - ".md".len()] } else { name };
    stem.nfc()
        .flat_map(char::to_lowercase)
        .map(|character| if matches!(character, '_' | ' ') { '-' } else { character })
        .collect()
}

/// Whether `span` of `text` is a whole file name, and not part of a longer name or of a path in another
/// directory.
fn is_whole_file_name(text: &str, span: Range<usize>) -> bool {
    let is_name_character =
        |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '-');
    let before = &text[..span.start];
    let is_in_memory_directory = match before.strip_suffix(['/', '\\']) {
        Some(directory) => {
            directory.ends_with("memory") || directory.ends_with('.') && !directory.ends_with("..")
        }
        None => !before.ends_with(is_name_character),
    };
    is_in_memory_directory && !text[span.end..].starts_with(is_name_character)
}

/// Each `[[name]]` in `text`, with its offset and without an `|alias` or `#heading`.
pub fn find_wiki_links(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices("[[").filter_map(|(offset, _)| {
        let rest = &text[offset + 2..];
        let (inside, after) = rest.split_at(rest.find(['[', ']', '\n'])?);
        let name = inside.split(['|', '#']).next()?;
        (after.starts_with("]]") && name.starts_with(char::is_alphanumeric)).then_some((offset, name))
    })
}

/// Extends `is_reachable`, which marks the `files` that `index` mentions, to those that its sub-indexes lead
/// to.
fn find_reachable_files(
    dir: &Path,
    index: &MemoryIndex,
    files: &[MemoryFile],
    mut is_reachable: Vec<bool>,
) -> Vec<bool> {
    if !is_reachable.contains(&false) {
        return is_reachable;
    }
    let finder = FileMentionFinder::new(files);
    let by_file: HashMap<String, _> = files
        .iter()
        .zip(0..)
        .map(|(file, position)| (file.relative_path.nfc().collect(), position))
        .collect();
    let mentioned = files
        .iter()
        .zip(&is_reachable)
        .filter(|(_, is_mentioned)| **is_mentioned)
        .map(|(memory_file, _)| memory_file.relative_path.clone());
    let mut pending: Vec<_> = mentioned.chain(resolve_link_targets("", index)).collect();
    let mut seen = HashSet::new();
    while let Some(file) = pending.pop() {
        let key: String = file.nfc().collect();
        if !seen.insert(key.clone()) {
            continue;
        }
        let text = match by_file.get(&key) {
            Some(&position) => {
                is_reachable[position] = true;
                files[position].text.clone()
            }
            // A subdirectory's MEMORY.md, or a list in an excluded subdirectory, is not in `files`.
            None if is_markdown(&file) => {
                read_optional_text(&dir.join(&file), &mut Vec::new()).unwrap_or_default()
            }
            None if dir.join(&file).is_dir() => {
                let inside = files
                    .iter()
                    .filter(|memory_file| Path::new(&memory_file.relative_path).starts_with(&file));
                pending.extend(inside.map(|memory_file| memory_file.relative_path.clone()));
                continue;
            }
            None => continue,
        };
        let (directory, page) =
            (file.rsplit_once('/').map_or("", |(directory, _)| directory), MemoryIndex::parse(text));
        pending.extend(resolve_link_targets(directory, &page));
        pending.extend(
            find_sub_index_files(&page, &finder)
                .into_iter()
                .map(|position| files[position].relative_path.clone()),
        );
    }
    is_reachable
}

/// The link targets of `page`, which is in `directory`, relative to the memory directory.
fn resolve_link_targets(directory: &str, page: &MemoryIndex) -> Vec<String> {
    let resolve = |target: &str| {
        let mut parts = Vec::new();
        for part in directory.split('/').chain(target.split(['/', '\\'])) {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()?),
                _ => parts.push(part),
            }
        }
        (!parts.is_empty() && !target.contains(':')).then(|| parts.join("/"))
    };
    let links = page.lines.iter().filter(|line| line.is_counted).flat_map(|line| &line.links);
    links.filter_map(|link| resolve(&link.target)).collect()
}

/// The files that `page` mentions, if it is mostly a list of them. "Related: [[a]]" under a rule is not a
/// sub-index.
fn find_sub_index_files(page: &MemoryIndex, finder: &FileMentionFinder) -> Vec<usize> {
    let text = |line: &IndexLine| page.get_line_text(line).trim();
    let lines = page.lines.iter().filter(|line| line.is_counted).map(text);
    let lines: Vec<_> =
        lines.filter(|line| line.contains(char::is_alphabetic) && !line.starts_with('#')).collect();
    let items = lines.iter().filter(|line| get_list_marker_length(line) > 0 || line.starts_with(['|', '[']));
    let entries: Vec<_> = items
        .map(|line| finder.find_mentioned_files(line))
        .filter(|positions| !positions.is_empty())
        .collect();
    if entries.len() * 2 >= lines.len() { entries.concat() } else { Vec::new() }
}

/// Matches a file name with the conflict suffix of Syncthing, Dropbox, Nextcloud or `git mergetool` (group
/// `certain`), or with a copy number or host name.
static CONFLICT_COPY_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?x) ^(?<stem>.+?) (?:
        (?<certain> \.sync-conflict-.* | [._-]conflict-?[0-9].* | _(?:BACKUP|BASE|LOCAL|REMOTE)_[0-9]+
            | \ ?[(（\[] .* (?:[Cc]onfli[ct]|[Kk]onflikt|衝突|冲突|競合) .* )
        | \ [0-9]+ | \ ?\([0-9]+\) | \ (?:-\ )?[Cc]opy | -[A-Z].* ) \.md$";
    Regex::new(source).expect("the pattern is valid")
});

/// For each of `files`, the relative path of the file of which it is a conflict copy.
fn find_conflict_copy_originals(index: &MemoryIndex, files: &[MemoryFile]) -> Vec<Option<String>> {
    let by_file: HashMap<_, _> =
        files.iter().map(|memory_file| (&*memory_file.relative_path, memory_file)).collect();
    let original = |memory_file: &MemoryFile| {
        let name = CONFLICT_COPY_NAME.captures(&memory_file.relative_path)?;
        let file = format!("{}.md", &name["stem"]);
        let is_similar = match by_file.get(&*file) {
            Some(other) => other.name.is_some() && other.name == memory_file.name,
            None if file == INDEX_FILE => shares_most_lines(&memory_file.text, &index.text),
            None => return None,
        };
        (name.name("certain").is_some() || is_similar).then_some(file)
    };
    files.iter().map(original).collect()
}

fn shares_most_lines(copy: &str, original: &str) -> bool {
    let original_lines: HashSet<_> = original.lines().collect();
    let lines: Vec<_> = copy.lines().filter(|line| !line.trim().is_empty()).collect();
    let shared = lines.iter().filter(|line| original_lines.contains(*line)).count();
    shared > 0 && shared * 2 >= lines.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::test_home::TempHome;

    #[test]
    fn index_mentions_file_by_link_file_name_or_wiki_link() {
        let home = TempHome::new();
        for file in ["a b.md", "ci.md", "deploy.md", "db_rules.md", "tests.md", "team/ci.md"] {
            home.write(format!("m/{file}"), "text");
        }
        let index = "- [A](a%20b.md)\n- 部署見deploy.md。\n- [[db-rules]]\n- [T](unit_tests.md), docs/tests.md\n\
                     - [C](team/ci.md)\n<!-- ci.md -->\n";
        home.write("m/MEMORY.md", index);
        let directory = MemoryDirectory::load(&home.path.join("m"));
        let lines: Vec<_> = (directory.files.iter().enumerate())
            .map(|(position, memory_file)| {
                (
                    &*memory_file.relative_path,
                    directory.get_index_lines(position).next().map(|line| line.number),
                )
            })
            .collect();
        let expected = [Some(1), None, Some(3), Some(2), Some(5), None];
        let files = ["a b.md", "ci.md", "db_rules.md", "deploy.md", "team/ci.md", "tests.md"];
        assert_eq!(lines, files.into_iter().zip(expected).collect::<Vec<_>>());
    }

    #[test]
    fn load_skips_hidden_and_archived_files_and_reports_oversized_file() {
        let home = TempHome::new();
        for file in [".trash/a.md", "archive/b.md", "notes.txt", "._c.md", "d.md"] {
            home.write(format!("m/{file}"), "text");
        }
        let huge = home.write("m/huge.md", "x".repeat((4 << 20) + 1));
        let directory = MemoryDirectory::load(&home.path.join("m"));
        assert_eq!(directory.files.iter().map(MemoryFile::display_name).collect::<Vec<_>>(), ["d"]);
        assert!(
            matches!(&directory.problems[..], [ReadProblem { path, is_failure: false, .. }] if *path == huge)
        );
    }

    #[test]
    fn load_reads_and_reports_non_utf8_file() {
        let home = TempHome::new();
        home.write("m/a.md", b"caf\xe9 rules");
        let directory = MemoryDirectory::load(&home.path.join("m"));
        assert_eq!(directory.files[0].text, "caf\u{fffd} rules");
        assert!(directory.problems[0].to_string().contains("UTF-8"));
    }

    #[cfg(unix)]
    #[test]
    fn load_terminates_on_symlink_loop_and_fifo() {
        let home = TempHome::new();
        let dir = home.write("m/a.md", "text").parent().unwrap().to_owned();
        std::os::unix::fs::symlink(&dir, dir.join("again")).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(dir.join("pipe.md")).status().unwrap().success());
        let directory = MemoryDirectory::load(&dir);
        assert_eq!((directory.files.len(), directory.problems.len()), (1, 1));
    }

    #[test]
    fn frontmatter_modified_time_overrides_file_time() {
        let home = TempHome::new();
        home.write("m/a.md", "---\nname: a\nmetadata:\n  modified: 2024-02-03\n---\n");
        let plain = home.write("m/b.md", "text");
        let times: Vec<_> = MemoryDirectory::load(&home.path.join("m"))
            .files
            .iter()
            .map(|memory_file| memory_file.modified)
            .collect();
        assert_eq!(times, ["2024-02-03T00:00:00Z".parse().ok(), get_modified_time(&plain)]);
    }
}
