//! Measures how often masking misses a secret, and how often it changes ordinary text. `--nocapture` prints both.
//!
//! Each fixture line is a template. `\n` is a line break, and [`generate_value`] lists the `{kind}` placeholders.

#![expect(clippy::print_stdout, reason = "the rates in the manual are read from this output")]

use fastrand::Rng;
use memglean_core::propose::Proposal;
use memglean_core::secrets::Masker;

const LOWERCASE: &str = "abcdefghijklmnopqrstuvwxyz";
const UPPERCASE: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const DIGITS: &str = "0123456789";
const HEX_DIGITS: &str = "0123456789abcdef";
const ALPHANUMERIC: &[&str] = &[LOWERCASE, UPPERCASE, DIGITS];
const DICTIONARY: &str = "acorn anchor apple autumn badger bamboo banjo battery bridge butter candle canyon carpet \
    castle cedar cherry cloud coffee copper correct crane dolphin dragon eagle ember falcon fern forest fox garden \
    glacier green hammer harbor horse island jungle kettle ladder lantern lemon maple marble meadow monkey moon \
    noodle ocean orange otter paper pencil pepper piano planet purple quiet rabbit river rocket saddle silver \
    staple stone summer sunset thunder tiger tulip velvet violin walnut window winter yellow zebra";

/// Number of times that each template is filled, each time with a new value.
const ROUND_COUNT: usize = 20;

/// A secret has leaked if this many consecutive characters of it remain.
const LEAK_LENGTH: usize = 6;

fn generate_string(rng: &mut Rng, alphabets: &[&str], length: usize) -> String {
    let characters = alphabets.concat().into_bytes();
    (0..length).map(|_| char::from(characters[rng.usize(..characters.len())])).collect()
}

fn choose_word(rng: &mut Rng) -> &'static str {
    rng.choice(DICTIONARY.split_whitespace().collect::<Vec<_>>()).unwrap()
}

/// Returns a fake value for the placeholder `kind`, or `None` if `kind` is not a placeholder.
fn generate_value(rng: &mut Rng, kind: &str) -> Option<String> {
    let length = rng.usize(10..=20);
    Some(match kind {
        "mixed" => generate_string(rng, ALPHANUMERIC, length),
        "long" => generate_string(rng, ALPHANUMERIC, 40),
        "lower" => generate_string(rng, &[LOWERCASE, DIGITS], length),
        "strong" => {
            let symbol = generate_string(rng, &["!#$%&*@^"], 1);
            [5, 7].map(|length| generate_string(rng, ALPHANUMERIC, length)).join(&symbol)
        }
        "human" => {
            let word = ["Walrus", "Taipei", "maple", "Sakura", "BlueKettle", "orchid"][rng.usize(..6)];
            let (infix, suffix) = [("", ""), ("", "!"), ("@", ""), ("#", "")][rng.usize(..4)];
            format!("{word}{infix}{}{suffix}", rng.u32(1980..2030))
        }
        "word" => {
            let digit_count = rng.usize(1..=3);
            choose_word(rng).to_owned() + &generate_string(rng, &[DIGITS], digit_count)
        }
        "passphrase" => (0..rng.usize(3..=5)).map(|_| choose_word(rng)).collect::<Vec<_>>().join("-"),
        "groups" => [4; 4].map(|length| generate_string(rng, &[LOWERCASE], length)).join(" "),
        "recovery" => {
            let lengths = vec![rng.usize(4..=5); rng.usize(2..=3)];
            let groups = lengths.into_iter().map(|length| generate_string(rng, &[UPPERCASE, DIGITS], length));
            groups.collect::<Vec<_>>().join("-")
        }
        "base64" => {
            let length = rng.usize(30..=44);
            let symbols = if rng.bool() { "-_" } else { "+/" };
            let value = generate_string(rng, &[LOWERCASE, UPPERCASE, DIGITS, symbols], length);
            value.replace('+', "%2B").replace('/', "%2F") + if symbols == "+/" { "%3D" } else { "" }
        }
        "pin" => generate_string(rng, &[DIGITS], 8),
        "hex" => generate_string(rng, &[HEX_DIGITS], 32),
        "commit" => generate_string(rng, &[HEX_DIGITS], 40),
        "short" => generate_string(rng, &[HEX_DIGITS], 8),
        "uuid" => [8, 4, 4, 4, 12].map(|length| generate_string(rng, &[HEX_DIGITS], length)).join("-"),
        _ => return None,
    })
}

