//! The arguments of each command, and the function that calls the library and prints the result.

pub mod audit;
pub mod bench;
pub mod calls;
pub mod change;
pub mod guard;
pub mod history;
pub mod journal;
pub mod plugin;
pub mod propose;
pub mod review;
pub mod rules;
pub mod setup;
pub mod show;
pub mod status;
