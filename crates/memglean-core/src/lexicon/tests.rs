use strum::VariantArray;

use super::feature_class::FeatureClass;
use super::phrases::SECTIONS;
use crate::phrases;

#[test]
fn every_heading_and_phrase_is_well_formed() {
    for section in SECTIONS.iter().filter(|section| !["roles", "said_on"].contains(&section.names[0])) {
        let mut class_names = section.names.iter().filter(|name| name.starts_with(char::is_uppercase));
        assert!(class_names.all(|name| name.parse::<FeatureClass>().is_ok()), "{:?}", section.names);
        for phrase in section.iter_phrases() {
            let brackets: String = phrase.matches(['(', ')']).collect();
            assert_eq!(brackets.replace("()", ""), "", "brackets must pair and not nest: {phrase}");
            let mut outside = phrase.split(['(', ')']).step_by(2);
            assert!(!outside.any(|text| text.contains(['|', '@', '*', '~'])), "{phrase}");
            assert!(!phrase.trim_start_matches('!').trim_start_matches('^').contains(['!', '^']), "{phrase}");
        }
    }
}

#[test]
fn phrase_matches_whole_words_outside_code_and_quotations() {
    for text in ["only For this PR.", "ｆｏｒ ｎｏｗ", "暂时用npm", "por ahora", "이번만 npm"] {
        assert!(phrases!("Temporary").is_match(text), "{text}");
    }
    for text in ["for this project", "this timeout", "for nowhere", "no `for now`", "no \"for now\" notes"] {
        assert!(!phrases!("Temporary").is_match(text), "{text}");
    }
}

/// The names are hashed into the weight keys, so a rename requires retraining.
#[test]
fn feature_class_names_are_stable() {
    use sha2::{Digest, Sha256};
    let names: Vec<_> = FeatureClass::VARIANTS.iter().map(|class| format!("{class:?}")).collect();
    assert_eq!(hex::encode(&Sha256::digest(names.join(" "))[..8]), "fde713a5eea862c1");
}
