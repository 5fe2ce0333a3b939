//! Reads from the client on stdin, and writes to it on stdout. Each has a thread, because both
//! block.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, Write};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use greenroom_protocol::{Json, jsonrpc};
use tokio::sync::{Notify, mpsc};

/// A channel holds this many lines before its sender must wait.
const CHANNEL_CAPACITY: usize = 16;

/// Starts a thread that reads stdin, and returns its lines that are not blank.
pub fn stdin_lines() -> mpsc::Receiver<Bytes> {
    let (sender, lines) = mpsc::channel(CHANNEL_CAPACITY);
    thread::spawn(move || {
        let lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
        let mut filled = lines.filter(|line| !line.trim_ascii().is_empty());
        filled.try_for_each(|line| sender.blocking_send(line.into()))
    });
    lines
}

/// The way to the client, with the gateway's requests that it has yet to answer.
pub struct Client {
    output: mpsc::Sender<Json>,
    /// These are the ids of the gateway's requests that the client has not answered.
    pending_requests: RefCell<Vec<Json>>,
    request_added: Notify,
}

impl Client {
    /// Returns the client and the thread that writes to it. The thread ends once the client is
    /// dropped and all is written, or when nobody reads.
    pub fn on_stdout() -> (Self, JoinHandle<io::Result<()>>) {
        let (output, mut messages) = mpsc::channel(CHANNEL_CAPACITY);
        let writer = thread::spawn(move || {
            let mut lines = std::iter::from_fn(|| messages.blocking_recv()).map(jsonrpc::line);
            match lines.try_for_each(|line| io::stdout().write_all(&line)) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
                written => written,
            }
        });
        (
            Self { output, pending_requests: RefCell::default(), request_added: Notify::new() },
            writer,
        )
    }

    /// Queues a message for the client.
    pub async fn send(&self, message: Json) {
        // A client that has stopped reading is noticed by `closed`.
        let _ = self.output.send(message).await;
    }

    /// Returns once the client has stopped reading.
    pub async fn closed(&self) {
        self.output.closed().await;
    }

    /// Records a request of the gateway's that the client must answer.
    pub fn add_pending(&self, id: &Json) {
        self.pending_requests.borrow_mut().push(id.detached());
        self.request_added.notify_one();
    }

    /// Records that the client has answered a request.
    pub fn remove_pending(&self, id: &Json) {
        self.pending_requests.borrow_mut().retain(|open| open != id);
    }

    /// Waits until there is a request that the client has not answered, and removes and returns its
    /// id.
    pub async fn take_pending(&self) -> Json {
        loop {
            if let Some(id) = self.pending_requests.borrow_mut().pop() {
                return id;
            }
            self.request_added.notified().await;
        }
    }
}
