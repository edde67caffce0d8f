//! Slugs: the names of the project directories under `projects/`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use super::filesystem::resolve_symlinks;

/// A longer slug is truncated to this length and gets a hash suffix.
pub(super) const MAX_SLUG_LENGTH: usize = 200;

/// How a path is split into the units that a slug is computed from.
#[derive(Clone, Copy)]
pub(super) struct SlugEncoding {
    /// Whether the path is normalized to NFC first.
    applies_nfc: bool,
    /// The Python SDK counts code points where the CLI counts UTF-16 units.
    counts_code_points: bool,
}

/// The first is Claude Code's encoding on this platform.
pub(super) const SLUG_ENCODINGS: [SlugEncoding; 3] = [
    SlugEncoding { applies_nfc: cfg!(target_os = "macos"), counts_code_points: false },
    SlugEncoding { applies_nfc: !cfg!(target_os = "macos"), counts_code_points: false },
    SlugEncoding { applies_nfc: true, counts_code_points: true },
];

impl SlugEncoding {
    fn encode_slug(self, path: &str) -> String {
        let path = if self.applies_nfc { path.nfc().collect() } else { path.to_owned() };
        if self.counts_code_points {
            encode_units(path.chars().map(u32::from))
        } else {
            encode_units(path.encode_utf16().map(u32::from))
        }
    }
}

/// The slug that Claude Code gives the project at the canonical `path`. Different paths can have the same
/// slug.
pub fn encode_slug(path: &str) -> String {
    SLUG_ENCODINGS[0].encode_slug(path)
}

/// The slugs that `project` may have under any encoding, the current one first.
pub fn list_slug_variants(project: &str) -> Vec<String> {
    list_slugs_for_encodings(project, &SLUG_ENCODINGS)
}

pub(super) fn list_slugs_for_encodings(project: &str, encodings: &[SlugEncoding]) -> Vec<String> {
    let mut paths = vec![project.to_owned()];
    if Path::new(project).is_absolute() {
        paths.insert(0, resolve_symlinks(Path::new(project)).to_string_lossy().into_owned());
    }
    // Windows front ends disagree on the case of the drive letter.
    if let [drive, b':', ..] = project.as_bytes()
        && drive.is_ascii_alphabetic()
    {
        paths.push(format!("{}{}", char::from(drive ^ 0x20), &project[1..]));
    }
    let mut names = Vec::new();
    for path in paths {
        for name in encodings.iter().map(|encoding| encoding.encode_slug(&path)) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    names
}

/// Searches the file system for the directories that have a slug. A slug can't be decoded, so this is the
/// only way to find a project whose transcripts were deleted.
#[derive(Default)]
pub struct SlugPathFinder {
    /// Maps each listed directory to the sorted slugs and paths of its subdirectories.
    listing_cache: HashMap<PathBuf, Vec<(String, PathBuf)>>,
}

impl SlugPathFinder {
    /// The existing directory whose slug is `name`, if there is exactly one.
    pub fn find_unique_path(&mut self, name: &str) -> Option<String> {
        let mut matches = self.walk_directories(name).0;
        matches.pop().filter(|_| matches.is_empty())?.into_os_string().into_string().ok()
    }

    /// Paths whose slug is `name`: an existing directory joined with the rest of `name`. The deepest comes
    /// first.
    pub fn list_candidate_paths(&mut self, name: &str) -> Vec<String> {
        let paths = self.walk_directories(name).1.into_iter().rev();
        paths.filter_map(|path| path.into_os_string().into_string().ok()).collect()
    }

    /// Returns the existing directories whose slug is `name`, and the candidates of
    /// [`Self::list_candidate_paths`].
    fn walk_directories(&mut self, name: &str) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let (root, rest) = match name.as_bytes() {
            [b'-', ..] if cfg!(unix) => ("/".to_owned(), &name[1..]),
            [drive, b'-', b'-', ..] if cfg!(windows) => (format!("{}:\\", char::from(*drive)), &name[3..]),
            _ => return Default::default(),
        };
        let (mut matches, mut partial_matches) = (Vec::new(), Vec::new());
        let mut pending = vec![(PathBuf::from(root), rest)];
        while let Some((dir, rest)) = pending.pop() {
            partial_matches.push(dir.join(rest));
            let subdirectories =
                self.listing_cache.entry(dir).or_insert_with_key(|dir| list_subdirectory_slugs(dir));
            let find_by_slug = |part: &str| {
                let from = subdirectories.partition_point(|(slug, _)| **slug < *part);
                let to = subdirectories.partition_point(|(slug, _)| **slug <= *part);
                subdirectories[from..to].iter().map(|(_, path)| path.clone())
            };
            matches.extend(find_by_slug(rest));
            for (dash, _) in rest.match_indices('-') {
                pending.extend(find_by_slug(&rest[..dash]).map(|path| (path, &rest[dash + 1..])));
            }
        }
        (matches, partial_matches)
    }
}

