//! Handles the reports of a server's instances: that they started, failed to start, listed or
//! ended.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use actix::{Context, Handler};
use greenroom_net::CallError;
use greenroom_protocol::listing::Kind;

use super::actor::{BackendActor, starts_unasked};
use super::catalogs::Reach;
use super::instance::Instance;
use super::lifecycle::{Fault, Input};
use super::messages::{News, Report};
use super::snapshot::Trouble;
use crate::upstream::lists::Listed;
use crate::upstream::{Ending, Peer, StartError};
use crate::{Notice, Scope, advice};

impl Handler<Report> for BackendActor {
    type Result = ();

    fn handle(&mut self, Report { scope, id, news }: Report, ctx: &mut Context<Self>) {
        let Some(slot) = self.slot(&scope) else { return };
        let starting = slot.starting.as_ref().is_some_and(|(life, _)| life.id == id);
        let current = slot.instance().filter(|instance| instance.id == id).cloned();
        let mut repeated = Vec::new();
        match (news, starting, current) {
            (News::Started(instance, listed), true, _) => self.started(&scope, instance, listed),
            (News::Unplaced, true, _) if slot.first_start.is_some() || !slot.waiters.is_empty() => {
                slot.first_start = None;
                slot.waiters.drain(..).for_each(|it| drop(it.send(Err(CallError::Unplaced))));
            }
            (News::StartFailed(error), true, _) => self.start_failed(&scope, error),
            (News::Ended(instance), true, _) => {
                self.start_failed(&scope, instance.peer.cut_short())
            }
            (News::Panicked, true, _) => {
                self.start_failed(&scope, CallError::Lost(PANICKED.into()).into())
            }
            (News::Ended(_), _, Some(instance)) => self.ended(&scope, &instance),
            (News::Panicked, _, Some(instance)) => {
                instance.peer.connection.board.close(PANICKED);
                self.ended(&scope, &instance);
            }
            (News::Listed { listed, announced }, _, Some(instance)) => {
                // An announcement that changes nothing is the noise of a start, if it comes with one.
                // A late one matters only for tools, whose list a session keeps.
                let used = instance.used.load(Ordering::Relaxed);
                let settling = slot.inherited && instance.is_settling();
                let mut heeded = announced;
                heeded.retain(|&kind| used && !(settling && kind == Kind::Tools));
                let has_tools = listed.lists[Kind::Tools as usize].is_some();
                let reach = if has_tools && std::mem::take(&mut slot.awaits_first_list) {
                    Reach::NewSessions
                } else if heeded.contains(&Kind::Tools) {
                    Reach::Announced
                } else {
                    Reach::AllSessions
                };
                if !self.listed(&scope, &instance, listed, reach) {
                    repeated = heeded;
                }
            }
            _ => return,
        }
        self.settle(ctx);
        let at = Instant::now();
        for kind in repeated {
            self.server().notify(&scope, Notice::ListChanged { kind, announced: true, at });
        }
    }
}

const PANICKED: &str = "its task in the gateway panicked";

impl BackendActor {
    fn started(&mut self, scope: &Scope, instance: Arc<Instance>, listed: Option<Listed>) {
        self.remembered = Some(instance.peer.hello.clone());
        self.server().note_version(&instance.peer.hello);
        self.step(scope, Input::Started);
        let Some(slot) = self.slot(scope) else { return };
        let Some((mut life, _)) = slot.starting.take() else { return };
        life.is_relay = instance.peer.connection.relay().is_some();
        (slot.trouble, slot.first_start) = (None, None);
        let reconfigured = slot.catalog_is_stale;
        slot.drop_stale_catalog();
        slot.inherited = slot.catalog.is_some();
        slot.awaits_first_list =
            listed.as_ref().is_some_and(|it| it.lists[Kind::Tools as usize].is_none());
        if let Some((mut old, _)) = slot.current.replace((life, instance.clone())) {
            old.hand_over();
            self.retiring.push(old);
        }
        if *scope == Scope::Shared {
            let Peer { connection, hello, .. } = &instance.peer;
            let process = connection.pid().map(|pid| format!(", pid {pid}")).unwrap_or_default();
            self.server().info(&format!("ready (protocol {}{process})", hello.version));
        }
        if let Some(listed) = listed {
            self.listed(scope, &instance, listed, Reach::NewSessions);
        }
        if reconfigured
            && let Some(catalog) = self.slot(scope).and_then(|slot| slot.catalog.clone())
        {
            // Published first, so that a client that lists again at once finds it.
            self.publish();
            self.server().notify(scope, Notice::Unpinned(catalog));
        }
    }

