//! End-to-end tests that run the binary in temporary directories.

mod agents;
mod apply;
mod audit;
mod bench;
mod calls;
#[cfg(target_os = "linux")]
mod client;
mod conventions;
mod decisions;
#[cfg(unix)]
mod demo;
mod destinations;
mod docs;
mod durability;
mod edit;
mod filters;
mod guard_commands;
mod guard_offers;
mod guard_store;
mod guard_suggest;
mod hook;
mod judge;
mod languages;
mod library;
mod load_warnings;
mod loading;
mod next_step;
#[cfg(unix)]
mod paraphrases;
mod plugin;
mod proposals;
mod reconciliation;
mod report;
#[cfg(unix)]
mod review;
mod rules;
mod search;
mod secret_patterns;
mod sequences;
mod shared_files;
#[cfg(unix)]
mod snapshots;
mod store;
#[cfg(unix)]
mod stored;
mod support;
mod undo;
mod warnings;
mod write_safety;
