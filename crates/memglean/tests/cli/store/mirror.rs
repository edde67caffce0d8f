use std::{env, fs};

use fastrand::Rng;
use serde_json::json;

use super::{
    backdate_file, get_store_path, is_text_stored, replace_stored_text, run_with_and_without_store,
    write_transcript,
};
use crate::support::writing::to_json_lines;
use crate::support::{CommandOutput, Sandbox};

const PROJECTS: [&str; 4] = ["shop", "blog", "atlas", "mail"];
const USER_TEXTS: [&str; 8] = [
    "Always use pnpm, never npm",
    "Never use pnpm. From now on use npm",
    "Fix the export. Never push without asking me",
    "no, that's the wrong file",
    "以後一律用繁體中文回答",
    "The staging database is read-only",
    "remember that",
    "Rename the column. Keep the diff small",
];
const ASSISTANT_TEXTS: [&str; 3] = ["You're right, sorry. I'll remember that.", "Done.", "Shall I push it?"];

/// Three random JSON lines for the transcript with the index `file`.
fn generate_random_records(sandbox: &Sandbox, random: &mut Rng, file: usize) -> Vec<u8> {
    let cwd = sandbox.create_project(PROJECTS[file % PROJECTS.len()]);
    let line = |_| {
        let (role, content) = match random.bool() {
            true => ("user", json!(random.choice(USER_TEXTS))),
            false => ("assistant", json!([{"type": "text", "text": random.choice(ASSISTANT_TEXTS)}])),
        };
        let time = format!("2026-03-{}T10:{}:00.000Z", random.u8(10..29), random.u8(10..60));
        let record = json!({
            "type": role, "message": {"role": role, "content": content}, "uuid": format!("{:016x}", random.u64(..)),
            "sessionId": format!("s{file}"), "timestamp": time, "cwd": cwd,
        });
        format!("{record}\n")
    };
    (0..3).map(line).collect::<String>().into_bytes()
}

#[test]
fn cached_output_equals_uncached_after_random_transcript_edits() {
    let seeds = env::var("MEMGLEAN_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (sandbox, mut random) = (Sandbox::new(), Rng::with_seed(seed));
        let name = |file: usize| {
            sandbox
                .transcript_dir(&sandbox.create_project(PROJECTS[file % PROJECTS.len()]))
                .join(format!("{file}.jsonl"))
        };
        (0..6).for_each(|file| {
            drop(sandbox.write(name(file), generate_random_records(&sandbox, &mut random, file)))
        });
        // The bytes truncated from each file, which the next append restores.
        let (mut cut, mut printed) = (vec![Vec::new(); 6], 0);
        for _ in 0..16 {
            for _ in 0..2 {
                let file = random.usize(..6);
                let (path, new) = (name(file), generate_random_records(&sandbox, &mut random, file));
                let mut bytes = fs::read(&path).unwrap_or_default();
                match random.u8(..8) {
                    0..3 => bytes.extend(cut[file].drain(..).chain(new)),
                    3 => cut[file] = bytes.split_off(random.usize(..=bytes.len())),
                    4 => bytes = new,
                    5 => bytes = String::from_utf8_lossy(&bytes).replace("pnpm", "yarn").into_bytes(),
                    _ => {
                        let other = name(random.usize(..6));
                        let _ = if random.bool() { fs::rename(path, other) } else { fs::remove_file(path) };
                        continue;
                    }
                }
                backdate_file(&sandbox.write(path, bytes), random.choice([0, 60, 60]).unwrap());
            }
            let commands: [&[&str]; 7] = [
                &["turns"],
                &["audit"],
                &["facts", "--corrections"],
                &["propose", "--all"],
                &["propose", "--min-score", "0.3", "--threads", "1"],
                &["propose", "--min-score", "0.1"],
                &["propose", "--project", "shop"],
            ];
            printed += run_with_and_without_store(&sandbox, random.choice(commands).unwrap()).lines().count();
            // Store drafts for the next edits to invalidate.
            if random.bool() {
                run_with_and_without_store(&sandbox, &["propose", "--all"]);
            }
        }
        assert!(printed > 16 && get_store_path(&sandbox).exists());
    }
}

