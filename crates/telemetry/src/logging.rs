//! Sets up the gateway's own log, which a thread of its own writes to stderr.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal, Write};
use std::panic::PanicHookInfo;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use greenroom_util::clock;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use crate::line_writer::{LineWriter, Options};

const FAILURES_PER_SECOND: u32 = 20;
/// How much may wait for the reader of stderr.
const MAX_BYTES: usize = 4 << 20;
/// The pause before a stderr that is full, and set not to block, is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const PANIC_TARGET: &str = "panic";

/// The lines that wait for stderr. They are accounted by level, so a flood of notes drops no error.
static LINES: OnceLock<LineWriter<Level>> = OnceLock::new();
/// The number of lines that were lost. The log starts before there are any metrics.
pub static DROPPED: LazyLock<IntCounter> =
    LazyLock::new(|| IntCounter::new("dropped", "Lost lines").expect("a valid metric"));

/// The format of the log's lines.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Queues what is written to it, which the formatter does once for each line.
struct Queue(Level);

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LINES.wait().push(self.0, line.into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl MakeWriter<'_> for Queue {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self(*event.level())
    }
}

/// Starts the log, which also takes the messages of panics. `RUST_LOG` takes a level, or
/// `target=level` pairs. The program must call [`flush_log`] before it exits.
pub fn start_logging(format: LogFormat) -> io::Result<()> {
    let dropped = DROPPED.clone();
    let options = Options { name: "log", capacity: MAX_BYTES, pause: Duration::ZERO, dropped };
    let _ = LINES.set(LineWriter::start(options, write_stderr)?);
    let usual = || {
        let ours = Targets::new().with_default(Level::WARN).with_target("greenroom", Level::INFO);
        // It logs an error for each request that is not HTTP, which anybody can send at any rate.
        ours.with_target("actix_http::h1::dispatcher", LevelFilter::OFF)
    };
    let chosen = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
    let filter: Targets = chosen.and_then(|text| text.parse().ok()).unwrap_or_else(usual);
    let lines = tracing_subscriber::fmt::layer().with_writer(Queue(Level::INFO)).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let filter = filter.with_target(PANIC_TARGET, Level::ERROR);
    tracing_subscriber::registry().with(filter).with(lines).init();
    std::panic::set_hook(Box::new(log_panic));
    Ok(())
}

fn write_stderr(mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match io::stderr().write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) => match error.kind() {
                io::ErrorKind::WouldBlock => std::thread::sleep(RETRY_PAUSE),
                io::ErrorKind::Interrupted => {}
                _ => return Err(error),
            },
        }
    }
    Ok(())
}

fn log_panic(panic: &PanicHookInfo<'_>) {
    let (thread, backtrace) = (std::thread::current(), Backtrace::capture());
    let name = thread.name().unwrap_or("<unnamed>");
    let is_captured = backtrace.status() == BacktraceStatus::Captured;
    let backtrace = if is_captured { format!("\n{backtrace}") } else { String::new() };
    tracing::error!(target: PANIC_TARGET, "thread '{name}' {panic}{backtrace}");
}

/// Writes a line to stderr as it is. Once the log has started, the line is queued behind the log's own.
pub fn write_line(line: &str) {
    let line = format!("{line}\n").into_bytes();
    match LINES.get() {
        Some(lines) => lines.push(Level::ERROR, line),
        None => drop(write_stderr(&line)),
    }
}

/// Blocks until the log's lines have been written, or for a short time if nobody reads them.
pub fn flush_log() {
    LINES.get().map(LineWriter::flush);
}

/// Returns true if one more failure may be logged for `cause`, which is usually a principal's id. Any
/// client can cause failures at any rate, so each has an allowance of its own.
pub fn may_log_failure(cause: &str) -> bool {
    /// The present second, and the lines that each cause has had in it.
    static SPENT: LazyLock<Mutex<(u64, HashMap<String, u32>)>> = LazyLock::new(Mutex::default);

    let (second, spent) = &mut *SPENT.lock();
    let now = clock::now();
    if std::mem::replace(second, now) != now {
        spent.clear();
    }
    let lines = spent.entry(cause.into()).or_default();
    *lines = lines.saturating_add(1);
    *lines <= FAILURES_PER_SECOND
}
