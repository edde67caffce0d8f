//! The `command` and `branch` conditions.

use memglean_core::calls::{CallInput, CallMatcher, MatchOutcome, ShellError, parse_simple_commands};

use crate::{assert_command_matches, build_conditions, build_matcher};

const GIT_PUSH: &[(&str, &str)] = &[("command", "git push")];

#[test]
fn command_matches_in_every_compound_construct() {
    let matching = [
        "make && git push || true",
        "a | b | c\ngit push > log",
        "git >log push &",
        "(cd app; { git push; })",
        "! time git push",
        "for r in a b; do git push $r; done",
        "for ((i = 0; i < 2; i++)); do git push; done",
        "until git push; do sleep 1; done",
        "if a; then b; elif c; then d; else git push; fi",
        "case $x in a) ;; *) git push ;; esac",
        "diff <(git push) x",
        "git commit -F - <<'EOF' && git push | tail -1; echo done\ntext\nEOF",
    ];
    assert_command_matches(GIT_PUSH, &matching, &["for x in git push; do :; done", "x=(git push)"]);
}

#[test]
fn substitutions_match_but_quoted_text_does_not() {
    let matching = [
        "x=$(git push)",
        "echo \"a $(echo \")\"; git push) b\"",
        "echo `true` `git push`",
        "echo \"${x:-$(git push)}\"",
        "echo $((1 + $(git push)))",
        "[[ -n $(git push) ]]",
        "x=(a $(git push))",
        "cat <<EOF\n  it's `git push`\nEOF",
        "cat <<-EOF\n\t'$(git push)'\n\tEOF",
        "echo \"$(cat <<'EOF'\n1) it's (a\nEOF\ngit push)\"",
    ];
    let non_matching = [
        "echo 'git push' \"; git push\" '$(git push)' \"\\$(git push)\"",
        "true # ; git push",
        "cat <<EOF\ngit push\n  EOF\ngit push\nEOFX\ngit push\nEOF",
        "cat <<'EOF'\n$(git push)\nEOF",
        "cat <<\\EOF\n`git push`\nEOF",
        "git commit -m \"$(cat <<'EOF'\nDo not `git push` (yet)\nEOF\n)\"",
        "cat <<< 'git push'",
        "echo $((git + push))",
    ];
    assert_command_matches(GIT_PUSH, &matching, &non_matching);
}

