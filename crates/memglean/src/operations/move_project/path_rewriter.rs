//! Rewrites the absolute paths in a memory that a move invalidates.

use std::cmp::Reverse;
use std::path::Path;

/// Replaces old path prefixes with new ones, in absolute form and relative to the home directory.
pub(super) struct PathRewriter {
    /// Old and new paths, the longest old path first. Without a new path, an occurrence is only reported.
    replacements: Vec<(String, Option<String>)>,
}

pub(super) struct RewrittenText {
    pub text: String,
    /// Whether `text` still contains an old path.
    pub has_old_path: bool,
}

impl PathRewriter {
    pub fn new<P: AsRef<Path>>(home: &Path, moves: impl IntoIterator<Item = (P, Option<P>)>) -> Self {
        let mut replacements = Vec::new();
        for (old_path, new_path) in moves {
            for home_alias in [None, Some("~"), Some("$HOME"), Some("${HOME}")] {
                let format_path = |path: &P| match home_alias.zip(path.as_ref().strip_prefix(home).ok()) {
                    Some((alias, relative_path)) if !relative_path.as_os_str().is_empty() => {
                        format!("{alias}/{}", relative_path.display())
                    }
                    _ => path.as_ref().display().to_string(),
                };
                replacements.push((format_path(&old_path), new_path.as_ref().map(format_path)));
            }
        }
        replacements.retain(|(old_path, _)| !old_path.is_empty());
        // The sort is stable, so of equal old paths the replacement in absolute form comes first.
        replacements.sort_by_key(|(old_path, _)| Reverse(old_path.len()));
        Self { replacements }
    }

    pub fn rewrite_text(&self, text: &str) -> RewrittenText {
        let (mut result, mut offset) = (RewrittenText { text: String::new(), has_old_path: false }, 0);
        while let Some(character) = text[offset..].chars().next() {
            let (before, rest) = text.split_at(offset);
            let replacement = self.replacements.iter().find_map(|(old_path, new_path)| {
                let after = rest.strip_prefix(old_path.as_str())?;
                // A non-ASCII letter may continue the name or, in CJK text, the sentence.
                let is_certain = !after.starts_with(char::is_alphanumeric);
                is_whole_path(before, after)
                    .then(|| (old_path.len(), new_path.as_deref().filter(|_| is_certain)))
            });
            let (length, new_path) = replacement.unwrap_or((character.len_utf8(), None));
            result.has_old_path |= replacement.is_some() && new_path.is_none();
            result.text.push_str(new_path.unwrap_or(&rest[..length]));
            offset += length;
        }
        result
    }
}

/// Whether the path between `before` and `after` starts at the root and ends with a whole component.
fn is_whole_path(before: &str, after: &str) -> bool {
    let is_name_char = |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '-');
    !before.ends_with(|character| is_name_char(character) || matches!(character, '.' | '~' | '}'))
        && !after.trim_start_matches('.').starts_with(is_name_char)
}
