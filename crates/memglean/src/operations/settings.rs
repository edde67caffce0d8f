//! The changes that `setup` makes to `config.toml`. They preserve the user's comments and formatting.

use std::fs;

use anyhow::{Context as _, Result};
use memglean_core::turns::Agent;
use toml_edit::{DocumentMut, Item, TableLike, Value};

use crate::config::{CONSENT_DECLINED, JudgeConfig};
use crate::environment::Context;
use crate::error::WithHint;
use crate::files;
use crate::history::{self, History, HistoryQuery};
use crate::storage::transaction::replace_private_file;
use crate::storage::turn_store::KeptTurns;

/// Saves the agents whose sessions are read by default.
pub fn save_agents(context: &Context, agents: &[Agent]) -> Result<()> {
    set_values(context, None, &[("agents", Some(agents.iter().map(|agent| agent.as_str()).collect()))])
}

/// Saves `config` as the `[judge]` table, with standing consent dated today.
pub fn save_judge_consent(context: &Context, config: &JudgeConfig) -> Result<()> {
    let to_text = |text: &Option<String>| text.as_deref().map(Value::from);
    let to_integer = |number: Option<u16>| number.map(|number| Value::from(i64::from(number)));
    let directory = config.folder.as_deref().map(|path| {
        path.to_str().with_context(|| format!("the working directory {} is not valid UTF-8", path.display()))
    });
    let values = [
        ("backend", to_text(&config.backend)),
        ("model", to_text(&config.model)),
        ("command", to_text(&config.command)),
        ("folder", directory.transpose()?.map(Value::from)),
        ("key_env", to_text(&config.key_env)),
        ("top", to_integer(config.top.map(|top| u8::from(top).into()))),
        ("batch", to_integer(config.batch.map(Into::into))),
        ("jobs", to_integer(config.jobs.map(|jobs| jobs.get().into()))),
        ("timeout", to_integer(config.timeout.map(Into::into))),
        ("consent", Some(config.fingerprint().into())),
        ("consent_date", Some(context.now.date().to_string().into())),
    ];
    set_values(context, Some("judge"), &values)
}

/// Records that the user declined standing consent.
pub fn decline_judge_consent(context: &Context) -> Result<()> {
    set_values(context, Some("judge"), &[("consent", Some(CONSENT_DECLINED.into())), ("consent_date", None)])
}

/// Turns prompt retention on, and stores the current history, which may be deleted before the next run.
pub fn enable_retention(context: &Context) -> Result<()> {
    History::load(&save_retention(context, true)?, &HistoryQuery::default()).map(drop)
}

/// Turns prompt retention off, and erases `kept_turns` and the judge's undecided text from them.
pub fn disable_retention(context: &Context, kept_turns: KeptTurns) -> Result<()> {
    let updated_context = save_retention(context, false)?;
    kept_turns.erase(context)?;
    history::erase_judged_text(&updated_context, kept_turns.texts)
}

/// Saves `keep`, and returns a copy of `context` that has the new value.
fn save_retention(context: &Context, keep: bool) -> Result<Context> {
    set_values(context, None, &[("keep", Some(keep.into()))])?;
    let mut updated_context = context.clone();
    updated_context.config.keep = keep;
    Ok(updated_context)
}

/// Sets each key of `values` in `table`, or at the top level if `table` is `None`. A `None` value removes the key.
fn set_values(context: &Context, table: Option<&str>, values: &[(&str, Option<Value>)]) -> Result<()> {
    let path = &context.config_path;
    let save = || -> Result<()> {
        let text = edit_toml(&files::read_text(path)?.unwrap_or_default(), table, values)?;
        path.parent().map(fs::create_dir_all).transpose()?;
        replace_private_file(path, text.into_bytes())
    };
    save()
        .with_context(|| format!("cannot change {}", path.display()))
        .with_hint("check that you may write to it, or set MEMGLEAN_HOME to another directory")
}

fn edit_toml(text: &str, table: Option<&str>, values: &[(&str, Option<Value>)]) -> Result<String> {
    let mut document: DocumentMut = text.replace("\r\n", "\n").parse()?;
    // In a file of only comments, `toml_edit` would put the new keys above them.
    let preamble = if document.is_empty() { document.to_string() } else { String::new() };
    if !preamble.is_empty() {
        document = DocumentMut::new();
    }
    let mut trailing = document.trailing().as_str().unwrap_or_default().to_owned();
    let table: &mut dyn TableLike = match table {
        Some(name) => document[name]
            .or_insert(toml_edit::table())
            .as_table_like_mut()
            .with_context(|| format!("`{name}` is not a table"))?,
        None => document.as_table_mut(),
    };
    for (key, new) in values {
        match (table.get_mut(key).and_then(Item::as_value_mut), new) {
            (Some(old), Some(new)) => {
                let decor = old.decor().clone();
                *old = new.clone();
                *old.decor_mut() = decor;
            }
            (None, Some(new)) => drop(table.insert(key, new.into())),
            (Some(_), None) => trailing += &remove_key(table, key),
            (None, None) => {}
        }
    }
    document.set_trailing(trailing);
    let separator = if preamble.is_empty() || preamble.ends_with('\n') { "" } else { "\n" };
    let edited = format!("{preamble}{separator}{document}");
    Ok(if text.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited })
}

/// Removes `key`. If it has comments, returns them with the key's lines commented out; otherwise an empty string.
fn remove_key(table: &mut dyn TableLike, key: &str) -> String {
    let leading_comments =
        table.key(key).and_then(|key| key.leaf_decor().prefix()?.as_str()).unwrap_or_default().to_owned();
    let lines = format!("{key} ={}", table.remove(key).unwrap_or_default());
    if !leading_comments.contains('#') && !lines.contains('#') {
        return String::new();
    }
    lines
        .lines()
        .fold(format!("\n{}", leading_comments.trim_start()), |comments, line| comments + "# " + line + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set_claude_backend(text: &str) -> String {
        edit_toml(text, Some("judge"), &[("backend", Some("claude".into())), ("model", None)]).unwrap()
    }

    #[test]
    fn edit_preserves_comments_and_line_endings() {
        let before = "# mine\nexclude = ['a']\n\n[judge] # here\nbackend  = 'command'  # why\n# small\nmodel = 'x' # fast\n";
        let after = "# mine\nexclude = ['a']\n\n[judge] # here\nbackend  = \"claude\"  # why\n\n# small\n# model = 'x' # fast\n";
        assert_eq!(set_claude_backend(before), after);
        assert_eq!(set_claude_backend(&before.replace('\n', "\r\n")), after.replace('\n', "\r\n"));
        assert_eq!(set_claude_backend("# 說明"), "# 說明\n[judge]\nbackend = \"claude\"\n");
    }

    #[test]
    fn edit_supports_every_toml_table_syntax() {
        for text in ["", "judge = { model = 'x', jobs = 1 }", "judge.model = 'x'\njudge.jobs = 1", "[judge]"]
        {
            let judge = toml::from_str::<crate::config::Config>(&set_claude_backend(text)).unwrap().judge;
            assert_eq!((judge.backend.as_deref(), judge.model), (Some("claude"), None), "{text}");
            assert_eq!(judge.jobs.is_some(), text.contains("jobs"));
        }
    }
}
