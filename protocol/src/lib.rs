//! What MCP looks like on the wire, in both eras. Nothing here does I/O or reads a clock.

pub mod call;
pub mod capability;
pub mod curation;
pub mod era;
pub mod hello;
pub mod json;
pub mod jsonrpc;
pub mod listing;
pub mod llm;
pub mod log_level;
pub mod mirror;
pub mod naming;
pub mod outline;
pub mod pattern;
pub mod schema;
pub mod settings;
mod split;
pub mod sse;
pub mod tunnel;
pub mod uri;

pub use json::{Json, Object};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7330),
        failure_persistence: None,
        ..Default::default()
    }
}
