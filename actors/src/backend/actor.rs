//! Runs the actor that owns one server's instances, their catalogs and their health.
//!
//! Each handler feeds inputs to the slots' lifecycles and ends with [`BackendActor::reconcile`], which
//! starts and retires instances to match them and publishes a snapshot.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, SpawnHandle, Supervised};
use greenroom_protocol::spec::{ServerSpec, Transport};
use tokio_util::task::TaskTracker;

use super::Shared;
use super::instance_task::InstanceTask;
use super::lifecycle::{Input, Launch, Phase, RestartPolicy};
use super::messages::Done;
use super::slot::Slot;
use super::snapshot::{FailureInfo, Snapshot, State};
use crate::server::Server;
use crate::upstream::InstancePlan;
use crate::{Catalog, Notice, Scope, ServerInfo, process};

/// The actor that starts, replaces and stops the instances of one server.
pub struct BackendActor {
    pub(super) shared: Arc<Shared>,
    pub(super) own: Slot,
    pub(super) scoped: HashMap<Scope, Slot>,
    /// Instances that take no more calls and are not yet gone.
    pub(super) retiring: Vec<InstanceTask>,
    /// This is what the last handshake found out, so that the next need not probe the era.
    pub(super) remembered: Option<Arc<ServerInfo>>,
    /// The operations that end when the instances have started, or failed to.
    pub(super) operations: Vec<Done>,
    /// The time at which the gateway's own instance last began or finished listing.
    pub(super) listed: Instant,
    /// True once the gateway is shutting down, so that nothing more is started.
    pub(super) quiescent: bool,
    /// The placeholder catalog, with the serial of the catalog that it stands in for.
    pub(super) placeholder: Option<(Option<u64>, Arc<Catalog>)>,
    /// The catalog that is shown for an instance that needs a login.
    login: Arc<Catalog>,
    timer: Option<SpawnHandle>,
}

impl Actor for BackendActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.reconcile(ctx);
    }
}

impl Supervised for BackendActor {
    /// Ends every instance, since none can be trusted after a panic.
    fn restarting(&mut self, _: &mut Context<Self>) {
        const CAUSE: &str = "its actor in the gateway panicked";
        self.server().warn(CAUSE);
        for slot in std::iter::once(&mut self.own).chain(self.scoped.values_mut()) {
            if let Some(instance) = slot.instance() {
                instance.client.connection.demux.close(CAUSE);
            }
            self.retiring.extend(slot.starting.take().map(|(task, _)| task));
            self.retiring.extend(slot.current.take().map(|(task, _)| task));
        }
        self.retiring.iter().for_each(|task| drop(task.end_within(Duration::ZERO)));
        self.scoped.clear();
        self.timer = None;
        self.own.failure = Some(FailureInfo {
            cause: CAUSE.into(),
            stderr: Vec::new(),
            advice: crate::advice::DIED,
        });
        self.step(&Scope::Shared, Input::Started);
        self.step(&Scope::Shared, Input::Died { proven: false });
    }
}

/// Returns the slot of the gateway's own instance, as it is before the actor has done anything.
pub(super) fn first_slot(server: &Server) -> Slot {
    let spec = server.spec.load();
    let mut own = Slot { catalog: server.services.catalogs.load(&spec), ..Slot::default() };
    if starts_eagerly(&spec) || server.is_detached() {
        own.lifecycle.step(Input::Wanted, policy(server, &Scope::Shared), Instant::now(), 0.0);
        own.first_start = Some(Instant::now());
    }
    if let Some(server_info) = own.catalog.as_ref().and_then(|catalog| catalog.server_info.as_ref())
    {
        server.note_version(server_info);
    }
    own
}

/// Returns true if the server starts without waiting for a call. An entry that cannot be used shows
/// as failed at once, even if it is lazy.
pub(super) fn starts_eagerly(spec: &ServerSpec) -> bool {
    !spec.lazy || matches!(spec.transport, Transport::Invalid(_))
}

