//! The literal searches that let a lazy matcher skip compilation never reject a match.

use globset::GlobBuilder;
use memglean_core::calls::{CallInput, CallMatcher, TextEdit};

use crate::build_conditions;

const CASE_COUNT: usize = 1500;

fn generate_text(random: &mut fastrand::Rng, parts: &[&str], max_part_count: usize) -> String {
    (0..random.usize(1..=max_part_count)).map(|_| parts[random.usize(..parts.len())]).collect()
}

#[test]
fn lazy_content_pattern_agrees_with_compiled_one() {
    let pattern_parts = [
        "a", "K", "s", "é", "字", r"\.", r"\x41", " ", ".", "[ab]", "|", "*", "+", "?", "{0,2}", "(?i)",
        "(?x)", "(a|字)", "(?i:sk)", r"\b",
    ];
    let text_parts = ["a", "A", "k", "K", "\u{212a}", "s", "\u{17f}", "é", "É", "字", ".", " "];
    let (mut random, mut match_count) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..CASE_COUNT {
        let conditions = build_conditions(&[("content", &generate_text(&mut random, &pattern_parts, 4))]);
        let Ok(compiled) = CallMatcher::new(conditions.clone()) else { continue };
        let text = generate_text(&mut random, &text_parts, 8);
        let call = CallInput::from_file_change(
            "a",
            vec![TextEdit { new_text: (&text).into(), ..Default::default() }],
        );
        let expected = compiled.is_match(&call);
        assert_eq!(
            CallMatcher::new_lazy(conditions.clone()).is_match(&call),
            expected,
            "{conditions:?} {text:?}"
        );
        match_count += usize::from(expected);
    }
    assert!(match_count > CASE_COUNT / 10, "{match_count}");
}

#[test]
fn path_pattern_matches_whatever_its_glob_matches() {
    let glob_parts = ["a", "b", "/", "*", "?", "**/", "/**", "{a,b/}", "[ab]"];
    let (mut random, mut match_count) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..CASE_COUNT {
        let source = generate_text(&mut random, &glob_parts, 4);
        let path = generate_text(&mut random, &["a/", "b/", "a", "b"], 3).trim_end_matches('/').to_owned();
        let glob = GlobBuilder::new(&source).literal_separator(true).build().unwrap().compile_matcher();
        if !source.starts_with('/') && !source.ends_with('/') && glob.is_match(&path) {
            let matcher = CallMatcher::new_lazy(build_conditions(&[("path", &source)]));
            assert!(matcher.is_match(&CallInput::from_file_change(&path, Vec::new())), "{source} {path}");
            match_count += 1;
        }
    }
    assert!(match_count > CASE_COUNT / 50, "{match_count}");
}
