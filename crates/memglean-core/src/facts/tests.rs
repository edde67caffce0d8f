use super::training::{HEAD_COUNT, OutputHead, encode_weights};
use super::*;
use crate::text::split_sentences;
use crate::turns::{Channel, Turn};

fn build_turn(text: &str) -> Turn {
    Turn { text: text.into(), ..Turn::default() }
}

fn rank_text(text: &str) -> Vec<Fact> {
    Ranker::default().facts(&[build_turn(text)], 0.0)
}

fn extract_quotes(text: &str) -> Vec<String> {
    rank_text(text).into_iter().map(|fact| fact.quote).collect()
}

fn extract_proposed_facts(ranker: &Ranker, text: &str) -> Vec<Fact> {
    let mut facts = ranker.facts(&[build_turn(text)], PROPOSE_AT);
    facts.retain(|fact| fact.score >= PROPOSE_AT);
    facts
}

/// Builds a ranker whose worth and plainness logits are `logit` for every input.
fn build_constant_ranker(logit: f32) -> Ranker {
    let mut bias = [0.0; HEAD_COUNT];
    (bias[OutputHead::Segment as usize], bias[OutputHead::Plainness as usize]) = (logit, logit);
    Ranker::from_weights(&encode_weights(&[], bias)).unwrap()
}

#[test]
fn remember_request_is_proposed_with_any_weights() {
    for text in ["remember: the blue cluster is the old one", "記住，藍色那台是舊的"] {
        assert_eq!(extract_proposed_facts(&build_constant_ranker(-10.0), text).len(), 1, "{text}");
    }
    for text in ["the form should remember the last choice", "Never push to main"] {
        assert_eq!(extract_proposed_facts(&build_constant_ranker(-10.0), text), [], "{text}");
    }
}

#[test]
fn temporary_text_is_suppressed_with_any_weights() {
    for text in [
        "For now, never mind the linter",
        "這次先不要跑測試",
        "I'm working on the importer",
        "Forget the rule about tabs",
        "never do that again",
    ] {
        assert_eq!(extract_proposed_facts(&build_constant_ranker(10.0), text), [], "{text}");
    }
}

#[test]
fn plain_statement_scores_below_other_proposals() {
    let score = |worth, plain| {
        let mut bias = [0.0; HEAD_COUNT];
        (bias[OutputHead::Segment as usize], bias[OutputHead::Plainness as usize]) = (worth, plain);
        Ranker::from_weights(&encode_weights(&[], bias)).unwrap().facts(&[build_turn("paint fences")], 0.0)[0]
            .score
    };
    let scores = [score(-0.1, -1.0), PROPOSE_AT, score(-5.0, 9.0), score(-0.1, 1.0), score(0.1, -1.0)];
    assert!(scores.is_sorted_by(|a, b| a < b), "{scores:?}");
}

#[test]
fn readiness_is_lower_in_long_request() {
    let rule = "Never commit build output.";
    let buried = format!("{}{rule}", "Move the logo left. Add a footer. ".repeat(20));
    let readiness = |text| rank_text(text).last().unwrap().readiness;
    assert!(readiness(rule) >= READY_AT && readiness(&buried) < readiness(rule));
    for context_dependent in ["現在把設定搬過去", "も確認してください"] {
        assert!(readiness(context_dependent) < READY_AT, "{context_dependent}");
    }
}

#[test]
fn rule_is_split_from_request() {
    for (text, rule) in [
        ("Add a retry to the uploader and never log the token", "never log the token"),
        ("fix the header, also use pnpm, not npm", "use pnpm, not npm"),
        ("ok, fix the header and don't add comments to the code", "don't add comments to the code"),
        ("Never push to main, now fix the failing build", "Never push to main"),
        ("Update the docs, and when you commit, always sign it off", "when you commit, always sign it off"),
        (
            "fix the footer for now, but never commit secrets unless I say so",
            "never commit secrets unless I say so",
        ),
        ("幫我修一下登入頁，另外以後都用 uv，不要用 pip", "以後都用 uv，不要用 pip"),
        ("幫我加一個匯出功能 記得 commit 前要跑測試", "記得 commit 前要跑測試"),
        ("このバグを直して、あと今後は必ずテストを書いて", "今後は必ずテストを書いて"),
    ] {
        let actual: Vec<_> =
            extract_proposed_facts(&Ranker::default(), text).into_iter().map(|fact| fact.quote).collect();
        assert_eq!(actual, [rule]);
    }
}

#[test]
fn rule_is_split_from_long_preamble_only() {
    let preamble = "the nightly import from the old warehouse system took four hours last weekend, finance had their \
                  quarterly numbers two days late";
    assert_eq!(
        extract_quotes(&format!("{preamble}, never deploy on Fridays")),
        [preamble, "never deploy on Fridays"]
    );
    let with_subject = "the vendor folder is generated, never edit by hand";
    assert_eq!(extract_quotes(with_subject), [with_subject]);
}

