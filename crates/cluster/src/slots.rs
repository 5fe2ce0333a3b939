//! Makes a tunnel that is attached to one node fill its slot on all. The latest attachment wins.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use greenroom_actors::{Attached, Attachment, Backend};
use greenroom_protocol::tunnel::Offer;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Cluster, LocalNode, NodeId};

/// How long calls wait for an `attach` whose node has gone to turn up at another.
const REATTACH_GRACE: Duration = Duration::from_secs(3);

/// What a node's heartbeat says of a tunnel that is attached to it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct FilledSlot {
    offer: Offer,
    rank: u64,
}

/// Knows which slots are filled on this node, and which on others.
#[derive(Default)]
pub(super) struct Slots {
    here: Mutex<BTreeMap<String, FilledSlot>>,
    /// The slots that other nodes fill, each with the time when its node last said so.
    elsewhere: Mutex<HashMap<String, (Attached, Instant)>>,
}

fn slots(local: &LocalNode) -> Vec<Backend> {
    local
        .backends
        .load()
        .iter()
        .filter(|backend| backend.spec().slot().is_some())
        .cloned()
        .collect()
}

impl Slots {
    /// Returns the slots that this node's heartbeat announces.
    pub fn filled_here(&self, local: &LocalNode) -> BTreeMap<String, FilledSlot> {
        let mut here = self.here.lock();
        // The tunnels that a shutdown closes are to get the same grace as those of a crash.
        if !local.admission.is_draining() {
            here.clear();
        }
        let attachments = slots(local).into_iter().filter_map(|backend| backend.attachment());
        for Attachment { offer, rank, .. } in attachments.filter(|it| it.node.is_none()) {
            here.insert(offer.slot.clone(), FilledSlot { offer, rank });
        }
        here.clone()
    }
}

impl Cluster {
    /// Tells the other nodes at once that a tunnel has come to this node, or left it.
    pub fn slots_changed(&self) {
        self.heartbeat_due.notify_one();
    }

    /// Waits, at the end of a shutdown, until this node's tunnels have turned up at others, since a
    /// node that starts before then would take their slots for empty.
    pub async fn hand_over_slots(&self) {
        let is_done = || {
            let peers = self.peers.load();
            let has_moved =
                |name: &String| peers.values().any(|peer| peer.slots.contains_key(name));
            peers.is_empty() || self.slots.here.lock().keys().all(has_moved)
        };
        let since = Instant::now();
        while !is_done() && since.elapsed() < REATTACH_GRACE {
            tokio::time::sleep(REATTACH_GRACE / 100).await;
        }
    }

    /// Points each slot at the node with its latest attachment, as the heartbeats give it.
    pub(super) fn place_slots(&'static self, local: &LocalNode) {
        let (peers, mut elsewhere) = (self.peers.load(), self.slots.elsewhere.lock());
        for backend in slots(local) {
            let name = backend.name().to_string();
            let offers = peers.iter().filter_map(|(node, it)| Some((it.slots.get(&name)?, node)));
            let latest = offers.max_by_key(|(filled, node)| (filled.rank, *node));
            let current = backend.attachment();
            let holder = current.as_ref().map(|it| (it.rank, it.node.as_ref().unwrap_or(&self.id)));
            match (latest, holder) {
                (Some((filled, node)), Some(own))
                    if *own.1 == self.id && own > (filled.rank, node) => {}
                (Some((filled, node)), _) => {
                    let holds = holder == Some((filled.rank, node))
                        && current.as_ref().is_some_and(|it| !it.mux.is_disconnected());
                    match elsewhere.get_mut(&name).filter(|_| holds) {
                        Some((_, last_seen)) => *last_seen = Instant::now(),
                        None => {
                            let attached =
                                backend.set_attachment(self.remote_attachment(node, filled));
                            elsewhere.insert(name, (attached, Instant::now()));
                        }
                    }
                }
                (None, Some((_, node))) if peers.contains_key(node) => {
                    drop(elsewhere.remove(&name))
                }
                (None, _) => {}
            }
        }
        elsewhere.retain(|_, (_, last_seen)| last_seen.elapsed() < REATTACH_GRACE);
    }

    fn remote_attachment(
        &'static self,
        node: &NodeId,
        FilledSlot { offer, rank }: &FilledSlot,
    ) -> Attachment {
        Attachment {
            rank: *rank,
            ..Attachment::of_node(node.clone(), self.link_to(node), offer.clone())
        }
    }
}