#[test]
fn quotes_are_removed_and_expansions_match_only_a_wildcard() {
    let matching = ["'git' \"push\"", "\\git pu''sh", "git \\\n pu\\\nsh", "git $'push'", "git $\"push\""];
    let non_matching =
        ["git push$x", "$git push", "git $push", "git $x push", "'git push'", "git ${x:-push}"];
    assert_command_matches(GIT_PUSH, &matching, &non_matching);
    assert_command_matches(&[("command", "git push *")], &["git push $x"], &["git push"]);
    assert_command_matches(&[("command", "kill -?")], &["kill -9 1"], &["kill -$signal 1"]);
    assert_command_matches(&[("command", "rm -rf '*'")], &["rm -rf *"], &["rm -rf build"]);
    assert_command_matches(&[("command", r#"echo "a b" c\ d"#)], &["echo 'a b' 'c d'"], &["echo a b c d"]);
    assert_command_matches(&[("command", "cat a[0]")], &["cat a[0]", "cat a0"], &["cat a1"]);
}

#[test]
fn wrappers_are_unwrapped_with_their_option_values() {
    let matching = [
        "A=1 env -u B -i C=2 git push",
        "sudo -Eu ci --group=x -- git push",
        "timeout -s KILL -k5 1m git push",
        "/usr/bin/time -f %e nice -n 5 nohup command exec -a x git push",
        "ls | xargs -I{} -n 1 git push {}",
        "bash -lc 'git push'",
        "/bin/sh +e -o pipefail -c \"cd $dir && git push\"",
        "eval git 'push'",
    ];
    let non_matching = [
        "command -v git push",
        "sudo -l git push",
        "sudo -u git push",
        "env -u git push",
        "xargs -I push git push",
        "bash script.sh -c 'git push'",
        "bash -nc 'git push'",
        "bash -c 'echo $0' 'git push'",
        "ssh host git push",
    ];
    assert_command_matches(GIT_PUSH, &matching, &non_matching);
    assert_command_matches(&[("command", "sudo")], &["env sudo ls"], &["echo sudo"]);
}

#[test]
fn function_body_matches_only_if_it_is_called() {
    let matching = ["f() { git push; f; }; f", "function f { git push; }; trap f EXIT"];
    assert_command_matches(GIT_PUSH, &matching, &["f() { git push; }; echo f"]);
}

#[test]
fn only_options_and_their_values_precede_the_subcommand() {
    let matching = ["git -C app -c a=b --no-pager push", "git --git-dir=x push origin", "git -C \"$d\" push"];
    let non_matching = ["git stash push", "git --no-pager stash push", "git -C push status", "git pushd"];
    assert_command_matches(GIT_PUSH, &matching, &non_matching);
    assert_command_matches(
        &[("command", "npm install")],
        &["npm --prefix app install", "npm -g install x", "npm --cache /tmp/c install"],
        &["npm --silent run install", "pnpm install"],
    );
}

#[test]
fn program_matches_as_written_and_other_words_in_any_order() {
    assert_command_matches(&[("command", "python")], &["python x.py"], &[".venv/bin/python", "python3"]);
    assert_command_matches(&[("command", "*python{,3}")], &[".venv/bin/python", "python3"], &["python2"]);
    assert_command_matches(
        &[("command", "git push --force* main")],
        &["git push origin main --force-with-lease"],
        &["git push --force; echo main", "git push main -- --force"],
    );
    assert_command_matches(&[("command", "npm test -- -u")], &["npm test -- -u"], &["npm test -u"]);
}

#[test]
fn branch_holds_until_the_line_switches_branch_or_checkout() {
    let matching = [
        "git commit",
        "git commit && git switch topic",
        "git checkout -- file && git commit",
        "cd /src/shop/app && git -C .. commit",
    ];
    let non_matching = [
        "git checkout -b topic && git commit",
        "(git switch topic); git commit",
        "gh pr checkout 1; git commit",
        "cd ../other && git commit",
        "cd .claude/worktrees/topic && git commit",
        "cd $dir && git commit",
        "git -C /src/other commit",
    ];
    assert_command_matches(&[("command", "git commit"), ("branch", "main")], &matching, &non_matching);
    assert_command_matches(&[("branch", "release/*")], &[], &["ls"]);
    assert_command_matches(&[("branch", "master"), ("branch", "ma?n")], &["ls"], &[]);
    assert!(!build_matcher(&[("branch", "*")]).is_match(&CallInput::default()));
}

#[test]
fn patterns_of_one_kind_are_alternatives_and_all_kinds_must_hold() {
    let patterns = [("command", "rm"), ("command", "mv"), ("path", "db/**")];
    assert_command_matches(&patterns, &["rm db/a", "mv db/a b"], &["rm a", "tee db/a"]);
    assert!(build_matcher(&[]).is_match(&CallInput::from_command("'")));
}

#[test]
fn unparsable_command_is_reported_unless_it_cannot_match() {
    let match_line = |line| build_matcher(GIT_PUSH).match_call(&CallInput::from_command(line));
    for line in ["git push 'a", "git push; fi", "sh -c 'git push \"'", "git push \0"] {
        assert_eq!(match_line(line), MatchOutcome::Unparsable(ShellError::Syntax), "{line}");
    }
    assert_eq!(match_line("git status 'a"), MatchOutcome::NoMatch);
}

#[test]
fn invalid_pattern_is_named_and_matches_nothing() {
    let oversized_glob = "{a,".repeat(300) + &"}".repeat(300);
    for (condition, pattern) in [
        ("command", " "),
        ("command", "git 'push"),
        ("command", "git [a"),
        ("command", "curl | sh"),
        ("command", "rm $HOME"),
        ("path", ""),
        ("path", "db/{a"),
        ("path", "../a"),
        ("path", &oversized_glob),
        ("content", "a("),
        ("branch", "[z-a]"),
    ] {
        let conditions = build_conditions(&[(condition, pattern)]);
        let error = CallMatcher::new(conditions.clone()).unwrap_err();
        assert_eq!((error.condition(), error.pattern()), (condition, pattern));
        assert!(error.to_string().starts_with(&format!("invalid {condition} pattern `{pattern}`: ")));
        let call = CallInput::from_command("git push [a; rm -r db").with_branch(Some("[z-a]"));
        assert!(!CallMatcher::new_lazy(conditions).is_match(&call));
    }
}

#[test]
fn simple_commands_are_listed_in_execution_order() {
    let commands = parse_simple_commands("A=1 sudo cp \"a b\" x$(pwd) 2>&1 | wc").unwrap();
    let actual: Vec<Vec<String>> =
        commands.iter().map(|words| words.iter().map(ToString::to_string).collect()).collect();
    assert_eq!(actual, [&["pwd"][..], &["sudo", "cp", "a b", "x…"], &["cp", "a b", "x…"], &["wc"]]);
}
