//! Injects faults into a server. Each fault waits until the server has served again after the last.

use std::sync::atomic::{AtomicUsize, Ordering};

use Disruption::*;
use fastrand::Rng;
use tokio_util::sync::CancellationToken;

use super::client::{ClientKind, SimulatedClient};
use super::fault_log::FaultLog;
use super::test_env::{Server, TestEnv, USERS};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Disruption {
    Restart,
    /// The server's entry changes in a way that needs a new instance.
    Reload,
    Kill,
    Freeze,
    /// It sends logs as fast as it can.
    Flood,
    /// It is sent more calls than it may have in flight.
    Overload,
    Disconnect,
}

const GRACEFUL: [Disruption; 8] =
    [Restart, Restart, Restart, Restart, Reload, Reload, Reload, Reload];
const DISRUPTIVE: [Disruption; 7] = [Restart, Reload, Kill, Freeze, Flood, Overload, Disconnect];

/// An injector of faults into one server.
pub struct FaultInjector<'a> {
    pub test_env: &'a TestEnv,
    pub server: &'a Server,
    pub fault_log: &'a FaultLog,
    pub stop: &'a CancellationToken,
    pub rng: Rng,
}

impl FaultInjector<'_> {
    /// Injects each of the server's faults once, in random order.
    pub fn run_round(mut self) {
        let server = self.server;
        let mut disruptions = if server.healthy { GRACEFUL.to_vec() } else { DISRUPTIVE.to_vec() };
        self.rng.shuffle(&mut disruptions);
        for disruption in disruptions.into_iter().take_while(|_| !self.stop.is_cancelled()) {
            self.test_env.fault_turns.take(|| {
                self.fault_log.faults.lock().push(format!("{disruption:?} {}", server.name));
                self.inject(disruption);
            });
            let calls = self.rng.usize(2..if server.healthy { 12 } else { 5 });
            self.wait_for(calls, &server.answered, "answered");
        }
    }

    fn wait_for(&self, more: usize, calls: &AtomicUsize, ended: &str) {
        let wanted = calls.load(Ordering::Relaxed) + more;
        eventually(&format!("{more} more calls to {} have {ended}", self.server.name), || {
            calls.load(Ordering::Relaxed) >= wanted || self.stop.is_cancelled()
        });
    }

    fn inject(&mut self, disruption: Disruption) {
        let Self { test_env, server, .. } = *self;
        let is_child = server.transport == Transport::Stdio;
        match disruption {
            Restart => {
                let path = format!("/admin/api/servers/{}/restart", server.name);
                let reply = test_env.gateway().admin().post(&path);
                assert!(reply.status == 200 || !server.healthy && reply.status == 502, "{reply:?}");
            }
            Reload => {
                let place = if is_child { "env" } else { "headers" };
                test_env.reload(server, json!({place: {"ROUND": test_env.ledger.nonce()}}));
            }
            Kill if is_child => self.signal(&self.processes(), Signal::KILL),
            Kill => {
                server.fixture.lock().stop_listening();
                self.wait_for(1, &server.failed, "failed");
                server.fixture.lock().listen();
            }
            Freeze => {
                let frozen = self.processes();
                self.signal(&frozen, Signal::STOP);
                // This ends when the gateway gives up on the call, or on the server.
                self.with_client(ClientKind::Bare, |simulated| {
                    simulated.call(server, "echo", json!({}))
                });
                self.signal(&frozen, Signal::CONT);
            }
            Flood => {
                let client_kind = self.rng.choice([ClientKind::Legacy, ClientKind::Bare]).unwrap();
                self.with_client(client_kind, |simulated| {
                    simulated.call(server, "fault", json!(Fault::Flood))
                });
            }
            Overload => self.with_client(ClientKind::Bare, |simulated| {
                simulated.batch(&[server; 60], "sleep", json!({"ms": 20}));
            }),
            Disconnect => match &server.relay {
                Some(relay) => {
                    relay.cut();
                    relay.restore();
                }
                None => self.with_client(ClientKind::Bare, |simulated| {
                    simulated.call(server, "fault", json!(Fault::HangUp));
                }),
            },
        }
    }

    fn with_client(&self, client_kind: ClientKind, action: impl FnOnce(&mut SimulatedClient)) {
        let mut simulated = SimulatedClient::connect(self.test_env, USERS[0], client_kind);
        action(&mut simulated);
        simulated.disconnect();
    }

    fn processes(&self) -> Vec<u32> {
        let running = || Some(self.server.fixture.lock().running()).filter(|all| !all.is_empty());
        eventually("the server runs", running)
    }

    fn signal(&self, processes: &[u32], which: Signal) {
        let fixture = self.server.fixture.lock();
        processes.iter().filter(|pid| fixture.is_alive(**pid)).for_each(|pid| signal(*pid, which));
    }
}
