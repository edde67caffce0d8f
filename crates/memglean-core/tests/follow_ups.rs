//! Linking turns to rules, and classifying them with the built-in weights.

use memglean_core::calls::Call;
use memglean_core::facts::WeightsError;
use memglean_core::follow_ups::FollowUpKind::{Complaint, Exception, Reversal, Unrelated};
use memglean_core::follow_ups::training::{HEAD_COUNT, Thresholds, encode_weights};
use memglean_core::follow_ups::{
    FollowUp, FollowUpClassifier, LinkSelection, MAX_TEXT_BYTES, ParsedTurn, RuleIndex,
};

const PNPM_RULE: &str = "Use pnpm, not npm";

fn classify_pair(rule: &str, commands: &[&str], text: &str) -> Option<FollowUp> {
    let build_call = |command: &&str| {
        let mut call = Call::default();
        call.command = Some((*command).to_owned());
        call
    };
    let (rules, calls) =
        (RuleIndex::from_iter([(rule, ())]), Vec::from_iter(commands.iter().map(build_call)));
    FollowUpClassifier::default().classify(&rules, text, &calls).first().map(|&(_, follow_up)| follow_up)
}

#[test]
fn built_in_weights_classify_each_kind() {
    let cases = [
        (PNPM_RULE, "why are you using npm again?", Complaint),
        (PNPM_RULE, "pnpm!!!", Complaint),
        ("用 pnpm，不要用 npm", "你又用 npm 了", Complaint),
        ("測試用 make test，不要直接跑 pytest", "make test 啦", Complaint),
        (PNPM_RULE, "we dropped pnpm, use npm from now on", Reversal),
        (PNPM_RULE, "npm is fine just this once", Exception),
        (PNPM_RULE, "which version of pnpm is in the lockfile?", Unrelated),
    ];
    let actual = cases.map(|(rule, text, _)| (rule, text, classify_pair(rule, &[], text).unwrap().kind));
    assert_eq!(actual, cases);
}

#[test]
fn call_is_prohibited_only_if_it_runs_the_prohibition() {
    let cases = [
        (PNPM_RULE, "cd web && npm install", true),
        (PNPM_RULE, "yarn add vue", true),
        (PNPM_RULE, "pnpm install", false),
        (PNPM_RULE, "grep npm README.md", false),
        ("Use uv instead of pip", "uv pip install httpx", false),
        ("Never push to main", "git push origin main", true),
        ("Never push to main", "git push origin topic", false),
        ("Never push to main", "git commit -m 'push to main'", false),
        ("Never push without asking", "git push", false),
    ];
    let actual = cases.map(|(rule, command, _)| {
        let follow_up = classify_pair(rule, &[command], "seriously?");
        (rule, command, follow_up.is_some_and(|follow_up| follow_up.link.is_call_prohibited))
    });
    assert_eq!(actual, cases);
}

#[test]
fn link_names_the_prohibited_call_among_later_ones() {
    let link = classify_pair(PNPM_RULE, &["ls", "npm ci", "git status"], "seriously?").unwrap().link;
    assert_eq!((link.by_text, link.call_index), (false, Some(1)));
}

#[test]
fn unlinked_empty_or_long_text_is_not_classified() {
    for text in ["fix the header", "", &"npm ".repeat(MAX_TEXT_BYTES)] {
        assert_eq!(classify_pair(PNPM_RULE, &["echo 'unterminated", "ls"], text), None);
    }
}

#[test]
fn prefilter_passes_complaint_and_drops_request() {
    let classifier = FollowUpClassifier::default();
    let may_be_complaint = |text| classifier.may_be_complaint(&ParsedTurn::parse(text, &[]).unwrap());
    assert!(may_be_complaint("you did it again, I told you not to"));
    assert!(!may_be_complaint("Please add a settings page with a dark mode toggle and a save button"));
}

#[test]
fn strong_selection_keeps_every_complaint_and_reversal_at_its_index() {
    let rule_texts = [
        PNPM_RULE,
        "Never push to main",
        "Run the tests before each commit",
        "Add a changelog line when users can see a change",
        "Keep the settings page free of new dependencies",
        "測試用 make test，不要直接跑 pytest",
    ];
    let openings = ["why again", "we changed that, from now on", "just this once", "please check", "你又"];
    let subjects = ["npm", "push to main", "the page", "a line", "commit the change", "run it", "pytest"];
    let (classifier, mut omitted_count, mut finding_count) = (FollowUpClassifier::default(), 0, 0);
    for rule_count in [2, 6, 40] {
        let rules = RuleIndex::from_iter(rule_texts.into_iter().cycle().zip(0..rule_count));
        for text in openings.iter().flat_map(|opening| subjects.map(|subject| format!("{opening} {subject}")))
        {
            let all = classifier.classify(&rules, &text, &[]);
            let turn = ParsedTurn::parse(&text, &[]).unwrap();
            let strong = classifier.classify_links(&rules, &turn, LinkSelection::Strong);
            let last_index =
                all.iter().rposition(|(_, follow_up)| matches!(follow_up.kind, Complaint | Reversal));
            let prefix = &all[..last_index.map_or(0, |index| index + 1)];
            assert!(strong.starts_with(prefix), "{text} with {rule_count} rules");
            omitted_count += all.len() - strong.len();
            finding_count += prefix.len();
        }
    }
    assert!(omitted_count > 0 && finding_count > 0, "{omitted_count} omitted, {finding_count} findings");
}

#[test]
fn threshold_rises_with_rule_count() {
    // Zero weights give each kind a probability of 1/8.
    let thresholds = Thresholds { few_rules: [0.1; HEAD_COUNT], many_rules: [0.2; HEAD_COUNT] };
    let classifier =
        FollowUpClassifier::from_weights(&encode_weights(&[], [0.0; HEAD_COUNT], thresholds)).unwrap();
    let classify = |rule_count| {
        let rules = RuleIndex::from_iter(vec![(PNPM_RULE, ()); rule_count]);
        classifier.classify(&rules, "npm", &[])[0].1.kind
    };
    assert_eq!([1, 4, 32].map(classify), [Complaint, Complaint, Unrelated]);
}

#[test]
fn invalid_weights_are_rejected_with_cause() {
    let encode = |bias| encode_weights(&[(1, [1.0; HEAD_COUNT])], [bias; HEAD_COUNT], Thresholds::default());
    let (valid, capture_error) = (encode(0.0), |bytes: &[u8]| FollowUpClassifier::from_weights(bytes).err());
    assert_eq!(capture_error(&valid), None);
    assert_eq!(capture_error(b"text"), Some(WeightsError::NotWeights));
    assert_eq!(capture_error(&[&valid[..7], &[9], &valid[8..]].concat()), Some(WeightsError::OtherVersion));
    assert_eq!(capture_error(&valid[..valid.len() - 1]), Some(WeightsError::WrongSize));
    assert_eq!(capture_error(&encode(f32::NAN)), Some(WeightsError::Damaged));
}
