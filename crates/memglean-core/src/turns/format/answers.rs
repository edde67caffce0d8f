//! Separates the free text of an answer from the selected options, which are the model's wording.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::records::Json;

const MAX_SELECTED_OPTIONS: usize = 16;
/// Maximum labels kept from one tool call.
const MAX_LABEL_COUNT: usize = 256;

/// Returns the option labels in the `arguments` of a question tool. An option is a string or has a `label`.
pub fn collect_option_labels(arguments: Json) -> BTreeSet<String> {
    let mut labels = BTreeSet::new();
    for question in arguments.get("questions").items().into_iter().take(MAX_LABEL_COUNT) {
        let options = question.get("options").items().into_iter();
        let texts = options.filter_map(|option| option.to_str().or_else(|| option.get("label").to_str()));
        labels.extend(texts.take(MAX_LABEL_COUNT).map(|label| label.trim().to_owned()));
        if question.get("type").to_str().as_deref() == Some("yesno") {
            labels.extend(["Yes", "No"].map(String::from));
        }
    }
    labels.into_iter().take(MAX_LABEL_COUNT).collect()
}

/// Strips the comma-separated option `labels` that precede the free text in `answer`. If `is_multi_select`,
/// an item that contains a comma or a quotation mark may be a JSON string.
pub fn strip_option_labels<'a>(
    answer: &'a str,
    labels: &BTreeSet<impl AsRef<str>>,
    is_multi_select: bool,
) -> Cow<'a, str> {
    let mut rest = answer.trim();
    // Each option occurs at most once.
    for _ in 0..labels.len().min(MAX_SELECTED_OPTIONS) {
        let quoted = split_json_string(rest);
        let after_labels = labels.iter().filter_map(|label| match &quoted {
            Some((item, after)) if item == label.as_ref() => Some(*after),
            _ => rest.strip_prefix(label.as_ref()),
        });
        let shortest =
            after_labels.filter(|after| after.is_empty() || after.starts_with(',')).min_by_key(|a| a.len());
        let Some(after) = shortest else { break };
        rest = after.trim_start_matches([',', ' ']);
    }
    match split_json_string(rest) {
        Some((item, "")) if is_multi_select || rest.len() < answer.trim().len() => item.into(),
        _ => rest.into(),
    }
}

/// Returns the decoded JSON string at the start of `text`, and the remainder.
fn split_json_string(text: &str) -> Option<(String, &str)> {
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let string = text.starts_with('"').then(|| strings.next()?.ok())??;
    Some((string, &text[strings.byte_offset()..]))
}
