//! Keeps one backend actor running for each server in the config, and restarts any that panics.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use actix::dev::channel;
use actix::{
    Actor, ActorFutureExt, Addr, Arbiter, AsyncContext, Context, Handler, Message, MessageResult,
    ResponseActFuture, ResponseFuture, WrapFuture,
};
use futures_util::FutureExt;
use greenroom_protocol::sandbox::Protected;
use greenroom_protocol::spec::ServerSpec;
use greenroom_storage::{Store, StoreError};
use serde::Serialize;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use crate::backend::{self, BackendActor, Reconfigure, Refresh, Retire};
use crate::catalog::CatalogCache;
use crate::process::Host;
use crate::server::{Server, SharedResources};
use crate::{Backend, HostHooks};

const REFRESH_CHECK: Duration = Duration::from_millis(250);
/// Keeps an actor that panics whenever it starts from taking its thread.
const PANIC_PAUSE: Duration = Duration::from_millis(10);
const MAX_THREADS: usize = 8;

/// The actor that owns the backend actors of all servers.
pub struct Supervisor {
    services: Arc<SharedResources>,
    /// The servers by name, each with the spec that it was last given.
    backends: BTreeMap<String, (Arc<ServerSpec>, Backend)>,
    /// Backend actors take these threads in turn. They read pipes, but make no client's HTTP call.
    threads: Vec<Arbiter>,
    started: usize,
    /// The actors that have not ended yet, those of removed servers included.
    actors: TaskTracker,
    /// The servers whose sandboxes miss a protected path. The next [`Apply`] restarts them.
    outdated: BTreeSet<Arc<str>>,
}

/// Starts, reconfigures and retires backend actors to match these specs.
pub struct Apply(pub Vec<ServerSpec>);

/// The reply to [`Apply`].
pub struct Applied {
    /// The servers that now exist, sorted by name.
    pub backends: Vec<(Arc<ServerSpec>, Backend)>,
    pub changes: Changes,
    /// One channel for each kept server, which is told when that runs its new config or has failed
    /// to.
    pub settling: Vec<oneshot::Receiver<bool>>,
}

/// The names of the servers that a new config affected.
#[derive(Debug, Default, Serialize)]
pub struct Changes {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub restarted: Vec<String>,
    /// The servers that changed without a restart.
    pub updated: Vec<String>,
}

/// Keeps these paths from every stdio server, in place of the earlier ones. The reply comes when the
/// running servers have been cut off from them, as far as that is possible without a restart.
pub struct Protect(pub Vec<Protected>);

/// Cancels the starts that are under way, and lets no more begin.
pub struct Quiesce;

/// Ends every server. The reply comes when no process is left.
pub struct Shutdown;

impl Message for Apply {
    type Result = Applied;
}

impl Message for Protect {
    type Result = ();
}

impl Message for Quiesce {
    type Result = ();
}

impl Message for Shutdown {
    type Result = ();
}

impl Supervisor {
    /// Makes a supervisor whose stdio servers are kept from the store and from the `protected` paths.
    pub fn new(
        store: &Store,
        protected: Vec<Protected>,
        hooks: HostHooks,
    ) -> Result<Self, StoreError> {
        let services = SharedResources {
            host: Host::open(store, protected)?,
            catalogs: CatalogCache::open(store),
            hooks,
        };
        let (backends, threads, actors, outdated) = Default::default();
        Ok(Self { services: Arc::new(services), backends, threads, started: 0, actors, outdated })
    }

    fn start_backend(&mut self, spec: Arc<ServerSpec>) -> Backend {
        let (sender, mailbox) = channel::channel(16);
        let (backend, actor) =
            Backend::new(Server::new(spec, self.services.clone()), Addr::new(sender));
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        if self.threads.len() < threads {
            self.threads.push(Arbiter::new());
        }
        let running = self.actors.token();
        self.threads[self.started % self.threads.len()].spawn_fn(move || {
            actix_rt::spawn(
                supervise(Context::with_receiver(mailbox), actor).map(|()| drop(running)),
            );
        });
        self.started += 1;
        backend
    }
}

/// Runs an actor, and restarts it after a panic. actix's own supervisor lets a panic close the
/// mailbox for good. This keeps the address and the queued messages.
async fn supervise(context: Context<BackendActor>, actor: BackendActor) {
    let mut running = context.into_future(actor);
    while AssertUnwindSafe(&mut running).catch_unwind().await.is_err() {
        running.restart();
        tokio::time::sleep(PANIC_PAUSE).await;
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(REFRESH_CHECK, |supervisor, _| {
            let backends = supervisor.backends.values().map(|(_, backend)| backend);
            let due: Vec<Backend> = backends.filter(|backend| backend.is_due()).cloned().collect();
            if !due.is_empty() {
                actix_rt::spawn(async move { backend::refresh(&due, Refresh(None)).await });
            }
        });
    }
}

impl Handler<Apply> for Supervisor {
    type Result = MessageResult<Apply>;

    fn handle(&mut self, Apply(specs): Apply, _: &mut Context<Self>) -> Self::Result {
        if self.started == 0 {
            // Servers may have left the config while the gateway was down.
            self.services.catalogs.keep_only(&specs);
        }
        let mut before = std::mem::take(&mut self.backends);
        let outdated = std::mem::take(&mut self.outdated);
        let (mut changes, mut settling) = (Changes::default(), Vec::new());
        for spec in specs.into_iter().map(Arc::new) {
            let name = spec.name.clone();
            let backend = match before.remove(&name) {
                Some((old, backend)) => {
                    let is_outdated = outdated.contains(name.as_str());
                    if is_outdated || old.fingerprint() != spec.fingerprint() {
                        changes.restarted.push(name.clone());
                    } else if old != spec {
                        changes.updated.push(name.clone());
                    }
                    // Even one that is unchanged: an earlier reload may not have taken effect yet.
                    let (done, settled) = oneshot::channel();
                    backend.actor().do_send(Reconfigure { spec: spec.clone(), is_outdated, done });
                    settling.push(settled);
                    backend
                }
                None => {
                    changes.added.push(name.clone());
                    self.start_backend(spec.clone())
                }
            };
            self.backends.insert(name, (spec, backend));
        }
        for (name, (spec, backend)) in before {
            backend.actor().do_send(Retire { grace: spec.timeouts.drain });
            self.services.catalogs.forget(&name);
            changes.removed.push(name);
        }
        MessageResult(Applied {
            backends: self.backends.values().cloned().collect(),
            changes,
            settling,
        })
    }
}

impl Handler<Protect> for Supervisor {
    type Result = ResponseActFuture<Self, ()>;

    fn handle(&mut self, Protect(paths): Protect, _: &mut Context<Self>) -> Self::Result {
        let sandboxes = self.services.host.sandboxes.clone();
        let outdated = async move { sandboxes.protect(paths).await };
        Box::pin(outdated.into_actor(self).map(|names, this, _| this.outdated.extend(names)))
    }
}

impl Handler<Quiesce> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Quiesce, _: &mut Context<Self>) {
        self.backends.values().for_each(|(_, backend)| backend.actor().do_send(backend::Quiesce));
    }
}

impl Handler<Shutdown> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Shutdown, _: &mut Context<Self>) -> Self::Result {
        for (_, backend) in std::mem::take(&mut self.backends).into_values() {
            backend.actor().do_send(Retire { grace: Duration::ZERO });
        }
        let (actors, services) = (self.actors.clone(), self.services.clone());
        Box::pin(async move {
            actors.close();
            actors.wait().await;
            services.host.shut_down().await;
        })
    }
}
