//! What one node tells all the others. News is lost in an outage, so nothing may rest on it alone
//! that must outlast one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use greenroom_actors::queue;
use greenroom_protocol::Json;
use greenroom_storage::Ended;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::letter::{EVERYONE, Post};
use super::{Cluster, NodeId, copies};
use crate::gateway::Gateway;

const QUEUED_BYTES: usize = 16 << 20;
/// A node that takes longer is frozen, and will read the news when it wakes.
const RECEIPT_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum News {
    SessionEnded(Ended),
    Catalog {
        server: String,
        sealed: String,
    },
    /// Redis has been given something that each node keeps a copy of.
    Stored,
    /// Somebody has logged in to a server, or out.
    Login(crate::oauth::Seat),
    /// An admin has approved this server's changes.
    Approved(String),
    Clients(Box<crate::mcp::Word>),
    SignedIn(Arc<crate::access::Token>),
}

/// Runs on the keeper's thread, so it must not block.
fn act(gateway: &'static Gateway, from: &NodeId, news: News) {
    match news {
        News::SessionEnded(ended) => copies::hear_ended(gateway, ended),
        News::Catalog { server, sealed } => copies::hear_catalog(gateway, &server, &sealed),
        News::Stored => {
            if let Some(cluster) = gateway.cluster {
                cluster.upkeep.exchange_soon();
            }
            gateway.keyring.review_soon();
        }
        News::Login(seat) => crate::oauth::renew_here(gateway, &seat),
        News::Approved(server) => crate::approval::hear(gateway, &server),
        News::Clients(word) => _ = crate::mcp::hear(gateway, from, *word),
        News::SignedIn(token) => _ = crate::access::meet(gateway, token),
    }
}

type Letter = (Option<NodeId>, Post);

pub(super) struct Newsroom {
    outgoing: queue::Sender<Letter>,
    unsent: Mutex<Option<queue::Receiver<Letter>>>,
    receipts: Mutex<HashMap<u64, Arc<Semaphore>>>,
}

impl Default for Newsroom {
    fn default() -> Self {
        let (outgoing, unsent) = queue::bounded(QUEUED_BYTES);
        Self { outgoing, unsent: Mutex::new(Some(unsent)), receipts: Mutex::default() }
    }
}

impl Newsroom {
    pub fn note_receipt(&self, receipt: u64) {
        if let Some(count) = self.receipts.lock().get(&receipt) {
            count.add_permits(1);
        }
    }

    /// Posts in the background, in order. With no node, to all.
    pub fn send(&self, to: Option<NodeId>, post: Post) {
        let size = if let Post::News { news, .. } = &post { news.text().len() } else { 0 };
        self.outgoing.send((to, post), size);
    }
}

struct Awaited<'a>(&'a Newsroom, u64);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.receipts.lock().remove(&self.1);
    }
}

impl Cluster {
    /// Tells one node, or with None all the others. It never waits, and may be called on any thread.
    pub fn tell(&self, to: Option<NodeId>, news: &News) {
        self.newsroom.send(to, Post::News { news: Json::of(news), receipt: None });
    }

    /// Returns once every other node has acted on it, so that a client's next request finds it done.
    pub async fn announce(&self, news: &News) {
        let (receipt, count) = (fastrand::u64(..), Arc::new(Semaphore::new(0)));
        self.newsroom.receipts.lock().insert(receipt, count.clone());
        let _awaited = Awaited(&self.newsroom, receipt);
        let post = Post::News { news: Json::of(news), receipt: Some(receipt) };
        if let Ok(hearers) = self.post(EVERYONE, post, &[]).await {
            let others = hearers.saturating_sub(1) as u32;
            let _ = timeout(RECEIPT_PATIENCE, count.acquire_many(others)).await;
        }
    }

    pub(super) async fn send_news(&self) {
        let Some(mut unsent) = self.newsroom.unsent.lock().take() else { return };
        while let Some((to, post)) = unsent.recv().await {
            let _ = self.post(to.as_deref().unwrap_or(EVERYONE), post, &[]).await;
        }
    }

    pub(super) fn hear_news(
        &self,
        gateway: &'static Gateway,
        from: NodeId,
        news: &Json,
        receipt: Option<u64>,
    ) {
        if let Some(news) = news.decode() {
            act(gateway, &from, news);
        }
        if let Some(receipt) = receipt {
            self.newsroom.send(Some(from), Post::Receipt(receipt));
        }
    }
}