fn policy(server: &Server, scope: &Scope) -> RestartPolicy {
    let spec = server.spec.load();
    let named_container =
        matches!(&spec.transport, Transport::Stdio(command) if process::has_fixed_name(command));
    RestartPolicy {
        on_demand: spec.lazy || *scope != Scope::Shared,
        stop_first: spec.stop_first || named_container,
        may_conflict: !spec.is_remote(),
        detached: server.is_detached(),
        dormant: spec.personal && *scope == Scope::Shared,
    }
}

impl BackendActor {
    /// Makes the actor, and publishes its first snapshot.
    pub(super) fn new(shared: Arc<Shared>, own: Slot) -> Self {
        let mut actor = Self {
            login: Catalog::for_login(&shared.server.name),
            shared,
            remembered: own.catalog.as_ref().and_then(|catalog| catalog.server_info.clone()),
            own,
            scoped: HashMap::new(),
            retiring: Vec::new(),
            operations: Vec::new(),
            listed: Instant::now(),
            quiescent: false,
            placeholder: None,
            timer: None,
        };
        let first = actor.snapshot();
        first.publish(&actor.shared.snapshot);
        actor
    }

    /// Returns the state that all of the server's instances share.
    pub(super) fn server(&self) -> &Arc<Server> {
        &self.shared.server
    }

    /// Returns the server's current spec.
    pub(super) fn spec(&self) -> Arc<ServerSpec> {
        self.server().spec.load_full()
    }

    /// Returns the slot of this scope, if it has one.
    pub(super) fn slot(&mut self, scope: &Scope) -> Option<&mut Slot> {
        if *scope == Scope::Shared { Some(&mut self.own) } else { self.scoped.get_mut(scope) }
    }

    /// Returns every scope that has a slot, with the shared one first.
    pub(super) fn scopes(&self) -> Vec<Scope> {
        std::iter::once(Scope::Shared).chain(self.scoped.keys().cloned()).collect()
    }

    /// Feeds one input to a slot's lifecycle.
    pub(super) fn step(&mut self, scope: &Scope, input: Input) {
        let policy = policy(self.server(), scope);
        if let Some(slot) = self.slot(scope) {
            slot.lifecycle.step(input, policy, Instant::now(), fastrand::f64());
        }
    }

    /// Starts and retires instances to match the lifecycles, and publishes a snapshot.
    pub(super) fn reconcile(&mut self, ctx: &mut Context<Self>) {
        self.retiring.retain(|task| !task.tasks.is_empty());
        self.sweep();
        // Every retirement comes first, so that each launch knows all of its predecessors.
        let scopes = self.scopes();
        scopes.iter().for_each(|scope| self.retire_unwanted(scope));
        scopes.iter().for_each(|scope| self.launch_wanted(scope));
        self.publish();

        std::iter::once(&mut self.own)
            .chain(self.scoped.values_mut())
            .for_each(Slot::answer_waiters);
        self.finish_operations();
        self.scoped.retain(|_, slot| slot.lifecycle.phase != Phase::Stopped);
        self.arm_timer(ctx);
    }

    fn retire_unwanted(&mut self, scope: &Scope) {
        if self.quiescent {
            self.step(scope, Input::CancelStart);
        }
        let drain = self.spec().timeouts.drain;
        let Some(slot) = self.slot(scope) else { return };
        let wanted = slot.lifecycle.launch().map(|launch| launch.generation);
        let outdated = slot.starting.take_if(|(_, generation)| Some(*generation) != wanted);
        let keep = slot.lifecycle.keeps_current();
        if let Some((task, instance)) = slot.current.take_if(|_| !keep) {
            // A call may slip in just as an idle instance is stopped, and must not be cut short.
            if instance.idle_for().is_some() || task.is_relay {
                task.retire();
            } else {
                task.end_within(drain);
            }
            self.retiring.push(task);
        }
        if let Some((task, _)) = outdated {
            task.retire();
            self.retiring.push(task);
        }
    }

