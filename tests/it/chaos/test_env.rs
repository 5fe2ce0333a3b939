//! Sets up the gateway, and behind it a model provider and two servers of each kind: one that stays
//! healthy, and one that gets faults.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio_util::sync::CancellationToken;

use super::heap;
use super::ledger::Ledger;
use crate::support::*;

/// The clients call as these users.
pub const USERS: [&str; 3] = ["alice", "bob", "carol"];

/// This user takes all that they can.
pub const GREEDY_USER: &str = "dave";
/// The gateway has this `capacity.connections`.
pub const CONNECTIONS: usize = 200;
/// The gateway has this budget for request bytes, and the same for reply bytes.
pub const BUDGET_BYTES: usize = 16 << 20;
/// A healthy server has this `maxInFlight`.
pub const MAX_IN_FLIGHT: usize = 48;

/// Returns every user's name.
pub fn all_users() -> impl Iterator<Item = &'static str> {
    USERS.into_iter().chain([GREEDY_USER])
}

/// A fixture server and the counts of its calls.
pub struct Server {
    pub name: String,
    pub transport: Transport,
    pub era: Era,
    pub healthy: bool,
    pub fixture: Mutex<Fixture>,
    /// This relay is in front of a faulty server that has remote sessions to lose.
    pub relay: Option<TcpRelay>,
    pub answered: AtomicUsize,
    pub failed: AtomicUsize,
}

impl Server {
    fn new((transport, era): (Transport, Era), healthy: bool) -> Self {
        let fixture = Fixture::scripted(transport, era, Script::default().quirk(Quirk::Unrecorded));
        let has_relay = !healthy && transport != Transport::Stdio && era == Era::Legacy;
        let prefix = if healthy { "well" } else { "ill" };
        Self {
            name: format!("{prefix}-{transport:?}-{era:?}").to_lowercase(),
            transport,
            era,
            healthy,
            relay: has_relay.then(|| TcpRelay::to_server(&fixture)),
            fixture: Mutex::new(fixture),
            answered: AtomicUsize::new(0),
            failed: AtomicUsize::new(0),
        }
    }

    /// Returns whether its questions fail to say which call they belong to.
    pub fn has_unattributed_requests(&self) -> bool {
        self.era == Era::Legacy && self.transport != Transport::Http
    }

    fn entry(&self) -> Value {
        let fixture = self.fixture.lock();
        let mut entry = fixture.entry();
        if let Some(relay) = &self.relay {
            entry["url"] =
                json!(format!("{}/{}", relay.url(), fixture.url.rsplit('/').next().unwrap()));
        }
        // Users' own instances come and go, and none is left at the end.
        entry.with(json!({"idleTimeout": "1s", "maxInFlight": MAX_IN_FLIGHT}))
    }
}

/// What is known of the gateway's current process.
#[derive(Default)]
pub struct Launch {
    /// The number of restarts before it.
    pub number: usize,
    pub is_draining: bool,
    /// Holds the usage report from before its first request.
    pub usage: Value,
}

/// Lets many threads take turns at once, and a restart pause them all between two turns.
#[derive(Default)]
pub struct Turns(RwLock<()>);

impl Turns {
    /// Runs one turn, once there is no pause.
    pub fn take<T>(&self, turn: impl FnOnce() -> T) -> T {
        let _turn = self.0.read();
        turn()
    }

    /// Waits for the turns under way, and allows no more until the guard is dropped.
    pub fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        self.0.write()
    }
}

/// The gateway and everything behind it in a chaos run.
pub struct TestEnv {
    gateway: RwLock<Gateway>,
    pub launch: Mutex<Launch>,
    pub client_turns: Turns,
    /// A fault needs the clients to call, so these turns are paused first.
    pub fault_turns: Turns,
    pub servers: Vec<Server>,
    pub provider: Stub,
    pub ledger: Ledger,
    config: Mutex<Value>,
}

impl TestEnv {
    /// Starts everything and waits until it is ready.
    pub fn new() -> Self {
        let pair = |kind| [true, false].map(|healthy| Server::new(kind, healthy));
        let servers: Vec<_> = SERVER_KINDS.into_iter().flat_map(pair).collect();
        let provider = Stub::new(|hit, reply| {
            let message =
                json!({"role": "assistant", "content": hit.json()["messages"][0]["content"]});
            reply.json(200, &json!({"choices": [{"index": 0, "message": message}]}));
        });
        let config = json!({
            "mcpServers": servers.iter().map(|it| (it.name.clone(), it.entry())).collect::<Value>(),
            "providers": {"p": {"type": "openai", "baseUrl": provider.url(), "models": ["m"]}},
            "groups": {"all": {}},
            "users": all_users().map(|name| user(name, "all")).collect::<Value>(),
            "capacity": {"connections": CONNECTIONS, "requestBytes": BUDGET_BYTES, "replyBytes": BUDGET_BYTES},
        });
        let mut gateway = Gateway::prepare();
        heap::profile(&mut gateway);
        gateway.write_config(&config);
        gateway.launch();
        gateway.wait_until_ready();
        let (launch, client_turns, fault_turns, ledger) = Default::default();
        let (gateway, config) = (RwLock::new(gateway), Mutex::new(config));
        Self { gateway, launch, client_turns, fault_turns, servers, provider, ledger, config }
    }

    /// Returns the gateway.
    pub fn gateway(&self) -> RwLockReadGuard<'_, Gateway> {
        self.gateway.read_recursive()
    }

    /// Returns the gateway, to stop or launch it while all turns are paused.
    pub fn gateway_mut(&self) -> RwLockWriteGuard<'_, Gateway> {
        self.gateway.write()
    }

    /// Waits until each healthy server has answered two more of the clients' calls, or `stop` is cancelled.
    pub fn wait_for_answers(&self, stop: &CancellationToken) {
        let healthy = self.servers.iter().filter(|server| server.healthy);
        let answered = |server: &Server| server.answered.load(Ordering::Relaxed);
        let wanted: Vec<_> = healthy.map(|server| (server, answered(server) + 2)).collect();
        eventually("each healthy server answers", || {
            stop.is_cancelled() || wanted.iter().all(|(server, count)| answered(server) >= *count)
        });
    }

    /// Returns the server with this name.
    pub fn server(&self, name: &str) -> &Server {
        self.servers.iter().find(|server| server.name == name).unwrap()
    }

    /// Adds to a server's entry, and returns once that has taken effect.
    pub fn reload(&self, server: &Server, more: Value) {
        let mut config = self.config.lock();
        *config = config.take().with(json!({"mcpServers": {&server.name: more}}));
        self.gateway().write_config(&config);
        self.gateway().admin().post("/admin/api/reload").ok();
    }

    /// Sets long or short timeouts on the faulty servers. With short ones they are soon given up on, but
    /// the probes keep connections open.
    pub fn set_long_timeouts(&self, long: bool) {
        let [probe, call, start] = if long { ["15s"; 3] } else { ["500ms", "700ms", "1500ms"] };
        let timeouts = json!({"call": call, "start": start});
        for server in self.servers.iter().filter(|server| !server.healthy) {
            let more = json!({"healthCheck": probe, "timeouts": timeouts, "maxInFlight": 32});
            self.reload(server, more);
        }
    }
}
