//! The private items that the fuzz targets and benchmarks use. They are not part of the stable API.

use std::path::Path;

#[cfg(feature = "cli")]
pub use crate::cli::bench::synthetic::SyntheticHistory;
pub use crate::markdown::{Frontmatter, FrontmatterErrorKind, quote_invalid_values};
pub use crate::memory::MemoryIndex;
use crate::{Error, HistoryQuery, Memglean, ProposeOptions};

/// Loads the history in `config_dir`, and returns a function that mines it and counts the proposals.
pub fn miner(config_dir: &Path) -> Result<impl Fn() -> Result<usize, Error> + use<>, Error> {
    let memglean = Memglean::builder()
        .home(config_dir)
        .claude_dir(config_dir)
        .state_dir(config_dir.join("memglean"))
        .build()?;
    let history = memglean.load_history(&HistoryQuery::default())?;
    Ok(move || Ok(memglean.generate_proposals(&history, &ProposeOptions::default())?.total_count))
}