#[test]
fn a_second_run_writes_nothing_and_takes_the_turns_from_the_store() {
    let sandbox = Sandbox::new();
    write_transcript(&sandbox, "shop", "Always use pnpm, never npm");
    let first = sandbox.run(&["propose"]).assert_success().assert_stdout_contains("pnpm").stdout;
    // `audit` increases the scan depth, which replaces the rows and deletes their drafts.
    sandbox.run(&["audit"]);
    sandbox.run(&["propose"]);
    let stored = fs::read(get_store_path(&sandbox)).unwrap();
    for command in ["turns", "facts", "status", "audit"] {
        sandbox.run(&[command]);
    }
    assert_eq!(sandbox.run(&["propose"]).stdout, first);
    assert!(fs::read(get_store_path(&sandbox)).unwrap() == stored);

    // Only a run that takes the turn from the store can print words that the transcript doesn't have.
    replace_stored_text(&sandbox, "transcripts", "scan", ["pnpm", "yarn"]);
    sandbox.run(&["propose"]).assert_success().assert_stdout_contains("yarn");
    assert_eq!(sandbox.run(&["propose", "--no-store"]).stdout, first);
}

#[test]
fn everywhere_flag_is_set_with_cold_and_warm_store() {
    let sandbox = Sandbox::new();
    PROJECTS
        .iter()
        .for_each(|project| drop(write_transcript(&sandbox, project, "Always use pnpm, never npm")));
    for _ in 0..2 {
        assert!(
            run_with_and_without_store(&sandbox, &["propose", "--project", "shop"])
                .contains(r#""everywhere":true"#)
        );
    }
}

#[test]
fn text_of_deleted_or_rewritten_transcript_is_erased() {
    let sandbox = Sandbox::new();
    let text =
        |number: usize| format!("Always deploy marker{number}x first. {}", "Then rest. ".repeat(number * 40));
    let paths: Vec<_> = (0..30).map(|number| write_transcript(&sandbox, "shop", &text(number))).collect();
    sandbox.run(&["turns"]).assert_success();
    assert!(is_text_stored(&sandbox, "marker1x"));
    fs::write(&paths[1], fs::read_to_string(&paths[1]).unwrap().replace("marker1x", "nothing")).unwrap();
    sandbox.run(&["turns"]).assert_success();
    assert!(!is_text_stored(&sandbox, "marker1x"));

    paths.iter().step_by(2).for_each(|path| fs::remove_file(path).unwrap());
    sandbox.run(&["turns"]).assert_success();
    for number in 2..30 {
        assert_eq!(is_text_stored(&sandbox, &format!("marker{number}x")), number % 2 == 1, "{number}");
    }
    fs::remove_dir_all(sandbox.home.join(".claude")).unwrap();
    sandbox.run(&["turns"]).assert_exit_code(1);
    assert!(!is_text_stored(&sandbox, "marker"));
}

#[test]
fn secrets_are_not_stored_and_new_pattern_remasks_store() {
    let (sandbox, key) = (Sandbox::new(), format!("ghp_{}", "a1B2c3".repeat(6)));
    write_transcript(&sandbox, "shop", &format!("Always deploy to zone-4417 with {key}"));
    sandbox.run(&["propose"]).assert_success();
    assert!(is_text_stored(&sandbox, "zone-4417") && !is_text_stored(&sandbox, &key));
    sandbox.write("memglean/config.toml", r"secret_patterns = ['zone-\d+']");
    assert!(!run_with_and_without_store(&sandbox, &["turns"]).contains("4417"));
    assert!(!is_text_stored(&sandbox, "zone-4417"));
}

#[test]
fn store_is_written_only_for_default_directory_by_writing_commands() {
    let sandbox = Sandbox::new();
    let path = write_transcript(&sandbox, "shop", "Always use pnpm, never npm");
    sandbox.run_with_stdin(fs::read(&path).unwrap(), &["propose", "-"]).assert_success();
    let commands: [&[&str]; 4] =
        [&["propose", ".claude"], &["propose", "--no-store"], &["audit", "--fix", "--dry-run"], &["bench"]];
    for command in commands {
        sandbox.run(command);
        assert!(!sandbox.home.join("memglean").exists(), "{command:?}");
    }
    let status = sandbox.run_json(&["status"]).remove(0);
    assert_eq!(status["store"]["path"], json!(get_store_path(&sandbox)));
    assert_eq!(status["store"]["bytes"], fs::metadata(get_store_path(&sandbox)).unwrap().len());
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(get_store_path(&sandbox)).unwrap()) & 0o777,
        0o600
    );
}

