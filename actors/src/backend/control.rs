//! Handles the commands to one server: start, stop, restart, reconfigure and shut down.

use std::time::{Duration, Instant};

use actix::{ActorContext, ActorFutureExt, Context, Handler, ResponseActFuture, WrapFuture};
use futures_util::future::join_all;
use tokio_util::task::TaskTracker;

use super::actor::{BackendActor, starts_eagerly};
use super::lifecycle::{Input, Phase};
use super::messages::{Done, Operate, Operation, Quiesce, Reconfigure, Retire};
use crate::Scope;

impl Handler<Operate> for BackendActor {
    type Result = ();

    fn handle(&mut self, Operate(operation, done): Operate, ctx: &mut Context<Self>) {
        self.server().info(&format!("{operation:?} by the operator"));
        match operation {
            Operation::Stop => return self.stop_all(done, ctx),
            Operation::Start => self.step(&Scope::Shared, Input::Start),
            Operation::Restart => self.restart_all(),
        }
        self.operations.push(done);
        self.reconcile(ctx);
    }
}

impl Handler<Reconfigure> for BackendActor {
    type Result = ();

    fn handle(&mut self, message: Reconfigure, ctx: &mut Context<Self>) {
        let Reconfigure { spec, is_outdated, done } = message;
        self.server().log_buffer.learn_secrets(&spec.secrets);
        let old = self.server().spec.swap(spec.clone());
        if old.isolation != spec.isolation {
            // Those who wait for an instance of the old kind look again.
            for waiter in self.scoped.values_mut().flat_map(|slot| slot.waiters.drain(..)) {
                let _ = waiter.send(Err(greenroom_net::CallError::NotRun));
            }
            self.release(|_| true);
        }
        let restarts = old.fingerprint() != spec.fingerprint();
        if restarts {
            self.replace_all();
        } else if is_outdated {
            self.server().info(
                "it needs a new sandbox, since its paths or those of the config have changed",
            );
            self.scopes().iter().for_each(|scope| self.step(scope, Input::Reconfigured));
        }
        // Any change is a reason to try again what could not be run.
        for scope in self.scopes() {
            let failed =
                self.slot(&scope).is_some_and(|slot| slot.lifecycle.phase == Phase::Failed);
            if failed && old != spec {
                self.step(&scope, Input::Reconfigured);
            }
        }
        if starts_eagerly(&spec) {
            self.step(&Scope::Shared, Input::Wanted);
        }
        if restarts || is_outdated || !self.operations.is_empty() {
            self.operations.push(done);
        } else {
            let _ = done.send(true);
        }
        self.reconcile(ctx);
    }
}

impl Handler<Quiesce> for BackendActor {
    type Result = ();

    fn handle(&mut self, _: Quiesce, ctx: &mut Context<Self>) {
        self.quiescent = true;
        self.reconcile(ctx);
    }
}

impl Handler<Retire> for BackendActor {
    type Result = ResponseActFuture<Self, ()>;

    fn handle(&mut self, Retire { grace }: Retire, ctx: &mut Context<Self>) -> Self::Result {
        self.quiescent = true;
        Box::pin(self.end_all(grace, ctx).into_actor(self).map(|(), _, ctx| ctx.stop()))
    }
}

impl BackendActor {
    fn restart_all(&mut self) {
        for scope in self.scopes() {
            let serving = self.slot(&scope).is_some_and(|slot| slot.current.is_some());
            // A caller's instance that is down only forgets why, and waits for its next call.
            let eager = serving || scope == Scope::Shared;
            self.step(&scope, if eager { Input::Restart } else { Input::Reconfigured });
        }
    }

    /// Replaces every instance and forgets the catalog, because what the server runs has changed.
    fn replace_all(&mut self) {
        self.server().info("its config has changed");
        self.server().services.catalogs.forget(&self.server().name);
        self.remembered = None;
        for scope in self.scopes() {
            self.step(&scope, Input::Reconfigured);
            let Some(slot) = self.slot(&scope) else { continue };
            slot.catalog_is_stale = true;
            // While the old instance serves, so does its catalog.
            if slot.current.is_none() {
                slot.drop_stale_catalog();
                slot.failure = None;
                slot.first_start = slot.lifecycle.launch().map(|_| Instant::now());
            }
        }
    }

    fn stop_all(&mut self, done: Done, ctx: &mut Context<Self>) {
        self.own.drop_stale_catalog();
        let gone = self.end_all(self.spec().timeouts.drain, ctx);
        actix_rt::spawn(async move {
            gone.await;
            done.send(true)
        });
    }

    /// Stops every instance, and returns a future that ends once all are gone. Calls under way get
    /// `grace` to finish.
    fn end_all(
        &mut self,
        grace: Duration,
        ctx: &mut Context<Self>,
    ) -> impl Future<Output = ()> + use<> {
        self.scopes().iter().for_each(|scope| self.step(scope, Input::Stop));
        self.reconcile(ctx);
        let tasks: Vec<TaskTracker> =
            self.retiring.iter().map(|task| task.end_within(grace)).collect();
        async move { drop(join_all(tasks.iter().map(TaskTracker::wait)).await) }
    }

    /// Answers the operations under way, once no call can reach an instance from before them.
    pub(super) fn finish_operations(&mut self) {
        let replacing = self
            .scoped
            .values()
            .any(|slot| matches!(slot.lifecycle.phase, Phase::Replacing { .. }));
        if self.own.lifecycle.launch().is_none() && !replacing {
            for done in self.operations.drain(..) {
                let _ = done.send(self.own.lifecycle.command_succeeded());
            }
        }
    }
}
