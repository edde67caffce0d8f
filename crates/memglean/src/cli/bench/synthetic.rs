//! Generates a Claude Code history of any size, with the same mix of record types as real transcripts.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// The averages of real histories.
const BYTES_PER_FILE: u64 = 1_200_000;
const BYTES_PER_TURN: u64 = 80_000;
const FILES_PER_PROJECT: u64 = 20;

/// 2026-01-01, the time of the first record.
const START_TIME: Timestamp = Timestamp::constant(1_767_225_600, 0);

/// The parameters of a generated history. Equal parameters generate identical files.
#[derive(Debug, Clone, Copy)]
pub struct SyntheticHistory {
    /// Approximate total size. It is exceeded if the turns do not fit.
    pub bytes: u64,
    /// Number of turns. All are distinct.
    pub turns: u64,
    pub files: u64,
    pub projects: u64,
}

impl SyntheticHistory {
    /// A history of `bytes` with the proportions of a real one.
    pub fn with_size(bytes: u64) -> Self {
        let files = bytes.div_ceil(BYTES_PER_FILE).max(1);
        Self {
            bytes,
            turns: bytes.div_ceil(BYTES_PER_TURN),
            files,
            projects: files.div_ceil(FILES_PER_PROJECT),
        }
    }

    /// Writes the transcripts under `config_dir/projects`, and fails if one exists. `progress` receives the number
    /// of written files and the total.
    pub fn write_transcripts(&self, config_dir: &Path, progress: &dyn Fn(u64, u64)) -> io::Result<()> {
        let mut generator = TextGenerator::new(1);
        let get_share = |total: u64, file: u64| total / self.files + u64::from(file < total % self.files);
        let mut time = START_TIME;
        for file in 0..self.files {
            let cwd = format!("/synthetic/project-{}", file % self.projects + 1);
            let directory = config_dir.join("projects").join(cwd.replace('/', "-"));
            fs::create_dir_all(&directory)?;
            let id = generate_uuid(&mut generator);
            let out =
                BufWriter::with_capacity(1 << 16, File::create_new(directory.join(format!("{id}.jsonl")))?);
            TranscriptWriter::new(&mut generator, out, id, &cwd, time)
                .write_transcript(get_share(self.bytes, file), get_share(self.turns, file))?;
            time += SignedDuration::from_mins(10);
            progress(file + 1, self.files);
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Copy)]
enum FillerRecord {
    ToolResult,
    Assistant,
    Progress,
    Notice,
    Attachment,
    Bookkeeping,
}

/// Each record type's percentage of the bytes in published transcripts. Prompts add 0.3%.
const FILLER_PERCENTAGES: [(FillerRecord, u64); 6] = [
    (FillerRecord::ToolResult, 49),
    (FillerRecord::Assistant, 23),
    (FillerRecord::Progress, 16),
    (FillerRecord::Notice, 5),
    (FillerRecord::Attachment, 4),
    (FillerRecord::Bookkeeping, 3),
];

const TOOL_REJECTION_PREFIX: &str = "The user doesn't want to proceed with this tool use. The tool use was rejected. \
    To tell you how to proceed, the user said:\n";

/// Writes the records of one transcript, in Claude Code's key order.
struct TranscriptWriter<'a, W> {
    generator: &'a mut TextGenerator,
    out: W,
    id: String,
    /// Encoded as a JSON string.
    cwd: String,
    time: Timestamp,
    /// The UUID of the previous record, encoded as JSON.
    parent: String,
    written_bytes: u64,
}

impl<'a, W: Write> TranscriptWriter<'a, W> {
    fn new(generator: &'a mut TextGenerator, out: W, id: String, cwd: &str, time: Timestamp) -> Self {
        Self { generator, out, id, cwd: to_json_string(cwd), time, parent: "null".into(), written_bytes: 0 }
    }

    /// Writes `turns` turns, evenly spaced among filler records that bring the file to about `bytes`.
    fn write_transcript(mut self, bytes: u64, turns: u64) -> io::Result<()> {
        let mut shares = [0; FILLER_PERCENTAGES.len()];
        let mut turn_count = 0;
        while turn_count < turns || self.written_bytes < bytes {
            if turn_count < turns && self.written_bytes >= bytes / turns * turn_count {
                self.write_turn()?;
                turn_count += 1;
            } else {
                let lagging_index = (0..FILLER_PERCENTAGES.len())
                    .min_by_key(|&kind| shares[kind] / FILLER_PERCENTAGES[kind].1)
                    .unwrap_or(0);
                let before = self.written_bytes;
                self.write_filler(FILLER_PERCENTAGES[lagging_index].0)?;
                shares[lagging_index] += self.written_bytes - before;
            }
        }
        self.out.flush()
    }

