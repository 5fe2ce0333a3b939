//! Closes a node's listeners without losing a request that a balancer has sent.
//!
//! Closing a listener resets the connections in its queue, and stopping the server drops those that
//! it has not read yet. A balancer cannot tell that their requests did not run, and must fail them.
//! So new connections are first left unanswered, which a balancer may safely take elsewhere.

use std::cell::Cell;
use std::net::TcpListener;
use std::time::Duration;

use actix::{Arbiter, ArbiterHandle};
use actix_http::Extensions;
use actix_web::dev::ServiceRequest;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// How long the handshakes that are under way get to finish.
const ROUND_TRIP: Duration = Duration::from_millis(50);
/// How long a connection that sends nothing may hold up the shutdown.
const SILENT_CONNECTION_TIMEOUT: Duration = Duration::from_secs(2);

/// Tracks a cluster node's listeners, and the connections on them that have not been answered.
#[derive(Default)]
pub struct ListenerDrain {
    sockets: Mutex<Vec<TcpListener>>,
    workers: Mutex<Vec<ArbiterHandle>>,
    /// The connections whose first request has not been read.
    unread: TaskTracker,
    /// The requests whose reply has not begun. One whose body is on its way has no permit yet.
    unanswered: TaskTracker,
}

struct Unread(Cell<Option<TaskTrackerToken>>);

impl ListenerDrain {
    /// Registers a copy of a listening socket.
    pub fn add_socket(&self, socket: TcpListener) {
        self.sockets.lock().push(socket);
    }

    /// Registers the worker on whose thread this is called.
    pub fn add_worker(&self) {
        self.workers.lock().extend(Arbiter::try_current());
    }

    /// Counts a connection as unread for as long as the token is held.
    pub fn accepted(&self) -> TaskTrackerToken {
        self.unread.token()
    }

    /// Counts a connection as unread until its first request arrives.
    pub fn connected(&self, data: &mut Extensions) {
        data.insert(Unread(Cell::new(Some(self.accepted()))));
    }

    /// Notes that a request has arrived, and counts it as unanswered for as long as the token is held.
    pub fn read(&self, request: &ServiceRequest) -> TaskTrackerToken {
        let token = self.unanswered.token();
        if let Some(unread) = request.conn_data::<Unread>() {
            unread.0.set(None);
        }
        token
    }

    /// Ignores new connections, and returns once every connection that was made has had its request read.
    pub async fn close(&self) {
        self.sockets.lock().iter().for_each(ignore_new_connections);
        self.unread.close();
        let emptied = async {
            sleep(ROUND_TRIP).await;
            while self.sockets.lock().iter().any(has_queue) {
                sleep(ROUND_TRIP).await;
            }
            self.let_workers_catch_up().await;
            self.unread.wait().await;
        };
        let _ = timeout(SILENT_CONNECTION_TIMEOUT, emptied).await;
    }

    /// Drops the copies of the sockets, which would keep the listeners open.
    pub fn release_sockets(&self) {
        self.sockets.lock().clear();
    }

    /// Returns once the reply to every request has begun.
    pub async fn answered(&self) {
        self.unanswered.close();
        self.unanswered.wait().await;
    }

    /// A busy worker has yet to see the connections that it was handed.
    async fn let_workers_catch_up(&self) {
        let workers = self.workers.lock().clone();
        for worker in workers {
            let (done, caught_up) = oneshot::channel::<()>();
            worker.spawn(async move {
                tokio::task::yield_now().await;
                drop(done);
            });
            let _ = caught_up.await;
        }
    }
}

fn has_queue(socket: &TcpListener) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// Has the kernel drop each SYN. Its sender tries again, and is then refused or finds the next run.
fn ignore_new_connections(socket: &TcpListener) {
    use socket2::{SockFilter, SockRef};
    const LOAD_BYTE: u16 = 0x30;
    const SKIP_UNLESS_SET: u16 = 0x45;
    const KEEP_BYTES: u16 = 0x06;
    const TCP_FLAGS: u32 = 13;
    const SYN: u32 = 0x02;
    let program = [
        SockFilter::new(LOAD_BYTE, 0, 0, TCP_FLAGS),
        SockFilter::new(SKIP_UNLESS_SET, 0, 1, SYN),
        SockFilter::new(KEEP_BYTES, 0, 0, 0),
        SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
    ];
    if let Err(error) = SockRef::from(socket).attach_filter(&program) {
        tracing::warn!("a request that comes as the listener closes may be lost: {error}");
    }
}