#[test]
fn segment_retains_negation_and_condition() {
    for text in [
        "When you add a dependency, pin it and never use a range",
        "Don't rebase, squash or amend published commits",
        "Never push, unless I ask you to",
        "If the build is red, fix it first and don't merge",
        "For now, fix the header and don't run the tests",
        "Run the slow tests and never skip them",
        "如果改到 schema，一定要加 migration",
    ] {
        assert_eq!(extract_quotes(text), [text]);
    }
}

#[test]
fn dependent_sentences_form_one_fact() {
    for text in [
        "You amended my commit. Never do that again.",
        "Don't use moment. Use date-fns.",
        "Never touch the lockfile. Unless I ask.",
        "Staging resets at midnight. Remember that.",
        "From now on:\nsquash before merging",
        "Don't run the linter. Just this time.",
        "你又改了 lockfile。以後不要再這樣。",
    ] {
        assert_eq!(extract_quotes(text), [text]);
    }
}

#[test]
fn one_turn_yields_multiple_facts() {
    let text = "I'm a data engineer. Please look at the loader. Never commit notebooks.";
    let actual: Vec<_> = extract_proposed_facts(&Ranker::default(), text)
        .into_iter()
        .map(|fact| (fact.kind, fact.quote))
        .collect();
    let expected =
        [(MemoryType::User, "I'm a data engineer."), (MemoryType::Feedback, "Never commit notebooks.")];
    assert_eq!(actual, expected.map(|(kind, quote)| (kind, quote.to_owned())));
}

#[test]
fn list_items_inherit_heading_intent() {
    let intents = |text| rank_text(text).into_iter().skip(1).map(|fact| fact.intent).collect::<Vec<_>>();
    assert_eq!(
        intents("From now on:\n- small commits\n- tests first\nfix the header")[1..],
        [Intent::Lasting, Intent::Unstated]
    );
    assert_eq!(intents("Just for today:\n1. never run the linter"), [Intent::Temporary]);
}

#[test]
fn list_stays_with_negating_or_limiting_heading() {
    for list in [
        "Never:\n- use var\n- push to main",
        "Please avoid these:\n\n1. Use of globals. They leak.\n2. Always-on flags",
        "don't:\nuse tabs\nsquash commits",
        "Only in the scripts folder:\n* use print for logging",
        "When you commit:\n- sign off\n- use the ticket number",
        "以後不要：\n1、用 var\n2、直接 push 到 main",
    ] {
        assert_eq!(extract_quotes(&format!("{list}\n\nFix the header.")), [list, "Fix the header."]);
    }
    assert_eq!(
        extract_quotes("## Never\n- use var\n## Always\n- use const"),
        ["Never\n- use var", "Always", "use const"]
    );
    assert_eq!(extract_quotes("## 禁止事項\n- 使用 any"), ["禁止事項\n- 使用 any"]);
}

#[test]
fn rules_in_code_and_logs_are_not_facts() {
    let text = "why?\n```\n// never push to main\n```\nERROR always use the pool\n> from now on use tabs";
    assert_eq!(extract_quotes(text), ["why?"]);
}

#[test]
fn note_channel_counts_as_remember_request() {
    let note = Turn { channel: Channel::Note, ..build_turn("the blue cluster is the old one") };
    assert!(
        build_constant_ranker(-10.0).facts(&[note], PROPOSE_AT).iter().any(|fact| fact.score >= PROPOSE_AT)
    );
}

#[test]
fn intent_is_classified_in_every_script() {
    use Intent::*;
    for (expected, texts) in [
        (
            Lasting,
            ["never push without asking", "not just this time, use tabs", "以後都用 uv", "今後は英語で"],
        ),
        (Temporary, ["use npm for now", "don't push yet", "暫時關掉 lint", "今回はスキップ"]),
        (
            Forget,
            ["forget the rule about tabs", "that no longer applies", "忘掉那條規則", "さっきのは忘れて"],
        ),
        (PointsBack, ["remember that", "ok, please remember this for next time", "記住這點", "覚えておいて"]),
        (Unstated, ["push it", "it always crashes", "用 uv", "I don't remember"]),
    ] {
        for text in texts {
            assert_eq!(intent(text), expected, "{text}");
        }
    }
    assert_eq!(intent("don't forget that we use tabs"), Lasting);
}

#[test]
fn corrections_are_flagged_and_kept_below_the_threshold() {
    let flagged = |text| Ranker::default().facts(&[build_turn(text)], 1.0).iter().any(|fact| fact.correction);
    for text in [
        "no, that's not what I asked for",
        "no, use the other file instead",
        "stop adding comments",
        "why did you delete my tests?",
        "不對，我說的是另一個檔案",
        "违反了我的要求，你改错了",
        "違う、そうじゃなくて",
    ] {
        assert!(flagged(text), "{text}");
    }
    for text in [
        "add a search box",
        "looks good, commit it",
        "幫我加一個按鈕",
        "no",
        "No, thank you",
        "Stop the worker and start it again",
        "oops, my mistake, I meant port 8081",
    ] {
        assert!(!flagged(text), "{text}");
    }
}

