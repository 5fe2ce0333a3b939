//! Keeps each thread's pools of connections, one for each server.
//!
//! awc closes an idle connection only when its pool is next used, or is dropped. So a pool that has
//! fallen idle is let go.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::time::Duration;

use awc::http::uri::Authority;

use super::idle::Idleness;
use super::{CONNECT_TIMEOUT, Way, poster, socket};

/// Node and uvicorn close an idle connection after 5 s. A request that meets such a close cannot be
/// told from one that ran, so we let go first.
const IDLE: Duration = Duration::from_secs(4);
const LIFETIME: Duration = Duration::from_secs(3600);
const TICK: Duration = Duration::from_secs(1);

type Key = (Option<Authority>, Way);

thread_local! {
    // A pool closes its connections on the runtime, which is gone when its thread ends.
    static POOLS: ManuallyDrop<RefCell<foldhash::HashMap<Key, (awc::Client, Idleness)>>> =
        ManuallyDrop::default();
}

/// Returns this thread's pooled client for a server.
pub fn shared(server: Option<&Authority>, way: &Way) -> awc::Client {
    POOLS.with(|pools| {
        let mut pools = pools.borrow_mut();
        let (client, idleness) =
            pools.entry((server.cloned(), way.clone())).or_insert_with_key(|key| {
                let idleness = Idleness::default();
                actix_rt::spawn(let_go(key.clone(), idleness.clone()));
                (client(way.clone(), idleness.clone()), idleness)
            });
        idleness.end();
        client.clone()
    })
}

/// Returns an unshared client for a connection with no end of its own, which would keep a shared
/// pool from being dropped.
pub fn private(way: Way) -> awc::Client {
    client(way, Idleness::default())
}

async fn let_go(key: Key, Idleness(idle): Idleness) {
    while idle.get() <= IDLE {
        tokio::time::sleep(TICK).await;
        idle.set(idle.get() + TICK);
    }
    poster::forget_heads();
    POOLS.with(|pools| pools.borrow_mut().remove(&key));
}

fn client(way: Way, idleness: Idleness) -> awc::Client {
    let connect = move |to| socket::connect(to, way.clone(), idleness.clone());
    let connector = awc::Connector::new()
        .connector(actix_service::fn_service(connect))
        .timeout(CONNECT_TIMEOUT)
        // Each server bounds its own calls. A bound here would let one server starve the rest.
        .limit(0)
        .conn_keep_alive(IDLE)
        .conn_lifetime(LIFETIME);
    let builder = awc::Client::builder().connector(connector).no_default_headers();
    builder.disable_redirects().disable_timeout().finish()
}
