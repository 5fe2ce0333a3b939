//! Tells the other nodes of changed lists. Each node passes on what it has heard itself, so the
//! last notice follows the last node's refresh.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::events::{ListChange, SessionEvent};
use crate::peers::Peers;

const BATCH_DELAY: Duration = Duration::from_millis(50);

/// The changes that the other nodes are about to be told.
#[derive(Default)]
pub struct PendingListChanges(Mutex<HashMap<ListChange, Instant>>);

impl PendingListChanges {
    /// Adds a change to the batch that is published shortly.
    pub fn relay(&'static self, peers: Peers, change: ListChange) {
        if !peers.is_cluster() {
            return;
        }
        let mut pending = self.0.lock();
        if pending.is_empty() {
            peers.spawn(move || async move {
                tokio::time::sleep(BATCH_DELAY).await;
                let aged = self.0.lock().drain().map(|(it, at)| (it, at.elapsed())).collect();
                SessionEvent::ListsChanged(aged).publish(peers, None);
            });
        }
        pending.insert(change, Instant::now());
    }
}
