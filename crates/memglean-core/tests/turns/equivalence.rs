//! Turns are independent of the scanner configuration, the JSON formatting and the cache.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use memglean_core::secrets::Masker;
use memglean_core::turns::{FileScan, Scan, ScanCache, Scanner, Transcript, Turn};
use serde_json::{Value, json};

use crate::agents::{build_codex_session, build_cursor_session, build_gemini_session};
use crate::support::*;

/// Fragments that resemble the prefilter's tokens.
const FRAGMENTS: [&str; 14] = [
    "user",
    "text",
    "tool_result",
    "progress",
    "isMeta",
    r#""type":"tool_result""#,
    r#"[{"type":"text","text":"#,
    "<task-notification>",
    "C:\\dir\\",
    "use tabs",
    "不要用 npm 😀",
    "it's <b>bold</b> & a/b",
    "\n",
    "\u{2028}",
];

fn generate_text(random: &mut Rng) -> String {
    (0..random.usize(1..4)).map(|_| FRAGMENTS[random.usize(..FRAGMENTS.len())]).collect()
}

fn generate_record(random: &mut Rng) -> Value {
    let (one, two) = (generate_text(random), generate_text(random));
    match random.u8(..20) {
        0 | 1 => user_record(one),
        2 => user_record([text_block(&one), text_block(&two)]),
        3 => user_record([tool_result_block(one)])
            .with_fields(json!({"toolUseResult": {"type": "text", "file": {"content": two}}})),
        4 => user_record([tool_result_block([text_block(&one), text_block(&two)])])
            .with_fields(json!({"toolUseResult": [text_block(&one), text_block(&two)]})),
        5 => user_record([tool_result_block(one), text_block(&two)]),
        6 => user_record([tool_result_block([text_block(&one)]), text_block(&two)]),
        7 => refusal_record(&one),
        8 => user_record([tool_result_block(one)])
            .with_fields(json!({"toolUseResult": {"answers": {"Which?": two}}})),
        9 => queued_record(one),
        10 => queue_operation_record("enqueue", &one),
        11 => json!({"type": "progress", "data": {"message": user_record([text_block(&one)])}}),
        12 => user_record([text_block(&one)]).with_fields(json!({"isMeta": random.bool()})),
        13 => user_record("[Request interrupted by user]"),
        14 => tool_call_record("call", "Edit", ["/shop/CLAUDE.md", "/shop/README.md"][random.usize(..2)]),
        15 => json!({"type": "relocated", "relocatedCwd": format!("/nowhere/{}", random.u8(..3))}),
        16 => user_record([text_block("<task-notification>done</task-notification>"), text_block(&two)]),
        17 => user_record([tool_result_block(one), text_block(&two)])
            .with_fields(json!({"toolUseResult": {"type": "progress", "isMeta": true}})),
        _ => assistant_record(&one),
    }
}

/// Serializes `value` with random key order and whitespace, and the escapes of Python, Go, PHP and .NET.
fn serialize_with_random_style(value: &Value, random: &mut Rng) -> String {
    let inner = match value {
        Value::Object(fields) => {
            let mut field = |(key, value): (&String, _)| {
                format!(
                    "{}:{}",
                    serialize_with_random_style(&key.as_str().into(), random),
                    serialize_with_random_style(value, random)
                )
            };
            let mut fields: Vec<_> = fields.iter().map(&mut field).collect();
            random.shuffle(&mut fields);
            format!("{{{}}}", fields.join(","))
        }
        Value::Array(items) => {
            format!(
                "[{}]",
                items
                    .iter()
                    .map(|item| serialize_with_random_style(item, random))
                    .collect::<Vec<_>>()
                    .join(",")
            )
        }
        Value::String(text) if random.bool() => {
            let escape = |unit: u16| match u8::try_from(unit) {
                Ok(b'/') => r"\/".to_owned(),
                Ok(byte) if byte.is_ascii_alphanumeric() || b" _-.".contains(&byte) => {
                    char::from(byte).into()
                }
                _ => format!("\\u{unit:04X}"),
            };
            format!("\"{}\"", text.encode_utf16().map(escape).collect::<String>())
        }
        other => other.to_string(),
    };
    let mut space = || ["", "", "", " ", "\t", "  \r "][random.usize(..6)];
    format!("{}{inner}{}", space(), space())
}

#[test]
fn key_order_spacing_and_escapes_change_no_turn() {
    let mut total = 0;
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let records: Vec<_> =
            (0..30).map(|index| fill_default_fields("s", index, &generate_record(random))).collect();
        let compact: String = records.iter().map(|record| format!("{record}\n")).collect();
        let restyled: String =
            records.iter().map(|record| serialize_with_random_style(record, random) + "\n").collect();
        let (compact, restyled) = (scan_bytes(compact), scan_bytes(restyled));
        assert_eq!(compact.turns, restyled.turns, "seed {seed}");
        assert_eq!(compact.count_damaged_lines() + restyled.count_damaged_lines(), 0, "seed {seed}");
        total += compact.turns.len();
    }
    assert!(total > 500, "only {total} turns were compared");
}

