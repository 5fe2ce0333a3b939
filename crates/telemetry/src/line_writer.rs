//! Writes lines from a thread of its own, so that an output that has stalled holds up nobody else.

use std::hash::Hash;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;

use crate::fair_queue::FairQueue;

/// How long an exit waits for one output to take its last lines.
pub const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// A batch ends with the line that takes it past this size.
const BATCH_BYTES: usize = 256 << 10;
/// What a queued line takes in memory, beyond its text.
const OVERHEAD: usize = 96;

/// The settings of a [`LineWriter`].
pub struct Options {
    /// The name of the thread.
    pub name: &'static str,
    /// How many bytes may wait.
    pub capacity: usize,
    /// The pause after a batch that was not full, which lets the next one grow.
    pub pause: Duration,
    /// The counter of the lines that are lost.
    pub dropped: IntCounter,
}

struct State<W> {
    lines: FairQueue<W, Vec<u8>>,
    /// The number of lines in the batch that is being written.
    writing: usize,
    is_closed: bool,
}

struct Shared<W> {
    /// This is never locked during a write.
    state: Mutex<State<W>>,
    queued: Condvar,
    written: Condvar,
    dropped: IntCounter,
}

/// A queue of lines from writers `W`. Once it is dropped, its thread writes what is left, and ends.
pub struct LineWriter<W>(Arc<Shared<W>>);

impl<W: Clone + Eq + Hash + Send + 'static> LineWriter<W> {
    /// Starts the thread, which gives each batch of lines to `write`.
    pub fn start(
        Options { name, capacity, pause, dropped }: Options,
        mut write: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let state = State { lines: FairQueue::new(capacity), writing: 0, is_closed: false };
        let (queued, written) = (Condvar::new(), Condvar::new());
        let shared = Arc::new(Shared { state: state.into(), queued, written, dropped });
        let writer = Self(shared.clone());
        std::thread::Builder::new().name(name.into()).spawn(move || {
            while let Some(lines) = shared.next_batch() {
                let batch = lines.concat();
                if write(&batch).is_err() {
                    shared.dropped.inc_by(lines.len() as u64);
                }
                shared.state.lock().writing = 0;
                shared.written.notify_all();
                if batch.len() < BATCH_BYTES {
                    std::thread::sleep(pause);
                }
            }
        })?;
        Ok(writer)
    }

    /// Queues a line, which ends with its newline. A full queue drops the heaviest writer's oldest lines.
    pub fn push(&self, writer: W, line: Vec<u8>) {
        let dropped = self.0.state.lock().lines.push(writer, line.capacity() + OVERHEAD, line);
        if dropped > 0 {
            self.0.dropped.inc_by(dropped);
        }
        self.0.queued.notify_one();
    }

    /// Blocks until every line has been written, or for [`FLUSH_TIMEOUT`]. Returns how many are left.
    pub fn flush(&self) -> usize {
        let (deadline, mut state) = (Instant::now() + FLUSH_TIMEOUT, self.0.state.lock());
        let left = |state: &State<W>| state.writing + state.lines.len();
        self.0.written.wait_while_until(&mut state, |state| left(state) > 0, deadline);
        left(&state)
    }
}

impl<W: Clone + Eq + Hash> Shared<W> {
    /// Waits for lines. Returns None once the queue is closed and empty.
    fn next_batch(&self) -> Option<Vec<Vec<u8>>> {
        let mut state = self.state.lock();
        self.queued.wait_while(&mut state, |state| state.lines.len() == 0 && !state.is_closed);
        let (mut lines, mut size) = (Vec::new(), 0);
        while size < BATCH_BYTES
            && let Some(line) = state.lines.pop()
        {
            size += line.len();
            lines.push(line);
        }
        state.writing = lines.len();
        (!lines.is_empty()).then_some(lines)
    }
}

impl<W> Drop for LineWriter<W> {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.queued.notify_one();
    }
}
