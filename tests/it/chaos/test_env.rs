//! Sets up the gateway, and behind it a model provider and two servers of each kind: one that stays
//! healthy, and one that gets faults.

use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;

use super::heap;
use super::ledger::Ledger;
use crate::support::*;

/// The clients call as these users.
pub const USERS: [&str; 3] = ["alice", "bob", "carol"];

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
        entry.with(json!({"idleTimeout": "1s"}))
    }
}

/// The gateway and everything behind it in a chaos run.
pub struct TestEnv {
    pub gateway: Gateway,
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
            "users": USERS.map(|name| user(name, "all")),
        });
        let mut gateway = Gateway::prepare();
        heap::profile(&mut gateway);
        gateway.write_config(&config);
        gateway.launch();
        gateway.wait_until_ready();
        Self { gateway, servers, provider, ledger: Ledger::default(), config: Mutex::new(config) }
    }

    /// Returns the server with this name.
    pub fn server(&self, name: &str) -> &Server {
        self.servers.iter().find(|server| server.name == name).unwrap()
    }

    /// Adds to a server's entry, and returns once that has taken effect.
    pub fn reload(&self, server: &Server, more: Value) {
        let mut config = self.config.lock();
        *config = config.take().with(json!({"mcpServers": {&server.name: more}}));
        self.gateway.write_config(&config);
        self.gateway.admin().post("/admin/api/reload").ok();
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
