//! Trains the follow-up classifier on model-written rows and real turns, and measures it on rules left out.

mod evaluation;
mod examples;
mod rows;
mod train;

pub use evaluation::{compute_metrics, write_worst_predictions};
pub use examples::build_examples;
pub use rows::load_rows;
pub use train::train_all_folds;
