//! Programs that run their arguments as a command or a script.

use super::options::{Arguments, OptionSyntax, is_listed};
use super::{UNKNOWN, Word};

const SHELLS: &str = "sh bash zsh dash ksh";
/// Maximum length of an `xargs -I` placeholder that is searched for.
const MAX_PLACEHOLDER_BYTES: usize = 256;

/// What a wrapper runs.
pub enum Wrapped {
    /// A simple command.
    Command { words: Vec<Word>, changes_directory: bool },
    /// A script, in a new shell.
    ChildScript(String),
    /// A script, in the current shell.
    InlineScript(String),
}

/// Returns what `program` runs, or `None` if it is not a wrapper or `arguments` make it run nothing.
pub fn unwrap_command(program: &str, arguments: &[Word]) -> Option<Wrapped> {
    // The options that take a value, that prevent execution, and that change the working directory.
    let (value_options, inert_options, directory_options) = match program {
        "eval" => {
            let words = arguments.iter().map(Word::as_str).skip_while(|word| *word == "--");
            return Some(Wrapped::InlineScript(words.collect::<Vec<_>>().join(" ")));
        }
        _ if is_listed(SHELLS, program) => return find_shell_script(arguments).map(Wrapped::ChildScript),
        "sudo" => (
            "-C -D -g -h -p -R -r -T -t -U -u --close-from --chdir --group --host --prompt --chroot --role \
             --command-timeout --type --other-user --user",
            "-e -l -v -K -V --edit --list --validate --remove-timestamp",
            "-D -R -i --chdir --chroot --login",
        ),
        "env" => ("-u -C -S -P -a --unset --chdir --split-string --argv0", "-S --split-string", "-C --chdir"),
        "timeout" | "gtimeout" => ("-s -k --signal --kill-after", "", ""),
        "time" => ("-f -o --format --output", "-V", ""),
        "nice" => ("-n --adjustment", "", ""),
        "nohup" | "builtin" => ("", "", ""),
        "command" => ("", "-v -V", ""),
        "exec" => ("-a", "", ""),
        "xargs" => (
            "-a -d -E -I -J -L -n -P -R -S -s --arg-file --delimiter --max-args --max-procs --max-chars \
             --process-slot-var",
            "",
            "",
        ),
        _ => return None,
    };
    let optional_value_options = if program == "xargs" { "-e -i -l" } else { "" };
    let syntax = OptionSyntax { value_options, optional_value_options, is_permuted: false };
    let parsed = Arguments::parse(arguments, syntax);
    if parsed.has_option(inert_options) || parsed.has_option("--help --version") {
        return None;
    }
    let skipped_count = match program {
        "timeout" | "gtimeout" => 1,
        "env" | "sudo" => parsed.operands.iter().take_while(|word| word.as_str().contains('=')).count(),
        _ => 0,
    };
    let mut words: Vec<Word> = parsed.operands.iter().skip(skipped_count).copied().cloned().collect();
    if words.is_empty() {
        return None;
    }
    if program == "xargs" {
        insert_xargs_input(&mut words, &parsed);
    }
    Some(Wrapped::Command { words, changes_directory: parsed.has_option(directory_options) })
}

/// Marks the text that xargs takes from its input as unknown.
fn insert_xargs_input(words: &mut Vec<Word>, arguments: &Arguments) {
    let replace_options = "-I -J -i --replace";
    let placeholder = arguments.get_value(replace_options).unwrap_or("{}");
    if arguments.has_option(replace_options) && (1..=MAX_PLACEHOLDER_BYTES).contains(&placeholder.len()) {
        for word in words {
            word.0 = word.0.replace(placeholder, UNKNOWN.encode_utf8(&mut [0]));
        }
    } else {
        words.push(Word(UNKNOWN.into()));
    }
}

/// Returns the first operand of a shell that has `-c`, unless `-n` disables execution.
fn find_shell_script(arguments: &[Word]) -> Option<String> {
    // `+o pipefail` has the syntax of `-o pipefail`.
    let replace_plus = |word: &Word| match word.as_str().strip_prefix('+') {
        Some(letters) => Word(format!("-{}", letters.replace('n', ""))),
        None => word.clone(),
    };
    let arguments: Vec<Word> = arguments.iter().map(replace_plus).collect();
    let value_options = "-o -O --rcfile --init-file";
    let syntax = OptionSyntax { value_options, optional_value_options: "", is_permuted: false };
    let parsed = Arguments::parse(&arguments, syntax);
    let is_executed = parsed.has_option("-c") && !parsed.has_option("-n --help --version");
    parsed.operands.first().filter(|_| is_executed).map(|script| script.0.clone())
}
