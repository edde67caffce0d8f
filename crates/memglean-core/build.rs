//! Generates the list of language files, and sets `SOURCE_HASH` to a hash of `src/`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let mut source_hasher = DefaultHasher::new();
    hash_source_tree(Path::new("src"), &mut source_hasher)?;
    println!("cargo::rustc-env=SOURCE_HASH={:016x}", source_hasher.finish());

    let mut names = Vec::new();
    for entry in fs::read_dir("src/lexicon/data")? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| name.ends_with(".txt")));
    }
    names.sort();
    let format_include =
        |name| format!(r#"include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/lexicon/data/{name}")),"#);
    let files: String = names.iter().map(format_include).collect();
    let output_directory = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&output_directory).join("languages.rs"), format!("&[{files}]"))
}

fn hash_source_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    // Skip dotfiles, such as editor swap files.
    entries.retain(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
    entries.sort();
    entries.iter().try_for_each(|path| hash_source_tree(path, hasher))
}
