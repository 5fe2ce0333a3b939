//! Carries the tunnel's streams between two nodes, with envelopes in place of a socket.
//!
//! A link is disconnected as soon as an envelope may have been lost, which fails its streams at once.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use greenroom_net::tunnel::{FrameWriter, Mux, Side};
use greenroom_protocol::tunnel::Frame;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::envelope::Payload;
use super::{Cluster, Heartbeat, LocalNode, NodeId};

/// An envelope takes no more frames once it has this many bytes.
const ENVELOPE_BYTES: usize = 128 << 10;
/// How long the last frames of a closed stream are given to leave.
const FLUSH_PAUSE: Duration = Duration::from_millis(50);

/// This node's links to other nodes, by their ids.
#[derive(Default)]
pub(super) struct Links(Mutex<HashMap<u64, Link>>);

struct Link {
    mux: Mux,
    peer: NodeId,
    /// The peer's connection generation. It is unknown until the peer has been heard from, or is listed
    /// as a member.
    generation: Option<u64>,
    /// True if this node opened the link.
    dialed: bool,
    created: Instant,
    /// The number that the next envelope must have.
    received: u64,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.mux.disconnect();
    }
}

impl Links {
    /// Ends a link, which fails its streams.
    pub fn disconnect(&self, link: u64) {
        self.0.lock().remove(&link);
    }

    /// Ends every link.
    pub fn disconnect_all(&self) {
        self.0.lock().clear();
    }

    /// Ends the links whose peer has gone or reconnected. `peers` is as of `asked`, and says nothing of
    /// a link that was made since.
    pub fn disconnect_stale(&self, peers: &BTreeMap<NodeId, Heartbeat>, asked: Instant) {
        self.0.lock().retain(|_, link| {
            let is_same = |peer: &Heartbeat| {
                *link.generation.get_or_insert(peer.generation) == peer.generation
            };
            link.created >= asked || peers.get(&link.peer).is_some_and(is_same)
        });
    }
}

impl Cluster {
    /// Returns the link to another node, and opens one if there is none. If that node is gone, the
    /// streams that are opened on the link fail at once.
    pub(super) fn link_to(&'static self, peer: &NodeId) -> Mux {
        let links = &mut *self.links.0.lock();
        let open = links
            .values()
            .find(|link| link.dialed && link.peer == *peer && !link.mux.is_disconnected());
        match open {
            Some(link) => link.mux.clone(),
            None => self.add_link(links, fastrand::u64(..), peer.clone(), None),
        }
    }

    /// Waits, at the end of a shutdown, until every stream has closed and its last frames have left.
    pub async fn finish_links(&self) {
        loop {
            let busy = self.links.0.lock().values().any(|link| link.mux.has_streams());
            sleep(FLUSH_PAUSE).await;
            if !busy {
                return;
            }
        }
    }

    /// Adds a link that another node has opened.
    pub(super) fn accept_link(&'static self, peer: NodeId, generation: u64, link: u64) {
        self.add_link(&mut self.links.0.lock(), link, peer, Some(generation));
    }

    fn add_link(
        &'static self,
        links: &mut HashMap<u64, Link>,
        id: u64,
        peer: NodeId,
        generation: Option<u64>,
    ) -> Mux {
        let dialed = generation.is_none();
        let (mux, writer) = Mux::new(if dialed { Side::Dialer } else { Side::Listener });
        self.thread.spawn(self.write_link(id, peer.clone(), dialed, writer));
        let created = Instant::now();
        links.insert(id, Link { mux: mux.clone(), peer, generation, dialed, created, received: 0 });
        mux
    }

    async fn write_link(
        &self,
        link: u64,
        peer: NodeId,
        from_dialer: bool,
        mut writer: FrameWriter,
    ) {
        let mut last_delivered = 0;
        for number in 0.. {
            let Some(first) = writer.next().await else { break };
            let (mut size, mut frames) = (first.len(), vec![first]);
            while size < ENVELOPE_BYTES
                && let Some(Some(frame)) = writer.next().now_or_never()
            {
                size += frame.len();
                frames.push(frame);
            }
            let payload = Payload::Frames { link, number, from_dialer };
            let receivers = self.send(&peer, payload, &frames).await;
            // A call in an envelope that nobody received has not run, and can go to the next owner.
            if receivers != Ok(0) {
                let streams = frames.into_iter().filter_map(|frame| Some(Frame::decode(frame)?.0));
                last_delivered = streams.fold(last_delivered, u64::max);
            }
            if !matches!(receivers, Ok(1..)) {
                self.heartbeat_due.notify_one();
                break;
            }
        }
        writer.end_after(last_delivered);
        self.links.disconnect(link);
        self.events.send(Some(peer), Payload::Reset { link });
    }

    /// Passes an envelope's frames to their link, and serves the streams that they open. A gap in the
    /// numbers ends the link.
    pub(super) fn feed_link(
        &'static self,
        local: &'static LocalNode,
        from: NodeId,
        id: u64,
        number: u64,
        frames: impl Iterator<Item = Bytes>,
    ) {
        let mux = self.links.0.lock().get_mut(&id).and_then(|link| {
            let expected = std::mem::replace(&mut link.received, number + 1);
            (link.peer == from && number == expected).then(|| link.mux.clone())
        });
        let feed = |mux: Mux| {
            for frame in frames {
                if let Some(stream) = mux.feed(frame).ok()? {
                    self.run(move || self.serve_stream(local, stream));
                }
            }
            Some(())
        };
        if mux.and_then(feed).is_none() {
            self.links.disconnect(id);
            self.events.send(Some(from), Payload::Reset { link: id });
        }
    }
}