/// A filled template.
struct Sample<'a> {
    template: &'a str,
    text: String,
    values: Vec<String>,
    masked_text: String,
}

impl<'a> Sample<'a> {
    fn generate(rng: &mut Rng, template: &'a str) -> Self {
        let unescaped = template.replace("\\n", "\n");
        let (mut text, mut values) = (String::new(), Vec::new());
        for chunk in unescaped.split_inclusive('}') {
            let placeholder = chunk.strip_suffix('}').and_then(|chunk| chunk.rsplit_once('{'));
            match placeholder.and_then(|(prefix, kind)| Some((prefix, generate_value(rng, kind)?))) {
                Some((prefix, value)) => {
                    text.extend([prefix, &value]);
                    values.push(value);
                }
                None => text.push_str(chunk),
            }
        }
        let masked_text = Masker::default().mask(&text).into_owned();
        Self { template, text, values, masked_text }
    }

    /// Whether `output` contains part of a value that the template does not, after `normalize` is applied to all.
    fn is_leaked_in(&self, output: &str, normalize: fn(&str) -> String) -> bool {
        assert!(!self.values.is_empty(), "no placeholder in {:?}", self.template);
        let (output, template) = (normalize(output), normalize(self.template));
        self.values.iter().map(|value| normalize(value)).any(|value| {
            let length = LEAK_LENGTH.min(value.len());
            let mut parts = (0..=value.len() - length).map(|start| &value[start..start + length]);
            parts.any(|part| output.contains(part) && !template.contains(part))
        })
    }

    fn is_leaked_in_file_name(&self) -> bool {
        let mut proposal = Proposal::default();
        proposal.description.clone_from(&self.masked_text);
        self.is_leaked_in(&proposal.file_name(), |text| {
            text.to_ascii_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "")
        })
    }
}

/// Returns the mean number of templates in `fixture` for which `is_failure` holds, and prints each of them.
fn measure_failures(fixture: &str, is_failure: impl Fn(&Sample) -> bool) -> f64 {
    let templates: Vec<_> = fixture.lines().filter(|line| !line.starts_with("# ")).collect();
    assert!(templates.len() >= 20, "the fixture has only {} templates", templates.len());
    let (mut rng, mut failure_count) = (Rng::with_seed(1), 0);
    for template in templates {
        let samples = (0..ROUND_COUNT).map(|_| Sample::generate(&mut rng, template));
        let failures: Vec<_> = samples.filter(&is_failure).collect();
        if let Some(sample) = failures.first() {
            println!("  {} of {ROUND_COUNT}: {:?}", failures.len(), sample.masked_text);
        }
        failure_count += failures.len();
    }
    failure_count as f64 / ROUND_COUNT as f64
}

/// Asserts upper limits on the mean leak count in `with_secrets` and the mean false mask count in
/// `without_secrets`, and that no secret reaches a file name.
#[track_caller]
fn assert_rates(with_secrets: &str, without_secrets: &str, max_leaks: f64, max_false_masks: f64) {
    let leaks =
        measure_failures(with_secrets, |sample| sample.is_leaked_in(&sample.masked_text, str::to_owned));
    let name_leaks = measure_failures(with_secrets, |sample| sample.is_leaked_in_file_name());
    let false_masks = measure_failures(without_secrets, |sample| sample.text != sample.masked_text);
    println!("leaks: {leaks}, leaks in file names: {name_leaks}, false masks: {false_masks}");
    assert!(leaks <= max_leaks, "{leaks} leaks exceed the limit of {max_leaks}");
    assert!(name_leaks == 0.0, "{name_leaks} secrets reach a file name");
    assert!(
        false_masks <= max_false_masks,
        "{false_masks} false masks exceed the limit of {max_false_masks}"
    );
}

#[test]
fn development_set_is_within_limits() {
    assert_rates(include_str!("with_secrets.txt"), include_str!("without_secrets.txt"), 0.1, 0.0);
}

#[test]
fn development_set_of_kinds_is_within_limits() {
    assert_rates(include_str!("with_secrets_kinds.txt"), include_str!("without_secrets_kinds.txt"), 0.3, 0.0);
}

#[test]
fn independent_set_a_is_within_limits() {
    assert_rates(include_str!("with_secrets_a.txt"), include_str!("without_secrets_a.txt"), 0.3, 0.0);
}

#[test]
fn independent_set_b_is_within_limits() {
    assert_rates(include_str!("with_secrets_b.txt"), include_str!("without_secrets_b.txt"), 1.65, 1.0);
}