#[test]
fn memory_write_in_reply_raises_score() {
    let plain = build_turn("the cache lives beside the build");
    let saved = Turn { saved_to: vec!["CLAUDE.md".into()], ..plain.clone() };
    let facts = Ranker::default().facts(&[plain, saved], 0.0);
    assert!(facts[1].score > facts[0].score);
}

#[test]
fn fact_round_trips_through_json() {
    let fact = rank_text("forget the rule about tabs").remove(0);
    let read: Fact = serde_json::from_str(&serde_json::to_string(&fact).unwrap()).unwrap();
    assert_eq!(read.intent, Intent::Forget);
    assert_eq!(Fact { span: fact.span.clone(), ..read }, fact);
}

#[test]
fn invalid_weights_return_typed_error() {
    assert_eq!(Ranker::from_weights(b"text").err(), Some(WeightsError::NotWeights));
}

#[test]
fn line_endings_and_widths_do_not_change_a_score() {
    let scores = |text| {
        rank_text(text).into_iter().map(|fact| (fact.score >= PROPOSE_AT, fact.kind)).collect::<Vec<_>>()
    };
    let clean = scores("Look at this.\nNever use npm, it is slow!");
    assert_eq!(scores("\u{feff}Look at this.\r\n\tNever use npm, it is slow!\r\n"), clean);
    assert_eq!(scores("Look at this.\nＮｅｖｅｒ　ｕｓｅ　ｎｐｍ，it is slow！"), clean);
}

#[test]
fn explanation_starts_with_override_and_names_classes() {
    let explain = |text| {
        let (ranker, turns) = (Ranker::default(), [build_turn(text)]);
        ranker.explain(&turns, &ranker.facts(&turns, 0.0)[0])
    };
    let rule = explain("From now on, never commit without running the tests");
    assert_eq!(rule[0].text, "it reads as a standing rule");
    assert!(rule.iter().any(|reason| reason.text.starts_with("it says") && reason.weight > 0.0), "{rule:?}");
    assert!(rule.is_sorted_by(|a, b| a.weight.abs() >= b.weight.abs()));
    let one_off = explain("skip the tests for now");
    assert!(one_off[0].text.contains("only for the moment") && one_off[0].weight < 0.0);
    assert_eq!(Ranker::default().explain(&[], &Fact::default()), []);
}

#[test]
fn any_text_gives_verbatim_quotes_in_order_at_any_thread_count() {
    let fragments: Vec<_> = "never|always |fix it|, | and |also |not |. |?|:|\n|\r\n|- |```|`|\"|「|」|以後|不要|，|。| |あと|😀|İ|ｱ|(|)|\
                          remember|that|if |a/b.rs|://|1.|\t|\u{0}|\u{feff}|please |for now|btw|'"
        .split('|')
        .collect();
    let mut random = fastrand::Rng::with_seed(7);
    let mut text =
        || (0..random.usize(..24)).map(|_| fragments[random.usize(..fragments.len())]).collect::<String>();
    let turns: Vec<_> = (0..3000).map(|_| Turn { after: text(), ..build_turn(&text()) }).collect();
    let ranker = Ranker::default();
    let facts = ranker.facts(&turns, 0.0);
    for fact in &facts {
        assert_eq!(fact.quote, turns[fact.turn].text[fact.span.clone()]);
        assert!(
            !fact.quote.trim().is_empty() && (0.0..=1.0).contains(&fact.score),
            "{:?}",
            turns[fact.turn].text
        );
    }
    assert!(facts.is_sorted_by(|a, b| (a.turn, a.span.end) <= (b.turn, b.span.start)));
    for (index, turn) in turns.iter().enumerate() {
        let has_facts = facts.binary_search_by_key(&index, |fact| fact.turn).is_ok();
        assert_eq!(has_facts, !split_sentences(&turn.text).is_empty(), "{:?}", turn.text);
    }
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    assert_eq!(one_thread.install(|| ranker.facts(&turns, 0.0)), facts);
}

/// Quadratic running time would take minutes on this input.
#[test]
fn rule_is_found_at_end_of_large_turn() {
    for filler in ["fix it, ", "fix it, never rebase, now ", "word. ", "「", "\"", "ok, ", "a.", "a line\n"]
    {
        let text = format!("{}\n\nFrom now on always squash commits.", filler.repeat(20_000));
        assert_eq!(extract_quotes(&text).last().unwrap(), "From now on always squash commits.", "{filler}");
    }
}
