//! The ledger, the turn store, and the transactions through which every user file is changed.

mod digest_map;
pub mod ledger;
mod sqlite;
pub mod transaction;
pub mod turn_store;

pub use digest_map::DigestMap;