fn list_subdirectory_slugs(dir: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut slugs: Vec<_> =
        directories.map(|entry| (encode_slug(&entry.file_name().to_string_lossy()), entry.path())).collect();
    slugs.sort();
    slugs
}

/// Whether `name` was derived from an absolute path, rather than chosen by the user.
pub fn is_slug(name: &str) -> bool {
    matches!(name.as_bytes(), [b'-', ..] | [_, b'-', b'-', ..])
}

fn encode_units(units: impl Iterator<Item = u32>) -> String {
    let mut hash = 0_i32;
    let mut name = String::new();
    for unit in units {
        hash = hash.wrapping_mul(31).wrapping_add(unit.cast_signed());
        name.push(char::from_u32(unit).filter(char::is_ascii_alphanumeric).unwrap_or('-'));
    }
    if name.len() > MAX_SLUG_LENGTH {
        name.truncate(MAX_SLUG_LENGTH);
        name.push('-');
        push_base36(&mut name, hash.unsigned_abs());
    }
    name
}

fn push_base36(text: &mut String, number: u32) {
    if number >= 36 {
        push_base36(text, number / 36);
    }
    text.extend(char::from_digit(number % 36, 36));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slug_replaces_each_non_alphanumeric_utf16_unit_with_dash() {
        assert_eq!(encode_slug("/home/u/项目/app"), "-home-u----app");
        assert_eq!(encode_slug("/home/u/😀"), "-home-u---");
        let accented = if cfg!(target_os = "macos") { "-home-u-caf-" } else { "-home-u-cafe-" };
        assert_eq!(encode_slug("/home/u/cafe\u{301}"), accented);
        assert_eq!(encode_slug(r"C:\Users\u\my_app"), "C--Users-u-my-app");
        assert_eq!(encode_slug("/r/.claude/worktrees/x"), "-r--claude-worktrees-x");
    }

    #[test]
    fn long_slug_ends_with_path_hash() {
        assert_eq!(encode_slug(&format!("/{}", "a".repeat(199))), format!("-{}", "a".repeat(199)));
        assert_eq!(encode_slug(&format!("/{}", "a".repeat(250))), format!("-{}-feo44x", "a".repeat(199)));
        assert_eq!(encode_slug(&format!("/{}", "项".repeat(250))), format!("{}-rqf2tr", "-".repeat(200)));
    }

    #[test]
    fn slug_search_finds_only_unique_directory() {
        let home = crate::memory::test_home::TempHome::new();
        let create_directory =
            |path: &str| home.write(path, "").parent().unwrap().to_str().unwrap().to_owned();
        let project = create_directory("my_app/README");
        assert_eq!(SlugPathFinder::default().find_unique_path(&encode_slug(&project)), Some(project.clone()));
        create_directory("my/app/README");
        assert_eq!(SlugPathFinder::default().find_unique_path(&encode_slug(&project)), None);
    }

    #[test]
    fn slug_variants_list_current_encoding_first() {
        assert_eq!(list_slug_variants("/nowhere/😀"), ["-nowhere---", "-nowhere--"]);
        assert_eq!(list_slug_variants(r"Q:\app"), ["Q--app", "q--app"]);
    }
}
