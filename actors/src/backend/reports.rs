//! Handles the reports of a server's instances: that they started, failed to start, listed or
//! ended.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use actix::{Context, Handler};
use greenroom_net::CallError;
use greenroom_protocol::listing::Kind;

use super::actor::{BackendActor, starts_eagerly};
use super::catalogs::Visibility;
use super::instance::Instance;
use super::lifecycle::{Input, StartFault};
use super::messages::{InstanceEvent, InstanceReport};
use super::snapshot::FailureInfo;
use crate::upstream::lists::Listed;
use crate::upstream::{EndReason, McpClient, StartError};
use crate::{Notice, Scope, advice};

impl Handler<InstanceReport> for BackendActor {
    type Result = ();

    fn handle(
        &mut self,
        InstanceReport { scope, id, event }: InstanceReport,
        ctx: &mut Context<Self>,
    ) {
        let Some(slot) = self.slot(&scope) else { return };
        let starting = slot.starting.as_ref().is_some_and(|(task, _)| task.id == id);
        let current = slot.instance().filter(|instance| instance.id == id).cloned();
        let mut repeated = Vec::new();
        match (event, starting, current) {
            (InstanceEvent::Started(instance, listed), true, _) => {
                self.started(&scope, instance, listed)
            }
            (InstanceEvent::OwnerUnknown, true, _)
                if slot.first_start.is_some() || !slot.waiters.is_empty() =>
            {
                slot.first_start = None;
                slot.waiters.drain(..).for_each(|it| drop(it.send(Err(CallError::OwnerUnknown))));
            }
            (InstanceEvent::StartFailed(error), true, _) => self.start_failed(&scope, error),
            (InstanceEvent::Ended(instance), true, _) => {
                self.start_failed(&scope, instance.client.start_error())
            }
            (InstanceEvent::Panicked, true, _) => {
                self.start_failed(&scope, CallError::Lost(PANICKED.into()).into())
            }
            (InstanceEvent::Ended(_), _, Some(instance)) => self.ended(&scope, &instance),
            (InstanceEvent::Panicked, _, Some(instance)) => {
                instance.client.connection.demux.close(PANICKED);
                self.ended(&scope, &instance);
            }
            (InstanceEvent::Listed { listed, announced }, _, Some(instance)) => {
                // An announcement that changes nothing is the noise of a start, if it comes with one.
                // A late one matters only for tools, whose list a session keeps.
                let used = instance.used.load(Ordering::Relaxed);
                let settling = slot.inherited && instance.is_settling();
                let mut relevant = announced;
                relevant.retain(|&kind| used && !(settling && kind == Kind::Tools));
                let has_tools = listed.lists[Kind::Tools as usize].is_some();
                let visibility = if has_tools && std::mem::take(&mut slot.awaits_first_list) {
                    Visibility::NewSessions
                } else if relevant.contains(&Kind::Tools) {
                    Visibility::Announced
                } else {
                    Visibility::AllSessions
                };
                if !self.listed(&scope, &instance, listed, visibility) {
                    repeated = relevant;
                }
            }
            _ => return,
        }
        self.reconcile(ctx);
        let at = Instant::now();
        for kind in repeated {
            self.server().notify(&scope, Notice::ListChanged { kind, announced: true, at });
        }
    }
}

const PANICKED: &str = "its task in the gateway panicked";

impl BackendActor {
    fn started(&mut self, scope: &Scope, instance: Arc<Instance>, listed: Option<Listed>) {
        self.remembered = Some(instance.client.server_info.clone());
        self.server().note_version(&instance.client.server_info);
        self.step(scope, Input::Started);
        let Some(slot) = self.slot(scope) else { return };
        let Some((mut task, _)) = slot.starting.take() else { return };
        task.is_relay = instance.client.connection.relay().is_some();
        (slot.failure, slot.first_start) = (None, None);
        let reconfigured = slot.catalog_is_stale;
        slot.drop_stale_catalog();
        slot.inherited = slot.catalog.is_some();
        slot.awaits_first_list =
            listed.as_ref().is_some_and(|it| it.lists[Kind::Tools as usize].is_none());
        if let Some((mut old, _)) = slot.current.replace((task, instance.clone())) {
            old.hand_over();
            self.retiring.push(old);
        }
        if *scope == Scope::Shared {
            let McpClient { connection, server_info, .. } = &instance.client;
            let process = connection.pid().map(|pid| format!(", pid {pid}")).unwrap_or_default();
            self.server().info(&format!("ready (protocol {}{process})", server_info.version));
        }
        if let Some(listed) = listed {
            self.listed(scope, &instance, listed, Visibility::NewSessions);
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
                (StartFault::Unrunnable, format!("failed to start: {why}"), Vec::new())
            }
            StartError::Failed {
                cause: cause @ (CallError::Unauthorized | CallError::NeedsScope),
                ..
            } => (StartFault::Unauthorized, cause.to_string(), Vec::new()),
            StartError::Failed { cause, stderr } => {
                (StartFault::Other, format!("failed to start: {cause}"), stderr)
            }
            StartError::Moved => return self.relocate(scope),
            StartError::TimedOut => (
                StartFault::TimedOut,
                format!("startup timed out after {:?}", self.spec().timeouts.start),
                Vec::new(),
            ),
        };
        self.record_failure(
            scope,
            Input::StartFailed(fault),
            FailureInfo { cause, stderr, advice },
        );
    }

    /// Handles the end of a running instance, according to its reason.
    pub(super) fn ended(&mut self, scope: &Scope, instance: &Instance) {
        let proven = instance.is_proven();
        match instance.end_reason() {
            Some(EndReason::Died(cause)) => {
                self.server().note_exit(cause);
                let stderr = instance.client.connection.stderr_tail();
                self.record_failure(
                    scope,
                    Input::Died { proven },
                    FailureInfo { cause: cause.clone(), stderr, advice: advice::DIED },
                );
                if let Some(own) = self.own.instance().filter(|_| self.spec().is_remote()) {
                    own.client.connection.demux.probe_now.notify_one();
                }
            }
            Some(EndReason::Moved) => self.relocate(scope),
            Some(EndReason::Expired) | None => {
                self.server().info("the server forgot its session, so another is opened");
                // The first list of the gateway's own instance shows that its session did work.
                self.step(scope, Input::Expired { proven: proven || *scope == Scope::Shared });
            }
        }
    }

    /// Handles an instance that has moved to another node. An instance that nobody waits for may
    /// have gone for being idle, and is left until its next call.
    fn relocate(&mut self, scope: &Scope) {
        let awaited = self.slot(scope).is_some_and(|slot| slot.lifecycle.launch().is_some());
        self.step(scope, Input::Rerouted);
        if awaited || (*scope == Scope::Shared && starts_eagerly(&self.spec())) {
            self.step(scope, Input::Wanted);
        }
    }

    fn record_failure(&mut self, scope: &Scope, input: Input, failure: FailureInfo) {
        let cause = &failure.cause;
        let server = self.server().clone();
        self.step(scope, input);
        let Some(slot) = self.slot(scope) else { return };
        match scope.principal() {
            Some(user) => server.warn(&format!("{cause} (the instance of {user})")),
            None => server.warn(cause),
        }
        slot.failure = Some(FailureInfo { cause: server.log_buffer.sanitize(cause), ..failure });
        slot.first_start = None;
        if slot.lifecycle.launch().is_none() {
            slot.drop_stale_catalog();
        }
    }
}
