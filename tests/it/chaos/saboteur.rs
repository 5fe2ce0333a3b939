//! Injects faults into a server. Each fault waits until the server has served again after the last.

use std::sync::atomic::{AtomicUsize, Ordering};

use Blow::*;
use fastrand::Rng;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug)]
enum Blow {
    Restart,
    /// Its entry changes in a way that needs a new instance.
    Reload,
    Kill,
    Freeze,
    /// It sends logs as fast as it can.
    Flood,
    /// It is sent more calls than it may have in flight.
    Swamp,
    Disconnect,
}
use super::Story;
use super::actor::{Actor, Manner};
use super::stage::{Server, Stage, USERS};
use crate::support::*;

const GENTLE: [Blow; 8] = [Restart, Restart, Restart, Restart, Reload, Reload, Reload, Reload];
const ROUGH: [Blow; 7] = [Restart, Reload, Kill, Freeze, Flood, Swamp, Disconnect];

/// An injector of faults into one server.
pub struct Saboteur<'a> {
    pub stage: &'a Stage,
    pub server: &'a Server,
    pub story: &'a Story,
    pub over: &'a CancellationToken,
    pub dice: Rng,
}

impl Saboteur<'_> {
    /// Injects each of the server's faults once, in random order.
    pub fn play_round(mut self) {
        let server = self.server;
        let mut blows = if server.healthy { GENTLE.to_vec() } else { ROUGH.to_vec() };
        self.dice.shuffle(&mut blows);
        for blow in blows.into_iter().take_while(|_| !self.over.is_cancelled()) {
            self.story.faults.lock().push(format!("{blow:?} {}", server.name));
            self.strike(blow);
            let calls = self.dice.usize(2..if server.healthy { 12 } else { 5 });
            self.wait_for(calls, &server.answered, "answered");
        }
    }

    fn wait_for(&self, more: usize, calls: &AtomicUsize, ended: &str) {
        let wanted = calls.load(Ordering::Relaxed) + more;
        eventually(&format!("{more} more calls to {} have {ended}", self.server.name), || {
            calls.load(Ordering::Relaxed) >= wanted || self.over.is_cancelled()
        });
    }

    fn strike(&mut self, blow: Blow) {
        let Self { stage, server, .. } = *self;
        let is_child = server.transport == Transport::Stdio;
        match blow {
            Restart => {
                let path = format!("/admin/api/servers/{}/restart", server.name);
                let reply = stage.gateway.admin().post(&path);
                assert!(reply.status == 200 || !server.healthy && reply.status == 502, "{reply:?}");
            }
            Reload => {
                let place = if is_child { "env" } else { "headers" };
                stage.reload(server, json!({place: {"ROUND": stage.books.nonce()}}));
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
                self.visit(Manner::Bare, |actor| actor.call(server, "echo", json!({})));
                self.signal(&frozen, Signal::CONT);
            }
            Flood => {
                let manner = self.dice.choice([Manner::Legacy, Manner::Bare]).unwrap();
                self.visit(manner, |actor| actor.call(server, "fault", json!(Fault::Flood)));
            }
            Swamp => self.visit(Manner::Bare, |actor| {
                actor.batch(&[server; 60], "sleep", json!({"ms": 20}));
            }),
            Disconnect => match &server.cable {
                Some(cable) => {
                    cable.cut();
                    cable.plug_in();
                }
                None => self.visit(Manner::Bare, |actor| {
                    actor.call(server, "fault", json!(Fault::HangUp));
                }),
            },
        }
    }

    fn visit(&self, manner: Manner, deed: impl FnOnce(&mut Actor)) {
        let mut actor = Actor::arrive(self.stage, USERS[0], manner);
        deed(&mut actor);
        actor.leave();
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
