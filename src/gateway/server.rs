//! Which routes each listener has, the signals, and the stages of a shutdown.

use std::error::Error;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use actix_web::App;
use actix_web::dev::{
    Server, ServerHandle, Service, ServiceFactory, ServiceRequest, ServiceResponse,
};
use actix_web::http::ConnectionType;
use actix_web::web::{self, ServiceConfig};
use futures_util::TryFutureExt;
use greenroom_actors::{Quiesce, Shutdown};
use greenroom_storage::{Store, StoreError};
use mimalloc::sys::mi_option_purge_delay;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Gateway, crowd, listener, systemd, watch};
use crate::cli::ServeArgs;
use crate::config::Config;
use crate::telemetry::RequestId;
use crate::{admin, llm, mcp, oauth, tunnel};

/// How long the last replies get to reach their clients.
const LAST_REPLIES: Duration = Duration::from_secs(3);
/// How long a node goes on telling a balancer, in each reply, to close the connection that it kept.
const LAME_DUCK: Duration = Duration::from_millis(200);

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    async fn stop(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Serves until SIGTERM or SIGINT. `listening` is called once requests are taken, with the
/// address of the admin listener if there is one.
pub async fn run(
    args: ServeArgs,
    config: Config,
    listening: impl FnOnce(&Gateway, Option<SocketAddr>),
) -> Result<(), Box<dyn Error>> {
    let mut signals = Signals {
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
    };
    let mut hangup = signal(SignalKind::hangup())?;
    // Unheard, this would end the process. Now a write past `ulimit -f` fails as on a full disk.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let data_dir = config.data_dir.clone();
    let unusable = |error| format!("cannot use the data directory {}: {error}", data_dir.display());
    let store = open_store(&data_dir).map_err(unusable)?;
    let socket = listener::bind(config.listen)?;
    let admin_socket = config.admin_listen.map(listener::bind).transpose()?;
    let admin_address = admin_socket.as_ref().map(TcpListener::local_addr).transpose()?;
    let gateway =
        Gateway::start(args, config, store, socket.local_addr()?).await.map_err(unusable)?;
    gateway.end_sessions_after_loss().map_err(unusable)?;

    let server = match admin_socket {
        None => serve(gateway, [(socket, all_routes, admin::routes)]),
        Some(admin) => {
            serve(gateway, [(socket, client_routes, |_| {}), (admin, admin::routes, admin::routes)])
        }
    }?;
    let handle = server.handle();
    actix::spawn(server);
    std::thread::Builder::new().name("save".into()).spawn(|| gateway.keep_saving())?;
    actix::spawn(watch::watch(gateway));
    actix::spawn(mcp::sweep_sessions(gateway));
    if let Some(cluster) = gateway.cluster {
        actix::spawn(mcp::follow_cluster(gateway, cluster));
    }
    actix::spawn(async move {
        while hangup.recv().await.is_some() {
            let _ = gateway.reload().await;
        }
    });
    listening(gateway, admin_address);
    systemd::ready();

    signals.stop().await;
    shut_down(gateway, &handle, &mut signals).await
}

/// The check of the store reads all of it. The allocator would keep that memory, unless it is told
/// to give each page back as soon as it is free.
fn open_store(dir: &Path) -> Result<Store, StoreError> {
    let usual_delay = mimalloc::option_get(mi_option_purge_delay);
    mimalloc::option_set(mi_option_purge_delay, 0);
    let store = Store::open(dir);
    mimalloc::collect(true);
    mimalloc::option_set(mi_option_purge_delay, usual_delay);
    store
}

pub type Routes = fn(&mut ServiceConfig);

fn client_routes(config: &mut ServiceConfig) {
    // Routes are tried in order, so the busiest come first.
    config
        .configure(llm::chat_route)
        .configure(mcp::routes)
        .configure(tunnel::routes)
        .configure(crate::access::metadata::routes)
        .configure(oauth::login::routes)
        .configure(llm::routes);
}

fn all_routes(config: &mut ServiceConfig) {
    config.configure(client_routes).configure(admin::routes);
}

/// Each socket has its routes, and those of them that it serves even when it is crowded.
fn serve<const N: usize>(
    gateway: &'static Gateway,
    sockets: [(TcpListener, Routes, Routes); N],
) -> std::io::Result<Server> {
    let mut server = Server::build().disable_signals().shutdown_timeout(u32::MAX.into());
    // At this limit every listener would stop accepting, the admin's too. `Crowd` has its own.
    server = server.max_concurrent_connections(usize::MAX);
    for (socket, routes, vital) in sockets {
        server = listener::serve(server, socket, gateway, move |seated| {
            let app = match seated {
                true => app(gateway).configure(routes),
                false => app(gateway).configure(vital).default_service(web::to(crowd::refuse)),
            };
            app.configure(admin::probes)
        })?;
    }
    Ok(server.run())
}

/// What every request goes through, whatever its route.
pub fn app(
    gateway: &'static Gateway,
) -> App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse,
        Error = actix_web::Error,
        InitError = (),
    >,
> {
    App::new().app_data(gateway).wrap_fn(move |request, service| {
        let id = RequestId::assign(&request);
        let unanswered = gateway.door.as_ref().map(|door| door.read(&request));
        service.call(request).map_ok(move |mut reply| {
            drop(unanswered);
            id.stamp(reply.headers_mut());
            if gateway.drain.is_draining() {
                reply.response_mut().head_mut().set_connection_type(ConnectionType::Close);
            }
            reply
        })
    })
}

async fn shut_down(
    gateway: &Gateway,
    server: &ServerHandle,
    signals: &mut Signals,
) -> Result<(), Box<dyn Error>> {
    tracing::info!("shutting down; a second signal skips the wait for calls in flight");
    let drain = gateway.live.load().config.timeouts.drain;
    let deadline = Instant::now() + drain;
    gateway.drain.begin();
    systemd::stopping(drain);
    // A balancer goes on sending a node its share, and those calls may need an instance started.
    if gateway.cluster.is_none() {
        gateway.supervisor.send(Quiesce).await?;
    }

    let stop_listening = || {
        if let Some(door) = &gateway.door {
            door.release_sockets();
        }
        if let Some(cluster) = gateway.cluster {
            cluster.leaving.cancel();
        }
        actix::spawn(server.stop(true))
    };
    let mut stopped = None;
    let drained = async {
        // New requests are still served, so a balancer has time to see readiness fail.
        gateway.drain.early_requests().await;
        if let Some(door) = &gateway.door {
            sleep(LAME_DUCK).await;
            door.shut().await;
        }
        stopped = Some(stop_listening());
        if let Some(door) = &gateway.door {
            door.answered().await;
        }
        gateway.drain.late_requests().await;
    };
    tokio::select! {
        _ = timeout_at(deadline, drained) => {}
        () = signals.stop() => {}
    }
    let stopped = stopped.unwrap_or_else(stop_listening);
    gateway.drain.closing.cancel();
    // If the process is killed while it waits for its children, the counts are safe already.
    let _ = gateway.counters.send().await;
    let _ = gateway.save();
    gateway.supervisor.send(Shutdown).await?;
    let _ = timeout(LAST_REPLIES, stopped).await;
    gateway.keyring.settled().await;
    if let Some(cluster) = gateway.cluster {
        let _ = timeout(LAST_REPLIES, cluster.finish_links()).await;
        cluster.hand_over_slots().await;
    }
    gateway.telemetry.flush(&gateway.live.load_full().config.telemetry, &gateway.store).await;
    if let Err(outage) = gateway.counters.send().await {
        tracing::warn!(
            "the last counts wait in the data directory for the next start, since Redis is unavailable: {outage}"
        );
    }
    let saved = gateway.save();
    gateway.store.close();
    saved.map_err(|error| format!("the last counts were not saved: {error}").into())
}
