//! The human and Markdown views of the library's results.

pub mod audit;
pub mod calls;
pub mod changes;
pub mod guard_suggestions;
pub mod guards;
pub mod project_names;
pub mod proposals;
pub mod rules;
mod sparkline;
pub mod status;
pub mod status_summary;
pub mod timeline;
pub mod turns;
