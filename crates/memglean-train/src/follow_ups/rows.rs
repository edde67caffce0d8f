//! Reads the model-written follow-ups, which `data/README.md` describes, and assigns their folds by rule.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail};
use memglean_core::follow_ups::FollowUpKind;

use crate::dataset::NO_FOLD;

/// Rows that cross-validation scores.
const SCORED_ROWS: [&str; 2] =
    [include_str!("../../data/follow-ups.tsv"), include_str!("../../data/follow-ups-extra.tsv")];
/// Rows whose wordings recur across rules, and which are therefore only trained on.
const TEMPLATED_ROWS: &str = include_str!("../../data/follow-ups-short.tsv");
/// Fold number of a row that is in no training set.
pub const TEST_FOLD: u32 = NO_FOLD - 1;

#[derive(Debug)]
pub struct FollowUpRow<'a> {
    pub kind: FollowUpKind,
    pub rule: &'a str,
    /// The command line before the text. Empty if there is none.
    pub command: &'a str,
    pub text: &'a str,
    pub fold: u32,
}

/// Returns the rows of `test_text` in [`TEST_FOLD`], and the built-in rows of all other rules. All rows of one rule
/// are in the same one of `folds`.
pub fn load_rows<'a>(test_text: &'a str, folds: &[u32]) -> Result<Vec<FollowUpRow<'a>>> {
    let mut test_rows = parse_rows(test_text, TEST_FOLD)?;
    let test_rules: HashSet<_> = test_rows.iter().map(|row| row.rule).collect();
    let (mut rows, mut fold_by_rule) = (Vec::new(), HashMap::new());
    for text in SCORED_ROWS {
        for row in parse_rows(text, NO_FOLD)? {
            let next_fold = folds[fold_by_rule.len() % folds.len()];
            rows.push(FollowUpRow { fold: *fold_by_rule.entry(row.rule).or_insert(next_fold), ..row });
        }
    }
    let templated_rows = parse_rows(TEMPLATED_ROWS, NO_FOLD)?;
    rows.extend(templated_rows.into_iter().filter(|row| !fold_by_rule.contains_key(row.rule)));
    rows.retain(|row| !test_rules.contains(row.rule));
    rows.append(&mut test_rows);
    Ok(rows)
}

fn parse_rows(text: &str, fold: u32) -> Result<Vec<FollowUpRow<'_>>> {
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty());
    lines.map(|line| parse_row(line, fold).with_context(|| format!("not a follow-up: {line:?}"))).collect()
}

fn parse_row(line: &str, fold: u32) -> Result<FollowUpRow<'_>> {
    let [_language, label, rule, command, text] = line.split('\t').collect::<Vec<_>>()[..] else {
        bail!("expected the tab-separated fields language, label, rule, call and text");
    };
    let kind =
        label.parse().ok().context("field `label` must be complaint, reversal, exception or unrelated")?;
    Ok(FollowUpRow { kind, rule, command, text, fold })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_one_rule_share_a_fold() {
        let mut fold_by_rule = HashMap::new();
        for row in load_rows("", &[0, 1, 2]).unwrap() {
            assert_eq!(*fold_by_rule.entry(row.rule).or_insert(row.fold), row.fold, "{}", row.rule);
        }
    }

    #[test]
    fn test_rules_are_excluded_from_training() {
        let line = SCORED_ROWS[0].lines().next().unwrap();
        let rule = parse_row(line, 0).unwrap().rule;
        let rows = load_rows(line, &[0, 1, 2]).unwrap();
        let folds: Vec<_> = rows.iter().filter(|row| row.rule == rule).map(|row| row.fold).collect();
        assert_eq!(folds, [TEST_FOLD]);
    }

    #[test]
    fn invalid_rows_are_rejected_with_cause() {
        let capture_message = |text| format!("{:#}", load_rows(text, &[0]).unwrap_err());
        assert!(capture_message("en\tcomplaint\trule").contains("tab-separated fields"));
        assert!(capture_message("en\tpraise\trule\t\ttext").contains("field `label`"));
    }
}