#[test]
fn random_corruption_does_not_affect_other_lines() {
    let scanner = memglean_core::turns::Scanner::default();
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let mut damaged = fill_default_fields("other", 0, &generate_record(random)).to_string().into_bytes();
        for _ in 0..random.usize(1..5) {
            let offset = random.usize(..damaged.len());
            damaged[offset] = *random.choice(b"\0\"\\{}[]:,\n\xff\xe4").unwrap();
        }
        let lines = [serialize_prompt("first").into_bytes(), damaged, serialize_prompt("last").into_bytes()]
            .join(&b'\n');
        let turns = scan_stream(&scanner, &lines[..]).turns;
        assert!(
            ["first", "last"].iter().all(|expected| list_texts(&turns).contains(expected)),
            "seed {seed}"
        );
    }
}

/// A cache that serializes entries as JSON.
#[derive(Default)]
struct InMemoryCache {
    files: Mutex<BTreeMap<PathBuf, String>>,
    keeps_missing_files: bool,
    save_count: Mutex<usize>,
    reported_ids: Mutex<Vec<String>>,
}

impl ScanCache for InMemoryCache {
    fn load(&self, transcript: &Transcript) -> Option<FileScan> {
        Some(serde_json::from_str(self.files.lock().unwrap().get(&transcript.path)?).unwrap())
    }

    fn save(&self, file: &FileScan) {
        *self.save_count.lock().unwrap() += 1;
        self.files.lock().unwrap().insert(file.path().to_owned(), serde_json::to_string(file).unwrap());
    }

    fn load_deleted_file_scans(&self, listed: &[Transcript]) -> Vec<FileScan> {
        let files = self.files.lock().unwrap();
        let missing_files = files.iter().filter(|(path, _)| {
            self.keeps_missing_files && listed.iter().all(|transcript| transcript.path != **path)
        });
        missing_files.map(|(_, file)| serde_json::from_str(file).unwrap()).collect()
    }

    fn report_turns(&self, turns: &[&Turn]) {
        self.reported_ids.lock().unwrap().extend(turns.iter().map(|turn| turn.id.clone()));
    }
}

impl InMemoryCache {
    fn scan(&self, scanner: &Scanner, scratch: &ScratchDirectory) -> Scan {
        scanner.scan_cached(self, std::slice::from_ref(&scratch.root), &|_, _| {})
    }

    fn dump_contents(&self) -> String {
        self.files.lock().unwrap().values().cloned().collect()
    }

    /// Replaces `from` with `to` in every entry, so that a test can detect a cache hit.
    fn replace_in_entries(&self, from: &str, to: &str) {
        self.files.lock().unwrap().values_mut().for_each(|file| *file = file.replace(from, to));
    }
}

fn append_bytes(path: &Path, bytes: impl AsRef<[u8]>) {
    File::options().append(true).create(true).open(path).unwrap().write_all(bytes.as_ref()).unwrap();
}

/// Sets the mtime 60 seconds back, since a just-written file never counts as unchanged.
fn backdate_file(path: &Path) {
    let file = File::options().append(true).open(path).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
}

/// Generates a session in a random agent's format.
fn generate_session(random: &mut Rng, id: &str) -> Vec<u8> {
    let record = |_| match random.u8(..40) {
        0 => user_record("ask <private>Ada</private>"),
        1..=3 => write_call_record("call", "/h/.claude/projects/-shop/memory/a.md", "Use tabs."),
        _ => generate_record(random),
    };
    let claude = serialize_session(id, &(0..40).map(record).collect::<Vec<_>>());
    match random.u8(..10) {
        0 => build_codex_session(id),
        1 => build_gemini_session(false),
        2 => build_gemini_session(true),
        3 => build_cursor_session(random.bool()),
        _ => claude,
    }
    .into_bytes()
}

