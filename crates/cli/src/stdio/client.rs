//! The client at the other end of stdin and stdout. Each has a thread, because both block.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, Write};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use greenroom_protocol::{Json, jsonrpc};
use tokio::sync::{Notify, mpsc};

/// Past this many lines, the side that is ahead waits.
const BACKLOG: usize = 16;

pub fn stdin_lines() -> mpsc::Receiver<Bytes> {
    let (sender, lines) = mpsc::channel(BACKLOG);
    thread::spawn(move || {
        let lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
        let mut filled = lines.filter(|line| !line.trim_ascii().is_empty());
        filled.try_for_each(|line| sender.blocking_send(line.into()))
    });
    lines
}

pub struct Client {
    output: mpsc::Sender<Json>,
    /// The ids of the gateway's requests that the client has not answered.
    questions: RefCell<Vec<Json>>,
    asked: Notify,
}

impl Client {
    /// The thread ends once the client is dropped and all is written, or when nobody reads.
    pub fn on_stdout() -> (Self, JoinHandle<io::Result<()>>) {
        let (output, mut messages) = mpsc::channel(BACKLOG);
        let writer = thread::spawn(move || {
            let mut lines = std::iter::from_fn(|| messages.blocking_recv()).map(jsonrpc::line);
            match lines.try_for_each(|line| io::stdout().write_all(&line)) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
                written => written,
            }
        });
        (Self { output, questions: RefCell::default(), asked: Notify::new() }, writer)
    }

    pub async fn tell(&self, message: Json) {
        // A client that has stopped reading is noticed by `gone`.
        let _ = self.output.send(message).await;
    }

    pub async fn gone(&self) {
        self.output.closed().await;
    }

    pub fn owes_answer(&self, question: &Json) {
        self.questions.borrow_mut().push(question.detached());
        self.asked.notify_one();
    }

    pub fn has_answered(&self, question: &Json) {
        self.questions.borrow_mut().retain(|open| open != question);
    }

    /// Waits until the client owes an answer, and relieves it of that.
    pub async fn take_question(&self) -> Json {
        loop {
            if let Some(question) = self.questions.borrow_mut().pop() {
                return question;
            }
            self.asked.notified().await;
        }
    }
}
