//! Lexical operations on paths as strings. A transcript may come from any operating system, so `std::path`
//! does not apply, and nothing here accesses the file system.

use unicode_normalization::UnicodeNormalization;

const SEPARATORS: [char; 2] = ['/', '\\'];
/// On macOS these are symlinks into `/private`, and Claude Code records the target.
const MACOS_PRIVATE_ROOTS: [&str; 3] = ["/var", "/tmp", "/etc"];
/// UNC hosts under which Windows exposes the files of a WSL distribution.
const WSL_HOSTS: [&str; 2] = ["//wsl$/", "//wsl.localhost/"];

/// Returns the form of `path` that is stored and displayed: no verbatim prefix, no trailing separator except
/// in a root, and, on a Windows drive, backslashes and an uppercase drive letter.
pub fn normalize_path(path: &str) -> String {
    let mut path = match path.strip_prefix(r"\\?\UNC\") {
        Some(share) => format!(r"\\{share}"),
        None => path.strip_prefix(r"\\?\").or(path.strip_prefix("//?/")).unwrap_or(path).to_owned(),
    };
    let mut root_length = usize::from(path.starts_with(SEPARATORS));
    if has_drive_prefix(&path) {
        path = path.replace('/', r"\");
        path[..1].make_ascii_uppercase();
        root_length = r"C:\".len();
    }
    path.truncate(path.trim_end_matches(SEPARATORS).len().max(root_length));
    path
}

/// Returns a key that is equal for two forms of one path: [`normalize_path`] with forward slashes, in Unicode
/// NFC, and in lowercase on a Windows drive. The key of a root has no trailing slash.
pub fn to_comparison_key(path: &str) -> String {
    let key: String = normalize_path(path).replace('\\', "/").trim_end_matches('/').nfc().collect();
    if has_drive_prefix(&key) || parse_wsl_mount(&key).is_some() { key.to_lowercase() } else { key }
}

/// Returns the comparison key of `path`, followed by the key of its WSL or macOS `/private` alias, if any.
pub fn list_equivalent_keys(path: &str) -> Vec<String> {
    let key = to_comparison_key(path);
    let is_macos_symlink = |path: &str| MACOS_PRIVATE_ROOTS.iter().any(|root| is_within(path, root));
    let wsl_share = WSL_HOSTS.iter().find_map(|host| key.strip_prefix(host)?.split_once('/'));
    let alias = if has_drive_prefix(&key) {
        Some(format!("/mnt/{}", key.replacen(':', "", 1)))
    } else if let Some((_distribution, rest)) = wsl_share {
        Some(to_comparison_key(&format!("/{rest}")))
    } else if is_macos_symlink(&key) {
        Some(format!("/private{key}"))
    } else {
        let symlink = key.strip_prefix("/private").filter(|rest| is_macos_symlink(rest));
        parse_wsl_mount(&key).or(symlink.map(str::to_owned))
    };
    [key].into_iter().chain(alias).collect()
}

/// Converts a WSL mount such as `/mnt/c/src` to `c:/src`.
fn parse_wsl_mount(path: &str) -> Option<String> {
    let (drive, rest) = path.strip_prefix("/mnt/")?.split_at_checked(1)?;
    Some(format!("{drive}:{rest}")).filter(|path| has_drive_prefix(path))
}

/// Whether the first component of `path` is a Windows drive, such as `C:`.
pub fn has_drive_prefix(path: &str) -> bool {
    matches!(path.as_bytes(), [drive, b':'] | [drive, b':', b'/' | b'\\', ..] if drive.is_ascii_alphabetic())
}

/// Whether `path` starts with a separator, or with a drive and a separator.
pub fn is_absolute(path: &str) -> bool {
    let rest = if has_drive_prefix(path) { &path["C:".len()..] } else { path };
    rest.starts_with(SEPARATORS)
}

/// Whether `path` equals `directory` or is a descendant of it. Both must be in the same form.
pub fn is_within(path: &str, directory: &str) -> bool {
    path.strip_prefix(directory).is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATORS))
}

/// Returns the last non-empty component of `path`, or `path` itself if it has none.
pub fn file_name(path: &str) -> &str {
    path.rsplit(SEPARATORS).find(|component| !component.is_empty()).unwrap_or(path)
}

/// Returns the ancestors of `path` from the outermost, ending with `path` itself.
pub fn list_ancestors(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices(SEPARATORS).map(|(end, _)| &path[..end]).chain([path])
}

/// Returns the number of components in `path`, excluding a drive.
pub fn count_components(path: &str) -> usize {
    path.split(SEPARATORS).filter(|component| !component.is_empty() && !component.ends_with(':')).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_equivalent(input: &str, recorded: &str) -> bool {
        list_equivalent_keys(input).contains(&to_comparison_key(recorded))
    }

    #[test]
    fn normalization_keeps_roots_and_strips_verbatim_prefixes() {
        for (input, expected) in [
            ("/home/mei/", "/home/mei"),
            ("/", "/"),
            ("c:/src/shop/", r"C:\src\shop"),
            (r"\\?\c:\", r"C:\"),
            ("//?/D:/shop", r"D:\shop"),
            (r"\\?\UNC\server\share", r"\\server\share"),
        ] {
            assert_eq!(normalize_path(input), expected);
        }
    }

    #[test]
    fn directory_matches_each_of_its_aliases() {
        for (input, recorded) in [
            (r"c:\users\mei\SHOP\", r"C:\Users\Mei\Shop"),
            (r"\\?\D:\shop", "D:/shop"),
            ("/mnt/c/Users/Mei/Shop", r"C:\Users\Mei\Shop"),
            (r"C:\Users\Mei\Shop", "/mnt/c/Users/Mei/Shop"),
            (r"\\wsl$\Ubuntu\home\mei\Shop", "/home/mei/Shop"),
            (r"\\?\UNC\wsl.localhost\Debian\home\mei", "/home/mei"),
            (r"\\wsl.localhost\Debian\home\mei", "/home/mei"),
            ("/var/folders/x/shop", "/private/var/folders/x/shop"),
            ("/private/tmp/shop", "/tmp/shop"),
            ("/Users/mei/cafe\u{301}", "/Users/mei/café"),
        ] {
            assert!(is_equivalent(input, recorded), "{input}");
        }
    }

    #[test]
    fn distinct_directories_do_not_match() {
        for (input, recorded) in [
            ("/home/mei/Shop", "/home/mei/shop"),
            ("/mnt/data/Shop", "/mnt/data/shop"),
            ("/mnt/d/shop", r"C:\shop"),
            ("/private/notes", "/notes"),
            ("/various", "/private/various"),
        ] {
            assert!(!is_equivalent(input, recorded), "{input}");
        }
    }

    #[test]
    fn components_are_split_at_either_separator() {
        assert_eq!([r"C:\src\shop\", "/src/shop", "shop"].map(file_name), ["shop"; 3]);
        assert_eq!([r"C:\src", "/src", r"\\host\src"].map(is_absolute), [true; 3]);
        assert_eq!(["C:", "C:src", "../src", ""].map(is_absolute), [false; 4]);
    }
}
