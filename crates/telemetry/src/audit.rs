//! Writes the audit log, which has one JSON object on each line, from a thread of its own.
//!
//! The file is opened by name for each batch, so logrotate needs neither a signal nor `copytruncate`.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use greenroom_protocol::{Json, Object, jsonrpc};
use greenroom_storage::Store;
use prometheus::IntCounter;

use crate::line_writer::{LineWriter, Options};

/// How much may wait for a slow disk. Past it, the heaviest writer's entries are dropped and counted.
const MAX_BYTES: usize = 32 << 20;
/// The pause between two writes.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);

/// One file with its thread. Each has its own, so that a reload can leave a file that has hung.
struct Output {
    path: PathBuf,
    lines: LineWriter<Arc<str>>,
}

/// Collects entries, and appends them to the file in batches.
pub struct AuditLog {
    output: ArcSwapOption<Output>,
    store: Arc<OnceLock<&'static Store>>,
    dropped: IntCounter,
}

impl AuditLog {
    /// Makes a log with no file, which counts the entries that it loses in `dropped`.
    pub fn new(dropped: IntCounter) -> Self {
        Self { output: ArcSwapOption::empty(), store: Arc::default(), dropped }
    }

    /// Lets the writing begin. A file that root creates goes to the owner of the `store`, who must go
    /// on writing it.
    pub fn start(&self, store: &'static Store) {
        let _ = self.store.set(store);
    }

    /// Sends later entries to this file, or nowhere.
    pub fn set_path(&self, path: Option<&Path>) {
        if self.output.load().as_ref().map(|it| &*it.path) == path {
            return;
        }
        match path.map(|path| self.open(path)).transpose() {
            Ok(output) => self.output.store(output.map(Arc::new)),
            Err(error) => tracing::error!("cannot start to write the new audit log: {error}"),
        }
    }

    fn open(&self, path: &Path) -> io::Result<Output> {
        let (file, store, mut was_failing) = (path.to_owned(), self.store.clone(), false);
        let dropped = self.dropped.clone();
        let options =
            Options { name: "audit", capacity: MAX_BYTES, pause: WRITE_INTERVAL, dropped };
        let lines = LineWriter::start(options, move |batch| {
            let _as_owner = store.wait().as_owner();
            let written = append(&file, batch);
            if let (Err(error), false) = (&written, was_failing) {
                tracing::error!("cannot write the audit log {}: {error}", file.display());
            }
            was_failing = written.is_err();
            written
        })?;
        Ok(Output { path: path.into(), lines })
    }

    /// Queues an entry with the time and its `type`, and counts it against `writer`. The entry is
    /// made only if there is a file. This never waits for the disk.
    pub fn add(&self, writer: &Arc<str>, kind: &'static str, details: impl FnOnce() -> Json) {
        let Some(output) = &*self.output.load() else { return };
        let head = Object::default()
            .with("time", Json::of(&jiff::Timestamp::now()))
            .with("type", Json::of(kind));
        let details: Object = details().object().unwrap_or_default();
        let entry: Object = head
            .iter()
            .chain(details.iter())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        output.lines.push(writer.clone(), jsonrpc::line(entry.to_json()).to_vec());
    }

    /// Waits for the queued entries to be written, and gives up on a file that has hung.
    pub async fn flush(&self) {
        let Some(output) = self.output.load_full() else { return };
        let flush = move || match output.lines.flush() {
            0 => {}
            left => tracing::error!(
                "the audit log {} has not taken its last {left} entries",
                output.path.display()
            ),
        };
        let _ = tokio::task::spawn_blocking(flush).await;
    }
}

fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)?.write_all(bytes)
}
