//! Lets a tunnel's stream be either end of a transfer.

use std::time::Duration;

use greenroom_protocol::tunnel::files::{
    Copied, FileFault, FileInfo, Location, Message, Status, Transfer,
};
use greenroom_protocol::tunnel::{MAX_FRAGMENT_BYTES, StreamHeader};
use tokio::time::timeout;

use super::{Meter, Part, Result, Sink, Source, copy_file, unless_stalled};
use crate::tunnel::{Mux, Receiver, Stream, StreamError};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the error for a transfer that broke off for this reason.
pub fn broken(cause: impl ToString) -> FileFault {
    FileFault::Broken(cause.to_string())
}

async fn receive(rx: &mut Receiver) -> Result<Message> {
    match Message::decode(rx.recv_bytes(MAX_FRAGMENT_BYTES).await.map_err(broken)?) {
        Some(Message::Status(Status::Failed(fault))) => Err(fault),
        message => message.ok_or_else(malformed),
    }
}

/// Sends a message, and reads meanwhile, since a side that has given up reads no more and has said
/// why. A message is one fragment, so another may follow one that was cancelled.
async fn send(Stream { tx, rx }: &mut Stream, message: Message) -> Result<()> {
    tokio::select! {
        biased;
        Ok(()) = tx.send_bytes(message.encode()) => Ok(()),
        received = receive(rx) => Err(received.err().unwrap_or_else(malformed)),
    }
}

fn malformed() -> FileFault {
    broken(StreamError::Malformed)
}

impl Source for Stream {
    async fn next(&mut self) -> Result<Part> {
        match receive(&mut self.rx).await? {
            Message::Chunk(bytes) => Ok(Part::Chunk(bytes)),
            Message::Status(Status::End { sha256 }) => Ok(Part::End { sha256 }),
            Message::Status(_) => Err(malformed()),
        }
    }
}

impl Sink for Stream {
    async fn put(&mut self, part: Part) -> Result<()> {
        let message = match part {
            Part::Chunk(bytes) => Message::Chunk(bytes),
            Part::End { sha256 } => Message::Status(Status::End { sha256 }),
        };
        send(self, message).await
    }

    async fn finish(&mut self) -> Result<Copied> {
        match receive(&mut self.rx).await? {
            Message::Status(Status::Done(copied)) => Ok(copied),
            _ => Err(malformed()),
        }
    }
}

/// Opens a stream that asks the far side for this transfer.
pub async fn open(mux: &Mux, transfer: Transfer) -> Result<Stream> {
    mux.open(&StreamHeader::File(transfer)).await.map_err(broken)
}

/// Reads a file of the far side into the sink that `prepare` makes for it. The far side is sent
/// what `to_peer` makes of the outcome.
pub async fn fetch<S: Sink, F: Future<Output = Result<S>>>(
    mux: &Mux,
    from: Location,
    meter: &Meter,
    to_peer: fn(Result<Copied>) -> Result<Copied>,
    prepare: impl FnOnce(FileInfo) -> F,
) -> Result<Copied> {
    let mut stream = open(mux, Transfer::Read { from }).await?;
    let Message::Status(Status::File(file)) = unless_stalled(receive(&mut stream.rx)).await? else {
        return Err(malformed());
    };
    let size = file.size;
    let outcome =
        async { copy_file(&mut stream, &mut prepare(file).await?, size, meter).await }.await;
    send_outcome_and_wait(stream, &to_peer(outcome.clone())).await;
    outcome
}

/// Has the far side copy a file without sending it here.
pub async fn delegate(mux: &Mux, copy: Transfer, meter: &Meter) -> Result<Copied> {
    let mut stream = open(mux, copy).await?;
    loop {
        match unless_stalled(receive(&mut stream.rx)).await? {
            Message::Status(Status::Progress(progress)) => meter.0.set(Some(progress)),
            Message::Status(Status::Done(copied)) => return Ok(copied),
            _ => return Err(malformed()),
        }
    }
}

/// Begins the answer to a [`Transfer::Read`], and returns the sink for the rest.
pub async fn send_file_info(stream: &mut Stream, file: FileInfo) -> Result<&mut Stream> {
    send(stream, Message::Status(Status::File(file))).await?;
    Ok(stream)
}

/// Does the work of a [`Transfer::Copy`], and tells the side that asked for it how it goes.
pub async fn report_progress(
    stream: &mut Stream,
    meter: &Meter,
    work: impl Future<Output = Result<Copied>>,
) -> Result<Copied> {
    let report = async |progress| {
        let status = Message::Status(Status::Progress(progress));
        let _ = timeout(CLOSE_TIMEOUT, stream.tx.send_bytes(status.encode())).await;
    };
    meter.watch(work, report).await
}

/// Does the work that the far side has opened a stream for, unless it leaves first.
pub async fn serve(
    stream: &mut Stream,
    work: impl AsyncFnOnce(&mut Stream) -> Result<Copied>,
) -> Result<Copied> {
    let left = stream.tx.closed();
    tokio::select! {
        // Its last message may be the outcome.
        biased;
        outcome = work(stream) => outcome,
        () = left => Err(FileFault::Cancelled),
    }
}

/// Sends the outcome, and waits until the far side has read it. It is for the side that opened the
/// stream, which may be about to exit.
pub async fn send_outcome_and_wait(mut stream: Stream, outcome: &Result<Copied>) {
    send_outcome(&mut stream, outcome).await;
    let _ = timeout(CLOSE_TIMEOUT, stream.tx.closed()).await;
}

/// Sends the outcome of a transfer to the far side.
pub async fn send_outcome(stream: &mut Stream, outcome: &Result<Copied>) {
    let status = outcome.clone().map_or_else(Status::Failed, Status::Done);
    let _ = timeout(CLOSE_TIMEOUT, stream.tx.send_bytes(Message::Status(status).encode())).await;
}
