//! Keeps each thread's pools of connections, one for each server.
//!
//! awc closes an idle connection only when its pool is next used, or is dropped. So a pool that has
//! fallen idle is dropped.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::time::Duration;

use awc::http::uri::Authority;

use super::idle::IdleTimer;
use super::{CONNECT_TIMEOUT, ConnectOptions, prepared, socket};

/// Node and uvicorn close an idle connection after 5 s. A request that meets such a close cannot be
/// told from one that ran, so we close first.
const IDLE: Duration = Duration::from_secs(4);
const LIFETIME: Duration = Duration::from_secs(3600);
const TICK: Duration = Duration::from_secs(1);

type Key = (Option<Authority>, ConnectOptions);

thread_local! {
    // A pool closes its connections on the runtime, which is gone when its thread ends.
    static POOLS: ManuallyDrop<RefCell<foldhash::HashMap<Key, (awc::Client, IdleTimer)>>> =
        ManuallyDrop::default();
}

/// Returns this thread's pooled client for a server.
pub fn shared(server: Option<&Authority>, options: &ConnectOptions) -> awc::Client {
    POOLS.with(|pools| {
        let mut pools = pools.borrow_mut();
        let (client, idle_timer) =
            pools.entry((server.cloned(), options.clone())).or_insert_with_key(|key| {
                let idle_timer = IdleTimer::default();
                actix_rt::spawn(evict_idle(key.clone(), idle_timer.clone()));
                (client(options.clone(), idle_timer.clone()), idle_timer)
            });
        idle_timer.reset();
        client.clone()
    })
}

/// Returns an unshared client for a connection with no end of its own, which would keep a shared
/// pool from being dropped.
pub fn private(options: ConnectOptions) -> awc::Client {
    client(options, IdleTimer::default())
}

async fn evict_idle(key: Key, IdleTimer(idle): IdleTimer) {
    while idle.get() <= IDLE {
        tokio::time::sleep(TICK).await;
        idle.set(idle.get() + TICK);
    }
    prepared::forget_heads();
    POOLS.with(|pools| pools.borrow_mut().remove(&key));
}

fn client(options: ConnectOptions, idle_timer: IdleTimer) -> awc::Client {
    let connect = move |to| socket::connect(to, options.clone(), idle_timer.clone());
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
