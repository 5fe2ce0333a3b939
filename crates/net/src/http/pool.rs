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
    while idle.get() <= key.1.idle {
        tokio::time::sleep(TICK).await;
        idle.set(idle.get() + TICK);
    }
    prepared::forget_heads();
    POOLS.with(|pools| pools.borrow_mut().remove(&key));
}

fn client(options: ConnectOptions, idle_timer: IdleTimer) -> awc::Client {
    let idle = options.idle;
    let connect = move |to| socket::connect(to, options.clone(), idle_timer.clone());
    let connector = awc::Connector::new()
        .connector(actix_service::fn_service(connect))
        .timeout(CONNECT_TIMEOUT)
        // Each server bounds its own calls. A bound here would let one server starve the rest.
        .limit(0)
        .conn_keep_alive(idle)
        .conn_lifetime(LIFETIME);
    let builder = awc::Client::builder().connector(connector).no_default_headers();
    builder.disable_redirects().disable_timeout().finish()
}

#[cfg(test)]
mod tests {
    use awc::http::Method;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use crate::http::{Target, successful_body};

    async fn answer(socket: &mut TcpStream) {
        assert!(socket.read(&mut [0; 1024]).await.unwrap() > 0, "the connection was closed");
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}").await.unwrap();
    }

    async fn get(target: &Target) {
        successful_body(target.request(Method::GET).send().await.unwrap(), 2).await.unwrap();
    }

    /// Makes one request, and returns its target with the server's end of its connection.
    async fn used_once(adapt: fn(Target) -> Target) -> (Target, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let target = adapt(Target::new(&url, [], None).unwrap().direct());
        let serve = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            answer(&mut socket).await;
            socket
        };
        let ((), socket) = tokio::join!(get(&target), serve);
        (target, socket)
    }

    #[test]
    fn a_connection_with_a_long_idle_time_is_used_again_after_the_others_have_closed() {
        actix_rt::System::new().block_on(async {
            let (long, mut kept) = used_once(Target::with_long_idle).await;
            let (_short, mut closed) = used_once(|target| target).await;
            assert_eq!(closed.read(&mut [0]).await.unwrap(), 0);
            tokio::join!(get(&long), answer(&mut kept));
        });
    }
}
