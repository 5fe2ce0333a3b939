//! Provides a TCP relay before a gateway or a server, which a test can cut or freeze. Its address stays the
//! same when the gateway restarts on a new port.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use parking_lot::Mutex;

use super::{Fixture, Gateway};

/// A TCP relay whose connections a test can cut or freeze.
pub struct TcpRelay {
    address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// Holds the open connections, or `None` while the relay is cut.
    links: Mutex<Option<Vec<Arc<Link>>>>,
    carried: AtomicUsize,
}

struct Link {
    ends: [TcpStream; 2],
    frozen: AtomicBool,
}

impl TcpRelay {
    /// Starts a relay in front of a gateway.
    pub fn to(gateway: &Gateway) -> Self {
        Self::new(gateway.address.clone())
    }

    /// Starts a relay in front of a fixture server.
    pub fn to_server(fixture: &Fixture) -> Self {
        Self::new(Arc::new(Mutex::new(fixture.port.address())))
    }

    fn new(target: Arc<Mutex<SocketAddr>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        relay.restore();
        let state = relay.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut links = state.links.lock();
                let Some(links) = &mut *links else { continue };
                let Ok(upstream) = TcpStream::connect(*target.lock()) else { continue };
                let link = Arc::new(Link { ends: [client, upstream], frozen: false.into() });
                links.retain(|link| Arc::strong_count(link) > 1 || link.frozen.load(SeqCst));
                links.push(link.clone());
                for from in 0..2 {
                    let (link, state) = (link.clone(), state.clone());
                    thread::spawn(move || link.copy(from, &state.carried));
                }
            }
        });
        relay
    }

    /// Returns the relay's base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the bytes so far, in both directions.
    pub fn carried(&self) -> usize {
        self.state.carried.load(SeqCst)
    }

    /// Breaks the connections that are open, and hangs up on new ones until `restore`.
    pub fn cut(&self) {
        for link in self.state.links.lock().take().into_iter().flatten() {
            link.ends.iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
        }
    }

    /// Accepts new connections again.
    pub fn restore(&self) {
        self.state.links.lock().get_or_insert_default();
    }

    /// Makes the open connections lose all that is sent on them, a close included. New ones work.
    pub fn freeze(&self) {
        self.state.links.lock().iter().flatten().for_each(|link| link.frozen.store(true, SeqCst));
    }
}

impl Drop for TcpRelay {
    fn drop(&mut self) {
        self.cut();
    }
}

impl Link {
    fn copy(&self, from: usize, carried: &AtomicUsize) {
        let (mut from, mut to) = (&self.ends[from], &self.ends[1 - from]);
        to.set_nodelay(true).ok();
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if !self.frozen.load(SeqCst) && to.write_all(&buffer[..count]).is_ok() {
                carried.fetch_add(count, SeqCst);
            }
        }
        if !self.frozen.load(SeqCst) {
            to.shutdown(Shutdown::Both).ok();
        }
    }
}