#[test]
fn config_directories_share_store_but_not_turns() {
    let sandbox = Sandbox::new();
    sandbox.write("memglean/config.toml", "keep = true");
    let first = write_transcript(&sandbox, "shop", "Always use pnpm, never npm");
    sandbox.run(&["turns"]).assert_success();
    fs::remove_file(first).unwrap();
    let second = write_transcript(&sandbox, "blog", "Never push on a Friday");
    fs::rename(second, sandbox.write("other/projects/blog/a.jsonl", "")).unwrap();
    let other = CommandOutput::from_command(
        sandbox.build_command(&["turns"]).env("CLAUDE_CONFIG_DIR", sandbox.home.join("other")),
    );
    assert_eq!(other.assert_stdout_contains("Friday").parse_rows().len(), 1);
    assert_eq!(sandbox.run(&["turns"]).assert_stdout_contains("pnpm").parse_rows().len(), 1);
}

#[test]
fn show_prints_preceding_reply_missing_from_store() {
    let sandbox = Sandbox::new();
    sandbox
        .create_session("shop", "2026-03-02")
        .append_assistant("I ran npm ci.")
        .append_user("Always use pnpm, never npm");
    let (proposal, turn) = (sandbox.run_json(&["propose"]).remove(0), sandbox.run_json(&["turns"]).remove(0));
    assert!(!is_text_stored(&sandbox, "npm ci"));
    for id in [&proposal["id"], &turn["id"]] {
        assert!(
            run_with_and_without_store(&sandbox, &["show", id.as_str().unwrap()]).contains("I ran npm ci.")
        );
    }
}

#[test]
fn default_directory_of_each_agent_is_stored() {
    let sandbox = Sandbox::new();
    write_transcript(&sandbox, "shop", "Always use pnpm, never npm");
    let time = "2026-03-02T10:00:00.000Z";
    let opening = json!({"id": "c1", "cwd": sandbox.create_project("shop"), "originator": "codex_cli_rs"});
    let rollout = to_json_lines(&[
        json!({"timestamp": time, "type": "session_meta", "payload": opening}),
        json!({"timestamp": time, "type": "event_msg", "payload": {"type": "user_message", "message": "Never squash"}}),
    ]);
    let path = sandbox.write(".codex/sessions/2026/03/02/rollout-c1.jsonl", rollout);
    backdate_file(&path, 60);
    for (agent, turns) in [("all", 2), ("claude", 1), ("codex", 1)] {
        assert_eq!(run_with_and_without_store(&sandbox, &["turns", "--agent", agent]).lines().count(), turns);
        assert!(is_text_stored(&sandbox, "Never squash") && is_text_stored(&sandbox, "pnpm"));
    }
    fs::remove_file(path).unwrap();
    sandbox.run(&["turns"]).assert_success();
    assert!(!is_text_stored(&sandbox, "Never squash"));
}

#[test]
fn a_word_overwritten_in_a_large_growing_transcript_is_replaced() {
    for config in ["", "keep = true"] {
        let sandbox = Sandbox::new();
        sandbox.write("memglean/config.toml", config);
        let padding = json!({"type": "progress", "data": "x".repeat(2_500_000)});
        let session = sandbox
            .create_session("shop", "2026-03-02")
            .append_user("Fix the export")
            .append_record(padding.clone());
        let session = session.append_record(json!({"type": "progress", "data": "x".repeat(70_000)}));
        let session = session.append_user("Always deploy to zanzibar first").append_record(padding);
        sandbox.run(&["turns"]).assert_success().assert_stdout_contains("zanzibar");
        let content = fs::read_to_string(&session.path).unwrap().replace("zanzibar", "timbuktu");
        fs::write(&session.path, content).unwrap();
        session.append_user("Never squash merges");
        assert!(run_with_and_without_store(&sandbox, &["turns"]).contains("timbuktu"));
        assert!(!is_text_stored(&sandbox, "zanzibar"));
    }
}

#[test]
fn shortlist_and_hook_fill_and_read_the_store() {
    let sandbox = Sandbox::new();
    write_transcript(&sandbox, "shop", "Always use pnpm, never npm");
    // The hook exits silently if it times out on a busy machine.
    let event = json!({"cwd": sandbox.create_project("shop")}).to_string();
    assert!((0..60).any(|_| !sandbox.run_with_stdin(&event, &["hook"]).stdout.is_empty()));
    assert!(is_text_stored(&sandbox, "pnpm"));

    fs::remove_file(get_store_path(&sandbox)).unwrap();
    sandbox.run(&["shortlist"]).assert_success().assert_stdout_contains("pnpm");
    replace_stored_text(&sandbox, "transcripts", "scan", ["pnpm", "yarn"]);
    sandbox.run(&["shortlist"]).assert_success().assert_stdout_contains("yarn");
}