#[test]
fn cached_scan_equals_uncached_scan_after_random_file_changes() {
    let mut compared = 0;
    for seed in 0..16 {
        let (random, scratch, cache) =
            (&mut Rng::with_seed(seed), ScratchDirectory::new(), InMemoryCache::default());
        let scanner = Scanner::default().before(seed % 4 > 0);
        let parallel = scanner.clone().chunk_bytes(random.u64(200..2000));
        let paths = ["a", "b", "c"].map(|name| scratch.write(format!("projects/shop/{name}.jsonl"), ""));
        let mut unwritten = ["a", "b", "c"].map(|id| generate_session(random, id));
        for step in 0..30 {
            let index = random.usize(..paths.len());
            let (path, rest) = (&paths[index], &mut unwritten[index]);
            let mut old = fs::read(path).unwrap_or_default();
            match random.u8(..16) {
                0 => fs::write(path, &old[..random.usize(..=old.len())]).unwrap(),
                1 => fs::write(path, generate_session(random, "new")).unwrap(),
                2 => drop(fs::rename(path, &paths[(index + 1) % paths.len()])),
                3 => drop(fs::remove_file(path)),
                4 | 5 if !old.is_empty() => {
                    let offset = random.usize(..old.len());
                    old[offset] = b'x';
                    fs::write(path, [&old[..], if random.bool() { b"\n" } else { b"" }].concat()).unwrap();
                }
                kind => {
                    let end = random.usize(..=rest.len().min(2500));
                    let line_end =
                        rest[..end].iter().rposition(|&byte| byte == b'\n').map_or(0, |offset| offset + 1);
                    append_bytes(path, rest.drain(..if kind == 6 { end } else { line_end }).as_slice());
                }
            }
            if path.exists() && random.bool() {
                backdate_file(path);
            }
            let fresh = scanner.scan_paths([&scratch.root]);
            let cached = cache.scan(&parallel, &scratch);
            assert_eq!(format!("{cached:?}"), format!("{fresh:?}"), "seed {seed}, step {step}");
            assert!(!cache.dump_contents().contains("Ada"));
            compared += fresh.turns.len();
        }
    }
    assert!(compared > 2000, "only {compared} turns were compared");
}

#[test]
fn cache_skips_unchanged_file_and_rereads_changed_file() {
    let (scratch, cache, scanner) =
        (ScratchDirectory::new(), InMemoryCache::default(), Scanner::default().chunk_bytes(100));
    let path = scratch.write_session("s", &[user_record("first")]);
    backdate_file(&path);
    let id = cache.scan(&scanner, &scratch).turns.remove(0).id;
    cache.replace_in_entries("first", "stored");
    assert_eq!(list_texts(&cache.scan(&scanner, &scratch).turns), ["stored"]);
    assert_eq!((*cache.save_count.lock().unwrap(), &*cache.reported_ids.lock().unwrap()), (1, &vec![id; 2]));

    append_bytes(
        &path,
        format!(
            "{}\n{}\n",
            fill_default_fields("s", 1, &assistant_record("Done.")),
            fill_default_fields("s", 2, &user_record("second"))
        ),
    );
    let turns = cache.scan(&scanner, &scratch).turns;
    assert_eq!(
        (list_texts(&turns), &*turns[0].after, turns[1].source.line),
        (vec!["first", "second"], "Done.", 3)
    );

    let other_patterns = scanner.masker(Masker::with_patterns(&["second"]).unwrap());
    assert_eq!(list_texts(&cache.scan(&other_patterns, &scratch).turns), ["first", "[REDACTED]"]);
}

#[test]
fn cache_stores_only_masked_text() {
    let (scratch, cache) = (ScratchDirectory::new(), InMemoryCache::default());
    let token = ["ghp", "_", &"Zq7xK2".repeat(6)].concat();
    let memory = write_call_record("a", "/h/.claude/projects/-shop/memory/a.md", &token);
    let scripted = user_record(&*token).with_fields(json!({"isMeta": true}));
    scratch.write_session(
        "s",
        &[scripted, user_record(&*token), assistant_record(&token), memory, assistant_record(&token)],
    );
    scratch.write("projects/shop/notes.jsonl", &token);
    assert_eq!(cache.scan(&Scanner::default(), &scratch).turns.len(), 1);
    assert!(cache.dump_contents().contains("[REDACTED]") && !cache.dump_contents().contains("Zq7"));
}

#[test]
fn turns_of_deleted_file_are_deduplicated_and_remasked() {
    let (scratch, cache) =
        (ScratchDirectory::new(), InMemoryCache { keeps_missing_files: true, ..InMemoryCache::default() });
    let path = scratch.write_session(
        "s",
        &[
            queue_operation_record("enqueue", "use acme1"),
            user_record("use acme1"),
            assistant_record("acme1 it is"),
        ],
    );
    let before = cache.scan(&Scanner::default(), &scratch).turns;

    let moved = path.with_file_name("z.jsonl");
    fs::rename(&path, &moved).unwrap();
    let turns = cache.scan(&Scanner::default(), &scratch).turns;
    assert_eq!((turns.len(), Path::new(&*turns[0].source.path)), (1, &*moved));

    fs::remove_file(moved).unwrap();
    let scan = cache.scan(&Scanner::default(), &scratch);
    assert_eq!((scan.turns, scan.files), (before, 0));

    let stricter = Scanner::default().masker(Masker::with_patterns(&["acme1"]).unwrap());
    assert_eq!(list_texts(&cache.scan(&stricter, &scratch).turns), ["use [REDACTED]"]);
    assert_eq!(list_texts(&cache.scan(&Scanner::default(), &scratch).turns), ["use acme1"]);
}
