//! Tests of `CallScanner`.

mod agents;
mod claude;
mod support;
mod turn_calls;
