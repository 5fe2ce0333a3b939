//! Makes a tunnel that is attached to one node fill its slot on all. The latest attachment wins.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use greenroom_actors::{Attached, Attachment, Backend};
use greenroom_protocol::tunnel::Offer;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Cluster, LocalNode, NodeId};

/// How long calls wait for an `attach` whose node has gone to turn up at another.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Filled {
    offer: Offer,
    rank: u64,
}

#[derive(Default)]
pub(super) struct Slots {
    here: Mutex<BTreeMap<String, Filled>>,
    /// Each with when its node last said so.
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
    pub fn filled_here(&self, local: &LocalNode) -> BTreeMap<String, Filled> {
        let mut here = self.here.lock();
        // The tunnels that a shutdown closes are to get the same grace as those of a crash.
        if !local.admission.is_draining() {
            here.clear();
        }
        let attachments = slots(local).into_iter().filter_map(|backend| backend.attachment());
        for Attachment { offer, rank, .. } in attachments.filter(|it| it.node.is_none()) {
            here.insert(offer.slot.clone(), Filled { offer, rank });
        }
        here.clone()
    }
}

impl Cluster {
    /// A tunnel has come to this node, or left it.
    pub fn slots_changed(&self) {
        self.nudge.notify_one();
    }

    /// For the end of a shutdown. Waits until this node's tunnels have turned up at others, since
    /// a node that starts before then would take their slots for empty.
    pub async fn hand_over_slots(&self) {
        let is_done = || {
            let peers = self.peers.load();
            let has_moved =
                |name: &String| peers.values().any(|peer| peer.slots.contains_key(name));
            peers.is_empty() || self.slots.here.lock().keys().all(has_moved)
        };
        let since = Instant::now();
        while !is_done() && since.elapsed() < GRACE {
            tokio::time::sleep(GRACE / 100).await;
        }
    }

    pub(super) fn place_slots(&'static self, local: &LocalNode) {
        let (peers, mut elsewhere) = (self.peers.load(), self.slots.elsewhere.lock());
        for backend in slots(local) {
            let name = backend.name().to_string();
            let offers = peers.iter().filter_map(|(node, it)| Some((it.slots.get(&name)?, node)));
            let latest = offers.max_by_key(|(filled, node)| (filled.rank, *node));
            let current = backend.attachment();
            let place = current.as_ref().map(|it| (it.rank, it.node.as_ref().unwrap_or(&self.id)));
            match (latest, place) {
                (Some((filled, node)), Some(own))
                    if *own.1 == self.id && own > (filled.rank, node) => {}
                (Some((filled, node)), _) => {
                    let holds = place == Some((filled.rank, node))
                        && current.as_ref().is_some_and(|it| !it.mux.is_severed());
                    match elsewhere.get_mut(&name).filter(|_| holds) {
                        Some((_, said)) => *said = Instant::now(),
                        None => {
                            let attached = backend.attach_by(self.way_to(node, filled));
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
        elsewhere.retain(|_, (_, said)| said.elapsed() < GRACE);
    }

    fn way_to(&'static self, node: &NodeId, Filled { offer, rank }: &Filled) -> Attachment {
        Attachment {
            rank: *rank,
            ..Attachment::of_node(node.clone(), self.link_to(node), offer.clone())
        }
    }
}