    fn start_failed(&mut self, scope: &Scope, error: StartError) {
        let advice = advice::for_start(&error, &self.spec());
        if let StartError::Failed { cause: CallError::Lost(exit), .. } = &error {
            self.server().note_exit(exit);
        }
        let (fault, cause, stderr) = match error {
            StartError::Unrunnable(why) | StartError::NoSandbox(why) => {
                (Fault::Unrunnable, format!("failed to start: {why}"), Vec::new())
            }
            StartError::Failed {
                cause: cause @ (CallError::Unauthorized | CallError::NeedsScope),
                ..
            } => (Fault::Unauthorized, cause.to_string(), Vec::new()),
            StartError::Failed { cause, stderr } => {
                (Fault::Other, format!("failed to start: {cause}"), stderr)
            }
            StartError::Moved => return self.look_elsewhere(scope),
            StartError::TimedOut => (
                Fault::TimedOut,
                format!("startup timed out after {:?}", self.spec().timeouts.start),
                Vec::new(),
            ),
        };
        self.fall(scope, Input::StartFailed(fault), Trouble { cause, stderr, advice });
    }

    /// Handles the end of a running instance, according to its reason.
    pub(super) fn ended(&mut self, scope: &Scope, instance: &Instance) {
        let proven = instance.is_proven();
        match instance.ending() {
            Some(Ending::Died(cause)) => {
                self.server().note_exit(cause);
                let stderr = instance.peer.connection.stderr_tail();
                self.fall(
                    scope,
                    Input::Died { proven },
                    Trouble { cause: cause.clone(), stderr, advice: advice::DIED },
                );
                if let Some(own) = self.own.instance().filter(|_| self.spec().is_remote()) {
                    own.peer.connection.board.suspect.notify_one();
                }
            }
            Some(Ending::Moved) => self.look_elsewhere(scope),
            Some(Ending::Expired) | None => {
                self.server().info("the server forgot its session, so another is opened");
                // The first list of the gateway's own instance shows that its session did work.
                self.step(scope, Input::Expired { proven: proven || *scope == Scope::Shared });
            }
        }
    }

    /// Handles an instance that has moved to another node. An instance that nobody waits for may
    /// have gone for being idle, and is left until its next call.
    fn look_elsewhere(&mut self, scope: &Scope) {
        let awaited = self.slot(scope).is_some_and(|slot| slot.lifecycle.launch().is_some());
        self.step(scope, Input::Rewired);
        if awaited || (*scope == Scope::Shared && starts_unasked(&self.spec())) {
            self.step(scope, Input::Wanted);
        }
    }

    fn fall(&mut self, scope: &Scope, input: Input, trouble: Trouble) {
        let cause = &trouble.cause;
        let server = self.server().clone();
        self.step(scope, input);
        let Some(slot) = self.slot(scope) else { return };
        match scope.principal() {
            Some(user) => server.warn(&format!("{cause} (the instance of {user})")),
            None => server.warn(cause),
        }
        slot.trouble = Some(Trouble { cause: server.journal.clean(cause), ..trouble });
        slot.first_start = None;
        if slot.lifecycle.launch().is_none() {
            slot.drop_stale_catalog();
        }
    }
}
