//! A changed list is news to streams on every node. Each node passes on what it has heard itself, so
//! the last notice follows the last node's refresh.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use greenroom_cluster::Cluster;
use greenroom_protocol::listing::Kind;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Word;

const GATHERING: Duration = Duration::from_millis(50);

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    pub server: Arc<str>,
    pub kind: Kind,
    /// If not, open sessions keep the list that they have.
    pub announced: bool,
    /// Whose instance it is, unless it is everyone's.
    pub principal: Option<Arc<str>>,
    pub session: Option<u128>,
}

/// Those that the other nodes are about to be told.
#[derive(Default)]
pub struct Changes(Mutex<HashMap<Change, Instant>>);

impl Changes {
    pub fn pass_on(&'static self, cluster: &'static Cluster, change: Change) {
        let mut gathered = self.0.lock();
        if gathered.is_empty() {
            cluster.run(move || async move {
                tokio::time::sleep(GATHERING).await;
                let aged = self.0.lock().drain().map(|(it, at)| (it, at.elapsed())).collect();
                Word::ListsChanged(aged).tell(cluster, None);
            });
        }
        gathered.insert(change, Instant::now());
    }
}
