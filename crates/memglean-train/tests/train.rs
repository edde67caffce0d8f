//! Runs the trainer on a small labelled file in which one invented word marks what is worth keeping.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use memglean_core::facts::{MemoryType, Ranker};
use memglean_core::turns::Turn;
use serde_json::{Value, json};

const AUTHOR_COUNT: u32 = 12;

fn build_labelled_turn(author: u32, text: &str, kind: Option<&str>, correction: bool) -> Value {
    let memories: Vec<_> = kind.iter().map(|kind| json!({"type": kind, "quote": text})).collect();
    let label = if kind.is_some() { "keep" } else { "none" };
    json!({"text": text, "label": label, "memories": memories, "correction": correction, "author": author, "fold": author % 3})
}

fn build_dataset() -> Vec<Value> {
    let by_author = |author| {
        let chores =
            (0..30).map(move |n| build_labelled_turn(author, &format!("paint fence {n}"), None, false));
        let others = [
            build_labelled_turn(author, "zorble fence", Some("project"), false),
            build_labelled_turn(author, "grumph fence", None, true),
        ];
        chores.chain(others)
    };
    (0..AUTHOR_COUNT).flat_map(by_author).collect()
}

fn run_trainer(directory: &Path, lines: &[Value]) -> Output {
    let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
    fs::write(directory.join("turns.jsonl"), text).unwrap();
    let statements = (0..30).map(|n| match n % 2 {
        0 => format!("en\t{}\tuser\tquibble wall\n", n % 3),
        _ => format!("en\t{}\tnone\tpaint wall\n", n % 3),
    });
    fs::write(directory.join("statements.tsv"), statements.collect::<String>()).unwrap();
    let mut trainer = Command::new(env!("CARGO_BIN_EXE_memglean-train"));
    trainer
        .current_dir(directory)
        .args(["turns.jsonl", "--statements", "statements.tsv", "--output", "all.bin", "--folds", "folds"])
        .output()
        .unwrap()
}

/// Returns the weights trained on all folds, those trained without fold 0, and the printed metrics.
fn train_weights(lines: &[Value]) -> (Vec<u8>, Vec<u8>, String) {
    let directory = tempfile::tempdir().unwrap();
    let output = run_trainer(directory.path(), lines);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let read = |name| fs::read(directory.path().join(name)).unwrap();
    (read("all.bin"), read("folds/without-fold-0.bin"), String::from_utf8(output.stdout).unwrap())
}

fn capture_error_message(lines: &[Value]) -> String {
    let output = run_trainer(tempfile::tempdir().unwrap().path(), lines);
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn trainer_learns_score_type_and_correction_flag() {
    let (weights, _, metrics) = train_weights(&build_dataset());
    let turns = ["zorble gate", "grumph gate", "paint gate", "quibble gate"].map(|text| {
        let mut turn = Turn::default();
        turn.text = text.into();
        turn
    });
    let facts = Ranker::from_weights(&weights).unwrap().facts(&turns, 0.0);
    assert!(facts[0].score > facts[1].score && facts[0].score > facts[2].score);
    assert_eq!(facts[0].kind, MemoryType::Project);
    assert_eq!((facts[1].correction, facts[2].correction), (true, false));
    assert!(facts[3].plainness > facts[2].plainness && facts[3].kind == MemoryType::User);
    assert!(metrics.contains("average_precision  1.000"), "{metrics}");
    assert!(weights.len() < 2_000_000 && !weights.windows(6).any(|bytes| bytes == b"zorble"));
}

#[test]
fn null_correction_label_is_ignored() {
    let mut lines = build_dataset();
    lines.extend((0..10 * AUTHOR_COUNT).map(|n| {
        let mut unjudged = build_labelled_turn(n % AUTHOR_COUNT, "grumph fence", None, false);
        unjudged["correction"] = Value::Null;
        unjudged
    }));
    let (_, _, metrics) = train_weights(&lines);
    assert!(metrics.contains("correction_f1      1.000"), "{metrics}");
}

#[test]
fn training_is_deterministic() {
    assert!(train_weights(&build_dataset()) == train_weights(&build_dataset()));
}

#[test]
fn held_out_fold_does_not_affect_its_weights() {
    let mut changed = build_dataset();
    changed.retain(|turn| turn["fold"] != 0);
    changed.extend(
        (0..AUTHOR_COUNT)
            .step_by(3)
            .map(|author| build_labelled_turn(author, "paint a new wall", Some("user"), true)),
    );
    let ((all, without, _), (changed_all, changed_without, _)) =
        (train_weights(&build_dataset()), train_weights(&changed));
    assert!(without == changed_without);
    assert!(all != changed_all);
}

#[test]
fn invalid_input_is_rejected_with_cause() {
    assert!(capture_error_message(&[json!({"text": "no label"})]).contains("turns.jsonl:1"));
    assert!(capture_error_message(&[]).contains("three or more"));
    let mut leaking = build_dataset();
    leaking[0]["fold"] = 1.into();
    assert!(capture_error_message(&leaking).contains("author 0 is in folds"));
}
