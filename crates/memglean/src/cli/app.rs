//! One run of the command line: the library, and the terminal that receives its events.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::ui::{Format, Ui};
use super::views::changes::print_diffs;
use super::views::turns::{ListingItem, write_listing};
use crate::api::Memglean;
use crate::environment::{Context, DamageReporting};
use crate::history::History;
use crate::memory::LoadFailure;
use crate::operations::{self, ChangeReport, Operation};

pub struct App {
    pub memglean: Memglean,
    pub ui: Ui,
}

impl App {
    /// With `is_read_only`, not even the turn store is written.
    pub fn from_process(ui: Ui, is_read_only: bool) -> Result<Self> {
        let mut memglean = Memglean::builder().event_handler(Arc::new(ui.clone())).build()?;
        memglean.context.is_read_only = is_read_only;
        memglean.context.damage_reporting =
            if ui.is_quiet() { DamageReporting::Never } else { DamageReporting::Once };
        memglean.context.program_path = std::env::current_exe().ok();
        Ok(Self { memglean, ui })
    }

    /// Prints `rows` as JSON Lines, or `items` in the other formats.
    pub fn print_listing<'a>(
        &self,
        rows: impl IntoIterator<Item = impl Serialize + Sync>,
        items: impl Iterator<Item = ListingItem<'a>>,
    ) -> Result<()> {
        match self.ui.format() {
            Format::Jsonl => self.ui.print_json_lines(rows),
            _ => self.ui.print(|out| write_listing(self, out, items)),
        }
    }

    /// Commits `operation`. With `dry_run` it prints the diff instead.
    pub fn commit_or_preview_operation(
        &self,
        history: &History,
        operation: Operation,
        dry_run: bool,
    ) -> Result<ChangeReport> {
        let run = if dry_run { Memglean::plan_change } else { Memglean::commit_change };
        let report = run(&self.memglean, history, &[operation])?;
        print_diffs(self, &self.ui, &report.diffs)?;
        Ok(report)
    }

    /// Asks on the terminal whether to import each of `files`, so that Claude Code loads it. Each import is a separate
    /// change.
    pub fn prompt_for_imports<'a>(&self, files: impl IntoIterator<Item = &'a LoadFailure>) -> Result<()> {
        for LoadFailure { path, import, .. } in BTreeSet::from_iter(files) {
            let Some((importer, line)) = import else { continue };
            let (agents_file, claude_file) = (self.format_path(path), self.format_path(importer));
            if self.ui.confirm(format_args!(
                "Add `{line}` to {claude_file}, so that Claude Code loads {agents_file}?"
            )) == Some(true)
            {
                operations::commit_import(self, path, importer, line)?;
                self.emit_status("Added. `memglean undo` takes that line back first.");
            }
        }
        Ok(())
    }
}

impl Deref for App {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.memglean.context
    }
}
