//! Sets up the gateway's own log, which goes to stderr.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicU64, Ordering};

use greenroom_util::clock;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

const FAILURES_PER_SECOND: u64 = 20;

/// The format of the log's lines.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Starts the log. `RUST_LOG` takes a level, or `target=level` pairs.
pub fn start_logging(format: LogFormat) {
    let usual = || {
        let ours = Targets::new().with_default(Level::WARN).with_target("greenroom", Level::INFO);
        // It logs an error for each request that is not HTTP, which anybody can send at any rate.
        ours.with_target("actix_http::h1::dispatcher", LevelFilter::OFF)
    };
    let chosen = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
    let filter = chosen.and_then(|text| text.parse().ok()).unwrap_or_else(usual);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(lines).init();
}

/// Returns true if one more failed request may be logged. Any client can cause those, at any rate, and
/// writing to stderr holds up a worker. The audit log and the metrics have them all.
pub fn may_log_failure() -> bool {
    static SPENT: AtomicU64 = AtomicU64::new(0);

    let allowance = clock::now() * FAILURES_PER_SECOND;
    let spend =
        |spent: u64| (spent < allowance + FAILURES_PER_SECOND).then(|| spent.max(allowance) + 1);
    SPENT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_ok()
}