    /// Returns the retiring instances that must be gone before this launch. They get
    /// `timeouts.drain`.
    fn predecessors(&self, scope: &Scope, launch: Launch) -> Vec<TaskTracker> {
        let spec = self.spec();
        let is_callers = |scope: &Scope| *scope != Scope::Shared;
        let running = self.scoped.values().filter(|slot| slot.is_active()).count();
        let leaving = self.retiring.iter().filter(|task| is_callers(&task.scope)).count();
        let is_full = is_callers(scope) && running + leaving >= spec.max_instances;
        let precedes = |task: &&InstanceTask| {
            let same = task.scope == *scope;
            // A process on its way out may still hold a lock or a port, or the last free instance.
            let in_the_way = same || (is_full && is_callers(&task.scope));
            (same && launch.alone) || (in_the_way && !task.handed_over && !spec.is_remote())
        };
        let preceding = self.retiring.iter().filter(|task| !task.is_relay).filter(precedes);
        preceding.map(|task| task.end_within(spec.timeouts.drain)).collect()
    }

    fn launch_wanted(&mut self, scope: &Scope) {
        let Some(launch) = self
            .slot(scope)
            .filter(|slot| slot.starting.is_none())
            .and_then(|slot| slot.lifecycle.launch())
        else {
            return;
        };
        let (shared, spec, remembered) =
            (self.shared.clone(), self.server().spec_for(scope), self.remembered.clone());
        let predecessors = self.predecessors(scope, launch);
        let Some(slot) = self.slot(scope) else { return };
        let lists = *scope == Scope::Shared || slot.personal;
        let plan = InstancePlan {
            server: shared.server.clone(),
            spec,
            scope: scope.clone(),
            remembered,
            credentials: slot.credentials.clone(),
            client_capabilities: slot.client_capabilities.clone(),
            tasks: TaskTracker::new(),
        };
        slot.starting =
            Some((InstanceTask::begin(plan, lists, predecessors, shared), launch.generation));
    }

    fn snapshot(&mut self) -> Arc<Snapshot> {
        let mut own = self.own.snapshot();
        own.catalog = self.placeholder().or(own.catalog);
        // A caller whose instance has been stopped just starts another.
        let visible = self.scoped.iter().filter(|(_, slot)| slot.lifecycle.phase != Phase::Stopped);
        let mut scoped: HashMap<_, _> =
            visible.map(|(scope, slot)| (scope.clone(), slot.snapshot())).collect();
        for slot in
            scoped.values_mut().chain([&mut own]).filter(|it| it.state == State::Unauthorized)
        {
            slot.catalog = Some(self.login.clone());
        }
        Arc::new(Snapshot { spec: self.spec(), own, scoped, listed: self.listed })
    }

    /// Publishes a snapshot, and tells clients which lists it changes.
    pub(super) fn publish(&mut self) {
        let now = self.snapshot();
        let before = now.publish(&self.shared.snapshot);
        let at = Instant::now();
        self.shared.changed.notify_waiters();
        let has_own_catalog = |scope: &&Scope| {
            [&before, &now].iter().any(|snapshot| {
                snapshot.scoped.get(scope).is_some_and(|slot| slot.catalog.is_some())
            })
        };
        for scope in
            std::iter::once(&Scope::Shared).chain(before.scoped.keys().filter(has_own_catalog))
        {
            for (kind, announced) in now.changes_since(&before, scope) {
                self.server().notify(scope, Notice::ListChanged { kind, announced, at });
            }
        }
    }

    fn arm_timer(&mut self, ctx: &mut Context<Self>) {
        let spec = self.spec();
        let now = Instant::now();
        let may_idle = !spec.idle_timeout.is_zero()
            && (!self.scoped.is_empty() || (spec.lazy && self.own.current.is_some()));
        let sweep =
            (spec.idle_timeout / 4).clamp(Duration::from_millis(25), Duration::from_secs(5));
        let backoffs =
            self.scoped.values().chain([&self.own]).filter_map(|slot| slot.lifecycle.deadline());
        let next = backoffs
            .map(|until| until.saturating_duration_since(now))
            .chain(may_idle.then_some(sweep))
            .min();
        let armed = next.map(|wait| ctx.run_later(wait, |actor, ctx| actor.tick(ctx)));
        if let Some(earlier) = std::mem::replace(&mut self.timer, armed) {
            ctx.cancel_future(earlier);
        }
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        self.timer = None;
        self.scopes().iter().for_each(|scope| self.step(scope, Input::Tick));
        self.reconcile(ctx);
    }
}
