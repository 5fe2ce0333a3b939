//! Starts instances when callers need them, and stops those that are idle or whose room is needed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Context, Handler};
use greenroom_net::CallError;

use super::actor::BackendActor;
use super::lifecycle::{Input, Phase};
use super::messages::{Acquire, Release};
use super::slot::Slot;
use crate::Scope;

const SHED: &str =
    "the call may have run, but its instance had to make room for another user (maxInstances)";

impl Handler<Acquire> for BackendActor {
    type Result = ();

    fn handle(&mut self, Acquire { scope, caller, reply }: Acquire, ctx: &mut Context<Self>) {
        // The caller may know of an end that the instance's own report has yet to bring.
        if let Some(instance) = self.slot(&scope).and_then(|slot| slot.instance().cloned())
            && instance.end_reason().is_some()
        {
            self.ended(&scope, &instance);
        }
        if let Some(caller) = caller.filter(|_| scope != Scope::Shared) {
            if let Err(refusal) = self.make_room(&scope) {
                return drop(reply.send(Err(refusal)));
            }
            let credentials = caller.credentials(&self.spec());
            let personal = self.spec().personal || !credentials.is_empty();
            let first = || Slot { first_start: Some(Instant::now()), ..Slot::default() };
            let slot = self.scoped.entry(scope.clone()).or_insert_with(first);
            (slot.personal, slot.credentials) = (personal, credentials);
            slot.client_capabilities = scope.session().map(|_| caller.capabilities.detached());
        }
        self.step(&scope, Input::Wanted);
        if let Some(slot) = self.slot(&scope) {
            slot.wanted = Some(Instant::now());
            slot.waiters.retain(|waiter| !waiter.is_closed());
            slot.waiters.push(reply);
        }
        self.reconcile(ctx);
    }
}

impl Handler<Release> for BackendActor {
    type Result = ();

    fn handle(&mut self, Release(ended): Release, ctx: &mut Context<Self>) {
        self.release(ended);
        self.reconcile(ctx);
    }
}

impl BackendActor {
    /// Keeps callers' instances within `maxInstances`, by stopping one of whoever has most.
    pub(super) fn make_room(&mut self, scope: &Scope) -> Result<(), CallError> {
        let own = self.own.snapshot();
        if own.state.blocks_all_calls() {
            return Err(CallError::Down(own.unavailable_reason()));
        }
        if self.scoped.contains_key(scope) || self.scoped.len() < self.spec().max_instances {
            return Ok(());
        }
        let victim = self.choose_victim(scope.principal()).cloned();
        let victim = victim
            .ok_or(CallError::Overloaded("all of its instances are in use (maxInstances)"))?;
        if let Some(owner) = victim.principal().filter(|owner| Some(*owner) != scope.principal())
            && let Some((task, instance)) =
                self.scoped.get(&victim).and_then(|it| it.current.as_ref())
        {
            let owner = owner.escape_debug();
            self.server()
                .info(&format!("stopping an instance of {owner}, to make room (maxInstances)"));
            // The new instance cannot start until this one has gone, so its calls are not waited for.
            if instance.idle_for().is_none() {
                task.end_within(Duration::ZERO);
                instance.client.connection.demux.close(SHED);
            }
        }
        self.step(&victim, Input::Stop);
        Ok(())
    }

    /// Returns the scope that must make room for one more instance of this principal.
    ///
    /// Another user's instance is taken only if they would still have as many as the principal, or if it
    /// is idle and the principal has none.
    fn choose_victim(&self, principal: Option<&Arc<str>>) -> Option<&Scope> {
        let mut counts = HashMap::<_, usize>::new();
        for (scope, _) in self.scoped.iter().filter(|(_, slot)| slot.is_active()) {
            *counts.entry(scope.principal()).or_default() += 1;
        }
        let count_of = |principal| counts.get(&principal).copied().unwrap_or(0);
        let held = count_of(principal);
        let candidates = self.scoped.iter().filter_map(|(scope, slot)| {
            if !slot.is_active() {
                return Some(((usize::MAX, None), scope));
            }
            let count = count_of(scope.principal());
            let idle = slot.instance().and_then(|instance| instance.idle_for());
            let is_spare = idle.is_some() && (held == 0 || scope.principal() == principal);
            (is_spare || count > held + 1).then_some(((count, idle), scope))
        });
        candidates.max_by_key(|(rank, _)| *rank).map(|(_, scope)| scope)
    }

    /// Stops the instances of the scopes that have `ended`. They finish their calls, and the next
    /// call starts another.
    pub(super) fn release(&mut self, ended: impl Fn(&Scope) -> bool) {
        let scopes: Vec<Scope> = self.scoped.keys().filter(|scope| ended(scope)).cloned().collect();
        scopes.iter().for_each(|scope| self.step(scope, Input::Stop));
    }

    /// Stops the instances that nobody has used for `idleTimeout`.
    pub(super) fn sweep(&mut self) {
        let limit = self.spec().idle_timeout;
        if limit.is_zero() {
            return;
        }
        // What a server lists for a user's own credentials is kept, or their list would come and go.
        let idle_input = |slot: &Slot| match slot.catalog {
            Some(_) if slot.personal => Input::Unused,
            _ => Input::Stop,
        };
        let idle = self.scoped.iter().filter(|(_, slot)| slot.is_unused_for(limit));
        let idle: Vec<_> = idle.map(|(scope, slot)| (scope.clone(), idle_input(slot))).collect();
        for (scope, input) in idle {
            self.step(&scope, input);
        }
        let needed = self
            .scoped
            .values()
            .any(|slot| slot.lifecycle.keeps_current() || slot.lifecycle.launch().is_some());
        if self.spec().lazy
            && self.own.lifecycle.phase == Phase::Ready
            && !needed
            && self.own.is_unused_for(limit)
        {
            self.server().info("stopping, because it is not in use");
            self.step(&Scope::Shared, Input::Unused);
        }
    }
}
