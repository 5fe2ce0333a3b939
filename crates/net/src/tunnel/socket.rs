//! Runs a [`Mux`] over a WebSocket, with the heartbeats that find a dead link.

use std::fmt::Display;
use std::time::Duration;

use actix_http::ws::{Frame, Message};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::{Mux, Side, Stream};

const HEARTBEAT: Duration = Duration::from_secs(5);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);

/// One end of a tunnel's WebSocket. Dropping it disconnects the link.
pub struct Socket {
    pub mux: Mux,
    pings: mpsc::Sender<Bytes>,
}

impl Socket {
    /// Makes a socket, and returns it with the messages to write. They end with a close frame once
    /// the link is disconnected.
    pub fn new(side: Side) -> (Self, impl futures_util::Stream<Item = Message>) {
        let (mux, writer) = Mux::new(side);
        let (pings, pinged) = mpsc::channel(1);
        let mut beats = interval(HEARTBEAT);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let messages = stream::unfold((writer, pinged, beats), async |mut state| {
            let (writer, pinged, beats) = &mut state;
            let message = tokio::select! {
                frame = writer.next() => Message::Binary(frame?),
                Some(ping) = pinged.recv() => Message::Pong(ping),
                _ = beats.tick() => Message::Ping(Bytes::new()),
            };
            Some((message, state))
        });
        (Self { mux, pings }, messages.chain(stream::iter([Message::Close(None)])))
    }

    /// Reads frames, and passes each stream that the far side opens to `accept`. Returns why the
    /// link has ended.
    pub async fn read<E: Display>(
        self,
        frames: impl futures_util::Stream<Item = Result<Frame, E>>,
        mut accept: impl FnMut(Stream),
    ) -> String {
        let mut frames = std::pin::pin!(frames.take_until(self.mux.disconnected()));
        loop {
            match timeout(SILENCE_TIMEOUT, frames.next()).await {
                Ok(Some(Ok(Frame::Binary(frame)))) => match self.mux.feed(frame) {
                    Ok(Some(opened)) => accept(opened),
                    Ok(None) => {}
                    Err(violation) => return violation.to_string(),
                },
                Ok(Some(Ok(Frame::Ping(ping)))) => drop(self.pings.try_send(ping)),
                Ok(Some(Ok(Frame::Pong(_)))) => {}
                Ok(Some(Ok(Frame::Text(_) | Frame::Continuation(_)))) => {
                    return "the far side sent something other than whole binary messages".into();
                }
                Ok(Some(Ok(Frame::Close(_))) | None) => return "the socket closed".into(),
                Ok(Some(Err(error))) => return format!("the socket broke: {error}"),
                Err(_) => return format!("nothing came for {SILENCE_TIMEOUT:?}"),
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.mux.disconnect();
    }
}
