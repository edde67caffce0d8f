//! `memglean rules`.

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::audit::RuleStatus;
use crate::cli::app::App;
use crate::cli::flags::{Filters, PathArgs};
use crate::cli::views::rules::print_rules;
use crate::error::Outcome;
use crate::history::ScanDepth;

/// List each saved rule and whether it held, the broken ones first
///
/// --since and --until select the rules that were saved or said in that time. Counts always cover the whole history.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  memglean rules --project . --status broken")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    #[command(flatten)]
    filters: Filters,
    /// Only rules with these statuses, separated by commas
    #[arg(long, value_delimiter = ',', ignore_case = true, help_heading = "Filters")]
    status: Vec<RuleStatus>,
}

impl ValueEnum for RuleStatus {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Broken, Self::Holding, Self::Unknown]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(<&str>::from(*self)))
    }
}

pub fn run(app: &App, args: Args) -> Result<Outcome> {
    let list = app.memglean.list_rules(&args.filters.to_query(&args.paths.paths, ScanDepth::Conversation))?;
    print_rules(app, &list, &args.status)?;
    Ok(if list.has_read_failure { Outcome::Failure } else { Outcome::Success })
}
