//! Prohibitions that come from outside a sentence: the heading above a list, or a table header or verdict
//! cell.

use memglean_core::lexicon::phrases;
use memglean_core::propose::wording::strip_speech_delimiters;
use memglean_core::similarity::is_hard_rule;
use memglean_core::text::is_unspaced_script;

/// The polarity that a heading or lead-in gives to the items below it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ListPolarity {
    /// Each item is forbidden. The value is their shared verb, or empty.
    Forbids(String),
    Allows,
}

impl ListPolarity {
    pub fn from_label(label: &str) -> Option<Self> {
        let text = trim_non_alphabetic(label);
        // "Never commit secrets" is a rule, not a label, and its list says how to follow it.
        let is_prohibition = phrases!("ban_label").find(text).is_some_and(|prohibition| {
            phrases!("before_ban").covers_text(&text[..prohibition.span.start])
                && phrases!("after_ban").covers_text(&text[prohibition.span.end..])
        });
        match extract_lead_in_verb(text).filter(|_| label.trim_end().ends_with([':', '：'])) {
            Some(verb) => Some(Self::Forbids(verb.to_lowercase())),
            None if is_prohibition || is_cross_mark_label(label) => Some(Self::Forbids(String::new())),
            None => (is_positive_label(text) || label.contains(CHECK_MARKS)).then_some(Self::Allows),
        }
    }

    /// The prefix that makes the prohibition explicit in `item`. `None` if `item` is allowed or already
    /// negated.
    pub fn get_negation_prefix(&self, item: &str) -> Option<String> {
        let Self::Forbids(verb) = self else { return None };
        let text = trim_non_alphabetic(item);
        let clause = text
            .split([',', ';', '(', '—', '–', '。', '，', '；', '（'])
            .flat_map(|part| part.split(". "))
            .flat_map(|part| part.split(" - "))
            .next()?;
        let main_clause =
            phrases!("ends_main_clause").find(clause).map_or(clause, |part| &clause[..part.span.start]);
        if text.is_empty()
            || phrases!("Dont Never Idiom negated").is_match(main_clause)
            || is_positive_label(main_clause)
            || item.contains(CHECK_MARKS)
        {
            return None;
        }
        Some(match verb.as_str() {
            verb if verb.contains(is_unspaced_script)
                || verb.is_empty() && item.contains(is_unspaced_script) =>
            {
                format!("不要{verb}")
            }
            "" if text.split(' ').next().is_some_and(|first| first.ends_with("ing")) => "Avoid ".to_owned(),
            "" => "Never ".to_owned(),
            verb => format!("Never {verb} "),
        })
    }
}

const CHECK_MARKS: [char; 3] = ['✅', '✔', '✓'];
const CROSS_MARKS: [char; 6] = ['❌', '✗', '✘', '🚫', '⛔', '❎'];

/// Joins `cells` into one sentence, with an explicit negation on each forbidden cell. `inherited` is the
/// polarity of the heading or lead-in of the table.
pub fn format_table_row(header: &[String], cells: &[String], inherited: Option<&ListPolarity>) -> String {
    let prohibition = ListPolarity::Forbids(String::new());
    let title = |column: usize| header.get(column).map_or("", String::as_str);
    let is_negative_cell = |column: usize| {
        let is_negative = phrases!("says_no").matches_exactly(trim_non_alphabetic(&cells[column]));
        is_prohibition_label(&cells[column])
            || is_negative && ListPolarity::from_label(title(column)) == Some(ListPolarity::Allows)
    };
    let is_positive_cell = |cell: &String| {
        cell.contains(CHECK_MARKS) || phrases!("says_yes").matches_exactly(trim_non_alphabetic(cell))
    };
    let has_negative_column = header.iter().any(|title| is_negative_column(title));
    // A row with both positive and negative cells is not a prohibition.
    let verdict = (0..cells.len())
        .find(|&column| is_negative_cell(column))
        .filter(|_| !cells.iter().any(is_positive_cell));
    let subject = (0..cells.len()).find(|&column| !is_negative_cell(column));

    let (mut row, mut follows_prohibition) = (String::new(), false);
    for (column, cell) in cells.iter().enumerate().filter(|(column, _)| Some(*column) != verdict) {
        let polarity = match inherited {
            _ if is_negative_column(title(column)) || verdict.is_some() && Some(column) == subject => {
                Some(&prohibition)
            }
            inherited if !has_negative_column && column == 0 => inherited,
            _ => None,
        };
        let prefix = polarity.and_then(|polarity| polarity.get_negation_prefix(cell));
        if !row.is_empty() {
            // A negation extends to the end of its clause, so a semicolon keeps it out of the next cell.
            row += if follows_prohibition || prefix.is_some() { "; " } else { " | " };
        }
        follows_prohibition = matches!(polarity, Some(ListPolarity::Forbids(_)));
        row.extend([prefix.as_deref().unwrap_or_default(), cell]);
    }
    row
}

fn is_prohibition_label(label: &str) -> bool {
    matches!(ListPolarity::from_label(label), Some(ListPolarity::Forbids(_)))
}

fn is_negative_column(title: &str) -> bool {
    is_prohibition_label(title)
        || title.contains(CROSS_MARKS)
        || phrases!("wrong_side").matches_exactly(trim_non_alphabetic(title))
}

