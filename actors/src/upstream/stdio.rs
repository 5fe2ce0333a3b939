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
use super::connection::TransportHandle;
use super::throttle::ReadThrottle;
use super::{Connection, Demux, InstancePlan, Link};
use crate::log_buffer::Source;
use crate::process::{GracePeriods, Pipes, Process};

const READ_BUFFER: usize = 32 << 10;
const MAX_STDERR_LINE: usize = 8 << 10;
const STDERR_TAIL: usize = 5;
/// This is how long an exit and the end of the output may take to follow each other.
const EXIT_TIMEOUT: Duration = Duration::from_millis(100);

/// Starts the server's process, and the task that reads and writes its pipes.
pub async fn open(plan: &InstancePlan, command: &Command) -> Result<Link, StartFailure> {
    let (process, Pipes { stdin, stdout, stderr }) =
        plan.server.services.host.spawn(&plan.server.name, command).await?;
    let input = Arc::new(stdin.as_fd().try_clone_to_owned()?);
    let child =
        Child { pid: process.pid, input: Arc::downgrade(&input), stderr_tail: Arc::default() };
    let (demux, queued) = Demux::new(plan);
    let stderr = actix_rt::spawn(read_stderr(stderr, demux.clone(), child.stderr_tail.clone()));
    let connection = Connection::new(demux.clone(), TransportHandle::Pipe(child));

    let writing = async move {
        let _input = input;
        write(stdin, queued).await
    };
    let shared = connection.clone();
    let stderr = AbortOnDropHandle::new(stderr);
    Ok(Link::new(plan, connection, |stop| run(process, shared, writing, stdout, stderr, stop)))
}

async fn run(
    mut process: Process,
    connection: Arc<Connection>,
    writing: impl Future<Output = io::Result<()>>,
    stdout: pipe::Receiver,
    stderr: AbortOnDropHandle<()>,
    stop: CancellationToken,
) {
    let demux = &connection.demux;
    let mut reading = std::pin::pin!(futures_util::future::maybe_done(read(stdout, demux)));
    // Leaving this closes the child's input.
    let broken = tokio::select! {
        () = stop.cancelled() => None,
        _ = process.exited() => Some("the process exited"),
        () = &mut reading => Some("the process closed its output"),
        _ = writing => Some("the process closed its input"),
    };
    let healthy = connection.established.load(Ordering::Relaxed) && demux.end_reason().is_none();
    let Some(symptom) = broken else {
        demux.close("the server was stopped");
        // The output is still read, or a server that says goodbye would block.
        let grace = if healthy { GracePeriods::FULL } else { GracePeriods::SHORT };
        let mut stopping = std::pin::pin!(process.end(grace));
        tokio::select! {
            () = &mut stopping => {}
            () = reading => stopping.await,
        }
        return;
    };
    let (exit, ..) = tokio::join!(
        timeout(EXIT_TIMEOUT, process.exited()),
        timeout(EXIT_TIMEOUT, reading),
        timeout(EXIT_TIMEOUT, stderr),
    );
    demux.close(exit.as_deref().unwrap_or(symptom));
    process.end(GracePeriods::SHORT).await;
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

async fn read(stdout: pipe::Receiver, demux: &Arc<Demux>) {
    let mut reader = BufReader::with_capacity(READ_BUFFER, stdout);
    let mut throttle = ReadThrottle::default();
    let mut oversized: Option<Outline> = None;
    loop {
        let sizes = demux.server.spec.load().sizes;
        let limit = if oversized.is_some() { READ_BUFFER } else { sizes.result.max(sizes.list) };
        let Some(line) = next_line(&mut reader, limit).await else { return };
        match (line, oversized.take()) {
            (Line::Whole(line), None) => {
                let size = line.len();
                if !demux.receive(line.into()) {
                    throttle.spend(size).await;
                }
            }
            (Line::Part(part), outline) => {
                let outline = oversized.insert(outline.unwrap_or_default());
                for piece in part.chunks(READ_BUFFER) {
                    outline.feed(piece);
                    throttle.spend(piece.len()).await;
                }
            }
            (Line::Whole(tail), Some(mut outline)) => {
                outline.feed(&tail);
                let too_large = Err(CallError::TooLarge(sizes.result));
                let settled = match outline.finish() {
                    Some(Message::Response { id, .. }) => {
                        demux.complete(&id, too_large, usize::MAX)
                    }
                    _ => false,
                };
                if !settled {
                    demux.server.warn("dropped a line that was past the size limit");
                }
            }
        }
    }
}

async fn read_stderr(stderr: pipe::Receiver, demux: Arc<Demux>, tail: Arc<Mutex<Vec<String>>>) {
    let mut reader = BufReader::new(stderr);
    let mut throttle = ReadThrottle::default();
    let mut continued = false;
    while let Some(line) = next_line(&mut reader, MAX_STDERR_LINE).await {
        // The rest of a long line is dropped: it could start in the middle of a secret.
        let skip = std::mem::replace(&mut continued, matches!(line, Line::Part(_)));
        let (Line::Whole(bytes) | Line::Part(bytes)) = line;
        if !skip && !bytes.trim_ascii().is_empty() {
            let text = demux.server.log_output(Source::Stderr, &String::from_utf8_lossy(&bytes));
            let mut tail = tail.lock();
            if tail.len() == STDERR_TAIL {
                tail.remove(0);
            }
            tail.push(text);
        }
        throttle.spend(bytes.len()).await;
    }
}
