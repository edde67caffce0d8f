//! Limits of the shell parser. Test threads have the same 2 MiB stack as rayon's workers.

use memglean_core::calls::{
    CallInput, MAX_COMMAND_BYTES, MAX_NESTING_DEPTH, ShellError, parse_simple_commands,
};

use crate::build_matcher;

/// The opening and closing text of each construct that can nest.
const CONSTRUCTS: [(&str, &str); 11] = [
    ("( ", " )"),
    ("{ ", "; }"),
    ("echo $( ", " )"),
    ("echo \"$( ", " )\""),
    ("cat <( ", " )"),
    ("if a; then ", "; fi"),
    ("while a; do ", "; done"),
    ("case a in b) ", "; esac"),
    ("case a in\nesac) ", "; esac"),
    ("eval ", ""),
    ("env ", ""),
];

fn nest_command((opener, closer): (&str, &str), depth: usize) -> String {
    format!("{}git push{}", opener.repeat(depth), closer.repeat(depth))
}

#[test]
fn nesting_past_the_limit_is_an_error() {
    for construct in CONSTRUCTS {
        let commands = parse_simple_commands(&nest_command(construct, 8)).unwrap();
        assert!(commands.iter().any(|words| words[0].as_literal() == Some("git")), "{construct:?}");
        for depth in [MAX_NESTING_DEPTH + 1, 1000] {
            let result = parse_simple_commands(&nest_command(construct, depth));
            assert!(matches!(result, Err(ShellError::TooDeep | ShellError::TooComplex)), "{construct:?}");
        }
    }
    assert!(parse_simple_commands(&nest_command(("{ ", "; }"), MAX_NESTING_DEPTH)).is_ok());
    assert!(parse_simple_commands(&"if a; then { (b); }; fi; case a in b) c;; esac\n".repeat(100)).is_ok());
}

#[test]
fn long_here_document_is_parsed_up_to_the_length_limit() {
    let build_line =
        |line_count| format!("x=\"$(cat <<'EOF'\n{}EOF\n)\"", "f(a << 1) it\n".repeat(line_count));
    assert_eq!(parse_simple_commands(&build_line(2000)).map(|commands| commands.len()), Ok(1));
    assert_eq!(parse_simple_commands(&build_line(MAX_COMMAND_BYTES / 10)), Err(ShellError::TooLong));
}

/// Without its limit, each of these overflows the stack or backtracks for hours.
#[test]
fn pathological_input_terminates() {
    for (prefix, unit) in [
        ("", "("),
        ("", "coproc "),
        ("", "f() { "),
        ("[[ ", "! "),
        ("[[ ", "a && "),
        ("echo $((", "("),
        ("echo ${", "a["),
        ("cat <<E\n", "${a:-"),
        ("cat <<E ", "a;"),
        ("if a; then ", "[[ a &&\nfi ]]; if a; then "),
    ] {
        assert!(parse_simple_commands(&format!("{prefix}{}", unit.repeat(9000))).is_err(), "{prefix}{unit}");
    }
    for line in [format!("a{}", "[a".repeat(9000)), format!("[[ {}a ]]; b", "a && ".repeat(4990))] {
        assert_eq!(parse_simple_commands(&line).map(|commands| commands.len()), Ok(1));
    }
}

#[test]
fn substring_prefilter_agrees_with_the_parser_on_random_lines() {
    let fragments: Vec<&str> =
        "git,git ,g,it, , ,;,\n,',\",\\,$,$',$(,),(,`,${,},{ ,<<E,\nE\n,>,#,é,|,eval ,sh -c ,cd ,a[,],rm ,..,/"
            .split(',')
            .collect();
    let (command_matcher, path_matcher) =
        (build_matcher(&[("command", "git")]), build_matcher(&[("path", "**")]));
    let mut random = fastrand::Rng::with_seed(1);
    let mut match_count = 0;
    for _ in 0..10_000 {
        let line: String =
            (0..random.usize(1..10)).map(|_| fragments[random.usize(..fragments.len())]).collect();
        let (commands, call) = (parse_simple_commands(&line), CallInput::from_command(&line));
        assert!(commands.is_ok() || !path_matcher.is_match(&call), "{line:?}");
        let expected = commands.iter().flatten().any(|words| words[0].as_literal() == Some("git"));
        assert_eq!(command_matcher.is_match(&call), expected, "{line:?}");
        match_count += usize::from(expected);
    }
    assert!(match_count > 50, "only {match_count} lines run git");
}
