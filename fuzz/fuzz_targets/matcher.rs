//! Fuzzes shell parsing and `CallMatcher`. The input is a command line, then optionally NUL and a pattern.

#![no_main]

use libfuzzer_sys::fuzz_target;
use memglean_core::calls::{
    CallInput, CallMatcher, MatchConditions, MatchOutcome, TextEdit, parse_simple_commands,
};

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let (command_line, pattern) = text.split_once('\0').unwrap_or((&text, "db/**"));
    let commands = parse_simple_commands(command_line);
    let shell_call = CallInput::from_command(command_line).with_cwd(Some("/shop")).with_branch(Some("main"));

    let conditions = MatchConditions { commands: vec!["rm".into()], ..Default::default() };
    let expected = commands.iter().flatten().any(|words| words[0].as_literal() == Some("rm"));
    let actual = CallMatcher::new_lazy(conditions).is_match(&shell_call);
    assert_eq!(actual, expected, "the substring prefilter must agree with the parser");

    let edit = TextEdit { old_text: pattern.into(), new_text: command_line.into() };
    let file_call = CallInput::from_file_change(command_line, vec![edit]).with_cwd(Some(pattern));
    let patterns = || vec![pattern.to_owned()];
    for conditions in [
        MatchConditions { commands: patterns(), branches: vec!["main".into()], ..Default::default() },
        MatchConditions { paths: patterns(), ..Default::default() },
        MatchConditions { contents: patterns(), ..Default::default() },
        MatchConditions { branches: patterns(), ..Default::default() },
    ] {
        let matcher = CallMatcher::new_lazy(conditions);
        let outcome = matcher.match_call(&shell_call);
        assert!(commands.is_ok() || outcome != MatchOutcome::Match, "an unparsable line must not match");
        assert!(commands.is_err() || !matches!(outcome, MatchOutcome::Unparsable(_)));
        let is_match = matcher.is_match(&file_call);
        assert!(matcher.validate().is_ok() || !is_match, "an invalid pattern must not match");
    }
});