    fn write_turn(&mut self) -> io::Result<()> {
        let text = self.generator.generate_turn();
        match self.generator.random.u32(..20) {
            0 => self.write_record(&format!(
                r#""attachment":{{"type":"queued_command","prompt":{},"commandMode":"prompt"}},"type":"attachment""#,
                to_json_string(&text)
            )),
            1 => self.write_record(&format_tool_result(&to_json_string(&format!("{TOOL_REJECTION_PREFIX}{text}")), true)),
            _ => self.write_record(&format_user_fields(&to_json_string(&text))),
        }?;
        let reply = self.generator.generate_reply(100);
        self.write_assistant_record(&format!(r#""type":"text","text":{}"#, to_json_string(&reply)))
    }

    fn write_filler(&mut self, kind: FillerRecord) -> io::Result<()> {
        // The distribution of lengths has a long tail.
        let length =
            100 << self.generator.random.u32(..5) << (3 * u32::from(self.generator.random.u32(..8) == 0));
        let is_prose = matches!(kind, FillerRecord::Assistant | FillerRecord::Notice);
        let text = to_json_string(&if is_prose {
            self.generator.generate_reply(length.min(3000))
        } else {
            self.generator.generate_code(length)
        });
        match (kind, self.generator.random.u32(..4)) {
            (FillerRecord::ToolResult, _) => {
                self.write_record(&format!(r#"{},"toolUseResult":{{"stdout":{text},"stderr":""}}"#, format_tool_result(&text, false)))
            }
            (FillerRecord::Assistant, 0) => self.write_assistant_record(&format!(r#""type":"text","text":{text}"#)),
            (FillerRecord::Assistant, 1) => self.write_assistant_record(&format!(r#""type":"thinking","thinking":{text}"#)),
            (FillerRecord::Assistant, _) => self.write_assistant_record(&format!(
                r#""type":"tool_use","id":"toolu_1","name":"Write","input":{{"file_path":"notes.txt","content":{text}}}"#
            )),
            (FillerRecord::Progress, _) => self.write_record(&format!(
                r#""type":"progress","data":{{"type":"agent_progress","message":{{{}}}}}"#,
                format_tool_result(&text, false)
            )),
            (FillerRecord::Notice, 0 | 1) => {
                self.write_record(&format!(r#"{},"isMeta":true"#, format_user_fields(&format!(r#"[{{"type":"text","text":{text}}}]"#))))
            }
            (FillerRecord::Notice, _) => {
                let inner = &text[1..text.len() - 1];
                self.write_record(&format_user_fields(&format!(r#""<task-notification>{inner}</task-notification>""#)))
            }
            (FillerRecord::Attachment, _) => {
                self.write_record(&format!(r#""attachment":{{"type":"hook_success","stdout":{text}}},"type":"attachment""#))
            }
            (FillerRecord::Bookkeeping, _) => {
                let title = to_json_string(&self.generator.generate_reply(100));
                self.write_line(&format!(r#"{{"type":"ai-title","aiTitle":{title},"sessionId":"{}"}}"#, self.id))
            }
        }
    }

    fn write_assistant_record(&mut self, block: &str) -> io::Result<()> {
        let usage = r#"{"input_tokens":4,"cache_read_input_tokens":52113,"output_tokens":212}"#;
        self.write_record(&format!(
            r#""message":{{"type":"message","role":"assistant","content":[{{{block}}}],"usage":{usage}}},"type":"assistant""#
        ))
    }

    fn write_record(&mut self, fields: &str) -> io::Result<()> {
        let uuid = to_json_string(&generate_uuid(self.generator));
        let parent = std::mem::replace(&mut self.parent, uuid.clone());
        self.time += SignedDuration::from_millis(self.generator.random.i64(1..4000));
        let (time, cwd, session) = (self.time, &self.cwd, &self.id);
        self.write_line(&format!(
            r#"{{"parentUuid":{parent},"isSidechain":false,{fields},"uuid":{uuid},"timestamp":"{time:.3}","userType":"external","entrypoint":"cli","cwd":{cwd},"sessionId":"{session}","version":"2.1.200","gitBranch":"main"}}"#
        ))
    }

    fn write_line(&mut self, line: &str) -> io::Result<()> {
        self.written_bytes += line.len() as u64 + 1;
        writeln!(self.out, "{line}")
    }
}

fn generate_uuid(generator: &mut TextGenerator) -> String {
    let hex = format!("{:032x}", generator.random.u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn to_json_string(text: &str) -> String {
    Value::from(text).to_string()
}

fn format_user_fields(content: &str) -> String {
    format!(r#""type":"user","message":{{"role":"user","content":{content}}}"#)
}

fn format_tool_result(content: &str, is_error: bool) -> String {
    format_user_fields(&format!(
        r#"[{{"tool_use_id":"toolu_1","type":"tool_result","content":{content},"is_error":{is_error}}}]"#
    ))
}

const SYLLABLES: [&str; 32] = [
    "ba", "ce", "di", "fo", "gu", "ha", "je", "ki", "lo", "mu", "na", "pe", "qui", "ro", "su", "ta", "ve",
    "wi", "xo", "yu", "za", "bre", "cla", "dro", "fli", "gra", "pla", "ske", "tri", "vor", "wen", "zel",
];

// `{v}` is a verb, `{n}` a noun, `{a}` an adjective, `{p}` a location and `{x}` a generated name.
const REQUEST_TEMPLATES: [&str; 12] = [
    "Can you {v} the {a} {n} in {x}?",
    "The {x} {n} fails {p} with a {a} {n}.",
    "{v} the {n} for {x} and then {v} the {n}.",
    "Why does {x} {v} the {n} twice {p}?",
    "Looks good, now {v} the {x} {n}.",
    "I see a {a} {n} {p} after we {v} {x}.",
    "Please {v} src/{x}.rs so that the {n} is no longer {a}.",
    "That is not the {n} I meant, {v} the one in {x}.",
    "For now just {v} the {x} {n}.",
    "幫我{V}一下 {x} 的{N}。",
    "為什麼 {x} 的{N}在{V}之後不見了？",
    "先{V} {x} 的{N}，再看看{N}。",
];
const RULE_TEMPLATES: [&str; 8] = [
    "Never {v} the {x} {n} {p}.",
    "Always {v} the {x} {n} before you {v} a {a} {n}.",
    "No, use {x} instead of {x} for the {n}, because the {n} is {a}.",
    "From now on, don't {v} any {n} in {x} without asking.",
    "We keep every {a} {n} in {x}, not {p}.",
    "I prefer {x} when we {v} the {n}.",
    "以後不要直接{V} {x} 的{N}。",
    "記住，{V}{N}一律用 {x}。",
];
const REPLY_TEMPLATES: [&str; 6] = [
    "I'll {v} the {a} {n} in `{x}` first.",
    "The {n} in `{x}` is {a} {p}, so the {n} never sees it.",
    "Let me {v} the {n} and check the {a} {n}.",
    "Done: `{x}` will now {v} each {n} once.\n",
    "- **{x}**: {v} the {a} {n} {p}.\n",
    "Next I need to {v} the {n}, since `{x}` still expects a {a} {n}.",
];
const CODE_TEMPLATES: [&str; 6] = [
    "    let {x} = {v}(&self.{n}, \"{a}\")?;\n",
    "fn {v}_{x}({n}: &mut {x}) -> Result<()> {\n",
    "    // {v} the {a} {n} {p}\n",
    "}\n\n",
    "test {x}::{v}s_the_{n} ... ok\n",
    "\t{\"{n}\": \"{x}\", \"{a}\": true},\n",
];

const VERBS: &str = "add build cache check commit compress delete deploy export format index inline load lock log \
    merge migrate mock move parse publish rebase refresh rename render reset retry review sign sort split sync test \
    trace trim update upload validate wrap";
const NOUNS: &str = "adapter backup banner branch bundle button callback changelog client column config cursor \
    dashboard dialog endpoint event fixture flag form handler header hook image invoice job layout lockfile logger \
    manifest metric migration module order package parser payload pipeline plugin query queue release report route \
    schema script secret server session snapshot socket table template theme timeout token upload webhook widget worker";
const ADJECTIVES: &str = "blank broken cached default duplicate empty flaky generated hidden invalid large legacy local \
    missing nested optional partial pending private public remote shared slow stale temporary unused";
const LOCATIONS: [&str; 8] = [
    "in CI",
    "on staging",
    "on main",
    "in production",
    "on Windows",
    "in the tests",
    "at start-up",
    "in the docs",
];
const CHINESE_VERBS: &str = "修改 刪除 部署 測試 合併 更新 檢查 重構 匯出 提交";
const CHINESE_NOUNS: &str = "設定檔 資料表 分支 頁面 按鈕 快取 日誌 套件 文件 腳本 欄位 報表";

/// On average, one turn in this many states a rule.
const TURNS_PER_RULE: u32 = 12;

/// Generates text from the templates, with a seeded random number generator.
struct TextGenerator {
    random: Rng,
    word_lists: [Vec<&'static str>; 5],
    turn_count: u64,
}

impl TextGenerator {
    fn new(seed: u64) -> Self {
        let lists = [VERBS, NOUNS, ADJECTIVES, CHINESE_VERBS, CHINESE_NOUNS];
        Self {
            random: Rng::with_seed(seed),
            word_lists: lists.map(|list| list.split(' ').collect()),
            turn_count: 0,
        }
    }

    /// Generates a prompt. Its generated name makes it distinct from every other.
    fn generate_turn(&mut self) -> String {
        self.turn_count += 1;
        let templates: &[&str] =
            if self.random.u32(..TURNS_PER_RULE) == 0 { &RULE_TEMPLATES } else { &REQUEST_TEMPLATES };
        let mut text = String::new();
        // An odd factor permutes the integers, so consecutive turns get dissimilar names.
        self.append_sentence(templates, self.turn_count.wrapping_mul(0x9e37_79b1), &mut text);
        let length = if self.random.u32(..10) == 0 { 2500 } else { 160 };
        let length = self.random.usize(..length);
        self.extend_to_length(&REQUEST_TEMPLATES, " ", length, text)
    }

    fn generate_reply(&mut self, length: usize) -> String {
        self.extend_to_length(&REPLY_TEMPLATES, " ", length, String::new())
    }

    fn generate_code(&mut self, length: usize) -> String {
        self.extend_to_length(&CODE_TEMPLATES, "", length, String::new())
    }

    fn extend_to_length(
        &mut self,
        templates: &[&str],
        separator: &str,
        length: usize,
        mut text: String,
    ) -> String {
        while text.len() < length {
            text.push_str(if text.is_empty() { "" } else { separator });
            let name = self.random.u64(..);
            self.append_sentence(templates, name, &mut text);
        }
        text
    }

    fn append_sentence(&mut self, templates: &[&str], mut name: u64, text: &mut String) {
        let mut rest = templates[self.random.usize(..templates.len())];
        while let Some(offset) =
            rest.as_bytes().windows(3).position(|slot| slot[0] == b'{' && slot[2] == b'}')
        {
            text.push_str(&rest[..offset]);
            match rest.as_bytes()[offset + 1] {
                b'x' => {
                    (0..5).for_each(|syllable_index| {
                        text.push_str(SYLLABLES[(name >> (5 * syllable_index)) as usize % 32])
                    });
                    name = self.random.u64(..);
                }
                b'p' => text.push_str(LOCATIONS[self.random.usize(..LOCATIONS.len())]),
                slot => {
                    let list =
                        &self.word_lists[b"vnaVN".iter().position(|&known| known == slot).unwrap_or(0)];
                    text.push_str(list[self.random.usize(..list.len())]);
                }
            }
            rest = &rest[offset + 3..];
        }
        text.push_str(rest);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use memglean_core::turns::{Scanner, list};

    use super::*;

    #[test]
    fn generates_requested_count_of_distinct_turns() {
        let directory = tempfile::tempdir().unwrap();
        SyntheticHistory { bytes: 0, turns: 1003, files: 7, projects: 2 }
            .write_transcripts(directory.path(), &|_, _| {})
            .unwrap();
        let scan = Scanner::default().scan_paths([directory.path()]);
        assert_eq!((scan.files, scan.count_damaged_lines()), (7, 0));
        assert_eq!(scan.turns.iter().map(|turn| &turn.text).collect::<BTreeSet<_>>().len(), 1003);
        assert_eq!(scan.turns.iter().map(|turn| &turn.project).collect::<BTreeSet<_>>().len(), 2);
    }

    #[test]
    fn record_type_shares_match_real_transcripts() {
        let directory = tempfile::tempdir().unwrap();
        SyntheticHistory::with_size(1_000_000).write_transcripts(directory.path(), &|_, _| {}).unwrap();
        let text = std::fs::read_to_string(&list(&[directory.path().into()]).transcripts[0].path).unwrap();
        assert!(text.len().abs_diff(1_000_000) < 50_000, "{} bytes", text.len());
        let mut bytes = BTreeMap::<String, usize>::new();
        for line in text.lines() {
            let record: Value = serde_json::from_str(line).unwrap();
            let kind = record.get("toolUseResult").map_or(record["type"].as_str().unwrap(), |_| "result");
            *bytes.entry(kind.into()).or_default() += line.len();
        }
        for (kind, percent) in
            [("result", 49), ("assistant", 23), ("progress", 16), ("user", 5), ("attachment", 4)]
        {
            assert!((100 * bytes[kind] / text.len()).abs_diff(percent) <= 3, "{kind}: {bytes:?}");
        }
    }
}