fn is_cross_mark_label(label: &str) -> bool {
    label.contains(CROSS_MARKS)
        && (trim_non_alphabetic(label).is_empty()
            || phrases!("wrong_side").matches_exactly(trim_non_alphabetic(label)))
}

fn is_positive_label(text: &str) -> bool {
    phrases!("right_side").matches_exactly(text)
        || phrases!("opens_right_side").matches_prefix(text)
        || phrases!("closes_right_side").matches_suffix(text)
}

/// The verb of a lead-in that each item completes: "Never edit these files".
fn extract_lead_in_verb(text: &str) -> Option<&str> {
    let rest = &text[phrases!("opens_ban").match_prefix(text)?.span.end..];
    let verb =
        phrases!("the_items").match_suffix(rest).map_or(rest, |suffix| &rest[..suffix.span.start]).trim();
    let (first, more) = verb.split_once(' ').unwrap_or((verb, ""));
    let is_word = if first.contains(is_unspaced_script) {
        first.chars().count() <= 2
    } else {
        first.chars().all(char::is_alphabetic)
    };
    let is_alone = more.is_empty() || phrases!("preposition").matches_exactly(more);
    (is_word && is_alone && !verb.is_empty() && !phrases!("no_deed").matches_exactly(verb)).then_some(verb)
}

/// Strips numbering, symbols and punctuation from both ends of `text`.
fn trim_non_alphabetic(text: &str) -> &str {
    text.trim_matches(|character: char| !character.is_alphabetic())
}

/// Whether `text` is an instruction rather than a description.
pub fn is_imperative_text(text: &str) -> bool {
    let text = strip_speech_delimiters(text);
    is_hard_rule(text)
        || phrases!("Standing Dont Use Manner Task").matches_prefix(text)
        || phrases!("Standing").is_match(text)
}

#[cfg(test)]
mod tests {
    use memglean_core::secrets::Masker;

    use crate::memory::{InstructionFile, Segment};

    /// The text of the last segment of `text`.
    fn get_last_segment_text(text: &str) -> String {
        let file = InstructionFile { path: "CLAUDE.md".into(), text: text.to_owned(), is_conditional: false };
        Segment::from_instruction_file(&file, &Masker::default()).pop().unwrap().text
    }

    #[test]
    fn prohibition_label_variants_negate_list_items() {
        for (text, expected) in [
            (
                "## ❌ Things you must NEVER do\nThese cost us dearly.\n\n1. push to main",
                "Never push to main",
            ),
            ("## What not to do\n### Git\n- push to main", "Never push to main"),
            (
                "**Don't:**\n\n- merge with no review\n\n- merge code that you don't know",
                "Never merge code that you don't know",
            ),
            ("- Never:\n  - push to main", "Never push to main"),
            ("Do not edit these files:\n- `schema.sql`", "Never edit `schema.sql`"),
            ("## Pitfalls to avoid\n- mocking the database", "Avoid mocking the database"),
            ("Never use:\n- npm", "Never use npm"),
            ("## 絕對不要做的事\n- 提交不完整的程式", "不要提交不完整的程式"),
            ("禁止修改以下檔案：\n- `schema.sql`", "不要修改`schema.sql`"),
        ] {
            assert_eq!(get_last_segment_text(text), expected, "{text}");
        }
    }

    #[test]
    fn prohibition_does_not_apply_outside_its_list() {
        for text in [
            "## Never\n- push\n## Git\n- rebase first",
            "## Never\n- push\n### Instead\n- rebase first",
            "## Never\n- push\n  - rebase first",
            "## Never\n- push\n\nDo:\n- rebase first",
            "Don't:\n- push\n\nFor branches:\n- rebase first",
            "- Never:\n  - push\n- rebase first",
            "## Do's and Don'ts\n- rebase first",
            "## Never merge blindly\n- rebase first",
        ] {
            assert_eq!(get_last_segment_text(text), "rebase first", "{text}");
        }
        for item in ["Secrets must not be committed", "Use pnpm instead", "請勿推送", "一律先 rebase"]
        {
            assert_eq!(get_last_segment_text(&format!("## Never\n- {item}")), item);
        }
    }

    #[test]
    fn prohibition_column_negates_table_cells() {
        for (header, row, expected) in [
            ("Do | Don't", "use pnpm | use npm", "use pnpm; Never use npm"),
            ("❌ Avoid | ✅ Use", "npm | pnpm", "Never npm; pnpm"),
            ("要 | 不要", "用 pnpm | 用 npm", "用 pnpm; 不要用 npm"),
            ("Action | Policy", "force push | Forbidden", "Never force push"),
            ("Action | Allowed?", "force push | No", "Never force push"),
            ("操作 | 規定", "強制推送 | 禁止", "不要強制推送"),
            ("Field | Required", "nickname | No", "nickname | No"),
        ] {
            assert_eq!(get_last_segment_text(&format!("| {header} |\n|---|---|\n| {row} |")), expected);
        }
        assert_eq!(
            get_last_segment_text("## Never\n| Action | Why |\n|-|-|\n| force push | data loss |"),
            "Never force push; data loss"
        );
    }
}
