use super::*;

/// Formats a draft in the notation of `rules.txt`.
fn format_draft(text: &str, evidence: &DraftEvidence) -> String {
    let Ok(GuardDraft { conditions: MatchConditions { commands, paths, branches, .. }, action, .. }) =
        draft_from_text(text, evidence)
    else {
        return "none".to_owned();
    };
    let format_list = |label: &str, patterns: &[String]| {
        if patterns.is_empty() { String::new() } else { format!("{label}{}", patterns.join(" | ")) }
    };
    let action = if action == GuardAction::Ask { "ask " } else { "" }.to_owned();
    [action, format_list("", &commands), format_list("path ", &paths), format_list(" on ", &branches)]
        .concat()
}

fn list_development_rules() -> impl Iterator<Item = (String, &'static str)> {
    let lines = include_str!("rules.txt").lines().filter(|line| !line.starts_with('#'));
    lines
        .filter_map(|line| line.split_once(" => "))
        .map(|(rule, expected)| (rule.replace("\\n", "\n"), expected))
}

#[test]
fn development_rules_have_expected_drafts() {
    let find_mismatch = |(rule, expected): (String, &str)| {
        let actual = format_draft(&rule, &DraftEvidence::default());
        (actual != expected).then(|| format!("{rule:?}: expected {expected}, got {actual}"))
    };
    let mismatches = Vec::from_iter(list_development_rules().filter_map(find_mismatch));
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn past_calls_identify_unlisted_programs_but_not_keywords() {
    let was_run = |command: &str| ["frob", "make assets", "sleep"].contains(&command);
    let evidence = DraftEvidence { was_run: Some(&was_run), ..Default::default() };
    for (rule, expected) in [
        ("Never use frob", "frob"),
        ("不要跑 make assets", "make assets"),
        ("Never use sleep", "none"),
        ("Never use emojis", "none"),
    ] {
        assert_eq!(format_draft(rule, &evidence), expected, "{rule}");
        assert_eq!(format_draft(rule, &DraftEvidence::default()), "none", "{rule}");
    }
}

#[test]
fn refused_call_is_drafted_only_if_rule_describes_it() {
    for (rule, input, expected) in [
        ("Don't start the dev server; I run it", "cd web && npm run dev", "npm run dev"),
        ("Never reset the database", "npx prisma migrate reset --force", "npx prisma migrate reset"),
        ("Never run that command", "fly deploy --now", "fly deploy --now"),
        ("不要跑這個指令", "make deploy", "make deploy"),
        ("We use pnpm here", "npm install zod", "npm"),
        ("Don't edit the generated files", "/shop/src/generated/api.ts", "path src/generated/**"),
        ("Never touch that file", "/shop/db/schema.rb", "path db/schema.rb"),
        ("Never run that", "make lint && make deploy", "none"),
        ("Don't do that", "make deploy", "none"),
        ("Don't commit secrets", "git commit -m wip", "none"),
        ("Don't deploy on Fridays", "make deploy", "none"),
        ("Don't deploy, unless I ask", "make deploy", "ask make deploy"),
        ("Don't deploy, unless CI is green", "make deploy", "none"),
        ("Use pnpm for the frontend", "npm install", "none"),
        ("Keep answers short", "ls -la", "none"),
        ("Don't add comments", "/shop/src/main.rs", "none"),
    ] {
        let mut call = Call::default();
        call.project = "/shop".into();
        *(if input.starts_with('/') { &mut call.path } else { &mut call.command }) = Some(input.to_owned());
        assert_eq!(
            format_draft(rule, &DraftEvidence { was_run: None, refused_calls: &[call] }),
            expected,
            "{rule}"
        );
    }
}

#[test]
fn reason_distinguishes_qualified_rule_from_one_without_prohibition() {
    for (rule, expected) in [
        ("Never run git push on Fridays", NoDraftReason::Qualified),
        ("Use `npm ci`, not npm", NoDraftReason::MatchesRecommendation),
        (&"not npm ".repeat(MAX_SENTENCE_TOKEN_COUNT), NoDraftReason::TooLong),
        ("Keep answers short", NoDraftReason::NoProhibition),
        (&"Never use npm. ".repeat(MAX_RULE_BYTES), NoDraftReason::TooLong),
    ] {
        assert_eq!(draft_from_text(rule, &DraftEvidence::default()), Err(expected));
    }
}

#[test]
fn spliced_rules_yield_valid_conditions_or_none() {
    let rules = Vec::from_iter(list_development_rules().map(|(rule, _)| rule));
    let mut random = fastrand::Rng::with_seed(25);
    for _ in 0..1_000 {
        let [left, right] = [(); 2].map(|()| &rules[random.usize(..rules.len())]);
        let [head_end, tail_start] =
            [left, right].map(|rule| rule.floor_char_boundary(random.usize(..rule.len())));
        let text = [&left[..head_end], &right[tail_start..]].concat();
        if let Ok(GuardDraft { conditions, .. }) = draft_from_text(&text, &DraftEvidence::default()) {
            assert!(conditions.commands.is_empty() != conditions.paths.is_empty(), "{text}");
        }
    }
}
