//! Transfers files. Bytes go from a [`Source`] to a [`Sink`], each of which is a file on this
//! machine ([`disk`]) or a stream of a tunnel ([`wire`]). [`Share`] serves a folder for `attach`.

pub mod disk;
mod path;
mod share;
mod temp_file;
pub mod wire;

use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use greenroom_protocol::tunnel::files::{Copied, FileFault, Progress};
use tokio::time::{sleep, timeout};

pub use self::share::Share;

/// A transfer may take any time, as long as it moves.
const STALL_TIMEOUT: Duration = Duration::from_secs(600);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// The result of a step of a transfer.
pub type Result<T> = std::result::Result<T, FileFault>;

/// One chunk of a file, or its end with its checksum.
pub enum Part {
    Chunk(Bytes),
    End { sha256: String },
}

/// The end of a transfer that the file is read from.
#[allow(async_fn_in_trait, reason = "a transfer stays on its thread")]
pub trait Source {
    /// Returns the next part of the file.
    async fn next(&mut self) -> Result<Part>;
}

/// The end of a transfer that the file is written to. Dropping it before it has finished leaves
/// nothing behind.
#[allow(async_fn_in_trait, reason = "a transfer stays on its thread")]
pub trait Sink {
    /// Takes the next part of the file.
    async fn put(&mut self, part: Part) -> Result<()>;
    /// Waits until the file is stored. Call it after [`Part::End`].
    async fn finish(&mut self) -> Result<Copied>;
}

/// The progress of a transfer.
#[derive(Default)]
pub struct Meter(Cell<Option<Progress>>);

impl Meter {
    /// Runs `work`, and reports the progress whenever it has changed, at a pace that suits people.
    pub async fn watch<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        mut report: impl AsyncFnMut(Progress),
    ) -> Result<T> {
        let mut reported = None;
        let mut look = async || {
            let newer = |now: &Progress| Some(now.done) > reported;
            if let Some(now) = self.0.get().filter(newer) {
                reported = Some(now.done);
                report(now).await;
            }
        };
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => {
                    let value = outcome?;
                    look().await;
                    return Ok(value);
                }
                () = sleep(REPORT_INTERVAL) => look().await,
            }
        }
    }
}

impl<S: Sink> Sink for &mut S {
    async fn put(&mut self, part: Part) -> Result<()> {
        (**self).put(part).await
    }

    async fn finish(&mut self) -> Result<Copied> {
        (**self).finish().await
    }
}

/// Copies a file from the source to the sink, and keeps the meter up to date.
pub async fn copy_file(
    source: &mut impl Source,
    sink: &mut impl Sink,
    size: u64,
    meter: &Meter,
) -> Result<Copied> {
    let mut done = 0;
    loop {
        meter.0.set(Some(Progress { done, size }));
        match unless_stalled(source.next()).await? {
            Part::Chunk(bytes) => {
                done += bytes.len() as u64;
                unless_stalled(sink.put(Part::Chunk(bytes))).await?;
            }
            end @ Part::End { .. } => {
                unless_stalled(sink.put(end)).await?;
                return unless_stalled(sink.finish()).await;
            }
        }
    }
}

async fn unless_stalled<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    let stalled = |_| FileFault::Broken(format!("nothing moved for {STALL_TIMEOUT:?}"));
    timeout(STALL_TIMEOUT, step).await.map_err(stalled)?
}
