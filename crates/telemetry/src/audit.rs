//! Writes the audit log, which has one JSON object on each line, from a thread of its own.
//!
//! The file is opened by name for each batch, so logrotate needs neither a signal nor `copytruncate`.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use greenroom_protocol::{Json, Object, jsonrpc};
use greenroom_storage::Store;
use parking_lot::Mutex;
use prometheus::IntCounter;

/// How much may wait for a slow disk. Past it, entries are dropped and counted.
const MAX_BYTES: usize = 32 << 20;
/// The pause between two writes.
pub const WRITE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    entries: u64,
    path: Option<PathBuf>,
}

/// Collects entries, and appends them to the file in batches.
pub struct AuditLog {
    waiting: Mutex<Batch>,
    /// True if the last write failed. The lock is held while writing, which keeps the order.
    failing: Mutex<bool>,
    dropped: IntCounter,
}

impl AuditLog {
    /// Makes an empty log, which counts the entries that it loses in `dropped`.
    pub fn new(dropped: IntCounter) -> Self {
        Self { waiting: Mutex::default(), failing: Mutex::default(), dropped }
    }

    /// Queues an entry with the time and its `type`. It never waits for the disk.
    pub fn add(&self, path: &Path, kind: &'static str, details: Object) {
        let head = Object::default()
            .with("time", Json::of(&jiff::Timestamp::now()))
            .with("type", Json::of(kind));
        let entry: Object = head
            .iter()
            .chain(details.iter())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let line = jsonrpc::line(entry.to_json());
        let mut batch = self.waiting.lock();
        if batch.bytes.len() >= MAX_BYTES {
            return self.dropped.inc();
        }
        batch.bytes.extend(line);
        batch.entries += 1;
        batch.path.get_or_insert_with(|| path.into());
    }

    /// Writes the queued entries, and blocks meanwhile. A log that root creates goes to the owner of
    /// the `store`, who must go on writing it.
    pub fn write(&self, store: &Store) {
        let mut failing = self.failing.lock();
        let Batch { bytes, entries, path: Some(path) } = std::mem::take(&mut *self.waiting.lock())
        else {
            return;
        };
        let _as_owner = store.as_owner();
        let written = append(&path, &bytes);
        if let Err(error) = &written {
            self.dropped.inc_by(entries);
            if !*failing {
                tracing::error!("cannot write the audit log {}: {error}", path.display());
            }
        }
        *failing = written.is_err();
    }
}

fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)?.write_all(bytes)
}
