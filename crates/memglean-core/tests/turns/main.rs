//! Tests of the public `turns` API. Each case runs with and without the prefilter, and with both parsers.

mod agents;
mod channels;
mod client_text;
mod context;
mod damage;
mod duplicates;
mod equivalence;
mod files;
mod machine_text;
mod support;
