//! Language-independent text processing: sanitizing, folding, tokenizing, sentence splitting and dates.

mod dates;
mod lines;
mod sanitize;
mod sentences;
pub(crate) mod tokens;
mod unicode;

pub use self::dates::{find_dates, resolve_relative_dates};
pub use self::lines::{blank_code_spans, find_code_spans, get_list_marker_length, push_line_separator};
pub(crate) use self::sanitize::iter_visible_chars;
pub use self::sanitize::{
    display_width, is_unprintable, sanitize_line, sanitize_text, strip_invisible, take_columns, truncate_end,
    truncate_start,
};
pub use self::sentences::split_sentences;
pub(crate) use self::sentences::split_sentences_into;
pub use self::unicode::{fold_char, fold_text, is_cjk, is_hangul, is_kana, is_unspaced_script};
