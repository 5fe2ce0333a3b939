//! One stream of messages. It closes when both of its halves have been dropped, and the far side
//! can still read what was sent before.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use greenroom_protocol::Json;
use greenroom_protocol::tunnel::{MAX_PIECE_BYTES, WINDOW, cost};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::{Mux, StreamError};

pub struct Stream {
    pub tx: Sender,
    pub rx: Receiver,
}

pub struct Sender {
    end: Arc<End>,
    credit: Arc<Semaphore>,
    ended: CancellationToken,
}

pub struct Receiver {
    end: Arc<End>,
    pieces: mpsc::UnboundedReceiver<(Bytes, bool)>,
    partial: BytesMut,
    /// Taken, and not yet given back as credit.
    owed: usize,
}

struct End {
    mux: Mux,
    id: u64,
}

impl End {
    fn cause(&self) -> StreamError {
        if self.mux.is_severed() { StreamError::Severed } else { StreamError::Closed }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.mux.close(self.id);
    }
}

impl Stream {
    pub(super) fn new(
        mux: Mux,
        id: u64,
        credit: Arc<Semaphore>,
        ended: CancellationToken,
        pieces: mpsc::UnboundedReceiver<(Bytes, bool)>,
    ) -> Self {
        let end = Arc::new(End { mux, id });
        Self {
            tx: Sender { end: end.clone(), credit, ended },
            rx: Receiver { end, pieces, partial: BytesMut::new(), owed: 0 },
        }
    }

    /// Whether the link is gone, and the far side provably never heard of this stream of ours.
    pub async fn never_arrived(&self) -> bool {
        self.tx.end.mux.never_delivered(self.tx.end.id).await
    }
}

impl Sender {
    /// Waits while the reader is a window behind. If this is cancelled, send nothing more.
    pub async fn send_bytes(&mut self, mut message: Bytes) -> Result<(), StreamError> {
        let send = async {
            loop {
                let piece = message.split_to(message.len().min(MAX_PIECE_BYTES));
                if let Ok(credit) = self.credit.acquire_many(cost(&piece) as u32).await {
                    credit.forget();
                }
                self.end.mux.write(self.end.id, piece, message.is_empty()).await;
                if message.is_empty() {
                    return;
                }
            }
        };
        self.ended.run_until_cancelled(send).await.ok_or_else(|| self.end.cause())
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), StreamError> {
        self.send_bytes(Json::of(message).into_bytes()).await
    }

    /// Ends once the far side has closed the stream, or the link is gone.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        self.ended.clone().cancelled_owned()
    }
}

impl Receiver {
    /// Safe to cancel. After an error, read nothing more.
    pub async fn recv_bytes(&mut self, limit: usize) -> Result<Bytes, StreamError> {
        loop {
            let (piece, last) = self.pieces.recv().await.ok_or_else(|| self.end.cause())?;
            self.owed += cost(&piece);
            if self.owed >= WINDOW / 4 {
                self.end.mux.grant(self.end.id, std::mem::take(&mut self.owed));
            }
            if self.partial.len() + piece.len() > limit {
                return Err(StreamError::TooLarge(limit));
            }
            if last && self.partial.is_empty() {
                return Ok(piece);
            }
            self.partial.extend_from_slice(&piece);
            if last {
                return Ok(std::mem::take(&mut self.partial).freeze());
            }
        }
    }

    pub async fn recv<T: DeserializeOwned>(&mut self, limit: usize) -> Result<T, StreamError> {
        serde_json::from_slice(&self.recv_bytes(limit).await?).map_err(|_| StreamError::Garbled)
    }
}
