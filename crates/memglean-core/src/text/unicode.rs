//! Character folding for matching, and CJK script detection.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use ferrous_opencc::OpenCC;
use ferrous_opencc::config::BuiltinConfig;

const FIRST_HAN: char = '\u{3400}';
const LAST_HAN: char = '\u{9fff}';
const HAN_COUNT: usize = LAST_HAN as usize - FIRST_HAN as usize + 1;
const FULL_WIDTH_OFFSET: u32 = '！' as u32 - '!' as u32;

/// Normalizes `character` for matching: lowercase, half-width and Simplified Chinese.
///
/// ```
/// use memglean_core::text::fold_char;
///
/// assert_eq!("請用ＰＮＰＭ".chars().map(fold_char).collect::<String>(), "请用pnpm");
/// ```
#[inline]
pub fn fold_char(character: char) -> char {
    match character {
        '\0'..='\x7f' => character.to_ascii_lowercase(),
        FIRST_HAN..=LAST_HAN => simplify_han(character),
        _ => fold_non_han_char(character),
    }
}

/// Applies [`fold_char`] to each character of `text`.
pub fn fold_text(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.chars().map(fold_char).collect() }
}

fn fold_non_han_char(character: char) -> char {
    match character {
        '\u{3001}'..='\u{30ff}' | '\u{ac00}'..='\u{d7a3}' => character,
        '！'..='～' => char::from_u32(character as u32 - FULL_WIDTH_OFFSET).map_or(character, fold_char),
        '\u{3000}' | '\u{a0}' => ' ',
        '‘' | '’' | 'ʼ' => '\'',
        '\u{ff61}'..='\u{ff9d}' => {
            let mut normalized = character;
            unicode_normalization::char::decompose_compatible(character, |part| normalized = part);
            normalized
        }
        _ => character.to_lowercase().next().unwrap_or(character),
    }
}

/// Converts `han` to Simplified Chinese. Results are cached per character, so no table is built at start-up.
#[inline]
fn simplify_han(han: char) -> char {
    static CACHE: [AtomicU32; HAN_COUNT] = [const { AtomicU32::new(0) }; HAN_COUNT];
    let slot = &CACHE[han as usize - FIRST_HAN as usize];
    match char::from_u32(slot.load(Ordering::Relaxed)) {
        Some('\0') | None => {
            let simple = convert_with_opencc(han);
            slot.store(simple as u32, Ordering::Relaxed);
            simple
        }
        Some(simple) => simple,
    }
}

#[cold]
fn convert_with_opencc(han: char) -> char {
    static CONVERTER: LazyLock<OpenCC> =
        LazyLock::new(|| OpenCC::from_config(BuiltinConfig::T2s).expect("the dictionary is compiled in"));
    match han {
        // Taiwanese variants that the T2S dictionary does not convert.
        '著' => '着',
        '妳' => '你',
        _ => CONVERTER.convert(han.encode_utf8(&mut [0; 4])).chars().next().unwrap_or(han),
    }
}

/// Whether `character` is Han, kana or Hangul. These scripts are tokenized per character.
#[inline]
pub fn is_cjk(character: char) -> bool {
    is_kana(character)
        || is_hangul(character)
        || matches!(character, '々' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

/// Whether `character` is Han or kana, which are written without spaces.
pub fn is_unspaced_script(character: char) -> bool {
    is_cjk(character) && !is_hangul(character)
}

#[inline]
pub fn is_kana(character: char) -> bool {
    matches!(character, '\u{3041}'..='\u{30fa}' | 'ー' | '\u{ff66}'..='\u{ff9f}')
}

#[inline]
pub fn is_hangul(character: char) -> bool {
    matches!(character, '가'..='힣')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_width_and_script_are_folded() {
        assert_eq!(fold_text("Don’t ÉCRIRE ＴＡＢ，１"), "don't écrire tab,1");
        assert_eq!(fold_text("以後測試別跟著改"), "以后测试别跟着改");
        assert_eq!(fold_text("ﾃｽﾄをする"), "テストをする");
    }

    #[test]
    fn simplified_text_is_unchanged() {
        assert_eq!(fold_text("以后测试别跟着改"), "以后测试别跟着改");
    }
}
