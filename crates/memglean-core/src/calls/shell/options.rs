//! Separates a program's options from its operands.

use super::Word;

/// For programs with subcommands, the options that can precede the subcommand and take a separate value.
const GLOBAL_VALUE_OPTIONS: [(&str, &str); 12] = [
    ("git", "-C -c --git-dir --work-tree --namespace --config-env --attr-source"),
    ("gh", "-R"),
    ("npm", "-C -w --workspace --loglevel"),
    ("pnpm", "-C -F --reporter"),
    ("cargo", "-C -Z --color"),
    ("docker podman", "-c -H -l"),
    ("kubectl helm oc", "-n -s --kubeconfig --kube-context --cluster"),
    ("aws", "--output --endpoint-url"),
    ("make", "-C -f"),
    ("go poetry", "-C"),
    ("systemctl", "-H -M"),
    ("python python3", "-W -X"),
];
/// Programs whose entry in `GLOBAL_VALUE_OPTIONS` is complete.
const FULLY_LISTED_PROGRAMS: &str = "git python python3";
/// Long options that take a value by convention, in any program.
const COMMON_VALUE_OPTIONS: &str = "--config --context --cwd --dir --directory --filter --host --log-level \
                                    --namespace --prefix --profile --project --region --registry --repo";

/// Whether the space-separated `list` contains `item`.
pub fn is_listed(list: &str, item: &str) -> bool {
    list.split(' ').any(|listed| listed == item) && !item.is_empty()
}

/// Returns the index in `words` of the first argument that is neither an option nor an option's value.
///
/// After an option that is not listed here, a word is its value only if it cannot be the name of a subcommand.
pub fn find_subcommand_index(words: &[Word]) -> Option<usize> {
    let program = crate::path::file_name(words.first()?.as_str());
    let entry = GLOBAL_VALUE_OPTIONS.iter().find(|(programs, _)| is_listed(programs, program));
    let value_options = entry.map_or("", |(_, options)| options);
    let mut index = 1;
    loop {
        let option = words.get(index)?.as_str();
        if !option.starts_with(['-', '+']) || option == "-" {
            return Some(index);
        }
        let next = words.get(index + 1)?;
        let may_have_value = option.starts_with('-')
            && option != "--"
            && !option.contains('=')
            && !is_listed(FULLY_LISTED_PROGRAMS, program);
        let has_value = is_listed(value_options, option)
            || may_have_value && (is_listed(COMMON_VALUE_OPTIONS, option) || is_path_or_number(next));
        index += 1 + usize::from(has_value);
    }
}

fn is_path_or_number(word: &Word) -> bool {
    let text = word.as_str();
    !text.starts_with('-') && (text.contains(['/', '\\', '.', '=']) || text.parse::<u64>().is_ok())
}

/// The `getopt_long` syntax of a program. Each list is space-separated.
#[derive(Clone, Copy)]
pub struct OptionSyntax {
    /// Options with a value, attached or in the next word.
    pub value_options: &'static str,
    /// Short options whose value is optional, and therefore attached.
    pub optional_value_options: &'static str,
    /// Whether options can follow an operand.
    pub is_permuted: bool,
}

pub struct Arguments<'a> {
    /// Each option's name, with its dashes, and value.
    options: Vec<(String, Option<&'a str>)>,
    pub operands: Vec<&'a Word>,
}

impl<'a> Arguments<'a> {
    pub fn parse(words: &'a [Word], syntax: OptionSyntax) -> Self {
        let (mut options, mut operands, mut words) = (Vec::new(), Vec::new(), words.iter());
        while let Some(word) = words.next() {
            let text = word.as_str();
            if text == "--" {
                break;
            } else if text.starts_with("--") {
                let (name, value) = match text.split_once('=') {
                    Some((name, value)) => (name, Some(value)),
                    None if is_listed(syntax.value_options, text) => (text, words.next().map(Word::as_str)),
                    None => (text, None),
                };
                options.push((name.to_owned(), value));
            } else if let Some(cluster) = text.strip_prefix('-') {
                for (index, letter) in cluster.char_indices() {
                    let name = format!("-{letter}");
                    let attached =
                        Some(&cluster[index + letter.len_utf8()..]).filter(|rest| !rest.is_empty());
                    if is_listed(syntax.value_options, &name) {
                        options.push((name, attached.or_else(|| words.next().map(Word::as_str))));
                        break;
                    } else if is_listed(syntax.optional_value_options, &name) {
                        options.push((name, attached));
                        break;
                    }
                    options.push((name, None));
                }
            } else {
                operands.push(word);
                if !syntax.is_permuted {
                    break;
                }
            }
        }
        operands.extend(words);
        Self { options, operands }
    }

    /// Whether one of the space-separated `names` is present.
    pub fn has_option(&self, names: &str) -> bool {
        self.options.iter().any(|(name, _)| is_listed(names, name))
    }

    /// Returns the last value of one of the space-separated `names`.
    pub fn get_value(&self, names: &str) -> Option<&'a str> {
        self.options.iter().rev().find(|(name, _)| is_listed(names, name))?.1
    }
}
