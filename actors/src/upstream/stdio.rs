//! Runs the stdio transport: a child process, with one message on each line of its input and
//! output.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use greenroom_net::{CallError, queue};
use greenroom_protocol::Json;
use greenroom_protocol::jsonrpc::{self, Message};
use greenroom_protocol::outline::Outline;
use greenroom_protocol::spec::Command;
use greenroom_sandbox::StartFailure;
use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::unix::pipe;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::child::Child;
use super::connection::Wire;
use super::pace::Pace;
use super::{Connection, Link, Plan, Switchboard};
use crate::journal::Source;
use crate::process::{Patience, Pipes, Process};

const READ_BUFFER: usize = 32 << 10;
const MAX_STDERR_LINE: usize = 8 << 10;
const STDERR_TAIL: usize = 5;
/// This is how long an exit and the end of the output may take to follow each other.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// Starts the server's process, and the task that reads and writes its pipes.
pub async fn open(plan: &Plan, command: &Command) -> Result<Link, StartFailure> {
    let (process, Pipes { stdin, stdout, stderr }) =
        plan.server.services.host.spawn(&plan.server.name, command).await?;
    let input = Arc::new(stdin.as_fd().try_clone_to_owned()?);
    let child =
        Child { pid: process.pid, input: Arc::downgrade(&input), stderr_tail: Arc::default() };
    let (board, queued) = Switchboard::new(plan);
    let stderr = actix_rt::spawn(read_stderr(stderr, board.clone(), child.stderr_tail.clone()));
    let connection = Connection::new(board.clone(), Wire::Pipe(child));

    let writing = async move {
        let _input = input;
        write(stdin, queued).await
    };
    let carried = connection.clone();
    let stderr = AbortOnDropHandle::new(stderr);
    Ok(Link::new(plan, connection, |stop| carry(process, carried, writing, stdout, stderr, stop)))
}

async fn carry(
    mut process: Process,
    connection: Arc<Connection>,
    writing: impl Future<Output = io::Result<()>>,
    stdout: pipe::Receiver,
    stderr: AbortOnDropHandle<()>,
    stop: CancellationToken,
) {
    let board = &connection.board;
    let mut reading = std::pin::pin!(futures_util::future::maybe_done(read(stdout, board)));
    // Leaving this closes the child's input.
    let broken = tokio::select! {
        () = stop.cancelled() => None,
        _ = process.exited() => Some("the process exited"),
        () = &mut reading => Some("the process closed its output"),
        _ = writing => Some("the process closed its input"),
    };
    let healthy = connection.established.load(Ordering::Relaxed) && board.ending().is_none();
    let Some(symptom) = broken else {
        board.close("the server was stopped");
        // The output is still read, or a server that says goodbye would block.
        let patience = if healthy { Patience::FULL } else { Patience::SHORT };
        let mut ending = std::pin::pin!(process.end(patience));
        tokio::select! {
            () = &mut ending => {}
            () = reading => ending.await,
        }
        return;
    };
    let (exit, ..) = tokio::join!(
        timeout(LAST_WORDS, process.exited()),
        timeout(LAST_WORDS, reading),
        timeout(LAST_WORDS, stderr),
    );
    board.close(exit.as_deref().unwrap_or(symptom));
    process.end(Patience::SHORT).await;
}

async fn write(stdin: pipe::Sender, mut queued: queue::Receiver<Json>) -> io::Result<()> {
    let mut stdin = BufWriter::new(stdin);
    while let Some(first) = queued.recv().await {
        for message in std::iter::once(first).chain(std::iter::from_fn(|| queued.try_recv())) {
            stdin.write_all(&jsonrpc::line(message)).await?;
        }
        stdin.flush().await?;
    }
    Ok(())
}

enum Line {
    Whole(Vec<u8>),
    /// The line goes on.
    Part(Vec<u8>),
}

async fn next_line(reader: &mut (impl AsyncBufRead + Unpin), limit: usize) -> Option<Line> {
    let mut line = Vec::new();
    // A line of exactly the limit still has room for its CRLF.
    let room = limit + 2;
    let read = reader
        .take(room as u64)
        .read_until(b'\n', &mut line)
        .await
        .ok()
        .filter(|read| *read > 0)?;
    if read == room && !line.ends_with(b"\n") {
        return Some(Line::Part(line));
    }
    line.pop_if(|byte| *byte == b'\n');
    line.pop_if(|byte| *byte == b'\r');
    Some(Line::Whole(line))
}

async fn read(stdout: pipe::Receiver, board: &Arc<Switchboard>) {
    let mut reader = BufReader::with_capacity(READ_BUFFER, stdout);
    let mut pace = Pace::default();
    let mut oversized: Option<Outline> = None;
    loop {
        let sizes = board.server.spec.load().sizes;
        let limit = if oversized.is_some() { READ_BUFFER } else { sizes.result.max(sizes.list) };
        let Some(line) = next_line(&mut reader, limit).await else { return };
        match (line, oversized.take()) {
            (Line::Whole(line), None) => {
                let size = line.len();
                if !board.receive(line.into()) {
                    pace.spend(size).await;
                }
            }
            (Line::Part(part), outline) => {
                let outline = oversized.insert(outline.unwrap_or_default());
                for piece in part.chunks(READ_BUFFER) {
                    outline.feed(piece);
                    pace.spend(piece.len()).await;
                }
            }
            (Line::Whole(tail), Some(mut outline)) => {
                outline.feed(&tail);
                let too_large = Err(CallError::TooLarge(sizes.result));
                let settled = match outline.finish() {
                    Some(Message::Response { id, .. }) => board.settle(&id, too_large, usize::MAX),
                    _ => false,
                };
                if !settled {
                    board.server.warn("dropped a line that was past the size limit");
                }
            }
        }
    }
}

async fn read_stderr(
    stderr: pipe::Receiver,
    board: Arc<Switchboard>,
    tail: Arc<Mutex<Vec<String>>>,
) {
    let mut reader = BufReader::new(stderr);
    let mut pace = Pace::default();
    let mut continued = false;
    while let Some(line) = next_line(&mut reader, MAX_STDERR_LINE).await {
        // The rest of a long line is dropped: it could start in the middle of a secret.
        let skip = std::mem::replace(&mut continued, matches!(line, Line::Part(_)));
        let (Line::Whole(bytes) | Line::Part(bytes)) = line;
        if !skip && !bytes.trim_ascii().is_empty() {
            let text = board.server.overhear(Source::Stderr, &String::from_utf8_lossy(&bytes));
            let mut tail = tail.lock();
            if tail.len() == STDERR_TAIL {
                tail.remove(0);
            }
            tail.push(text);
        }
        pace.spend(bytes.len()).await;
    }
}
