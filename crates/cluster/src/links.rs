//! The tunnel's streams between two nodes, with letters in place of a socket.
//!
//! A link is severed as soon as a letter may have been lost, which fails its streams at once.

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

const LETTER_BYTES: usize = 128 << 10;
const LAST_WORDS: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Links(Mutex<HashMap<u64, Link>>);

struct Link {
    mux: Mux,
    peer: NodeId,
    /// The peer's. Unknown until it has been heard from, or is on a roll.
    generation: Option<u64>,
    dialed: bool,
    made: Instant,
    received: u64,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.mux.sever();
    }
}

impl Links {
    pub fn sever(&self, link: u64) {
        self.0.lock().remove(&link);
    }

    pub fn sever_all(&self) {
        self.0.lock().clear();
    }

    /// `peers` is as of `asked`, and says nothing of a link that was made since.
    pub fn sever_stale(&self, peers: &BTreeMap<NodeId, Heartbeat>, asked: Instant) {
        self.0.lock().retain(|_, link| {
            let is_same = |peer: &Heartbeat| {
                *link.generation.get_or_insert(peer.generation) == peer.generation
            };
            link.made >= asked || peers.get(&link.peer).is_some_and(is_same)
        });
    }
}

impl Cluster {
    /// The way to another node. If that is gone, the streams that are opened on it fail at once.
    pub(super) fn link_to(&'static self, peer: &NodeId) -> Mux {
        let links = &mut *self.links.0.lock();
        let open =
            links.values().find(|link| link.dialed && link.peer == *peer && !link.mux.is_severed());
        match open {
            Some(link) => link.mux.clone(),
            None => self.add_link(links, fastrand::u64(..), peer.clone(), None),
        }
    }

    /// For the end of a shutdown. Returns once every stream has closed, and its last words have left.
    pub async fn finish_links(&self) {
        loop {
            let busy = self.links.0.lock().values().any(|link| link.mux.has_streams());
            sleep(LAST_WORDS).await;
            if !busy {
                return;
            }
        }
    }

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
        let (mux, outflow) = Mux::new(if dialed { Side::Dialer } else { Side::Listener });
        self.thread.spawn(self.write_link(id, peer.clone(), dialed, outflow));
        let made = Instant::now();
        links.insert(id, Link { mux: mux.clone(), peer, generation, dialed, made, received: 0 });
        mux
    }

    async fn write_link(
        &self,
        link: u64,
        peer: NodeId,
        from_dialer: bool,
        mut outflow: FrameWriter,
    ) {
        let mut last_delivered = 0;
        for number in 0.. {
            let Some(first) = outflow.next().await else { break };
            let (mut size, mut frames) = (first.len(), vec![first]);
            while size < LETTER_BYTES
                && let Some(Some(frame)) = outflow.next().now_or_never()
            {
                size += frame.len();
                frames.push(frame);
            }
            let payload = Payload::Frames { link, number, from_dialer };
            let hearers = self.send(&peer, payload, &frames).await;
            // A call in a letter that nobody heard has not run, and can go to the next owner.
            if hearers != Ok(0) {
                let streams = frames.into_iter().filter_map(|frame| Some(Frame::decode(frame)?.0));
                last_delivered = streams.fold(last_delivered, u64::max);
            }
            if !matches!(hearers, Ok(1..)) {
                self.nudge.notify_one();
                break;
            }
        }
        outflow.end_after(last_delivered);
        self.links.sever(link);
        self.events.send(Some(peer), Payload::Reset { link });
    }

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
                    self.run(move || self.take(local, stream));
                }
            }
            Some(())
        };
        if mux.and_then(feed).is_none() {
            self.links.sever(id);
            self.events.send(Some(from), Payload::Reset { link: id });
        }
    }
}
